//! From a time as it is written to nanoseconds since 1970 UTC.
//!
//! `stamp` reads one time's spelling. What only the whole file can say is kept by `epoch` (the
//! unit), `order` (day or month first), `local` (the zone) and `fold` (the hour that daylight saving
//! repeats).

mod epoch;
mod fold;
mod interval;
mod local;
mod order;
mod relative;
mod stamp;
mod style;
mod zone;

use std::fmt::Display;

pub use epoch::{Epoch, Epochs};
pub use interval::Every;
use jiff::Timestamp;
use local::LocalTimes;
use order::DateOrders;
pub use relative::{parse_end_time, parse_message_time, parse_time_or_ago};
pub use stamp::{Clock, Number, Stamp, WrittenZone, parse_offset, year};
pub use style::{TimeFormat, TimeStyle};
pub use zone::{ZoneMeaning, ZoneStatement, is_zone_word, spelled};

use crate::error::{Quoted, ReadError, Result, fail};
use crate::options::{DateOrder, Options};

const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;

/// Reads one time, in any spelling that a file may use, as nanoseconds since 1970 UTC.
pub fn parse_time(text: &str, options: &Options) -> Result<i64, ReadError> {
    let mut times = Times::new(options, None, false);
    let time = times.read(Cells::whole(text.trim()), "", 1).and_then(|time| {
        times.late_date_order()?;
        times.finish()?;
        Ok(time)
    });
    time.map_err(ReadError::without_line)
}

/// Prints nanoseconds since 1970 in RFC 3339, in UTC and with no needless digits.
pub fn format_time(nanoseconds: i64) -> impl Display {
    Timestamp::from_nanosecond(nanoseconds.into()).expect("jiff's range is wider than 64 bits")
}

fn in_range(nanoseconds: Option<i128>, text: &str) -> Result<i64> {
    match nanoseconds.map(i64::try_from) {
        Some(Ok(time)) => Ok(time),
        _ => {
            fail!("the time {} is outside the years 1677 to 2262, which can be kept", Quoted(text))
        }
    }
}

/// One time, in the cells that a row has for it.
#[derive(Clone, Copy)]
pub struct Cells<'t> {
    /// The date, or the whole time.
    pub text: &'t str,
    pub clock: Option<&'t str>,
    /// The row's cell in a column of zones, or empty if there is none.
    pub zone: &'t str,
}

impl<'t> Cells<'t> {
    pub fn whole(text: &'t str) -> Self {
        Self { text, clock: None, zone: "" }
    }
}

/// Reads the times of one file, in the file's order.
pub struct Times {
    /// With `--precision`, digits such as `20240301` are a count and not a date.
    numbers_are_epochs: bool,
    /// With `--date-order ymd`, ten digits are a date and an hour.
    has_dates_with_hours: bool,
    epochs: Epochs,
    order: DateOrders,
    local: LocalTimes,
}

impl Times {
    pub fn new(options: &Options, zone: Option<&ZoneStatement>, ordered_by_point: bool) -> Self {
        Self {
            numbers_are_epochs: options.precision.is_some(),
            has_dates_with_hours: options.precision.is_none()
                && options.date_order == Some(DateOrder::YearMonthDay),
            epochs: Epochs::new(options.precision),
            order: DateOrders::new(options.date_order),
            local: LocalTimes::new(options.timezone.as_ref(), zone, ordered_by_point),
        }
    }

    /// Reads a time. `point` is empty in a wide file.
    /// While the order of dates is open the result means nothing: see [`Self::late_date_order`].
    pub fn read(&mut self, cells: Cells<'_>, point: &str, line: u64) -> Result<i64> {
        let Cells { text, clock, zone } = cells;
        if self.has_dates_with_hours
            && text.len() == 10
            && Epoch::parse(text).is_some_and(Epoch::is_like_date_and_hour)
        {
            return self.read(Cells { text: &format!("{text}00"), ..cells }, point, line);
        }
        let epoch = || if clock.is_none() { Epoch::parse(text) } else { None };
        if self.numbers_are_epochs
            && let Some(epoch) = epoch()
        {
            return self.epochs.resolve(epoch, text, line);
        }
        let Some(mut stamp) = Stamp::parse(text) else {
            if let Some(epoch) = epoch() {
                return self.epochs.resolve(epoch, text, line);
            }
            fail!(
                "{} is not a time; write it as 2024-03-01 12:00:00 or 2024-03-01T12:00:00+01:00",
                Quoted(text)
            );
        };
        if let Some(clock) = clock {
            let Some(parsed) = Clock::parse(clock) else {
                let remedy = match clock.parse::<u32>() {
                    Ok(_) => "name its column `hour`, `hhmm` or `hhmmss` if it is one of those",
                    Err(_) => "correct it",
                };
                fail!("{} is not a time of day such as 12:00 or 12:00:00; {remedy}", Quoted(clock));
            };
            match stamp.clock.map_or(0, |own| own.nanoseconds) {
                0 => stamp.clock = Some(parsed),
                own if own == parsed.nanoseconds => {}
                _ => fail!(
                    "{} and {} disagree about the time of day; correct one",
                    Quoted(text),
                    Quoted(clock)
                ),
            }
        }
        let Some(date) = self.order.resolve(stamp.date, text, line)? else { return Ok(0) };
        if self.order.has_deferred() {
            return Ok(0);
        }
        let shown = [text, clock.unwrap_or_default()];
        let mut clock = stamp.clock.unwrap_or_default();
        if !zone.is_empty() && matches!(clock.zone, WrittenZone::None) {
            clock.zone = WrittenZone::Name(zone);
        }
        in_range(self.local.resolve(date, clock, point, shown, line)?, text)
    }

    /// After the last row: the order of dates, if some were met before the file had settled it.
    /// The file must then be read again with that order.
    pub fn late_date_order(&self) -> Result<Option<DateOrder>> {
        self.order.finish()
    }

    /// After the last row: refuses what the file has left open.
    pub fn finish(&self) -> Result<()> {
        self.epochs.finish()?;
        self.local.finish()
    }

    pub fn is_zone_assumed(&self) -> bool {
        self.local.is_assumed()
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.order.note().into_iter().chain(self.local.notes())
    }

    /// The order of dates and the unit of numbers, if the file has such times.
    pub fn description(&self) -> impl Iterator<Item = String> {
        self.order.description().into_iter().chain(self.epochs.description())
    }
}
