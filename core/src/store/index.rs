//! `l` files: which messages of a `p` or `j` file are live, and where.
//!
//! An index is a header and rows of one size, sorted by label. A row covers 16 consecutive numbers
//! of one lane: a bitmap of those that are live, and their offsets.
//!
//! Generation 0 lists all that the file was given. It is only a cache, is never synced, and is
//! rebuilt by a scan if it is not sound. Each later generation folds in the overlay, and is synced
//! and logged before the marks are dropped. Flash and express files have no indexes: they are
//! scanned, and fold by being compacted.

use core::mem;

use super::disk::{Damage, Header};
use super::ledger::{File, Indexing};
use super::message::MessageHeader;
use super::plausible::NUMBER_MAX;
use super::pool::{self, Pool};
use super::record::{Label, Record};
use super::write::DRAFT_LANE;
use super::{Store, Walk};
use crate::checksum::{extend, mix, put_word, word};
use crate::{Error, SegmentId, StorageError};

pub(super) const ROW_NUMBERS: u32 = 16;
const ROW_BYTES: usize = 16 + 4 * ROW_NUMBERS as usize + 4;

/// Room for one message of a file that is being written or indexed. It is plain words, so that a
/// host can lend pages of zeros that cost nothing until they are used.
pub type IndexSlot = [u32; 4];

/// The lane, the two halves of the number with the note in its lowest byte, and the offset. So
/// slots sort by label.
#[derive(Clone, Copy)]
pub(super) struct IndexEntry(pub IndexSlot);

impl IndexEntry {
    pub fn new(label: Label, note: u8, offset: u32) -> Self {
        let packed = label.number << 8 | u64::from(note);
        Self([label.lane, (packed >> 32) as u32, packed as u32, offset])
    }

    pub fn label(&self) -> Label {
        let [lane, high, low, _] = self.0;
        Label { lane, number: (u64::from(high) << 32 | u64::from(low)) >> 8 }
    }

    pub fn note(&self) -> u8 {
        self.0[2] as u8
    }

    pub fn offset(&self) -> u32 {
        self.0[3]
    }
}

#[derive(Clone, Copy)]
pub(super) struct Row([u8; ROW_BYTES]);

impl Row {
    /// The row for the first of `entries`, which are sorted, and how many of them it takes.
    fn gather(entries: &[IndexSlot], seed: u32) -> (Self, usize) {
        let (first, note) = (IndexEntry(entries[0]).label(), IndexEntry(entries[0]).note());
        let (mut bytes, mut bitmap, mut taken) = ([0; ROW_BYTES], 0, 0);
        for entry in entries.iter().copied().map(IndexEntry) {
            let slot = entry.label().number.wrapping_sub(first.number);
            if entry.label().lane != first.lane
                || entry.note() != note
                || slot >= ROW_NUMBERS.into()
            {
                break;
            }
            put_word(&mut bytes, 16 + 4 * slot as usize, entry.offset());
            (bitmap, taken) = (bitmap | 1 << slot, taken + 1);
        }
        put_word(&mut bytes, 0, first.lane);
        bytes[4..12].copy_from_slice(&first.number.to_le_bytes());
        put_word(&mut bytes, 12, bitmap | u32::from(note) << 16);
        let check = extend(seed, &bytes[..ROW_BYTES - 4]);
        put_word(&mut bytes, ROW_BYTES - 4, check);
        (Self(bytes), taken)
    }

    /// The label of slot 0.
    pub fn first(&self) -> Label {
        let number = u64::from(word(&self.0, 4)) | u64::from(word(&self.0, 8)) << 32;
        Label { lane: word(&self.0, 0), number }
    }

    pub fn entry(&self, slot: u32) -> Option<IndexEntry> {
        let label = Label { number: self.first().number + u64::from(slot), ..self.first() };
        let offset = word(&self.0, 16 + 4 * slot as usize);
        (word(&self.0, 12) >> slot & 1 == 1).then(|| IndexEntry::new(label, self.0[14], offset))
    }
}

pub(super) struct Indexes<'a> {
    /// The messages of the open file, in the order they were written.
    open: &'a mut [IndexSlot],
    /// How many it has, which may be more than there is room for.
    open_count: usize,
    scratch: &'a mut [IndexSlot],
    /// The row that was last read, with its file, the layout and its position.
    cached: Option<((u32, u32, u32), Row)>,
}

