//! Sending and receiving in a transaction, and deciding it. `dispatch.rs` applies the decision.

use super::admission::{self, Mode};
use super::budget::{BYTES_PER_STEP, MESSAGES_PER_STEP};
use super::lease::LeaseState;
use super::send::Submission;
use super::stamping::boundaries_of;
use super::transactions::{OpenTransaction, State};
use super::{
    Queues, Receipt, Routing, Sequence, Transaction, TransactionStamp, Usage, applying, dispatch,
};
use crate::Error;
use crate::deadline::Deadline;
use crate::feature::require;
use crate::format::envelope::{Note, Requests};
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::queue::TransactionRecord;
use crate::format::stamp::{self, STAMP_BYTES};
use crate::ids::{LaneId, MessageKey, TransactionSlot};
use crate::store::{Location, NewMessage, OPERATION_BYTES, Piece, Store};

/// Stages a message that joins its lane if the transaction commits.
pub(crate) fn send(
    queues: &mut Queues,
    store: &mut Store,
    transaction: Transaction,
    new: &Submission,
    attributes: &[u8],
    body: &[u8],
) -> Result<(), Error> {
    let row = require(&mut queues.optional.transactions)?.open_row(transaction)?;
    let queue = new.lane.queue();
    let given_bytes = attributes.len() + body.len();
    admission::check_size(queues, queue, given_bytes, Requests::NONE)?;
    super::bulk::check_room(queues, store, new, given_bytes)?;

    let is_first = !boundaries_of(&mut queues.catalogue, queue)?.has_sender(row.slot);
    let blank = TransactionStamp { id: row.id(store), is_first, is_last: false, messages: 0 };
    let attributes = if attributes.is_empty() { &stamp::NO_TEXTS } else { attributes };
    let mut envelope = *new.envelope;
    let extras = envelope.prefix.extras.get_or_insert_default();
    extras.requests.set(Requests::STAMPED, true);
    extras.attribute_bytes = (attributes.len() + STAMP_BYTES) as u32;

    let new = Submission { envelope: &envelope, ..*new };
    let pieces = [Piece::New(attributes), Piece::New(&stamp::encode(&blank)), Piece::New(body)];
    let leaves_file_free = store.needs_file_to_rewrite(row.stored_bytes + given_bytes as u64);
    let location = stage_send(queues, store, row.slot, &new, &pieces, leaves_file_free)?;

    boundaries_of(&mut queues.catalogue, queue)?.add_sender(row.slot);
    let row = require(&mut queues.optional.transactions)?.row_mut(row.slot)?;
    row.queues_sent_to += u32::from(is_first);
    row.stored_bytes += u64::from(location.stored_bytes());
    Ok(())
}

/// Stages another sender's message behind the sends of the committed transaction in `slot`.
pub(super) fn follow(
    queues: &mut Queues,
    store: &mut Store,
    slot: TransactionSlot,
    new: &Submission,
    attributes: &[u8],
    body: &[u8],
) -> Result<(), Error> {
    stage_send(queues, store, slot, new, &[Piece::New(attributes), Piece::New(body)], true)
        .map(drop)
}

/// Stages a message in the staging lane of the transaction in `slot`. With `leaves_file_free`, it
/// stays out of the file that the transaction's sends will be copied into.
fn stage_send(
    queues: &mut Queues,
    store: &mut Store,
    slot: TransactionSlot,
    new: &Submission,
    pieces: &[Piece],
    leaves_file_free: bool,
) -> Result<Location, Error> {
    let bytes = pieces.iter().map(Piece::bytes).sum();
    admission::admit(queues, store, &new.candidate(bytes, Mode::Reserve))?;
    let mut buffer = [0; ENVELOPE_BYTES_MAX];
    let envelope = if new.envelope.requests().has(Requests::STAMPED) {
        let key = MessageKey { lane: slot.lane(), number: store.open_lane(slot.lane())?.tail() };
        new.envelope.encode_staged(key, &mut buffer)?
    } else {
        new.envelope.encode(&mut buffer)?
    };
    let message = NewMessage {
        lane: slot.lane(),
        note: Note::of_priority(new.lane.priority()),
        envelope,
        deadline: Deadline::NEVER,
        is_outgoing: leaves_file_free || !new.envelope.node.is_empty(),
    };
    let location = match store.append_pieces(&message, pieces) {
        Err(Error::StoreFull) => return Err(queues.optional.unless_aborting(Error::StoreFull)),
        result => result?,
    };
    reserve_room(queues, store, slot, new.lane, bytes as u32)?;
    Ok(location)
}

