//! The directory's [`Port`], on the real store, queues, links and access.

use core::ops::Deref;

use super::port::{Checkpoint, PeerLookUps, PeerRoute, Peers, Port, PublicQueue};
use crate::access::{Access, Action, PublicKey, admission, permission};
use crate::format::directory::DirectoryRecord;
use crate::link::{Grounds, Links, Peer, routing};
use crate::queue::Queues;
use crate::store::{OPERATION_BYTES, Snapshot, Store};
use crate::{Error, Guid, NodeName, PeerId, Trouble};

/// The peers, and what is known of their keys. `L` is a shared or an exclusive reference to links.
pub(crate) struct PeerLayers<'l, 'a, L> {
    pub links: L,
    pub access: &'l Access<'a>,
}

/// The layers below the directory.
pub(crate) struct Layers<'l, 'a> {
    pub store: &'l mut Store<'a>,
    pub queues: &'l mut Queues<'a>,
    pub peers: PeerLayers<'l, 'a, &'l mut Links<'a>>,
}

impl Checkpoint for Snapshot<'_, '_> {
    fn put(&mut self, record: &DirectoryRecord) -> Result<(), Error> {
        Snapshot::put(self, record)
    }
}

impl<'a, L: Deref<Target = Links<'a>>> PeerLayers<'_, 'a, L> {
    fn grounds(&self, peer: PeerId) -> Option<Grounds> {
        admission::link_of(&self.links, peer).map(|link| link.session.grounds)
    }
}

impl<'a, L: Deref<Target = Links<'a>>> Peers for PeerLayers<'_, 'a, L> {
    fn name(&self, peer: PeerId) -> Result<&NodeName, Error> {
        Ok(&self.links.peers.present(peer)?.name)
    }

    fn named(&self, name: &str) -> Option<PeerId> {
        self.links.peers.named(name)
    }

    fn next_after(&self, peer: Option<PeerId>) -> Option<PeerId> {
        self.links.peers.after(peer).first().map(Peer::id)
    }

    fn is_ready(&self, peer: PeerId) -> bool {
        self.links.is_ready(peer)
    }

    fn is_wanted(&self, peer: PeerId) -> bool {
        self.links.peers.present(peer).is_ok_and(|peer| peer.listing.is_wanted)
    }

    fn name_of_store(&self, store: Guid) -> Option<&NodeName> {
        self.links.peers.name_of_store(store)
    }

    fn is_trusted(&self, peer: PeerId) -> bool {
        self.grounds(peer) == Some(Grounds::TrustedLink)
    }

    fn is_admitted_by_directory(&self, peer: PeerId) -> bool {
        self.grounds(peer) == Some(Grounds::DirectoryKey)
    }

    fn is_other_account(&self, peer: PeerId) -> bool {
        let link = admission::link_of(&self.links, peer);
        self.is_trusted(peer) && link.is_some_and(|link| link.options.is_other_account)
    }

    fn may(&self, peer: PeerId, action: Action) -> bool {
        permission::may(self.access, &self.links, peer, action)
    }

    fn is_revoked(&self, name: &str) -> bool {
        self.access.peer(name).is_revoked
    }

    fn is_paired(&self, name: &str) -> bool {
        self.access.peer(name).key.is_some()
    }
}

impl Layers<'_, '_> {
    fn peer_mut(&mut self, peer: PeerId) -> &mut Peer {
        self.peers.links.peers.find_mut(peer).expect("the directory has just found the peer")
    }
}

impl Port for Layers<'_, '_> {
    fn now(&self) -> u64 {
        self.queues.now
    }

    fn time_of_day_seconds(&self) -> u64 {
        self.peers.links.clocks.own_anchor.map_or(0, |anchor| (anchor + self.queues.now) / 1000)
    }

    fn own_name(&self) -> &NodeName {
        &self.queues.catalogue.node_name
    }

    fn own_key(&self) -> Option<PublicKey> {
        self.peers.access.own.as_ref().map(|own| own.key.public())
    }

