//! Requests to the directory, and what it reports.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::keyword::keywords;

keywords! {
    /// What an object in the directory is.
    ObjectKind {
        /// A site.
        Site = "site",
        /// A node.
        Node = "node",
        /// A public queue.
        Queue = "queue",
        /// A user.
        User = "user",
    }
}

keywords! {
    /// A node's part in the directory.
    DirectoryRole {
        /// The Primary Enterprise Controller.
        Pec = "pec",
        /// A Primary Site Controller.
        Psc = "psc",
        /// A Backup Site Controller.
        Bsc = "bsc",
        /// A node that is not a controller.
        Member = "member",
    }
}

/// A request to search or change the directory. On a node that has none, only users can be managed.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "errand", rename_all = "snake_case", deny_unknown_fields)]
#[allow(missing_docs, reason = "each variant's comment explains its fields")]
pub enum DirectoryRequest {
    /// Asks for the [`ObjectPage`] that follows the object `after`.
    Find { query: ObjectQuery, after: Option<Box<ObjectInfo>> },
    /// Creates or changes an object. With `has_new_token`, a user's new token is the reply.
    Write {
        kind: ObjectKind,
        name: String,
        is_new: bool,
        has_new_token: bool,
        settings: ObjectSettings,
    },
    /// Deletes an object.
    Delete { kind: ObjectKind, name: String },
    /// Makes this BSC its site's PSC.
    Promote,
    /// Asks for the node's [`DirectoryInfo`].
    Describe,
    /// Moves a site's objects to LDAP, or with no site the enterprise's.
    MoveToLdap { site: Option<String> },
    /// Lets the bridge to LDAP make the deletes that it is holding.
    AcceptDeletes,
}

impl DirectoryRequest {
    /// Whether the request changes nothing. Any other request needs the owner or an administrator.
    pub fn is_read_only(&self) -> bool {
        matches!(self, Self::Find { .. } | Self::Describe)
    }
}

/// The reply to [`DirectoryRequest::Find`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ObjectPage {
    /// The objects, by kind and then by name.
    pub objects: Vec<ObjectInfo>,
    /// If no controller answered, words that say so.
    pub stale: Option<String>,
    /// Whether no more objects follow.
    pub is_last: bool,
}

/// Which objects are wanted. The default is all. Text is compared whole, in any letter case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ObjectQuery {
    /// The kind of object.
    pub kind: Option<ObjectKind>,
    /// The object's name, which for a queue is without its node's.
    pub name: Option<String>,
    /// The node that a queue is on.
    pub node: Option<String>,
    /// The object's label.
    pub label: Option<String>,
    /// A queue's type.
    pub queue_type: Option<String>,
}

/// A site, a node, a public queue or a user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// The kind of object.
    pub kind: ObjectKind,
    /// The object's name.
    pub name: String,
    /// The object's GUID. A queue's is what `PUBLIC=` takes.
    pub id: String,
    /// The site of a node or a queue, if this node knows it.
    pub site: Option<String>,
    /// The controller that numbers the object's changes, if this node knows it.
    pub owner: Option<String>,
    /// The object's other properties, such as `label`, `node`, `type`, `address`, `role`, `psc` and
    /// `email`.
    pub properties: BTreeMap<String, String>,
}

/// Properties to give a site or a user. `None` leaves one as it is, and empty text takes it away.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ObjectSettings {
    /// A description for people.
    pub label: Option<String>,
    /// A user's email address.
    pub email: Option<String>,
    /// What a user may do, such as `send:orders,history:read`.
    pub allow: Option<String>,
    /// The node that is to be a site's first PSC.
    pub psc: Option<String>,
}

/// A controller's copy of one site's objects, or of the enterprise's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// The site, or none for the enterprise.
    pub site: Option<String>,
    /// The controller that numbers the partition's changes.
    pub owner: Option<String>,
    /// Whether the partition has been moved to LDAP.
    pub in_ldap: bool,
    /// The term of the last change that this node has.
    pub term: u32,
    /// The number of the last change that this node has.
    pub number: u64,
    /// About how many more changes this node has heard of.
    pub behind: u64,
    /// How many records of deletes this node keeps.
    pub deletes: u32,
}

/// A node's part in the directory.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct DirectoryInfo {
    /// What the node is now.
    pub role: DirectoryRole,
    /// Whether the node was started as a PSC, and another has been promoted in its place.
    pub fenced: bool,
    /// The node's site, once it has joined one.
    pub site: Option<String>,
    /// The site's PSC, or until the node has joined one the controller that it was given.
    pub psc: String,
    /// The PEC, once it is known.
    pub pec: Option<String>,
    /// Whether the node is the PSC or has a session with it.
    pub connected: bool,
    /// Whether the directory has this node and its public queues as they are.
    pub registered: bool,
    /// Pairs of nodes that should have a session and have none.
    pub unreachable: Vec<[String; 2]>,
    /// The copies that the node has, if it is a controller.
    pub partitions: Vec<PartitionInfo>,
    /// Anything else that is wrong.
    pub problems: Vec<String>,
}
