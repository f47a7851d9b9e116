//! The node's rules: which publications go to another node, to a queue, or into history.
//!
//! A publication that is forwarded lists the nodes that have had it, and no rule sends it to one of
//! those. So rules cannot loop, however they are set.

use postroad_core::{Address, Attributes, Node, TOPICS};
use postroad_formats::payload::PayloadFormat;
use postroad_protocol::topics::{Publication, check_filter, check_topic, matches};
use postroad_protocol::{AddressList, ErrorKind, Refusal};

use super::publish::Publisher;
use crate::RequestError;
use crate::destinations::expand;
use crate::error::{is_remote, resolve_parsed};
use crate::fleet::Sites;

/// A publication that goes to this many nodes or fewer tells each of the others, so that three nodes
/// which all forward to each other get it once.
const SIBLINGS_MAX: usize = 16;

/// What a rule does with the publications that it matches.
#[derive(Clone, Debug)]
pub enum RuleAction<'r> {
    /// Publishes them at other nodes too.
    Forward {
        /// A node's name, or a pattern of the names of known nodes.
        node: &'r str,
        /// The levels to put before the topic there, or empty text.
        prefix: &'r str,
    },
    /// Sends them as messages.
    Send {
        /// Any address, which may name many queues.
        address: &'r str,
        /// What a bridge calls the broker that the queue leads to, or empty text. What came from
        /// that broker is not sent.
        broker: &'r str,
    },
    /// Records their payloads as samples.
    Record(PayloadFormat),
}

/// The queues that a rule sends to.
#[derive(Clone, Debug)]
enum Queues {
    One(Box<Address>),
    Many(AddressList),
}

#[derive(Clone, Debug)]
enum Action {
    Forward { inboxes: Queues, prefix: String },
    Send { queues: Queues, broker: String },
    Record(PayloadFormat),
}

/// A rule that has been checked.
#[derive(Clone, Debug)]
pub struct Rule {
    filter: String,
    action: Action,
}

impl Queues {
    fn parse(address: &str) -> Result<Self, String> {
        match AddressList::parse(address)? {
            Some(list) => Ok(Self::Many(list)),
            None => Ok(Self::One(Box::new(address.parse().map_err(|error| format!("{error}"))?))),
        }
    }

    /// The queues as they are now. A pattern that matches no node refuses a client.
    fn find(
        &self,
        node: &mut Node,
        sites: &Sites,
        publisher: Publisher,
    ) -> Result<Vec<Address>, RequestError> {
        match self {
            Self::One(address) => Ok(vec![resolve_parsed(node, address)?]),
            Self::Many(list) => expand(node, sites, list, publisher == Publisher::Node),
        }
    }
}

impl Rule {
    /// Checks a rule. The error says what is wrong with it.
    pub fn new(filter: &str, action: RuleAction) -> Result<Self, String> {
        let message = |refusal: Refusal| refusal.message;
        check_filter(filter).map_err(message)?;
        if filter.starts_with("$share/") {
            return Err(
                "a rule cannot be shared; write its filter without $share/GROUP/".to_owned()
            );
        }
        let action = match action {
            RuleAction::Forward { node, prefix } => {
                let mut prefix = prefix.to_owned();
                if !prefix.is_empty() {
                    check_topic(&prefix).map_err(message)?;
                    prefix.extend((!prefix.ends_with('/')).then_some('/'));
                }
                let inboxes = Queues::parse(&format!("{node}/{TOPICS}"))?;
                Action::Forward { inboxes, prefix }
            }
            RuleAction::Send { address, .. } if address.contains(';') => {
                return Err(
                    "a rule cannot send to a journal, or to a queue of the system".to_owned()
                );
            }
            RuleAction::Send { address, broker } => {
                Action::Send { queues: Queues::parse(address)?, broker: broker.to_owned() }
            }
            RuleAction::Record(format) => Action::Record(format),
        };
        Ok(Self { filter: filter.to_owned(), action })
    }

    /// The one queue that the rule sends to, if it has one.
    pub fn queue(&self) -> Option<&Address> {
        match &self.action {
            Action::Send { queues: Queues::One(address), .. } => Some(address),
            _ => None,
        }
    }
}

