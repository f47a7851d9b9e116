//! The marker by which a node knows that its folder was made from a backup.
//!
//! A store cannot tell that it is a copy. So each restore leaves a random number beside `Storage`,
//! which no backup holds, and a number that the store has not seen starts a new incarnation.

use std::io::{self, ErrorKind};
use std::path::Path;

use postroad_std::{sync_folder, system_random, write_private};

use crate::backup_folder::{
    BackupError, BackupFolder, BackupLock, LOCK_FILE, MANIFEST_FILE, remove_file,
};

/// The file that holds the marker, as 16 hexadecimal digits and a newline.
pub const INCARNATION_FILE: &str = "incarnation";

/// Durably gives the folder a new marker.
pub fn mark_restored(dir: &Path) -> Result<(), BackupError> {
    let path = dir.join(INCARNATION_FILE);
    let text = format!("{:016x}\n", system_random().max(1));
    write_private(&path, text.as_bytes()).map_err(BackupError::cannot("write", &path))
}

/// The marker of the folder's last restore, if it has had one. A folder that is a backup is first
/// made a node's, so this must come before all else that writes to the folder.
pub(crate) fn restore_id(dir: &Path) -> io::Result<Option<u64>> {
    if dir.join(MANIFEST_FILE).exists() || dir.join(LOCK_FILE).exists() {
        restore_in_place(dir).map_err(io::Error::other)?;
    }
    read_marker(&dir.join(INCARNATION_FILE))
}

/// Makes a backup's folder into a node's, unless the backup is not whole.
fn restore_in_place(dir: &Path) -> Result<(), BackupError> {
    let lock = BackupLock::exclusive(dir)?;
    let backup = BackupFolder(dir);
    if !backup.has_manifest() {
        if !dir.join("Storage").exists() {
            let cause = "the command that was making it did not finish".to_owned();
            return Err(BackupError::NotWhole(dir.to_owned(), cause));
        }
        // Either a crash came just before the lock's removal, or an operator has removed the
        // manifest in order to start on a damaged backup.
        if !backup.has_been_served() {
            mark_restored(dir)?;
        }
        return lock.remove();
    }
    match backup.manifest().and_then(|manifest| backup.check(&manifest).map(|()| manifest)) {
        Ok(manifest) => {
            backup.settle()?;
            backup.remove_unlisted(&manifest)?;
            mark_restored(dir)?;
            let taken = manifest.taken.as_deref().unwrap_or("an unknown time");
            tracing::info!("restored the backup of {taken} in place; the folder is now the node's");
        }
        Err(newer @ BackupError::Folder(_)) => return Err(newer),
        // A node of the first release has lived in this folder, whose manifest is long out of date.
        Err(_) if backup.has_been_served() => {}
        Err(error) => return Err(error),
    }
    remove_file(&dir.join(MANIFEST_FILE))?;
    sync_folder(dir).map_err(BackupError::cannot("sync", dir))?;
    lock.remove()
}

fn read_marker(path: &Path) -> io::Result<Option<u64>> {
    let bytes = match std::fs::read(path) {
        Ok(bytes) => bytes,
        // Locking the folder gives the better error for one that is a file.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(error) => return Err(io::Error::other(BackupError::cannot("read", path)(error))),
    };
    let text = String::from_utf8_lossy(&bytes);
    let digits = text.trim_end();
    match u64::from_str_radix(digits, 16) {
        Ok(id @ 1..) if digits.len() == 16 => Ok(Some(id)),
        _ => Err(io::Error::new(
            ErrorKind::InvalidData,
            format!(
                "{} is damaged; delete it if the node has run since it was restored, and \
                 otherwise restore the backup again",
                path.display()
            ),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_restore_has_a_marker_of_its_own_and_a_damaged_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path();
        assert_eq!(restore_id(dir).unwrap(), None);
        mark_restored(dir).unwrap();
        let first = restore_id(dir).unwrap().unwrap();
        assert_eq!(restore_id(dir).unwrap(), Some(first));
        mark_restored(dir).unwrap();
        assert_ne!(restore_id(dir).unwrap().unwrap(), first);

        for damaged in ["", "0000000000000000\n", "12ab\n", "0123456789abcdeg\n"] {
            std::fs::write(dir.join(INCARNATION_FILE), damaged).unwrap();
            assert_eq!(restore_id(dir).unwrap_err().kind(), ErrorKind::InvalidData, "{damaged}");
        }
    }
}
