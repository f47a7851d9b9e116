//! A node's transactions. Without the `full` feature, beginning one is [`Error::Unsupported`].

use super::Node;
use crate::feature::require;
use crate::ids::QueueId;
use crate::queue::{applying, commit};
use crate::{Consumer, Error, Receipt, Sequence, Transaction};

impl Node<'_> {
    /// Begins a transaction. Send in it with [`SendOptions::transaction`](crate::SendOptions), and
    /// receive in it with [`enlist`](Self::enlist). A restart aborts it, as does
    /// [`release_all`](Self::release_all) for its consumer.
    pub fn begin_transaction(&mut self, consumer: Consumer) -> Result<Transaction, Error> {
        require(&mut self.queues.optional.transactions)?.begin(&mut self.store, consumer)
    }

    /// Acknowledges a message if the transaction commits. The transaction's consumer must hold the
    /// lease, which then lasts as long as the transaction does.
    pub fn enlist(&mut self, transaction: Transaction, receipt: &Receipt) -> Result<(), Error> {
        commit::enlist(&mut self.queues, &mut self.store, transaction, receipt)
    }

    /// Stages a transaction's commit. Its sends take their places now, in the order they were made,
    /// each with [a stamp](crate::Attributes::transaction). They are copied for that, so if the store has no
    /// room the call is [`Error::StoreFull`], and the transaction stays open.
    ///
    /// A large transaction is [`Error::Busy`] for a while, and may be decided already: keep calling.
    /// If the outcome is lost in a crash, [`last_sent`](Self::last_sent) has `sequence` if and only
    /// if the transaction committed. `sequence` need not be the producer's next number.
    pub fn commit_transaction(
        &mut self,
        transaction: &mut Transaction,
        sequence: Option<Sequence>,
    ) -> Result<(), Error> {
        self.check_serving()?;
        self.tick();
        commit::commit(&mut self.queues, &mut self.store, transaction, sequence, &mut self.links)
    }

    /// Throws away a transaction's sends and puts back what it received, unless it has committed.
    pub fn abort_transaction(&mut self, transaction: Transaction) {
        commit::abort(&mut self.queues, transaction);
    }

    /// Is [`Error::Busy`] while a committed transaction is half applied to the queue with this
    /// number, when its [status](Self::queue_status) may count only some of that transaction's sends.
    pub fn await_transactions(&mut self, queue: u32) -> Result<(), Error> {
        applying::await_queue(&mut self.queues, QueueId(queue))
    }

    /// How many transactions have been begun, and neither committed nor aborted.
    pub fn open_transactions(&self) -> usize {
        self.queues
            .optional
            .transactions
            .as_ref()
            .map_or(0, |transactions| transactions.open_count())
    }
}
