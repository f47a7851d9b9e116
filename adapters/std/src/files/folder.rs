//! A node's folder: its lock, and the names of its files.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use postroad_core::SegmentId;

use super::os;

/// Why a folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FolderError {
    /// Another process has it.
    #[error("another node is running on {0}; stop it, or give this one its own folder")]
    InUse(PathBuf),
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
    _lock: File,
}

impl Folder {
    /// Makes the folder if need be, and locks it.
    pub fn lock(path: &Path) -> Result<Self, FolderError> {
        let failed = |error| FolderError::Io(path.to_owned(), error);
        let storage = path.join("Storage");
        if !storage.join("Lqs").is_dir() {
            fs::create_dir_all(storage.join("Lqs")).map_err(failed)?;
            // A commit is durable only if the way to its file is. Folders that were there before
            // may be closed to us, and need nothing.
            for folder in fs::canonicalize(&storage).map_err(failed)?.ancestors() {
                let _ = os::sync_folder(folder);
            }
        }
        let lock =
            File::options().create(true).append(true).open(path.join("lock")).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {
                Ok(Self(Arc::new(Shared { storage, last_error: Mutex::default(), _lock: lock })))
            }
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
        self.storage().join(file_name(id))
    }

    /// The segments that have files of their own.
    pub(super) fn list(&self) -> io::Result<Vec<SegmentId>> {
        let mut found = Vec::new();
        for prefix in ["", "Lqs/"] {
            for entry in fs::read_dir(self.storage().join(prefix))? {
                found.extend(segment(&format!("{prefix}{}", entry?.file_name().to_string_lossy())));
            }
        }
        Ok(found)
    }
}

fn file_name(id: SegmentId) -> String {
    match id {
        SegmentId::Checkpoint(which) => format!("MQInSeqs.lg{}", which + 1),
        SegmentId::Log(_) => "QMLog".to_owned(),
        SegmentId::Messages(file) => format!("p{file:07x}.mq"),
        SegmentId::Index { file, generation: 0 } => format!("l{file:07x}.mq"),
        SegmentId::Index { file, generation } => format!("l{file:07x}-{generation:x}.mq"),
        SegmentId::Queue { number, hash } => format!("Lqs/{number:08x}.{hash:08x}"),
        other => unreachable!("{other:?} has no file name"),
    }
}

fn segment(name: &str) -> Option<SegmentId> {
    let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
    let id = if let Some(which) = name.strip_prefix("MQInSeqs.lg") {
        SegmentId::Checkpoint(which.parse::<u8>().ok()?.checked_sub(1)?)
    } else if let Some(rest) = name.strip_prefix("Lqs/") {
        let (number, hash) = rest.split_once('.')?;
        SegmentId::Queue { number: hex(number)?, hash: hex(hash)? }
    } else if let Some(file) = name.strip_prefix('p') {
        SegmentId::Messages(hex(file.strip_suffix(".mq")?)?)
    } else {
        let rest = name.strip_prefix('l')?.strip_suffix(".mq")?;
        let (file, generation) = rest.split_once('-').unwrap_or((rest, "0"));
        SegmentId::Index { file: hex(file)?, generation: hex(generation)? }
    };
    (file_name(id) == name).then_some(id)
}
