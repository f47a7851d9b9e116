//! What a host builds topics from: copies of a publication, the queues of sessions, rows and
//! registers. The broker decides what matches, and the core only keeps it.

use super::Node;
use crate::feature::require;
use crate::format::register::{Register, RegisterRecord};
use crate::format::store::Disposition;
use crate::ids::{LaneClass, LaneId};
use crate::link::routing;
use crate::name::{SESSION_PREFIX, TOPICS, Target};
use crate::queue::publishing::{self, Prepared, Reservation};
use crate::queue::rows::{Row, RowContents, RowTable};
use crate::queue::session_queue::{SessionBacklog, SessionQueue};
use crate::queue::{Routing, Usage, send};
use crate::store::OPERATION_BYTES;
use crate::{Address, Delivery, Error, NodeName, Priority, Sequence};

/// Publishing.
#[doc(hidden)]
impl Node<'_> {
    /// The running time, which never goes back.
    pub fn running_ms(&mut self) -> u64 {
        self.tick();
        self.queues.now
    }

    /// A message that starts here and now, with no contents yet.
    pub fn prepare<'b>(&mut self) -> Prepared<'b> {
        let target = Target { node: "", queue: "" };
        let id = send::new_envelope(&mut self.queues, &self.store, target, None, None).prefix.id;
        Prepared { id, sent_ms: self.wall_time(), ..Prepared::default() }
    }

    /// How many publications wait to be published here.
    pub fn publications_waiting(&self) -> u64 {
        let inbox = self.queues.catalogue.topics_queue();
        inbox.map_or(0, |inbox| Usage::of_queue(&self.store, inbox).messages)
    }

    /// The most copies that [`reserve_copies`](Self::reserve_copies) takes.
    pub fn copies_max(&self) -> usize {
        publishing::copies_max(&self.store)
    }

    fn lane_for_copy(&mut self, target: Target) -> Result<LaneId, Error> {
        let class = LaneClass::recoverable(Priority::default());
        routing::lane_for(&mut self.links, &mut self.queues, &mut self.store, target, class)
    }

    /// Checks that a queue takes a copy of this size. A full quota refuses it, whatever its policy.
    pub fn check_copy(&mut self, address: &Address, bytes: usize) -> Result<(), Error> {
        let mut found = NodeName::default();
        let lane = self.lane_for_copy(self.destination(address, &mut found)?)?;
        let Self { store, queues, links, .. } = self;
        let context = links.quota_context(queues, store, lane);
        publishing::check(queues, store, lane, &context, bytes)
    }

    /// Sees that these copies and rows can be staged in one commit, with a write of samples, three
    /// removals and a few registers. Until they have been, stage nothing else.
    pub fn reserve_copies(&mut self, wanted: &Reservation) -> Result<(), Error> {
        self.check_serving()?;
        self.tick();
        publishing::reserve(&mut self.store, wanted)
    }

    /// Stages a copy that has been [checked](Self::check_copy).
    pub fn copy_to_queue(&mut self, address: &Address, message: &Prepared) -> Result<(), Error> {
        let mut found = NodeName::default();
        let target = self.destination(address, &mut found)?;
        let lane = self.lane_for_copy(target)?;
        publishing::append(&mut self.queues, &mut self.store, lane, target, message).map(drop)
    }

    /// Stages a publication as a dead letter, which a resend offers for publishing again.
    pub fn copy_to_dead_letters(&mut self, message: &Prepared) -> Result<(), Error> {
        let target = Target { node: "", queue: TOPICS };
        let lane = LaneId::DEAD_LETTERS;
        publishing::append(&mut self.queues, &mut self.store, lane, target, message).map(drop)
    }

    /// Stages a copy in a session's queue. If it expires it is thrown away.
    #[inline]
    pub fn copy_to_session(
        &mut self,
        queue: SessionQueue,
        message: &Prepared,
    ) -> Result<(), Error> {
        let target = Target { node: "", queue: SESSION_PREFIX };
        let lane = queue.lane(&self.store);
        publishing::append(&mut self.queues, &mut self.store, lane, target, message).map(drop)
    }

    /// Counts as dropped a copy that a session's queue had no room for.
    pub fn count_dropped_copy(&mut self, queue: SessionQueue) -> Result<(), Error> {
        self.store.reserve(OPERATION_BYTES)?;
        self.store.count_left_out(queue.lane(&self.store));
        Ok(())
    }

    /// Stages that a producer's next send has been accepted, for one that is no message of a queue.
    pub fn accept_sequence(&mut self, sequence: Sequence) -> Result<(), Error> {
        self.store.reserve(OPERATION_BYTES)?;
        self.queues.producers.note_sent(&mut self.store, sequence, false);
        Ok(())
    }
}

