//! The run of a seed: applications on a random network, a storm of faults, and then calm, in which
//! everything must drain.

use fastrand::Rng;
use postroad_core::Error;

#[cfg(feature = "server")]
use crate::jobs::Jobs;
#[cfg(feature = "server")]
use crate::publishers::Publishers;
#[cfg(feature = "server")]
use crate::restores::Restores;
#[cfg(feature = "history")]
use crate::samples::Samples;
use crate::traffic::Traffic;
use crate::{Machine, Tally, World};

/// A device does not relay.
const NODES_MAX: usize = if cfg!(feature = "server") { 3 } else { 2 };
const CALM_STEP_MS: u64 = 100;
const CALM_STEPS_MAX: usize = 20_000;

/// Programs that use the nodes, and know what the nodes owe them. Each is made while the machines
/// are stopped, so that it can change their settings.
pub(crate) trait Workload {
    /// Makes its queues, once the machines have started.
    fn open(&mut self, _world: &mut World) {}

    /// Does one step's work in the storm.
    fn storm(&mut self, world: &mut World);

    /// Begins nothing new, carries on with the rest, and says whether that is all done.
    fn calm(&mut self, world: &mut World) -> bool;

    /// Panics unless the nodes have kept their promises.
    fn check(&mut self, world: &mut World);
}

/// What a run's nodes are used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Plain, unique and chunked sends, with priorities, lifetimes and purges.
    Traffic,
    /// Transactions, journals, notices, retries, quotas that drop, and express messages.
    #[cfg(feature = "server")]
    Jobs,
    /// History.
    #[cfg(feature = "history")]
    Samples,
    /// Orders, commands and samples, while hubs and relays are restored from backups.
    #[cfg(feature = "server")]
    Restores,
    /// All of those that the build has but restores, and a directory if it has that, on the same nodes at once.
    Everything,
}

const ALONE: &[Work] = &[
    Work::Traffic,
    #[cfg(feature = "server")]
    Work::Jobs,
    #[cfg(feature = "history")]
    Work::Samples,
    #[cfg(feature = "server")]
    Work::Restores,
];

/// The shape of a run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// What the nodes are used for.
    pub work: Work,
    /// How long the storm lasts.
    pub steps: usize,
    /// The chance of a fault in each step.
    pub fault_chance: f64,
}

/// Runs the plan that a seed chooses, and panics if any promise is broken.
///
/// Most storms are short and fierce, since a new network finds more than a longer run of the
/// same. A workload that is alone has tighter tables, and may do what would harm the others.
pub fn run(seed: u64) -> Tally {
    let mut random = Rng::with_seed(seed.rotate_left(17) ^ 0x504C_414E);
    let alone = ALONE.get(random.usize(..4 * ALONE.len())).copied();
    let (steps, fault_chance) = match random.u8(..200) {
        0 => (1000, 0.05),
        1..10 => (200, 0.15),
        _ => (random.usize(12..48), [0.3, 0.7, 1.0][random.usize(..3)]),
    };
    #[cfg(feature = "server")]
    if alone == Some(Work::Restores) {
        return run_restores(seed);
    }
    #[cfg_attr(not(feature = "server"), expect(unused_mut, reason = "a device has no directory"))]
    let mut tally = Plan { work: alone.unwrap_or(Work::Everything), steps, fault_chance }.run(seed);
    #[cfg(feature = "server")]
    if random.u16(..500) == 0 {
        tally.absorb(&crate::run_enterprise(seed));
    }
    #[cfg(feature = "server")]
    if random.u8(..32) == 0 {
        tally.absorb(&crate::run_broker(seed));
    }
    tally
}

/// Runs only the workload that restores machines. Its storms are long and mild, since a backup,
/// some deliveries and a restore must come in that order.
#[cfg(feature = "server")]
pub fn run_restores(seed: u64) -> Tally {
    let mut random = Rng::with_seed(seed ^ 0x5245_5354);
    let fault_chance = [0.0, 0.04, 0.2][random.usize(..3)];
    Plan { work: Work::Restores, steps: random.usize(60..400), fault_chance }.run(seed)
}

impl Plan {
    /// Runs the plan, and panics if any promise is broken.
    pub fn run(self, seed: u64) -> Tally {
        let mut random = Rng::with_seed(!seed);
        let is_mixed = self.work == Work::Everything;
        let count = random.usize(if self.work == Work::Traffic { 1 } else { 2 }..=NODES_MAX);
        let mut world = World::random(seed, count, is_mixed, &mut random);
        let mut workloads = self.workloads(&mut world, &mut random);
        world.machines.iter_mut().for_each(|machine| machine.start().expect("a new store mounts"));
        workloads.iter_mut().for_each(|workload| workload.open(&mut world));

        for _ in 0..self.steps {
            if random.f64() < self.fault_chance {
                world.inject_fault();
            }
            workloads.iter_mut().for_each(|workload| workload.storm(&mut world));
            if random.u8(..8) == 0 {
                world.sleep(random.usize(..count), random.u64(1..150));
            }
            world.restart_some((2.0 * self.fault_chance).min(0.9));
            world.step(random.u64(..40));
        }
        world.heal();
        drain(&mut world, &mut workloads);
        workloads.iter_mut().for_each(|workload| workload.check(&mut world));
        world.check_reports();
        world.tally.add("runs with every feature", is_mixed);
        world.tally
    }

    fn workloads(self, world: &mut World, random: &mut Rng) -> Vec<Box<dyn Workload>> {
        match self.work {
            Work::Traffic => vec![Box::new(Traffic::new(world, random.fork(), true))],
            #[cfg(feature = "server")]
            Work::Jobs => vec![Box::new(Jobs::new(random.fork()))],
            #[cfg(feature = "history")]
            Work::Samples => vec![Box::new(Samples::new(world, random.fork(), self.steps, true))],
            #[cfg(feature = "server")]
            Work::Restores => vec![Box::new(Restores::new(world, random.fork()))],
            Work::Everything => vec![
                Box::new(Traffic::new(world, random.fork(), false)),
                #[cfg(feature = "server")]
                Box::new(Jobs::new(random.fork())),
                #[cfg(feature = "history")]
                Box::new(Samples::new(world, random.fork(), self.steps, false)),
                #[cfg(feature = "server")]
                Box::new(Publishers::new(world, random.fork())),
            ],
        }
    }
}

fn drain(world: &mut World, workloads: &mut [Box<dyn Workload>]) {
    let is_empty = |machine: &mut Machine| {
        let account = machine.check_ledger();
        (account.queued, account.in_doubt) == (machine.kept_notes(), 0)
            && machine.with(|node| !node.has_outgoing() && node.work() == Ok::<_, Error>(false))
    };
    let mut done = Vec::new();
    for _ in 0..CALM_STEPS_MAX {
        world.step(CALM_STEP_MS);
        done.clear();
        done.extend(workloads.iter_mut().map(|workload| workload.calm(world)));
        if !done.contains(&false) && world.machines.iter_mut().all(is_empty) {
            return;
        }
    }
    world.machines.iter_mut().for_each(|machine| eprintln!("{}", machine.describe()));
    panic!("it did not drain; the workloads that were done: {done:?}");
}
