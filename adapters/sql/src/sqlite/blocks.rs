//! The table of blocks.
//!
//! # Invariants
//!
//! - The blocks of a point do not overlap in time, and none is empty.
//! - No sample is both in a block and in a row. A row may lie among a block's samples.

use rusqlite::{Connection, OptionalExtension, params};

use super::row::{Resets, Row};
use super::{Result, block};
use crate::DatabaseError;
use crate::packing::Packer;

const HEADS: &str = "SELECT id, point, first, last, samples, arrival FROM blocks";
/// Says which block is damaged, with [`NAMED`] after it.
const DAMAGE: &str = "format('a block of %d samples of %s/%s is damaged, from %s to %s', samples,
    sources.name, points.name, strftime('%FT%TZ', first / 1000000000, 'unixepoch'),
    strftime('%FT%TZ', last / 1000000000 + 1, 'unixepoch'))";
const NAMED: &str =
    "FROM blocks JOIN points ON points.id = point JOIN sources ON sources.id = source
    WHERE blocks.id = ?";

/// What the table says of a block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Head {
    id: i64,
    pub point: i64,
    pub first: i64,
    pub last: i64,
    pub samples: i64,
    /// The highest arrival.
    pub arrival: i64,
}

impl Head {
    fn read(row: &rusqlite::Row) -> rusqlite::Result<Self> {
        let (id, point, first, last, samples, arrival) = row.try_into()?;
        Ok(Self { id, point, first, last, samples, arrival })
    }

    pub fn has_room(&self) -> bool {
        self.samples < block::SAMPLES_MAX as i64
    }
}

fn highest_arrival(rows: &[Row]) -> i64 {
    rows.iter().map(|row| row.arrival).max().unwrap_or(0)
}

/// The blocks of one file. A change needs an open transaction.
pub(super) struct Blocks<'b> {
    pub connection: &'b Connection,
    pub packer: &'b std::cell::RefCell<Packer>,
}

