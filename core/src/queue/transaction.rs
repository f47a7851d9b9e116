//! Transactions: sends and receives that take effect together or not at all.
//!
//! A transaction's sends wait in a staging lane, as ordinary stored messages, and its receives are
//! a list. One small record commits it. Its effects are then applied in as many commits as they
//! need, and after a crash that is taken up where it stopped. So a transaction may be far larger
//! than the log. `applying.rs` says what others do meanwhile.
//!
//! | Found at a mount | Action |
//! |---|---|
//! | A `Committed` with no `Ended` | Finish applying it |
//! | Any other transaction, or a staging lane with none | Throw its sends away |
//! | The same, and the log is damaged | Make dead letters of them, since it may have committed |

use serde::{Deserialize, Serialize};

use super::applying::QueueSet;
use super::budget::MESSAGES_PER_STEP;
use super::departure::Outcome;
use super::lease::Hold;
use super::quota::{Mode, Usage};
use super::ring::List;
use super::sorting::Router;
use super::{Consumer, Envelope, Queues, Receipt, Sequence, Tables, Way};
use crate::full::{FULL, Full};
use crate::store::plausible::{are_counts, require};
use crate::store::{
    ENVELOPE_BYTES_MAX, Heading, LANES_PER_QUEUE, Label, OPERATION_BYTES, STAGING_LANE, Snapshot,
    decode, is_express, section,
};
use crate::table::Keyed;
use crate::{Error, Limit};

/// Names a transaction that has been begun. It must be committed or aborted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Transaction {
    slot: u32,
    serial: u64,
    committed: bool,
}

impl Transaction {
    /// Whether [`Node::commit_transaction`](crate::Node::commit_transaction) has decided it, even
    /// if that call was then [`Error::Busy`]. Like all that is staged, it is durable at the next commit.
    pub fn is_committed(&self) -> bool {
        self.committed
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    Open,
    /// Its sends are those in its lane from the first number up to the second.
    Committed(u64, u64),
    #[default]
    Aborted,
}

/// Room for one transaction, until all its effects are applied or undone.
#[derive(Clone, Copy, Default)]
pub struct OpenTransaction {
    /// From one. It gives the staging lane, which the next transaction in this slot uses again.
    pub(super) slot: u32,
    state: State,
    /// Zero for one that was recovered, whose sends no quota has counted.
    serial: u64,
    consumer: Consumer,
    pub(super) first_number: u64,
    /// The ids of its unique sends, until it commits or has been undone.
    pub(super) claims: List,
    /// Damage may have taken a record that committed some of its lane.
    doubted: bool,
    /// How many of its receives have been applied or undone.
    receives_done: usize,
    pub(super) sends_to: QueueSet,
    /// The transaction is committed, and takes more than one step to apply.
    pub(super) is_long: bool,
    /// Other senders' messages have joined its staging lane since it committed.
    pub(super) has_followers: bool,
    /// How many of those have joined since its last step.
    pub(super) new_followers: u32,
}

impl OpenTransaction {
    pub(super) fn is_committed(&self) -> bool {
        matches!(self.state, State::Committed(..))
    }

    fn is_recovered(&self) -> bool {
        self.serial == 0
    }
}

impl Keyed for OpenTransaction {
    const LIMIT: Limit = Limit::Transactions;

    fn key(&self) -> u64 {
        self.slot.into()
    }
}

/// Room for one message that an open transaction has received.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Enlistment {
    pub(crate) slot: u32,
    pub(crate) label: Label,
    #[serde(skip)]
    lease: usize,
}

impl Keyed for Enlistment {
    const LIMIT: Limit = Limit::Enlisted;

    fn key(&self) -> u64 {
        self.slot.into()
    }
}

/// Variants are numbered by position. New ones go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    /// Only in a checkpoint, so that beginning a transaction costs no commit.
    Open {
        slot: u32,
    },
    Enlisted(Enlistment),
    Committed {
        slot: u32,
        first: u64,
        end: u64,
    },
    Ended {
        slot: u32,
    },
    /// Only in a checkpoint.
    Doubted {
        slot: u32,
    },
    /// Messages up to `end` have joined the staging lane of a committed transaction.
    Followed {
        slot: u32,
        end: u64,
    },
}

pub(super) fn lane_of(slot: u32) -> u32 {
    STAGING_LANE + slot * LANES_PER_QUEUE
}

fn is_transaction_lane(lane: u32) -> bool {
    lane > STAGING_LANE && lane & STAGING_LANE != 0 && !super::is_unconfirmed_lane(lane)
}

