//! A destination's queue: where a message joins it, what policy drops, and the gaps that leaves.
//!
//! Drops of one cause make one gap until the destination can be told, so a long outage costs no
//! room. A gap says where samples may be missing: one that was dropped after it was transmitted may
//! have arrived, and late samples can stretch the range over others that did.

use core::ops::Range;

use super::destination::{CAUSES, IN_MEMORY, Progress};
use super::inbox::{ARRIVED, Addition, MESSAGES_PER_STEP, WRITTEN};
use super::message::{HEAD_BYTES_MAX, Head, kind};
use super::{Below, Cause, ExpireType, Extent, History, QueueStorage, Record, unless_busy};
use crate::deadline::Deadline;
use crate::full::FULL;
use crate::queue::{Glance, Outcome, Target};
use crate::store::{EXPRESS_LANE, Fate, LANES_PER_QUEUE, Place};
use crate::{Error, NodeName, Reason};

/// The lanes of a destination's queue, which are its priorities. Ordinary messages have 3.
pub(super) mod lane {
    /// Samples that were asked for again. No limit applies to them, nor to notes.
    pub const REFILL: u32 = 0;
    pub const BACKLOG: u32 = 1;
    /// The latest samples, while a backlog drains.
    pub const FRESH: u32 = 2;
    pub const NOTES: u32 = crate::link::HISTORY_NOTES_LANE;
}

/// The lanes that limits apply to.
const LIMITED: [u32; 4] =
    [lane::BACKLOG, lane::FRESH, lane::BACKLOG | EXPRESS_LANE, lane::FRESH | EXPRESS_LANE];
/// When this many fresh messages wait, the link cannot even keep up, and the next is just backlog.
const FRESH_MAX: u64 = 8;
/// After an outage, the newest message goes first if this much is ahead of it.
const OVERTAKEN_BYTES_MIN: u64 = 16 * 1024;
/// How soon to look again at an expired message that is on its way.
const IN_FLIGHT_MS: u64 = 1000;

/// A destination's queue as it is now.
#[derive(Clone, Copy)]
pub(super) struct Backlog {
    pub first_lane: u32,
    is_connected: bool,
}

impl Backlog {
    pub fn lanes(self) -> impl Iterator<Item = u32> {
        LIMITED[..if FULL { 4 } else { 2 }].iter().map(move |lane| self.first_lane + lane)
    }
}

impl Below<'_, '_> {
    pub(super) fn backlog(&mut self, to: &NodeName) -> Option<Backlog> {
        let queue = self.queue_for(to.as_str())?;
        // A queue in memory has no lanes after a restart, and so no hop.
        let hop = self.links.hop_of(queue).or_else(|| FULL.then(|| self.links.peer_toward(to))?);
        let is_connected = hop.is_some_and(|hop| self.links.is_flowing(hop));
        Some(Backlog { first_lane: queue * LANES_PER_QUEUE, is_connected })
    }

    fn messages(&self, lane: u32) -> u64 {
        self.queues.store.lane(lane).map_or(0, |lane| lane.messages)
    }

    /// The oldest or newest message. One that is on its way will be answered soon, and is left.
    fn victim(
        &mut self,
        backlog: Backlog,
        end: ExpireType,
    ) -> Result<Option<(Place, Glance)>, Error> {
        let mut best: Option<(Place, Glance)> = None;
        for id in backlog.lanes() {
            let Some(lane) = self.queues.store.lane(id) else { continue };
            let first =
                if backlog.is_connected { lane.untouched.max(lane.floor) } else { lane.floor };
            let (is_newest, mut found, mut back) = (end == ExpireType::End, None, 1);
            // There may be holes at the end, so it looks ever further back, and then goes forward.
            let mut from = if is_newest { lane.tail } else { first };
            loop {
                match self.next_staged(id, from)? {
                    Some(place) => {
                        (found, from) =
                            (Some((place, self.glance(&place)?)), place.label().number + 1)
                    }
                    None if found.is_none() && from > first => {
                        (from, back) = (from.saturating_sub(back).max(first), 2 * back);
                        continue;
                    }
                    None => break,
                }
                if !is_newest {
                    break;
                }
            }
            let is_better = |(_, it): &(Place, Glance)| {
                best.is_none_or(|(_, best)| (it.order() > best.order()) == is_newest)
            };
            best = found.filter(is_better).or(best);
        }
        Ok(best)
    }