impl Blocks<'_> {
    fn head(&self, condition: &str, point: i64, time: i64) -> Result<Option<Head>> {
        let mut statement =
            self.connection.prepare_cached(&format!("{HEADS} WHERE point = ? AND {condition}"))?;
        Ok(statement.query_row([point, time], Head::read).optional()?)
    }

    /// A point's first block that ends at this time or later.
    pub fn reaching(&self, point: i64, time: i64) -> Result<Option<Head>> {
        self.head("last >= ? ORDER BY last", point, time)
    }

    /// A point's last block that ends before this time.
    pub fn before(&self, point: i64, time: i64) -> Result<Option<Head>> {
        self.head("last < ? ORDER BY last DESC", point, time)
    }

    /// The next block of the same point.
    pub fn after(&self, head: &Head) -> Result<Option<Head>> {
        self.head("last > ? ORDER BY last", head.point, head.last)
    }

    fn read<T>(
        &self,
        sql: &str,
        id: i64,
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let found = statement.query_row([id], |row| Ok(read(row.get_ref(0)?.as_blob()?)));
        found.optional()?.transpose()
    }

    pub fn summary(&self, head: &Head) -> Result<block::Summary> {
        let sql = "SELECT summary FROM blocks WHERE id = ?";
        self.read(sql, head.id, block::read_summary)?.ok_or_else(block::damaged)
    }

    /// The last of a point's samples that are in blocks.
    pub fn last_row(&self, point: i64) -> Result<Option<Row>> {
        self.read(
            "SELECT summary FROM blocks WHERE point = ? ORDER BY last DESC",
            point,
            block::read_last,
        )
    }

    pub fn rows(&self, head: &Head) -> Result<Vec<Row>> {
        self.unpack(head)?.ok_or_else(|| self.damage(head))
    }

    /// A block's rows, unless it is damaged.
    fn unpack(&self, head: &Head) -> Result<Option<Vec<Row>>> {
        let unpack = |body: &[u8]| Ok(block::unpack(&mut self.packer.borrow_mut(), body).ok());
        Ok(self.read("SELECT body FROM blocks WHERE id = ?", head.id, unpack)?.flatten())
    }

    /// The rows of a block that is about to change. One that is damaged has none: it is set aside in
    /// `rejected` and leaves a hole, since it would otherwise stop every later write.
    pub fn rows_to_change(&self, head: &Head) -> Result<Vec<Row>> {
        if let Some(rows) = self.unpack(head)? {
            return Ok(rows);
        }
        let sql =
            format!("INSERT OR IGNORE INTO rejected SELECT sources.name, {DAMAGE}, body {NAMED}");
        self.connection.execute(&sql, [head.id])?;
        let sql = "INSERT INTO holes SELECT max(coalesce(max(id), 0), 0) + 1, ?, ?, 0 FROM holes";
        self.connection.execute(sql, [head.first, head.last])?;
        self.remove(head).map(|()| Vec::new())
    }

    pub fn remove(&self, head: &Head) -> Result<()> {
        self.connection.prepare_cached("DELETE FROM blocks WHERE id = ?")?.execute([head.id])?;
        Ok(())
    }

    /// Makes blocks of rows that are in order of time, and that lie within no other block.
    pub fn add(&self, point: i64, mut rest: &[Row]) -> Result<()> {
        let mut statement = self
            .connection
            .prepare_cached("INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?;
        while let Some(rows @ [first, ..]) = rest.split_off(..block::fitting(rest)) {
            let body = block::pack(&mut self.packer.borrow_mut(), rows)?;
            let last = rows[rows.len() - 1].time;
            let summary = block::summarise(rows);
            statement.execute(params![
                point,
                first.time,
                last,
                rows.len() as i64,
                highest_arrival(rows),
                summary,
                body
            ])?;
        }
        Ok(())
    }

    /// Takes from a block the rows that `is_unwanted`, and returns those.
    pub fn take_from(
        &self,
        head: &Head,
        mut is_unwanted: impl FnMut(&Row) -> bool,
    ) -> Result<Vec<Row>> {
        let mut rows = self.rows_to_change(head)?;
        let taken: Vec<_> = rows.extract_if(.., |row| is_unwanted(row)).collect();
        if !taken.is_empty() {
            self.remove(head)?;
            self.add(head.point, &rows)?;
        }
        Ok(taken)
    }

    /// Settles new rows against the block that they lie within, as an upsert would against a table.
    /// A sample that changes leaves the block. Returns the new rows that are still to be inserted.
    pub fn settle(&self, head: &Head, new: Vec<Row>, resets: &Resets) -> Result<Vec<Row>> {
        let mut rows = self.rows_to_change(head)?;
        let mut has_left = vec![false; rows.len()];
        let mut has_changed = false;
        let mut wanted = Vec::new();
        for row in new {
            let found = rows.binary_search_by_key(&row.time, |old| old.time);
            match found.ok().filter(|at| !has_left[*at]).map(|at| (at, &mut rows[at])) {
                None => wanted.push(row),
                Some((_, old)) if !resets.gives_way(old, row.version) => {}
                Some((_, old)) if old.sample("") == row.sample("") && !resets.follow(old) => {
                    has_changed |= std::mem::replace(&mut old.version, row.version) != row.version;
                }
                Some((at, _)) => {
                    has_left[at] = true;
                    has_changed = true;
                    wanted.push(row);
                }
            }
        }
        if has_changed {
            let mut has_left = has_left.into_iter();
            rows.retain(|_| has_left.next() == Some(false));
            self.remove(head)?;
            self.add(head.point, &rows)?;
        }
        Ok(wanted)
    }

    /// Unpacks every block, and checks it against its head, its summary and the block before.
    pub fn check(&self) -> Result<()> {
        let mut statement = self.connection.prepare(&format!("{HEADS} ORDER BY point, last"))?;
        let mut before: Option<Head> = None;
        for head in statement.query_map([], Head::read)? {
            let head = head?;
            let is_apart =
                before.is_none_or(|before| before.point != head.point || before.last < head.first);
            if !is_apart || !self.is_sound(&head).unwrap_or(false) {
                return Err(self.damage(&head));
            }
            before = Some(head);
        }
        Ok(())
    }

    fn damage(&self, head: &Head) -> DatabaseError {
        let said =
            self.connection
                .query_one(&format!("SELECT {DAMAGE} {NAMED}"), [head.id], |row| row.get(0));
        said.map_or_else(|_| block::damaged(), |said: String| DatabaseError::new(said))
    }

    fn is_sound(&self, head: &Head) -> Result<bool> {
        let rows = self.rows(head)?;
        let summary = self.summary(head)?;
        Ok(rows.len() as i64 == head.samples
            && rows.is_sorted_by(|one, other| one.time < other.time)
            && rows.first().is_some_and(|first| first.time == head.first)
            && rows.last().is_some_and(|last| {
                last.time == head.last && last.sample("") == summary.last.sample("")
            })
            && highest_arrival(&rows) == head.arrival)
    }
}
