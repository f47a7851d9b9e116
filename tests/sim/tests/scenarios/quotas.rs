//! Limits on queues, peers and the node, and the ledger that accounts for what they do.

use postroad_core::{Account, Error, Overflow, Priority, Quota, SendOptions};
use postroad_sim::{Machine, address};

use crate::{
    HUB, WELL, bodies, body, configure, disk, limit, machine, options, pair, send_all,
    smallest_flash,
};

const POLICIES: [Overflow; 3] = [Overflow::Refuse, Overflow::DropOldest, Overflow::DropNewest];

fn fates(account: Account) -> [u64; 4] {
    [account.accepted, account.delivered, account.dropped, account.in_doubt]
}

#[test]
fn at_each_limit_under_each_policy_the_ledger_adds_up_across_restarts_and_a_refusal_names_the_limit()
 {
    type Scope = (&'static str, fn(&mut Machine, Quota), Error);
    let scopes: [Scope; 4] = [
        (
            "q",
            |machine, quota| configure(machine, "q", |queue| queue.quota = quota),
            Error::QueueFull,
        ),
        (
            "HQ.HUB/q",
            |machine, quota| configure(machine, "HQ.HUB/q", |queue| queue.quota = quota),
            Error::QueueFull,
        ),
        ("HQ.HUB/q", |machine, quota| machine.config.peer_quota = quota, Error::PeerFull),
        ("q", |machine, quota| machine.config.quota = quota, Error::NodeFull),
    ];
    for ((to, set, refusal), overflow) in
        scopes.into_iter().flat_map(|scope| POLICIES.map(|policy| (scope, policy)))
    {
        for (bytes, messages, hardware) in
            [(Some(1000), None, disk(4096, 8)), (None, Some(10), smallest_flash())]
        {
            let mut machine = machine(hardware);
            set(
                &mut machine,
                options(|quota: &mut Quota| {
                    quota.bytes = bytes;
                    quota.messages = messages;
                    quota.overflow = overflow;
                }),
            );
            for number in 0..50 {
                if number % 7 == 0 {
                    machine.reboot();
                }
                let expected = if number >= 10 && overflow == Overflow::Refuse {
                    Err(refusal)
                } else {
                    Ok(())
                };
                assert_eq!(machine.send(to, &body(number, 100)), expected);
            }
            machine.reboot();
            let accepted = if overflow == Overflow::Refuse { 10 } else { 50 };
            assert_eq!(fates(machine.check_ledger()), [accepted, 0, accepted - 10, 0]);
            let kept = bodies(if overflow == Overflow::DropOldest { 40..50 } else { 0..10 }, 100);
            assert!(
                machine.browse(to).into_iter().map(|(_, body)| body).eq(kept),
                "{to} {overflow}"
            );
        }
    }
}

#[test]
fn the_ledger_has_every_fate_and_outlives_the_queue() {
    let mut machine = machine(disk(4096, 8));
    configure(&mut machine, "q", |queue| {
        queue.deliveries_max = Some(1);
        queue.quota.messages = Some(15);
        queue.quota.overflow = Overflow::DropNewest;
    });
    for _ in 0..3 {
        machine
            .send_with(
                "q",
                &options(|send: &mut SendOptions| send.time_to_live_ms = Some(1)),
                b"brief",
            )
            .unwrap();
    }
    send_all(&mut machine, "q", &bodies(0..16, 20));
    machine.wait(2000);
    (0..2).for_each(|_| drop(machine.take("q").unwrap()));
    machine.lease("q").unwrap();
    machine.with(|node| node.release_all(postroad_core::Consumer(0)));
    machine.settle().unwrap();
    assert_eq!(machine.commit(|node| node.delete_queue(&address("q"))), Ok(9));
    for _ in 0..2 {
        machine.reboot();
        let account = machine.check_ledger();
        assert_eq!(
            [
                account.accepted,
                account.delivered,
                account.expired,
                account.dropped,
                account.dead_lettered,
                account.purged
            ],
            [19, 2, 3, 4, 1, 9]
        );
    }
}

#[test]
fn dropping_the_oldest_spares_what_is_leased_and_what_is_more_urgent() {
    let mut machine = machine(disk(4096, 8));
    limit(&mut machine, "q", 2, Overflow::DropOldest);
    let at =
        |level| options(|send: &mut SendOptions| send.priority = Priority::new(level).unwrap());
    machine.send("q", b"leased").unwrap();
    machine.lease("q").unwrap();
    for (level, body) in [(3, "dropped"), (7, "alarm"), (3, "no room")] {
        machine.send_with("q", &at(level), body.as_bytes()).unwrap();
    }
    machine.reboot();
    assert_eq!(machine.drain("q"), [&b"alarm"[..], b"leased"]);
}

#[test]
fn what_is_dropped_in_flight_is_in_doubt_until_the_peer_says_whether_it_came() {
    for (swallowed, delivered) in [(HUB, 8), (WELL, 5)] {
        let mut world = pair();
        limit(&mut world.machines[WELL], "HQ.HUB/q", 5, Overflow::DropOldest);
        world.run_for(100);
        world.wires[0].swallows[swallowed] = true;
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(0..3, 20));
        world.run_for(100);
        world.wires[0].plugged = false;
        world.run_for(100);
        send_all(&mut world.machines[WELL], "HQ.HUB/q", &bodies(3..20, 20));
        world.machines[WELL].reboot();
        assert_eq!(fates(world.machines[WELL].check_ledger()), [20, 0, 12, 3]);
        world.wires[0].plugged = true;
        world.wires[0].swallows = [false; 2];
        world.run_until_quiet(10_000);
        assert_eq!(fates(world.machines[WELL].check_ledger()), [20, delivered, 20 - delivered, 0]);
        assert_eq!(world.machines[HUB].drain("q").len() as u64, delivered);
    }
}

#[test]
fn a_dead_peer_a_full_queue_and_a_full_journal_leave_other_queues_and_peers_unaffected() {
    for overflow in POLICIES {
        let mut world = pair();
        let well = &mut world.machines[WELL];
        well.config.peer_quota.messages = Some(50);
        well.config.peer_quota.overflow = overflow;
        well.reboot();
        well.create("full").unwrap();
        limit(well, "full", 5, overflow);
        configure(well, "q", |queue| queue.journal = true);
        limit(well, "q;journal", 5, overflow);
        for number in 0..200 {
            let well = &mut world.machines[WELL];
            for (to, refusal) in [
                ("SHIP.SUNK/a", Error::PeerFull),
                ("SHIP.SUNK/b", Error::PeerFull),
                ("full", Error::QueueFull),
            ] {
                assert!(well.send(to, b"x").is_ok() || well.send(to, b"x") == Err(refusal));
            }
            ["q", "HQ.HUB/q"].into_iter().for_each(|to| well.send(to, &body(number, 20)).unwrap());
            assert_eq!(well.take("q"), Ok(Some(body(number, 20))));
            world.run_for(20);
        }
        world.run_for(100);
        assert_eq!(world.machines[HUB].drain("q"), bodies(0..200, 20));
        assert_eq!(world.machines[WELL].check_ledger().queued, 55);
    }
}
