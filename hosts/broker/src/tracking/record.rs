//! Working out each copy's state from the entries of the tracking log.
//!
//! A link has checked that each report is from the node that it names. What a node says of a copy
//! then counts only if that node is the destination, or was handed the copy by one that counts. So
//! no site can speak for another.

use std::collections::BTreeMap;

use postroad_core::{Hold, MessageId, Milestone, Node, Reason, Receipt, TrackingEntry};
use postroad_protocol::{CopyInfo, CopyState, TrackingInfo};

use super::copy;
use crate::authentication::Identity;

/// No message crosses more links than this.
const HOLDERS_MAX: usize = 16;

/// The last thing that a node has said of a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Word {
    Queued,
    Held { next: String, hold: Option<Hold> },
    Forwarded { to: String },
    Arrived,
    Received,
    Failed(Reason),
    Moved,
}

/// A node that has been handed a copy, or that is its destination. The name is empty for this node.
struct Holder {
    name: String,
    /// What the node has said, and how many milliseconds ago.
    last: Option<(Word, u64)>,
}

impl Holder {
    fn new(name: &str) -> Self {
        Self { name: name.to_owned(), last: None }
    }
}

/// The way of one copy.
struct Journey {
    /// The queue, as the sender spelt it.
    queue: String,
    /// The copy in this node's own queue.
    receipt: Receipt,
    /// This node and the relays, in the order that they had the copy.
    holders: Vec<Holder>,
    destination: Holder,
}

impl Journey {
    fn new(node: &str, queue: &str, receipt: Receipt) -> Self {
        let holders = vec![Holder::new("")];
        Self { queue: queue.to_owned(), receipt, holders, destination: Holder::new(node) }
    }

    fn take(&mut self, reporter: &str, word: Word, age_ms: u64) {
        if reporter == self.destination.name {
            if !matches!(word, Word::Queued | Word::Held { .. } | Word::Forwarded { .. }) {
                self.destination.last = Some((word, age_ms));
            }
            return;
        }
        // A copy that goes round a loop comes to a node more than once.
        let Some(at) = self.holders.iter().rposition(|holder| holder.name == reporter) else {
            return;
        };
        let is_waiting =
            matches!(self.holders[at].last, Some((Word::Queued | Word::Held { .. }, _)));
        match &word {
            Word::Arrived | Word::Received => return,
            Word::Held { .. } if !is_waiting => return,
            Word::Forwarded { to } if *to != self.destination.name && at + 1 < HOLDERS_MAX => {
                self.holders.truncate(at + 1);
                self.holders.push(Holder::new(to));
            }
            _ => self.holders.truncate(at + 1),
        }
        self.holders[at].last = Some((word, age_ms));
    }

    fn describe(&self, node: &Node) -> Option<CopyInfo> {
        let mut holders = self.holders.iter().chain([&self.destination]).rev();
        let (name, (word, age_ms)) =
            holders.find_map(|holder| Some((holder.name.as_str(), holder.last.as_ref()?)))?;
        let at = if name.is_empty() { node.name().as_str() } else { name };
        let mut copy = match word {
            Word::Queued if name.is_empty() => copy::waiting_here(node, &self.receipt),
            Word::Queued => copy::plain(CopyState::Waiting, at),
            Word::Held { next, hold } => copy::waiting(at, next, *hold),
            Word::Forwarded { to } if *to == self.destination.name => {
                let detail = format!(
                    "{to} has not reported on it, as a device or a node of the first release never does"
                );
                copy::explained(CopyState::Arrived, to, "no-report", detail)
            }
            Word::Forwarded { to } => {
                let detail = format!("the relay {to} has taken it, and has not reported on it");
                copy::explained(CopyState::Forwarded, to, "no-report", detail)
            }
            Word::Arrived => copy::plain(CopyState::Arrived, at),
            Word::Received => copy::plain(CopyState::Received, at),
            Word::Failed(reason) => copy::failed(at, *reason),
            Word::Moved => {
                let detail = "it was moved to another queue".to_owned();
                copy::explained(CopyState::Failed, at, "moved", detail)
            }
        };
        copy.age_ms = Some(*age_ms);
        Some(copy)
    }
}

