//! Permissions, and the one test of them, for users and peers alike.

use core::fmt;

/// The longest text of [`Grants`].
pub const GRANTS_BYTES_MAX: usize = 254;

/// Something that needs a permission. A queue is given as its node, which is empty for this one,
/// and its name. A journal counts as its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action<'b> {
    /// Sending to a queue.
    Send(&'b str, &'b str),
    /// Receiving from a queue, or looking at its messages.
    Receive(&'b str, &'b str),
    /// Creating, changing, purging or deleting a queue.
    Manage(&'b str, &'b str),
    /// Reading history.
    ReadHistory,
    /// Adding samples to history.
    WriteHistory,
    /// Seeing the state of all queues and peers, and the node's settings, keys and users.
    Monitor,
    /// Seeing the state of all queues and peers.
    ReadStatus,
    /// For a peer: passing on what comes from the node of this name.
    Relay(&'b str),
    /// For a peer: becoming a controller of the directory.
    Control,
    /// Anything else: peers, users, the directory and backups.
    Administer,
}

impl<'b> Action<'b> {
    /// The word that grants the action, and the node and the name that its pattern must match.
    fn parts(self) -> (&'static str, &'b str, &'b str) {
        match self {
            Self::Send(node, queue) => ("send", node, queue),
            Self::Receive(node, queue) => ("receive", node, queue),
            Self::Manage(node, queue) => ("manage", node, queue),
            Self::ReadHistory => ("history", "", "read"),
            Self::WriteHistory => ("history", "", "write"),
            Self::Relay(node) => ("relay", "", node),
            Self::Monitor => ("monitor", "", ""),
            Self::ReadStatus => ("status", "", ""),
            Self::Control => ("controller", "", ""),
            Self::Administer => ("admin", "", ""),
        }
    }
}

/// An action is written as the least grant that allows it.
impl fmt::Display for Action<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.parts() {
            (word, "", "") => write!(out, "{word}"),
            (word, "", name) => write!(out, "{word}:{name}"),
            (word, node, name) => write!(out, "{word}:{node}/{name}"),
        }
    }
}

/// Text that is not [`Grants`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "permissions are up to 254 characters of send:QUEUE, receive:QUEUE, manage:QUEUE, publish:FILTER, \
     subscribe:FILTER, history:read, history:write, status, monitor, admin, relay:NODE, controller and \
     remote:NODE:PERMISSION, with commas between; or none"
)]
#[non_exhaustive]
pub struct GrantsError;

/// What someone may do, such as `send:orders,receive:replies-*,history:read`.
///
/// In a pattern `*` is any text and `?` any character, and letter case is ignored. A pattern of
/// queues matches this node's unless it starts with `NODE/`, but `*` alone is every queue anywhere.
/// `admin` allows everything on this node. `remote:NODE:GRANT` concerns commands that cross a link,
/// and no other grant implies it. The default allows nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Grants<'b>(pub(crate) &'b str);

impl<'b> Grants<'b> {
    /// What a peer may do unless it is given others.
    pub const PEER: Self = Self("send:*,history:write");
    /// Permission to do everything.
    pub const ALL: Self = Self("admin");

    /// Checks that `text` is a list of grants.
    pub fn new(text: &'b str) -> Result<Self, GrantsError> {
        if text.len() > GRANTS_BYTES_MAX || !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return Err(GrantsError);
        }
        if text.is_empty() || text.split(',').all(is_grant) {
            Ok(Self(text))
        } else {
            Err(GrantsError)
        }
    }

    /// The text that the grants were made from.
    pub fn as_str(self) -> &'b str {
        self.0
    }

    /// Whether any of the grants allows `action`.
    pub fn allow(self, action: Action) -> bool {
        let mut grants = self.0.as_bytes().split(|byte| *byte == b',');
        grants.any(|grant| grant_allows(grant.trim_ascii(), action))
    }

    /// Whether the grants allow a user `action` on the node named `here`. A user of the directory
    /// can sign in on any node, so the grants may name a local queue with its node.
    pub fn allow_on(self, here: &str, action: Action) -> bool {
        let in_full = match action {
            Action::Send("", queue) => Action::Send(here, queue),
            Action::Receive("", queue) => Action::Receive(here, queue),
            Action::Manage("", queue) => Action::Manage(here, queue),
            other => other,
        };
        self.allow(action) || self.allow(in_full)
    }

    /// What the `remote:` grants allow for the node of this name, a grant at a time. For a user
    /// that is where its commands go, and for a peer it is where they come from.
    pub fn remote(self, node: &str) -> impl Iterator<Item = Self> {
        self.0.split(',').filter_map(move |grant| {
            let (pattern, inner) = grant.trim().strip_prefix("remote:")?.split_once(':')?;
            matches_pattern(pattern.as_bytes(), node.as_bytes()).then_some(Self(inner))
        })
    }
}

/// Whether `text` is one grant, perhaps with spaces around it.
fn is_grant(text: &str) -> bool {
    match text.trim().split_once(':') {
        Some(("send" | "receive" | "manage" | "relay", pattern)) => is_pattern(pattern),
        Some(("publish" | "subscribe", filter)) => is_topic_pattern(filter),
        Some(("history", access)) => matches!(access, "read" | "write" | "*"),
        Some(("remote", rest)) => rest.split_once(':').is_some_and(is_remote_grant),
        Some(_) => false,
        None => matches!(text.trim(), "status" | "monitor" | "controller" | "admin" | "none"),
    }
}

