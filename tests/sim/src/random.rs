//! One seed's run: a random network, random traffic and random faults, then calm, and the check
//! that everything drained.

use fastrand::Rng;
use postroad_core::{
    Consumer, Error, Limit, Node, Priority, QueueOptions, Receipt, SendOptions, Sequence,
};

use crate::model::{Flow, MISSING_QUEUE, Model};
use crate::storm::NAMES;
use crate::{World, address};

/// Every machine has these. One has a quota, and one is purged now and then.
const QUEUES: [&str; 3] = ["plain", "tight", "purged"];
const DEAD_LETTERS: &str = "system$;deadletter";
const STORMY_STEPS: usize = 1500;
const CALM_STEPS_MAX: usize = 100_000;

/// What a run did. The same seed gives the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Messages accepted.
    pub accepted: u64,
    /// Deliveries of dead letters.
    pub dead_letters: u64,
    /// Times that a node started again after a power cut, a kill or a failed sync.
    pub restarts: u64,
    /// Sends refused because a store was full.
    pub store_full: u64,
    /// Bytes transmitted.
    pub transmitted: u64,
}

struct Held {
    machine: usize,
    receipt: Receipt,
    message: (usize, u64),
}

struct Run {
    world: World,
    model: Model,
    random: Rng,
    held: Vec<Held>,
    outcome: Outcome,
}

