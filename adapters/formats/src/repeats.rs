//! Finds the samples that share a point and a time, among any number, by an external merge sort.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use crate::census::ValueKey;
use crate::error::{ReadError, Result};

const ENTRY_BYTES: usize = 40;
/// A run takes 20 MiB. The merge shares the same amount among all the runs.
const RUN_ENTRIES: usize = 1 << 19;

/// The order of the fields is the order of the sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortEntry {
    pub point: u64,
    pub time: i64,
    pub line: u64,
    pub value_key: ValueKey,
}

impl SortEntry {
    fn to_bytes(self) -> [[u8; 8]; 5] {
        let Self { point, time, line, value_key: [bits, rest] } = self;
        [point, time.cast_unsigned(), line, bits, rest].map(u64::to_ne_bytes)
    }

    fn from_bytes(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let word = |at: usize| u64::from_ne_bytes(bytes.as_chunks().0[at]);
        Self {
            point: word(0),
            time: word(1).cast_signed(),
            line: word(2),
            value_key: [word(3), word(4)],
        }
    }
}

/// Sorts entries in memory, and spills sorted runs to a temporary file when there are many.
pub struct Sorter {
    run_entries: usize,
    entries: Vec<SortEntry>,
    /// Sorted runs, one after another.
    file: Option<File>,
    runs: Vec<Run>,
}

impl Default for Sorter {
    fn default() -> Self {
        Self { run_entries: RUN_ENTRIES, entries: Vec::new(), file: None, runs: Vec::new() }
    }
}

struct Run {
    /// The run's bytes that are still to be read from the file.
    unread: Range<u64>,
    /// The entries that have been read ahead, the next one last.
    ahead: Vec<SortEntry>,
}

impl Run {
    fn next(&mut self, mut file: &File, entries_max: usize) -> io::Result<Option<SortEntry>> {
        if self.ahead.is_empty() {
            let length =
                (self.unread.end - self.unread.start).min((entries_max * ENTRY_BYTES) as u64);
            let mut bytes = vec![0; length as usize];
            file.seek(SeekFrom::Start(self.unread.start))?;
            file.read_exact(&mut bytes)?;
            self.unread.start += length;
            self.ahead.extend(bytes.as_chunks().0.iter().rev().map(SortEntry::from_bytes));
        }
        Ok(self.ahead.pop())
    }
}

impl Sorter {
    pub fn add(&mut self, entry: SortEntry) -> Result<()> {
        self.entries.push(entry);
        if self.entries.len() < self.run_entries { Ok(()) } else { self.spill().map_err(no_room) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let start = self.runs.last().map_or(0, |run| run.unread.end);
        let end = start + (self.entries.len() * ENTRY_BYTES) as u64;
        self.runs.push(Run { unread: start..end, ahead: Vec::new() });
        self.entries.sort_unstable();
        let mut output = BufWriter::new(file);
        self.entries
            .drain(..)
            .try_for_each(|entry| output.write_all(entry.to_bytes().as_flattened()))?;
        output.flush()
    }

    /// Calls `visit` with each two consecutive entries of one point and time, the earlier line first.
    pub fn visit_repeats(mut self, mut visit: impl FnMut(&SortEntry, &SortEntry)) -> Result<()> {
        let mut previous = None::<SortEntry>;
        let mut compare = |entry: SortEntry| {
            if let Some(earlier) = previous.replace(entry)
                && earlier.point == entry.point
                && earlier.time == entry.time
            {
                visit(&earlier, &entry);
            }
        };
        if self.runs.is_empty() {
            self.entries.sort_unstable();
            self.entries.into_iter().for_each(compare);
            return Ok(());
        }
        self.spill().and_then(|()| self.merge(&mut compare)).map_err(no_room)
    }

    fn merge(mut self, visit: &mut impl FnMut(SortEntry)) -> io::Result<()> {
        let file = self.file.expect("there are runs");
        let share = self.run_entries.div_ceil(self.runs.len());
        let mut heads = BinaryHeap::new();
        drop(self.entries);
        for (at, run) in self.runs.iter_mut().enumerate() {
            heads.extend(run.next(&file, share)?.map(|entry| Reverse((entry, at))));
        }
        while let Some(Reverse((entry, at))) = heads.pop() {
            visit(entry);
            heads.extend(self.runs[at].next(&file, share)?.map(|entry| Reverse((entry, at))));
        }
        Ok(())
    }
}

fn no_room(error: io::Error) -> ReadError {
    ReadError::new(format!(
        "cannot sort the samples in a temporary file, to look for repeats: {error}; set TMPDIR to a \
         folder with room for {ENTRY_BYTES} bytes a sample, or sort the rows by time"
    ))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn repeats_are_found_across_runs_of_any_length() {
        for run_entries in [1, 7, 100, 1000, 5000] {
            let mut sorter = Sorter { run_entries, ..Sorter::default() };
            let mut random = fastrand::Rng::with_seed(1);
            let mut lines = HashMap::new();
            let mut expected = Vec::new();
            let mut found = Vec::new();
            for line in 0..1000 {
                let point = random.u64(..5);
                let time = random.i64(-200..200);
                sorter.add(SortEntry { point, time, line, value_key: [line, 0] }).unwrap();
                expected.extend(lines.insert((point, time), line).map(|earlier| (line, earlier)));
            }
            sorter
                .visit_repeats(|earlier, later| found.push((later.line, earlier.value_key[0])))
                .unwrap();
            found.sort();
            assert!(found == expected && found.len() > 100);
        }
    }
}
