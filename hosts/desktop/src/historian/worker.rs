//! The database's thread, and the channels to it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use postroad_sql::{Database, DatabaseError, Sqlite};
use postroad_std::{BatchMemory, Group};

use super::job::{Job, Report};
use super::writer::Writer;
use super::{readers, room};
use crate::config::Location;
use crate::reactor::Wakeups;

const JOBS_MAX: usize = 8;
/// A server that has had nothing to do is asked something this often, so that its loss is noticed.
const CHECK_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(super) struct Settings {
    pub location: Location,
    /// The node's name.
    pub name: String,
    /// The GUID of the node's store.
    #[cfg(feature = "postgres")]
    pub store: String,
    pub destinations: Vec<String>,
    pub retention: Option<Duration>,
    pub compact_after: Option<Duration>,
    /// The names of the sinks' bookmarks.
    pub sinks: Vec<String>,
    pub group: Option<Group>,
    pub wakeups: Arc<Wakeups>,
}

impl Settings {
    /// Whether the database makes room by itself.
    pub fn frees_room(&self) -> bool {
        self.retention.is_some() || self.compact_after.is_some()
    }
}

/// Sends reports to the reactor.
#[derive(Clone)]
pub(super) struct Reporter {
    reports: Sender<Report>,
    wakeups: Arc<Wakeups>,
}

impl Reporter {
    pub fn report(&self, report: Report) {
        // Nobody listens once the node has stopped.
        let _ = self.reports.send(report);
        self.wakeups.wake_reactor();
    }
}

/// The reactor's handle on the thread. Dropping it waits for the thread.
pub(super) struct Worker {
    jobs: Option<Sender<Job>>,
    queued_jobs: Arc<AtomicUsize>,
    is_stopping: Arc<AtomicBool>,
    reports: Receiver<Report>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(settings: Settings) -> Self {
        let (job_sender, jobs) = mpsc::channel();
        let (report_sender, reports) = mpsc::channel();
        let reporter = Reporter { reports: report_sender, wakeups: settings.wakeups.clone() };
        let queued_jobs = Arc::<AtomicUsize>::default();
        let is_stopping = Arc::<AtomicBool>::default();
        let thread = WorkerThread {
            settings,
            jobs,
            reporter: reporter.clone(),
            queued_jobs: queued_jobs.clone(),
            is_stopping: is_stopping.clone(),
        };
        let thread = std::thread::Builder::new().name("postroad-history".into()).spawn(move || {
            if let Err(error) = thread.run() {
                let cause =
                    format!("cannot use the database {}: {error}", thread.settings.location);
                thread.reporter.report(Report::Failed(cause));
            }
        });
        if let Err(error) = &thread {
            reporter.report(Report::Failed(format!("cannot start the database: {error}")));
        }
        Self { jobs: Some(job_sender), queued_jobs, is_stopping, reports, thread: thread.ok() }
    }

    /// If the worker has no room, it starts a turn when it has.
    pub fn has_room(&self) -> bool {
        self.queued_jobs.load(Ordering::SeqCst) < JOBS_MAX
    }

    pub fn give(&mut self, job: Job) {
        self.queued_jobs.fetch_add(1, Ordering::SeqCst);
        if let Some(jobs) = &self.jobs {
            // If the thread has ended, its last report says why.
            let _ = jobs.send(job);
        }
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.try_recv().ok()
    }

    /// Waits for the thread to do the jobs that it has been given.
    pub fn finish(&mut self) {
        self.jobs = None;
        self.is_stopping.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.finish();
    }
}

struct WorkerThread {
    settings: Settings,
    jobs: Receiver<Job>,
    reporter: Reporter,
    queued_jobs: Arc<AtomicUsize>,
    #[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "SQLite never waits long"))]
    is_stopping: Arc<AtomicBool>,
}

impl WorkerThread {
    fn open_file(&self, path: &Path) -> Result<Sqlite, DatabaseError> {
        if self.settings.frees_room() {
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

    fn open(&self) -> Result<Box<dyn Database>, DatabaseError> {
        Ok(match &self.settings.location {
            Location::File(path) => Box::new(self.open_file(path)?),
            #[cfg(feature = "postgres")]
            Location::Postgres(url) => {
                let Settings { name, store, .. } = &self.settings;
                Box::new(postroad_sql::Postgres::open(url, name, store, self.is_stopping.clone())?)
            }
        })
    }

    fn run(&self) -> Result<(), DatabaseError> {
        let mut database = self.open()?;
        let mut memory = BatchMemory::default();
        let mut writer =
            Writer::open(&mut *database, memory.lend(), &self.settings, &self.reporter)?;
        let is_server = self.settings.location.file().is_none();
        loop {
            let wait = writer.idle_time();
            let must_check = is_server && wait > CHECK_PAUSE;
            match self.jobs.recv_timeout(if must_check { CHECK_PAUSE } else { wait }) {
                Ok(job) => {
                    if self.queued_jobs.fetch_sub(1, Ordering::SeqCst) >= JOBS_MAX {
                        self.settings.wakeups.wake_reactor();
                    }
                    writer.step(Some(job))?;
                }
                Err(RecvTimeoutError::Timeout) => {
                    if must_check {
                        writer.commit_soon();
                    }
                    writer.step(None)?;
                }
                Err(RecvTimeoutError::Disconnected) => return writer.close(),
            }
        }
    }
}
