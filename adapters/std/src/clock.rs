//! The system's clocks and randomness.

use std::cell::Cell;
use std::time::{Instant, SystemTime};

use postroad_core::{Clock, WallTime};

/// The start of 2025. A clock that reads earlier has not been set.
const PLAUSIBLE_SINCE_MS: u64 = 1_735_689_600_000;

/// The operating system's clocks.
pub struct SystemClock {
    start: Instant,
    trusted: bool,
    held: Cell<Option<(u64, WallTime)>>,
}

impl SystemClock {
    /// With `trusted`, it vouches for the time of day whenever that is plausible.
    pub fn new(trusted: bool) -> Self {
        Self { start: Instant::now(), trusted, held: Cell::new(None) }
    }

    /// Gives one reading throughout `work`, which must not wait for time to pass. A node reads both
    /// clocks for each message that comes or goes, and those of one batch can share a reading.
    pub fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        self.held.set(Some((self.monotonic_ms(), self.wall())));
        let result = work();
        self.held.set(None);
        result
    }

    /// Replaces the reading that is held, if one is.
    pub fn renew(&self) {
        self.held.set(self.held.take().map(|_| (self.monotonic_ms(), self.wall())));
    }
}

impl Clock for SystemClock {
    fn monotonic_ms(&self) -> u64 {
        self.held.get().map_or_else(|| self.start.elapsed().as_millis() as u64, |held| held.0)
    }

    fn wall(&self) -> WallTime {
        if let Some((_, wall)) = self.held.get() {
            return wall;
        }
        match SystemTime::UNIX_EPOCH.elapsed().map(|since| since.as_millis() as u64) {
            Ok(now) if self.trusted && now >= PLAUSIBLE_SINCE_MS => WallTime::Trusted(now),
            Ok(now) => WallTime::Untrusted(now),
            Err(_) => WallTime::Unknown,
        }
    }
}

/// The operating system's randomness, which serves as an [`Entropy`](postroad_core::Entropy).
///
/// # Panics
///
/// If the system has none.
pub fn system_random() -> u64 {
    getrandom::u64().expect("the operating system provides randomness")
}
