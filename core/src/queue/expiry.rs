//! The sweep that finds expired messages which nobody is reading.
//!
//! Lifetimes run on the node's [`Timeline`](crate::time::Timeline). A message that is leased, or
//! that a peer may already have, is left until that is settled.

use super::departure::Outcome;
use super::envelope::Glance;
use super::{Queues, is_ordinary_lane};
use crate::Error;
use crate::deadline::Deadline;
use crate::store::{Label, Place, Walk};

/// A file is swept at most this often, however many of its messages are about to expire.
const SWEEP_INTERVAL_MS: u64 = 1000;
/// How soon to look again at an expired message that could not be moved.
const HELD_INTERVAL_MS: u64 = 10_000;
const MESSAGES_PER_STEP: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Sweep {
    walk: Walk,
    /// When the file will next need sweeping, going by the messages passed so far.
    next: Deadline,
}

impl Queues<'_> {
    pub(super) fn deadline_of(&self, place: &Place, glance: &Glance) -> Deadline {
        let (label, deadline) = (place.label(), glance.deadline(&self.tables.timeline));
        if !deadline.is_set() || !is_ordinary_lane(label.lane) {
            return Deadline::NEVER;
        }
        let stale = self.store.lane(label.lane).is_some_and(|lane| label.number < lane.stale_below);
        if stale { Deadline::at(0) } else { deadline }
    }

    pub(super) fn sweep(&mut self) -> Result<bool, Error> {
        let due =
            || self.store.due_file(self.now).map(|walk| Sweep { walk, next: Deadline::NEVER });
        let Some(mut sweep) = self.sweep.take().or_else(due) else { return Ok(false) };
        for step in 0..MESSAGES_PER_STEP {
            let before = sweep;
            let Some(place) = self.store.next_live(&mut sweep.walk)? else {
                self.store.swept(
                    &sweep.walk,
                    sweep.next,
                    Deadline::at(self.now + SWEEP_INTERVAL_MS),
                );
                return Ok(true);
            };
            match self.expire(&place) {
                Ok(next) => sweep.next.tighten(next),
                Err(Error::StoreFull) => {
                    sweep.next.tighten(Deadline::at(self.now + HELD_INTERVAL_MS))
                }
                Err(Error::Busy) => {
                    self.sweep = Some(before);
                    return Ok(step > 0 || self.store.has_staged());
                }
                Err(error) => return Err(error),
            }
        }
        self.sweep = Some(sweep);
        Ok(true)
    }

    /// Expires the message if it is time, and otherwise says when to look at it again.
    fn expire(&mut self, place: &Place) -> Result<Deadline, Error> {
        if !self.store.load(place)? {
            return Ok(Deadline::NEVER);
        }
        let glance = Glance::decode(self.store.envelope(place))?;
        let deadline = self.deadline_of(place, &glance);
        if !deadline.is_due(self.now) {
            // A clock that is in doubt may have put the deadline off, and may yet be corrected.
            let doubt = self.tables.timeline.doubt_ends();
            let next = if deadline.is_set() { deadline.min(doubt) } else { deadline };
            Ok(next.max(Deadline::at(self.now + SWEEP_INTERVAL_MS)))
        } else if self.is_out(place.label()) {
            Ok(Deadline::at(self.now + HELD_INTERVAL_MS))
        } else {
            self.expire_before(place.label())?;
            self.depart(place, Outcome::Dead(glance.expiry())).map(|()| Deadline::NEVER)
        }
    }

    /// Expires what is due at the front of the message's lane. Files are swept one by one, and the
    /// dead letters must be in the order of their queue.
    fn expire_before(&mut self, label: Label) -> Result<(), Error> {
        while self.store.lane(label.lane).is_some_and(|lane| lane.floor < label.number)
            && let Some(first) = self.store.find(label.lane, 0)?
            && first.label() < label
            && self.store.load(&first)?
        {
            let glance = Glance::decode(self.store.envelope(&first))?;
            if !self.deadline_of(&first, &glance).is_due(self.now) || self.is_out(first.label()) {
                break;
            }
            self.budget.spend()?;
            self.depart(&first, Outcome::Dead(glance.expiry()))?;
        }
        Ok(())
    }
}
