//! Writing the frames that are not messages: positions, acknowledgements, refusals and pings.
//!
//! These frames are outside the window, and go before any message.

use core::mem;

use super::replay::losses;
use super::session::{Positions, Reply, State};
use super::{Context, Link, LinkId, Links, lifecycle};
use crate::Vitals;
use crate::format::frame::{self, Frame, VITALS_KIND};
use crate::format::link::StreamPosition;
use crate::ids::LaneId;
use crate::queue::Queues;
use crate::store::Store;

/// Writes the most pressing such frame, and returns its size, or zero if none is due.
pub(crate) fn write_next<'a>(
    links: &mut Links<'a>,
    queues: &mut Queues<'a>,
    store: &mut Store<'a>,
    link: LinkId,
    out: &mut [u8],
) -> usize {
    debug_assert!(
        !store.has_staged() && !links.inbound.has_unlogged(),
        "a peer hears only what is durable"
    );
    match links.table[link].session.state() {
        State::Greeting => 0,
        State::Refusing(error) => {
            let size =
                links.table[link].write_frame(out, &Frame::Goodbye { code: error as u8 }, store);
            lifecycle::fail(links, link, error, queues.now);
            size
        }
        State::Opening(peer) | State::Open(peer) => {
            write_answer(&mut Context { links, queues, store, link, peer }, out).unwrap_or(0)
        }
    }
}

fn write_answer(context: &mut Context, out: &mut [u8]) -> Option<usize> {
    let frame = next_position(context)
        .or_else(|| losses::next_frame(context))
        .or_else(|| next_answer(context))?;
    let mut length = frame::begin(out, &frame)?;
    if frame.carries_report() {
        length = append_report(context, matches!(frame, Frame::Ping), out, length);
    } else if let Frame::Refuse(refusal) = frame
        && let Some(deadlocks) = &context.links.optional.deadlocks
    {
        for node in deadlocks.awaited_nodes(context, refusal.code) {
            length = frame::append(out, length, &node);
        }
    }
    Some(context.links.table[context.link].finish_frame(out, length, context.store))
}

/// Writes the answer to a packet that no host has read, and returns its size.
pub(crate) fn write_vitals(
    link: &mut Link,
    store: &Store,
    vitals: Vitals,
    out: &mut [u8],
) -> usize {
    let length = frame::append(out, 0, &(VITALS_KIND, vitals, env!("CARGO_PKG_VERSION")));
    link.finish_frame(out, length, store)
}

/// The next position that the peer is to be given, or the `Ready` that follows the last.
fn next_position(context: &mut Context) -> Option<Frame<'static>> {
    let inflow = &mut context.links.table[context.link].session.inflow;
    let reclaim = inflow.has_given_positions();
    let (Positions::Giving(from) | Positions::Reclaiming(from)) = &mut inflow.positions else {
        return None;
    };
    if let Some(StreamPosition { lane, epoch, number, .. }) =
        context.links.inbound.first_from(context.peer, *from)
    {
        *from = LaneId(lane.0 + 1);
        return Some(Frame::Position { lane, epoch, number, reclaim });
    }
    inflow.positions = Positions::Given;
    if reclaim {
        return None;
    }
    let partial = context.links.peers.in_session(context.peer).partial.as_ref();
    inflow.is_continuing = partial.is_some();
    Some(Frame::Ready { partial: partial.map(|partial| partial.progress) })
}

fn next_answer(context: &mut Context) -> Option<Frame<'static>> {
    let session = &mut context.links.table[context.link].session;
    if session.due.acks {
        if let Some(StreamPosition { lane, number, .. }) =
            context.links.inbound.take_due_ack(context.peer, session.epoch)
        {
            let commits = context.store.identity().epoch().commits;
            return Some(Frame::Ack { lane, number, consumed: session.inflow.report(), commits });
        }
        session.due.acks = false;
    }
    match session.inflow.replies.pop_front() {
        Some(Reply::Refuse(refusal)) => Some(Frame::Refuse(refusal)),
        Some(Reply::Close(lane)) => Some(Frame::Close { lane }),
        None if session.inflow.owes_credit() => {
            Some(Frame::Credit { consumed: session.inflow.report() })
        }
        None if mem::take(&mut session.due.pong) => Some(Frame::Pong),
        None if mem::take(&mut session.due.ping) => Some(Frame::Ping),
        None if mem::take(&mut session.due.time) => {
            Some(Frame::Time { time_ms: context.links.clocks.vouched_time(context.queues.now)? })
        }
        None => None,
    }
}

