//! Reads that go wrong in passing, while the flash itself is sound.

use embedded_storage::nor_flash::NorFlashErrorKind::{NotAligned, Other, OutOfBounds};
use postroad_core::Error;
use postroad_sim::{Machine, Misread};

use crate::{body, copy_of, damage_reports, device};

/// Some messages are too large for the read buffer, and so are read again after they have been checked.
fn message(number: usize) -> Vec<u8> {
    body(number, 40 + number * 170 % 900)
}

/// A stopped device whose messages are partly in a checkpoint, and partly only in the log.
fn loaded_device() -> (Machine, Vec<Vec<u8>>) {
    let mut machine = device(16);
    machine.limits.marks = 4;
    let sent = Vec::from_iter((0..12).map(message));
    for half in sent.chunks(6) {
        machine.reboot();
        half.iter().for_each(|body| machine.send("q", body).unwrap());
    }
    machine.cut_power();
    (machine, sent)
}

/// Mounts, and takes every other message, which has the rest compacted.
fn take_half(machine: &mut Machine, taken: &mut Vec<Vec<u8>>) -> Result<(), Error> {
    machine.start()?;
    for number in 0..12 {
        let (delivery, body) = machine.lease("q")?.expect("no message is lost");
        if number % 2 == 1 {
            machine.commit(|node| node.acknowledge(&delivery.receipt()))?;
            taken.push(body);
        }
        machine.settle()?;
    }
    Ok(())
}

/// Has `length` reads in a row go wrong, from each read in turn. Returns how often the node stopped.
fn misread_everywhere(how: Misread, length: u64) -> u64 {
    let (original, sent) = loaded_device();
    let mut sound = copy_of(&original);
    let before = sound.chip().counts();
    take_half(&mut sound, &mut Vec::new()).unwrap();
    let after = sound.chip().counts();
    assert!(after.programmed_bytes - before.programmed_bytes > 2000, "the workload must compact");

    let mut stops = 0;
    for first in 0..after.reads - before.reads {
        let mut machine = copy_of(&original);
        let mut found = Vec::new();
        machine.chip().misread(first..first + length, how);
        if let Err(error) = take_half(&mut machine, &mut found) {
            assert_eq!(error, Error::Storage, "{how:?} at read {first}");
            stops += 1;
        }
        machine.chip().misread(0..0, how);
        machine.reboot();
        found.extend(machine.drain("q"));
        found.sort();
        assert!(found == sent, "{how:?} at read {first} left {} messages", found.len());
        assert_eq!(damage_reports(&machine), [], "{how:?} at read {first}");
    }
    stops
}

#[test]
fn any_one_read_may_fail_with_any_error_at_no_cost() {
    for kind in [Other, NotAligned, OutOfBounds] {
        assert_eq!(misread_everywhere(Misread::Error(kind), 1), 0);
    }
}

#[test]
fn any_one_read_may_give_a_wrong_bit_at_no_cost() {
    assert_eq!(misread_everywhere(Misread::WrongBit, 1), 0);
}

#[test]
fn a_bus_that_fails_for_a_while_at_any_read_may_stop_the_node_and_loses_nothing() {
    assert_eq!(misread_everywhere(Misread::Error(Other), 10), 0);
    assert!(misread_everywhere(Misread::Error(Other), 100) > 0);
}
