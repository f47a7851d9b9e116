//! Queues: names for groups of lanes, and what happens to a message between send and acknowledge.
//!
//! # Invariants
//!
//! - Queue `n` owns lanes `8n` to `8n + 7`, one for each priority. Numbers are never reused.
//! - A queue of another node has an outgoing queue here, which is read by a link, not a consumer.
//! - A message leaves a queue only by being acknowledged, purged or dead-lettered, or is reported
//!   lost. Leases live in memory alone, so a restart releases them all.

mod catalogue;
mod envelope;
mod expiry;
mod lease;
mod lqs;
mod producer;
mod receive;
mod send;

pub use catalogue::{Queue, QueueOptions, QueueStatus};
pub(crate) use envelope::Envelope;
pub use envelope::{MessageId, Priority, Properties, Reason};
pub use lease::Lease;
pub use producer::{Producer, Sequence};
pub use receive::{Consumer, Delivery, Receipt};
pub(crate) use send::Target;
pub use send::{SendOptions, Upload};

use serde::{Deserialize, Serialize};

use crate::deadline::Deadline;
use crate::store::{LANES_PER_QUEUE, Snapshot, Store, decode, section};
use crate::table::Table;
use crate::{Error, NodeName};
use catalogue::Definition;

/// The number of the dead-letter queue. It has one lane, in the order that messages died.
pub(crate) const DEAD_LETTERS: u32 = 1;
const DEAD_LETTER_LANE: u32 = DEAD_LETTERS * LANES_PER_QUEUE;

/// Variants are numbered by position. New ones go at the end.
#[derive(Serialize, Deserialize)]
enum Record<'b> {
    Node { name: &'b str, next_queue: u32 },
    Defined(#[serde(borrow)] Definition<'b>),
    Deleted { number: u32 },
    Produced(Sequence),
    ProducerRetired { producer: u64 },
}

/// What the queue layer keeps in the log and the checkpoints.
pub(crate) struct Tables<'a> {
    pub name: NodeName,
    pub queues: Table<'a, Queue>,
    next_queue: u32,
    producers: producer::Producers<'a>,
}

impl<'a> Tables<'a> {
    pub fn new(queues: &'a mut [Queue], producers: &'a mut [Producer]) -> Self {
        Self {
            name: NodeName::default(),
            queues: Table::new(queues),
            next_queue: DEAD_LETTERS + 1,
            producers: producer::Producers::new(producers),
        }
    }

    pub fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        match decode(bytes)? {
            Record::Node { name, next_queue } => {
                (self.name, self.next_queue) = (name.parse().unwrap_or_default(), next_queue);
            }
            Record::Defined(definition) => self.define(&definition)?,
            Record::Deleted { number } => self.queues.remove(number),
            Record::Produced(sequence) => self.producers.record(sequence),
            Record::ProducerRetired { producer } => self.producers.retire(producer),
        }
        Ok(())
    }

    pub fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut put = |record: Record| snapshot.put(section::QUEUE, &record);
        put(Record::Node { name: self.name.as_str(), next_queue: self.next_queue })?;
        self.queues.iter().try_for_each(|queue| put(Record::Defined(queue.definition())))?;
        self.producers.sequences().try_for_each(|sequence| put(Record::Produced(sequence)))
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
    leases: lease::Leases<'a>,
    sweep: Option<expiry::Sweep>,
    /// Until they are committed, a crash would put them back ahead of those that follow.
    dead_letters_staged: bool,
    messages_sent: u64,
    /// The position of the queue that was last looked up.
    recent: usize,
    /// Some queue's `Lqs` file is out of date, or is left over from a deleted one.
    lqs_stale: bool,
}

impl<'a> Queues<'a> {
    pub fn new(store: Store<'a>, tables: Tables<'a>, leases: &'a mut [Lease]) -> Self {
        Self {
            body_bytes_max: store.body_bytes_max(),
            store,
            tables,
            now: 0,
            arrivals: 0,
            leases: lease::Leases::new(leases),
            sweep: None,
            dead_letters_staged: false,
            messages_sent: 0,
            recent: 0,
            lqs_stale: true,
        }
    }

    /// Stages what was held back in case the next operation would have replaced it.
    pub fn before_commit(&mut self) {
        self.flush_producer();
    }

    pub fn after_commit(&mut self) {
        (self.dead_letters_staged, self.arrivals) = (false, self.arrivals + 1);
    }

    /// One bounded step of housekeeping. Says whether there was any.
    pub fn work(&mut self) -> Result<bool, Error> {
        Ok(self.expire_leases() || self.write_lqs() || self.sweep()?)
    }

    pub fn deadline(&self) -> Deadline {
        self.leases.deadline.min(self.store.deadline())
    }

    fn log(&mut self, record: &Record) {
        self.store.log(section::QUEUE, record);
    }
}
