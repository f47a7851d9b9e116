//! The file that is being sent.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use ring::digest::{Context, SHA256};

use super::{cannot, hex, off_thread};
use crate::{Error, ErrorKind};

/// The file is read this much at a time when it is only hashed.
const READ_BYTES: usize = 1 << 20;

/// What shows cheaply that a file has been written to.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    bytes: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        Self { bytes: metadata.len(), modified: metadata.modified().ok() }
    }
}

/// Why a file was not sent.
pub(super) enum SendError {
    Changed,
    Failed(Error),
}

impl From<Error> for SendError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Reads a file at any offset, and hashes each byte that is read in its turn.
pub(super) struct Source {
    path: PathBuf,
    file: Arc<File>,
    version: Version,
    /// How much of the file's beginning `hash` has had.
    hashed_bytes: u64,
    hash: Context,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let unreadable = |cause| cannot("read", path, &cause);
        // Opening a named pipe would wait for its writer.
        if !std::fs::metadata(path).map_err(unreadable)?.is_file() {
            let message = format!("{} is not a regular file", path.display());
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let file = File::open(path).map_err(unreadable)?;
        let version = Version::of(&file.metadata().map_err(unreadable)?);
        let hash = Context::new(&SHA256);
        Ok(Self { path: path.to_owned(), file: Arc::new(file), version, hashed_bytes: 0, hash })
    }

    /// The file's size when it was opened.
    pub fn bytes(&self) -> u64 {
        self.version.bytes
    }

    /// Reads this many bytes from `offset`, or as many as are left.
    pub async fn read(&mut self, offset: u64, bytes_max: usize) -> Result<Vec<u8>, SendError> {
        let Self { version, hashed_bytes, .. } = *self;
        let end = version.bytes.min(offset + bytes_max as u64);
        let adds_to_hash = (offset..end).contains(&hashed_bytes);
        let file = self.file.clone();
        let mut hash = self.hash.clone();
        let read = off_thread(move || {
            let mut file = &*file;
            let mut bytes = Vec::with_capacity((end - offset) as usize);
            file.seek(SeekFrom::Start(offset))?;
            file.take(end - offset).read_to_end(&mut bytes)?;
            if adds_to_hash {
                hash.update(bytes.get((hashed_bytes - offset) as usize..).unwrap_or_default());
            }
            let has_grown = end == version.bytes && file.read(&mut [0])? > 0;
            let is_same = Version::of(&file.metadata()?) == version && !has_grown;
            io::Result::Ok((bytes, hash, is_same))
        });
        let (bytes, hash, is_same) =
            read.await.map_err(|cause| cannot("read", &self.path, &cause))?;
        if !is_same || offset + bytes.len() as u64 != end {
            return Err(SendError::Changed);
        }
        if adds_to_hash {
            self.hash = hash;
            self.hashed_bytes = end;
        }
        Ok(bytes)
    }

    /// Reads what has not been hashed, and tells `note_offset` how far that has got. Returns the
    /// file's SHA-256, and begins a new one.
    pub async fn finish_hash(
        &mut self,
        mut note_offset: impl FnMut(u64),
    ) -> Result<String, SendError> {
        while self.hashed_bytes < self.version.bytes {
            self.read(self.hashed_bytes, READ_BYTES).await?;
            note_offset(self.hashed_bytes);
        }
        self.hashed_bytes = 0;
        Ok(hex(std::mem::replace(&mut self.hash, Context::new(&SHA256)).finish().as_ref()))
    }
}
