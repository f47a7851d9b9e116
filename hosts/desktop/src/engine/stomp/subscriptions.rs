//! SUBSCRIBE and UNSUBSCRIBE, and giving messages to subscriptions.
//!
//! A subscription leases messages for as long as its connection lasts.

use std::collections::{BTreeSet, VecDeque};

use bytes::BytesMut;
use postroad_client::wire::{Request, Selector, Taking};
use postroad_client::{ErrorKind, Message};
use postroad_core::{Address, Consumer, Delivery, Error, Limit, Node};

use super::answers::Held;
use super::message::{self, Recipient};
use super::sending::NAME_BYTES_MAX;
use super::{Call, PREFIX, Stomp};
use crate::engine::Engine;
use crate::engine::connection::{FED_BYTES, Role};
use crate::engine::delivering::deliver;
use crate::engine::fault::{Fault, resolve};

const SUBSCRIPTIONS_MAX: usize = 256;
const PREFETCH_DEFAULT: usize = 100;
/// A quarter of the node's leases.
const PREFETCH_MAX: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// A message leaves its queue once it has been written to the socket.
    Auto,
    /// An ACK or a NACK is also for all before it.
    Cumulative,
    Individual,
}

pub(super) struct Subscription {
    recipient: Recipient,
    /// Stands for its id.
    pub key: u64,
    /// No delivery to it has a lower number.
    pub first_number: u64,
    queue: Address,
    pub mode: Mode,
    prefetch: usize,
    /// What it has been given and has not answered, oldest first.
    pub held: VecDeque<Held>,
    /// With `ack:auto`, how many of its messages are in the connection's output.
    pub unwritten: usize,
    /// The node's count of arrivals when the queue was last found empty.
    exhausted_at: Option<u64>,
    /// How many it has been given since then.
    streak: usize,
    /// The subscription has been given a message to answer.
    has_had_any: bool,
    /// The last look at the queue was put off for a long job, and needs another turn.
    is_postponed: bool,
}

impl Subscription {
    /// Leases its next message, if it has room and there is one.
    fn next(&mut self, node: &mut Node, consumer: Consumer) -> Result<Option<Delivery>, Error> {
        let is_full = self.held.len() + self.unwritten >= self.prefetch;
        if is_full || self.exhausted_at == Some(node.arrivals()) {
            return Ok(None);
        }
        // A subscriber will look at its first message, but may leave before it comes to the rest.
        let take = if self.has_had_any { Node::prefetch } else { Node::receive };
        let delivery = match node.retry_briefly(|node| take(node, &self.queue, consumer, None)) {
            // It is tried again in each turn, and one that frees a lease is a turn.
            Err(Error::Limit(Limit::Leases)) => return Ok(None),
            delivery => delivery?,
        };
        self.is_postponed = delivery.is_none();
        let Some(delivery) = delivery else { return Ok(None) };
        self.has_had_any |= delivery.is_some() && self.mode != Mode::Auto;
        self.streak += 1;
        if delivery.is_none() {
            self.exhausted_at = Some(node.arrivals());
            self.streak = 0;
        }
        Ok(delivery)
    }
}

impl Stomp {
    /// Gives one subscription its turn, and says whether it was given anything. `written` is how
    /// many bytes went before `output`.
    fn feed(
        &mut self,
        at: usize,
        node: &mut Node,
        consumer: Consumer,
        (written, output): (u64, &mut BytesMut),
    ) -> Result<bool, Error> {
        let (it, start) = (&mut self.subscriptions[at], output.len());
        while output.len() < FED_BYTES
            && let Some(delivery) = it.next(node, consumer)?
        {
            let mut native = BytesMut::new();
            deliver(node, &delivery, &mut native)?;
            let message = Message::from_frame(&mut native)
                .ok_or(Error::Malformed(postroad_core::Encoding::Envelope))?;
            if it.mode != Mode::Auto {
                let held = Held { receipt: delivery.receipt(), number: self.deliveries };
                self.deliveries += 1;
                message::put(&it.recipient, &message, Some(&held.ack_header()), output);
                it.held.push_back(held);
                break;
            }
            message::put(&it.recipient, &message, None, output);
            self.auto.add(delivery, it.key, written + output.len() as u64);
            it.unwritten += 1;
            // The store keeps a run of unconfirmed messages as cheaply as one, so a backlog is
            // shared out in runs.
            if it.streak < PREFETCH_DEFAULT {
                break;
            }
        }
        Ok(output.len() > start)
    }
}

