//! Reading history.

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use postroad_client::wire::Question;
use postroad_client::{HistoryQuery, Page, PointInfo};
use serde_json::json;

use super::answer::{channel, held, in_pieces, listing, one_piece};
use super::caller::Caller;
use super::failure::{Answer, Failure};
use super::params::{NoParams, Params};
use crate::json as in_json;
use crate::words::{read, spell};

/// About what a gap takes in memory, with its names.
const GAP_BYTES: usize = 256;

pub(super) async fn samples(mut caller: Caller, mut params: Params) -> Answer<Response> {
    let mut query = HistoryQuery::default();
    (query.source, query.point) = (params.take("source")?, params.take("point")?);
    (query.from, query.to) = (params.time("from")?, params.time("to")?);
    (query.after, query.undated) =
        (params.take("after")?, params.take("undated")?.unwrap_or(false));
    let page = params.take::<String>("page")?;
    let page = page.map(|it| read(&it).ok_or(Failure::invalid("page is an earlier answer's next")));
    params.finish()?;
    let _turn = caller.memory().for_question().await?;
    let mut export = caller.export_history(&query);
    *export.place() = page.transpose()?;
    // The node's pages are bounded in work, so a narrow query has many that are empty.
    let mut page = export.next_page().await?;
    while page.as_ref().is_some_and(|page| page.samples().next().is_none()) {
        page = export.next_page().await?;
    }
    let rest = json!({ "next": export.place().as_deref().map(spell), "cursor": export.cursor() });
    let charge = caller.memory().for_answer(page.as_ref().map_or(0, Page::bytes))?;
    Ok(in_pieces((page, rest), charge, |(page, rest)| {
        let samples = page.iter().flat_map(Page::samples);
        listing("samples", samples.map(|it| one_piece(&in_json::sample(&it))), rest)
    }))
}

/// The next page of points as JSON, each after a comma. It is empty at the end.
async fn next_points(caller: &mut Caller, after: &mut (String, String)) -> Answer<Vec<u8>> {
    let page = caller.ask_history(&Question::Points { after: after.clone() }).await?;
    let points: Vec<PointInfo> = serde_json::from_slice(&page)
        .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    caller.release_buffers();
    let mut text = Vec::new();
    for point in points {
        text.push(b',');
        serde_json::to_writer(&mut text, &in_json::point(&point))
            .expect("a vector takes any value");
        *after = (point.source, point.point);
    }
    Ok(text)
}

/// There may be millions, so each page is asked for only when the client has taken the last.
pub(super) async fn points(mut caller: Caller, _: NoParams) -> Answer<Response> {
    let (mut after, turn) = (Default::default(), caller.memory().for_question().await?);
    let first = next_points(&mut caller, &mut after).await?;
    let second = next_points(&mut caller, &mut after).await?;
    let start = [b"{\"points\":[", first.get(1..).unwrap_or_default(), &second].concat();
    if second.is_empty() {
        let whole = [&start[..], b"]}"].concat();
        return Ok(([(CONTENT_TYPE, "application/json")], whole).into_response());
    }
    let charge = caller.memory().for_answer(start.len())?;
    let (mut piece, (sender, response)) = (held(start, charge), channel(None));
    drop(turn);
    tokio::spawn(async move {
        while sender.send(Ok(piece)).await.is_ok() {
            let next = async {
                let _turn = caller.memory().for_question().await?;
                let text = next_points(&mut caller, &mut after).await?;
                let charge = caller.memory().for_rest_of_answer(text.len()).await?;
                Answer::Ok(held(text, charge))
            };
            piece = match next.await {
                Ok(piece) if piece.is_empty() => return drop(sender.send(Ok("]}".into())).await),
                Ok(piece) => piece,
                Err(failure) => {
                    return drop(sender.send(Err(std::io::Error::other(failure.message))).await);
                }
            };
        }
    });
    Ok(response)
}

pub(super) async fn gaps(mut caller: Caller, mut params: Params) -> Answer<Response> {
    let source = params.take::<String>("source")?;
    params.finish()?;
    let _turn = caller.memory().for_question().await?;
    let mut gaps = caller.history_gaps().await?;
    gaps.retain(|gap| source.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(&gap.source)));
    gaps.shrink_to_fit();
    let charge = caller.memory().for_answer(GAP_BYTES * gaps.len())?;
    Ok(in_pieces(gaps, charge, |gaps| {
        listing("gaps", gaps.iter().map(|it| one_piece(&in_json::gap(it))), &json!({}))
    }))
}

pub(super) async fn search(mut caller: Caller, mut params: Params) -> Answer<impl IntoResponse> {
    let (text, most) =
        (params.take("text")?.unwrap_or_default(), params.count("count", 100, 1000)?);
    params.finish()?;
    let _turn = caller.memory().for_question().await?;
    let found = caller.ask_history(&Question::Search { text, most }).await?;
    Ok(([(CONTENT_TYPE, "application/json")], found))
}

pub(super) async fn request(mut caller: Caller, mut params: Params) -> Answer<StatusCode> {
    let (source, range) = (params.need("source")?, params.time("from")?.zip(params.time("to")?));
    params.finish()?;
    let (from, to) = range.ok_or(Failure::invalid("from and to are required"))?;
    caller.request_history(&source, from..=to).await?;
    Ok(StatusCode::ACCEPTED)
}
