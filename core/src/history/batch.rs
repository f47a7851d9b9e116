//! Samples held in lent memory, on their way into or out of a message.
//!
//! Rows are in the order that they were added, and those of one point are also chained together, so
//! nothing is ever sorted or moved.

use super::{Extent, POINT_BYTES_MAX, Sample, TEXT_BYTES_MAX, Value, codec, plain};
use crate::format::history::{HEAD_BYTES_MAX, Head, kind as message_kind};
use crate::{Argument, Encoding, Error, Limit};

/// The most samples in one message. A receiver must have room for this many.
pub const SAMPLES_MAX: usize = 1 << 14;
/// The most bytes of names and text in one message, counting one more for each.
pub const BATCH_TEXT_BYTES_MAX: usize = 1 << 18;

/// Follows each name and text. This byte is never part of UTF-8.
pub(super) const END: u8 = 0xFF;
/// The position of no row or series.
pub(super) const NONE: u16 = u16::MAX;
pub(super) const NO_ROOM: Error = Error::Limit(Limit::Samples);

pub(super) mod kind {
    pub const FLOAT: u8 = 0;
    pub const INTEGER: u8 = 1;
    pub const BOOLEAN: u8 = 2;
    pub const TEXT: u8 = 3;
}

/// Room for one sample of a [`Batch`].
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Row {
    pub(super) time: i64,
    /// The value, or where its text starts.
    pub(super) bits: u64,
    pub(super) quality: u32,
    /// The next row of its point.
    pub(super) next: u16,
    /// The position of its series, times four, plus its kind.
    owner: u16,
}

impl Row {
    pub(super) fn kind(&self) -> u8 {
        (self.owner & 3) as u8
    }

    pub(super) fn set_kind(&mut self, kind: u8) {
        self.owner = self.owner & !3 | u16::from(kind);
    }

    pub(super) fn series(&self) -> u16 {
        self.owner >> 2
    }
}

/// Room for one point of a [`Batch`].
#[derive(Clone, Copy, Default)]
pub struct Series {
    /// Where its name starts.
    pub(super) name: u32,
    pub(super) first: u16,
    last: u16,
    /// How many rows the point has: zero if its samples did not fit, or were passed over.
    pub(super) rows: u16,
    /// The position of its bucket, and the series that was there before it.
    hash: u16,
    chain: u16,
    /// `bucket` and `alias` belong to the slot, not to the series in it: the newest series whose `hash` is
    /// this position, and the one that the payload being read or written calls by this number.
    bucket: u16,
    pub(super) alias: u16,
}

/// Samples on their way into or out of a message.
#[derive(Default)]
pub struct Batch<'a> {
    pub(super) rows: &'a mut [Row],
    pub(super) series: &'a mut [Series],
    pub(super) text: &'a mut [u8],
    pub(super) row_count: u16,
    pub(super) series_count: u16,
    pub(super) text_bytes: u32,
}

/// What [`Batch::pack`] wrote.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Packed {
    /// The length of the whole body.
    pub bytes: usize,
    /// How much of the body is the names of points.
    pub name_bytes: usize,
}

/// The rows of one point, in order.
#[derive(Clone)]
pub(super) struct Chain<'b> {
    rows: &'b [Row],
    next: u16,
}

impl<'b> Iterator for Chain<'b> {
    type Item = &'b Row;

    #[inline]
    fn next(&mut self) -> Option<&'b Row> {
        self.rows.get(usize::from(self.next)).inspect(|row| self.next = row.next)
    }
}

/// The bytes from `start` to the next [`END`].
pub(super) fn string(text: &[u8], start: u32) -> &[u8] {
    let rest = text.get(start as usize..).unwrap_or_default();
    &rest[..rest.iter().position(|byte| *byte == END).unwrap_or(rest.len())]
}

impl<'a> Batch<'a> {
    /// An empty batch, with room for as many samples as `rows`, as many points as `series`, and
    /// their names and text. What is beyond [`SAMPLES_MAX`] and [`BATCH_TEXT_BYTES_MAX`] is not used.
    pub fn new(rows: &'a mut [Row], series: &'a mut [Series], text: &'a mut [u8]) -> Self {
        fn cut<T>(slots: &mut [T], limit: usize) -> &mut [T] {
            slots.split_at_mut(limit.min(slots.len())).0
        }
        let series = cut(series, SAMPLES_MAX);
        series.iter_mut().for_each(|slot| slot.bucket = NONE);
        let rows = cut(rows, SAMPLES_MAX);
        let text = cut(text, BATCH_TEXT_BYTES_MAX);
        Self { rows, series, text, ..Self::default() }
    }

