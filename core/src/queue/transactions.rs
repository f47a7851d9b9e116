//! The table of transactions: sends and receives that take effect together or not at all.
//!
//! A transaction's sends wait in a staging lane, as ordinary stored messages, and its receives are
//! a list. One small record commits it. Its effects are then applied in as many commits as they
//! need, and after a crash that is taken up where it stopped. So a transaction may be far larger
//! than the log. `commit.rs` has the operations, `stamping.rs` what each message says of its
//! transaction, and `applying.rs` what others do meanwhile.
//!
//! | Found at a mount | Action |
//! |---|---|
//! | A `Committed` with no `Ended` | Finish applying it |
//! | Any other transaction, or a staging lane with none | Throw its sends away |
//! | The same, and the log is damaged | Make dead letters of them, since it may have committed |

use core::mem;
use core::ops::Range;

use super::budget::MESSAGES_PER_STEP;
use super::dedup::Dedup;
use super::ring::List;
use super::stamping::SLOTS_MAX;
use super::{Consumer, Leases, MessageId, TransactionId};
use crate::deadline::Deadline;
use crate::format::queue::TransactionRecord;
use crate::ids::{LaneId, MessageKey, QueueId, TransactionSlot};
use crate::store::{Snapshot, Store};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

/// Names a transaction that has been begun. It must be committed or aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Transaction {
    pub(super) slot: TransactionSlot,
    serial: u64,
    pub(super) is_committed: bool,
}

impl Transaction {
    /// Whether [`Node::commit_transaction`](crate::Node::commit_transaction) has decided the
    /// transaction, even if that call was then [`Error::Busy`]. Like all that is staged, the
    /// decision is durable at the next commit.
    pub fn is_committed(&self) -> bool {
        self.is_committed
    }
}

/// A set of queues. It may take in some that were never added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct QueueSet(u128);

impl QueueSet {
    const NONE: Self = Self(0);

    pub fn of(queue: QueueId) -> Self {
        Self(1 << (queue.0 % u128::BITS))
    }

    pub fn add(&mut self, queue: QueueId) {
        self.0 |= Self::of(queue).0;
    }

    fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl Default for QueueSet {
    /// Every queue, since a mount does not know where a transaction sends.
    fn default() -> Self {
        Self(!0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    Open,
    /// The transaction's sends are those from `first` up to `end` in its lane. Other senders'
    /// messages follow them, up to `followers_end`.
    Committed {
        first: u64,
        end: u64,
        followers_end: u64,
    },
    #[default]
    Aborted,
}

/// Room for one transaction, until all its effects are applied or undone.
#[derive(Clone, Copy, Default)]
pub struct OpenTransaction {
    pub(super) slot: TransactionSlot,
    pub(super) state: State,
    /// Zero for a transaction that a mount found, whose sends no quota has counted.
    serial: u64,
    pub(super) consumer: Consumer,
    /// The number of the transaction's first send in its lane.
    pub(super) first_number: u64,
    /// The ids of the transaction's unique sends, until it commits or has been undone.
    pub(super) claims: List,
    /// Damage may have taken a record that committed some of the lane.
    pub(super) is_doubted: bool,
    /// How many of the receives have been applied.
    pub(super) receives_done: usize,
    pub(super) sends_to: QueueSet,
    /// How many queues the transaction has sent to, or zero if a mount found it.
    pub(super) queues_sent_to: u32,
    /// The room that the transaction's sends take in the store, and that their copies will.
    pub(super) stored_bytes: u64,
    /// The number of the next send to survey, while a survey is under way.
    pub(super) survey_from: Option<u64>,
    /// The transaction is committed, and takes more than one step to apply.
    pub(super) is_long: bool,
    /// How many followers have joined since the last step.
    pub(super) new_followers: u32,
}

impl OpenTransaction {
    pub(super) fn is_committed(&self) -> bool {
        matches!(self.state, State::Committed { .. })
    }

    /// The numbers of the transaction's own sends in its lane, if it has committed.
    pub(super) fn committed_sends(&self) -> Range<u64> {
        match self.state {
            State::Committed { first, end, .. } => first..end,
            State::Open | State::Aborted => 0..0,
        }
    }

    /// Whether other senders' messages have joined the lane since the transaction committed.
    pub(super) fn has_followers(&self) -> bool {
        matches!(self.state, State::Committed { end, followers_end, .. } if followers_end > end)
    }

    /// The id of a transaction that was begun in this mount.
    pub(super) fn id(&self, store: &Store) -> TransactionId {
        TransactionId(MessageId::new(store.identity().epoch().id, self.serial))
    }

    pub(super) fn is_recovered(&self) -> bool {
        self.serial == 0
    }
}

impl Keyed for OpenTransaction {
    type Key = u32;
    const LIMIT: Limit = Limit::Transactions;

    fn key(&self) -> u32 {
        self.slot.0
    }
}

/// Room for one message that an open transaction has received.
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Enlistment {
    slot: TransactionSlot,
    pub(super) key: MessageKey,
    /// The slot of the message's lease. After a mount that slot holds no lease of this message.
    pub(super) lease: usize,
}

impl Keyed for Enlistment {
    type Key = u32;
    const LIMIT: Limit = Limit::Enlisted;

    fn key(&self) -> u32 {
        self.slot.0
    }
}

pub(crate) struct Transactions<'a> {
    rows: Table<'a, OpenTransaction>,
    enlisted: Table<'a, Enlistment>,
    begun: u64,
    /// Applying a transaction had no room, and is tried again then.
    pub(super) stuck_until: Deadline,
    /// The last step failed for want of room, and sends to the same queues must wait for it.
    pub(super) lacks_room: bool,
    /// A send was lost to damage, and could not give back the room that was reserved for it.
    pub(super) has_stale_reservations: bool,
}

impl<'a> Transactions<'a> {
    pub fn new(rows: &'a mut [OpenTransaction], enlisted: &'a mut [Enlistment]) -> Self {
        Self {
            rows: Table::new(rows),
            enlisted: Table::new(enlisted),
            begun: 0,
            stuck_until: Deadline::NEVER,
            lacks_room: false,
            has_stale_reservations: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn open_count(&self) -> usize {
        self.rows.iter().filter(|row| row.state == State::Open).count()
    }

    /// The row in a slot, which is added if there is none.
    pub(super) fn row_mut(&mut self, slot: TransactionSlot) -> Result<&mut OpenTransaction, Error> {
        if slot.0 > QueueId::MAX.0 {
            return Err(Error::BadRecord);
        }
        self.rows.find_or_put(slot.0, || OpenTransaction { slot, ..Default::default() })
    }

    /// A transaction's row, until all its effects are applied or undone.
    pub(super) fn row_of(&self, transaction: Transaction) -> Option<OpenTransaction> {
        self.rows.find(transaction.slot.0).filter(|row| row.serial == transaction.serial).copied()
    }

    pub(super) fn open_row(&self, transaction: Transaction) -> Result<OpenTransaction, Error> {
        self.row_of(transaction).filter(|row| row.state == State::Open).ok_or(Error::Aborted)
    }

    /// What the transaction in a slot has received, in order.
    pub(super) fn enlisted(&self, slot: TransactionSlot) -> &[Enlistment] {
        &self.enlisted[self.enlisted.span(slot.0..slot.0 + 1)]
    }

    /// Whether a committed transaction that a mount found has received the message. No lease says
    /// so, and readers do not wait for a transaction that is stuck.
    #[inline]
    pub(super) fn has_received(&self, key: MessageKey) -> bool {
        let mut recovered = self.rows.iter().filter(|row| row.is_committed() && row.is_recovered());
        !self.enlisted.is_empty()
            && recovered.any(|row| self.enlisted(row.slot).iter().any(|taken| taken.key == key))
    }

    /// Whether the lane holds the sends of a transaction that has not committed.
    pub fn is_uncommitted(&self, lane: LaneId) -> bool {
        let may_have_committed = |row: &OpenTransaction| row.is_doubted || row.is_committed();
        lane.transaction()
            .is_some_and(|slot| !self.rows.find(slot.0).is_some_and(may_have_committed))
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.stuck_until.is_set()
    }

    /// Whether the room that aborted sends take is about to come back.
    pub(super) fn is_aborting(&self) -> bool {
        self.rows.iter().any(|row| row.state == State::Aborted) && !self.is_stuck()
    }

    /// Whether any transaction is half applied, and not stuck.
    pub(super) fn is_applying(&self) -> bool {
        self.rows.iter().any(OpenTransaction::is_committed) && !self.is_stuck()
    }

    /// Whether a transaction is half applied that a few steps will finish, or that a mount found.
    #[inline]
    pub(super) fn is_applying_short(&self) -> bool {
        self.rows.iter().any(|row| row.is_committed() && !row.is_long) && !self.is_stuck()
    }

    /// The committed transactions that have yet to be applied to any of `queues`.
    #[inline]
    pub(super) fn applying_to(&self, queues: QueueSet) -> impl Iterator<Item = &OpenTransaction> {
        self.rows.iter().filter(move |row| row.is_committed() && row.sends_to.meets(queues))
    }

    /// The decided transaction to work on next. Small ones go first, and commits before aborts.
    pub(super) fn next_decided(&self, store: &Store) -> Option<OpenTransaction> {
        let urgency = |row: &&OpenTransaction| {
            let is_aborted = row.state == State::Aborted;
            let is_large = row.is_long
                || is_aborted
                    && store.lanes().messages_in(row.slot.lane()) > MESSAGES_PER_STEP.into();
            (is_large, is_aborted)
        };
        self.rows.iter().filter(|row| row.state != State::Open).min_by_key(urgency).copied()
    }

    pub fn begin(&mut self, store: &mut Store, consumer: Consumer) -> Result<Transaction, Error> {
        if self.rows.is_full() || self.rows.len() >= SLOTS_MAX as usize {
            return Err(if self.is_aborting() {
                Error::Busy
            } else {
                Error::Limit(Limit::Transactions)
            });
        }
        let taken = self.rows.iter().zip(1..).take_while(|(row, slot)| row.slot.0 == *slot).count();
        let slot = TransactionSlot(taken as u32 + 1);
        let first_number = store.open_lane(slot.lane())?.tail();
        self.begun += 1;
        let serial = self.begun;
        *self.row_mut(slot)? = OpenTransaction {
            slot,
            state: State::Open,
            serial,
            consumer,
            first_number,
            sends_to: QueueSet::NONE,
            ..Default::default()
        };
        Ok(Transaction { slot, serial, is_committed: false })
    }

    /// Adds a message, whose lease is in `lease`, to those that a transaction has received.
    pub(super) fn enlist(
        &mut self,
        slot: TransactionSlot,
        key: MessageKey,
        lease: usize,
    ) -> Result<(), Error> {
        self.row_mut(slot)?;
        self.enlisted.insert(self.enlisted.position(slot.0 + 1), Enlistment { slot, key, lease })
    }

    /// Marks a transaction to be undone, and gives back at once what it has received. Says whether
    /// it was open.
    pub(super) fn abort(&mut self, transaction: Transaction, leases: &mut Leases) -> bool {
        self.abort_where(leases, |row| {
            row.slot == transaction.slot && row.serial == transaction.serial
        })
    }

    /// Like [`Transactions::abort`], for all of a consumer's transactions.
    pub(super) fn abort_all(&mut self, consumer: Consumer, leases: &mut Leases) -> bool {
        self.abort_where(leases, |row| row.consumer == consumer)
    }

    fn abort_where(
        &mut self,
        leases: &mut Leases,
        is_chosen: impl Fn(&OpenTransaction) -> bool,
    ) -> bool {
        let mut has_aborted = false;
        for at in 0..self.rows.len() {
            let row = &mut self.rows[at];
            if row.state != State::Open || !is_chosen(row) {
                continue;
            }
            row.state = State::Aborted;
            has_aborted = true;
            for received in self.enlisted(self.rows[at].slot) {
                if leases.holds(received.lease, received.key) {
                    leases.fail(received.lease);
                }
            }
        }
        has_aborted
    }

    /// Applies a record, and stages it. Room in the log has been reserved.
    pub(super) fn stage(
        &mut self,
        store: &mut Store,
        dedup: &mut Dedup,
        record: &TransactionRecord,
    ) -> Result<(), Error> {
        self.apply(record, dedup)?;
        store.log(record);
        Ok(())
    }

    pub(super) fn apply(
        &mut self,
        record: &TransactionRecord,
        dedup: &mut Dedup,
    ) -> Result<(), Error> {
        match *record {
            TransactionRecord::Open { slot } => _ = self.row_mut(slot)?,
            TransactionRecord::Enlisted { slot, key } => self.enlist(slot, key, 0)?,
            TransactionRecord::Committed { slot, first, end } => {
                let row = self.row_mut(slot)?;
                row.state = State::Committed { first, end, followers_end: end };
                dedup.commit_claims(row, first);
            }
            TransactionRecord::Doubted { slot } => self.row_mut(slot)?.is_doubted = true,
            TransactionRecord::Followed { slot, end } => {
                if let State::Committed { followers_end, .. } = &mut self.row_mut(slot)?.state {
                    *followers_end = end;
                }
            }
            TransactionRecord::Ended { slot } => {
                if let Some(row) = self.rows.find_mut(slot.0) {
                    dedup.release(mem::take(&mut row.claims));
                    self.rows.remove(slot.0);
                    if !self.enlisted(slot).is_empty() {
                        self.enlisted.retain(|received| received.slot != slot);
                    }
                }
            }
        }
        Ok(())
    }

    /// Gives a transaction, to be aborted, to each staging lane that has messages and none.
    pub fn recover(&mut self, store: &Store) -> Result<(), Error> {
        for lane in store.lanes().iter().filter(|lane| lane.messages() > 0) {
            if let Some(slot) = lane.id().transaction() {
                self.row_mut(slot)?.is_doubted |= store.is_log_damaged();
            }
        }
        Ok(())
    }

    pub(super) fn save(&self, dedup: &Dedup, snapshot: &mut Snapshot) -> Result<(), Error> {
        for &OpenTransaction { slot, state, is_doubted, .. } in self.rows.iter() {
            if let State::Committed { first, end, followers_end } = state {
                snapshot.put(&TransactionRecord::Committed { slot, first, end })?;
                if followers_end > end {
                    snapshot.put(&TransactionRecord::Followed { slot, end: followers_end })?;
                }
            } else {
                snapshot.put(&TransactionRecord::Open { slot })?;
            }
            if is_doubted {
                snapshot.put(&TransactionRecord::Doubted { slot })?;
            }
        }
        for &Enlistment { slot, key, .. } in self.enlisted.iter() {
            if !key.lane.is_express() {
                snapshot.put(&TransactionRecord::Enlisted { slot, key })?;
            }
        }
        self.rows.iter().try_for_each(|row| dedup.save_claims(row, snapshot))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{RamStorage, mount_store, rows};

    #[test]
    fn a_handle_does_not_reach_the_next_transaction_in_its_slot() {
        let mut storage = RamStorage::default();
        let mut store = mount_store(&mut storage);
        let mut transactions = Transactions::new(rows(1), rows(1));
        let mut leases = Leases::new(&mut [], None);
        let first = transactions.begin(&mut store, Consumer(1)).unwrap();
        let full = transactions.begin(&mut store, Consumer(1));
        assert_eq!(full, Err(Error::Limit(Limit::Transactions)));
        assert!(transactions.abort(first, &mut leases));
        assert_eq!(transactions.begin(&mut store, Consumer(1)), Err(Error::Busy));

        let ended = TransactionRecord::Ended { slot: first.slot };
        transactions.apply(&ended, &mut Dedup::new(&mut [])).unwrap();
        let second = transactions.begin(&mut store, Consumer(1)).unwrap();
        assert_eq!(second.slot, first.slot);
        assert!(!transactions.abort(first, &mut leases));
        assert_eq!(transactions.open_count(), 1);
    }

    #[test]
    fn what_a_recovered_commit_received_is_out_and_what_an_open_one_received_is_not() {
        let mut transactions = Transactions::new(rows(2), rows(2));
        let key = |number| MessageKey { lane: LaneId(35), number };
        let [open, committed] = [TransactionSlot(1), TransactionSlot(2)];
        for record in [
            TransactionRecord::Enlisted { slot: open, key: key(1) },
            TransactionRecord::Enlisted { slot: committed, key: key(2) },
            TransactionRecord::Committed { slot: committed, first: 1, end: 1 },
        ] {
            transactions.apply(&record, &mut Dedup::new(&mut [])).unwrap();
        }
        assert!(transactions.has_received(key(2)) && !transactions.has_received(key(1)));
        assert!(transactions.is_uncommitted(open.lane()));
        assert!(!transactions.is_uncommitted(committed.lane()));
    }
}
