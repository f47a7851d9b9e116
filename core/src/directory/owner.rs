//! What an owner does when it is asked to. A deed may be [`Error::Busy`] part-way and be done again,
//! so each puts last whatever would make a repeat come out otherwise.

use super::contact::claim_in;
use super::message::{Deed, Registration, each};
use super::object::{DELETED, Fields, Kind, Object, PartitionId, Property, hex, merge, stir};
use super::partition::{Claim, Position, SITE_BYTES_MAX, SiteName};
use super::{Directory, Record, Refusal};
use crate::access::{ADDRESS_BYTES_MAX, USER_BYTES_MAX};
use crate::link::Below;
use crate::{Argument, Error, Guid, NodeName, QueueName};

const TEXT_BYTES_MAX: usize = 254;

/// Why a deed was not done: for now or for the node's own reasons, or because of what it was.
pub(super) enum Failure {
    Node(Error),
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

impl Failure {
    pub fn sort(done: Done) -> Result<Result<(), Refusal>, Error> {
        match done {
            Ok(()) => Ok(Ok(())),
            Err(Self::Refused(refusal)) => Ok(Err(refusal)),
            Err(Self::Node(error)) => Err(error),
        }
    }
}

pub(super) type Done = Result<(), Failure>;

fn unless(is_sound: bool, refusal: Refusal) -> Done {
    if is_sound { Ok(()) } else { Err(Failure::Refused(refusal)) }
}

/// Whether a site can have this name, which is in upper case.
pub fn is_site_name(name: &str) -> bool {
    let is_legal =
        |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || b"_-.[]".contains(&byte);
    (1..=SITE_BYTES_MAX).contains(&name.len()) && name.bytes().all(is_legal)
}

fn is_valid(kind: Kind, property: Property, text: &str) -> bool {
    !text.contains(char::is_control)
        && match (kind, property) {
            (Kind::Site, Property::NAME) => is_site_name(text),
            (Kind::Node, Property::NAME) | (Kind::Queue, Property::NODE) => {
                NodeName::is_canonical(text)
            }
            (Kind::Queue, Property::NAME) => {
                text.parse::<QueueName>().is_ok_and(|it| it.is_ordinary())
            }
            (Kind::User, Property::NAME) => {
                (1..=USER_BYTES_MAX).contains(&text.len()) && text.trim() == text
            }
            (_, Property::PSC) => text.is_empty() || NodeName::is_canonical(text),
            (_, Property::GRANTS) => crate::access::Grants::new(text).is_ok(),
            (_, Property::ADDRESS) => text.len() <= ADDRESS_BYTES_MAX,
            _ => text.len() <= TEXT_BYTES_MAX,
        }
}

impl Directory<'_> {
    fn draw_term(&mut self, below: &Below) -> u32 {
        self.terms_drawn += 1;
        (stir(below.queues.store.lineage.epoch().id, self.terms_drawn) as u32).max(1)
    }

    /// Begins to own a partition. A copy that is not whole becomes the start of a new past.
    pub(super) fn take_over(&mut self, at: usize, below: &mut Below) -> Result<(), Error> {
        let id = self.partitions[at].id;
        if !self.partitions[at].position.is_whole() {
            let term = self.draw_term(below);
            self.stage(&Record::Refounded { id, term }, below)?;
        }
        // What it had from another bridge came from LDAP, and must not go back there as news.
        let partition = &self.partitions[at];
        if partition.is_in_ldap && self.moving != Some(id) && partition.source.is_some() {
            self.stage(&Record::Exported { id, through: Some(partition.position.head) }, below)?;
        }
        (self.chores.tidy, self.chores.rejoin) = (true, true);
        self.say_hello(below);
        Ok(())
    }

