//! What an operator decides about a peer: pausing it, its limits, and removing it.

use super::{Links, Peer, PeerId, Peers, lifecycle, routing, throttle};
use crate::deadline::Deadline;
use crate::feature::require;
use crate::format::link::{PeerPolicy, PeerRecord};
use crate::ids::{LaneId, QueueId};
use crate::queue::{Outcome, Queues, QuotaContext, Usage, applying, departure};
use crate::store::{OPERATION_BYTES, Snapshot, Store};
use crate::{Error, Quota, Reason};

/// Keeps each peer's policy, and the limits for the peers that have none of their own.
#[derive(Default)]
pub(crate) struct PeerControl {
    pub quota: Quota,
    /// In bytes a second.
    pub bandwidth: Option<u32>,
}

/// The records that give a peer this policy.
fn records(peer: &Peer, policy: PeerPolicy) -> impl Iterator<Item = PeerRecord<'_>> {
    let set = PeerRecord::Set { peer: peer.id(), name: peer.name.as_str(), policy };
    let silence =
        policy.silence_ms.map(|silence_ms| PeerRecord::Silence { peer: peer.id(), silence_ms });
    [set].into_iter().chain(silence)
}

fn set_policy(peer: &mut Peer, policy: PeerPolicy) {
    if policy.is_removed {
        *peer = Peer::new(peer.id(), peer.name.clone());
    }
    peer.policy = policy;
}

impl PeerControl {
    pub fn quota_of(&self, peer: &Peer) -> Quota {
        peer.policy.quota.unwrap_or(self.quota)
    }

    pub(super) fn bandwidth_of(&self, peer: &Peer) -> Option<u32> {
        peer.policy.bandwidth.or(self.bandwidth)
    }

    /// The size to cut the peer's next frame to, or the time until which its cap makes it wait.
    #[inline]
    pub(super) fn allowance(&self, peer: &Peer, now: u64) -> Result<usize, Deadline> {
        match self.bandwidth_of(peer) {
            Some(rate) => throttle::allowance(peer.paid_at_us, rate, now),
            None => Ok(usize::MAX),
        }
    }

    /// Counts a frame against the peer's cap.
    #[inline]
    pub(super) fn charge(&self, peer: &mut Peer, frame_bytes: usize, now: u64) {
        if let Some(rate) = self.bandwidth_of(peer) {
            throttle::charge(&mut peer.paid_at_us, rate, frame_bytes, now);
        }
    }

    /// What the quota of the peer that a lane goes to needs to know.
    #[inline]
    pub(super) fn quota_context(
        &self,
        links: &Links,
        queues: &Queues,
        store: &Store,
        lane: LaneId,
    ) -> QuotaContext {
        let Some(peer) = links.outbound.find(lane).and_then(|stream| links.peers.find(stream.hop))
        else {
            return QuotaContext::default();
        };
        let peer_quota = self.quota_of(peer);
        let mut peer_others = Usage::default();
        if peer_quota.is_set() {
            let others = queues_of(links, peer.id()).filter(|queue| {
                *queue != lane.queue() && !queues.catalogue.holds_reports(queue.first_lane())
            });
            let usage = |queue| Usage::against(&peer_quota, &queues.catalogue, store, queue);
            peer_others = others.map(usage).sum();
        }
        let sending = peer.link.and_then(|link| links.table[link].session.outflow.sending_key());
        QuotaContext {
            peer: Some(peer.id()),
            peer_quota,
            peer_others,
            sending,
            ..Default::default()
        }
    }

    pub(super) fn replay(&self, peers: &mut Peers, record: &PeerRecord) -> Result<(), Error> {
        match *record {
            PeerRecord::Set { peer, name, policy } => {
                set_policy(peers.restore(peer, name)?, policy)
            }
            PeerRecord::Silence { peer, silence_ms } => {
                if let Some(peer) = peers.find_mut(peer) {
                    peer.policy.silence_ms = Some(silence_ms);
                }
            }
            PeerRecord::Heard { .. } => debug_assert!(false, "the record is not about a policy"),
        }
        Ok(())
    }

