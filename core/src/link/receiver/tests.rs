use crate::format::frame::{Frame, Refusal};
use crate::testing::node::*;
use crate::testing::peer::{FakePeer, Heard, Message, Profile, message};
use crate::{LinkError, Node, QueueOptions, Quota, Reason};

fn connected() -> (Node<'static>, FakePeer) {
    let mut node = new_node();
    let peer = FakePeer::connect(&mut node, Profile::default());
    (node, peer)
}

/// The refusal for good of all the messages up to `through`.
fn refusal(through: u64, reason: Reason) -> Heard {
    Heard::Refuse { accepted: 0, through, code: reason as u8 }
}

#[test]
fn a_repeat_is_acknowledged_again_and_stored_once() {
    let (mut node, mut peer) = connected();
    for _ in 0..2 {
        peer.offer(&mut node, message(1, "a"));
        assert_eq!(peer.hear(&mut node), [Heard::Ack(1)]);
    }
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["a"]);
}

#[test]
fn a_message_may_skip_numbers_but_not_its_predecessor() {
    let (mut node, mut peer) = connected();
    peer.offer(&mut node, message(1, "a"));
    peer.offer(&mut node, Message { gap: 2, ..message(3, "c") });
    peer.offer(&mut node, message(5, "e"));
    assert_eq!(peer.hear(&mut node), [Heard::Ack(3)]);
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["a", "c"]);
}

#[test]
fn a_refusal_for_good_covers_the_messages_that_share_its_cause_and_the_rest_are_ignored() {
    let (mut node, mut peer) = connected();
    peer.offer(&mut node, Message { queue: "missing", ..message(1, "a") });
    peer.offer(&mut node, Message { queue: "missing", ..message(2, "b") });
    peer.offer(&mut node, message(3, "c"));
    assert_eq!(peer.hear(&mut node), [refusal(2, Reason::UnknownQueue), Heard::Credit]);
    assert!(bodies(&mut node, &local(QUEUE)).is_empty());
}

#[test]
fn a_full_queue_refuses_one_message_and_only_for_now() {
    let (mut node, mut peer) = connected();
    let quota = Quota { bytes: Some(1), ..Quota::default() };
    configure_queue(&mut node, QUEUE, QueueOptions { quota, ..QueueOptions::default() });
    for number in 1..=3 {
        peer.offer(&mut node, message(number, "a"));
    }
    let refusal = Heard::Refuse { accepted: 1, through: 2, code: Refusal::QUEUE_FULL };
    assert_eq!(peer.hear(&mut node), [Heard::Ack(1), refusal]);
}

#[test]
fn a_message_in_chunks_is_accepted_only_with_its_last_byte() {
    let (mut node, mut peer) = connected();
    peer.offer(&mut node, Message { more_bytes: 4, ..message(1, "in ") });
    peer.say_with_tail(&mut node, Frame::More, "bit");
    assert_eq!(peer.hear(&mut node), [Heard::Credit]);
    peer.say_with_tail(&mut node, Frame::More, "s");
    assert_eq!(peer.hear(&mut node), [Heard::Ack(1)]);
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["in bits"]);
}

#[test]
fn an_abandoned_message_is_passed_over() {
    let (mut node, mut peer) = connected();
    peer.offer(&mut node, Message { more_bytes: 4, ..message(1, "in ") });
    peer.say(&mut node, Frame::Abandon);
    peer.offer(&mut node, message(2, "next"));
    assert_eq!(peer.hear(&mut node), [Heard::Ack(2)]);
    assert_eq!(bodies(&mut node, &local(QUEUE)), ["next"]);
}

#[test]
fn more_bytes_than_were_announced_end_the_session() {
    let (mut node, mut peer) = connected();
    peer.offer(&mut node, Message { more_bytes: 1, ..message(1, "in ") });
    peer.say_with_tail(&mut node, Frame::More, "bits");
    assert_eq!(node.link_failure(peer.link), Some(LinkError::Garbled));
    assert!(bodies(&mut node, &local(QUEUE)).is_empty());
}

#[test]
fn a_node_that_does_not_relay_takes_only_its_own_messages() {
    let (mut node, mut peer) = connected();
    peer.offer(&mut node, Message { node: "FAR.AWAY", ..message(1, "a") });
    assert_eq!(peer.hear(&mut node), [refusal(1, Reason::NoRoute), Heard::Credit]);
    peer.offer(&mut node, Message { node: NODE, gap: 0, ..message(2, "b") });
    assert_eq!(peer.hear(&mut node), [Heard::Ack(2)]);
}

#[test]
#[cfg(feature = "hub")]
fn a_relay_refuses_a_message_that_has_used_up_its_hops() {
    let mut storage = crate::testing::RamStorage::default();
    let mut node = mount_node(&mut storage, crate::Config { relay: true, ..Default::default() });
    let mut peer = FakePeer::connect(&mut node, Profile::default());
    let relayed = Message { node: "FAR.AWAY", hops: super::HOPS_MAX - 1, ..message(1, "a") };
    peer.offer(&mut node, relayed);
    assert_eq!(peer.hear(&mut node), [refusal(1, Reason::RoutingLoop), Heard::Credit]);
    peer.offer(&mut node, Message { number: 2, hops: relayed.hops - 1, ..relayed });
    assert_eq!(peer.hear(&mut node), [Heard::Ack(2)]);
}
