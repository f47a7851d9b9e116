//! Adding samples and notes.
//!
//! Samples gather in memory, and go in by point and time. So a page of the table is changed once for
//! all of its new samples, however many points take turns.

use std::sync::LazyLock;

use rusqlite::{Statement, params};

use super::row::{COLUMNS, Resets, Row};
use super::{Result, Sqlite};
use crate::deletion::Deleted;
use crate::totals::Held;
use crate::{Hole, Note, Written};

/// How many rows the insert statements take, whatever their points. Large statements are faster,
/// since each statement opens its table and index again, and journals their pages.
const GROUP_ROWS: [usize; 3] = [256, 16, 1];
const POINTS_CACHED_MAX: usize = 1 << 17;
/// The most memory for samples that have gathered.
const LOAD_BYTES_MAX: usize = 16 << 20;
/// How many undated samples are given their dates at once.
const DATED_ROWS: i64 = 256;

/// The latest write wins. A sample that comes again unchanged is no new arrival, unless its row is
/// from before a reset, and must now be told from those.
const REPLACE: &str = "ON CONFLICT DO UPDATE SET
    arrival = iif((value, kind, bits, quality) IS
        (excluded.value, excluded.kind, excluded.bits, excluded.quality) AND NOT EXISTS (
            SELECT 1 FROM points JOIN resets USING (source)
            WHERE points.id = samples.point AND samples.arrival <= resets.arrival
        ), arrival, excluded.arrival),
    value = excluded.value, kind = excluded.kind, bits = excluded.bits, quality = excluded.quality,
    version = excluded.version
    WHERE excluded.version >= version OR EXISTS (
        SELECT 1 FROM points JOIN resets USING (source) WHERE points.id = samples.point
        AND samples.version > resets.version AND samples.arrival <= resets.arrival)";

/// The statement that inserts this many rows. It need not undo itself, since any failure ends the
/// transaction.
fn insert(rows: usize) -> String {
    let rows = vec!["(?, ?, ?, ?, ?, ?, ?, ?)"; rows].join(", ");
    format!("INSERT OR FAIL INTO samples (point, {COLUMNS}) VALUES {rows} {REPLACE}")
}

static INSERTS: LazyLock<[String; 3]> = LazyLock::new(|| GROUP_ROWS.map(insert));

const INSERT_UNDATED: &str = "INSERT INTO undated
    (point, uptime, value, kind, bits, quality, version, boot) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET value = excluded.value, kind = excluded.kind, bits = excluded.bits,
    quality = excluded.quality, version = excluded.version WHERE excluded.version >= version";

/// Runs a statement for as many samples as it has rows. Each comes with the id of its point.
fn put(statement: &mut Statement, rows: &[(i64, Row)]) -> Result<()> {
    let mut at = 1;
    for (point, row) in rows {
        statement.raw_bind_parameter(at, point)?;
        for cell in row.cells() {
            at += 1;
            statement.raw_bind_parameter(at, cell)?;
        }
        at += 1;
    }
    Ok(statement.raw_execute().map(drop)?)
}

/// The samples that have yet to be inserted, each with the id of its point.
#[derive(Default)]
pub(super) struct Load {
    rows: Vec<(i64, Row)>,
    /// What they take in memory. They will take less than twice that in the file.
    pub bytes: usize,
}

impl Load {
    fn push(&mut self, point: i64, row: Row) {
        self.bytes += size_of::<(i64, Row)>() + row.text_bytes();
        self.rows.push((point, row));
    }
}

impl Sqlite {
    pub(super) fn source_id(&self, name: &str, version: i64) -> Result<i64> {
        self.begin()?;
        let sql = "INSERT INTO sources VALUES (NULL, ?, ?)
            ON CONFLICT DO UPDATE SET version = max(version, excluded.version) RETURNING id";
        Ok(self.number(sql, params![name, version])?.unwrap_or(0))
    }

    fn point_id(&mut self, source: i64, name: &str) -> Result<i64> {
        if let Some(id) = self.points.get(&source).and_then(|points| points.get(name)) {
            return Ok(*id);
        }
        let key = params![source, name];
        let id = match self.change("INSERT OR IGNORE INTO points VALUES (NULL, ?, ?)", key)? {
            0 => self
                .number("SELECT id FROM points WHERE source = ? AND name = ?", key)?
                .unwrap_or(0),
            _ => self.connection.last_insert_rowid(),
        };
        if self.points_cached == POINTS_CACHED_MAX {
            self.points.clear();
            self.points_cached = 0;
        }
        self.points_cached += 1;
        self.points.entry(source).or_default().insert(name.into(), id);
        Ok(id)
    }

