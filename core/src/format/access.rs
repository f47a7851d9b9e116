//! The record of what an operator has decided about a peer's key, or about a user.
#![cfg(feature = "keys")]

use serde::{Deserialize, Serialize};

use super::{LogRecord, section};
use crate::access::{Digest, PublicKey, Secret};

/// All that is kept of one peer or user. A record that has only a name deletes it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct AccessRecord<'b> {
    pub is_user: bool,
    pub name: &'b str,
    pub grants: Option<&'b str>,
    pub key: Option<PublicKey>,
    /// No key is good until the peer is given one or uses an invitation.
    pub is_revoked: bool,
    /// The digest of a user's token, or of the invitation that a peer has yet to use.
    pub digest: Option<Digest>,
    /// The peer's invitation to this node, until the peer has admitted this node.
    pub secret: Option<Secret>,
    /// Where that invitation said to dial the peer.
    pub address: &'b str,
    /// What to go back to if the peer refuses its own invitation.
    #[serde(borrow)]
    pub before: Pairing<&'b str>,
}

/// The first fields of an [`AccessRecord`], which are much quicker to decode than all of it.
#[derive(Deserialize)]
pub(crate) struct AccessPrefix<'b> {
    _is_user: bool,
    pub name: &'b str,
    pub grants: Option<&'b str>,
}

/// What was known of a peer before this node took up an invitation from it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Pairing<Text> {
    pub key: Option<PublicKey>,
    pub is_revoked: bool,
    pub address: Text,
}

impl LogRecord for AccessRecord<'_> {
    const SECTION: u8 = section::ACCESS;
}
