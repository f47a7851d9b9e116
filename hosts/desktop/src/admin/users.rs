//! Requests about users, on a node that has no directory and so keeps its own.

use postroad_broker::{RequestError, parse_grants};
use postroad_core::access::{Digest, is_same_text};
use postroad_core::{Error, Node};
use postroad_protocol::{
    ErrorKind, ObjectInfo, ObjectKind, ObjectPage, ObjectQuery, ObjectSettings,
};

fn refusal(kind: ErrorKind, name: &str, cause: &str) -> RequestError {
    RequestError::refused(kind, format!("user {name:?}: {cause}"))
}

fn exists(node: &Node, name: &str) -> bool {
    node.users().any(|(user, _)| is_same_text(user, name))
}

fn require_exists(node: &Node, name: &str) -> Result<(), RequestError> {
    if exists(node, name) {
        Ok(())
    } else {
        Err(refusal(ErrorKind::NotFound, name, "it does not exist"))
    }
}

/// Creates or changes a user. `token` is the digest of a new token, if the user is to have one.
pub(super) fn write(
    node: &mut Node,
    name: &str,
    is_new: bool,
    settings: &ObjectSettings,
    token: Option<Digest>,
) -> Result<(), RequestError> {
    if !is_new {
        require_exists(node, name)?;
    } else if exists(node, name) {
        return Err(refusal(ErrorKind::Exists, name, "it exists already"));
    }
    if settings.label.is_some() || settings.email.is_some() {
        let cause = "only a directory keeps labels and email addresses";
        return Err(refusal(ErrorKind::Invalid, name, cause));
    }
    let grants = settings.allow.as_deref().map(parse_grants).transpose()?;
    node.retry(|node| node.set_user(name, grants, token)).map_err(|error| match error {
        Error::Invalid(argument) => refusal(ErrorKind::Invalid, name, &argument.to_string()),
        error => error.into(),
    })
}

pub(super) fn delete(node: &mut Node, name: &str) -> Result<(), RequestError> {
    require_exists(node, name)?;
    Ok(node.retry(|node| node.delete_user(name))?)
}

pub(super) fn list(node: &Node, query: &ObjectQuery) -> ObjectPage {
    // A node's own users have a name, and none of the other properties.
    let is_wanted = |name: &str| {
        [(&query.name, name), (&query.node, ""), (&query.label, ""), (&query.queue_type, "")]
            .into_iter()
            .all(|(wanted, text)| wanted.as_ref().is_none_or(|wanted| is_same_text(wanted, text)))
    };
    let mut objects = Vec::new();
    for (name, grants) in node.users().filter(|(name, _)| is_wanted(name)) {
        let user = objects.push_mut(ObjectInfo::default());
        user.kind = ObjectKind::User;
        user.name = name.to_owned();
        if !grants.as_str().is_empty() {
            user.properties.insert("allow".to_owned(), grants.as_str().to_owned());
        }
    }
    objects.sort_by(|one, other| one.name.cmp(&other.name));
    ObjectPage { objects, stale: None, is_last: true }
}
