//! What a host sees of the directory.

use super::contacts::Contacts;
use super::partition::Partition;
use super::port::Peers;
use super::replica::Replica;
use super::{PartitionId, Refusal, Role};
use crate::NodeName;

/// A node's part in the directory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Status<'d> {
    /// What the node is now.
    pub role: Role,
    /// The node was started as a PSC, and another has been promoted in its place.
    pub is_fenced: bool,
    /// The node's site, once it has joined one.
    pub site: Option<&'d str>,
    /// The site's PSC, or until then the controller that it was given.
    pub psc: &'d NodeName,
    /// The PEC, once it is known.
    pub pec: Option<&'d NodeName>,
    /// The PEC has another store than it had, so nothing is taken from it while a BSC has a copy.
    pub is_pec_wiped: bool,
    /// Whether the node is the PSC, or has a session in which the PSC answers.
    pub has_psc: bool,
    /// Whether the node has told others where to dial it.
    pub has_address: bool,
    /// Whether the directory has this node and its public queues as they are.
    pub is_registered: bool,
    /// Why the directory refused the registration, if it did.
    pub refusal: Option<Refusal>,
    /// How many objects and records of deletes the node holds.
    pub objects: usize,
    /// The node has had no room for something.
    pub is_full: bool,
}

/// A controller's copy of a partition.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PartitionStatus<'d> {
    /// Which partition this is.
    pub id: PartitionId,
    /// The site's name, which is empty for the enterprise.
    pub site: &'d str,
    /// The node that numbers its changes.
    pub owner: Option<&'d NodeName>,
    /// The term of the last change that the copy has.
    pub term: u32,
    /// The number of the last change that the copy has.
    pub number: u64,
    /// About how many changes the node has heard of and does not have.
    pub behind: u64,
    /// Whether the copy is as its owner once had it, and not part-way through catching up.
    pub is_whole: bool,
    /// How many records of deletes the copy keeps.
    pub deletes: u32,
    /// Whether the partition has been moved to LDAP.
    pub is_in_ldap: bool,
    /// For a partition in LDAP, the last change that LDAP has, once all has been written there.
    pub exported: Option<u64>,
}

pub(super) fn of_partition<'r>(
    partition: &'r Partition,
    replica: &'r Replica,
) -> PartitionStatus<'r> {
    let position = partition.position;
    PartitionStatus {
        id: partition.id,
        site: &partition.site,
        owner: replica.owner_of(partition),
        term: position.term,
        number: position.cursor,
        behind: if partition.is_owned {
            0
        } else {
            partition.latest.saturating_sub(position.cursor)
        },
        is_whole: partition.is_servable(),
        deletes: partition.list.deletes,
        is_in_ldap: partition.is_in_ldap,
        exported: partition.past.exported,
    }
}

/// Visits the pairs of controllers that should have a session and have none.
pub(super) fn visit_cut_off(
    own: &NodeName,
    replica: &Replica,
    contacts: &Contacts,
    peers: &dyn Peers,
    visit: &mut dyn FnMut(&NodeName, &NodeName),
) {
    let psc = replica.site().map(|site| &site.psc);
    for contact in contacts.iter() {
        let Ok(name) = peers.name(contact.peer) else { continue };
        if peers.is_ready(contact.peer) {
            let sites = contact.cut_off.iter().filter_map(|id| replica.partitions.find(*id));
            sites.filter(|site| site.psc != *own).for_each(|site| visit(name, &site.psc));
        } else if contact.is_follower() || Some(name) == psc {
            visit(own, name);
        }
    }
}
