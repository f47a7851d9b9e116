//! The body of a history message: a short head, and then samples or a note.
//!
//! The head is not compressed, so that a node can drop a message and name its gap, or pass it on,
//! without unpacking it.

use serde::{Deserialize, Serialize};

use super::batch::{Batch, FULL, hash};
use super::codec::{self, unzigzag, zigzag};
use crate::decode::decode;
use crate::encode::encode;
use crate::{Encoding, Error, NodeName};

/// Forwarding stops after this many nodes, whatever they are.
pub(super) const PATH_MAX: usize = 15;
/// The numbers, a node's name and a path.
pub(super) const HEAD_BYTES_MAX: usize = 56 + 55 + 1 + 4 * PATH_MAX;
/// The largest history message that any node makes.
pub const MESSAGE_BYTES_MAX: usize = 1 << 20;

/// What a head says follows it. New kinds take new numbers, and a reader keeps those that it does
/// not know.
pub(super) mod kind {
    pub const PLAIN: u8 = 0;
    pub const PACKED: u8 = 1;
    pub const CLOCK: u8 = 2;
    pub const REQUEST: u8 = 3;
    pub const FILLED: u8 = 4;
    /// This and those above are gaps, by their cause.
    pub const GAP: u8 = 32;
    pub const BITS: u32 = 6;
}

/// A range of times, both ends included, and how many samples are concerned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub struct Extent {
    pub from: i64,
    pub to: i64,
    pub samples: u64,
}

impl Extent {
    /// A range whose samples have not been counted.
    pub const fn between(from: i64, to: i64) -> Self {
        Self { from, to, samples: 0 }
    }

    /// As a record holds it.
    pub(super) fn to_numbers(self) -> [u64; 3] {
        [self.from.cast_unsigned(), self.to.cast_unsigned(), self.samples]
    }

    pub(super) fn from_numbers([from, to, samples]: [u64; 3]) -> Self {
        Self { from: from.cast_signed(), to: to.cast_signed(), samples }
    }

    /// Takes in another. One with no samples covers nothing.
    pub(super) fn cover(&mut self, other: &Self) {
        if self.samples == 0 {
            *self = *other;
        } else if other.samples > 0 {
            (self.from, self.to) = (self.from.min(other.from), self.to.max(other.to));
            self.samples = self.samples.saturating_add(other.samples);
        }
    }
}

/// Why samples were not forwarded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Cause {
    /// They stayed queued for longer than the expiration.
    Expired,
    /// The backlog was at its limit.
    Backlog,
    /// The queue was purged.
    Purged,
    /// A queue in memory did not outlive its node.
    Crash,
    /// A node on the way had no room to pass them on, or a newer one gave another cause.
    #[default]
    Other,
    /// The destination was out of the source's settings for a time.
    Stopped,
    /// The node's own database was full or unusable. The gap's destination is the node itself.
    Database,
}

impl Cause {
    pub(super) fn from_code(code: u8) -> Self {
        use Cause::{Backlog, Crash, Database, Expired, Other, Purged, Stopped};
        let known = [Expired, Backlog, Purged, Crash, Other, Stopped, Database];
        known.get(usize::from(code)).copied().unwrap_or_default()
    }

    /// One word for it.
    pub fn as_str(self) -> &'static str {
        ["expired", "backlog", "purged", "crash", "other", "stopped", "database"][self as usize]
    }
}

/// A head as it is stored.
#[derive(Serialize, Deserialize)]
struct Stored<'b> {
    /// The kind, and above it the unit of the two times: 1,000 to that power of nanoseconds.
    kind: u8,
    samples: u64,
    from: u64,
    span: u64,
    /// Less the last time in microseconds, which it is close to when samples are fresh.
    version: u64,
    #[serde(borrow)]
    rest: Option<(u64, &'b str, &'b [u8])>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Head<'b> {
    pub kind: u8,
    pub extent: Extent,
    /// Orders the source's writes. That of samples is that of the last one written.
    pub version: u64,
    /// Unless it is zero, the times are the uptime of this boot.
    pub boot: u64,
    /// The node that recorded it, or nothing if that is the one that sent it.
    pub source: &'b str,
    /// The hashes of the names of the nodes between those two.
    pub path: &'b [u8],
}

impl<'b> Head<'b> {
    /// Takes a head off the front of `bytes`.
    pub fn take(bytes: &mut &'b [u8]) -> Result<Self, Error> {
        let stored: Stored = decode(bytes).ok_or(Error::Malformed(Encoding::Samples))?;
        let unit = 1000_i64.pow((stored.kind >> kind::BITS).into());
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
        let (mut from, mut to, mut power) = (extent.from, extent.to, 0);
        while power < 3 && from % 1000 == 0 && to % 1000 == 0 {
            (from, to, power) = (from / 1000, to / 1000, power + 1);
        }
        let stored = Stored {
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
}

/// What [`Batch::pack`] wrote.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Packed {
    /// The length of all of it.
    pub bytes: usize,
    /// How much of that is the names of points.
    pub name_bytes: usize,
}

impl Batch<'_> {
    /// The times that it covers.
    pub fn extent(&self) -> Extent {
        let mut extent = Extent { from: i64::MAX, to: i64::MIN, samples: self.row_count.into() };
        for row in &self.rows[..self.len()] {
            (extent.from, extent.to) = (extent.from.min(row.time), extent.to.max(row.time));
        }
        extent
    }

    /// Compresses the samples into `out`, as the body of a message that needs no other to be read.
    /// It is [`Error::TooLarge`] if they do not fit.
    #[doc(hidden)]
    pub fn pack(&mut self, out: &mut [u8]) -> Result<Packed, Error> {
        let (mut buffer, extent) = ([0; HEAD_BYTES_MAX], self.extent());
        let version = (extent.to / 1000).cast_unsigned();
        let head = Head { kind: kind::PACKED, extent, version, ..Head::default() };
        let head = head.encode(&mut buffer);
        let (start, rest) = out.split_at_mut_checked(head.len()).ok_or(Error::TooLarge)?;
        start.copy_from_slice(head);
        let (length, nameless) = codec::encode(self, &extent, rest);
        let packed = Packed { bytes: head.len() + length, name_bytes: length - nameless };
        if length <= rest.len() { Ok(packed) } else { Err(Error::TooLarge) }
    }

    /// Replaces the samples with those of a message. After an error there are none.
    #[doc(hidden)]
    pub fn unpack(&mut self, mut body: &[u8]) -> Result<(), Error> {
        self.clear();
        let head = Head::take(&mut body)?;
        self.unpack_payload(&head, body)
    }

    pub(super) fn unpack_payload(&mut self, head: &Head, payload: &[u8]) -> Result<(), Error> {
        self.clear();
        match head.kind {
            _ if head.extent.samples > self.rows.len() as u64 => Err(FULL),
            kind::PLAIN => self.read_plain(payload, 0, usize::MAX),
            kind::PACKED => codec::decode(self, &head.extent, payload),
            _ => Err(Error::Malformed(Encoding::Samples)),
        }
        .inspect_err(|_| self.clear())
    }

    /// Writes the samples uncompressed, as [`Node::record_encoded`](crate::Node::record_encoded)
    /// takes them, and returns the length. They always fit in [`MESSAGE_BYTES_MAX`].
    pub fn encode(&mut self, out: &mut [u8]) -> Result<usize, Error> {
        Some(self.write_plain(out)).filter(|length| *length <= out.len()).ok_or(Error::TooLarge)
    }
}
