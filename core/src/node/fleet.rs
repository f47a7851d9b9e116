//! What a host needs to manage a fleet: packets on links, and how this node stands to each peer.

use super::{Access, Node, frames, layer::LinkSecurity};
use crate::access::{Action, permission};
use crate::feature::full;
use crate::link::Grounds;
use crate::{Error, LinkId, NodeName, PacketPort, PeerId, PeerSession, Vitals};

/// A peer that has an open session.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Neighbour {
    /// The session.
    pub session: PeerSession,
    /// The peer is not of the first release, and so can be sent packets.
    pub takes_packets: bool,
    /// This node dials the peer for good: it is configured, has invited this node, or is a controller.
    pub is_dialled: bool,
    /// The peer has shown a key. If not, it was admitted only because the host trusts the link.
    pub has_key: bool,
    /// How many messages have crossed in this mount, either way.
    pub messages_crossed: u64,
}

#[doc(hidden)]
impl Node<'_> {
    /// Like [`link_receive`](Self::link_receive), for a host that reads packets.
    pub fn link_receive_with(
        &mut self,
        link: LinkId,
        bytes: &mut [u8],
        port: &mut dyn PacketPort,
    ) -> Result<usize, Error> {
        self.tick();
        frames::read_frames(self, link, bytes, &mut full::Part::new(|| port))
    }

    /// Like [`link_transmit`](Self::link_transmit), for a host that sends packets.
    pub fn link_transmit_with(
        &mut self,
        link: LinkId,
        buffer: &mut [u8],
        port: &mut dyn PacketPort,
    ) -> Result<usize, Error> {
        self.tick();
        Access::transmit(self, link, buffer, &mut full::Part::new(|| port))
    }

    /// Has a peer's link ask for packets at the next transmission.
    pub fn wake_peer(&mut self, peer: PeerId) {
        self.links.wake(peer);
    }

    /// A count that differs whenever a session may have opened or ended.
    pub fn session_changes(&self) -> u32 {
        self.links.changes()
    }

    /// Describes a peer's open session, if it has one.
    pub fn neighbour(&self, id: PeerId) -> Option<Neighbour> {
        let peer = self.links.peers.find(id)?;
        let link = &self.links.table[self.links.peers.link_of(id)?];
        link.session.is_open().then(|| Neighbour {
            session: PeerSession::new(id, link),
            takes_packets: link.session.takes_packets(),
            is_dialled: peer.is_permanent(),
            has_key: link.session.grounds != Grounds::TrustedLink,
            messages_crossed: peer.messages_crossed(),
        })
    }

    /// The peer that messages for a node would wait for, if there is one.
    pub fn peer_toward(&self, node: &NodeName) -> Option<PeerId> {
        self.links.peers.toward(node)
    }

    /// Whether a peer that has a session may pass on what comes from `origin`.
    pub fn may_speak_for(&self, peer: PeerId, origin: &NodeName) -> bool {
        permission::may(&self.access, &self.links, peer, Action::Relay(origin.as_str()))
    }

    /// Whether the node passes on what peers have for other nodes.
    pub fn is_relay(&self) -> bool {
        self.links.optional.hub.as_ref().is_some_and(|hub| hub.relays)
    }

    /// Whether messages are held back from a peer that this node dials.
    pub fn has_paused_a_dialled_peer(&self) -> bool {
        self.links.peers.iter().any(|peer| peer.policy.is_paused && peer.is_permanent())
    }

    /// How the node is. The age of the last sample is also known from an earlier mount, if the
    /// clock is trusted.
    pub fn vitals(&mut self) -> Vitals {
        self.tick();
        let mut vitals = frames::vitals(self);
        if vitals.sample_age_ms.is_none() {
            let now_ms = self.links.clocks.vouched_time(self.queues.now);
            let written_ms = super::layer::Forwarding::last_written_ms(&self.history);
            vitals.sample_age_ms = now_ms.zip(written_ms).and_then(|(now, at)| now.checked_sub(at));
        }
        vitals
    }
}
