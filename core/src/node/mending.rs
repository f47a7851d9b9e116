//! What an operator or a consumer does about a message that is in trouble.

use super::Node;
use crate::queue::{moving, purge, receive};
use crate::{Address, Consumer, Delivery, Error, GiveUp, MoveOutcome, NodeName, Receipt, Revive};

impl Node<'_> {
    /// Ends `consumer`'s lease of a message that it cannot handle. If that makes the message a dead
    /// letter, the letter has the [`explanation`](crate::Attributes::explanation). The call is
    /// [`Error::Gone`] if the lease has ended.
    pub fn give_up(
        &mut self,
        consumer: Consumer,
        receipt: &Receipt,
        how: GiveUp,
        explanation: &str,
    ) -> Result<(), Error> {
        receive::give_up(&mut self.queues, &mut self.store, consumer, receipt, how, explanation)
    }

    /// Has `consumer`'s lease of a message end `lease_ms` from now. The call is [`Error::Gone`] if
    /// the lease has ended.
    pub fn extend_lease(
        &mut self,
        consumer: Consumer,
        receipt: &Receipt,
        lease_ms: u64,
    ) -> Result<(), Error> {
        self.tick();
        receive::extend_lease(&mut self.queues, consumer, receipt, lease_ms)
    }

    /// Stages the removal of a browsed message, which the ledger counts as purged. Returns false if
    /// the message is gone, or is out with a consumer or a peer.
    pub fn discard(&mut self, browsed: &Delivery) -> Result<bool, Error> {
        self.check_serving()?;
        self.tick();
        purge::discard(&mut self.queues, &mut self.store, browsed)
    }

    /// Says whether [`discard`](Self::discard) would remove a message, and stages nothing.
    pub fn would_discard(&mut self, browsed: &Delivery) -> Result<bool, Error> {
        self.tick();
        Ok(purge::find_discardable(&mut self.queues, &mut self.store, browsed)?.is_some())
    }

    /// Says what [`move_or_skip`](Self::move_or_skip) would do if every quota had room, and stages
    /// nothing.
    #[doc(hidden)]
    pub fn would_move(
        &mut self,
        browsed: &Delivery,
        to: Option<&Address>,
        revive: Revive,
    ) -> Result<MoveOutcome, Error> {
        self.tick();
        let mut found = NodeName::default();
        let target = to.map(|address| self.destination(address, &mut found)).transpose()?;
        let outcome = moving::foresee(&mut self.queues, &mut self.store, browsed, target, revive);
        moving::skip_if_homeless(outcome, to.is_none())
    }
}
