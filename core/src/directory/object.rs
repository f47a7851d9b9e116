//! What the directory holds: objects, each a kind, an id and some properties.
//!
//! Every property is text under a number, and empty text is no property. A controller keeps and
//! passes on numbers and kinds that it does not know.

use heapless::Vec;
use serde::{Deserialize, Serialize};

use crate::access::{is_same_text, lower_case};
use crate::format::decode;
use crate::format::directory::Claim;
use crate::format::encode;
use crate::{Argument, Error, Guid};

/// The most that an object's properties take, counting two bytes more for each.
pub const OBJECT_BYTES_MAX: usize = 900;
const PROPERTIES_MAX: usize = 24;
/// The most that an object's properties take with the number of each one's last change.
pub(crate) const STORED_BYTES_MAX: usize = OBJECT_BYTES_MAX + 8 * PROPERTIES_MAX;
/// The kind of a record of a delete.
pub(crate) const DELETED: u8 = 0;

/// What an object is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Kind {
    /// A site, which belongs to the enterprise.
    Site = 1,
    /// A node, which belongs to its site.
    Node = 2,
    /// A public queue, which belongs to its node's site.
    Queue = 3,
    /// A user, who belongs to the enterprise.
    User = 4,
    /// The token of a user who has vanished from LDAP. This kind is the directory's own business,
    /// so [`Object::kind`] never gives it.
    #[doc(hidden)]
    FormerUser = 5,
}

impl Kind {
    /// The kind in one word.
    pub fn as_str(self) -> &'static str {
        ["site", "node", "queue", "user", "former user"][self as usize - 1]
    }

    /// The id of the site, node or user that has this name, in any letter case.
    pub fn id_of(self, name: &str) -> Guid {
        let mut halves = [self as u64, !(self as u64)];
        for letter in lower_case(name) {
            halves =
                [stir(halves[0], letter.into()), stir(halves[1], halves[0] ^ u64::from(letter))];
        }
        Guid(halves)
    }
}

/// Takes one step of a 64-bit hash, which spreads names well and does not stand up to an attacker.
pub(crate) fn stir(hash: u64, word: u64) -> u64 {
    let step = |value: u64, factor: u64| (value ^ value >> 31).wrapping_mul(factor);
    let mixed = step(hash.wrapping_add(0x9E37_79B9_7F4A_7C15) ^ word, 0xBF58_476D_1CE4_E5B9);
    step(step(mixed, 0x94D0_49BB_1331_11EB), 1)
}

/// Names one of an object's properties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Property(pub(crate) u8);

impl Property {
    /// Every object has one, and it never changes.
    pub const NAME: Self = Self(0);
    /// A description for people.
    pub const LABEL: Self = Self(1);
    /// The node that a queue is on.
    pub const NODE: Self = Self(2);
    /// What a queue is for, in words that programs agree on.
    pub const TYPE: Self = Self(3);
    /// Where to dial a node, or a site's PSC. A node that has none is reached through its PSC.
    pub const ADDRESS: Self = Self(4);
    /// `pec`, `psc` or `bsc`, for a node that is a controller.
    pub const ROLE: Self = Self(5);
    /// The identity of a node's store.
    pub const STORE: Self = Self(6);
    /// A site's PSC.
    pub const PSC: Self = Self(7);
    /// A user's email address.
    pub const EMAIL: Self = Self(8);
    /// `ldap`, for a site whose objects have been moved there.
    pub const HOME: Self = Self(9);
    /// `ldap`, on the PEC's site, once the enterprise's objects have been moved there.
    pub const ENTERPRISE_HOME: Self = Self(10);
    /// A node's public key, or that of a site's PSC.
    pub const KEY: Self = Self(11);
    /// What a user may do.
    pub const GRANTS: Self = Self(12);
    /// The digest of a user's token.
    pub const TOKEN: Self = Self(131);
    /// Not empty while LDAP lacks the object as it is here, and has refused or lost it.
    pub const UNSENT: Self = Self(132);
    /// Orders the claims to be a site's PSC.
    pub(crate) const REIGN: Self = Self(128);
    /// Sums up what a node last registered.
    pub(crate) const DIGEST: Self = Self(129);
    /// When a node came to its site, which tells its entry there from one that it left behind.
    pub(crate) const JOINED: Self = Self(130);
    /// When a former user vanished, in its PEC's running time.
    pub(crate) const LEFT: Self = Self(133);

