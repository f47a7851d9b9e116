use super::*;
use crate::testing::node::*;
use crate::testing::{RamStorage, mount_store, name, rows};
use crate::{
    Address, Attributes, Config, Encoding, Limit, Memory, Node, Notify, QueueOptions, Quota,
    SendOptions,
};

fn limit_to_one_message(node: &mut Node, queue: &str) {
    let quota = Quota { messages: Some(1), ..Quota::default() };
    configure_queue(node, queue, QueueOptions { quota, ..QueueOptions::default() });
}

#[test]
fn a_step_is_stuck_for_want_of_room_or_for_damage_and_other_errors_are_passed_on() {
    let mut storage = RamStorage::default();
    let store = mount_store(&mut storage);
    let conclude = |error| {
        let mut stuck_until = Deadline::NEVER;
        let result = conclude(Err(error), &mut stuck_until, 0, &mut 0, &store);
        (result, stuck_until)
    };
    let malformed = Error::Malformed(Encoding::Envelope);
    for error in [Error::StoreFull, Error::Limit(Limit::Lanes), Error::Gone, malformed] {
        assert_eq!(conclude(error), (Ok(true), Deadline::at(STUCK_MS)));
    }
    assert_eq!(conclude(Error::Busy), (Ok(false), Deadline::NEVER));
    for error in [Error::Storage, Error::NewerVersion] {
        assert_eq!(conclude(error), (Err(error), Deadline::NEVER));
    }
}

#[test]
fn an_envelope_that_cannot_be_read_or_routed_does_not_stop_the_node() {
    let for_no_node = b"\x07\x02\x00\x00\x00\x00\x00\x00\x01?\x01q";
    assert_eq!(Envelope::decode(for_no_node).unwrap().node, "?");
    for envelope in [&b"\xFF"[..], for_no_node] {
        let mut node = new_node();
        node.forge(LaneId::NOTICES, envelope);
        send(&mut node, &local(QUEUE), &["a"]);
        assert_eq!(node.idle_ms(), Some(STUCK_MS));
    }
}

#[test]
fn a_notice_that_its_queue_cannot_take_is_a_dead_letter() {
    let mut node = new_node();
    create_queue(&mut node, "notices");
    limit_to_one_message(&mut node, "notices");
    for queue in ["notices", "notices", "missing"] {
        let options = SendOptions {
            notify: Notify { arrival: true, ..Notify::default() },
            attributes: Some(&Attributes { notify: queue, ..Attributes::default() }),
            ..SendOptions::default()
        };
        try_send(&mut node, &local(QUEUE), options, "a").unwrap();
    }
    assert_eq!(bodies(&mut node, &local("notices")), ["arrived"]);
    assert_eq!(dead_letters(&mut node), [Reason::Quota, Reason::UnknownQueue]);
}

#[test]
fn a_committed_send_is_not_refused_by_a_quota_that_was_lowered_meanwhile() {
    let mut node = new_node();
    let mut transaction = node.begin_transaction(CONSUMER).unwrap();
    for body in ["a", "b"] {
        try_send(&mut node, &local(QUEUE), within(transaction), body).unwrap();
    }
    limit_to_one_message(&mut node, QUEUE);
    call(&mut node, |node| node.commit_transaction(&mut transaction, None)).unwrap();
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["a", "b"]);
}

#[test]
fn an_aborted_send_is_thrown_away_and_gives_its_room_back() {
    let mut node = new_node();
    limit_to_one_message(&mut node, QUEUE);
    let transaction = node.begin_transaction(CONSUMER).unwrap();
    try_send(&mut node, &local(QUEUE), within(transaction), "aborted").unwrap();
    node.abort_transaction(transaction);
    send(&mut node, &local(QUEUE), &["kept"]);
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["kept"]);
    assert_eq!(dead_letters(&mut node), []);
}

#[test]
fn a_mount_sends_on_what_had_committed_and_holds_up_nobody_while_it_has_no_room() {
    let mut storage = RamStorage::default();
    let mut node = mount_node(&mut storage, Config::default());
    let open = node.begin_transaction(CONSUMER).unwrap();
    try_send(&mut node, &local(QUEUE), within(open), "open").unwrap();
    let committed = node.begin_transaction(CONSUMER).unwrap();
    let far = Address::at(name("FAR.AWAY"), QUEUE.parse().unwrap());
    try_send(&mut node, &far, within(committed), "committed").unwrap();
    // The power fails when the decision is durable, and none of its effects are.
    let decision = TransactionRecord::Committed { slot: committed.slot, first: 1, end: 2 };
    node.layers().store.log(&decision);
    node.commit().unwrap();

    let no_peers = Memory { peers: rows(0), ..node_memory() };
    let mut node = try_mount(&mut storage, no_peers, &Config::default()).unwrap();
    run(&mut node);
    assert_eq!(node.idle_ms(), Some(STUCK_MS));
    send(&mut node, &local(QUEUE), &["meanwhile"]);

    let mut node = mount_node(&mut storage, Config::default());
    run(&mut node);
    assert_eq!(bodies(&mut node, &far), ["committed"]);
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["meanwhile"]);
    assert_eq!(dead_letters(&mut node), []);
}
