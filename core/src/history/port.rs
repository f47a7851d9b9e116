//! All that history needs from the store, the queues and the links.
//!
//! No other file of history knows those layers. Tests use `fake::FakePort` in their place.

use super::format::{HEAD_BYTES_MAX, Head, HistoryRecord};
use super::{Extent, Position};
use crate::deadline::Deadline;
use crate::link::{Below, HISTORY_LANE, HISTORY_NOTES_LANE, Links};
use crate::name::HISTORY;
use crate::queue::{Envelope, Glance, Onward, Outcome, Queues, Router, Target};
use crate::store::{
    EXPRESS_LANE, Fate, LANES_PER_QUEUE, OPERATION_BYTES, Place, Snapshot, section,
};
use crate::{Delivery, Error, NodeName, PeerId, Reason, Sequence};

/// The lane of the inbox that holds samples as they were written here.
pub(super) const WRITTEN: usize = 0;
/// The lane of the inbox that holds what arrived from peers, and this node's own notes.
pub(super) const ARRIVED: usize = HISTORY_LANE as usize;

/// A sequence of numbered messages in the inbox or in a destination's queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lane(pub(super) u32);

/// Chooses a lane of a destination's queue. Higher priorities go first, and ordinary messages have 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Priority(pub(super) u32);

impl Priority {
    /// Samples that were asked for again. No limit applies to them, nor to notes.
    pub const REFILL: Self = Self(0);
    pub const BACKLOG: Self = Self(1);
    /// The latest samples, while a backlog drains.
    pub const FRESH: Self = Self(2);
    pub const NOTES: Self = Self(HISTORY_NOTES_LANE);
    pub const BACKLOG_IN_MEMORY: Self = Self(1 | EXPRESS_LANE);
    pub const FRESH_IN_MEMORY: Self = Self(2 | EXPRESS_LANE);
}

/// A destination's queue as it is now.
#[derive(Clone, Copy)]
pub(crate) struct OutgoingQueue {
    pub(super) first_lane: u32,
    /// Messages are flowing to the next node on the way.
    pub is_connected: bool,
}

