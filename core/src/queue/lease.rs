//! The table of messages that are out with consumers.

use core::cmp::Reverse;

use super::{Consumer, MessageId, Receipt};
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::store::{Footprint, LANES_PER_QUEUE, Label, PRIORITIES, Place};
use crate::{Error, Limit};

/// Where a lease stands.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Hold {
    #[default]
    Held,
    /// It lasts as long as the transaction that received the message.
    Enlisted,
    /// It is over, and the message is offered again once that has been counted.
    Failed,
}

/// How a consumer came by a message.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Demand {
    /// The consumer asked for a message, and will look at this one next.
    #[default]
    Asked,
    /// The message was sent ahead, and the consumer may never look at it.
    Prefetched,
}

/// How surely it is a message's own fault if its delivery fails.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blame {
    /// The consumer may never have looked at the message.
    #[default]
    None,
    /// The message was the first of several that failed together, or may not have been looked at.
    First,
    /// The consumer looked at the message, and it failed alone.
    Alone,
}

/// Room for one message that has been received and not yet acknowledged or released.
#[derive(Clone, Copy, Default)]
pub struct Lease {
    /// `None` while the slot is free.
    pub(super) consumer: Option<Consumer>,
    pub(super) footprint: Footprint,
    pub(super) id: MessageId,
    pub(super) until: Deadline,
    /// In a free slot, the next free one.
    pub(super) next_free: usize,
    pub(super) hold: Full<Hold>,
    pub(super) blame: Full<Blame>,
    demand: Full<Demand>,
}

impl Lease {
    #[inline(always)]
    pub(super) fn new(
        consumer: Consumer,
        place: &Place,
        id: MessageId,
        until: Deadline,
        demand: Demand,
    ) -> Self {
        let blame = Full::new(|| if demand == Demand::Asked { Blame::Alone } else { Blame::None });
        let (consumer, footprint) = (Some(consumer), place.footprint);
        Self {
            consumer,
            footprint,
            id,
            until,
            blame,
            demand: Full::new(|| demand),
            ..Self::default()
        }
    }

    pub(super) fn queue(&self) -> u32 {
        self.label().lane / LANES_PER_QUEUE
    }

    /// Puts a queue's leases in the order that their messages are delivered in.
    pub(super) fn order(&self) -> (Reverse<u32>, Label) {
        (Reverse(self.label().lane % PRIORITIES), self.label())
    }

    pub(super) fn label(&self) -> Label {
        self.footprint.label
    }
}

pub(super) struct Leases<'a> {
    slots: &'a mut [Lease],
    /// Slots from here on are free and not on the list.
    used: usize,
    count: usize,
    first_free: usize,
    /// No lease ends sooner.
    pub deadline: Deadline,
    /// Among the leases that failed together most lately, the slot of the first. It is `None` once
    /// all failures have been counted.
    pub last_failed: Full<Option<usize>>,
}

impl<'a> Leases<'a> {
    pub fn new(slots: &'a mut [Lease]) -> Self {
        Self {
            slots,
            used: 0,
            count: 0,
            first_free: 0,
            deadline: Deadline::NEVER,
            last_failed: Full::default(),
        }
    }

    pub fn held(&self) -> impl Iterator<Item = &Lease> {
        self.slots[..self.used].iter().filter(|lease| lease.consumer.is_some())
    }

    /// No slot from this one on holds a lease.
    pub fn slots_used(&self) -> usize {
        self.used
    }

    pub fn get(&self, slot: usize) -> Option<&Lease> {
        self.slots[..self.used].get(slot).filter(|lease| lease.consumer.is_some())
    }

    /// The lease that `receipt` was given for, or a later one for its message in the same slot.
    #[inline(always)]
    pub fn of(&self, receipt: &Receipt) -> Option<&Lease> {
        let lease = self.get(receipt.slot as usize)?;
        ((lease.label(), lease.id) == (receipt.label, receipt.id())).then_some(lease)
    }

