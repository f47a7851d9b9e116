//! Which pass through a repeated hour a row is in, as the clocks go back.
//!
//! The pass is known only if the rows run forward into the repeated hour, step back once, and run
//! forward out of it. Either all the file's rows must do that, or each point's rows. Rows that have
//! only ever run backward, newest first, are followed in the same way.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::NANOSECONDS_PER_SECOND;
use crate::error::{Citation, Kind, ReadError, Result};

/// Bounds the memory for following each point's rows.
const TRACKS_MAX: usize = 250_000;
const DAY_NANOSECONDS: u128 = 86_400 * NANOSECONDS_PER_SECOND as u128;

/// Follows the order of a file's rows through each repeated hour.
pub struct Folds {
    ordered_by_point: bool,
    /// The tracks by the hash of a point's name, or one under zero for the whole file.
    tracks: HashMap<u64, Track>,
    hasher: RandomState,
}

/// The rows whose order is followed together.
struct Track {
    /// The last local time, in nanoseconds as if it were UTC.
    last: i128,
    has_risen: bool,
    repeat: Option<Repeat>,
}

/// A track's way through one repeated hour.
struct Repeat {
    first: Citation,
    rows: u64,
    is_falling: bool,
    stepped_back: bool,
    /// The step back was one time written twice, which shows two passes only if the rows are hourly.
    is_hourly: bool,
}

impl Folds {
    pub fn new(ordered_by_point: bool) -> Self {
        Self { ordered_by_point, tracks: HashMap::new(), hasher: RandomState::new() }
    }

    /// Takes the next row, and says whether it is in a repeated hour's second pass. `repeated`
    /// cites the row if its time came twice.
    pub fn follow(&mut self, point: &str, local: i128, repeated: Option<Citation>) -> Result<bool> {
        let key = if self.ordered_by_point { self.hasher.hash_one(point) } else { 0 };
        if self.tracks.len() >= TRACKS_MAX && !self.tracks.contains_key(&key) {
            return repeated.map_or(Ok(false), |row| Err(unsettled(&row)));
        }
        let new = Track { last: i128::MIN, has_risen: false, repeat: None };
        let track = self.tracks.entry(key).or_insert(new);
        let last = std::mem::replace(&mut track.last, local);
        let goes_back =
            |repeat: &Repeat| if repeat.is_falling { local > last } else { local < last };
        let has_left = repeated.is_none() || local.abs_diff(last) > DAY_NANOSECONDS;
        if has_left
            && let Some(left) = track.repeat.take()
            && (!left.stepped_back || goes_back(&left))
        {
            return Err(unsettled(&left.first));
        }
        let Some(row) = repeated else {
            track.has_risen |= last != i128::MIN && local > last;
            return Ok(false);
        };
        let Some(repeat) = &mut track.repeat else {
            let is_falling = local < last;
            if is_falling && track.has_risen {
                return Err(unsettled(&row));
            }
            track.repeat = Some(Repeat {
                first: row,
                rows: 1,
                is_falling,
                stepped_back: false,
                is_hourly: false,
            });
            return Ok(is_falling);
        };
        // Hourly rows show the same time twice, but so do the rows of two points.
        let one_series = self.ordered_by_point || point.is_empty();
        let is_hourly = local == last && repeat.rows == 1 && one_series;
        let steps_back = goes_back(repeat) || is_hourly;
        if repeat.is_hourly || steps_back && repeat.stepped_back {
            return Err(unsettled(&repeat.first));
        }
        repeat.stepped_back |= steps_back;
        repeat.rows += 1;
        repeat.is_hourly = is_hourly;
        Ok(repeat.stepped_back != repeat.is_falling)
    }

    pub fn finish(&self) -> Result<()> {
        let repeats = self.tracks.values().filter_map(|track| track.repeat.as_ref());
        let open = repeats.filter(|repeat| !repeat.stepped_back).map(|repeat| &repeat.first);
        open.min_by_key(|first| first.line).map_or(Ok(()), |first| Err(unsettled(first)))
    }
}

fn unsettled(row: &Citation) -> ReadError {
    ReadError::new(format!(
        "{} came twice in that zone as the clocks went back, and no order of rows says which is \
         meant; write its offset after it, or if the logger ignores daylight saving, give --timezone \
         its fixed offset",
        row.shown
    ))
    .of_kind(Kind::RepeatedHour)
    .at(row.line)
}
