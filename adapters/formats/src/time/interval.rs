//! Cutting time into intervals that follow a zone's clock and calendar.

use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use postroad_core::units::parse_duration;

use crate::options::{OptionError, Zone};

const DAY: i128 = 86_400_000_000_000;
/// No interval is longer than about a century.
const DAYS_MAX: i64 = 36_600;

/// The length of each interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Every {
    /// So many nanoseconds of the zone's clock, counted from its midnight of 1 January 1970.
    Clock(i128),
    /// So many days of the calendar, counted from a date.
    Days(i64, Date),
    /// So many months, counted from January 1970.
    Months(i64),
}

impl FromStr for Every {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        let count = |unit| {
            text.trim()
                .strip_suffix(unit)?
                .trim()
                .parse()
                .ok()
                .filter(|count| (1..=100).contains(count))
        };
        // Other programs write `1M` for a month.
        let length = parse_duration(text)
            .ok()
            .filter(|_| !text.trim().ends_with('M'))
            .map_or(0, |length| length.as_nanos() as i128);
        if let Some(weeks) = count("w") {
            // This was a Monday.
            Ok(Self::Days(7 * weeks, date(1970, 1, 5)))
        } else if let Some(months) = count("mo").or(count("y").map(|years| 12 * years)) {
            Ok(Self::Months(months))
        } else if !(1..=DAY * i128::from(DAYS_MAX)).contains(&length) {
            Err(OptionError("a length such as 30s, 15m, 1h, 1d, 1w, 1mo or 1y, of up to 100 years"))
        } else if length % DAY == 0 {
            Ok(Self::Days((length / DAY) as i64, date(1970, 1, 1)))
        } else {
            Ok(Self::Clock(length))
        }
    }
}

const IN_RANGE: &str = "jiff's years reach far beyond those of samples";

fn instant(nanoseconds: i128) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds).expect(IN_RANGE)
}

/// The date in a zone at a time.
pub(super) fn date_at(zone: &TimeZone, time: i64) -> Date {
    zone.to_datetime(instant(time.into())).date()
}

/// The times from the start of one day up to the start of another.
pub(super) fn days(zone: &TimeZone, first: Date, end: Date) -> RangeInclusive<i64> {
    let [first, end] =
        [first, end].map(|day| zone.to_timestamp(day.into()).expect(IN_RANGE).as_nanosecond());
    clamped(first, end)
}

fn clamped(start: i128, end: i128) -> RangeInclusive<i64> {
    let clamp = |time: i128| time.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    clamp(start)..=clamp(end - 1)
}

impl Every {
    /// The interval that a time is in.
    pub fn interval_of(self, time: i64, named @ Zone(zone): &Zone) -> RangeInclusive<i64> {
        let (origin, periods): (_, [Span; 2]) = match self {
            Self::Clock(length) => {
                let clock = Clock { zone, length };
                return clamped(clock.start(time.into()), clock.end(time.into()));
            }
            Self::Days(count, origin) => {
                let passed = i64::from((date_at(zone, time) - origin).get_days());
                (
                    origin,
                    [0, count]
                        .map(|more| Span::new().days(passed - passed.rem_euclid(count) + more)),
                )
            }
            Self::Months(count) => {
                let day = date_at(zone, time);
                let passed = 12 * (i64::from(day.year()) - 1970) + i64::from(day.month()) - 1;
                let span = |more| Span::new().months(passed - passed.rem_euclid(count) + more);
                (date(1970, 1, 1), [0, count].map(span))
            }
        };
        let interval = days(zone, origin + periods[0], origin + periods[1]);
        // Where the clocks go back across midnight, the minutes that come twice belong to the new day.
        if time > *interval.end() { self.interval_of(interval.end() + 1, named) } else { interval }
    }
}

/// An interval begins whenever a zone's clock shows a multiple of the length, or jumps over one.
struct Clock<'z> {
    zone: &'z TimeZone,
    length: i128,
}

