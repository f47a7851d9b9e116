//! Link frames: a peer says anything, to a node that has queues, a backlog for it, and history.
//!
//! The node delivers only what the peer sent, once, and only where the peer may write. What it
//! holds is the same after a power cut, and its account adds up.

use std::collections::BTreeSet;

#[cfg(feature = "history")]
use postroad_core::history::{Entry, Forward, Position};
use postroad_core::{Attributes, Error, Priority, QueueOptions, Route, SendOptions};
#[cfg(feature = "history")]
use postroad_sim::{BatchMemory, Reading};
use postroad_sim::{Chip, Disk, Hardware, Machine};

use crate::caller::{Caller, Line, step};
use crate::image::{Held, Image, contents, has_reported_damage, settle};
use crate::input;

const NODE: &str = "HQ.HUB";
const PEER: &str = "FIELD.WELL";
/// The node's own user sends only this.
const OWN: u8 = b'*';
const DATA: u8 = 4;
const MORE: u8 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scene {
    Answering,
    Dialling,
    FlashOnSerial,
    /// The peer has a key, which lets it send to `q` and write history.
    Paired,
    /// The node has a key, and the peer has none.
    Stranger,
    StrangerOnSerial,
}

use Scene::*;

const SCENES: &[Scene] = [Answering, Dialling, FlashOnSerial, Paired, Stranger, StrangerOnSerial]
    .split_at(if cfg!(feature = "keys") { 6 } else { 3 })
    .0;
const IS_SERVER: bool = cfg!(feature = "server");

thread_local! {
    static IMAGES: Vec<Image> = SCENES.iter().map(|scene| Image::of(&machine(NODE, *scene))).collect();
}

fn machine(name: &str, scene: Scene) -> Machine {
    let hardware = if scene == FlashOnSerial || !IS_SERVER {
        Hardware::Flash(Chip::new(1, 4, 4096, 16, false))
    } else {
        Hardware::Disk(Disk::new(1, 4096, 8))
    };
    let mut machine = Machine::new(name, hardware, name.len() as u64);
    machine.config.relay = true;
    machine.limits.inbound = 6;
    cfg_select! {
        feature = "server" => { machine.limits.express = 8192; }
        // Enough to look at all that a queue holds.
        _ => { machine.limits.leases = 256; }
    }
    #[cfg(feature = "history")]
    {
        machine.database = Some(Default::default());
        let mut forward = Forward::default();
        forward.to = if name == NODE { PEER } else { NODE }.parse().expect("a name");
        forward.interval_ms = Some(0);
        machine.forward.push(forward);
    }
    #[cfg(feature = "keys")]
    if let Paired | Stranger | StrangerOnSerial = scene {
        machine.give_key(1);
        machine.list_key(
            PEER,
            crate::caller::key(),
            postroad_core::access::Grants::new("send:q,history:write").ok(),
        );
    }
    machine.start().expect("a new store mounts");
    let mut options = QueueOptions::default();
    options.journal = IS_SERVER && scene != FlashOnSerial;
    if IS_SERVER {
        options.quota.messages = Some(6);
    } else {
        options.quota.bytes = Some(2000);
    }
    machine.create_with("q", options).and(machine.create("kept")).expect("there is room");
    machine.send("kept", &[OWN; 9]).expect("there is room");
    machine
}

fn line(scene: Scene, other: &str, dials: bool) -> Line {
    let mut line = Line { is_encrypted: scene == Paired, ..Line::default() };
    line.options.noisy = matches!(scene, FlashOnSerial | StrangerOnSerial);
    line.options.frame_bytes = 512;
    if dials && !line.options.noisy {
        line.dialled = other.parse().ok();
    }
    line
}

