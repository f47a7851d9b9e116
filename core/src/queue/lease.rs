//! The table of messages that are out with consumers.
//!
//! # Invariants
//!
//! - A lease keeps its slot until it ends, and a [`Receipt`] names that slot.
//! - Of the leases of one consumer and queue that fail together, only the first has any blame.

use core::cmp::Reverse;

use super::{Consumer, MessageId, Receipt};
use crate::deadline::Deadline;
use crate::feature::full;
use crate::ids::{MessageKey, QueueId};
use crate::store::{Footprint, Location};
use crate::{Error, Limit, Priority};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
#[repr(u8)]
pub(super) enum LeaseState {
    #[default]
    Free,
    Held,
    /// The lease lasts as long as the transaction that received the message.
    Enlisted,
    /// The lease is over, and the message is offered again once that has been counted.
    Failed,
}

/// How a consumer came by a message.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
#[repr(u8)]
pub(crate) enum Demand {
    /// The consumer asked for a message, and will look at this one next.
    #[default]
    Asked,
    /// The message was sent ahead, and the consumer may never look at it.
    Prefetched,
}

/// How surely it is a message's own fault if its delivery fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
#[repr(u8)]
pub(super) enum Blame {
    /// The consumer may never have looked at the message.
    #[default]
    None,
    /// The message was the first of several that failed together, or may not have been looked at.
    First,
    /// The consumer looked at the message, and it failed alone.
    Alone,
}

/// How a lease ends without an acknowledgement.
#[derive(Clone, Copy)]
pub(crate) enum Return {
    /// The consumer has itself given the message back.
    Released,
    /// The consumer has left in good order, without an answer for the message.
    Abandoned,
    /// The message never reached the consumer, so there was no delivery at all.
    Unread,
    /// The consumer has died, or its time has run out.
    Lapsed,
}

/// Room for one message that has been received and not yet acknowledged or released.
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct Lease {
    pub(super) state: LeaseState,
    pub(super) consumer: Consumer,
    pub(super) footprint: Footprint,
    pub(super) until: Deadline,
    pub(super) blame: Blame,
    id: MessageId,
    demand: Demand,
    /// In a free slot, the next free one.
    next_free: usize,
}

impl Lease {
    #[inline]
    pub(super) fn new(
        consumer: Consumer,
        location: &Location,
        id: MessageId,
        until: Deadline,
        demand: Demand,
    ) -> Self {
        Self {
            state: LeaseState::Held,
            consumer,
            footprint: location.footprint,
            until,
            blame: if demand == Demand::Asked { Blame::Alone } else { Blame::None },
            id,
            demand,
            next_free: 0,
        }
    }

    /// The lease as it would stand if its consumer released the message.
    pub(super) fn released(&self) -> Self {
        Self { blame: Blame::Alone, ..*self }
    }

    pub(super) fn key(&self) -> MessageKey {
        self.footprint.key
    }

    pub(super) fn queue(&self) -> QueueId {
        self.key().lane.queue()
    }

    /// Puts a queue's leases in the order that their messages are delivered in.
    pub(super) fn order(&self) -> (Reverse<Priority>, MessageKey) {
        (Reverse(self.key().lane.priority()), self.key())
    }
}

/// Decides which of the leases that fail together is to blame, for a node that limits deliveries.
#[derive(Default)]
pub(crate) struct Blaming {
    /// Among the leases that failed together most lately, the slot of the first. It is `None` once
    /// all failures have been counted.
    first_failed: Option<usize>,
}

impl Blaming {
    /// Takes note of a lease that has failed. If others of its consumer and queue have just failed
    /// too, only the first of them all keeps any blame.
    fn note_failure(&mut self, slots: &mut [Lease], slot: usize) {
        let Some(other_slot) = self.first_failed.replace(slot) else { return };
        let lease = &slots[slot];
        let other = &slots[other_slot];
        let failed_together = other_slot != slot
            && other.state == LeaseState::Failed
            && other.consumer == lease.consumer
            && other.queue() == lease.queue();
        if failed_together {
            let is_other_first = other.order() <= lease.order();
            let [first, later] =
                if is_other_first { [other_slot, slot] } else { [slot, other_slot] };
            slots[first].blame = Blame::First.min(slots[first].blame);
            slots[later].blame = Blame::None;
            self.first_failed = Some(first);
        }
    }
}

