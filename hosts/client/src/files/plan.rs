//! Numbering a file's messages, so that a send goes on where it stopped and its sender keeps no state.
//!
//! The node remembers the last number that it accepted from each *producer*. A send has these:
//!
//! | Producer | Named by | Its last number |
//! |---|---|---|
//! | One for the send | The node, the address, and the file's name and hash | Two for each *round* that is over, and one more once this round's end has been sent |
//! | One for each destination | The round and the destination | How many of the start and the parts have been sent there |
//!
//! A round is one transfer. It is closed when it is done or cancelled, so the next send is a new one.

use postroad_core::Sequence;

use super::fingerprint;
use super::message::{Description, Role};
use crate::{MessageId, Priority, SendOptions};

/// One round of sending one file.
pub(super) struct Plan {
    pub description: Description,
    pub priority: Priority,
    pub part_bytes: u64,
    /// The producer for the send.
    pub producer: u64,
    pub round: u64,
}

impl Plan {
    /// How many messages a destination gets besides the end: the start, and at least one part.
    pub fn length(&self) -> u64 {
        1 + self.description.bytes.div_ceil(self.part_bytes).max(1)
    }

    /// How much of the file is in a destination's first `count` messages.
    pub fn bytes_in(&self, count: u64) -> u64 {
        (count.saturating_sub(1) * self.part_bytes).min(self.description.bytes)
    }

    fn transfer(&self) -> String {
        format!("{:016x}", self.producer.wrapping_add(self.round))
    }

    pub fn options(&self, role: Role) -> SendOptions {
        role.options(&self.transfer(), &self.description.name, self.priority)
    }

    pub fn producer_for(&self, destination: &str) -> u64 {
        fingerprint(&[&self.transfer(), &destination.to_lowercase()])
    }

    /// The id of the end, which a send that resumes can so work out again.
    pub fn id(&self) -> MessageId {
        MessageId::new(self.producer, self.round + 1)
    }

    /// The number under which the end is sent.
    pub fn ending(&self) -> Sequence {
        Sequence { producer: self.producer, number: 2 * self.round + 1 }
    }

    /// The number that closes the round.
    pub fn closing(&self) -> Sequence {
        Sequence { producer: self.producer, number: 2 * self.round + 2 }
    }
}
