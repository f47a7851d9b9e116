//! The requests that a client makes at random, and what each does to the model.

use std::time::{Duration, Instant};

use fastrand::Rng;
use postroad_broker::{
    AckMode, Answer, DeliveryName, DeliveryTag, Outcome, Receive, RequestError, Send, SessionId,
    Settlement, Stage, Subscribe, SubscriptionId, TransactionId,
};
use postroad_core::{Receipt, Sequence};
use postroad_protocol::SendOptions;
use postroad_protocol::wire::{ReceiveMode, Selector};

use super::{Activity, Client, Commit, Held, Subscription, Transaction, WaitingReceive};
use crate::Tally;
use crate::broker::model::{Exit, Fact, Model, QUEUES, body, correlation_id};
use crate::broker::output::Promise;

/// No lease runs out within a run.
const LEASE_MS: u64 = 86_400_000;

/// A client's part of a turn's staging.
pub(super) struct Requests<'r, 't, 'n> {
    pub stage: &'r mut Stage<'t, 'n>,
    pub session: SessionId,
    pub client: &'r mut Client,
    pub model: &'r mut Model,
    pub tally: &'r mut Tally,
    pub recent_commits: &'r mut Vec<Commit>,
    pub last_id: &'r mut u64,
    pub random: &'r mut Rng,
}

