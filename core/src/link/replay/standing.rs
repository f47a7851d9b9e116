//! Noticing that a peer's store has been restored or wiped, and refusing one that is superseded.

use crate::format::link::LinkRecord;
use crate::format::restore::{IncarnationStamp, Standing, StoreChange};
use crate::format::store::StoreIdentity;
use crate::link::{Links, Peer, PeerId};
use crate::store::Store;
use crate::{Error, Reset};

/// How long a peer whose store has changed is given to make its queues again.
const REBUILDING_MS: u64 = 3 * 24 * 3_600_000;

/// A peer's store, as its hello describes it.
#[derive(Clone, Copy)]
pub(crate) struct Presented<'p> {
    pub identity: &'p StoreIdentity,
    pub stamp: IncarnationStamp,
}

impl Presented<'_> {
    /// Whether the peer has been met as a later incarnation of this store.
    pub fn is_superseded(&self, peer: &Peer) -> bool {
        self.stamp.number < peer.standing.incarnation && self.is_same_store(peer)
    }

    /// Whether this store takes the place of the one that the peer was last met with.
    pub fn supersedes(&self, peer: &Peer) -> bool {
        self.stamp.number > peer.standing.incarnation && self.is_same_store(peer)
    }

    fn is_same_store(&self, peer: &Peer) -> bool {
        peer.seen.is_some_and(|seen| seen.guid == self.identity.guid)
    }

    /// How this store fails to follow from the one that the peer was last met with.
    pub fn reset(&self, peer: &Peer) -> Option<Reset> {
        let seen = peer.seen.as_ref()?;
        // Two restores of one backup have the same number if there is no clock, but not the same tag.
        let is_twin = self.stamp.number > 0
            && self.stamp.number == peer.standing.incarnation
            && seen.epoch.id as u16 != self.identity.epoch().id as u16;
        if self.supersedes(peer) || is_twin && self.is_same_store(peer) {
            Some(Reset::Restored)
        } else if seen.epoch.id == self.identity.epoch().id {
            None
        } else {
            self.identity.reset_since(seen)
        }
    }

    /// The peer's standing once this store has been admitted.
    pub fn standing(&self, peer: &Peer, now: u64) -> Standing {
        let mut standing = Standing { incarnation: self.stamp.number, ..peer.standing };
        let (Some(reset), Some(seen)) = (self.reset(peer), &peer.seen) else { return standing };
        standing.rebuilding_until = now + REBUILDING_MS;
        // A folder that was copied back has the stamp of some earlier restore, or none.
        let is_new_stamp = self.stamp.number != peer.standing.incarnation;
        standing.backup_ms = if is_new_stamp { self.stamp.backup_ms } else { 0 };
        if reset == Reset::Restored {
            if standing.change == StoreChange::None {
                standing.change = StoreChange::Restored;
            }
        } else if self.identity.guid[0] == standing.former_store {
            standing.change = StoreChange::Returned;
        } else {
            standing.change = StoreChange::Wiped;
            standing.former_store = seen.guid[0];
        }
        standing
    }
}

/// Stages a peer's standing, if it has changed. Room in the log has been reserved.
pub(in crate::link) fn stage(
    links: &mut Links,
    store: &mut Store,
    peer: PeerId,
    standing: &Standing,
) -> Result<(), Error> {
    if links.peers.find(peer).is_some_and(|row| row.standing == *standing) {
        return Ok(());
    }
    links.stage(store, &LinkRecord::Standing { peer, standing: *standing })
}

/// Stages that the next incarnation of a peer to greet this node is admitted, whichever it is.
pub(crate) fn accept_any(links: &mut Links, store: &mut Store, peer: PeerId) -> Result<(), Error> {
    let standing = Standing { incarnation: 0, ..links.peers.present(peer)?.standing };
    store.reserve(crate::store::OPERATION_BYTES)?;
    stage(links, store, peer, &standing)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(guid: u64, epoch: u64) -> StoreIdentity {
        let mut identity = StoreIdentity { guid: [guid, 0], mounts: 100, ..Default::default() };
        identity.epochs[0].id = epoch;
        identity
    }

    fn presented(identity: &StoreIdentity, number: u64) -> Presented<'_> {
        Presented { identity, stamp: IncarnationStamp { number, backup_ms: number / 2 } }
    }

    fn meet(peer: &mut Peer, identity: &StoreIdentity, number: u64) -> StoreChange {
        peer.standing = presented(identity, number).standing(peer, 0);
        peer.meet(identity.as_seen());
        core::mem::take(&mut peer.standing.change)
    }

    #[test]
    fn a_later_incarnation_is_a_restore_however_often_it_has_started_and_fences_the_earlier() {
        let mut peer = Peer::default();
        assert_eq!(meet(&mut peer, &store(1, 1), 0), StoreChange::None);
        let restored = StoreIdentity { mounts: 200, ..store(1, 2) };
        assert_eq!(meet(&mut peer, &restored, 50), StoreChange::Restored);
        assert_eq!(peer.standing.backup_ms, 25);
        assert!(presented(&store(1, 3), 49).is_superseded(&peer));
        assert!(!presented(&store(1, 3), 50).is_superseded(&peer));
        assert!(!presented(&store(2, 3), 0).is_superseded(&peer));
    }

    #[test]
    fn a_store_that_comes_back_after_an_empty_one_is_not_taken_for_another_wipe() {
        let mut peer = Peer::default();
        meet(&mut peer, &store(1, 1), 0);
        assert_eq!(meet(&mut peer, &store(2, 2), 0), StoreChange::Wiped);
        assert_eq!(meet(&mut peer, &store(1, 3), 50), StoreChange::Returned);
    }
}
