//! `Lqs` files: each local queue's properties as INI text, for people and their tools.
//!
//! The log is what says which queues exist, so these are written after the commit, and a failure
//! to write one costs nothing: each mount writes again those that are not as they should be.

use core::fmt::Write;

use heapless::String;

use super::{DEAD_LETTERS, Queue, Queues};
use crate::{SegmentId, Storage, StorageError};

/// The keys, a name and a label.
const TEXT_BYTES_MAX: usize = 512;

impl Queues<'_> {
    /// Brings one file up to date, and says whether there was one to do.
    pub(super) fn write_lqs(&mut self) -> bool {
        if !self.lqs_stale || !self.store.disk.on_files() {
            return false;
        }
        let (queues, storage) = (&mut self.tables.queues, self.store.disk.unguarded());
        if let Some(queue) = queues.iter_mut().find(|queue| queue.lqs_stale) {
            queue.lqs_stale = false;
            if !queue.is_outgoing() && queue.number != DEAD_LETTERS {
                let _ = write(storage, queue);
            }
            return true;
        }
        let mut after = Some(SegmentId::Queue { number: 0, hash: 0 });
        while let Some(id @ SegmentId::Queue { number, hash }) = storage.next_segment(after) {
            if queues.find(number).is_none_or(|queue| queue.hash != hash) {
                let _ = storage.discard(id);
            }
            after = Some(id);
        }
        self.lqs_stale = false;
        true
    }
}

fn write(storage: &mut dyn Storage, queue: &Queue) -> Result<(), StorageError> {
    let (mut text, options) = (String::<TEXT_BYTES_MAX>::new(), queue.options());
    let _ = write!(
        text,
        "; Written by the node. Change it with `postroad queue set`.\n\
         [Properties]\nQueueName=\\private$\\{}\nLabel={}\nExpireAtRestart={}\nQuota=",
        queue.name, options.label, options.expire_at_restart,
    );
    let _ = match options.quota_bytes {
        Some(bytes) => writeln!(text, "{bytes}"),
        None => writeln!(text, "none"),
    };
    let id = SegmentId::Queue { number: queue.number, hash: queue.hash };
    let mut buffer = [0; TEXT_BYTES_MAX];
    let found = &mut buffer[..text.len()];
    if storage.read(id, 0, found).is_ok() && found == text.as_bytes() {
        return Ok(());
    }
    storage.create(id)?;
    storage.write(id, 0, text.as_bytes())
}
