//! A time of day that is not in the date's own cell.

use std::cmp::Reverse;
use std::fmt::Write;
use std::ops::Range;

use super::header::Row;
use super::names::{self, TimeName, without_zone};
use super::split_date::whole;
use crate::options::Options;
use crate::time::{Clock, ZoneMeaning};
use crate::words::{has_word, is_in};

const HOUR: &str = "hour stunde uur hourending hourbeginning";
/// Names that mean the hour only beside the date. Elsewhere `HR` may be a heart rate.
const SHORT_HOUR: &str = "hh hr he";
const MINUTE: &str = "minute min mn mi";
const SECOND: &str = "second sec ss";
const PACKED: &str = "hhmm hhmmss hourminute hrmn hrmin";
/// Words in the names of clock readings that are values, such as `Run time` and `Time of max`.
const OF_A_VALUE: &str = "run running runtime uptime downtime operating duration elapsed total dauer \
    sunrise sunset moonrise moonset max maximum min minimum high low peak gust";

pub fn is_part_of_clock(header: &str) -> bool {
    [HOUR, "hh minute second"].iter().any(|list| is_in(list, header))
}

/// The columns that hold a time of day, and how they spell it.
#[derive(Clone, Copy, Debug)]
pub enum TimeOfDay {
    /// Such as `13:05`, and perhaps `PM` in the next column.
    Whole { column: usize, has_half: bool },
    /// Such as `1305` or `130500`, perhaps without their leading zeros.
    Packed { column: usize, has_seconds: bool },
    /// The hour's column and those after it: `count` of the hour, the minute and the second.
    Parts { hour: usize, count: usize },
}

/// The columns among which a date's time of day is looked for.
pub struct Search<'s> {
    names: &'s [String],
    data: &'s Row,
    /// The column after the date's last.
    next: usize,
    /// The columns to try, the likeliest first: those in the date's own zone, and the one beside it.
    candidates: Vec<usize>,
}

impl<'s> Search<'s> {
    pub fn new(names: &'s [String], data: &'s Row, date: &[usize], options: &Options) -> Self {
        let next = date.iter().max().map_or(0, |last| last + 1);
        let zone = |column: usize| ZoneMeaning::mentioned(&names[column], true);
        let is_free = |at: &usize| !date.contains(at) && !options.names_column(&names[*at]);
        let mut candidates: Vec<_> = (0..names.len()).filter(is_free).collect();
        let own_zone = zone(date[0]);
        candidates.sort_by_cached_key(|at| Reverse((zone(*at) == own_zone, *at == next)));
        Self { names, data, next, candidates }
    }

    /// A column that is named as the time of day, and holds one.
    pub fn named(&self) -> Option<TimeOfDay> {
        self.first(|at| self.is_named(at) && self.has_clock(at)).map(|at| self.whole(at))
    }

    /// Whatever else seems to be the time of day of a date that has none.
    pub fn likely(&self) -> Option<TimeOfDay> {
        let is_likely = |at: usize| {
            let name = &self.names[at];
            (at == self.next && self.data.cell(at).contains(':')
                || names::time_name(name) >= TimeName::Partly)
                && self.has_clock(at)
                && !has_word(OF_A_VALUE, name.split(['(', '[']).next().unwrap_or(name))
        };
        let whole = self.first(is_likely).map(|at| self.whole(at));
        whole.or_else(|| self.packed()).or_else(|| self.parts())
    }

    /// A column that is named as the time of day, and holds something else. Reading the column will
    /// fail, which is better than putting a whole day at midnight.
    pub fn unreadable(&self) -> Option<TimeOfDay> {
        self.first(|at| self.is_named(at)).map(|at| self.whole(at))
    }

    fn first(&self, is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
        self.candidates.iter().copied().find(|at| is_wanted(*at))
    }

    fn is_called(&self, column: usize, list: &str) -> bool {
        self.names.get(column).is_some_and(|name| is_in(list, &without_zone(name)))
    }

    fn is_hour(&self, column: usize) -> bool {
        self.is_called(column, HOUR) || column == self.next && self.is_called(column, SHORT_HOUR)
    }

    fn is_named(&self, column: usize) -> bool {
        names::is_time_of_day(&without_zone(&self.names[column])) || self.is_hour(column)
    }

    fn has_clock(&self, column: usize) -> bool {
        Clock::parse(self.data.cell(column)).is_some()
    }

    fn whole(&self, column: usize) -> TimeOfDay {
        let has_half = column + 1 < self.names.len() && is_in("am pm", self.data.cell(column + 1));
        TimeOfDay::Whole { column, has_half }
    }

    fn packed(&self) -> Option<TimeOfDay> {
        let digits = |at: usize| {
            let cell = self.data.cell(at);
            whole(cell).map_or(0, |_| cell.trim_end_matches(".0").len())
        };
        let column = self.first(|at| {
            self.is_called(at, PACKED) || self.is_named(at) && matches!(digits(at), 4 | 6)
        })?;
        let has_seconds = digits(column) > 4 || self.is_called(column, "hhmmss");
        Some(TimeOfDay::Packed { column, has_seconds })
    }

    fn parts(&self) -> Option<TimeOfDay> {
        let hour = self.first(|at| self.is_hour(at))?;
        let is = |at: usize, list| self.is_called(at, list) && self.candidates.contains(&at);
        let is_minimum = is(hour + 1, "min") && self.is_called(hour + 2, "max avg average mean");
        let has_minute = is(hour + 1, MINUTE) && !is_minimum
            || is(hour + 1, "mm") && self.is_called(hour, SHORT_HOUR);
        let count = 1 + usize::from(has_minute) + usize::from(has_minute && is(hour + 2, SECOND));
        Some(TimeOfDay::Parts { hour, count })
    }
}

impl TimeOfDay {
    pub fn columns(self) -> Range<usize> {
        match self {
            Self::Whole { column, has_half } => column..column + 1 + usize::from(has_half),
            Self::Packed { column, .. } => column..column + 1,
            Self::Parts { hour, count } => hour..hour + count,
        }
    }

    /// Writes the row's time of day as one text that `Clock` reads. Returns `None` if there is none.
    pub fn spell<'c>(self, cell: impl Fn(usize) -> &'c str, into: &mut String) -> Option<()> {
        match self {
            Self::Whole { column, has_half } => {
                write!(into, "{} {}", cell(column), if has_half { cell(column + 1) } else { "" })
            }
            Self::Packed { column, has_seconds } => {
                let digits = whole(cell(column))? * if has_seconds { 1 } else { 100 };
                write!(into, "{}:{}:{}", digits / 10_000, digits / 100 % 100, digits % 100)
            }
            Self::Parts { hour, count } => {
                let minute = if count > 1 { whole(cell(hour + 1))? } else { 0 };
                let second = if count > 2 { cell(hour + 2) } else { "0" };
                write!(into, "{}:{minute}:{second}", whole(cell(hour))?)
            }
        }
        .ok()?;
        Clock::parse(into).map(drop)
    }

    /// What to do about cells that cannot be spelled.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Parts { count: 1, .. } => {
                "correct it, or name the column `hhmm` if it has minutes too"
            }
            Self::Packed { has_seconds: false, .. } => {
                "correct it, or name the column `hhmmss` if it has seconds too"
            }
            _ => "correct it",
        }
    }
}
