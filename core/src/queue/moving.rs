//! Moving a message to another queue, or sending it again to its own.

use super::admission::{self, Mode};
use super::send::Submission;
use super::transactions::QueueSet;
use super::{
    Delivery, Queues, Quota, Reason, Routing, applying, browse, departure, explanation, notices,
    receive, tracking,
};
use crate::format::envelope::{Envelope, EnvelopePrefix, Requests};
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::store::Disposition;
use crate::ids::LaneClass;
use crate::name::Target;
use crate::store::{Location, OPERATION_BYTES, Piece, Store};
use crate::{Error, Milestone};

/// Which dead letters and copies to deliver after all, of those that are otherwise left where
/// they are. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Revive {
    /// Revive the messages whose time has run out. They no longer expire.
    pub expired: bool,
    /// Revive the messages that a subscriber [may have read](Reason::PossiblyUnread).
    pub possibly_unread: bool,
    /// Revive the messages that were held when this node was [restored](Reason::Restored).
    pub restored: bool,
}

/// What became of a message that was to be moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MoveOutcome {
    /// The move is staged.
    Moved,
    /// The message is gone, or a consumer or a peer has it.
    NotFree,
    /// The message stays, for want of [`Revive::expired`].
    Expired,
    /// The message stays, for want of [`Revive::possibly_unread`].
    PossiblyUnread,
    /// The message stays, for want of [`Revive::restored`].
    Restored,
}

/// Whether a leap of the clock, since taken back, could be all that expired the message.
fn may_have_expired_early(queues: &mut Queues, envelope: &Envelope) -> bool {
    let catalogue = &mut queues.catalogue;
    let queue = catalogue.look_up(envelope.target()).and_then(|id| catalogue.get(id));
    let expires_at_restart = queue.is_ok_and(|queue| queue.settings.expire_at_restart);
    !expires_at_restart && queues.timeline.has_leapt_since(envelope.prefix.arrived)
}

/// The start of the envelope that a message has after a move.
fn moved_prefix(queues: &Queues, old: &EnvelopePrefix, is_expired: bool) -> EnvelopePrefix {
    let mut extras = old.extras();
    let mut lifetime_ms = old.deadline(&queues.timeline).remaining(queues.now);
    if is_expired {
        // A message that was only late in reaching its queue may have time left to be received.
        let extension_ms = core::mem::take(&mut extras.extension_ms);
        let whole_ms = old.lifetime_ms.and_then(|reach_ms| reach_ms.checked_add(extension_ms));
        let left_ms = queues.timeline.deadline(old.arrived, whole_ms).remaining(queues.now);
        lifetime_ms = left_ms.filter(|left_ms| extension_ms != 0 && *left_ms > 0);
    }
    EnvelopePrefix { id: old.id, arrived: queues.now, lifetime_ms, extras: Some(extras) }
}

/// Whether a message's time has run out, whether or not that is why it is a dead letter.
fn has_expired(queues: &mut Queues, envelope: &Envelope, reason: Option<Reason>) -> bool {
    envelope.prefix.deadline(&queues.timeline).is_due(queues.now)
        || reason.is_some_and(Reason::is_expiry) && !may_have_expired_early(queues, envelope)
}

/// Why a message stays where it is for want of reviving, if it does.
fn why_it_stays(
    envelope: &Envelope,
    reason: Option<Reason>,
    is_expired: bool,
    to: Option<Target>,
    revive: Revive,
) -> Option<MoveOutcome> {
    if is_expired && !revive.expired {
        return Some(MoveOutcome::Expired);
    }
    // Another queue cannot have had the message before.
    let own = envelope.target();
    if to.is_some_and(|to| to.node != own.node || !to.queue.eq_ignore_ascii_case(own.queue)) {
        return None;
    }
    match reason {
        Some(Reason::PossiblyUnread) if !revive.possibly_unread => {
            Some(MoveOutcome::PossiblyUnread)
        }
        Some(Reason::Restored) if !revive.restored => Some(MoveOutcome::Restored),
        _ => None,
    }
}

