//! What a node knows of its peers' backlogs and silences, and when that is a concern.

use postroad_core::directory::Role;
use postroad_core::{
    Backlog, Concern, Error, Event, LinkError, Node, Overflow, PeerId, PeerStatus, Trouble,
    WallTime,
};
use postroad_sim::{Machine, Mesh, World};

use crate::{HUB, WELL, bodies, limit, pair, send_all};

const MINUTE_MS: u64 = 60_000;
/// Twice the default keep-alive, and the default timeout.
const SILENCE_MS: u64 = 30_000;

fn read<T>(machine: &mut Machine, name: &str, field: impl Fn(PeerStatus) -> T) -> T {
    let status = |node: &mut Node| {
        let peer = node.find_peer(&name.parse().unwrap())?;
        node.peer_status(peer).map(&field)
    };
    machine.with(|node| node.retry(status)).unwrap()
}

/// From how one of a pair sees the other.
fn view<T>(world: &mut World, at: usize, field: impl Fn(PeerStatus) -> T) -> T {
    read(&mut world.machines[at], ["HQ.HUB", "FIELD.WELL"][at], field)
}

fn concerns(world: &mut World) -> [Option<Concern>; 2] {
    [WELL, HUB].map(|at| view(world, at, |status| status.concern))
}

fn reported(world: &mut World) -> Backlog {
    view(world, HUB, |status| status.reported).unwrap()
}

fn manage(world: &mut World, at: usize, action: impl Fn(&mut Node, PeerId) -> Result<(), Error>) {
    world.machines[at].commit(|node| action(node, node.next_peer(None).unwrap())).unwrap();
}

fn count(machine: &Machine, is_it: fn(&Event) -> bool) -> usize {
    machine.events.iter().filter(|event| is_it(event)).count()
}

fn caught_up(world: &World) -> [usize; 2] {
    [WELL, HUB]
        .map(|at| count(&world.machines[at], |event| matches!(event, Event::PeerCaughtUp { .. })))
}

fn met() -> World {
    let mut world = pair();
    world.run_for(1000);
    world
}

/// The link is back after two minutes, and takes about a minute for the 600 messages that waited.
fn after_an_outage(is_from_device: bool) -> World {
    let mut world = met();
    world.wires[0].plugged = false;
    world.wires[0].is_from_device = is_from_device;
    world.wires[0].bytes_per_second = Some(10_000);
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..600, 1000));
    world.run_for(2 * MINUTE_MS);
    assert_eq!(concerns(&mut world), [Some(Concern::Silent); 2]);
    world.wires[0].plugged = true;
    world.run_until(6000, |world| reported(world).messages > 0);
    world
}

#[test]
fn a_backlog_is_reported_as_it_drains_and_its_end_once() {
    for is_from_device in [false, true] {
        let mut world = after_an_outage(is_from_device);
        let first = reported(&mut world);
        assert_eq!((first.messages, first.bytes), (600, (!is_from_device).then_some(600_000)));
        assert_eq!(first.oldest_ms.is_some_and(|age| age >= 2 * MINUTE_MS), !is_from_device);
        while world.machines[HUB].count("q") < 590 {
            let told = reported(&mut world).messages;
            let left = 600 - world.machines[HUB].count("q");
            assert!(
                (left..=left + if is_from_device { 0 } else { 100 }).contains(&told),
                "{told} {left}"
            );
            assert_eq!((concerns(&mut world), caught_up(&world)), ([None; 2], [0; 2]));
            world.run_for(500);
        }
        // As a modem does.
        world.run_until_quiet(5000);
        world.step(10);
        world.wires[0].plugged = false;
        world.run_for(100);
        assert_eq!((reported(&mut world).messages, caught_up(&world)), (0, [1; 2]));
        assert_eq!(view(&mut world, WELL, |status| (status.sent, status.received)), (600, 0));
        assert_eq!(view(&mut world, HUB, |status| (status.sent, status.received)), (0, 600));
        world.wires[0].plugged = true;
        world.run_for(MINUTE_MS);
        assert_eq!((concerns(&mut world), caught_up(&world)), ([None; 2], [1; 2]));
    }
}

#[test]
fn a_peer_that_never_empties_has_caught_up_when_it_keeps_up() {
    for is_from_device in [false, true] {
        let mut world = after_an_outage(is_from_device);
        world.wires[0].latency_ms = 300;
        for _ in 0..600 {
            world.machines[WELL].send("HQ.HUB/q", b"reading").unwrap();
            world.run_for(200);
            assert!(view(&mut world, WELL, |status| status.messages) > 0);
            assert!(caught_up(&world) == [0; 2] || world.machines[HUB].count("q") >= 600);
        }
        assert_eq!((concerns(&mut world), caught_up(&world)), ([None; 2], [1; 2]));
    }
}

