//! History's [`Port`], on the real store, queues and links.

use super::Extent;
use super::port::{
    Addition, Arrival, Checkpoint, LaneState, LostSamples, Message, OutgoingQueue, PeerReset, Port,
    Priority, QueueTotals, Removal, inbox_class,
};
use crate::deadline::Deadline;
use crate::format::envelope::{Envelope, EnvelopePrefix, Note};
use crate::format::history::{HEAD_BYTES_MAX, HistoryRecord};
use crate::format::store::Disposition;
use crate::ids::LaneId;
use crate::link::replay::SampleTimes;
use crate::link::{Links, routing};
use crate::name::{HISTORY, Target};
use crate::queue::history::{self, Onward};
use crate::queue::receive::{self, Loaded};
use crate::queue::send::Submission;
use crate::queue::{Outcome, Queues, Routing, Usage, applying, departure, status};
use crate::store::{OPERATION_BYTES, Snapshot, Store};
use crate::{Delivery, Error, NodeName, PeerId, Reason, Sequence};

/// The layers below history.
pub(crate) struct Layers<'l, 'a> {
    pub store: &'l mut Store<'a>,
    pub queues: &'l mut Queues<'a>,
    pub links: &'l mut Links<'a>,
}

fn target(to: &str) -> Target<'_> {
    Target { node: to, queue: HISTORY }
}

impl Checkpoint for Snapshot<'_, '_> {
    fn put(&mut self, record: &HistoryRecord) -> Result<(), Error> {
        Snapshot::put(self, record)
    }
}

impl Port for Layers<'_, '_> {
    type Delivery = Delivery;

    fn now(&self) -> u64 {
        self.queues.now
    }

    fn own_name(&self) -> &NodeName {
        &self.queues.catalogue.node_name
    }

    fn clock_offset_ms(&self) -> Option<u64> {
        self.links.clocks.own_anchor.or(self.links.clocks.peer_anchor)
    }

    fn undoubted_clock_offset_ms(&self) -> Option<u64> {
        self.links.clocks.vouched_anchor().or(self.links.clocks.peer_anchor)
    }

    fn end_of_lifetime(&self, start: u64, lifetime_ms: u64) -> Deadline {
        self.queues.timeline.deadline(start, Some(lifetime_ms))
    }

    fn mounts(&self) -> u32 {
        self.store.identity().mounts
    }

    fn epoch(&self) -> u64 {
        self.store.identity().epoch().id
    }

    fn commits(&self) -> u64 {
        self.store.identity().epoch().commits
    }

    fn is_on_files(&self) -> bool {
        self.store.on_files()
    }

    fn can_queue_in_memory(&self) -> bool {
        self.store.keeps_express()
    }

    fn capacity_bytes(&self) -> u64 {
        self.store.space().1
    }

    fn body_bytes_max(&self) -> u32 {
        self.queues.body_bytes_max
    }

    fn has_staged(&self) -> bool {
        self.store.has_staged()
    }

    fn has_housekeeping(&self) -> bool {
        self.store.has_upkeep()
    }

    fn reserve(&self) -> Result<(), Error> {
        self.store.reserve(OPERATION_BYTES)
    }

    fn log(&mut self, record: &HistoryRecord) {
        self.store.log(record);
    }

    fn spend_budget(&mut self) -> Result<(), Error> {
        self.queues.budget.spend()
    }

    fn is_repeat(&self, sequence: Option<Sequence>) -> Result<bool, Error> {
        self.store.healthy()?;
        sequence.map_or(Ok(false), |sequence| self.queues.producers.is_repeat(sequence))
    }

    fn await_transactions(&mut self) -> Result<(), Error> {
        applying::await_short(self.queues)
    }

    fn inbox_lane(&self, which: usize) -> Option<LaneId> {
        Some(self.queues.catalogue.history_queue()?.lane(inbox_class(which)))
    }

