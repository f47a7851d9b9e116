//! Patterns and lists, and copies that commit together.

use postroad_broker::{RequestError, Send};
use postroad_core::access::Secret;
use postroad_core::{Consumer, Overflow, Sequence};
use postroad_protocol::SendOptions;
use postroad_sim::{Disk, Hardware, Machine, address};

use super::{Client, HUB, PATTERN, SESSION, assert_refused, fleet, route, set_target, states};
use crate::{body, copy_of, disk, limit, machine, options};

/// A machine that has the queue `q`, and routes to `FIELD.S0` and so on.
fn hub(hardware: Hardware, sites: usize) -> Machine {
    let mut hub = machine(hardware);
    hub.routes = (0..sites).map(|site| route(&format!("FIELD.S{site}"), "HQ.GATE")).collect();
    hub.limits.queues += sites;
    hub.limits.outbound += sites;
    hub.limits.lanes += sites;
    hub.reboot();
    hub
}

fn queued(machine: &mut Machine) -> u64 {
    machine.settle().unwrap();
    machine.check_ledger().queued
}

#[test]
fn a_pattern_matches_the_nodes_that_are_known_and_not_this_one_a_mistake_or_a_revoked_one() {
    let mut world = fleet(3);
    let hub = &mut world.machines[HUB];
    hub.routes = vec![route("FIELD.FAR", "FIELD.S1")];
    hub.reboot();
    let name = |text: &str| text.parse().unwrap();
    hub.commit(|node| node.add_peer(&name("FIELD.DIALLED"))).unwrap();
    hub.commit(|node| node.invite(&name("FIELD.INVITED"), &Secret([1; 32]))).unwrap();
    hub.commit(|node| node.revoke(&name("FIELD.S2"))).unwrap();
    hub.commit(|node| node.remove_peer(node.find_peer(&name("FIELD.S3"))?)).unwrap();
    hub.send("FIELD.MISSPELT/q", b"").unwrap();
    let expected = ["FIELD.DIALLED", "FIELD.FAR", "FIELD.INVITED", "FIELD.S1"];

    let mut client = Client::new(hub);
    let id = client.send(hub, "*/q").unwrap();
    let info = client.track(hub, id).unwrap();
    let addresses = info.destinations.iter().map(|copy| copy.address.clone());
    assert!(addresses.eq(expected.map(|node| format!("{node}/q"))));
    assert_refused(client.send(hub, "HQ.*/q"), "HQ.* matches no other node");
    assert_refused(client.send(hub, "FIELD.*/q,SHOP.*/q"), "SHOP.* matches no other node");
    assert_eq!(queued(hub), 5);
}

#[test]
fn a_destination_that_is_named_twice_gets_one_copy_and_all_have_one_id() {
    let mut world = fleet(2);
    let hub = &mut world.machines[HUB];
    let list = r"FIELD.*/q,field.s1/Q,DIRECT=OS:FIELD.S2\private$\q,./q,HQ.HUB/q,FIELD.S?/q";
    let id = Client::new(hub).send(hub, list).unwrap();
    world.run_until_quiet(10_000);
    for machine in &mut world.machines {
        let ids: Vec<_> = machine.browse("q").iter().map(|(message, _)| message.id()).collect();
        assert_eq!(ids, [id]);
    }
}

#[test]
fn a_queue_with_a_comma_in_its_name_is_still_one_queue() {
    let mut machine = machine(disk(65_536, 16));
    machine.create("q,r").unwrap();
    Client::new(&mut machine).send(&mut machine, "q,r").unwrap();
    assert_eq!((machine.count("q,r"), machine.count("q")), (1, 0));
}

#[test]
fn one_destination_that_refuses_or_is_forbidden_keeps_the_message_from_all() {
    let hub = &mut hub(disk(65_536, 16), 3);
    hub.send("FIELD.S2/q", b"earlier").unwrap();
    limit(hub, "FIELD.S2/q", 1, Overflow::Refuse);
    let mut client = Client::new(hub);
    assert_refused(client.send(hub, PATTERN), "FIELD.S2/q: the queue is at its quota");
    assert_refused(client.send(hub, "FIELD.S0/q,./missing"), "there is no queue 'missing'");
    let large = body(0, 60_000);
    let list: Vec<_> = (0..20).map(|number| format!("A.B/q{number}")).collect();
    let too_large = client.send_with(hub, &list.join(","), &SendOptions::default(), None, &large);
    assert_refused(too_large, "more than STORE_SIZE");
    let mut user = Client::as_user(hub, "send:FIELD.S0/q");
    assert_refused(user.send(hub, "FIELD.S0/q,FIELD.S1/q"), "send:FIELD.S1/q");
    assert_eq!(queued(hub), 1);
    assert_eq!(hub.with(|node| node.open_transactions()), 0);
}

