//! For a node whose peers and queues are not known in advance: relaying, and making room in full
//! tables. Without this part, a full table is an error.

use super::replay::losses;
use super::{Links, Peer};
use crate::Error;
use crate::format::link::{LinkRecord, PeerPolicy};
use crate::queue::{Queue, Queues, purge, status};
use crate::store::{OPERATION_BYTES, Store};

#[derive(Default)]
pub(crate) struct Hub {
    /// The node takes custody of the messages that peers have for other nodes.
    pub relays: bool,
}

impl Hub {
    /// Whether a peer's row can be given up with no loss.
    fn can_forget(&self, links: &Links, peer: &Peer) -> bool {
        let is_idle =
            peer.policy == PeerPolicy::default() && !links.inbound.has_any_from(peer.id());
        !peer.is_configured
            && peer.lost().or(peer.missed()).is_none()
            && !peer.listing.is_wanted
            && peer.via().is_none()
            && peer.link.is_none()
            && (is_idle || peer.policy.is_removed)
            && !links.outbound.iter().any(|stream| stream.involves(peer.id()))
    }

    /// Whether a queue is an outgoing one that can be deleted with no loss.
    fn can_retire(&self, links: &Links, store: &Store, queue: &Queue) -> bool {
        let mut streams = queue.id().lanes().filter_map(|lane| links.outbound.find(lane));
        queue.is_outgoing()
            && !queue.is_wanted()
            && status::queue_account(store, queue.id()).is_settled()
            && streams.all(|stream| stream.delivered.owed() == 0)
            && !links.optional.spans.as_ref().is_some_and(|spans| spans.has_lost_in(queue.id()))
    }
}

/// Forgets one of the chosen peers that can be done without, and says whether there was one.
pub(super) fn forget_peer(
    links: &mut Links,
    store: &mut Store,
    is_chosen: fn(&Peer) -> bool,
) -> Result<bool, Error> {
    let Some(hub) = &links.optional.hub else { return Ok(false) };
    let found = links.peers.iter().position(|peer| is_chosen(peer) && hub.can_forget(links, peer));
    let Some(at) = found else { return Ok(false) };
    store.reserve(OPERATION_BYTES)?;
    links.peers[at].drop_partial(store);
    links.stage(store, &LinkRecord::Forgotten { peer: links.peers[at].id() })?;
    Ok(true)
}

/// Deletes one empty outgoing queue, and says whether there was one.
pub(crate) fn retire_idle_queue(
    links: &mut Links,
    queues: &mut Queues,
    store: &mut Store,
) -> Result<bool, Error> {
    let Some(hub) = &links.optional.hub else { return Ok(false) };
    let idle = queues.catalogue.all().iter().find(|queue| hub.can_retire(links, store, queue));
    let Some(queue) = idle.map(Queue::id) else { return Ok(false) };
    for lane in queue.lanes() {
        if let Some(at) = links.outbound.index_of(lane) {
            losses::stop_tracking(links, store, at, queues.now)?;
        }
    }
    purge::delete_unreserved(queues, store, queue)?;
    links.stage(store, &LinkRecord::Unbound { queue })?;
    Ok(true)
}
