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
use crate::repeats::{SortEntry, Sorter};

/// This limit and the next bound the memory for tracking points.
const POINTS_MAX: usize = 100_000;
const NAME_BYTES_MAX: usize = 8 << 20;
/// Marks a [`SortEntry`]'s point as the hash of a name, and not an index into the tracked points.
const UNTRACKED: u64 = 1 << 63;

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
pub type ValueKey = [u64; 2];

pub fn value_key(sample: &Sample<'_>, hasher: &RandomState) -> ValueKey {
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

/// What has been seen so far of one point.
struct Track {
    summary: PointSummary,
    latest: (i64, ValueKey),
    /// The first and last of the times in doubt.
    doubt: Option<(i64, i64)>,
    /// The point that last followed this one in the file, which saves looking up most names.
    next_track: usize,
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

/// Counts a file's samples as they are read, in one pass or two.
#[derive(Default)]
pub struct Census {
    /// Under `--keep-last` a changed value is only counted, so its lines are not needed.
    keeps_last: bool,
    tracks: Vec<Track>,
    indexes: HashMap<Box<str>, usize>,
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
        let time = sample.time;
        let value_key = value_key(sample, &self.hasher);
        let Some(index) = self.track_of(sample.point) else {
            self.has_doubts = true;
            let Some(sorter) = &mut self.sorter else { return Ok(()) };
            let point = self.hasher.hash_one(sample.point) | UNTRACKED;
            return sorter.add(SortEntry { point, time, line, value_key });
        };
        let Track { summary, latest, doubt, .. } = &mut self.tracks[index];
        let (latest_time, latest_value_key) = std::mem::replace(latest, (time, value_key));
        if summary.samples == 0 {
            summary.first = time;
            summary.last = time;
        } else if time == latest_time && (self.keeps_last || value_key == latest_value_key) {
            self.count.repeat(value_key != latest_value_key);
            return Ok(());
        } else if (summary.first..=summary.last).contains(&time) {
            let (from, to) = doubt.unwrap_or((time, time));
            *doubt = Some((from.min(time), to.max(time)));
            self.has_doubts = true;
        }
        summary.first = summary.first.min(time);
        summary.last = summary.last.max(time);
        summary.samples += 1;
        match (&mut self.sorter, *doubt) {
            (Some(sorter), Some((from, to))) if (from..=to).contains(&time) => {
                sorter.add(SortEntry { point: index as u64, time, line, value_key })
            }
            _ => Ok(()),
        }
    }

    /// The index of a point's track, or `None` if there is no room to track the point.
    #[inline]
    fn track_of(&mut self, name: &str) -> Option<usize> {
        let guess = self.tracks.get(self.current).map(|track| track.next_track);
        let index = match guess.filter(|guess| self.tracks[*guess].summary.name == name) {
            Some(index) => index,
            None => {
                let index = self.indexes.get(name).copied().or_else(|| self.add_track(name))?;
                self.tracks[self.current].next_track = index;
                index
            }
        };
        self.current = index;
        Some(index)
    }

    /// Starts to track a point, and returns the index of its track.
    fn add_track(&mut self, name: &str) -> Option<usize> {
        let index = self.tracks.len();
        if index == POINTS_MAX || self.name_bytes > NAME_BYTES_MAX {
            return None;
        }
        self.name_bytes += name.len();
        self.indexes.insert(name.into(), index);
        let summary = PointSummary { name: name.into(), samples: 0, first: 0, last: 0 };
        self.tracks.push(Track { summary, latest: (0, [0; 2]), doubt: None, next_track: index });
        Some(index)
    }

    pub fn has_doubts(&self) -> bool {
        self.has_doubts
    }

    /// Forgets all but the doubts, so that the same samples can be added again.
    pub fn begin_second_pass(&mut self) {
        self.tracks.iter_mut().for_each(|track| track.summary.samples = 0);
        self.count = Count::default();
        self.sorter = Some(Sorter::default());
    }

    pub fn finish(self) -> Result<Count> {
        let Self { tracks, sorter, mut count, .. } = self;
        count.points = tracks.into_iter().map(|track| track.summary).collect();
        if let Some(sorter) = sorter {
            sorter.visit_repeats(|earlier, later| {
                let is_change = earlier.value_key != later.value_key;
                count.repeat(is_change);
                if later.point & UNTRACKED == 0 {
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
