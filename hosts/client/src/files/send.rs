//! Sending a file.
//!
//! The sender keeps no state. A file's address, name and hash make a *producer*, whose messages are
//! numbered, and the node remembers the last number that it accepted from it. Each *round* of
//! numbers is one transfer: a start, the parts and an end. So the last number says both which
//! transfer is under way and how far that has got, and after an end the next send is a new transfer.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use postroad_core::Sequence;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::fingerprint;
use super::message::{Description, Role};
use super::source::{ReadError, Source};
use crate::{Client, Error, ErrorKind, MessageId, Priority};

/// The largest file that can be sent: 1 TiB.
pub const FILE_BYTES_MAX: u64 = 1 << 40;
const NAME_BYTES_MAX: usize = 255;
const PART_BYTES_MIN: usize = 256;
/// Room for a part's attributes, which count toward the node's largest message.
const ATTRIBUTE_BYTES: usize = 128;
/// The most that is read ahead, and given to the node at once.
const BATCH_BYTES_MAX: usize = 2 << 20;
/// A batch that takes the node longer than this is halved, since its other clients wait as long.
const BATCH_TIME_MAX: Duration = Duration::from_millis(100);
/// The first and the longest pause before a node that had no room is asked again.
const PAUSE_MIN: Duration = Duration::from_millis(10);
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// How to send a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileSendOptions {
    /// The file's name at the far end. The default is its name here, without its folder.
    pub name: Option<String>,
    /// The priority of the file's messages. The default is the lowest, so that others overtake them.
    pub priority: Priority,
    /// The size of a part: 32 KiB by default, or less if the node takes no message so large.
    pub part_bytes: usize,
    /// How long to wait for room at a stretch, before failing with [`ErrorKind::Full`]. `None`, the
    /// default, is for ever.
    pub wait: Option<Duration>,
    /// Cancel an unfinished send of this file, and begin again from its first byte.
    pub restart: bool,
}

impl Default for FileSendOptions {
    fn default() -> Self {
        Self {
            name: None,
            priority: Priority::new(0).expect("zero is a priority"),
            part_bytes: 32 * 1024,
            wait: None,
            restart: false,
        }
    }
}

/// What the sending of a file is doing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum SendStage<'e> {
    /// The file is being read for its hash.
    Hashing,
    /// The node is accepting parts.
    Sending,
    /// The node has no room for the next part, as this refusal says.
    Waiting(&'e Error),
}

/// How far the sending of a file has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SendProgress<'e> {
    /// What is being done.
    pub stage: SendStage<'e>,
    /// How much of the file has been hashed, or accepted.
    pub done_bytes: u64,
    /// The file's size.
    pub bytes: u64,
}

/// A file that is durable on the node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SentFile {
    /// The id of the file's last message, which is received once the file is in its folder.
    #[serde(serialize_with = "super::as_text")]
    pub id: MessageId,
    /// The file's name.
    pub name: String,
    /// The file's size.
    pub bytes: u64,
    /// The file's SHA-256, in hexadecimal.
    pub sha256: String,
    /// How much of the file an earlier send had given the node.
    pub resumed_bytes: u64,
}

/// One file for one address, and the numbers of its messages.
struct Plan<'p> {
    address: &'p str,
    description: Description,
    priority: Priority,
    part_bytes: u64,
    producer: u64,
}

impl Plan<'_> {
    /// How many messages a transfer has.
    fn round_length(&self) -> u64 {
        self.description.bytes.div_ceil(self.part_bytes).max(1) + 2
    }

    /// How much of the file its present transfer has, once the node has accepted this many messages.
    fn bytes_after(&self, accepted: u64) -> u64 {
        let parts = (accepted % self.round_length()).saturating_sub(1);
        (parts * self.part_bytes).min(self.description.bytes)
    }

    /// The role of the message that follows this many.
    fn role_after(&self, accepted: u64) -> Role {
        match accepted % self.round_length() {
            0 => Role::Start,
            last if last == self.round_length() - 1 => Role::End,
            _ => Role::Part { offset: self.bytes_after(accepted) },
        }
    }

    /// The options of a message of the transfer that is under way after this many messages.
    fn options(&self, accepted: u64, role: Role) -> crate::SendOptions {
        let round = accepted / self.round_length();
        let transfer = format!("{:016x}", self.producer.wrapping_add(round));
        role.options(&transfer, &self.description.name, self.priority)
    }
}

