//! Sends that are safe to repeat by their ids.

use fastrand::Rng;
use postroad_core::{
    Consumer, Error, Limit, MessageId, Overflow, SegmentId, SendOptions, Sequence, Transaction,
};
use postroad_sim::{Hardware, Machine, address};

use crate::{
    HUB, WELL, bodies, body, disk, limit, machine, options, pair, smallest_flash, with_contents,
};

/// An id whose bits are all arbitrary, as a hash's are.
fn id(number: usize) -> MessageId {
    let mut random = Rng::with_seed(number as u64);
    MessageId::new(random.u64(..), random.u64(..))
}

fn unique(number: usize, transaction: Option<Transaction>) -> SendOptions<'static> {
    options(|send: &mut SendOptions| {
        send.id = Some(id(number));
        send.is_unique = true;
        send.transaction = transaction;
    })
}

fn send(machine: &mut Machine, number: usize, within: Option<Transaction>) -> Result<(), Error> {
    machine.send_with("q", &unique(number, within), &body(number, 40))
}

fn begin(machine: &mut Machine) -> Result<Transaction, Error> {
    machine.with(|node| node.retry(|node| node.begin_transaction(Consumer(0))))
}

fn commit(machine: &mut Machine, mut transaction: Transaction) -> Result<(), Error> {
    assert!(!transaction.is_committed());
    machine.commit(|node| node.commit_transaction(&mut transaction, None))?;
    assert!(transaction.is_committed());
    Ok(())
}

/// The numbers of the ids, among the first thousand, that the node remembers.
fn remembered(machine: &mut Machine) -> Vec<usize> {
    machine.with(|node| (0..1000).filter(|number| node.has_sent(id(*number))).collect())
}

#[test]
fn a_repeat_writes_nothing_even_after_the_message_is_received_and_the_node_restarts() {
    let mut machine = machine(disk(4096, 8));
    send(&mut machine, 0, None).unwrap();
    assert_eq!(machine.drain("q"), [body(0, 40)]);
    let restarts: [fn(&mut Machine); 3] = [
        |_| (),
        |machine| machine.reboot(),
        |machine| {
            machine.with(|node| node.checkpoint()).unwrap();
            machine.reboot();
        },
    ];
    for restart in restarts {
        restart(&mut machine);
        let writes = machine.hardware.power().operations();
        assert_eq!(send(&mut machine, 0, None), Ok(()));
        assert_eq!(machine.send_with("q", &unique(0, None), b"another"), Err(Error::IdReused));
        assert_eq!(machine.hardware.power().operations(), writes);
        assert_eq!((machine.count("q"), remembered(&mut machine)), (0, vec![0]));
    }
}

#[test]
fn the_longest_id_crosses_a_link_to_the_longest_name() {
    let mut world = pair();
    let queue = "q".repeat(124);
    world.machines[HUB].create(&queue).unwrap();
    let mut longest = unique(0, None);
    longest.id = Some(MessageId::new(u64::MAX, u64::MAX));
    for _ in 0..2 {
        world.machines[WELL].send_with(&format!("HQ.HUB/{queue}"), &longest, b"once").unwrap();
        world.run_until_quiet(1000);
    }
    let ids: Vec<_> = world.machines[HUB].browse(&queue).iter().map(|found| found.0.id()).collect();
    assert_eq!(ids, [longest.id.unwrap()]);
    assert_eq!(ids[0].to_string().parse(), Ok(ids[0]));
}

