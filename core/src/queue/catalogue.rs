//! Creating, finding, describing and deleting queues.

use heapless::String;
use serde::{Deserialize, Serialize};

use super::{DEAD_LETTER_LANE, DEAD_LETTERS, Envelope, Queues, Record, Tables, Target};
use crate::name::{path_hash, queue_number};
use crate::store::{LANES_PER_QUEUE, OPERATION_BYTES};
use crate::table::Keyed;
use crate::{Error, Limit, NodeName, QueueName};

/// As in MSMQ.
const LABEL_BYTES_MAX: usize = 124;
/// A name, a label and the numbers.
const DEFINITION_BYTES: usize = 300;

/// The properties of a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueOptions<'b> {
    /// A description for people: at most 124 bytes, without control characters.
    pub label: &'b str,
    /// The most bytes of bodies that it holds. Senders are refused beyond that.
    pub quota_bytes: Option<u64>,
    /// After a restart with no trusted clock, expire the messages that have a time to live, since
    /// nobody knows how old they are. For commands that are dangerous when stale.
    pub expire_at_restart: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Definition<'b> {
    number: u32,
    node: &'b str,
    name: &'b str,
    options: QueueOptions<'b>,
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
    pub(super) lqs_stale: bool,
}

impl Queue {
    pub(crate) fn is_outgoing(&self) -> bool {
        !self.node.as_str().is_empty()
    }

    pub(super) fn options(&self) -> QueueOptions<'_> {
        let Self { quota_bytes, expire_at_restart, .. } = *self;
        QueueOptions { label: &self.label, quota_bytes, expire_at_restart }
    }

    pub(super) fn definition(&self) -> Definition<'_> {
        let (node, name) = (self.node.as_str(), self.name.as_str());
        Definition { number: self.number, node, name, options: self.options() }
    }

    fn is(&self, target: Target) -> bool {
        self.node.as_str() == target.node && self.name.as_str().eq_ignore_ascii_case(target.queue)
    }
}

impl Keyed for Queue {
    const LIMIT: Limit = Limit::Queues;

    fn key(&self) -> u64 {
        self.number.into()
    }
}

/// A queue as it is now.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QueueStatus<'b> {
    /// Its number, which no other queue of this node ever has.
    pub number: u32,
    /// Its name.
    pub name: &'b QueueName,
    /// For an outgoing queue, the node that its messages are for.
    pub node: Option<&'b NodeName>,
    /// Its properties.
    pub options: QueueOptions<'b>,
    /// How many messages it holds, leased ones included.
    pub messages: u64,
    /// The size of their bodies.
    pub body_bytes: u64,
    /// How many are out with consumers.
    pub leased: u64,
    /// How long the oldest has been on this node, in milliseconds.
    pub oldest_ms: Option<u64>,
}

impl Tables<'_> {
    pub(super) fn define(&mut self, definition: &Definition) -> Result<(), Error> {
        let Definition { number, node, name, options } = *definition;
        self.queues.put(Queue {
            number,
            hash: if crate::HUB || cfg!(feature = "files") { path_hash(name) } else { 0 },
            node: node.parse().unwrap_or_default(),
            name: QueueName::unchecked(name).ok_or(Error::Invalid)?,
            label: options.label.try_into().map_err(|_| Error::Invalid)?,
            quota_bytes: options.quota_bytes,
            expire_at_restart: options.expire_at_restart,
            lqs_stale: true,
        })?;
        self.next_queue = self.next_queue.max(number + 1);
        Ok(())
    }
}

