//! Moving messages from staging lanes to their queues: a committed transaction's sends, and notices.

use core::mem;
use core::ops::Range;

use super::admission::{self, Candidate, Mode};
use super::budget::{BYTES_PER_STEP, MESSAGES_PER_STEP};
use super::departure::{self, Outcome};
use super::stamping::{self, PlacedStamp};
use super::transactions::{OpenTransaction, State};
use super::{Queues, QuotaContext, Reason, Usage, expiry, repeats, tracking};
use crate::deadline::Deadline;
use crate::feature::require;
use crate::format::envelope::{Envelope, Note, Requests};
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::queue::TransactionRecord;
use crate::format::stamp;
use crate::format::store::Disposition;
use crate::ids::{LaneClass, LaneId};
use crate::name::Target;
use crate::store::{Location, NewMessage, OPERATION_BYTES, Store};
use crate::{Argument, Error, Milestone};

/// How soon to try again when the store or a table had no room.
const STUCK_MS: u64 = 1000;

/// What the link layer does for a message that the queue layer sends on.
pub(crate) trait Routing {
    /// The lane of this class in the local or outgoing queue for `target`.
    fn lane_for(
        &mut self,
        queues: &mut Queues,
        store: &mut Store,
        target: Target,
        class: LaneClass,
    ) -> Result<LaneId, Error>;

    /// The outgoing lane for a tracking report, unless there is no way for it, or no room.
    fn lane_for_reports(
        &mut self,
        queues: &mut Queues,
        store: &mut Store,
        target: Target,
    ) -> Result<Option<LaneId>, Error>;

    fn quota_context(&self, queues: &Queues, store: &Store, lane: LaneId) -> QuotaContext;

    /// Whether the store has ever been restored from a backup.
    fn is_restored(&self) -> bool;
}

/// What is to be done with the messages of one staging lane.
struct Job<'r> {
    lane: LaneId,
    /// The transaction that the lane is for, unless it is for notices.
    transaction: Option<&'r OpenTransaction>,
    /// The numbers of the messages to send on. The others are thrown away.
    kept: Range<u64>,
    /// The messages that are not kept may have committed, so they become dead letters instead.
    is_doubted: bool,
    /// The messages have room reserved in their queues, as those that a mount found have not.
    is_reserved: bool,
    /// How many messages to go through in this step.
    most: u32,
}

/// A message in a staging lane.
struct Staged<'e> {
    location: Location,
    envelope: Envelope<'e>,
    encoded_envelope: &'e [u8],
    /// Only a transaction's own sends are given a stamp.
    stamp: Option<PlacedStamp>,
}

impl Staged<'_> {
    /// Moves the message to the tail of `lane`. It is copied only if it is given a stamp.
    fn move_to(
        &self,
        store: &mut Store,
        disposition: Disposition,
        lane: LaneId,
        note: Note,
        deadline: Deadline,
    ) -> Result<Location, Error> {
        let Some(PlacedStamp { stamp, offset }) = self.stamp else {
            return store.rekey(&self.location, disposition, lane, note, deadline);
        };
        let envelope = self.encoded_envelope;
        let copy = NewMessage { lane, note, envelope, deadline, is_outgoing: false };
        store.rewrite(&self.location, disposition, &copy, offset, &stamp::encode(&stamp))
    }
}

/// Takes one step for a transaction or else for notices, and says whether there was one to take.
#[inline]
pub(super) fn step(
    queues: &mut Queues,
    store: &mut Store,
    routing: &mut dyn Routing,
) -> Result<bool, Error> {
    let now = queues.now;
    if let Some(transactions) = &mut queues.optional.transactions
        && is_free_to_try(&mut transactions.stuck_until, now)
    {
        let result = step_transaction(queues, store, routing);
        let transactions = require(&mut queues.optional.transactions)?;
        transactions.lacks_room = match result {
            Err(Error::StoreFull) => true,
            // A transaction that a mount found may send to any queue, and a table may stay too small.
            Err(Error::Limit(_)) => {
                transactions.next_decided(store).is_some_and(|row| !row.is_recovered())
            }
            _ => false,
        };
        let stuck_until = &mut transactions.stuck_until;
        if conclude(result, stuck_until, now, &mut queues.arrivals, store)? {
            return Ok(true);
        }
    }
    if let Some(notices) = &mut queues.optional.notices
        && is_free_to_try(&mut notices.stuck_until, now)
    {
        let result = step_notices(queues, store, routing);
        let stuck_until = &mut require(&mut queues.optional.notices)?.stuck_until;
        return conclude(result, stuck_until, now, &mut queues.arrivals, store);
    }
    Ok(false)
}

fn is_free_to_try(stuck_until: &mut Deadline, now: u64) -> bool {
    stuck_until.fire(now);
    !stuck_until.is_set()
}