    /// Like [`Below::next`], but it sees staged messages too.
    fn next_staged(&mut self, lane: u32, from: u64) -> Result<Option<Place>, Error> {
        while let Some(place) = self.queues.store.find_staged(lane, from)? {
            if self.queues.store.load(&place)? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    pub(super) fn extent_of(&mut self, place: &Place) -> Result<Extent, Error> {
        let mut start = [0; HEAD_BYTES_MAX];
        let head =
            if self.queues.store.check(place)? { self.read(place, &mut start)?.0 } else { None };
        Ok(head.filter(Head::has_samples).unwrap_or_default().extent)
    }
}

impl History<'_> {
    fn backlog(&self, at: usize, below: &mut Below) -> Option<Backlog> {
        below.backlog(&self.destinations[at].settings.to)
    }

    /// Stages samples whose payload is in the buffer, dropping what the limit says must make way.
    pub(super) fn queue(
        &mut self,
        at: usize,
        head: &Head,
        payload: Range<usize>,
        is_latest: bool,
        queued_at: Option<u64>,
        below: &mut Below,
    ) -> Result<(), Error> {
        let settings = &self.destinations[at].settings;
        let (backlog_max, expire_type) = (settings.backlog_max, settings.expire_type);
        let in_memory = FULL && settings.storage == QueueStorage::Memory;
        let (express, mut lane) = (if in_memory { EXPRESS_LANE } else { 0 }, lane::BACKLOG);
        // What is loaded from a file is covered already.
        let needs_cover = in_memory && queued_at.is_none();
        if needs_cover {
            self.disown_saved(at, below)?;
        }
        if let Some(backlog) = self.backlog(at, below) {
            while let Some(limit) = backlog_max
                && backlog.lanes().map(|lane| below.messages(lane)).sum::<u64>() >= limit
                && let Some((place, _)) = below.victim(backlog, expire_type)?
            {
                self.drop_message(at, &place, Cause::Backlog, below)?;
            }
            let first = backlog.first_lane | express;
            let waiting = below.queues.store.lane(first + lane::BACKLOG);
            if is_latest
                && backlog.is_connected
                && waiting.is_some_and(|it| it.messages > 0 && it.offered < it.tail)
                && below.messages(first + lane::FRESH) < FRESH_MAX
            {
                lane = lane::FRESH;
            }
        }
        let row = &mut self.destinations[at];
        let payload = self.buffer.get(payload).ok_or(Error::TooLarge)?;
        let addition = Addition::new(row.settings.to.as_str(), lane | express, head, payload);
        below.add(&Addition { queued_at, ..addition })?;
        let queued = queued_at.unwrap_or(below.queues.now);
        row.expiry.tighten(Deadline::after(queued, row.settings.expiration_ms));
        if needs_cover { self.cover(at, IN_MEMORY, &head.extent, below) } else { Ok(()) }
    }

    fn drop_message(
        &mut self,
        at: usize,
        place: &Place,
        cause: Cause,
        below: &mut Below,
    ) -> Result<(), Error> {
        below.reserve()?;
        let (extent, label) = (below.extent_of(place)?, place.label());
        let Some(lane) =
            below.queues.store.lane(label.lane).filter(|_| below.queues.store.is_live(label))
        else {
            return Ok(());
        };
        let fate = match cause {
            _ if FULL && label.number < lane.untouched && lane.can_doubt(label.number) => {
                Fate::InDoubt
            }
            Cause::Expired => Fate::Expired,
            Cause::Purged => Fate::Purged,
            _ => Fate::Dropped,
        };
        below.queues.depart(place, Outcome::Gone(fate, Reason::Quota))?;
        self.cover(at, cause as usize, &extent, below)
    }

    /// Does what the passing of time, or of messages, calls for. Says whether there was anything.
    pub(super) fn watch_backlog(&mut self, at: usize, below: &mut Below) -> Result<bool, Error> {
        let (backlog, now) = (self.backlog(at, below), below.queues.now);
        if FULL
            && (unless_busy(self.account_for_memory(at, backlog, below))?
                || unless_busy(self.overtake(at, backlog, below))?)
        {
            return Ok(true);
        }
        let row = &mut self.destinations[at];
        if !row.expiry.fire(now) {
            return Ok(false);
        }
        let (Some(backlog), Some(expiration)) = (backlog, row.settings.expiration_ms) else {
            return Ok(false);
        };
        row.expiry = Deadline::at(now + IN_FLIGHT_MS);
        for step in 0..MESSAGES_PER_STEP {
            let oldest = below.victim(backlog, ExpireType::Beginning)?;
            // Dropped samples are not dead letters, so a long leap of the clock drops none.
            let expiry = oldest.map(|(_, it)| {
                let believed = below.queues.tables.timeline.deadline(it.arrived, Some(expiration));
                believed.max(Deadline::after(it.arrived, Some(expiration)))
            });
            let Some((place, _)) = oldest.filter(|_| expiry.is_some_and(|it| it.is_due(now)))
            else {
                // If the link fails, those that are on their way are the oldest again.
                let is_empty = backlog.lanes().all(|lane| below.messages(lane) == 0);
                let soon = (backlog.is_connected && !is_empty).then_some(IN_FLIGHT_MS);
                self.destinations[at].expiry =
                    expiry.unwrap_or_default().min(Deadline::after(now, soon));
                return Ok(step > 0);
            };
            match self.drop_message(at, &place, Cause::Expired, below) {
                Err(Error::Busy) if step > 0 || below.queues.store.has_staged() => break,
                result => result?,
            }
        }
        self.destinations[at].expiry = Deadline::at(now);
        Ok(true)
    }

    /// Makes a gap of what a crash took from memory, and forgets what has left memory in good order.
    fn account_for_memory(
        &mut self,
        at: usize,
        backlog: Option<Backlog>,
        below: &mut Below,
    ) -> Result<bool, Error> {
        let row = &self.destinations[at];
        if row.is_unaccounted {
            return self.disown_saved(at, below).map(|()| true);
        }
        let is_empty = |it: Backlog| it.lanes().skip(2).all(|lane| below.messages(lane) == 0);
        if row.extents[IN_MEMORY].samples == 0 || !backlog.is_none_or(is_empty) {
            return Ok(false);
        }
        below.reserve()?;
        self.uncover(at, IN_MEMORY, below).map(|()| true)
    }

    /// Voids any saved file, since it does not hold what is queued from now on, and makes a gap of
    /// what the last mount had in memory and this one has not loaded.
    fn disown_saved(&mut self, at: usize, below: &mut Below) -> Result<(), Error> {
        let row = &self.destinations[at];
        let (id, extent, is_lost) = (row.id, row.extents[IN_MEMORY], row.is_unaccounted);
        if !is_lost && row.token == 0 {
            return Ok(());
        }
        below.reserve()?;
        if is_lost {
            self.cover(at, Cause::Crash as usize, &extent, below)?;
            self.uncover(at, IN_MEMORY, below)?;
            self.destinations[at].is_unaccounted = false;
        }
        self.stage(below, &Record::Saved { id, token: 0 })
    }

    /// When the link comes back, moves the newest message ahead of a long backlog.
    fn overtake(
        &mut self,
        at: usize,
        backlog: Option<Backlog>,
        below: &mut Below,
    ) -> Result<bool, Error> {
        let row = &mut self.destinations[at];
        row.was_connected &= backlog.is_some_and(|it| it.is_connected);
        let Some(backlog) = backlog.filter(|it| it.is_connected && !row.was_connected) else {
            return Ok(false);
        };
        let newest = below.victim(backlog, ExpireType::End)?.map(|(place, _)| place);
        let newest = newest.filter(|place| {
            let lane = below.queues.store.lane(place.label().lane);
            let own = u64::from(place.footprint.body_bytes);
            place.label().lane % EXPRESS_LANE == lane::BACKLOG
                && lane.is_some_and(|lane| lane.body_bytes >= OVERTAKEN_BYTES_MIN + own)
        });
        if let Some(place) = newest {
            let target = Target { node: row.settings.to.as_str(), queue: crate::name::HISTORY };
            let offset = place.label().lane & EXPRESS_LANE | lane::FRESH;
            // If there is no room for the lane, it does not try again in this session.
            let lane = below.links.lane_for(target, offset, below.queues);
            let lane = lane.inspect_err(|error| row.was_connected = *error != Error::Busy)?;
            below.queues.store.relabel(&place, Fate::Delivered, lane, 0, Deadline::NEVER)?;
            below.links.nudge(lane);
        }
        row.was_connected = true;
        Ok(newest.is_some())
    }

    /// Makes a note of one gap, if the destination can take it at once, or with `now` in any case.
    pub(super) fn report_gaps(
        &mut self,
        at: usize,
        now: bool,
        below: &mut Below,
    ) -> Result<bool, Error> {
        let row = &self.destinations[at];
        let Some(cause) = row.extents[..CAUSES].iter().position(|gap| gap.samples > 0) else {
            return Ok(false);
        };
        let (to, extent) = (row.settings.to.clone(), row.extents[cause]);
        // A queue that has never been made, or has been retired, has no link to go by.
        let is_clear = row.progress.position[ARRIVED] >= below.end().0[ARRIVED]
            && below.backlog(&to).is_none_or(|backlog| {
                backlog.is_connected && below.messages(backlog.first_lane + lane::NOTES) == 0
            });
        if !(now || is_clear || row.is_leaving) {
            return Ok(false);
        }
        self.note(
            Head { kind: kind::GAP + cause as u8, extent, ..Head::default() },
            to.as_str(),
            below,
        )?;
        self.uncover(at, cause, below).map(|()| true)
    }

    /// Takes the notes of gaps out of a queue that is about to be deleted, to be made again.
    pub fn recall_gaps(&mut self, at: usize, below: &mut Below) -> Result<(), Error> {
        let Some(backlog) = self.backlog(at, below) else { return Ok(()) };
        let (mut start, mut from) = ([0; HEAD_BYTES_MAX], 0);
        while let Some(place) = below.next_staged(backlog.first_lane + lane::NOTES, from)? {
            if let Some(head) = below.read(&place, &mut start)?.0
                && let Some(code) = head.kind.checked_sub(kind::GAP)
            {
                below.reserve()?;
                below.queues.depart(&place, Outcome::Gone(Fate::Purged, Reason::Purged))?;
                let cause = usize::from(code).min(Cause::Other as usize);
                self.cover(at, cause, &head.extent, below)?;
            }
            from = place.label().number + 1;
        }
        Ok(())
    }

    /// Drops all samples that are queued or pending for a destination.
    pub fn purge(&mut self, at: usize, below: &mut Below) -> Result<(), Error> {
        if let Some(backlog) = self.backlog(at, below) {
            for lane in backlog.lanes().chain([backlog.first_lane + lane::REFILL]) {
                while let Some(place) = below.next_staged(lane, 0)? {
                    below.queues.budget.spend()?;
                    self.drop_message(at, &place, Cause::Purged, below)?;
                }
            }
        }
        while let Some(written) = below.inbox(WRITTEN)
            && let Progress { mut position, skipped, taken } = self.destinations[at].progress
            && let Some(place) = below.next_staged(written, position[WRITTEN])?
        {
            below.reserve()?;
            below.queues.budget.spend()?;
            let mut extent = below.extent_of(&place)?;
            extent.samples = extent.samples.saturating_sub(skipped.into());
            position[WRITTEN] = place.label().number + 1;
            self.cover(at, Cause::Purged as usize, &extent, below)?;
            let progress =
                Progress { position, skipped: 0, taken: taken.wrapping_add(extent.samples) };
            self.advance(at, progress, below)?;
            self.destinations[at].due = None;
        }
        Ok(())
    }
}
