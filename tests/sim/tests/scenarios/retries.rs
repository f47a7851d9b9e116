//! Messages whose deliveries fail.

use postroad_core::{Consumer, Reason};
use postroad_sim::{Machine, address};

use crate::{bodies, body, configure, dead_letters, disk, machine, send_all};

/// Receives a message and gives it back, and returns its body and its count of deliveries.
fn fail(machine: &mut Machine) -> Option<(Vec<u8>, u32)> {
    let (delivery, body) = machine.lease("q").unwrap()?;
    assert_eq!(delivery.may_be_repeat(), delivery.deliveries() > 1);
    machine.with(|node| node.release(Consumer(0), &delivery.receipt()));
    machine.settle().unwrap();
    Some((body, delivery.deliveries()))
}

#[test]
fn a_message_that_keeps_failing_waits_while_others_pass_and_then_is_a_dead_letter() {
    let mut machine = machine(disk(4096, 8));
    configure(&mut machine, "q", |it| (it.deliveries_max, it.retry_delay_ms) = (Some(3), 5000));
    machine.send("q", b"poison").unwrap();
    for deliveries in 1..=3 {
        machine.send("q", b"good").unwrap();
        assert_eq!(fail(&mut machine), Some((b"poison".to_vec(), deliveries)));
        machine.reboot();
        machine.wait(3000);
        machine.settle().unwrap();
        assert_eq!(machine.drain("q"), [b"good"]);
        assert_eq!(machine.with(|node| node.idle_ms()).is_some(), deliveries < 3);
        machine.wait(3000);
        machine.settle().unwrap();
    }
    assert_eq!(dead_letters(&mut machine), [(Reason::TooManyDeliveries, b"poison".to_vec())]);
    assert_eq!(machine.check_ledger().dead_lettered, 1);
}

#[test]
fn a_lease_that_runs_out_and_a_consumer_that_dies_both_count() {
    let mut machine = machine(disk(4096, 8));
    machine.send("q", b"slow").unwrap();
    machine.commit(|node| node.receive(&address("q"), Consumer(1), Some(100))).unwrap().unwrap();
    machine.wait(100);
    machine.settle().unwrap();
    machine.lease("q").unwrap().unwrap();
    machine.with(|node| node.release_all(Consumer(0)));
    assert_eq!(fail(&mut machine), Some((b"slow".to_vec(), 3)));
}

#[test]
fn a_backlog_of_failures_larger_than_the_table_is_tried_exactly_as_often_as_the_limit() {
    let mut machine = machine(disk(4096, 64));
    configure(&mut machine, "q", |it| (it.deliveries_max, it.retry_delay_ms) = (Some(2), 100));
    send_all(&mut machine, "q", &bodies(0..300, 20));
    let mut deliveries = 0;
    while machine.count("q") > 0 {
        deliveries += std::iter::from_fn(|| fail(&mut machine)).count();
        machine.wait(100);
        machine.settle().unwrap();
    }
    assert_eq!(deliveries, 600);
    let dead = dead_letters(&mut machine).into_iter().map(|(_, body)| body);
    assert!(dead.eq((0..300).map(|number| body(number, 20))));
}
