//! A subscriber's answers to the messages that it has been pushed.
//!
//! An answer in a transaction takes effect at the commit. An abort forgets the answer, and the
//! subscription holds the message again in its old place, without pushing it again. ActiveMQ and
//! RabbitMQ do the same, and their clients redeliver to the program themselves.

use std::collections::VecDeque;

use postroad_core::{Error, GiveUp, MessageId, Node, Receipt, Transaction};

use super::{AckMode, DeliveryTag, SubscriptionId, Subscriptions, Unanswered};
use crate::transaction::Transactions;
use crate::{RequestError, SessionId, TransactionId};

/// How many of its last messages a client that names them by id can answer again.
const RECENT_MAX: usize = 1024;

/// A client's answer to a message that it was pushed.
#[derive(Clone, Copy, Debug)]
pub struct Answer<'r> {
    /// Which message.
    pub delivery: DeliveryName,
    /// What is to become of the message.
    pub outcome: Outcome,
    /// Why the client gave the message up, to be shown if this answer makes it a dead letter.
    pub explanation: &'r str,
    /// The transaction at whose commit the answer takes effect.
    pub transaction: Option<TransactionId>,
}

/// How an answer names a message.
#[derive(Clone, Copy, Debug)]
pub enum DeliveryName {
    /// By the tag that it was pushed with.
    Tag(DeliveryTag),
    /// By its subscription and its id, as STOMP 1.1 does.
    MessageId(SubscriptionId, MessageId),
}

/// What is to become of a message that was pushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Remove the message.
    Acknowledge,
    /// Offer the message again. That counts as a failed delivery.
    Release,
    /// Make a dead letter of the message. This cannot be part of a transaction.
    Reject,
}

/// An answer to one message, which waits for its transaction to end.
pub(crate) struct DeferredAnswer {
    pub subscription: SubscriptionId,
    message: Unanswered,
    outcome: Outcome,
}

/// The receipts of the last messages that were settled, for a client that has only their ids.
#[derive(Default)]
pub(super) struct RecentlySettled {
    pub is_needed: bool,
    receipts: VecDeque<(SubscriptionId, Receipt)>,
}

impl RecentlySettled {
    pub fn add(&mut self, subscription: SubscriptionId, receipt: Receipt) {
        if !self.is_needed {
            return;
        }
        if self.receipts.len() == RECENT_MAX {
            self.receipts.pop_front();
        }
        self.receipts.push_back((subscription, receipt));
    }

    fn find(&self, subscription: SubscriptionId, id: MessageId) -> Option<Receipt> {
        let mut latest_first = self.receipts.iter().rev();
        let (_, receipt) =
            latest_first.find(|(owner, receipt)| *owner == subscription && receipt.id() == id)?;
        Some(*receipt)
    }
}

/// The message that an answer names, and how that message stands.
pub(crate) struct Found {
    pub receipt: Receipt,
    standing: Standing,
}

enum Standing {
    /// The message awaits an answer. The fields index the subscriptions, and that one's messages.
    Unanswered { subscription: usize, message: usize },
    /// An open transaction has answered the message. `answer` indexes that transaction's answers.
    Deferred { transaction: TransactionId, answer: usize },
    /// The delivery is over.
    Settled,
}

impl DeliveryName {
    fn names(self, subscription: SubscriptionId, message: &Unanswered) -> bool {
        match self {
            Self::Tag(tag) => message.tag() == tag,
            Self::MessageId(owner, id) => owner == subscription && message.receipt.id() == id,
        }
    }
}

impl Subscriptions {
    pub fn find(
        &self,
        transactions: &Transactions,
        name: DeliveryName,
    ) -> Result<Found, RequestError> {
        for (subscription, active) in self.active.iter().enumerate() {
            let is_named = |message: &Unanswered| name.names(active.id, message);
            if let Some(message) = active.unanswered.iter().position(is_named) {
                let standing = Standing::Unanswered { subscription, message };
                return Ok(Found { receipt: active.unanswered[message].receipt, standing });
            }
        }
        for open in transactions.iter() {
            let is_named =
                |answer: &DeferredAnswer| name.names(answer.subscription, &answer.message);
            if let Some(answer) = open.answers.iter().rposition(is_named) {
                let standing = Standing::Deferred { transaction: open.id, answer };
                return Ok(Found { receipt: open.answers[answer].message.receipt, standing });
            }
        }
        let receipt = match name {
            DeliveryName::Tag(tag) => Some(tag.receipt),
            DeliveryName::MessageId(subscription, id) => self.recent.find(subscription, id),
        };
        match receipt {
            Some(receipt) => Ok(Found { receipt, standing: Standing::Settled }),
            None => Err(RequestError::invalid("no such message is unacknowledged")),
        }
    }

