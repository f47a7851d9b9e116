//! Messages that have left their queue for a consumer that may not have read them.
//!
//! A consumer that sends no acknowledgements has a pair of staging lanes, one for express messages.
//! A message is relabelled into those as it is acknowledged, so it counts against no quota and holds
//! no lease. It stays until the host confirms that it was read. What a lane still has once nobody
//! has it open, as after a restart, becomes dead letters.

use super::budget::MESSAGES_PER_STEP;
use super::departure::Outcome;
use super::{Delivery, Priority, Queues, Reason};
use crate::deadline::Deadline;
use crate::store::{
    ENVELOPE_BYTES_MAX, EXPRESS_LANE, Fate, Heading, JOURNAL_LANE, LANES_PER_QUEUE, Place,
    STAGING_LANE,
};
use crate::{Error, Limit};

/// Far beyond the staging lanes of transactions.
const FIRST_LANE: u32 = STAGING_LANE | 1 << 29;
const SLOTS: u32 = 8192;

/// One consumer's messages that are acknowledged and may be unread. It must be closed.
#[derive(Debug)]
#[must_use]
pub struct Unconfirmed {
    slot: u32,
}

/// A place in the order in which messages became [`Unconfirmed`].
#[derive(Clone, Copy, Debug)]
pub struct UnconfirmedPosition([u64; 2]);

/// Which slots are open. A mount starts with none.
pub(super) struct Slots {
    open: [u32; (SLOTS / u32::BITS) as usize],
    /// A slot that is not open may have messages.
    any_abandoned: bool,
}

impl Default for Slots {
    fn default() -> Self {
        Self { open: [0; _], any_abandoned: true }
    }
}

impl Slots {
    fn is_open(&self, slot: u32) -> bool {
        let word = self.open.get((slot / u32::BITS) as usize);
        word.is_some_and(|word| word >> (slot % u32::BITS) & 1 != 0)
    }

    fn toggle(&mut self, slot: u32) {
        self.open[(slot / u32::BITS) as usize] ^= 1 << (slot % u32::BITS);
    }
}

pub(crate) fn is_unconfirmed_lane(lane: u32) -> bool {
    (FIRST_LANE..JOURNAL_LANE).contains(&lane)
}

fn lanes_of(slot: u32) -> [u32; 2] {
    [0, EXPRESS_LANE].map(|offset| FIRST_LANE + slot * LANES_PER_QUEUE + offset)
}

