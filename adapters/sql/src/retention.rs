//! The time of day as retention believes it.
//!
//! A clock that has leapt ahead looks like a long stop, and what retention deletes cannot be put
//! back. Retention therefore has a clock of its own, kept in the database, which follows the system's
//! at no more than twice the speed of running time.

use std::time::Duration;

use crate::{Database, DatabaseError};

/// The start of 2025, in nanoseconds. A clock that reads earlier has not been set.
const PLAUSIBLE_SINCE: i64 = 1_735_689_600_000_000_000;
/// A system clock that is no further behind than this still agrees.
const TOLERANCE: i64 = 60_000_000_000;
/// The [`trust`](ClockReading::trust) at which the clock is never set back: one day.
const TRUST_MAX: i64 = 86_400_000_000_000;

/// What a database keeps of a [`RetentionClock`]. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockReading {
    /// The time of day that has been reached.
    pub time: i64,
    /// For how much running time the system's clock may be behind before `time` is set back to it.
    /// Trust grows while the system's clock is not behind. Once it is a day, `time` is never set back.
    pub trust: i64,
    /// Whether `time` has agreed with another node's clock. Until then, that clock holds it back.
    pub is_compared: bool,
}

impl ClockReading {
    fn advance(&mut self, wall: i64, elapsed: i64) {
        if wall >= self.time.saturating_sub(TOLERANCE) {
            let limit = self.time.saturating_add(elapsed.saturating_mul(2));
            self.time = wall.clamp(self.time, limit);
            self.trust = self.trust.saturating_add(elapsed).min(TRUST_MAX);
        } else if self.trust < TRUST_MAX {
            self.trust = self.trust.saturating_sub(elapsed).max(0);
            if self.trust == 0 {
                self.time = wall;
            }
        }
    }
}

/// Retention's clock. The clock starts from the versions of the first samples, which tell what their
/// sources' clocks read, so even a first start does not depend on the system's clock alone.
#[derive(Debug)]
pub struct RetentionClock {
    own: String,
    reading: Option<ClockReading>,
}

/// The latest time of day that these versions show.
fn latest<'v>(versions: impl Iterator<Item = &'v (String, u64)>) -> Option<i64> {
    let time = |(_, version): &(String, u64)| version.cast_signed().saturating_mul(1000);
    versions.map(time).filter(|time| *time >= PLAUSIBLE_SINCE).max()
}

impl RetentionClock {
    /// Reads the clock of the node `own`, before the database is given any samples. `wall` is the
    /// system's time of day.
    pub fn open(database: &mut dyn Database, own: &str, wall: i64) -> Result<Self, DatabaseError> {
        let mut reading = database.retention_clock()?;
        if reading.is_none() && wall >= PLAUSIBLE_SINCE {
            let versions = database.versions()?;
            reading = latest(versions.iter()).map(|written| ClockReading {
                time: written.min(wall),
                trust: if written <= wall { TRUST_MAX } else { 0 },
                is_compared: versions.iter().any(|(source, _)| source != own),
            });
        }
        Ok(Self { own: own.to_owned(), reading })
    }

    /// Whether the database has had samples to start from.
    pub fn has_started(&self) -> bool {
        self.reading.is_some()
    }

    /// Takes in the running time since the last call, stages the new reading, and returns the time
    /// that retention counts back from, if there is one yet.
    pub fn advance(
        &mut self,
        database: &mut dyn Database,
        wall: i64,
        elapsed: Duration,
    ) -> Result<Option<i64>, DatabaseError> {
        if wall < PLAUSIBLE_SINCE {
            return Ok(Some(wall));
        }
        let mut limit = wall;
        if self.reading.is_none_or(|reading| !reading.is_compared) {
            let versions = database.versions()?;
            if self.reading.is_none() && !versions.is_empty() {
                let time = latest(versions.iter()).map_or(wall, |written| written.min(wall));
                self.reading = Some(ClockReading { time, trust: 0, is_compared: false });
            }
            let others = latest(versions.iter().filter(|(source, _)| *source != self.own));
            if let Some((reading, written)) = self.reading.as_mut().zip(others) {
                // Either clock may be the wrong one, so neither is set from the other.
                limit = limit.min(written);
                reading.is_compared = written.saturating_add(TRUST_MAX) >= reading.time;
            }
        }
        let Some(reading) = &mut self.reading else { return Ok(None) };
        reading.advance(wall, elapsed.as_nanos().try_into().unwrap_or(i64::MAX));
        database.set_retention_clock(*reading)?;
        Ok(Some(reading.time.min(limit)))
    }
}

#[cfg(test)]
mod tests {
    use postroad_core::history::{Sample, Value};

