//! History: recording measurements, and forwarding them compressed.
//!
//! A host lends a node [`HistoryMemory`], names its destinations with [`Forward`], and calls
//! [`Node::record`](crate::Node::record). A host that keeps a database follows the node with
//! [`Node::next_history`](crate::Node::next_history), and reads each message as an [`Entry`].

// # The parts
//
// `Intake` writes samples and notes to the inbox. Each `Destination` has a `Cursor` there, and so
// has the `Database`. A destination's `Schedule` says when the `Packer` turns its pending samples
// into a message, and its `Backlog` queues that message and records `Gaps`. The `Trimmer` removes
// what all cursors have passed. Every part reaches the layers below through `Port` alone.
//
// Each part's file lists its invariants.

mod backlog;
mod batch;
mod codec;
mod cursor;
mod database;
mod dating;
mod deletion;
mod destination;
mod destinations;
mod entry;
mod extent;
#[cfg(test)]
mod fake;
mod forward;
mod gaps;
mod inbox;
mod intake;
mod layers;
mod lost;
mod packer;
mod plain;
mod port;
mod relay;
mod reset;
mod sample;
mod saved;
mod schedule;
mod stall;
mod stopped;
mod volatile;

pub use crate::format::history::MESSAGE_BYTES_MAX;
pub use batch::{BATCH_TEXT_BYTES_MAX, Batch, Row, SAMPLES_MAX, Series};
pub use destination::Destination;
pub use extent::{Cause, Extent};
pub use forward::{ExpireType, Forward, ForwardStatus, QueueStorage, StoppedDestination};
pub use intake::RecordOptions;
pub use sample::{PATTERN_BYTES_MAX, POINT_BYTES_MAX, Sample, TEXT_BYTES_MAX, Value};
pub use saved::Loaded;

// These serve Postroad's own hosts and databases, and may change in any release.
#[doc(hidden)]
pub use {
    batch::Packed, deletion::Deletion, entry::Entry, inbox::Position, saved::is_newer_saved,
    stall::Stall,
};

pub(crate) use batch::hash;
pub(crate) use codec::{unzigzag, zigzag};
pub(crate) use inbox::next_delivery;
pub(crate) use layers::Layers;
pub(crate) use port::Port;
pub(crate) use stall::Stalls;

use crate::deadline::Deadline;
use crate::feature::{full, require};
use crate::format::apply_record;
use crate::format::history::{Head, HistoryRecord, kind};
use crate::queue::history::Purpose;
use crate::{Argument, Error, NodeName, PeerId};
use database::Database;
use destination::Readers;
use destinations::Destinations;
use inbox::Trimmer;
use intake::Intake;
use packer::Packer;
use port::{ARRIVED, Addition, Checkpoint, Priority, WRITTEN};
use saved::SavedFile;

/// How many messages one step of housekeeping deals with.
const MESSAGES_PER_STEP: usize = 256;

/// The part of [`Memory`](crate::Memory) that history uses. Left empty, the node records nothing.
#[derive(Default)]
#[non_exhaustive]
pub struct HistoryMemory<'a> {
    /// The batch's size is the most that one write, or one message, can hold.
    pub batch: Batch<'a>,
    /// Holds one message. A write takes about 11 bytes a sample here, and its names and text.
    pub buffer: &'a mut [u8],
    /// A slot for each destination, and one for each that the last mount had and this has not. Any
    /// that are left over remember earlier destinations, in case those come back.
    pub destinations: &'a mut [Destination],
}

/// Owns the parts of history, and hands each call to its part.
pub(crate) struct History<'a> {
    intake: Intake,
    packer: Packer<'a>,
    destinations: Destinations<'a>,
    database: Database,
    stalls: Option<full::Part<Stalls>>,
    trimmer: Trimmer,
    /// A queue is being saved or loaded, so there is no housekeeping for now.
    pub is_held: bool,
}

// Mounting and housekeeping.
impl<'a> History<'a> {
    pub fn new(memory: HistoryMemory<'a>, stalls: Option<full::Part<Stalls>>) -> Self {
        Self {
            intake: Intake::default(),
            packer: Packer::new(memory.batch, memory.buffer),
            destinations: Destinations::new(memory.destinations),
            database: Database::default(),
            stalls,
            trimmer: Trimmer::default(),
            is_held: false,
        }
    }

