//! Sending, one message at a time or many in flight.
//!
//! A message stays in the outbox until the node has accepted it. The node accepts a producer's
//! sends only in order, so after a lost connection one number tells which it has. The client asks
//! for that, and sends the rest again.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use postroad_core::Sequence;

use crate::connection::{Backoff, Connection, garbled, interpret};
use crate::wire::{self, Request, Response};
use crate::{Client, Error, ErrorKind, MessageId, SendOptions, Sent, random};

/// A pipeline waits for the node when its messages in flight come to this much.
const IN_FLIGHT_BYTES_MAX: usize = 8 << 20;

/// Replaces `frame` with the request that makes `address` the target of the sends that follow.
pub(crate) fn encode_target(
    address: &str,
    options: &SendOptions,
    frame: &mut BytesMut,
) -> Result<(), Error> {
    let attributes = options.encode_attributes()?;
    frame.clear();
    let target = options.target(address);
    let request =
        if target.track { Request::TrackedTarget(target) } else { Request::Target(target) };
    wire::put(frame, &request, &attributes);
    Ok(())
}

pub(crate) fn check_size(body: &[u8], limit: usize) -> Result<(), Error> {
    if body.len() <= limit {
        return Ok(());
    }
    let message = format!(
        "a message of {} bytes is larger than the node's limit of {limit} bytes; split it",
        body.len()
    );
    Err(Error::new(ErrorKind::TooLarge, message))
}

/// The sends that the node has not accepted yet.
#[derive(Default)]
pub(crate) struct Outbox {
    /// The producer, and the number of the first message here.
    next: (u64, u64),
    /// The producer and the number for the other kind of message, since express ones have a producer of their own.
    other: (u64, u64),
    express: bool,
    /// The id of the first message here, and of the next to be added.
    first_id: MessageId,
    next_id: MessageId,
    frames: BytesMut,
    /// For each message, the bytes of the target before it, if that changed, and of both together.
    lengths: VecDeque<(usize, usize)>,
    /// The target as it stands before the first message here, and after the last.
    front: BytesMut,
    back: BytesMut,
    /// The target for the next message, and whether it has been compared with `back`.
    next_target: BytesMut,
    is_target_compared: bool,
    /// How many of the frames, and of their bytes, the present connection has had.
    written: (usize, usize),
    /// Some messages went out on a connection that was lost, and the node has yet to say which it took.
    in_doubt: bool,
    /// The mount of the node that was last written to, and that connection's mark.
    mount: u64,
    mark: Option<u64>,
    accepted: u64,
}

impl Outbox {
    pub fn new() -> Self {
        let id = MessageId::new(random(), 1);
        Self {
            next: (random(), 1),
            other: (random(), 1),
            first_id: id,
            next_id: id,
            ..Self::default()
        }
    }

    /// Drops what is unaccepted. Its numbers may or may not be used, so a new producer takes over.
    fn abandon(&mut self) {
        let Self { next_target, express, accepted, other, .. } = std::mem::take(self);
        *self = Self { other, next_target, express, accepted, ..Self::new() };
    }

    /// The outbox must be empty if the kind of message changes.
    fn set_target(&mut self, address: &str, options: &SendOptions) -> Result<(), Error> {
        if std::mem::replace(&mut self.express, options.express) != options.express {
            std::mem::swap(&mut self.next, &mut self.other);
        }
        self.is_target_compared = false;
        encode_target(address, options, &mut self.next_target)
    }

    fn push(&mut self, body: &[u8]) -> MessageId {
        let start = self.frames.len();
        if !std::mem::replace(&mut self.is_target_compared, true) && self.next_target != self.back {
            self.frames.extend_from_slice(&self.next_target);
            self.back.clear();
            self.back.extend_from_slice(&self.next_target);
        }
        let target_bytes = self.frames.len() - start;
        wire::put(&mut self.frames, &Request::Send, body);
        self.lengths.push_back((target_bytes, self.frames.len() - start));
        let id = self.next_id;
        self.next_id = id.next();
        id
    }

    fn accept(&mut self, count: usize) {
        let mut bytes = 0;
        let mut last_target = 0..0;
        for (target_bytes, length) in self.lengths.drain(..count) {
            if target_bytes > 0 {
                last_target = bytes..bytes + target_bytes;
            }
            bytes += length;
            self.first_id = self.first_id.next();
        }
        if !last_target.is_empty() {
            self.front.clear();
            self.front.extend_from_slice(&self.frames[last_target]);
        }
        self.frames.advance(bytes);
        self.written = (self.written.0.saturating_sub(count), self.written.1.saturating_sub(bytes));
        self.next.1 += count as u64;
        self.accepted += count as u64;
    }

