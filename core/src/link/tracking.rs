//! The links' part in tracking: the way back for reports, and why a tracked message waits.
//!
//! A report goes by the routes. A node that has no route to a tracked message's origin sends its
//! reports back to the peer that brought the message. That peer's name is kept as the label of the
//! outgoing queue of reports.

use super::{Context, Links, Outbound, Trouble, routing};
use crate::deadline::Deadline;
use crate::feature::full;
use crate::format::envelope::{Envelope, Requests};
use crate::format::tracking::{Hold, Milestone};
use crate::ids::{LaneClass, LaneId, MessageKey, QueueId};
use crate::maybe::Maybe;
use crate::name::{TRACKING, Target};
use crate::queue::{Queues, Step, tracking};
use crate::store::{OPERATION_BYTES, Store};
use crate::{Error, NodeName, Priority};

/// How often a relay looks at why it holds tracked messages. Most have gone on by the first look.
const REVIEW_MS: u64 = 500;
/// How far back from the end of a lane a relay looks for the senders of tracked messages.
const LOOK_BACK_MESSAGES: u64 = 64;
/// The most reports that may wait on a node. In a small store they take at most a sixteenth.
const WAITING_REPORTS_MAX: u64 = 65_536;
/// What a report takes in a store, as a rule.
const REPORT_STORED_BYTES: u64 = 128;
/// The reports that wait are counted again each time that a queue of them has grown by this many.
const RECOUNT_REPORTS: u64 = 64;

/// What a stream has to do with tracking.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The stream carries reports, which are no part of its peer's backlog.
    Reports,
    /// The stream may hold another node's tracked message, whose sender has not been told why.
    Untold,
    /// The senders of the stream's tracked messages have been told this.
    Told(Option<Hold>),
}

impl Outbound {
    fn role(&self) -> Option<Role> {
        self.tracking.get().map(|role| *role)
    }

    fn set_role(&mut self, role: Option<Role>) {
        let part = role.and_then(|role| full::Part::new(|| role));
        self.tracking = part.map_or(Maybe::Absent, Maybe::Present);
    }

    #[inline]
    pub(super) fn carries_reports(&self) -> bool {
        self.role() == Some(Role::Reports)
    }
}

/// Looks at why a relay holds tracked messages.
#[derive(Default)]
pub(crate) struct HoldReview {
    pub(super) review_at: Deadline,
}

/// Whether a message for this queue is a report, on a node that knows of reports.
#[inline]
pub(crate) fn is_report(links: &Links, target: Target) -> bool {
    links.optional.holds.is_some() && target.is_tracking()
}

/// Gives each stream its role, which no record holds.
pub(super) fn after_recovery(links: &mut Links, queues: &Queues, store: &Store) {
    let Some(holds) = &mut links.optional.holds else { return };
    for stream in links.outbound.iter_mut() {
        if queues.catalogue.holds_reports(stream.lane) {
            stream.set_role(Some(Role::Reports));
        } else if queues.may_have_requests(stream.lane) && stream.waiting(store) > 0 {
            stream.set_role(Some(Role::Untold));
            holds.review_at = Deadline::at(queues.now + REVIEW_MS);
        }
    }
}

/// The peer that a queue of reports goes to for want of a route.
#[inline]
pub(super) fn way_back(links: &Links, queues: &Queues, queue: QueueId) -> Option<NodeName> {
    links.optional.holds.as_ref()?;
    let queue = queues.catalogue.get(queue).ok()?;
    if !queue.target().is_tracking() || links.peers.next_hop(queue.node()).is_some() {
        return None;
    }
    let name: NodeName = queue.options().label.parse().ok()?;
    // A peer that has been removed must not come back for a report.
    links.peers.present(links.peers.named(name.as_str())?).ok()?;
    Some(name)
}

