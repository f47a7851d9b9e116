//! Consumers that send no acknowledgements, such as a STOMP subscriber with `ack:auto`.

use super::Node;
use crate::{Delivery, Error, Unconfirmed, UnconfirmedPosition};

#[doc(hidden)]
impl Node<'_> {
    /// Begins to keep the messages that one such consumer may not have read.
    pub fn open_unconfirmed(&mut self) -> Result<Unconfirmed, Error> {
        self.queues.open_unconfirmed()
    }

    /// How many consumers that is being done for.
    pub fn open_unconfirmed_count(&self) -> usize {
        self.queues.open_unconfirmed_count()
    }

    /// Stages the acknowledgement of a leased message, and keeps the message until it is confirmed.
    pub fn acknowledge_unconfirmed(
        &mut self,
        unconfirmed: &Unconfirmed,
        delivery: &Delivery,
    ) -> Result<(), Error> {
        self.queues.acknowledge_unconfirmed(unconfirmed, delivery)
    }

    /// The position after the last message that is kept.
    pub fn unconfirmed_end(&self, unconfirmed: &Unconfirmed) -> UnconfirmedPosition {
        self.queues.unconfirmed_end(unconfirmed)
    }

    /// Stages the removal of the messages before `end`, which the consumer has read.
    pub fn confirm_before(
        &mut self,
        unconfirmed: &Unconfirmed,
        end: UnconfirmedPosition,
    ) -> Result<(), Error> {
        self.queues.confirm_before(unconfirmed, end)
    }

    /// Stages the removal of all that are kept, in one small step.
    pub fn confirm_all(&mut self, unconfirmed: &Unconfirmed) -> Result<(), Error> {
        self.queues.confirm_all(unconfirmed)
    }

    /// Has [`work`](Self::work) make dead letters of those that are not confirmed, as a restart does.
    pub fn close_unconfirmed(&mut self, unconfirmed: Unconfirmed) {
        self.queues.close_unconfirmed(unconfirmed);
    }
}
