//! What each message of a transaction says of that transaction.

use std::collections::BTreeSet;

use postroad_core::{
    Attributes, Consumer, Error, Headers, Limit, MessageId, Node, Priority, Reason, Route,
    SendOptions, Transaction, TransactionId, TransactionStamp,
};
use postroad_sim::{Machine, World, address};

use crate::{
    DEAD_LETTERS, HUB, WELL, bodies, body, configure, copy_of, dead_letters, disk, machine,
    options, pair, send_all_with, smallest_flash,
};

/// Whether a message is the first and the last for its queue, and its transaction's count.
type Place = (bool, bool, u64);

fn begin(machine: &mut Machine) -> Transaction {
    machine.commit(|node| node.begin_transaction(Consumer(0))).unwrap()
}

fn within(transaction: Transaction) -> SendOptions<'static> {
    options(|send: &mut SendOptions| send.transaction = Some(transaction))
}

fn commit(machine: &mut Machine, mut transaction: Transaction) -> Result<(), Error> {
    machine.commit(|node| node.commit_transaction(&mut transaction, None))
}

/// An open transaction that has sent a message to each of `queues` in turn.
fn sent_to(machine: &mut Machine, queues: &[&str]) -> Transaction {
    let transaction = begin(machine);
    for (number, queue) in queues.iter().enumerate() {
        let queue = address(queue);
        let send = |node: &mut Node| node.send(&queue, &within(transaction), &body(number, 20));
        machine.with(|node| node.retry(send)).unwrap();
    }
    transaction
}

fn commit_to(machine: &mut Machine, queues: &[&str]) {
    let transaction = sent_to(machine, queues);
    commit(machine, transaction).unwrap();
}

fn stamps(machine: &mut Machine, queue: &str) -> Vec<Option<TransactionStamp>> {
    let messages = machine.browse(queue);
    messages.iter().map(|(delivery, _)| machine.stamp(delivery).unwrap()).collect()
}

fn places(machine: &mut Machine, queue: &str) -> Vec<Option<Place>> {
    let place = |stamp: TransactionStamp| (stamp.is_first, stamp.is_last, stamp.messages);
    stamps(machine, queue).into_iter().map(|stamp| stamp.map(place)).collect()
}

fn ids(machine: &mut Machine, queue: &str) -> BTreeSet<TransactionId> {
    stamps(machine, queue).into_iter().flatten().map(|stamp| stamp.id).collect()
}

/// The places of `count` messages to one queue, of a transaction that had `in_all`.
fn run_of(count: usize, in_all: usize) -> Vec<Option<Place>> {
    (0..count).map(|at| Some((at == 0, at + 1 == count, in_all as u64))).collect()
}

#[test]
fn each_queue_has_a_first_and_a_last_and_all_share_the_id_and_the_count() {
    let names = ["FIELD.WELL", "FIELD.GATE", "HQ.HUB"];
    let mut world = World::chain(1, &names);
    world.machines[0].routes = vec![Route::new(None, names[1].parse().unwrap())];
    world.machines[1].config.relay = true;
    for machine in &mut world.machines {
        machine.reboot();
        machine.create("q").unwrap();
    }
    let to = ["HQ.HUB/q", "q", "HQ.HUB/Q", "FIELD.GATE/q", "FIELD.WELL/q", "HQ.HUB/q"];
    commit_to(&mut world.machines[0], &to);
    world.run_until_quiet(20_000);
    let mut all_ids = BTreeSet::new();
    for (machine, count) in world.machines.iter_mut().zip([2, 1, 3]) {
        assert_eq!(places(machine, "q"), run_of(count, 6));
        all_ids.extend(ids(machine, "q"));
    }
    assert_eq!(all_ids.len(), 1);
}

#[test]
fn first_and_last_go_by_the_order_of_sending_whatever_the_priority() {
    let mut machine = machine(disk(4096, 8));
    let transaction = sent_to(&mut machine, &["q"]);
    let mut urgent = within(transaction);
    urgent.priority = Priority::new(7).unwrap();
    machine.send_with("q", &urgent, b"urgent").unwrap();
    commit(&mut machine, transaction).unwrap();
    assert_eq!(places(&mut machine, "q"), [Some((false, true, 2)), Some((true, false, 2))]);
}

