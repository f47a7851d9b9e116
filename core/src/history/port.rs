//! All that history needs from the store, the queues and the links.
//!
//! `layers.rs` implements it, and no other file of history knows those layers. Tests use
//! `fake::FakePort` in their place.

use super::{Extent, Position};
use crate::deadline::Deadline;
use crate::format::history::{HEAD_BYTES_MAX, Head, HistoryRecord};
use crate::ids::{LaneClass, LaneId, QueueId};
use crate::queue::history::{FROM_PEERS, NOTES, OWN_WRITES};
use crate::store::Location;
use crate::{Error, NodeName, PeerId, Sequence};

/// The lane of the inbox that holds samples as they were written here.
pub(super) const WRITTEN: usize = 0;
/// The lane of the inbox that holds what arrived from peers, and this node's own notes.
pub(super) const ARRIVED: usize = 1;

pub(super) fn inbox_class(which: usize) -> LaneClass {
    if which == WRITTEN { OWN_WRITES } else { FROM_PEERS }
}

/// Chooses a lane of a destination's queue. Higher priorities go first, and ordinary messages have 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Priority(pub(super) LaneClass);

impl Priority {
    /// Samples that were asked for again. No limit applies to them, nor to notes.
    pub const REFILL: Self = Self::new(0, false);
    pub const BACKLOG: Self = Self::new(1, false);
    /// The latest samples, while a backlog drains.
    pub const FRESH: Self = Self::new(2, false);
    pub const NOTES: Self = Self(NOTES);
    pub const BACKLOG_IN_MEMORY: Self = Self::new(1, true);
    pub const FRESH_IN_MEMORY: Self = Self::new(2, true);

    const fn new(level: u8, is_in_memory: bool) -> Self {
        Self(LaneClass::new(crate::Priority::from_bits(level), is_in_memory))
    }
}

/// A destination's queue as it is now.
#[derive(Clone, Copy)]
pub(crate) struct OutgoingQueue {
    pub(super) id: QueueId,
    /// Messages are flowing to the next node on the way.
    pub is_connected: bool,
}

impl OutgoingQueue {
    pub fn lane(self, priority: Priority) -> LaneId {
        self.id.lane(priority.0)
    }
}

/// What a lane holds, staged messages included. A lane that does not exist is all zeros.
#[derive(Clone, Copy, Default)]
pub(crate) struct LaneState {
    pub messages: u64,
    pub body_bytes: u64,
    /// No message has a lower number than this.
    pub start: u64,
    /// No message from this number on has ever been transmitted.
    pub first_untransmitted: u64,
    /// The number that the next message will have. Numbers start at 1.
    pub end: u64,
    /// Some message has not been offered to the link yet.
    pub has_unoffered: bool,
}

/// What a destination's queue holds.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueTotals {
    pub messages: u64,
    pub body_bytes: u64,
    pub oldest_ms: Option<u64>,
}

/// A message that has been found in a lane.
#[derive(Clone, Copy)]
pub(crate) struct Message(pub(super) Location);

impl Message {
    pub fn lane(&self) -> LaneId {
        self.0.key().lane
    }

    pub fn number(&self) -> u64 {
        self.0.key().number
    }

    pub fn body_bytes(&self) -> u32 {
        self.0.body_bytes()
    }

    #[cfg(test)]
    pub fn fake(lane: LaneId, number: u64, body_bytes: u32) -> Self {
        let mut location = Location::default();
        location.footprint.key = crate::ids::MessageKey { lane, number };
        location.footprint.body_bytes = body_bytes;
        Self(location)
    }
}

/// When a message was queued. Later arrivals compare greater, in whichever lanes they are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Arrival {
    pub time: u64,
    pub serial: u64,
}

/// Why a message leaves its lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Removal {
    /// Every reader of the inbox has passed the message.
    Consumed,
    Expired,
    Purged,
    /// The backlog was at its limit.
    Dropped,
    /// The message is the note of a gap, and will be made again.
    Recalled,
}

/// A message to add.
pub(crate) struct Addition<'b> {
    /// The node that the message is for, or nothing for the inbox.
    pub to: &'b str,
    /// Which of that queue's lanes takes the message.
    pub class: LaneClass,
    pub head: &'b Head<'b>,
    pub payload: &'b [u8],
    pub sequence: Option<Sequence>,
    /// When the message was first queued, if not now.
    pub queued_at: Option<u64>,
}

