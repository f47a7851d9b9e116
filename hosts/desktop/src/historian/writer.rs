//! Doing the worker's jobs, in order. A transaction ends when there are no more, or when it is large.

use std::time::{Duration, Instant};

use postroad_core::history::{Batch, Entry, Position};
use postroad_sql::{Database, DatabaseError, Deletion, Note, Rejection};
use postroad_std::system_random;

use super::compaction::Compaction;
use super::job::{Gauges, Job, Report, StoredMessage};
use super::open_gaps::OpenGaps;
use super::queries::Query;
use super::refill::RefillReader;
use super::room::Room;
use super::upkeep::Upkeep;
use super::worker::{Reporter, Settings};
use super::{FeedRequest, feed, queries, rejected, span};
use crate::admin::Reply;

/// A transaction ends after this many samples, so that the store can let go of them.
const COMMIT_SAMPLES: usize = 1 << 18;
/// The most samples in one commit on a disk that is near its reserve, where the log must stay small.
const TIGHT_COMMIT_SAMPLES: usize = 1 << 14;
/// The disk's room is measured before each job, and again after this many samples.
const MEASURE_SAMPLES: usize = 1024;
/// A transaction stays open this long for more to come, since each commit is a sync here and one in
/// the store.
const LINGER: Duration = Duration::from_millis(20);
/// A full database looks this often for room.
const ROOM_PAUSE: Duration = Duration::from_secs(1);

/// The most samples that a deletion removes in one transaction.
const DELETED_ROWS: usize = 1 << 15;
/// The cause with which every release keeps a message whose kind it does not know.
const NEWER_VERSION: &str = "newer version";

/// Whether the database takes messages.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intake {
    /// The writer waits for [`Job::Resume`].
    Closed,
    Open,
    /// The database has no room, and the writer looks again at this time.
    Full(Instant),
}

/// What has been staged since the last commit.
struct Staged {
    position: Option<Position>,
    samples: usize,
    commit_at: Instant,
}

impl Staged {
    fn new(linger: Duration) -> Self {
        Self { position: None, samples: 0, commit_at: Instant::now() + linger }
    }
}

pub(super) struct Writer<'w> {
    database: &'w mut dyn Database,
    batch: Batch<'w>,
    settings: Settings,
    reporter: &'w Reporter,
    intake: Intake,
    staged: Option<Staged>,
    /// The room on the database's disk when it was last measured, if the database is a file.
    room: Option<Room>,
    upkeep: Upkeep,
    compaction: Compaction,
    /// What sinks have refused since the last commit.
    refused: Vec<Rejection>,
    has_deletions: bool,
    open_gaps: OpenGaps,
    refill: RefillReader,
}

impl<'w> Writer<'w> {
    pub fn open(
        database: &'w mut dyn Database,
        batch: Batch<'w>,
        settings: &Settings,
        reporter: &'w Reporter,
    ) -> Result<Self, DatabaseError> {
        let mut writer = Self {
            upkeep: Upkeep::new(database, settings)?,
            compaction: Compaction::new(settings.compact_after),
            refused: Vec::new(),
            has_deletions: !database.deletions()?.is_empty(),
            database,
            batch,
            settings: settings.clone(),
            reporter,
            intake: Intake::Closed,
            staged: None,
            room: None,
            open_gaps: OpenGaps::new(),
            refill: RefillReader::default(),
        };
        writer.report_opened()?;
        Ok(writer)
    }

    pub fn close(mut self) -> Result<(), DatabaseError> {
        self.commit()?;
        self.upkeep.read_clock(self.database)?;
        self.database.commit()
    }

    /// How long the writer may wait for a job before it needs a step without one.
    pub fn idle_time(&self) -> Duration {
        let look_at = if let Intake::Full(at) = self.intake { Some(at) } else { None };
        let commit_at = self.staged.as_ref().map(|staged| staged.commit_at);
        let deadlines =
            [commit_at, look_at, self.upkeep.due, self.compaction.due, self.open_gaps.due];
        deadlines.into_iter().flatten().min().map_or(Duration::MAX, |at| at - Instant::now())
    }

    /// Has the next step without a job commit, even if nothing is staged.
    pub fn commit_soon(&mut self) {
        self.staged.get_or_insert_with(|| Staged::new(Duration::ZERO));
    }

