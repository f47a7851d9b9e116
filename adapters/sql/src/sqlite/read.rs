//! Reading samples and points, a page at a time.

use std::collections::hash_map::{Entry, HashMap};
use std::ops::ControlFlow;

use postroad_core::history::{Sample, Value};
use rusqlite::{Row, params};

use super::{Result, Sqlite};
use crate::page::{COUNTED_MAX, PAGE_COST, POINTS_MAX, text_cost, value_cost};
use crate::{Filter, Order, Point, Range, Stored, Visit};

/// Whether `points.name` matches `?1`, as a user wrote it, or `?2`, with its brackets made plain.
/// Before a `/` may stand a node's name, which is kept in upper case and without the default domain.
const MATCHES: &str = "(?1 IS NULL OR points.name GLOB ?1 OR points.name GLOB ?2
    OR instr(?1, '/') AND (sources.name || '/' || points.name GLOB ?2
        OR sources.name GLOB replace(upper(substr(?2, 1, instr(?2, '/') - 1)), '[[]0000]', '')
            AND points.name GLOB substr(?2, instr(?2, '/') + 1)))";

impl Filter {
    fn patterns(&self) -> [Option<String>; 2] {
        [self.point.clone(), self.point.as_ref().map(|glob| glob.replace('[', "[[]"))]
    }
}

/// Visits a row of time, value, kind, bits, quality, version and boot, and returns its cost.
fn visit_row(row: &Row, source: &str, point: &str, visit: Visit) -> rusqlite::Result<usize> {
    let value = match (row.get::<_, i64>(2)?, row.get::<_, Option<i64>>(3)?) {
        (0, Some(bits)) => Value::Float(f64::from_bits(bits.cast_unsigned())),
        (0, None) => Value::Float(row.get(1)?),
        (1, _) => Value::Integer(row.get(1)?),
        (2, _) => Value::Boolean(row.get(1)?),
        _ => Value::Text(row.get_ref(1)?.as_str()?),
    };
    let sample = Sample { point, time: row.get(0)?, value, quality: row.get(4)? };
    let version = row.get::<_, i64>(5)?;
    let boot = row.get::<_, Option<i64>>(6)?;
    let version = version.cast_unsigned();
    let boot = boot.map(i64::cast_unsigned);
    visit(Stored { source, version, boot, sample });
    Ok(value_cost(value))
}

impl Sqlite {
    /// Gives `each` the id, source and name of the filter's points, in order from `start` on, and
    /// whether the name matches.
    fn walk_points<T>(
        &self,
        filter: &Filter,
        start: (&str, &str),
        mut each: impl FnMut(i64, &str, &str, bool) -> Result<ControlFlow<T>>,
    ) -> Result<Option<T>> {
        let sql = "SELECT name FROM sources WHERE name = coalesce(?1, name)
            AND (?2 = '' OR name || '/' >= ?2 || '/') ORDER BY name || '/'";
        let sources =
            self.all(sql, params![filter.source, start.0], |row| row.get::<_, String>(0))?;
        let mut points = self.connection.prepare_cached(&format!(
            "SELECT points.id, points.name, {MATCHES} FROM sources
             JOIN points ON points.source = sources.id
             WHERE sources.name = ?3 AND points.name >= ?4 ORDER BY points.name"
        ))?;
        let [glob, plain] = filter.patterns();
        for source in sources {
            let first = if source == start.0 { start.1 } else { "" };
            let mut rows = points.query(params![glob, plain, source, first])?;
            while let Some(row) = rows.next()? {
                let name: String = row.get(1)?;
                if let ControlFlow::Break(stop) = each(row.get(0)?, &source, &name, row.get(2)?)? {
                    return Ok(Some(stop));
                }
            }
        }
        Ok(None)
    }

