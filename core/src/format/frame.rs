//! Frames: the bytes on a link.
//!
//! A frame is a start byte, `length: u16`, a check of the length, the payload, and `crc: u32`. A
//! hello's CRC has a fixed seed. Any other frame's is seeded with both sides' nonces and the count
//! of frames before it. So a frame that is lost, repeated, or from another session shows as an
//! error without costing a byte. After an error, a reader resynchronises at the next hello.

use serde::{Deserialize, Serialize};

use super::restore::{IncarnationStamp, Loss};
use super::store::StoreIdentity;
use crate::checksum::{Crc32c, mix, put_word, word};
use crate::ids::LaneId;

/// A node of version 2 replays or counts what a restored peer lacks, and takes packets.
pub(crate) const PROTOCOL_VERSION: u8 = 2;
/// No UTF-8 text and no TLS record can start with this byte.
const START: u8 = 0xB7;
pub(crate) const PREFIX_BYTES: usize = 4;
const CRC_BYTES: usize = 4;
pub(crate) const FRAMING_BYTES: usize = PREFIX_BYTES + CRC_BYTES;
pub(crate) const HELLO_SEED: u32 = 0;
/// The first byte of a hello's payload.
const HELLO_KIND: u8 = 0;
/// How many kinds of [`Frame`] this build knows.
pub(crate) const KINDS: u8 = 16;
/// The first byte of the answer to any packet, from a node whose host reads none. Its
/// [`Vitals`](crate::Vitals) follow, and then its version of Postroad.
pub(crate) const VITALS_KIND: u8 = 125;
/// The first byte of a payload whose rest is a packet for the host.
pub(crate) const PACKET_KIND: u8 = 126;
/// The first byte of a payload whose rest is a message of the directory.
pub(crate) const DIRECTORY_KIND: u8 = 127;

/// The least room for a frame: enough for any envelope and some of its body.
pub const FRAME_BYTES_MIN: usize = 384;
/// The largest frame.
pub const FRAME_BYTES_MAX: usize = 65_535;

/// Whether a connection that starts with this byte is a link from another node.
pub fn is_link_start(byte: u8) -> bool {
    byte == START
}

/// The size of an invitation's secret.
const SECRET_BYTES: usize = 32;

/// An optional invitation's secret follows the fields, and then a restored store's
/// [`IncarnationStamp`]. With neither, nothing need follow.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello<'b> {
    /// The newest version that the sender speaks. It speaks all older ones too.
    pub version: u8,
    pub nonce: u32,
    /// The other side's nonce, or zero if that has not been heard.
    pub echo: u32,
    pub name: &'b str,
    pub identity: StoreIdentity,
    pub terms: Terms,
    /// The sender's time of day in milliseconds, or zero if it does not vouch for its clock.
    pub time_ms: u64,
}

/// The stamp in the tail of a hello, which is zero if there is none.
pub(crate) fn stamp_in(tail: &[u8]) -> IncarnationStamp {
    let start = if tail.first() == Some(&0) { 1 } else { 1 + SECRET_BYTES };
    super::decode(&mut tail.get(start..).unwrap_or_default()).unwrap_or_default()
}

/// What a receiver can take.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub frame_bytes: u32,
    /// The most bytes of `Data` and `More` frames, and of packets, that may be unanswered.
    pub window_bytes: u32,
    pub body_bytes: u32,
    /// How long the receiver lets the link be idle before it pings.
    pub keep_alive_ms: u32,
}

/// The start of a message. The rest of the payload is the start of its body.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Data<'b> {
    pub lane: LaneId,
    pub number: u64,
    /// `number` less that of the message transmitted before it, or zero if it is the first.
    pub gap: u64,
    /// How many commits the sender has made in its epoch.
    pub commits: u64,
    pub body_bytes: u32,
    #[serde(serialize_with = "super::as_bytes")]
    pub envelope: &'b [u8],
}

/// Every message after `accepted`, up to `through`, is refused. Those transmitted after them will
/// be ignored, so the sender starts the lane again. The checksums of the names of the nodes that
/// the receiver is waiting for may follow the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub lane: LaneId,
    pub accepted: u64,
    pub through: u64,
    /// Below [`Refusal::FOR_NOW`], this is a [`Reason`](crate::Reason) to give up.
    pub code: u8,
}

impl Refusal {
    pub const FOR_NOW: u8 = 64;
    pub const QUEUE_FULL: u8 = 65;
    pub const NODE_FULL: u8 = 66;
    /// The receiver's backlog for the next node is at its quota.
    pub const BACKLOG_FULL: u8 = 67;
}

/// A message that is part-way across, and how many bytes of its body have crossed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub lane: LaneId,
    pub number: u64,
    pub offset: u32,
}

