//! Mounting a damaged flash, in any build of the core.
//!
//! After *decay* the node starts unless both checkpoints are hit, delivers no wrong byte, reports
//! what it lost, forwards what survived, and takes new messages. After *forgery*, where the checksums
//! are made valid, the node may refuse or believe what it likes, but must neither panic nor run on.

use postroad_core::{Consumer, Error, SendOptions, Sequence};
use postroad_sim::{Chip, Hardware, Machine, Misread, Wire, World, address, upload};

use crate::image::{Held, Image, STEPS_MAX, contents, has_reported_damage, settle};
use crate::{input, seal};

/// The kinds of step. The next byte chooses a slot, the next two a place, and the rest is data.
mod step {
    pub const FLIP: u8 = 0;
    pub const UNREADABLE: u8 = 1;
    /// The place is a count of reads, and the next gives a wrong bit.
    pub const MISREAD: u8 = 2;
    pub const OVERWRITE: u8 = 3;
    /// Overwrites bytes, and repairs the checksums of the header and the messages.
    pub const FORGE: u8 = 4;
    /// The data is a group counted from the last, how many of its bytes to remove, and what to insert.
    pub const FORGE_GROUP: u8 = 5;
    pub const KINDS: u8 = 6;
}

const SLOT_BYTES: usize = 4096;
const TAG_BYTES: usize = 24;
/// The readings that wait for the hub.
const WAITING: std::ops::Range<u64> = 50..54;
/// A hundred times what a sound flash is read.
const BYTES_READ_MAX: u64 = 64 << 20;

struct Scene {
    well: Image,
    hub: Image,
    /// What a mount finds when nothing is damaged.
    whole: Vec<Held>,
}

thread_local! {
    static SCENE: Scene = {
        let world = busy_world();
let well = Image::of(&world.machines[0]);
let hub = Image::of(&world.machines[1]);
        let mut machine = well.machine();
        machine.start().expect("the store mounts");
        Scene { well, hub, whole: machine.with(contents).expect("the queues can be read") }
    };
}

fn body(number: u64) -> Vec<u8> {
    format!("{number:04}").repeat(3 + number as usize % 5 * 12).into()
}

fn is_genuine(bytes: &[u8]) -> bool {
    let number = bytes.get(..4).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    number.is_some_and(|number| bytes == body(number))
}

/// A site whose checkpoints and log both have something of every layer in them, and its hub.
fn busy_world() -> World {
    let mut world = World::new(1);
    for name in ["FIELD.WELL", "HQ.HUB"] {
        // With a write unit of one byte nothing is padded, as `seal` expects.
        let machine = world.add(name, Hardware::Flash(Chip::new(1, 1, SLOT_BYTES, 24, false)));
        machine.limits.leases = 256;
        #[cfg(feature = "history")]
        if name == "FIELD.WELL" {
            machine.forward = vec![Default::default()];
            machine.forward[0].to = "HQ.HUB".parse().expect("a name");
        }
        machine.start().and_then(|()| machine.create("q")).unwrap();
    }
    world.machines[1].send("FIELD.WELL/q", &body(100)).unwrap();
    world.wires.push(Wire::new(0, 1));
    world.run_for(200);

    let well = &mut world.machines[0];
    (0..30).try_for_each(|number| well.send("q", &body(number))).unwrap();
    for number in 0..12 {
        let (delivery, _) = well.lease("q").unwrap().expect("it was sent");
        if number % 2 == 1 {
            well.commit(|node| node.acknowledge(&delivery.receipt())).unwrap();
        }
    }
    well.with(|node| node.release_all(Consumer(0)));
    well.reboot();
    well.create("other").unwrap();
    let mut options = SendOptions::default();
    options.time_to_live_ms = Some(1);
    well.send_with("other", &options, &body(30)).unwrap();
    well.wait(2000);
    well.settle().unwrap();
    options.time_to_live_ms = None;
    well.with(|node| upload(node, &address("other"), &options, &body(34), 50)).unwrap();
    for (number, reading) in (1..).zip(WAITING) {
        options.sequence = Some(Sequence { producer: 1, number });
        well.send_with("HQ.HUB/q", &options, &body(reading)).unwrap();
    }
    #[cfg(feature = "history")]
    well.record(&[postroad_sim::Reading::new("level", 1 << 60, postroad_sim::Held::Integer(1))])
        .unwrap();
    well.take("q").unwrap();
    well.send("other", &body(35)).unwrap();
    world
}

/// The slots that have been written, each with where it starts and how much of it is used.
fn used_slots(chip: &Chip) -> Vec<(usize, usize)> {
    let bytes = chip.bytes();
    let used = |start: usize| bytes[start..][..SLOT_BYTES].iter().rposition(|byte| *byte != 0xFF);
    chip.slot_starts().into_iter().filter_map(|start| Some((start, used(start)? + 1))).collect()
}

