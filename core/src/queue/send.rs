//! Putting messages into queues.

use super::{Envelope, MessageId, Priority, Queues, Sequence};
use crate::Error;
use crate::store::{Draft, ENVELOPE_BYTES_MAX, LANES_PER_QUEUE};

/// A queue by its names. `node` is empty for this node.
#[derive(Clone, Copy)]
pub(crate) struct Target<'b> {
    pub node: &'b str,
    pub queue: &'b str,
}

impl Target<'_> {
    pub fn is_local(&self) -> bool {
        self.node.is_empty()
    }
}

/// How to send a message.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SendOptions {
    /// Its priority.
    pub priority: Priority,
    /// If it has not been received this many milliseconds from now, it becomes a dead letter on
    /// whichever node holds it.
    pub time_to_live_ms: Option<u64>,
    /// Makes the send safe to repeat: one that was accepted before succeeds and adds nothing.
    pub sequence: Option<Sequence>,
}

/// A message whose body is being written in chunks. It must be finished or abandoned.
#[derive(Debug)]
#[must_use]
pub struct Upload {
    pub(crate) draft: Draft,
    pub(crate) lane: u32,
    pub(crate) sequence: Option<Sequence>,
}

impl Queues<'_> {
    /// The envelope of a message that starts here.
    pub fn new_envelope<'b>(
        &mut self,
        target: Target<'b>,
        options: &SendOptions,
        sent: Option<u64>,
    ) -> Envelope<'b> {
        self.messages_sent += 1;
        Envelope {
            id: MessageId { epoch: self.store.lineage.epoch().id, serial: self.messages_sent },
            arrived: self.now,
            lifetime: options.time_to_live_ms,
            sent,
            hops: 0,
            origin: "",
            node: target.node,
            queue: target.queue,
        }
    }

    /// Checks a body's size against the limits of the node and of the queue.
    pub fn admit(&self, number: u32, body_bytes: usize) -> Result<(), Error> {
        let (quota, body_bytes) = (self.queue(number)?.quota_bytes, body_bytes as u64);
        match quota {
            _ if body_bytes > self.body_bytes_max.into() => Err(Error::TooLarge),
            Some(quota) if body_bytes > quota => Err(Error::TooLarge),
            Some(quota) if self.contents(number).1 + body_bytes > quota => Err(Error::QueueFull),
            _ => Ok(()),
        }
    }

    pub fn enqueue(
        &mut self,
        lane: u32,
        envelope: &Envelope,
        body: &[u8],
        sequence: Option<Sequence>,
    ) -> Result<(), Error> {
        self.admit(lane / LANES_PER_QUEUE, body.len())?;
        let (mut buffer, outgoing) = ([0; ENVELOPE_BYTES_MAX], !envelope.node.is_empty());
        self.store.append(
            lane,
            envelope.encode(&mut buffer)?,
            body,
            envelope.deadline(),
            outgoing,
        )?;
        if let Some(sequence) = sequence {
            self.produced(sequence);
        }
        Ok(())
    }

    pub fn begin_upload(
        &mut self,
        lane: u32,
        envelope: &Envelope,
        body_bytes: u32,
        sequence: Option<Sequence>,
    ) -> Result<Upload, Error> {
        self.admit(lane / LANES_PER_QUEUE, body_bytes as usize)?;
        let (mut buffer, outgoing) = ([0; ENVELOPE_BYTES_MAX], !envelope.node.is_empty());
        let draft = self.store.begin_draft(
            envelope.encode(&mut buffer)?,
            body_bytes,
            envelope.deadline(),
            outgoing,
        )?;
        Ok(Upload { draft, lane, sequence })
    }

    /// Checks that an upload could be finished now, if it had all its bytes.
    pub fn reserve_finish(&mut self, upload: &Upload) -> Result<(), Error> {
        self.admit(upload.lane / LANES_PER_QUEUE, upload.draft.body_bytes() as usize)?;
        self.store.reserve_finish(upload.lane)
    }

    pub fn finish_upload(&mut self, upload: &mut Upload) -> Result<(), Error> {
        if let Some(sequence) = upload.sequence
            && self.is_repeat(sequence)?
        {
            self.store.end_draft(&mut upload.draft);
            return Ok(());
        }
        self.reserve_finish(upload)?;
        self.store.finish_draft(&mut upload.draft, upload.lane)?;
        if let Some(sequence) = upload.sequence {
            self.produced(sequence);
        }
        Ok(())
    }
}
