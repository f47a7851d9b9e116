//! Keeping an update apart from all else that uses its backup.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{BackupError, remove_file};

/// The file that is locked. A node locks another, whose presence shows that one was started.
pub const LOCK_FILE: &str = "backup.lock";

/// The right to change a backup, or to read one that nobody changes meanwhile.
pub struct BackupLock {
    _file: File,
    path: PathBuf,
}

impl BackupLock {
    /// Locks the backup in `folder` in order to change it, unless anyone else is using it.
    pub fn exclusive(folder: &Path) -> Result<Self, BackupError> {
        let path = folder.join(LOCK_FILE);
        // Windows cannot lock a file that is open only for appending.
        let file = File::options().create(true).read(true).append(true).open(&path);
        let file = file.map_err(BackupError::cannot("write", &path))?;
        match file.try_lock() {
            Ok(()) if !is_removed(&file) => Ok(Self { _file: file, path }),
            Ok(()) | Err(TryLockError::WouldBlock) => Err(BackupError::InUse(folder.to_owned())),
            Err(TryLockError::Error(error)) => Err(BackupError::cannot("lock", &path)(error)),
        }
    }

    /// Locks the backup in `folder` in order to read it, and calls `on_wait` if an update must end
    /// first. Nothing is written, so a backup that lacks the file is read without a lock.
    pub fn shared(folder: &Path, on_wait: impl FnOnce()) -> Result<Option<Self>, BackupError> {
        let path = folder.join(LOCK_FILE);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(BackupError::cannot("read", &path))?,
        };
        let locked = match file.try_lock_shared() {
            Ok(()) => Ok(()),
            Err(TryLockError::WouldBlock) => {
                on_wait();
                file.lock_shared()
            }
            Err(TryLockError::Error(error)) => Err(error),
        };
        locked.map_err(BackupError::cannot("lock", &path))?;
        Ok(Some(Self { _file: file, path }))
    }

    /// Removes the lock's file, and then unlocks it.
    pub fn remove(self) -> Result<(), BackupError> {
        remove_file(&self.path)
    }
}

/// Whether the last holder removed the file after it was opened, so that its lock excludes nobody.
fn is_removed(file: &File) -> bool {
    cfg_select! {
        unix => file.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::nlink(&found) == 0),
        _ => file.metadata().is_err(),
    }
}
