//! Times that a person gives a command, which may count back from now.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use postroad_core::units::parse_duration;

use super::interval::{date_at, days};
use super::{Epoch, Every, Stamp, parse_time};
use crate::error::{ReadError, fail};
use crate::options::Options;

/// Like [`parse_time`], and also reads `now`, and a time before now such as `-1h`, `-2mo` or `now-1h`.
pub fn parse_time_or_ago(text: &str, options: &Options) -> Result<i64, ReadError> {
    let relative = match text.trim() {
        "now" => "-0s",
        text => text.strip_prefix("now").unwrap_or(text),
    };
    let ago = relative.strip_prefix('-').unwrap_or_default();
    let now = Timestamp::now();
    let then = match (parse_duration(ago), ago.parse()) {
        _ if ago.ends_with('M') => fail!("write m for minutes, or mo for months"),
        (Ok(length), _) => now.as_nanosecond() - length.as_nanos() as i128,
        (_, Ok(Every::Days(days, _))) => (now - (24 * days).hours()).as_nanosecond(),
        (_, Ok(Every::Months(months))) => {
            (&now.to_zoned(TimeZone::UTC) - months.months()).timestamp().as_nanosecond()
        }
        _ => return parse_time(text, options),
    };
    Ok(then.try_into().unwrap_or(i64::MIN))
}

/// Like [`parse_time_or_ago`], for the last time of a range. A date alone stands for the end of that day.
pub fn parse_end_time(text: &str, options: &Options) -> Result<i64, ReadError> {
    let is_count = options.precision.is_some() && Epoch::parse(text.trim()).is_some();
    if is_count || Stamp::parse(text.trim()).is_none_or(|stamp| stamp.clock.is_some()) {
        return parse_time_or_ago(text, options);
    }
    // In UTC every day has a midnight.
    let midnight = parse_time(text, &Options { timezone: None, ..options.clone() })?;
    let day = date_at(&TimeZone::UTC, midnight);
    let zone = options.timezone.as_ref().map_or(TimeZone::UTC, |zone| zone.0.clone());
    Ok(*days(&zone, day, day + 1.day()).end())
}

/// Reads a time for a filter of messages, in UTC unless it has a zone. No message is from before 1970.
pub fn parse_message_time(text: &str) -> Result<SystemTime, String> {
    match parse_time_or_ago(text, &Options::default()) {
        Ok(nanoseconds) => Ok(UNIX_EPOCH + Duration::from_nanos(nanoseconds.max(0) as u64)),
        Err(error) => Err(format!("{error}; write a time such as 2024-05-31T12:00:00Z, or -1h")),
    }
}
