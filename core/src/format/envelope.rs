//! What travels with a message's body: its envelope, its attributes, and the note that a store keeps.

use serde::{Deserialize, Serialize};

use super::message::ENVELOPE_BYTES_MAX;
use super::{NUMBER_MAX, decode, encode};
use crate::deadline::Deadline;
use crate::ids::MessageKey;
use crate::name::{HISTORY, Target};
use crate::time::Timeline;
use crate::{Encoding, Error, MessageId, Priority, Reason};

const MALFORMED: Error = Error::Malformed(Encoding::Envelope);
/// Follows the envelope of a copy that an operator's replay made on this node.
const REPLAYED: u8 = 1;

/// What a sender has asked for, as bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Requests(pub u8);

impl Requests {
    pub const NONE: Self = Self(0);
    pub const DISCARD_EXPIRED: Self = Self(1);
    pub const JOURNAL: Self = Self(2);
    pub const NOTIFY_ARRIVAL: Self = Self(4);
    pub const NOTIFY_RECEIPT: Self = Self(8);
    pub const NOTIFY_FAILURE: Self = Self(16);
    /// The message may have been delivered before. A move or a replay sets this.
    pub const REPEAT: Self = Self(32);
    /// Each node on the way sends the first one [reports](super::tracking) about the message.
    pub const TRACKED: Self = Self(64);
    /// No sender sets this. The message's attributes end with [a stamp](super::stamp).
    pub const STAMPED: Self = Self(128);

    /// Whether the sender has asked for anything.
    pub fn are_any(self) -> bool {
        self.0 & !Self::STAMPED.0 != 0
    }

    pub fn has(self, request: Self) -> bool {
        self.0 & request.0 != 0
    }

    pub fn set(&mut self, request: Self, is_wanted: bool) {
        if is_wanted {
            self.0 |= request.0;
        } else {
            self.0 &= !request.0;
        }
    }
}

/// The fields that most messages do without, so that those messages pay one byte for them all.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extras {
    pub requests: Requests,
    /// The stored body starts with this many bytes of [`Attributes`](crate::Attributes).
    pub attribute_bytes: u32,
    /// Unless this is zero, the lifetime is the time to reach the queue, and grows by this there.
    /// A message with no lifetime has zero here, or [`Extras::BULK`].
    pub extension_ms: u64,
}

impl Extras {
    /// Marks a [bulk](crate::queue::bulk) message. A relay of the first release passes this on.
    pub const BULK: u64 = 1;

    /// The extras as an envelope has them, which is not at all if they are the default.
    pub fn unless_default(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

/// The first fields of an [`Envelope`], which are much quicker to decode than all of it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct EnvelopePrefix {
    pub id: MessageId,
    /// The running time at which this node took the message. It is zero on a link.
    pub arrived: u64,
    /// How long the message may live after `arrived`.
    pub lifetime_ms: Option<u64>,
    pub extras: Option<Extras>,
}

impl EnvelopePrefix {
    #[inline]
    pub fn decode(mut bytes: &[u8]) -> Result<Self, Error> {
        decode(&mut bytes).ok_or(MALFORMED)
    }

    #[inline]
    pub fn deadline(&self, timeline: &Timeline) -> Deadline {
        timeline.deadline(self.arrived, self.lifetime_ms)
    }

    pub fn extras(&self) -> Extras {
        self.extras.unwrap_or_default()
    }

    /// Whether the message must leave room for others.
    pub fn is_bulk(&self) -> bool {
        self.lifetime_ms.is_none() && self.extras().extension_ms == Extras::BULK
    }

    /// Why the message is a dead letter once its deadline has passed.
    pub fn expiry_reason(&self) -> Reason {
        if self.extras().extension_ms != 0 { Reason::Unreached } else { Reason::Expired }
    }

    /// Puts the messages of two lanes in order. The order is exact for one sender on this node.
    pub fn order(&self) -> (u64, u64) {
        (self.arrived, self.id.serial)
    }
}

/// One form serves on storage and on links. Bytes after the last known field are ignored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Envelope<'b> {
    pub prefix: EnvelopePrefix,
    /// The first node's time of day, right or wrong.
    pub sent_ms: Option<u64>,
    /// How many links the message has crossed.
    pub hops: u8,
    /// The first node. It is empty for this node, or on a link for the sender.
    pub origin: &'b str,
    /// The last node. It is empty for this node, or on a link for the receiver.
    pub node: &'b str,
    /// The queue's name. It is empty for history, to save bytes on metered links.
    pub queue: &'b str,
}

impl<'b> Envelope<'b> {
    #[inline]
    pub fn decode(mut bytes: &'b [u8]) -> Result<Self, Error> {
        decode(&mut bytes).ok_or(MALFORMED)
    }

