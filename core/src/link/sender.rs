//! What a peer's answers do to the lanes that are sent to it.
//!
//! After [`Error::Busy`] the same frame comes again, so all that is done before one must bear that.

use super::replay::{delivered, losses};
use super::session::Reply;
use super::{Context, Links, Trouble};
use crate::deadline::Deadline;
use crate::format::frame::{Progress, Refusal};
use crate::format::store::Disposition;
use crate::ids::{LaneId, MessageKey};
use crate::maybe::Maybe;
use crate::queue::{Outcome, departure};
use crate::store::OPERATION_BYTES;
use crate::{Encoding, Error, Event, Reason};

/// Gives up the transmitted messages of a lane up to `number`.
fn dispose(context: &mut Context, id: LaneId, number: u64, outcome: Outcome) -> Result<(), Error> {
    while let Some(lane) = context.store.lane(id)
        && let end = lane.reader.handed_out_below().min(number.saturating_add(1))
        && lane.floor() < end
        && let Some(location) = context.store.find(id, 0)?
        && location.key().number < end
    {
        departure::depart(context.queues, context.store, &location, outcome)?;
    }
    Ok(())
}

/// The peer has the lane's messages up to `number`, as they were numbered in `epoch`.
fn settle(context: &mut Context, lane: LaneId, epoch: u64, number: u64) -> Result<(), Error> {
    let Some(at) = context.links.outbound.in_custody(lane, context.peer, epoch) else {
        return Ok(());
    };
    context.store.settle_doubts(lane, number, false)?;
    let held = context.store.lanes().messages_in(lane);
    let disposed = delivered::deliver(context, at, number);

    let Context { links, queues, store, link, peer } = context;
    let Links { table, peers, outbound, optional, .. } = links;
    let row = peers.in_session(*peer);
    if let Some(health) = &mut optional.health
        && !outbound[at].carries_reports()
    {
        let left = store.lanes().messages_in(lane);
        let is_drained = || left == 0 && outbound.messages_for(*peer, store) == 0;
        health.count_sent(
            &mut table[*link],
            row,
            held.saturating_sub(left),
            is_drained,
            queues.now,
        );
    }
    let stream = &mut outbound[at];
    if disposed? || (1..=number).contains(&stream.previous) {
        stream.refusals = 0;
        stream.moved_at = queues.now;
        let has_left_route = stream.hop != *peer;
        outbound.is_custody_stale |= has_left_route;
        row.progress_at = Some(queues.now);
        row.troubles.end(Some(lane));
    }
    Ok(())
}

/// Takes the last message that the peer accepted on a stream. With `reclaim`, the peer is short of
/// room for streams.
pub(crate) fn take_position(
    context: &mut Context,
    lane: LaneId,
    epoch: u64,
    number: u64,
    reclaim: bool,
) -> Result<(), Error> {
    // Messages from a backup are settled once the peer has given all its positions.
    if !context.links.outbound.find(lane).is_some_and(|stream| stream.inheritance.is_held) {
        settle(context, lane, epoch, number)?;
    }
    if !reclaim {
        delivered::note_position(context, lane, epoch, number);
    }
    let is_sending = context.session().outflow.sending_from(lane).is_some();
    if let Some(stream) = context.links.outbound.find_mut(lane)
        && stream.involves(context.peer)
    {
        // The peer may forget a stream on which nothing is to be transmitted twice.
        if !reclaim || is_sending || stream.waiting(context.store) > 0 {
            return Ok(());
        }
        stream.previous = 0;
    }
    delivered::note_closed(context, lane)?;
    context.session().inflow.reply(Reply::Close(lane));
    Ok(())
}

/// A stream is durable up to `number`, and the peer has made `commits` in its epoch.
pub(crate) fn take_ack(
    context: &mut Context,
    lane: LaneId,
    number: u64,
    consumed: u32,
    commits: u64,
) -> Result<(), Error> {
    settle(context, lane, context.own_epoch(), number)?;
    let now = context.now();
    context.session().credit(consumed, now);
    context.links.peers.note_commits(context.peer, commits);
    Ok(())
}

/// The window has moved, which is progress for a message that is part-way out.
pub(crate) fn take_credit(context: &mut Context, consumed: u32) {
    let now = context.now();
    context.session().credit(consumed, now);
    if let Some(sending) = context.session().outflow.sending
        && let Some(stream) = context.links.outbound.find_mut(sending.lane)
    {
        stream.moved_at = now;
        context.peer().progress_at = Some(now);
    }
}

/// The peer has given all its positions, so what they did not settle it does not have. `report` is
/// the tail of the frame.
pub(crate) fn take_ready(
    context: &mut Context,
    partial: Option<Progress>,
    report: &[u8],
) -> Result<(), Error> {
    if context.session().is_open() {
        return Err(Error::Malformed(Encoding::Frame));
    }
    for at in 0..context.links.outbound.len() {
        delivered::compare(context, at)?;
        restart_stream(context, at)?;
    }
    delivered::end_comparing(context)?;
    if let Some(partial) = partial
        && can_resume(context, partial)?
    {
        context.session().outflow.sending = Some(partial);
    }
    context.session().open();
    context.link().failed_greetings = 0;

    let Context { links, queues, store, peer, .. } = context;
    links.outbound.is_custody_stale = true;
    links.note_change();
    let row = links.peers.in_session(*peer);
    row.failed_dials = 0;
    row.has_restarted = false;
    row.troubles.end(None);
    if !core::mem::replace(&mut row.is_up, true) {
        row.troubles.end_outage();
        links.events.report(Event::PeerUp { peer: *peer });
        if let Some(health) = &links.optional.health {
            health.begin_catching_up(
                row,
                report,
                links.outbound.messages_for(*peer, store),
                queues.now,
            );
        }
    }
    Ok(())
}

