//! Adding samples and notes, and removing old ones.

use std::sync::LazyLock;

use postroad_core::history::{Batch, Sample, Value};
use rusqlite::types::ValueRef;
use rusqlite::{Statement, params};

use super::{Result, Sqlite};
use crate::database::odd_bits;
use crate::{Expired, Hole, Note};

/// How many rows the insert statements take, whatever their points. Large statements are faster,
/// since each statement opens its table and index again, and journals their pages.
const GROUP_ROWS: [usize; 3] = [256, 16, 1];
/// How many parameters each sample has.
const OWN_COLUMNS: usize = 6;
/// How many parameters all of a statement's rows share. These come first.
const SHARED_COLUMNS: usize = 2;
const POINTS_CACHED_MAX: usize = 1 << 17;
/// How many points one step of expiry deals with.
const EXPIRY_POINTS: usize = 1 << 14;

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
    let row = |row| {
        let own =
            (1..=OWN_COLUMNS).map(|at| format!(", ?{}", SHARED_COLUMNS + row * OWN_COLUMNS + at));
        format!("(?1, ?2{})", own.collect::<String>())
    };
    let rows: Vec<_> = (0..rows).map(row).collect();
    let columns = "version, arrival, point, time, value, kind, bits, quality";
    format!("INSERT OR FAIL INTO samples ({columns}) VALUES {} {REPLACE}", rows.join(", "))
}

static INSERTS: LazyLock<[String; 3]> = LazyLock::new(|| GROUP_ROWS.map(insert));

const INSERT_UNDATED: &str = "INSERT INTO undated
    (version, boot, point, uptime, value, kind, bits, quality) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET value = excluded.value, kind = excluded.kind, bits = excluded.bits,
    quality = excluded.quality, version = excluded.version WHERE excluded.version >= version";

