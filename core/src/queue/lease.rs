//! The table of messages that are out with consumers.

use super::{Consumer, MessageId};
use crate::deadline::Deadline;
use crate::store::{Footprint, Label};
use crate::{Error, Limit};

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
}

impl Lease {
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
}

impl<'a> Leases<'a> {
    pub fn new(slots: &'a mut [Lease]) -> Self {
        Self { slots, used: 0, count: 0, first_free: 0, deadline: Deadline::NEVER }
    }

    pub fn held(&self) -> impl Iterator<Item = &Lease> {
        self.slots[..self.used].iter().filter(|lease| lease.consumer.is_some())
    }

    pub fn get(&self, slot: usize) -> Option<&Lease> {
        self.slots[..self.used].get(slot).filter(|lease| lease.consumer.is_some())
    }

    pub fn slot_of(&self, label: Label) -> Option<usize> {
        self.slots[..self.used]
            .iter()
            .position(|lease| lease.consumer.is_some() && lease.label() == label)
    }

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

    /// Ends the leases that `chosen` picks, and tells `ended` of each.
    pub fn end_where(&mut self, chosen: impl Fn(&Lease) -> bool, mut ended: impl FnMut(Label)) {
        for slot in 0..self.used {
            if let Some(label) = self.get(slot).filter(|lease| chosen(lease)).map(Lease::label) {
                self.end(slot);
                ended(label);
            }
        }
        self.deadline = self.held().fold(Deadline::NEVER, |first, lease| first.min(lease.until));
    }
}
