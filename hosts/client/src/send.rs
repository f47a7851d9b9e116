//! Sending, one message at a time or many in flight.
//!
//! A message stays in the outbox until the node has accepted it. The node accepts a producer's
//! sends only in order, so after a lost connection the whole outbox is simply sent again.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, BytesMut};

use crate::connection::{Connection, Patience, garbled, interpret};
use crate::wire::{self, Request, Response, Target};
use crate::{Client, Error, ErrorKind, Priority, random};

/// A pipeline waits for the node when its messages in flight come to this much.
const IN_FLIGHT_BYTES_MAX: usize = 8 << 20;

/// How to send messages.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SendOptions {
    /// Higher priorities are delivered first.
    pub priority: Priority,
    /// A message that has not been received this long after it was sent becomes a dead letter.
    pub time_to_live: Option<Duration>,
}

/// The sends that the node has not accepted yet.
pub(crate) struct Outbox {
    target: Target,
    producer: u64,
    /// The number of the first message here.
    first: u64,
    frames: BytesMut,
    lengths: VecDeque<usize>,
    /// How many of the frames, and of their bytes, the present connection has had.
    written: (usize, usize),
    /// Some went out on a connection that was lost.
    in_doubt: bool,
    accepted: u64,
}

impl Outbox {
    pub fn new() -> Self {
        Self {
            target: Target { address: String::new(), priority: 0, time_to_live_ms: None },
            producer: random(),
            first: 1,
            frames: BytesMut::new(),
            lengths: VecDeque::new(),
            written: (0, 0),
            in_doubt: false,
            accepted: 0,
        }
    }

    /// Drops what is unaccepted. Its numbers may or may not be used, so a new producer takes over.
    fn abandon(&mut self) {
        *self = Self { target: self.target.clone(), accepted: self.accepted, ..Self::new() };
    }

    /// Writes what is new, and reads answers until no more than `keep` messages are in flight.
    async fn exchange(&mut self, connection: &mut Connection, keep: usize) -> Result<(), Error> {
        loop {
            self.write(connection).await?;
            if self.lengths.len() <= keep && self.frames.len() < IN_FLIGHT_BYTES_MAX {
                return Ok(());
            }
            match interpret(&connection.read(Some(Duration::ZERO)).await?)?.0 {
                Response::Accepted { count } if count as usize <= self.written.0 => {
                    let bytes: usize = self.lengths.drain(..count as usize).sum();
                    self.frames.advance(bytes);
                    self.written = (self.written.0 - count as usize, self.written.1 - bytes);
                    (self.first, self.accepted) =
                        (self.first + u64::from(count), self.accepted + u64::from(count));
                    self.in_doubt = false;
                }
                Response::Forgotten if self.in_doubt => {
                    let message = "outcome unknown: the node no longer knows which of these sends it accepted";
                    return Err(Error::new(ErrorKind::OutcomeUnknown, message));
                }
                Response::Forgotten => {
                    (self.producer, self.first, self.written) = (random(), 1, (0, 0))
                }
                _ => return Err(garbled()),
            }
        }
    }

    async fn write(&mut self, connection: &mut Connection) -> Result<(), Error> {
        let (unwritten, next) =
            (&self.frames[self.written.1..], self.first + self.written.0 as u64);
        if unwritten.is_empty() {
            return Ok(());
        }
        let (target, producer) = (&self.target, self.producer);
        let expected = connection
            .expecting
            .take()
            .filter(|it| (&it.0, it.1, it.2) == (target, producer, next));
        self.written = (self.lengths.len(), self.frames.len());
        if expected.is_none() {
            let mut begin = BytesMut::new();
            wire::put(
                &mut begin,
                &Request::Begin { target: target.clone(), producer, first: next },
                &[],
            );
            connection.write(&begin).await?;
        }
        connection.write(unwritten).await?;
        let target = expected.map_or_else(|| target.clone(), |(target, ..)| target);
        connection.expecting = Some((target, producer, self.first + self.lengths.len() as u64));
        Ok(())
    }
}

