//! Two nodes and what can come between them.

use postroad_core::{
    Event, LinkError, PeerState, Priority, QueueOptions, Reason, Reset, SendOptions, Trouble,
};
use postroad_sim::{Disk, Hardware, Wire, World, address};

use crate::{DEAD_LETTERS, HUB, WELL, bodies, body, options, pair, send_all, smallest_flash};

fn deliver(world: &mut World, numbers: std::ops::Range<usize>) {
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(numbers, 20));
    world.run_until_quiet(60_000);
}

fn resets(world: &World, at: usize) -> Vec<Reset> {
    let reset = |event: &Event| {
        if let Event::PeerReset { reset, .. } = event { Some(*reset) } else { None }
    };
    world.machines[at].events.iter().filter_map(reset).collect()
}

#[test]
fn one_connection_carries_both_directions_whichever_side_dialled() {
    for wires in [vec![(WELL, HUB)], vec![(HUB, WELL)], vec![(WELL, HUB), (HUB, WELL)]] {
        let mut world = pair();
        world.wires = wires.into_iter().map(|(from, to)| Wire::new(from, to)).collect();
        send_all(&mut world.machines[HUB], "FIELD.WELL/q", &bodies(0..500, 300));
        deliver(&mut world, 0..500);
        assert_eq!(world.machines[HUB].drain("q"), bodies(0..500, 20));
        assert_eq!(world.machines[WELL].drain("q"), bodies(0..500, 300));
    }
}

#[test]
fn a_link_cut_at_each_frame_in_turn_with_a_full_window_delivers_once_and_in_order() {
    let sent: Vec<_> = (0..40).map(|number| body(number, [20, 300, 2000][number % 3])).collect();
    for cut in 0.. {
        let mut world = pair();
        let wire = &mut world.wires[0];
        wire.options.frame_bytes = 512;
        wire.options.window_bytes = 2048;
        wire.latency_ms = 30;
        wire.cut_after_frames = Some(cut);
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &sent);
        world.run_until_quiet(60_000);
        assert_eq!(world.machines[HUB].drain("q"), sent, "cut at frame {cut}");
        if world.wires[0].cut_after_frames.is_some() {
            assert!(cut > 100, "there were only {cut} frames");
            break;
        }
    }
}

#[test]
fn a_sender_keeps_its_window_full_and_no_fuller() {
    let mut world = pair();
    world.wires[0].options.window_bytes = 10_000;
    // The window opens as the link shows what it can carry.
    deliver(&mut world, 0..500);
    let before = world.wires[0].transmitted[0];
    world.wires[0].swallows[1] = true;
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..1000, 100));
    world.run_for(1000);
    assert!((9800..=10_000).contains(&(world.wires[0].transmitted[0] - before)));
}

#[test]
fn a_link_that_swallows_one_direction_shows_as_stalled_and_then_resumes_unaided() {
    for side in [0, 1] {
        let mut world = pair();
        deliver(&mut world, 0..10);
        world.wires[0].swallows[side] = true;
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(10..20, 20));
        world.run_until(10_100, |world| world.first_peer(WELL).0 == PeerState::Stalled);
        world.run_for(60_000);
        assert_ne!(world.first_peer(WELL).0, PeerState::Up);
        world.wires[0].swallows[side] = false;
        world.run_until_quiet(20_000);
        assert_eq!(world.machines[HUB].drain("q"), bodies(0..20, 20));
        assert_eq!(world.first_peer(WELL).0, PeerState::Up);
    }
}

#[test]
fn redialling_backs_off_with_jitter_to_a_cap_of_five_seconds() {
    let mut world = pair();
    let waits: Vec<u32> = world.machines[WELL].with(|node| {
        let peer = node.add_peer(&"HQ.HUB".parse().unwrap()).unwrap();
        (0..300).map(|_| node.redial_ms(peer)).collect()
    });
    assert!(waits[0] <= 50 && waits[10..].iter().all(|wait| (2500..=5000).contains(wait)));
    assert!(waits[10..].iter().collect::<std::collections::BTreeSet<_>>().len() > 200);
}

