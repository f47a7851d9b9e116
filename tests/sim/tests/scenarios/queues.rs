//! What queues promise, and what that costs.

use embedded_io::Read;
use postroad_core::{Consumer, Error, Limit, Priority, QueueOptions, SendOptions, Sequence};
use postroad_sim::{Machine, address};

use crate::{DEAD_LETTERS, bodies, body, disk, machine, send_all, smallest_flash};

fn send_numbered(machine: &mut Machine, producer: u64, number: u64) -> Result<(), Error> {
    let mut options = SendOptions::default();
    options.sequence = Some(Sequence { producer, number });
    machine.commit(|node| node.send(&address("q"), &options, &body(number as usize, 8)))
}

#[test]
fn a_message_is_not_delivered_before_it_is_durable() {
    let mut machine = machine(disk(4096, 8));
    machine.with(|node| {
        node.send(&address("q"), &SendOptions::default(), b"staged").unwrap();
        assert!(node.receive(&address("q"), Consumer(1), None).unwrap().is_none());
        assert_eq!(node.poll_commit(), Ok(false));
        assert!(node.receive(&address("q"), Consumer(1), None).unwrap().is_none());
        let arrivals = node.arrivals();
        node.commit().unwrap();
        assert_ne!(node.arrivals(), arrivals);
        assert!(node.receive(&address("q"), Consumer(1), None).unwrap().is_some());
    });
}

#[test]
fn consumers_compete_and_what_one_drops_goes_to_another_in_its_place() {
    let mut machine = machine(disk(4096, 8));
    send_all(&mut machine, "q", &bodies(0..4, 8));
    let mut receive = |consumer, lease_ms| {
        machine
            .with(|node| node.receive(&address("q"), Consumer(consumer), lease_ms))
            .unwrap()
            .unwrap()
    };
    let dies = receive(1, None);
    let releases = receive(2, None);
    let dawdles = receive(3, Some(1000));
    let keeps = receive(4, None);
    assert!(machine.lease("q").unwrap().is_none());
    machine.with(|node| {
        node.release(Consumer(2), &keeps.receipt());
        node.release(Consumer(2), &releases.receipt());
        node.release_all(Consumer(1));
        assert_eq!(node.idle_ms(), Some(1000));
    });
    machine.wait(1000);
    machine.settle().unwrap();
    let again =
        std::iter::from_fn(|| machine.lease("q").unwrap()).map(|(delivery, _)| delivery.id());
    assert_eq!(again.collect::<Vec<_>>(), [dies.id(), releases.id(), dawdles.id()]);
}

#[test]
fn a_receipt_outlives_a_restart_and_acknowledging_twice_is_harmless() {
    let mut machine = machine(disk(4096, 8));
    send_all(&mut machine, "q", &bodies(0..2, 8));
    let (delivery, _) = machine.lease("q").unwrap().unwrap();
    machine.reboot();
    (0..2).for_each(|_| machine.commit(|node| node.acknowledge(&delivery.receipt())).unwrap());
    assert_eq!(machine.drain("q"), [body(1, 8)]);
}

#[test]
fn higher_priorities_come_first_and_each_keeps_its_order() {
    let mut machine = machine(disk(4096, 8));
    for (number, level) in [0, 3, 7, 3, 7].into_iter().enumerate() {
        let mut options = SendOptions::default();
        options.priority = Priority::new(level).unwrap();
        machine.commit(|node| node.send(&address("q"), &options, &body(number, 8))).unwrap();
    }
    assert_eq!(machine.drain("q"), [2, 4, 1, 3, 0].map(|number| body(number, 8)));
}

#[test]
fn a_producer_can_repeat_its_sends_across_a_restart_and_cannot_skip_one() {
    let mut machine = machine(disk(4096, 8));
    (1..=2).for_each(|number| send_numbered(&mut machine, 9, number).unwrap());
    machine.reboot();
    assert_eq!(send_numbered(&mut machine, 9, 4), Err(Error::OutOfSequence));
    (1..=3).for_each(|number| send_numbered(&mut machine, 9, number).unwrap());
    assert_eq!(machine.drain("q"), bodies(1..4, 8));
}

#[test]
fn the_stalest_producer_is_forgotten_and_is_told_so() {
    let mut machine = machine(disk(4096, 8));
    (0..=machine.limits.producers as u64)
        .for_each(|producer| send_numbered(&mut machine, producer, 1).unwrap());
    machine.reboot();
    assert_eq!(send_numbered(&mut machine, 0, 2), Err(Error::OutOfSequence));
    assert_eq!(send_numbered(&mut machine, 1, 2), Ok(()));
}

