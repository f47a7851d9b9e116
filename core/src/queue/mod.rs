//! Queues: names for groups of lanes, and what happens to a message between send and acknowledge.
//!
//! # Invariants
//!
//! - Queue `n` owns the 16 lanes from `16n`, and its journal one more. Numbers are never reused.
//! - A queue of another node has an outgoing queue here, which is read by a link, not a consumer.
//! - Every message that leaves a queue is counted under its fate.
//! - An operation does all that could make it wait or fail before it stages anything that a
//!   retry would repeat.
//! - Leases live in memory alone, so a restart releases them all.

mod applying;
mod attempts;
mod attributes;
#[cfg(feature = "full")]
mod batch;
mod browse;
mod budget;
mod catalogue;
mod departure;
mod envelope;
mod expiry;
#[cfg(feature = "files")]
mod ini;
mod lease;
#[cfg(feature = "files")]
mod lqs;
mod moving;
mod orphans;
mod policy;
mod producer;
mod quota;
mod receive;
mod repeats;
mod ring;
mod send;
mod sorting;
mod status;
mod traces;
mod transaction;
mod unconfirmed;
mod unique;

pub use attempts::Attempt;
pub(crate) use attributes::ADDRESS_BYTES_MAX;
pub use attributes::{Attributes, Headers, Notice};
pub use browse::Cursor;
pub use catalogue::{Queue, QueueOptions};
pub(crate) use departure::Outcome;
pub(crate) use envelope::{Envelope, Glance};
pub use envelope::{MessageId, Priority, Properties, Reason};
pub(crate) use lease::Demand;
pub use lease::Lease;
pub use moving::{MoveOutcome, Revive};
pub(crate) use policy::Record as PolicyRecord;
pub use producer::{Producer, Sequence};
pub use quota::{Overflow, Quota};
pub(crate) use quota::{Usage, Way};
pub use receive::{Consumer, Delivery, Receipt};
pub use ring::Unique;
#[cfg(feature = "history")]
pub(crate) use send::Onward;
pub(crate) use send::Target;
pub use send::{Notify, SendOptions, Upload};
pub(crate) use sorting::Router;
pub use status::{QueueKind, QueueStatus};
pub(crate) use transaction::Record as TransactionRecord;
pub use transaction::{Enlistment, OpenTransaction, Transaction};
pub(crate) use unconfirmed::is_unconfirmed_lane;
pub use unconfirmed::{Unconfirmed, UnconfirmedPosition};
#[cfg(feature = "full")]
pub(crate) use unique::Origin;
pub(crate) use unique::Record as UniqueRecord;

use serde::{Deserialize, Serialize};

use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::store::plausible::require;
use crate::store::{JOURNAL_LANE, LANES_PER_QUEUE, STAGING_LANE, Snapshot, Store, decode, section};
use crate::table::Table;
use crate::time::{self, Timeline};
use crate::{Error, NodeName};
use catalogue::Definition;

/// The number of the dead-letter queue, which keeps all priorities in the order that they died.
pub(crate) const DEAD_LETTERS: u32 = 1;
const DEAD_LETTER_LANE: u32 = DEAD_LETTERS * LANES_PER_QUEUE;
/// Set in a queue's number, it gives its journal's. The dead-letter queue's is the node's journal.
pub(crate) const JOURNAL_QUEUE: u32 = JOURNAL_LANE / LANES_PER_QUEUE;
/// Notices wait here to be sorted. The staging lanes after it are the transactions'.
pub(crate) const NOTICE_LANE: u32 = STAGING_LANE;
/// Two for each queue of a large hub, so that few collide.
const LOOK_UP_SLOTS: usize = 8192;

/// Whether it is a lane of a local or an outgoing queue, whose messages have yet to be delivered.
#[inline(always)]
pub(crate) fn is_ordinary_lane(lane: u32) -> bool {
    lane >= DEAD_LETTER_LANE + LANES_PER_QUEUE && !(FULL && lane >= STAGING_LANE)
}

