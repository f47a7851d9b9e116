//! Finding points, and describing them.

use std::ops::ControlFlow;

use rusqlite::params;

use super::{Result, Sqlite};
use crate::page::{COUNTED_MAX, POINTS_MAX};
use crate::{Filter, Point, Range};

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

impl Sqlite {
    /// Gives `each` the id, source and name of the filter's points, in order from `start` on, and
    /// whether the name matches.
    pub(super) fn walk_points<T>(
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

    pub(super) fn find_point(&self, point: (&str, &str)) -> Result<Option<i64>> {
        let sql = "SELECT points.id FROM sources JOIN points ON points.source = sources.id
            WHERE sources.name = ? AND points.name = ?";
        self.number(sql, point)
    }

    /// The source and the name of a point, if the filter has it.
    pub(super) fn name_if_wanted(
        &self,
        filter: &Filter,
        point: i64,
    ) -> Result<Option<(String, String)>> {
        let sql = format!(
            "SELECT sources.name, points.name FROM points JOIN sources ON points.source = sources.id
             WHERE points.id = ?3 AND sources.name = coalesce(?4, sources.name) AND {MATCHES}"
        );
        let [glob, plain] = filter.patterns();
        Ok(self.all(&sql, params![glob, plain, point, filter.source], |row| row.try_into())?.pop())
    }

    pub(super) fn read_names(
        &self,
        source: Option<&str>,
        after: (&str, &str),
    ) -> Result<Vec<(String, String)>> {
        let mut names = Vec::new();
        let filter = Filter { source: source.map(str::to_owned), ..Filter::default() };
        self.walk_points(&filter, after, |_, source, name, _| {
            if (source, name) != after {
                names.push((source.to_owned(), name.to_owned()));
            }
            Ok(if names.len() == POINTS_MAX {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        Ok(names)
    }

    /// The times of a point's first and last samples.
    pub(super) fn extent_of(&self, point: i64) -> Result<Option<Range>> {
        let end = |sql| self.number(sql, [point]);
        let firsts = [
            end("SELECT time FROM samples WHERE point = ? ORDER BY time")?,
            end("SELECT first FROM blocks WHERE point = ? ORDER BY last")?,
        ];
        let lasts = [
            end("SELECT time FROM samples WHERE point = ? ORDER BY time DESC")?,
            end("SELECT last FROM blocks WHERE point = ? ORDER BY last DESC")?,
        ];
        let ends = firsts.into_iter().flatten().min().zip(lasts.into_iter().flatten().max());
        Ok(ends.map(|(first, last)| first..=last))
    }

    pub(super) fn count_of(&self, point: i64, range: &Range) -> Result<u64> {
        let sql = "SELECT count(*) FROM samples WHERE point = ? AND time BETWEEN ? AND ?";
        let mut count = self.number(sql, [point, *range.start(), *range.end()])?.unwrap_or(0);
        let blocks = self.blocks();
        let mut next = blocks.reaching(point, *range.start())?;
        while let Some(head) = next.filter(|head| head.first <= *range.end()) {
            count += if range.contains(&head.first) && range.contains(&head.last) {
                head.samples
            } else {
                blocks.rows(&head)?.iter().filter(|row| range.contains(&row.time)).count() as i64
            };
            next = blocks.after(&head)?;
        }
        Ok(count.cast_unsigned())
    }

    pub(super) fn read_points(&self, after: (&str, &str)) -> Result<Vec<Point>> {
        let mut points = Vec::new();
        let mut counted = 0;
        self.walk_points(&Filter::default(), after, |id, source, name, _| {
            if (source, name) == after {
                return Ok(ControlFlow::Continue(()));
            }
            let undated = self.number("SELECT count(*) FROM undated WHERE point = ?", [id])?;
            let point = Point {
                source: source.to_owned(),
                name: name.to_owned(),
                samples: self.count_of(id, &(i64::MIN..=i64::MAX))?,
                range: self.extent_of(id)?,
                undated: undated.unwrap_or(0).cast_unsigned(),
            };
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
