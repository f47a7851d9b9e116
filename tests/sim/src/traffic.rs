//! Producers and consumers of plain messages, which a [`Model`] follows one by one.

use std::collections::VecDeque;

use fastrand::Rng;
use postroad_core::{
    Consumer, Error, Limit, MessageId, Node, Priority, QueueOptions, Reason, Receipt, SendOptions,
    Sequence,
};

use crate::model::{Flow, MISSING_QUEUE, Model};
use crate::run::Workload;
use crate::storm::NAMES;
use crate::{World, address};

/// Every machine has these. One has a quota, and one is purged now and then.
const QUEUES: [&str; 3] = ["plain", "tight", "purged"];
pub(crate) const DEAD_LETTERS: &str = "system$;deadletter";

struct Held {
    machine: usize,
    receipt: Receipt,
    message: (usize, u64),
}

pub(crate) struct Traffic {
    model: Model,
    random: Rng,
    held: Vec<Held>,
    /// The chance that a consumer comes in a step. Some are too slow, so that stores fill.
    appetite: f64,
}

impl Workload for Traffic {
    fn open(&mut self, world: &mut World) {
        for machine in &mut world.machines {
            for queue in QUEUES {
                let mut options = QueueOptions::default();
                options.quota.bytes = if queue == "tight" { Some(4000) } else { None };
                machine.create_with(queue, options).expect("there is room");
            }
        }
    }

    fn storm(&mut self, world: &mut World) {
        if self.random.u16(..300) == 0 {
            self.purge(world);
        }
        let flow = self.random.usize(..self.model.flows.len());
        let count = self.random.u64(..4);
        self.send(world, flow, count);
        if self.random.f64() < self.appetite {
            let at = self.random.usize(..world.machines.len());
            let queue = self.random.usize(..4);
            let count = self.random.usize(..12);
            self.receive(world, at, QUEUES.get(queue).unwrap_or(&DEAD_LETTERS), count);
            self.answer(world, false);
        }
    }

    fn calm(&mut self, world: &mut World) -> bool {
        for flow in 0..self.model.flows.len() {
            if self.model.flows[flow].accepted < self.model.flows[flow].offered {
                self.send(world, flow, 0);
            }
        }
        let mut received = 0;
        for at in 0..world.machines.len() {
            for queue in QUEUES.into_iter().chain([DEAD_LETTERS]) {
                self.answer(world, true);
                received += self.receive(world, at, queue, 16);
            }
        }
        self.answer(world, true);
        received == 0 && self.model.flows.iter().all(|flow| flow.accepted == flow.offered)
    }

    fn check(&mut self, world: &mut World) {
        assert_eq!(self.model.first_missing(), None, "an accepted (flow, message) was lost");
        for flow in &self.model.flows {
            world.tally.add("messages", flow.accepted);
            world.tally.add("messages sent as unique", flow.accepted * u64::from(flow.is_unique));
        }
    }
}

impl Traffic {
    pub fn new(world: &World, mut random: Rng, is_alone: bool) -> Self {
        let count = world.machines.len();
        let mut model = Model::default();
        for _ in 0..random.usize(1..8) {
            let from = random.usize(..count);
            let to = random.usize(..count);
            let queue = if from != to && random.u8(..6) == 0 {
                MISSING_QUEUE
            } else {
                QUEUES[random.usize(..3)]
            };
            let mut flow = Flow::new(from, to, queue);
            flow.priority = [3, 3, 0, 7][random.usize(..4)];
            flow.time_to_live_ms =
                if random.u8(..4) == 0 { Some(random.u64(10..8000)) } else { None };
            flow.body_bytes_max = [20, 300, 2500][random.usize(..3)];
            // A node remembers few ids, so each has one sender of them. On the first it is `Jobs`.
            let is_free = model.flows.iter().all(|flow| flow.from != from || !flow.is_unique);
            flow.is_unique =
                cfg!(feature = "server") && is_free && (is_alone || from > 0) && random.bool();
            model.flows.push(flow);
        }
        let appetite = [0.02, 0.3, 0.9][random.usize(..3)];
        Self { model, random, held: Vec::new(), appetite }
    }

    fn purge(&mut self, world: &mut World) {
        let at = self.random.usize(..world.machines.len());
        if world.machines[at].is_running() {
            let flows =
                self.model.flows.iter_mut().filter(|flow| (flow.to, flow.queue) == (at, "purged"));
            flows.for_each(|flow| flow.purged = flow.offered);
            let result = world.machines[at].commit(|node| node.purge_queue(&address("purged")));
            world.survive_if_full(at, result);
        }
    }

