//! Giving the node a file's start and parts for one destination.

use std::time::Duration;

use postroad_core::Sequence;
use tokio::time::Instant;

use super::message::Role;
use super::plan::Plan;
use super::source::{SendError, Source};
use crate::{Client, Error, ErrorKind};

/// The most that is read ahead, and given to the node at once.
const BATCH_BYTES_MAX: u64 = 2 << 20;
/// A batch that takes the node longer than this is halved, since its other clients wait as long.
const BATCH_TIME_MAX: Duration = Duration::from_millis(100);

pub(super) struct Feed {
    pub address: String,
    /// How many of the start and the parts the node has accepted.
    pub accepted: u64,
    /// The destination was a peer with no link when the send began.
    pub is_down: bool,
    /// Other destinations wait for this one to have its start, so that may take the room of a message.
    pub is_one_of_many: bool,
    /// How many parts to give the node at once.
    batch_length: u64,
}

impl Feed {
    /// Asks the node how far the destination has got.
    pub async fn resume(client: &mut Client, plan: &Plan, address: String) -> Result<Self, Error> {
        let accepted = client.last_sent(plan.producer_for(&address), None).await?.unwrap_or(0);
        Ok(Self { address, accepted, is_down: false, is_one_of_many: false, batch_length: 1 })
    }

    pub fn is_begun(&self) -> bool {
        self.accepted > 0
    }

    pub fn is_complete(&self, plan: &Plan) -> bool {
        self.accepted >= plan.length()
    }

    /// Gives the node the next batch. Returns the node's refusal if it had no room for all of that.
    pub async fn send_batch(
        &mut self,
        client: &mut Client,
        plan: &Plan,
        source: &mut Source,
    ) -> Result<Option<Error>, SendError> {
        let started = Instant::now();
        let bodies;
        let mut messages = Vec::new();
        if self.is_begun() {
            let first_offset = plan.bytes_in(self.accepted);
            let end = plan.length().min(self.accepted + self.batch_length);
            bodies =
                source.read(first_offset, (plan.bytes_in(end) - first_offset) as usize).await?;
            let mut parts = bodies.chunks(plan.part_bytes as usize);
            for before in self.accepted..end {
                let role = Role::Part { offset: plan.bytes_in(before) };
                messages.push((plan.options(role), parts.next().unwrap_or_default()));
            }
        } else {
            let mut options = plan.options(Role::Start);
            options.is_bulk = !self.is_one_of_many;
            bodies = plan.description.encode();
            messages.push((options, &bodies[..]));
        }
        let first =
            Sequence { producer: plan.producer_for(&self.address), number: self.accepted + 1 };
        let (count, outcome) = client.send_numbered(&self.address, first, None, &messages).await;
        self.accepted += count;
        match outcome {
            Ok(()) => {
                let is_quick = started.elapsed() < BATCH_TIME_MAX;
                let length = if is_quick { self.batch_length * 2 } else { self.batch_length / 2 };
                self.batch_length = length.min(BATCH_BYTES_MAX / plan.part_bytes).max(1);
                Ok(None)
            }
            Err(refusal) if refusal.kind() == ErrorKind::Full => {
                self.batch_length = 1;
                Ok(Some(refusal))
            }
            Err(refusal) if refusal.kind() == ErrorKind::TooLarge => {
                let advice = "a part must fit in half of each quota, so make the parts smaller";
                Err(Error::new(refusal.kind(), format!("{refusal} ({advice})")).into())
            }
            Err(error) => Err(error.into()),
        }
    }
}