impl<'b> Addition<'b> {
    pub fn to_inbox(lane: usize, head: &'b Head<'b>, payload: &'b [u8]) -> Self {
        Self { to: "", class: inbox_class(lane), head, payload, sequence: None, queued_at: None }
    }

    pub fn to_node(to: &'b NodeName, at: Priority, head: &'b Head<'b>, payload: &'b [u8]) -> Self {
        Self { to: to.as_str(), class: at.0, head, payload, sequence: None, queued_at: None }
    }
}

/// A peer whose hello showed that its store has been wiped or restored.
pub(crate) struct PeerReset {
    pub peer: PeerId,
    pub name: NodeName,
    /// The peer's present mount.
    pub epoch: u64,
    /// No right clock at the peer can have read later than this before the reset.
    pub time_ms: u64,
}

/// Samples that a restored peer lacks, and that cannot be sent again as the messages they were in.
pub(crate) struct LostSamples {
    pub lane: LaneId,
    /// The node that the samples were for.
    pub to: NodeName,
    pub extent: Extent,
}

/// Where history writes its state when the store makes a checkpoint.
pub(crate) trait Checkpoint {
    fn put(&mut self, record: &HistoryRecord) -> Result<(), Error>;
}

/// The layers below history.
pub(crate) trait Port {
    /// What a host is handed for a message of the inbox.
    type Delivery;

    // The node.

    /// The running time, in milliseconds.
    fn now(&self) -> u64;
    fn own_name(&self) -> &NodeName;
    /// The time of day less the running time, by a trusted clock here or at a peer.
    fn clock_offset_ms(&self) -> Option<u64>;
    /// Like [`Port::clock_offset_ms`], but this node's clock does not count while it is in doubt.
    fn undoubted_clock_offset_ms(&self) -> Option<u64>;
    /// When a lifetime that began at `start` ends, by what the node believes of its clock's leaps.
    fn end_of_lifetime(&self, start: u64, lifetime_ms: u64) -> Deadline;

    // The store.

    /// How many times the store has been mounted.
    fn mounts(&self) -> u32;
    /// The random number that names this mount.
    fn epoch(&self) -> u64;
    /// How many commits this mount has made.
    fn commits(&self) -> u64;
    fn is_on_files(&self) -> bool;
    fn can_queue_in_memory(&self) -> bool;
    /// The most that durable messages can take.
    fn capacity_bytes(&self) -> u64;
    fn body_bytes_max(&self) -> u32;
    fn has_staged(&self) -> bool;
    /// Whether the store has been asked for room, and can make some now.
    fn has_housekeeping(&self) -> bool;
    /// Checks that a message and a few of history's records can be staged together.
    fn reserve(&self) -> Result<(), Error>;
    /// Stages a record. Room has been reserved.
    fn log(&mut self, record: &HistoryRecord);
    /// Counts one step of a long operation, which is [`Error::Busy`] when this turn has had enough.
    fn spend_budget(&mut self) -> Result<(), Error>;
    /// Checks that the store can be written, and says whether it already has this write.
    fn is_repeat(&self, sequence: Option<Sequence>) -> Result<bool, Error>;
    /// Returns [`Error::Busy`] while a transaction that will soon end hides messages.
    fn await_transactions(&mut self) -> Result<(), Error>;

    // Queues and their messages.

    /// A lane of the inbox, if the inbox has been made.
    fn inbox_lane(&self, which: usize) -> Option<LaneId>;
    /// The queue that holds history for a node, if that queue has been made.
    fn outgoing_queue(&mut self, to: &NodeName) -> Option<OutgoingQueue>;
    fn outgoing_totals(&mut self, to: &NodeName) -> Result<QueueTotals, Error>;
    fn lane_state(&self, lane: LaneId) -> LaneState;
    /// Stages a message. If that succeeds, there is room for two of history's records too.
    fn add(&mut self, addition: &Addition) -> Result<(), Error>;
    /// The first committed message from this number on.
    fn find(&mut self, lane: LaneId, from: u64) -> Result<Option<Message>, Error>;
    /// The first message from this number on, committed or not.
    fn find_staged(&mut self, lane: LaneId, from: u64) -> Result<Option<Message>, Error>;
    /// Makes a message ready to be read. A damaged message is removed, and gives false.
    fn load(&mut self, message: &Message) -> Result<bool, Error>;
    /// Like [`Port::load`], but a damaged message is left where it is.
    fn load_if_intact(&mut self, message: &Message) -> Result<bool, Error>;
    fn is_queued(&self, message: &Message) -> bool;
    /// When the loaded message was queued.
    fn arrival(&self, message: &Message) -> Result<Arrival, Error>;
    /// The node that sent the loaded message, or nothing if this node made it.
    fn sender(&self, message: &Message) -> Result<&str, Error>;
    /// Describes the loaded message for a host.
    fn delivery(&self, message: &Message) -> Result<Self::Delivery, Error>;
    fn read_body(&mut self, message: &Message, offset: u32, into: &mut [u8]) -> Result<(), Error>;
    fn remove(&mut self, message: &Message, why: Removal) -> Result<(), Error>;
    /// The lane of a destination's queue that has this priority, which is made if there is none.
    fn make_lane(&mut self, to: &NodeName, priority: Priority) -> Result<LaneId, Error>;
    fn move_to(&mut self, message: &Message, lane: LaneId) -> Result<(), Error>;

