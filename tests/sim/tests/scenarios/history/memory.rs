//! A queue in memory: saved and loaded in good order, and a gap otherwise.

use postroad_core::Error;
use postroad_core::history::{Loaded, QueueStorage};

use super::*;

fn in_memory(forward: &mut Forward) {
    forward.storage = QueueStorage::Memory;
}

/// The well has saved three messages, and is stopped.
fn saved() -> World {
    let mut world = cut_off(in_memory);
    record(&mut world, 0..30, 10);
    world.machines[WELL].shut_down().unwrap();
    world
}

fn start(world: &mut World) -> Vec<Loaded> {
    world.machines[WELL].start().unwrap();
    world.machines[WELL].loaded.clone()
}

#[test]
fn a_saved_queue_comes_back_with_what_was_pending_and_is_never_loaded_twice() {
    let mut world = cut_off(|forward| {
        forward.storage = QueueStorage::Memory;
        forward.interval_ms = None;
        forward.message_bytes = 300;
    });
    record(&mut world, 0..1000, 10);
    let status = world.machines[WELL].forwarding(HUB_NAME);
    assert!(status.pending > 0);
    for _ in 0..2 {
        world.machines[WELL].shut_down().unwrap();
        assert_eq!(start(&mut world), [Loaded::Messages(status.messages + 1)]);
    }
    let file = world.machines[WELL].saved[&name(HUB_NAME)].clone();
    let again = world.machines[WELL].with(|node| node.load_history(&name(HUB_NAME), &file));
    assert_eq!(again, Ok(Loaded::Stale));
    reconnect(&mut world);
    assert_eq!(start(&mut world), [Loaded::Stale]);
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(0..1000), &[]);
    assert_eq!(world.machines[HUB].database().received(), 1000);
}

#[test]
fn a_crash_makes_a_gap_of_the_queue_and_keeps_what_was_pending() {
    let mut world = site(in_memory);
    record(&mut world, 0..10, 10);
    world.run_until_forwarded(1000);
    world.wires[0].plugged = false;
    record(&mut world, 10..40, 10);
    world.machines[WELL].record(&readings(40..45)).unwrap();
    world.machines[WELL].reboot();
    reconnect(&mut world);
    let arrived = [readings(0..10), readings(40..45)].concat();
    assert_outcome(&mut world, &arrived, &[(Cause::Crash, 10..40)]);
}

#[test]
fn a_crash_after_loading_is_a_gap_that_is_told_though_nothing_more_is_recorded() {
    let mut world = saved();
    assert_eq!(start(&mut world), [Loaded::Messages(3)]);
    assert_eq!(start(&mut world), [Loaded::Stale]);
    reconnect(&mut world);
    assert_outcome(&mut world, &[], &[(Cause::Crash, 0..30)]);
}

#[test]
fn a_file_that_is_damaged_cut_short_or_missing_becomes_a_gap() {
    let length = saved().machines[WELL].saved[&name(HUB_NAME)].len();
    for at in (0..length).step_by(13) {
        let mut world = saved();
        let files = &mut world.machines[WELL].saved;
        match (at % 2, files.get_mut(&name(HUB_NAME)).unwrap()) {
            _ if at == 13 => files.clear(),
            (0, file) => file[at] ^= 4,
            (_, file) => file.truncate(at),
        }
        assert_eq!(start(&mut world), Vec::from_iter((at != 13).then_some(Loaded::Damaged)));
        reconnect(&mut world);
        assert_outcome(&mut world, &[], &[(Cause::Crash, 0..30)]);
    }
}

#[test]
fn an_older_file_is_not_taken_for_the_last() {
    let mut world = saved();
    let older = world.machines[WELL].saved.clone();
    start(&mut world);
    record(&mut world, 30..40, 10);
    world.machines[WELL].shut_down().unwrap();
    world.machines[WELL].saved = older;
    assert_eq!(start(&mut world), [Loaded::Stale]);
    reconnect(&mut world);
    assert_outcome(&mut world, &[], &[(Cause::Crash, 0..40)]);
}

#[test]
fn a_file_does_not_vouch_for_what_was_queued_after_it_was_saved() {
    let mut world = cut_off(in_memory);
    record(&mut world, 0..10, 10);
    let well = &mut world.machines[WELL];
    let mut file = Vec::new();
    well.with(|node| node.save_history(&name(HUB_NAME), &mut |bytes| file.extend(bytes))).unwrap();
    well.saved.insert(name(HUB_NAME), file);
    record(&mut world, 10..20, 10);
    assert_eq!(start(&mut world), [Loaded::Stale]);
    reconnect(&mut world);
    assert_outcome(&mut world, &[], &[(Cause::Crash, 0..20)]);
}

#[test]
fn a_flush_straight_after_a_crash_is_not_mistaken_for_part_of_it() {
    let mut world = cut_off(in_memory);
    record(&mut world, 0..10, 10);
    world.machines[WELL].record(&readings(10..20)).unwrap();
    world.machines[WELL].reboot();
    world.machines[WELL].commit(|node| node.flush_history()).unwrap();
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(10..20), &[(Cause::Crash, 0..10)]);
}

#[test]
fn loaded_messages_keep_their_age_and_can_move_to_the_store() {
    let mut world = cut_off(|forward| {
        forward.storage = QueueStorage::Memory;
        forward.expiration_ms = Some(10_000);
    });
    record(&mut world, 0..10, 10);
    world.run_for(8000);
    record(&mut world, 10..20, 10);
    world.machines[WELL].shut_down().unwrap();
    world.machines[WELL].forward[0].storage = QueueStorage::Durable;
    assert_eq!(start(&mut world), [Loaded::Messages(2)]);
    world.run_for(2100);
    world.machines[WELL].reboot();
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(10..20), &[(Cause::Expired, 0..10)]);
}

#[test]
fn a_restart_of_the_receiver_at_any_moment_loses_nothing() {
    for steps in 0..12 {
        let mut world = cut_off(in_memory);
        record(&mut world, 0..1000, 10);
        world.machines[HUB].database().is_stalled = true;
        world.wires[0].plugged = true;
        world.wires[0].buffer_bytes = 1000;
        world.run_until(1000, |world| world.machines[HUB].check_ledger().queued > 0);
        world.run_for(10 * steps);
        world.machines[HUB].reboot();
        world.machines[HUB].database().is_stalled = false;
        reconnect(&mut world);
        assert_outcome(&mut world, &readings(0..1000), &[]);
    }
}

#[test]
fn messages_queued_after_a_restart_are_not_taken_for_those_that_had_their_numbers() {
    let mut world = site(in_memory);
    record(&mut world, 0..10, 10);
    world.machines[WELL].with(|node| node.checkpoint()).unwrap();
    record(&mut world, 10..50, 10);
    world.run_until_forwarded(1000);
    world.wires[0].plugged = false;
    world.run_for(100);
    world.machines[WELL].reboot();
    record(&mut world, 50..100, 10);
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(0..100), &[]);
}

#[test]
fn a_file_for_which_there_is_no_room_becomes_a_gap() {
    let mut world = saved();
    world.machines[WELL].config.peer_quota.messages = Some(2);
    assert_eq!(start(&mut world), []);
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(0..20), &[(Cause::Crash, 0..30)]);
}

#[test]
fn flash_with_no_memory_for_the_queue_does_not_mount() {
    let well = &mut site_on(crate::smallest_flash(), in_memory).machines[WELL];
    well.limits.express = 0;
    assert_eq!(well.start(), Err(Error::Unsupported));
}
