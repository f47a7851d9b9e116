//! The names of queues, lanes, files and messages inside a store.
//!
//! Stores and peers hold these numbers, so the meaning of their bits is part of the format.

use serde::{Deserialize, Serialize};

use crate::SegmentId;

/// A queue has a lane for each priority, and as many again for express messages.
pub(crate) const LANES_PER_QUEUE: u32 = 2 * PRIORITIES;
pub(crate) const PRIORITIES: u32 = 8;

/// How many numbers there are for the sessions that subscribe to topics.
pub const SESSION_NUMBERS: u32 = 1 << 20;

/// Set in the id of a lane whose messages are neither synced nor logged.
const EXPRESS_BIT: u32 = PRIORITIES;
/// Set in the id of a lane whose messages are on their way to a queue, and that no reader sees.
const STAGING_BIT: u32 = 1 << 30;
/// Set in the id of the one lane of a journal.
const JOURNAL_BIT: u32 = 1 << 31;
/// The first staging lane for unconfirmed messages. It is far beyond those of transactions.
const FIRST_UNCONFIRMED_LANE: u32 = STAGING_BIT | 1 << 29;

/// From 0 to 7. Higher ones are delivered first, and order holds within each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Priority(u8);

impl Priority {
    pub(crate) const LOWEST: Self = Self(0);

    /// The priority of this level, or `None` above 7.
    pub const fn new(level: u8) -> Option<Self> {
        if (level as u32) < PRIORITIES { Some(Self(level)) } else { None }
    }

    /// The number from 0 to 7.
    pub const fn level(self) -> u8 {
        self.0
    }

    /// The priority in the lowest three bits of a byte.
    pub(crate) const fn from_bits(bits: u8) -> Self {
        Self(bits % PRIORITIES as u8)
    }

    /// Every priority, lowest first.
    pub(crate) fn all() -> impl DoubleEndedIterator<Item = Self> {
        (0..PRIORITIES as u8).map(Self)
    }
}

impl Default for Priority {
    /// 3, as in MSMQ.
    fn default() -> Self {
        Self(3)
    }
}

/// Which of a queue's lanes: a priority, and whether the lane is for express messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LaneClass(u8);

impl LaneClass {
    pub const fn new(priority: Priority, is_express: bool) -> Self {
        Self(priority.0 | if is_express { EXPRESS_BIT as u8 } else { 0 })
    }

    pub const fn recoverable(priority: Priority) -> Self {
        Self::new(priority, false)
    }

    /// The lane's position among the [`LANES_PER_QUEUE`].
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A queue, or the journal of one. No queue's id is ever given to another, unless it is a session's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct QueueId(pub u32);

impl QueueId {
    /// The dead-letter queue. Its journal is the node's journal.
    pub const DEAD_LETTERS: Self = Self(1);
    pub const FIRST_ORDINARY: Self = Self(2);
    /// The lanes after those of this queue are staging lanes.
    pub const MAX: Self = Self(STAGING_BIT / LANES_PER_QUEUE - 1);

    /// The ids from here to [`MAX`](Self::MAX) are those of sessions' queues, and are used again.
    pub const FIRST_SESSION: Self = Self(Self::MAX.0 + 1 - SESSION_NUMBERS);

    const JOURNAL_BIT: u32 = JOURNAL_BIT / LANES_PER_QUEUE;

    pub fn of_session(number: u32) -> Self {
        Self(Self::FIRST_SESSION.0 + number % SESSION_NUMBERS)
    }

