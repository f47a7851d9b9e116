//! Mounting a damaged store, which has something of every layer in it.
//!
//! After *decay*, which checksums catch, the node starts unless both checkpoints are hit, delivers
//! no wrong byte, reports what it lost, and takes new messages. After *forgery*, where the checksums
//! are made valid, the node may refuse or believe what it likes, but must neither panic nor run on.

use postroad_core::directory::Role;
use postroad_core::history::Forward;
use postroad_core::{
    Audit, Clock, Consumer, Cursor, Error, MessageId, Node, QueueOptions, SegmentId, SendOptions,
    Sequence, Storage,
};
use postroad_sim::{Chip, Disk, Hardware, Held as Value, Machine, Reading, Wire, World, address};
use postroad_std::HeapMemory;

use crate::image::{Held, Image, STEPS_MAX, contents, has_reported_damage, read, settle};
use crate::{input, seal};

/// The kinds of step. The next byte chooses a segment, the next two a place, and the rest is data.
mod step {
    pub const FLIP: u8 = 0;
    pub const OVERWRITE: u8 = 1;
    pub const TRUNCATE: u8 = 2;
    pub const DELETE: u8 = 3;
    /// Bytes from another segment land here.
    pub const MISDIRECT: u8 = 4;
    /// Overwrites bytes, and repairs the checksums of the header, the messages and the rows.
    pub const FORGE: u8 = 5;
    /// The data is a group counted from the last, how many of its bytes to remove, and what to insert.
    pub const FORGE_GROUP: u8 = 6;
    pub const KINDS: u8 = 7;
}

const QUEUES: [&str; 4] = ["q;journal", "q", "other", "system$;deadletter"];
/// A hundred times what the largest of these stores holds.
const BYTES_READ_MAX: u64 = 8 << 20;

struct Scene {
    image: Image,
    /// What a mount finds when nothing is damaged.
    whole: Vec<Held>,
}

thread_local! {
    static HISTORY: Vec<Vec<u8>> = SCENES.with(|scenes| {
        let mut bodies = Vec::new();
        audit(&scenes[0].image.machine(), &mut bodies).expect("the store is sound");
        bodies.into_iter().filter(|message| !message[0].is_ascii_digit()).collect()
    });
    /// Files after a kill, files after a clean stop, and flash.
    static SCENES: [Scene; 3] = [0, 1, 2].map(|scene| {
        let image = Image::of(&busy_machine(scene));
        let mut machine = image.machine();
        machine.start().expect("the store mounts");
        Scene { image, whole: machine.with(contents).expect("the queues can be read") }
    });
}

fn body(number: u64) -> Vec<u8> {
    format!("{number:04}").repeat(3 + number as usize % 5 * 12).into()
}

/// Whether a body was sent, or is the history that was recorded, whose queue may have lost its name.
fn is_genuine(bytes: &[u8]) -> bool {
    let number = bytes.get(..4).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    number.is_some_and(|number| bytes == body(number))
        || HISTORY.with(|history| history.iter().any(|message| message == bytes))
}

