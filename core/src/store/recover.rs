//! Mounting: the newest whole checkpoint, then the log that follows it.
//!
//! | Found | Meaning | Action |
//! |---|---|---|
//! | No checkpoint, no log, no messages | New, or cut while being made | Make a store |
//! | No checkpoint, but a log or messages | Both are damaged | Refuse, and change nothing |
//! | On files, the newer checkpoint never finished | The node stopped meanwhile | Use the other |
//! | One checkpoint unusable | Torn by a power cut, or decayed | Use the other; report |
//! | Its `MQTrans` file unusable | The same | The same |
//! | Both `MQTrans` files unusable | They decayed | Go on without; report |
//! | A bad group, and a whole one later | It was durable, so it decayed | Skip it; report; keep a copy |
//! | No log where the checkpoint says | It was deleted or emptied | Report |
//! | After either, messages that the tables lack | Their commits are lost | Take them in |
//! | A message file without its header | It was deleted, or decayed | Report; keep a copy; read what is left |
//! | Part of a group, and nothing later | Cut while written, or decayed | Drop it; report |
//! | On flash, the log ends at bytes that are not erased | The same | The same |
//! | A file that the tables do not have | Retired, or never committed | Discard; keep a copy if the log was hurt |
//!
//! Each mount then writes both checkpoints and starts a new log segment and a new message file. So
//! nothing is appended beside a torn write, and nothing that was read only from a cache, or read
//! differently another time, is relied on.

use core::mem;

use super::account::Entry;
use super::checkpoint::{self, Checkpoints};
use super::disk::{Damage, Disk, Header};
use super::group::{Found, Group, Spot, decode, section};
use super::index::Indexes;
use super::ledger::Ledger;
use super::log::{self, Log};
use super::marks::Marks;
use super::message::Loaded;
use super::plausible::{are_counts, require};
use super::pool::{self, Pool};
use super::record::Record;
use super::writer::{Writer, Writers};
use super::{Lineage, Store, StoreMemory, Tenant};
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::table::Table;
use crate::{Argument, Entropy, Error, Limit, SegmentId, Storage, StorageError};

/// Enough for any one operation, with some over so that folds are not constant.
const MARKS_MIN: usize = 4;

impl<'a> Store<'a> {
    /// An empty store that has not read its storage yet.
    pub fn new(storage: &'a mut dyn Storage, mut memory: StoreMemory<'a>) -> Result<Self, Error> {
        let disk = Disk::new(storage, memory.express);
        if !disk.geometry.is_valid() {
            return Err(Error::Invalid(Argument::Geometry));
        }
        if memory.files.len() < 3 {
            return Err(Error::Limit(Limit::Files));
        }
        if memory.marks.len() < MARKS_MIN {
            return Err(Error::Limit(Limit::Marks));
        }
        let writer = Writer::new(memory.write_buffer);
        let others = Full::new(|| mem::take(&mut *memory.side_buffers).map(Writer::new));
        let log_buffer = memory.log_buffer.get_mut(..disk.geometry.log_buffer_bytes());
        let log_buffer = log_buffer.filter(|_| writer.has_buffer());
        Ok(Self {
            lineage: Lineage::default(),
            ledger: Ledger {
                lanes: Table::new(memory.lanes),
                files: Table::new(memory.files),
                marks: Marks(Table::new(memory.marks)),
                next_file: 1,
                salt: 0,
                layout: 1,
                chores: true,
                deadline: Deadline::NEVER,
                time: 0,
                anchor: None,
                closed: Full::default(),
                log_damaged: false,
                freed_bytes: 0,
            },
            log: Log::new(log_buffer.ok_or(Error::Limit(Limit::Buffers))?),
            checkpoints: Checkpoints::default(),
            writers: Writers::new(writer, others),
            loaded: Loaded::new(memory.read_buffer)?,
            indexes: Indexes::new(memory.index),
            exclusive: Default::default(),
            reclaimer: Default::default(),
            disk,
        })
    }

    /// Rebuilds the tables, and says whether the log was whole.
    pub fn recover(&mut self, tenant: &mut dyn Tenant) -> Result<bool, Error> {
        let files_wanted = || Pool::ALL.map(|pool| self.files_max(pool)).iter().sum();
        if FULL && self.ledger.files.capacity() < files_wanted() {
            return Err(Error::Limit(Limit::Files));
        }
        self.with_group(|store, group| store.recover_with(group, tenant))
    }

