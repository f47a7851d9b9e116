//! Tracking what becomes of messages. Without the `full` feature a node tracks none.

use core::ops::Range;

use super::Node;
use crate::link::tracking::hold_of;
use crate::queue::{applying, tracking, tracking_log};
use crate::{Error, Hold, MessageId, NodeName, Receipt, TrackingEntry};

#[doc(hidden)]
impl Node<'_> {
    /// Stages the opening of a message's record. Then send its `copies`, each with this id and with
    /// [`is_tracked`](crate::SendOptions::is_tracked).
    pub fn begin_tracking(&mut self, id: MessageId, copies: u32) -> Result<(), Error> {
        self.check_serving()?;
        self.tick();
        tracking::begin(&mut self.queues, &mut self.store, id, copies)
    }

    /// The numbers of the entries that the tracking log has now.
    pub fn tracking_numbers(&self) -> Range<u64> {
        tracking_log::numbers(&self.store)
    }

    /// Gives `visit` the entries of the tracking log that have these numbers, in order. The call is
    /// [`Error::Busy`] only before the first.
    pub fn read_tracking(
        &mut self,
        numbers: Range<u64>,
        visit: &mut dyn FnMut(&TrackingEntry),
    ) -> Result<(), Error> {
        self.tick();
        applying::await_short(&self.queues)?;
        tracking_log::read(&mut self.store, numbers, self.queues.now, visit)
    }

    /// If a message is still in its outgoing queue, the node that it goes to next, and what holds it
    /// up if anything does.
    pub fn hold_of(&self, message: &Receipt) -> Option<(&NodeName, Option<Hold>)> {
        if !self.store.is_live(message.key) {
            return None;
        }
        hold_of(&self.links, &self.store, message.key.lane)
    }
}