    pub fn slot_of(&self, label: Label) -> Option<usize> {
        self.slots[..self.used]
            .iter()
            .position(|lease| lease.consumer.is_some() && lease.label() == label)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn grant(&mut self, lease: Lease) -> Result<usize, Error> {
        if self.count == self.slots.len() {
            return Err(Error::Limit(Limit::Leases));
        }
        let mut slot = self.first_free;
        if self.count == self.used {
            (slot, self.used) = (self.used, self.used + 1);
        } else {
            self.first_free = self.slots[slot].next_free;
        }
        (self.slots[slot], self.count) = (lease, self.count + 1);
        self.deadline.tighten(lease.until);
        Ok(slot)
    }

    pub fn end(&mut self, slot: usize) {
        self.slots[slot] = Lease { next_free: self.first_free, ..Lease::default() };
        (self.first_free, self.count) = (slot, self.count - 1);
        if self.count == 0 {
            (self.used, self.deadline) = (0, Deadline::NEVER);
        }
    }

    /// Makes a lease last as long as a transaction. Its consumer has plainly seen the message.
    pub fn enlist(&mut self, slot: usize) {
        let lease = &mut self.slots[slot];
        *lease.hold = Hold::Enlisted;
        *lease.blame = Blame::Alone;
        lease.until = Deadline::NEVER;
    }

    /// The leases that have failed and are not yet counted, with their slots, from slot `from` on.
    pub fn failed(&self, from: usize) -> impl Iterator<Item = (usize, &Lease)> {
        let leases = (from..self.used).filter_map(|slot| Some((slot, self.get(slot)?)));
        leases.filter(|(_, lease)| *lease.hold == Hold::Failed)
    }

    /// Like [`Leases::fail`], when the consumer has itself given the message back.
    pub fn release(&mut self, slot: usize) {
        if FULL && *self.slots[slot].hold == Hold::Held {
            *self.slots[slot].blame = Blame::Alone;
        }
        self.fail(slot);
    }

    /// Like [`Leases::fail`], when the consumer has left in good order.
    pub fn abandon(&mut self, slot: usize) {
        let lease = &mut self.slots[slot];
        if FULL && *lease.hold == Hold::Held && *lease.demand == Demand::Prefetched {
            *lease.blame = Blame::None;
        }
        self.fail(slot);
    }

    /// Ends a lease as if it had never been granted, unless a transaction has it.
    pub fn cancel(&mut self, slot: usize) {
        if !FULL || *self.slots[slot].hold == Hold::Held {
            self.end(slot);
        }
    }

    /// Ends a lease with its message unacknowledged, unless a transaction has it.
    pub fn fail(&mut self, slot: usize) {
        if !FULL {
            self.end(slot);
        } else if *self.slots[slot].hold == Hold::Held {
            self.set_failed(slot);
        }
    }

    /// Marks a lease as failed. If others of its consumer and queue have just failed too, only the
    /// first of them all keeps any blame.
    pub fn set_failed(&mut self, slot: usize) {
        *self.slots[slot].hold = Hold::Failed;
        self.slots[slot].until = Deadline::NEVER;
        let lease = self.slots[slot];
        let is_fellow = |other: &Lease| {
            (other.consumer, other.queue(), *other.hold)
                == (lease.consumer, lease.queue(), Hold::Failed)
        };
        let fellow = self.last_failed.filter(|at| self.get(*at).is_some_and(is_fellow));
        *self.last_failed = Some(slot);
        if let Some(fellow) = fellow.filter(|fellow| *fellow != slot) {
            let mut pair = [fellow, slot];
            pair.sort_unstable_by_key(|at| self.slots[*at].order());
            let [first, later] = pair;
            *self.slots[first].blame = Blame::First.min(*self.slots[first].blame);
            *self.slots[later].blame = Blame::None;
            *self.last_failed = Some(first);
        }
    }

    /// Calls `action` for the leases that `chosen` picks.
    pub fn for_each(
        &mut self,
        chosen: impl Fn(&Lease) -> bool,
        mut action: impl FnMut(&mut Self, usize, Label),
    ) {
        for slot in 0..self.used {
            if let Some(label) = self.get(slot).filter(|lease| chosen(lease)).map(Lease::label) {
                action(self, slot, label);
            }
        }
        self.deadline = self.held().fold(Deadline::NEVER, |first, lease| first.min(lease.until));
    }
}