fn busy_machine(scene: usize) -> Machine {
    let mut world = World::new(1);
    let on_files = scene < 2;
    let flash = Hardware::Flash(Chip::new(1, 4, 4096, 24, false));
    let well = world
        .add("FIELD.WELL", if on_files { Hardware::Disk(Disk::new(1, 4096, 16)) } else { flash });
    let mut forward = Forward::default();
    forward.to = "FAR.AWAY".parse().expect("a name");
    well.forward = vec![forward];
    well.makes_copies = true;
    if on_files {
        let limits = &mut well.limits;
        limits.objects = 16;
        limits.partitions = 4;
        limits.requests = 4;
        limits.outbox = 2;
        well.config.directory.role = Some(Role::Pec);
    }
    well.start().unwrap();
    let mut options = QueueOptions::default();
    options.journal = true;
    options.deliveries_max = Some(5);
    options.public = on_files;
    well.create_with("q", options).and(well.create("other")).unwrap();
    let hub = world.add("HQ.HUB", Hardware::Disk(Disk::new(2, 4096, 16)));
    hub.start().and(hub.create("q")).and(hub.send("FIELD.WELL/other", &body(100))).unwrap();
    world.machines[0].send("HQ.HUB/q", &body(101)).unwrap();
    world.wires.push(Wire::new(0, 1));
    world.run_for(200);

    let mut machine = world.machines.swap_remove(0);
    let send = |machine: &mut Machine, to, number, change: &dyn Fn(&mut SendOptions)| {
        let mut options = SendOptions::default();
        change(&mut options);
        machine.send_with(to, &options, &body(number))
    };
    (0..30).try_for_each(|number| send(&mut machine, "q", number, &|_| {})).unwrap();
    // Removals out of order are merged into an index.
    for number in 0..24 {
        let (delivery, _) = machine.lease("q").unwrap().expect("it was sent");
        if number % 2 == 1 {
            machine.commit(|node| node.acknowledge(&delivery.receipt())).unwrap();
        }
    }
    machine.with(|node| node.release_all(Consumer(0)));
    machine.with(|node| node.commit()).unwrap();
    send(&mut machine, "other", 30, &|options| options.time_to_live_ms = Some(1)).unwrap();
    machine.wait(2000);
    machine.settle().unwrap();
    machine.with(|node| node.checkpoint()).unwrap();
    send(&mut machine, "other", 31, &|options| {
        options.sequence = Some(Sequence { producer: 1, number: 1 })
    })
    .unwrap();
    send(&mut machine, "other", 32, &|options| {
        options.id = Some(MessageId::new(1, 1));
        options.is_unique = true;
    })
    .unwrap();
    send(&mut machine, "HQ.HUB/q", 33, &|_| {}).unwrap();
    machine.record(&[Reading::new("level", 1 << 60, Value::Integer(1))]).unwrap();
    if on_files {
        let peer = "FAR.AWAY".parse().unwrap();
        machine.commit(|node| node.trust(&peer, Default::default(), None)).unwrap();
    }
    for number in [34, 900] {
        let mut transaction =
            machine.with(|node| node.retry(|node| node.begin_transaction(Consumer(1)))).unwrap();
        send(&mut machine, "other", number, &|options| options.transaction = Some(transaction))
            .unwrap();
        if number < 900 {
            machine.commit(|node| node.commit_transaction(&mut transaction, None)).unwrap();
        }
    }
    machine.take("other").unwrap();
    send(&mut machine, "other", 35, &|_| {}).unwrap();
    if scene == 1 {
        machine.with(|node| node.checkpoint()).unwrap();
    }
    machine
}

fn has_groups(id: SegmentId) -> bool {
    matches!(id, SegmentId::Checkpoint(_) | SegmentId::Transactions(_) | SegmentId::Log(_))
}

fn overwrite(bytes: &mut [u8], at: usize, data: &[u8]) {
    bytes.iter_mut().skip(at).zip(data).for_each(|(byte, new)| *byte = *new);
}

/// What an input has done to a store.
#[derive(Default)]
struct Harm {
    steps: usize,
    is_forged: bool,
    /// Whether each checkpoint of the pair, or its companion, is hit.
    checkpoints: [bool; 2],
    /// A log that ends early, between two commits, is like any other.
    may_be_unseen: bool,
}

impl Harm {
    fn inflict(
        &mut self,
        disk: &Disk,
        sound: &Disk,
        kind: u8,
        [which, low, high]: [u8; 3],
        data: &[u8],
    ) {
        // Editing an `Lqs` file is no damage, and is another target's.
        let ids = sound.segments();
        let id = ids[usize::from(which) % ids.len()];
        let kind = if id.queue_number().is_some() { step::DELETE } else { kind };
        if !disk.segments().contains(&id) {
            return;
        }
        let mut bytes = disk.contents(id);
        let place = usize::from(u16::from_le_bytes([low, high]));
        let at = place % bytes.len().max(1);
        match kind {
            step::FLIP => {
                bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << (high >> 5))
            }
            step::OVERWRITE => overwrite(&mut bytes, at, data),
            step::TRUNCATE => bytes.truncate(at),
            step::MISDIRECT => {
                let from = sound
                    .contents(ids[data.first().map_or(0, |byte| usize::from(*byte)) % ids.len()]);
                overwrite(&mut bytes, at, &from[at.min(from.len())..from.len().min(at + 512)]);
            }
            step::FORGE if bytes.len() >= seal::HEADER_BYTES => {
                let before = bytes.clone();
                overwrite(&mut bytes, at, data);
                seal::repair(&before, &mut bytes);
            }
            step::FORGE_GROUP if bytes.len() >= seal::HEADER_BYTES && has_groups(id) => {
                let mut groups = seal::groups(&bytes);
                if let [back, removed, new @ ..] = data
                    && let count @ 1.. = groups.len()
                {
                    let records = &mut groups[count - 1 - usize::from(*back) % count];
                    let at = place % (records.len() + 1);
                    records.splice(at..records.len().min(at + usize::from(*removed)), new.to_vec());
                }
                bytes = seal::with_groups(&bytes, &groups);
            }
            _ => {}
        }
        disk.damage(id, if kind == step::DELETE { None } else { Some(bytes) });
        if kind >= step::FORGE {
            self.is_forged = true;
            disk.allow_overwrites();
        }
        match id {
            SegmentId::Checkpoint(which) => self.checkpoints[usize::from(which)] = true,
            SegmentId::Log(_) => self.may_be_unseen |= kind != step::FLIP || self.steps > 1,
            _ => {}
        }
    }
}