#[test]
fn the_largest_message_round_trips_in_chunks_and_one_byte_more_is_refused() {
    for mut machine in [machine(disk(16 * 1024, 8)), machine(smallest_flash())] {
        let limit_bytes = machine.with(|node| node.body_bytes_max());
        let large = body(7, limit_bytes as usize);
        let mut upload = machine
            .with(|node| node.begin_upload(&address("q"), &SendOptions::default(), limit_bytes))
            .unwrap();
        machine.send("q", b"overtakes").unwrap();
        large
            .chunks(77)
            .for_each(|chunk| machine.turn(|node| node.write_upload(&mut upload, chunk)).unwrap());
        machine.commit(|node| node.finish_upload(&mut upload)).unwrap();
        assert_eq!(machine.send("q", &body(0, large.len() + 1)), Err(Error::TooLarge));
        machine.reboot();
        assert_eq!(machine.take("q").unwrap().unwrap(), b"overtakes");
        let (delivery, _) = machine.lease("q").unwrap().unwrap();
        let mut read = vec![0; large.len()];
        machine.with(|node| {
            let mut body = node.body(&delivery);
            read.chunks_mut(100).for_each(|chunk| body.read_exact(chunk).unwrap());
        });
        assert_eq!(read, large);
    }
}

#[test]
fn purging_and_deleting_touch_one_queue_and_outlive_a_restart() {
    let mut machine = machine(disk(4096, 64));
    ["purged", "deleted"].into_iter().for_each(|queue| machine.create(queue).unwrap());
    for number in 0..100 {
        ["q", "purged", "deleted"]
            .into_iter()
            .for_each(|queue| machine.send(queue, &body(number, 50)).unwrap());
    }
    assert_eq!(machine.commit(|node| node.purge_queue(&address("PURGED"))), Ok(100));
    assert_eq!(machine.commit(|node| node.delete_queue(&address("deleted"))), Ok(100));
    machine.reboot();
    assert_eq!(machine.send("deleted", b""), Err(Error::UnknownQueue));
    machine.create("deleted").unwrap();
    assert_eq!((machine.drain("purged").len(), machine.drain("deleted").len()), (0, 0));
    assert_eq!(machine.drain("q"), bodies(0..100, 50));
}

#[test]
fn each_refusal_names_its_cause() {
    let mut machine = machine(disk(4096, 8));
    assert_eq!(machine.create("Q"), Err(Error::QueueExists));
    assert_eq!(machine.send(DEAD_LETTERS, b""), Err(Error::WrongQueue));
    assert_eq!(
        machine.commit(|node| node.delete_queue(&address(DEAD_LETTERS))),
        Err(Error::WrongQueue)
    );
    assert_eq!(machine.lease("HQ.HUB/q").err(), Some(Error::WrongQueue));
    let mut options = QueueOptions::default();
    options.quota.bytes = Some(10);
    machine.commit(|node| node.configure_queue(&address("q"), options)).unwrap();
    machine.send("q", &[0; 6]).unwrap();
    assert_eq!(machine.send("q", &[0; 5]), Err(Error::QueueFull));
    let refusal = (0..).find_map(|number| machine.create(&format!("q{number}")).err());
    assert_eq!(refusal, Some(Error::Limit(Limit::Queues)));
}

#[test]
fn a_small_commit_costs_one_sync_and_a_large_one_two() {
    let mut machine = machine(disk(1 << 20, 8));
    machine.limits.write_buffer = 128 * 1024;
    machine.reboot();
    machine.send("q", b"opens the file").unwrap();
    let before = machine.disk().syncs();
    (0..100).for_each(|number| machine.send("q", &body(number, 256)).unwrap());
    assert_eq!(machine.disk().syncs() - before, 100);
    send_all(&mut machine, "q", &bodies(0..1000, 256));
    assert_eq!(machine.disk().syncs() - before, 102);
}

#[test]
fn a_store_is_nearly_full_before_it_refuses_and_not_once_it_is_drained() {
    let mut machine = machine(crate::disk(4096, 64));
    while !machine.with(|node| node.is_nearly_full()) {
        machine.send("q", &body(0, 1000)).unwrap();
    }
    // One file is the reserve.
    assert_eq!(machine.with(|node| node.space()), (60 * 4096, 63 * 4096));
    machine.drain("q");
    machine.settle().unwrap();
    assert!(!machine.with(|node| node.is_nearly_full()));
}

#[test]
fn a_disk_is_nearly_full_under_64_mib() {
    let verdicts = [(64 << 20) - 1, 64 << 20].map(postroad_core::Node::is_disk_nearly_full);
    assert_eq!(verdicts, [true, false]);
}

#[test]
fn only_a_local_queue_is_late_and_only_past_the_limit() {
    let mut machine = machine(disk(4096, 64));
    let is_late = |machine: &mut Machine, queue: &str, ms| {
        let number = machine.with(|node| node.queue_number(&address(queue))).unwrap();
        machine.with(|node| node.queue_status(number).unwrap().is_late(ms))
    };
    assert!(!is_late(&mut machine, "q", 0));
    ["q", "HQ.HUB/q"].iter().for_each(|to| machine.send(to, b"waits").unwrap());
    machine.wait(5000);
    assert!(is_late(&mut machine, "q", 4999) && !is_late(&mut machine, "q", 5000));
    assert!(!is_late(&mut machine, "HQ.HUB/q", 0));
}

#[test]
fn the_longest_name_and_label_of_a_queue_fit_in_a_commit_on_flash() {
    let mut machine = machine(smallest_flash());
    let (name, label) = ("n".repeat(124), "l".repeat(124));
    let mut options = QueueOptions::default();
    options.label = &label;
    machine.create_with(&name, options).unwrap();
}
