//! The other broker's end of a bridge, and what a publication looks like on each side.
//!
//! In MQTT 5 a user property lists the nodes that have had a publication. A node passes over one that
//! lists it, so nothing comes back or goes round.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use mqtt_proto::v5::{self, Packet, PubackReasonCode};
use mqtt_proto::{Pid, QoS, QosPid};
use postroad_broker::topics::{Publish, broker_mark};
use postroad_mqtt::packet::{Ack, PublishHead, Version, put_publish, to_publish};
use postroad_protocol::topics::{Publication, Qos, SEEN_BY, matches};

use super::BATCH_MAX;
use super::connection::{ANSWER_TIMEOUT, Connection, describe};
use super::endpoint::Endpoint;
use crate::bridge::pump::{Outcome, Sink, SinkError, Source};
use crate::bridge::queue::{Leased, Queue};
use crate::in_process::Outgoing;

/// A bridge that is idle looks at its other end this often.
const WAIT: Duration = Duration::from_secs(1);

fn with_name(seen_by: &str, name: &str) -> String {
    if seen_by.is_empty() { name.to_owned() } else { format!("{seen_by},{name}") }
}

/// Publishes at the other broker.
pub(super) struct Publisher {
    endpoint: Endpoint,
    client_id: String,
    node: String,
    connection: Option<Connection>,
}

impl Publisher {
    pub fn new(endpoint: Endpoint, client_id: String, node: &str) -> Self {
        Self { endpoint, client_id, node: node.to_owned(), connection: None }
    }

    /// Adds a message to the output, or else gives its outcome.
    fn put(&self, item: &Leased, packet_id: u16, connection: &mut Connection) -> Option<Outcome> {
        let Some(publication) = Publication::from_attributes(&item.message.attributes()) else {
            return Some(Outcome::Rejected(
                "it is not a publication, and so has no topic".to_owned(),
            ));
        };
        if item.has_expired() {
            return Some(Outcome::Expired);
        }
        let seen_by = with_name(publication.seen_by, &self.node);
        let retain = publication.retain && connection.terms.retain_available != Some(false);
        let mut publication = Publication { qos: Qos::AtLeastOnce, retain, ..publication };
        publication.headers.retain(|(name, _)| *name != SEEN_BY);
        publication.headers.push((SEEN_BY, &seen_by));
        let time_to_live_ms = item.message.header().time_to_live_ms;
        let message = Publish { publication, payload: &item.message.body, time_to_live_ms };
        let bytes_max = connection.terms.max_packet_size.unwrap_or(u32::MAX) as usize;
        let head = PublishHead { packet_id, ..PublishHead::default() };
        let is_put =
            put_publish(&message, head, connection.version, bytes_max, &mut connection.output);
        (!is_put).then(|| {
            Outcome::Rejected(format!("the broker takes no packet of over {bytes_max} bytes"))
        })
    }

    async fn publish(
        &self,
        connection: &mut Connection,
        items: &[Leased],
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), String> {
        if connection.terms.max_qos == Some(QoS::Level0) {
            return Err("the broker acknowledges nothing, since it has only QoS 0".to_owned());
        }
        let window = usize::from(connection.terms.receive_max.unwrap_or(u16::MAX)).max(1);
        // The outcome, once it is known, of each message from the first that has none. The packet of
        // the message at index N has the id N + 1.
        let mut pending: VecDeque<Option<Outcome>> = VecDeque::new();
        while outcomes.len() < items.len() {
            while pending.len() < window
                && let Some(item) = items.get(outcomes.len() + pending.len())
            {
                pending.push_back(self.put(
                    item,
                    (outcomes.len() + pending.len() + 1) as u16,
                    connection,
                ));
            }
            connection.flush().await?;
            if pending[0].is_none() {
                let Some(Packet::Puback(answer)) = connection.next(ANSWER_TIMEOUT).await? else {
                    return Err("the broker does not acknowledge".to_owned());
                };
                let index = usize::from(answer.pid.value() - 1).checked_sub(outcomes.len());
                if let Some(slot) = index.and_then(|index| pending.get_mut(index)) {
                    *slot = Some(outcome_of(&answer)?);
                }
            }
            while let Some(known) = pending.pop_front_if(|outcome| outcome.is_some()) {
                outcomes.extend(known);
            }
        }
        connection.flush().await?;
        if items.is_empty() { connection.next(Duration::ZERO).await.map(drop) } else { Ok(()) }
    }
}

