//! The directory: replication, hellos, recovery, and finding the way by it.

use postroad_core::directory::{Change, Filter, Kind, OBJECT_BYTES_MAX, Property, Refusal, Role};
use postroad_core::{Error, SegmentId};
use postroad_sim::{Mesh, Sent, Topic, address};

use crate::{machine, options, smallest_flash};

const MINUTE_MS: u64 = 60_000;
const HELLO_MS: u64 = 20 * MINUTE_MS;
const PEC: usize = 0;
const PSC: usize = 1;
const FAR: usize = 2;
const BSC: usize = 3;
const MEMBER: usize = 4;

/// Three sites, of which the second has a BSC and a member. All is quiet, and no hello is near.
fn enterprise(queues: usize) -> Mesh {
    let mut mesh = Mesh::with_sites(1, 3, queues);
    mesh.add("S1.BSC", Role::Bsc, Some(PSC), false);
    mesh.add("S1.MEMBER", Role::Member, Some(PSC), false);
    mesh.run_for(MINUTE_MS);
    assert_eq!(mesh.disagreement(), None);
    mesh.sent.clear();
    mesh
}

fn sent(mesh: &Mesh, topic: Topic) -> Vec<Sent> {
    mesh.sent.iter().filter(|message| message.topic == topic).copied().collect()
}

/// The size of the one push that a change at the PEC makes for another PSC.
fn push_bytes(mesh: &mut Mesh, change: Change) -> usize {
    mesh.sent.clear();
    assert_eq!(mesh.change(PEC, change).unwrap().result, Ok(()));
    mesh.run_for(15_000);
    let mut pushes = sent(mesh, Topic::CHANGES);
    pushes.retain(|push| (push.from, push.to) == (PEC, FAR));
    assert_eq!(pushes.len(), 1);
    pushes[0].bytes
}

fn has_queue(mesh: &mut Mesh, at: usize, name: &str) -> bool {
    mesh.names(at, Kind::Queue).iter().any(|listed| listed == name)
}

fn deletes_kept(mesh: &mut Mesh, at: usize) -> u32 {
    mesh.machines[at].with(|node| node.partitions().map(|partition| partition.deletes).sum())
}

#[test]
fn a_hundred_sites_converge_through_loss_partitions_and_crashes() {
    let mut mesh = Mesh::with_sites(7, 100, 100);
    mesh.loss = 0.3;
    for round in 0..6 {
        let sides: Vec<_> = (0..100).map(|_| mesh.random.u8(..round % 3 + 1)).collect();
        mesh.divide(|at| sides[at]);
        for _ in 0..20 {
            let at = mesh.random.usize(..100);
            let name = format!("queue{}", mesh.random.u8(..100));
            mesh.start(at);
            let _ = mesh.withdraw(at, &name);
            mesh.publish(at, &name, &format!("made again in round {round}")).unwrap();
        }
        mesh.run_for(20_000);
        let victim = mesh.random.usize(..100);
        mesh.crash(victim);
    }
    assert!(mesh.disagreement().is_some());
    mesh.heal();
    // The loss goes on.
    mesh.loss = 0.3;
    println!("converged in {} s", mesh.converge(2 * HELLO_MS) / 1000);
    assert_eq!(mesh.names(99, Kind::Queue).len(), 10_000);
}

#[test]
fn changes_are_gathered_for_two_seconds_in_a_site_and_ten_between_sites() {
    let mut mesh = enterprise(0);
    (0..20).for_each(|number| mesh.publish(PSC, &format!("q{number}"), "").unwrap());
    for (wait_ms, expected) in
        [(1900, [false; 2]), (500, [true, false]), (7500, [true, false]), (500, [true; 2])]
    {
        mesh.run_for(wait_ms);
        assert_eq!([BSC, FAR].map(|at| has_queue(&mut mesh, at, "S1.PSC/q19")), expected);
    }
    let pushes: Vec<_> =
        mesh.sent.iter().map(|message| (message.topic, message.from, message.to)).collect();
    assert_eq!(pushes, [BSC, PEC, FAR].map(|to| (Topic::CHANGES, PSC, to)));
}

