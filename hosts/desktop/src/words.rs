//! The text of tokens, invitations and receipts.

use base64ct::{Base64UrlUnpadded, Encoding};
use postroad_client::wire;
use postroad_core::access::{PublicKey, Secret};
use postroad_core::{Cursor, Receipt};
use postroad_std::system_random;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A value as one word that survives mail, shells and URLs.
pub(crate) trait Word: Serialize + DeserializeOwned {
    const PREFIX: &str;

    fn to_word(&self) -> String {
        format!("{}{}.", Self::PREFIX, spell_checked(wire::encode(self)))
    }

    /// Finds one in text that may have other words round it, and breaks within it.
    fn find_in(text: &str) -> Option<Self> {
        let word = text.split_once(Self::PREFIX)?.1.split('.').next()?;
        let bytes = read_checked(&word.replace(|it: char| it.is_whitespace() || it == '>', ""))?;
        wire::decode(&bytes).map(|it| it.0)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Token {
    /// It is empty in the owner's.
    pub user: String,
    pub secret: Secret,
}

impl Word for Token {
    const PREFIX: &str = postroad_client::owner::TOKEN_PREFIX;
}

impl Token {
    pub fn new(user: &str) -> Self {
        Self { user: user.to_owned(), secret: Secret::generate(system_random) }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub secret: Secret,
    pub host: String,
    pub address: String,
    pub key: PublicKey,
    pub guest: String,
    /// A key of the guest's that the host will not take back.
    pub revoked: Option<PublicKey>,
}

impl Word for Invitation {
    const PREFIX: &str = "prinvite1_";
}

/// Whether text is meant as a token of Postroad's, good or not.
pub(crate) fn is_token(text: &str) -> bool {
    text.contains(Token::PREFIX)
}

/// Bytes as one word that needs no escaping.
pub(crate) fn spell(bytes: &[u8]) -> String {
    Base64UrlUnpadded::encode_string(bytes)
}

pub(crate) fn read(word: &str) -> Option<Vec<u8>> {
    Base64UrlUnpadded::decode_vec(word).ok()
}

pub(crate) fn spell_cursor(cursor: &Cursor) -> String {
    spell(&wire::encode(cursor))
}

pub(crate) fn read_cursor(word: &str) -> Option<Cursor> {
    Some(wire::decode(&read(word)?)?.0)
}

fn spell_checked(mut bytes: Vec<u8>) -> String {
    bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
    spell(&bytes)
}

fn read_checked(word: &str) -> Option<Vec<u8>> {
    let bytes = read(word)?;
    let (bytes, check) = bytes.split_last_chunk()?;
    (crc32c::crc32c(bytes).to_le_bytes() == *check).then(|| bytes.to_vec())
}

/// With a checksum, since a receipt that is mistyped would pass for that of a message long gone.
pub(crate) fn spell_receipt(receipt: &[u8; Receipt::BYTES], holder: u32) -> String {
    spell_checked([&receipt[..], &holder.to_le_bytes()].concat())
}

pub(crate) fn read_receipt(word: &str) -> Option<([u8; Receipt::BYTES], u32)> {
    let bytes = read_checked(word)?;
    let (receipt, holder) = bytes.split_first_chunk()?;
    Some((*receipt, u32::from_le_bytes(holder.try_into().ok()?)))
}

/// Text with any token or invitation cut short, for an error that repeats what it was given.
pub fn without_secrets(text: &str) -> String {
    [Token::PREFIX, Invitation::PREFIX].into_iter().fold(text.to_owned(), |text, prefix| {
        let is_of_word = |it: char| it.is_ascii_alphanumeric() || matches!(it, '-' | '_');
        let mut pieces = text.split(prefix);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |all, piece| all + prefix + ".." + piece.trim_start_matches(is_of_word))
    })
}
