//! Lanes whose queue is in no table, because damage took the record that made it.
//!
//! Each message's envelope names its queue, so the queue is made again under that name, and an
//! outgoing one is forwarded as before. No mount fails for such a lane.

use super::catalogue::Definition;
use super::{DEAD_LETTERS, Envelope, JOURNAL_QUEUE, Queues, Target};
use crate::full::FULL;
use crate::name::queue_number;
use crate::store::{ENVELOPE_BYTES_MAX, LANES_PER_QUEUE, STAGING_LANE};
use crate::{Damage, Error, Limit, NodeName, QueueName};

impl Queues<'_> {
    /// Gives every lane a queue. The checkpoints that follow make that durable.
    pub(super) fn adopt_orphans(&mut self, downtime_known: bool) -> Result<(), Error> {
        let mut from = 0;
        while let at = self.store.lanes().position(from)
            && let Some(id) = self.store.lanes().get(at).map(|lane| lane.id)
        {
            from = u64::from(id) + 1;
            let number = (id / LANES_PER_QUEUE) & !(JOURNAL_QUEUE * u32::from(FULL));
            if FULL && id & STAGING_LANE != 0 || self.tables.queues.find(number).is_some() {
                continue;
            }
            self.tables.next_queue = self.tables.next_queue.max(number + 1);
            if number == DEAD_LETTERS {
                self.name_orphan(number, "", QueueName::dead_letters().as_str())?;
                continue;
            }
            match self.adopt(number, downtime_known) {
                // The messages stay, for a mount that has a row to spare.
                Err(Error::Limit(Limit::Queues)) => self.store.disk.report(Damage::Unnamed(number)),
                result => result?,
            }
        }
        Ok(())
    }

    fn adopt(&mut self, number: u32, downtime_known: bool) -> Result<(), Error> {
        let mut buffer = [0; ENVELOPE_BYTES_MAX];
        let lanes = number * LANES_PER_QUEUE..(number + 1) * LANES_PER_QUEUE;
        let journal = FULL.then_some((number | JOURNAL_QUEUE) * LANES_PER_QUEUE);
        let mut envelopes =
            lanes.clone().chain(journal).map(|lane| self.first_envelope(lane, &mut buffer));
        let Some(length) = envelopes.find_map(Result::transpose).transpose()? else {
            lanes.chain(journal).for_each(|lane| self.store.forget_lane(lane));
            return Ok(());
        };
        let target = Envelope::decode(&buffer[..length]).ok().map(|it| it.target());
        let Some(target) = target.filter(|it| self.can_take_name(*it)) else {
            self.name_orphan(number, "", QueueName::numbered("recovered-", number).as_str())?;
            self.store.disk.report(Damage::Unnamed(number));
            return Ok(());
        };
        self.name_orphan(number, target.node, target.queue)?;
        self.store.disk.report(Damage::QueueRecord(number));
        if target.is_local() && !downtime_known {
            // The queue may have had `expire_at_restart`, and a stale command is the greater harm.
            lanes.for_each(|lane| self.store.expire_all(lane));
        }
        Ok(())
    }

    /// Copies the envelope of the lane's first whole message, and returns its length.
    fn first_envelope(&mut self, lane: u32, into: &mut [u8]) -> Result<Option<usize>, Error> {
        let mut from = 0;
        while let Some(place) = self.store.find(lane, from)? {
            if self.store.check(&place)? {
                let envelope = self.store.envelope(&place);
                into[..envelope.len()].copy_from_slice(envelope);
                return Ok(Some(envelope.len()));
            }
            from = place.label().number + 1;
        }
        Ok(None)
    }

    /// Two outgoing queues with one name both drain, but a consumer would find only one local queue.
    fn can_take_name(&mut self, target: Target) -> bool {
        let Some(name) = QueueName::unchecked(target.queue) else { return false };
        if !target.is_local() {
            return NodeName::is_canonical(target.node);
        }
        (name.is_ordinary() || target.is_history())
            && queue_number(target.queue).is_none()
            && self.look_up(target).is_err()
    }

    fn name_orphan(&mut self, number: u32, node: &str, name: &str) -> Result<(), Error> {
        self.tables.define(&Definition { number, node, name, ..Definition::default() })?;
        self.mark_lqs_stale(number);
        Ok(())
    }
}