#[test]
fn a_refused_pattern_tells_a_user_no_names_of_nodes_that_status_would_hide() {
    let hub = &mut hub(disk(65_536, 16), 2);
    let mut user = Client::as_user(hub, "send:FIELD.S0/q,send:SHOP.*/q");
    for pattern in ["FIELD.*/q", "FIELD.?1/q", "FIELD.?7/q"] {
        let lack = format!("lacks the permission send:{pattern};");
        assert_refused(user.send(hub, pattern), &lack);
        assert_refused(user.turn(hub, |stage| stage.destinations(SESSION, pattern)), &lack);
    }
    assert_refused(user.send(hub, "SHOP.L*/q"), "matches no other node");
    user.send(hub, "FIELD.?0/q").unwrap();
    let mut monitor = Client::as_user(hub, "send:FIELD.S0/q,monitor");
    assert_refused(monitor.send(hub, PATTERN), "send:FIELD.S1/q");
}

#[test]
fn a_pattern_of_too_many_nodes_is_refused_before_anything_is_written() {
    let hub = &mut hub(disk(65_536, 16), 2001);
    let mut client = Client::new(hub);
    assert_refused(client.send(hub, PATTERN), "over 2000 destinations");
    assert_eq!(hub.with(|node| node.next_queue(2)), None);
}

/// Cuts the power at each write of a send, and then has `send` repeat it.
fn cut_at_every_write(send: fn(&mut Machine) -> Result<postroad_core::MessageId, RequestError>) {
    let original = hub(disk(8192, 32), 4);
    for writes in 0.. {
        let mut hub = copy_of(&original);
        hub.routes = original.routes.clone();
        hub.start().unwrap();
        hub.hardware.power().fail_after(writes);
        let first = send(&mut hub);
        hub.reboot();
        let survivors = queued(&mut hub);
        assert!(survivors == 4 || survivors == 0 && first.is_err(), "{survivors} after {writes}");
        let id = send(&mut hub).unwrap();
        assert_eq!(queued(&mut hub), 4, "after {writes} writes");
        assert_eq!(states(&mut hub, id), ["waiting at FIELD.WELL: no-route"; 4]);
        if first.is_ok() {
            assert!(writes > 10);
            return;
        }
    }
}

#[test]
fn a_power_cut_at_any_write_leaves_every_copy_or_none_and_a_numbered_repeat_adds_nothing() {
    cut_at_every_write(|hub| {
        let mut client = Client::new(hub);
        let id = postroad_core::MessageId::new(7, 1);
        hub.with(|node| client.broker.stage(node).set_next_message_id(SESSION, id));
        let sequence = Some(Sequence { producer: 7, number: 1 });
        client.send_with(hub, PATTERN, &SendOptions::default(), sequence, &body(1, 3000))
    });
}

#[test]
fn a_power_cut_at_any_write_leaves_every_copy_or_none_and_a_repeat_by_key_adds_nothing() {
    cut_at_every_write(|hub| Ok(Client::new(hub).send_once(hub, PATTERN, &body(1, 3000))?.id));
}

#[test]
fn a_key_holds_though_its_list_is_reordered_or_its_pattern_comes_to_match_other_nodes() {
    let hub = &mut hub(disk(65_536, 16), 2);
    let first = Client::new(hub).send_once(hub, "FIELD.*/q,./q", b"once").unwrap();
    hub.routes = vec![route("FIELD.NEW", "HQ.GATE")];
    hub.reboot();
    let mut client = Client::new(hub);
    let again = client.send_once(hub, "./Q, field.*/q", b"once").unwrap();
    assert!(!first.is_repeat && again.is_repeat && again.id == first.id);
    assert_refused(client.send_once(hub, "FIELD.*/q,./q", b"other"), "another body");
    assert_eq!(queued(hub), 3);
}