    // Peers.

    /// The peer that messages for a node wait for, if there is such a peer yet.
    fn next_hop(&mut self, to: &NodeName) -> Option<PeerId>;
    /// Whether messages for a node go through another node.
    fn is_relayed(&mut self, to: &NodeName) -> bool;
    /// The most bytes that may wait for the next node on the way to `to`.
    fn quota_bytes_toward(&self, to: &NodeName) -> Option<u64>;
    /// A reset that history has not yet ended with [`Port::end_reset`].
    fn next_reset(&mut self) -> Option<PeerReset>;
    fn end_reset(&mut self, peer: PeerId);
    /// Lost samples that history has not yet ended with [`Port::end_lost`].
    fn next_lost(&mut self) -> Option<LostSamples>;
    /// Stages that a lane's lost samples have been dealt with. Room has been reserved.
    fn end_lost(&mut self, lane: LaneId);
    /// Says where the history that arrives will be forwarded, given the first two destinations.
    fn set_destinations(&mut self, first: Option<&NodeName>, second: Option<&NodeName>);
    fn set_database_stalled(&mut self, is_stalled: bool);

    // What follows from the methods above.

    /// The position after all that the inbox has been given, committed or not.
    fn inbox_end(&self) -> Position {
        Position([WRITTEN, ARRIVED].map(|which| {
            let end = self.inbox_lane(which).map_or(0, |lane| self.lane_state(lane).end);
            if end > 1 { end } else { 0 }
        }))
    }

    /// The size of all that the inbox holds.
    fn inbox_bytes(&self) -> u64 {
        let bytes = |which| self.inbox_lane(which).map_or(0, |at| self.lane_state(at).body_bytes);
        bytes(WRITTEN) + bytes(ARRIVED)
    }

    /// Loads the first intact, committed message from this number on.
    fn next(&mut self, lane: Option<LaneId>, from: u64) -> Result<Option<Message>, Error> {
        let Some(lane) = lane else { return Ok(None) };
        while let Some(message) = self.find(lane, from)? {
            if self.load(&message)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Loads the first intact message from this number on, committed or not.
    fn next_staged(&mut self, lane: LaneId, from: u64) -> Result<Option<Message>, Error> {
        while let Some(message) = self.find_staged(lane, from)? {
            if self.load(&message)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Reads as much of a loaded message as fits. Returns its head, if that is sound, and its
    /// payload, if all of that fitted.
    fn read<'b>(
        &mut self,
        message: &Message,
        buffer: &'b mut [u8],
    ) -> Result<(Option<Head<'b>>, Option<&'b [u8]>), Error> {
        let whole = message.body_bytes() as usize;
        let length = whole.min(buffer.len());
        self.read_body(message, 0, &mut buffer[..length])?;
        let mut rest = &buffer[..length];
        let head = Head::take(&mut rest).ok();
        Ok((head, if length == whole { Some(rest) } else { None }))
    }

    /// The samples in a message. A note has none, nor has a damaged message.
    fn extent_of(&mut self, message: &Message) -> Result<Extent, Error> {
        if !self.load_if_intact(message)? {
            return Ok(Extent::default());
        }
        let mut start = [0; HEAD_BYTES_MAX];
        let (head, _) = self.read(message, &mut start)?;
        Ok(head.filter(Head::has_samples).unwrap_or_default().extent)
    }
}
