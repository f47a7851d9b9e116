//! A date with a column for each part.

use std::fmt::Write;

use jiff::civil::Date;

use super::header::Row;
use crate::time::{Number, year};
use crate::words::is_in;

const YEAR: &str = "year yyyy yy yr jahr année annee año ano anno jaar";
const MONTH: &str = "month mo mon mm monat mois mes mese maand";
const DAY: &str = "day dd dy dayofmonth tag jour dia día giorno dag";
const DAY_OF_YEAR: &str = "doy dayofyear jday julianday yday yearday";

pub fn is_part_of_date(header: &str) -> bool {
    [YEAR, MONTH, DAY, DAY_OF_YEAR].iter().any(|list| is_in(list, header))
}

/// Reads a whole number below a million. Pandas writes these as floats in a column that has gaps.
pub fn whole(cell: &str) -> Option<i64> {
    cell.strip_suffix(".0")
        .unwrap_or(cell)
        .parse()
        .ok()
        .filter(|number| (0..1_000_000).contains(number))
}

/// The columns of a date's parts. With no month, the day is the day of the year.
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

    /// Whether the row's cells in these columns make a date.
    pub fn fits(&self, data: &Row) -> bool {
        self.spell(|column| data.cell(column), &mut String::new()).is_some()
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        [Some(self.year), self.month, self.day].into_iter().flatten()
    }

    /// Writes the row's date as one text that `Stamp` reads. Returns `None` if the cells make no date.
    pub fn spell<'c>(&self, cell: impl Fn(usize) -> &'c str, into: &mut String) -> Option<()> {
        let written = cell(self.year);
        let value = whole(cell(self.year))?;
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
