//! Mounting: the newest whole checkpoint, then the log that follows it.
//!
//! | Found | Meaning | Action |
//! |---|---|---|
//! | No checkpoint, no log, no messages | New, or cut while being made | Make a store |
//! | No checkpoint, but a log or messages | Both are damaged | Refuse, and change nothing |
//! | One checkpoint unusable | Cut while written, or decayed | Use the other; report |
//! | A bad group, and a whole one later | It was durable, so it decayed | Skip it; report; keep a copy |
//! | Part of a group, and nothing later | Cut while written, or decayed | Drop it; report |
//! | A file that the tables do not have | Retired, or never committed | Discard; keep a copy if the log was hurt |
//!
//! Each mount then writes both checkpoints and starts a new log segment and a new message file. So
//! nothing is appended beside a torn write, and nothing that was read only from a cache, or read
//! differently another time, is relied on.

use core::mem;

use super::checkpoint::{self, Checkpoints};
use super::disk::{Damage, Disk, Header};
use super::group::{Found, Group, Spot, decode, section};
use super::index::Indexes;
use super::ledger::Ledger;
use super::log::{self, Log};
use super::marks::Marks;
use super::message::Loaded;
use super::record::Record;
use super::write::Writer;
use super::{Lineage, Store, StoreMemory, Tenant};
use crate::deadline::Deadline;
use crate::table::Table;
use crate::{Entropy, Error, Limit, SegmentId, Storage, StorageError};

/// Enough for any one operation, with some over so that folds are not constant.
const MARKS_MIN: usize = 4;