#[test]
fn what_is_refused_is_not_remembered() {
    let mut machine = machine(disk(4096, 8));
    limit(&mut machine, "q", 1, Overflow::Refuse);
    send(&mut machine, 0, None).unwrap();
    assert_eq!(send(&mut machine, 1, None), Err(Error::QueueFull));
    assert_eq!(send(&mut machine, 0, None), Ok(()), "a repeat needs no room");
    let mut express = unique(1, None);
    let mut nameless = unique(1, None);
    express.express = true;
    nameless.id = None;
    for options in [express, nameless] {
        assert_eq!(
            machine.send_with("q", &options, b""),
            Err(Error::Invalid(postroad_core::Argument::UniqueSend))
        );
    }
    let upload = machine.with(|node| node.begin_upload(&address("q"), &unique(1, None), 9));
    assert_eq!(upload.err(), Some(Error::Invalid(postroad_core::Argument::UploadOptions)));
    assert_eq!((remembered(&mut machine), machine.drain("q")), (vec![0], vec![body(0, 40)]));
    send(&mut machine, 1, None).unwrap();
    assert_eq!(machine.drain("q"), [body(1, 40)]);
}

#[test]
fn a_repeat_keeps_its_producer_in_sequence() {
    let mut machine = machine(disk(4096, 8));
    for (number, message) in (1..).zip([0, 0, 1]) {
        let mut options = unique(message, None);
        options.sequence = Some(Sequence { producer: 7, number });
        machine.send_with("q", &options, &body(message, 40)).unwrap();
        machine.reboot();
    }
    assert_eq!(machine.drain("q"), bodies(0..2, 40));
}

#[test]
fn the_ring_keeps_just_the_latest_as_it_wraps_and_as_its_memory_changes() {
    let mut machine = machine(disk(4096, 64));
    for number in 0..600usize {
        send(&mut machine, number, None).unwrap();
        if number % 97 == 0 {
            machine.reboot();
        }
        assert!(remembered(&mut machine).into_iter().eq(number.saturating_sub(15)..=number));
    }
    assert_eq!(machine.drain("q"), bodies(0..600, 40));
    send(&mut machine, 583, None).unwrap();
    assert_eq!(machine.drain("q"), [body(583, 40)], "it had been forgotten");
    for rows in [3, 50] {
        machine.limits.unique = rows;
        machine.reboot();
        assert_eq!(remembered(&mut machine), [583, 598, 599]);
    }
    machine.limits.unique = 0;
    machine.reboot();
    assert_eq!(send(&mut machine, 0, None), Err(Error::Limit(Limit::Unique)));
}

#[test]
fn an_unused_ring_takes_no_room_in_a_checkpoint() {
    let sizes = [0, 100_000].map(|rows| {
        let mut machine = machine(disk(4096, 8));
        machine.limits.unique = rows;
        machine.reboot();
        machine.disk().contents(SegmentId::Checkpoint(0)).len()
    });
    assert_eq!(sizes[0], sizes[1]);
}

#[test]
fn a_transaction_claims_its_ids_and_they_count_only_if_it_commits() {
    let undoings: [fn(&mut Machine, Transaction); 3] = [
        |machine, transaction| machine.with(|node| node.abort_transaction(transaction)),
        |machine, _| machine.reboot(),
        |machine, _| {
            machine.with(|node| node.checkpoint()).unwrap();
            machine.reboot();
        },
    ];
    for undo in undoings {
        let mut machine = machine(disk(4096, 8));
        send(&mut machine, 0, None).unwrap();
        let [first, rival] = [(); 2].map(|()| begin(&mut machine).unwrap());
        send(&mut machine, 1, Some(first)).unwrap();
        for within in [None, Some(rival)] {
            assert_eq!(send(&mut machine, 1, within), Err(Error::InTransaction));
        }
        assert_eq!(machine.send_with("q", &unique(1, Some(first)), b"no"), Err(Error::IdReused));
        undo(&mut machine, first);
        assert_eq!(send(&mut machine, 0, Some(first)), Err(Error::Aborted));

        let second = begin(&mut machine).unwrap();
        for number in [0, 1, 1, 2] {
            send(&mut machine, number, Some(second)).unwrap();
            machine.with(|node| node.checkpoint()).unwrap();
        }
        assert_eq!(remembered(&mut machine), [0]);
        commit(&mut machine, second).unwrap();
        machine.reboot();
        (0..3).for_each(|number| send(&mut machine, number, None).unwrap());
        assert_eq!(machine.drain("q"), bodies(0..3, 40));
    }
}

