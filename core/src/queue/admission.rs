//! Deciding whether a message may join a queue, and what must leave so that it can.
//!
//! Three quotas can apply at once: the queue's, its peer's and the node's. Whichever is reached,
//! only the queue that is being sent to loses messages, so one busy queue cannot empty another.

use super::budget::MESSAGES_PER_STEP;
use super::departure::{self, Outcome};
use super::notices::{self, NoticeAndCopy};
use super::tracking::{self, DueReport};
use super::{
    Notice, Overflow, Queues, Quota, QuotaContext, Reason, Usage, applying, publishing, stamping,
};
use crate::format::envelope::{EnvelopePrefix, Requests};
use crate::format::store::Disposition;
use crate::ids::{LaneClass, LaneId, MessageKey, QueueId};
use crate::store::{Location, Store};
use crate::{Error, Priority};

/// Which of the quotas' policies to apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// The message will join the queue later. It may be refused, and nothing is dropped for it yet.
    Reserve,
    /// The message joins the queue now.
    Take,
    /// The message has had room reserved, and cannot be refused.
    Commit,
    /// The message has a place elsewhere, so it is refused where another would cause a drop.
    Move,
}

/// A message that is to join a lane.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'c> {
    pub lane: LaneId,
    pub bytes: usize,
    pub requests: Requests,
    pub context: &'c QuotaContext,
    pub mode: Mode,
}

/// What is left to do once a message has been staged.
#[derive(Clone, Copy, Default)]
pub(super) struct Plan {
    /// A quota has no room, so the message is accepted and then dropped.
    is_dropped: bool,
    due: NoticeAndCopy,
}

/// One quota, as it applies to one queue.
#[derive(Clone, Copy)]
struct Bound {
    quota: Quota,
    /// What counts against the quota outside the queue.
    others: Usage,
    refusal: Error,
}

/// Refuses a message that no retry would get into the queue. `bytes` counts its attributes and its
/// body. The broker's `too_large` works out again which limit was passed, to tell the sender.
pub(crate) fn check_size(
    queues: &Queues,
    queue: QueueId,
    bytes: usize,
    requests: Requests,
) -> Result<(), Error> {
    let quota_bytes = queues.catalogue.get(queue)?.settings.quota_bytes.unwrap_or(u64::MAX);
    let mut body_bytes_max = u64::from(queues.body_bytes_max);
    if requests.has(Requests::STAMPED) {
        body_bytes_max += u64::from(stamping::allowance_bytes(queues));
    }
    let limit = quota_bytes.min(body_bytes_max);
    if bytes as u64 > limit { Err(Error::TooLarge) } else { Ok(()) }
}

/// Does all that could fail or wait before a message joins its lane.
#[inline]
pub(super) fn admit(
    queues: &mut Queues,
    store: &mut Store,
    new: &Candidate,
) -> Result<Plan, Error> {
    // A peer's tracking report joins no queue yet.
    if queues.optional.tracking.is_some() && new.lane == LaneId::NOTICES {
        return Ok(Plan::default());
    }
    let id = new.lane.queue();
    if new.mode != Mode::Commit {
        check_size(queues, id, new.bytes, new.requests)?;
        applying::await_short(queues)?;
    }
    if queues.optional.registers.is_some() && new.mode == Mode::Take {
        publishing::check_inbox_room(queues, store, id, new.bytes)?;
    }
    let quota = queues.catalogue.get(id)?.settings.quota();
    let own = Bound { quota, others: Usage::default(), refusal: Error::QueueFull };
    if own.quota.is_set() {
        check_bound(queues, store, new, &own)?;
    }
    let mut plan = Plan::default();
    if let Some(quotas) = &queues.optional.quotas
        && (own.quota.is_set() || new.context.peer_quota.is_set() || quotas.node.is_set())
    {
        plan.is_dropped = !apply_all_quotas(queues, store, new, own)?;
    }
    if queues.optional.notices.is_some() && new.requests.are_any() && new.mode != Mode::Reserve {
        plan.due = prepare_requests(queues, store, new, plan.is_dropped)?;
    }
    if plan.is_dropped {
        notices::reserve_compound(store)?;
        store.reserve_marks(2)?;
    }
    Ok(plan)
}

/// Carries out the rest of the plan, for a message that has just been staged.
#[inline]
pub(super) fn admitted(
    queues: &mut Queues,
    store: &mut Store,
    location: &Location,
    plan: &Plan,
) -> Result<(), Error> {
    if location.key().lane.is_express() {
        // No commit will announce the message.
        queues.arrivals += 1;
    }
    notices::stage(queues, store, location, plan.due)?;
    if queues.optional.quotas.is_some() && plan.is_dropped {
        store.remove(&location.footprint, Disposition::Dropped)?;
    }
    Ok(())
}

/// Refuses a message for which a quota has no room, unless that quota drops messages instead.
fn check_bound(
    queues: &Queues,
    store: &Store,
    new: &Candidate,
    bound: &Bound,
) -> Result<(), Error> {
    if new.mode == Mode::Commit {
        return Ok(());
    }
    let usage = Usage::one(new.bytes as u32);
    if bound.quota.bytes.is_some_and(|limit| usage.bytes > limit) {
        return Err(Error::TooLarge);
    }
    // Only history's own policy drops history, since that records the gap. Nothing drops a publication
    // that is on its way to a node's subscribers.
    let is_publication =
        || queues.optional.registers.is_some() && queues.catalogue.holds_publications(new.lane);
    let refuses = bound.quota.overflow == Overflow::Refuse
        || new.mode == Mode::Move
        || new.mode == Mode::Take && queues.catalogue.holds_history(new.lane)
        || is_publication();
    let held = Usage::against(&bound.quota, &queues.catalogue, store, new.lane.queue());
    if refuses && !bound.quota.allows(bound.others + held + usage) {
        return Err(queues.optional.unless_aborting(bound.refusal));
    }
    Ok(())
}

