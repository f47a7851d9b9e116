//! The database's thread. It takes jobs in order, and commits when it has none or has done much.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use postroad_core::history::{Batch, Entry, Position};
use postroad_sql::{Database, DatabaseError, Note, Outcome, Range, Refill, Sqlite, Usage};
use postroad_std::{BatchMemory, Group, system_random};

use super::answers::{self, Asked};
use super::follower::{RefillPage, Ticket};
use super::open_gaps::{GapCount, OpenGaps};
use super::rejected::{self, Letter};
use super::room::{self, Room};
use super::upkeep::Upkeep;
use super::{readers, span};
use crate::config::Location;
use crate::engine::Wakeups;
use crate::engine::fault::Fault;

const JOBS_MAX: usize = 8;
/// A transaction ends after this many samples, so that the store can let go of them.
const COMMIT_SAMPLES: usize = 1 << 18;
/// The most samples in one commit on a disk that is near its reserve, where the log must stay small.
const TIGHT_COMMIT_SAMPLES: usize = 1 << 14;
/// The disk's room is measured before each job, and again after this many samples.
const MEASURE_SAMPLES: usize = 1024;
/// A transaction stays open this long for more to come, since each commit is a sync here and one in the store.
const LINGER: Duration = Duration::from_millis(20);
/// A full database looks this often for room.
const ROOM_PAUSE: Duration = Duration::from_secs(1);
/// A server that has had nothing to do is asked something this often, so that its loss is noticed.
const CHECK_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Settings {
    pub location: Location,
    pub name: String,
    #[cfg(feature = "postgres")]
    pub store: String,
    pub destinations: Vec<String>,
    pub retention: Option<Duration>,
    pub group: Option<Group>,
    pub wakeups: Arc<Wakeups>,
}

/// Senders and bodies.
pub(super) type Messages = Vec<(String, Vec<u8>)>;

pub(super) enum Job {
    /// The first: where it goes on from, and its new holes if it has missed anything.
    Resume(Position, Option<Vec<Range>>),
    /// The database has had higher versions from this node than this, which its store has now.
    Reset(u64),
    /// With the position after them.
    Follow(Messages, Position),
    Ask(Ticket, Asked),
    /// The last page is committed, and the next is wanted.
    Refill,
    /// It cannot be sent, so its gap stays open.
    AbandonRefill,
}

/// The database as of a commit.
#[derive(Clone, Copy, Default)]
pub(super) struct Gauges {
    /// How many of this node's rows are in the table `rejected`.
    pub rejected: u64,
    pub usage: Usage,
    /// How far retention's clock is behind the system's.
    pub lag: Duration,
}

pub(super) enum Report {
    /// The first, and again when a full database has room: how far the database says that it has
    /// got, and the highest version that it has had from this node.
    Opened(Position, u64),
    /// The database has no room, and ignores messages until it is given [`Job::Resume`].
    Full,
    Committed {
        position: Option<Position>,
        has_requests: bool,
        gauges: Gauges,
        /// To be staged before the position is.
        letters: Vec<Letter>,
    },
    Gaps(Vec<GapCount>),
    Answer(Ticket, Result<Vec<u8>, Fault>),
    /// `None` if no request is left.
    Refill(Option<RefillPage>),
    /// The thread has ended.
    Failed(String),
}

