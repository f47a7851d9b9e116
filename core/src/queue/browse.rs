//! Looking through a queue without taking from it, and then taking what was found.

use serde::{Deserialize, Serialize};

use super::receive::{self, LeaseRequest, Loaded};
use super::{Delivery, Queues, expiry};
use crate::Error;
use crate::format::envelope::EnvelopePrefix;
use crate::ids::{LANES_PER_QUEUE, LaneId, QueueId};
use crate::store::Store;

/// A position in a queue. The default is the queue's start.
///
/// A cursor stays good whatever is added or removed, and a message that comes later is still ahead
/// of it, even at a higher priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor([u64; LANES_PER_QUEUE as usize]);

impl Cursor {
    /// The cursor that has passed all that a queue holds now.
    pub(crate) fn end_of(store: &Store, queue: QueueId) -> Self {
        let mut end = Self::default();
        for lane in store.lanes().of_queue(queue) {
            *end.in_lane(lane.id()) = lane.tail();
        }
        end
    }

    /// Whether a message of the cursor's queue lies behind the cursor.
    pub fn has_passed(&self, message: &Delivery) -> bool {
        let key = message.location.key();
        key.number < self.0[key.lane.class().index()]
    }

    /// The least number in a lane that the cursor has not passed.
    fn in_lane(&mut self, lane: LaneId) -> &mut u64 {
        &mut self.0[lane.class().index()]
    }
}

/// Shows the queue's next message in the order of delivery, and moves `cursor` past it.
pub(crate) fn browse(
    queues: &mut Queues,
    store: &mut Store,
    queue: QueueId,
    cursor: &mut Cursor,
) -> Result<Option<Delivery>, Error> {
    receive::await_moves(queues, store, queue)?;
    let next = |store: &mut Store, lane| next_unexpired(queues, store, lane, cursor.in_lane(lane));
    let Some(message) = receive::first_of_queue(store, queue, next)? else { return Ok(None) };
    let key = message.key();
    *cursor.in_lane(key.lane) = key.number + 1;
    let is_available = !queues.is_out(store, key) && !queues.awaits_retry(key);
    Ok(Some(Delivery { is_available, ..receive::delivery(queues, store, &message, None) }))
}

/// Like [`browse`], but it changes nothing and passes over only what is damaged.
pub(crate) fn next_sound(
    queues: &Queues,
    store: &mut Store,
    queue: QueueId,
    cursor: &mut Cursor,
) -> Result<Option<Delivery>, Error> {
    for lane in queue.lanes().rev() {
        let from = cursor.in_lane(lane);
        while let Some(location) = store.find(lane, *from)? {
            *from = location.key().number + 1;
            if store.check(&location)? {
                let prefix = EnvelopePrefix::decode(store.envelope(&location))?;
                return Ok(Some(receive::delivery(
                    queues,
                    store,
                    &Loaded { location, prefix },
                    None,
                )));
            }
        }
    }
    Ok(None)
}

/// The first message of a lane from `from` on that is neither damaged nor expired.
pub(super) fn next_unexpired(
    queues: &mut Queues,
    store: &mut Store,
    lane: LaneId,
    from: &mut u64,
) -> Result<Option<Loaded>, Error> {
    while let Some(location) = store.find(lane, *from)? {
        if let Some(message) = Loaded::load(store, &location)?
            && (!expiry::is_due(queues, store, &message) || queues.is_out(store, message.key()))
        {
            return Ok(Some(message));
        }
        *from = location.key().number + 1;
        queues.budget.spend()?;
    }
    Ok(None)
}

/// A browsed message as it is now, if it is still there and nobody has it.
pub(super) fn find_free(
    queues: &mut Queues,
    store: &mut Store,
    browsed: &Delivery,
) -> Result<Option<Loaded>, Error> {
    let key = browsed.location.key();
    receive::await_moves(queues, store, key.lane.queue())?;
    let Some(location) = store.find_exact(key)? else { return Ok(None) };
    if queues.is_out(store, key) {
        return Ok(None);
    }
    let is_same_and_alive = |message: &Loaded, store: &Store| {
        message.prefix.id == browsed.id() && !expiry::is_due(queues, store, message)
    };
    Ok(Loaded::load(store, &location)?.filter(|message| is_same_and_alive(message, store)))
}

/// Leases a message that was browsed, if it is still there and free.
pub(crate) fn claim(
    queues: &mut Queues,
    store: &mut Store,
    browsed: &Delivery,
    request: &LeaseRequest,
) -> Result<Option<Delivery>, Error> {
    let key = browsed.location.key();
    if queues.catalogue.get(key.lane.queue())?.is_outgoing() {
        return Err(Error::WrongQueue);
    }
    match find_free(queues, store, browsed)? {
        Some(message) if !queues.awaits_retry(key) => {
            receive::lease(queues, store, &message, request)
        }
        _ => Ok(None),
    }
}
