//! How a node describes itself.

use serde::{Deserialize, Serialize};

use crate::{Account, DirectoryInfo, Quota};

/// A queue as it is now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its name, or for an outgoing queue the address that its messages are for.
    pub name: String,
    /// `local`, `outgoing`, `journal`, or `system` for the node's own.
    pub kind: String,
    /// Its `PUBLIC=` or `PRIVATE=` address, if it is on this node.
    pub format_name: Option<String>,
    /// Its GUID, if it is public.
    pub guid: Option<String>,
    /// What it is for, in words that programs agree on.
    #[serde(rename = "type")]
    pub queue_type: String,
    /// Its description.
    pub label: String,
    /// The most that it may hold.
    pub quota: Quota,
    /// Whether messages with a time to live expire when the node restarts without a trusted clock.
    pub expire_at_restart: bool,
    /// Whether its journal keeps what is received from it.
    pub journal: bool,
    /// After this many deliveries with no acknowledgement, a message is a dead letter.
    pub deliveries_max: Option<u32>,
    /// How long a message waits after such a delivery.
    pub retry_delay_ms: u64,
    /// How many messages it holds, leased ones included.
    pub messages: u64,
    /// The size of their bodies.
    pub bytes: u64,
    /// How many are out with consumers.
    pub leased: u64,
    /// How many wait for a retry.
    pub retrying: u64,
    /// How long the oldest has been on this node.
    pub oldest_ms: Option<u64>,
    /// How far back every idempotency key for it is remembered. `None` if none has been forgotten.
    pub key_reach_ms: Option<u64>,
    /// What became of all that it has held.
    pub ledger: Account,
    /// For the dead letters: the place after the last, for [`MoveOptions::before`](crate::MoveOptions::before).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<String>,
}

/// Another node, as this one sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PeerInfo {
    /// Its name.
    pub name: String,
    /// Where it is dialled, if it is.
    pub address: Option<String>,
    /// The key by which it was admitted to its present session, if it needed one.
    pub key: Option<String>,
    /// `up`, `down`, `stalled` or `paused`.
    pub state: String,
    /// Whether it has a link now. If not, what it reported may be out of date.
    pub connected: bool,
    /// How many messages wait for it, or for nodes beyond it.
    pub backlog: u64,
    /// The size of their bodies.
    pub backlog_bytes: u64,
    /// The most that may wait.
    pub quota: Quota,
    /// The most bytes of messages that it is sent each second.
    pub bandwidth: Option<u32>,
    /// How long the oldest of them has been here.
    pub oldest_ms: Option<u64>,
    /// How long ago a message last crossed, if one has since the node started.
    pub since_progress_ms: Option<u64>,
    /// What is wrong now, or went wrong in the last minute and is not known to have been put right.
    pub last_error: Option<String>,
    /// How long ago that last happened.
    pub last_error_ms: Option<u64>,
    /// Set if its store was found wiped or restored since this node started.
    pub reset: Option<String>,
    /// How many messages waited there for this node, when it last said.
    pub reported_backlog: Option<u64>,
    /// The size of their bodies, if it said.
    pub reported_bytes: Option<u64>,
    /// How old the oldest of those is by now, likewise.
    pub reported_oldest_ms: Option<u64>,
    /// How long ago it was last heard from, if it ever was.
    pub silent_ms: Option<u64>,
    /// How long it may be silent, if it is expected to call at all.
    pub silence_max_ms: Option<u64>,
    /// How many messages it has taken since the node started.
    pub sent: u64,
    /// How many it has given.
    pub received: u64,
    /// `silent`, `stalled` or `late`, if it fails the check of health.
    pub concern: Option<String>,
    /// `paused`, `away`, `paused there` or `troubled`, if it passes that check with a warning.
    pub caution: Option<String>,
}

/// A reason why a node fails the check of health, or a warning, which does not fail it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Problem {
    /// What it concerns, such as `peer`, `queue`, `forwarding`, `bridge`, `database` or `store`.
    pub kind: String,
    /// Which one, if there can be several.
    pub name: String,
    /// What is wrong, in a sentence that names it.
    pub message: String,
}

impl Problem {
    /// Makes one from its three fields.
    pub fn new(kind: &str, name: &str, message: impl Into<String>) -> Self {
        Self { kind: kind.to_owned(), name: name.to_owned(), message: message.into() }
    }
}

