//! What `track` says of each copy.

use std::time::Duration;

use postroad_core::{MessageId, Overflow, TRACKING_MS};
use postroad_protocol::SendOptions;
use postroad_sim::{Machine, Wire, World, address};

use super::{Client, HUB, PATTERN, assert_refused, fleet, route, states};
use crate::{DEAD_LETTERS, disk, limit, machine, options};

pub(super) fn send(world: &mut World, to: &str) -> MessageId {
    let hub = &mut world.machines[HUB];
    Client::new(hub).send(hub, to).unwrap()
}

fn pause(machine: &mut Machine, peer: &str, paused: bool) {
    machine
        .commit(|node| node.pause_peer(node.find_peer(&peer.parse().unwrap())?, paused))
        .unwrap();
}

/// Lets reports get through, and returns the states that the hub then has.
#[track_caller]
pub(super) fn after_a_while(world: &mut World, id: MessageId) -> Vec<String> {
    world.run_for(7000);
    states(&mut world.machines[HUB], id)
}

/// A fleet whose site 2 is behind site 1, and has no route to the hub.
pub(super) fn with_relay() -> World {
    let mut world = fleet(2);
    world.wires[1] = Wire::new(2, 1);
    // The site starts afresh, so that it has never met the hub.
    let site = &mut world.machines[2];
    site.kill();
    site.hardware = disk(65_536, 64);
    site.start().unwrap();
    site.create("q").unwrap();
    world.machines[1].config.relay = true;
    world.machines[HUB].routes = vec![route("FIELD.S2", "FIELD.S1")];
    world.machines.iter_mut().for_each(Machine::reboot);
    world.run_for(7000);
    world
}

#[test]
fn a_copy_that_waits_says_why_and_is_followed_to_its_consumer_across_restarts() {
    let mut world = fleet(3);
    world.wires[0].plugged = false;
    pause(&mut world.machines[HUB], "FIELD.S2", true);
    world.machines[3].send("q", b"in the way").unwrap();
    limit(&mut world.machines[3], "q", 1, Overflow::Refuse);
    world.machines[HUB].reboot();
    let id = send(&mut world, "FIELD.*/q,FIELD.UNKNOWN/q,./q");
    let held = ["peer-down", "paused", "quota", "no-route"];
    let held = held.map(|reason| format!("waiting at HQ.HUB: {reason}"));
    assert_eq!(after_a_while(&mut world, id), [&held[..], &["arrived".into()]].concat());

    world.wires[0].plugged = true;
    pause(&mut world.machines[HUB], "FIELD.S2", false);
    world.machines[3].take("q").unwrap();
    world.machines[HUB].reboot();
    assert_eq!(after_a_while(&mut world, id)[..3], ["arrived"; 3]);

    world.machines[HUB].take("q").unwrap();
    world.machines[HUB].cut_power();
    for site in &mut world.machines[1..=2] {
        site.take("q").unwrap().unwrap();
        site.reboot();
    }
    world.machines[HUB].start().unwrap();
    let expected = ["received", "received", "arrived", &held[3], "received"];
    assert_eq!(after_a_while(&mut world, id), expected);
}

#[test]
fn each_kind_of_failure_is_shown_with_its_place_until_the_copy_is_sent_again() {
    let mut world = fleet(7);
    world.machines[1].commit(|node| node.delete_queue(&address("q"))).unwrap();
    world.machines[5].send("q", b"in the way").unwrap();
    limit(&mut world.machines[5], "q", 1, Overflow::DropNewest);
    pause(&mut world.machines[HUB], "FIELD.S6", true);
    let brief = options(|send: &mut SendOptions| send.time_to_live = Some(Duration::from_secs(5)));
    let hub = &mut world.machines[HUB];
    let id = Client::new(hub).send_with(hub, PATTERN, &brief, None, b"").unwrap();
    world.run_for(1000);
    let (leased, _) = world.machines[2].lease("q").unwrap().unwrap();
    world.machines[2].commit(|node| node.reject(&leased.receipt())).unwrap();
    world.machines[3].commit(|node| node.purge_queue(&address("q"))).unwrap();
    let sixth = "FIELD.S6".parse().unwrap();
    world.machines[HUB].commit(|node| node.remove_peer(node.find_peer(&sixth)?)).unwrap();
    let seventh = &mut world.machines[7];
    seventh.create("held").unwrap();
    let (browsed, _) = seventh.browse("q")[0];
    seventh.commit(|node| node.move_message(&browsed, Some(&address("held")))).unwrap();
    let expected = [
        "failed at HQ.HUB: unknown-queue",
        "failed at FIELD.S2: rejected",
        "failed at FIELD.S3: purged",
        "failed at FIELD.S4: expired",
        "failed at FIELD.S5: quota",
        "failed at HQ.HUB: peer-removed",
        "failed at FIELD.S7: moved",
    ];
    assert_eq!(after_a_while(&mut world, id), expected);

    world.machines[1].create("q").unwrap();
    let expired = options(|revive: &mut postroad_core::Revive| revive.expired = true);
    for at in [HUB, 2] {
        let (letter, _) = world.machines[at].browse(DEAD_LETTERS)[0];
        world.machines[at].commit(|node| node.move_or_revive(&letter, None, expired)).unwrap();
    }
    assert_eq!(after_a_while(&mut world, id)[..2], ["arrived"; 2]);
}

