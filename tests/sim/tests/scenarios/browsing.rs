//! Looking through queues, taking one message from the middle, and moving messages.

use postroad_core::{
    Consumer, Cursor, Error, MoveOutcome, Overflow, Priority, Quota, Revive, SendOptions,
};
use postroad_sim::address;

use crate::{
    DEAD_LETTERS, HUB, WELL, bodies, body, configure, disk, limit, machine, options, pair,
    send_all, send_all_with,
};

#[test]
fn a_cursor_sees_each_message_once_whatever_comes_and_goes() {
    let mut machine = machine(disk(4096, 64));
    send_all(&mut machine, "q", &bodies(0..100, 100));
    let mut cursor = Cursor::default();
    let mut seen = Vec::new();
    while let Some(delivery) =
        machine.commit(|node| node.browse(&address("q"), &mut cursor)).unwrap()
    {
        seen.push((delivery.priority().level(), delivery.is_available()));
        if seen.len() == 10 {
            (0..50).for_each(|_| drop(machine.take("q").unwrap()));
            machine
                .send_with(
                    "q",
                    &options(|send: &mut SendOptions| send.priority = Priority::new(7).unwrap()),
                    b"urgent",
                )
                .unwrap();
            machine.reboot();
            machine.lease("q").unwrap();
        }
    }
    assert_eq!(seen, [vec![(3, true); 10], vec![(7, false)], vec![(3, true); 50]].concat());
    assert_eq!(machine.count("q"), 51);
}

#[test]
fn a_message_claimed_from_the_middle_goes_to_nobody_else() {
    let mut machine = machine(disk(4096, 8));
    send_all(&mut machine, "q", &bodies(0..5, 20));
    let wanted = machine.browse("q")[3].0;
    let claimed = machine.commit(|node| node.claim(&wanted, Consumer(1), None)).unwrap().unwrap();
    assert!(machine.commit(|node| node.claim(&wanted, Consumer(2), None)).unwrap().is_none());
    assert_eq!(machine.drain("q"), [0, 1, 2, 4].map(|number| body(number, 20)));
    machine.commit(|node| node.acknowledge(&claimed.receipt())).unwrap();
    machine.reboot();
    assert!(machine.drain("q").is_empty());
}

#[test]
fn revived_dead_letters_keep_their_ids_and_no_longer_expire() {
    let mut world = pair();
    world.wires[0].plugged = false;
    let brief = options(|send: &mut SendOptions| send.time_to_live_ms = Some(100));
    send_all_with(&mut world.machines[WELL], "HQ.HUB/q", &brief, &bodies(0..20, 500));
    world.run_for(3000);
    let dead = world.machines[WELL].browse(DEAD_LETTERS);
    let revive = options(|revive: &mut Revive| revive.expired = true);
    for (letter, _) in &dead {
        for outcome in [MoveOutcome::Moved, MoveOutcome::NotFree] {
            let moved =
                world.machines[WELL].commit(|node| node.move_or_revive(letter, None, revive));
            assert_eq!(moved, Ok(outcome));
        }
    }
    world.run_for(3000);
    world.wires[0].plugged = true;
    world.run_until_quiet(10_000);
    let ids = |found: &[(postroad_core::Delivery, Vec<u8>)]| {
        found.iter().map(|(delivery, _)| delivery.id()).collect::<Vec<_>>()
    };
    assert_eq!(ids(&world.machines[HUB].browse("q")), ids(&dead));
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..20, 500));
}

#[test]
fn what_waits_for_a_mistyped_node_can_be_found_and_moved_unless_a_peer_may_have_it() {
    let mut world = pair();
    world.run_for(100);
    world.wires[0].swallows[HUB] = true;
    world.machines[WELL].send("HQ.HUB/q", b"in flight").unwrap();
    world.machines[WELL].send("HQ.HBU/q", b"mistyped").unwrap();
    world.run_for(100);
    let well = &mut world.machines[WELL];
    let to = address("q");
    for (from, moved) in [("HQ.HUB/q", false), ("HQ.HBU/q", true)] {
        let message = well.browse(from)[0].0;
        assert_eq!(message.is_available(), moved);
        assert_eq!(well.commit(|node| node.move_message(&message, Some(&to))), Ok(moved));
    }
    assert_eq!(well.drain("q"), [b"mistyped"]);
}