#[test]
fn a_lost_last_change_is_repaired_by_a_hello_alone_and_for_its_loser_alone() {
    let mut mesh = enterprise(5);
    mesh.publish(PSC, "last", "").unwrap();
    mesh.run_for(5000);
    mesh.loss = 1.0;
    mesh.run_for(10_000);
    mesh.loss = 0.0;
    mesh.sent = Vec::new();
    mesh.run_for(HELLO_MS - 2 * MINUTE_MS);
    assert!(mesh.sent.is_empty() && !has_queue(&mut mesh, FAR, "S1.PSC/last"));
    mesh.run_for(2 * MINUTE_MS);
    assert_eq!(mesh.disagreement(), None);
    let ends = |topic| {
        sent(&mesh, topic).iter().map(|message| (message.from, message.to)).collect::<Vec<_>>()
    };
    assert_eq!(ends(Topic::WANT), [(PEC, PSC), (FAR, PSC)]);
    assert_eq!(ends(Topic::CHANGES), [(PSC, PEC), (PSC, FAR)]);
}

#[test]
fn hellos_take_under_a_third_of_what_msmq_s_did() {
    let mut mesh = Mesh::with_sites(1, 20, 3);
    let backup = mesh.add("S1.BSC", Role::Bsc, Some(PSC), false);
    mesh.run_for(MINUTE_MS);
    mesh.sent.clear();
    mesh.run_for(HELLO_MS);
    let hellos = sent(&mesh, Topic::HELLO);
    assert_eq!(hellos.len(), 20 * 19 + 1);
    for Sent { from, to, bytes, .. } in hellos {
        let ceiling = if to == backup {
            170 + 50 * 20
        } else if from == PEC {
            220
        } else {
            170
        };
        assert!(bytes <= ceiling / 3, "{bytes} bytes from {from} to {to}");
    }
}

#[test]
fn a_create_sends_all_a_change_only_what_changed_and_a_delete_a_few_bytes() {
    let mut mesh = enterprise(0);
    let name = "n".repeat(124);
    let text = "t".repeat(254);
    let most =
        [(Property::LABEL, text.as_str()), (Property::EMAIL, &text), (Property::TYPE, &text)];
    let whole = push_bytes(&mut mesh, Change::Create(Kind::User, &name, &most));
    assert!((OBJECT_BYTES_MAX..=1024).contains(&whole), "{whole}");
    assert!(
        push_bytes(&mut mesh, Change::Set(Kind::User, &name, &[(Property::EMAIL, "a@b")])) < 64
    );
    assert_eq!(mesh.listing(BSC)[&(Kind::User, name.clone())].1[&Property::LABEL], text);
    push_bytes(&mut mesh, Change::Create(Kind::User, "x", &[]));
    let deletes = [&name, "x"].map(|name| push_bytes(&mut mesh, Change::Delete(Kind::User, name)));
    assert!(deletes[0] == deletes[1] && deletes[0] < 60, "{deletes:?}");
}

#[test]
fn a_change_is_passed_to_its_owner_or_refused_while_that_is_away() {
    let mut mesh = enterprise(0);
    let create = |name| Change::Create(Kind::User, name, &[]);
    assert_eq!(mesh.change(MEMBER, create("ada")).unwrap().result, Ok(()));
    assert_eq!(mesh.change(BSC, create("ADA")).unwrap().result, Err(Refusal::Exists));
    mesh.crash(PEC);
    let outcome = mesh.change(MEMBER, create("bob")).unwrap();
    assert_eq!((outcome.result, outcome.node.as_str()), (Err(Refusal::Unreachable), "S0.PSC"));
    mesh.heal();
    mesh.run_for(MINUTE_MS);
    assert_eq!(mesh.names(BSC, Kind::User), ["ada"]);
}

#[test]
fn any_psc_can_name_a_pair_that_is_cut_off() {
    let mut mesh = enterprise(0);
    mesh.divide(|at| u8::from(at == FAR));
    mesh.run_for(MINUTE_MS);
    let mut pairs = Vec::new();
    mesh.machines[PEC].with(|node| {
        node.cut_off_controllers(&mut |one, other| pairs.push(format!("{one} {other}")))
    });
    pairs.sort();
    assert_eq!(pairs, ["S0.PSC S2.PSC", "S1.PSC S2.PSC"]);
}

#[test]
fn records_of_deletes_are_kept_until_all_have_seen_them() {
    let mut mesh = enterprise(5);
    mesh.crash(FAR);
    mesh.withdraw(PSC, "queue0").unwrap();
    mesh.run_for(3 * HELLO_MS);
    assert_eq!(deletes_kept(&mut mesh, PSC), 1);
    mesh.heal();
    mesh.run_for(2 * HELLO_MS);
    assert_eq!([PEC, PSC, FAR, BSC].map(|at| deletes_kept(&mut mesh, at)), [0; 4]);
    assert!(mesh.disagreement().is_none() && sent(&mesh, Topic::RELOAD).is_empty());
}

