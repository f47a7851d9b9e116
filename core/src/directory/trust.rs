//! Keys and users in the directory, and whose word counts for what.
//!
//! # Invariants
//!
//! - A peer that was admitted by a key can register only itself, and can speak for a site only as
//!   one of that site's controllers.
//! - Each node on the way to an owner judges the node before it.

use super::object::{Kind, Object, PartitionId, Property};
use super::port::Peers;
use super::replica::Replica;
use crate::access::{Action, Digest, Grants, PublicKey};
use crate::format::directory::{Ask, Operation};
use crate::{LinkError, PeerId};

/// Stands in place of a key that its owner has revoked.
pub(super) const REVOKED: &str = "revoked";

/// A node's entries: one in each site that lists the node.
fn entries_of<'r>(node: &str, replica: &'r Replica) -> impl Iterator<Item = Object<'r>> {
    let entries = replica.with_id(Kind::Node.id_of(node));
    entries
        .filter(move |entry| entry.kind() == Some(Kind::Node) && entry.get(Property::NAME) == node)
}

/// The key that the directory has for a node. A PSC's key is the PEC's to say. If two sites give a
/// node different keys, neither is good.
pub(super) fn listed_key(node: &str, replica: &Replica) -> Option<Result<PublicKey, LinkError>> {
    let is_its_site =
        |site: &Object| site.kind() == Some(Kind::Site) && site.get(Property::PSC) == node;
    let site = replica.objects_in(PartitionId::ENTERPRISE).find(is_its_site);
    let mut text = site.map_or("", |site| site.get(Property::KEY));
    if text.is_empty() {
        let keys = entries_of(node, replica).map(|entry| entry.get(Property::KEY));
        let mut keys = keys.filter(|key| !key.is_empty());
        let first = keys.next()?;
        text = if keys.all(|key| key == first) { first } else { REVOKED };
    }
    Some(text.parse().map_err(|_| LinkError::Revoked))
}

/// What a user may do, if the token is that user's.
pub(super) fn authenticate<'r>(
    name: &str,
    token: Digest,
    replica: &'r Replica,
) -> Option<Grants<'r>> {
    let user = replica.objects.find(PartitionId::ENTERPRISE, Kind::User.id_of(name))?;
    if user.kind() != Some(Kind::User) || user.get(Property::TOKEN).parse() != Ok(token) {
        return None;
    }
    Some(Grants::new(user.get(Property::GRANTS)).unwrap_or_default())
}

/// Whether a peer's word counts as that of one of a site's controllers.
pub(super) fn controls(
    peer: PeerId,
    site: PartitionId,
    replica: &Replica,
    peers: &dyn Peers,
) -> bool {
    let Ok(name) = peers.name(peer) else { return false };
    peers.is_trusted(peer)
        || replica.partitions.find(site).is_some_and(|site| site.psc == *name)
        || entries_of(name.as_str(), replica)
            .any(|entry| entry.partition == site && entry.is_controller())
}

/// Whether a peer may ask for an operation, for itself or on behalf of another node.
pub(super) fn may_ask(peer: PeerId, ask: &Ask, replica: &Replica, peers: &dyn Peers) -> bool {
    let Ok(sender) = peers.name(peer).map(|name| name.as_str()) else { return false };
    if peers.may(peer, Action::Administer) {
        return true;
    }
    match ask.operation {
        Operation::Register(page) => {
            let is_for_itself = ask.path.0.is_empty()
                && page.node.get(Property::NAME) == sender
                && Some(ask.partition) == replica.identity.site;
            let may_have_role =
                page.node.get(Property::ROLE).is_empty() || peers.may(peer, Action::Control);
            controls(peer, ask.partition, replica, peers) || is_for_itself && may_have_role
        }
        Operation::Enrol { claim, is_new, .. } if claim.psc == sender => {
            let site = PartitionId::of_site(claim.site);
            if is_new || replica.partitions.find(site).is_none() {
                replica.site_led_by(sender).is_some() || peers.may(peer, Action::Control)
            } else {
                controls(peer, site, replica, peers)
            }
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{Site, named};
    use super::super::object::{Fields, OBJECT_BYTES_MAX};
    use super::*;
    use crate::format::directory::{Ids, Registration};

    #[test]
    fn a_member_may_register_only_itself_and_only_as_a_member() {
        let mut site = Site::new();
        let member = site.port.peer("M.HQ");
        let may_register = |properties: &[(Property, &str)]| {
            let mut buffer = [0; OBJECT_BYTES_MAX];
            let node = Fields::new(properties.iter().copied(), &mut buffer).unwrap();
            let page =
                Registration { node, expected: None, digest: 0, numbers: (0, 0), queues: &[] };
            let partition = PartitionId::of_site("HQ");
            let ask = Ask {
                ticket: 1,
                path: Ids::default(),
                partition,
                operation: Operation::Register(page),
            };
            may_ask(member, &ask, &site.replica, &site.port)
        };
        assert!(may_register(&named("M.HQ")));
        assert!(!may_register(&named("OTHER.HQ")));
        assert!(!may_register(&[(Property::NAME, "M.HQ"), (Property::ROLE, "bsc")]));
    }
}