/// Runs a statement for as many samples as it has rows. Each comes with the id of its point.
fn put(
    statement: &mut Statement,
    shared: [i64; SHARED_COLUMNS],
    samples: &[(i64, Sample)],
    offset: i64,
) -> Result<()> {
    let mut at = 0;
    let mut bind = |value: ValueRef| {
        at += 1;
        statement.raw_bind_parameter(at, value)
    };
    shared.into_iter().try_for_each(|number| bind(ValueRef::Integer(number)))?;
    for (point, sample) in samples {
        let (value, kind, bits) = match sample.value {
            Value::Float(float) => (ValueRef::Real(float), 0, odd_bits(float)),
            Value::Integer(integer) => (ValueRef::Integer(integer), 1, None),
            Value::Boolean(boolean) => (ValueRef::Integer(boolean.into()), 2, None),
            Value::Text(text) => (ValueRef::Text(text.as_bytes()), 3, None),
            _ => unreachable!("this version has no other kind of value"),
        };
        bind(ValueRef::Integer(*point))?;
        bind(ValueRef::Integer(sample.time.saturating_add(offset)))?;
        bind(value)?;
        bind(ValueRef::Integer(kind))?;
        bind(bits.map_or(ValueRef::Null, ValueRef::Integer))?;
        bind(ValueRef::Integer(sample.quality.into()))?;
    }
    Ok(statement.raw_execute().map(drop)?)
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
        self.change("INSERT OR IGNORE INTO points VALUES (NULL, ?, ?)", key)?;
        let id = self.number("SELECT id FROM points WHERE source = ? AND name = ?", key)?;
        if self.points_cached == POINTS_CACHED_MAX {
            self.points.clear();
            self.points_cached = 0;
        }
        self.points_cached += 1;
        Ok(*self.points.entry(source).or_default().entry(name.into()).or_insert(id.unwrap_or(0)))
    }

    fn widen_hole(&self, id: i64, first: i64, last: i64) -> Result<()> {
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
        source: &str,
        version: i64,
        boot: Option<u64>,
        batch: &Batch,
    ) -> Result<()> {
        self.begin_with_journals_in_memory()?;
        let source = self.source_id(source, version)?;
        let boot = boot.map(u64::cast_signed);
        let sql = "SELECT time FROM boots WHERE source = ? AND boot = ?";
        let offset = boot.map_or(Ok(Some(0)), |boot| self.number(sql, [source, boot]))?;
        let ids = batch.points().map(|(name, _)| self.point_id(source, name));
        let ids = ids.collect::<Result<Vec<_>>>()?;
        self.arrival += 1;
        if boot.is_some() && !batch.is_empty() {
            let extent = batch.extent();
            self.widen_hole(Hole::UPTIMES, extent.from, extent.to)?;
        }

        // The second shared parameter is the boot of undated samples, and otherwise the arrival.
        let (inserts, last): (Vec<_>, _) = match boot {
            Some(boot) if offset.is_none() => (vec![(1, INSERT_UNDATED)], boot),
            _ => (
                GROUP_ROWS.into_iter().zip(INSERTS.iter().map(String::as_str)).collect(),
                self.arrival,
            ),
        };
        let mut all = Vec::with_capacity(batch.len());
        for (id, (_, samples)) in ids.into_iter().zip(batch.points()) {
            all.extend(samples.map(|sample| (id, sample)));
        }
        let mut rest = &all[..];
        for (rows, sql) in inserts {
            let mut statement = self.connection.prepare_cached(sql)?;
            while let Some(group) = rest.split_off(..rows) {
                put(&mut statement, [version, last], group, offset.unwrap_or(0))?;
            }
        }
        Ok(())
    }

    /// Notes when a boot began, and moves its samples to where they belong.
    pub(super) fn date(&mut self, source: &str, boot: u64, time: i64) -> Result<()> {
        let source = self.source_id(source, 0)?;
        let boot = boot.cast_signed();
        self.change("INSERT OR IGNORE INTO boots VALUES (?, ?, ?)", [source, boot, time])?;
        self.arrival += 1;
        let its = "point IN (SELECT id FROM points WHERE source = ?1) AND boot = ?2";
        let sql = format!(
            "INSERT INTO samples SELECT point, CAST(uptime + ?3 AS INTEGER), value, kind, bits,
             quality, version, ?4 FROM undated WHERE {its} {REPLACE}"
        );
        self.change(&sql, [source, boot, time, self.arrival])?;
        self.change(&format!("DELETE FROM undated WHERE {its}"), [source, boot]).map(drop)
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

    pub(super) fn expire_some(&mut self, time: i64, rows_max: usize) -> Result<Expired> {
        let mut budget = rows_max;
        let mut points_left = EXPIRY_POINTS;
        let mut expired = Expired::default();
        let next = "SELECT id FROM points WHERE id > ? ORDER BY id LIMIT 1";
        while let Some(point) = self.number(next, [self.expired_through])? {
            let sql = "DELETE FROM samples WHERE point = ?1 AND time IN
                (SELECT time FROM samples WHERE point = ?1 AND time < ?2 ORDER BY time LIMIT ?3)
                RETURNING time";
            self.begin()?;
            let gone: Vec<i64> = self.all(sql, [point, time, budget as i64], |row| row.get(0))?;
            if let Some((first, last)) = gone.iter().min().zip(gone.iter().max()) {
                self.widen_hole(Hole::EXPIRED, *first, *last)?;
                expired.add(gone.len() as u64, Some(*first..=*last));
            }
            budget -= gone.len();
            if budget > 0 {
                self.expired_through = point;
                points_left -= 1;
            }
            if budget == 0 || points_left == 0 {
                return Ok(Expired { has_more: true, ..expired });
            }
        }
        self.expired_through = 0;
        self.change("DELETE FROM gaps WHERE last < ?", [time])?;
        // A fill stays while it may be settling the older part of a gap.
        let sql = "DELETE FROM fills WHERE last < ?1
            AND last < (SELECT coalesce(min(first), ?1) FROM gaps)";
        self.change(sql, [time]).map(|_| expired)
    }
}

#[cfg(test)]
mod tests {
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
            database.number("SELECT value FROM samples", []).unwrap()
        };
        write(&mut database, 9000, 1);
        database.add_reset("A.A", 7, 10).unwrap();
        write(&mut database, 12, 1);
        assert_eq!(write(&mut database, 11, 2), Some(1));
        assert_eq!(write(&mut database, 13, 3), Some(3));
    }
}
