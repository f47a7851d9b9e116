//! Searching the directory, and changing it.

use bytes::Bytes;
use postroad_protocol::{DirectoryRequest, ObjectPage};

use crate::connection::{Call, garbled};
use crate::wire::Request;
use crate::{Client, DirectoryInfo, Error, ObjectInfo, ObjectKind, ObjectQuery, ObjectSettings};

/// What a search found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Found {
    /// The objects, by kind and then by name.
    pub objects: Vec<ObjectInfo>,
    /// If no controller answered, words that say so. The objects are then what was last learned.
    pub stale: Option<String>,
}

impl Client {
    /// Searches the directory. A node that is not a controller asks its PSC, and then a BSC.
    pub async fn find_objects(&mut self, query: &ObjectQuery) -> Result<Found, Error> {
        let mut found = Found::default();
        loop {
            let request = DirectoryRequest::Find {
                query: query.clone(),
                after: found.objects.last().cloned().map(Box::new),
            };
            let page: ObjectPage = serde_json::from_slice(&self.ask_directory(&request).await?)
                .map_err(|_| garbled())?;
            found.objects.extend(page.objects);
            found.stale = found.stale.or(page.stale);
            if page.is_last {
                return Ok(found);
            }
        }
    }

    /// Has the PEC make a site or a user.
    pub async fn create_object(
        &mut self,
        kind: ObjectKind,
        name: &str,
        settings: &ObjectSettings,
    ) -> Result<(), Error> {
        self.write_object(kind, name, true, settings).await
    }

    /// Has the PEC change a site or a user.
    pub async fn configure_object(
        &mut self,
        kind: ObjectKind,
        name: &str,
        settings: &ObjectSettings,
    ) -> Result<(), Error> {
        self.write_object(kind, name, false, settings).await
    }

    async fn write_object(
        &mut self,
        kind: ObjectKind,
        name: &str,
        is_new: bool,
        settings: &ObjectSettings,
    ) -> Result<(), Error> {
        let name = name.to_owned();
        let settings = settings.clone();
        let request =
            DirectoryRequest::Write { kind, name, is_new, settings, has_new_token: false };
        self.ask_directory(&request).await.map(drop)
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
        let kind = ObjectKind::User;
        let name = name.to_owned();
        let token = self
            .ask_directory(&DirectoryRequest::Write {
                kind,
                name,
                is_new,
                settings,
                has_new_token: true,
            })
            .await?;
        String::from_utf8(token.into()).map_err(|_| garbled())
    }

    /// Has its owner delete a user, or a site or a node that is not running, with all in it.
    pub async fn delete_object(&mut self, kind: ObjectKind, name: &str) -> Result<(), Error> {
        self.ask_directory(&DirectoryRequest::Delete { kind, name: name.to_owned() })
            .await
            .map(drop)
    }

    /// The node's part in the directory, if it has one, without the rest of its status.
    pub async fn directory_status(&mut self) -> Result<Option<DirectoryInfo>, Error> {
        serde_json::from_slice(&self.ask_directory(&DirectoryRequest::Describe).await?)
            .map_err(|_| garbled())
    }

    /// Makes this node, which is a BSC, its site's PSC.
    pub async fn promote(&mut self) -> Result<(), Error> {
        self.ask_directory(&DirectoryRequest::Promote).await.map(drop)
    }

    /// Moves a site's objects to LDAP, or with `None` the enterprise's, which go first.
    pub async fn move_to_ldap(&mut self, site: Option<&str>) -> Result<(), Error> {
        self.ask_directory(&DirectoryRequest::MoveToLdap { site: site.map(str::to_owned) })
            .await
            .map(drop)
    }

    /// Has this node, which is the PEC, make the deletes that it has held back because so much had
    /// vanished from LDAP at once.
    pub async fn accept_deletes(&mut self) -> Result<(), Error> {
        self.ask_directory(&DirectoryRequest::AcceptDeletes).await.map(drop)
    }

    async fn ask_directory(&mut self, request: &DirectoryRequest) -> Result<Bytes, Error> {
        let json = serde_json::to_vec(request).expect("a request is plain data");
        let is_read_only = request.is_read_only();
        let call = Call { is_repeatable: is_read_only, needs_owner: !is_read_only };
        self.call(&Request::Directory, &json, call).await
    }
}
