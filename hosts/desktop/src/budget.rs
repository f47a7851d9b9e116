//! Counting memory that is held for as long as a client takes, so that its total has a bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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

    pub fn has_room(&self, bytes: usize) -> bool {
        self.used_bytes.load(Relaxed) + bytes <= self.bytes_max
    }

    /// Charges for memory that cannot be refused, since the budget [had room](Self::has_room) for it.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used_bytes.fetch_add(bytes, Relaxed);
        Charge { budget: self.clone(), bytes }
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
