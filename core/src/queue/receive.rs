//! Handing messages to consumers, and taking their answers.

use super::departure::Outcome;
use super::envelope::{Glance, request};
use super::lease::{Blame, Demand, Leases};
use super::{
    Attributes, Envelope, Lease, MessageId, Priority, Properties, Queues, Reason, is_ordinary_lane,
};
use crate::Error;
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::store::{
    EXPRESS_LANE, Fate, LANES_PER_QUEUE, Label, Lane, PRIORITIES, Place, Store, is_express,
};

/// Whoever holds a lease. The host numbers its consumers as it likes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Consumer(pub u32);

/// Names a received message, to acknowledge or release it.
///
/// It stays good for acknowledging after its lease has ended, and after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(super) label: Label,
    id: MessageId,
    pub(super) slot: u32,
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

    #[cfg(feature = "keys")]
    pub(crate) fn queue(&self) -> u32 {
        self.label.lane / crate::store::LANES_PER_QUEUE
    }

    /// The message's number in its queue, which a restart keeps and a move does not.
    #[doc(hidden)]
    pub fn number(&self) -> u64 {
        self.label.number
    }

    /// The id of its message.
    pub fn id(&self) -> MessageId {
        self.id
    }
}

/// A message that has been received under a lease, or browsed. It has passed its checksum.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    receipt: Receipt,
    pub(super) place: Place,
    attribute_bytes: u32,
    may_be_repeat: bool,
    standing: Full<Standing>,
}

#[derive(Clone, Copy, Debug)]
struct Standing {
    deliveries: u32,
    available: bool,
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
        self.place.footprint.body_bytes - self.attribute_bytes
    }

    /// The size of the buffer that [`Node::attributes`](crate::Node::attributes) needs for it.
    pub fn attribute_bytes(&self) -> u32 {
        self.attribute_bytes
    }

    /// Whether this node holds it as an express message.
    pub fn is_express(&self) -> bool {
        is_express(self.receipt.label.lane)
    }

    /// How many times it has been delivered from this queue, this time included unless it was
    /// browsed. A delivery that a restart of the node cut short is not counted.
    pub fn deliveries(&self) -> u32 {
        if FULL { self.standing.deliveries } else { 1 }
    }

    /// Whether it may have been delivered before, here or before it was moved. After a mount that
    /// did not follow [`Node::stop`](crate::Node::stop), that is also said of up to 2,000 messages
    /// beyond the furthest that a consumer had reached, and without the `full` feature of all.
    pub fn may_be_repeat(&self) -> bool {
        self.may_be_repeat
    }

    /// Whether a browsed message was free: not leased, on its way to a peer, or awaiting a retry.
    pub fn is_available(&self) -> bool {
        !FULL || self.standing.available
    }

    /// Its priority.
    pub fn priority(&self) -> Priority {
        Priority::of(&self.place)
    }

    /// Why it is a dead letter, if it is one.
    pub fn reason(&self) -> Option<Reason> {
        Reason::from_note(self.place.note)
    }
}

