//! The queues' side of history: its messages, and where this node passes them on.

use super::send::{self, Submission};
use super::{MessageId, Queues};
use crate::format::envelope::Envelope;
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::ids::LaneClass;
use crate::name::{Target, path_hash};
use crate::store::{NewMessage, Store};
use crate::{Error, Priority};

/// The lane of the local queue of history that takes this node's own writes.
pub(crate) const OWN_WRITES: LaneClass = LaneClass::recoverable(Priority::LOWEST);
/// The lane of the local queue of history that takes what peers send, whatever its priority was.
pub(crate) const FROM_PEERS: LaneClass = LaneClass::recoverable(Priority::from_bits(1));
/// The priority of the messages of history that hold no samples.
pub(crate) const NOTES: LaneClass = LaneClass::recoverable(Priority::from_bits(4));

/// What a peer's message of history is for, which decides the permission that it needs.
pub(crate) enum Purpose {
    Write,
    /// The message asks for samples.
    Read,
    /// The message asks for samples, and is from a destination, which is sent them anyway.
    Refill,
    /// The message is malformed, or asks for samples to be sent to a third node.
    Other,
}

/// Where this node passes on the history that it is sent.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Onward {
    #[default]
    Nowhere,
    /// To one node, by the hash of its name.
    To(u32),
    Several,
}

impl Onward {
    pub fn to(node: &str) -> Self {
        Self::To(path_hash(node))
    }
}

/// What the history layer has told the queues.
#[derive(Default)]
pub(crate) struct HistoryQueue {
    pub onward: Onward,
    /// The database takes no samples, so samples that would go no further are refused.
    pub is_database_stalled: bool,
}

impl HistoryQueue {
    /// Whether a message is history that another node will be given.
    pub(super) fn passes_on(&self, envelope: &Envelope) -> bool {
        envelope.target().is_history()
            && self.onward != Onward::Nowhere
            && self.onward != Onward::to(envelope.origin)
    }

    /// Whether a peer's message of this class is samples that have nowhere to go from here.
    pub fn must_refuse(&self, envelope: &Envelope, class: LaneClass) -> bool {
        let target = envelope.target();
        self.is_database_stalled
            && class != NOTES
            && target.is_history()
            && target.is_local()
            && !self.passes_on(envelope)
    }
}

/// The envelope of a message of history, in as few bytes as can be.
pub(crate) fn new_envelope<'b>(
    queues: &mut Queues,
    store: &Store,
    node: &'b str,
    arrived: u64,
) -> Envelope<'b> {
    let mut envelope = send::new_envelope(queues, store, Target { node, queue: "" }, None, None);
    envelope.prefix.id = MessageId::new(store.identity().mounts.into(), envelope.prefix.id.serial);
    envelope.prefix.arrived = arrived;
    envelope
}

/// Stages a message of history whose body is the two `parts`. With `may_use_spare` it may use the
/// file that is kept for incoming messages, as what is written here and is yet to be sent may not.
pub(crate) fn enqueue(
    queues: &mut Queues,
    store: &mut Store,
    new: &Submission,
    parts: [&[u8]; 2],
    may_use_spare: bool,
) -> Result<(), Error> {
    let mut buffer = [0; ENVELOPE_BYTES_MAX];
    let is_outgoing = !may_use_spare && !new.lane.is_express();
    let message = NewMessage { is_outgoing, ..new.for_store(queues, &mut buffer)? };
    send::append(queues, store, new, &message, parts)?;
    send::note_sent(queues, store, new.sequence, new.lane);
    Ok(())
}
