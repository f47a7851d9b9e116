//! How an object looks as an entry.

use std::collections::BTreeMap;

use ldap3::SearchEntry;
use postroad_core::Guid;
use postroad_core::directory::{Kind, Property};

pub const GUID: &str = "postroadGuid";
pub const CLASSES: [(Kind, &str); 4] = [
    (Kind::Site, "postroadSite"),
    (Kind::Node, "postroadNode"),
    (Kind::Queue, "postroadQueue"),
    (Kind::User, "postroadUser"),
];

/// The attributes of a kind of entry, besides its name: the property, the attribute, and whether it
/// can be edited. An edit to any other is undone, since it only reports what a node said of itself.
pub fn attributes(kind: Kind) -> impl Iterator<Item = (Property, &'static str, bool)> {
    let own: &[_] = match kind {
        Kind::Site => {
            &[(Property::PSC, "postroadPsc", false), (Property::ADDRESS, "postroadAddress", false)]
        }
        Kind::Node => &[
            (Property::ADDRESS, "postroadAddress", true),
            (Property::ROLE, "postroadRole", false),
            (Property::STORE, "postroadStore", false),
        ],
        Kind::Queue => &[(Property::TYPE, "postroadType", true)],
        _ => &[(Property::EMAIL, "postroadMail", true), (Property::GRANTS, "postroadAllow", true)],
    };
    [(Property::LABEL, "description", true)].into_iter().chain(own.iter().copied())
}

/// An object, from either side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub kind: Kind,
    /// The entry's `cn`. A queue's is `NODE/name`.
    pub name: String,
    pub values: BTreeMap<Property, String>,
}

impl Item {
    pub fn get(&self, property: Property) -> &str {
        self.values.get(&property).map_or("", String::as_str)
    }

    /// The properties that name the object in the directory.
    pub fn naming(&self) -> Vec<(Property, String)> {
        match (self.kind, self.name.split_once('/')) {
            (Kind::Queue, Some((node, name))) => {
                vec![(Property::NODE, node.to_ascii_uppercase()), (Property::NAME, name.to_owned())]
            }
            (Kind::Site | Kind::Node, _) => vec![(Property::NAME, self.name.to_ascii_uppercase())],
            _ => vec![(Property::NAME, self.name.clone())],
        }
    }
}

/// An object as the LDAP server has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub dn: String,
    pub id: Guid,
    pub item: Item,
}

impl Entry {
    /// Returns `None` if the server did not show the entry's class or its name.
    pub fn read(entry: SearchEntry) -> Option<Self> {
        // The server may spell an attribute in any case, and give its values in any order.
        let all = |name: &'static str| {
            let found = entry.attrs.iter().filter(move |(key, _)| key.eq_ignore_ascii_case(name));
            found.flat_map(|(_, values)| values)
        };
        let has_class =
            |class: &str| all("objectClass").any(|value| value.eq_ignore_ascii_case(class));
        let (kind, _) = CLASSES.into_iter().find(|(_, class)| has_class(class))?;
        let name = all("cn").min()?.clone();
        let values = attributes(kind)
            .filter_map(|(property, name, _)| Some((property, all(name).min()?.clone())))
            .collect();
        let id = match all(GUID).find_map(|text| text.parse().ok()) {
            Some(guid) if kind == Kind::Queue => guid,
            _ => kind.id_of(&name),
        };
        Some(Self { id, item: Item { kind, name, values }, dn: entry.dn })
    }
}
