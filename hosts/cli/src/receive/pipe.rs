//! Writing messages to a pipe, and finding out which of them its reader has taken.
//!
//! A reader such as `head` takes all that the pipe holds, and throws away what it does not want. So
//! the first messages are written one at a time, each once the last is taken, and later ones in
//! steps that are small beside what the reader has had already.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use postroad_client::{Client, Message};
use postroad_std::OutputPipe;

use super::{Format, UNSURE};

/// A step is at most one message in this many of those that have been taken.
const STEP_SHARE: u64 = 64;
/// A step ends once it has about as much as a pipe holds.
const STEP_BYTES: usize = 60 * 1024;
/// What an empty pipe takes without blocking its writer.
const PIPE_BYTES: usize = 64 * 1024;
/// Nothing tells a writer that a pipe is empty, so it looks, ever less often.
const PAUSE_MIN: Duration = Duration::from_micros(10);
const PAUSE_MAX: Duration = Duration::from_millis(20);
/// How long a slow reader's messages stay in the queue after it has taken them.
const ACKNOWLEDGE_AFTER: Duration = Duration::from_millis(100);

/// How far a batch got.
pub struct Progress {
    /// How many the reader has taken whole.
    pub taken: usize,
    /// How many of those have been removed from the queue.
    pub acknowledged: usize,
    /// Why the reader will take no more, if it has not taken all.
    pub error: Option<io::Error>,
}

/// The leases of a batch, which are extended for as long as its reader takes.
pub struct Leases<'b> {
    client: &'b mut Client,
    messages: &'b [Message],
    duration: Duration,
    /// When the leases were taken or last extended, or `None` once they cannot be extended.
    renewed_at: Option<Instant>,
}

impl<'b> Leases<'b> {
    pub fn new(client: &'b mut Client, messages: &'b [Message], duration: Duration) -> Self {
        Self { client, messages, duration, renewed_at: Some(Instant::now()) }
    }

    /// Extends the leases from message `first` on, once a third of their time has gone.
    async fn keep_from(&mut self, first: usize) {
        if self.renewed_at.is_none_or(|renewed_at| renewed_at.elapsed() < self.duration / 3) {
            return;
        }
        self.renewed_at = Some(Instant::now());
        if let Err(error) = self.client.extend(&self.messages[first..], self.duration).await {
            eprintln!("warning: other consumers may be given these messages too: {error}");
            self.renewed_at = None;
        }
    }
}

/// Like [`write_some`], and keeps the leases from message `first` on while a large step blocks.
async fn write_step(
    pipe: &Arc<OutputPipe>,
    bytes: Vec<u8>,
    leases: &mut Leases<'_>,
    first: usize,
) -> Result<(usize, Option<io::Error>)> {
    if bytes.len() <= PIPE_BYTES {
        return Ok(write_some(pipe, &bytes));
    }
    let pipe = pipe.clone();
    let mut writing = tokio::task::spawn_blocking(move || write_some(&pipe, &bytes));
    loop {
        match tokio::time::timeout(PAUSE_MAX, &mut writing).await {
            Ok(written) => return Ok(written?),
            Err(_) => leases.keep_from(first).await,
        }
    }
}

/// Writes what the pipe takes of `bytes`, and returns how much that was and what stopped it.
fn write_some(mut pipe: &OutputPipe, bytes: &[u8]) -> (usize, Option<io::Error>) {
    let mut written = 0;
    while written < bytes.len() {
        match pipe.write(&bytes[written..]) {
            Ok(more) => written += more,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(PAUSE_MAX),
            Err(error) => return (written, Some(error)),
        }
    }
    (written, None)
}

/// Gives a batch to a reader that has taken `earlier` messages, and waits until it has taken these
/// or has left.
pub async fn write(
    pipe: &Arc<OutputPipe>,
    mut leases: Leases<'_>,
    format: Format,
    earlier: u64,
) -> Result<Progress> {
    let mut progress = Progress { taken: 0, acknowledged: 0, error: None };
    let messages = leases.messages;
    let mut ends = Vec::new();
    let mut acknowledged_at = Instant::now();
    while progress.taken < messages.len() && progress.error.is_none() {
        let first = progress.taken;
        let count = ((earlier + first as u64) / STEP_SHARE).max(1) as usize;
        let mut bytes = Vec::new();
        ends.clear();
        for message in messages[first..].iter().take(count) {
            format.write(&mut bytes, message)?;
            ends.push(bytes.len());
            if bytes.len() >= STEP_BYTES {
                break;
            }
        }
        let step_bytes = bytes.len();
        let (written, error) = write_step(pipe, bytes, &mut leases, progress.acknowledged).await?;
        progress.error = error;
        let mut pause = Duration::ZERO;
        loop {
            let backlog = pipe.backlog(pause)?;
            let read = written.saturating_sub(backlog.unread);
            progress.taken = progress.taken.max(first + ends.partition_point(|end| *end <= read));
            if progress.taken > progress.acknowledged
                && acknowledged_at.elapsed() >= ACKNOWLEDGE_AFTER
            {
                let taken = &messages[progress.acknowledged..progress.taken];
                leases.client.acknowledge(taken).await.context(UNSURE)?;
                progress.acknowledged = progress.taken;
                acknowledged_at = Instant::now();
            }
            leases.keep_from(progress.acknowledged).await;
            if read == step_bytes || progress.error.is_some() {
                break;
            } else if backlog.is_closed {
                progress.error = Some(ErrorKind::BrokenPipe.into());
                break;
            }
            pause = (pause * 3 / 2).clamp(PAUSE_MIN, PAUSE_MAX);
        }
    }
    Ok(progress)
}