#[test]
fn new_messages_arrive_and_the_reset_is_reported_when_either_side_is_wiped_or_restored() {
    for (at, other) in [(WELL, HUB), (HUB, WELL)] {
        for (reset, restarted) in
            [(Reset::Wiped, false), (Reset::Restored, false), (Reset::Restored, true)]
        {
            let mut world = pair();
            deliver(&mut world, 0..10);
            world.machines[HUB].drain("q");
            let backup = world.machines[at].hardware.copy();
            if restarted {
                world.machines[at].reboot();
            }
            deliver(&mut world, 10..30);
            world.machines[HUB].drain("q");

            let machine = &mut world.machines[at];
            machine.kill();
            machine.hardware = if reset == Reset::Wiped {
                Hardware::Disk(Disk::new(9, 65_536, 64))
            } else {
                backup
            };
            machine.start().unwrap();
            if reset == Reset::Wiped {
                machine.create("q").unwrap();
            }
            // These messages get numbers that the hub has seen before.
            deliver(&mut world, 100..105);
            assert_eq!(world.machines[HUB].drain("q"), bodies(100..105, 20), "{at} {reset:?}");
            assert_eq!((resets(&world, other), resets(&world, at)), (vec![reset], vec![]));
        }
    }
}

#[test]
fn a_call_from_before_a_restart_that_arrives_late_is_not_taken_for_a_restore_and_costs_no_message()
{
    let mut world = pair();
    world.wires[0] = Wire::new(HUB, WELL);
    world.wires[0].latency_ms = 1000;
    // The well's answer is then on its way.
    world.run_for(1100);
    world.machines[WELL].reboot();
    world.wires.push(Wire::new(WELL, HUB));
    deliver(&mut world, 0..5);
    world.wires[1].plugged = false;
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(5..10, 20));
    world.run_until_quiet(60_000);
    assert_eq!(resets(&world, HUB), []);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..10, 20));
}

#[test]
fn the_second_of_two_running_copies_is_refused_loudly_and_neither_loses_a_message() {
    let mut world = pair();
    deliver(&mut world, 0..5);
    let copy = world.machines[WELL].hardware.copy();
    deliver(&mut world, 5..10);
    let clone = world.add("FIELD.WELL", copy);
    clone.start().unwrap();
    send_all(clone, "HQ.HUB/q", &bodies(100..105, 20));
    world.wires.push(Wire::new(2, HUB));
    world.run_for(5000);
    assert_eq!(world.first_peer(2), (PeerState::Down, Some(Trouble::Link(LinkError::Clone))));
    assert!(
        world.machines[HUB]
            .events
            .iter()
            .any(|event| matches!(event, Event::PeerRefused { error: LinkError::Clone, .. }))
    );
    // The first goes on meanwhile.
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(10..15, 20));
    world.run_for(5000);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..15, 20));
    world.machines[WELL].kill();
    world.run_until_quiet(30_000);
    assert_eq!(world.machines[HUB].drain("q"), bodies(100..105, 20));
}

