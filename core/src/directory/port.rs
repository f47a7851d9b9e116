//! All that the directory needs from the log, the catalogue of queues and the peers.
//!
//! `layers.rs` implements it, and no other file of the directory knows those layers. Tests use
//! `fake::FakePort` in their place.

use crate::access::{Action, PublicKey};
use crate::format::directory::DirectoryRecord;
use crate::{Error, Guid, NodeName, PeerId, Trouble};

/// One of this node's public queues.
pub(crate) struct PublicQueue<'q> {
    pub number: u32,
    pub id: Guid,
    pub name: &'q str,
    pub label: &'q str,
    pub queue_type: &'q str,
}

/// How the directory has decided to reach a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PeerRoute {
    /// The host should dial the peer.
    pub is_wanted: bool,
    /// The peer is this node's PSC, through which any node's messages may come.
    pub is_psc: bool,
    /// The PSC that the peer's messages go through.
    pub via: Option<PeerId>,
}

/// When a member next asks its controller about a peer. The peer's row keeps this for the directory.
#[derive(Clone, Copy, Default)]
pub(crate) struct PeerLookUps {
    /// The peer was last found to have no address.
    pub is_hidden: bool,
    pub address_at: u64,
    pub key_at: u64,
}

/// Where the directory writes its state when the store makes a checkpoint.
pub(crate) trait Checkpoint {
    fn put(&mut self, record: &DirectoryRecord) -> Result<(), Error>;
}

/// What the directory reads about peers.
pub(crate) trait Peers {
    fn name(&self, peer: PeerId) -> Result<&NodeName, Error>;
    fn named(&self, name: &str) -> Option<PeerId>;
    /// The next peer in order, or the first. Peers may be added between calls.
    fn next_after(&self, peer: Option<PeerId>) -> Option<PeerId>;
    /// Whether the peer has a session that has finished its handshake.
    fn is_ready(&self, peer: PeerId) -> bool;
    /// Whether the host should dial the peer.
    fn is_wanted(&self, peer: PeerId) -> bool;
    /// The peer that was last seen with this store.
    fn name_of_store(&self, store: Guid) -> Option<&NodeName>;
    /// Whether the host trusts the peer's link, so that no key was needed.
    fn is_trusted(&self, peer: PeerId) -> bool;
    /// Whether the peer was admitted by the key that the directory has for it.
    fn is_admitted_by_directory(&self, peer: PeerId) -> bool;
    /// Whether the peer is on this machine, but runs under another account.
    fn is_other_account(&self, peer: PeerId) -> bool;
    fn may(&self, peer: PeerId, action: Action) -> bool;
    fn is_revoked(&self, name: &str) -> bool;
    /// Whether this node has a key of its own for that node.
    fn is_paired(&self, name: &str) -> bool;

    /// The peer that has this name, if it has a session.
    fn ready_named(&self, name: &str) -> Option<PeerId> {
        self.named(name).filter(|peer| self.is_ready(*peer))
    }
}

/// The layers below the directory.
pub(crate) trait Port {
    // The node.

    /// The running time, in milliseconds.
    fn now(&self) -> u64;
    /// Seconds since 1970 by this node's own clock, or zero if it has none.
    fn time_of_day_seconds(&self) -> u64;
    fn own_name(&self) -> &NodeName;
    fn own_key(&self) -> Option<PublicKey>;
    /// A number that was drawn for this mount.
    fn random(&self) -> u32;

    // The log.

    fn store_id(&self) -> Guid;
    /// The random number that names this mount.
    fn epoch(&self) -> u64;
    fn is_on_files(&self) -> bool;
    fn has_staged(&self) -> bool;
    /// Checks that a record of this size can be staged, and two small records after it.
    fn reserve(&self, bytes: usize) -> Result<(), Error>;
    /// Stages a record. Room has been reserved.
    fn log(&mut self, record: &DirectoryRecord);

    // The catalogue of queues.

    /// The first public queue whose number is `from` or higher.
    fn next_public_queue(&self, from: u64) -> Option<PublicQueue<'_>>;
    /// The lowest and highest numbers of the public queues that have changed since the last call.
    fn take_changed_queues(&mut self) -> Option<(u32, u32)>;

    // Peers.

    fn peers(&self) -> &dyn Peers;
    /// Differs whenever a session or an outgoing queue has come or gone.
    fn peer_changes(&self) -> u32;
    /// The peer that has this name, which is added if there is none.
    fn add_peer(&mut self, name: &NodeName) -> Result<PeerId, Error>;
    /// Has the peer's link ask the directory for a message when it has room.
    fn wake(&mut self, peer: PeerId);
    fn report(&mut self, peer: PeerId, trouble: Trouble);
    /// Has the host dial a peer.
    fn want(&mut self, peer: PeerId);
    /// Says whether a peer should have a session at all times, and not just while it has mail.
    fn set_permanent(&mut self, peer: PeerId, is_permanent: bool);
    /// Whether messages wait for the peer, and the configuration has no say in how they go.
    fn has_unrouted_mail(&self, peer: PeerId) -> bool;
    /// Sets a peer's route, and says whether its messages now go through another node than before.
    fn set_route(&mut self, peer: PeerId, route: PeerRoute) -> bool;
    /// Moves the outgoing queues to the routes that have been set.
    fn apply_routes(&mut self);
    fn look_ups(&self, peer: PeerId) -> PeerLookUps;
    fn set_look_ups(&mut self, peer: PeerId, look_ups: PeerLookUps);
    /// Ends each session that was admitted by a key which the directory no longer has for it.
    fn review_sessions(&mut self, listed_key: &dyn Fn(&str) -> Option<PublicKey>);
}
