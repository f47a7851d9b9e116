//! History that crosses more than one link.

use postroad_core::{Error, Node, PeerId, Reason, Route, Trouble};

use super::stall::stall;
use super::*;
use crate::DEAD_LETTERS;

const GATE: usize = 1;
const LAST: usize = 2;

fn three(well: Vec<Forward>, gate: Vec<Forward>, hub: Vec<Forward>) -> World {
    chain(vec![(WELL_NAME, roomy(), well), (GATE_NAME, roomy(), gate), (HUB_NAME, roomy(), hub)])
}

fn to(names: &[&str]) -> Vec<Forward> {
    names.iter().map(|name| forward(name, |_| {})).collect()
}

/// The well forwards to the hub, by a route through the gate.
fn routed(relay: bool) -> World {
    let mut world = three(to(&[HUB_NAME]), vec![], vec![]);
    world.machines[WELL].routes = vec![Route::new(None, name(GATE_NAME))];
    world.machines[GATE].config.relay = relay;
    world.machines.iter_mut().for_each(Machine::reboot);
    world
}

#[test]
fn samples_go_onwards_under_their_source_beside_others_of_the_same_name() {
    let mut world = three(to(&[GATE_NAME]), to(&[HUB_NAME]), vec![]);
    let own = [Reading::new("pressure", time(0), Held::Boolean(true))];
    world.machines[GATE].record(&own).unwrap();
    record(&mut world, 0..100, 10);
    world.run_until_forwarded(1000);
    for at in [GATE, LAST] {
        assert_eq!(held(&mut world, at), readings(0..100));
        assert_eq!(world.machines[at].database().readings(GATE_NAME), own);
    }
}

#[test]
fn the_last_node_hears_of_gaps_on_every_link_and_the_middle_one_can_fill_its_own() {
    let limited = |to, messages| vec![forward(to, |forward| forward.backlog_max = Some(messages))];
    let mut world = three(limited(GATE_NAME, 5), limited(HUB_NAME, 2), vec![]);
    world.wires.iter_mut().for_each(|wire| wire.plugged = false);
    record(&mut world, 0..100, 10);
    world.wires[0].plugged = true;
    world.run_for(1000);
    reconnect(&mut world);
    assert_eq!(held(&mut world, LAST), readings(80..100));
    let both = [(Cause::Backlog, 0..50), (Cause::Backlog, 50..80)];
    assert_eq!(gaps(&mut world.machines[LAST]), both);
    let range = world.machines[LAST].database().gaps[1].extent;
    world.machines[LAST].commit(|node| node.request_history(&name(GATE_NAME), range)).unwrap();
    reconnect(&mut world);
    assert_eq!(held(&mut world, LAST), readings(50..100));
    let gaps = world.machines[LAST].database().gaps.iter().map(|gap| (&*gap.source, gap.is_filled));
    assert_eq!(gaps.collect::<Vec<_>>(), [(WELL_NAME, false), (GATE_NAME, true)]);
}

#[test]
fn the_fullest_message_can_be_passed_on_by_a_node_of_the_same_size() {
    // A flush comes as a message reaches each size up to the largest.
    let hourly = vec![forward(GATE_NAME, |forward| forward.interval_ms = Some(3_600_000))];
    let mut world = three(hourly, to(&[HUB_NAME]), vec![]);
    let mut next = 0;
    for machine in &mut world.machines {
        machine.config.body_bytes_max = Some(2000);
        machine.reboot();
    }
    let steady = vec![Reading::new("open", 0, Held::Boolean(true)); 200];
    for count in 215..256 {
        // After samples that compress well, it tries as many as the batch holds.
        world.machines[WELL].record(&steady).unwrap();
        world.machines[WELL].commit(|node| node.flush_history()).unwrap();
        readings(next..next + count)
            .chunks(100)
            .for_each(|write| world.machines[WELL].record(write).unwrap());
        world.run_until(1000, |world| {
            world.machines[WELL].commit(|node| node.flush_history()).is_ok()
        });
        world.run_until_forwarded(1000);
        next += count;
    }
    assert_eq!(gaps(&mut world.machines[LAST]), []);
    assert!(held(&mut world, LAST)[1..] == readings(0..next));
}

#[test]
fn a_message_too_large_for_the_middle_node_to_pass_on_is_a_gap() {
    let mut world = three(to(&[GATE_NAME]), to(&[HUB_NAME]), vec![]);
    world.machines[GATE].limits.history_buffer = 400;
    world.machines[GATE].reboot();
    record(&mut world, 0..110, 100);
    world.run_until_forwarded(1000);
    assert_eq!(
        (held(&mut world, GATE), held(&mut world, LAST)),
        (readings(0..110), readings(100..110))
    );
    assert_eq!(gaps(&mut world.machines[LAST]), [(Cause::Other, 0..100)]);
}

#[test]
fn a_relay_carries_history_without_keeping_it() {
    let mut world = routed(true);
    world.wires[1].plugged = false;
    record(&mut world, 0..100, 10);
    world.run_for(500);
    world.machines[GATE].reboot();
    reconnect(&mut world);
    assert_eq!((held(&mut world, GATE), held(&mut world, LAST)), (vec![], readings(0..100)));
}

