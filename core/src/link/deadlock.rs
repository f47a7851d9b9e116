//! Full nodes that wait for each other.
//!
//! **Two** get out of it by themselves. While a peer refuses this node's messages, this node takes
//! that peer's into reserved room: the file that outgoing messages may not use, and a margin above
//! the node's quota. It takes only what can leave again, a little for each queue, so one
//! destination that stops does not hold the reserve against the others.
//!
//! **More** are found and reported. A refusal for lack of room ends with the nodes that the refuser
//! is itself waiting for, and a node that finds its own name there is in a cycle.

use super::frame::{Frame, PREFIX_BYTES, Refusal};
use super::{Links, Peer, PeerId};
use crate::decode::decode;
use crate::encode::encode;

use crate::queue::Queues;
use crate::store::LANES_PER_QUEUE;

/// The longest cycle that is found. No message crosses more links than this.
const CHAIN_MAX: usize = 15;
/// A cycle is believed after this many refusals in a row, by when a reserve would have ended it.
const CYCLE_REFUSALS_MIN: u8 = 6;

/// The checksums of the names of nodes, each of which waits for the next. Zero ends it.
#[derive(Clone, Copy, Default)]
pub(super) struct Chain([u32; CHAIN_MAX]);

impl Chain {
    fn nodes(&self) -> impl Iterator<Item = u32> {
        self.0.into_iter().take_while(|node| *node != 0)
    }
}

fn hash(name: &crate::NodeName) -> u32 {
    crate::checksum::extend(0, name.as_str().as_bytes()).max(1)
}

impl Links<'_> {
    /// Whether the peer refuses messages that wait here, so that it may be waiting for this node.
    #[inline]
    pub(super) fn is_refused_by(&self, peer: PeerId, queues: &Queues) -> bool {
        self.peers.find(peer).is_some_and(|peer| peer.has_refused)
            && self.refused_lanes(peer, queues).next().is_some()
    }

    /// Whether a message of `bytes` that `sender` has for `lane` may use the reserve.
    #[inline]
    pub(super) fn may_use_reserve(
        &self,
        sender: PeerId,
        lane: u32,
        bytes: u32,
        queues: &Queues,
    ) -> bool {
        let can_leave = || match self.outbound.find(lane) {
            Some(outbound) => {
                outbound.hop != sender && outbound.refusals == 0 && self.is_flowing(outbound.hop)
            }
            // History that arrives cannot leave until there is room for a copy.
            None => !queues.holds_history(lane),
        };
        self.is_refused_by(sender, queues)
            && can_leave()
            && queues.fits_share_of_reserve(lane / LANES_PER_QUEUE, bytes)
    }

    /// Keeps the chain at the end of a peer's refusal. Returns the number of nodes in the cycle, if
    /// the chain leads back here and the lane has been refused for long enough to believe that.
    pub(super) fn take_chain(
        &mut self,
        peer: PeerId,
        mut tail: &[u8],
        refusals: u8,
        queues: &Queues,
    ) -> Option<u8> {
        let (own, entry) = (hash(&queues.tables.name), self.peers.find_mut(peer)?);
        let (mut chain, mut next) = (Chain::default(), hash(&entry.name));
        let mut cycle = None;
        for (at, slot) in chain.0.iter_mut().enumerate() {
            *slot = next;
            next = decode(&mut tail).unwrap_or(0);
            if next == own {
                cycle = Some(at as u8 + 2);
            }
            if next == own || next == 0 {
                break;
            }
        }
        *entry.chain = chain;
        cycle.filter(|_| refusals >= CYCLE_REFUSALS_MIN)
    }

    /// Adds any chain to the payload of `length` bytes in `out`, and returns the new length.
    pub(super) fn add_chain(
        &self,
        peer: PeerId,
        frame: &Frame,
        out: &mut [u8],
        mut length: usize,
        queues: &Queues,
    ) -> usize {
        let awaited = match frame {
            Frame::Refuse(Refusal { code: Refusal::NODE_FULL, .. }) => self.most_awaited(queues),
            Frame::Refuse(Refusal {
                code: Refusal::BACKLOG_FULL | Refusal::QUEUE_FULL, ..
            }) => {
                let hop = self.peers.find(peer).and_then(|peer| peer.watch.refused_for);
                hop.filter(|hop| self.is_refused_by(*hop, queues))
            }
            _ => None,
        };
        let awaited = awaited.and_then(|peer| self.peers.find(peer));
        for node in awaited.into_iter().flat_map(|peer: &Peer| peer.chain.nodes()) {
            let tail = out.get_mut(PREFIX_BYTES + length..);
            length += tail.and_then(|tail| encode(&node, tail)).unwrap_or(0);
        }
        length
    }

    /// The connected peer that refuses the lane with the most bytes.
    fn most_awaited(&self, queues: &Queues) -> Option<PeerId> {
        let refused = self.outbound.iter().filter(|it| it.refusals > 0 && self.is_flowing(it.hop));
        let lanes = refused.filter_map(|it| Some((queues.store.lane(it.lane)?, it.hop)));
        let waiting = lanes.filter(|(lane, _)| lane.messages > 0);
        waiting.max_by_key(|(lane, _)| lane.body_bytes).map(|(_, hop)| hop)
    }
}
