//! Recording history and forwarding it.

mod dating;
mod deleting;
mod gaps;
mod limits;
mod links;
mod memory;
mod onward;
mod power;
mod reconfiguring;
mod reset;
mod sealing;
mod space;
mod stall;
mod stopped;

use std::ops::Range;

use postroad_core::NodeName;
use postroad_core::history::{Cause, Forward};
use postroad_sim::{Database, Gap, Hardware, Held, Machine, Reading, Wire, World};

use crate::{HUB, WELL, disk, options};

const WELL_NAME: &str = "FIELD.WELL";
const GATE_NAME: &str = "FIELD.GATE";
const HUB_NAME: &str = "HQ.HUB";
const SECOND: i64 = 1_000_000_000;

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

fn time(number: usize) -> i64 {
    (1_700_000_000 + number as i64) * SECOND
}

/// Samples that are a second apart. Their values do not compress, so each takes about eight bytes.
fn readings(numbers: Range<usize>) -> Vec<Reading> {
    let value = |number| Held::Integer(fastrand::Rng::with_seed(number as u64).i64(..));
    numbers.map(|number| Reading::new("pressure", time(number), value(number))).collect()
}

/// Settings under which each write is a message at once, unless `change` says otherwise.
fn forward(to: &str, change: impl FnOnce(&mut Forward)) -> Forward {
    options(|forward: &mut Forward| {
        forward.to = name(to);
        forward.interval_ms = Some(0);
        change(forward);
    })
}

fn roomy() -> Hardware {
    disk(64 * 1024, 512)
}

/// Running machines that each have a database and dial the next.
fn chain(machines: Vec<(&str, Hardware, Vec<Forward>)>) -> World {
    let mut world = World::new(1);
    world.wires = (1..machines.len()).map(|next| Wire::new(next - 1, next)).collect();
    for (name, hardware, forward) in machines {
        let machine = world.add(name, hardware);
        machine.forward = forward;
        machine.database = Some(Database::default());
        machine.config.retry_ms_max = 200;
        machine.limits.express = 128 * 1024;
        machine.start().unwrap();
    }
    world
}

/// The well forwards to the hub.
fn site_on(hardware: Hardware, change: impl FnOnce(&mut Forward)) -> World {
    chain(vec![(WELL_NAME, hardware, vec![forward(HUB_NAME, change)]), (HUB_NAME, roomy(), vec![])])
}

fn site(change: impl FnOnce(&mut Forward)) -> World {
    site_on(roomy(), change)
}

/// A [`site`] whose wire is unplugged.
fn cut_off(change: impl FnOnce(&mut Forward)) -> World {
    let mut world = site(change);
    world.wires[0].plugged = false;
    world
}

fn reconnect(world: &mut World) {
    world.wires.iter_mut().for_each(|wire| wire.plugged = true);
    world.run_until_forwarded(120_000);
}

/// Records at the well, `size` samples to a write, with 10 ms after each.
fn record(world: &mut World, numbers: Range<usize>, size: usize) {
    for write in readings(numbers).chunks(size) {
        world.machines[WELL].record(write).unwrap();
        world.machines[WELL].doze().unwrap();
        world.step(10);
    }
}

/// What a machine's database has from the well.
fn held(world: &mut World, at: usize) -> Vec<Reading> {
    world.machines[at].database().readings(WELL_NAME)
}

/// Each gap in a database: its cause, and the numbers of its samples.
fn gaps(machine: &mut Machine) -> Vec<(Cause, Range<usize>)> {
    let number = |at: i64| ((at - time(0)) / SECOND) as usize;
    let range = |gap: &Gap| number(gap.extent.from)..number(gap.extent.to) + 1;
    machine.database().gaps.iter().map(|gap| (gap.cause, range(gap))).collect()
}

/// Checks that both ends have just these gaps, and that the hub has just these samples.
#[track_caller]
fn assert_outcome(world: &mut World, arrived: &[Reading], expected: &[(Cause, Range<usize>)]) {
    assert_eq!(gaps(&mut world.machines[HUB]), expected);
    assert_eq!(world.machines[WELL].database().gaps.clone(), world.machines[HUB].database().gaps);
    let found = held(world, HUB);
    assert!(found == arrived, "it has {} samples, and should have {}", found.len(), arrived.len());
}
