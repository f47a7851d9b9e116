//! What other work does while a committed transaction is being applied.
//!
//! A large transaction is applied in many steps, and must still seem to happen at once.
//!
//! | Meanwhile | In a queue that the transaction has yet to finish with | Elsewhere |
//! |---|---|---|
//! | A send | Joins the end of the staging lane, and is durable there | Carries on |
//! | A receive, a move, a purge or another commit | Is postponed | Carries on |
//! | A link | Transmits what has been applied | Carries on |
//!
//! All of those simply wait for a transaction that one step applies, or that a mount found. A
//! transaction that is stuck for want of room holds up no reader, since a reader may make the room.
//! Sends to its queues are refused meanwhile, since they would overtake it.

use super::transactions::{OpenTransaction, QueueSet};
use super::{Queue, Queues, Transactions, notices};
use crate::Error;
use crate::ids::{LaneId, QueueId, TransactionSlot};
use crate::store::Store;

/// Waits for the transactions that a few steps will finish, and for those that a mount found.
#[inline]
pub(crate) fn await_short(queues: &Queues) -> Result<(), Error> {
    let transactions = queues.optional.transactions.as_deref();
    if transactions.is_some_and(Transactions::is_applying_short) {
        Err(Error::Busy)
    } else {
        Ok(())
    }
}

/// Whether a committed transaction may have more for a queue. The transaction's set of queues is no
/// help when it sends to hundreds, and the queue's own row is exact unless others follow.
fn has_more_for(row: &OpenTransaction, queue: &Queue) -> bool {
    row.is_recovered()
        || queue.boundaries.as_ref().is_some_and(|boundaries| boundaries.has_sender(row.slot))
        || row.has_followers() && queue.reserved.messages > 0
}

/// The committed transactions that may have more for a queue.
#[inline]
fn applying_to<'q>(queues: &'q Queues, id: QueueId) -> impl Iterator<Item = &'q OpenTransaction> {
    let transactions = queues.optional.transactions.iter();
    (transactions.flat_map(move |transactions| transactions.applying_to(QueueSet::of(id))))
        .filter(move |row| queues.catalogue.get(id).is_ok_and(|queue| has_more_for(row, queue)))
}

/// Holds up a reader of a queue while a transaction is half applied to that queue.
#[inline]
pub(crate) fn await_queue(queues: &mut Queues, queue: QueueId) -> Result<(), Error> {
    await_short(queues)?;
    if let Some(transactions) = &queues.optional.transactions
        && applying_to(queues, queue).next().is_some()
        && !transactions.is_stuck()
    {
        return Err(queues.budget.postpone());
    }
    Ok(())
}

/// Checks that messages added to `targets` now would overtake none that were accepted before.
pub(super) fn await_turn(queues: &mut Queues, targets: QueueSet) -> Result<(), Error> {
    await_short(queues)?;
    let Some(transactions) = &queues.optional.transactions else { return Ok(()) };
    if transactions.applying_to(targets).next().is_none() {
        Ok(())
    } else if !transactions.is_stuck() {
        Err(queues.budget.postpone())
    } else if transactions.lacks_room
        || transactions.applying_to(targets).any(OpenTransaction::has_followers)
    {
        Err(Error::StoreFull)
    } else {
        Ok(())
    }
}

/// Like [`await_turn`], for the commit of an open transaction.
pub(super) fn await_turn_to_commit(
    queues: &mut Queues,
    open: &OpenTransaction,
) -> Result<(), Error> {
    let sends_to = |queue: &Queue| {
        queue.boundaries.as_ref().is_some_and(|boundaries| boundaries.has_sender(open.slot))
    };
    let shares_a_queue = |row: &OpenTransaction| {
        queues.catalogue.all().iter().any(|queue| sends_to(queue) && has_more_for(row, queue))
    };
    let transactions = queues.optional.transactions.as_deref();
    if transactions.is_some_and(|part| part.applying_to(open.sends_to).any(shares_a_queue)) {
        await_turn(queues, open.sends_to)
    } else {
        await_short(queues)
    }
}

/// The transaction that a new message for `lane` must follow, if there is one.
#[inline]
pub(super) fn transaction_to_follow(
    queues: &mut Queues,
    store: &Store,
    lane: LaneId,
) -> Result<Option<TransactionSlot>, Error> {
    let Some(transactions) = &queues.optional.transactions else { return Ok(None) };
    let queue = lane.queue();
    let Some(first) = applying_to(queues, queue).next() else { return Ok(None) };
    if lane.is_express() || queues.catalogue.holds_history(lane) {
        return Ok(None);
    }
    if applying_to(queues, queue).count() == 1 && first.is_long && !transactions.is_stuck() {
        notices::reserve_compound(store)?;
        return Ok(Some(first.slot));
    }
    await_turn(queues, QueueSet::of(queue))?;
    Ok(None)
}

/// Checks that no transaction needs a queue to go on existing.
pub(crate) fn check_unreserved(queues: &mut Queues, queue: QueueId) -> Result<(), Error> {
    let Some(transactions) = &queues.optional.transactions else { return Ok(()) };
    if queues.catalogue.get(queue).map_or(0, |queue| queue.reserved.messages) == 0 {
        Ok(())
    } else if transactions.is_aborting() {
        Err(queues.budget.postpone())
    } else {
        Err(Error::InTransaction)
    }
}