struct Stopped;

impl Clock for Stopped {
    fn monotonic_ms(&self) -> u64 {
        0
    }
}

/// Does what `verify`, `inspect` and `salvage` do, and lists the bodies that it reads.
pub(crate) fn audit(machine: &Machine, bodies: &mut Vec<Vec<u8>>) -> Result<(), Error> {
    let mut disk = machine.disk().copy();
    let ids = disk.segments();
    let mut memory = HeapMemory::new(&machine.limits, &disk.geometry(), 0);
    let mut audit = Audit::open(&mut disk, &Stopped, memory.lend())?;
    let ids = || ids.iter().copied().filter(|id| id.queue_number().is_none());
    ids().try_for_each(|id| audit.examine(id).map(drop))?;
    audit.history(&mut |_, text| drop(text.to_string()))?;
    ids().filter(|id| id.holds_messages()).try_for_each(|id| audit.usage(id, &mut |_, _| {}))?;
    let mut queue = 0;
    let mut verify = |node: &mut Node, delivery| {
        assert!(bodies.len() < STEPS_MAX, "the audit has no end");
        read(node, "", &delivery).map(|held| bodies.push(held.body))
    };
    while let Some((next, _)) = audit.next_queue(queue) {
        let mut cursor = Cursor::default();
        queue = next;
        while let Some(delivery) = audit.next_message(queue, &mut cursor)? {
            verify(audit.node(), delivery)?;
        }
    }
    for id in ids().filter(|id| id.holds_messages()) {
        let mut offset = 0;
        while let Some(delivery) = audit.next_stored(id, &mut offset)? {
            verify(audit.node(), delivery)?;
        }
    }
    Ok(())
}

/// Takes all that a queue holds, if there is such a queue.
fn drain(machine: &mut Machine, queue: &str) -> Result<Vec<Vec<u8>>, Error> {
    let mut bodies = Vec::new();
    loop {
        match machine.take(queue) {
            Ok(Some(body)) => bodies.push(body),
            Ok(None) | Err(Error::UnknownQueue) => return Ok(bodies),
            Err(error) => return Err(error),
        }
        assert!(bodies.len() < STEPS_MAX, "{queue} has no end");
    }
}

/// Starts the node, empties it, and has it keep a new message through a power cut.
fn run(machine: &mut Machine, whole: &[Held], harm: &Harm) -> Result<(), Error> {
    machine.start()?;
    let found = machine.with(contents)?;
    machine.with(settle)?;
    let mut bodies: Vec<_> = found.iter().map(|held| held.body.clone()).collect();
    QUEUES
        .iter()
        .try_for_each(|queue| drain(machine, queue).map(|drained| bodies.extend(drained)))?;
    if !harm.is_forged {
        assert_eq!(bodies.iter().find(|message| !is_genuine(message)), None, "it was never sent");
        let is_known = found == whole || harm.may_be_unseen || has_reported_damage(machine);
        assert!(is_known, "damage cost something, and was not reported");
        machine.check_ledger();
    }
    machine.create("new").and_then(|()| machine.send("new", b"new"))?;
    machine.wait(100_000);
    machine.with(settle)?;
    machine.cut_power();
    machine.start()?;
    let kept = drain(machine, "new")?;
    assert!(harm.is_forged || kept == [b"new"], "a new queue holds {kept:?}");
    machine.commit(|node| node.purge_queue(&address("new"))).map(drop)
}

