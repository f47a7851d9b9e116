//! What a node knows of a message, for each of its destinations.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keyword::keywords;

keywords! {
    /// How far one copy of a message has got.
    CopyState {
        /// The copy is in an outgoing queue, on this node or on a relay.
        Waiting = "waiting",
        /// A relay has taken the copy, and has said nothing more.
        Forwarded = "forwarded",
        /// The copy has reached its queue.
        Arrived = "arrived",
        /// A consumer has acknowledged the copy.
        Received = "received",
        /// The copy will not be received, unless it is sent again.
        Failed = "failed",
        /// The copy has left this node, which has no record of how.
        Unrecorded = "unrecorded",
    }
}

/// What is known of the copy of a message for one destination.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Copy")]
#[non_exhaustive]
pub struct CopyInfo {
    /// The destination, as `NODE/QUEUE`.
    pub address: String,
    /// How far the copy has got.
    pub state: CopyState,
    /// The node that has the copy, or that had it last.
    pub at: String,
    /// Why the copy is held up: `peer-down`, `paused`, `no-route`, `quota` or `rebuilding`. For a
    /// failure it is a dead letter's reason, or `moved`. For an arrival it is `no-report` until the
    /// destination itself has reported, which a device or a node of the first release never does.
    pub reason: Option<String>,
    /// The reason in words, for people. It is empty if there is nothing to add.
    pub detail: String,
    /// How long ago this node learned of the state, in milliseconds, if the message is tracked.
    pub age_ms: Option<u64>,
}

/// What a node knows of a message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Tracking")]
#[non_exhaustive]
pub struct TrackingInfo {
    /// The message's id.
    pub id: String,
    /// Whether the node has a record of the message. If not, the destinations are only those whose
    /// copies are in the node's own queues.
    pub tracked: bool,
    /// The destinations that the user may see, in the order of their addresses.
    pub destinations: Vec<CopyInfo>,
    /// How many more destinations the message has, which the node has yet to queue, or had no room to record.
    pub unlisted: u64,
}

impl TrackingInfo {
    /// How many copies are in this state.
    pub fn count(&self, state: CopyState) -> usize {
        self.destinations.iter().filter(|copy| copy.state == state).count()
    }
}