/// Variants are numbered by position. New ones go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record<'b> {
    Node { name: &'b str, next_queue: u32 },
    Defined(#[serde(borrow)] Definition<'b>),
    Deleted { number: u32 },
    Produced(Sequence),
    ProducerRetired { producer: u64 },
    // `producer.rs` explains marks. The second of these is only in a checkpoint.
    ProducedAt { last: Sequence, mark: u64 },
    ProducersForgotten { mark: u64 },
    Timeline(time::Record),
}

/// What the queue layer keeps in the log and the checkpoints.
pub(crate) struct Tables<'a> {
    pub name: NodeName,
    pub queues: Table<'a, Queue>,
    next_queue: u32,
    pub timeline: Timeline,
    /// The number of the local queue of history, once there is one.
    #[cfg(feature = "history")]
    pub history: Option<u32>,
    producers: producer::Producers<'a>,
    full: Full<FullTables<'a>>,
}

pub(crate) struct FullTables<'a> {
    attempts: attempts::Attempts<'a>,
    transactions: Table<'a, OpenTransaction>,
    enlisted: Table<'a, Enlistment>,
    unique: ring::Ring<'a>,
    /// The node is stopping cleanly, or during a mount that it did.
    is_stopped: bool,
}

impl<'a> FullTables<'a> {
    pub fn new(
        attempts: &'a mut [Attempt],
        transactions: &'a mut [OpenTransaction],
        enlisted: &'a mut [Enlistment],
        unique: &'a mut [Unique],
    ) -> Self {
        let attempts = attempts::Attempts(Table::new(attempts));
        Self {
            attempts,
            transactions: Table::new(transactions),
            enlisted: Table::new(enlisted),
            unique: ring::Ring::new(unique),
            is_stopped: false,
        }
    }
}

impl<'a> Tables<'a> {
    pub fn new(
        queues: &'a mut [Queue],
        producers: &'a mut [Producer],
        full: Full<FullTables<'a>>,
    ) -> Self {
        Self {
            name: NodeName::default(),
            queues: Table::new(queues),
            next_queue: DEAD_LETTERS + 1,
            timeline: Timeline::default(),
            #[cfg(feature = "history")]
            history: None,
            producers: producer::Producers::new(producers),
            full,
        }
    }

    pub fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        match decode(bytes)? {
            Record::Node { name, next_queue } => {
                (self.name, self.next_queue) = (name.parse().unwrap_or_default(), next_queue);
            }
            Record::Defined(definition) => {
                require(|| definition.number.checked_mul(LANES_PER_QUEUE).is_some())?;
                self.define(&definition)?
            }
            Record::Timeline(record) => self.timeline.record = record,
            Record::Deleted { number } => self.queues.remove(number),
            Record::Produced(sequence) => self.producers.record(sequence, false),
            Record::ProducedAt { last, mark } => self.producers.record_at(last, mark, false),
            Record::ProducersForgotten { mark } => self.producers.note_forgotten(mark),
            Record::ProducerRetired { producer } => self.producers.retire(producer),
        }
        Ok(())
    }

    pub fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut put = |record: Record| snapshot.put(section::QUEUE, &record);
        put(Record::Node { name: self.name.as_str(), next_queue: self.next_queue })?;
        if self.timeline.record != time::Record::default() {
            put(Record::Timeline(self.timeline.record))?;
        }
        self.queues.iter().try_for_each(|queue| put(Record::Defined(queue.definition())))?;
        self.producers.records().try_for_each(put)?;
        if FULL {
            self.save_policies(snapshot).and_then(|()| self.save_unique(snapshot))
        } else {
            Ok(())
        }
    }
}

pub(crate) struct Queues<'a> {
    pub store: Store<'a>,
    pub tables: Tables<'a>,
    /// The running time of the present call.
    pub now: u64,
    /// Changes whenever a message may have become receivable.
    pub arrivals: u64,
    pub body_bytes_max: u32,
    #[cfg(feature = "history")]
    pub onward: Onward,
    pub budget: budget::Budget,
    leases: lease::Leases<'a>,
    sweep: Option<expiry::Sweep>,
    /// Dead letters, or the end of a transaction, wait for a commit. Until then a crash would put
    /// them back, so nothing that follows them is handed out.
    moves_staged: bool,
    messages_sent: u64,
    /// The position of the queue that was last looked up.
    recent: usize,
    pub full: Full<FullState>,
}

