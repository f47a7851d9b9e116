//! Operations and crashes on two linked nodes, in any order, against the simulator's model.
//!
//! The first byte chooses the hardware, and each pair after it is an operation and its argument.
//! Then the faults end, and all that was accepted must come out once, whole and in order.

use postroad_core::{
    Consumer, Error, Limit, Priority, QueueOptions, Receipt, SendOptions, Sequence,
};
use postroad_sim::{Chip, Disk, Flow, Hardware, Machine, Model, Wire, World, address, upload};

const NAMES: [&str; 2] = ["FIELD.WELL", "HQ.HUB"];
const QUEUES: [&str; 3] = ["plain", "purged", "system$;deadletter"];
const OPERATIONS_MAX: usize = 400;
const CALM_STEPS_MAX: usize = 5000;

#[derive(Clone, Copy)]
enum Operation {
    Send,
    Upload,
    /// Sends some messages, and takes one that is leased. A device only sends.
    Transact,
    Commit,
    Receive,
    Acknowledge,
    Release,
    Purge,
    Checkpoint,
    /// The hosts go round their loops.
    Step,
    FailPower,
    FailSync,
    CutPower,
    Kill,
    CutWire,
}

use Operation::*;

#[rustfmt::skip]
const OPERATIONS: [Operation; 15] = [
    Send, Upload, Transact, Commit, Receive, Acknowledge, Release, Purge, Checkpoint, Step,
    FailPower, FailSync, CutPower, Kill, CutWire,
];

struct Leased {
    receipt: Receipt,
    message: (usize, u64),
}

struct Run {
    world: World,
    model: Model,
    leased: [Vec<Leased>; 2],
}

fn is_refusal(error: Error) -> bool {
    use Error::{Aborted, Gone, QueueFull, StoreFull};
    matches!(error, StoreFull | QueueFull | Gone | Aborted | Error::Limit(Limit::Leases))
}

impl Run {
    fn new(scene: u8) -> Self {
        let mut world = World::new(scene.into());
        for (at, name) in NAMES.into_iter().enumerate() {
            let hardware =
                match scene >> (2 * at) & 3 | if cfg!(feature = "server") { 0 } else { 2 } {
                    0 => Hardware::Disk(Disk::new(scene.into(), 4096, 4)),
                    1 => Hardware::Disk(Disk::new(scene.into(), 8192, 12)),
                    2 => Hardware::Flash(Chip::new(scene.into(), 4, 4096, 16, false)),
                    _ => Hardware::Flash(Chip::new(scene.into(), 32, 4096, 24, true)),
                };
            let machine = world.add(name, hardware);
            machine.config.retry_ms_max = 200;
            machine.makes_copies = true;
            machine.limits.marks = if scene & 16 == 0 { 4 } else { 16 };
            #[cfg(feature = "server")]
            {
                machine.limits.index = if scene & 32 == 0 { 1024 } else { 16 };
            }
            let mut options = QueueOptions::default();
            options.quota.bytes = (scene & 64 != 0).then_some(4000);
            machine.start().expect("a new store mounts");
            machine.create_with("plain", options).and(machine.create("purged")).expect("it fits");
        }
        let mut wire = if scene & 128 == 0 { Wire::new(0, 1) } else { Wire::serial(0, 1) };
        wire.options.frame_bytes = 512;
        wire.buffer_bytes = 1024;
        world.wires.push(wire);
        // From, to, queue, priority, the largest body, and the time to live.
        let flows = [
            (0, 0, "plain", 3, 40, None),
            (0, 0, "plain", 7, 2000, None),
            (0, 0, "purged", 3, 600, None),
            (0, 0, "plain", 3, 300, Some(300)),
            (0, 1, "plain", 3, 40, None),
            (0, 1, "plain", 0, 2000, None),
            (0, 1, "missing", 3, 300, None),
            (1, 0, "plain", 3, 900, Some(1000)),
        ];
        let flows = flows.map(|(from, to, queue, priority, bytes, lifetime)| {
            let mut flow = Flow::new(from, to, queue);
            flow.priority = priority;
            flow.body_bytes_max = bytes;
            flow.time_to_live_ms = lifetime;
            flow
        });
        Self { world, model: Model { flows: flows.into() }, leased: Default::default() }
    }