#[test]
fn a_relay_says_why_it_holds_a_copy_and_reports_find_their_way_back_without_a_route() {
    let mut world = with_relay();
    world.wires[1].plugged = false;
    world.machines[1].reboot();
    let ids = [(); 2].map(|()| send(&mut world, "FIELD.S2/q,FIELD.S2/missing"));
    for id in ids {
        assert_eq!(after_a_while(&mut world, id), ["waiting at FIELD.S1: peer-down"; 2]);
    }
    pause(&mut world.machines[1], "FIELD.S2", true);
    world.machines[1].reboot();
    assert_eq!(after_a_while(&mut world, ids[0]), ["waiting at FIELD.S1: paused"; 2]);

    pause(&mut world.machines[1], "FIELD.S2", false);
    world.wires[1].plugged = true;
    let failed = "failed at FIELD.S1: unknown-queue";
    assert_eq!(after_a_while(&mut world, ids[0]), [failed, "arrived"]);
    world.machines.iter_mut().for_each(Machine::reboot);
    world.machines[2].take("q").unwrap().unwrap();
    assert_eq!(after_a_while(&mut world, ids[0]), [failed, "received"]);
    assert_eq!(states(&mut world.machines[HUB], ids[1]), [failed, "arrived"]);
    let knows_hub = |node: &mut postroad_core::Node| node.find_peer(&"HQ.HUB".parse().unwrap());
    assert!(world.machines[2].with(knows_hub).is_err(), "reports made a peer that never calls");
    for machine in &mut world.machines {
        machine.doze().unwrap();
    }
}

#[test]
fn a_failure_at_a_second_relay_is_shown_though_its_report_comes_by_a_shorter_way() {
    let mut world = fleet(3);
    world.wires.extend([Wire::new(2, 1), Wire::new(3, 2)]);
    world.machines[HUB].routes = vec![route("FIELD.S3", "FIELD.S1")];
    world.machines[1].routes = vec![route("FIELD.S3", "FIELD.S2")];
    world.machines.iter_mut().for_each(|machine| machine.config.relay = true);
    world.machines.iter_mut().for_each(Machine::reboot);
    pause(&mut world.machines[1], "HQ.HUB", true);
    let id = send(&mut world, "FIELD.S3/missing,FIELD.S3/q");
    assert_eq!(after_a_while(&mut world, id), ["forwarded at FIELD.S1: no-report", "arrived"]);
    pause(&mut world.machines[1], "HQ.HUB", false);
    assert_eq!(after_a_while(&mut world, id), ["failed at FIELD.S2: unknown-queue", "arrived"]);
}

#[test]
fn a_power_cut_at_any_write_of_any_node_loses_no_report() {
    for victim in 0..3 {
        for writes in 0.. {
            let mut world = with_relay();
            let id = send(&mut world, "FIELD.S?/q");
            world.machines[victim].hardware.power().fail_after(writes);
            for _ in 0..60 {
                world.step(10);
                for site in 1..=2 {
                    if world.machines[site].is_running() {
                        let taken = world.machines[site].take("q");
                        world.survive(site, taken);
                    }
                }
            }
            let has_survived = world.machines[victim].is_running();
            world.machines[victim].reboot();
            world.run_until(30_000, |world| {
                world.machines[1..].iter_mut().for_each(|site| drop(site.drain("q")));
                states(&mut world.machines[HUB], id) == ["received"; 2]
            });
            if has_survived {
                assert!(writes > 5);
                break;
            }
        }
    }
}