/// A refusal that may pass is an error, so that the message waits.
fn outcome_of(answer: &v5::Puback) -> Result<Outcome, String> {
    let refusal = || {
        format!(
            "the broker refuses a publication: {}",
            describe(answer.reason_code, answer.properties.reason_string.as_deref())
        )
    };
    match answer.reason_code {
        PubackReasonCode::Success | PubackReasonCode::NoMatchingSubscribers => Ok(Outcome::Taken),
        PubackReasonCode::NotAuthorized
        | PubackReasonCode::TopicNameInvalid
        | PubackReasonCode::PayloadFormatInvalid => Ok(Outcome::Rejected(refusal())),
        _ => Err(refusal()),
    }
}

impl Sink<Leased> for Publisher {
    async fn deliver(
        &mut self,
        items: &[Leased],
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), SinkError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::open(&self.endpoint, &self.client_id, false)
                .await
                .map_err(SinkError::Transient)?,
        };
        self.publish(&mut connection, items, outcomes).await.map_err(SinkError::Transient)?;
        self.connection = Some(connection);
        Ok(())
    }
}

const RETAINED_TOPICS_MAX: usize = 1 << 18;

/// Subscribes at the other broker.
pub(super) struct Subscriber {
    endpoint: Endpoint,
    client_id: String,
    filter: String,
    connection: Option<Connection>,
    /// The topics that the broker has retained. MQTT 3.1.1 flags only the first publication of each.
    retained: HashSet<String>,
}

impl Subscriber {
    pub fn new(endpoint: Endpoint, client_id: String, filter: &str) -> Self {
        Self {
            endpoint,
            client_id,
            filter: filter.to_owned(),
            connection: None,
            retained: HashSet::new(),
        }
    }

    async fn connection(&mut self) -> Result<&mut Connection, String> {
        if let Some(ref mut connection) = self.connection {
            return Ok(connection);
        }
        let mut connection = Connection::open(&self.endpoint, &self.client_id, true).await?;
        let options = v5::SubscriptionOptions {
            max_qos: QoS::Level1,
            no_local: false,
            retain_as_published: true,
            retain_handling: v5::RetainHandling::SendAtSubscribeIfNotExist,
        };
        let filter = self.filter.as_str().try_into().map_err(|error| format!("{error}"))?;
        connection.put(v5::Subscribe::new(Pid::default(), vec![(filter, options)]));
        Ok(self.connection.insert(connection))
    }

    async fn read(&mut self, mut wait: Duration) -> Result<Vec<v5::Publish>, String> {
        let connection = self.connection().await?;
        connection.flush().await?;
        let mut taken = Vec::new();
        // Once something has been taken this must not wait, since the call may be cancelled.
        while taken.len() < BATCH_MAX
            && let Some(packet) = if taken.is_empty() {
                connection.next(wait).await?
            } else {
                connection.next_whole()?
            }
        {
            wait = Duration::ZERO;
            match packet {
                Packet::Publish(publish) => taken.push(publish),
                Packet::Suback(answer)
                    if answer.topics == [v5::SubscribeReasonCode::GrantedQoS1] => {}
                Packet::Suback(v5::Suback { topics, properties, .. }) => {
                    let answer = describe(topics, properties.reason_string.as_deref());
                    return Err(format!(
                        "the broker does not grant the subscription at QoS 1: {answer}"
                    ));
                }
                other => return Err(format!("the broker has sent {} unasked", other.get_type())),
            }
        }
        if self.endpoint.version != Version::V5 {
            taken.iter_mut().for_each(|publish| self.flag_if_retained(publish));
        }
        Ok(taken)
    }