impl Queues<'_> {
    /// Completes the tables after recovery. The checkpoints that follow make that durable.
    pub fn settle_in(&mut self, downtime_known: bool) -> Result<(), Error> {
        self.store.open_lane(DEAD_LETTER_LANE)?;
        for at in 0..self.store.lanes().len() {
            let id = self.store.lanes()[at].id;
            let number = id / LANES_PER_QUEUE;
            if !downtime_known && self.queue(number).is_ok_and(|queue| queue.expire_at_restart) {
                self.store.expire_all(id);
            }
            if self.tables.queues.find(number).is_none() {
                // Damage took its definition, which is no reason to drop its messages.
                let name = match number {
                    DEAD_LETTERS => QueueName::dead_letters(),
                    _ => QueueName::numbered("recovered-", number),
                };
                let options = QueueOptions::default();
                self.tables.define(&Definition {
                    number,
                    node: "",
                    name: name.as_str(),
                    options,
                })?;
            }
        }
        Ok(())
    }

    pub fn queue(&self, number: u32) -> Result<&Queue, Error> {
        self.tables.queues.find(number).ok_or(Error::UnknownQueue)
    }

    pub fn queue_of(&self, lane: u32) -> Result<&Queue, Error> {
        self.queue(lane / LANES_PER_QUEUE)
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
            return if self.queue(number)?.is_outgoing() {
                Err(Error::UnknownQueue)
            } else {
                Ok(number)
            };
        }
        let hash = path_hash(target.queue);
        let mut order = (self.recent.min(queues.len())..queues.len()).chain(0..queues.len());
        self.recent = order
            .find(|at| queues[*at].hash == hash && queues[*at].is(target))
            .ok_or(Error::UnknownQueue)?;
        Ok(queues[self.recent].number)
    }

    pub fn create(&mut self, target: Target, options: QueueOptions) -> Result<u32, Error> {
        if self.look_up(target).is_ok() {
            return Err(Error::QueueExists);
        }
        let number = self.tables.next_queue;
        if number >= u32::MAX / LANES_PER_QUEUE {
            return Err(Error::Limit(Limit::Queues));
        }
        self.stage_definition(Definition {
            number,
            node: target.node,
            name: target.queue,
            options,
        })?;
        Ok(number)
    }

    pub fn configure(&mut self, number: u32, options: QueueOptions) -> Result<(), Error> {
        let name = self.ordinary(number)?.name.clone();
        self.stage_definition(Definition { number, node: "", name: name.as_str(), options })
    }

    fn stage_definition(&mut self, definition: Definition) -> Result<(), Error> {
        if definition.options.label.bytes().any(|byte| byte.is_ascii_control()) {
            return Err(Error::Invalid);
        }
        self.store.reserve(DEFINITION_BYTES)?;
        self.tables.define(&definition)?;
        self.log(&Record::Defined(definition));
        self.lqs_stale = true;
        Ok(())
    }

    /// A queue that is local, and not the node's own.
    pub fn ordinary(&self, number: u32) -> Result<&Queue, Error> {
        let queue = self.queue(number)?;
        if queue.is_outgoing() || number == DEAD_LETTERS {
            Err(Error::WrongQueue)
        } else {
            Ok(queue)
        }
    }

    /// How many messages the queue holds, and the size of their bodies.
    pub fn contents(&self, number: u32) -> (u64, u64) {
        let lanes = self.store.lanes_of(number).iter();
        lanes.fold((0, 0), |(messages, bytes), lane| {
            (messages + lane.messages, bytes + lane.body_bytes)
        })
    }

    /// Removes every message, and with `delete` the queue. Returns how many there were.
    pub fn purge(&mut self, number: u32, delete: bool) -> Result<u64, Error> {
        let (messages, _) = self.contents(number);
        self.store.reserve(OPERATION_BYTES)?;
        self.store.clear(number, delete)?;
        self.leases.end_where(|lease| lease.label().lane / LANES_PER_QUEUE == number, |_| {});
        if delete {
            self.tables.queues.remove(number);
            self.log(&Record::Deleted { number });
            // Those who wait on it should find out.
            (self.lqs_stale, self.arrivals) = (true, self.arrivals + 1);
        }
        Ok(messages)
    }

    /// How long the first message of `lane` has been on this node.
    pub fn age(&mut self, lane: u32) -> Result<Option<u64>, Error> {
        while let Some(place) = self.store.find(lane, 0)? {
            if self.store.load(&place)? {
                let arrived = Envelope::decode(self.store.envelope(&place))?.arrived;
                return Ok(Some(self.now.saturating_sub(arrived)));
            }
        }
        Ok(None)
    }

    pub fn status(&mut self, number: u32) -> Result<QueueStatus<'_>, Error> {
        let mut oldest_ms = None;
        for lane in number * LANES_PER_QUEUE..(number + 1) * LANES_PER_QUEUE {
            oldest_ms = oldest_ms.max(self.age(lane)?);
        }
        let ((messages, body_bytes), queue) = (self.contents(number), self.queue(number)?);
        Ok(QueueStatus {
            number,
            name: &queue.name,
            node: queue.is_outgoing().then_some(&queue.node),
            options: queue.options(),
            messages,
            body_bytes,
            leased: self
                .leases
                .held()
                .filter(|lease| lease.label().lane / LANES_PER_QUEUE == number)
                .count() as u64,
            oldest_ms,
        })
    }
}