    /// Repeats a flow's sends whose outcome is unknown, and perhaps one that was accepted, and
    /// makes `more` new ones.
    fn send(&mut self, world: &mut World, index: usize, more: u64) {
        let flow = &self.model.flows[index];
        let at = flow.from;
        let to = address(&format!("{}/{}", NAMES[flow.to], flow.queue));
        if !world.machines[at].is_running() {
            return;
        }
        let mut options = SendOptions::default();
        options.priority = Priority::new(flow.priority).expect("a priority");
        options.time_to_live_ms = flow.time_to_live_ms;
        let is_unique = flow.is_unique;
        #[cfg(feature = "server")]
        {
            options.is_unique = is_unique;
        }
        let mut staged = flow.accepted;
        let last = flow.offered.max(flow.accepted + more);
        staged = staged.saturating_sub((self.random.u8(..4) == 0).into());
        while staged < last {
            let body = self.model.body(index, staged + 1);
            let chunk = self.random.usize(1..3000);
            if is_unique {
                options.id = Some(MessageId::new(1 + index as u64, staged + 1))
            } else {
                options.sequence = Some(Sequence { producer: index as u64, number: staged + 1 })
            }
            self.model.flows[index].offered_at.entry(staged + 1).or_insert(world.now());
            let offered = self.model.flows[index].offered;
            self.model.flows[index].offered = offered.max(staged + 1);
            // An upload needs space even to find out that it is a repeat.
            let chunked = chunk < 300 && staged >= offered && !is_unique;
            let result = world.machines[at].with(|node| {
                if chunked {
                    upload(node, &to, &options, &body, chunk)
                } else {
                    node.retry(|node| node.send(&to, &options, &body))
                }
            });
            if let Err(refusal @ (Error::StoreFull | Error::QueueFull)) = result {
                assert!(staged >= self.model.flows[index].accepted, "a repeat was refused");
                world.tally.add("sends refused by a full store", refusal == Error::StoreFull);
                self.model.flows[index].offered = staged;
                break;
            }
            if world.survive(at, result).is_none() {
                return;
            }
            staged += 1;
        }
        // Sometimes the commit is left to chance, and consumers get a look in first.
        if self.random.u8(..8) != 0 {
            let result = world.machines[at].turn(|node| node.commit());
            if world.survive(at, result).is_some() {
                self.model.flows[index].accepted = staged;
            }
        } else if self.random.bool() {
            let result = world.machines[at].turn(|node| node.poll_commit());
            world.survive(at, result);
        }
    }

    fn receive(&mut self, world: &mut World, at: usize, queue: &str, count: usize) -> usize {
        let mut received = 0;
        while received < count && world.machines[at].is_running() {
            let more = if self.random.bool() { count - received - 1 } else { 0 };
            let result = match world.machines[at].lease_many(queue, more as u32) {
                Err(Error::Limit(Limit::Leases) | Error::StoreFull) => break,
                result => result,
            };
            let Some(leased) = world.survive(at, result).filter(|leased| !leased.is_empty()) else {
                break;
            };
            world.tally.add("messages received in bulk", leased.len() as u64 - 1);
            let mut leased = leased.into_iter();
            while let Some((delivery, body)) = leased.next() {
                if delivery.reason() == Some(Reason::TooManyDeliveries) {
                    // The message is a job.
                    for unwanted in leased.map(|lease| lease.0).chain([delivery]) {
                        world.machines[at]
                            .with(|node| node.release(Consumer(0), &unwanted.receipt()));
                    }
                    return received;
                }
                world.tally.add("dead letters", delivery.reason().is_some());
                let message =
                    self.model.delivered(at, queue, delivery.id(), delivery.reason(), &body);
                if delivery.reason() == Some(Reason::Expired) && !world.has_false_clocks {
                    self.model.expired(message, world.now());
                }
                self.held.push(Held { machine: at, receipt: delivery.receipt(), message });
                received += 1;
            }
        }
        received
    }

    /// Acknowledges what consumers hold: `all` of it, or some in any order, releasing some more.
    fn answer(&mut self, world: &mut World, all: bool) {
        if !all && self.random.bool() {
            self.random.shuffle(&mut self.held);
        }
        let mut rest = VecDeque::from(std::mem::take(&mut self.held));
        while let Some(held) = rest.pop_front() {
            let machine = &mut world.machines[held.machine];
            let choice = if all { 9 } else { self.random.u8(..10) };
            if !machine.is_running() || choice < 2 {
                self.held.push(held);
            } else if choice == 2 {
                machine.with(|node| node.release(Consumer(0), &held.receipt));
            } else {
                let more =
                    rest.iter().take_while(|other| choice > 6 && other.machine == held.machine);
                let receipts: Vec<_> =
                    [&held].into_iter().chain(more).map(|one| one.receipt).collect();
                let result = machine.commit(|node| {
                    #[cfg(feature = "server")]
                    if choice > 6 {
                        return node.acknowledge_first(&receipts);
                    }
                    node.acknowledge(&receipts[0]).map(|()| 1)
                });
                if result == Err(Error::StoreFull) && machine.has_been_full {
                    self.held.push(held);
                    continue;
                }
                let Some(count) = world.survive(held.machine, result) else { continue };
                world.tally.add("messages acknowledged in bulk", count as u64 - 1);
                for Held { message, .. } in [held].into_iter().chain(rest.drain(..count - 1)) {
                    // A message whose lease ended may have expired since, and be a dead letter now.
                    if self.model.flows[message.0].time_to_live_ms.is_none() {
                        self.model.removed(message);
                    }
                }
            }
        }
    }
}

/// Stages a message in pieces of `chunk` bytes.
pub fn upload(
    node: &mut Node,
    to: &postroad_core::Address,
    options: &SendOptions,
    body: &[u8],
    chunk: usize,
) -> Result<(), Error> {
    let mut upload = node.retry(|node| node.begin_upload(to, options, body.len() as u32))?;
    let written = body.chunks(chunk).try_for_each(|chunk| node.write_upload(&mut upload, chunk));
    let result = written.and_then(|()| node.retry(|node| node.finish_upload(&mut upload)));
    node.abandon_upload(upload);
    // Making room for its alias can move the file from under it, which is a kind of being full.
    result.map_err(|error| if error == Error::Gone { Error::StoreFull } else { error })
}