#[test]
fn no_two_transactions_share_an_id_on_any_node_or_after_a_restore() {
    let mut world = pair();
    let mut restored = copy_of(&world.machines[WELL]);
    let mut all_ids = BTreeSet::new();
    for machine in world.machines.iter_mut().chain([&mut restored]) {
        for _ in 0..2 {
            machine.reboot();
            commit_to(machine, &["q"]);
            commit_to(machine, &["q"]);
        }
        all_ids.extend(ids(machine, "q"));
    }
    assert_eq!(all_ids.len(), 12);
}

#[test]
fn transactions_that_are_open_together_or_abort_do_not_disturb_each_other() {
    let mut machine = machine(disk(4096, 16));
    machine.create("other").unwrap();
    let [earlier, aborted, later] = [(); 3].map(|()| begin(&mut machine));
    for queue in ["q", "other", "q", "q"] {
        for transaction in [earlier, aborted, later] {
            machine.send_with(queue, &within(transaction), b"in turn").unwrap();
        }
    }
    machine.with(|node| node.abort_transaction(aborted));
    commit(&mut machine, later).unwrap();
    machine.send("q", b"outside").unwrap();
    machine.settle().unwrap();
    // These take the slots of the two that have ended.
    for transaction in [(); 2].map(|()| sent_to(&mut machine, &["q"])) {
        commit(&mut machine, transaction).unwrap();
    }
    commit(&mut machine, earlier).unwrap();
    let expected = [run_of(3, 4), vec![None], run_of(1, 1), run_of(1, 1), run_of(3, 4)];
    assert_eq!(places(&mut machine, "q"), expected.concat());
    assert_eq!(places(&mut machine, "other"), [run_of(1, 4), run_of(1, 4)].concat());
}

#[test]
fn no_more_transactions_are_open_than_a_queue_can_tell_apart() {
    let mut machine = machine(disk(65_536, 8));
    machine.limits.transactions = 300;
    machine.limits.lanes = 400;
    machine.reboot();
    let open: Vec<_> = (0..256).map(|_| sent_to(&mut machine, &["q"])).collect();
    let one_more = machine.commit(|node| node.begin_transaction(Consumer(0)));
    assert_eq!(one_more, Err(Error::Limit(Limit::Transactions)));
    open.into_iter().for_each(|transaction| commit(&mut machine, transaction).unwrap());
    assert_eq!(places(&mut machine, "q"), [Some((true, true, 1)); 256]);
}

#[test]
fn a_power_cut_at_any_step_of_a_commit_changes_no_stamp() {
    for (hardware, pairs) in [|| disk(4096, 64), smallest_flash].into_iter().zip([100, 15]) {
        let to = [&["early"; 2][..], &["q", "HQ.HUB/q"].repeat(pairs), &["late"]].concat();
        let mut found_committed = 0;
        for steps in 0.. {
            let mut machine = machine(hardware());
            ["early", "late"].into_iter().for_each(|queue| machine.create(queue).unwrap());
            let transaction = sent_to(&mut machine, &to);
            machine.hardware.power().fail_after(steps);
            let result = commit(&mut machine, transaction);
            machine.reboot();
            if !machine.browse("q").is_empty() {
                let mut all_ids = BTreeSet::new();
                for (queue, count) in [("early", 2), ("q", pairs), ("HQ.HUB/q", pairs), ("late", 1)]
                {
                    assert_eq!(
                        places(&mut machine, queue),
                        run_of(count, to.len()),
                        "after {steps}"
                    );
                    all_ids.extend(ids(&mut machine, queue));
                }
                assert_eq!(all_ids.len(), 1);
                found_committed += 1;
            }
            if result.is_ok() {
                break;
            }
        }
        assert!(found_committed > 5);
    }
}

#[test]
fn followers_of_a_long_transaction_are_neither_stamped_nor_counted_whenever_the_power_fails() {
    let mut machine = machine(disk(65_536, 128));
    machine.create("other").unwrap();
    let mut transaction = sent_to(&mut machine, &["q", "other"].repeat(3000));
    let decide = |node: &mut Node| node.commit_transaction(&mut transaction, None);
    assert_eq!(machine.with(|node| node.retry_briefly(decide)), Ok(None));
    let mut expected = run_of(3000, 6000);
    while machine.with(|node| node.retry_briefly(|node| node.await_transactions(2))) == Ok(None) {
        machine.send("q", b"follower").unwrap();
        expected.push(None);
        if expected.len().is_multiple_of(2) {
            machine.with(|node| node.checkpoint()).unwrap();
        }
        let mut survivor = copy_of(&machine);
        survivor.reboot();
        assert!(places(&mut survivor, "q") == expected, "with {} messages", expected.len());
        for _ in 0..20 {
            machine.with(|node| node.work()).unwrap();
        }
    }
    assert!(expected.len() > 3002);
    assert!(places(&mut machine, "q") == expected);
    assert!(places(&mut machine, "other") == run_of(3000, 6000));
}

