//! Samples as they are written: in order, quick to read, and about eleven bytes each.
//!
//! Each sample opens with its kind, three flags and its point's number. The flags say which of these follow:
//! the name of a new point, a change of time, and a quality. Then comes the value. A float is its
//! eight bytes, and all else is postcard.

use serde::Deserialize;

use super::Value;
use super::batch::{Batch, NO_ROOM, kind, string};
use super::codec::{unzigzag, zigzag};
use crate::format::{Writer, decode};
use crate::{Encoding, Error};

const NAMED: u32 = 4;
const TIMED: u32 = 8;
const QUALIFIED: u32 = 16;
const FLAG_BITS: u32 = 5;

fn put_text(writer: &mut Writer, text: &[u8]) {
    writer.value(&text.len());
    writer.bytes(text);
}

#[inline]
fn take<'b, T: Deserialize<'b>>(bytes: &mut &'b [u8]) -> Result<T, Error> {
    decode(bytes).ok_or(Error::Malformed(Encoding::Samples))
}

/// Writes the samples in order, and returns the length even if `out` is too short.
pub(super) fn write(batch: &mut Batch, out: &mut [u8]) -> usize {
    let mut writer = Writer::new(out);
    let mut named = 0;
    let mut time = 0;
    for (at, row) in batch.rows[..usize::from(batch.row_count)].iter().enumerate() {
        let series = &mut batch.series[usize::from(row.series())];
        let is_new = usize::from(series.first) == at;
        if is_new {
            series.alias = named;
            named += 1;
        }
        let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
        let flags =
            flag(is_new, NAMED) | flag(row.time != time, TIMED) | flag(row.quality != 0, QUALIFIED);
        let number = if is_new { 0 } else { u32::from(series.alias) };
        writer.value(&(number << FLAG_BITS | flags | u32::from(row.kind())));
        if is_new {
            put_text(&mut writer, string(batch.text, series.name));
        }
        if row.time != time {
            writer.value(&zigzag(row.time.wrapping_sub(time)));
        }
        if row.quality != 0 {
            writer.value(&row.quality);
        }
        match row.kind() {
            kind::FLOAT => writer.bytes(&row.bits.to_le_bytes()),
            kind::TEXT => put_text(&mut writer, string(batch.text, row.bits as u32)),
            _ => writer.value(&zigzag(row.bits.cast_signed())),
        }
        time = row.time;
    }
    writer.length()
}

/// Adds the samples of a payload after the first `skip`, until the batch has `limit`. Reading
/// fails as [`Batch::push`] does, keeping those that it had added, if it does not reach the end.
pub(super) fn read(
    batch: &mut Batch,
    mut bytes: &[u8],
    mut skip: u32,
    limit: usize,
) -> Result<(), Error> {
    let bytes = &mut bytes;
    let mut named = 0;
    let mut time = 0_i64;
    while !bytes.is_empty() {
        if batch.len() >= limit {
            return Err(NO_ROOM);
        }
        let tag: u32 = take(bytes)?;
        let mut number = (tag >> FLAG_BITS) as usize;
        if tag & NAMED != 0 {
            let series = batch.intern(take(bytes)?)?;
            batch.series.get_mut(named).ok_or(NO_ROOM)?.alias = series;
            number = named;
            named += 1;
        }
        let series =
            batch.series[..named].get(number).ok_or(Error::Malformed(Encoding::Samples))?.alias;
        if tag & TIMED != 0 {
            time = time.wrapping_add(unzigzag(take(bytes)?));
        }
        let quality = if tag & QUALIFIED != 0 { take(bytes)? } else { 0 };
        let value = match (tag & 3) as u8 {
            kind::FLOAT => {
                let (bits, rest) =
                    bytes.split_first_chunk().ok_or(Error::Malformed(Encoding::Samples))?;
                *bytes = rest;
                Value::Float(f64::from_le_bytes(*bits))
            }
            kind::INTEGER => Value::Integer(unzigzag(take(bytes)?)),
            kind::BOOLEAN => Value::Boolean(take::<u64>(bytes)? != 0),
            _ => Value::Text(take(bytes)?),
        };
        match skip.checked_sub(1) {
            Some(left) => skip = left,
            None => batch.push_to(series, time, value, quality)?,
        }
    }
    Ok(())
}
