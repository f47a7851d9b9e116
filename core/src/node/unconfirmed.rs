//! Consumers that send no acknowledgements, such as a STOMP subscriber with `ack:auto`.

use super::Node;
use crate::feature::require;
use crate::queue::unconfirmed;
use crate::{Delivery, Error, Unconfirmed, UnconfirmedPosition};

#[doc(hidden)]
impl Node<'_> {
    /// Begins to keep the messages that one such consumer may not have read.
    pub fn open_unconfirmed(&mut self) -> Result<Unconfirmed, Error> {
        require(&mut self.queues.optional.unconfirmed)?.open(&self.store)
    }

    /// How many consumers have their unconfirmed messages kept.
    pub fn open_unconfirmed_count(&self) -> usize {
        self.queues.optional.unconfirmed.as_ref().map_or(0, |slots| slots.open_count())
    }

    /// Stages the acknowledgement of a leased message, and keeps the message until it is confirmed.
    pub fn acknowledge_unconfirmed(
        &mut self,
        kept: &Unconfirmed,
        delivery: &Delivery,
    ) -> Result<(), Error> {
        unconfirmed::acknowledge(&mut self.queues, &mut self.store, kept, delivery)
    }

    /// The position after the last message that is kept.
    pub fn unconfirmed_end(&self, kept: &Unconfirmed) -> UnconfirmedPosition {
        kept.end(&self.store)
    }

    /// Stages the removal of the messages before `end`, which the consumer has read.
    pub fn confirm_before(
        &mut self,
        kept: &Unconfirmed,
        end: UnconfirmedPosition,
    ) -> Result<(), Error> {
        kept.confirm_before(&mut self.store, end)
    }

    /// Stages the removal of all the messages that are kept, in one small step.
    pub fn confirm_all(&mut self, kept: &Unconfirmed) -> Result<(), Error> {
        kept.confirm_all(&mut self.store)
    }

    /// Has [`work`](Self::work) make dead letters of the messages that are not confirmed, as a
    /// restart does.
    pub fn close_unconfirmed(&mut self, kept: Unconfirmed) {
        if let Some(slots) = &mut self.queues.optional.unconfirmed {
            slots.close(kept);
        }
    }
}