#[test]
fn one_that_was_away_for_longer_reloads_through_a_crash_at_any_point_and_revives_nothing() {
    let mut mesh = enterprise(120);
    mesh.machines[PSC].config.directory.purge_ms = HELLO_MS;
    mesh.start(PSC);
    (0..120)
        .for_each(|number| mesh.publish(PSC, &format!("queue{number}"), &"l".repeat(120)).unwrap());
    mesh.converge(MINUTE_MS);
    mesh.crash(FAR);
    let old = mesh.machines[FAR].hardware.copy();
    (0..120)
        .step_by(7)
        .for_each(|number| _ = mesh.withdraw(PSC, &format!("queue{number}")).unwrap());
    mesh.run_for(3 * HELLO_MS);
    assert_eq!(deletes_kept(&mut mesh, PSC), 0);
    let mut midway = 0;
    for changes in 0.. {
        mesh.crash(FAR);
        mesh.machines[FAR].hardware = old.copy();
        mesh.sent = Vec::new();
        mesh.start(FAR);
        mesh.machines[FAR].hardware.power().fail_after(changes);
        mesh.run_for(30_000);
        assert!(
            changes < 4
                || !sent(&mesh, Topic::RELOAD).is_empty()
                || !mesh.machines[FAR].is_running()
        );
        if mesh.machines[FAR].is_running() {
            break;
        }
        mesh.heal();
        midway += mesh.machines[FAR]
            .with(|node| node.partitions().filter(|partition| !partition.is_whole).count());
        mesh.converge(MINUTE_MS);
    }
    assert!(midway > 0 && !sent(&mesh, Topic::RELOAD).is_empty());
}

#[test]
fn an_owner_that_is_restored_reuses_no_number() {
    let mut mesh = enterprise(0);
    let backup = mesh.machines[PEC].hardware.copy();
    let create = |mesh: &mut Mesh, name| {
        mesh.change(PEC, Change::Create(Kind::User, name, &[])).unwrap().result.unwrap()
    };
    create(&mut mesh, "forgotten");
    mesh.converge(MINUTE_MS);
    mesh.crash(PEC);
    mesh.machines[PEC].hardware = backup;
    mesh.divide(|at| u8::from(at == PEC));
    mesh.start(PEC);
    // The next change gets the very number that the other controllers have for the change before.
    create(&mut mesh, "new");
    mesh.heal();
    mesh.converge(MINUTE_MS);
    assert_eq!(mesh.names(BSC, Kind::User), ["new"]);
}

#[test]
fn a_promoted_bsc_takes_over_and_the_old_psc_is_fenced() {
    let mut mesh = enterprise(2);
    assert_eq!(mesh.wake(FAR).commit(|node| node.promote()), Ok(Err(Refusal::NotBackup)));
    mesh.divide(|at| u8::from(at == PSC));
    mesh.publish(PSC, "unheard", "").unwrap();
    assert_eq!(mesh.wake(BSC).commit(|node| node.promote()), Ok(Ok(())));
    mesh.publish(MEMBER, "after", "").unwrap();
    mesh.run_for(MINUTE_MS);
    assert!(has_queue(&mut mesh, FAR, "S1.MEMBER/after"));
    mesh.heal();
    for _ in 0..2 {
        mesh.converge(MINUTE_MS);
        assert_eq!([PSC, BSC].map(|at| mesh.role(at)), [Role::Bsc, Role::Psc]);
        assert!(mesh.machines[PSC].with(|node| node.directory_status().unwrap().is_fenced));
        mesh.start(PSC);
    }
}

#[test]
fn a_member_asks_its_psc_then_a_bsc_and_then_keeps_what_it_learned() {
    let mut mesh = enterprise(0);
    mesh.publish(FAR, "orders", "Sales").unwrap();
    mesh.converge(MINUTE_MS);
    let filter: Filter = options(|filter: &mut Filter| filter.label = Some("sales"));
    for (answerer, result, lost) in [
        ("S1.PSC", Ok(()), PSC),
        ("S1.BSC", Ok(()), BSC),
        ("S1.PSC", Err(Refusal::Unreachable), MEMBER),
    ] {
        let outcome = mesh.look_up(MEMBER, &filter).unwrap();
        assert_eq!((outcome.node.as_str(), outcome.result), (answerer, result));
        mesh.crash(lost);
    }
    mesh.start(MEMBER);
    assert_eq!(mesh.names(MEMBER, Kind::Queue), ["S2.PSC/orders"]);
    mesh.heal();
    mesh.withdraw(FAR, "orders").unwrap();
    mesh.converge(MINUTE_MS);
    assert_eq!(mesh.look_up(MEMBER, &filter).unwrap().result, Ok(()));
    assert!(mesh.names(MEMBER, Kind::Queue).is_empty());
}

