//! Stamping each message of a transaction, so that a consumer on any node can recognise it.
//!
//! A send is staged with a *blank* stamp, which says only what is known by then. After the commit
//! the message is copied into its queue with the stamp filled in, and so is no larger than it was.
//!
//! | Field | Known | From |
//! |---|---|---|
//! | The id | At the send | The mount's epoch, and a count of the transactions begun in it |
//! | First | At the send | Whether the transaction has sent to that queue before |
//! | The count | At the commit | The record of the commit |
//! | Last | After the commit | A *survey*, which reads ahead through the staging lane |
//!
//! What a survey finds is kept in the queues' rows, and is never stored. A mount surveys what is
//! left of the lane, where each queue's last message still is.

use core::fmt;

use super::budget::Step;
use super::transactions::OpenTransaction;
use super::{Catalogue, MessageId, Queues};
use crate::Error;
use crate::feature::require;
use crate::format::envelope::{Envelope, EnvelopePrefix, Requests};
use crate::format::stamp::{self, STAMP_BYTES, STAMPING_BYTES_MAX};
use crate::ids::{LaneId, MessageKey, QueueId, TransactionSlot};
use crate::store::{Location, Store};

/// How many transactions a queue can tell apart, and so how many can be open.
pub(super) const SLOTS_MAX: u32 = 256;

/// Identifies a transaction among those of every node, for all time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct TransactionId(pub(crate) MessageId);

impl fmt::Display for TransactionId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// What a message says of the transaction that it was sent in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct TransactionStamp {
    /// The transaction's id, which all of its messages have.
    pub id: TransactionId,
    /// The transaction sent no message to this one's queue before it.
    pub is_first: bool,
    /// The transaction sent no message to this one's queue after it.
    pub is_last: bool,
    /// How many messages the transaction sent, to all of its queues.
    pub messages: u64,
}

/// Where transactions' sends to one queue begin and end.
#[derive(Clone, Default)]
pub(super) struct Boundaries {
    /// A bit for each slot whose transaction has sends for the queue in its staging lane.
    senders: [u32; (SLOTS_MAX / u32::BITS) as usize],
    last_surveyed: Surveyed,
}

/// The last send to a queue that any survey has come to. The key's fields are spelt out, so that
/// the enum's tag fits between them.
#[derive(Clone, Copy, Default)]
enum Surveyed {
    #[default]
    Nothing,
    Send {
        lane: LaneId,
        number: u64,
    },
}

impl From<MessageKey> for Surveyed {
    fn from(MessageKey { lane, number }: MessageKey) -> Self {
        Self::Send { lane, number }
    }
}

impl Boundaries {
    /// The position of a slot's word in `senders`, and its bit there.
    fn place(slot: TransactionSlot) -> (usize, u32) {
        ((slot.0 % SLOTS_MAX / u32::BITS) as usize, 1 << (slot.0 % u32::BITS))
    }

    pub fn has_sender(&self, slot: TransactionSlot) -> bool {
        let (word, bit) = Self::place(slot);
        self.senders[word] & bit != 0
    }

    pub fn add_sender(&mut self, slot: TransactionSlot) {
        let (word, bit) = Self::place(slot);
        self.senders[word] |= bit;
    }

    pub fn remove_sender(&mut self, slot: TransactionSlot) {
        let (word, bit) = Self::place(slot);
        self.senders[word] &= !bit;
    }

    /// Whether a staged send is its transaction's last to the queue. That is unknown unless the
    /// queue's last survey was of that transaction.
    fn is_last(&self, send: MessageKey) -> Option<bool> {
        match self.last_surveyed {
            Surveyed::Send { lane, number } if lane == send.lane && number >= send.number => {
                Some(number == send.number)
            }
            _ => None,
        }
    }
}

pub(super) fn boundaries_of<'c>(
    catalogue: &'c mut Catalogue,
    queue: QueueId,
) -> Result<&'c mut Boundaries, Error> {
    require(&mut catalogue.find_mut(queue).ok_or(Error::UnknownQueue)?.boundaries)
}

/// By how much a stamp may take a message past the limit on size, so that a message which fits
/// outside a transaction also fits in one.
#[inline]
pub(super) fn allowance_bytes(queues: &Queues) -> u32 {
    if queues.optional.transactions.is_some() { STAMPING_BYTES_MAX as u32 } else { 0 }
}

