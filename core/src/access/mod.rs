//! Who a peer or a user is, and what it may do.
//!
//! A node that is given a [`PrivateKey`] encrypts its links, and admits only peers whose keys it
//! knows, unless the host [trusts](crate::LinkOptions::is_trusted) the link. It knows a key from an
//! operator's decision, or else from its [`Settings`], or else from the directory.
//!
//! Nothing here expires, since a site may be away for months and have the wrong time.

mod credential;
mod grants;
mod key;

#[cfg(feature = "full")]
pub(crate) use credential::folded;
#[doc(hidden)]
pub use credential::{ADDRESS_BYTES_MAX, is_same_text};
pub(crate) use credential::{Access, Record};
pub use credential::{Credential, PeerAccess, USER_BYTES_MAX};
pub use grants::{Action, GRANTS_BYTES_MAX, Grants, GrantsError};
pub(crate) use key::{Curve, draw};
pub use key::{Digest, KeyError, PrivateKey, PublicKey, Secret};

use crate::NodeName;

/// Gives 64 random bits that nobody can guess.
pub type Random = fn() -> u64;

/// A peer whose key is part of the configuration, as on a device that got it at the factory.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trusted<'a> {
    /// Its name.
    pub name: NodeName,
    /// Its key.
    pub key: PublicKey,
    /// What it may do, if not [`Grants::PEER`].
    pub grants: Option<Grants<'a>>,
}

/// The part of [`Config`](crate::Config) that is about keys.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Settings<'a> {
    /// The node's own key, and what each session's keys are made from. With `None` its links are in
    /// the clear, and open to all.
    pub own: Option<(&'a PrivateKey, Random)>,
    /// Peers' keys.
    pub trusted: &'a [Trusted<'a>],
}