    /// Finds out which of the messages in doubt the node has accepted.
    async fn settle_doubt(&mut self, connection: &mut Connection) -> Result<(), Error> {
        if self.express && self.mount != connection.mount {
            let message =
                "outcome unknown: the node restarted, and lost the express messages that it held";
            return Err(Error::new(ErrorKind::OutcomeUnknown, message));
        }
        let (producer, first) = self.next;
        let count = match connection.last_sent(producer, self.mark).await? {
            Some(0) => Some(0),
            last => last.and_then(|last| last.checked_sub(first - 1)),
        };
        let Some(count) = count.filter(|count| *count <= self.lengths.len() as u64) else {
            let message =
                "outcome unknown: the node no longer knows which of these sends it accepted";
            return Err(Error::new(ErrorKind::OutcomeUnknown, message));
        };
        self.accept(count as usize);
        self.in_doubt = false;
        Ok(())
    }

    /// Writes what is new, and reads answers until no more than `keep` messages are in flight.
    async fn exchange(&mut self, connection: &mut Connection, keep: usize) -> Result<(), Error> {
        if self.in_doubt {
            self.settle_doubt(connection).await?;
        }
        self.mount = connection.mount;
        self.mark = connection.mark;
        loop {
            self.write(connection).await?;
            if self.lengths.len() <= keep && self.frames.len() < IN_FLIGHT_BYTES_MAX {
                return Ok(());
            }
            match interpret(&connection.read(Some(Duration::ZERO)).await?)?.0 {
                Response::Accepted { count } if count as usize <= self.written.0 => {
                    self.accept(count as usize)
                }
                Response::Forgotten => {
                    self.next = (random(), 1);
                    self.written = (0, 0);
                }
                _ => return Err(garbled()),
            }
        }
    }

    async fn write(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let unwritten = &self.frames[self.written.1..];
        let (producer, first) = self.next;
        if unwritten.is_empty() {
            return Ok(());
        }
        let is_expected =
            connection.expecting.take() == Some((producer, first + self.written.0 as u64));
        self.written = (self.lengths.len(), self.frames.len());
        if !is_expected {
            let mut begin = self.front.clone();
            wire::put(&mut begin, &Request::Begin { producer, first, id: self.first_id }, &[]);
            connection.write(&begin).await?;
        }
        connection.write(unwritten).await?;
        connection.expecting = Some((producer, first + self.lengths.len() as u64));
        Ok(())
    }
}

/// Sends many messages, in order, without waiting for each.
///
/// Unless they are express, they are durable once [`flush`](Self::flush) returns. After an error,
/// the first [`accepted`](Self::accepted) are durable and the rest were not sent, unless the
/// error's kind is [`ErrorKind::OutcomeUnknown`]. If it is dropped unflushed, the rest may or may
/// not be sent.
pub struct Pipeline<'c> {
    client: &'c mut Client,
    /// Whether the options are valid.
    validity: Result<(), Error>,
}

impl Pipeline<'_> {
    /// Adds a message and returns its id. It waits only if too many are in flight.
    pub async fn send(&mut self, body: &[u8]) -> Result<MessageId, Error> {
        if let Err(error) = self.validity.clone().and(check_size(body, self.client.body_bytes_max))
        {
            return self.flush().await.and(Err(error));
        }
        let outbox = &mut self.client.outbox;
        let in_flight = self.client.options.in_flight.max(1);
        let id = outbox.push(body);
        if outbox.lengths.len() >= in_flight || outbox.frames.len() >= IN_FLIGHT_BYTES_MAX {
            self.client.drain_outbox(in_flight - 1).await?;
        }
        Ok(id)
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.client.outbox.lengths.len()
    }

    /// Sends what has been added, and waits until no more than `keep` are in flight.
    pub(crate) async fn drain(&mut self, keep: usize) -> Result<(), Error> {
        self.client.drain_outbox(keep).await
    }

    /// Gives the messages that follow another address or other options. It waits for the node only
    /// when it goes between express and recoverable.
    pub async fn switch(&mut self, address: &str, options: &SendOptions) -> Result<(), Error> {
        if options.express != self.client.outbox.express {
            self.flush().await?;
        }
        self.validity = self.client.outbox.set_target(address, options);
        self.validity.clone()
    }

    /// Waits until every message is durable on the node.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.drain(0).await
    }

    /// How many of its messages are known to be durable.
    pub fn accepted(&self) -> u64 {
        self.client.outbox.accepted
    }
}

impl Client {
    /// Sends a message, and returns its id once it is durable on the node.
    ///
    /// The address may be a pattern of nodes, such as `FIELD.*/commands`, or a list with commas. All
    /// the copies then commit together under that one id, and can be [tracked](Self::track).
    pub async fn send(&mut self, address: &str, body: &[u8]) -> Result<MessageId, Error> {
        self.send_with(address, body, &SendOptions::default()).await
    }

    /// Sends a message with options.
    pub async fn send_with(
        &mut self,
        address: &str,
        body: &[u8],
        options: &SendOptions,
    ) -> Result<MessageId, Error> {
        let mut pipeline = self.pipeline(address, options);
        let id = pipeline.send(body).await?;
        pipeline.flush().await.map(|()| id)
    }

