//! Frames: the bytes on a link.
//!
//! A frame is a start byte, `length: u16`, a check of the length, the payload, and `crc: u32`. A
//! hello's CRC has a fixed seed. Any other frame's is seeded with both sides' nonces and the count
//! of frames before it, so a frame that is lost, repeated, or from another session shows as an
//! error without costing a byte. After an error, a reader hunts for the next hello.

use serde::{Deserialize, Serialize};

use crate::checksum::{extend, mix, put_word, word};
use crate::full::FULL;
use crate::store::{Disk, Lineage};

pub(super) const PROTOCOL_VERSION: u8 = 1;
/// It cannot start UTF-8 text, or a TLS record.
const START: u8 = 0xB7;
pub(super) const PREFIX_BYTES: usize = 4;
pub(super) const FRAMING_BYTES: usize = PREFIX_BYTES + 4;
pub(super) const HELLO_SEED: u32 = 0;

/// The least room for a frame: enough for any envelope and some of its body.
pub const FRAME_BYTES_MIN: usize = 384;
/// The largest frame.
pub const FRAME_BYTES_MAX: usize = 65_535;

/// Whether a connection that starts with this byte is a link from another node.
pub fn is_link_start(byte: u8) -> bool {
    byte == START
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello<'b> {
    /// The newest version that the sender speaks. It speaks all older ones too.
    pub version: u8,
    pub nonce: u32,
    /// The other side's nonce, or zero if it has not been heard.
    pub echo: u32,
    pub name: &'b str,
    pub lineage: Lineage,
    pub terms: Terms,
    /// The sender's time of day in milliseconds, or zero if it does not vouch for its clock.
    pub time_ms: u64,
}

/// What a receiver can take.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Terms {
    pub frame_bytes: u32,
    /// The most bytes of `Data` and `More` frames that may be unanswered.
    pub window_bytes: u32,
    pub body_bytes: u32,
    /// How long it lets the link be idle before it pings.
    pub keep_alive_ms: u32,
}

/// The start of a message. The rest of the payload is the start of its body.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Data<'b> {
    pub lane: u32,
    pub number: u64,
    /// `number` less that of the message transmitted before it, or zero if it is the first.
    pub gap: u64,
    /// How many commits the sender has made in its epoch.
    pub commits: u64,
    pub body_bytes: u32,
    #[serde(serialize_with = "crate::encode::in_one_piece")]
    pub envelope: &'b [u8],
}

/// Every message after `accepted`, up to `through`, is refused. Those transmitted after them will
/// be ignored, so the sender starts the lane again.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Refusal {
    pub lane: u32,
    pub accepted: u64,
    pub through: u64,
    /// Below [`Refusal::FOR_NOW`], a [`Reason`](crate::Reason) to give up.
    pub code: u8,
}

impl Refusal {
    pub const FOR_NOW: u8 = 64;
    pub const QUEUE_FULL: u8 = 65;
    pub const NODE_FULL: u8 = 66;
    /// The receiver's backlog for the next node is at its quota.
    pub const BACKLOG_FULL: u8 = 67;
}

/// A message of which the receiver has this many bytes from an earlier session.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Progress {
    pub lane: u32,
    pub number: u64,
    pub offset: u32,
}

/// Variants are numbered by position. New ones go at the end and new fields after the last, since
/// a reader skips frames that it does not know and the tail of those that it does.
#[derive(Serialize, Deserialize)]
pub(super) enum Frame<'b> {
    Hello(#[serde(borrow)] Hello<'b>),
    /// The session is refused or over.
    Goodbye {
        code: u8,
    },
    /// The last message accepted on a stream. With `reclaim`, the receiver is short of room for
    /// streams and would like this one closed.
    Position {
        lane: u32,
        epoch: u64,
        number: u64,
        reclaim: bool,
    },
    /// All positions have been given.
    Ready {
        partial: Option<Progress>,
    },
    Data(#[serde(borrow)] Data<'b>),
    /// The payload continues the unfinished message.
    More,
    /// The unfinished message is no more; the stream passes over it.
    Abandon,
    /// A stream is durable up to `number`, and the window has moved.
    Ack {
        lane: u32,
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
        lane: u32,
    },
    Ping,
    Pong,
    /// The sender's time of day in milliseconds, which replaces that of its hello.
    Time {
        time_ms: u64,
    },
}

/// How many kinds of [`Frame`] this build knows.
pub(super) const KINDS: u8 = 14;
/// Starts a payload whose rest is a [`Rider`](super::Rider)'s.
pub(super) const RIDER: u8 = 127;

pub(super) enum Split<'b> {
    /// More bytes are needed.
    Short,
    Bad,
    Whole(&'b [u8]),
}

/// A server's storage has the processor work it out.
#[inline(always)]
fn crc(disk: &Disk, seed: u32, payload: &[u8]) -> u32 {
    if FULL { disk.crc(seed, payload) } else { extend(seed, payload) }
}

/// Finds the payload of the frame at the start of `bytes`. Without a `seed`, only a hello will do.
pub(super) fn split<'b>(
    bytes: &'b [u8],
    frame_bytes_max: usize,
    seed: Option<u32>,
    disk: &Disk,
) -> Split<'b> {
    let [START, low, high, check, first, ..] = *bytes else {
        return if bytes.first().is_none_or(|byte| *byte == START) {
            Split::Short
        } else {
            Split::Bad
        };
    };
    let length = usize::from(u16::from_le_bytes([low, high]));
    let seed = if first == 0 { Some(HELLO_SEED) } else { seed };
    let plausible =
        check == length_check(length) && (1..=frame_bytes_max - FRAMING_BYTES).contains(&length);
    let Some(seed) = seed.filter(|_| plausible) else { return Split::Bad };
    let Some(frame) = bytes.get(..length + FRAMING_BYTES) else { return Split::Short };
    let payload = &frame[PREFIX_BYTES..][..length];
    if word(frame, PREFIX_BYTES + length) == crc(disk, seed, payload) {
        Split::Whole(payload)
    } else {
        Split::Bad
    }
}

/// Writes the start of a payload into the frame at the front of `out`, and returns its length.
pub(super) fn begin(out: &mut [u8], frame: &Frame) -> Option<usize> {
    let end = out.len().checked_sub(4)?;
    crate::encode::encode(frame, out.get_mut(PREFIX_BYTES..end)?)
}

/// Completes the frame at the front of `out`, whose payload is in place, and returns its size.
pub(super) fn finish(out: &mut [u8], length: usize, seed: u32, disk: &Disk) -> usize {
    out[..PREFIX_BYTES].copy_from_slice(&[
        START,
        length as u8,
        (length >> 8) as u8,
        length_check(length),
    ]);
    let crc = crc(disk, seed, &out[PREFIX_BYTES..][..length]);
    put_word(out, PREFIX_BYTES + length, crc);
    length + FRAMING_BYTES
}

pub(super) fn length_check(length: usize) -> u8 {
    mix(START.into(), length as u32) as u8
}
