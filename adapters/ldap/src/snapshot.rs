//! The node's side of a round: what goes into it, and what comes back.

use std::collections::{BTreeMap, BTreeSet};

use postroad_core::directory::{Kind, PartitionId, Property, Refusal, Role};
use postroad_core::{Error, Guid, Node};

use crate::entry::{Item, attributes};

/// An object, and how it has changed since LDAP last had it.
#[derive(Clone, Debug)]
pub(crate) struct LocalObject {
    /// `None` if the object has been deleted.
    pub item: Option<Item>,
    pub is_new: bool,
    /// LDAP has refused or lost the object, which therefore counts as new.
    pub is_unsent: bool,
    pub changed: BTreeSet<Property>,
}

/// One partition of the directory.
#[derive(Debug, Default)]
pub(crate) struct Partition {
    pub site: String,
    pub is_whole: bool,
    pub is_in_ldap: bool,
    /// Whether LDAP has had the whole partition since the partition was moved there.
    pub is_exported: bool,
    pub number: u64,
    pub objects: BTreeMap<Guid, LocalObject>,
}

/// The directory as a PEC has it at one moment.
#[derive(Debug)]
pub struct Snapshot(pub(crate) BTreeMap<PartitionId, Partition>);

impl Snapshot {
    /// `None` unless the node is the PEC, and the enterprise has been moved to LDAP. Nothing may be
    /// staged, or LDAP could get ahead of what a crash would leave.
    pub fn take(node: &Node) -> Option<Self> {
        node.directory_status().filter(|status| status.role == Role::Pec)?;
        node.partitions().next().filter(|enterprise| enterprise.is_in_ldap)?;
        let mut parts = BTreeMap::new();
        let mut exported = BTreeMap::new();
        for partition in node.partitions() {
            let part = Partition {
                site: partition.site.to_owned(),
                is_whole: partition.is_whole,
                is_in_ldap: partition.is_in_ldap,
                is_exported: partition.exported.is_some(),
                number: partition.number,
                objects: BTreeMap::new(),
            };
            parts.insert(partition.id, part);
            exported.insert(partition.id, partition.exported.unwrap_or(0));
        }
        for object in node.objects().filter(|object| object.is_deleted() || object.kind().is_some())
        {
            let since = exported[&object.partition()];
            let item = object.kind().map(|kind| {
                let node = object.get(Property::NODE);
                let name = object.get(Property::NAME);
                let name =
                    if kind == Kind::Queue { format!("{node}/{name}") } else { name.to_owned() };
                let values = attributes(kind)
                    .map(|(property, ..)| (property, object.get(property).to_owned()));
                Item { kind, name, values: values.filter(|(_, text)| !text.is_empty()).collect() }
            });
            let changed = object.changed_since(since).map(|(property, _)| property).collect();
            let is_unsent = !object.get(Property::UNSENT).is_empty();
            let local = LocalObject {
                item,
                is_new: is_unsent || object.is_newer_than(since),
                is_unsent,
                changed,
            };
            parts.get_mut(&object.partition())?.objects.insert(object.id(), local);
        }
        Some(Self(parts))
    }
}

/// An edit that was made in LDAP: to some properties, or with `None` a delete.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Import {
    pub id: Guid,
    pub name: String,
    pub change: Option<(Kind, Vec<(Property, String)>)>,
}

/// What a round found.
#[derive(Debug, Default)]
pub struct Round {
    /// For each partition that LDAP now has up to a number, the edits that were made there.
    pub(crate) imports: Vec<(PartitionId, u64, Vec<Import>)>,
    /// Objects whose mark of being unsent changes, with the new mark.
    pub(crate) unsent: Vec<(PartitionId, Guid, bool)>,
    pub(crate) held: BTreeSet<Guid>,
    pub(crate) problems: Vec<String>,
}

/// What came of a round.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Applied {
    /// What could not be carried over, in either direction.
    pub problems: Vec<String>,
    /// The kind and the name of each object that was deleted.
    pub deleted: Vec<(Kind, String)>,
    /// The objects whose removal waits to be accepted.
    pub held: BTreeSet<Guid>,
    /// The objects whose edits wait for the next round, because the node has changed meanwhile.
    pub postponed: BTreeSet<Guid>,
}

impl Round {
    /// Stages the edits. If the node has changed a partition since the snapshot, its edits wait for
    /// the next round.
    pub fn apply(mut self, node: &mut Node) -> Result<Applied, Error> {
        let mut deleted = Vec::new();
        let mut postponed = BTreeSet::new();
        for (partition, id, is_unsent) in self.unsent {
            node.retry(|node| node.mark_unsent(partition, id, is_unsent))?;
        }
        for (partition, number, imports) in self.imports {
            node.retry(|node| node.mark_exported(partition, number))?;
            for Import { id, name, change } in imports {
                let properties = change.iter().flat_map(|(_, properties)| properties);
                let properties = properties.map(|(property, text)| (*property, text.as_str()));
                let properties: Vec<_> = properties.collect();
                let change = change.as_ref().map(|(kind, _)| (*kind, &properties[..]));
                let verb = if change.is_some() { "take" } else { "delete" };
                let leaving = match change {
                    Some(_) => None,
                    None => node.object(id).and_then(|object| object.kind()),
                };
                match node.retry(|node| node.import(partition, id, change))? {
                    Ok(()) => deleted.extend(leaving.map(|kind| (kind, name))),
                    Err(Refusal::Stale) => {
                        postponed.insert(id);
                    }
                    Err(refusal) => {
                        self.problems
                            .push(format!("cannot {verb} {name:?} as LDAP has it: {refusal}"));
                        // The entry is put back, or the delete would take effect once it is allowed.
                        if change.is_none() {
                            node.retry(|node| node.mark_unsent(partition, id, true))?;
                        }
                    }
                }
            }
        }
        node.retry(Node::forget_lapsed_tokens)?;
        Ok(Applied { problems: self.problems, deleted, held: self.held, postponed })
    }
}