impl OutgoingQueue {
    pub fn lane(self, priority: Priority) -> Lane {
        Lane(self.first_lane + priority.0)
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
pub(crate) struct Message {
    pub lane: Lane,
    pub number: u64,
    pub body_bytes: u32,
    place: Place,
}

impl Message {
    fn at(place: Place) -> Self {
        let label = place.label();
        let body_bytes = place.footprint.body_bytes;
        Self { lane: Lane(label.lane), number: label.number, body_bytes, place }
    }

    #[cfg(test)]
    pub fn fake(lane: Lane, number: u64, body_bytes: u32) -> Self {
        Self { lane, number, body_bytes, place: Place::default() }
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
    pub lane: u32,
    pub head: &'b Head<'b>,
    pub payload: &'b [u8],
    pub sequence: Option<Sequence>,
    /// When the message was first queued, if not now.
    pub queued_at: Option<u64>,
}

impl<'b> Addition<'b> {
    pub fn to_inbox(lane: usize, head: &'b Head<'b>, payload: &'b [u8]) -> Self {
        Self { to: "", lane: lane as u32, head, payload, sequence: None, queued_at: None }
    }

    pub fn to_node(to: &'b NodeName, at: Priority, head: &'b Head<'b>, payload: &'b [u8]) -> Self {
        Self { to: to.as_str(), lane: at.0, head, payload, sequence: None, queued_at: None }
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
    fn inbox_lane(&self, which: usize) -> Option<Lane>;
    /// The queue that holds history for a node, if that queue has been made.
    fn outgoing_queue(&mut self, to: &NodeName) -> Option<OutgoingQueue>;
    fn outgoing_totals(&mut self, to: &NodeName) -> Result<QueueTotals, Error>;
    fn lane_state(&self, lane: Lane) -> LaneState;
    /// Stages a message. If that succeeds, there is room for two of history's records too.
    fn add(&mut self, addition: &Addition) -> Result<(), Error>;
    /// The first committed message from this number on.
    fn find(&mut self, lane: Lane, from: u64) -> Result<Option<Message>, Error>;
    /// The first message from this number on, committed or not.
    fn find_staged(&mut self, lane: Lane, from: u64) -> Result<Option<Message>, Error>;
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
    fn make_lane(&mut self, to: &NodeName, priority: Priority) -> Result<Lane, Error>;
    fn move_to(&mut self, message: &Message, lane: Lane) -> Result<(), Error>;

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
    fn next(&mut self, lane: Option<Lane>, from: u64) -> Result<Option<Message>, Error> {
        let Some(lane) = lane else { return Ok(None) };
        while let Some(message) = self.find(lane, from)? {
            if self.load(&message)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Loads the first intact message from this number on, committed or not.
    fn next_staged(&mut self, lane: Lane, from: u64) -> Result<Option<Message>, Error> {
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
        let whole = message.body_bytes as usize;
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

/// Joins a node's lower layers into the port that history is called with.
pub(crate) fn port<'b, 'a>(
    queues: &'b mut Queues<'a>,
    links: &'b mut Links<'a>,
) -> impl Port<Delivery = Delivery> + use<'b, 'a> {
    Below { queues, links }
}

/// The node that a queue holds history for, if the queue holds history.
pub(crate) fn node_of_queue<'q>(queues: &'q Queues, queue: u32) -> Option<&'q NodeName> {
    let queue = queues.queue(queue).ok()?;
    queue.is_history().then_some(&queue.node)
}

fn target(to: &str) -> Target<'_> {
    Target { node: to, queue: HISTORY }
}

impl Checkpoint for Snapshot<'_, '_> {
    fn put(&mut self, record: &HistoryRecord) -> Result<(), Error> {
        Snapshot::put(self, section::HISTORY, record)
    }
}

impl Port for Below<'_, '_> {
    type Delivery = Delivery;

    fn now(&self) -> u64 {
        self.queues.now
    }

    fn own_name(&self) -> &NodeName {
        &self.queues.tables.name
    }

    fn clock_offset_ms(&self) -> Option<u64> {
        self.links.own_anchor.or(self.links.peer_anchor)
    }

    fn undoubted_clock_offset_ms(&self) -> Option<u64> {
        self.links.vouched_anchor().or(self.links.peer_anchor)
    }

    fn end_of_lifetime(&self, start: u64, lifetime_ms: u64) -> Deadline {
        self.queues.tables.timeline.deadline(start, Some(lifetime_ms))
    }

    fn mounts(&self) -> u32 {
        self.queues.store.lineage.mounts
    }

    fn epoch(&self) -> u64 {
        self.queues.store.lineage.epoch().id
    }

    fn commits(&self) -> u64 {
        self.queues.store.lineage.epoch().commits
    }

    fn is_on_files(&self) -> bool {
        self.queues.store.disk.on_files()
    }

    fn can_queue_in_memory(&self) -> bool {
        self.queues.store.keeps_express()
    }

    fn capacity_bytes(&self) -> u64 {
        self.queues.store.space().1
    }

    fn body_bytes_max(&self) -> u32 {
        self.queues.body_bytes_max
    }

    fn has_staged(&self) -> bool {
        self.queues.store.has_staged()
    }

    fn has_housekeeping(&self) -> bool {
        self.queues.store.has_chores()
    }

    fn reserve(&self) -> Result<(), Error> {
        self.queues.store.reserve(OPERATION_BYTES)
    }

    fn log(&mut self, record: &HistoryRecord) {
        self.queues.store.log(section::HISTORY, record);
    }

    fn spend_budget(&mut self) -> Result<(), Error> {
        self.queues.budget.spend()
    }

    fn is_repeat(&self, sequence: Option<Sequence>) -> Result<bool, Error> {
        self.queues.store.disk.healthy()?;
        sequence.map_or(Ok(false), |sequence| self.queues.is_repeat(sequence))
    }

    fn await_transactions(&mut self) -> Result<(), Error> {
        self.queues.await_short_transactions()
    }

    fn inbox_lane(&self, which: usize) -> Option<Lane> {
        self.queues.tables.history.map(|queue| Lane(queue * LANES_PER_QUEUE + which as u32))
    }

    fn outgoing_queue(&mut self, to: &NodeName) -> Option<OutgoingQueue> {
        let queue = self.queues.look_up(target(to.as_str())).ok()?;
        // A queue in memory has no lanes after a restart, and so no hop.
        let hop = self.links.hop_of(queue).or_else(|| self.links.peer_toward(to));
        let is_connected = hop.is_some_and(|hop| self.links.is_flowing(hop));
        Some(OutgoingQueue { first_lane: queue * LANES_PER_QUEUE, is_connected })
    }

    fn outgoing_totals(&mut self, to: &NodeName) -> Result<QueueTotals, Error> {
        let Ok(queue) = self.queues.look_up(target(to.as_str())) else {
            return Ok(QueueTotals::default());
        };
        let crate::QueueStatus { messages, body_bytes, oldest_ms, .. } =
            self.queues.status(queue)?;
        Ok(QueueTotals { messages, body_bytes, oldest_ms })
    }

    fn lane_state(&self, lane: Lane) -> LaneState {
        let Some(lane) = self.queues.store.lane(lane.0) else { return LaneState::default() };
        LaneState {
            messages: lane.messages,
            body_bytes: lane.body_bytes,
            start: lane.floor,
            first_untransmitted: lane.untouched,
            end: lane.tail,
            has_unoffered: lane.messages > 0 && lane.offered < lane.tail,
        }
    }

    fn add(&mut self, addition: &Addition) -> Result<(), Error> {
        let Addition { to, lane, head, payload, sequence, queued_at } = *addition;
        let is_outgoing = !to.is_empty();
        let mut id = self.links.lane_for(target(to), lane, self.queues)?;
        if !is_outgoing {
            id = id - id % LANES_PER_QUEUE + lane;
        }
        // The file that is kept for incoming messages takes a note, or a queue's only message.
        // Otherwise a store that pending samples had filled could never begin to send them.
        let is_first = is_outgoing && self.queues.contents(id / LANES_PER_QUEUE).messages == 0;
        let may_use_spare = is_first || !head.has_samples();
        let mut way = self.links.way(id, self.queues);
        // Only `full` has a quota for the whole node.
        if crate::full::FULL {
            way.within_node = is_outgoing || !head.has_samples();
        }
        let mut buffer = [0; HEAD_BYTES_MAX];
        let body = [head.encode(&mut buffer), payload];
        let envelope = self.queues.history_envelope(to, queued_at.unwrap_or(self.queues.now));
        self.queues.enqueue_history(id, &envelope, body, sequence, &way, may_use_spare)?;
        self.links.nudge(id);
        Ok(())
    }

    fn find(&mut self, lane: Lane, from: u64) -> Result<Option<Message>, Error> {
        Ok(self.queues.store.find(lane.0, from)?.map(Message::at))
    }

    fn find_staged(&mut self, lane: Lane, from: u64) -> Result<Option<Message>, Error> {
        Ok(self.queues.store.find_staged(lane.0, from)?.map(Message::at))
    }

    fn load(&mut self, message: &Message) -> Result<bool, Error> {
        self.queues.store.load(&message.place)
    }

    fn load_if_intact(&mut self, message: &Message) -> Result<bool, Error> {
        self.queues.store.check(&message.place)
    }

    fn is_queued(&self, message: &Message) -> bool {
        self.queues.store.is_live(message.place.label())
    }

    fn arrival(&self, message: &Message) -> Result<Arrival, Error> {
        let (time, serial) = Glance::decode(self.queues.store.envelope(&message.place))?.order();
        Ok(Arrival { time, serial })
    }

    fn sender(&self, message: &Message) -> Result<&str, Error> {
        Ok(Envelope::decode(self.queues.store.envelope(&message.place))?.origin)
    }

    fn delivery(&self, message: &Message) -> Result<Delivery, Error> {
        let glance = Glance::decode(self.queues.store.envelope(&message.place))?;
        Ok(self.queues.delivery(&message.place, &glance, None, false))
    }

    fn read_body(&mut self, message: &Message, offset: u32, into: &mut [u8]) -> Result<(), Error> {
        self.queues.store.read_body(&message.place, offset, into)
    }

    fn remove(&mut self, message: &Message, why: Removal) -> Result<(), Error> {
        // A message that has been transmitted may have arrived. Only `full` keeps that account.
        let may_have_arrived = crate::full::FULL
            && self.queues.store.lane(message.lane.0).is_some_and(|lane| {
                message.number < lane.untouched && lane.can_doubt(message.number)
            });
        let outcome = match why {
            Removal::Consumed => Outcome::Received,
            Removal::Recalled => Outcome::Gone(Fate::Purged, Reason::Purged),
            _ if may_have_arrived => Outcome::Gone(Fate::InDoubt, Reason::Quota),
            Removal::Expired => Outcome::Gone(Fate::Expired, Reason::Quota),
            Removal::Purged => Outcome::Gone(Fate::Purged, Reason::Quota),
            Removal::Dropped => Outcome::Gone(Fate::Dropped, Reason::Quota),
        };
        self.queues.depart(&message.place, outcome)
    }

    fn make_lane(&mut self, to: &NodeName, priority: Priority) -> Result<Lane, Error> {
        self.links.lane_for(target(to.as_str()), priority.0, self.queues).map(Lane)
    }

    fn move_to(&mut self, message: &Message, lane: Lane) -> Result<(), Error> {
        self.queues.store.relabel(&message.place, Fate::Delivered, lane.0, 0, Deadline::NEVER)?;
        self.links.nudge(lane.0);
        Ok(())
    }

    fn next_hop(&mut self, to: &NodeName) -> Option<PeerId> {
        let queue = self.queues.look_up(target(to.as_str())).ok();
        queue.and_then(|queue| self.links.hop_of(queue)).or_else(|| self.links.peer_toward(to))
    }

    fn is_relayed(&mut self, to: &NodeName) -> bool {
        let hop = self.next_hop(to).and_then(|peer| self.links.peers.find(peer));
        hop.is_some_and(|peer| peer.name != *to)
    }

    fn quota_bytes_toward(&self, to: &NodeName) -> Option<u64> {
        self.links.quota_bytes_toward(to)
    }

    fn next_reset(&mut self) -> Option<PeerReset> {
        // Only `full` watches peers.
        if !crate::full::FULL {
            return None;
        }
        let found = self.links.unnoted_reset()?;
        Some(PeerReset {
            peer: found.peer,
            name: found.name,
            epoch: found.epoch,
            time_ms: found.time_ms,
        })
    }

    fn end_reset(&mut self, peer: PeerId) {
        self.links.end_reset(peer);
    }

    fn set_destinations(&mut self, first: Option<&NodeName>, second: Option<&NodeName>) {
        self.queues.onward = match (first, second) {
            (None, _) => Onward::Nowhere,
            (Some(only), None) => Onward::to(only.as_str()),
            (Some(_), Some(_)) => Onward::Several,
        };
    }

    fn set_database_stalled(&mut self, is_stalled: bool) {
        self.links.is_database_stalled = is_stalled;
    }
}
