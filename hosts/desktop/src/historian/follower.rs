//! Deciding what the database is given, and what its reports mean for the store.
//!
//! A worker is started when there is first something for it. If the database fails, the worker ends,
//! and after a pause another begins from the last position that was durable there. Meanwhile the
//! store holds the samples, and forwarding goes on. If the database is full, or has failed and the
//! store is short of room, the node is told that the database is stalled.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use postroad_broker::{RequestError, SessionId};
use postroad_core::history::{Entry, Position, Stall};
use postroad_core::{Error, Node};
use postroad_protocol::{ErrorKind, HistoryRequest};

use super::job::{Gauges, Job, QueryId, Report, StoredMessage};
use super::open_gaps::GapCount;
use super::queries::{self, Query};
use super::refill::RefillPage;
use super::span;
use crate::admin::Reply;

const REOPEN_PAUSE: Duration = Duration::from_secs(1);
/// How soon to try again when the store had no room for samples that are being sent again.
const REFILL_PAUSE: Duration = Duration::from_millis(250);
/// A job holds no more than this, unless it is one message.
const JOB_BYTES_MAX: usize = 32 * 1024;
const JOB_MESSAGES_MAX: usize = 256;
/// How many bytes of samples may wait for a stalled database, so that a short stall costs it nothing.
const WAITING_BYTES_MAX: u64 = 8 << 20;
const FULL: &str = "the database of history is full: the rest of its disk is kept for messages and \
    forwarding; make room there, set HISTORY_COMPACT_AFTER, or shorten HISTORY_RETENTION";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// There is no worker. One starts at this time, or without a time when it is needed.
    Closed(Option<Instant>),
    Opening,
    /// The database has reached this position, which has yet to be compared with the store's.
    Opened(Position),
    Following,
    /// The worker only answers queries and sends ranges again.
    Full,
}

enum Refilling {
    Idle,
    /// The next page is to be asked for, which tells the worker that the last is committed.
    Wanted,
    Asked,
    /// The rest of this page is to be staged at this time.
    Held(Box<RefillPage>, Instant),
}

/// A client's query that has had no reply.
struct PendingQuery {
    id: QueryId,
    session: SessionId,
    /// How far the database must have been fed, for the reply to have all that was acknowledged.
    after: Position,
    /// `None` once the worker has been given the query.
    query: Option<Query>,
}

pub(super) struct Follower {
    state: State,
    /// Why the database last failed, until it is seen to work.
    failure: Option<String>,
    /// All before this has been given to the worker, or with no database searched for requests.
    fed: Position,
    /// Jobs that go to the worker before any other, whether or not it has room.
    urgent: VecDeque<Job>,
    queries: Vec<PendingQuery>,
    queries_asked: u64,
    replies: Vec<(SessionId, Reply)>,
    refilling: Refilling,
    /// A refill waits until the database has been fed this far. It goes under the version of the latest
    /// write, so it must not be read between a write and a deletion that was made before that.
    pub refill_after: Position,
    pub gauges: Gauges,
    pub open_gaps: Vec<GapCount>,
    /// The database has failed, and the store cannot go on keeping all samples for it.
    is_store_crowded: bool,
    /// How much may wait for a stalled database, on this disk and with this store.
    waiting_bytes_max: u64,
    /// The store's version at the mount, until that has been compared with the database's.
    mount_version: Option<u64>,
}

/// Passes on a failure of the storage. For use where any other error mends itself in a later turn.
/// Leaves work on history that has failed to a later attempt, unless the storage has failed.
fn postpone(error: Error) -> Result<(), Error> {
    match error {
        Error::Storage => return Err(error),
        // Something is staged, or the node has housekeeping to do.
        Error::Busy | Error::StoreFull => {}
        error => tracing::warn!("cannot keep the database in step with the store: {error}"),
    }
    Ok(())
}

