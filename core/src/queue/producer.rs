//! Remembering each producer's last send, so that repeating it does no harm.
//!
//! A send is accepted only if it is the producer's next. So what a producer has had accepted is
//! always an unbroken run from one, and a single number describes it.
//!
//! A hub forgets producers, and one that it does not know may or may not have sent. So each use has
//! a rising *mark*, and the node keeps the highest that it has forgotten. A producer that took the
//! present mark before it sent can then be told the truth, or that the truth is lost.

use serde::{Deserialize, Serialize};

use super::{Queues, Record};
use crate::full::{FULL, Full};
use crate::table::{Keyed, Table};
use crate::{Argument, Error, Limit};

/// One send of one producer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    /// Chosen at random by the producer.
    pub producer: u64,
    /// One for its first send, and one more for each that is accepted.
    pub number: u64,
}

/// Room for one producer. When there is none left, a hub forgets the one that sent longest ago.
#[derive(Clone, Copy, Default)]
pub struct Producer {
    last: Sequence,
    used: u64,
    /// It has sent only express messages, so it is in no log or checkpoint.
    volatile: Full<bool>,
}

impl Keyed for Producer {
    const LIMIT: Limit = Limit::Producers;

    fn key(&self) -> u64 {
        self.last.producer
    }
}

/// Only a build that can forget producers logs their marks.
fn record_of(last: Sequence, mark: u64) -> Record<'static> {
    if crate::HUB { Record::ProducedAt { last, mark } } else { Record::Produced(last) }
}

pub(super) struct Producers<'a> {
    table: Table<'a, Producer>,
    /// The mark of the last use.
    uses: u64,
    /// The highest mark of any producer that has been forgotten.
    forgotten: Full<u64>,
    /// The last send, which is logged only when another producer's follows, or at the commit.
    unlogged: Option<Sequence>,
}

impl<'a> Producers<'a> {
    pub fn new(slots: &'a mut [Producer]) -> Self {
        Self { table: Table::new(slots), uses: 0, forgotten: Full::default(), unlogged: None }
    }

    /// What a checkpoint holds.
    pub fn records(&self) -> impl Iterator<Item = Record<'static>> {
        let durable = self.table.iter().filter(|producer| !(FULL && *producer.volatile));
        let forgotten = (FULL && *self.forgotten > 0)
            .then(|| Record::ProducersForgotten { mark: *self.forgotten });
        durable.map(|producer| record_of(producer.last, producer.used)).chain(forgotten)
    }

    pub fn record(&mut self, last: Sequence, express: bool) {
        self.record_at(last, self.uses.saturating_add(1), express);
    }

    /// Recovery into a smaller table than before forgets those that do not fit.
    pub fn record_at(&mut self, last: Sequence, used: u64, express: bool) {
        self.uses = self.uses.max(used);
        let volatile =
            Full::new(|| express && self.table.find(last.producer).is_none_or(|old| *old.volatile));
        if self.table.put(Producer { last, used, volatile }).is_err() {
            self.note_forgotten(used);
        }
    }

    pub fn note_forgotten(&mut self, mark: u64) {
        if FULL {
            *self.forgotten = mark.max(*self.forgotten);
            self.uses = self.uses.max(mark);
        }
    }

    pub fn is_absent(&self) -> bool {
        self.table.capacity() == 0
    }

    /// The one to forget. Express producers mostly displace each other, which costs no commit.
    fn stalest(&self, express: bool) -> Option<&Producer> {
        let volatile = |producer: &&Producer| FULL && *producer.volatile;
        let among_express =
            express && self.table.iter().filter(volatile).count() > self.table.len() / 8;
        self.table.iter().filter(|it| !among_express || volatile(it)).min_by_key(|it| it.used)
    }

    pub fn retire(&mut self, producer: u64) {
        self.note_forgotten(self.table.find(producer).map_or(0, |row| row.used));
        self.table.remove(producer);
    }
}

impl Queues<'_> {
    pub fn last_sent(&self, producer: u64) -> u64 {
        self.tables.producers.table.find(producer).map_or(0, |producer| producer.last.number)
    }

    #[cfg(feature = "full")]
    pub fn producer_mark(&self) -> u64 {
        self.tables.producers.uses
    }

    #[cfg(feature = "full")]
    pub fn last_sent_since(&self, producer: u64, mark: u64) -> Option<u64> {
        Some(self.last_sent(producer))
            .filter(|last| *last > 0 || *self.tables.producers.forgotten <= mark)
    }

    /// Whether this send was accepted before. An error if it is neither that nor the next.
    pub fn is_repeat(&self, sequence: Sequence) -> Result<bool, Error> {
        let table = &self.tables.producers.table;
        let accepted = self.last_sent(sequence.producer);
        match sequence.number {
            0 => Err(Error::Invalid(Argument::Sequence)),
            _ if table.capacity() == 0 || !crate::HUB && table.is_full() && accepted == 0 => {
                Err(Error::Limit(Limit::Producers))
            }
            number if number - 1 > accepted => Err(Error::OutOfSequence),
            number => Ok(number <= accepted),
        }
    }

    /// Notes a send whose message was just staged.
    pub(super) fn produced(&mut self, sequence: Sequence, express: bool) {
        if self.tables.producers.unlogged.is_none_or(|last| last.producer != sequence.producer) {
            self.flush_producer();
            let table = &self.tables.producers.table;
            if crate::HUB
                && table.is_full()
                && table.find(sequence.producer).is_none()
                && let Some(&stalest) = self.tables.producers.stalest(express)
            {
                let producer = stalest.last.producer;
                self.tables.producers.retire(producer);
                if !(FULL && *stalest.volatile) {
                    self.log(&Record::ProducerRetired { producer });
                }
            }
        }
        self.tables.producers.record(sequence, express);
        if !express {
            self.tables.producers.unlogged = Some(sequence);
        }
    }

    pub(super) fn flush_producer(&mut self) {
        if let Some(sequence) = self.tables.producers.unlogged.take() {
            self.log(&record_of(sequence, self.tables.producers.uses));
        }
    }
}
