//! The records of peers and of the streams to and from them.

use serde::{Deserialize, Serialize};

use super::restore::{Delivered, Standing};
use super::store::SeenIdentity;
use super::{LogRecord, SERIAL_MAX, section};
use crate::ids::{LaneId, QueueId};
use crate::{PeerId, Quota};

/// To whom, and under which epoch of this store, a lane may have transmitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Custody {
    pub peer: PeerId,
    pub epoch: u64,
    /// Nothing from this number on was transmitted. `None` while a session may still transmit.
    pub limit: Option<u64>,
}

/// The last message that was accepted on an incoming stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub(crate) struct StreamPosition {
    pub peer: PeerId,
    /// The lane in the peer's store.
    pub lane: LaneId,
    /// The peer's epoch when it sent the message.
    pub epoch: u64,
    pub number: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum LinkRecord<'b> {
    Met {
        peer: PeerId,
        name: &'b str,
        seen: SeenIdentity,
    },
    /// The peer has made this many commits in the epoch in which it was last met.
    Seen {
        peer: PeerId,
        commits: u64,
    },
    Accepted(StreamPosition),
    /// The peer has closed a stream, so its position is forgotten.
    Closed {
        peer: PeerId,
        lane: LaneId,
    },
    /// An outgoing lane has a new custody.
    Bound {
        lane: LaneId,
        custody: Custody,
    },
    /// An outgoing queue was deleted.
    Unbound {
        queue: QueueId,
    },
    Forgotten {
        peer: PeerId,
    },
    Delivered {
        lane: LaneId,
        delivered: Delivered,
    },
    Standing {
        peer: PeerId,
        standing: Standing,
    },
}

impl LogRecord for LinkRecord<'_> {
    const SECTION: u8 = section::LINK;

    fn is_plausible(&self) -> bool {
        match self {
            Self::Met { peer, .. } => peer.0 <= SERIAL_MAX,
            Self::Accepted(stream) => stream.lane.0 != u32::MAX && stream.peer.0 <= SERIAL_MAX,
            Self::Delivered { delivered, .. } => delivered.is_plausible(),
            Self::Standing { standing, .. } => standing.cleared <= standing.lost.messages,
            _ => true,
        }
    }
}

/// What an operator has decided about a peer.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PeerPolicy {
    pub is_paused: bool,
    /// The peer is remembered only for its streams' positions, so nothing is doubled if it returns.
    pub is_removed: bool,
    /// Takes the place of the node's quota for each peer.
    pub quota: Option<Quota>,
    /// Takes the place of the node's cap for each peer, in bytes a second.
    pub bandwidth: Option<u32>,
    /// Takes the place of the node's limit on silence. [`PeerRecord::Silence`] stores this.
    #[serde(skip)]
    pub silence_ms: Option<u64>,
}

/// What a peer said waits there for this node.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct ReportedBacklog {
    /// Without `bytes`, this is counted down as messages come, since a device tells only when asked.
    pub messages: u64,
    pub bytes: Option<u64>,
    pub oldest_ms: Option<u64>,
    /// The peer has paused this node.
    pub is_held: bool,
    /// The running time at which the report came.
    pub at: u64,
}

/// When a peer was last heard, and what it said.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct LastSeen {
    /// When the peer was last heard, or if it has never been met, first waited for in this mount.
    pub heard_at: Option<u64>,
    /// The peer has a session, so the logged time falls behind.
    pub is_in_session: bool,
    /// The peer calls this node, and not just in passing.
    pub calls: bool,
    /// The silence that the timers of the last session explain.
    pub usual_silence_ms: Option<u64>,
    pub backlog: ReportedBacklog,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum PeerRecord<'b> {
    Set {
        peer: PeerId,
        name: &'b str,
        policy: PeerPolicy,
    },
    /// Follows each `Set` of a policy that has a limit on silence.
    Silence {
        peer: PeerId,
        silence_ms: u64,
    },
    Heard {
        peer: PeerId,
        last_seen: LastSeen,
    },
}

impl LogRecord for PeerRecord<'_> {
    const SECTION: u8 = section::PEER;

    fn is_plausible(&self) -> bool {
        // The size of each frame is divided by the cap.
        !matches!(self, Self::Set { policy, .. } if policy.bandwidth == Some(0))
    }
}
