//! The times that the node was switched off, kept so that a wrong one can be taken back.

use serde::{Deserialize, Serialize};

use super::{LONG_MS, TOLERANCE_MS};

/// More leaps than this are merged, which can make the oldest messages seem younger than they are.
const LEAPS_KEPT: usize = 6;

/// The time between two mounts, as the time of day measured it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Leap {
    /// The running time of the later mount. Each stamp below this was made before the leap.
    pub at: u64,
    /// The length of the leap, less what corrections of the clock have taken back.
    pub length_ms: u64,
    /// How far the running time moved for it.
    pub counted_ms: u64,
}

impl Leap {
    /// What to add to the age, in running time, of a stamp from before the leap.
    fn shift_ms(&self) -> i64 {
        self.length_ms.wrapping_sub(self.counted_ms).cast_signed()
    }
}

/// The latest leap first. Unused rows are zero.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Leaps(#[serde(deserialize_with = "crate::format::in_a_loop")] [Leap; LEAPS_KEPT]);

impl Leaps {
    /// What to add to the age, in running time, of `stamp`.
    #[inline]
    pub fn shift_ms(&self, stamp: u64) -> i64 {
        let later = self.0.iter().take_while(|leap| stamp < leap.at);
        later.fold(0, |sum, leap| sum.saturating_add(leap.shift_ms()))
    }

    /// How far the running time has moved for the leaps since `stamp`.
    pub fn counted_ms_since(&self, stamp: u64) -> u64 {
        let later = self.0.iter().take_while(|leap| stamp < leap.at);
        later.fold(0, |sum, leap| sum.saturating_add(leap.counted_ms))
    }

    pub fn any_since(&self, stamp: u64) -> bool {
        stamp < self.0[0].at
    }

    /// Adds the latest leap in place of the one that matters least. That one's shift moves to a
    /// neighbour, on the side where it makes no stamp older.
    pub fn push(&mut self, mut leap: Leap) {
        let rows = &mut self.0;
        let can_go = |at: &usize| at + 1 < LEAPS_KEPT || rows[*at].shift_ms() <= 0;
        let weight = |at: &usize| (rows[*at].shift_ms().unsigned_abs(), rows[*at].length_ms);
        let at = (0..LEAPS_KEPT).rev().filter(can_go).min_by_key(weight).unwrap_or(0);
        match (rows[at].shift_ms(), at) {
            (shift @ 1.., _) => {
                rows[at + 1].length_ms = rows[at + 1].length_ms.saturating_add_signed(shift)
            }
            (shift, 0) => leap.counted_ms = leap.counted_ms.saturating_add(shift.unsigned_abs()),
            (shift, _) => {
                let later = &mut rows[at - 1];
                later.counted_ms = later.counted_ms.saturating_add(shift.unsigned_abs());
            }
        }
        for at in (0..at).rev() {
            rows[at + 1] = rows[at];
        }
        rows[0] = leap;
    }

    /// Whether the leaps could be why the clock has had to go back by `back_ms`.
    pub fn explain(&self, back_ms: u64) -> bool {
        back_ms <= self.0.iter().fold(TOLERANCE_MS, |sum, leap| sum.saturating_add(leap.length_ms))
    }

    /// Shortens the leaps by `back_ms`: the latest that is long enough, or else the longest first.
    /// A clock that has gone back further than they explain discredits only the long ones.
    pub fn take_back(&mut self, mut back_ms: u64) {
        let least_ms = if self.explain(back_ms) { 0 } else { LONG_MS };
        while back_ms > TOLERANCE_MS {
            let enough_ms = back_ms - TOLERANCE_MS;
            let suspects = self.0.iter_mut().rev().filter(|leap| leap.length_ms > least_ms);
            let Some(leap) = suspects.max_by_key(|leap| leap.length_ms.min(enough_ms)) else {
                return;
            };
            let taken_ms = leap.length_ms.min(back_ms);
            leap.length_ms -= taken_ms;
            back_ms -= taken_ms;
        }
    }
}