/// Among many messages that each go back to their own queue, one that its queue can never take
/// stays, as if it were not free, and holds up no others.
pub(crate) fn skip_if_homeless(
    outcome: Result<MoveOutcome, Error>,
    goes_back: bool,
) -> Result<MoveOutcome, Error> {
    match outcome {
        Err(Error::UnknownQueue | Error::WrongQueue | Error::TooLarge) if goes_back => {
            Ok(MoveOutcome::NotFree)
        }
        outcome => outcome,
    }
}

/// What [`transfer`] would do if every quota had room.
pub(crate) fn foresee(
    queues: &mut Queues,
    store: &mut Store,
    browsed: &Delivery,
    to: Option<Target>,
    revive: Revive,
) -> Result<MoveOutcome, Error> {
    let Some(message) = browse::find_free(queues, store, browsed)? else {
        return Ok(MoveOutcome::NotFree);
    };
    let mut buffer = [0; ENVELOPE_BYTES_MAX];
    let old = Envelope::decode(store.copy_envelope(&message.location, &mut buffer)?)?;
    let is_expired = has_expired(queues, &old, browsed.reason());
    if let Some(stays) = why_it_stays(&old, browsed.reason(), is_expired, to, revive) {
        return Ok(stays);
    }
    let target = to.unwrap_or(old.target());
    let queue = match queues.catalogue.look_up(target) {
        // The move would make the outgoing queue.
        Err(Error::UnknownQueue) if !target.is_local() => return Ok(MoveOutcome::Moved),
        queue => queue?,
    };
    if queue == message.key().lane.queue() {
        return Err(Error::WrongQueue);
    }
    let left_out = explanation::to_leave_out(store, &message.location, old.prefix.extras())?;
    let bytes = message.location.body_bytes() as usize - left_out.len();
    admission::check_size(queues, queue, bytes, old.requests())?;
    Ok(MoveOutcome::Moved)
}

