//! Tokens, invitations, receipts and cursors as text that survives mail, shells and URLs.

use base64ct::{Base64UrlUnpadded, Encoding};
use postroad_core::access::{PublicKey, Secret};
use postroad_core::{Cursor, Receipt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::wire;

/// A secret that people copy by hand: a prefix, base64 with a checksum, and a full stop.
pub trait TokenEncoding: Serialize + DeserializeOwned {
    /// What the text starts with.
    const PREFIX: &str;

    /// The value as text.
    fn to_text(&self) -> String {
        format!("{}{}.", Self::PREFIX, encode_checked(self.to_bytes()))
    }

    /// Finds a value in text that may have other words round it, and line breaks within it.
    fn find_in(text: &str) -> Option<Self> {
        let (_, after_prefix) = text.split_once(Self::PREFIX)?;
        let wrapped = after_prefix.split('.').next()?;
        let joined = wrapped.replace(|letter: char| letter.is_whitespace() || letter == '>', "");
        Self::from_bytes(&decode_checked(&joined)?)
    }

    /// The bytes that the text stands for.
    fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (value, _) = wire::decode(bytes)?;
        Some(value)
    }
}

/// What a client shows to be admitted as a user or as the owner.
#[derive(Serialize, Deserialize)]
pub struct Token {
    /// The user's name, which is empty in the owner's token.
    pub user: String,
    /// The secret, of which the node keeps only a digest.
    pub secret: Secret,
}

impl TokenEncoding for Token {
    const PREFIX: &str = "prtoken1_";
}

impl Token {
    /// Makes a token with a new secret.
    pub fn generate(user: &str, random: fn() -> u64) -> Self {
        Self { user: user.to_owned(), secret: Secret::generate(random) }
    }

    /// Whether text is meant as a token of Postroad's, good or not.
    pub fn is_meant_by(text: &str) -> bool {
        text.contains(Self::PREFIX)
    }
}

/// What one node, the host, gives another, the guest, so that the two can pair.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    /// The secret that the guest shows once.
    pub secret: Secret,
    /// The host's name.
    pub host: String,
    /// Where the guest first dials the host.
    pub address: String,
    /// The host's public key.
    pub key: PublicKey,
    /// The guest's name.
    pub guest: String,
    /// A key of the guest's that the host will not take back.
    pub revoked: Option<PublicKey>,
    /// The host's other addresses, in their order. The list follows the encoded value, where the first
    /// release does not look, so that its nodes pair by the first address.
    #[serde(skip)]
    pub other_addresses: Vec<String>,
}

impl TokenEncoding for Invitation {
    const PREFIX: &str = "prinvite1_";

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = wire::encode(self);
        if !self.other_addresses.is_empty() {
            wire::append(&mut bytes, &self.other_addresses);
        }
        bytes
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (mut invitation, rest): (Self, _) = wire::decode(bytes)?;
        if !rest.is_empty() {
            (invitation.other_addresses, _) = wire::decode(rest)?;
        }
        Some(invitation)
    }
}

/// What a sender is told of an address that its node has no route to.
pub fn unknown_way_warning(address: &str) -> String {
    format!(
        "the node has no peer or route for {address}, or none through a known peer; messages will \
         wait until one connects. Check the names."
    )
}

/// Bytes as text that needs no escaping.
pub fn encode_bytes(bytes: &[u8]) -> String {
    Base64UrlUnpadded::encode_string(bytes)
}

/// The inverse of [`encode_bytes`].
pub fn decode_bytes(text: &str) -> Option<Vec<u8>> {
    Base64UrlUnpadded::decode_vec(text).ok()
}

/// A position in a queue as text.
pub fn encode_cursor(cursor: &Cursor) -> String {
    encode_bytes(&wire::encode(cursor))
}

/// The inverse of [`encode_cursor`].
pub fn decode_cursor(text: &str) -> Option<Cursor> {
    let (cursor, _) = wire::decode(&decode_bytes(text)?)?;
    Some(cursor)
}

fn encode_checked(mut bytes: Vec<u8>) -> String {
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    encode_bytes(&bytes)
}

fn decode_checked(text: &str) -> Option<Vec<u8>> {
    let bytes = decode_bytes(text)?;
    let (value, checksum) = bytes.split_last_chunk()?;
    if crc32c::crc32c(value).to_le_bytes() == *checksum { Some(value.to_vec()) } else { None }
}

/// A receipt as text, with a number that tells one delivery of its message from another. The text
/// has a checksum, since a mistyped receipt would pass for that of a message long gone.
pub fn encode_receipt(receipt: Receipt, number: u32) -> String {
    encode_checked([&receipt.to_bytes()[..], &number.to_le_bytes()].concat())
}

/// The inverse of [`encode_receipt`].
pub fn decode_receipt(text: &str) -> Option<(Receipt, u32)> {
    let bytes = decode_checked(text)?;
    let (receipt, number) = bytes.split_first_chunk()?;
    Some((Receipt::from_bytes(receipt), u32::from_le_bytes(number.try_into().ok()?)))
}

/// Text with any token or invitation cut short, for an error that repeats what it was given.
pub fn without_secrets(text: &str) -> String {
    let is_base64 = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_');
    let mut text = text.to_owned();
    for prefix in [Token::PREFIX, Invitation::PREFIX] {
        let mut pieces = text.split(prefix);
        let mut redacted = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            redacted += &format!("{prefix}..{}", piece.trim_start_matches(is_base64));
        }
        text = redacted;
    }
    text
}
