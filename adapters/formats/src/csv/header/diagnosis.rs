//! Explains why no table was found in a file's first rows.

use super::row::{Row, is_time, is_value};
use crate::csv::rows::Delimiter;
use crate::error::{Quoted, ReadError};
use crate::time::Stamp;

/// The error for a file whose first row is already data.
pub(super) fn missing_header(rows: &[Row]) -> Option<ReadError> {
    let first = rows.iter().find(|row| !row.comment && row.cells.len() > 1)?;
    let is_data = first.filled().any(|(_, cell)| is_time(cell))
        || first.filled().all(|(_, cell)| is_value(cell));
    let cause = "the file has no header; add a row above this one that names the columns";
    is_data.then(|| ReadError::new(cause).at(first.line))
}

/// The error for rows that have columns of values, and no time that can be found.
pub(super) fn unreadable_table(rows: &[Row], delimiter: Delimiter) -> Option<ReadError> {
    let is_data = |row: &Row| !row.comment && row.cells.len() > 1 && row.is_mostly_values(0);
    // Titles may have numbers too, so the table is the last run of rows with values.
    let end = rows.iter().rposition(is_data)?;
    let is_alike = |row: &Row| is_data(row) && row.width == rows[end].width;
    let at = rows[..end].iter().rposition(|row| !is_alike(row)).map_or(0, |above| above + 1);
    let data = &rows[at];
    let header = at.checked_sub(1).map(|above| &rows[above]);
    let has_time = data.filled().any(|(_, cell)| Stamp::parse(cell).is_some());
    let cause = match header.map_or(0, |header| header.cells.len()) {
        names if names < data.cells.len() || delimiter.is_spaces() && has_time => format!(
            "the row has {} cells between {}, and no header with as many names; add one above it",
            data.cells.len(),
            delimiter.name()
        ),
        _ => format!(
            "the row {} has no time that can be read; write times as 2024-03-01 12:00:00, or name \
             the columns of their parts year, month, day, hour, minute and second; if a column \
             counts from 1970, give --time-column and --precision",
            Quoted(&data.text)
        ),
    };
    Some(ReadError::new(cause).at(data.line))
}
