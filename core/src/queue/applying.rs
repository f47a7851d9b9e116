//! What other work does while a committed transaction is being applied.
//!
//! A large transaction is applied in many steps, and must still seem to happen at once.
//!
//! | Meanwhile | In a queue that it sends to | Elsewhere |
//! |---|---|---|
//! | A send | Joins the end of its staging lane, and is durable there | Carries on |
//! | A receive, a move, a purge or another commit | Is postponed | Carries on |
//! | A link | Transmits what has been applied | Carries on |
//!
//! All of those simply wait for a transaction that one step applies, or that a mount found.
//! A transaction that is stuck for want of room holds up no reader, since it may take one to make
//! the room.

use super::quota::Usage;
use super::transaction::{OpenTransaction, Record, lane_of};
use super::{Priority, Queues};
use crate::Error;
use crate::full::FULL;
use crate::store::{LANES_PER_QUEUE, is_express, section};

/// A set of queues. It may take in some that were never added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct QueueSet(u128);

impl QueueSet {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(!0);

    pub fn of(queue: u32) -> Self {
        Self(1 << (queue % u128::BITS))
    }

    pub fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }

    fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl Default for QueueSet {
    /// A mount does not know where a transaction sends.
    fn default() -> Self {
        Self::ALL
    }
}

impl Queues<'_> {
    /// The committed transactions that have yet to be applied to any of `queues`.
    #[inline(always)]
    fn applying_to(&self, queues: QueueSet) -> impl Iterator<Item = &OpenTransaction> {
        let rows = self.tables.full.transactions.iter();
        rows.filter(move |row| row.is_committed() && row.sends_to.meets(queues))
    }

    /// Whether any transaction is half applied, and not stuck.
    pub fn is_applying(&self) -> bool {
        FULL && self.tables.full.transactions.iter().any(OpenTransaction::is_committed)
            && !self.is_stuck()
    }

    /// Whether a transaction is half applied to the queue, and not stuck.
    #[inline(always)]
    pub fn is_applying_to(&self, queue: u32) -> bool {
        FULL && self.applying_to(QueueSet::of(queue)).next().is_some() && !self.is_stuck()
    }

    /// Holds up a reader of the queue while a transaction is half applied to it.
    #[inline(always)]
    pub fn await_transactions(&mut self, queue: u32) -> Result<(), Error> {
        self.await_short_transactions()?;
        if self.is_applying_to(queue) { Err(self.budget.postpone()) } else { Ok(()) }
    }

    /// Waits for the transactions that a few steps will finish, and for those that a mount found.
    #[inline(always)]
    pub fn await_short_transactions(&self) -> Result<(), Error> {
        let is_short = |row: &OpenTransaction| row.is_committed() && !row.is_long;
        let waits = FULL && self.tables.full.transactions.iter().any(is_short) && !self.is_stuck();
        if waits { Err(Error::Busy) } else { Ok(()) }
    }

    /// Checks that messages added to `queues` now would overtake none that were accepted before.
    pub(super) fn await_turn(&mut self, queues: QueueSet) -> Result<(), Error> {
        self.await_short_transactions()?;
        if self.applying_to(queues).next().is_none() {
            Ok(())
        } else if !self.is_stuck() {
            Err(self.budget.postpone())
        } else if self.applying_to(queues).any(|row| row.has_followers) {
            Err(Error::StoreFull)
        } else {
            Ok(())
        }
    }

    /// The slot of the transaction that a new message for `lane` must follow, if there is one.
    #[inline(always)]
    pub(super) fn transaction_to_follow(&mut self, lane: u32) -> Result<Option<u32>, Error> {
        let queue = QueueSet::of(lane / LANES_PER_QUEUE);
        if !FULL || self.applying_to(queue).next().is_none() {
            return Ok(None);
        }
        if is_express(lane) || self.holds_history(lane) {
            return Ok(None);
        }
        let only = self.applying_to(queue).next().filter(|_| self.applying_to(queue).count() == 1);
        match only.filter(|row| row.is_long && !self.is_stuck()) {
            Some(row) => self.reserve_for_several().map(|()| Some(row.slot)),
            None => self.await_turn(queue).map(|()| None),
        }
    }

    /// The staging lane and the note for a message that is to join `lane` with a transaction.
    pub(super) fn staging_for(slot: u32, lane: u32) -> (u32, u8) {
        (lane_of(slot), Priority::of_lane(lane).note())
    }

    /// Promises room in the queue of `lane` to a message that was just staged for a transaction.
    pub(super) fn pledge(&mut self, slot: u32, lane: u32, bytes: u32) -> Result<(), Error> {
        let number = lane / LANES_PER_QUEUE;
        let queue = self.tables.queues.find_mut(number).ok_or(Error::UnknownQueue)?;
        queue.full.pledged = queue.full.pledged + Usage::one(bytes);
        let row = self.tables.transaction(slot)?;
        row.sends_to.add(QueueSet::of(number));
        if row.is_committed() {
            row.new_followers = row.new_followers.saturating_add(1);
            let record = Record::Followed { slot, end: self.store.open_lane(lane_of(slot))?.tail };
            self.tables.apply(&record)?;
            self.store.log(section::TRANSACTION, &record);
        }
        Ok(())
    }
}