/// Reserves room in the queue of `lane` for a message that was just staged for a transaction.
pub(super) fn reserve_room(
    queues: &mut Queues,
    store: &mut Store,
    slot: TransactionSlot,
    lane: LaneId,
    bytes: u32,
) -> Result<(), Error> {
    let (transactions, dedup) = queues.optional.transaction_parts()?;
    let queue = queues.catalogue.find_mut(lane.queue()).ok_or(Error::UnknownQueue)?;
    queue.reserved = queue.reserved + Usage::one(bytes);
    let row = transactions.row_mut(slot)?;
    row.sends_to.add(lane.queue());
    if row.is_committed() {
        row.new_followers = row.new_followers.saturating_add(1);
        let end = store.open_lane(slot.lane())?.tail();
        transactions.stage(store, dedup, &TransactionRecord::Followed { slot, end })?;
    }
    Ok(())
}

/// Acknowledges a message if the transaction commits.
pub(crate) fn enlist(
    queues: &mut Queues,
    store: &mut Store,
    transaction: Transaction,
    receipt: &Receipt,
) -> Result<(), Error> {
    let transactions = require(&mut queues.optional.transactions)?;
    let OpenTransaction { slot, consumer, .. } = transactions.open_row(transaction)?;
    let key = receipt.key;
    let lease = queues.leases.of(receipt).filter(|lease| lease.consumer == consumer);
    let is_enlisted_here =
        || transactions.enlisted(slot).iter().any(|received| received.key == key);
    match lease.map(|lease| lease.state) {
        Some(LeaseState::Held) => {}
        Some(LeaseState::Enlisted) if is_enlisted_here() => return Ok(()),
        _ => return Err(Error::Gone),
    }
    store.reserve(OPERATION_BYTES)?;
    transactions.enlist(slot, key, receipt.slot())?;
    if !key.lane.is_express() {
        store.log(&TransactionRecord::Enlisted { slot, key });
    }
    queues.leases.enlist(receipt.slot());
    Ok(())
}

/// Stages the commit, and is [`Error::Busy`] until all of the transaction's effects are staged too.
pub(crate) fn commit(
    queues: &mut Queues,
    store: &mut Store,
    transaction: &mut Transaction,
    sequence: Option<Sequence>,
    routing: &mut dyn Routing,
) -> Result<(), Error> {
    match require(&mut queues.optional.transactions)?.row_of(*transaction) {
        Some(row) if row.state == State::Open => {
            decide(queues, store, transaction, &row, sequence)?
        }
        _ if transaction.is_committed => {}
        _ => return Err(Error::Aborted),
    }
    if require(&mut queues.optional.transactions)?.row_of(*transaction).is_some() {
        dispatch::step(queues, store, routing)?;
    }
    let transactions = require(&mut queues.optional.transactions)?;
    match transactions.row_of(*transaction) {
        // A transaction that is stuck has committed, and the caller need not wait for room.
        Some(_) if transactions.is_stuck() => Ok(()),
        Some(row) if row.is_long => Err(queues.budget.postpone()),
        Some(_) => Err(Error::Busy),
        None => Ok(()),
    }
}

/// Stages the one record that commits an open transaction.
fn decide(
    queues: &mut Queues,
    store: &mut Store,
    transaction: &mut Transaction,
    row: &OpenTransaction,
    sequence: Option<Sequence>,
) -> Result<(), Error> {
    let OpenTransaction { slot, first_number: first, stored_bytes, .. } = *row;
    applying::await_turn_to_commit(queues, row)?;
    store.reserve(OPERATION_BYTES)?;
    // A transaction that is refused now has done nothing, and one that stuck later would be seen in part.
    match store.reserve_rewrite(stored_bytes) {
        Err(Error::StoreFull) => return Err(queues.optional.unless_aborting(Error::StoreFull)),
        result => result?,
    }
    if let Some(sequence) = sequence {
        queues.producers.check_room(sequence.producer)?;
    }
    let (transactions, dedup) = queues.optional.transaction_parts()?;
    if !transactions.enlisted(slot).iter().all(|received| store.is_live(received.key)) {
        abort(queues, *transaction);
        return Err(Error::Aborted);
    }
    let end = store.open_lane(slot.lane())?.tail();
    let row = transactions.row_mut(slot)?;
    row.is_long = end - first > MESSAGES_PER_STEP.into() || stored_bytes > BYTES_PER_STEP;
    if row.queues_sent_to > 1 {
        row.survey_from = Some(first);
    }
    transactions.stage(store, dedup, &TransactionRecord::Committed { slot, first, end })?;
    transaction.is_committed = true;
    if let Some(sequence) = sequence {
        queues.producers.note_sent(store, sequence, false);
    }
    Ok(())
}

