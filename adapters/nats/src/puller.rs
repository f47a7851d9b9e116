//! Pulling from a durable consumer, in the order of its stream.
//!
//! NATS delivers again what is not acknowledged, but only after a wait, in no set order, and with
//! later messages going ahead meanwhile. So a new puller first gathers and sorts all that was out
//! with an earlier one, and any delivery that goes missing afterwards is an error.

use std::collections::BTreeMap;
use std::time::Duration;

use async_nats::StatusCode;
use async_nats::jetstream;
use async_nats::jetstream::consumer::pull::{BatchConfig, Config};
use async_nats::jetstream::consumer::{AckPolicy, Info, PullConsumer};
use async_nats::jetstream::stream::RetentionPolicy;
use bytes::Bytes;
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::connection::{Connection, LOST, PATIENCE};
use crate::{Endpoint, Error, Headers, filters};

/// Of a consumer that is made here. It is how long a restart holds up what was in flight.
const ACK_WAIT: Duration = Duration::from_secs(5);
/// What one pull may bring, unless the server's largest message needs more.
const PULL_BYTES: usize = 8 << 20;
/// How long a pull lasts if there may be nothing for it.
const WAIT: Duration = Duration::from_secs(1);
/// How long the server has, to act on a time that has come.
const SLACK: Duration = Duration::from_millis(250);

/// A message of a stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pulled {
    /// The same each time that it is delivered, and no other message's, even if the stream is made
    /// again.
    pub key: String,
    /// Its number in the stream.
    pub sequence: u64,
    /// What it was published to.
    pub subject: String,
    /// Its headers.
    pub headers: Headers,
    /// Its body.
    pub body: Bytes,
    reply: async_nats::Subject,
}

/// Pulls from one consumer, which nobody else may pull from.
pub struct Puller {
    connection: Connection,
    consumer: PullConsumer,
    most: usize,
    /// The consumer's number for its last delivery, once that is known.
    delivered: Option<u64>,
    /// Whether it had more after that.
    has_more: bool,
}

impl Puller {
    /// Connects, and makes the consumer if it is not there. Each pull brings at most `most`.
    pub async fn connect(endpoint: &Endpoint, name: &str, most: usize) -> Result<Self, Error> {
        let connection = Connection::open(endpoint).await?;
        let stream = connection.stream(endpoint).await?;
        let config = Config {
            durable_name: Some(name.to_owned()),
            filter_subject: endpoint.subject.clone(),
            // One acknowledgement for a batch halves the servers' work. A stream that removes what is
            // acknowledged gets one for each.
            ack_policy: match stream.cached_info().config.retention {
                RetentionPolicy::Limits => AckPolicy::All,
                _ => AckPolicy::Explicit,
            },
            ack_wait: ACK_WAIT,
            max_ack_pending: 4 * most as i64,
            ..Config::default()
        };
        let unusable = |cause: &dyn std::fmt::Display| {
            Error(format!("cannot use the consumer {name}: {cause}"))
        };
        let making =
            async { stream.get_or_create_consumer(name, config).await.map_err(|it| unusable(&it)) };
        let consumer: PullConsumer = connection.guard(making).await?;
        // The client's own form of a consumer has only one filter.
        let subject = format!("CONSUMER.INFO.{}.{name}", stream.cached_info().config.name);
        let asking = async {
            connection.context.request(subject, &json!({})).await.map_err(|it| unusable(&it))
        };
        let info: Value = connection.guard(asking).await?;
        if let Some(cause) = info["error"]["description"].as_str() {
            return Err(unusable(&cause));
        }
        filters::check(&info["config"], &endpoint.subject).map_err(|cause| unusable(&cause))?;
        let config = &consumer.cached_info().config;
        if config.ack_policy == AckPolicy::None || config.max_deliver > 0 || config.headers_only {
            return Err(unusable(&"it must deliver whole messages, until they are acknowledged"));
        }
        let most = usize::try_from(config.max_batch)
            .ok()
            .filter(|it| *it > 0)
            .map_or(most, |it| it.min(most));
        Ok(Self { connection, consumer, most, delivered: None, has_more: false })
    }

