//! Getting space back: retiring dead files, compacting sparse ones, and merging the overlay.
//!
//! # Invariants
//!
//! - A compaction goes in small steps, other changes wait meanwhile, and one commit ends it. So a
//!   power cut never leaves the reserve file half used, and a full store can always compact again.
//! - A file is discarded only after the commit that retires it.

use core::mem;

use super::compaction::Compaction;
use super::files::{File, IndexState};
use super::log::{Log, OPERATION_BYTES};
use super::segments::Segments;
use super::walk::Walk;
use crate::Error;
use crate::deadline::Deadline;
use crate::format::index::IndexEntry;
use crate::format::store::StoreRecord;
use crate::ids::{FileId, LaneId, Pool};

/// Sparse files are left alone until they waste more than the live bytes plus this many files.
const SLACK_FILES: u64 = 4;
/// On flash, data that has rested for this many laps of the part is moved, to share the wear.
const RESTING_LAPS_MAX: u32 = 8;
/// How soon a full disk is tried again.
const FULL_DISK_RETRY_MS: u64 = 1000;

#[derive(Default)]
pub(super) struct Compactor {
    compaction: Option<Compaction>,
    /// A sender is waiting for this file to be compacted.
    wanted: Option<FileId>,
    /// The medium had no room to compact or merge into, when it was last tried.
    is_disk_full: bool,
    retry_at: Deadline,
    /// A file to discard once the next commit is durable.
    retired: Option<FileId>,
    /// A file and a generation of its index, to discard then too.
    superseded_index: Option<(FileId, u32)>,
}

/// The files of a pool that could be compacted now.
fn movable<'s>(segments: &'s Segments, pool: Pool) -> impl Iterator<Item = &'s File> {
    let open = segments.writers.of(pool).file();
    let files = segments.manifest.files.of_pool(pool).iter();
    files.filter(move |file| file.drafts == 0 && Some(file.id()) != open)
}

fn emptiest<'s>(segments: &'s Segments, pool: Pool) -> Option<&'s File> {
    movable(segments, pool).min_by_key(|file| file.live_bytes())
}

/// The bytes of messages that one file can hold.
fn file_room(segments: &Segments) -> u32 {
    segments.disk.geometry.message_file_bytes - segments.disk.header_bytes()
}

/// Whether compacting a file frees `bytes`, and enough to be worth the wear.
fn frees_enough(segments: &Segments, file: &File, bytes: u32) -> bool {
    let room = file_room(segments);
    room.saturating_sub(file.live_bytes()) >= bytes.max(room / 8)
}

/// The pool's emptiest movable file, if compacting that file [frees enough](frees_enough).
fn worth_compacting(segments: &Segments, pool: Pool, bytes: u32) -> Option<FileId> {
    emptiest(segments, pool).filter(|file| frees_enough(segments, file, bytes)).map(File::id)
}

impl Compactor {
    pub fn is_compacting(&self) -> bool {
        self.compaction.is_some()
    }

    /// Whether compaction might free `bytes` in a pool, if its open file were sealed.
    pub fn could_free(segments: &Segments, pool: Pool, bytes: u32) -> bool {
        segments.manifest.files.of_pool(pool).iter().any(|file| {
            file.summary.needs_recount || file.drafts == 0 && frees_enough(segments, file, bytes)
        })
    }

    /// What to tell a sender for whom there is no file: to wait, if compaction can make room.
    pub fn ask_for_room(&mut self, segments: &mut Segments, pool: Pool, bytes: u32) -> Error {
        self.ask_to_compact(segments, pool, worth_compacting(segments, pool, bytes))
    }

    /// Like [`Compactor::ask_for_room`], for a sender who may write only when there is a file less.
    pub fn ask_for_fewer_files(
        &mut self,
        segments: &mut Segments,
        pool: Pool,
    ) -> Result<Error, Error> {
        if let Some(file) = emptiest(segments, pool)
            && segments.has_room(pool, file.live_bytes())
        {
            return Ok(self.ask_to_compact(segments, pool, Some(file.id())));
        }
        // If two files would fit in one, compacting the first opens one with room for the second.
        let files = &segments.manifest.files;
        let unpinned = || files.of_pool(pool).iter().filter(|file| file.drafts == 0);
        let has_partner = |first: &&File| {
            let room = file_room(segments).saturating_sub(first.live_bytes());
            unpinned().any(|file| file.id() != first.id() && file.live_bytes() <= room)
        };
        let first = unpinned().min_by_key(|file| file.live_bytes()).filter(has_partner);
        let first = first.map(File::id);
        let open = segments.writers.of(pool).file().and_then(|open| files.find(open));
        if first.is_some() || open.is_some_and(File::is_dead) {
            segments.seal(pool)?;
        }
        Ok(self.ask_to_compact(segments, pool, first))
    }

