//! A node's transactions.

use super::{Node, supported};
use crate::{Consumer, Error, Receipt, Sequence, Transaction};

impl Node<'_> {
    /// Begins a transaction. Send in it with [`SendOptions::transaction`](crate::SendOptions), and
    /// receive in it with [`enlist`](Self::enlist). A restart aborts it, as does
    /// [`release_all`](Self::release_all) for its consumer.
    pub fn begin_transaction(&mut self, consumer: Consumer) -> Result<Transaction, Error> {
        supported()?;
        self.queues.begin(consumer)
    }

    /// Acknowledges a message if the transaction commits. Its consumer must hold the lease, which
    /// then lasts as long as the transaction does.
    pub fn enlist(&mut self, transaction: Transaction, receipt: &Receipt) -> Result<(), Error> {
        supported()?;
        self.queues.enlist(transaction, receipt)
    }

    /// Stages a transaction's commit. Its sends take their places now, in the order they were made.
    ///
    /// A large one is [`Error::Busy`] for a while, and may be decided already: keep calling. If the
    /// outcome is lost in a crash, [`last_sent`](Self::last_sent) has `sequence` if and only if it
    /// committed. That need not be the producer's next number.
    pub fn commit_transaction(
        &mut self,
        transaction: &mut Transaction,
        sequence: Option<Sequence>,
    ) -> Result<(), Error> {
        supported()?;
        self.tick();
        self.queues.commit(transaction, sequence, &mut self.links)
    }

    /// Throws away a transaction's sends and puts back what it received, unless it has committed.
    pub fn abort_transaction(&mut self, transaction: Transaction) {
        if supported().is_ok() {
            self.queues.abort(transaction);
        }
    }

    /// Is [`Error::Busy`] while a committed transaction is half applied to the queue with this
    /// number, when its [status](Self::queue_status) may count only some of that transaction's sends.
    pub fn await_transactions(&mut self, queue: u32) -> Result<(), Error> {
        self.queues.await_transactions(queue)
    }

    /// How many have been begun, and neither committed nor aborted.
    pub fn open_transactions(&self) -> usize {
        supported().map_or(0, |()| self.queues.open_transactions())
    }
}
