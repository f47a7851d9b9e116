//! The one way out of a queue, whatever the cause.

use super::envelope::request;
use super::traces::Traces;
use super::{
    DEAD_LETTER_LANE, DEAD_LETTERS, Envelope, Notice, Priority, Queues, Reason, is_ordinary_lane,
};
use crate::Error;
use crate::deadline::Deadline;
use crate::full::FULL;
use crate::store::{EXPRESS_LANE, Fate, Footprint, LANES_PER_QUEUE, Place, is_express};

/// Why a message is leaving its queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A consumer has acknowledged it.
    Received,
    /// The message was written to a consumer, and is kept in this lane until it must have been read.
    Unconfirmed(u32),
    /// The next node has it.
    Forwarded,
    /// It becomes a dead letter.
    Dead(Reason),
    /// It is thrown away.
    Gone(Fate, Reason),
}

impl Queues<'_> {
    /// Removes a message that was just found, with the notice and the journal copy that are due.
    /// A dead letter is relabelled, not copied, so that works in a full store.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn depart(&mut self, place: &Place, mut outcome: Outcome) -> Result<(), Error> {
        let lane = place.label().lane;
        if self.leaves_traces(lane) {
            let Some(traced) = self.trace_departure(place, outcome)? else { return Ok(()) };
            outcome = traced;
        }
        match outcome {
            Outcome::Dead(reason) => {
                let note = reason.note(Priority::of(place));
                let fate = if reason.is_expiry() { Fate::Expired } else { Fate::DeadLettered };
                let to = DEAD_LETTER_LANE | if is_express(lane) { EXPRESS_LANE } else { 0 };
                self.store.relabel(place, fate, to, note, Deadline::NEVER)?;
                self.forget_attempt(place.label());
                self.moves_staged |= !is_express(lane);
                self.arrivals += u64::from(is_express(lane));
                Ok(())
            }
            Outcome::Unconfirmed(to) => {
                let note = if place.note == 0 { Priority::of(place).note() } else { place.note };
                self.store.relabel(place, Fate::Delivered, to, note, Deadline::NEVER)?;
                self.forget_attempt(place.label());
                Ok(())
            }
            Outcome::Gone(fate, _) => self.remove(&place.footprint, fate),
            Outcome::Received | Outcome::Forwarded => {
                self.remove(&place.footprint, Fate::Delivered)
            }
        }
    }

    /// Stages a dead letter for something that was never a message of a queue.
    #[cfg(feature = "full")]
    pub fn add_dead_letter(&mut self, envelope: &Envelope, parts: [&[u8]; 2]) -> Result<(), Error> {
        let mut buffer = [0; crate::store::ENVELOPE_BYTES_MAX];
        let mut heading = envelope.heading(DEAD_LETTER_LANE, &mut buffer)?;
        heading.note = Reason::Rejected.note(Priority::default());
        self.store.append(&heading, parts[0], parts[1]).map(drop)
    }

    /// Removes a message that leaves no traces.
    #[inline(always)]
    pub(super) fn remove(&mut self, footprint: &Footprint, fate: Fate) -> Result<(), Error> {
        self.store.remove(footprint, fate)?;
        self.forget_attempt(footprint.label);
        Ok(())
    }

    /// Whether a message of this lane must be read before it is removed.
    #[inline(always)]
    pub(super) fn leaves_traces(&self, lane: u32) -> bool {
        FULL && is_ordinary_lane(lane)
            && self
                .queue_of(lane)
                .is_ok_and(|queue| queue.full.policy.watched || queue.full.policy.journal)
    }

    /// Stages the traces, once it is sure that the removal will not fail. Returns the outcome as
    /// the sender wants it, or `None` if the message proved to be damaged and is gone already.
    pub(super) fn trace_departure(
        &mut self,
        place: &Place,
        outcome: Outcome,
    ) -> Result<Option<Outcome>, Error> {
        if !self.store.load(place)? {
            return Ok(None);
        }
        let mut envelope = Envelope::decode(self.store.envelope(place))?;
        envelope.keep_if_leapt(&self.tables.timeline);
        let requests = envelope.requests();
        let (asked, number) = (|bit: u8| requests & bit != 0, place.label().lane / LANES_PER_QUEUE);
        let traces = match outcome {
            Outcome::Received | Outcome::Unconfirmed(_) => Traces::new(
                asked(request::NOTIFY_RECEIPT).then_some(Notice::Received),
                self.queue(number)?.full.policy.journal.then_some(number),
            ),
            Outcome::Forwarded => {
                Traces::new(None, asked(request::JOURNAL).then_some(DEAD_LETTERS))
            }
            Outcome::Dead(reason) | Outcome::Gone(_, reason) => {
                Traces::new(asked(request::NOTIFY_FAILURE).then_some(Notice::Failed(reason)), None)
            }
        };
        let outcome = match outcome {
            Outcome::Dead(reason) if reason.is_expiry() && asked(request::DISCARD_EXPIRED) => {
                Outcome::Gone(Fate::Expired, reason)
            }
            outcome => outcome,
        };
        let traces = self.prepare_traces(traces, place.footprint.body_bytes)?;
        let is_relabelled = matches!(outcome, Outcome::Dead(_) | Outcome::Unconfirmed(_));
        self.store.reserve_removal(&place.footprint, is_relabelled.into())?;
        self.leave_traces(place, traces).map(|()| Some(outcome))
    }
}