#[test]
fn a_message_refused_for_good_is_dead_lettered_with_the_reason_and_the_next_arrives() {
    let mut world = pair();
    let mut options = QueueOptions::default();
    options.quota.bytes = Some(1000);
    world.machines[HUB].commit(|node| node.configure_queue(&address("q"), options)).unwrap();
    world.machines[HUB].config.body_bytes_max = Some(2000);
    world.machines[HUB].reboot();
    // Too large for the queue, and too large for the node.
    let sent = [body(0, 20), body(1, 1500), body(2, 20), body(3, 3000), body(4, 20)];
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &sent);
    send_all(&mut world.machines[WELL], "HQ.HUB/missing", &bodies(5..2000, 20));
    world.run_until_quiet(60_000);
    assert_eq!(world.machines[HUB].drain("q"), [0, 2, 4].map(|number| body(number, 20)));

    let well = &mut world.machines[WELL];
    let mut dead = Vec::new();
    well.reboot();
    while let Some((delivery, body)) = well.lease(DEAD_LETTERS).unwrap() {
        let queue = well
            .with(|node| {
                node.properties(&delivery)
                    .map(|properties| format!("{}/{}", properties.node, properties.queue))
            })
            .unwrap();
        dead.push((body, delivery.reason().unwrap(), queue));
        well.commit(|node| node.acknowledge(&delivery.receipt())).unwrap();
    }
    dead.sort_by(|one, other| one.0.cmp(&other.0));
    let large = [1, 3].map(|at| (sent[at].clone(), Reason::TooLarge, "HQ.HUB/q".to_owned()));
    let missing = (5..2000)
        .map(|number| (body(number, 20), Reason::UnknownQueue, "HQ.HUB/missing".to_owned()));
    assert!(dead.into_iter().eq(large.into_iter().chain(missing)));
}

#[test]
fn a_full_remote_queue_makes_its_messages_wait_and_holds_up_no_other() {
    let mut world = pair();
    let mut options = QueueOptions::default();
    options.quota.bytes = Some(100);
    world.machines[HUB]
        .commit(|node| node.create_queue(address("small").queue(), options))
        .unwrap();
    send_all(&mut world.machines[WELL], "HQ.HUB/small", &bodies(0..30, 20));
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..500, 20));
    world.run_for(1000);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..500, 20));
    assert_eq!(
        (world.machines[WELL].count("HQ.HUB/small"), world.first_peer(WELL).1),
        (25, Some(Trouble::QueueFull))
    );
    let mut found = Vec::new();
    world.run_until(60_000, |world| {
        found.extend(world.machines[HUB].drain("small"));
        found.len() == 30
    });
    assert_eq!((found, world.machines[WELL].count(DEAD_LETTERS)), (bodies(0..30, 20), 0));
}

#[test]
fn an_urgent_message_overtakes_a_large_one_that_is_part_way_across() {
    let mut world = pair();
    let mut options = SendOptions::default();
    world.wires[0] = Wire::serial(WELL, HUB);
    world.machines[WELL].send("HQ.HUB/q", &body(0, 60_000)).unwrap();
    world.run_for(300);
    options.priority = Priority::new(7).unwrap();
    world.machines[WELL]
        .commit(|node| node.send(&address("HQ.HUB/q"), &options, b"alarm"))
        .unwrap();
    world.run_for(100);
    assert_eq!(world.machines[HUB].drain("q"), [b"alarm"]);
    world.run_until_quiet(10_000);
    assert_eq!(world.machines[HUB].drain("q"), [body(0, 60_000)]);
}

#[test]
fn an_alarm_overtakes_a_days_backlog_on_a_slow_link_while_the_backlog_goes_on_draining() {
    for (bytes_per_second, body_bytes) in
        [(8000, 200), (8000, 50_000), (1200, 200), (1_250_000, 200)]
    {
        let mut world = pair();
        world.machines[HUB].create("alarms").unwrap();
        world.wires[0].bytes_per_second = Some(bytes_per_second);
        world.wires[0].latency_ms = 300;
        // A reading each second, or as many bytes in larger messages.
        let backlog = 86_400 * 200 / body_bytes;
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..backlog, body_bytes));
        world.run_for(if bytes_per_second > 8000 { 9000 } else { 30_000 });

        let urgent = options(|send: &mut SendOptions| send.priority = Priority::new(7).unwrap());
        world.machines[WELL].send_with("HQ.HUB/alarms", &urgent, b"fire").unwrap();
        let before = world.wires[0].transmitted[0];
        // Two round trips and the allowance, or the least window, and then the way there.
        let bound_ms = 1400.max(4096 * 1000 / bytes_per_second) + 1000;
        world.run_until(bound_ms, |world| world.machines[HUB].count("alarms") == 1);
        let start = world.now();
        let elapsed = world.wires[0].transmitted[0] - before;
        world.run_for(5000);
        let carried = world.wires[0].transmitted[0] - before - elapsed;
        let capacity = bytes_per_second * (world.now() - start) / 1000;
        assert!(carried > capacity * 8 / 10, "{carried} of {capacity} bytes");
        assert!(
            world.machines[WELL].count("HQ.HUB/q") > 0,
            "the backlog was too short to show anything"
        );
    }
}

