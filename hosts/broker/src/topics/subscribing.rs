//! Subscribing and unsubscribing, and giving a new subscription the retained publications.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

use postroad_core::{Error, Node, Prepared, Row, SessionQueue};
use postroad_protocol::topics::{Publication, matches, split_shared};

use super::rows::{self, State};
use super::spread::{self, Terms};
use super::subscribers::{Subscription, SubscriptionOptions};
use super::{TURN_BYTES_MAX, Topics};
use crate::RequestError;

/// What looking at one topic counts for, toward what a turn may do.
const LOOK_BYTES: u64 = 1024;

/// When a subscription is given the retained publications that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum RetainedWanted {
    Always,
    IfNew,
    Never,
}

/// A look through the retained publications for one subscription.
struct Scan {
    session: u32,
    filter: String,
    options: SubscriptionOptions,
    /// The last topic that has been looked at.
    after: Option<String>,
    /// The rows after this one came since, and so have been delivered as news.
    last_number: u64,
}

#[derive(Default)]
pub(super) struct Scans {
    /// Each scan by its session and its filter, so that subscribing again replaces it.
    unfinished: BTreeMap<(u32, String), Scan>,
    /// The keys of those, in the order of their turns.
    waiting: VecDeque<(u32, String)>,
    /// What the scans have done in this turn.
    spent_bytes: u64,
}

impl Scans {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

/// Gives a session a subscription to `text`, which is a filter or `$share/GROUP/FILTER`.
pub(super) fn subscribe(
    topics: &mut Topics,
    node: &mut Node,
    number: u32,
    text: &str,
    options: SubscriptionOptions,
    retained: RetainedWanted,
) -> Result<(), RequestError> {
    let (is_shared, _) = split_shared(text)?;
    let subscribers = &mut topics.subscribers;
    let Some(session) = subscribers.get(number) else { return Ok(()) };
    let queue = session.queue;
    let older = session.subscriptions().get(text).map(|older| (older.options, older.row));
    if older.is_none() {
        subscribers.check_room(number, text, node.space().1)?;
    }
    node.retry(|node| node.open_session_queue(queue))?;
    let mut group = None;
    if is_shared {
        let number = subscribers.find_group(text).map_or_else(|| subscribers.next_number(), Ok)?;
        node.retry(|node| node.open_session_queue(SessionQueue { number, ..queue }))?;
        topics.pusher.wake(number);
        group = Some(number);
    }
    let mut row = older.and_then(|(_, row)| row);
    // Many clients subscribe again each time that they connect, which must work in a full store.
    if !queue.is_express && older.is_none_or(|(older, _)| older != options) {
        State::Subscription { session: number, filter: text, options, group }.replace(
            node,
            &[],
            &mut row,
        )?;
    }
    subscribers.subscribe(number, text, Subscription { options, row, group });

    let is_wanted =
        retained == RetainedWanted::Always || retained == RetainedWanted::IfNew && older.is_none();
    if is_wanted && !is_shared {
        let last_number = topics.retained.last_number();
        let scan =
            Scan { session: number, filter: text.to_owned(), options, after: None, last_number };
        let key = (number, text.to_owned());
        if topics.scans.unfinished.insert(key.clone(), scan).is_none() {
            topics.scans.waiting.push_back(key);
        }
        run_scans(topics, node)?;
    }
    Ok(())
}

/// Takes a subscription from a session, and returns its row for the caller to remove.
pub(super) fn take(
    topics: &mut Topics,
    node: &mut Node,
    number: u32,
    text: &str,
) -> Result<Option<Row>, Error> {
    let Some((subscription, ended_group)) = topics.subscribers.unsubscribe(number, text) else {
        return Ok(None);
    };
    if let Some(number) = ended_group {
        node.retry(|node| node.close_session_queue(SessionQueue { number, is_express: false }))?;
    }
    Ok(subscription.row)
}

/// Ends a subscription, and says whether there was one. What it has matched stays in the queue.
pub(super) fn unsubscribe(
    topics: &mut Topics,
    node: &mut Node,
    number: u32,
    text: &str,
) -> Result<bool, Error> {
    let found =
        topics.subscribers.get(number).and_then(|session| session.subscriptions().get(text));
    let Some(subscription) = found else { return Ok(false) };
    rows::remove(node, subscription.row)?;
    take(topics, node, number, text).map(|_| true)
}

/// Begins a turn's share of the scans.
pub(super) fn go_on(topics: &mut Topics, node: &mut Node) -> Result<(), Error> {
    topics.scans.spent_bytes = 0;
    run_scans(topics, node)
}

fn run_scans(topics: &mut Topics, node: &mut Node) -> Result<(), Error> {
    let mut buffers = [Vec::new(), Vec::new()];
    while topics.scans.spent_bytes < TURN_BYTES_MAX
        && let Some(key) = topics.scans.waiting.pop_front()
        && let Some((stored_key, mut scan)) = topics.scans.unfinished.remove_entry(&key)
    {
        // The scans take turns, so that a small one is not kept waiting by a large one.
        if scan.step(topics, node, &mut buffers)? {
            topics.scans.unfinished.insert(stored_key, scan);
            topics.scans.waiting.push_back(key);
        }
    }
    Ok(())
}

impl Scan {
    /// Looks at the next topic, and says whether there may be more.
    fn step(
        &mut self,
        topics: &mut Topics,
        node: &mut Node,
        buffers: &mut [Vec<u8>; 2],
    ) -> Result<bool, Error> {
        let session = topics.subscribers.get(self.session);
        let session = session.filter(|session| session.subscriptions().contains_key(&*self.filter));
        let Some(queue) = session.map(|session| session.queue) else { return Ok(false) };
        let wildcard = self.filter.find(['+', '#']);
        // `a/#` matches `a` too.
        let start = &self.filter[..wildcard.map_or(self.filter.len(), |at| at.saturating_sub(1))];
        let from = self.after.as_deref().map_or(Bound::Included(start), Bound::Excluded);
        let Some((topic, row)) = topics.retained.next(from) else { return Ok(false) };
        if !topic.starts_with(start) {
            return Ok(false);
        }
        let topic = &*self.after.insert(topic.to_owned());
        topics.scans.spent_bytes += LOOK_BYTES;
        if row.number() > self.last_number || !matches(&self.filter, topic) {
            return Ok(wildcard.is_some());
        }
        let [stored, attributes] = buffers;
        match rows::read(node, row, stored)?.map(|contents| contents.message) {
            None => _ = topics.retained.forget(topic),
            Some(Prepared { time_to_live_ms: Some(0), .. }) => {}
            Some(message) => {
                let publication = Publication::decode(message.attributes).unwrap_or_default();
                let terms = Terms {
                    qos: publication.qos.min(self.options.qos),
                    retain: true,
                    subscription_ids: self.options.id.map(|id| id.to_string()).unwrap_or_default(),
                };
                terms.encode(&publication, attributes)?;
                topics.scans.spent_bytes += message.bytes() as u64;
                topics.backlog.make_room(node, &topics.subscribers, 1, message.bytes())?;
                spread::give(topics, node, queue, &Prepared { attributes, ..message })?;
            }
        }
        Ok(wildcard.is_some())
    }
}
