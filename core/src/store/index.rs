//! `l` files: which messages of a `p` or `j` file are live, and where. `format/index.rs` has rows.
//!
//! Generation 0 lists all that the file was given. It is only a cache, is never synced, and is
//! built again by a scan if it is not sound. Each later generation merges in the overlay, and is
//! synced and logged before the marks are dropped. Express files have no indexes, and are scanned.

use core::mem;

use super::damage::Damage;
use super::disk::Disk;
use super::files::IndexState;
use super::manifest::Manifest;
use crate::checksum::mix;
use crate::format::NUMBER_MAX;
use crate::format::index::{IndexEntry, IndexRow, IndexSlot, ROW_BYTES, ROW_NUMBERS};
use crate::format::message::MessageHeader;
use crate::ids::{FileId, Pool};
use crate::{Error, StorageError};

/// Which row of which index.
#[derive(Clone, Copy, PartialEq, Eq)]
struct RowAddress {
    file: FileId,
    layout: u32,
    position: u32,
}

pub(crate) struct Indexes<'a> {
    /// The messages of the open `p` file, in the order that they were written.
    open: &'a mut [IndexSlot],
    /// How many messages that file has, which may be more than there is room for.
    open_count: usize,
    /// The entries of the index that is being built.
    scratch: &'a mut [IndexSlot],
    last_read: Option<(RowAddress, IndexRow)>,
}

/// What the header of one generation of a file's index has in place of a generation.
fn identity(disk: &Disk, manifest: &Manifest, file: FileId, generation: u32) -> u32 {
    let salt = manifest.files.find(file).map_or(0, |row| row.summary.salt);
    mix(disk.seed(file.segment(), file.0, salt), generation)
}

impl<'a> Indexes<'a> {
    pub fn new(slots: &'a mut [IndexSlot]) -> Self {
        let (open, scratch) = slots.split_at_mut(slots.len() / 2);
        Self { open, open_count: 0, scratch, last_read: None }
    }

    /// Notes a message that has been written to the open `p` file.
    #[inline]
    pub(super) fn note_written(&mut self, header: &MessageHeader, offset: u32) {
        if let Some(slot) = self.open.get_mut(self.open_count) {
            *slot = IndexEntry::new(header.key, header.note, offset).0;
        }
        self.open_count += 1;
    }

    /// The messages of the open `p` file, unless there were too many to keep.
    pub(super) fn open_entries(&self) -> Option<&[IndexSlot]> {
        self.open.get(..self.open_count)
    }

    /// How many rows a sealed file's index has, if it has one that can be used.
    #[inline]
    pub(super) fn row_count(
        &mut self,
        disk: &mut Disk,
        manifest: &mut Manifest,
        file: FileId,
    ) -> Result<Option<u32>, Error> {
        match manifest.files.find(file).map(|row| row.index) {
            Some(IndexState::Usable { rows, .. }) => Ok(Some(rows)),
            Some(IndexState::Unread) => Self::read_header(disk, manifest, file),
            Some(IndexState::Wanted | IndexState::Impossible) | None => Ok(None),
        }
    }

    fn read_header(
        disk: &mut Disk,
        manifest: &mut Manifest,
        file: FileId,
    ) -> Result<Option<u32>, Error> {
        let generation = manifest.files.open(file)?.summary.index_generation;
        match disk.read_header(file.index_segment(generation))? {
            Some(header)
                if header.generation == identity(disk, manifest, file, generation)
                    && header.detail <= disk.geometry.message_file_bytes =>
            {
                let rows = header.detail;
                manifest.files.open(file)?.index = IndexState::Usable { rows, seed: header.salt };
                Ok(Some(rows))
            }
            _ => Self::distrust(disk, manifest, file).map(|()| None),
        }
    }

    /// A row of a file's index. If the row is damaged, the index is no longer used.
    #[inline]
    pub(super) fn row(
        &mut self,
        disk: &mut Disk,
        manifest: &mut Manifest,
        file: FileId,
        position: u32,
    ) -> Result<Option<&IndexRow>, Error> {
        let address = RowAddress { file, layout: manifest.files.layout(), position };
        if self.last_read.as_ref().is_none_or(|(last, _)| *last != address) {
            let row = Self::read_row(disk, manifest, file, position)?;
            self.last_read = row.map(|row| (address, row));
        }
        Ok(self.last_read.as_ref().map(|(_, row)| row))
    }

    /// The message in a slot of a file's index, if its row is at hand.
    #[inline]
    pub(super) fn entry_at_hand(&self, file: FileId, layout: u32, slot: u32) -> Option<IndexEntry> {
        let (address, row) = self.last_read.as_ref()?;
        if *address != (RowAddress { file, layout, position: slot / ROW_NUMBERS }) {
            return None;
        }
        row.entry(slot % ROW_NUMBERS)
    }

