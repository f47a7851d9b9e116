//! The node as a Sparkplug B host application: it keeps births, follows each edge node's `seq`, and
//! says whether it is online.

use std::collections::{BTreeMap, BTreeSet};

use postroad_core::{Error, Node, Prepared, Row};
use postroad_formats::payload::Readings;
use postroad_formats::payload::sparkplug::{self, Birth, Kind, Message, Topic};
use postroad_protocol::topics::{Publication, Qos};

use super::announcements::{Announcement, Announcements};
use super::rows::{self, State};
use super::{Publish, unless_fatal};
use crate::RequestError;

/// The most that the births take of memory, and of the store. They also take at most one part in
/// this many of the store. Past that the oldest are forgotten, and asked for again if they are needed.
const BIRTHS_BYTES_MAX: u64 = 64 << 20;
const BIRTHS_SHARE: u64 = 16;
/// The most edge nodes that are followed. Past that the node starts again, and may miss a gap.
const EDGE_NODES_MAX: usize = 65_536;
/// An edge node is asked for a rebirth no more often than this.
const REBIRTH_PAUSE_MS: u64 = 5000;

/// What a message of Sparkplug calls for, beyond its samples.
pub(super) enum Observation {
    Edge {
        /// The topic of the edge node's commands, which is also what the node is known by.
        commands: String,
        seq: Option<u64>,
        /// The message begins or ends the edge node's own session.
        kind: Kind,
        /// A birth, and the name of the edge node or the device whose it is.
        birth: Option<(String, Birth)>,
        lacks_birth: bool,
    },
    /// Somebody has said that this host is offline.
    Offline(String),
}

impl Observation {
    pub fn is_birth(&self) -> bool {
        matches!(self, Self::Edge { birth: Some(_), .. })
    }
}

#[derive(Default)]
struct EdgeNode {
    /// The `seq` that should come next, if that is known.
    expected: Option<u64>,
    asked_ms: Option<u64>,
}

#[derive(Default)]
pub(super) struct Sparkplug {
    /// The last birth of each edge node and device, by its name.
    births: BTreeMap<String, (Birth, Row)>,
    stored_bytes: u64,
    memory_bytes: u64,
    edge_nodes: BTreeMap<String, EdgeNode>,
    /// The ids that the node has said are online, in this mount or an earlier one.
    hosts: BTreeMap<String, Option<Row>>,
    /// Those of them that it has said so of in this mount.
    online: BTreeSet<String>,
    rebirths: u64,
}

fn announce(node: &mut Node, publication: Publication, payload: &[u8], to: &mut Announcements) {
    // Only a node whose largest message is a few bytes could refuse this.
    if let Ok(announcement) =
        Announcement::new(node, &Publish { publication, payload, time_to_live_ms: None })
    {
        to.add(announcement);
    }
}

fn announce_state(node: &mut Node, id: &str, is_online: bool, to: &mut Announcements) {
    let (topic, payload) =
        sparkplug::host_state(id, is_online, node.prepare().sent_ms.unwrap_or(0));
    let publication = Publication {
        topic: &topic,
        qos: Qos::AtLeastOnce,
        retain: true,
        ..Publication::default()
    };
    announce(node, publication, payload.as_bytes(), to);
}

impl Sparkplug {
    pub fn rebirths(&self) -> u64 {
        self.rebirths
    }

    pub fn load_birth(&mut self, attributes: &[u8], payload: &[u8], row: Row) {
        if let Some(topic) =
            Publication::decode(attributes).and_then(|birth| Topic::parse(birth.topic))
            && let Ok(message) = Message::decode(payload)
        {
            self.keep_birth(topic.name(), message.birth(), row);
        }
    }

    /// Returns the row of the birth before.
    fn keep_birth(&mut self, name: String, birth: Birth, row: Row) -> Option<Row> {
        let older = self.forget_birth(&name);
        self.stored_bytes += row.stored_bytes();
        self.memory_bytes += (name.len() + birth.bytes()) as u64;
        self.births.insert(name, (birth, row));
        older
    }

    fn forget_birth(&mut self, name: &str) -> Option<Row> {
        let (birth, row) = self.births.remove(name)?;
        self.stored_bytes -= row.stored_bytes();
        self.memory_bytes -= (name.len() + birth.bytes()) as u64;
        Some(row)
    }

    /// Whether the births take more than so many eighths of what they may. One alone never does.
    fn exceed(&self, node: &Node, eighths: u64) -> bool {
        let stored_max = BIRTHS_BYTES_MAX.min(node.space().1 / BIRTHS_SHARE);
        self.births.len() > 1
            && (self.memory_bytes > BIRTHS_BYTES_MAX / 8 * eighths
                || self.stored_bytes > stored_max / 8 * eighths)
    }

    pub fn has_too_many_births(&self, node: &Node) -> bool {
        self.exceed(node, 8)
    }

    /// Forgets the oldest births, if there are too many.
    pub fn trim_births(&mut self, node: &mut Node) -> Result<(), Error> {
        if !self.has_too_many_births(node) {
            return Ok(());
        }
        let by_age = self.births.iter().map(|(name, (_, row))| (row.number(), name.clone()));
        for (_, name) in by_age.collect::<BTreeSet<_>>() {
            if !self.exceed(node, 7) {
                break;
            }
            rows::tidy(node, self.forget_birth(&name))?;
        }
        Ok(())
    }

