//! Reading samples, a page at a time.

use std::collections::hash_map::{Entry, HashMap};
use std::ops::ControlFlow;

use super::blocks::{Blocks, Head};
use super::row::{COLUMNS, Row};
use super::walk::Walker;
use super::{Result, Sqlite};
use crate::page::{PAGE_COST, text_cost, value_cost};
use crate::{Filter, Fold, Order, Range, Stored, Totals, Visit};

/// What it costs of a page to look at a block without unpacking it.
const HEAD_COST: usize = 4;

/// A fold that needs every sample.
pub(super) struct EverySample<'v>(pub Visit<'v>);

impl Fold for EverySample<'_> {
    fn add_sample(&mut self, stored: Stored) {
        self.0(stored);
    }

    fn takes_totals(&self, _: &Range) -> bool {
        false
    }

    fn add_totals(&mut self, _: (&str, &str), _: i64, _: &Totals) {}
}

/// Gives a fold the samples of one point, until the page is full.
struct ByPoint<'w> {
    name: (&'w str, &'w str),
    fold: &'w mut dyn Fold,
    cost: &'w mut usize,
}

impl Walker for ByPoint<'_> {
    fn is_full(&self) -> bool {
        *self.cost >= PAGE_COST
    }

    fn take(&mut self, row: &Row) {
        self.fold.add_sample(row.stored(self.name));
        *self.cost += value_cost(row.value.value());
    }

    fn take_whole(&mut self, blocks: &Blocks, head: &Head, is_alone: bool) -> Result<bool> {
        if !is_alone || !self.fold.takes_totals(&(head.first..=head.first)) {
            return Ok(false);
        }
        let segments = blocks.summary(head)?.segments;
        if segments.is_empty()
            || !segments.iter().all(|segment| self.fold.takes_totals(&segment.times))
        {
            return Ok(false);
        }
        for segment in &segments {
            self.fold.add_totals(self.name, *segment.times.start(), &segment.totals);
        }
        *self.cost += HEAD_COST + segments.len();
        Ok(true)
    }
}

/// Visits those samples of one point that an [`Order::Compacted`] has, until the page is full.
struct ByArrival<'w, 'v> {
    point: i64,
    name: (&'w str, &'w str),
    start: [i64; 3],
    through: i64,
    visit: &'w mut Visit<'v>,
    cost: &'w mut usize,
}

impl Walker for ByArrival<'_, '_> {
    fn is_full(&self) -> bool {
        *self.cost >= PAGE_COST
    }

    fn take(&mut self, row: &Row) {
        if [row.arrival, self.point, row.time] >= self.start && row.arrival <= self.through {
            (self.visit)(row.stored(self.name));
        }
        *self.cost += value_cost(row.value.value());
    }

    fn take_whole(&mut self, _: &Blocks, head: &Head, _: bool) -> Result<bool> {
        let has_been_read = head.arrival < self.start[0];
        *self.cost += usize::from(has_been_read) * HEAD_COST;
        Ok(has_been_read)
    }
}

/// Visits so many samples of one point.
struct Limited<'w, 'v> {
    name: (&'w str, &'w str),
    left: usize,
    visit: Visit<'v>,
}

impl Walker for Limited<'_, '_> {
    fn is_full(&self) -> bool {
        self.left == 0
    }

    fn take(&mut self, row: &Row) {
        (self.visit)(row.stored(self.name));
        self.left -= 1;
    }
}

fn stop_at((source, point): (&str, &str), boot: u64, time: i64) -> ControlFlow<Order> {
    ControlFlow::Break(Order::Point {
        source: source.to_owned(),
        point: point.to_owned(),
        boot,
        time,
    })
}

impl Sqlite {
    pub(super) fn read_page(
        &self,
        filter: &Filter,
        order: Order,
        fold: &mut dyn Fold,
    ) -> Result<Option<Order>> {
        let visit = &mut |stored: Stored| fold.add_sample(stored);
        match order {
            Order::Point { source, point, boot, time } => {
                self.read_by_point(filter, (&source, &point), (boot, time), fold)
            }
            Order::Arrival { arrival, point, time } if arrival > self.compacted => {
                self.read_by_arrival(filter, [arrival, point, time], visit)
            }
            Order::Arrival { arrival, point, time } => self.read_compacted(
                filter,
                [arrival, point, time],
                self.compacted,
                (0, i64::MIN),
                visit,
            ),
            Order::Compacted { start, through, point, time } => {
                self.read_compacted(filter, start, through, (point, time), visit)
            }
        }
    }

    fn read_by_point(
        &self,
        filter: &Filter,
        start: (&str, &str),
        (start_boot, start_time): (u64, i64),
        fold: &mut dyn Fold,
    ) -> Result<Option<Order>> {
        let (from, to) = filter.ends();
        let mut cost = 0;
        self.walk_points(filter, start, |id, source, point, matches| {
            let name = (source, point);
            if cost >= PAGE_COST {
                return Ok(stop_at(name, 0, i64::MIN));
            }
            cost += text_cost(point);
            let (boot, time) =
                if name == start { (start_boot, start_time.max(from)) } else { (0, from) };
            let mut walker = ByPoint { name, fold, cost: &mut cost };
            let rest = match (matches, filter.undated) {
                (false, _) => None,
                (true, false) => self.walk(id, time, to, &mut walker)?.map(|time| (0, time)),
                (true, true) => self.walk_undated(id, (boot, time), &mut walker)?,
            };
            Ok(rest.map_or(ControlFlow::Continue(()), |(boot, time)| stop_at(name, boot, time)))
        })
    }

