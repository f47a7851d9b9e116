//! Keys, invitations and permissions, on links and in the directory.

use postroad_core::access::{Grants, PublicKey, Secret};
use postroad_core::directory::{Change, Kind, Refusal, Role};
use postroad_core::history::{Forward, RecordOptions, Sample, Value};
use postroad_core::{Event, LinkError, NodeName, Reason, Route, Trouble};
use postroad_sim::{Database, Machine, Mesh, Wire, World};

use crate::{HUB, WELL, bodies, dead_letters, options, pair, send_all};

const SECRET: Secret = Secret([7; 32]);

fn name(text: &str) -> NodeName {
    text.parse().unwrap()
}

/// Gives a machine a new key, and starts it again.
fn rekey(machine: &mut Machine, seed: u64) -> PublicKey {
    let key = machine.give_key(seed);
    machine.reboot();
    key
}

/// A well and a hub that have keys, and do not know each other's.
fn strangers(wire: Wire) -> (World, [PublicKey; 2]) {
    let mut world = pair();
    world.wires = vec![wire];
    let keys = [WELL, HUB].map(|at| rekey(&mut world.machines[at], at as u64));
    (world, keys)
}

fn join(world: &mut World, hub_key: PublicKey, secret: Secret) {
    world.machines[WELL]
        .commit(|node| node.trust(&name("HQ.HUB"), hub_key, Some((secret, ""))))
        .unwrap();
}

fn paired(wire: Wire) -> World {
    let (mut world, keys) = strangers(wire);
    world.machines[HUB].commit(|node| node.invite(&name("FIELD.WELL"), &SECRET)).unwrap();
    join(&mut world, keys[HUB], SECRET);
    world
}

fn wires() -> [Wire; 2] {
    [Wire::new(WELL, HUB), Wire::serial(WELL, HUB)]
}

fn has_reported(machine: &Machine, wanted: LinkError) -> bool {
    let is_it = |event: &Event| matches!(event, Event::PeerDown { error, .. } | Event::PeerRefused { error, .. } if *error == wanted);
    machine.events.iter().any(is_it)
}

/// Checks that the well's messages wait, and that one side or the other says why.
#[track_caller]
fn assert_refused(world: &mut World, error: LinkError) {
    world.machines.iter_mut().for_each(|machine| machine.events.clear());
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..5, 30));
    world.run_for(20_000);
    assert!(
        world.machines.iter().any(|machine| has_reported(machine, error)),
        "{:?}",
        world.machines[WELL].events
    );
    assert_eq!((world.machines[HUB].count("q"), world.machines[WELL].count("HQ.HUB/q")), (0, 5));
}

#[track_caller]
fn assert_delivered(world: &mut World) {
    world.run_until_quiet(30_000);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..5, 30));
}

#[test]
fn a_capture_holds_no_text_and_no_name() {
    for wire in wires() {
        let mut world = paired(wire);
        world.wires[0].capture = Some(Vec::new());
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..50, 2000));
        world.run_until_quiet(60_000);
        assert_eq!(world.machines[HUB].drain("q"), bodies(0..50, 2000));
        let capture = world.wires[0].capture.take().unwrap().concat();
        let holds = |text: &[u8]| capture.windows(text.len()).any(|window| window == text);
        assert!(
            capture.len() > 100_000
                && !holds(b"000000")
                && !holds(b"FIELD")
                && !holds(&SECRET.0[..8])
        );
    }
}

