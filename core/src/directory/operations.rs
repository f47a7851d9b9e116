//! The rules for what an owner is asked to do.
//!
//! # Invariants
//!
//! - An operation may be [`Error::Busy`] part-way and be done again, so each puts last whatever
//!   would make a repeat come out otherwise.

use super::Refusal;
use super::object::{Fields, Kind, Object, PartitionId, Property, hex};
use super::owner::{Writer, is_queue_of};
use super::page::each;
use super::replica::{Replica, reign_after};
use crate::format::directory::{Claim, Operation, Registration};
use crate::{Error, Guid};

/// Why an operation was not done.
#[derive(Debug, PartialEq)]
pub(super) enum Failure {
    /// The node cannot do it for now, or for reasons of its own.
    Node(Error),
    /// The operation itself is at fault.
    Refused(Refusal),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Limit(_) => Self::Refused(Refusal::Full),
            Error::Invalid(_) | Error::TooLarge => Self::Refused(Refusal::Invalid),
            _ => Self::Node(error),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Separates the node's own errors from the result that the asker is given.
pub(super) fn split(result: Result<(), Failure>) -> Result<Result<(), Refusal>, Error> {
    match result {
        Ok(()) => Ok(Ok(())),
        Err(Failure::Refused(refusal)) => Ok(Err(refusal)),
        Err(Failure::Node(error)) => Err(error),
    }
}

fn require(condition: bool, otherwise: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Carries out an operation. `has_bridge` is whether the host runs a bridge to LDAP.
pub(super) fn perform(
    writer: &mut Writer,
    operation: &Operation,
    has_bridge: bool,
) -> Result<(), Failure> {
    let is_in_ldap =
        writer.replica.partitions.find(writer.partition).is_some_and(|row| row.is_in_ldap);
    let is_enterprise = writer.partition == PartitionId::ENTERPRISE;
    match *operation {
        Operation::Register(page) if !is_enterprise => register(writer, &page),
        Operation::Enrol { claim, is_new, key } if is_enterprise => {
            enrol(writer, claim, is_new, key)
        }
        Operation::MoveToLdap { partition } if is_enterprise => {
            require(has_bridge, Refusal::NoBridge)?;
            move_to_ldap(writer, partition)
        }
        Operation::Delete { kind: Kind::User, name }
            if is_enterprise && is_former_user(writer, name) =>
        {
            Ok(writer.delete(Kind::FormerUser.id_of(name))?)
        }
        _ if is_in_ldap && !is_beyond_ldap(writer, operation) => Err(Refusal::InLdap.into()),
        Operation::Create { kind: kind @ (Kind::Site | Kind::User), fields } if is_enterprise => {
            let id = kind.id_of(fields.get(Property::NAME));
            require(writer.find(id).is_none(), Refusal::Exists)?;
            edit(writer, id, kind, fields)
        }
        Operation::Set { kind: kind @ (Kind::Site | Kind::User), fields } if is_enterprise => {
            let id = kind.id_of(fields.get(Property::NAME));
            require(writer.find(id).is_some(), Refusal::NotFound)?;
            edit(writer, id, kind, fields)
        }
        Operation::Delete { kind, name } => delete(writer, kind.id_of(name)),
        _ => Err(Refusal::Invalid.into()),
    }
}

/// Whether only a token is left of the user who had this name.
fn is_former_user(writer: &Writer, name: &str) -> bool {
    writer.find(Kind::User.id_of(name)).is_none()
        && writer.find(Kind::FormerUser.id_of(name)).is_some()
}

/// Whether an operation could not be done in LDAP, which has no tokens and lacks what it refused.
fn is_beyond_ldap(writer: &Writer, operation: &Operation) -> bool {
    match *operation {
        Operation::Set { fields, .. } => {
            fields.iter().all(|(property, _)| matches!(property, Property::NAME | Property::TOKEN))
        }
        Operation::Delete { kind, name } => writer
            .find(kind.id_of(name))
            .is_some_and(|object| !object.get(Property::UNSENT).is_empty()),
        _ => false,
    }
}

/// Makes or changes an object for a person, here or in LDAP.
pub(super) fn edit(
    writer: &mut Writer,
    id: Guid,
    kind: Kind,
    fields: Fields,
) -> Result<(), Failure> {
    let old = writer.find(id);
    let is_allowed = |(property, text): (Property, &str)| match property {
        Property::HOME | Property::ENTERPRISE_HOME => false,
        // Only promotion changes the PSC, since promotion makes sure that the new one has a copy.
        Property::PSC => old.is_none_or(|old| ["", text].contains(&old.get(property))),
        _ => property.name().is_some() || property == Property::TOKEN,
    };
    require(fields.iter().all(is_allowed), Refusal::Invalid)?;
    let belongs_to_enterprise = matches!(kind, Kind::Site | Kind::User);
    require(
        belongs_to_enterprise == (writer.partition == PartitionId::ENTERPRISE),
        Refusal::Invalid,
    )?;
    if kind == Kind::Site {
        check_site(writer.replica, fields.get(Property::NAME), fields.get(Property::PSC))?;
    }
    let is_new = old.is_none();
    let changes = fields.iter().filter(|(property, _)| is_new || *property != Property::NAME);
    Ok(writer.set(id, kind, changes)?)
}

/// Checks that a site has a partition of its own, and that its PSC has no other site.
fn check_site(replica: &Replica, name: &str, psc: &str) -> Result<(), Refusal> {
    let id = PartitionId::of_site(name);
    match replica.partitions.find(id) {
        Some(known) => require(known.site.eq_ignore_ascii_case(name), Refusal::Exists)?,
        None => require(!replica.partitions.is_full(), Refusal::Full)?,
    }
    let leads_another =
        replica.partitions.iter().any(|site| site.id != id && site.psc.as_str() == psc);
    require(psc.is_empty() || !leads_another, Refusal::InUse)
}

/// Deletes an object for a person, here or in LDAP.
pub(super) fn delete(writer: &mut Writer, id: Guid) -> Result<(), Failure> {
    let object = writer.find(id).ok_or(Refusal::NotFound)?;
    let node = match object.kind() {
        Some(Kind::Site) => object.get(Property::PSC),
        Some(Kind::Node) => object.get(Property::NAME),
        _ => "",
    };
    // A node that is running would only register again.
    let is_running =
        node == writer.port.own_name().as_str() || writer.port.peers().ready_named(node).is_some();
    require(!is_running, Refusal::InUse)?;
    Ok(writer.delete_with_queues(id)?)
}

fn register(writer: &mut Writer, page: &Registration) -> Result<(), Failure> {
    let name = page.node.get(Property::NAME);
    let node_id = Kind::Node.id_of(name);
    let queues = each::<(Guid, Fields)>(page.queues);
    let found = writer.find(node_id).map(|node| node.number_in(Property::DIGEST));
    let is_repeat = found == Some(page.digest);
    require(page.expected.is_none() || found == page.expected || is_repeat, Refusal::Stale)?;
    let (first, last) = page.numbers;
    writer.delete_where(|old| {
        (first..=last).contains(&old.id.queue_number())
            && is_queue_of(name, old)
            && queues.clone().all(|(id, _)| id != old.id)
    })?;
    for (id, fields) in queues {
        let is_own = |old: Object| old.is_deleted() || old.get(Property::NODE) == name;
        require(writer.replica.with_id(id).all(is_own), Refusal::Exists)?;
        writer.set(id, Kind::Queue, fields.iter().chain([(Property::NODE, name)]))?;
    }
    // A BSC may have passed the registration on before it heard that the node is revoked.
    writer.owner.needs_repair |= writer.port.peers().is_revoked(name);
    let digest = hex(page.digest);
    Ok(writer.set(
        node_id,
        Kind::Node,
        page.node.iter().chain([(Property::DIGEST, digest.as_str())]),
    )?)
}

fn enrol(writer: &mut Writer, wish: Claim, is_new: bool, key: &str) -> Result<(), Failure> {
    let replica = &*writer.replica;
    let known = replica.site_led_by(wish.psc).map(|site| (site.site.clone(), site.reign));
    let claim = match &known {
        _ if !is_new => wish,
        Some((site, reign)) => Claim { site, reign: *reign, ..wish },
        None => {
            let is_taken = replica
                .site_object(wish.site)
                .is_some_and(|site| !site.get(Property::PSC).is_empty());
            let site = if is_taken { wish.psc } else { wish.site };
            Claim { site, reign: reign_after(0, writer.port), ..wish }
        }
    };
    let listed = replica.site_object(claim.site);
    require(listed.is_none_or(|listed| listed.claim().rank() <= claim.rank()), Refusal::InUse)?;
    check_site(replica, claim.site, "")?;
    let reign = hex(claim.reign.into());
    let properties = [
        (Property::NAME, claim.site),
        (Property::PSC, claim.psc),
        (Property::REIGN, &reign),
        (Property::ADDRESS, claim.address),
        (Property::KEY, key),
    ];
    Ok(writer.set(Kind::Site.id_of(claim.site), Kind::Site, properties)?)
}

fn move_to_ldap(writer: &mut Writer, id: PartitionId) -> Result<(), Failure> {
    let replica = &*writer.replica;
    let partition = replica.partitions.find(id).ok_or(Refusal::NotFound)?;
    let (site, property) = if id == PartitionId::ENTERPRISE {
        (replica.enterprise_site(), Property::ENTERPRISE_HOME)
    } else {
        require(replica.partitions[0].is_in_ldap, Refusal::EnterpriseFirst)?;
        (Some(partition), Property::HOME)
    };
    require(partition.position.is_whole(), Refusal::Unreachable)?;
    let site = Kind::Site.id_of(site.map_or("", |site| &site.site));
    writer.set(site, Kind::Site, [(property, "ldap")])?;
    writer.owner.moving_to_ldap = Some(id);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::fake::{Site, claim, named};
    use super::super::object::OBJECT_BYTES_MAX;
    use super::*;

    #[test]
    fn a_user_is_made_once_and_must_exist_to_be_changed() {
        let mut site = Site::new();
        let writer = &mut site.writer(PartitionId::ENTERPRISE);
        let mut buffer = [0; OBJECT_BYTES_MAX];
        let fields = Fields::new(named("ann"), &mut buffer).unwrap();
        let create = Operation::Create { kind: Kind::User, fields };
        let set = Operation::Set { kind: Kind::User, fields };
        assert_eq!(perform(writer, &set, false), Err(Refusal::NotFound.into()));
        assert_eq!(perform(writer, &create, false), Ok(()));
        assert_eq!(perform(writer, &create, false), Err(Refusal::Exists.into()));
        writer.replica.partitions[0].is_in_ldap = true;
        assert_eq!(perform(writer, &create, false), Err(Refusal::InLdap.into()));
    }

    #[test]
    fn a_new_psc_whose_wish_is_taken_gets_a_site_of_its_own_name() {
        let mut site = Site::new();
        let writer = &mut site.writer(PartitionId::ENTERPRISE);
        enrol(writer, claim("SHOP", "A.SHOP", 0), true, "").unwrap();
        enrol(writer, claim("SHOP", "B.SHOP", 0), true, "").unwrap();
        assert_eq!(site.replica.site_object("SHOP").unwrap().claim().psc, "A.SHOP");
        assert_eq!(site.replica.site_object("B.SHOP").unwrap().claim().psc, "B.SHOP");
    }
}