    pub fn load_host(&mut self, id: &str, row: Row) {
        self.hosts.insert(id.to_owned(), Some(row));
    }

    /// Says that the node is online under these ids, and offline under any others that it has had.
    pub fn set_hosts(
        &mut self,
        node: &mut Node,
        ids: BTreeSet<String>,
        to: &mut Announcements,
    ) -> Result<(), Error> {
        for (id, row) in self.hosts.extract_if(.., |id, _| !ids.contains(id)) {
            announce_state(node, &id, false, to);
            rows::tidy(node, row)?;
        }
        for id in ids.difference(&self.online) {
            announce_state(node, id, true, to);
            if let row @ None = self.hosts.entry(id.clone()).or_default() {
                unless_fatal(State::PrimaryHost { id }.replace(node, &[], row))?;
            }
        }
        self.online = ids;
        Ok(())
    }

    /// The birth that gives a message's aliases. A device's ends with the next of its edge node.
    fn birth_for(&self, topic: &Topic) -> Option<&Birth> {
        let (birth, row) = self.births.get(&topic.name())?;
        let edge_node = self.births.get(&topic.edge_node());
        edge_node.is_none_or(|(_, first)| first.number() <= row.number()).then_some(birth)
    }

    /// Adds a message's metrics to `readings`. Nothing changes until it is [staged](Self::stage).
    pub fn read(
        &self,
        node: &Node,
        publication: &Publication,
        payload: &[u8],
        readings: &mut Readings,
    ) -> Result<Option<Observation>, RequestError> {
        if let Some(id) = sparkplug::host_of(publication.topic) {
            let is_denied = self.online.contains(id) && sparkplug::says_offline(payload);
            return Ok(is_denied.then(|| Observation::Offline(id.to_owned())));
        }
        let Some(topic) = Topic::parse(publication.topic) else {
            readings.fail("the topic is not spBv1.0/GROUP/TYPE/EDGE_NODE, with or without /DEVICE");
            return Ok(None);
        };
        if topic.kind == Kind::Command {
            return Ok(None);
        }
        let message = match Message::decode(payload) {
            Ok(message) => message,
            Err(cause) => {
                readings.fail(&cause);
                return Ok(None);
            }
        };
        let is_birth = matches!(topic.kind, Kind::NodeBirth | Kind::DeviceBirth);
        let birth = is_birth.then(|| message.birth());
        let lacks_birth =
            !message.read(&topic, birth.as_ref().or(self.birth_for(&topic)), readings);
        // A dead letter that is sent again is no news of its edge node.
        if publication.is_only_for_history {
            return Ok(None);
        }
        if is_birth && self.has_too_many_births(node) {
            return Err(RequestError::Postponed);
        }
        Ok(Some(Observation::Edge {
            commands: topic.commands(),
            seq: message.seq(),
            kind: topic.kind,
            birth: birth.map(|birth| (topic.name(), birth)),
            lacks_birth,
        }))
    }

    /// Stages any birth, in room that has been reserved, and has a rebirth asked for if one is needed.
    pub fn stage(
        &mut self,
        node: &mut Node,
        observation: Observation,
        message: &Prepared,
        announcements: &mut Announcements,
    ) -> Result<(), Error> {
        let (commands, seq, kind, birth, lacks_birth) = match observation {
            Observation::Edge { commands, seq, kind, birth, lacks_birth } => {
                (commands, seq, kind, birth, lacks_birth)
            }
            Observation::Offline(id) => {
                announce_state(node, &id, true, announcements);
                return Ok(());
            }
        };
        if let Some((name, birth)) = birth {
            let row = State::Birth { payload: message.body }.add(node, message)?;
            rows::remove(node, self.keep_birth(name, birth, row))?;
        }
        if self.edge_nodes.len() >= EDGE_NODES_MAX {
            self.edge_nodes.clear();
        }
        let edge_node = self.edge_nodes.entry(commands.clone()).or_default();
        let has_gap = match kind {
            // A death is the will of a session, which may have ended after the next began.
            Kind::NodeDeath => return Ok(()),
            Kind::NodeBirth => false,
            _ => edge_node.expected.zip(seq).is_some_and(|(expected, seq)| expected != seq),
        };
        edge_node.expected = seq.map(|seq| seq.wrapping_add(1) % 256);
        let now_ms = node.running_ms();
        let may_ask =
            edge_node.asked_ms.is_none_or(|asked_ms| now_ms - asked_ms >= REBIRTH_PAUSE_MS);
        if (has_gap || lacks_birth) && may_ask {
            edge_node.asked_ms = Some(now_ms);
            self.rebirths += 1;
            let request = sparkplug::rebirth_request(node.prepare().sent_ms.unwrap_or(0));
            let publication =
                Publication { topic: &commands, qos: Qos::AtMostOnce, ..Publication::default() };
            announce(node, publication, &request, announcements);
        }
        Ok(())
    }
}
