//! Answering clients' queries from the database.

use postroad_broker::{RequestError, parse_node_name};
use postroad_core::history::{Cause, Extent, Sample};
use postroad_core::{Error, Node};
use postroad_protocol::{
    ErrorKind, FoundPoints, Gap, HistoryQuery, HistoryRequest, PageHead, PageItem, PointInfo,
    PointName, wire,
};
use postroad_sql::{
    Chart, Database, DatabaseError, Filter, Note, Order, Point, Stored, Summary, open_gaps,
};

use super::forwarding;
use crate::admin::{AdminReply, Reply};

/// SQLite's own limit on a pattern is 50,000 bytes, and it takes a time that grows with that.
const GLOB_BYTES_MAX: usize = 2048;
/// The latest of the gaps that fit in one answer.
const GAPS_MAX: usize = 50_000;

/// The most points that a search gives, and the most slices in a chart.
const FOUND_MAX: usize = 1000;
const SLICES_MAX: usize = 2000;

pub(super) struct Query {
    pub request: HistoryRequest,
    /// The gaps that are not yet in the database.
    pub untold_gaps: Vec<Note>,
}

/// The gaps that are still growing, or wait to be told: those of destinations, those of stopped
/// destinations, and what a stalled database has missed.
pub(super) fn untold_gaps(node: &mut Node) -> Result<Vec<Note>, Error> {
    let statuses = forwarding::statuses(node)?;
    let mut notes = Vec::new();
    let mut add = |destination: &str, cause: Cause, extent: Extent| {
        if extent.samples == 0 {
            return;
        }
        notes.push(Note {
            source: node.name().to_string(),
            destination: destination.to_owned(),
            range: extent.from..=extent.to,
            version: u64::MAX,
            gap: Some((cause.as_str().to_owned(), extent.samples)),
        });
    };
    for status in statuses {
        status.gaps().for_each(|(cause, extent)| add(status.settings.to.as_str(), cause, extent));
    }
    for stopped in node.stopped_history_destinations() {
        add(stopped.to.as_str(), Cause::Stopped, stopped.unsent);
    }
    add(node.name().as_str(), Cause::Database, node.history_skipped());
    Ok(notes)
}

/// The gaps that a node whose database is absent or full has told of, and still has the notes of.
pub(super) fn kept_gaps(node: &mut Node) -> Result<Vec<Note>, Error> {
    node.commit()?;
    let mut position = node.history_followed();
    let mut notes = Vec::new();
    node.history_notes(&mut position, &mut |entry| notes.extend(Note::of(&entry)))?;
    Ok(notes)
}

pub(super) fn answer(
    database: &mut dyn Database,
    Query { request, untold_gaps }: Query,
) -> Result<Reply, DatabaseError> {
    match request {
        HistoryRequest::Export { query, resume } => {
            let summary = database.summary()?;
            match interpret(query, resume, &summary) {
                Ok((filter, order)) => export(database, &filter, order, &summary).map(Ok),
                Err(error) => Ok(Err(error)),
            }
        }
        HistoryRequest::Points { after } => {
            let points = database.points((&after.0, &after.1))?;
            Ok(Ok(AdminReply::Points(points.into_iter().map(describe_point).collect())))
        }
        HistoryRequest::Search { text, most } => {
            let found = database.search(&text, most.min(FOUND_MAX))?.into_iter();
            let points = found.map(|(source, point)| PointName { source, point }).collect();
            Ok(Ok(AdminReply::FoundPoints(FoundPoints { points })))
        }
        HistoryRequest::Chart { source, point, from, to, slices, resume } => {
            let point = (&*source.to_ascii_uppercase(), &*point);
            chart(database, point, [from, to], slices.clamp(1, SLICES_MAX), resume)
        }
        HistoryRequest::Gaps => Ok(Ok(gaps(database.notes()?, &untold_gaps))),
    }
}

/// The times of the point's first and last samples, and one step of its chart.
fn chart(
    database: &mut dyn Database,
    point: (&str, &str),
    [from, to]: [Option<i64>; 2],
    count: usize,
    resume: Option<i64>,
) -> Result<Reply, DatabaseError> {
    let Some((first, last)) = database.extent(point)?.map(|extent| extent.into_inner()) else {
        let cause = "the database has no samples of that source and point".to_owned();
        return Ok(Err(RequestError::refused(ErrorKind::NotFound, cause)));
    };
    let from = from.unwrap_or(first.min(to.unwrap_or(first)));
    let to = to.unwrap_or(last.max(from));
    if from > to {
        return Ok(Err(RequestError::invalid("the range ends before it begins")));
    }
    let step = Chart::step(database, point, from..=to, count, resume.unwrap_or(from).max(from))?;
    Ok(Ok(AdminReply::Chart { extent: [first, last], step }))
}

