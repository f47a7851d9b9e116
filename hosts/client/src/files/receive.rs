//! Receiving a file.
//!
//! A receiver makes *passes* through the queue with a cursor, and the node shows it only the
//! messages of files. Most of those are acknowledged without ever being leased, so that a crash is no
//! failed delivery. Only a file's first part and its end are leased, so that one receiver begins the
//! file and one delivers it. What a pass cannot take stays in the queue for a later one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::arrival::{Arrival, Obstacle, REPAIR_TIME};
use super::message::{self, Description, Role, Transfer};
use super::staging::Staging;
use super::{cannot, fingerprint, off_thread};
use crate::{
    Client, Cursor, DiscardOptions, Error, Message, MessageId, NodeStatus, ReceiveOptions,
};

/// The most messages that are asked for at once. The node gives about 1 MiB at most.
const BATCH_MESSAGES: usize = 1024;
/// How often a receiver looks whether another has left the folder.
const LOCK_PAUSE: Duration = Duration::from_millis(50);
/// A pass that has left messages behind is followed by another after this, or after ten times as
/// long as it took to reach the queue's end.
const RETRY_PAUSE_MIN: Duration = Duration::from_secs(1);
/// Any pass is followed by another after this, to find the files that have been abandoned.
const PASS_TIME_MAX: Duration = Duration::from_secs(3600);

/// How to receive a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileReceiveOptions {
    /// How long to wait while no part comes. `None`, the default, is for ever.
    pub wait: Option<Duration>,
    /// Replace a file that has the same name. By default the new file gets a number in its name.
    pub replace: bool,
    /// How long an unfinished file is kept after its last part came: 90 days by default. One whose
    /// sender is a peer that is down, or that still has a backlog, is kept however long that lasts.
    pub abandon_after: Duration,
}

impl Default for FileReceiveOptions {
    fn default() -> Self {
        Self { wait: None, replace: false, abandon_after: Duration::from_secs(90 * 86_400) }
    }
}

/// Something that has happened to one of the files in a queue. A name is as the sender gave it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's comment explains its fields")]
pub enum FileEvent<'e> {
    /// The folder has `done_bytes` of a file of `bytes`.
    Progress { name: &'e str, done_bytes: u64, bytes: u64 },
    /// A file from the node `sender` cannot be taken for now, and stays in the queue.
    Held { name: &'e str, sender: &'e str, cause: &'e str },
    /// A file has been given up. Its parts are gone, and a dead letter has the cause.
    Abandoned { name: &'e str, sender: &'e str, cause: &'e str },
}

/// A file that is whole and durable in its folder.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReceivedFile {
    /// The id that the sender was given.
    #[serde(serialize_with = "super::as_text")]
    pub id: MessageId,
    /// Where the file is. Its name differs from the sender's if that was taken or was not safe.
    #[serde(serialize_with = "path_as_text")]
    pub path: PathBuf,
    /// The sender's name for the file.
    pub name: String,
    /// The file's size.
    pub bytes: u64,
    /// The file's SHA-256, in hexadecimal.
    pub sha256: String,
    /// The node that the file came from.
    pub sender: String,
}

fn path_as_text<S: serde::Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.collect_str(&path.display())
}

/// Whether more of a sender's messages may be waiting for a link to it.
fn may_have_more(status: &NodeStatus, sender: &str) -> bool {
    let peer = status.peers.iter().find(|peer| peer.name == sender);
    peer.is_some_and(|peer| !peer.connected || peer.reported_backlog.unwrap_or(0) > 0)
}

struct Receiver<'r, F> {
    client: &'r mut Client,
    queue: &'r str,
    into: &'r Path,
    options: &'r FileReceiveOptions,
    on_event: F,
    staging: Arc<Staging>,
    /// The transfers that the present pass has met.
    arrivals: BTreeMap<Transfer, Arrival>,
    /// What the caller has been told of already.
    reported: BTreeSet<(Transfer, Obstacle)>,
    /// When the call began, or last took a part.
    moved_at: Instant,
}

