//! Moving messages from staging lanes to their queues: a committed transaction's sends, and notices.

use core::ops::Range;

use super::departure::Outcome;
use super::quota::{Mode, Usage};
use super::transaction::MESSAGES_PER_STEP;
use super::{Envelope, NOTICE_LANE, Priority, Queues, Reason, Target, Way};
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
        if !self.full.stuck_until.fire(self.now) && self.is_stuck() {
            return Ok(false);
        }
        let has_notices = self.store.lane(NOTICE_LANE).is_some_and(|lane| lane.messages > 0);
        let result = match self.finish_transaction(router) {
            Ok(false) if has_notices => {
                self.sort_lane(NOTICE_LANE, 0..u64::MAX, false, router).map(|_| true)
            }
            result => result,
        };
        match result {
            Err(Error::Busy) => Ok(self.store.has_staged()),
            Err(Error::Storage) | Ok(_) => result,
            Err(_) => {
                self.full.stuck_until = Deadline::at(self.now + STUCK_MS);
                self.arrivals += 1;
                Ok(true)
            }
        }
    }

    /// Sends on the messages whose numbers are `kept`, and throws the others away. Says whether
    /// the lane is then empty.
    pub(super) fn sort_lane(
        &mut self,
        lane: u32,
        kept: Range<u64>,
        pledged: bool,
        router: &mut dyn Router,
    ) -> Result<bool, Error> {
        let mut buffer = [0; ENVELOPE_BYTES_MAX];
        for _ in 0..MESSAGES_PER_STEP {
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
                self.send_on(&place, &envelope, router)?;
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
                let place =
                    self.store.relabel(place, Fate::Delivered, lane, 0, envelope.deadline())?;
                return self.admitted(&place, &plan);
            }
            Err(Error::UnknownQueue | Error::WrongQueue) => Reason::UnknownQueue,
            Err(Error::TooLarge) => Reason::TooLarge,
            Err(Error::QueueFull | Error::PeerFull | Error::NodeFull) => Reason::Quota,
            Err(error) => return Err(error),
        };
        self.depart(place, Outcome::Dead(reason))
    }
}
