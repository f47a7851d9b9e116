//! The columns that hold a row's time: one, or a date and a time of day, or a column for each part.

use std::io::Read;

use super::cell::unmarked;
use super::header::Row;
use super::heading::Heading;
use super::names::{self, TimeName, without_zone};
use super::rows::Rows;
use super::split_date::{SplitDate, is_part_of_date, whole};
use super::stated;
use super::time_of_day::{Search, TimeOfDay, is_part_of_clock};
use crate::error::{Quoted, Result, fail};
use crate::options::Options;
use crate::time::{Cells, Clock, Epoch, Stamp, Times, WrittenZone, ZoneMeaning};
use crate::words::is_in;

const MILLISECOND: &str = "millisecond milliseconds millitm";
const END: &str = "end ende bis to until till stop fin";
/// Every zone is a whole number of quarter hours from UTC.
const QUARTER_HOUR_NANOSECONDS: i64 = 900_000_000_000;
/// How many other columns of times are tried as the same time in another zone.
const TWINS_MAX: usize = 8;

/// The columns that together hold a row's time.
#[derive(Clone, Debug)]
pub struct TimeColumns {
    /// The column of the whole time, the date, or the year.
    pub column: usize,
    split: Option<SplitDate>,
    clock: Option<TimeOfDay>,
    milliseconds: Option<usize>,
    zone: Option<usize>,
}

/// Where a time's offset from UTC is given.
#[derive(Clone, Copy, PartialEq)]
enum Offset {
    Nowhere,
    InHeader,
    InCell,
}

impl TimeColumns {
    pub fn find(names: &[String], heading: &Heading, column: usize, options: &Options) -> Self {
        let mut time_columns = Self::at(column, names, heading.data, options);
        let Some(data) = heading.data else { return time_columns };
        if options.time_column.is_none() {
            time_columns =
                time_columns.better_twin(names, heading, options).unwrap_or(time_columns);
        }
        let is_free = |column: &usize| !options.names_column(&names[*column]);
        let next = time_columns.columns().max().unwrap_or(column) + 1;
        // After a whole time, `ms` is as likely to be a measurement.
        let is_milliseconds = |name: &String| {
            is_in(MILLISECOND, name)
                || is_in("ms msec", name) && time_columns.clock.is_some() && next + 1 < names.len()
        };
        let has_milliseconds = names.get(next).is_some_and(is_milliseconds)
            && whole(data.cell(next)).is_some_and(|milliseconds| milliseconds < 1000);
        if has_milliseconds && is_free(&next) {
            time_columns.milliseconds = Some(next);
        }
        // Beside times in UTC, a column of zones says where the site is.
        let own = stated::zone_over(heading, &time_columns.columns().collect::<Vec<_>>());
        if own.is_none_or(|stated| stated.meaning == ZoneMeaning::Unclear) {
            time_columns.zone =
                (0..names.len()).filter(is_free).find(|at| has_zones(&names[*at], data.cell(*at)));
        }
        time_columns
    }

    /// The date or the whole time in this column, with its time of day.
    fn at(column: usize, names: &[String], data: Option<&Row>, options: &Options) -> Self {
        let mut time_columns =
            Self { column, split: None, clock: None, milliseconds: None, zone: None };
        let Some(data) = data else { return time_columns };
        time_columns.split =
            SplitDate::find(names).filter(|date| date.year == column && date.fits(data));
        let search = Search::new(names, data, &time_columns.columns().collect::<Vec<_>>(), options);
        let date_and_clock = match time_columns.split {
            Some(_) => Some(None),
            None => Stamp::parse(data.cell(column)).map(|stamp| stamp.clock),
        };
        let Some(own_clock) = date_and_clock else { return time_columns };
        time_columns.clock = match own_clock {
            None => match search.named().or_else(|| search.likely()) {
                None if options.time_column.is_none() => search.unreadable(),
                found => found,
            },
            // Spreadsheets and databases write a bare date as its midnight.
            Some(Clock { nanoseconds: 0, .. }) => search.named(),
            Some(_) => None,
        };
        time_columns
    }

    /// Finds other columns that give this time with no guess at its zone: columns in UTC, or local
    /// ones if `--timezone` would override the header's zone.
    fn better_twin(&self, names: &[String], heading: &Heading, options: &Options) -> Option<Self> {
        let (own_nanoseconds, own_offset) = self.first_reading(names, heading)?;
        let is_better = |offset| match options.timezone {
            None => own_offset == Offset::Nowhere && offset != Offset::Nowhere,
            Some(_) => own_offset == Offset::InHeader && offset == Offset::Nowhere,
        };
        let is_generic = |name: &str| name.is_empty() || names::time_name(name) == TimeName::Wholly;
        let own_name = without_zone(&names[self.column]);
        let is_alike = |column: &usize| {
            let name = without_zone(&names[*column]);
            !self.has(*column)
                && !options.names_column(&names[*column])
                && (name == own_name
                    || is_generic(&name) && (is_generic(&own_name) || self.split.is_some()))
        };
        let others = (0..names.len()).filter(is_alike).take(TWINS_MAX);
        others.map(|column| Self::at(column, names, heading.data, options)).find(|other| {
            other.first_reading(names, heading).is_some_and(|(nanoseconds, offset)| {
                is_better(offset) && (nanoseconds - own_nanoseconds) % QUARTER_HOUR_NANOSECONDS == 0
            })
        })
    }

