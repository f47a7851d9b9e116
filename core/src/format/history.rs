//! History's frozen layouts: its logged records, and the head that opens each message.
//!
//! The head is not compressed, so that a node can drop a message and name its gap, or pass the
//! message on, without unpacking it. The payloads of samples are in `plain` and `codec`.

use serde::{Deserialize, Serialize};

use super::{LogRecord, SERIAL_MAX, decode, encode, section};
use crate::history::{Extent, hash, unzigzag, zigzag};
use crate::{Encoding, Error, NodeName};

/// Forwarding stops after this many nodes, whatever they are.
pub(crate) const PATH_MAX: usize = 15;
/// The numbers, a node's name and a path.
pub(crate) const HEAD_BYTES_MAX: usize = 56 + 55 + 1 + 4 * PATH_MAX;
/// The largest history message that any node makes.
pub const MESSAGE_BYTES_MAX: usize = 1 << 20;

/// A clock note whose boot has this bit is a reset. No real boot has the bit.
pub(crate) const RESET_BOOT: u64 = 1 << 63;
/// Opens the file of a saved queue. The last byte is the version.
pub(crate) const SAVED_MAGIC: &[u8; 5] = b"PHFQ\x01";

/// What follows a head. New kinds take new numbers, and a reader keeps those that it does
/// not know.
pub(crate) mod kind {
    pub const PLAIN: u8 = 0;
    pub const PACKED: u8 = 1;
    pub const CLOCK: u8 = 2;
    pub const REQUEST: u8 = 3;
    pub const FILLED: u8 = 4;
    /// The payload is a pattern of points. The extent has the times, and counts one sample.
    pub const DELETE: u8 = 5;
    /// The kinds from this number up are gaps, one for each cause.
    pub const GAP: u8 = 32;
    pub const BITS: u32 = 6;
}

/// What history keeps in the log and the checkpoints.
///
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum HistoryRecord<'b> {
    /// The last version given, and how many samples have ever been written.
    Written {
        version: u64,
        samples: u64,
    },
    /// How far the database has got.
    Followed([u64; 2]),
    Added {
        id: u32,
        name: &'b str,
    },
    Removed {
        id: u32,
    },
    Advanced {
        id: u32,
        progress: Progress,
    },
    /// A destination's gap of cause `which`, or with 5 all that it has queued in memory. The times
    /// are stored as unsigned numbers.
    Covered {
        id: u32,
        which: u8,
        from: u64,
        to: u64,
        samples: u64,
    },
    /// Unless `token` is zero, the saved queue that has this token has not been loaded.
    Saved {
        id: u32,
        token: u64,
    },
    MainBucket(&'b str),
    /// Whether a destination is stopped, and the extent that it has missed by that.
    Stopped {
        id: u32,
        phase: Phase,
        unsent: [u64; 3],
    },
    /// The extent that a stalled database has missed, and has not been told of.
    Missed([u64; 3]),
}

impl LogRecord for HistoryRecord<'_> {
    const SECTION: u8 = section::HISTORY;

    fn is_plausible(&self) -> bool {
        !matches!(self, Self::Added { id, .. } if *id > SERIAL_MAX)
    }
}

/// How far a destination has got through the inbox.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The next message to look at in each lane of the inbox.
    pub position: [u64; 2],
    /// How many samples of the next write are no longer pending.
    pub skipped: u32,
    /// How many samples of all writes are no longer pending.
    pub taken: u64,
}

/// Whether a destination is given samples.
///
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// Samples are forwarded. Any that are unsent have still to be made a gap.
    #[default]
    Forwarding,
    Stopped,
    /// The unsent samples are a gap, and the database has still to be asked for them.
    Refilling,
    /// Samples are forwarded. The unsent ones were lost in a restore, and have still to be made a gap.
    Restored,
}

/// A head as it is stored.
#[derive(Serialize, Deserialize)]
struct StoredHead<'b> {
    /// The kind, and above it the unit of the two times: 1,000 to that power of nanoseconds.
    kind: u8,
    samples: u64,
    from: u64,
    span: u64,
    /// The version less the last time in microseconds. The two are close when samples are fresh.
    version: u64,
    #[serde(borrow)]
    rest: Option<(u64, &'b str, &'b [u8])>,
}

