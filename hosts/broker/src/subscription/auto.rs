//! Messages for subscriptions that send no acknowledgements.
//!
//! A message leaves its queue once it is written, but the sockets may hold it unread for any length
//! of time, and the client never says how far it has read. So the node keeps each message as
//! *unconfirmed* until more has been written after it than can be in transit. The rest are confirmed
//! only if the host sees the client leave with nothing unread. Otherwise they become dead letters.

use std::collections::VecDeque;

use postroad_core::{Delivery, Error, Node, Unconfirmed, UnconfirmedPosition};

use super::SubscriptionId;

/// Messages are confirmed in groups of about this much output, so that little is remembered of them.
const GROUP_BYTES: u64 = 64 * 1024;
/// Unconfirmed messages take no more than one part in this many of the store.
const STORE_SHARE: u64 = 4;

/// A message that is in the session's output.
struct Unwritten {
    delivery: Delivery,
    subscription: SubscriptionId,
    /// The position in the output at which the message ends.
    output_end: u64,
}

/// Where a group of unconfirmed messages ends.
struct Group {
    output_end: u64,
    store_end: UnconfirmedPosition,
}

fn is_same_group(one_end: u64, other_end: u64) -> bool {
    one_end / GROUP_BYTES == other_end / GROUP_BYTES
}

/// What a session's subscriptions with [`AckMode::Auto`](super::AckMode::Auto) have been given.
#[derive(Default)]
pub(crate) struct AutoAcknowledged {
    unwritten: VecDeque<Unwritten>,
    unconfirmed: Option<Unconfirmed>,
    groups: VecDeque<Group>,
}

impl AutoAcknowledged {
    /// Notes a message that has just been added to the output.
    pub fn add(&mut self, delivery: Delivery, subscription: SubscriptionId, output_end: u64) {
        self.unwritten.push_back(Unwritten { delivery, subscription, output_end });
    }

    /// Whether the session has ever been given such a message.
    pub fn is_in_use(&self) -> bool {
        self.unconfirmed.is_some() || !self.unwritten.is_empty()
    }

    /// Whether a message has been written, and is still in its queue.
    pub fn has_written(&self, written_bytes: u64) -> bool {
        self.unwritten.front().is_some_and(|message| message.output_end <= written_bytes)
    }

    /// Takes the next message that has been written out of its queue, and returns its subscription.
    pub fn take_written(
        &mut self,
        node: &mut Node,
        written_bytes: u64,
    ) -> Result<Option<SubscriptionId>, Error> {
        let is_written = |message: &mut Unwritten| message.output_end <= written_bytes;
        let Some(message) = self.unwritten.pop_front_if(is_written) else { return Ok(None) };
        let unconfirmed = match &mut self.unconfirmed {
            Some(unconfirmed) => unconfirmed,
            absent => absent.insert(node.open_unconfirmed()?),
        };
        node.retry(|node| node.acknowledge_unconfirmed(unconfirmed, &message.delivery))?;

        let output_end = message.output_end;
        let group_goes_on = self.unwritten.front().is_some_and(|next| {
            next.output_end <= written_bytes && is_same_group(next.output_end, output_end)
        });
        if !group_goes_on {
            self.groups.pop_back_if(|last| is_same_group(last.output_end, output_end));
            self.groups
                .push_back(Group { output_end, store_end: node.unconfirmed_end(unconfirmed) });
        }
        Ok(Some(message.subscription))
    }

    /// Confirms the messages that the client must have read, or that the store has no room to keep.
    pub fn confirm_read(
        &mut self,
        node: &mut Node,
        written_bytes: u64,
        in_transit_bytes_max: u64,
    ) -> Result<(), Error> {
        let Some(unconfirmed) = &self.unconfirmed else { return Ok(()) };
        let (_, store_bytes_max) = node.space();
        let share = store_bytes_max / STORE_SHARE / node.open_unconfirmed_count().max(1) as u64;
        let read_bytes = written_bytes.saturating_sub(share.min(in_transit_bytes_max));
        while let Some(group) = self.groups.pop_front_if(|group| group.output_end <= read_bytes) {
            node.retry(|node| node.confirm_before(unconfirmed, group.store_end))?;
        }
        Ok(())
    }

    pub fn confirm_all(&self, node: &mut Node) -> Result<(), Error> {
        let Some(unconfirmed) = &self.unconfirmed else { return Ok(()) };
        node.retry(|node| node.confirm_all(unconfirmed))
    }

    /// Ends with the session. The messages that are still unconfirmed become dead letters.
    pub fn close(self, node: &mut Node) {
        if let Some(unconfirmed) = self.unconfirmed {
            node.close_unconfirmed(unconfirmed);
        }
    }
}
