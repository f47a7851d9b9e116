//! Full nodes that wait for each other.

use postroad_core::{Concern, Event, Quota, Reason, Route, SendOptions, Trouble};
use postroad_sim::{Hardware, Machine, Wire, World};

use crate::{DEAD_LETTERS, body, dead_letters, disk, options, smallest_flash};

const RELAYS: [&str; 3] = ["WEST.RELAY", "EAST.RELAY", "NORTH.RELAY"];
const ENDS: [&str; 2] = ["WEST.END", "EAST.END"];

/// What runs out.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Room {
    Store,
    Flash,
    Disk,
    Express,
    NodeMessages,
    NodeBytes,
    Peer,
}

fn messages(count: u64) -> Quota {
    options(|quota: &mut Quota| quota.messages = Some(count))
}

/// Adds a running relay that has the queue `q`, and routes all that is not a peer's through `via`.
fn add_relay(world: &mut World, name: &str, via: &str, room: Room) {
    let hardware = match room {
        Room::Flash => smallest_flash(),
        Room::Store => disk(16 * 1024, 6),
        Room::Express => disk(16 * 1024, 16),
        _ => disk(16 * 1024, 64),
    };
    if let (Room::Disk, Hardware::Disk(disk)) = (room, &hardware) {
        disk.set_full_at(6);
    }
    let relay = world.add(name, hardware);
    relay.config.relay = true;
    relay.routes = vec![Route::new(None, via.parse().unwrap())];
    match room {
        Room::NodeMessages => relay.config.quota = messages(40),
        Room::NodeBytes => relay.config.quota.bytes = Some(30_000),
        Room::Peer => relay.config.peer_quota = messages(40),
        _ => {}
    }
    relay.start().unwrap();
    relay.create("q").unwrap();
}

/// Sends until the node refuses, and returns what it took.
fn fill(machine: &mut Machine, to: &str, room: Room, bytes: usize) -> Vec<Vec<u8>> {
    let options = options(|send: &mut SendOptions| send.express = room == Room::Express);
    let bodies = (0..).map(|number| body(number, bytes));
    let taken: Vec<_> =
        bodies.take_while(|body| machine.send_with(to, &options, body).is_ok()).collect();
    assert!(taken.len() > 1, "{room:?}");
    taken
}

/// Two relays that are not yet joined, each dialling the end beyond it. The ends are 2 and 3.
fn two_relays(room: Room) -> World {
    let mut world = World::new(1);
    (0..2).for_each(|at| add_relay(&mut world, RELAYS[at], RELAYS[1 - at], room));
    for (at, name) in ENDS.into_iter().enumerate() {
        let end = world.add(name, disk(64 * 1024, 64));
        end.start().unwrap();
        end.create("q").unwrap();
        world.wires.push(Wire::new(at, 2 + at));
    }
    world.run_for(100);
    world
}

fn is_cycle(event: &Event) -> bool {
    matches!(event, Event::PeerTrouble { trouble: Trouble::Cycle(_), .. })
}

#[test]
fn two_relays_full_of_messages_for_nodes_beyond_each_other_drain_and_drop_nothing() {
    use Room::*;
    for room in [Store, Flash, Disk, Express, NodeMessages, NodeBytes, Peer] {
        // The larger cross in fragments, and on files take most of one.
        for bytes in [300, if room == Flash { 1500 } else { 9000 }] {
            let mut world = two_relays(room);
            let sent = [0, 1].map(|at| {
                fill(&mut world.machines[at], &format!("{}/q", ENDS[1 - at]), room, bytes)
            });
            let mut wire = Wire::new(0, 1);
            wire.options.frame_bytes = 1000;
            world.wires.push(wire);
            eprintln!("{room:?}, {bytes} bytes");
            world.run_until_quiet(60_000);
            for (at, sent) in sent.into_iter().enumerate() {
                assert_eq!(world.machines[3 - at].drain("q"), sent);
                assert_eq!(world.machines[at].count(DEAD_LETTERS), 0);
                assert!(!world.machines[at].events.iter().any(is_cycle));
            }
        }
    }
}

#[test]
fn two_full_relays_drain_while_full_ends_fill_them_again() {
    for room in [Room::Store, Room::Disk, Room::NodeMessages, Room::Peer] {
        let mut world = World::new(1);
        (0..2).for_each(|at| add_relay(&mut world, RELAYS[at], RELAYS[1 - at], room));
        (0..2).for_each(|at| add_relay(&mut world, ENDS[at], RELAYS[at], room));
        world.wires = vec![Wire::new(2, 0), Wire::new(3, 1)];
        let mut sent = [0; 2];
        let mut received = [Vec::new(), Vec::new()];
        world.run_until(120_000, |world| {
            if world.now() == 10_000 {
                world.wires.push(Wire::new(0, 1));
            }
            for at in 0..2 {
                let end = &mut world.machines[2 + at];
                let to = format!("{}/q", ENDS[1 - at]);
                while sent[at] < 1000 && end.send(&to, &body(sent[at], 300)).is_ok() {
                    sent[at] += 1;
                }
                received[at].extend(end.drain("q"));
            }
            received.iter().all(|bodies| bodies.len() == 1000)
        });
        assert!(received.iter().all(|bodies| *bodies == crate::bodies(0..1000, 300)), "{room:?}");
    }
}