/// Sends the other node one of several kinds of message, records a sample, or takes a message.
fn user(machine: &mut Machine, choice: u8) {
    let is_node = machine.with(|node| node.name().as_str() == NODE);
    let other = if is_node { PEER } else { NODE };
    let mut options = SendOptions::default();
    let mut attributes = Attributes::default();
    attributes.label = "label";
    attributes.notify = "q";
    let mut to = format!("{other}/q");
    let mut bytes = 9;
    match choice % 10 {
        0 => {}
        1 => bytes = 520,
        2 => {
            options.express = true;
            options.priority = Priority::new(7).expect("a priority");
        }
        3 | 4 if !IS_SERVER => options.time_to_live_ms = Some(900),
        3 => {
            options.time_to_live_ms = Some(900);
            options.time_to_reach_queue_ms = Some(400);
        }
        4 => {
            options.attributes = Some(&attributes);
            options.journal = true;
            options.notify.arrival = true;
            options.notify.receipt = true;
        }
        5 => to = format!("{other}/kept"),
        6 => to = format!("{other}/missing"),
        7 => to = "FAR.AWAY/q".into(),
        #[cfg(feature = "history")]
        8 => {
            let reading =
                Reading::new("level", 1 << 60, postroad_sim::Held::Integer(choice.into()));
            return refusable(machine.record(&[reading]));
        }
        _ => return refusable(machine.take("q").map(drop)),
    }
    let body = if is_node { vec![OWN; bytes] } else { (b'a'..=b'z').cycle().take(bytes).collect() };
    refusable(machine.send_with(&to, &options, &body));
}

fn refusable(result: Result<(), Error>) {
    let is_full = |error| matches!(error, Error::StoreFull | Error::PeerFull | Error::Limit(_));
    assert!(result.err().is_none_or(is_full), "{result:?}");
}

/// Whether the first of these payloads is a `Data` frame that, with some later ones, is the message.
fn is_start_of(held: &Held, payloads: &[&[u8]]) -> bool {
    type Data<'b> = (u32, u32, u64, u64, u64, u32, &'b [u8]);
    let length = held.attribute_bytes + held.body.len();
    let Ok(((kind, .., bytes, _), first)) = postcard::take_from_bytes::<Data>(payloads[0]) else {
        return false;
    };
    let end_of = |start: usize, chunk: &[u8]| {
        let is_right = |(at, byte): (usize, &u8)| {
            at.checked_sub(held.attribute_bytes).is_none_or(|at| held.body.get(at) == Some(byte))
        };
        (start..).zip(chunk).all(is_right).then_some(start + chunk.len())
    };
    let mut ends = BTreeSet::from_iter(end_of(0, first));
    for payload in &payloads[1..] {
        if let Ok((kind, chunk)) = postcard::take_from_bytes::<u32>(payload)
            && kind == u32::from(MORE)
        {
            ends.extend(ends.clone().into_iter().filter_map(|start| end_of(start, chunk)));
        }
    }
    (kind, bytes as usize) == (DATA.into(), length) && ends.contains(&length)
}

/// Reads the history that has come, as a database would.
#[cfg(feature = "history")]
fn read_history(node: &mut postroad_core::Node) -> Result<(), Error> {
    let mut position = Position::default();
    let mut memory = BatchMemory::new(64, 256);
    while let Some(delivery) = node.retry(|node| node.next_history(&mut position))? {
        let mut body = vec![0; delivery.body_bytes() as usize];
        node.read_body(&delivery, 0, &mut body)?;
        // A database sets aside what it cannot read.
        let _ = Entry::read(&body, PEER, &mut memory.lend());
    }
    node.retry(|node| node.follow_history(position)).and_then(|_| settle(node))
}

