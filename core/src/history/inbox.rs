//! History's messages in the queues below: adding them, finding them, and letting them go.

use super::message::{HEAD_BYTES_MAX, Head};
use super::{Below, History, Record};
use crate::full::FULL;
use crate::name::HISTORY;
use crate::queue::{Glance, Outcome, Router, Target};
use crate::store::{LANES_PER_QUEUE, OPERATION_BYTES, Place};
use crate::{Delivery, Error, Sequence};

/// The lanes of the inbox.
pub(super) const WRITTEN: usize = 0;
pub(super) const ARRIVED: usize = crate::link::HISTORY_LANE as usize;
/// How many messages one step of housekeeping deals with.
pub(super) const MESSAGES_PER_STEP: usize = 256;

/// A place among the history messages that a node holds for its database.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position(pub(super) [u64; 2]);

impl Position {
    /// As numbers, for a database to keep.
    pub fn to_numbers(self) -> [u64; 2] {
        self.0
    }

    /// The reverse.
    pub fn from_numbers(numbers: [u64; 2]) -> Self {
        Self(numbers)
    }

    /// Whether all that is before `other` is before this.
    pub fn has_reached(&self, other: &Self) -> bool {
        self.min(*other) == *other
    }

    pub(super) fn min(self, Self([written, arrived]): Self) -> Self {
        Self([self.0[WRITTEN].min(written), self.0[ARRIVED].min(arrived)])
    }
}

/// A message to add.
pub(super) struct Addition<'b> {
    /// The node that it is for, or nothing for the inbox.
    pub to: &'b str,
    /// Which of that queue's lanes.
    pub lane: u32,
    pub head: &'b Head<'b>,
    pub payload: &'b [u8],
    pub sequence: Option<Sequence>,
    /// When it was first queued, if not now.
    pub queued_at: Option<u64>,
}

impl<'b> Addition<'b> {
    pub fn new(to: &'b str, lane: u32, head: &'b Head<'b>, payload: &'b [u8]) -> Self {
        Self { to, lane, head, payload, sequence: None, queued_at: None }
    }
}

impl Below<'_, '_> {
    /// Checks that a message and a few of history's records can be staged together.
    pub(super) fn reserve(&self) -> Result<(), Error> {
        self.queues.store.reserve(OPERATION_BYTES)
    }

    /// The queue that holds history for a node, if it has been made.
    pub(super) fn queue_for(&mut self, node: &str) -> Option<u32> {
        self.queues.look_up(Target { node, queue: HISTORY }).ok()
    }

    pub(super) fn inbox(&mut self, lane: usize) -> Option<u32> {
        self.queues.tables.history.map(|queue| queue * LANES_PER_QUEUE + lane as u32)
    }

    /// The position after all that the inbox has been given, committed or not.
    pub fn end(&mut self) -> Position {
        Position([WRITTEN, ARRIVED].map(|lane| {
            let lane = self.inbox(lane).and_then(|lane| self.queues.store.lane(lane));
            lane.filter(|lane| lane.tail > 1).map_or(0, |lane| lane.tail)
        }))
    }

    /// Stages a message. If that succeeds, there is room for two of history's records too.
    pub(super) fn add(&mut self, addition: &Addition) -> Result<(), Error> {
        let Addition { to, lane, head, payload, sequence, queued_at } = *addition;
        let target = Target { node: to, queue: HISTORY };
        let mut id = self.links.lane_for(target, lane, self.queues)?;
        if target.is_local() {
            id = id - id % LANES_PER_QUEUE + lane;
        }
        // The file that is kept for incoming messages takes a note, or a queue's only message.
        // Otherwise a store that pending samples had filled could never begin to send them.
        let is_first =
            !target.is_local() && self.queues.contents(id / LANES_PER_QUEUE).messages == 0;
        let mut way = self.links.way(id, self.queues);
        if crate::full::FULL {
            way.within_node = !target.is_local() || !head.has_samples();
        }
        let (mut buffer, arrived) = ([0; HEAD_BYTES_MAX], queued_at.unwrap_or(self.queues.now));
        let (body, spare) = ([head.encode(&mut buffer), payload], is_first || !head.has_samples());
        let envelope = self.queues.history_envelope(to, arrived);
        self.queues.enqueue_history(id, &envelope, body, sequence, &way, spare)?;
        self.links.nudge(id);
        Ok(())
    }

