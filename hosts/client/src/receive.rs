//! Receiving messages under a lease, and looking at them without one.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use postroad_core::{Attributes, Receipt};
use postroad_protocol::milliseconds;
use tokio::time::Instant;

use crate::connection::{Backoff, Call, Connection, garbled, interpret};
use crate::wire::{self, ReceiveMode, Request, Response, Selector};
use crate::{Client, Cursor, Error, ErrorKind, Message, MessageFilter, MessageId};

/// The most receipts in one request, which fit well within a frame.
pub(crate) const RECEIPTS_MAX: usize = 16_384;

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
    /// Only the message with this id. The node reads through the queue to find it.
    pub id: Option<MessageId>,
    /// Only messages with this correlation id. The node reads through the queue to find them.
    pub correlation_id: Option<String>,
    /// Only messages that pass this. The two fields above take the place of its own, if they are set.
    pub filter: MessageFilter,
}

impl Default for ReceiveOptions {
    fn default() -> Self {
        Self {
            count: 1,
            wait: None,
            lease: Duration::from_secs(300),
            id: None,
            correlation_id: None,
            filter: MessageFilter::default(),
        }
    }
}

/// A request for messages, as it travels.
pub(crate) struct ReceiveFrame {
    bytes: BytesMut,
    /// How long the node may take over it, or `None` if there is no telling.
    wait: Option<Duration>,
}

impl ReceiveOptions {
    pub(crate) fn request(
        &self,
        queue: &str,
        mut wait: Option<Duration>,
        show: Option<(&Cursor, bool)>,
    ) -> Result<ReceiveFrame, Error> {
        let count = self.count.try_into().unwrap_or(u32::MAX);
        let wait_ms = wait.map(milliseconds);
        let mode = match show {
            Some((cursor, all)) => ReceiveMode::Browse { cursor: Box::new(*cursor), all },
            None => ReceiveMode::Lease { lease_ms: milliseconds(self.lease) },
        };
        let selector = Selector { id: self.id, correlation_id: self.correlation_id.clone() };
        let filter = self.filter.clone().with_selector(selector);
        let mut rest = filter.clone();
        let selector = rest.take_selector();
        let mut bytes = BytesMut::new();
        // A node of the first release knows only a selector, and refuses a `Find`.
        if rest.is_empty() {
            wire::put(&mut bytes, &Request::Receive { queue, count, wait_ms, selector, mode }, &[]);
        } else {
            let json = serde_json::to_vec(&filter)
                .map_err(|error| Error::new(ErrorKind::Invalid, format!("the filter: {error}")))?;
            wire::put(&mut bytes, &Request::Find { queue, count, wait_ms, mode }, &json);
            // The node may read a backlog of any length before it finds a message.
            wait = None;
        }
        Ok(ReceiveFrame { bytes, wait })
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
        Ok(self.fetch(done, queue, options, None).await?.0)
    }

    /// Shows the messages that `receive` would give, from `cursor` on, and moves that past them.
    /// Nothing is leased.
    pub async fn peek(
        &mut self,
        queue: &str,
        cursor: &mut Cursor,
        options: &ReceiveOptions,
    ) -> Result<Vec<Message>, Error> {
        self.show(queue, cursor, options, false).await
    }

    /// Like [`peek`](Self::peek), but it does not wait, and shows even the messages that are not
    /// free. For a remote address these are the ones that wait here. There are none at the end.
    pub async fn browse(
        &mut self,
        queue: &str,
        cursor: &mut Cursor,
        options: &ReceiveOptions,
    ) -> Result<Vec<Message>, Error> {
        let options = ReceiveOptions { wait: Some(Duration::ZERO), ..options.clone() };
        self.show(queue, cursor, &options, true).await
    }

    pub(crate) async fn show(
        &mut self,
        queue: &str,
        cursor: &mut Cursor,
        options: &ReceiveOptions,
        all: bool,
    ) -> Result<Vec<Message>, Error> {
        let (messages, tail) = self.fetch(&[], queue, options, Some((cursor, all))).await?;
        *cursor = wire::decode(&tail).ok_or_else(garbled)?.0;
        Ok(messages)
    }

