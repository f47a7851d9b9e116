//! Directory messages: a neighbour says anything, to a controller or a member of an enterprise.
//!
//! Whatever the node makes of a message is durable, and its store mounts again. A member that was admitted
//! by its key changes no object but its own.

use postroad_core::access::Grants;
use postroad_core::directory::{Change, Filter, Kind, Property, Role};
use postroad_core::{Error, Guid, Node, QueueOptions};
use postroad_sim::{Disk, Hardware, Machine, Mesh, address};

use crate::caller::{self, Caller, Line, step};
use crate::image::{Image, contents, settle};
use crate::input;

const NAMES: [&str; 7] = ["S0.PSC", "S1.PSC", "S0.B", "S0.M", "S2.PSC", "S0.N", "S0.PSC"];
const PEC: usize = 0;
const MEMBER: usize = 3;
/// The PEC again, which now has a key, and knows the member's.
const KEYED: usize = 6;
/// The node and its neighbour. Machines 4 and 5 have not joined yet.
const SCENES: [(usize, usize); 11] = [
    (PEC, 1),
    (1, PEC),
    (PEC, 2),
    (2, PEC),
    (PEC, MEMBER),
    (MEMBER, PEC),
    (PEC, 4),
    (4, PEC),
    (PEC, 5),
    (5, PEC),
    (KEYED, MEMBER),
];

thread_local! {
    static IMAGES: Vec<Image> = images();
}

fn images() -> Vec<Image> {
    let mut mesh = Mesh::new(1, 6, 40);
    mesh.limits.outbox = 8;
    mesh.limits.queues = 16;
    mesh.settings.hello_ms = 60_000;
    mesh.settings.purge_ms = 200_000;
    mesh.add_sites(2);
    mesh.add(NAMES[2], Role::Bsc, Some(PEC), false);
    mesh.add(NAMES[MEMBER], Role::Member, Some(PEC), false);
    (0..4).for_each(|at| mesh.publish(at, "orders", "a label").expect("there is room"));
    mesh.converge(120_000);
    mesh.change(PEC, Change::Create(Kind::User, "ada", &[]));
    mesh.converge(120_000);
    mesh.add(NAMES[4], Role::Psc, Some(PEC), false);
    mesh.add(NAMES[5], Role::Member, Some(PEC), false);
    for at in [4, 5] {
        mesh.machines[at].kill();
        mesh.machines[at].hardware = Hardware::Disk(Disk::new(1, 32 * 1024, 16));
    }
    let mut images: Vec<_> = mesh.machines.iter().map(Image::of).collect();
    mesh.machines[PEC].give_key(1);
    mesh.machines[PEC].list_key(NAMES[MEMBER], caller::key(), Some(Grants::PEER));
    images.push(Image::of(&mesh.machines[PEC]));
    images
}

fn connect(machine: Machine, (at, other): (usize, usize), is_encrypted: bool) -> Caller {
    let dialled = if NAMES[at] == NAMES[PEC] { None } else { NAMES[other].parse().ok() };
    Caller::new(machine, Line { dialled, is_encrypted, ..Line::default() }, user)
}

/// Does something that needs the directory. The node may refuse any of these.
fn user(machine: &mut Machine, choice: u8) {
    let mut options = QueueOptions::default();
    let queue = address("parts");
    options.public = true;
    let result = machine.commit(|node| match choice % 8 {
        0 => node.create_queue(queue.queue(), options),
        1 => node.delete_queue(&address("orders")).map(drop),
        2 => node.request_change(&Change::Create(Kind::User, "bob", &[])).map(drop),
        3 => node.request_change(&Change::Delete(Kind::User, "bob")).map(drop),
        4 => node.look_up(&Filter::default()).map(drop),
        5 => node.send(&address("S1.PSC/orders"), &Default::default(), b"order").map(drop),
        6 => node.promote().map(drop),
        _ => {
            while node.next_outcome().is_some() {}
            Ok(())
        }
    });
    assert_ne!(result, Err(Error::Storage));
}

type Listing = Vec<(Guid, Option<Kind>, Vec<(Property, String)>)>;

/// A node's objects, except those that belong to the nodes in `except`.
fn listing(node: &mut Node, except: &[&str]) -> Listing {
    node.directory_status();
    node.partitions().for_each(drop);
    let others = node.objects().filter(|object| object.kind().is_some()).filter(|object| {
        [Property::NAME, Property::NODE, Property::PSC]
            .iter()
            .all(|which| !except.contains(&object.get(*which)))
    });
    let mut listing = Vec::from_iter(others.map(|object| {
        (
            object.id(),
            object.kind(),
            object.properties().map(|(which, text)| (which, text.into())).collect(),
        )
    }));
    listing.sort();
    listing
}

/// Takes the steps of an input, and says whether the node's objects changed.
fn converse(input: &[u8]) -> bool {
    let (scene, steps) = input::split(input);
    let scene @ (at, other) = SCENES[scene % SCENES.len()];
    let mut caller = connect(IMAGES.with(|images| images[at].machine()), scene, at == KEYED);
    let own = [NAMES[at]];
    let both = [NAMES[at], NAMES[other]];
    let [before, others] =
        [&own[..], &both].map(|except| caller.machine.with(|node| listing(node, except)));
    // What the node's own user changed would be put down to the member.
    let is_allowed = |step: &&(u8, &[u8])| at != KEYED || step.0 % step::KINDS != step::USE;
    steps.iter().filter(is_allowed).for_each(|(kind, bytes)| drop(caller.take(*kind, bytes)));
    caller.turn();
    let machine = &mut caller.machine;
    machine.with(contents).expect("the queues can be read");
    if at == KEYED {
        assert_eq!(machine.with(|node| listing(node, &both)), others, "a member changed another's");
    }
    let after = machine.with(|node| listing(node, &own));
    let role = machine.with(|node| node.directory_status().map(|status| status.role));
    machine.reboot();
    // A member's objects are only a cache.
    if role != Some(Role::Member) {
        assert_eq!(machine.with(|node| listing(node, &own)), after, "a power cut changed it");
    }
    machine.with(settle).expect("the storage is sound");
    machine.check_ledger();
    before != after
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    converse(input);
}

/// What the real neighbour says in each scene, while both nodes are used.
pub fn seeds() -> Vec<Vec<u8>> {
    use step::{REDIAL, USE, WAIT};
    let scripts: [&[[u8; 2]]; 3] = [
        &[[WAIT, 0], [USE, 0], [USE, 1], [WAIT, 12], [WAIT, 14], [WAIT, 16]],
        &[[WAIT, 0], [USE, 2], [USE, 4], [WAIT, 14], [USE, 3], [USE, 5], [USE, 7]],
        &[[WAIT, 0], [USE, 6], [REDIAL, 0], [WAIT, 14]],
    ];
    let mut seeds = Vec::new();
    for (number, &(at, other)) in SCENES.iter().enumerate() {
        for script in scripts {
            let [mut node, peer] = [at, other].map(|at| IMAGES.with(|images| images[at].machine()));
            node.config.keys = Default::default();
            let node = connect(node, (at, other), false);
            let peer = connect(peer, (other, at), false);
            seeds.push(input::join(number, &node.record(peer, script)));
        }
    }
    seeds
}

#[test]
fn in_every_scene_a_seed_changes_what_the_node_has() {
    let mut reached: Vec<_> =
        seeds().into_iter().filter(|seed| converse(seed)).map(|seed| seed[0]).collect();
    reached.dedup();
    assert_eq!(reached, Vec::from_iter(0..SCENES.len() as u8));
}
