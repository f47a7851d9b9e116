//! A node's keys, and the files that hold its secrets.

use serde::{Deserialize, Serialize};

/// The file in a node's folder that holds its private key.
pub const KEY_FILE: &str = "node.key";
/// The file in a node's folder that holds the certificate which it has made for itself.
pub const CERTIFICATE_FILE: &str = "tls.crt";
/// The file in a node's folder that holds that certificate's key.
pub const TLS_KEY_FILE: &str = "tls.key";
/// The file in a node's folder that holds a token which allows everything.
pub const OWNER_TOKEN_FILE: &str = "owner.token";
/// The files beside `Storage` that a backup has whole.
pub const KEY_FILES: [&str; 3] = [KEY_FILE, CERTIFICATE_FILE, TLS_KEY_FILE];

/// What a node knows of a peer's key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyInfo {
    /// The peer's name.
    pub name: String,
    /// The peer's public key, or the key that was revoked.
    pub key: Option<String>,
    /// Whether the peer is refused until it is trusted or invited again.
    pub revoked: bool,
    /// Whether the peer has an invitation that it has not used.
    pub invited: bool,
    /// Whether the peer has invited this node, and has not yet admitted it.
    pub joining: bool,
    /// The peer's permissions.
    pub allow: String,
}

/// A node's public key, and the keys that it has been given. The directory lists its own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Keys {
    /// The node's own public key.
    pub own: String,
    /// The peers' keys, by name.
    pub peers: Vec<KeyInfo>,
    /// Why the last invitation that the node was given came to nothing, if it did.
    pub join_refusal: Option<String>,
}
