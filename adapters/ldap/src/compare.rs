//! Deciding which way each difference goes.
//!
//! For a partition that has not been moved, LDAP is made the same as the directory. For one that has,
//! what changed here since LDAP last had it goes there, and any other difference is an edit in LDAP.
//! An imported edit never counts as a change here, so nothing echoes.

use std::collections::BTreeMap;

use postroad_core::Guid;
use postroad_core::directory::{Kind, Property};

use crate::entry::{Entry, Item, attributes};
use crate::snapshot::{Import, LocalObject};

/// Which side is right where the directory and LDAP differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// LDAP is made the same as the directory.
    Directory,
    /// The directory, but entries that it lacks are taken in.
    Both,
    /// LDAP, except for what has changed in the directory since LDAP last had it.
    Ldap,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Differences {
    /// The DNs to delete. Deletes go first, since a new entry may have the name of an old one.
    pub deletes: Vec<String>,
    pub adds: Vec<(Guid, Item)>,
    pub modifies: Vec<(Entry, Vec<(&'static str, String)>)>,
    pub imports: Vec<Import>,
    pub problems: Vec<String>,
}

pub fn compare(
    objects: &BTreeMap<Guid, LocalObject>,
    entries: Vec<Entry>,
    rule: Rule,
) -> Differences {
    let mut found = Differences::default();
    let mut by_id = BTreeMap::<Guid, Entry>::new();
    let name_of = |id| {
        objects
            .get(id)
            .and_then(|local: &LocalObject| local.item.as_ref())
            .map(|item| item.name.to_lowercase())
    };
    let mut renamed = Vec::new();
    for entry in &entries {
        // A queue cannot be renamed, so an entry with its GUID and another name is a stray copy.
        let is_renamed =
            name_of(&entry.id).is_some_and(|name| name != entry.item.name.to_lowercase());
        if !is_renamed && !by_id.contains_key(&entry.id) {
            by_id.insert(entry.id, entry.clone());
        } else if rule == Rule::Directory {
            found.deletes.push(entry.dn.clone());
        } else if entries.iter().filter(|other| other.id == entry.id).count() == 1 {
            found.deletes.push(entry.dn.clone());
            renamed.push(entry.id);
        } else {
            found.problems.push(format!("{} has another queue's GUID", entry.dn));
        }
    }
    for (id, local) in objects {
        let goes_out = rule != Rule::Ldap || local.is_new || renamed.contains(id);
        match (&local.item, by_id.remove(id)) {
            (None, Some(entry)) if goes_out => found.deletes.push(entry.dn),
            (None, entry) => by_id.extend(entry.map(|entry| (*id, entry))),
            (Some(item), None) if goes_out => found.adds.push((*id, item.clone())),
            (Some(item), None) => {
                found.imports.push(Import { id: *id, name: item.name.clone(), change: None })
            }
            (Some(item), Some(entry)) => {
                found.merge(item, entry, |property| goes_out || local.changed.contains(&property))
            }
        }
    }
    let taken: Vec<_> = found.adds.iter().map(|(_, item)| item.name.to_lowercase()).collect();
    for Entry { dn, id, item } in by_id.into_values() {
        // A queue that its node has registered takes the place of one that was only written down.
        if rule == Rule::Directory
            || item.kind == Kind::Queue && taken.contains(&item.name.to_lowercase())
        {
            found.deletes.push(dn);
            continue;
        }
        let given = attributes(item.kind)
            .filter(|(property, _, is_editable)| *is_editable || *property == Property::PSC);
        let values = given.map(|(property, ..)| match property {
            Property::PSC => (property, item.get(property).to_ascii_uppercase()),
            _ => (property, item.get(property).to_owned()),
        });
        let change = Some((item.kind, item.naming().into_iter().chain(values).collect()));
        found.imports.push(Import { id, name: item.name, change });
    }
    found
}

impl Differences {
    /// Sends each attribute that differs either out to LDAP or in to the directory.
    fn merge(&mut self, ours: &Item, theirs: Entry, goes_out: impl Fn(Property) -> bool) {
        let mut outward = Vec::new();
        let mut inward = Vec::new();
        for (property, attribute, is_editable) in attributes(ours.kind) {
            match (ours.get(property), theirs.item.get(property)) {
                (ours, theirs) if ours == theirs => {}
                (_, theirs) if is_editable && !goes_out(property) => {
                    inward.push((property, theirs.to_owned()))
                }
                (ours, _) => outward.push((attribute, ours.to_owned())),
            }
        }
        if !inward.is_empty() {
            let change = Some((ours.kind, [ours.naming(), inward].concat()));
            self.imports.push(Import { id: theirs.id, name: ours.name.clone(), change });
        }
        if !outward.is_empty() {
            self.modifies.push((theirs, outward));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: &str, label: &str, email: &str) -> Item {
        let values = [(Property::LABEL, label.to_owned()), (Property::EMAIL, email.to_owned())];
        Item { kind: Kind::User, name: name.into(), values: values.into() }
    }

    fn entry(item: Item) -> Entry {
        Entry { dn: format!("cn={}", item.name), id: Kind::User.id_of(&item.name), item }
    }

    fn local(
        name: &str,
        item: Option<Item>,
        is_new: bool,
        changed: &[Property],
    ) -> (Guid, LocalObject) {
        (
            Kind::User.id_of(name),
            LocalObject {
                item,
                is_new,
                is_unsent: false,
                changed: changed.iter().copied().collect(),
            },
        )
    }

    #[test]
    fn each_attribute_goes_the_way_of_the_side_that_changed_it() {
        let objects =
            [local("a", Some(user("a", "new here", "old")), false, &[Property::LABEL])].into();
        let found = compare(&objects, vec![entry(user("A", "old", "new there"))], Rule::Ldap);
        assert_eq!(
            found.modifies,
            [(entry(user("A", "old", "new there")), vec![("description", "new here".to_owned())])]
        );
        let properties =
            vec![(Property::NAME, "a".to_owned()), (Property::EMAIL, "new there".to_owned())];
        assert_eq!(found.imports[0].change, Some((Kind::User, properties)));
    }

    #[test]
    fn what_one_side_lacks_is_new_or_deleted_by_the_rule_and_by_when_it_changed() {
        let item = |name| user(name, "", "");
        let objects = [
            local("made here", Some(item("made here")), true, &[]),
            local("deleted there", Some(item("deleted there")), false, &[]),
            local("deleted here", None, true, &[]),
            local("made again there", None, false, &[]),
        ];
        let entries =
            ["deleted here", "made again there", "made there"].map(|name| entry(item(name)));
        let story = |rule| {
            let found = compare(&objects.clone().into(), entries.to_vec(), rule);
            let adds = found.adds.iter().map(|added| format!("add {}", added.1.name));
            let deletes = found.deletes.iter().map(|dn| format!("delete {}", &dn[3..]));
            let verb = |import: &Import| if import.change.is_some() { "take" } else { "drop" };
            let imports =
                found.imports.iter().map(|import| format!("{} {}", verb(import), import.name));
            let mut story: Vec<_> = adds.chain(deletes).chain(imports).collect();
            story.sort();
            story.join(", ")
        };
        assert_eq!(
            story(Rule::Ldap),
            "add made here, delete deleted here, drop deleted there, take made again there, take made there"
        );
        let exported =
            "add deleted there, add made here, delete deleted here, delete made again there";
        assert_eq!(story(Rule::Both), format!("{exported}, take made there"));
        assert_eq!(story(Rule::Directory), format!("{exported}, delete made there"));
    }
}
