//! A session's open transactions.
//!
//! The core keeps a transaction's sends and receives. The answers to pushed messages wait here until
//! the commit, since an abort must leave those messages with their subscriptions.

use postroad_core::{Error, Node, Sequence, Transaction};
use postroad_protocol::ErrorKind;

use crate::subscription::{DeferredAnswer, Subscriptions};
use crate::{RequestError, SessionId, SubscriptionId};

/// Names one of a session's transactions. A session never uses an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionId(u64);

pub(crate) struct OpenTransaction {
    pub id: TransactionId,
    handle: Transaction,
    has_sent: bool,
    pub answers: Vec<DeferredAnswer>,
}

#[derive(Default)]
pub(crate) struct Transactions {
    open: Vec<OpenTransaction>,
    begun: u64,
}

fn not_open() -> RequestError {
    RequestError::refused(ErrorKind::Aborted, "the transaction is not open")
}

impl Transactions {
    pub fn count(&self) -> usize {
        self.open.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &OpenTransaction> {
        self.open.iter()
    }

    fn get(&self, id: TransactionId) -> Option<&OpenTransaction> {
        self.open.iter().find(|open| open.id == id)
    }

    pub fn get_mut(&mut self, id: TransactionId) -> Result<&mut OpenTransaction, RequestError> {
        self.open.iter_mut().find(|open| open.id == id).ok_or_else(not_open)
    }

    fn remove(&mut self, id: TransactionId) -> Option<OpenTransaction> {
        self.open.extract_if(.., |open| open.id == id).next()
    }

    /// The core's handle for the transaction that a request names, if it names one.
    pub fn handle(&self, id: Option<TransactionId>) -> Result<Option<Transaction>, RequestError> {
        let Some(id) = id else { return Ok(None) };
        Ok(Some(self.get(id).ok_or_else(not_open)?.handle))
    }

    /// Like [`handle`](Self::handle), and notes that the transaction has sent.
    #[inline]
    pub fn for_send(
        &mut self,
        id: Option<TransactionId>,
    ) -> Result<Option<Transaction>, RequestError> {
        let Some(id) = id else { return Ok(None) };
        let open = self.get_mut(id)?;
        open.has_sent = true;
        Ok(Some(open.handle))
    }

    pub fn is_empty(&self, id: TransactionId) -> bool {
        self.get(id).is_some_and(|open| !open.has_sent && open.answers.is_empty())
    }

    pub fn has_answered(&self, id: TransactionId, subscription: SubscriptionId) -> bool {
        let Some(open) = self.get(id) else { return false };
        open.answers.iter().any(|answer| answer.subscription == subscription)
    }

    pub fn begin(
        &mut self,
        node: &mut Node,
        session: SessionId,
    ) -> Result<TransactionId, RequestError> {
        let handle = node.retry(|node| node.begin_transaction(session.consumer()))?;
        self.begun += 1;
        let id = TransactionId(self.begun);
        self.open.push(OpenTransaction { id, handle, has_sent: false, answers: Vec::new() });
        Ok(id)
    }

    pub fn commit(
        &mut self,
        node: &mut Node,
        session: SessionId,
        subscriptions: &mut Subscriptions,
        id: TransactionId,
        sequence: Option<Sequence>,
    ) -> Result<(), RequestError> {
        let mut open = self.remove(id).ok_or_else(not_open)?;
        let answers = std::mem::take(&mut open.answers);
        let result =
            subscriptions.apply_deferred(node, session, open.handle, answers).and_then(|()| {
                node.retry_briefly(|node| node.commit_transaction(&mut open.handle, sequence))
            });
        match result {
            Ok(None) => {
                self.open.push(open);
                Err(RequestError::Postponed)
            }
            Err(Error::Storage) => Err(RequestError::StorageFailed),
            // What has been decided is finished in the background, whatever held it up.
            _ if open.handle.is_committed() => Ok(()),
            _ => {
                node.abort_transaction(open.handle);
                Ok(result.map(drop)?)
            }
        }
    }

    pub fn abort(
        &mut self,
        node: &mut Node,
        session: SessionId,
        subscriptions: &mut Subscriptions,
        id: TransactionId,
    ) {
        if let Some(open) = self.remove(id) {
            node.abort_transaction(open.handle);
            subscriptions.forget_deferred(node, session, open.answers);
        }
    }

    pub fn abort_all(
        &mut self,
        node: &mut Node,
        session: SessionId,
        subscriptions: &mut Subscriptions,
    ) {
        while let Some(last) = self.open.last() {
            self.abort(node, session, subscriptions, last.id);
        }
    }
}
