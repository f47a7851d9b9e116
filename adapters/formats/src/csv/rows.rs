//! The rows and cells of RFC 4180, with any delimiter, and of columns aligned by spaces.
//!
//! Spaces around a cell are dropped, and those inside its quotes are kept. A quote is special only
//! at the start of a cell. The `csv` crate is not used because it never reports bad quoting: a stray
//! quote would silently turn the rows after it into one cell.

use std::io::Read;
use std::ops::Range;

use super::names;
use crate::error::{Kind, ReadError, Result};
use crate::lines::Lines;
use crate::time::{Clock, Stamp};
use crate::words::is_in;

/// Bounds memory, at six times the columns that a spreadsheet can hold.
const CELLS_MAX: usize = 100_000;
const HAS_NUL: &str = "the row has NUL bytes, as in a damaged file; remove them";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delimiter {
    Byte(u8),
    /// A run of at least this many spaces. With two, a name can have single spaces in it.
    Spaces(usize),
}

impl Delimiter {
    pub fn is_spaces(self) -> bool {
        matches!(self, Self::Spaces(_))
    }

    pub fn name(self) -> String {
        match self {
            Self::Byte(b'\t') => "tabs".into(),
            Self::Byte(byte) => format!("`{}`", byte.escape_ascii()),
            Self::Spaces(_) => "spaces".into(),
        }
    }
}

/// Splits a file's lines into rows of cells.
pub struct Rows<R> {
    pub lines: Lines<R>,
    delimiter: Delimiter,
    /// Ranges of `unquoted` if the row has quotes, and of the record if not.
    cells: Vec<Range<usize>>,
    has_quotes: bool,
    unquoted: String,
    flaw: Option<&'static str>,
}

impl<R: Read> Rows<R> {
    pub fn new(lines: Lines<R>, delimiter: Delimiter) -> Self {
        Self {
            lines,
            delimiter,
            cells: Vec::new(),
            has_quotes: false,
            unquoted: String::new(),
            flaw: None,
        }
    }

    /// The number of cells, empty ones too.
    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// A cell, which is empty beyond the row's end.
    #[inline]
    pub fn cell(&self, column: usize) -> &str {
        let text = if self.has_quotes { &self.unquoted } else { self.lines.record() };
        self.cells.get(column).map_or("", |range| &text[range.clone()])
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// What makes the row unfit to be data, though it may be a title or a comment.
    pub fn flaw(&self) -> Option<&'static str> {
        self.flaw
    }

    pub fn starts_like_comment(&self) -> bool {
        self.lines.record().trim_start().starts_with('#')
    }

