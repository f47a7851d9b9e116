//! Reading history.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use postroad_client::HistoryQuery;
use postroad_client::wire::Question;
use serde_json::{Value, json};

use super::caller::Caller;
use super::failure::{Answer, Failure};
use super::params::{NoParams, Params};
use crate::json as in_json;
use crate::words::{read, spell};

pub(super) async fn samples(mut caller: Caller, mut params: Params) -> Answer {
    let mut query = HistoryQuery::default();
    (query.source, query.point) = (params.take("source")?, params.take("point")?);
    (query.from, query.to) = (params.time("from")?, params.time("to")?);
    (query.after, query.undated) =
        (params.take("after")?, params.take("undated")?.unwrap_or(false));
    let page = params.take::<String>("page")?;
    let page = page.map(|it| read(&it).ok_or(Failure::invalid("page is an earlier answer's next")));
    params.finish()?;
    let mut export = caller.export_history(&query);
    *export.place() = page.transpose()?;
    // The node's pages are bounded in work, so a narrow query has many that are empty.
    let mut samples = Vec::new();
    while samples.is_empty()
        && let Some(page) = export.next_page().await?
    {
        samples.extend(page.samples().map(|it| in_json::sample(&it)));
    }
    let next = export.place().as_deref().map(spell);
    Ok(Json(json!({ "samples": samples, "next": next, "cursor": export.cursor() })))
}

pub(super) async fn points(mut caller: Caller, _: NoParams) -> Answer {
    let points: Value = caller.history_points().await?.iter().map(in_json::point).collect();
    Ok(Json(json!({ "points": points })))
}

pub(super) async fn gaps(mut caller: Caller, mut params: Params) -> Answer {
    let source = params.take::<String>("source")?;
    params.finish()?;
    let mut gaps = caller.history_gaps().await?;
    gaps.retain(|gap| source.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(&gap.source)));
    Ok(Json(json!({ "gaps": gaps.iter().map(in_json::gap).collect::<Value>() })))
}

async fn relay(
    mut caller: Caller,
    params: Params,
    question: Question,
) -> Answer<impl IntoResponse> {
    params.finish()?;
    Ok(([(CONTENT_TYPE, "application/json")], caller.ask_history(&question).await?))
}

pub(super) async fn search(caller: Caller, mut params: Params) -> Answer<impl IntoResponse> {
    let (text, most) =
        (params.take("text")?.unwrap_or_default(), params.count("count", 100, 1000)?);
    relay(caller, params, Question::Search { text, most }).await
}

pub(super) async fn chart(caller: Caller, mut params: Params) -> Answer<impl IntoResponse> {
    let (source, point) = (params.need("source")?, params.need("point")?);
    let (from, to, slices) =
        (params.time("from")?, params.time("to")?, params.count("slices", 500, 2000)?);
    relay(caller, params, Question::Chart { source, point, from, to, slices }).await
}

pub(super) async fn request(mut caller: Caller, mut params: Params) -> Answer<StatusCode> {
    let (source, range) = (params.need("source")?, params.time("from")?.zip(params.time("to")?));
    params.finish()?;
    let (from, to) = range.ok_or(Failure::invalid("from and to are required"))?;
    caller.request_history(&source, from..=to).await?;
    Ok(StatusCode::ACCEPTED)
}
