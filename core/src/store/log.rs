//! Staging and committing: `QMLog`, a ring of segments that holds one group for each commit.
//!
//! Each group is synced before the next is written. A whole group therefore proves that all before
//! it was durable, which is how recovery tells corruption from a torn tail.

use serde::Serialize;

use super::Store;
use super::disk::{Disk, Header};
use super::group::{Group, Spot, section};
use super::record::{Arrival, Label, Record};
use crate::full::{FULL, Full};
use crate::{Error, Limit, SegmentId};

/// The most that an ordinary operation stages: a few records of numbers, and no names.
pub(crate) const OPERATION_BYTES: usize = 160;
/// Kept free for what a commit itself adds: the open run, the time, and a position for each layer.
const COMMIT_BYTES: usize = 160;
/// The most that an open adoption takes.
const ADOPTION_BYTES: usize = 64;
/// The running time is recorded this coarsely, so a restart can make expiry this much late.
pub(crate) const TIME_STEP_MS: u64 = 1000;

pub(super) struct Log<'a> {
    pub group: Group<'a>,
    /// The last record, held back so that the next message can join its run.
    open_run: Option<Record<'static>>,
    /// On files, the adoption that follows an open removal, so that relabellings make runs too.
    open_adoption: Full<Option<Record<'static>>>,
    /// The segment being written, counted since the store was made.
    pub sequence: u32,
    /// Where its next group goes, or zero if it has not been made yet.
    pub offset: u32,
    /// The last group is written, and its sync is running in the background.
    syncing: bool,
}

impl<'a> Log<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self {
            group: Group::new(buffer),
            open_run: None,
            open_adoption: Full::default(),
            sequence: 0,
            offset: 0,
            syncing: false,
        }
    }

    fn push(&mut self, section: u8, record: &impl Serialize) {
        assert!(self.group.push(section, record), "room is reserved before staging");
    }

    pub fn close_run(&mut self) {
        if let Some(record) = self.open_run.take() {
            self.push(section::STORE, &record);
        }
        if FULL && let Some(record) = self.open_adoption.take() {
            self.push(section::STORE, &record);
        }
    }

    /// Holds back an adoption, or joins it to the one that is held back. Says whether it could.
    fn join_adoption(&mut self, record: &Record<'static>) -> bool {
        let (
            Some(Record::Removed(removal)),
            Record::Adopted { arrival: next, stored: label, note: its },
        ) = (&self.open_run, record)
        else {
            return false;
        };
        // Later removals are written ahead of it, so none may be of what it adopts.
        if removal.run.lane == next.run.lane {
            return false;
        }
        let Some(Record::Adopted { arrival, stored, note }) = &mut *self.open_adoption else {
            *self.open_adoption = Some(*record);
            return true;
        };
        let follows = Label { number: stored.number + u64::from(arrival.run.count), ..*stored };
        (follows, *note) == (*label, *its) && join_arrival(arrival, next)
    }

    #[inline(always)]
    fn stage(&mut self, record: Record<'static>, on_files: bool) {
        let joined = match (&mut self.open_run, &record) {
            (Some(Record::Appended(open)), Record::Appended(next)) => join_arrival(open, next),
            (Some(Record::Removed(open)), Record::Removed(next)) => {
                (open.at_head, open.fate) == (next.at_head, next.fate) && open.run.absorb(&next.run)
            }
            _ => FULL && on_files && self.join_adoption(&record),
        };
        if !joined {
            self.close_run();
            self.open_run = Some(record);
        }
    }
}

#[inline(always)]
fn join_arrival(open: &mut Arrival, next: &Arrival) -> bool {
    let joined = open.run.absorb(&next.run);
    if joined {
        open.file_length = open.file_length.max(next.file_length);
        open.deadline.tighten(next.deadline);
    }
    joined
}

/// Where the group at `offset` of log segment `sequence` is, in the epoch that has `salt`.
pub(super) fn spot(disk: &Disk, salt: u32, sequence: u32, offset: u32) -> Spot {
    let segment = SegmentId::Log((sequence % u32::from(disk.geometry.log_segments)) as u8);
    let offset = offset.max(disk.header_bytes());
    Spot { segment, seed: disk.seed(segment, sequence, salt), offset }
}

