//! Messages that have left their queue for a consumer that may not have read them.
//!
//! A consumer that sends no acknowledgements has a pair of staging lanes, one for express messages.
//! A message is rekeyed into those as it is acknowledged, so it counts against no quota and holds
//! no lease. It stays until the host confirms that it was read. What a lane still has once nobody
//! has it open, as after a restart, becomes dead letters.

use super::budget::MESSAGES_PER_STEP;
use super::departure::{self, Outcome};
use super::{Delivery, Queues, Reason, notices};
use crate::deadline::Deadline;
use crate::format::envelope::Note;
use crate::format::message::ENVELOPE_BYTES_MAX;
use crate::format::store::Disposition;
use crate::ids::LaneId;
use crate::store::{Location, NewMessage, Store};
use crate::{Error, Limit};

/// How many such consumers there can be at once.
const SLOTS: u32 = 8192;

/// One consumer's messages that are acknowledged and may be unread. It must be closed.
#[derive(Debug)]
#[must_use]
pub struct Unconfirmed {
    slot: u32,
}

/// A place in the order in which messages became [`Unconfirmed`].
#[derive(Clone, Copy, Debug)]
pub struct UnconfirmedPosition([u64; 2]);

/// The recoverable lane and the express lane of a slot.
fn lanes_of(slot: u32) -> [LaneId; 2] {
    [LaneId::for_unconfirmed(slot), LaneId::for_unconfirmed(slot).express()]
}

impl Unconfirmed {
    /// The position after the last message that is kept.
    pub(crate) fn end(&self, store: &Store) -> UnconfirmedPosition {
        let tail = |lane| store.lane(lane).map_or(0, |lane| lane.tail());
        UnconfirmedPosition(lanes_of(self.slot).map(tail))
    }

    /// Stages the removal of the messages before `end`.
    pub(crate) fn confirm_before(
        &self,
        store: &mut Store,
        end: UnconfirmedPosition,
    ) -> Result<(), Error> {
        for (lane, end) in lanes_of(self.slot).into_iter().zip(end.0) {
            while let Some(location) = store.find_staged(lane, 0)?
                && location.key().number < end
            {
                store.remove(&location.footprint, Disposition::Delivered)?;
            }
        }
        Ok(())
    }

    pub(crate) fn confirm_all(&self, store: &mut Store) -> Result<(), Error> {
        // The lanes keep their rows, since files may still have messages under their old numbers.
        store.clear(LaneId::for_unconfirmed(self.slot).queue(), false)
    }
}

/// Which slots are open. A mount starts with none.
pub(crate) struct UnconfirmedSlots {
    open: [u32; (SLOTS / u32::BITS) as usize],
    /// A slot that is not open may have messages.
    may_have_abandoned: bool,
}

impl Default for UnconfirmedSlots {
    fn default() -> Self {
        Self { open: [0; _], may_have_abandoned: true }
    }
}

impl UnconfirmedSlots {
    fn is_open(&self, slot: u32) -> bool {
        let word = self.open.get((slot / u32::BITS) as usize);
        word.is_some_and(|word| word >> (slot % u32::BITS) & 1 != 0)
    }

    fn toggle(&mut self, slot: u32) {
        self.open[(slot / u32::BITS) as usize] ^= 1 << (slot % u32::BITS);
    }

