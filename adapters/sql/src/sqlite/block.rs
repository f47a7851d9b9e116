//! The bytes of a block, which are frozen: its body, and its summary. Each ends with its CRC-32C.
//!
//! The body has the samples as the codec packs them. It also keeps each sample's version and arrival,
//! as runs, so that late writes and cursors treat a sample the same in either form.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Result;
use super::row::Row;
use crate::packing::{NAMELESS, Packer};
use crate::totals::Held;
use crate::{DatabaseError, Range, Totals};

pub(super) const SAMPLES_MAX: usize = 8192;
/// With one more text of the greatest length, this fits in a batch.
const TEXT_BYTES_MAX: usize = 128 * 1024;
const MINUTE: i64 = 60_000_000_000;
/// No shorter pause between two samples ends a block.
const LEAP_MIN: u64 = 30 * 24 * 60 * MINUTE as u64;
/// The lengths that segments may have. Every zone's hours and days begin on a quarter of an hour.
const SEGMENT_LENGTHS: [i64; 3] = [15 * MINUTE, 60 * MINUTE, 24 * 60 * MINUTE];
/// The fewest samples in the average segment. With fewer, totals would take too much of the room.
const SEGMENT_SAMPLES_MIN: usize = 500;

/// The totals of a block's samples within one round period of time.
#[derive(Serialize, Deserialize)]
pub(super) struct Segment {
    /// The times of the first and the last of them.
    pub times: Range,
    pub totals: Totals,
}

/// What can be known of a block without unpacking it.
#[derive(Serialize, Deserialize)]
pub(super) struct Summary {
    pub last: Row,
    /// A block that has any text has no segments.
    pub segments: Vec<Segment>,
}

/// Each field is the body of a message of samples. The last three have an integer for each run.
#[derive(Serialize, Deserialize)]
struct Body {
    samples: Vec<u8>,
    lengths: Vec<u8>,
    versions: Vec<u8>,
    arrivals: Vec<u8>,
}

pub(super) fn damaged() -> DatabaseError {
    DatabaseError::new("a block of samples is damaged")
}

fn seal(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_stdvec(value).expect("a vector takes any value");
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    bytes
}

/// Checks bytes, and reads a value from their start.
fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_last_chunk() {
        Some((bytes, sum)) if crc32c::crc32c(bytes).to_le_bytes() == *sum => {
            postcard::from_bytes(bytes).map_err(|_| damaged())
        }
        _ => Err(damaged()),
    }
}

/// How many of the first rows make one block.
pub(super) fn fitting(rows: &[Row]) -> usize {
    let mut text_bytes = 0;
    let has_room = |row: &&Row| {
        let has_room = text_bytes < TEXT_BYTES_MAX;
        text_bytes += row.text_bytes();
        has_room
    };
    let count = rows.iter().take(SAMPLES_MAX).take_while(has_room).count();
    // A write among a block's times must unpack it, so no block reaches out to a time that a wrong clock gave.
    let is_leap = |at: &usize| {
        let span = rows[at - 1].time.abs_diff(rows[0].time);
        rows[*at].time.abs_diff(rows[at - 1].time) > span.saturating_mul(16).max(LEAP_MIN)
    };
    (16..count).find(is_leap).unwrap_or(count)
}

fn segments(rows: &[Row]) -> Vec<Segment> {
    if rows.iter().any(|row| matches!(row.value, Held::Text(_))) {
        return Vec::new();
    }
    let split = |length: Option<i64>| {
        let period = move |row: &Row| length.map(|length| row.time.div_euclid(length));
        rows.chunk_by(move |one, other| period(one) == period(other))
    };
    let is_dense =
        |length: &i64| split(Some(*length)).count() <= rows.len() / SEGMENT_SAMPLES_MIN + 1;
    let segment = |rows: &[Row]| {
        let mut totals = Totals::default();
        rows.iter().for_each(|row| totals.add(row.value.value(), row.quality));
        Segment { times: rows[0].time..=rows[rows.len() - 1].time, totals }
    };
    split(SEGMENT_LENGTHS.into_iter().find(is_dense)).map(segment).collect()
}

/// The summary of some rows, which are in order of time.
pub(super) fn summarise(rows: &[Row]) -> Vec<u8> {
    seal(&Summary { last: rows[rows.len() - 1].clone(), segments: segments(rows) })
}

pub(super) fn read_summary(summary: &[u8]) -> Result<Summary> {
    unseal(summary)
}

/// The last row, for less work than the whole summary.
pub(super) fn read_last(summary: &[u8]) -> Result<Row> {
    unseal(summary)
}

pub(super) fn pack(packer: &mut Packer, rows: &[Row]) -> Result<Vec<u8>> {
    let runs =
        rows.chunk_by(|one, other| (one.version, one.arrival) == (other.version, other.arrival));
    Ok(seal(&Body {
        samples: packer.pack(rows.iter().map(|row| row.sample(NAMELESS)))?,
        lengths: packer.pack_integers(runs.clone().map(|run| run.len() as i64))?,
        versions: packer.pack_integers(runs.clone().map(|run| run[0].version))?,
        arrivals: packer.pack_integers(runs.map(|run| run[0].arrival))?,
    }))
}

pub(super) fn unpack(packer: &mut Packer, body: &[u8]) -> Result<Vec<Row>> {
    let body: Body = unseal(body)?;
    let mut rows = packer.unpack(&body.samples, |sample| Row {
        time: sample.time,
        value: Held::of(sample.value),
        quality: sample.quality,
        version: 0,
        arrival: 0,
    })?;
    let stamps = packer
        .unpack_integers(&body.versions)?
        .into_iter()
        .zip(packer.unpack_integers(&body.arrivals)?);
    let mut rest = &mut rows[..];
    for (length, (version, arrival)) in
        packer.unpack_integers(&body.lengths)?.into_iter().zip(stamps)
    {
        for row in rest.split_off_mut(..length as usize).ok_or_else(damaged)? {
            row.version = version;
            row.arrival = arrival;
        }
    }
    if rest.is_empty() { Ok(rows) } else { Err(damaged()) }
}
