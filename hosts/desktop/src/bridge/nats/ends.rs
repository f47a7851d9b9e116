//! JetStream's end of a bridge, and what a message looks like on each side.

use std::time::Instant;

use postroad_nats::{Endpoint, Headers, Outgoing, Published, Publisher, Pulled, Puller, Verdict};
use postroad_protocol::{SendOption, SendOptions};

use crate::bridge::pump::{Outcome, Sink, SinkError, Source};
use crate::bridge::queue::{Leased, Queue};
use crate::{in_process, properties};

/// The properties that a publisher may set. The others would spend the node's room, or weaken it.
const HEEDED: [&str; 5] = ["priority", "label", "correlation-id", "reply-to", "ttl"];
/// The header that tells a receiver what a message was published to.
const SUBJECT: &str = "Nats-Subject";

/// A server that answers, and fails this often in a row to be read back from, must forbid that.
const READ_BACK_FAILURES_MAX: u32 = 10;

pub(super) struct Stream {
    endpoint: Endpoint,
    signature: String,
    publisher: Option<Publisher>,
    /// What the stream had when it was last read back.
    published: Published,
    /// When a batch last failed. The stream may have any message that was taken before.
    failed_at: Option<Instant>,
    read_back_failures: u32,
}

impl Stream {
    pub fn new(endpoint: Endpoint, signature: String) -> Self {
        Self {
            endpoint,
            signature,
            publisher: None,
            published: Published::default(),
            failed_at: None,
            read_back_failures: 0,
        }
    }

    /// Whether the message may have been published, in this run of the node or an earlier one.
    fn is_in_doubt(&self, item: &Leased) -> bool {
        self.read_back_failures < READ_BACK_FAILURES_MAX
            && (item.message.header().may_be_repeat
                || self.failed_at.is_some_and(|at| item.taken_at <= at))
    }

    /// The outcome of each message that is not to be published: the stream has it, or it has expired.
    async fn known_outcomes(
        &mut self,
        publisher: &Publisher,
        items: &[Leased],
    ) -> Result<Vec<Option<Outcome>>, postroad_nats::Error> {
        let doubted = items.iter().filter(|item| self.is_in_doubt(item));
        if let Some(since) = doubted.map(|item| item.message.header().arrived()).min() {
            let read = publisher.read_back(&mut self.published, since).await;
            self.read_back_failures = if read.is_ok() { 0 } else { self.read_back_failures + 1 };
            if let (Err(error), READ_BACK_FAILURES_MAX) = (&read, self.read_back_failures) {
                let subject = &self.endpoint.subject;
                tracing::warn!("only the duplicate window keeps repeats out of {subject}: {error}");
            }
            read?;
        }
        let outcome = |item: &Leased| {
            let receipt = item.message.receipt;
            if self.is_in_doubt(item)
                && self.published.contains(id_in_stream(&item.message), receipt.number())
            {
                Some(Outcome::Taken)
            } else if item.has_expired() {
                Some(Outcome::Expired)
            } else {
                None
            }
        };
        Ok(items.iter().map(outcome).collect())
    }
}

/// The id by which a stream knows a repeat. The copies of a message that was sent to many share an
/// id, and may meet in one stream.
fn id_in_stream(message: &in_process::Incoming) -> String {
    let id = message.receipt.id();
    let may_have_copies =
        message.attributes().transaction().is_some_and(|stamp| stamp.messages > 1);
    if message.is_tracked && may_have_copies {
        format!("{id}@{}", message.header().destination())
    } else {
        id.to_string()
    }
}

fn outgoing(Leased { message, .. }: &Leased) -> Outgoing {
    let mut headers = Headers::default();
    properties::describe(&message.header(), &message.attributes(), |name, value| {
        headers.add_property(name, value)
    });
    message.attributes().headers.iter().for_each(|(name, value)| headers.add(name, value));
    Outgoing {
        id: id_in_stream(message),
        number: message.receipt.number(),
        headers,
        body: message.body.clone(),
    }
}

