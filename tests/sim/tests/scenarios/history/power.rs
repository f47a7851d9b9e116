//! A power cut in every operation of the storage, at each node on the way.

use postroad_core::Sequence;
use postroad_core::history::{QueueStorage, RecordOptions};
use postroad_sim::{Chip, Disk};

use super::*;

const WRITES: usize = 24;
const SIZE: usize = 25;

/// Records everything, with the first link down for the middle third, and lets it all drain. A
/// machine that stops is started again, and a write with no answer is repeated.
fn workload(world: &mut World) {
    let mut next = 0;
    let mut steps = 0;
    world.run_until(60_000, |world| {
        for machine in world.machines.iter_mut().filter(|machine| !machine.is_running()) {
            machine.start().unwrap();
        }
        world.wires[0].plugged = !(WRITES / 3..WRITES * 2 / 3).contains(&next);
        steps += 1;
        if next == WRITES {
            return world.machines.iter_mut().all(Machine::is_history_idle);
        }
        if steps % 2 == 0 {
            let sequence = Some(Sequence { producer: 1, number: next as u64 + 1 });
            let once = options(|write: &mut RecordOptions| write.sequence = sequence);
            let result =
                world.machines[WELL].record_with(&once, &readings(next * SIZE..(next + 1) * SIZE));
            next += usize::from(world.survive(WELL, result).is_some());
        }
        false
    });
}

/// Cuts the power of machine `at` in each operation in turn, and returns how many cuts that was.
fn cut_everywhere(at: usize, new: impl Fn(u64) -> World, check: impl Fn(&mut World)) -> u64 {
    let was_spared = |cut: &u64| {
        println!("cut {cut} of machine {at}");
        let mut world = new(*cut);
        world.machines[at].hardware.power().fail_after(*cut);
        workload(&mut world);
        check(&mut world);
        world.machines[at].starts == 1
    };
    (0..).find(was_spared).unwrap()
}

fn hardware(on_flash: bool, seed: u64) -> Hardware {
    if on_flash {
        Hardware::Flash(Chip::new(seed, 8, 4096, 16, true))
    } else {
        Hardware::Disk(Disk::new(seed, 4096, 12))
    }
}

fn batched(forward: &mut Forward) {
    forward.interval_ms = Some(50);
    forward.message_bytes = 500;
}

#[test]
fn no_cut_at_the_source_the_middle_or_the_end_loses_or_doubles_a_sample() {
    for (on_flash, at) in
        [false, true].into_iter().flat_map(|on_flash| [0, 1, 2].map(|at| (on_flash, at)))
    {
        let new = |seed| {
            chain(vec![
                (WELL_NAME, hardware(on_flash, seed), vec![forward(GATE_NAME, batched)]),
                (GATE_NAME, hardware(on_flash, seed), vec![forward(HUB_NAME, batched)]),
                (HUB_NAME, hardware(on_flash, seed), vec![]),
            ])
        };
        let check = |world: &mut World| {
            for machine in &mut world.machines {
                let database = machine.database();
                assert!(database.readings(WELL_NAME) == readings(0..WRITES * SIZE));
                assert_eq!((database.received(), database.gaps.len()), ((WRITES * SIZE) as u64, 0));
            }
        };
        assert!(cut_everywhere(at, new, check) > 25);
    }
}

#[test]
fn no_cut_parts_a_dropped_message_from_its_gap() {
    for (on_flash, storage) in [false, true]
        .into_iter()
        .flat_map(|on_flash| [(on_flash, QueueStorage::Durable), (on_flash, QueueStorage::Memory)])
    {
        let new = |seed| {
            site_on(hardware(on_flash, seed), |forward| {
                forward.backlog_max = Some(2);
                forward.storage = storage;
            })
        };
        let check = |world: &mut World| {
            let hub = world.machines[HUB].database().clone();
            let in_gaps: u64 = hub.gaps.iter().map(|gap| gap.extent.samples).sum();
            assert!(in_gaps > 0 && in_gaps + hub.received() >= (WRITES * SIZE) as u64);
            assert_eq!(hub.received(), hub.readings(WELL_NAME).len() as u64);
            for reading in readings(0..WRITES * SIZE) {
                let arrived = hub.get(WELL_NAME, &reading.point, reading.time) == Some(&reading);
                assert!(arrived || hub.gaps.iter().any(|gap| gap.covers(reading.time)));
            }
            assert_eq!(world.machines[WELL].database().gaps, hub.gaps);
        };
        assert!(cut_everywhere(WELL, new, check) > 100);
    }
}

#[test]
fn a_cut_while_saving_or_loading_leaves_the_whole_queue_or_a_gap() {
    let mut outcomes = [0; 2];
    for cut in 0.. {
        let mut world =
            site_on(hardware(false, cut), |forward| forward.storage = QueueStorage::Memory);
        world.wires[0].plugged = false;
        record(&mut world, 0..100, 10);
        let well = &mut world.machines[WELL];
        well.hardware.power().fail_after(cut);
        if well.shut_down().and_then(|()| well.start()).is_ok() && !well.hardware.power().is_off() {
            break;
        }
        well.reboot();
        reconnect(&mut world);
        let is_whole = world.machines[HUB].database().received() == 100;
        if is_whole {
            assert_outcome(&mut world, &readings(0..100), &[]);
        } else {
            assert_outcome(&mut world, &[], &[(Cause::Crash, 0..100)]);
        }
        outcomes[usize::from(is_whole)] += 1;
    }
    assert!(outcomes[0] > 0 && outcomes[1] > 10, "{outcomes:?}");
}