    /// Whether this mount found commits that were once durable to be lost.
    pub fn log_was_damaged(&self) -> bool {
        self.ledger.log_damaged
    }

    /// Starts a new epoch on what [`Store::recover`] found.
    pub fn begin_epoch(
        &mut self,
        tenant: &dyn Tenant,
        entropy: &mut dyn Entropy,
        log_was_whole: bool,
    ) -> Result<(), Error> {
        if self.lineage.mounts == 0 {
            self.disk.store_id = entropy.random();
            self.lineage.guid = [self.disk.store_id, entropy.random()];
            // The first checkpoint is then generation 2, in `.lg1`.
            self.checkpoints.generation = 1;
        }
        self.ledger.log_damaged = false;
        let epoch = entropy.random();
        self.lineage.begin_epoch(epoch);
        self.ledger.salt = epoch as u32;
        (self.log.sequence, self.log.offset) = (self.log.sequence + 1, 0);
        if self.checkpoints.is_alone && !self.disk.on_files() {
            // Its generation is written again, and without their tags the two could not be told apart.
            self.disk.erase(checkpoint::segment(self.checkpoints.generation + 1))?;
        }
        self.checkpoint(tenant, 2)?;
        // Only now, since the commit that retired a file may have been read from a cache. On flash
        // the log may need a stray's slot.
        self.discard_strays(log_was_whole)?;
        // A checkpoint that points into the log is what shows, later, that the log has gone.
        self.stage(Record::Time(self.ledger.time))?;
        self.checkpoint(tenant, 1)?;
        self.check_files()
    }

    fn recover_with(&mut self, group: &mut Group, tenant: &mut dyn Tenant) -> Result<bool, Error> {
        let first = self.check_checkpoint(group, SegmentId::Checkpoint(0))?;
        let mut pair = [first, self.check_checkpoint(group, SegmentId::Checkpoint(1))?];
        let mut companions = [None; 2];
        if self.disk.on_files() {
            if let [Some(only), None] | [None, Some(only)] = pair
                && self.is_next_unfinished(group, only)?
            {
                self.checkpoints.unfinished = Some(only.generation.wrapping_add(1));
            }
            companions = self.match_companions(group, &mut pair)?;
        }
        let newest = match pair {
            [Some(first), Some(second)] if first.generation > second.generation => first,
            [Some(_), Some(second)] => second,
            [Some(only), None] | [None, Some(only)] => {
                if !self.found_unfinished_checkpoint() {
                    self.disk.report(Damage::Checkpoint);
                }
                self.checkpoints.is_alone = true;
                only
            }
            [None, None] => return self.expect_nothing().map(|()| true),
        };
        self.disk.store_id = newest.store_id;
        self.ledger.salt = newest.salt;
        self.checkpoints.generation = newest.generation;
        self.load_checkpoint(group, checkpoint::segment(newest.generation), newest, tenant)?;
        if let Some(header) = companions[newest.generation as usize % 2] {
            self.load_checkpoint(group, checkpoint::companion(newest.generation), header, tenant)?;
        }
        let first_sequence = self.log.sequence;
        let log_was_whole = self.replay_log(group, tenant)?;
        self.report_lost_tags(first_sequence)?;
        Ok(log_was_whole)
    }

    /// Strikes out the checkpoint whose `MQTrans` file does not go with it, unless that would leave
    /// none, and returns the headers of the `MQTrans` files that do.
    fn match_companions(
        &mut self,
        group: &mut Group,
        pair: &mut [Option<Header>; 2],
    ) -> Result<[Option<Header>; 2], Error> {
        let mut companions = [None; 2];
        if pair.iter().all(Option::is_none) {
            return Ok(companions);
        }
        for (which, own) in (0..).zip(*pair) {
            let Some(own) = own else {
                if !self.found_unfinished_checkpoint() {
                    self.disk.unguarded().set_aside(SegmentId::Checkpoint(which));
                }
                continue;
            };
            let id = SegmentId::Transactions(which);
            let companion = self.check_checkpoint(group, id)?.filter(|it| it.accompanies(own));
            if companion.is_none() {
                self.disk.unguarded().set_aside(id);
            }
            companions[usize::from(which)] = companion;
        }
        if companions.iter().any(Option::is_some) {
            *pair = [0, 1].map(|at| companions[at].and(pair[at]));
        } else {
            self.disk.report(Damage::Transactions);
        }
        Ok(companions)
    }

