//! A trusted clock that is wrong, and is then put right.

use postroad_core::{ClockChange, Concern, Event, Reason, SendOptions, WallTime};
use postroad_sim::{Machine, World, address};

use crate::{DEAD_LETTERS, HUB, WELL, dead_letters, disk, machine, options, pair, smallest_flash};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const YEAR: i64 = 365 * DAY;
const TRUTH: u64 = 1_800_000_000_000;

/// Sets the clock this far from the truth.
fn set(machine: &Machine, error_ms: i64) {
    machine.set_wall(WallTime::Trusted(TRUTH.strict_add_signed(error_ms)));
}

/// Cuts the power for a while, and starts with the clock this far from the truth.
fn restart(machine: &mut Machine, off_ms: i64, error_ms: i64) {
    machine.cut_power();
    machine.wait(off_ms as u64);
    set(machine, error_ms);
    machine.start().unwrap();
    machine.settle().unwrap();
}

fn wait(machine: &mut Machine, ms: i64) {
    machine.wait(ms as u64);
    machine.settle().unwrap();
}

/// A machine on each medium whose clock has been this far from the truth from the start.
fn machines(error_ms: i64) -> [Machine; 2] {
    [disk(16 * 1024, 8), smallest_flash()].map(|hardware| {
        let machine = machine(hardware);
        set(&machine, error_ms);
        machine
    })
}

fn send(machine: &mut Machine, to: &str, body: &[u8], lifetime_ms: i64, discard_expired: bool) {
    let options = options(|send: &mut SendOptions| {
        send.time_to_live_ms = Some(lifetime_ms as u64);
        send.discard_expired = discard_expired;
    });
    machine.send_with(to, &options, body).unwrap();
}

#[track_caller]
fn assert_near(found_ms: Option<u64>, expected_ms: i64) {
    assert!(found_ms.unwrap().abs_diff(expected_ms as u64) <= 2000, "{found_ms:?}, {expected_ms}");
}

fn oldest_ms(machine: &mut Machine) -> Option<u64> {
    let queue = machine.with(|node| node.queue_number(&address("q"))).unwrap();
    machine.commit(|node| Ok(node.queue_status(queue)?.oldest_ms)).unwrap()
}

#[test]
fn what_a_leap_at_boot_expires_is_a_dead_letter_even_if_its_sender_opted_out() {
    for leap in [2 * DAY, 5 * YEAR, 80 * YEAR] {
        let mut machine = machine(disk(16 * 1024, 8));
        set(&machine, 0);
        send(&mut machine, "q", b"local", DAY, true);
        send(&mut machine, "HQ.HUB/q", b"outgoing", DAY, true);
        restart(&mut machine, 0, leap);
        let kept = [b"local".to_vec(), b"outgoing".to_vec()].map(|body| (Reason::Expired, body));
        assert_eq!(dead_letters(&mut machine), kept);
        send(&mut machine, "q", b"out of running time", MINUTE, true);
        wait(&mut machine, MINUTE + 1000);
        assert_eq!((machine.count("q"), machine.count(DEAD_LETTERS)), (0, 2));
    }
}

#[test]
fn a_life_that_a_leap_only_shortens_ends_in_a_dead_letter_on_the_next_node_too() {
    let mut world = pair();
    world.wires[0].plugged = false;
    set(&world.machines[WELL], 0);
    send(&mut world.machines[WELL], "HQ.HUB/q", b"shortened", DAY, true);
    restart(&mut world.machines[WELL], 0, DAY - 10_000);
    world.wires[0].plugged = true;
    world.run_for(12_000);
    assert_eq!(world.machines[HUB].drain(DEAD_LETTERS), [b"shortened"]);
}

#[test]
fn ages_and_lifetimes_are_right_again_once_the_clock_is_corrected() {
    for (leap, is_running) in [2 * DAY, 5 * YEAR, 80 * YEAR]
        .into_iter()
        .flat_map(|leap_ms| [(leap_ms, false), (leap_ms, true)])
    {
        for mut machine in machines(0) {
            send(&mut machine, "q", b"before", 100 * YEAR, false);
            restart(&mut machine, HOUR, leap);
            assert_near(oldest_ms(&mut machine), HOUR + leap);
            send(&mut machine, "q", b"during", DAY, false);
            restart(&mut machine, 2 * MINUTE, leap);
            if is_running {
                set(&machine, 0);
                wait(&mut machine, MINUTE);
            } else {
                restart(&mut machine, MINUTE, 0);
            }
            assert_near(oldest_ms(&mut machine), HOUR + 3 * MINUTE);
            wait(&mut machine, 2 * HOUR);
            restart(&mut machine, HOUR, 0);
            let age = 4 * HOUR + 3 * MINUTE;
            assert_near(oldest_ms(&mut machine), age);
            let (before, _) = machine.lease("q").unwrap().unwrap();
            let left = machine.with(|node| node.properties(&before).unwrap().time_to_live_ms);
            assert_near(left, 100 * YEAR - age);
            wait(&mut machine, DAY - 4 * HOUR);
            assert_eq!(machine.count(DEAD_LETTERS), 0);
            wait(&mut machine, HOUR);
            assert_eq!(machine.drain(DEAD_LETTERS), [b"during"]);
        }
    }
}

