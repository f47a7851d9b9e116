//! The table of messages that are out with consumers.

use super::{Consumer, MessageId, Receipt};
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::store::{Footprint, Label, Place};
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
}

impl Lease {
    #[inline(always)]
    pub(super) fn new(consumer: Consumer, place: &Place, id: MessageId, until: Deadline) -> Self {
        Self { consumer: Some(consumer), footprint: place.footprint, id, until, ..Self::default() }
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
    pub any_failed: Full<bool>,
}

impl<'a> Leases<'a> {
    pub fn new(slots: &'a mut [Lease]) -> Self {
        Self {
            slots,
            used: 0,
            count: 0,
            first_free: 0,
            deadline: Deadline::NEVER,
            any_failed: Full::default(),
        }
    }

    pub fn held(&self) -> impl Iterator<Item = &Lease> {
        self.slots[..self.used].iter().filter(|lease| lease.consumer.is_some())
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

    pub fn set_hold(&mut self, slot: usize, hold: Hold) {
        (*self.slots[slot].hold, self.slots[slot].until) = (hold, Deadline::NEVER);
        *self.any_failed |= hold == Hold::Failed;
    }

    /// The first lease from slot `from` on that stands so.
    pub fn next_in(&self, hold: Hold, from: usize) -> Option<(usize, Label)> {
        let found =
            |slot| Some((slot, self.get(slot).filter(|lease| *lease.hold == hold)?.label()));
        (from..self.used).find_map(found)
    }

    /// Ends a lease with its message unacknowledged, unless a transaction has it.
    pub fn fail(&mut self, slot: usize) {
        if !FULL {
            self.end(slot);
        } else if *self.slots[slot].hold == Hold::Held {
            self.set_hold(slot, Hold::Failed);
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
