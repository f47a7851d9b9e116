//! `postroad backup` and `postroad restore`.
//!
//! A backup is a copy of `Storage`, the node's keys and the database of history, and a list of the
//! files with their checksums. `Storage` is made under another name and renamed last, so a
//! half-made one is never used.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::Args;
use postroad_client::DATABASE_FILE;
use postroad_desktop::json as in_json;
use postroad_protocol::KEY_FILES;
use postroad_std::{FolderError, segment_named, sync_folder};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Common, show};

const MANIFEST: &str = "backup.json";
const FORMAT_VERSION: u32 = 2;
/// The database can be larger than memory, so it is read this much at a time.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Backup {
    /// The folder to make; it must be new or empty
    to: PathBuf,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Restore {
    /// A folder that `postroad backup` made
    backup: PathBuf,
    /// The node's folder to make; it must be new or empty
    dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    node: String,
    taken: Option<String>,
    /// The CRC-32C of each file in `Storage`, and of the node's keys.
    files: BTreeMap<String, u32>,
    /// The checksum of the history database, if there is one.
    #[serde(default)]
    database: Option<u32>,
}

/// A node's folder that is being made.
struct NewFolder<'p> {
    path: &'p Path,
    database: Option<DatabaseDraft>,
    draft: TempDir,
    bytes: u64,
}

/// The part of the database that has come so far.
struct DatabaseDraft {
    file: File,
    bytes: u64,
    checksum: u32,
}

fn is_known(name: &str) -> bool {
    segment_named(name).is_some() || KEY_FILES.contains(&name)
}

pub fn ensure_unused(path: &Path) -> Result<()> {
    let unused = fs::read_dir(path).map_or(!path.exists(), |mut entries| entries.next().is_none());
    ensure!(unused, "{} is not empty; choose a new folder, or move that one away", path.display());
    Ok(())
}

impl<'p> NewFolder<'p> {
    fn begin(path: &'p Path) -> Result<Self> {
        ensure_unused(path)?;
        postroad_std::keep_new_files_private();
        let begin = || {
            // A folder that is there already may be a mount point, so nothing is renamed onto it.
            fs::create_dir_all(path)?;
            let draft = tempfile::Builder::new().prefix("unfinished-").tempdir_in(path)?;
            fs::create_dir(draft.path().join("Lqs")).map(|()| draft)
        };
        Ok(Self {
            path,
            database: None,
            draft: begin().with_context(|| format!("cannot make {}", path.display()))?,
            bytes: 0,
        })
    }

    fn add(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        ensure!(is_known(name), "'{}' is not a file of a store", show::plain(name));
        self.bytes += bytes.len() as u64;
        write(&self.draft.path().join(name), bytes)
    }

    fn add_to_database(&mut self, piece: &[u8]) -> Result<()> {
        let path = self.draft.path().join(DATABASE_FILE);
        let cannot = || format!("cannot write {}", path.display());
        let database = match &mut self.database {
            Some(database) => database,
            none => {
                let file = File::create(&path).with_context(cannot)?;
                none.insert(DatabaseDraft { file, bytes: 0, checksum: 0 })
            }
        };
        database.bytes += piece.len() as u64;
        database.checksum = crc32c::crc32c_append(database.checksum, piece);
        database.file.write_all(piece).with_context(cannot)
    }

    fn database_checksum(&self) -> Option<u32> {
        self.database.as_ref().map(|database| database.checksum)
    }