/// Damages a store as the input says, and returns what came of using it.
fn mount(input: &[u8]) -> Result<Machine, Error> {
    let (scene, steps) = input::split(input);
    SCENES.with(|scenes| {
        let Scene { image, whole } = &scenes[scene % scenes.len()];
        let mut machine = image.machine();
        let mut harm = Harm { steps: steps.len(), ..Harm::default() };
        let steps = steps
            .iter()
            .filter_map(|(kind, rest)| Some((kind % step::KINDS, rest.split_first_chunk()?)));
        match (&machine.hardware, &image.hardware) {
            (Hardware::Disk(disk), Hardware::Disk(sound)) => {
                steps.for_each(|(kind, (place, data))| {
                    harm.inflict(disk, sound, kind, *place, data)
                });
                let mut bodies = Vec::new();
                let result = audit(&machine, &mut bodies);
                assert!(harm.is_forged || result.is_ok(), "the audit failed: {result:?}");
                assert!(
                    harm.is_forged || bodies.iter().all(|message| is_genuine(message)),
                    "{bodies:?}"
                );
            }
            (Hardware::Flash(chip), _) => {
                let used = chip.used_offsets();
                for (_, (&[_, low, high], _)) in steps {
                    chip.flip(used[usize::from(u16::from_le_bytes([low, high])) % used.len()]);
                }
                // A slot whose tag has decayed looks free, so its loss may be unseen.
                harm.checkpoints = [harm.steps > 1; 2];
                harm.may_be_unseen = true;
            }
            _ => unreachable!("a copy is of the same kind"),
        }
        let bytes_read = |machine: &Machine| {
            if let Hardware::Disk(disk) = &machine.hardware { disk.bytes_read() } else { 0 }
        };
        let before = bytes_read(&machine);
        let result = run(&mut machine, whole, &harm);
        let may_refuse = result == Err(Error::NoCheckpoint) && harm.checkpoints == [true; 2];
        assert!(harm.is_forged || may_refuse || result.is_ok(), "decay stopped it: {result:?}");
        assert!(bytes_read(&machine) - before < BYTES_READ_MAX, "it read without bound");
        result.map(|()| machine)
    })
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    drop(mount(input));
}

/// Each kind of harm, and a forged byte here and there in the latest groups.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = vec![input::join(2, &[vec![step::FLIP, 0, 200, 9]])];
    for scene in 0..2 {
        let disk = SCENES.with(|scenes| scenes[scene].image.machine()).disk();
        for (which, id) in disk.segments().into_iter().enumerate() {
            let groups = if has_groups(id) { seal::groups(&disk.contents(id)) } else { Vec::new() };
            for (back, records) in (0..8).zip(groups.iter().rev()) {
                for [low, high] in (3..records.len() as u16).step_by(97).map(u16::to_le_bytes) {
                    let step = vec![step::FORGE_GROUP, which as u8, low, high, back, 1, 3];
                    seeds.push(input::join(scene, &[step]));
                }
            }
            for kind in [which as u8 % step::FORGE, step::FORGE] {
                seeds.push(input::join(scene, &[vec![kind, which as u8, 62, 0, 1]]));
            }
        }
    }
    seeds
}

#[test]
fn what_is_forged_passes_its_checksums() {
    let disk = SCENES.with(|scenes| scenes[1].image.machine()).disk();
    let mut kinds = std::collections::BTreeSet::new();
    for (which, id) in disk.segments().into_iter().enumerate() {
        let bytes = disk.contents(id);
        let which = which as u8;
        if has_groups(id) {
            let groups = seal::groups(&bytes);
            assert!(!groups.is_empty() && bytes.starts_with(&seal::with_groups(&bytes, &groups)));
        } else if id.holds_messages() {
            // Offset 62 is in the id of the file's first message.
            let is_reported =
                |kind| has_reported_damage(&mount(&[1, kind, which, 62, 0, 0xAA]).unwrap());
            kinds.insert((is_reported(step::OVERWRITE), is_reported(step::FORGE)));
        }
    }
    assert!(
        kinds.contains(&(true, false))
            && kinds.iter().all(|(_, is_forgery_reported)| !is_forgery_reported),
        "{kinds:?}"
    );
}
