//! The totals of each point in each interval of time, a page at a time.

use serde::{Deserialize, Serialize};

use crate::page::{PAGE_COST, value_cost};
use crate::{Database, DatabaseError, Filter, Order, Range, Stored, Totals};

/// What an interval costs of a page, since several figures may be made of it.
const INTERVAL_COST: usize = 4;

/// Takes samples in order of point and time, and some of them by their totals alone.
pub trait Fold {
    /// Takes one sample.
    fn add_sample(&mut self, stored: Stored);

    /// Whether the totals of the samples with these times would do, in place of those samples.
    fn takes_totals(&self, times: &Range) -> bool;

    /// Takes the totals of a source's point, from the sample at `time` on.
    fn add_totals(&mut self, point: (&str, &str), time: i64, totals: &Totals);
}

/// An interval that may have more samples.
#[derive(Debug, Serialize, Deserialize)]
struct Open {
    source: String,
    point: String,
    interval: Range,
    totals: Totals,
}

/// How far the totals have been read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Aggregation {
    order: Order,
    open: Option<Open>,
}

/// Takes a source's point, the start of an interval, and the totals there.
type VisitTotals<'v> = &'v mut dyn FnMut((&str, &str), i64, &Totals);

impl Default for Aggregation {
    fn default() -> Self {
        Self { order: Order::by_point(), open: None }
    }
}

impl Aggregation {
    /// Visits a page of the intervals that have samples, and returns the rest unless that was the last.
    pub fn page(
        self,
        database: &mut dyn Database,
        filter: &Filter,
        interval_of: &dyn Fn(i64) -> Range,
        visit: VisitTotals,
    ) -> Result<Option<Self>, DatabaseError> {
        let mut page = Page { interval_of, visit, open: self.open, cost: 0, stop: None };
        let next = database.fold(filter, self.order, &mut page)?;
        let Some(order) = page.stop.take().or(next) else {
            page.close();
            return Ok(None);
        };
        Ok(Some(Self { order, open: page.open }))
    }
}

struct Page<'p, 'v> {
    interval_of: &'p dyn Fn(i64) -> Range,
    visit: VisitTotals<'v>,
    open: Option<Open>,
    cost: usize,
    /// Where the next page starts, once this one is full.
    stop: Option<Order>,
}

impl Page<'_, '_> {
    fn close(&mut self) {
        if let Some(Open { source, point, interval, totals }) = self.open.take() {
            (self.visit)((&source, &point), *interval.start(), &totals);
            let ends = [totals.first(), totals.last()].into_iter().flatten();
            self.cost += INTERVAL_COST + ends.map(value_cost).sum::<usize>();
        }
    }

    /// The totals that a point's sample at this time belongs to, unless the page is full.
    #[inline]
    fn totals_at(&mut self, (source, point): (&str, &str), time: i64) -> Option<&mut Totals> {
        let is_in = |open: &Open| {
            open.interval.contains(&time) && open.point == point && open.source == source
        };
        if self.stop.is_none() && !self.open.as_ref().is_some_and(is_in) {
            self.close();
            let [source, point] = [source, point].map(str::to_owned);
            if self.cost >= PAGE_COST {
                self.stop = Some(Order::Point { source, point, boot: 0, time });
            } else {
                let interval = (self.interval_of)(time);
                self.open = Some(Open { source, point, interval, totals: Totals::default() });
            }
        }
        self.open.as_mut().map(|open| &mut open.totals)
    }
}

impl Fold for Page<'_, '_> {
    fn add_sample(&mut self, Stored { source, sample, .. }: Stored) {
        if let Some(totals) = self.totals_at((source, sample.point), sample.time) {
            totals.add(sample.value, sample.quality);
        }
    }

    fn takes_totals(&self, times: &Range) -> bool {
        (self.interval_of)(*times.start()).contains(times.end())
    }

    fn add_totals(&mut self, point: (&str, &str), time: i64, more: &Totals) {
        if let Some(totals) = self.totals_at(point, time) {
            totals.absorb(more);
        }
    }
}