    /// Does an operation, on a machine that is started first if it has stopped.
    fn operate(&mut self, operation: Operation, argument: u8) {
        let flow = usize::from(argument) % self.model.flows.len();
        let at = match operation {
            Send | Upload | Transact => self.model.flows[flow].from,
            _ => usize::from(argument % 2),
        };
        let machine = &mut self.world.machines[at];
        let rest = argument / 2;
        if let FailPower = operation {
            return machine.hardware.power().fail_after(rest.into());
        }
        let started = if machine.is_running() { Ok(()) } else { machine.start() };
        let result = started.and_then(|()| match operation {
            Send | Upload | Transact => self.send(operation, flow, u64::from(argument / 8 % 8) + 1),
            _ => self.act(operation, at, rest.into()),
        });
        self.world.survive(
            at,
            result.or_else(|error| if is_refusal(error) { Ok(()) } else { Err(error) }),
        );
    }

    fn act(&mut self, operation: Operation, at: usize, rest: usize) -> Result<(), Error> {
        let machine = &mut self.world.machines[at];
        let leased = &mut self.leased[at];
        machine.check_ledger();
        match (operation, &machine.hardware) {
            (Commit, _) => self.commit(at)?,
            (Receive, _) => (0..=rest / 3 % 8).try_for_each(|_| self.receive(at, rest % 3))?,
            (Acknowledge, _) if !leased.is_empty() => {
                let Leased { receipt, message } = leased.remove(rest % leased.len());
                machine.commit(|node| node.acknowledge(&receipt))?;
                self.note_removal(message);
            }
            (Release, _) if !leased.is_empty() => {
                let Leased { receipt, .. } = leased.remove(rest % leased.len());
                machine.with(|node| node.release(Consumer(0), &receipt));
            }
            (Purge, _) => {
                let is_there = |flow: &&mut Flow| (flow.to, flow.queue) == (at, "purged");
                self.model
                    .flows
                    .iter_mut()
                    .filter(is_there)
                    .for_each(|flow| flow.purged = flow.offered);
                machine.commit(|node| node.purge_queue(&address("purged")))?;
            }
            (Checkpoint, _) => machine.with(|node| node.checkpoint())?,
            (Step, _) => (0..=rest % 4).for_each(|_| self.world.step(rest as u64)),
            (FailSync, Hardware::Disk(disk)) => disk.fail_sync_after(Some(rest as u64)),
            (CutPower, _) => machine.cut_power(),
            (Kill, _) => machine.kill(),
            (CutWire, _) => self.world.wires[0].cut(),
            _ => {}
        }
        Ok(())
    }

    /// Stages a flow's next messages, from wherever the node says that it stands.
    fn send(&mut self, operation: Operation, index: usize, count: u64) -> Result<(), Error> {
        let flow = &mut self.model.flows[index];
        let producer = index as u64;
        let at = flow.from;
        let to = address(&format!("{}/{}", NAMES[flow.to], flow.queue));
        let machine = &mut self.world.machines[at];
        let last = machine.with(|node| node.last_sent(producer));
        assert!((flow.accepted..=flow.offered).contains(&last), "flow {index} stands at {last}");
        flow.offered = flow.offered.max(last + count);
        let mut options = SendOptions::default();
        options.priority = Priority::new(flow.priority).expect("a priority");
        options.time_to_live_ms = flow.time_to_live_ms;
        let mut bodies =
            (last + 1..=last + count).map(|number| (number, self.model.body(index, number)));
        if !(matches!(operation, Transact) && cfg!(feature = "server")) {
            return bodies.try_for_each(|(number, body)| {
                options.sequence = Some(Sequence { producer, number });
                machine.with(|node| match operation {
                    Upload => upload(node, &to, &options, &body, 200),
                    _ => node.retry(|node| node.send(&to, &options, &body)),
                })
            });
        }
        let taken = self.leased[at].pop();
        machine.with(|node| {
            let mut transaction = node.retry(|node| node.begin_transaction(Consumer(0)))?;
            options.transaction = Some(transaction);
            let sequence = Some(Sequence { producer, number: last + count });
            let result = bodies
                .try_for_each(|(_, body)| node.retry(|node| node.send(&to, &options, &body)))
                .and_then(|()| {
                    taken.iter().try_for_each(|leased| {
                        node.retry(|node| node.enlist(transaction, &leased.receipt))
                    })
                })
                .and_then(|()| {
                    node.retry(|node| node.commit_transaction(&mut transaction, sequence))
                });
            node.abort_transaction(transaction);
            if result.is_err()
                && let Some(taken) = &taken
            {
                node.release(Consumer(0), &taken.receipt);
            }
            result
        })?;
        self.commit(at)?;
        if let Some(taken) = taken {
            self.note_removal(taken.message);
        }
        Ok(())
    }