#[test]
fn a_wrong_a_revoked_or_a_missing_key_is_refused_and_nothing_is_lost() {
    for wire in wires() {
        let mut world = paired(wire);
        world.run_for(2000);
        let well = name("FIELD.WELL");
        let key = rekey(&mut world.machines[WELL], 9);
        assert_refused(&mut world, LinkError::WrongKey);
        world.machines[HUB].commit(|node| node.trust(&well, key, None)).unwrap();
        assert_delivered(&mut world);

        world.machines[HUB].commit(|node| node.revoke(&well)).unwrap();
        world.machines[HUB].reboot();
        let invited = world.machines[HUB].commit(|node| node.trust(&well, key, Some((SECRET, ""))));
        assert_eq!(
            invited,
            Err(postroad_core::Error::Invalid(postroad_core::Argument::RevokedKey))
        );
        assert_refused(&mut world, LinkError::Revoked);
        world.machines[HUB].commit(|node| node.trust(&well, key, None)).unwrap();
        assert_delivered(&mut world);

        world.machines[WELL].config.keys.own = None;
        world.machines[WELL].commit(|node| node.unpair(&name("HQ.HUB"))).unwrap();
        world.machines[WELL].reboot();
        assert_refused(&mut world, LinkError::NoKey);
    }
}

#[test]
fn a_site_checks_its_hub_too_and_shows_an_impostor_nothing() {
    let (mut world, keys) = strangers(Wire::new(WELL, HUB));
    assert_refused(&mut world, LinkError::UnknownKey);
    world.machines[HUB].commit(|node| node.invite(&name("FIELD.WELL"), &SECRET)).unwrap();
    join(&mut world, keys[WELL], SECRET);
    world.run_for(20_000);
    assert!(world.machines[HUB].with(|node| node.peer_access(&name("FIELD.WELL")).is_invited));
    join(&mut world, keys[HUB], SECRET);
    assert_delivered(&mut world);
}

#[test]
fn an_invitation_is_good_once_whenever_the_power_fails() {
    for operations in 0..12 {
        for victim in [WELL, HUB] {
            let mut world = paired(Wire::new(WELL, HUB));
            send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..5, 30));
            world.machines[victim].hardware.power().fail_after(operations);
            world.run_for(1000);
            world.machines[victim].reboot();
            assert_delivered(&mut world);

            let hub_key = world.machines[HUB].with(|node| node.public_key()).unwrap();
            rekey(&mut world.machines[WELL], 9);
            join(&mut world, hub_key, SECRET);
            assert_refused(&mut world, LinkError::Invitation);
        }
    }
}

#[test]
fn a_record_that_is_replayed_or_altered_is_refused_and_nothing_is_doubled() {
    for (wire, is_altered) in
        wires().into_iter().zip([true; 2]).chain(wires().into_iter().zip([false; 2]))
    {
        let mut world = paired(wire);
        world.run_for(2000);
        world.wires[0].capture = Some(Vec::new());
        world.wires[0].swallows[0] = is_altered;
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..5, 30));
        world.run_for(100);
        let mut record = world.wires[0].capture.take().unwrap().remove(0);
        record[40] ^= u8::from(is_altered);
        world.wires[0].inject(&record);
        world.run_for(100);
        assert!(has_reported(&world.machines[HUB], LinkError::Tampered));
        assert_eq!(world.machines[HUB].count("q"), if is_altered { 0 } else { 5 });
        world.wires[0].swallows[0] = false;
        assert_delivered(&mut world);
    }
}

#[test]
fn a_whole_recorded_session_cannot_be_played_again() {
    let mut world = paired(Wire::serial(WELL, HUB));
    world.wires[0].capture = Some(Vec::new());
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..5, 30));
    assert_delivered(&mut world);
    world.machines[WELL].kill();
    world.machines[HUB].reboot();
    world.machines[HUB].events.clear();
    for write in world.wires[0].capture.take().unwrap() {
        world.wires[0].inject(&write);
        world.run_for(50);
    }
    assert!(!world.machines[HUB].events.iter().any(|event| matches!(event, Event::PeerUp { .. })));
}

#[test]
fn noise_costs_records_and_not_handshakes() {
    let mut world = paired(Wire::serial(WELL, HUB));
    world.run_for(2000);
    world.wires[0].capture = Some(Vec::new());
    world.wires[0].noise = 5e-4;
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..300, 300));
    world.run_until_quiet(600_000);
    assert_eq!(world.machines[HUB].drain("q"), bodies(0..300, 300));
    let handshakes =
        world.wires[0].capture.take().unwrap().iter().filter(|write| write[0] == 0xB7).count()
            as u64;
    assert!(world.wires[0].spoiled > 50 && handshakes < world.wires[0].spoiled / 5, "{handshakes}");
}

