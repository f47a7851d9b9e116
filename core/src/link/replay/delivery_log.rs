//! The delivery log: where each message that a peer has acknowledged still lies.
//!
//! A delivered message is not copied. Its file is kept when it is retired, and an *entry* gives its
//! offset there. Entries are messages of a lane of their own, so the store orders, commits and
//! checks them, and memory does not grow with them.
//!
//! # Invariants
//!
//! - An entry is committed with the removal of its messages, unless there is no room for it.
//! - The log never refuses anything. A message that has no entry is counted as lost if it is owed.

use crate::deadline::Deadline;
use crate::format::envelope::{Envelope, EnvelopePrefix, Note};
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::restore::DeliveryRun;
use crate::format::store::Disposition;
use crate::format::{decode, encode};
use crate::ids::{LaneId, MessageKey};
use crate::store::{FormerPlace, Keeping, Location, NewMessage, OPERATION_BYTES, Store};
use crate::{Error, MessageId, PeerId};

const OFFSET_BYTES: usize = 4;
const OFFSETS_MAX: usize = 128;
/// The most that a [`DeliveryRun`] encodes to.
const RUN_BYTES_MAX: usize = 40;
/// What an entry takes in its file beyond its body.
const ENTRY_OVERHEAD_BYTES: u64 = 48;
/// Room in the log for a removal with its notice and its copy, an entry, and the keeping of a file.
const REMOVAL_BYTES: usize = 4 * OPERATION_BYTES + Keeping::RECORD_BYTES;
/// The longest time between two looks at the limits.
const REVIEW_MS_MAX: u64 = 5000;
/// How long to wait after giving up a file has left the disk as short of room as before.
const RETRY_MS: u64 = 500;
const ENTRIES_PER_STEP: usize = 4096;

/// How much a node keeps of what it has delivered to peers. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplayLimits {
    /// How long a message is kept after its delivery, in milliseconds.
    pub window_ms: u64,
    /// The most that the kept files and their log may take.
    pub bytes: u64,
    /// Nothing is kept while the disk has less than this free.
    pub disk_bytes_free: u64,
}

/// An entry that has been loaded.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub run: DeliveryRun,
    /// The number of the last message.
    pub last: u64,
    /// The running time of the delivery.
    pub at: u64,
    location: Location,
    run_bytes: u32,
}

impl Entry {
    /// The first sound entry from this number on.
    pub fn first_from(store: &mut Store, from: u64) -> Result<Option<Self>, Error> {
        while let Some(location) = store.find(LaneId::DELIVERIES, from)? {
            if store.load(&location)? {
                match Self::read(store, location)? {
                    Some(entry) => return Ok(Some(entry)),
                    None => store.remove(&location.footprint, Disposition::Lost)?,
                }
            }
        }
        Ok(None)
    }

    /// Reads the entry that is loaded, unless it makes no sense.
    pub fn read(store: &mut Store, location: Location) -> Result<Option<Self>, Error> {
        let Ok(prefix) = EnvelopePrefix::decode(store.envelope(&location)) else { return Ok(None) };
        let mut start = [0; RUN_BYTES_MAX];
        let start = &mut start[..RUN_BYTES_MAX.min(location.body_bytes() as usize)];
        store.read_body(&location, 0, start)?;
        let mut rest = &start[..];
        let Some(run) = decode::<DeliveryRun>(&mut rest) else { return Ok(None) };
        let run_bytes = (start.len() - rest.len()) as u32;
        let count = (location.body_bytes() - run_bytes) / OFFSET_BYTES as u32;
        let last = count.checked_sub(1).and_then(|more| run.first.checked_add(more.into()));
        let is_plausible = |last: &u64| *last < u64::MAX && run.previous < run.first;
        Ok(last.filter(is_plausible).map(|last| Self {
            run,
            last,
            at: prefix.arrived,
            location,
            run_bytes,
        }))
    }

    /// The entry's number in the log.
    pub fn number(&self) -> u64 {
        self.location.key().number
    }

    /// Loads one of the entry's messages, if it is still kept.
    pub fn load(&self, store: &mut Store, number: u64) -> Result<Option<Location>, Error> {
        let mut offset = [0; OFFSET_BYTES];
        let start = self.run_bytes + (number - self.run.first) as u32 * OFFSET_BYTES as u32;
        store.read_body(&self.location, start, &mut offset)?;
        let place = FormerPlace { file: self.run.file, offset: u32::from_le_bytes(offset) };
        store.keeping().load(place, MessageKey { lane: self.run.lane, number })
    }
}