/// Passes through the queue.
impl<F: FnMut(FileEvent)> Receiver<'_, F> {
    /// How much longer the caller will wait.
    fn wait_left(&self) -> Duration {
        self.options.wait.map_or(Duration::MAX, |wait| wait.saturating_sub(self.moved_at.elapsed()))
    }

    async fn next_batch(
        &mut self,
        cursor: &mut Cursor,
        count: usize,
        wait: Duration,
    ) -> Result<Vec<Message>, Error> {
        let filter = message::filter();
        let options = ReceiveOptions { count, wait: Some(wait), filter, ..Default::default() };
        self.client.show(self.queue, cursor, &options, true).await
    }

    /// Reads the queue from its start, until a file is whole or it is time for another pass.
    async fn pass(&mut self) -> Result<Option<ReceivedFile>, Error> {
        self.arrivals.clear();
        let started = Instant::now();
        let mut cursor = Cursor::default();
        // When the pass first reached the queue's end.
        let mut caught_up_at = None;
        loop {
            let wait = caught_up_at.map_or(Duration::ZERO, |caught_up_at: Instant| {
                let is_held = self.arrivals.values().any(|arrival| arrival.obstacle.is_some());
                let retry_pause = RETRY_PAUSE_MIN.max(10 * (caught_up_at - started));
                let length = if is_held { retry_pause } else { PASS_TIME_MAX };
                length.saturating_sub(caught_up_at.elapsed()).min(self.wait_left())
            });
            let batch = self.next_batch(&mut cursor, BATCH_MESSAGES, wait).await?;
            if batch.is_empty() {
                if caught_up_at.replace(Instant::now()).is_some() {
                    return Ok(None);
                }
                self.review().await?;
            }
            let mut messages = batch.into_iter();
            while let Some(message) = messages.next() {
                let Some(file) = self.take(message).await? else { continue };
                // A receiver that always finds a file must still come to review the others. The
                // file is delivered, so a failure here is left for the next call to meet.
                if messages.len() == 0 {
                    let _ = self.review_if_at_end(cursor).await;
                }
                return Ok(Some(file));
            }
            self.write_parts().await?;
        }
    }

    async fn review_if_at_end(&mut self, mut cursor: Cursor) -> Result<(), Error> {
        if self.next_batch(&mut cursor, 1, Duration::ZERO).await?.is_empty() {
            self.review().await?;
        }
        Ok(())
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Staging) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let staging = self.staging.clone();
        let done = off_thread(move || work(&staging)).await;
        done.map_err(|cause| cannot("receive into", self.into, &cause))
    }

    /// Leases one message, unless another consumer has it or it is gone.
    async fn lease(&mut self, id: MessageId) -> Result<Option<Message>, Error> {
        let wait = Some(Duration::ZERO);
        let filter = message::filter();
        let options = ReceiveOptions { id: Some(id), wait, filter, ..Default::default() };
        Ok(self.client.receive(self.queue, &options).await?.pop())
    }

    fn arrival(&mut self, transfer: &Transfer) -> &mut Arrival {
        self.arrivals.entry(transfer.clone()).or_default()
    }
}