#[test]
fn a_peer_writes_only_where_it_may_even_by_number() {
    let mut world = paired(Wire::new(WELL, HUB));
    world.machines[HUB].create("secret").unwrap();
    world.machines[HUB]
        .commit(|node| node.allow(&name("FIELD.WELL"), Grants::new("send:q").unwrap()))
        .unwrap();
    world.run_for(1000);
    let guid = world.machines[HUB].with(|node| node.guid());
    for to in [
        "HQ.HUB/secret".to_owned(),
        format!("PRIVATE={guid}\\3"),
        format!("PRIVATE={guid}\\2"),
        "FAR.AWAY/q".to_owned(),
    ] {
        world.machines[WELL].routes = vec![Route::new(None, name("HQ.HUB"))];
        world.machines[WELL].reboot();
        world.machines[WELL].send(&to, to.as_bytes()).unwrap();
        world.run_until_quiet(20_000);
    }
    let reasons: Vec<_> =
        dead_letters(&mut world.machines[WELL]).into_iter().map(|letter| letter.0).collect();
    assert_eq!(
        (reasons, world.machines[HUB].count("q"), world.machines[HUB].count("secret")),
        (vec![Reason::Forbidden; 3], 1, 0)
    );
    assert!(
        world.machines[HUB]
            .events
            .iter()
            .any(|event| matches!(event, Event::PeerTrouble { trouble: Trouble::MayNotWrite, .. }))
    );
}

#[test]
fn a_gateway_speaks_for_another_node_only_once_it_may_relay() {
    let names = ["FIELD.WELL", "FIELD.GATE", "HQ.HUB"];
    let mut world = World::chain(1, &names);
    let keys = [0, 1, 2].map(|at| world.machines[at].give_key(at as u64));
    for (at, machine) in world.machines.iter_mut().enumerate() {
        (0..3).for_each(|other| machine.list_key(names[other], keys[other], None));
        machine.forward = names
            .get(at + 1)
            .map(|next| options(|forward: &mut Forward| forward.to = name(next)))
            .into_iter()
            .collect();
        machine.config.relay = true;
        machine.database = Some(Database::default());
        if at == 0 {
            machine.routes.push(Route::new(None, name(names[1])));
        }
        machine.reboot();
    }
    world.machines[2].create("q").unwrap();
    world.machines[0].send("HQ.HUB/q", b"first").unwrap();
    world.machines[0]
        .commit(|node| {
            node.record(&[Sample::new("p", 1, Value::Integer(1))], &RecordOptions::default())
        })
        .unwrap();
    world.run_for(20_000);
    assert_eq!(dead_letters(&mut world.machines[1]), [(Reason::Forbidden, b"first".to_vec())]);
    let waiting = |world: &mut World| {
        world.machines[1].commit(|node| Ok(node.history_status(&name("HQ.HUB"))?.messages)).unwrap()
    };
    assert_eq!((world.machines[2].count("q"), waiting(&mut world)), (0, 1));

    let grants = Grants::new("send:*,history:write,relay:FIELD.*").unwrap();
    world.machines[2].commit(|node| node.allow(&name("FIELD.GATE"), grants)).unwrap();
    world.machines[0].send("HQ.HUB/q", b"second").unwrap();
    world.run_for(20_000);
    assert_eq!((world.machines[2].drain("q"), waiting(&mut world)), (vec![b"second".to_vec()], 0));
}

const PEC: usize = 0;
const PSC: usize = 1;
const FAR: usize = 2;
const BSC: usize = 3;
const MEMBER: usize = 4;
const HIDDEN: usize = 5;

