//! Counting memory that is held for as long as a client takes, so that its total has a bound.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// Memory that many connections share.
#[derive(Debug)]
pub(crate) struct Budget {
    used_bytes: AtomicUsize,
    bytes_max: usize,
}

impl Budget {
    pub fn new(bytes_max: usize) -> Arc<Self> {
        Arc::new(Self { used_bytes: AtomicUsize::new(0), bytes_max })
    }

    /// A charge of nothing, which can grow.
    pub fn open(self: &Arc<Self>) -> Charge {
        Charge { budget: self.clone(), bytes: 0 }
    }
}

/// A part of a budget, which is given back when this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    /// Adds to the charge if the budget has room, and says whether it did.
    #[must_use]
    pub fn try_add(&mut self, bytes: usize) -> bool {
        let add = |used: usize| Some(used + bytes).filter(|sum| *sum <= self.budget.bytes_max);
        let has_room = self.budget.used_bytes.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.bytes += if has_room { bytes } else { 0 };
        has_room
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// What the node has handed to a gateway for one of its clients. The node charges it, since only
/// the node knows a batch's size in time to lease nothing when there is no room.
#[derive(Debug)]
pub(crate) struct Account(Mutex<Charge>);

impl Account {
    pub fn new(budget: &Arc<Budget>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(budget.open())))
    }

    fn with<T>(&self, act: impl FnOnce(&mut Charge) -> T) -> T {
        act(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Whether the budget has room for a batch of this size.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.with(|shared| {
            shared.budget.used_bytes.load(Relaxed) + bytes <= shared.budget.bytes_max
        })
    }

    /// Adds a batch for which there [was room](Self::has_room).
    pub fn add(&self, bytes: usize) {
        self.with(|charge| {
            charge.budget.used_bytes.fetch_add(bytes, Relaxed);
            charge.bytes += bytes;
        })
    }

    /// All that has been added, for the gateway to hold until its client has read it.
    pub fn take(&self) -> Charge {
        self.with(|charge| std::mem::replace(charge, charge.budget.open()))
    }
}
