//! Putting messages into queues.

use super::envelope::{Extras, request};
use super::quota::{Mode, Plan};
use super::{Attributes, Envelope, MessageId, Priority, Queues, Sequence, Transaction, Way};
use crate::Error;
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::store::{Draft, ENVELOPE_BYTES_MAX, Heading, is_express};

/// A queue by its names. `node` is empty for this node.
#[derive(Clone, Copy)]
pub(crate) struct Target<'b> {
    pub node: &'b str,
    pub queue: &'b str,
}

impl Target<'_> {
    pub fn is_local(&self) -> bool {
        self.node.is_empty()
    }

    /// A build with neither feature holds no history, not even another node's.
    pub fn is_history(&self) -> bool {
        (FULL || crate::HISTORY) && self.queue == crate::name::HISTORY
    }
}

/// Where this node passes on the history that it is sent.
#[cfg(feature = "history")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Onward {
    Nowhere,
    /// To one node, by the hash of its name.
    To(u32),
    Several,
}

#[cfg(feature = "history")]
impl Onward {
    pub fn to(node: &str) -> Self {
        Self::To(crate::name::path_hash(node))
    }

    fn passes_on(self, envelope: &Envelope) -> bool {
        self != Self::Nowhere && self != Self::to(envelope.origin)
    }

    /// Whether a message is history for this node that no other node will be given.
    pub fn ends_here(self, envelope: &Envelope) -> bool {
        let target = envelope.target();
        target.is_history() && target.is_local() && !self.passes_on(envelope)
    }

    /// History that will be passed on counts as outgoing. If it took the file that is kept for
    /// incoming messages, there would be no room for the copy without which it cannot leave.
    fn apply<'h>(self, envelope: &Envelope, heading: Heading<'h>) -> Heading<'h> {
        let is_passed_on = envelope.target().is_history() && self.passes_on(envelope);
        Heading { outgoing: heading.outgoing || is_passed_on, ..heading }
    }
}

/// Which [`Notice`](crate::Notice)s a sender wants, in the queue that [`Attributes::notify`] names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Notify {
    /// When the message is in its queue.
    pub arrival: bool,
    /// When a consumer has acknowledged it.
    pub receipt: bool,
    /// When it expires, is refused for good, is dropped or purged, or fails too often.
    pub failure: bool,
}

/// How to send a message. All after `sequence` need the `full` feature, but for `express`, which
/// is ignored without it.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SendOptions<'b> {
    /// Its priority.
    pub priority: Priority,
    /// If it has not been received this many milliseconds from now, it expires on whichever node
    /// holds it.
    pub time_to_live_ms: Option<u64>,
    /// Makes the send safe to repeat: one that was accepted before succeeds and adds nothing. Use
    /// one producer for express messages and another for the rest.
    pub sequence: Option<Sequence>,
    /// Its id, for a sender that needs to know it. Otherwise the node gives one.
    pub id: Option<MessageId>,
    /// Makes the send safe to repeat by its `id`, for a sender that keeps no sequence. While the
    /// node [remembers](crate::FullMemory::unique) the id, a repeat succeeds and adds nothing, and
    /// another body is [`Error::IdReused`]. An id that a transaction has sent counts once that commits,
    /// and until it ends is [`Error::InTransaction`] for others. It cannot be express or an upload.
    #[cfg(feature = "full")]
    pub is_unique: bool,
    /// It also expires if it is not in its queue by then.
    pub time_to_reach_queue_ms: Option<u64>,
    /// If it expires, throw it away instead of making it a dead letter.
    pub discard_expired: bool,
    /// Keep it in RAM, at no cost in syncs. It is lost if a node that holds it restarts.
    pub express: bool,
    /// Keep a copy in this node's journal, once it is in its queue or with the next node.
    pub journal: bool,
    /// The notices to send back.
    pub notify: Notify,
    /// Its label, correlation id, reply queue and headers.
    pub attributes: Option<&'b Attributes<'b>>,
    /// Send it only if this commits. It is then never express, and `sequence` is ignored.
    pub transaction: Option<Transaction>,
}

