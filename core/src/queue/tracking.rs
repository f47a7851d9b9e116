//! Reporting what becomes of a tracked message to the node that sent it.
//!
//! Each node that has a copy reports when the copy joins a queue and when it leaves. The sender's own
//! node puts that in its [tracking log](super::tracking_log). Any other stages a report in the lane
//! of notices, from which it goes to the outgoing queue `system$;tracking` for the sender's node.
//! Reports that come from peers pass through that lane too.
//!
//! # Invariants
//!
//! - A report is staged in the same commit as its event, and never holds the event up.
//! - A report counts against no quota, and is never a dead letter. One that has no room, no way to
//!   go or no time left is thrown away.

use super::notices::{self, had_room};
use super::tracking_log::{TRACKING_MS, TrackingLog};
use super::{Notice, Queue, Queues, Routing, Usage};
use crate::deadline::Deadline;
use crate::feature::require;
use crate::format::encode;
use crate::format::envelope::{Envelope, EnvelopePrefix, Extras, Note, Requests};
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::store::Disposition;
use crate::format::tracking::{Milestone, REPORT_BYTES_MAX, TrackingReport};
use crate::ids::LaneId;
use crate::name::TRACKING;
use crate::store::{Location, NewMessage, OPERATION_BYTES, Store};
use crate::{Error, MessageId, NodeName};

/// Room for a report with its envelope.
const STORED_BYTES_MAX: u32 = (REPORT_BYTES_MAX + ENVELOPE_BYTES_MAX) as u32;

#[derive(Default)]
pub(crate) struct Tracking {
    pub log: TrackingLog,
    /// The peer whose acknowledgement is being acted on.
    pub next_node: NodeName,
}

/// A report that is due as a message joins a queue or leaves one.
#[derive(Clone, Copy)]
pub(super) enum DueReport {
    Queued,
    Forwarded,
    /// The event is one that a sender can also be sent a notice of.
    Notice(Notice),
}

/// Asks for room for a report, wherever that will go.
pub(super) fn prepare(queues: &mut Queues, store: &mut Store) -> Result<(), Error> {
    let notices = require(&mut queues.optional.notices)?;
    notices.ask_for_room(store, LaneId::TRACKING, STORED_BYTES_MAX, false)?;
    notices.ask_for_room(store, LaneId::NOTICES, STORED_BYTES_MAX, false)?;
    // On flash, no commit has room for more than a notice and a copy are given.
    if store.on_files() {
        store.reserve(4 * OPERATION_BYTES)
    } else {
        notices::reserve_compound(store)
    }
}

/// Stages a report that has been prepared for.
pub(super) fn stage_due(
    queues: &mut Queues,
    store: &mut Store,
    about: &Location,
    due: DueReport,
) -> Result<(), Error> {
    let next_node = require(&mut queues.optional.tracking)?.next_node.clone();
    let milestone = match due {
        DueReport::Queued => Milestone::Queued,
        DueReport::Forwarded => Milestone::Forwarded { to: next_node.as_str() },
        DueReport::Notice(Notice::Arrived) => Milestone::Arrived,
        DueReport::Notice(Notice::Received) => Milestone::Received,
        DueReport::Notice(Notice::Failed(reason)) => Milestone::Failed(reason),
    };
    report(queues, store, about, milestone)
}

/// Stages a report about a tracked message, if there is room. Only the storage can make this fail.
pub(crate) fn report(
    queues: &mut Queues,
    store: &mut Store,
    about: &Location,
    milestone: Milestone,
) -> Result<(), Error> {
    had_room(stage_report(queues, store, about, milestone)).map(drop)
}

