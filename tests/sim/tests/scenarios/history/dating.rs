//! Samples of a node that has no clock, and versions that outlive a store.

use postroad_core::WallTime;
use postroad_core::history::RecordOptions;

use super::*;

const START_MS: u64 = 1_700_000_000_000;
const MS: i64 = 1_000_000;

/// A device that keeps no database, cut off from a hub that has a clock.
fn device() -> World {
    let mut world = site_on(crate::smallest_flash(), |forward| forward.interval_ms = Some(100));
    world.machines[HUB].set_wall(WallTime::Trusted(START_MS));
    world.wires[0].plugged = false;
    world.machines[WELL].database = None;
    world.machines[WELL].reboot();
    world
}

/// Records one sample now, on a machine that started at `booted`. Returns it with its true time.
fn measure(world: &mut World, booted: u64, value: i64) -> Reading {
    let uptime = (world.now() - booted) as i64 * MS;
    let reading = Reading::new("level", uptime, Held::Integer(value));
    let by_uptime = options(|write: &mut RecordOptions| write.uptime = true);
    world.machines[WELL].record_with(&by_uptime, std::slice::from_ref(&reading)).unwrap();
    Reading { time: (START_MS + world.now()) as i64 * MS, ..reading }
}

/// A hello takes a step or two to cross, and that is the error.
#[track_caller]
fn assert_dated(world: &mut World, expected: &[Reading]) {
    let found = held(world, HUB);
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert_eq!(found.value, expected.value);
        assert!(found.time.abs_diff(expected.time) <= 20 * MS as u64, "{found:?} {expected:?}");
    }
}

#[test]
fn samples_are_dated_at_the_handshake_and_those_of_an_earlier_boot_stay_undated() {
    let mut world = device();
    world.run_for(3000);
    measure(&mut world, 0, -1);
    world.machines[WELL].reboot();
    let booted = world.now();
    let mut expected = Vec::new();
    for value in 0..40 {
        world.wires[0].plugged = value >= 20;
        expected.push(measure(&mut world, booted, value));
        world.run_for(70);
    }
    world.run_until_forwarded(1000);
    assert_dated(&mut world, &expected);
    let undated = world.machines[HUB].database().undated(WELL_NAME);
    assert_eq!(undated, [Reading::new("level", 3000 * MS, Held::Integer(-1))]);
}

#[test]
fn a_clock_that_is_not_trusted_dates_nothing_and_a_later_one_dates_what_has_gone() {
    let mut world = device();
    world.machines[HUB].set_wall(WallTime::Untrusted(START_MS));
    let expected = [measure(&mut world, 0, 1)];
    reconnect(&mut world);
    assert_eq!(
        (held(&mut world, HUB), world.machines[HUB].database().undated(WELL_NAME).len()),
        (vec![], 1)
    );
    world.machines[HUB].set_wall(WallTime::Trusted(START_MS));
    world.wires[0].cut();
    world.run_for(1000);
    assert_dated(&mut world, &expected);
    assert_eq!(world.machines[HUB].database().undated(WELL_NAME), []);
}

#[test]
fn a_node_further_on_dates_them_too() {
    let mut world = chain(vec![
        (WELL_NAME, roomy(), vec![forward(GATE_NAME, |_| {})]),
        (GATE_NAME, roomy(), vec![forward(HUB_NAME, |_| {})]),
        (HUB_NAME, roomy(), vec![]),
    ]);
    world.machines[1].set_wall(WallTime::Trusted(START_MS));
    let expected = [measure(&mut world, 0, 1)];
    world.run_until_forwarded(1000);
    assert_dated(&mut world, &expected);
    assert!((0..3).all(|at| held(&mut world, at) == held(&mut world, 1)));
}