/// Sends many messages to one address, in order, without waiting for each.
///
/// They are durable once [`flush`](Self::flush) returns. After an error, the first
/// [`accepted`](Self::accepted) are durable and the rest were not sent, unless the error's kind is
/// [`ErrorKind::OutcomeUnknown`]. If it is dropped unflushed, the rest may or may not be sent.
pub struct Pipeline<'c> {
    client: &'c mut Client,
}

impl Pipeline<'_> {
    /// Adds a message, and waits only if too many are in flight.
    pub async fn send(&mut self, body: &[u8]) -> Result<(), Error> {
        let (limit, in_flight) = (self.client.body_bytes_max, self.client.options.in_flight.max(1));
        if body.len() > limit {
            self.flush().await?;
            let message = format!(
                "a message of {} bytes is larger than the node's limit of {limit} bytes; split it",
                body.len()
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let outbox = &mut self.client.outbox;
        let start = outbox.frames.len();
        wire::put(&mut outbox.frames, &Request::Send, body);
        outbox.lengths.push_back(outbox.frames.len() - start);
        if outbox.lengths.len() >= in_flight || outbox.frames.len() >= IN_FLIGHT_BYTES_MAX {
            self.client.drain_outbox(in_flight - 1).await?;
        }
        Ok(())
    }

    /// Waits until every message is durable on the node.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.client.drain_outbox(0).await
    }

    /// How many of its messages are known to be durable.
    pub fn accepted(&self) -> u64 {
        self.client.outbox.accepted
    }
}

impl Client {
    /// Sends a message, and returns once it is durable on the node.
    pub async fn send(&mut self, address: &str, body: &[u8]) -> Result<(), Error> {
        self.send_with(address, body, &SendOptions::default()).await
    }

    /// Sends a message with options.
    pub async fn send_with(
        &mut self,
        address: &str,
        body: &[u8],
        options: &SendOptions,
    ) -> Result<(), Error> {
        let mut pipeline = self.pipeline(address, options);
        pipeline.send(body).await?;
        pipeline.flush().await
    }

    /// Starts sending many messages to one address.
    pub fn pipeline(&mut self, address: &str, options: &SendOptions) -> Pipeline<'_> {
        self.forget_unflushed();
        let target = &mut self.outbox.target;
        address.clone_into(&mut target.address);
        target.priority = options.priority.level();
        target.time_to_live_ms = options.time_to_live.map(crate::milliseconds);
        self.outbox.accepted = 0;
        Pipeline { client: self }
    }

    /// Clears up after a pipeline that was dropped with messages in flight.
    pub(crate) fn forget_unflushed(&mut self) {
        if !self.outbox.lengths.is_empty() {
            self.outbox.abandon();
            self.connection = None;
        }
    }

    async fn drain_outbox(&mut self, keep: usize) -> Result<(), Error> {
        let mut patience = Patience::default();
        while !self.outbox.lengths.is_empty() {
            if self.connection.is_none() {
                self.outbox.in_doubt |= std::mem::take(&mut self.outbox.written) != (0, 0);
            }
            let accepted = self.outbox.accepted;
            let error = match self.take_connection(&mut patience).await {
                Err(error) => error,
                Ok(mut connection) => match self.outbox.exchange(&mut connection, keep).await {
                    Ok(()) => {
                        self.connection = Some(connection);
                        return Ok(());
                    }
                    Err(error) if error.kind() == ErrorKind::Unavailable => {
                        if self.outbox.accepted > accepted {
                            patience = Patience::default();
                        }
                        self.outbox.in_doubt = true;
                        match patience.endure(error, self.options.retry_for).await {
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
            return Err(if in_doubt { error.in_doubt() } else { error });
        }
        Ok(())
    }
}
