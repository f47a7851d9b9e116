//! SUBSCRIBE, MESSAGE, ACK and NACK.
//!
//! A subscription leases messages for as long as its connection lasts. A message's `ack` header is
//! its receipt, so an ACK is good whatever has happened to the lease or the subscription.

use std::collections::{BTreeSet, VecDeque};

use bytes::{BufMut, BytesMut};
use postroad_client::wire::{Request, Selector, Taking};
use postroad_client::{ErrorKind, Message};
use postroad_core::{Address, Consumer, Error, Limit, Node, Receipt};
use postroad_formats::stomp::FrameWriter;

use super::sending::NAME_BYTES_MAX;
use super::{Call, PREFIX};
use crate::engine::Engine;
use crate::engine::connection::{FED_BYTES, Role};
use crate::engine::delivering::deliver;
use crate::engine::fault::{Fault, resolve};
use crate::properties;
use crate::words::{read_receipt, spell_receipt};

const SUBSCRIPTIONS_MAX: usize = 256;
const PREFETCH_DEFAULT: usize = 100;
/// A quarter of the node's leases.
const PREFETCH_MAX: usize = 4096;
/// Names that would mislead a client if a sender's header had them.
const RESERVED: [&str; 10] = [
    "reason",
    "notice",
    "sent",
    "destination",
    "message-id",
    "subscription",
    "ack",
    "content-length",
    "redelivered",
    "deliveries",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// A message is acknowledged once it has been written to the socket.
    Auto,
    /// An ACK or a NACK is also for all before it.
    Cumulative,
    Individual,
}

pub(super) struct Subscription {
    id: String,
    destination: String,
    queue: Address,
    mode: Mode,
    prefetch: usize,
    /// What it has been given and has not answered, oldest first.
    held: VecDeque<Receipt>,
    /// The node's count of arrivals when the queue was last found empty.
    exhausted_at: Option<u64>,
}

impl Subscription {
    /// Gives it one message, if it has room and there is one.
    fn feed(
        &mut self,
        node: &mut Node,
        consumer: Consumer,
        output: &mut BytesMut,
    ) -> Result<bool, Error> {
        if self.held.len() >= self.prefetch || self.exhausted_at == Some(node.arrivals()) {
            return Ok(false);
        }
        let delivery = match node.retry(|node| node.receive(&self.queue, consumer, None)) {
            // It is tried again in each turn, and one that frees a lease is a turn.
            Err(Error::Limit(Limit::Leases)) => return Ok(false),
            delivery => delivery?,
        };
        let Some(delivery) = delivery else {
            self.exhausted_at = Some(node.arrivals());
            return Ok(false);
        };
        let mut native = BytesMut::new();
        deliver(node, &delivery, &mut native)?;
        self.put(&Message::from_frame(&mut native).ok_or(Error::Invalid)?, output);
        self.held.push_back(delivery.receipt());
        Ok(true)
    }

    fn put(&self, message: &Message, output: &mut BytesMut) {
        let mut frame = FrameWriter::new(output.writer(), "MESSAGE");
        frame.header("destination", &self.destination).header("subscription", &self.id);
        frame.plain("message-id", message.id());
        if self.mode != Mode::Auto {
            frame.plain("ack", spell_receipt(message.receipt(), 0));
        }
        frame
            .plain("redelivered", message.may_be_repeat())
            .plain("deliveries", message.deliveries());
        let mut given = Vec::new();
        properties::describe(message, |name, value| {
            given.push(name.to_owned());
            match name {
                "reply-to" => frame.header(name, &format!("{PREFIX}{value}")),
                _ => frame.header(name, value),
            };
        });
        let is_free = |name: &str| {
            !name.is_empty() && !RESERVED.contains(&name) && given.iter().all(|it| it != name)
        };
        for (name, value) in message.attributes().headers.iter().filter(|it| is_free(it.0)) {
            frame.header(name, value);
        }
        frame.end_with(message.body());
    }
}