/// Makes the stream at this position ready for a new session, if it concerns the peer.
fn restart_stream(context: &mut Context, at: usize) -> Result<(), Error> {
    let lane = context.links.outbound[at].lane;
    if context.links.outbound[at].is_in_custody_of(context.peer) {
        // A peer that has restarted has forgotten which express messages it had.
        if lane.is_express()
            && context.peer().has_restarted
            && !context.queues.catalogue.holds_history(lane)
        {
            dispose(context, lane, u64::MAX, Outcome::Gone(Disposition::Dropped, Reason::InDoubt))?;
        }
        context.links.outbound[at].rewind(context.store)?;
    }
    let stream = &mut context.links.outbound[at];
    if stream.hop == context.peer {
        stream.refusals = 0;
        stream.paused_until = Deadline::NEVER;
        stream.moved_at = context.queues.now;
    }
    Ok(())
}

/// Whether the message that the peer has part of is still the next that it would be sent.
fn can_resume(
    context: &mut Context,
    Progress { lane, number, offset }: Progress,
) -> Result<bool, Error> {
    let streams = &context.links.outbound;
    let at = streams.in_custody(lane, context.peer, context.own_epoch());
    let Some(stream) = at.map(|at| &streams[at]).filter(|stream| stream.hop == context.peer) else {
        return Ok(false);
    };
    if context.links.is_replaying(stream) {
        return Ok(stream.may_resume && number == stream.delivered.settled + 1);
    }
    let first = context.store.find(lane, 0)?;
    Ok(first.is_some_and(|first| {
        first.key() == MessageKey { lane, number } && offset < first.body_bytes()
    }))
}

/// Makes dead letters of messages that are refused for good, and pauses a lane that is refused for
/// now. `tail` is what follows the frame's fields.
pub(crate) fn take_refusal(
    context: &mut Context,
    refusal: Refusal,
    tail: &[u8],
) -> Result<(), Error> {
    let Refusal { lane, accepted, through, code } = refusal;
    let epoch = context.own_epoch();
    let Some(at) = context.links.outbound.in_custody(lane, context.peer, epoch) else {
        return Ok(());
    };
    context.store.reserve(OPERATION_BYTES)?;
    settle(context, lane, epoch, accepted)?;
    let is_rebuilding = context.now() < context.peer().standing.rebuilding_until;
    let is_owing = context.links.is_replaying(&context.links.outbound[at]);
    let mut trouble = match code {
        Refusal::QUEUE_FULL => Trouble::QueueFull,
        Refusal::BACKLOG_FULL => Trouble::BacklogFull,
        Refusal::FOR_NOW.. => Trouble::NodeFull,
        // History is never a dead letter. It waits until the cause is put right, or it is purged.
        _ if context.queues.catalogue.holds_history(lane) => {
            Trouble::History(Reason::from_code(code))
        }
        _ if is_rebuilding && code == Reason::UnknownQueue as u8 => Trouble::QueueMissing,
        // A restore also takes back permissions and settings, which an operator can make again.
        _ if is_rebuilding && is_owing && code != Reason::Expired as u8 => {
            Trouble::Replay(Reason::from_code(code))
        }
        _ => Trouble::DeadLetter(Reason::from_code(code)),
    };
    let mut must_wait = true;
    if let Trouble::DeadLetter(reason) = trouble {
        if is_owing {
            losses::give_up_through(context.links, context.store, at, through, context.queues.now)?;
        }
        match dispose(context, lane, through, Outcome::Dead(reason)) {
            Ok(()) => must_wait = false,
            Err(Error::StoreFull) => {}
            Err(error) => return Err(error),
        }
    }
    context.links.outbound[at].rewind(context.store)?;
    context.session().outflow.sending.take_if(|sending| sending.lane == lane);

    let Context { links, queues, peer, .. } = context;
    let refusals = if must_wait { links.outbound[at].refusals.saturating_add(1) } else { 0 };
    let wait_ms = must_wait.then(|| links.backoff.wait_ms(refusals - 1).into());
    links.outbound.pause(at, Deadline::after(queues.now, wait_ms));
    if let Some(deadlocks) = &links.optional.deadlocks {
        let row = links.peers.in_session(*peer);
        row.waits.has_refused |= must_wait;
        let cycle = deadlocks.take_chain(row, &queues.catalogue.node_name, tail, refusals);
        if let (Some(nodes), Refusal::FOR_NOW..) = (cycle, code) {
            trouble = Trouble::Cycle(nodes);
        }
    }
    let stream = &mut links.outbound[at];
    stream.refusals = refusals;
    stream.last_refusal = Maybe::Present((trouble, queues.now));
    let has_left_route = stream.hop != *peer;
    links.outbound.is_custody_stale |= has_left_route;
    if !links.outbound[at].carries_reports() {
        links.note_trouble(*peer, trouble, Some(lane), queues.now);
    }
    Ok(())
}

#[cfg(test)]
mod tests;
