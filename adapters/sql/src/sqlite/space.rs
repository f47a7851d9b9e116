//! How much of its disk the file takes, and giving some of that back.

use std::time::Duration;

use super::{BUSY_TIMEOUT, Result, Sqlite};
use crate::Usage;

/// The value of `auto_vacuum` in a file that can be shortened in steps.
const INCREMENTAL: i64 = 2;
/// Each page that is moved is written to the log, with its parent and the map of pages.
const SHRINK_PAGES: usize = 128;

impl Sqlite {
    fn pragma(&self, name: &str) -> Result<u64> {
        Ok(self.number(&format!("PRAGMA {name}"), [])?.unwrap_or(0).cast_unsigned())
    }

    pub(super) fn measure(&self) -> Result<Usage> {
        let page_bytes = self.pragma("page_size")?;
        let bytes = self.pragma("page_count")? * page_bytes + 2 * self.load.bytes as u64;
        let file_bytes = self.path.metadata().map_or(0, |file| file.len());
        let reusable_bytes = self.pragma("freelist_count")? * page_bytes;
        Ok(Usage {
            unwritten_bytes: bytes.saturating_sub(file_bytes),
            used_bytes: bytes.saturating_sub(reusable_bytes),
            reusable_bytes,
        })
    }

    /// Moves the log into the file, so that the next commit uses the log's room again. If a reader or
    /// a full disk prevents that, the log only stays longer.
    fn checkpoint_log(&self) {
        let _ = self.number("PRAGMA wal_checkpoint(PASSIVE)", []);
    }

    /// Likewise, and gives the log's room back to the disk.
    pub(super) fn truncate_log(&self) {
        let _ = self.connection.busy_timeout(Duration::ZERO);
        let _ = self.number("PRAGMA wal_checkpoint(TRUNCATE)", []);
        let _ = self.connection.busy_timeout(BUSY_TIMEOUT);
    }

    pub(super) fn shrink_some(&self, free_bytes: u64) -> Result<bool> {
        self.pragma("journal_size_limit = 4194304")?;
        self.checkpoint_log();
        let free_pages = self.pragma("freelist_count")?;
        if free_pages == 0 {
            return Ok(false);
        }
        if self.pragma("auto_vacuum")?.cast_signed() == INCREMENTAL {
            self.all(&format!("PRAGMA incremental_vacuum({SHRINK_PAGES})"), [], |_| Ok(()))?;
        } else {
            // A file of schema 1 must be written afresh, to a temporary file and then to the log.
            let used_pages = self.pragma("page_count")? - free_pages;
            if used_pages > free_pages || 3 * used_pages * self.pragma("page_size")? > free_bytes {
                return Ok(false);
            }
            self.connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?;
        }
        let has_more = self.pragma("freelist_count")? > 0;
        if has_more {
            self.checkpoint_log()
        } else {
            self.truncate_log()
        }
        Ok(has_more)
    }
}
