//! The table of messages whose deliveries have failed.
//!
//! Only a message that has failed has a row, so a backlog costs nothing here. When the rows run out
//! one is forgotten, and its message may be tried more often than its queue's limit, but never less.

use crate::deadline::Deadline;
use crate::format::queue::{FailedDeliveries, PolicyRecord};
use crate::ids::{MessageKey, QueueId};
use crate::store::{Snapshot, Store};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

/// A queue hands out nothing new while one row in this many is a message of its that awaits a retry.
const SHARE_OF_ONE_QUEUE: usize = 16;

/// Room for one message that has been delivered and not acknowledged.
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Attempt {
    pub(super) key: MessageKey,
    pub(super) failures: u32,
    /// How many of the failures the message was to blame for.
    pub(super) strikes: u32,
    /// The running time before which the message is not offered, or zero.
    pub(super) retry_at: u64,
}

impl Attempt {
    fn from_record(
        FailedDeliveries { key, failures, retry_at }: FailedDeliveries,
        strikes: u32,
    ) -> Self {
        Self { key, failures, strikes, retry_at }
    }

    fn record(&self) -> PolicyRecord {
        let Self { key, failures, strikes, retry_at } = *self;
        PolicyRecord::Delivered { row: FailedDeliveries { key, failures, retry_at }, strikes }
    }
}

impl Keyed for Attempt {
    type Key = MessageKey;
    const LIMIT: Limit = Limit::Attempts;

    fn key(&self) -> MessageKey {
        self.key
    }
}

pub(crate) struct Attempts<'a> {
    rows: Table<'a, Attempt>,
    /// No message is due for a retry sooner.
    retry_due: Deadline,
}

impl<'a> Attempts<'a> {
    pub fn new(rows: &'a mut [Attempt]) -> Self {
        Self { rows: Table::new(rows), retry_due: Deadline::NEVER }
    }

    pub(super) fn rows(&self) -> &[Attempt] {
        &self.rows
    }

    pub(super) fn is_full(&self) -> bool {
        self.rows.is_full()
    }

    pub(super) fn retry_due(&self) -> Deadline {
        self.retry_due
    }

    #[inline]
    pub(super) fn of(&self, key: MessageKey) -> Option<&Attempt> {
        if self.rows.is_empty() { None } else { self.rows.find(key) }
    }

    pub(super) fn of_queue(&self, queue: QueueId) -> &[Attempt] {
        let rest =
            &self.rows[self.rows.position(MessageKey { lane: queue.first_lane(), number: 0 })..];
        &rest[..rest.partition_point(|row| row.key.lane.queue() == queue)]
    }

    /// Whether the message has failed, and its next delivery is not due yet.
    #[inline]
    pub(super) fn is_waiting(&self, key: MessageKey, now: u64) -> bool {
        self.of(key).is_some_and(|row| row.retry_at > now)
    }

    pub(super) fn waiting_in(&self, queue: QueueId, now: u64) -> usize {
        self.of_queue(queue).iter().filter(|row| row.retry_at > now).count()
    }

    /// Whether the message has never failed, and so many others wait that it should not start.
    #[inline]
    pub(super) fn must_hold_back(&self, key: MessageKey, now: u64) -> bool {
        let share = (self.rows.capacity() / SHARE_OF_ONE_QUEUE).max(1);
        self.rows.len() >= share
            && self.retry_due.is_set()
            && self.of_queue(key.lane.queue()).len() >= share
            && self.of(key).is_none()
            && self.waiting_in(key.lane.queue(), now) >= share
    }

    /// Adds or replaces a row, and says whether there was room.
    fn put(&mut self, row: Attempt) -> bool {
        if row.retry_at != 0 {
            self.retry_due.tighten(Deadline::at(row.retry_at));
        }
        self.rows.put(row).is_ok()
    }

