//! Forwarding that is switched off, and on again.

use super::*;

fn restart_with(world: &mut World, at: usize, destinations: &[&str]) {
    world.machines[at].forward = destinations.iter().map(|to| forward(to, |_| {})).collect();
    world.machines[at].reboot();
    world.run_for(1000);
}

/// The name of each stopped destination, and how many samples it has not been sent.
fn stopped(machine: &mut Machine) -> Vec<(String, u64)> {
    machine.with(|node| {
        let all = node.stopped_history_destinations();
        all.map(|stopped| (stopped.to.to_string(), stopped.unsent.samples + stopped.pending))
            .collect()
    })
}

#[test]
fn samples_recorded_while_forwarding_was_off_are_sent_when_it_is_back() {
    for has_database in [true, false] {
        let mut world = site(|_| {});
        world.machines[WELL].database.take_if(|_| !has_database);
        restart_with(&mut world, WELL, &[HUB_NAME]);
        record(&mut world, 0..10, 5);
        for numbers in [10..20, 20..30] {
            restart_with(&mut world, WELL, &[]);
            record(&mut world, numbers, 5);
            world.run_for(1000);
        }
        assert_eq!(stopped(&mut world.machines[WELL]), [(HUB_NAME.to_owned(), 20)]);
        assert_eq!(held(&mut world, HUB), readings(0..10));
        assert_eq!(
            world.machines[WELL].doze(),
            Ok(world.machines[WELL].with(|node| node.idle_ms()))
        );
        let kept = world.machines[WELL].with(|node| node.account().queued);
        assert_eq!(kept, if has_database { 0 } else { 4 });

        // These samples are still in the store at the restart.
        record(&mut world, 30..35, 5);
        restart_with(&mut world, WELL, &[HUB_NAME]);
        world.run_until_forwarded(10_000);
        assert_eq!(held(&mut world, HUB), readings(0..35));
        assert_eq!(world.machines[HUB].database().received(), 35);
        assert!(world.machines[HUB].database().gaps.iter().all(|gap| gap.is_filled));
        assert_eq!(stopped(&mut world.machines[WELL]), []);
    }
}

#[test]
fn samples_that_went_only_to_another_destination_are_a_gap_for_the_one_that_was_off() {
    let mut world = chain(vec![
        (HUB_NAME, roomy(), vec![]),
        (WELL_NAME, roomy(), vec![]),
        (GATE_NAME, roomy(), vec![]),
    ]);
    world.machines[1].database = None;
    for (number, destinations) in [[HUB_NAME], [GATE_NAME], [HUB_NAME]].iter().enumerate() {
        restart_with(&mut world, 1, destinations);
        world.machines[1].record(&readings(10 * number..10 * number + 10)).unwrap();
        world.run_for(2000);
    }
    assert_eq!(held(&mut world, 0), [readings(0..10), readings(20..30)].concat());
    assert_eq!(gaps(&mut world.machines[0]), [(Cause::Stopped, 10..20)]);
    assert_eq!(world.machines[1].kept_notes(), 1);
}

#[test]
fn a_hub_sends_on_what_its_sites_gave_it_while_its_own_forwarding_was_off() {
    let mut world = chain(vec![
        (WELL_NAME, roomy(), vec![forward(GATE_NAME, |_| {})]),
        (GATE_NAME, roomy(), vec![forward(HUB_NAME, |_| {})]),
        (HUB_NAME, roomy(), vec![]),
    ]);
    restart_with(&mut world, 1, &[]);
    record(&mut world, 0..10, 5);
    world.run_for(5000);
    assert_eq!(stopped(&mut world.machines[1]), [(HUB_NAME.to_owned(), 10)]);
    restart_with(&mut world, 1, &[HUB_NAME]);
    world.run_until_forwarded(10_000);
    assert_eq!(held(&mut world, 2), readings(0..10));
}

#[test]
fn a_stopped_destination_is_forgotten_by_a_purge_or_for_want_of_a_row() {
    let mut world = site(|_| {});
    restart_with(&mut world, WELL, &[]);
    record(&mut world, 0..10, 5);
    world.machines[WELL].commit(|node| node.purge_history(&name(HUB_NAME))).unwrap();
    restart_with(&mut world, WELL, &[]);
    assert_eq!(stopped(&mut world.machines[WELL]), []);

    world.machines[WELL].limits.destinations = 2;
    for to in ["A.ONE", "A.TWO", "A.THREE"] {
        restart_with(&mut world, WELL, &[to]);
    }
    assert_eq!(stopped(&mut world.machines[WELL]), [("A.TWO".to_owned(), 0)]);
}