impl Requests<'_, '_, '_> {
    /// Tells the broker what has been written, as a host does before it takes a client's requests.
    pub fn note_written(&mut self) -> Result<(), RequestError> {
        let written = self.client.output.written;
        while let Some(held) = self.client.unwritten.pop_front_if(|held| held.end <= written) {
            self.model.stage_removal(held.number, Exit::Written);
        }
        self.stage.note_written(self.session, written)
    }

    /// Goes on with a commit or with leaving. Returns whether the client has left.
    pub fn carry_on(&mut self) -> Result<bool, RequestError> {
        let output = &self.client.output;
        match self.client.activity {
            Activity::Committing => self.commit()?,
            Activity::Leaving if output.read == output.buffered => {
                self.stage.confirm_read(self.session)?;
                return Ok(true);
            }
            Activity::Idle | Activity::Receiving(_) | Activity::Leaving => {}
        }
        Ok(false)
    }

    /// `strangers` is a message that some client holds, which this one may try to acknowledge.
    pub fn make_some(
        &mut self,
        now: Instant,
        strangers: Option<Held<Receipt>>,
    ) -> Result<(), RequestError> {
        for _ in 0..self.random.usize(..4) {
            if !matches!(self.client.activity, Activity::Idle) {
                break;
            }
            let queue = self.random.usize(..QUEUES.len());
            match self.random.u8(..100) {
                0..25 => self.send(queue)?,
                25..37 => self.receive(queue, now)?,
                37..52 => self.settle_received()?,
                52..58 => self.subscribe(queue)?,
                58..61 => self.unsubscribe(),
                61..83 => self.answer()?,
                83..96 => self.begin_or_end_transaction()?,
                96..99 => self.acknowledge_without_permission(strangers)?,
                _ => self.leave(),
            }
        }
        Ok(())
    }

    fn new_id(&mut self) -> u64 {
        *self.last_id += 1;
        *self.last_id
    }

    fn transaction_id(&self) -> Option<TransactionId> {
        self.client.transaction.as_ref().map(|transaction| transaction.id)
    }

    fn may_receive(&self, queue: usize) -> bool {
        self.client.user.is_none_or(|user| user.may_receive[queue])
    }

    /// Checks that a request was refused if and only if it was not allowed, and says if it was done.
    fn check_permission<T>(
        &mut self,
        is_allowed: bool,
        result: Result<T, RequestError>,
    ) -> Result<bool, RequestError> {
        if let Err(RequestError::LacksPermission(cause)) = &result {
            assert!(!is_allowed, "{cause}");
            self.tally.add("requests that lacked a permission", 1u8);
            return Ok(false);
        }
        result?;
        assert!(is_allowed, "a request was done without its permission");
        Ok(true)
    }

    fn send(&mut self, queue: usize) -> Result<(), RequestError> {
        let is_allowed = self.client.user.is_none_or(|user| user.may_send[queue]);
        let count = if self.random.u8(..25) == 0 {
            self.random.usize(40..150)
        } else {
            self.random.usize(1..5)
        };
        for _ in 0..count {
            let stream =
                self.client.transaction.as_ref().map_or(0, |transaction| transaction.producer);
            let number = self.model.add(queue, stream);
            let mut options = SendOptions::default();
            options.correlation_id = correlation_id(number).to_owned();
            // As a pipelining client does, this one sends whether or not its target is refused.
            let _ = self.stage.set_target(
                self.session,
                &options.target(QUEUES[queue]),
                &options.encode_attributes()?,
            );
            match &mut self.client.transaction {
                _ if !is_allowed => {}
                Some(transaction) => transaction.sent.push(number),
                None => {
                    self.model.messages[number].sent = Fact::Staged;
                    self.client.output.put_reply(Promise::Sent(number));
                }
            }
            let send =
                Send { body: &body(number), sequence: None, transaction: self.transaction_id() };
            let result = self.stage.send(self.session, send);
            if !self.check_permission(is_allowed, result)? {
                break;
            }
        }
        Ok(())
    }

    fn receive(&mut self, queue: usize, now: Instant) -> Result<(), RequestError> {
        let count = [1, 1, 3, 10, 200][self.random.usize(..5)];
        let deadline = match self.random.u8(..8) {
            0 => None,
            _ => Some(now + Duration::from_millis(self.random.u64(..40))),
        };
        let is_selective = self.random.u8(..5) == 0;
        let mut selector = Selector::default();
        if is_selective {
            selector.correlation_id = Some(correlation_id(0).to_owned());
        }
        let mode = ReceiveMode::Lease { lease_ms: LEASE_MS };
        let transaction = self.transaction_id();
        let receive = Receive {
            queue: QUEUES[queue],
            count,
            deadline,
            filter: selector.into(),
            mode,
            transaction,
        };
        let result = self.stage.receive(self.session, receive);
        if self.check_permission(self.may_receive(queue), result)? {
            let receive = WaitingReceive { queue, count, given: 0, is_selective, deadline };
            self.client.activity = Activity::Receiving(receive);
        }
        Ok(())
    }

    /// Settles some of the messages that the client has received and read.
    fn settle_received(&mut self) -> Result<(), RequestError> {
        let read = self.client.output.read;
        let readable = self.client.received.iter().take_while(|held| held.end <= read).count();
        let first = if self.random.bool() { 0 } else { self.random.usize(..=readable) };
        let settled: Vec<_> = self.client.received.drain(first..readable).collect();
        let settlement = match self.random.u8(..10) {
            0 => Settlement::Reject,
            1 => Settlement::ReturnUnread,
            2 | 3 => Settlement::Release,
            _ => Settlement::Acknowledge(self.transaction_id()),
        };
        for &Held { number, .. } in &settled {
            match (&settlement, &mut self.client.transaction) {
                (Settlement::Acknowledge(_), Some(transaction)) => {
                    transaction.received.push(number)
                }
                (Settlement::Acknowledge(_), None) => {
                    self.note_outcome(number, Outcome::Acknowledge)
                }
                (Settlement::Reject, _) => self.note_outcome(number, Outcome::Reject),
                _ => self.note_outcome(number, Outcome::Release),
            }
        }
        let receipts: Vec<_> = settled.iter().map(|held| held.name).collect();
        self.stage.settle(self.session, settlement, &receipts)
    }

    /// Notes in the model what is being done to a message outside any transaction.
    fn note_outcome(&mut self, number: usize, outcome: Outcome) {
        let exit = match outcome {
            Outcome::Acknowledge => Exit::Acknowledged,
            Outcome::Reject => Exit::Rejected,
            Outcome::Release => {
                self.tally.add("messages released", 1u8);
                return self.model.release(number);
            }
        };
        self.model.stage_removal(number, exit);
        self.client.output.put_reply(Promise::Removed(number));
    }

    /// A receipt is good on any connection, so only a permission stands in the way.
    fn acknowledge_without_permission(
        &mut self,
        held: Option<Held<Receipt>>,
    ) -> Result<(), RequestError> {
        if let Some(held) = held
            && !self.may_receive(self.model.messages[held.number].queue)
        {
            let result =
                self.stage.settle(self.session, Settlement::Acknowledge(None), &[held.name]);
            self.check_permission(false, result)?;
        }
        Ok(())
    }

    fn subscribe(&mut self, queue: usize) -> Result<(), RequestError> {
        let id = self.new_id();
        let ack = [AckMode::Auto, AckMode::Cumulative, AckMode::Individual][self.random.usize(..3)];
        let prefetch = [1, 2, 5, 40][self.random.usize(..4)];
        let subscribe = Subscribe {
            id: SubscriptionId(id),
            queue: QUEUES[queue],
            ack,
            prefetch: Some(prefetch),
            answers_by_id: false,
        };
        let result = self.stage.subscribe(self.session, &subscribe);
        if self.check_permission(self.may_receive(queue), result)? {
            self.client
                .subscriptions
                .insert(id, Subscription { queue, ack, prefetch, unanswered: Vec::new() });
        }
        Ok(())
    }

    fn unsubscribe(&mut self) {
        let Some((id, subscription)) = self.client.subscriptions.pop_first() else { return };
        self.stage.unsubscribe(self.session, SubscriptionId(id));
        for held in subscription.unanswered {
            self.model.release(held.number);
        }
    }

    /// Answers a pushed message that the client has read.
    fn answer(&mut self) -> Result<(), RequestError> {
        let read = self.client.output.read;
        let chosen = self.random.usize(..self.client.subscriptions.len().max(1));
        let Some((&id, subscription)) = self.client.subscriptions.iter_mut().nth(chosen) else {
            return Ok(());
        };
        let readable = subscription.unanswered.iter().take_while(|held| held.end <= read).count();
        if readable == 0 {
            return Ok(());
        }
        let last = self.random.usize(..readable);
        let first = if subscription.ack == AckMode::Cumulative { 0 } else { last };
        let delivery = DeliveryName::Tag(subscription.unanswered[last].name);
        let covered: Vec<Held<DeliveryTag>> = subscription.unanswered.drain(first..=last).collect();
        let outcome = match self.random.u8(..10) {
            0 if self.client.transaction.is_none() => Outcome::Reject,
            1 | 2 => Outcome::Release,
            _ => Outcome::Acknowledge,
        };
        for held in covered {
            match &mut self.client.transaction {
                Some(transaction) => transaction.answers.push((SubscriptionId(id), held, outcome)),
                None => self.note_outcome(held.number, outcome),
            }
        }
        self.stage.answer(
            self.session,
            &Answer {
                delivery,
                outcome,
                explanation: "gave up",
                transaction: self.transaction_id(),
            },
        )
    }

    fn begin_or_end_transaction(&mut self) -> Result<(), RequestError> {
        match self.transaction_id() {
            None => {
                let id = self.stage.begin_transaction(self.session)?;
                let producer = self.new_id();
                self.client.transaction = Some(Transaction {
                    id,
                    producer,
                    sent: Vec::new(),
                    received: Vec::new(),
                    answers: Vec::new(),
                });
            }
            Some(id) if self.random.u8(..3) == 0 => {
                self.stage.abort_transaction(self.session, id);
                self.note_rollback();
            }
            Some(_) => {
                self.note_commit();
                self.commit()?;
            }
        }
        Ok(())
    }

    /// Notes in the model that the transaction's commit is being asked for.
    fn note_commit(&mut self) {
        let Some(transaction) = &mut self.client.transaction else { return };
        let mut removed = std::mem::take(&mut transaction.received);
        for (_, held, outcome) in transaction.answers.drain(..) {
            match outcome {
                Outcome::Release => self.model.release(held.number),
                _ => removed.push(held.number),
            }
        }
        for &number in &removed {
            self.model.stage_removal(number, Exit::Acknowledged);
        }
        let sent = std::mem::take(&mut transaction.sent);
        for &number in &sent {
            self.model.messages[number].sent = Fact::Staged;
        }
        self.recent_commits.push(Commit { producer: transaction.producer, sent, removed });
    }

    fn commit(&mut self) -> Result<(), RequestError> {
        let Some(Transaction { id, producer, .. }) = self.client.transaction else { return Ok(()) };
        let result =
            self.stage.commit_transaction(self.session, id, Some(Sequence { producer, number: 1 }));
        if result == Err(RequestError::Postponed) {
            self.client.activity = Activity::Committing;
            return Ok(());
        }
        result?;
        self.tally.add("transactions committed by clients", 1u8);
        self.client.activity = Activity::Idle;
        self.client.transaction = None;
        for commit in self.recent_commits.iter().filter(|commit| commit.producer == producer) {
            let sent = commit.sent.iter().copied().map(Promise::Sent);
            for promise in sent.chain(commit.removed.iter().copied().map(Promise::Removed)) {
                self.client.output.put_reply(promise);
            }
        }
        Ok(())
    }

    /// What the transaction received is offered again, and what it answered is unanswered again.
    fn note_rollback(&mut self) {
        let Some(transaction) = self.client.transaction.take() else { return };
        self.tally.add("transactions rolled back", 1u8);
        for number in transaction.received {
            self.model.release(number);
        }
        for (id, held, _) in transaction.answers {
            self.tally.add("answers rolled back", 1u8);
            match self.client.subscriptions.get_mut(&id.0) {
                Some(subscription) => {
                    subscription.unanswered.push(held);
                    subscription.unanswered.sort_by_key(|held| held.end);
                }
                None => self.model.release(held.number),
            }
        }
    }

    fn leave(&mut self) {
        self.stage.begin_leaving(self.session);
        self.note_rollback();
        for subscription in std::mem::take(&mut self.client.subscriptions).into_values() {
            for held in subscription.unanswered {
                self.model.release(held.number);
            }
        }
        self.client.activity = Activity::Leaving;
    }
}
