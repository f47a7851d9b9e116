//! Sends and receives that take effect together or not at all.

use bytes::BytesMut;
use postroad_core::Sequence;

use crate::connection::{Backoff, Connection};
use crate::receive::{RECEIPTS_MAX, batch};
use crate::send::{check_size, encode_target};
use crate::wire::{self, Request};
use crate::{Client, Error, ErrorKind, Message, MessageId, ReceiveOptions, SendOptions, random};

/// Sends are gathered into writes of this size.
const WRITE_BYTES: usize = 256 * 1024;
/// After this much, ask whether a send has been refused, so as not to go on in vain.
const UNCHECKED_BYTES_MAX: usize = 8 << 20;

pub(crate) struct Commits {
    last_tried: Sequence,
}

impl Commits {
    pub fn new() -> Self {
        Self { last_tried: Sequence { producer: random(), number: 0 } }
    }
}

/// Sends to any queues, and receives from the node's own, that commit or abort as one.
///
/// A refused send aborts it, and may be reported only by a later call. So does a lost connection.
/// Dropping it aborts it too, by closing the connection, which ends the client's other leases.
///
/// ```no_run
/// # use postroad_client::{Client, Error, ReceiveOptions};
/// # async fn example(client: &mut Client) -> Result<(), Error> {
/// let mut transaction = client.transaction().await?;
/// for order in transaction.receive("orders", &ReceiveOptions::default()).await? {
///     transaction.send("HQ.HUB/invoices", order.body()).await?;
/// }
/// transaction.commit().await
/// # }
/// ```
pub struct Transaction<'c> {
    client: &'c mut Client,
    /// The connection, or why there is none.
    connection: Result<Connection, Error>,
    unwritten: BytesMut,
    unchecked_bytes: usize,
    next_id: MessageId,
    /// The target of the last send, and of the next.
    targets: [BytesMut; 2],
}

impl Client {
    /// Begins a transaction.
    pub async fn transaction(&mut self) -> Result<Transaction<'_>, Error> {
        self.forget_unflushed();
        self.connection.take_if(|connection| connection.has_ended());
        let mut connection = self.take_connection(&mut Backoff::default()).await?;
        connection.expecting = None;
        let mut unwritten = BytesMut::new();
        let next_id = MessageId::new(random(), 1);
        wire::put(&mut unwritten, &Request::Open { id: next_id }, &[]);
        Ok(Transaction {
            client: self,
            connection: Ok(connection),
            unwritten,
            unchecked_bytes: 0,
            next_id,
            targets: Default::default(),
        })
    }
}

fn aborted(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Aborted, format!("the transaction was aborted: {cause}"))
}

impl Transaction<'_> {
    /// Runs one exchange. If it fails or is cancelled the connection goes, and the node aborts.
    async fn exchange<T>(
        &mut self,
        task: impl AsyncFnOnce(&mut Connection, &[u8]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut connection =
            std::mem::replace(&mut self.connection, Err(aborted("a call was cancelled")))?;
        match task(&mut connection, &self.unwritten.split()).await {
            Ok(value) => {
                self.connection = Ok(connection);
                Ok(value)
            }
            Err(error) => Err(self.fail(error)),
        }
    }

    fn fail(&mut self, error: Error) -> Error {
        self.connection = Err(aborted(&error));
        if error.kind() == ErrorKind::Unavailable { aborted(error) } else { error }
    }

    async fn ask(&mut self, request: Request<'_>, tail: &[u8]) -> Result<(), Error> {
        wire::put(&mut self.unwritten, &request, tail);
        self.exchange(async |connection, requests| connection.ask(requests).await.map(drop)).await
    }

    /// Sends a message, which takes its place in its queue at the commit, and returns its id.
    pub async fn send(&mut self, address: &str, body: &[u8]) -> Result<MessageId, Error> {
        self.send_with(address, body, &SendOptions::default()).await
    }

    /// Sends a message with options. It is never express.
    pub async fn send_with(
        &mut self,
        address: &str,
        body: &[u8],
        options: &SendOptions,
    ) -> Result<MessageId, Error> {
        self.connection.as_ref().map_err(Error::clone)?;
        let checked = check_size(body, self.client.body_bytes_max);
        checked
            .and_then(|()| encode_target(address, options, &mut self.targets[1]))
            .map_err(|error| self.fail(error))?;
        if self.targets[0] != self.targets[1] {
            self.targets.swap(0, 1);
            self.unwritten.extend_from_slice(&self.targets[0]);
        }
        wire::put(&mut self.unwritten, &Request::Send, body);
        let id = self.next_id;
        self.next_id = id.next();
        if self.unwritten.len() >= WRITE_BYTES {
            self.write().await?;
        }
        Ok(id)
    }

    async fn write(&mut self) -> Result<(), Error> {
        self.unchecked_bytes += self.unwritten.len();
        if self.unchecked_bytes < UNCHECKED_BYTES_MAX {
            return self
                .exchange(async |connection, requests| connection.write(requests).await)
                .await;
        }
        self.unchecked_bytes = 0;
        self.ask(Request::Check, &[]).await
    }

    /// Takes messages, which are removed at the commit and are nobody else's until then.
    pub async fn receive(
        &mut self,
        queue: &str,
        options: &ReceiveOptions,
    ) -> Result<Vec<Message>, Error> {
        let request = options.request(queue, options.wait, None)?;
        self.exchange(async |connection, requests| {
            connection.write(requests).await?;
            Ok(batch(connection, &[], &request).await?.0)
        })
        .await
    }

    /// Adds messages that the client received before the transaction began, and still holds.
    pub async fn acknowledge(&mut self, messages: &[Message]) -> Result<(), Error> {
        for messages in messages.chunks(RECEIPTS_MAX) {
            let receipts: Vec<_> = messages.iter().map(|message| *message.receipt()).collect();
            self.ask(Request::Acknowledge, receipts.as_flattened()).await?;
        }
        Ok(())
    }

    /// Commits, durably. After any error but [`ErrorKind::OutcomeUnknown`], none of it was done.
    /// That one comes only if the node is lost at the last moment, and then stays away or has
    /// forgotten this client among thousands of later ones.
    pub async fn commit(self) -> Result<(), Error> {
        self.client.commits.last_tried.number += 1;
        let sequence = self.client.commits.last_tried;
        self.commit_as(sequence).await
    }

    /// Commits under a number that becomes its producer's last.
    pub(crate) async fn commit_as(self, sequence: Sequence) -> Result<(), Error> {
        let Self { client, connection, mut unwritten, .. } = self;
        let mut connection = connection?;
        let Sequence { producer, number } = sequence;
        wire::put(&mut unwritten, &Request::Commit(sequence), &[]);
        match connection.ask(&unwritten).await {
            Err(lost) if lost.kind() == ErrorKind::Unavailable => {
                let mark = connection.mark;
                drop(connection);
                match client.last_sent(producer, mark).await.map_err(Error::hiding_outcome)? {
                    Some(last) if last == number => Ok(()),
                    Some(_) => Err(aborted(lost)),
                    None => Err(Error::new(
                        ErrorKind::OutcomeUnknown,
                        "outcome unknown: the node no longer knows whether the transaction committed",
                    )),
                }
            }
            answer => {
                client.connection = Some(connection);
                answer.map(drop)
            }
        }
    }

    /// Throws its sends away, and puts back what it received.
    pub async fn abort(mut self) {
        // If that fails the connection is gone, which aborts it just as well.
        let _ = self.ask(Request::Abort, &[]).await;
        self.client.connection = self.connection.ok();
    }
}
