//! Listing the objects of the directory that this node has, a page at a time.

use std::collections::BTreeMap;

use postroad_broker::RequestError;
use postroad_core::directory::{Filter, Kind, Object, PartitionId, Property};
use postroad_core::{Guid, Node};
use postroad_protocol::{ObjectInfo, ObjectKind, ObjectPage, ObjectQuery};

const PAGE_OBJECTS: usize = 4096;

const KINDS: [(ObjectKind, Kind); 4] = [
    (ObjectKind::Site, Kind::Site),
    (ObjectKind::Node, Kind::Node),
    (ObjectKind::Queue, Kind::Queue),
    (ObjectKind::User, Kind::User),
];

pub(super) fn core_kind(kind: ObjectKind) -> Result<Kind, RequestError> {
    match KINDS.into_iter().find(|(known, _)| *known == kind) {
        Some((_, kind)) => Ok(kind),
        None => Err(RequestError::invalid("an object is a site, a node, a queue or a user")),
    }
}

pub(super) fn filter_for(query: &ObjectQuery) -> Result<Filter<'_>, RequestError> {
    let mut filter = Filter::default();
    filter.kind = query.kind.map(core_kind).transpose()?;
    filter.name = query.name.as_deref();
    filter.node = query.node.as_deref();
    filter.label = query.label.as_deref();
    filter.queue_type = query.queue_type.as_deref();
    Ok(filter)
}

/// An object's place in a listing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SortKey<'o> {
    kind: Kind,
    node: &'o str,
    name: &'o str,
    id: Guid,
}

impl<'o> SortKey<'o> {
    /// An object that is the directory's own business has no key, and is not listed.
    fn of_object(object: &Object<'o>) -> Option<Self> {
        Some(Self {
            kind: object.kind()?,
            node: object.get(Property::NODE),
            name: object.get(Property::NAME),
            id: object.id(),
        })
    }

    fn of_info(info: &'o ObjectInfo) -> Result<Self, RequestError> {
        Ok(Self {
            kind: core_kind(info.kind)?,
            node: info.properties.get("node").map_or("", String::as_str),
            name: &info.name,
            id: info.id.parse().map_err(|_| RequestError::invalid("an object's id is a GUID"))?,
        })
    }
}

/// The site of a partition, which is empty for the enterprise, and its owner.
type Home<'n> = (&'n str, Option<&'n str>);

/// Each partition's home, from the sites' objects or a controller's own copies.
fn homes<'n>(node: &'n Node) -> BTreeMap<PartitionId, Home<'n>> {
    let pec = node.directory_status().and_then(|status| status.pec).map(|pec| pec.as_str());
    let mut homes = BTreeMap::from([(PartitionId::ENTERPRISE, ("", pec))]);
    for site in node.objects().filter(|object| object.kind() == Some(Kind::Site)) {
        let name = site.get(Property::NAME);
        let owner =
            if site.get(Property::HOME).is_empty() { Some(site.get(Property::PSC)) } else { pec };
        homes.insert(PartitionId::of_site(name), (name, owner));
    }
    for partition in node.partitions() {
        homes.insert(partition.id, (partition.site, partition.owner.map(|owner| owner.as_str())));
    }
    homes
}

fn describe(key: &SortKey, object: &Object, (site, owner): Home) -> ObjectInfo {
    let mut info = ObjectInfo::default();
    if let Some((kind, _)) = KINDS.into_iter().find(|(_, kind)| *kind == key.kind) {
        info.kind = kind;
    }
    info.name = key.name.to_owned();
    info.id = key.id.to_string();
    info.site = if site.is_empty() { None } else { Some(site.to_owned()) };
    info.owner = owner.map(str::to_owned);
    for (property, text) in object.properties() {
        if property != Property::NAME
            && let Some(name) = property.name()
        {
            info.properties.insert(name.to_owned(), text.to_owned());
        }
    }
    info
}

/// The page of objects that follows `after`.
pub(super) fn list(
    node: &Node,
    query: &ObjectQuery,
    after: Option<&ObjectInfo>,
) -> Result<ObjectPage, RequestError> {
    let filter = filter_for(query)?;
    let after = after.map(SortKey::of_info).transpose()?;
    // A node that has moved is in two sites for a while, and so are its queues.
    let is_current = |object: &Object| {
        node.object(object.id()).is_some_and(|best| best.partition() == object.partition())
    };
    let mut found = Vec::new();
    for object in node.objects().filter(|object| filter.matches(object) && is_current(object)) {
        if let Some(key) = SortKey::of_object(&object)
            && Some(key) > after
        {
            found.push((key, object));
        }
    }
    found.sort_unstable_by_key(|(key, _)| *key);

    let homes = homes(node);
    let objects = found.iter().take(PAGE_OBJECTS).map(|(key, object)| {
        describe(key, object, homes.get(&object.partition()).copied().unwrap_or_default())
    });
    Ok(ObjectPage { objects: objects.collect(), stale: None, is_last: found.len() <= PAGE_OBJECTS })
}
