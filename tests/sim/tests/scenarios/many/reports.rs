//! Tracking reports need no permission, and are in nobody's way.

use postroad_core::access::Grants;
use postroad_core::{Overflow, Quota, TRACKING_MS};
use postroad_sim::{Machine, World};

use super::tracking::{after_a_while, send, with_relay};
use super::{PATTERN, fleet, route};
use crate::{dead_letters, options};

/// Gives every machine a key, and has each allow the others only `grants`.
fn pair_all(world: &mut World, grants: impl Fn(usize, usize) -> &'static str) {
    let count = world.machines.len();
    let keys: Vec<_> = (0..count).map(|at| world.machines[at].give_key(at as u64)).collect();
    for (at, other) in (0..count).flat_map(|at| (0..count).map(move |other| (at, other))) {
        let name = world.machines[other].config.name.clone().unwrap();
        if at != other {
            let grants = Grants::new(grants(at, other)).unwrap();
            world.machines[at].list_key(name.as_str(), keys[other], Some(grants));
        }
    }
    world.machines.iter_mut().for_each(Machine::reboot);
}

/// The backlog and the concern of a machine's first peer.
fn backlog(machine: &mut Machine) -> (u64, Option<u64>, Option<postroad_core::Concern>) {
    machine.with(|node| {
        let peer = node.next_peer(None).unwrap();
        let status = node.peer_status(peer).unwrap();
        (status.messages, status.oldest_ms, status.concern)
    })
}

#[test]
fn reports_pass_peers_that_may_send_nothing_back() {
    let mut world = with_relay();
    world.machines[2].routes = vec![route("HQ.HUB", "FIELD.S1")];
    pair_all(&mut world, |at, other| if other < at { "send:q,send:FIELD.S2/q" } else { "none" });
    let id = send(&mut world, "FIELD.S?/q,FIELD.S1/other");
    world.run_for(7000);
    world.machines[2].take("q").unwrap().unwrap();
    let expected = ["failed at HQ.HUB: forbidden", "arrived", "received"];
    assert_eq!(after_a_while(&mut world, id), expected);
}

#[test]
fn a_report_that_is_refused_leaves_no_dead_letter_and_no_trouble() {
    let mut world = with_relay();
    let id = send(&mut world, "FIELD.S?/q");
    assert_eq!(after_a_while(&mut world, id), ["arrived"; 2]);
    world.machines[1].config.relay = false;
    world.machines[1].reboot();
    world.machines[2].take("q").unwrap().unwrap();
    assert_eq!(after_a_while(&mut world, id), ["arrived"; 2]);
    assert_eq!(world.first_peer(2).1, None);
    for machine in &mut world.machines {
        assert_eq!(dead_letters(machine), []);
        assert!(!machine.with(|node| node.has_outgoing()));
    }
}

#[test]
fn reports_that_wait_are_no_backlog_count_against_no_quota_and_expire_quietly() {
    let mut world = fleet(1);
    let one = options(|quota: &mut Quota| {
        quota.messages = Some(1);
        quota.overflow = Overflow::Refuse;
    });
    for _ in 0..3 {
        send(&mut world, PATTERN);
    }
    world.run_for(1000);
    world.wires[0].plugged = false;
    let site = &mut world.machines[1];
    site.config.quota = one;
    site.config.peer_quota = one;
    site.config.health.silence_ms = Some(u64::MAX);
    site.reboot();
    assert_eq!(site.drain("q").len(), 3);
    site.settle().unwrap();
    site.wait(3600 * 1000);
    site.reboot();
    assert!(site.with(|node| node.has_outgoing()));
    assert_eq!(backlog(site), (0, None, None));
    assert_eq!(site.with(|node| node.next_queue(2)), None);
    assert_eq!(site.check_ledger().queued, 0);
    site.send("HQ.HUB/q", b"has room").unwrap();

    site.wait(TRACKING_MS);
    site.doze().unwrap();
    assert_eq!(dead_letters(site), []);
    site.commit(|node| node.purge_queue(&postroad_sim::address("HQ.HUB/q"))).unwrap();
    assert!(!site.with(|node| node.has_outgoing()));
}

#[test]
fn a_hub_that_is_removed_leaves_no_dead_letters_and_does_not_come_back_for_a_report() {
    let mut world = fleet(1);
    for _ in 0..2 {
        send(&mut world, PATTERN);
    }
    world.run_for(1000);
    world.wires[0].plugged = false;
    let site = &mut world.machines[1];
    site.reboot();
    site.take("q").unwrap();
    site.settle().unwrap();
    site.commit(|node| node.remove_peer(node.next_peer(None).unwrap())).unwrap();
    site.take("q").unwrap();
    site.settle().unwrap();
    assert_eq!(dead_letters(site), []);
    assert_eq!(site.with(|node| node.next_peer(None)), None);
}

#[test]
fn a_site_keeps_only_so_many_reports_for_a_hub_that_is_away() {
    let mut world = fleet(1);
    let site = &mut world.machines[1];
    site.kill();
    site.hardware = crate::disk(65_536, 5);
    site.start().unwrap();
    site.create("q").unwrap();
    world.run_for(7000);
    let site = &mut world.machines[1];
    site.commit(|node| node.pause_peer(node.next_peer(None).unwrap(), true)).unwrap();
    let ids: Vec<_> = (0..150).map(|_| send(&mut world, PATTERN)).collect();
    world.run_for(3000);
    let site = &mut world.machines[1];
    assert_eq!(site.count("q"), 150);
    site.commit(|node| node.pause_peer(node.next_peer(None).unwrap(), false)).unwrap();
    assert_eq!(after_a_while(&mut world, ids[0]), ["arrived"]);
    assert_eq!(after_a_while(&mut world, ids[149]), ["arrived at FIELD.S1: no-report"]);
}
