//! The one way out of a queue, whatever the cause.

use super::notices::{self, NoticeAndCopy};
use super::tracking::DueReport;
use super::{Notice, Queues, Reason, redelivery};
use crate::Error;
use crate::deadline::Deadline;
use crate::format::envelope::{Envelope, Note, Requests};
use crate::format::store::Disposition;
use crate::ids::{LaneId, QueueId};
use crate::store::{Footprint, Location, Store};

/// Why a message is leaving its queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// A consumer has acknowledged the message.
    Received,
    /// The message was written to a consumer, and is kept in this lane until it must have been read.
    Unconfirmed(LaneId),
    /// The next node has the message.
    Forwarded,
    /// The message becomes a dead letter.
    Dead(Reason),
    /// The message is thrown away.
    Gone(Disposition, Reason),
}

/// Removes a message that was just found, with the notice and the journal copy that are due. A dead
/// letter is rekeyed and not copied, so that works in a full store.
#[inline]
pub(crate) fn depart(
    queues: &mut Queues,
    store: &mut Store,
    location: &Location,
    mut outcome: Outcome,
) -> Result<(), Error> {
    if may_have_requests(queues, location.key().lane) {
        let Some(wanted) = honour_requests(queues, store, location, outcome)? else {
            return Ok(());
        };
        outcome = wanted;
    }
    carry_out(queues, store, location, outcome)
}

/// Removes a message whose sender's requests have been honoured.
#[inline(always)]
pub(super) fn carry_out(
    queues: &mut Queues,
    store: &mut Store,
    location: &Location,
    outcome: Outcome,
) -> Result<(), Error> {
    let key = location.key();
    match outcome {
        Outcome::Received | Outcome::Forwarded => {
            store.remove(&location.footprint, Disposition::Delivered)?;
        }
        Outcome::Gone(disposition, _) => store.remove(&location.footprint, disposition)?,
        Outcome::Dead(reason) => {
            let note = Note::of_dead_letter(reason, location.priority());
            let disposition =
                if reason.is_expiry() { Disposition::Expired } else { Disposition::DeadLettered };
            let is_express = key.lane.is_express();
            let lane =
                if is_express { LaneId::DEAD_LETTERS.express() } else { LaneId::DEAD_LETTERS };
            store.rekey(location, disposition, lane, note, Deadline::NEVER)?;
            if is_express {
                queues.arrivals += 1;
            } else {
                queues.has_staged_moves = true;
            }
        }
        Outcome::Unconfirmed(lane) => {
            let note = match location.note {
                Note::NONE => Note::of_priority(location.priority()),
                note => note,
            };
            store.rekey(location, Disposition::Delivered, lane, note, Deadline::NEVER)?;
        }
    }
    redelivery::forget(queues, store, key);
    Ok(())
}

/// Removes a message for which no notice or journal copy is due.
#[inline]
pub(super) fn remove(
    queues: &mut Queues,
    store: &mut Store,
    footprint: &Footprint,
    disposition: Disposition,
) -> Result<(), Error> {
    store.remove(footprint, disposition)?;
    redelivery::forget(queues, store, footprint.key);
    Ok(())
}

/// Whether a message of this lane must be read before it is removed, to see what is due.
#[inline]
pub(super) fn may_have_requests(queues: &Queues, lane: LaneId) -> bool {
    queues.optional.notices.is_some()
        && lane.is_ordinary()
        && queues
            .catalogue
            .get(lane.queue())
            .is_ok_and(|queue| queue.settings.policy.has_requests || queue.settings.policy.journal)
}

