//! Serving clients: their sends, their acknowledgements, and their waits for messages.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use postroad_client::ErrorKind;
use postroad_client::wire::{self, Header, Request, Response, Target};
use postroad_core::{
    Address, Consumer, Delivery, Error, Node, Priority, Receipt, SendOptions, Sequence,
};
use tokio::time::Instant;

use super::Engine;
use super::connection::{Connection, Role};
use super::fault::{Fault, parse_address};

/// A batch of messages ends once their bodies come to this.
const BATCH_BYTES_MAX: usize = 1 << 20;
/// Making a batch this large takes longer than handing a sync to another thread.
const LARGE_BATCH: u32 = 128;
/// A batch is written in pieces, so that the client reads one while the next is made.
const PIECE_BYTES: usize = 60 * 1024;

/// Where a client's sends are going.
#[derive(Default)]
enum Sending {
    /// Nowhere: it has not said, or one was refused and the rest are to be ignored.
    #[default]
    Stopped,
    /// The next is to be refused.
    Doomed(Fault),
    To(Box<Address>, SendOptions, Sequence),
}

struct Wait {
    queue: Address,
    count: u32,
    lease_ms: u64,
    deadline: Option<Instant>,
    /// The queue has been looked at since the request came.
    tried: bool,
}

#[derive(Default)]
pub(super) struct Session {
    /// `None` until it has said hello.
    id: Option<u64>,
    sending: Sending,
    /// Sends that are staged and not yet answered.
    accepted: u32,
    /// Later requests wait behind it.
    wait: Option<Wait>,
}

impl Session {
    pub fn deadline(&self) -> Option<Instant> {
        self.wait.as_ref()?.deadline
    }

    fn answer_sends(&mut self, output: &mut BytesMut) {
        if self.accepted > 0 {
            wire::put(
                output,
                &Response::Accepted { count: std::mem::take(&mut self.accepted) },
                &[],
            );
        }
    }

    fn begin(&mut self, target: &Target, next: Sequence) {
        let sending = parse_address(&target.address).and_then(|address| {
            let mut options = SendOptions::default();
            options.priority =
                Priority::new(target.priority).ok_or(Fault::invalid("a priority is 0 to 7"))?;
            options.time_to_live_ms = target.time_to_live_ms;
            Ok(Sending::To(address.into(), options, next))
        });
        self.sending = sending.unwrap_or_else(Sending::Doomed);
    }

    fn send(&mut self, node: &mut Node, body: &[u8], output: &mut BytesMut) -> Result<(), Error> {
        let mut failure = None;
        if let Sending::To(address, options, next) = &mut self.sending {
            options.sequence = Some(*next);
            failure = node.retry(|node| node.send(address, options, body)).err();
            if failure.is_none() {
                (next.number, self.accepted) = (next.number.saturating_add(1), self.accepted + 1);
                return Ok(());
            }
        }
        self.answer_sends(output);
        match (std::mem::take(&mut self.sending), failure) {
            (_, Some(Error::OutOfSequence)) => wire::put(output, &Response::Forgotten, &[]),
            (Sending::To(address, ..), Some(error)) => {
                Fault::about(node, &address, error).tell(output)?
            }
            (Sending::Doomed(fault), _) => fault.tell(output)?,
            _ => {}
        }
        Ok(())
    }
}

impl Engine<'_, '_> {
    /// Acts on the client's whole requests. The answers are written after the commit.
    pub(super) fn take_requests(&mut self, token: usize) -> Result<(), Error> {
        let Some(mut connection) = self.connections[token].take() else { return Ok(()) };
        let (was_full, mut input) =
            (connection.is_input_full(), std::mem::take(&mut connection.input));
        let mut result = Ok(());
        while result.is_ok()
            && !(connection.closing || connection.is_backed_up())
            && matches!(&connection.role, Role::Client(session) if session.wait.is_none())
            && let Some(length) = wire::next_length(&input)
        {
            if length > wire::REQUEST_BYTES_MAX {
                let limit = self.node.body_bytes_max();
                connection.hang_up(
                    ErrorKind::TooLarge,
                    &format!(
                        "a request of {length} bytes is larger than the limit of {limit} bytes"
                    ),
                );
                break;
            }
            let Some(payload) = input.get(4..4 + length) else { break };
            result = self.take_request(token, &mut connection, payload);
            input.advance(4 + length);
        }
        connection.input = input;
        if let Role::Client(session) = &mut connection.role
            && !connection.closing
        {
            session.answer_sends(&mut connection.output);
        }
        if was_full && !connection.is_input_full() {
            self.active.insert(token);
        }
        self.connections[token] = Some(connection);
        result
    }

