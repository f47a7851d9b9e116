//! Writing to the partitions that this node owns.
//!
//! # Invariants
//!
//! - Only a partition's owner numbers its changes, and an owned partition is whole.
//! - A change that would change nothing takes no number.
//! - The first change to a partition in each mount, or after it has changed hands, has a new term.
//! - Every object that is written is valid.

use super::object::{DELETED, Kind, Object, PartitionId, Property, merge, stir};
use super::partition::is_site_name;
use super::port::Port;
use super::replica::Replica;
use crate::access::{ADDRESS_BYTES_MAX, USER_BYTES_MAX};
use crate::format::directory::{DirectoryRecord, Position};
use crate::{Argument, Error, Guid, NodeName, QueueName};

const TEXT_BYTES_MAX: usize = 254;

fn is_valid(kind: Kind, property: Property, text: &str) -> bool {
    !text.contains(char::is_control)
        && match (kind, property) {
            (Kind::Site, Property::NAME) => is_site_name(text),
            (Kind::Node, Property::NAME) | (Kind::Queue, Property::NODE) => {
                NodeName::is_canonical(text)
            }
            (Kind::Queue, Property::NAME) => {
                text.parse::<QueueName>().is_ok_and(|name| name.is_ordinary())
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

/// What an owner keeps in memory.
#[derive(Default)]
pub(super) struct Owner {
    terms_drawn: u64,
    /// The partition that has just been moved to LDAP, and has yet to be written there.
    pub moving_to_ldap: Option<PartitionId>,
    /// Some entry may be out of date, and should be repaired.
    pub needs_repair: bool,
}

impl Owner {
    fn draw_term(&mut self, port: &dyn Port) -> u32 {
        self.terms_drawn += 1;
        (stir(port.epoch(), self.terms_drawn) as u32).max(1)
    }

    /// Begins to own a partition. A copy that is not whole becomes the start of a new past.
    pub fn take_over(
        &mut self,
        at: usize,
        replica: &mut Replica,
        port: &mut dyn Port,
    ) -> Result<(), Error> {
        let id = replica.partitions[at].id;
        if !replica.partitions[at].position.is_whole() {
            let term = self.draw_term(port);
            replica.stage(&DirectoryRecord::Refounded { id, term }, port)?;
        }
        // What came from another bridge came from LDAP, and must not go back there as news.
        let partition = &replica.partitions[at];
        if partition.is_in_ldap && self.moving_to_ldap != Some(id) && partition.source.is_some() {
            let through = Some(partition.position.head);
            replica.stage(&DirectoryRecord::Exported { id, through }, port)?;
        }
        replica.partitions[at].is_owned = true;
        self.needs_repair = true;
        Ok(())
    }
}

/// Writes to one partition, for the length of one operation.
pub(super) struct Writer<'w, 'a> {
    pub partition: PartitionId,
    pub owner: &'w mut Owner,
    pub replica: &'w mut Replica<'a>,
    pub port: &'w mut dyn Port,
}

impl Writer<'_, '_> {
    /// An object of the partition that is not deleted.
    pub fn find(&self, id: Guid) -> Option<Object<'_>> {
        self.replica.objects.find(self.partition, id)
    }

    /// The number of the partition's next change, if this node owns the partition.
    fn next_number(&self) -> Result<u64, Error> {
        match self.replica.partitions.find(self.partition) {
            Some(partition) if partition.is_owned => {
                debug_assert!(partition.position.is_whole(), "an owned partition is whole");
                Ok(partition.position.head + 1)
            }
            _ => Err(Error::Invalid(Argument::Partition)),
        }
    }

    /// Stages a change to some of an object's properties. The object is made if it is new.
    pub fn set<'t>(
        &mut self,
        id: Guid,
        kind: Kind,
        changes: impl IntoIterator<Item = (Property, &'t str), IntoIter: Clone>,
    ) -> Result<(), Error> {
        let number = self.next_number()?;
        let old = self.find(id);
        let differs =
            |(property, text): &(Property, &str)| old.map_or("", |old| old.get(*property)) != *text;
        let changes = changes.into_iter().filter(differs);
        let stored = merge(old.as_ref(), changes.clone(), number)?;
        let created = old.map_or(number, |old| old.created);
        let new = Object {
            id,
            partition: self.partition,
            kind: kind as u8,
            number,
            created,
            stored: &stored,
        };
        let required =
            [Property::NAME, Property::NODE].map(|property| (property, new.get(property)));
        if !new.properties().chain(required).all(|(property, text)| is_valid(kind, property, text))
            || old.is_some_and(|old| old.kind != new.kind)
        {
            return Err(Error::Invalid(Argument::Object));
        }
        if changes.count() == 0 { Ok(()) } else { self.stage(&new) }
    }

    /// Stages the deletion of an object, if there is such an object.
    pub fn delete(&mut self, id: Guid) -> Result<(), Error> {
        let number = self.next_number()?;
        if self.find(id).is_none() {
            return Ok(());
        }
        let partition = self.partition;
        self.stage(&Object { id, partition, kind: DELETED, number, created: number, stored: &[] })
    }

    fn stage(&mut self, object: &Object) -> Result<(), Error> {
        let id = self.partition;
        let term = match self.replica.partitions.find(id) {
            Some(partition) if partition.has_term => partition.position.term,
            _ => self.owner.draw_term(self.port),
        };
        self.replica.put(object, self.port)?;
        let position = Position::at(term, object.number);
        self.replica.stage_reserved(&DirectoryRecord::Moved { id, position }, self.port)?;
        if let Some(partition) = self.replica.partitions.find_mut(id) {
            partition.has_term = true;
        }
        self.replica.dirty.owned_partition = true;
        Ok(())
    }

    /// Stages the deletion of each chosen object.
    pub fn delete_where(&mut self, is_chosen: impl Fn(&Object) -> bool) -> Result<(), Error> {
        let Some(partition) = self.replica.partitions.find(self.partition) else { return Ok(()) };
        let list = partition.list;
        let mut next = self.replica.objects.next_of(&list, None);
        while let Some(at) = next {
            let object = self.replica.objects.get(at);
            next = self.replica.objects.next_of(&list, Some(at));
            if !object.is_deleted() && is_chosen(&object) {
                self.delete(object.id)?;
            }
        }
        Ok(())
    }

    /// Stages the deletion of an object, and of its queues if it is a node.
    pub fn delete_with_queues(&mut self, id: Guid) -> Result<(), Error> {
        if let Some(node) = self.find(id).filter(|object| object.kind() == Some(Kind::Node)) {
            let name: NodeName = node.get(Property::NAME).parse().unwrap_or_default();
            self.delete_where(|object| is_queue_of(name.as_str(), object))?;
        }
        self.delete(id)
    }
}

pub(super) fn is_queue_of(node: &str, object: &Object) -> bool {
    object.kind() == Some(Kind::Queue) && object.get(Property::NODE) == node
}

#[cfg(test)]
mod tests {
    use super::super::fake::{Site, named};
    use super::*;

    #[test]
    fn only_a_valid_change_that_changes_something_takes_a_number() {
        let mut site = Site::new();
        let mut writer = site.writer(PartitionId::ENTERPRISE);
        let id = Kind::User.id_of("ann");
        writer.set(id, Kind::User, named("ann")).unwrap();
        writer.set(id, Kind::User, named("ann")).unwrap();
        writer.delete(Kind::User.id_of("nobody")).unwrap();
        let refused = writer.set(id, Kind::User, [(Property::LABEL, "two\nlines")]);
        assert_eq!(refused, Err(Error::Invalid(Argument::Object)));
        assert_eq!(writer.next_number(), Ok(2));
    }

    #[test]
    fn a_partition_is_written_only_by_its_owner() {
        let mut site = Site::new();
        site.replica.partitions[0].is_owned = false;
        let refused = site.writer(PartitionId::ENTERPRISE).delete(Kind::User.id_of("ann"));
        assert_eq!(refused, Err(Error::Invalid(Argument::Partition)));
    }

    #[test]
    fn taking_over_a_partial_copy_cuts_it_off_from_its_past() {
        let mut site = Site::new();
        site.add_user("ann");
        let before = site.replica.partitions[0].position;
        site.replica.partitions[0].position.head += 5;
        site.owner.take_over(0, &mut site.replica, &mut site.port).unwrap();
        let partition = &site.replica.partitions[0];
        assert!(partition.position.is_whole() && !partition.includes(&before));
    }
}
