//! Sending dead letters again: their time, their order, and whether they are repeats.

use postroad_core::{Consumer, MoveOutcome, Reason, Revive, SendOptions};
use postroad_sim::{Machine, address};

use crate::{
    DEAD_LETTERS, WELL, bodies, configure, dead_letters, disk, machine, options, pair,
    send_all_with,
};

fn lives(ms: u64) -> SendOptions<'static> {
    options(|send: &mut SendOptions| send.time_to_live_ms = Some(ms))
}

fn move_first(machine: &mut Machine, from: &str, to: Option<&str>, expired: bool) -> MoveOutcome {
    let letter = machine.browse(from)[0].0;
    let to = to.map(address);
    let revive = options(|revive: &mut Revive| revive.expired = expired);
    machine.commit(|node| node.move_or_revive(&letter, to.as_ref(), revive)).unwrap()
}

fn time_left(machine: &mut Machine, queue: &str) -> Option<u64> {
    let message = machine.browse(queue)[0].0;
    machine.with(|node| node.properties(&message).unwrap().time_to_live_ms)
}

fn reject_first(machine: &mut Machine) {
    let (delivery, _) = machine.lease("q").unwrap().unwrap();
    machine.commit(|node| node.reject(&delivery.receipt())).unwrap();
}

#[test]
fn an_expired_message_goes_back_to_its_queue_only_when_it_is_asked_for() {
    let mut machine = machine(disk(4096, 8));
    machine.send_with("q", &lives(3000), b"open valve").unwrap();
    machine.wait(60_000);
    machine.settle().unwrap();
    for to in [None, Some("Q")] {
        assert_eq!(move_first(&mut machine, DEAD_LETTERS, to, false), MoveOutcome::Expired);
    }
    assert_eq!(move_first(&mut machine, DEAD_LETTERS, None, true), MoveOutcome::Moved);
    assert_eq!(time_left(&mut machine, "q"), None);
}

#[test]
fn a_dead_letter_keeps_what_is_left_of_its_time() {
    let mut machine = machine(disk(4096, 8));
    machine.send_with("q", &lives(10_000), b"open valve").unwrap();
    reject_first(&mut machine);
    machine.wait(4000);
    assert_eq!(move_first(&mut machine, DEAD_LETTERS, None, false), MoveOutcome::Moved);
    assert_eq!(time_left(&mut machine, "q"), Some(6000));
    reject_first(&mut machine);
    machine.wait(6000);
    assert_eq!(move_first(&mut machine, DEAD_LETTERS, None, false), MoveOutcome::Expired);
}

#[test]
fn a_journals_copy_is_not_sent_again_once_its_time_has_run_out() {
    let mut machine = machine(disk(4096, 8));
    configure(&mut machine, "q", |queue| queue.journal = true);
    machine.send_with("q", &lives(3000), b"open valve").unwrap();
    machine.drain("q");
    machine.wait(3000);
    assert_eq!(move_first(&mut machine, "q;journal", None, false), MoveOutcome::Expired);
}

#[test]
fn one_that_was_late_in_reaching_its_queue_keeps_its_time_to_be_received() {
    let mut world = pair();
    world.wires[0].plugged = false;
    let hurried = options(|send: &mut SendOptions| {
        send.time_to_reach_queue_ms = Some(1000);
        send.time_to_live_ms = Some(60_000);
    });
    let well = &mut world.machines[WELL];
    well.send_with("HQ.HUB/q", &hurried, b"order").unwrap();
    well.wait(5000);
    well.settle().unwrap();
    assert_eq!(dead_letters(well)[0].0, Reason::Unreached);
    assert_eq!(move_first(well, DEAD_LETTERS, None, false), MoveOutcome::Expired);
    assert_eq!(move_first(well, DEAD_LETTERS, None, true), MoveOutcome::Moved);
    assert_eq!(time_left(well, "HQ.HUB/q"), Some(55_000));
}

#[test]
fn a_dead_letter_that_was_delivered_before_comes_back_as_a_possible_repeat() {
    let mut machine = machine(disk(4096, 8));
    configure(&mut machine, "q", |queue| queue.deliveries_max = Some(1));
    machine.send("q", b"tried").unwrap();
    machine.lease("q").unwrap().unwrap();
    machine.with(|node| node.release_all(Consumer(0)));
    machine.send_with("q", &lives(1), b"never tried").unwrap();
    machine.wait(2000);
    machine.settle().unwrap();
    for _ in 0..2 {
        assert_eq!(move_first(&mut machine, DEAD_LETTERS, None, true), MoveOutcome::Moved);
    }
    let flags: Vec<_> =
        machine.browse("q").iter().map(|(delivery, _)| delivery.may_be_repeat()).collect();
    assert_eq!(flags, [true, false]);
}

#[test]
fn messages_of_many_files_that_expire_one_after_another_die_in_order() {
    let mut machine = machine(disk(4096, 64));
    let sent = bodies(0..200, 200);
    for pair in sent.chunks(2) {
        send_all_with(&mut machine, "q", &lives(10_000), pair);
        machine.wait(30);
    }
    for _ in 0..150 {
        machine.wait(100);
        machine.settle().unwrap();
    }
    assert!(dead_letters(&mut machine).into_iter().map(|(_, body)| body).eq(sent));
}
