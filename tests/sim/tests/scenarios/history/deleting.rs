//! Deleting samples, in any order with the writes around the deletion.

use postroad_core::history::Deletion;

use super::*;

#[test]
fn writes_and_deletions_end_the_same_at_every_node_through_outages_and_power_cuts() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let slowly = |forward: &mut Forward| forward.interval_ms = Some(300);
        let mut world = chain(vec![
            (WELL_NAME, roomy(), vec![forward(GATE_NAME, slowly)]),
            (GATE_NAME, roomy(), vec![forward(HUB_NAME, slowly)]),
            (HUB_NAME, roomy(), vec![]),
        ]);
        let mut is_held = [false; 200];
        for _ in 0..40 {
            let start = random.usize(..150);
            let numbers = start..start + random.usize(1..50);
            match random.u8(..8) {
                0 => world.machines[random.usize(..3)].reboot(),
                1 => world.wires[random.usize(..2)].plugged ^= true,
                2 | 3 => {
                    let [from, to] = [numbers.start, numbers.end - 1].map(time);
                    let deletion =
                        Deletion { source: None, pattern: "pressure", from, to, version: 0 };
                    world.machines[WELL].commit(|node| node.delete_history(&deletion)).unwrap();
                    is_held[numbers].fill(false);
                }
                _ => {
                    record(&mut world, numbers.clone(), 20);
                    is_held[numbers].fill(true);
                }
            }
            world.run_for(random.u64(..200));
        }
        reconnect(&mut world);
        let expected: Vec<_> = readings(0..200)
            .into_iter()
            .zip(is_held)
            .filter_map(|(reading, is_held)| is_held.then_some(reading))
            .collect();
        for at in 0..3 {
            assert!(held(&mut world, at) == expected, "seed {seed}, node {at}");
        }
    }
}
