//! Who a store is, and which mounts it has lived through.
//!
//! Counters cannot show that a store was restored or cloned, because they are copied with it. So
//! each mount draws a random epoch, and remembers the few before it.

use serde::{Deserialize, Serialize};

/// A peer that stays away for more mounts than this cannot tell whether there was a restore.
/// Delivery does not depend on it; only the report does.
const EPOCHS_KEPT: usize = 4;

/// One mount of a store, and how far it got.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub id: u64,
    pub commits: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Lineage {
    pub guid: [u64; 2],
    /// How many times the store has been mounted.
    pub mounts: u32,
    /// The present mount first.
    pub epochs: [Epoch; EPOCHS_KEPT],
}

/// The most that a peer has seen of a store.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub guid: [u64; 2],
    pub mounts: u32,
    pub epoch: Epoch,
}

/// How a peer's store fails to follow from what was seen of it before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reset {
    /// It is another store under the same name.
    #[error("its store was wiped or replaced")]
    Wiped,
    /// It is the same store, and has forgotten things.
    #[error("its store was restored from an older copy")]
    Restored,
}

impl Lineage {
    /// The most that one encodes to.
    pub const BYTES_MAX: usize = 20 + 5 + EPOCHS_KEPT * 20;

    pub fn epoch(&self) -> Epoch {
        self.epochs[0]
    }

    pub fn begin_epoch(&mut self, id: u64) {
        let [last, second_last, third_last, _] = self.epochs;
        self.epochs = [Epoch { id, commits: 0 }, last, second_last, third_last];
        self.mounts = self.mounts.wrapping_add(1);
    }

    pub fn sighting(&self) -> Sighting {
        Sighting { guid: self.guid, mounts: self.mounts, epoch: self.epoch() }
    }

    pub fn reset_since(&self, seen: &Sighting) -> Option<Reset> {
        if self.guid != seen.guid {
            return Some(Reset::Wiped);
        }
        let Some(mounts_since) = self.mounts.checked_sub(seen.mounts) else {
            return Some(Reset::Restored);
        };
        let then = self.epochs.get(mounts_since as usize)?;
        (then.id != seen.epoch.id || then.commits < seen.epoch.commits).then_some(Reset::Restored)
    }
}
