//! The nodes that a pattern can match.

use std::collections::BTreeSet;

use postroad_core::directory::{Kind, Property};
use postroad_core::{Node, NodeName};

use crate::fleet::Sites;

/// The other nodes that this one knows of, less those that it has revoked.
pub(crate) fn known_nodes(node: &Node, sites: &Sites) -> BTreeSet<NodeName> {
    let mut known: BTreeSet<_> = node.linked_nodes().chain(sites.names()).cloned().collect();
    let listed = node.objects().filter(|object| object.kind() == Some(Kind::Node));
    let listed = listed.filter(|object| !object.is_deleted());
    known.extend(listed.filter_map(|object| object.get(Property::NAME).parse().ok()));

    // Revocations come last, since they overrule every other source.
    for peer in node.peers_access() {
        let Ok(name) = peer.name.parse() else { continue };
        if peer.is_revoked {
            known.remove(&name);
        } else if peer.key.is_some() || peer.is_invited {
            known.insert(name);
        }
    }
    known.remove(node.name());
    known
}