impl<'a> Indexes<'a> {
    pub fn new(entries: &'a mut [IndexSlot]) -> Self {
        let (open, scratch) = entries.split_at_mut(entries.len() / 2);
        Self { open, open_count: 0, scratch, cached: None }
    }

    pub fn note(&mut self, header: &MessageHeader, offset: u32) {
        if let Some(entry) = self.open.get_mut(self.open_count).filter(|_| cfg!(feature = "files"))
        {
            *entry = IndexEntry::new(header.label, header.note, offset).0;
        }
        self.open_count += 1;
    }

    /// The messages of the open file, unless there were too many to keep.
    pub fn open(&self) -> Option<&[IndexSlot]> {
        self.open.get(..self.open_count).filter(|_| cfg!(feature = "files"))
    }
}

pub(super) fn segment(file: u32, generation: u32) -> SegmentId {
    SegmentId::Index { file: pool::serial(file), generation }
}

impl Store<'_> {
    pub(super) fn can_index(&self, file: u32) -> bool {
        self.disk.on_files() && Pool::of(file) != Pool::Express
    }

    fn index_of(&self, file: u32, generation: u32) -> (SegmentId, u32) {
        (segment(file, generation), mix(self.file_seed(file), generation))
    }

    /// How many rows the file's index has, if it has one that can be used.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn index_rows(&mut self, number: u32) -> Result<Option<u32>, Error> {
        let file = self.can_index(number).then(|| self.ledger.files.find(number)).flatten();
        match file.map(|file| file.indexing) {
            Some(Indexing::Rows(rows, _)) => Ok(Some(rows)),
            Some(Indexing::Unread) if !self.writers.is_open(number) => self.open_index(number),
            _ => Ok(None),
        }
    }

    fn open_index(&mut self, number: u32) -> Result<Option<u32>, Error> {
        let generation = self.ledger.file(number)?.index_generation;
        let (id, seed) = self.index_of(number, generation);
        let header = self.disk.read_header(id)?.filter(|header| {
            header.generation == seed && header.detail <= self.disk.geometry.message_file_bytes
        });
        match header {
            Some(header) => {
                self.ledger.file(number)?.indexing = Indexing::Rows(header.detail, header.salt)
            }
            None => self.distrust_index(number)?,
        }
        Ok(header.map(|header| header.detail))
    }

    /// `None` if the row is damaged, in which case the index is no longer used.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn index_row(&mut self, file: u32, position: u32) -> Result<Option<&Row>, Error> {
        let key = (file, self.ledger.layout, position);
        if self.indexes.cached.as_ref().is_none_or(|(cached, _)| *cached != key) {
            self.indexes.cached = self.read_row(file, position)?.map(|row| (key, row));
        }
        Ok(self.indexes.cached.as_ref().map(|(_, row)| row))
    }

    /// Tells the storage of the message in a slot, if its row is at hand. Where many queues share
    /// a file, waiting for each message to come from memory is the largest cost of reading it.
    #[cfg(feature = "files")]
    pub(super) fn expect_slot(&mut self, file: u32, slot: u32) {
        let key = (file, self.ledger.layout, slot / ROW_NUMBERS);
        let row = self.indexes.cached.as_ref().filter(|(cached, _)| *cached == key);
        if let Some(entry) = row.and_then(|(_, row)| row.entry(slot % ROW_NUMBERS)) {
            self.disk.unguarded().expect_read(pool::segment(file), entry.offset());
        }
    }

    fn read_row(&mut self, file: u32, position: u32) -> Result<Option<Row>, Error> {
        let File { index_generation: generation, indexing, .. } = *self.ledger.file(file)?;
        let Indexing::Rows(_, seed) = indexing else { return Ok(None) };
        let id = segment(file, generation);
        let mut row = Row([0; ROW_BYTES]);
        let offset = self.disk.header_bytes() + position * ROW_BYTES as u32;
        if self.disk.read(id, offset, &mut row.0)?
            && word(&row.0, ROW_BYTES - 4)
                == self.disk.crc(mix(seed, position), &row.0[..ROW_BYTES - 4])
            && row.first().number <= NUMBER_MAX
        {
            return Ok(Some(row));
        }
        self.distrust_index(file).map(|()| None)
    }

    fn distrust_index(&mut self, number: u32) -> Result<(), Error> {
        let file = self.ledger.file(number)?;
        file.indexing = Indexing::Wanted;
        let file @ File { index_generation: generation, .. } = *file;
        self.ledger.change_layout();
        self.ledger.chores = true;
        if generation > 0 {
            self.ledger.suspect_repeats(|lane| file.may_hold(lane));
            self.disk.report(Damage::Index(pool::serial(number)));
            self.disk.unguarded().set_aside(segment(number, generation));
            self.disk.unguarded().set_aside(pool::segment(number));
        } else if self.exists(segment(number, 0)) {
            #[cfg(feature = "files")]
            self.disk.report(Damage::IndexCopy(pool::serial(number)));
            self.disk.unguarded().set_aside(segment(number, 0));
        }
        Ok(())
    }

    /// Writes generation 0 for the file that was just sealed.
    pub(super) fn index_sealed(&mut self, file: u32) -> Result<(), Error> {
        if Pool::of(file) != Pool::Recoverable {
            // Only the open `p` file has its entries in memory. A `j` file's come from a scan.
            if self.can_index(file) {
                self.ledger.file(file)?.indexing = Indexing::Wanted;
            }
            return Ok(());
        }
        let count = mem::take(&mut self.indexes.open_count);
        if self.disk.on_files() {
            mem::swap(&mut self.indexes.open, &mut self.indexes.scratch);
            self.install_index(file, 0, count)?;
        }
        Ok(())
    }

    /// Writes generation 0 again, or with `fold` the next generation. Says whether it could.
    pub(super) fn rebuild_index(&mut self, number: u32, fold: bool) -> Result<bool, Error> {
        let file = *self.ledger.file(number)?;
        let fold = fold || file.index_generation > 0;
        let (mut walk, mut count) = (Walk::new(number), 0);
        while let Some(mut entry) = self.next_entry(&mut walk)? {
            if mem::take(&mut walk.restarted) {
                count = 0;
            }
            match self.ledger.resolve(number, entry.label(), entry.note()) {
                _ if !fold => {}
                Some((label, note)) => entry = IndexEntry::new(label, note, entry.offset()),
                None if entry.label().lane == DRAFT_LANE && file.drafts > 0 => {}
                None => continue,
            }
            if let Some(slot) = self.indexes.scratch.get_mut(count) {
                *slot = entry.0;
            }
            count += 1;
        }
        let generation = file.index_generation + u32::from(fold);
        let installed = self.install_index(number, generation, count)?;
        if installed && fold {
            self.stage(Record::Folded { file: number, generation })?;
            self.reclaimer.superseded = Some((number, file.index_generation));
        }
        Ok(installed)
    }

    /// Writes the first `count` scratch entries. An index that cannot be written is done without.
    fn install_index(&mut self, number: u32, generation: u32, count: usize) -> Result<bool, Error> {
        let rows = self.write_index(number, generation, count).ok();
        self.ledger.change_layout();
        let file = self.ledger.file(number)?;
        if generation == file.index_generation || file.indexing == Indexing::Wanted {
            file.indexing = rows.unwrap_or(Indexing::Impossible);
        }
        Ok(rows.is_some())
    }

    fn write_index(
        &mut self,
        file: u32,
        generation: u32,
        count: usize,
    ) -> Result<Indexing, StorageError> {
        let (id, identity) = self.index_of(file, generation);
        // Each writing has its own seed. A power cut can leave rows of two, and each would be sound.
        let seed = mix(mix(identity, self.ledger.salt), self.ledger.layout);
        let entries = self.indexes.scratch.get_mut(..count).ok_or(StorageError::NoSpace)?;
        entries.sort_unstable();
        let (mut rest, mut rows, mut offset) = (&*entries, 0, self.disk.header_bytes());
        self.disk.unguarded().create(id)?;
        self.loaded.message = None;
        while !rest.is_empty() {
            let mut filled = 0;
            for slot in self.loaded.buffer.chunks_exact_mut(ROW_BYTES) {
                if rest.is_empty() {
                    break;
                }
                let (row, taken) = Row::gather(rest, mix(seed, rows));
                slot.copy_from_slice(&row.0);
                (rest, rows, filled) = (&rest[taken..], rows + 1, filled + ROW_BYTES);
            }
            self.disk.unguarded().write(id, offset, &self.loaded.buffer[..filled])?;
            offset += filled as u32;
        }
        let header =
            Header { store_id: self.disk.store_id, generation: identity, salt: seed, detail: rows };
        let (bytes, length) = (self.disk.encode_header(id, header), self.disk.header_bytes());
        self.disk.unguarded().write(id, 0, &bytes[..length as usize])?;
        if generation > 0 {
            self.disk.unguarded().sync(id)?;
        }
        Ok(Indexing::Rows(rows, seed))
    }
}
