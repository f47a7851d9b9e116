//! Handing messages to consumers, and taking their answers.

use super::departure::{self, Outcome};
use super::lease::{Blame, Demand, Return};
use super::{
    Attributes, Consumer, Delivery, Lease, Properties, Queues, Reason, Receipt, applying, expiry,
    explanation, redelivery,
};
use crate::deadline::Deadline;
use crate::format::envelope::{Envelope, EnvelopePrefix, Requests};
use crate::format::store::Disposition;
use crate::ids::{LaneClass, LaneId, MessageKey, QueueId};
use crate::store::{Location, Store};
use crate::{Error, Limit, Priority};

/// A message that has passed its checksum, and the start of its envelope.
#[derive(Clone, Copy)]
pub(crate) struct Loaded {
    pub location: Location,
    pub prefix: EnvelopePrefix,
}

impl Loaded {
    /// Whether the message is tracked, as far as this build knows of that.
    #[inline]
    pub(super) fn is_tracked(&self, queues: &Queues) -> bool {
        queues.optional.tracking.is_some() && self.prefix.extras().requests.has(Requests::TRACKED)
    }

    /// Loads a message that was just found. One that is damaged is removed, and gives `None`.
    #[inline]
    pub fn load(store: &mut Store, location: &Location) -> Result<Option<Self>, Error> {
        if !store.load(location)? {
            return Ok(None);
        }
        let prefix = EnvelopePrefix::decode(store.envelope(location))?;
        Ok(Some(Self { location: *location, prefix }))
    }

    pub fn key(&self) -> MessageKey {
        self.location.key()
    }
}

/// Who wants a message, and on what terms.
#[derive(Clone, Copy)]
pub(crate) struct LeaseRequest {
    pub consumer: Consumer,
    pub lease_ms: Option<u64>,
    pub demand: Demand,
}

/// How a consumer gives up a message that it cannot handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GiveUp {
    /// The delivery has failed. The message is offered again, unless it has reached its queue's limit.
    Release,
    /// The message becomes a dead letter at once.
    Reject,
}

/// Leases the first message of the highest priority that nobody else has.
#[inline]
pub(crate) fn receive(
    queues: &mut Queues,
    store: &mut Store,
    queue: QueueId,
    request: &LeaseRequest,
) -> Result<Option<Delivery>, Error> {
    applying::await_queue(queues, queue)?;
    redelivery::count_failures(queues, store)?;
    let next = |store: &mut Store, lane| next_available(queues, store, lane);
    let Some(message) = first_of_queue(store, queue, next)? else { return Ok(None) };
    if queues.has_staged_moves {
        return Err(Error::Busy);
    }
    let delivery = lease(queues, store, &message, request)?;
    if delivery.is_some() {
        pass(store, message.key());
    }
    Ok(delivery)
}

/// Waits until every message of the queue is where it will be after a crash.
pub(super) fn await_moves(
    queues: &mut Queues,
    store: &mut Store,
    queue: QueueId,
) -> Result<(), Error> {
    applying::await_queue(queues, queue)?;
    redelivery::count_failures(queues, store)?;
    if queues.has_staged_moves { Err(Error::Busy) } else { Ok(()) }
}

/// Of what `next` finds in each of the queue's lanes, the oldest of the highest priority.
#[inline]
pub(super) fn first_of_queue(
    store: &mut Store,
    queue: QueueId,
    mut next: impl FnMut(&mut Store, LaneId) -> Result<Option<Loaded>, Error>,
) -> Result<Option<Loaded>, Error> {
    let mut in_use = 0_u32;
    for lane in store.lanes().of_queue(queue) {
        if lane.floor() < lane.tail() || lane.messages() > 0 {
            in_use |= 1 << lane.id().class().index();
        }
    }
    for priority in Priority::all().rev() {
        let mut oldest = None::<Loaded>;
        for is_express in [false, true] {
            let class = LaneClass::new(priority, is_express);
            if in_use & 1 << class.index() != 0
                && let Some(found) = next(store, queue.lane(class))?
                && oldest.is_none_or(|oldest| found.prefix.order() < oldest.prefix.order())
            {
                oldest = Some(found);
            }
        }
        if oldest.is_some() {
            return Ok(oldest);
        }
    }
    Ok(None)
}

