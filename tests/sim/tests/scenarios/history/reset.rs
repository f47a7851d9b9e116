//! A source whose versions ran ahead with a wrong clock, and whose store then goes back.

use postroad_core::{Route, WallTime};

use super::*;

const RIGHT_MS: u64 = 1_800_000_000_000;
const WRONG_MS: u64 = RIGHT_MS + 5 * 365 * 86_400_000;

fn write(world: &mut World, value: i64) -> Vec<Reading> {
    let readings = vec![Reading::new("pressure", time(0), Held::Integer(value))];
    world.machines[WELL].record(&readings).unwrap();
    readings
}

fn restart_at(world: &mut World, wall_ms: u64) {
    world.machines[WELL].set_wall(WallTime::Trusted(wall_ms));
    world.machines[WELL].reboot();
}

#[test]
fn the_latest_write_wins_after_a_restore_or_a_wipe_though_versions_had_run_ahead() {
    for is_relayed in [false, true] {
        // The copy is taken before the clock goes wrong, or after, or the store is wiped.
        for copied_at in [Some(0), Some(1), None] {
            let first = if is_relayed { HUB_NAME } else { GATE_NAME };
            let onward = (!is_relayed).then(|| forward(HUB_NAME, |_| {}));
            let mut world = chain(vec![
                (WELL_NAME, roomy(), vec![forward(first, |_| {})]),
                (GATE_NAME, roomy(), onward.into_iter().collect()),
                (HUB_NAME, roomy(), vec![]),
            ]);
            world.machines[WELL].routes = vec![Route::new(None, name(GATE_NAME))];
            world.machines[1].config.relay = true;
            world.machines.iter().for_each(|machine| machine.set_wall(WallTime::Trusted(RIGHT_MS)));
            world.machines.iter_mut().for_each(Machine::reboot);

            let mut copy = (roomy(), Some(Database::default()));
            for (round, wall_ms) in [RIGHT_MS, WRONG_MS, RIGHT_MS].into_iter().enumerate() {
                restart_at(&mut world, wall_ms);
                for value in 0..5 {
                    write(&mut world, 10 * round as i64 + value);
                }
                world.run_until_forwarded(10_000);
                let well = &mut world.machines[WELL];
                if copied_at == Some(round) {
                    copy = (well.hardware.copy(), well.database.clone());
                }
            }
            let well = &mut world.machines[WELL];
            well.kill();
            (well.hardware, well.database) = copy;
            world.run_for(1000);
            world.machines[WELL].start().unwrap();
            // The link is not up yet.
            let latest = write(&mut world, 99);
            world.run_until_forwarded(120_000);
            assert_eq!(held(&mut world, 2), latest, "{is_relayed} {copied_at:?}");
        }
    }
}
