//! Expiry, and the sweep that finds expired messages which nobody is reading.
//!
//! Lifetimes run on the node's [`Timeline`](crate::time::Timeline). A message that is leased, or
//! that a peer may already have, is left until that is settled.

use super::Queues;
use super::departure::{self, Outcome};
use super::receive::Loaded;
use crate::Error;
use crate::deadline::Deadline;
use crate::ids::{LaneId, MessageKey};
use crate::store::{Location, Store, Walk};

/// A file is swept at most this often, however many of its messages are about to expire.
const SWEEP_INTERVAL_MS: u64 = 1000;
/// How soon to look again at an expired message that could not be moved.
const HELD_INTERVAL_MS: u64 = 10_000;
const MESSAGES_PER_STEP: usize = 256;

/// A sweep of one file that is under way.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    walk: Walk,
    /// When the file will next need sweeping, going by the messages passed so far.
    next: Deadline,
}

#[inline]
fn deadline_of(queues: &Queues, store: &Store, message: &Loaded) -> Deadline {
    let key = message.key();
    let deadline = message.prefix.deadline(&queues.timeline);
    if !deadline.is_set() || !key.lane.is_ordinary() {
        Deadline::NEVER
    } else if store.lane(key.lane).is_some_and(|lane| lane.is_stale(key.number)) {
        Deadline::at(0)
    } else {
        deadline
    }
}

/// Whether a message's time has run out.
#[inline]
pub(super) fn is_due(queues: &Queues, store: &Store, message: &Loaded) -> bool {
    deadline_of(queues, store, message).is_due(queues.now)
}

/// Removes a message whose time has run out.
pub(super) fn dead_letter(
    queues: &mut Queues,
    store: &mut Store,
    message: &Loaded,
) -> Result<(), Error> {
    departure::depart(
        queues,
        store,
        &message.location,
        Outcome::Dead(message.prefix.expiry_reason()),
    )
}

/// Whether a lane's messages are of unknown age at a mount, and its queue wants those expired.
pub(super) fn expires_at_restart(queues: &Queues, lane: LaneId) -> bool {
    !queues.timeline.is_downtime_known()
        && queues.catalogue.get(lane.queue()).is_ok_and(|queue| queue.settings.expire_at_restart)
}

/// Applies each queue's `expire_at_restart` at a mount.
pub(super) fn expire_at_restart(queues: &Queues, store: &mut Store) {
    for at in 0..store.lanes().len() {
        let lane = store.lanes()[at].id();
        if expires_at_restart(queues, lane) {
            store.deadlines().expire_all(lane);
        }
    }
}

/// Goes through some messages of a file that is due, and says whether there was one.
pub(super) fn sweep(queues: &mut Queues, store: &mut Store) -> Result<bool, Error> {
    let now = queues.now;
    let begin = || Some(Sweep { walk: store.deadlines().due_file(now)?, next: Deadline::NEVER });
    let Some(mut sweep) = queues.sweep.take().or_else(begin) else { return Ok(false) };
    for step in 0..MESSAGES_PER_STEP {
        let before = sweep;
        let Some(location) = store.deadlines().next_live(&mut sweep.walk)? else {
            let retry = Deadline::at(now + SWEEP_INTERVAL_MS);
            store.deadlines().end_sweep(&sweep.walk, sweep.next, retry);
            return Ok(true);
        };
        match expire(queues, store, &location) {
            Ok(next) => sweep.next.tighten(next),
            Err(Error::StoreFull) => sweep.next.tighten(Deadline::at(now + HELD_INTERVAL_MS)),
            Err(Error::Busy) => {
                queues.sweep = Some(before);
                return Ok(step > 0 || store.has_staged());
            }
            Err(error) => return Err(error),
        }
    }
    queues.sweep = Some(sweep);
    Ok(true)
}

/// Expires the message if it is time, and otherwise says when to look at it again.
fn expire(queues: &mut Queues, store: &mut Store, location: &Location) -> Result<Deadline, Error> {
    let Some(message) = Loaded::load(store, location)? else { return Ok(Deadline::NEVER) };
    let deadline = deadline_of(queues, store, &message);
    if !deadline.is_set() {
        Ok(Deadline::NEVER)
    } else if !deadline.is_due(queues.now) {
        // A clock that is in doubt may have put the deadline off, and may yet be corrected.
        let next = deadline.min(queues.timeline.doubt_ends());
        Ok(next.max(Deadline::at(queues.now + SWEEP_INTERVAL_MS)))
    } else if queues.is_out(store, message.key()) {
        Ok(Deadline::at(queues.now + HELD_INTERVAL_MS))
    } else {
        expire_before(queues, store, message.key())?;
        dead_letter(queues, store, &message)?;
        Ok(Deadline::NEVER)
    }
}

/// Expires what is due at the front of a message's lane. Files are swept one by one, and the dead
/// letters must be in the order of their queue.
fn expire_before(queues: &mut Queues, store: &mut Store, key: MessageKey) -> Result<(), Error> {
    while store.lane(key.lane).is_some_and(|lane| lane.floor() < key.number)
        && let Some(location) = store.find(key.lane, 0)?
        && location.key() < key
        && let Some(first) = Loaded::load(store, &location)?
        && is_due(queues, store, &first)
        && !queues.is_out(store, first.key())
    {
        queues.budget.spend()?;
        dead_letter(queues, store, &first)?;
    }
    Ok(())
}
