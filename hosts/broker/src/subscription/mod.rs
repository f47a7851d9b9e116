//! Subscriptions: pushing messages to a client, up to its prefetch.
//!
//! A subscription leases messages for as long as its session lasts.

mod answer;
mod auto;
mod subscribers;

use std::collections::VecDeque;

use postroad_core::{Address, Delivery, Error, Limit, Node, Receipt};
use postroad_protocol::ErrorKind;

pub(crate) use answer::DeferredAnswer;
pub use answer::{Answer, DeliveryName, Outcome};
pub(crate) use subscribers::Subscribers;

use crate::error::is_remote;
use crate::{Message, Outputs, Recipient, RequestError, Room, SessionId};
use answer::RecentlySettled;
use auto::AutoAcknowledged;

const SUBSCRIPTIONS_MAX: usize = 256;
const PREFETCH_DEFAULT: usize = 100;
/// A quarter of the node's leases.
const PREFETCH_MAX: usize = 4096;

/// Names one of a session's subscriptions. The host chooses it, and may use it again once the
/// subscription has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SubscriptionId(pub u64);

/// How a subscriber acknowledges messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    /// The client sends no answers. A message leaves its queue once the host has written it.
    Auto,
    /// The client sends no answers, and a message leaves its queue as it is pushed. This is for a
    /// queue that ends with the connection anyway.
    None,
    /// An answer is also for all the subscription's messages before it.
    Cumulative,
    /// An answer is for one message.
    Individual,
}

/// A request to have a queue's messages pushed.
#[derive(Clone, Copy, Debug)]
pub struct Subscribe<'r> {
    /// The subscription's name.
    pub id: SubscriptionId,
    /// The queue's address.
    pub queue: &'r str,
    /// How the client acknowledges.
    pub ack: AckMode,
    /// The most messages that the client holds unanswered. `None` leaves that to the broker.
    pub prefetch: Option<usize>,
    /// The client names messages by [their ids](DeliveryName::MessageId), and not by their tags.
    pub answers_by_id: bool,
}

/// Names one delivery of a message, so that a late answer to it covers no other delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeliveryTag {
    /// The message's receipt, which stays good whatever becomes of the lease or the subscription.
    pub receipt: Receipt,
    /// The low bits of a count of the session's deliveries.
    pub number: u32,
}

/// A message that has been pushed and not answered.
#[derive(Clone, Copy)]
struct Unanswered {
    receipt: Receipt,
    /// How many deliveries the session had had before this one.
    number: u64,
}

impl Unanswered {
    fn tag(&self) -> DeliveryTag {
        DeliveryTag { receipt: self.receipt, number: self.number as u32 }
    }
}

struct Subscription {
    id: SubscriptionId,
    /// No delivery to this subscription has a lower number.
    first_number: u64,
    queue: Address,
    ack: AckMode,
    prefetch: usize,
    /// The oldest delivery is first.
    unanswered: VecDeque<Unanswered>,
    /// With [`AckMode::Auto`], how many messages are in the output and not yet written.
    unwritten: usize,
    /// The node's count of arrivals when the queue was last found empty.
    empty_at_arrivals: Option<u64>,
    /// How many messages have been pushed since the queue was last found empty.
    run_length: usize,
    /// The subscription has been given a message to answer.
    has_had_message: bool,
}

impl Subscription {
    /// Leases the next message, if the subscription has room and there is one.
    fn lease_next(
        &mut self,
        node: &mut Node,
        session: SessionId,
        outputs: &mut impl Outputs,
    ) -> Result<Option<Delivery>, Error> {
        let is_full = self.unanswered.len() + self.unwritten >= self.prefetch;
        if is_full || self.empty_at_arrivals == Some(node.arrivals()) {
            return Ok(None);
        }
        // A subscriber will look at its first message, but may leave before it comes to the rest.
        let lease = if self.has_had_message { Node::prefetch } else { Node::receive };
        match node.retry_briefly(|node| lease(node, &self.queue, session.consumer(), None)) {
            Ok(Some(Some(delivery))) => {
                self.has_had_message |= self.ack != AckMode::Auto;
                self.run_length += 1;
                return Ok(Some(delivery));
            }
            Ok(Some(None)) => {
                self.empty_at_arrivals = Some(node.arrivals());
                self.run_length = 0;
            }
            // A long job is in the way.
            Ok(None) => outputs.wake(session),
            // Whatever frees a lease does so in a turn, and each turn tries again.
            Err(Error::Limit(Limit::Leases)) => {}
            Err(error) => return Err(error),
        }
        Ok(None)
    }
}

/// A session's subscriptions.
#[derive(Default)]
pub(crate) struct Subscriptions {
    /// The subscription that was last given a message is last.
    active: Vec<Subscription>,
    /// How many messages have been pushed that need an answer.
    deliveries: u64,
    recent: RecentlySettled,
    pub auto: AutoAcknowledged,
}

