//! Destinations that are added, changed and removed while a node runs.

use postroad_core::history::QueueStorage;
use postroad_core::{Error, Limit};

use super::*;

fn forward_to(world: &mut World, destinations: Vec<Forward>) {
    world.machines[WELL].forward = destinations;
    world.machines[WELL].reconfigure().unwrap();
}

#[test]
fn a_new_interval_applies_to_the_samples_that_are_pending() {
    let mut world = site(|forward| forward.interval_ms = Some(3_600_000));
    record(&mut world, 0..10, 5);
    forward_to(&mut world, vec![forward(HUB_NAME, |forward| forward.interval_ms = Some(2000))]);
    world.run_for(1000);
    assert_eq!(held(&mut world, HUB), []);
    world.run_for(1500);
    assert_outcome(&mut world, &readings(0..10), &[]);
}

#[test]
fn a_new_destination_has_all_that_followed_it_even_after_a_power_cut() {
    let mut world = chain(vec![(WELL_NAME, roomy(), vec![]), (HUB_NAME, roomy(), vec![])]);
    record(&mut world, 0..10, 5);
    forward_to(&mut world, vec![forward(HUB_NAME, |forward| forward.interval_ms = Some(5000))]);
    record(&mut world, 10..20, 5);
    world.machines[WELL].reboot();
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(10..20), &[]);
}

#[test]
fn a_destination_that_comes_and_goes_among_power_cuts_gets_each_sample() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = site(|_| {});
        if seed % 2 == 0 {
            world.machines[WELL].database = None;
            world.machines[WELL].reboot();
        }
        for step in 0..20 {
            let interval_ms = Some(random.u64(..500));
            let mut destinations = vec![forward(HUB_NAME, |hub| hub.interval_ms = interval_ms)];
            destinations.truncate(random.usize(..2));
            forward_to(&mut world, destinations);
            record(&mut world, 10 * step..10 * step + 10, 5);
            world.wires[0].plugged = random.u8(..4) > 0;
            world.run_for(random.u64(..800));
            if random.u8(..4) == 0 {
                world.machines[WELL].reboot();
            }
        }
        forward_to(&mut world, vec![forward(HUB_NAME, |_| {})]);
        reconnect(&mut world);
        assert!(held(&mut world, HUB) == readings(0..200), "seed {seed}");
        let hub = world.machines[HUB].database();
        assert!(hub.gaps.iter().all(|gap| gap.is_filled), "seed {seed}");
    }
}

#[test]
fn a_queue_in_memory_outlives_its_destination_and_a_clean_stop() {
    let mut world = cut_off(|forward| forward.storage = QueueStorage::Memory);
    record(&mut world, 0..10, 5);
    forward_to(&mut world, vec![]);
    world.run_for(1000);
    let well = &mut world.machines[WELL];
    assert_eq!(well.with(|node| node.history_destinations().count()), 0);
    well.shut_down().unwrap();
    well.start().unwrap();
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(0..10), &[]);
}

#[test]
fn destinations_that_do_not_fit_are_all_refused() {
    let mut world = site(|_| {});
    let well = &mut world.machines[WELL];
    well.forward = ["A.A", "A.B", "A.C", "A.D"].map(|to| forward(to, |_| {})).into();
    assert_eq!(well.reconfigure(), Err(Error::Limit(Limit::Destinations)));
    record(&mut world, 0..10, 5);
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(0..10), &[]);
}
