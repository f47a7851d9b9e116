//! Sends and receives that commit or abort as one.

use postroad_core::{
    Consumer, Delivery, Error, Limit, Overflow, Priority, Reason, SegmentId, SendOptions, Sequence,
    Transaction,
};
use postroad_sim::{Hardware, Machine, address};

use crate::{
    HUB, WELL, bodies, body, dead_letters, disk, limit, machine, options, pair, send_all,
    send_all_with, smallest_flash, with_contents,
};

const SEQUENCE: Option<Sequence> = Some(Sequence { producer: 7, number: 1 });

fn begin(machine: &mut Machine) -> Transaction {
    machine.with(|node| node.retry(|node| node.begin_transaction(Consumer(0)))).unwrap()
}

fn within(transaction: Transaction) -> SendOptions<'static> {
    options(|send: &mut SendOptions| send.transaction = Some(transaction))
}

fn take(machine: &mut Machine, transaction: Transaction, queue: &str) -> Vec<u8> {
    let (delivery, body) = machine.lease(queue).unwrap().unwrap();
    machine.commit(|node| node.enlist(transaction, &delivery.receipt())).unwrap();
    body
}

fn commit(machine: &mut Machine, mut transaction: Transaction) -> Result<(), Error> {
    machine.commit(|node| node.commit_transaction(&mut transaction, SEQUENCE))
}

#[test]
fn sends_take_their_order_at_the_commit_and_priorities_still_apply() {
    let mut world = pair();
    let well = &mut world.machines[WELL];
    let transaction = begin(well);
    let urgent = options(|send: &mut SendOptions| {
        send.transaction = Some(transaction);
        send.priority = Priority::new(5).unwrap();
    });
    for queue in ["q", "HQ.HUB/q"] {
        well.send_with(queue, &within(transaction), b"in it").unwrap();
        well.send_with(queue, &urgent, b"urgent").unwrap();
        well.send(queue, b"sent later, committed sooner").unwrap();
    }
    world.run_until_quiet(1000);
    assert!(world.machines.iter_mut().all(|machine| machine.count("q") == 1));
    commit(&mut world.machines[WELL], transaction).unwrap();
    world.run_until_quiet(1000);
    for at in [WELL, HUB] {
        assert_eq!(
            world.machines[at].drain("q"),
            [&b"urgent"[..], b"sent later, committed sooner", b"in it"]
        );
    }
}

#[test]
fn an_abort_a_dead_client_and_a_restart_each_undo_it_all() {
    let undoings: [fn(&mut Machine, Transaction); 3] = [
        |machine, transaction| machine.with(|node| node.abort_transaction(transaction)),
        |machine, _| machine.with(|node| node.release_all(Consumer(0))),
        |machine, _| machine.reboot(),
    ];
    for undo in undoings {
        let mut machine = machine(disk(4096, 64));
        send_all(&mut machine, "q", &bodies(0..3, 20));
        let transaction = begin(&mut machine);
        assert_eq!(take(&mut machine, transaction, "q"), body(0, 20));
        send_all_with(&mut machine, "q", &within(transaction), &bodies(100..200, 200));
        undo(&mut machine, transaction);
        assert_eq!(commit(&mut machine, transaction), Err(Error::Aborted));
        assert_eq!(machine.drain("q"), bodies(0..3, 20));
        machine.settle().unwrap();
        assert!(machine.disk().message_files() <= 1, "its space came back");
    }
}

/// A transaction that takes 20 of 30 messages from `q`, and sends `count` to two queues in turn.
fn prepared(hardware: Hardware, count: usize) -> (Machine, Transaction) {
    let mut machine = machine(hardware);
    ["even", "odd"].into_iter().for_each(|queue| machine.create(queue).unwrap());
    send_all(&mut machine, "q", &bodies(0..30, 20));
    let transaction = begin(&mut machine);
    (0..20).for_each(|_| drop(take(&mut machine, transaction, "q")));
    for number in 0..count {
        machine
            .send_with(["even", "odd"][number % 2], &within(transaction), &body(number, 40))
            .unwrap();
    }
    (machine, transaction)
}

/// Checks that the transaction took effect in full or not at all, as the producer's number says.
fn check_outcome(machine: &mut Machine, count: usize) -> bool {
    let committed = machine.with(|node| node.last_sent(7)) == 1;
    let sent = bodies(0..if committed { count } else { 0 }, 40);
    assert_eq!(machine.drain("odd"), sent.iter().skip(1).step_by(2).cloned().collect::<Vec<_>>());
    assert_eq!(machine.drain("even"), sent.iter().step_by(2).cloned().collect::<Vec<_>>());
    assert_eq!(machine.drain("q"), bodies(if committed { 20 } else { 0 }..30, 20));
    committed
}