    fn read_row(
        disk: &mut Disk,
        manifest: &mut Manifest,
        file: FileId,
        position: u32,
    ) -> Result<Option<IndexRow>, Error> {
        let known = manifest.files.open(file)?;
        let IndexState::Usable { seed, .. } = known.index else { return Ok(None) };
        let segment = file.index_segment(known.summary.index_generation);
        let mut row = IndexRow([0; ROW_BYTES]);
        let offset = disk.header_bytes() + position * ROW_BYTES as u32;
        if disk.read(segment, offset, &mut row.0)? {
            let (bytes, check) = row.checked();
            if check == disk.crc(mix(seed, position), bytes) && row.first().number <= NUMBER_MAX {
                return Ok(Some(row));
            }
        }
        Self::distrust(disk, manifest, file).map(|()| None)
    }

    /// Gives up a file's index, and reports what that may have cost.
    fn distrust(disk: &mut Disk, manifest: &mut Manifest, file: FileId) -> Result<(), Error> {
        let row = manifest.files.open(file)?;
        row.index = IndexState::Wanted;
        let summary = row.summary;
        let segment = file.index_segment(summary.index_generation);
        manifest.files.change_layout();
        manifest.needs_upkeep = true;
        if summary.index_generation > 0 {
            manifest.flag_repeats(|lane| summary.may_hold(lane));
            disk.damage.add(Damage::Index(file.serial()));
            disk.unguarded().set_aside(segment);
            disk.unguarded().set_aside(file.segment());
        } else if disk.exists(segment) {
            disk.damage.add(Damage::IndexCopy(file.serial()));
            disk.unguarded().set_aside(segment);
        }
        Ok(())
    }

    /// Gets generation 0 written for a file that was just sealed. `buffer` is for gathering rows.
    pub(super) fn index_sealed(
        &mut self,
        disk: &mut Disk,
        manifest: &mut Manifest,
        buffer: &mut [u8],
        file: FileId,
    ) -> Result<(), Error> {
        match file.pool() {
            Pool::Recoverable => {
                mem::swap(&mut self.open, &mut self.scratch);
                let count = mem::take(&mut self.open_count);
                self.install(disk, manifest, buffer, file, 0, count)?;
            }
            // Only the open `p` file has its entries in memory. A `j` file's come from a scan.
            Pool::Journal => manifest.files.open(file)?.index = IndexState::Wanted,
            Pool::Express => {}
        }
        Ok(())
    }

    /// Sets an entry of the index that is being built, if there is room for it.
    pub(super) fn set_entry(&mut self, at: usize, entry: IndexEntry) {
        if let Some(slot) = self.scratch.get_mut(at) {
            *slot = entry.0;
        }
    }

    /// Writes the first `count` entries that were set, and says whether it could. The store does
    /// without an index that cannot be written.
    pub(super) fn install(
        &mut self,
        disk: &mut Disk,
        manifest: &mut Manifest,
        buffer: &mut [u8],
        file: FileId,
        generation: u32,
        count: usize,
    ) -> Result<bool, Error> {
        let written = self.scratch.get_mut(..count).and_then(|entries| {
            entries.sort_unstable();
            Self::write(disk, manifest, buffer, file, generation, entries).ok()
        });
        manifest.files.change_layout();
        let row = manifest.files.open(file)?;
        if generation == row.summary.index_generation || row.index == IndexState::Wanted {
            row.index = written.unwrap_or(IndexState::Impossible);
        }
        Ok(written.is_some())
    }

    fn write(
        disk: &mut Disk,
        manifest: &Manifest,
        buffer: &mut [u8],
        file: FileId,
        generation: u32,
        mut entries: &[IndexSlot],
    ) -> Result<IndexState, StorageError> {
        let segment = file.index_segment(generation);
        let identity = identity(disk, manifest, file, generation);
        // Each writing has its own seed. A power cut can leave rows of two, and each would be sound.
        let seed = mix(mix(identity, manifest.files.salt), manifest.files.layout());
        let mut rows = 0;
        let mut offset = disk.header_bytes();
        disk.unguarded().create(segment)?;
        while !entries.is_empty() {
            let mut filled = 0;
            for slot in buffer.chunks_exact_mut(ROW_BYTES) {
                if entries.is_empty() {
                    break;
                }
                let (row, taken) = IndexRow::gather(entries, mix(seed, rows));
                slot.copy_from_slice(&row.0);
                entries = &entries[taken..];
                rows += 1;
                filled += ROW_BYTES;
            }
            disk.unguarded().write(segment, offset, &buffer[..filled])?;
            offset += filled as u32;
        }
        let header = disk.header(identity, seed, rows).encode(segment, &disk.geometry);
        let header = &header[..disk.header_bytes() as usize];
        disk.unguarded().write(segment, 0, header)?;
        if generation > 0 {
            disk.unguarded().sync(segment)?;
        }
        Ok(IndexState::Usable { rows, seed })
    }
}
