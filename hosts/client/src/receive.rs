//! Receiving messages under a lease.

use std::time::{Duration, SystemTime};

use bytes::{Bytes, BytesMut};
use postroad_core::Receipt;
use tokio::time::Instant;

use crate::connection::{Connection, Patience, garbled, interpret};
use crate::wire::{self, Header, Request, Response};
use crate::{Client, Error, ErrorKind, MessageId, Priority, milliseconds};

/// So many receipts fit well within a frame.
const RECEIPTS_MAX: usize = 16_384;

/// How to receive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ReceiveOptions {
    /// The most messages to take: 1 by default. It returns as soon as there are any.
    pub count: usize,
    /// How long to wait for the first. `None`, the default, is for ever.
    pub wait: Option<Duration>,
    /// How long the messages are ours before they are offered again: 5 minutes by default. The
    /// lease also ends when the connection does.
    pub lease: Duration,
}

impl Default for ReceiveOptions {
    fn default() -> Self {
        Self { count: 1, wait: None, lease: Duration::from_secs(300) }
    }
}

/// A received message. It stays in its queue until it is acknowledged.
#[derive(Clone, Debug)]
pub struct Message {
    payload: Bytes,
    body_start: usize,
}

impl Message {
    fn header(&self) -> Header<'_> {
        let Some((Response::Message { header }, _)) = wire::decode(&self.payload) else {
            unreachable!("it decoded when it was received")
        };
        wire::decode(header).unwrap_or_default().0
    }

    fn receipt(&self) -> &[u8; Receipt::BYTES] {
        self.payload[..self.body_start].last_chunk().expect("a receipt precedes the body")
    }

    /// Its body.
    pub fn body(&self) -> &[u8] {
        &self.payload[self.body_start..]
    }

    /// Its id, which is the same each time it is delivered.
    pub fn id(&self) -> MessageId {
        Receipt::from_bytes(self.receipt()).id()
    }

    /// Its priority.
    pub fn priority(&self) -> Priority {
        Priority::new(self.header().priority).unwrap_or_default()
    }

    /// The node that it was first given to.
    pub fn sender(&self) -> &str {
        self.header().origin
    }

    /// The address that it was sent to.
    pub fn destination(&self) -> String {
        let Header { node, queue, .. } = self.header();
        format!("{node}/{queue}")
    }

    /// When it was sent, by the sender's clock, if that has one.
    pub fn sent(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.header().sent_ms?))
    }

    /// Why it could not be delivered, if it is a dead letter.
    pub fn reason(&self) -> Option<&str> {
        self.header().reason
    }
}

impl Client {
    /// Takes messages from a queue of the node. There are none only if the wait ran out.
    pub async fn receive(
        &mut self,
        queue: &str,
        options: &ReceiveOptions,
    ) -> Result<Vec<Message>, Error> {
        self.acknowledge_and_receive(&[], queue, options).await
    }

    /// Acknowledges `done` and takes more, in one round trip. After an error, `done` may or may not
    /// have been acknowledged, and doing so again is harmless.
    pub async fn acknowledge_and_receive(
        &mut self,
        done: &[Message],
        queue: &str,
        options: &ReceiveOptions,
    ) -> Result<Vec<Message>, Error> {
        let (done, excess) = done.split_at(done.len().min(RECEIPTS_MAX));
        self.acknowledge(excess).await?;
        self.forget_unflushed();
        let (start, mut patience) = (Instant::now(), Patience::default());
        loop {
            let mut connection = self.take_connection(&mut patience).await?;
            let (asked, wait) =
                (Instant::now(), options.wait.map(|wait| wait.saturating_sub(start.elapsed())));
            let count = options.count.try_into().unwrap_or(u32::MAX);
            let request = Request::Receive {
                queue,
                count,
                wait_ms: wait.map(milliseconds),
                lease_ms: milliseconds(options.lease),
            };
            match batch(&mut connection, done, &request, wait).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    // A connection that served a long wait was not part of the last outage.
                    if asked.elapsed() > Duration::from_secs(1) {
                        patience = Patience::default();
                    }
                    patience.endure(error, self.options.retry_for).await?;
                }
                result => {
                    self.connection = Some(connection).filter(|connection| !connection.spoilt);
                    return result;
                }
            }
        }
    }

    /// Removes messages from their queues, durably. It works even if their lease has ended.
    pub async fn acknowledge(&mut self, messages: &[Message]) -> Result<(), Error> {
        self.answer(messages, Request::Acknowledge).await
    }

    /// Puts messages back, in their places, for any consumer.
    pub async fn release(&mut self, messages: &[Message]) -> Result<(), Error> {
        self.answer(messages, Request::Release).await
    }

    async fn answer(&mut self, messages: &[Message], request: Request<'_>) -> Result<(), Error> {
        for messages in messages.chunks(RECEIPTS_MAX) {
            let receipts: Vec<_> = messages.iter().map(|message| *message.receipt()).collect();
            self.call(&request, receipts.as_flattened(), true).await?;
        }
        Ok(())
    }
}

async fn batch(
    connection: &mut Connection,
    done: &[Message],
    request: &Request<'_>,
    wait: Option<Duration>,
) -> Result<Vec<Message>, Error> {
    let (mut frame, mut messages) = (BytesMut::new(), Vec::new());
    if !done.is_empty() {
        wire::begin(&mut frame, &Request::Acknowledge, done.len() * Receipt::BYTES);
        done.iter().for_each(|message| frame.extend_from_slice(message.receipt()));
    }
    wire::put(&mut frame, request, &[]);
    connection.write(&frame).await?;
    if !done.is_empty() {
        // If that is refused, the answer to the rest is still to come and the connection is spoilt.
        connection.spoilt = true;
        interpret(&connection.read(Some(Duration::ZERO)).await?)?;
        connection.spoilt = false;
    }
    loop {
        let payload = connection.read(wait).await?;
        let body_start = match interpret(&payload)? {
            (Response::Message { .. }, tail) if tail.len() >= Receipt::BYTES => {
                payload.len() - tail.len() + Receipt::BYTES
            }
            (Response::Done, _) => return Ok(messages),
            _ => return Err(garbled()),
        };
        messages.push(Message { payload, body_start });
    }
}
