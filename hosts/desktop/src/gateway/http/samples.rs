//! Reading and deleting samples.

use std::io::{self, Cursor};

use axum::Json;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::Response;
use postroad_formats::TimeStyle;
use postroad_protocol::text::{decode_bytes, encode_bytes};
use postroad_protocol::{
    Deleted, DeletionPlan, Exported, HistoryQuery, HistoryRequest, PageHead, Selection,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::answer::{channel, held, in_pieces, listing, one_piece};
use super::caller::Caller;
use super::error::{HttpError, HttpResult};
use super::history::source_parameter;
use super::openapi::{Api, Parameter};
use super::params::{Params, time_range};
use crate::admin::AdminReply;
use crate::budget::Charge;
use crate::json::{self as in_json, SampleJson};
use crate::sample_csv::SampleCsv;

/// The most that the cells of wide CSV may take, since they wait in memory.
const WIDE_BYTES_MAX: u64 = 24 << 20;

fn point_parameter() -> Parameter {
    Parameter::text("point", "A pattern, in which `*` is any text and `?` any character")
}

fn zone_parameter() -> Parameter {
    Parameter::text(
        "timezone",
        "The zone of times and of intervals, such as `Europe/Berlin`. The default is UTC",
    )
}

fn output_parameters() -> [Parameter; 4] {
    let choice = |names: &[&str]| json!({ "type": "string", "enum": names, "default": names[0] });
    [
        zone_parameter(),
        Parameter::new(
            "time_format",
            choice(&["rfc3339", "fixed", "excel"]),
            "How times are written",
        ),
        Parameter::new(
            "format",
            choice(&["json", "csv"]),
            "CSV has all the pages. `Accept: text/csv` asks for it too",
        ),
        Parameter::text("page", "An earlier answer's `next`"),
    ]
}

pub(super) fn add_operations(api: &mut Api) {
    api.operation("history", "samples", Method::GET, "/v1/history/samples")
        .summary("Read samples or their aggregates, a page at a time")
        .parameters([source_parameter(), point_parameter()])
        .parameters(time_range())
        .parameters([
            Parameter::text("after", "Go by arrival, from this cursor on. `0` is the beginning"),
            Parameter::switch(
                "undated",
                "The samples that could not be dated, in place of the others",
            ),
            Parameter::text("every", "The length of each interval, such as `15m`, `1d` or `1mo`"),
            Parameter::text(
                "aggregate",
                "`mean`, `min`, `max`, `first`, `last`, `sum` or `count`, or several with commas",
            ),
            Parameter::switch("wide", "CSV with a column for each point"),
        ])
        .parameters(output_parameters())
        .gives::<SamplePage>(200, "A page")
        .or_csv()
        .serve(samples);
    api.operation("history", "latest", Method::GET, "/v1/history/latest")
        .summary("Read the last sample of each point, a page at a time")
        .parameters([source_parameter(), point_parameter()])
        .parameters(output_parameters())
        .gives::<SamplePage>(200, "A page")
        .or_csv()
        .serve(latest);
    api.operation("history", "deleteSamples", Method::DELETE, "/v1/history/samples")
        .summary("Delete samples, here and at every destination")
        .parameters([source_parameter(), point_parameter().required()])
        .parameters(time_range().map(Parameter::required))
        .parameters([
            zone_parameter(),
            Parameter::switch("dry_run", "Only count what would be deleted"),
        ])
        .gives::<Deletion>(200, "The deletion is durable")
        .serve(delete);
}

#[derive(Serialize, JsonSchema)]
struct SamplePage<'s> {
    samples: Vec<SampleJson<'s>>,
    /// What to give as `page`, with the same query. It is null after the last page.
    next: Option<String>,
    /// What to give as `after` to get what arrives later. Without `after`, use the first page's.
    cursor: Option<String>,
    /// Says that the pattern matches no point, if it matches none, and suggests one.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct Deletion {
    /// How many samples this node's database had.
    samples: u64,
    /// How many points had them.
    points: u64,
    #[serde(flatten)]
    deleted: Deleted,
}

/// An export under way.
struct Export {
    caller: Caller,
    query: HistoryQuery,
    style: TimeStyle,
    resume: Option<Vec<u8>>,
    cursor: Option<String>,
}

