//! Storage that is cut short, decays, fills or fails.

use postroad_core::{Damage, Error, SegmentId};

use crate::{bodies, body, damage_reports, disk, machine, send_all, with_contents};

fn end_of(needle: &[u8], haystack: &[u8]) -> usize {
    haystack.windows(needle.len()).position(|window| window == needle).unwrap() + needle.len()
}

#[test]
fn a_message_file_cut_short_at_any_byte_delivers_every_whole_message_before_the_cut() {
    let mut original = machine(disk(8192, 8));
    let sent = bodies(0..12, 50);
    let id = SegmentId::Messages(1);
    send_all(&mut original, "q", &sent);
    original.with(|node| node.checkpoint()).unwrap();
    let whole = original.disk().contents(id);
    for length in 0..whole.len() {
        let mut machine = with_contents(&original, id, Some(whole[..length].to_vec()));
        // A message ends with its four-byte trailer.
        let kept = sent.iter().filter(|body| end_of(body, &whole) + 4 <= length).count();
        let found = machine.drain("q");
        assert_eq!(found, sent[..found.len()], "cut at {length}");
        assert!(found.len() >= kept, "cut at {length}");
        let lost = |damage: &Damage| {
            if let Damage::Lost { messages, .. } = damage { *messages } else { 0 }
        };
        assert_eq!(
            damage_reports(&machine).iter().map(lost).sum::<u64>() as usize,
            sent.len() - found.len()
        );
        assert_eq!(machine.count("q"), 0);
    }
}

#[test]
fn a_log_cut_short_at_any_byte_delivers_every_whole_commit_before_the_cut() {
    let mut original = machine(disk(16 * 1024, 8));
    let sent = bodies(0..12, 50);
    let log =
        original.disk().segments().into_iter().find(|id| matches!(id, SegmentId::Log(_))).unwrap();
    let created = original.disk().contents(log).len();
    let mut ends = Vec::new();
    for body in &sent {
        original.send("q", body).unwrap();
        ends.push(original.disk().contents(log).len());
    }
    let whole = original.disk().contents(log);
    for length in created..whole.len() {
        let mut machine = with_contents(&original, log, Some(whole[..length].to_vec()));
        let found = machine.drain("q");
        let kept = ends.iter().filter(|end| **end <= length).count();
        assert!(found.len() >= kept && found == sent[..found.len()], "cut at {length}");
        machine.send("q", b"new").unwrap();
        assert_eq!(machine.drain("q"), [b"new"]);
    }
}

#[test]
fn decay_inside_the_log_is_told_from_a_torn_tail_and_spares_the_commits_after_it() {
    let mut original = machine(disk(16 * 1024, 8));
    let sent = bodies(0..10, 50);
    sent.iter().for_each(|body| original.send("q", body).unwrap());
    let log =
        original.disk().segments().into_iter().find(|id| matches!(id, SegmentId::Log(_))).unwrap();
    for (hit, report) in [(4, Damage::Log), (9, Damage::LogTail)] {
        let mut bytes = original.disk().contents(log);
        let at = end_of(&sent[hit], &bytes) - 1;
        bytes[at] ^= 1;
        let mut machine = with_contents(&original, log, Some(bytes));
        assert_eq!(damage_reports(&machine)[0], report);
        // The one that was hit survives too if its file had been written by then.
        let found = machine.drain("q");
        let mut others = sent.clone();
        others.remove(hit);
        assert!(found == others || found == sent);
    }
}

#[test]
fn a_flipped_bit_in_a_message_file_costs_that_message_alone_and_is_reported() {
    let mut original = machine(disk(8192, 8));
    let sent = bodies(0..6, 30);
    let id = SegmentId::Messages(1);
    send_all(&mut original, "q", &sent);
    original.with(|node| node.checkpoint()).unwrap();
    let whole = original.disk().contents(id);
    // The file's header is not needed to read it.
    for at in 40..whole.len() {
        let mut bytes = whole.clone();
        bytes[at] ^= 1 << (at % 8);
        let mut machine = with_contents(&original, id, Some(bytes));
        let found = machine.drain("q");
        assert!(
            found.len() == 5 && found.is_sorted() && found.iter().all(|body| sent.contains(body)),
            "byte {at}"
        );
        assert!(
            damage_reports(&machine)
                .iter()
                .any(|damage| matches!(damage, Damage::Lost { queue: 2, messages: 1, .. })),
            "byte {at}"
        );
        assert!(machine.disk().kept_copies().contains(&id));
    }
}

