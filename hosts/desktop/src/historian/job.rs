//! What the follower and the worker say to each other.

use std::time::Duration;

use postroad_core::history::Position;
use postroad_sql::{Range, Usage};

use super::open_gaps::GapCount;
use super::queries::Query;
use super::refill::RefillPage;
use super::rejected::RejectedSamples;
use super::worker::Settings;
use crate::admin::Reply;

/// A message of history from the store.
pub(super) struct StoredMessage {
    pub sender: String,
    pub body: Vec<u8>,
}

/// Matches a reply with its query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct QueryId(pub u64);

pub(super) enum Job {
    /// Go on from this position, with new holes if the database has missed anything. This is the
    /// first job after [`Report::Opened`].
    Resume(Position, Option<Vec<Range>>),
    /// The database has had higher versions from this node than this one, which its store has now.
    Reset(u64),
    /// Apply these messages, which end at this position.
    Follow(Vec<StoredMessage>, Position),
    Query(QueryId, Query),
    /// The last page of a refill is committed, and the next is wanted.
    Refill,
    /// The refill cannot be sent, so its gap stays open.
    AbandonRefill,
    /// The settings may have changed.
    Configure(Box<Settings>),
}

/// The database as of a commit.
#[derive(Clone, Copy, Default)]
pub(super) struct Gauges {
    /// How many of this node's rows are in the table `rejected`.
    pub rejected: u64,
    pub usage: Usage,
    /// Whether the database keeps any deletion.
    pub has_deletions: bool,
    /// How far retention's clock is behind the system's.
    pub lag: Duration,
}

pub(super) enum Report {
    /// The database is open, or has room again. The fields are how far it says that it has got, and
    /// the highest version that it has had from this node.
    Opened(Position, u64),
    /// The database has no room, and ignores messages until it is given [`Job::Resume`].
    Full,
    Committed {
        position: Option<Position>,
        has_requests: bool,
        gauges: Gauges,
        /// Rejected samples must be staged before the position is.
        rejected: Vec<RejectedSamples>,
    },
    Gaps(Vec<GapCount>),
    Reply(QueryId, Reply),
    /// The next page of a refill, or `None` if no request is left.
    Refill(Option<RefillPage>),
    /// The worker has ended, for this reason.
    Failed(String),
}