    pub fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        apply_record(bytes, |record| self.apply(record))
    }

    fn apply(&mut self, record: &HistoryRecord) -> Result<(), Error> {
        match *record {
            HistoryRecord::Written { version, samples } => self.intake.restore(version, samples),
            HistoryRecord::MainBucket(name) => self.intake.restore_main_bucket(name),
            HistoryRecord::Followed(numbers) => self.database.restore_followed(numbers),
            HistoryRecord::Missed(numbers) => require(&mut self.stalls)?.restore_missed(numbers),
            HistoryRecord::Added { id, name } => self.destinations.restore(id, name)?,
            HistoryRecord::Removed { id } => self.destinations.remove(id),
            HistoryRecord::Advanced { id, .. }
            | HistoryRecord::Covered { id, .. }
            | HistoryRecord::Saved { id, .. }
            | HistoryRecord::Stopped { id, .. } => {
                if let Some(destination) = self.destinations.by_id(id) {
                    destination.replay(record);
                }
            }
        }
        Ok(())
    }

    /// A node that has never had history writes nothing, so a build without it can mount the store.
    pub fn save(&self, checkpoint: &mut impl Checkpoint) -> Result<(), Error> {
        self.intake.save(checkpoint)?;
        self.database.save(checkpoint)?;
        if let Some(stalls) = &self.stalls {
            stalls.save(checkpoint)?;
        }
        self.destinations.iter().try_for_each(|destination| destination.save(checkpoint))
    }

    /// Takes the running time less the uptime, in milliseconds.
    pub fn set_running_offset(&mut self, offset_ms: u64) {
        self.intake.dating.running_offset_ms = offset_ms;
    }

    /// Completes the tables after recovery. The checkpoints that follow make that durable.
    pub fn after_recovery(
        &mut self,
        forward: &[Forward],
        has_database: bool,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        self.database.resume(has_database, port.inbox_end());
        self.destinations.configure(forward, has_database, self.intake.samples_written(), port)
    }

    /// Why [`History::set_destinations`] would refuse these, if it would.
    pub fn check_destinations(&self, forward: &[Forward], port: &impl Port) -> Result<(), Error> {
        self.destinations.check(forward, port)
    }

    /// Replaces the destinations while the node runs, and says whether the next checkpoint differs
    /// by that. Nothing may be staged, and nothing may be until that checkpoint is durable.
    pub fn set_destinations(
        &mut self,
        forward: &[Forward],
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        let samples_written = self.intake.samples_written();
        self.destinations.reconfigure(forward, self.database.is_present(), samples_written, port)
    }

    /// Takes one bounded step of housekeeping. Says whether there was any.
    pub fn work(&mut self, port: &mut impl Port) -> Result<bool, Error> {
        if self.is_held {
            return Ok(false);
        }
        let Self { intake, packer, destinations, database, stalls, trimmer, .. } = self;
        let is_forwarding = destinations.is_forwarding();
        let readers = Readers { has_database: database.is_present(), is_forwarding };
        let mut worked = unless_blocked(intake.date_earlier_samples(port))?
            || unless_blocked(reset::note_for_peer(readers.any(), port))?
            || unless_blocked(lost::report(destinations, intake, port))?;
        if !worked && let Some(stalls) = stalls {
            worked = unless_blocked(stalls.report_missed(intake, port))?;
        }
        for destination in destinations.iter_mut() {
            // On flash a step has room for one erase.
            if worked && !port.is_on_files() {
                break;
            }
            worked |= destination.work(readers, intake, packer, port)?;
        }
        let passed = destinations.passed();
        worked |= unless_blocked(trimmer.trim(
            passed,
            is_forwarding,
            database,
            stalls.as_deref_mut(),
            port,
        ))?;
        worked |= unless_blocked(destinations.stop_one(intake.samples_written(), port))?;
        // Finding no room may have asked the store to make some.
        Ok(worked || port.has_staged() || port.has_housekeeping())
    }

    pub fn deadline(&self) -> Deadline {
        self.destinations.iter().map(Destination::deadline).min().unwrap_or(Deadline::NEVER)
    }

    /// What a peer's message is for, given how it starts, and the source that it names. Other nodes
    /// judge a request that only passes through.
    pub fn purpose<'b>(
        &self,
        origin: &str,
        mut start: &'b [u8],
        is_local: bool,
    ) -> (Purpose, &'b str) {
        let is_destination = self.names().any(|name| name.as_str() == origin);
        match Head::take(&mut start) {
            Ok(head) if head.kind != kind::REQUEST || !is_local => (Purpose::Write, head.source),
            Ok(head) if start.is_empty() && is_destination => (Purpose::Refill, head.source),
            Ok(head) if start.is_empty() => (Purpose::Read, head.source),
            _ => (Purpose::Other, ""),
        }
    }
}