    /// The number of the session whose queue this is, if it is a session's.
    pub fn session(self) -> Option<u32> {
        self.0.checked_sub(Self::FIRST_SESSION.0).filter(|number| *number < SESSION_NUMBERS)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// Whether the id is small enough for its lanes to have ids.
    pub fn has_lanes(self) -> bool {
        self.0.checked_mul(LANES_PER_QUEUE).is_some()
    }

    pub const fn first_lane(self) -> LaneId {
        LaneId(self.0.wrapping_mul(LANES_PER_QUEUE))
    }

    pub const fn lane(self, class: LaneClass) -> LaneId {
        LaneId(self.first_lane().0 | class.0 as u32)
    }

    /// Every lane that the queue could have, in the order of their ids.
    pub fn lanes(self) -> impl DoubleEndedIterator<Item = LaneId> + Clone {
        (0..LANES_PER_QUEUE as u8).map(move |index| self.lane(LaneClass(index)))
    }

    pub fn journal(self) -> Self {
        Self(self.0 | Self::JOURNAL_BIT)
    }

    pub fn is_journal(self) -> bool {
        self.0 & Self::JOURNAL_BIT != 0
    }

    /// The queue whose journal this is, or else this queue.
    pub fn owner(self) -> Self {
        Self(self.0 & !Self::JOURNAL_BIT)
    }
}

/// An ordered run of messages: one priority of one queue, a journal, or a staging lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub(crate) struct LaneId(pub u32);

impl LaneId {
    /// Holds the messages that are being written in chunks. No queue has this lane.
    pub const DRAFTS: Self = Self(0);
    /// Keeps the dead letters of all priorities, in the order that they died.
    pub const DEAD_LETTERS: Self = QueueId::DEAD_LETTERS.first_lane();
    /// Holds the entries of the delivery log. It is the journal of no queue, and so is in `j` files.
    pub const DELIVERIES: Self = Self(JOURNAL_BIT);
    /// Holds the entries of the tracking log, beside those of the delivery log.
    pub const TRACKING: Self = Self(JOURNAL_BIT | 1);
    /// Holds the rows of sessions, subscriptions and wills. It is in `p` files, as the next one is.
    pub const TOPIC_STATE: Self = Self(JOURNAL_BIT | 2);
    /// Holds the retained publications.
    pub const RETAINED: Self = Self(JOURNAL_BIT | 3);
    /// The staging lane in which notices and tracking reports wait to be dispatched.
    pub const NOTICES: Self = Self(STAGING_BIT);

    pub fn queue(self) -> QueueId {
        QueueId(self.0 / LANES_PER_QUEUE)
    }

    pub fn class(self) -> LaneClass {
        LaneClass((self.0 % LANES_PER_QUEUE) as u8)
    }

    pub fn priority(self) -> Priority {
        Priority::from_bits(self.0 as u8)
    }

    /// The express lane of the same queue and priority.
    pub fn express(self) -> Self {
        Self(self.0 | EXPRESS_BIT)
    }

    pub fn is_express(self) -> bool {
        self.0 & EXPRESS_BIT != 0
    }

    pub fn is_journal(self) -> bool {
        self.0 & JOURNAL_BIT != 0
    }

    /// Whether the lane is a log or a table of rows, and so holds nobody's messages.
    pub fn is_log(self) -> bool {
        self.queue() == Self::DELIVERIES.queue()
    }

    /// Whether the lane is a table of rows.
    pub fn is_rows(self) -> bool {
        self == Self::TOPIC_STATE || self == Self::RETAINED
    }

    pub fn is_staging(self) -> bool {
        self.0 & STAGING_BIT != 0
    }

    /// Whether the lane is of a local or an outgoing queue, so its messages await delivery.
    pub fn is_ordinary(self) -> bool {
        (QueueId::FIRST_ORDINARY.first_lane().0..STAGING_BIT).contains(&self.0)
    }

    /// The transaction whose sends the lane holds, if it is such a lane.
    pub fn transaction(self) -> Option<TransactionSlot> {
        if self == Self::NOTICES || !self.is_staging() || self.unconfirmed_slot().is_some() {
            return None;
        }
        Some(TransactionSlot((self.0 - STAGING_BIT) / LANES_PER_QUEUE))
    }

    /// The recoverable staging lane for the unconfirmed messages of one consumer.
    pub fn for_unconfirmed(slot: u32) -> Self {
        Self(FIRST_UNCONFIRMED_LANE + slot * LANES_PER_QUEUE)
    }

