//! What the database's thread does between jobs: it keeps retention's clock, deletes what is too
//! old, and gives unused room back to a disk that is short.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use postroad_formats::format_time;
use postroad_sql::{Database, DatabaseError, Expired, RetentionClock};

use super::room::{self, Room};
use super::worker::Settings;
use super::{feed, span};

/// A round comes ten times in each period of retention, and at least this often.
const ROUND_PAUSE_MAX: Duration = Duration::from_secs(600);
/// The pause between rounds of expiry while the database is full, when each sample that expires makes room for another.
const FULL_PAUSE: Duration = Duration::from_secs(5);
const STEP_ROWS: usize = 1 << 14;
/// A long round says this often what it has deleted.
const LOG_PAUSE: Duration = Duration::from_secs(10);

/// The system's time of day, in nanoseconds.
pub(super) fn wall() -> i64 {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// The time before which retention keeps nothing, when its clock reads `now`.
pub(super) fn cutoff(now: i64, retention: Duration) -> i64 {
    now.saturating_sub(retention.as_nanos().try_into().unwrap_or(i64::MAX))
}

pub(super) struct Upkeep {
    /// When the next step is, once there are to be any.
    pub due: Option<Instant>,
    /// How far retention's clock is behind the system's.
    pub lag: Duration,
    retention: Option<Duration>,
    /// Retention or compaction is on, and so the ballast is worth spending.
    frees_room: bool,
    sinks: Vec<String>,
    file: Option<PathBuf>,
    clock: RetentionClock,
    clock_read_at: Instant,
    awaits_samples: bool,
    /// What has been deleted and not logged, and when the last such line was.
    unlogged: Expired,
    logged_at: Option<Instant>,
    /// Why the database last refused to delete samples, which has been logged.
    refusal: Option<String>,
}

impl Upkeep {
    pub fn new(database: &mut dyn Database, settings: &Settings) -> Result<Self, DatabaseError> {
        let clock = RetentionClock::open(database, &settings.name, wall())?;
        Ok(Self {
            due: None,
            lag: Duration::ZERO,
            retention: settings.retention,
            frees_room: settings.frees_room(),
            sinks: settings.sinks.clone(),
            file: settings.location.file().map(PathBuf::from),
            awaits_samples: !clock.has_started(),
            clock,
            clock_read_at: Instant::now(),
            unlogged: Expired::default(),
            logged_at: None,
            refusal: None,
        })
    }

    /// The room on the database's disk, if the database is a file.
    pub fn room(&self, database: &mut dyn Database) -> Result<Option<Room>, DatabaseError> {
        let Some(file) = &self.file else { return Ok(None) };
        Ok(Room::for_file(file, database.usage()?))
    }

    /// Takes new settings. If the retention is new, the next step comes at once.
    pub fn configure(&mut self, settings: &Settings) {
        let retention = settings.retention;
        self.frees_room = settings.frees_room();
        self.sinks.clone_from(&settings.sinks);
        if retention != self.retention && self.due.is_some() {
            self.due = Some(Instant::now());
        }
        self.retention = retention;
    }

    /// Starts retention's clock at a database's first samples.
    pub fn note_samples(&mut self) {
        if std::mem::take(&mut self.awaits_samples) {
            self.due = Some(Instant::now());
        }
    }

    /// Stages the clock's new reading, and returns that.
    pub fn read_clock(
        &mut self,
        database: &mut dyn Database,
    ) -> Result<Option<i64>, DatabaseError> {
        let now = Instant::now();
        let wall = wall();
        let elapsed = now - std::mem::replace(&mut self.clock_read_at, now);
        let time = self.clock.advance(database, wall, elapsed)?;
        self.lag = Duration::from_nanos(time.map_or(0, |time| wall.abs_diff(time)));
        Ok(time)
    }

    /// Does one bounded step, and commits it with all that was staged.
    pub fn step(&mut self, database: &mut dyn Database) -> Result<(), DatabaseError> {
        if self.frees_room
            && let Some(file) = &self.file
        {
            room::drop_ballast_if_full(file);
        }
        let room = self.room(database)?;
        // With nothing to delete, a write that fails would only keep the database from being read.
        if self.retention.is_none() && room.is_some_and(|room| !room.can_write()) {
            self.due = Some(Instant::now() + ROUND_PAUSE_MAX);
            return Ok(());
        }
        let cutoff = self
            .read_clock(database)?
            .zip(self.retention)
            .map(|(now, retention)| cutoff(now, retention));
        // A transaction that has added samples keeps its journals in memory, and a deletion's is large.
        database.commit()?;
        let rows_max = room.map_or(usize::MAX, |room| room.deletions_max());
        let expired = match cutoff {
            Some(cutoff) => {
                let arrival_max = feed::arrival_fed(database, &self.sinks)?;
                database.expire(cutoff, arrival_max, rows_max.min(STEP_ROWS))?
            }
            None => Expired::default(),
        };
        database.commit()?;
        if let Some(cause) = expired.refusal.filter(|cause| self.refusal.as_ref() != Some(cause)) {
            tracing::warn!("the database will not delete some old samples, which stay: {cause}");
            self.refusal = Some(cause);
        }
        let mut has_more = expired.has_more;
        self.unlogged.add(expired.samples, expired.range);
        if !has_more || self.logged_at.is_none_or(|at| at.elapsed() >= LOG_PAUSE) {
            self.log_deletions();
        }

        let room = self.room(database)?;
        if let Some(room) = room.filter(|room| room.is_short() || !room.can_resume()) {
            has_more |= database.shrink(room.free_bytes)?;
        }
        if !has_more
            && self.clock.has_started()
            && let Some(file) = &self.file
        {
            room::keep_ballast(file);
        }
        let is_full = room.is_some_and(|room| !room.can_resume());
        let pause = match self.retention {
            _ if has_more => Duration::ZERO,
            Some(retention) if is_full => (retention / 10).min(FULL_PAUSE),
            Some(retention) => (retention / 10).min(ROUND_PAUSE_MAX),
            None => ROUND_PAUSE_MAX,
        };
        self.due = Some(Instant::now() + pause);
        Ok(())
    }

    fn log_deletions(&mut self) {
        let Expired { samples, range, .. } = std::mem::take(&mut self.unlogged);
        if let Some(range) = range {
            let times = match samples {
                1 => format!("sample, of {}", format_time(*range.start())),
                _ => format!("samples, from {}", span(&range)),
            };
            tracing::info!("retention deleted {samples} {times}");
            self.logged_at = Some(Instant::now());
        }
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.log_deletions();
    }
}