impl Follower {
    /// `reserve_bytes` is the room that is kept for messages on the node's disk.
    pub fn new(node: &mut Node, reserve_bytes: u64, start_at: Option<Instant>) -> Self {
        let (_, store_bytes_max) = node.space();
        Self {
            state: State::Closed(start_at),
            failure: None,
            fed: node.history_followed(),
            urgent: VecDeque::new(),
            queries: Vec::new(),
            queries_asked: 0,
            replies: Vec::new(),
            refilling: Refilling::Idle,
            refill_after: node.history_end(),
            gauges: Gauges::default(),
            open_gaps: Vec::new(),
            is_store_crowded: false,
            waiting_bytes_max: WAITING_BYTES_MAX.min(reserve_bytes.min(store_bytes_max) / 8),
            mount_version: Some(node.history_version()),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match (&self.refilling, self.state) {
            (Refilling::Held(_, until), _) => Some(*until),
            (_, State::Closed(start_at)) => start_at,
            _ => None,
        }
    }

    pub fn has_worker(&self) -> bool {
        !matches!(self.state, State::Closed(_))
    }

    /// Why the database cannot be used, if it cannot.
    pub fn error(&self) -> Option<String> {
        match (&self.failure, self.state) {
            (None, State::Full) => Some(FULL.to_owned()),
            (failure, _) => failure.clone(),
        }
    }

    /// Takes a client's request. Its reply comes from [`take_replies`](Self::take_replies).
    pub fn ask(
        &mut self,
        node: &mut Node,
        session: SessionId,
        request: HistoryRequest,
    ) -> Result<(), Error> {
        let is_first_page = match &request {
            HistoryRequest::Export { resume, .. } => resume.is_none(),
            HistoryRequest::Points { after: (source, _) }
            | HistoryRequest::Tally { after: (source, _), .. } => source.is_empty(),
            HistoryRequest::Chart { resume, .. } => resume.is_none(),
            HistoryRequest::Gaps
            | HistoryRequest::Search { .. }
            | HistoryRequest::Suggest { .. } => true,
        };
        // The node's gaps are taken first, so that a gap which is reported meanwhile is not missed.
        let mut untold_gaps = Vec::new();
        if matches!(request, HistoryRequest::Gaps) {
            untold_gaps = queries::untold_gaps(node)?;
            if self.state == State::Full {
                untold_gaps.extend(queries::kept_gaps(node)?);
            }
        }
        let after = if is_first_page { node.history_end() } else { Position::default() };
        self.enqueue(session, after, Query::Client { request, untold_gaps });
        Ok(())
    }

    /// Has a query answered once the database has been fed as far as `after`.
    pub fn enqueue(&mut self, session: SessionId, after: Position, query: Query) {
        self.queries_asked += 1;
        self.queries.push(PendingQuery {
            id: QueryId(self.queries_asked),
            session,
            after,
            query: Some(query),
        });
    }

    pub fn forget(&mut self, session: SessionId) {
        self.queries.retain(|pending| pending.session != session);
    }

    pub fn take_replies(&mut self) -> Vec<(SessionId, Reply)> {
        std::mem::take(&mut self.replies)
    }

    /// Stages what follows from one of the worker's reports.
    pub fn take_report(
        &mut self,
        node: &mut Node,
        report: Report,
        now: Instant,
        is_disk_short: impl FnOnce() -> bool,
    ) -> Result<(), Error> {
        match report {
            Report::Opened(position, version) => {
                if self.state == State::Full {
                    tracing::info!("the database of history has room again");
                }
                self.state = State::Opened(position);
                self.fed = node.history_followed();
                self.compare_versions(node, version)?;
            }
            Report::Full => {
                tracing::error!("{FULL}");
                self.state = State::Full;
                self.failure = None;
                self.is_store_crowded = false;
                self.fed = node.history_followed();
            }
            Report::Committed { position, has_requests, gauges, rejected } => {
                for samples in rejected {
                    samples.make_dead_letter(node)?;
                }
                self.gauges = gauges;
                self.note_commit(node, position)?;
                if has_requests && matches!(self.refilling, Refilling::Idle) {
                    self.refilling = Refilling::Wanted;
                }
            }
            Report::Gaps(gaps) => self.open_gaps = gaps,
            Report::Reply(id, reply) => {
                if let Some(pending) =
                    self.queries.extract_if(.., |pending| pending.id == id).next()
                {
                    self.replies.push((pending.session, reply));
                }
            }
            Report::Refill(Some(page)) => self.refilling = Refilling::Held(Box::new(page), now),
            Report::Refill(None) => self.refilling = Refilling::Idle,
            Report::Failed(cause) => self.note_failure(node, cause, now, is_disk_short),
        }
        Ok(())
    }

    /// A database that is ahead of the store has outlived a store that was wiped or restored. The
    /// writes of this store are later, whatever their versions.
    fn compare_versions(&mut self, node: &mut Node, version: u64) -> Result<(), Error> {
        let Some(own) = self.mount_version.take().filter(|own| *own < version) else {
            return Ok(());
        };
        self.urgent.push_back(Job::Reset(own));
        // If this fails, the next mount finds the database ahead again.
        node.retry(|node| node.raise_history_version(version)).or_else(postpone)
    }

    fn note_commit(&mut self, node: &mut Node, position: Option<Position>) -> Result<(), Error> {
        // A database that opens and then fails at the same sample each time does not work.
        let has_moved = position.is_some_and(|position| position != node.history_followed());
        let has_all = node.history_followed().has_reached(&node.history_end());
        if self.failure.is_some() && (has_moved || has_all) {
            tracing::info!("the database of history works again");
            self.failure = None;
            self.is_store_crowded = false;
        }
        let Some(position) = position else { return Ok(()) };
        // If this fails, the store only keeps what it need not, until the next report.
        node.retry(|node| node.follow_history(position)).or_else(postpone)
    }

    fn note_failure(
        &mut self,
        node: &mut Node,
        cause: String,
        now: Instant,
        is_disk_short: impl FnOnce() -> bool,
    ) {
        if self.failure.as_ref() != Some(&cause) {
            tracing::error!("{cause}; samples wait in the store until it works again");
        }
        // The samples that wait may be taking room that messages will soon need.
        let (used_bytes, bytes_max) = node.space();
        let is_short_of_room = node.history_waiting_bytes() > self.waiting_bytes_max
            && (used_bytes >= bytes_max / 4 * 3 || is_disk_short());
        if !self.is_store_crowded && (self.state == State::Full || is_short_of_room) {
            tracing::error!("the store has no room for more samples to wait for the database");
            self.is_store_crowded = true;
        }
        for pending in self.queries.drain(..) {
            self.replies
                .push((pending.session, Err(RequestError::refused(ErrorKind::Other, &cause))));
        }
        self.state = State::Closed(Some(now + REOPEN_PAUSE));
        self.failure = Some(cause);
        self.fed = node.history_followed();
        self.refilling = Refilling::Idle;
        self.urgent.clear();
    }

    fn stall(&self) -> Option<Stall> {
        let (error, waiting_bytes_max) = match self.state {
            State::Full => (Error::DatabaseFull, self.waiting_bytes_max),
            _ if !self.is_store_crowded => return None,
            State::Closed(_) | State::Opening => (Error::DatabaseDown, self.waiting_bytes_max),
            // The worker is being told what the database has missed, so it must miss no more.
            State::Opened(_) | State::Following => (Error::DatabaseDown, u64::MAX),
        };
        Some(Stall { error, waiting_bytes_max })
    }

    /// Tells the node whether the database is stalled, and stages a page of a refill if one is due.
    pub fn stage_due(&mut self, node: &mut Node, now: Instant) -> Result<(), Error> {
        node.stall_history(self.stall())?;
        let Refilling::Held(page, until) = &mut self.refilling else { return Ok(()) };
        if *until > now {
            return Ok(());
        }
        match page.stage(node) {
            Ok(()) => self.refilling = Refilling::Wanted,
            Err(Error::Storage) => return Err(Error::Storage),
            // The store has no room just now.
            Err(
                Error::Busy
                | Error::StoreFull
                | Error::QueueFull
                | Error::PeerFull
                | Error::NodeFull
                | Error::Limit(_),
            ) => *until = now + REFILL_PAUSE,
            Err(error) => {
                tracing::error!("cannot send history again to {}: {error}", page.destination);
                self.refilling = Refilling::Idle;
                self.urgent.push_back(Job::AbandonRefill);
            }
        }
        Ok(())
    }

    /// Logs each new request to send history again, if there is no database that could meet it.
    pub fn log_unmet_requests(&mut self, node: &mut Node, has_database: bool) -> Result<(), Error> {
        let cause = match self.state {
            _ if !has_database => "HISTORY_DATABASE is off",
            State::Full => "the request waits until the database has room",
            _ => return Ok(()),
        };
        let read = node.history_notes(&mut self.fed, &mut |entry| {
            if let Entry::Request { destination, extent, .. } = entry {
                let range = span(&(extent.from..=extent.to));
                tracing::warn!("cannot send {range} again to {destination}: {cause}");
            }
        });
        read.or_else(postpone)
    }

    fn is_behind(&self, node: &mut Node) -> bool {
        !self.fed.has_reached(&node.history_end())
    }

    /// Whether the caller must start a worker now.
    pub fn take_start(&mut self, node: &mut Node, now: Instant) -> bool {
        let is_due = match self.state {
            State::Closed(Some(start_at)) => start_at <= now,
            State::Closed(None) => self.is_behind(node) || !self.queries.is_empty(),
            _ => false,
        };
        if is_due {
            self.state = State::Opening;
        }
        is_due
    }

    /// The next job for the worker. Nothing may be staged.
    pub fn next_job(&mut self, node: &mut Node, has_room: bool) -> Result<Option<Job>, Error> {
        if let Some(job) = self.urgent.pop_front() {
            return Ok(Some(job));
        }
        let is_full = match self.state {
            State::Opened(reached) => return self.resume(node, reached),
            State::Following | State::Full if has_room => self.state == State::Full,
            _ => return Ok(None),
        };
        for pending in &mut self.queries {
            if (is_full || self.fed.has_reached(&pending.after))
                && let Some(query) = pending.query.take()
            {
                return Ok(Some(Job::Query(pending.id, query)));
            }
        }
        if matches!(self.refilling, Refilling::Wanted)
            && (is_full || self.fed.has_reached(&self.refill_after))
        {
            self.refilling = Refilling::Asked;
            return Ok(Some(Job::Refill));
        }
        if is_full || !self.is_behind(node) {
            return Ok(None);
        }
        self.read_messages(node)
    }

    /// Compares the position that the database has `reached` with the store's.
    fn resume(&mut self, node: &mut Node, reached: Position) -> Result<Option<Job>, Error> {
        let mut holes = Vec::new();
        match node.history_missed(reached, &mut |hole| holes.push(hole.from..=hole.to)) {
            Ok(has_missed) => {
                self.state = State::Following;
                let holes = if has_missed { Some(holes) } else { None };
                Ok(Some(Job::Resume(self.fed, holes)))
            }
            Err(error) => postpone(error).map(|()| None),
        }
    }

    fn read_messages(&mut self, node: &mut Node) -> Result<Option<Job>, Error> {
        let start = self.fed;
        let mut messages = Vec::new();
        let mut bytes = 0;
        while bytes < JOB_BYTES_MAX && messages.len() < JOB_MESSAGES_MAX {
            let delivery = match node.next_history(&mut self.fed) {
                Ok(Some(delivery)) => delivery,
                Ok(None) => break,
                Err(error) => {
                    postpone(error)?;
                    break;
                }
            };
            let mut body = vec![0; delivery.body_bytes() as usize];
            bytes += node.read_body(&delivery, 0, &mut body)?;
            let sender = node.properties(&delivery)?.origin.to_owned();
            messages.push(StoredMessage { sender, body });
        }
        Ok(if self.fed == start { None } else { Some(Job::Follow(messages, self.fed)) })
    }
}

#[cfg(test)]
mod tests {
    use postroad_core::history::{Sample, Value};
    use postroad_sim::{Database, Disk, Hardware, Machine};