#[test]
fn a_backlog_that_builds_up_on_a_busy_link_is_reported() {
    for is_from_device in [false, true] {
        let mut world = met();
        world.wires[0].bytes_per_second = Some(10_000);
        world.wires[0].is_from_device = is_from_device;
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..600, 1000));
        world.run_until(20_000, |world| reported(world).messages > 300);
        world.run_until(MINUTE_MS, |world| reported(world).messages == 0);
        assert_eq!(caught_up(&world), [0; 2], "there was no outage");
    }
}

#[test]
fn an_idle_link_carries_only_bare_pings() {
    let mut world = after_an_outage(false);
    world.run_for(2 * MINUTE_MS);
    let before = world.wires[0].transmitted;
    world.run_for(10 * MINUTE_MS);
    for (after, before) in world.wires[0].transmitted.into_iter().zip(before) {
        assert!([59 * 9, 60 * 9].contains(&(after - before)), "{}", after - before);
    }
}

#[test]
fn a_dead_sites_last_report_grows_older_and_outlives_the_hub() {
    let mut world = after_an_outage(false);
    world.run_for(20_000);
    world.machines[WELL].kill();
    world.run_for(2000);
    let last = reported(&mut world);
    assert!((300..500).contains(&last.messages), "{last:?}");
    manage(&mut world, HUB, |node, peer| node.set_peer_silence(peer, Some(u64::MAX)));
    for _ in 0..2 {
        world.machines[HUB].reboot();
    }
    world.run_for(10 * MINUTE_MS);
    let later = reported(&mut world);
    assert_eq!((later.messages, later.bytes), (last.messages, last.bytes));
    assert!(later.oldest_ms.unwrap().abs_diff(last.oldest_ms.unwrap() + 10 * MINUTE_MS) <= 1000);
    assert_eq!(view(&mut world, HUB, |status| status.concern), None);
    world.run_for(3 * MINUTE_MS);
    assert_eq!(view(&mut world, HUB, |status| status.concern), Some(Concern::Late));
    world.machines[HUB].config.health.age_ms = None;
    world.machines[HUB].with(|node| node.checkpoint()).unwrap();
    world.machines[HUB].reboot();
    assert_eq!(view(&mut world, HUB, |status| status.concern), None);
}

#[test]
fn silence_outlives_a_restart_and_counts_time_switched_off_only_by_a_trusted_clock() {
    for (is_trusted, is_clean) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut world = pair();
        if is_trusted {
            world.machines[HUB].set_wall(WallTime::Trusted(1_700_000_000_000));
        }
        world.run_for(5 * MINUTE_MS);
        world.machines[WELL].kill();
        world.run_until(MINUTE_MS, |world| view(world, HUB, |status| status.concern).is_some());
        let silent_ms = view(&mut world, HUB, |status| status.silent_ms).unwrap();
        assert_eq!(silent_ms, SILENCE_MS + 10);
        world.step(10);
        let hub = &mut world.machines[HUB];
        if is_clean {
            hub.with(|node| node.checkpoint()).unwrap();
        }
        hub.cut_power();
        hub.wait(60 * MINUTE_MS);
        hub.start().unwrap();
        let expected = silent_ms + 10 + if is_trusted { 60 * MINUTE_MS } else { 0 };
        assert_eq!(
            view(&mut world, HUB, |status| (
                status.concern,
                status.silent_ms,
                status.silence_max_ms
            )),
            (Some(Concern::Silent), Some(expected), Some(SILENCE_MS))
        );
        world.machines[WELL].start().unwrap();
        world.run_until(6000, |world| concerns(world) == [None; 2]);
    }
}

#[test]
fn a_peer_that_was_up_when_the_hub_stopped_is_missed_if_it_does_not_return() {
    for is_clean in [false, true] {
        let mut world = pair();
        world.machines[HUB].set_wall(WallTime::Trusted(1_700_000_000_000));
        world.run_for(MINUTE_MS);
        // A backup, after which the session goes on.
        world.machines[HUB].with(|node| node.checkpoint()).unwrap();
        world.run_for(20 * MINUTE_MS);
        let silent_ms = view(&mut world, HUB, |status| status.silent_ms);
        if is_clean {
            world.machines[HUB].with(|node| node.checkpoint()).unwrap();
        }
        world.machines[WELL].kill();
        world.machines[HUB].reboot();
        let expected = if is_clean { silent_ms } else { Some(0) };
        assert_eq!(
            view(&mut world, HUB, |status| (status.concern, status.silent_ms)),
            (None, expected)
        );
        world.run_for(SILENCE_MS + 10);
        assert_eq!(view(&mut world, HUB, |status| status.concern), Some(Concern::Silent));
    }
}

