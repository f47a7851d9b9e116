//! `HISTORY_GROUP`: one group of accounts may read the database's files, and nothing else.

use std::path::{Path, PathBuf};
use std::{fs, io};

use postroad_std::{Group, is_open_to_all, make_private, write_private};

use super::room::beside;
use crate::Config;

/// Beside a database that has been opened to a group, so that a start without the setting closes it.
const MARK: &str = "-group";

/// A reader that may not write needs all three to exist.
fn files(database: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|ending| beside(database, ending))
}

/// Lets the group read those of the database's files that exist.
pub(super) fn admit_to_files(group: Group, database: &Path) -> io::Result<()> {
    files(database).iter().filter(|file| file.exists()).try_for_each(|file| group.admit(file))
}

/// The folders from the database's up to the node's. There are none if the database is elsewhere.
fn folders(database: &Path, dir: &Path) -> io::Result<Vec<PathBuf>> {
    let database = std::path::absolute(database)?;
    let own = database.parent().unwrap_or(&database).canonicalize()?;
    let dir = dir.canonicalize()?;
    Ok(own.ancestors().take_while(|folder| folder.starts_with(&dir)).map(Path::to_owned).collect())
}

/// Closes all else in each folder before the group is let through that folder.
fn open_folders(group: Group, database: &Path, dir: &Path) -> io::Result<()> {
    let folders = folders(database, dir)?;
    let names = files(database).map(|file| file.file_name().unwrap_or_default().to_owned());
    for (depth, folder) in folders.iter().enumerate() {
        // A folder that is open to all was not made by a node, and may hold anything of its owner's.
        if is_open_to_all(folder)? {
            continue;
        }
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let is_wanted =
                folders.contains(&entry.path()) || depth == 0 && names.contains(&entry.file_name());
            if !is_wanted && !entry.file_type()?.is_symlink() {
                make_private(&entry.path())?;
            }
        }
        group.admit(folder)?;
    }
    Ok(())
}

fn close(database: &Path, dir: &Path) -> io::Result<()> {
    for folder in folders(database, dir)? {
        if !is_open_to_all(&folder)? {
            make_private(&folder)?;
        }
    }
    files(database).iter().filter(|file| file.exists()).try_for_each(|file| make_private(file))?;
    fs::remove_file(beside(database, MARK))
}

/// Gives the access that `HISTORY_GROUP` asks for, or takes back what it once gave.
pub(crate) fn prepare_readers(config: &Config) -> Result<(), String> {
    let group = config.history.group;
    let dir = &config.dir;
    let Some(database) = config.database_file() else {
        let cause = "HISTORY_GROUP needs HISTORY_DATABASE to be a file";
        return group.map_or(Ok(()), |_| Err(cause.to_owned()));
    };
    let mark = beside(&database, MARK);
    let name = database.display();
    match group {
        Some(group) => {
            let marked = if mark.exists() { Ok(()) } else { write_private(&mark, &[]) };
            let opened = marked
                .and_then(|()| open_folders(group, &database, dir))
                .and_then(|()| admit_to_files(group, &database));
            opened.map_err(|error| {
                format!(
                    "cannot let HISTORY_GROUP read {name}: {error}; the node's account must be in \
                     that group, and own all that is in its folder"
                )
            })
        }
        None if mark.exists() => close(&database, dir)
            .map_err(|error| format!("cannot close {name} to the group that read it: {error}")),
        None => Ok(()),
    }
}
