//! Work for one client that takes many steps, while others carry on.

use postroad_core::{
    Attributes, Consumer, Error, Node, Overflow, Priority, SendOptions, Transaction,
};
use postroad_sim::{Hardware, Machine, address};

use crate::{
    DEAD_LETTERS, bodies, copy_of, disk, limit, machine, options, send_all, send_all_with,
};

/// Several steps' worth.
const MANY: usize = 14_000;

fn roomy() -> Hardware {
    disk(65_536, 128)
}

fn open_transaction(machine: &mut Machine, queue: &str, bodies: &[Vec<u8>]) -> Transaction {
    let transaction = machine.commit(|node| node.begin_transaction(Consumer(9))).unwrap();
    let within = options(|send: &mut SendOptions| send.transaction = Some(transaction));
    send_all_with(machine, queue, &within, bodies);
    transaction
}

/// A machine that has committed a long transaction to `q`, and has only begun to apply it.
fn applying() -> (Machine, Transaction) {
    let mut machine = machine(roomy());
    machine.create("other").unwrap();
    let mut transaction = open_transaction(&mut machine, "q", &bodies(0..MANY, 8));
    let step = briefly(&mut machine, |node| node.commit_transaction(&mut transaction, None));
    assert!(step.is_none() && transaction.is_committed());
    (machine, transaction)
}

/// What a host does for one client in one turn.
fn briefly<T>(
    machine: &mut Machine,
    operation: impl FnMut(&mut Node) -> Result<T, Error>,
) -> Option<T> {
    machine.with(|node| {
        let value = node.retry_briefly(operation).unwrap();
        node.commit().unwrap();
        value
    })
}

/// Makes a call in each turn until it is done, and returns its value and the number of turns.
fn in_turns<T>(
    machine: &mut Machine,
    mut operation: impl FnMut(&mut Node) -> Result<T, Error>,
) -> (T, usize) {
    for turns in 1..1000 {
        if let Some(value) = briefly(machine, &mut operation) {
            return (value, turns);
        }
        machine.with(|node| node.work()).unwrap();
    }
    panic!("the job never ended");
}

fn send_briefly(machine: &mut Machine, queue: &str, options: &SendOptions, body: &[u8]) {
    briefly(machine, |node| node.send(&address(queue), options, body)).unwrap();
}

fn bodies_in(machine: &mut Machine, queue: &str) -> Vec<Vec<u8>> {
    machine.browse(queue).into_iter().map(|(_, body)| body).collect()
}

#[test]
fn other_queues_carry_on_while_a_long_transaction_is_applied() {
    let (mut machine, _) = applying();
    send_briefly(&mut machine, "other", &SendOptions::default(), b"plain");
    let mut short = open_transaction(&mut machine, "other", &[b"in a transaction".to_vec()]);
    briefly(&mut machine, |node| node.commit_transaction(&mut short, None)).unwrap();
    assert_eq!(machine.drain("other"), [&b"plain"[..], b"in a transaction"]);
    let receive = |node: &mut Node| node.receive(&address("q"), Consumer(0), None);
    assert!(briefly(&mut machine, receive).is_none(), "it is seen whole or not at all");
    assert!(in_turns(&mut machine, receive).0.is_some());
    assert_eq!(machine.count("q"), MANY as u64);
}

