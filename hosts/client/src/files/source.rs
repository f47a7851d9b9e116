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

/// Why a source gave no bytes.
pub(super) enum ReadError {
    Changed,
    Failed(Error),
}

/// Reads a file from start to end, and hashes all that it reads.
pub(super) struct Source {
    path: PathBuf,
    file: Arc<File>,
    version: Version,
    offset: u64,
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
        Ok(Self { path: path.to_owned(), file: Arc::new(file), version, offset: 0, hash })
    }

    /// The file's size when it was opened.
    pub fn bytes(&self) -> u64 {
        self.version.bytes
    }

    /// The offset of the next read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Reads this many bytes, or as many as are left.
    pub async fn read(&mut self, bytes_max: usize) -> Result<Vec<u8>, ReadError> {
        let Self { version, offset, .. } = *self;
        let length = (version.bytes - offset).min(bytes_max as u64);
        let file = self.file.clone();
        let mut hash = self.hash.clone();
        let read = off_thread(move || {
            let mut file = &*file;
            let mut bytes = Vec::with_capacity(length as usize);
            file.seek(SeekFrom::Start(offset))?;
            file.take(length).read_to_end(&mut bytes)?;
            hash.update(&bytes);
            let has_grown = offset + length == version.bytes && file.read(&mut [0])? > 0;
            let is_same = Version::of(&file.metadata()?) == version && !has_grown;
            io::Result::Ok((bytes, hash, is_same))
        });
        let (bytes, hash, is_same) =
            read.await.map_err(|cause| ReadError::Failed(cannot("read", &self.path, &cause)))?;
        if !is_same || bytes.len() as u64 != length {
            return Err(ReadError::Changed);
        }
        self.hash = hash;
        self.offset += length;
        Ok(bytes)
    }

    /// Hashes the file up to `end`, and tells `note_offset` how far that has got.
    pub async fn skip_to(
        &mut self,
        end: u64,
        mut note_offset: impl FnMut(u64),
    ) -> Result<(), ReadError> {
        while self.offset < end {
            self.read((end - self.offset).min(READ_BYTES as u64) as usize).await?;
            note_offset(self.offset);
        }
        Ok(())
    }

    /// Returns the SHA-256 of all that has been read, and goes back to the start.
    pub fn rewind(&mut self) -> String {
        self.offset = 0;
        hex(std::mem::replace(&mut self.hash, Context::new(&SHA256)).finish().as_ref())
    }
}
