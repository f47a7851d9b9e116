//! Printing times for the program that will read them.

use std::fmt::{self, Display};
use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::options::{OptionError, Zone, choose};

/// A way to write times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeFormat {
    /// RFC 3339, with no needless digits.
    #[default]
    Rfc3339,
    /// RFC 3339 with nine decimal places. pandas takes a column's format from its first time.
    Fixed,
    /// A date, a space and a time, with milliseconds if there are any. Excel takes no `T` and no zone.
    Excel,
}

impl FromStr for TimeFormat {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        let formats = [("rfc3339", Self::Rfc3339), ("fixed", Self::Fixed), ("excel", Self::Excel)];
        choose(text, &formats, "rfc3339, fixed or excel")
    }
}

/// How times are printed.
#[derive(Clone, Debug, Default)]
pub struct TimeStyle {
    /// Their format.
    pub format: TimeFormat,
    /// Their zone, unless that is UTC.
    pub zone: Option<Zone>,
}

impl TimeStyle {
    /// Prints nanoseconds since 1970.
    pub fn show(&self, nanoseconds: i64) -> impl Display {
        let time = Timestamp::from_nanosecond(nanoseconds.into())
            .expect("jiff's range is wider than 64 bits");
        let zone = self
            .zone
            .as_ref()
            .map(|zone| &zone.0)
            .filter(|zone| zone.to_fixed_offset().ok() != Some(Offset::UTC));
        // RFC 3339 has no offsets with seconds, which some zones had long ago.
        let offset = zone.map(|zone| {
            let seconds = zone.to_offset(time).seconds();
            Offset::from_seconds(seconds - seconds % 60).expect("it is no larger than it was")
        });
        fmt::from_fn(move |out| match (self.format, offset) {
            (TimeFormat::Rfc3339, None) => write!(out, "{time}"),
            (TimeFormat::Fixed, None) => write!(out, "{time:.9}"),
            (TimeFormat::Rfc3339, Some(offset)) => {
                write!(out, "{}", time.display_with_offset(offset))
            }
            (TimeFormat::Fixed, Some(offset)) => {
                write!(out, "{:.9}", time.display_with_offset(offset))
            }
            (TimeFormat::Excel, offset) => {
                let local = offset.unwrap_or(Offset::UTC).to_datetime(time);
                let places = if local.millisecond() == 0 { 0 } else { 3 };
                write!(out, "{} {:.places$}", local.date(), local.time())
            }
        })
    }
}
