//! The journals of queues, and the node's.

use postroad_core::{Error, Overflow, Priority, SegmentId, SendOptions};
use postroad_sim::address;

use crate::{
    HUB, WELL, bodies, body, configure, disk, limit, machine, options, pair, send_all,
    smallest_flash,
};

#[test]
fn a_queues_journal_keeps_what_was_received_from_it_in_files_of_its_own() {
    for hardware in [disk(4096, 64), smallest_flash()] {
        let mut machine = machine(hardware);
        configure(&mut machine, "q", |queue| queue.journal = true);
        send_all(&mut machine, "q", &bodies(0..40, 200));
        machine
            .send_with(
                "q",
                &options(|send: &mut SendOptions| send.priority = Priority::new(6).unwrap()),
                b"urgent",
            )
            .unwrap();
        let first = machine.browse("q")[0].0;
        (0..31).for_each(|_| drop(machine.take("q").unwrap()));
        machine.commit(|node| node.purge_queue(&address("q"))).unwrap();
        machine.reboot();
        machine.settle().unwrap();
        let copy = machine.browse("q;journal")[0].0;
        assert_eq!(
            (copy.id(), copy.priority(), copy.reason()),
            (first.id(), first.priority(), None)
        );
        if let postroad_sim::Hardware::Disk(disk) = &machine.hardware {
            let files: Vec<_> =
                disk.segments().into_iter().filter(|id| id.holds_messages()).collect();
            assert!(
                files.len() > 1 && files.iter().all(|id| matches!(id, SegmentId::Journal(_))),
                "{files:?}"
            );
        }
        assert_eq!(machine.send("q;journal", b"forged"), Err(Error::WrongQueue));
        assert_eq!(
            machine.drain("q;journal"),
            [vec![b"urgent".to_vec()], bodies(0..30, 200)].concat()
        );
    }
}

#[test]
fn the_nodes_journal_keeps_what_was_asked_for_once_it_is_delivered() {
    let mut world = pair();
    let kept = options(|send: &mut SendOptions| send.journal = true);
    let well = &mut world.machines[WELL];
    well.send_with("HQ.HUB/q", &kept, b"remote").unwrap();
    well.send("HQ.HUB/q", b"not asked for").unwrap();
    well.send_with("HQ.HUB/missing", &kept, b"never delivered").unwrap();
    well.send_with("q", &kept, b"local").unwrap();
    assert_eq!(well.count("system$;journal"), 1);
    world.run_until_quiet(1000);
    assert_eq!(world.machines[WELL].drain("system$;journal"), [&b"local"[..], b"remote"]);
    assert_eq!(world.machines[HUB].count("system$;journal"), 0);
}

#[test]
fn a_journal_at_its_quota_drops_and_counts_and_holds_up_nothing() {
    for (overflow, kept) in [(Overflow::Refuse, 0..5), (Overflow::DropOldest, 15..20)] {
        let mut machine = machine(disk(4096, 8));
        configure(&mut machine, "q", |queue| queue.journal = true);
        limit(&mut machine, "q;journal", 5, overflow);
        send_all(&mut machine, "q", &bodies(0..20, 20));
        assert_eq!(machine.drain("q"), bodies(0..20, 20));
        machine.reboot();
        assert_eq!(machine.account("q;journal").dropped, 15);
        assert_eq!(machine.drain("q;journal"), bodies(kept, 20));
    }
}

#[test]
fn a_journal_with_no_quota_cannot_fill_the_store() {
    let mut machine = machine(disk(4096, 8));
    configure(&mut machine, "q", |queue| queue.journal = true);
    for number in 0..500 {
        machine.send("q", &body(number, 500)).unwrap();
        assert_eq!(machine.take("q"), Ok(Some(body(number, 500))));
    }
    let journal = machine.account("q;journal");
    assert!(journal.queued > 10 && journal.queued + journal.dropped == 500, "{journal:?}");
}
