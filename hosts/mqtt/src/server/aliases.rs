//! Topic aliases: numbers that stand for topics, in one direction of one connection.

use std::collections::BTreeMap;

use mqtt_proto::TopicName;
use mqtt_proto::v5::{self, DisconnectReasonCode};

use crate::packet::{Alias, Violation};

/// The most aliases in either direction.
pub(super) const ALIASES_MAX: u16 = 128;
/// The longest topic that the node gives an alias, which bounds a connection's memory.
const ALIASED_BYTES_MAX: usize = 256;

/// The most that the topics of a client's aliases may come to.
const INCOMING_BYTES_MAX: usize = 32 * 1024;

/// The aliases that the client has given.
#[derive(Default)]
pub(super) struct Incoming(BTreeMap<u16, TopicName>);

impl Incoming {
    /// The topic that a PUBLISH is for. Any alias that it gives is noted.
    #[inline]
    pub fn resolve<'t>(&'t mut self, publish: &'t v5::Publish) -> Result<&'t str, Violation> {
        let topic = &publish.topic_name;
        let Some(alias) = publish.properties.topic_alias else { return Ok(topic) };
        if !(1..=ALIASES_MAX).contains(&alias) {
            let cause = format!("a topic alias is 1 to {ALIASES_MAX}");
            return Err(Violation::new(DisconnectReasonCode::TopicAliasInvalid, cause));
        }
        if !topic.is_empty() {
            self.0.insert(alias, topic.clone());
            if self.0.values().map(|topic| topic.len()).sum::<usize>() > INCOMING_BYTES_MAX {
                let cause = "the topics of a client's aliases may come to 32 KiB";
                return Err(Violation::new(DisconnectReasonCode::QuotaExceeded, cause));
            }
        }
        let known = self.0.get(&alias).map(|topic| &**topic);
        known.ok_or_else(|| Violation::of_protocol("the topic alias has been given no topic"))
    }
}

/// The aliases that the node has given. The first topics that the client is sent get them.
pub(super) struct Outgoing {
    numbers: BTreeMap<Box<str>, u16>,
    count_max: u16,
}

impl Outgoing {
    /// The client takes so many.
    pub fn new(count_max: u16) -> Self {
        Self { numbers: BTreeMap::new(), count_max: count_max.min(ALIASES_MAX) }
    }

    #[inline]
    pub fn choose(&self, topic: &str) -> Alias {
        let count = self.numbers.len() as u16;
        match self.numbers.get(topic) {
            Some(number) => Alias::Known(*number),
            None if count < self.count_max && topic.len() <= ALIASED_BYTES_MAX => {
                Alias::New(count + 1)
            }
            None => Alias::None,
        }
    }

    /// Notes that the client has been sent a packet with the alias.
    #[inline]
    pub fn note_sent(&mut self, topic: &str, alias: Alias) {
        if let Alias::New(number) = alias {
            self.numbers.insert(topic.into(), number);
        }
    }
}
