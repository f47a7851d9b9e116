//! Holding back a round that would remove suspiciously many objects.
//!
//! A search cannot tell an entry that has been deleted from one that an access rule hides, or that
//! a server which is being reloaded does not have yet. Nor can it tell that of a user's permissions.

use std::collections::{BTreeMap, BTreeSet};

use postroad_core::Guid;
use postroad_core::directory::{Kind, Property};

use crate::snapshot::{Import, LocalObject};

/// This many removals of one kind are held back, however large the directory is.
const MANY: usize = 50;
/// How many of the objects a report names.
const NAMES_SHOWN: usize = 3;

fn are_too_many(removed: usize, all: usize) -> bool {
    removed >= MANY || removed >= 2 && 3 * removed > all
}

/// Whether an edit deletes its object, or takes all of its permissions away.
fn is_removal(import: &Import) -> bool {
    let is_cleared =
        |(property, text): &(Property, String)| *property == Property::GRANTS && text.is_empty();
    import.change.as_ref().is_none_or(|(_, properties)| properties.iter().any(is_cleared))
}

/// Takes out of a partition's `imports` the removals of each kind that has too many, leaving those
/// that are `accepted`. Returns their ids, and a report for each kind.
pub(crate) fn hold(
    imports: &mut Vec<Import>,
    objects: &BTreeMap<Guid, LocalObject>,
    accepted: &BTreeSet<Guid>,
) -> (BTreeSet<Guid>, Vec<String>) {
    let kind_of = |local: &LocalObject| local.item.as_ref().map(|item| item.kind);
    let mut held = BTreeSet::new();
    let mut reports = Vec::new();
    for kind in [Kind::User, Kind::Site, Kind::Node, Kind::Queue] {
        let is_doubtful = |import: &&Import| {
            objects.get(&import.id).and_then(kind_of) == Some(kind)
                && is_removal(import)
                && !accepted.contains(&import.id)
        };
        let doubtful: Vec<_> = imports.iter().filter(is_doubtful).collect();
        let all = objects.values().filter(|local| kind_of(local) == Some(kind)).count();
        if are_too_many(doubtful.len(), all) {
            held.extend(doubtful.iter().map(|import| import.id));
            reports.push(report(&doubtful, all, kind));
        }
    }
    imports.retain(|import| !held.contains(&import.id));
    (held, reports)
}

fn report(doubtful: &[&Import], all: usize, kind: Kind) -> String {
    let mut names: Vec<_> = doubtful.iter().map(|import| format!("{:?}", import.name)).collect();
    names.sort();
    names.truncate(NAMES_SHOWN);
    let are_all_deletes = doubtful.iter().all(|import| import.change.is_none());
    let what =
        if are_all_deletes { "have vanished" } else { "have vanished or lost their permissions" };
    format!(
        "{} of {all} {}s {what}, such as {}, so that is held; check the server's access rules, or \
         if it is meant run `postroad directory accept-deletes`",
        doubtful.len(),
        kind.as_str(),
        names.join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::are_too_many;

    #[test]
    fn one_removal_is_never_much_and_fifty_always_are() {
        for (removed, all) in [(1, 1), (2, 6), (49, 1000)] {
            assert!(!are_too_many(removed, all), "{removed} of {all}");
        }
        for (removed, all) in [(2, 2), (2, 5), (50, 60_000)] {
            assert!(are_too_many(removed, all), "{removed} of {all}");
        }
    }
}
