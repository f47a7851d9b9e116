//! Pairing nodes, and managing their keys.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::wire::Command;
use crate::{Client, Error, ErrorKind};

/// In a node's folder, its private key.
pub const KEY_FILE: &str = "node.key";
/// Likewise, the certificate that it has made for itself.
pub const CERTIFICATE_FILE: &str = "tls.crt";
/// Likewise, that certificate's key.
pub const TLS_KEY_FILE: &str = "tls.key";
/// In a node's folder, a token that allows all.
pub const OWNER_TOKEN_FILE: &str = "owner.token";

const POLL_PAUSE: Duration = Duration::from_millis(25);

/// What a node knows of a peer's key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct KeyInfo {
    /// The peer.
    pub name: String,
    /// Its public key, or the one that was revoked.
    pub key: Option<String>,
    /// It is refused until it is trusted or invited again.
    pub revoked: bool,
    /// It has an invitation that it has not used.
    pub invited: bool,
    /// It has invited this node, and has not yet admitted it.
    pub joining: bool,
    /// What it may do.
    pub allow: String,
}

/// A node's public key, and those that it has been given. Those in the directory are listed there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Keys {
    /// Its own.
    pub own: String,
    /// Its peers', by name.
    pub peers: Vec<KeyInfo>,
    /// Why the last invitation that it was given came to nothing, if it did.
    pub join_refusal: Option<String>,
}

/// What came of using an invitation.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Joined {
    /// The node that made it.
    pub peer: String,
    /// Whether that has admitted this one. If not, the node goes on trying, across restarts.
    pub admitted: bool,
    /// What was last in the way, if not.
    pub last_error: Option<String>,
    /// That node had revoked this one's key, so this one has made another.
    pub key_replaced: bool,
}

impl Client {
    /// The node's public key, and what it knows of its peers'.
    pub async fn keys(&mut self) -> Result<Keys, Error> {
        self.command(Command::Keys, true).await
    }

    /// Makes an invitation that the node `peer` can use once, to dial this one at `address`. It is
    /// a secret, and takes the place of any before. With no `allow`, its permissions stay.
    pub async fn invite(
        &mut self,
        peer: &str,
        address: &str,
        allow: Option<&str>,
    ) -> Result<String, Error> {
        let (peer, address, allow) =
            (peer.to_owned(), address.to_owned(), allow.map(str::to_owned));
        self.command(Command::Invite { peer, address, allow }, true).await
    }

    /// Has the node use an invitation, and waits as long as `patience` to hear that it was good.
    pub async fn join(&mut self, invitation: &str, patience: Duration) -> Result<Joined, Error> {
        let (peer, key_replaced): (String, _) =
            self.command(Command::Join { invitation: invitation.to_owned() }, false).await?;
        let start = Instant::now();
        loop {
            let Keys { peers, join_refusal, .. } = self.keys().await?;
            if let Some(cause) = join_refusal {
                return Err(Error::new(ErrorKind::Forbidden, cause));
            }
            let admitted =
                peers.iter().any(|it| it.name == peer && it.key.is_some() && !it.joining);
            let last_error = self
                .status()
                .await?
                .peers
                .into_iter()
                .find(|it| it.name == peer)
                .and_then(|it| it.last_error);
            let last_error = last_error.filter(|_| !admitted);
            if admitted || start.elapsed() >= patience {
                return Ok(Joined { peer, admitted, last_error, key_replaced });
            }
            sleep(POLL_PAUSE).await;
        }
    }

    /// Gives the node a peer's public key, in place of any other, revoked or not.
    pub async fn trust_peer(&mut self, peer: &str, key: &str) -> Result<(), Error> {
        self.command(Command::TrustPeer { peer: peer.to_owned(), key: key.to_owned() }, true).await
    }

    /// Ends a peer's session, and refuses it until it is trusted or invited again. Messages wait.
    pub async fn revoke_peer(&mut self, peer: &str) -> Result<(), Error> {
        self.command(Command::RevokePeer { peer: peer.to_owned() }, true).await
    }

    /// Says what a peer may do, such as `send:orders,history:write`.
    pub async fn allow_peer(&mut self, peer: &str, allow: &str) -> Result<(), Error> {
        self.command(Command::AllowPeer { peer: peer.to_owned(), allow: allow.to_owned() }, true)
            .await
    }

    /// Has the node make a new key, and returns the public half, which its peers must be given.
    pub async fn replace_key(&mut self) -> Result<String, Error> {
        self.command(Command::ReplaceKey, false).await
    }
}
