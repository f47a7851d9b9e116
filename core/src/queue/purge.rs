//! Emptying and deleting queues, and discarding single messages.

use core::mem;

use super::departure::{self, Outcome};
use super::receive::Loaded;
use super::{Delivery, Queues, Reason, Usage, applying, browse};
use crate::Error;
use crate::format::store::Disposition;
use crate::ids::QueueId;
use crate::store::{OPERATION_BYTES, Store};

/// Removes every message of a queue, and returns how many there were.
pub(crate) fn purge(queues: &mut Queues, store: &mut Store, queue: QueueId) -> Result<u64, Error> {
    applying::await_queue(queues, queue)?;
    empty(queues, store, queue, false)
}

/// A browsed message as it is now, if it is still there and nobody has it.
pub(crate) fn find_discardable(
    queues: &mut Queues,
    store: &mut Store,
    browsed: &Delivery,
) -> Result<Option<Loaded>, Error> {
    // Only history's own purge removes history, since that records the gap.
    if queues.catalogue.holds_history(browsed.location.key().lane) {
        return Err(Error::WrongQueue);
    }
    browse::find_free(queues, store, browsed)
}

/// Purges one message that was browsed, and says whether it was still there and free.
pub(crate) fn discard(
    queues: &mut Queues,
    store: &mut Store,
    browsed: &Delivery,
) -> Result<bool, Error> {
    let Some(message) = find_discardable(queues, store, browsed)? else { return Ok(false) };
    let outcome = Outcome::Gone(Disposition::Purged, Reason::Purged);
    departure::depart(queues, store, &message.location, outcome)?;
    Ok(true)
}

/// Removes a queue with its journal and its messages, and returns how many messages there were.
pub(crate) fn delete(queues: &mut Queues, store: &mut Store, queue: QueueId) -> Result<u64, Error> {
    applying::await_queue(queues, queue)?;
    applying::check_unreserved(queues, queue)?;
    delete_unreserved(queues, store, queue)
}

/// Like [`delete`], for a queue in which no transaction has room reserved. This does not wait for
/// a transaction that is being applied, which may itself need the queue's rows.
pub(crate) fn delete_unreserved(
    queues: &mut Queues,
    store: &mut Store,
    queue: QueueId,
) -> Result<u64, Error> {
    let messages = empty(queues, store, queue, true)?;
    clear_lanes(queues, store, queue.journal(), true)?;
    queues.catalogue.delete(store, queue);
    // The consumers that wait on the queue should find out.
    queues.arrivals += 1;
    Ok(messages)
}

/// Makes dead letters of all that a queue holds, over as many calls as it takes.
pub(crate) fn dead_letter_all(
    queues: &mut Queues,
    store: &mut Store,
    queue: QueueId,
    reason: Reason,
) -> Result<(), Error> {
    remove_one_by_one(queues, store, queue, Outcome::Dead(reason))
}

fn empty(queues: &mut Queues, store: &mut Store, id: QueueId, delete: bool) -> Result<u64, Error> {
    // Some senders may want to hear of it, so each message must be read.
    if queues.optional.notices.is_some()
        && !id.is_journal()
        && queues.catalogue.get(id)?.settings.policy.has_requests
    {
        remove_one_by_one(queues, store, id, Outcome::Gone(Disposition::Purged, Reason::Purged))?;
    }
    empty_at_once(queues, store, id, delete)
}

/// Removes a queue's messages without reading them, and with `delete` gives up its lanes.
pub(super) fn empty_at_once(
    queues: &mut Queues,
    store: &mut Store,
    id: QueueId,
    delete: bool,
) -> Result<u64, Error> {
    let mut messages = Usage::of_queue(store, id).messages;
    // There is room for the records of the queue's lanes, and then for those of its journal.
    store.reserve(2 * OPERATION_BYTES)?;
    clear_lanes(queues, store, id, delete)?;
    if let Some(queue) = queues.catalogue.find_mut(id) {
        messages += mem::take(&mut queue.purged_so_far);
    }
    if let Some(attempts) = &mut queues.optional.attempts {
        attempts.forget_queue(store, id);
    }
    Ok(messages)
}

fn clear_lanes(
    queues: &mut Queues,
    store: &mut Store,
    id: QueueId,
    delete: bool,
) -> Result<(), Error> {
    store.clear(id, delete)?;
    queues.leases.for_each(&|lease| lease.queue() == id, &mut |leases, slot, _| leases.end(slot));
    Ok(())
}

fn remove_one_by_one(
    queues: &mut Queues,
    store: &mut Store,
    id: QueueId,
    outcome: Outcome,
) -> Result<(), Error> {
    for lane in id.lanes() {
        while let Some(location) = store.find_staged(lane, 0)? {
            queues.budget.spend()?;
            departure::depart(queues, store, &location, outcome)?;
            if let Outcome::Gone(Disposition::Purged, _) = outcome {
                queues.catalogue.find_mut(id).ok_or(Error::UnknownQueue)?.purged_so_far += 1;
            }
        }
    }
    Ok(())
}
