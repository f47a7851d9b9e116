//! Bridges to and from NATS JetStream.

mod ends;

use std::any::Any;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use postroad_core::Address;
use postroad_nats::{Endpoint, is_subject};
use postroad_protocol::{BridgeDirection, BridgeInfo};

use super::pump::pump;
use super::queue::Queue;
use super::{Bridge, Context, Kind};
use crate::ConfigError;
use crate::config::{parse, unknown_key};
use ends::{Consumer, Stream};

/// The most messages in one batch.
const IN_FLIGHT_MAX: usize = 2048;

pub(crate) const TO_NATS: Kind = Kind {
    keys: &KEYS,
    named_by: "queue",
    new: || Ok(Box::new(NatsBridge::new(BridgeDirection::Out))),
};
pub(crate) const FROM_NATS: Kind = Kind {
    keys: &KEYS,
    named_by: "queue",
    new: || Ok(Box::new(NatsBridge::new(BridgeDirection::In))),
};

const KEYS: [&str; 11] = [
    "queue",
    "url",
    "subject",
    "stream",
    "domain",
    "consumer",
    "credentials",
    "tls_ca",
    "tls_cert",
    "tls_key",
    "in_flight",
];

#[derive(Debug, PartialEq)]
struct NatsBridge {
    direction: BridgeDirection,
    queue: String,
    endpoint: Endpoint,
    consumer: Option<String>,
    in_flight: usize,
}

fn parse_nats_name(value: &str) -> Result<String, String> {
    if !is_subject(value, false) || value.contains(['.', '*', '>', '/', '\\']) {
        return Err("a name in NATS has no spaces, and none of . * > / \\".to_owned());
    }
    Ok(value.to_owned())
}

impl NatsBridge {
    fn new(direction: BridgeDirection) -> Self {
        let endpoint = Endpoint::default();
        Self { direction, queue: String::new(), endpoint, consumer: None, in_flight: IN_FLIGHT_MAX }
    }

    fn is_inbound(&self) -> bool {
        self.direction == BridgeDirection::In
    }

    /// Sets one of [`KEYS`].
    fn set_known(&mut self, key: &str, value: &str) -> Result<(), String> {
        match key {
            "queue" => {
                parse::from_str::<Address>(value)?;
                self.queue = value.to_owned();
            }
            "url" => self.endpoint.servers = parse::from_str(value)?,
            "subject" if is_subject(value, self.is_inbound()) => {
                self.endpoint.subject = value.to_owned()
            }
            "subject" => {
                return Err(
                    "it must be words with dots between them; only from_nats takes * and >".into(),
                );
            }
            "stream" => self.endpoint.stream = Some(parse_nats_name(value)?),
            "domain" => self.endpoint.domain = Some(parse_nats_name(value)?),
            "consumer" if self.is_inbound() => self.consumer = Some(parse_nats_name(value)?),
            "consumer" => return Err("only from_nats has one".into()),
            "credentials" => self.endpoint.credentials = Some(value.into()),
            "tls_ca" => self.endpoint.tls_ca = Some(value.into()),
            "tls_cert" => self.endpoint.tls_cert = Some(value.into()),
            "tls_key" => self.endpoint.tls_key = Some(value.into()),
            "in_flight" => match value.parse() {
                Ok(count @ 1..=IN_FLIGHT_MAX) => self.in_flight = count,
                _ => return Err(format!("it must be between 1 and {IN_FLIGHT_MAX}")),
            },
            _ => unreachable!("{key} is listed in KEYS, and is not set"),
        }
        Ok(())
    }

    /// The endpoint, with its files relative to the node's folder.
    fn endpoint_in(&self, dir: &Path) -> Endpoint {
        let mut endpoint = self.endpoint.clone();
        let Endpoint { credentials, tls_ca, tls_cert, tls_key, .. } = &mut endpoint;
        for path in [credentials, tls_ca, tls_cert, tls_key].into_iter().flatten() {
            *path = dir.join(&*path);
        }
        endpoint
    }

    /// A number that tells this bridge from those of any node.
    fn identity(&self, node: &str) -> u32 {
        let text = format!("{node} {} {}", self.queue.to_lowercase(), self.endpoint.subject);
        crc32c::crc32c(text.as_bytes())
    }

    /// No two bridges of any nodes share the default name, and it holds only what NATS allows.
    fn consumer_name(&self, node: &str) -> String {
        if let Some(name) = &self.consumer {
            return name.clone();
        }
        let plain = node.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        format!("postroad_{plain}_{:08x}", self.identity(node))
    }
}

impl Bridge for NatsBridge {
    fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let Some(key) = KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key)) else {
            return Err(unknown_key(key, KEYS));
        };
        self.set_known(key, value).map_err(|cause| ConfigError::for_key(key, &cause))
    }

    fn check(&self, earlier: &[Arc<dyn Bridge>]) -> Result<(), String> {
        let Self { queue, endpoint, .. } = self;
        if queue.is_empty() || endpoint.servers.is_empty() || endpoint.subject.is_empty() {
            return Err("a bridge needs a queue, a url and a subject".to_owned());
        }
        if endpoint.tls_cert.is_some() != endpoint.tls_key.is_some() {
            return Err("tls_cert and tls_key go together".to_owned());
        }
        for other in earlier {
            let Some(other) = (other.as_ref() as &dyn Any).downcast_ref::<Self>() else { continue };
            // Each of two such bridges would get only some of the messages.
            if other.direction == self.direction
                && other.queue.eq_ignore_ascii_case(queue)
                && (!self.is_inbound() || other.endpoint.subject == endpoint.subject)
            {
                return Err(format!("{queue} has such a bridge already"));
            }
            if other.consumer.is_some()
                && other.consumer == self.consumer
                && other.endpoint.stream == endpoint.stream
            {
                return Err("another bridge has that consumer; each needs its own".to_owned());
            }
        }
        Ok(())
    }

    fn is_same(&self, other: &dyn Bridge) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }

    fn describe(&self) -> BridgeInfo {
        let queue = &self.queue;
        let subject = &self.endpoint.subject;
        let mut info = BridgeInfo::default();
        info.name = if self.is_inbound() {
            format!("{subject} to {queue}")
        } else {
            format!("{queue} to {subject}")
        };
        info.direction = self.direction;
        info.queue.clone_from(queue);
        info.subject.clone_from(subject);
        info.url = self.endpoint.servers.to_string();
        info
    }

    fn run(&self, context: Context) -> Pin<Box<dyn Future<Output = ()>>> {
        let batch_max = self.in_flight;
        let endpoint = self.endpoint_in(&context.dir);
        let queue = Queue::new(context.connector.clone(), &self.queue, batch_max);
        if self.is_inbound() {
            let name = self.consumer_name(&context.node_name);
            let consumer = Consumer { endpoint, name, batch_max, puller: None };
            Box::pin(pump(consumer, queue, batch_max, context))
        } else {
            let signature = format!("{:08x}", self.identity(&context.node_name));
            Box::pin(pump(queue, Stream::new(endpoint, signature), batch_max, context))
        }
    }
}
