//! How a node describes itself. A field that is added here appears in `status --json`, over HTTP
//! and in the OpenAPI document.

use postroad_core::{Account, Caution, Concern, PeerStatus, Quota};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keyword::keywords;
use crate::schema::{LedgerSchema, QuotaSchema};
use crate::topics::TopicsInfo;
use crate::{DirectoryInfo, LossInfo, QueueInfo, SiteInfo};

keywords! {
    /// Whether messages can cross to a peer.
    PeerState {
        /// The peer has a session.
        Up = "up",
        /// The peer has no session.
        Down = "down",
        /// The peer has a session, and waiting messages are not moving.
        Stalled = "stalled",
        /// Messages are held back from the peer.
        Paused = "paused",
    }
}

keywords! {
    /// Why a peer fails the health check.
    PeerConcern {
        /// The peer has been silent for longer than expected.
        Silent = "silent",
        /// The peer is connected, and waiting messages are not moving.
        Stalled = "stalled",
        /// A message to or from the peer has waited too long.
        Late = "late",
    }
}

keywords! {
    /// Why a peer passes the health check only with a warning.
    PeerCaution {
        /// This node has paused the peer.
        Paused = "paused",
        /// The peer is not connected, and is not yet overdue.
        Away = "away",
        /// The peer has paused this node.
        PausedThere = "paused there",
        /// Messages to or from the peer are being refused.
        Troubled = "troubled",
    }
}

/// Another node, as this one sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Peer")]
#[non_exhaustive]
pub struct PeerInfo {
    /// The peer's name.
    pub name: String,
    /// Where the peer is dialled, if it is: the address in use, or else the one last tried.
    pub address: Option<String>,
    /// Each address at which the peer is dialled, in the order that they are tried.
    pub addresses: Vec<PeerAddress>,
    /// The key by which the peer was admitted to its present session, if it needed one.
    pub key: Option<String>,
    /// Whether messages can cross.
    pub state: PeerState,
    /// Whether the peer has a link now. If not, what it reported may be out of date.
    pub connected: bool,
    /// How many messages wait here for the peer, or for nodes beyond it.
    pub backlog: u64,
    /// The size of the backlog's bodies.
    pub backlog_bytes: u64,
    /// The most that may wait for the peer.
    #[schemars(with = "QuotaSchema")]
    pub quota: Quota,
    /// The most bytes of messages that the peer is sent each second.
    pub bandwidth: Option<u32>,
    /// How long the oldest message of the backlog has been here.
    pub oldest_ms: Option<u64>,
    /// How long ago a message last crossed, if one has since the node started.
    pub since_progress_ms: Option<u64>,
    /// What is wrong now, or went wrong in the last minute and is not known to have been put right.
    pub last_error: Option<String>,
    /// How long ago the last error happened.
    pub last_error_ms: Option<u64>,
    /// Set if the peer's store was found wiped or restored since this node started.
    pub reset: Option<String>,
    /// How many messages the peer lacks since a restore, and is yet to be sent again.
    pub replaying: u64,
    /// What the peer lacks for good of this node's messages, until that is cleared.
    pub lost: Option<LossInfo>,
    /// What this node lacks for good of the peer's messages, until that is cleared.
    pub missed: Option<LossInfo>,
    /// How many messages waited at the peer for this node, when it last said.
    pub reported_backlog: Option<u64>,
    /// The size of the reported backlog's bodies, if the peer said.
    pub reported_bytes: Option<u64>,
    /// How old the oldest message of the reported backlog is by now, if the peer said.
    pub reported_oldest_ms: Option<u64>,
    /// How long ago the peer was last heard from, if it ever was.
    pub silent_ms: Option<u64>,
    /// How long the peer may be silent, if it is expected to call at all.
    pub silence_max_ms: Option<u64>,
    /// How many messages the peer has taken since the node started.
    pub sent: u64,
    /// How many messages the peer has given since the node started.
    pub received: u64,
    /// Why the peer fails the health check, if it does.
    pub concern: Option<PeerConcern>,
    /// Why the peer passes the health check only with a warning, if it does.
    pub caution: Option<PeerCaution>,
}

