//! Full nodes that wait for each other.
//!
//! **Two** get out of it by themselves. While a peer refuses this node's messages, this node takes
//! that peer's into reserved room: the file that outgoing messages may not use, and a margin above
//! the node's quota. It takes only what can leave again, a little for each queue, so one
//! destination that stops does not hold the reserve against the others.
//!
//! **More** are found and reported. A refusal for lack of room ends with the nodes that the refuser
//! is itself waiting for, and a node that finds its own name there is in a cycle.

use super::{Context, Links, Peer, PeerId};
use crate::NodeName;
use crate::format::decode;
use crate::format::frame::Refusal;
use crate::ids::LaneId;
use crate::store::Store;

/// The longest cycle that is found. No message crosses more links than this.
const CHAIN_MAX: usize = 15;
/// A cycle is believed after this many refusals in a row, by when a reserve would have ended it.
const CYCLE_REFUSALS_MIN: u8 = 6;

/// Who waits for whom, as far as one peer is concerned.
#[derive(Default)]
pub(super) struct Waits {
    /// The peer has refused a message for now in this mount.
    pub has_refused: bool,
    /// The peer to which this peer's last message that found no room here would have gone on.
    pub refused_for: Option<PeerId>,
    /// The checksums of the names of the peer, and of the nodes that it was waiting for at its last
    /// refusal. Each node waits for the next, and zero ends the chain.
    chain: [u32; CHAIN_MAX],
}

fn hash(name: &NodeName) -> u32 {
    crate::checksum::extend(0, name.as_str().as_bytes()).max(1)
}

/// Breaks and finds cycles. What it knows of each peer is in that peer's [`Waits`].
pub(crate) struct Deadlocks;

impl Deadlocks {
    /// Whether the peer refuses messages that wait here, so that it may be waiting for this node.
    #[inline]
    pub(super) fn is_refused_by(&self, links: &Links, store: &Store, peer: PeerId) -> bool {
        links.peers.find(peer).is_some_and(|peer| peer.waits.has_refused)
            && links.outbound.to(peer).any(|stream| stream.is_refused(store))
    }

    /// Whether a message of `bytes` that the session's peer has for `lane` may use the reserve.
    #[inline]
    pub(super) fn may_use_reserve(&self, context: &Context, lane: LaneId, bytes: u32) -> bool {
        let Context { links, queues, store, peer: sender, .. } = context;
        let can_leave = || match links.outbound.find(lane) {
            Some(stream) => {
                stream.hop != *sender && stream.refusals == 0 && links.is_flowing(stream.hop)
            }
            // History that arrives cannot leave until there is room for a copy.
            None => !queues.catalogue.holds_history(lane),
        };
        let transactions = queues.optional.transactions.as_deref();
        self.is_refused_by(links, store, *sender)
            && can_leave()
            && (queues.optional.quotas.as_ref()).is_some_and(|quotas| {
                quotas.fits_share_of_reserve(store, transactions, lane.queue(), bytes)
            })
    }

    /// Keeps the chain at the end of a peer's refusal. Returns the number of nodes in the cycle, if
    /// the chain leads back here and the lane has been refused for long enough to believe that.
    pub(super) fn take_chain(
        &self,
        peer: &mut Peer,
        own_name: &NodeName,
        mut tail: &[u8],
        refusals: u8,
    ) -> Option<u8> {
        let own = hash(own_name);
        let mut next = hash(&peer.name);
        peer.waits.chain = [0; CHAIN_MAX];
        for (slot, nodes) in peer.waits.chain.iter_mut().zip(2..) {
            *slot = next;
            next = decode(&mut tail).filter(|node| *node != 0)?;
            if next == own {
                return (refusals >= CYCLE_REFUSALS_MIN).then_some(nodes);
            }
        }
        None
    }

    /// The chain to send with a refusal that has this code.
    pub(super) fn awaited_nodes<'c>(
        &self,
        context: &'c Context,
        code: u8,
    ) -> impl Iterator<Item = u32> + 'c {
        let Context { links, store, peer, .. } = context;
        let awaited = match code {
            Refusal::NODE_FULL => most_awaited(links, store),
            Refusal::BACKLOG_FULL | Refusal::QUEUE_FULL => {
                let hop = links.peers.find(*peer).and_then(|peer| peer.waits.refused_for);
                hop.filter(|hop| self.is_refused_by(links, store, *hop))
            }
            _ => None,
        };
        let chain = awaited.and_then(|peer| links.peers.find(peer)).map(|peer| peer.waits.chain);
        chain.into_iter().flatten().take_while(|node| *node != 0)
    }
}

/// The connected peer that refuses the lane with the most bytes.
fn most_awaited(links: &Links, store: &Store) -> Option<PeerId> {
    let refused = links
        .outbound
        .iter()
        .filter(|stream| stream.is_refused(store) && links.is_flowing(stream.hop));
    let largest =
        refused.max_by_key(|stream| store.lane(stream.lane).map(|lane| lane.body_bytes()))?;
    Some(largest.hop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::encode;
    use crate::testing::name;

    #[test]
    fn a_chain_that_leads_back_here_is_a_cycle_once_the_refusals_have_lasted() {
        let [own, next, third, other] = ["A.A", "B.B", "C.C", "D.D"].map(name);
        let mut peer = Peer::new(PeerId(1), next.clone());
        let mut cycle = |last: &NodeName, refusals| {
            let mut tail = [0; 10];
            let length = encode(&(hash(&third), hash(last)), &mut tail).unwrap();
            Deadlocks.take_chain(&mut peer, &own, &tail[..length], refusals)
        };
        assert_eq!(cycle(&other, CYCLE_REFUSALS_MIN), None);
        assert_eq!(cycle(&own, CYCLE_REFUSALS_MIN - 1), None);
        assert_eq!(cycle(&own, CYCLE_REFUSALS_MIN), Some(3));
        assert_eq!(peer.waits.chain[..3], [hash(&next), hash(&third), 0]);
    }
}
