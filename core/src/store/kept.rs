//! Retired files that are kept, whole, because messages in them may have to be sent again.
//!
//! A file has a row from the first delivery of one of its messages to a peer. When such a file is
//! retired it leaves the manifest as any does, but is not discarded.
//!
//! # Invariants
//!
//! - A kept file is the first thing to go when the store or the disk has no room for a new one.
//! - A file is given up only once the commit that retires it is durable.
//! - Giving a file up is not logged. A mount forgets the rows whose files are gone.

use super::location::Location;
use super::segments::Segments;
use super::{Snapshot, Store};
use crate::feature::require;
use crate::format::message::{HEADER_BYTES, MessageHeader};
use crate::format::restore::KeptFile;
use crate::format::store::FileSummary;
use crate::ids::{FileId, LaneId, MessageKey, Pool};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

impl KeptFile {
    fn is_retired(&self) -> bool {
        self.length != 0
    }
}

impl Keyed for KeptFile {
    type Key = FileId;
    const LIMIT: Limit = Limit::Files;

    fn key(&self) -> FileId {
        self.id
    }
}

pub(crate) struct KeptFiles<'a> {
    rows: Table<'a, KeptFile>,
    /// The file whose retirement is staged, and not yet durable.
    pub(super) retiring: Option<FileId>,
}

impl<'a> KeptFiles<'a> {
    pub fn new(rows: &'a mut [KeptFile]) -> Self {
        Self { rows: Table::new(rows), retiring: None }
    }

    pub(super) fn has(&self, file: FileId) -> bool {
        self.rows.find(file).is_some()
    }

    fn retired(&self) -> impl Iterator<Item = &KeptFile> {
        self.rows.iter().filter(|row| row.is_retired() && Some(row.id) != self.retiring)
    }

    pub(super) fn retired_count(&self) -> usize {
        self.retired().count()
    }

    fn oldest(&self) -> Option<KeptFile> {
        self.retired().min_by_key(|row| (row.entries_end, row.id)).copied()
    }

    /// Adds a row. A recovery meets files that have since been given up, so they may not all fit.
    pub(super) fn put(&mut self, row: KeptFile) {
        if self.rows.is_full()
            && let Some(oldest) = self.oldest()
        {
            self.rows.remove(oldest.id);
        }
        // A file that has no row is only not kept.
        let _ = self.rows.put(row);
    }

    /// Notes that a file has been retired, when the delivery log had come to `entries_end`.
    pub(super) fn retire(&mut self, file: &FileSummary, entries_end: u64) {
        if let Some(row) = self.rows.find_mut(file.id) {
            *row = KeptFile { id: file.id, salt: file.salt, length: file.length, entries_end };
        }
    }

    pub(super) fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        self.rows.iter().try_for_each(|row| snapshot.put(row))
    }
}

/// How many retired files are kept.
pub(super) fn count(segments: &Segments) -> usize {
    segments.manifest.kept.as_deref().map_or(0, KeptFiles::retired_count)
}

/// Discards the file that was retired longest ago, and says whether there was one.
pub(super) fn give_up_oldest(segments: &mut Segments) -> Result<bool, Error> {
    let Some(kept) = &mut segments.manifest.kept else { return Ok(false) };
    let Some(oldest) = kept.oldest() else { return Ok(false) };
    kept.rows.remove(oldest.id);
    segments.disk.discard(oldest.id.segment())?;
    Ok(true)
}

/// Corrects the rows after a recovery.
pub(super) fn after_recovery(segments: &mut Segments) -> Result<(), Error> {
    let Segments { manifest, disk, .. } = segments;
    let Some(kept) = &mut manifest.kept else { return Ok(()) };
    for at in (0..kept.rows.len()).rev() {
        let row = kept.rows[at];
        if manifest.files.find(row.id).is_some() {
            // After damage to the log, a retired file may have been taken in again.
            kept.rows[at] = KeptFile { id: row.id, ..KeptFile::default() };
            continue;
        }
        let header = disk.read_header(row.id.segment())?;
        if !row.is_retired() || header.is_none_or(|header| header.salt != row.salt) {
            kept.rows.remove_at(at);
        }
    }
    Ok(())
}

/// Where a message lay when it was delivered.
#[derive(Clone, Copy)]
pub(crate) struct FormerPlace {
    pub file: FileId,
    pub offset: u32,
}

impl Location {
    pub fn place(&self) -> FormerPlace {
        FormerPlace { file: self.file(), offset: self.offset }
    }
}

/// A view of the store, for keeping delivered messages and reading them again.
pub(crate) struct Keeping<'k, 'a>(pub(super) &'k mut Store<'a>);

impl Keeping<'_, '_> {
    /// The most that [`Keeping::keep`] stages.
    pub const RECORD_BYTES: usize = 16;

