//! Finds a file's delimiter, its header and its column of times.
//!
//! The first row that has a time is taken for data, and the header is the row above it that names
//! its cells best. Titles have dates too (`Exported,2024-03-01`), so a time that is neither under a
//! name for times nor at the start of its row counts only if nothing better follows. Nor does a
//! dated list of remarks that ends above a table of numbers.

use std::cmp::Reverse;
use std::io::{Read, Seek};

use postroad_text::Encoding;

use super::cell::{self, Cell};
use super::names::{self, TimeName};
use super::rows::{Delimiter, Rows};
use super::split_date::SplitDate;
use crate::error::{Kind, ReadError, Result, Shown, fail};
use crate::lines::Lines;
use crate::plan::rewound;
use crate::time::{Epoch, Stamp};

/// Where two read a file equally well, the earlier is less likely to be there by chance.
const DELIMITERS: [u8; 4] = *b"\t;|,";
/// How far the header is looked for. Instruments write hundreds of lines of settings above theirs.
const HEAD_ROWS_MAX: usize = 1000;
/// How far above the first data the header may be.
const HEADING_ROWS_MAX: usize = 100;
const TEXT_CHARACTERS_MAX: usize = 1000;
const HEAD_BYTES_MAX: usize = 32 * 1024 * 1024;

/// One of a file's first rows.
#[derive(Clone)]
pub struct Row {
    pub line: u64,
    /// Up to the last that is not empty.
    pub cells: Vec<String>,
    /// The number of cells, with the empty ones at the end.
    pub width: usize,
    pub comment: bool,
    /// The start of the row as it is written.
    pub text: String,
    /// What each cell would say as a header. Every row is tried over every later one.
    time_names: Vec<TimeName>,
    names_time: bool,
    split_date: Option<SplitDate>,
}