    /// Sends a message, unless this user has sent one to that queue with the same `key`, of up to
    /// 255 bytes. So a program that has crashed can send again what it is not sure of. The node
    /// remembers its latest 100,000 keys, and older ones of each user and queue. One that was used
    /// for another body or other options is [`ErrorKind::Exists`].
    pub async fn send_once(
        &mut self,
        address: &str,
        key: &str,
        body: &[u8],
        options: &SendOptions,
    ) -> Result<Sent, Error> {
        self.forget_unflushed();
        check_size(body, self.body_bytes_max)?;
        let mut frames = BytesMut::new();
        encode_target(address, options, &mut frames)?;
        wire::put(&mut frames, &Request::SendOnce { key, follows: false }, body);

        let mut connection = self.take_connection(&mut Backoff::default()).await?;
        let mut backoff = Backoff::default();
        let mut is_in_doubt = false;
        let answer = loop {
            connection.expecting = None;
            match connection.ask(&frames).await {
                Err(lost) if lost.kind() == ErrorKind::Unavailable => {
                    drop(connection);
                    is_in_doubt = true;
                    let unknown = lost.clone().hiding_outcome();
                    backoff
                        .pause_after(lost, self.options.retry_for)
                        .await
                        .map_err(Error::in_doubt)?;
                    connection = self.take_connection(&mut backoff).await.or(Err(unknown))?;
                }
                answer => break answer,
            }
        };
        self.connection = Some(connection);
        match answer {
            Ok(tail) => Ok(wire::decode(&tail).ok_or_else(garbled)?.0),
            // The node makes these refusals before it looks for the key.
            Err(refusal)
                if is_in_doubt
                    && matches!(refusal.kind(), ErrorKind::Forbidden | ErrorKind::NotFound) =>
            {
                Err(refusal.hiding_outcome())
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// Starts sending many messages to one address.
    pub fn pipeline(&mut self, address: &str, options: &SendOptions) -> Pipeline<'_> {
        self.forget_unflushed();
        self.outbox.accepted = 0;
        Pipeline { validity: self.outbox.set_target(address, options), client: self }
    }

    /// Sends messages as another producer's, numbered from `first`, with ids from `first_id` if that
    /// is given. Returns how many the node has accepted, and why there are not more.
    pub(crate) async fn send_numbered(
        &mut self,
        address: &str,
        first: Sequence,
        first_id: Option<MessageId>,
        messages: &[(SendOptions, &[u8])],
    ) -> (u64, Result<(), Error>) {
        self.forget_unflushed();
        // The node must be told the first message's id, even if it expects that number.
        if let Some(connection) = &mut self.connection {
            connection.expecting = None;
        }
        // If the call is cancelled, it leaves messages unflushed, and so a new producer takes over.
        let mut numbered = Outbox { next: (first.producer, first.number), ..Outbox::new() };
        numbered.first_id = first_id.unwrap_or(numbered.first_id);
        numbered.next_id = numbered.first_id;
        let own = std::mem::replace(&mut self.outbox, numbered);
        let sending = async {
            let mut pipeline = self.pipeline(address, &SendOptions::default());
            for (options, body) in messages {
                pipeline.switch(address, options).await?;
                pipeline.send(body).await?;
            }
            pipeline.flush().await
        };
        let outcome = sending.await;
        self.forget_unflushed();
        (std::mem::replace(&mut self.outbox, own).accepted, outcome)
    }

    /// Clears up after a pipeline that was dropped with messages in flight.
    pub(crate) fn forget_unflushed(&mut self) {
        if !self.outbox.lengths.is_empty() {
            self.outbox.abandon();
            self.connection = None;
        }
    }

    async fn drain_outbox(&mut self, keep: usize) -> Result<(), Error> {
        // A connection that died while idle must not put a send in doubt.
        let is_first = self.outbox.written == (0, 0);
        self.connection.take_if(|connection| is_first && connection.has_ended());
        let mut backoff = Backoff::default();
        while !self.outbox.lengths.is_empty() {
            if self.connection.is_none() {
                self.outbox.in_doubt |= std::mem::take(&mut self.outbox.written) != (0, 0);
            }
            let accepted = self.outbox.accepted;
            let error = match self.take_connection(&mut backoff).await {
                Err(error) => error,
                Ok(mut connection) => match self.outbox.exchange(&mut connection, keep).await {
                    Ok(()) => {
                        self.connection = Some(connection);
                        return Ok(());
                    }
                    Err(error) if error.kind() == ErrorKind::Unavailable => {
                        if self.outbox.accepted > accepted {
                            backoff = Backoff::default();
                        }
                        self.outbox.in_doubt = true;
                        match backoff.pause_after(error, self.options.retry_for).await {
                            Ok(()) => continue,
                            Err(error) => error,
                        }
                    }
                    Err(refusal) => {
                        self.connection = Some(connection);
                        refusal
                    }
                },
            };
            let in_doubt = self.outbox.in_doubt;
            self.outbox.abandon();
            return Err(if in_doubt { error.hiding_outcome() } else { error });
        }
        Ok(())
    }
}