    /// Returns the boot and the uptime to go on from, if the page is full.
    fn walk_undated(
        &self,
        point: i64,
        (boot, uptime): (u64, i64),
        walker: &mut ByPoint,
    ) -> Result<Option<(u64, i64)>> {
        let mut statement = self.connection.prepare_cached(
            "SELECT uptime, value, kind, bits, quality, version, boot FROM undated
             WHERE point = ? AND (boot, uptime) >= (?, ?) ORDER BY boot, uptime",
        )?;
        for row in statement.query_map([point, boot.cast_signed(), uptime], Row::read)? {
            let row = row?;
            let boot = row.arrival.cast_unsigned();
            if walker.is_full() {
                return Ok(Some((boot, row.time)));
            }
            walker.fold.add_sample(Stored { boot: Some(boot), ..row.stored(walker.name) });
            *walker.cost += value_cost(row.value.value());
        }
        Ok(None)
    }

    fn read_by_arrival(
        &self,
        filter: &Filter,
        start: [i64; 3],
        visit: Visit,
    ) -> Result<Option<Order>> {
        let mut samples = self.connection.prepare_cached(&format!(
            "SELECT {COLUMNS}, point FROM samples INDEXED BY samples_by_arrival
             WHERE (arrival, point, time) >= (?, ?, ?) ORDER BY arrival, point, time"
        ))?;
        let (from, to) = filter.ends();
        let mut names: HashMap<i64, Option<(String, String)>> = HashMap::new();
        let mut rows = samples.query(start)?;
        let mut cost = 0;
        let mut last = None;
        while let Some(row) = rows.next()? {
            let point = row.get(7)?;
            let time = row.get(0)?;
            if cost >= PAGE_COST {
                return Ok(Some(Order::Arrival { arrival: row.get(6)?, point, time }));
            }
            if let Entry::Vacant(unknown) = names.entry(point) {
                unknown.insert(self.name_if_wanted(filter, point)?);
            }
            match &names[&point] {
                Some((source, name)) if (from..=to).contains(&time) => {
                    let row = Row::read(row)?;
                    visit(row.stored((source, name)));
                    cost += value_cost(row.value.value());
                    if last.replace(point) != Some(point) {
                        cost += text_cost(name);
                    }
                }
                _ => cost += 1,
            }
        }
        Ok(None)
    }

    /// Rows are read too, so a sample that moves into a block meanwhile is neither missed nor repeated.
    fn read_compacted(
        &self,
        filter: &Filter,
        start: [i64; 3],
        through: i64,
        (mut point, mut time): (i64, i64),
        mut visit: Visit,
    ) -> Result<Option<Order>> {
        let (from, to) = filter.ends();
        let mut cost = 0;
        while let Some(id) =
            self.number("SELECT id FROM points WHERE id >= ? ORDER BY id", [point])?
        {
            if cost >= PAGE_COST {
                return Ok(Some(Order::Compacted { start, through, point, time }));
            }
            cost += 1;
            if let Some((source, name)) = self.name_if_wanted(filter, id)? {
                cost += text_cost(&name);
                let name = (&*source, &*name);
                let mut walker = ByArrival {
                    point: id,
                    name,
                    start,
                    through,
                    visit: &mut visit,
                    cost: &mut cost,
                };
                if let Some(time) = self.walk(id, time.max(from), to, &mut walker)? {
                    return Ok(Some(Order::Compacted { start, through, point: id, time }));
                }
            }
            point = id + 1;
            time = i64::MIN;
        }
        Ok(Some(Order::after(through)))
    }

    pub(super) fn read_latest(
        &self,
        filter: &Filter,
        start: (&str, &str),
        visit: Visit,
    ) -> Result<Option<Order>> {
        let sql = format!("SELECT {COLUMNS} FROM samples WHERE point = ? ORDER BY time DESC");
        let mut last_rows = self.connection.prepare_cached(&sql)?;
        let blocks = self.blocks();
        let mut cost = 0;
        self.walk_points(filter, start, |id, source, point, matches| {
            if cost >= PAGE_COST {
                return Ok(stop_at((source, point), 0, i64::MIN));
            }
            cost += text_cost(point);
            if matches {
                let row = last_rows.query_map([id], Row::read)?.next().transpose()?;
                let packed = if self.compacted > 0 { blocks.last_row(id)? } else { None };
                if let Some(last) = row.into_iter().chain(packed).max_by_key(|row| row.time) {
                    visit(last.stored((source, point)));
                    cost += value_cost(last.value.value());
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    pub(super) fn scan_point(
        &self,
        name: (&str, &str),
        range: Range,
        limit: usize,
        visit: Visit,
    ) -> Result<()> {
        let Some(id) = self.find_point(name)? else { return Ok(()) };
        self.walk(id, *range.start(), *range.end(), &mut Limited { name, left: limit, visit })
            .map(drop)
    }
}
