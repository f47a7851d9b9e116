//! The receiving end of each stream: the last message that was accepted on it.
//!
//! # Invariants
//!
//! - A stream's position is logged no later than the commit that holds its message.

use super::PeerId;
use crate::format::link::{LinkRecord, StreamPosition};
use crate::ids::LaneId;
use crate::store::{Snapshot, Store};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

/// No stream has this lane.
pub(super) const LANE_BEYOND_ALL: LaneId = LaneId(u32::MAX);

/// Room for the position of one incoming stream. The position is kept until the sender closes the
/// stream, which it is asked to do when the room runs out.
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Inbound {
    position: StreamPosition,
    is_ack_due: bool,
}

impl Keyed for Inbound {
    type Key = (PeerId, LaneId);
    const LIMIT: Limit = Limit::Inbound;

    fn key(&self) -> Self::Key {
        (self.position.peer, self.position.lane)
    }
}

pub(crate) struct InboundStreams<'a> {
    table: Table<'a, Inbound>,
    /// The position that is logged when another stream's moves, or at the commit.
    unlogged: Option<StreamPosition>,
    /// The store keeps express messages as such.
    pub(super) keeps_express: bool,
}

impl<'a> InboundStreams<'a> {
    pub fn new(rows: &'a mut [Inbound]) -> Self {
        Self { table: Table::new(rows), unlogged: None, keeps_express: false }
    }

    /// Whether the messages of a peer's lane are kept only in memory here.
    pub(super) fn is_volatile(&self, lane: LaneId) -> bool {
        self.keeps_express && lane.is_express()
    }

    /// Whether a stream has a row, or there is room for one.
    pub(super) fn has_room_for(&self, peer: PeerId, lane: LaneId) -> bool {
        !self.table.is_full() || self.table.find((peer, lane)).is_some()
    }

    /// The number of the last message accepted on a stream in the peer's `epoch`, or zero.
    pub(super) fn last_accepted(&self, peer: PeerId, lane: LaneId, epoch: u64) -> u64 {
        match self.table.find((peer, lane)) {
            Some(stream) if stream.position.epoch == epoch => stream.position.number,
            _ => 0,
        }
    }

    /// The position of the peer's first stream from `lane` on.
    pub(super) fn first_from(&self, peer: PeerId, lane: LaneId) -> Option<StreamPosition> {
        let stream = self.table.get(self.table.position((peer, lane)))?;
        (stream.position.peer == peer).then_some(stream.position)
    }

    pub(super) fn has_any_from(&self, peer: PeerId) -> bool {
        self.first_from(peer, LaneId::default()).is_some()
    }

    pub(super) fn highest_peer(&self) -> Option<PeerId> {
        self.table.last().map(|stream| stream.position.peer)
    }

    /// Moves a stream's position, for a message that has just been staged.
    pub(super) fn accept(
        &mut self,
        store: &mut Store,
        position: StreamPosition,
    ) -> Result<(), Error> {
        if self
            .unlogged
            .is_some_and(|last| (last.peer, last.lane) != (position.peer, position.lane))
        {
            self.flush(store);
        }
        self.table.put(Inbound { position, is_ack_due: true })?;
        self.unlogged = if self.is_volatile(position.lane) { None } else { Some(position) };
        Ok(())
    }

    /// Has a stream acknowledged again, and says whether there is such a stream.
    pub(super) fn repeat_ack(&mut self, peer: PeerId, lane: LaneId) -> bool {
        self.table.find_mut((peer, lane)).map(|stream| stream.is_ack_due = true).is_some()
    }

    /// The position of one of the peer's streams, in its `epoch`, that is due to be acknowledged.
    pub(super) fn take_due_ack(&mut self, peer: PeerId, epoch: u64) -> Option<StreamPosition> {
        let span = self.table.span((peer, LaneId::default())..(peer, LANE_BEYOND_ALL));
        let is_due = |stream: &&mut Inbound| stream.is_ack_due && stream.position.epoch == epoch;
        let stream = self.table[span].iter_mut().find(is_due)?;
        stream.is_ack_due = false;
        Some(stream.position)
    }

    /// Whether a position has yet to be staged, so that it may not be told to a peer.
    pub fn has_unlogged(&self) -> bool {
        self.unlogged.is_some()
    }

    /// Stages the position that was held back in case the next would have replaced it.
    pub(super) fn flush(&mut self, store: &mut Store) {
        if let Some(position) = self.unlogged.take() {
            store.log(&LinkRecord::Accepted(position));
        }
    }

    pub(super) fn restore(&mut self, position: StreamPosition) -> Result<(), Error> {
        self.table.put(Inbound { position, is_ack_due: false })
    }

    pub(super) fn close(&mut self, peer: PeerId, lane: LaneId) {
        self.table.remove((peer, lane));
    }

    pub(super) fn retain_peers(&mut self, is_kept: &dyn Fn(PeerId) -> bool) {
        self.table.retain(|stream| is_kept(stream.position.peer));
    }

    pub(super) fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut durable =
            self.table.iter().filter(|stream| !self.is_volatile(stream.position.lane));
        durable.try_for_each(|stream| snapshot.put(&LinkRecord::Accepted(stream.position)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{RamStorage, mount_store, rows};

    fn position(peer: u32, lane: u32, number: u64) -> StreamPosition {
        StreamPosition { peer: PeerId(peer), lane: LaneId(lane), epoch: 9, number }
    }

    #[test]
    fn a_position_is_held_back_only_until_another_stream_moves() {
        let mut storage = RamStorage::default();
        let mut store = mount_store(&mut storage);
        let mut streams = InboundStreams::new(rows(2));
        for number in 1..=3 {
            streams.accept(&mut store, position(1, 35, number)).unwrap();
        }
        assert!(streams.has_unlogged() && !store.has_staged());
        streams.accept(&mut store, position(2, 35, 1)).unwrap();
        assert!(store.has_staged());
        assert!(streams.has_room_for(PeerId(1), LaneId(35)));
        assert!(!streams.has_room_for(PeerId(1), LaneId(36)));
    }

    #[test]
    fn a_position_of_an_earlier_epoch_is_reported_but_accepts_and_acknowledges_nothing() {
        let mut streams = InboundStreams::new(rows(1));
        streams.restore(position(1, 35, 5)).unwrap();
        assert!(streams.repeat_ack(PeerId(1), LaneId(35)));
        assert_eq!(streams.first_from(PeerId(1), LaneId(0)), Some(position(1, 35, 5)));
        assert_eq!(streams.last_accepted(PeerId(1), LaneId(35), 10), 0);
        assert_eq!(streams.take_due_ack(PeerId(1), 10), None);

        assert_eq!(streams.last_accepted(PeerId(1), LaneId(35), 9), 5);
        assert_eq!(streams.take_due_ack(PeerId(1), 9), Some(position(1, 35, 5)));
        assert_eq!(streams.take_due_ack(PeerId(1), 9), None);
    }
}
