//! Syncing the start of a large group while the rest of it is still being staged.
//!
//! A disk's flush takes longer the more it has to write. Early syncs leave little for the sync that
//! the commit waits for. That last sync is still made, and fails if any early one did.

use std::fs::File;
use std::io;
use std::sync::Arc;

use super::background::Background;
use super::os;

/// With less than this to flush, one more sync costs more than it saves.
const SYNC_BYTES_MIN: usize = 384 * 1024;

/// Runs the early syncs on a thread of their own, one at a time.
pub(super) struct SyncsAhead {
    thread: Background,
    is_running: bool,
    /// What has been written since the last sync began.
    unsynced_bytes: usize,
    failure: Option<io::Error>,
}

impl SyncsAhead {
    pub fn start() -> io::Result<Self> {
        let thread = Background::start(|| {})?;
        Ok(Self { thread, is_running: false, unsynced_bytes: 0, failure: None })
    }

    fn collect(&mut self, wait: bool) {
        if self.is_running
            && let Some(result) = self.thread.result(wait)
        {
            self.is_running = false;
            if self.failure.is_none() {
                self.failure = result.err();
            }
        }
    }

    /// Takes note of a write that a sync is sure to follow, and starts an early sync if one pays.
    pub fn written(&mut self, file: Arc<File>, offset: u32, length: usize) {
        self.collect(false);
        self.unsynced_bytes += length;
        if self.is_running {
            return;
        }
        if self.unsynced_bytes < SYNC_BYTES_MIN {
            return os::start_writeback(&file, offset.into(), length);
        }
        self.thread.sync(file, None);
        self.is_running = true;
        self.unsynced_bytes = 0;
    }

    /// Waits for the early sync that is running. Once one has failed, every call fails: the system
    /// reports a failure only once, and the next caller may be syncing a file that matters less.
    pub fn finish(&mut self) -> io::Result<()> {
        self.collect(true);
        self.unsynced_bytes = 0;
        match &self.failure {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => Ok(()),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use postroad_core::{SegmentId, Storage};

    use super::*;
    use crate::{FileStorage, Folder};

    /// A file that Linux refuses to sync.
    fn bad() -> Arc<File> {
        Arc::new(File::open("/dev/null").unwrap())
    }

    #[test]
    fn a_failure_lasts_though_later_syncs_succeed() {
        let good = Arc::new(File::open("Cargo.toml").unwrap());
        let mut ahead = SyncsAhead::start().unwrap();
        ahead.written(bad(), 0, SYNC_BYTES_MIN);
        ahead.collect(true);
        ahead.written(good.clone(), 0, SYNC_BYTES_MIN);
        assert!(ahead.finish().is_err());
        ahead.written(good, 0, SYNC_BYTES_MIN);
        assert!(ahead.finish().is_err());
    }

    #[test]
    fn a_failure_fails_the_next_sync_of_either_kind() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder::lock(scratch.path()).unwrap();
        for in_background in [false, true] {
            let sync = |storage: &mut FileStorage| {
                if in_background {
                    storage.start_sync(SegmentId::Log(0)).and(storage.poll_sync(true).map(drop))
                } else {
                    storage.sync(SegmentId::Log(0))
                }
            };
            let mut storage = FileStorage::open(&folder, 0, || {}).unwrap();
            assert!(sync(&mut storage).is_ok());
            storage.ahead.written(bad(), 0, SYNC_BYTES_MIN);
            assert!(sync(&mut storage).is_err());
        }
    }
}