    /// The property in one word, unless it is the directory's own business or is from a newer version.
    pub fn name(self) -> Option<&'static str> {
        let names = [
            "name",
            "label",
            "node",
            "type",
            "address",
            "role",
            "store",
            "psc",
            "email",
            "home",
            "enterprise_home",
            "key",
            "allow",
        ];
        names.get(usize::from(self.0)).copied()
    }
}

/// The objects that have one owner: the enterprise's, or a site's.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct PartitionId(pub(crate) u32);

impl PartitionId {
    /// The sites and the users.
    pub const ENTERPRISE: Self = Self(0);

    /// The nodes and queues of the site that has this name.
    pub fn of_site(name: &str) -> Self {
        Self::of_id(Kind::Site.id_of(name))
    }

    pub(crate) fn of_id(site: Guid) -> Self {
        Self((site.0[0] as u32).max(1))
    }
}

impl From<PartitionId> for u64 {
    fn from(id: PartitionId) -> u64 {
        id.0.into()
    }
}

/// An object as this node has it, or the record of its deletion.
#[derive(Clone, Copy, Debug)]
pub struct Object<'d> {
    pub(crate) id: Guid,
    pub(crate) partition: PartitionId,
    pub(crate) kind: u8,
    /// The numbers of its last change, and of one since which all of it must be sent.
    pub(crate) number: u64,
    pub(crate) created: u64,
    pub(crate) stored: &'d [u8],
}

impl<'d> Object<'d> {
    /// The object's id. A queue's is what `PUBLIC=` takes.
    pub fn id(&self) -> Guid {
        self.id
    }

    /// The partition that the object is in.
    pub fn partition(&self) -> PartitionId {
        self.partition
    }

    /// What the object is, unless it is deleted or of a newer kind.
    pub fn kind(&self) -> Option<Kind> {
        [Kind::Site, Kind::Node, Kind::Queue, Kind::User]
            .into_iter()
            .find(|kind| *kind as u8 == self.kind)
    }

    /// Whether this is only the record of its deletion.
    pub fn is_deleted(&self) -> bool {
        self.kind == DELETED
    }

    /// A property, which is empty if it has none.
    pub fn get(&self, property: Property) -> &'d str {
        self.entries().find(|entry| entry.0 == property.0).map_or("", |entry| entry.2)
    }

    /// All the properties that the object has.
    pub fn properties(&self) -> impl Iterator<Item = (Property, &'d str)> + use<'d> {
        self.changed_since(0).filter(|(_, text)| !text.is_empty())
    }

    /// Whether the object was made or deleted after the change that has this number.
    pub fn is_newer_than(&self, number: u64) -> bool {
        self.created > number
    }

    /// The properties that have been set or emptied since then, or with zero all.
    pub fn changed_since(
        &self,
        number: u64,
    ) -> impl Iterator<Item = (Property, &'d str)> + use<'d> {
        let changed = self.entries().filter(move |entry| number == 0 || entry.1 > number);
        changed.map(|(property, _, text)| (Property(property), text))
    }

    /// Whether the object is a node that is one of its site's controllers.
    pub(crate) fn is_controller(&self) -> bool {
        self.kind() == Some(Kind::Node) && !self.get(Property::ROLE).is_empty()
    }

    /// Who the PSC is, by a site's object.
    pub(crate) fn claim(&self) -> Claim<'d> {
        Claim {
            site: self.get(Property::NAME),
            psc: self.get(Property::PSC),
            reign: self.number_in(Property::REIGN) as u32,
            address: self.get(Property::ADDRESS),
        }
    }

    pub(crate) fn number_in(&self, property: Property) -> u64 {
        u64::from_str_radix(self.get(property), 16).unwrap_or(0)
    }

    fn entries(&self) -> impl Iterator<Item = (u8, u64, &'d str)> + use<'d> {
        let mut rest = self.stored;
        core::iter::from_fn(move || decode(&mut rest))
    }
}

/// A number as a property's text.
pub(crate) fn hex(number: u64) -> heapless::String<16> {
    heapless::format!("{number:x}").unwrap_or_default()
}

/// Properties as they travel.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Fields<'b>(pub &'b [u8]);

pub(crate) type FieldBuffer = [u8; OBJECT_BYTES_MAX];

impl<'b> Fields<'b> {
    pub fn new<'t>(
        properties: impl IntoIterator<Item = (Property, &'t str)>,
        buffer: &'b mut FieldBuffer,
    ) -> Result<Self, Error> {
        let mut length = 0;
        for (property, text) in properties {
            length += encode(&(property.0, text), &mut buffer[length..]).ok_or(Error::TooLarge)?;
        }
        Ok(Self(&buffer[..length]))
    }

    pub fn iter(self) -> impl Iterator<Item = (Property, &'b str)> + Clone {
        let mut rest = self.0;
        core::iter::from_fn(move || decode(&mut rest).map(|(tag, text)| (Property(tag), text)))
    }

    pub fn get(self, property: Property) -> &'b str {
        self.iter().find(|(other, _)| *other == property).map_or("", |(_, text)| text)
    }
}

