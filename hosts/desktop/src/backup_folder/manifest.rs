//! The list of a backup's files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use postroad_protocol::{DATABASE_FILE, KEY_FILES, OVERRIDES_FILE};
use postroad_std::{FolderError, segment_named, write_private};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::BackupError;

/// The file that holds a backup's [`Manifest`].
pub const MANIFEST_FILE: &str = "backup.json";
const FORMAT_VERSION: u32 = 2;

/// What a backup is of, and the files that it has.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// The node's name.
    pub node: String,
    /// The number of the store's incarnation.
    #[serde(default)]
    pub incarnation: u64,
    /// When the backup began.
    pub taken: Option<String>,
    /// The CRC-32C of each file in `Storage`, and of the node's keys and stored settings.
    files: BTreeMap<String, u32>,
    /// The checksum of the history database, if there is one.
    #[serde(default)]
    database: Option<u32>,
}

/// Where a file of a backup belongs, from the top of a backup's or a node's folder.
pub fn place_of(name: &str) -> PathBuf {
    if segment_named(name).is_some() { Path::new("Storage").join(name) } else { name.into() }
}

impl Manifest {
    /// A manifest that lists no files yet.
    pub fn new(node: String, incarnation: u64, taken: Option<String>) -> Self {
        Self {
            format: FORMAT_VERSION,
            node,
            incarnation,
            taken,
            files: BTreeMap::new(),
            database: None,
        }
    }

    /// Whether a backup can have a file of this name.
    pub fn may_list(name: &str) -> bool {
        segment_named(name).is_some()
            || KEY_FILES.contains(&name)
            || [OVERRIDES_FILE, DATABASE_FILE].contains(&name)
    }

    /// Lists a file.
    pub fn add(&mut self, name: &str, checksum: u32) {
        if name == DATABASE_FILE {
            self.database = Some(checksum);
        } else {
            self.files.insert(name.to_owned(), checksum);
        }
    }

    /// Whether the database of history is listed.
    pub fn has_database(&self) -> bool {
        self.database.is_some()
    }

    /// The checksum of a file, if it is listed.
    pub fn checksum_of(&self, name: &str) -> Option<u32> {
        if name == DATABASE_FILE { self.database } else { self.files.get(name).copied() }
    }

    /// The name and the checksum of each file, with the database last.
    pub fn entries(&self) -> impl Iterator<Item = (&str, u32)> {
        let files = self.files.iter().map(|(name, checksum)| (name.as_str(), *checksum));
        files.chain(self.database.map(|checksum| (DATABASE_FILE, checksum)))
    }

    /// Reads the manifest at `path`, of the backup in `folder`.
    pub(super) fn read(path: &Path, folder: &Path) -> Result<Self, BackupError> {
        let not_whole = |cause: String| BackupError::NotWhole(folder.to_owned(), cause);
        let damaged = |error| not_whole(format!("{MANIFEST_FILE} is damaged: {error}"));
        let bytes = fs::read(path)
            .map_err(|error| not_whole(format!("cannot read {}: {error}", path.display())))?;
        let value: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if value["format"].as_u64() > Some(FORMAT_VERSION.into()) {
            return Err(FolderError::NewerVersion(path.to_owned()).into());
        }
        let manifest = Self::deserialize(value).map_err(damaged)?;
        if let Some(name) = manifest.files.keys().find(|name| !Self::may_list(name)) {
            let name = name.escape_debug();
            return Err(not_whole(format!(
                "{MANIFEST_FILE} names '{name}', which is not a file of a store"
            )));
        }
        Ok(manifest)
    }

    /// Writes the manifest durably, wholly or not at all.
    pub(super) fn write(&self, path: &Path) -> Result<(), BackupError> {
        let json = serde_json::to_vec_pretty(self).expect("a manifest is plain data");
        write_private(path, &json).map_err(BackupError::cannot("write", path))
    }
}
