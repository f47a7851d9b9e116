//! The codec: a batch of samples as few bytes, losing no bit.
//!
//! A payload is one range-coded stream. Each point in turn has its times, its qualities, the kinds of its
//! values and the values; the names of all come last. What is learned from one point serves the
//! next, and nothing is carried from one message to another, since policy may drop any of them.
//!
//! Each function here does both directions (see [`range`]). The probabilities that the models start
//! with are part of the format. The choices in [`plan`] are not.

mod number;
mod plan;
mod predict;
mod range;
mod scale;
mod text;
mod times;
mod values;

pub(crate) use number::{unzigzag, zigzag};

use super::Extent;
use super::batch::{Batch, NONE, Row, kind, string};
use super::{POINT_BYTES_MAX, TEXT_BYTES_MAX};
use crate::{Encoding, Error};
use number::Numbers;
use plan::Plan;
use range::{BitModel, Coder, Decoder, Encoder};
use scale::{Form, Scale};
use text::Text;
use times::Times;
use values::Values;

/// A series of floats and integers in which the integers are just the whole numbers, as when a
/// spreadsheet writes 20 between 19.5 and 20.5. It is coded as floats.
const NUMBERS: u8 = 4;
/// A series in which each row names its kind.
const MIXED: u8 = 5;
/// How many of the latest series one can be a copy of, and of its latest texts one can repeat.
const LOOK_BACK: usize = 8;

/// The large parts are lent, so that none is built on a device's stack and then copied.
struct Model<'m> {
    times: &'m mut Times,
    values: &'m mut Values,
    text: &'m mut Text,
    quality: u32,
    quality_varies: BitModel,
    quality_changes: [BitModel; 2],
    qualities: Numbers,
    kind: u8,
    same_kind: [BitModel; 2],
    kinds: [BitModel; 8],
    constant: [BitModel; 2],
    was_constant: bool,
    /// The first rows of the latest series whose numbers vary, the newest first.
    originals: [u16; LOOK_BACK],
    is_copy: BitModel,
    flips: [BitModel; 3],
    repeats_text: [BitModel; LOOK_BACK],
}

impl<'m> Model<'m> {
    /// Built each time, since as a constant it would take 6 KiB of a device's flash.
    fn new(times: &'m mut Times, values: &'m mut Values, text: &'m mut Text) -> Self {
        Self {
            times,
            values,
            text,
            quality: 0,
            quality_varies: BitModel::leaning(3, 4),
            quality_changes: [BitModel::leaning(10, 0), BitModel::EVEN],
            qualities: Numbers::NEW,
            kind: kind::FLOAT,
            same_kind: [BitModel::leaning(85, 1); 2],
            kinds: [BitModel::EVEN; 8],
            constant: [BitModel::EVEN; 2],
            was_constant: false,
            originals: [NONE; LOOK_BACK],
            is_copy: BitModel::leaning(5, 2),
            flips: [BitModel::leaning(20, 0), BitModel::leaning(20, 0), BitModel::EVEN],
            repeats_text: [BitModel::EVEN; LOOK_BACK],
        }
    }

    fn code_samples<C: Coder>(
        &mut self,
        coder: &mut C,
        batch: &mut Batch,
        extent: &Extent,
    ) -> Result<(), Error> {
        self.times.begin(coder, batch, extent);
        let mut series = 0;
        let mut coded = 0;
        while coded < extent.samples {
            if !C::WRITES {
                batch.add_series()?;
            }
            if !C::WRITES || batch.series[usize::from(series)].rows > 0 {
                self.times.code(coder, batch, series)?;
                let own = batch.series[usize::from(series)];
                self.code_qualities(coder, batch, own.first);
                self.code_values(coder, batch, own.first)?;
                coded += u64::from(own.rows);
            }
            series += 1;
        }
        if coded == extent.samples { Ok(()) } else { Err(Error::Malformed(Encoding::Samples)) }
    }

    fn code_names<C: Coder>(&mut self, coder: &mut C, batch: &mut Batch) -> Result<(), Error> {
        let mut last = None;
        for at in 0..usize::from(batch.series_count) {
            if batch.series[at].rows > 0 {
                let name = batch.series[at].name;
                let name = self.text.code(coder, batch, name, last, POINT_BYTES_MAX)?;
                if string(batch.text, name).is_empty() {
                    return Err(Error::Malformed(Encoding::Samples));
                }
                batch.series[at].name = name;
                last = Some(name);
            }
        }
        Ok(())
    }