    fn outgoing_queue(&mut self, to: &NodeName) -> Option<OutgoingQueue> {
        let id = self.queues.catalogue.look_up(target(to.as_str())).ok()?;
        let is_connected = self.next_hop(to).is_some_and(|hop| self.links.is_flowing(hop));
        Some(OutgoingQueue { id, is_connected })
    }

    fn outgoing_totals(&mut self, to: &NodeName) -> Result<QueueTotals, Error> {
        let Ok(queue) = self.queues.catalogue.look_up(target(to.as_str())) else {
            return Ok(QueueTotals::default());
        };
        let crate::QueueStatus { messages, body_bytes, oldest_ms, .. } =
            status::describe(self.queues, self.store, queue)?;
        Ok(QueueTotals { messages, body_bytes, oldest_ms })
    }

    fn lane_state(&self, lane: LaneId) -> LaneState {
        let Some(lane) = self.store.lane(lane) else { return LaneState::default() };
        LaneState {
            messages: lane.messages(),
            body_bytes: lane.body_bytes(),
            start: lane.floor(),
            first_untransmitted: lane.reader.handed_out_below(),
            end: lane.tail(),
            has_unoffered: lane.messages() > 0 && lane.reader.next_offer() < lane.tail(),
        }
    }

    fn add(&mut self, addition: &Addition) -> Result<(), Error> {
        let Self { store, queues, links } = self;
        let Addition { to, class, head, payload, sequence, queued_at } = *addition;
        let is_outgoing = !to.is_empty();
        let queue = routing::lane_for(links, queues, store, target(to), class)?.queue();
        let lane = queue.lane(class);
        // The file that is kept for incoming messages takes a note, or a queue's only message.
        // Otherwise a store that pending samples had filled could never begin to send them.
        let is_first = is_outgoing && Usage::of_queue(store, queue).messages == 0;
        let may_use_spare = is_first || !head.has_samples();
        let mut context = links.quota_context(queues, store, lane);
        context.is_within_node = is_outgoing || !head.has_samples();
        let envelope = history::new_envelope(queues, store, to, queued_at.unwrap_or(queues.now));
        let new = Submission { lane, envelope: &envelope, context: &context, sequence };
        let mut buffer = [0; HEAD_BYTES_MAX];
        history::enqueue(queues, store, &new, [head.encode(&mut buffer), payload], may_use_spare)?;
        links.wake_lane(lane);
        Ok(())
    }

    fn find(&mut self, lane: LaneId, from: u64) -> Result<Option<Message>, Error> {
        Ok(self.store.find(lane, from)?.map(Message))
    }

    fn find_staged(&mut self, lane: LaneId, from: u64) -> Result<Option<Message>, Error> {
        Ok(self.store.find_staged(lane, from)?.map(Message))
    }

    fn load(&mut self, message: &Message) -> Result<bool, Error> {
        self.store.load(&message.0)
    }

    fn load_if_intact(&mut self, message: &Message) -> Result<bool, Error> {
        self.store.check(&message.0)
    }

    fn is_queued(&self, message: &Message) -> bool {
        self.store.is_live(message.0.key())
    }

    fn arrival(&self, message: &Message) -> Result<Arrival, Error> {
        let (time, serial) = EnvelopePrefix::decode(self.store.envelope(&message.0))?.order();
        Ok(Arrival { time, serial })
    }

    fn sender(&self, message: &Message) -> Result<&str, Error> {
        Ok(Envelope::decode(self.store.envelope(&message.0))?.origin)
    }

    fn delivery(&self, message: &Message) -> Result<Delivery, Error> {
        let prefix = EnvelopePrefix::decode(self.store.envelope(&message.0))?;
        Ok(receive::delivery(
            self.queues,
            self.store,
            &Loaded { location: message.0, prefix },
            None,
        ))
    }

    fn read_body(&mut self, message: &Message, offset: u32, into: &mut [u8]) -> Result<(), Error> {
        self.store.read_body(&message.0, offset, into)
    }