/// Taking a file's messages.
impl<F: FnMut(FileEvent)> Receiver<'_, F> {
    async fn take(&mut self, message: Message) -> Result<Option<ReceivedFile>, Error> {
        let transfer = Transfer::of(&message);
        self.arrival(&transfer).note_movement(message.arrived());
        let description = || serde_json::from_slice::<Description>(message.body()).ok();
        match Role::of(&message) {
            Some(Role::Part { offset }) => self.take_part(&transfer, offset, message).await?,
            Some(Role::Start) if let Some(description) = description() => {
                self.take_start(&transfer, description, message).await?;
            }
            Some(Role::End) if let Some(description) = description() => {
                return self.take_end(&transfer, description, message).await;
            }
            Some(Role::Cancel) => {
                self.abandon(&transfer, &String::from_utf8_lossy(message.body())).await?;
            }
            Some(Role::Start | Role::End) | None => {
                self.arrival(&transfer).end = Some(message.id());
                self.abandon(&transfer, "one of its messages is malformed").await?;
            }
        }
        Ok(None)
    }

    async fn take_start(
        &mut self,
        transfer: &Transfer,
        description: Description,
        message: Message,
    ) -> Result<(), Error> {
        self.arrival(transfer).starts.push(message);
        if self.arrival(transfer).description.is_some() {
            return Ok(());
        }
        let key = transfer.key();
        let bytes = description.bytes;
        let find = move |staging: &Staging| {
            let found = staging.find(&key)?;
            let lacking_bytes = bytes.saturating_sub(found.map_or(0, |(staged, _)| staged));
            Ok((found, lacking_bytes == 0 || staging.has_room_for(lacking_bytes)?))
        };
        let (found, has_room) = self.on_disk(find).await?;
        let arrival = self.arrival(transfer);
        arrival.description = Some(description);
        if let Some((staged_bytes, grew_at)) = found {
            arrival.staged_bytes = Some(staged_bytes);
            arrival.note_movement(Some(grew_at));
        }
        if !has_room {
            arrival.obstacle = Some(Obstacle::NoRoom);
        }
        Ok(())
    }

    async fn take_part(
        &mut self,
        transfer: &Transfer,
        offset: u64,
        message: Message,
    ) -> Result<(), Error> {
        let arrival = self.arrival(transfer);
        let Some(Description { bytes, .. }) = arrival.description else {
            arrival.meet(Obstacle::NoStart);
            return Ok(());
        };
        let end = offset.saturating_add(message.body().len() as u64);
        if end > bytes {
            return self.abandon(transfer, "one of its parts lies beyond its end").await;
        }
        let taken = match arrival.staged_bytes {
            _ if arrival.obstacle == Some(Obstacle::NoRoom) => Err(Obstacle::NoRoom),
            Some(staged_bytes) if offset <= staged_bytes => Ok(message),
            Some(_) => Err(Obstacle::Gap),
            None if offset == 0 => self.lease(message.id()).await?.ok_or(Obstacle::Elsewhere),
            None => Err(Obstacle::Elsewhere),
        };
        let arrival = self.arrival(transfer);
        match taken {
            Ok(message) => {
                arrival.staged_bytes = arrival.staged_bytes.max(Some(end));
                arrival.unwritten.push((offset, message));
            }
            Err(obstacle) => arrival.meet(obstacle),
        }
        Ok(())
    }

    /// Makes the parts that have been taken durable, and then removes them from the queue.
    async fn write_parts(&mut self) -> Result<(), Error> {
        let mut unwritten = Vec::new();
        for (transfer, arrival) in &mut self.arrivals {
            if !arrival.unwritten.is_empty() {
                unwritten.push((transfer.clone(), std::mem::take(&mut arrival.unwritten)));
            }
        }
        for (transfer, parts) in unwritten {
            let key = transfer.key();
            let write = move |staging: &Staging| {
                staging.write(&key, parts.iter().map(|(offset, part)| (*offset, part.body())))?;
                Ok(parts.into_iter().map(|(_, part)| part).collect::<Vec<_>>())
            };
            let written = self.on_disk(write).await?;
            self.client.acknowledge(&written).await?;
            self.moved_at = Instant::now();
            if let Some(Arrival {
                description: Some(Description { name, bytes, .. }),
                staged_bytes: Some(done_bytes),
                ..
            }) = self.arrivals.get(&transfer)
            {
                (self.on_event)(FileEvent::Progress {
                    name,
                    done_bytes: *done_bytes,
                    bytes: *bytes,
                });
            }
        }
        Ok(())
    }

    async fn take_end(
        &mut self,
        transfer: &Transfer,
        description: Description,
        message: Message,
    ) -> Result<Option<ReceivedFile>, Error> {
        self.write_parts().await?;
        let id = message.id();
        self.arrival(transfer).end = Some(id);
        let key = transfer.key();
        let delivered = self.on_disk(move |staging| staging.delivered_as(&key, &id.to_string()));
        let path = match delivered.await? {
            Some(path) => path,
            None => match self.deliver(transfer, &description, id).await? {
                Some(path) => path,
                None => return Ok(None),
            },
        };
        // The end goes last, since only it can tell the next receiver that the file was delivered.
        let mut last = self.arrivals.remove(transfer).unwrap_or_default().starts;
        last.push(message);
        self.client.acknowledge(&last).await?;
        let key = transfer.key();
        self.on_disk(move |staging| staging.remove(&key)).await?;
        let Description { name, bytes, sha256 } = description;
        Ok(Some(ReceivedFile { id, path, name, bytes, sha256, sender: transfer.sender.clone() }))
    }

    /// Checks a file whose end has this id and moves it into place, if this folder has all of it.
    async fn deliver(
        &mut self,
        transfer: &Transfer,
        description: &Description,
        id: MessageId,
    ) -> Result<Option<PathBuf>, Error> {
        let arrival = self.arrival(transfer);
        if arrival.staged_bytes.is_none_or(|staged_bytes| staged_bytes < description.bytes) {
            arrival.meet(match (&arrival.description, arrival.staged_bytes) {
                (None, _) => Obstacle::NoStart,
                (Some(_), None) => Obstacle::Elsewhere,
                (Some(_), Some(_)) => Obstacle::Gap,
            });
            return Ok(None);
        }
        let key = transfer.key();
        if self.on_disk(move |staging| staging.hash(&key)).await? != description.sha256 {
            self.abandon(transfer, "its SHA-256 is not the one that its sender gave").await?;
            return Ok(None);
        }
        if self.lease(id).await?.is_none() {
            self.arrival(transfer).meet(Obstacle::Elsewhere);
            return Ok(None);
        }
        let key = transfer.key();
        let name = description.name.clone();
        let replaces = self.options.replace;
        let deliver =
            move |staging: &Staging| staging.deliver(&key, &id.to_string(), &name, replaces);
        self.on_disk(deliver).await.map(Some)
    }
}

