//! Keeping a controller's partitions in step with the enterprise's list of sites.

use super::object::{Kind, Object, PartitionId, Property, Stored};
use super::partition::Partition;
use super::port::Port;
use super::replica::Replica;
use crate::Error;
use crate::format::directory::DirectoryRecord;

/// Takes the claims in the sites' objects, notes which partitions are in LDAP, and drops the
/// partitions of sites that have been deleted.
pub(super) fn update_partitions(replica: &mut Replica, port: &mut dyn Port) -> Result<(), Error> {
    let enterprise = replica.partitions.find_or_put(PartitionId::ENTERPRISE, Partition::default)?;
    let list = enterprise.list;
    let is_list_complete = enterprise.position.is_whole();
    let mut after = None;
    while let Some(at) = replica.objects.next_of(&list, after) {
        after = Some(at);
        let site = replica.objects.get(at);
        if site.kind() == Some(Kind::Site) {
            // The copy lets the replica change while the claim is read.
            let stored = Stored::from_slice(site.stored).unwrap_or_default();
            let Object { id, partition, kind, number, created, .. } = site;
            let site = Object { id, partition, kind, number, created, stored: &stored };
            replica.consider(site.claim(), port)?;
        }
    }
    let identity = replica.identity;
    // The enterprise's own partition has the lowest id, and so is first.
    for at in (1..replica.partitions.len()).rev() {
        let id = replica.partitions[at].id;
        let site = replica
            .objects
            .find(PartitionId::ENTERPRISE, Kind::Site.id_of(&replica.partitions[at].site));
        let has = |property| site.is_some_and(|site| !site.get(property).is_empty());
        replica.partitions[at].is_in_ldap = has(Property::HOME);
        if Some(id) == identity.enterprise {
            replica.partitions[0].is_in_ldap = has(Property::ENTERPRISE_HOME);
        }
        let is_needed = Some(id) == identity.site || Some(id) == identity.enterprise;
        if site.is_none() && is_list_complete && !is_needed {
            replica.stage(&DirectoryRecord::Dropped { id }, port)?;
        }
    }
    Ok(())
}
