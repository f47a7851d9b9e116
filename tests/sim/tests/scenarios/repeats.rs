//! Which messages are flagged as possible repeats after a restart.

use postroad_core::{Consumer, Error};
use postroad_sim::{Machine, address};

use crate::{bodies, disk, machine, send_all};

/// How many more than were out may be flagged after a crash.
const BATCH: usize = 2000;

fn with_backlog(messages: usize) -> Machine {
    let mut machine = machine(disk(65_536, 64));
    machine.kill();
    machine.limits.leases = 8192;
    machine.start().unwrap();
    send_all(&mut machine, "q", &bodies(0..messages, 8));
    machine
}

/// The positions in the queue of those that are flagged.
fn flagged(machine: &mut Machine) -> Vec<usize> {
    let messages = machine.browse("q").into_iter().enumerate();
    messages.filter(|(_, (delivery, _))| delivery.may_be_repeat()).map(|(at, _)| at).collect()
}

fn lease(machine: &mut Machine, count: usize) {
    for _ in 0..count {
        assert!(!machine.lease("q").unwrap().unwrap().0.may_be_repeat());
    }
}

fn stop_and_start(machine: &mut Machine) {
    machine.with(|node| node.stop()).unwrap();
    let refused = machine.with(|node| node.receive(&address("q"), Consumer(0), None).map(drop));
    assert_eq!(refused, Err(Error::Storage));
    machine.reboot();
}

#[test]
fn after_a_clean_stop_exactly_the_messages_that_were_out_are_flagged() {
    let mut machine = with_backlog(50);
    lease(&mut machine, 3);
    let chosen = machine.browse("q")[20].0;
    machine.commit(|node| node.claim(&chosen, Consumer(1), None)).unwrap().unwrap();
    for _ in 0..2 {
        stop_and_start(&mut machine);
        assert_eq!(flagged(&mut machine), [0, 1, 2, 20]);
    }
    let (first, _) = machine.lease("q").unwrap().unwrap();
    assert_eq!((first.may_be_repeat(), first.deliveries()), (true, 1));
}

#[test]
fn a_crash_after_a_clean_stop_is_not_taken_for_one() {
    let mut machine = with_backlog(10);
    stop_and_start(&mut machine);
    lease(&mut machine, 1);
    machine.reboot();
    assert!(flagged(&mut machine).contains(&0));
}

#[test]
fn after_a_crash_all_that_were_out_are_flagged_and_at_most_a_batch_more() {
    for (taken, out) in [(0, 1), (0, BATCH), (0, BATCH + 1), (2500, 10), (2500, 2 * BATCH + 7)] {
        let mut machine = with_backlog(9000);
        (0..taken).for_each(|_| drop(machine.take("q").unwrap()));
        lease(&mut machine, out);
        for _ in 0..2 {
            machine.reboot();
            let flagged = flagged(&mut machine);
            assert!(flagged.iter().copied().eq(0..flagged.len()));
            assert!((out..=out + BATCH).contains(&flagged.len()), "{} of {out}", flagged.len());
        }
    }
}

#[test]
fn a_message_claimed_from_deep_in_the_queue_is_flagged_after_a_crash() {
    let mut machine = with_backlog(5000);
    let chosen = machine.browse("q")[4500].0;
    machine
        .with(|node| node.retry(|node| node.claim(&chosen, Consumer(1), None)))
        .unwrap()
        .unwrap();
    machine.reboot();
    assert!(flagged(&mut machine).contains(&4500));
}

#[test]
fn acknowledgements_that_a_crash_undoes_do_not_let_deliveries_go_unflagged() {
    let mut machine = with_backlog(5000);
    let mut delivered = 0;
    machine.with(|node| {
        while let Ok(Some(delivery)) = node.receive(&address("q"), Consumer(0), None) {
            node.acknowledge(&delivery.receipt()).unwrap();
            delivered += 1;
        }
    });
    machine.reboot();
    assert!(delivered > 0 && flagged(&mut machine).len() >= delivered);
}

#[test]
fn flagging_costs_a_consumer_no_sync() {
    let mut machine = with_backlog(3 * BATCH);
    for _ in 0..3 {
        let before = machine.disk().syncs();
        let batch: Vec<_> = (0..BATCH).map(|_| machine.lease("q").unwrap().unwrap().0).collect();
        assert_eq!(machine.disk().syncs(), before);
        machine
            .commit(|node| {
                batch.iter().try_for_each(|delivery| node.acknowledge(&delivery.receipt()))
            })
            .unwrap();
    }
}

#[test]
fn what_arrives_after_a_crash_is_not_flagged() {
    let mut machine = with_backlog(3);
    machine.reboot();
    machine.send("q", b"new").unwrap();
    assert_eq!(flagged(&mut machine), [0, 1, 2]);
}