#[test]
fn a_power_cut_at_any_step_of_a_commit_leaves_all_of_it_or_none() {
    // Each count takes several commits to apply.
    for (hardware, count) in [|| disk(4096, 64), smallest_flash].into_iter().zip([200, 40]) {
        let mut outcomes = Vec::new();
        loop {
            let (mut machine, transaction) = prepared(hardware(), count);
            machine.hardware.power().fail_after(outcomes.len() as u64);
            let result = commit(&mut machine, transaction);
            machine.reboot();
            outcomes.push(check_outcome(&mut machine, count));
            if result.is_ok() {
                break;
            }
        }
        assert!(
            outcomes.len() > 30
                && !outcomes[0]
                && outcomes[outcomes.len() / 2..].iter().all(|done| *done)
        );
    }
}

#[test]
fn one_outlives_wraps_of_the_log_and_is_larger_than_it_with_either_checkpoint_of_each_pair_lost() {
    // The log is 12 KiB, and both the sends and the commit go round it several times.
    let (mut machine, mut transaction) = prepared(disk(4096, 256), 3000);
    for _ in 0..150 {
        let result = machine.with(|node| node.commit_transaction(&mut transaction, SEQUENCE));
        assert_eq!(result, Err(Error::Busy));
        assert_eq!(
            machine.with(|node| node.receive(&address("even"), Consumer(1), None)).err(),
            Some(Error::Busy)
        );
        machine.with(|node| node.work()).unwrap();
    }
    // Not while a checkpoint is half written, which would be a second file lost.
    machine.with(|node| node.checkpoint()).unwrap();
    machine.kill();
    for id in [SegmentId::Checkpoint, SegmentId::Transactions]
        .into_iter()
        .flat_map(|pair| [pair(0), pair(1)])
    {
        assert!(check_outcome(&mut with_contents(&machine, id, Some(vec![0; 99])), 3000), "{id:?}");
    }
}

#[test]
fn a_small_one_costs_one_sync() {
    let mut machine = machine(disk(64 * 1024, 8));
    send_all(&mut machine, "q", &bodies(0..2, 20));
    let syncs = machine.disk().syncs();
    let transaction = begin(&mut machine);
    let receipt = machine.lease("q").unwrap().unwrap().0.receipt();
    machine
        .with(|node| {
            node.enlist(transaction, &receipt).and(node.send(
                &address("q"),
                &within(transaction),
                b"answer",
            ))
        })
        .unwrap();
    commit(&mut machine, transaction).unwrap();
    assert_eq!(machine.disk().syncs() - syncs, 1);
    machine.reboot();
    assert_eq!(machine.drain("q"), [&body(1, 20)[..], b"answer"]);
}

#[test]
fn its_sends_hold_their_room_in_a_quota_and_keep_their_queue_from_being_deleted() {
    let mut machine = machine(disk(4096, 8));
    limit(&mut machine, "q", 3, Overflow::Refuse);
    let transaction = begin(&mut machine);
    send_all_with(&mut machine, "q", &within(transaction), &bodies(0..3, 20));
    assert_eq!(machine.send_with("q", &within(transaction), b"a fourth"), Err(Error::QueueFull));
    assert_eq!(machine.send("q", b"another's"), Err(Error::QueueFull));
    assert_eq!(machine.commit(|node| node.delete_queue(&address("q"))), Err(Error::InTransaction));
    machine.with(|node| node.abort_transaction(transaction));
    send_all(&mut machine, "q", &bodies(0..3, 20));
}

#[test]
fn it_is_aborted_if_what_it_received_is_purged_and_refused_past_its_limits() {
    let mut machine = machine(disk(4096, 8));
    machine.limits.enlisted = 2;
    machine.limits.transactions = 1;
    machine.reboot();
    send_all(&mut machine, "q", &bodies(0..3, 20));
    let transaction = begin(&mut machine);
    assert_eq!(
        machine.commit(|node| node.begin_transaction(Consumer(1))),
        Err(Error::Limit(Limit::Transactions))
    );
    (0..2).for_each(|_| drop(take(&mut machine, transaction, "q")));
    let third = machine.lease("q").unwrap().unwrap().0.receipt();
    assert_eq!(
        machine.commit(|node| node.enlist(transaction, &third)),
        Err(Error::Limit(Limit::Enlisted))
    );
    machine.send_with("q", &within(transaction), b"answer").unwrap();
    machine.commit(|node| node.purge_queue(&address("q"))).unwrap();
    assert_eq!(commit(&mut machine, transaction), Err(Error::Aborted));
    assert!(machine.drain("q").is_empty());
}

#[test]
fn nothing_is_dropped_for_sends_that_are_not_committed() {
    let mut machine = machine(disk(4096, 64));
    machine.config.quota.messages = Some(10);
    machine.config.quota.overflow = Overflow::DropOldest;
    machine.reboot();
    machine.create("bulk").unwrap();
    let transaction = begin(&mut machine);
    send_all_with(&mut machine, "bulk", &within(transaction), &bodies(0..100, 20));
    machine.send("q", b"alarm").unwrap();
    commit(&mut machine, transaction).unwrap();
    assert_eq!(
        (machine.drain("q"), machine.drain("bulk")),
        (vec![b"alarm".to_vec()], bodies(91..100, 20))
    );
}