/// The queues of sessions.
#[doc(hidden)]
impl Node<'_> {
    /// Sees that a session's queue can take messages.
    pub fn open_session_queue(&mut self, queue: SessionQueue) -> Result<(), Error> {
        publishing::open_inbox(&mut self.queues, &mut self.store)?;
        self.store.open_lane(queue.lane(&self.store)).map(drop)
    }

    /// Stages the end of a session's queue. Its messages count as purged.
    pub fn close_session_queue(&mut self, queue: SessionQueue) -> Result<(), Error> {
        queue.close(&mut self.queues, &mut self.store)
    }

    /// The numbers of the sessions that have queues, in order. A number may come twice.
    pub fn session_numbers(&self) -> impl Iterator<Item = u32> {
        self.store.lanes().iter().filter_map(|lane| lane.id().queue().session())
    }

    /// What a session's queue holds.
    pub fn session_backlog(&self, queue: SessionQueue) -> SessionBacklog {
        queue.backlog(&self.store)
    }

    /// No message of a session's queue has a number outside this range.
    pub fn session_range(&self, queue: SessionQueue) -> core::ops::Range<u64> {
        self.store.lane(queue.lane(&self.store)).map_or(0..0, |lane| lane.floor()..lane.tail())
    }

    /// Shows the session's first message whose number is at least `from`, and moves that past it.
    #[inline]
    pub fn next_in_session(
        &mut self,
        queue: SessionQueue,
        from: &mut u64,
    ) -> Result<Option<Delivery>, Error> {
        self.check_serving()?;
        self.tick();
        queue.next(&mut self.queues, &mut self.store, from)
    }

    /// Whether a session's queue has the message of this number.
    pub fn session_holds(&mut self, queue: SessionQueue, number: u64) -> Result<bool, Error> {
        queue.holds(&mut self.store, number)
    }

    /// Stages the removal of a session's message by its number. One that has gone is no error.
    #[inline]
    pub fn acknowledge_in_session(
        &mut self,
        queue: SessionQueue,
        number: u64,
    ) -> Result<(), Error> {
        queue.remove(&mut self.queues, &mut self.store, number, Disposition::Delivered)
    }

    /// Like [`acknowledge_in_session`](Self::acknowledge_in_session), for a message that its
    /// subscriber cannot be given. It counts as dropped.
    pub fn withhold_in_session(&mut self, queue: SessionQueue, number: u64) -> Result<(), Error> {
        queue.remove(&mut self.queues, &mut self.store, number, Disposition::Dropped)
    }

    /// Drops a session's oldest message that is not leased, and says whether there was one.
    pub fn drop_from_session(&mut self, queue: SessionQueue) -> Result<bool, Error> {
        queue.drop_oldest(&mut self.queues, &mut self.store)
    }
}

/// Rows and registers.
#[doc(hidden)]
impl Node<'_> {
    /// Stages a row. A row does not expire, whatever its time to live.
    pub fn add_row(&mut self, table: RowTable, message: &Prepared) -> Result<Row, Error> {
        self.tick();
        let target = Target { node: "", queue: "" };
        publishing::append(&mut self.queues, &mut self.store, table.lane(), target, message)
            .map(Row)
    }

    /// Stages the removal of a row, which is not to be used again.
    pub fn remove_row(&mut self, row: Row) -> Result<(), Error> {
        row.remove(&mut self.store)
    }

    /// The row that follows `after` in its table, or the first.
    pub fn next_row(&mut self, table: RowTable, after: Option<&Row>) -> Result<Option<Row>, Error> {
        table.next(&mut self.store, after)
    }

    /// Reads a row into a buffer of at least [`Row::bytes`]. A damaged one is [`Error::Gone`].
    pub fn read_row<'b>(
        &mut self,
        row: &mut Row,
        buffer: &'b mut [u8],
    ) -> Result<RowContents<'b>, Error> {
        self.tick();
        row.read(&self.queues, &mut self.store, buffer)
    }

    /// Stages a register's value, or with `None` its removal.
    pub fn set_register(&mut self, key: u64, value: Option<u64>) -> Result<(), Error> {
        let record = match value {
            Some(value) => RegisterRecord::Set(Register { key, value }),
            None => RegisterRecord::Cleared { key },
        };
        require(&mut self.queues.optional.registers)?.stage(&mut self.store, record)
    }

    /// Each register's key and value, in the order of the keys.
    pub fn registers(&self) -> impl Iterator<Item = (u64, u64)> {
        self.queues.optional.registers.iter().flat_map(|registers| registers.iter())
    }

    /// How many registers are in use, and how many there can be.
    pub fn register_usage(&self) -> (usize, usize) {
        self.queues.optional.registers.as_ref().map_or((0, 0), |registers| registers.usage())
    }
}
