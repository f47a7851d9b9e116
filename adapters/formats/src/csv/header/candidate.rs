//! Given a row of data, chooses the row above it that makes the best header.

use std::cmp::Reverse;

use super::TableStart;
use super::row::{Likeness, Row, is_time, likeness};
use crate::csv::names::{self, TimeName};

/// The table whose first data is the last of `rows`, with its header at index `from` or later.
pub(super) fn table_ending_at(
    rows: &[Row],
    from: usize,
    time_column: Option<&str>,
    is_aligned: bool,
) -> Option<TableStart> {
    let (data, above) = rows.split_last()?;
    let likenesses: Vec<_> =
        data.filled().filter_map(|(column, cell)| Some((column, likeness(cell)?))).collect();
    if likenesses.is_empty() {
        return None;
    }
    let trial = Trial { above, data, likenesses, time_column, is_aligned };
    let candidates = (from..above.len()).filter_map(|index| trial.candidate(index));
    candidates.max_by_key(|(merit, _)| *merit).map(|(_, table)| table)
}

/// How good a header is. The fields are compared in order, and the greatest wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Merit {
    names_time_and_is_wide_enough: bool,
    named_cells: usize,
    is_not_comment: bool,
    time_name: TimeName,
    has_names: bool,
    /// Units lie under a header and titles over it. Of rows that name the time the highest is
    /// therefore the best, and of other rows the lowest.
    position: i64,
}

/// One row of data, and the rows that are tried as its header.
struct Trial<'r> {
    above: &'r [Row],
    data: &'r Row,
    /// The columns of the data that could be times.
    likenesses: Vec<(usize, Likeness)>,
    time_column: Option<&'r str>,
    is_aligned: bool,
}

impl Trial<'_> {
    /// The table with the row at `index` for its header, unless that row cannot be the header.
    fn candidate(&self, index: usize) -> Option<(Merit, TableStart)> {
        let header = &self.above[index];
        let split_date =
            header.split_date.filter(|date| self.time_column.is_none() && date.fits(self.data));
        let single_column = time_column_under(header, &self.likenesses, self.time_column);
        let (time, name) = match (single_column, split_date) {
            (Some((column, name)), _) if self.holds_time(column) => (column, name),
            (_, Some(date)) => (date.year, TimeName::Wholly),
            (single_column, None) => single_column?,
        };
        if !self.can_be_header(index, time, name) {
            return None;
        }
        let is_plain_time = split_date.is_some() || self.holds_time(time);
        let follows_row_number = time == 1 && self.data.cell(0).parse::<u64>().is_ok();
        let is_expected = name >= TimeName::Partly || time == 0 || follows_row_number;
        let table = TableStart {
            header: index,
            data: Some(self.above.len()),
            time,
            convincing: is_expected && is_plain_time,
        };
        Some((self.merit(index, time, name), table))
    }

    /// Whether the data has a time in `column`. With `--time-column`, any number counts.
    fn holds_time(&self, column: usize) -> bool {
        self.time_column.is_some() || is_time(self.data.cell(column))
    }

    fn can_be_header(&self, index: usize, time: usize, name: TimeName) -> bool {
        let header = &self.above[index];
        let is_as_wide = header.cells.len() == self.data.cells.len();
        if header.cells.len() < 2 && !(header.cells.len() == 1 && time == 1) {
            return false;
        }
        if self.data.comment && !(name == TimeName::Wholly && self.holds_time(time)) {
            return false;
        }
        // A comment is the header if it names the time, or is the last and has a name for each cell.
        let is_commented_out = index + 1 == self.above.len() && is_as_wide && !self.is_aligned;
        if header.comment && name != TimeName::Wholly && !is_commented_out {
            return false;
        }
        // Between spaces, an empty cell leaves no trace.
        if self.is_aligned && !is_as_wide {
            return false;
        }
        let looks_like_data = header.is_mostly_values(time) && !header.cell(0).is_empty();
        name >= TimeName::Partly || (!looks_like_data && self.data.filled().count() > 1)
    }

    fn merit(&self, index: usize, time: usize, name: TimeName) -> Merit {
        let header = &self.above[index];
        let has_name = |column: usize| column != time && !header.cell(column).is_empty();
        let has_names = header.filled().any(|(_, cell)| !names::is_unit(cell));
        // `UTC,V,A` is a header, unless it lies under a row that it could be the units of.
        let fits_under = |row: &Row| row.cells.len() == header.cells.len() && !row.comment;
        let is_units = !has_names && self.above[..index].last().is_some_and(fits_under);
        let time_name = if is_units { TimeName::Other } else { name };
        Merit {
            names_time_and_is_wide_enough: time_name == TimeName::Wholly
                && header.cells.len() >= self.data.cells.len(),
            named_cells: self.data.filled().filter(|(column, _)| has_name(*column)).count(),
            is_not_comment: !header.comment,
            time_name,
            has_names,
            position: if name == TimeName::Other { index as i64 } else { -(index as i64) },
        }
    }
}

/// The column whose name and first cell together look most like times.
fn time_column_under(
    header: &Row,
    likenesses: &[(usize, Likeness)],
    time_column: Option<&str>,
) -> Option<(usize, TimeName)> {
    let has_named = header.names_time;
    let scored = likenesses.iter().filter_map(|&(column, likeness)| {
        let name = *header.time_names.get(column)?;
        let for_name = match (name, likeness) {
            (TimeName::Wholly, _) => 3,
            _ if time_column.is_some() => return None,
            (TimeName::Partly, Likeness::Number)
            | (TimeName::Partly | TimeName::Empty, Likeness::Serial)
                if column == 0 && !has_named =>
            {
                2
            }
            (_, Likeness::Number | Likeness::Serial) | (TimeName::Other, Likeness::Epoch) => {
                return None;
            }
            (TimeName::Partly | TimeName::Empty, _) => 2,
            // A bad first time must not make a column of other dates take its place.
            (TimeName::Other, _) if has_named && column > 0 => return None,
            (TimeName::Other, _) => 0,
        };
        let for_cell = match likeness {
            Likeness::Number | Likeness::Serial => -2,
            Likeness::Date => 1,
            Likeness::Epoch => 2,
            Likeness::DateAndTime => 3,
        };
        Some((for_name + for_cell, Reverse(column), name))
    });
    scored.max().map(|(_, Reverse(column), name)| (column, name))
}