#[test]
fn the_limit_on_silence_is_the_peers_own_or_the_nodes_or_goes_by_its_keep_alive() {
    let mut world = pair();
    world.wires[0].answerer_options = Some(world.wires[0].options);
    world.wires[0].options.keep_alive_ms = 60_000;
    world.run_for(1000);
    world.machines[WELL].kill();
    let limit = |world: &mut World| {
        (0..2).for_each(|_| world.machines[HUB].reboot());
        view(world, HUB, |status| status.silence_max_ms)
    };
    assert_eq!(limit(&mut world), Some(130_000));
    for (setting, expected) in [(u64::MAX, None), (5000, Some(5000))] {
        world.machines[HUB].config.health.silence_ms = Some(setting);
        assert_eq!(limit(&mut world), expected);
    }
    for (own, expected) in [(Some(99), Some(99)), (Some(u64::MAX), None), (None, Some(5000))] {
        manage(&mut world, HUB, |node, peer| node.set_peer_silence(peer, own));
        manage(&mut world, HUB, |node, peer| node.pause_peer(peer, false));
        assert_eq!(limit(&mut world), expected);
    }
}

#[test]
fn one_that_was_never_met_is_silent_if_it_was_added_and_late_if_it_was_only_sent_to() {
    let mut world = pair();
    world.wires[0].plugged = false;
    world.machines[HUB].send("FIELD.WELL/q", b"command").unwrap();
    world.run_for(SILENCE_MS);
    assert_eq!(concerns(&mut world), [None; 2]);
    world.run_for(100);
    assert_eq!(concerns(&mut world), [Some(Concern::Silent), None]);
    assert_eq!(view(&mut world, WELL, |status| (status.silent_ms, status.reported)), (None, None));
    world.run_for(15 * MINUTE_MS);
    assert_eq!(concerns(&mut world), [Some(Concern::Silent), Some(Concern::Late)]);
}

#[test]
fn a_backlog_that_is_refused_is_stalled_at_both_ends_unless_it_is_paused() {
    for is_from_device in [false, true] {
        let mut world = met();
        world.wires[0].is_from_device = is_from_device;
        limit(&mut world.machines[HUB], "q", 2, Overflow::Refuse);
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..5, 20));
        world.run_for(5000);
        assert_eq!(concerns(&mut world), [None; 2]);
        world.run_until(30_000, |world| concerns(world) == [Some(Concern::Stalled); 2]);
        assert_eq!(reported(&mut world).messages, 3);
        if !is_from_device {
            manage(&mut world, WELL, |node, peer| node.pause_peer(peer, true));
            world.run_for(20 * MINUTE_MS);
            assert_eq!((concerns(&mut world), reported(&mut world).messages), ([None; 2], 3));
            manage(&mut world, WELL, |node, peer| node.pause_peer(peer, false));
        }
        limit(&mut world.machines[HUB], "q", 9, Overflow::Refuse);
        world.run_until(15_000, |world| reported(world).messages == 0);
        assert_eq!(concerns(&mut world), [None; 2]);
    }
}

#[test]
fn an_outage_is_reported_once_however_each_call_fails() {
    let mut world = met();
    for outage in 1..=2 {
        world.wires[0].swallows = [true; 2];
        for _ in 0..5 {
            world.run_until(MINUTE_MS, |world| {
                world.first_peer(WELL).1 == Some(Trouble::Link(LinkError::Silent))
            });
            world.run_for(6000);
            world.wires[0].cut();
            world.run_for(10);
        }
        world.wires[0].swallows = [false; 2];
        world.run_for(MINUTE_MS);
        for machine in &world.machines {
            assert_eq!(count(machine, |event| matches!(event, Event::PeerDown { .. })), outage);
            assert_eq!(count(machine, |event| matches!(event, Event::PeerUp { .. })), outage + 1);
        }
    }
}

#[test]
fn the_directory_expects_its_controllers_and_members_and_not_those_who_exchanged_mail() {
    let mut mesh = Mesh::with_sites(1, 2, 0);
    let [one, other] =
        ["S1.ONE", "S1.OTHER"].map(|name| mesh.add(name, Role::Member, Some(1), false));
    mesh.run_for(MINUTE_MS);
    mesh.wake(other).create("q").unwrap();
    mesh.wake(one).send("S1.OTHER/q", b"hello").unwrap();
    mesh.run_for(MINUTE_MS);
    assert_eq!(mesh.wake(other).drain("q"), [b"hello"]);
    mesh.divide(|at| at as u8);
    mesh.run_for(3 * 60 * MINUTE_MS);
    let silent = Some(Concern::Silent);
    for (at, of, expected) in [
        (0, 1, silent),
        (1, 0, silent),
        (1, one, silent),
        (one, 1, silent),
        (one, other, None),
        (other, one, None),
    ] {
        let name = mesh.name(of);
        assert_eq!(
            read(mesh.wake(at), name.as_str(), |status| status.concern),
            expected,
            "{at} of {of}"
        );
    }
    mesh.machines[one].config.health.age_ms = None;
    mesh.start(one);
    mesh.wake(one).send("S1.OTHER/q", b"again").unwrap();
    for expected in [None, silent] {
        assert_eq!(read(mesh.wake(one), "S1.OTHER", |status| status.concern), expected);
        mesh.run_for(3 * 60 * MINUTE_MS);
    }
}
