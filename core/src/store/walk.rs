//! Going through the messages of one file: from memory if the file is open, from its index if it
//! has one, and otherwise by scanning its headers.

use super::location::{Footprint, Location};
use super::segments::Segments;
use crate::Error;
use crate::format::envelope::Note;
use crate::format::index::{IndexEntry, IndexRow, IndexSlot, ROW_NUMBERS};
use crate::ids::{FileId, MessageKey, Pool};

/// A position among the messages of a file.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    pub(super) file: FileId,
    /// An entry in memory, a slot of the index, or an offset. Zero is the start.
    pub(super) position: u32,
    /// The position of the entry that was last returned.
    pub(super) previous: u32,
    /// The layout that `position` is for. If the layout changes, the walk starts again.
    pub(super) layout: u32,
    /// The walk has started again, so it may give some messages twice.
    pub(super) has_restarted: bool,
}

impl Walk {
    pub(super) fn new(file: FileId) -> Self {
        Self { file, position: 0, previous: 0, layout: 0, has_restarted: false }
    }

    /// How many rows the file's index has, if the file has one that can be used.
    #[inline]
    pub(super) fn index_rows(&self, segments: &mut Segments) -> Result<Option<u32>, Error> {
        let Segments { indexes: Some(indexes), disk, manifest, writers, .. } = segments else {
            return Ok(None);
        };
        if self.file.pool() == Pool::Express || writers.is_open(self.file) {
            return Ok(None);
        }
        indexes.row_count(disk, manifest, self.file)
    }

    /// A row of the file's index, unless the row is damaged.
    #[inline]
    pub(super) fn index_row<'s>(
        &self,
        segments: &'s mut Segments,
        position: u32,
    ) -> Result<Option<&'s IndexRow>, Error> {
        let Segments { indexes: Some(indexes), disk, manifest, .. } = segments else {
            return Ok(None);
        };
        indexes.row(disk, manifest, self.file, position)
    }

    /// The file's entries, if they are in memory.
    #[inline]
    pub(super) fn entries_in_memory<'s>(&self, segments: &'s Segments) -> Option<&'s [IndexSlot]> {
        let indexes = segments.indexes.as_ref()?;
        if segments.writers.recoverable.file() != Some(self.file) {
            return None;
        }
        indexes.open_entries()
    }

    /// The next message that the file holds, live or not.
    #[inline]
    pub(super) fn next_entry(
        &mut self,
        segments: &mut Segments,
    ) -> Result<Option<IndexEntry>, Error> {
        loop {
            let Some(file) = segments.manifest.files.find(self.file) else { return Ok(None) };
            let length = file.summary.length;
            let rows = self.index_rows(segments)?;
            let layout = segments.manifest.files.layout();
            if self.layout != layout {
                self.has_restarted |= self.position != 0;
                self.position = 0;
                self.layout = layout;
            }
            self.previous = self.position;
            self.position += 1;
            let entry = if let Some(entries) = self.entries_in_memory(segments) {
                return Ok(entries.get(self.previous as usize).copied().map(IndexEntry));
            } else if let Some(rows) = rows {
                if self.previous / ROW_NUMBERS >= rows {
                    return Ok(None);
                }
                let row = self.index_row(segments, self.previous / ROW_NUMBERS)?;
                row.and_then(|row| row.entry(self.previous % ROW_NUMBERS))
            } else {
                let offset = self.previous.max(segments.disk.header_bytes());
                if offset >= length {
                    return Ok(None);
                }
                self.scan(segments, offset)?
            };
            // An index can be ahead of the last commit before a crash.
            if let Some(entry) = entry.filter(|entry| entry.offset() < length) {
                return Ok(Some(entry));
            }
        }
    }

    fn scan(&mut self, segments: &mut Segments, offset: u32) -> Result<Option<IndexEntry>, Error> {
        let Some(location) = segments.read_header(self.file, offset)? else {
            segments.report_damaged(self.file);
            self.position = offset + segments.disk.geometry.write_bytes;
            return Ok(None);
        };
        self.position = offset + location.footprint.stored_bytes;
        Ok(Some(IndexEntry::new(location.key(), location.note.0, offset)))
    }

    /// The next live message of the file.
    pub(super) fn next_live(&mut self, segments: &mut Segments) -> Result<Option<Location>, Error> {
        while let Some(entry) = self.next_entry(segments)? {
            if let Some((key, note)) =
                segments.manifest.resolve(self.file, entry.key(), entry.note())
                && let Some(location) = locate(segments, self.file, &entry, key, note)?
            {
                return Ok(Some(location));
            }
        }
        Ok(None)
    }
}

/// The message of `entry`, which is live under `key` with `note`, unless its header is damaged.
#[inline]
pub(super) fn locate(
    segments: &mut Segments,
    file: FileId,
    entry: &IndexEntry,
    key: MessageKey,
    note: u8,
) -> Result<Option<Location>, Error> {
    let Some(found) = segments.read_header(file, entry.offset())? else {
        segments.report_damaged(file);
        return Ok(None);
    };
    let footprint = Footprint { key, ..found.footprint };
    Ok(Some(Location { footprint, note: Note(note), stored: entry.key(), ..found }))
}
