//! Writes samples as CSV that reads back to the same bits and types.
//!
//! A float always has a point or an exponent. An apostrophe goes before text that would read as
//! something else, and before any text or name that a spreadsheet would run as a formula.

use std::io::{self, Write};

use postroad_core::history::{Sample, Value};

use super::cell::{self, Cell, NAN_BITS};
use crate::time::format_time;

const BUFFER_BYTES: usize = 64 * 1024;
/// The apostrophe itself, and what begins a formula. East Asian spreadsheets take the wide forms too.
const MARKED_STARTS: [char; 9] = ['\'', '=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Writes samples as CSV, a row each. The output is buffered, so call [`CsvWriter::flush`] at the
/// end. Dropping the writer flushes too, but cannot report a failure.
pub struct CsvWriter<W: Write> {
    output: io::BufWriter<W>,
}

impl<W: Write> CsvWriter<W> {
    /// Begins with the header `point,time,value,quality`.
    pub fn new(output: W) -> Self {
        Self::with_header(output, b"point,time,value,quality\n")
    }

    /// Begins with the header `point,boot,uptime,value,quality`, for [`CsvWriter::write_undated`].
    pub fn undated(output: W) -> Self {
        Self::with_header(output, b"point,boot,uptime,value,quality\n")
    }

    fn with_header(output: W, header: &[u8]) -> Self {
        let mut output = io::BufWriter::with_capacity(BUFFER_BYTES, output);
        output.write_all(header).expect("the header fits the buffer");
        Self { output }
    }

    /// Writes one sample.
    pub fn write(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        self.write_text(sample.point, false)?;
        write!(self.output, ",{},", format_time(sample.time))?;
        self.write_value_and_quality(sample)
    }

    /// Writes a sample whose time is nanoseconds since that boot of its device, as seconds.
    pub fn write_undated(&mut self, sample: &Sample<'_>, boot: u64) -> io::Result<()> {
        self.write_text(sample.point, false)?;
        let sign = if sample.time < 0 { "-" } else { "" };
        let uptime = sample.time.unsigned_abs();
        let seconds = format!("{}.{:09}", uptime / 1_000_000_000, uptime % 1_000_000_000);
        let seconds = seconds.trim_end_matches('0').trim_end_matches('.');
        write!(self.output, ",{boot},{sign}{seconds},")?;
        self.write_value_and_quality(sample)
    }

    /// Writes out what is buffered, and flushes the output.
    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }

    fn write_value_and_quality(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        match sample.value {
            Value::Float(float) if float.is_nan() && float.to_bits() != NAN_BITS => {
                write!(self.output, "NaN({:#x})", float.to_bits())?;
            }
            Value::Float(float) => self.put(ryu::Buffer::new().format(float))?,
            Value::Integer(integer) => self.put(itoa::Buffer::new().format(integer))?,
            Value::Boolean(boolean) => self.put(if boolean { "true" } else { "false" })?,
            Value::Text(text) => {
                self.write_text(text, !matches!(cell::classify(text), Cell::Text))?
            }
            _ => unreachable!("this version has no other kind of value"),
        }
        self.put(",")?;
        self.put(itoa::Buffer::new().format(sample.quality))?;
        self.put("\n")
    }

    fn write_text(&mut self, text: &str, reads_otherwise: bool) -> io::Result<()> {
        let spaced = text.trim().len() != text.len();
        let marked = reads_otherwise || spaced || text.starts_with(MARKED_STARTS);
        // Spreadsheets in other locales split at semicolons and tabs. At the start of a line, `#`
        // could begin a comment, and U+FEFF would be taken for a byte order mark.
        let is_special = |byte| matches!(byte, b',' | b'"' | b';' | 0..=0x1f);
        let quoted = spaced || text.starts_with(['#', '\u{feff}']) || text.bytes().any(is_special);
        if !quoted {
            self.put(if marked { "'" } else { "" })?;
            return self.put(text);
        }
        self.put(if marked { "\"'" } else { "\"" })?;
        for part in text.split_inclusive('"') {
            self.put(part)?;
            self.put(if part.ends_with('"') { "\"" } else { "" })?;
        }
        self.put("\"")
    }

    fn put(&mut self, text: &str) -> io::Result<()> {
        self.output.write_all(text.as_bytes())
    }
}
