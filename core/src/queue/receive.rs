//! Handing messages to consumers, and taking their answers.

use super::{Envelope, Lease, MessageId, Priority, Properties, Queues, Reason};
use crate::Error;
use crate::deadline::Deadline;
use crate::store::{Label, Place, Store};

/// Whoever holds a lease. The host numbers its consumers as it likes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Consumer(pub u32);

/// Names a received message, to acknowledge or release it.
///
/// It stays good for acknowledging after its lease has ended, and after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    label: Label,
    id: MessageId,
    slot: u32,
}

impl Receipt {
    /// The size of [`to_bytes`](Self::to_bytes).
    pub const BYTES: usize = 32;

    /// A form that a host can give to a remote consumer.
    #[inline]
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let Self { label, id, slot } = self;
        let words =
            [label.number, id.epoch, id.serial, u64::from(label.lane) << 32 | u64::from(slot)];
        let mut bytes = [0; Self::BYTES];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    /// The reverse of [`to_bytes`](Self::to_bytes). Other bytes give a receipt for no message.
    #[inline]
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let word = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
        let label = Label { lane: (word(3) >> 32) as u32, number: word(0) };
        Self { label, id: MessageId { epoch: word(1), serial: word(2) }, slot: word(3) as u32 }
    }

    /// The id of its message.
    pub fn id(&self) -> MessageId {
        self.id
    }
}

/// A message under lease. Its body has passed its checksum.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    receipt: Receipt,
    place: Place,
}

impl Delivery {
    /// What to acknowledge or release it with.
    pub fn receipt(&self) -> Receipt {
        self.receipt
    }

    /// Its id, which is the same each time it is delivered.
    pub fn id(&self) -> MessageId {
        self.receipt.id
    }

    /// The size of its body.
    pub fn body_bytes(&self) -> u32 {
        self.place.footprint.body_bytes
    }

    /// Its priority.
    pub fn priority(&self) -> Priority {
        Reason::from_note(self.place.note)
            .map_or(Priority::of_lane(self.receipt.label.lane), |(_, priority)| priority)
    }

    /// Why it is a dead letter, if it is one.
    pub fn reason(&self) -> Option<Reason> {
        Reason::from_note(self.place.note).map(|(reason, _)| reason)
    }
}