/// One address at which a peer is dialled.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PeerAddress {
    /// The address.
    pub address: String,
    /// Whether the peer's present session is at this address.
    pub in_use: bool,
    /// Why the address failed when it was last tried, unless it is in use.
    pub last_error: Option<String>,
    /// How long ago the address failed.
    pub last_error_ms: Option<u64>,
}

impl PeerInfo {
    /// Describes a peer from what the core knows. The caller adds the addresses and `key`.
    #[doc(hidden)]
    pub fn from_status(status: &PeerStatus) -> Self {
        Self {
            name: status.name.to_string(),
            address: None,
            addresses: Vec::new(),
            key: None,
            state: match status.state {
                postroad_core::PeerState::Up => PeerState::Up,
                postroad_core::PeerState::Down => PeerState::Down,
                postroad_core::PeerState::Stalled => PeerState::Stalled,
                postroad_core::PeerState::Paused => PeerState::Paused,
                _ => PeerState::Unknown,
            },
            connected: status.is_connected,
            backlog: status.messages,
            backlog_bytes: status.body_bytes,
            quota: status.quota,
            bandwidth: status.bandwidth,
            oldest_ms: status.oldest_ms,
            since_progress_ms: status.since_progress_ms,
            last_error: status.trouble.map(|error| error.to_string()),
            last_error_ms: status.since_trouble_ms,
            reset: status.reset.map(|reset| reset.to_string()),
            replaying: status.replaying,
            lost: status.lost.map(|loss| LossInfo::new(loss, true)),
            missed: status.missed.map(|loss| LossInfo::new(loss, !status.is_uncounted)),
            reported_backlog: status.reported.map(|backlog| backlog.messages),
            reported_bytes: status.reported.and_then(|backlog| backlog.bytes),
            reported_oldest_ms: status.reported.and_then(|backlog| backlog.oldest_ms),
            silent_ms: status.silent_ms,
            silence_max_ms: status.silence_max_ms,
            sent: status.sent,
            received: status.received,
            concern: status.concern.map(|concern| match concern {
                Concern::Silent => PeerConcern::Silent,
                Concern::Stalled => PeerConcern::Stalled,
                Concern::Late => PeerConcern::Late,
                _ => PeerConcern::Unknown,
            }),
            caution: status.caution.map(|caution| match caution {
                Caution::Paused => PeerCaution::Paused,
                Caution::Away => PeerCaution::Away,
                Caution::PausedThere => PeerCaution::PausedThere,
                Caution::Troubled => PeerCaution::Troubled,
                _ => PeerCaution::Unknown,
            }),
        }
    }
}

keywords! {
    /// The part of a node that a problem is about.
    ProblemKind {
        /// A peer.
        Peer = "peer",
        /// A site that reports to the node.
        Site = "site",
        /// A queue.
        Queue = "queue",
        /// The forwarding of history to a destination.
        Forwarding = "forwarding",
        /// Open gaps in history.
        Gaps = "gaps",
        /// A bridge.
        Bridge = "bridge",
        /// The database of history.
        Database = "database",
        /// The store or its disk.
        Store = "store",
        /// The directory.
        Directory = "directory",
        /// Writes of line protocol.
        Writes = "writes",
        /// A restore of this node or of a peer.
        Restore = "restore",
        /// The node's settings.
        Settings = "settings",
        /// Topics, or the sessions that subscribe to them.
        Topics = "topics",
    }
}

/// A reason why a node fails the health check, or a warning, which does not fail it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Problem {
    /// The part of the node that the problem is about.
    pub kind: ProblemKind,
    /// The name of that part, if there can be several.
    pub name: String,
    /// What is wrong, in a sentence that names the part.
    pub message: String,
}

