//! Limits on what a queue, a peer's backlog or the whole node holds.

use core::fmt;
use core::iter::Sum;
use core::ops::Add;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Catalogue, Transactions};
use crate::PeerId;
use crate::ids::{MessageKey, QueueId};
use crate::store::{Lane, Store};

/// What happens to a message for which a [`Quota`] has no room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Overflow {
    /// The sender is refused. A peer keeps the message, and offers it again.
    #[default]
    Refuse,
    /// The queue's oldest messages are dropped, lowest priority first and none above the new message's.
    DropOldest,
    /// The new message is accepted and dropped.
    DropNewest,
}

impl Overflow {
    const NAMES: [(Self, &str); 3] = [
        (Self::Refuse, "refuse"),
        (Self::DropOldest, "drop-oldest"),
        (Self::DropNewest, "drop-newest"),
    ];
}

impl fmt::Display for Overflow {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Overflow {
    type Err = crate::TextFault;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::NAMES.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        known.map(|(overflow, _)| overflow).ok_or(crate::TextFault::Overflow)
    }
}

/// A limit on what is held. The default is none. Without the `full` feature there is only
/// `bytes`, and it refuses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quota {
    /// The most bytes of bodies and attributes.
    pub bytes: Option<u64>,
    /// The most messages.
    pub messages: Option<u64>,
    /// What happens beyond either.
    pub overflow: Overflow,
}

impl Quota {
    /// Whether the quota limits anything.
    pub fn is_set(&self) -> bool {
        self.bytes.is_some() || self.messages.is_some()
    }

    pub(crate) fn allows(&self, usage: Usage) -> bool {
        self.bytes.is_none_or(|bytes| usage.bytes <= bytes)
            && self.messages.is_none_or(|messages| usage.messages <= messages)
    }
}

/// What counts against a [`Quota`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub messages: u64,
    pub bytes: u64,
}

impl Usage {
    pub fn one(bytes: u32) -> Self {
        Self { messages: 1, bytes: bytes.into() }
    }

    pub fn of_lane(lane: &Lane) -> Self {
        Self { messages: lane.messages(), bytes: lane.body_bytes() }
    }

    /// What a queue holds.
    pub fn of_queue(store: &Store, queue: QueueId) -> Self {
        store.lanes().of_queue(queue).iter().map(Self::of_lane).sum()
    }

    /// What a queue counts for against `quota`. The sends of open transactions have room reserved
    /// under a quota that refuses. Nothing is dropped for them, since they may never come.
    pub fn against(quota: &Quota, catalogue: &Catalogue, store: &Store, queue: QueueId) -> Self {
        let held = Self::of_queue(store, queue);
        match catalogue.get(queue) {
            Ok(queue) if quota.overflow == Overflow::Refuse => held + queue.reserved,
            _ => held,
        }
    }

