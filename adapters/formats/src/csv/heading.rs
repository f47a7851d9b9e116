//! The rows around a header: titles above it, and units or formats under it.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::header::{FirstRows, Row};
use super::names;
use crate::error::Tally;

/// A header with the rows above and under it, up to the first row of data.
pub struct Heading<'h> {
    pub header: &'h Row,
    /// The rows above the header, comments included.
    pub above: &'h [Row],
    pub under: Vec<&'h Row>,
    pub data: Option<&'h Row>,
}

impl<'h> Heading<'h> {
    /// A row under the header that may be data with a bad time is no part of the heading.
    pub fn new(head: &'h FirstRows) -> Self {
        let header = &head.rows[head.found.header];
        let time = head.found.time;
        let has_values = header.filled().any(|(_, name)| names::value_rank(name).is_some());
        let point_column =
            if has_values { names::best(header.filled(), names::point_rank) } else { None };
        let is_units = |row: &Row| {
            let point = point_column.map_or("", |column| row.cell(column));
            let has_point = !point.is_empty() && !names::is_unit(point);
            let has_digits = row.cell(time).starts_with(|first: char| first.is_ascii_digit());
            // A spreadsheet writes `###` for a time that is too wide for its column.
            let is_too_wide = row.cell(time).starts_with("###") && row.is_mostly_values(time);
            let is_plain_comment = row.comment && !has_digits && !is_too_wide;
            let may_be_data = has_point || has_digits || row.is_mostly_values(time);
            is_plain_comment || is_formats(row) || !may_be_data
        };
        let between =
            &head.rows[head.found.header + 1..head.found.data.unwrap_or(head.found.header + 1)];
        // A row of serial numbers is part of a heading that goes on under it.
        let mut under: Vec<_> =
            between.iter().take_while(|row| is_units(row) || row.cell(time).is_empty()).collect();
        while under.pop_if(|row| !is_units(row)).is_some() {}
        Self {
            header,
            above: &head.rows[..head.found.header],
            under,
            data: head.found.data.map(|at| &head.rows[at]),
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &'h Row> {
        self.above.iter().chain([self.header]).chain(self.under.iter().copied())
    }

    pub fn last_line(&self) -> u64 {
        self.under.last().unwrap_or(&self.header).line
    }

    /// A fingerprint of each row, since a heading comes again where files were joined.
    pub fn fingerprints(&self) -> Vec<u64> {
        self.rows().map(|row| fingerprint(row.cells.iter().map(String::as_str))).collect()
    }

    /// Notes the rows that are neither comments nor on the lines that name the columns.
    pub fn notes(&self, naming_lines: &[u64]) -> Vec<String> {
        let mut above = Tally::default();
        let mut under = Tally::default();
        for row in self.rows().filter(|row| !row.comment && !naming_lines.contains(&row.line)) {
            let tally = if row.line < naming_lines[0] { &mut above } else { &mut under };
            tally.add(row.line, &row.text);
        }
        let notes = [
            above.note("rows above the header are left out"),
            under.note("rows under the header are left out"),
        ];
        notes.into_iter().flatten().collect()
    }
}

/// Whether each cell is a width and a type, such as `15s` or `%8.2f`.
fn is_formats(row: &Row) -> bool {
    row.filled().all(|(_, cell)| {
        let kind = cell
            .trim_start_matches(|letter: char| letter.is_ascii_digit() || "%.".contains(letter));
        kind.len() == 1 && kind != cell && kind.starts_with(char::is_alphabetic)
    })
}

/// A hash of the cells that are not empty, and of their columns.
pub fn fingerprint<'c>(cells: impl Iterator<Item = &'c str>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for cell in cells.map(str::trim).enumerate().filter(|(_, cell)| !cell.is_empty()) {
        cell.hash(&mut hasher);
    }
    hasher.finish()
}
