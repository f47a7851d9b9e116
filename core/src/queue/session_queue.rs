//! The queues of the sessions that subscribe to topics.
//!
//! A consumer may receive from one as from any queue. The host may also read one by its messages'
//! numbers, which takes no leases, and so no table limits how many sessions have messages out.

use super::{
    Delivery, Queues, Receipt, Usage, admission, browse, departure, purge, receive, status,
};
use crate::format::store::Disposition;
use crate::ids::{LaneClass, LaneId, MessageKey, QueueId};
use crate::name::SESSION_PREFIX;
use crate::store::Store;
use crate::{Account, Address, Error, Priority, QueueName};

/// The queue of a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionQueue {
    /// The host's number for the session, which is below [`SESSION_NUMBERS`](crate::SESSION_NUMBERS).
    pub number: u32,
    /// The messages that are put here are lost at a restart, and cost no sync.
    pub is_express: bool,
}

/// What a session's queue holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct SessionBacklog {
    /// The size of the messages' attributes and bodies.
    pub bytes: u64,
    /// What became of all that the queue has held.
    pub account: Account,
}

impl SessionQueue {
    /// The address from which a consumer receives.
    pub fn address(self) -> Address {
        Address::local(QueueName::numbered(SESSION_PREFIX, self.number))
    }

    pub(crate) fn id(self) -> QueueId {
        QueueId::of_session(self.number)
    }

    pub(crate) fn lane(self, store: &Store) -> LaneId {
        self.id()
            .lane(LaneClass::new(Priority::default(), self.is_express && store.keeps_express()))
    }

    pub(crate) fn backlog(self, store: &Store) -> SessionBacklog {
        let bytes = Usage::of_queue(store, self.id()).bytes;
        SessionBacklog { bytes, account: status::queue_account(store, self.id()) }
    }

    /// The first committed message whose number is at least `from`, which is moved past it.
    #[inline]
    pub(crate) fn next(
        self,
        queues: &mut Queues,
        store: &mut Store,
        from: &mut u64,
    ) -> Result<Option<Delivery>, Error> {
        let lane = self.lane(store);
        let Some(message) = browse::next_unexpired(queues, store, lane, from)? else {
            return Ok(None);
        };
        *from = message.key().number + 1;
        Ok(Some(receive::delivery(queues, store, &message, None)))
    }

    pub(crate) fn holds(self, store: &mut Store, number: u64) -> Result<bool, Error> {
        Ok(store.find_exact(MessageKey { lane: self.lane(store), number })?.is_some())
    }

    /// Stages the removal of a message, if it is still there.
    #[inline]
    pub(crate) fn remove(
        self,
        queues: &mut Queues,
        store: &mut Store,
        number: u64,
        disposition: Disposition,
    ) -> Result<(), Error> {
        match store.find_exact(MessageKey { lane: self.lane(store), number })? {
            Some(found) => departure::remove(queues, store, &found.footprint, disposition),
            None => Ok(()),
        }
    }

    /// Drops the oldest message that no consumer has leased, and says whether there was one.
    pub(crate) fn drop_oldest(self, queues: &mut Queues, store: &mut Store) -> Result<bool, Error> {
        admission::drop_oldest(queues, store, self.id(), Priority::default(), None)
    }

    /// Purges the queue, and gives up its lanes.
    pub(crate) fn close(self, queues: &mut Queues, store: &mut Store) -> Result<(), Error> {
        purge::empty_at_once(queues, store, self.id(), true).map(drop)
    }
}

impl Receipt {
    /// The number of the session whose queue the message is in, if it is in a session's.
    #[doc(hidden)]
    pub fn session(&self) -> Option<u32> {
        self.queue().session()
    }
}