/// Whether these are a pattern of nodes, and a grant that a client could have.
fn is_remote_grant((nodes, grant): (&str, &str)) -> bool {
    let is_for_peers = ["remote", "relay", "controller"].iter().any(|word| grant.starts_with(word));
    is_pattern(nodes)
        && !nodes.contains([' ', '/'])
        && !grant.starts_with(' ')
        && !is_for_peers
        && is_grant(grant)
}

/// Whether `text` could match the name of a queue or of a node.
fn is_pattern(text: &str) -> bool {
    // A later word such as `receive:q` is another grant, whose comma has been left out.
    let lacks_comma = text.split(' ').skip(1).any(starts_grant);
    !text.is_empty()
        && !text.starts_with([' ', '/'])
        && !text.ends_with('/')
        && !text.contains('\\')
        && !text.ends_with(";journal")
        && !lacks_comma
}

/// Whether `text` is `*`, or a filter of topics: each wildcard is a whole level, and `#` is the last.
fn is_topic_pattern(text: &str) -> bool {
    let is_level = |level: &str| level == "+" || !level.contains(['+', '#']);
    let has_stray_star = text.contains('*') && text != "*";
    let lacks_comma = text.split(' ').skip(1).any(starts_grant);
    let levels = text.strip_suffix("/#").unwrap_or(text);
    !text.is_empty()
        && !has_stray_star
        && !lacks_comma
        && (text == "#" || levels.split('/').all(is_level))
}

fn starts_grant(word: &str) -> bool {
    matches!(
        word.split_once(':'),
        Some((
            "send"
                | "receive"
                | "manage"
                | "relay"
                | "remote"
                | "history"
                | "publish"
                | "subscribe",
            _
        ))
    )
}

/// Whether one grant, with no spaces around it, allows `action`.
fn grant_allows(grant: &[u8], action: Action) -> bool {
    let (word, node, name) = action.parts();
    let pattern = match grant.strip_prefix(word.as_bytes()) {
        Some([] | b":*") => return true,
        Some([b':', pattern @ ..]) => pattern,
        _ => return grant == b"admin",
    };
    if node.is_empty() {
        return matches_pattern(pattern, name.as_bytes());
    }
    let Some(slash) = pattern.iter().position(|byte| *byte == b'/') else { return false };
    matches_pattern(&pattern[..slash], node.as_bytes())
        && matches_pattern(&pattern[slash + 1..], name.as_bytes())
}

/// Whether `text` matches a pattern with `*` and `?`. The search goes back only to the last `*`, so
/// its time is at most the product of the two lengths.
pub fn matches_pattern(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // The pattern after the last `*`, and the text that this `*` has not taken.
    let mut last_star: Option<(&[u8], &[u8])> = None;
    loop {
        match (pattern, text) {
            ([], []) => return true,
            ([b'*', rest @ ..], _) => {
                pattern = rest;
                last_star = Some((pattern, text));
            }
            ([wanted, rest @ ..], [found, more @ ..])
                if *wanted == b'?' || wanted.eq_ignore_ascii_case(found) =>
            {
                pattern = rest;
                text = more;
            }
            _ => {
                // The last `*` takes one more character, and the rest is tried again.
                let Some((after_star, [_, untaken @ ..])) = last_star else { return false };
                pattern = after_star;
                text = untaken;
                last_star = Some((pattern, text));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Action::*;
    use super::Grants;

    #[test]
    fn a_remote_grant_names_its_nodes_and_is_implied_by_no_other() {
        let grants = Grants::new("admin,remote:hq.*:receive:system$;deadletter, remote:A.B:admin");
        let remote = |node| grants.unwrap().remote(node).next();
        assert_eq!(remote("HQ.HUB"), Some(Grants("receive:system$;deadletter")));
        assert_eq!(remote("A.B"), Some(Grants::ALL));
        assert_eq!(remote("FIELD.WELL7"), None);
        assert!(!Grants::new("remote:*:admin").unwrap().allow(Monitor));
        for text in ["remote", "remote:*", "remote::admin", "remote:*:relay:*", "remote:*:all"] {
            assert!(Grants::new(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_grant_allows_what_it_names_and_no_more() {
        for (text, allowed, refused) in [
            ("send:orders", Send("", "ORDERS"), Send("", "orders2")),
            ("send:orders", Send("", "orders"), Receive("", "orders")),
            ("send:or*s", Send("", "orders-errors"), Send("OR.X", "orders")),
            ("manage:a, send:HQ.*/o?", Send("HQ.HUB", "o1"), Send("", "o1")),
            ("send:*/*", Send("HQ.HUB", "q"), Send("", "q")),
            ("receive:*", Receive("HQ.HUB", "q"), Manage("", "q")),
            ("history:read", ReadHistory, WriteHistory),
            ("history:*,monitor", WriteHistory, Administer),
            ("relay:field.*", Relay("FIELD.WELL7"), Relay("HQ.FIELD")),
            ("controller", Control, Monitor),
        ] {
            let grants = Grants::new(text).unwrap();
            assert!(grants.allow(allowed) && !grants.allow(refused), "{text}");
            assert!(Grants::ALL.allow(refused) && !Grants::new("none").unwrap().allow(allowed));
        }
        for text in ["send", "send:", "write:q", "history:all", "send:q,", "admin:x", "send:é"]
            .into_iter()
            .chain(["send:/q", "send:A.B/", "send:q receive:q"])
        {
            assert!(Grants::new(text).is_err(), "{text}");
        }
    }
}
