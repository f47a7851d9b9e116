//! Looking through a queue without taking from it, and then taking or moving what was found.

use serde::{Deserialize, Serialize};

use super::envelope::{Extras, Glance, request};
use super::quota::Mode;
use super::sorting::Router;
use super::{Consumer, Delivery, Envelope, Queues, Quota, Target, is_ordinary_lane};
use crate::Error;
use crate::store::{
    ENVELOPE_BYTES_MAX, EXPRESS_LANE, Fate, JOURNAL_LANE, LANES_PER_QUEUE, Place, is_express,
};

/// A position in a queue. The default is its start.
///
/// It stays good whatever is added or removed, and a message that comes later is still ahead of
/// it, even at a higher priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor([u64; LANES_PER_QUEUE as usize]);

impl Queues<'_> {
    pub fn browse(&mut self, queue: u32, cursor: &mut Cursor) -> Result<Option<Delivery>, Error> {
        self.await_moves()?;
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
        }
        Ok(None)
    }

    /// The message as it is now, loaded, if it is still there and nobody has it.
    fn find_free(&mut self, seen: &Delivery) -> Result<Option<(Place, Glance)>, Error> {
        self.await_moves()?;
        let label = seen.place.label();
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
    ) -> Result<Option<Delivery>, Error> {
        let label = seen.place.label();
        if self.queue_of(label.lane)?.is_outgoing() {
            return Err(Error::WrongQueue);
        }
        let Some((place, glance)) = self.find_free(seen)?.filter(|_| !self.is_waiting(label))
        else {
            return Ok(None);
        };
        self.lease(&place, &glance, consumer, lease_ms).map(Some)
    }

    /// Moves a message to `to`, or to where it was first sent, and says whether it was free to go.
    /// It is copied, because its envelope changes.
    pub fn transfer(
        &mut self,
        seen: &Delivery,
        to: Option<Target>,
        router: &mut dyn Router,
    ) -> Result<bool, Error> {
        let Some((place, _)) = self.find_free(seen)? else { return Ok(false) };
        let (mut old, mut new, from) =
            ([0; ENVELOPE_BYTES_MAX], [0; ENVELOPE_BYTES_MAX], place.label().lane);
        let old = Envelope::decode(self.copy_envelope(&place, &mut old)?)?;
        let Target { node, queue } = to.unwrap_or(old.target());
        let lifetime = old.deadline().remaining(self.now);
        let mut envelope = Envelope { arrived: self.now, lifetime, hops: 0, node, queue, ..old };
        if !is_ordinary_lane(from) {
            // Its time is up or long past, and somebody wants it delivered all the same.
            envelope.lifetime = None;
            let journalled = if from & JOURNAL_LANE != 0 { request::JOURNAL } else { 0 };
            envelope.extras = old.extras.map(|it| Extras {
                reprieve: 0,
                requests: it.requests & !journalled,
                ..it
            });
        }
        envelope.grant_reprieve();

        let offset =
            u32::from(seen.priority().level()) | if is_express(from) { EXPRESS_LANE } else { 0 };
        let lane = router.lane_for(envelope.target(), offset, self)?;
        if lane / LANES_PER_QUEUE == from / LANES_PER_QUEUE {
            return Err(Error::WrongQueue);
        }
        let (bytes, mut way) = (place.footprint.body_bytes as usize, router.way(lane, self));
        way.within_node = is_ordinary_lane(from);
        if way.peer == router.way(from, self).peer {
            way.quota = Quota::default();
        }
        let plan = self.admit(lane, bytes, &way, envelope.requests(), Mode::Move)?;
        self.reserve_for_several()?;
        self.store.reserve_removal(&place.footprint, 0)?;
        let copy = self.store.copy(&envelope.heading(lane, &mut new)?, &place)?;
        self.remove(&place.footprint, Fate::Delivered)?;
        self.admitted(&copy, &plan).map(|()| true)
    }
}