impl Subscriptions {
    pub fn add(
        &mut self,
        node: &mut Node,
        queue: Address,
        request: &Subscribe,
    ) -> Result<(), RequestError> {
        let number = if is_remote(node, &queue) {
            Err(Error::WrongQueue)
        } else {
            node.queue_number(&queue)
        };
        let number = number.map_err(|error| RequestError::for_queue(node, &queue, error))?;
        let limits_deliveries =
            node.retry(|node| Ok(node.queue_status(number)?.options.deliveries_max.is_some()))?;
        // With one message at a time, it is plain which one a consumer failed on.
        let usual_prefetch = if limits_deliveries { 1 } else { PREFETCH_DEFAULT };
        if self.active.iter().any(|subscription| subscription.id == request.id) {
            return Err(RequestError::invalid("the subscription's id is in use"));
        }
        if self.active.len() == SUBSCRIPTIONS_MAX {
            let cause =
                format!("the connection is at its limit of {SUBSCRIPTIONS_MAX} subscriptions");
            return Err(RequestError::refused(ErrorKind::Full, cause));
        }
        self.recent.is_needed |= request.answers_by_id;
        self.active.push(Subscription {
            id: request.id,
            first_number: self.deliveries,
            queue,
            ack: request.ack,
            prefetch: request.prefetch.unwrap_or(usual_prefetch).clamp(1, PREFETCH_MAX),
            unanswered: VecDeque::new(),
            unwritten: 0,
            empty_at_arrivals: None,
            run_length: 0,
            has_had_message: false,
        });
        Ok(())
    }

    pub fn remove(&mut self, node: &mut Node, session: SessionId, id: SubscriptionId) {
        for ended in self.active.extract_if(.., |subscription| subscription.id == id) {
            for Unanswered { receipt, .. } in ended.unanswered {
                node.abandon(session.consumer(), &receipt);
                self.recent.add(id, receipt);
            }
        }
    }

    pub fn remove_all(&mut self, node: &mut Node, session: SessionId) {
        while let Some(first) = self.active.first() {
            self.remove(node, session, first.id);
        }
    }

    /// Takes out of their queues the messages of [`AckMode::Auto`] that have been written.
    pub fn note_written(
        &mut self,
        node: &mut Node,
        written_bytes: u64,
        in_transit_bytes_max: u64,
    ) -> Result<(), Error> {
        if !self.auto.has_written(written_bytes) {
            return Ok(());
        }
        while let Some(id) = self.auto.take_written(node, written_bytes)? {
            if let Some(subscription) = self.active.iter_mut().find(|active| active.id == id) {
                subscription.unwritten = subscription.unwritten.saturating_sub(1);
            }
        }
        self.auto.confirm_read(node, written_bytes, in_transit_bytes_max)
    }

    /// Gives each subscription one turn, and says whether any was given a message.
    fn serve(
        &mut self,
        node: &mut Node,
        session: SessionId,
        outputs: &mut impl Outputs,
    ) -> Result<bool, RequestError> {
        let mut last_served = None;
        for index in 0..self.active.len() {
            match self.serve_one(index, node, session, outputs) {
                Ok(true) => last_served = Some(index),
                Ok(false) => {}
                Err(error) => {
                    return Err(RequestError::for_queue(node, &self.active[index].queue, error));
                }
            }
        }
        if let Some(index) = last_served {
            self.active.rotate_left(index + 1);
        }
        Ok(last_served.is_some())
    }

    fn serve_one(
        &mut self,
        index: usize,
        node: &mut Node,
        session: SessionId,
        outputs: &mut impl Outputs,
    ) -> Result<bool, Error> {
        let subscription = &mut self.active[index];
        let id = subscription.id;
        let mut has_pushed = false;
        while outputs.room_for_push(session) == Room::Available
            && let Some(delivery) = subscription.lease_next(node, session, outputs)?
        {
            has_pushed = true;
            let message = &mut Message::in_store(&delivery, node);
            if subscription.ack == AckMode::None {
                outputs.put_message(session, Recipient::Subscription { id, tag: None }, message)?;
                node.retry(|node| node.acknowledge(&delivery.receipt()))?;
                continue;
            } else if subscription.ack != AckMode::Auto {
                let pushed = Unanswered { receipt: delivery.receipt(), number: self.deliveries };
                let tag = Some(pushed.tag());
                outputs.put_message(session, Recipient::Subscription { id, tag }, message)?;
                subscription.unanswered.push_back(pushed);
                self.deliveries += 1;
                break;
            }
            outputs.put_message(session, Recipient::Subscription { id, tag: None }, message)?;
            self.auto.add(delivery, id, outputs.position(session));
            subscription.unwritten += 1;
            // The store keeps a run of unconfirmed messages as cheaply as one message, so a backlog
            // is shared out in runs.
            if subscription.run_length < PREFETCH_DEFAULT {
                break;
            }
        }
        Ok(has_pushed)
    }
}