impl Problem {
    /// Makes a problem from its three fields.
    pub fn new(kind: ProblemKind, name: &str, message: impl Into<String>) -> Self {
        Self { kind, name: name.to_owned(), message: message.into() }
    }
}

keywords! {
    /// Whether history is reaching a destination.
    ForwardState {
        /// Samples are crossing.
        Flowing = "flowing",
        /// The link is down, paused or refusing.
        Waiting = "waiting",
        /// Samples are being dropped.
        Dropping = "dropping",
        /// Nothing more can be queued.
        Blocked = "blocked",
    }
}

keywords! {
    /// Where the messages for a destination wait.
    ForwardStorage {
        /// In the store.
        Durable = "durable",
        /// In RAM.
        Memory = "memory",
    }
}

/// A node that this one forwards history to.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Forwarding")]
#[non_exhaustive]
pub struct ForwardInfo {
    /// The destination's name.
    pub destination: String,
    /// Whether history is reaching the destination.
    pub state: ForwardState,
    /// Where the messages wait.
    pub storage: ForwardStorage,
    /// The longest that a sample is pending, unless only full messages are sent.
    pub interval_ms: Option<u64>,
    /// How many samples are not yet in a message.
    pub pending: u64,
    /// How many messages are queued.
    pub messages: u64,
    /// The size of the queued messages.
    pub bytes: u64,
    /// How long the oldest message has been queued.
    pub oldest_ms: Option<u64>,
    /// How many samples have been dropped that the destination has not yet been told of.
    pub dropped: u64,
    /// Why nothing more can be queued just now.
    pub blocked: Option<String>,
}

keywords! {
    /// Which way a bridge carries messages.
    BridgeDirection {
        /// Out of the node's queue.
        Out = "out",
        /// Into the node's queue.
        In = "in",
    }
}

/// A bridge between a queue and another system, such as a NATS JetStream stream.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Bridge")]
#[non_exhaustive]
pub struct BridgeInfo {
    /// The bridge's two ends, as the log names it.
    pub name: String,
    /// Which way the bridge carries messages.
    pub direction: BridgeDirection,
    /// The queue's address.
    pub queue: String,
    /// The other system's servers, without any password.
    pub url: String,
    /// The subject in the other system.
    pub subject: String,
    /// How many messages have crossed since the node started.
    pub carried: u64,
    /// How many of the other system's messages the node could never take, and has passed over.
    pub skipped: u64,
    /// Why no message can cross just now.
    pub error: Option<String>,
}

/// What has gone wrong with writes of line protocol since the node started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Writes")]
#[non_exhaustive]
pub struct WritesInfo {
    /// Requests that were refused whole, and that a writer such as Telegraf does not send again.
    pub refused_requests: u64,
    /// Lines that were refused. The other lines of their requests were kept.
    pub refused_lines: u64,
    /// Lines that were kept with a name shortened, a text split or bytes escaped.
    pub altered_lines: u64,
    /// Samples that were kept with a time outside the years 1980 to 2099.
    pub implausible_samples: u64,
    /// The latest of each kind, in words.
    pub latest: Vec<String>,
}

keywords! {
    /// A node's health in one word.
    Verdict {
        /// The node has no problems and no warnings.
        Green = "green",
        /// The node has warnings.
        Amber = "amber",
        /// The node has problems.
        Red = "red",
    }
}

keywords! {
    /// Something that a user may be allowed to do.
    Ability {
        /// See the whole status.
        Monitor = "monitor",
        /// Read history.
        ReadHistory = "history:read",
        /// Manage the node.
        Administer = "admin",
        /// Send any dead letter again.
        Resend = "resend",
    }
}