impl<'a> Queues<'a> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn receive(
        &mut self,
        queue: u32,
        consumer: Consumer,
        lease_ms: Option<u64>,
        demand: Demand,
    ) -> Result<Option<Delivery>, Error> {
        self.await_transactions(queue)?;
        self.count_failures()?;
        let Some((place, glance)) = self.first_of(
            queue,
            #[inline(always)]
            |queues, lane| queues.next_available(lane),
        )?
        else {
            return Ok(None);
        };
        if self.moves_staged {
            return Err(Error::Busy);
        }
        let delivery = self.lease(&place, &glance, consumer, lease_ms, demand)?;
        if delivery.is_some() {
            self.handed_out(place.label())?;
        }
        Ok(delivery)
    }

    /// Waits until every message of the queue is where it will be after a crash.
    pub(super) fn await_moves(&mut self, queue: u32) -> Result<(), Error> {
        self.await_transactions(queue)?;
        self.count_failures()?;
        if self.moves_staged { Err(Error::Busy) } else { Ok(()) }
    }

    /// Of what `next` finds in each of the queue's lanes, the oldest of the highest priority.
    #[inline(always)]
    pub(super) fn first_of(
        &mut self,
        queue: u32,
        mut next: impl FnMut(&mut Self, u32) -> Result<Option<(Place, Glance)>, Error>,
    ) -> Result<Option<(Place, Glance)>, Error> {
        if !FULL {
            for lane in (0..PRIORITIES).rev().map(|priority| queue * LANES_PER_QUEUE + priority) {
                if let found @ Some(_) = next(self, lane)? {
                    return Ok(found);
                }
            }
            return Ok(None);
        }
        let in_use = self
            .store
            .lanes_of(queue)
            .iter()
            .filter(|lane| lane.floor < lane.tail || lane.messages > 0);
        let lanes = in_use.fold(0_u32, |lanes, lane| lanes | 1 << (lane.id % LANES_PER_QUEUE));
        for priority in (0..PRIORITIES).rev() {
            let lane = queue * LANES_PER_QUEUE + priority;
            let found = match [lane, lane | EXPRESS_LANE]
                .map(|it| lanes >> (it % LANES_PER_QUEUE) & 1 != 0)
            {
                [false, false] => continue,
                [true, true] => {
                    let pair = [next(self, lane)?, next(self, lane | EXPRESS_LANE)?];
                    pair.into_iter().flatten().min_by_key(|(_, glance)| glance.order())
                }
                [_, express] => next(self, lane | if express { EXPRESS_LANE } else { 0 })?,
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Leases a free message, unless it is prefetched and must not be mixed with others.
    #[inline(always)]
    pub(super) fn lease(
        &mut self,
        place: &Place,
        glance: &Glance,
        consumer: Consumer,
        lease_ms: Option<u64>,
        demand: Demand,
    ) -> Result<Option<Delivery>, Error> {
        if demand == Demand::Prefetched && self.would_mix_suspect(place.label(), consumer) {
            return Ok(None);
        }
        self.await_reach(place.label())?;
        let until = Deadline::after(self.now, lease_ms);
        let mut lease = Lease::new(consumer, place, glance.id, until, demand);
        if demand == Demand::Prefetched && self.is_suspect(place.label()) {
            // A suspect is by itself. It may be pushed once to a consumer that is just leaving, but
            // must not kill a pool of workers for ever.
            let has_strikes =
                self.tables.full.attempts.of(place.label()).is_some_and(|it| it.strikes > 0);
            *lease.blame = if has_strikes { Blame::Alone } else { Blame::First };
        }
        let slot = self.leases.grant(lease)?;
        if FULL {
            let (label, lane) = (place.label(), self.store.open_lane(place.label().lane)?);
            lane.untouched = lane.untouched.max(label.number + 1);
        }
        Ok(Some(self.delivery(place, glance, Some(slot as u32), true)))
    }

    #[inline(always)]
    pub fn delivery(
        &self,
        place: &Place,
        glance: &Glance,
        slot: Option<u32>,
        available: bool,
    ) -> Delivery {
        let label = place.label();
        let row = if FULL { self.tables.full.attempts.of(label) } else { None };
        let standing = Full::new(|| {
            let failures = row.map_or(0, |row| row.failures);
            Standing { deliveries: failures.saturating_add(slot.is_some().into()), available }
        });
        // With no rows of attempts, messages are handed out in order.
        let flagged_below =
            |lane: &Lane| if FULL { lane.tally.repeats_below } else { lane.untouched };
        let may_be_repeat = row.is_some()
            || glance.extras().requests & request::REPEAT != 0
            || self.store.lane(label.lane).is_some_and(|lane| label.number < flagged_below(lane));
        Delivery {
            receipt: Receipt { label, id: glance.id, slot: slot.unwrap_or(u32::MAX) },
            place: *place,
            attribute_bytes: glance.extras().attribute_bytes.min(place.footprint.body_bytes),
            may_be_repeat,
            standing,
        }
    }

    /// The lane's first message that is not out with anyone, loaded. Those that have expired or
    /// are damaged are disposed of on the way.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn next_available(&mut self, lane: u32) -> Result<Option<(Place, Glance)>, Error> {
        loop {
            let from = self.store.lane(lane).map_or(0, |lane| lane.offered);
            let Some(place) = self.store.find(lane, from)? else { return Ok(None) };
            if self.is_out(place.label()) || self.is_waiting(place.label()) {
                self.handed_out(place.label())?;
            } else if self.must_hold_back(place.label()) {
                return Ok(None);
            } else if self.store.load(&place)? {
                let glance = Glance::decode(self.store.envelope(&place))?;
                if !self.deadline_of(&place, &glance).is_due(self.now) {
                    return Ok(Some((place, glance)));
                }
                self.budget.spend()?;
                self.depart(&place, Outcome::Dead(glance.expiry()))?;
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
            || FULL && self.tables.has_received(label)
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

    #[cfg_attr(not(target_os = "none"), inline(always))]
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
            self.store.read_body(place, delivery.attribute_bytes + offset, &mut into[..length])?;
        }
        Ok(length)
    }

    pub fn attributes<'b>(
        &mut self,
        delivery: &Delivery,
        buffer: &'b mut [u8],
    ) -> Result<Attributes<'b>, Error> {
        let bytes = buffer
            .get_mut(..delivery.attribute_bytes as usize)
            .ok_or(Error::Limit(crate::Limit::Buffers))?;
        if !bytes.is_empty() {
            let mut moved = None;
            let place = self.locate(delivery, &mut moved)?;
            self.store.read_body(place, 0, bytes)?;
        }
        Ok(Attributes::decode(bytes))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn properties(&mut self, delivery: &Delivery) -> Result<Properties<'_>, Error> {
        let mut moved = None;
        let place = self.locate(delivery, &mut moved)?;
        if !self.store.check(place)? {
            return Err(Error::Gone);
        }
        Ok(self.properties_of(place.label(), &Envelope::decode(self.store.envelope(place))?))
    }

    #[inline(always)]
    pub(super) fn properties_of<'p>(
        &'p self,
        label: Label,
        envelope: &Envelope<'p>,
    ) -> Properties<'p> {
        let in_full =
            |name: &'p str| if name.is_empty() { self.tables.name.as_str() } else { name };
        Properties {
            origin: in_full(envelope.origin),
            node: in_full(envelope.node),
            queue: envelope.target().queue,
            sent_ms: envelope.sent,
            arrived_ms: self.wall_time(envelope.arrived),
            time_to_live_ms: envelope
                .deadline(&self.tables.timeline)
                .remaining(self.now)
                .filter(|_| is_ordinary_lane(label.lane)),
        }
    }

    /// A receipt's lease, with its slot.
    #[inline(always)]
    pub(super) fn lease_of(&self, receipt: &Receipt) -> Option<(usize, &Lease)> {
        Some((receipt.slot as usize, self.leases.of(receipt)?))
    }

    pub fn acknowledge(&mut self, receipt: &Receipt) -> Result<(), Error> {
        self.note_lease_ended(receipt);
        if let Some((slot, &Lease { footprint, .. })) = self.lease_of(receipt)
            && self.store.is_current(&footprint)
            && !self.leaves_traces(receipt.label.lane)
        {
            if self.store.is_live(receipt.label) {
                self.remove(&footprint, Fate::Delivered)?;
            }
            self.leases.end(slot);
            return Ok(());
        }
        if self.queue_of(receipt.label.lane).is_ok_and(|queue| !queue.is_outgoing())
            && let Some(place) = self.store.find_exact(receipt.label)?
            && self.store.load(&place)?
        {
            // After a restore from a backup, another message may have been given that label.
            if Glance::decode(self.store.envelope(&place))?.id != receipt.id {
                return Ok(());
            }
            self.depart(&place, Outcome::Received)?;
        }
        let own = if FULL { self.lease_of(receipt).map(|(slot, _)| slot) } else { None };
        if let Some(slot) = own.or_else(|| self.leases.slot_of(receipt.label)) {
            self.leases.end(slot);
        }
        Ok(())
    }

    #[cfg(feature = "full")]
    pub fn reject(&mut self, receipt: &Receipt) -> Result<(), Error> {
        self.ordinary(receipt.label.lane / LANES_PER_QUEUE)?;
        let Some((slot, _)) = self.lease_of(receipt) else { return Ok(()) };
        if let Some(place) = self.store.find_exact(receipt.label)? {
            self.depart(&place, Outcome::Dead(Reason::Rejected))?;
        }
        self.leases.end(slot);
        Ok(())
    }

    pub fn release(&mut self, consumer: Consumer, receipt: &Receipt) {
        self.put_back(consumer, receipt, Leases::release);
    }

    pub fn abandon(&mut self, consumer: Consumer, receipt: &Receipt) {
        self.put_back(consumer, receipt, Leases::abandon);
    }

    pub fn return_unread(&mut self, consumer: Consumer, receipt: &Receipt) {
        self.put_back(consumer, receipt, Leases::cancel);
    }

    fn put_back(&mut self, consumer: Consumer, receipt: &Receipt, end: fn(&mut Leases<'a>, usize)) {
        if let Some((slot, _)) =
            self.lease_of(receipt).filter(|(_, lease)| lease.consumer == Some(consumer))
        {
            end(&mut self.leases, slot);
            offer_again(&mut self.store, &mut self.arrivals, receipt.label);
        }
    }

    pub fn release_all(&mut self, consumer: Consumer) {
        if FULL {
            self.abort_all(consumer);
        }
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
        leases.for_each(chosen, |leases, slot, label| {
            leases.fail(slot);
            offer_again(store, arrivals, label);
        });
    }
}

pub(super) fn offer_again(store: &mut Store, arrivals: &mut u64, label: Label) {
    if let Some(lane) = store.lanes().find_mut(label.lane) {
        lane.offered = lane.offered.min(label.number);
        *arrivals += 1;
    }
}
