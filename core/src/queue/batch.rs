//! Receiving and acknowledging many messages in one step.
//!
//! Each function does exactly what that many single calls would, and stops short of any message for
//! which those would do something more.

use super::receive::{self, LeaseRequest, Loaded};
use super::{Delivery, Lease, Properties, Queues, Receipt, departure, expiry, redelivery};
use crate::Error;
use crate::deadline::Deadline;
use crate::format::envelope::Envelope;
use crate::format::store::Disposition;
use crate::ids::MessageKey;
use crate::store::{SequentialRead, Store};

/// Whether the queue's next message is the one after `key`, if that is there and free.
fn is_next_after(store: &Store, key: MessageKey) -> bool {
    store.lanes().of_queue(key.lane.queue()).iter().all(|lane| {
        let next_offer = lane.reader.next_offer();
        if lane.id() == key.lane {
            next_offer == key.number + 1
        } else {
            lane.id().priority() < key.lane.priority()
                || next_offer.max(lane.floor()) >= lane.tail()
        }
    })
}

/// Whether a message is free, and a single receive would do nothing but lease it.
#[inline]
fn is_plain(queues: &Queues, store: &Store, message: &Loaded) -> bool {
    let key = message.key();
    !(queues.is_out(store, key)
        || redelivery::is_suspect(queues, key)
        || queues.awaits_retry(key)
        || redelivery::must_hold_back(queues, key)
        || expiry::is_due(queues, store, message))
}

/// Leases up to `most` of the messages that are stored right after `last`, and returns how many.
/// `take` is given each with its attributes and body, and says whether to go on.
pub(crate) fn receive_after(
    queues: &mut Queues,
    store: &mut Store,
    last: &Delivery,
    request: &LeaseRequest,
    most: u32,
    take: &mut dyn FnMut(&Delivery, &Properties, &[u8]) -> bool,
) -> Result<u32, Error> {
    let mut key = last.location.key();
    receive::await_moves(queues, store, key.lane.queue())?;
    let Some(mut read) = SequentialRead::after(store, &last.location, most)? else { return Ok(0) };
    let is_held =
        queues.leases.of(&last.receipt).is_some_and(|lease| lease.consumer == request.consumer);
    if !is_held || !is_next_after(store, key) || redelivery::is_suspect(queues, key) {
        return Ok(0);
    }
    let until = Deadline::after(queues.now, request.lease_ms);
    let reach =
        queues.optional.reach.as_ref().map_or(u64::MAX, |reach| reach.limit(store, key.lane));
    let mut count = 0;
    let mut goes_on = true;
    while goes_on && read.read_ahead(store)? {
        while goes_on && let Some((location, payload)) = read.next(store) {
            goes_on = false;
            let (envelope, body) = payload.split_at(location.envelope_bytes.into());
            let Ok(envelope) = Envelope::decode(envelope) else { break };
            let message = Loaded { location, prefix: envelope.prefix };
            if message.key().number >= reach || !is_plain(queues, store, &message) {
                break;
            }
            let lease =
                Lease::new(request.consumer, &location, message.prefix.id, until, request.demand);
            let Ok(slot) = queues.leases.grant(lease) else { break };
            key = message.key();
            count += 1;
            let delivery = receive::delivery(queues, store, &message, Some(slot));
            goes_on = take(&delivery, &receive::properties(queues, key.lane, &envelope), body);
        }
        receive::pass(store, key);
    }
    Ok(count)
}

/// Acknowledges the first receipt, and those after it that one record covers. Returns how many.
pub(crate) fn acknowledge_first(
    queues: &mut Queues,
    store: &mut Store,
    receipts: &[Receipt],
) -> Result<usize, Error> {
    let Some(first) = receipts.first() else { return Ok(0) };
    redelivery::note_acknowledged(queues, first);
    let mut count = 0;
    if !departure::may_have_requests(queues, first.key.lane) {
        let footprints = receipts.iter().map_while(|receipt| {
            let lease = queues.leases.of(receipt)?;
            redelivery::attempt_of(queues, receipt.key).is_none().then_some(lease.footprint)
        });
        count = store.remove_front(footprints, Disposition::Delivered)?;
    }
    if count == 0 {
        receive::acknowledge(queues, store, first)?;
        return Ok(1);
    }
    receipts[..count].iter().for_each(|receipt| queues.leases.end(receipt.slot()));
    Ok(count)
}