    /// Moves to the next row that is not empty, and returns false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.cells.clear();
            self.flaw = None;
            if !self.lines.advance()? {
                return Ok(false);
            }
            let is_plain = memchr::memchr2(b'"', 0, self.lines.record().as_bytes()).is_none();
            self.has_quotes = !is_plain && !self.delimiter.is_spaces();
            match self.delimiter {
                Delimiter::Spaces(least) => self.split_aligned(least),
                Delimiter::Byte(byte) if is_plain => self.split_plain(byte),
                Delimiter::Byte(byte) => self.split_quoted(byte)?,
            }
            if self.cells.len() > CELLS_MAX {
                return Err(self.error(&format!("the row has more than {CELLS_MAX} cells")));
            }
            if self.cells().any(|cell| !cell.trim().is_empty()) {
                return Ok(true);
            }
        }
    }

    fn split_plain(&mut self, delimiter: u8) {
        let record = self.lines.record();
        let ends = memchr::memchr_iter(delimiter, record.as_bytes()).chain([record.len()]);
        let mut start = 0;
        for end in ends.take(CELLS_MAX + 1) {
            let cell = &record[start..end];
            let trimmed = trim(cell);
            let from = start + (trimmed.as_ptr().addr() - cell.as_ptr().addr());
            self.cells.push(from..from + trimmed.len());
            start = end + 1;
        }
    }

    fn split_aligned(&mut self, least_spaces: usize) {
        let record = self.lines.record();
        self.flaw = record.contains('\0').then_some(HAS_NUL);
        let mut rest = record.trim_start();
        rest = rest.strip_prefix("# ").unwrap_or(rest).trim_start();
        while !rest.is_empty() && self.cells.len() <= CELLS_MAX {
            let quoted = rest.strip_prefix('"').and_then(|inside| inside.split_once('"'));
            let (cell, after) = quoted.unwrap_or_else(|| {
                let is_gap = |(at, space): &(usize, &str)| {
                    least_spaces == 1
                        || *space == "\t"
                        || rest[at + space.len()..].starts_with(char::is_whitespace)
                };
                let end = rest.match_indices(char::is_whitespace).find(is_gap).map(|(at, _)| at);
                rest.split_at(end.unwrap_or(rest.len()))
            });
            let start = cell.as_ptr().addr() - record.as_ptr().addr();
            match self.cells.last_mut() {
                Some(last) if quoted.is_none() && continues(&record[last.clone()], cell) => {
                    last.end = start + cell.len();
                }
                _ => self.cells.push(start..start + cell.len()),
            }
            rest = after.trim_start();
        }
    }

    fn split_quoted(&mut self, delimiter: u8) -> Result<()> {
        self.unquoted.clear();
        let mut at = 0;
        let like_comment = self.starts_like_comment();
        while at <= self.lines.record().len() && self.cells.len() <= CELLS_MAX {
            let start = self.unquoted.len();
            let mut end = self.find_from(delimiter, at);
            let record = self.lines.record();
            let cell = record[at..end].trim_start();
            if cell.starts_with('"') {
                let closed = self.read_quoted(end - cell.len() + 1, like_comment)?;
                end = self.find_from(delimiter, closed);
                if !self.lines.record()[closed..end].trim().is_empty() {
                    let flaw = "a quote is not closed, or one inside quotes is not doubled";
                    if self.unquoted[start..].contains(['\n', '\r']) {
                        return Err(self.error(flaw));
                    }
                    self.flaw = Some(flaw);
                }
            } else {
                if cell.contains('\0') {
                    self.flaw = Some(HAS_NUL);
                }
                self.unquoted.push_str(cell.trim_end());
            }
            self.cells.push(start..self.unquoted.len());
            at = end + 1;
        }
        Ok(())
    }

    fn find_from(&self, delimiter: u8, at: usize) -> usize {
        let record = self.lines.record().as_bytes();
        memchr::memchr(delimiter, &record[at..]).map_or(record.len(), |length| at + length)
    }

    /// Adds a quoted cell to `unquoted`, and returns the place after its closing quote.
    fn read_quoted(&mut self, mut at: usize, like_comment: bool) -> Result<usize> {
        const UNCLOSED: &str = "a quote is never closed; close it or remove it";
        loop {
            let rest = &self.lines.record()[at..];
            let length = memchr::memchr(b'"', rest.as_bytes()).unwrap_or(rest.len());
            self.unquoted.push_str(&rest[..length]);
            at += length;
            match rest.as_bytes()[length..] {
                [b'"', b'"', ..] => {
                    self.unquoted.push('"');
                    at += 2;
                }
                [_, ..] => return Ok(at + 1),
                [] if like_comment => {
                    self.flaw = Some(UNCLOSED);
                    return Ok(at);
                }
                [] => {
                    if !self.lines.extend()? {
                        return Err(self.error(UNCLOSED));
                    }
                }
            }
        }
    }

    fn error(&self, cause: &str) -> ReadError {
        ReadError::new(cause).of_kind(Kind::Quoting).at(self.lines.line())
    }
}

/// Whether `word` belongs to the `cell` before it, in a row that spaces separate. A time belongs to
/// its date, `Time` to `Date`, `PM` to its time, and a unit in brackets to its name.
fn continues(cell: &str, word: &str) -> bool {
    if word.starts_with(|first: char| first.is_ascii_digit()) {
        return word.contains(':')
            && Clock::parse(word).is_some()
            && Stamp::parse(cell).is_some_and(|stamp| stamp.clock.is_none());
    }
    let is_unit = word.starts_with(['(', '['])
        && !cell.ends_with([')', ']'])
        && cell.contains(char::is_alphabetic);
    is_unit
        || (is_in("am pm", word) && cell.contains(':'))
        || (names::is_time_of_day(word) && names::is_date(cell))
}

/// `str::trim`, quicker where there is nothing to trim.
#[inline]
pub fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim(),
    }
}
