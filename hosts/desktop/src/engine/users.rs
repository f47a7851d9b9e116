//! Errands about users, on a node that has no directory and so keeps its own.

use postroad_client::wire::{Errand, Listed};
use postroad_client::{ErrorKind, ObjectInfo, ObjectQuery};
use postroad_core::access::{Digest, is_same_text};
use postroad_core::{Error, Node};

use super::fault::Fault;
use super::pairing::parse_grants;

/// `None` if the errand is about something else. `token` is a user's new one, if it is to have one.
pub(super) fn run(
    node: &mut Node,
    errand: &Errand,
    token: Option<Digest>,
) -> Option<Result<Vec<u8>, Fault>> {
    let exists = |name: &str| node.users().any(|it| is_same_text(it.0, name));
    let refused =
        |kind, name: &str, cause| Err(Fault::Refused(kind, format!("user {name:?}: {cause}")));
    let done = match errand {
        Errand::Find { query, .. } if query.kind.as_deref() == Some("user") => {
            return Some(Ok(list(node, query)));
        }
        Errand::Write { kind, .. } | Errand::Delete { kind, .. } if kind != "user" => return None,
        Errand::Write { name, is_new: true, .. } if exists(name) => {
            refused(ErrorKind::Exists, name, "it exists already")
        }
        Errand::Write { name, is_new: false, .. } | Errand::Delete { name, .. }
            if !exists(name) =>
        {
            refused(ErrorKind::NotFound, name, "it does not exist")
        }
        Errand::Write { name, settings, .. }
            if settings.label.is_some() || settings.email.is_some() =>
        {
            refused(ErrorKind::Invalid, name, "only a directory keeps labels and email addresses")
        }
        Errand::Write { name, settings, .. } => {
            settings.allow.as_deref().map(parse_grants).transpose().and_then(|grants| {
                node.retry(|node| node.set_user(name, grants, token)).or_else(|error| match error {
                    Error::Invalid(_) => refused(
                        ErrorKind::Invalid,
                        name,
                        "a name is 1 to 124 bytes on one line, with no space at either end",
                    ),
                    error => Err(error.into()),
                })
            })
        }
        Errand::Delete { name, .. } => {
            node.retry(|node| node.delete_user(name)).map_err(Fault::from)
        }
        _ => return None,
    };
    Some(done.map(|()| Vec::new()))
}

fn list(node: &Node, query: &ObjectQuery) -> Vec<u8> {
    // These users have a name, and none of the other properties.
    let is_wanted = |name: &str| {
        [(&query.name, name), (&query.node, ""), (&query.label, ""), (&query.queue_type, "")]
            .into_iter()
            .all(|(wanted, text)| wanted.as_ref().is_none_or(|it| is_same_text(it, text)))
    };
    let mut objects = Vec::new();
    for (name, grants) in node.users().filter(|it| is_wanted(it.0)) {
        let it = objects.push_mut(ObjectInfo::default());
        (it.kind, it.name) = ("user".to_owned(), name.to_owned());
        it.properties.extend(
            (!grants.as_str().is_empty()).then(|| ("allow".to_owned(), grants.as_str().to_owned())),
        );
    }
    objects.sort_by(|one, other| one.name.cmp(&other.name));
    serde_json::to_vec(&Listed { objects, stale: None, is_last: true }).expect("it is plain data")
}
