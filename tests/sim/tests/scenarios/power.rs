//! Power cuts at every step.

use std::collections::BTreeSet;

use postroad_core::{Damage, Error, SegmentId};
use postroad_sim::{Chip, Disk, Hardware, Machine};

use crate::{bodies, body, damage_reports, machine, send_all};

/// What a run was told before the power failed.
#[derive(Default)]
struct Told {
    /// Sent and not acknowledged, for certain.
    queued: BTreeSet<Vec<u8>>,
    /// The one whose send or acknowledgement was under way.
    in_doubt: Option<Vec<u8>>,
}

/// Wraps the log, and leaves a message behind here and there so that files are merged and compacted.
fn workload(machine: &mut Machine, messages: usize, told: &mut Told) -> Result<(), Error> {
    for number in 0..messages {
        let sent = body(number, 40 + number * 37 % 700);
        told.in_doubt = Some(sent.clone());
        machine.send("q", &sent)?;
        told.queued.extend(told.in_doubt.take());
        let (delivery, received) = machine.lease("q")?.unwrap();
        if number % 9 != 0 {
            told.in_doubt = told.queued.take(&received);
            machine.commit(|node| node.acknowledge(&delivery.receipt()))?;
            told.in_doubt = None;
        }
        machine.settle()?;
    }
    Ok(())
}

fn check(hardware: Hardware, told: &Told, context: &str) {
    let mut machine = Machine::new("FIELD.WELL", hardware, 3);
    machine.start().unwrap();
    let mut found = machine.drain("q");
    assert!(found.is_sorted_by(|one, other| one < other), "{context}: repeated or out of order");
    found.retain(|body| Some(body) != told.in_doubt.as_ref());
    assert!(
        found.iter().eq(&told.queued),
        "{context}: {} of {} messages",
        found.len(),
        told.queued.len()
    );
    let harmless = |damage: &Damage| {
        matches!(damage, Damage::Checkpoint | Damage::LogTail | Damage::IndexCopy(_))
    };
    assert!(damage_reports(&machine).iter().all(harmless), "{context}: {:?}", machine.events);
    machine.send("q", b"it still takes messages").unwrap();
}

/// Cuts the power in each operation of the workload in turn, and for every `stride`th of those in
/// each operation of the recovery too. Returns how many cuts that was.
fn cut_everywhere(new: impl Fn(u64) -> Hardware, messages: usize, stride: u64) -> u64 {
    let mut cuts = 0;
    for cut in 0.. {
        let mut first = machine(new(cut));
        let mut told = Told::default();
        first.hardware.power().fail_after(cut);
        match workload(&mut first, messages, &mut told) {
            Ok(()) if !first.hardware.power().is_off() => break,
            Ok(()) | Err(Error::Storage) => first.cut_power(),
            Err(error) => panic!("cut {cut}: {error}"),
        }
        check(first.hardware.copy(), &told, &format!("cut {cut}"));
        cuts += 1;
        for again in (0..).take_while(|_| cut % stride == 0) {
            let mut second = Machine::new("FIELD.WELL", first.hardware.copy(), 2);
            second.hardware.power().fail_after(again);
            if second.start().and_then(|()| second.settle()).is_ok() {
                break;
            }
            second.cut_power();
            check(second.hardware, &told, &format!("cut {cut}, then {again} into recovery"));
            cuts += 1;
        }
    }
    cuts
}

#[test]
fn every_acknowledged_message_outlives_the_loss_of_all_unsynced_writes() {
    for seed in 0..200 {
        let mut machine = machine(Hardware::Disk(Disk::new(seed, 16 * 1024, 64)));
        // Small groups ride in the log, and large ones go by reference.
        let sent = bodies(0..1 + seed as usize, 100);
        sent.chunks(1 + seed as usize % 50).for_each(|group| send_all(&mut machine, "q", group));
        machine.reboot();
        assert_eq!(machine.drain("q"), sent, "seed {seed}");
    }
}

#[test]
fn a_power_cut_in_any_step_of_a_checkpoint_a_reclaim_or_a_recovery_loses_and_repeats_nothing() {
    let new = |seed| Hardware::Disk(Disk::new(seed, 4096, 8));
    let mut whole = machine(new(0));
    let before = whole.disk().contents(SegmentId::Checkpoint(0));
    workload(&mut whole, 130, &mut Told::default()).unwrap();
    assert_ne!(
        before,
        whole.disk().contents(SegmentId::Checkpoint(0)),
        "the workload must checkpoint"
    );
    assert!(
        !whole.disk().segments().contains(&SegmentId::Messages(1)),
        "the workload must compact"
    );
    assert!(cut_everywhere(new, 130, 1) > 10_000);
}

#[test]
fn a_power_cut_within_any_flash_program_or_erase_recovery_included_loses_nothing() {
    let new = |seed| Hardware::Flash(Chip::new(seed, 4, 4096, 16, false));
    assert!(cut_everywhere(new, 150, 1) > 5000);
}

#[test]
fn no_word_is_programmed_twice_on_flash_with_ecc_whatever_its_write_unit() {
    for (unit, block) in [(1, 4096), (2, 4096), (4, 4096), (8, 4096), (16, 8192), (32, 4096)] {
        let new = |seed| Hardware::Flash(Chip::new(seed, unit, block, 16, true));
        assert!(cut_everywhere(new, 130, 10) > 500, "unit {unit}");
    }
    assert!(
        cut_everywhere(|seed| Hardware::Flash(Chip::new(seed, 32, 131_072, 16, true)), 10, 10) > 30
    );
}

#[test]
fn a_power_cut_while_the_store_is_first_made_leaves_one_that_mounts() {
    for cut in 0..12 {
        for hardware in [
            Hardware::Disk(Disk::new(cut, 4096, 8)),
            Hardware::Flash(Chip::new(cut, 8, 4096, 16, true)),
        ] {
            let mut machine = Machine::new("FIELD.WELL", hardware, cut);
            machine.hardware.power().fail_after(cut);
            assert!(machine.start().is_err() || cut >= 10);
            machine.reboot();
            machine.create("q").unwrap();
        }
    }
}