#[test]
fn history_that_the_next_node_refuses_stays_queued_until_that_is_put_right() {
    for reason in [Reason::NoRoute, Reason::TooLarge] {
        let mut world = routed(reason != Reason::NoRoute);
        world.machines[GATE].config.body_bytes_max = Some(50);
        world.machines[GATE].reboot();
        record(&mut world, 0..100, 10);
        world.run_for(20_000);
        assert_eq!(world.first_peer(WELL).1, Some(Trouble::History(reason)));
        let well = &mut world.machines[WELL];
        assert_eq!((well.forwarding(HUB_NAME).messages, well.count(DEAD_LETTERS)), (10, 0));
        let gate = &mut world.machines[GATE];
        gate.config.relay = true;
        gate.config.body_bytes_max = None;
        gate.reboot();
        reconnect(&mut world);
        assert_eq!(held(&mut world, LAST), readings(0..100));
    }
}

#[test]
fn no_cycle_circulates_samples_whether_or_not_the_source_is_in_it() {
    const FOURTH: &str = "HQ.SPARE";
    for last in [WELL_NAME, GATE_NAME] {
        let mut world = chain(vec![
            (WELL_NAME, roomy(), to(&[GATE_NAME])),
            (GATE_NAME, roomy(), to(&[HUB_NAME, WELL_NAME])),
            (HUB_NAME, roomy(), to(&[FOURTH, GATE_NAME])),
            (FOURTH, roomy(), to(&[last])),
        ]);
        world.wires.extend([Wire::new(3, WELL), Wire::new(3, GATE)]);
        record(&mut world, 0..100, 10);
        world.run_until_forwarded(1000);
        for at in 0..4 {
            assert_eq!(held(&mut world, at), readings(0..100));
            assert_eq!(world.machines[at].database().received(), 100);
        }
    }
}

#[test]
fn the_latest_write_wins_whichever_way_it_comes_first() {
    for direct_first in [true, false] {
        // Each way drops or delays different writes, and cuts them into different messages.
        let destinations = vec![
            forward(GATE_NAME, |forward| {
                forward.interval_ms = Some(35);
                forward.message_bytes = 80;
            }),
            forward(HUB_NAME, |forward| forward.backlog_max = Some(1)),
        ];
        let mut world = three(destinations, to(&[HUB_NAME]), vec![]);
        world.wires.push(Wire::new(WELL, LAST));
        world.wires[1..].iter_mut().for_each(|wire| wire.plugged = false);
        let mut latest = Vec::new();
        for round in 0..9 {
            latest = readings(0..7);
            latest.iter_mut().for_each(|reading| reading.quality = round);
            let stale = Reading { quality: 99, ..latest[6].clone() };
            world.machines[WELL].record(&[vec![stale], latest.clone()].concat()).unwrap();
            world.run_for(20);
            if round == 4 {
                world.machines[WELL].reboot();
            }
        }
        world.run_for(1000);
        world.wires[1 + usize::from(direct_first)].plugged = true;
        world.run_for(1000);
        assert_eq!(held(&mut world, LAST), latest);
        reconnect(&mut world);
        assert_eq!((held(&mut world, LAST), held(&mut world, WELL)), (latest.clone(), latest));
        assert_eq!(world.machines[LAST].database().received(), 9 * 8 + 8);
    }
}

#[test]
fn a_middle_node_whose_database_is_stalled_keeps_a_sites_gaps_for_it() {
    let limited = vec![forward(GATE_NAME, |forward| forward.backlog_max = Some(5))];
    let mut world = three(limited, to(&[HUB_NAME]), vec![]);
    world.wires[0].plugged = false;
    record(&mut world, 0..100, 10);
    stall(&mut world.machines[GATE], Some(0));
    world.wires[0].plugged = true;
    world.run_for(3000);
    assert_eq!(held(&mut world, LAST), readings(50..100));
    let lost = gaps(&mut world.machines[LAST]);
    assert_eq!(lost.len(), 1);
    stall(&mut world.machines[GATE], None);
    world.run_for(3000);
    assert!(gaps(&mut world.machines[GATE]).contains(&lost[0]));
}

#[test]
fn history_that_a_relay_purges_or_strands_is_dead_letters_that_can_be_sent_again() {
    type Removal = fn(&mut Node, PeerId) -> Result<(), Error>;
    let removals: [Removal; 2] =
        [|node, peer| node.purge_peer(peer), |node, peer| node.remove_peer(peer)];
    for remove in removals {
        let mut world = routed(true);
        world.wires[1].plugged = false;
        record(&mut world, 0..100, 10);
        world.run_for(500);
        let gate = &mut world.machines[GATE];
        gate.commit(|node| node.find_peer(&name(HUB_NAME)).and_then(|peer| remove(node, peer)))
            .unwrap();
        let letters = gate.browse(DEAD_LETTERS);
        assert!(letters.len() >= 10);
        for (letter, _) in letters {
            assert_eq!(gate.commit(|node| node.move_message(&letter, None)), Ok(true));
        }
        reconnect(&mut world);
        assert_eq!(held(&mut world, LAST), readings(0..100));
    }
}
