//! Removing samples: those that are too old, and those that are deleted.

use tokio_postgres::Row;

use super::{Postgres, Result, SCHEMA_LOCK, load, row, session, unsigned};
use crate::{Deletion, Expired, Hole};

/// How many points one step of expiry deals with.
const EXPIRY_POINTS: i64 = 1 << 10;

impl Postgres {
    pub(super) fn expire_some(
        &mut self,
        time: i64,
        arrival_max: i64,
        rows_max: usize,
    ) -> Result<Expired> {
        let sql =
            "SELECT max(id) FROM (SELECT id FROM points WHERE id > $1 ORDER BY id LIMIT $2) next";
        let points = if self.expired_through < self.singly_through { 1 } else { EXPIRY_POINTS };
        if let Some(last) = self.session.first(sql, &[&self.expired_through, &points])? {
            let expired = self.expire_samples(last, time, arrival_max, rows_max as i64)?;
            if expired.refusal.is_some() && points > 1 {
                self.singly_through = last;
                return Ok(Expired { has_more: true, ..Expired::default() });
            }
            if !expired.has_more {
                self.expired_through = last;
            }
            return Ok(Expired { has_more: true, ..expired });
        }
        self.expired_through = 0;
        self.singly_through = 0;
        self.session.change("DELETE FROM deletions WHERE last < $1", &[&time])?;
        self.session.change("DELETE FROM gaps WHERE last < $1", &[&time])?;
        // A fill stays while it may be settling the older part of a gap.
        let sql = "DELETE FROM fills WHERE last < $1 AND last < (SELECT coalesce(min(first), $1) FROM gaps)";
        self.session.change(sql, &[&time]).map(|()| Expired::default())
    }

    /// Deletes up to `rows_max` old samples of the points up to `last`.
    fn expire_samples(
        &self,
        last: i32,
        time: i64,
        arrival_max: i64,
        rows_max: i64,
    ) -> Result<Expired> {
        let sql = "WITH gone AS (
                DELETE FROM samples WHERE (point, time, nanos) IN (
                    SELECT old.* FROM points, LATERAL (SELECT point, time, nanos FROM samples
                        WHERE point = points.id AND time < $3 AND arrival + 0 <= $5 ORDER BY time, nanos LIMIT $4) old
                    WHERE points.id > $1 AND points.id <= $2 LIMIT $4)
                AND time < $3 RETURNING time, nanos::bigint)
            SELECT *, (SELECT count(*) FROM gone) FROM (SELECT * FROM gone ORDER BY 1, 2 LIMIT 1) low,
                (SELECT * FROM gone ORDER BY 1 DESC, 2 DESC LIMIT 1) high";
        self.session.transaction(|| {
            // Two hubs would otherwise delete the same rows, each in its own order.
            self.session.run(&format!("SELECT pg_advisory_xact_lock({SCHEMA_LOCK})"))?;
            let values: session::Values =
                &[&self.expired_through, &last, &row::split(time).0, &rows_max, &arrival_max];
            let gone = match self.session.try_all(sql, values)? {
                // The commit then only ends the failed transaction.
                Err(error) if load::may_be_caused_by_a_row(&error) => {
                    return Ok(Expired {
                        refusal: Some(session::explain(&error)),
                        ..Expired::default()
                    });
                }
                rows => rows?.pop(),
            };
            let Some(gone) = gone else { return Ok(Expired::default()) };
            let range = row::time(&gone, 0)?..=row::time(&gone, 2)?;
            let samples = unsigned(&gone, 4)?;
            self.widen_hole(Hole::EXPIRED, *range.start(), *range.end())?;
            Ok(Expired {
                samples,
                range: Some(range),
                has_more: samples.cast_signed() == rows_max,
                refusal: None,
            })
        })
    }

    /// Runs `work` in a transaction during which no hub loads samples of the source.
    fn holding_source<T>(&self, source: i32, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.session.transaction(|| {
            self.session
                .change("SELECT FROM sources WHERE id = $1 FOR NO KEY UPDATE", &[&source])?;
            work()
        })
    }

    pub(super) fn put_deletion(
        &mut self,
        Deletion { source, pattern, range, version }: &Deletion,
    ) -> Result<()> {
        // No name in PostgreSQL has a NUL.
        if pattern.contains('\0') {
            return Ok(());
        }
        let source = self.source(source)?.id;
        let sql = "INSERT INTO deletions VALUES ($1, $2, $3, $4, $5, $5) ON CONFLICT DO NOTHING";
        let values: session::Values =
            &[&source, pattern, range.start(), range.end(), &version.cast_signed()];
        self.holding_source(source, || self.session.change(sql, values))
    }

    /// The deletions that end at `time` or later.
    pub(super) fn deletions_from(&self, time: i64) -> Result<Vec<Deletion>> {
        let sql =
            "SELECT name, pattern, first, last, bound FROM deletions JOIN sources ON id = source
            WHERE last >= $1";
        self.all(sql, &[&time], |row: &Row| {
            let range = row.try_get(2)?..=row.try_get(3)?;
            Ok(Deletion {
                source: row.try_get(0)?,
                pattern: row.try_get(1)?,
                range,
                version: unsigned(row, 4)?,
            })
        })
    }

    pub(super) fn erase_some(
        &mut self,
        deletion: &Deletion,
        point: &str,
        rows_max: usize,
    ) -> Result<u64> {
        let Some(point) = self.find_point((&deletion.source, point))? else { return Ok(0) };
        let source = self.source(&deletion.source)?.id;
        let sql = "WITH gone AS (
                DELETE FROM samples WHERE point = $1 AND time BETWEEN $2 AND $4 AND (time, nanos) IN (
                    SELECT time, nanos FROM samples AS was WHERE point = $1 AND time BETWEEN $2 AND $4
                    AND (time, nanos) >= ($2, $3::smallint) AND (time, nanos) <= ($4, $5::smallint)
                    AND (version <= $6 OR EXISTS (SELECT FROM resets WHERE source = $7
                        AND was.version > resets.version AND was.arrival <= resets.arrival))
                    ORDER BY time, nanos LIMIT $8) RETURNING 1)
            SELECT count(*) FROM gone";
        let [low, high] =
            [deletion.range.start(), deletion.range.end()].map(|time| row::split(*time));
        let version = deletion.version.cast_signed();
        let values: session::Values =
            &[&point, &low.0, &low.1, &high.0, &high.1, &version, &source, &(rows_max as i64)];
        let count = self.holding_source(source, || self.session.first::<i64>(sql, values))?;
        Ok(count.unwrap_or(0).cast_unsigned())
    }
}
