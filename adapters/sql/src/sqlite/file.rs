//! The database as a file: copying one that is in use, and checking one that is not.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use postroad_core::history::Position;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::blocks::Blocks;
use super::{APPLICATION_ID, BUSY_TIMEOUT, Result, Sqlite, is_new, position};
use crate::DatabaseError;

/// Where a file's header has [`APPLICATION_ID`].
const APPLICATION_ID_AT: usize = 68;
const PAGES_PER_STEP: i32 = 256;

/// A database as it was at one moment, while its node goes on writing.
pub struct Snapshot(Connection);

impl Snapshot {
    /// Starts a read transaction, which fixes the moment and reads next to nothing.
    pub fn take(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags(
            std::path::absolute(path)?,
            OpenFlags::SQLITE_OPEN_READ_ONLY,
        )?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.execute_batch("BEGIN")?;
        is_new(&connection).map(|_| Self(connection))
    }

    /// Writes the snapshot as one new file, which is not synced. Gives up once `cancelled` is set.
    pub fn write(self, path: &Path, cancelled: &AtomicBool) -> Result<()> {
        let mut copy = Connection::open(std::path::absolute(path)?)?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")?;
        let backup = Backup::new(&self.0, &mut copy)?;
        while !cancelled.load(Ordering::Relaxed) {
            match backup.step(PAGES_PER_STEP)? {
                StepResult::Done => return Ok(()),
                StepResult::More => {}
                _ => return Err(DatabaseError::new("it is locked")),
            }
        }
        Err(DatabaseError::new("the copy was cancelled"))
    }
}

/// Whether some of a database's changes are in the write-ahead log beside it.
pub(super) fn has_log(path: &Path) -> bool {
    let mut log = path.as_os_str().to_owned();
    log.push("-wal");
    fs::metadata(log).is_ok_and(|log| log.len() > 0)
}

/// Opens a file that nobody is writing, without making or changing any file beside it.
fn open_untouched(path: &Path) -> Result<Connection> {
    let path = std::path::absolute(path)?;
    // SQLite would delete the log of an empty file.
    let reads_log = fs::metadata(&path)?.len() > 0 && has_log(&path);
    // With no locks and exclusive use, the log's index is kept in memory.
    let without_locks = if cfg!(windows) { "vfs=win32-none" } else { "vfs=unix-none" };
    let options = if reads_log { without_locks } else { "immutable=1" };
    let bytes = path.as_os_str().as_encoded_bytes().iter();
    let escaped: String = bytes.map(|byte| format!("%{byte:02X}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let connection = Connection::open_with_flags(format!("file:{escaped}?{options}"), flags)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    Ok(connection)
}

impl Sqlite {
    /// Whether a file's header says that it is a database of history.
    pub fn recognises(path: &Path) -> bool {
        let mut header = [0; APPLICATION_ID_AT + 4];
        path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
            && header.starts_with(b"SQLite format 3\0")
            && header.ends_with(&APPLICATION_ID.to_be_bytes())
    }

    /// Checks the whole structure and every block of a file that no node is using, and changes nothing. Returns how
    /// far the database had got in the store.
    pub fn check(path: &Path) -> Result<Position> {
        let connection = open_untouched(path)?;
        if is_new(&connection)? {
            return Ok(Position::default());
        }
        let verdict: String =
            connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(DatabaseError::new(verdict.lines().last().unwrap_or_default()));
        }
        if connection.table_exists(None::<&str>, "blocks")? {
            Blocks { connection: &connection, packer: &Default::default() }.check()?;
        }
        position(&connection)
    }
}
