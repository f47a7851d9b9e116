//! Lifetimes, with clocks that are right, wrong and missing.

use postroad_core::{QueueOptions, Reason, SendOptions, WallTime};
use postroad_sim::{Machine, World, address};

use crate::{DEAD_LETTERS, bodies, body, machine, smallest_flash};

const HOUR: u64 = 3_600_000;

fn send_living(machine: &mut Machine, to: &str, number: usize, lifetime_ms: u64) {
    let mut options = SendOptions::default();
    options.time_to_live_ms = Some(lifetime_ms);
    machine.commit(|node| node.send(&address(to), &options, &body(number, 20))).unwrap();
}

#[test]
fn an_untrusted_clock_that_jumps_decades_on_and_an_hour_back_expires_refuses_and_reorders_nothing()
{
    let mut machine = machine(smallest_flash());
    let later = 56 * 365 * 24 * HOUR;
    for (step, wall) in [0, later, later - HOUR].into_iter().enumerate() {
        machine.set_wall(WallTime::Untrusted(wall));
        send_living(&mut machine, "q", 2 * step, HOUR / 2);
        machine.settle().unwrap();
        machine.reboot();
        send_living(&mut machine, "q", 2 * step + 1, HOUR / 2);
        machine.wait(60_000);
        machine.settle().unwrap();
    }
    assert_eq!(machine.drain("q"), bodies(0..6, 20));
}

#[test]
fn without_a_clock_time_switched_off_does_not_count_so_expiry_is_late_and_never_early() {
    let mut machine = machine(smallest_flash());
    send_living(&mut machine, "q", 0, HOUR);
    machine.wait(HOUR / 2);
    machine.send("q", b"records the time").unwrap();
    machine.cut_power();
    machine.wait(100 * HOUR);
    machine.start().unwrap();
    machine.wait(HOUR / 2 - 1);
    machine.settle().unwrap();
    assert_eq!(machine.count("q"), 2);
    machine.wait(1);
    machine.settle().unwrap();
    assert_eq!(machine.lease(DEAD_LETTERS).unwrap().unwrap().0.reason(), Some(Reason::Expired));
}

#[test]
fn with_a_trusted_clock_time_switched_off_counts() {
    let mut machine = machine(smallest_flash());
    machine.set_wall(WallTime::Trusted(1 << 40));
    send_living(&mut machine, "q", 0, HOUR);
    send_living(&mut machine, "q", 1, 3 * HOUR);
    machine.cut_power();
    machine.wait(2 * HOUR);
    machine.start().unwrap();
    assert_eq!(
        (machine.drain("q"), machine.drain(DEAD_LETTERS)),
        (bodies(1..2, 20), bodies(0..1, 20))
    );
}

#[test]
fn a_queue_of_commands_can_expire_them_at_a_restart_of_unknown_length() {
    let mut machine = machine(smallest_flash());
    let mut options = QueueOptions::default();
    options.expire_at_restart = true;
    machine.commit(|node| node.configure_queue(&address("q"), options)).unwrap();
    send_living(&mut machine, "q", 0, HOUR);
    machine.send("q", &body(1, 20)).unwrap();
    // A later restart whose length is known does not make them fresh again.
    machine.set_wall(WallTime::Trusted(1 << 40));
    machine.reboot();
    machine.reboot();
    send_living(&mut machine, "q", 2, HOUR);
    machine.settle().unwrap();
    assert_eq!(machine.count(DEAD_LETTERS), 1, "it expires without being asked for");
    assert_eq!(
        (machine.drain("q"), machine.drain(DEAD_LETTERS)),
        (bodies(1..3, 20), bodies(0..1, 20))
    );
}

#[test]
fn a_lifetime_crosses_a_link_as_the_time_remaining() {
    let mut world = World::chain(1, &["FIELD.WELL", "HQ.HUB"]);
    world.machines[1].create("q").unwrap();
    world.wires[0].plugged = false;
    send_living(&mut world.machines[0], "HQ.HUB/q", 0, 30_000);
    world.run_for(10_000);
    world.wires[0].plugged = true;
    world.run_for(19_000);
    assert_eq!(world.machines[1].count("q"), 1);
    world.run_for(2100);
    assert_eq!(world.machines[1].drain(DEAD_LETTERS), bodies(0..1, 20));
}

#[test]
fn a_message_that_the_peer_may_have_does_not_expire_until_that_is_settled() {
    let mut world = World::chain(1, &["FIELD.WELL", "HQ.HUB"]);
    world.machines[1].create("q").unwrap();
    world.run_for(100);
    world.wires[0].swallows[1] = true;
    send_living(&mut world.machines[0], "HQ.HUB/q", 0, 1000);
    world.run_for(100);
    assert_eq!(world.machines[1].drain("q"), bodies(0..1, 20));
    world.wires[0].plugged = false;
    world.run_for(100);
    send_living(&mut world.machines[0], "HQ.HUB/q", 1, 1000);
    world.machines[0].reboot();
    world.run_for(30_000);
    assert_eq!(
        world.machines[0].drain(DEAD_LETTERS),
        bodies(1..2, 20),
        "only the one never transmitted"
    );
    world.wires[0].plugged = true;
    world.wires[0].swallows[1] = false;
    world.run_until_quiet(10_000);
    assert_eq!((world.machines[0].count(DEAD_LETTERS), world.machines[1].count("q")), (0, 0));
}
