//! `MQInSeqs.lg1` and `.lg2`: the tables written out in turn, so that the log can be reused.
//!
//! A checkpoint overwrites the older of the pair, and the log is reused only behind the older, so
//! either one alone is enough. Its syncs run in the background while commits go on.
//!
//! On files, transactions go to `MQTrans.lg1` and `.lg2`. Each belongs to the generation of the
//! `MQInSeqs` file with its number, and is synced before that one is ended.

use serde::Serialize;

use super::account::Entry;
use super::disk::{Disk, Header};
use super::group::{Group, Spot, section};
use super::pool::{self, Pool};
use super::record::Record;
use super::{Lineage, Store, Tenant};
use crate::full::FULL;
use crate::{Error, SegmentId};

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Idle,
    /// Written but for its end, which waits until the segments that it relies on are synced.
    SyncingOthers(Spot),
    SyncingCheckpoint,
}

#[derive(Default)]
pub(super) struct Checkpoints {
    phase: Phase,
    /// The segments that are still to be synced in this phase.
    others: [Option<SegmentId>; Pool::COUNT],
    /// The generation of the newer one. Its lowest bit says which file that is.
    pub generation: u32,
    /// The log segments at which the older, the newer and the one under way were taken.
    pub older_sequence: u32,
    newer_sequence: u32,
    next_sequence: u32,
    /// The generation that recovery found to have been cut short by a crash.
    pub unfinished: Option<u32>,
    /// Recovery could use only one of the pair.
    pub is_alone: bool,
}

pub(super) fn segment(generation: u32) -> SegmentId {
    SegmentId::Checkpoint((generation % 2) as u8)
}

pub(super) fn companion(generation: u32) -> SegmentId {
    SegmentId::Transactions((generation % 2) as u8)
}

/// A checkpoint being written.
pub(crate) struct Snapshot<'s, 'a> {
    disk: &'s mut Disk<'a>,
    group: &'s mut Group<'a>,
    spot: Spot,
}

impl Snapshot<'_, '_> {
    pub fn put(&mut self, section: u8, record: &impl Serialize) -> Result<(), Error> {
        while !self.group.push(section, record) {
            assert!(!self.group.is_empty(), "every record fits in a group");
            self.group.write(self.disk, &mut self.spot)?;
        }
        Ok(())
    }
}

