//! Reading the host's clocks, and recording what the time of day does.

use super::Node;
use crate::deadline::Deadline;
use crate::full::FULL;
use crate::store::section;
use crate::{ClockChange, Event, WallTime, queue, time};

impl Node<'_> {
    /// Sets the running time after recovery, and says whether the clock told how long the node was
    /// off. The mount's checkpoints make the outcome durable.
    pub(super) fn resume_time(&mut self) -> bool {
        let (time, anchor) = self.queues.store.recorded_time();
        let wall = self.trusted_wall();
        let resumed = self.queues.tables.timeline.resume(time, anchor, wall);
        self.time_offset = resumed.now.wrapping_sub(self.clock.monotonic_ms());
        let (anchor, timeline) = (self.anchor(), &self.queues.tables.timeline);
        self.queues.store.set_time(resumed.now, anchor.filter(|_| timeline.is_anchored()));
        self.links.is_clock_in_doubt = timeline.is_in_doubt();
        if let Some(change) = resumed.change {
            if matches!(change, ClockChange::Leapt(_)) {
                self.queues.store.review_deadlines();
            }
            self.links.report(Event::Clock(change));
        }
        resumed.is_downtime_known
    }

    /// Reads the running time.
    pub(super) fn tick(&mut self) {
        self.queues.now = self.clock.monotonic_ms().wrapping_add(self.time_offset);
    }

    /// Reads both clocks, and returns the trusted time of day less the running time.
    pub(super) fn anchor(&mut self) -> Option<u64> {
        self.tick();
        if FULL {
            // The two clocks tick apart, which must not make a message's time of arrival waver.
            let new = self.wall().map(|wall| wall.wrapping_sub(self.queues.now));
            let old = self.queues.full.wall_offset;
            let old = old.filter(|old| new.is_some_and(|new| new.abs_diff(*old) <= 2));
            self.queues.full.wall_offset = old.or(new);
        }
        let anchor = self.trusted_wall().and_then(|wall| wall.checked_sub(self.queues.now));
        self.links.own_anchor = anchor;
        anchor
    }

    /// Reads both clocks, stages any change in what the node believes of them, and returns the anchor
    /// for the next commit. So a step is durable even if nothing else happens before a power cut.
    pub(super) fn watch_clock(&mut self) -> Option<u64> {
        let (anchor, peer_anchor) = (self.anchor(), self.links.peer_anchor);
        let (now, store) = (self.queues.now, &mut self.queues.store);
        let timeline = &mut self.queues.tables.timeline;
        if timeline.has_news(now, anchor, peer_anchor) {
            if store.reserve(time::Record::BYTES_MAX).is_err() {
                return store.recorded_time().1;
            }
            if let Some(change) = timeline.note(now, anchor, peer_anchor) {
                self.links.report(Event::Clock(change));
            }
            store.log(section::QUEUE, &queue::Record::Timeline(timeline.record));
            self.links.is_clock_in_doubt = timeline.is_in_doubt();
            self.links.announce_time();
        }
        anchor.filter(|_| timeline.is_anchored())
    }

    /// When [`watch_clock`](Self::watch_clock) should next be called.
    pub(super) fn clock_deadline(&self) -> Deadline {
        let poll = Deadline::after(self.queues.now, self.clock.wall_poll_ms());
        poll.min(self.queues.tables.timeline.doubt_ends())
    }

    /// The time of day, right or wrong.
    pub(super) fn wall(&self) -> Option<u64> {
        match self.clock.wall() {
            WallTime::Trusted(wall) | WallTime::Untrusted(wall) => Some(wall),
            WallTime::Unknown => None,
        }
    }

    fn trusted_wall(&self) -> Option<u64> {
        if let WallTime::Trusted(wall) = self.clock.wall() { Some(wall) } else { None }
    }
}
