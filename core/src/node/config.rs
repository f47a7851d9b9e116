//! A node's settings.

use crate::{NodeName, PeerHealth, Quota, ReplayLimits, Route};

/// A node's settings. Without the `full` feature, a mount refuses any of `quota`, `peer_quota`,
/// `peer_bandwidth` and `health` that is not the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config<'a> {
    /// The node's name. `None` keeps the name in the store, and calls a new one `LOCAL.NODE`. A store
    /// can be renamed only until it has met a peer.
    pub name: Option<NodeName>,
    /// Ways to nodes that are not peers.
    pub routes: &'a [Route],
    /// Whether to take custody of messages that peers have for other nodes. Without the `hub` feature
    /// such messages are refused.
    pub relay: bool,
    /// The longest wait before dialling again, or before offering a full queue a message again.
    pub retry_ms_max: u32,
    /// A limit on bodies below the one that the size of a message file sets.
    pub body_bytes_max: Option<u32>,
    /// The most that local queues, outgoing queues and open transactions may hold together.
    pub quota: Quota,
    /// The most that may wait for each peer that has no quota of its own.
    pub peer_quota: Quota,
    /// The most bytes of messages a second to each peer that has no cap of its own.
    pub peer_bandwidth: Option<u32>,
    /// When a peer is a [`Concern`](crate::Concern).
    pub health: PeerHealth,
    /// How much to keep of what has been delivered to peers, in case one is restored from a backup.
    /// Only a store on files keeps anything, and it needs [`FullMemory::kept`](crate::FullMemory::kept).
    pub replay: ReplayLimits,
    /// A random number that the host draws whenever it restores the store from a backup, and gives
    /// at each mount. The first mount with a new one begins a new incarnation. It needs `full`.
    pub restore_id: Option<u64>,
    /// Where to forward history. A new destination is given what is recorded from now on, and what
    /// the node has kept for want of either a destination or a database.
    #[cfg(feature = "history")]
    pub forward: &'a [crate::history::Forward],
    /// Whether the host follows history into a database, so that history is kept until that has it.
    #[doc(hidden)]
    pub has_database: bool,
    /// The node's key, and those of its peers.
    #[cfg(feature = "keys")]
    pub keys: crate::access::Settings<'a>,
    /// The node's part in the directory.
    #[cfg(feature = "directory")]
    #[doc(hidden)]
    pub directory: crate::directory::Settings<'a>,
}

impl Default for Config<'_> {
    fn default() -> Self {
        Self {
            name: None,
            routes: &[],
            relay: false,
            retry_ms_max: 5000,
            body_bytes_max: None,
            quota: Quota::default(),
            peer_quota: Quota::default(),
            peer_bandwidth: None,
            health: PeerHealth::default(),
            replay: ReplayLimits::default(),
            restore_id: None,
            #[cfg(feature = "history")]
            forward: &[],
            has_database: false,
            #[cfg(feature = "keys")]
            keys: Default::default(),
            #[cfg(feature = "directory")]
            directory: Default::default(),
        }
    }
}
