//! The historian: the database of history, which follows the store on a thread of its own.
//!
//! [`Follower`] makes the decisions, and has no thread or database. [`Worker`] has those, and does
//! the [`Job`]s that it is given. [`Historian`] passes jobs one way and reports the other.

mod aggregates;
mod compaction;
mod copy;
pub(crate) mod deleting;
mod export;
mod feed;
mod follower;
pub(crate) mod forwarding;
mod job;
mod open_gaps;
mod queries;
mod readers;
mod refill;
mod rejected;
mod room;
mod saved;
mod suggestion;
mod transfer;
mod upkeep;
mod warnings;
mod worker;
mod writer;

pub(crate) use copy::DatabaseCopy;
pub(crate) use feed::FeedRequest;
pub(crate) use readers::prepare_readers;
pub(crate) use room::{drop_ballast_if_full, room_to_leave};
pub use transfer::copy_history;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use postroad_broker::{RequestError, SessionId};
use postroad_core::history::Position;
use postroad_core::{Error, Node, NodeName};
use postroad_formats::format_time;
use postroad_protocol::{HistoryRequest, NodeStatus, Tally};
use postroad_sql::Usage;

use crate::Config;
use crate::admin::{AdminReply, Reply};
use crate::reactor::Wakeups;
use follower::Follower;
use job::Job;
use room::Room;
use worker::{Settings, Worker};

fn no_database() -> RequestError {
    RequestError::invalid("this node keeps no history of its own: its HISTORY_DATABASE is off")
}

/// A range of times, for the log.
fn span(range: &postroad_sql::Range) -> String {
    format!("{} to {}", format_time(*range.start()), format_time(*range.end()))
}

pub(crate) struct Historian {
    /// `None` if there is no database.
    settings: Option<Settings>,
    follower: Follower,
    worker: Option<Worker>,
    /// The node's folder.
    dir: PathBuf,
}

impl Historian {
    pub fn new(node: &mut Node, config: &Config, wakeups: Arc<Wakeups>) -> Result<Self, Error> {
        saved::load_queues(node, &config.dir)?;
        for destination in node.stopped_history_destinations() {
            tracing::warn!("{}", warnings::stopped(&destination));
        }
        if let Some(file) = config.database_file() {
            copy::clear(&file);
        }
        let settings = config.database().map(|location| Settings {
            location,
            name: node.name().to_string(),
            #[cfg(feature = "postgres")]
            store: node.guid().to_string(),
            destinations: node.history_destinations().map(NodeName::to_string).collect(),
            retention: config.history.retention,
            compact_after: config.history.compact_after,
            sinks: config.sinks(),
            group: config.history.group,
            wakeups,
        });
        // A database that exists may have requests to answer, or samples to expire. One that has gone
        // must learn what it has missed before new samples are queued among that. Readers may need a
        // database before it has any samples.
        let opens_at_once = settings.as_ref().is_some_and(|settings| {
            settings.location.file().is_none_or(|file| file.exists())
                || node.history_followed() != Position::default()
                || settings.group.is_some()
        });
        let room = Room::in_folder(&config.dir, Usage::default());
        let reserve_bytes = room.map_or(u64::MAX, |room| room.reserve_bytes);
        let opens_at = if opens_at_once { Some(Instant::now()) } else { None };
        let follower = Follower::new(node, reserve_bytes, opens_at);
        Ok(Self { settings, follower, worker: None, dir: config.dir.clone() })
    }

    /// Takes the settings that may change while the node runs.
    pub fn configure(&mut self, node: &Node, config: &Config) {
        let Some(settings) = &mut self.settings else { return };
        settings.destinations = node.history_destinations().map(NodeName::to_string).collect();
        settings.retention = config.history.retention;
        settings.compact_after = config.history.compact_after;
        settings.sinks = config.sinks();
        if let Some(worker) = &mut self.worker {
            worker.give(Job::Configure(Box::new(settings.clone())));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.follower.deadline()
    }

    /// Takes a client's request, and returns its reply unless that comes later.
    pub fn ask(
        &mut self,
        node: &mut Node,
        session: SessionId,
        request: HistoryRequest,
    ) -> Result<Option<AdminReply>, RequestError> {
        if self.settings.is_some() {
            self.follower.ask(node, session, request)?;
            return Ok(None);
        }
        match request {
            HistoryRequest::Gaps => {
                let untold = queries::untold_gaps(node)?;
                Ok(Some(queries::gaps(queries::kept_gaps(node)?, &untold)))
            }
            // The node can still have its destinations delete its own samples.
            HistoryRequest::Tally { selection, .. } if deleting::may_be_own(node, &selection) => {
                let versions = vec![(node.name().to_string(), 0)];
                Ok(Some(AdminReply::Tally(Tally { versions, ..Tally::default() })))
            }
            _ => Err(no_database()),
        }
    }

    /// Takes a sink's request, whose reply comes later.
    pub fn feed_sink(
        &mut self,
        session: SessionId,
        request: FeedRequest,
    ) -> Result<(), RequestError> {
        self.settings.as_ref().ok_or_else(no_database)?;
        self.follower.enqueue(session, Position::default(), queries::Query::Feed(request));
        Ok(())
    }

    /// Notes that the node has just been given a deletion.
    pub fn note_deletion(&mut self, node: &mut Node) {
        self.follower.refill_after = node.history_end();
    }

    pub fn forget(&mut self, session: SessionId) {
        self.follower.forget(session);
    }

    /// Stages what the worker has reported, and returns the replies for clients.
    pub fn take_reports(
        &mut self,
        node: &mut Node,
        now: Instant,
    ) -> Result<Vec<(SessionId, Reply)>, Error> {
        let is_disk_short =
            || Room::in_folder(&self.dir, Usage::default()).is_some_and(|room| room.is_short());
        while let Some(report) = self.worker.as_mut().and_then(Worker::next_report) {
            self.follower.take_report(node, report, now, is_disk_short)?;
            if !self.follower.has_worker() {
                self.worker = None;
            }
        }
        self.follower.stage_due(node, now)?;
        Ok(self.follower.take_replies())
    }

    /// Gives the worker as much as it has room for, and starts one if need be. Nothing may be staged.
    pub fn feed(&mut self, node: &mut Node, now: Instant) -> Result<(), Error> {
        self.follower.log_unmet_requests(node, self.settings.is_some())?;
        let Some(settings) = &self.settings else { return Ok(()) };
        if self.follower.take_start(node, now) {
            self.worker = Some(Worker::start(settings.clone()));
        }
        if let Some(worker) = &mut self.worker {
            while let Some(job) = self.follower.next_job(node, worker.has_room())? {
                worker.give(job);
            }
        }
        Ok(())
    }

    /// Adds the state of the database, and history's warnings.
    pub fn describe(&self, node: &Node, status: &mut NodeStatus) {
        warnings::describe(node, &self.follower, self.settings.as_ref(), status);
    }

    /// How many gaps the database knows to be open in what a source forwards.
    pub fn open_gaps_from(&self, source: &str) -> u64 {
        let from_source = self.follower.open_gaps.iter().filter(|count| count.source == source);
        from_source.map(|count| count.gaps).sum()
    }

    /// Saves the queues that are in memory, lets the worker finish, and stages how far it has got.
    pub fn stop(&mut self, node: &mut Node) -> Result<(), Error> {
        saved::save_queues(node, &self.dir)?;
        if let Some(worker) = &mut self.worker {
            worker.finish();
        }
        self.take_reports(node, Instant::now()).map(drop)
    }
}
