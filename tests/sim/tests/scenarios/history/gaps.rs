//! Purging, and filling gaps from the source's database.

use postroad_core::history::Extent;
use postroad_core::{Error, Node, PeerId};

use super::*;
use crate::DEAD_LETTERS;

type Action = fn(&mut Node, PeerId) -> Result<(), Error>;

fn on_hub(world: &mut World, action: Action) {
    let on_peer =
        |node: &mut Node| node.find_peer(&name(HUB_NAME)).and_then(|peer| action(node, peer));
    world.machines[WELL].commit(on_peer).unwrap();
}

const PURGES: [Action; 3] = [
    |node, _| node.purge_history(&name(HUB_NAME)),
    |node, peer| node.purge_peer(peer),
    |node, peer| node.remove_peer(peer),
];

#[test]
fn a_purge_of_any_kind_makes_a_gap_of_all_that_is_queued_or_pending() {
    // With 10 samples nothing has been queued yet.
    for (purge, count) in PURGES.into_iter().flat_map(|purge| [(purge, 10), (purge, 1000)]) {
        for hardware in [roomy(), crate::smallest_flash()] {
            let mut world = site_on(hardware, |forward| {
                forward.interval_ms = Some(60_000);
                forward.message_bytes = 300;
            });
            world.wires[0].plugged = false;
            record(&mut world, 0..count, 10);
            assert!(world.machines[WELL].forwarding(HUB_NAME).pending > 0);
            on_hub(&mut world, purge);
            world.machines[WELL].reboot();
            record(&mut world, count..count + 5, 5);
            reconnect(&mut world);
            assert_outcome(&mut world, &readings(count..count + 5), &[(Cause::Purged, 0..count)]);
            assert_eq!(world.machines[HUB].database().gaps[0].extent.samples, count as u64);
            assert_eq!(world.machines[WELL].count(DEAD_LETTERS), 0);
        }
    }
}

#[test]
fn no_purge_loses_the_note_of_an_earlier_gap() {
    for purge in PURGES {
        let mut world = site(|_| {});
        world.run_for(100);
        world.wires[0].swallows = [true; 2];
        record(&mut world, 0..10, 10);
        on_hub(&mut world, PURGES[0]);
        world.run_for(100);
        assert_eq!(gaps(&mut world.machines[WELL]), [(Cause::Purged, 0..10)]);
        on_hub(&mut world, purge);
        world.wires[0].swallows = [false; 2];
        world.wires[0].cut();
        reconnect(&mut world);
        assert_eq!(gaps(&mut world.machines[HUB]), [(Cause::Purged, 0..10)]);
    }
}

/// The hub has the last 20 of 1,000 samples, and both ends have heard of the gap.
fn with_gap() -> World {
    let mut world = cut_off(|forward| {
        forward.backlog_max = Some(2);
        forward.message_bytes = 300;
    });
    record(&mut world, 0..1000, 10);
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(980..1000), &[(Cause::Backlog, 0..980)]);
    world
}

fn is_filled(world: &mut World) -> bool {
    let [well, hub] = [WELL, HUB].map(|at| world.machines[at].database().gaps[0].is_filled);
    assert_eq!(well, hub);
    well
}

#[test]
fn a_resend_fills_a_gap_and_no_limit_drops_it() {
    let mut world = with_gap();
    world.wires[0].plugged = false;
    let range = Extent::between(time(0), time(979));
    world.machines[WELL].commit(|node| node.resend_history(&name(HUB_NAME), range)).unwrap();
    world.run_for(2000);
    record(&mut world, 1000..1010, 10);
    assert!(world.machines[WELL].forwarding(HUB_NAME).messages > 25);
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(0..1010), &[(Cause::Backlog, 0..980)]);
    assert!(is_filled(&mut world));
    assert!(world.machines[HUB].database().messages.iter().all(|(_, bytes)| *bytes <= 300));
}

#[test]
fn the_destination_can_request_a_range_of_a_site_that_it_cannot_dial() {
    let mut world = with_gap();
    for (first, is_whole) in [(500, false), (0, true)] {
        world.wires[0].plugged = false;
        let range = Extent::between(time(first), time(979));
        world.machines[HUB].commit(|node| node.request_history(&name(WELL_NAME), range)).unwrap();
        world.machines[HUB].reboot();
        reconnect(&mut world);
        assert_outcome(&mut world, &readings(first..1000), &[(Cause::Backlog, 0..980)]);
        assert_eq!(is_filled(&mut world), is_whole);
    }
}

#[test]
fn a_resend_during_the_outage_settles_the_gap_so_far_and_not_a_later_one() {
    let mut world = cut_off(|forward| forward.backlog_max = Some(1));
    record(&mut world, 0..30, 10);
    let all = Extent::between(i64::MIN, i64::MAX);
    world.machines[WELL].commit(|node| node.resend_history(&name(HUB_NAME), all)).unwrap();
    world.run_for(200);
    record(&mut world, 30..50, 10);
    reconnect(&mut world);
    let arrived = [readings(0..30), readings(40..50)].concat();
    assert_outcome(&mut world, &arrived, &[(Cause::Backlog, 0..20), (Cause::Backlog, 20..40)]);
    assert!(is_filled(&mut world) && !world.machines[HUB].database().gaps[1].is_filled);
}

#[test]
fn a_refill_that_arrives_late_does_not_undo_a_later_write() {
    let mut world = cut_off(|_| {});
    record(&mut world, 0..10, 10);
    let all = Extent::between(i64::MIN, i64::MAX);
    world.machines[WELL].commit(|node| node.resend_history(&name(HUB_NAME), all)).unwrap();
    world.run_for(200);
    let mut latest = readings(0..10);
    latest[3].value = Held::Text("corrected".into());
    world.machines[WELL].record(&latest[3..4]).unwrap();
    world.run_for(200);
    reconnect(&mut world);
    let messages = &world.machines[HUB].database().messages;
    assert_eq!(messages.iter().map(|(extent, _)| extent.samples).collect::<Vec<_>>(), [10, 1, 10]);
    assert_outcome(&mut world, &latest, &[]);
}
