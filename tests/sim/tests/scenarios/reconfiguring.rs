//! Settings that change while a node runs.

use postroad_core::{Error, Event, Route};
use postroad_sim::{Machine, Wire, World};

use crate::{HUB, WELL, bodies, pair, send_all};

fn peer_names(machine: &mut Machine) -> Vec<String> {
    machine.with(|node| {
        let peers = std::iter::successors(node.next_peer(None), |peer| node.next_peer(Some(*peer)));
        peers.map(|peer| node.peer_name(peer).unwrap().to_string()).collect()
    })
}

#[test]
fn a_route_that_keeps_changing_under_traffic_loses_and_doubles_nothing() {
    for seed in 0..4 {
        let mut world = World::chain(seed, &["FIELD.WELL", "HQ.HUB"]);
        world.add("FIELD.GATE", crate::disk(64 * 1024, 512)).start().unwrap();
        world.wires.extend([Wire::new(WELL, 2), Wire::new(2, HUB)]);
        world.machines[2].config.relay = true;
        world.machines[2].reconfigure().unwrap();
        world.machines[HUB].create("q").unwrap();
        let route = Route::new(Some("HQ.HUB".parse().unwrap()), "FIELD.GATE".parse().unwrap());

        let all = bodies(0..120, 3000);
        for some in all.chunks(4) {
            send_all(&mut world.machines[WELL], "HQ.HUB/q", some);
            let pause_ms = world.random.u64(..80);
            world.run_for(pause_ms);
            let routes = &mut world.machines[WELL].routes;
            if routes.pop().is_none() {
                routes.push(route.clone());
            }
            world.machines[WELL].reconfigure().unwrap();
        }
        world.run_until_quiet(60_000);
        let mut arrived = world.machines[HUB].drain("q");
        arrived.sort();
        assert!(arrived == all, "seed {seed}: {} arrived", arrived.len());
        assert!(world.machines[2].check_ledger().accepted > 0, "the relay was never used");
    }
}

#[test]
fn a_quota_counts_what_came_while_there_was_none() {
    let mut world = pair();
    let well = &mut world.machines[WELL];
    for (messages, sends) in [(Some(5), 1), (None, 4), (Some(5), 0)] {
        well.config.quota.messages = messages;
        well.reconfigure().unwrap();
        send_all(well, "q", &bodies(0..sends, 10));
    }
    assert_eq!(well.send("q", b"one too many"), Err(Error::NodeFull));
}

#[test]
fn a_cap_that_is_lifted_frees_a_backlog_in_the_same_session() {
    let mut world = pair();
    world.machines[WELL].config.peer_bandwidth = Some(128);
    world.machines[WELL].reconfigure().unwrap();
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..100, 100));
    world.run_for(2000);
    assert!(world.machines[HUB].count("q") < 10);

    world.machines[WELL].config.peer_bandwidth = None;
    world.machines[WELL].reconfigure().unwrap();
    world.run_until_quiet(1000);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..100, 100));
    assert!(
        !world.machines[WELL].events.iter().any(|event| matches!(event, Event::PeerDown { .. }))
    );
}

#[test]
fn settings_that_are_refused_change_nothing() {
    let mut world = pair();
    world.run_for(100);
    let well = &mut world.machines[WELL];
    well.config.quota.messages = Some(1);
    well.config.name = Some("FIELD.OTHER".parse().unwrap());
    assert_eq!(well.reconfigure(), Err(Error::OtherName));
    assert!(!well.with(|node| node.quota().is_set()));
}

#[test]
fn a_withdrawn_peer_is_forgotten_unless_it_has_been_met_or_has_mail() {
    let mut world = pair();
    world.run_for(100);
    let well = &mut world.machines[WELL];
    well.send("HQ.MAIL/q", b"waits").unwrap();
    for name in ["HQ.HUB", "HQ.MAIL", "HQ.TYPO"] {
        let peer = well.commit(|node| node.add_peer(&name.parse().unwrap())).unwrap();
        well.commit(|node| node.withdraw_peer(peer)).unwrap();
    }
    assert_eq!(peer_names(well), ["HQ.HUB", "HQ.MAIL"]);
    well.reboot();
    assert_eq!(peer_names(well), ["HQ.HUB", "HQ.MAIL"]);
}