/// A node as it is now.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Status")]
#[non_exhaustive]
pub struct NodeStatus {
    /// The node's name.
    pub name: String,
    /// The identity of the node's store.
    pub guid: String,
    /// The bytes of the node's `p` files.
    pub store_bytes: u64,
    /// The most that the `p` files may come to.
    pub store_bytes_max: u64,
    /// The room taken by delivered messages that are kept for replay.
    pub replay_bytes: u64,
    /// How long ago the earliest delivery was that the node could replay, if there is one.
    pub replay_reach_ms: Option<u64>,
    /// The number of the store's incarnation, which is 0 until a restore and grows with each.
    pub incarnation: u64,
    /// Whether a restored copy has taken this node's place, so that it delivers nothing.
    pub superseded: bool,
    /// The largest body that the node accepts.
    pub message_bytes_max: u64,
    /// The most that the local and outgoing queues may hold together.
    #[schemars(with = "QuotaSchema")]
    pub quota: Quota,
    /// What became of all that the local and outgoing queues have ever held.
    #[schemars(with = "LedgerSchema")]
    pub ledger: Account,
    /// How many transactions are open.
    pub transactions: u64,
    /// How many notices the node has had no room for.
    pub notices_dropped: u64,
    /// How far back every idempotency key is remembered, once any is forgotten.
    pub key_reach_ms: Option<u64>,
    /// The bucket whose points have plain names, once one has been written to.
    pub main_bucket: Option<String>,
    /// What has gone wrong with writes of line protocol.
    pub writes: WritesInfo,
    /// The node's queues, with the outgoing ones and the journals.
    pub queues: Vec<QueueInfo>,
    /// The node's peers.
    pub peers: Vec<PeerInfo>,
    /// The nodes that report to this one, with those behind relays.
    pub sites: Vec<SiteInfo>,
    /// Where the node forwards history.
    pub forwarding: Vec<ForwardInfo>,
    /// What is wrong with the database of history, if anything.
    pub database_error: Option<String>,
    /// How many of the node's rows are in the database's table `rejected`.
    pub database_rejected: u64,
    /// The node's bridges.
    pub bridges: Vec<BridgeInfo>,
    /// The node's part in the directory, if it has one.
    pub directory: Option<DirectoryInfo>,
    /// The latest damage that the node has found in its store since it started.
    pub damage: Vec<String>,
    /// Whether the node has no problems, even those that the user may not see.
    pub healthy: bool,
    /// The node's health, counting the problems and warnings that the user may not see.
    pub verdict: Verdict,
    /// What the user may do. Without `monitor` the status lacks the peers, sites, forwarding, bridges,
    /// damage, problems and warnings.
    pub allowed: Vec<Ability>,
    /// Why data is not getting through.
    pub problems: Vec<Problem>,
    /// What needs attention, though it does not fail the health check.
    pub warnings: Vec<Problem>,
    /// The size of the database of history with its write-ahead log, if that is a file.
    pub database_bytes: Option<u64>,
    /// The time before which `HISTORY_RETENTION` keeps no samples, in milliseconds since 1970.
    pub retained_from_ms: Option<i64>,
    /// The size of the disk that the node's folder is on.
    pub disk_bytes: Option<u64>,
    /// How much of that disk is free.
    pub disk_bytes_free: Option<u64>,
    /// Where the node serves HTTP.
    pub http: Option<String>,
    /// Where the node serves STOMP.
    pub stomp: Option<String>,
    /// Where MQTT is served, if it is.
    pub mqtt: Option<String>,
    /// The node's topics, unless it is too old to have any or the user may not see them.
    pub topics: Option<TopicsInfo>,
    /// The node's version of Postroad.
    pub version: String,
    /// If the node is a device, all that it says of itself. Most other fields are then empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<SiteInfo>,
}

impl NodeStatus {
    /// Works out what a node of an earlier release does not report.
    #[doc(hidden)]
    pub fn completed(mut self) -> Self {
        if self.verdict == Verdict::Unknown {
            self.verdict = if self.healthy { Verdict::Green } else { Verdict::Red };
            for peer in &mut self.peers {
                peer.connected = matches!(peer.state, PeerState::Up | PeerState::Stalled);
            }
        }
        for queue in &mut self.queues {
            queue.public = queue.guid.is_some();
        }
        self
    }
}