#[test]
fn a_write_after_the_store_was_wiped_still_replaces_an_earlier_one() {
    let mut world = site(|_| {});
    world.machines[WELL].set_wall(WallTime::Trusted(START_MS));
    record(&mut world, 0..100, 10);
    world.run_until_forwarded(1000);
    let well = &mut world.machines[WELL];
    well.kill();
    well.hardware = roomy();
    well.database = Some(Database::default());
    well.start().unwrap();
    let mut latest = readings(0..100);
    latest[99].value = Held::Boolean(true);
    well.record(&latest[99..]).unwrap();
    world.run_until_forwarded(1000);
    assert_outcome(&mut world, &latest, &[]);
}

const DAY_MS: u64 = 86_400_000;

/// A device with one undated sample, connected to a hub that has restarted with this clock.
fn with_doubted_clock(start_ms: u64) -> (World, Reading) {
    let mut world = device();
    world.machines[HUB].reboot();
    world.machines[HUB].set_wall(WallTime::Trusted(start_ms));
    world.machines[HUB].reboot();
    let reading = measure(&mut world, 0, 1);
    reconnect(&mut world);
    assert_eq!(held(&mut world, HUB), []);
    (world, reading)
}

#[test]
fn a_clock_that_starts_behind_or_years_ahead_dates_nothing_until_it_is_set() {
    for start_ms in [START_MS - 2 * DAY_MS, START_MS + 1825 * DAY_MS] {
        let (mut world, reading) = with_doubted_clock(start_ms);
        world.machines[HUB].reboot();
        world.run_for(10_000);
        assert_eq!(held(&mut world, HUB), []);
        world.machines[HUB].set_wall(WallTime::Trusted(START_MS));
        world.run_for(1000);
        assert_dated(&mut world, &[reading]);
    }
}

#[test]
fn a_clock_that_is_right_after_a_long_stop_dates_once_a_peer_agrees_or_an_hour_has_passed() {
    const OFF_MS: u64 = 60 * DAY_MS;
    for has_witness in [false, true] {
        let (mut world, reading) = with_doubted_clock(START_MS + OFF_MS);
        if has_witness {
            let witness = world.add(GATE_NAME, roomy());
            witness.set_wall(WallTime::Trusted(START_MS + OFF_MS));
            witness.start().unwrap();
            world.wires.push(Wire::new(2, HUB));
        } else {
            (0..3600).for_each(|_| world.step(1000));
        }
        world.run_for(1000);
        let found = held(&mut world, HUB);
        assert!(found[0].time.abs_diff(reading.time + OFF_MS as i64 * MS) <= 2000 * MS as u64);
    }
}

#[test]
fn a_step_of_the_clock_reaches_a_device_within_its_session() {
    let mut world = device();
    world.machines[HUB].set_wall(WallTime::Trusted(START_MS - 2 * DAY_MS));
    reconnect(&mut world);
    world.run_for(6000);
    world.machines[HUB].set_wall(WallTime::Trusted(START_MS));
    world.run_for(100);
    let expected = [measure(&mut world, 0, 1)];
    world.run_until_forwarded(1000);
    assert_dated(&mut world, &expected);
}

#[test]
fn a_leap_of_years_expires_no_history_and_a_shorter_one_leaves_a_gap() {
    for leap_ms in [1825 * DAY_MS, 2 * DAY_MS] {
        let mut world = cut_off(|forward| forward.expiration_ms = Some(DAY_MS));
        world.machines[WELL].set_wall(WallTime::Trusted(START_MS));
        record(&mut world, 0..100, 10);
        world.machines[WELL].commit(|node| node.flush_history()).unwrap();
        world.machines[WELL].set_wall(WallTime::Trusted(START_MS + leap_ms));
        world.machines[WELL].reboot();
        world.run_for(100);
        reconnect(&mut world);
        if leap_ms > 30 * DAY_MS {
            assert_outcome(&mut world, &readings(0..100), &[]);
        } else {
            assert_outcome(&mut world, &[], &[(Cause::Expired, 0..100)]);
        }
    }
}