impl Engine<'_, '_> {
    pub(super) fn subscribe(&mut self, call: &mut Call) -> Result<(), Fault> {
        let (id, address, frame) = (call.need("id")?, call.address()?, call.frame);
        let (selector, taking) = (Selector::default(), Taking::Lease(0));
        let request =
            Request::Receive { queue: address, count: 1, wait_ms: None, selector, taking };
        self.permit(call, &request, &[])?;
        let queue = resolve(&self.node, address)?;
        let found = match queue.node().is_some_and(|name| name != self.node.name()) {
            true => Err(Error::WrongQueue),
            false => self.node.queue_number(&queue),
        };
        let number = found.map_err(|error| Fault::about(&mut self.node, &queue, error))?;
        // With one at a time, it is plain which message a consumer failed on.
        let is_strict = self
            .node
            .retry(|node| Ok(node.queue_status(number)?.options.deliveries_max.is_some()))?;
        let usual = if is_strict { 1 } else { PREFETCH_DEFAULT };
        let mode = match frame.header("ack") {
            None | Some("auto") => Mode::Auto,
            Some("client") => Mode::Cumulative,
            Some("client-individual") => Mode::Individual,
            _ => return Err(Fault::invalid("ack is auto, client or client-individual")),
        };
        let prefetch = frame.header("prefetch-count").or(frame.header("activemq.prefetchSize"));
        let prefetch = match prefetch.map_or(Ok(usual), str::parse) {
            Ok(0) => PREFETCH_MAX,
            Ok(count) => count.min(PREFETCH_MAX),
            Err(_) => return Err(Fault::invalid("prefetch-count is a number of messages")),
        };
        let (key, first_number) = (call.stomp.recent.key(id), call.stomp.deliveries);
        let all = &mut call.stomp.subscriptions;
        if frame.header("selector").is_some_and(|it| !it.is_empty()) {
            return Err(Fault::invalid("selectors are not supported; use a queue for each kind"));
        } else if frame.header("browser").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            return Err(Fault::invalid(
                "a subscription cannot browse; use HTTP or `postroad browse`",
            ));
        } else if id.len() > NAME_BYTES_MAX || all.iter().any(|it| it.key == key) {
            return Err(Fault::invalid(
                "a subscription's id is at most 255 bytes, and is not in use",
            ));
        } else if all.len() == SUBSCRIPTIONS_MAX {
            let cause =
                format!("the connection is at its limit of {SUBSCRIPTIONS_MAX} subscriptions");
            return Err(Fault::Refused(ErrorKind::Full, cause));
        }
        let recipient = Recipient {
            id: id.to_owned(),
            destination: format!("{PREFIX}{address}"),
            is_nms: frame.header("activemq.maximumPendingMessageLimit").is_some(),
        };
        all.push(Subscription {
            recipient,
            key,
            first_number,
            queue,
            mode,
            prefetch,
            held: VecDeque::new(),
            unwritten: 0,
            exhausted_at: None,
            streak: 0,
            has_had_any: false,
            is_postponed: false,
        });
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, call: &mut Call) -> Result<(), Fault> {
        let (id, stomp) = (call.need("id")?, &mut *call.stomp);
        let gone = stomp.subscriptions.extract_if(.., |it| it.recipient.id == id).next();
        let gone =
            gone.ok_or_else(|| Fault::invalid(format!("there is no subscription '{id:.60}'")))?;
        // NMS unsubscribes inside a transaction only as it closes a session, and sends no ABORT then.
        stomp.has_nms_unsubscribed |= gone.recipient.is_nms;
        while gone.recipient.is_nms
            && let Some(at) = stomp.transactions.iter().position(|it| it.has_answer_for(gone.key))
        {
            let open = stomp.transactions.remove(at);
            self.stomp_abort(stomp, call.consumer, open);
        }
        for held in &gone.held {
            self.node.abandon(call.consumer, &held.receipt);
            stomp.remember(gone.key, held.receipt);
        }
        Ok(())
    }

    /// Gives subscriptions what they have room for, and adds their connections to `answered`.
    pub(in crate::engine) fn serve_subscriptions(
        &mut self,
        answered: &mut BTreeSet<usize>,
    ) -> Result<(), Error> {
        // One message to each in turn, so that those who share a queue share its messages.
        while let Some(fed) = Some(self.feed_each(answered)?).filter(|it| !it.is_empty()) {
            // Whoever has waited longest is first for the next.
            self.stomps.retain(|token| fed.binary_search(token).is_err());
            self.stomps.extend(fed);
        }
        Ok(())
    }

    /// Returns those that were given anything, in order of their tokens.
    fn feed_each(&mut self, answered: &mut BTreeSet<usize>) -> Result<Vec<usize>, Error> {
        let mut fed = Vec::new();
        for &token in &self.stomps {
            let Some(connection) =
                self.connections[token].as_mut().filter(|it| !it.closing && !it.ended)
            else {
                continue;
            };
            if self.door.buffers.is_full() {
                self.active.insert(token);
                break;
            }
            let Role::Stomp(stomp) = &mut connection.role else { continue };
            let (mut last, mut refusal) = (None, None);
            for at in 0..stomp.subscriptions.len() {
                let output = (connection.written, &mut connection.output);
                match stomp.feed(at, &mut self.node, Consumer(token as u32), output) {
                    Ok(is_fed) => last = is_fed.then_some(at).or(last),
                    Err(error) => {
                        let queue = &stomp.subscriptions[at].queue;
                        refusal = Some(Fault::about(&mut self.node, queue, error));
                    }
                }
                if std::mem::take(&mut stomp.subscriptions[at].is_postponed) {
                    self.active.insert(token);
                }
            }
            if let Some(last) = last {
                stomp.subscriptions.rotate_left(last + 1);
                self.door.weigh(connection);
                fed.push(token);
                answered.insert(token);
            }
            if let Some(fault) = refusal {
                connection.hang_up(ErrorKind::Other, &fault.words()?);
                answered.insert(token);
            }
        }
        fed.sort_unstable();
        Ok(fed)
    }
}