/// Checks the peer's and the node's quotas, and then drops what any of the three calls for. Says
/// whether the new message is to be kept.
fn apply_all_quotas(
    queues: &mut Queues,
    store: &mut Store,
    new: &Candidate,
    own: Bound,
) -> Result<bool, Error> {
    let Some(quotas) = &mut queues.optional.quotas else { return Ok(true) };
    let id = new.lane.queue();
    let usage = Usage::one(new.bytes as u32);
    let transactions = queues.optional.transactions.as_deref();
    let (quota, node_usage) = quotas.applicable(usage, new.context, store, transactions);
    let mut others = node_usage.less(Usage::against(&quota, &queues.catalogue, store, id));
    if quota.is_set() {
        others = others.less(tracking::usage(queues, store));
    }
    let node = Bound { quota, others, refusal: Error::NodeFull };
    let QuotaContext { peer_quota, peer_others, sending, .. } = *new.context;
    let peer = Bound { quota: peer_quota, others: peer_others, refusal: Error::PeerFull };
    for bound in [&peer, &node].into_iter().filter(|bound| bound.quota.is_set()) {
        check_bound(queues, store, new, bound)?;
    }
    if new.mode == Mode::Reserve {
        return Ok(true);
    }
    for Bound { quota, others, .. } in [own, peer, node] {
        let before = Usage::of_queue(store, id);
        while quota.overflow != Overflow::Refuse
            && !quota.allows(others + Usage::of_queue(store, id) + usage)
            && !has_dropped_enough(store, id, before, usage)
        {
            let is_hopeless =
                quota.overflow == Overflow::DropNewest || !quota.allows(others + usage);
            if is_hopeless || !drop_oldest(queues, store, id, new.lane.priority(), sending)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Prepares the notice and the journal copy that the sender asked for on arrival.
fn prepare_requests(
    queues: &mut Queues,
    store: &mut Store,
    new: &Candidate,
    is_dropped: bool,
) -> Result<NoticeAndCopy, Error> {
    queues.catalogue.note_requests(store, new.lane.queue())?;
    let mut due = NoticeAndCopy::default();
    if is_dropped {
        due.notify_if(new.requests, Requests::NOTIFY_FAILURE, Notice::Failed(Reason::Quota));
    } else if queues.catalogue.is_outgoing(new.lane) {
        due.report_if_tracked(new.requests, DueReport::Queued);
    } else {
        due.notify_if(new.requests, Requests::NOTIFY_ARRIVAL, Notice::Arrived);
        if new.requests.has(Requests::JOURNAL) {
            due.copy_to_journal_of(QueueId::DEAD_LETTERS);
        }
    }
    notices::prepare(queues, store, due, new.bytes as u32)
}

/// Whether a queue that held `before` has dropped as much as it will for one `new` message. A queue
/// whose quota has been lowered by millions comes down to it over many sends.
pub(super) fn has_dropped_enough(store: &Store, queue: QueueId, before: Usage, new: Usage) -> bool {
    let dropped = before.less(Usage::of_queue(store, queue));
    dropped.messages >= MESSAGES_PER_STEP.into() && dropped.bytes >= new.bytes
}

/// Drops one message whose priority is `at_most` that, and says whether there was one.
pub(super) fn drop_oldest(
    queues: &mut Queues,
    store: &mut Store,
    queue: QueueId,
    at_most: Priority,
    sending: Option<MessageKey>,
) -> Result<bool, Error> {
    for priority in Priority::all().take_while(|priority| *priority <= at_most) {
        let lane = queue.lane(LaneClass::recoverable(priority));
        let pair = [
            first_droppable(queues, store, lane, sending)?,
            first_droppable(queues, store, lane.express(), sending)?,
        ];
        let oldest = pair.into_iter().flatten().min_by_key(|(_, prefix)| prefix.order());
        if let Some((location, _)) = oldest {
            let outcome = if queues.is_out(store, location.key()) {
                Outcome::Gone(Disposition::InDoubt, Reason::InDoubt)
            } else {
                Outcome::Gone(Disposition::Dropped, Reason::Quota)
            };
            departure::depart(queues, store, &location, outcome)?;
            return Ok(true);
        }
    }
    Ok(false)
}

/// The lane's first message that no consumer has, and that a peer either cannot have or can later
/// say whether it has.
fn first_droppable(
    queues: &Queues,
    store: &mut Store,
    id: LaneId,
    sending: Option<MessageKey>,
) -> Result<Option<(Location, EnvelopePrefix)>, Error> {
    let is_outgoing = id.is_ordinary() && queues.catalogue.is_outgoing(id);
    let has_retries =
        queues.optional.attempts.as_ref().is_some_and(|part| part.retry_due().is_set());
    let mut from = 0;
    while let Some(location) = store.find_staged(id, from)? {
        let key = location.key();
        let lane = store.open_lane(id)?;
        let reader = lane.reader;
        from = key.number + 1;
        if is_outgoing && key.number < reader.handed_out_below() && !lane.can_doubt(key.number) {
            from = reader.handed_out_below();
        } else if !is_outgoing && queues.is_out(store, key) {
            // All before the next offer are out too, unless some of them await a retry.
            if !has_retries {
                from = from.max(reader.next_offer());
            }
        } else if sending != Some(key) && store.load(&location)? {
            return Ok(Some((location, EnvelopePrefix::decode(store.envelope(&location))?)));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests;
