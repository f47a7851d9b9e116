//! BEGIN, COMMIT and ABORT: the names that a client gives its transactions.

use postroad_broker::{RequestError, SubscriptionId, TransactionId};
use postroad_formats::stomp::Frame;
use postroad_protocol::ErrorKind;

use super::headers::{NAME_BYTES_MAX, required};
use crate::gateway::Context;

const TRANSACTIONS_MAX: usize = 16;

#[derive(Default)]
pub(super) struct Transactions {
    /// The oldest is first.
    open: Vec<(String, TransactionId)>,
    /// The client is NMS, and has closed one of its sessions.
    may_have_orphans: bool,
}

impl Transactions {
    fn find(&self, name: &str) -> Result<TransactionId, RequestError> {
        match self.open.iter().find(|(open, _)| open == name) {
            Some((_, id)) => Ok(*id),
            None => Err(RequestError::invalid(format!("no transaction '{name:.60}' is open"))),
        }
    }

    fn forget(&mut self, id: TransactionId) {
        self.open.retain(|(_, open)| *open != id);
    }

    fn abort_by_id(&mut self, id: TransactionId, context: &mut Context) {
        context.stage.abort_transaction(context.session, id);
        self.forget(id);
    }

    /// The transaction that a frame is part of, if any.
    pub fn of_frame(&self, frame: &Frame) -> Result<Option<TransactionId>, RequestError> {
        frame.header("transaction").map(|name| self.find(name)).transpose()
    }

    pub fn begin(&mut self, frame: &Frame, context: &mut Context) -> Result<(), RequestError> {
        // NMS never ends the transaction of a session that it closes, so the oldest empty one gives way.
        if self.open.len() == TRANSACTIONS_MAX
            && self.may_have_orphans
            && let Some(&(_, id)) = self
                .open
                .iter()
                .find(|(_, id)| context.stage.is_transaction_empty(context.session, *id))
        {
            self.abort_by_id(id, context);
        }
        let name = required(frame, "transaction")?;
        if name.len() > NAME_BYTES_MAX || self.open.iter().any(|(open, _)| open == name) {
            return Err(RequestError::invalid(
                "a transaction's name is at most 255 bytes, and is not in use",
            ));
        }
        if self.open.len() == TRANSACTIONS_MAX {
            let cause =
                format!("the connection is at its limit of {TRANSACTIONS_MAX} transactions");
            return Err(RequestError::refused(ErrorKind::Full, cause));
        }
        self.open.push((name.to_owned(), context.stage.begin_transaction(context.session)?));
        Ok(())
    }

    pub fn commit(&mut self, frame: &Frame, context: &mut Context) -> Result<(), RequestError> {
        let id = self.find(required(frame, "transaction")?)?;
        context.stage.commit_transaction(context.session, id, None)?;
        self.forget(id);
        Ok(())
    }

    pub fn abort(&mut self, frame: &Frame, context: &mut Context) -> Result<(), RequestError> {
        let id = self.find(required(frame, "transaction")?)?;
        self.abort_by_id(id, context);
        Ok(())
    }

    /// Aborts the transactions that have answered for a subscription of NMS's. NMS unsubscribes
    /// inside a transaction only as it closes a session, and sends no ABORT then.
    pub fn end_nms_session(&mut self, subscription: SubscriptionId, context: &mut Context) {
        self.may_have_orphans = true;
        while let Some(&(_, id)) = self
            .open
            .iter()
            .find(|(_, id)| context.stage.has_answered(context.session, *id, subscription))
        {
            self.abort_by_id(id, context);
        }
    }
}