    /// Checks that there is nothing for a new store to destroy.
    fn expect_nothing(&mut self) -> Result<(), Error> {
        let mut id = Some(SegmentId::Transactions(1));
        while let Some(found) = self.disk.unguarded().next_segment(id) {
            let is_text = FULL && found.queue_number().is_some();
            if pool::file_of(found).is_some() || !is_text && self.disk.read_header(found)?.is_some()
            {
                return Err(Error::NoCheckpoint);
            }
            id = Some(found);
        }
        Ok(())
    }

    pub(super) fn checkpoint_start(&mut self, segment: SegmentId, header: Header) -> Spot {
        self.disk.store_id = header.store_id;
        let seed = self.disk.seed(segment, header.generation, header.salt);
        Spot { segment, seed, offset: self.disk.header_bytes() }
    }

    /// The header of one of the pair, if all of it is there.
    pub(super) fn check_checkpoint(
        &mut self,
        group: &mut Group,
        id: SegmentId,
    ) -> Result<Option<Header>, Error> {
        let Some(header) = self.disk.read_header(id)? else { return Ok(None) };
        let mut spot = self.checkpoint_start(id, header);
        while group.read(&mut self.disk, spot)? == Found::Group {
            if is_end(group) {
                let misplaced = matches!(id, SegmentId::Checkpoint(which) if header.generation % 2 != which.into());
                return Ok((!misplaced).then_some(header));
            }
            spot.offset += group.stored_bytes(&self.disk);
        }
        Ok(None)
    }

    /// On files it is also written back, because the other is about to be overwritten and this
    /// one may have come from a cache whose sync failed or never ran.
    fn load_checkpoint(
        &mut self,
        group: &mut Group,
        id: SegmentId,
        header: Header,
        tenant: &mut dyn Tenant,
    ) -> Result<(), Error> {
        let mut spot = self.checkpoint_start(id, header);
        let mut ended = false;
        while !ended {
            if group.read(&mut self.disk, spot)? != Found::Group {
                return Err(self.disk.fail());
            }
            ended = is_end(group);
            self.apply_group(group.records(), tenant)?;
            if self.disk.on_files() {
                group.write(&mut self.disk, &mut spot)?;
            } else {
                spot.offset += group.stored_bytes(&self.disk);
            }
        }
        if self.disk.on_files() {
            self.disk.rewrite_header(spot.segment)?;
            self.disk.sync(spot.segment)?;
        }
        Ok(())
    }

    fn replay_log(&mut self, group: &mut Group, tenant: &mut dyn Tenant) -> Result<bool, Error> {
        let (first, salt, geometry) = (self.log.sequence, self.ledger.salt, self.disk.geometry);
        let (mut corrupt, mut torn) = (false, false);
        let mut intact = self.frontier();
        for sequence in first..first + u32::from(geometry.log_segments) {
            let start = if sequence == first { self.log.offset } else { 0 };
            let mut spot = log::spot(&self.disk, salt, sequence, start);
            let header = self.disk.read_header(spot.segment)?;
            let ours = header.filter(|header| (header.generation, header.salt) == (sequence, salt));
            if header.is_some() && ours.is_none() && start == 0 {
                // A previous lap or epoch. A cut that spared the group but not the header came
                // before the sync, so nothing here was acknowledged.
                break;
            }
            // A segment is begun only after the one before it was synced to its end.
            corrupt |= sequence > first
                && ours.is_some_and(|header| {
                    (sequence - 1, header.detail) != (self.log.sequence, self.log.offset)
                });
            // Without a header to vouch for it, look no further than damage to one could reach.
            let reach =
                if ours.is_some() { u32::MAX } else { 4 * geometry.log_buffer_bytes() as u32 };
            let mut any = start != 0 || ours.is_some();
            loop {
                let found = group.read(&mut self.disk, spot)?;
                if found != Found::Group {
                    // Version 1 did not erase ahead of the log's end.
                    let should_be_erased = !self.disk.on_files()
                        && ours.is_some()
                        && self.disk.version_of(spot.segment)? > 1;
                    torn |= found == Found::Torn
                        || should_be_erased && !Group::is_erased(&mut self.disk, spot)?;
                    let end = spot.offset.saturating_add(reach).min(geometry.log_segment_bytes);
                    if header.is_none() && !self.exists(spot.segment)
                        || !group.hunt(&mut self.disk, &mut spot, end)?
                    {
                        break;
                    }
                    corrupt = true;
                }
                self.ledger.log_damaged = corrupt;
                self.apply_group(group.records(), tenant)?;
                if !corrupt {
                    intact = self.frontier();
                }
                self.lineage.epochs[0].commits += 1;
                spot.offset += group.stored_bytes(&self.disk);
                (self.log.sequence, self.log.offset) = (sequence, spot.offset);
                (any, torn) = (true, false);
            }
            // The checkpoint says that this segment had been synced, so its header was too.
            corrupt |= start != 0 && ours.is_none();
            if !any {
                break;
            }
        }
        if corrupt {
            self.disk.report(Damage::Log);
            self.disk.unguarded().set_aside(SegmentId::Log(0));
            self.ledger.log_damaged = true;
            self.rescue_messages(&intact)?;
            self.ledger.suspect_repeats(|_| true);
            self.ledger.files.iter_mut().for_each(|file| (file.recount, file.lanes) = (true, !0));
        }
        if torn {
            self.disk.report(Damage::LogTail);
        }
        Ok(!corrupt && !torn)
    }