    fn take_request(
        &mut self,
        token: usize,
        connection: &mut Connection,
        payload: &[u8],
    ) -> Result<(), Error> {
        let Connection { role: Role::Client(session), output, .. } = connection else {
            return Ok(());
        };
        let request = wire::decode(payload).filter(|(request, _)| {
            session.id.is_some() != matches!(request, Request::Hello { .. })
        });
        if let Some((Request::Send, body)) = request {
            return session.send(&mut self.node, body, output);
        }
        session.answer_sends(output);
        let answer = match request {
            Some((Request::Hello { client, .. }, _)) => {
                // Whatever is still unread on its old connection, the client has given up on.
                let old = (0..self.connections.len())
                    .find(|old| self.session(*old).is_some_and(|old| old.id == Some(client)));
                old.into_iter().for_each(|old| self.drop_connection(old));
                (session.id, connection.greet_by) = (Some(client), None);
                let body_bytes_max = self.node.body_bytes_max();
                wire::put(
                    output,
                    &Response::Welcome { version: wire::VERSION, body_bytes_max },
                    &[],
                );
                return Ok(());
            }
            Some((Request::Begin { target, producer, first }, _)) => {
                session.begin(&target, Sequence { producer, number: first });
                return Ok(());
            }
            Some((Request::Receive { queue, count, wait_ms, lease_ms }, _)) => {
                match parse_address(queue) {
                    Ok(queue) => {
                        let deadline = wait_ms
                            .and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms)));
                        session.wait = Some(Wait {
                            queue,
                            count: count.max(1),
                            lease_ms,
                            deadline,
                            tried: false,
                        });
                        self.waiting.push_back(token);
                        self.large_batch_wanted |= count >= LARGE_BATCH;
                        return Ok(());
                    }
                    Err(fault) => Err(fault),
                }
            }
            Some((Request::Acknowledge, tail)) => {
                let mut results = receipts(tail)
                    .map(|receipt| self.node.retry(|node| node.acknowledge(&receipt)));
                results.find_map(Result::err).map_or(Ok(Vec::new()), |error| Err(error.into()))
            }
            Some((Request::Release, tail)) => {
                receipts(tail)
                    .for_each(|receipt| self.node.release(Consumer(token as u32), &receipt));
                Ok(Vec::new())
            }
            Some((Request::Command, json)) => self.command(json),
            Some((Request::Send, _)) | None => {
                tracing::warn!(
                    "{} sent a request that is malformed or from a newer version; closing",
                    connection.from
                );
                connection
                    .hang_up(ErrorKind::Invalid, "the request is malformed, or needs a newer node");
                return Ok(());
            }
        };
        answer
            .map(|tail| wire::put(output, &Response::Done, &tail))
            .or_else(|fault| fault.tell(output))
    }

    /// Gives messages to the clients that wait for them, and adds those it answers to `answered`.
    pub(super) fn serve_waiting(
        &mut self,
        now: Instant,
        answered: &mut BTreeSet<usize>,
    ) -> Result<(), Error> {
        let arrived = std::mem::replace(&mut self.arrivals_seen, self.node.arrivals())
            != self.node.arrivals();
        for _ in 0..self.waiting.len() {
            let Some(token) = self.waiting.pop_front() else { break };
            let Some(connection) = &mut self.connections[token] else { continue };
            let Role::Client(session) = &mut connection.role else { continue };
            let Some(mut wait) = session.wait.take() else { continue };
            let is_over = wait.deadline.is_some_and(|deadline| deadline <= now);
            let worth_trying = !std::mem::replace(&mut wait.tried, true) || arrived;
            let given = match worth_trying {
                true => give(&mut self.node, &wait, Consumer(token as u32), connection),
                false => Ok(0),
            };
            match (given, &mut connection.role) {
                (Err(error), _) => {
                    Fault::about(&mut self.node, &wait.queue, error).tell(&mut connection.output)?
                }
                (Ok(0), Role::Client(session)) if !is_over => {
                    session.wait = Some(wait);
                    self.waiting.push_back(token);
                    continue;
                }
                (Ok(_), _) => wire::put(&mut connection.output, &Response::Done, &[]),
            }
            answered.insert(token);
            if !connection.input.is_empty() {
                self.active.insert(token);
            }
        }
        Ok(())
    }
}

fn receipts(tail: &[u8]) -> impl Iterator<Item = Receipt> {
    tail.as_chunks().0.iter().map(Receipt::from_bytes)
}

/// Writes a batch of messages to the connection, and returns how many there were.
fn give(
    node: &mut Node,
    wait: &Wait,
    consumer: Consumer,
    connection: &mut Connection,
) -> Result<u32, Error> {
    let (mut given, mut bytes) = (0, 0);
    while given < wait.count && bytes < BATCH_BYTES_MAX {
        let delivery =
            match node.retry(|node| node.receive(&wait.queue, consumer, Some(wait.lease_ms))) {
                Ok(Some(delivery)) => delivery,
                Err(error) if given == 0 || matches!(error, Error::Storage) => return Err(error),
                _ => break,
            };
        deliver(node, &delivery, &mut connection.output)?;
        (given, bytes) = (given + 1, bytes + delivery.body_bytes() as usize);
        if connection.output.len() - connection.committed >= PIECE_BYTES
            && given % 32 == 0
            && node.poll_commit()?
        {
            connection.flush();
        }
    }
    Ok(given)
}

fn deliver(node: &mut Node, delivery: &Delivery, output: &mut BytesMut) -> Result<(), Error> {
    let (properties, reason) =
        (node.properties(delivery)?, delivery.reason().map(|reason| reason.to_string()));
    let header = Header {
        priority: delivery.priority().level(),
        origin: properties.origin,
        node: properties.node,
        queue: properties.queue,
        sent_ms: properties.sent_ms,
        reason: reason.as_deref(),
    };
    let (frame_start, body_bytes) = (output.len(), delivery.body_bytes() as usize);
    wire::begin_message(output, &header, Receipt::BYTES + body_bytes);
    output.extend_from_slice(&delivery.receipt().to_bytes());
    let body_start = output.len();
    output.resize(body_start + body_bytes, 0);
    node.read_body(delivery, 0, &mut output[body_start..])
        .map(drop)
        .inspect_err(|_| output.truncate(frame_start))
}