    /// The next messages. If it `may_wait`, that is for up to a second.
    pub async fn pull(&mut self, may_wait: bool) -> Result<Vec<Pulled>, Error> {
        match self.delivered {
            Some(_) if self.has_more => self.fetch(self.most, PATIENCE).await,
            Some(_) if may_wait => self.fetch(self.most, WAIT).await,
            Some(_) => Ok(Vec::new()),
            None => self.recover().await,
        }
    }

    async fn info(&self) -> Result<Info, Error> {
        self.connection.guard(async { self.consumer.get_info().await.map_err(Error::new) }).await
    }

    /// All that is out with an earlier puller.
    async fn recover(&mut self) -> Result<Vec<Pulled>, Error> {
        let mut info = self.consumer.cached_info().clone();
        let wait = info.config.ack_wait + SLACK;
        // An earlier pull may also still be waiting, and take the next message with it.
        if info.num_ack_pending > 0 || info.num_waiting > 0 {
            sleep(if info.num_ack_pending > 0 { wait } else { WAIT }).await;
            info = self.info().await?;
        }
        self.delivered = Some(info.delivered.consumer_sequence);
        let (mut gathered, deadline) = (BTreeMap::new(), Instant::now() + wait + PATIENCE);
        loop {
            let found = gathered.range(..=info.delivered.stream_sequence).count();
            let owed = info.num_ack_pending.saturating_sub(found);
            if owed == 0 {
                // An acknowledgement may be for all before it, so none may be left behind.
                if !gathered.is_empty() && self.info().await?.num_ack_pending > gathered.len() {
                    return Err(Error::new("more messages are out than have come again"));
                }
                return Ok(gathered.into_values().collect());
            } else if Instant::now() > deadline {
                return Err(Error(format!("{owed} messages that were out have not come again")));
            }
            let more = self.fetch(owed.min(self.most), PATIENCE).await?;
            gathered.extend(more.into_iter().map(|it| (it.sequence, it)));
        }
    }

    async fn fetch(&mut self, most: usize, wait: Duration) -> Result<Vec<Pulled>, Error> {
        let Self { connection, consumer, delivered, has_more, .. } = self;
        *has_more = false;
        let Connection { client, context, .. } = &*connection;
        let (config, usual) =
            (&consumer.cached_info().config, PULL_BYTES.max(2 * client.max_payload()));
        let max_bytes =
            usize::try_from(config.max_bytes).ok().filter(|it| *it > 0).unwrap_or(usual);
        let expires = Some(
            Some(config.max_expires).filter(|it| !it.is_zero()).map_or(wait, |it| it.min(wait)),
        );
        // With both `no_wait` and `expires`, it ends as soon as it has some and there are no more.
        let request = BatchConfig {
            batch: most,
            expires,
            no_wait: true,
            max_bytes,
            ..BatchConfig::default()
        };
        let work = async {
            let (inbox, mut pulled) = (client.new_inbox(), Vec::new());
            let mut answers = client.subscribe(inbox.clone()).await.map_err(Error::new)?;
            consumer.request_batch(request, inbox.into()).await.map_err(Error::new)?;
            let end = Instant::now() + wait;
            // How many the pull brings, once the server has ended it.
            let mut count = None;
            while pulled.len() < count.unwrap_or(most) {
                let slack = if pulled.is_empty() || count.is_some() { PATIENCE } else { SLACK };
                let message = match timeout_at(end.max(Instant::now()) + slack, answers.next())
                    .await
                {
                    Ok(Some(message)) => message,
                    // Older servers say nothing if a pull runs out of time while they are
                    // serving it, and no server does if a pull's bytes are used up exactly.
                    _ if !pulled.is_empty() && count.is_none() => {
                        let sent = consumer.get_info().await.map_err(Error::new)?.delivered;
                        let owed = sent.consumer_sequence.saturating_sub(delivered.unwrap_or(0));
                        count = Some(most.min(pulled.len() + owed as usize));
                        continue;
                    }
                    _ => return Err(Error::new("the consumer does not answer")),
                };
                // A delivery has a reply subject, whatever its publisher put in its headers.
                if let Some(status) = message.status.filter(|_| message.reply.is_none()) {
                    count = Some(count_at_end(status, &message, most)?);
                    continue;
                }
                let message = jetstream::Message { message, context: context.clone() };
                let (number, left, message) = describe(message)?;
                *has_more = left > 0;
                if delivered.replace(number) != number.checked_sub(1) {
                    return Err(Error::new(
                        "a delivery went astray, or another program uses the consumer",
                    ));
                }
                pulled.push(message);
            }
            Ok(pulled)
        };
        connection.guard(work).await.map_err(|error| match error.0 == LOST {
            true => Error(format!(
                "{LOST}; if that goes on, a message soon after number {} has a header that \
                 NATS's client cannot read",
                consumer.cached_info().ack_floor.stream_sequence
            )),
            false => error,
        })
    }