/// Runs one seed, and panics if any promise is broken.
pub fn run(seed: u64) -> Outcome {
    let mut run = Run::new(seed);
    // Some runs consume too slowly, so that stores fill.
    let appetite = [0.02, 0.3, 0.9][run.random.usize(..3)];
    for _ in 0..STORMY_STEPS {
        match run.random.u16(..300) {
            0 => run.purge(),
            1..=12 => run.world.inject_fault(),
            _ => {}
        }
        let flow = run.random.usize(..run.model.flows.len());
        let count = run.random.u64(..4);
        run.send(flow, count);
        if run.random.f64() < appetite {
            let (machine, queue) =
                (run.random.usize(..run.world.machines.len()), run.random.usize(..4));
            let count = run.random.usize(..12);
            run.receive(machine, QUEUES.get(queue).unwrap_or(&DEAD_LETTERS), count);
            run.answer(false);
        }
        run.outcome.restarts += run.world.restart_some(0.1);
        run.world.step(run.random.u64(..40));
    }
    run.world.heal();
    run.drain();
    run.world.check_reports();
    run.outcome.accepted = run.model.flows.iter().map(|flow| flow.accepted).sum();
    run.outcome.transmitted = run.world.wires.iter().flat_map(|wire| wire.transmitted).sum();
    run.outcome
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let count = random.usize(1..=3);
        let mut world = World::random(seed, count, &mut random);
        for machine in &mut world.machines {
            for queue in QUEUES {
                let mut options = QueueOptions::default();
                options.quota.bytes = (queue == "tight").then_some(4000);
                machine.create_with(queue, options).expect("there is room");
            }
        }
        let mut model = Model::default();
        for _ in 0..random.usize(1..8) {
            let (from, to) = (random.usize(..count), random.usize(..count));
            let queue = if from != to && random.u8(..6) == 0 {
                MISSING_QUEUE
            } else {
                QUEUES[random.usize(..3)]
            };
            let mut flow = Flow::new(from, to, queue);
            flow.priority = [3, 3, 0, 7][random.usize(..4)];
            flow.time_to_live_ms = (random.u8(..4) == 0).then(|| random.u64(10..8000));
            flow.body_bytes_max = [20, 300, 2500][random.usize(..3)];
            model.flows.push(flow);
        }
        Self { world, model, random, held: Vec::new(), outcome: Outcome::default() }
    }

    fn purge(&mut self) {
        let at = self.random.usize(..self.world.machines.len());
        if self.world.machines[at].is_running() {
            let flows =
                self.model.flows.iter_mut().filter(|it| (it.to, it.queue) == (at, "purged"));
            flows.for_each(|flow| flow.purged = flow.offered);
            let result =
                self.world.machines[at].commit(|node| node.purge_queue(&address("purged")));
            self.world.survive(at, result);
        }
    }

    /// Repeats a flow's sends whose outcome is unknown, and makes `more` new ones.
    fn send(&mut self, index: usize, more: u64) {
        let flow = &self.model.flows[index];
        let (at, to) = (flow.from, address(&format!("{}/{}", NAMES[flow.to], flow.queue)));
        if !self.world.machines[at].is_running() {
            return;
        }
        let mut options = SendOptions::default();
        options.priority = Priority::new(flow.priority).expect("a priority");
        options.time_to_live_ms = flow.time_to_live_ms;
        let (mut staged, last) = (flow.accepted, flow.offered.max(flow.accepted + more));
        while staged < last {
            let (body, chunk) = (self.model.body(index, staged + 1), self.random.usize(1..3000));
            options.sequence = Some(Sequence { producer: index as u64, number: staged + 1 });
            let offered = self.model.flows[index].offered;
            self.model.flows[index].offered = offered.max(staged + 1);
            // An upload needs space even to find out that it is a repeat.
            let chunked = chunk < 300 && staged >= offered;
            let result = self.world.machines[at].with(|node| match chunked {
                true => upload(node, &to, &options, &body, chunk),
                false => node.retry(|node| node.send(&to, &options, &body)),
            });
            if let Err(refusal @ (Error::StoreFull | Error::QueueFull)) = result {
                self.outcome.store_full += u64::from(refusal == Error::StoreFull);
                self.model.flows[index].offered = staged;
                break;
            }
            if self.world.survive(at, result).is_none() {
                return;
            }
            staged += 1;
        }
        // Sometimes the commit is left to chance, and consumers get a look in first.
        if self.random.u8(..8) != 0 {
            let result = self.world.machines[at].turn(|node| node.commit());
            if self.world.survive(at, result).is_some() {
                self.model.flows[index].accepted = staged;
            }
        } else if self.random.bool() {
            let result = self.world.machines[at].turn(|node| node.poll_commit());
            self.world.survive(at, result);
        }
    }

    fn receive(&mut self, at: usize, queue: &str, count: usize) -> usize {
        for received in 0..count {
            if !self.world.machines[at].is_running() {
                return received;
            }
            let result = match self.world.machines[at].lease(queue) {
                Err(Error::Limit(Limit::Leases) | Error::StoreFull) => return received,
                result => result,
            };
            let Some(Some((delivery, body))) = self.world.survive(at, result) else {
                return received;
            };
            self.outcome.dead_letters += u64::from(delivery.reason().is_some());
            let message = self.model.delivered(at, queue, delivery.id(), delivery.reason(), &body);
            self.held.push(Held { machine: at, receipt: delivery.receipt(), message });
        }
        count
    }

    /// Acknowledges what consumers hold: `all` of it, or some in any order, releasing some more.
    fn answer(&mut self, all: bool) {
        if !all && self.random.bool() {
            self.random.shuffle(&mut self.held);
        }
        for held in std::mem::take(&mut self.held) {
            let (machine, choice) = (
                &mut self.world.machines[held.machine],
                if all { 9 } else { self.random.u8(..10) },
            );
            if !machine.is_running() || choice < 2 {
                self.held.push(held);
            } else if choice == 2 {
                machine.with(|node| node.release(Consumer(0), &held.receipt));
            } else {
                let result = machine.commit(|node| node.acknowledge(&held.receipt));
                // A message whose lease ended may have expired since, and be a dead letter now.
                let may_have_moved = self.model.flows[held.message.0].time_to_live_ms.is_some();
                if self.world.survive(held.machine, result).is_some() && !may_have_moved {
                    self.model.removed(held.message);
                }
            }
        }
    }

    fn drain(&mut self) {
        let queues = || QUEUES.into_iter().chain([DEAD_LETTERS]);
        for _ in 0..CALM_STEPS_MAX {
            (0..self.model.flows.len()).for_each(|flow| self.send(flow, 0));
            let mut received = 0;
            for at in 0..self.world.machines.len() {
                for queue in queues() {
                    self.answer(true);
                    received += self.receive(at, queue, 16);
                }
            }
            self.answer(true);
            let sent = self.model.flows.iter().all(|flow| flow.accepted == flow.offered);
            let empty = |machine: &mut crate::Machine| {
                !machine.with(|node| node.has_outgoing())
                    && queues().all(|queue| machine.count(queue) == 0)
            };
            if sent && received == 0 && self.world.machines.iter_mut().all(empty) {
                assert_eq!(
                    self.model.first_missing(),
                    None,
                    "an accepted (flow, message) was lost"
                );
                return;
            }
            self.world.step(20);
        }
        self.world.machines.iter_mut().for_each(|machine| eprintln!("{}", machine.describe()));
        panic!(
            "it did not drain; the first (flow, message) missing is {:?}",
            self.model.first_missing()
        );
    }
}

pub(crate) fn upload(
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
