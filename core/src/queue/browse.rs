//! Looking through a queue without taking from it, and then taking what was found.

use serde::{Deserialize, Serialize};

use super::envelope::Glance;
use super::lease::Demand;
use super::{Consumer, Delivery, Queues};
use crate::Error;
use crate::store::{LANES_PER_QUEUE, Place};

/// A position in a queue. The default is its start.
///
/// It stays good whatever is added or removed, and a message that comes later is still ahead of
/// it, even at a higher priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor([u64; LANES_PER_QUEUE as usize]);

impl Cursor {
    /// Whether a message of its queue lies behind it.
    pub fn has_passed(&self, message: &Delivery) -> bool {
        let label = message.place.label();
        label.number < self.0[(label.lane % LANES_PER_QUEUE) as usize]
    }
}

impl Queues<'_> {
    pub fn end_of(&self, queue: u32) -> Cursor {
        let mut end = Cursor::default();
        for lane in self.store.lanes_of(queue) {
            end.0[(lane.id % LANES_PER_QUEUE) as usize] = lane.tail;
        }
        end
    }

    pub fn browse(&mut self, queue: u32, cursor: &mut Cursor) -> Result<Option<Delivery>, Error> {
        self.await_moves(queue)?;
        let found = self.first_of(queue, |queues, lane| {
            queues.next_unexpired(lane, &mut cursor.0[(lane % LANES_PER_QUEUE) as usize])
        })?;
        let Some((place, glance)) = found else { return Ok(None) };
        let label = place.label();
        cursor.0[(label.lane % LANES_PER_QUEUE) as usize] = label.number + 1;
        let available = !self.is_out(label) && !self.is_waiting(label);
        Ok(Some(self.delivery(&place, &glance, None, available)))
    }

    /// Like [`Queues::browse`], but it changes nothing and passes over only what is damaged.
    pub fn next_sound(
        &mut self,
        queue: u32,
        cursor: &mut Cursor,
    ) -> Result<Option<Delivery>, Error> {
        for (offset, from) in cursor.0.iter_mut().enumerate().rev() {
            while let Some(place) =
                self.store.find(queue * LANES_PER_QUEUE + offset as u32, *from)?
            {
                *from = place.label().number + 1;
                if self.store.check(&place)? {
                    let glance = Glance::decode(self.store.envelope(&place))?;
                    return Ok(Some(self.delivery(&place, &glance, None, true)));
                }
            }
        }
        Ok(None)
    }

    fn next_unexpired(
        &mut self,
        lane: u32,
        from: &mut u64,
    ) -> Result<Option<(Place, Glance)>, Error> {
        while let Some(place) = self.store.find(lane, *from)? {
            if self.store.load(&place)? {
                let glance = Glance::decode(self.store.envelope(&place))?;
                if !self.deadline_of(&place, &glance).is_due(self.now) || self.is_out(place.label())
                {
                    return Ok(Some((place, glance)));
                }
            }
            *from = place.label().number + 1;
            self.budget.spend()?;
        }
        Ok(None)
    }

    /// The message as it is now, loaded, if it is still there and nobody has it.
    pub(super) fn find_free(&mut self, seen: &Delivery) -> Result<Option<(Place, Glance)>, Error> {
        let label = seen.place.label();
        self.await_moves(label.lane / LANES_PER_QUEUE)?;
        let Some(place) = self.store.find_exact(label)? else { return Ok(None) };
        if self.is_out(label) || !self.store.load(&place)? {
            return Ok(None);
        }
        let glance = Glance::decode(self.store.envelope(&place))?;
        let is_due = self.deadline_of(&place, &glance).is_due(self.now);
        Ok((glance.id == seen.id() && !is_due).then_some((place, glance)))
    }

    pub fn claim(
        &mut self,
        seen: &Delivery,
        consumer: Consumer,
        lease_ms: Option<u64>,
        demand: Demand,
    ) -> Result<Option<Delivery>, Error> {
        let label = seen.place.label();
        if self.queue_of(label.lane)?.is_outgoing() {
            return Err(Error::WrongQueue);
        }
        let Some((place, glance)) = self.find_free(seen)?.filter(|_| !self.is_waiting(label))
        else {
            return Ok(None);
        };
        self.lease(&place, &glance, consumer, lease_ms, demand)
    }
}