/// Each node is paired with its own controller, and with no other.
fn enterprise() -> Mesh {
    let mut mesh = Mesh::new(1, 12, 400);
    mesh.has_keys = true;
    mesh.settings.hello_ms = 60_000;
    mesh.add_sites(3);
    mesh.add("S1.BSC", Role::Bsc, Some(PSC), false);
    mesh.add("S1.MEMBER", Role::Member, Some(PSC), false);
    mesh.add("S2.HIDDEN", Role::Member, Some(FAR), true);
    (0..6).for_each(|at| mesh.publish(at, "q", "").unwrap());
    mesh.converge(120_000);
    mesh
}

fn crosses(mesh: &mut Mesh, from: usize, to: usize) -> bool {
    let queue = format!("{}/q", mesh.name(to));
    mesh.wake(from).send(&queue, b"hello").unwrap();
    mesh.run_for(30_000);
    !mesh.wake(to).drain("q").is_empty()
}

#[test]
fn keys_are_learned_from_the_directory_and_revoked_through_it() {
    let mut mesh = enterprise();
    for (from, to) in
        [(MEMBER, FAR), (PEC, MEMBER), (MEMBER, HIDDEN), (HIDDEN, MEMBER), (HIDDEN, BSC)]
    {
        assert!(crosses(&mut mesh, from, to), "from {from} to {to}");
    }
    mesh.wake(FAR).commit(|node| node.revoke(&name("S2.HIDDEN"))).unwrap();
    mesh.run_for(90_000);
    assert!(![MEMBER, BSC, PEC].iter().any(|to| crosses(&mut mesh, HIDDEN, *to)));

    mesh.wake(PEC).commit(|node| node.revoke(&name("S2.PSC"))).unwrap();
    mesh.run_for(90_000);
    assert!(!crosses(&mut mesh, FAR, PSC) && !crosses(&mut mesh, FAR, MEMBER));
}

#[test]
fn a_bsc_can_be_promoted_among_nodes_that_were_never_paired_with_it() {
    let mut mesh = enterprise();
    mesh.crash(PSC);
    assert_eq!(mesh.wake(BSC).commit(|node| node.promote()), Ok(Ok(())));
    mesh.publish(MEMBER, "after", "").unwrap();
    mesh.converge(120_000);
    mesh.heal();
    mesh.converge(120_000);
    assert_eq!(mesh.role(PSC), Role::Bsc);
}

#[test]
fn a_peer_changes_only_the_objects_that_it_owns() {
    let mut mesh = enterprise();
    let create = Change::Create(Kind::User, "eve", &[]);
    for (at, change) in
        [(MEMBER, create), (PSC, create), (PSC, Change::Delete(Kind::Node, "S2.HIDDEN"))]
    {
        assert_eq!(mesh.change(at, change).unwrap().result, Err(Refusal::Forbidden));
    }
    mesh.wake(PEC).commit(|node| node.allow(&name("S1.PSC"), Grants::ALL)).unwrap();
    assert_eq!(mesh.change(MEMBER, create).unwrap().result, Err(Refusal::Forbidden));
    assert_eq!(mesh.change(PSC, create).unwrap().result, Ok(()));

    // A member cannot make itself a controller, and so take the site.
    mesh.machines[MEMBER].config.directory.role = Some(Role::Bsc);
    mesh.start(MEMBER);
    mesh.run_for(120_000);
    assert_eq!(
        mesh.machines[MEMBER].with(|node| node.directory_status().unwrap().refusal),
        Some(Refusal::Forbidden)
    );
    assert_eq!(mesh.wake(MEMBER).commit(|node| node.promote()), Ok(Ok(())));
    mesh.run_for(180_000);
    let owners = |mesh: &mut Mesh, at: usize| {
        mesh.machines[at].with(|node| {
            node.partitions().filter_map(|partition| partition.owner.cloned()).collect::<Vec<_>>()
        })
    };
    assert!(
        [PEC, PSC, FAR, BSC].iter().all(|at| !owners(&mut mesh, *at).contains(&name("S1.MEMBER")))
    );
}
