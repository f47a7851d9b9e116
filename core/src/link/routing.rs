//! Finding the lane for a message, and the peer that the lane goes to.

use super::{Links, Outbound, Peer, PeerId, hub, tracking};
use crate::format::link::LinkRecord;
use crate::ids::{LaneClass, LaneId, QueueId};
use crate::name::Target;
use crate::queue::history::{FROM_PEERS, OWN_WRITES};
use crate::queue::{Queues, QuotaContext, Routing, publishing, purge};
use crate::store::Store;
use crate::{Argument, Error, Limit, NodeName, QueueOptions};

/// The peer that has this name, which is added if there is none.
pub(crate) fn ensure_peer(
    links: &mut Links,
    store: &mut Store,
    name: &NodeName,
) -> Result<PeerId, Error> {
    if let Some(peer) = links.peers.iter_mut().find(|peer| peer.name == *name) {
        peer.policy.is_removed = false;
        return Ok(peer.id());
    }
    if links.peers.is_full() {
        hub::forget_peer(links, store, |_| true)?;
    }
    // Damage may have taken the record of a peer that a stream still names.
    links.peers.add(name, links.inbound.highest_peer())
}

/// Notes that the host knows how to reach a node directly.
pub(crate) fn configure_peer(
    links: &mut Links,
    queues: &Queues,
    store: &mut Store,
    name: &NodeName,
) -> Result<PeerId, Error> {
    let id = ensure_peer(links, store, name)?;
    let peer = links.peers.find_mut(id).ok_or(Error::UnknownNode)?;
    peer.is_configured = true;
    if let Some(health) = &links.optional.health {
        health.expect(peer, queues.now);
    }
    reroute(links, queues, store);
    Ok(id)
}

/// Chooses each lane's next hop. A lane that finds no room for its peer keeps waiting.
pub(crate) fn reroute(links: &mut Links, queues: &Queues, store: &mut Store) {
    for at in 0..links.outbound.len() {
        if let Ok(queue) = queues.catalogue.get(links.outbound[at].queue())
            && let way_back = tracking::way_back(links, queues, queue.id())
            && let Ok(hop) = hop_for(links, store, way_back.as_ref().unwrap_or(queue.node()))
        {
            links.outbound[at].hop = hop;
        }
    }
    links.outbound.is_custody_stale = true;
}

fn hop_for(links: &mut Links, store: &mut Store, node: &NodeName) -> Result<PeerId, Error> {
    let name = links.peers.next_hop(node).unwrap_or(node).clone();
    ensure_peer(links, store, &name)
}

/// The lane of this class in the queue for `target`. For a remote queue, the outgoing queue, its
/// stream and its peer are made if need be.
pub(crate) fn lane_for(
    links: &mut Links,
    queues: &mut Queues,
    store: &mut Store,
    target: Target,
    class: LaneClass,
) -> Result<LaneId, Error> {
    loop {
        let result = if target.is_local() {
            local_lane(queues, store, target, class)
        } else {
            outgoing_lane(links, queues, store, target, class)
        };
        match result {
            Err(Error::Limit(_)) if hub::retire_idle_queue(links, queues, store)? => {}
            result => return result,
        }
    }
}

#[inline]
fn local_lane(
    queues: &mut Queues,
    store: &mut Store,
    target: Target,
    class: LaneClass,
) -> Result<LaneId, Error> {
    let found = queues.catalogue.look_up(target);
    if queues.optional.history.is_some() && target.is_history() {
        let queue =
            found.or_else(|_| queues.catalogue.create(store, target, &QueueOptions::default()))?;
        store.open_lane(queue.lane(OWN_WRITES))?;
        return Ok(store.open_lane(queue.lane(FROM_PEERS))?.id());
    }
    let found = match found {
        Err(_) if queues.optional.registers.is_some() && target.is_topics() => {
            publishing::open_inbox(queues, store)
        }
        found => found,
    };
    // The queue is checked first, so that a message which can never be taken does not wait for a lane.
    let queue = queues.catalogue.ordinary(found?)?.id();
    Ok(store.open_lane(queue.lane(class))?.id())
}

fn outgoing_lane(
    links: &mut Links,
    queues: &mut Queues,
    store: &mut Store,
    target: Target,
    class: LaneClass,
) -> Result<LaneId, Error> {
    let found = queues.catalogue.look_up(target).ok();
    if let Some(stream) = found.and_then(|queue| links.outbound.find(queue.lane(class))) {
        let Outbound { lane, hop, .. } = *stream;
        if !stream.has_custody(store) && links.peers.link_of(hop).is_some() {
            links.outbound.is_custody_stale = true;
        }
        links.wake(hop);
        return Ok(lane);
    }
    // Room is checked first, so that a queue made here is never the idle one that is retired for it.
    if links.outbound.is_full() {
        return Err(Error::Limit(Limit::Outbound));
    } else if store.lanes().is_full() {
        return Err(Error::Limit(Limit::Lanes));
    }
    let node = target.node.parse().map_err(|_| Error::Invalid(Argument::Name))?;
    let way_back = found.and_then(|queue| tracking::way_back(links, queues, queue));
    let hop = hop_for(links, store, way_back.as_ref().unwrap_or(&node))?;
    let queue = match found {
        Some(queue) => queue,
        None => queues.catalogue.create(store, target, &QueueOptions::default())?,
    };
    let lane = store.open_lane(queue.lane(class))?.id();
    links.outbound.open(lane)?.hop = hop;
    links.outbound.is_custody_stale = true;
    links.note_change();
    Ok(lane)
}

/// Stages the deletion of an outgoing queue, with its streams.
pub(super) fn delete_queue(
    links: &mut Links,
    queues: &mut Queues,
    store: &mut Store,
    queue: QueueId,
) -> Result<(), Error> {
    purge::delete(queues, store, queue)?;
    links.stage(store, &LinkRecord::Unbound { queue })
}

/// Whether an outgoing queue is for the peer or goes to it, and the configuration has no say.
pub(crate) fn is_left_to_directory(links: &Links, queues: &Queues, peer: &Peer) -> bool {
    let is_for_peer = |stream: &Outbound| {
        peer.listing.via == Some(stream.hop)
            && queues.catalogue.get(stream.queue()).is_ok_and(|queue| *queue.node() == peer.name)
    };
    !peer.is_configured
        && links.peers.route_to(Some(&peer.name)).is_none()
        && links.outbound.iter().any(|stream| stream.hop == peer.id() || is_for_peer(stream))
}

impl Routing for Links<'_> {
    fn lane_for(
        &mut self,
        queues: &mut Queues,
        store: &mut Store,
        target: Target,
        class: LaneClass,
    ) -> Result<LaneId, Error> {
        let lane = lane_for(self, queues, store, target, class)?;
        self.wake_lane(lane);
        Ok(lane)
    }

    fn lane_for_reports(
        &mut self,
        queues: &mut Queues,
        store: &mut Store,
        target: Target,
    ) -> Result<Option<LaneId>, Error> {
        if self.optional.holds.is_none() {
            return Ok(None);
        }
        tracking::lane_for_reports(self, queues, store, target)
    }

    fn is_restored(&self) -> bool {
        self.optional.incarnation.as_ref().is_some_and(|own| own.stamp().number > 0)
    }

    #[inline]
    fn quota_context(&self, queues: &Queues, store: &Store, lane: LaneId) -> QuotaContext {
        match &self.optional.control {
            Some(control) => control.quota_context(self, queues, store, lane),
            None => QuotaContext::default(),
        }
    }
}