impl SendOptions<'_> {
    /// What the sender asks for, as it goes in an envelope.
    pub(crate) fn requests(&self) -> u8 {
        let bit = |wanted: bool, bit: u8| if wanted { bit } else { 0 };
        bit(self.discard_expired, request::DISCARD_EXPIRED)
            | bit(self.journal, request::JOURNAL)
            | bit(self.notify.arrival, request::NOTIFY_ARRIVAL)
            | bit(self.notify.receipt, request::NOTIFY_RECEIPT)
            | bit(self.notify.failure, request::NOTIFY_FAILURE)
    }

    /// Completes an envelope that has its lifetime.
    #[inline(always)]
    pub(crate) fn add_extras(&self, envelope: &mut Envelope, attribute_bytes: usize) {
        let mut extras = Extras {
            requests: self.requests(),
            attribute_bytes: attribute_bytes as u32,
            reprieve: 0,
        };
        if let Some(reach) = self.time_to_reach_queue_ms.filter(|_| !envelope.node.is_empty())
            && envelope.lifetime.is_none_or(|lifetime| reach < lifetime)
        {
            extras.reprieve = envelope.lifetime.map_or(u64::MAX, |lifetime| lifetime - reach);
            envelope.lifetime = Some(reach);
        }
        envelope.id = self.id.unwrap_or(envelope.id);
        let is_plain = extras.requests == 0 && extras.attribute_bytes == 0 && extras.reprieve == 0;
        envelope.extras = (!is_plain).then_some(extras);
    }
}

/// A message whose body is being written in chunks. It must be finished or abandoned.
#[derive(Debug)]
#[must_use]
pub struct Upload {
    pub(crate) draft: Draft,
    pub(crate) lane: u32,
    pub(crate) sequence: Option<Sequence>,
    requests: Full<u8>,
}

/// How an upload that has all its bytes gets to its queue.
enum Finish {
    Arrive(Full<Plan>),
    /// Behind the transaction that is being applied to the queue.
    Follow {
        slot: u32,
    },
}

impl Envelope<'_> {
    #[inline(always)]
    pub(super) fn heading<'o>(
        &self,
        lane: u32,
        buffer: &'o mut [u8; ENVELOPE_BYTES_MAX],
    ) -> Result<Heading<'o>, Error> {
        let deadline = Deadline::after(self.arrived, self.lifetime);
        let outgoing = !self.node.is_empty();
        Ok(Heading { lane, note: 0, envelope: self.encode(buffer)?, deadline, outgoing })
    }
}