/// The copies that rules make of one publication.
#[derive(Default)]
pub(super) struct RuleCopies {
    /// Each copy's queue, and the index of its attributes.
    pub copies: Vec<(Address, usize)>,
    pub attributes: Vec<Vec<u8>>,
}

impl RuleCopies {
    fn add(
        &mut self,
        addresses: Vec<Address>,
        publication: &Publication,
    ) -> Result<(), RequestError> {
        let mut attributes = Vec::new();
        publication.encode(&mut attributes)?;
        if attributes.len() > Attributes::BYTES_MAX {
            let cause =
                "a publication's topic and properties may come to 16 KiB, with what a rule adds";
            return Err(RequestError::refused(ErrorKind::TooLarge, cause));
        }
        // Two rules that say the same make one copy.
        let is_made = |address: &Address| {
            self.copies
                .iter()
                .any(|(other, index)| other == address && self.attributes[*index] == attributes)
        };
        let new: Vec<_> = addresses.into_iter().filter(|address| !is_made(address)).collect();
        self.copies.extend(new.into_iter().map(|address| (address, self.attributes.len())));
        self.attributes.push(attributes);
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Rules(pub Vec<Rule>);

impl Rules {
    fn matching(&self, topic: &str) -> impl Iterator<Item = &Action> {
        self.0.iter().filter(move |rule| matches(&rule.filter, topic)).map(|rule| &rule.action)
    }

    /// How the first rule that records a topic reads its payloads.
    pub fn format(&self, topic: &str) -> Option<&PayloadFormat> {
        self.matching(topic).find_map(|action| match action {
            Action::Record(format) => Some(format),
            _ => None,
        })
    }

    /// The ids under which the node is a Sparkplug primary host.
    pub fn primary_hosts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|rule| match &rule.action {
            Action::Record(PayloadFormat::Sparkplug { primary_host }) => primary_host.as_deref(),
            _ => None,
        })
    }

    /// The copies that the rules make of a publication.
    pub fn copies(
        &self,
        node: &mut Node,
        sites: &Sites,
        publication: &Publication,
        publisher: Publisher,
    ) -> Result<RuleCopies, RequestError> {
        let mut copies = RuleCopies::default();
        let mut forwards: Vec<(&str, Vec<Address>)> = Vec::new();
        for action in self.matching(publication.topic) {
            match action {
                Action::Send { broker, .. }
                    if !broker.is_empty()
                        && publication.is_seen_by(&broker_mark(node.name().as_str(), broker)) => {}
                Action::Send { queues, .. } => {
                    copies.add(queues.find(node, sites, publisher)?, publication)?
                }
                Action::Forward { inboxes, prefix } => {
                    let mut inboxes = inboxes.find(node, sites, publisher)?;
                    inboxes.retain(|inbox| {
                        is_remote(node, inbox) && !publication.is_seen_by(node_of(inbox))
                    });
                    match forwards.iter_mut().find(|(known, _)| known == prefix) {
                        Some((_, known)) => {
                            inboxes.retain(|inbox| !known.contains(inbox));
                            known.append(&mut inboxes);
                        }
                        None => forwards.push((prefix, inboxes)),
                    }
                }
                Action::Record(_) => {}
            }
        }
        for (prefix, inboxes) in forwards.into_iter().filter(|(_, inboxes)| !inboxes.is_empty()) {
            let siblings =
                if (2..=SIBLINGS_MAX).contains(&inboxes.len()) { &inboxes[..] } else { &[] };
            let mut seen_by = vec![publication.seen_by, node.name().as_str()];
            seen_by.extend(siblings.iter().map(node_of));
            let seen_by = seen_by.join(",");
            let forwarded = Publication {
                topic: &format!("{prefix}{}", publication.topic),
                seen_by: seen_by.trim_start_matches(','),
                ..publication.clone()
            };
            copies.add(inboxes.clone(), &forwarded)?;
        }
        Ok(copies)
    }
}

/// What stands for a broker among those who have had a publication. Only its node knows it by that name.
pub fn broker_mark(node: &str, broker: &str) -> String {
    format!("{broker}@{node}")
}

fn node_of(address: &Address) -> &str {
    address.node().map_or("", |name| name.as_str())
}