/// Takes the steps of an input, and returns what the node then holds of the peer's.
fn converse(input: &[u8]) -> Vec<Held> {
    let (at, steps) = input::split(input);
    let scene = SCENES[at % SCENES.len()];
    let machine = IMAGES.with(|images| images[at % images.len()].machine());
    let mut caller = Caller::new(machine, line(scene, PEER, scene == Dialling), user);
    steps.iter().for_each(|(kind, bytes)| drop(caller.take(*kind, bytes)));
    caller.turn();
    let machine = &mut caller.machine;
    #[cfg(feature = "history")]
    machine.with(read_history).expect("history can be read");
    let held = machine.with(contents).expect("the queues can be read");
    machine.with(settle).expect("the storage is sound");
    machine.check_ledger();

    let is_frame = |step: &&(u8, &[u8])| step.0 % step::KINDS <= step::HOLD;
    let payloads: Vec<_> = steps.iter().filter(is_frame).map(|step| step.1).collect();
    let is_own = |message: &Held| {
        message.origin == NODE
            && (message.is_notice || message.body.iter().all(|byte| *byte == OWN))
    };
    let theirs: Vec<_> = held.iter().filter(|message| !is_own(message)).cloned().collect();
    for message in &theirs {
        let sent = (0..payloads.len()).filter(|at| is_start_of(message, &payloads[*at..])).count();
        let copies = theirs.iter().filter(|other| *other == message).count();
        assert!(copies <= sent, "{message:?} was sent {sent} times, and is held {copies} times");
        assert!(!matches!(scene, Stranger | StrangerOnSerial), "a stranger sent {message:?}");
        let is_allowed =
            message.origin == PEER && (message.queue == "q" || message.queue.contains(';'));
        assert!(scene != Paired || is_allowed, "{message:?} is beyond the peer's permissions");
    }
    assert!(
        held.iter().any(|message| message.queue == "kept" && is_own(message)),
        "the node's own is gone"
    );

    let has_cut = steps.iter().any(|step| step.0 % step::KINDS == step::CUT_POWER);
    assert!(has_cut || !has_reported_damage(machine), "{:?}", machine.events);
    machine.reboot();
    let after = machine.with(contents).expect("the queues can be read");
    let lasting = |held: Vec<Held>| {
        let is_lasting = |message: &Held| {
            message.is_lasting && !message.is_notice && !message.queue.contains(';')
        };
        held.into_iter().filter(is_lasting).collect::<Vec<_>>()
    };
    assert_eq!(lasting(held), lasting(after), "a power cut changed what was durable");
    machine.check_ledger();
    theirs
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    converse(input);
}

/// What a real peer says in each scene, while both nodes are used.
pub fn seeds() -> Vec<Vec<u8>> {
    use step::{CUT_POWER, REDIAL, USE, WAIT};
    let scripts: [&[[u8; 2]]; 4] = [
        &[[WAIT, 0], [USE, 0], [USE, 2], [USE, 3], [USE, 4], [USE, 9], [WAIT, 14]],
        &[[USE, 1], [REDIAL, 0], [USE, 0]],
        &[[USE, 5], [USE, 6], [USE, 7], [CUT_POWER, 0], [USE, 0]],
        &[[USE, 8], [WAIT, 10], [USE, 18]],
    ];
    let mut seeds =
        vec![input::join(Stranger as usize, &[[&[step::FRAME, 0, 0, 0][..], &[5; 32]].concat()])];
    for (scene, script) in
        SCENES.iter().copied().flat_map(|scene| scripts.map(|script| (scene, script)))
    {
        // What is recorded is the same with keys and without.
        #[cfg_attr(
            not(feature = "keys"),
            expect(unused_mut, reason = "there are no keys to remove")
        )]
        let mut node = IMAGES.with(|images| images[scene as usize].machine());
        let mut peer = machine(PEER, Answering);
        #[cfg(feature = "keys")]
        {
            node.config.keys = Default::default();
        }
        peer.routes.push(Route::new(None, NODE.parse().expect("a name")));
        let plain = |other, dials| Line { is_encrypted: false, ..line(scene, other, dials) };
        let node = Caller::new(node, plain(PEER, scene == Dialling), user);
        let peer = Caller::new(peer, plain(NODE, scene != Dialling), user);
        seeds.push(input::join(scene as usize, &node.record(peer, script)));
    }
    seeds
}

#[cfg(feature = "server")]
#[test]
fn the_seeds_get_messages_into_the_node_unless_they_are_a_strangers() {
    let reached = seeds().into_iter().filter(|seed| !converse(seed).is_empty());
    assert_eq!(BTreeSet::from_iter(reached.map(|seed| seed[0])), BTreeSet::from([0, 1, 2, 3]));
}