// Recording.
impl History<'_> {
    pub fn record(
        &mut self,
        samples: &[Sample],
        options: &RecordOptions,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        if port.is_repeat(options.sequence)? {
            return Ok(());
        }
        self.packer.load(samples)?;
        self.record_loaded(None, options, port)
    }

    pub fn record_encoded(
        &mut self,
        encoded: &[u8],
        options: &RecordOptions,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        if port.is_repeat(options.sequence)? {
            return Ok(());
        }
        self.packer.load_encoded(encoded)?;
        self.record_loaded(Some(encoded), options, port)
    }

    fn record_loaded(
        &mut self,
        encoded: Option<&[u8]>,
        options: &RecordOptions,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        if self.packer.batch.is_empty() {
            return Err(Error::Invalid(Argument::NoSamples));
        }
        // Only the stalled database would be given these samples.
        if let Some(stall) = self.stalls.as_deref().and_then(Stalls::stall)
            && !self.destinations.is_forwarding()
        {
            return Err(stall.error);
        }
        let recorded = self.intake.record(&mut self.packer, encoded, options, port);
        if matches!(recorded, Err(Error::StoreFull | Error::NodeFull)) {
            // Pending samples may be what takes the room, and no more can come to fill a message.
            self.destinations.iter_mut().for_each(Destination::hurry);
        }
        let bytes = recorded?;
        self.destinations.iter_mut().for_each(|destination| destination.note_write(bytes));
        Ok(())
    }

    /// A version that is no lower than any of this store's writes, and below that of the next.
    pub fn version(&self, port: &impl Port) -> u64 {
        self.intake.next_version(0, port)
    }

    pub fn raise_version(&mut self, version: u64, port: &mut impl Port) -> Result<(), Error> {
        self.intake.raise_version(version, port)
    }

    pub fn recorded_at(&self) -> Option<u64> {
        self.intake.recorded_at
    }

    pub fn last_written_ms(&self) -> Option<u64> {
        self.intake.last_written_ms()
    }

    pub fn main_bucket(&self) -> Option<&str> {
        self.intake.main_bucket()
    }

    pub fn set_main_bucket(&mut self, name: &str, port: &mut impl Port) -> Result<(), Error> {
        self.intake.set_main_bucket(name, port)
    }
}

