//! The node's side of a round: what goes into it, and what comes back.

use std::collections::{BTreeMap, BTreeSet};

use postroad_core::directory::{Kind, PartitionId, Property, Refusal, Role};
use postroad_core::{Error, Guid, Node};

use crate::entry::{Item, attributes};

/// An object, and how it has changed since LDAP last had it.
#[derive(Clone, Debug)]
pub(crate) struct Local {
    /// `None` if it has been deleted.
    pub item: Option<Item>,
    pub is_new: bool,
    /// LDAP has refused it or lost it, so it counts as new.
    pub is_unsent: bool,
    pub changed: BTreeSet<Property>,
}

#[derive(Debug, Default)]
pub(crate) struct Part {
    pub site: String,
    pub is_whole: bool,
    pub is_in_ldap: bool,
    /// Whether LDAP has had all of it since it was moved there.
    pub is_exported: bool,
    pub number: u64,
    pub objects: BTreeMap<Guid, Local>,
}

/// The directory as a PEC has it at one moment.
#[derive(Debug)]
pub struct Snapshot(pub(crate) BTreeMap<PartitionId, Part>);

impl Snapshot {
    /// `None` unless the node is the PEC, and the enterprise has been moved to LDAP. Nothing may be
    /// staged, or LDAP could get ahead of what a crash would leave.
    pub fn take(node: &Node) -> Option<Self> {
        node.directory_status().filter(|status| status.role == Role::Pec)?;
        node.partitions().next().filter(|enterprise| enterprise.is_in_ldap)?;
        let (mut parts, mut exported) = (BTreeMap::new(), BTreeMap::new());
        for it in node.partitions() {
            let (site, is_exported) = (it.site.to_owned(), it.exported.is_some());
            let (is_whole, is_in_ldap, number) = (it.is_whole, it.is_in_ldap, it.number);
            parts.insert(
                it.id,
                Part { site, is_whole, is_in_ldap, is_exported, number, ..Part::default() },
            );
            exported.insert(it.id, it.exported.unwrap_or(0));
        }
        for object in node.objects().filter(|it| it.is_deleted() || it.kind().is_some()) {
            let since = exported[&object.partition()];
            let item = object.kind().map(|kind| {
                let (node, name) = (object.get(Property::NODE), object.get(Property::NAME));
                let name =
                    if kind == Kind::Queue { format!("{node}/{name}") } else { name.to_owned() };
                let values = attributes(kind)
                    .map(|(property, ..)| (property, object.get(property).to_owned()));
                Item { kind, name, values: values.filter(|it| !it.1.is_empty()).collect() }
            });
            let changed = object.changed_since(since).map(|(property, _)| property).collect();
            let is_unsent = !object.get(Property::UNSENT).is_empty();
            let local = Local {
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
    /// Objects that LDAP now lacks without their being deleted there, or no longer does.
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
                let properties =
                    change.iter().flat_map(|it| &it.1).map(|(which, text)| (*which, text.as_str()));
                let properties: Vec<_> = properties.collect();
                let change = change.as_ref().map(|(kind, _)| (*kind, &properties[..]));
                let verb = if change.is_some() { "take" } else { "delete" };
                let leaving = node.object(id).and_then(|it| it.kind()).filter(|_| change.is_none());
                match node.retry(|node| node.import(partition, id, change))? {
                    Ok(()) => deleted.extend(leaving.map(|kind| (kind, name))),
                    Err(Refusal::Stale) => _ = postponed.insert(id),
                    Err(refusal) => {
                        self.problems
                            .push(format!("cannot {verb} {name:?} as LDAP has it: {refusal}"));
                        // It is put back, or the delete would strike when the refusal ends.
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