    pub(super) fn widen_hole(&self, id: i64, first: i64, last: i64) -> Result<()> {
        let sql = "INSERT INTO holes VALUES (?, ?, ?, 0) ON CONFLICT DO UPDATE
            SET first = min(first, excluded.first), last = max(last, excluded.last)";
        self.change(sql, [id, first, last]).map(drop)
    }

    /// SQLite journals each statement that adds several rows to a strict table. Once one such journal
    /// has outgrown 64 KiB, all the rest of the transaction's go to a temporary file, which writes
    /// seven times as much as the database itself. The setting counts only as a transaction begins.
    fn begin_with_journals_in_memory(&self) -> Result<()> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("PRAGMA temp_store = MEMORY")?;
            let begun = self.begin();
            self.connection.execute_batch("PRAGMA temp_store = DEFAULT")?;
            begun?;
        }
        Ok(())
    }

    pub(super) fn put_samples(
        &mut self,
        name: &str,
        version: i64,
        boot: Option<u64>,
        samples: &[Written],
    ) -> Result<()> {
        self.begin_with_journals_in_memory()?;
        let source = self.source_id(name, version)?;
        let Some(times) = Written::times(samples) else { return Ok(()) };
        let boot = boot.map(u64::cast_signed);
        if boot.is_some() {
            self.widen_hole(Hole::UPTIMES, *times.start(), *times.end())?;
        }
        let sql = "SELECT time FROM boots WHERE source = ? AND boot = ?";
        let offset = boot.map_or(Ok(Some(0)), |boot| self.number(sql, [source, boot]))?;
        let undated_boot = boot.filter(|_| offset.is_none());
        let offset = offset.unwrap_or(0);
        let deleted =
            Deleted::new(self.deletions_from(Some(source), times.start().saturating_add(offset))?);
        self.arrival += 1;
        for run in samples.chunk_by(|one, other| one.sample.point == other.sample.point) {
            let point = self.point_id(source, run[0].sample.point)?;
            for Written { version, sample } in run {
                let row = Row {
                    time: sample.time.saturating_add(offset),
                    value: Held::of(sample.value),
                    quality: sample.quality,
                    version: version.cast_signed(),
                    arrival: undated_boot.unwrap_or(self.arrival),
                };
                if undated_boot.is_some() {
                    put(&mut *self.connection.prepare_cached(INSERT_UNDATED)?, &[(point, row)])?;
                } else if !deleted.covers(name, *version, &row.sample(sample.point)) {
                    self.load.push(point, row);
                }
            }
        }
        self.flush_if_full()
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.load.bytes >= LOAD_BYTES_MAX { self.flush() } else { Ok(()) }
    }

    /// Inserts the samples that have gathered. All that reads or removes samples does this first.
    pub(super) fn flush(&mut self) -> Result<()> {
        let mut rows = std::mem::take(&mut self.load).rows;
        if rows.is_empty() {
            return Ok(());
        }
        rows.sort_by_key(|(point, row)| (*point, row.time));
        if self.compacted > 0 {
            rows = self.settle_with_blocks(rows)?;
        }
        let mut rest = &rows[..];
        for (count, sql) in GROUP_ROWS.into_iter().zip(INSERTS.iter()) {
            let mut statement = self.connection.prepare_cached(sql)?;
            while let Some(group) = rest.split_off(..count) {
                put(&mut statement, group)?;
            }
        }
        Ok(())
    }

    /// Those of some sorted rows that no block has a later or an equal sample for.
    fn settle_with_blocks(&self, rows: Vec<(i64, Row)>) -> Result<Vec<(i64, Row)>> {
        let blocks = self.blocks();
        let mut wanted = Vec::with_capacity(rows.len());
        let mut rest = rows.into_iter().peekable();
        while let Some(&(point, Row { time, .. })) = rest.peek() {
            let head = blocks.reaching(point, time)?;
            let is_before = |(other, row): &(i64, Row)| {
                *other == point && head.is_none_or(|head| row.time < head.first)
            };
            wanted.extend(std::iter::from_fn(|| rest.next_if(is_before)));
            let Some(head) = head else { continue };
            let is_within = |(other, row): &(i64, Row)| *other == point && row.time <= head.last;
            let within: Vec<_> =
                std::iter::from_fn(|| rest.next_if(is_within)).map(|(_, row)| row).collect();
            if !within.is_empty() {
                let kept = blocks.settle(&head, within, &self.resets_of(point)?)?;
                wanted.extend(kept.into_iter().map(|row| (point, row)));
            }
        }
        Ok(wanted)
    }

    pub(super) fn resets_of(&self, point: i64) -> Result<Resets> {
        let sql = "SELECT version, arrival FROM points JOIN resets USING (source)
            WHERE points.id = ? AND arrival > 0";
        self.all(sql, [point], |row| row.try_into()).map(Resets)
    }

    pub(super) fn put_reset(&self, source: &str, id: u64, version: u64) -> Result<()> {
        let source = self.source_id(source, 0)?;
        let version = version.cast_signed();
        let sql = "INSERT OR IGNORE INTO resets
            SELECT id, ?2, ?3, iif(version > ?3, ?4, 0) FROM sources WHERE id = ?1";
        if self.change(sql, [source, id.cast_signed(), version, self.arrival])? > 0 {
            let sql = "UPDATE sources SET version = max(?2, 1) WHERE id = ?1 AND version > ?2";
            self.change(sql, [source, version])?;
            self.change(
                "UPDATE deletions SET bound = ?2 WHERE source = ?1 AND bound > ?2",
                [source, version],
            )?;
        }
        Ok(())
    }

    /// Notes when a boot began, and moves its samples to where they belong.
    pub(super) fn date(&mut self, name: &str, boot: u64, time: i64) -> Result<()> {
        let source = self.source_id(name, 0)?;
        let boot = boot.cast_signed();
        self.change("INSERT OR IGNORE INTO boots VALUES (?, ?, ?)", [source, boot, time])?;
        let deleted = Deleted::new(self.deletions_from(Some(source), i64::MIN)?);
        self.arrival += 1;
        let sql = "SELECT id, name FROM points WHERE source = ?
            AND EXISTS (SELECT 1 FROM undated WHERE point = points.id AND boot = ?)";
        for (point, point_name) in
            self.all(sql, [source, boot], |row| <(i64, String)>::try_from(row))?
        {
            let sql = "DELETE FROM undated WHERE point = ?1 AND boot = ?2 AND uptime IN
                (SELECT uptime FROM undated WHERE point = ?1 AND boot = ?2 LIMIT ?3)
                RETURNING uptime, value, kind, bits, quality, version, boot";
            loop {
                let rows = self.all(sql, [point, boot, DATED_ROWS], Row::read)?;
                if rows.is_empty() {
                    break;
                }
                for row in rows {
                    let row =
                        Row { time: row.time.saturating_add(time), arrival: self.arrival, ..row };
                    if !deleted.covers(name, row.version.cast_unsigned(), &row.sample(&point_name))
                    {
                        self.load.push(point, row);
                    }
                }
                self.flush_if_full()?;
            }
        }
        Ok(())
    }

    pub(super) fn put_note(&self, note: &Note) -> Result<()> {
        let Note { source, destination, range, version, gap } = note;
        let first = range.start();
        let last = range.end();
        let version = version.cast_signed();
        match gap {
            Some((cause, samples)) => self.change(
                "INSERT OR IGNORE INTO gaps VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![source, destination, first, last, version, cause, samples.cast_signed()],
            ),
            None => self.change(
                "INSERT OR IGNORE INTO fills VALUES (?, ?, ?, ?, ?)",
                params![source, destination, first, last, version],
            ),
        }
        .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use postroad_core::history::{Batch, Sample, Value};

    use super::*;
    use crate::Database;

    #[test]
    fn statements_of_every_size_keep_each_sample_with_its_point() {
        let folder = tempfile::tempdir().unwrap();
        let mut database = Sqlite::open(&folder.path().join("history.db")).unwrap();
        let mut memory = postroad_std::BatchMemory::default();
        let mut batch: Batch = memory.lend();
        let count = 2 * GROUP_ROWS.iter().sum::<usize>() as i64;
        for time in 0..count {
            let point = format!("p{}", time % 7);
            batch.push(&Sample::new(&point, time, Value::Integer(-time))).unwrap();
        }
        database.add_samples("A.A", 1, None, &batch).unwrap();
        database.commit().unwrap();
        let right =
            "SELECT count(*) FROM history WHERE point = 'p' || (time % 7) AND value = -time";
        assert_eq!(database.number(right, []).unwrap(), Some(count));
    }

    #[test]
    fn after_a_reset_the_latest_write_wins_even_if_it_repeats_the_old_value_and_comes_first() {
        let folder = tempfile::tempdir().unwrap();
        let mut database = Sqlite::open(&folder.path().join("history.db")).unwrap();
        let write = |database: &mut Sqlite, version, value| {
            let mut memory = postroad_std::BatchMemory::default();
            let mut batch: Batch = memory.lend();
            batch.push(&Sample::new("p", 0, Value::Integer(value))).unwrap();
            database.add_samples("A.A", version, None, &batch).unwrap();
            database.commit().unwrap();
            database.number("SELECT value FROM samples", []).unwrap()
        };
        write(&mut database, 9000, 1);
        database.add_reset("A.A", 7, 10).unwrap();
        write(&mut database, 12, 1);
        assert_eq!(write(&mut database, 11, 2), Some(1));
        assert_eq!(write(&mut database, 13, 3), Some(3));
    }
}