/// Files that will never be whole.
impl<F: FnMut(FileEvent)> Receiver<'_, F> {
    /// Makes one of a transfer's messages a dead letter, and clears away all else that there is of it.
    async fn abandon(&mut self, transfer: &Transfer, cause: &str) -> Result<(), Error> {
        let arrival = self.arrivals.remove(transfer).unwrap_or_default();
        let name = arrival.name();
        if let Some(id) = arrival.representative()
            && let Some(message) = self.lease(id).await?
        {
            self.client.reject(&[message], &format!("{name} was abandoned: {cause}")).await?;
        }
        // The first part may be under this receiver's lease, and a discard leaves such a message.
        let unwritten: Vec<_> = arrival.unwritten.iter().map(|(_, part)| part.clone()).collect();
        self.client.return_unread(&unwritten).await?;
        let options = DiscardOptions { filter: transfer.filter(), ..Default::default() };
        let discarded = self.client.discard(self.queue, &options).await?.discarded;
        let key = transfer.key();
        self.on_disk(move |staging| staging.remove(&key)).await?;
        if discarded > 0 || arrival.representative().is_some() {
            (self.on_event)(FileEvent::Abandoned { name, sender: &transfer.sender, cause });
        }
        Ok(())
    }

    /// Deals with the transfers that are not moving. The pass has reached the queue's end.
    async fn review(&mut self) -> Result<(), Error> {
        let now = SystemTime::now();
        let mut overdue = Vec::new();
        for (transfer, arrival) in &self.arrivals {
            if let Some(cause) = arrival.overdue(now, self.options.abandon_after) {
                overdue.push((transfer.clone(), arrival.obstacle.is_some(), cause));
            } else if let Some(obstacle) = arrival.obstacle
                && self.reported.insert((transfer.clone(), obstacle))
            {
                let cause = &obstacle.to_string();
                let sender = &transfer.sender;
                (self.on_event)(FileEvent::Held { name: arrival.name(), sender, cause });
            }
        }
        self.reported.retain(|(transfer, _)| self.arrivals.contains_key(transfer));
        if !overdue.is_empty() {
            let status = self.client.status().await?;
            for (transfer, has_obstacle, cause) in overdue {
                if has_obstacle || !may_have_more(&status, &transfer.sender) {
                    self.abandon(&transfer, &cause).await?;
                }
            }
        }
        self.remove_leftovers(now).await
    }

    /// Removes what the folder has of transfers that have left the queue, as by a purge. Their parts
    /// are kept for a time, since an operator may have moved the messages away only for a while.
    async fn remove_leftovers(&self, now: SystemTime) -> Result<(), Error> {
        let queued: BTreeSet<_> = self.arrivals.keys().map(Transfer::key).collect();
        let kept_for = self.options.abandon_after.min(REPAIR_TIME);
        let is_old =
            move |(_, grew_at)| now.duration_since(grew_at).is_ok_and(|age| age >= kept_for);
        self.on_disk(move |staging| {
            for key in staging.keys()? {
                if !queued.contains(&key) && staging.find(&key)?.is_none_or(is_old) {
                    staging.remove(&key)?;
                }
            }
            Ok(())
        })
        .await
    }
}