/// The answer to [`HistoryRequest::Gaps`].
pub(super) fn gaps(told: Vec<Note>, untold: &[Note]) -> AdminReply {
    // A gap that was reported while the query waited is in both.
    let is_told = |gap: &&Note| {
        told.iter().any(|note| Note { version: gap.version, ..note.clone() } == **gap)
    };
    let untold: Vec<_> = untold.iter().filter(|gap| !is_told(gap)).cloned().collect();
    let mut gaps = open_gaps([told, untold].concat());
    gaps.sort_by_key(|gap| *gap.range.start());
    let latest = gaps.split_off(gaps.len().saturating_sub(GAPS_MAX));
    AdminReply::Gaps(latest.into_iter().map(describe_gap).collect())
}

fn describe_point(point: Point) -> PointInfo {
    let mut info = PointInfo::default();
    info.source = point.source;
    info.point = point.name;
    info.samples = point.samples;
    info.undated = point.undated;
    info.first = point.range.as_ref().map(|range| *range.start());
    info.last = point.range.map(|range| *range.end());
    info
}

fn describe_gap(note: Note) -> Gap {
    let mut gap = Gap::default();
    gap.source = note.source;
    gap.destination = note.destination;
    gap.from = *note.range.start();
    gap.to = *note.range.end();
    if let Some((cause, samples)) = note.gap {
        gap.cause = cause;
        gap.samples = samples;
    }
    gap
}

fn interpret(
    query: HistoryQuery,
    resume: Option<Vec<u8>>,
    summary: &Summary,
) -> Result<(Filter, Order), RequestError> {
    let range = query.from.unwrap_or(i64::MIN)..=query.to.unwrap_or(i64::MAX);
    if query.undated && range != (i64::MIN..=i64::MAX) {
        return Err(RequestError::invalid("undated samples have no time of day to choose them by"));
    }
    let mut filter = Filter::default();
    filter.source =
        query.source.as_deref().map(parse_node_name).transpose()?.map(|name| name.to_string());
    filter.range = Some(range);
    filter.point = query.point;
    filter.undated = query.undated;
    if filter.point.as_ref().is_some_and(|glob| glob.len() > GLOB_BYTES_MAX) {
        return Err(RequestError::invalid(format!("a pattern is at most {GLOB_BYTES_MAX} bytes")));
    }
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
    let order = match (resume, query.after) {
        (Some(resume), _) => {
            wire::decode(&resume)
                .ok_or_else(|| RequestError::invalid("the request is malformed"))?
                .0
        }
        (None, None) => Order::by_point(),
        (None, Some(_)) if query.undated => {
            return Err(RequestError::invalid("undated samples have no order of arrival"));
        }
        (None, Some(cursor)) => Order::after(read_cursor(&cursor, summary)?),
    };
    Ok((filter, order))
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

fn export(
    database: &mut dyn Database,
    filter: &Filter,
    order: Order,
    summary: &Summary,
) -> Result<AdminReply, DatabaseError> {
    let mut items = Vec::new();
    let mut last = (String::new(), String::new(), None);
    let next = database.read(filter, order, &mut |Stored { source, boot, sample, .. }| {
        let Sample { point, time, value, quality } = sample;
        if (&*last.0, &*last.1, last.2) != (source, point, boot) {
            last = (source.to_owned(), point.to_owned(), boot);
            wire::append(&mut items, &PageItem::Point { source, point, boot });
        }
        wire::append(&mut items, &PageItem::Sample { time, quality, value });
    })?;
    items.shrink_to_fit();
    let arrival = match next {
        Some(Order::Arrival { arrival, .. }) => arrival - 1,
        _ => summary.arrival,
    };
    let head = PageHead {
        has_several_sources: filter.source.is_none() && summary.sources.len() > 1,
        cursor: format!("{:08x}-{arrival}", summary.id),
        resume: next.map(|order| wire::encode(&order)),
    };
    Ok(AdminReply::Samples { head, items })
}