impl Row {
    fn new(source: &Rows<impl Read>, time_column: Option<&str>) -> Self {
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

    /// Whether this is a header with no cell at all over the row numbers, as R writes it.
    fn lacks_first_cell(&self, data: &Self) -> bool {
        let is_time = |column| likeness(data.cell(column)) >= Some(Likeness::Date);
        let time = self.time_names.iter().position(|name| *name == TimeName::Wholly);
        data.width == self.width + 1
            && data.cell(0).parse::<u64>().is_ok()
            && time.is_some_and(|time| !is_time(time) && is_time(time + 1))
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

/// A file's first rows, and the table in them.
pub struct Head {
    pub delimiter: Delimiter,
    pub rows: Vec<Row>,
    pub found: Found,
}

#[derive(Clone, Copy)]
pub struct Found {
    /// The header's place in the rows, and that of the first row with a time.
    pub header: usize,
    pub data: Option<usize>,
    pub time: usize,
    convincing: bool,
}

impl Head {
    pub fn find(
        input: &mut (impl Read + Seek),
        encoding: &'static Encoding,
        time_column: Option<&str>,
    ) -> Result<Self> {
        let mut lines = Lines::new(rewound(input)?, encoding);
        lines.advance()?;
        let declared = match lines.record().trim_matches(['"', ' ']).as_bytes() {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, ..]
                if delimiter.is_ascii() =>
            {
                Some(Delimiter::Byte(*delimiter))
            }
            _ => None,
        };
        let (mut best, mut failure, mut table) = (None::<Self>, None, None);
        let usual =
            DELIMITERS.map(Delimiter::Byte).into_iter().chain([2, 1].map(Delimiter::Spaces));
        for delimiter in declared.map_or_else(|| usual.collect(), |it| vec![it]) {
            let is_sure = |best: &Self| best.found.convincing && !best.delimiter.is_spaces();
            if delimiter.is_spaces() && best.as_ref().is_some_and(is_sure) {
                break;
            }
            let mut source = Rows::new(Lines::new(rewound(input)?, encoding), delimiter);
            if declared.is_some() {
                source.lines.advance()?;
            }
            let mut rows = Vec::new();
            match search(&mut source, &mut rows, time_column, delimiter.is_spaces()) {
                Ok(Some(found)) => {
                    let head = Self { delimiter, rows, found };
                    if best.as_ref().is_none_or(|best| head.merit() > best.merit()) {
                        best = Some(head);
                    }
                }
                Ok(None) if delimiter.is_spaces() && table.is_some() => {}
                Ok(None) => {
                    failure = failure.or_else(|| missing_header(&rows));
                    table = table.or_else(|| unreadable_table(&rows, delimiter));
                }
                Err(error) if error.kind() == Kind::Quoting => failure = failure.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        match (best, failure, time_column) {
            (Some(head), ..) => Ok(head),
            (None, Some(error), _) => Err(error),
            (None, None, Some(name)) => {
                fail!("no header has a column {}; correct --time-column", Shown(name))
            }
            (None, None, None) => Err(table.unwrap_or_else(|| {
                ReadError::new(
                    "the file is neither line protocol nor a table; it needs a header, and rows with \
                     a time and values, separated by commas, semicolons, tabs or spaces",
                )
            })),
        }
    }

    fn merit(&self) -> impl Ord + use<> {
        let header = &self.rows[self.found.header];
        (self.found.convincing, self.found.data.is_some(), Reverse(header.line), header.cells.len())
    }
}

/// Reads into `rows` until the table is found.
fn search(
    source: &mut Rows<impl Read>,
    rows: &mut Vec<Row>,
    time_column: Option<&str>,
    is_aligned: bool,
) -> Result<Option<Found>> {
    let (mut doubtful, mut bytes, mut after_times) = (None, 0, 0);
    // A table that has only text so far, and whether a row that is none of its own has come.
    let (mut wordy, mut has_ended) = (None::<Found>, false);
    let mut ending = Ok(None);
    while rows.len() < HEAD_ROWS_MAX && bytes < HEAD_BYTES_MAX {
        match source.advance() {
            Ok(true) => {}
            Ok(false) => break,
            Err(error) if error.kind() == Kind::Quoting => {
                ending = Err(error);
                break;
            }
            Err(error) => return Err(error),
        }
        bytes += source.lines.record().len() + source.width() * size_of::<String>();
        let row = Row::new(source, time_column);
        let has_time = !row.comment && row.filled().any(|(_, cell)| Stamp::parse(cell).is_some());
        if let Some(header) = rows.last_mut().filter(|above| above.lacks_first_cell(&row)) {
            header.split_date = None;
            header.cells.insert(0, String::new());
            header.time_names.insert(0, name_of("", time_column));
            header.width += 1;
        }
        rows.push(row);
        let from = after_times.max(rows.len().saturating_sub(HEADING_ROWS_MAX));
        let found = table_ending_at(rows, from, time_column, is_aligned);
        let row = &rows[rows.len() - 1];
        match (wordy, found.filter(|found| found.convincing)) {
            (None, Some(found)) if row.is_mostly_values(found.time) => return Ok(Some(found)),
            (None, Some(found)) => wordy = Some(found),
            (Some(first), _) if !has_ended => {
                let is_data = likeness(row.cell(first.time)) >= Some(Likeness::Date);
                if is_data && row.filled().any(|(at, cell)| at != first.time && is_value(cell))
                    || row.cells == rows[first.header].cells
                {
                    return Ok(wordy);
                }
                has_ended = !is_data && !row.comment;
            }
            (Some(_), Some(later)) if row.is_mostly_values(later.time) && row.cells.len() > 2 => {
                return Ok(Some(later));
            }
            _ => {}
        }
        doubtful = doubtful.or(found);
        if has_time {
            after_times = rows.len();
        }
    }
    // A header with no sound time under it is still the header: reading on says what is wrong.
    let mut headers = rows
        .iter()
        .enumerate()
        .filter(|(_, row)| row.cells.len() > 1 && !row.comment && !is_aligned);
    let alone = headers.find_map(|(header, row)| {
        let named = |(_, cell): &(_, &str)| name_of(cell, time_column) == TimeName::Wholly;
        let (time, _) = row.filled().find(named)?;
        Some(Found { header, data: None, time, convincing: false })
    });
    wordy.or(doubtful).or(alone).map_or(ending, |found| Ok(Some(found)))
}

fn name_of(header: &str, time_column: Option<&str>) -> TimeName {
    match time_column {
        Some(name) if name.trim().to_lowercase() == header.to_lowercase() => TimeName::Wholly,
        Some(_) => TimeName::Other,
        None => names::time_name(header),
    }
}

/// The table whose first data is the last of the rows, with its header at `from` or later.
fn table_ending_at(
    rows: &[Row],
    from: usize,
    time_column: Option<&str>,
    is_aligned: bool,
) -> Option<Found> {
    let (data, above) = rows.split_last()?;
    let likenesses: Vec<_> =
        data.filled().filter_map(|(column, cell)| Some((column, likeness(cell)?))).collect();
    if likenesses.is_empty() {
        return None;
    }
    let candidates = above.iter().enumerate().skip(from).filter_map(|(index, header)| {
        let whole = time_column_under(header, &likenesses, time_column);
        let is_time = |(column, _): &(usize, _)| {
            time_column.is_some() || likeness(data.cell(*column)) >= Some(Likeness::Date)
        };
        let split = header.split_date.filter(|it| time_column.is_none() && it.fits(data));
        let (time, name) =
            whole.filter(is_time).or(split.map(|it| (it.year, TimeName::Wholly))).or(whole)?;
        // A comment is the header if it names the time, or if it is the last and has a name for each cell.
        let is_commented_out =
            index + 1 == above.len() && header.cells.len() == data.cells.len() && !is_aligned;
        let named = name >= TimeName::Partly;
        let fit = (header.cells.len() > 1 || (header.cells.len() == 1 && time == 1))
            && (!data.comment || name == TimeName::Wholly && is_time(&(time, name)))
            && (!header.comment || name == TimeName::Wholly || is_commented_out)
            // Between spaces, an empty cell leaves no trace.
            && (!is_aligned || header.cells.len() == data.cells.len())
            && (named || !header.is_mostly_values(time) || header.cell(0).is_empty())
            && (named || data.filled().count() > 1);
        let covered = data.filled().filter(|(at, _)| *at != time && !header.cell(*at).is_empty());
        // Rows of units lie under a header, and titles over it.
        let place = if name == TimeName::Other { index as i64 } else { -(index as i64) };
        let has_names = header.filled().any(|(_, cell)| !names::is_unit(cell));
        // `UTC,V,A` is a header, unless it lies under a row that it could be the units of.
        let fits_under = |row: &Row| row.cells.len() == header.cells.len() && !row.comment;
        let is_units = !has_names && above[..index].last().is_some_and(fits_under);
        let name = if is_units { TimeName::Other } else { name };
        let is_sure = name == TimeName::Wholly && header.cells.len() >= data.cells.len();
        let merit = (is_sure, covered.count(), !header.comment, name, has_names, place);
        let is_plain = time_column.is_some() || split.is_some() || is_time(&(time, name));
        let leads = time == 0 || (time == 1 && data.cell(0).parse::<u64>().is_ok());
        let found = Found {
            header: index,
            data: Some(above.len()),
            time,
            convincing: (named || leads) && is_plain,
        };
        fit.then_some((merit, found))
    });
    candidates.max_by_key(|(merit, _)| *merit).map(|(_, found)| found)
}

/// How much a cell looks like a time.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Likeness {
    Number,
    /// A spreadsheet's count of days, which is found only to be refused by name.
    Serial,
    Date,
    Epoch,
    DateAndTime,
}

fn likeness(cell: &str) -> Option<Likeness> {
    match (Stamp::parse(cell), Epoch::parse(cell)) {
        (Some(Stamp { clock: Some(_), .. }), _) => Some(Likeness::DateAndTime),
        (Some(_), _) => Some(Likeness::Date),
        (None, Some(epoch)) if epoch.plausible_unit().is_some() => Some(Likeness::Epoch),
        (None, Some(epoch)) if epoch.is_like_serial_date() => Some(Likeness::Serial),
        (None, epoch) => epoch.map(|_| Likeness::Number),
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

fn missing_header(rows: &[Row]) -> Option<ReadError> {
    let first = rows.iter().find(|row| !row.comment && row.cells.len() > 1)?;
    let is_time = |(_, cell): (_, &str)| likeness(cell) >= Some(Likeness::Date);
    let is_data = first.filled().any(is_time) || first.filled().all(|(_, cell)| is_value(cell));
    let cause = "the file has no header; add a row above this one that names the columns";
    is_data.then(|| ReadError::new(cause).at(first.line))
}

/// Says what is wrong with rows that have columns of values, and no time that can be found.
fn unreadable_table(rows: &[Row], delimiter: Delimiter) -> Option<ReadError> {
    let is_data = |row: &Row| !row.comment && row.cells.len() > 1 && row.is_mostly_values(0);
    // Titles may have numbers too, so the table is the last run of rows that have.
    let end = rows.iter().rposition(is_data)?;
    let is_alike = |row: &Row| is_data(row) && row.width == rows[end].width;
    let at = rows[..end].iter().rposition(|row| !is_alike(row)).map_or(0, |above| above + 1);
    let (data, header) = (&rows[at], at.checked_sub(1).map(|above| &rows[above]));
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
            Shown(&data.text)
        ),
    };
    Some(ReadError::new(cause).at(data.line))
}

pub fn is_value(cell: &str) -> bool {
    matches!(cell::classify(cell), Cell::Plain(_) | Cell::Marked(_))
}