/// Adds to a payload of `length` bytes what waits here for the peer, and returns its new length. So
/// the peer knows what it is missing if this node dies.
fn append_report(context: &mut Context, is_ping: bool, out: &mut [u8], mut length: usize) -> usize {
    let Context { links, queues, store, link, peer } = context;
    let mut details = None;
    if let Some(health) = &links.optional.health {
        let backlog = links.outbound.backlog_for(*peer, queues, store);
        let row = links.peers.in_session(*peer);
        details = health.details(&mut links.table[*link], row, backlog, is_ping, queues.now);
    }
    let messages = links.outbound.messages_for(*peer, store);
    if messages > 0 || details.is_some() {
        length = frame::append(out, length, &messages);
    }
    details.map_or(length, |details| frame::append(out, length, &details))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::frame::Refusal;
    use crate::testing::node::*;
    use crate::testing::peer::{FakePeer, Heard, Message, Profile, message};
    use crate::{FRAME_BYTES_MIN, LinkOptions};

    #[test]
    fn a_message_is_acknowledged_only_once_it_is_committed() {
        let mut node = new_node();
        let mut peer = FakePeer::connect(&mut node, Profile::default());
        peer.offer(&mut node, message(1, "a"));
        assert_eq!(node.link_transmit(peer.link, &mut [0; FRAME_BYTES_MIN]), Ok(0));
        assert_eq!(peer.hear(&mut node), [Heard::Ack(1)]);
    }

    #[test]
    fn an_acknowledgement_goes_before_a_pong_and_both_before_a_message() {
        let mut node = new_node();
        let mut peer = FakePeer::connect(&mut node, Profile::default());
        send(&mut node, &remote(), &["out"]);
        peer.say(&mut node, Frame::Ping);
        peer.offer(&mut node, message(1, "in"));
        let data = Heard::Data { number: 1, gap: 0 };
        assert_eq!(peer.hear(&mut node), [Heard::Ack(1), Heard::Pong, data]);
    }

    #[test]
    fn a_session_opens_with_the_positions_and_then_how_far_a_partial_message_got() {
        let mut node = new_node();
        let mut old = FakePeer::connect(&mut node, Profile::default());
        old.offer(&mut node, message(1, "a"));
        old.offer(&mut node, Message { more_bytes: 4, ..message(2, "in ") });
        let profile = old.hang_up(&mut node);

        let mut peer = FakePeer::open(&mut node, profile, LinkOptions::default());
        let position = Heard::Position { number: 1, reclaim: false };
        assert_eq!(peer.greet(&mut node), [position, Heard::Ready { partial_bytes: Some(3) }]);
        peer.say_with_tail(&mut node, Frame::More, "bits");
        assert_eq!(peer.hear(&mut node), [Heard::Ack(2)]);
    }

    #[test]
    fn a_full_table_of_streams_gives_the_positions_again_with_no_second_ready() {
        let mut node = new_node();
        let mut peer = FakePeer::connect(&mut node, Profile::default());
        peer.offer(&mut node, message(1, "a"));
        peer.hear(&mut node);
        peer.offer(&mut node, Message { lane: LaneId(51), ..message(1, "b") });
        let position = Heard::Position { number: 1, reclaim: true };
        let refusal = Heard::Refuse { accepted: 0, through: 1, code: Refusal::NODE_FULL };
        assert_eq!(peer.hear(&mut node), [position, refusal, Heard::Credit]);
    }
}
