//! What fuzzing has found, each staged exactly, so that it does not depend on a target's inputs.

use postroad_core::{Damage, Error, Event, Limit, QueueOptions, SegmentId, SendOptions};
use postroad_sim::{Chip, Disk, Hardware, Machine, World, address};

use crate::{directory, input, seal, store};

/// A running machine whose queue `q`, number 2, holds one message.
fn machine(hardware: Hardware) -> Machine {
    let mut machine = Machine::new("FIELD.WELL", hardware, 1);
    machine.start().and(machine.create("q")).and(machine.send("q", b"kept")).unwrap();
    machine
}

fn on_disk() -> Machine {
    machine(Hardware::Disk(Disk::new(1, 4096, 8)))
}

fn segment(machine: &Machine, is_wanted: fn(&SegmentId) -> bool) -> SegmentId {
    machine.disk().segments().into_iter().find(is_wanted).unwrap()
}

fn varints(numbers: &[u64]) -> Vec<u8> {
    numbers
        .iter()
        .flat_map(|number| postcard::to_slice(number, &mut [0; 10]).unwrap().to_vec())
        .collect()
}

/// A stopped machine whose log ends with a sound commit of this record.
fn with_record(record: &[u64]) -> Machine {
    let mut machine = on_disk();
    machine.kill();
    let log = segment(&machine, |id| matches!(id, SegmentId::Log(_)));
    let bytes = machine.disk().contents(log);
    let groups = [seal::groups(&bytes), vec![varints(record)]].concat();
    machine.disk().damage(log, Some(seal::with_groups(&bytes, &groups)));
    machine
}

#[test]
fn a_sound_record_with_an_absurd_number_is_refused_as_damage_and_can_be_salvaged() {
    const WORD: u64 = u32::MAX as u64;
    // A record as its section, its variant and its fields; and which of those to replace, with what.
    let records: [(&str, &[u64], usize, u64); 11] = [
        ("a file's length", &[1, 0, 35, 2, 1, 1, 4, 60, 200, 0], 8, WORD),
        ("a message's number", &[1, 0, 35, 2, 1, 1, 4, 60, 200, 0], 3, u64::MAX),
        ("an index's generation", &[1, 5, 1, 1], 3, WORD),
        ("the time", &[1, 7, 1000], 2, u64::MAX),
        ("a lane's tail", &[1, 10, 36, 1, 1, 0, 0, 0], 4, 0),
        ("a queue's number", &[2, 1, 3, 0, 1, b'x' as u64, 0, 0, 0], 2, WORD),
        ("a stream's peer", &[3, 2, 1, 35, 1, 1], 2, WORD),
        ("an account", &[4, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0], 2, u64::MAX),
        ("a transaction", &[6, 0, 1], 2, WORD),
        ("a failed message's number", &[5, 3, 35, 1, 1, 0, 1], 3, u64::MAX),
        (
            "a peer's cap",
            &[7, 0, 1, 3, b'A' as u64, b'.' as u64, b'B' as u64, 0, 0, 0, 1, 128],
            11,
            0,
        ),
    ];
    for (what, record, field, absurd) in records {
        assert_eq!(with_record(record).start(), Ok(()), "{what}");
        let mut record = record.to_vec();
        record[field] = absurd;
        assert_eq!(with_record(&record).start(), Err(Error::BadRecord), "{what}");
        let mut salvaged = Vec::new();
        store::audit(&with_record(&record), &mut salvaged).unwrap();
        assert_eq!(salvaged, [b"kept"], "{what}");
    }
}

#[test]
fn a_logged_run_of_no_messages_can_be_inspected() {
    let mut bodies = Vec::new();
    store::audit(&with_record(&[1, 0, 35, 0, 0, 1, 0, 0, 0, 0]), &mut bodies).unwrap();
    assert_eq!(bodies[0], b"kept");
}

