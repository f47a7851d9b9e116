//! The columns that hold a row's time: one, or a date and a time of day, or a column for each part.

use std::fmt::Write;
use std::io::Read;

use jiff::civil::Date;

use super::cell::unmarked;
use super::header::Row;
use super::heading::Heading;
use super::names::{self, TimeName};
use super::rows::Rows;
use super::stated;
use crate::error::{Result, Shown, fail};
use crate::options::Options;
use crate::time::{
    Cells, Clock, Epoch, Meaning, Number, Stamp, Times, WrittenZone, is_zone_word, year,
};
use crate::words::{is_in, words};

const YEAR: &str = "year yyyy yy yr jahr année annee año ano anno jaar";
const MONTH: &str = "month mo mon mm monat mois mes mese maand";
const DAY: &str = "day dd dy dayofmonth tag jour dia día giorno dag";
const DAY_OF_YEAR: &str = "doy dayofyear jday julianday yday yearday";
const HOUR: &str = "hour hh hr stunde uur";
const MINUTE: &str = "minute min mn mm mi";
const SECOND: &str = "second sec ss";
const HOUR_AND_MINUTE: &str = "hhmm hourminute hrmn hrmin";
const MILLISECOND: &str = "millisecond milliseconds millitm";
/// Every zone is a whole number of these from UTC.
const QUARTER_HOUR_NANOSECONDS: i64 = 900_000_000_000;

/// Whether a header, without any zone that it names, is in the list.
fn is_part(list: &str, header: &str) -> bool {
    is_in(list, &without_zone(header))
}

fn without_zone(header: &str) -> String {
    words(header).filter(|word| !is_zone_word(word)).collect::<String>().to_lowercase()
}

/// Pandas writes whole numbers as floats in a column that has gaps.
fn whole(cell: &str) -> Option<i64> {
    cell.strip_suffix(".0").unwrap_or(cell).parse().ok().filter(|it| (0..1_000_000).contains(it))
}

/// A date with a column for each part. With no month, the day is that of the year.
#[derive(Clone, Copy, Debug)]
pub struct SplitDate {
    pub year: usize,
    month: Option<usize>,
    day: Option<usize>,
}

impl SplitDate {
    pub fn find(names: &[String]) -> Option<Self> {
        let find = |list| names.iter().position(|name| is_in(list, name));
        let year = find(YEAR)?;
        match (find(MONTH), find(DAY), find(DAY_OF_YEAR)) {
            (month @ Some(_), day @ Some(_), _) => Some(Self { year, month, day }),
            (_, _, day @ Some(_)) | (None, day @ Some(_), _) => {
                Some(Self { year, month: None, day })
            }
            (month, ..) => month.map(|_| Self { year, month, day: None }),
        }
    }

    pub fn fits(&self, data: &Row) -> bool {
        self.spell(|column| data.cell(column), &mut String::new()).is_some()
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        [Some(self.year), self.month, self.day].into_iter().flatten()
    }

    fn spell<'c>(&self, cell: impl Fn(usize) -> &'c str, into: &mut String) -> Option<()> {
        let (written, value) = (cell(self.year), whole(cell(self.year))?);
        let year =
            year(Number { value, digits: if value < 100 { written.len().max(2) } else { 4 } })?;
        let day = self.day.map_or(Some(1), |column| whole(cell(column)))?;
        match self.month.map(cell) {
            Some(name) if name.starts_with(char::is_alphabetic) => {
                write!(into, "{day} {name} {year}")
            }
            Some(month) => write!(into, "{year}-{:02}-{day:02}", whole(month)?),
            None => {
                let start = Date::new(year.try_into().ok()?, 1, 1).ok()?;
                write!(into, "{}", start.with().day_of_year(day.try_into().ok()?).build().ok()?)
            }
        }
        .ok()
    }
}

#[derive(Clone, Copy, Debug)]
enum TimeOfDay {
    /// Such as `13:05`, and perhaps `PM` in the next column.
    Whole { column: usize, has_half: bool },
    /// `1305`, where `5` is five past midnight. Six digits have seconds too.
    Packed(usize),
    /// The hour's column, and how many of the hour, the minute and the second follow from there.
    Parts(usize, usize),
}

impl TimeOfDay {
    fn columns(self) -> std::ops::Range<usize> {
        match self {
            Self::Whole { column, has_half } => column..column + 1 + usize::from(has_half),
            Self::Packed(column) => column..column + 1,
            Self::Parts(hour, count) => hour..hour + count,
        }
    }

    fn spell<'c>(self, cell: impl Fn(usize) -> &'c str, into: &mut String) -> Option<()> {
        match self {
            Self::Whole { column, has_half } => {
                write!(into, "{} {}", cell(column), if has_half { cell(column + 1) } else { "" })
            }
            Self::Packed(column) => {
                match (whole(cell(column))?, cell(column).trim_end_matches(".0").len()) {
                    (it, 6) => write!(into, "{}:{}:{}", it / 10_000, it / 100 % 100, it % 100),
                    (it, _) => write!(into, "{}:{}", it / 100, it % 100),
                }
            }
            Self::Parts(hour, count) => {
                let minute = if count > 1 { whole(cell(hour + 1))? } else { 0 };
                write!(
                    into,
                    "{}:{minute}:{}",
                    whole(cell(hour))?,
                    if count > 2 { cell(hour + 2) } else { "0" }
                )
            }
        }
        .ok()?;
        Clock::parse(into).map(drop)
    }
}

