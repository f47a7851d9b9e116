//! When a store, a disk or a local queue needs someone's attention.

use super::Node;
use crate::{QueueKind, QueueStatus};

/// The room that a few message files and a checkpoint take.
const DISK_BYTES_MIN: u64 = 64 << 20;

impl Node<'_> {
    /// Whether 95% or more of the node's [space](Self::space) is in use.
    #[doc(hidden)]
    pub fn is_nearly_full(&self) -> bool {
        let (used, most) = self.space();
        used * 100 >= most * 95
    }

    /// Whether a disk with this much free may soon refuse a store's files.
    #[doc(hidden)]
    pub fn is_disk_nearly_full(free_bytes: u64) -> bool {
        free_bytes < DISK_BYTES_MIN
    }
}

impl QueueStatus<'_> {
    /// Whether a message has waited for a consumer here for longer than `age_max_ms`.
    #[doc(hidden)]
    pub fn is_late(&self, age_max_ms: u64) -> bool {
        self.kind == QueueKind::Local && self.oldest_ms > Some(age_max_ms)
    }
}