/// A send that is under way.
struct Sending<'s, F> {
    client: &'s mut Client,
    plan: &'s Plan<'s>,
    wait: Option<Duration>,
    on_progress: F,
    /// How many of the producer's messages the node has accepted, in all its rounds.
    accepted: u64,
    /// The bodies of the next messages.
    unsent: VecDeque<Bytes>,
    /// How many messages to give the node at once.
    batch_length: usize,
}

impl<F: FnMut(SendProgress)> Sending<'_, F> {
    fn report(&mut self, stage: SendStage) {
        let done_bytes = self.plan.bytes_after(self.accepted);
        (self.on_progress)(SendProgress { stage, done_bytes, bytes: self.plan.description.bytes });
    }

    /// Gives the node one batch, and returns the id of its last message.
    async fn send_batch(&mut self) -> Result<MessageId, Error> {
        let Self { plan, accepted, .. } = *self;
        let messages = self.unsent.iter().take(self.batch_length).zip(accepted..);
        let messages =
            messages.map(|(body, before)| (plan.options(before, plan.role_after(before)), body));
        let first = Sequence { producer: plan.producer, number: accepted + 1 };
        let (count, outcome) =
            self.client.send_numbered(plan.address, first, messages.collect()).await;
        self.accepted += count;
        self.unsent.drain(..count as usize);
        outcome
    }

    /// Sends all that is unsent, waiting for room as need be, and returns the last message's id.
    async fn flush(&mut self) -> Result<MessageId, Error> {
        let mut pause = PAUSE_MIN;
        let mut moved_at = Instant::now();
        loop {
            let started = Instant::now();
            let accepted_before = self.accepted;
            let outcome = self.send_batch().await;
            if self.accepted > accepted_before {
                pause = PAUSE_MIN;
                moved_at = Instant::now();
            }
            match outcome {
                Ok(id) => {
                    let is_quick = started.elapsed() < BATCH_TIME_MAX;
                    let length =
                        if is_quick { self.batch_length * 2 } else { self.batch_length / 2 };
                    self.batch_length = length.clamp(1, BATCH_BYTES_MAX / PART_BYTES_MIN);
                    if self.unsent.is_empty() {
                        return Ok(id);
                    }
                }
                Err(refusal) if refusal.kind() == ErrorKind::Full => {
                    if self.wait.is_some_and(|wait| moved_at.elapsed() >= wait) {
                        return Err(refusal);
                    }
                    self.batch_length = 1;
                    self.report(SendStage::Waiting(&refusal));
                    sleep(pause).await;
                    pause = (pause * 2).min(PAUSE_MAX);
                }
                Err(refusal) if refusal.kind() == ErrorKind::TooLarge => {
                    let advice = "a part must fit in half of each quota, so make the parts smaller";
                    return Err(Error::new(refusal.kind(), format!("{refusal} ({advice})")));
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Sends what the node lacks of the present transfer, all but its end.
    async fn send_parts(&mut self, source: &mut Source) -> Result<(), ReadError> {
        let plan = self.plan;
        let bytes = plan.description.bytes;
        let stage = SendStage::Hashing;
        let note_offset =
            |done_bytes| (self.on_progress)(SendProgress { stage, done_bytes, bytes });
        source.skip_to(plan.bytes_after(self.accepted), note_offset).await?;
        if plan.role_after(self.accepted) == Role::Start {
            self.unsent.push_back(plan.description.encode().into());
            self.flush().await.map_err(ReadError::Failed)?;
        }
        let part_bytes = plan.part_bytes as usize;
        while let Role::Part { offset } = plan.role_after(self.accepted) {
            assert_eq!(offset, source.offset(), "all that has been read has been accepted");
            self.report(SendStage::Sending);
            let parts = self.batch_length.min(BATCH_BYTES_MAX / part_bytes).max(1);
            let read = Bytes::from(source.read(parts * part_bytes).await?);
            self.unsent.extend(read.chunks(part_bytes).map(|part| read.slice_ref(part)));
            if read.is_empty() {
                self.unsent.push_back(read);
            }
            self.flush().await.map_err(ReadError::Failed)?;
        }
        self.report(SendStage::Sending);
        if source.rewind() == plan.description.sha256 { Ok(()) } else { Err(ReadError::Changed) }
    }

    /// Tells the receiver that the present transfer will not be finished, and skips its numbers.
    async fn cancel(&mut self, cause: &str) -> Result<(), Error> {
        let Self { plan, accepted, .. } = *self;
        if plan.role_after(accepted) == Role::Start {
            return Ok(());
        }
        let number = accepted.next_multiple_of(plan.round_length());
        let options = plan.options(accepted, Role::Cancel);
        // Only a transaction may skip some of a producer's numbers.
        let mut transaction = self.client.transaction().await?;
        transaction.send_with(plan.address, cause.as_bytes(), &options).await?;
        transaction.commit_as(Sequence { producer: plan.producer, number }).await?;
        self.accepted = number;
        Ok(())
    }
}

fn name_for(path: &Path, options: &FileSendOptions) -> Result<String, Error> {
    let own_name = || path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let name = options.name.clone().unwrap_or_else(own_name);
    if name.is_empty() || name.len() > NAME_BYTES_MAX {
        return Err(Error::new(ErrorKind::Invalid, "a file's name is 1 to 255 bytes"));
    }
    Ok(name)
}

fn explain(error: ReadError, path: &Path) -> Error {
    match error {
        ReadError::Failed(error) => error,
        ReadError::Changed => Error::new(
            ErrorKind::Aborted,
            format!(
                "{} changed while it was being sent, and will not be delivered",
                path.display()
            ),
        ),
    }
}

impl Client {
    /// Sends a file of up to [`FILE_BYTES_MAX`] in parts, for [`receive_file`](Self::receive_file),
    /// and returns once all of it is durable on the node. If the node has no room, the call waits.
    ///
    /// After an error or a crash, the same call goes on from where it stopped. After a success, it
    /// sends the file again. If the file changes meanwhile, the call is [`ErrorKind::Aborted`], and
    /// the receiver is told to drop what it has.
    pub async fn send_file(
        &mut self,
        address: &str,
        path: &Path,
        options: &FileSendOptions,
        mut on_progress: impl FnMut(SendProgress),
    ) -> Result<SentFile, Error> {
        let mut source = Source::open(path)?;
        let name = name_for(path, options)?;
        let bytes = source.bytes();
        if bytes > FILE_BYTES_MAX {
            let message = format!("{} is larger than the limit of 1 TiB", path.display());
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let part_bytes =
            options.part_bytes.min(self.body_bytes_max.saturating_sub(ATTRIBUTE_BYTES));
        if part_bytes < PART_BYTES_MIN {
            let message =
                "a part is at least 256 bytes, and must fit in the node's largest message";
            return Err(Error::new(ErrorKind::Invalid, message));
        }

        let stage = SendStage::Hashing;
        let note_offset = |done_bytes| on_progress(SendProgress { stage, done_bytes, bytes });
        source.skip_to(bytes, note_offset).await.map_err(|error| explain(error, path))?;
        let description = Description { name, bytes, sha256: source.rewind() };
        let priority = options.priority;
        let producer = fingerprint(&[
            &address.to_lowercase(),
            &description.name,
            &description.sha256,
            &format!("{part_bytes} {}", priority.level()),
        ]);
        let plan = Plan { address, description, priority, part_bytes: part_bytes as u64, producer };

        let mut sending = Sending {
            accepted: self.last_sent(producer, None).await?.unwrap_or(0),
            client: self,
            plan: &plan,
            wait: options.wait,
            on_progress,
            unsent: VecDeque::new(),
            batch_length: 1,
        };
        if options.restart {
            sending.cancel("its sender began it again").await?;
        }
        let resumed_bytes = plan.bytes_after(sending.accepted);
        if let Err(error) = sending.send_parts(&mut source).await {
            if matches!(error, ReadError::Changed) {
                // If the receiver cannot be told, it gives the file up in time, since no end comes.
                let _ = sending.cancel("it changed while it was being sent").await;
            }
            return Err(explain(error, path));
        }
        sending.unsent.push_back(plan.description.encode().into());
        let id = sending.flush().await?;
        let Description { name, sha256, .. } = plan.description;
        Ok(SentFile { id, name, bytes, sha256, resumed_bytes })
    }
}