#[derive(Clone, Debug)]
pub struct When {
    /// The whole time, the date, or the year.
    pub column: usize,
    split: Option<SplitDate>,
    clock: Option<TimeOfDay>,
    milliseconds: Option<usize>,
    zone: Option<usize>,
}

impl When {
    pub fn find(names: &[String], heading: &Heading, column: usize, options: &Options) -> Self {
        let mut when = Self { column, split: None, clock: None, milliseconds: None, zone: None };
        let Some(data) = heading.data else { return when };
        when.split = SplitDate::find(names).filter(|it| it.year == column && it.fits(data));
        when.clock = when.find_clock(names, data, options);
        if let Some(column) = when
            .twin_in_utc(names, heading, data)
            .filter(|_| options.time_column.is_none() && options.timezone.is_none())
        {
            when = Self { column, split: None, clock: None, ..when };
        }
        let next = when.columns().max().unwrap_or(column) + 1;
        // After a whole time, `ms` is as likely to be a measurement.
        let is_milliseconds = |name: &&String| {
            is_in(MILLISECOND, name)
                || is_in("ms msec", name) && when.clock.is_some() && next + 1 < names.len()
        };
        let has_milliseconds = whole(data.cell(next)).is_some_and(|it| it < 1000);
        when.milliseconds =
            names.get(next).filter(is_milliseconds).filter(|_| has_milliseconds).map(|_| next);
        // Beside times in UTC, a column of zones says where the site is.
        let own = stated::zone_over(heading, &when.columns().collect::<Vec<_>>());
        if own.is_none_or(|it| it.meaning == Meaning::Unclear) {
            let is_zone = |(column, name): &(usize, &String)| {
                let cell = data.cell(*column);
                names::is_zone(name)
                    || is_in("zone", name)
                        && !is_in("west wet z", cell)
                        && whole(cell).is_none()
                        && Meaning::of_value(cell) != Meaning::Unclear
            };
            when.zone = names.iter().enumerate().find(is_zone).map(|(column, _)| column);
        }
        when
    }

    fn find_clock(&self, names: &[String], data: &Row, options: &Options) -> Option<TimeOfDay> {
        let own = match self.split {
            Some(_) => None,
            None => Stamp::parse(data.cell(self.column))?.clock,
        };
        let others = || (0..names.len()).filter(|column| !self.columns().any(|it| it == *column));
        let has_clock = |column: &usize| Clock::parse(data.cell(*column)).is_some();
        let is_named = |column: &usize| {
            names::is_time_of_day(&without_zone(&names[*column])) || is_part(HOUR, &names[*column])
        };
        let whole_clock =
            |column| TimeOfDay::Whole { column, has_half: is_in("am pm", data.cell(column + 1)) };
        if let Some(column) = others().filter(is_named).find(has_clock) {
            // Spreadsheets and databases write a bare date as its midnight.
            return own.is_none_or(|own| own.nanoseconds == 0).then(|| whole_clock(column));
        }
        let after = self.columns().max().unwrap_or(self.column) + 1;
        let is_likely = |column: &usize| {
            (*column == after && data.cell(*column).contains(':'))
                || names::time_name(&names[*column]) >= TimeName::Partly
        };
        let is_at = |column: usize, list| names.get(column).is_some_and(|name| is_part(list, name));
        let parts = others().find(|column| is_at(*column, HOUR)).map(|hour| {
            TimeOfDay::Parts(
                hour,
                1 + [MINUTE, SECOND]
                    .iter()
                    .zip(hour + 1..)
                    .take_while(|(list, at)| is_at(*at, list))
                    .count(),
            )
        });
        let is_padded = |column: &usize| {
            let cell = data.cell(*column);
            matches!(cell.len(), 4 | 6) && cell.bytes().all(|it| it.is_ascii_digit())
        };
        let packed =
            others().find(|it| is_at(*it, HOUR_AND_MINUTE) || is_named(it) && is_padded(it));
        let found = others().filter(is_likely).find(has_clock).map(whole_clock);
        let found = found.or(packed.map(TimeOfDay::Packed)).or(parts);
        // Reading it will fail, which is better than putting a whole day at midnight.
        let unreadable = others().find(is_named).filter(|_| options.time_column.is_none());
        found.or(unreadable.map(whole_clock)).filter(|_| own.is_none())
    }

