//! A node's folder: its lock, and holding its files for a backup.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use postroad_core::history::is_newer_saved;
use postroad_core::{SegmentId, is_newer_segment};

use super::{names, os};

/// Why a folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FolderError {
    /// Another process has locked the folder.
    #[error("another node is running on {0}; stop it, or give this one its own folder")]
    InUse(PathBuf),
    /// A file in the folder has a format that this build does not know.
    #[error(
        "{0} was written by a newer version of Postroad; nothing has been changed, so use that \
         version or a later one"
    )]
    NewerVersion(PathBuf),
    /// The system refused.
    #[error("cannot use {0}: {1}")]
    Io(PathBuf, io::Error),
}

/// A node's folder, which no other process can use while any clone of this exists.
#[derive(Clone)]
pub struct Folder(Arc<Shared>);

struct Shared {
    storage: PathBuf,
    last_error: Mutex<Option<String>>,
    held: Mutex<Held>,
    _lock: File,
}

/// The backups in progress, and the files that must stay until the last of them ends.
#[derive(Default)]
struct Held {
    holds: usize,
    discarded: BTreeSet<PathBuf>,
}

/// Refuses a folder that a newer version wrote, before anything in it is made, extended or set aside.
pub(super) fn refuse_newer(path: &Path) -> Result<(), FolderError> {
    for which in [0, 1] {
        let file = path.join("Storage").join(names::file_name(SegmentId::Checkpoint(which)));
        let mut start = [0; 64];
        if os::read_start(&file, &mut start).is_ok_and(|length| is_newer_segment(&start[..length]))
        {
            return Err(FolderError::NewerVersion(file));
        }
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if let Some((_, ".dat")) = names::saved_queue_named(&entry.file_name().to_string_lossy())
            && fs::read(entry.path()).is_ok_and(|bytes| is_newer_saved(&bytes))
        {
            return Err(FolderError::NewerVersion(entry.path()));
        }
    }
    Ok(())
}

impl Folder {
    /// Makes the folder if need be, and locks it. `Storage` is closed to all but its owner, and so
    /// is the folder itself if it held nothing else.
    pub fn lock(path: &Path) -> Result<Self, FolderError> {
        let failed = |error| FolderError::Io(path.to_owned(), error);
        refuse_newer(path)?;
        let storage = path.join("Storage");
        if !storage.join("Lqs").is_dir() {
            let is_ours = fs::read_dir(path).map_or(true, |mut entries| entries.next().is_none());
            fs::create_dir_all(storage.join("Lqs")).map_err(failed)?;
            if is_ours {
                let _ = crate::make_private(path);
            }
            // A commit is durable only if the way to its file is. Folders that were there before
            // may be closed to us, and need nothing.
            for folder in fs::canonicalize(&storage).map_err(failed)?.ancestors() {
                let _ = os::sync_folder(folder);
            }
        }
        // Some file systems have no permissions, and some are read-only.
        if let Err(error) = crate::make_private(&storage) {
            tracing::warn!("others may be able to read {}: {error}", storage.display());
        }
        // Windows cannot lock a file that is open only for appending.
        let lock = File::options().create(true).read(true).append(true).open(path.join("lock"));
        let lock = lock.map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self(Arc::new(Shared {
                storage,
                last_error: Mutex::default(),
                held: Mutex::default(),
                _lock: lock,
            }))),
            Err(TryLockError::WouldBlock) => Err(FolderError::InUse(path.to_owned())),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    /// The file and the system's words for the last failure, which the core's errors cannot carry.
    pub fn last_error(&self) -> Option<String> {
        self.0.last_error.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn note_error(&self, text: String) {
        *self.0.last_error.lock().unwrap_or_else(PoisonError::into_inner) = Some(text);
    }

    pub(super) fn storage(&self) -> &Path {
        &self.0.storage
    }

    pub(super) fn path(&self, id: SegmentId) -> PathBuf {
        self.storage().join(names::file_name(id))
    }

    /// Keeps every file that the store has now from being deleted or reused, until the result is
    /// dropped. A backup of a running node needs a hold in order to be complete.
    pub fn hold(&self) -> io::Result<Hold> {
        let mut held = self.held();
        let mut segments = names::list(self.storage())?;
        segments.retain(|id| !held.discarded.contains(&self.path(*id)));
        held.holds += 1;
        Ok(Hold { folder: self.clone(), segments })
    }

    /// Says whether a hold keeps the file. If so, the file is deleted when the last hold ends.
    pub(super) fn defers_discard(&self, id: SegmentId) -> bool {
        let mut held = self.held();
        if held.holds == 0 {
            return false;
        }
        held.discarded.insert(self.path(id));
        true
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The files of a [`Folder`] at one moment.
pub struct Hold {
    folder: Folder,
    segments: Vec<SegmentId>,
}

impl Hold {
    /// The segments that are held. `Log(0)` stands for the whole log.
    pub fn segments(&self) -> &[SegmentId] {
        &self.segments
    }

    /// The bytes of a held segment's file, as they are now.
    pub fn read(&self, id: SegmentId) -> io::Result<Vec<u8>> {
        fs::read(self.folder.path(id))
    }

    /// Like [`read`](Self::read), for at most `length` bytes from `offset`.
    pub fn read_part(&self, id: SegmentId, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        os::read_part(&File::open(self.folder.path(id))?, offset, length)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut held = self.folder.held();
        held.holds -= 1;
        if held.holds == 0 {
            for path in std::mem::take(&mut held.discarded) {
                // The next mount discards a file that cannot be removed now.
                let _ = fs::remove_file(path);
            }
        }
    }
}