async fn samples(caller: Caller, headers: HeaderMap, mut params: Params) -> HttpResult<Response> {
    let mut query = HistoryQuery::default();
    let zone = params.zone()?;
    (query.from, query.to) = params.range(zone.as_ref())?;
    query.after = params.take("after")?;
    query.undated = params.take("undated")?.unwrap_or(false);
    query.every = params.take("every")?;
    for name in params.all("aggregate").iter().flat_map(|list| list.split(',')) {
        query
            .aggregates
            .push(name.parse().map_err(|cause| HttpError::invalid(format!("aggregate: {cause}")))?);
    }
    query.timezone = zone.as_ref().map(ToString::to_string);
    let is_wide = params.take("wide")?.unwrap_or(false);
    if is_wide && (query.undated || query.after.is_some()) {
        return Err(HttpError::invalid("wide CSV goes by time, and not by arrival or by uptime"));
    }
    answer(caller, query, TimeStyle { zone, ..TimeStyle::default() }, is_wide, &headers, params)
        .await
}

async fn latest(caller: Caller, headers: HeaderMap, mut params: Params) -> HttpResult<Response> {
    let mut query = HistoryQuery::default();
    query.latest = true;
    let style = TimeStyle { zone: params.zone()?, ..TimeStyle::default() };
    answer(caller, query, style, false, &headers, params).await
}

/// Takes the parameters that all exports have, and answers.
async fn answer(
    caller: Caller,
    mut query: HistoryQuery,
    mut style: TimeStyle,
    is_wide: bool,
    headers: &HeaderMap,
    mut params: Params,
) -> HttpResult<Response> {
    query.source = params.take("source")?;
    query.point = params.take("point")?;
    style.format = params.take("time_format")?.unwrap_or_default();
    let page = params.take::<String>("page")?;
    let resume = page
        .map(|text| {
            decode_bytes(&text).ok_or(HttpError::invalid("page is an earlier answer's next"))
        })
        .transpose()?;
    let accepts_csv =
        headers.get(ACCEPT).is_some_and(|types| types.as_bytes().starts_with(b"text/csv"));
    let is_csv = match params.take::<String>("format")?.as_deref() {
        None => is_wide || accepts_csv,
        Some("csv") => true,
        Some("json") if !is_wide => false,
        Some(_) => {
            return Err(HttpError::invalid("format is json or csv, and only CSV can be wide"));
        }
    };
    params.finish()?;
    let export = Export { caller, query, style, resume, cursor: None };
    if is_csv { export.into_csv(is_wide).await } else { export.into_json().await }
}

async fn suggestion(
    caller: &mut Caller,
    source: Option<String>,
    point: String,
) -> HttpResult<Option<String>> {
    let AdminReply::Suggestion(message) =
        caller.query(HistoryRequest::Suggest { source, point }).await?
    else {
        unreachable!("the reply to `Suggest` is a suggestion")
    };
    Ok(message)
}

impl Export {
    /// The next page that has samples, or else the last.
    async fn next_page(&mut self) -> HttpResult<(PageHead, Vec<u8>)> {
        let _permit = self.caller.memory().for_query().await?;
        // The node's pages are bounded in work, so a narrow query has many that are empty.
        loop {
            let request =
                HistoryRequest::Export { query: self.query.clone(), resume: self.resume.take() };
            let AdminReply::Samples { mut head, items } = self.caller.query(request).await? else {
                unreachable!("the reply to `Export` is a page of samples")
            };
            // By arrival the cursor moves with each page. By point it stays where the export began.
            if self.cursor.is_none() || self.query.after.is_some() {
                self.cursor = Some(head.cursor.clone());
            }
            self.resume = head.resume.take();
            if !items.is_empty() || self.resume.is_none() {
                return Ok((head, items));
            }
        }
    }

    /// What to say of a pattern, when an export that does not go by arrival has no samples.
    async fn note(&mut self, items: &[u8]) -> HttpResult<Option<String>> {
        let pattern =
            self.query.point.clone().filter(|_| items.is_empty() && self.query.after.is_none());
        let Some(pattern) = pattern else { return Ok(None) };
        let _permit = self.caller.memory().for_query().await?;
        suggestion(&mut self.caller, self.query.source.clone(), pattern).await
    }

    async fn into_json(mut self) -> HttpResult<Response> {
        let (_, items) = self.next_page().await?;
        let charge = self.caller.memory().for_answer(items.len())?;
        let note = self.note(&items).await?;
        let next = self.resume.as_deref().map(encode_bytes);
        let rest = SamplePage { samples: Vec::new(), next, cursor: self.cursor, note };
        Ok(in_pieces(
            (items, rest, self.query.aggregates, self.style),
            charge,
            |(items, rest, aggregates, style)| {
                let samples = in_json::samples(Exported::unpack(items), aggregates, style);
                listing("samples", samples.map(|sample| one_piece(&sample)), rest)
            },
        ))
    }

