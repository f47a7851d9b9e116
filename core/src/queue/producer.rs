//! Remembering each producer's last send, so that repeating that send does no harm.
//!
//! A send is accepted only if it is the producer's next. So what a producer has had accepted is
//! always an unbroken run from one, and a single number describes it.
//!
//! A hub evicts producers, and one that it does not know may or may not have sent. So each use has
//! a rising *mark*, and the node keeps the highest that it has forgotten. A producer that took the
//! present mark before it sent can then be told the truth, or that the truth is lost.

use serde::{Deserialize, Serialize};

use crate::feature::hub;
use crate::format::queue::QueueRecord;
use crate::store::{Snapshot, Store};
use crate::table::{Keyed, Table};
use crate::{Argument, Error, Limit};

/// One send of one producer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Sequence {
    /// A number that the producer has chosen at random.
    pub producer: u64,
    /// One for the producer's first send, and one more for each that is accepted.
    pub number: u64,
}

/// Room for one producer. When there is none left, a hub forgets the one that sent longest ago.
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Producer {
    last: Sequence,
    mark: u64,
    /// The producer has sent only express messages, so it is in no log or checkpoint.
    is_volatile: bool,
}

impl Keyed for Producer {
    type Key = u64;
    const LIMIT: Limit = Limit::Producers;

    fn key(&self) -> u64 {
        self.last.producer
    }
}

/// Makes room in a full table of producers.
#[derive(Default)]
pub(crate) struct Eviction {
    /// The highest mark of any producer that has been forgotten.
    forgotten: u64,
}

impl Eviction {
    /// The producer to forget. Express producers mostly displace each other, which costs no commit.
    fn choose(&self, table: &[Producer], for_express: bool) -> Option<Producer> {
        let volatile = table.iter().filter(|row| row.is_volatile);
        if for_express && volatile.clone().count() > table.len() / 8 {
            volatile.min_by_key(|row| row.mark).copied()
        } else {
            table.iter().min_by_key(|row| row.mark).copied()
        }
    }
}

pub(crate) struct Producers<'a> {
    table: Table<'a, Producer>,
    /// The mark of the last use.
    mark: u64,
    /// The last send, which is logged only when another producer's follows, or at the commit.
    unlogged: Option<Sequence>,
    eviction: Option<hub::Part<Eviction>>,
}

impl<'a> Producers<'a> {
    pub fn new(rows: &'a mut [Producer], eviction: Option<hub::Part<Eviction>>) -> Self {
        Self { table: Table::new(rows), mark: 0, unlogged: None, eviction }
    }

    /// The number of the producer's last accepted send, or zero if none is known.
    pub fn last_sent(&self, producer: u64) -> u64 {
        self.table.find(producer).map_or(0, |row| row.last.number)
    }

    /// The mark of the last use.
    pub fn mark(&self) -> u64 {
        self.mark
    }

    /// Like [`Producers::last_sent`], but `None` if a send since `mark` may have been forgotten.
    pub fn last_sent_since(&self, producer: u64, mark: u64) -> Option<u64> {
        let last = self.last_sent(producer);
        (last > 0 || self.forgotten() <= mark).then_some(last)
    }

    fn forgotten(&self) -> u64 {
        self.eviction.as_ref().map_or(0, |eviction| eviction.forgotten)
    }

    /// Checks that the table has room for a producer, or can make some.
    pub fn check_room(&self, producer: u64) -> Result<(), Error> {
        let can_evict = self.eviction.is_some() && self.table.capacity() > 0;
        if can_evict || !self.table.is_full() || self.table.find(producer).is_some() {
            Ok(())
        } else {
            Err(Error::Limit(Limit::Producers))
        }
    }

    /// Whether this send was accepted before. It is an error if it is neither that nor the next.
    pub fn is_repeat(&self, sequence: Sequence) -> Result<bool, Error> {
        if sequence.number == 0 {
            return Err(Error::Invalid(Argument::Sequence));
        }
        self.check_room(sequence.producer)?;
        let accepted = self.last_sent(sequence.producer);
        if sequence.number - 1 > accepted {
            return Err(Error::OutOfSequence);
        }
        Ok(sequence.number <= accepted)
    }

