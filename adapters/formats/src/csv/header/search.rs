//! Reads a file's first rows, with one delimiter, until it is clear where the table begins.

use std::io::Read;

use super::TableStart;
use super::candidate::table_ending_at;
use super::row::{Row, is_time, is_value, name_of};
use crate::csv::names::TimeName;
use crate::csv::rows::Rows;
use crate::error::{Kind, Result};
use crate::time::Stamp;

/// How far the header is looked for. Instruments write hundreds of lines of settings above theirs.
const HEAD_ROWS_MAX: usize = 1000;
/// How far above the first data the header may be.
const HEADING_ROWS_MAX: usize = 100;
/// Bounds the memory for the rows that are kept.
const HEAD_BYTES_MAX: usize = 32 * 1024 * 1024;

/// Reads into `rows` until the table is found. Bad quoting is an error only if no table precedes it.
pub(super) fn find_table(
    source: &mut Rows<impl Read>,
    rows: &mut Vec<Row>,
    time_column: Option<&str>,
    is_aligned: bool,
) -> Result<Option<TableStart>> {
    let mut search = Search { time_column, is_aligned, ..Search::default() };
    let mut kept_bytes = 0;
    let mut quoting_error = None;
    while rows.len() < HEAD_ROWS_MAX && kept_bytes < HEAD_BYTES_MAX {
        match source.advance() {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) if error.kind() == Kind::Quoting => {
                quoting_error = Some(error);
                break;
            }
            Err(error) => return Err(error),
        }
        kept_bytes += source.lines.record().len() + source.width() * size_of::<String>();
        let row = Row::new(source, time_column);
        if let Some(header) = rows.last_mut()
            && header.lacks_first_cell(&row)
        {
            header.insert_first_cell(time_column);
        }
        rows.push(row);
        if let Some(table) = search.consider_last(rows) {
            return Ok(Some(table));
        }
    }
    match (search.best_guess(rows), quoting_error) {
        (None, Some(error)) => Err(error),
        (table, _) => Ok(table),
    }
}

/// What the rows so far have shown.
#[derive(Default)]
struct Search<'o> {
    time_column: Option<&'o str>,
    /// Whether spaces separate the cells.
    is_aligned: bool,
    /// The index after the last row that had a time. A header cannot be above such a row.
    first_possible_header: usize,
    /// The first table of any kind, convincing or not.
    first_table: Option<TableStart>,
    /// A convincing table whose rows have held only text. It may be a dated list of remarks.
    text_table: Option<TableStart>,
    /// Whether a row that does not belong to `text_table` has come.
    has_text_table_ended: bool,
}

impl Search<'_> {
    /// Takes the last of `rows` into account, and returns the table if that row settles it.
    fn consider_last(&mut self, rows: &[Row]) -> Option<TableStart> {
        let row = rows.last()?;
        let from = self.first_possible_header.max(rows.len().saturating_sub(HEADING_ROWS_MAX));
        let table = table_ending_at(rows, from, self.time_column, self.is_aligned);
        self.first_table = self.first_table.or(table);
        if !row.comment && row.filled().any(|(_, cell)| Stamp::parse(cell).is_some()) {
            self.first_possible_header = rows.len();
        }

        let convincing = table.filter(|table| table.convincing);
        let of_values = convincing.filter(|table| row.is_mostly_values(table.time));
        match self.text_table {
            None if of_values.is_some() => of_values,
            None => {
                self.text_table = convincing;
                None
            }
            Some(text_table) if !self.has_text_table_ended => {
                let is_data = is_time(row.cell(text_table.time));
                let has_value =
                    row.filled().any(|(column, cell)| column != text_table.time && is_value(cell));
                let repeats_header = row.cells == rows[text_table.header].cells;
                if (is_data && has_value) || repeats_header {
                    return Some(text_table);
                }
                self.has_text_table_ended = !is_data && !row.comment;
                None
            }
            Some(_) if row.cells.len() > 2 => of_values,
            Some(_) => None,
        }
    }

    /// The likeliest table, when no row has settled it.
    fn best_guess(&self, rows: &[Row]) -> Option<TableStart> {
        self.text_table.or(self.first_table).or_else(|| self.header_without_data(rows))
    }

    /// A header that has no sound time under it. Reading the rows will say what is wrong with them.
    fn header_without_data(&self, rows: &[Row]) -> Option<TableStart> {
        if self.is_aligned {
            return None;
        }
        let names_time = |cell| name_of(cell, self.time_column) == TimeName::Wholly;
        let mut headers =
            rows.iter().enumerate().filter(|(_, row)| row.cells.len() > 1 && !row.comment);
        headers.find_map(|(header, row)| {
            let (time, _) = row.filled().find(|(_, cell)| names_time(cell))?;
            Some(TableStart { header, data: None, time, convincing: false })
        })
    }
}
