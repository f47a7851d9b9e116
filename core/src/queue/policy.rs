//! The properties of a queue that only a build with the `full` feature has, and their records.

use serde::{Deserialize, Serialize};

use super::attempts::Attempt;
use super::{Overflow, Queues, Quota, Tables};
use crate::Error;
use crate::store::{Snapshot, decode, is_express, section};

/// The most that one [`Record`] takes.
pub(super) const POLICY_BYTES: usize = 80;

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
}

/// Variants are numbered by position. New ones go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    Set { queue: u32, policy: Policy },
    Attempted(Attempt),
    AttemptsCleared { queue: u32 },
}

impl Tables<'_> {
    pub fn replay_policy(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        match decode(bytes)? {
            Record::Set { queue, policy } => {
                if let Some(queue) = self.queues.find_mut(queue) {
                    queue.full.policy = policy;
                }
            }
            Record::Attempted(row) => self.full.attempts.record(row),
            Record::AttemptsCleared { queue } => self.full.attempts.clear(queue),
        }
        Ok(())
    }

    pub(super) fn save_policies(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut put = |record: Record| snapshot.put(section::POLICY, &record);
        for queue in self.queues.iter().filter(|queue| queue.full.policy != Policy::default()) {
            put(Record::Set { queue: queue.number, policy: queue.full.policy })?;
        }
        let mut rows = self.full.attempts.0.iter().filter(|row| !is_express(row.label.lane));
        rows.try_for_each(|row| put(Record::Attempted(*row)))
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

    pub(super) fn watch(&mut self, queue: u32) -> Result<(), Error> {
        let policy = self.queue(queue)?.full.policy;
        if !policy.watched {
            self.store.reserve(POLICY_BYTES)?;
            self.stage_policy(queue, Policy { watched: true, ..policy });
        }
        Ok(())
    }
}
