//! What the node believes about time, given a clock that may be wrong.
//!
//! Messages and peers are stamped with the *running time*, which never goes back. The *anchor* is
//! the time of day less the running time. A mount compares the clock with the anchor that was last
//! recorded, and takes the difference for time switched off: a *leap*.
//!
//! # Invariants
//!
//! - A clock that moves forward while the node runs ages nothing.
//! - A clock that moves back, while the node runs or between mounts, takes back the leaps that
//!   explain that. So ages and lifetimes are right again once the clock is.
//! - A clock that starts behind the record, or leaps by more than [`LONG_MS`], is *in doubt*, and
//!   dates nobody's samples. The doubt ends when the clock is stepped, when a peer's clock agrees,
//!   or after [`DOUBT_MS`].
//! - No anchor is recorded from a clock that is in doubt for being behind, or putting it right while
//!   the node is stopped would look like a leap.

mod leaps;

use serde::{Deserialize, Serialize};

use crate::deadline::Deadline;
use crate::store::TIME_STEP_MS;
use leaps::{Leap, Leaps};

/// Clocks that differ by no more than this agree, and a shorter stop is not remembered as a leap.
const TOLERANCE_MS: u64 = 60_000;
/// A leap longer than this is as likely to be a wrong clock as a stop. The running time does not
/// follow it, so timers that would throw something away do not see it.
const LONG_MS: u64 = 30 * 24 * 3_600_000;
/// How long a clock stays in doubt if nothing corrects or confirms it.
const DOUBT_MS: u64 = 3_600_000;
/// A smaller change waits for the next commit, since a clock that counts whole seconds wavers.
const STEP_MS_MIN: u64 = 2000;

/// Something that the time of day has done. Each field is in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ClockChange {
    /// At the mount the clock said that the node had been off for this long, which is over 30 days.
    Leapt(u64),
    /// At the mount the clock read this much earlier than when the node last ran.
    Behind(u64),
    /// The clock was set forward by this much.
    SetForward(u64),
    /// The clock was set back by this much.
    SetBack(u64),
}

/// The part of a [`Timeline`] that is logged and checkpointed.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TimelineRecord {
    leaps: Leaps,
    /// The anchor that was last believed, while the store records none.
    last_anchor: Option<u64>,
    /// When the doubt about a long leap ends.
    leap_doubted_until: Deadline,
}

impl TimelineRecord {
    /// The most that a record encodes to, with its section and variant.
    pub const BYTES_MAX: usize = 2 + size_of::<Leaps>() / 8 * 10 + 11 + 10;
}

/// What a mount makes of the clock.
#[derive(Default)]
pub(crate) struct Resumption {
    /// The running time.
    pub now: u64,
    pub change: Option<ClockChange>,
}

/// The node's belief about the time of day, and about how long it has been off.
#[derive(Default)]
pub(crate) struct Timeline {
    pub record: TimelineRecord,
    /// The leaps that apply now: the record's, less what a clock that is behind takes back for as
    /// long as it stays behind.
    leaps: Leaps,
    /// The clock's anchor as it was last noted, if the host trusts the clock.
    noted: Option<u64>,
    /// The lowest anchor that has been believed since the last leap. A step back from a step forward
    /// thus takes back no leap.
    lowest: Option<u64>,
    /// When a clock that started behind the record is believed after all.
    behind_until: Deadline,
    /// At this mount the clock said how long the node was off.
    is_downtime_known: bool,
    /// The time of day, right or wrong, less the running time. The difference wraps.
    wall_offset: Option<u64>,
}

impl Timeline {
    /// Starts a mount from the recorded running time and anchor, and the trusted time of day.
    pub fn resume(&mut self, time: u64, anchor: Option<u64>, wall: Option<u64>) -> Resumption {
        let mut resumed = Resumption { now: time, ..Resumption::default() };
        self.lowest = anchor.or(self.record.last_anchor);
        let mut back_ms = 0;
        if let Some((wall, last_anchor)) = wall.zip(self.lowest) {
            let last_wall = last_anchor.saturating_add(time);
            let off_ms = wall.saturating_sub(last_wall);
            back_ms = last_wall.saturating_sub(wall);
            if back_ms > LONG_MS && self.record.leaps.explain(back_ms) {
                resumed.change = Some(ClockChange::SetBack(back_ms));
                self.record.leap_doubted_until = Deadline::NEVER;
            } else if back_ms > TOLERANCE_MS {
                resumed.change = Some(ClockChange::Behind(back_ms));
                self.behind_until = Deadline::at(time + DOUBT_MS);
            } else if anchor.is_some() {
                // No stamp is further past the recorded time than one step.
                let counted_ms = if off_ms > LONG_MS { TIME_STEP_MS } else { off_ms };
                resumed.now += counted_ms;
                self.is_downtime_known = true;
                if off_ms > TOLERANCE_MS {
                    self.record.leaps.push(Leap { at: resumed.now, length_ms: off_ms, counted_ms });
                }
                self.lowest = None;
            }
            if off_ms > LONG_MS {
                resumed.change = Some(ClockChange::Leapt(off_ms));
                self.record.leap_doubted_until = Deadline::at(resumed.now + DOUBT_MS);
            }
        }
        self.noted = wall.and_then(|wall| wall.checked_sub(resumed.now));
        self.update_record();
        if self.behind_until.is_set() {
            self.leaps.take_back(back_ms);
        }
        resumed
    }

