//! The store: ordered lanes of messages, kept in shared files behind one commit point.
//!
//! # Invariants
//!
//! - A message is found by its [`Label`], never by an offset, so it can be moved or relabelled.
//! - A message is live when its number is between its lane's head and tail, and neither the
//!   overlay nor its file's index says that it is gone. No two live messages share a label.
//! - Operations change memory at once and stage a record. [`Store::commit`] makes all that is
//!   staged durable as one group, and only then does a search see the new messages.
//! - Either checkpoint, with the log that follows it, rebuilds the same tables.
//! - Express messages have lanes and files of their own, of which nothing is logged or synced.
//! - No segment is written again after the mount that made it.
//! - Memory holds something for each lane and each file, and nothing for each message.

mod account;
mod audit;
mod checkpoint;
mod disk;
mod find;
mod group;
mod index;
mod ledger;
mod lineage;
mod log;
mod marks;
mod message;
pub(crate) mod plausible;
mod pool;
mod reclaim;
mod record;
mod recover;
mod rescue;
#[cfg(feature = "full")]
mod stretch;
mod unfinished;
mod walk;
mod write;
mod writer;

pub use account::Account;
pub(crate) use account::{Entry, Fate};
pub use audit::{FileReport, Health};
pub(crate) use checkpoint::Snapshot;
pub(crate) use disk::Disk;
pub use disk::{Damage, SegmentHeader, TextFault, is_newer_segment};
pub(crate) use group::{decode, section};
pub use index::IndexSlot;
pub use ledger::{File, Lane};
pub use lineage::Reset;
pub(crate) use lineage::{Lineage, Sighting};
pub(crate) use log::{OPERATION_BYTES, TIME_STEP_MS};
pub use marks::Mark;
pub(crate) use message::{ENVELOPE_BYTES_MAX, Footprint, Place};
pub(crate) use pool::{
    EXPRESS_LANE, JOURNAL_LANE, LANES_PER_QUEUE, PRIORITIES, STAGING_LANE, is_express, serial,
};
pub(crate) use record::{Arrival, Label, Record, Removal, Run};
pub(crate) use walk::Walk;
pub(crate) use write::{Draft, Heading};

use crate::Error;
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::table::Table;
use pool::Pool;

/// The state that the layers above keep in the store's log and checkpoints.
pub(crate) trait Tenant {
    /// Takes one record of `section` off the front of `bytes` and applies it.
    fn replay(&mut self, section: u8, bytes: &mut &[u8]) -> Result<(), Error>;

    /// Writes records that rebuild everything but transactions.
    fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error>;

    /// Writes records that rebuild the transactions.
    fn save_transactions(&self, snapshot: &mut Snapshot) -> Result<(), Error>;
}

/// The store's share of [`Memory`](crate::Memory).
pub(crate) struct StoreMemory<'a> {
    pub log_buffer: &'a mut [u8],
    pub write_buffer: &'a mut [u8],
    pub read_buffer: &'a mut [u8],
    pub lanes: &'a mut [Lane],
    pub files: &'a mut [File],
    pub marks: &'a mut [Mark],
    pub index: &'a mut [IndexSlot],
    /// The write buffers for journals and for express messages.
    pub side_buffers: Full<[&'a mut [u8]; 2]>,
    pub express: Full<&'a mut [u8]>,
}

pub(crate) struct Store<'a> {
    pub disk: disk::Disk<'a>,
    pub lineage: Lineage,
    ledger: ledger::Ledger<'a>,
    log: log::Log<'a>,
    checkpoints: checkpoint::Checkpoints,
    writers: writer::Writers<'a>,
    loaded: message::Loaded<'a>,
    indexes: index::Indexes<'a>,
    exclusive: find::Exclusive,
    reclaimer: reclaim::Reclaimer,
}

