//! Messages whose deliveries fail.

use postroad_core::{Consumer, Delivery, Reason};
use postroad_sim::{Machine, address};

use crate::{bodies, body, configure, dead_letters, disk, machine, send_all};

/// Receives a message and gives it back, and returns its body and its count of deliveries.
fn fail(machine: &mut Machine) -> Option<(Vec<u8>, u32)> {
    let (delivery, body) = machine.lease("q").unwrap()?;
    assert!(delivery.may_be_repeat() || delivery.deliveries() == 1);
    machine.with(|node| node.release(Consumer(0), &delivery.receipt()));
    machine.settle().unwrap();
    Some((body, delivery.deliveries()))
}

#[test]
fn a_message_that_keeps_failing_waits_while_others_pass_and_then_is_a_dead_letter() {
    let mut machine = machine(disk(4096, 8));
    configure(&mut machine, "q", |queue| {
        queue.deliveries_max = Some(3);
        queue.retry_delay_ms = 5000;
    });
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
    configure(&mut machine, "q", |queue| {
        queue.deliveries_max = Some(2);
        queue.retry_delay_ms = 100;
    });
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

/// A queue of ten messages that allows `limit` deliveries.
fn ten_with_limit(limit: u32) -> Machine {
    let mut machine = machine(disk(4096, 8));
    configure(&mut machine, "q", |queue| queue.deliveries_max = Some(limit));
    send_all(&mut machine, "q", &bodies(0..10, 20));
    machine
}

/// Asks for a message, and prefetches all that the node will give with it.
fn take_batch(machine: &mut Machine) -> Vec<(Delivery, Vec<u8>)> {
    let mut batch = machine.lease_many("q", 3).unwrap();
    let prefetch = |node: &mut postroad_core::Node| node.prefetch(&address("q"), Consumer(0), None);
    while let Some(next) = machine.commit(prefetch).unwrap() {
        let mut body = vec![0; next.body_bytes() as usize];
        machine.with(|node| node.read_body(&next, 0, &mut body)).unwrap();
        batch.push((next, body));
    }
    batch
}

fn acknowledge(machine: &mut Machine, delivery: &Delivery) {
    machine.commit(|node| node.acknowledge(&delivery.receipt())).unwrap();
}

#[test]
fn only_the_message_that_fails_alone_is_a_dead_letter() {
    let endings: [fn(&mut Machine, &[Delivery]); 3] = [
        |machine, _| machine.with(|node| node.release_all(Consumer(0))),
        |machine, batch| {
            machine.with(|node| {
                batch.iter().for_each(|delivery| node.release(Consumer(0), &delivery.receipt()))
            })
        },
        |machine, batch| {
            let transaction = machine.commit(|node| node.begin_transaction(Consumer(0))).unwrap();
            for delivery in batch {
                machine.commit(|node| node.enlist(transaction, &delivery.receipt())).unwrap();
            }
            machine.with(|node| node.abort_transaction(transaction));
        },
    ];
    for (limit, poison, end) in [1, 3].into_iter().flat_map(|limit| {
        [0, 4, 9].into_iter().flat_map(move |poison| endings.map(|end| (limit, poison, end)))
    }) {
        let mut machine = ten_with_limit(limit);
        let mut done = Vec::new();
        let mut tries = 0;
        while machine.count("q") > 0 {
            let (batch, bodies): (Vec<_>, Vec<_>) = take_batch(&mut machine).into_iter().unzip();
            if bodies.contains(&body(poison, 20)) {
                end(&mut machine, &batch);
                machine.settle().unwrap();
                machine.reboot();
                tries += 1;
            } else {
                batch.iter().for_each(|delivery| acknowledge(&mut machine, delivery));
                done.extend(bodies);
            }
        }
        assert_eq!(dead_letters(&mut machine), [(Reason::TooManyDeliveries, body(poison, 20))]);
        assert!(
            done.into_iter()
                .eq((0..10).filter(|number| *number != poison).map(|number| body(number, 20)))
        );
        assert_eq!(tries, if poison == 0 { limit.max(2) } else { limit + 1 });
    }
}

#[test]
fn consumers_that_prefetch_and_take_one_and_leave_kill_nothing() {
    let mut machine = ten_with_limit(1);
    for expected in bodies(0..10, 20) {
        let (first, body) = take_batch(&mut machine).remove(0);
        assert_eq!(body, expected);
        acknowledge(&mut machine, &first);
        // A subscriber is pushed the next before it has left.
        machine.commit(|node| node.prefetch(&address("q"), Consumer(0), None)).unwrap();
        machine.with(|node| node.release_all(Consumer(0)));
    }
    assert_eq!(dead_letters(&mut machine), []);
}

#[test]
fn a_consumer_that_insists_on_several_at_once_still_gets_past_a_bad_one() {
    let mut machine = ten_with_limit(2);
    for _ in 0..4 {
        assert_eq!(machine.count("q"), 10);
        (0..3).for_each(|_| drop(machine.lease("q").unwrap().unwrap()));
        machine.with(|node| node.release_all(Consumer(0)));
    }
    machine.settle().unwrap();
    assert_eq!(dead_letters(&mut machine), [(Reason::TooManyDeliveries, body(0, 20))]);
}

#[test]
fn messages_that_die_together_keep_their_order() {
    let mut machine = ten_with_limit(1);
    let lease = |machine: &mut Machine, consumer| {
        let lease_ms = Some(100);
        machine
            .commit(|node| node.receive(&address("q"), Consumer(consumer), lease_ms))
            .unwrap()
            .unwrap()
    };
    // Slots that are freed are used again from the last.
    let first: Vec<_> = (0..5).map(|consumer| lease(&mut machine, consumer)).collect();
    first[..4].iter().for_each(|delivery| acknowledge(&mut machine, delivery));
    (5..10).for_each(|consumer| _ = lease(&mut machine, consumer));
    machine.wait(100);
    machine.settle().unwrap();
    assert!(dead_letters(&mut machine).into_iter().map(|(_, body)| body).eq(bodies(4..10, 20)));
}

#[test]
fn a_message_that_is_only_ever_pushed_to_busy_workers_still_dies() {
    for limit in [1, 3] {
        let mut machine = ten_with_limit(limit);
        let mut deaths = 0;
        while machine.count("q") == 10 {
            machine
                .commit(|node| node.prefetch(&address("q"), Consumer(0), None))
                .unwrap()
                .unwrap();
            machine.with(|node| node.release_all(Consumer(0)));
            deaths += 1;
            assert!(deaths <= limit + 2);
        }
        assert_eq!(dead_letters(&mut machine), [(Reason::TooManyDeliveries, body(0, 20))]);
    }
}

#[test]
fn a_message_that_is_only_ever_pushed_to_subscribers_who_leave_in_good_order_never_dies() {
    let mut machine = ten_with_limit(1);
    for _ in 0..5 {
        let pushed = machine.commit(|node| node.prefetch(&address("q"), Consumer(0), None));
        machine.with(|node| node.abandon(Consumer(0), &pushed.unwrap().unwrap().receipt()));
    }
    assert_eq!(machine.drain("q"), bodies(0..10, 20));
}
