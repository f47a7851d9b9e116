//! What a node reports is true, and names the present cause.

use postroad_core::{
    Concern, Damage, Event, LinkError, Overflow, PeerState, Reason, Reset, SegmentId, Trouble,
};
use postroad_sim::{Wire, World};

use crate::{
    HUB, WELL, bodies, body, copy_of, damage_reports, disk, limit, machine, pair, send_all,
    with_contents,
};

fn trouble(world: &mut World, at: usize) -> Option<(Trouble, u64)> {
    world.machines[at].with(|node| {
        let status = node.peer_status(node.next_peer(None).unwrap()).unwrap();
        status.trouble.zip(status.since_trouble_ms)
    })
}

fn cause(world: &mut World, at: usize) -> Option<Trouble> {
    trouble(world, at).map(|(trouble, _)| trouble)
}

fn concern(world: &mut World, at: usize) -> Option<Concern> {
    world.machines[at].with(|node| node.peer_status(node.next_peer(None).unwrap()).unwrap().concern)
}

#[test]
fn a_kill_during_a_checkpoint_is_not_reported_as_damage_and_keeps_no_copy() {
    let mut original = machine(disk(16 * 1024, 16));
    let mut unfinished = 0;
    for number in 0..200 {
        original.send("q", &body(number, 100)).unwrap();
        loop {
            let mut killed = copy_of(&original);
            killed.start().unwrap();
            assert_eq!((damage_reports(&killed), killed.disk().kept_copies()), (vec![], vec![]));
            assert_eq!(killed.count("q"), number as u64 + 1);
            unfinished += usize::from(killed.events.contains(&Event::CheckpointUnfinished));
            if !original.with(|node| node.work()).unwrap() {
                break;
            }
        }
    }
    assert!(unfinished > 0, "no kill came during a checkpoint");
}

#[test]
fn a_finished_checkpoint_that_is_cut_short_is_still_damage() {
    let mut original = machine(disk(16 * 1024, 16));
    original.with(|node| node.checkpoint()).unwrap();
    for id in (0..2).map(SegmentId::Checkpoint) {
        let whole = original.disk().contents(id);
        // A checkpoint's last ten bytes are the group that ends it.
        for length in [40, 50, whole.len() - 11, whole.len() - 1] {
            let machine = with_contents(&original, id, Some(whole[..length].to_vec()));
            assert_eq!(damage_reports(&machine), [Damage::Checkpoint], "{id:?} at {length}");
            assert_eq!(machine.disk().kept_copies(), [id]);
        }
    }
}

#[test]
fn a_late_hello_is_not_reported_as_a_restore_or_a_clone_and_a_real_restore_is() {
    for is_connected in [false, true] {
        // The hub's call is slow, and the well answers it just before it restarts.
        let mut world = pair();
        let mut slow = Wire::new(HUB, WELL);
        slow.latency_ms = 2000;
        world.wires[0] = slow;
        world.run_for(2100);
        let backup = world.machines[WELL].hardware.copy();
        world.machines[WELL].reboot();
        world.wires.push(Wire::new(WELL, HUB));
        world.run_for(1000);
        assert_eq!(world.first_peer(HUB).0, PeerState::Up);
        world.wires[1].plugged = is_connected;
        world.run_for(10_000);
        let is_alarm =
            |event: &&Event| matches!(event, Event::PeerReset { .. } | Event::PeerRefused { .. });
        assert_eq!(world.machines[HUB].events.iter().find(is_alarm), None);

        world.machines[WELL].kill();
        world.machines[WELL].hardware = backup;
        world.machines[WELL].start().unwrap();
        world.run_until(60_000, |world| {
            let mut events = world.machines[HUB].events.iter();
            events.any(|event| matches!(event, Event::PeerReset { reset: Reset::Restored, .. }))
        });
    }
}

#[test]
fn an_error_of_the_link_has_an_age_and_goes_when_the_peer_is_back() {
    let mut world = pair();
    world.run_for(1000);
    world.wires[0].plugged = false;
    world.run_for(5010);
    assert_eq!(trouble(&mut world, HUB), Some((Trouble::Link(LinkError::Closed), 5000)));
    world.wires[0].plugged = true;
    world.run_for(6000);
    assert_eq!([WELL, HUB].map(|at| world.first_peer(at)), [(PeerState::Up, None); 2]);
}

#[test]
fn a_refusal_is_the_cause_at_both_ends_while_it_holds_and_no_longer() {
    let mut world = pair();
    limit(&mut world.machines[HUB], "q", 2, Overflow::Refuse);
    send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..3, 50));
    world.run_for(1000);
    // A later incident on another lane does not hide the cause.
    world.machines[WELL].send("HQ.HUB/missing", b"astray").unwrap();
    world.run_for(100);
    assert_eq!(cause(&mut world, WELL), Some(Trouble::QueueFull));
    world.run_for(90_000);
    assert_eq!([WELL, HUB].map(|at| concern(&mut world, at)), [Some(Concern::Stalled); 2]);
    assert_eq!(
        [WELL, HUB].map(|at| cause(&mut world, at)),
        [Some(Trouble::QueueFull), Some(Trouble::NoRoomHere)]
    );
    world.machines[HUB].drain("q");
    world.run_until_quiet(10_000);
    assert_eq!([WELL, HUB].map(|at| cause(&mut world, at)), [None; 2]);
}

#[test]
fn a_dead_letter_is_shown_until_its_queue_takes_a_message_or_for_a_minute() {
    let astray = Some(Trouble::DeadLetter(Reason::UnknownQueue));
    let mut world = pair();
    world.machines[WELL].send("HQ.HUB/late", b"astray").unwrap();
    world.run_for(59_000);
    assert_eq!(cause(&mut world, WELL), astray);
    world.run_for(2000);
    assert_eq!(cause(&mut world, WELL), None);
    world.machines[WELL].send("HQ.HUB/late", b"astray").unwrap();
    world.run_for(100);
    assert_eq!(cause(&mut world, WELL), astray);
    world.machines[HUB].create("late").unwrap();
    world.machines[WELL].send("HQ.HUB/late", b"welcome").unwrap();
    world.run_for(100);
    assert_eq!(cause(&mut world, WELL), None);
}

#[test]
fn an_earlier_error_is_not_given_as_the_cause_of_a_stall() {
    let mut world = pair();
    world.machines[WELL].send("HQ.HUB/missing", b"astray").unwrap();
    world.run_for(1000);
    world.wires[0].swallows[HUB] = true;
    world.machines[WELL].send("HQ.HUB/q", b"unanswered").unwrap();
    world.run_until(15_000, |world| concern(world, WELL) == Some(Concern::Stalled));
    assert_eq!(cause(&mut world, WELL), None);
}
