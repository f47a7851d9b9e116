//! History: recording measurements, and forwarding them compressed.
//!
//! A host lends a node [`HistoryMemory`], names its destinations with [`Forward`], and calls
//! [`Node::record`](crate::Node::record). One that keeps a database follows the node with
//! [`Node::next_history`](crate::Node::next_history), and reads each message as an [`Entry`].

// # Invariants
//
// - The local queue `system$;history` has two lanes. One holds samples as they were written here.
//   The other holds what arrived from peers, and this node's own notes.
// - Each destination has a cursor in both, and so has the database. A message leaves when all have
//   passed it, unless the database is stalled. A destination's pending samples are just those
//   beyond its cursor.
// - A cursor moves in the same commit as the message that it gave rise to, and a gap grows in the
//   same commit as the removal that caused it.
// - Every write takes a higher version than the last. So messages may arrive in any order, or
//   twice, and a database ends the same.

mod backlog;
mod batch;
mod bucket;
mod codec;
mod destination;
mod entry;
mod inbox;
mod intake;
mod message;
mod plain;
mod relay;
mod reset;
mod sample;
mod saved;
mod seal;
mod stall;
mod stopped;
mod unfollowed;

pub use batch::{BATCH_TEXT_BYTES_MAX, Batch, Row, SAMPLES_MAX, Series};
pub use destination::{Destination, ExpireType, Forward, ForwardStatus, QueueStorage};
pub use intake::RecordOptions;
pub use message::{Cause, Extent, MESSAGE_BYTES_MAX};
pub use sample::{POINT_BYTES_MAX, Sample, TEXT_BYTES_MAX, Value};
pub use saved::Loaded;
pub use stopped::StoppedDestination;

// These serve Postroad's own hosts and databases, and may change in any release.
#[doc(hidden)]
pub use {entry::Entry, inbox::Position, message::Packed, saved::is_newer_saved, stall::Stall};

use serde::{Deserialize, Serialize};

use crate::deadline::Deadline;
use crate::full::{FULL, Full};
pub(crate) use crate::link::Below;
use crate::queue::Onward;
use crate::store::plausible::{SERIAL_MAX, require};
use crate::store::{Snapshot, decode, section};
use crate::table::Table;
use crate::{Error, NodeName};
use destination::Progress;

/// How soon to try again when the store, a table or a quota had no room.
const BLOCKED_MS: u64 = 250;

/// The part of [`Memory`](crate::Memory) that history uses. Left empty, the node records nothing.
#[derive(Default)]
#[non_exhaustive]
pub struct HistoryMemory<'a> {
    /// Its size is the most that one write, or one message, can hold.
    pub batch: Batch<'a>,
    /// Holds one message. A write takes about 11 bytes a sample here, and its names and text.
    pub buffer: &'a mut [u8],
    /// One for each destination, and one for each that the last mount had and this has not. Any
    /// that are left over remember earlier destinations, in case those come back.
    pub destinations: &'a mut [Destination],
}

/// Variants are numbered by position. New ones go at the end.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Record<'b> {
    /// The last version given, and how many samples have ever been written.
    Written {
        version: u64,
        samples: u64,
    },
    Followed([u64; 2]),
    Added {
        id: u32,
        name: &'b str,
    },
    Removed {
        id: u32,
    },
    Advanced {
        id: u32,
        progress: Progress,
    },
    /// One of a destination's [`Destination::extents`], with its times as unsigned numbers.
    Covered {
        id: u32,
        which: u8,
        from: u64,
        to: u64,
        samples: u64,
    },
    Saved {
        id: u32,
        token: u64,
    },
    MainBucket(&'b str),
    /// Whether a destination is stopped, and the extent that it has missed by that.
    Stopped {
        id: u32,
        phase: stopped::Phase,
        unsent: [u64; 3],
    },
    /// The extent that a stalled database has missed, and has not been told of.
    Missed([u64; 3]),
}