/// The lane's first message that is not out with anyone. Messages that have expired or are damaged
/// are disposed of on the way.
#[inline]
pub(crate) fn next_available(
    queues: &mut Queues,
    store: &mut Store,
    lane: LaneId,
) -> Result<Option<Loaded>, Error> {
    loop {
        let from = store.lane(lane).map_or(0, |lane| lane.reader.next_offer());
        let Some(location) = store.find(lane, from)? else { return Ok(None) };
        let key = location.key();
        if queues.is_out(store, key) || queues.awaits_retry(key) {
            pass(store, key);
        } else if redelivery::must_hold_back(queues, key) {
            return Ok(None);
        } else if let Some(message) = Loaded::load(store, &location)? {
            if !expiry::is_due(queues, store, &message) {
                return Ok(Some(message));
            }
            queues.budget.spend()?;
            expiry::dead_letter(queues, store, &message)?;
        }
    }
}

/// Moves a lane's reader past a message that has been handed out.
#[inline]
pub(crate) fn pass(store: &mut Store, key: MessageKey) {
    if let Some(reader) = store.reader(key.lane) {
        reader.pass(key.number);
    }
}

/// Leases a free message, unless it is prefetched and must not be mixed with others.
#[inline]
pub(super) fn lease(
    queues: &mut Queues,
    store: &mut Store,
    message: &Loaded,
    request: &LeaseRequest,
) -> Result<Option<Delivery>, Error> {
    let LeaseRequest { consumer, lease_ms, demand } = *request;
    let key = message.key();
    if demand == Demand::Prefetched && redelivery::would_mix_suspect(queues, key, consumer) {
        return Ok(None);
    }
    if let Some(reach) = &queues.optional.reach {
        reach.cover(&mut queues.catalogue, store, key)?;
    }
    let until = Deadline::after(queues.now, lease_ms);
    let mut lease = Lease::new(consumer, &message.location, message.prefix.id, until, demand);
    if demand == Demand::Prefetched && redelivery::is_suspect(queues, key) {
        // A suspect is by itself. It may be pushed once to a consumer that is just leaving, but it
        // must not kill a pool of workers for ever.
        let has_strikes = redelivery::attempt_of(queues, key).is_some_and(|row| row.strikes > 0);
        lease.blame = if has_strikes { Blame::Alone } else { Blame::First };
    }
    let slot = queues.leases.grant(lease)?;
    if let Some(reader) = store.reader(key.lane) {
        reader.hand_out_below(key.number + 1);
    }
    Ok(Some(delivery(queues, store, message, Some(slot))))
}

/// Describes a message that has a lease in `slot`, or that is only being shown.
#[inline]
pub(crate) fn delivery(
    queues: &Queues,
    store: &Store,
    message: &Loaded,
    slot: Option<usize>,
) -> Delivery {
    let key = message.key();
    let extras = message.prefix.extras();
    let attempt = redelivery::attempt_of(queues, key);
    let is_flagged =
        || store.lane(key.lane).is_some_and(|lane| key.number < lane.reader.repeats_below());
    Delivery {
        receipt: Receipt::new(key, message.prefix.id, slot),
        location: message.location,
        attribute_bytes: extras.attribute_bytes.min(message.location.body_bytes()),
        deliveries: attempt.map_or(0, |row| row.failures).saturating_add(slot.is_some().into()),
        may_be_repeat: attempt.is_some() || extras.requests.has(Requests::REPEAT) || is_flagged(),
        is_available: true,
        is_tracked: message.is_tracked(queues),
    }
}

