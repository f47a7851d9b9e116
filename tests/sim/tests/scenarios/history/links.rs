//! History on a thin link: what goes first, how fast, and what an idle link costs.

use postroad_core::history::QueueStorage;
use postroad_core::{BANDWIDTH_MIN, Error, LinkOptions, Node};

use super::*;

fn cap(world: &mut World, bandwidth: Option<u32>) -> Result<(), Error> {
    let set = |node: &mut Node| {
        node.add_peer(&name(HUB_NAME)).and_then(|peer| node.set_peer_bandwidth(peer, bandwidth))
    };
    world.machines[WELL].commit(set)
}

#[test]
fn fresh_samples_overtake_a_long_backlog() {
    for storage in [QueueStorage::Durable, QueueStorage::Memory] {
        let mut world = cut_off(|forward| forward.storage = storage);
        record(&mut world, 0..10_000, 100);
        cap(&mut world, Some(4000)).unwrap();
        world.wires[0].plugged = true;
        let has = |number| {
            move |world: &mut World| {
                world.machines[HUB].database().get(WELL_NAME, "pressure", time(number)).is_some()
            }
        };
        world.run_until(1000, has(9999));
        for number in 10_000..10_020 {
            record(&mut world, number..number + 1, 1);
            world.run_until(600, has(number));
        }
        assert!(held(&mut world, HUB).len() < 5000);
        reconnect(&mut world);
        assert_outcome(&mut world, &readings(0..10_020), &[]);
        assert_eq!(world.machines[HUB].database().received(), 10_020);
    }
}

#[test]
fn a_node_with_no_lane_for_overtaking_still_expires_and_sleeps() {
    let mut world = cut_off(|forward| forward.expiration_ms = Some(5000));
    world.machines[WELL].limits.outbound = 1;
    world.machines[WELL].reboot();
    record(&mut world, 0..5000, 100);
    cap(&mut world, Some(BANDWIDTH_MIN)).unwrap();
    world.wires[0].plugged = true;
    for _ in 0..70 {
        world.run_for(100);
        world.machines[WELL].doze().unwrap();
    }
    assert!(world.machines[WELL].forwarding(HUB_NAME).bytes < 2000);
}

#[test]
fn a_cap_on_bandwidth_holds_in_every_second_and_is_nearly_reached() {
    for (rate, seconds) in [(BANDWIDTH_MIN, 40), (2000, 20), (20_000, 3)] {
        let mut world = cut_off(|_| {});
        record(&mut world, 0..10_000, 100);
        assert_eq!(
            cap(&mut world, Some(BANDWIDTH_MIN - 1)),
            Err(Error::Invalid(postroad_core::Argument::Bandwidth))
        );
        cap(&mut world, Some(rate)).unwrap();
        world.machines[WELL].reboot();
        world.wires[0].plugged = true;
        world.run_until(1000, |world| world.wires[0].transmitted[WELL] > 300);
        let rate = u64::from(rate);
        let start = world.wires[0].transmitted[WELL];
        for second in 1..=seconds {
            world.run_for(1000);
            // The cap may be exceeded by one frame, and by what was saved up.
            let sent = world.wires[0].transmitted[WELL] - start;
            let slack = 1000 + rate / 10;
            assert!(sent.abs_diff(second * rate) <= slack, "{sent} bytes in {second} s at {rate}");
        }
        cap(&mut world, None).unwrap();
        world.run_until_forwarded(1000);
        assert_outcome(&mut world, &readings(0..10_000), &[]);
    }
}

#[test]
fn hosts_that_sleep_as_long_as_they_may_keep_a_capped_link_busy_and_seldom_wake() {
    let mut world = site(|forward| forward.interval_ms = Some(1000));
    world.machines[WELL].config.peer_bandwidth = Some(1000);
    world.machines[WELL].reboot();
    world.run_for(500);
    readings(0..3000).chunks(100).for_each(|write| world.machines[WELL].record(write).unwrap());
    let start = world.now();
    let mut wakings = 0;
    while !world.machines.iter_mut().all(Machine::is_history_idle) {
        // Bytes that arrive wake a host too, and those take a millisecond.
        let mut quiet_steps = 0;
        while quiet_steps < 3 {
            let before = world.wires[0].transmitted;
            world.step(1);
            quiet_steps = if before == world.wires[0].transmitted { quiet_steps + 1 } else { 0 };
        }
        if world.machines[HUB].database().received() < 3000 {
            let idle_ms =
                world.machines.iter_mut().filter_map(|machine| machine.doze().unwrap()).min();
            world.step(idle_ms.unwrap());
        }
        wakings += 1;
        assert!(wakings < 100);
    }
    let sent = world.wires[0].transmitted[WELL];
    let elapsed_ms = world.now() - start;
    assert!(sent > 24_000 && elapsed_ms < sent + 100, "{sent} bytes took {elapsed_ms} ms");
}

#[test]
fn a_node_that_answers_a_call_keeps_to_the_callers_long_keep_alive() {
    let mut world = site(|_| {});
    world.wires[0].options.keep_alive_ms = 600_000;
    world.wires[0].answerer_options = Some(LinkOptions::default());
    world.run_for(1000);
    let greeted = world.wires[0].transmitted;
    (0..590).for_each(|_| world.step(1000));
    assert_eq!(world.wires[0].transmitted, greeted);
    (0..3100).for_each(|_| world.step(1000));
    // Six pings and their answers, of nine bytes each.
    assert_eq!(world.wires[0].transmitted, greeted.map(|bytes| bytes + 6 * 9));
    assert!(world.machines.iter().all(|machine| machine.events.len() == 1));

    // The node that answered still finds out when the caller has gone.
    world.wires[0].swallows = [true; 2];
    (0..620).for_each(|_| world.step(1000));
    assert_eq!(world.first_peer(HUB).0, postroad_core::PeerState::Down);
}
