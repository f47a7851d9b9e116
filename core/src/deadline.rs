//! A moment of running time that may never come.

use serde::{Deserialize, Serialize};

/// Half the size of an `Option<u64>`, and the earlier of two is just their `min`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
pub(crate) struct Deadline(u64);

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn at(time: u64) -> Self {
        Self(time)
    }

    /// `wait_ms` after `now`, or never.
    pub fn after(now: u64, wait_ms: Option<u64>) -> Self {
        Self(now.saturating_add(wait_ms.unwrap_or(u64::MAX)))
    }

    pub fn is_due(self, now: u64) -> bool {
        self.0 <= now
    }

    pub fn is_set(self) -> bool {
        self != Self::NEVER
    }

    /// How long there is to go, unless it is never.
    pub fn remaining(self, now: u64) -> Option<u64> {
        self.is_set().then(|| self.0.saturating_sub(now))
    }

    /// Brings it forward to `other`, if that is earlier.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn tighten(&mut self, other: Self) {
        *self = other.min(*self);
    }

    /// If it is due, clears it and says so.
    pub fn fire(&mut self, now: u64) -> bool {
        let due = self.is_due(now);
        if due {
            *self = Self::NEVER;
        }
        due
    }
}

impl Default for Deadline {
    fn default() -> Self {
        Self::NEVER
    }
}

/// Stored as one more than it is, so that never takes one byte.
impl From<Deadline> for u64 {
    fn from(deadline: Deadline) -> u64 {
        deadline.0.wrapping_add(1)
    }
}

impl From<u64> for Deadline {
    fn from(stored: u64) -> Self {
        Self(stored.wrapping_sub(1))
    }
}