    /// The first committed message of a lane from this number on that is whole, loaded.
    pub(super) fn next(&mut self, lane: Option<u32>, from: u64) -> Result<Option<Place>, Error> {
        let Some(lane) = lane else { return Ok(None) };
        while let Some(place) = self.queues.store.find(lane, from)? {
            if self.queues.store.load(&place)? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    /// The envelope of a message that was just loaded.
    pub(super) fn glance(&self, place: &Place) -> Result<Glance, Error> {
        Glance::decode(self.queues.store.envelope(place))
    }

    /// Reads as much of a loaded message as fits. Returns its head, if that is sound, and its
    /// payload, if all of that is there.
    pub(super) fn read<'b>(
        &mut self,
        place: &Place,
        buffer: &'b mut [u8],
    ) -> Result<(Option<Head<'b>>, Option<&'b [u8]>), Error> {
        let whole = place.footprint.body_bytes as usize;
        let length = whole.min(buffer.len());
        self.queues.store.read_body(place, 0, &mut buffer[..length])?;
        let mut bytes = &buffer[..length];
        let head = Head::take(&mut bytes).ok();
        Ok((head, Some(bytes).filter(|_| length == whole)))
    }

    /// The next message for the database. Of the two lanes, it is the one that came first.
    pub fn next_entry(&mut self, position: &mut Position) -> Result<Option<Delivery>, Error> {
        self.queues.await_short_transactions()?;
        let mut first = None;
        for lane in [ARRIVED, WRITTEN] {
            let id = self.inbox(lane);
            if let Some(place) = self.next(id, position.0[lane])? {
                let glance = self.glance(&place)?;
                if first.is_none_or(|(_, _, it): (_, _, Glance)| glance.arrived <= it.arrived) {
                    first = Some((lane, place, glance));
                }
            } else if !self.queues.store.has_staged() {
                position.0[lane] = self.end().0[lane];
            }
        }
        let Some((lane, place, glance)) = first else { return Ok(None) };
        position.0[lane] = place.label().number + 1;
        Ok(Some(self.queues.delivery(&place, &glance, None, false)))
    }
}

impl History<'_> {
    pub fn follow(&mut self, position: Position, below: &mut Below) -> Result<(), Error> {
        below.reserve()?;
        let position = position.min(below.end());
        self.stage(below, &Record::Followed(position.0))
    }

    /// Removes messages that all have passed, and says whether there were any. With neither a
    /// database nor a destination they stay, since they are nowhere else.
    pub(super) fn trim(&mut self, below: &mut Below) -> Result<bool, Error> {
        let is_skipping = self.must_skip_database(below);
        let is_followed = self.has_database && !is_skipping;
        let cursors = self.destinations.iter().map(|row| Position(row.progress.position));
        let passed = cursors.chain(is_followed.then_some(self.followed)).reduce(Position::min);
        let (Some(passed), mut removed) = (passed.filter(|_| self.untrimmed), 0) else {
            return Ok(false);
        };
        for lane in [WRITTEN, ARRIVED] {
            let has_notes = FULL && lane == ARRIVED;
            while let Some(id) = below.inbox(lane)
                && let from = if has_notes { self.kept.end } else { 0 }
                && let Some(place) = below.queues.store.find(id, from)?
                && place.label().number < passed.0[lane]
            {
                if has_notes && !is_followed && self.keeps(&place, below)? {
                    continue;
                }
                if is_skipping && place.label().number >= self.followed.0[lane] {
                    self.skip_database(&place, below)?;
                } else {
                    below.queues.depart(&place, Outcome::Received)?;
                }
                removed += 1;
                if removed == 16 * MESSAGES_PER_STEP {
                    return Ok(true);
                }
            }
        }
        self.untrimmed = false;
        Ok(removed > 0)
    }
}
