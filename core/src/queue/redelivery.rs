//! What follows a delivery that failed: counting it, waiting before the next, and giving up.
//!
//! A delivery fails when its lease ends without an acknowledgement. All that a consumer holds fails
//! with it, so a failure is a *strike* against a message only if the message is to [`Blame`], and
//! the queue's limit is on strikes. On a queue with a limit, a message that has failed is a
//! *suspect*. It is prefetched only by itself, so that the next failure shows whose fault it was.

use super::departure::{self, Outcome};
use super::lease::{Blame, LeaseState};
use super::{Attempt, Consumer, Lease, Queues, Reason, Receipt, repeats};
use crate::Error;
use crate::feature::require;
use crate::ids::MessageKey;
use crate::store::{OPERATION_BYTES, Store};

/// The limit on a message's deliveries, if its queue has one.
fn deliveries_max(queues: &Queues, key: MessageKey) -> Option<u32> {
    if !key.lane.is_ordinary() {
        return None;
    }
    queues.catalogue.get(key.lane.queue()).ok()?.settings.policy.deliveries_max
}

/// The row of a message that has been delivered and not acknowledged.
#[inline]
pub(super) fn attempt_of<'q>(queues: &'q Queues, key: MessageKey) -> Option<&'q Attempt> {
    queues.optional.attempts.as_ref()?.of(key)
}

/// Whether the message has failed on a queue that limits deliveries.
#[inline]
pub(super) fn is_suspect(queues: &Queues, key: MessageKey) -> bool {
    attempt_of(queues, key).is_some_and(|row| row.failures > 0)
        && deliveries_max(queues, key).is_some()
}

/// Whether to prefetch the message would leave the consumer with a suspect among others.
pub(super) fn would_mix_suspect(queues: &Queues, key: MessageKey, consumer: Consumer) -> bool {
    let Some(attempts) = &queues.optional.attempts else { return false };
    let queue = key.lane.queue();
    if attempts.of_queue(queue).is_empty() || deliveries_max(queues, key).is_none() {
        return false;
    }
    let held = queues.leases.iter().find(|(_, lease)| {
        lease.consumer == consumer && lease.queue() == queue && lease.state != LeaseState::Failed
    });
    held.is_some_and(|(_, held)| is_suspect(queues, key) || is_suspect(queues, held.key()))
}

/// Whether the message has never failed, and so many others wait that it should not start.
#[inline]
pub(super) fn must_hold_back(queues: &Queues, key: MessageKey) -> bool {
    let attempts = queues.optional.attempts.as_ref();
    attempts.is_some_and(|attempts| attempts.must_hold_back(key, queues.now))
}

/// Drops the row of a message whose removal has just been staged.
#[inline]
pub(super) fn forget(queues: &mut Queues, store: &mut Store, key: MessageKey) {
    if let Some(attempts) = &mut queues.optional.attempts
        && attempts.forget(store, key)
    {
        // A message that was held back may go now.
        queues.arrivals += 1;
    }
}

/// Wakes a consumer that may be waiting to have a suspect by itself. No commit will do that when
/// the message that it acknowledges is express.
#[inline]
pub(super) fn note_acknowledged(queues: &mut Queues, receipt: &Receipt) {
    if let Some(attempts) = &queues.optional.attempts
        && receipt.key.lane.is_express()
        && !attempts.rows().is_empty()
    {
        queues.arrivals += 1;
    }
}

/// Counts the deliveries whose leases have ended badly, and says whether there were any.
#[inline]
pub(super) fn count_failures(queues: &mut Queues, store: &mut Store) -> Result<bool, Error> {
    if !queues.leases.has_failures() {
        return Ok(false);
    }
    count_all_failures(queues, store)?;
    Ok(true)
}

fn count_all_failures(queues: &mut Queues, store: &mut Store) -> Result<(), Error> {
    let mut from = 0;
    loop {
        let next = queues.leases.failed(from).find(|(_, lease)| !is_fatal(queues, lease));
        let Some((slot, _)) = next else { break };
        count_failure(queues, store, slot)?;
        from = slot + 1;
    }
    // The failures that are left are fatal, and become dead letters in the order of their queue.
    while queues.optional.attempts.is_some() {
        let next = queues.leases.failed(0).min_by_key(|(_, lease)| lease.order());
        let Some((slot, _)) = next else { break };
        count_failure(queues, store, slot)?;
    }
    queues.leases.failures_counted();
    Ok(())
}

