//! The other nodes that a node's links know of.

use super::Node;
use crate::NodeName;

impl Node<'_> {
    /// The peers that are configured or have been met, and the nodes that a route names. A node may
    /// come twice. A name that has only been sent to is not among them, since it may be a mistake.
    #[doc(hidden)]
    pub fn linked_nodes(&self) -> impl Iterator<Item = &NodeName> {
        let peers = &self.links.peers;
        let direct = peers.iter().filter(|peer| peer.is_direct() && !peer.policy.is_removed);
        let routed = peers.routes.iter().filter_map(|route| route.to.as_ref());
        direct.map(|peer| &peer.name).chain(routed)
    }
}