/// The engine's end. Dropping it waits for the thread.
pub(super) struct Worker {
    jobs: Option<Sender<Job>>,
    queued: Arc<AtomicUsize>,
    stopping: Arc<AtomicBool>,
    reports: Receiver<Report>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(settings: Settings) -> Self {
        let ((jobs, inbox), (outbox, reports)) = (mpsc::channel(), mpsc::channel());
        let (queued, wakeups) = (Arc::new(AtomicUsize::new(0)), settings.wakeups.clone());
        let shop = Shop { settings, inbox, outbox: outbox.clone(), queued: queued.clone() };
        let stopping = Arc::new(AtomicBool::new(false));
        let is_stopping = stopping.clone();
        let thread = std::thread::Builder::new().name("postroad-history".into()).spawn(move || {
            if let Err(error) = shop.open(is_stopping).and_then(|mut it| shop.run(&mut *it)) {
                let location = &shop.settings.location;
                shop.report(Report::Failed(format!("cannot use the database {location}: {error}")));
            }
        });
        let thread = thread.inspect_err(|error| {
            let _ = outbox.send(Report::Failed(format!("cannot start the database: {error}")));
            wakeups.wake_engine();
        });
        Self { jobs: Some(jobs), queued, stopping, reports, thread: thread.ok() }
    }

    /// If it has none, the engine is woken when it has.
    pub fn has_room(&self) -> bool {
        self.queued.load(Ordering::SeqCst) < JOBS_MAX
    }

    /// If the thread has ended, its last report says why.
    pub fn give(&mut self, job: Job) {
        self.queued.fetch_add(1, Ordering::SeqCst);
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(job);
        }
    }

    pub fn abandon_refill(&mut self) {
        self.give(Job::AbandonRefill);
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.try_recv().ok()
    }

    pub fn finish(&mut self) {
        self.jobs = None;
        self.stopping.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.finish();
    }
}

/// The thread's end.
struct Shop {
    settings: Settings,
    inbox: Receiver<Job>,
    outbox: Sender<Report>,
    queued: Arc<AtomicUsize>,
}

/// Whether the database takes messages.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intake {
    /// The worker waits for [`Job::Resume`].
    Closed,
    Open,
    /// The database has no room, and the worker looks again at this time.
    Full(Instant),
}

/// What has been staged since the last commit.
struct Staged {
    position: Option<Position>,
    samples: usize,
    commit_at: Instant,
}

impl Shop {
    fn report(&self, report: Report) {
        let _ = self.outbox.send(report);
        self.settings.wakeups.wake_engine();
    }

    fn report_opened(&self, database: &mut dyn Database) -> Result<(), DatabaseError> {
        let own = database.versions()?.into_iter().find(|it| it.0 == self.settings.name);
        self.report(Report::Opened(database.position()?, own.map_or(0, |it| it.1)));
        Ok(())
    }

    fn open_file(&self, path: &std::path::Path) -> Result<Sqlite, DatabaseError> {
        if self.settings.retention.is_some() {
            room::drop_ballast_if_full(path);
        }
        // SQLite would go by the umask, which is an embedding program's, and gives its logs this mode.
        if path.symlink_metadata().is_err() {
            postroad_std::write_private(path, &[])?;
        }
        let mut database = Sqlite::open(path)?;
        if let Some(group) = self.settings.group {
            database.keep_log()?;
            readers::admit_to_files(group, path)?;
        }
        Ok(database)
    }

    #[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
    fn open(&self, stopping: Arc<AtomicBool>) -> Result<Box<dyn Database>, DatabaseError> {
        Ok(match &self.settings.location {
            Location::File(path) => Box::new(self.open_file(path)?),
            #[cfg(feature = "postgres")]
            Location::Postgres(url) => {
                let Settings { name, store, .. } = &self.settings;
                Box::new(postroad_sql::Postgres::open(url, name, store, stopping)?)
            }
        })
    }

