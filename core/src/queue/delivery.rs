//! What a consumer is given.

use super::{MessageId, Reason};
use crate::Priority;
use crate::ids::{LaneId, MessageKey, QueueId};
use crate::store::Location;

/// Whoever holds a lease. The host numbers its consumers as it likes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Consumer(pub u32);

/// Names a received message, to acknowledge or release it.
///
/// A receipt stays good for acknowledging after its lease has ended, and after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(crate) key: MessageKey,
    id: MessageId,
    slot: u32,
}

impl Receipt {
    /// The size of [`to_bytes`](Self::to_bytes).
    pub const BYTES: usize = 32;

    /// The receipt of a lease in `slot`, or of a message that was only browsed.
    pub(super) fn new(key: MessageKey, id: MessageId, slot: Option<usize>) -> Self {
        Self { key, id, slot: slot.map_or(u32::MAX, |slot| slot as u32) }
    }

    /// A form that a host can give to a remote consumer.
    #[inline]
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let Self { key, id, slot } = self;
        let lane_and_slot = u64::from(key.lane.0) << 32 | u64::from(slot);
        let words = [key.number, id.epoch, id.serial, lane_and_slot];
        let mut bytes = [0; Self::BYTES];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) gave. Other bytes give a receipt for no message.
    #[inline]
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let word = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
        Self {
            key: MessageKey { lane: LaneId((word(3) >> 32) as u32), number: word(0) },
            id: MessageId::new(word(1), word(2)),
            slot: word(3) as u32,
        }
    }

    pub(crate) fn queue(&self) -> QueueId {
        self.key.lane.queue()
    }

    pub(super) fn slot(&self) -> usize {
        self.slot as usize
    }

    /// The message's number in its queue, which a restart keeps and a move does not.
    #[doc(hidden)]
    pub fn number(&self) -> u64 {
        self.key.number
    }

    /// The message's id.
    pub fn id(&self) -> MessageId {
        self.id
    }
}

/// A message that has been received under a lease, or browsed. It has passed its checksum.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub(super) receipt: Receipt,
    pub(super) location: Location,
    pub(super) attribute_bytes: u32,
    pub(super) deliveries: u32,
    pub(super) may_be_repeat: bool,
    pub(super) is_available: bool,
    pub(super) is_tracked: bool,
}

impl Delivery {
    /// What to acknowledge or release the message with.
    pub fn receipt(&self) -> Receipt {
        self.receipt
    }

    /// The message's id, which is the same each time it is delivered.
    pub fn id(&self) -> MessageId {
        self.receipt.id
    }

    /// The size of the body.
    pub fn body_bytes(&self) -> u32 {
        self.location.body_bytes() - self.attribute_bytes
    }

    /// The size of the buffer that [`Node::attributes`](crate::Node::attributes) needs.
    pub fn attribute_bytes(&self) -> u32 {
        self.attribute_bytes
    }

    /// Whether this node holds the message as an express one.
    pub fn is_express(&self) -> bool {
        self.receipt.key.lane.is_express()
    }

    /// How many times the message has been delivered from this queue, this time included unless it
    /// was browsed. A delivery that a restart cut short is not counted, and without the `full`
    /// feature no earlier one is.
    pub fn deliveries(&self) -> u32 {
        self.deliveries
    }

    /// Whether the message may have been delivered before, here or before it was moved. After a
    /// mount that did not follow [`Node::stop`](crate::Node::stop), that is also said of up to 2,000
    /// messages beyond the furthest that a consumer had reached. Without the `full` feature it is
    /// said of all that any mount finds.
    pub fn may_be_repeat(&self) -> bool {
        self.may_be_repeat
    }

    /// Whether a browsed message was free: not leased, on its way to a peer, or awaiting a retry.
    pub fn is_available(&self) -> bool {
        self.is_available
    }

    /// Whether the message's first node tracks it. Copies for other queues may then have its id.
    #[doc(hidden)]
    pub fn is_tracked(&self) -> bool {
        self.is_tracked
    }

    /// The message's priority.
    pub fn priority(&self) -> Priority {
        self.location.priority()
    }

    /// Why the message is a dead letter, if it is one.
    pub fn reason(&self) -> Option<Reason> {
        self.location.note.reason()
    }
}

/// Where a message came from and was going.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Properties<'b> {
    /// The node that first accepted the message.
    pub origin: &'b str,
    /// The node that the message was sent to.
    pub node: &'b str,
    /// The queue that the message was sent to.
    pub queue: &'b str,
    /// The origin's time of day when the message was sent, in milliseconds since 1970, if it had a clock.
    pub sent_ms: Option<u64>,
    /// This node's time of day when the message came here, in the same unit.
    pub arrived_ms: Option<u64>,
    /// How long the message has left, if it can expire.
    pub time_to_live_ms: Option<u64>,
}
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_survives_its_trip_to_a_consumer() {
        let key = MessageKey { lane: LaneId(u32::MAX - 1), number: 1 << 47 };
        let receipt = Receipt::new(key, MessageId::new(u64::MAX, 3), Some(9));
        assert_eq!(Receipt::from_bytes(&receipt.to_bytes()), receipt);
    }
}