    fn ask_to_compact(
        &mut self,
        segments: &mut Segments,
        pool: Pool,
        file: Option<FileId>,
    ) -> Error {
        let wanted = if file.is_some() && self.report_full_disk(segments) { None } else { file };
        let files = segments.manifest.files.of_pool(pool);
        let needs_recount = files.iter().any(|file| file.summary.needs_recount);
        if wanted.is_none() && !needs_recount && !movable(segments, pool).any(File::is_dead) {
            return Error::StoreFull;
        }
        self.wanted = wanted;
        segments.manifest.needs_upkeep = true;
        Error::Busy
    }

    /// Whether the medium had no room when it was last tried. Flash is tried again once that has
    /// been reported. A disk is tried again after a time, or one sender could keep the answer from
    /// another for ever.
    pub fn report_full_disk(&mut self, segments: &Segments) -> bool {
        if segments.disk.on_files() { self.is_disk_full } else { mem::take(&mut self.is_disk_full) }
    }

    /// Lets a disk that had no room be tried again, a while after that was found.
    pub fn time_full_disk(&mut self, now: u64) {
        if self.retry_at.fire(now) {
            self.is_disk_full = false;
        }
        if self.is_disk_full {
            self.retry_at.tighten(Deadline::at(now + FULL_DISK_RETRY_MS));
        } else {
            self.retry_at = Deadline::NEVER;
        }
    }

    /// When a full disk will be tried again.
    pub fn deadline(&self) -> Deadline {
        self.retry_at
    }

    /// Begins the most pressing piece of upkeep, and says whether there was one.
    pub fn start_next(&mut self, segments: &mut Segments, log: &mut Log) -> Result<bool, Error> {
        debug_assert!(!self.is_compacting());
        let manifest = &segments.manifest;
        let is_crowded = manifest.overlay.is_crowded() && !self.is_disk_full;
        if !(manifest.needs_upkeep || is_crowded)
            || log.check_room(&segments.disk, OPERATION_BYTES).is_err()
        {
            return Ok(false);
        }
        let sealed = || manifest.files.iter().filter(|file| !segments.writers.is_open(file.id()));
        if let Some(file) = sealed().find(|file| file.is_dead()) {
            self.compact(segments, log, file.id())?;
        } else if let Some(file) = manifest.files.iter().find(|file| file.summary.needs_recount) {
            recount(segments, file.id())?;
        } else if segments.indexes.is_some()
            && let Some(file) = sealed().find(|file| file.index == IndexState::Wanted)
        {
            self.rebuild_index(segments, log, file.id(), false)?;
        } else if is_crowded && let Some(file) = manifest.overlay.busiest_file() {
            self.merge_marks(segments, log, file)?;
        } else if let Some(file) = self.choose_file(segments) {
            self.compact(segments, log, file)?;
        } else {
            segments.manifest.needs_upkeep = false;
            return Ok(false);
        }
        Ok(true)
    }

    /// The next file to compact: one that a sender waits for, or that wastes space or wear.
    fn choose_file(&mut self, segments: &Segments) -> Option<FileId> {
        if let Some(wanted) = self.wanted.take() {
            return movable(segments, wanted.pool()).map(File::id).find(|file| *file == wanted);
        }
        if self.is_disk_full {
            return None;
        }
        let geometry = &segments.disk.geometry;
        if !segments.disk.on_files() {
            let oldest = movable(segments, Pool::Recoverable).next()?.id();
            let files_since = segments.manifest.files.next_serial - oldest.serial();
            return (files_since > RESTING_LAPS_MAX * geometry.message_files).then_some(oldest);
        }
        let is_wasteful = |pool: &&Pool| {
            let files = segments.manifest.files.of_pool(**pool);
            let live_bytes: u64 = files.iter().map(|file| u64::from(file.live_bytes())).sum();
            let beyond_slack = (files.len() as u64).saturating_sub(SLACK_FILES);
            beyond_slack * u64::from(geometry.message_file_bytes) > 2 * live_bytes
        };
        let mut wasteful = segments.writers.pools().iter().filter(is_wasteful);
        wasteful.find_map(|pool| worth_compacting(segments, *pool, geometry.message_file_bytes / 2))
    }

    /// Drops a file's marks, by a new index or by compaction. Compaction is preferred for aliases,
    /// so that losing an index can repeat messages and cannot lose them.
    fn merge_marks(
        &mut self,
        segments: &mut Segments,
        log: &mut Log,
        file: FileId,
    ) -> Result<(), Error> {
        if segments.writers.is_open(file) {
            return segments.seal(file.pool());
        }
        if segments.indexes.is_none() || file.pool() == Pool::Express {
            return self.compact(segments, log, file);
        }
        let prefers_compaction = segments.manifest.overlay.has_alias_in(file)
            && segments.manifest.files.open(file)?.drafts == 0;
        if !prefers_compaction && self.rebuild_index(segments, log, file, true)? {
            return Ok(());
        }
        self.compact(segments, log, file)?;
        if prefers_compaction && self.is_disk_full {
            self.is_disk_full = !self.rebuild_index(segments, log, file, true)?;
        }
        Ok(())
    }