#[test]
fn sends_to_its_own_queue_are_accepted_at_once_and_follow_it_whenever_the_power_fails() {
    let (mut machine, _) = applying();
    let urgent = options(|send: &mut SendOptions| send.priority = Priority::new(7).unwrap());
    let mut expected = bodies(0..MANY, 8);
    let mut steps = 0;
    while briefly(&mut machine, |node| node.await_transactions(2)).is_none() {
        let body = format!("follower {steps}").into_bytes();
        send_briefly(&mut machine, "q", &SendOptions::default(), &body);
        expected.push(body);
        if steps == 0 {
            let mut upload =
                machine.commit(|node| node.begin_upload(&address("q"), &urgent, 6)).unwrap();
            machine.with(|node| node.write_upload(&mut upload, b"urgent")).unwrap();
            briefly(&mut machine, |node| node.finish_upload(&mut upload)).unwrap();
            expected.insert(0, b"urgent".to_vec());
        }
        if steps == 1 {
            machine.with(|node| node.checkpoint()).unwrap();
        }
        let mut survivor = copy_of(&machine);
        survivor.reboot();
        assert!(bodies_in(&mut survivor, "q") == expected, "after {steps} steps");
        machine.with(|node| node.work()).unwrap();
        steps += 1;
    }
    assert!(steps >= 2);
    assert!(bodies_in(&mut machine, "q") == expected);
    assert_eq!(machine.check_ledger().accepted, expected.len() as u64);
}

#[test]
fn a_second_transaction_to_the_same_queue_waits_its_turn() {
    let (mut machine, _) = applying();
    let mut second = open_transaction(&mut machine, "q", &bodies(MANY..MANY + 2, 8));
    assert!(in_turns(&mut machine, |node| node.commit_transaction(&mut second, None)).1 > 1);
    assert!(bodies_in(&mut machine, "q") == bodies(0..MANY + 2, 8));
}

#[test]
fn removing_a_peer_goes_in_steps_and_keeps_the_order() {
    let mut machine = machine(roomy());
    send_all(&mut machine, "SHIP.SUNK/q", &bodies(0..MANY, 8));
    let peer = machine.with(|node| node.peer_for(&address("SHIP.SUNK/q"))).unwrap();
    assert!(in_turns(&mut machine, |node| node.remove_peer(peer)).1 > 2);
    assert!(bodies_in(&mut machine, DEAD_LETTERS) == bodies(0..MANY, 8));
}

#[test]
fn a_receive_gets_past_expired_messages_in_steps() {
    for express in [false, true] {
        let mut machine = machine(roomy());
        let brief = options(|send: &mut SendOptions| {
            send.time_to_live_ms = Some(100);
            send.express = express;
        });
        send_all_with(&mut machine, "q", &brief, &bodies(0..5000, 8));
        machine.send("q", b"fresh").unwrap();
        machine.wait(200);
        let receive = |node: &mut Node| node.receive(&address("q"), Consumer(0), None);
        assert!(briefly(&mut machine, receive).is_none());
        assert_eq!(machine.drain("q"), [b"fresh"]);
        assert!(bodies_in(&mut machine, DEAD_LETTERS) == bodies(0..5000, 8));
    }
}

#[test]
fn a_purge_that_sends_notices_goes_in_steps_and_counts_them_all() {
    let mut machine = machine(roomy());
    machine.create("notices").unwrap();
    let attributes = options(|attributes: &mut Attributes| attributes.notify = "notices");
    let mut watched = SendOptions::default();
    watched.attributes = Some(&attributes);
    watched.notify.failure = true;
    machine.send_with("q", &watched, b"watched").unwrap();
    send_all(&mut machine, "q", &bodies(1..MANY, 8));
    let (purged, turns) = in_turns(&mut machine, |node| node.purge_queue(&address("q")));
    assert!(purged == MANY as u64 && turns > 2);
}

#[test]
fn a_queue_comes_down_to_a_much_lower_quota_over_several_sends() {
    let mut machine = machine(roomy());
    send_all(&mut machine, "q", &bodies(0..MANY, 8));
    limit(&mut machine, "q", 10, Overflow::DropOldest);
    let mut counts = Vec::new();
    for body in bodies(MANY..MANY + 4, 8) {
        machine.send("q", &body).unwrap();
        counts.push(machine.count("q"));
    }
    assert!(counts[0] > 5000 && counts[3] == 10, "{counts:?}");
    assert!(bodies_in(&mut machine, "q") == bodies(MANY - 6..MANY + 4, 8));
}
