use crate::format::frame::{Frame, Progress, Refusal};
use crate::testing::node::*;
use crate::testing::peer::{FakePeer, Heard, Profile};
use crate::{LinkError, Node, Reason};

/// A node that has transmitted these messages, and has had no answer.
fn in_flight(bodies: &[&str]) -> (Node<'static>, FakePeer) {
    let mut node = new_node();
    send(&mut node, &remote(), bodies);
    let mut peer = FakePeer::connect(&mut node, Profile::default());
    assert_eq!(peer.hear(&mut node).len(), bodies.len());
    (node, peer)
}

#[test]
fn an_acknowledgement_settles_up_to_its_number_and_only_what_was_transmitted() {
    let (mut node, mut peer) = in_flight(&["a", "b"]);
    send(&mut node, &remote(), &["c"]);
    peer.acknowledge(&mut node, 1);
    assert_eq!(bodies(&mut node, &remote()), ["b", "c"]);
    peer.acknowledge(&mut node, 3);
    assert_eq!(bodies(&mut node, &remote()), ["c"]);
}

#[test]
fn a_new_session_sends_again_all_that_a_position_of_this_epoch_does_not_settle() {
    for (epochs_apart, sent_again) in [(0, "b"), (1, "ab")] {
        let (mut node, old) = in_flight(&["a", "b"]);
        let epoch = old.node_epoch + epochs_apart;
        let position = Frame::Position { lane: old.lane, epoch, number: 1, reclaim: false };
        let profile = old.hang_up(&mut node);

        let mut peer = FakePeer::call(&mut node, profile);
        peer.say(&mut node, position);
        peer.say(&mut node, Frame::Ready { partial: None });
        peer.hear(&mut node);
        assert_eq!(peer.chunks, sent_again.as_bytes());
    }
}

#[test]
fn a_partial_message_is_resumed_only_if_it_is_the_next_and_has_bytes_left() {
    for (number, offset, sent_again) in [(1, 2, "cdef"), (2, 1, "abcdef"), (1, 4, "abcdef")] {
        let (mut node, old) = in_flight(&["abcd", "ef"]);
        let partial = Some(Progress { lane: old.lane, number, offset });
        let profile = old.hang_up(&mut node);

        let mut peer = FakePeer::call(&mut node, profile);
        peer.say(&mut node, Frame::Ready { partial });
        peer.hear(&mut node);
        assert_eq!(peer.chunks, sent_again.as_bytes());
    }
}

#[test]
fn a_refusal_for_good_makes_dead_letters_and_the_rest_go_again_at_once() {
    let (mut node, mut peer) = in_flight(&["a", "b", "c"]);
    peer.refuse(&mut node, 1, 2, Reason::UnknownQueue as u8);
    assert_eq!(peer.hear(&mut node), [Heard::Data { number: 3, gap: 0 }]);
    assert_eq!(dead_letters(&mut node), [Reason::UnknownQueue]);
}

#[test]
fn after_a_refusal_for_now_the_lane_waits_and_then_tries_one_message() {
    let (mut node, mut peer) = in_flight(&["a", "b"]);
    peer.refuse(&mut node, 0, 1, Refusal::QUEUE_FULL);
    assert_eq!(peer.hear(&mut node), []);
    advance_clock(1000);
    assert_eq!(peer.hear(&mut node), [Heard::Data { number: 1, gap: 0 }]);
    peer.acknowledge(&mut node, 1);
    assert_eq!(peer.hear(&mut node), [Heard::Data { number: 2, gap: 1 }]);
}

#[test]
fn a_peer_that_is_short_of_room_may_forget_a_stream_only_once_that_is_idle() {
    let (mut node, mut peer) = in_flight(&["a", "b"]);
    let FakePeer { lane, node_epoch: epoch, .. } = peer;
    peer.say(&mut node, Frame::Position { lane, epoch, number: 1, reclaim: true });
    assert_eq!(peer.hear(&mut node), []);
    peer.say(&mut node, Frame::Position { lane, epoch, number: 2, reclaim: true });
    assert!(peer.hear(&mut node).contains(&Heard::Close));

    // The peer has no position now, so the next message must name no predecessor.
    send(&mut node, &remote(), &["c"]);
    assert_eq!(peer.hear(&mut node), [Heard::Data { number: 3, gap: 0 }]);
}

#[test]
fn a_second_ready_ends_the_session() {
    let (mut node, mut peer) = in_flight(&["a"]);
    peer.say(&mut node, Frame::Ready { partial: None });
    assert_eq!(node.link_failure(peer.link), Some(LinkError::Garbled));
}

#[test]
#[cfg(feature = "full")]
fn an_express_message_goes_again_unless_the_peer_has_restarted() {
    let mut node = new_node();
    let express = crate::SendOptions { express: true, ..Default::default() };
    try_send(&mut node, &remote(), express, "a").unwrap();
    let profile = Profile::default();
    for (profile, sent) in [(profile, "a"), (profile, "a"), (profile.restarted(), "")] {
        let mut peer = FakePeer::connect(&mut node, profile);
        peer.hear(&mut node);
        assert_eq!(peer.chunks, sent.as_bytes());
        peer.hang_up(&mut node);
    }
    assert_eq!(account(&mut node, &remote()).dropped, 1);
}
