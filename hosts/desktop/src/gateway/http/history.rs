//! Reading history.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use postroad_protocol::text::{decode_bytes, encode_bytes};
use postroad_protocol::{Exported, FoundPoints, HistoryQuery, HistoryRequest};
use schemars::JsonSchema;
use serde::Serialize;

use super::answer::{channel, held, in_pieces, listing, one_piece};
use super::caller::Caller;
use super::error::{HttpError, HttpResult};
use super::openapi::{Api, Parameter};
use super::params::{CountParam, NoParams, Params, time_range};
use crate::admin::AdminReply;
use crate::json::{self as in_json, GapJson, PointJson, SampleJson};

/// About what a gap takes in memory, with its names.
const GAP_BYTES: usize = 256;

const SEARCH_COUNT: CountParam =
    CountParam { name: "count", default: 100, max: 1000, meaning: "The most points to give" };

pub(super) fn source_parameter() -> Parameter {
    Parameter::text("source", "The node that recorded the samples")
}

pub(super) fn add_operations(api: &mut Api) {
    api.operation("history", "samples", Method::GET, "/v1/history/samples")
        .summary("Read samples, a page at a time")
        .parameters([
            source_parameter(),
            Parameter::text("point", "A pattern, in which `*` is any text and `?` any character"),
        ])
        .parameters(time_range())
        .parameters([
            Parameter::text("after", "Go by arrival, from this cursor on. `0` is the beginning"),
            Parameter::switch(
                "undated",
                "The samples that could not be dated, in place of the others",
            ),
            Parameter::text("page", "An earlier answer's `next`"),
        ])
        .gives::<SamplePage>(200, "A page")
        .serve(samples);
    api.operation("history", "points", Method::GET, "/v1/history/points")
        .summary("List every point, and count its samples")
        .gives::<PointList>(200, "The points, by source and name")
        .serve(points);
    api.operation("history", "search", Method::GET, "/v1/history/search")
        .summary("Find points by name")
        .parameters([Parameter::text("text", "Part of `SOURCE/point`, in any letter case")])
        .parameters([SEARCH_COUNT.describe()])
        .gives::<FoundPoints>(200, "The points, by source and name")
        .serve(search);
    api.operation("history", "gaps", Method::GET, "/v1/history/gaps")
        .summary("List the gaps that have not been filled")
        .parameters([source_parameter()])
        .gives::<GapList>(200, "The gaps, oldest first")
        .serve(gaps);
    api.operation("history", "requestHistory", Method::POST, "/v1/history/request")
        .summary("Ask a node to send a range of its history again")
        .parameters([source_parameter().required()])
        .parameters(time_range().map(Parameter::required))
        .gives_nothing(202, "The request is queued")
        .serve(request);
}

#[derive(Serialize, JsonSchema)]
struct SamplePage<'s> {
    samples: Vec<SampleJson<'s>>,
    /// What to give as `page`, with the same query. It is null after the last page.
    next: Option<String>,
    /// What to give as `after` to get what arrives later. Without `after`, use the first page's.
    cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct PointList<'p> {
    points: Vec<PointJson<'p>>,
}

#[derive(Default, Serialize, JsonSchema)]
struct GapList<'g> {
    gaps: Vec<GapJson<'g>>,
}

async fn samples(mut caller: Caller, mut params: Params) -> HttpResult<Response> {
    let mut query = HistoryQuery::default();
    query.source = params.take("source")?;
    query.point = params.take("point")?;
    query.from = params.time("from")?;
    query.to = params.time("to")?;
    query.after = params.take("after")?;
    query.undated = params.take("undated")?.unwrap_or(false);
    let page = params.take::<String>("page")?;
    let page = page.map(|text| {
        decode_bytes(&text).ok_or(HttpError::invalid("page is an earlier answer's next"))
    });
    params.finish()?;
    let _permit = caller.memory().for_query().await?;
    let mut resume = page.transpose()?;
    let mut cursor = None;
    // The node's pages are bounded in work, so a narrow query has many that are empty.
    let items = loop {
        let request = HistoryRequest::Export { query: query.clone(), resume };
        let AdminReply::Samples { head, items } = caller.query(request).await? else {
            unreachable!("the reply to `Export` is a page of samples")
        };
        // By arrival the cursor moves with each page. By point it stays where the export began.
        if cursor.is_none() || query.after.is_some() {
            cursor = Some(head.cursor);
        }
        resume = head.resume;
        if !items.is_empty() || resume.is_none() {
            break items;
        }
    };
    let rest =
        SamplePage { samples: Vec::new(), next: resume.as_deref().map(encode_bytes), cursor };
    let charge = caller.memory().for_answer(items.len())?;
    Ok(in_pieces((items, rest), charge, |(items, rest)| {
        let samples = Exported::unpack(items);
        listing("samples", samples.map(|sourced| one_piece(&in_json::sample(&sourced))), rest)
    }))
}