/// A node that this one forwards history to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ForwardInfo {
    /// Its name.
    pub destination: String,
    /// `flowing`; `waiting`, while the link is down, paused or refusing; `dropping`; or `blocked`.
    pub state: String,
    /// `durable` or `memory`.
    pub storage: String,
    /// The longest that a sample is pending, unless only full messages are sent.
    pub interval_ms: Option<u64>,
    /// How many samples are not yet in a message.
    pub pending: u64,
    /// How many messages are queued.
    pub messages: u64,
    /// Their size.
    pub bytes: u64,
    /// How long the oldest has been queued.
    pub oldest_ms: Option<u64>,
    /// How many samples have been dropped that it has not yet been told of.
    pub dropped: u64,
    /// Why nothing more can be queued just now.
    pub blocked: Option<String>,
}

/// A bridge between a queue and a NATS JetStream stream.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BridgeInfo {
    /// Its two ends, as the log names it.
    pub name: String,
    /// `out` of the queue, or `in` to it.
    pub direction: String,
    /// The queue's address.
    pub queue: String,
    /// The servers, without any password.
    pub url: String,
    /// The subject.
    pub subject: String,
    /// How many messages have crossed since the node started.
    pub carried: u64,
    /// Why none can just now.
    pub error: Option<String>,
}

/// What has gone wrong with writes of line protocol since the node started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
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

/// A node as it is now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// The identity of its store.
    pub guid: String,
    /// The bytes of its `p` files.
    pub store_bytes: u64,
    /// The most that those may come to.
    pub store_bytes_max: u64,
    /// The largest body that it accepts.
    pub message_bytes_max: u64,
    /// The most that its local and outgoing queues may hold together.
    pub quota: Quota,
    /// What became of all that those have ever held.
    pub ledger: Account,
    /// How many transactions are open.
    pub transactions: u64,
    /// How many notices it has had no room for.
    pub notices_dropped: u64,
    /// How far back every idempotency key is remembered. `None` if none has been forgotten.
    pub key_reach_ms: Option<u64>,
    /// The bucket whose points have plain names, once one has been written to.
    pub main_bucket: Option<String>,
    /// What has gone wrong with writes of line protocol.
    pub writes: WritesInfo,
    /// Its queues, with the outgoing ones and the journals.
    pub queues: Vec<QueueInfo>,
    /// Its peers.
    pub peers: Vec<PeerInfo>,
    /// Where it forwards history.
    pub forwarding: Vec<ForwardInfo>,
    /// What is wrong with its database of history, if anything.
    pub database_error: Option<String>,
    /// How many of its rows are in that database's table `rejected`.
    pub database_rejected: u64,
    /// Its bridges.
    pub bridges: Vec<BridgeInfo>,
    /// Its part in the directory, if it has one.
    pub directory: Option<DirectoryInfo>,
    /// The latest damage that it has found in its store since it started.
    pub damage: Vec<String>,
    /// Whether it has no problems, even those that the user may not see.
    pub healthy: bool,
    /// `red` if it has problems, `amber` if it has warnings, and otherwise `green`, whether or
    /// not the user may see them.
    pub verdict: String,
    /// Which of `monitor`, `history:read`, `admin` and `resend` the user may do. Without `monitor`
    /// this lacks the peers, forwarding, bridges, damage, problems and warnings.
    pub allowed: Vec<String>,
    /// Why data is not getting through.
    pub problems: Vec<Problem>,
    /// What needs attention, though it does not fail the check of health.
    pub warnings: Vec<Problem>,
    /// The size of its database of history with its write-ahead log, if that is a file.
    pub database_bytes: Option<u64>,
    /// The time before which `HISTORY_RETENTION` keeps no samples, in milliseconds since 1970.
    pub retained_from_ms: Option<i64>,
    /// The size of the disk that its folder is on.
    pub disk_bytes: Option<u64>,
    /// How much of that is free.
    pub disk_bytes_free: Option<u64>,
    /// Where it serves HTTP.
    pub http: Option<String>,
    /// Where it serves STOMP.
    pub stomp: Option<String>,
    /// Its version of Postroad.
    pub version: String,
}

impl NodeStatus {
    /// Works out what a node of the first release does not report.
    pub(crate) fn completed(mut self) -> Self {
        if self.verdict.is_empty() {
            self.verdict = if self.healthy { "green" } else { "red" }.into();
            for peer in &mut self.peers {
                peer.connected = matches!(&*peer.state, "up" | "stalled");
            }
        }
        self
    }
}
