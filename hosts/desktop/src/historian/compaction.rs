//! When the database moves samples into blocks, and gives back the room that they took.

use std::time::{Duration, Instant};

use postroad_sql::{Database, DatabaseError};

use super::room::Room;
use super::upkeep::{cutoff, wall};

/// A round comes eight times in each `HISTORY_COMPACT_AFTER`, within these bounds. Each round rewrites
/// the last block of every point.
const ROUND_PAUSE_MIN: Duration = Duration::from_millis(250);
const ROUND_PAUSE_MAX: Duration = Duration::from_secs(6 * 3600);
/// How often to look whether a round is due, since the time of day may be stepped.
const LOOK_PAUSE_MAX: Duration = Duration::from_secs(600);
const STEP_ROWS: usize = 1 << 15;

pub(super) struct Compaction {
    /// When the next step is, once there are to be any.
    pub due: Option<Instant>,
    after: Option<Duration>,
    is_shrinking: bool,
}

impl Compaction {
    pub fn new(after: Option<Duration>) -> Self {
        Self { due: None, after, is_shrinking: false }
    }

    /// Takes the setting. If it is new, the next step comes at once.
    pub fn configure(&mut self, after: Option<Duration>) {
        if std::mem::replace(&mut self.after, after) != after {
            self.due = self.due.map(|_| Instant::now());
        }
    }

    /// Does one bounded step, and commits it with all that was staged. While compaction is off, this
    /// still notes when samples arrived, for the day that it is turned on.
    pub fn step(
        &mut self,
        database: &mut dyn Database,
        room: Option<Room>,
    ) -> Result<(), DatabaseError> {
        let round_pause = self
            .after
            .map_or(ROUND_PAUSE_MAX, |after| (after / 8).clamp(ROUND_PAUSE_MIN, ROUND_PAUSE_MAX));
        self.due = Some(Instant::now() + round_pause.min(LOOK_PAUSE_MAX));
        if room.is_some_and(|room| !room.can_write()) {
            return Ok(());
        }
        database.mark_arrivals(wall(), round_pause)?;
        // A transaction that has added samples keeps its journals in memory, and a deletion's is large.
        database.commit()?;
        let Some(after) = self.after else { return Ok(()) };
        let rows_max = room.map_or(STEP_ROWS, |room| room.deletions_max().min(STEP_ROWS));
        let compacted = database.compact(cutoff(wall(), after), rows_max)?;
        database.commit()?;
        if !compacted.has_more {
            // A little empty room is soon used again.
            let usage = database.usage()?;
            self.is_shrinking = (self.is_shrinking || usage.reusable_bytes > usage.used_bytes / 6)
                && database.shrink(room.map_or(u64::MAX, |room| room.free_bytes))?;
        }
        if compacted.has_more || self.is_shrinking {
            self.due = Some(Instant::now());
        }
        Ok(())
    }
}