    pub(super) fn save(&self, peers: &Peers, snapshot: &mut Snapshot) -> Result<(), Error> {
        let decided = peers.iter().filter(|peer| peer.policy != PeerPolicy::default());
        decided
            .flat_map(|peer| records(peer, peer.policy))
            .try_for_each(|record| snapshot.put(&record))
    }
}

/// The outgoing queues whose messages go to a peer.
fn queues_of(links: &Links, peer: PeerId) -> impl Iterator<Item = QueueId> {
    let next = move |after| links.outbound.next_queue_for(peer, after);
    core::iter::successors(next(None), move |last| next(Some(*last)))
}

/// Stages a peer's policy as `change` leaves it.
pub(crate) fn change_policy(
    links: &mut Links,
    store: &mut Store,
    id: PeerId,
    now: u64,
    change: impl FnOnce(&mut PeerPolicy),
) -> Result<(), Error> {
    require(&mut links.optional.control)?;
    let mut policy = links.peers.present(id)?.policy;
    change(&mut policy);
    store.reserve(OPERATION_BYTES)?;
    links.wake(id);
    let peer = links.peers.find_mut(id).ok_or(Error::UnknownNode)?;
    if let Some(health) = &links.optional.health {
        health.expect(peer, now);
    }
    records(peer, policy).for_each(|record| store.log(&record));
    set_policy(peer, policy);
    // The time for which a peer was paused is not time for which it was stalled.
    for stream in links.outbound.iter_mut().filter(|stream| stream.hop == id) {
        stream.moved_at = now;
    }
    Ok(())
}

/// Stages whether messages are held back from a peer, and has the peer told at once.
pub(crate) fn pause(
    links: &mut Links,
    store: &mut Store,
    id: PeerId,
    is_paused: bool,
    now: u64,
) -> Result<(), Error> {
    change_policy(links, store, id, now, |policy| policy.is_paused = is_paused)?;
    if let Some(link) = links.peers.link_of(id) {
        let session = &mut links.table[link].session;
        session.due.pong |= session.is_open();
    }
    Ok(())
}

/// Makes dead letters of all that waits for the peer or that it may have, and forgets the peer.
pub(crate) fn remove_peer(
    links: &mut Links,
    queues: &mut Queues,
    store: &mut Store,
    id: PeerId,
) -> Result<(), Error> {
    require(&mut links.optional.control)?;
    links.peers.present(id)?;
    applying::await_short(queues)?;
    for queue in queues_of(links, id) {
        applying::await_queue(queues, queue)?;
        applying::check_unreserved(queues, queue)?;
    }
    lifecycle::disconnect(links, id, queues.now);
    for at in 0..links.outbound.len() {
        if links.outbound[at].involves(id) {
            dead_letter_stream(links, queues, store, at, id)?;
        }
    }
    while let Some(queue) = links.outbound.next_queue_for(id, None) {
        routing::delete_queue(links, queues, store, queue)?;
    }
    links.peers.find_mut(id).ok_or(Error::UnknownNode)?.drop_partial(store);
    links.outbound.is_custody_stale = true;
    let removed = PeerPolicy { is_removed: true, ..PeerPolicy::default() };
    change_policy(links, store, id, queues.now, |policy| *policy = removed)
}

/// Makes dead letters of the messages of one stream that wait for a peer, or that the peer may have.
fn dead_letter_stream(
    links: &mut Links,
    queues: &mut Queues,
    store: &mut Store,
    at: usize,
    peer: PeerId,
) -> Result<(), Error> {
    let stream = links.outbound[at];
    let Some(lane) = store.lane(stream.lane) else { return Ok(()) };
    let transmitted_below = lane.reader.handed_out_below();
    let end = if stream.hop == peer { lane.tail() } else { transmitted_below };
    while let Some(location) = store.find_staged(stream.lane, 0)?
        && location.key().number < end
    {
        if let Err(postponed) = queues.budget.spend() {
            // If the peer called again meanwhile, it would get later messages without these.
            change_policy(links, store, peer, queues.now, |policy| policy.is_paused = true)?;
            return Err(postponed);
        }
        let is_in_doubt = location.key().number < transmitted_below;
        let reason = if is_in_doubt { Reason::InDoubt } else { Reason::PeerRemoved };
        departure::depart(queues, store, &location, Outcome::Dead(reason))?;
    }
    links.outbound[at].rewind(store)
}