impl Queues<'_> {
    pub fn receive(
        &mut self,
        queue: u32,
        consumer: Consumer,
        lease_ms: Option<u64>,
    ) -> Result<Option<Delivery>, Error> {
        for at in (0..self.store.lanes_of(queue).len()).rev() {
            let lane = self.store.lanes_of(queue)[at].id;
            let Some((place, id)) = self.next_available(lane)? else { continue };
            if self.dead_letters_staged {
                return Err(Error::Busy);
            }
            let until = Deadline::after(self.now, lease_ms);
            let slot = self.leases.grant(Lease {
                consumer: Some(consumer),
                footprint: place.footprint,
                id,
                until,
                next_free: 0,
            })?;
            self.handed_out(place.label())?;
            return Ok(Some(Delivery {
                receipt: Receipt { label: place.label(), id, slot: slot as u32 },
                place,
            }));
        }
        Ok(None)
    }

    /// The lane's first message that is not out with anyone, loaded. Those that have expired or
    /// are damaged are disposed of on the way.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn next_available(&mut self, lane: u32) -> Result<Option<(Place, MessageId)>, Error> {
        loop {
            let from = self.store.lane(lane).map_or(0, |lane| lane.offered);
            let Some(place) = self.store.find(lane, from)? else { return Ok(None) };
            if self.is_out(place.label()) {
                self.handed_out(place.label())?;
            } else if self.store.load(&place)? {
                let (id, deadline) = Envelope::peek(self.store.envelope(&place))?;
                if !self.deadline_of(&place, deadline).is_due(self.now) {
                    return Ok(Some((place, id)));
                }
                self.dead_letter(&place, Reason::Expired)?;
            }
        }
    }

    /// Moves the lane's reader past a message.
    pub fn handed_out(&mut self, label: Label) -> Result<(), Error> {
        let lane = self.store.open_lane(label.lane)?;
        lane.offered = label.number + 1;
        lane.untouched = lane.untouched.max(lane.offered);
        Ok(())
    }

    /// Whether a consumer has the message, or a peer may.
    pub(super) fn is_out(&self, label: Label) -> bool {
        self.store.lane(label.lane).is_some_and(|lane| label.number < lane.untouched)
            && (self.queue_of(label.lane).is_ok_and(|queue| queue.is_outgoing())
                || self.leases.slot_of(label).is_some())
    }

    /// Where a delivered message is now. `moved` is room for that, if compaction has moved it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn locate<'p>(
        &mut self,
        delivery: &'p Delivery,
        moved: &'p mut Option<Place>,
    ) -> Result<&'p Place, Error> {
        if self.store.is_current(&delivery.place.footprint) {
            return Ok(&delivery.place);
        }
        let place =
            moved.insert(self.store.find_exact(delivery.receipt.label)?.ok_or(Error::Gone)?);
        if self.store.load(place)? { Ok(place) } else { Err(Error::Gone) }
    }

    pub fn read_body(
        &mut self,
        delivery: &Delivery,
        offset: u32,
        into: &mut [u8],
    ) -> Result<usize, Error> {
        let length = into.len().min(delivery.body_bytes().saturating_sub(offset) as usize);
        if length > 0 {
            let mut moved = None;
            let place = self.locate(delivery, &mut moved)?;
            self.store.read_body(place, offset, &mut into[..length])?;
        }
        Ok(length)
    }

    pub fn properties(&mut self, delivery: &Delivery) -> Result<Properties<'_>, Error> {
        let mut moved = None;
        let place = self.locate(delivery, &mut moved)?;
        if !self.store.is_live(place.label()) || !self.store.load(place)? {
            return Err(Error::Gone);
        }
        let Envelope { origin, node, queue, sent, .. } =
            Envelope::decode(self.store.envelope(place))?;
        let [origin, node] = [origin, node]
            .map(|name| if name.is_empty() { self.tables.name.as_str() } else { name });
        Ok(Properties { origin, node, queue, sent_ms: sent })
    }

    /// The slot of the lease that `receipt` was given for, or of a later one in the same slot.
    fn lease_of(&self, receipt: &Receipt) -> Option<(usize, &Lease)> {
        let lease = self.leases.get(receipt.slot as usize)?;
        ((lease.label(), lease.id) == (receipt.label, receipt.id))
            .then_some((receipt.slot as usize, lease))
    }

    pub fn acknowledge(&mut self, receipt: &Receipt) -> Result<(), Error> {
        if let Some((slot, &Lease { footprint, .. })) = self.lease_of(receipt)
            && self.store.is_current(&footprint)
        {
            if self.store.is_live(receipt.label) {
                self.store.remove(&footprint)?;
            }
            self.leases.end(slot);
            return Ok(());
        }
        if self.queue_of(receipt.label.lane).is_ok_and(|queue| !queue.is_outgoing())
            && let Some(place) = self.store.find_exact(receipt.label)?
            && self.store.load(&place)?
        {
            // After a restore from a backup, another message may have been given that label.
            if Envelope::peek(self.store.envelope(&place))?.0 != receipt.id {
                return Ok(());
            }
            self.store.remove(&place.footprint)?;
        }
        if let Some(slot) = self.leases.slot_of(receipt.label) {
            self.leases.end(slot);
        }
        Ok(())
    }

    pub fn release(&mut self, consumer: Consumer, receipt: &Receipt) {
        if let Some((slot, _)) =
            self.lease_of(receipt).filter(|(_, lease)| lease.consumer == Some(consumer))
        {
            self.leases.end(slot);
            offer_again(&mut self.store, &mut self.arrivals, receipt.label);
        }
    }

    pub fn release_all(&mut self, consumer: Consumer) {
        self.release_where(|lease| lease.consumer == Some(consumer));
    }

    pub(super) fn expire_leases(&mut self) -> bool {
        let (now, due) = (self.now, self.leases.deadline.is_due(self.now));
        if due {
            self.release_where(|lease| lease.until.is_due(now));
        }
        due
    }

    fn release_where(&mut self, chosen: impl Fn(&Lease) -> bool) {
        let Self { leases, store, arrivals, .. } = self;
        leases.end_where(chosen, |label| offer_again(store, arrivals, label));
    }
}

fn offer_again(store: &mut Store, arrivals: &mut u64, label: Label) {
    if let Some(lane) = store.lanes().find_mut(label.lane) {
        lane.offered = lane.offered.min(label.number);
        *arrivals += 1;
    }
}
