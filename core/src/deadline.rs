//! A moment of running time that may never come.

use serde::{Deserialize, Serialize};

/// A deadline is half the size of an `Option<u64>`, and the earlier of two is just their `min`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "u64", into = "u64")]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub(crate) struct Deadline(u64);

impl Deadline {
    pub const NEVER: Self = Self(u64::MAX);

    pub fn at(time: u64) -> Self {
        Self(time)
    }

    /// `wait_ms` after `now`, or never.
    // One copy of this code serves all its callers.
    #[inline(never)]
    pub fn after(now: u64, wait_ms: Option<u64>) -> Self {
        Self(now.saturating_add(wait_ms.unwrap_or(u64::MAX)))
    }

    /// The earliest of some deadlines, or never if there are none.
    pub fn earliest(deadlines: impl Iterator<Item = Self>) -> Self {
        deadlines.fold(Self::NEVER, Self::min)
    }

    pub fn is_due(self, now: u64) -> bool {
        self.0 <= now
    }

    pub fn is_set(self) -> bool {
        self != Self::NEVER
    }

    /// How long there is to go, unless the deadline is never.
    pub fn remaining(self, now: u64) -> Option<u64> {
        self.is_set().then(|| self.0.saturating_sub(now))
    }

    /// Brings the deadline forward to `other`, if that is earlier.
    // One copy of this code serves all its callers.
    #[inline(never)]
    pub fn tighten(&mut self, other: Self) {
        *self = other.min(*self);
    }

    /// Clears the deadline if it is due, and says whether it was.
    // One copy of this code serves all its callers.
    #[inline(never)]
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

/// A deadline is stored as one more than it is, so that never takes one byte.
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
