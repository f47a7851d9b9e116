//! What a host sees of the directory, and what it can ask of it.

use super::contact::Tie;
use super::message::Deed;
use super::object::{Fields, Kind, OBJECT_BYTES_MAX, Object, PartitionId, Property};
use super::owner::Failure;
use super::partition::Partition;
use super::request::Purpose;
use super::{Directory, Record, Refusal, Role, Ticket};
use crate::link::{Below, Links};
use crate::{Error, Guid, NodeName};

/// A change that a person asks for. Nodes and queues register themselves.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Change<'b> {
    /// Makes the site or the user that has this name. A site's is in upper case.
    Create(Kind, &'b str, &'b [(Property, &'b str)]),
    /// Changes some of its properties. Empty text takes one away.
    Set(Kind, &'b str, &'b [(Property, &'b str)]),
    /// Deletes a user, or a site or a node that is not running, with all that is in it.
    Delete(Kind, &'b str),
    /// Makes LDAP the place where a partition is edited, and the PEC its owner.
    MoveToLdap(PartitionId),
}

/// A node's part in the directory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Status<'d> {
    /// What it is now.
    pub role: Role,
    /// It was started as a PSC, and another has been promoted in its place.
    pub is_fenced: bool,
    /// Its site, once it has joined one.
    pub site: Option<&'d str>,
    /// That site's PSC, or until then the controller that it was given.
    pub psc: &'d NodeName,
    /// The PEC, once it is known.
    pub pec: Option<&'d NodeName>,
    /// The PEC has another store than it had, so nothing is taken from it while a BSC has a copy.
    pub is_pec_wiped: bool,
    /// Whether it is the PSC, or has a session with it in which it answers.
    pub has_psc: bool,
    /// Whether it has told others where to dial it.
    pub has_address: bool,
    /// Whether the directory has this node and its public queues as they are.
    pub is_registered: bool,
    /// Why it does not, if it refused.
    pub refusal: Option<Refusal>,
    /// How many objects and records of deletes it holds.
    pub objects: usize,
    /// It has had no room for something.
    pub is_full: bool,
}

/// A controller's copy of a partition.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PartitionStatus<'d> {
    /// Which it is.
    pub id: PartitionId,
    /// Its site's name, which is empty for the enterprise.
    pub site: &'d str,
    /// The node that numbers its changes.
    pub owner: Option<&'d NodeName>,
    /// The term of the last change that it has.
    pub term: u32,
    /// That change's number.
    pub number: u64,
    /// About how many changes it has heard of and does not have.
    pub behind: u64,
    /// Whether it is as its owner once had it, and not part-way through catching up.
    pub is_whole: bool,
    /// How many records of deletes it keeps.
    pub deletes: u32,
    /// Whether it has been moved to LDAP.
    pub is_in_ldap: bool,
    /// If so, the last change that LDAP has, once all has been written there.
    pub exported: Option<u64>,
}

impl Directory<'_> {
    pub fn status(&self, links: &Links, has_news: bool) -> Status<'_> {
        let psc = self.site().map_or(&self.controller, |site| &site.psc);
        Status {
            role: self.role(),
            is_fenced: self.role() == Role::Bsc && self.identity.role != Role::Bsc,
            site: self.site().map(|site| site.site.as_str()),
            psc,
            pec: self.enterprise_site().map(|site| &site.psc),
            is_pec_wiped: self.wiped_pec(links).is_some(),
            has_psc: self.is_psc
                || links
                    .peer_named(psc.as_str())
                    .is_some_and(|it| links.is_ready(it) && !self.member.doubts_psc),
            has_address: !self.settings.address.is_empty(),
            is_registered: self.member.is_registered() && !has_news,
            refusal: self.member.refusal,
            objects: self.objects.count,
            is_full: self.is_full,
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = PartitionStatus<'_>> {
        self.partitions.iter().filter(|_| self.is_controller()).map(|row: &Partition| {
            PartitionStatus {
                id: row.id,
                site: &row.site,
                owner: self.owner_of(row),
                term: row.position.term,
                number: row.position.cursor,
                behind: if row.is_owned {
                    0
                } else {
                    row.latest.saturating_sub(row.position.cursor)
                },
                is_whole: row.position.is_whole() && (row.is_owned || row.position.term != 0),
                deletes: row.list.deletes,
                is_in_ldap: row.is_in_ldap,
                exported: row.past.exported,
            }
        })
    }

    /// Gives `each` the pairs of controllers that should have a session and have none.
    pub fn cut_off_pairs(
        &self,
        own: &NodeName,
        links: &Links,
        each: &mut dyn FnMut(&NodeName, &NodeName),
    ) {
        let psc = self.site().map(|site| &site.psc);
        for contact in self.contacts.iter() {
            let Ok(name) = links.peer(contact.peer).map(|peer| &peer.name) else { continue };
            if links.is_ready(contact.peer) {
                let theirs = contact.cut_off.iter().filter_map(|id| self.partitions.find(*id));
                theirs.filter(|site| site.psc != *own).for_each(|site| each(name, &site.psc));
            } else if contact.tie != Tie::Upstream || Some(name) == psc {
                each(own, name);
            }
        }
    }

    /// All its objects, with the records of deletes, in no order.
    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        self.objects.from(0).map(|at| self.objects.get(at))
    }

    pub fn request(&mut self, change: &Change, below: &Below) -> Result<Ticket, Error> {
        let mut buffer = [0; OBJECT_BYTES_MAX];
        let (mut partition, deed) = (
            PartitionId::ENTERPRISE,
            match *change {
                Change::Create(kind, name, properties) | Change::Set(kind, name, properties) => {
                    let fields = Fields::new(
                        [(Property::NAME, name)].into_iter().chain(properties.iter().copied()),
                        &mut buffer,
                    )?;
                    if matches!(change, Change::Set(..)) {
                        Deed::Set { kind, fields }
                    } else {
                        Deed::Create { kind, fields }
                    }
                }
                Change::Delete(kind, name) => Deed::Delete { kind, name },
                Change::MoveToLdap(partition) => Deed::MoveToLdap { partition },
            },
        );
        if let Change::Delete(Kind::Node, name) = change {
            partition = self.object(Kind::Node.id_of(name)).ok_or(Error::UnknownNode)?.partition;
        }
        self.ask(partition, deed, Purpose::Host, below)
    }

    fn bridged(&self, id: PartitionId) -> Option<&Partition> {
        self.partitions.find(id).filter(|it| it.is_owned && it.is_in_ldap)
    }

    pub fn mark_exported(
        &mut self,
        id: PartitionId,
        through: u64,
        below: &mut Below,
    ) -> Result<(), Error> {
        let through = Some(through);
        match self
            .bridged(id)
            .filter(|it| it.past.exported != through && through <= Some(it.position.head))
        {
            Some(_) => self.stage(&Record::Exported { id, through }, below),
            None => Ok(()),
        }
    }

    pub fn mark_unsent(
        &mut self,
        partition: PartitionId,
        id: Guid,
        is_unsent: bool,
        below: &mut Below,
    ) -> Result<(), Error> {
        let kind = self.bridged(partition).and_then(|_| self.objects.find(partition, id)?.kind());
        let change = [(Property::UNSENT, if is_unsent { "1" } else { "" })];
        kind.map_or(Ok(()), |kind| self.set(partition, id, kind, &change, below))
    }

    pub fn import(
        &mut self,
        partition: PartitionId,
        id: Guid,
        change: Option<(Kind, &[(Property, &str)])>,
        below: &mut Below,
    ) -> Result<Result<(), Refusal>, Error> {
        self.survey(below)?;
        if self.bridged(partition).is_none_or(|it| it.past.exported != Some(it.position.head)) {
            return Ok(Err(Refusal::Stale));
        }
        let mut buffer = [0; OBJECT_BYTES_MAX];
        let done = match change {
            Some((kind, properties)) => {
                match Fields::new(properties.iter().copied(), &mut buffer) {
                    Ok(fields) if kind == Kind::User && partition == PartitionId::ENTERPRISE => {
                        self.import_user(id, fields, below)
                    }
                    Ok(fields) => self.edit(partition, id, kind, fields, below),
                    Err(error) => Err(error.into()),
                }
            }
            None if partition == PartitionId::ENTERPRISE => self.delete_keeping_token(id, below),
            // In LDAP a node's queues are entries of their own.
            None => self.erase(partition, id, below).map_err(Failure::from),
        };
        // In the same commit as the change, so that it can never be taken for news to send back.
        if let Some(row) =
            self.bridged(partition).filter(|it| it.past.exported != Some(it.position.head))
        {
            self.stage_reserved(
                &Record::Exported { id: partition, through: Some(row.position.head) },
                below,
            )?;
        }
        Failure::sort(done)
    }
}