#[test]
fn a_move_that_is_refused_or_cut_short_leaves_the_message_in_exactly_one_queue() {
    for cut in 0..30 {
        let mut machine = machine(disk(4096, 8));
        machine.create("to").unwrap();
        limit(
            &mut machine,
            "to",
            1,
            [Overflow::Refuse, Overflow::DropOldest, Overflow::DropNewest][cut as usize % 3],
        );
        send_all(&mut machine, "q", &bodies(0..2, 3000));
        let found = machine.browse("q");
        let to = address("to");
        machine.hardware.power().fail_after(cut);
        let _ = machine.commit(|node| node.move_message(&found[0].0, Some(&to)));
        machine.reboot();
        if machine.count("to") == 1 {
            assert_eq!(
                machine.commit(|node| node.move_message(&found[1].0, Some(&to))),
                Err(Error::QueueFull)
            );
        }
        assert!(cut < 29 || machine.count("to") == 1);
        assert_eq!([machine.drain("to"), machine.drain("q")].concat(), bodies(0..2, 3000));
    }
}

#[test]
fn a_move_within_a_quota_that_is_reached_is_neither_refused_nor_dropped() {
    for overflow in [Overflow::Refuse, Overflow::DropOldest, Overflow::DropNewest] {
        for (from, to) in [("q", "to"), ("HQ.HUB/a", "HQ.HUB/b")] {
            let mut machine = machine(disk(4096, 8));
            let quota = options(|quota: &mut Quota| {
                quota.messages = Some(3);
                quota.overflow = overflow;
            });
            machine.config.quota = quota;
            machine.config.peer_quota = quota;
            machine.reboot();
            machine.create("to").unwrap();
            send_all(&mut machine, from, &bodies(0..3, 20));
            for (message, _) in machine.browse(from) {
                assert_eq!(
                    machine.commit(|node| node.move_message(&message, Some(&address(to)))),
                    Ok(true)
                );
            }
            assert_eq!((machine.count(to), machine.check_ledger().dropped), (3, 0));
        }
    }
}

#[test]
fn a_full_journal_can_be_sent_again() {
    let mut machine = machine(disk(4096, 8));
    configure(&mut machine, "system$;journal", |queue| {
        queue.quota.messages = Some(3);
        queue.quota.overflow = Overflow::DropOldest;
    });
    send_all_with(
        &mut machine,
        "q",
        &options(|send: &mut SendOptions| send.journal = true),
        &bodies(0..3, 20),
    );
    machine.drain("q");
    for (copy, _) in machine.browse("system$;journal") {
        assert_eq!(machine.commit(|node| node.move_message(&copy, None)), Ok(true));
    }
    assert_eq!((machine.drain("q"), machine.count("system$;journal")), (bodies(0..3, 20), 0));
}

#[test]
fn a_move_is_circular_however_the_queue_is_spelt() {
    let mut machine = machine(disk(4096, 64));
    machine.create("other").unwrap();
    let own = machine.with(|node| format!("{}/Q", node.name()));
    let verdicts = ["q", &own, "other", "HQ.HUB/q", "missing"]
        .map(|to| machine.with(|node| node.is_circular_move(&address("q"), &address(to))));
    assert_eq!(verdicts, [Ok(true), Ok(true), Ok(false), Ok(false), Err(Error::UnknownQueue)]);
}

#[test]
fn a_dead_letter_whose_queue_is_gone_is_skipped_unless_that_queue_is_asked_for() {
    let mut machine = machine(disk(4096, 64));
    send_all(&mut machine, "q", &bodies(0..1, 20));
    let (delivery, _) = machine.lease("q").unwrap().unwrap();
    machine.commit(|node| node.reject(&delivery.receipt())).unwrap();
    let letter = machine.browse(DEAD_LETTERS)[0].0;
    let q = address("q");
    machine.commit(|node| node.delete_queue(&q)).unwrap();
    assert_eq!(machine.commit(|node| node.move_message(&letter, None)), Err(Error::UnknownQueue));
    assert_eq!(
        machine.commit(|node| node.move_or_skip(&letter, None, Revive::default())),
        Ok(MoveOutcome::NotFree)
    );
    assert_eq!(
        machine.commit(|node| node.move_or_skip(&letter, Some(&q), Revive::default())),
        Err(Error::UnknownQueue)
    );
    machine.create("q").unwrap();
    assert_eq!(
        machine.commit(|node| node.move_or_skip(&letter, None, Revive::default())),
        Ok(MoveOutcome::Moved)
    );
}
