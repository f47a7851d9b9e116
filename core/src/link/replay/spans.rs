//! The times of the samples that each lane of history has delivered, in bounded room.
//!
//! When a restored peer lacks messages that are no longer kept, only their numbers are known. A
//! gap needs their times. So each lane has a few *spans*, each for a run of numbers. Recent spans
//! are short, and older ones are merged, so a gap may be wider than what was lost and never narrower.

use crate::format::restore::{Span, SpanRecord};
use crate::ids::{LaneId, QueueId};
use crate::store::{Location, OPERATION_BYTES, Snapshot, Store};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

/// With this many, a gap takes in about half as many messages again as were lost, out of a billion.
const SPANS_PER_LANE: usize = 64;
/// Enough of a message of history for its head.
const START_BYTES: usize = 192;
/// The most that a record takes.
const RECORD_BYTES: usize = 56;

/// The first and last times of some samples, and how many they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SampleTimes {
    pub from: i64,
    pub to: i64,
    pub samples: u64,
}

impl Span {
    // One copy of this code serves all its callers.
    #[inline(never)]
    fn cover(&mut self, other: &Span) {
        self.from = self.from.cast_signed().min(other.from.cast_signed()).cast_unsigned();
        self.to = self.to.cast_signed().max(other.to.cast_signed()).cast_unsigned();
        self.samples = self.samples.saturating_add(other.samples);
        self.is_lost |= other.is_lost;
    }
}

impl Keyed for Span {
    type Key = LaneId;
    const LIMIT: Limit = Limit::Outbound;

    fn key(&self) -> LaneId {
        self.lane
    }
}

pub(crate) struct Spans<'a> {
    /// The spans of each lane, in the order of their numbers.
    rows: Table<'a, Span>,
    /// Reads the times from the start of a message of history.
    times_of: fn(&[u8]) -> Option<SampleTimes>,
    /// Some span may be lost, and not yet a gap.
    has_lost: bool,
}

impl<'a> Spans<'a> {
    pub fn new(rows: &'a mut [Span], times_of: fn(&[u8]) -> Option<SampleTimes>) -> Self {
        Self { rows: Table::new(rows), times_of, has_lost: false }
    }

    /// The span of a message that is about to be delivered, with room in the log for both.
    pub(super) fn prepare(
        &self,
        store: &mut Store,
        location: &Location,
    ) -> Result<Option<Span>, Error> {
        store.reserve(OPERATION_BYTES + RECORD_BYTES)?;
        if !store.check(location)? {
            return Ok(None);
        }
        let mut start = [0; START_BYTES];
        let start = &mut start[..START_BYTES.min(location.body_bytes() as usize)];
        store.read_body(location, 0, start)?;
        Ok((self.times_of)(start).map(|SampleTimes { from, to, samples }| Span {
            lane: location.key().lane,
            first: location.key().number,
            from: from.cast_unsigned(),
            to: to.cast_unsigned(),
            samples,
            is_lost: false,
        }))
    }

    pub(super) fn stage_added(&mut self, store: &mut Store, span: Span) {
        self.stage(store, &SpanRecord::Added(span));
    }

    /// Stages that the messages from `first` to `last` are lost, and says whether that makes a gap.
    pub(super) fn stage_lost(
        &mut self,
        store: &mut Store,
        lane: LaneId,
        first: u64,
        last: u64,
    ) -> bool {
        self.stage(store, &SpanRecord::Marked { lane, first, last, is_lost: true })
    }

    /// Stages that a lane's lost spans are now a gap. Room in the log has been reserved.
    pub fn stage_reported(&mut self, store: &mut Store, lane: LaneId) {
        self.stage(store, &SpanRecord::Marked { lane, first: 0, last: u64::MAX, is_lost: false });
    }

    fn stage(&mut self, store: &mut Store, record: &SpanRecord) -> bool {
        let has_applied = self.apply(record);
        if has_applied {
            store.log(record);
        }
        has_applied
    }

    /// Applies a record, and says whether any span was concerned.
    pub(in crate::link) fn apply(&mut self, record: &SpanRecord) -> bool {
        match *record {
            SpanRecord::Added(ref span) => self.add(span),
            SpanRecord::Marked { lane, first, last, is_lost } => {
                self.has_lost |= is_lost;
                let mut has_marked = false;
                for span in self.rows.iter_mut().rev() {
                    if span.lane == lane && span.first <= last {
                        span.is_lost = is_lost;
                        has_marked = true;
                        if span.first <= first {
                            break;
                        }
                    }
                }
                has_marked
            }
        }
    }

    fn add(&mut self, new: &Span) -> bool {
        self.has_lost |= new.is_lost;
        let mut count = 0;
        // An express lane gives its numbers again after a restart.
        let mut is_later = true;
        for span in self.rows.iter().filter(|span| span.lane == new.lane) {
            count += 1;
            is_later &= span.first < new.first;
        }
        if is_later && (count >= SPANS_PER_LANE || self.rows.is_full()) {
            self.merge_two(new, count > 1);
        }
        let at = self.rows.partition_point(|span| span.lane <= new.lane);
        if is_later && self.rows.insert(at, *new).is_ok() {
            return true;
        }
        if count > 0 {
            self.rows[at - 1].cover(new);
        }
        count > 0
    }

