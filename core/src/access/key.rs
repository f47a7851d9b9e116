//! Keys and secrets. Each is 32 bytes, and is written in Base64, as WireGuard's keys are.

use core::fmt;
use core::str::FromStr;

use base64ct::{Base64, Encoding};
use noise_protocol::{DH, Hash, U8Array};
use noise_rust_crypto::Sha256;
use noise_rust_crypto::sensitive::Sensitive;
use serde::{Deserialize, Serialize};
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

type Bytes = [u8; 32];

/// Text that is not a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a key is 44 characters of Base64, of which the last is '='")]
#[non_exhaustive]
pub struct KeyError;

fn parse(text: &str) -> Result<Bytes, KeyError> {
    let mut bytes = [0; 32];
    let length = Base64::decode(text, &mut bytes).map_err(|_| KeyError)?.len();
    if length == bytes.len() { Ok(bytes) } else { Err(KeyError) }
}

fn write_base64(bytes: &[u8], out: &mut fmt::Formatter) -> fmt::Result {
    out.write_str(Base64::encode(bytes, &mut [0; 44]).map_err(|_| fmt::Error)?)
}

/// The bytes of a new key or secret.
pub(crate) fn random_bytes(random: fn() -> u64) -> Sensitive<Bytes> {
    let mut bytes = Sensitive::<Bytes>::new();
    let (words, _) = bytes.as_chunks_mut();
    for word in words {
        *word = random().to_le_bytes();
    }
    bytes
}

/// X25519 by the Montgomery ladder alone, which needs no table and no operating system.
pub(crate) enum Curve {}

impl DH for Curve {
    type Key = Sensitive<Bytes>;
    type Pubkey = Bytes;
    type Output = Sensitive<Bytes>;

    fn name() -> &'static str {
        "25519"
    }

    fn genkey() -> Self::Key {
        unreachable!("each handshake is given its ephemeral key")
    }

    fn pubkey(key: &Self::Key) -> Bytes {
        x25519(**key, X25519_BASEPOINT_BYTES)
    }

    fn dh(key: &Self::Key, public: &Bytes) -> Result<Self::Output, ()> {
        // A point of small order gives zero, whatever the key.
        let shared = Sensitive::<Bytes>::from_slice(&x25519(**key, *public));
        if shared.iter().fold(0, |any, byte| any | byte) == 0 { Err(()) } else { Ok(shared) }
    }
}

/// The half of a node's key that others are given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

/// The half of a node's key that never leaves the node. `Debug` does not show the key, and dropping
/// it wipes it.
pub struct PrivateKey(pub(crate) Sensitive<Bytes>);

impl PrivateKey {
    /// Any 32 bytes that nobody can guess are a key.
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        Self(Sensitive::from_slice(bytes))
    }

    /// A new key, from random bits that nobody can guess.
    pub fn generate(random: fn() -> u64) -> Self {
        Self(random_bytes(random))
    }

    /// The public key that goes with this key.
    pub fn public(&self) -> PublicKey {
        PublicKey(Curve::pubkey(&self.0))
    }

    /// The key as text, for a file that only the node can read.
    pub fn reveal(&self) -> impl fmt::Display {
        fmt::from_fn(|out| write_base64(self.0.as_slice(), out))
    }
}

impl Clone for PrivateKey {
    fn clone(&self) -> Self {
        Self::from_bytes(&self.0)
    }
}

/// The secret of an invitation, or a user's token. `Debug` does not show the bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    /// A new secret, from random bits that nobody can guess.
    pub fn generate(random: fn() -> u64) -> Self {
        Self(*random_bytes(random))
    }

    /// The hash that is stored in place of the secret. A secret cannot be guessed, so a fast hash
    /// with no salt is enough, and the time taken to compare digests reveals nothing of the secret.
    pub fn digest(&self) -> Digest {
        Digest(*Sha256::hash(&self.0))
    }
}

/// A SHA-256 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(Bytes);

/// Reads and writes as Base64 the types that are safe to show.
macro_rules! base64_text {
    ($($name:ident),*) => {$(
        impl FromStr for $name {
            type Err = KeyError;

            fn from_str(text: &str) -> Result<Self, KeyError> {
                parse(text).map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                write_base64(&self.0, out)
            }
        }
    )*};
}

base64_text!(PublicKey, Digest);

impl FromStr for PrivateKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        parse(text).map(|bytes| Self::from_bytes(&bytes))
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("PrivateKey(..)")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Secret(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Alice's pair in section 6.1 of RFC 7748.
    #[test]
    fn a_public_key_is_as_the_standard_has_it() {
        let private: PrivateKey = "dwdtCnMYpX08FsFyUbJmRd9ML4frwJkqsXf7pR25LCo=".parse().unwrap();
        assert_eq!(Ok(private.public()), "hSDwCYkwp1R0i33ctD73Wg2/Og0mOBr066SpjqqbTmo=".parse());
        assert!(Curve::dh(&private.0, &[0; 32]).is_err());
        assert!("aGVsbG8=".parse::<PublicKey>().is_err());
    }
}