    fn commit(&mut self, at: usize) -> Result<(), Error> {
        self.world.machines[at].with(|node| {
            node.commit()?;
            for (producer, flow) in
                (0..).zip(&mut self.model.flows).filter(|(_, flow)| flow.from == at)
            {
                flow.accepted = flow.accepted.max(node.last_sent(producer));
            }
            Ok(())
        })
    }

    fn receive(&mut self, at: usize, queue: usize) -> Result<(), Error> {
        if let Some((delivery, body)) = self.world.machines[at].lease(QUEUES[queue])? {
            let message =
                self.model.delivered(at, QUEUES[queue], delivery.id(), delivery.reason(), &body);
            self.leased[at].push(Leased { receipt: delivery.receipt(), message });
        }
        Ok(())
    }

    fn note_removal(&mut self, message: (usize, u64)) {
        // A message whose lease had ended may have expired since, and be a dead letter now.
        if self.model.flows[message.0].time_to_live_ms.is_none() {
            self.model.removed(message);
        }
    }

    fn drain(&mut self) {
        for machine in &self.world.machines {
            machine.hardware.power().restore();
            if let Hardware::Disk(disk) = &machine.hardware {
                disk.fail_sync_after(None);
            }
        }
        (0..2).for_each(|at| self.operate(Commit, at));
        for _ in 0..CALM_STEPS_MAX {
            for (at, queue) in (0..2).flat_map(|at| (0..3).map(move |queue| (at, queue))) {
                while !self.leased[usize::from(at)].is_empty() {
                    self.operate(Acknowledge, at);
                }
                if self.world.machines[usize::from(at)].count(QUEUES[usize::from(queue)]) > 0 {
                    self.operate(Receive, at + 2 * (queue + 3 * 7));
                }
            }
            let is_empty = |machine: &mut Machine| {
                machine.check_ledger().queued + machine.count(QUEUES[2]) == 0
            };
            if self.world.machines.iter_mut().all(is_empty) {
                let accounts =
                    Vec::from_iter(self.world.machines.iter_mut().map(Machine::check_ledger));
                return assert_eq!(self.model.first_missing(), None, "it is lost: {accounts:?}");
            }
            self.world.step(50);
        }
        panic!("it did not drain: {}", self.world.machines[0].describe());
    }
}

fn run(input: &[u8]) -> Run {
    let (scene, script) = input.split_first().unwrap_or((&0, &[]));
    let mut run = Run::new(*scene);
    for [operation, argument] in script.as_chunks().0.iter().take(OPERATIONS_MAX) {
        run.operate(OPERATIONS[usize::from(*operation) % OPERATIONS.len()], *argument);
    }
    run.drain();
    run
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    run(input);
}

/// Every operation on each kind of hardware, with arguments that vary.
pub fn seeds() -> Vec<Vec<u8>> {
    let script = [
        Send,
        Step,
        Upload,
        Send,
        Commit,
        Step,
        Receive,
        Acknowledge,
        Transact,
        Release,
        FailPower,
        Send,
        Step,
        Checkpoint,
        FailSync,
        CutWire,
        Purge,
        Kill,
        Receive,
        CutPower,
    ];
    let seed = |number: u8| {
        let argument = |at: u8| at.wrapping_mul(22).wrapping_add(number.wrapping_mul(11)) % 64;
        let pairs = (0..).zip(script).flat_map(|(at, operation)| [operation as u8, argument(at)]);
        [number.wrapping_mul(37)].into_iter().chain(pairs).collect()
    };
    (0..16).map(seed).collect()
}

#[test]
fn the_seeds_have_messages_of_every_flow_accepted_and_restart_both_machines() {
    let runs: Vec<_> = seeds().iter().map(|seed| run(seed)).collect();
    assert!((0..8).all(|flow| runs.iter().any(|run| run.model.flows[flow].accepted > 0)));
    assert!((0..2).all(|at| runs.iter().any(|run| run.world.machines[at].starts > 2)));
}