    /// Like [`Attempts::put`], and stages the row. Room in the log has been reserved.
    pub(super) fn stage(&mut self, store: &mut Store, row: Attempt) -> bool {
        let has_room = self.put(row);
        if has_room && !row.key.lane.is_express() {
            store.log(&row.record());
        }
        has_room
    }

    /// Sees that a message which is out has a row, and says whether there was room.
    pub(super) fn note_delivered(&mut self, key: MessageKey) -> bool {
        self.of(key).is_some() || self.put(Attempt { key, ..Attempt::default() })
    }

    /// Stages that a message has no row, and says whether it had one. Room has been reserved.
    #[inline]
    pub(super) fn forget(&mut self, store: &mut Store, key: MessageKey) -> bool {
        let had_row = self.of(key).is_some();
        if had_row {
            self.rows.remove(key);
            if !key.lane.is_express() {
                store.log(&PolicyRecord::Attempted(FailedDeliveries { key, ..Default::default() }));
            }
        }
        had_row
    }

    /// Stages that a queue's messages have no rows. Room in the log has been reserved.
    pub(super) fn forget_queue(&mut self, store: &mut Store, queue: QueueId) {
        if !self.rows.is_empty() {
            let record = PolicyRecord::AttemptsCleared { queue };
            self.replay(&record);
            store.log(&record);
        }
    }

    /// Gives `offer` each message whose delay is over, and says whether it was time to look.
    pub(super) fn end_delays(&mut self, now: u64, mut offer: impl FnMut(MessageKey)) -> bool {
        if !self.retry_due.fire(now) {
            return false;
        }
        for row in self.rows.iter_mut().filter(|row| row.retry_at != 0) {
            if row.retry_at <= now {
                row.retry_at = 0;
                offer(row.key);
            } else {
                self.retry_due.tighten(Deadline::at(row.retry_at));
            }
        }
        true
    }

    /// Applies a record about attempts, and says whether there was room for it.
    pub(super) fn replay(&mut self, record: &PolicyRecord) -> bool {
        match *record {
            PolicyRecord::Attempted(row) if row.failures == 0 => self.rows.remove(row.key),
            PolicyRecord::Attempted(row) => {
                return self.put(Attempt::from_record(row, row.failures));
            }
            PolicyRecord::Delivered { row, strikes } => {
                return self.put(Attempt::from_record(row, strikes));
            }
            PolicyRecord::AttemptsCleared { queue } => {
                self.rows.retain(|row| row.key.lane.queue() != queue);
            }
            _ => debug_assert!(false, "the record is not about attempts"),
        }
        true
    }

    pub(super) fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut durable = self.rows.iter().filter(|row| !row.key.lane.is_express());
        durable.try_for_each(|row| snapshot.put(&row.record()))
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use crate::ids::LaneId;
    use crate::testing::rows;

    fn key(lane: u32, number: u64) -> MessageKey {
        MessageKey { lane: LaneId(lane), number }
    }

    #[test]
    fn a_queue_with_its_share_of_waiting_rows_starts_nothing_new_until_a_delay_ends() {
        let mut attempts = Attempts::new(rows(2 * SHARE_OF_ONE_QUEUE));
        for (number, retry_at) in [(1, 500), (2, 900)] {
            assert!(attempts.put(Attempt {
                key: key(35, number),
                failures: 1,
                strikes: 1,
                retry_at
            }));
        }
        assert!(attempts.must_hold_back(key(35, 3), 0));
        assert!(!attempts.must_hold_back(key(35, 1), 0) && !attempts.must_hold_back(key(51, 1), 0));

        let mut offered = std::vec::Vec::new();
        assert!(!attempts.end_delays(499, |key| offered.push(key)));
        assert!(attempts.end_delays(500, |key| offered.push(key)));
        assert_eq!(offered, [key(35, 1)]);
        assert_eq!(attempts.retry_due(), Deadline::at(900));
        assert!(!attempts.must_hold_back(key(35, 3), 500));
    }
}
