//! Managing queues and peers.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use postroad_protocol::{Command, Replayed};
use serde::de::DeserializeOwned;

use crate::connection::{Call, garbled};
use crate::wire::Request;
use crate::{Client, Error, NodeStatus, QueueInfo, QueueSettings, QuotaSettings};

impl Client {
    /// Creates a queue on the node.
    pub async fn create_queue(
        &mut self,
        queue: &str,
        settings: &QueueSettings,
    ) -> Result<(), Error> {
        self.command(Command::Create { queue: queue.to_owned(), settings: settings.clone() }, false)
            .await
    }

    /// Changes a queue's properties.
    pub async fn configure_queue(
        &mut self,
        queue: &str,
        settings: &QueueSettings,
    ) -> Result<(), Error> {
        self.command(
            Command::Configure { queue: queue.to_owned(), settings: settings.clone() },
            true,
        )
        .await
    }

    /// Describes a queue, or for a remote address the outgoing queue that holds its messages.
    pub async fn queue(&mut self, queue: &str) -> Result<QueueInfo, Error> {
        let mut queue: QueueInfo =
            self.command(Command::Show { queue: queue.to_owned() }, true).await?;
        // A node of an earlier release reports only the GUID.
        queue.public = queue.guid.is_some();
        Ok(queue)
    }

    /// Removes a queue's messages, and says how many there were.
    pub async fn purge_queue(&mut self, queue: &str) -> Result<u64, Error> {
        self.command(Command::Purge { queue: queue.to_owned() }, false).await
    }

    /// Removes a queue, its journal and its messages, and says how many there were.
    pub async fn delete_queue(&mut self, queue: &str) -> Result<u64, Error> {
        self.command(Command::Delete { queue: queue.to_owned() }, false).await
    }

    /// Holds messages back from a peer, across restarts, or lets them go again.
    pub async fn pause_peer(&mut self, peer: &str, paused: bool) -> Result<(), Error> {
        self.command(Command::PausePeer { peer: peer.to_owned(), paused }, true).await
    }

    /// Changes the quota on all that waits for a peer.
    pub async fn configure_peer(&mut self, peer: &str, quota: &QuotaSettings) -> Result<(), Error> {
        self.command(Command::ConfigurePeer { peer: peer.to_owned(), quota: *quota }, true).await
    }

    /// Caps the bytes of messages that a peer is sent each second, or with `None` returns it to
    /// the node's `PEER_BANDWIDTH`.
    pub async fn cap_peer(&mut self, peer: &str, bandwidth: Option<u32>) -> Result<(), Error> {
        self.command(Command::CapPeer { peer: peer.to_owned(), bandwidth }, true).await
    }

    /// Says how long a peer may be silent before the node counts as unhealthy. `Duration::MAX` is
    /// for ever, and `None` returns it to the node's `HEALTH_SILENCE`.
    pub async fn expect_peer(
        &mut self,
        peer: &str,
        silence: Option<Duration>,
    ) -> Result<(), Error> {
        let silence_ms = silence.map(postroad_protocol::milliseconds);
        self.command(Command::ExpectPeer { peer: peer.to_owned(), silence_ms }, true).await
    }

    /// Removes all that waits for a peer, and says how many messages that was.
    pub async fn purge_peer(&mut self, peer: &str) -> Result<u64, Error> {
        self.command(Command::PurgePeer { peer: peer.to_owned() }, false).await
    }

    /// Queues again the kept messages that were delivered to a node since a time, under the same
    /// ids and flagged as possible repeats. The node may be a peer, or lie beyond one.
    pub async fn replay_peer(&mut self, peer: &str, since: SystemTime) -> Result<Replayed, Error> {
        let since_ms = since.duration_since(UNIX_EPOCH).map_or(0, postroad_protocol::milliseconds);
        self.command(Command::ReplayPeer { peer: peer.to_owned(), since_ms }, false).await
    }

    /// Clears a peer's [`lost`](crate::PeerInfo::lost) and [`missed`](crate::PeerInfo::missed)
    /// messages. Those that this node missed are cleared at the peer too.
    pub async fn clear_peer(&mut self, peer: &str) -> Result<(), Error> {
        self.command(Command::ClearPeer { peer: peer.to_owned() }, true).await
    }

    /// Admits the next copy of a peer that connects, even one that a restore has superseded.
    pub async fn accept_peer(&mut self, peer: &str) -> Result<(), Error> {
        self.command(Command::AcceptPeer { peer: peer.to_owned() }, true).await
    }

    /// Has a [superseded](crate::NodeStatus::superseded) node take over again, as if it had just
    /// been restored.
    pub async fn reinstate(&mut self) -> Result<(), Error> {
        self.command(Command::Reinstate, false).await
    }

    /// Forgets a peer, and says how many messages waited for it. They become dead letters.
    pub async fn remove_peer(&mut self, peer: &str) -> Result<u64, Error> {
        self.command(Command::RemovePeer { peer: peer.to_owned() }, false).await
    }

    /// Whether the address is on the node, or on one that it has a peer, a route or an entry in
    /// the directory for.
    pub async fn knows_way_to(&mut self, address: &str) -> Result<bool, Error> {
        self.command(Command::KnowsWay { address: address.to_owned() }, true).await
    }

    /// Describes the node, its queues and its peers.
    pub async fn status(&mut self) -> Result<NodeStatus, Error> {
        self.command(Command::Status, true).await.map(NodeStatus::completed)
    }

    pub(crate) async fn command<T: DeserializeOwned>(
        &mut self,
        command: Command,
        is_repeatable: bool,
    ) -> Result<T, Error> {
        let json = serde_json::to_vec(&command).expect("a command is plain data");
        let call = Call { is_repeatable, needs_owner: command.needs_owner() };
        serde_json::from_slice(&self.call(&Request::Command, &json, call).await?)
            .map_err(|_| garbled())
    }
}
