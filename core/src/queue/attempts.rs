//! Deliveries that failed: counting them, waiting before the next, and giving up.
//!
//! A delivery fails when its lease ends without an acknowledgement. All that a consumer holds fails
//! with it, so a failure is a *strike* against a message only if the message is to [`Blame`], and
//! the queue's limit is on strikes. On a queue with a limit, a message that has failed is then
//! prefetched only by itself, so that the next failure shows whose fault it was.
//!
//! Only messages that have failed have a row, so a backlog costs nothing here. When the rows run
//! out one is forgotten, and its message may be tried more often than its queue's limit, but never
//! less.

use serde::{Deserialize, Serialize};

use super::departure::Outcome;
use super::lease::{Blame, Hold};
use super::policy::Record;
use super::receive::offer_again;
use super::{Consumer, Lease, Queues, Reason, Receipt, is_ordinary_lane};
use crate::deadline::Deadline;
use crate::full::FULL;
use crate::store::{LANES_PER_QUEUE, Label, OPERATION_BYTES, is_express};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

/// A queue hands out nothing new while this share of all rows are its messages waiting for a retry.
const SHARE_OF_ONE_QUEUE: usize = 16;

/// Room for one message that has been delivered and not acknowledged.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Attempt {
    pub(crate) label: Label,
    pub(crate) failures: u32,
    /// The running time before which it is not offered, or zero.
    retry_at: u64,
    /// How many of the failures it was to blame for. Its record has this beside the row.
    #[serde(skip)]
    pub(super) strikes: u32,
}

impl Keyed for Attempt {
    const LIMIT: Limit = Limit::Attempts;

    fn key(&self) -> u64 {
        self.label.lane.into()
    }
}

/// Rows by label. Those of one lane share a key.
pub(super) struct Attempts<'a>(pub Table<'a, Attempt>);

impl Attempts<'_> {
    fn seek(&self, label: Label) -> Result<usize, usize> {
        self.0.binary_search_by_key(&label, |row| row.label)
    }

    #[inline(always)]
    pub fn of(&self, label: Label) -> Option<&Attempt> {
        self.seek(label).ok().map(|at| &self.0[at])
    }

    /// Adds or replaces a row, and says whether there was room.
    pub fn record(&mut self, row: Attempt) -> bool {
        match self.seek(row.label) {
            Ok(at) => self.0[at] = row,
            Err(at) => return self.0.insert(at, row).is_ok(),
        }
        true
    }

    /// Sees that a message which is out has a row, and says whether there was room.
    pub fn note_delivered(&mut self, label: Label) -> bool {
        self.of(label).is_some() || self.record(Attempt { label, ..Attempt::default() })
    }

    pub fn forget(&mut self, label: Label) {
        if let Ok(at) = self.seek(label) {
            self.0.remove_at(at);
        }
    }

    pub fn clear(&mut self, queue: u32) {
        self.0.retain(|row| row.label.lane / LANES_PER_QUEUE != queue);
    }

    fn of_queue(&self, queue: u32) -> &[Attempt] {
        let first = u64::from(queue * LANES_PER_QUEUE);
        &self.0[self.0.span(first..first + u64::from(LANES_PER_QUEUE))]
    }
}