impl Tables<'_> {
    fn enlisted(&self, slot: u32) -> &[Enlistment] {
        let rows = &self.full.enlisted;
        &rows[rows.span(slot.into()..u64::from(slot) + 1)]
    }

    /// Whether a committed transaction that a mount found has received the message. No lease says
    /// so, and readers do not wait for a transaction that is stuck.
    pub(super) fn has_received(&self, label: Label) -> bool {
        let rows = self.full.transactions.iter().take_while(|_| !self.full.enlisted.is_empty());
        let mut committed = rows.filter(|row| row.is_committed() && row.is_recovered());
        committed.any(|row| self.enlisted(row.slot).iter().any(|it| it.label == label))
    }

    pub(super) fn transaction(&mut self, slot: u32) -> Result<&mut OpenTransaction, Error> {
        require(|| slot <= super::catalogue::NUMBER_MAX)?;
        self.full.transactions.find_or_put(slot, || OpenTransaction { slot, ..Default::default() })
    }

    pub fn replay_transaction(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        let record = decode(bytes)?;
        require(|| match record {
            Record::Committed { first, end, .. } => are_counts(&[first, end]),
            Record::Followed { end, .. } => are_counts(&[end]),
            Record::Enlisted(row) => are_counts(&[row.label.number]),
            _ => true,
        })?;
        self.apply(&record)
    }

    pub(super) fn apply(&mut self, record: &Record) -> Result<(), Error> {
        match *record {
            Record::Open { slot } => _ = self.transaction(slot)?,
            Record::Enlisted(row) => {
                self.transaction(row.slot)?;
                let rows = &mut self.full.enlisted;
                rows.insert(rows.position(row.key() + 1), row)?;
            }
            Record::Committed { slot, first, end } => {
                self.transaction(slot)?.state = State::Committed(first, end);
                let claims = self.take_claims(slot, first)?;
                self.full.unique.keep(claims);
            }
            Record::Doubted { slot } => self.transaction(slot)?.doubted = true,
            Record::Followed { slot, end } => {
                let row = self.transaction(slot)?;
                if let State::Committed(first, _) = row.state {
                    row.state = State::Committed(first, end);
                    row.has_followers = true;
                }
            }
            Record::Ended { slot } => {
                let claims = self.full.transactions.find(slot).map(|row| row.claims);
                self.full.unique.release(claims.unwrap_or_default());
                self.full.transactions.remove(slot);
                if !self.enlisted(slot).is_empty() {
                    self.full.enlisted.retain(|row| row.slot != slot);
                }
            }
        }
        Ok(())
    }

    pub fn save_transactions(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut put = |record: Record| snapshot.put(section::TRANSACTION, &record);
        for &OpenTransaction { slot, state, doubted, has_followers, .. } in
            self.full.transactions.iter()
        {
            put(match state {
                State::Committed(first, end) => Record::Committed { slot, first, end },
                _ => Record::Open { slot },
            })?;
            if let (State::Committed(_, end), true) = (state, has_followers) {
                put(Record::Followed { slot, end })?;
            }
            if doubted {
                put(Record::Doubted { slot })?;
            }
        }
        let mut rows = self.full.enlisted.iter().filter(|row| !is_express(row.label.lane));
        rows.try_for_each(|row| put(Record::Enlisted(*row)))?;
        self.save_claims(snapshot)
    }
}