/// Whether a stored message is over a limit on size, by more than [its allowance](allowance_bytes).
#[inline]
pub(crate) fn exceeds(
    queues: &Queues,
    store: &mut Store,
    location: &Location,
    limit_bytes: u32,
) -> Result<bool, Error> {
    let bytes = location.body_bytes();
    if bytes <= limit_bytes {
        return Ok(false);
    }
    if bytes - limit_bytes > allowance_bytes(queues) || !store.check(location)? {
        return Ok(true);
    }
    let prefix = EnvelopePrefix::decode(store.envelope(location))?;
    Ok(!prefix.extras().requests.has(Requests::STAMPED))
}

/// A stamp, and where it is in its message's stored body.
#[derive(Clone, Copy)]
pub(super) struct PlacedStamp {
    pub stamp: TransactionStamp,
    pub offset: u32,
}

/// The blank stamp of a staged send that has just been checked. A send that format version 1 staged
/// has none.
pub(super) fn read_blank(
    store: &mut Store,
    location: &Location,
    envelope: &Envelope,
) -> Result<Option<PlacedStamp>, Error> {
    let attribute_bytes = envelope.prefix.extras().attribute_bytes.min(location.body_bytes());
    if envelope.requests().has(Requests::STAMPED)
        && let Some(offset) = attribute_bytes.checked_sub(STAMP_BYTES as u32)
    {
        let mut bytes = [0; STAMP_BYTES];
        store.read_body(location, offset, &mut bytes)?;
        return Ok(stamp::decode(&bytes).map(|stamp| PlacedStamp { stamp, offset }));
    }
    Ok(None)
}

/// Completes the stamp of the send with this `number`, and says whether that could be done. If not,
/// a survey has been begun. `queue` is `None` if the send's queue is gone.
pub(super) fn fill_in(
    queues: &mut Queues,
    row: &OpenTransaction,
    number: u64,
    queue: Option<QueueId>,
    stamp: &mut TransactionStamp,
) -> Result<bool, Error> {
    let sends = row.committed_sends();
    let is_last = match queue {
        Some(queue) if row.queues_sent_to != 1 => {
            let send = MessageKey { lane: row.slot.lane(), number };
            boundaries_of(&mut queues.catalogue, queue)?.is_last(send)
        }
        _ => Some(number + 1 == sends.end),
    };
    let Some(is_last) = is_last else {
        require(&mut queues.optional.transactions)?.row_mut(row.slot)?.survey_from = Some(number);
        return Ok(false);
    };
    stamp.is_last = is_last;
    stamp.messages = sends.end - sends.start;
    Ok(true)
}

/// Takes a step of a transaction's survey, and says whether none is under way any more.
pub(super) fn survey(
    queues: &mut Queues,
    store: &mut Store,
    row: &OpenTransaction,
) -> Result<bool, Error> {
    let mut survey_from = row.survey_from;
    let mut step = Step::default();
    while let Some(from) = survey_from
        && !step.is_over()
    {
        survey_from = None;
        if let Some(location) = store.find_staged(row.slot.lane(), from)?
            && row.committed_sends().contains(&location.key().number)
        {
            note_send(&mut queues.catalogue, store, &location)?;
            step.count(location.body_bytes());
            survey_from = Some(location.key().number + 1);
        }
    }
    require(&mut queues.optional.transactions)?.row_mut(row.slot)?.survey_from = survey_from;
    Ok(survey_from.is_none())
}

/// Makes a send the last so far for its queue. One that is damaged, or whose queue is not there,
/// is dealt with when its turn comes.
fn note_send(catalogue: &mut Catalogue, store: &mut Store, send: &Location) -> Result<(), Error> {
    if store.check(send)?
        && let Ok(envelope) = Envelope::decode(store.envelope(send))
        && let Ok(queue) = catalogue.look_up(envelope.target())
    {
        boundaries_of(catalogue, queue)?.last_surveyed = send.key().into();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_bit_of_its_own() {
        let slots = || (1..=SLOTS_MAX).map(TransactionSlot);
        let mut boundaries = Boundaries::default();
        for slot in slots() {
            boundaries.add_sender(slot);
            assert!(slots().all(|other| boundaries.has_sender(other) == (other == slot)));
            boundaries.remove_sender(slot);
        }
    }

    #[test]
    fn a_survey_answers_only_for_its_own_transaction() {
        let send = |slot, number| MessageKey { lane: TransactionSlot(slot).lane(), number };
        let boundaries = Boundaries { last_surveyed: send(1, 5).into(), ..Boundaries::default() };
        let answers = [send(1, 4), send(1, 5), send(1, 6), send(2, 5)];
        assert_eq!(
            answers.map(|send| boundaries.is_last(send)),
            [Some(false), Some(true), None, None]
        );
    }
}
