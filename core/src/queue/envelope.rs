//! What travels with a message's body.

use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::deadline::Deadline;
use crate::decode::decode;
use crate::full::FULL;
use crate::name::HISTORY;
use crate::store::{ENVELOPE_BYTES_MAX, PRIORITIES, Place};
use crate::time::Timeline;
use crate::{Argument, Encoding, Error};

/// Identifies a message for life, on every node that it passes through.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct MessageId {
    /// The client that sent it, or the mount of the node that first accepted it.
    pub(crate) epoch: u64,
    pub(crate) serial: u64,
}

impl MessageId {
    /// An id for a sender to give: `source` is drawn at random once, and `serial` counts up.
    pub const fn new(source: u64, serial: u64) -> Self {
        Self { epoch: source, serial }
    }

    /// The id that its sender gives next.
    #[must_use]
    pub const fn next(self) -> Self {
        Self { serial: self.serial.wrapping_add(1), ..self }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}-{}", self.epoch, self.serial)
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (epoch, serial) = text.split_once('-').ok_or(Error::Invalid(Argument::MessageId))?;
        let parts = u64::from_str_radix(epoch, 16).ok().zip(serial.parse().ok());
        parts
            .map(|(epoch, serial)| Self { epoch, serial })
            .ok_or(Error::Invalid(Argument::MessageId))
    }
}

/// From 0 to 7. Higher ones are delivered first, and order holds within each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(u8);

impl Priority {
    /// `None` above 7.
    pub const fn new(level: u8) -> Option<Self> {
        if (level as u32) < PRIORITIES { Some(Self(level)) } else { None }
    }

    /// The number from 0 to 7.
    pub const fn level(self) -> u8 {
        self.0
    }

    pub(crate) fn of_lane(lane: u32) -> Self {
        Self((lane % PRIORITIES) as u8)
    }

    /// In a lane that mixes priorities, each message's is in its note.
    pub(crate) fn of(place: &Place) -> Self {
        Self::of_lane(if place.note == 0 { place.label().lane } else { place.note.into() })
    }

    /// The note of a message that is in such a lane, and is not a dead letter.
    pub(super) fn note(self) -> u8 {
        NO_REASON << 3 | self.0
    }
}

impl Default for Priority {
    /// 3, as in MSMQ.
    fn default() -> Self {
        Self(3)
    }
}

const NO_REASON: u8 = 30;

/// Why a message is a dead letter, or why a [`Notice`](crate::Notice) says that it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Reason {
    #[error("the destination queue does not exist")]
    UnknownQueue = 1,
    #[error("it is larger than the next node or its queue can hold")]
    TooLarge = 2,
    #[error("its time to live ran out")]
    Expired = 3,
    #[error("it went round a routing loop")]
    RoutingLoop = 4,
    #[error("the next node is not its destination and does not relay")]
    NoRoute = 5,
    #[error("its time to reach its queue ran out")]
    Unreached = 6,
    #[error("it was delivered as often as its queue allows, and never acknowledged")]
    TooManyDeliveries = 7,
    #[error("the peer that it waited for was removed")]
    PeerRemoved = 8,
    #[error("it was given up while the next node may already have had it")]
    InDoubt = 9,
    #[error("a quota had no room for it")]
    Quota = 10,
    #[error("its queue was purged or deleted")]
    Purged = 11,
    #[error(
        "damage took the record of whether its transaction committed, and it may have been delivered"
    )]
    Damage = 12,
    #[error("the next node does not permit this one to send it")]
    Forbidden = 13,
    #[error("the system that it was handed to will never take it")]
    Rejected = 14,
    #[error("possibly unread: it was written to an ack:auto subscriber, whose connection was lost")]
    PossiblyUnread = 15,
    #[error("the next node refused it")]
    Refused = 31,
}

impl Reason {
    /// Codes that this build does not know are plain refusals.
    pub(crate) fn from_code(code: u8) -> Self {
        use Reason::*;
        const KNOWN: [Reason; 15] = [
            UnknownQueue,
            TooLarge,
            Expired,
            RoutingLoop,
            NoRoute,
            Unreached,
            TooManyDeliveries,
            PeerRemoved,
            InDoubt,
            Quota,
            Purged,
            Damage,
            Forbidden,
            Rejected,
            PossiblyUnread,
        ];
        KNOWN.get(usize::from(code.wrapping_sub(1))).copied().unwrap_or(Refused)
    }

    /// Whether the message ran out of time.
    pub(super) fn is_expiry(self) -> bool {
        matches!(self, Self::Expired | Self::Unreached)
    }

    /// Whether a consumer may have been given the message before it died.
    pub(super) fn may_have_been_delivered(self) -> bool {
        use Reason::*;
        matches!(self, TooManyDeliveries | InDoubt | Damage | Rejected | PossiblyUnread)
    }

    /// The note that the store keeps with a dead letter.
    pub(super) fn note(self, priority: Priority) -> u8 {
        (self as u8) << 3 | priority.0
    }

    pub(super) fn from_note(note: u8) -> Option<Self> {
        (note != 0 && !(FULL && note >> 3 == NO_REASON)).then(|| Self::from_code(note >> 3))
    }
}