#[test]
fn claims_outlast_a_wrap_of_the_ring_and_cannot_exceed_it() {
    let mut machine = machine(disk(4096, 64));
    let slow = begin(&mut machine).unwrap();
    send(&mut machine, 0, Some(slow)).unwrap();
    (1..100).for_each(|number| send(&mut machine, number, None).unwrap());
    commit(&mut machine, slow).unwrap();
    machine.reboot();
    assert!(remembered(&mut machine).into_iter().eq([0].into_iter().chain(85..100)));

    let large = begin(&mut machine).unwrap();
    (100..116).for_each(|number| send(&mut machine, number, Some(large)).unwrap());
    assert_eq!(send(&mut machine, 116, Some(large)), Err(Error::Limit(Limit::Unique)));
    machine.with(|node| node.abort_transaction(large));
    send(&mut machine, 116, None).unwrap();
    assert_eq!(remembered(&mut machine), [116]);
}

#[test]
fn damage_to_the_log_never_makes_an_aborted_id_count() {
    let mut original = machine(disk(64 * 1024, 8));
    let aborted = begin(&mut original).unwrap();
    send(&mut original, 0, Some(aborted)).unwrap();
    original.with(|node| node.abort_transaction(aborted));
    original.settle().unwrap();
    let next = begin(&mut original).unwrap();
    send(&mut original, 1, Some(next)).unwrap();
    commit(&mut original, next).unwrap();
    original.kill();
    let logs = original.disk().segments().into_iter().filter(|id| matches!(id, SegmentId::Log(_)));
    let mut outcomes = Vec::new();
    for log in logs {
        let whole = original.disk().contents(log);
        for at in (40..whole.len()).step_by(7) {
            let mut bytes = whole.clone();
            bytes[at] ^= 4;
            outcomes.extend(remembered(&mut with_contents(&original, log, Some(bytes))));
        }
    }
    assert!(outcomes.len() > 10 && outcomes.iter().all(|number| *number == 1), "{outcomes:?}");
}

const BATCHES: usize = 12;

/// Sends batches of four from `done` on, as a client does that repeats the one it is unsure of.
fn workload(machine: &mut Machine, together: bool, done: &mut usize) -> Result<(), Error> {
    while *done < BATCHES {
        let within = if together { Some(begin(machine)?) } else { None };
        for number in *done * 4..*done * 4 + 4 {
            send(machine, number, within)?;
        }
        within.map(|transaction| commit(machine, transaction)).transpose()?;
        if *done % 5 == 4 {
            machine.with(|node| node.checkpoint())?;
        }
        *done += 1;
    }
    Ok(())
}

#[test]
fn a_power_cut_at_any_write_leaves_an_id_with_its_message_so_a_retry_gives_one() {
    let media: [fn() -> Hardware; 2] = [|| disk(4096, 64), smallest_flash];
    for (hardware, together) in
        media.into_iter().flat_map(|medium| [(medium, false), (medium, true)])
    {
        for cut in 0.. {
            let mut machine = machine(hardware());
            let mut done = 0;
            machine.hardware.power().fail_after(cut);
            match workload(&mut machine, together, &mut done) {
                Ok(()) => {
                    assert!(cut > 100, "only {cut} writes");
                    break;
                }
                Err(error) => assert_eq!(error, Error::Storage, "cut {cut}"),
            }
            machine.reboot();
            let known = remembered(&mut machine);
            let held = machine.drain("q");
            assert_eq!(known.last().map_or(0, |last| last + 1), held.len(), "cut {cut}");
            assert!(
                held.len() >= done * 4 && (!together || held.len().is_multiple_of(4)),
                "cut {cut}"
            );
            workload(&mut machine, together, &mut done).unwrap();
            assert_eq!(
                [held, machine.drain("q")].concat(),
                bodies(0..BATCHES * 4, 40),
                "cut {cut}"
            );
        }
    }
}