impl<'a> Store<'a> {
    /// An empty store that has not read its storage yet.
    pub fn new(storage: &'a mut dyn Storage, memory: StoreMemory<'a>) -> Result<Self, Error> {
        let disk = Disk::new(storage);
        if !disk.geometry.is_valid() {
            return Err(Error::Invalid);
        }
        if memory.files.len() < 3 {
            return Err(Error::Limit(Limit::Files));
        }
        if memory.marks.len() < MARKS_MIN {
            return Err(Error::Limit(Limit::Marks));
        }
        let log_buffer = memory.log_buffer.get_mut(..disk.geometry.log_buffer_bytes());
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
            },
            log: Log::new(log_buffer.ok_or(Error::Limit(Limit::Buffers))?),
            checkpoints: Checkpoints::default(),
            writer: Writer::new(memory.write_buffer)?,
            loaded: Loaded::new(memory.read_buffer)?,
            indexes: Indexes::new(memory.index),
            exclusive: Default::default(),
            reclaimer: Default::default(),
            disk,
        })
    }

    /// Rebuilds the tables, and says whether the log was whole.
    pub fn recover(&mut self, tenant: &mut dyn Tenant) -> Result<bool, Error> {
        let mut group = mem::take(&mut self.log.group);
        let result = self.recover_with(&mut group, tenant);
        group.clear();
        self.log.group = group;
        result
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
        let epoch = entropy.random();
        self.lineage.begin_epoch(epoch);
        self.ledger.salt = epoch as u32;
        (self.log.sequence, self.log.offset) = (self.log.sequence + 1, 0);
        self.checkpoint_both(tenant)?;
        // The file that was open has no index, and finding that out gets one built.
        if let Some(last) = self.ledger.files.last().map(|file| file.number) {
            self.index_rows(last)?;
        }
        // Only now, since the commit that retired a file may have been read from a cache.
        self.discard_strays(log_was_whole)
    }

    fn recover_with(&mut self, group: &mut Group, tenant: &mut dyn Tenant) -> Result<bool, Error> {
        let first = self.check_checkpoint(group, 0)?;
        let second = self.check_checkpoint(group, 1)?;
        let newest = match (first, second) {
            (Some(first), Some(second)) if first.generation > second.generation => first,
            (Some(_), Some(second)) => second,
            (Some(only), None) | (None, Some(only)) => {
                self.disk.report(Damage::Checkpoint);
                only
            }
            (None, None) => return self.expect_nothing().map(|()| true),
        };
        self.disk.store_id = newest.store_id;
        self.ledger.salt = newest.salt;
        self.checkpoints.generation = newest.generation;
        self.load_checkpoint(group, newest, tenant)?;
        self.replay_log(group, tenant)
    }

    /// Checks that there is nothing for a new store to destroy.
    fn expect_nothing(&mut self) -> Result<(), Error> {
        let mut id = Some(SegmentId::Checkpoint(1));
        while let Some(found) = self.disk.unguarded().next_segment(id) {
            if matches!(found, SegmentId::Messages(_)) || self.disk.read_header(found)?.is_some() {
                return Err(Error::NoCheckpoint);
            }
            id = Some(found);
        }
        Ok(())
    }

    fn checkpoint_start(&mut self, header: Header) -> Spot {
        let segment = checkpoint::segment(header.generation);
        self.disk.store_id = header.store_id;
        let seed = self.disk.seed(segment, header.generation, header.salt);
        Spot { segment, seed, offset: self.disk.header_bytes() }
    }

    /// The header of one of the pair, if all of it is there.
    fn check_checkpoint(&mut self, group: &mut Group, which: u8) -> Result<Option<Header>, Error> {
        let Some(header) = self.disk.read_header(SegmentId::Checkpoint(which))? else {
            return Ok(None);
        };
        let mut spot = self.checkpoint_start(header);
        spot.segment = SegmentId::Checkpoint(which);
        while group.read(&mut self.disk, spot)? == Found::Group {
            if is_end(group) {
                return Ok(Some(header).filter(|_| header.generation % 2 == u32::from(which)));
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
        header: Header,
        tenant: &mut dyn Tenant,
    ) -> Result<(), Error> {
        let mut spot = self.checkpoint_start(header);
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
            self.disk.write_header(spot.segment, header)?;
            self.disk.sync(spot.segment)?;
        }
        Ok(())
    }

    fn replay_log(&mut self, group: &mut Group, tenant: &mut dyn Tenant) -> Result<bool, Error> {
        let (first, salt, geometry) = (self.log.sequence, self.ledger.salt, self.disk.geometry);
        let (mut corrupt, mut torn) = (false, false);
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
                    torn |= found == Found::Torn;
                    let end = spot.offset.saturating_add(reach).min(geometry.log_segment_bytes);
                    if header.is_none() && !self.exists(spot.segment)
                        || !group.hunt(&mut self.disk, &mut spot, end)?
                    {
                        break;
                    }
                    corrupt = true;
                }
                self.apply_group(group.records(), tenant)?;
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
            self.ledger.files.iter_mut().for_each(|file| (file.recount, file.lanes) = (true, !0));
        }
        if torn {
            self.disk.report(Damage::LogTail);
        }
        Ok(!corrupt && !torn)
    }

    fn exists(&mut self, id: SegmentId) -> bool {
        self.disk.unguarded().read(id, 0, &mut [0]) != Err(StorageError::Missing)
    }

    fn apply_group(&mut self, mut bytes: &[u8], tenant: &mut dyn Tenant) -> Result<(), Error> {
        while let Some((&section, rest)) = bytes.split_first() {
            bytes = rest;
            if section != section::STORE {
                tenant.replay(section, &mut bytes)?;
                continue;
            }
            match decode(&mut bytes)? {
                Record::Begin { log_sequence, log_offset, next_file, mut lineage } => {
                    (self.log.sequence, self.log.offset) = (log_sequence, log_offset);
                    self.ledger.next_file = next_file;
                    self.lineage = decode(&mut lineage)?;
                }
                Record::Redo { file, offset, bytes } if self.disk.on_files() => {
                    self.redo(file, offset, bytes)?
                }
                record => self.ledger.apply(&record)?,
            }
        }
        Ok(())
    }

    fn discard_strays(&mut self, log_was_whole: bool) -> Result<(), Error> {
        let mut previous = None;
        while let Some(id) = self.disk.unguarded().next_segment(previous) {
            previous = Some(id);
            let files = &self.ledger.files;
            let stray = match id {
                SegmentId::Messages(file) => files.find(file).is_none(),
                SegmentId::Index { file, generation } if self.disk.on_files() => {
                    files.find(file).is_none_or(|file| file.index_generation != generation)
                }
                _ => false,
            };
            if stray {
                if !log_was_whole && matches!(id, SegmentId::Messages(_)) {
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