pub(crate) struct DeliveryLog {
    limits: ReplayLimits,
    /// The most that entries may take, which is zero if nothing is to be kept.
    entry_bytes_max: u64,
    is_disk_short: bool,
    /// The latest delivery was not logged, for want of room.
    pub lacks_room: bool,
    review_at: Deadline,
    /// The entry that is being gathered.
    run: DeliveryRun,
    offsets: heapless::Vec<[u8; OFFSET_BYTES], OFFSETS_MAX>,
    /// The store has room for that entry.
    has_room: bool,
}

impl Default for DeliveryLog {
    fn default() -> Self {
        Self {
            limits: ReplayLimits::default(),
            entry_bytes_max: 0,
            is_disk_short: false,
            lacks_room: false,
            review_at: Deadline::NEVER,
            run: DeliveryRun::default(),
            offsets: heapless::Vec::new(),
            has_room: false,
        }
    }
}

fn entry_bytes(store: &Store) -> u64 {
    let lane = store.lane(LaneId::DELIVERIES);
    lane.map_or(0, |lane| lane.body_bytes() + lane.messages() * ENTRY_OVERHEAD_BYTES)
}

/// Recording deliveries: `begin`, then `prepare` and `add` round each removal, and then `flush`.
impl DeliveryLog {
    /// Starts on messages of a lane whose last delivered one is `previous`.
    pub(super) fn begin(&mut self, peer: PeerId, lane: LaneId, previous: u64) {
        debug_assert!(self.offsets.is_empty(), "an entry is flushed with its acknowledgement");
        self.run = DeliveryRun { peer, lane, previous, ..DeliveryRun::default() };
        self.has_room = false;
    }

    /// Does all that could wait, for a message that is about to be removed.
    #[inline]
    pub(super) fn prepare(
        &mut self,
        store: &mut Store,
        location: &Location,
        now: u64,
    ) -> Result<(), Error> {
        if self.entry_bytes_max == 0 || self.run.lane.is_express() {
            return Ok(());
        }
        if self.is_disk_short {
            self.lacks_room = true;
            return Ok(());
        }
        let number = location.key().number;
        let file = location.place().file;
        let continues = (1..OFFSETS_MAX).contains(&self.offsets.len())
            && file == self.run.file
            && number == self.run.first + self.offsets.len() as u64;
        if continues {
            return store.reserve(REMOVAL_BYTES);
        }
        self.flush(store, now)?;
        store.reserve(REMOVAL_BYTES)?;
        let bytes = ENVELOPE_BYTES_MAX + RUN_BYTES_MAX + OFFSETS_MAX * OFFSET_BYTES;
        self.has_room = match store.reserve_space(LaneId::DELIVERIES, bytes as u32, false) {
            Ok(()) => true,
            Err(Error::StoreFull) => false,
            Err(error) => return Err(error),
        };
        self.lacks_room = !self.has_room;
        self.run.previous = self.run.previous.min(number - 1);
        self.run.first = number;
        self.run.file = file;
        Ok(())
    }

    /// Adds the message that was prepared for, now that it has been removed.
    #[inline]
    pub(super) fn add(&mut self, location: &Location) {
        if self.has_room {
            let is_added = self.offsets.push(location.place().offset.to_le_bytes()).is_ok();
            debug_assert!(is_added, "a full entry is flushed before the next message");
        } else {
            self.run.previous = location.key().number;
        }
    }

    /// Stages the entry that has been gathered, if there is one.
    pub(super) fn flush(&mut self, store: &mut Store, now: u64) -> Result<(), Error> {
        if self.offsets.is_empty() {
            return Ok(());
        }
        let appended = self.append(store, now);
        self.run.previous = self.run.first + self.offsets.len() as u64 - 1;
        self.offsets.clear();
        self.has_room = false;
        match appended {
            Ok(()) => store.keeping().keep(self.run.file)?,
            // The disk or the table of lanes has no room after all.
            Err(Error::Busy | Error::StoreFull | Error::Limit(_)) => return Ok(()),
            Err(error) => return Err(error),
        }
        let is_over = entry_bytes(store) > self.entry_bytes_max;
        self.review_at.tighten(Deadline::at(if is_over { now } else { now + self.review_ms() }));
        Ok(())
    }