    use super::*;

    const CLIENT: SessionId = SessionId(7);

    fn machine_with_a_sample() -> Machine {
        let mut machine = Machine::new("A.A", Hardware::Disk(Disk::new(1, 65_536, 16)), 1);
        machine.database = Some(Database::default());
        machine.start().unwrap();
        let sample = Sample { point: "flow", time: 1, value: Value::Integer(2), quality: 0 };
        machine.commit(|node| node.record(&[sample], &Default::default())).unwrap();
        machine
    }

    /// Starts a worker, and has it report a database that has followed nothing.
    fn open(follower: &mut Follower, node: &mut Node, now: Instant) {
        assert!(follower.take_start(node, now));
        assert!(follower.next_job(node, true).unwrap().is_none());
        follower.take_report(node, Report::Opened(Position::default(), 0), now, || false).unwrap();
        assert!(matches!(follower.next_job(node, true), Ok(Some(Job::Resume(_, None)))));
    }

    #[test]
    fn a_query_waits_behind_the_samples_that_were_acknowledged_before_it() {
        machine_with_a_sample().with(|node| {
            let mut follower = Follower::new(node, u64::MAX, None);
            follower.ask(node, CLIENT, HistoryRequest::Gaps).unwrap();
            open(&mut follower, node, Instant::now());
            assert!(follower.next_job(node, false).unwrap().is_none());
            assert!(matches!(follower.next_job(node, true), Ok(Some(Job::Follow(..)))));
            let Ok(Some(Job::Query(id, _))) = follower.next_job(node, true) else { panic!() };

            // Another client may have the same session by the time of the reply.
            follower.forget(CLIENT);
            let reply = Report::Reply(id, Ok(crate::admin::AdminReply::Gaps(Vec::new())));
            follower.take_report(node, reply, Instant::now(), || false).unwrap();
            assert!(follower.take_replies().is_empty());
        });
    }

    #[test]
    fn after_a_failure_queries_are_refused_and_the_samples_are_given_again() {
        machine_with_a_sample().with(|node| {
            let now = Instant::now();
            let mut follower = Follower::new(node, u64::MAX, None);
            open(&mut follower, node, now);
            assert!(matches!(follower.next_job(node, true), Ok(Some(Job::Follow(..)))));
            follower.ask(node, CLIENT, HistoryRequest::Gaps).unwrap();

            follower.take_report(node, Report::Failed("locked".into()), now, || false).unwrap();
            assert!(matches!(follower.take_replies()[..], [(CLIENT, Err(_))]));
            assert_eq!(follower.error().as_deref(), Some("locked"));
            assert!(!follower.take_start(node, now));
            open(&mut follower, node, now + REOPEN_PAUSE);
            assert!(matches!(follower.next_job(node, true), Ok(Some(Job::Follow(..)))));
        });
    }
}