#[cfg_attr(not(feature = "full"), expect(dead_code, reason = "only `full` offers these"))]
impl Queues<'_> {
    pub fn open_unconfirmed(&mut self) -> Result<Unconfirmed, Error> {
        let is_empty = |lane| self.store.lane(lane).is_none_or(|it| it.messages == 0);
        let is_free = |slot: &u32| {
            !self.full.unconfirmed.is_open(*slot) && lanes_of(*slot).into_iter().all(is_empty)
        };
        let slot = (0..SLOTS).find(is_free).ok_or(Error::Limit(Limit::Lanes))?;
        self.full.unconfirmed.toggle(slot);
        Ok(Unconfirmed { slot })
    }

    pub fn open_unconfirmed_count(&self) -> usize {
        self.full.unconfirmed.open.iter().map(|word| word.count_ones() as usize).sum()
    }

    pub fn acknowledge_unconfirmed(
        &mut self,
        unconfirmed: &Unconfirmed,
        delivery: &Delivery,
    ) -> Result<(), Error> {
        let label = delivery.place.label();
        let Some((slot, _)) = self.lease_of(&delivery.receipt()) else { return Ok(()) };
        let place = match self.store.is_current(&delivery.place.footprint) {
            true => Some(delivery.place).filter(|_| self.store.is_live(label)),
            false => self.store.find_exact(label)?,
        };
        if let Some(place) = place {
            let lane = lanes_of(unconfirmed.slot)[usize::from(delivery.is_express())];
            self.store.open_lane(lane)?;
            match label.lane & JOURNAL_LANE {
                0 => self.depart(&place, Outcome::Unconfirmed(lane))?,
                _ => self.copy_from_journal(&place, lane)?,
            }
        }
        self.leases.end(slot);
        Ok(())
    }

    /// A journal has files of its own, so its messages cannot be relabelled.
    fn copy_from_journal(&mut self, place: &Place, lane: u32) -> Result<(), Error> {
        if !self.store.load(place)? {
            return Ok(());
        }
        let mut buffer = [0; ENVELOPE_BYTES_MAX];
        let heading = Heading {
            lane,
            note: Reason::PossiblyUnread.note(Priority::of(place)),
            envelope: self.copy_envelope(place, &mut buffer)?,
            deadline: Deadline::NEVER,
            outgoing: false,
        };
        self.reserve_for_several()?;
        self.store.reserve_removal(&place.footprint, 0)?;
        self.store.copy(&heading, place)?;
        self.remove(&place.footprint, Fate::Delivered)
    }

    pub fn unconfirmed_end(&self, unconfirmed: &Unconfirmed) -> UnconfirmedPosition {
        let tail = |lane| self.store.lane(lane).map_or(0, |it| it.tail);
        UnconfirmedPosition(lanes_of(unconfirmed.slot).map(tail))
    }

    pub fn confirm_before(
        &mut self,
        unconfirmed: &Unconfirmed,
        end: UnconfirmedPosition,
    ) -> Result<(), Error> {
        for (lane, end) in lanes_of(unconfirmed.slot).into_iter().zip(end.0) {
            while let Some(place) = self.store.find_staged(lane, 0)?
                && place.label().number < end
            {
                self.store.remove(&place.footprint, Fate::Delivered)?;
            }
        }
        Ok(())
    }

    pub fn confirm_all(&mut self, unconfirmed: &Unconfirmed) -> Result<(), Error> {
        // The lanes stay, since files may still bear their old numbers.
        self.store.clear(lanes_of(unconfirmed.slot)[0] / LANES_PER_QUEUE, false)
    }

    pub fn close_unconfirmed(&mut self, unconfirmed: Unconfirmed) {
        self.full.unconfirmed.toggle(unconfirmed.slot);
        self.full.unconfirmed.any_abandoned = true;
    }
}

impl Queues<'_> {
    /// Makes dead letters of some abandoned messages, and says whether there was anything to do.
    pub(super) fn dead_letter_unconfirmed(&mut self) -> Result<bool, Error> {
        if !self.full.unconfirmed.any_abandoned {
            return Ok(false);
        }
        let lanes = self.store.all_lanes().iter();
        let mut kept = lanes.filter(|it| is_unconfirmed_lane(it.id) && it.messages > 0);
        let is_open = |lane| self.full.unconfirmed.is_open((lane - FIRST_LANE) / LANES_PER_QUEUE);
        let Some(lane) = kept.find(|it| !is_open(it.id)).map(|it| it.id) else {
            self.full.unconfirmed.any_abandoned = false;
            return Ok(false);
        };
        for step in 0..MESSAGES_PER_STEP {
            match self.dead_letter_first(lane) {
                Ok(true) => {}
                Ok(false) => {
                    return Ok(step > 0 || self.store.lane(lane).is_some_and(|it| it.messages == 0));
                }
                Err(Error::Storage) => return Err(Error::Storage),
                // Housekeeping makes room, or a full disk is tried again after a while.
                Err(_) => return Ok(self.store.has_staged()),
            }
        }
        Ok(true)
    }

    fn dead_letter_first(&mut self, lane: u32) -> Result<bool, Error> {
        let Some(place) = self.store.find_staged(lane, 0)? else { return Ok(false) };
        let outcome = match Reason::from_note(place.note) {
            // A dead letter goes back as it was. Its sender has been told, as has a journal copy's.
            Some(reason) => Some(Outcome::Dead(reason)),
            None => self.trace_departure(&place, Outcome::Dead(Reason::PossiblyUnread))?,
        };
        outcome.map_or(Ok(()), |outcome| self.depart(&place, outcome)).map(|()| true)
    }
}