#[test]
fn a_send_that_is_refused_uses_up_neither_its_number_nor_its_key() {
    let hub = &mut hub(disk(65_536, 16), 2);
    let mut client = Client::new(hub);
    let list = "FIELD.*/q,./later";
    let plain = SendOptions::default();
    let numbered = |number| Some(Sequence { producer: 7, number });
    assert_refused(client.send_once(hub, list, b"keyed"), "no queue 'later'");
    assert_refused(client.send_with(hub, list, &plain, numbered(1), b""), "no queue 'later'");
    hub.create("later").unwrap();
    let early = client.send_with(hub, list, &plain, numbered(2), b"");
    assert_eq!(early, Err(RequestError::OutOfSequence));
    client.send_with(hub, list, &plain, numbered(1), b"").unwrap();
    assert!(!client.send_once(hub, list, b"keyed").unwrap().is_repeat);
    assert_eq!(queued(hub), 6);
}

#[test]
fn in_a_clients_transaction_the_copies_commit_or_abort_with_the_rest() {
    let hub = &mut hub(disk(65_536, 16), 2);
    let mut client = Client::new(hub);
    for (last, commits, expected) in [("q", false, 0), ("FIELD.*/q,./x", true, 0), ("q", true, 3)] {
        let open = client.ask(hub, |stage| stage.begin_transaction(SESSION)).unwrap();
        let [id, _] = [PATTERN, last].map(|to| {
            client.ask(hub, |stage| {
                set_target(stage, to, &SendOptions::default())?;
                stage.send(SESSION, Send { body: b"", sequence: None, transaction: Some(open) })
            })
        });
        assert_eq!(queued(hub), 0);
        let ended = client.ask(hub, |stage| {
            if commits {
                return stage.commit_transaction(SESSION, open, None);
            }
            stage.abort_transaction(SESSION, open);
            Ok(())
        });
        assert_eq!((queued(hub), ended.is_ok()), (expected, last == "q"));
        assert_eq!(client.track(hub, id.unwrap()).is_ok(), expected > 0);
    }
}

#[test]
fn a_large_message_to_many_goes_in_steps_while_other_queues_carry_on() {
    const SITES: usize = 200;
    let hub = &mut hub(Hardware::Disk(Disk::new(1, 1 << 20, 64)), SITES);
    let mut client = Client::new(hub);
    let large = body(1, 100_000);
    let mut turns = 0;
    loop {
        let sent = client.turn(hub, |stage| {
            set_target(stage, PATTERN, &SendOptions::default())?;
            stage.send(SESSION, Send { body: &large, sequence: None, transaction: None })
        });
        if sent != Err(RequestError::Postponed) {
            sent.unwrap();
            break;
        }
        turns += 1;
        let served = hub.with(|node| {
            let mut transaction = node.retry(|node| node.begin_transaction(Consumer(9)))?;
            let within = options(|send: &mut postroad_core::SendOptions| {
                send.transaction = Some(transaction);
            });
            node.retry(|node| node.send(&address("q"), &within, b"beside"))?;
            let committed =
                node.retry_briefly(|node| node.commit_transaction(&mut transaction, None))?;
            node.commit()?;
            let received =
                node.retry_briefly(|node| node.receive(&address("q"), Consumer(9), None));
            received.map(|received| committed.is_some() && received.flatten().is_some())
        });
        assert_eq!(served, Ok(true), "in turn {turns}");
    }
    assert!(turns >= 6, "{turns}");
    assert_eq!(queued(hub), SITES as u64 + turns);
}

#[test]
fn a_client_that_leaves_halfway_through_its_copies_has_sent_none() {
    let hub = &mut hub(Hardware::Disk(Disk::new(1, 1 << 20, 64)), 60);
    let mut client = Client::new(hub);
    let large = body(1, 100_000);
    let sent = client.turn(hub, |stage| {
        set_target(stage, PATTERN, &SendOptions::default())?;
        stage.send(SESSION, Send { body: &large, sequence: None, transaction: None })
    });
    assert_eq!(sent, Err(RequestError::Postponed));
    hub.with(|node| client.broker.stage(node).close_session(SESSION));
    assert_eq!(queued(hub), 0);
    assert_eq!(hub.with(|node| node.open_transactions()), 0);
}
