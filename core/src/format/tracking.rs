//! Tracking reports: what became of one copy of a tracked message.
//!
//! A report is the body of a message whose id is that of the tracked message, and whose origin is
//! the node that reports. It has the same bytes on a link and in the tracking log.

use serde::{Deserialize, Serialize};

use crate::Reason;

/// The longest report: the names of two nodes and a queue, and a few numbers.
pub(crate) const REPORT_BYTES_MAX: usize = 272;

/// Why the messages of an outgoing queue are not moving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    /// The next node has no session.
    PeerDown,
    /// An operator has paused the next node.
    Paused,
    /// The destination is not a peer, and no route leads to it.
    NoRoute,
    /// A quota or the store of the next node has no room.
    Quota,
    /// The next node has been restored or wiped, and lacks the queue or a permission.
    Rebuilding,
}

/// One thing that happens to a copy of a tracked message, on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone<'b> {
    /// The message is about to be sent. This entry opens its record, and names no destination.
    Sent {
        /// How many destinations the message has.
        copies: u32,
    },
    /// The copy has joined an outgoing queue.
    Queued,
    /// A relay says why it holds what it has for the destination, whatever the message.
    Held {
        /// The node that the relay would pass the messages to.
        next: &'b str,
        /// The cause, or `None` if the messages are moving again.
        hold: Option<Hold>,
    },
    /// The next node has acknowledged the copy.
    Forwarded {
        /// The next node.
        to: &'b str,
    },
    /// The copy is in its queue.
    Arrived,
    /// A consumer has acknowledged the copy.
    Received,
    /// The copy will not be received.
    Failed(#[serde(with = "reason_code")] Reason),
    /// An operator has moved the copy to another queue, where it is no longer tracked.
    Moved,
}

/// In the tracking log, a report of this node's own is followed by the key of its copy.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TrackingReport<'b> {
    #[serde(borrow)]
    pub milestone: Milestone<'b>,
    /// The destination's node, which is empty for the node that reports.
    pub node: &'b str,
    pub queue: &'b str,
}

mod reason_code {
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::Reason;

    pub fn serialize<S: Serializer>(reason: &Reason, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_u8(*reason as u8)
    }

    pub fn deserialize<'d, D: Deserializer<'d>>(input: D) -> Result<Reason, D::Error> {
        u8::deserialize(input).map(Reason::from_code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{decode, encode};
    use crate::ids::{LaneId, MessageKey};

    #[test]
    fn a_report_has_these_bytes() {
        let milestone = Milestone::Failed(Reason::Expired);
        let mut buffer = [0; REPORT_BYTES_MAX];
        let length = encode(&TrackingReport { milestone, node: "", queue: "q" }, &mut buffer);
        let bytes = &buffer[..length.unwrap()];
        assert_eq!(bytes, b"\x06\x03\x00\x01q");
        assert_eq!(decode::<TrackingReport>(&mut &bytes[..]).unwrap().milestone, milestone);
    }

    #[test]
    fn the_longest_names_fit_in_a_report() {
        let node = str::from_utf8(&[b'N'; 54]).unwrap();
        let queue = str::from_utf8(&[b'q'; 124]).unwrap();
        let milestone = Milestone::Held { next: node, hold: Some(Hold::Quota) };
        let key = MessageKey { lane: LaneId(u32::MAX), number: u64::MAX };
        let longest = (TrackingReport { milestone, node, queue }, key);
        assert!(encode(&longest, &mut [0; REPORT_BYTES_MAX]).is_some());
    }
}