impl Queues<'_> {
    /// Gives a transaction, to be aborted, to each staging lane that has messages and none.
    pub fn recover_transactions(&mut self) -> Result<(), Error> {
        for lane in self.store.all_lanes().iter().filter(|lane| lane.messages > 0) {
            if is_transaction_lane(lane.id) {
                let row = self.tables.transaction((lane.id - STAGING_LANE) / LANES_PER_QUEUE)?;
                row.doubted |= self.store.log_was_damaged();
            }
        }
        Ok(())
    }

    /// Whether the lane holds the sends of a transaction that did not commit.
    pub fn is_uncommitted(&self, lane: u32) -> bool {
        let is_its = |row: &OpenTransaction| {
            lane_of(row.slot) == lane && (row.doubted || row.is_committed())
        };
        is_transaction_lane(lane) && !self.tables.full.transactions.iter().any(is_its)
    }

    pub fn open_transactions(&self) -> usize {
        self.tables.full.transactions.iter().filter(|row| row.state == State::Open).count()
    }

    /// Whether room that aborted sends take is about to come back.
    pub(super) fn is_aborting(&self) -> bool {
        self.tables.full.transactions.iter().any(|row| row.state == State::Aborted)
            && !self.is_stuck()
    }

    /// Checks that no transaction needs the queue to go on existing.
    pub fn check_unpledged(&mut self, number: u32) -> Result<(), Error> {
        match self.pledged(number).messages {
            0 => Ok(()),
            _ if self.is_aborting() => Err(self.budget.postpone()),
            _ => Err(Error::InTransaction),
        }
    }

    pub fn begin(&mut self, consumer: Consumer) -> Result<Transaction, Error> {
        let rows = &self.tables.full.transactions;
        if rows.is_full() {
            return Err(if self.is_aborting() {
                Error::Busy
            } else {
                Error::Limit(Limit::Transactions)
            });
        }
        let slot =
            rows.iter().zip(1..).take_while(|(row, slot)| row.slot == *slot).count() as u32 + 1;
        let first_number = self.store.open_lane(lane_of(slot))?.tail;
        self.full.transactions_begun += 1;
        let (serial, state) = (self.full.transactions_begun, State::Open);
        *self.tables.transaction(slot)? = OpenTransaction {
            slot,
            state,
            serial,
            consumer,
            first_number,
            sends_to: QueueSet::NONE,
            ..Default::default()
        };
        Ok(Transaction { slot, serial, committed: false })
    }

    fn row_of(&self, transaction: Transaction) -> Option<OpenTransaction> {
        let row = self.tables.full.transactions.find(transaction.slot);
        row.filter(|row| row.serial == transaction.serial).copied()
    }

    pub(super) fn open_row(&self, transaction: Transaction) -> Result<OpenTransaction, Error> {
        self.row_of(transaction).filter(|row| row.state == State::Open).ok_or(Error::Aborted)
    }

    /// Stages a message that joins `lane` if the transaction commits.
    pub fn enqueue_in(
        &mut self,
        transaction: Transaction,
        lane: u32,
        envelope: &Envelope,
        parts: [&[u8]; 2],
        way: &Full<Way>,
    ) -> Result<(), Error> {
        self.stage_in(self.open_row(transaction)?.slot, lane, envelope, parts, way)
    }

    /// Stages a message for `lane` in the staging lane of the transaction in `slot`.
    pub(super) fn stage_in(
        &mut self,
        slot: u32,
        lane: u32,
        envelope: &Envelope,
        [prefix, body]: [&[u8]; 2],
        way: &Full<Way>,
    ) -> Result<(), Error> {
        let bytes = prefix.len() + body.len();
        self.admit(lane, bytes, way, 0, Mode::Promise)?;
        let (staging, note) = Self::staging_for(slot, lane);
        let mut buffer = [0; ENVELOPE_BYTES_MAX];
        let heading = Heading {
            lane: staging,
            note,
            deadline: crate::deadline::Deadline::NEVER,
            ..envelope.heading(lane, &mut buffer)?
        };
        self.store.append(&heading, prefix, body).map_err(|error| self.unless_aborting(error))?;
        self.pledge(slot, lane, bytes as u32)
    }

    /// A store that is full of aborted sends is only busy.
    pub(super) fn unless_aborting(&self, error: Error) -> Error {
        if FULL && error == Error::StoreFull && self.is_aborting() { Error::Busy } else { error }
    }

    pub fn enlist(&mut self, transaction: Transaction, receipt: &Receipt) -> Result<(), Error> {
        let OpenTransaction { slot, consumer, .. } = self.open_row(transaction)?;
        let held = self.lease_of(receipt).filter(|(_, lease)| lease.consumer == Some(consumer));
        let (lease, label, hold) =
            held.map(|(at, it)| (at, it.label(), *it.hold)).ok_or(Error::Gone)?;
        match hold {
            Hold::Held => {}
            Hold::Enlisted if self.tables.enlisted(slot).iter().any(|row| row.label == label) => {
                return Ok(());
            }
            _ => return Err(Error::Gone),
        }
        self.store.reserve(OPERATION_BYTES)?;
        let record = Record::Enlisted(Enlistment { slot, label, lease });
        self.tables.apply(&record)?;
        if !is_express(label.lane) {
            self.store.log(section::TRANSACTION, &record);
        }
        self.leases.enlist(lease);
        Ok(())
    }

    /// Stages the commit, and is `Busy` until all of the transaction's effects are staged too.
    pub fn commit(
        &mut self,
        transaction: &mut Transaction,
        sequence: Option<Sequence>,
        router: &mut dyn Router,
    ) -> Result<(), Error> {
        match self.row_of(*transaction) {
            Some(OpenTransaction {
                state: State::Open,
                slot,
                first_number: first,
                sends_to,
                ..
            }) => {
                self.await_turn(sends_to)?;
                self.store.reserve(OPERATION_BYTES)?;
                if sequence.is_some() && self.tables.producers.is_absent() {
                    return Err(Error::Limit(Limit::Producers));
                }
                if !self.tables.enlisted(slot).iter().all(|row| self.store.is_live(row.label)) {
                    self.abort(*transaction);
                    return Err(Error::Aborted);
                }
                let end = self.store.open_lane(lane_of(slot))?.tail;
                self.tables.transaction(slot)?.is_long = end - first > MESSAGES_PER_STEP.into();
                let record = Record::Committed { slot, first, end };
                self.tables.apply(&record)?;
                self.store.log(section::TRANSACTION, &record);
                transaction.committed = true;
                if let Some(sequence) = sequence {
                    self.produced(sequence, false);
                }
            }
            _ if transaction.committed => {}
            _ => return Err(Error::Aborted),
        }
        if self.row_of(*transaction).is_some() {
            self.sort(router)?;
        }
        match self.row_of(*transaction).filter(|_| !self.is_stuck()) {
            Some(row) if row.is_long => Err(self.budget.postpone()),
            Some(_) => Err(Error::Busy),
            None => Ok(()),
        }
    }

    /// Marks a transaction to be undone, and gives back at once what it has received.
    pub fn abort(&mut self, transaction: Transaction) {
        self.abort_where(|row| (row.slot, row.serial) == (transaction.slot, transaction.serial));
    }

    pub(super) fn abort_all(&mut self, consumer: Consumer) {
        self.abort_where(|row| row.consumer == consumer);
    }

    fn abort_where(&mut self, chosen: impl Fn(&OpenTransaction) -> bool) {
        for at in 0..self.tables.full.transactions.len() {
            let row = &mut self.tables.full.transactions[at];
            if row.state == State::Open && chosen(row) {
                row.state = State::Aborted;
                let slot = row.slot;
                for row in self.tables.enlisted(slot) {
                    if self.leases.get(row.lease).is_some_and(|lease| lease.label() == row.label) {
                        self.leases.set_failed(row.lease);
                    }
                }
                self.arrivals += 1;
            }
        }
    }

    /// Whether a decided transaction should let smaller ones finish first.
    fn is_large(&self, row: &OpenTransaction) -> bool {
        let staged = self.store.lane(lane_of(row.slot)).map_or(0, |lane| lane.messages);
        row.is_long || row.state == State::Aborted && staged > MESSAGES_PER_STEP.into()
    }

    /// Applies or undoes some of a transaction that is decided, and says whether there was one.
    pub(super) fn finish_transaction(&mut self, router: &mut dyn Router) -> Result<bool, Error> {
        let decided = self.tables.full.transactions.iter().filter(|row| row.state != State::Open);
        let Some(&row) =
            decided.min_by_key(|row| (self.is_large(row), row.state == State::Aborted))
        else {
            return Ok(false);
        };
        let (slot, mut kept) = (row.slot, 0..0);
        if let State::Committed(first, end) = row.state {
            let receives = self.tables.enlisted(slot).len();
            for at in (row.receives_done..receives).take(MESSAGES_PER_STEP as usize) {
                self.apply_receive(self.tables.enlisted(slot)[at])?;
                self.tables.transaction(slot)?.receives_done = at + 1;
            }
            if self.tables.transaction(slot)?.receives_done < receives {
                return Ok(true);
            }
            kept = first..end;
        }
        // Followers must not come faster than they are sent on.
        let followers = core::mem::take(&mut self.tables.transaction(slot)?.new_followers);
        let most = MESSAGES_PER_STEP.saturating_add(followers);
        if self.sort_lane(lane_of(slot), kept, most, !row.is_recovered(), row.doubted, router)? {
            self.store.reserve(OPERATION_BYTES)?;
            self.tables.apply(&Record::Ended { slot })?;
            self.store.log(section::TRANSACTION, &Record::Ended { slot });
            self.moves_staged |= row.state != State::Aborted;
            // A send that was lost to damage could not give back its own pledge.
            if core::mem::take(&mut self.full.pledges_unsure) {
                self.full.pledges_unsure = !self.tables.full.transactions.is_empty();
                for queue in self.tables.queues.iter_mut().filter(|_| !self.full.pledges_unsure) {
                    queue.full.pledged = Usage::default();
                }
            }
        }
        Ok(true)
    }

    fn apply_receive(&mut self, Enlistment { label, lease, .. }: Enlistment) -> Result<(), Error> {
        if let Some(place) = self.store.find_exact(label)? {
            self.depart(&place, Outcome::Received)?;
        }
        if self.leases.get(lease).is_some_and(|lease| lease.label() == label) {
            self.leases.end(lease);
        }
        Ok(())
    }
}