    /// Wide CSV is read whole before the answer begins, so that too much of it is an error like any other.
    async fn into_csv(mut self, is_wide: bool) -> HttpResult<Response> {
        let mut csv = SampleCsv::new(
            &self.query,
            self.style.clone(),
            is_wide.then(|| Cursor::new(Vec::new())),
        );
        let (head, items) = self.next_page().await?;
        let note = self.note(&items).await?;
        let mut text =
            csv.add(Exported::unpack(&items), head.has_several_sources).map_err(unwritable)?;
        drop(items);
        let mut spool_charge = self.caller.memory().answers.open();
        let mut charged_bytes = 0;
        loop {
            let bytes = csv.spooled_bytes();
            if bytes > WIDE_BYTES_MAX {
                let cause = "that is too much for wide CSV over HTTP; choose fewer samples, or use `every` or the command line";
                return Err(HttpError::invalid(cause));
            }
            if !spool_charge
                .try_add((bytes - std::mem::replace(&mut charged_bytes, bytes)) as usize)
            {
                let cause = "the node holds all that it may of unread answers; try again";
                return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, cause));
            }
            if !is_wide || self.resume.is_none() {
                break;
            }
            text = self.next_text(&mut csv).await?;
        }
        let charge = self.caller.memory().for_answer(text.len())?;
        let (sender, mut response) = channel(None);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/csv; charset=utf-8"));
        if let Some(note) = note.and_then(|note| HeaderValue::try_from(note).ok()) {
            headers.insert("postroad-note", note);
        }
        tokio::spawn(self.send_csv(csv, held(text, charge), spool_charge, sender));
        Ok(response)
    }

    async fn next_text(&mut self, csv: &mut Csv) -> HttpResult<Vec<u8>> {
        let (head, items) = self.next_page().await?;
        csv.add(Exported::unpack(&items), head.has_several_sources).map_err(unwritable)
    }

    /// Each piece is made only when the client has taken the last.
    async fn send_csv(
        mut self,
        mut csv: Csv,
        mut piece: bytes::Bytes,
        _spool_charge: Charge,
        sender: tokio::sync::mpsc::Sender<io::Result<bytes::Bytes>>,
    ) {
        while sender.send(Ok(piece)).await.is_ok() {
            let is_last_page = self.resume.is_none();
            let next = async {
                let text = if is_last_page {
                    csv.rest().map_err(unwritable)?
                } else {
                    self.next_text(&mut csv).await?
                };
                let charge = self.caller.memory().for_rest_of_answer(text.len()).await?;
                HttpResult::Ok(held(text, charge))
            };
            piece = match next.await {
                Ok(piece) if piece.is_empty() && is_last_page => return,
                Ok(piece) => piece,
                Err(error) => return drop(sender.send(Err(io::Error::other(error.message))).await),
            };
        }
    }
}

type Csv = SampleCsv<Cursor<Vec<u8>>>;

/// CSV in memory fails only for having too many columns.
fn unwritable(error: io::Error) -> HttpError {
    HttpError::invalid(error.to_string())
}

async fn delete(mut caller: Caller, mut params: Params) -> HttpResult<Json<Deletion>> {
    let zone = params.zone()?;
    let (from, to) = params.range(zone.as_ref())?;
    let source = params.take("source")?;
    let point = params.required("point")?;
    let is_dry_run = params.take("dry_run")?.unwrap_or(false);
    params.finish()?;
    let (from, to) = from.zip(to).ok_or(HttpError::invalid("from and to are required"))?;
    let selection = Selection { source, point, from, to };
    let _permit = caller.memory().for_query().await?;
    let mut plan = DeletionPlan::default();
    let mut next = Some(Default::default());
    while let Some(after) = next {
        let AdminReply::Tally(tally) =
            caller.query(HistoryRequest::Tally { selection: selection.clone(), after }).await?
        else {
            unreachable!("the reply to `Tally` is a tally")
        };
        next = plan.add(tally);
    }
    if !plan.has_matched() {
        let message = suggestion(&mut caller, selection.source, selection.point).await?;
        return Err(HttpError::new(StatusCode::NOT_FOUND, message.unwrap_or_default()));
    }
    let deleted = if is_dry_run {
        Deleted::default()
    } else {
        caller.delete_history(&selection, &plan).await?
    };
    Ok(Json(Deletion { samples: plan.samples, points: plan.points, deleted }))
}
