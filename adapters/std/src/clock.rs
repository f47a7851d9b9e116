//! The system's clocks and randomness.

use std::time::{Instant, SystemTime};

use postroad_core::{Clock, WallTime};

/// The start of 2025. A clock that reads earlier has not been set.
const PLAUSIBLE_SINCE_MS: u64 = 1_735_689_600_000;

/// The operating system's clocks.
pub struct SystemClock {
    start: Instant,
    trusted: bool,
}

impl SystemClock {
    /// With `trusted`, it vouches for the time of day whenever that is plausible.
    pub fn new(trusted: bool) -> Self {
        Self { start: Instant::now(), trusted }
    }
}

impl Clock for SystemClock {
    fn monotonic_ms(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    fn wall(&self) -> WallTime {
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