/// What a sender can ask for, as bits.
pub(crate) mod request {
    pub const DISCARD_EXPIRED: u8 = 1;
    pub const JOURNAL: u8 = 2;
    pub const NOTIFY_ARRIVAL: u8 = 4;
    pub const NOTIFY_RECEIPT: u8 = 8;
    pub const NOTIFY_FAILURE: u8 = 16;
    /// Not a sender's: a move sets it on a message that may have been delivered before.
    pub const REPEAT: u8 = 32;
}

/// What most messages do without, so that they pay one byte for it all.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extras {
    pub requests: u8,
    /// The stored body starts with this many bytes of [`Attributes`](crate::Attributes).
    pub attribute_bytes: u32,
    /// Unless it is zero, the lifetime is the time to reach the queue, and grows by this there.
    pub reprieve: u64,
}

/// The start of an [`Envelope`], which is much quicker to decode than all of it.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Glance {
    pub id: MessageId,
    pub arrived: u64,
    lifetime: Option<u64>,
    extras: Option<Extras>,
}

impl Glance {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn decode(mut bytes: &[u8]) -> Result<Self, Error> {
        if FULL {
            return decode(&mut bytes).ok_or(Error::Malformed(Encoding::Envelope));
        }
        // One decoder is less code than two.
        Ok(Envelope::decode(bytes)?.glance())
    }

    #[inline]
    pub fn deadline(&self, timeline: &Timeline) -> Deadline {
        timeline.deadline(self.arrived, self.lifetime)
    }

    pub fn extras(&self) -> Extras {
        self.extras.unwrap_or_default()
    }

    /// Why it is a dead letter once its deadline has passed.
    pub fn expiry(&self) -> Reason {
        if self.extras().reprieve != 0 { Reason::Unreached } else { Reason::Expired }
    }

    /// Puts the messages of two lanes in order. It is exact for one sender on this node.
    pub fn order(&self) -> (u64, u64) {
        (self.arrived, self.id.serial)
    }
}

/// The same form serves on storage and on links. Bytes after the last known field are ignored.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Envelope<'b> {
    pub id: MessageId,
    /// The running time at which this node took it. Zero on a link.
    pub arrived: u64,
    /// Milliseconds that it may live after `arrived`.
    pub lifetime: Option<u64>,
    pub extras: Option<Extras>,
    /// The first node's time of day, right or wrong.
    pub sent: Option<u64>,
    /// How many links it has crossed.
    pub hops: u8,
    /// Empty for this node, or on a link for the sender.
    pub origin: &'b str,
    /// Empty for this node, or on a link for the receiver.
    pub node: &'b str,
    /// Empty for history, whose bytes are dear.
    pub queue: &'b str,
}

impl<'b> Envelope<'b> {
    #[inline]
    pub fn decode(mut bytes: &'b [u8]) -> Result<Self, Error> {
        decode(&mut bytes).ok_or(Error::Malformed(Encoding::Envelope))
    }

    #[inline(always)]
    pub fn glance(&self) -> Glance {
        let Self { id, arrived, lifetime, extras, .. } = *self;
        Glance { id, arrived, lifetime, extras }
    }

    pub fn encode<'o>(&self, buffer: &'o mut [u8; ENVELOPE_BYTES_MAX]) -> Result<&'o [u8], Error> {
        let length =
            crate::encode::encode(self, buffer).ok_or(Error::Malformed(Encoding::Envelope))?;
        Ok(&buffer[..length])
    }

    #[inline]
    pub fn deadline(&self, timeline: &Timeline) -> Deadline {
        timeline.deadline(self.arrived, self.lifetime)
    }

    /// Withdraws the sender's leave to discard the message if its age includes a leap, since a
    /// wrong clock may be what expires it.
    pub fn keep_if_leapt(&mut self, timeline: &Timeline) {
        if let Some(extras) = &mut self.extras
            && timeline.has_leapt_since(self.arrived)
        {
            extras.requests &= !request::DISCARD_EXPIRED;
        }
    }

    pub fn target(&self) -> super::Target<'b> {
        let is_history = (FULL || crate::HISTORY) && self.queue.is_empty();
        super::Target { node: self.node, queue: if is_history { HISTORY } else { self.queue } }
    }

    /// If this is its node, the time to reach the queue no longer applies.
    pub fn grant_reprieve(&mut self) {
        if let Some(extras) = self.extras.as_mut().filter(|_| self.node.is_empty()) {
            let reprieve = core::mem::take(&mut extras.reprieve);
            if let Some(lifetime) = &mut self.lifetime {
                *lifetime = lifetime.saturating_add(reprieve);
            }
        }
    }
}

/// Where a message came from and was going.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Properties<'b> {
    /// The node that first accepted it.
    pub origin: &'b str,
    /// The node that it was sent to.
    pub node: &'b str,
    /// The queue that it was sent to.
    pub queue: &'b str,
    /// The origin's time of day when it was sent, in milliseconds since 1970, if it had a clock.
    pub sent_ms: Option<u64>,
    /// This node's time of day when it came here, likewise.
    pub arrived_ms: Option<u64>,
    /// How long it has left, if it can expire.
    pub time_to_live_ms: Option<u64>,
}
