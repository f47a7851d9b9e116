//! Removing samples from rows and blocks: those that are too old, and those that are deleted.

use rusqlite::params;

use super::row::Row;
use super::{Result, Sqlite};
use crate::{Deletion, Expired, Hole};

/// How many points one step of expiry deals with.
const EXPIRY_POINTS: usize = 1 << 14;
/// Removing or rewriting a block costs about as much as removing this many rows.
const BLOCK_COST: usize = 256;

impl Sqlite {
    pub(super) fn expire_some(
        &mut self,
        time: i64,
        arrival_max: i64,
        rows_max: usize,
    ) -> Result<Expired> {
        let mut budget = rows_max;
        let mut points_left = EXPIRY_POINTS;
        let mut expired = Expired::default();
        let next = "SELECT id FROM points WHERE id > ? ORDER BY id LIMIT 1";
        while let Some(point) = self.number(next, [self.expired_through])? {
            let sql = "DELETE FROM samples WHERE point = ?1 AND time IN (SELECT time FROM samples
                WHERE point = ?1 AND time < ?2 AND +arrival <= ?3 ORDER BY time LIMIT ?4) RETURNING time";
            self.begin()?;
            let gone: Vec<i64> =
                self.all(sql, [point, time, arrival_max, budget as i64], |row| row.get(0))?;
            let ends = gone.iter().min().zip(gone.iter().max());
            expired.add(gone.len() as u64, ends.map(|(first, last)| *first..=*last));
            budget -= gone.len();
            self.expire_blocks(point, time, arrival_max, &mut budget, &mut expired)?;
            if budget > 0 {
                self.expired_through = point;
                points_left -= 1;
            }
            expired.has_more = budget == 0 || points_left == 0;
            if expired.has_more {
                break;
            }
        }
        if let Some(range) = &expired.range {
            self.widen_hole(Hole::EXPIRED, *range.start(), *range.end())?;
        }
        if !expired.has_more {
            self.expired_through = 0;
            self.expire_notes(time)?;
        }
        Ok(expired)
    }

    fn expire_blocks(
        &self,
        point: i64,
        time: i64,
        arrival_max: i64,
        budget: &mut usize,
        expired: &mut Expired,
    ) -> Result<()> {
        let blocks = self.blocks();
        let mut next = blocks.reaching(point, i64::MIN)?;
        while *budget > 0
            && let Some(head) = next.filter(|head| head.first < time)
        {
            next = blocks.after(&head)?;
            if head.arrival > arrival_max {
                continue;
            }
            *budget = budget.saturating_sub(BLOCK_COST);
            if head.last < time {
                blocks.remove(&head)?;
                expired.add(head.samples.cast_unsigned(), Some(head.first..=head.last));
            } else {
                let gone = blocks.take_from(&head, |row| row.time < time)?;
                expired.add(gone.len() as u64, gone.last().map(|last| head.first..=last.time));
            }
        }
        Ok(())
    }

    fn expire_notes(&self, time: i64) -> Result<()> {
        self.change("DELETE FROM deletions WHERE last < ?", [time])?;
        self.change("DELETE FROM gaps WHERE last < ?", [time])?;
        // A fill stays while it may be settling the older part of a gap.
        let sql = "DELETE FROM fills WHERE last < ?1
            AND last < (SELECT coalesce(min(first), ?1) FROM gaps)";
        self.change(sql, [time]).map(drop)
    }

    pub(super) fn put_deletion(
        &self,
        Deletion { source, pattern, range, version }: &Deletion,
    ) -> Result<()> {
        let row = params![
            self.source_id(source, 0)?,
            pattern,
            range.start(),
            range.end(),
            version.cast_signed()
        ];
        self.change("INSERT OR IGNORE INTO deletions VALUES (?1, ?2, ?3, ?4, ?5, ?5)", row)
            .map(drop)
    }

    /// The deletions that end at `time` or later, of one source or of all.
    pub(super) fn deletions_from(&self, source: Option<i64>, time: i64) -> Result<Vec<Deletion>> {
        let sql =
            "SELECT name, pattern, first, last, bound FROM deletions JOIN sources ON id = source
            WHERE source BETWEEN coalesce(?1, 0) AND coalesce(?1, 1 << 62) AND last >= ?2";
        self.all(sql, params![source, time], |row| {
            let (source, pattern, first, last, version): (_, _, _, _, i64) = row.try_into()?;
            Ok(Deletion { source, pattern, range: first..=last, version: version.cast_unsigned() })
        })
    }

    pub(super) fn erase_some(
        &self,
        deletion: &Deletion,
        point: &str,
        rows_max: usize,
    ) -> Result<u64> {
        let Some(point) = self.find_point((&deletion.source, point))? else { return Ok(0) };
        let (from, to) = deletion.range.clone().into_inner();
        let version = deletion.version.cast_signed();
        let sql =
            "DELETE FROM samples WHERE point = ?1 AND time IN (SELECT time FROM samples AS old
            WHERE point = ?1 AND time BETWEEN ?2 AND ?3 AND (version <= ?4 OR EXISTS (
                SELECT 1 FROM points JOIN resets USING (source) WHERE points.id = ?1
                AND old.version > resets.version AND old.arrival <= resets.arrival))
            ORDER BY time LIMIT ?5)";
        let mut erased = self.change(sql, [point, from, to, version, rows_max as i64])?;
        let blocks = self.blocks();
        let resets = self.resets_of(point)?;
        let is_deleted =
            |row: &Row| deletion.range.contains(&row.time) && resets.gives_way(row, version);
        let mut cost = erased;
        let mut next = blocks.reaching(point, from)?;
        while cost < rows_max
            && let Some(head) = next.filter(|head| head.first <= to)
        {
            next = blocks.after(&head)?;
            let gone = blocks.take_from(&head, is_deleted)?.len();
            erased += gone;
            cost += gone.min(BLOCK_COST);
        }
        Ok(erased as u64)
    }
}