    /// The consumer whose unconfirmed messages the lane holds, if it is such a lane.
    pub fn unconfirmed_slot(self) -> Option<u32> {
        let is_unconfirmed = (FIRST_UNCONFIRMED_LANE..JOURNAL_BIT).contains(&self.0);
        is_unconfirmed.then(|| (self.0 - FIRST_UNCONFIRMED_LANE) / LANES_PER_QUEUE)
    }
}

/// A transaction's place in the table, counted from one. The next transaction there uses it again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub(crate) struct TransactionSlot(pub u32);

impl TransactionSlot {
    /// The staging lane in which the transaction's sends wait.
    pub fn lane(self) -> LaneId {
        LaneId(STAGING_BIT + self.0 * LANES_PER_QUEUE)
    }
}

/// What a message is found by: its lane, and its number there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub(crate) struct MessageKey {
    pub lane: LaneId,
    pub number: u64,
}

impl MessageKey {
    /// The key that is `count` further on in the same lane.
    pub fn after(self, count: u64) -> Self {
        Self { number: self.number + count, ..self }
    }
}

/// Message files come in three pools, each with its own open file, limit and reserve. So a journal
/// or a flood of express messages cannot take the room that recoverable messages need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    Recoverable,
    Journal,
    Express,
}

impl Pool {
    pub const ALL: [Self; 3] = [Self::Recoverable, Self::Journal, Self::Express];
}

/// A message file: its pool, and its serial number there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub(crate) struct FileId(pub u32);

impl FileId {
    const JOURNAL_BIT: u32 = 1 << 30;
    const EXPRESS_BIT: u32 = 1 << 31;

    pub fn new(pool: Pool, serial: u32) -> Self {
        match pool {
            Pool::Recoverable => Self(serial),
            Pool::Journal => Self(serial | Self::JOURNAL_BIT),
            Pool::Express => Self(serial | Self::EXPRESS_BIT),
        }
    }

    /// The message file that a segment is, if it is one.
    pub fn of_segment(id: SegmentId) -> Option<Self> {
        match id {
            SegmentId::Messages(serial) => Some(Self::new(Pool::Recoverable, serial)),
            SegmentId::Journal(serial) => Some(Self::new(Pool::Journal, serial)),
            SegmentId::Express(serial) => Some(Self::new(Pool::Express, serial)),
            _ => None,
        }
    }

    pub fn pool(self) -> Pool {
        match self.0 {
            ..Self::JOURNAL_BIT => Pool::Recoverable,
            Self::JOURNAL_BIT..Self::EXPRESS_BIT => Pool::Journal,
            Self::EXPRESS_BIT.. => Pool::Express,
        }
    }

    /// The number in the file's name.
    pub fn serial(self) -> u32 {
        self.0 & !Self::new(self.pool(), 0).0
    }

    // One copy of this code serves every read and write of a file.
    #[inline(never)]
    pub fn segment(self) -> SegmentId {
        let serial = self.serial();
        match self.pool() {
            Pool::Recoverable => SegmentId::Messages(serial),
            Pool::Journal => SegmentId::Journal(serial),
            Pool::Express => SegmentId::Express(serial),
        }
    }

    /// One generation of the file's index.
    pub fn index_segment(self, generation: u32) -> SegmentId {
        SegmentId::Index { file: self.serial(), generation }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_names_its_queue_priority_and_kind() {
        let lane = QueueId(5).lane(LaneClass::new(Priority(6), true));
        assert_eq!(lane, LaneId(5 * 16 + 8 + 6));
        assert_eq!((lane.queue(), lane.priority()), (QueueId(5), Priority(6)));
        assert!(lane.is_express() && lane.is_ordinary());

        let journal = QueueId(5).journal();
        assert!(journal.first_lane().is_journal() && !journal.first_lane().is_ordinary());
        assert_eq!(journal.owner(), QueueId(5));
        assert!(!LaneId::DEAD_LETTERS.is_ordinary());
        assert!(QueueId::MAX.lanes().all(LaneId::is_ordinary));
    }

    #[test]
    fn each_staging_lane_has_one_purpose() {
        let purposes = |lane: LaneId| (lane.transaction(), lane.unconfirmed_slot());
        assert_eq!(purposes(TransactionSlot(3).lane()), (Some(TransactionSlot(3)), None));
        assert_eq!(purposes(LaneId::for_unconfirmed(3).express()), (None, Some(3)));
        assert_eq!(purposes(LaneId::NOTICES), (None, None));
    }

    #[test]
    fn a_file_and_its_segment_name_each_other() {
        for pool in Pool::ALL {
            let file = FileId::new(pool, 77);
            assert_eq!((file.pool(), file.serial()), (pool, 77));
            assert_eq!(FileId::of_segment(file.segment()), Some(file));
        }
        assert_eq!(FileId::of_segment(SegmentId::Log(0)), None);
    }
}
