//! The cap on what all sessions hold. Past it, the fullest session loses its oldest.

use std::collections::BinaryHeap;

use postroad_core::{Error, Node, SessionQueue};
use postroad_protocol::topics::TopicsInfo;

use super::WARNING_MS;
use super::subscribers::Subscribers;

/// What a message takes in the store beyond its attributes and its body.
const OVERHEAD_BYTES: u64 = 80;
/// Sessions take at most one part in this many of the store, and of the node's quota.
const SHARE: u64 = 4;
/// The most that is dropped beyond what must be, so that the sessions are seldom counted.
const SLACK_BYTES_MAX: u64 = 1 << 20;

/// An amount of messages.
#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: u64,
    messages: u64,
}

impl Amount {
    fn of(node: &Node, queue: SessionQueue) -> Self {
        let backlog = node.session_backlog(queue);
        let messages = backlog.account.queued;
        Self { bytes: backlog.bytes + messages * OVERHEAD_BYTES, messages }
    }

    fn plus(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, messages: self.messages + other.messages }
    }

    fn exceeds(self, limit: Self) -> bool {
        self.bytes > limit.bytes || self.messages > limit.messages
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    /// The host's cap.
    pub bytes_max: u64,
    /// The sessions hold no more than this. Consumers take messages without telling it.
    upper_bound: Amount,
    dropped: u64,
    /// When a session last lost a message, and that session's name.
    last_drop: Option<(u64, String)>,
}

impl Backlog {
    fn limit(&self, node: &Node) -> Amount {
        let (_, store_bytes) = node.space();
        let quota = node.quota();
        let shared_bytes = store_bytes.min(quota.bytes.unwrap_or(u64::MAX));
        Amount {
            bytes: self.bytes_max.min(shared_bytes / SHARE),
            messages: quota.messages.unwrap_or(u64::MAX) / SHARE,
        }
    }

    /// The most that the copies which are staged together should come to.
    pub fn batch_bytes_max(&self, node: &Node) -> u64 {
        self.limit(node).bytes / 2
    }

    /// Finds out what the sessions hold.
    pub fn count(&mut self, node: &Node, subscribers: &Subscribers) {
        let amounts = subscribers.queues().map(|queue| Amount::of(node, queue));
        self.upper_bound = amounts.fold(Amount::default(), Amount::plus);
    }

    /// Drops what it takes for the sessions to hold so many more `copies` of this size each.
    pub fn make_room(
        &mut self,
        node: &mut Node,
        subscribers: &Subscribers,
        copies: usize,
        bytes_each: usize,
    ) -> Result<(), Error> {
        let messages = copies as u64;
        let new = Amount { bytes: messages * (bytes_each as u64 + OVERHEAD_BYTES), messages };
        let limit = self.limit(node);
        // No loss would make room for one message that is over the cap, so only earlier ones count.
        let wanted = if new.exceeds(limit) { Amount::default() } else { new };
        if self.upper_bound.plus(wanted).exceeds(limit) {
            self.count(node, subscribers);
            let slack_bytes = SLACK_BYTES_MAX.min(limit.bytes / 32);
            let less_slack = |parts: u64| Amount {
                bytes: limit.bytes - slack_bytes * parts / 2,
                messages: limit.messages - limit.messages / 64 * parts,
            };
            if self.upper_bound.plus(wanted).exceeds(less_slack(1)) {
                self.trim(node, subscribers, wanted, less_slack(2))?;
            }
        }
        self.upper_bound = self.upper_bound.plus(new);
        Ok(())
    }

    /// Has the fullest sessions lose their oldest, until all fit within `goal` with what is `new`.
    fn trim(
        &mut self,
        node: &mut Node,
        subscribers: &Subscribers,
        new: Amount,
        goal: Amount,
    ) -> Result<(), Error> {
        let sizes = subscribers.queues().map(|queue| (Amount::of(node, queue).bytes, queue.number));
        let mut fullest: BinaryHeap<_> = sizes.collect();
        while self.upper_bound.plus(new).exceeds(goal)
            && let Some((bytes @ 1.., number)) = fullest.pop()
        {
            let queue = SessionQueue { number, is_express: false };
            match node.retry(|node| node.drop_from_session(queue)) {
                Ok(true) => {}
                Err(Error::Storage) => return Err(Error::Storage),
                Ok(false) | Err(_) => continue,
            }
            let left_bytes = Amount::of(node, queue).bytes;
            self.upper_bound.bytes = self.upper_bound.bytes.saturating_sub(bytes - left_bytes);
            self.upper_bound.messages = self.upper_bound.messages.saturating_sub(1);
            fullest.push((left_bytes, number));
            self.note_drop(node, subscribers, number);
        }
        Ok(())
    }

    pub fn note_drop(&mut self, node: &mut Node, subscribers: &Subscribers, number: u32) {
        self.dropped += 1;
        let (at_ms, name) = self.last_drop.get_or_insert_default();
        *at_ms = node.running_ms();
        subscribers.name(number).clone_into(name);
    }

    /// Adds the figures to a status, and returns a warning if a session has lately lost messages.
    pub fn describe(
        &self,
        node: &Node,
        subscribers: &Subscribers,
        info: &mut TopicsInfo,
        now_ms: u64,
    ) -> Option<String> {
        for amount in subscribers.queues().map(|queue| Amount::of(node, queue)) {
            info.messages += amount.messages;
            info.bytes += amount.bytes;
        }
        info.bytes_max = self.limit(node).bytes;
        info.dropped = self.dropped;
        let (_, name) = self.last_drop.as_ref().filter(|(at_ms, _)| now_ms - at_ms < WARNING_MS)?;
        Some(format!(
            "sessions have dropped publications that found no room or that their clients could not take, \
             the last of them {name:?}; messages so far: {}; see `postroad session list`, and SESSION_QUOTA",
            self.dropped
        ))
    }
}