    fn finish(mut self) -> Result<u64> {
        if let Some(DatabaseDraft { file, bytes, .. }) = self.database.take() {
            file.sync_all().with_context(|| format!("cannot write {DATABASE_FILE}"))?;
            drop(file);
            fs::rename(self.draft.path().join(DATABASE_FILE), self.path.join(DATABASE_FILE))?;
            sync_folder(self.path)?;
            self.bytes += bytes;
        }
        for name in KEY_FILES.iter().filter(|name| self.draft.path().join(name).exists()) {
            fs::rename(self.draft.path().join(name), self.path.join(name))?;
        }
        let storage = self.path.join("Storage");
        fs::rename(self.draft.path(), &storage)?;
        for folder in [&storage.join("Lqs"), &storage, self.path] {
            sync_folder(folder)?;
        }
        Ok(self.bytes)
    }
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let written =
        File::create(path).and_then(|mut file| file.write_all(bytes).and(file.sync_all()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

pub async fn run(Backup { to, common }: Backup) -> Result<()> {
    let mut client = common.connect_as_owner().await?;
    let node = client.status().await?.name;
    let taken = in_json::time(Some(SystemTime::now()));
    let mut folder = NewFolder::begin(&to)?;
    let mut manifest =
        Manifest { format: FORMAT_VERSION, node, taken, files: BTreeMap::new(), database: None };
    let copy = |name: &str, bytes: &[u8]| {
        if name == DATABASE_FILE {
            return folder.add_to_database(bytes);
        }
        manifest.files.insert(name.to_owned(), crc32c::crc32c(bytes));
        folder.add(name, bytes)
    };
    let copied = client.backup(copy).await;
    if copied.is_err() {
        // The database comes last, so the store is whole, and a bad database must not cost it.
        if folder.database.take().is_none() {
            return copied;
        }
        fs::remove_file(folder.draft.path().join(DATABASE_FILE))?;
    }
    manifest.database = folder.database_checksum();
    write(&to.join(MANIFEST), &serde_json::to_vec_pretty(&manifest)?)?;
    report(common.json, "backed up", &manifest, folder.finish()?, &to)?;
    copied.context("the backup has the store, but not the database of history")
}

pub fn restore(Restore { backup, dir, json }: &Restore) -> Result<()> {
    let read =
        |path: PathBuf| fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
    let not_whole = || format!("{} is not a whole backup", backup.display());
    let manifest =
        read(backup.join(MANIFEST)).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    let manifest: Value = manifest.with_context(not_whole)?;
    if manifest["format"].as_u64() > Some(FORMAT_VERSION.into()) {
        return Err(FolderError::NewerVersion(backup.join(MANIFEST)).into());
    }
    let manifest = Manifest::deserialize(manifest).with_context(not_whole)?;
    let mut folder = NewFolder::begin(dir)?;
    for (name, checksum) in &manifest.files {
        ensure!(
            is_known(name),
            "{MANIFEST} names '{}', which is not a file of a store",
            show::plain(name)
        );
        let bytes = read(
            backup.join(if KEY_FILES.contains(&name.as_str()) { "" } else { "Storage" }).join(name),
        )?;
        ensure!(
            crc32c::crc32c(&bytes) == *checksum,
            "{name} has changed since the backup was taken; use another, or `postroad salvage` this one"
        );
        folder.add(name, &bytes)?;
    }
    if manifest.database.is_some() {
        let path = backup.join(DATABASE_FILE);
        let cannot = || format!("cannot read {}", path.display());
        let mut file = File::open(&path).with_context(cannot)?;
        let mut piece = vec![0; PIECE_BYTES];
        folder.add_to_database(&[])?;
        while let length @ 1.. = file.read(&mut piece).with_context(cannot)? {
            folder.add_to_database(&piece[..length])?;
        }
        ensure!(
            folder.database_checksum() == manifest.database,
            "{DATABASE_FILE} has changed since the backup was taken; use another, or take \
             \"database\" out of {MANIFEST} to restore the store alone"
        );
    }
    postroad_desktop::mark_restored(dir)?;
    eprintln!("note: revoke again any peer or token that was revoked after the backup was taken");
    report(*json, "restored", &manifest, folder.finish()?, dir)
}

fn report(as_json: bool, verb: &str, manifest: &Manifest, bytes: u64, folder: &Path) -> Result<()> {
    let Manifest { node, taken, files, database, .. } = manifest;
    let folder = folder.display().to_string();
    let files = files.len() + usize::from(database.is_some());
    let value =
        json!({ "node": node, "taken": taken, "files": files, "bytes": bytes, "folder": folder });
    let taken = taken.as_deref().unwrap_or("an unknown time");
    let size = show::size(bytes);
    show::report(
        as_json,
        &value,
        &format!("{verb} {node} as of {taken} to {folder}: {files} files, {size}"),
    )
}
