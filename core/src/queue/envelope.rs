//! What travels with a message's body.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::deadline::Deadline;
use crate::decode::decode;
use crate::store::{ENVELOPE_BYTES_MAX, LANES_PER_QUEUE};

/// Identifies a message for life, on every node that it passes through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct MessageId {
    /// The mount of the node that first accepted it.
    pub(crate) epoch: u64,
    pub(crate) serial: u64,
}

impl fmt::Display for MessageId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}-{}", self.epoch, self.serial)
    }
}

/// From 0 to 7. Higher ones are delivered first, and order holds within each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(u8);

impl Priority {
    /// `None` above 7.
    pub const fn new(level: u8) -> Option<Self> {
        if (level as u32) < LANES_PER_QUEUE { Some(Self(level)) } else { None }
    }

    /// The number from 0 to 7.
    pub const fn level(self) -> u8 {
        self.0
    }

    pub(crate) fn of_lane(lane: u32) -> Self {
        Self((lane % LANES_PER_QUEUE) as u8)
    }

    pub(crate) fn lane_in(self, queue: u32) -> u32 {
        queue * LANES_PER_QUEUE + u32::from(self.0)
    }
}

impl Default for Priority {
    /// 3, as in MSMQ.
    fn default() -> Self {
        Self(3)
    }
}

/// Why a message is a dead letter.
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
    #[error("the next node refused it")]
    Refused = 31,
}

impl Reason {
    /// Codes that this build does not know are plain refusals.
    pub(crate) fn from_code(code: u8) -> Self {
        let known =
            [Self::UnknownQueue, Self::TooLarge, Self::Expired, Self::RoutingLoop, Self::NoRoute];
        known.into_iter().find(|reason| *reason as u8 == code).unwrap_or(Self::Refused)
    }

    /// The note that the store keeps with a dead letter.
    pub(super) fn note(self, priority: Priority) -> u8 {
        (self as u8) << 3 | priority.0
    }

    pub(super) fn from_note(note: u8) -> Option<(Self, Priority)> {
        (note != 0).then(|| (Self::from_code(note >> 3), Priority(note & 7)))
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
    /// The first node's time of day, right or wrong.
    pub sent: Option<u64>,
    /// How many links it has crossed.
    pub hops: u8,
    /// Empty for this node, or on a link for the sender.
    pub origin: &'b str,
    /// Empty for this node, or on a link for the receiver.
    pub node: &'b str,
    pub queue: &'b str,
}

impl<'b> Envelope<'b> {
    /// The id and the deadline alone, which is much quicker than decoding it all.
    #[inline]
    pub fn peek(mut bytes: &[u8]) -> Result<(MessageId, Deadline), Error> {
        let (id, arrived, lifetime): (_, u64, Option<u64>) =
            decode(&mut bytes).ok_or(Error::Invalid)?;
        Ok((id, Deadline::after(arrived, lifetime)))
    }

    #[inline]
    pub fn decode(mut bytes: &'b [u8]) -> Result<Self, Error> {
        decode(&mut bytes).ok_or(Error::Invalid)
    }

    pub fn encode<'o>(&self, buffer: &'o mut [u8; ENVELOPE_BYTES_MAX]) -> Result<&'o [u8], Error> {
        let length = crate::encode::encode(self, buffer).ok_or(Error::Invalid)?;
        Ok(&buffer[..length])
    }

    pub fn deadline(&self) -> Deadline {
        Deadline::after(self.arrived, self.lifetime)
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
}