impl Call<'_> {
    /// Takes out of their subscription the messages that an ACK or a NACK is for.
    fn answered(&mut self) -> Result<Vec<Receipt>, Fault> {
        let receipt = match self.stomp.version {
            "1.1" => {
                let (subscription, id) =
                    (self.need("subscription")?, self.need("message-id")?.parse());
                let all = self.stomp.subscriptions.iter().filter(|it| it.id == subscription);
                all.flat_map(|it| &it.held).find(|it| Ok(it.id()) == id).copied()
            }
            _ => read_receipt(self.need("id")?).map(|(bytes, _)| Receipt::from_bytes(&bytes)),
        };
        let receipt = receipt.ok_or_else(|| {
            Fault::invalid(
                "no such message is unacknowledged; in STOMP 1.2, id is the MESSAGE's ack header",
            )
        })?;
        for it in &mut self.stomp.subscriptions {
            if let Some(at) = it.held.iter().position(|held| *held == receipt) {
                return Ok(it
                    .held
                    .drain(if it.mode == Mode::Cumulative { 0 } else { at }..=at)
                    .collect());
            }
        }
        Ok(vec![receipt])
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
        // All that a consumer holds fails with it, and would follow one bad message to the dead
        // letters.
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
        let all = &mut call.stomp.subscriptions;
        if frame.header("selector").is_some_and(|it| !it.is_empty()) {
            return Err(Fault::invalid("selectors are not supported; use a queue for each kind"));
        } else if frame.header("browser").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            return Err(Fault::invalid(
                "a subscription cannot browse; use HTTP or `postroad browse`",
            ));
        } else if id.len() > NAME_BYTES_MAX || all.iter().any(|it| it.id == id) {
            return Err(Fault::invalid(
                "a subscription's id is at most 255 bytes, and is not in use",
            ));
        } else if all.len() == SUBSCRIPTIONS_MAX {
            let cause =
                format!("the connection is at its limit of {SUBSCRIPTIONS_MAX} subscriptions");
            return Err(Fault::Refused(ErrorKind::Full, cause));
        }
        let (id, destination, held) =
            (id.to_owned(), format!("{PREFIX}{address}"), VecDeque::new());
        all.push(Subscription { id, destination, queue, mode, prefetch, held, exhausted_at: None });
        Ok(())
    }

    pub(super) fn unsubscribe(&mut self, call: &mut Call) -> Result<(), Fault> {
        let id = call.need("id")?;
        let gone = call.stomp.subscriptions.extract_if(.., |it| it.id == id).next();
        let gone =
            gone.ok_or_else(|| Fault::invalid(format!("there is no subscription '{id:.60}'")))?;
        for receipt in &gone.held {
            match gone.mode {
                // They are ahead of this frame's receipt, so the client will see them.
                Mode::Auto => self.node.retry(|node| node.acknowledge(receipt))?,
                _ => self.node.release(call.consumer, receipt),
            }
        }
        Ok(())
    }

    pub(super) fn settle(&mut self, call: &mut Call) -> Result<(), Fault> {
        let (receipts, consumer, is_ack) =
            (call.answered()?, call.consumer, call.frame.command == "ACK");
        // They are all of one queue.
        self.permit(call, &Request::Acknowledge, &receipts[0].to_bytes())?;
        let is_final = !is_ack && call.frame.header("requeue") == Some("false");
        let mut open = call.transaction()?;
        for receipt in &receipts {
            match (&mut open, is_ack) {
                (None, _) if is_final => self.node.retry(|node| node.reject(receipt))?,
                _ if is_final => {
                    return Err(Fault::invalid("requeue:false cannot be in a transaction"));
                }
                (Some(open), true) => {
                    self.node.retry(|node| node.enlist(open.transaction, receipt))?
                }
                (Some(open), false) if open.returned.len() < PREFETCH_MAX => {
                    open.returned.push(*receipt)
                }
                (None, true) => self.node.retry(|node| node.acknowledge(receipt))?,
                (_, false) => self.node.release(consumer, receipt),
            }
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
            let Role::Stomp(stomp) = &mut connection.role else { continue };
            let (mut last, mut refusal) = (None, None);
            for (at, it) in stomp.subscriptions.iter_mut().enumerate() {
                if connection.output.len() >= FED_BYTES {
                    break;
                }
                match it.feed(&mut self.node, Consumer(token as u32), &mut connection.output) {
                    Ok(is_fed) => last = is_fed.then_some(at).or(last),
                    Err(error) => refusal = Some(Fault::about(&mut self.node, &it.queue, error)),
                }
            }
            if let Some(last) = last {
                stomp.subscriptions.rotate_left(last + 1);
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

    /// After a write, acknowledges what has gone to subscriptions that send no ACK.
    pub(in crate::engine) fn note_written(&mut self, token: usize) -> Result<(), Error> {
        let Some(connection) =
            self.connections[token].as_mut().filter(|it| it.output.is_empty() && !it.closing)
        else {
            return Ok(());
        };
        let Role::Stomp(stomp) = &mut connection.role else { return Ok(()) };
        for it in &mut stomp.subscriptions {
            while let Some(receipt) = it.held.pop_front_if(|_| it.mode == Mode::Auto) {
                if self.node.retry(|node| node.acknowledge(&receipt)) == Err(Error::Storage) {
                    return Err(Error::Storage);
                }
            }
        }
        Ok(())
    }
}