/// Says whether a step did anything. A step that is stuck is tried again after a while.
fn conclude(
    result: Result<bool, Error>,
    stuck_until: &mut Deadline,
    now: u64,
    arrivals: &mut u64,
    store: &Store,
) -> Result<bool, Error> {
    match result {
        Err(Error::Busy) => return Ok(store.has_staged()),
        // The store or a table has no room.
        Err(Error::StoreFull | Error::Limit(_)) => {}
        // Damage has taken a message, or has left an envelope that cannot be read or routed.
        Err(Error::Gone | Error::Malformed(_) | Error::Invalid(Argument::Name)) => {}
        result => return result,
    }
    *stuck_until = Deadline::at(now + STUCK_MS);
    // Readers wait for no transaction that is stuck.
    *arrivals += 1;
    Ok(true)
}

fn step_notices(
    queues: &mut Queues,
    store: &mut Store,
    routing: &mut dyn Routing,
) -> Result<bool, Error> {
    if store.lanes().messages_in(LaneId::NOTICES) == 0 {
        return Ok(false);
    }
    let job = Job {
        lane: LaneId::NOTICES,
        transaction: None,
        kept: 0..u64::MAX,
        is_doubted: false,
        is_reserved: false,
        most: MESSAGES_PER_STEP,
    };
    dispatch_lane(queues, store, routing, &job)?;
    Ok(true)
}

/// Applies or undoes some of a transaction that is decided, and says whether there was one.
fn step_transaction(
    queues: &mut Queues,
    store: &mut Store,
    routing: &mut dyn Routing,
) -> Result<bool, Error> {
    let Some(row) = require(&mut queues.optional.transactions)?.next_decided(store) else {
        return Ok(false);
    };
    let kept = match row.state {
        State::Committed { first, followers_end, .. } => first..followers_end,
        State::Open | State::Aborted => 0..0,
    };
    if row.is_committed()
        && !(apply_receives(queues, store, &row)? && stamping::survey(queues, store, &row)?)
    {
        return Ok(true);
    }
    let transactions = require(&mut queues.optional.transactions)?;
    // Followers must not come faster than they are sent on.
    let followers = mem::take(&mut transactions.row_mut(row.slot)?.new_followers);
    let job = Job {
        lane: row.slot.lane(),
        transaction: Some(&row),
        kept,
        is_doubted: row.is_doubted,
        is_reserved: !row.is_recovered(),
        most: MESSAGES_PER_STEP.saturating_add(followers),
    };
    if dispatch_lane(queues, store, routing, &job)? {
        end_transaction(queues, store, &row)?;
    }
    Ok(true)
}

/// Removes some of the messages that a committed transaction received, and says whether that is all.
fn apply_receives(
    queues: &mut Queues,
    store: &mut Store,
    row: &OpenTransaction,
) -> Result<bool, Error> {
    let count = require(&mut queues.optional.transactions)?.enlisted(row.slot).len();
    let end = count.min(row.receives_done + MESSAGES_PER_STEP as usize);
    for at in row.receives_done..end {
        let received = require(&mut queues.optional.transactions)?.enlisted(row.slot)[at];
        if let Some(location) = store.find_exact(received.key)? {
            departure::depart(queues, store, &location, Outcome::Received)?;
        }
        if queues.leases.holds(received.lease, received.key) {
            queues.leases.end(received.lease);
        }
        require(&mut queues.optional.transactions)?.row_mut(row.slot)?.receives_done = at + 1;
    }
    Ok(end == count)
}

fn end_transaction(
    queues: &mut Queues,
    store: &mut Store,
    row: &OpenTransaction,
) -> Result<(), Error> {
    store.reserve(OPERATION_BYTES)?;
    let (transactions, dedup) = queues.optional.transaction_parts()?;
    transactions.stage(store, dedup, &TransactionRecord::Ended { slot: row.slot })?;
    queues.has_staged_moves |= row.is_committed();
    if transactions.has_stale_reservations {
        let all = queues.catalogue.all_mut().iter_mut();
        all.flat_map(|queue| &mut queue.boundaries).for_each(|part| part.remove_sender(row.slot));
    }
    if transactions.has_stale_reservations && transactions.is_empty() {
        transactions.has_stale_reservations = false;
        queues.catalogue.all_mut().iter_mut().for_each(|queue| queue.reserved = Usage::default());
    }
    Ok(())
}

