//! Reading the host's clocks, and recording what the time of day does.

use super::Node;
use crate::deadline::Deadline;
use crate::format::queue::QueueRecord;
use crate::store::RecordedTime;
use crate::time::TimelineRecord;
use crate::{ClockChange, Event, WallTime};

impl Node<'_> {
    /// Sets the running time after recovery. The mount's checkpoints make the outcome durable.
    pub(super) fn resume_time(&mut self, wall: WallTime) {
        let RecordedTime { running_ms, anchor } = self.store.recorded_time();
        let resumed = self.queues.timeline.resume(running_ms, anchor, trusted(wall));
        self.time_offset = resumed.now.wrapping_sub(self.clock.monotonic_ms());
        self.read_clocks();
        self.store.set_time(RecordedTime { running_ms: resumed.now, ..self.time_to_record() });
        self.links.clocks.is_in_doubt = self.queues.timeline.is_in_doubt();
        if let Some(change) = resumed.change {
            if matches!(change, ClockChange::Leapt(_)) {
                self.store.deadlines().bring_forward(None);
            }
            self.links.events.report(Event::Clock(change));
        }
    }

    /// Reads the running time.
    #[inline]
    pub(super) fn tick(&mut self) {
        self.queues.now = self.clock.monotonic_ms().wrapping_add(self.time_offset);
    }

    /// Reads the running time and the time of day.
    pub(super) fn read_clocks(&mut self) {
        self.tick();
        let wall = self.clock.wall();
        self.queues.timeline.note_wall_time(any(wall), self.queues.now);
        self.links.clocks.own_anchor =
            trusted(wall).and_then(|wall| wall.checked_sub(self.queues.now));
    }

    /// The running time, and the clock's anchor if the store may record that.
    fn time_to_record(&self) -> RecordedTime {
        let anchor =
            if self.queues.timeline.is_anchored() { self.links.clocks.own_anchor } else { None };
        RecordedTime { running_ms: self.queues.now, anchor }
    }

    /// Reads both clocks, stages any change in what the node believes of them, and returns the time
    /// for the next commit. So a step is durable even if nothing else happens before a power cut.
    pub(super) fn watch_clock(&mut self) -> RecordedTime {
        self.read_clocks();
        let Self { store, queues, links, .. } = self;
        let clocks = &mut links.clocks;
        if queues.timeline.has_news(queues.now, clocks.own_anchor, clocks.peer_anchor) {
            if store.reserve(TimelineRecord::BYTES_MAX).is_err() {
                return RecordedTime { running_ms: queues.now, ..store.recorded_time() };
            }
            if let Some(change) =
                queues.timeline.note(queues.now, clocks.own_anchor, clocks.peer_anchor)
            {
                links.events.report(Event::Clock(change));
            }
            store.log(&QueueRecord::Timeline(queues.timeline.record));
            clocks.is_in_doubt = queues.timeline.is_in_doubt();
            links.table.announce_time();
        }
        self.time_to_record()
    }

    /// When [`watch_clock`](Self::watch_clock) should next be called.
    pub(super) fn clock_deadline(&self) -> Deadline {
        let poll = Deadline::after(self.queues.now, self.clock.wall_poll_ms());
        poll.min(self.queues.timeline.doubt_ends())
    }

    /// The time of day, right or wrong.
    pub(super) fn wall_time(&self) -> Option<u64> {
        any(self.clock.wall())
    }
}

fn any(wall: WallTime) -> Option<u64> {
    match wall {
        WallTime::Trusted(ms) | WallTime::Untrusted(ms) => Some(ms),
        WallTime::Unknown => None,
    }
}

fn trusted(wall: WallTime) -> Option<u64> {
    if let WallTime::Trusted(ms) = wall { Some(ms) } else { None }
}