/// Whether a failed lease was its message's last chance. A consumer that never takes a message by
/// itself loses the first of those that fail together, at twice the limit.
#[inline]
pub(super) fn is_fatal(queues: &Queues, lease: &Lease) -> bool {
    let Some(attempts) = &queues.optional.attempts else { return false };
    let Some(limit) = deliveries_max(queues, lease.key()) else { return false };
    let strikes = attempts.of(lease.key()).map_or(0, |row| row.strikes).saturating_add(1);
    match lease.blame {
        Blame::None => false,
        Blame::First => strikes >= limit.saturating_mul(2),
        Blame::Alone => strikes >= limit,
    }
}

fn count_failure(queues: &mut Queues, store: &mut Store, slot: usize) -> Result<(), Error> {
    let lease = queues.leases.get(slot).ok_or(Error::Gone)?;
    let key = lease.key();
    let blame = lease.blame;
    if store.is_live(key) {
        let is_dead = is_fatal(queues, lease) && give_up(queues, store, key)?;
        if !is_dead && !record_failure(queues, store, key, blame)? {
            repeats::flag_through(store, key);
        }
    }
    queues.leases.end(slot);
    queues.offer_again(store, key);
    Ok(())
}

/// Makes a dead letter of the message, and says whether there was room to.
fn give_up(queues: &mut Queues, store: &mut Store, key: MessageKey) -> Result<bool, Error> {
    let Some(location) = store.find_exact(key)? else { return Ok(false) };
    match departure::depart(queues, store, &location, Outcome::Dead(Reason::TooManyDeliveries)) {
        Ok(()) => Ok(true),
        Err(Error::StoreFull) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Stages the failure in the message's row, and says whether the message could have a row.
#[inline]
fn record_failure(
    queues: &mut Queues,
    store: &mut Store,
    key: MessageKey,
    blame: Blame,
) -> Result<bool, Error> {
    let Some(attempts) = &queues.optional.attempts else { return Ok(false) };
    if !key.lane.is_ordinary() {
        return Ok(false);
    }
    store.reserve(OPERATION_BYTES)?;
    let old = attempts.of(key).copied();
    if old.is_none() && attempts.is_full() {
        free_a_row(queues, store);
    }
    let old = old.unwrap_or_default();
    let delay_ms = queues.catalogue.get(key.lane.queue())?.settings.policy.retry_delay_ms;
    let row = Attempt {
        key,
        failures: old.failures.saturating_add(1),
        strikes: old.strikes.saturating_add((blame != Blame::None).into()),
        retry_at: if delay_ms > 0 { queues.now.saturating_add(delay_ms) } else { 0 },
    };
    Ok(require(&mut queues.optional.attempts)?.stage(store, row))
}

/// Forgets the row that matters least.
fn free_a_row(queues: &mut Queues, store: &mut Store) {
    let Some(attempts) = &queues.optional.attempts else { return };
    let matters =
        |row: &Attempt| store.is_live(row.key) && deliveries_max(queues, row.key).is_some();
    let spare = attempts.rows().iter().rev().find(|row| !matters(row));
    let least_failed = || attempts.rows().iter().min_by_key(|row| (row.strikes, row.failures));
    if let Some(&Attempt { key, .. }) = spare.or_else(least_failed) {
        forget(queues, store, key);
        repeats::flag_through(store, key);
        queues.offer_again(store, key);
    }
}

/// Offers again the messages whose delay is over, and says whether it was time to look.
pub(super) fn end_delays(queues: &mut Queues, store: &mut Store) -> bool {
    let Some(attempts) = &mut queues.optional.attempts else { return false };
    attempts.end_delays(queues.now, |key| {
        if let Some(reader) = store.reader(key.lane) {
            reader.offer_again(key.number);
            queues.arrivals += 1;
        }
    })
}
