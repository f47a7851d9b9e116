//! Messages that are kept for a consumer that sends no acknowledgements.

use postroad_core::{Attributes, Error, Priority, Reason, SendOptions, Unconfirmed};
use postroad_sim::{Disk, Hardware, Machine};

use crate::{
    DEAD_LETTERS, bodies, body, configure, dead_letters, disk, machine, options, send_all,
};

fn open(machine: &mut Machine) -> Unconfirmed {
    machine.with(|node| node.open_unconfirmed()).unwrap()
}

fn give(machine: &mut Machine, queue: &str, to: &Unconfirmed) -> Result<(), Error> {
    let (delivery, _) = machine.lease(queue)?.unwrap();
    machine.commit(|node| node.acknowledge_unconfirmed(to, &delivery))
}

fn close(machine: &mut Machine, unconfirmed: Unconfirmed) {
    machine.with(|node| node.close_unconfirmed(unconfirmed));
    machine.settle().unwrap();
}

fn unread(bodies: impl IntoIterator<Item = Vec<u8>>) -> Vec<(Reason, Vec<u8>)> {
    bodies.into_iter().map(|body| (Reason::PossiblyUnread, body)).collect()
}

#[test]
fn of_two_consumers_that_share_a_queue_each_leaves_only_what_it_has_not_confirmed() {
    let mut machine = machine(disk(16 * 1024, 32));
    // Enough messages alternate between consumers for the marks to run out, so files are compacted.
    send_all(&mut machine, "q", &bodies(0..1000, 40));
    let proper = open(&mut machine);
    let lost = open(&mut machine);
    let mut read = None;
    for pair in 0..500 {
        if pair == 100 {
            read = Some(machine.with(|node| node.unconfirmed_end(&lost)));
        }
        [&proper, &lost].iter().for_each(|to| give(&mut machine, "q", to).unwrap());
    }
    machine.settle().unwrap();
    assert_eq!((machine.count("q"), machine.count(DEAD_LETTERS)), (0, 0));
    machine.commit(|node| node.confirm_before(&lost, read.unwrap())).unwrap();
    machine.commit(|node| node.confirm_all(&proper)).unwrap();
    close(&mut machine, proper);
    close(&mut machine, lost);
    let expected = unread((201..1000).step_by(2).map(|number| body(number, 40)));
    assert_eq!(dead_letters(&mut machine), expected);

    // The next consumer in that place inherits nothing.
    let next = open(&mut machine);
    close(&mut machine, next);
    machine.reboot();
    machine.settle().unwrap();
    assert_eq!(dead_letters(&mut machine), expected);
    assert_eq!(machine.check_ledger().delivered, 1000);
}

#[test]
fn after_a_power_cut_at_any_step_each_is_queued_or_a_dead_letter() {
    for cut in 0.. {
        let mut machine = machine(Hardware::Disk(Disk::new(cut, 16 * 1024, 16)));
        send_all(&mut machine, "q", &bodies(0..20, 900));
        let unconfirmed = open(&mut machine);
        machine.hardware.power().fail_after(cut);
        let finished =
            (0..15).try_for_each(|_| give(&mut machine, "q", &unconfirmed)).and_then(|()| {
                machine.with(|node| node.close_unconfirmed(unconfirmed));
                machine.settle()
            });
        let was_cut = finished.is_err() || machine.hardware.power().is_off();
        machine.reboot();
        machine.settle().unwrap();
        let mut all = dead_letters(&mut machine);
        all.extend(unread(machine.drain("q")));
        assert!(all == unread(bodies(0..20, 900)), "cut {cut}");
        if !was_cut {
            return assert!(cut > 15 && machine.count(DEAD_LETTERS) == 15);
        }
    }
}

#[test]
fn express_messages_copies_and_dead_letters_are_kept_too_and_a_sender_hears_once() {
    let mut machine = machine(disk(16 * 1024, 16));
    machine.create("notices").unwrap();
    configure(&mut machine, "q", |queue| queue.journal = true);
    let attributes = options(|attributes: &mut Attributes| attributes.notify = "notices");
    let watched = options(|send: &mut SendOptions| {
        send.priority = Priority::new(6).unwrap();
        send.attributes = Some(&attributes);
        send.notify.failure = true;
    });
    machine.send_with("q", &watched, b"watched").unwrap();
    machine
        .send_with("q", &options(|send: &mut SendOptions| send.express = true), b"express")
        .unwrap();
    for queue in ["q", DEAD_LETTERS, "q;journal"] {
        let unconfirmed = open(&mut machine);
        (0..2).for_each(|_| give(&mut machine, queue, &unconfirmed).unwrap());
        assert_eq!(machine.count(queue), 0);
        close(&mut machine, unconfirmed);
    }
    let mut letters = machine.browse(DEAD_LETTERS);
    letters.sort_by(|one, other| one.1.cmp(&other.1));
    let found: Vec<_> =
        letters.iter().map(|letter| (letter.0.priority().level(), &letter.1[..])).collect();
    assert_eq!(found, [(3, &b"express"[..]), (3, b"express"), (6, b"watched"), (6, b"watched")]);
    let notice = format!("failed: {}", Reason::PossiblyUnread);
    assert_eq!(machine.drain("notices"), [notice.into_bytes()]);
}