    pub fn less(self, other: Self) -> Self {
        let messages = self.messages.saturating_sub(other.messages);
        Self { messages, bytes: self.bytes.saturating_sub(other.bytes) }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// What the wider quotas need to know of a message. The link layer supplies most of it.
#[derive(Clone, Copy, Default)]
pub(crate) struct QuotaContext {
    /// The peer that the message would wait for.
    pub peer: Option<PeerId>,
    pub peer_quota: Quota,
    /// What waits for that peer in other queues, if the peer has a quota.
    pub peer_others: Usage,
    /// The message that is part-way across to that peer, and so cannot be dropped.
    pub sending: Option<MessageKey>,
    /// The message is being moved, and counts against the node's quota already.
    pub is_within_node: bool,
    /// The message may use the room that is kept for nodes that wait for each other.
    pub uses_reserve: bool,
}

/// The quota on the whole node. A node that has this part also has quotas for peers, and quotas
/// that drop messages.
#[derive(Default)]
pub(crate) struct Quotas {
    pub node: Quota,
    /// The node holds no more than this, if that has been worked out.
    upper_bound: Option<Usage>,
}

/// What all local and outgoing queues count for against `quota`.
pub(super) fn node_usage(
    quota: &Quota,
    store: &Store,
    transactions: Option<&Transactions>,
) -> Usage {
    let is_reserved = |lane: &Lane| {
        quota.overflow == Overflow::Refuse
            && transactions.is_some_and(|transactions| transactions.is_uncommitted(lane.id()))
    };
    let counted = store.lanes().iter().filter(|lane| lane.id().is_ordinary() || is_reserved(lane));
    counted.map(Usage::of_lane).sum()
}

impl Quotas {
    /// Replaces the node's quota.
    pub fn set_limit(&mut self, node: Quota) {
        self.node = node;
        // The bound does not grow while there is no quota, and what counts depends on the policy.
        self.upper_bound = None;
    }

    /// Notes a message that has joined a queue without asking any quota.
    pub(super) fn note_growth(&mut self, new: Usage) {
        self.upper_bound = self.upper_bound.map(|bound| bound + new);
    }

    /// The node's quota as it applies to a `new` message, and what the whole node holds. Adding up
    /// every lane is left until a bound, which only ever grows, says that the quota may matter.
    pub(super) fn applicable(
        &mut self,
        new: Usage,
        context: &QuotaContext,
        store: &Store,
        transactions: Option<&Transactions>,
    ) -> (Quota, Usage) {
        let unlimited = (Quota::default(), Usage::default());
        if context.is_within_node || !self.node.is_set() {
            return unlimited;
        }
        self.upper_bound = self.upper_bound.map(|bound| bound + new);
        if context.uses_reserve && self.node.overflow == Overflow::Refuse {
            // The reserve takes any message but one that is larger than the whole quota.
            let bytes = self.node.bytes.filter(|limit| new.bytes > *limit);
            return (Quota { bytes, ..Quota::default() }, Usage::default());
        }
        if self.upper_bound.is_some_and(|bound| self.node.allows(bound)) {
            return unlimited;
        }
        let usage = node_usage(&self.node, store, transactions);
        self.upper_bound = Some(usage + new);
        (self.node, usage)
    }

    /// Whether a queue is within its share of the reserve with `bytes` more. One message always is.
    /// Beyond that, a queue has an eighth of a file and a sixteenth of the node's quota, while the
    /// node is less than a quarter over that quota.
    pub fn fits_share_of_reserve(
        &self,
        store: &Store,
        transactions: Option<&Transactions>,
        queue: QueueId,
        bytes: u32,
    ) -> bool {
        let held = Usage::of_queue(store, queue);
        let new = Usage::one(bytes);
        let sixteenths = |count: u64| {
            let scale = |limit: u64| limit.saturating_mul(count) / 16;
            let Quota { bytes, messages, overflow } = self.node;
            Quota { bytes: bytes.map(scale), messages: messages.map(scale), overflow }
        };
        let is_node_within_margin = || {
            !self.node.is_set()
                || sixteenths(20).allows(node_usage(&self.node, store, transactions) + new)
        };
        held.messages == 0
            || held.bytes + new.bytes <= u64::from(store.geometry().message_file_bytes / 8)
                && sixteenths(1).allows(held + new)
                && is_node_within_margin()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{RamStorage, mount_store};

    #[test]
    fn the_lanes_are_added_up_only_when_the_bound_reaches_the_quota() {
        let mut storage = RamStorage::default();
        let store = mount_store(&mut storage);
        let node = Quota { messages: Some(3), ..Quota::default() };
        let mut quotas = Quotas { node, upper_bound: None };
        let context = QuotaContext::default();
        let applies =
            [(); 5].map(|()| quotas.applicable(Usage::one(1), &context, &store, None).0.is_set());
        assert_eq!(applies, [true, false, false, true, false]);

        let moved = QuotaContext { is_within_node: true, ..context };
        quotas.upper_bound = None;
        assert!(!quotas.applicable(Usage::one(1), &moved, &store, None).0.is_set());
    }
}
