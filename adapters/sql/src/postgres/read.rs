//! Reading samples and points, a page at a time.

use std::collections::{BTreeSet, HashMap};

use postroad_core::history::TEXT_BYTES_MAX;
use tokio_postgres::Row;

use super::row::{self, DATED, UNDATED};
use super::session::Values;
use super::{Postgres, Result};
use crate::page::{BYTES_PER_COST, COUNTED_MAX, PAGE_COST, POINTS_MAX, text_cost, value_cost};
use crate::{Filter, Order, Point, Range, Stored, Visit};

/// Whether `points.name`, or with its source, is like one of [`Filter::likes`] in `$1` to `$4`.
const MATCHES: &str =
    "($1::text IS NULL OR points.name LIKE $1 OR sources.name || '/' || points.name LIKE $2
    OR sources.name LIKE $3 AND points.name LIKE $4)";
/// How many points' samples are counted in one query.
const COUNTED_TOGETHER: usize = 16;
/// How many points' last samples are read in one query.
const LATEST_TOGETHER: usize = 8192;

/// A point, with its id in `points`.
#[derive(Clone)]
struct NamedPoint {
    id: i32,
    source: String,
    name: String,
}

impl NamedPoint {
    fn key(&self) -> (&str, &str) {
        (&self.source, &self.name)
    }
}

/// A glob as a pattern for `LIKE`.
fn like(glob: &str) -> String {
    let escaped = glob.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
    escaped.replace('*', "%").replace('?', "_")
}

impl Filter {
    /// The patterns for [`MATCHES`]: the point alone, `SOURCE/point` as one, the source, and the
    /// point after it. A source's name is kept in upper case and without the default domain.
    fn likes(&self) -> [Option<String>; 4] {
        let Some(glob) = &self.point else { return Default::default() };
        let Some((source, point)) = glob.split_once('/') else {
            return [Some(like(glob)), None, None, None];
        };
        let source = source.to_ascii_uppercase().replace("[0000]", "");
        [like(glob), like(glob), like(&source), like(point)].map(Some)
    }
}

/// Visits a row, and returns its cost.
fn visit_row(row: &Row, source: &str, point: &str, visit: Visit) -> Result<usize> {
    let (sample, version, boot) = row::sample(row, point)?;
    visit(Stored { source, version, boot, sample });
    Ok(value_cost(sample.value))
}

fn named(rows: Vec<Row>) -> Result<Vec<NamedPoint>> {
    let point = |row: &Row| {
        Ok(NamedPoint { id: row.try_get(0)?, source: row.try_get(1)?, name: row.try_get(2)? })
    };
    rows.iter().map(point).collect()
}