    /// The first row's time in nanoseconds since some midnight.
    fn first_reading(&self, names: &[String], heading: &Heading) -> Option<(i64, Offset)> {
        let data = heading.data?;
        let mut text = String::new();
        let clock = match (self.clock, Stamp::parse(data.cell(self.column))) {
            (Some(clock), _) => {
                clock.spell(|column| data.cell(column), &mut text)?;
                Clock::parse(&text)?
            }
            (None, Some(stamp)) => stamp.clock?,
            (None, None) if names::time_name(&names[self.column]) == TimeName::Wholly => {
                let epoch = Epoch::parse(data.cell(self.column))?;
                return Some((epoch.plausible_nanoseconds()?, Offset::InCell));
            }
            (None, None) => return None,
        };
        let stated = stated::zone_over(heading, &self.columns().collect::<Vec<_>>());
        let offset = match (clock.zone, stated.map(|statement| statement.meaning)) {
            (WrittenZone::Offset(_), _) => Offset::InCell,
            (_, Some(ZoneMeaning::Fixed(_))) => Offset::InHeader,
            _ => Offset::Nowhere,
        };
        Some((clock.nanoseconds, offset))
    }

    /// The columns of the date, the time of day and the milliseconds.
    pub fn columns(&self) -> impl Iterator<Item = usize> + '_ {
        let date = self
            .split
            .iter()
            .flat_map(SplitDate::columns)
            .chain(self.split.is_none().then_some(self.column));
        date.chain(self.clock.into_iter().flat_map(TimeOfDay::columns)).chain(self.milliseconds)
    }

    pub fn has(&self, column: usize) -> bool {
        self.columns().any(|own| own == column)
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
        let has_parts = SplitDate::find(names).is_some_and(|date| date.fits(data));
        let is_time = |column: &usize| {
            let name = &names[*column];
            let cell = data.cell(*column);
            match names::time_name(name).max(names::time_name(&without_zone(name))) {
                _ if has_parts && (is_part_of_date(name) || is_part_of_clock(name)) => true,
                _ if is_in(END, name) => {
                    Stamp::parse(cell).is_some()
                        || cell.contains(':') && Clock::parse(cell).is_some()
                }
                TimeName::Other | TimeName::Empty => false,
                _ if Stamp::parse(cell).is_some() => true,
                TimeName::Partly => false,
                TimeName::Wholly => {
                    Clock::parse(cell).is_some()
                        || Epoch::parse(cell).and_then(Epoch::plausible_unit).is_some()
                }
            }
        };
        (0..names.len()).filter(|column| !self.has(*column)).filter(is_time).collect()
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
                fail!("{} is not a date; correct it", Quoted(&shown(&mut split.columns())));
            }
            cells.text = date;
        }
        cells.clock = match self.clock {
            Some(TimeOfDay::Whole { column, has_half: false }) => Some(cell(column)),
            Some(parts) if parts.spell(cell, clock).is_some() => Some(clock),
            Some(parts) => fail!(
                "{} is not a time of day; {}",
                Quoted(&shown(&mut parts.columns())),
                parts.remedy()
            ),
            None => None,
        };
        let time = times.read(cells, point, rows.lines.line())?;
        let Some(milliseconds) = self.milliseconds.map(cell) else { return Ok(time) };
        let fraction = time.rem_euclid(1_000_000_000);
        match whole(milliseconds).filter(|count| *count < 1000) {
            Some(count) if fraction == 0 => Ok(time.saturating_add(count * 1_000_000)),
            Some(count) if fraction / 1_000_000 == count => Ok(time),
            _ => fail!(
                "{} is not the milliseconds of its time; correct it, or rename its column",
                Quoted(milliseconds)
            ),
        }
    }
}

/// Whether a column gives each row's zone. `Tz` is as likely a torque, and `Zone` a part of a site.
fn has_zones(name: &str, cell: &str) -> bool {
    let is_clear = || ZoneMeaning::of_value(cell) != ZoneMeaning::Unclear;
    let is_offset = cell.starts_with(['+', '-']) && (cell.contains(':') || cell.len() == 5);
    let is_number = cell.replace(',', ".").parse::<f64>().is_ok();
    if is_in("tz", name) {
        !is_number || is_offset && !cell.contains(['.', ',']) && is_clear()
    } else if is_in("zone", name) {
        let is_label = is_in("west wet", cell) || cell.starts_with(['Z', 'z']);
        !is_number && !is_label && is_clear()
    } else {
        names::is_zone(name)
    }
}