    /// Merges the two neighbours that are shortest for their distance from `new`. They are of its
    /// lane if that `has_pair`, and otherwise of any.
    fn merge_two(&mut self, new: &Span, has_pair: bool) {
        let mut best = None;
        for at in 1..self.rows.len() {
            let (earlier, later) = (&self.rows[at - 1], &self.rows[at]);
            if earlier.lane != later.lane || has_pair && later.lane != new.lane {
                continue;
            }
            let next = self.rows.get(at + 1).filter(|next| next.lane == later.lane);
            let end = next.map_or(new.first, |next| next.first);
            let length = end.wrapping_sub(earlier.first) << 8;
            let cost = length / new.first.wrapping_sub(later.first).max(1);
            if best.is_none_or(|(least, _)| cost < least) {
                best = Some((cost, at));
            }
        }
        if let Some((_, at)) = best {
            let later = self.rows[at];
            self.rows[at - 1].cover(&later);
            self.rows.remove_at(at);
        }
    }

    /// A lane that has lost spans, and the times of them all.
    pub fn next_lost(&mut self) -> Option<(LaneId, SampleTimes)> {
        if !self.has_lost {
            return None;
        }
        let mut lost = self.rows.iter().filter(|span| span.is_lost);
        let Some(mut all) = lost.next().copied() else {
            self.has_lost = false;
            return None;
        };
        let lane = all.lane;
        lost.filter(|span| span.lane == lane).for_each(|span| all.cover(span));
        let Span { from, to, samples, .. } = all;
        Some((lane, SampleTimes { from: from.cast_signed(), to: to.cast_signed(), samples }))
    }

    pub(in crate::link) fn has_lost_in(&self, queue: QueueId) -> bool {
        self.rows.iter().any(|span| span.is_lost && span.lane.queue() == queue)
    }

    pub(in crate::link) fn remove_queue(&mut self, queue: QueueId) {
        self.rows.retain(|span| span.lane.queue() != queue);
    }

    pub(in crate::link) fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        self.rows.iter().try_for_each(|span| snapshot.put(&SpanRecord::Added(*span)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::rows;

    const LANE: LaneId = LaneId(33);

    /// Delivers message `number`, whose one sample is at `time`.
    fn deliver(spans: &mut Spans, lane: LaneId, number: u64, time: i64) {
        let time = time.cast_unsigned();
        let span = Span { lane, first: number, from: time, to: time, samples: 1, is_lost: false };
        assert!(spans.apply(&SpanRecord::Added(span)));
    }

    fn lose(spans: &mut Spans, first: u64, last: u64) -> (i64, i64) {
        assert!(spans.apply(&SpanRecord::Marked { lane: LANE, first, last, is_lost: true }));
        let (_, times) = spans.next_lost().unwrap();
        spans.apply(&SpanRecord::Marked { lane: LANE, first: 0, last: u64::MAX, is_lost: false });
        assert_eq!(spans.next_lost(), None);
        (times.from, times.to)
    }

    #[test]
    fn a_gap_is_never_narrower_than_the_loss_and_stays_in_proportion_to_it() {
        const LAST: u64 = 20_000;
        let mut spans = Spans::new(rows(100), |_| None);
        for number in 1..=LAST {
            deliver(&mut spans, LANE, number, number.cast_signed());
        }
        assert_eq!(spans.rows.len(), SPANS_PER_LANE);
        for lost in [1, 10, 100, 1000, 10_000, LAST] {
            let first = LAST + 1 - lost;
            let (from, to) = lose(&mut spans, first, LAST);
            assert!(from <= first.cast_signed() && to == LAST.cast_signed());
            assert!(to - from < (lost + lost / 2).cast_signed(), "{lost}: from {from}");
        }
    }

    #[test]
    fn a_late_sample_widens_only_the_gaps_that_its_message_is_in() {
        let mut spans = Spans::new(rows(8), |_| None);
        for (number, time) in [(1, 10), (2, -500), (3, 30), (5, 50)] {
            deliver(&mut spans, LANE, number, time);
        }
        assert_eq!(lose(&mut spans, 2, 3), (-500, 30));
        assert_eq!(lose(&mut spans, 3, 5), (30, 50));
    }

    #[test]
    fn a_new_lane_takes_a_row_from_another_in_a_full_table() {
        let mut spans = Spans::new(rows(2), |_| None);
        for number in 1..=5 {
            deliver(&mut spans, LANE, number, number.cast_signed());
        }
        deliver(&mut spans, LaneId(34), 1, 99);
        deliver(&mut spans, LANE, 6, 6);
        assert_eq!(lose(&mut spans, 6, 6), (1, 6));
    }
}
