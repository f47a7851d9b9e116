//! What a client does with messages that it has received.

use postroad_core::{Error, GiveUp, Node, Receipt};

use crate::session::detached_consumer;
use crate::transaction::Transactions;
use crate::{RequestError, SessionId, TransactionId};

/// What is to become of received messages.
#[derive(Clone, Debug)]
pub enum Settlement {
    /// Remove the messages, now or when this transaction commits.
    Acknowledge(Option<TransactionId>),
    /// Make dead letters of the messages, whoever holds their leases.
    Reject,
    /// Offer the messages again. That counts as a failed delivery.
    Release,
    /// Like `Release`, for messages that are leased to this holder and not to a session.
    ReleaseDetached(u32),
    /// Offer again messages that nobody has read, as if they had never been received.
    ReturnUnread,
    /// Release or reject the messages, and say why. To reject a message whose lease has ended is
    /// refused, after the other messages have been dealt with.
    GiveUp {
        /// The holder of the leases, if they are detached. Otherwise the session holds them.
        holder: Option<u32>,
        /// Whether the messages may be delivered again.
        how: GiveUp,
        /// What is shown with the messages that become dead letters.
        explanation: String,
    },
    /// Keep the messages for longer. That is refused if a lease has ended, after the other leases
    /// have been extended.
    Extend {
        /// The holder of the leases, if they are detached. Otherwise the session holds them.
        holder: Option<u32>,
        /// How long from now the leases last.
        lease_ms: u64,
    },
}

impl Settlement {
    /// Whether the core ignores this unless the session holds the lease. The session was authorised
    /// when it took the lease, so it needs no permission now.
    pub(crate) fn needs_own_lease(&self) -> bool {
        matches!(self, Self::Release | Self::ReturnUnread)
    }

    pub(crate) fn apply(
        &self,
        node: &mut Node,
        session: SessionId,
        transactions: &Transactions,
        mut receipts: &[Receipt],
    ) -> Result<(), RequestError> {
        let consumer = |holder: Option<u32>| holder.map_or(session.consumer(), detached_consumer);
        let mut outcome = Ok(());
        while let [first, ..] = receipts {
            let mut settled = 1;
            match *self {
                Self::Acknowledge(transaction) => match transactions.handle(transaction)? {
                    Some(transaction) => node.retry(|node| node.enlist(transaction, first))?,
                    None => settled = node.retry(|node| node.acknowledge_first(receipts))?,
                },
                Self::Reject => node.retry(|node| node.reject(first))?,
                Self::Release => node.release(session.consumer(), first),
                Self::ReleaseDetached(holder) => node.release(detached_consumer(holder), first),
                Self::ReturnUnread => node.return_unread(session.consumer(), first),
                Self::GiveUp { holder, how, ref explanation } => {
                    match node.retry(|node| node.give_up(consumer(holder), first, how, explanation))
                    {
                        // A message whose lease has ended is back in its queue already.
                        Err(Error::Gone) if how == GiveUp::Release => {}
                        Err(Error::Gone) => outcome = Err(Error::Gone),
                        given_up => given_up?,
                    }
                }
                Self::Extend { holder, lease_ms } => {
                    outcome = outcome.and(node.extend_lease(consumer(holder), first, lease_ms));
                }
            }
            receipts = &receipts[settled..];
        }
        Ok(outcome?)
    }
}