    fn remove(&mut self, message: &Message, why: Removal) -> Result<(), Error> {
        let outcome = match why {
            Removal::Consumed => Outcome::Received,
            Removal::Recalled => Outcome::Gone(Disposition::Purged, Reason::Purged),
            _ if self.store.can_count_in_doubt(message.0.key()) => {
                Outcome::Gone(Disposition::InDoubt, Reason::Quota)
            }
            Removal::Expired => Outcome::Gone(Disposition::Expired, Reason::Quota),
            Removal::Purged => Outcome::Gone(Disposition::Purged, Reason::Quota),
            Removal::Dropped => Outcome::Gone(Disposition::Dropped, Reason::Quota),
        };
        departure::depart(self.queues, self.store, &message.0, outcome)
    }

    fn make_lane(&mut self, to: &NodeName, priority: Priority) -> Result<LaneId, Error> {
        routing::lane_for(self.links, self.queues, self.store, target(to.as_str()), priority.0)
    }

    fn move_to(&mut self, message: &Message, lane: LaneId) -> Result<(), Error> {
        self.store.rekey(&message.0, Disposition::Delivered, lane, Note::NONE, Deadline::NEVER)?;
        self.links.wake_lane(lane);
        Ok(())
    }

    fn next_hop(&mut self, to: &NodeName) -> Option<PeerId> {
        // A queue in memory has no lanes after a restart, and so no hop of its own.
        let queue = self.queues.catalogue.look_up(target(to.as_str())).ok();
        queue
            .and_then(|queue| self.links.outbound.hop_of(queue))
            .or_else(|| self.links.peers.toward(to))
    }

    fn is_relayed(&mut self, to: &NodeName) -> bool {
        let hop = self.next_hop(to).and_then(|peer| self.links.peers.find(peer));
        hop.is_some_and(|peer| peer.name != *to)
    }

    fn quota_bytes_toward(&self, to: &NodeName) -> Option<u64> {
        let control = self.links.optional.control.as_ref()?;
        let peer = self.links.peers.toward(to).and_then(|peer| self.links.peers.find(peer));
        peer.map_or(control.quota, |peer| control.quota_of(peer)).bytes
    }

    fn next_reset(&mut self) -> Option<PeerReset> {
        let reset = self.links.optional.health.as_mut()?.next_reset(&self.links.peers)?;
        let name = reset.peer.name.clone();
        Some(PeerReset { peer: reset.peer.id(), name, epoch: reset.epoch, time_ms: reset.time_ms })
    }

    fn end_reset(&mut self, peer: PeerId) {
        if let (Some(health), Some(peer)) =
            (&self.links.optional.health, self.links.peers.find_mut(peer))
        {
            health.end_reset(peer);
        }
    }

    fn next_lost(&mut self) -> Option<LostSamples> {
        let (lane, SampleTimes { from, to, samples }) =
            self.links.optional.spans.as_mut()?.next_lost()?;
        let node = self.queues.catalogue.get(lane.queue()).ok()?.node().clone();
        Some(LostSamples { lane, to: node, extent: Extent { from, to, samples } })
    }

    fn end_lost(&mut self, lane: LaneId) {
        if let Some(spans) = &mut self.links.optional.spans {
            spans.stage_reported(self.store, lane);
        }
    }

    fn set_destinations(&mut self, first: Option<&NodeName>, second: Option<&NodeName>) {
        let Some(queue) = &mut self.queues.optional.history else { return };
        queue.onward = match (first, second) {
            (None, _) => Onward::Nowhere,
            (Some(only), None) => Onward::to(only.as_str()),
            (Some(_), Some(_)) => Onward::Several,
        };
    }

    fn set_database_stalled(&mut self, is_stalled: bool) {
        if let Some(queue) = &mut self.queues.optional.history {
            queue.is_database_stalled = is_stalled;
        }
    }
}
