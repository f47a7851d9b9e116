//! Putting copies of one publication in many queues, in one commit.
//!
//! The host first [checks](check) each queue that may refuse its copy, and [reserves](reserve) room
//! for all. No [`append`] of a recoverable copy can then fail or wait, so no commit comes between two.

use super::admission::{self, Candidate, Mode};
use super::{MessageId, Queues, QuotaContext, Usage, applying};
use crate::deadline::Deadline;
use crate::format::envelope::{Envelope, EnvelopePrefix, Extras, Note, Requests};
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::ids::{LaneId, QueueId};
use crate::name::{TOPICS, Target};
use crate::store::{Location, NewMessage, Store};
use crate::{Error, Priority, QueueOptions, Reason};

/// The most that the record of one copy takes in the log.
const COPY_RECORD_BYTES: usize = 44;
/// Room in the log for what goes with the copies: a write of samples, removals and registers.
const OTHER_RECORDS_BYTES: usize = 768;
/// What a commit keeps of the log's buffer for itself, and a little more.
const COMMIT_BYTES: usize = 256;
/// How many removals out of order may go with the copies.
const REMOVALS_MAX: usize = 3;
/// The most that a message takes in its file beyond its attributes and its body.
const OVERHEAD_BYTES: u64 = 64 + ENVELOPE_BYTES_MAX as u64;

/// A message that the host has put together, and that may be staged in many places.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prepared<'b> {
    /// The id of every copy.
    pub id: MessageId,
    /// The node that first accepted the message, or empty text for this one.
    pub origin: &'b str,
    /// That node's time of day when it did.
    pub sent_ms: Option<u64>,
    /// How long the message has left, if it can expire.
    pub time_to_live_ms: Option<u64>,
    /// The message may have been delivered before.
    pub may_be_repeat: bool,
    /// The encoded attributes.
    pub attributes: &'b [u8],
    /// The body.
    pub body: &'b [u8],
}

impl Prepared<'_> {
    /// The size of the attributes and the body.
    pub fn bytes(&self) -> usize {
        self.attributes.len() + self.body.len()
    }
}

/// The recoverable messages and rows that are to be staged together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reservation {
    /// How many there are.
    pub copies: usize,
    /// The size of all their attributes and bodies.
    pub bytes: u64,
    /// Some are for another node.
    pub is_outgoing: bool,
}

impl Reservation {
    /// Adds one message or row of this size.
    pub fn add(&mut self, bytes: usize) {
        self.copies += 1;
        self.bytes += bytes as u64;
    }
}

/// The local queue of publications, which is made if there is none.
pub(crate) fn open_inbox(queues: &mut Queues, store: &mut Store) -> Result<QueueId, Error> {
    let target = Target { node: "", queue: TOPICS };
    match queues.catalogue.topics_queue() {
        Some(inbox) => Ok(inbox),
        None => queues.catalogue.create(store, target, &QueueOptions::default()),
    }
}

/// Refuses a message for the local queue of publications once that has a quarter of the store, or of
/// the node's quota. A publication leaves that queue only after its copies have found room.
pub(super) fn check_inbox_room(
    queues: &Queues,
    store: &Store,
    queue: QueueId,
    bytes: usize,
) -> Result<(), Error> {
    if queues.catalogue.topics_queue() != Some(queue) {
        return Ok(());
    }
    let quota = queues.optional.quotas.as_ref().map(|quotas| quotas.node).unwrap_or_default();
    let (_, store_bytes) = store.space();
    let held = Usage::of_queue(store, queue);
    let has_room = held.messages < quota.messages.unwrap_or(u64::MAX) / 4
        && held.bytes + bytes as u64 <= quota.bytes.unwrap_or(u64::MAX) / 4
        && held.bytes + bytes as u64 + held.messages * OVERHEAD_BYTES <= store_bytes / 4;
    if has_room || held.messages == 0 { Ok(()) } else { Err(Error::QueueFull) }
}

/// The most copies that one [`Reservation`] may have.
pub(crate) fn copies_max(store: &Store) -> usize {
    let room = store.geometry().log_buffer_bytes();
    room.saturating_sub(COMMIT_BYTES + OTHER_RECORDS_BYTES) / COPY_RECORD_BYTES
}

/// Checks that a queue takes a copy of this size, and would drop nothing for it.
pub(crate) fn check(
    queues: &mut Queues,
    store: &mut Store,
    lane: LaneId,
    context: &QuotaContext,
    bytes: usize,
) -> Result<(), Error> {
    applying::await_queue(queues, lane.queue())?;
    let candidate = Candidate { lane, bytes, requests: Requests::NONE, context, mode: Mode::Move };
    admission::admit(queues, store, &candidate).map(drop)
}

/// Sees that the log and the files have room for all that is to be staged together.
pub(crate) fn reserve(store: &mut Store, wanted: &Reservation) -> Result<(), Error> {
    store.reserve(OTHER_RECORDS_BYTES + wanted.copies * COPY_RECORD_BYTES)?;
    if wanted.copies == 0 {
        return Ok(());
    }
    store.reserve_marks(REMOVALS_MAX)?;
    let stored_bytes = wanted.bytes + wanted.copies as u64 * OVERHEAD_BYTES;
    store.reserve_files(wanted.copies, stored_bytes, wanted.is_outgoing)
}

/// Stages a message at the tail of a lane, whatever any quota says.
#[inline]
pub(crate) fn append(
    queues: &mut Queues,
    store: &mut Store,
    lane: LaneId,
    target: Target,
    message: &Prepared,
) -> Result<Location, Error> {
    let Prepared { id, origin, sent_ms, time_to_live_ms: lifetime_ms, .. } = *message;
    let mut requests = Requests::NONE;
    requests.set(Requests::REPEAT, message.may_be_repeat);
    if lifetime_ms.is_some() && lane.queue().session().is_some() {
        requests.set(Requests::DISCARD_EXPIRED, true);
        queues.catalogue.note_requests(store, lane.queue())?;
    }
    let attribute_bytes = message.attributes.len() as u32;
    let extras = Extras { requests, attribute_bytes, extension_ms: 0 }.unless_default();
    let envelope = Envelope {
        prefix: EnvelopePrefix { id, arrived: queues.now, lifetime_ms, extras },
        sent_ms,
        hops: 0,
        // The next node would take another origin for a claim to relay for that one.
        origin: if target.is_local() { origin } else { "" },
        node: target.node,
        queue: target.queue,
    };
    let mut buffer = [0; ENVELOPE_BYTES_MAX];
    let mut new = NewMessage {
        lane,
        note: Note::NONE,
        envelope: envelope.encode(&mut buffer)?,
        deadline: Deadline::NEVER,
        is_outgoing: false,
    };
    if lane == LaneId::DEAD_LETTERS {
        new.note = Note::of_dead_letter(Reason::Rejected, Priority::default());
    } else if lane.is_ordinary() {
        new.deadline = Deadline::after(queues.now, lifetime_ms);
        if let Some(quotas) = &mut queues.optional.quotas {
            quotas.note_growth(Usage::one(message.bytes() as u32));
        }
    }
    let location = store.append(&new, message.attributes, message.body)?;
    if lane.is_express() {
        // No commit will announce the message.
        queues.arrivals += 1;
    }
    Ok(location)
}
