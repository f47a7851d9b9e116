//! Creating, finding, changing and deleting queues.

use heapless::String;
use serde::{Deserialize, Serialize};

use super::departure::Outcome;
use super::policy::{self, POLICY_BYTES, Policy};
use super::{
    DEAD_LETTER_LANE, DEAD_LETTERS, JOURNAL_QUEUE, LOOK_UP_SLOTS, Overflow, Queues, Quota, Reason,
    Record, Tables, Target, Usage,
};
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::name::{path_hash, queue_number};
use crate::store::{EXPRESS_LANE, Fate, LANES_PER_QUEUE, OPERATION_BYTES, STAGING_LANE};
use crate::table::Keyed;
use crate::{Argument, Error, Guid, Limit, NodeName, QueueName};

/// As in MSMQ.
pub(super) const LABEL_BYTES_MAX: usize = 124;
/// The names, the label and a policy aside.
const DEFINITION_BYTES: usize = 24;
pub(super) const NUMBER_MAX: u32 = STAGING_LANE / LANES_PER_QUEUE - 1;

/// The properties of a queue. Those after `expire_at_restart` need the `full` feature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueOptions<'b> {
    /// A description for people: at most 124 bytes, without control characters.
    pub label: &'b str,
    /// The most that it holds. It is all that an outgoing queue or a journal can be given, and a
    /// journal that would refuse leaves the new message out instead.
    pub quota: Quota,
    /// After a restart with no trusted clock, expire the messages that have a time to live, since
    /// nobody knows how old they are. For commands that are dangerous when stale.
    pub expire_at_restart: bool,
    /// Keep a copy of each message that is received, in the queue's journal.
    pub journal: bool,
    /// A message that is delivered this often and not acknowledged becomes a dead letter.
    pub deliveries_max: Option<u32>,
    /// How long such a message waits before it is offered again. Others pass it meanwhile.
    pub retry_delay_ms: u64,
    /// Give it a GUID, and list it in the directory if the node is in one. Not on flash.
    #[cfg(feature = "files")]
    pub public: bool,
    /// What it is for, to find it by: at most 40 bytes, without control characters or outer spaces.
    #[cfg(feature = "files")]
    pub queue_type: &'b str,
}

impl QueueOptions<'_> {
    /// `guid` is for a queue that becomes public.
    fn onto(&self, policy: Policy, guid: Guid) -> Result<Policy, Error> {
        #[cfg(feature = "files")]
        let (public, queue_type) = (self.public, self.queue_type);
        #[cfg(not(feature = "files"))]
        let (public, queue_type) = (false, "");
        let policy = Policy {
            guid: public.then(|| policy.guid.unwrap_or(guid)),
            queue_type: queue_type.try_into()?,
            ..policy
        };
        let Self { quota, journal, deliveries_max, retry_delay_ms, .. } = *self;
        let (quota_messages, overflow) = (quota.messages, quota.overflow);
        Ok(Policy { quota_messages, overflow, journal, deliveries_max, retry_delay_ms, ..policy })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition<'b> {
    pub number: u32,
    pub node: &'b str,
    pub name: &'b str,
    pub label: &'b str,
    pub quota_bytes: Option<u64>,
    pub expire_at_restart: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct FullQueue {
    pub policy: Policy,
    /// What open transactions have sent to it.
    pub pledged: Usage,
    /// How many more unacknowledged messages than a batch it may hand out.
    pub reach_extension: u64,
    /// How many messages a purge that takes several steps has removed so far.
    pub purged_so_far: u64,
    pub lqs_stale: bool,
    #[cfg(feature = "files")]
    pub edited: bool,
}

/// Room for one queue: a local one, the dead-letter queue, or the outgoing queue for a remote one.
#[derive(Clone, Default)]
pub struct Queue {
    pub(crate) number: u32,
    pub(super) hash: u32,
    /// Empty unless it is an outgoing queue.
    pub(crate) node: NodeName,
    pub(crate) name: QueueName,
    label: String<LABEL_BYTES_MAX, u8>,
    pub(super) quota_bytes: Option<u64>,
    pub(super) expire_at_restart: bool,
    pub(super) full: Full<FullQueue>,
}

impl Queue {
    pub(crate) fn is_outgoing(&self) -> bool {
        !self.node.as_str().is_empty()
    }

    pub(crate) fn is_history(&self) -> bool {
        Target { node: "", queue: self.name.as_str() }.is_history()
    }

    /// Whether it must be kept even while it is empty.
    pub(crate) fn is_wanted(&self) -> bool {
        self.quota().is_set() || FULL && self.full.pledged.messages > 0
    }

    pub(crate) fn guid(&self) -> Option<Guid> {
        self.policy().guid
    }

    #[inline(always)]
    fn policy(&self) -> Policy {
        if FULL { self.full.policy } else { Policy::default() }
    }

    #[inline(always)]
    pub(super) fn quota(&self) -> Quota {
        let Policy { quota_messages: messages, overflow, .. } = self.policy();
        Quota { bytes: self.quota_bytes, messages, overflow }
    }

    pub(crate) fn options(&self) -> QueueOptions<'_> {
        let Policy { journal, deliveries_max, retry_delay_ms, .. } = self.policy();
        let (label, quota, expire_at_restart) =
            (self.label.as_str(), self.quota(), self.expire_at_restart);
        QueueOptions {
            label,
            quota,
            expire_at_restart,
            journal,
            deliveries_max,
            retry_delay_ms,
            #[cfg(feature = "files")]
            public: self.guid().is_some(),
            #[cfg(feature = "files")]
            queue_type: self.full.policy.queue_type.as_str(),
        }
    }

    pub(super) fn definition(&self) -> Definition<'_> {
        let Self { number, quota_bytes, expire_at_restart, .. } = *self;
        let (node, name, label) = (self.node.as_str(), self.name.as_str(), self.label.as_str());
        Definition { number, node, name, label, quota_bytes, expire_at_restart }
    }

    fn is(&self, target: Target) -> bool {
        self.name.as_str().eq_ignore_ascii_case(target.queue) && self.node.as_str() == target.node
    }
}

