//! What an operator decides about a peer: pausing it, its limits, purging it and removing it.

use serde::{Deserialize, Serialize};

use super::watch::Memo;
use super::{LinkError, Links, Peer, PeerId};
use crate::full::{FULL, Full};
use crate::queue::{Outcome, Queues, Router, Target, Way};
use crate::store::{LANES_PER_QUEUE, Label, OPERATION_BYTES, Snapshot, section};
use crate::{Error, Quota, Reason};

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Policy {
    pub paused: bool,
    /// It is remembered only for its streams' positions, so that nothing is doubled if it returns.
    pub removed: bool,
    /// In place of the node's quota for each peer.
    pub quota: Option<Quota>,
    /// Likewise, in bytes a second.
    pub bandwidth: Option<u32>,
    /// Likewise, for how long it may be silent. It has a record of its own.
    #[serde(skip)]
    pub silence_ms: Option<u64>,
}

/// Variants are numbered by position. New ones go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record<'b> {
    Set {
        peer: PeerId,
        name: &'b str,
        policy: Policy,
    },
    /// It follows each `Set` of a policy that has one.
    Silence {
        peer: PeerId,
        silence_ms: u64,
    },
    Heard {
        peer: PeerId,
        memo: Memo,
    },
}

impl Peer {
    pub(crate) fn policy(&self) -> Policy {
        if FULL { *self.policy } else { Policy::default() }
    }

    fn records(&self, policy: Policy) -> impl Iterator<Item = Record<'_>> {
        let peer = self.id;
        let silence = policy.silence_ms.map(|silence_ms| Record::Silence { peer, silence_ms });
        [Record::Set { peer, name: self.name.as_str(), policy }].into_iter().chain(silence)
    }

    fn set(&mut self, policy: Policy) {
        *self.policy = policy;
        if policy.removed {
            *self = Self { policy: self.policy, ..Self::new(self.id, self.name.clone()) };
        }
    }
}

impl Links<'_> {
    pub fn replay_policy(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        match crate::store::decode(bytes)? {
            Record::Set { peer, name, policy } => self
                .peers
                .find_or_put(peer, || Peer::new(peer, name.parse().unwrap_or_default()))?
                .set(policy),
            Record::Silence { peer, silence_ms } => {
                if let Some(peer) = self.peers.find_mut(peer) {
                    peer.policy.silence_ms = Some(silence_ms);
                }
            }
            Record::Heard { peer, memo } => {
                if let Some(peer) = self.peers.find_mut(peer) {
                    peer.watch.memo = memo;
                }
            }
        }
        Ok(())
    }

    pub(super) fn save_policies(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let peers = self.peers.iter().filter(|peer| peer.policy() != Policy::default());
        let mut records = peers.flat_map(|peer| peer.records(peer.policy()));
        records.try_for_each(|record| snapshot.put(section::PEER, &record))
    }

    pub fn peer(&self, id: PeerId) -> Result<&Peer, Error> {
        self.peers.find(id).filter(|peer| !peer.policy().removed).ok_or(Error::UnknownNode)
    }

    pub fn stage_policy(
        &mut self,
        id: PeerId,
        change: impl FnOnce(&mut Policy),
        queues: &mut Queues,
    ) -> Result<(), Error> {
        let mut policy = self.peer(id)?.policy();
        change(&mut policy);
        queues.store.reserve(OPERATION_BYTES)?;
        self.wake(id);
        self.expect(id, queues.now);
        let peer = self.peers.find_mut(id).ok_or(Error::UnknownNode)?;
        peer.records(policy).for_each(|record| queues.store.log(section::PEER, &record));
        peer.set(policy);
        // The time that it was paused is not time that it was stalled.
        let lanes = self.outbound.iter_mut().filter(|outbound| outbound.hop == id);
        lanes.for_each(|outbound| outbound.moved_at = queues.now);
        Ok(())
    }

    pub(super) fn quota_of(&self, peer: &Peer) -> Quota {
        if FULL { peer.policy.quota.unwrap_or(*self.peer_quota) } else { Quota::default() }
    }

    pub fn hop_of(&self, queue: u32) -> Option<PeerId> {
        self.outbound.iter().find(|outbound| outbound.queue() == queue).map(|it| it.hop)
    }

    /// The least outgoing queue above `after` whose messages go to this peer.
    pub fn next_queue_for(&self, peer: PeerId, after: u32) -> Option<u32> {
        let start = self.outbound.position(u64::from(after + 1) * u64::from(LANES_PER_QUEUE));
        self.outbound[start..].iter().find(|outbound| outbound.hop == peer).map(|it| it.queue())
    }

    /// Makes dead letters of all that waits for the peer or that it may have, and forgets it.
    pub fn remove_peer(&mut self, id: PeerId, queues: &mut Queues) -> Result<(), Error> {
        let link = self.peer(id)?.link;
        queues.await_short_transactions()?;
        let mut number = 0;
        while let Some(next) = self.next_queue_for(id, number) {
            number = next;
            queues.await_transactions(number)?;
            queues.check_unpledged(number)?;
        }
        if let Some(link) = link {
            self.fail(link, LinkError::Closed, queues.now);
        }
        for at in 0..self.outbound.len() {
            let outbound = self.outbound[at];
            let Some(lane) = queues.store.lane(outbound.lane).filter(|_| outbound.involves(id))
            else {
                continue;
            };
            let (untouched, end) =
                (lane.untouched, if outbound.hop == id { lane.tail } else { lane.untouched });
            while let Some(place) =
                queues.store.find_staged(outbound.lane, 0)?.filter(|it| it.label().number < end)
            {
                let reason = if place.label().number < untouched {
                    Reason::InDoubt
                } else {
                    Reason::PeerRemoved
                };
                if let Err(postponed) = queues.budget.spend() {
                    // If it called again meanwhile, it would get later messages without these.
                    self.stage_policy(id, |policy| policy.paused = true, queues)?;
                    return Err(postponed);
                }
                queues.depart(&place, Outcome::Dead(reason))?;
            }
            self.rewind(at, queues)?;
        }
        while let Some(queue) = self.next_queue_for(id, 0) {
            self.delete_queue(queue, queues)?;
        }
        self.drop_partial(id, queues);
        self.custody_stale = true;
        self.stage_policy(
            id,
            |policy| *policy = Policy { removed: true, ..Policy::default() },
            queues,
        )
    }
}

impl Router for Links<'_> {
    fn lane_for(&mut self, target: Target, offset: u32, queues: &mut Queues) -> Result<u32, Error> {
        let lane = Links::lane_for(self, target, offset, queues)?;
        if !target.is_local() {
            self.nudge(lane);
        }
        Ok(lane)
    }

    #[inline(always)]
    fn way(&self, lane: u32, queues: &Queues) -> Full<Way> {
        Full::new(|| {
            let Some(peer) = self.outbound.find(lane).and_then(|it| self.peers.find(it.hop)) else {
                return Way::default();
            };
            let sending =
                peer.link.and_then(|link| self.links[usize::from(link.0)].session.sending);
            let sending = sending.map(|it| Label { lane: it.lane, number: it.number });
            let (quota, mut queue) = (self.quota_of(peer), 0);
            let mut way = Way { peer: Some(peer.id.into()), quota, sending, ..Way::default() };
            while way.quota.is_set()
                && let Some(next) = self.next_queue_for(peer.id, queue)
            {
                queue = next;
                if queue != lane / LANES_PER_QUEUE {
                    way.others = way.others + queues.usage(queue, &way.quota);
                }
            }
            way
        })
    }
}