    pub(super) fn read_by_point(
        &self,
        filter: &Filter,
        (start_source, start_point, start_boot, start_time): (&str, &str, u64, i64),
        visit: Visit,
    ) -> Result<Option<Order>> {
        let sql = if filter.undated {
            "SELECT uptime, value, kind, bits, quality, version, boot FROM undated
             WHERE point = ?1 AND (boot, uptime) >= (?2, ?3) AND uptime <= ?4
             ORDER BY boot, uptime"
        } else {
            "SELECT time, value, kind, bits, quality, version, NULL FROM samples
             WHERE point = ?1 AND time BETWEEN ?3 AND ?4 ORDER BY time"
        };
        let mut samples = self.connection.prepare_cached(sql)?;
        let (from, to) = filter.ends();
        let mut cost = 0;
        self.walk_points(filter, (start_source, start_point), |id, source, point, matches| {
            let stop = |boot, time| {
                let source = source.to_owned();
                let point = point.to_owned();
                Ok(ControlFlow::Break(Order::Point { source, point, boot, time }))
            };
            if cost >= PAGE_COST {
                return stop(0, i64::MIN);
            }
            cost += text_cost(point);
            if matches {
                let is_resumed = source == start_source && point == start_point;
                let boot = if is_resumed { start_boot } else { 0 };
                let time = if is_resumed { start_time.max(from) } else { from };
                let mut rows = samples.query([id, boot.cast_signed(), time, to])?;
                while let Some(row) = rows.next()? {
                    if cost >= PAGE_COST {
                        let boot = row.get::<_, Option<i64>>(6)?.unwrap_or(0);
                        return stop(boot.cast_unsigned(), row.get(0)?);
                    }
                    cost += visit_row(row, source, point, visit)?;
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    pub(super) fn read_by_arrival(
        &self,
        filter: &Filter,
        start: [i64; 3],
        visit: Visit,
    ) -> Result<Option<Order>> {
        let mut samples = self.connection.prepare_cached(
            "SELECT time, value, kind, bits, quality, version, NULL, arrival, point
             FROM samples INDEXED BY samples_by_arrival
             WHERE (arrival, point, time) >= (?, ?, ?) ORDER BY arrival, point, time",
        )?;
        let sql = format!(
            "SELECT sources.name, points.name FROM points JOIN sources ON points.source = sources.id
             WHERE points.id = ?3 AND sources.name = coalesce(?4, sources.name) AND {MATCHES}"
        );
        let [glob, plain] = filter.patterns();
        let (from, to) = filter.ends();
        let mut names: HashMap<i64, Option<(String, String)>> = HashMap::new();
        let mut rows = samples.query(start)?;
        let mut cost = 0;
        let mut last = None;
        while let Some(row) = rows.next()? {
            let point = row.get(8)?;
            let time = row.get(0)?;
            if cost >= PAGE_COST {
                return Ok(Some(Order::Arrival { arrival: row.get(7)?, point, time }));
            }
            if let Entry::Vacant(unknown) = names.entry(point) {
                let values = params![glob, plain, point, filter.source];
                let found = self.all(&sql, values, |row| Ok((row.get(0)?, row.get(1)?)))?.pop();
                unknown.insert(found);
            }
            match &names[&point] {
                Some((source, name)) if (from..=to).contains(&time) => {
                    cost += visit_row(row, source, name, visit)?;
                    if last.replace(point) != Some(point) {
                        cost += text_cost(name);
                    }
                }
                _ => cost += 1,
            }
        }
        Ok(None)
    }

    pub(super) fn find_point(&self, point: (&str, &str)) -> Result<Option<i64>> {
        let sql = "SELECT points.id FROM sources JOIN points ON points.source = sources.id
            WHERE sources.name = ? AND points.name = ?";
        self.number(sql, point)
    }

    pub(super) fn scan_point(
        &self,
        point: (&str, &str),
        range: Range,
        limit: usize,
        visit: Visit,
    ) -> Result<()> {
        let Some(id) = self.find_point(point)? else { return Ok(()) };
        let mut samples = self.connection.prepare_cached(
            "SELECT time, value, kind, bits, quality, version, NULL FROM samples
             WHERE point = ? AND time BETWEEN ? AND ? ORDER BY time",
        )?;
        let mut rows = samples.query([id, *range.start(), *range.end()])?;
        for _ in 0..limit {
            let Some(row) = rows.next()? else { break };
            visit_row(row, point.0, point.1, visit)?;
        }
        Ok(())
    }

    pub(super) fn read_points(&self, after: (&str, &str)) -> Result<Vec<Point>> {
        let mut points = Vec::new();
        let mut counted = 0;
        let sql = "SELECT count(*), min(time), max(time),
            (SELECT count(*) FROM undated WHERE point = ?1) FROM samples WHERE point = ?1";
        let mut count = self.connection.prepare_cached(sql)?;
        self.walk_points(&Filter::default(), after, |id, source, name, _| {
            if (source, name) == after {
                return Ok(ControlFlow::Continue(()));
            }
            let point = count.query_one([id], |row| {
                let ends = row.get::<_, Option<i64>>(1)?.zip(row.get(2)?);
                Ok(Point {
                    source: source.to_owned(),
                    name: name.to_owned(),
                    samples: row.get::<_, i64>(0)?.cast_unsigned(),
                    range: ends.map(|(first, last)| first..=last),
                    undated: row.get::<_, i64>(3)?.cast_unsigned(),
                })
            })?;
            counted += point.samples + point.undated;
            if point.samples + point.undated > 0 {
                points.push(point);
            }
            let is_full = points.len() == POINTS_MAX || counted >= COUNTED_MAX;
            Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(points)
    }
}