    fn code_qualities<C: Coder>(&mut self, coder: &mut C, batch: &mut Batch, first: u16) {
        let varies = C::WRITES && batch.chain(first).any(|row| row.quality != self.quality);
        let varies = coder.bit(&mut self.quality_varies, varies);
        // A change is most often back to the quality before.
        let mut before = 0;
        for_each(batch, first, &mut |row| {
            if varies && coder.bit(&mut self.quality_changes[0], row.quality != self.quality) {
                if !coder.bit(&mut self.quality_changes[1], row.quality == before) {
                    // Reversed, since status codes use the highest bits.
                    let reversed = coder.few(1, (row.quality.reverse_bits() < row.quality).into());
                    let turn = |code: u32| if reversed == 1 { code.reverse_bits() } else { code };
                    before = turn(self.qualities.unsigned(coder, turn(row.quality).into()) as u32);
                }
                core::mem::swap(&mut before, &mut self.quality);
            }
            row.quality = self.quality;
        });
    }

    fn code_kind(&mut self, coder: &mut impl Coder, of_row: bool, kind: u8) -> u8 {
        if !coder.bit(&mut self.same_kind[usize::from(of_row)], kind == self.kind) {
            self.kind = coder.symbol(&mut self.kinds, kind.into()) as u8;
        }
        self.kind
    }

    fn code_values<C: Coder>(
        &mut self,
        coder: &mut C,
        batch: &mut Batch,
        first: u16,
    ) -> Result<(), Error> {
        let series_kind = if C::WRITES { kind_of(batch.chain(first)) } else { 0 };
        let series_kind = self.code_kind(coder, false, series_kind);
        let mut present = 0_u8;
        for_each(batch, first, &mut |row| {
            let kind = match series_kind {
                NUMBERS => kind::FLOAT,
                MIXED => self.code_kind(coder, true, row.kind()) % 4,
                kind => kind % 4,
            };
            if series_kind == NUMBERS && row.kind() == kind::INTEGER {
                row.bits = (row.bits.cast_signed() as f64).to_bits();
            }
            row.set_kind(kind);
            present |= 1 << kind;
        });
        for kind in (0..4).filter(|kind| present >> kind & 1 != 0) {
            match kind {
                kind::TEXT => self.code_texts(coder, batch, first)?,
                kind::BOOLEAN => self.code_booleans(coder, batch, first),
                _ => self.code_numbers(coder, batch, first, kind),
            }
        }
        if series_kind == NUMBERS {
            for_each(batch, first, &mut |row| {
                if let Some(integer) = whole_number(row.bits) {
                    row.bits = integer.cast_unsigned();
                    row.set_kind(kind::INTEGER);
                }
            });
        }
        Ok(())
    }

    fn code_numbers<C: Coder>(&mut self, coder: &mut C, batch: &mut Batch, first: u16, kind: u8) {
        let values = batch.chain(first).filter(|row| row.kind() == kind).map(|row| row.bits);
        let count = values.clone().count();
        let mut rest = values.clone();
        let is_constant = rest.next().is_some_and(|bits| rest.all(|other| other == bits));
        if count > 1 {
            let model = &mut self.constant[usize::from(self.was_constant)];
            self.was_constant = coder.bit(model, is_constant);
        }
        let count = if self.was_constant { 1 } else { count };
        if count > 3 {
            // A series of two kinds is among the originals before it is whole, and the bits of a
            // text are a position that the reader does not share.
            let bits = |first| batch.chain(first).map(|row| (row.kind(), row.bits));
            let is_original =
                |other: &u16| C::WRITES && *other != first && bits(*other).eq(bits(first));
            let rank = self.originals.iter().position(is_original);
            if coder.bit(&mut self.is_copy, rank.is_some()) {
                let rank = coder.few(LOOK_BACK.ilog2(), rank.unwrap_or(0) as u32);
                let mut from = self.originals[rank as usize];
                let mut to = first;
                while !C::WRITES && from != NONE && to != NONE {
                    let original = batch.rows[usize::from(from)];
                    let row = &mut batch.rows[usize::from(to)];
                    if row.kind() == kind {
                        row.bits = original.bits;
                    }
                    from = original.next;
                    to = row.next;
                }
                return;
            }
        }
        let whole = kind == kind::INTEGER;
        let plan = if C::WRITES {
            Plan::choose(values.take(count), count, whole, self.values.scale)
        } else {
            Plan { scale: Scale::of(Form::Whole), step: 1, predictor: 0, corrected: false }
        };
        let mut run = self.values.begin(coder, count, whole, plan);
        let mut at = first;
        let mut left = count;
        let mut bits = 0;
        while let Some(row) = batch.rows.get_mut(usize::from(at)) {
            if row.kind() == kind {
                if left > 0 {
                    bits = self.values.next(coder, &mut run, row.bits);
                    left -= 1;
                }
                row.bits = bits;
            }
            at = row.next;
        }
        if count > 3 {
            promote(&mut self.originals, first);
        }
    }

