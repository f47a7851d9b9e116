//! Getting space back: retiring dead files, compacting sparse ones, and folding the overlay.
//!
//! To compact a file is to move its live messages, under the labels they now have, to the end of
//! the open file of its pool. It goes in small steps, other changes wait meanwhile, and one commit ends it. So
//! a power cut never leaves the reserve file half used, and a full store can always compact again.

use super::ledger::{File, Indexing};
use super::message::{MessageHeader, Place, payload_start};
use super::pool::{self, Pool};
use super::record::Record;
use super::{OPERATION_BYTES, Store, Walk, index};
use crate::Error;
use crate::deadline::Deadline;
use crate::full::Full;

/// Sparse files are left alone until they waste more than the live bytes plus this many files.
const SLACK_FILES: u64 = 4;
/// On flash, data that has sat through this many laps of the part is moved, to share the wear.
const RESTING_LAPS_MAX: u32 = 8;
/// What one step copies: less than an erase block on flash, and under a millisecond on files.
const STEP_BYTES_FLASH: u32 = 1024;
const STEP_BYTES_FILES: u32 = 256 * 1024;
/// How soon a full disk is tried again.
const STARVED_MS: u64 = 1000;

/// A compaction under way.
#[derive(Clone, Copy)]
struct Move {
    walk: Walk,
    /// The summary that the open file will have.
    target: File,
    /// The message being copied, how much of its payload is done, and its new header's check.
    copying: Option<(Place, u32, u32)>,
}

#[derive(Default)]
pub(super) struct Reclaimer {
    moving: Option<Move>,
    /// A sender is waiting for this file to be moved.
    wanted: Option<u32>,
    /// The medium had no room to compact or fold into, when last tried.
    starved: bool,
    starved_until: Full<Deadline>,
    /// How many `p` files the disk let outgoing messages fill, when last measured.
    pub outgoing_files_max: Option<usize>,
    /// To discard once the next commit is durable: a retired file, and a file's old index.
    retired: Option<u32>,
    pub superseded: Option<(u32, u32)>,
}

impl Reclaimer {
    pub fn is_moving(&self) -> bool {
        self.moving.is_some()
    }
}

