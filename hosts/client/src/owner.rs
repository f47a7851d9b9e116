//! Proving to a node on this machine that the client can read its `owner.token`.
//!
//! Anything can listen on a port and name any folder as its own, so the token is never sent. The
//! node first proves that it holds the token in the folder that it names, and only then does the
//! client prove the same. Both proofs cover the two addresses of the connection, so that a program
//! in between cannot pass them on.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use bytes::BytesMut;
use postroad_protocol::OWNER_TOKEN_FILE;
use postroad_protocol::text::{Token, TokenEncoding};
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::connection::{Connection, garbled};
use crate::wire::{self, Nonce, Request};
use crate::{Error, ErrorKind};

pub fn new_nonce() -> Nonce {
    let mut nonce = [0; 32];
    getrandom::fill(&mut nonce).expect("the operating system provides randomness");
    nonce
}

/// The two addresses of a TCP connection that does not leave this machine.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LocalEnds {
    pub client: SocketAddr,
    pub node: SocketAddr,
}

impl LocalEnds {
    /// `None` if the addresses are of different machines.
    pub fn new(client: SocketAddr, node: SocketAddr) -> Option<Self> {
        // A listener on `[::]` sees an IPv4 address in another form than its client does.
        let [client, node] = [client, node]
            .map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        let is_loopback = client.ip().is_loopback() && node.ip().is_loopback();
        if is_loopback || client.ip() == node.ip() { Some(Self { client, node }) } else { None }
    }
}

/// Who makes a proof. One side's proof is of no use as the other's.
#[derive(Clone, Copy, Serialize)]
pub enum Prover {
    Node,
    Client,
}

/// What both proofs are made over.
#[derive(Clone, Copy, Serialize)]
pub struct Transcript {
    pub ends: LocalEnds,
    pub client_nonce: Nonce,
    pub node_nonce: Nonce,
}

impl Transcript {
    fn message(&self, prover: Prover) -> Vec<u8> {
        wire::encode(&("postroad owner 1", prover, self))
    }

    pub fn prove(&self, prover: Prover, token: &str) -> Vec<u8> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes());
        hmac::sign(&key, &self.message(prover)).as_ref().to_vec()
    }

    pub fn is_proved(&self, prover: Prover, token: &str, proof: &[u8]) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes());
        hmac::verify(&key, &self.message(prover), proof).is_ok()
    }
}

/// The node's answer to [`Request::Challenge`].
#[derive(Serialize, Deserialize)]
pub struct NodeProof {
    /// The absolute path of the node's folder, in the system's own encoding.
    pub folder: Vec<u8>,
    pub nonce: Nonce,
    pub proof: Vec<u8>,
}

/// A path that the other side has named, if it is safe to look at.
fn folder_named(bytes: &[u8]) -> Option<PathBuf> {
    let path: PathBuf = cfg_select! {
        unix => <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into(),
        _ => str::from_utf8(bytes).ok()?.into(),
    };
    // Windows would log in to another machine to open a share, and so give it the user's password hash.
    let is_on_this_machine = match path.components().next()? {
        std::path::Component::Prefix(prefix) => {
            matches!(prefix.kind(), std::path::Prefix::Disk(_) | std::path::Prefix::VerbatimDisk(_))
        }
        _ => true,
    };
    if path.is_absolute() && is_on_this_machine { Some(path) } else { None }
}

/// Reads the token as the node does, so that both sides prove with the same text.
fn read_token(path: &Path) -> io::Result<String> {
    // Opening a pipe would wait for ever, and opening a device could do anything.
    if !fs::symlink_metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let text = postroad_text::read_file(path).map_err(io::Error::other)?;
    let token = Token::find_in(&text).ok_or_else(|| io::Error::other("it holds no token"))?;
    Ok(token.to_text())
}

fn forbidden(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Forbidden, cause)
}

pub(crate) fn not_local() -> Error {
    forbidden("the node is on another machine")
}

impl Connection {
    /// Has the node take this connection for its owner's.
    pub(crate) async fn prove_ownership(&mut self) -> Result<(), Error> {
        let ends = self.local_ends.ok_or_else(not_local)?;
        let client_nonce = new_nonce();
        let mut frame = BytesMut::new();
        wire::put(&mut frame, &Request::Challenge { nonce: client_nonce }, &[]);
        let answer = self.ask(&frame).await?;
        let (NodeProof { folder, nonce, proof }, _) = wire::decode(&answer).ok_or_else(garbled)?;

        let folder = folder_named(&folder)
            .ok_or_else(|| forbidden("the node's folder is not on this machine"))?;
        let path = folder.join(OWNER_TOKEN_FILE);
        let shown = path.display().to_string().replace(char::is_control, "?");
        let token = read_token(&path)
            .map_err(|error| forbidden(format!("cannot read {shown}: {error}")))?;
        let transcript = Transcript { ends, client_nonce, node_nonce: nonce };
        if !transcript.is_proved(Prover::Node, &token, &proof) {
            return Err(forbidden(format!(
                "what answers at {} has not proved that {shown} is its own, so that was not used; \
                 it may be a proxy, or a node in a container",
                ends.node
            )));
        }

        frame.clear();
        wire::put(&mut frame, &Request::Prove, &transcript.prove(Prover::Client, &token));
        self.ask(&frame).await?;
        self.is_owner = true;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owners_token_is_read_however_its_file_was_saved() {
        let token = Token::generate("", || 7).to_text();
        let (start, rest) = token.split_at(20);
        let wrapped = format!("{start}\r\n{rest}\r\n");
        let utf16: Vec<u8> =
            format!("\u{feff}{token}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [token.as_bytes(), wrapped.as_bytes(), &utf16] {
            fs::write(&file, bytes).unwrap();
            assert_eq!(read_token(file.path()).unwrap(), token);
        }
    }
}
