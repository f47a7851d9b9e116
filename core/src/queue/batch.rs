//! Receiving and acknowledging many messages in one step.
//!
//! Each does exactly what that many single calls would, and stops short of any message for which
//! those would do something more.

use super::{Consumer, Delivery, Demand, Envelope, Lease, Properties, Queues, Receipt};
use crate::Error;
use crate::deadline::Deadline;
use crate::store::{Fate, LANES_PER_QUEUE, Label, PRIORITIES};

impl Queues<'_> {
    /// Whether the queue's next message is the one after `label`, if that is there and free.
    fn is_next_after(&self, label: Label) -> bool {
        self.store.lanes_of(label.lane / LANES_PER_QUEUE).iter().all(|lane| {
            match lane.id == label.lane {
                true => lane.offered == label.number + 1,
                false if lane.id % PRIORITIES < label.lane % PRIORITIES => true,
                false => lane.offered.max(lane.floor) >= lane.tail,
            }
        })
    }

    pub fn receive_after(
        &mut self,
        last: &Delivery,
        (consumer, lease_ms): (Consumer, Option<u64>),
        most: u32,
        mut take: impl FnMut(&Delivery, &Properties, &[u8]) -> bool,
    ) -> Result<u32, Error> {
        let (mut label, mut count) = (last.place.label(), 0);
        self.await_moves(label.lane / LANES_PER_QUEUE)?;
        let is_ours =
            self.lease_of(&last.receipt()).is_some_and(|it| it.1.consumer == Some(consumer));
        let stretch = self.store.stretch_after(&last.place, most)?;
        let Some(mut stretch) =
            stretch.filter(|_| is_ours && self.is_next_after(label) && !self.is_suspect(label))
        else {
            return Ok(0);
        };
        let (until, mut goes_on) = (Deadline::after(self.now, lease_ms), true);
        let reach = self.durable_reach(label.lane);
        while goes_on && self.store.read_ahead(&mut stretch)? {
            while goes_on && let Some((place, payload)) = self.store.next_in(&mut stretch) {
                goes_on = false;
                let (envelope, body) = payload.split_at(place.envelope_bytes.into());
                let Ok(envelope) = Envelope::decode(envelope) else { break };
                let (glance, next) = (envelope.glance(), place.label());
                if next.number >= reach
                    || self.is_out(next)
                    || self.is_suspect(next)
                    || self.is_waiting(next)
                    || self.must_hold_back(next)
                    || self.deadline_of(&place, &glance).is_due(self.now)
                {
                    break;
                }
                let lease = Lease::new(consumer, &place, glance.id, until, Demand::Prefetched);
                let Ok(slot) = self.leases.grant(lease) else { break };
                let delivery = self.delivery(&place, &glance, Some(slot as u32), true);
                goes_on = take(&delivery, &self.properties_of(next, &envelope), body);
                (label, count) = (next, count + 1);
            }
            self.handed_out(label)?;
        }
        Ok(count)
    }

    pub fn acknowledge_first(&mut self, receipts: &[Receipt]) -> Result<usize, Error> {
        let Some(first) = receipts.first() else { return Ok(0) };
        self.note_lease_ended(first);
        let mut count = 0;
        if !self.leaves_traces(first.label.lane) {
            let (leases, attempts) = (&self.leases, &self.tables.full.attempts);
            let footprints = receipts.iter().map_while(|receipt| {
                let lease = leases.of(receipt).filter(|_| attempts.of(receipt.label).is_none());
                lease.map(|lease| lease.footprint)
            });
            count = self.store.remove_stretch(footprints, Fate::Delivered)?;
        }
        receipts[..count].iter().for_each(|receipt| self.leases.end(receipt.slot as usize));
        if count > 0 { Ok(count) } else { self.acknowledge(first).map(|()| 1) }
    }
}