    /// How many samples the batch holds.
    pub fn len(&self) -> usize {
        self.row_count.into()
    }

    /// Whether the batch holds no samples.
    pub fn is_empty(&self) -> bool {
        self.row_count == 0
    }

    /// Empties the batch.
    pub fn clear(&mut self) {
        for at in 0..self.series_count.into() {
            let hash = self.series[at].hash;
            self.series[usize::from(hash)].bucket = NONE;
        }
        self.row_count = 0;
        self.series_count = 0;
        self.text_bytes = 0;
    }

    /// Adds a sample. Returns [`Limit::Samples`] if there is no room, and [`Error::Invalid`] if the
    /// name is empty, or it or the text is too long.
    pub fn push(&mut self, sample: &Sample) -> Result<(), Error> {
        let series = self.intern(sample.point)?;
        self.push_to(series, sample.time, sample.value, sample.quality)
    }

    /// The samples in the order that they were added, which is point by point after unpacking.
    pub fn samples(&self) -> impl Iterator<Item = Sample<'_>> {
        let sample = |row: &Row| self.sample(self.name(row.series()), row);
        self.rows[..self.len()].iter().map(sample)
    }

    /// Each point, with its samples in the order that they were added.
    pub fn points(&self) -> impl Iterator<Item = (&str, impl Iterator<Item = Sample<'_>>)> {
        let used = (0..self.series_count).filter(|at| self.series[usize::from(*at)].rows > 0);
        used.map(move |at| {
            let name = self.name(at);
            let rows = self.chain(self.series[usize::from(at)].first);
            (name, rows.map(move |row| self.sample(name, row)))
        })
    }

    /// The rows of one point, from `first` on.
    pub(super) fn chain(&self, first: u16) -> Chain<'_> {
        Chain { rows: self.rows, next: first }
    }

    fn name(&self, series: u16) -> &str {
        self.text_at(self.series[usize::from(series)].name)
    }

    /// All text was checked on its way in.
    fn text_at(&self, start: u32) -> &str {
        str::from_utf8(string(self.text, start)).unwrap_or_default()
    }

    fn sample<'s>(&'s self, point: &'s str, row: &Row) -> Sample<'s> {
        let value = match row.kind() {
            kind::FLOAT => Value::Float(f64::from_bits(row.bits)),
            kind::INTEGER => Value::Integer(row.bits.cast_signed()),
            kind::BOOLEAN => Value::Boolean(row.bits != 0),
            _ => Value::Text(self.text_at(row.bits as u32)),
        };
        Sample { point, time: row.time, value, quality: row.quality }
    }

    /// The position of the series that has this name, which is added if it is new.
    pub(super) fn intern(&mut self, name: &str) -> Result<u16, Error> {
        let name = name.as_bytes();
        if name.is_empty() || name.len() > POINT_BYTES_MAX {
            return Err(Error::Invalid(Argument::Sample));
        }
        let hash = hash(name).checked_rem(self.series.len() as u32).ok_or(NO_ROOM)? as u16;
        let newest = self.series[usize::from(hash)].bucket;
        let mut at = newest;
        while let Some(series) = self.series.get(usize::from(at)) {
            let stored =
                self.text.get(series.name as usize..).and_then(|rest| rest.get(..=name.len()));
            if stored.and_then(<[u8]>::split_last) == Some((&END, name)) {
                return Ok(at);
            }
            at = series.chain;
        }
        let start = self.put_text(name)?;
        let at = self.add_series()?;
        let series = &mut self.series[usize::from(at)];
        series.name = start;
        series.hash = hash;
        series.chain = newest;
        self.series[usize::from(hash)].bucket = at;
        Ok(at)
    }

    /// Adds a series that has no name yet.
    pub(super) fn add_series(&mut self) -> Result<u16, Error> {
        let series = self.series.get_mut(usize::from(self.series_count)).ok_or(NO_ROOM)?;
        series.first = NONE;
        series.rows = 0;
        series.hash = 0;
        self.series_count += 1;
        Ok(self.series_count - 1)
    }

    fn put_text(&mut self, bytes: &[u8]) -> Result<u32, Error> {
        let start = self.text_bytes;
        let room =
            self.text.get_mut(start as usize..=start as usize + bytes.len()).ok_or(NO_ROOM)?;
        room[..bytes.len()].copy_from_slice(bytes);
        room[bytes.len()] = END;
        self.text_bytes += room.len() as u32;
        Ok(start)
    }

    #[inline]
    pub(super) fn push_to(
        &mut self,
        series: u16,
        time: i64,
        value: Value,
        quality: u32,
    ) -> Result<(), Error> {
        let (kind, bits) = match value {
            Value::Float(value) => (kind::FLOAT, value.to_bits()),
            Value::Integer(value) => (kind::INTEGER, value.cast_unsigned()),
            Value::Boolean(value) => (kind::BOOLEAN, value.into()),
            Value::Text(text) if text.len() > TEXT_BYTES_MAX => {
                return Err(Error::Invalid(Argument::Sample));
            }
            Value::Text(text) => (kind::TEXT, self.put_text(text.as_bytes())?.into()),
        };
        let row = self.add_row(series, time)?;
        row.bits = bits;
        row.quality = quality;
        row.set_kind(kind);
        Ok(())
    }

    #[inline]
    pub(super) fn add_row(&mut self, series: u16, time: i64) -> Result<&mut Row, Error> {
        let at = self.row_count;
        let owner = &mut self.series[usize::from(series)];
        *self.rows.get_mut(usize::from(at)).ok_or(NO_ROOM)? =
            Row { time, bits: 0, quality: 0, next: NONE, owner: series << 2 };
        match owner.rows {
            0 => owner.first = at,
            _ => self.rows[usize::from(owner.last)].next = at,
        }
        owner.last = at;
        owner.rows += 1;
        self.row_count = at + 1;
        Ok(&mut self.rows[usize::from(at)])
    }

    /// The times that the samples cover.
    pub fn extent(&self) -> Extent {
        let mut extent = Extent { from: i64::MAX, to: i64::MIN, samples: self.row_count.into() };
        for row in &self.rows[..self.len()] {
            extent.from = extent.from.min(row.time);
            extent.to = extent.to.max(row.time);
        }
        extent
    }

    /// Compresses the samples into `out`, as the body of a message that needs no other to be read.
    /// Returns [`Error::TooLarge`] if they do not fit.
    #[doc(hidden)]
    pub fn pack(&mut self, out: &mut [u8]) -> Result<Packed, Error> {
        let mut buffer = [0; HEAD_BYTES_MAX];
        let extent = self.extent();
        let version = (extent.to / 1000).cast_unsigned();
        let head = Head { kind: message_kind::PACKED, extent, version, ..Head::default() };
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
        self.unpack_payload(&head, body).map(drop)
    }

    /// Returns what the payload has after its samples.
    pub(super) fn unpack_payload<'p>(
        &mut self,
        head: &Head,
        payload: &'p [u8],
    ) -> Result<&'p [u8], Error> {
        self.clear();
        match head.kind {
            _ if head.extent.samples > self.rows.len() as u64 => Err(NO_ROOM),
            message_kind::PLAIN => plain::read(self, payload, 0, usize::MAX).map(|()| &[][..]),
            message_kind::PACKED => codec::decode(self, &head.extent, payload),
            _ => Err(Error::Malformed(Encoding::Samples)),
        }
        .inspect_err(|_| self.clear())
    }

    /// Writes the samples uncompressed, as [`Node::record_encoded`](crate::Node::record_encoded)
    /// takes them, and returns the length. The samples always fit in [`MESSAGE_BYTES_MAX`](super::MESSAGE_BYTES_MAX).
    pub fn encode(&mut self, out: &mut [u8]) -> Result<usize, Error> {
        let length = plain::write(self, out);
        if length <= out.len() { Ok(length) } else { Err(Error::TooLarge) }
    }
}

/// Four bytes at a time, since a writer hashes a name for every sample.
pub(crate) fn hash(bytes: &[u8]) -> u32 {
    let step = |hash: u32, word: u32| (hash.rotate_left(7) ^ word).wrapping_mul(0x9E37_79B1);
    let (words, rest) = bytes.as_chunks();
    let hash = words.iter().fold(0, |hash, word| step(hash, u32::from_le_bytes(*word)));
    crate::checksum::mix(rest.iter().fold(hash, |hash, byte| step(hash, (*byte).into())), 0)
}