/// Stages the way back to the origin of a message that the peer has brought, if it will be needed.
#[inline]
pub(super) fn note_way_back(context: &mut Context, envelope: &Envelope) -> Result<(), Error> {
    if context.links.optional.holds.is_none() || !envelope.requests().has(Requests::TRACKED) {
        return Ok(());
    }
    let origin = NodeName::or_empty(envelope.origin);
    if context.links.peers.next_hop(&origin).is_some() {
        return Ok(());
    }
    let peer = context.peer().name.clone();
    let Context { links, queues, store, .. } = context;
    let target = Target { node: envelope.origin, queue: TRACKING };
    match queues.catalogue.label_outgoing(store, target, peer.as_str()) {
        Ok(true) => routing::reroute(links, queues, store),
        // The message does not wait for room for its reports.
        Ok(false) | Err(Error::Limit(_)) => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// The outgoing lane for a report, unless there is no way for it, or no room.
pub(super) fn lane_for_reports(
    links: &mut Links,
    queues: &mut Queues,
    store: &mut Store,
    target: Target,
) -> Result<Option<LaneId>, Error> {
    let queue = queues.catalogue.look_up(target).ok();
    let origin = NodeName::or_empty(target.node);
    let has_way = match links.peers.next_hop(&origin) {
        Some(hop) => {
            links.peers.named(hop.as_str()).is_none_or(|id| links.peers.present(id).is_ok())
        }
        None => queue.is_some_and(|queue| way_back(links, queues, queue).is_some()),
    };
    let class = LaneClass::recoverable(Priority::default());
    let waiting = queue.map_or(0, |queue| store.lanes().messages_in(queue.lane(class)));
    if !has_way || waiting.is_multiple_of(RECOUNT_REPORTS) && !has_room(links, store, waiting) {
        return Ok(None);
    }
    let lane = match routing::lane_for(links, queues, store, target, class) {
        Err(Error::Limit(_)) => return Ok(None),
        lane => lane?,
    };
    links.outbound.open(lane)?.set_role(Some(Role::Reports));
    links.wake_lane(lane);
    Ok(Some(lane))
}

/// Whether a queue that has `waiting` reports may have more. Reports leave most of the store and of
/// the table of streams to messages.
fn has_room(links: &Links, store: &Store, waiting: u64) -> bool {
    let mut reports = 0;
    let mut streams = 0;
    for stream in links.outbound.iter().filter(|stream| stream.carries_reports()) {
        let in_lane = store.lanes().messages_in(stream.lane);
        reports += in_lane;
        streams += usize::from(in_lane > 0);
    }
    let (_, store_bytes) = store.space();
    reports < WAITING_REPORTS_MAX.min(store_bytes / 16 / REPORT_STORED_BYTES)
        && (waiting > 0 || streams <= links.outbound.capacity() / 4)
}

/// The node that an outgoing lane goes to next, and why the lane is not moving if it is not.
pub(crate) fn hold_of<'l>(
    links: &'l Links,
    store: &Store,
    lane: LaneId,
) -> Option<(&'l NodeName, Option<Hold>)> {
    let stream = links.outbound.find(lane)?;
    let peer = links.peers.find(stream.hop)?;
    let is_known = peer.is_direct() || peer.listing.is_wanted;
    let hold = if peer.policy.is_paused {
        Some(Hold::Paused)
    } else if !links.is_ready(stream.hop) {
        Some(if is_known { Hold::PeerDown } else { Hold::NoRoute })
    } else if !stream.is_refused(store) {
        None
    } else if let Some((Trouble::QueueMissing | Trouble::Replay(_), _)) = stream.last_refusal.get()
    {
        Some(Hold::Rebuilding)
    } else {
        Some(Hold::Quota)
    };
    Some((&peer.name, hold))
}

/// Notes that a peer's message, which asks for `requests`, has joined a lane.
#[inline]
pub(super) fn note_stored(links: &mut Links, lane: LaneId, requests: Requests, now: u64) {
    if let Some(holds) = &mut links.optional.holds
        && requests.has(Requests::TRACKED)
        && let Some(stream) = links.outbound.find_mut(lane)
    {
        stream.set_role(Some(Role::Untold));
        holds.review_at.tighten(Deadline::at(now + REVIEW_MS));
    }
}

/// Tells senders why this node holds their tracked messages, wherever that has changed.
#[inline]
pub(super) fn review_holds(
    links: &mut Links,
    queues: &mut Queues,
    store: &mut Store,
) -> Result<(), Error> {
    let now = queues.now;
    if !links.optional.holds.as_ref().is_some_and(|holds| holds.review_at.is_due(now)) {
        return Ok(());
    }
    let mut next = Deadline::NEVER;
    let mut step = Step::default();
    for at in 0..links.outbound.len() {
        let Some(role @ (Role::Untold | Role::Told(_))) = links.outbound[at].role() else {
            continue;
        };
        if step.is_over() || store.reserve(OPERATION_BYTES).is_err() {
            next = Deadline::at(now + 1);
            break;
        }
        let role = review_lane(links, queues, store, links.outbound[at].lane, role, &mut step)?;
        links.outbound[at].set_role(role);
        if role.is_some() {
            next = Deadline::at(now + REVIEW_MS);
        }
    }
    if let Some(holds) = &mut links.optional.holds {
        holds.review_at = next;
    }
    Ok(())
}

/// Reports a change in why a lane is held, and returns the role that its stream then has.
fn review_lane(
    links: &Links,
    queues: &mut Queues,
    store: &mut Store,
    id: LaneId,
    role: Role,
    step: &mut Step,
) -> Result<Option<Role>, Error> {
    let Some((next, hold)) = hold_of(links, store, id) else { return Ok(None) };
    let Some(lane) = store.lane(id).filter(|lane| lane.messages() > 0) else { return Ok(None) };
    if role == Role::Told(hold) || role == Role::Untold && hold.is_none() {
        return Ok(Some(Role::Told(hold)));
    }
    let newest = lane.floor().max(lane.tail().saturating_sub(LOOK_BACK_MESSAGES))..lane.tail();
    let mut last_told = NodeName::default();
    for number in newest.rev() {
        let Some(location) = store.find_exact(MessageKey { lane: id, number })? else { continue };
        if store.check(&location)?
            && let Ok(envelope) = Envelope::decode(store.envelope(&location))
            && envelope.requests().has(Requests::TRACKED)
            && !envelope.origin.is_empty()
            && envelope.origin != last_told.as_str()
        {
            // A sender takes one report for all of its messages that are in this queue.
            last_told = NodeName::or_empty(envelope.origin);
            let held = Milestone::Held { next: next.as_str(), hold };
            tracking::report(queues, store, &location, held)?;
        }
        step.count(location.body_bytes());
        if step.is_over() && !last_told.as_str().is_empty() {
            break;
        }
    }
    Ok(if last_told.as_str().is_empty() { None } else { Some(Role::Told(hold)) })
}
