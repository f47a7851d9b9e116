//! Managing queues, and asking how the node is.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::connection::garbled;
use crate::wire::{Command, Request};
use crate::{Client, Error};

/// Properties to give a queue. Those left as `None` stay as they are, or take their defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct QueueSettings {
    /// A description for people: at most 124 bytes on one line.
    pub label: Option<String>,
    /// The most bytes of bodies that it may hold. `u64::MAX` is no quota.
    pub quota_bytes: Option<u64>,
    /// Whether messages with a time to live expire when the node restarts without a trusted clock.
    pub expire_at_restart: Option<bool>,
}

/// A queue as it is now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its name, or for an outgoing queue the address that its messages are for.
    pub name: String,
    /// `local`, `outgoing` or `system`.
    pub kind: String,
    /// Its `PRIVATE=` address, if it is on this node.
    pub format_name: Option<String>,
    /// Its description.
    pub label: String,
    /// Its quota, if it has one.
    pub quota_bytes: Option<u64>,
    /// See [`QueueSettings::expire_at_restart`].
    pub expire_at_restart: bool,
    /// How many messages it holds, leased ones included.
    pub messages: u64,
    /// The size of their bodies.
    pub bytes: u64,
    /// How many are out with consumers.
    pub leased: u64,
    /// How long the oldest has been on this node.
    pub oldest_ms: Option<u64>,
}

/// Another node, as this one sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PeerInfo {
    /// Its name.
    pub name: String,
    /// Where it is dialled, if it is.
    pub address: Option<String>,
    /// `up`, `down` or `stalled`.
    pub state: String,
    /// How many messages wait for it, or for nodes beyond it.
    pub backlog: u64,
    /// The size of their bodies.
    pub backlog_bytes: u64,
    /// How long the oldest of them has been here.
    pub oldest_ms: Option<u64>,
    /// How long ago a message last crossed, if one has since the node started.
    pub since_progress_ms: Option<u64>,
    /// The last thing that went wrong.
    pub last_error: Option<String>,
    /// Set if its store was found wiped or restored since this node started.
    pub reset: Option<String>,
}

/// A node as it is now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// The identity of its store.
    pub guid: String,
    /// The bytes of its message files.
    pub store_bytes: u64,
    /// The most that those may come to.
    pub store_bytes_max: u64,
    /// The largest body that it accepts.
    pub message_bytes_max: u64,
    /// Its queues, the outgoing ones included.
    pub queues: Vec<QueueInfo>,
    /// Its peers.
    pub peers: Vec<PeerInfo>,
    /// The latest damage that it has found in its store since it started.
    pub damage: Vec<String>,
}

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
        self.command(Command::Show { queue: queue.to_owned() }, true).await
    }

    /// Removes a queue's messages, and says how many there were.
    pub async fn purge_queue(&mut self, queue: &str) -> Result<u64, Error> {
        self.command(Command::Purge { queue: queue.to_owned() }, false).await
    }

    /// Removes a queue and its messages, and says how many there were.
    pub async fn delete_queue(&mut self, queue: &str) -> Result<u64, Error> {
        self.command(Command::Delete { queue: queue.to_owned() }, false).await
    }

    /// Whether the address is on the node, or on one that it has a peer or a route for.
    pub async fn knows_way_to(&mut self, address: &str) -> Result<bool, Error> {
        self.command(Command::KnowsWay { address: address.to_owned() }, true).await
    }

    /// Describes the node, its queues and its peers.
    pub async fn status(&mut self) -> Result<NodeStatus, Error> {
        self.command(Command::Status, true).await
    }

    async fn command<T: DeserializeOwned>(
        &mut self,
        command: Command,
        repeatable: bool,
    ) -> Result<T, Error> {
        let json = serde_json::to_vec(&command).expect("a command is plain data");
        serde_json::from_slice(&self.call(&Request::Command, &json, repeatable).await?)
            .map_err(|_| garbled())
    }
}
