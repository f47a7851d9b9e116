//! A destination's settings, and what a host is told about a destination.

use super::gaps::CAUSES;
use super::{Cause, Extent};
use crate::{Argument, Error, NodeName, PeerId};

/// Which queued message makes way when a new one finds the backlog at its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExpireType {
    /// The oldest.
    #[default]
    Beginning,
    /// The newest.
    End,
}

/// Where a destination's queue is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueStorage {
    /// In the store, where it survives a power cut.
    #[default]
    Durable,
    /// With the express messages, so the store must keep those. The queue outlives the node only through
    /// [`Node::save_history`](crate::Node::save_history), and otherwise becomes a gap.
    Memory,
}

/// How to forward history to one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forward {
    /// The destination, which need not be a peer, if there is a route to it.
    pub to: NodeName,
    /// The longest that a sample is pending. With `None`, only full messages are sent.
    pub interval_ms: Option<u64>,
    /// The size of a full message, which is exceeded only by one with a single sample. A message is
    /// also full when the [`Batch`](super::Batch) is, when a writer has been refused for want of
    /// room, and when its writes take a quarter of the store.
    pub message_bytes: u32,
    /// How long a message may stay queued.
    pub expiration_ms: Option<u64>,
    /// How many messages may be queued: at least one.
    pub backlog_max: Option<u64>,
    /// Which message is dropped beyond `backlog_max`.
    pub expire_type: ExpireType,
    /// Where queued messages are kept.
    pub storage: QueueStorage,
}

impl Default for Forward {
    /// Every 5 seconds, in at most 16 KiB, durably and with no limits. No node is named yet.
    fn default() -> Self {
        Self {
            to: NodeName::default(),
            interval_ms: Some(5000),
            message_bytes: 16 * 1024,
            expiration_ms: None,
            backlog_max: None,
            expire_type: ExpireType::Beginning,
            storage: QueueStorage::Durable,
        }
    }
}

impl Forward {
    pub(super) fn check(&self, can_queue_in_memory: bool) -> Result<(), Error> {
        if self.to.as_str().is_empty() || self.backlog_max == Some(0) {
            Err(Error::Invalid(Argument::Destination))
        } else if self.storage == QueueStorage::Memory && !can_queue_in_memory {
            Err(Error::Unsupported)
        } else {
            Ok(())
        }
    }
}

/// A destination as it is now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ForwardStatus {
    /// The destination's settings.
    pub settings: Forward,
    /// The peer that its messages wait for, if that is one yet.
    pub peer: Option<PeerId>,
    /// How many samples are not yet in a message.
    pub pending: u64,
    /// How many messages are queued.
    pub messages: u64,
    /// The size of the queued messages.
    pub bytes: u64,
    /// How long the oldest has been queued, in milliseconds.
    pub oldest_ms: Option<u64>,
    /// Why nothing more can be queued just now.
    pub blocked: Option<Error>,
    pub(super) gaps: [Extent; CAUSES],
}

impl ForwardStatus {
    /// The gaps that the destination has not been told of. Each becomes an
    /// [`Entry`](super::Entry) when it is told.
    pub fn gaps(&self) -> impl Iterator<Item = (Cause, Extent)> {
        (0..).map(Cause::from_code).zip(self.gaps).filter(|(_, gap)| gap.samples > 0)
    }
}

/// A node that was once a destination, and is not in the settings now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoppedDestination {
    /// The node's name.
    pub to: NodeName,
    /// The samples that have been passed over, which will be a gap if it is configured again.
    pub unsent: Extent,
    /// How many more samples are still in the store for it.
    pub pending: u64,
}
