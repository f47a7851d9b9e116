//! Finds the samples that share a point and a time, among any number, by an external merge sort.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use crate::census::Reading;
use crate::error::{ReadError, Result};

const RECORD_BYTES: usize = 40;
/// 20 MiB. The merge shares as much again among the runs.
const RUN_RECORDS: usize = 1 << 19;

/// The order of the fields is the order of the sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub point: u64,
    pub time: i64,
    pub line: u64,
    pub reading: Reading,
}

impl Record {
    fn to_bytes(self) -> [[u8; 8]; 5] {
        let Self { point, time, line, reading: [bits, rest] } = self;
        [point, time.cast_unsigned(), line, bits, rest].map(u64::to_ne_bytes)
    }

    fn from_bytes(bytes: &[u8; RECORD_BYTES]) -> Self {
        let word = |at: usize| u64::from_ne_bytes(bytes.as_chunks().0[at]);
        Self {
            point: word(0),
            time: word(1).cast_signed(),
            line: word(2),
            reading: [word(3), word(4)],
        }
    }
}

pub struct Sorter {
    run_records: usize,
    records: Vec<Record>,
    /// Sorted runs, one after another.
    file: Option<File>,
    runs: Vec<Run>,
}

impl Default for Sorter {
    fn default() -> Self {
        Self { run_records: RUN_RECORDS, records: Vec::new(), file: None, runs: Vec::new() }
    }
}

struct Run {
    /// The run's bytes that are still to be read from the file.
    unread: Range<u64>,
    /// The records that have been read ahead, the next one last.
    ahead: Vec<Record>,
}

impl Run {
    fn next(&mut self, mut file: &File, records_max: usize) -> io::Result<Option<Record>> {
        if self.ahead.is_empty() {
            let length =
                (self.unread.end - self.unread.start).min((records_max * RECORD_BYTES) as u64);
            let mut bytes = vec![0; length as usize];
            file.seek(SeekFrom::Start(self.unread.start))?;
            file.read_exact(&mut bytes)?;
            self.unread.start += length;
            self.ahead.extend(bytes.as_chunks().0.iter().rev().map(Record::from_bytes));
        }
        Ok(self.ahead.pop())
    }
}

impl Sorter {
    pub fn add(&mut self, record: Record) -> Result<()> {
        self.records.push(record);
        if self.records.len() < self.run_records { Ok(()) } else { self.spill().map_err(no_room) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let start = self.runs.last().map_or(0, |run| run.unread.end);
        let end = start + (self.records.len() * RECORD_BYTES) as u64;
        self.runs.push(Run { unread: start..end, ahead: Vec::new() });
        self.records.sort_unstable();
        let mut output = BufWriter::new(file);
        self.records.drain(..).try_for_each(|it| output.write_all(it.to_bytes().as_flattened()))?;
        output.flush()
    }

    /// Gives each record that has the point and time of another, after the one before it in the file.
    pub fn visit_repeats(mut self, mut visit: impl FnMut(&Record, &Record)) -> Result<()> {
        let mut previous = None::<Record>;
        let mut compare = |record: Record| match previous.replace(record) {
            Some(it) if (it.point, it.time) == (record.point, record.time) => visit(&it, &record),
            _ => {}
        };
        if self.runs.is_empty() {
            self.records.sort_unstable();
            self.records.into_iter().for_each(compare);
            return Ok(());
        }
        self.spill().and_then(|()| self.merge(&mut compare)).map_err(no_room)
    }

    fn merge(mut self, visit: &mut impl FnMut(Record)) -> io::Result<()> {
        let file = self.file.expect("there are runs");
        let (share, mut heads) = (self.run_records.div_ceil(self.runs.len()), BinaryHeap::new());
        drop(self.records);
        for (at, run) in self.runs.iter_mut().enumerate() {
            heads.extend(run.next(&file, share)?.map(|record| Reverse((record, at))));
        }
        while let Some(Reverse((record, at))) = heads.pop() {
            visit(record);
            heads.extend(self.runs[at].next(&file, share)?.map(|record| Reverse((record, at))));
        }
        Ok(())
    }
}

fn no_room(error: io::Error) -> ReadError {
    ReadError::new(format!(
        "cannot sort the samples in a temporary file, to look for repeats: {error}; set TMPDIR to a \
         folder with room for {RECORD_BYTES} bytes a sample, or sort the rows by time"
    ))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn repeats_are_found_across_runs_of_any_length() {
        for run_records in [1, 7, 100, 1000, 5000] {
            let (mut sorter, mut random) =
                (Sorter { run_records, ..Sorter::default() }, fastrand::Rng::with_seed(1));
            let (mut lines, mut expected, mut found) = (HashMap::new(), Vec::new(), Vec::new());
            for line in 0..1000 {
                let (point, time) = (random.u64(..5), random.i64(-200..200));
                sorter.add(Record { point, time, line, reading: [line, 0] }).unwrap();
                expected.extend(lines.insert((point, time), line).map(|earlier| (line, earlier)));
            }
            sorter
                .visit_repeats(|earlier, later| found.push((later.line, earlier.reading[0])))
                .unwrap();
            found.sort();
            assert!(found == expected && found.len() > 100);
        }
    }
}