    use super::*;
    use crate::Sqlite;

    const HOUR: i64 = 3_600_000_000_000;
    const YEAR: i64 = 8760 * HOUR;
    const NOW: i64 = PLAUSIBLE_SINCE + 3 * YEAR;

    fn written_at(database: &mut Sqlite, source: &str, time: i64) {
        let mut memory = postroad_std::BatchMemory::default();
        let mut batch = memory.lend();
        batch.push(&Sample { point: "p", time: 1, value: Value::Integer(1), quality: 0 }).unwrap();
        database.add_samples(source, (time / 1000) as u64, None, &batch).unwrap();
    }

    /// Starts a node, and returns what it believes after so many hours, when the clock reads `wall`.
    fn run(database: &mut Sqlite, wall: i64, hours: u64) -> i64 {
        let mut clock = RetentionClock::open(database, "A.A", wall).unwrap();
        clock.advance(database, wall, Duration::from_secs(3600 * hours)).unwrap().unwrap()
    }

    fn database(folder: &tempfile::TempDir) -> Sqlite {
        Sqlite::open(&folder.path().join("history.db")).unwrap()
    }

    #[test]
    fn a_leap_is_followed_at_twice_the_running_time_however_often_the_node_starts() {
        let folder = tempfile::tempdir().unwrap();
        let database = &mut database(&folder);
        written_at(database, "A.A", NOW);
        assert_eq!(run(database, NOW + 5 * YEAR, 1), NOW + 2 * HOUR);
        written_at(database, "A.A", NOW + 5 * YEAR);
        assert_eq!(run(database, NOW + 5 * YEAR, 0), NOW + 2 * HOUR);
        assert_eq!(run(database, NOW + 5 * YEAR, 2), NOW + 6 * HOUR);
        assert_eq!(run(database, NOW + 4 * HOUR, 1), NOW + 4 * HOUR);
        assert_eq!(run(database, NOW + 7 * HOUR, 3), NOW + 7 * HOUR);
    }

    #[test]
    fn a_clock_that_is_behind_for_a_while_leaves_no_lag() {
        let folder = tempfile::tempdir().unwrap();
        let database = &mut database(&folder);
        written_at(database, "A.A", NOW);
        assert_eq!(run(database, NOW, 0), NOW);
        assert_eq!(run(database, NOW - YEAR, 100), NOW - YEAR);
        assert_eq!(run(database, HOUR, 1000), HOUR);
        assert_eq!(run(database, NOW + HOUR, 1), NOW + HOUR);
    }

    #[test]
    fn a_database_that_began_under_a_wrong_clock_is_protected_once_that_is_corrected() {
        let folder = tempfile::tempdir().unwrap();
        let database = &mut database(&folder);
        let mut clock = RetentionClock::open(database, "A.A", NOW + 5 * YEAR).unwrap();
        written_at(database, "A.A", NOW + 5 * YEAR);
        clock.advance(database, NOW + 5 * YEAR, Duration::from_secs(60)).unwrap();
        assert_eq!(run(database, NOW, 1), NOW);
        assert_eq!(run(database, NOW + 5 * YEAR, 1), NOW + 2 * HOUR);
    }

    #[test]
    fn a_first_site_whose_clock_is_behind_holds_a_hub_back_only_until_it_is_corrected() {
        let folder = tempfile::tempdir().unwrap();
        let database = &mut database(&folder);
        written_at(database, "A.A", NOW);
        assert_eq!(run(database, NOW, 0), NOW);
        written_at(database, "B.B", NOW - YEAR);
        assert_eq!(run(database, NOW + HOUR, 1), NOW - YEAR);
        written_at(database, "B.B", NOW + 2 * HOUR);
        assert_eq!(run(database, NOW + 2 * HOUR, 1), NOW + 2 * HOUR);
        assert_eq!(run(database, NOW + 3 * HOUR, 1), NOW + 3 * HOUR);
    }

    #[test]
    fn a_new_hub_goes_by_its_first_sites_clock_if_its_own_is_ahead() {
        let folder = tempfile::tempdir().unwrap();
        let database = &mut database(&folder);
        let wrong = NOW + 5 * YEAR;
        let mut clock = RetentionClock::open(database, "A.A", wrong).unwrap();
        assert_eq!(clock.advance(database, wrong, Duration::ZERO).unwrap(), None);
        written_at(database, "A.A", wrong);
        assert_eq!(clock.advance(database, wrong, Duration::ZERO).unwrap(), Some(wrong));
        written_at(database, "B.B", NOW);
        assert_eq!(clock.advance(database, wrong, Duration::ZERO).unwrap(), Some(NOW));
    }
}