    /// Does a job, if there is one, and then whatever is due.
    pub fn step(&mut self, job: Option<Job>) -> Result<(), DatabaseError> {
        let is_idle = job.is_none();
        if let Some(job) = job {
            self.do_job(job)?;
        }
        // The job may have stopped short, whatever room upkeep now makes.
        let has_run_out = self.has_run_out();
        let now = Instant::now();
        if self.upkeep.due.is_some_and(|at| at <= now) {
            self.upkeep.step(self.database)?;
            self.room = self.upkeep.room(self.database)?;
            self.stage();
            self.open_gaps.note_change();
        }
        if self.compaction.due.is_some_and(|at| at <= now) {
            self.commit()?;
            let room = self.upkeep.room(self.database)?;
            self.compaction.step(self.database, room)?;
        }
        if self.open_gaps.due.is_some_and(|at| at <= now) {
            self.reporter.report(Report::Gaps(self.open_gaps.count(self.database)?));
        }
        if has_run_out || self.has_run_out() {
            self.commit()?;
            self.reporter.report(Report::Full);
            self.intake = Intake::Full(now + ROOM_PAUSE);
            self.upkeep.due = Some(now);
        } else if matches!(self.intake, Intake::Full(look_at) if look_at <= now) {
            self.intake = Intake::Full(now + ROOM_PAUSE);
            if self.upkeep.room(self.database)?.is_none_or(|room| room.can_resume()) {
                self.intake = Intake::Closed;
                self.report_opened()?;
            }
        }
        let is_tight = self.room.is_some_and(|room| room.is_tight());
        let samples_max = if is_tight { TIGHT_COMMIT_SAMPLES } else { COMMIT_SAMPLES };
        if let Some(staged) = &self.staged
            && (staged.samples >= samples_max
                || self.database.rejections().is_some()
                || is_idle && staged.commit_at <= now)
        {
            self.commit()?;
        }
        Ok(())
    }

    fn has_run_out(&self) -> bool {
        self.intake == Intake::Open && self.room.is_some_and(|room| room.is_full())
    }

    /// Notes that the open transaction has something in it.
    fn stage(&mut self) -> &mut Staged {
        self.staged.get_or_insert_with(|| Staged::new(LINGER))
    }

    fn report_opened(&mut self) -> Result<(), DatabaseError> {
        let versions = self.database.versions()?;
        let own = versions.into_iter().find(|(source, _)| *source == self.settings.name);
        let version = own.map_or(0, |(_, version)| version);
        self.reporter.report(Report::Opened(self.database.position()?, version));
        Ok(())
    }

    fn do_job(&mut self, job: Job) -> Result<(), DatabaseError> {
        match job {
            Job::Resume(position, missed) => {
                if let Some(ranges) = missed {
                    tracing::warn!(
                        "{} lacks history that this node had while the database was full, \
                         unusable, another or off; gaps in that cannot be filled from here",
                        self.settings.location
                    );
                    self.database.miss(&self.settings.name, &ranges)?;
                }
                self.stage().position = Some(position);
                self.upkeep.due = Some(Instant::now());
                self.compaction.due = self.settings.location.file().map(|_| Instant::now());
                self.read_again()?;
                self.intake = Intake::Open;
                // The last measurement may be from when the database was full.
                self.room = None;
            }
            Job::Reset(version) => {
                self.database.add_reset(&self.settings.name, system_random(), version)?;
                self.stage();
            }
            Job::Follow(messages, position) if self.intake == Intake::Open => {
                self.follow(&messages, position)?;
            }
            Job::Follow(..) => {}
            Job::Query(id, query) => {
                let reply = self.answer(query)?;
                self.reporter.report(Report::Reply(id, reply));
            }
            Job::Refill => {
                self.commit()?;
                let page = self.refill.next_page(self.database, &self.settings)?;
                self.reporter.report(Report::Refill(page));
                self.open_gaps.note_change();
            }
            Job::Configure(settings) => {
                self.upkeep.configure(&settings);
                self.compaction.configure(settings.compact_after);
                self.settings = *settings;
            }
            Job::AbandonRefill => {
                self.refill = RefillReader::Idle;
                self.database.answer_request(&[])?;
                self.stage();
            }
        }
        Ok(())
    }

