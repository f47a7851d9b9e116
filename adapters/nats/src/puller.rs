//! Pulling from a durable consumer, in the order of its stream.
//!
//! NATS delivers again what is not acknowledged, but only after a wait, in no set order, and with
//! later messages going ahead meanwhile. A new puller therefore first gathers and sorts all that an
//! earlier puller left unacknowledged. Any delivery that goes missing afterwards is an error.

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

use crate::connection::{ANSWER_TIMEOUT, Connection, LOST};
use crate::{Endpoint, Error, Headers, filters};

/// The `ack_wait` of a consumer that is made here. A restart holds up what was in flight this long.
const ACK_WAIT: Duration = Duration::from_secs(5);
/// What one pull may bring, unless the server's largest message needs more.
const PULL_BYTES: usize = 8 << 20;
/// How long a pull lasts if there may be nothing for it.
const WAIT: Duration = Duration::from_secs(1);
/// How late the server may act on a deadline.
const SLACK: Duration = Duration::from_millis(250);

/// A message of a stream.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pulled {
    /// An id that is the same at each delivery, and is no other message's, even if the stream is
    /// made again.
    pub key: String,
    /// The message's number in the stream.
    pub sequence: u64,
    /// The subject that the message was published to.
    pub subject: String,
    /// The message's headers.
    pub headers: Headers,
    /// The message's body.
    pub body: Bytes,
    reply: async_nats::Subject,
}

/// Pulls from one consumer, which nobody else may pull from.
pub struct Puller {
    connection: Connection,
    consumer: PullConsumer,
    batch_max: usize,
    /// The consumer's number for its last delivery, once that is known.
    delivered: Option<u64>,
    /// Whether the consumer had more messages after its last delivery.
    has_more: bool,
}

impl Puller {
    /// Connects, and makes the consumer if there is none. Each pull brings at most `batch_max` messages.
    pub async fn connect(endpoint: &Endpoint, name: &str, batch_max: usize) -> Result<Self, Error> {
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
            max_ack_pending: 4 * batch_max as i64,
            ..Config::default()
        };
        let unusable = |cause: &dyn std::fmt::Display| {
            Error(format!("cannot use the consumer {name}: {cause}"))
        };
        let making = async {
            stream.get_or_create_consumer(name, config).await.map_err(|error| unusable(&error))
        };
        let consumer: PullConsumer = connection.guard(making).await?;
        // The client's own form of a consumer has only one filter.
        let subject = format!("CONSUMER.INFO.{}.{name}", stream.cached_info().config.name);
        let asking = async {
            connection.context.request(subject, &json!({})).await.map_err(|error| unusable(&error))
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
        let batch_max = match usize::try_from(config.max_batch) {
            Ok(allowed @ 1..) => batch_max.min(allowed),
            _ => batch_max,
        };
        Ok(Self { connection, consumer, batch_max, delivered: None, has_more: false })
    }

    /// The next messages. With `may_wait`, the call waits up to a second for some.
    pub async fn pull(&mut self, may_wait: bool) -> Result<Vec<Pulled>, Error> {
        match self.delivered {
            Some(_) if self.has_more => self.fetch(self.batch_max, ANSWER_TIMEOUT).await,
            Some(_) if may_wait => self.fetch(self.batch_max, WAIT).await,
            Some(_) => Ok(Vec::new()),
            None => self.recover().await,
        }
    }

    async fn info(&self) -> Result<Info, Error> {
        self.connection.guard(async { self.consumer.get_info().await.map_err(Error::new) }).await
    }

    /// Gathers all the messages that an earlier puller was given and did not acknowledge.
    async fn recover(&mut self) -> Result<Vec<Pulled>, Error> {
        let mut info = self.consumer.cached_info().clone();
        let wait = info.config.ack_wait + SLACK;
        // An earlier pull may also still be waiting, and take the next message with it.
        if info.num_ack_pending > 0 || info.num_waiting > 0 {
            sleep(if info.num_ack_pending > 0 { wait } else { WAIT }).await;
            info = self.info().await?;
        }
        self.delivered = Some(info.delivered.consumer_sequence);
        let mut gathered = BTreeMap::new();
        let deadline = Instant::now() + wait + ANSWER_TIMEOUT;
        loop {
            let found = gathered.range(..=info.delivered.stream_sequence).count();
            let owed = info.num_ack_pending.saturating_sub(found);
            if owed == 0 {
                // One acknowledgement may cover all earlier messages, so none may be left behind.
                if !gathered.is_empty() && self.info().await?.num_ack_pending > gathered.len() {
                    return Err(Error::new("more messages are out than have come again"));
                }
                return Ok(gathered.into_values().collect());
            } else if Instant::now() > deadline {
                return Err(Error(format!("{owed} messages that were out have not come again")));
            }
            let more = self.fetch(owed.min(self.batch_max), ANSWER_TIMEOUT).await?;
            gathered.extend(more.into_iter().map(|message| (message.sequence, message)));
        }
    }