#[test]
fn messages_find_their_way_with_no_peer_given_even_behind_nat() {
    let mut mesh = enterprise(0);
    let hidden = mesh.add("FIELD.WELL7", Role::Member, Some(FAR), true);
    let nodes = [PEC, BSC, MEMBER, hidden];
    nodes.iter().for_each(|at| mesh.publish(*at, "q", "").unwrap());
    mesh.converge(MINUTE_MS);
    for (from, to) in nodes.iter().flat_map(|from| nodes.map(|to| (*from, to))) {
        let queue = format!("{}/q", mesh.name(to));
        (0..3).for_each(|number| mesh.wake(from).send(&queue, &[from as u8, number]).unwrap());
        mesh.run_for(5000);
        assert_eq!(
            mesh.wake(to).drain("q"),
            [0, 1, 2].map(|number| [from as u8, number]),
            "from {from} to {to}"
        );
    }
    let guid = mesh.listing(PEC)[&(Kind::Queue, "FIELD.WELL7/q".to_owned())].0;
    let resolved =
        mesh.machines[BSC].with(|node| node.resolve(&address(&format!("PUBLIC={guid}"))));
    assert_eq!(resolved, Ok(address("FIELD.WELL7/q")));
    let is_its_file =
        |id: &SegmentId| matches!(id, SegmentId::PublicQueue { guid: named, .. } if *named == guid);
    assert!(mesh.machines[hidden].disk().segments().iter().any(is_its_file));
}

fn wipe(mesh: &mut Mesh, at: usize) {
    mesh.crash(at);
    mesh.machines[at].hardware = crate::disk(64 * 1024, 16);
    mesh.start(at);
    mesh.run_for(MINUTE_MS);
}

#[test]
fn a_pec_that_has_lost_its_store_is_not_followed_while_a_bsc_has_the_users() {
    let mut mesh = enterprise(1);
    let backup = mesh.add("S0.BSC", Role::Bsc, Some(PEC), false);
    mesh.change(PEC, Change::Create(Kind::User, "ada", &[])).unwrap().result.unwrap();
    mesh.converge(MINUTE_MS);
    wipe(&mut mesh, PEC);
    assert!(mesh.machines[FAR].with(|node| node.directory_status().unwrap().is_pec_wiped));
    assert_eq!(mesh.wake(backup).commit(|node| node.promote()), Ok(Ok(())));
    mesh.converge(MINUTE_MS);
    assert_eq!((mesh.role(PEC), mesh.names(PEC, Kind::User)), (Role::Bsc, vec!["ada".to_owned()]));
}

#[test]
fn a_replaced_psc_is_fenced_even_if_it_has_lost_its_store() {
    let mut mesh = enterprise(1);
    mesh.crash(PSC);
    assert_eq!(mesh.wake(BSC).commit(|node| node.promote()), Ok(Ok(())));
    mesh.run_for(MINUTE_MS);
    wipe(&mut mesh, PSC);
    mesh.converge(MINUTE_MS);
    assert_eq!((mesh.role(PSC), mesh.names(PEC, Kind::Site).len()), (Role::Bsc, 3));
}

#[test]
fn an_idle_directory_writes_nothing() {
    let mut mesh = enterprise(5);
    let syncs =
        |mesh: &Mesh| mesh.machines.iter().map(|machine| machine.disk().syncs()).sum::<u64>();
    let before = syncs(&mesh);
    mesh.run_for(3 * HELLO_MS);
    assert_eq!((syncs(&mesh), sent(&mesh, Topic::HELLO).len()), (before, 3 * 7));
}

#[test]
fn a_node_on_flash_is_refused_a_role_and_keeps_its_messages() {
    let mut machine = machine(smallest_flash());
    machine.send("q", b"kept").unwrap();
    machine.limits = Mesh::new(1, 4, 64).limits;
    machine.config.directory.role = Some(Role::Pec);
    assert_eq!(machine.start(), Err(Error::Unsupported));
    machine.config.directory.role = None;
    machine.start().unwrap();
    assert_eq!(machine.drain("q"), [b"kept"]);
}
