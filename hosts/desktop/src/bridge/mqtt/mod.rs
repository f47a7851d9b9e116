//! Bridges to and from another MQTT broker, whose client the node is, at QoS 1.
//!
//! A bridge to a broker has a rule and a queue of its own, so what it is to carry is durable as soon as
//! it is accepted. A bridge from a broker has a session there, and acknowledges only what is durable here.

mod connection;
mod endpoint;
mod ends;

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;

use postroad_broker::topics::{Rule, RuleAction};
use postroad_core::QueueName;
use postroad_mqtt::packet::Version;
use postroad_protocol::topics::{check_filter, is_plain_text, overlap};
use postroad_protocol::{BridgeDirection, BridgeInfo, wire};

use super::pump::pump;
use super::queue::Queue;
use super::{Bridge, Context, Kind};
use crate::ConfigError;
use crate::config::{parse, unknown_key};
use endpoint::Endpoint;
use ends::{Publisher, Republisher, Subscriber};

/// The most messages in one batch.
const BATCH_MAX: usize = 512;

pub(crate) const TO_MQTT: Kind = Kind {
    keys: &KEYS,
    named_by: "filter",
    new: || Ok(Box::new(MqttBridge::new(BridgeDirection::Out))),
};
pub(crate) const FROM_MQTT: Kind = Kind {
    keys: &KEYS,
    named_by: "filter",
    new: || Ok(Box::new(MqttBridge::new(BridgeDirection::In))),
};

const KEYS: [&str; 9] = [
    "filter",
    "url",
    "version",
    "client_id",
    "password_file",
    "tls_ca",
    "tls_cert",
    "tls_key",
    "queue",
];

#[derive(Debug, PartialEq)]
struct MqttBridge {
    direction: BridgeDirection,
    filter: String,
    endpoint: Endpoint,
    client_id: Option<String>,
    queue: Option<String>,
}

impl MqttBridge {
    fn new(direction: BridgeDirection) -> Self {
        Self {
            direction,
            filter: String::new(),
            endpoint: Endpoint::default(),
            client_id: None,
            queue: None,
        }
    }

    fn is_inbound(&self) -> bool {
        self.direction == BridgeDirection::In
    }

    /// Sets one of [`KEYS`].
    fn set_known(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "filter" => {
                check_filter(value).map_err(|refusal| refusal.message)?;
                value.clone_into(&mut self.filter);
            }
            "url" => self.endpoint.url = Some(value.parse()?),
            "version" => {
                self.endpoint.version =
                    parse::choice(value, &[("5", Version::V5), ("3.1.1", Version::V3)])?
            }
            "client_id" if (1..=1024).contains(&value.len()) && is_plain_text(value) => {
                self.client_id = Some(value.to_owned())
            }
            "client_id" => return Err("it is 1 to 1,024 bytes of plain text".to_owned()),
            "password_file" => self.endpoint.password_file = Some(value.into()),
            "tls_ca" => self.endpoint.tls.ca = Some(value.into()),
            "tls_cert" => self.endpoint.tls.cert = Some(value.into()),
            "tls_key" => self.endpoint.tls.key = Some(value.into()),
            "queue" if self.is_inbound() => {
                return Err("only to_mqtt has one; a rule sends to a queue".to_owned());
            }
            "queue" if value.contains(';') => {
                return Err("it cannot be a queue of the system".to_owned());
            }
            "queue" => self.queue = Some(parse::from_str::<QueueName>(value)?.to_string()),
            _ => unreachable!("{key} is listed in KEYS, and is not set"),
        }
        Ok(())
    }

    fn filter_hash(&self) -> u32 {
        crc32c::crc32c(self.filter.as_bytes())
    }

    /// The queue at the node's end. The default does not depend on the broker, which may move.
    fn queue(&self) -> String {
        match &self.queue {
            _ if self.is_inbound() => wire::TOPICS.to_owned(),
            Some(queue) => queue.clone(),
            None => format!("to_mqtt-{:08x}", self.filter_hash()),
        }
    }

    /// No two bridges of any nodes to one broker share the default.
    fn client_id(&self, node: &str) -> String {
        let way = if self.is_inbound() { "from" } else { "to" };
        self.client_id
            .clone()
            .unwrap_or_else(|| format!("postroad-{node}-{way}-{:08x}", self.filter_hash()))
    }

    /// What is wrong with having both bridges, if anything is.
    fn conflict(&self, other: &Self) -> Option<&'static str> {
        let is_same_way = self.direction == other.direction;
        if is_same_way && !self.is_inbound() && self.queue().eq_ignore_ascii_case(&other.queue()) {
            return Some("another bridge has the same queue; give one of them a queue of its own");
        }
        if self.endpoint.address() != other.endpoint.address() {
            return None;
        }
        let has_old_version =
            [self, other].iter().any(|bridge| bridge.endpoint.version == Version::V3);
        if self.client_id("") == other.client_id("") {
            Some("another bridge to that broker has the same client_id")
        } else if !overlap(&self.filter, &other.filter) {
            None
        } else if is_same_way {
            Some(
                "another bridge to that broker matches some of the same topics, which would cross twice",
            )
        } else {
            has_old_version.then_some("in MQTT 3.1.1 a topic cannot cross both ways, since it would come back; use version 5")
        }
    }
}

impl Bridge for MqttBridge {
    fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let Some(key) = KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key)) else {
            return Err(unknown_key(key, KEYS));
        };
        self.set_known(key, value).map_err(|cause| ConfigError::for_key(key, &cause))
    }

    fn check(&self, earlier: &[Arc<dyn Bridge>]) -> Result<(), String> {
        if self.filter.is_empty() || self.endpoint.url.is_none() {
            return Err("a bridge needs a filter and a url".to_owned());
        }
        self.endpoint.check()?;
        let mut others =
            earlier.iter().filter_map(|other| (other.as_ref() as &dyn Any).downcast_ref());
        others.find_map(|other| self.conflict(other)).map_or(Ok(()), |cause| Err(cause.to_owned()))
    }

    fn is_same(&self, other: &dyn Bridge) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn describe(&self) -> BridgeInfo {
        let mut info = BridgeInfo::default();
        let way = if self.is_inbound() { "from" } else { "to" };
        info.name = format!("{} {way} {}", self.filter, self.endpoint.address());
        info.direction = self.direction;
        info.queue = self.queue();
        info.subject.clone_from(&self.filter);
        info.url = self.endpoint.url.as_ref().map(ToString::to_string).unwrap_or_default();
        info
    }

    fn rule(&self) -> Option<Rule> {
        let action = RuleAction::Send { address: &self.queue(), broker: &self.endpoint.address() };
        (!self.is_inbound()).then(|| {
            Rule::new(&self.filter, action).expect("the filter and the queue have been checked")
        })
    }

    fn run(&self, context: Context) -> Pin<Box<dyn Future<Output = ()>>> {
        let node = &context.node_name;
        let endpoint = self.endpoint.relative_to(&context.dir);
        let queue = Queue::new(context.connector.clone(), &self.queue(), BATCH_MAX);
        if self.is_inbound() {
            let sink = Republisher::new(queue, node, &self.filter, &endpoint);
            Box::pin(pump(
                Subscriber::new(endpoint, self.client_id(node), &self.filter),
                sink,
                BATCH_MAX,
                context,
            ))
        } else {
            Box::pin(pump(
                queue,
                Publisher::new(endpoint, self.client_id(node), node),
                BATCH_MAX,
                context,
            ))
        }
    }
}