impl Keyed for Queue {
    const LIMIT: Limit = Limit::Queues;

    fn key(&self) -> u64 {
        self.number.into()
    }
}

impl Tables<'_> {
    pub(super) fn define(&mut self, definition: &Definition) -> Result<(), Error> {
        let Definition { number, node, name, label, quota_bytes, expire_at_restart } = *definition;
        let full = Full::new(|| self.queues.find(number).map(|old| *old.full).unwrap_or_default());
        self.queues.put(Queue {
            number,
            hash: if crate::HUB { path_hash(name) } else { 0 },
            node: node.parse().unwrap_or_default(),
            name: QueueName::unchecked(name).ok_or(Error::Invalid(Argument::Name))?,
            label: label.try_into().map_err(|_| Error::Invalid(Argument::QueueLabel))?,
            quota_bytes,
            expire_at_restart,
            full,
        })?;
        self.next_queue = self.next_queue.max(number + 1);
        #[cfg(feature = "history")]
        if node.is_empty() && name == crate::name::HISTORY {
            self.history = Some(number);
        }
        Ok(())
    }
}

impl Queues<'_> {
    /// Completes the tables after recovery. The checkpoints that follow make that durable.
    pub fn settle_in(&mut self, downtime_known: bool) -> Result<(), Error> {
        if FULL {
            self.tables.date_unique(self.now);
        }
        // Opened now, so that a full table cannot stop a message from dying.
        self.store.open_lane(DEAD_LETTER_LANE)?;
        if FULL && self.store.keeps_express() {
            self.store.open_lane(DEAD_LETTER_LANE | EXPRESS_LANE)?;
        }
        self.adopt_orphans(downtime_known)?;
        for at in 0..self.store.lanes().len() {
            let id = self.store.lanes()[at].id;
            if !downtime_known && self.queue_of(id).is_ok_and(|queue| queue.expire_at_restart) {
                self.store.expire_all(id);
            }
        }
        self.flag_repeats();
        if !FULL {
            return Ok(());
        }
        if !self.tables.full.attempts.0.is_empty() {
            self.full.retry_due = Deadline::at(0);
        }
        self.full.downtime_known = downtime_known;
        self.recover_transactions()
    }

    /// The queue with this number, or whose journal has it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn queue(&self, number: u32) -> Result<&Queue, Error> {
        let number = if FULL { number & !JOURNAL_QUEUE } else { number };
        self.tables.queues.find(number).ok_or(Error::UnknownQueue)
    }

    pub fn queue_of(&self, lane: u32) -> Result<&Queue, Error> {
        self.queue(lane / LANES_PER_QUEUE)
    }

    #[inline(always)]
    pub fn holds_history(&self, lane: u32) -> bool {
        (FULL || crate::HISTORY) && self.queue_of(lane).is_ok_and(Queue::is_history)
    }

    /// The number of the local or outgoing queue for `target`.
    pub fn look_up(&mut self, target: Target) -> Result<u32, Error> {
        let queues = &self.tables.queues;
        if !crate::HUB {
            return Ok(queues
                .iter()
                .find(|queue| queue.is(target))
                .ok_or(Error::UnknownQueue)?
                .number);
        }
        if let Some(queue) = queues.get(self.recent).filter(|queue| queue.is(target)) {
            return Ok(queue.number);
        }
        if let Some(number) = queue_number(target.queue).filter(|_| target.is_local()) {
            let queue = queues.find(number).filter(|it| !it.is_outgoing() && !it.is_history());
            return queue.map(|_| number).ok_or(Error::UnknownQueue);
        }
        let hash = path_hash(target.queue);
        let is_it = |at: &usize| queues.get(*at).is_some_and(|it| it.hash == hash && it.is(target));
        let scan = || (0..queues.len()).find(is_it).ok_or(Error::UnknownQueue);
        self.recent = if FULL {
            let key = crate::checksum::mix(path_hash(target.node), hash) as usize;
            let hints = &mut self.full.positions[key % (LOOK_UP_SLOTS - 3)..][..4];
            match hints.iter().map(|at| usize::from(*at)).find(is_it) {
                Some(at) => at,
                None => {
                    let at = scan()?;
                    hints[hints.iter().position(|hint| *hint == 0).unwrap_or(at % 4)] = at as u16;
                    at
                }
            }
        } else {
            scan()?
        };
        queues.expect(self.recent);
        Ok(queues[self.recent].number)
    }

    pub fn create(&mut self, target: Target, options: &QueueOptions) -> Result<u32, Error> {
        if self.look_up(target).is_ok() {
            return Err(Error::QueueExists);
        }
        let number = self.tables.next_queue;
        if number > NUMBER_MAX {
            return Err(Error::Limit(Limit::Queues));
        }
        self.stage_definition(number, target, options).map(|()| number)
    }

    pub fn configure(&mut self, number: u32, options: &QueueOptions) -> Result<(), Error> {
        let Queue { node, name, full, .. } = self.queue(number)?.clone();
        let is_journal = FULL && number & JOURNAL_QUEUE != 0;
        let is_plain = *options == QueueOptions { quota: options.quota, ..QueueOptions::default() };
        if number == DEAD_LETTERS || !is_plain && (is_journal || !node.as_str().is_empty()) {
            return Err(Error::WrongQueue);
        }
        if !is_journal {
            return self.stage_definition(
                number,
                Target { node: node.as_str(), queue: name.as_str() },
                options,
            );
        }
        if options.quota.messages == Some(0) {
            return Err(Error::Invalid(Argument::ZeroLimit));
        }
        self.store.reserve(full.policy.bytes())?;
        let (number, revision) = (number & !JOURNAL_QUEUE, full.policy.revision.saturating_add(1));
        self.stage_policy(number, Policy { journal_quota: options.quota, revision, ..full.policy });
        self.mark_lqs_stale(number);
        Ok(())
    }

    fn stage_definition(
        &mut self,
        number: u32,
        target: Target,
        options: &QueueOptions,
    ) -> Result<(), Error> {
        let QueueOptions { label, quota, expire_at_restart, .. } = *options;
        if label.bytes().any(|byte| byte.is_ascii_control()) {
            return Err(Error::Invalid(Argument::QueueLabel));
        }
        if options.deliveries_max == Some(0) || quota.messages == Some(0) {
            return Err(Error::Invalid(Argument::ZeroLimit));
        }
        let needs_full = quota.messages.is_some()
            || quota.overflow != Overflow::Refuse
            || options.journal
            || options.deliveries_max.is_some()
            || options.retry_delay_ms != 0;
        if !FULL && needs_full {
            return Err(Error::Unsupported);
        }
        let (node, name) = (target.node, target.queue);
        let bytes = DEFINITION_BYTES + node.len() + name.len() + label.len().min(LABEL_BYTES_MAX);
        let policies = Full::new(|| {
            let (old, lineage) =
                (self.queue(number).map(Queue::policy).unwrap_or_default(), &self.store.lineage);
            let guid = Guid([lineage.epoch().id, lineage.guid[1] >> 32 << 32 | u64::from(number)]);
            options
                .onto(Policy { revision: old.revision.saturating_add(1), ..old }, guid)
                .map(|new| (old, new))
        });
        let policy_bytes = if FULL { (*policies)?.1.bytes() } else { 0 };
        if FULL && policy_bytes > POLICY_BYTES && !self.store.disk.on_files() {
            return Err(Error::Unsupported);
        }
        self.store.reserve(bytes + policy_bytes.saturating_sub(16))?;
        let definition =
            Definition { number, node, name, label, quota_bytes: quota.bytes, expire_at_restart };
        self.tables.define(&definition)?;
        self.log(&Record::Defined(definition));
        if FULL {
            let (old, new) = (*policies)?;
            self.stage_policy(number, new);
            old.guid.or(new.guid).into_iter().for_each(|_| self.note_published(number));
            self.mark_lqs_stale(number);
        }
        Ok(())
    }

    pub(super) fn mark_lqs_stale(&mut self, number: u32) {
        if FULL
            && let Some(queue) = self.tables.queues.find_mut(number).filter(|it| !it.is_outgoing())
        {
            (queue.full.lqs_stale, self.full.lqs_stale) = (true, true);
        }
    }

    /// A queue that is local, and not the node's own or a journal.
    pub fn ordinary(&self, number: u32) -> Result<&Queue, Error> {
        let queue = self.queue(number)?;
        if queue.is_outgoing() || number == DEAD_LETTERS || FULL && number & JOURNAL_QUEUE != 0 {
            Err(Error::WrongQueue)
        } else {
            Ok(queue)
        }
    }

    /// Removes every message, and with `delete` the queue. Returns how many there were.
    pub fn purge(&mut self, number: u32, delete: bool) -> Result<u64, Error> {
        self.await_transactions(number)?;
        if FULL && delete {
            self.check_unpledged(number)?;
        }
        if FULL {
            self.purge_one_by_one(number)?;
        }
        let mut messages = self.contents(number).messages;
        self.store.reserve(OPERATION_BYTES + if FULL { OPERATION_BYTES } else { 0 })?;
        let journal = (FULL && delete).then_some(number | JOURNAL_QUEUE);
        for queue in [Some(number), journal].into_iter().flatten() {
            self.store.clear(queue, delete)?;
            let is_its = |lease: &super::Lease| lease.queue() == queue;
            self.leases.for_each(is_its, |leases, slot, _| leases.end(slot));
        }
        if FULL {
            if let Some(queue) = self.tables.queues.find_mut(number) {
                messages += core::mem::take(&mut queue.full.purged_so_far);
            }
            if !self.tables.full.attempts.0.is_empty() {
                self.tables.full.attempts.clear(number);
                self.log_policy(&policy::Record::AttemptsCleared { queue: number });
            }
        }
        if delete {
            self.mark_lqs_stale(number);
            if FULL && self.queue(number).is_ok_and(|queue| queue.guid().is_some()) {
                self.note_published(number);
            }
            self.tables.queues.remove(number);
            self.log(&Record::Deleted { number });
            // Those who wait on it should find out.
            self.arrivals += 1;
        }
        Ok(messages)
    }

    /// Makes dead letters of all that a queue holds, over as many calls as it takes.
    pub fn dead_letter_all(&mut self, number: u32, reason: Reason) -> Result<(), Error> {
        self.empty_in_steps(number, Outcome::Dead(reason), |_| {})
    }

    /// Empties a queue in which some senders want to hear of it, over as many calls as it takes.
    fn purge_one_by_one(&mut self, number: u32) -> Result<(), Error> {
        if number & JOURNAL_QUEUE != 0 || !self.queue(number)?.full.policy.watched {
            return Ok(());
        }
        let outcome = Outcome::Gone(Fate::Purged, Reason::Purged);
        self.empty_in_steps(number, outcome, |queue| queue.full.purged_so_far += 1)
    }

    /// Removes each message of a queue by itself, and calls `count` after each.
    fn empty_in_steps(
        &mut self,
        number: u32,
        outcome: Outcome,
        count: fn(&mut Queue),
    ) -> Result<(), Error> {
        for lane in number * LANES_PER_QUEUE..(number + 1) * LANES_PER_QUEUE {
            while let Some(place) = self.store.find_staged(lane, 0)? {
                self.budget.spend()?;
                self.depart(&place, outcome)?;
                count(self.tables.queues.find_mut(number).ok_or(Error::UnknownQueue)?);
            }
        }
        Ok(())
    }
}