    fn append(&self, store: &mut Store, now: u64) -> Result<(), Error> {
        let prefix = EnvelopePrefix {
            id: MessageId::default(),
            arrived: now,
            lifetime_ms: None,
            extras: None,
        };
        let envelope = Envelope { prefix, sent_ms: None, hops: 0, origin: "", node: "", queue: "" };
        let mut buffer = [0; ENVELOPE_BYTES_MAX];
        let entry = NewMessage {
            lane: LaneId::DELIVERIES,
            note: Note::NONE,
            envelope: envelope.encode(&mut buffer)?,
            deadline: Deadline::NEVER,
            is_outgoing: false,
        };
        let mut run = [0; RUN_BYTES_MAX];
        let run_bytes = encode(&self.run, &mut run).ok_or(Error::Limit(crate::Limit::Buffers))?;
        store.append(&entry, &run[..run_bytes], self.offsets.as_flattened()).map(drop)
    }
}

/// Keeping within the limits.
impl DeliveryLog {
    pub fn configure(&mut self, limits: ReplayLimits, store: &mut Store) {
        self.limits = limits;
        // Most of the `j` files are left to journals.
        let capacity = store.keeping().log_capacity_bytes().filter(|_| limits.window_ms > 0);
        self.entry_bytes_max = capacity.map_or(0, |bytes| bytes.min(limits.bytes) / 4);
        if self.entry_bytes_max > 0 || self.bytes(store) > 0 {
            self.review_at = Deadline::at(0);
        }
    }

    /// The size of the kept files and the entries.
    pub fn bytes(&self, store: &mut Store) -> u64 {
        store.keeping().bytes() + entry_bytes(store)
    }

    /// The running time of the earliest delivery that is still logged.
    pub fn reach(&self, store: &mut Store) -> Result<Option<u64>, Error> {
        Ok(Entry::first_from(store, 0)?.map(|entry| entry.at))
    }

    fn review_ms(&self) -> u64 {
        (self.limits.window_ms / 16).clamp(1, REVIEW_MS_MAX)
    }

    pub(in crate::link) fn deadline(&self) -> Deadline {
        self.review_at
    }

    /// Gives up a file or some entries that are beyond a limit, and says whether it was time to look.
    pub(in crate::link) fn work(&mut self, store: &mut Store, now: u64) -> Result<bool, Error> {
        let kept_bytes = store.keeping().bytes();
        let is_surplus = kept_bytes > 0
            && (kept_bytes + entry_bytes(store) > self.limits.bytes
                || store.keeping().is_oldest_unnamed());
        if !is_surplus && !self.review_at.is_due(now) {
            return Ok(false);
        }
        if store.reserve(OPERATION_BYTES).is_err() {
            // The store's own housekeeping comes next, and makes the room.
            return Ok(false);
        }
        let free_bytes = store.keeping().disk_bytes_free();
        let was_disk_short = self.is_disk_short;
        self.is_disk_short = free_bytes.is_some_and(|free| free < self.limits.disk_bytes_free);
        self.lacks_room &= self.is_disk_short || !was_disk_short;
        let must_give_up = is_surplus || self.is_disk_short;
        if must_give_up && store.keeping().give_up_oldest()? {
            // A file frees no room while a backup is copying it, and the next would free none either.
            let is_in_vain = !is_surplus && store.keeping().disk_bytes_free() <= free_bytes;
            self.review_at = Deadline::at(if is_in_vain { now + RETRY_MS } else { now });
        } else if self.trim(store, now)? {
            self.review_at = Deadline::at(now);
        } else if self.is_disk_short || self.bytes(store) > 0 {
            self.review_at = Deadline::at(now + self.review_ms());
        } else {
            self.review_at = Deadline::NEVER;
        }
        Ok(true)
    }

    /// Removes the oldest entries, if they are beyond a limit, and says whether they were. Each
    /// removal goes a little further than it must, so that it seldom costs a commit.
    fn trim(&self, store: &mut Store, now: u64) -> Result<bool, Error> {
        let mut window_ms = self.limits.window_ms.saturating_add(self.limits.window_ms / 16);
        let mut bytes_max = self.entry_bytes_max;
        for removed in 0..ENTRIES_PER_STEP {
            let Some(entry) = Entry::first_from(store, 0)? else { return Ok(removed > 0) };
            let is_wanted = now.saturating_sub(entry.at) < window_ms
                && !self.is_disk_short
                && entry_bytes(store) <= bytes_max
                && store.keeping().has(entry.run.file);
            if is_wanted || store.reserve(OPERATION_BYTES).is_err() {
                return Ok(removed > 0);
            }
            store.remove(&entry.location.footprint, Disposition::Expired)?;
            window_ms = self.limits.window_ms;
            bytes_max = self.entry_bytes_max - self.entry_bytes_max / 16;
        }
        Ok(true)
    }
}
