//! Describing queues.

use super::receive::Loaded;
use super::{QueueOptions, Queues, Usage, applying, redelivery};
use crate::ids::{LaneId, QueueId};
use crate::store::{Lane, Store};
use crate::{Account, Error, NodeName, QueueName};

/// What a queue is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueKind {
    /// A queue that was created here, for consumers.
    Local,
    /// Holds the messages for a queue of another node.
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
    /// The queue's number, which no other queue of this node ever has.
    pub number: u32,
    /// What the queue is for.
    pub kind: QueueKind,
    /// The queue's name, or that of the queue whose journal it is.
    pub name: &'b QueueName,
    /// For an outgoing queue, the node that its messages are for.
    pub node: Option<&'b NodeName>,
    /// The queue's GUID, if it is public.
    pub guid: Option<crate::Guid>,
    /// The queue's settings.
    pub options: QueueOptions<'b>,
    /// The number of the queue's journal, if that is kept or ever has been.
    pub journal: Option<u32>,
    /// How many messages the queue holds, leased ones included.
    pub messages: u64,
    /// The size of the messages' bodies and attributes.
    pub body_bytes: u64,
    /// How many messages are out with consumers.
    pub leased: u64,
    /// How many messages have failed, and wait for their next delivery.
    pub retrying: u64,
    /// How long the oldest message has been on this node, in milliseconds.
    pub oldest_ms: Option<u64>,
    /// What became of all that the queue has held. It adds up only with the `full` feature.
    pub account: Account,
}

fn sum<'l>(lanes: impl Iterator<Item = &'l Lane>, mut account: Account) -> Account {
    lanes.for_each(|lane| account += lane.account());
    account
}

pub(crate) fn queue_account(store: &Store, queue: QueueId) -> Account {
    sum(store.lanes().of_queue(queue).iter(), Account::default())
}

/// The sum for all local and outgoing queues that there have ever been, but those of reports.
pub(crate) fn node_account(queues: &Queues, store: &Store) -> Account {
    let is_counted = |lane: &&Lane| {
        let has_reports = queues.optional.tracking.is_some();
        lane.id().is_ordinary() && !(has_reports && queues.catalogue.holds_reports(lane.id()))
    };
    sum(store.lanes().iter().filter(is_counted), store.closed_account())
}

/// How long the first message of `lane` has been on this node.
pub(crate) fn age_ms(
    queues: &Queues,
    store: &mut Store,
    lane: LaneId,
) -> Result<Option<u64>, Error> {
    while let Some(location) = store.find(lane, 0)? {
        if let Some(message) = Loaded::load(store, &location)? {
            return Ok(Some(queues.timeline.age(message.prefix.arrived, queues.now)));
        }
    }
    Ok(None)
}

pub(crate) fn describe<'q>(
    queues: &'q mut Queues,
    store: &mut Store,
    id: QueueId,
) -> Result<QueueStatus<'q>, Error> {
    queues.catalogue.get(id)?;
    applying::await_short(queues)?;
    redelivery::count_failures(queues, store)?;
    let mut oldest_ms = None;
    for lane in id.lanes() {
        oldest_ms = oldest_ms.max(age_ms(queues, store, lane)?);
    }
    let queue = queues.catalogue.get(id)?;
    let kind = match id {
        _ if id.is_journal() => QueueKind::Journal,
        QueueId::DEAD_LETTERS => QueueKind::DeadLetters,
        _ if queue.is_outgoing() => QueueKind::Outgoing,
        _ if queue.is_history() => QueueKind::History,
        _ => QueueKind::Local,
    };
    let options = if id.is_journal() {
        QueueOptions { quota: queue.settings.policy.journal_quota, ..QueueOptions::default() }
    } else {
        queue.options()
    };
    let has_journal =
        options.journal || !id.is_journal() && !store.lanes().of_queue(id.journal()).is_empty();
    let held = Usage::of_queue(store, id);
    let attempts = queues.optional.attempts.as_ref();
    Ok(QueueStatus {
        number: id.0,
        kind,
        name: queue.name(),
        node: queue.is_outgoing().then_some(queue.node()),
        guid: if kind == QueueKind::Local { queue.guid() } else { None },
        options,
        journal: has_journal.then_some(id.journal().0),
        messages: held.messages,
        body_bytes: held.bytes,
        leased: queues.leases.iter().filter(|(_, lease)| lease.queue() == id).count() as u64,
        retrying: attempts.map_or(0, |attempts| attempts.waiting_in(id, queues.now) as u64),
        oldest_ms,
        account: queue_account(store, id),
    })
}