    fn files(&self) -> Option<&KeptFiles<'_>> {
        self.0.segments.manifest.kept.as_deref()
    }

    /// How many bytes of `j` files there may be, if this store can keep files at all. The delivery
    /// log is in those, since in `p` files it would keep them from being retired whole.
    pub fn log_capacity_bytes(&self) -> Option<u64> {
        let files = self.0.segments.files_max(Pool::Journal).checked_sub(1)?;
        let has_rows = self.files()?.rows.capacity() > 0;
        has_rows.then(|| files as u64 * self.file_bytes())
    }

    fn file_bytes(&self) -> u64 {
        self.0.geometry().message_file_bytes.into()
    }

    /// The size of the retired files that are kept.
    pub fn bytes(&self) -> u64 {
        count(&self.0.segments) as u64 * self.file_bytes()
    }

    /// The room for message files that the disk has left, if it says.
    pub fn disk_bytes_free(&mut self) -> Option<u64> {
        let files = self.0.segments.disk.unguarded().message_files_free()?;
        Some(u64::from(files) * self.file_bytes())
    }

    /// Stages that a file is to be kept when it is retired. Room in the log has been reserved.
    pub fn keep(&mut self, file: FileId) -> Result<(), Error> {
        if self.files().is_none_or(|kept| kept.has(file)) {
            return Ok(());
        }
        if self.files().is_some_and(|kept| kept.rows.is_full()) {
            self.give_up_oldest()?;
        }
        let row = KeptFile { id: file, ..KeptFile::default() };
        require(&mut self.0.segments.manifest.kept)?.put(row);
        self.0.log.push(&row);
        Ok(())
    }

    /// Whether a file that was to be kept is still there, retired or not.
    pub fn has(&self, file: FileId) -> bool {
        self.files().is_some_and(|kept| kept.has(file))
    }

    /// Whether the delivery log no longer names the file that was retired longest ago.
    pub fn is_oldest_unnamed(&self) -> bool {
        let floor = self.0.lane(LaneId::DELIVERIES).map_or(u64::MAX, |lane| lane.floor());
        self.files().and_then(KeptFiles::oldest).is_some_and(|file| file.entries_end <= floor)
    }

    /// Discards the file that was retired longest ago, and says whether there was one.
    pub fn give_up_oldest(&mut self) -> Result<bool, Error> {
        give_up_oldest(&mut self.0.segments)
    }

    /// Loads the message that was delivered from a place under `key`, if it is there and whole.
    pub fn load(&mut self, place: FormerPlace, key: MessageKey) -> Result<Option<Location>, Error> {
        let FormerPlace { file, offset } = place;
        let segments = &mut self.0.segments;
        let live = segments.manifest.files.find(file).map(|row| &row.summary);
        let kept = segments.manifest.kept.as_ref().and_then(|kept| kept.rows.find(file));
        let (salt, length) = match (live, kept) {
            (Some(summary), _) => (summary.salt, summary.length),
            (None, Some(row)) => (row.salt, row.length),
            (None, None) => return Ok(None),
        };
        let room = length.saturating_sub(offset);
        let mut bytes = [0; HEADER_BYTES];
        if room < HEADER_BYTES as u32
            || !segments.writers.read(&mut segments.disk, file, offset, &mut bytes)?
        {
            return Ok(None);
        }
        let seed = segments.disk.seed(file.segment(), file.0, salt);
        let Some((header, check)) = MessageHeader::decode(&bytes, seed, offset) else {
            return Ok(None);
        };
        let header = MessageHeader { key, note: 0, ..header };
        let location = Location::new(&header, check, file, offset, &segments.disk.geometry);
        let is_whole = location.footprint.stored_bytes <= room && segments.check(&location)?;
        Ok(is_whole.then_some(location))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::rows;

    #[test]
    fn the_oldest_file_is_the_first_retired_whose_retirement_is_durable() {
        let mut kept = KeptFiles::new(rows(3));
        for (file, entries_end) in [(1, 9), (2, 4), (3, 0)] {
            kept.put(KeptFile { id: FileId(file), ..KeptFile::default() });
            if entries_end > 0 {
                let summary = FileSummary { id: FileId(file), length: 99, ..Default::default() };
                kept.retire(&summary, entries_end);
            }
        }
        assert_eq!((kept.retired_count(), kept.oldest().unwrap().id), (2, FileId(2)));
        kept.retiring = Some(FileId(2));
        assert_eq!(kept.oldest().unwrap().id, FileId(1));

        kept.put(KeptFile { id: FileId(4), ..KeptFile::default() });
        assert_eq!([1, 2, 3, 4].map(|file| kept.has(FileId(file))), [false, true, true, true]);
    }
}
