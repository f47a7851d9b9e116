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
/// The most relays that are heard about one copy, which allows for changes of route.
const REPORTERS_MAX: usize = 3 * HOLDERS_MAX;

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

/// The way of one copy.
struct Journey {
    /// The destination's node. Here and in `words`, the name is empty for this node.
    destination: String,
    /// The queue, as the sender spelt it.
    queue: String,
    /// The copy in this node's own queue.
    receipt: Receipt,
    /// What each node has last said, and how many milliseconds ago. Reports take different routes,
    /// so a relay's may come before the one that says that it was handed the copy.
    words: BTreeMap<String, (Word, u64)>,
}

impl Journey {
    fn new(node: &str, queue: &str, receipt: Receipt) -> Self {
        let words = BTreeMap::new();
        Self { destination: node.to_owned(), queue: queue.to_owned(), receipt, words }
    }

    /// This node and the relays that were handed the copy, in order. One in a loop comes once.
    fn holders(&self) -> Vec<&str> {
        let mut holders = vec![""];
        while let Some((Word::Forwarded { to }, _)) = self.words.get(holders[holders.len() - 1])
            && *to != self.destination
            && !holders.contains(&to.as_str())
            && holders.len() < HOLDERS_MAX
        {
            holders.push(to);
        }
        holders
    }

    /// Whether a node is in a position to say this.
    fn accepts(&self, reporter: &str, word: &Word) -> bool {
        let is_destination = reporter == self.destination;
        let last = self.words.get(reporter).map(|(word, _)| word);
        let is_possible = match word {
            Word::Arrived | Word::Received => is_destination,
            Word::Queued | Word::Forwarded { .. } => !is_destination,
            Word::Held { .. } => matches!(last, Some(Word::Queued | Word::Held { .. })),
            Word::Failed(_) | Word::Moved => true,
        };
        // Nodes that have had no part in the journey can neither fill memory nor crowd out the rest.
        is_possible
            && (is_destination
                || last.is_some()
                || self.words.len() < HOLDERS_MAX
                || self.words.len() < REPORTERS_MAX && self.holders().contains(&reporter))
    }

    fn take(&mut self, reporter: &str, word: Word, age_ms: u64) {
        if !self.accepts(reporter, &word) {
            return;
        }
        if word == Word::Queued {
            // The relay has the copy again, so what was said beyond it is out of date.
            let beyond = self.holders().into_iter().skip_while(|name| *name != reporter).skip(1);
            for name in beyond.map(str::to_owned).collect::<Vec<_>>() {
                self.words.remove(&name);
            }
        }
        self.words.insert(reporter.to_owned(), (word, age_ms));
    }

    /// The furthest node that counts and has reported, with its word.
    fn furthest(&self) -> Option<(&str, &(Word, u64))> {
        let mut names = self.holders().into_iter().chain([self.destination.as_str()]).rev();
        names.find_map(|name| Some((name, self.words.get(name)?)))
    }

    fn describe(&self, node: &Node) -> Option<CopyInfo> {
        let (name, (word, age_ms)) = self.furthest()?;
        let at = if name.is_empty() { node.name().as_str() } else { name };
        let mut copy = match word {
            Word::Queued if name.is_empty() => copy::waiting_here(node, &self.receipt),
            Word::Queued => copy::plain(CopyState::Waiting, at),
            Word::Held { next, hold } => copy::waiting(at, next, *hold),
            Word::Forwarded { to } if *to == self.destination => {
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
            && entry.id == self.id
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

    fn held() -> Word {
        Word::Held { next: "FIELD.WELL".to_owned(), hold: Some(Hold::PeerDown) }
    }

    /// The journey of a copy for `FIELD.WELL` that this node has handed to `A.RELAY`.
    fn journey(reports: &[(&str, Word)]) -> Journey {
        let receipt = Receipt::from_bytes(&[0; Receipt::BYTES]);
        let mut journey = Journey::new("FIELD.WELL", "q", receipt);
        journey.take("", forwarded("A.RELAY"), 0);
        for (reporter, word) in reports {
            journey.take(reporter, word.clone(), 0);
        }
        journey
    }

    /// The word that gives the copy its state, once these reports have come.
    fn believed(reports: &[(&str, Word)]) -> Word {
        journey(reports).furthest().unwrap().1.0.clone()
    }

    #[test]
    fn a_node_that_was_never_handed_the_copy_is_not_believed() {
        for lie in [Word::Received, Word::Failed(Reason::Purged), forwarded("FIELD.WELL")] {
            assert_eq!(believed(&[("FIELD.OTHER", lie)]), forwarded("A.RELAY"));
        }
    }

    #[test]
    fn a_relay_cannot_say_that_a_consumer_has_the_copy() {
        assert_eq!(believed(&[("A.RELAY", Word::Received)]), forwarded("A.RELAY"));
    }

    #[test]
    fn a_hold_on_other_messages_does_not_bring_back_a_copy_that_has_left() {
        let expired = Word::Failed(Reason::Expired);
        let reports = [Word::Queued, held(), expired.clone(), held()].map(|word| ("A.RELAY", word));
        assert_eq!(believed(&reports[..2]), held());
        assert_eq!(believed(&reports), expired);
    }

    #[test]
    fn a_relay_counts_though_its_report_overtakes_that_of_the_relay_before() {
        let reports = [
            ("B.RELAY", Word::Queued),
            ("B.RELAY", Word::Failed(Reason::UnknownQueue)),
            ("A.RELAY", Word::Queued),
            ("A.RELAY", forwarded("B.RELAY")),
            ("A.RELAY", Word::Queued),
            ("A.RELAY", forwarded("B.RELAY")),
        ];
        assert_eq!(believed(&reports[..4]), Word::Failed(Reason::UnknownQueue));
        // The copy has been sent again, and the second relay has yet to report on that.
        assert_eq!(believed(&reports), forwarded("B.RELAY"));
    }

    #[test]
    fn a_copy_that_goes_round_a_loop_has_failed_where_it_stopped() {
        let looped = Word::Failed(Reason::RoutingLoop);
        let reports = [
            ("A.RELAY", forwarded("B.RELAY")),
            ("B.RELAY", forwarded("A.RELAY")),
            ("A.RELAY", Word::Queued),
            ("A.RELAY", looped.clone()),
        ];
        assert_eq!(believed(&reports[..2]), forwarded("A.RELAY"));
        assert_eq!(believed(&reports), looped);
    }

    #[test]
    fn reports_in_many_names_take_bounded_memory_and_silence_no_one() {
        let names: Vec<_> = (0..100).map(|number| format!("FIELD.S{number}")).collect();
        let mut reports: Vec<_> = names.iter().map(|name| (name.as_str(), Word::Queued)).collect();
        assert_eq!(journey(&reports).words.len(), HOLDERS_MAX);
        reports.extend([("A.RELAY", Word::Queued), ("A.RELAY", held())]);
        assert_eq!(believed(&reports), held());
        reports.push(("FIELD.WELL", Word::Received));
        assert_eq!(believed(&reports), Word::Received);
    }
}