// Forwarding.
impl History<'_> {
    /// The names of the destinations that are not stopped.
    pub fn names(&self) -> impl Iterator<Item = &NodeName> {
        self.destinations.names()
    }

    /// How many samples have been dropped that their destinations have not been told of.
    pub fn dropped_samples(&self) -> u64 {
        self.destinations.iter().map(Destination::dropped_samples).sum()
    }

    pub fn stopped(&self) -> impl Iterator<Item = StoppedDestination> {
        let written = self.intake.samples_written();
        self.destinations.iter().filter_map(move |destination| destination.stopped_status(written))
    }

    /// The settings of a destination that is not stopped.
    pub fn settings(&self, name: &NodeName) -> Result<&Forward, Error> {
        Ok(self.destinations[self.destinations.find(name)?].settings())
    }

    pub fn status(&self, name: &NodeName, port: &mut impl Port) -> Result<ForwardStatus, Error> {
        self.destinations[self.destinations.find(name)?].status(self.intake.samples_written(), port)
    }

    /// Stages messages of all pending samples, for one destination or for all.
    pub fn flush(&mut self, only: Option<&NodeName>, port: &mut impl Port) -> Result<(), Error> {
        for destination in self.destinations.iter_mut() {
            if only.is_some_and(|name| name != destination.name()) {
                continue;
            }
            if port.has_staged() {
                return Err(Error::Busy);
            }
            while destination.pack(true, &self.intake, &mut self.packer, port)? {}
        }
        Ok(())
    }

    /// Drops all that is queued or pending for a destination, or forgets a stopped one.
    pub fn purge(&mut self, name: &NodeName, port: &mut impl Port) -> Result<(), Error> {
        if self.destinations.forget(name, port)? {
            return Ok(());
        }
        let at = self.destinations.find(name)?;
        self.destinations[at].purge(port)
    }

    /// Purges each destination whose messages wait for a peer. If the peer `is_leaving`, the notes
    /// of gaps are taken back too.
    pub fn purge_for_peer(
        &mut self,
        peer: PeerId,
        is_leaving: bool,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        for destination in self.destinations.iter_mut() {
            if !destination.is_stopped() && port.next_hop(destination.name()) == Some(peer) {
                destination.purge(port)?;
                if is_leaving {
                    destination.recall_gaps(port)?;
                }
            }
        }
        Ok(())
    }

    /// Stages a request that another node's database send a range here.
    pub fn request(
        &self,
        from: &NodeName,
        extent: Extent,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        let head = Head { kind: kind::REQUEST, extent, ..Head::default() };
        port.add(&Addition::to_node(from, Priority::NOTES, &head, &[]))
    }

    /// Stages a request to this node's own database, behind the gaps that it should settle.
    pub fn resend(
        &mut self,
        to: &NodeName,
        extent: Extent,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        if let Ok(at) = self.destinations.find(to) {
            while self.destinations[at].report_gap(&mut self.intake, port)? {}
        }
        self.intake.note(kind::REQUEST, &extent, to.as_str(), port)
    }

    /// Stages one message of the first of `samples` behind all else for `to`, and says how many.
    pub fn refill(
        &mut self,
        to: &NodeName,
        source: &str,
        version: u64,
        (samples, own_versions): (&[Sample], &[u64]),
        port: &mut impl Port,
    ) -> Result<usize, Error> {
        let defaults = Forward { to: to.clone(), ..Forward::default() };
        let bytes_max = self.packer.message_bytes_max(self.settings(to).unwrap_or(&defaults), port);
        // The head is measured without its source.
        let bytes_max = (bytes_max as usize).saturating_sub(source.len() + 4);
        port.reserve()?;
        let message = match own_versions {
            [] => self.packer.pack_slice(samples, version, bytes_max)?,
            _ => self.packer.pack_with_versions(samples, own_versions, version, bytes_max)?,
        };
        let head = Head { source, ..message.head };
        port.add(&Addition::to_node(to, Priority::REFILL, &head, self.packer.payload(&message)?))?;
        Ok(head.extent.samples as usize)
    }

    /// Stages the note that follows a refill's messages, and settles a range of a gap.
    pub fn end_refill(
        &self,
        to: &NodeName,
        extent: Extent,
        version: u64,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        let head = Head { kind: kind::FILLED, extent, version, ..Head::default() };
        port.add(&Addition::to_node(to, Priority::REFILL, &head, to.as_str().as_bytes()))
    }
}

// Deleting.
impl History<'_> {
    /// Stages a deletion for the database and every destination.
    pub fn delete(&mut self, deletion: &Deletion, port: &mut impl Port) -> Result<(), Error> {
        if deletion.source.is_some() {
            return port.add(&Addition::to_inbox(
                ARRIVED,
                &deletion.head()?,
                deletion.pattern.as_bytes(),
            ));
        }
        // A message has the version of its last write, so none may have writes from both sides of this.
        if port.has_staged() {
            return Err(Error::Busy);
        }
        self.flush(None, port)?;
        let version = self.intake.next_version(1, port);
        let head = Head { version, ..deletion.head()? };
        port.add(&Addition::to_inbox(ARRIVED, &head, deletion.pattern.as_bytes()))?;
        self.intake.stage_written(version, 0, port);
        Ok(())
    }

    /// Stages an earlier deletion again, ahead of the samples of a refill.
    pub fn repeat_deletion(
        &self,
        to: &NodeName,
        deletion: &Deletion,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        port.add(&Addition::to_node(
            to,
            Priority::NOTES,
            &deletion.head()?,
            deletion.pattern.as_bytes(),
        ))
    }
}

// Saving and loading a queue in memory.
impl History<'_> {
    pub fn begin_saving(&mut self, name: &NodeName, port: &mut impl Port) -> Result<bool, Error> {
        let at = self.destinations.find_even_if_stopped(name)?;
        self.destinations[at].begin_saving(port)
    }

    pub fn write_saved(
        &mut self,
        name: &NodeName,
        write: &mut dyn FnMut(&[u8]),
        port: &mut impl Port,
    ) -> Result<(), Error> {
        self.destinations[self.destinations.find_even_if_stopped(name)?].write_saved(
            self.packer.buffer,
            write,
            port,
        )
    }

    /// The token of a destination's saved file, if there is a file that has yet to be loaded.
    pub fn awaited_token(&self, name: &NodeName) -> Option<u64> {
        self.destinations[self.destinations.find_even_if_stopped(name).ok()?].awaited_token()
    }

    pub fn check_saved(&self, name: &NodeName, file: &[u8]) -> Result<(), Loaded> {
        SavedFile::open(file, self.awaited_token(name)).map(drop)
    }

    pub fn begin_loading<'f>(
        &mut self,
        name: &NodeName,
        file: &'f [u8],
        port: &mut impl Port,
    ) -> Result<Result<SavedFile<'f>, Loaded>, Error> {
        let at = self.destinations.find_even_if_stopped(name)?;
        self.destinations[at].begin_loading(file, port)
    }

    pub fn load_next(
        &mut self,
        name: &NodeName,
        file: &mut SavedFile,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        let at = self.destinations.find_even_if_stopped(name)?;
        self.destinations[at].load_next(file, self.packer.buffer.len(), port)
    }
}