impl Sink<Leased> for Stream {
    async fn deliver(
        &mut self,
        items: &[Leased],
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), SinkError> {
        let wait = |error: postroad_nats::Error| SinkError::Transient(error.to_string());
        let publisher = match self.publisher.take() {
            Some(publisher) if items.is_empty() => publisher.check().await.map(|()| publisher),
            Some(publisher) => Ok(publisher),
            None => Publisher::connect(&self.endpoint, &self.signature).await,
        };
        let publisher = publisher.map_err(wait)?;
        let mut verdicts = Vec::new();
        let known = self.known_outcomes(&publisher, items).await.map_err(wait)?;
        let live = items.iter().zip(&known).filter(|(_, outcome)| outcome.is_none());
        let published =
            publisher.publish(live.map(|(item, _)| outgoing(item)), &mut verdicts).await;
        let mut verdicts = verdicts.into_iter().map(|verdict| match verdict {
            Verdict::Stored => Outcome::Taken,
            Verdict::Rejected(cause) => Outcome::Rejected(cause),
        });
        outcomes.extend(known.into_iter().map_while(|outcome| outcome.or_else(|| verdicts.next())));
        if published.is_ok() {
            self.publisher = Some(publisher);
        } else {
            self.read_back_failures = 0;
            self.failed_at = Some(Instant::now());
        }
        published.map_err(wait)
    }
}

pub(super) struct Consumer {
    pub endpoint: Endpoint,
    pub name: String,
    pub batch_max: usize,
    pub puller: Option<Puller>,
}

impl Source for Consumer {
    type Item = Pulled;

    async fn take(&mut self, may_wait: bool) -> Result<Vec<Pulled>, String> {
        let pulling = async {
            let puller = match &mut self.puller {
                Some(puller) => puller,
                absent => absent
                    .insert(Puller::connect(&self.endpoint, &self.name, self.batch_max).await?),
            };
            puller.pull(may_wait).await
        };
        let pulled = pulling.await;
        if pulled.is_err() {
            self.puller = None;
        }
        pulled.map_err(|error| error.to_string())
    }

    async fn acknowledge(&mut self, done: Vec<(Pulled, Outcome)>) -> Result<(), String> {
        let Some(puller) = &self.puller else { return Ok(()) };
        let messages: Vec<_> = done.into_iter().map(|(message, _)| message).collect();
        puller.acknowledge(&messages).await.map_err(|error| error.to_string())
    }

    fn reset(&mut self) {
        self.puller = None;
    }
}

/// A property that the node would refuse stays a header, so that it holds nothing up.
fn options(message: &Pulled) -> SendOptions {
    let mut options = SendOptions::default();
    let headers = message.headers.read(|name, value| {
        let mut tried = options.clone();
        let is_valid = HEEDED.contains(&name)
            && SendOption::named(name).is_some_and(|option| option.set(&mut tried, value).is_ok())
            && tried.encode_attributes().is_ok()
            && (name != "reply-to"
                || value
                    .parse::<postroad_core::Address>()
                    .is_ok_and(|address| !address.is_journal()));
        if is_valid {
            options = tried;
        }
        is_valid
    });
    options.headers = headers;
    options.headers.retain(|(name, _)| name != SUBJECT);
    options.headers.push((SUBJECT.to_owned(), message.subject.clone()));
    options
}

impl Sink<Pulled> for Queue {
    async fn deliver(
        &mut self,
        items: &[Pulled],
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), SinkError> {
        let messages = items.iter().map(|message| in_process::Outgoing {
            body: message.body.clone(),
            options: options(message),
            key: Some(message.key.clone()),
        });
        self.send(messages.collect(), outcomes).await.map_err(|error| {
            match (error, items.get(outcomes.len())) {
                (SinkError::Permanent(cause), Some(Pulled { sequence, .. })) => {
                    SinkError::Permanent(format!(
                        "message {sequence} of the stream cannot be taken: {cause}"
                    ))
                }
                (error, _) => error,
            }
        })
    }
}
