//! Managing queues and peers, moving messages, and backing a node up.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::connection::garbled;
use crate::wire::{self, Command, Progress, Request, Selector};
use crate::{Client, Cursor, Error, MessageId, NodeStatus, Overflow, QueueInfo, Quota, Reason};

/// What [`Client::backup`] calls the database of history, which is also its default name.
pub const DATABASE_FILE: &str = "history.db";
/// How soon to ask again for a copy of the database that is not ready.
const COPY_PAUSE: Duration = Duration::from_millis(20);

/// Changes to a [`Quota`]. What is left as `None` stays as it is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct QuotaSettings {
    /// The most bytes of bodies and attributes. `u64::MAX` is no limit.
    pub bytes: Option<u64>,
    /// The most messages. `u64::MAX` is no limit.
    pub messages: Option<u64>,
    /// What happens beyond either.
    pub overflow: Option<Overflow>,
}

impl QuotaSettings {
    /// The quota with these changes.
    #[doc(hidden)]
    pub fn applied_to(&self, mut quota: Quota) -> Quota {
        let limit = |new: Option<u64>, old| new.or(old).filter(|limit| *limit != u64::MAX);
        (quota.bytes, quota.messages) =
            (limit(self.bytes, quota.bytes), limit(self.messages, quota.messages));
        quota.overflow = self.overflow.unwrap_or(quota.overflow);
        quota
    }
}

/// Properties to give a queue. Those left as `None` stay as they are, or take their defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct QueueSettings {
    /// A description for people: at most 124 bytes on one line.
    pub label: Option<String>,
    /// What it is for, in words that programs agree on: at most 40 bytes.
    pub queue_type: Option<String>,
    /// Whether it is listed in the directory.
    pub public: Option<bool>,
    /// The most that it may hold. It is all that a journal or an outgoing queue can be given.
    pub quota: QuotaSettings,
    /// Whether messages with a time to live expire when the node restarts without a trusted clock.
    pub expire_at_restart: Option<bool>,
    /// Whether to keep what is received from it in `NAME;journal`.
    pub journal: Option<bool>,
    /// After this many deliveries with no acknowledgement, a message becomes a dead letter.
    /// `u32::MAX` is no limit.
    pub deliveries_max: Option<u32>,
    /// How long a message waits after such a delivery, while others pass it.
    pub retry_delay_ms: Option<u64>,
}

/// Which messages to move. The default is all that are there now.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MoveOptions {
    /// No more than this many.
    pub count: Option<u64>,
    /// Only the message with this id.
    pub id: Option<MessageId>,
    /// Only messages with this correlation id.
    pub correlation_id: Option<String>,
    /// Only dead letters with this reason. They are sent again even if they would otherwise stay.
    pub reason: Option<Reason>,
    /// Also send again the messages whose time has run out, which then no longer expire.
    pub expired: bool,
    /// Only the dead letters that there were when [`QueueInfo::end`] was this.
    pub before: Option<String>,
}

/// What a move did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Moved {
    /// How many messages were moved.
    pub moved: u64,
    /// How many stayed, because a consumer or a peer had them or their own queue cannot take them.
    pub skipped: u64,
    /// How many more stayed because their time has run out. See [`MoveOptions::expired`].
    pub expired: u64,
    /// How many more stayed because a subscriber may have read them. To send those again, give
    /// an id or [`Reason::PossiblyUnread`].
    pub possibly_unread: u64,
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

    /// Removes a queue, its journal and its messages, and says how many there were.
    pub async fn delete_queue(&mut self, queue: &str) -> Result<u64, Error> {
        self.command(Command::Delete { queue: queue.to_owned() }, false).await
    }

    /// Moves messages to the tail of another queue, or with `None` sends each again to where it was
    /// last sent or moved. Each moves atomically, and keeps its id and what is left of its time. An
    /// error says how many moved.
    pub async fn move_messages(
        &mut self,
        from: &str,
        to: Option<&str>,
        options: &MoveOptions,
    ) -> Result<Moved, Error> {
        let selector = Selector { id: options.id, correlation_id: options.correlation_id.clone() };
        let wanted = if options.id.is_some() { 1 } else { options.count.unwrap_or(u64::MAX) };
        // Those that come back meanwhile must not go round again.
        let (mut examine, mut cursor, mut total) =
            (self.queue(from).await?.messages, Cursor::default(), Moved::default());
        loop {
            let (from, to, selector, count) =
                (from.to_owned(), to.map(str::to_owned), selector.clone(), wanted - total.moved);
            let (expired, reason) = (options.expired, options.reason.map(|it| it.keyword().into()));
            let before = options.before.clone();
            let command = Command::Move {
                from,
                to,
                selector,
                cursor,
                examine,
                count,
                expired,
                reason,
                before,
            };
            let step = self.command(command, false).await;
            let step: Progress = step.map_err(|error| error.after(total.moved))?;
            total.moved += step.moved;
            total.skipped += step.skipped;
            total.expired += step.expired;
            total.possibly_unread += step.possibly_unread;
            (examine, cursor) = (examine.saturating_sub(step.examined), step.cursor);
            match step.refusal {
                Some((code, message)) => {
                    return Err(Error::from_code(code, &message).after(total.moved));
                }
                None if step.at_end || examine == 0 || total.moved >= wanted => return Ok(total),
                None => {}
            }
        }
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
        let silence_ms = silence.map(crate::milliseconds);
        self.command(Command::ExpectPeer { peer: peer.to_owned(), silence_ms }, true).await
    }

    /// Removes all that waits for a peer, and says how many messages that was.
    pub async fn purge_peer(&mut self, peer: &str) -> Result<u64, Error> {
        self.command(Command::PurgePeer { peer: peer.to_owned() }, false).await
    }

    /// Forgets a peer, and says how many messages waited for it. They become dead letters.
    pub async fn remove_peer(&mut self, peer: &str) -> Result<u64, Error> {
        self.command(Command::RemovePeer { peer: peer.to_owned() }, false).await
    }

    /// Gives `file` the name and the bytes of each file in the node's `Storage` folder, all as of
    /// one moment, while the node goes on working. Then come `node.key`, `tls.crt` and `tls.key`,
    /// which belong beside that folder. The keys are secrets.
    ///
    /// If the node has a database of history in a file, that comes last, as [`DATABASE_FILE`], in
    /// pieces to be joined. The first piece is empty, and others may be.
    pub async fn backup<E: From<Error>>(
        &mut self,
        mut file: impl FnMut(&str, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for number in 0.. {
            let tail = self.call(&Request::Backup { file: number }, &[], true).await?;
            let Some((name, bytes)) = wire::decode(&tail) else { break };
            // Closing the connection lets the node go of the files.
            file(name, bytes).inspect_err(|_| self.connection = None)?;
            if name == DATABASE_FILE && bytes.is_empty() {
                tokio::time::sleep(COPY_PAUSE).await;
            }
        }
        Ok(())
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
        repeatable: bool,
    ) -> Result<T, Error> {
        let json = serde_json::to_vec(&command).expect("a command is plain data");
        serde_json::from_slice(&self.call(&Request::Command, &json, repeatable).await?)
            .map_err(|_| garbled())
    }
}