    /// Whether [`Timeline::note`] has anything to do. The anchors are this node's and a peer's.
    #[inline]
    pub fn has_news(&self, now: u64, anchor: Option<u64>, peer_anchor: Option<u64>) -> bool {
        let has_moved = match anchor.zip(self.noted) {
            Some((new, old)) => new.abs_diff(old) >= STEP_MS_MIN,
            None => anchor != self.noted,
        };
        has_moved
            || self.is_in_doubt() && (self.doubt_ends().is_due(now) || agree(anchor, peer_anchor))
    }

    /// Follows the clock. The caller logs the record in the same commit as the new anchor.
    pub fn note(
        &mut self,
        now: u64,
        anchor: Option<u64>,
        peer_anchor: Option<u64>,
    ) -> Option<ClockChange> {
        let step = anchor.zip(self.noted).filter(|(new, old)| new.abs_diff(*old) > TOLERANCE_MS);
        if step.is_some() || agree(anchor, peer_anchor) || self.doubt_ends().is_due(now) {
            self.behind_until = Deadline::NEVER;
            self.record.leap_doubted_until = Deadline::NEVER;
        }
        self.noted = anchor;
        if !self.behind_until.is_set() {
            self.update_record();
        }
        let (new, old) = step?;
        Some(if new > old {
            ClockChange::SetForward(new - old)
        } else {
            ClockChange::SetBack(old - new)
        })
    }

    /// Brings the record into line with the anchor that has been noted.
    fn update_record(&mut self) {
        let believed = if self.is_anchored() { self.noted } else { None };
        if let Some(anchor) = believed {
            let lowest = self.lowest.get_or_insert(anchor);
            if lowest.saturating_sub(anchor) > TOLERANCE_MS {
                self.record.leaps.take_back(*lowest - anchor);
                *lowest = anchor;
            }
        }
        self.record.last_anchor = if believed.is_none() { self.lowest } else { None };
        self.leaps = self.record.leaps;
    }

    pub fn is_downtime_known(&self) -> bool {
        self.is_downtime_known
    }

    /// Notes the time of day, trusted or not, for [`Timeline::wall_time`].
    pub fn note_wall_time(&mut self, wall: Option<u64>, now: u64) {
        let offset = wall.map(|wall| wall.wrapping_sub(now));
        // The two clocks tick apart, which must not make a message's time of arrival waver.
        if offset.zip(self.wall_offset).is_none_or(|(new, old)| new.abs_diff(old) > 2) {
            self.wall_offset = offset;
        }
    }

    /// The time of day at a moment of running time, if the node has a clock.
    #[inline]
    pub fn wall_time(&self, stamp: u64) -> Option<u64> {
        Some(self.corrected(stamp).wrapping_add(self.wall_offset?))
    }

    /// Whether the store may record the clock's anchor.
    pub fn is_anchored(&self) -> bool {
        !self.behind_until.is_set()
    }

    pub fn is_in_doubt(&self) -> bool {
        self.doubt_ends().is_set()
    }

    pub fn doubt_ends(&self) -> Deadline {
        self.behind_until.min(self.record.leap_doubted_until)
    }

    /// The running time that `stamp` would be had the running time counted just the leaps that are
    /// now believed. The result wraps.
    #[inline]
    pub fn corrected(&self, stamp: u64) -> u64 {
        stamp.wrapping_sub(self.leaps.shift_ms(stamp).cast_unsigned())
    }

    /// How long ago `stamp` was.
    pub fn age(&self, stamp: u64, now: u64) -> u64 {
        now.saturating_sub(stamp).saturating_add_signed(self.leaps.shift_ms(stamp))
    }

    /// How long ago `stamp` was, if no leap is believed.
    pub fn age_without_leaps(&self, stamp: u64, now: u64) -> u64 {
        now.saturating_sub(stamp).saturating_sub(self.leaps.counted_ms_since(stamp))
    }

    /// When `lifetime_ms` from `stamp` runs out.
    #[inline]
    pub fn deadline(&self, stamp: u64, lifetime_ms: Option<u64>) -> Deadline {
        match lifetime_ms.and_then(|ms| stamp.checked_add(ms)).filter(|end| *end != u64::MAX) {
            Some(end) => {
                Deadline::at(end.saturating_add_signed(self.leaps.shift_ms(stamp).saturating_neg()))
            }
            None => Deadline::NEVER,
        }
    }

    /// Whether the age of `stamp` includes a leap, and so may be wrong.
    pub fn has_leapt_since(&self, stamp: u64) -> bool {
        self.leaps.any_since(stamp)
    }
}

fn agree(one: Option<u64>, other: Option<u64>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one.abs_diff(other) <= TOLERANCE_MS)
}