/// Moves a message to `to`, or to where it was last sent. The message is copied, because its
/// envelope changes.
pub(crate) fn transfer(
    queues: &mut Queues,
    store: &mut Store,
    routing: &mut dyn Routing,
    browsed: &Delivery,
    to: Option<Target>,
    revive: Revive,
) -> Result<MoveOutcome, Error> {
    let Some(message) = browse::find_free(queues, store, browsed)? else {
        return Ok(MoveOutcome::NotFree);
    };
    let from = message.key().lane;
    let reason = browsed.reason();
    let mut old_buffer = [0; ENVELOPE_BYTES_MAX];
    let encoded = store.copy_envelope(&message.location, &mut old_buffer)?;
    let mut old = Envelope::decode(encoded)?;
    old.keep_if_leapt(&queues.timeline);
    let Target { node, queue } = to.unwrap_or(old.target());
    let is_expired = has_expired(queues, &old, reason);
    if let Some(stays) = why_it_stays(&old, reason, is_expired, to, revive) {
        return Ok(stays);
    }

    let left_out = explanation::to_leave_out(store, &message.location, old.prefix.extras())?;
    let mut prefix = moved_prefix(queues, &old.prefix, is_expired);
    let mut extras = prefix.extras();
    extras.attribute_bytes -= left_out.len() as u32;
    if from.is_journal() {
        extras.requests.set(Requests::JOURNAL, false);
    }
    let was_delivered = receive::delivery(queues, store, &message, None).may_be_repeat()
        || reason.is_some_and(Reason::may_have_been_delivered)
        || from.is_journal();
    extras.requests.set(Requests::REPEAT, was_delivered);
    // What is tracked is the copy's way to its own queue.
    let is_redirected = node != old.node || !queue.eq_ignore_ascii_case(old.target().queue);
    if is_redirected || from.is_journal() {
        extras.requests.set(Requests::TRACKED, false);
    }
    prefix.extras = extras.unless_default();
    let mut envelope = Envelope { prefix, hops: 0, node, queue, ..old };
    envelope.extend_lifetime_at_last_node();

    let class = LaneClass::new(browsed.priority(), from.is_express());
    let lane = routing.lane_for(queues, store, envelope.target(), class)?;
    if lane.queue() == from.queue() {
        return Err(Error::WrongQueue);
    }
    applying::await_turn(queues, QueueSet::of(lane.queue()))?;
    let mut context = routing.quota_context(queues, store, lane);
    context.is_within_node = from.is_ordinary();
    if context.peer == routing.quota_context(queues, store, from).peer {
        context.peer_quota = Quota::default();
    }
    let new = Submission { lane, envelope: &envelope, context: &context, sequence: None };
    let pieces = [0..left_out.start, left_out.end..message.location.body_bytes()]
        .map(|kept| Piece::Stored(&message.location, kept));
    let candidate = new.candidate(pieces.iter().map(Piece::bytes).sum(), Mode::Move);
    let plan = admission::admit(queues, store, &candidate)?;
    if message.is_tracked(queues) {
        tracking::prepare(queues, store)?;
    }
    notices::reserve_compound(store)?;
    store.reserve_removal(&message.location.footprint, 0)?;
    let mut new_buffer = [0; ENVELOPE_BYTES_MAX];
    let mut marked_buffer = [0; ENVELOPE_BYTES_MAX];
    let mut copy = new.for_store(queues, &mut new_buffer)?;
    if Envelope::is_replayed(encoded) {
        copy.envelope = envelope.encode_replayed(&mut marked_buffer)?;
    }
    let copy = store.append_pieces(&copy, &pieces)?;
    departure::remove(queues, store, &message.location.footprint, Disposition::Delivered)?;
    admission::admitted(queues, store, &copy, &plan)?;
    if message.is_tracked(queues) && from.is_ordinary() {
        tracking::report(queues, store, &message.location, Milestone::Moved)?;
    }
    Ok(MoveOutcome::Moved)
}

/// Stages a copy of a delivered message in the queue that it left, as a possible repeat. The message
/// has been checked, and `old` is its envelope.
pub(crate) fn queue_again(
    queues: &mut Queues,
    store: &mut Store,
    routing: &mut dyn Routing,
    original: &Location,
    old: &Envelope,
    class: LaneClass,
) -> Result<(), Error> {
    let mut prefix = moved_prefix(queues, &old.prefix, false);
    let mut extras = prefix.extras();
    extras.requests.set(Requests::JOURNAL, false);
    extras.requests.set(Requests::REPEAT, true);
    prefix.extras = Some(extras);
    let envelope = Envelope { prefix, ..*old };
    let lane = routing.lane_for(queues, store, envelope.target(), class)?;
    applying::await_turn(queues, QueueSet::of(lane.queue()))?;
    let context = routing.quota_context(queues, store, lane);
    let new = Submission { lane, envelope: &envelope, context: &context, sequence: None };
    let candidate = new.candidate(original.body_bytes() as usize, Mode::Move);
    let plan = admission::admit(queues, store, &candidate)?;
    let mut buffer = [0; ENVELOPE_BYTES_MAX];
    let mut marked_buffer = [0; ENVELOPE_BYTES_MAX];
    let mut message = new.for_store(queues, &mut buffer)?;
    message.envelope = envelope.encode_replayed(&mut marked_buffer)?;
    // Making room for the copy may give up the file that the original is in.
    store.reserve(OPERATION_BYTES)?;
    store.make_room(&message, original.body_bytes())?;
    if !store.keeping().has(original.place().file) {
        return Err(Error::Busy);
    }
    let copy = store.append_copy(&message, original)?;
    admission::admitted(queues, store, &copy, &plan)
}