    fn random(&self) -> u32 {
        self.peers.links.backoff.seed
    }

    fn store_id(&self) -> Guid {
        Guid(self.store.identity().guid)
    }

    fn epoch(&self) -> u64 {
        self.store.identity().epoch().id
    }

    fn is_on_files(&self) -> bool {
        self.store.on_files()
    }

    fn has_staged(&self) -> bool {
        self.store.has_staged()
    }

    fn reserve(&self, bytes: usize) -> Result<(), Error> {
        self.store.reserve(bytes + OPERATION_BYTES)
    }

    fn log(&mut self, record: &DirectoryRecord) {
        self.store.log(record);
    }

    fn next_public_queue(&self, from: u64) -> Option<PublicQueue<'_>> {
        let queues = self.queues.catalogue.all();
        let later = &queues[queues.partition_point(|queue| u64::from(queue.id().0) < from)..];
        later.iter().find_map(|queue| {
            let id = queue.guid()?;
            let crate::QueueOptions { label, queue_type, .. } = queue.options();
            Some(PublicQueue {
                number: queue.id().0,
                id,
                name: queue.name().as_str(),
                label,
                queue_type,
            })
        })
    }

    fn take_changed_queues(&mut self) -> Option<(u32, u32)> {
        self.queues.catalogue.take_published().map(|(lowest, highest)| (lowest.0, highest.0))
    }

    fn peers(&self) -> &dyn Peers {
        &self.peers
    }

    fn peer_changes(&self) -> u32 {
        self.peers.links.changes()
    }

    fn add_peer(&mut self, name: &NodeName) -> Result<PeerId, Error> {
        routing::ensure_peer(self.peers.links, self.store, name)
    }

    fn wake(&mut self, peer: PeerId) {
        self.peers.links.wake(peer);
    }

    fn report(&mut self, peer: PeerId, trouble: Trouble) {
        self.peers.links.note_trouble(peer, trouble, None, self.queues.now);
    }

    fn want(&mut self, peer: PeerId) {
        self.peer_mut(peer).listing.is_wanted = true;
    }

    fn set_permanent(&mut self, peer: PeerId, is_permanent: bool) {
        self.peer_mut(peer).listing.is_permanent = is_permanent;
        let Links { peers, optional, .. } = self.peers.links;
        if is_permanent && let (Some(health), Some(peer)) = (&optional.health, peers.find_mut(peer))
        {
            health.expect(peer, self.queues.now);
        }
    }

    fn has_unrouted_mail(&self, peer: PeerId) -> bool {
        let links = &*self.peers.links;
        links
            .peers
            .find(peer)
            .is_some_and(|peer| routing::is_left_to_directory(links, self.queues, peer))
    }

    fn set_route(&mut self, peer: PeerId, route: PeerRoute) -> bool {
        let listing = &mut self.peer_mut(peer).listing;
        listing.is_wanted = route.is_wanted;
        listing.is_psc = route.is_psc;
        core::mem::replace(&mut listing.via, route.via) != route.via
    }

    fn apply_routes(&mut self) {
        routing::reroute(self.peers.links, self.queues, self.store);
    }

    fn look_ups(&self, peer: PeerId) -> PeerLookUps {
        let listing =
            self.peers.links.peers.find(peer).map(|peer| peer.listing).unwrap_or_default();
        PeerLookUps {
            is_hidden: listing.is_hidden,
            address_at: listing.address_at,
            key_at: listing.key_at,
        }
    }

    fn set_look_ups(&mut self, peer: PeerId, look_ups: PeerLookUps) {
        let listing = &mut self.peer_mut(peer).listing;
        listing.is_hidden = look_ups.is_hidden;
        listing.address_at = look_ups.address_at;
        listing.key_at = look_ups.key_at;
    }

    fn review_sessions(&mut self, listed_key: &dyn Fn(&str) -> Option<PublicKey>) {
        admission::review_sessions(
            self.peers.access,
            self.peers.links,
            Some(listed_key),
            self.queues.now,
        );
    }
}
