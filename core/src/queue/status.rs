//! Describing queues.

use super::envelope::Glance;
use super::{DEAD_LETTERS, JOURNAL_QUEUE, QueueOptions, Queues, is_ordinary_lane};
use crate::full::FULL;
use crate::store::{LANES_PER_QUEUE, Lane};
use crate::{Account, Error, NodeName, QueueName};

/// What a queue is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueKind {
    /// It was created here, for consumers.
    Local,
    /// It holds the messages for a queue of another node.
    Outgoing,
    /// `system$;deadletter`.
    DeadLetters,
    /// A local queue's journal, or the node's.
    Journal,
    /// `system$;history`, which holds samples until the database and every destination have them.
    History,
}

/// A queue as it is now.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QueueStatus<'b> {
    /// Its number, which no other queue of this node ever has.
    pub number: u32,
    /// What it is for.
    pub kind: QueueKind,
    /// Its name, or that of the queue whose journal it is.
    pub name: &'b QueueName,
    /// For an outgoing queue, the node that its messages are for.
    pub node: Option<&'b NodeName>,
    /// Its GUID, if it is public.
    pub guid: Option<crate::Guid>,
    /// Its properties.
    pub options: QueueOptions<'b>,
    /// The number of its journal, if that is kept or ever has been.
    pub journal: Option<u32>,
    /// How many messages it holds, leased ones included.
    pub messages: u64,
    /// The size of their bodies and attributes.
    pub body_bytes: u64,
    /// How many are out with consumers.
    pub leased: u64,
    /// How many have failed, and wait for their next delivery.
    pub retrying: u64,
    /// How long the oldest has been on this node, in milliseconds.
    pub oldest_ms: Option<u64>,
    /// What became of all that it has held. It adds up only with the `full` feature.
    pub account: Account,
}

fn sum<'l>(lanes: impl Iterator<Item = &'l Lane>, mut account: Account) -> Account {
    lanes.for_each(|lane| account += lane.account());
    account
}

impl Queues<'_> {
    pub fn account(&self, number: u32) -> Account {
        sum(self.store.lanes_of(number).iter(), Account::default())
    }

    /// The sum for all local and outgoing queues that there have ever been.
    pub fn node_account(&self) -> Account {
        let lanes = self.store.all_lanes().iter().filter(|lane| is_ordinary_lane(lane.id));
        sum(lanes, self.store.closed_account())
    }

    /// How long the first message of `lane` has been on this node.
    pub fn age(&mut self, lane: u32) -> Result<Option<u64>, Error> {
        while let Some(place) = self.store.find(lane, 0)? {
            if self.store.load(&place)? {
                let arrived = Glance::decode(self.store.envelope(&place))?.arrived;
                return Ok(Some(self.tables.timeline.age(arrived, self.now)));
            }
        }
        Ok(None)
    }

    pub fn status(&mut self, number: u32) -> Result<QueueStatus<'_>, Error> {
        self.queue(number)?;
        self.await_short_transactions()?;
        self.count_failures()?;
        let mut oldest_ms = None;
        for lane in number * LANES_PER_QUEUE..(number + 1) * LANES_PER_QUEUE {
            oldest_ms = oldest_ms.max(self.age(lane)?);
        }
        let (contents, queue, journal) =
            (self.contents(number), self.queue(number)?, number | JOURNAL_QUEUE);
        let (kind, options) = match number {
            _ if FULL && number == journal => {
                let quota = queue.full.policy.journal_quota;
                (QueueKind::Journal, QueueOptions { quota, ..QueueOptions::default() })
            }
            DEAD_LETTERS => (QueueKind::DeadLetters, queue.options()),
            _ if queue.is_outgoing() => (QueueKind::Outgoing, queue.options()),
            _ if queue.is_history() => (QueueKind::History, queue.options()),
            _ => (QueueKind::Local, queue.options()),
        };
        let has_journal =
            options.journal || number != journal && !self.store.lanes_of(journal).is_empty();
        let leases = self.leases.held().filter(|it| it.queue() == number);
        Ok(QueueStatus {
            number,
            kind,
            name: &queue.name,
            node: queue.is_outgoing().then_some(&queue.node),
            guid: queue.guid().filter(|_| kind == QueueKind::Local),
            options,
            journal: has_journal.then_some(journal),
            messages: contents.messages,
            body_bytes: contents.bytes,
            leased: leases.count() as u64,
            retrying: if FULL { self.waiting_in(number) as u64 } else { 0 },
            oldest_ms,
            account: self.account(number),
        })
    }
}
