//! Other nodes: who they are, which of them a message goes to next, and how they are doing.

use serde::{Deserialize, Serialize};

use super::deadlock::Chain;
use super::inbound::Partial;
use super::manage::Policy;
use super::trouble::Incident;
use super::watch::Watch;
use super::{Backlog, Caution, Concern, LinkError, LinkId, Links, Record, Trouble, inbound};
use crate::full::{FULL, Full};
use crate::queue::Queues;
use crate::store::{OPERATION_BYTES, Sighting, section};
use crate::table::Keyed;
use crate::{Error, Guid, Limit, NodeName, Quota, Reset};

/// The first wait before dialling again, or before offering a refused message again.
const RETRY_MS_MIN: u32 = 50;

/// Names a peer while the node is mounted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct PeerId(pub(super) u32);

impl From<PeerId> for u64 {
    fn from(id: PeerId) -> u64 {
        id.0.into()
    }
}

/// Sends messages for one node, or for all that have no better way, through another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The final node, or `None` for any that is not itself a peer.
    pub to: Option<NodeName>,
    /// The peer to hand them to.
    pub via: NodeName,
}

impl Route {
    /// A route to a node, or with `None` to any that is not itself a peer.
    #[inline]
    pub const fn new(to: Option<NodeName>, via: NodeName) -> Self {
        Self { to, via }
    }
}

/// Whether data is getting through to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PeerState {
    /// There is no session.
    Down,
    /// There is a session, and any backlog is moving.
    Up,
    /// The link fell silent, or a backlog has not moved for the link's timeout.
    Stalled,
    /// No message is sent to it, whether or not there is a session.
    Paused,
}

/// A peer as it is now.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PeerStatus<'b> {
    /// Its name.
    pub name: &'b NodeName,
    /// Whether data is getting through.
    pub state: PeerState,
    /// Whether it has a session, which a paused or a stalled peer may or may not.
    pub is_connected: bool,
    /// How many messages wait for it, or for nodes beyond it.
    pub messages: u64,
    /// The size of their bodies.
    pub body_bytes: u64,
    /// The most that may wait.
    pub quota: Quota,
    /// The most bytes of messages that it is sent each second.
    pub bandwidth: Option<u32>,
    /// How long the oldest has been on this node, in milliseconds.
    pub oldest_ms: Option<u64>,
    /// Milliseconds since a message last crossed in either direction, if one has in this mount.
    pub since_progress_ms: Option<u64>,
    /// What is wrong now, or went wrong in the last minute and has not been seen to be put right.
    /// While a backlog is stalled, this is its cause.
    pub trouble: Option<Trouble>,
    /// Milliseconds since the `trouble` last happened.
    pub since_trouble_ms: Option<u64>,
    /// Set if its store was found wiped or restored during this mount.
    pub reset: Option<Reset>,
    /// What it last said waits there for this node, grown older since, if it has been met. This and
    /// all that follow need the `full` feature.
    pub reported: Option<Backlog>,
    /// Milliseconds since anything was heard from it, if it has been met. If it had a session when
    /// this node crashed, they count from the restart.
    pub silent_ms: Option<u64>,
    /// The most that those may be, if it is [expected](crate::PeerHealth::silence_ms).
    pub silence_max_ms: Option<u64>,
    /// How many messages it has taken in this mount.
    pub sent: u64,
    /// How many it has given.
    pub received: u64,
    /// Why it needs attention, if it does.
    pub concern: Option<Concern>,
    /// Why it soon may, or what else keeps data from getting through.
    pub caution: Option<Caution>,
}

