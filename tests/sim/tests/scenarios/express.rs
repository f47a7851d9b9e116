//! Messages that stay in RAM.

use postroad_core::{Reason, SegmentId, SendOptions, Sequence};
use postroad_sim::Machine;

use crate::{
    HUB, WELL, bodies, body, damage_reports, dead_letters, disk, machine, options, pair,
    send_all_with, smallest_flash,
};

fn express() -> SendOptions<'static> {
    options(|send: &mut SendOptions| send.express = true)
}

fn give_memory(machine: &mut Machine, bytes: usize) {
    machine.limits.express = bytes;
    machine.reboot();
}

fn spill_files(machine: &Machine) -> usize {
    machine.disk().segments().iter().filter(|id| matches!(id, SegmentId::Express(_))).count()
}

#[test]
fn they_touch_no_storage_until_their_memory_is_used_up_and_are_never_synced() {
    let mut machine = machine(disk(4096, 64));
    give_memory(&mut machine, 4 * 4096);
    let operations = machine.hardware.power().operations();
    let syncs = machine.disk().syncs();
    for round in 0..20 {
        let mut options = express();
        for (number, body) in (1..).zip(bodies(0..30, 200)) {
            options.sequence = Some(Sequence { producer: round, number });
            machine.send_with("q", &options, &body).unwrap();
        }
        assert_eq!(machine.drain("q"), bodies(0..30, 200));
        machine.settle().unwrap();
    }
    assert_eq!(machine.hardware.power().operations(), operations);

    send_all_with(&mut machine, "q", &express(), &bodies(0..200, 200));
    assert!(spill_files(&machine) > 5);
    assert_eq!(machine.drain("q"), bodies(0..200, 200));
    machine.settle().unwrap();
    assert!(spill_files(&machine) <= 1);
    assert_eq!(machine.disk().syncs(), syncs);
}

#[test]
fn a_restart_takes_them_and_their_files_and_counts_them_and_spares_the_rest() {
    let mut machine = machine(disk(4096, 64));
    send_all_with(&mut machine, "q", &express(), &bodies(0..50, 200));
    machine.send("q", b"recoverable").unwrap();
    machine.with(|node| node.checkpoint()).unwrap();
    machine.reboot();
    assert_eq!((spill_files(&machine), damage_reports(&machine)), (0, vec![]));
    assert_eq!(machine.drain("q"), [b"recoverable"]);
    assert_eq!(machine.check_ledger().dropped, 50);
}

#[test]
fn a_queue_delivers_both_kinds_in_the_order_that_they_came() {
    let mut machine = machine(disk(4096, 64));
    for (number, body) in bodies(0..40, 20).iter().enumerate() {
        machine
            .send_with("q", &options(|send: &mut SendOptions| send.express = number % 3 == 1), body)
            .unwrap();
    }
    let browsed: Vec<_> = machine.browse("q").into_iter().map(|(_, body)| body).collect();
    assert_eq!((browsed, machine.drain("q")), (bodies(0..40, 20), bodies(0..40, 20)));
}

#[test]
fn a_flood_of_them_leaves_room_for_recoverable_ones() {
    let mut machine = machine(disk(4096, 8));
    assert!((0..1000).any(|_| machine.send_with("q", &express(), &body(0, 500)).is_err()));
    machine.send("q", &body(1, 2000)).unwrap();
}

#[test]
fn they_are_forwarded_with_no_sync_at_either_end_and_through_a_cut() {
    let mut world = pair();
    world.machines[WELL].send_with("HQ.HUB/q", &express(), &body(0, 100)).unwrap();
    world.run_until_quiet(1000);
    let syncs =
        |world: &postroad_sim::World| [WELL, HUB].map(|at| world.machines[at].disk().syncs());
    let before = syncs(&world);
    send_all_with(&mut world.machines[WELL], "HQ.HUB/q", &express(), &bodies(1..500, 100));
    world.run_until_quiet(5000);
    assert_eq!(syncs(&world), before);

    world.wires[0].cut_after_frames = Some(100);
    send_all_with(&mut world.machines[WELL], "HQ.HUB/q", &express(), &bodies(500..1000, 100));
    world.run_until_quiet(5000);
    assert!(world.machines[HUB].browse("q").iter().all(|(delivery, _)| delivery.is_express()));
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..1000, 100));
}

#[test]
fn one_that_a_restarted_peer_may_have_delivered_is_not_sent_again() {
    let mut world = pair();
    world.run_for(100);
    world.wires[0].swallows[HUB] = true;
    world.machines[WELL].send_with("HQ.HUB/q", &express(), b"once").unwrap();
    world.run_for(100);
    assert_eq!(world.machines[HUB].drain("q"), [b"once"]);
    world.machines[HUB].reboot();
    world.wires[0].swallows[HUB] = false;
    world.run_until_quiet(60_000);
    assert!(world.machines[HUB].drain("q").is_empty());
}

#[test]
fn they_expire_like_any_other_and_flash_with_no_memory_for_them_keeps_them() {
    let mut living = express();
    living.time_to_live_ms = Some(10);
    let mut server = machine(disk(4096, 8));
    server.send_with("q", &living, b"late").unwrap();
    server.wait(2000);
    server.settle().unwrap();
    assert_eq!(dead_letters(&mut server), [(Reason::Expired, b"late".to_vec())]);

    let mut device = machine(smallest_flash());
    device.send_with("q", &express(), b"kept").unwrap();
    device.reboot();
    assert_eq!(device.drain("q"), [b"kept"]);
}

#[test]
fn express_messages_sent_after_a_restart_are_not_taken_for_those_that_had_their_numbers() {
    let mut world = pair();
    for (numbers, is_checkpointed) in [(0..1, true), (1..5, false)] {
        send_all_with(&mut world.machines[WELL], "HQ.HUB/q", &express(), &bodies(numbers, 20));
        world.run_until_quiet(1000);
        if is_checkpointed {
            world.machines[WELL].with(|node| node.checkpoint()).unwrap();
        }
    }
    world.wires[0].plugged = false;
    world.run_for(100);
    world.machines[WELL].reboot();
    send_all_with(&mut world.machines[WELL], "HQ.HUB/q", &express(), &bodies(5..10, 20));
    world.wires[0].plugged = true;
    world.run_until_quiet(10_000);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..10, 20));
}