    fn code_booleans(&mut self, coder: &mut impl Coder, batch: &mut Batch, first: u16) {
        let mut last = 2;
        for_each(batch, first, &mut |row| {
            if row.kind() == kind::BOOLEAN {
                let flipped = coder.bit(&mut self.flips[last], row.bits != last as u64 % 2);
                last = (last % 2) ^ usize::from(flipped);
                row.bits = last as u64;
            }
        });
    }

    fn code_texts<C: Coder>(
        &mut self,
        coder: &mut C,
        batch: &mut Batch,
        mut at: u16,
    ) -> Result<(), Error> {
        let mut latest = [None; LOOK_BACK];
        while let Some(row) = batch.rows.get(usize::from(at)).copied() {
            if row.kind() == kind::TEXT {
                let own = row.bits as u32;
                let mut known = latest.iter().flatten().zip(&mut self.repeats_text);
                let rank = known.position(|(other, model)| {
                    coder.bit(
                        model,
                        C::WRITES && string(batch.text, *other) == string(batch.text, own),
                    )
                });
                let start = match rank.and_then(|rank| latest[rank]) {
                    Some(start) => start,
                    None => self.text.code(coder, batch, own, latest[0], TEXT_BYTES_MAX)?,
                };
                promote(&mut latest[..rank.map_or(LOOK_BACK, |rank| rank + 1)], Some(start));
                if !C::WRITES {
                    batch.rows[usize::from(at)].bits = start.into();
                }
            }
            at = row.next;
        }
        Ok(())
    }
}

/// Puts `newest` first, moves the others back, and drops the last.
fn promote<T>(latest: &mut [T], newest: T) {
    let mut carried = newest;
    for slot in latest {
        core::mem::swap(slot, &mut carried);
    }
}

#[inline]
fn for_each(batch: &mut Batch, mut at: u16, visit: &mut dyn FnMut(&mut Row)) {
    while let Some(row) = batch.rows.get_mut(usize::from(at)) {
        visit(row);
        at = row.next;
    }
}

/// The integer that a float is exactly.
fn whole_number(bits: u64) -> Option<i64> {
    let scale = Scale::of(Form::Decimal);
    scale.integer(bits).filter(|integer| scale.bits(*integer) == bits)
}

fn kind_of<'r>(mut rows: impl Iterator<Item = &'r Row> + Clone) -> u8 {
    let is_number = |row: &Row| match row.kind() {
        kind::FLOAT => whole_number(row.bits).is_none(),
        _ => row.bits.cast_signed().unsigned_abs() < 1 << 52,
    };
    match rows.clone().fold(0_u8, |kinds, row| kinds | 1 << row.kind()) {
        kinds if kinds.is_power_of_two() => kinds.trailing_zeros() as u8,
        0b11 if rows.all(is_number) => NUMBERS,
        _ => MIXED,
    }
}

/// Writes a batch whose extent is known to the reader. Returns the length, even if `out` is too
/// short, and how much of that is not names.
// The model takes 7 KiB of stack, which must not stay under the caller's later calls.
#[inline(never)]
pub(super) fn encode(batch: &mut Batch, extent: &Extent, out: &mut [u8]) -> (usize, usize) {
    let times = &mut Times::new();
    let values = &mut Values::new();
    let text = &mut Text::new();
    let mut model = Model::new(times, values, text);
    let mut encoder = Encoder::new(out);
    let samples = model.code_samples(&mut encoder, batch, extent);
    let nameless = encoder.length + 1;
    let coded = samples.and(model.code_names(&mut encoder, batch));
    assert!(coded.is_ok(), "only reading can fail");
    (encoder.finish(), nameless)
}

/// How far the decoder reads past the end of a stream, where it must find zeros or nothing.
pub(super) const READ_AHEAD_BYTES: usize = 3;

/// Fills an empty batch, and returns the bytes that it has not read.
pub(super) fn decode<'b>(
    batch: &mut Batch,
    extent: &Extent,
    bytes: &'b [u8],
) -> Result<&'b [u8], Error> {
    let times = &mut Times::new();
    let values = &mut Values::new();
    let text = &mut Text::new();
    let mut model = Model::new(times, values, text);
    let mut decoder = Decoder::new(bytes);
    model.code_samples(&mut decoder, batch, extent)?;
    model.code_names(&mut decoder, batch)?;
    Ok(decoder.unread())
}