    /// Has the node retain the news of a retained topic, so that it keeps no stale value.
    fn flag_if_retained(&mut self, publish: &mut v5::Publish) {
        if publish.retain && self.retained.len() < RETAINED_TOPICS_MAX {
            self.retained.insert(publish.topic_name.to_string());
        }
        publish.retain |= self.retained.contains(&*publish.topic_name);
    }
}

impl Source for Subscriber {
    type Item = v5::Publish;

    async fn take(&mut self, may_wait: bool) -> Result<Vec<v5::Publish>, String> {
        self.read(if may_wait { WAIT } else { Duration::ZERO })
            .await
            .inspect_err(|_| self.connection = None)
    }

    async fn acknowledge(&mut self, done: Vec<(v5::Publish, Outcome)>) -> Result<(), String> {
        let Some(connection) = &mut self.connection else { return Ok(()) };
        for (publish, _) in done {
            if let QosPid::Level1(pid) = publish.qos_pid {
                Ack::Puback.put(pid.value(), &mut connection.output);
            }
        }
        connection.flush().await.inspect_err(|_| self.connection = None)
    }

    fn reset(&mut self) {
        self.connection = None;
    }
}

/// Publishes here what the other broker has sent.
pub(super) struct Republisher {
    queue: Queue,
    node: String,
    filter: String,
    broker_mark: String,
}

impl Republisher {
    pub fn new(queue: Queue, node: &str, filter: &str, endpoint: &Endpoint) -> Self {
        Self {
            queue,
            node: node.to_owned(),
            filter: filter.to_owned(),
            broker_mark: broker_mark(node, &endpoint.address()),
        }
    }

    /// The message to send, unless this node has had it, or it is for a subscription that the
    /// broker has kept from an earlier filter.
    fn outgoing(&self, packet: &v5::Publish) -> Option<Outgoing> {
        let mut base64 = String::new();
        let Publish { mut publication, time_to_live_ms, .. } =
            to_publish(packet, &packet.topic_name, &mut base64);
        let listed = publication.headers.extract_if(.., |(name, _)| *name == SEEN_BY).last();
        let seen_by = with_name(listed.map_or("", |(_, names)| names), &self.broker_mark);
        let publication = Publication { seen_by: &seen_by, ..publication };
        let mut options = publication.send_options();
        options.time_to_live = time_to_live_ms.map(Duration::from_millis);
        (matches(&self.filter, publication.topic) && !publication.is_seen_by(&self.node))
            .then(|| Outgoing { body: packet.payload.clone(), options, key: None })
    }
}

impl Sink<v5::Publish> for Republisher {
    async fn deliver(
        &mut self,
        items: &[v5::Publish],
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), SinkError> {
        let mut run_max = usize::MAX;
        loop {
            let rest = &items[outcomes.len()..];
            let run: Vec<_> =
                rest.iter().take(run_max).map_while(|packet| self.outgoing(packet)).collect();
            let is_passed_over = run.is_empty() && !rest.is_empty();
            match self.queue.send(run, outcomes).await {
                // Nobody can change a publication at the broker, so it would block all that follow it.
                Err(SinkError::Permanent(cause)) if run_max == 1 && !rest.is_empty() => {
                    outcomes
                        .push(Outcome::Skipped(format!("{:.100?}: {cause}", &*rest[0].topic_name)));
                }
                Err(SinkError::Permanent(_)) if run_max > 1 => run_max = 1,
                sent => {
                    sent?;
                    outcomes.extend(is_passed_over.then_some(Outcome::Taken));
                }
            }
            if outcomes.len() == items.len() {
                return Ok(());
            }
        }
    }
}