/// Marks a transaction to be undone, and gives back at once what it has received.
pub(crate) fn abort(queues: &mut Queues, transaction: Transaction) {
    if let Some(transactions) = &mut queues.optional.transactions
        && transactions.abort(transaction, &mut queues.leases)
    {
        queues.arrivals += 1;
    }
}

#[cfg(all(test, feature = "full"))]
mod tests {
    use crate::testing::node::*;
    use crate::{Consumer, Error, Node, Sequence, Transaction};

    const SEQUENCE: Sequence = Sequence { producer: 7, number: 3 };

    /// A transaction that has received "in" from the queue, and has sent "out" to it.
    fn exchange(node: &mut Node) -> Transaction {
        send(node, &local(QUEUE), &["in"]);
        let transaction = node.begin_transaction(CONSUMER).unwrap();
        let receipt = receive(node).receipt();
        call(node, |node| node.enlist(transaction, &receipt)).unwrap();
        try_send(node, &local(QUEUE), within(transaction), "out").unwrap();
        transaction
    }

    fn commit(node: &mut Node, transaction: &mut Transaction) -> Result<(), Error> {
        call(node, |node| node.commit_transaction(transaction, Some(SEQUENCE)))
    }

    #[test]
    fn sends_and_receives_take_effect_at_the_commit_which_may_be_repeated() {
        let mut node = new_node();
        let mut transaction = exchange(&mut node);
        send(&mut node, &local(QUEUE), &["meanwhile"]);
        assert_eq!(bodies(&mut node, &local(QUEUE)), ["in", "meanwhile"]);
        for _ in 0..2 {
            assert_eq!(commit(&mut node, &mut transaction), Ok(()));
            assert_eq!(bodies(&mut node, &local(QUEUE)), ["meanwhile", "out"]);
        }
        assert_eq!(node.last_sent(SEQUENCE.producer), SEQUENCE.number);
    }

    #[test]
    fn an_aborted_transaction_gives_back_what_it_received_and_takes_nothing_more() {
        let mut node = new_node();
        let mut transaction = exchange(&mut node);
        node.abort_transaction(transaction);
        assert_eq!(commit(&mut node, &mut transaction), Err(Error::Aborted));
        let late = try_send(&mut node, &local(QUEUE), within(transaction), "late");
        assert_eq!(late, Err(Error::Aborted));
        assert_eq!(bodies(&mut node, &local(QUEUE)), ["in"]);
        assert_eq!(receive(&mut node).deliveries(), 2);
    }

    #[test]
    fn a_transaction_whose_message_was_purged_cannot_commit() {
        let mut node = new_node();
        let mut transaction = exchange(&mut node);
        call(&mut node, |node| node.purge_queue(&local(QUEUE))).unwrap();
        assert_eq!(commit(&mut node, &mut transaction), Err(Error::Aborted));
        assert_eq!((node.open_transactions(), node.last_sent(SEQUENCE.producer)), (0, 0));
        assert!(bodies(&mut node, &local(QUEUE)).is_empty());
    }

    #[test]
    fn a_message_is_enlisted_only_by_the_consumer_that_has_it_and_in_one_transaction() {
        let mut node = new_node();
        send(&mut node, &local(QUEUE), &["in"]);
        let receipt = receive(&mut node).receipt();
        let [stranger, first, second] = [Consumer(2), CONSUMER, CONSUMER]
            .map(|consumer| node.begin_transaction(consumer).unwrap());
        let mut enlist = |transaction| call(&mut node, |node| node.enlist(transaction, &receipt));
        assert_eq!(enlist(stranger), Err(Error::Gone));
        assert_eq!([enlist(first), enlist(first)], [Ok(()), Ok(())]);
        assert_eq!(enlist(second), Err(Error::Gone));
    }
}