impl Queues<'_> {
    /// The envelope of a message that starts here.
    pub fn new_envelope<'b>(
        &mut self,
        target: Target<'b>,
        lifetime: Option<u64>,
        sent: Option<u64>,
    ) -> Envelope<'b> {
        self.messages_sent += 1;
        Envelope {
            id: MessageId { epoch: self.store.lineage.epoch().id, serial: self.messages_sent },
            arrived: self.now,
            lifetime,
            extras: None,
            sent,
            hops: 0,
            origin: "",
            node: target.node,
            queue: target.queue,
        }
    }

    /// Decides whether a message may use the file that is kept for incoming ones.
    #[inline(always)]
    #[cfg_attr(not(feature = "history"), expect(unused_variables, reason = "it is for history"))]
    fn heading_on<'h>(
        &self,
        way: &Full<Way>,
        envelope: &Envelope,
        heading: Heading<'h>,
    ) -> Heading<'h> {
        #[cfg(feature = "history")]
        let heading = self.onward.apply(envelope, heading);
        Heading { outgoing: heading.outgoing && !(FULL && way.uses_reserve), ..heading }
    }

    /// Stages a message whose stored body is the two `parts`: its attributes, and then the rest.
    pub fn enqueue(
        &mut self,
        lane: u32,
        envelope: &Envelope,
        [prefix, body]: [&[u8]; 2],
        sequence: Option<Sequence>,
        way: &Full<Way>,
    ) -> Result<(), Error> {
        let prefix = if FULL { prefix } else { &[] };
        if let Some(slot) = self.transaction_to_follow(lane)? {
            self.stage_in(slot, lane, envelope, [prefix, body], way)?;
        } else {
            let plan =
                self.admit(lane, prefix.len() + body.len(), way, envelope.requests(), Mode::Take)?;
            let mut buffer = [0; ENVELOPE_BYTES_MAX];
            let heading = self.heading_on(way, envelope, envelope.heading(lane, &mut buffer)?);
            match self.store.append(&heading, prefix, body) {
                Ok(place) => self.admitted(&place, &plan)?,
                Err(error) => return Err(self.unless_aborting(error)),
            }
        }
        if let Some(sequence) = sequence {
            self.produced(sequence, is_express(lane));
        }
        Ok(())
    }

    /// The envelope of a message of history, in as few bytes as can be.
    #[cfg(feature = "history")]
    pub fn history_envelope<'b>(&mut self, node: &'b str, arrived: u64) -> Envelope<'b> {
        let envelope = self.new_envelope(Target { node, queue: "" }, None, None);
        let id = MessageId { epoch: self.store.lineage.mounts.into(), ..envelope.id };
        Envelope { id, arrived, ..envelope }
    }

    /// Stages one, whose body is the two `parts`. With `spare` it may use the file that is kept
    /// for incoming messages, as what is written here and is yet to be sent may not.
    #[cfg(feature = "history")]
    pub fn enqueue_history(
        &mut self,
        lane: u32,
        envelope: &Envelope,
        [head, payload]: [&[u8]; 2],
        sequence: Option<Sequence>,
        way: &Full<Way>,
        spare: bool,
    ) -> Result<(), Error> {
        let plan = self.admit(lane, head.len() + payload.len(), way, 0, Mode::Take)?;
        let (mut buffer, outgoing) = ([0; ENVELOPE_BYTES_MAX], !spare && !is_express(lane));
        let heading = Heading { outgoing, ..envelope.heading(lane, &mut buffer)? };
        let appended = self.store.append(&heading, head, payload);
        let place = appended.map_err(|error| self.unless_aborting(error))?;
        self.admitted(&place, &plan)?;
        sequence.into_iter().for_each(|sequence| self.produced(sequence, false));
        Ok(())
    }

    pub fn begin_upload(
        &mut self,
        lane: u32,
        envelope: &Envelope,
        body_bytes: u32,
        sequence: Option<Sequence>,
        way: &Full<Way>,
    ) -> Result<Upload, Error> {
        self.admit(lane, body_bytes as usize, way, 0, Mode::Promise)?;
        let mut buffer = [0; ENVELOPE_BYTES_MAX];
        let heading = self.heading_on(way, envelope, envelope.heading(lane, &mut buffer)?);
        let draft = self.store.begin_draft(&heading, body_bytes)?;
        Ok(Upload { draft, lane, sequence, requests: Full::new(|| envelope.requests()) })
    }

    /// Checks that an upload could be finished now, if it had all its bytes.
    pub fn reserve_finish(&mut self, upload: &Upload, way: &Full<Way>) -> Result<(), Error> {
        self.plan_finish(upload, way).map(drop)
    }

    fn plan_finish(&mut self, upload: &Upload, way: &Full<Way>) -> Result<Finish, Error> {
        let (bytes, requests) =
            (upload.draft.body_bytes(), if FULL { *upload.requests } else { 0 });
        if let Some(slot) = self.transaction_to_follow(upload.lane)? {
            self.admit(upload.lane, bytes as usize, way, 0, Mode::Promise)?;
            let (staging, _) = Self::staging_for(slot, upload.lane);
            return self.store.reserve_finish(staging).map(|()| Finish::Follow { slot });
        }
        let plan = self.admit(upload.lane, bytes as usize, way, requests, Mode::Take)?;
        self.store.reserve_finish(upload.lane).map(|()| Finish::Arrive(plan))
    }

    pub fn finish_upload(&mut self, upload: &mut Upload, way: &Full<Way>) -> Result<(), Error> {
        if let Some(sequence) = upload.sequence
            && self.is_repeat(sequence)?
        {
            self.store.end_draft(&mut upload.draft);
            return Ok(());
        }
        match self.plan_finish(upload, way)? {
            Finish::Arrive(plan) => {
                let place = self.store.finish_draft(&mut upload.draft, upload.lane, 0)?;
                self.admitted(&place, &plan)?;
            }
            Finish::Follow { slot } => {
                let (staging, note) = Self::staging_for(slot, upload.lane);
                let place = self.store.finish_draft(&mut upload.draft, staging, note)?;
                self.pledge(slot, upload.lane, place.footprint.body_bytes)?;
            }
        }
        if let Some(sequence) = upload.sequence {
            self.produced(sequence, is_express(upload.lane));
        }
        Ok(())
    }
}