/// Room for one other node that is configured, has connected, or has messages waiting. One that is
/// none of these any longer, and has no streams, is forgotten when the room is needed.
#[derive(Default)]
pub struct Peer {
    pub(super) id: PeerId,
    pub(crate) name: NodeName,
    /// `None` until it has been met.
    pub(super) seen: Option<Sighting>,
    pub(super) sighting_stale: bool,
    pub(super) configured: bool,
    pub(super) link: Option<LinkId>,
    /// It was last reported as up.
    pub(super) up: bool,
    pub(super) failed_dials: u8,
    pub(super) progress_at: Option<u64>,
    pub(super) incident: Option<Incident>,
    /// The peer has refused a message for now in this mount.
    pub(super) has_refused: bool,
    /// The peer, and the nodes that it was waiting for at its last refusal.
    pub(super) chain: Full<Chain>,
    /// A link whose nonce is older than this may carry a hello from before its present epoch.
    pub(super) met_before: u64,
    pub(super) reset: Option<Reset>,
    pub(super) partial: Option<Partial>,
    pub(super) policy: Full<Policy>,
    pub(super) watch: Full<Watch>,
    /// It has been mounted again since it last gave its positions.
    pub(super) restarted: Full<bool>,
    /// The running time, in microseconds, by which its cap has paid for all that it was sent.
    pub(super) paid_at_us: Full<u64>,
    #[cfg(feature = "directory")]
    pub(crate) lead: super::rider::Lead,
}

impl Peer {
    pub(super) fn new(id: PeerId, name: NodeName) -> Self {
        Self { id, name, ..Self::default() }
    }

    pub(crate) fn id(&self) -> PeerId {
        self.id
    }

    pub(crate) fn has_been_met(&self) -> bool {
        self.seen.is_some()
    }

    pub(super) fn reinstate(&mut self) {
        if FULL {
            self.policy.removed = false;
        }
    }

    /// Whether the directory has it dialled, and the PSC that it has its messages go through.
    fn lead(&self) -> (bool, Option<PeerId>) {
        #[cfg(feature = "directory")]
        return (self.lead.is_wanted, self.lead.via.filter(|_| !self.configured));
        #[cfg(not(feature = "directory"))]
        return (false, None);
    }

    #[cfg(feature = "keys")]
    pub(super) fn is_upstream(&self) -> bool {
        #[cfg(feature = "directory")]
        return self.lead.is_psc;
        #[cfg(not(feature = "directory"))]
        return false;
    }

    /// Whether its row only says which PSC it is reached through.
    pub(crate) fn is_beyond_another(&self) -> bool {
        self.lead().1.is_some() && self.link.is_none()
    }

    /// Whether this node means always to have a link to it.
    pub(super) fn is_standing(&self) -> bool {
        #[cfg(feature = "directory")]
        return self.configured || self.lead.is_standing;
        #[cfg(not(feature = "directory"))]
        return self.configured;
    }

    fn is_direct(&self) -> bool {
        self.configured || self.has_been_met()
    }
}

impl Keyed for Peer {
    const LIMIT: Limit = Limit::Peers;

    fn key(&self) -> u64 {
        self.id.into()
    }
}