impl Clock<'_> {
    fn reading(&self, time: i128) -> i128 {
        time + i128::from(self.zone.to_offset(instant(time)).seconds()) * 1_000_000_000
    }

    fn begins_interval(&self, time: i128) -> bool {
        let [before, now] = [time - 1, time].map(|time| self.reading(time));
        now % self.length == 0 || before.div_euclid(self.length) < now.div_euclid(self.length)
    }

    fn start(&self, time: i128) -> i128 {
        let start = time - self.reading(time).rem_euclid(self.length);
        let change = self.zone.preceding(instant(time + 1)).next();
        match change
            .map(|change| change.timestamp().as_nanosecond())
            .filter(|change| *change > start)
        {
            None => start,
            Some(change) if self.begins_interval(change) => change,
            Some(change) => self.start(change - 1),
        }
    }

    fn end(&self, time: i128) -> i128 {
        let end = time - self.reading(time).rem_euclid(self.length) + self.length;
        let change = self.zone.following(instant(time)).next();
        match change
            .map(|change| change.timestamp().as_nanosecond())
            .filter(|change| *change <= end)
        {
            None => end,
            Some(change) if self.begins_interval(change) => change,
            Some(change) => self.end(change),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interval(every: &str, zone: &str, time: &str) -> (String, i64) {
        let zone: Zone = zone.parse().unwrap();
        let time = time.parse::<Timestamp>().unwrap().as_nanosecond() as i64;
        let (start, last) = every.parse::<Every>().unwrap().interval_of(time, &zone).into_inner();
        let start_shown = instant(start.into()).to_zoned(zone.0).strftime("%F %R%:z").to_string();
        (start_shown, (last + 1 - start) / 60_000_000_000)
    }

    #[test]
    fn intervals_follow_the_clock_and_the_calendar_through_daylight_saving() {
        for (every, zone, time, start, minutes) in [
            ("1h", "Asia/Kolkata", "2024-05-31T12:10Z", "2024-05-31 17:00+05:30", 60),
            ("1h", "Europe/Berlin", "2024-10-27T00:30Z", "2024-10-27 02:00+02:00", 60),
            ("1h", "Europe/Berlin", "2024-10-27T01:30Z", "2024-10-27 02:00+01:00", 60),
            ("6h", "Europe/Berlin", "2024-10-27T03:00Z", "2024-10-27 00:00+02:00", 420),
            ("6h", "Europe/Berlin", "2024-03-30T23:30Z", "2024-03-31 00:00+01:00", 300),
            ("2h", "Europe/Berlin", "2024-03-31T01:30Z", "2024-03-31 03:00+02:00", 60),
            ("24h", "Europe/Berlin", "2024-03-31T12:00Z", "2024-03-31 00:00+01:00", 23 * 60),
            ("1d", "America/Sao_Paulo", "2018-11-04T12:00Z", "2018-11-04 01:00-02:00", 23 * 60),
            ("1d", "America/St_Johns", "2010-11-07T02:40Z", "2010-11-07 00:00-02:30", 25 * 60),
            ("1w", "UTC", "1969-12-31T12:00Z", "1969-12-29 00:00+00:00", 7 * 1440),
            ("3mo", "+01:00", "2024-03-31T23:30Z", "2024-04-01 00:00+01:00", 91 * 1440),
            ("1y", "UTC", "1968-06-01T00:00Z", "1968-01-01 00:00+00:00", 366 * 1440),
        ] {
            assert_eq!(interval(every, zone, time), (start.to_owned(), minutes), "{every} {time}");
        }
    }

    #[test]
    fn intervals_leave_no_time_out_and_take_none_twice() {
        for zone in ["Australia/Lord_Howe", "America/Havana", "Pacific/Apia"] {
            let zone: Zone = zone.parse().unwrap();
            for every in
                ["45m", "7h", "1d", "36h", "1mo"].map(|text| text.parse::<Every>().unwrap())
            {
                let mut interval = every.interval_of(1_300_000_000_000_000_000, &zone);
                while *interval.end() < 1_340_000_000_000_000_000 {
                    assert_eq!(every.interval_of(*interval.end(), &zone), interval);
                    let next = every.interval_of(interval.end() + 1, &zone);
                    assert_eq!(*next.start(), interval.end() + 1, "{every:?}");
                    interval = next;
                }
                assert!(
                    [i64::MIN, i64::MAX]
                        .iter()
                        .all(|end| every.interval_of(*end, &zone).contains(end))
                );
            }
        }
    }
}
