//! Reusing space, running out of it, and not needing memory for it.

use postroad_core::{Error, SendOptions};
use postroad_sim::{Hardware, Machine, address};

use crate::{DEAD_LETTERS, bodies, body, disk, machine, send_all, smallest_flash};

#[test]
fn space_returns_and_nothing_repeats_while_one_old_message_outstays_a_hundred_stores_full() {
    for (hardware, queue) in [
        (disk(4096, 12), "q"),
        (disk(4096, 12), "other"),
        (smallest_flash(), "q"),
        (smallest_flash(), "other"),
    ] {
        let mut machine = machine(hardware);
        machine.create("other").unwrap();
        machine.send(queue, b"stuck").unwrap();
        machine.lease(queue).unwrap().unwrap();
        for number in 0..100 * 65_536 / 1000 {
            machine.send("q", &body(number, 1000)).unwrap();
            assert_eq!(machine.take("q"), Ok(Some(body(number, 1000))));
        }
        machine.reboot();
        assert_eq!([machine.drain("q"), machine.drain("other")].concat(), [b"stuck"]);
    }
}

#[test]
fn a_stuck_queue_with_a_message_in_every_file_pins_none_of_them() {
    let mut machine = machine(disk(8192, 1000));
    machine.create("stuck").unwrap();
    for number in 0..200 {
        machine.send("stuck", &body(number, 20)).unwrap();
        send_all(&mut machine, "q", &bodies(0..8, 1000));
    }
    assert!(machine.disk().message_files() >= 200);
    machine.drain("q");
    machine.settle().unwrap();
    assert!(machine.disk().message_files() <= 8, "{} files", machine.disk().message_files());
    machine.reboot();
    assert_eq!(machine.drain("stuck"), bodies(0..200, 20));
}

#[test]
fn files_stay_within_twice_the_live_bytes_and_a_constant_whatever_share_is_stuck() {
    const FILE_BYTES: u64 = 8192;
    for stuck_in_ten in 1..8 {
        let mut machine = machine(disk(FILE_BYTES as u32, 1000));
        machine.create("stuck").unwrap();
        for number in 0..3000 {
            let to = if number % 10 < stuck_in_ten { "stuck" } else { "q" };
            send_all(&mut machine, to, &[body(number, 200)]);
        }
        while machine.take("q").unwrap().is_some() {
            while machine.with(|node| node.work()).unwrap() {}
            let live_bytes = machine.check_ledger().queued * (200 + 60);
            assert!(machine.with(|node| node.space().0) <= 2 * live_bytes + 6 * FILE_BYTES);
        }
        assert_eq!(machine.drain("stuck").len(), 300 * stuck_in_ten);
    }
}

#[test]
fn a_store_that_was_filled_and_restarted_can_receive_expire_and_purge_and_then_takes_sends() {
    for hardware in [disk(4096, 12), smallest_flash()] {
        let mut machine = machine(hardware);
        ["expiring", "purged"].into_iter().for_each(|queue| machine.create(queue).unwrap());
        let mut counts = [0; 3];
        let mut options = SendOptions::default();
        let refusal = (0..).find_map(|turn: usize| {
            let at = turn % 3;
            let number = turn / 3;
            options.time_to_live_ms = (at == 1).then_some(5000);
            let to = address(["q", "expiring", "purged"][at]);
            machine
                .commit(|node| node.send(&to, &options, &body(number, 100)))
                .map(|()| counts[at] += 1)
                .err()
        });
        assert_eq!(refusal, Some(Error::StoreFull));
        machine.reboot();
        assert_eq!(machine.send("q", &[0; 1000]), Err(Error::StoreFull));

        machine.wait(5000);
        machine.settle().unwrap();
        assert_eq!((machine.count("expiring"), machine.count(DEAD_LETTERS)), (0, counts[1] as u64));
        assert_eq!(machine.take("q"), Ok(Some(body(0, 100))));
        assert_eq!(
            machine.commit(|node| node.purge_queue(&address("purged"))),
            Ok(counts[2] as u64)
        );
        (counts[0]..counts[0] + 40)
            .for_each(|number| machine.send("q", &body(number, 100)).unwrap());
        machine.reboot();
        assert_eq!(machine.drain("q"), bodies(1..counts[0] + 40, 100));
        assert_eq!(machine.drain(DEAD_LETTERS), bodies(0..counts[1], 100));
    }
}

/// The bytes read from a restart to the first send and the first receive.
fn cost_of_restart(messages: usize) -> u64 {
    let mut machine = machine(disk(256 * 1024, 400));
    machine.limits.index = 4096;
    machine.reboot();
    send_all(&mut machine, "q", &bodies(0..messages, 256));
    machine.cut_power();
    let before = machine.disk().bytes_read();
    machine.start().unwrap();
    machine.send("q", b"first").unwrap();
    assert_eq!(machine.take("q"), Ok(Some(body(0, 256))));
    assert_eq!(machine.count("q"), messages as u64);
    machine.disk().bytes_read() - before
}

#[test]
fn a_restart_with_a_backlog_a_hundred_times_the_memory_reads_no_more_than_with_a_small_one() {
    // The node has the same memory both times, under 200 KiB, and cannot get more.
    let small = cost_of_restart(1000);
    let large = cost_of_restart(100_000);
    assert!(large < small + small / 4, "{small} bytes, then {large}");
}

#[test]
fn reading_a_sparse_queue_does_not_scan_the_others() {
    let mut machine = machine(disk(256 * 1024, 400));
    machine.limits.index = 8192;
    machine.reboot();
    machine.create("sparse").unwrap();
    for number in 0..20 {
        machine.send("sparse", &body(number, 20)).unwrap();
        send_all(&mut machine, "q", &bodies(0..5000, 30));
    }
    // Indexes are left to the system to write back, which this disk never does, so no power cut.
    machine.start().unwrap();
    machine.settle().unwrap();
    let before = machine.disk().bytes_read();
    assert_eq!(machine.drain("sparse"), bodies(0..20, 20));
    // The headers of the others alone come to 2 MB.
    assert!(machine.disk().bytes_read() - before < 100_000);
}

#[test]
fn removals_in_any_order_outgrow_the_overlay_and_still_hold_after_a_restart() {
    for hardware in [disk(4096, 64), smallest_flash()] {
        let on_disk = matches!(hardware, Hardware::Disk(_));
        let mut machine: Machine = machine(hardware);
        machine.limits.leases = 300;
        machine.reboot();
        send_all(&mut machine, "q", &bodies(0..300, 40));
        let leased: Vec<_> = std::iter::from_fn(|| machine.lease("q").unwrap()).collect();
        for (delivery, _) in leased.iter().skip(1).step_by(2).rev() {
            machine.commit(|node| node.acknowledge(&delivery.receipt())).unwrap();
        }
        let folded = |id: &postroad_core::SegmentId| {
            matches!(id, postroad_core::SegmentId::Index { generation: 1.., .. })
        };
        assert!(!on_disk || machine.disk().segments().iter().any(folded));
        machine.reboot();
        assert!(machine.drain("q").iter().eq(bodies(0..300, 40).iter().step_by(2)));
    }
}
