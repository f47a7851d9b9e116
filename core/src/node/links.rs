//! A node's peers and links.

use super::layer::{Forwarding, LinkSecurity};
use super::{Access, History, Node, frames};
use crate::feature::require;
use crate::link::replay::losses;
use crate::link::{Peer, check_bandwidth, control, lifecycle, routing, status};
use crate::queue::{Usage, purge};
use crate::{Error, LinkError, LinkId, LinkOptions, NodeName, PeerId, PeerStatus, Quota, Reason};

impl Node<'_> {
    /// Says that the host knows how to reach a node directly.
    pub fn add_peer(&mut self, name: &NodeName) -> Result<PeerId, Error> {
        self.tick();
        routing::configure_peer(&mut self.links, &self.queues, &mut self.store, name)
    }

    /// The peer after `after`, or the first. Besides the peers that were added, there is one for each
    /// node that has connected or has messages waiting.
    pub fn next_peer(&self, after: Option<PeerId>) -> Option<PeerId> {
        self.links.peers.after(after).iter().find(|peer| peer.is_shown()).map(Peer::id)
    }

    /// The peer that has this name.
    pub fn find_peer(&self, name: &NodeName) -> Result<PeerId, Error> {
        let peer = self.links.peers.named(name.as_str()).ok_or(Error::UnknownNode)?;
        self.links.peers.present(peer).map(Peer::id)
    }

    /// Stages whether messages are held back from a peer. The peer's own messages still come in.
    pub fn pause_peer(&mut self, peer: PeerId, paused: bool) -> Result<(), Error> {
        self.tick();
        control::pause(&mut self.links, &mut self.store, peer, paused, self.queues.now)
    }

    /// Stages a quota on all that waits for a peer, in place of the one in the [`Config`](crate::Config).
    pub fn set_peer_quota(&mut self, peer: PeerId, quota: Option<Quota>) -> Result<(), Error> {
        self.tick();
        control::change_policy(&mut self.links, &mut self.store, peer, self.queues.now, |policy| {
            policy.quota = quota;
        })
    }

    /// Stages a cap on the bytes of messages sent to a peer each second, in place of the one in the
    /// [`Config`](crate::Config). The least is [`BANDWIDTH_MIN`](crate::BANDWIDTH_MIN).
    pub fn set_peer_bandwidth(
        &mut self,
        peer: PeerId,
        bandwidth: Option<u32>,
    ) -> Result<(), Error> {
        self.tick();
        let bandwidth = check_bandwidth(bandwidth)?;
        control::change_policy(&mut self.links, &mut self.store, peer, self.queues.now, |policy| {
            policy.bandwidth = bandwidth;
        })
    }

    /// Stages how long a peer may be silent, in place of [`PeerHealth::silence_ms`](crate::PeerHealth).
    /// A limit makes the peer expected, unless it is `u64::MAX`. With `None` the peer has none of its own.
    pub fn set_peer_silence(&mut self, peer: PeerId, silence_ms: Option<u64>) -> Result<(), Error> {
        self.tick();
        control::change_policy(&mut self.links, &mut self.store, peer, self.queues.now, |policy| {
            policy.silence_ms = silence_ms;
        })
    }

    /// Stages the removal of all that waits for a peer, of which what is in flight may still arrive.
    /// History that the node only relays becomes dead letters, since no gap would record its loss.
    /// What a restored peer has yet to be sent again is counted as lost.
    pub fn purge_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        History::purge_destinations(self, peer, false)?;
        let Self { store, queues, links, history, .. } = self;
        losses::give_up_peer(links, store, peer, queues.now)?;
        let mut last = None;
        while let Some(id) = links.outbound.next_queue_for(peer, last) {
            last = Some(id);
            let queue = queues.catalogue.get(id)?;
            if Usage::of_queue(store, id).messages == 0 {
                continue;
            }
            if !queue.is_history() {
                purge::purge(queues, store, id)?;
            } else if !history.is_destination(queue.node()) {
                purge::dead_letter_all(queues, store, id, Reason::Purged)?;
            }
        }
        Ok(())
    }

    /// Ends a peer's session, and stages forgetting the peer. What waits for it becomes dead letters.
    /// The node is a peer again if it connects, or is added or sent to.
    pub fn remove_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        require(&mut self.links.optional.control)?;
        self.tick();
        History::purge_destinations(self, peer, true)?;
        control::remove_peer(&mut self.links, &mut self.queues, &mut self.store, peer)
    }

    /// A peer's name.
    pub fn peer_name(&self, peer: PeerId) -> Option<&NodeName> {
        self.links.peers.find(peer).map(|peer| &peer.name)
    }

    /// Describes a peer.
    pub fn peer_status(&mut self, peer: PeerId) -> Result<PeerStatus<'_>, Error> {
        self.tick();
        status::of_peer(&mut self.links, &self.queues, &mut self.store, peer)
    }

    /// Whether the peer has a session, whoever dialled. If so there is no need to dial.
    pub fn is_connected(&self, peer: PeerId) -> bool {
        self.links.peers.link_of(peer).is_some()
    }

    /// How long to wait before dialling again. The wait grows with each call until there is a session.
    pub fn redial_ms(&mut self, peer: PeerId) -> u32 {
        let failures = self.links.peers.find_mut(peer).map_or(u8::MAX, Peer::count_failed_dial);
        self.links.backoff.wait_ms(failures)
    }

    /// Whether a message or an answer waits for some peer, so that a line is worth having up.
    pub fn has_outgoing(&self) -> bool {
        self.links.outbound.has_backlog(&self.store) || self.links.table.owes_answer()
    }

    /// Takes on a byte stream to another node.
    pub fn open_link(&mut self, options: LinkOptions) -> Result<LinkId, Error> {
        self.read_clocks();
        self.access.check_link(&options)?;
        lifecycle::open(&mut self.links, options, self.queues.now)
    }

    /// Stages what the whole frames at the front of `bytes` call for, and returns how many bytes
    /// that used. Frames are decrypted where they lie, so offer the rest again as this call leaves
    /// them, on the next turn, with any that have come since.
    pub fn link_receive(&mut self, link: LinkId, bytes: &mut [u8]) -> Result<usize, Error> {
        self.tick();
        frames::read_frames(self, link, bytes, &mut None)
    }

    /// Fills `buffer`, of at least [`FRAME_BYTES_MIN`](crate::FRAME_BYTES_MIN), with bytes to send,
    /// and returns how many. There are none while anything is staged.
    pub fn link_transmit(&mut self, link: LinkId, buffer: &mut [u8]) -> Result<usize, Error> {
        self.tick();
        Access::transmit(self, link, buffer, &mut None)
    }

    /// The peer that the link has a session with.
    pub fn link_peer(&self, link: LinkId) -> Option<PeerId> {
        self.links.table[link].session.open_peer()
    }

    /// Why the link is over, if it is. Send what it last transmitted, and close it.
    pub fn link_failure(&self, link: LinkId) -> Option<LinkError> {
        self.links.table[link].failure()
    }

    /// Forgets a link. What was in flight on it goes again on the next.
    pub fn close_link(&mut self, link: LinkId) {
        self.tick();
        lifecycle::close(&mut self.links, link, self.queues.now);
    }
}