#[test]
fn either_checkpoint_or_any_index_can_be_lost_without_losing_a_message() {
    let mut original = machine(disk(4096, 64));
    let sent = bodies(0..300, 200);
    for body in &sent {
        original.send("q", body).unwrap();
        original.settle().unwrap();
    }
    (0..100).for_each(|_| drop(original.take("q").unwrap()));
    let spare = original
        .disk()
        .segments()
        .into_iter()
        .filter(|id| matches!(id, SegmentId::Checkpoint(_) | SegmentId::Index { .. }));
    let spare: Vec<_> = spare.collect();
    assert!(spare.len() > 5);
    for id in spare {
        for contents in
            [None, Some(vec![0; 4096]), Some(original.disk().contents(id)[..60].to_vec())]
        {
            assert_eq!(with_contents(&original, id, contents).drain("q"), sent[100..], "{id:?}");
        }
    }
}

#[test]
fn an_index_that_mixes_rows_from_two_writings_is_not_believed() {
    let mut machine = machine(disk(4096, 8));
    let id = SegmentId::Index { file: 1, generation: 0 };
    send_all(&mut machine, "q", &bodies(0..80, 20));
    let first = machine.disk().contents(id);
    machine.kill();
    machine.disk().damage(id, None);
    machine.start().unwrap();
    assert_eq!(machine.count("q"), 80);
    machine.settle().unwrap();
    // Rows that passed under either header could disagree about where the file ends.
    let second = machine.disk().contents(id);
    assert_ne!(first[40..124], second[40..124]);
    let mixed = [&second[..124], &first[124..]].concat();
    assert_eq!(with_contents(&machine, id, Some(mixed)).drain("q"), bodies(0..80, 20));
}

#[test]
fn a_store_with_no_checkpoint_is_refused_and_left_as_it_is() {
    let mut machine = machine(disk(4096, 8));
    machine.send("q", b"precious").unwrap();
    machine.kill();
    (0..2).for_each(|which| machine.disk().damage(SegmentId::Checkpoint(which), None));
    let operations = machine.hardware.power().operations();
    assert_eq!(machine.start(), Err(Error::NoCheckpoint));
    assert_eq!(machine.hardware.power().operations(), operations);
}

#[test]
fn a_read_only_folder_gives_an_error_and_no_acknowledgement_and_works_once_it_is_writable() {
    let mut machine = machine(disk(4096, 8));
    machine.send("q", b"before").unwrap();
    machine.disk().set_read_only(true);
    assert_eq!(machine.send("q", b"during"), Err(Error::Storage));
    assert_eq!(machine.start(), Err(Error::Storage));
    machine.disk().set_read_only(false);
    machine.start().unwrap();
    machine.send("q", b"after").unwrap();
    assert_eq!(machine.drain("q"), [&b"before"[..], b"after"]);
}

#[test]
fn a_full_disk_refuses_sends_and_carries_on_when_space_returns() {
    let mut machine = machine(disk(4096, 64));
    machine.disk().set_full_at(3);
    let accepted =
        (0..).take_while(|number| machine.send("q", &body(*number, 200)).is_ok()).count();
    assert_eq!(machine.send("q", &body(0, 200)), Err(Error::StoreFull));
    machine.reboot();
    assert_eq!(machine.take("q"), Ok(Some(body(0, 200))));
    machine.disk().set_full_at(usize::MAX);
    machine.send("q", &body(accepted, 200)).unwrap();
    assert_eq!(machine.drain("q"), bodies(1..accepted + 1, 200));
}

#[test]
fn a_failed_sync_is_never_retried_into_an_acknowledgement() {
    for syncs in 0..40 {
        let mut machine = machine(disk(4096, 64));
        machine.disk().fail_sync_after(Some(syncs));
        let accepted =
            (0..).take_while(|number| machine.send("q", &body(*number, 500)).is_ok()).count();
        assert_eq!(machine.with(|node| node.commit()), Err(Error::Storage));
        // The cache still shows what the disk never got. What is built on that must survive.
        machine.start().unwrap();
        machine.send("q", b"later").unwrap();
        let count = machine.count("q") as usize;
        machine.reboot();
        let found = machine.drain("q");
        assert!(count > accepted && found.len() == count, "after {syncs} syncs");
        assert_eq!(found[..count - 1], bodies(0..count - 1, 500));
    }
}
