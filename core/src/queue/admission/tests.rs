use crate::testing::RamStorage;
use crate::testing::node::*;
use crate::{Config, Error, Node, Overflow, QueueOptions, Quota, SendOptions};

fn with_quota(quota: Quota) -> Node<'static> {
    let mut node = new_node();
    configure_queue(&mut node, QUEUE, QueueOptions { quota, ..QueueOptions::default() });
    node
}

fn two_messages(overflow: Overflow) -> Quota {
    Quota { messages: Some(2), overflow, ..Quota::default() }
}

#[test]
fn a_queue_is_full_beyond_its_bytes_and_what_could_never_fit_is_too_large() {
    let mut node = with_quota(Quota { bytes: Some(4), ..Quota::default() });
    let mut send = |body| try_send(&mut node, &local(QUEUE), SendOptions::default(), body);
    assert_eq!(send("12345"), Err(Error::TooLarge));
    assert_eq!(send("123"), Ok(()));
    assert_eq!(send("45"), Err(Error::QueueFull));
    assert_eq!(send("4"), Ok(()));
}

#[test]
fn a_body_over_the_limit_of_the_node_is_too_large() {
    let mut storage = RamStorage::default();
    let config = Config { body_bytes_max: Some(4), ..Config::default() };
    let mut node = mount_node(&mut storage, config);
    let mut send = |body| try_send(&mut node, &local(QUEUE), SendOptions::default(), body);
    assert_eq!(send("12345"), Err(Error::TooLarge));
    assert_eq!(send("1234"), Ok(()));
}

#[test]
#[cfg(feature = "full")]
fn drop_newest_accepts_the_message_and_counts_it_as_dropped() {
    let mut node = with_quota(two_messages(Overflow::DropNewest));
    send(&mut node, &local(QUEUE), &["a", "b", "c"]);
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["a", "b"]);
    assert_eq!(account(&mut node, &local(QUEUE)).dropped, 1);
}

#[test]
#[cfg(feature = "full")]
fn drop_oldest_takes_the_lowest_priority_first_and_none_above_the_new_message() {
    let mut node = with_quota(two_messages(Overflow::DropOldest));
    for (priority, body) in [(5, "high"), (1, "low"), (5, "later"), (3, "outranked")] {
        try_send(&mut node, &local(QUEUE), at_priority(priority), body).unwrap();
    }
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["high", "later"]);
}

#[test]
#[cfg(feature = "full")]
fn drop_oldest_spares_a_message_that_a_consumer_has() {
    let mut node = with_quota(two_messages(Overflow::DropOldest));
    send(&mut node, &local(QUEUE), &["leased", "free"]);
    receive(&mut node);
    send(&mut node, &local(QUEUE), &["new"]);
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["leased", "new"]);
}

#[test]
#[cfg(feature = "full")]
fn the_quota_of_the_node_drops_only_from_the_queue_that_is_sent_to() {
    let mut storage = RamStorage::default();
    let config = Config { quota: two_messages(Overflow::DropOldest), ..Config::default() };
    let mut node = mount_node(&mut storage, config);
    create_queue(&mut node, "quiet");
    send(&mut node, &local("quiet"), &["oldest"]);
    send(&mut node, &local(QUEUE), &["a", "b", "c"]);
    assert_eq!(bodies(&mut node, &local("quiet")), ["oldest"]);
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["c"]);
}

#[test]
#[cfg(feature = "full")]
fn a_refusal_names_the_quota_that_was_reached() {
    let mut storage = RamStorage::default();
    let peer_quota = Quota { messages: Some(1), ..Quota::default() };
    let config = Config { quota: two_messages(Overflow::Refuse), peer_quota, ..Config::default() };
    let mut node = mount_node(&mut storage, config);
    let mut send = |to| try_send(&mut node, &to, SendOptions::default(), "a");
    assert_eq!([send(remote()), send(remote())], [Ok(()), Err(Error::PeerFull)]);
    assert_eq!([send(local(QUEUE)), send(local(QUEUE))], [Ok(()), Err(Error::NodeFull)]);
}

#[test]
#[cfg(feature = "full")]
fn an_open_transaction_takes_room_but_has_nothing_dropped_for_it() {
    for (overflow, result) in
        [(Overflow::Refuse, Err(Error::QueueFull)), (Overflow::DropOldest, Ok(()))]
    {
        let mut node = with_quota(two_messages(overflow));
        send(&mut node, &local(QUEUE), &["kept"]);
        let transaction = node.begin_transaction(CONSUMER).unwrap();
        try_send(&mut node, &local(QUEUE), within(transaction), "a").unwrap();
        assert_eq!(try_send(&mut node, &local(QUEUE), SendOptions::default(), "b"), result);
        assert_eq!(try_send(&mut node, &local(QUEUE), within(transaction), "c"), result);
        assert_eq!(bodies(&mut node, &local(QUEUE))[0], "kept");
    }
}