pub(crate) type Stored = Vec<u8, STORED_BYTES_MAX>;

/// The `old` properties with `changes` made to them as change `number`. A copy counts one that
/// changes nothing too, since the property may have had another value that a third copy has seen.
pub(crate) fn merge<'t>(
    old: Option<&Object>,
    changes: impl Iterator<Item = (Property, &'t str)> + Clone,
    number: u64,
) -> Result<Stored, Error> {
    let is_kept = |entry: &(u8, u64, &str)| changes.clone().all(|(other, _)| other.0 != entry.0);
    let kept = old.into_iter().flat_map(Object::entries).filter(is_kept);
    let mut buffer = [0; STORED_BYTES_MAX];
    let mut length = 0;
    let mut sent = 0;
    let mut seen = Vec::<u8, PROPERTIES_MAX>::new();
    let mut add = |entry: (u8, u64, &str)| {
        sent += entry.2.len() + 2 + usize::from(entry.2.len() > 127);
        if seen.contains(&entry.0) {
            return Err(Error::Invalid(Argument::Object));
        }
        if sent > OBJECT_BYTES_MAX || seen.push(entry.0).is_err() {
            return Err(Error::TooLarge);
        }
        length += encode(&entry, &mut buffer[length..]).ok_or(Error::TooLarge)?;
        Ok(())
    };
    kept.into_iter().try_for_each(&mut add)?;
    changes.clone().try_for_each(|(property, text)| add((property.0, number, text)))?;
    Ok(Stored::from_slice(&buffer[..length]).unwrap_or_default())
}

/// Which objects are wanted. The default is all. Text is compared whole, in any letter case.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after what it must equal")]
pub struct Filter<'b> {
    pub kind: Option<Kind>,
    pub id: Option<Guid>,
    pub name: Option<&'b str>,
    pub node: Option<&'b str>,
    pub label: Option<&'b str>,
    pub queue_type: Option<&'b str>,
    /// Only that site's own object and its controllers.
    pub(crate) controllers_of: Option<PartitionId>,
}

impl Filter<'_> {
    /// Whether an object is wanted.
    pub fn matches(&self, object: &Object) -> bool {
        let texts = [
            (Property::NAME, self.name),
            (Property::NODE, self.node),
            (Property::LABEL, self.label),
            (Property::TYPE, self.queue_type),
        ];
        let controls = |site| match object.kind() {
            Some(Kind::Site) => PartitionId::of_id(object.id) == site,
            Some(Kind::Node) => object.partition == site && !object.get(Property::ROLE).is_empty(),
            _ => false,
        };
        !object.is_deleted()
            && self.kind.is_none_or(|kind| kind as u8 == object.kind)
            && self.id.is_none_or(|id| id == object.id)
            && self.controllers_of.is_none_or(controls)
            && texts
                .iter()
                .all(|(which, text)| text.is_none_or(|text| is_same_text(text, object.get(*which))))
    }
}