#[test]
fn the_senders_own_notices_come_beside_the_record() {
    let mut world = fleet(2);
    let mut watched = SendOptions::default();
    watched.notify_to = "q".to_owned();
    watched.notify.receipt = true;
    let hub = &mut world.machines[HUB];
    let id = Client::new(hub).send_with(hub, PATTERN, &watched, None, b"").unwrap();
    world.run_for(1000);
    world.machines[1].take("q").unwrap().unwrap();
    assert_eq!(after_a_while(&mut world, id), ["received", "arrived"]);
    assert_eq!(world.machines[HUB].drain("q"), [b"received"]);
}

#[test]
fn a_message_to_one_address_is_tracked_on_request_and_is_otherwise_found_while_it_is_here() {
    let mut world = fleet(1);
    pause(&mut world.machines[HUB], "FIELD.S1", true);
    let hub = &mut world.machines[HUB];
    let mut client = Client::new(hub);
    let [plain, astray, local] =
        ["FIELD.S1/q", "FIELD.S1/missing", "q"].map(|to| client.send(hub, to).unwrap());
    let track = options(|send: &mut SendOptions| send.track = true);
    let tracked = client.send_with(hub, "FIELD.S1/q", &track, None, b"").unwrap();
    assert!(
        !client.track(hub, plain).unwrap().tracked && client.track(hub, tracked).unwrap().tracked
    );
    assert_eq!(states(hub, plain), ["waiting at HQ.HUB: paused"]);
    assert_eq!(states(hub, local), ["arrived"]);

    pause(hub, "FIELD.S1", false);
    world.run_for(1000);
    assert_eq!(world.machines[1].drain("q").len(), 2);
    assert_eq!(after_a_while(&mut world, tracked), ["received"]);
    let hub = &mut world.machines[HUB];
    assert_eq!(states(hub, astray), ["failed at HQ.HUB: unknown-queue"]);
    assert_refused(client.track(hub, plain), "no record");
}

#[test]
fn a_user_sees_only_the_destinations_that_it_has_a_permission_for() {
    let mut world = fleet(2);
    let id = send(&mut world, PATTERN);
    let untracked = send(&mut world, "q");
    let hub = &mut world.machines[HUB];
    let seen = |hub: &mut Machine, grants, id| {
        let info = Client::as_user(hub, grants).track(hub, id);
        info.map(|info| info.destinations.into_iter().map(|copy| copy.address).collect::<Vec<_>>())
    };
    assert_eq!(seen(hub, "send:FIELD.S2/q", id).unwrap(), ["FIELD.S2/q"]);
    assert_eq!(seen(hub, "monitor", id).unwrap().len(), 2);
    assert_refused(seen(hub, "send:q", id), "that user operator may see");
    assert_refused(seen(hub, "send:FIELD.S2/q", untracked), "no record");
}

#[test]
fn old_records_go_whole_by_age_and_by_size() {
    let hub = &mut machine(disk(65_536, 16));
    hub.create("r").unwrap();
    let mut client = Client::new(hub);
    let ids: Vec<_> = (0..300)
        .map(|_| {
            let id = client.send(hub, "./q,./r").unwrap();
            assert_eq!(hub.drain("q").len() + hub.drain("r").len(), 2);
            id
        })
        .collect();
    hub.reboot();
    hub.doze().unwrap();
    let mut client = Client::new(hub);
    let kept: Vec<_> = ids.iter().filter_map(|id| client.track(hub, *id).ok()).collect();
    assert!((100..200).contains(&kept.len()), "{}", kept.len());
    assert!(kept.iter().all(|info| info.count(postroad_protocol::CopyState::Received) == 2));

    hub.wait(TRACKING_MS - 1000);
    let idle_ms = hub.doze().unwrap().unwrap();
    assert_eq!(states(hub, ids[299]), ["received"; 2]);
    hub.wait(idle_ms);
    assert_eq!(hub.doze(), Ok(None));
    assert_refused(client.track(hub, ids[299]), "no record");
    assert!(hub.with(|node| node.tracking_numbers().is_empty()));
}

#[test]
fn a_record_is_found_behind_many_others_in_steps() {
    let hub = &mut machine(disk(1 << 20, 64));
    hub.create("r").unwrap();
    let mut client = Client::new(hub);
    let id = client.send(hub, "./q,./r").unwrap();
    for serial in 0..20_000 {
        hub.with(|node| node.retry(|node| node.begin_tracking(MessageId::new(0, serial), 1)))
            .unwrap();
    }
    // A later send of the same id that never commits hides nothing.
    hub.commit(|node| node.begin_tracking(id, 9)).unwrap();
    hub.take("r").unwrap();
    assert_eq!(states(hub, id), ["arrived", "received"]);
    assert!(client.track(hub, id).is_ok() && client.turns >= 6);
}