#[test]
fn a_clock_that_is_years_ahead_at_every_boot_leaves_no_age_wrong() {
    for mut machine in machines(0) {
        machine.send("q", b"old").unwrap();
        for boots in 1..=20 {
            restart(&mut machine, HOUR, 5 * YEAR);
            set(&machine, 0);
            machine.settle().unwrap();
            assert_near(oldest_ms(&mut machine), boots * HOUR);
        }
    }
}

#[test]
fn a_time_of_arrival_is_right_again_once_the_clock_is_corrected() {
    let mut machine = machine(disk(16 * 1024, 8));
    set(&machine, 0);
    machine.send("q", b"old").unwrap();
    restart(&mut machine, HOUR, 5 * YEAR);
    restart(&mut machine, HOUR, 0);
    let (old, _) = machine.lease("q").unwrap().unwrap();
    assert_near(machine.with(|node| node.properties(&old).unwrap().arrived_ms), TRUTH as i64);
}

#[test]
fn silence_and_lateness_end_when_the_clock_is_corrected() {
    let view = |world: &mut World| {
        world.machines[HUB].with(|node| {
            let status = node.peer_status(node.next_peer(None).unwrap()).unwrap();
            (status.concern, status.silent_ms, status.oldest_ms)
        })
    };
    let mut world = pair();
    set(&world.machines[HUB], 0);
    world.run_for(1000);
    world.wires[0].plugged = false;
    world.run_for(100);
    world.machines[HUB].send("FIELD.WELL/q", b"waiting").unwrap();
    restart(&mut world.machines[HUB], 5000, 5 * YEAR);
    assert_eq!(view(&mut world).0, Some(Concern::Silent));
    restart(&mut world.machines[HUB], 5000, 0);
    let (concern, silent_ms, oldest_ms) = view(&mut world);
    assert_eq!(concern, None);
    assert_near(silent_ms, 11_000);
    assert_near(oldest_ms, 10_000);
}

#[test]
fn a_clock_stepped_while_idle_and_then_a_power_cut_expires_nothing() {
    for mut machine in machines(-2 * DAY) {
        send(&mut machine, "q", b"fresh", DAY, false);
        set(&machine, 0);
        machine.settle().unwrap();
        assert!(machine.events.contains(&Event::Clock(ClockChange::SetForward(2 * DAY as u64))));
        restart(&mut machine, MINUTE, 0);
        assert_near(oldest_ms(&mut machine), MINUTE);
        assert_eq!(machine.drain("q"), [b"fresh"]);
    }
}

#[test]
fn a_start_with_the_clock_behind_and_another_with_it_right_expires_nothing() {
    for mut machine in machines(0) {
        send(&mut machine, "q", b"before", DAY, false);
        restart(&mut machine, 0, -2 * DAY);
        assert!(machine.events.contains(&Event::Clock(ClockChange::Behind(2 * DAY as u64))));
        send(&mut machine, "q", b"during", DAY, false);
        restart(&mut machine, MINUTE, 0);
        assert_eq!(machine.count("q"), 2);
        restart(&mut machine, DAY, 0);
        assert_eq!(machine.drain(DEAD_LETTERS), [b"before", b"during"], "time off counts again");
    }
}

#[test]
fn a_clock_that_is_wrong_for_a_while_takes_back_no_real_time_off() {
    for mut machine in machines(0) {
        machine.send("q", b"old").unwrap();
        restart(&mut machine, 3 * DAY, 0);
        restart(&mut machine, 0, -2 * DAY);
        for error_ms in [0, 2 * DAY, 0] {
            set(&machine, error_ms);
            machine.settle().unwrap();
        }
        machine.reboot();
        assert_near(oldest_ms(&mut machine), 3 * DAY);
    }
}

#[test]
fn once_the_clock_is_corrected_what_its_leap_expired_is_sent_again_with_its_time() {
    for mut machine in machines(0) {
        send(&mut machine, "q", b"stale", 30 * DAY, false);
        send(&mut machine, "q", b"good", 60 * DAY, false);
        restart(&mut machine, 40 * DAY, 5 * YEAR);
        restart(&mut machine, MINUTE, 0);
        let letters = machine.browse(DEAD_LETTERS).into_iter();
        let moved = letters
            .map(|(letter, _)| machine.commit(|node| node.move_message(&letter, None)).unwrap());
        assert_eq!(moved.collect::<Vec<_>>(), [false, true]);
        let (good, _) = machine.lease("q").unwrap().unwrap();
        let left = machine.with(|node| node.properties(&good).unwrap().time_to_live_ms);
        assert_near(left, 20 * DAY - MINUTE);
    }
}
