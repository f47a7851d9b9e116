//! Answering a request for a page of samples.

use postroad_broker::RequestError;
use postroad_core::history::Sample;
use postroad_formats::{Every, Zone};
use postroad_protocol::{Aggregate, ErrorKind, HistoryQuery, PageHead, PageItem, wire};
use postroad_sql::{Aggregation, Database, DatabaseError, Filter, Order, Stored, Summary};
use serde::de::DeserializeOwned;

use super::aggregates;
use super::queries::check_choice;
use crate::admin::{AdminReply, Reply};

/// What a query asks for, and how far it has got.
enum Reading {
    Samples(Order),
    /// The last sample of each point, from this source and point on.
    Latest(String, String),
    Aggregates(Box<Aggregation>, Every, Zone, Vec<Aggregate>),
}

/// The items of a page.
#[derive(Default)]
pub(super) struct Items {
    bytes: Vec<u8>,
    last: (String, String, Option<u64>),
}

impl Items {
    pub fn add(
        &mut self,
        source: &str,
        boot: Option<u64>,
        Sample { point, time, value, quality }: Sample,
    ) {
        if (&*self.last.0, &*self.last.1, self.last.2) != (source, point, boot) {
            self.last = (source.to_owned(), point.to_owned(), boot);
            wire::append(&mut self.bytes, &PageItem::Point { source, point, boot });
        }
        wire::append(&mut self.bytes, &PageItem::Sample { time, quality, value });
    }

    pub fn into_reply(mut self, head: PageHead) -> AdminReply {
        self.bytes.shrink_to_fit();
        AdminReply::Samples { head, items: self.bytes }
    }
}

pub(super) fn answer(
    database: &mut dyn Database,
    query: HistoryQuery,
    resume: Option<Vec<u8>>,
) -> Result<Reply, DatabaseError> {
    let summary = database.summary()?;
    let understood =
        filter(&query, &summary).and_then(|filter| Ok((filter, reading(query, resume, &summary)?)));
    let (filter, reading) = match understood {
        Ok(understood) => understood,
        Err(error) => return Ok(Err(error)),
    };
    let mut items = Items::default();
    let visit = &mut |Stored { source, boot, sample, .. }: Stored| items.add(source, boot, sample);
    let mut arrival = summary.arrival;
    let resume = match reading {
        Reading::Samples(order) => database.read(&filter, order, visit)?.map(|next| {
            if !matches!(next, Order::Point { .. }) {
                arrival = next.arrival_passed();
            }
            wire::encode(&next)
        }),
        Reading::Latest(source, point) => {
            database.latest(&filter, (&source, &point), visit)?.map(|next| wire::encode(&next))
        }
        Reading::Aggregates(so_far, every, zone, wanted) => {
            let interval_of = |time| every.interval_of(time, &zone);
            let next = so_far.page(
                database,
                &filter,
                &interval_of,
                &mut |(source, point), time, totals| {
                    aggregates::samples(point, time, totals, &wanted)
                        .for_each(|sample| items.add(source, None, sample));
                },
            )?;
            next.map(|next| wire::encode(&next))
        }
    };
    Ok(Ok(items.into_reply(PageHead {
        has_several_sources: filter.source.is_none() && summary.sources.len() > 1,
        cursor: format!("{:08x}-{arrival}", summary.id),
        resume,
    })))
}

fn filter(query: &HistoryQuery, summary: &Summary) -> Result<Filter, RequestError> {
    let range = query.from.unwrap_or(i64::MIN)..=query.to.unwrap_or(i64::MAX);
    let is_limited = range != (i64::MIN..=i64::MAX);
    if query.undated && is_limited {
        return Err(RequestError::invalid("undated samples have no time of day to choose them by"));
    }
    if query.latest
        && (is_limited || query.undated || query.after.is_some() || query.every.is_some())
    {
        return Err(RequestError::invalid(
            "the latest samples are chosen by source and point alone",
        ));
    }
    let mut filter = Filter::default();
    filter.source = check_choice(query.source.as_deref(), query.point.as_deref())?;
    filter.range = Some(range);
    filter.point.clone_from(&query.point);
    filter.undated = query.undated;
    // A client that goes by arrival may be waiting for a source's first sample.
    if query.after.is_none()
        && let Some(source) = &filter.source
        && summary.sources.iter().all(|(known, _)| known != source)
    {
        return Err(RequestError::refused(
            ErrorKind::NotFound,
            format!("the database has no samples from {source}; see `postroad history points`"),
        ));
    }
    Ok(filter)
}

fn decode<T: DeserializeOwned>(resume: &[u8]) -> Result<T, RequestError> {
    wire::decode(resume)
        .map(|(value, _)| value)
        .ok_or_else(|| RequestError::invalid("the request is malformed"))
}

fn reading(
    query: HistoryQuery,
    resume: Option<Vec<u8>>,
    summary: &Summary,
) -> Result<Reading, RequestError> {
    if query.every.is_some() || !query.aggregates.is_empty() {
        return aggregation(query, resume);
    }
    let order = match (resume, query.after) {
        (Some(resume), _) => decode(&resume)?,
        (None, None) => Order::by_point(),
        (None, Some(_)) if query.undated => {
            return Err(RequestError::invalid("undated samples have no order of arrival"));
        }
        (None, Some(cursor)) => Order::after(read_cursor(&cursor, summary)?),
    };
    Ok(match order {
        Order::Point { source, point, .. } if query.latest => Reading::Latest(source, point),
        order => Reading::Samples(order),
    })
}

fn aggregation(query: HistoryQuery, resume: Option<Vec<u8>>) -> Result<Reading, RequestError> {
    let HistoryQuery { every, aggregates, timezone, after, undated, .. } = query;
    let Some(every) = every.filter(|_| !aggregates.is_empty()) else {
        return Err(RequestError::invalid("every and aggregate go together"));
    };
    if after.is_some() || undated {
        return Err(RequestError::invalid(
            "aggregates go by time, and not by arrival or by uptime",
        ));
    }
    if aggregates.iter().enumerate().any(|(at, one)| aggregates[..at].contains(one)) {
        return Err(RequestError::invalid("an aggregate is given twice"));
    }
    let every = every.parse().map_err(|cause| RequestError::invalid(format!("every: {cause}")))?;
    let zone = timezone.map_or(Ok(Zone::default()), |zone| zone.parse());
    let zone = zone.map_err(|cause| {
        RequestError::invalid(format!("the node does not know that zone: {cause}"))
    })?;
    let so_far = resume.map_or(Ok(Box::default()), |resume| decode(&resume))?;
    Ok(Reading::Aggregates(so_far, every, zone, aggregates))
}

fn read_cursor(cursor: &str, summary: &Summary) -> Result<i64, RequestError> {
    match HistoryQuery::parse_cursor(cursor) {
        Some((None, arrival)) => Ok(arrival),
        Some((Some(id), arrival)) if id == summary.id && arrival <= summary.arrival => Ok(arrival),
        Some(_) => Err(RequestError::refused(
            ErrorKind::NotFound,
            "the cursor is from another database, or from before this one was restored; \
             start again from 0"
                .to_owned(),
        )),
        None => Err(RequestError::invalid("a cursor is 0, or what an earlier export printed")),
    }
}
