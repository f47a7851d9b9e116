//! What the user can say about a file that the file does not say itself.

use std::str::FromStr;

use jiff::tz::TimeZone;

use crate::csv::column_matches;
use crate::time::parse_offset;

/// Settles what a file leaves open. Each field is a flag of the same name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The unit of times that are numbers.
    pub precision: Option<Precision>,
    /// The zone of times that name none. The default is the one that the file states, or else UTC.
    pub timezone: Option<Zone>,
    /// The order of dates such as `01/02/03`.
    pub date_order: Option<DateOrder>,
    /// The decimal mark of a CSV file.
    pub decimal: Option<Decimal>,
    /// The header of the column of times, in any letter case.
    pub time_column: Option<String>,
    /// The format, where the content should not decide.
    pub format: Option<Format>,
    /// The headers of the columns whose cells name a row's point.
    pub point_columns: Vec<String>,
    /// The headers of the columns of values. All others are then left out.
    pub value_columns: Vec<String>,
    /// Cells that stand for no value.
    pub missing: Vec<String>,
    /// What qualities that are numbers mean.
    pub quality_scale: Option<QualityScale>,
    /// In line protocol, the name of the tag or field that holds a line's quality.
    pub quality_field: Option<String>,
    /// Of two values for one point and time, the later row's is right.
    pub keep_last: bool,
}

impl Options {
    /// Whether `--point-column` or `--value-column` names a column, which then cannot hold the time.
    pub(crate) fn names_column(&self, header: &str) -> bool {
        let mut named = self.point_columns.iter().chain(&self.value_columns);
        named.any(|name| column_matches(name, header))
    }

    /// The first flag that is given and applies only to CSV.
    pub(crate) fn flag_for_csv(&self) -> Option<&'static str> {
        let flags = [
            ("--point-column", !self.point_columns.is_empty()),
            ("--value-column", !self.value_columns.is_empty()),
            ("--missing", !self.missing.is_empty()),
            ("--quality-scale", self.quality_scale.is_some() && self.quality_field.is_none()),
        ];
        flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
    }
}

/// An option's value is not one of those allowed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("expected {0}")]
pub struct OptionError(pub(crate) &'static str);

pub(crate) fn choose<T: Copy>(
    text: &str,
    choices: &[(&str, T)],
    expected: &'static str,
) -> Result<T, OptionError> {
    let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    choice.map(|(_, value)| *value).ok_or(OptionError(expected))
}

/// The unit of a time counted from 1970: `s`, `ms`, `us` or `ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Precision {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
}

impl FromStr for Precision {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        let choices = [
            ("s", Self::Seconds),
            ("ms", Self::Milliseconds),
            ("us", Self::Microseconds),
            ("µs", Self::Microseconds),
            ("ns", Self::Nanoseconds),
        ];
        choose(text, &choices, "s, ms, us or ns")
    }
}

/// The order of a date's parts: `dmy`, `mdy` or `ymd`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum DateOrder {
    DayMonthYear,
    MonthDayYear,
    YearMonthDay,
}

impl FromStr for DateOrder {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        let choices =
            [("dmy", Self::DayMonthYear), ("mdy", Self::MonthDayYear), ("ymd", Self::YearMonthDay)];
        choose(text, &choices, "dmy, mdy or ymd")
    }
}

/// The decimal mark: `point` or `comma`. The mark that is not decimal may separate thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Decimal {
    Point,
    Comma,
}

impl FromStr for Decimal {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        choose(text, &[("point", Self::Point), ("comma", Self::Comma)], "point or comma")
    }
}

/// A file's format: `csv` or `line-protocol`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Format {
    Csv,
    LineProtocol,
}

impl FromStr for Format {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        let choices = [("csv", Self::Csv), ("line-protocol", Self::LineProtocol)];
        choose(text, &choices, "csv or line-protocol")
    }
}

/// The codes of quality: `opc-ua`, where 0 is good, or `opc-da`, where 192 is good and 0 is bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum QualityScale {
    OpcUa,
    OpcDa,
}

impl FromStr for QualityScale {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        choose(text, &[("opc-ua", Self::OpcUa), ("opc-da", Self::OpcDa)], "opc-ua or opc-da")
    }
}

/// A time zone: an IANA name such as `Europe/Berlin`, `UTC`, or an offset such as `+02:00`.
#[derive(Clone, Debug)]
pub struct Zone(pub(crate) TimeZone);

impl FromStr for Zone {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        let zone = parse_offset(text).map(TimeZone::fixed).or_else(|| TimeZone::get(text).ok());
        zone.map(Self).ok_or(OptionError(
            "a name from this machine's time zone database such as Europe/Berlin, UTC, or an \
             offset such as +02:00",
        ))
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

/// The text that the zone is read from.
impl std::fmt::Display for Zone {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0.iana_name() {
            Some(name) => out.write_str(name),
            None => {
                out.write_str(&crate::time::spelled(self.0.to_offset(jiff::Timestamp::UNIX_EPOCH)))
            }
        }
    }
}