    pub(super) fn exists(&mut self, id: SegmentId) -> bool {
        self.disk.unguarded().read(id, 0, &mut [0]) != Err(StorageError::Missing)
    }

    fn apply_group(&mut self, mut bytes: &[u8], tenant: &mut dyn Tenant) -> Result<(), Error> {
        while let Some((&section, rest)) = bytes.split_first() {
            bytes = rest;
            match self.apply_record(section, &mut bytes, tenant) {
                // The record that made room for this one may be among those that are lost.
                Err(Error::Limit(_)) if self.log_was_damaged() => {}
                result => result?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn apply_record(
        &mut self,
        section: u8,
        bytes: &mut &[u8],
        tenant: &mut dyn Tenant,
    ) -> Result<(), Error> {
        if FULL && section == section::ACCOUNT {
            let entry: Entry = decode(bytes)?;
            require(|| entry.is_plausible())?;
            return self.ledger.enter(&entry);
        } else if section != section::STORE {
            return tenant.replay(section, bytes);
        }
        let record: Record = decode(bytes)?;
        require(|| record.is_plausible(&self.disk.geometry))?;
        match record {
            Record::Begin { log_sequence, log_offset, next_file, mut lineage } => {
                (self.log.sequence, self.log.offset) = (log_sequence, log_offset);
                self.ledger.next_file = next_file;
                self.lineage = decode(&mut lineage)?;
                require(|| are_counts(&[self.lineage.epoch().commits]))
            }
            Record::Redo { file, offset, bytes } if self.disk.on_files() => {
                self.redo(file, offset, bytes)
            }
            // Discarding erases nothing on flash, so the file is still there to be rescued.
            Record::Retired { file } if self.log_was_damaged() && !self.disk.on_files() => {
                self.ledger.apply(&record)?;
                self.disk.discard(pool::segment(file))
            }
            record => self.ledger.apply(&record),
        }
    }

    /// Whether it is a message file or an index that the tables do not have.
    pub(super) fn is_stray(&self, id: SegmentId) -> bool {
        match id {
            SegmentId::Index { file, generation } if self.disk.on_files() => {
                self.indexed_file(file).is_none_or(|file| file.index_generation != generation)
            }
            _ => pool::file_of(id).is_some_and(|file| self.ledger.files.find(file).is_none()),
        }
    }

    fn discard_strays(&mut self, log_was_whole: bool) -> Result<(), Error> {
        let mut previous = None;
        while let Some(id) = self.disk.unguarded().next_segment(previous) {
            previous = Some(id);
            if self.is_stray(id) {
                if !log_was_whole && matches!(id, SegmentId::Messages(_) | SegmentId::Journal(_)) {
                    self.disk.unguarded().set_aside(id);
                }
                self.disk.discard(id)?;
            }
        }
        Ok(())
    }
}

fn is_end(group: &Group) -> bool {
    matches!(decode(&mut group.records()), Ok((section::STORE, Record::End)))
}