    async fn fetch(&mut self, batch_max: usize, wait: Duration) -> Result<Vec<Pulled>, Error> {
        let Self { connection, consumer, delivered, has_more, .. } = self;
        *has_more = false;
        let Connection { client, context, .. } = &*connection;
        let config = &consumer.cached_info().config;
        let max_bytes = match usize::try_from(config.max_bytes) {
            Ok(allowed @ 1..) => allowed,
            _ => PULL_BYTES.max(2 * client.max_payload()),
        };
        let expires =
            Some(if config.max_expires.is_zero() { wait } else { wait.min(config.max_expires) });
        // With both `no_wait` and `expires`, a pull ends once it has some messages and no more wait.
        let request = BatchConfig {
            batch: batch_max,
            expires,
            no_wait: true,
            max_bytes,
            ..BatchConfig::default()
        };
        let work = async {
            let inbox = client.new_inbox();
            let mut pulled = Vec::new();
            let mut answers = client.subscribe(inbox.clone()).await.map_err(Error::new)?;
            consumer.request_batch(request, inbox.into()).await.map_err(Error::new)?;
            let end = Instant::now() + wait;
            // How many the pull brings, once the server has ended it.
            let mut count = None;
            while pulled.len() < count.unwrap_or(batch_max) {
                let slack =
                    if pulled.is_empty() || count.is_some() { ANSWER_TIMEOUT } else { SLACK };
                let message = match timeout_at(end.max(Instant::now()) + slack, answers.next())
                    .await
                {
                    Ok(Some(message)) => message,
                    // Older servers say nothing if a pull runs out of time while they are
                    // serving it, and no server does if a pull's bytes are used up exactly.
                    _ if !pulled.is_empty() && count.is_none() => {
                        let sent = consumer.get_info().await.map_err(Error::new)?.delivered;
                        let owed = sent.consumer_sequence.saturating_sub(delivered.unwrap_or(0));
                        count = Some(batch_max.min(pulled.len() + owed as usize));
                        continue;
                    }
                    _ => return Err(Error::new("the consumer does not answer")),
                };
                // A delivery has a reply subject, whatever its publisher put in its headers.
                if let Some(status) = message.status
                    && message.reply.is_none()
                {
                    count = Some(count_at_end(status, &message, batch_max)?);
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
        match connection.guard(work).await {
            Err(error) if error.0 == LOST => Err(Error(format!(
                "{LOST}; if that goes on, a message soon after number {} has a header that \
                 NATS's client cannot read",
                consumer.cached_info().ack_floor.stream_sequence
            ))),
            result => result,
        }
    }

    /// Acknowledges `messages` and all before them, and waits for the consumer to confirm that.
    pub async fn acknowledge(&self, messages: &[Pulled]) -> Result<(), Error> {
        let Some(last) = messages.iter().max_by_key(|message| message.sequence) else {
            return Ok(());
        };
        let is_for_all = self.consumer.cached_info().config.ack_policy == AckPolicy::All;
        let others =
            messages.iter().filter(|message| !is_for_all && message.sequence != last.sequence);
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

/// How many messages a pull for `batch_max` has been given, by the status that ends it, or zero if that
/// does not say. A replicated consumer sends a message only once a quorum has noted the delivery,
/// and from nats-server 2.11.2 a status that counts the messages may come before them.
fn count_at_end(
    status: StatusCode,
    end: &async_nats::Message,
    batch_max: usize,
) -> Result<usize, Error> {
    let unfilled = end.headers.as_ref().and_then(|headers| headers.get("Nats-Pending-Messages"));
    let unfilled = unfilled.and_then(|value| value.as_str().parse().ok());
    let count = batch_max.saturating_sub(unfilled.unwrap_or(batch_max));
    let said = end.description.as_deref().unwrap_or("no responders");
    match status {
        StatusCode::NOT_FOUND | StatusCode::TIMEOUT => Ok(count),
        _ if said == "Batch Completed" => Ok(batch_max),
        _ if said.contains("Exceeds MaxBytes") && count > 0 => Ok(count),
        _ => Err(Error(format!("the consumer says {status} {said}"))),
    }
}

/// Returns the consumer's number for this delivery, how many more messages it has, and the message.
fn describe(message: jetstream::Message) -> Result<(u64, u64, Pulled), Error> {
    let info = message.info().map_err(Error::new)?;
    let number = info.consumer_sequence;
    let left = info.pending;
    let sequence = info.stream_sequence;
    // A stream's name is up to 255 bytes, and so is a key.
    let stream = &info.stream[..info.stream.floor_char_boundary(200)];
    let key = format!("{stream} {sequence} {}", info.published.unix_timestamp_nanos());
    let async_nats::Message { subject, reply, payload, headers, .. } = message.message;
    let reply = reply.ok_or_else(|| Error::new("a message cannot be acknowledged"))?;
    let subject = subject.into_string();
    let headers = Headers(headers.unwrap_or_default());
    Ok((number, left, Pulled { key, sequence, subject, headers, body: payload, reply }))
}