    #[inline]
    pub fn encode<'o>(&self, buffer: &'o mut [u8; ENVELOPE_BYTES_MAX]) -> Result<&'o [u8], Error> {
        let length = encode(self, buffer).ok_or(MALFORMED)?;
        Ok(&buffer[..length])
    }

    /// Encodes the envelope of a transaction's send, and after it the send's `key` in its staging
    /// lane. The copy that the commit makes has the same bytes, and so names its original.
    pub fn encode_staged<'o>(
        &self,
        key: MessageKey,
        buffer: &'o mut [u8; ENVELOPE_BYTES_MAX],
    ) -> Result<&'o [u8], Error> {
        let length = encode(&(self, key), buffer).ok_or(MALFORMED)?;
        Ok(&buffer[..length])
    }

    /// The key that [`Envelope::encode_staged`] wrote, if that is what wrote these bytes.
    pub fn staged_key(mut bytes: &[u8]) -> Option<MessageKey> {
        decode::<Envelope>(&mut bytes)?;
        decode::<MessageKey>(&mut bytes)
            .filter(|key| key.lane.transaction().is_some() && key.number < NUMBER_MAX)
    }

    /// Encodes the envelope of a copy that an operator's replay makes. No link carries that mark.
    pub fn encode_replayed<'o>(
        &self,
        buffer: &'o mut [u8; ENVELOPE_BYTES_MAX],
    ) -> Result<&'o [u8], Error> {
        let length = encode(&(self, REPLAYED), buffer).ok_or(MALFORMED)?;
        Ok(&buffer[..length])
    }

    /// Whether [`Envelope::encode_replayed`] wrote these bytes.
    pub fn is_replayed(mut bytes: &[u8]) -> bool {
        decode::<Envelope>(&mut bytes).is_some() && bytes == [REPLAYED]
    }

    pub fn target(&self) -> Target<'b> {
        Target { node: self.node, queue: if self.queue.is_empty() { HISTORY } else { self.queue } }
    }

    /// What the sender asked this node for. Only the sender's own node keeps a journal copy.
    pub fn requests(&self) -> Requests {
        let mut requests = self.prefix.extras().requests;
        requests.set(Requests::REPEAT, false);
        if !self.origin.is_empty() {
            requests.set(Requests::JOURNAL, false);
        }
        requests
    }

    /// Withdraws the sender's leave to discard the message if its age includes a leap, since a
    /// wrong clock may be what expires it.
    pub fn keep_if_leapt(&mut self, timeline: &Timeline) {
        if let Some(extras) = &mut self.prefix.extras
            && timeline.has_leapt_since(self.prefix.arrived)
        {
            extras.requests.set(Requests::DISCARD_EXPIRED, false);
        }
    }

    /// Lifts the time to reach the queue, if the message is now at its last node.
    pub fn extend_lifetime_at_last_node(&mut self) {
        if self.node.is_empty()
            && let Some(extras) = &mut self.prefix.extras
            && let Some(lifetime_ms) = &mut self.prefix.lifetime_ms
        {
            *lifetime_ms = lifetime_ms.saturating_add(core::mem::take(&mut extras.extension_ms));
        }
    }
}

/// The name of a dead letter's first header, if that is its consumer's explanation.
pub(crate) const EXPLANATION_HEADER: &str = "postroad-explanation";

/// The start of encoded [`Attributes`](crate::Attributes). The headers follow it, each a name and a
/// value, and then any [stamp](super::stamp).
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AttributeTexts<'b> {
    pub label: &'b str,
    pub correlation_id: &'b str,
    pub reply_to: &'b str,
    pub notify: &'b str,
    /// The code of a [`Notice`](crate::Notice), or of a body that is marked as bytes or as bulk, or zero.
    pub kind: u8,
}

/// The byte that a store keeps with a message whose lane mixes priorities: five bits of a
/// [`Reason`], and three of its priority. It is zero for any other message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Note(pub u8);

impl Note {
    pub const NONE: Self = Self(0);
    const NO_REASON: u8 = 30;

    /// The note of a message that is not a dead letter.
    pub fn of_priority(priority: Priority) -> Self {
        Self(Self::NO_REASON << 3 | priority.level())
    }

    pub fn of_dead_letter(reason: Reason, priority: Priority) -> Self {
        Self((reason as u8) << 3 | priority.level())
    }

    pub fn priority(self) -> Option<Priority> {
        (self != Self::NONE).then(|| Priority::from_bits(self.0))
    }

    pub fn reason(self) -> Option<Reason> {
        let code = self.0 >> 3;
        (self != Self::NONE && code != Self::NO_REASON).then(|| Reason::from_code(code))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_envelope_has_the_bytes_of_format_1_and_starts_with_its_prefix() {
        let bytes = *b"\x07\x02\x09\x01\x64\x00\x00\x01\x03A.B\x00\x01q";
        let envelope = Envelope::decode(&bytes).unwrap();
        assert_eq!((envelope.hops, envelope.origin, envelope.queue), (1, "A.B", "q"));
        assert_eq!(envelope.encode(&mut [0; ENVELOPE_BYTES_MAX]), Ok(&bytes[..]));
        let prefix = EnvelopePrefix::decode(&bytes).unwrap();
        assert_eq!(prefix.id, MessageId::new(7, 2));
        assert_eq!((prefix.arrived, prefix.lifetime_ms), (9, Some(100)));
        assert_eq!(Envelope::decode(&bytes[..14]).err(), Some(MALFORMED));
    }

    #[test]
    fn a_note_keeps_a_priority_with_or_without_a_reason() {
        let priority = Priority::from_bits(6);
        for reason in Reason::all() {
            let note = Note::of_dead_letter(reason, priority);
            assert_eq!((note.reason(), note.priority()), (Some(reason), Some(priority)));
        }
        assert_eq!(Note::of_priority(priority).reason(), None);
        assert_eq!(Note::NONE.priority(), None);
    }
}