    /// Stages the next change of an owned partition: to some properties, or with `None` a delete.
    /// What would change nothing takes no number.
    pub(super) fn write<'t>(
        &mut self,
        partition: PartitionId,
        id: Guid,
        change: Option<(Kind, impl Iterator<Item = (Property, &'t str)> + Clone)>,
        below: &mut Below,
    ) -> Result<(), Error> {
        let row = self
            .partitions
            .find(partition)
            .filter(|it| it.is_owned)
            .ok_or(Error::Invalid(Argument::Partition))?;
        let (number, has_term, old) =
            (row.position.head + 1, row.has_term, self.objects.find(partition, id));
        let (kind, (stored, differs)) = match change {
            None => (DELETED, (Default::default(), old.is_some())),
            Some((kind, changes)) => {
                let changes = changes.filter(|it| old.map_or("", |old| old.get(it.0)) != it.1);
                let differs = changes.clone().next().is_some();
                let stored = merge(old.as_ref(), changes, number)?;
                let new =
                    Object { id, partition, kind: kind as u8, number, created: 0, stored: &stored };
                let needed = [Property::NAME, Property::NODE].map(|it| (it, new.get(it)));
                if !new.properties().chain(needed).all(|(which, text)| is_valid(kind, which, text))
                    || old.is_some_and(|old| old.kind != new.kind)
                {
                    return Err(Error::Invalid(Argument::Object));
                }
                (kind as u8, (stored, differs))
            }
        };
        if !differs {
            return Ok(());
        }
        let created = old.filter(|_| kind != DELETED).map_or(number, |old| old.created);
        let term = if has_term { row.position.term } else { self.draw_term(below) };
        self.put(&Object { id, partition, kind, number, created, stored: &stored }, below)?;
        self.stage_reserved(
            &Record::Moved { id: partition, position: Position::at(term, number) },
            below,
        )?;
        self.partitions.find_mut(partition).into_iter().for_each(|it| it.has_term = true);
        self.gather(true, below.queues.now);
        Ok(())
    }

    pub(super) fn set(
        &mut self,
        partition: PartitionId,
        id: Guid,
        kind: Kind,
        changes: &[(Property, &str)],
        below: &mut Below,
    ) -> Result<(), Error> {
        self.write(partition, id, Some((kind, changes.iter().copied())), below)
    }

    pub(super) fn erase(
        &mut self,
        partition: PartitionId,
        id: Guid,
        below: &mut Below,
    ) -> Result<(), Error> {
        self.write(partition, id, None::<(Kind, core::iter::Empty<_>)>, below)
    }

    pub(super) fn perform(
        &mut self,
        partition: PartitionId,
        deed: &Deed,
        below: &mut Below,
    ) -> Done {
        let is_in_ldap = self.partitions.find(partition).is_some_and(|it| it.is_in_ldap);
        let is_the_enterprise = partition == PartitionId::ENTERPRISE;
        if let Deed::Delete { kind: Kind::User, name } = *deed
            && is_the_enterprise
            && self.objects.find(partition, Kind::User.id_of(name)).is_none()
            && let Some(former) = self.former_user(name)
        {
            return Ok(self.erase(partition, former, below)?);
        }
        match *deed {
            Deed::Register(registration) if !is_the_enterprise => {
                self.register(partition, &registration, below)
            }
            Deed::Enrol { claim, is_new, key } if is_the_enterprise => {
                self.enrol(claim, is_new, key, below)
            }
            Deed::MoveToLdap { partition } if is_the_enterprise => {
                self.move_to_ldap(partition, below)
            }
            _ if is_in_ldap && !self.is_beyond_ldap(partition, deed) => {
                Err(Failure::Refused(Refusal::InLdap))
            }
            Deed::Create { kind: kind @ (Kind::Site | Kind::User), fields }
            | Deed::Set { kind: kind @ (Kind::Site | Kind::User), fields }
                if is_the_enterprise =>
            {
                let id = kind.id_of(fields.get(Property::NAME));
                match (deed, self.objects.find(partition, id)) {
                    (Deed::Create { .. }, Some(_)) => Err(Failure::Refused(Refusal::Exists)),
                    (Deed::Set { .. }, None) => Err(Failure::Refused(Refusal::NotFound)),
                    _ => self.edit(partition, id, kind, fields, below),
                }
            }
            Deed::Delete { kind, name } => self.delete(partition, kind.id_of(name), below),
            _ => Err(Failure::Refused(Refusal::Invalid)),
        }
    }

    /// Whether it could not be done in LDAP, which has no tokens, and lacks what it has refused.
    fn is_beyond_ldap(&self, partition: PartitionId, deed: &Deed) -> bool {
        match *deed {
            Deed::Set { fields, .. } => {
                fields.iter().all(|it| matches!(it.0, Property::NAME | Property::TOKEN))
            }
            Deed::Delete { kind, name } => self
                .objects
                .find(partition, kind.id_of(name))
                .is_some_and(|it| !it.get(Property::UNSENT).is_empty()),
            _ => false,
        }
    }

    /// Makes or changes an object for a person, here or in LDAP.
    pub(super) fn edit(
        &mut self,
        partition: PartitionId,
        id: Guid,
        kind: Kind,
        fields: Fields,
        below: &mut Below,
    ) -> Done {
        let old = self.objects.find(partition, id);
        let is_allowed = |(property, text): (Property, &str)| match property {
            Property::HOME | Property::ENTERPRISE_HOME => false,
            // Only promotion changes it, since that makes sure that the new one has a copy.
            Property::PSC => old.is_none_or(|old| ["", text].contains(&old.get(property))),
            _ => property.name().is_some() || property == Property::TOKEN,
        };
        unless(fields.iter().all(is_allowed), Refusal::Invalid)?;
        unless(
            matches!(kind, Kind::Site | Kind::User) == (partition == PartitionId::ENTERPRISE),
            Refusal::Invalid,
        )?;
        if kind == Kind::Site {
            self.check_site(fields.get(Property::NAME), fields.get(Property::PSC))?;
        }
        let is_new = old.is_none();
        let changes = fields.iter().filter(|(property, _)| is_new || *property != Property::NAME);
        Ok(self.write(partition, id, Some((kind, changes)), below)?)
    }

    /// Checks that a site has a partition of its own, and that its PSC has no other.
    fn check_site(&self, name: &str, psc: &str) -> Done {
        let (id, mut others) = (PartitionId::of_site(name), self.partitions.iter());
        let known = self.partitions.find(id);
        unless(known.is_none_or(|known| known.site.eq_ignore_ascii_case(name)), Refusal::Exists)?;
        unless(known.is_some() || !self.partitions.is_full(), Refusal::Full)?;
        unless(
            psc.is_empty() || others.all(|it| it.id == id || it.psc.as_str() != psc),
            Refusal::InUse,
        )
    }

    pub(super) fn delete(&mut self, partition: PartitionId, id: Guid, below: &mut Below) -> Done {
        let object = self.objects.find(partition, id).ok_or(Failure::Refused(Refusal::NotFound))?;
        let node = match object.kind() {
            Some(Kind::Site) => object.get(Property::PSC),
            Some(Kind::Node) => object.get(Property::NAME),
            _ => "",
        };
        // One that is running would only register again.
        let is_running = node == below.queues.tables.name.as_str()
            || below.links.peer_named(node).is_some_and(|peer| below.links.is_ready(peer));
        unless(!is_running, Refusal::InUse)?;
        Ok(self.remove_with_queues(partition, id, below)?)
    }

    pub(super) fn remove_with_queues(
        &mut self,
        partition: PartitionId,
        id: Guid,
        below: &mut Below,
    ) -> Result<(), Error> {
        if let Some(node) =
            self.objects.find(partition, id).filter(|it| it.kind() == Some(Kind::Node))
        {
            let name: NodeName = node.get(Property::NAME).parse().unwrap_or_default();
            self.erase_queues(partition, name.as_str(), |_| true, below)?;
        }
        self.erase(partition, id, below)
    }

    fn erase_queues(
        &mut self,
        partition: PartitionId,
        node: &str,
        chosen: impl Fn(Guid) -> bool,
        below: &mut Below,
    ) -> Result<(), Error> {
        let mut next =
            self.partitions.find(partition).and_then(|it| self.objects.next_of(&it.list, None));
        while let Some(at) = next {
            let object = self.objects.get(at);
            next = self.objects.next_of(&Default::default(), Some(at));
            if object.kind == Kind::Queue as u8
                && chosen(object.id)
                && object.get(Property::NODE) == node
            {
                self.erase(partition, object.id, below)?;
            }
        }
        Ok(())
    }

    fn register(&mut self, partition: PartitionId, page: &Registration, below: &mut Below) -> Done {
        let name = page.node.get(Property::NAME);
        let (id, queues) = (Kind::Node.id_of(name), each::<(Guid, Fields)>(page.queues));
        let found = self.objects.find(partition, id).map(|node| node.number_in(Property::DIGEST));
        unless(
            page.expected.is_none() || [page.expected, Some(page.digest)].contains(&found),
            Refusal::Stale,
        )?;
        let is_gone = |id: Guid| {
            (page.numbers.0..=page.numbers.1).contains(&id.queue_number())
                && queues.clone().all(|it| it.0 != id)
        };
        self.erase_queues(partition, name, is_gone, below)?;
        for (id, fields) in queues.clone() {
            let is_its_own = self
                .objects
                .with_id(id)
                .map(|at| self.objects.get(at))
                .all(|old| old.is_deleted() || old.get(Property::NODE) == name);
            unless(is_its_own, Refusal::Exists)?;
            self.write(
                partition,
                id,
                Some((Kind::Queue, fields.iter().chain([(Property::NODE, name)]))),
                below,
            )?;
        }
        // A BSC may have passed it on before it heard.
        self.chores.tidy |= below.links.access.peer(name).is_revoked;
        let digest = hex(page.digest);
        let fields = page.node.iter().chain([(Property::DIGEST, digest.as_str())]);
        Ok(self.write(partition, id, Some((Kind::Node, fields)), below)?)
    }

    fn enrol(&mut self, wish: Claim, is_new: bool, key: &str, below: &mut Below) -> Done {
        let site_of =
            |name: &str| self.objects.find(PartitionId::ENTERPRISE, Kind::Site.id_of(name));
        let named: Option<(SiteName, u32)> = self
            .partitions
            .iter()
            .find(|it| it.psc.as_str() == wish.psc)
            .map(|it| (it.site.clone(), it.reign));
        let mut claim = wish;
        if let Some((site, reign)) = named.as_ref().filter(|_| is_new) {
            claim = Claim { site, reign: *reign, ..claim };
        } else if is_new {
            let is_taken =
                site_of(claim.site).is_some_and(|site| !site.get(Property::PSC).is_empty());
            claim.site = if is_taken { claim.psc } else { claim.site };
            claim.reign = Self::reign_after(0, below);
        }
        unless(
            site_of(claim.site).is_none_or(|old| claim_in(&old).rank() <= claim.rank()),
            Refusal::InUse,
        )?;
        self.check_site(claim.site, "")?;
        let (id, reign) = (Kind::Site.id_of(claim.site), hex(claim.reign.into()));
        let properties = [
            (Property::NAME, claim.site),
            (Property::PSC, claim.psc),
            (Property::REIGN, &reign),
            (Property::ADDRESS, claim.address),
            (Property::KEY, key),
        ];
        Ok(self.set(PartitionId::ENTERPRISE, id, Kind::Site, &properties, below)?)
    }

    fn move_to_ldap(&mut self, id: PartitionId, below: &mut Below) -> Done {
        unless(self.settings.has_bridge, Refusal::NoBridge)?;
        let partition = self.partitions.find(id).ok_or(Failure::Refused(Refusal::NotFound))?;
        let (site, property) = match id {
            PartitionId::ENTERPRISE => (self.enterprise_site(), Property::ENTERPRISE_HOME),
            _ => (Some(partition), Property::HOME),
        };
        unless(
            id == PartitionId::ENTERPRISE || self.partitions[0].is_in_ldap,
            Refusal::EnterpriseFirst,
        )?;
        unless(partition.position.is_whole(), Refusal::Unreachable)?;
        let site = Kind::Site.id_of(site.map_or("", |site| &site.site));
        self.set(PartitionId::ENTERPRISE, site, Kind::Site, &[(property, "ldap")], below)?;
        self.moving = Some(id);
        Ok(self.survey(below)?)
    }
}
