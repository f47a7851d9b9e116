//! What a client does with messages that it has received.

use postroad_core::{Node, Receipt};

use crate::session::detached_consumer;
use crate::transaction::Transactions;
use crate::{RequestError, SessionId, TransactionId};

/// What is to become of received messages.
#[derive(Clone, Copy, Debug)]
pub enum Settlement {
    /// Remove the messages, now or when this transaction commits.
    Acknowledge(Option<TransactionId>),
    /// Make dead letters of the messages.
    Reject,
    /// Offer the messages again. That counts as a failed delivery.
    Release,
    /// Like `Release`, for messages that are leased to this holder and not to a session.
    ReleaseDetached(u32),
    /// Offer again messages that nobody has read, as if they had never been received.
    ReturnUnread,
}

impl Settlement {
    /// Whether the core ignores this unless the session holds the lease. The session was authorised
    /// when it took the lease, so it needs no permission now.
    pub(crate) fn needs_own_lease(self) -> bool {
        matches!(self, Self::Release | Self::ReturnUnread)
    }

    pub(crate) fn apply(
        self,
        node: &mut Node,
        session: SessionId,
        transactions: &Transactions,
        mut receipts: &[Receipt],
    ) -> Result<(), RequestError> {
        while let [first, ..] = receipts {
            let mut settled = 1;
            match self {
                Self::Acknowledge(transaction) => match transactions.handle(transaction)? {
                    Some(transaction) => node.retry(|node| node.enlist(transaction, first))?,
                    None => settled = node.retry(|node| node.acknowledge_first(receipts))?,
                },
                Self::Reject => node.retry(|node| node.reject(first))?,
                Self::Release => node.release(session.consumer(), first),
                Self::ReleaseDetached(holder) => node.release(detached_consumer(holder), first),
                Self::ReturnUnread => node.return_unread(session.consumer(), first),
            }
            receipts = &receipts[settled..];
        }
        Ok(())
    }
}
