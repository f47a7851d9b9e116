//! One file of a backup as it arrives. Nothing is written while it matches the earlier copy.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use postroad_desktop::backup_folder::{BackupError, BackupFolder, Manifest, place_of, remove_file};
use postroad_std::read_part;

use crate::show;

pub struct Draft {
    pub name: String,
    /// How much of the file has arrived.
    pub bytes: u64,
    pub checksum: u32,
    /// The backup's earlier copy, if it has one that can be opened.
    earlier: Option<File>,
    /// Where the new copy goes.
    path: PathBuf,
    /// The new copy, once the file is known to differ.
    written: Option<File>,
}

impl Draft {
    pub fn new(folder: BackupFolder, name: &str) -> Result<Self> {
        ensure!(Manifest::may_list(name), "'{}' is not a file of a store", show::plain(name));
        Ok(Self {
            name: name.to_owned(),
            bytes: 0,
            checksum: 0,
            earlier: File::open(folder.path_of(name)).ok(),
            path: folder.update_folder().join(place_of(name)),
            written: None,
        })
    }

    /// Up to `length` bytes of the earlier copy, from where the file has got to. What cannot be read
    /// counts as missing, and so is copied again.
    pub fn earlier_bytes(&self, length: usize) -> Vec<u8> {
        let earlier = self.earlier.as_ref();
        earlier.and_then(|file| read_part(file, self.bytes, length).ok()).unwrap_or_default()
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), BackupError> {
        if self.written.is_none() && self.earlier_bytes(bytes.len()) != bytes {
            self.begin_writing().map_err(BackupError::cannot("write", &self.path))?;
        }
        if let Some(written) = &mut self.written {
            written.write_all(bytes).map_err(BackupError::cannot("write", &self.path))?;
        }
        self.bytes += bytes.len() as u64;
        self.checksum = crc32c::crc32c_append(self.checksum, bytes);
        Ok(())
    }

    /// Syncs the new copy, unless the earlier one is the same.
    pub fn finish(&mut self) -> Result<(), BackupError> {
        let earlier = self.earlier.as_ref().and_then(|file| file.metadata().ok());
        if self.written.is_none() && earlier.is_none_or(|earlier| earlier.len() != self.bytes) {
            self.begin_writing().map_err(BackupError::cannot("write", &self.path))?;
        }
        let Some(written) = &self.written else { return Ok(()) };
        written.sync_all().map_err(BackupError::cannot("write", &self.path))
    }

    /// Removes what has been written.
    pub fn discard(self) -> Result<(), BackupError> {
        drop(self.written);
        remove_file(&self.path)
    }

    /// Starts the new copy with the bytes so far, which are those of the earlier one.
    fn begin_writing(&mut self) -> io::Result<()> {
        let written = self.written.insert(File::create(&self.path)?);
        if self.bytes > 0
            && let Some(earlier) = &mut self.earlier
        {
            earlier.rewind()?;
            if io::copy(&mut earlier.take(self.bytes), written)? < self.bytes {
                return Err(io::Error::other("its earlier copy was cut short meanwhile"));
            }
        }
        Ok(())
    }
}