/// What a build with the `full` feature keeps in memory alone.
pub(crate) struct FullState {
    pub node_quota: Quota,
    /// The node holds no more than this, if it has been worked out.
    node_bound: Option<Usage>,
    /// The time of day less the running time, if there is one. It wraps.
    pub wall_offset: Option<u64>,
    /// No failed message is due for a retry sooner.
    retry_due: Deadline,
    /// Applying a transaction had no room, and waits until then. Likewise for sorting notices.
    stuck_until: Deadline,
    notices_stuck_until: Deadline,
    /// A trusted clock said how long the node was off before this mount.
    downtime_known: bool,
    transactions_begun: u64,
    pledges_unsure: bool,
    unconfirmed: unconfirmed::Slots,
    /// How often the next message's traces have waited for housekeeping.
    trace_waits: u8,
    /// The numbers of the public queues that have changed since the directory last looked.
    published: Option<(u32, u32)>,
    /// Where a queue whose path has this hash was last found in the table.
    positions: [u16; LOOK_UP_SLOTS],
    /// Some queue's `Lqs` file is out of date, or is left over from a deleted one.
    lqs_stale: bool,
    /// Some queue was changed by its `Lqs` file, and that has not been reported.
    #[cfg(feature = "files")]
    edits_unreported: bool,
}

impl Default for FullState {
    fn default() -> Self {
        Self {
            node_quota: Quota::default(),
            node_bound: None,
            wall_offset: None,
            retry_due: Deadline::NEVER,
            stuck_until: Deadline::NEVER,
            notices_stuck_until: Deadline::NEVER,
            downtime_known: false,
            transactions_begun: 0,
            pledges_unsure: false,
            unconfirmed: unconfirmed::Slots::default(),
            trace_waits: 0,
            published: None,
            positions: [0; LOOK_UP_SLOTS],
            lqs_stale: true,
            #[cfg(feature = "files")]
            edits_unreported: false,
        }
    }
}

impl<'a> Queues<'a> {
    pub fn new(store: Store<'a>, tables: Tables<'a>, leases: &'a mut [Lease]) -> Self {
        Self {
            body_bytes_max: store.body_bytes_max(),
            store,
            tables,
            now: 0,
            arrivals: 0,
            #[cfg(feature = "history")]
            onward: Onward::Nowhere,
            budget: budget::Budget::default(),
            leases: lease::Leases::new(leases),
            sweep: None,
            moves_staged: false,
            messages_sent: 0,
            recent: 0,
            full: Full::default(),
        }
    }

    /// Stages what was held back in case the next operation would have replaced it.
    pub fn before_commit(&mut self) {
        self.flush_producer();
    }

    pub fn after_commit(&mut self) {
        (self.moves_staged, self.arrivals) = (false, self.arrivals + 1);
        #[cfg(feature = "files")]
        self.write_lqs();
    }

    /// One bounded step of housekeeping. Says whether there was any.
    pub fn work(&mut self, router: &mut impl Router) -> Result<bool, Error> {
        if FULL {
            let worked = self.sort(router)? || self.end_delays();
            // A message that a committed transaction has received must not expire meanwhile.
            if worked || self.is_applying() {
                return Ok(worked);
            }
            match self.count_failures() {
                Ok(false) => {}
                Err(Error::Busy) => return Ok(self.store.has_staged()),
                result => return result,
            }
        }
        Ok(self.expire_leases() || self.sweep()? || FULL && self.dead_letter_unconfirmed()?)
    }

    pub fn deadline(&self) -> Deadline {
        let deadline = self.leases.deadline.min(self.store.deadline());
        if FULL {
            deadline
                .min(self.full.retry_due)
                .min(self.full.stuck_until)
                .min(self.full.notices_stuck_until)
                .min(self.store.starved_until())
        } else {
            deadline
        }
    }

    /// The time of day at a moment of running time.
    fn wall_time(&self, running: u64) -> Option<u64> {
        let offset = if FULL { self.full.wall_offset? } else { return None };
        Some(self.tables.timeline.corrected(running).wrapping_add(offset))
    }

    fn log(&mut self, record: &Record) {
        self.store.log(section::QUEUE, record);
    }
}
