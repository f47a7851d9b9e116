//! A full store refuses the writer, loses nothing, and drains.

use postroad_core::Error;
use postroad_core::history::QueueStorage;

use super::*;
use crate::smallest_flash;

/// Records from `first` on until the well has refused for a second, and returns the next number.
fn fill(world: &mut World, first: usize, size: usize) -> usize {
    let mut next = first;
    let mut refusals = 0;
    while refusals < 100 {
        match world.machines[WELL].record(&readings(next..next + size)) {
            Ok(()) => {
                next += size;
                refusals = 0;
            }
            Err(Error::StoreFull) => refusals += 1,
            Err(error) => panic!("{error}"),
        }
        world.machines[WELL].doze().unwrap();
        world.step(10);
    }
    next
}

#[test]
fn a_full_store_refuses_the_writer_and_then_drains() {
    for (interval_ms, size) in [(Some(0), 1), (Some(0), 100), (Some(3_600_000), 3), (None, 100)] {
        for hardware in [disk(4096, 4), disk(8192, 8), smallest_flash()] {
            let mut world = site_on(hardware, |forward| forward.interval_ms = interval_ms);
            let mut next = 0;
            for _ in 0..2 {
                world.wires[0].plugged = false;
                let first = next;
                next = fill(&mut world, first, size);
                assert!(next - first >= 100, "it took only {}", next - first);
                world.machines[WELL].reboot();
                world.wires[0].plugged = true;
                world.run_until(60_000, |world| {
                    world.machines[WELL].commit(|node| node.flush_history()).is_ok()
                });
                reconnect(&mut world);
            }
            assert_outcome(&mut world, &readings(0..next), &[]);
            assert_eq!(world.machines[HUB].database().received(), next as u64);
        }
    }
}

#[test]
fn pending_samples_that_fill_the_store_go_without_waiting_for_a_full_message() {
    for interval_ms in [None, Some(3_600_000)] {
        let mut world = site_on(disk(4096, 4), |forward| forward.interval_ms = interval_ms);
        // Each write takes some 70 bytes, so the store fills before a message does.
        let mut next = 0;
        world.run_until(60_000, |world| {
            next += usize::from(world.machines[WELL].record(&readings(next..next + 1)).is_ok());
            next == 1000
        });
        world.run_until(1000, |world| {
            world.machines[WELL].commit(|node| node.flush_history()).is_ok()
        });
        world.run_until_forwarded(1000);
        assert_outcome(&mut world, &readings(0..1000), &[]);
    }
}

#[test]
fn with_a_limit_the_smallest_flash_records_for_ever() {
    let mut world = site_on(smallest_flash(), |forward| forward.backlog_max = Some(10));
    world.wires[0].plugged = false;
    record(&mut world, 0..20_000, 40);
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(19_600..20_000), &[(Cause::Backlog, 0..19_600)]);
}

#[test]
fn a_node_in_the_middle_that_fills_up_still_has_room_to_pass_on() {
    for hardware in [disk(4096, 4), smallest_flash()] {
        let mut world = chain(vec![
            (WELL_NAME, roomy(), vec![forward(GATE_NAME, |_| {})]),
            (GATE_NAME, hardware, vec![forward(HUB_NAME, |_| {})]),
            (HUB_NAME, roomy(), vec![]),
        ]);
        // Nothing leaves the gate's inbox until its database wakes.
        world.machines[1].database().is_stalled = true;
        world.wires[1].plugged = false;
        record(&mut world, 0..8000, 100);
        world.run_for(2000);
        assert!(world.machines[WELL].forwarding(GATE_NAME).messages > 0);
        world.machines[1].database().is_stalled = false;
        world.run_for(2000);
        reconnect(&mut world);
        assert!(held(&mut world, 2) == readings(0..8000));
    }
}

#[test]
fn two_nodes_that_are_full_of_history_for_each_other_both_drain() {
    let mut world = chain(vec![
        (WELL_NAME, smallest_flash(), vec![forward(HUB_NAME, |_| {})]),
        (HUB_NAME, disk(4096, 4), vec![forward(WELL_NAME, |_| {})]),
    ]);
    world.wires[0].plugged = false;
    let mut theirs = 0;
    while world.machines[HUB].record(&readings(theirs..theirs + 20)).is_ok() {
        theirs += 20;
        world.step(10);
    }
    let ours = fill(&mut world, 0, 20);
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(0..ours), &[]);
    assert!(world.machines[WELL].database().readings(HUB_NAME) == readings(0..theirs));
}

#[test]
fn a_queue_in_memory_that_is_full_refuses_the_writer_too() {
    let mut world = site_on(smallest_flash(), |forward| forward.storage = QueueStorage::Memory);
    world.wires[0].plugged = false;
    let next = fill(&mut world, 0, 100);
    assert_eq!(world.machines[WELL].forwarding(HUB_NAME).blocked, Some(Error::StoreFull));
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(0..next), &[]);
}

#[test]
fn a_large_write_that_is_refused_does_not_make_a_small_one_cost_an_erase() {
    let chip = postroad_sim::Chip::new(1, 4, 4096, 16, true);
    let mut well = crate::machine(Hardware::Flash(chip.clone()));
    let large = readings(0..100);
    while well.record(&large).is_ok() {}
    well.record(&large[..1]).unwrap();
    let before = chip.counts().erases;
    for _ in 0..10 {
        assert_eq!(well.record(&large), Err(Error::StoreFull));
        well.record(&large[..1]).unwrap();
    }
    // The log may move on to another block.
    assert!(chip.counts().erases - before <= 1);
}