/// Stages the notice and the journal copy, once it is sure that the removal will not fail. Returns
/// the outcome as the sender wants it, or `None` if the message was damaged and is gone already.
pub(super) fn honour_requests(
    queues: &mut Queues,
    store: &mut Store,
    location: &Location,
    mut outcome: Outcome,
) -> Result<Option<Outcome>, Error> {
    if !store.load(location)? {
        return Ok(None);
    }
    let mut envelope = Envelope::decode(store.envelope(location))?;
    envelope.keep_if_leapt(&queues.timeline);
    let requests = envelope.requests();
    let is_report = envelope.target().is_tracking();
    let mut due = NoticeAndCopy::default();
    match outcome {
        Outcome::Received | Outcome::Unconfirmed(_) => {
            due.notify_if(requests, Requests::NOTIFY_RECEIPT, Notice::Received);
            let queue = location.key().lane.queue();
            if queues.catalogue.get(queue)?.settings.policy.journal {
                due.copy_to_journal_of(queue);
            }
        }
        Outcome::Forwarded => {
            due.report_if_tracked(requests, DueReport::Forwarded);
            if requests.has(Requests::JOURNAL) {
                due.copy_to_journal_of(QueueId::DEAD_LETTERS);
            }
        }
        Outcome::Dead(reason) | Outcome::Gone(_, reason) => {
            due.notify_if(requests, Requests::NOTIFY_FAILURE, Notice::Failed(reason));
        }
    }
    if let Outcome::Dead(reason) = outcome
        && (is_report || reason.is_expiry() && requests.has(Requests::DISCARD_EXPIRED))
    {
        outcome = Outcome::Gone(Disposition::Expired, reason);
    }
    let due = notices::prepare(queues, store, due, location.body_bytes())?;
    let is_rekeyed = matches!(outcome, Outcome::Dead(_) | Outcome::Unconfirmed(_));
    store.reserve_removal(&location.footprint, is_rekeyed.into())?;
    notices::stage(queues, store, location, due)?;
    Ok(Some(outcome))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::node::*;
    use crate::{Account, Node, SendOptions};

    /// Has one message acknowledged, one rejected and one expire.
    fn depart_three_ways(node: &mut Node, options: SendOptions) {
        let options = SendOptions { time_to_live_ms: Some(10), ..options };
        for body in ["acknowledged", "rejected", "expired"] {
            try_send(node, &local(QUEUE), options, body).unwrap();
        }
        let first = receive(node).receipt();
        call(node, |node| node.acknowledge(&first)).unwrap();
        let second = receive(node).receipt();
        call(node, |node| node.reject(&second)).unwrap();
        advance_clock(10);
        run(node);
    }

    #[test]
    fn each_departure_is_counted_under_its_cause_and_a_dead_letter_keeps_its_reason() {
        let mut node = new_node();
        depart_three_ways(&mut node, SendOptions::default());
        let expected = Account {
            accepted: 3,
            delivered: 1,
            dead_lettered: 1,
            expired: 1,
            ..Account::default()
        };
        assert_eq!(account(&mut node, &local(QUEUE)), expected);
        assert_eq!(dead_letters(&mut node), [Reason::Rejected, Reason::Expired]);
    }

    #[test]
    fn nothing_behind_a_dead_letter_is_handed_out_until_the_move_is_committed() {
        let mut node = new_node();
        send(&mut node, &local(QUEUE), &["rejected", "next"]);
        let receipt = receive(&mut node).receipt();
        node.retry(|node| node.reject(&receipt)).unwrap();
        assert_eq!(node.receive(&local(QUEUE), CONSUMER, None).err(), Some(Error::Busy));
        node.commit().unwrap();
        assert!(node.receive(&local(QUEUE), CONSUMER, None).unwrap().is_some());
    }

    #[test]
    #[cfg(feature = "full")]
    fn leave_to_discard_covers_expiry_and_no_other_failure() {
        let mut node = new_node();
        depart_three_ways(&mut node, SendOptions { discard_expired: true, ..Default::default() });
        assert_eq!(dead_letters(&mut node), [Reason::Rejected]);
        assert_eq!(account(&mut node, &local(QUEUE)).expired, 1);
    }

    #[test]
    #[cfg(feature = "full")]
    fn a_journal_copies_only_what_was_received() {
        let mut node = new_node();
        let journalled = crate::QueueOptions { journal: true, ..Default::default() };
        configure_queue(&mut node, QUEUE, journalled);
        depart_three_ways(&mut node, SendOptions::default());
        let journal = crate::Address { journal: true, ..local(QUEUE) };
        assert_eq!(bodies(&mut node, &journal), ["acknowledged"]);
    }

    #[test]
    #[cfg(feature = "full")]
    fn a_sender_gets_just_the_notices_that_it_asked_for() {
        let notices = |notify| {
            let mut node = new_node();
            create_queue(&mut node, "notices");
            let attributes = Some(&crate::Attributes { notify: "notices", ..Default::default() });
            depart_three_ways(&mut node, SendOptions { notify, attributes, ..Default::default() });
            bodies(&mut node, &local("notices"))
        };
        assert_eq!(notices(crate::Notify { receipt: true, ..Default::default() }), ["received"]);
        let failures = notices(crate::Notify { failure: true, ..Default::default() });
        assert_eq!(failures.len(), 2);
        assert_eq!(failures[1], "failed: its time to live ran out");
    }
}
