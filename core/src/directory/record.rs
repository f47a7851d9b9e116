//! What the directory keeps in the log and the checkpoints.

use serde::{Deserialize, Serialize};

use super::object::{Kind, Object, PartitionId, Property};
use super::objects::FULL;
use super::partition::{Claim, Partition, Past, Position};
use super::{Directory, Identity};
use crate::link::Below;
use crate::store::{OPERATION_BYTES, Snapshot, decode, section};
use crate::{Encoding, Error, Guid};

/// The most that a record takes, an object's properties aside.
const RECORD_BYTES: usize = 256;

/// Variants are numbered by position. New ones go at the end.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Record<'b> {
    Identified {
        identity: Identity,
        controller: &'b str,
    },
    Claimed(#[serde(borrow)] Claim<'b>),
    /// The site is no more, nor are its objects.
    Dropped {
        id: PartitionId,
    },
    /// An object as it now is. The partition's cursor moves up to it.
    Put {
        partition: PartitionId,
        id: Guid,
        kind: u8,
        number: u64,
        created: u64,
        stored: &'b [u8],
    },
    /// An object has left a member's cache.
    Forgotten {
        partition: PartitionId,
        id: Guid,
    },
    /// When it is whole, any objects that are left from before a reload go.
    Moved {
        id: PartitionId,
        position: Position,
    },
    /// A reload begins. Its objects stay in use meanwhile, under the number zero.
    Reloading {
        id: PartitionId,
        term: u32,
        head: u64,
    },
    /// Its objects are numbered afresh, as the first changes of a new past.
    Refounded {
        id: PartitionId,
        term: u32,
    },
    Purged {
        id: PartitionId,
        through: u64,
    },
    Exported {
        id: PartitionId,
        through: Option<u64>,
    },
    /// In a checkpoint, after the partition's objects.
    Restored {
        id: PartitionId,
        position: Position,
        past: Past,
    },
}

impl<'b> From<&Object<'b>> for Record<'b> {
    fn from(&Object { id, partition, kind, number, created, stored }: &Object<'b>) -> Self {
        Self::Put { partition, id, kind, number, created, stored }
    }
}