/// What the log says of one message.
pub(super) struct Record {
    id: MessageId,
    copies: u32,
    /// By the destination's node, which is empty for this one, and its queue in lower case.
    journeys: BTreeMap<(String, String), Journey>,
}

impl Record {
    pub fn new(id: MessageId, copies: u32) -> Self {
        Self { id, copies, journeys: BTreeMap::new() }
    }

    /// Takes the log's next entry, whatever message that is about.
    pub fn take(&mut self, entry: &TrackingEntry) {
        if entry.id != self.id && !matches!(entry.milestone, Milestone::Held { .. }) {
            return;
        }
        let word = match entry.milestone {
            Milestone::Sent { .. } => return,
            Milestone::Queued => Word::Queued,
            Milestone::Held { next, hold } => Word::Held { next: next.to_owned(), hold },
            Milestone::Forwarded { to } => Word::Forwarded { to: to.to_owned() },
            Milestone::Arrived => Word::Arrived,
            Milestone::Received => Word::Received,
            Milestone::Failed(reason) => Word::Failed(reason),
            Milestone::Moved => Word::Moved,
        };
        let node = if entry.node.is_empty() { entry.reporter } else { entry.node };
        let names = (node.to_owned(), entry.queue.to_ascii_lowercase());
        // A copy that this node queues again starts afresh.
        if let Some(receipt) = entry.copy
            && (word == Word::Queued || !self.journeys.contains_key(&names))
        {
            self.journeys.insert(names.clone(), Journey::new(node, entry.queue, receipt));
        }
        if let Some(journey) = self.journeys.get_mut(&names) {
            journey.take(entry.reporter, word, entry.age_ms);
        }
    }

    /// Fills in the destinations that `asker` may see.
    pub fn describe(&self, node: &Node, asker: &Identity, info: &mut TrackingInfo) {
        info.tracked = true;
        for ((name, _), journey) in &self.journeys {
            if asker.may_see(name, &journey.queue)
                && let Some(mut copy) = journey.describe(node)
            {
                let name = if name.is_empty() { node.name().as_str() } else { name };
                copy.address = format!("{name}/{}", journey.queue);
                info.destinations.push(copy);
            }
        }
        info.unlisted = u64::from(self.copies).saturating_sub(self.journeys.len() as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn forwarded(to: &str) -> Word {
        Word::Forwarded { to: to.to_owned() }
    }

    /// What each node that counts has last said, once these reports have come for `FIELD.WELL`.
    fn believed(reports: &[(&str, Word)]) -> Vec<(String, Word)> {
        let receipt = Receipt::from_bytes(&[0; Receipt::BYTES]);
        let mut journey = Journey::new("FIELD.WELL", "q", receipt);
        for (reporter, word) in reports {
            journey.take(reporter, word.clone(), 0);
        }
        let holders = journey.holders.into_iter().chain([journey.destination]);
        holders.filter_map(|holder| Some((holder.name, holder.last?.0))).collect()
    }

    #[test]
    fn a_node_that_was_never_handed_the_copy_is_not_believed() {
        let lies = [Word::Received, Word::Failed(Reason::Purged), forwarded("FIELD.WELL")];
        for lie in lies {
            let reports = [("", forwarded("FIELD.RELAY")), ("FIELD.OTHER", lie)];
            assert_eq!(believed(&reports), [(String::new(), forwarded("FIELD.RELAY"))]);
        }
    }

    #[test]
    fn a_relay_cannot_say_that_a_consumer_has_the_copy() {
        let reports = [("", forwarded("FIELD.RELAY")), ("FIELD.RELAY", Word::Received)];
        assert_eq!(believed(&reports).len(), 1);
    }

    #[test]
    fn a_hold_on_other_messages_does_not_bring_back_a_copy_that_has_left() {
        let held = Word::Held { next: "FIELD.WELL".to_owned(), hold: Some(Hold::PeerDown) };
        let reports = [
            ("", forwarded("FIELD.RELAY")),
            ("FIELD.RELAY", Word::Queued),
            ("FIELD.RELAY", held.clone()),
            ("FIELD.RELAY", Word::Failed(Reason::Expired)),
            ("FIELD.RELAY", held.clone()),
        ];
        assert_eq!(believed(&reports[..3])[1].1, held);
        assert_eq!(believed(&reports)[1].1, Word::Failed(Reason::Expired));
    }
}
