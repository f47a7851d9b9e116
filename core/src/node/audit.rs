//! Examining a store without running it.

use core::fmt;
use core::ops::RangeInclusive;

use super::narrate::{LaneName, narrate};
use super::{Memory, Node};
use crate::format::envelope::EnvelopePrefix;
use crate::ids::{LaneId, QueueId};
use crate::link::replay::Entry;
use crate::queue::receive::{self, Loaded};
use crate::queue::{Usage, browse};
use crate::store::{self, Inspector, Lane, Recovered};
use crate::{Clock, Cursor, Delivery, Error, FileReport, SegmentId, Storage};

/// A message's file, and its place in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StoredAs(SegmentId, LaneId, u64);

impl StoredAs {
    /// The place of a message that [`Audit::next_stored`] found in `file`.
    pub fn new(file: SegmentId, message: &Delivery) -> Self {
        let key = message.receipt().key;
        Self(file, key.lane, key.number)
    }
}

/// A store as recovery finds it, before a mount would write its checkpoints and discard its strays.
///
/// Recovery itself writes, so give an audit a storage whose writes go nowhere.
pub struct Audit<'a> {
    node: Node<'a>,
    recovery: Result<Recovered, Error>,
}

impl<'a> Audit<'a> {
    /// Recovers as much as can be.
    pub fn open(
        storage: &'a mut dyn Storage,
        clock: &'a dyn Clock,
        memory: Memory<'a>,
    ) -> Result<Self, Error> {
        let mut node = Node::assemble(storage, clock, memory)?;
        let (store, mut tables) = node.store_and_tables();
        let recovery = store::recover(store, &mut tables);
        match recovery {
            Ok(_) | Err(Error::NoCheckpoint) => {
                if let Some(transactions) = &mut node.queues.optional.transactions {
                    transactions.recover(&node.store)?;
                }
            }
            Err(Error::BadRecord) => Inspector::new(&mut node.store).forget_messages(),
            Err(error) => return Err(error),
        }
        Ok(Self { node, recovery })
    }

    /// Why a node would not start on the store, if it would not. The queues are then empty.
    pub fn recovery(&self) -> Result<(), Error> {
        self.recovery.map(drop)
    }

    /// The node, for reading the messages that are found here. The node cannot be run.
    pub fn node(&mut self) -> &mut Node<'a> {
        &mut self.node
    }

    /// Checks every checksum of a segment other than an `Lqs` file.
    pub fn examine(&mut self, id: SegmentId) -> Result<FileReport, Error> {
        Inspector::new(&mut self.node.store).examine(id, &self.recovery.unwrap_or_default())
    }

    /// The least number above `after` of a queue that should hold messages, and how many. Journals
    /// count, and so do messages on their way out of a committed transaction.
    pub fn next_queue(&self, after: u32) -> Option<(u32, u64)> {
        let Node { store, queues, .. } = &self.node;
        let transactions = queues.optional.transactions.as_ref();
        let is_uncommitted =
            |lane: &Lane| transactions.is_some_and(|part| part.is_uncommitted(lane.id()));
        let is_for_a_queue = |lane: &Lane| !lane.id().is_log() && !is_uncommitted(lane);
        let lanes = store.lanes();
        let later = &lanes[lanes.partition_point(|lane| lane.id().queue() <= QueueId(after))..];
        let queue =
            later.iter().find(|lane| lane.messages() > 0 && is_for_a_queue(lane))?.id().queue();
        Some((queue.0, Usage::of_queue(store, queue).messages))
    }

    /// A queue's address, or if it has none, a description in parentheses.
    pub fn queue_name(&self, queue: u32) -> impl fmt::Display {
        LaneName { catalogue: &self.node.queues.catalogue, lane: QueueId(queue).first_lane() }
    }

    /// A queue's next message that is whole.
    pub fn next_message(
        &mut self,
        queue: u32,
        cursor: &mut Cursor,
    ) -> Result<Option<Delivery>, Error> {
        if !QueueId(queue).has_lanes() {
            return Err(Error::UnknownQueue);
        }
        browse::next_sound(&self.node.queues, &mut self.node.store, QueueId(queue), cursor)
    }

    /// Tells `visit` the queue of each live message in a message file, and the bytes that it takes.
    pub fn usage(&mut self, id: SegmentId, visit: &mut dyn FnMut(u32, u32)) -> Result<(), Error> {
        Inspector::new(&mut self.node.store)
            .visit_live(id, &mut |lane, bytes| visit(lane.queue().0, bytes))
    }

    /// Tells `visit` of each operation that the log still holds, oldest first, with a count of the
    /// commits before its own.
    pub fn history(&mut self, visit: &mut dyn FnMut(u64, fmt::Arguments)) -> Result<(), Error> {
        let Node { store, queues, links, .. } = &mut self.node;
        let mut commits = 0;
        Inspector::new(store).read_whole_log(&mut |mut records| {
            let say = &mut |text: fmt::Arguments| visit(commits, text);
            // A record that cannot be read ends the commit, since nothing says where the next starts.
            while narrate(&mut records, &queues.catalogue, &links.peers, say).is_ok() {}
            commits += 1;
        })
    }

    /// The next record in a journal's file, from `offset`, of messages that a peer acknowledged.
    /// Afterwards use only this, [`next_stored`](Self::next_stored) and [`node`](Self::node).
    pub fn next_forwarded(
        &mut self,
        id: SegmentId,
        offset: &mut u32,
    ) -> Result<Option<RangeInclusive<StoredAs>>, Error> {
        let store = &mut self.node.store;
        loop {
            let Some(location) = Inspector::new(store).next_stored(id, offset)? else {
                return Ok(None);
            };
            if location.key().lane == LaneId::DELIVERIES
                && let Some(Entry { run, last, .. }) = Entry::read(store, location)?
            {
                let stored = |number| StoredAs(run.file.segment(), run.lane, number);
                return Ok(Some(stored(run.first)..=stored(last)));
            }
        }
    }

    /// The next whole message of a message file from `offset`, which starts at zero, whether or not
    /// it was ever committed or has been removed. Use nothing but [`node`](Self::node) after this.
    pub fn next_stored(
        &mut self,
        id: SegmentId,
        offset: &mut u32,
    ) -> Result<Option<Delivery>, Error> {
        let Node { store, queues, .. } = &mut self.node;
        loop {
            let Some(location) = Inspector::new(store).next_stored(id, offset)? else {
                return Ok(None);
            };
            if !location.key().lane.is_log() {
                let prefix = EnvelopePrefix::decode(store.envelope(&location))?;
                return Ok(Some(receive::delivery(
                    queues,
                    store,
                    &Loaded { location, prefix },
                    None,
                )));
            }
        }
    }
}
