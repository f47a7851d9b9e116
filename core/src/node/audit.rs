//! Examining a store without running it.

use core::fmt;

use super::narrate::{LaneName, narrate};
use super::{Memory, Node, Tenants, supported};
use crate::queue::Glance;
use crate::store::LANES_PER_QUEUE;
use crate::{Clock, Cursor, Delivery, Error, FileReport, SegmentId, Storage};

/// A store as recovery finds it, before a mount would write its checkpoints and discard its strays.
///
/// Recovery itself writes, so give it a storage whose writes go nowhere.
pub struct Audit<'a> {
    node: Node<'a>,
    recovery: Result<(), Error>,
}

impl<'a> Audit<'a> {
    /// Recovers as much as it can. It needs the `full` feature.
    pub fn open(
        storage: &'a mut dyn Storage,
        clock: &'a dyn Clock,
        memory: Memory<'a>,
    ) -> Result<Self, Error> {
        supported()?;
        let mut node = Node::assemble(storage, clock, memory)?;
        let Node { queues, links, history, directory, .. } = &mut node;
        match queues.store.recover(&mut Tenants(&mut queues.tables, links, history, directory)) {
            recovery @ (Ok(_) | Err(Error::NoCheckpoint)) => {
                node.queues.recover_transactions()?;
                Ok(Self { node, recovery: recovery.map(drop) })
            }
            Err(Error::BadRecord) => {
                node.queues.store.forget_messages();
                Ok(Self { node, recovery: Err(Error::BadRecord) })
            }
            Err(error) => Err(error),
        }
    }

    /// Why a node would not start on it, if it would not. Its queues are then empty.
    pub fn recovery(&self) -> Result<(), Error> {
        self.recovery
    }

    /// The node, for reading the messages that are found here. It cannot be run.
    pub fn node(&mut self) -> &mut Node<'a> {
        &mut self.node
    }

    /// Checks every checksum of a segment other than an `Lqs` file.
    pub fn examine(&mut self, id: SegmentId) -> Result<FileReport, Error> {
        self.node.queues.store.examine(id)
    }

    /// The least number above `after` of a queue that should hold messages, and how many. Journals
    /// count, and so do messages on their way out of a committed transaction.
    pub fn next_queue(&self, after: u32) -> Option<(u32, u64)> {
        let queues = &self.node.queues;
        let lanes = queues.store.all_lanes();
        let later = &lanes[lanes.partition_point(|lane| lane.id / LANES_PER_QUEUE <= after)..];
        let lane =
            later.iter().find(|lane| lane.messages > 0 && !queues.is_uncommitted(lane.id))?;
        Some((lane.id / LANES_PER_QUEUE, queues.contents(lane.id / LANES_PER_QUEUE).messages))
    }

    /// That queue's address, or if it has none, a description in parentheses.
    pub fn queue_name(&self, queue: u32) -> impl fmt::Display {
        LaneName(&self.node.queues.tables, queue.saturating_mul(LANES_PER_QUEUE))
    }

    /// That queue's next message that is whole.
    pub fn next_message(
        &mut self,
        queue: u32,
        cursor: &mut Cursor,
    ) -> Result<Option<Delivery>, Error> {
        queue.checked_mul(LANES_PER_QUEUE).ok_or(Error::UnknownQueue)?;
        self.node.queues.next_sound(queue, cursor)
    }

    /// Tells `visit` the queue of each live message in a message file, and the bytes that it takes.
    pub fn usage(&mut self, id: SegmentId, visit: &mut dyn FnMut(u32, u32)) -> Result<(), Error> {
        self.node
            .queues
            .store
            .visit_live(id, &mut |lane, bytes| visit(lane / LANES_PER_QUEUE, bytes))
    }

    /// Tells `visit` of each operation that the log still holds, oldest first, with a count of the
    /// commits before its own.
    pub fn history(&mut self, visit: &mut dyn FnMut(u64, fmt::Arguments)) -> Result<(), Error> {
        let Node { queues, links, .. } = &mut self.node;
        let (store, tables, mut commits, mut last) = (&mut queues.store, &queues.tables, 0, None);
        loop {
            let mut next = None;
            for part in 0..store.disk.geometry.log_segments {
                let found = store.log_sequence(part)?.map(|sequence| (sequence, part));
                next = [next, found.filter(|_| found > last)].into_iter().flatten().min();
            }
            let Some((_, part)) = next else { return Ok(()) };
            last = next;
            store.read_log(SegmentId::Log(part), &mut |mut records| {
                while narrate(&mut records, tables, links, &mut |text| visit(commits, text)).is_ok()
                {
                }
                commits += 1;
            })?;
        }
    }

    /// The next whole message of a message file from `offset`, which starts at zero, whether or not
    /// it was ever committed or has been removed. Use nothing but [`node`](Self::node) after this.
    pub fn next_stored(
        &mut self,
        id: SegmentId,
        offset: &mut u32,
    ) -> Result<Option<Delivery>, Error> {
        let queues = &mut self.node.queues;
        let Some(place) = queues.store.next_stored(id, offset)? else { return Ok(None) };
        let glance = Glance::decode(queues.store.envelope(&place))?;
        Ok(Some(queues.delivery(&place, &glance, None, false)))
    }
}
