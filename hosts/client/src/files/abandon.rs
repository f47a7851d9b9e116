//! Finding the files that will never be whole, and clearing them away.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::FileEvent;
use super::arrival::{Arrival, Obstacle, REPAIR_TIME};
use super::inbox::Inbox;
use super::message::Transfer;
use crate::{DiscardOptions, Error, NodeStatus};

/// Makes one of a transfer's messages a dead letter, and clears away all else that there is of it.
pub(super) async fn abandon(
    inbox: &mut Inbox<'_, impl FnMut(FileEvent)>,
    transfer: &Transfer,
    arrival: Arrival,
    cause: &str,
) -> Result<(), Error> {
    let name = arrival.name();
    if let Some(id) = arrival.representative()
        && let Some(message) = inbox.lease(id).await?
    {
        inbox.client.reject(&[message], &format!("{name} was abandoned: {cause}")).await?;
    }
    // The first part may be under this receiver's lease, and a discard leaves such a message.
    let unwritten: Vec<_> = arrival.unwritten.iter().map(|(_, part)| part.clone()).collect();
    inbox.client.return_unread(&unwritten).await?;
    let options = DiscardOptions { filter: transfer.filter(), ..Default::default() };
    let discarded = inbox.client.discard(inbox.queue, &options).await?.discarded;
    let key = transfer.key();
    inbox.on_disk(move |staging| staging.remove(&key)).await?;
    if discarded > 0 || arrival.representative().is_some() {
        (inbox.on_event)(FileEvent::Abandoned { name, sender: &transfer.sender, cause });
    }
    Ok(())
}

/// Whether more of a sender's messages may be waiting for a link to it.
fn may_have_more(status: &NodeStatus, sender: &str) -> bool {
    let peer = status.peers.iter().find(|peer| peer.name == sender);
    peer.is_some_and(|peer| !peer.connected || peer.reported_backlog.unwrap_or(0) > 0)
}

/// Looks at the transfers that are not moving, each time that a pass reaches the queue's end.
#[derive(Default)]
pub(super) struct Reviewer {
    /// What the caller has been told of already.
    reported: BTreeSet<(Transfer, Obstacle)>,
}

impl Reviewer {
    pub async fn review(
        &mut self,
        inbox: &mut Inbox<'_, impl FnMut(FileEvent)>,
        arrivals: &mut BTreeMap<Transfer, Arrival>,
    ) -> Result<(), Error> {
        let now = SystemTime::now();
        let mut overdue = Vec::new();
        for (transfer, arrival) in &*arrivals {
            if let Some(cause) = arrival.overdue(now, inbox.options.abandon_after) {
                overdue.push((transfer.clone(), arrival.awaits_sender(), cause));
            } else if let Some(obstacle) = arrival.obstacle
                && self.reported.insert((transfer.clone(), obstacle))
            {
                let cause = &obstacle.to_string();
                let sender = &transfer.sender;
                (inbox.on_event)(FileEvent::Held { name: arrival.name(), sender, cause });
            }
        }
        self.reported.retain(|(transfer, _)| arrivals.contains_key(transfer));
        if !overdue.is_empty() {
            let status = inbox.client.status().await?;
            for (transfer, awaits_sender, cause) in overdue {
                if !(awaits_sender && may_have_more(&status, &transfer.sender)) {
                    let arrival = arrivals.remove(&transfer).unwrap_or_default();
                    abandon(inbox, &transfer, arrival, &cause).await?;
                }
            }
        }
        remove_leftovers(inbox, arrivals, now).await
    }
}

/// Removes what the folder has of transfers that have left the queue, as by a purge. Their parts
/// are kept for a time, since an operator may have moved the messages away only for a while.
async fn remove_leftovers<F>(
    inbox: &Inbox<'_, F>,
    arrivals: &BTreeMap<Transfer, Arrival>,
    now: SystemTime,
) -> Result<(), Error> {
    let queued: BTreeSet<_> = arrivals.keys().map(Transfer::key).collect();
    let kept_for = inbox.options.abandon_after.min(REPAIR_TIME);
    let is_old = move |(_, grew_at)| now.duration_since(grew_at).is_ok_and(|age| age >= kept_for);
    inbox
        .on_disk(move |staging| {
            for key in staging.keys()? {
                if !queued.contains(&key) && staging.find(&key)?.is_none_or(is_old) {
                    staging.remove(&key)?;
                }
            }
            Ok(())
        })
        .await
}
