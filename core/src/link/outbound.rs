//! The sending end of each stream.
//!
//! A lane's [`ReadPosition`](crate::store::ReadPosition) says how far it may have been transmitted.
//! The messages before that are *in doubt*: they do not expire or change route until the peer's
//! position settles them.

use core::ops::{Deref, DerefMut};

use super::replay::Told;
use super::tracking::Role;
use super::{Backlog, PeerId, Trouble};
use crate::deadline::Deadline;
use crate::feature::full;
use crate::format::link::{Custody, LinkRecord};
use crate::format::restore::{Delivered, Inheritance};
use crate::ids::{LaneId, QueueId};
use crate::maybe::Maybe;
use crate::queue::{Queues, status};
use crate::store::{Snapshot, Store};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

/// Room for one priority of one outgoing queue. An empty queue is retired when the room is needed.
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Outbound {
    pub(super) lane: LaneId,
    pub(super) custody: Maybe<Custody>,
    /// The peer that the routes choose.
    pub(super) hop: PeerId,
    /// The number last transmitted since the lane was rewound, or zero.
    pub(super) previous: u64,
    /// How many refusals have come in a row. While there are any, one message at a time is tried.
    pub(super) refusals: u8,
    /// The cause and the time of the last refusal.
    pub(super) last_refusal: Maybe<(Trouble, u64)>,
    pub(super) paused_until: Deadline,
    /// When the stream last got anything across, or its session began.
    pub(super) moved_at: u64,
    pub(super) delivered: Delivered,
    pub(super) inheritance: Inheritance,
    pub(super) told: Told,
    /// No entry of the delivery log before this one has the next message that is owed.
    pub(super) next_entry: u64,
    /// An owed message that the peer has part of may be taken up in the next session.
    pub(super) may_resume: bool,
    pub(super) tracking: Maybe<full::Part<Role>>,
}

impl Outbound {
    pub(super) fn queue(&self) -> QueueId {
        self.lane.queue()
    }

    /// Whether the lane goes to the peer, or may have transmitted to it.
    pub(super) fn involves(&self, peer: PeerId) -> bool {
        self.hop == peer || self.is_in_custody_of(peer)
    }

    pub(super) fn is_in_custody_of(&self, peer: PeerId) -> bool {
        self.custody.get().is_some_and(|custody| custody.peer == peer)
    }

    /// The custody that the lane must have in order to transmit.
    pub(super) fn open_custody(&self, store: &Store) -> Custody {
        Custody { peer: self.hop, epoch: store.identity().epoch().id, limit: None }
    }

    pub(super) fn has_custody(&self, store: &Store) -> bool {
        self.custody.get() == Some(self.open_custody(store))
    }

    /// Whether a refusal keeps the lane from starting another message now.
    pub(super) fn is_held_back(&self) -> bool {
        self.paused_until.is_set() || self.refusals > 0 && self.previous != 0
    }

    /// How many messages wait in the lane, or are owed to a restored peer.
    pub(super) fn waiting(&self, store: &Store) -> u64 {
        store.lanes().messages_in(self.lane) + self.delivered.owed()
    }

    /// Whether the lane has messages that its peer refuses for now.
    pub(super) fn is_refused(&self, store: &Store) -> bool {
        self.refusals > 0 && self.waiting(store) > 0
    }

    /// Starts the lane again from its first message, now that none is in doubt.
    pub(super) fn rewind(&mut self, store: &mut Store) -> Result<(), Error> {
        store.settle_doubts(self.lane, 0, true)?;
        if let Some(reader) = store.reader(self.lane) {
            reader.rewind();
        }
        self.previous = 0;
        self.next_entry = 0;
        Ok(())
    }
}

impl Keyed for Outbound {
    type Key = LaneId;
    const LIMIT: Limit = Limit::Outbound;

    fn key(&self) -> LaneId {
        self.lane
    }
}

pub(crate) struct OutboundStreams<'a> {
    table: Table<'a, Outbound>,
    /// Some lane's custody may not be what it should be.
    pub(super) is_custody_stale: bool,
    /// No lane that is waiting resumes sooner.
    pub(super) resume_at: Deadline,
}

impl<'a> OutboundStreams<'a> {
    pub fn new(rows: &'a mut [Outbound]) -> Self {
        Self { table: Table::new(rows), is_custody_stale: false, resume_at: Deadline::NEVER }
    }

    /// The stream of a lane, which is added if it is new.
    pub(super) fn open(&mut self, lane: LaneId) -> Result<&mut Outbound, Error> {
        self.table.find_or_put(lane, || Outbound { lane, ..Outbound::default() })
    }

    pub(super) fn remove_queue(&mut self, queue: QueueId) {
        self.retain_queues(&|other| other != queue);
    }

    pub(super) fn retain_queues(&mut self, is_kept: &dyn Fn(QueueId) -> bool) {
        self.table.retain(|stream| is_kept(stream.queue()));
    }

    /// The streams that go to a peer.
    pub(super) fn to(&self, peer: PeerId) -> impl Iterator<Item = &Outbound> + Clone {
        self.iter().filter(move |stream| stream.hop == peer)
    }

    /// The streams that make up a peer's backlog, which tracking reports are no part of.
    pub(super) fn of_backlog(&self, peer: PeerId) -> impl Iterator<Item = &Outbound> {
        self.to(peer).filter(|stream| !stream.carries_reports())
    }

