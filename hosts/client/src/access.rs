//! Pairing nodes, and managing their keys.

use std::time::Duration;

use postroad_protocol::Command;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{Client, Error, ErrorKind, Keys};

const POLL_PAUSE: Duration = Duration::from_millis(25);

/// What came of using an invitation.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Joined {
    /// The node that made the invitation.
    pub peer: String,
    /// Whether the peer has admitted this node. If not, the node goes on trying, across restarts.
    pub admitted: bool,
    /// What was last in the way, if the peer has not admitted this node.
    pub last_error: Option<String>,
    /// Whether the peer had revoked this node's key, so that this node has made another.
    pub key_replaced: bool,
}

impl Client {
    /// The node's public key, and what it knows of its peers'.
    pub async fn keys(&mut self) -> Result<Keys, Error> {
        self.command(Command::Keys, true).await
    }

    /// Makes an invitation that the node `peer` can use once, to dial this one at `address`,
    /// which may be several with commas between. An invitation is a secret, and takes the place of
    /// any before. With no `allow`, the peer's permissions stay.
    pub async fn invite(
        &mut self,
        peer: &str,
        address: &str,
        allow: Option<&str>,
    ) -> Result<String, Error> {
        let peer = peer.to_owned();
        let address = address.to_owned();
        let allow = allow.map(str::to_owned);
        self.command(Command::Invite { peer, address, allow }, true).await
    }

    /// Has the node use an invitation, and waits as long as `timeout` to hear that it was good.
    pub async fn join(&mut self, invitation: &str, timeout: Duration) -> Result<Joined, Error> {
        let (peer, key_replaced): (String, _) =
            self.command(Command::Join { invitation: invitation.to_owned() }, false).await?;
        let start = Instant::now();
        loop {
            let Keys { peers, join_refusal, .. } = self.keys().await?;
            if let Some(cause) = join_refusal {
                return Err(Error::new(ErrorKind::Forbidden, cause));
            }
            let admitted = peers
                .iter()
                .any(|listed| listed.name == peer && listed.key.is_some() && !listed.joining);
            let last_error = self
                .status()
                .await?
                .peers
                .into_iter()
                .find(|info| info.name == peer)
                .and_then(|info| info.last_error);
            let last_error = if admitted { None } else { last_error };
            if admitted || start.elapsed() >= timeout {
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
