//! Moving messages from staging lanes to their queues: a committed transaction's sends, and notices.

use core::ops::Range;

use super::budget::MESSAGES_PER_STEP;
use super::departure::Outcome;
use super::quota::{Mode, Usage};
use super::{Envelope, FullState, NOTICE_LANE, Priority, Queues, Reason, Target, Way};
use crate::Error;
use crate::deadline::Deadline;
use crate::full::Full;
use crate::store::{ENVELOPE_BYTES_MAX, Fate, Place};

/// How soon to try again when the store or a table had no room.
const STUCK_MS: u64 = 1000;

/// What the link layer does for a message that the queue layer sends on.
pub(crate) trait Router {
    /// The lane that is `offset` from the first of the local or outgoing queue for `target`.
    fn lane_for(&mut self, target: Target, offset: u32, queues: &mut Queues) -> Result<u32, Error>;

    fn way(&self, lane: u32, queues: &Queues) -> Full<Way>;
}

impl Queues<'_> {
    pub(super) fn is_stuck(&self) -> bool {
        self.full.stuck_until.is_set()
    }

    /// Takes one step, and says whether there was one to take.
    pub(super) fn sort(&mut self, router: &mut dyn Router) -> Result<bool, Error> {
        Ok(self.unless_stuck(
            |full| &mut full.stuck_until,
            |queues| queues.finish_transaction(router),
        )? || self.unless_stuck(
            |full| &mut full.notices_stuck_until,
            |queues| queues.sort_notices(router),
        )?)
    }

    /// Takes a step, unless the last one lately had no room.
    fn unless_stuck(
        &mut self,
        until: fn(&mut FullState) -> &mut Deadline,
        step: impl FnOnce(&mut Self) -> Result<bool, Error>,
    ) -> Result<bool, Error> {
        until(&mut self.full).fire(self.now);
        if until(&mut self.full).is_set() {
            return Ok(false);
        }
        match step(self) {
            Err(Error::Busy) => Ok(self.store.has_staged()),
            result @ (Err(Error::Storage) | Ok(_)) => result,
            Err(_) => {
                *until(&mut self.full) = Deadline::at(self.now + STUCK_MS);
                self.arrivals += 1;
                Ok(true)
            }
        }
    }

    fn sort_notices(&mut self, router: &mut dyn Router) -> Result<bool, Error> {
        if self.store.lane(NOTICE_LANE).is_none_or(|lane| lane.messages == 0) {
            return Ok(false);
        }
        self.sort_lane(NOTICE_LANE, 0..u64::MAX, MESSAGES_PER_STEP, false, false, router)
            .map(|_| true)
    }

    /// Goes through up to `most` messages. Sends on those whose numbers are `kept`, and throws the
    /// others away unless they are `doubted`. Says whether the lane is then empty.
    pub(super) fn sort_lane(
        &mut self,
        lane: u32,
        kept: Range<u64>,
        most: u32,
        pledged: bool,
        doubted: bool,
        router: &mut dyn Router,
    ) -> Result<bool, Error> {
        let mut buffer = [0; ENVELOPE_BYTES_MAX];
        for _ in 0..most {
            let lost = |queues: &Self| queues.store.lane(lane).map(|lane| lane.account().lost);
            let (lost_before, found) = (lost(self), self.store.find_staged(lane, 0)?);
            let sound = found.map(|place| self.store.load(&place)).transpose()?;
            self.full.pledges_unsure |= lost(self) != lost_before;
            let Some(place) = found else { return Ok(true) };
            if sound == Some(false) {
                continue;
            }
            let envelope = Envelope::decode(self.copy_envelope(&place, &mut buffer)?)?;
            if kept.contains(&place.label().number) {
                self.send_on(&place, &envelope, !pledged, router)?;
            } else if doubted {
                self.depart(&place, Outcome::Dead(Reason::Damage))?;
            } else {
                self.remove(&place.footprint, Fate::Dropped)?;
            }
            if pledged
                && let Ok(number) = self.look_up(envelope.target())
                && let Some(queue) = self.tables.queues.find_mut(number)
            {
                queue.full.pledged =
                    queue.full.pledged.less(Usage::one(place.footprint.body_bytes));
            }
        }
        Ok(false)
    }

    fn send_on(
        &mut self,
        place: &Place,
        envelope: &Envelope,
        recovered: bool,
        router: &mut dyn Router,
    ) -> Result<(), Error> {
        let mode = if place.label().lane == NOTICE_LANE { Mode::Take } else { Mode::Redeem };
        let offset = Priority::of(place).level().into();
        let admitted = router.lane_for(envelope.target(), offset, self).and_then(|lane| {
            let (bytes, way) = (place.footprint.body_bytes as usize, router.way(lane, self));
            Ok((lane, self.admit(lane, bytes, &way, envelope.requests(), mode)?))
        });
        let reason = match admitted {
            Ok((lane, plan)) => {
                let deadline = envelope.deadline(&self.tables.timeline);
                let place = self.store.relabel(place, Fate::Delivered, lane, 0, deadline)?;
                let age_unknown = recovered && deadline.is_set() && !self.full.downtime_known;
                if age_unknown && self.queue_of(lane)?.expire_at_restart {
                    self.store.expire_all(lane);
                }
                return self.admitted(&place, &plan);
            }
            Err(Error::UnknownQueue | Error::WrongQueue) => Reason::UnknownQueue,
            Err(Error::TooLarge) => Reason::TooLarge,
            Err(Error::QueueFull | Error::PeerFull | Error::NodeFull) => Reason::Quota,
            Err(Error::Limit(_)) if mode == Mode::Take => Reason::Quota,
            Err(error) => return Err(error),
        };
        self.depart(place, Outcome::Dead(reason))
    }
}