impl Postgres {
    /// The rows of a query for as long as they may be in a page, and then at least one more.
    fn page(&self, select: &str, order: &str, values: Values) -> Result<Vec<Row>> {
        let cost =
            format!("1 + coalesce(octet_length(raw), octet_length(text), 0) / {BYTES_PER_COST}");
        let sql = format!(
            "SELECT * FROM (
                SELECT *, sum({cost}) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) AS spent
                FROM ({select} ORDER BY {order} LIMIT {PAGE_COST} + 1) found) counted
             WHERE spent <= {PAGE_COST} + 2 * (1 + {TEXT_BYTES_MAX} / {BYTES_PER_COST}) ORDER BY {order}"
        );
        self.session.all(&sql, values)
    }

    /// The filter's first `limit` points, in order from `start` on.
    fn points_from(
        &self,
        filter: &Filter,
        start: (&str, &str),
        limit: usize,
    ) -> Result<Vec<NamedPoint>> {
        let sql = format!(
            "SELECT found.id, sources.name, found.name FROM sources, LATERAL (
                SELECT id, name FROM points WHERE source = sources.id AND {MATCHES}
                AND name >= CASE WHEN sources.name = $6 THEN $7 ELSE '' END ORDER BY name LIMIT $8) found
             WHERE ($5::text IS NULL OR sources.name = $5) AND ($6 = '' OR sources.name || '/' >= $6 || '/')
             ORDER BY sources.name || '/', found.name LIMIT $8"
        );
        let [alone, whole, source, point] = &filter.likes();
        let values: Values =
            &[alone, whole, source, point, &filter.source, &start.0, &start.1, &(limit as i64)];
        named(self.session.all(&sql, values)?)
    }

    pub(super) fn read_page(
        &self,
        filter: &Filter,
        order: Order,
        visit: Visit,
    ) -> Result<Option<Order>> {
        match order {
            // No name in PostgreSQL has a NUL, and a query for one would fail.
            _ if filter.point.as_ref().is_some_and(|pattern| pattern.contains('\0')) => Ok(None),
            Order::Point { source, point, .. } if source.contains('\0') || point.contains('\0') => {
                Ok(None)
            }
            Order::Point { source, point, boot, time } => {
                self.read_by_point(filter, (&source, &point), (boot.cast_signed(), time), visit)
            }
            Order::Arrival { arrival, point, time } => {
                self.read_by_arrival(filter, [arrival, point, time], visit)
            }
            // Only a database that has blocks gives such an order.
            Order::Compacted { start, .. } => self.read_by_arrival(filter, start, visit),
        }
    }

    fn read_by_point(
        &self,
        filter: &Filter,
        start: (&str, &str),
        (boot, time): (i64, i64),
        visit: Visit,
    ) -> Result<Option<Order>> {
        let mut points = self.points_from(filter, start, POINTS_MAX + 1)?;
        let beyond = points.split_off(points.len().min(POINTS_MAX)).pop();
        let (from, to) = filter.ends();
        let ids: Vec<_> = points.iter().map(|point| point.id).collect();
        let is_resumed = points.first().is_some_and(|point| point.key() == start);
        let (boot, time) = if is_resumed { (boot, time.max(from)) } else { (0, from) };
        let each = |select: String| {
            format!(
                "SELECT its.*, place FROM unnest($1::integer[]) WITH ORDINALITY given (id, place),
                 LATERAL ({select} LIMIT {PAGE_COST} + 1) its"
            )
        };
        let rows = if filter.undated {
            let select = each(format!(
                "SELECT {UNDATED} FROM undated WHERE point = id AND uptime <= $5 AND (boot, uptime) >=
                 (CASE place WHEN 1 THEN $2::bigint ELSE 0 END, CASE place WHEN 1 THEN $3 ELSE $4::bigint END)
                 ORDER BY boot, uptime"
            ));
            self.page(&select, "place, boot, nanos", &[&ids, &boot, &time, &from, &to])?
        } else {
            let select = each(format!(
                "SELECT {DATED} FROM samples WHERE point = id
                 AND time BETWEEN CASE place WHEN 1 THEN $2 ELSE $4::timestamptz END AND $6
                 AND (place > 1 OR (time, nanos) >= ($2, $3)) AND (time, nanos) >= ($4, $5)
                 AND (time, nanos) <= ($6, $7) ORDER BY samples.time, samples.nanos"
            ));
            let [time, from, to] = [time, from, to].map(row::split);
            let values: Values = &[&ids, &time.0, &time.1, &from.0, &from.1, &to.0, &to.1];
            self.page(&select, "place, time, nanos", values)?
        };
        let at = |point: NamedPoint, boot, time| Order::Point {
            source: point.source,
            point: point.name,
            boot,
            time,
        };
        let mut cost = 0;
        for row in &rows {
            let point = &points[row.try_get::<_, i64>(10)? as usize - 1];
            if cost >= PAGE_COST {
                let (sample, _, boot) = row::sample(row, "")?;
                return Ok(Some(at(point.clone(), boot.unwrap_or(0), sample.time)));
            }
            cost += visit_row(row, &point.source, &point.name, visit)?;
        }
        Ok(beyond.map(|point| at(point, 0, i64::MIN)))
    }

    fn read_by_arrival(
        &self,
        filter: &Filter,
        start: [i64; 3],
        visit: Visit,
    ) -> Result<Option<Order>> {
        let select = format!(
            "SELECT {DATED}, arrival, point FROM samples WHERE arrival BETWEEN $1 AND $2
             AND (arrival, point, time, nanos) >= ($1, $3::bigint, $4, $5)"
        );
        let time = row::split(start[2]);
        let values: Values = &[&start[0], &self.horizon, &start[1], &time.0, &time.1];
        let rows = self.page(&select, "arrival, point, time, nanos", values)?;
        let ids = rows.iter().map(|row| Ok(row.try_get(11)?)).collect::<Result<BTreeSet<i32>>>()?;
        let sql = format!(
            "SELECT points.id, sources.name, points.name FROM points JOIN sources ON sources.id = source
             WHERE points.id = ANY ($6) AND ($5::text IS NULL OR sources.name = $5) AND {MATCHES}"
        );
        let [alone, whole, source, point] = &filter.likes();
        let values: Values = &[alone, whole, source, point, &filter.source, &Vec::from_iter(ids)];
        let names = named(self.session.all(&sql, values)?)?;
        let names: HashMap<_, _> = names.iter().map(|point| (point.id, point)).collect();
        let (from, to) = filter.ends();
        let mut cost = 0;
        let mut last = None;
        for row in &rows {
            let point = row.try_get::<_, i32>(11)?;
            let time = row::time(row, 0)?;
            if cost >= PAGE_COST {
                return Ok(Some(Order::Arrival {
                    arrival: row.try_get(10)?,
                    point: point.into(),
                    time,
                }));
            }
            match names.get(&point) {
                Some(NamedPoint { source, name, .. }) if (from..=to).contains(&time) => {
                    cost += visit_row(row, source, name, visit)?;
                    if last.replace(point) != Some(point) {
                        cost += text_cost(name);
                    }
                }
                // A row that the filter leaves out has been fetched all the same.
                _ => cost += visit_row(row, "", "", &mut |_| ())?,
            }
        }
        Ok(None)
    }

    pub(super) fn read_latest(
        &self,
        filter: &Filter,
        start: (&str, &str),
        visit: Visit,
    ) -> Result<Option<Order>> {
        if filter
            .point
            .as_deref()
            .into_iter()
            .chain([start.0, start.1])
            .any(|text| text.contains('\0'))
        {
            return Ok(None);
        }
        let points = self.points_from(filter, start, LATEST_TOGETHER + 1)?;
        let ids: Vec<_> = points.iter().take(LATEST_TOGETHER).map(|point| point.id).collect();
        let select = format!(
            "SELECT its.*, place FROM unnest($1::integer[]) WITH ORDINALITY given (id, place), LATERAL (
                SELECT {DATED} FROM samples WHERE point = id ORDER BY samples.time DESC, samples.nanos DESC LIMIT 1) its"
        );
        let mut next = points.get(LATEST_TOGETHER);
        let mut cost = 0;
        for row in self.page(&select, "place", &[&ids])? {
            let point = &points[row.try_get::<_, i64>(10)? as usize - 1];
            if cost >= PAGE_COST {
                next = Some(point);
                break;
            }
            cost += text_cost(&point.name) + visit_row(&row, &point.source, &point.name, visit)?;
        }
        Ok(next.cloned().map(|next| Order::Point {
            source: next.source,
            point: next.name,
            boot: 0,
            time: i64::MIN,
        }))
    }

    pub(super) fn read_names(
        &self,
        source: Option<&str>,
        after: (&str, &str),
    ) -> Result<Vec<(String, String)>> {
        let filter = Filter { source: source.map(str::to_owned), ..Filter::default() };
        let after = [after.0, after.1].map(|text| text.replace('\0', ""));
        let points = self.points_from(&filter, (&after[0], &after[1]), POINTS_MAX)?;
        let later = points.into_iter().filter(|point| point.key() != (&after[0], &after[1]));
        Ok(later.map(|point| (point.source, point.name)).collect())
    }

    pub(super) fn count_of(&self, point: i32, range: &Range) -> Result<u64> {
        let sql = "SELECT count(*) FROM samples WHERE point = $1 AND time BETWEEN $2 AND $4
            AND (time, nanos) >= ($2, $3::smallint) AND (time, nanos) <= ($4, $5::smallint)";
        let [low, high] = [range.start(), range.end()].map(|time| row::split(*time));
        let count = self.session.first::<i64>(sql, &[&point, &low.0, &low.1, &high.0, &high.1])?;
        Ok(count.unwrap_or(0).cast_unsigned())
    }

    pub(super) fn find_point(&self, (source, name): (&str, &str)) -> Result<Option<i32>> {
        let sql = "SELECT points.id FROM sources JOIN points ON points.source = sources.id
            WHERE sources.name = $1 AND points.name = $2";
        let is_possible = !source.contains('\0') && !name.contains('\0');
        if is_possible { self.session.first(sql, &[&source, &name]) } else { Ok(None) }
    }

    /// The times of each point's first and last samples, if it has any.
    pub(super) fn extents(&self, ids: &[i32]) -> Result<HashMap<i32, Range>> {
        let end = |way| {
            format!(
                "LATERAL (SELECT time, nanos::bigint FROM samples WHERE point = id
                 ORDER BY samples.time {way}, samples.nanos {way} LIMIT 1)"
            )
        };
        let sql = format!(
            "SELECT * FROM unnest($1::integer[]) id, {} low, {} high",
            end("ASC"),
            end("DESC")
        );
        let extent = |row: &Row| Ok((row.try_get(0)?, row::time(row, 1)?..=row::time(row, 3)?));
        self.session.all(&sql, &[&ids])?.iter().map(extent).collect()
    }

    pub(super) fn scan_point(
        &self,
        point: (&str, &str),
        range: Range,
        limit: usize,
        visit: Visit,
    ) -> Result<()> {
        let Some(id) = self.find_point(point)? else { return Ok(()) };
        let sql =
            "SELECT time, nanos::bigint, value, kind, bits, left(text, 200), NULL::bytea, quality,
            version, NULL::bigint FROM samples WHERE point = $1 AND time BETWEEN $2 AND $4
            AND (time, nanos) >= ($2, $3::smallint) AND (time, nanos) <= ($4, $5::smallint)
            ORDER BY samples.time, samples.nanos LIMIT $6";
        let low = row::split(*range.start());
        let high = row::split(*range.end());
        let values: Values = &[&id, &low.0, &low.1, &high.0, &high.1, &(limit as i64)];
        self.session
            .all(sql, values)?
            .iter()
            .try_for_each(|row| visit_row(row, point.0, point.1, visit).map(drop))
    }

    pub(super) fn read_points(&self, after: (&str, &str)) -> Result<Vec<Point>> {
        let sql = "SELECT (SELECT count(*) FROM samples WHERE point = id),
            (SELECT count(*) FROM undated WHERE point = id)
            FROM unnest($1::integer[]) WITH ORDINALITY given (id, place) ORDER BY place";
        let mut after = (after.0.replace('\0', ""), after.1.replace('\0', ""));
        let mut points = Vec::new();
        let mut counted = 0;
        while points.len() < POINTS_MAX && counted < COUNTED_MAX {
            let start = (&*after.0, &*after.1);
            let mut names = self.points_from(&Filter::default(), start, COUNTED_TOGETHER)?;
            names.retain(|point| point.key() != start);
            let Some(last) = names.last().cloned() else { break };
            let ids: Vec<_> = names.iter().map(|point| point.id).collect();
            let mut extents = self.extents(&ids)?;
            let counts = self.session.all(sql, &[&ids])?;
            for (NamedPoint { id, source, name }, row) in names.into_iter().zip(counts) {
                let samples = row.try_get::<_, i64>(0)? as u64;
                let undated = row.try_get::<_, i64>(1)? as u64;
                counted += samples + undated;
                let point = Point { source, name, samples, range: extents.remove(&id), undated };
                if samples + undated > 0 {
                    points.push(point);
                }
            }
            after = (last.source, last.name);
        }
        Ok(points)
    }
}