pub(crate) struct History<'a> {
    batch: Batch<'a>,
    buffer: &'a mut [u8],
    destinations: Table<'a, Destination>,
    version: u64,
    written: u64,
    /// How far the database has got, and whether there is one.
    pub followed: Position,
    has_database: bool,
    kept: Full<unfollowed::Kept>,
    stall: Full<Option<Stall>>,
    missed: Full<Extent>,
    /// Some message may have been passed by all.
    untrimmed: bool,
    dating: intake::Dating,
    main_bucket: Full<bucket::Name>,
    /// A queue is being saved or loaded, so there is no housekeeping for now.
    pub is_held: bool,
}

impl<'a> History<'a> {
    pub fn new(HistoryMemory { batch, buffer, destinations }: HistoryMemory<'a>) -> Self {
        Self {
            batch,
            buffer,
            destinations: Table::new(destinations),
            version: 0,
            written: 0,
            followed: Position::default(),
            has_database: false,
            kept: Full::default(),
            stall: Full::default(),
            missed: Full::default(),
            untrimmed: true,
            dating: intake::Dating::default(),
            main_bucket: Full::default(),
            is_held: false,
        }
    }

    pub fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        let record = decode(bytes)?;
        require(|| !matches!(record, Record::Added { id, .. } if id > SERIAL_MAX))?;
        self.apply(&record)
    }

    fn apply(&mut self, record: &Record) -> Result<(), Error> {
        match *record {
            Record::Written { version, samples } => {
                (self.version, self.written) = (version, samples)
            }
            Record::MainBucket(name) => self.restore_main_bucket(name),
            Record::Followed(numbers) => self.followed = Position(numbers),
            Record::Added { id, name } => {
                self.destinations.put(Destination::new(id, name.parse().unwrap_or_default()))?
            }
            Record::Removed { id } => self.destinations.remove(id),
            Record::Missed(numbers) if FULL => *self.missed = Extent::from_numbers(numbers),
            Record::Missed(_) => return Err(Error::NewerVersion),
            Record::Advanced { id, .. }
            | Record::Covered { id, .. }
            | Record::Saved { id, .. }
            | Record::Stopped { id, .. } => {
                self.destinations.find_mut(id).into_iter().for_each(|row| row.apply(record))
            }
        }
        self.untrimmed |= !matches!(record, Record::Written { .. });
        Ok(())
    }

    /// Applies a record and stages it. Room has been reserved.
    fn stage(&mut self, below: &mut Below, record: &Record) -> Result<(), Error> {
        self.apply(record)?;
        below.queues.store.log(section::HISTORY, record);
        Ok(())
    }

    /// A node that has never had history writes nothing, so a build without it can mount the store.
    pub fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut put = |record: Record| snapshot.put(section::HISTORY, &record);
        if self.version != 0 {
            put(Record::Written { version: self.version, samples: self.written })?;
        }
        if self.followed != Position::default() {
            put(Record::Followed(self.followed.0))?;
        }
        if self.missed().samples > 0 {
            put(Record::Missed(self.missed().to_numbers()))?;
        }
        self.main_bucket().into_iter().try_for_each(|name| put(Record::MainBucket(name)))?;
        self.destinations.iter().try_for_each(|row| row.save(&mut put))
    }

    /// Completes the tables after recovery. The checkpoints that follow make that durable.
    pub fn settle_in(
        &mut self,
        forward: &[Forward],
        has_database: bool,
        below: &mut Below,
    ) -> Result<(), Error> {
        // Damage can take the end of a lane, and its numbers would then be passed over.
        let end = below.end();
        (self.followed, self.has_database) = (self.followed.min(end), has_database);
        for row in self.destinations.iter_mut() {
            row.resume(end, self.written);
        }
        // Samples that were kept because they are nowhere else are the first destination's.
        // If there are none, its first turn finds that out.
        let start = match !has_database && !self.is_forwarding() {
            true => Progress::default(),
            false => Progress { position: end.0, skipped: 0, taken: self.written },
        };
        for settings in forward.iter().filter(|it| it.to != below.queues.tables.name) {
            settings.check(below)?;
            if self.destinations.iter().all(|row| row.settings.to != settings.to) {
                let id = self.destinations.last().map_or(1, |row| row.id + 1);
                self.make_room_for_destination(forward);
                let mut row = Destination::new(id, settings.to.clone());
                row.progress = start;
                self.destinations.put(row)?;
            }
            let rows = self.destinations.iter_mut().filter(|row| row.settings.to == settings.to);
            rows.for_each(|row| row.configure(settings));
        }
        below.queues.onward = self.onward();
        Ok(())
    }

    fn onward(&self) -> Onward {
        let mut names = self.names();
        match (names.next(), names.next()) {
            (None, _) => Onward::Nowhere,
            (Some(only), None) => Onward::to(only.as_str()),
            _ => Onward::Several,
        }
    }

    /// The names of the destinations that are not stopped.
    pub fn names(&self) -> impl Iterator<Item = &NodeName> {
        self.destinations.iter().filter(|row| !row.is_stopped()).map(|row| &row.settings.to)
    }

    pub fn destinations(&self) -> &[Destination] {
        &self.destinations
    }

    /// Where a destination that is not stopped is in the table.
    pub fn find(&self, name: &NodeName) -> Result<usize, Error> {
        let is_it = |row: &Destination| row.settings.to == *name && !row.is_stopped();
        self.destinations.iter().position(is_it).ok_or(Error::UnknownNode)
    }

    /// One bounded step of housekeeping. Says whether there was any.
    pub fn work(&mut self, below: &mut Below) -> Result<bool, Error> {
        if self.is_held {
            return Ok(false);
        }
        let mut worked = unless_busy(self.date_earlier_samples(below))?
            || unless_busy(self.note_peer_reset(below))?
            || unless_busy(self.report_missed(below))?;
        for at in 0..self.destinations.len() {
            // On flash a step has room for one erase.
            if worked && !below.queues.store.disk.on_files() {
                break;
            }
            worked |= self.serve(at, below)?;
        }
        let trimmed = unless_busy(self.trim(below))?;
        if unless_busy(self.stop_one(below))? {
            worked = true;
            below.queues.onward = self.onward();
        }
        // Finding no room may have asked the store to make some.
        let store = &below.queues.store;
        Ok(worked || trimmed || store.has_staged() || store.has_chores())
    }

    fn serve(&mut self, at: usize, below: &mut Below) -> Result<bool, Error> {
        // Dropping comes first and is never put off, since it may be what makes the room.
        let row = &mut self.destinations[at];
        row.blocked_until.fire(below.queues.now);
        let is_blocked = row.blocked.is_some() && row.blocked_until.is_set();
        if unless_busy(self.watch_backlog(at, below))? {
            return Ok(true);
        }
        if is_blocked {
            return Ok(false);
        }
        let result = (|| {
            if self.destinations[at].is_stopped() {
                return self.pass_over(at, below);
            }
            if self.make_good(at, below)? {
                return Ok(true);
            }
            Ok(self.report_gaps(at, false, below)? | self.relay(at, below)?
                || self.seal(at, false, below)?)
        })();
        let row = &mut self.destinations[at];
        row.blocked = result.err().filter(|error| *error != Error::Busy);
        row.blocked_until = Deadline::after(below.queues.now, result.err().map(|_| BLOCKED_MS));
        unless_busy(result)
    }

    /// What a peer's message that starts so needs, and the source that it names. A request is for
    /// reading, which a destination does anyway. Others judge a request that only passes through.
    #[cfg(feature = "keys")]
    pub fn needs<'b>(
        &self,
        origin: &str,
        mut start: &'b [u8],
        is_local: bool,
    ) -> (crate::access::Action<'b>, &'b str) {
        use crate::access::Action;
        let is_destination = self.names().any(|name| name.as_str() == origin);
        match message::Head::take(&mut start) {
            Ok(head) if head.kind != message::kind::REQUEST || !is_local => {
                (Action::WriteHistory, head.source)
            }
            // A request that names another node to send to is the node's own affair.
            Ok(head) if start.is_empty() && is_destination => (Action::Relay(""), head.source),
            Ok(head) if start.is_empty() => (Action::ReadHistory, head.source),
            _ => (Action::Administer, ""),
        }
    }

    pub fn deadline(&self) -> Deadline {
        self.destinations.iter().fold(Deadline::NEVER, |first, row| first.min(row.deadline()))
    }
}

/// What cannot be done for now is no work.
fn unless_busy(result: Result<bool, Error>) -> Result<bool, Error> {
    match result {
        Err(Error::Storage) | Ok(_) => result,
        Err(_) => Ok(false),
    }
}
