//! A point's history in few enough numbers to draw.
//!
//! Every sample is read, so that no peak is missed. The reading goes in bounded steps, between which
//! the database can do other work.

use postroad_core::history::{Sample, Value};
use serde::{Deserialize, Serialize};

use crate::page::PAGE_COST;
use crate::totals::{BAD, UNCERTAIN};
use crate::{Database, DatabaseError, Range};

/// How many samples one step reads.
const STEP_SAMPLES: usize = 8 * PAGE_COST;
const TEXT_CHARACTERS_MAX: usize = 200;

/// A finite value, to the last digit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    fn of(value: &Value) -> Option<Self> {
        match *value {
            Value::Float(float) => float.is_finite().then_some(Self::Float(float)),
            Value::Integer(integer) => Some(Self::Integer(integer)),
            Value::Boolean(boolean) => Some(Self::Integer(boolean.into())),
            _ => None,
        }
    }

    /// The nearest float.
    pub fn rounded(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }

    fn is_below(self, other: Self) -> bool {
        match (self, other) {
            (Self::Integer(one), Self::Integer(other)) => one < other,
            _ => self.rounded() < other.rounded(),
        }
    }
}

/// The finite numbers and the booleans of a slice, without those whose quality is bad.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Spread {
    pub count: u64,
    pub least: Number,
    pub mean: f64,
    pub greatest: Number,
    pub last: Number,
    pub are_booleans: bool,
}

impl Spread {
    fn absorb(&mut self, later: Self) {
        self.count += later.count;
        let share = later.count as f64 / self.count as f64;
        // In this form the sum cannot overflow, and the mean of equal values is that value.
        self.mean += later.mean * share - self.mean * share;
        if later.least.is_below(self.least) {
            self.least = later.least;
        }
        if self.greatest.is_below(later.greatest) {
            self.greatest = later.greatest;
        }
        self.last = later.last;
        self.are_booleans = self.are_booleans && later.are_booleans;
    }
}

/// The samples of one slice of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Slice {
    /// The time of the first sample.
    pub time: i64,
    /// How many samples there are, of any kind.
    pub samples: u64,
    /// The samples that can be drawn.
    pub spread: Option<Spread>,
    /// The first sample that is text, and is not bad.
    pub text: Option<String>,
    /// How many samples have a bad quality.
    pub bad: u64,
    /// How many other samples are NaN or infinite.
    pub non_finite: u64,
    /// The first sample that is bad, NaN or infinite, in words.
    pub left_out: Option<String>,
    /// How many samples have an uncertain quality. These are drawn with the good ones.
    pub uncertain: u64,
}

impl Slice {
    fn add(&mut self, Sample { value, quality, .. }: &Sample) {
        self.samples += 1;
        self.uncertain += u64::from(quality & (BAD | UNCERTAIN) == UNCERTAIN);
        let number = Number::of(value);
        let is_bad = quality & BAD != 0;
        if !is_bad && let Some(number) = number {
            let mean = number.rounded();
            let are_booleans = matches!(value, Value::Boolean(_));
            self.widen(Spread {
                count: 1,
                least: number,
                mean,
                greatest: number,
                last: number,
                are_booleans,
            });
        } else if matches!(value, Value::Text(_)) && !is_bad {
            self.text.get_or_insert_with(|| in_words(value));
        } else {
            if is_bad {
                self.bad += 1;
            } else {
                self.non_finite += 1;
            }
            self.left_out.get_or_insert_with(|| in_words(value));
        }
    }

    fn widen(&mut self, later: Spread) {
        match &mut self.spread {
            Some(spread) => spread.absorb(later),
            None => self.spread = Some(later),
        }
    }

    fn absorb(&mut self, later: Self) {
        self.samples += later.samples;
        self.bad += later.bad;
        self.non_finite += later.non_finite;
        self.uncertain += later.uncertain;
        self.text = self.text.take().or(later.text);
        self.left_out = self.left_out.take().or(later.left_out);
        if let Some(spread) = later.spread {
            self.widen(spread);
        }
    }
}

fn in_words(value: &Value) -> String {
    match value {
        Value::Float(float) => format!("{float:?}"),
        Value::Integer(integer) => integer.to_string(),
        Value::Boolean(boolean) => boolean.to_string(),
        Value::Text(text) => text.chars().take(TEXT_CHARACTERS_MAX).collect(),
        _ => unreachable!("this version has no other kind of value"),
    }
}

/// A range of time in equal slices, as far as it has been read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chart {
    /// The times that the chart covers.
    pub range: Range,
    count: usize,
    /// The slices that have samples.
    pub slices: Vec<Slice>,
    /// The time from which the range has yet to be read.
    pub next: Option<i64>,
}

impl Chart {
    /// Reads one step of a chart with at most `count` slices, from the time `start` on.
    pub fn step(
        database: &mut dyn Database,
        point: (&str, &str),
        range: Range,
        count: usize,
        start: i64,
    ) -> Result<Self, DatabaseError> {
        let end = *range.end();
        let mut read = 0;
        let mut chart = Self { range, count, slices: Vec::new(), next: Some(start) };
        let mut slice_end = None;
        while read < STEP_SAMPLES
            && let Some(from) = chart.next
        {
            let read_before = read;
            let mut last = end;
            database.scan(point, from..=end, PAGE_COST, &mut |stored| {
                read += 1;
                last = stored.sample.time;
                if slice_end < Some(last.into()) {
                    slice_end = Some(chart.end_of_slice(last));
                    chart.slices.push(Slice { time: last, ..Slice::default() });
                }
                chart.slices.last_mut().expect("one has been begun").add(&stored.sample);
            })?;
            chart.next = (read - read_before == PAGE_COST && last < end).then(|| last + 1);
        }
        Ok(chart)
    }

    /// Adds the step that began at [`next`](Self::next).
    pub fn extend(&mut self, step: Self) {
        let end = self.slices.last().map(|slice| self.end_of_slice(slice.time));
        for slice in step.slices {
            let continues_last = Some(slice.time.into()) <= end;
            match self.slices.last_mut() {
                Some(begun) if continues_last => begun.absorb(slice),
                _ => self.slices.push(slice),
            }
        }
        self.next = step.next;
    }

    /// The last time of the slice that `time` is in.
    fn end_of_slice(&self, time: i64) -> i128 {
        let from = i128::from(*self.range.start());
        let to = i128::from(*self.range.end());
        let width = (to - from) / self.count.max(1) as i128 + 1;
        from + ((i128::from(time) - from) / width + 1) * width - 1
    }
}
