//! The numbered lines of a text file, however it was saved.
//!
//! A line ends at LF, CRLF or CR. A record is one line, or several where a quoted value holds line
//! breaks, which are kept as they are. Bytes that the encoding does not allow are an error, never
//! replaced.

use std::io::Read;

use postroad_text::{Encoding, TextError, TextReader};

use crate::error::{Kind, ReadError, Result, fail};

/// Bounds memory, with room for 250 of the longest texts.
const RECORD_BYTES_MAX: usize = 16 * 1024 * 1024;
/// Shorter than the header of an export, so that control characters in its values are not seen.
const SIGNATURE_BYTES: u64 = 24;

/// Refuses the files that people import by mistake, and says what to do with each kind.
pub fn refuse_binary(input: impl Read, encoding: &'static Encoding) -> Result<()> {
    let mut start = Vec::new();
    input.take(SIGNATURE_BYTES).read_to_end(&mut start).map_err(ReadError::io)?;
    let has_control_bytes = start.iter().any(|byte| matches!(byte, 0..=8 | 14..=25));
    match start[..] {
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            fail!("the file is a workbook or a zip archive, not text; save or unpack it as CSV")
        }
        [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] => {
            fail!("the file is compressed, not text; unpack it first")
        }
        _ if has_control_bytes && encoding.is_ascii_compatible() => fail!(
            "the file is binary, or UTF-16 without a byte order mark; save it as CSV or line \
             protocol in UTF-8"
        ),
        _ => Ok(()),
    }
}

/// Reads a file one record at a time.
pub struct Lines<R> {
    input: TextReader<R>,
    text: String,
    /// The record is `text[start..end]`, and the line after it begins at `next`.
    start: usize,
    end: usize,
    next: usize,
    first_line: u64,
    last_line: u64,
    ended: bool,
    /// The encoding, if the bytes that follow `text` are not valid in it.
    malformed: Option<&'static Encoding>,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, encoding: &'static Encoding) -> Self {
        Self {
            input: TextReader::new(input, encoding),
            text: String::new(),
            start: 0,
            end: 0,
            next: 0,
            first_line: 0,
            last_line: 0,
            ended: false,
            malformed: None,
        }
    }

    /// The current record, without its last line ending.
    pub fn record(&self) -> &str {
        &self.text[self.start..self.end]
    }

    /// The line on which the record begins.
    pub fn line(&self) -> u64 {
        self.first_line
    }

    pub fn bytes_read(&self) -> u64 {
        self.input.bytes_read()
    }

    /// Begins a record with the next line, and returns false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        self.start = self.next;
        self.end = self.next;
        self.first_line = self.last_line + 1;
        let found = self.extend()?;
        // Joined files have a byte order mark in the middle, and DOS ends a file with Ctrl-Z.
        if self.record().starts_with('\u{feff}') {
            self.start += '\u{feff}'.len_utf8();
        } else if self.record() == "\u{1a}" {
            self.start = self.end;
        }
        Ok(found)
    }

    /// Adds the next line to the record, and returns false at the end.
    pub fn extend(&mut self) -> Result<bool> {
        let mut searched = 0;
        loop {
            let rest = &self.text.as_bytes()[self.next..];
            let found = memchr::memchr2(b'\n', b'\r', &rest[searched..]);
            searched = found.map_or(rest.len(), |at| searched + at);
            if self.next + searched - self.start > RECORD_BYTES_MAX {
                return Err(self.too_long());
            }
            let ending_bytes = match rest[searched..] {
                [b'\r', b'\n', ..] => 2,
                [] | [b'\r'] if !self.ended => {
                    self.fill()?;
                    continue;
                }
                [] if let Some(encoding) = self.malformed => return Err(self.undecodable(encoding)),
                [] if searched == 0 => return Ok(false),
                [] => 0,
                _ => 1,
            };
            self.end = self.next + searched;
            self.next = self.end + ending_bytes;
            self.last_line += 1;
            return Ok(true);
        }
    }

    /// Drops the text before the record, and decodes more.
    fn fill(&mut self) -> Result<()> {
        self.text.drain(..self.start);
        self.end -= self.start;
        self.next -= self.start;
        self.start = 0;
        match self.input.append_to(&mut self.text) {
            Ok(has_more) => self.ended = !has_more,
            Err(TextError::Malformed(encoding)) => {
                self.ended = true;
                self.malformed = Some(encoding);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn too_long(&self) -> ReadError {
        let error = if self.last_line < self.first_line {
            ReadError::new("the line is longer than 16 MiB; is this a file of measurements?")
        } else {
            ReadError::new("a quote is not closed within 16 MiB; close it").of_kind(Kind::Quoting)
        };
        error.at(self.first_line)
    }

    fn undecodable(&self, encoding: &'static Encoding) -> ReadError {
        let name = encoding.name();
        ReadError::new(format!(
            "the file is {name} up to here, and this line is not; save all of it as UTF-8"
        ))
        .at(self.last_line + 1)
    }
}
