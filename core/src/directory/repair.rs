//! Repairing the entries that an owner finds out of date, with nobody asking.

use super::object::{Kind, Object, Property};
use super::owner::{Owner, Writer};
use super::partition::Partition;
use super::port::{Peers, Port};
use super::replica::Replica;
use super::trust::REVOKED;
use crate::{Error, Guid};

enum Repair {
    /// The node has joined another site.
    Delete,
    Set(Kind, Property, &'static str),
}

fn repair_for(
    object: &Object,
    partition: &Partition,
    replica: &Replica,
    peers: &dyn Peers,
) -> Option<Repair> {
    let kind = object.kind().filter(|kind| matches!(kind, Kind::Site | Kind::Node))?;
    let name = object.get(if kind == Kind::Site { Property::PSC } else { Property::NAME });
    if peers.is_revoked(name) && object.get(Property::KEY) != REVOKED {
        return Some(Repair::Set(kind, Property::KEY, REVOKED));
    }
    if ["pec", "psc"].contains(&object.get(Property::ROLE)) && name != partition.psc.as_str() {
        return Some(Repair::Set(kind, Property::ROLE, "bsc"));
    }
    // Another site's word alone cannot take away a node that is paired here.
    let is_elsewhere =
        replica.object(object.id).is_some_and(|latest| latest.partition != partition.id);
    (kind == Kind::Node && is_elsewhere && !peers.is_paired(name)).then_some(Repair::Delete)
}

fn next_repair(
    partition: &Partition,
    replica: &Replica,
    peers: &dyn Peers,
) -> Option<(Guid, Repair)> {
    let mut objects = replica.objects.objects_of(&partition.list);
    objects.find_map(|object| Some((object.id, repair_for(&object, partition, replica, peers)?)))
}

/// Repairs every partition that this node owns.
pub(super) fn repair_all(
    owner: &mut Owner,
    replica: &mut Replica,
    port: &mut dyn Port,
) -> Result<(), Error> {
    for at in 0..replica.partitions.len() {
        while replica.partitions[at].is_owned
            && let Some((id, repair)) = next_repair(&replica.partitions[at], replica, port.peers())
        {
            let mut writer = Writer { partition: replica.partitions[at].id, owner, replica, port };
            match repair {
                Repair::Delete => writer.delete_with_queues(id)?,
                // Without its digest, a node that is still about registers again.
                Repair::Set(kind, property, text) => {
                    writer.set(id, kind, [(property, text), (Property::DIGEST, "")])?
                }
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::PartitionId;
    use super::super::fake::Site;
    use super::*;

    #[test]
    fn a_deposed_psc_is_listed_as_a_bsc_and_must_register_again() {
        let mut site = Site::new();
        let id = Kind::Node.id_of("OLD.HQ");
        let entry = [(Property::NAME, "OLD.HQ"), (Property::ROLE, "psc"), (Property::DIGEST, "7")];
        site.writer(PartitionId::of_site("HQ")).set(id, Kind::Node, entry).unwrap();
        repair_all(&mut site.owner, &mut site.replica, &mut site.port).unwrap();
        let node = site.replica.object(id).unwrap();
        assert_eq!((node.get(Property::ROLE), node.get(Property::DIGEST)), ("bsc", ""));
    }
}
