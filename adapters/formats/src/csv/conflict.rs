//! Says why two rows cannot both be stored, and which flags settle that.

use std::collections::HashMap;
use std::hash::RandomState;
use std::io::Read;

use jiff::Timestamp;
use jiff::tz::Offset;
use postroad_core::history::Value;

use super::header::is_value;
use super::names::{self, TimeName};
use crate::census::{ValueKey, value_key};
use crate::error::{Flag, Quoted, ReadError, Result};
use crate::source::Source;
use crate::time::{Stamp, format_time};

/// One cell of a row, with its column.
pub struct Column {
    pub name: String,
    pub cell: String,
    pub part: Part,
}

/// The role of a column, as far as it matters to explaining a conflict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Point,
    /// The only column of values in a long file.
    Value,
    OneOfTheValues,
    /// A column that should be the same in all the rows of a point.
    Constant,
    Other,
}

#[derive(Default)]
struct Row {
    line: u64,
    time: i64,
    columns: Vec<Column>,
    samples: Vec<RowSample>,
}

/// A sample of one of the two rows.
struct RowSample {
    point: String,
    value_key: ValueKey,
    shown: String,
    is_text: bool,
}

/// Two rows that cannot both be stored.
pub struct Conflict([Row; 2]);

impl Conflict {
    /// Reads the file again as far as the two lines.
    pub fn read(mut source: Source<impl Read>, lines: [u64; 2]) -> Result<Self> {
        let mut rows = lines.map(|line| Row { line, ..Row::default() });
        let hasher = RandomState::new();
        while source.advance()? && source.lines().line() <= lines[1] {
            let Some(row) = rows.iter_mut().find(|row| row.line == source.lines().line()) else {
                continue;
            };
            let sample = source.sample();
            if row.samples.is_empty() {
                row.time = sample.time;
                row.columns = source.columns();
            }
            let value = match sample.value {
                Value::Float(float) => float.to_string(),
                Value::Integer(integer) => integer.to_string(),
                Value::Boolean(boolean) => boolean.to_string(),
                Value::Text(text) => text.into(),
                _ => unreachable!("this version has no other kind of value"),
            };
            let shown = match sample.quality {
                0 => Quoted(&value).to_string(),
                quality => format!("{} of quality {quality:#x}", Quoted(&value)),
            };
            let is_text = matches!(sample.value, Value::Text(_));
            row.samples.push(RowSample {
                point: sample.point.into(),
                value_key: value_key(&sample, &hasher),
                shown,
                is_text,
            });
        }
        Ok(Self(rows))
    }

    /// The message for the user. With `has_two_values` the rows give one point two values for one
    /// time. Without it, they only seem to be from different sources.
    pub fn error(&self, has_two_values: bool, is_zone_assumed: bool) -> ReadError {
        let [first, second] = &self.0;
        let key = self.key();
        let mut cause = match self.disagreement().filter(|[one, _]| {
            has_two_values && key.is_none_or(|[column, _]| column.name != one.point)
        }) {
            Some([one, other]) => format!(
                "{} has two values at {}: {} on line {}, and {} on line {}",
                Quoted(&one.point),
                format_time(first.time),
                one.shown,
                first.line,
                other.shown,
                second.line
            ),
            None => format!(
                "the rows on line {} and line {} would be stored as the same points",
                first.line, second.line
            ),
        };
        let mut remedies = Vec::new();
        if let Some([one, other]) = key {
            cause += &format!(
                "; the column {} tells them apart, with {} and {}",
                Quoted(&one.name),
                Quoted(&one.cell),
                Quoted(&other.cell)
            );
            let named = first
                .columns
                .iter()
                .filter(|column| column.part == Part::Point || column.name == one.name);
            let flags: Vec<_> =
                named.map(|column| Flag("--point-column", &column.name).to_string()).collect();
            remedies.push(format!("{} if it is part of the point's name", flags.join(" ")));
        }
        if !has_two_values {
            let value = first.columns.iter().find(|column| column.part == Part::Value);
            remedies.push(match value {
                Some(value) => format!("{} to leave it out", Flag("--value-column", &value.name)),
                None => "--value-column for each column of values if it is not".into(),
            });
        } else {
            if is_zone_assumed && key.is_none() && may_come_twice(first.time) {
                remedies.push("--timezone if the clocks went back".into());
            }
            remedies.push("--keep-last if later rows correct earlier ones".into());
        }
        ReadError::new(format!("{cause}; give {}", remedies.join(", or "))).at(second.line)
    }

    /// Two samples of one point that differ. A number makes a better example than a source's name.
    fn disagreement(&self) -> Option<[&RowSample; 2]> {
        let later: HashMap<_, _> =
            self.0[1].samples.iter().map(|seen| (&seen.point, seen)).collect();
        let pairs = self.0[0].samples.iter().filter_map(|one| Some([one, *later.get(&one.point)?]));
        pairs
            .filter(|[one, other]| one.value_key != other.value_key)
            .min_by_key(|[one, _]| (one.is_text, names::is_source(&one.point)))
    }

    /// The column that most likely says what each row is about.
    fn key(&self) -> Option<[&Column; 2]> {
        let [first, second] = &self.0;
        let values =
            first.columns.iter().filter(|column| column.part == Part::OneOfTheValues).count();
        let pairs = first.columns.iter().zip(&second.columns).enumerate();
        // The column with the lowest rank is the likeliest.
        let ranked = pairs.filter_map(|(at, (one, other))| {
            let is_time = names::time_name(&one.name) >= TimeName::Empty
                || Stamp::parse(&one.cell).is_some_and(|stamp| stamp.clock.is_some());
            let is_candidate = one.name == other.name
                && one.cell != other.cell
                && !one.cell.is_empty()
                && !other.cell.is_empty();
            let is_named = names::is_source(&one.name) || names::point_rank(&one.name).is_some();
            let rank = match one.part {
                Part::Point | Part::Value => return None,
                Part::OneOfTheValues if values == 1 => return None,
                _ if is_time || !is_candidate => return None,
                Part::Constant => 0,
                Part::Other if names::is_row_number(&one.name) => return None,
                _ if is_named => 1,
                _ if !is_value(&one.cell) && !is_value(&other.cell) => 2,
                Part::Other => 3,
                // A depth or a height comes before what was measured there.
                Part::OneOfTheValues
                    if at == 0
                        && (self.0[0].line + 1 == second.line
                            || names::is_identifier(&one.name)) =>
                {
                    3
                }
                Part::OneOfTheValues => return None,
            };
            Some(((rank, !is_named, is_value(&one.cell)), [one, other]))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, pair)| pair)
    }
}

/// Whether clocks anywhere go back at this local time: on a night in spring or autumn.
fn may_come_twice(local: i64) -> bool {
    Timestamp::from_nanosecond(local.into()).is_ok_and(|time| {
        let time = Offset::UTC.to_datetime(time);
        matches!(time.month(), 2..=4 | 9..=11) && !(4..23).contains(&time.hour())
    })
}
