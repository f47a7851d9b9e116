//! Searching the directory, and changing it.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::connection::garbled;
use crate::wire::{Errand, Listed, Request};
use crate::{Client, Error};

/// Which objects are wanted. The default is all. Text is compared whole, in any letter case.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ObjectQuery {
    /// `site`, `node`, `queue` or `user`.
    pub kind: Option<String>,
    /// Its name, which for a queue is without its node's.
    pub name: Option<String>,
    /// The node that a queue is on.
    pub node: Option<String>,
    /// Its label.
    pub label: Option<String>,
    /// A queue's type.
    pub queue_type: Option<String>,
}

/// A site, a node, a public queue or a user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ObjectInfo {
    /// `site`, `node`, `queue` or `user`.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// Its GUID. A queue's is what `PUBLIC=` takes.
    pub id: String,
    /// The site of a node or a queue, if this node knows it.
    pub site: Option<String>,
    /// The controller that numbers its changes, likewise.
    pub owner: Option<String>,
    /// Those that it has of `label`, `node`, `type`, `address`, `role`, `psc`, `email` and others.
    pub properties: BTreeMap<String, String>,
}

/// What a search found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Found {
    /// By kind, and then by name.
    pub objects: Vec<ObjectInfo>,
    /// If no controller answered, words that say so. The objects are then what was last learned.
    pub stale: Option<String>,
}

/// Properties to give a site or a user. `None` leaves one as it is, and empty text takes it away.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ObjectSettings {
    /// A description for people.
    pub label: Option<String>,
    /// A user's.
    pub email: Option<String>,
    /// What a user may do, such as `send:orders,history:read`.
    pub allow: Option<String>,
    /// The node that is to be a site's first PSC.
    pub psc: Option<String>,
}

/// A controller's copy of one site's objects, or of the enterprise's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PartitionInfo {
    /// `None` for the enterprise.
    pub site: Option<String>,
    /// The controller that numbers its changes.
    pub owner: Option<String>,
    /// Whether it has been moved to LDAP.
    pub in_ldap: bool,
    /// The term of the last change that this node has.
    pub term: u32,
    /// That change's number.
    pub number: u64,
    /// About how many more it has heard of.
    pub behind: u64,
    /// How many records of deletes it keeps.
    pub deletes: u32,
}

/// A node's part in the directory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DirectoryInfo {
    /// What it is now: `pec`, `psc`, `bsc` or `member`.
    pub role: String,
    /// It was started as a PSC, and another has been promoted in its place.
    pub fenced: bool,
    /// Its site, once it has joined one.
    pub site: Option<String>,
    /// That site's PSC, or until then the controller that it was given.
    pub psc: String,
    /// The PEC, once it is known.
    pub pec: Option<String>,
    /// Whether it is the PSC or has a session with it.
    pub connected: bool,
    /// Whether the directory has this node and its public queues as they are.
    pub registered: bool,
    /// Pairs of nodes that should have a session and have none.
    pub unreachable: Vec<[String; 2]>,
    /// What a controller has.
    pub partitions: Vec<PartitionInfo>,
    /// Anything else that is wrong.
    pub problems: Vec<String>,
}

impl Client {
    /// Searches the directory. A node that is not a controller asks its PSC, and then a BSC.
    pub async fn find_objects(&mut self, query: &ObjectQuery) -> Result<Found, Error> {
        let mut found = Found::default();
        loop {
            let errand = Errand::Find {
                query: query.clone(),
                after: found.objects.last().cloned().map(Box::new),
            };
            let page: Listed =
                serde_json::from_slice(&self.errand(&errand).await?).map_err(|_| garbled())?;
            found.objects.extend(page.objects);
            found.stale = found.stale.or(page.stale);
            if page.is_last {
                return Ok(found);
            }
        }
    }

    /// Has the PEC make a `site` or a `user`.
    pub async fn create_object(
        &mut self,
        kind: &str,
        name: &str,
        settings: &ObjectSettings,
    ) -> Result<(), Error> {
        self.write_object(kind, name, true, settings).await
    }

    /// Has the PEC change a `site` or a `user`.
    pub async fn configure_object(
        &mut self,
        kind: &str,
        name: &str,
        settings: &ObjectSettings,
    ) -> Result<(), Error> {
        self.write_object(kind, name, false, settings).await
    }

    async fn write_object(
        &mut self,
        kind: &str,
        name: &str,
        is_new: bool,
        settings: &ObjectSettings,
    ) -> Result<(), Error> {
        let (kind, name, settings) = (kind.to_owned(), name.to_owned(), settings.clone());
        let errand = Errand::Write { kind, name, is_new, settings, has_new_token: false };
        self.errand(&errand).await.map(drop)
    }

    /// Makes a user, in the directory or else on the node, and returns its token. That is a secret,
    /// and is not kept anywhere.
    pub async fn create_user(
        &mut self,
        name: &str,
        settings: &ObjectSettings,
    ) -> Result<String, Error> {
        self.issue_token(name, true, settings.clone()).await
    }

    /// Returns a new token for a user, in place of the old.
    pub async fn replace_token(&mut self, name: &str) -> Result<String, Error> {
        self.issue_token(name, false, ObjectSettings::default()).await
    }

    async fn issue_token(
        &mut self,
        name: &str,
        is_new: bool,
        settings: ObjectSettings,
    ) -> Result<String, Error> {
        let (kind, name) = ("user".to_owned(), name.to_owned());
        let token = self
            .errand(&Errand::Write { kind, name, is_new, settings, has_new_token: true })
            .await?;
        String::from_utf8(token.into()).map_err(|_| garbled())
    }

    /// Has its owner delete a `user`, or a `site` or a `node` that is not running, with all in it.
    pub async fn delete_object(&mut self, kind: &str, name: &str) -> Result<(), Error> {
        self.errand(&Errand::Delete { kind: kind.to_owned(), name: name.to_owned() })
            .await
            .map(drop)
    }

    /// The node's part in the directory, if it has one, without the rest of its status.
    pub async fn directory_status(&mut self) -> Result<Option<DirectoryInfo>, Error> {
        serde_json::from_slice(&self.errand(&Errand::Describe).await?).map_err(|_| garbled())
    }

    /// Makes this node, which is a BSC, its site's PSC.
    pub async fn promote(&mut self) -> Result<(), Error> {
        self.errand(&Errand::Promote).await.map(drop)
    }

    /// Moves a site's objects to LDAP, or with `None` the enterprise's, which go first.
    pub async fn move_to_ldap(&mut self, site: Option<&str>) -> Result<(), Error> {
        self.errand(&Errand::MoveToLdap { site: site.map(str::to_owned) }).await.map(drop)
    }

    /// Has this node, which is the PEC, make the deletes that it has held back because so much had
    /// vanished from LDAP at once.
    pub async fn accept_deletes(&mut self) -> Result<(), Error> {
        self.errand(&Errand::AcceptDeletes).await.map(drop)
    }

    async fn errand(&mut self, errand: &Errand) -> Result<Bytes, Error> {
        let json = serde_json::to_vec(errand).expect("an errand is plain data");
        self.call(
            &Request::Directory,
            &json,
            matches!(errand, Errand::Find { .. } | Errand::Describe),
        )
        .await
    }
}
