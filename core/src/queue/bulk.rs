//! Keeping room for ordinary messages while bulk data, such as the parts of a file, passes through.
//!
//! A *bulk* message is admitted only while it leaves half of every limit free: the queue's quota,
//! the peer's, the node's, the store and its disk. Otherwise it is refused for now, whatever the
//! overflow policy, so nothing is ever dropped for it. Each node on the way applies the same rule.

use super::quota::node_usage;
use super::send::Submission;
use super::{Queues, Quota, Usage};
use crate::Error;
use crate::store::Store;

/// The half of a quota that bulk messages may bring its usage up to. A file's first message stays
/// in its queue while its parts pass, so there must be room for two.
fn half_of(quota: Quota) -> Quota {
    Quota {
        bytes: quota.bytes.map(|bytes| bytes / 2),
        messages: quota.messages.map(|messages| (messages / 2).max(2)),
        ..quota
    }
}

fn check_quota(quota: Quota, held: Usage, new: Usage, refusal: Error) -> Result<(), Error> {
    let half = half_of(quota);
    if !half.allows(new) {
        Err(Error::TooLarge)
    } else if !half.allows(held + new) {
        Err(refusal)
    } else {
        Ok(())
    }
}

fn check_store(store: &mut Store, new: Usage) -> Result<(), Error> {
    let (used_bytes, mut capacity_bytes) = store.space();
    if let Some(free_bytes) = store.keeping().disk_bytes_free() {
        // What is kept for replay makes way for anything else.
        capacity_bytes = capacity_bytes.min(used_bytes + free_bytes + store.keeping().bytes());
    }
    // One file is not for outgoing messages.
    let file_bytes = u64::from(store.geometry().message_file_bytes);
    let allowed_bytes = capacity_bytes.saturating_sub(file_bytes).max(file_bytes) / 2;
    if used_bytes + new.bytes <= allowed_bytes {
        return Ok(());
    }
    // Files that are mostly empty would be compacted for an ordinary message.
    let live: Usage = store.lanes().iter().map(Usage::of_lane).sum();
    if live.bytes + new.bytes <= allowed_bytes { Ok(()) } else { Err(Error::StoreFull) }
}

/// Refuses a bulk message of `bytes` that would take the room of ordinary ones.
#[inline]
pub(super) fn check_room(
    queues: &Queues,
    store: &mut Store,
    new: &Submission,
    bytes: usize,
) -> Result<(), Error> {
    let Some(quotas) = &queues.optional.quotas else { return Ok(()) };
    if !new.envelope.prefix.is_bulk() {
        return Ok(());
    }
    let usage = Usage::one(bytes as u32);
    let queue = new.lane.queue();
    let own = queues.catalogue.get(queue)?.settings.quota();
    let held = |quota| Usage::against(quota, &queues.catalogue, store, queue);
    check_quota(own, held(&own), usage, Error::QueueFull)?;
    let peer = &new.context.peer_quota;
    check_quota(*peer, new.context.peer_others + held(peer), usage, Error::PeerFull)?;
    if quotas.node.is_set() {
        let held = node_usage(&quotas.node, store, queues.optional.transactions.as_deref());
        check_quota(quotas.node, held, usage, Error::NodeFull)?;
    }
    check_store(store, usage)
}

#[cfg(all(test, feature = "full"))]
mod tests {
    use super::*;
    use crate::testing::node::*;
    use crate::{Attributes, Overflow, QueueOptions, SendOptions};

    #[test]
    fn bulk_messages_stop_at_half_of_a_quota_and_drop_nothing() {
        let mut node = new_node();
        let quota = Quota { messages: Some(6), overflow: Overflow::DropOldest, bytes: None };
        configure_queue(&mut node, QUEUE, QueueOptions { quota, ..Default::default() });
        let attributes = Some(&Attributes { is_bulk: true, ..Default::default() });
        let bulk = SendOptions { attributes, ..Default::default() };
        let outcomes = [(); 4].map(|()| try_send(&mut node, &local(QUEUE), bulk, "part"));
        assert_eq!(outcomes, [Ok(()), Ok(()), Ok(()), Err(Error::QueueFull)]);

        send(&mut node, &local(QUEUE), &["alarm"; 3]);
        assert_eq!(try_send(&mut node, &local(QUEUE), bulk, "part"), Err(Error::QueueFull));
        let account = account(&mut node, &local(QUEUE));
        assert_eq!((account.accepted, account.dropped), (6, 0));
    }
}