impl Queues<'_> {
    /// Whether the message has failed, and its next delivery is not due yet.
    #[inline(always)]
    pub(super) fn is_waiting(&self, label: Label) -> bool {
        FULL && self.tables.full.attempts.of(label).is_some_and(|row| row.retry_at > self.now)
    }

    pub(super) fn waiting_in(&self, queue: u32) -> usize {
        self.tables
            .full
            .attempts
            .of_queue(queue)
            .iter()
            .filter(|row| row.retry_at > self.now)
            .count()
    }

    /// Whether the message has never failed, and so many others wait that it should not start.
    #[inline(always)]
    pub(super) fn must_hold_back(&self, label: Label) -> bool {
        FULL && {
            let (attempts, queue) = (&self.tables.full.attempts, label.lane / LANES_PER_QUEUE);
            let share = (attempts.0.capacity() / SHARE_OF_ONE_QUEUE).max(1);
            attempts.0.len() >= share
                && self.full.retry_due.is_set()
                && attempts.of_queue(queue).len() >= share
                && attempts.of(label).is_none()
                && self.waiting_in(queue) >= share
        }
    }

    /// Drops the row of a message whose removal has just been staged.
    #[inline(always)]
    pub(super) fn forget_attempt(&mut self, label: Label) {
        if FULL && self.tables.full.attempts.of(label).is_some() {
            self.tables.full.attempts.forget(label);
            if !is_express(label.lane) {
                self.log_policy(&Record::Attempted(Attempt { label, ..Attempt::default() }));
            }
            // One that was held back may go now.
            self.arrivals += 1;
        }
    }

    /// Whether the message has failed on a queue that limits deliveries.
    #[inline(always)]
    pub(super) fn is_suspect(&self, label: Label) -> bool {
        FULL && self.tables.full.attempts.of(label).is_some_and(|row| row.failures > 0)
            && self.deliveries_max(label).is_some()
    }

    /// Whether to prefetch the message would leave the consumer with a suspect among others.
    pub(super) fn would_mix_suspect(&self, label: Label, consumer: Consumer) -> bool {
        let queue = label.lane / LANES_PER_QUEUE;
        if !FULL
            || self.tables.full.attempts.of_queue(queue).is_empty()
            || self.deliveries_max(label).is_none()
        {
            return false;
        }
        let held = self.leases.held().find(|lease| {
            (lease.consumer, lease.queue()) == (Some(consumer), queue)
                && *lease.hold != Hold::Failed
        });
        held.is_some_and(|held| self.is_suspect(label) || self.is_suspect(held.label()))
    }

    /// Wakes a consumer that may be waiting to have a suspect by itself. No commit will, when the
    /// message that it acknowledges is express.
    #[inline(always)]
    pub(super) fn note_lease_ended(&mut self, receipt: &Receipt) {
        let may_wait =
            FULL && is_express(receipt.label.lane) && !self.tables.full.attempts.0.is_empty();
        self.arrivals += u64::from(may_wait);
    }

    fn deliveries_max(&self, label: Label) -> Option<u32> {
        let queue = self.queue_of(label.lane).ok().filter(|_| is_ordinary_lane(label.lane))?;
        queue.full.policy.deliveries_max
    }

    /// Counts the deliveries whose leases have ended badly, and says whether there were any.
    #[inline(always)]
    pub(super) fn count_failures(&mut self) -> Result<bool, Error> {
        if !FULL || self.leases.last_failed.is_none() {
            return Ok(false);
        }
        self.count_all_failures().map(|()| true)
    }

    fn count_all_failures(&mut self) -> Result<(), Error> {
        let mut from = 0;
        loop {
            let next = self.leases.failed(from).find(|(_, lease)| !self.is_fatal(lease));
            let Some((slot, _)) = next else { break };
            self.count_failure(slot)?;
            from = slot + 1;
        }
        // Those that are left become dead letters, in the order of their queue.
        while let Some((slot, _)) = self.leases.failed(0).min_by_key(|(_, lease)| lease.order()) {
            self.count_failure(slot)?;
        }
        *self.leases.last_failed = None;
        Ok(())
    }

    /// Whether a failed lease was its message's last chance. A consumer that never takes a message
    /// by itself loses the first of those that fail together, at twice the limit.
    fn is_fatal(&self, lease: &Lease) -> bool {
        let Some(limit) = self.deliveries_max(lease.label()) else { return false };
        let row = self.tables.full.attempts.of(lease.label());
        let strikes = row.map_or(0, |row| row.strikes).saturating_add(1);
        match *lease.blame {
            Blame::None => false,
            Blame::First => strikes >= limit.saturating_mul(2),
            Blame::Alone => strikes >= limit,
        }
    }

    fn count_failure(&mut self, slot: usize) -> Result<(), Error> {
        let lease = *self.leases.get(slot).ok_or(Error::Gone)?;
        let label = lease.label();
        if self.store.is_live(label) {
            if !is_ordinary_lane(label.lane) {
                self.flag_through(label);
            } else if !(self.is_fatal(&lease) && self.give_up(label)?) {
                self.record_failure(label, *lease.blame)?;
            }
        }
        self.leases.end(slot);
        offer_again(&mut self.store, &mut self.arrivals, label);
        Ok(())
    }

    /// Makes a dead letter of the message, and says whether there was room to.
    fn give_up(&mut self, label: Label) -> Result<bool, Error> {
        let Some(place) = self.store.find_exact(label)? else { return Ok(false) };
        match self.depart(&place, Outcome::Dead(Reason::TooManyDeliveries)) {
            Err(Error::StoreFull) => Ok(false),
            result => result.map(|()| true),
        }
    }

    fn record_failure(&mut self, label: Label, blame: Blame) -> Result<(), Error> {
        self.store.reserve(OPERATION_BYTES)?;
        let old = self.tables.full.attempts.of(label).copied();
        if old.is_none() && self.tables.full.attempts.0.is_full() {
            self.free_a_row();
        }
        let delay_ms = self.queue_of(label.lane)?.full.policy.retry_delay_ms;
        let retry_at = (delay_ms > 0).then(|| self.now.saturating_add(delay_ms));
        self.full.retry_due.tighten(retry_at.map_or(Deadline::NEVER, Deadline::at));
        let old = old.unwrap_or_default();
        let row = Attempt {
            label,
            failures: old.failures.saturating_add(1),
            retry_at: retry_at.unwrap_or(0),
            strikes: old.strikes.saturating_add((blame != Blame::None).into()),
        };
        if !self.tables.full.attempts.record(row) {
            self.flag_through(label);
        } else if !is_express(label.lane) {
            self.log_policy(&Record::Delivered { row, strikes: row.strikes });
        }
        Ok(())
    }

    /// Forgets the row that matters least.
    fn free_a_row(&mut self) {
        let rows = &self.tables.full.attempts.0;
        let matters = |row: &Attempt| {
            self.store.is_live(row.label) && self.deliveries_max(row.label).is_some()
        };
        let spare = rows.iter().rev().find(|row| !matters(row));
        let least = || rows.iter().min_by_key(|row| (row.strikes, row.failures));
        if let Some(&Attempt { label, .. }) = spare.or_else(least) {
            self.forget_attempt(label);
            self.flag_through(label);
            offer_again(&mut self.store, &mut self.arrivals, label);
        }
    }

    /// Offers again the messages whose delay is over, and says whether it was time to look.
    pub(super) fn end_delays(&mut self) -> bool {
        if !FULL || !self.full.retry_due.fire(self.now) {
            return false;
        }
        for row in self.tables.full.attempts.0.iter_mut().filter(|row| row.retry_at != 0) {
            if row.retry_at <= self.now {
                row.retry_at = 0;
                offer_again(&mut self.store, &mut self.arrivals, row.label);
            } else {
                self.full.retry_due.tighten(Deadline::at(row.retry_at));
            }
        }
        true
    }
}
