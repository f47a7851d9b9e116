//! The folder that `postroad backup` writes to: whether it may, and leaving it tidy if it fails.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use postroad_client::NodeStatus;
use postroad_core::{Guid, SegmentHeader, is_segment_of};
use postroad_desktop::INCARNATION_FILE;
use postroad_desktop::backup_folder::{
    BackupError, BackupFolder, BackupLock, LOCK_FILE, MANIFEST_FILE, Manifest, UPDATE_FOLDER,
    remove_file,
};
use postroad_std::sync_folder;

use crate::show;

/// The files that every backup has, and whose headers name their store.
const IDENTIFYING_FILES: [&str; 5] =
    ["MQInSeqs.lg1", "MQInSeqs.lg2", "MQTrans.lg1", "MQTrans.lg2", "QMLog"];

/// A locked folder with an update begun. Dropping it drops the update, unless that is committed.
pub struct Destination<'p> {
    path: &'p Path,
    lock: Option<BackupLock>,
    /// The folders that were made on the way to `path`, innermost first.
    made: Vec<PathBuf>,
    has_begun: bool,
}

impl<'p> Destination<'p> {
    /// Takes `path` for a backup of a node. With `may_update`, it may hold an earlier one.
    pub fn claim(path: &'p Path, node: &NodeStatus, may_update: bool) -> Result<Self> {
        // A folder that is not a backup's must not be left with a lock's file.
        if !path.join(LOCK_FILE).exists() {
            check(path, node, may_update)?;
        }
        postroad_std::keep_new_files_private();
        let absolute = std::path::absolute(path)?;
        let missing = absolute.ancestors().take_while(|folder| !folder.exists());
        let made = missing.map(Path::to_owned).collect();
        let mut destination = Self { path, lock: None, made, has_begun: false };
        fs::create_dir_all(path).map_err(BackupError::cannot("make", path))?;
        destination.lock = Some(BackupLock::exclusive(path)?);
        check(path, node, may_update)?;
        destination.begin()?;
        Ok(destination)
    }

    fn begin(&mut self) -> Result<()> {
        self.has_begun = true;
        for parent in self.made.iter().filter_map(|folder| folder.parent()) {
            sync_folder(parent).map_err(BackupError::cannot("sync", parent))?;
        }
        let folder = self.folder();
        if let Err(BackupError::NotWhole(..)) = folder.manifest() {
            // An update whose manifest has rotted cannot be finished, and this one mends the rest.
            remove_file(&folder.update_folder().join(MANIFEST_FILE))?;
        }
        folder.settle()?;
        Ok(folder.begin_update()?)
    }

    pub fn folder(&self) -> BackupFolder<'p> {
        BackupFolder(self.path)
    }

    /// Makes the backup what `manifest` lists.
    pub fn commit(self, manifest: &Manifest) -> Result<()> {
        let folder = self.folder();
        ensure_never_served(folder)?;
        folder.commit_update(manifest)?;
        Ok(folder.settle()?)
    }
}

impl Drop for Destination<'_> {
    fn drop(&mut self) {
        // The next backup clears away whatever cannot be removed now.
        let folder = self.folder();
        if self.has_begun {
            let _ = folder.settle();
        }
        if let Some(lock) = self.lock.take()
            && is_vacant(self.path).is_ok_and(|is_vacant| is_vacant)
            && !folder.update_folder().exists()
        {
            let _ = lock.remove();
        }
        for made in &self.made {
            // A folder that holds anything is not removed.
            let _ = fs::remove_dir(made);
        }
    }
}

/// Whether a folder holds nothing but what a first backup leaves before it commits.
fn is_vacant(path: &Path) -> Result<bool> {
    let entries = match fs::read_dir(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
        entries => entries.map_err(BackupError::cannot("use", path))?,
    };
    for entry in entries {
        let name = entry.map_err(BackupError::cannot("read", path))?.file_name();
        if name != LOCK_FILE && name != UPDATE_FOLDER {
            return Ok(false);
        }
    }
    Ok(!BackupFolder(path).has_manifest())
}

fn ensure_never_served(folder: BackupFolder) -> Result<()> {
    let is_restored = folder.0.join(INCARNATION_FILE).exists() && !folder.has_manifest();
    ensure!(
        !folder.has_been_served() && !is_restored,
        "{} is a node's folder, and not a backup: it was restored, or a node has run in it; choose \
         a new folder",
        folder.0.display()
    );
    Ok(())
}

/// Fails unless the folder is vacant, or holds a backup of this node that may be updated.
fn check(path: &Path, node: &NodeStatus, may_update: bool) -> Result<()> {
    if is_vacant(path)? {
        return Ok(());
    }
    let folder = BackupFolder(path);
    let shown = path.display();
    let is_backup = folder.has_manifest() || path.join(LOCK_FILE).exists();
    if !may_update {
        let advice = if is_backup { "give --update" } else { "move that one away" };
        bail!("{shown} is not empty; choose a new folder, or {advice}");
    }
    ensure_never_served(folder)?;
    ensure!(is_backup, "{shown} is not empty, and is not a backup; choose a new folder");

    let guid = node.guid.parse().context("the node did not give its store's identity")?;
    let is_same_store = is_of_store(folder, guid);
    match folder.manifest() {
        Ok(manifest) => {
            ensure!(
                manifest.node == node.name,
                "{shown} is a backup of another node, {}, and this is {}; choose a new folder",
                show::plain(&manifest.node),
                node.name
            );
            ensure!(
                is_same_store == Some(false) || manifest.incarnation <= node.incarnation,
                "{shown} is a backup of a restored copy that has taken this node's place; back up \
                 that copy, or choose a new folder"
            );
        }
        // A manifest that has rotted is written again, if the files show whose backup this is.
        Err(BackupError::NotWhole(..)) if is_same_store.is_some() => {}
        Err(error) => return Err(error.into()),
    }
    ensure!(
        is_same_store != Some(false),
        "{shown} is a backup of another store: {} has been wiped or replaced since; restore that \
         backup, or choose a new folder",
        node.name
    );
    Ok(())
}

/// Whether a backup is of the store with this identity, unless it is too damaged to tell.
fn is_of_store(folder: BackupFolder, guid: Guid) -> Option<bool> {
    IDENTIFYING_FILES.into_iter().find_map(|name| {
        let mut header = [0; SegmentHeader::BYTES];
        File::open(folder.path_of(name)).ok()?.read_exact(&mut header).ok()?;
        is_segment_of(&header, guid)
    })
}
