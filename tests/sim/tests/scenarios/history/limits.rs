//! What a destination's policy drops, and what no quota may.

use postroad_core::history::ExpireType;
use postroad_core::{Error, Overflow, Quota};

use super::*;

#[test]
fn a_message_that_outstays_the_expiration_becomes_a_gap_and_younger_ones_arrive() {
    let mut world = cut_off(|forward| forward.expiration_ms = Some(10_000));
    record(&mut world, 0..30, 10);
    world.run_for(6000);
    record(&mut world, 30..50, 10);
    world.run_for(3900);
    assert_eq!(world.machines[WELL].forwarding(HUB_NAME).messages, 5);
    world.run_for(200);
    let status = world.machines[WELL].forwarding(HUB_NAME);
    let untold: Vec<_> = status
        .gaps()
        .map(|(cause, extent)| (cause, extent.from, extent.to, extent.samples))
        .collect();
    assert_eq!((status.messages, untold), (2, vec![(Cause::Expired, time(0), time(29), 30)]));
    world.machines[WELL].reboot();
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(30..50), &[(Cause::Expired, 0..30)]);
}

#[test]
fn time_switched_off_counts_towards_the_expiration_when_the_clock_is_trusted() {
    let mut world = cut_off(|forward| forward.expiration_ms = Some(10_000));
    world.machines[WELL].set_wall(postroad_core::WallTime::Trusted(1 << 40));
    record(&mut world, 0..600, 1);
    world.machines[WELL].cut_power();
    world.step(20_000);
    world.machines[WELL].start().unwrap();
    world.machines[WELL].doze().unwrap();
    assert_eq!(world.machines[WELL].forwarding(HUB_NAME).messages, 0);
    reconnect(&mut world);
    assert_outcome(&mut world, &[], &[(Cause::Expired, 0..600)]);
}

#[test]
fn a_message_on_its_way_expires_only_once_the_link_has_failed() {
    let mut world = site(|forward| forward.expiration_ms = Some(500));
    world.run_for(100);
    world.wires[0].swallows = [true; 2];
    record(&mut world, 0..10, 10);
    world.run_for(3000);
    assert_eq!(world.machines[WELL].forwarding(HUB_NAME).messages, 1);
    world.wires[0].plugged = false;
    world.wires[0].swallows = [false; 2];
    world.run_for(1100);
    reconnect(&mut world);
    assert_outcome(&mut world, &[], &[(Cause::Expired, 0..10)]);
}

#[test]
fn a_backlog_at_its_limit_loses_its_oldest_or_its_newest() {
    let newest = [readings(0..40), readings(990..1000)].concat();
    let cases =
        [(ExpireType::Beginning, readings(950..1000), 0..950), (ExpireType::End, newest, 40..990)];
    for (expire_type, arrived, gap) in cases {
        for hardware in [roomy(), crate::smallest_flash()] {
            let mut world = site_on(hardware, |forward| {
                forward.backlog_max = Some(5);
                forward.expire_type = expire_type;
            });
            world.wires[0].plugged = false;
            record(&mut world, 0..500, 10);
            world.machines[WELL].reboot();
            record(&mut world, 500..1000, 10);
            assert_eq!(world.machines[WELL].forwarding(HUB_NAME).messages, 5);
            reconnect(&mut world);
            assert_outcome(&mut world, &arrived, &[(Cause::Backlog, gap.clone())]);
            assert_eq!(world.machines[HUB].database().gaps[0].extent.samples, 950);
            assert_eq!(held(&mut world, WELL), readings(0..1000));
        }
    }
}

#[test]
fn each_destination_has_its_own_queue_and_settings() {
    let destinations = vec![
        forward(HUB_NAME, |forward| forward.backlog_max = Some(2)),
        forward(GATE_NAME, |forward| forward.interval_ms = Some(2000)),
    ];
    let others = [HUB_NAME, GATE_NAME].map(|name| (name, roomy(), vec![]));
    let mut world = chain([vec![(WELL_NAME, roomy(), destinations)], others.into()].concat());
    world.wires[0].plugged = false;
    world.wires[1] = Wire::new(WELL, 2);
    record(&mut world, 0..100, 10);
    world.run_for(2000);
    assert_eq!(
        (held(&mut world, 2), world.machines[2].database().messages.len()),
        (readings(0..100), 1)
    );
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(80..100), &[(Cause::Backlog, 0..80)]);
    assert_eq!(gaps(&mut world.machines[2]), []);
}

#[test]
fn settings_that_make_no_sense_do_not_mount() {
    let well = &mut site(|_| {}).machines[WELL];
    for bad in [Forward::default(), forward(HUB_NAME, |forward| forward.backlog_max = Some(0))] {
        well.forward = vec![bad];
        assert_eq!(well.start(), Err(Error::Invalid(postroad_core::Argument::Destination)));
    }
}

#[test]
fn no_quota_drops_history_and_the_nodes_refuses_the_writer() {
    for overflow in [Overflow::Refuse, Overflow::DropOldest, Overflow::DropNewest] {
        let mut world = cut_off(|_| {});
        let quota = |messages| {
            options(|quota: &mut Quota| {
                quota.messages = Some(messages);
                quota.overflow = overflow;
            })
        };
        for machine in &mut world.machines {
            machine.config.peer_quota = quota(3);
            machine.config.quota = quota(10);
            machine.reboot();
        }
        record(&mut world, 0..10, 1);
        assert_eq!(world.machines[WELL].record(&readings(10..11)), Err(Error::NodeFull));
        let status = world.machines[WELL].forwarding(HUB_NAME);
        assert_eq!(
            (status.messages, status.pending, status.blocked),
            (3, 7, Some(Error::PeerFull))
        );
        world.wires[0].plugged = true;
        world.machines[HUB].database().is_stalled = true;
        world.run_for(2000);
        record(&mut world, 10..19, 1);
        world.run_for(2000);
        assert_eq!(world.machines[HUB].check_ledger().queued, 10);
        world.machines[HUB].database().is_stalled = false;
        reconnect(&mut world);
        assert_outcome(&mut world, &readings(0..19), &[]);
        assert!(world.machines.iter_mut().all(|machine| machine.check_ledger().dropped == 0));
    }
}

#[test]
fn messages_are_cut_to_fit_a_peers_quota_of_bytes() {
    let mut world = cut_off(|_| {});
    world.machines[WELL].config.peer_quota.bytes = Some(500);
    world.machines[WELL].reboot();
    record(&mut world, 0..500, 10);
    reconnect(&mut world);
    assert_outcome(&mut world, &readings(0..500), &[]);
}
