//! Writes samples as wide CSV: a row for each time, and a column for each point.
//!
//! Samples come point by point, so their cells wait in a *spool*, which may be a file. The rows are then
//! merged from there, with a small buffer for each column.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use postroad_core::history::Value;

use super::writer::{write_text, write_value};
use crate::time::TimeStyle;

/// With the time, this is all that Excel takes.
const COLUMNS_MAX: usize = 16_383;
/// The memory for all the columns' buffers.
const BUFFERS_BYTES: usize = 8 << 20;
/// In the spool, each cell follows its time and its length.
const HEAD_BYTES: usize = 8 + 4;

struct Column {
    name: String,
    /// The part of the spool that has yet to be read.
    unread: Range<u64>,
    buffer: Vec<u8>,
    taken: usize,
}

impl Column {
    /// The column's next bytes, unless it has no more.
    fn take(
        &mut self,
        count: usize,
        spool: &mut (impl Read + Seek),
        read_bytes: usize,
    ) -> io::Result<Option<&[u8]>> {
        if self.buffer.len() - self.taken < count && !self.unread.is_empty() {
            self.buffer.drain(..std::mem::take(&mut self.taken));
            self.buffer.shrink_to(2 * read_bytes);
            spool.seek(SeekFrom::Start(self.unread.start))?;
            let wanted = (count.max(read_bytes) as u64).min(self.unread.end - self.unread.start);
            self.unread.start += spool.take(wanted).read_to_end(&mut self.buffer)? as u64;
        }
        let bytes = self.buffer.get(self.taken..self.taken + count);
        self.taken += bytes.map_or(0, <[u8]>::len);
        Ok(bytes)
    }
}

/// Takes all of its cells, and then gives its rows.
pub struct WideCsv<S: Write> {
    spool: BufWriter<S>,
    spooled_bytes: u64,
    columns: Vec<Column>,
    /// What follows a point's name in the header, for each of its values at one time.
    suffixes: Vec<String>,
    style: TimeStyle,
    /// Once the header is written: the time, the column and the length of each column's next cell.
    next: Option<BinaryHeap<Reverse<(i64, usize, usize)>>>,
    cell: Vec<u8>,
}

impl<S: Read + Write + Seek> WideCsv<S> {
    /// The spool must be empty. Each point has a value for each of the `suffixes`.
    pub fn new(spool: S, suffixes: Vec<String>, style: TimeStyle) -> Self {
        Self {
            spool: BufWriter::new(spool),
            spooled_bytes: 0,
            columns: Vec::new(),
            suffixes,
            style,
            next: None,
            cell: Vec::new(),
        }
    }

    /// How much the spool holds.
    pub fn spooled_bytes(&self) -> u64 {
        self.spooled_bytes
    }

    /// Begins the next point.
    pub fn add_point(&mut self, name: String) -> io::Result<()> {
        if (self.columns.len() + 1) * self.suffixes.len() > COLUMNS_MAX {
            let cause = "wide CSV has at most 16,383 columns of values; choose fewer points";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        self.columns.push(Column {
            name,
            unread: self.spooled_bytes..self.spooled_bytes,
            buffer: Vec::new(),
            taken: 0,
        });
        Ok(())
    }

    /// Adds the last point's values at a time that is later than its others.
    pub fn add_cells<'v>(
        &mut self,
        time: i64,
        values: impl Iterator<Item = Option<Value<'v>>>,
    ) -> io::Result<()> {
        self.cell.clear();
        for value in values {
            self.cell.push(b',');
            value.map_or(Ok(()), |value| write_value(&mut self.cell, value))?;
        }
        self.spool.write_all(&time.to_le_bytes())?;
        self.spool.write_all(&(self.cell.len() as u32).to_le_bytes())?;
        self.spool.write_all(&self.cell)?;
        self.spooled_bytes += (HEAD_BYTES + self.cell.len()) as u64;
        self.columns.last_mut().expect("a column has been begun").unread.end = self.spooled_bytes;
        Ok(())
    }

    /// Writes the header or the next row, and says whether there was one.
    pub fn write_row(&mut self, out: &mut impl Write) -> io::Result<bool> {
        let Some(next) = &self.next else { return self.write_header(out).map(|()| true) };
        let Some(&Reverse((time, ..))) = next.peek() else { return Ok(false) };
        write!(out, "{}", self.style.show(time))?;
        for at in 0..self.columns.len() {
            let next = self.next.get_or_insert_default();
            match next.peek() {
                Some(&Reverse((other, column, bytes))) if (other, column) == (time, at) => {
                    next.pop();
                    out.write_all(self.take(at, bytes)?.unwrap_or_default())?;
                    self.look_ahead(at)?;
                }
                _ => self.suffixes.iter().try_for_each(|_| out.write_all(b","))?,
            }
        }
        out.write_all(b"\n").map(|()| true)
    }

    fn write_header(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.spool.flush()?;
        self.next = Some(BinaryHeap::new());
        out.write_all(b"time")?;
        for at in 0..self.columns.len() {
            for suffix in &self.suffixes {
                out.write_all(b",")?;
                write_text(out, &format!("{}{suffix}", self.columns[at].name), false)?;
            }
            self.look_ahead(at)?;
        }
        out.write_all(b"\n")
    }

    fn take(&mut self, at: usize, count: usize) -> io::Result<Option<&[u8]>> {
        let read_bytes = (BUFFERS_BYTES / self.columns.len()).min(64 * 1024);
        self.columns[at].take(count, self.spool.get_mut(), read_bytes)
    }

    fn look_ahead(&mut self, at: usize) -> io::Result<()> {
        if let Some((time, bytes)) = self.take(at, HEAD_BYTES)?.and_then(<[u8]>::split_first_chunk)
        {
            let bytes = u32::from_le_bytes(bytes.try_into().expect("it is the rest of a head"));
            let entry = (i64::from_le_bytes(*time), at, bytes as usize);
            self.next.get_or_insert_default().push(Reverse(entry));
        }
        Ok(())
    }
}
