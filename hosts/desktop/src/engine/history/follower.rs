//! Keeping the database's thread fed with what the store has committed.
//!
//! The thread starts when there is first something for it. If the database fails, the thread ends,
//! and after a pause another begins from the last position that was durable there. Meanwhile the
//! store holds the samples, and forwarding goes on. If the database is full, or has failed and the
//! store is short of room, the node is told that it is stalled.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use postroad_client::ErrorKind;
use postroad_client::wire::Question;
use postroad_core::history::{Entry, Extent, ForwardStatus, Position, Stall};
use postroad_core::{Error, Node, NodeName};
use postroad_sql::{Note, Owned, Run, Usage};
use tokio::time::Instant;

use super::answers::{self, Asked};
use super::open_gaps::GapCount;
use super::room::Room;
use super::worker::{Gauges, Job, Messages, Report, Settings, Worker};
use super::{no_database, notices, span};
use crate::Config;
use crate::engine::Wakeups;
use crate::engine::fault::Fault;

const REOPEN_PAUSE: Duration = Duration::from_secs(1);
/// How soon to try again when the store had no room for samples that are being sent again.
const REFILL_PAUSE: Duration = Duration::from_millis(250);
/// One job holds no more than this, unless it is one message.
const JOB_BYTES_MAX: usize = 32 * 1024;
const JOB_MESSAGES_MAX: usize = 256;
/// This much may wait for a stalled database, so that a short stall costs it nothing.
const WAITING_BYTES_MAX: u64 = 8 << 20;
const FULL: &str = "the database of history is full: the rest of its disk is kept for messages and \
    forwarding; make room there, or shorten HISTORY_RETENTION";

/// Whose question an answer is to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::engine) struct Ticket {
    pub token: usize,
    pub number: u64,
}

type Answers = Vec<(Ticket, Result<Vec<u8>, Fault>)>;

/// A page of a refill. Only the last has anything `filled`.
pub(super) struct RefillPage {
    pub destination: NodeName,
    pub runs: Vec<Run>,
    pub filled: Vec<Note>,
}

#[derive(Default)]
enum Refilling {
    #[default]
    Idle,
    /// The next page is to be asked for, which tells the thread that the last is committed.
    Wanted,
    Asked,
    /// The store has had no room for the rest of it.
    Held(Box<RefillPage>, Instant),
}

/// A thread is given nothing until its database's position has been compared with the store's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Opening,
    Opened(Position),
    Following,
    /// The thread only answers questions and sends ranges again.
    Full,
}

pub(in crate::engine) struct Follower {
    /// `None` if there is no database.
    settings: Option<Settings>,
    worker: Option<Worker>,
    phase: Phase,
    /// Why there is no thread, and when to start one.
    failure: Option<String>,
    start_at: Option<Instant>,
    /// All before this has been given to the thread, or with no database searched for requests.
    fed: Position,
    /// Questions, and how far `fed` must have got for each.
    waiting: VecDeque<(Ticket, Position, Asked)>,
    unanswered: Vec<Ticket>,
    /// The answers that needed no database.
    answered: Answers,
    tickets: u64,
    refilling: Refilling,
    gauges: Gauges,
    gaps: Vec<GapCount>,
    /// The node's folder.
    dir: PathBuf,
    /// The database has failed, and the store cannot go on keeping all samples for it.
    is_crowded: bool,
    /// How much may wait for a stalled database, on this disk and with this store.
    waiting_bytes_max: u64,
    /// The store's version at the mount, until that has been compared with the database's.
    mount_version: Option<u64>,
}

pub(super) fn statuses(node: &mut Node) -> Result<Vec<ForwardStatus>, Error> {
    node.retry(|node| {
        let names: Vec<_> = node.history_destinations().cloned().collect();
        names.iter().map(|name| node.history_status(name)).collect()
    })
}