    fn run(&self, database: &mut dyn Database) -> Result<(), DatabaseError> {
        let upkeep = &mut Upkeep::new(database, &self.settings)?;
        self.report_opened(database)?;
        let mut memory = BatchMemory::default();
        let (mut batch, mut refill) = (memory.lend(), None);
        let fresh = |wait| Staged { position: None, samples: 0, commit_at: Instant::now() + wait };
        let mut staged: Option<Staged> = None;
        let (mut intake, mut room) = (Intake::Closed, None::<Room>);
        let mut gaps = OpenGaps::new();
        loop {
            let look_at = if let Intake::Full(at) = intake { Some(at) } else { None };
            let commit_at = staged.as_ref().map(|staged| staged.commit_at);
            let deadline = [commit_at, upkeep.due, look_at, gaps.due].into_iter().flatten().min();
            let wait = deadline.map_or(Duration::MAX, |at| at - Instant::now());
            let must_check = self.settings.location.file().is_none() && wait > CHECK_PAUSE;
            let job = match self.inbox.recv_timeout(if must_check { CHECK_PAUSE } else { wait }) {
                Ok(job) => Some(job),
                Err(RecvTimeoutError::Timeout) if must_check => {
                    staged.get_or_insert_with(|| fresh(Duration::ZERO));
                    None
                }
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => {
                    self.commit(database, upkeep, staged)?;
                    return upkeep.read_clock(database).and_then(|_| database.commit());
                }
            };
            if job.is_some() && self.queued.fetch_sub(1, Ordering::SeqCst) >= JOBS_MAX {
                self.settings.wakeups.wake_engine();
            }
            let is_idle = job.is_none();
            let mut has_run_out = false;
            match job {
                Some(Job::Resume(position, missed)) => {
                    if let Some(ranges) = missed {
                        tracing::warn!(
                            "{} lacks history that this node had while the database was full, \
                             unusable, another or off; gaps in that cannot be filled from here",
                            self.settings.location
                        );
                        database.miss(&self.settings.name, &ranges)?;
                    }
                    staged.get_or_insert_with(|| fresh(LINGER)).position = Some(position);
                    upkeep.due = Some(Instant::now());
                    intake = Intake::Open;
                }
                Some(Job::Reset(version)) => {
                    database.add_reset(&self.settings.name, system_random(), version)?;
                    staged.get_or_insert_with(|| fresh(LINGER));
                }
                Some(Job::Follow(messages, position)) if intake == Intake::Open => {
                    let staged = staged.get_or_insert_with(|| fresh(LINGER));
                    let mut measure_at = staged.samples;
                    for (sender, body) in messages {
                        if staged.samples >= measure_at {
                            measure_at = staged.samples + MEASURE_SAMPLES;
                            room = upkeep.room(database)?;
                        }
                        if room.is_some_and(|room| room.is_full()) {
                            has_run_out = true;
                            break;
                        }
                        if apply(database, &sender, &body, &mut batch)? {
                            gaps.note_change();
                        }
                        staged.samples += 1 + batch.len();
                        if !batch.is_empty() {
                            upkeep.note_samples();
                        }
                    }
                    if !has_run_out {
                        staged.position = Some(position);
                    }
                }
                Some(Job::Follow(..)) => {}
                Some(Job::Ask(ticket, asked)) => {
                    // A cursor must not run ahead of what a crash would leave.
                    self.commit(database, upkeep, staged.take())?;
                    self.report(Report::Answer(ticket, answers::answer(database, asked)?));
                }
                Some(Job::Refill) => {
                    self.commit(database, upkeep, staged.take())?;
                    self.report(Report::Refill(self.next_page(database, &mut refill)?));
                    gaps.note_change();
                }
                Some(Job::AbandonRefill) => {
                    refill = None;
                    database.answer_request(&[])?;
                    staged.get_or_insert_with(|| fresh(LINGER));
                }
                None => {}
            }
            let now = Instant::now();
            if upkeep.due.is_some_and(|at| at <= now) {
                upkeep.step(database)?;
                room = upkeep.room(database)?;
                staged.get_or_insert_with(|| fresh(LINGER));
                gaps.note_change();
            }
            if gaps.due.is_some_and(|at| at <= now) {
                self.report(Report::Gaps(gaps.count(database)?));
            }
            if has_run_out || intake == Intake::Open && room.is_some_and(|room| room.is_full()) {
                self.commit(database, upkeep, staged.take())?;
                self.report(Report::Full);
                intake = Intake::Full(now + ROOM_PAUSE);
                upkeep.due = Some(now);
            } else if look_at.is_some_and(|at| at <= now) {
                intake = Intake::Full(now + ROOM_PAUSE);
                if upkeep.room(database)?.is_none_or(|room| room.can_resume()) {
                    intake = Intake::Closed;
                    self.report_opened(database)?;
                }
            }
            let is_tight = room.is_some_and(|room| room.is_tight());
            let samples_max = if is_tight { TIGHT_COMMIT_SAMPLES } else { COMMIT_SAMPLES };
            let has_rejections = database.rejections().is_some();
            let is_due = |it: &mut Staged| {
                it.samples >= samples_max || has_rejections || is_idle && it.commit_at <= now
            };
            self.commit(database, upkeep, staged.take_if(is_due))?;
        }
    }