#[test]
fn an_index_with_an_absurd_number_is_built_again() {
    // The count of rows in its header, and the first number of its first row.
    for field in [32..36, 44..52] {
        let mut machine = on_disk();
        machine.start().and(machine.settle()).unwrap();
        let index = segment(&machine, |id| matches!(id, SegmentId::Index { .. }));
        let sound = machine.disk().contents(index);
        let mut forged = sound.clone();
        forged[field].fill(0xFF);
        seal::repair(&sound, &mut forged);
        machine.disk().damage(index, Some(forged));
        machine.start().unwrap();
        assert_eq!(machine.drain("q"), [b"kept"]);
        assert_eq!(machine.events, [Event::Damage(Damage::IndexCopy(1))]);
    }
}

#[test]
fn a_queue_whose_file_gave_it_the_last_revision_can_still_be_changed() {
    let mut machine = on_disk();
    let file = segment(&machine, |id| id.queue_number().is_some());
    machine.disk().damage(file, Some(b"Revision=4294967295".into()));
    machine.start().unwrap();
    let mut options = QueueOptions::default();
    options.quota.messages = Some(1);
    for queue in ["q;journal", "q"] {
        machine.commit(|node| node.configure_queue(&address(queue), options)).unwrap();
    }
    machine.reboot();
    assert_eq!(machine.send("q", b"one too many"), Err(Error::QueueFull));
}

#[test]
fn a_queue_whose_name_starts_as_a_format_name_does_is_not_taken_for_another() {
    let mut machine = on_disk();
    let name = "FormatName:q".parse().unwrap();
    let mut options = QueueOptions::default();
    options.public = true;
    machine.commit(|node| node.create_queue(&name, options)).unwrap();
    machine.reboot();
    assert_eq!((machine.count("FormatName:q"), &machine.events[..]), (0, &[][..]));
}

#[test]
fn a_record_that_the_log_on_flash_can_never_hold_is_refused_and_not_busy_for_ever() {
    let mut machine = machine(Hardware::Flash(Chip::new(1, 4, 4096, 16, false)));
    let peer = "HQ.HUB".parse().unwrap();
    let trusted = machine.commit(|node| node.trust(&peer, Default::default(), None));
    assert_eq!(trusted, Err(Error::Limit(Limit::Buffers)));
    assert_eq!(machine.drain("q"), [b"kept"]);
}

#[test]
fn changes_to_the_directory_that_claim_an_absurd_head_are_ignored() {
    const CHANGES: &[u8] = &[127, 4];
    let mut altered = 0;
    for seed in directory::seeds() {
        let (scene, steps) = input::split(&seed);
        let alter = |(kind, bytes): &(u8, &[u8])| {
            let Some(fields) = bytes.strip_prefix(CHANGES) else {
                return [&[*kind], *bytes].concat();
            };
            let (mut numbers, updates) = postcard::take_from_bytes::<[u64; 8]>(fields).unwrap();
            numbers[6..].fill(u64::MAX);
            altered += 1;
            [&[*kind], CHANGES, &varints(&numbers), updates].concat()
        };
        directory::check(&input::join(scene, &Vec::from_iter(steps.iter().map(alter))));
    }
    assert!(altered > 10);
}

#[test]
fn express_messages_too_large_for_the_peer_are_not_transmitted_after_they_are_given_up() {
    let small = vec![1; 20];
    let large = vec![2; 3000];
    let mut plain = SendOptions::default();
    let mut living = SendOptions::default();
    plain.express = true;
    living.express = true;
    living.time_to_live_ms = Some(1 << 40);
    for last in [&large, &small] {
        let mut world = World::chain(1, &["FIELD.WELL", "HQ.HUB"]);
        world.machines[0].limits.express = 64 * 1024;
        world.machines[1].config.body_bytes_max = Some(2000);
        world.machines.iter_mut().for_each(Machine::reboot);
        world.machines[1].create("q").unwrap();
        world.machines[0].send_with("HQ.HUB/q", &plain, &large).unwrap();
        world.machines[0].send_with("HQ.HUB/q", &living, last).unwrap();
        world.run_until_quiet(10_000);
        let arrived = world.machines[1].drain("q");
        assert_eq!(arrived, if last == &small { vec![small.clone()] } else { vec![] });
        assert_eq!(world.machines[0].count("system$;deadletter") as usize, 2 - arrived.len());
        assert!(world.wires[0].transmitted[0] < 1000, "{:?}", world.wires[0].transmitted);
        world.machines[0].check_ledger();
    }
}
