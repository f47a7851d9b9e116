//! One of a file's first rows, kept so that it can be tried both as a header and as data.

use std::io::Read;

use crate::csv::cell::{self, Cell};
use crate::csv::names::{self, TimeName};
use crate::csv::rows::Rows;
use crate::csv::split_date::SplitDate;
use crate::time::{Epoch, Stamp};

/// How much of a row is kept as it is written, for notes and for finding a stated zone.
const TEXT_CHARACTERS_MAX: usize = 1000;

/// A row from the start of a file.
#[derive(Clone)]
pub struct Row {
    pub line: u64,
    /// The cells up to the last that is not empty.
    pub cells: Vec<String>,
    /// The number of cells, with the empty ones at the end.
    pub width: usize,
    pub comment: bool,
    /// The start of the row as it is written.
    pub text: String,
    /// How much each cell, as a header, suggests a column of times. The answer is kept because
    /// every row is tried as the header of every later one.
    pub(super) time_names: Vec<TimeName>,
    /// Whether some cell is a clear name for a column of times.
    pub(super) names_time: bool,
    /// The columns of a date's parts, if the cells name such columns.
    pub(super) split_date: Option<SplitDate>,
}

impl Row {
    pub(super) fn new(source: &Rows<impl Read>, time_column: Option<&str>) -> Self {
        let mut cells: Vec<String> = source.cells().map(str::to_owned).collect();
        while cells.pop_if(|cell| cell.trim().is_empty()).is_some() {}
        let time_names: Vec<_> =
            source.cells().map(|cell| name_of(cell.trim(), time_column)).collect();
        Self {
            line: source.lines.line(),
            width: source.width(),
            comment: source.starts_like_comment() && (cells[0] != "#" || cells.len() == 1),
            // `T` is as often a temperature.
            names_time: cells
                .iter()
                .zip(&time_names)
                .any(|(cell, name)| *name == TimeName::Wholly && cell.trim().len() > 1),
            time_names,
            text: source.lines.record().trim().chars().take(TEXT_CHARACTERS_MAX).collect(),
            split_date: SplitDate::find(&cells),
            cells,
        }
    }

    /// Whether this row is a header with no cell over the row numbers, as R writes it.
    pub(super) fn lacks_first_cell(&self, data: &Self) -> bool {
        let is_time = |column| is_time(data.cell(column));
        let time = self.time_names.iter().position(|name| *name == TimeName::Wholly);
        data.width == self.width + 1
            && data.cell(0).parse::<u64>().is_ok()
            && time.is_some_and(|time| !is_time(time) && is_time(time + 1))
    }

    /// Adds the cell that [`lacks_first_cell`](Self::lacks_first_cell) misses.
    pub(super) fn insert_first_cell(&mut self, time_column: Option<&str>) {
        self.split_date = None;
        self.cells.insert(0, String::new());
        self.time_names.insert(0, name_of("", time_column));
        self.width += 1;
    }

    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell.trim())
    }

    /// The cells that are not empty, with their columns.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.cells.iter().map(|cell| cell.trim()).enumerate().filter(|(_, cell)| !cell.is_empty())
    }

    /// Whether at least half of the cells beside the time are numbers or booleans.
    pub fn is_mostly_values(&self, time: usize) -> bool {
        let others = || self.filled().filter(|(column, _)| *column != time);
        let values = others().filter(|(_, cell)| is_value(cell)).count();
        values > 0 && values * 2 >= others().count()
    }
}

/// How much a header suggests the column of times. `--time-column` overrules the usual names.
pub(super) fn name_of(header: &str, time_column: Option<&str>) -> TimeName {
    match time_column {
        Some(name) if names::column_matches(name, header) => TimeName::Wholly,
        Some(_) => TimeName::Other,
        None => names::time_name(header),
    }
}

/// How much a cell looks like a time, from least to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Likeness {
    Number,
    /// A spreadsheet's count of days, which is found only to be refused by name.
    Serial,
    Date,
    Epoch,
    DateAndTime,
}

pub(super) fn likeness(cell: &str) -> Option<Likeness> {
    match (Stamp::parse(cell), Epoch::parse(cell)) {
        (Some(Stamp { clock: Some(_), .. }), _) => Some(Likeness::DateAndTime),
        (Some(_), _) => Some(Likeness::Date),
        (None, Some(epoch)) if epoch.plausible_unit().is_some() => Some(Likeness::Epoch),
        (None, Some(epoch)) if epoch.is_like_serial_date() => Some(Likeness::Serial),
        (None, epoch) => epoch.map(|_| Likeness::Number),
    }
}

/// Whether a cell is a date or a plausible count from 1970, and not merely a number.
pub(super) fn is_time(cell: &str) -> bool {
    likeness(cell) >= Some(Likeness::Date)
}

/// Whether a cell is a number or a boolean.
pub fn is_value(cell: &str) -> bool {
    matches!(cell::classify(cell), Cell::Plain(_) | Cell::Marked(_))
}