    /// Writes generation 0 of an index again, or with `merge` the next generation. Says whether
    /// it could.
    fn rebuild_index(
        &mut self,
        segments: &mut Segments,
        log: &mut Log,
        file: FileId,
        merge: bool,
    ) -> Result<bool, Error> {
        let File { summary, drafts, .. } = *segments.manifest.files.open(file)?;
        let merge = merge || summary.index_generation > 0;
        let mut walk = Walk::new(file);
        let mut count = 0;
        while let Some(mut entry) = walk.next_entry(segments)? {
            if mem::take(&mut walk.has_restarted) {
                count = 0;
            }
            if merge {
                match segments.manifest.resolve(file, entry.key(), entry.note()) {
                    Some((key, note)) => entry = IndexEntry::new(key, note, entry.offset()),
                    None if entry.key().lane == LaneId::DRAFTS && drafts > 0 => {}
                    None => continue,
                }
            }
            if let Some(indexes) = &mut segments.indexes {
                indexes.set_entry(count, entry);
            }
            count += 1;
        }
        let Segments { indexes: Some(indexes), disk, manifest, cache, .. } = segments else {
            return Ok(false);
        };
        let generation = summary.index_generation + u32::from(merge);
        let is_written =
            indexes.install(disk, manifest, cache.scratch(), file, generation, count)?;
        if is_written && merge {
            log.stage(manifest, &StoreRecord::Merged { file, generation })?;
            self.superseded_index = Some((file, summary.index_generation));
        }
        Ok(is_written)
    }

    /// Retires a file that has no live messages, and begins to compact any other.
    fn compact(
        &mut self,
        segments: &mut Segments,
        log: &mut Log,
        file: FileId,
    ) -> Result<(), Error> {
        // The summary is only a hint. What is copied and what is dropped go by the messages.
        let live_bytes = recount(segments, file)?;
        if live_bytes == 0 {
            return self.retire(segments, log, file);
        }
        let pool = file.pool();
        if !segments.has_room(pool, live_bytes) {
            segments.seal(pool)?;
            if !segments.open_file(pool)? {
                self.is_disk_full = true;
                return Ok(());
            }
        }
        let target = segments.writers.of(pool).file().ok_or(Error::StoreFull)?;
        self.compaction =
            Some(Compaction::new(file, segments.manifest.files.open(target)?.summary));
        Ok(())
    }

    /// Takes the next step of the compaction that is under way, and stages its end if it has come.
    pub fn advance(&mut self, segments: &mut Segments, log: &mut Log) -> Result<(), Error> {
        let Some(compaction) = &mut self.compaction else { return Ok(()) };
        let Some(target) = compaction.step(segments)? else { return Ok(()) };
        let source = compaction.source();
        self.compaction = None;
        log.stage(&mut segments.manifest, &StoreRecord::File(target))?;
        self.retire(segments, log, source)
    }

    fn retire(
        &mut self,
        segments: &mut Segments,
        log: &mut Log,
        file: FileId,
    ) -> Result<(), Error> {
        if file.pool() == Pool::Express {
            segments.disk.discard(file.segment())?;
        } else {
            debug_assert!(self.retired.is_none(), "a commit retires at most one file");
            self.retired = Some(file);
            if let Some(kept) = &mut segments.manifest.kept {
                kept.retiring = Some(file);
            }
            if segments.indexes.is_some() {
                let generation = segments.manifest.files.open(file)?.summary.index_generation;
                self.superseded_index = Some((file, generation));
            }
        }
        self.is_disk_full = false;
        self.wanted = None;
        log.stage(&mut segments.manifest, &StoreRecord::Retired { file })
    }

    /// Discards what a commit has made unnecessary. Falling back to the older checkpoint does not
    /// need it either, since the log from there replays to the same tables without reading it.
    pub fn after_commit(&mut self, segments: &mut Segments) -> Result<(), Error> {
        if let Some(kept) = &mut segments.manifest.kept {
            kept.retiring = None;
        }
        if let Some(file) = self.retired.take()
            && !segments.manifest.is_kept(file.segment())
        {
            segments.disk.discard(file.segment())?;
        }
        if let Some((file, generation)) = self.superseded_index.take() {
            segments.disk.discard(file.index_segment(generation))?;
        }
        Ok(())
    }
}

/// Makes a file's count of live bytes exact, and returns it.
fn recount(segments: &mut Segments, file: FileId) -> Result<u32, Error> {
    let mut walk = Walk::new(file);
    let mut live_bytes = 0;
    while let Some(location) = walk.next_live(segments)? {
        if mem::take(&mut walk.has_restarted) {
            live_bytes = 0;
        }
        live_bytes += location.footprint.stored_bytes;
    }
    let summary = &mut segments.manifest.files.open(file)?.summary;
    summary.live_bytes = live_bytes;
    summary.needs_recount = false;
    Ok(live_bytes)
}