    /// Another column with the same time, whose zone is certain where this one's is not.
    fn twin_in_utc(&self, names: &[String], heading: &Heading, data: &Row) -> Option<usize> {
        let mut text = String::new();
        let own = match self.clock {
            Some(clock) => clock
                .spell(|column| data.cell(column), &mut text)
                .and_then(|()| Clock::parse(&text)),
            None => Stamp::parse(data.cell(self.column))?.clock,
        }?;
        let stated =
            stated::zone_over(heading, &self.columns().collect::<Vec<_>>()).map(|it| it.meaning);
        if matches!(own.zone, WrittenZone::Offset(_)) || matches!(stated, Some(Meaning::Fixed(_))) {
            return None;
        }
        let is_generic = |name: &str| name.is_empty() || names::time_name(name) == TimeName::Wholly;
        let own_name = without_zone(&names[self.column]);
        (0..names.len()).filter(|it| !self.columns().any(|own| own == *it)).find(|&column| {
            let (name, cell) = (without_zone(&names[column]), data.cell(column));
            let is_utc = Meaning::mentioned(&names[column], true) == Some(Meaning::UTC);
            let nanoseconds = match Stamp::parse(cell) {
                Some(stamp) => stamp
                    .clock
                    .filter(|it| is_utc || matches!(it.zone, WrittenZone::Offset(_)))
                    .map(|it| it.nanoseconds),
                None => Epoch::parse(cell)
                    .filter(|_| names::time_name(&names[column]) == TimeName::Wholly)
                    .and_then(Epoch::plausible_nanoseconds),
            };
            (name == own_name
                || is_generic(&name) && (is_generic(&own_name) || self.split.is_some()))
                && nanoseconds
                    .is_some_and(|it| (it - own.nanoseconds) % QUARTER_HOUR_NANOSECONDS == 0)
        })
    }

    /// Those of the date and the time of day.
    pub fn columns(&self) -> impl Iterator<Item = usize> + '_ {
        let date = self
            .split
            .iter()
            .flat_map(SplitDate::columns)
            .chain(self.split.is_none().then_some(self.column));
        date.chain(self.clock.into_iter().flat_map(TimeOfDay::columns)).chain(self.milliseconds)
    }

    pub fn zone_column(&self) -> Option<usize> {
        self.zone
    }

    /// Whether the time is read from a column that its header does not give away.
    pub fn is_surprising(&self, names: &[String]) -> bool {
        match self.clock {
            Some(TimeOfDay::Whole { column, .. })
                if self.split.is_none() && self.milliseconds.is_none() =>
            {
                !names::is_time_of_day(&names[column])
            }
            _ => self.columns().count() > 1,
        }
    }

    /// The other columns that only give the time again, or a part of it, or the end of an interval.
    pub fn others(&self, names: &[String], data: &Row) -> Vec<usize> {
        let has_parts = SplitDate::find(names).is_some_and(|it| it.fits(data));
        let is_part = |name: &str| {
            has_parts
                && [YEAR, MONTH, DAY, DAY_OF_YEAR, HOUR, "minute", "second"]
                    .iter()
                    .any(|list| is_in(list, name))
        };
        let is_time = |column: &usize| {
            let (name, cell) = (&names[*column], data.cell(*column));
            match names::time_name(name) {
                _ if is_part(name) => true,
                TimeName::Other | TimeName::Empty => false,
                _ if Stamp::parse(cell).is_some() => true,
                TimeName::Partly => false,
                TimeName::Wholly => {
                    Clock::parse(cell).is_some()
                        || Epoch::parse(cell).and_then(Epoch::plausible_unit).is_some()
                }
            }
        };
        (0..names.len())
            .filter(|it| !self.columns().any(|own| own == *it))
            .filter(is_time)
            .collect()
    }

    /// Reads a row's time. `spelled` is room for a date and a time of day that must be put together.
    #[inline]
    pub fn read(
        &self,
        rows: &Rows<impl Read>,
        times: &mut Times,
        point: &str,
        spelled: &mut [String; 2],
    ) -> Result<i64> {
        let cell = |column| unmarked(rows.cell(column));
        let shown = |columns: &mut dyn Iterator<Item = usize>| {
            columns.map(cell).collect::<Vec<_>>().join(" ")
        };
        let mut cells =
            Cells { text: cell(self.column), clock: None, zone: self.zone.map_or("", cell) };
        spelled.iter_mut().for_each(String::clear);
        let [date, clock] = spelled;
        if let Some(split) = &self.split {
            if split.spell(cell, date).is_none() {
                fail!("{} is not a date; correct it", Shown(&shown(&mut split.columns())));
            }
            cells.text = date;
        }
        cells.clock = match self.clock {
            Some(TimeOfDay::Whole { column, has_half: false }) => Some(cell(column)),
            Some(parts) if parts.spell(cell, clock).is_some() => Some(clock),
            Some(parts) => fail!(
                "{} is not a time of day; {}",
                Shown(&shown(&mut parts.columns())),
                match parts {
                    TimeOfDay::Parts(_, 1) =>
                        "correct it, or name the column `hhmm` if it has minutes too",
                    _ => "correct it",
                }
            ),
            None => None,
        };
        let time = times.read(cells, point, rows.lines.line())?;
        let Some(milliseconds) = self.milliseconds.map(cell) else { return Ok(time) };
        match whole(milliseconds).filter(|it| *it < 1000) {
            Some(it) => Ok(time.saturating_add(it * 1_000_000)),
            None => fail!(
                "{} is not the milliseconds of a time; correct it, or rename its column",
                Shown(milliseconds)
            ),
        }
    }
}