#[test]
fn two_nodes_whose_quotas_are_full_of_messages_for_each_other_drain() {
    for room in [Room::NodeMessages, Room::NodeBytes, Room::Disk, Room::Express] {
        let mut world = two_relays(room);
        let sent = [0, 1]
            .map(|at| fill(&mut world.machines[at], &format!("{}/q", RELAYS[1 - at]), room, 300));
        world.wires.push(Wire::new(0, 1));
        let mut received = [Vec::new(), Vec::new()];
        world.run_until(60_000, |world| {
            (0..2).for_each(|at| received[at].extend(world.machines[1 - at].drain("q")));
            received == sent
        });
    }
}

#[test]
fn a_destination_that_is_down_takes_no_reserve_and_the_quota_holds_but_for_its_margin() {
    let mut world = two_relays(Room::NodeMessages);
    world.machines[2].cut_power();
    let sent = [0, 1].map(|at| {
        fill(&mut world.machines[at], &format!("{}/q", ENDS[1 - at]), Room::NodeMessages, 300)
    });
    world.wires.push(Wire::new(0, 1));
    world.run_until(60_000, |world| {
        let [west, east] = [0, 1].map(|at| world.machines[at].check_ledger().queued);
        assert!(west <= 40 && east <= 42, "{west} and {east} are held");
        world.machines[3].count("q") == 40
    });
    world.machines[2].start().unwrap();
    world.run_until_quiet(60_000);
    assert_eq!([3, 2].map(|at| world.machines[at].drain("q")), sent);
}

#[test]
fn two_full_relays_that_route_to_each_other_end_the_loop_in_dead_letters() {
    for room in [Room::NodeMessages, Room::Peer] {
        let mut world = two_relays(room);
        (0..2).for_each(|at| drop(fill(&mut world.machines[at], "NO.WHERE/q", room, 300)));
        world.wires.push(Wire::new(0, 1));
        world.run_until_quiet(60_000);
        let dead = [0, 1].map(|at| dead_letters(&mut world.machines[at])).concat();
        assert_eq!(dead.len(), 80);
        assert!(dead.iter().all(|(reason, _)| *reason == Reason::RoutingLoop));
    }
}

#[test]
fn a_longer_cycle_is_reported_by_each_of_its_nodes_until_it_is_broken() {
    let view = |world: &mut World, at: usize| {
        world.machines[at].with(|node| {
            let next = node.find_peer(&RELAYS[(at + 1) % 3].parse().unwrap()).unwrap();
            node.peer_status(next).map(|status| (status.concern, status.trouble)).unwrap()
        })
    };
    for room in [Room::Store, Room::NodeMessages, Room::Peer] {
        let mut world = World::new(1);
        for at in 0..3 {
            let next = RELAYS[(at + 1) % 3];
            let last = RELAYS[(at + 2) % 3];
            add_relay(&mut world, RELAYS[at], next, room);
            let relay = &mut world.machines[at];
            relay.routes = vec![Route::new(Some(last.parse().unwrap()), next.parse().unwrap())];
            relay.reboot();
            fill(relay, &format!("{last}/q"), room, 300);
            world.wires.push(Wire::new(at, (at + 1) % 3));
        }
        world.run_for(30_000);
        for at in 0..3 {
            assert_eq!(view(&mut world, at), (Some(Concern::Stalled), Some(Trouble::Cycle(3))));
        }
        let next = RELAYS[1].parse().unwrap();
        world.machines[0].commit(|node| node.purge_peer(node.find_peer(&next)?)).unwrap();
        world.run_until(120_000, |world| {
            world.machines.iter_mut().for_each(|machine| drop(machine.drain("q")));
            world.machines.iter_mut().all(|machine| !machine.with(|node| node.has_outgoing()))
        });
        assert!((0..3).all(|at| view(&mut world, at).1.is_none()));
    }
}

#[test]
fn a_chain_of_full_nodes_that_ends_at_a_dead_one_is_no_cycle() {
    let mut world = World::new(1);
    for (at, name) in RELAYS.into_iter().enumerate() {
        add_relay(&mut world, name, RELAYS.get(at + 1).unwrap_or(&ENDS[0]), Room::Peer);
        fill(&mut world.machines[at], "WEST.END/q", Room::Peer, 300);
    }
    world.wires = vec![Wire::new(0, 1), Wire::new(1, 2)];
    world.run_for(30_000);
    assert_eq!(world.first_peer(0).1, Some(Trouble::BacklogFull));
    assert!(!world.machines.iter().flat_map(|machine| &machine.events).any(is_cycle));
}