fn stage_report(
    queues: &mut Queues,
    store: &mut Store,
    about: &Location,
    milestone: Milestone,
) -> Result<(), Error> {
    let mut tracked_buffer = [0; ENVELOPE_BYTES_MAX];
    let tracked = Envelope::decode(store.copy_envelope(about, &mut tracked_buffer)?)?;
    let report = TrackingReport { milestone, node: tracked.node, queue: tracked.queue };
    let mut body = [0; REPORT_BYTES_MAX];
    let id = tracked.prefix.id;
    let now = queues.now;
    if tracked.origin.is_empty() || tracked.origin == queues.catalogue.node_name.as_str() {
        let length = encode(&(report, about.key()), &mut body).ok_or(Error::Attributes)?;
        let log = &mut require(&mut queues.optional.tracking)?.log;
        return log.append(store, id, "", &body[..length], now);
    }
    let length = encode(&report, &mut body).ok_or(Error::Attributes)?;
    let envelope = Envelope {
        prefix: report_prefix(id, now, None),
        sent_ms: None,
        hops: 0,
        origin: "",
        node: tracked.origin,
        queue: TRACKING,
    };
    let mut buffer = [0; ENVELOPE_BYTES_MAX];
    let message = NewMessage {
        lane: LaneId::NOTICES,
        note: Note::NONE,
        envelope: envelope.encode(&mut buffer)?,
        deadline: Deadline::NEVER,
        is_outgoing: true,
    };
    store.append(&message, &[], &body[..length]).map(drop)
}

/// The start of a report's envelope. A relay that knows nothing of reports throws one away when its
/// time runs out, and is asked for nothing else.
pub(crate) fn report_prefix(id: MessageId, now: u64, left_ms: Option<u64>) -> EnvelopePrefix {
    let extras = Some(Extras { requests: Requests::DISCARD_EXPIRED, ..Extras::default() });
    let lifetime_ms = Some(left_ms.map_or(TRACKING_MS, |left_ms| left_ms.min(TRACKING_MS)));
    EnvelopePrefix { id, arrived: now, lifetime_ms, extras }
}

/// Stages the entry that opens the record of a message, if there is room.
pub(crate) fn begin(
    queues: &mut Queues,
    store: &mut Store,
    id: MessageId,
    copies: u32,
) -> Result<(), Error> {
    prepare(queues, store)?;
    let report = TrackingReport { milestone: Milestone::Sent { copies }, node: "", queue: "" };
    let mut body = [0; REPORT_BYTES_MAX];
    let length = encode(&report, &mut body).ok_or(Error::Attributes)?;
    let log = &mut require(&mut queues.optional.tracking)?.log;
    had_room(log.append(store, id, "", &body[..length], queues.now)).map(drop)
}

/// Takes a report out of the lane of notices: into the log if it is for this node, and otherwise
/// into its outgoing queue.
pub(super) fn dispatch(
    queues: &mut Queues,
    store: &mut Store,
    routing: &mut dyn Routing,
    location: &Location,
    envelope: &Envelope,
) -> Result<(), Error> {
    if envelope.target().is_local() {
        prepare(queues, store)?;
        store.reserve_removal(&location.footprint, 0)?;
        let mut buffer = [0; REPORT_BYTES_MAX];
        if let Some(body) = buffer.get_mut(..location.body_bytes() as usize) {
            store.read_body(location, 0, body)?;
            let log = &mut require(&mut queues.optional.tracking)?.log;
            had_room(log.append(store, envelope.prefix.id, envelope.origin, body, queues.now))?;
        }
        return store.remove(&location.footprint, Disposition::Delivered);
    }
    let Some(lane) = routing.lane_for_reports(queues, store, envelope.target())? else {
        return store.remove(&location.footprint, Disposition::Expired);
    };
    queues.catalogue.note_requests(store, lane.queue())?;
    let deadline = envelope.prefix.deadline(&queues.timeline);
    store.rekey(location, Disposition::Delivered, lane, Note::NONE, deadline).map(drop)
}

/// The outgoing queues of reports.
pub(super) fn report_queues<'q>(queues: &'q Queues) -> impl Iterator<Item = &'q Queue> {
    queues.catalogue.all().iter().filter(|queue| queue.target().is_tracking())
}

/// What the reports that wait on this node would count for against a quota.
pub(super) fn usage(queues: &Queues, store: &Store) -> Usage {
    report_queues(queues).map(|queue| Usage::of_queue(store, queue.id())).sum()
}
