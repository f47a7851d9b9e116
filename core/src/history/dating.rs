//! Dating the samples of a node that has no clock.
//!
//! Such a node's samples carry its boot and their uptime. When the node learns the time, from a
//! peer's hello, it writes a note that dates all of that boot, and dates later samples itself.
//!
//! # Invariants
//!
//! - Once the offset is known, it stays known until the next mount.
//! - The offset changes only when the clock has moved by more than a second.

const NANOSECONDS_PER_MS: i64 = 1_000_000;
/// A clock that is no further out than this is left alone, so that times do not waver.
const DRIFT_NANOSECONDS_MAX: u64 = 1_000_000_000;

/// Turns uptime into the time of day.
#[derive(Default)]
pub(super) struct Dating {
    /// The running time less the uptime, in milliseconds. The subtraction wraps.
    pub running_offset_ms: u64,
    /// The time of day less the uptime, in nanoseconds, once that is known.
    offset: Option<i64>,
}

impl Dating {
    /// What to add to an uptime, in nanoseconds, given the time of day less the running time.
    pub fn offset(&mut self, clock_offset_ms: Option<u64>) -> Option<i64> {
        let Some(clock_offset_ms) = clock_offset_ms else { return self.offset };
        let new_ms = clock_offset_ms.wrapping_add(self.running_offset_ms);
        let new = new_ms.cast_signed().wrapping_mul(NANOSECONDS_PER_MS);
        self.offset = Some(match self.offset {
            Some(old) if old.abs_diff(new) <= DRIFT_NANOSECONDS_MAX => old,
            // When the time is set back, a nanosecond keeps new samples from replacing old ones.
            Some(old) if new < old => new + old.rem_euclid(NANOSECONDS_PER_MS) + 1,
            _ => new,
        });
        self.offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_is_ignored_and_a_step_back_adds_a_nanosecond() {
        let mut dating = Dating::default();
        assert_eq!(dating.offset(None), None);
        assert_eq!(dating.offset(Some(5000)), Some(5_000_000_000));
        assert_eq!(dating.offset(Some(5900)), Some(5_000_000_000));
        assert_eq!(dating.offset(None), Some(5_000_000_000));
        assert_eq!(dating.offset(Some(2000)), Some(2_000_000_001));
    }
}
