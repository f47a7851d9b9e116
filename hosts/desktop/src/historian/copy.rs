//! The database's part of a backup. A thread copies it to a file beside it, which is then read out.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use postroad_protocol::backup::SPAN_BYTES;
use postroad_sql::{DatabaseError, Snapshot, Usage};
use postroad_std::read_part;

use super::room::{Room, beside, bytes_beside};

pub(crate) struct DatabaseCopy {
    path: PathBuf,
    cancelled: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<File, DatabaseError>>>,
    /// What the thread ended with, or why there was none.
    file: Option<Result<File, DatabaseError>>,
}

/// Deletes any copy that a crash has left, and returns its path.
pub(super) fn clear(database: &Path) -> PathBuf {
    let path = beside(database, "-backup");
    let _ = fs::remove_file(&path);
    path
}

/// A copy may borrow half of the room that is kept for messages, and no more.
fn check_room(database: &Path) -> Result<(), DatabaseError> {
    let Some(room) = Room::for_file(database, Usage::default()) else { return Ok(()) };
    let needed =
        bytes_beside(database, "") + bytes_beside(database, "-wal") + room.reserve_bytes / 2;
    if room.free_bytes >= needed {
        Ok(())
    } else {
        Err(DatabaseError::new(format!(
            "that needs {} MiB free on its disk, which has {} MiB",
            needed.div_ceil(1 << 20),
            room.free_bytes >> 20
        )))
    }
}

impl DatabaseCopy {
    /// Begins a copy of the database as it is now.
    pub fn begin(database: &Path) -> Self {
        let path = clear(database);
        let cancelled = Arc::new(AtomicBool::new(false));
        let started =
            check_room(database).and_then(|()| Snapshot::take(database)).and_then(|snapshot| {
                let path = path.clone();
                let cancelled = cancelled.clone();
                postroad_std::write_private(&path, &[])?;
                let copy =
                    move || snapshot.write(&path, &cancelled).and_then(|()| Ok(File::open(path)?));
                Ok(std::thread::Builder::new().name("postroad-backup".into()).spawn(copy)?)
            });
        let (thread, file) = match started {
            Ok(thread) => (Some(thread), None),
            Err(error) => (None, Some(Err(error))),
        };
        Self { path, cancelled, thread, file }
    }

    /// The span of the copy at `offset`, which is empty after the last. Gives `None` until the copy
    /// is ready.
    pub fn span(&mut self, offset: u64) -> Result<Option<Vec<u8>>, DatabaseError> {
        if let Some(thread) = self.thread.take_if(|thread| thread.is_finished()) {
            self.file = Some(thread.join().unwrap_or(Err(DatabaseError::new("its thread failed"))));
        }
        match &self.file {
            Some(Ok(file)) => Ok(Some(read_part(file, offset, SPAN_BYTES)?)),
            Some(Err(error)) => Err(error.clone()),
            None => Ok(None),
        }
    }
}

impl Drop for DatabaseCopy {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
        drop((self.thread.take().map(JoinHandle::join), self.file.take()));
        let _ = fs::remove_file(&self.path);
    }
}