    pub fn open_count(&self) -> usize {
        self.open.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Opens a slot whose lanes are empty.
    pub fn open(&mut self, store: &Store) -> Result<Unconfirmed, Error> {
        let is_empty = |lane| store.lanes().messages_in(lane) == 0;
        let is_free =
            |slot: &u32| !self.is_open(*slot) && lanes_of(*slot).into_iter().all(is_empty);
        let slot = (0..SLOTS).find(is_free).ok_or(Error::Limit(Limit::Lanes))?;
        self.toggle(slot);
        Ok(Unconfirmed { slot })
    }

    pub fn close(&mut self, unconfirmed: Unconfirmed) {
        debug_assert!(self.is_open(unconfirmed.slot));
        self.toggle(unconfirmed.slot);
        self.may_have_abandoned = true;
    }

    /// A lane that has messages, and that nobody has open.
    fn next_abandoned(&mut self, store: &Store) -> Option<LaneId> {
        if !self.may_have_abandoned {
            return None;
        }
        let in_use = store.lanes().iter().filter(|lane| lane.messages() > 0);
        let is_abandoned =
            |lane: &LaneId| lane.unconfirmed_slot().is_some_and(|slot| !self.is_open(slot));
        let found = in_use.map(|lane| lane.id()).find(is_abandoned);
        self.may_have_abandoned = found.is_some();
        found
    }
}

/// Stages the acknowledgement of a leased message, and keeps the message until it is confirmed.
pub(crate) fn acknowledge(
    queues: &mut Queues,
    store: &mut Store,
    unconfirmed: &Unconfirmed,
    delivery: &Delivery,
) -> Result<(), Error> {
    let key = delivery.location.key();
    if queues.leases.of(&delivery.receipt).is_none() {
        return Ok(());
    }
    let location = if store.is_current(&delivery.location.footprint) {
        store.is_live(key).then_some(delivery.location)
    } else {
        store.find_exact(key)?
    };
    if let Some(location) = location {
        let lane = lanes_of(unconfirmed.slot)[usize::from(delivery.is_express())];
        store.open_lane(lane)?;
        if key.lane.is_journal() {
            copy_from_journal(queues, store, &location, lane)?;
        } else {
            departure::depart(queues, store, &location, Outcome::Unconfirmed(lane))?;
        }
    }
    queues.leases.end(delivery.receipt.slot());
    Ok(())
}

/// Moves a journal's message by a copy. A journal has files of its own, so it cannot be rekeyed.
fn copy_from_journal(
    queues: &mut Queues,
    store: &mut Store,
    location: &Location,
    lane: LaneId,
) -> Result<(), Error> {
    if !store.load(location)? {
        return Ok(());
    }
    let mut buffer = [0; ENVELOPE_BYTES_MAX];
    let copy = NewMessage {
        lane,
        note: Note::of_dead_letter(Reason::PossiblyUnread, location.priority()),
        envelope: store.copy_envelope(location, &mut buffer)?,
        deadline: Deadline::NEVER,
        is_outgoing: false,
    };
    notices::reserve_compound(store)?;
    store.reserve_removal(&location.footprint, 0)?;
    store.append_copy(&copy, location)?;
    departure::remove(queues, store, &location.footprint, Disposition::Delivered)
}

/// Makes dead letters of some abandoned messages, and says whether there was anything to do.
#[inline]
pub(super) fn dead_letter_abandoned(queues: &mut Queues, store: &mut Store) -> Result<bool, Error> {
    let slots = queues.optional.unconfirmed.as_mut();
    let Some(lane) = slots.and_then(|slots| slots.next_abandoned(store)) else { return Ok(false) };
    for step in 0..MESSAGES_PER_STEP {
        match dead_letter_first(queues, store, lane) {
            Ok(true) => {}
            Ok(false) => return Ok(step > 0 || store.lanes().messages_in(lane) == 0),
            // Housekeeping makes room, or a full disk is tried again after a while.
            Err(Error::Busy | Error::StoreFull | Error::Limit(_)) => return Ok(store.has_staged()),
            // Damage must not stop the node.
            Err(Error::Gone | Error::Malformed(_)) => return Ok(store.has_staged()),
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}

/// Makes a dead letter of a lane's first message, and says whether there was one.
fn dead_letter_first(queues: &mut Queues, store: &mut Store, lane: LaneId) -> Result<bool, Error> {
    let Some(location) = store.find_staged(lane, 0)? else { return Ok(false) };
    let outcome = match location.note.reason() {
        // A dead letter goes back as it was. Its sender has been told, as has a journal copy's.
        Some(reason) => Some(Outcome::Dead(reason)),
        None => {
            let outcome = Outcome::Dead(Reason::PossiblyUnread);
            departure::honour_requests(queues, store, &location, outcome)?
        }
    };
    if let Some(outcome) = outcome {
        departure::depart(queues, store, &location, outcome)?;
    }
    Ok(true)
}

#[cfg(all(test, feature = "full"))]
mod tests {
    use super::*;
    use crate::testing::node::*;

    #[test]
    fn what_is_not_confirmed_becomes_a_dead_letter_once_its_slot_is_closed() {
        let mut node = new_node();
        send(&mut node, &local(QUEUE), &["read", "unread"]);
        let kept = node.open_unconfirmed().unwrap();
        let [first_end, _] = [(); 2].map(|()| {
            let delivery = receive(&mut node);
            call(&mut node, |node| node.acknowledge_unconfirmed(&kept, &delivery)).unwrap();
            node.unconfirmed_end(&kept)
        });
        call(&mut node, |node| node.confirm_before(&kept, first_end)).unwrap();
        assert_eq!(dead_letters(&mut node), []);

        node.close_unconfirmed(kept);
        run(&mut node);
        assert_eq!(dead_letters(&mut node), [Reason::PossiblyUnread]);
    }

    #[test]
    fn an_abandoned_message_whose_envelope_cannot_be_read_does_not_stop_the_node() {
        let mut node = new_node();
        let kept = node.open_unconfirmed().unwrap();
        node.forge(LaneId::for_unconfirmed(kept.slot), b"\xFF");
        run(&mut node);
        node.close_unconfirmed(kept);
        assert_eq!(node.work(), Ok(false));
    }
}