    pub fn answer(
        &mut self,
        node: &mut Node,
        session: SessionId,
        transactions: &mut Transactions,
        found: Found,
        answer: &Answer,
    ) -> Result<(), RequestError> {
        let Answer { outcome, explanation, transaction, .. } = *answer;
        if outcome == Outcome::Reject && transaction.is_some() {
            return Err(RequestError::invalid("a rejection cannot be in a transaction"));
        }
        let (subscription, last) = match found.standing {
            Standing::Unanswered { subscription, message } => {
                (&mut self.active[subscription], message)
            }
            // Some clients acknowledge again as they commit. Of two answers, the later counts.
            Standing::Deferred { transaction: id, answer } if transaction == Some(id) => {
                transactions.get_mut(id)?.answers[answer].outcome = outcome;
                return Ok(());
            }
            Standing::Deferred { .. } => {
                return Err(RequestError::invalid("an open transaction has answered that message"));
            }
            // The message may be out again, even with this client, and that delivery is another.
            Standing::Settled if outcome != Outcome::Acknowledge => return Ok(()),
            Standing::Settled if transaction.is_some() => return Err(Error::Gone.into()),
            Standing::Settled => return Ok(node.retry(|node| node.acknowledge(&found.receipt))?),
        };
        let id = subscription.id;
        let first = if subscription.ack == AckMode::Cumulative { 0 } else { last };
        if let Some(transaction) = transaction {
            let answers = &mut transactions.get_mut(transaction)?.answers;
            for message in subscription.unanswered.drain(first..=last) {
                answers.push(DeferredAnswer { subscription: id, message, outcome });
            }
            return Ok(());
        }
        for Unanswered { receipt, .. } in subscription.unanswered.drain(first..=last) {
            let give_up = |node: &mut Node, how| {
                node.retry(|node| node.give_up(session.consumer(), &receipt, how, explanation))
            };
            let answered = match outcome {
                Outcome::Acknowledge => node.retry(|node| node.acknowledge(&receipt)),
                Outcome::Reject => give_up(node, GiveUp::Reject),
                Outcome::Release => give_up(node, GiveUp::Release),
            };
            // A purge ends the leases of a queue's messages.
            if answered != Err(Error::Gone) {
                answered?;
            }
            self.recent.add(id, receipt);
        }
        Ok(())
    }

    /// Hands a transaction's answers to the core, just before its commit.
    pub fn apply_deferred(
        &mut self,
        node: &mut Node,
        session: SessionId,
        transaction: Transaction,
        answers: Vec<DeferredAnswer>,
    ) -> Result<(), Error> {
        let mut result = Ok(());
        for DeferredAnswer { subscription, message, outcome } in answers {
            self.recent.add(subscription, message.receipt);
            if outcome == Outcome::Release {
                node.release(session.consumer(), &message.receipt);
            } else if result.is_ok() {
                result = node.retry(|node| node.enlist(transaction, &message.receipt));
            }
        }
        result
    }

    /// Gives the messages that an aborted transaction answered back to their subscriptions. Those
    /// whose subscriptions have ended are offered again.
    pub fn forget_deferred(
        &mut self,
        node: &mut Node,
        session: SessionId,
        answers: Vec<DeferredAnswer>,
    ) {
        for DeferredAnswer { subscription: id, message, .. } in answers.into_iter().rev() {
            // A later subscription may have the same id.
            let mut active = self.active.iter_mut();
            match active.find(|owner| owner.id == id && owner.first_number <= message.number) {
                Some(owner) => {
                    let index =
                        owner.unanswered.partition_point(|held| held.number < message.number);
                    owner.unanswered.insert(index, message);
                }
                None => node.release(session.consumer(), &message.receipt),
            }
        }
    }
}