/// Goes through some messages of a staging lane, and says whether the lane is then empty.
fn dispatch_lane(
    queues: &mut Queues,
    store: &mut Store,
    routing: &mut dyn Routing,
    job: &Job,
) -> Result<bool, Error> {
    let lost = |store: &Store| store.lane(job.lane).map(|lane| lane.account().lost);
    let mut buffer = [0; ENVELOPE_BYTES_MAX];
    let mut copied_bytes = 0;
    for _ in 0..job.most {
        if copied_bytes > BYTES_PER_STEP {
            break;
        }
        let lost_before = lost(store);
        let found = store.find_staged(job.lane, 0)?;
        let is_sound = found.map(|location| store.load(&location)).transpose()?;
        if lost(store) != lost_before {
            require(&mut queues.optional.transactions)?.has_stale_reservations = true;
        }
        let Some(location) = found else { return Ok(true) };
        if is_sound == Some(false) {
            continue;
        }
        let encoded_envelope = store.copy_envelope(&location, &mut buffer)?;
        let envelope = Envelope::decode(encoded_envelope)?;
        let number = location.key().number;
        let mut is_last_for_queue = true;
        if job.kept.contains(&number) {
            let mut staged = Staged { location, envelope, encoded_envelope, stamp: None };
            if job.transaction.is_some_and(|row| row.committed_sends().contains(&number)) {
                staged.stamp = stamping::read_blank(store, &location, &envelope)?;
                copied_bytes += u64::from(location.stored_bytes());
            }
            if !send_on(queues, store, routing, job, &mut staged)? {
                break;
            }
            is_last_for_queue = staged.stamp.is_none_or(|placed| placed.stamp.is_last);
        } else if job.is_doubted {
            departure::depart(queues, store, &location, Outcome::Dead(Reason::Damage))?;
        } else {
            departure::remove(queues, store, &location.footprint, Disposition::Dropped)?;
        }
        if job.is_reserved
            && let Ok(id) = queues.catalogue.look_up(envelope.target())
            && let Some(queue) = queues.catalogue.find_mut(id)
        {
            queue.reserved = queue.reserved.less(Usage::one(location.body_bytes()));
            if let (Some(boundaries), Some(row)) = (&mut queue.boundaries, job.transaction)
                && is_last_for_queue
            {
                boundaries.remove_sender(row.slot);
            }
        }
    }
    Ok(false)
}

/// Gives a staged message its place in its queue, or makes it a dead letter if it can have none.
/// Says whether that is done, which it is not if its stamp must wait for a survey.
fn send_on(
    queues: &mut Queues,
    store: &mut Store,
    routing: &mut dyn Routing,
    job: &Job,
    staged: &mut Staged,
) -> Result<bool, Error> {
    let Staged { location, envelope, .. } = *staged;
    if envelope.target().is_tracking() {
        return tracking::dispatch(queues, store, routing, &location, &envelope).map(|()| true);
    }
    let mode = if job.lane == LaneId::NOTICES { Mode::Take } else { Mode::Commit };
    let class = LaneClass::recoverable(location.priority());
    let routed = routing.lane_for(queues, store, envelope.target(), class);
    if let (Some(row), Some(PlacedStamp { stamp, .. })) = (job.transaction, &mut staged.stamp) {
        let queue = routed.ok().map(LaneId::queue);
        if !stamping::fill_in(queues, row, location.key().number, queue, stamp)? {
            return Ok(false);
        }
    }
    let admitted = routed.and_then(|lane| {
        let context = &routing.quota_context(queues, store, lane);
        let bytes = location.body_bytes() as usize;
        let candidate = Candidate { lane, bytes, requests: envelope.requests(), context, mode };
        Ok((lane, admission::admit(queues, store, &candidate)?))
    });
    // The store that was backed up went on to apply the rest of the transaction itself.
    let is_from_backup = job.transaction.is_some()
        && routing.is_restored()
        && store
            .lane(job.lane)
            .is_some_and(|lane| location.key().number < lane.reader.repeats_below());
    let reason = match admitted {
        Ok((lane, _)) if is_from_backup && queues.catalogue.is_outgoing(lane) => Reason::Restored,
        Ok((lane, plan)) => {
            let deadline = envelope.prefix.deadline(&queues.timeline);
            let moved =
                staged.move_to(store, Disposition::Delivered, lane, Note::NONE, deadline)?;
            // A message that a mount found is as old as those that were in the queue then.
            if !job.is_reserved && deadline.is_set() && expiry::expires_at_restart(queues, lane) {
                store.deadlines().expire_all(lane);
            }
            if is_from_backup {
                repeats::flag_through(store, moved.key());
            }
            admission::admitted(queues, store, &moved, &plan)?;
            return Ok(true);
        }
        Err(Error::UnknownQueue | Error::WrongQueue) => Reason::UnknownQueue,
        Err(Error::TooLarge) => Reason::TooLarge,
        Err(Error::QueueFull | Error::PeerFull | Error::NodeFull) => Reason::Quota,
        Err(Error::Limit(_)) if mode == Mode::Take => Reason::Quota,
        Err(error) => return Err(error),
    };
    let note = Note::of_dead_letter(reason, location.priority());
    let letter = staged.move_to(
        store,
        Disposition::DeadLettered,
        LaneId::DEAD_LETTERS,
        note,
        Deadline::NEVER,
    )?;
    queues.has_staged_moves = true;
    if envelope.requests().has(Requests::TRACKED) {
        tracking::report(queues, store, &letter, Milestone::Failed(reason))?;
    }
    Ok(true)
}

#[cfg(all(test, feature = "full"))]
mod tests;