// The database.
impl History<'_> {
    pub fn followed(&self) -> Position {
        self.database.followed()
    }

    pub fn follow(&mut self, position: Position, port: &mut impl Port) -> Result<(), Error> {
        self.database.follow(position, port)
    }

    /// What a stalled database has missed that is not yet a gap.
    pub fn missed(&self) -> Extent {
        self.stalls.as_deref().map(Stalls::missed).unwrap_or_default()
    }

    pub fn set_stall(&mut self, stall: Option<Stall>, port: &mut impl Port) -> Result<(), Error> {
        let stalls = require(&mut self.stalls)?;
        if stalls.stall() != stall {
            stalls.set_stall(stall, port);
            self.trimmer.note_stall(stall.is_some());
        }
        Ok(())
    }

    pub fn visit_notes(
        &mut self,
        position: &mut Position,
        visit: &mut dyn FnMut(Entry),
        port: &mut impl Port,
    ) -> Result<(), Error> {
        inbox::visit_notes(position, &mut self.packer.batch, visit, port)
    }

    /// Says whether a database that has `reached` a position lacks messages that it will never be
    /// given. If so, visits all that is in a gap which it has not heard of, or may fall into one.
    pub fn visit_missed(
        &mut self,
        reached: Position,
        visit: &mut dyn FnMut(Extent),
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        if port.has_staged() {
            return Err(Error::Busy);
        }
        let mut followed = self.database.followed();
        if reached.has_reached(&followed) && !inbox::has_lost_any_since(followed, port)? {
            return Ok(false);
        }
        let visit = &mut |extent: Extent| {
            if extent.samples > 0 {
                visit(extent);
            }
        };
        for which in [WRITTEN, ARRIVED] {
            visit(inbox::extent_below(port.inbox_lane(which), followed.0[which], port)?);
        }
        visit(self.missed());
        for destination in self.destinations.iter() {
            destination.visit_at_risk(visit, port)?;
        }
        let visit_gap = &mut |entry: Entry| {
            if let Entry::Gap { extent, .. } = entry {
                visit(extent);
            }
        };
        self.visit_notes(&mut followed, visit_gap, port)?;
        Ok(true)
    }
}

/// Treats a step that cannot be taken now as no work, to be tried again in a later turn.
fn unless_blocked(result: Result<bool, Error>) -> Result<bool, Error> {
    match result {
        Err(error) if is_blockage(error) => Ok(false),
        result => result,
    }
}

#[inline(never)]
fn is_blockage(error: Error) -> bool {
    match error {
        // The store has its own housekeeping to do first.
        Error::Busy => true,
        // The store, a quota or a table has no room.
        Error::StoreFull
        | Error::QueueFull
        | Error::PeerFull
        | Error::NodeFull
        | Error::TooLarge
        | Error::Limit(_) => true,
        // A stored message passes its checksum and cannot be used. A peer or bad media may have
        // written it, so it must not stop the node.
        Error::Malformed(_) | Error::Invalid(_) => true,
        // Damage took the message during the step, or the record of the message's queue.
        Error::Gone | Error::UnknownQueue => true,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Encoding, Limit};

    #[test]
    fn a_lack_of_room_or_a_bad_message_puts_a_step_off_and_any_other_error_reaches_the_host() {
        let bad_message = Error::Malformed(Encoding::Samples);
        for error in
            [Error::Busy, Error::Gone, Error::PeerFull, Error::Limit(Limit::Lanes), bad_message]
        {
            assert_eq!(unless_blocked(Err(error)), Ok(false), "{error}");
        }
        for error in [Error::Storage, Error::Unsupported, Error::OutOfSequence] {
            assert_eq!(unless_blocked(Err(error)), Err(error));
        }
    }
}