pub(crate) struct Leases<'a> {
    slots: &'a mut [Lease],
    /// The slots from here on are free, and are not on the list of free slots.
    used: usize,
    count: usize,
    first_free: usize,
    /// No lease ends sooner.
    deadline: Deadline,
    has_failures: bool,
    blaming: Option<full::Part<Blaming>>,
}

impl<'a> Leases<'a> {
    pub fn new(slots: &'a mut [Lease], blaming: Option<full::Part<Blaming>>) -> Self {
        Self {
            slots,
            used: 0,
            count: 0,
            first_free: 0,
            deadline: Deadline::NEVER,
            has_failures: false,
            blaming,
        }
    }

    pub(super) fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// Every lease, with its slot.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &Lease)> {
        let slots = self.slots[..self.used].iter().enumerate();
        slots.filter(|(_, lease)| lease.state != LeaseState::Free)
    }

    #[inline]
    pub(super) fn get(&self, slot: usize) -> Option<&Lease> {
        self.slots[..self.used].get(slot).filter(|lease| lease.state != LeaseState::Free)
    }

    /// The lease that `receipt` was given for, or a later one for its message in the same slot.
    #[inline]
    pub(super) fn of(&self, receipt: &Receipt) -> Option<&Lease> {
        self.get(receipt.slot())
            .filter(|lease| lease.key() == receipt.key && lease.id == receipt.id())
    }

    /// Whether a slot holds the lease of this message.
    pub(super) fn holds(&self, slot: usize, key: MessageKey) -> bool {
        self.get(slot).is_some_and(|lease| lease.key() == key)
    }

    pub(super) fn slot_of(&self, key: MessageKey) -> Option<usize> {
        self.iter().find(|(_, lease)| lease.key() == key).map(|(slot, _)| slot)
    }

    #[inline]
    pub(super) fn grant(&mut self, lease: Lease) -> Result<usize, Error> {
        if self.count == self.slots.len() {
            return Err(Error::Limit(Limit::Leases));
        }
        let slot;
        if self.count == self.used {
            slot = self.used;
            self.used += 1;
        } else {
            slot = self.first_free;
            debug_assert_eq!(self.slots[slot].state, LeaseState::Free);
            self.first_free = self.slots[slot].next_free;
        }
        self.slots[slot] = lease;
        self.count += 1;
        self.deadline.tighten(lease.until);
        Ok(slot)
    }

    #[inline]
    pub(super) fn end(&mut self, slot: usize) {
        let lease = &mut self.slots[slot];
        debug_assert_ne!(lease.state, LeaseState::Free, "a lease ends once");
        lease.state = LeaseState::Free;
        lease.next_free = self.first_free;
        self.first_free = slot;
        self.count -= 1;
        if self.count == 0 {
            self.used = 0;
            self.deadline = Deadline::NEVER;
        }
    }

    /// The lease that `receipt` was given for, if `consumer` still holds it outside a transaction.
    pub(super) fn held_by(&self, consumer: Consumer, receipt: &Receipt) -> Option<&Lease> {
        let lease = self.of(receipt)?;
        if lease.consumer == consumer && lease.state == LeaseState::Held {
            Some(lease)
        } else {
            None
        }
    }

    /// Gives a lease a new end.
    pub(super) fn extend(&mut self, slot: usize, until: Deadline) {
        self.slots[slot].until = until;
        self.deadline.tighten(until);
    }

    /// Makes a lease last as long as a transaction. The consumer has plainly seen the message.
    pub(super) fn enlist(&mut self, slot: usize) {
        let lease = &mut self.slots[slot];
        lease.state = LeaseState::Enlisted;
        lease.blame = Blame::Alone;
        lease.until = Deadline::NEVER;
    }

    /// Ends a lease with its message unacknowledged, unless a transaction has the message.
    pub(super) fn put_back(&mut self, slot: usize, how: Return) {
        let lease = &mut self.slots[slot];
        if lease.state != LeaseState::Held {
            return;
        }
        match how {
            Return::Unread => return self.end(slot),
            Return::Released => lease.blame = Blame::Alone,
            Return::Abandoned if lease.demand == Demand::Prefetched => lease.blame = Blame::None,
            Return::Abandoned | Return::Lapsed => {}
        }
        self.fail(slot);
    }

    /// Marks a lease as failed.
    pub(super) fn fail(&mut self, slot: usize) {
        let lease = &mut self.slots[slot];
        lease.state = LeaseState::Failed;
        lease.until = Deadline::NEVER;
        self.has_failures = true;
        if let Some(blaming) = &mut self.blaming {
            blaming.note_failure(self.slots, slot);
        }
    }

    /// Whether any lease has failed since [`Leases::failures_counted`].
    #[inline]
    pub(super) fn has_failures(&self) -> bool {
        self.has_failures
    }

    /// The leases that have failed and are not yet counted, with their slots, from slot `from` on.
    pub(super) fn failed(&self, from: usize) -> impl Iterator<Item = (usize, &Lease)> {
        let slots = (from..self.used).map(|slot| (slot, &self.slots[slot]));
        slots.filter(|(_, lease)| lease.state == LeaseState::Failed)
    }

    pub(super) fn failures_counted(&mut self) {
        self.has_failures = false;
        if let Some(blaming) = &mut self.blaming {
            blaming.first_failed = None;
        }
    }

    /// Calls `action` with the slot and the key of each lease that is chosen.
    pub(super) fn for_each(
        &mut self,
        is_chosen: &dyn Fn(&Lease) -> bool,
        action: &mut dyn FnMut(&mut Self, usize, MessageKey),
    ) {
        for slot in 0..self.used {
            if let Some(key) = self.get(slot).filter(|lease| is_chosen(lease)).map(Lease::key) {
                action(self, slot, key);
            }
        }
        self.deadline = Deadline::earliest(self.iter().map(|(_, lease)| lease.until));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::LaneId;

    fn grant(leases: &mut Leases, number: u64, demand: Demand) -> Result<usize, Error> {
        let mut location = Location::default();
        location.footprint.key = MessageKey { lane: LaneId(35), number };
        let until = Deadline::at(100 + number);
        leases.grant(Lease::new(Consumer(1), &location, MessageId::default(), until, demand))
    }

    #[test]
    fn a_slot_is_used_again_once_its_lease_ends() {
        let mut slots = [Lease::default(); 2];
        let mut leases = Leases::new(&mut slots, full::Part::new(Blaming::default));
        let first = grant(&mut leases, 1, Demand::Asked).unwrap();
        grant(&mut leases, 2, Demand::Asked).unwrap();
        assert_eq!(grant(&mut leases, 3, Demand::Asked), Err(Error::Limit(Limit::Leases)));
        assert_eq!(leases.deadline(), Deadline::at(101));

        leases.put_back(first, Return::Unread);
        assert!(!leases.has_failures());
        assert_eq!(grant(&mut leases, 3, Demand::Asked), Ok(first));
    }

    #[test]
    #[cfg(feature = "full")]
    fn of_those_that_fail_together_only_the_first_in_the_queue_has_any_blame() {
        let mut slots = [Lease::default(); 3];
        let mut leases = Leases::new(&mut slots, full::Part::new(Blaming::default));
        for number in [7, 5, 6] {
            let slot = grant(&mut leases, number, Demand::Asked).unwrap();
            leases.put_back(slot, Return::Lapsed);
        }
        let blames = leases.failed(0).map(|(_, lease)| lease.blame);
        assert!(blames.eq([Blame::None, Blame::First, Blame::None]));
    }

    #[test]
    fn a_transaction_keeps_its_lease_whatever_the_consumer_does() {
        let mut slots = [Lease::default(); 1];
        let mut leases = Leases::new(&mut slots, full::Part::new(Blaming::default));
        let slot = grant(&mut leases, 1, Demand::Prefetched).unwrap();
        leases.enlist(slot);
        leases.put_back(slot, Return::Released);
        assert_eq!(leases.get(slot).map(|lease| lease.state), Some(LeaseState::Enlisted));
    }
}