#[test]
fn a_few_large_messages_are_copied_in_steps_while_other_queues_carry_on() {
    let mut machine = machine(disk(1 << 20, 32));
    machine.create("other").unwrap();
    let mut transaction = begin(&mut machine);
    send_all_with(&mut machine, "q", &within(transaction), &bodies(0..12, 900_000));
    let decide = |node: &mut Node| node.commit_transaction(&mut transaction, None);
    assert_eq!(machine.with(|node| node.retry_briefly(decide)), Ok(None));
    machine.send("other", b"meanwhile").unwrap();
    assert!(machine.count("q") < 12);
    assert_eq!(places(&mut machine, "q"), run_of(12, 12));
    assert!(machine.drain("q") == bodies(0..12, 900_000));
}

#[test]
fn one_copy_for_each_of_a_thousand_sites_is_first_and_last_there() {
    let mut machine = machine(disk(65_536, 64));
    machine.limits.queues = 1024;
    machine.limits.lanes = 1024;
    machine.limits.peers = 1024;
    machine.limits.outbound = 1024;
    machine.reboot();
    let sites: Vec<_> = (0..1000).map(|site| format!("SHOP{site}.TILL/prices")).collect();
    commit_to(&mut machine, &sites.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(sites.iter().all(|site| places(&mut machine, site) == run_of(1, 1000)));
}

#[test]
fn a_repeat_of_a_unique_send_is_not_counted() {
    let mut machine = machine(disk(4096, 8));
    let unique = |serial, transaction| {
        options(|send: &mut SendOptions| {
            send.id = Some(MessageId::new(1, serial));
            send.is_unique = true;
            send.transaction = transaction;
        })
    };
    machine.send_with("q", &unique(1, None), b"once").unwrap();
    let transaction = begin(&mut machine);
    for serial in [1, 2, 2, 3, 3, 1] {
        machine.send_with("q", &unique(serial, Some(transaction)), b"once").unwrap();
    }
    commit(&mut machine, transaction).unwrap();
    assert_eq!(places(&mut machine, "q"), [vec![None], run_of(2, 2)].concat());
}

#[test]
fn journals_dead_letters_and_moves_keep_the_stamp_and_a_notice_has_none() {
    let mut world = pair();
    let well = &mut world.machines[WELL];
    well.create("notices").unwrap();
    configure(well, "q", |queue| queue.journal = true);
    let transaction = begin(well);
    let attributes = options(|attributes: &mut Attributes| attributes.notify = "notices");
    let mut watched = within(transaction);
    watched.attributes = Some(&attributes);
    watched.journal = true;
    watched.notify.arrival = true;
    well.send_with("q", &watched, b"received").unwrap();
    well.send_with("HQ.HUB/missing", &within(transaction), b"refused").unwrap();
    commit(well, transaction).unwrap();
    well.take("q").unwrap();
    world.run_until_quiet(5000);

    let well = &mut world.machines[WELL];
    for queue in ["q;journal", "system$;journal", DEAD_LETTERS] {
        assert_eq!(places(well, queue), run_of(1, 2), "{queue}");
    }
    assert_eq!(places(well, "notices"), [None]);
    let dead = stamps(well, DEAD_LETTERS);
    let (letter, _) = well.browse(DEAD_LETTERS).remove(0);
    assert_eq!(
        well.commit(|node| node.move_message(&letter, Some(&address("HQ.HUB/q")))),
        Ok(true)
    );
    world.run_until_quiet(5000);
    assert_eq!(stamps(&mut world.machines[HUB], "q"), dead);
}

#[test]
fn a_sender_that_passes_on_attributes_does_not_pass_on_their_stamp() {
    let mut machine = machine(disk(4096, 8));
    let transaction = begin(&mut machine);
    let headers = Headers::new(&[("unit", "bar")]);
    let given = options(|attributes: &mut Attributes| attributes.headers = headers);
    let mut send = within(transaction);
    send.attributes = Some(&given);
    machine.send_with("q", &send, b"original").unwrap();
    commit(&mut machine, transaction).unwrap();

    let (delivery, _) = machine.browse("q").remove(0);
    let mut buffer = [0; 64];
    let received = machine.with(|node| node.attributes(&delivery, &mut buffer)).unwrap();
    assert!(received.transaction().is_some() && received.headers.iter().eq(headers.iter()));
    send.attributes = Some(&received);
    send.transaction = None;
    machine.send_with("q", &send, b"copy").unwrap();
    assert_eq!(places(&mut machine, "q"), [Some((true, true, 1)), None]);
}

#[test]
fn the_largest_message_may_be_sent_in_a_transaction_and_a_quota_counts_its_stamp() {
    let mut world = pair();
    let largest = world.machines[HUB].with(|node| node.body_bytes_max()) as usize;
    let well = &mut world.machines[WELL];
    let transaction = begin(well);
    let mut send = |bytes| well.send_with("HQ.HUB/q", &within(transaction), &body(0, bytes));
    assert_eq!([send(largest + 1), send(largest)], [Err(Error::TooLarge), Ok(())]);

    configure(well, "q", |queue| queue.quota.bytes = Some(100));
    let mut send = |bytes| well.send_with("q", &within(transaction), &body(0, bytes));
    assert_eq!([send(71), send(70)], [Err(Error::TooLarge), Ok(())]);
    commit(well, transaction).unwrap();
    world.run_until_quiet(20_000);
    assert_eq!(places(&mut world.machines[HUB], "q"), run_of(1, 2));
    assert_eq!(world.machines[HUB].drain("q"), [body(0, largest)]);
}

#[test]
fn a_message_that_only_its_stamp_makes_too_large_for_a_peer_arrives_and_a_larger_one_does_not() {
    let mut world = pair();
    world.machines[HUB].config.body_bytes_max = Some(100);
    world.machines[HUB].reboot();
    let well = &mut world.machines[WELL];
    let transaction = begin(well);
    send_all_with(well, "HQ.HUB/q", &within(transaction), &[body(0, 101), body(1, 100)]);
    commit(well, transaction).unwrap();
    well.send("HQ.HUB/q", &body(2, 101)).unwrap();
    world.run_until_quiet(20_000);
    assert_eq!(world.machines[HUB].drain("q"), [body(1, 100)]);
    let too_large = [0, 2].map(|number| (Reason::TooLarge, body(number, 101)));
    assert_eq!(dead_letters(&mut world.machines[WELL]), too_large);
}

#[test]
fn a_transaction_that_fills_the_store_is_applied_whole_whenever_the_power_fails() {
    for (bytes, queue) in [(200, "q"), (1500, "q"), (3000, "q"), (700, "HQ.HUB/q")] {
        for steps in (0..).step_by(3) {
            let mut machine = machine(disk(4096, 6));
            let transaction = begin(&mut machine);
            let mut send =
                |at: &usize| machine.send_with(queue, &within(transaction), &body(*at, bytes));
            let count = (0..).find(|number| send(number) == Err(Error::StoreFull)).unwrap();
            assert!(count * bytes > 2 * 4096);
            machine.hardware.power().fail_after(steps);
            let result = commit(&mut machine, transaction);
            assert!(matches!(result, Ok(()) | Err(Error::Storage)), "{result:?}");
            machine.reboot();
            let found = places(&mut machine, queue);
            let is_undone = result.is_err() && found.is_empty();
            assert!(is_undone || found == run_of(count, count), "{bytes} bytes, after {steps}");
            if result.is_ok() {
                break;
            }
        }
    }
}

#[test]
fn a_commit_for_whose_copies_others_have_left_no_room_is_refused_and_does_nothing() {
    for count in [1, 40] {
        let mut machine = machine(disk(4096, 6));
        machine.create("other").unwrap();
        let transaction = sent_to(&mut machine, &vec!["q"; count]);
        (0..).find(|number| machine.send("other", &body(*number, 20)) == Err(Error::StoreFull));
        assert_eq!(commit(&mut machine, transaction), Err(Error::StoreFull));
        assert_eq!(machine.count("q"), 0);
        machine.drain("other");
        commit(&mut machine, transaction).unwrap();
        assert_eq!(places(&mut machine, "q"), run_of(count, count));
    }
}
