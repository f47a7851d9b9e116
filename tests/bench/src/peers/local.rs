//! The two that have no network: SQLite in this process, and the disk itself.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use rusqlite::Connection;

use super::Queue;
use crate::{BODY_BYTES, body};

/// A table, with a synced transaction for each batch.
pub struct Sqlite(Connection);

impl Sqlite {
    pub fn open(folder: &Path) -> Result<Self> {
        let connection = Connection::open(folder.join("queue.db"))?;
        connection.execute_batch(
            "PRAGMA page_size = 16384; PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;
             CREATE TABLE queue (id INTEGER PRIMARY KEY, body BLOB)",
        )?;
        Ok(Self(connection))
    }
}

impl Queue for Sqlite {
    fn send(&mut self, count: usize, in_flight: usize) -> Result<()> {
        let mut insert = self.0.prepare("INSERT INTO queue VALUES (NULL, ?)")?;
        let body = body();
        for _ in 0..count / in_flight {
            self.0.execute_batch("BEGIN")?;
            (0..in_flight).try_for_each(|_| insert.execute([body]).map(drop))?;
            self.0.execute_batch("COMMIT")?;
        }
        Ok(())
    }

    fn drain(&mut self, count: usize, in_flight: usize) -> Result<()> {
        let mut select = self.0.prepare("SELECT * FROM queue ORDER BY id LIMIT ?")?;
        let body = body();
        for _ in 0..count / in_flight {
            let mut rows = select.query([in_flight as i64])?;
            let mut last = 0_i64;
            while let Some(row) = rows.next()? {
                ensure!(row.get_ref(1)?.as_blob()? == body, "a body was wrong");
                last = row.get(0)?;
            }
            ensure!(self.0.execute("DELETE FROM queue WHERE id <= ?", [last])? == in_flight);
        }
        Ok(())
    }
}

/// Bare bodies written over a file that is there already, with a sync for each batch.
pub struct Disk(File);

impl Disk {
    pub fn open(folder: &Path, count: usize) -> Result<Self> {
        let mut file = File::create(folder.join("bodies"))?;
        // In pages, since the system would write back all of a larger unit for each small change.
        (0..(count * BODY_BYTES).div_ceil(4096)).try_for_each(|_| file.write_all(&[0; 4096]))?;
        file.sync_all().and(file.rewind())?;
        Ok(Self(file))
    }
}

impl Queue for Disk {
    fn send(&mut self, count: usize, in_flight: usize) -> Result<()> {
        let batch = body().repeat(in_flight);
        Ok((0..count / in_flight)
            .try_for_each(|_| self.0.write_all(&batch).and(self.0.sync_data()))?)
    }

    /// Records only how far the reader has got.
    fn drain(&mut self, count: usize, in_flight: usize) -> Result<()> {
        self.0.rewind()?;
        self.send(count / in_flight, 1)
    }
}