    /// The position of a lane's stream, if the lane may have transmitted to `peer` under `epoch`.
    pub(super) fn in_custody(&self, lane: LaneId, peer: PeerId, epoch: u64) -> Option<usize> {
        let at = self.index_of(lane)?;
        let custody = self[at].custody.get()?;
        (custody.peer == peer && custody.epoch == epoch).then_some(at)
    }

    /// The peer that an outgoing queue's messages wait for.
    pub fn hop_of(&self, queue: QueueId) -> Option<PeerId> {
        self.iter().find(|stream| stream.queue() == queue).map(|stream| stream.hop)
    }

    /// The first outgoing queue after `after`, or the first of all, whose messages go to a peer.
    pub fn next_queue_for(&self, peer: PeerId, after: Option<QueueId>) -> Option<QueueId> {
        let later = &self[self.partition_point(|stream| Some(stream.queue()) <= after)..];
        later.iter().find(|stream| stream.hop == peer).map(Outbound::queue)
    }

    /// Whether any message waits to be sent, or to be acknowledged.
    pub fn has_backlog(&self, store: &Store) -> bool {
        self.iter().any(|stream| stream.waiting(store) > 0)
    }

    pub(super) fn messages_for(&self, peer: PeerId, store: &Store) -> u64 {
        self.of_backlog(peer).map(|stream| stream.waiting(store)).sum()
    }

    /// What waits for a peer. It has no age while the store cannot be read, and a failure of the
    /// storage shows at the next call.
    pub(super) fn backlog_for(&self, peer: PeerId, queues: &Queues, store: &mut Store) -> Backlog {
        let mut backlog = Backlog::default();
        let mut bytes = 0;
        for stream in self.of_backlog(peer) {
            backlog.messages += stream.delivered.owed();
            if let Some(lane) = store.lane(stream.lane).filter(|lane| lane.messages() > 0) {
                backlog.messages += lane.messages();
                bytes += lane.body_bytes();
                let age_ms = status::age_ms(queues, store, stream.lane).unwrap_or_default();
                backlog.oldest_ms = backlog.oldest_ms.max(age_ms);
            }
        }
        Backlog { bytes: Some(bytes), ..backlog }
    }

    /// Holds a lane back until then.
    pub(super) fn pause(&mut self, at: usize, until: Deadline) {
        self.table[at].paused_until = until;
        self.resume_at.tighten(until);
    }

    /// Gives `wake` the peer of each lane whose pause is over, and says whether it was time to look.
    pub(super) fn resume(&mut self, now: u64, mut wake: impl FnMut(PeerId)) -> bool {
        if !self.resume_at.fire(now) {
            return false;
        }
        for stream in self.table.iter_mut() {
            if stream.paused_until.fire(now) {
                wake(stream.hop);
            }
            self.resume_at.tighten(stream.paused_until);
        }
        true
    }

    pub(super) fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        for stream in self.iter() {
            if let Some(custody) = stream.custody.get() {
                snapshot.put(&LinkRecord::Bound { lane: stream.lane, custody })?;
            }
            if stream.delivered != Delivered::default() {
                snapshot.put(&LinkRecord::Delivered {
                    lane: stream.lane,
                    delivered: stream.delivered,
                })?;
            }
        }
        Ok(())
    }
}

impl<'a> Deref for OutboundStreams<'a> {
    type Target = Table<'a, Outbound>;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl DerefMut for OutboundStreams<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.table
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::rows;

    fn streams(lanes: &[(u32, u32)]) -> OutboundStreams<'static> {
        let mut streams = OutboundStreams::new(rows(lanes.len()));
        for (lane, hop) in lanes {
            streams.open(LaneId(*lane)).unwrap().hop = PeerId(*hop);
        }
        streams
    }

    #[test]
    fn a_position_settles_a_lane_only_under_its_own_peer_and_epoch() {
        let mut streams = streams(&[(35, 1)]);
        assert_eq!(streams.in_custody(LaneId(35), PeerId(1), 7), None);
        streams[0].custody = Maybe::Present(Custody { peer: PeerId(2), epoch: 7, limit: Some(4) });
        assert_eq!(streams.in_custody(LaneId(35), PeerId(2), 7), Some(0));
        assert_eq!(streams.in_custody(LaneId(35), PeerId(2), 8), None);
        assert_eq!(streams.in_custody(LaneId(35), PeerId(1), 7), None);
        assert!(streams[0].involves(PeerId(1)) && streams[0].involves(PeerId(2)));
    }

    #[test]
    fn each_queue_of_a_peer_is_listed_once() {
        let streams = streams(&[(32, 1), (35, 1), (51, 2), (67, 1)]);
        let next = |after: &QueueId| streams.next_queue_for(PeerId(1), Some(*after));
        let queues = core::iter::successors(streams.next_queue_for(PeerId(1), None), next);
        assert!(queues.eq([QueueId(2), QueueId(4)]));
    }

    #[test]
    fn each_paused_lane_wakes_its_peer_at_its_own_time() {
        let mut streams = streams(&[(35, 1), (51, 2)]);
        streams.pause(0, Deadline::at(200));
        streams.pause(1, Deadline::at(100));
        assert!(!streams.resume(99, |_| panic!("no pause is over")));
        assert!(streams.resume(100, |peer| assert_eq!(peer, PeerId(2))));
        assert!(streams[0].is_held_back() && !streams[1].is_held_back());
        assert_eq!(streams.resume_at, Deadline::at(200));
    }
}