/// What a history message says about its payload.
#[derive(Clone, Copy, Default)]
pub(crate) struct Head<'b> {
    pub kind: u8,
    pub extent: Extent,
    /// Orders the source's writes. For samples, this is the version of the last one written.
    pub version: u64,
    /// Unless `boot` is zero, the times are the uptime of this boot.
    pub boot: u64,
    /// The node that recorded the payload, or nothing if that is the sender.
    pub source: &'b str,
    /// The hashes of the names of the nodes between the source and the sender.
    pub path: &'b [u8],
}

impl<'b> Head<'b> {
    /// Takes a head off the front of `bytes`.
    pub fn take(bytes: &mut &'b [u8]) -> Result<Self, Error> {
        let stored: StoredHead = decode(bytes).ok_or(Error::Malformed(Encoding::Samples))?;
        let unit = 1000_u64.pow((stored.kind >> kind::BITS).into()).cast_signed();
        let from = unzigzag(stored.from).wrapping_mul(unit);
        let to = from.wrapping_add(stored.span.cast_signed().wrapping_mul(unit));
        let (boot, source, path) = stored.rest.unwrap_or_default();
        if path.len() > 4 * PATH_MAX || !source.is_empty() && !NodeName::is_canonical(source) {
            return Err(Error::Malformed(Encoding::Samples));
        }
        Ok(Self {
            kind: stored.kind % (1 << kind::BITS),
            extent: Extent { from, to, samples: stored.samples },
            version: unzigzag(stored.version).wrapping_add(to / 1000).cast_unsigned(),
            boot,
            source,
            path,
        })
    }

    pub fn encode<'o>(&self, out: &'o mut [u8; HEAD_BYTES_MAX]) -> &'o [u8] {
        let Self { extent, boot, source, path, .. } = *self;
        let mut from = extent.from;
        let mut to = extent.to;
        let mut power = 0;
        while power < 3 && from % 1000 == 0 && to % 1000 == 0 {
            from /= 1000;
            to /= 1000;
            power += 1;
        }
        let stored = StoredHead {
            kind: self.kind | power << kind::BITS,
            samples: extent.samples,
            from: zigzag(from),
            span: to.wrapping_sub(from).cast_unsigned(),
            version: zigzag(self.version.cast_signed().wrapping_sub(extent.to / 1000)),
            rest: (boot != 0 || !source.is_empty()).then_some((boot, source, path)),
        };
        let length = encode(&stored, out).unwrap_or(0);
        &out[..length]
    }

    /// Whether `node` is the source that the head names, or is on its path.
    pub fn has_visited(&self, node: &NodeName) -> bool {
        let step = hash(node.as_str().as_bytes()).to_le_bytes();
        self.source == node.as_str() || self.path.as_chunks().0.contains(&step)
    }

    pub fn has_samples(&self) -> bool {
        self.kind <= kind::PACKED
    }

    /// Whether this is a deletion. A device makes none, and passes on others' as it would any note.
    pub fn is_deletion(&self) -> bool {
        cfg!(feature = "full") && self.kind == kind::DELETE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_reads_back_and_leaves_its_payload() {
        let extent = Extent { from: -3_000_000, to: 9_000_000, samples: 7 };
        let head = Head { extent, version: 41, boot: 5, source: "A.SITE", ..Head::default() };
        let body = [head.encode(&mut [0; HEAD_BYTES_MAX]), b"payload"].concat();
        let mut rest = &body[..];
        let read = Head::take(&mut rest).unwrap();
        assert_eq!((read.extent, read.version, read.boot, read.source), (extent, 41, 5, "A.SITE"));
        assert_eq!(rest, b"payload");
    }

    #[test]
    fn an_implausible_destination_is_a_bad_record() {
        let mut bytes = [0; 16];
        let length = encode(&HistoryRecord::Added { id: u32::MAX, name: "A" }, &mut bytes).unwrap();
        assert_eq!(
            super::super::take_record::<HistoryRecord>(&mut &bytes[..length]).err(),
            Some(Error::BadRecord)
        );
    }
}
