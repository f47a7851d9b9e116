//! The properties of a queue that only a build with the `full` feature has, and their records.

use serde::{Deserialize, Serialize};

use super::attempts::Attempt;
use super::{Overflow, Queues, Quota, Tables};
use crate::store::{Snapshot, decode, is_express, section};
use crate::{Argument, Error, Guid};

/// The most that one [`Record`] takes, without a GUID and a type.
pub(super) const POLICY_BYTES: usize = 82;
/// Enough for a GUID in braces, which is what MSMQ's types are.
const TYPE_BYTES_MAX: usize = 40;

/// What a queue is for, in words that programs agree on.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "&str")]
pub(crate) struct QueueType([u8; TYPE_BYTES_MAX]);

impl QueueType {
    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}

impl Default for QueueType {
    fn default() -> Self {
        Self([0; _])
    }
}

impl TryFrom<&str> for QueueType {
    type Error = Error;

    fn try_from(text: &str) -> Result<Self, Error> {
        let (mut bytes, is_sound) =
            ([0; _], text.trim() == text && !text.contains(char::is_control));
        bytes
            .get_mut(..text.len())
            .filter(|_| is_sound)
            .ok_or(Error::Invalid(Argument::QueueType))?
            .copy_from_slice(text.as_bytes());
        Ok(Self(bytes))
    }
}

impl Serialize for QueueType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Policy {
    /// How often the queue has been changed, which tells an edited `Lqs` file from an old one.
    pub revision: u32,
    pub quota_messages: Option<u64>,
    pub overflow: Overflow,
    pub journal: bool,
    pub journal_quota: Quota,
    pub deliveries_max: Option<u32>,
    pub retry_delay_ms: u64,
    /// Some message in the queue may have asked for something. Until then none is read to find out.
    pub watched: bool,
    /// It has one while it is public.
    pub guid: Option<Guid>,
    pub queue_type: QueueType,
}

impl Policy {
    /// The most that its record takes.
    pub(super) fn bytes(&self) -> usize {
        POLICY_BYTES + self.guid.map_or(0, |_| 20) + self.queue_type.as_str().len()
    }
}

/// Variants are numbered by position. New ones go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    Set {
        queue: u32,
        policy: Policy,
    },
    /// With no failures it removes the row. Version 1 also wrote it for a row, all of whose
    /// failures were strikes.
    Attempted(Attempt),
    AttemptsCleared {
        queue: u32,
    },
    /// A message has been delivered, and not acknowledged.
    Delivered {
        row: Attempt,
        strikes: u32,
    },
    /// The queue may hand out this many more unacknowledged messages than a batch.
    ReachExtended {
        queue: u32,
        messages: u64,
    },
    /// Only in the checkpoints of a clean stop.
    Stopped,
}

impl Tables<'_> {
    pub fn replay_policy(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        match decode(bytes)? {
            Record::Set { queue, policy } => {
                if let Some(queue) = self.queues.find_mut(queue) {
                    queue.full.policy = policy;
                }
            }
            Record::Attempted(row) if row.failures == 0 => self.full.attempts.forget(row.label),
            Record::Attempted(row) => self.replay_attempt(row, row.failures),
            Record::AttemptsCleared { queue } => self.full.attempts.clear(queue),
            Record::Delivered { row, strikes } => self.replay_attempt(row, strikes),
            Record::ReachExtended { queue, messages } => self.extend_reach(queue, messages),
            Record::Stopped => self.full.is_stopped = true,
        }
        Ok(())
    }

    fn replay_attempt(&mut self, mut row: Attempt, strikes: u32) {
        row.strikes = strikes;
        // A smaller table than before forgets what does not fit, so the stop was not exact.
        self.full.is_stopped &= self.full.attempts.record(row);
    }

    pub(super) fn extend_reach(&mut self, queue: u32, messages: u64) {
        if let Some(queue) = self.queues.find_mut(queue) {
            queue.full.reach_extension = messages;
        }
    }

    pub(super) fn save_policies(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut put = |record: Record| snapshot.put(section::POLICY, &record);
        for queue in self.queues.iter().filter(|queue| queue.full.policy != Policy::default()) {
            put(Record::Set { queue: queue.number, policy: queue.full.policy })?;
        }
        for queue in self.queues.iter().filter(|queue| queue.full.reach_extension > 0) {
            put(Record::ReachExtended {
                queue: queue.number,
                messages: queue.full.reach_extension,
            })?;
        }
        if self.full.is_stopped {
            put(Record::Stopped)?;
        }
        let mut rows = self.full.attempts.0.iter().filter(|row| !is_express(row.label.lane));
        rows.try_for_each(|row| put(Record::Delivered { row: *row, strikes: row.strikes }))
    }
}

impl Queues<'_> {
    pub(super) fn log_policy(&mut self, record: &Record) {
        self.store.log(section::POLICY, record);
    }

    /// Room in the log has been reserved.
    pub(super) fn stage_policy(&mut self, queue: u32, policy: Policy) {
        if let Some(entry) =
            self.tables.queues.find_mut(queue).filter(|it| it.full.policy != policy)
        {
            entry.full.policy = policy;
            self.log_policy(&Record::Set { queue, policy });
        }
    }

    /// Notes that a public queue has been made, changed or deleted.
    pub(super) fn note_published(&mut self, queue: u32) {
        let (low, high) = self.full.published.unwrap_or((queue, queue));
        self.full.published = Some((low.min(queue), high.max(queue)));
    }

    #[cfg(feature = "directory")]
    pub fn has_published(&self) -> bool {
        self.full.published.is_some()
    }

    #[cfg(feature = "directory")]
    pub fn take_published(&mut self) -> Option<(u32, u32)> {
        self.full.published.take()
    }

    pub(super) fn watch(&mut self, queue: u32) -> Result<(), Error> {
        let policy = self.queue(queue)?.full.policy;
        if !policy.watched {
            self.store.reserve(policy.bytes())?;
            self.stage_policy(queue, Policy { watched: true, ..policy });
        }
        Ok(())
    }
}