impl Directory<'_> {
    pub fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        self.apply(&decode(bytes)?)
    }

    pub(super) fn apply(&mut self, record: &Record) -> Result<(), Error> {
        if let Record::Put { partition: id, .. }
        | Record::Forgotten { partition: id, .. }
        | Record::Moved { id, .. } = record
        {
            self.users_changed =
                self.users_changed.wrapping_add((*id == PartitionId::ENTERPRISE).into());
        }
        match *record {
            Record::Identified { identity, controller } => {
                (self.identity, self.controller) =
                    (identity, controller.parse().unwrap_or_default());
                self.chores.survey = true;
            }
            Record::Claimed(Claim { site, psc, reign, address }) => {
                let (Ok(name), Ok(address)) = (site.try_into(), address.try_into()) else {
                    return Err(Error::Malformed(Encoding::Directory));
                };
                let id = PartitionId::of_site(site);
                let row = self.partitions.find_or_put(id, || Partition::new(id))?;
                (row.site, row.psc, row.reign, row.address) =
                    (name, psc.parse().unwrap_or_default(), reign, address);
                self.chores.survey = true;
            }
            Record::Dropped { id } => {
                self.change(id, |row, objects| objects.remove_where(&mut row.list, |_| true))?;
                self.partitions.remove(id);
            }
            Record::Put { partition, id, kind, number, created, stored } => {
                self.insert(&Object { id, partition, kind, number, created, stored })?
            }
            Record::Forgotten { partition, id } => {
                let found = self.objects.position(partition, id).filter(|_| !self.is_controller());
                found.into_iter().for_each(|at| self.objects.remove(&mut self.cache, at));
                self.chores.survey = true;
            }
            Record::Moved { id, position } => {
                let is_reloaded = self.change(id, |row, objects| {
                    let is_reloaded =
                        row.position.base == 0 && position.is_whole() && !row.position.is_whole();
                    row.move_to(position);
                    if is_reloaded {
                        objects.remove_where(&mut row.list, |object| object.number == 0);
                    }
                    is_reloaded
                })?;
                self.chores.survey |=
                    is_reloaded || id == PartitionId::ENTERPRISE && position.is_whole();
                self.chores.rejoin |= is_reloaded && Some(id) == self.identity.site;
            }
            Record::Reloading { id, term, head } => {
                self.change(id, |row, objects| {
                    objects.renumber(&row.list, || 0);
                    row.forget_past(head);
                    // It is not whole even if the source has nothing, until the old objects have gone.
                    row.position = Position { term, base: 0, cursor: 0, head: head.max(1) };
                })?;
                if head == 0 {
                    self.apply(&Record::Moved { id, position: Position::at(term, 0) })?;
                }
            }
            Record::Refounded { id, term } => self.change(id, |row, objects| {
                objects.remove_where(&mut row.list, |object| object.is_deleted());
                let (mut last, was_exported) =
                    (row.position.head.max(row.position.cursor), row.past.exported);
                objects.renumber(&row.list, || {
                    last += 1;
                    last
                });
                row.forget_past(last);
                row.move_to(Position::at(term, last));
                row.past.exported = was_exported.map(|_| last);
            })?,
            Record::Purged { id, through } => self.change(id, |row, objects| {
                objects.remove_where(&mut row.list, |it| it.is_deleted() && it.number <= through);
                row.past.purged = through;
            })?,
            Record::Exported { id, through } => {
                self.change(id, |row, _| row.past.exported = through)?
            }
            Record::Restored { id, position, past } => {
                self.change(id, |row, _| (row.position, row.past) = (position, past))?
            }
        }
        Ok(())
    }

    fn change<T>(
        &mut self,
        id: PartitionId,
        change: impl FnOnce(&mut Partition, &mut super::Objects) -> T,
    ) -> Result<T, Error> {
        Ok(change(self.partitions.find_or_put(id, || Partition::new(id))?, &mut self.objects))
    }

    fn insert(&mut self, object: &Object) -> Result<(), Error> {
        let old = self.objects.find(object.partition, object.id);
        for it in old
            .iter()
            .chain([object])
            .filter(|it| matches!(it.kind(), Some(Kind::Site | Kind::Node)))
        {
            let controls =
                Some(it.partition) == self.identity.site && !it.get(Property::ROLE).is_empty();
            self.chores.survey |= controls || it.kind() == Some(Kind::Site);
            self.chores.steer = true;
        }
        if !self.is_controller() {
            self.cache_clock = self.cache_clock.max(object.number);
            return self.objects.put(&mut self.cache, object);
        }
        self.change(object.partition, |row, objects| {
            row.position.cursor = row.position.cursor.max(object.number);
            objects.put(&mut row.list, object)
        })?
    }

    /// Applies a record and stages it, leaving room for two small ones.
    pub(super) fn stage(&mut self, record: &Record, below: &mut Below) -> Result<(), Error> {
        let bytes = if let Record::Put { stored, .. } = record { stored.len() } else { 0 };
        below.queues.store.reserve(bytes + RECORD_BYTES + OPERATION_BYTES)?;
        self.stage_reserved(record, below)
    }

    pub(super) fn stage_reserved(
        &mut self,
        record: &Record,
        below: &mut Below,
    ) -> Result<(), Error> {
        self.apply(record)?;
        below.queues.store.log(section::DIRECTORY, record);
        Ok(())
    }

    /// Stages an object. If there is no room, the records of deletes go first.
    pub(super) fn put(&mut self, object: &Object, below: &mut Below) -> Result<(), Error> {
        let is_new = self.objects.position(object.partition, object.id).is_none();
        if !self.objects.has_room(is_new, object.stored.len()) {
            return Err(if self.purge(true, below)? { Error::Busy } else { FULL });
        }
        self.stage(&object.into(), below)
    }

    pub(super) fn forget_all(&mut self) {
        self.objects.remove_where(&mut self.cache, |_| true);
        for partition in self.partitions.iter_mut() {
            self.objects.remove_where(&mut partition.list, |_| true);
        }
        self.partitions.retain(|_| false);
        self.identity = Identity { joined: self.identity.joined, ..Identity::default() };
    }

    /// A node that takes no part writes nothing, so a build without the directory can mount its store.
    pub fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        if !self.is_on() {
            return Ok(());
        }
        let mut put = |record: Record| snapshot.put(section::DIRECTORY, &record);
        put(Record::Identified { identity: self.identity, controller: self.controller.as_str() })?;
        self.objects.objects_of(&self.cache).try_for_each(|object| put((&object).into()))?;
        for row @ &Partition { id, position, past, .. } in self.partitions.iter() {
            if id != PartitionId::ENTERPRISE {
                put(Record::Claimed(row.claim()))?;
            }
            self.objects.objects_of(&row.list).try_for_each(|object| put((&object).into()))?;
            put(Record::Restored { id, position, past })?;
        }
        Ok(())
    }
}