    fn commit(
        &self,
        database: &mut dyn Database,
        upkeep: &Upkeep,
        staged: Option<Staged>,
    ) -> Result<(), DatabaseError> {
        if let Some(Staged { position, .. }) = staged {
            position.map_or(Ok(()), |position| database.reach(position))?;
            database.commit()?;
            let letters = rejected::collect(database)?;
            let has_requests = database.next_request()?.is_some();
            let gauges = Gauges {
                rejected: database.rejected()?,
                usage: database.usage()?,
                lag: upkeep.lag,
            };
            self.report(Report::Committed { position, has_requests, gauges, letters });
        }
        Ok(())
    }

    /// `current` is the refill under way, and once its last page has been given, what it settles.
    fn next_page(
        &self,
        database: &mut dyn Database,
        current: &mut Option<(Refill, Option<Vec<Note>>)>,
    ) -> Result<Option<RefillPage>, DatabaseError> {
        if let Some((_, Some(filled))) = current.take_if(|(_, filled)| filled.is_some()) {
            database.answer_request(&filled)?;
            database.commit()?;
        }
        if current.is_none() {
            let Settings { name, destinations, .. } = &self.settings;
            *current = Refill::begin(database, name, destinations)?.map(|refill| (refill, None));
        }
        let Some((refill, filled)) = current else { return Ok(None) };
        let runs = refill.next(database)?;
        if runs.is_none() {
            let outcome = refill.finish(database)?;
            log_refill(refill, &outcome);
            *filled = Some(outcome.filled);
        }
        Ok(Some(RefillPage {
            destination: refill.destination.parse().unwrap_or_default(),
            runs: runs.unwrap_or_default(),
            filled: filled.clone().unwrap_or_default(),
        }))
    }
}

fn log_refill(Refill { destination, range, .. }: &Refill, outcome: &Outcome) {
    let (range, samples) = (span(range), outcome.samples);
    match samples {
        0 => tracing::warn!(
            "cannot send {range} again to {destination}: the database has no samples there"
        ),
        _ => tracing::info!("sending {range} again to {destination}; samples: {samples}"),
    }
    if let [first, rest @ ..] = &outcome.unfilled[..] {
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        tracing::warn!(
            "cannot fill the gap of {destination} from {}{more}: it may have samples that the \
             database lacks, or that this node no longer forwards there",
            span(first)
        );
    } else if outcome.is_partial {
        tracing::warn!(
            "the database lacks some of this node's history, so any gap that {destination} has \
             from then stays open"
        );
    }
}

/// Says whether the message told of a gap or a fill.
fn apply(
    database: &mut dyn Database,
    sender: &str,
    body: &[u8],
    batch: &mut Batch,
) -> Result<bool, DatabaseError> {
    batch.clear();
    match Entry::read(body, sender, batch) {
        Ok(entry) => database.apply(&entry, batch).map(|()| Note::of(&entry).is_some()),
        Err(error) => {
            tracing::error!("keeping a message of history from {sender} that cannot be read");
            let is_newer = error == postroad_core::Error::NewerVersion;
            database.reject(sender, body, if is_newer { "newer version" } else { "malformed" })?;
            Ok(false)
        }
    }
}