/// Where a delivered message is now. A compaction may have moved it.
#[inline]
fn locate(store: &mut Store, delivery: &Delivery) -> Result<Location, Error> {
    if store.is_current(&delivery.location.footprint) {
        return Ok(delivery.location);
    }
    let location = store.find_exact(delivery.receipt.key)?.ok_or(Error::Gone)?;
    if store.load(&location)? { Ok(location) } else { Err(Error::Gone) }
}

/// Copies the body from `offset`, and returns how many bytes that was.
#[inline]
pub(crate) fn read_body(
    store: &mut Store,
    delivery: &Delivery,
    offset: u32,
    into: &mut [u8],
) -> Result<usize, Error> {
    let length = into.len().min(delivery.body_bytes().saturating_sub(offset) as usize);
    if length > 0 {
        let location = locate(store, delivery)?;
        store.read_body(&location, delivery.attribute_bytes + offset, &mut into[..length])?;
    }
    Ok(length)
}

pub(crate) fn read_attributes<'b>(
    store: &mut Store,
    delivery: &Delivery,
    buffer: &'b mut [u8],
) -> Result<Attributes<'b>, Error> {
    let bytes = buffer.get_mut(..delivery.attribute_bytes as usize);
    let bytes = bytes.ok_or(Error::Limit(Limit::Buffers))?;
    if !bytes.is_empty() {
        let location = locate(store, delivery)?;
        store.read_body(&location, 0, bytes)?;
    }
    Ok(Attributes::decode(bytes))
}

#[inline]
pub(crate) fn read_properties<'p>(
    queues: &'p Queues,
    store: &'p mut Store,
    delivery: &Delivery,
) -> Result<Properties<'p>, Error> {
    let location = locate(store, delivery)?;
    if !store.check(&location)? {
        return Err(Error::Gone);
    }
    Ok(properties(queues, location.key().lane, &Envelope::decode(store.envelope(&location))?))
}

#[inline]
pub(super) fn properties<'p>(
    queues: &'p Queues,
    lane: LaneId,
    envelope: &Envelope<'p>,
) -> Properties<'p> {
    let in_full =
        |name: &'p str| if name.is_empty() { queues.catalogue.node_name.as_str() } else { name };
    let deadline = if lane.is_ordinary() {
        envelope.prefix.deadline(&queues.timeline)
    } else {
        Deadline::NEVER
    };
    Properties {
        origin: in_full(envelope.origin),
        node: in_full(envelope.node),
        queue: envelope.target().queue,
        sent_ms: envelope.sent_ms,
        arrived_ms: queues.timeline.wall_time(envelope.prefix.arrived),
        time_to_live_ms: deadline.remaining(queues.now),
    }
}

/// Stages the removal of a received message, and ends its lease.
pub(crate) fn acknowledge(
    queues: &mut Queues,
    store: &mut Store,
    receipt: &Receipt,
) -> Result<(), Error> {
    let key = receipt.key;
    redelivery::note_acknowledged(queues, receipt);
    let lease = queues.leases.of(receipt).copied();
    if let Some(Lease { footprint, .. }) = lease
        && store.is_current(&footprint)
        && !departure::may_have_requests(queues, key.lane)
    {
        // The lease says all that the removal needs, so the message is not read.
        if store.is_live(key) {
            departure::remove(queues, store, &footprint, Disposition::Delivered)?;
        }
    } else if queues.catalogue.get(key.lane.queue()).is_ok_and(|queue| !queue.is_outgoing())
        && let Some(location) = store.find_exact(key)?
        && let Some(message) = Loaded::load(store, &location)?
    {
        // After a restore from a backup, another message may have been given the same key.
        if message.prefix.id != receipt.id() {
            return Ok(());
        }
        departure::depart(queues, store, &location, Outcome::Received)?;
    }
    let slot = if lease.is_some() { Some(receipt.slot()) } else { queues.leases.slot_of(key) };
    if let Some(slot) = slot {
        queues.leases.end(slot);
    }
    Ok(())
}

