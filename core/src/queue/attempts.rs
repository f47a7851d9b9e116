//! Deliveries that failed: counting them, waiting before the next, and giving up.
//!
//! A delivery fails when its lease ends without an acknowledgement. Only messages that have failed
//! have a row, so a backlog costs nothing here. When the rows run out one is forgotten, and its
//! message may be tried more often than its queue's limit, but never less.

use serde::{Deserialize, Serialize};

use super::departure::Outcome;
use super::lease::Hold;
use super::policy::Record;
use super::receive::offer_again;
use super::{Queues, Reason, is_ordinary_lane};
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

    /// One with no failures removes the row. Recovery into a smaller table forgets what does not fit.
    pub fn record(&mut self, row: Attempt) {
        match (self.seek(row.label), row.failures) {
            (Ok(at), 0) => self.0.remove_at(at),
            (Ok(at), _) => self.0[at] = row,
            (Err(_), 0) => {}
            (Err(at), _) => _ = self.0.insert(at, row),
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
            self.stage_attempt(Attempt { label, failures: 0, retry_at: 0 });
            // One that was held back may go now.
            self.arrivals += 1;
        }
    }

    fn stage_attempt(&mut self, row: Attempt) {
        self.tables.full.attempts.record(row);
        if !is_express(row.label.lane) {
            self.log_policy(&Record::Attempted(row));
        }
    }

    /// Counts the deliveries whose leases have ended badly, and says whether there were any.
    #[inline(always)]
    pub(super) fn count_failures(&mut self) -> Result<bool, Error> {
        if !FULL || !*self.leases.any_failed {
            return Ok(false);
        }
        let mut slot = 0;
        while let Some((found, label)) = self.leases.next_in(Hold::Failed, slot) {
            slot = found;
            if self.store.is_live(label) && is_ordinary_lane(label.lane) {
                self.count_failure(label)?;
            }
            self.leases.end(slot);
            offer_again(&mut self.store, &mut self.arrivals, label);
        }
        *self.leases.any_failed = false;
        Ok(true)
    }

    fn count_failure(&mut self, label: Label) -> Result<(), Error> {
        let (policy, attempts) =
            (self.queue_of(label.lane)?.full.policy, &self.tables.full.attempts);
        let failures = attempts.of(label).map_or(0, |row| row.failures).saturating_add(1);
        if policy.deliveries_max.is_some_and(|limit| failures >= limit)
            && let Some(place) = self.store.find_exact(label)?
        {
            match self.depart(&place, Outcome::Dead(Reason::TooManyDeliveries)) {
                Err(Error::StoreFull) => {}
                result => return result,
            }
        }
        self.store.reserve(OPERATION_BYTES)?;
        let rows = &self.tables.full.attempts.0;
        if rows.is_full() && failures == 1 {
            let matters = |row: &Attempt| {
                self.store.is_live(row.label)
                    && self
                        .queue_of(row.label.lane)
                        .is_ok_and(|it| it.full.policy.deliveries_max.is_some())
            };
            let spare = rows.iter().rev().find(|row| !matters(row));
            if let Some(&Attempt { label, .. }) =
                spare.or(rows.iter().min_by_key(|row| row.failures))
            {
                self.forget_attempt(label);
                offer_again(&mut self.store, &mut self.arrivals, label);
            }
        }
        let retry_at = Some(policy.retry_delay_ms).filter(|delay| *delay > 0);
        let retry_at = retry_at.map(|delay| self.now.saturating_add(delay));
        self.full.retry_due.tighten(retry_at.map_or(Deadline::NEVER, Deadline::at));
        self.stage_attempt(Attempt { label, failures, retry_at: retry_at.unwrap_or(0) });
        Ok(())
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