impl Store<'_> {
    /// Checks that `bytes` of records can be staged and then committed. Every operation starts so.
    pub fn reserve(&self, bytes: usize) -> Result<(), Error> {
        self.ready_to_read()?;
        let geometry = &self.disk.geometry;
        let fits_segment =
            self.log.offset + geometry.log_buffer_bytes() as u32 <= geometry.log_segment_bytes;
        let kept = COMMIT_BYTES + if self.disk.on_files() { ADOPTION_BYTES } else { 0 };
        let ready = !self.is_committing()
            && self.log.group.room() >= bytes + kept
            && (fits_segment || !self.log_is_on_last_segment());
        if ready {
            return Ok(());
        }
        // No housekeeping makes more room than an empty group has.
        let is_hopeless = self.log.group.is_empty() && self.log.group.room() < bytes + kept;
        Err(if is_hopeless { Error::Limit(Limit::Buffers) } else { Error::Busy })
    }

    /// Whether the next segment of the ring is one that the older checkpoint still needs.
    pub(super) fn log_is_on_last_segment(&self) -> bool {
        let needed = self.log.sequence - self.checkpoints.older_sequence + 1;
        needed >= self.disk.geometry.log_segments.into()
    }

    /// Stages a record of a layer above, which has reserved room and applies it itself.
    pub fn log(&mut self, section: u8, record: &impl Serialize) {
        self.log.push(section, record);
    }

    /// Applies one of the store's own records, and stages it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn stage(&mut self, record: Record<'static>) -> Result<(), Error> {
        self.ledger.apply(&record)?;
        if record.is_volatile() {
            return Ok(());
        }
        if let Record::Appended(arrival) | Record::Adopted { arrival, .. } = &record {
            let commit = self.lineage.epoch().commits;
            let lane = self.ledger.lane(arrival.run.lane)?;
            lane.staged = if lane.staged_for == commit { lane.staged + 1 } else { 1 };
            lane.staged_for = commit;
        }
        self.log.stage(record, self.disk.on_files());
        Ok(())
    }

    pub fn has_staged(&self) -> bool {
        self.log.open_run.is_some() || !self.log.group.is_empty() || self.is_committing()
    }

    /// Whether all that is staged has been written, and waits only for its sync.
    pub fn is_committing(&self) -> bool {
        self.disk.on_files() && self.log.syncing
    }

    /// The running time when it was last recorded, and the trusted time of day less that.
    pub fn recorded_time(&self) -> (u64, Option<u64>) {
        (self.ledger.time, self.ledger.anchor)
    }

    /// Sets the time that the next checkpoint records.
    pub fn set_time(&mut self, now: u64, anchor: Option<u64>) {
        (self.ledger.time, self.ledger.anchor) = (now, anchor);
    }

    /// Makes all that is staged durable, as one, and says whether that is done. It may not be
    /// unless told to `wait`, and then nothing more can be staged until a later call ends it.
    pub fn commit(&mut self, now: u64, anchor: Option<u64>, wait: bool) -> Result<bool, Error> {
        self.disk.healthy()?;
        if !self.has_staged() {
            return Ok(true);
        }
        if !self.is_committing() {
            let segment = self.write_staged(now, anchor)?;
            // Only one sync runs in the background, and a checkpoint's may have the place.
            if !wait && self.disk.on_files() && !self.is_checkpointing() {
                self.log.syncing = true;
                return self.disk.start_sync(segment).map(|()| false);
            }
            self.disk.sync(segment)?;
        } else if !self.disk.poll_sync(wait)? {
            return Ok(false);
        }
        self.log.syncing = false;
        self.lineage.epochs[0].commits += 1;
        self.after_commit().map(|()| true)
    }

    /// Writes the staged group, and returns the segment that must now be synced.
    fn write_staged(&mut self, now: u64, anchor: Option<u64>) -> Result<SegmentId, Error> {
        if now >= self.ledger.time + TIME_STEP_MS {
            self.stage(Record::Time(now))?;
        }
        let drifted = match (anchor, self.ledger.anchor) {
            (Some(new), Some(old)) => new.abs_diff(old) >= TIME_STEP_MS,
            (new, old) => new != old,
        };
        if drifted {
            self.stage(Record::Anchor(anchor))?;
        }
        self.log.close_run();
        self.secure_bodies()?;
        self.write_group()
    }

    fn write_group(&mut self) -> Result<SegmentId, Error> {
        let (log, disk, salt) = (&mut self.log, &mut self.disk, self.ledger.salt);
        let previous_end = log.offset;
        if log.offset + log.group.stored_bytes(disk) > disk.geometry.log_segment_bytes {
            (log.sequence, log.offset) = (log.sequence + 1, 0);
        }
        let mut spot = spot(disk, salt, log.sequence, log.offset);
        if log.offset == 0 {
            let (store_id, generation) = (disk.store_id, log.sequence);
            disk.create(spot.segment, Header { store_id, generation, salt, detail: previous_end })?;
        }
        log.group.write(disk, &mut spot)?;
        log.offset = spot.offset;
        Ok(spot.segment)
    }
}