#[test]
fn an_encrypted_link_with_a_long_round_trip_is_kept_full() {
    let mut world = postroad_sim::World::chain(1, &["FIELD.WELL", "HQ.HUB"]);
    world.give_keys(1);
    world.machines.iter_mut().for_each(|machine| machine.start().unwrap());
    world.machines[HUB].create("q").unwrap();
    world.wires[0].bytes_per_second = Some(8000);
    world.wires[0].latency_ms = 300;
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..3000, 256));
    world.run_for(10_000);
    let before = world.wires[0].transmitted[0];
    world.run_for(60_000);
    let carried = world.wires[0].transmitted[0] - before;
    assert!(carried > 60 * 8000 * 95 / 100, "{carried} bytes");
}

#[test]
fn purging_an_outgoing_queue_in_the_middle_of_a_message_does_not_block_the_next() {
    let mut world = pair();
    world.wires[0] = Wire::serial(WELL, HUB);
    world.machines[WELL].send("HQ.HUB/q", &body(0, 60_000)).unwrap();
    world.run_for(300);
    assert_eq!(world.machines[WELL].commit(|node| node.purge_queue(&address("HQ.HUB/q"))), Ok(1));
    deliver(&mut world, 1..3);
    assert_eq!(world.machines[HUB].drain("q"), bodies(1..3, 20));
}

#[test]
fn a_serial_line_that_drops_flips_and_inserts_bytes_delivers_once_and_in_order() {
    // The large ones are many times the mean distance between errors.
    let sent: Vec<_> =
        (0..200).map(|number| body(number, if number % 50 == 7 { 20_000 } else { 100 })).collect();
    let mut world = pair();
    world.wires[0] = Wire::serial(WELL, HUB);
    world.wires[0].noise = 1e-3;
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &sent);
    send_all(&mut world.machines[HUB], "FIELD.WELL/q", &sent);
    world.run_until_quiet(3_600_000);
    assert!(world.wires[0].spoiled > 300);
    assert_eq!(world.machines[HUB].drain("q"), sent);
    assert_eq!(world.machines[WELL].drain("q"), sent);
}

#[test]
fn streams_and_outgoing_queues_are_retired_so_that_small_tables_serve_any_number() {
    let mut world = pair();
    world.machines[WELL].limits.outbound = 3;
    world.machines[HUB].limits.inbound = 2;
    world.machines.iter_mut().for_each(|machine| machine.reboot());
    for number in 0..10 {
        let queue = format!("q{number}");
        world.machines[HUB].create(&queue).unwrap();
        world.machines[WELL].send(&format!("HQ.HUB/{queue}"), b"one").unwrap();
        world.run_until_quiet(10_000);
        assert_eq!(world.machines[HUB].drain(&queue), [b"one"]);
    }
}

#[test]
fn an_idle_node_writes_nothing_to_disk_or_flash_connected_or_with_a_backlog() {
    let mut world = pair();
    world.machines[WELL].hardware = smallest_flash();
    world.machines[WELL].reboot();
    deliver(&mut world, 0..10);
    for plugged in [true, false] {
        world.wires[0].plugged = plugged;
        world.machines[WELL].send("HQ.HUB/q", b"it waits, if there is no link").unwrap();
        world.run_for(1000);
        let operations = |world: &World| {
            world.machines.iter().map(|machine| machine.hardware.power().operations()).sum::<u64>()
        };
        let before = operations(&world);
        (0..86_400).for_each(|_| world.step(1000));
        assert_eq!(operations(&world), before);
        assert_eq!(world.first_peer(WELL).0, if plugged { PeerState::Up } else { PeerState::Down });
    }
}
