//! A database that takes no samples, when the store cannot keep them all for it.

use postroad_core::Error;
use postroad_core::history::Stall;

use super::*;

pub(super) fn stall(machine: &mut Machine, waiting_bytes_max: Option<u64>) {
    machine.database().is_stalled = waiting_bytes_max.is_some();
    let error = Error::DatabaseFull;
    let stall = waiting_bytes_max.map(|waiting_bytes_max| Stall { error, waiting_bytes_max });
    machine.with(|node| node.stall_history(stall)).unwrap();
}

#[test]
fn a_site_forwards_past_its_stalled_database_and_what_that_missed_is_a_gap_after_a_power_cut() {
    let mut world = site(|_| {});
    record(&mut world, 0..10, 5);
    world.run_until_forwarded(1000);
    stall(&mut world.machines[WELL], Some(0));
    record(&mut world, 10..50, 5);
    world.run_for(1000);
    assert_eq!(held(&mut world, HUB), readings(0..50));
    assert_eq!(world.machines[WELL].with(|node| node.account().queued), 0);

    world.machines[WELL].reboot();
    stall(&mut world.machines[WELL], None);
    record(&mut world, 50..60, 5);
    world.run_until_forwarded(10_000);
    assert_eq!(held(&mut world, WELL), [readings(0..10), readings(50..60)].concat());
    assert_eq!(gaps(&mut world.machines[WELL]), [(Cause::Database, 10..50)]);
    assert_eq!((held(&mut world, HUB), gaps(&mut world.machines[HUB])), (readings(0..60), vec![]));
}

#[test]
fn a_short_stall_costs_the_database_nothing() {
    let mut world = site(|_| {});
    stall(&mut world.machines[WELL], Some(10_000));
    record(&mut world, 0..50, 5);
    stall(&mut world.machines[WELL], None);
    world.run_until_forwarded(1000);
    assert_eq!(held(&mut world, WELL), readings(0..50));
    assert_outcome(&mut world, &readings(0..50), &[]);
}

#[test]
fn a_hub_with_a_stalled_database_refuses_samples_and_takes_messages() {
    let mut world = site(|_| {});
    world.machines[HUB].create("alarms").unwrap();
    stall(&mut world.machines[HUB], Some(0));
    assert_eq!(world.machines[HUB].record(&readings(0..1)), Err(Error::DatabaseFull));
    record(&mut world, 0..20, 5);
    world.machines[WELL].send("HQ.HUB/alarms", b"fire").unwrap();
    world.run_for(2000);
    assert_eq!(world.machines[HUB].drain("alarms"), [b"fire"]);
    assert_eq!(world.machines[WELL].forwarding(HUB_NAME).messages, 4);

    stall(&mut world.machines[HUB], None);
    world.run_until_forwarded(10_000);
    assert_outcome(&mut world, &readings(0..20), &[]);
}
