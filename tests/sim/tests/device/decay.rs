//! Flash that has changed for good.

use postroad_core::{Damage, Route};
use postroad_sim::{Chip, Hardware, Machine, Wire, World};

use crate::{READINGS, bodies, body, copy_of, damage_reports, device};

const TAG_BYTES: usize = 24;
const HEADER_BYTES: usize = 40;

fn word(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

/// Where the slot of the latest segment of the log starts, and where each of its groups does.
fn latest_log(chip: &Chip) -> (usize, Vec<usize>) {
    let bytes = chip.bytes();
    let logs = chip.slot_starts().into_iter().filter(|start| bytes[start + 3] == 2);
    let start = logs.max_by_key(|start| word(&bytes, start + 8)).unwrap();
    let after = |at: &usize| Some(at + (word(&bytes, *at) % 65_536 + 8).next_multiple_of(4));
    let groups = std::iter::successors(Some(start + TAG_BYTES + HEADER_BYTES), after);
    (start, groups.take_while(|at| word(&bytes, *at) != u32::MAX as usize).collect())
}

/// The ways in which the word at an offset can be lost.
const HARMS: [fn(&Chip, usize); 3] = [
    |chip, at| (at..at + 2).for_each(|at| chip.flip(at)),
    |chip, at| (at..at + 4).for_each(|at| chip.flip(at)),
    |chip, at| chip.make_unreadable(at),
];

/// A stopped device whose flash has been round several times, and so holds many stale segments.
fn worn_device(cycles: usize) -> (Machine, Vec<Vec<u8>>) {
    let mut machine = device(16);
    for number in 0..cycles {
        machine.send("q", &body(number, 700)).unwrap();
        machine.take("q").and_then(|_| machine.settle()).unwrap();
    }
    let sent = bodies(0..100, 100);
    for half in sent.chunks(50) {
        machine.reboot();
        half.iter().for_each(|body| machine.send("q", body).unwrap());
    }
    machine.cut_power();
    (machine, sent)
}

#[test]
fn a_slot_whose_tag_is_damaged_or_unreadable_loses_nothing_and_is_reported() {
    for cycles in [0, 130, 170] {
        let (original, sent) = worn_device(cycles);
        for (harm, offset) in HARMS.into_iter().zip([0, 8, 20]) {
            let mut reported = 0;
            for start in original.chip().slot_starts() {
                let mut machine = copy_of(&original);
                harm(&machine.chip(), start + offset);
                machine.start().unwrap();
                let reports = damage_reports(&machine);
                assert!(matches!(reports[..], [] | [Damage::SlotTag]), "{reports:?}");
                reported += reports.len();
                machine.reboot();
                assert!(machine.drain("q") == sent, "the slot at {start:#x}");
            }
            // The newer checkpoint, the log, and at least four files.
            assert!(reported >= 6, "{reported}");
        }
    }
}

#[test]
fn a_tag_may_be_lost_after_power_cuts_have_left_two_attempts_at_one_segment() {
    let cut_short = |original: &Machine, operations: u64| {
        let mut machine = Machine::new(
            "FIELD.WELL",
            original.hardware.copy(),
            original.hardware.power().operations() * 100 + operations,
        );
        machine.hardware.power().fail_after(operations);
        let result = machine.start().and_then(|()| machine.send("other", b"new"));
        machine.cut_power();
        if result.is_err() { Some(machine) } else { None }
    };
    // From a flash with many free slots to one with none but the reserve.
    for spare_files in [8, 2, 1, 0] {
        let mut original = device(16);
        let mut sent = Vec::new();
        original.create("other").unwrap();
        while original.send("q", &body(sent.len(), 3000)).is_ok() {
            sent.push(body(sent.len(), 3000));
        }
        sent.drain(..spare_files).for_each(|_| drop(original.take("q").unwrap()));
        original.settle().unwrap();
        let attempts =
            |from: &Machine| Vec::from_iter((0..24).map_while(|cut| cut_short(from, cut)));
        for stopped in attempts(&original).iter().flat_map(attempts) {
            for start in stopped.chip().slot_starts() {
                let mut machine = copy_of(&stopped);
                machine.chip().make_unreadable(start);
                machine.start().unwrap();
                assert_eq!(machine.count("q"), sent.len() as u64);
                let is_harmless = |damage: &Damage| {
                    matches!(damage, Damage::SlotTag | Damage::Checkpoint | Damage::LogTail)
                };
                assert!(damage_reports(&machine).iter().all(is_harmless), "{:?}", machine.events);
            }
        }
    }
}

#[test]
fn every_tag_may_be_lost_at_once() {
    let (mut machine, sent) = worn_device(130);
    machine.chip().slot_starts().into_iter().for_each(|start| HARMS[0](&machine.chip(), start));
    machine.start().unwrap();
    assert_eq!(damage_reports(&machine), [Damage::SlotTag]);
    machine.reboot();
    assert_eq!(machine.drain("q"), sent);
}

#[test]
fn a_slot_that_is_lost_with_its_header_is_reported_if_that_costs_anything() {
    let (original, sent) = worn_device(130);
    let (log, _) = latest_log(&original.chip());
    for start in original.chip().slot_starts() {
        let mut machine = copy_of(&original);
        (start..start + 256).for_each(|at| machine.chip().make_unreadable(at));
        machine.start().unwrap();
        let reports = damage_reports(&machine);
        let found = machine.drain("q");
        assert!(found == sent || !reports.is_empty(), "the slot at {start:#x}");
        assert!(found.is_sorted() && found.len() > 60, "the slot at {start:#x}");
        // The messages are still in their files.
        assert!(start != log || (found, reports) == (sent.clone(), vec![Damage::Log]));
    }
}

#[test]
fn damage_to_the_prefix_of_the_last_commit_is_reported() {
    let (original, sent) = worn_device(0);
    let last = *latest_log(&original.chip()).1.last().unwrap();
    let flip: fn(&Chip, usize) = |chip, at| chip.flip(at);
    let flips = (last..last + 4).map(|at| (flip, at));
    for (harm, at) in flips.chain(HARMS.map(|harm| (harm, last))) {
        let mut machine = copy_of(&original);
        harm(&machine.chip(), at);
        machine.start().unwrap();
        assert_eq!(damage_reports(&machine), [Damage::LogTail], "byte {}", at - last);
        assert_eq!(machine.drain("q"), sent[..99]);
    }
}

#[test]
fn a_log_that_ends_with_an_erase_block_is_not_taken_for_damaged() {
    let mut met = 0;
    for seed in 0..12 {
        // Slots have two blocks, and those that have never been erased hold rubbish.
        let chip = Chip::new(seed, 32, 4096, 66, true);
        chip.slot_starts().into_iter().for_each(|start| chip.flip(start + 4096));
        let mut original = Machine::new("FIELD.WELL", Hardware::Flash(chip.clone()), seed);
        original.start().and_then(|()| original.create("q")).unwrap();
        for number in 0..130 {
            original.send("q", &body(number, 8 + seed as usize)).unwrap();
            let mut machine = copy_of(&original);
            machine.start().unwrap();
            assert_eq!(damage_reports(&machine), []);
        }
        let bytes = chip.bytes();
        let has_crossed = |start: &usize| bytes[start + 3] == 2 && bytes[start + 4100] != 0xFF;
        met += chip.slot_starts().iter().filter(|start| has_crossed(start)).count();
    }
    assert!(met > 0);
}

/// A device with no row to spare in its table of queues, and a hub that it can reach.
fn site() -> World {
    let mut world = World::new(1);
    for name in ["FIELD.WELL", "HQ.HUB"] {
        world.add(name, Hardware::Flash(Chip::new(1, 4, 4096, 24, true)));
    }
    let [well, hub] = &mut world.machines[..] else { unreachable!() };
    well.limits.queues = 3;
    well.routes = vec![Route::new(None, "HQ.HUB".parse().unwrap())];
    well.start().and_then(|()| well.create("commands")).unwrap();
    hub.start().and_then(|()| hub.create("readings")).unwrap();
    world.wires.push(Wire::serial(0, 1));
    world
}

/// Stages `scene` afresh for each commit in the device's log, damages that commit, and gives the
/// world to `check` once the device has started again and has had its link for a while.
fn with_each_commit_lost(scene: impl Fn() -> World, check: impl Fn(&mut World, bool)) {
    let groups = latest_log(&scene().machines[0].chip()).1;
    assert!(groups.len() > 5);
    // The first commit is the mount's own, which a checkpoint has passed.
    for group in &groups[1..] {
        println!("the group at {group:#x}");
        let mut world = scene();
        let well = &mut world.machines[0];
        well.chip().flip(group + 5);
        well.reboot();
        assert_ne!(damage_reports(well), []);
        // What the first mount made of it must last.
        well.reboot();
        world.wires[0].plugged = true;
        world.run_for(5000);
        check(&mut world, Some(group) == groups.last());
    }
}

#[test]
fn whichever_commit_is_lost_the_device_boots_and_forwards_its_readings() {
    let scene = || {
        let mut world = site();
        for reading in bodies(0..10, 50) {
            world.machines[0].send(READINGS, &reading).unwrap();
        }
        world
    };
    with_each_commit_lost(scene, |world, was_last| {
        world.machines[0].send(READINGS, &body(10, 50)).unwrap();
        world.run_until_quiet(60_000);
        let mut expected = bodies(0..11, 50);
        expected.retain(|sent| !was_last || *sent != body(9, 50));
        assert_eq!(world.machines[1].drain("readings"), expected);
    });
}

#[test]
fn whichever_commit_of_a_session_is_lost_readings_and_commands_go_on_crossing() {
    let scene = || {
        let mut world = site();
        world.machines[1].send("FIELD.WELL/commands", b"first").unwrap();
        for reading in bodies(0..3, 50) {
            world.machines[0].send(READINGS, &reading).unwrap();
        }
        world.run_until_quiet(60_000);
        // The next readings are transmitted, and so are in doubt, but never arrive.
        world.wires[0].swallows[0] = true;
        for reading in bodies(3..6, 50) {
            world.machines[0].send(READINGS, &reading).unwrap();
        }
        world.run_for(100);
        world.wires[0].plugged = false;
        world.wires[0].swallows[0] = false;
        world.run_for(100);
        world.machines[0].send(READINGS, &body(6, 50)).unwrap();
        world
    };
    with_each_commit_lost(scene, |world, was_last| {
        world.machines[1].send("FIELD.WELL/commands", b"second").unwrap();
        world.run_until_quiet(60_000);
        // Damage to the log may repeat a message.
        let mut found = world.machines[1].drain("readings");
        found.sort();
        found.dedup();
        assert_eq!(found, bodies(0..7 - usize::from(was_last), 50));
        let mut commands = world.machines[0].drain("commands");
        commands.dedup();
        assert_eq!(commands, [&b"first"[..], b"second"]);
    });
}

#[cfg(feature = "history")]
#[test]
fn whichever_commit_is_lost_the_device_boots_and_forwards_its_samples() {
    use postroad_sim::{Held, Reading};

    let sample = |second: i64| {
        Reading::new("level", (1_700_000_000 + second) * 1_000_000_000, Held::Integer(second))
    };
    let scene = || {
        let mut world = site();
        let [well, hub] = &mut world.machines[..] else { unreachable!() };
        well.limits.queues = 4;
        well.forward = vec![Default::default()];
        well.forward[0].to = "HQ.HUB".parse().unwrap();
        hub.database = Some(Default::default());
        world.machines.iter_mut().for_each(Machine::reboot);
        let well = &mut world.machines[0];
        for second in 0..8 {
            well.record(&[sample(second)]).unwrap();
            if second % 3 == 2 {
                well.commit(|node| node.flush_history()).and_then(|()| well.settle()).unwrap();
            }
        }
        world
    };
    with_each_commit_lost(scene, |world, was_last| {
        world.machines[0].record(&[sample(8)]).unwrap();
        world.run_until_forwarded(60_000);
        let expected = (0..9).filter(|second| !was_last || *second != 7).map(sample);
        assert_eq!(world.machines[1].database().readings("FIELD.WELL"), Vec::from_iter(expected));
    });
}