impl Links<'_> {
    pub fn peer_named(&self, name: &str) -> Option<PeerId> {
        self.peers.iter().find(|peer| peer.name.as_str() == name).map(Peer::id)
    }

    pub fn name_of(&self, guid: Guid) -> Option<&NodeName> {
        let peer =
            self.peers.iter().find(|peer| peer.seen.is_some_and(|seen| seen.guid == guid.0))?;
        Some(&peer.name)
    }

    pub fn ensure_peer(&mut self, name: &NodeName, queues: &mut Queues) -> Result<PeerId, Error> {
        if let Some(peer) = self.peer_named(name.as_str()) {
            self.peers.find_mut(peer).into_iter().filter(|_| FULL).for_each(Peer::reinstate);
            return Ok(peer);
        }
        if crate::HUB && self.peers.is_full() {
            self.forget_one(|_| true, queues)?;
        }
        // Above any that a stream still names, in case damage took that peer's own record.
        let highest = self
            .peers
            .last()
            .map(Peer::id)
            .into_iter()
            .chain(self.inbound.last().map(|stream| stream.peer));
        let id = PeerId(highest.map(|id| id.0 + 1).max().unwrap_or(1));
        self.peers.put(Peer::new(id, name.clone())).map(|_| id)
    }

    /// Forgets one of the `chosen` peers that can be done without, and says whether there was one.
    pub(super) fn forget_one(
        &mut self,
        chosen: fn(&Peer) -> bool,
        queues: &mut Queues,
    ) -> Result<bool, Error> {
        let found = self.peers.iter().find(|peer| chosen(peer) && self.is_dispensable(peer));
        let Some(peer) = found.map(Peer::id) else { return Ok(false) };
        queues.store.reserve(OPERATION_BYTES)?;
        self.drop_partial(peer, queues);
        self.stage(queues, &Record::Forgotten { peer }).map(|()| true)
    }

    fn is_dispensable(&self, peer: &Peer) -> bool {
        let is_idle = peer.policy() == Policy::default()
            && self.inbound.span(inbound::keys(peer.id, 0)).is_empty();
        !peer.configured
            && peer.lead() == (false, None)
            && peer.link.is_none()
            && (is_idle || peer.policy().removed)
            && !self.outbound.iter().any(|outbound| outbound.involves(peer.id))
    }

    pub fn configure_peer(
        &mut self,
        name: &NodeName,
        queues: &mut Queues,
    ) -> Result<PeerId, Error> {
        let id = self.ensure_peer(name, queues)?;
        if let Some(peer) = self.peers.find_mut(id) {
            peer.configured = true;
        }
        if FULL {
            self.expect(id, queues.now);
        }
        self.reroute(queues);
        Ok(id)
    }

    /// The peer to hand messages for `node` to, if any way is known: its own route, else the PSC that
    /// the directory says, else itself if it is configured or has connected, else the route for all others.
    pub fn next_hop<'n>(&'n self, node: &'n NodeName) -> Option<&'n NodeName> {
        let via =
            |to| self.routes.iter().find(|route| route.to.as_ref() == to).map(|route| &route.via);
        let led = || {
            let peer =
                self.peers.iter().find(|peer| peer.lead().1.is_some() && peer.name == *node)?;
            self.peers.find(peer.lead().1?).map(|psc| &psc.name)
        };
        let chosen = via(Some(node)).or_else(|| cfg!(feature = "directory").then(led)?);
        chosen.or_else(|| self.is_direct(node).then_some(node)).or_else(|| via(None))
    }

    pub fn is_direct(&self, node: &NodeName) -> bool {
        self.peers.iter().any(|peer| peer.name == *node && peer.is_direct())
    }

    pub fn is_connected(&self, peer: PeerId) -> bool {
        self.peers.find(peer).is_some_and(|peer| peer.link.is_some())
    }

    /// The peer that messages for `node` would wait for, if it is one yet.
    #[cfg(feature = "history")]
    pub fn peer_toward(&self, node: &NodeName) -> Option<PeerId> {
        self.peer_named(self.next_hop(node).unwrap_or(node).as_str())
    }

    /// The most bytes that may wait for the next node on the way to `node`.
    #[cfg(feature = "history")]
    pub fn quota_bytes_toward(&self, node: &NodeName) -> Option<u64> {
        if !FULL {
            return None;
        }
        let peer = self.peer_toward(node).and_then(|peer| self.peers.find(peer));
        peer.map_or(*self.peer_quota, |peer| self.quota_of(peer)).bytes
    }

    /// Whether what is queued for the peer would be sent now.
    pub fn is_flowing(&self, peer: PeerId) -> bool {
        let link =
            self.peers.find(peer).filter(|peer| !peer.policy().paused).and_then(|it| it.link);
        link.is_some_and(|link| self.peer_on(link).is_some())
    }

    /// A wait that doubles with `failures` up to the cap, less up to half at random so that sites
    /// which lost the hub together do not all call back together.
    pub(super) fn back_off(&mut self, failures: u8) -> u32 {
        let ceiling = RETRY_MS_MIN.saturating_mul(1 << failures.min(24)).min(self.retry_ms_max);
        ceiling - self.random() % (ceiling / 2 + 1)
    }

    pub fn redial_delay(&mut self, peer: PeerId) -> u32 {
        let failures = self.peers.find_mut(peer).map_or(u8::MAX, |peer| {
            peer.failed_dials = peer.failed_dials.saturating_add(1);
            peer.failed_dials - 1
        });
        self.back_off(failures)
    }

    pub(super) fn progressed(&mut self, peer: PeerId, now: u64) {
        if let Some(peer) = self.peers.find_mut(peer) {
            peer.progress_at = Some(now);
        }
    }

    /// Notes that the peer has made `commits` in its present epoch.
    pub(super) fn sight(&mut self, peer: PeerId, commits: u64) {
        if let Some(Peer { seen: Some(seen), sighting_stale, .. }) = self.peers.find_mut(peer)
            && seen.epoch.commits < commits
        {
            (seen.epoch.commits, *sighting_stale, self.sightings_stale) = (commits, true, true);
        }
    }

    pub(super) fn log_sightings(&mut self, queues: &mut Queues) {
        for peer in self.peers.iter_mut().filter(|peer| peer.sighting_stale) {
            if queues.store.reserve(32).is_err() {
                return;
            }
            let commits = peer.seen.map_or(0, |seen| seen.epoch.commits);
            queues.store.log(section::LINK, &Record::Seen { peer: peer.id, commits });
            peer.sighting_stale = false;
        }
        self.sightings_stale = false;
    }

    pub fn status(&mut self, id: PeerId, queues: &mut Queues) -> Result<PeerStatus<'_>, Error> {
        let may_be_news = FULL && self.peer(id)?.may_fall_silent();
        if may_be_news && self.describe(id, queues)?.concern == Some(Concern::Silent) {
            self.keep_silence(id, queues.now);
        }
        self.describe(id, queues)
    }

    fn describe(&self, id: PeerId, queues: &mut Queues) -> Result<PeerStatus<'_>, Error> {
        let peer = self.peer(id)?;
        let (mut messages, mut body_bytes, mut oldest_ms, mut moved_at) = (0, 0, None, 0);
        for outbound in self.outbound.iter().filter(|outbound| outbound.hop == id) {
            oldest_ms = oldest_ms.max(queues.age(outbound.lane)?);
            moved_at = moved_at.max(outbound.moved_at);
            if let Some(lane) = queues.store.lane(outbound.lane) {
                (messages, body_bytes) = (messages + lane.messages, body_bytes + lane.body_bytes);
            }
        }
        let waited_ms = oldest_ms.unwrap_or(0).min(queues.now.saturating_sub(moved_at));
        let state = match peer.link.and_then(|link| self.links[usize::from(link.0)].options) {
            _ if peer.policy().paused => PeerState::Paused,
            Some(options) if waited_ms >= options.timeout_ms.into() => PeerState::Stalled,
            _ if peer.up => PeerState::Up,
            _ if messages > 0 && peer.last_trouble() == Some(Trouble::Link(LinkError::Silent)) => {
                PeerState::Stalled
            }
            _ => PeerState::Down,
        };
        let since_progress_ms = peer.progress_at.map(|at| queues.now - at);
        let mut status = PeerStatus {
            name: &peer.name,
            state,
            is_connected: peer.up,
            messages,
            body_bytes,
            quota: self.quota_of(peer),
            bandwidth: self.bandwidth_of(peer),
            oldest_ms,
            since_progress_ms,
            trouble: None,
            since_trouble_ms: None,
            reset: peer.reset,
            reported: None,
            silent_ms: None,
            silence_max_ms: None,
            sent: 0,
            received: 0,
            concern: None,
            caution: None,
        };
        if FULL {
            self.judge(peer, &mut status, queues);
        }
        let is_stalled = state == PeerState::Stalled || status.concern == Some(Concern::Stalled);
        if let Some((trouble, at)) = self.present_trouble(peer, is_stalled, queues) {
            status.trouble = Some(trouble);
            status.since_trouble_ms = Some(queues.now - at);
            // Messages of other lanes may still cross, and must not hide a cycle.
            if matches!(trouble, Trouble::Cycle(_)) && state != PeerState::Paused {
                status.concern = Some(Concern::Stalled);
            }
        }
        status.caution = FULL.then(|| peer.caution(&status)).flatten();
        Ok(status)
    }
}
