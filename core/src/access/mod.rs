//! Who a peer or a user is, and what it may do.
//!
//! A node that is given a [`PrivateKey`] encrypts its links, and admits only peers whose keys it
//! knows, unless the host [trusts](crate::LinkOptions::is_trusted) the link. It knows a key from an
//! operator's decision, or else from its [`Settings`], or else from the directory.
//!
//! Nothing here expires, since a site may be away for months and have the wrong time.

pub(crate) mod admission;
mod credential;
pub(crate) mod decryption;
mod grants;
mod key;
pub(crate) mod permission;

#[doc(hidden)]
pub use credential::{ADDRESS_BYTES_MAX, is_same_text};
pub use credential::{Credential, USER_BYTES_MAX};
pub(crate) use credential::{Credentials, Decision, Subject, lower_case};
#[doc(hidden)]
pub use grants::matches_pattern;
pub use grants::{Action, GRANTS_BYTES_MAX, Grants, GrantsError};
pub(crate) use key::{Curve, random_bytes};
pub use key::{Digest, KeyError, PrivateKey, PublicKey, Secret};

use crate::NodeName;
use crate::feature::full;
use crate::format::access::AccessRecord;

/// Gives 64 random bits that nobody can guess.
pub type Random = fn() -> u64;

/// A peer whose key is part of the configuration, as on a device that got it at the factory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trusted<'a> {
    /// The peer's name.
    pub name: NodeName,
    /// The peer's key.
    pub key: PublicKey,
    /// What the peer may do, if not [`Grants::PEER`].
    pub grants: Option<Grants<'a>>,
}

/// The part of [`Config`](crate::Config) that is about keys.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Settings<'a> {
    /// The node's own key, and what each session's keys are made from. With `None` the node's links
    /// are in the clear, and open to all.
    pub own: Option<(&'a PrivateKey, Random)>,
    /// Peers' keys.
    pub trusted: &'a [Trusted<'a>],
}

/// What is known here of a peer's key and its permissions, the directory aside.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PeerAccess<'b> {
    /// The peer's name.
    pub name: &'b str,
    /// The peer's key, or the one that was revoked.
    pub key: Option<PublicKey>,
    /// The peer is refused, whatever key it has.
    pub is_revoked: bool,
    /// The peer has an invitation that it has not used.
    pub is_invited: bool,
    /// The peer has invited this node, and has not yet admitted it.
    pub is_joining: bool,
    /// What the peer may do.
    pub grants: Grants<'b>,
    /// Where the peer's invitation said to dial it, or nothing.
    pub address: &'b str,
}

impl PeerAccess<'_> {
    /// Whether `key` is the key that was revoked.
    pub fn has_revoked(&self, key: PublicKey) -> bool {
        self.is_revoked && self.key == Some(key)
    }
}

/// The node's own key, and the source of each session's keys.
pub(crate) struct OwnKey {
    pub key: PrivateKey,
    pub random: Random,
}

/// The keys and permissions that this node knows.
pub(crate) struct Access<'a> {
    pub own: Option<OwnKey>,
    pub credentials: Option<full::Part<Credentials<'a>>>,
    pub trusted: &'a [Trusted<'a>],
    /// Counts the changes of `trusted`. It wraps.
    pub trusted_changes: u32,
}

impl<'a> Access<'a> {
    pub fn new(credentials: Option<full::Part<Credentials<'a>>>) -> Self {
        Self { own: None, credentials, trusted: &[], trusted_changes: 0 }
    }

    pub fn configure(&mut self, settings: &Settings<'a>) {
        self.own = settings.own.map(|(key, random)| OwnKey { key: key.clone(), random });
        self.trusted = settings.trusted;
    }

    /// All that an operator has decided, about peers and users.
    pub fn decisions(&self) -> impl Iterator<Item = AccessRecord<'_>> {
        self.credentials.iter().flat_map(|credentials| credentials.records())
    }

    pub fn decision(&self, subject: Subject) -> Option<AccessRecord<'_>> {
        self.credentials.as_ref()?.find(subject)
    }

    /// The configuration's entry for a peer.
    pub fn configured(&self, peer: &str) -> Option<&Trusted<'a>> {
        self.trusted.iter().find(|trusted| trusted.name.as_str() == peer)
    }

    /// What is known of a peer. A decision comes before the configuration, so that a key which the
    /// configuration lists can be revoked.
    pub fn peer<'s>(&'s self, name: &'s str) -> PeerAccess<'s> {
        let decided = self.decision(Subject::Peer(name)).unwrap_or_default();
        PeerAccess {
            name,
            key: decided.key.or(self.configured(name).map(|trusted| trusted.key)),
            is_revoked: decided.is_revoked,
            is_invited: decided.digest.is_some(),
            is_joining: decided.secret.is_some(),
            grants: self.grants(name),
            address: decided.address,
        }
    }

    pub fn grants(&self, peer: &str) -> Grants<'_> {
        let decided = self.credentials.as_ref().and_then(|rows| rows.grants(Subject::Peer(peer)));
        decided.or_else(|| self.configured(peer)?.grants).unwrap_or(Grants::PEER)
    }

    /// Every peer of which anything is known, in no order.
    pub fn peers(&self) -> impl Iterator<Item = PeerAccess<'_>> {
        let decided = self.decisions().filter(|record| !record.is_user).map(|record| record.name);
        let configured = self.trusted.iter().map(|trusted| trusted.name.as_str());
        let undecided = configured.filter(|name| self.decision(Subject::Peer(name)).is_none());
        decided.chain(undecided).map(|name| self.peer(name))
    }
}

#[cfg(all(test, feature = "full"))]
mod tests {
    use super::*;
    use crate::testing::{name, rows};

    #[test]
    fn a_decision_comes_before_the_configuration() {
        let grants = Some(Grants("monitor"));
        let trusted = [Trusted { name: name("A.B"), key: PublicKey([1; 32]), grants }];
        let mut access = Access::new(full::Part::new(|| Credentials::new(rows(1))));
        access.configure(&Settings { own: None, trusted: &trusted });
        assert_eq!(access.peer("A.B").key, Some(PublicKey([1; 32])));
        assert_eq!(access.grants("C.D"), Grants::PEER);

        let revoked = AccessRecord { name: "A.B", is_revoked: true, ..AccessRecord::default() };
        access.credentials.as_mut().unwrap().apply(&revoked).unwrap();
        assert!(access.peer("A.B").has_revoked(PublicKey([1; 32])));
        assert_eq!((access.grants("A.B"), access.peers().count()), (Grants("monitor"), 1));
    }
}