/// Stages that a received message is a dead letter, if its lease still holds.
pub(crate) fn reject(
    queues: &mut Queues,
    store: &mut Store,
    receipt: &Receipt,
) -> Result<(), Error> {
    queues.catalogue.ordinary(receipt.queue())?;
    if queues.leases.of(receipt).is_none() {
        return Ok(());
    }
    if let Some(location) = store.find_exact(receipt.key)? {
        departure::depart(queues, store, &location, Outcome::Dead(Reason::Rejected))?;
    }
    queues.leases.end(receipt.slot());
    Ok(())
}

/// Releases or rejects a message that `consumer` holds. A dead letter keeps the explanation.
pub(crate) fn give_up(
    queues: &mut Queues,
    store: &mut Store,
    consumer: Consumer,
    receipt: &Receipt,
    how: GiveUp,
    text: &str,
) -> Result<(), Error> {
    let lease = queues.leases.held_by(consumer, receipt).ok_or(Error::Gone)?;
    let is_last_chance = redelivery::is_fatal(queues, &lease.released());
    let reason = match how {
        GiveUp::Reject => Reason::Rejected,
        GiveUp::Release if is_last_chance && !text.is_empty() => Reason::TooManyDeliveries,
        GiveUp::Release => {
            put_back(queues, store, consumer, receipt, Return::Released);
            return Ok(());
        }
    };
    queues.catalogue.ordinary(receipt.queue())?;
    if let Some(location) = store.find_exact(receipt.key)? {
        explanation::dead_letter(queues, store, &location, reason, text)?;
    }
    queues.leases.end(receipt.slot());
    Ok(())
}

/// Has a lease that `consumer` holds end `lease_ms` from now.
pub(crate) fn extend_lease(
    queues: &mut Queues,
    consumer: Consumer,
    receipt: &Receipt,
    lease_ms: u64,
) -> Result<(), Error> {
    queues.leases.held_by(consumer, receipt).ok_or(Error::Gone)?;
    queues.leases.extend(receipt.slot(), Deadline::after(queues.now, Some(lease_ms)));
    Ok(())
}

/// Puts a received message back in its place, if `consumer` still has it.
pub(crate) fn put_back(
    queues: &mut Queues,
    store: &mut Store,
    consumer: Consumer,
    receipt: &Receipt,
    how: Return,
) {
    if queues.leases.of(receipt).is_some_and(|lease| lease.consumer == consumer) {
        queues.leases.put_back(receipt.slot(), how);
        queues.offer_again(store, receipt.key);
    }
}

/// Puts back all that a consumer has, and aborts its transactions.
pub(crate) fn release_all(queues: &mut Queues, store: &mut Store, consumer: Consumer) {
    if let Some(transactions) = &mut queues.optional.transactions
        && transactions.abort_all(consumer, &mut queues.leases)
    {
        queues.arrivals += 1;
    }
    lapse(queues, store, &|lease| lease.consumer == consumer);
}

/// Ends the leases whose time is up, and says whether it was time to look.
pub(super) fn expire_leases(queues: &mut Queues, store: &mut Store) -> bool {
    let now = queues.now;
    let is_due = queues.leases.deadline().is_due(now);
    if is_due {
        lapse(queues, store, &|lease| lease.until.is_due(now));
    }
    is_due
}

fn lapse(queues: &mut Queues, store: &mut Store, is_chosen: &dyn Fn(&Lease) -> bool) {
    queues.leases.for_each(is_chosen, &mut |leases, slot, key| {
        leases.put_back(slot, Return::Lapsed);
        if let Some(reader) = store.reader(key.lane) {
            reader.offer_again(key.number);
            queues.arrivals += 1;
        }
    });
}