impl Client {
    /// Takes the parts of files from a queue of the node until one file is whole, and returns that.
    /// There is none only if the wait ran out. Other messages stay in the queue.
    ///
    /// The file appears in the folder `into` at once, synced and checked against its SHA-256. Until
    /// then its parts are in a hidden folder there, from which the next call goes on after any error
    /// or crash. While one call has a queue and a folder, others for the same two wait.
    pub async fn receive_file(
        &mut self,
        queue: &str,
        into: &Path,
        options: &FileReceiveOptions,
        on_event: impl FnMut(FileEvent),
    ) -> Result<Option<ReceivedFile>, Error> {
        let moved_at = Instant::now();
        let info = self.queue(queue).await?;
        // Parts that wait for another node, and dead letters, are not this node's to deliver.
        if info.kind != crate::QueueKind::Local {
            let message = format!("{queue} is not a local queue, so no file is received from it");
            return Err(Error::new(crate::ErrorKind::Invalid, message));
        }
        let queue_fingerprint =
            fingerprint(&[&self.status().await?.name, &info.name.to_lowercase()]);
        let staging = loop {
            let folder = into.to_owned();
            let opened = off_thread(move || Staging::try_open(&folder, queue_fingerprint)).await;
            match opened.map_err(|cause| cannot("receive into", into, &cause))? {
                Some(staging) => break Arc::new(staging),
                None if options.wait.is_some_and(|wait| moved_at.elapsed() >= wait) => {
                    return Ok(None);
                }
                None => sleep(LOCK_PAUSE).await,
            }
        };
        let mut receiver = Receiver {
            client: self,
            queue,
            into,
            options,
            on_event,
            staging,
            arrivals: BTreeMap::new(),
            reported: BTreeSet::new(),
            moved_at,
        };
        loop {
            match receiver.pass().await {
                Ok(None) if !receiver.wait_left().is_zero() => {}
                Ok(file) => return Ok(file),
                Err(error) => {
                    // Closing the connection ends a lease that the next call would have to wait for.
                    receiver.client.connection = None;
                    return Err(error);
                }
            }
        }
    }
}
