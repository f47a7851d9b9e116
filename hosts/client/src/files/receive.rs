//! Receiving a file: what a caller sees, and reading through the queue.
//!
//! A receiver makes *passes* through the queue with a cursor, and the node shows it only the
//! messages of files. What a pass cannot take stays in the queue for a later one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::abandon::Reviewer;
use super::arrival::Arrival;
use super::assembly::Assembly;
use super::inbox::Inbox;
use super::staging::Staging;
use super::{cannot, fingerprint, off_thread};
use crate::{Client, Cursor, Error, MessageId};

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

struct Receiver<'r, F> {
    assembly: Assembly<'r, F>,
    reviewer: Reviewer,
}

impl<F: FnMut(FileEvent)> Receiver<'_, F> {
    /// How much longer the caller will wait.
    fn wait_left(&self) -> Duration {
        self.assembly
            .inbox
            .options
            .wait
            .map_or(Duration::MAX, |wait| wait.saturating_sub(self.assembly.moved_at.elapsed()))
    }

    /// Reads the queue from its start, until a file is whole or it is time for another pass.
    async fn pass(&mut self) -> Result<Option<ReceivedFile>, Error> {
        self.assembly.arrivals.clear();
        let started = Instant::now();
        let mut cursor = Cursor::default();
        // When the pass first reached the queue's end.
        let mut caught_up_at = None;
        loop {
            let wait = caught_up_at.map_or(Duration::ZERO, |caught_up_at: Instant| {
                let is_held =
                    self.assembly.arrivals.values().any(|arrival| arrival.obstacle.is_some());
                let retry_pause = RETRY_PAUSE_MIN.max(10 * (caught_up_at - started));
                let length = if is_held { retry_pause } else { PASS_TIME_MAX };
                length.saturating_sub(caught_up_at.elapsed()).min(self.wait_left())
            });
            let batch = self.assembly.inbox.next_batch(&mut cursor, BATCH_MESSAGES, wait).await?;
            if batch.is_empty() {
                if caught_up_at.replace(Instant::now()).is_some() {
                    return Ok(None);
                }
                self.review().await?;
            }
            let mut messages = batch.into_iter();
            while let Some(message) = messages.next() {
                let Some(file) = self.assembly.take(message).await? else { continue };
                // A receiver that always finds a file must still come to review the others. The
                // file is delivered, so a failure here is left for the next call to meet.
                if messages.len() == 0 {
                    let _ = self.review_if_at_end(cursor).await;
                }
                return Ok(Some(file));
            }
            self.assembly.write_parts().await?;
            if self.has_passed_whole_file() {
                return Ok(None);
            }
        }
    }

    async fn review_if_at_end(&mut self, mut cursor: Cursor) -> Result<(), Error> {
        if self.assembly.inbox.next_batch(&mut cursor, 1, Duration::ZERO).await?.is_empty() {
            self.review().await?;
        }
        Ok(())
    }

    /// Whether a file has become whole after the pass went by its end.
    fn has_passed_whole_file(&self) -> bool {
        self.assembly.arrivals.values().any(Arrival::is_whole_after_end)
    }

    async fn review(&mut self) -> Result<(), Error> {
        self.reviewer.review(&mut self.assembly.inbox, &mut self.assembly.arrivals).await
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
        let inbox = Inbox { client: self, queue, into, options, on_event, staging };
        let assembly = Assembly { inbox, arrivals: BTreeMap::new(), moved_at };
        let mut receiver = Receiver { assembly, reviewer: Reviewer::default() };
        loop {
            match receiver.pass().await {
                Ok(None) if receiver.has_passed_whole_file() || !receiver.wait_left().is_zero() => {
                }
                Ok(file) => return Ok(file),
                Err(error) => {
                    // Closing the connection ends a lease that the next call would have to wait for.
                    receiver.assembly.inbox.client.connection = None;
                    return Err(error);
                }
            }
        }
    }
}
