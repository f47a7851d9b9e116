//! Telling that a store was wiped, restored or cloned.
//!
//! Counters cannot show that, because they are copied with the store. So each mount draws a random
//! epoch, and remembers the few before it.

use crate::format::store::{EPOCHS_KEPT, Epoch, SeenIdentity, StoreIdentity};

/// How a peer's store fails to follow from what was seen of it before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Reset {
    /// The peer has another store under the same name.
    #[error("its store was wiped or replaced")]
    Wiped,
    /// The peer has the same store, and that has forgotten things.
    #[error("its store was restored from an older copy")]
    Restored,
}

impl StoreIdentity {
    /// The most that an identity encodes to.
    pub const BYTES_MAX: usize = 20 + 5 + EPOCHS_KEPT * 20;

    /// The present mount.
    pub fn epoch(&self) -> Epoch {
        self.epochs[0]
    }

    pub(super) fn begin_epoch(&mut self, id: u64) {
        let [last, second_last, third_last, _] = self.epochs;
        self.epochs = [Epoch { id, commits: 0 }, last, second_last, third_last];
        self.mounts = self.mounts.wrapping_add(1);
    }

    /// What a peer remembers of this identity.
    pub fn as_seen(&self) -> SeenIdentity {
        SeenIdentity { guid: self.guid, mounts: self.mounts, epoch: self.epoch() }
    }

    pub fn reset_since(&self, seen: &SeenIdentity) -> Option<Reset> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_follows_from_what_was_seen_and_a_restore_does_not() {
        let mut store = StoreIdentity::default();
        store.begin_epoch(11);
        let mut backup = store;
        store.epochs[0].commits = 5;
        let seen = store.as_seen();

        store.begin_epoch(12);
        backup.begin_epoch(13);
        assert_eq!(store.reset_since(&seen), None);
        assert_eq!(backup.reset_since(&seen), Some(Reset::Restored));
        assert_eq!(StoreIdentity { guid: [1, 2], ..store }.reset_since(&seen), Some(Reset::Wiped));
    }
}