impl Store<'_> {
    /// Like [`Store::reserve`], for an operation that may add `marks` to the overlay.
    pub fn reserve_marks(&mut self, marks: usize) -> Result<(), Error> {
        self.reserve(OPERATION_BYTES)?;
        if self.ledger.marks.room() >= marks {
            return Ok(());
        }
        Err(if self.is_starved() { Error::StoreFull } else { Error::Busy })
    }

    /// What to tell a sender for whom there is no file: to wait, if housekeeping can make room.
    pub(super) fn ask_for_room(&mut self, pool: Pool, bytes: u32) -> Error {
        self.ask_to_move(pool, self.worth_moving(pool, bytes))
    }

    /// Whether that might succeed, were the open file sealed.
    pub(super) fn could_free(&self, pool: Pool, bytes: u32) -> bool {
        let is_sparse = |file: &File| file.drafts == 0 && self.frees_enough(file, bytes);
        self.files_of(pool).iter().any(|file| file.recount || is_sparse(file))
    }

    /// Like [`Store::ask_for_room`], for a sender who may write only when there is one file less.
    pub(super) fn ask_for_fewer_files(&mut self, pool: Pool) -> Result<Error, Error> {
        let open =
            self.writers.of(pool).file.and_then(|open| self.ledger.files.find(open)).copied();
        let emptiest = self.movable(pool).min_by_key(|file| file.live_bytes).copied();
        if let Some(file) = emptiest.filter(|file| self.has_room(pool, file.live_bytes)) {
            return Ok(self.ask_to_move(pool, Some(file.number)));
        }
        // If two would fit in one, moving the first opens a file that has room for the second.
        let unpinned = || self.files_of(pool).iter().filter(|file| file.drafts == 0);
        let first = unpinned().min_by_key(|file| file.live_bytes).copied().unwrap_or_default();
        let room = self.file_room().saturating_sub(first.live_bytes);
        let pair = unpinned().any(|file| file.number != first.number && file.live_bytes <= room);
        if pair || open.is_some_and(|open| is_dead(&open)) {
            self.seal(pool)?;
        }
        Ok(self.ask_to_move(pool, pair.then_some(first.number)))
    }

    fn ask_to_move(&mut self, pool: Pool, file: Option<u32>) -> Error {
        let file = file.filter(|_| !self.is_starved());
        let unsure = self.files_of(pool).iter().any(|file| file.recount);
        if file.is_none() && !unsure && !self.movable(pool).any(is_dead) {
            return Error::StoreFull;
        }
        (self.reclaimer.wanted, self.ledger.chores) = (file, true);
        Error::Busy
    }

    /// Whether there was no room when last tried. Flash tries again once it has said so. On files
    /// that goes by time, or one who asks could keep the answer from another for ever.
    #[inline(always)]
    fn is_starved(&mut self) -> bool {
        let starved = &mut self.reclaimer.starved;
        if self.disk.on_files() { *starved } else { core::mem::take(starved) }
    }

    /// Lets a disk that had no room be tried again, a while after that was found.
    pub fn time_starvation(&mut self, now: u64) {
        let Reclaimer { starved, starved_until: until, .. } = &mut self.reclaimer;
        *starved &= !until.fire(now);
        **until =
            if *starved { (**until).min(Deadline::at(now + STARVED_MS)) } else { Deadline::NEVER };
    }

    /// When that will be.
    pub fn starved_until(&self) -> Deadline {
        *self.reclaimer.starved_until
    }

    fn file_room(&self) -> u32 {
        self.disk.geometry.message_file_bytes - self.disk.header_bytes()
    }

    /// Whether there may be space to reclaim, and that could begin now.
    #[cfg(feature = "history")]
    pub fn has_chores(&self) -> bool {
        self.ledger.chores && self.reserve(OPERATION_BYTES).is_ok()
    }

    /// Takes the most pressing step, if there is one.
    pub(super) fn reclaim(&mut self) -> Result<bool, Error> {
        let marks = &self.ledger.marks;
        let crowded = marks.room() < 2.max(marks.0.capacity() / 8) && !self.reclaimer.starved;
        if !(self.ledger.chores || crowded) || self.reserve(OPERATION_BYTES).is_err() {
            return Ok(false);
        }
        let sealed = || self.ledger.files.iter().filter(|file| !self.writers.is_open(file.number));
        if let Some(file) = sealed().find(|file| is_dead(file)) {
            self.begin_move(file.number)?;
        } else if let Some(file) = self.ledger.files.iter().find(|file| file.recount) {
            self.recount(file.number)?;
        } else if self.disk.on_files()
            && let Some(file) = sealed().find(|file| file.indexing == Indexing::Wanted)
        {
            self.rebuild_index(file.number, false)?;
        } else if crowded && let Some(file) = self.ledger.marks.busiest_file() {
            self.fold(file)?;
        } else if let Some(file) = self.choose_victim() {
            self.begin_move(file)?;
        } else {
            self.ledger.chores = false;
            return Ok(false);
        }
        Ok(true)
    }

    fn movable(&self, pool: Pool) -> impl Iterator<Item = &File> {
        let open = self.writers.of(pool).file;
        self.files_of(pool).iter().filter(move |file| file.drafts == 0 && Some(file.number) != open)
    }

    /// Whether moving a file frees `bytes`, and enough to be worth the wear.
    #[inline(always)]
    fn frees_enough(&self, file: &File, bytes: u32) -> bool {
        let room = self.file_room();
        room.saturating_sub(file.live_bytes) >= bytes.max(room / 8)
    }

    /// The emptiest file, if that holds for it.
    fn worth_moving(&self, pool: Pool, bytes: u32) -> Option<u32> {
        let emptiest = self.movable(pool).min_by_key(|file| file.live_bytes)?;
        self.frees_enough(emptiest, bytes).then_some(emptiest.number)
    }

    fn choose_victim(&mut self) -> Option<u32> {
        if let Some(wanted) = self.reclaimer.wanted.take() {
            return self
                .movable(Pool::of(wanted))
                .map(|file| file.number)
                .find(|file| *file == wanted);
        }
        if self.reclaimer.starved {
            return None;
        }
        if !self.disk.on_files() {
            let rest_max = RESTING_LAPS_MAX * self.disk.geometry.message_files;
            let oldest = self.movable(Pool::Recoverable).next()?.number;
            return (self.ledger.next_file - oldest > rest_max).then_some(oldest);
        }
        let file_bytes = self.disk.geometry.message_file_bytes;
        Pool::ALL.into_iter().take(Pool::COUNT).find_map(|pool| {
            let files = self.files_of(pool);
            let live: u64 = files.iter().map(|file| u64::from(file.live_bytes)).sum();
            let beyond_slack = (files.len() as u64).saturating_sub(SLACK_FILES);
            let wasteful = beyond_slack * u64::from(file_bytes) > 2 * live;
            self.worth_moving(pool, file_bytes / 2).filter(|_| wasteful)
        })
    }

    fn recount(&mut self, number: u32) -> Result<(), Error> {
        let (mut walk, mut live_bytes) = (Walk::new(number), 0);
        while let Some(place) = self.next_live(&mut walk)? {
            if core::mem::take(&mut walk.restarted) {
                live_bytes = 0;
            }
            live_bytes += place.footprint.stored_bytes;
        }
        let file = self.ledger.file(number)?;
        (file.live_bytes, file.recount) = (live_bytes, false);
        Ok(())
    }

    /// Drops a file's marks, by a new index or by compaction. The second is preferred for aliases,
    /// so that losing an index can repeat messages and cannot lose them.
    fn fold(&mut self, file: u32) -> Result<(), Error> {
        if self.writers.is_open(file) {
            return self.seal(Pool::of(file));
        }
        if !self.can_index(file) {
            return self.begin_move(file);
        }
        let copy = self.ledger.marks.has_alias_in(file) && self.ledger.file(file)?.drafts == 0;
        if !copy && self.rebuild_index(file, true)? {
            return Ok(());
        }
        self.begin_move(file)?;
        if copy && self.reclaimer.starved {
            self.reclaimer.starved = !self.rebuild_index(file, true)?;
        }
        Ok(())
    }

    fn begin_move(&mut self, file: u32) -> Result<(), Error> {
        // The summary is only a hint; what is moved and what is dropped go by the messages.
        self.recount(file)?;
        let live_bytes = self.ledger.file(file)?.live_bytes;
        if live_bytes == 0 {
            return self.retire(file);
        }
        let pool = Pool::of(file);
        if !self.has_room(pool, live_bytes) {
            self.seal(pool)?;
            if !self.open_file(pool)? {
                self.reclaimer.starved = true;
                return Ok(());
            }
        }
        let target = *self.ledger.file(self.writers.of(pool).file.ok_or(Error::StoreFull)?)?;
        self.reclaimer.moving = Some(Move { walk: Walk::new(file), target, copying: None });
        Ok(())
    }

    pub(super) fn continue_move(&mut self) -> Result<(), Error> {
        let Some(Move { mut walk, mut target, mut copying }) = self.reclaimer.moving else {
            return Ok(());
        };
        let (deadline, pool) = (self.ledger.file(walk.file)?.deadline, Pool::of(walk.file));
        let step = if self.disk.on_files() { STEP_BYTES_FILES } else { STEP_BYTES_FLASH };
        let stop = self.writers.of(pool).end() + step;
        while self.writers.of(pool).end() < stop {
            if let Some((place, done, check)) = copying {
                copying = self.copy_piece(&place, done, check)?.map(|done| (place, done, check));
                continue;
            }
            let Some(place) = self.next_live(&mut walk)? else {
                self.reclaimer.moving = None;
                self.stage(Record::File(File { length: self.writers.of(pool).end(), ..target }))?;
                return self.retire(walk.file);
            };
            let footprint = place.footprint;
            if walk.restarted || !self.has_room(pool, footprint.stored_bytes) {
                // The file reads differently than it did a moment ago.
                return Err(self.disk.fail());
            }
            let (.., check) = self.put_header(
                pool,
                &MessageHeader {
                    label: footprint.label,
                    note: place.note,
                    envelope_bytes: place.envelope_bytes,
                    body_bytes: footprint.body_bytes,
                },
            )?;
            target.admit(footprint.label.lane, footprint.stored_bytes, deadline);
            copying = Some((place, 0, check));
        }
        self.reclaimer.moving = Some(Move { walk, target, copying });
        Ok(())
    }

    /// Copies the next piece of a message, and returns how much is done unless that is all.
    /// Damage is copied as it is, and found when the message is read.
    fn copy_piece(&mut self, place: &Place, done: u32, check: u32) -> Result<Option<u32>, Error> {
        let Self { writers, disk, loaded, .. } = self;
        let writer = writers.of_mut(Pool::of(place.footprint.file));
        let remaining = u32::from(place.envelope_bytes) + place.footprint.body_bytes - done;
        let (file, from) =
            (place.footprint.file, place.offset + payload_start(&disk.geometry) + done);
        if remaining == 0 {
            let mut trailer = [0; 4];
            writer.read(disk, file, from, &mut trailer)?;
            writer.put_trailer(disk, u32::from_le_bytes(trailer) ^ place.check ^ check)?;
            return Ok(None);
        }
        loaded.message = None;
        let length = loaded.buffer.len().min(remaining.min(STEP_BYTES_FLASH) as usize);
        let piece = &mut loaded.buffer[..length];
        writer.read(disk, file, from, piece)?;
        writer.put(disk, piece)?;
        Ok(Some(done + length as u32))
    }

    fn retire(&mut self, file: u32) -> Result<(), Error> {
        let generation = self.ledger.file(file)?.index_generation;
        if Pool::of(file) == Pool::Express {
            self.disk.discard(pool::segment(file))?;
        } else {
            self.reclaimer.retired = Some(file);
            self.reclaimer.superseded = self.disk.on_files().then_some((file, generation));
        }
        (self.reclaimer.starved, self.reclaimer.wanted) = (false, None);
        self.stage(Record::Retired { file })
    }

    /// Discards what the commit made unnecessary. Falling back to the older checkpoint does not
    /// need it either, since the log from there replays to the same tables without reading it.
    pub(super) fn after_commit(&mut self) -> Result<(), Error> {
        if let Some(file) = self.reclaimer.retired.take() {
            self.disk.discard(pool::segment(file))?;
        }
        if let Some((file, generation)) = self.reclaimer.superseded.take() {
            self.disk.discard(index::segment(file, generation))?;
        }
        Ok(())
    }
}

fn is_dead(file: &File) -> bool {
    file.live_bytes == 0 && file.drafts == 0
}