    async fn fetch(
        &mut self,
        done: &[Message],
        queue: &str,
        options: &ReceiveOptions,
        show: Option<(&Cursor, bool)>,
    ) -> Result<(Vec<Message>, Bytes), Error> {
        self.forget_unflushed();
        let start = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            let mut connection = self.take_connection(&mut backoff).await?;
            let asked = Instant::now();
            let wait = options.wait.map(|wait| wait.saturating_sub(start.elapsed()));
            let request = options.request(queue, wait, show)?;
            match batch(&mut connection, done, &request).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    // A connection that served a long wait was not part of the last outage.
                    if asked.elapsed() > Duration::from_secs(1) {
                        backoff = Backoff::default();
                    }
                    backoff.pause_after(error, self.options.retry_for).await?;
                }
                result => {
                    self.connection =
                        Some(connection).filter(|connection| !connection.is_out_of_step);
                    return result;
                }
            }
        }
    }

    /// Removes messages from their queues, durably. It works even if their lease has ended.
    pub async fn acknowledge(&mut self, messages: &[Message]) -> Result<(), Error> {
        self.answer(messages, Request::Acknowledge).await
    }

    /// Puts messages back, in their places, for any consumer. It counts as a failed delivery.
    pub async fn release(&mut self, messages: &[Message]) -> Result<(), Error> {
        self.answer(messages, Request::Release).await
    }

    /// Like [`release`](Self::release). A message that has now failed as often as its queue allows
    /// becomes a dead letter with the first 1,024 bytes of this [explanation](Message::explanation).
    pub async fn release_with(
        &mut self,
        messages: &[Message],
        explanation: &str,
    ) -> Result<(), Error> {
        self.answer(messages, give_up(false, explanation)).await
    }

    /// Makes dead letters of messages, with the first 1,024 bytes of this
    /// [explanation](Message::explanation). If a lease has ended the call is
    /// [`ErrorKind::NotFound`], and that message may be delivered again.
    pub async fn reject(&mut self, messages: &[Message], explanation: &str) -> Result<(), Error> {
        self.answer(messages, give_up(true, explanation)).await
    }

    /// Has the leases of messages end this long from now. If a lease has ended the call is
    /// [`ErrorKind::NotFound`], and another consumer may have that message.
    pub async fn extend(&mut self, messages: &[Message], lease: Duration) -> Result<(), Error> {
        self.answer(messages, Request::Extend { lease_ms: milliseconds(lease) }).await
    }

    /// Puts back messages that nobody has read, as if they had never been received.
    #[doc(hidden)]
    pub async fn return_unread(&mut self, messages: &[Message]) -> Result<(), Error> {
        self.answer(messages, Request::ReturnUnread).await
    }

    async fn answer(&mut self, messages: &[Message], request: Request<'_>) -> Result<(), Error> {
        for messages in messages.chunks(RECEIPTS_MAX) {
            let receipts: Vec<_> = messages.iter().map(|message| *message.receipt()).collect();
            self.call(&request, receipts.as_flattened(), Call::REPEATABLE).await?;
        }
        Ok(())
    }
}

fn give_up(is_rejected: bool, explanation: &str) -> Request<'_> {
    let kept_bytes = explanation.floor_char_boundary(Attributes::EXPLANATION_BYTES_MAX);
    Request::GiveUp { is_rejected, explanation: &explanation[..kept_bytes] }
}

/// Returns the messages, and the tail of the `Done` that follows them.
pub(crate) async fn batch(
    connection: &mut Connection,
    done: &[Message],
    request: &ReceiveFrame,
) -> Result<(Vec<Message>, Bytes), Error> {
    let mut frame = BytesMut::new();
    let mut messages = Vec::new();
    if !done.is_empty() {
        wire::begin(&mut frame, &Request::Acknowledge, done.len() * Receipt::BYTES);
        done.iter().for_each(|message| frame.extend_from_slice(message.receipt()));
    }
    frame.extend_from_slice(&request.bytes);
    connection.write(&frame).await?;
    if !done.is_empty() {
        // If that is refused, the answer to the rest is still to come and the connection is out of step.
        connection.is_out_of_step = true;
        interpret(&connection.read(Some(Duration::ZERO)).await?)?;
        connection.is_out_of_step = false;
    }
    loop {
        match Message::new(connection.read(request.wait).await?) {
            Ok(message) => messages.push(message),
            Err(payload) => {
                let (Response::Done, tail) = interpret(&payload)? else { return Err(garbled()) };
                return Ok((messages, payload.slice_ref(tail)));
            }
        }
    }
}