    /// Notes a send whose message was just staged. Room in the log has been reserved.
    pub fn note_sent(&mut self, store: &mut Store, sequence: Sequence, is_express: bool) {
        if self.unlogged.is_none_or(|last| last.producer != sequence.producer) {
            self.flush(store);
            if let Some(eviction) = &self.eviction
                && self.table.is_full()
                && self.table.find(sequence.producer).is_none()
                && let Some(evicted) = eviction.choose(&self.table, is_express)
            {
                let producer = evicted.last.producer;
                self.evict(producer);
                if !evicted.is_volatile {
                    store.log(&QueueRecord::ProducerEvicted { producer });
                }
            }
        }
        let is_volatile =
            is_express && self.table.find(sequence.producer).is_none_or(|row| row.is_volatile);
        self.put(Producer { last: sequence, mark: self.mark.saturating_add(1), is_volatile });
        if !is_express {
            self.unlogged = Some(sequence);
        }
    }

    /// Stages the send that was held back in case the next would have replaced it.
    pub fn flush(&mut self, store: &mut Store) {
        if let Some(last) = self.unlogged.take() {
            store.log(&self.record(last, self.mark));
        }
    }

    /// The record of a send. Marks are logged only where producers can be evicted.
    fn record(&self, last: Sequence, mark: u64) -> QueueRecord<'static> {
        match self.eviction {
            Some(_) => QueueRecord::ProducedAt { last, mark },
            None => QueueRecord::Produced(last),
        }
    }

    fn put(&mut self, row: Producer) {
        self.mark = self.mark.max(row.mark);
        // Recovery into a smaller table than before forgets the producers that do not fit.
        if self.table.put(row).is_err() {
            self.note_forgotten(row.mark);
        }
    }

    fn evict(&mut self, producer: u64) {
        self.note_forgotten(self.table.find(producer).map_or(0, |row| row.mark));
        self.table.remove(producer);
    }

    fn note_forgotten(&mut self, mark: u64) {
        if let Some(eviction) = &mut self.eviction {
            eviction.forgotten = eviction.forgotten.max(mark);
            self.mark = self.mark.max(mark);
        }
    }

    pub(super) fn replay(&mut self, record: &QueueRecord) {
        let durable = |last, mark| Producer { last, mark, is_volatile: false };
        match *record {
            QueueRecord::Produced(last) => self.put(durable(last, self.mark.saturating_add(1))),
            QueueRecord::ProducedAt { last, mark } => self.put(durable(last, mark)),
            QueueRecord::ProducersForgotten { mark } => self.note_forgotten(mark),
            QueueRecord::ProducerEvicted { producer } => self.evict(producer),
            _ => debug_assert!(false, "the record is not about a producer"),
        }
    }

    pub(super) fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        for row in self.table.iter().filter(|row| !row.is_volatile) {
            snapshot.put(&self.record(row.last, row.mark))?;
        }
        match self.forgotten() {
            0 => Ok(()),
            mark => snapshot.put(&QueueRecord::ProducersForgotten { mark }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{RamStorage, mount_store, rows};

    fn send(producer: u64, number: u64) -> Sequence {
        Sequence { producer, number }
    }

    #[test]
    fn a_send_is_a_repeat_or_the_next_or_refused() {
        let mut storage = RamStorage::default();
        let mut store = mount_store(&mut storage);
        let mut producers = Producers::new(rows(1), None);
        producers.note_sent(&mut store, send(7, 1), false);
        assert_eq!(producers.is_repeat(send(7, 1)), Ok(true));
        assert_eq!(producers.is_repeat(send(7, 2)), Ok(false));
        assert_eq!(producers.is_repeat(send(7, 3)), Err(Error::OutOfSequence));
        assert_eq!(producers.is_repeat(send(8, 1)), Err(Error::Limit(Limit::Producers)));
    }

    #[test]
    #[cfg(feature = "hub")]
    fn an_evicted_producer_is_never_told_that_it_sent_nothing() {
        let mut storage = RamStorage::default();
        let mut store = mount_store(&mut storage);
        let mut producers = Producers::new(rows(2), hub::Part::new(Eviction::default));
        let before = producers.mark();
        (1..=3).for_each(|producer| producers.note_sent(&mut store, send(producer, 1), false));
        assert_eq!(producers.last_sent_since(1, before), None);
        assert_eq!(producers.last_sent_since(2, before), Some(1));
        assert_eq!(producers.last_sent_since(1, producers.mark()), Some(0));
    }
}
