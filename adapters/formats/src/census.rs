//! Counts each point's samples, and notices those that may repeat a time.
//!
//! A sample outside the times that its point has had so far is new, and one with the time and the
//! value of the point's last is a harmless repeat. That settles a file in rising or falling order in
//! one pass. Any other sample is *in doubt*. A second pass then gives all samples of the doubtful
//! times to [`Sorter`], as it does those of the points that there is no room to follow.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use postroad_core::history::{Sample, Value};

use crate::error::Result;
use crate::repeats::{Record, Sorter};

/// Bound the memory for following points.
const POINTS_MAX: usize = 100_000;
const NAME_BYTES_MAX: usize = 8 << 20;
/// Marks a [`Record`]'s point as the hash of a name, and not a place among the points.
const UNFOLLOWED: u64 = 1 << 63;

/// What a file has of one point.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PointSummary {
    /// The point's name.
    pub name: String,
    /// How many different times the point has.
    pub samples: u64,
    /// The time of the point's earliest sample.
    pub first: i64,
    /// The time of the point's latest sample.
    pub last: i64,
}

/// A sample's value and quality, such that `1` and `1.0` are the same. Text is hashed.
pub type Reading = [u64; 2];

pub fn reading(sample: &Sample<'_>, hasher: &RandomState) -> Reading {
    let (kind, bits) = match sample.value {
        Value::Float(float) => (0, float.to_bits()),
        Value::Integer(integer) if integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS => {
            (0, (integer as f64).to_bits())
        }
        Value::Integer(integer) => (1, integer.cast_unsigned()),
        Value::Boolean(boolean) => (2, boolean.into()),
        Value::Text(text) => (3, hasher.hash_one(text)),
        _ => unreachable!("this version has no other kind of value"),
    };
    [bits, kind << 32 | u64::from(sample.quality)]
}

struct Track {
    summary: PointSummary,
    latest: (i64, Reading),
    /// The first and last of the times in doubt.
    doubt: Option<(i64, i64)>,
    /// The point that came next last time, which saves looking up most names.
    follower: usize,
}

/// What is known after the last pass.
#[derive(Clone, Debug, Default)]
pub struct Count {
    pub points: Vec<PointSummary>,
    /// Samples with the point and time of an earlier one.
    pub repeats: u64,
    /// How many repeats have another value than the sample before.
    pub changes: u64,
    /// The lines of the first pair whose values differ, in the file's order.
    pub first_change: Option<[u64; 2]>,
}

impl Count {
    fn repeat(&mut self, is_change: bool) {
        self.repeats += 1;
        self.changes += u64::from(is_change);
    }
}

#[derive(Default)]
pub struct Census {
    /// A changed value is only counted, so nobody needs its lines.
    keeps_last: bool,
    tracks: Vec<Track>,
    places: HashMap<Box<str>, usize>,
    name_bytes: usize,
    current: usize,
    hasher: RandomState,
    has_doubts: bool,
    /// Only the second pass has a sorter.
    sorter: Option<Sorter>,
    count: Count,
}

impl Census {
    pub fn new(keeps_last: bool) -> Self {
        Self { keeps_last, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, sample: &Sample<'_>, line: u64) -> Result<()> {
        let (time, reading) = (sample.time, reading(sample, &self.hasher));
        let Some(place) = self.place_of(sample.point) else {
            self.has_doubts = true;
            let Some(sorter) = &mut self.sorter else { return Ok(()) };
            let point = self.hasher.hash_one(sample.point) | UNFOLLOWED;
            return sorter.add(Record { point, time, line, reading });
        };
        let Track { summary, latest, doubt, .. } = &mut self.tracks[place];
        let (latest_time, latest_reading) = std::mem::replace(latest, (time, reading));
        if summary.samples == 0 {
            (summary.first, summary.last) = (time, time);
        } else if time == latest_time && (self.keeps_last || reading == latest_reading) {
            self.count.repeat(reading != latest_reading);
            return Ok(());
        } else if (summary.first..=summary.last).contains(&time) {
            let (from, to) = doubt.unwrap_or((time, time));
            (*doubt, self.has_doubts) = (Some((from.min(time), to.max(time))), true);
        }
        (summary.first, summary.last) = (summary.first.min(time), summary.last.max(time));
        summary.samples += 1;
        match (&mut self.sorter, *doubt) {
            (Some(sorter), Some((from, to))) if (from..=to).contains(&time) => {
                sorter.add(Record { point: place as u64, time, line, reading })
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn place_of(&mut self, name: &str) -> Option<usize> {
        let guess = self.tracks.get(self.current).map(|track| track.follower);
        let place = match guess.filter(|guess| self.tracks[*guess].summary.name == name) {
            Some(place) => place,
            None => {
                let place = self.places.get(name).copied().or_else(|| self.follow(name))?;
                self.tracks[self.current].follower = place;
                place
            }
        };
        self.current = place;
        Some(place)
    }

    fn follow(&mut self, name: &str) -> Option<usize> {
        let place = self.tracks.len();
        if place == POINTS_MAX || self.name_bytes > NAME_BYTES_MAX {
            return None;
        }
        self.name_bytes += name.len();
        self.places.insert(name.into(), place);
        let summary = PointSummary { name: name.into(), samples: 0, first: 0, last: 0 };
        self.tracks.push(Track { summary, latest: (0, [0; 2]), doubt: None, follower: place });
        Some(place)
    }

    pub fn has_doubts(&self) -> bool {
        self.has_doubts
    }

    /// Forgets all but the doubts, so that the same samples can be added again.
    pub fn begin_second_pass(&mut self) {
        self.tracks.iter_mut().for_each(|track| track.summary.samples = 0);
        (self.count, self.sorter) = (Count::default(), Some(Sorter::default()));
    }

    pub fn finish(self) -> Result<Count> {
        let Self { tracks, sorter, mut count, .. } = self;
        count.points = tracks.into_iter().map(|track| track.summary).collect();
        if let Some(sorter) = sorter {
            sorter.visit_repeats(|earlier, later| {
                let is_change = earlier.reading != later.reading;
                count.repeat(is_change);
                if later.point & UNFOLLOWED == 0 {
                    count.points[later.point as usize].samples -= 1;
                }
                if is_change && count.first_change.is_none_or(|[_, line]| later.line < line) {
                    count.first_change = Some([earlier.line, later.line]);
                }
            })?;
        }
        Ok(count)
    }
}