fn inflict(chip: &Chip, (start, used): (usize, usize), kind: u8, place: usize, data: &[u8]) {
    let sound = &chip.bytes()[start + TAG_BYTES..start + SLOT_BYTES];
    let at = place % used;
    let segment = match kind {
        step::FLIP => return chip.flip(start + at),
        step::UNREADABLE => return chip.make_unreadable(start + at),
        step::MISREAD => return chip.misread(place as u64..place as u64 + 1, Misread::WrongBit),
        step::OVERWRITE => return chip.overwrite(start + at, &data[..data.len().min(used - at)]),
        step::FORGE => {
            let mut forged = sound.to_vec();
            forged.iter_mut().skip(at).zip(data).for_each(|(byte, new)| *byte = *new);
            seal::repair(sound, &mut forged);
            forged
        }
        _ => {
            let mut groups = seal::groups(sound);
            let [back, removed, new @ ..] = data else { return };
            let count @ 1.. = groups.len() else { return };
            let records = &mut groups[count - 1 - usize::from(*back) % count];
            let at = place % (records.len() + 1);
            records.splice(at..records.len().min(at + usize::from(*removed)), new.to_vec());
            let mut forged = seal::with_groups(sound, &groups);
            forged.resize(sound.len(), 0xFF);
            forged
        }
    };
    chip.overwrite(start + TAG_BYTES, &segment);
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

/// Starts the site, empties its own queues, and has it keep a new message through a power cut.
/// Returns what it held at first.
fn run(well: &mut Machine, is_forged: bool) -> Result<Vec<Held>, Error> {
    well.start()?;
    let found = well.with(contents)?;
    well.with(settle)?;
    for queue in ["q", "other", "system$;deadletter"] {
        let bodies = drain(well, queue)?;
        assert!(
            is_forged || bodies.iter().all(|message| is_genuine(message)),
            "{queue} has wrong bytes"
        );
    }
    well.create("new").and_then(|()| well.send("new", b"new"))?;
    well.wait(100_000);
    well.with(settle)?;
    well.cut_power();
    well.start()?;
    let kept = drain(well, "new")?;
    assert!(is_forged || kept == [b"new"], "a new queue holds {kept:?}");
    Ok(found)
}

/// Connects the site to its hub, and returns what crosses.
fn forward(well: Machine, hub: Machine) -> Vec<Vec<u8>> {
    let mut world = World::new(1);
    [well, hub].into_iter().for_each(|machine| world.adopt(machine));
    world.machines.iter_mut().for_each(Machine::reboot);
    world.wires.push(Wire::new(0, 1));
    world.run_until_quiet(60_000);
    world.machines[1].drain("q")
}

/// Panics if a promise is broken.
pub fn check(input: &[u8]) {
    let (_, steps) = input::split(input);
    let steps = steps
        .iter()
        .filter_map(|(kind, rest)| Some((kind % step::KINDS, rest.split_first_chunk()?)));
    let steps = Vec::from_iter(steps);
    let is_forged = steps.iter().any(|(kind, _)| *kind >= step::FORGE);
    // More damage than one bit can end the log between two commits, which looks like any other end.
    let is_slight = matches!(steps[..], [] | [(..step::OVERWRITE, _)]);
    SCENE.with(|scene| {
        let mut well = scene.well.machine();
        let chip = well.chip();
        let slots = used_slots(&well.chip());
        for &(kind, (&[which, low, high], data)) in &steps {
            let place = u16::from_le_bytes([low, high]).into();
            inflict(&chip, slots[usize::from(which) % slots.len()], kind, place, data);
        }
        let before = chip.counts().read_bytes;
        let result = run(&mut well, is_forged);
        assert!(chip.counts().read_bytes - before < BYTES_READ_MAX, "it read without bound");
        if is_forged || result == Err(Error::NoCheckpoint) && steps.len() > 1 {
            return;
        }
        let found = result.expect("decay does not stop a node");
        let is_reported = has_reported_damage(&well);
        assert!(found == scene.whole || is_reported || !is_slight, "a loss was not reported");
        let crossed = forward(well, scene.hub.machine());
        assert!(crossed.iter().all(|message| is_genuine(message)), "wrong bytes crossed");
        let lost = WAITING.filter(|number| !crossed.contains(&body(*number))).count();
        assert!(lost <= 1 || !is_slight, "{lost} readings did not cross");
    });
}

/// Each kind of harm to each slot, and a forged byte here and there in the groups.
pub fn seeds() -> Vec<Vec<u8>> {
    let chip = SCENE.with(|scene| scene.well.machine()).chip();
    let mut seeds = Vec::new();
    for (which, (start, _)) in (0..).zip(used_slots(&chip)) {
        let groups = seal::groups(&chip.bytes()[start + TAG_BYTES..start + SLOT_BYTES]);
        for (back, records) in (0..12).zip(groups.iter().rev()) {
            for [low, high] in (3..records.len() as u16).step_by(97).map(u16::to_le_bytes) {
                seeds.push(vec![0, step::FORGE_GROUP, which, low, high, back, 1, 3]);
            }
        }
        seeds.extend((0..step::FORGE_GROUP).map(|kind| vec![0, kind, which, 20 + 30 * kind, 0, 1]));
        let two = [
            vec![step::UNREADABLE, which, 0, 0],
            vec![step::OVERWRITE, which + 1, 80, 0, 7, 7, 7, 7],
        ];
        seeds.push(input::join(0, &two));
    }
    seeds
}

#[test]
fn a_sound_record_with_an_absurd_number_is_refused() {
    let mount = |time: &[u8]| {
        let mut well = SCENE.with(|scene| scene.well.machine());
        let chip = well.chip();
        let record = [&[0, 0, 1, 7], time].concat();
        let is_log = |(start, _): &(usize, usize)| chip.bytes()[start + 3] == 2;
        for slot in used_slots(&chip).into_iter().filter(is_log) {
            inflict(&chip, slot, step::FORGE_GROUP, 0, &record);
        }
        well.start()
    };
    assert_eq!(mount(&[100]), Ok(()));
    assert_eq!(mount(&[255, 255, 255, 255, 255, 255, 255, 255, 255, 1]), Err(Error::BadRecord));
}