    /// Tells the consumer that these are done with, as are all before them, and waits until it has
    /// heard.
    pub async fn acknowledge(&self, messages: &[Pulled]) -> Result<(), Error> {
        let Some(last) = messages.iter().max_by_key(|it| it.sequence) else { return Ok(()) };
        let is_for_all = self.consumer.cached_info().config.ack_policy == AckPolicy::All;
        let others = messages.iter().filter(|it| !is_for_all && it.sequence != last.sequence);
        let client = &self.connection.client;
        let work = async {
            for message in others {
                client.publish(message.reply.clone(), Bytes::new()).await.map_err(Error::new)?;
            }
            let heard = client.request(last.reply.clone(), Bytes::new()).await;
            heard.map(drop).map_err(|error| Error(format!("cannot acknowledge: {error}")))
        };
        self.connection.guard(work).await
    }
}

/// How many messages a pull for `most` has been given, by the status that ends it, or zero if that
/// does not say. A replicated consumer sends a message only once a quorum has noted the delivery,
/// and from nats-server 2.11.2 a status that counts the messages may come before them.
fn count_at_end(
    status: StatusCode,
    end: &async_nats::Message,
    most: usize,
) -> Result<usize, Error> {
    let unfilled = end.headers.as_ref().and_then(|it| it.get("Nats-Pending-Messages"));
    let unfilled = unfilled.and_then(|it| it.as_str().parse().ok());
    let count = most.saturating_sub(unfilled.unwrap_or(most));
    let said = end.description.as_deref().unwrap_or("no responders");
    match status {
        StatusCode::NOT_FOUND | StatusCode::TIMEOUT => Ok(count),
        _ if said == "Batch Completed" => Ok(most),
        _ if said.contains("Exceeds MaxBytes") && count > 0 => Ok(count),
        _ => Err(Error(format!("the consumer says {status} {said}"))),
    }
}

/// With the consumer's number for this delivery, and how many more it has.
fn describe(message: jetstream::Message) -> Result<(u64, u64, Pulled), Error> {
    let info = message.info().map_err(Error::new)?;
    let (number, left, sequence) = (info.consumer_sequence, info.pending, info.stream_sequence);
    // A stream's name is up to 255 bytes, and so is a key.
    let stream = &info.stream[..info.stream.floor_char_boundary(200)];
    let key = format!("{stream} {sequence} {}", info.published.unix_timestamp_nanos());
    let async_nats::Message { subject, reply, payload, headers, .. } = message.message;
    let reply = reply.ok_or_else(|| Error::new("a message cannot be acknowledged"))?;
    let (subject, headers) = (subject.into_string(), Headers(headers.unwrap_or_default()));
    Ok((number, left, Pulled { key, sequence, subject, headers, body: payload, reply }))
}
