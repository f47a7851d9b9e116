//! A node's peers and links.

use super::above::Above;
use super::{Node, supported};
use crate::full::FULL;
use crate::{Error, LinkError, LinkId, LinkOptions, NodeName, PeerId, PeerStatus, Quota};

impl Node<'_> {
    /// Says that the host knows how to reach this node directly.
    pub fn add_peer(&mut self, name: &NodeName) -> Result<PeerId, Error> {
        if FULL {
            self.tick();
        }
        self.links.configure_peer(name, &mut self.queues)
    }

    /// The peer after `after`, or the first. Besides those that were added, there is one for each
    /// node that has connected or has messages waiting.
    pub fn next_peer(&self, after: Option<PeerId>) -> Option<PeerId> {
        let peers = &self.links.peers;
        let later = &peers[peers.position(after.map_or(0, |after| u64::from(after) + 1))..];
        later
            .iter()
            .find(|peer| !peer.policy().removed && !peer.is_beyond_another())
            .map(|peer| peer.id())
    }

    /// The peer that has this name.
    pub fn find_peer(&self, name: &NodeName) -> Result<PeerId, Error> {
        let peer = self.links.peer_named(name.as_str()).ok_or(Error::UnknownNode)?;
        self.links.peer(peer).map(|_| peer)
    }

    /// Stages whether messages are held back from a peer. Its own still come in.
    pub fn pause_peer(&mut self, peer: PeerId, paused: bool) -> Result<(), Error> {
        supported()?;
        self.tick();
        self.links.stage_policy(peer, |policy| policy.paused = paused, &mut self.queues)?;
        self.links.report_soon(peer);
        Ok(())
    }

    /// Stages a quota on all that waits for a peer, in place of the one in the [`Config`](crate::Config).
    pub fn set_peer_quota(&mut self, peer: PeerId, quota: Option<Quota>) -> Result<(), Error> {
        supported()?;
        self.links.stage_policy(peer, |policy| policy.quota = quota, &mut self.queues)
    }

    /// Stages a cap on the bytes of messages sent to a peer each second, in place of the one in the
    /// [`Config`](crate::Config). The least is [`BANDWIDTH_MIN`](crate::BANDWIDTH_MIN).
    pub fn set_peer_bandwidth(
        &mut self,
        peer: PeerId,
        bandwidth: Option<u32>,
    ) -> Result<(), Error> {
        supported()?;
        let bandwidth = crate::link::check_bandwidth(bandwidth)?;
        self.links.stage_policy(peer, |policy| policy.bandwidth = bandwidth, &mut self.queues)
    }

    /// Stages how long a peer may be silent, in place of [`PeerHealth::silence_ms`](crate::PeerHealth).
    /// That makes it expected, unless the limit is `u64::MAX`. With `None` it has no limit of its own.
    pub fn set_peer_silence(&mut self, peer: PeerId, silence_ms: Option<u64>) -> Result<(), Error> {
        supported()?;
        self.tick();
        self.links.stage_policy(peer, |policy| policy.silence_ms = silence_ms, &mut self.queues)
    }

    /// Stages the removal of all that waits for a peer, of which what is in flight may still arrive.
    /// History that the node only relays becomes dead letters, since no gap would record its loss.
    pub fn purge_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        #[cfg(feature = "history")]
        self.purge_history_for(peer, false)?;
        let mut queue = 0;
        while let Some(next) = self.links.next_queue_for(peer, queue) {
            queue = next;
            if self.queues.contents(queue).messages == 0 || self.is_destination(queue) {
                continue;
            }
            if self.queues.queue(queue)?.is_history() {
                self.queues.dead_letter_all(queue, crate::Reason::Purged)?;
            } else {
                self.queues.purge(queue, false)?;
            }
        }
        Ok(())
    }

    /// Ends a peer's session, and stages forgetting it. What waits for it becomes dead letters. It
    /// is a peer again if it connects, or is added or sent to.
    pub fn remove_peer(&mut self, peer: PeerId) -> Result<(), Error> {
        supported()?;
        self.tick();
        #[cfg(feature = "history")]
        self.purge_history_for(peer, true)?;
        self.links.remove_peer(peer, &mut self.queues)
    }

    #[cfg(not(feature = "history"))]
    fn is_destination(&self, _: u32) -> bool {
        false
    }

    /// A peer's name.
    pub fn peer_name(&self, peer: PeerId) -> Option<&NodeName> {
        self.links.peers.find(peer).map(|peer| &peer.name)
    }

    /// Describes a peer.
    pub fn peer_status(&mut self, peer: PeerId) -> Result<PeerStatus<'_>, Error> {
        self.tick();
        self.links.status(peer, &mut self.queues)
    }

    /// Whether the peer has a session, whoever dialled. If so there is no need to dial.
    pub fn is_connected(&self, peer: PeerId) -> bool {
        self.links.is_connected(peer)
    }

    /// How long to wait before dialling again. It grows with each call until there is a session.
    pub fn redial_ms(&mut self, peer: PeerId) -> u32 {
        self.links.redial_delay(peer)
    }

    /// Whether a message or an answer waits for some peer, so that a line is worth having up.
    pub fn has_outgoing(&self) -> bool {
        self.links.has_backlog(&self.queues) || self.links.owes_answer()
    }

    /// Takes on a byte stream to another node.
    pub fn open_link(&mut self, options: LinkOptions) -> Result<LinkId, Error> {
        self.anchor();
        self.links.open(options, self.queues.now)
    }

    /// Stages what the whole frames at the front of `bytes` call for, and returns how many bytes
    /// it used. It decrypts them where they lie, so offer the rest again as it leaves them, on the
    /// next turn, with any that have come since.
    pub fn link_receive(&mut self, link: LinkId, bytes: &mut [u8]) -> Result<usize, Error> {
        self.tick();
        self.links.receive(
            link,
            bytes,
            &mut self.queues,
            &mut Above(&mut self.directory, &self.history),
        )
    }

    /// Fills `buffer`, of at least [`FRAME_BYTES_MIN`](crate::FRAME_BYTES_MIN), with bytes to send,
    /// and returns how many. It gives none while anything is staged.
    pub fn link_transmit(&mut self, link: LinkId, buffer: &mut [u8]) -> Result<usize, Error> {
        self.tick();
        self.links.transmit(
            link,
            buffer,
            &mut self.queues,
            &mut Above(&mut self.directory, &self.history),
        )
    }

    /// The peer that the link has a session with.
    pub fn link_peer(&self, link: LinkId) -> Option<PeerId> {
        self.links.peer_on(link)
    }

    /// Why the link is over, if it is. Send what it last transmitted, and close it.
    pub fn link_failure(&self, link: LinkId) -> Option<LinkError> {
        self.links.failure(link)
    }

    /// Forgets a link. What was in flight on it goes again on the next.
    pub fn close_link(&mut self, link: LinkId) {
        self.tick();
        self.links.close(link, self.queues.now);
    }
}