/// A reader skips the frames that it does not know, and the tail of those that it does. So a new
/// field can go after the last of a frame.
///
/// The tail of a `Ready`, `Ping` or `Pong` is a report of what waits for the other side: a count of
/// messages, and then perhaps [`BacklogDetails`]. No tail means that nothing waits.
#[derive(Serialize, Deserialize)]
pub(crate) enum Frame<'b> {
    Hello(#[serde(borrow)] Hello<'b>),
    /// The session is refused or over.
    Goodbye {
        code: u8,
    },
    /// The last message accepted on a stream. With `reclaim`, the receiver is short of room for
    /// streams and would like this one closed.
    Position {
        lane: LaneId,
        epoch: u64,
        number: u64,
        reclaim: bool,
    },
    /// All positions have been given. `partial` is a message that an earlier session began.
    Ready {
        partial: Option<Progress>,
    },
    Data(#[serde(borrow)] Data<'b>),
    /// The payload continues the unfinished message.
    More,
    /// The unfinished message is no more, and the stream passes over it.
    Abandon,
    /// A stream is durable up to `number`, and the window has moved.
    Ack {
        lane: LaneId,
        number: u64,
        consumed: u32,
        commits: u64,
    },
    /// The window has moved.
    Credit {
        consumed: u32,
    },
    Refuse(Refusal),
    /// The sender has nothing unsettled on this stream, so its position may be forgotten.
    Close {
        lane: LaneId,
    },
    Ping,
    Pong,
    /// The sender's time of day in milliseconds, which replaces that of its hello.
    Time {
        time_ms: u64,
    },
    /// All that the receiver has ever lost for good of the sender's messages, and how many of those
    /// an operator has seen.
    Lost {
        total: Loss,
        cleared: u64,
    },
    /// The sender's operator has seen this many of the messages that its store has lost.
    Cleared {
        messages: u64,
    },
}

impl Frame<'_> {
    /// Whether the frame's tail is a report of a backlog.
    pub fn carries_report(&self) -> bool {
        matches!(self, Self::Ready { .. } | Self::Ping | Self::Pong)
    }
}

/// What follows the count of messages in a report, from a node that also reports unasked.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct BacklogDetails {
    pub bytes: u64,
    pub oldest_ms: Option<u64>,
    /// The sender has paused the receiver.
    pub is_held: bool,
    /// The sender dialled for a passing need, and may hang up for good.
    pub is_passing: bool,
}

/// What is at the start of a link's input.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Split<'b> {
    /// More bytes are needed.
    Short,
    /// The first byte does not start a frame of this session.
    Bad,
    /// A frame with this payload, which is not empty.
    Whole(&'b [u8]),
}

/// Finds the payload of the frame at the start of `bytes`. Without a `seed`, only a hello will do.
#[inline]
pub(crate) fn split<'b>(
    bytes: &'b [u8],
    frame_bytes_max: usize,
    seed: Option<u32>,
    crc: &impl Crc32c,
) -> Split<'b> {
    let [START, low, high, check, kind, ..] = *bytes else {
        let may_be_start = bytes.first().is_none_or(|byte| *byte == START);
        return if may_be_start { Split::Short } else { Split::Bad };
    };
    let length = usize::from(u16::from_le_bytes([low, high]));
    if check != length_check(length) || length == 0 || length > frame_bytes_max - FRAMING_BYTES {
        return Split::Bad;
    }
    let seed = if kind == HELLO_KIND { Some(HELLO_SEED) } else { seed };
    let Some(seed) = seed else { return Split::Bad };
    let Some(frame) = bytes.get(..length + FRAMING_BYTES) else { return Split::Short };
    let payload = &frame[PREFIX_BYTES..][..length];
    if word(frame, PREFIX_BYTES + length) == crc.crc32c(seed, payload) {
        Split::Whole(payload)
    } else {
        Split::Bad
    }
}

/// Writes the start of a payload into the frame at the front of `out`, and returns its length.
#[inline]
pub(crate) fn begin(out: &mut [u8], frame: &Frame) -> Option<usize> {
    let end = out.len().checked_sub(CRC_BYTES)?;
    super::encode(frame, out.get_mut(PREFIX_BYTES..end)?)
}

/// Adds to a payload that has `length` bytes so far, if there is room, and returns its new length.
pub(crate) fn append(out: &mut [u8], length: usize, tail: &impl Serialize) -> usize {
    let room = out.get_mut(PREFIX_BYTES + length..).unwrap_or_default();
    length + super::encode(tail, room).unwrap_or(0)
}

/// Completes the frame at the front of `out`, whose payload is in place, and returns its size.
#[inline]
pub(crate) fn finish(out: &mut [u8], length: usize, seed: u32, crc: &impl Crc32c) -> usize {
    let [low, high] = (length as u16).to_le_bytes();
    out[..PREFIX_BYTES].copy_from_slice(&[START, low, high, length_check(length)]);
    let check = crc.crc32c(seed, &out[PREFIX_BYTES..][..length]);
    put_word(out, PREFIX_BYTES + length, check);
    length + FRAMING_BYTES
}

/// The byte that follows a length, so that noise seldom makes a reader wait for a long frame.
pub(crate) fn length_check(length: usize) -> u8 {
    mix(START.into(), length as u32) as u8
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::SoftwareCrc;

    #[test]
    fn a_frame_is_whole_only_with_all_its_bytes_and_its_own_seed() {
        let mut out = [0; FRAME_BYTES_MIN];
        let length = begin(&mut out, &Frame::Credit { consumed: 300 }).unwrap();
        let size = finish(&mut out, length, 7, &SoftwareCrc);
        let read = |bytes, seed| split(bytes, FRAME_BYTES_MIN, seed, &SoftwareCrc);

        assert_eq!(read(&out[..size], Some(7)), Split::Whole(&[8, 0xAC, 2]));
        assert!((0..size).all(|cut| read(&out[..cut], Some(7)) == Split::Short));
        assert_eq!(read(&out[..size], Some(8)), Split::Bad);
        assert_eq!(read(&out[..size], None), Split::Bad);
        assert_eq!(read(&out[1..size], Some(7)), Split::Bad);
    }

    #[test]
    fn the_count_of_kinds_is_one_past_the_last_frame() {
        let mut out = [0; FRAME_BYTES_MIN];
        begin(&mut out, &Frame::Cleared { messages: 1 }).unwrap();
        assert_eq!(out[PREFIX_BYTES] + 1, KINDS);
        assert!(crate::format::decode::<Frame>(&mut &[KINDS, 0, 0, 0, 0][..]).is_none());
    }
}
