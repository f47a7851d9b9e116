//! The numbered lines of a request's body.
//!
//! As in InfluxDB, only LF ends a line. A byte that is not UTF-8 becomes text such as `\xE9`, so
//! that names which differ in such a byte stay apart.

use std::fmt::Write;

use crate::error::{Result, fail};
use crate::line_protocol::Records;

/// Bounds memory, as it does for a file.
const RECORD_BYTES_MAX: usize = 16 * 1024 * 1024;
/// How many times the body's size may be read again, after quotes that were never closed.
const REREADS_MAX: usize = 4;

/// The end of a line of the record.
#[derive(Clone, Copy, Default)]
struct End {
    /// The record's length up to there, without the line ending.
    text_bytes: usize,
    has_return: bool,
    /// Where the next line begins in the body.
    next: usize,
    line: u64,
}

/// Reads a body one record at a time.
pub struct BodyLines<'b> {
    body: &'b [u8],
    text: String,
    first: End,
    last: End,
    /// Where the record begins in the body.
    start: usize,
    reread_bytes: usize,
}

impl<'b> BodyLines<'b> {
    pub fn new(body: &'b [u8]) -> Self {
        let end = End::default();
        Self { body, text: String::new(), first: end, last: end, start: 0, reread_bytes: 0 }
    }

    /// Whether the record is UTF-8 in the body.
    pub fn is_utf8(&self) -> bool {
        !self.text.contains('\\') || str::from_utf8(&self.body[self.start..self.last.next]).is_ok()
    }

    /// Adds the next line to the text. A line that is too long is skipped, with an error.
    fn append(&mut self) -> Result<()> {
        let rest = &self.body[self.last.next..];
        let length = memchr::memchr(b'\n', rest).unwrap_or(rest.len());
        let bytes = rest[..length].strip_suffix(b"\r").unwrap_or(&rest[..length]);
        self.last.next += rest.len().min(length + 1);
        self.last.line += 1;
        self.last.has_return = bytes.len() < length;
        for chunk in bytes.utf8_chunks() {
            if self.text.len() + chunk.valid().len() > RECORD_BYTES_MAX {
                fail!("the line is longer than 16 MiB, or a quote is not closed within that");
            }
            self.text.push_str(chunk.valid());
            for byte in chunk.invalid() {
                let _ = write!(self.text, "\\x{byte:02X}");
            }
        }
        self.last.text_bytes = self.text.len();
        Ok(())
    }
}

impl Records for BodyLines<'_> {
    fn record(&self) -> &str {
        &self.text
    }

    fn line(&self) -> u64 {
        self.first.line
    }

    fn advance(&mut self) -> Result<bool> {
        self.text.clear();
        self.start = self.last.next;
        if self.start == self.body.len() {
            return Ok(false);
        }
        if self.body[self.start..].starts_with("\u{feff}".as_bytes()) {
            self.last.next += '\u{feff}'.len_utf8();
        }
        let appended = self.append();
        self.first = self.last;
        appended.map(|()| true)
    }

    fn extend(&mut self) -> Result<bool> {
        if self.last.next == self.body.len() || self.reread_bytes > REREADS_MAX * self.body.len() {
            return Ok(false);
        }
        self.text.push_str(if self.last.has_return { "\r\n" } else { "\n" });
        self.append().map(|()| true)
    }

    fn retract(&mut self) -> bool {
        self.reread_bytes += self.last.next - self.first.next;
        self.text.truncate(self.first.text_bytes);
        self.last = self.first;
        true
    }
}