/// The next page of points as JSON, each after a comma. It is empty at the end.
async fn next_points(caller: &mut Caller, after: &mut (String, String)) -> HttpResult<Vec<u8>> {
    let request = HistoryRequest::Points { after: after.clone() };
    let AdminReply::Points(points) = caller.query(request).await? else {
        unreachable!("the reply to `Points` is a page of points")
    };
    let mut text = Vec::new();
    for point in points {
        text.push(b',');
        serde_json::to_writer(&mut text, &in_json::point(&point))
            .expect("a vector takes any value");
        *after = (point.source, point.point);
    }
    Ok(text)
}

/// There may be millions of points, so each page is asked for only when the client has taken the last.
async fn points(mut caller: Caller, _: NoParams) -> HttpResult<Response> {
    let mut after = Default::default();
    let turn = caller.memory().for_query().await?;
    let first = next_points(&mut caller, &mut after).await?;
    let second = next_points(&mut caller, &mut after).await?;
    let start = [b"{\"points\":[", first.get(1..).unwrap_or_default(), &second].concat();
    if second.is_empty() {
        let whole = [&start[..], b"]}"].concat();
        return Ok(([(CONTENT_TYPE, "application/json")], whole).into_response());
    }
    let charge = caller.memory().for_answer(start.len())?;
    let mut piece = held(start, charge);
    let (sender, response) = channel(None);
    drop(turn);
    tokio::spawn(async move {
        while sender.send(Ok(piece)).await.is_ok() {
            let next = async {
                let _permit = caller.memory().for_query().await?;
                let text = next_points(&mut caller, &mut after).await?;
                let charge = caller.memory().for_rest_of_answer(text.len()).await?;
                HttpResult::Ok(held(text, charge))
            };
            piece = match next.await {
                Ok(piece) if piece.is_empty() => return drop(sender.send(Ok("]}".into())).await),
                Ok(piece) => piece,
                Err(error) => {
                    return drop(sender.send(Err(std::io::Error::other(error.message))).await);
                }
            };
        }
    });
    Ok(response)
}

async fn gaps(mut caller: Caller, mut params: Params) -> HttpResult<Response> {
    let source = params.take::<String>("source")?;
    params.finish()?;
    let _permit = caller.memory().for_query().await?;
    let AdminReply::Gaps(mut gaps) = caller.query(HistoryRequest::Gaps).await? else {
        unreachable!("the reply to `Gaps` is a list of gaps")
    };
    gaps.retain(|gap| {
        source.as_ref().is_none_or(|source| source.eq_ignore_ascii_case(&gap.source))
    });
    gaps.shrink_to_fit();
    let charge = caller.memory().for_answer(GAP_BYTES * gaps.len())?;
    Ok(in_pieces(gaps, charge, |gaps| {
        listing("gaps", gaps.iter().map(|gap| one_piece(&in_json::gap(gap))), GapList::default())
    }))
}

async fn search(mut caller: Caller, mut params: Params) -> HttpResult<Json<FoundPoints>> {
    let text = params.take("text")?.unwrap_or_default();
    let most = params.count(&SEARCH_COUNT)?;
    params.finish()?;
    let _permit = caller.memory().for_query().await?;
    let request = HistoryRequest::Search { text, most };
    let AdminReply::FoundPoints(found) = caller.query(request).await? else {
        unreachable!("the reply to `Search` is the points that were found")
    };
    Ok(Json(found))
}

async fn request(mut caller: Caller, mut params: Params) -> HttpResult<StatusCode> {
    let source = params.required("source")?;
    let range = params.time("from")?.zip(params.time("to")?);
    params.finish()?;
    let (from, to) = range.ok_or(HttpError::invalid("from and to are required"))?;
    caller.request_history(source, from..=to).await?;
    Ok(StatusCode::ACCEPTED)
}