#[test]
fn damage_to_the_log_leaves_each_of_its_sends_delivered_or_a_dead_letter() {
    damage_the_log_after(|machine, transaction| commit(machine, transaction).unwrap());
    // The sends that are yet to be copied into their queue depend on the record of the commit.
    let with_dead_letters = damage_the_log_after(|machine, mut transaction| {
        let first_step = machine.with(|node| node.commit_transaction(&mut transaction, SEQUENCE));
        assert_eq!(first_step, Err(Error::Busy));
        machine.with(|node| node.commit()).unwrap();
    });
    assert!(with_dead_letters > 3);
}

/// Damages the log in many ways after a transaction's `commit`, and checks that each of its sends
/// is then found once. Returns how many of those ways made dead letters.
fn damage_the_log_after(commit: fn(&mut Machine, Transaction)) -> usize {
    let mut original = machine(disk(256 * 1024, 8));
    let transaction = begin(&mut original);
    send_all_with(&mut original, "q", &within(transaction), &bodies(0..10_000, 20));
    commit(&mut original, transaction);
    original.send("q", &body(10_000, 20)).unwrap();
    original.send("q", &body(10_001, 20)).unwrap();
    original.kill();
    let log =
        original.disk().segments().into_iter().find(|id| matches!(id, SegmentId::Log(_))).unwrap();
    let whole = original.disk().contents(log);
    let mut with_dead_letters = 0;
    // The commit's records come just before the last two messages.
    let flips = (whole.len() - 520..whole.len() - 220).step_by(23).map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 4;
        Some(bytes)
    });
    for bytes in flips.chain([None]) {
        let mut machine = with_contents(&original, log, bytes);
        machine.reboot();
        machine.settle().unwrap();
        let dead = dead_letters(&mut machine);
        with_dead_letters += usize::from(!dead.is_empty());
        assert!(dead.iter().all(|(reason, _)| *reason == Reason::Damage));
        let delivered = machine.browse("q").into_iter().map(|(_, body)| body);
        let mut found: Vec<_> = dead.into_iter().map(|(_, body)| body).chain(delivered).collect();
        found.sort();
        assert!(
            found.starts_with(&bodies(0..10_000, 20)),
            "{} found; {:?}",
            found.len(),
            machine.events
        );
    }
    with_dead_letters
}

/// Fills the disk, and then the overlay with removals out of order, which there is no room to
/// merge. Returns a message that is still leased, and not at the head of `q`.
fn starve(machine: &mut Machine) -> Delivery {
    machine.disk().set_full_at(2);
    (0..).find(|number| machine.send("q", &body(*number, 200)).is_err());
    let leased: Vec<_> = (0..24).map(|_| machine.lease("q").unwrap().unwrap().0).collect();
    let mut scattered = leased.into_iter().skip(1).step_by(2);
    let mut acknowledge =
        |delivery: &Delivery| machine.commit(|node| node.acknowledge(&delivery.receipt()));
    scattered.find(|delivery| acknowledge(delivery) == Err(Error::StoreFull)).unwrap()
}

#[test]
fn a_sender_that_waits_for_an_abort_on_a_full_disk_gets_an_answer() {
    let mut machine = machine(disk(4096, 64));
    let transaction = begin(&mut machine);
    send_all_with(&mut machine, "q", &within(transaction), &bodies(0..1, 20));
    starve(&mut machine);
    let answer = machine.with(|node| {
        node.abort_transaction(transaction);
        (0..100).find_map(|_| {
            let result = node.send(&address("q"), &SendOptions::default(), &body(0, 200));
            node.work().unwrap();
            (result != Err(Error::Busy)).then_some(result)
        })
    });
    assert_eq!(answer, Some(Err(Error::StoreFull)));
}

#[test]
fn what_it_received_stays_received_across_a_restart_while_a_full_disk_holds_up_its_commit() {
    let mut machine = machine(disk(4096, 64));
    let delivery = starve(&mut machine);
    let mut received = vec![0; 200];
    machine.with(|node| node.read_body(&delivery, 0, &mut received)).unwrap();
    let transaction = begin(&mut machine);
    machine.commit(|node| node.enlist(transaction, &delivery.receipt())).unwrap();
    commit(&mut machine, transaction).unwrap();
    machine.reboot();
    let queued = machine.count("q");
    let offered: Vec<_> = std::iter::from_fn(|| machine.lease("q").unwrap()).collect();
    assert_eq!(offered.len() as u64, queued - 1);
    assert!(offered.iter().all(|(_, body)| *body != received));
    // The transaction ends by itself once there is space.
    machine.disk().set_full_at(usize::MAX);
    machine.wait(1000);
    machine.settle().unwrap();
    assert_eq!(machine.count("q"), queued - 1);
}