    fn answer(&mut self, query: Query) -> Result<Reply, DatabaseError> {
        // A cursor must not run ahead of what a crash would leave.
        self.commit()?;
        match query {
            Query::Client { request, untold_gaps } => {
                queries::answer(self.database, request, &untold_gaps)
            }
            Query::Feed(FeedRequest { sink, done, rejections }) => {
                // What has been refused is kept before the bookmark passes it.
                if !rejections.is_empty() {
                    self.refused = rejections;
                    self.commit_soon();
                    self.commit()?;
                }
                if let Some(done) = done {
                    feed::advance(self.database, &sink, &done)?;
                    self.database.commit()?;
                }
                feed::next_page(self.database, &sink).map(Ok)
            }
        }
    }

    /// Applies the messages that an earlier release kept since it did not know their kind.
    fn read_again(&mut self) -> Result<(), DatabaseError> {
        for (sender, body) in self.database.rejected_for(NEWER_VERSION)? {
            self.batch.clear();
            if Entry::read(&body, &sender, &mut self.batch).is_ok() {
                let message = StoredMessage { sender, body };
                self.apply(&message)?;
                self.database.forget_rejected(&message.sender, &message.body)?;
            }
        }
        Ok(())
    }

    /// Applies messages for as long as there is room. The position moves only if there is for all.
    fn follow(
        &mut self,
        messages: &[StoredMessage],
        position: Position,
    ) -> Result<(), DatabaseError> {
        let mut measure_at = self.stage().samples;
        for message in messages {
            if self.stage().samples >= measure_at {
                measure_at = self.stage().samples + MEASURE_SAMPLES;
                self.room = self.upkeep.room(self.database)?;
            }
            if self.has_run_out() {
                return Ok(());
            }
            self.apply(message)?;
            self.stage().samples += 1 + self.batch.len();
        }
        self.stage().position = Some(position);
        Ok(())
    }

    fn apply(
        &mut self,
        StoredMessage { sender, body }: &StoredMessage,
    ) -> Result<(), DatabaseError> {
        self.batch.clear();
        match Entry::read(body, sender, &mut self.batch) {
            Ok(Entry::Delete { source, pattern, extent, version, .. }) => {
                let [source, pattern] = [source, pattern].map(str::to_owned);
                let deletion =
                    Deletion { source, pattern, range: extent.from..=extent.to, version };
                let rows_max =
                    self.room.map_or(DELETED_ROWS, |room| room.deletions_max().min(DELETED_ROWS));
                let samples = deletion.carry_out(self.database, rows_max)?;
                self.has_deletions = true;
                for sink in &self.settings.sinks {
                    tracing::warn!(
                        "the sink to {sink} keeps any deleted samples that it has been given"
                    );
                }
                let Deletion { source, pattern, range, .. } = deletion;
                tracing::info!(
                    "deleted the samples of {source} that match {pattern:?}, from {}: {samples}",
                    span(&range)
                );
            }
            Ok(entry) => {
                self.database.apply(&entry, &self.batch)?;
                if Note::of(&entry).is_some() {
                    self.open_gaps.note_change();
                }
            }
            Err(error) => {
                tracing::error!("keeping a message of history from {sender} that cannot be read");
                let is_newer = error == postroad_core::Error::NewerVersion;
                let cause = if is_newer { NEWER_VERSION } else { "malformed" };
                self.database.reject(sender, body, cause)?;
            }
        }
        if !self.batch.is_empty() {
            self.upkeep.note_samples();
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<(), DatabaseError> {
        let Some(Staged { position, .. }) = self.staged.take() else { return Ok(()) };
        let database = &mut *self.database;
        if let Some(position) = position {
            database.reach(position)?;
        }
        database.commit()?;
        let rejected = rejected::collect(database, std::mem::take(&mut self.refused))?;
        let has_requests = database.next_request()?.is_some();
        let gauges = Gauges {
            rejected: database.rejected()?,
            usage: database.usage()?,
            has_deletions: self.has_deletions,
            lag: self.upkeep.lag,
        };
        self.reporter.report(Report::Committed { position, has_requests, gauges, rejected });
        Ok(())
    }
}