impl<'a> Store<'a> {
    pub fn lanes(&mut self) -> &mut Table<'a, Lane> {
        &mut self.ledger.lanes
    }

    pub fn all_lanes(&self) -> &[Lane] {
        &self.ledger.lanes
    }

    /// The lane with this id, which is added if it is new.
    pub fn open_lane(&mut self, id: u32) -> Result<&mut Lane, Error> {
        self.ledger.lane(id)
    }

    pub fn lane(&self, id: u32) -> Option<&Lane> {
        self.ledger.lanes.find(id)
    }

    /// The lanes of a queue, in the order of their ids.
    pub fn lanes_of(&self, queue: u32) -> &[Lane] {
        let lanes = &self.ledger.lanes;
        let rest = &lanes[lanes.position(u64::from(queue) * u64::from(LANES_PER_QUEUE))..];
        &rest[..rest.iter().take_while(|lane| lane.id / LANES_PER_QUEUE == queue).count()]
    }

    pub fn is_live(&self, label: Label) -> bool {
        self.ledger.is_live(label)
    }

    /// Whether a [`Footprint`] taken earlier still describes its message.
    pub fn is_current(&self, footprint: &Footprint) -> bool {
        self.ledger.files.find(footprint.file).is_some()
    }

    /// The bytes of `p` files in use, and the most that senders may fill.
    pub fn space(&self) -> (u64, u64) {
        let file_bytes = u64::from(self.disk.geometry.message_file_bytes);
        let files = self.files_of(Pool::Recoverable).len() as u64;
        (files * file_bytes, (self.files_max(Pool::Recoverable) as u64 - 1) * file_bytes)
    }

    /// Removes a live message.
    pub fn remove(&mut self, footprint: &Footprint, fate: Fate) -> Result<(), Error> {
        let at_head = self.is_at_head(footprint)?;
        self.reserve_marks(usize::from(!at_head))?;
        let fate = if FULL { fate as u8 } else { 0 };
        self.stage(Record::Removed(Removal { run: footprint.run(), at_head, fate }))
    }

    /// Checks that a live message could be removed now, and `more` marks made besides.
    pub fn reserve_removal(&mut self, footprint: &Footprint, more: usize) -> Result<(), Error> {
        let at_head = self.is_at_head(footprint)?;
        self.reserve_marks(more + usize::from(!at_head))
    }

    /// Moves a live message, just found, to the tail of a lane without copying it, and says where
    /// it then is. The two lanes are both express, or neither is.
    #[inline(always)]
    pub fn relabel(
        &mut self,
        place: &Place,
        fate: Fate,
        lane: u32,
        note: u8,
        deadline: Deadline,
    ) -> Result<Place, Error> {
        self.reserve_removal(&place.footprint, 1)?;
        let label = Label { lane, number: self.ledger.lane(lane)?.tail };
        self.remove(&place.footprint, fate)?;
        let footprint = Footprint { label, ..place.footprint };
        let arrival = Arrival { run: footprint.run(), file_length: 0, deadline };
        self.stage(Record::Adopted { arrival, stored: place.stored, note })?;
        Ok(Place { footprint, note, ..*place })
    }

    /// Empties every lane of a queue, and with `delete` gives up their slots.
    pub fn clear(&mut self, queue: u32, delete: bool) -> Result<(), Error> {
        self.reserve(OPERATION_BYTES)?;
        for lane in queue * LANES_PER_QUEUE..(queue + 1) * LANES_PER_QUEUE {
            if self.lane(lane).is_some_and(|lane| delete || lane.head < lane.tail) {
                self.stage(Record::Cleared { lane, delete })?;
            }
        }
        Ok(())
    }

    /// Does one bounded step of housekeeping, and says whether there was any. Nothing may be
    /// staged. With `wait`, a background sync is waited for, not polled.
    pub fn work(&mut self, tenant: &dyn Tenant, wait: bool) -> Result<bool, Error> {
        self.disk.healthy()?;
        if self.reclaimer.is_moving() {
            return self.continue_move().map(|()| true);
        }
        Ok(self.advance_checkpoint(tenant, wait)? || self.reclaim()?)
    }

    /// Refuses everything from now on, as after a failure of the storage.
    pub fn close(&mut self) {
        self.disk.fail();
    }

    /// During a compaction some messages are in two places, and searches wait.
    pub fn ready_to_read(&self) -> Result<(), Error> {
        self.disk.healthy()?;
        if self.reclaimer.is_moving() { Err(Error::Busy) } else { Ok(()) }
    }

    fn is_at_head(&mut self, footprint: &Footprint) -> Result<bool, Error> {
        let Label { lane, number } = footprint.label;
        if self.lane(lane).is_some_and(|lane| number <= lane.floor) {
            return Ok(true);
        }
        Ok(self.find_staged(lane, 0)?.is_none_or(|first| number <= first.label().number))
    }
}