impl Follower {
    pub fn new(node: &mut Node, config: &Config, wakeups: Arc<Wakeups>) -> Self {
        node.stopped_history_destinations()
            .for_each(|it| tracing::warn!("{}", notices::stopped(&it)));
        let room = Room::in_folder(&config.dir, Usage::default());
        let room_bytes = room.map_or(u64::MAX, |room| room.reserve_bytes).min(node.space().1);
        config.database_file().iter().for_each(|path| drop(super::copy::clear(path)));
        let settings = config.database().map(|location| Settings {
            location,
            name: node.name().to_string(),
            #[cfg(feature = "postgres")]
            store: node.guid().to_string(),
            destinations: node.history_destinations().map(NodeName::to_string).collect(),
            retention: config.history.retention,
            group: config.history.group,
            wakeups,
        });
        // One that exists may have requests to answer, or samples to expire. One that has gone must
        // learn what it has missed before new samples are queued among that. Readers may need one
        // before it has any samples.
        let is_due = |it: &&Settings| {
            it.location.file().is_none_or(Path::exists)
                || node.history_followed() != Position::default()
                || it.group.is_some()
        };
        Self {
            start_at: settings.as_ref().filter(is_due).map(|_| Instant::now()),
            settings,
            worker: None,
            phase: Phase::Opening,
            answered: Vec::new(),
            failure: None,
            fed: node.history_followed(),
            waiting: VecDeque::new(),
            unanswered: Vec::new(),
            tickets: 0,
            refilling: Refilling::Idle,
            gauges: Gauges::default(),
            gaps: Vec::new(),
            dir: config.dir.clone(),
            is_crowded: false,
            waiting_bytes_max: WAITING_BYTES_MAX.min(room_bytes / 8),
            mount_version: Some(node.history_version()),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Refilling::Held(_, until) = self.refilling { Some(until) } else { self.start_at }
    }

    /// Why the database cannot be used, and how many rows it has in `rejected`.
    pub fn troubles(&self) -> (Option<String>, u64) {
        let full = (self.phase == Phase::Full).then(|| FULL.to_owned());
        (self.failure.clone().or(full), self.gauges.rejected)
    }

    pub(super) fn gauges(&self) -> Gauges {
        self.gauges
    }

    pub(super) fn open_gaps(&self) -> &[GapCount] {
        &self.gaps
    }

    fn stall(&self) -> Option<Stall> {
        let (error, waiting_bytes_max) = match self.phase {
            Phase::Full => (Error::DatabaseFull, self.waiting_bytes_max),
            _ if !self.is_crowded => return None,
            Phase::Opening => (Error::DatabaseDown, self.waiting_bytes_max),
            // The thread is being told what the database has missed, so it must miss no more.
            Phase::Opened(_) | Phase::Following => (Error::DatabaseDown, u64::MAX),
        };
        Some(Stall { error, waiting_bytes_max })
    }

    /// Takes a question in JSON, and returns the number that its answer will have.
    pub fn ask(&mut self, node: &mut Node, token: usize, json: &[u8]) -> Result<u64, Fault> {
        let question: Question = serde_json::from_slice(json).map_err(|error| {
            Fault::invalid(format!("the node does not know this question: {error}"))
        })?;
        if self.settings.is_none() && !matches!(question, Question::Gaps) {
            return Err(no_database());
        }
        let is_first = match &question {
            Question::Export { resume, .. } => resume.is_none(),
            Question::Points { after } => after.0.is_empty(),
            Question::Chart { resume, .. } => resume.is_none(),
            Question::Gaps | Question::Search { .. } => true,
        };
        // These are taken first, so that a gap which is reported meanwhile is not missed.
        let mut untold = Vec::new();
        if matches!(question, Question::Gaps) {
            untold = answers::untold_gaps(&statuses(node)?, node);
            if self.phase == Phase::Full {
                untold.extend(kept_gaps(node)?);
            }
        }
        let end = if is_first { node.history_end() } else { Position::default() };
        self.tickets += 1;
        let ticket = Ticket { token, number: self.tickets };
        if self.settings.is_some() {
            self.waiting.push_back((ticket, end, Asked { question, untold }));
            self.unanswered.push(ticket);
        } else {
            self.answered.push((ticket, Ok(answers::gaps(kept_gaps(node)?, &untold))));
        }
        Ok(ticket.number)
    }

    /// Stages what the thread has reported, and returns its answers.
    pub fn hear(&mut self, node: &mut Node, now: Instant) -> Result<Answers, Error> {
        let mut answers = std::mem::take(&mut self.answered);
        while let Some(report) = self.worker.as_mut().and_then(Worker::next_report) {
            match report {
                Report::Opened(position, version) => {
                    if self.phase == Phase::Full {
                        tracing::info!("the database of history has room again");
                    }
                    self.phase = Phase::Opened(position);
                    self.fed = node.history_followed();
                    self.compare_versions(node, version)?;
                }
                Report::Full => {
                    tracing::error!("{FULL}");
                    self.phase = Phase::Full;
                    self.failure = None;
                    self.is_crowded = false;
                    self.fed = node.history_followed();
                }
                Report::Committed { position, has_requests, gauges, letters } => {
                    letters.iter().try_for_each(|letter| letter.post(node))?;
                    // One that opens and then fails at the same sample each time does not work.
                    let has_moved = position.is_some_and(|it| it != node.history_followed());
                    let is_behind = !node.history_followed().has_reached(&node.history_end());
                    if self.failure.take_if(|_| has_moved || !is_behind).is_some() {
                        tracing::info!("the database of history works again");
                        self.is_crowded = false;
                    }
                    self.gauges = gauges;
                    follow(node, position)?;
                    if has_requests && matches!(self.refilling, Refilling::Idle) {
                        self.refilling = Refilling::Wanted;
                    }
                }
                Report::Gaps(gaps) => self.gaps = gaps,
                Report::Answer(ticket, answer) => {
                    self.unanswered.retain(|it| *it != ticket);
                    answers.push((ticket, answer));
                }
                Report::Refill(page) => {
                    self.refilling =
                        page.map_or(Refilling::Idle, |it| Refilling::Held(it.into(), now))
                }
                Report::Failed(cause) => answers.extend(self.fail(node, cause, now)),
            }
        }
        node.stall_history(self.stall());
        if let Refilling::Held(page, until) = &mut self.refilling
            && *until <= now
        {
            match stage_refill(node, page) {
                Ok(()) => self.refilling = Refilling::Wanted,
                Err(Error::Storage) => return Err(Error::Storage),
                Err(error @ (Error::TooLarge | Error::Invalid(_) | Error::Malformed(_))) => {
                    tracing::error!("cannot send history again to {}: {error}", page.destination);
                    self.refilling = Refilling::Idle;
                    self.worker.iter_mut().for_each(Worker::abandon_refill);
                }
                Err(_) => *until = now + REFILL_PAUSE,
            }
        }
        Ok(answers)
    }

    /// A database that is ahead of the store has outlived a store that was wiped or restored. The
    /// writes of this store are later, whatever their versions.
    fn compare_versions(&mut self, node: &mut Node, version: u64) -> Result<(), Error> {
        let Some(own) = self.mount_version.take().filter(|own| *own < version) else {
            return Ok(());
        };
        self.worker.iter_mut().for_each(|worker| worker.give(Job::Reset(own)));
        match node.retry(|node| node.raise_history_version(version)) {
            Err(Error::Storage) => Err(Error::Storage),
            // The next mount finds the database ahead again.
            _ => Ok(()),
        }
    }

    /// Whether samples that wait for the database are taking room that messages will soon need.
    fn is_short_of_room(&self, node: &mut Node) -> bool {
        let (used, most) = node.space();
        let room = Room::in_folder(&self.dir, Usage::default());
        node.history_waiting_bytes() > self.waiting_bytes_max
            && (used >= most / 4 * 3 || room.is_some_and(|room| room.is_short()))
    }

    fn fail(&mut self, node: &mut Node, cause: String, now: Instant) -> Answers {
        if self.failure.as_ref() != Some(&cause) {
            tracing::error!("{cause}; samples wait in the store until it works again");
        }
        if !self.is_crowded && (self.phase == Phase::Full || self.is_short_of_room(node)) {
            tracing::error!("the store has no room for more samples to wait for the database");
            self.is_crowded = true;
        }
        self.phase = Phase::Opening;
        let fault = Fault::Refused(ErrorKind::Other, cause.clone());
        (self.worker, self.failure, self.start_at) = (None, Some(cause), Some(now + REOPEN_PAUSE));
        (self.fed, self.refilling) = (node.history_followed(), Refilling::Idle);
        self.waiting.clear();
        self.unanswered.drain(..).map(|ticket| (ticket, Err(fault.clone()))).collect()
    }

    /// Gives the thread as much as it has room for. Nothing may be staged.
    pub fn feed(&mut self, node: &mut Node, now: Instant) -> Result<(), Error> {
        let Some(settings) = &self.settings else {
            return log_requests(node, &mut self.fed, "HISTORY_DATABASE is off");
        };
        let is_full = self.phase == Phase::Full;
        if is_full {
            log_requests(node, &mut self.fed, "the request waits until the database has room")?;
        }
        let is_behind = !self.fed.has_reached(&node.history_end());
        let is_needed = is_behind || !self.waiting.is_empty();
        if self.worker.is_none() && self.start_at.map_or(is_needed, |at| at <= now) {
            (self.worker, self.start_at) = (Some(Worker::start(settings.clone())), None);
            self.phase = Phase::Opening;
        }
        let Some(worker) = &mut self.worker else { return Ok(()) };
        if let Phase::Opened(reached) = self.phase {
            let mut holes = Vec::new();
            match node.history_missed(reached, &mut |it| holes.push(it.from..=it.to)) {
                Ok(has_missed) => {
                    worker.give(Job::Resume(self.fed, has_missed.then_some(holes)));
                    self.phase = Phase::Following;
                }
                Err(Error::Storage) => return Err(Error::Storage),
                // What is staged is committed in the next turn.
                Err(_) => {}
            }
        }
        while matches!(self.phase, Phase::Following | Phase::Full) && worker.has_room() {
            let ready =
                self.waiting.iter().position(|(_, end, _)| is_full || self.fed.has_reached(end));
            if let Some((ticket, _, asked)) = ready.and_then(|at| self.waiting.remove(at)) {
                worker.give(Job::Ask(ticket, asked));
            } else if matches!(self.refilling, Refilling::Wanted) {
                self.refilling = Refilling::Asked;
                worker.give(Job::Refill);
            } else if is_behind
                && !is_full
                && let Some(messages) = read_some(node, &mut self.fed)?
            {
                worker.give(Job::Follow(messages, self.fed));
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Lets the thread finish what it has been given, and stages how far that is.
    pub fn stop(&mut self, node: &mut Node) -> Result<(), Error> {
        self.worker.iter_mut().for_each(Worker::finish);
        self.hear(node, Instant::now()).map(drop)
    }
}

/// The gaps that a node whose database is absent or full has told of, and still has the notes of.
fn kept_gaps(node: &mut Node) -> Result<Vec<Note>, Error> {
    node.commit()?;
    let (mut position, mut notes) = (node.history_followed(), Vec::new());
    node.history_notes(&mut position, &mut |entry| notes.extend(Note::of(&entry)))?;
    Ok(notes)
}

/// Says of each request from `position` on why it cannot be met.
fn log_requests(node: &mut Node, position: &mut Position, cause: &str) -> Result<(), Error> {
    let log = &mut |entry: Entry| {
        if let Entry::Request { destination, extent, .. } = entry {
            let range = span(&(extent.from..=extent.to));
            tracing::warn!("cannot send {range} again to {destination}: {cause}");
        }
    };
    match node.history_notes(position, log) {
        Err(Error::Storage) => Err(Error::Storage),
        _ => Ok(()),
    }
}

fn follow(node: &mut Node, position: Option<Position>) -> Result<(), Error> {
    match position.map(|position| node.retry(|node| node.follow_history(position))) {
        Some(Err(Error::Storage)) => Err(Error::Storage),
        // The next report says more, and until then the store only keeps what it need not.
        _ => Ok(()),
    }
}

/// The next few messages, or `None` if `position` did not move.
fn read_some(node: &mut Node, position: &mut Position) -> Result<Option<Messages>, Error> {
    let (start, mut messages, mut bytes) = (*position, Vec::new(), 0);
    while bytes < JOB_BYTES_MAX && messages.len() < JOB_MESSAGES_MAX {
        let delivery = match node.next_history(position) {
            Ok(Some(delivery)) => delivery,
            Err(Error::Storage) => return Err(Error::Storage),
            Ok(None) | Err(_) => break,
        };
        let mut body = vec![0; delivery.body_bytes() as usize];
        bytes += node.read_body(&delivery, 0, &mut body)?;
        messages.push((node.properties(&delivery)?.origin.to_owned(), body));
    }
    Ok((*position != start).then_some(messages))
}

/// Stages a page, and takes out of it what has been staged.
fn stage_refill(node: &mut Node, page: &mut RefillPage) -> Result<(), Error> {
    let to = &page.destination;
    while let Some(Run { source, version, samples }) = page.runs.last_mut() {
        let source: NodeName =
            source.parse().map_err(|_| Error::Invalid(postroad_core::Argument::Name))?;
        let (all, mut staged): (Vec<_>, _) = (samples.iter().map(Owned::sample).collect(), 0);
        while staged < all.len() {
            match node.retry(|node| node.refill_history(to, (&source, *version), &all[staged..])) {
                Ok(count) => staged += count,
                Err(error) => {
                    samples.drain(..staged);
                    return Err(error);
                }
            }
        }
        page.runs.pop();
    }
    while let Some(Note { range, version, .. }) = page.filled.last() {
        let range = Extent::between(*range.start(), *range.end());
        node.retry(|node| node.end_refill(to, range, *version))?;
        page.filled.pop();
    }
    Ok(())
}
