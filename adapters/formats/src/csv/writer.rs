//! Writes samples as CSV that reads back to the same bits and types.
//!
//! A float always has a point or an exponent. An apostrophe goes before text that would read as
//! something else, and before any text or name that a spreadsheet would run as a formula.

use std::io::{self, Write};

use postroad_core::history::{Sample, Value};

use super::cell::{self, Cell, NAN_BITS};
use crate::time::TimeStyle;

const BUFFER_BYTES: usize = 64 * 1024;
/// The apostrophe itself, and what begins a formula. East Asian spreadsheets take the wide forms too.
const MARKED_STARTS: [char; 9] = ['\'', '=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Writes samples as CSV, a row each. The output is buffered, so call [`CsvWriter::flush`] at the
/// end. Dropping the writer flushes too, but cannot report a failure.
pub struct CsvWriter<W: Write> {
    output: io::BufWriter<W>,
    style: TimeStyle,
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
        Self { output, style: TimeStyle::default() }
    }

    /// Begins with a header that has these `columns` in place of `value`, for [`CsvWriter::write_several`].
    pub fn with_columns(output: W, columns: &[&str]) -> Self {
        Self::with_header(output, format!("point,time,{},quality\n", columns.join(",")).as_bytes())
    }

    /// Writes times in this style.
    pub fn in_style(self, style: TimeStyle) -> Self {
        Self { style, ..self }
    }

    /// The output, which has all that was written before the last flush.
    pub fn output(&mut self) -> &mut W {
        self.output.get_mut()
    }

    /// Writes one sample.
    pub fn write(&mut self, sample: &Sample<'_>) -> io::Result<()> {
        self.write_several(sample, &[])
    }

    /// Writes one sample, with `more` values after its own.
    pub fn write_several(&mut self, sample: &Sample<'_>, more: &[Value]) -> io::Result<()> {
        write_text(&mut self.output, sample.point, false)?;
        write!(self.output, ",{},", self.style.show(sample.time))?;
        self.write_values_and_quality(sample, more)
    }

    /// Writes a sample whose time is nanoseconds since that boot of its device, as seconds.
    pub fn write_undated(&mut self, sample: &Sample<'_>, boot: u64) -> io::Result<()> {
        write_text(&mut self.output, sample.point, false)?;
        let sign = if sample.time < 0 { "-" } else { "" };
        let uptime = sample.time.unsigned_abs();
        let seconds = format!("{}.{:09}", uptime / 1_000_000_000, uptime % 1_000_000_000);
        let seconds = seconds.trim_end_matches('0').trim_end_matches('.');
        write!(self.output, ",{boot},{sign}{seconds},")?;
        self.write_values_and_quality(sample, &[])
    }

    /// Writes out what is buffered, and flushes the output.
    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }

    fn write_values_and_quality(&mut self, sample: &Sample<'_>, more: &[Value]) -> io::Result<()> {
        let out = &mut self.output;
        for value in [&sample.value].into_iter().chain(more) {
            write_value(out, *value)?;
            put(out, ",")?;
        }
        put(out, itoa::Buffer::new().format(sample.quality))?;
        put(out, "\n")
    }
}

pub(super) fn write_value(out: &mut impl Write, value: Value) -> io::Result<()> {
    match value {
        Value::Float(float) if float.is_nan() && float.to_bits() != NAN_BITS => {
            write!(out, "NaN({:#x})", float.to_bits())
        }
        Value::Float(float) => put(out, ryu::Buffer::new().format(float)),
        Value::Integer(integer) => put(out, itoa::Buffer::new().format(integer)),
        Value::Boolean(boolean) => put(out, if boolean { "true" } else { "false" }),
        Value::Text(text) => write_text(out, text, !matches!(cell::classify(text), Cell::Text)),
        _ => unreachable!("this version has no other kind of value"),
    }
}

pub(super) fn write_text(
    out: &mut impl Write,
    text: &str,
    reads_otherwise: bool,
) -> io::Result<()> {
    let spaced = text.trim().len() != text.len();
    let marked = reads_otherwise || spaced || text.starts_with(MARKED_STARTS);
    // Spreadsheets in other locales split at semicolons and tabs. At the start of a line, `#`
    // could begin a comment, and U+FEFF would be taken for a byte order mark.
    let is_special = |byte| matches!(byte, b',' | b'"' | b';' | 0..=0x1f);
    let quoted = spaced || text.starts_with(['#', '\u{feff}']) || text.bytes().any(is_special);
    if !quoted {
        put(out, if marked { "'" } else { "" })?;
        return put(out, text);
    }
    put(out, if marked { "\"'" } else { "\"" })?;
    for part in text.split_inclusive('"') {
        put(out, part)?;
        put(out, if part.ends_with('"') { "\"" } else { "" })?;
    }
    put(out, "\"")
}

fn put(out: &mut impl Write, text: &str) -> io::Result<()> {
    out.write_all(text.as_bytes())
}