impl Store<'_> {
    /// Whether [`Store::work`] has something to do once a background sync ends.
    pub fn is_checkpointing(&self) -> bool {
        !matches!(self.checkpoints.phase, Phase::Idle)
    }

    /// Whether recovery found that a crash had cut a checkpoint short.
    pub fn found_unfinished_checkpoint(&self) -> bool {
        self.checkpoints.unfinished.is_some()
    }

    /// Writes `remaining` checkpoints. After two, the log holds nothing that is needed.
    pub fn checkpoint(&mut self, tenant: &dyn Tenant, mut remaining: u8) -> Result<(), Error> {
        while self.reclaimer.is_moving() {
            self.continue_move()?;
        }
        self.commit(self.ledger.time, self.ledger.anchor, true)?;
        while remaining > 0 || self.is_checkpointing() {
            if self.is_checkpointing() {
                self.advance_checkpoint(tenant, true)?;
            } else {
                self.begin_checkpoint(tenant)?;
                remaining -= 1;
            }
        }
        Ok(())
    }

    /// Takes the next step, if one is due.
    pub(super) fn advance_checkpoint(
        &mut self,
        tenant: &dyn Tenant,
        wait: bool,
    ) -> Result<bool, Error> {
        match self.checkpoints.phase {
            Phase::Idle if self.log_is_on_last_segment() => self.begin_checkpoint(tenant)?,
            Phase::Idle => return Ok(false),
            _ if !self.disk.poll_sync(wait)? => return Ok(false),
            Phase::SyncingOthers(spot) => self.continue_checkpoint(spot)?,
            Phase::SyncingCheckpoint => {
                let checkpoints = &mut self.checkpoints;
                checkpoints.generation += 1;
                checkpoints.older_sequence = checkpoints.newer_sequence;
                checkpoints.newer_sequence = checkpoints.next_sequence;
                checkpoints.phase = Phase::Idle;
            }
        }
        Ok(true)
    }

    fn begin_checkpoint(&mut self, tenant: &dyn Tenant) -> Result<(), Error> {
        self.sync_files(false)?;
        let (generation, apart) = (self.checkpoints.generation + 1, self.disk.on_files());
        let spot = self.create_checkpoint(segment(generation), 0)?;

        let mut encoded = [0; Lineage::BYTES_MAX];
        let length = crate::encode::encode(&self.lineage, &mut encoded)
            .ok_or(Error::Limit(crate::Limit::Buffers))?;
        let lineage = &encoded[..length];
        let (log_sequence, log_offset, ledger) = (self.log.sequence, self.log.offset, &self.ledger);
        let mut snapshot = Snapshot { disk: &mut self.disk, group: &mut self.log.group, spot };
        let mut put = |record: Record| match record.is_volatile() {
            true => Ok(()),
            false => snapshot.put(section::STORE, &record),
        };
        put(Record::Begin { log_sequence, log_offset, next_file: ledger.next_file, lineage })?;
        put(Record::Time(ledger.time))?;
        put(Record::Anchor(ledger.anchor))?;
        ledger.files.iter().try_for_each(|file| put(Record::File(*file)))?;
        ledger.lanes.iter().try_for_each(|lane| put(Record::Lane(lane.durable())))?;
        ledger.marks.0.iter().try_for_each(|mark| put(Record::Mark(*mark)))?;
        if FULL {
            snapshot.put(section::ACCOUNT, &Entry::Closed(*ledger.closed))?;
            for lane in ledger.lanes.iter().map(|lane| lane.durable()) {
                snapshot
                    .put(section::ACCOUNT, &Entry::Tally { lane: lane.id, tally: *lane.tally })?;
            }
        }
        tenant.save(&mut snapshot)?;
        if FULL && !apart {
            tenant.save_transactions(&mut snapshot)?;
        }
        let mut spot = snapshot.spot;
        self.log.group.write(&mut self.disk, &mut spot)?;

        self.checkpoints.next_sequence = log_sequence;
        let open = |pool| self.writers.of(pool).file.map(pool::segment);
        let others =
            [open(Pool::Recoverable), open(Pool::Journal), apart.then(|| companion(generation))];
        self.checkpoints.others = core::array::from_fn(|at| others[at]);
        if apart {
            let spot = self.create_checkpoint(companion(generation), spot.offset)?;
            let mut snapshot = Snapshot { disk: &mut self.disk, group: &mut self.log.group, spot };
            // So that the group is not empty. The end must be in a group of its own.
            snapshot.put(section::STORE, &Record::Time(self.ledger.time))?;
            tenant.save_transactions(&mut snapshot)?;
            let mut spot = snapshot.spot;
            self.log.group.write(&mut self.disk, &mut spot)?;
            self.write_end(spot)?;
        }
        self.continue_checkpoint(spot)
    }

    #[inline(always)]
    fn create_checkpoint(&mut self, segment: SegmentId, detail: u32) -> Result<Spot, Error> {
        let (generation, salt) = (self.checkpoints.generation + 1, self.ledger.salt);
        let store_id = self.disk.store_id;
        self.disk.create(segment, Header { store_id, generation, salt, detail })?;
        let seed = self.disk.seed(segment, generation, salt);
        Ok(Spot { segment, seed, offset: self.disk.header_bytes() })
    }

    /// Starts the next sync: of a segment that the checkpoint relies on, or at last its own.
    fn continue_checkpoint(&mut self, spot: Spot) -> Result<(), Error> {
        while let Some(other) = self.checkpoints.others.iter_mut().find_map(Option::take) {
            // A file may have been retired while the syncs before it ran.
            if FULL && pool::file_of(other).is_some_and(|it| self.ledger.files.find(it).is_none()) {
                continue;
            }
            self.checkpoints.phase = Phase::SyncingOthers(spot);
            return self.disk.start_sync(other);
        }
        self.write_end(spot)?;
        self.checkpoints.phase = Phase::SyncingCheckpoint;
        self.disk.start_sync(spot.segment)
    }

    #[inline(always)]
    fn write_end(&mut self, mut spot: Spot) -> Result<(), Error> {
        self.log.group.push(section::STORE, &Record::End);
        self.log.group.write(&mut self.disk, &mut spot)
    }
}
