//! InfluxDB's write API, of versions 1 and 2.
//!
//! Telegraf drops a batch on almost any 4xx, and keeps it on a 5xx. So both versions keep the good
//! lines of a body that has bad ones, and whatever may pass is answered with 503.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use postroad_core::history::{SAMPLES_MAX, Sample, Value};
use postroad_formats::{QualityField, QualityScale, WriteBody, format_time};
use postroad_sql::Owned;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use super::caller::{Caller, HttpConnection};
use super::error::{HttpError, HttpResult};
use super::openapi::{Api, Parameter};
use super::params::Params;
use super::write_report::Finding;

/// InfluxDB 1's own default, before and after it is unpacked.
const BODY_BYTES_MAX: usize = 25_000_000;
/// The version whose API for writing this is. Clients choose their dialect by it.
const VERSION: &str = "1.8.10";
/// The years 1980 to 2099, in nanoseconds. A wrong unit puts a present time outside them.
const PLAUSIBLE: Range<i64> = 315_532_800_000_000_000..4_102_444_800_000_000_000;
/// How many lines of one request are named, for each kind of finding.
const NAMED_MAX: usize = 100;
/// An answer names lines until it is this long.
const MESSAGE_BYTES: usize = 4096;
/// Samples go to the node once their names and texts come to this much.
const BATCH_BYTES: usize = 1 << 20;
/// The most that parsing holds, for the longest line, and that a recorder has in flight.
const PARSER_BYTES_MAX: usize = 48 << 20;
const RECORDER_BYTES_MAX: usize = 16 << 20;

pub(super) fn add_operations(api: &mut Api) {
    let body = "Line protocol, of up to 25,000,000 bytes before and after unpacking";
    let details = "With bad lines the answer is 400, and the good lines are kept.";
    api.operation("influx", "write", Method::POST, "/write")
        .summary("Record samples, as InfluxDB 1")
        .details(details)
        .parameters(write_parameters())
        .takes_text(body)
        .gives_nothing(204, "The samples are durable on this node")
        .fails_with::<InfluxError>()
        .serve(write);
    api.operation("influx", "writeV2", Method::POST, "/api/v2/write")
        .summary("Record samples, as InfluxDB 2")
        .details(details)
        .parameters(write_parameters())
        .parameters([Parameter::text("org", "Ignored")])
        .takes_text(body)
        .gives_nothing(204, "The samples are durable on this node")
        .fails_with::<InfluxErrorV2>()
        .serve(write);
    for (id, method) in [("queryGet", Method::GET), ("queryPost", Method::POST)] {
        api.operation("influx", id, method, "/query")
            .summary("Accept CREATE DATABASE, and do nothing")
            .parameters([Parameter::text("q", "The statement")])
            .gives::<InfluxResults>(200, "Done")
            .fails_with::<InfluxError>()
            .serve(query);
    }
    api.operation("influx", "ping", Method::GET, "/ping")
        .summary("Say that HTTP is up")
        .needs_no_token()
        .parameters([Parameter::switch("verbose", "Answer with a body")])
        .gives_nothing(204, "HTTP is up")
        .gives::<InfluxVersion>(200, "HTTP is up, and the request was verbose")
        .serve(ping);
}

/// Either version's path takes either version's parameters.
fn write_parameters() -> [Parameter; 9] {
    let units = json!({ "type": "string", "enum": ["ns", "n", "us", "u", "ms", "s", "m", "h"], "default": "ns" });
    let encodings = json!({ "type": "string", "enum": ["gzip", "identity"] });
    [
        Parameter::new("precision", units, "The unit of timestamps"),
        Parameter::new("Content-Encoding", encodings, "How the body is packed").header(),
        Parameter::text(
            "bucket",
            "Unless this is the node's main bucket, its name begins those of the points",
        ),
        Parameter::text("db", "The bucket, as InfluxDB 1 names it"),
        Parameter::text("rp", "Unless this is autogen, the bucket is db/rp"),
        Parameter::text("quality_field", "The tag or field that holds each line's quality"),
        Parameter::text("quality_scale", "`opc-ua` if 0 is good, or `opc-da` if 192 is"),
        Parameter::text("Postroad-Quality-Field", "The same as `quality_field`").header(),
        Parameter::text("Postroad-Quality-Scale", "The same as `quality_scale`").header(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct InfluxError<'e> {
    error: &'e str,
}

#[derive(Serialize, JsonSchema)]
struct InfluxErrorV2<'e> {
    code: &'e str,
    message: &'e str,
}

#[derive(Serialize, JsonSchema)]
struct InfluxVersion {
    version: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct InfluxResults {
    results: [InfluxResult; 1],
}

#[derive(Serialize, JsonSchema)]
struct InfluxResult {
    statement_id: u32,
}

pub(super) fn is_path(path: &str) -> bool {
    matches!(path, "/write" | "/api/v2/write" | "/query" | "/ping" | "/health")
}

fn is_transient(error: &HttpError) -> bool {
    matches!(error.status.as_u16(), 408 | 429 | 503 | 504)
}

fn respond(uri: &Uri, answer: HttpResult<Response>) -> Response {
    let mut response = answer.unwrap_or_else(|mut error| {
        if is_transient(&error) {
            error.status = StatusCode::SERVICE_UNAVAILABLE;
        }
        let code = match error.status.as_u16() {
            401 => "unauthorized",
            403 => "forbidden",
            413 => "request too large",
            415 => "unsupported media type",
            500 => "internal error",
            503 => "unavailable",
            _ => "invalid",
        };
        match uri.path() {
            "/api/v2/write" => error.with_body(InfluxErrorV2 { code, message: &error.message }),
            _ => error.with_body(InfluxError { error: &error.message }),
        }
    });
    for (name, value) in [("x-influxdb-version", VERSION), ("x-influxdb-build", "Postroad")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn ping(uri: Uri, mut params: Params) -> Response {
    let is_verbose =
        params.all("verbose").iter().any(|value| !matches!(&**value, "" | "0" | "false"));
    let answer = if is_verbose {
        Json(InfluxVersion { version: VERSION }).into_response()
    } else {
        StatusCode::NO_CONTENT.into_response()
    };
    respond(&uri, Ok(answer))
}

/// Telegraf creates its database before it writes.
async fn query(uri: Uri, caller: HttpResult<Caller>, mut params: Params, body: Body) -> Response {
    let answer = async {
        let form = caller?.read(body, 64 * 1024).await?;
        let in_form = form_urlencoded::parse(&form).filter(|(name, _)| name == "q");
        let mut statements =
            params.all("q").into_iter().chain(in_form.map(|(_, text)| text.into_owned()));
        if !statements
            .any(|text| text.trim_start().to_ascii_uppercase().starts_with("CREATE DATABASE"))
        {
            return Err(HttpError::invalid("Postroad has no InfluxQL; read /v1/history/samples"));
        }
        Ok(Json(InfluxResults { results: [InfluxResult { statement_id: 0 }] }).into_response())
    };
    respond(&uri, answer.await)
}

async fn write(
    uri: Uri,
    Extension(connection): Extension<Arc<HttpConnection>>,
    caller: HttpResult<Caller>,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let report = &connection.shared.writes;
    let from = &connection.origin.from;
    let survey = match async { take(caller?, params, &headers, body).await }.await {
        Ok(survey) => survey,
        Err(error) => {
            let is_dropped = error.status.is_client_error() && !is_transient(&error);
            let cause = std::slice::from_ref(&error.message);
            report.note(Finding::RefusedRequest, is_dropped.into(), from, cause);
            return respond(&uri, Err(error));
        }
    };
    for (finding, found) in [
        (Finding::RefusedLine, &survey.refused),
        (Finding::AlteredLine, &survey.altered),
        (Finding::ImplausibleTime, &survey.implausible),
    ] {
        report.note(finding, found.count, from, &found.named);
    }
    let Found { count: dropped, named } = survey.refused;
    if dropped == 0 {
        return respond(&uri, Ok(StatusCode::NO_CONTENT.into_response()));
    }
    let mut message = if survey.samples > 0 { "partial write: " } else { "" }.to_owned();
    for remark in named {
        if message.len() < MESSAGE_BYTES {
            message += &format!("unable to parse {remark}\n");
        }
    }
    respond(&uri, Err(HttpError::invalid(format!("{} dropped={dropped}", message.trim_end()))))
}

/// Records the good lines.
async fn take(
    mut caller: Caller,
    mut params: Params,
    headers: &HeaderMap,
    body: Body,
) -> HttpResult<Survey> {
    let bytes = unpack(&mut caller, headers, body).await?;
    let unit = unit(&mut params)?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    let bucket = bucket(&mut params);
    let quality = quality(&mut params, headers)?;
    let body = || {
        let field = quality.as_ref().map(|(name, scale)| QualityField::new(name, *scale));
        WriteBody::new(&bytes, unit, now).with_quality(field)
    };
    let parser_bytes = (12 * bytes.len()).min(PARSER_BYTES_MAX);
    let work = caller.memory().for_work(parser_bytes).await?;
    // Only a write that has samples makes its bucket the main one.
    let mut probe = body();
    let has_samples = loop {
        match probe.next_line() {
            Some(Err(_)) => tokio::task::coop::consume_budget().await,
            line => break line.is_some(),
        }
    };
    drop(probe);
    let prefix = prefix(&mut caller, bucket, has_samples).await?;
    let lines = || match &prefix {
        Some(bucket) => body().in_bucket(bucket),
        None => body(),
    };
    let survey = survey(lines(), unit).await;
    drop(work);
    if survey.samples > 0 {
        let recorder_bytes = (4 * survey.sample_bytes).min(RECORDER_BYTES_MAX);
        let _work = caller.memory().for_work(parser_bytes + recorder_bytes).await?;
        record(&mut caller, lines()).await?;
    }
    Ok(survey)
}

/// The name of the field that holds quality, and its scale. A header serves a writer that cannot add
/// a parameter.
fn quality(
    params: &mut Params,
    headers: &HeaderMap,
) -> HttpResult<Option<(String, Option<QualityScale>)>> {
    let mut given = |parameter, header| {
        let in_header =
            headers.get(header).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        HttpResult::Ok(params.take::<String>(parameter)?.or(in_header))
    };
    let name = given("quality_field", "postroad-quality-field")?;
    let scale =
        given("quality_scale", "postroad-quality-scale")?.map(|scale| scale.parse()).transpose();
    let scale = scale.map_err(|cause| HttpError::invalid(format!("quality_scale: {cause}")))?;
    Ok(name.map(|name| (name, scale)))
}

/// The bucket that a write names. As in InfluxDB 1.8, the organization is no part of it.
fn bucket(params: &mut Params) -> Option<String> {
    let mut first = |name| params.all(name).into_iter().find(|value| !value.is_empty());
    let given = match (first("bucket"), first("db"), first("rp")) {
        (None, Some(database), Some(policy)) => format!("{database}/{policy}"),
        (bucket, database, _) => bucket.or(database)?,
    };
    Some(WriteBody::bucket_name(&given))
}

/// The bucket that the points' names begin with. Those of the node's main bucket have none.
async fn prefix(
    caller: &mut Caller,
    bucket: Option<String>,
    has_samples: bool,
) -> HttpResult<Option<String>> {
    if !has_samples {
        // Nothing else would check that the user may write.
        return Ok(caller.main_bucket(None).await.map(|_| None)?);
    }
    let Some(bucket) = bucket else { return Ok(None) };
    let shared = caller.connection.shared.clone();
    if shared.main_bucket.get().is_none()
        && let Some(main) = caller.main_bucket(Some(&bucket)).await?
    {
        shared.main_bucket.get_or_init(|| main);
    }
    Ok(Some(bucket).filter(|bucket| shared.main_bucket.get() != Some(bucket)))
}

/// The unit of the timestamps, in nanoseconds.
fn unit(params: &mut Params) -> HttpResult<i64> {
    Ok(match params.take::<String>("precision")?.as_deref() {
        None | Some("" | "n" | "ns") => 1,
        Some("u" | "us" | "µ") => 1000,
        Some("ms") => 1_000_000,
        Some("s") => 1_000_000_000,
        Some("m") => 60_000_000_000,
        Some("h") => 3_600_000_000_000,
        _ => {
            return Err(HttpError::invalid(
                "invalid precision; valid precision units are ns, us, ms, s, m and h",
            ));
        }
    })
}

async fn unpack(caller: &mut Caller, headers: &HeaderMap, body: Body) -> HttpResult<Vec<u8>> {
    let mut bytes = caller.read(body, BODY_BYTES_MAX).await?;
    match headers
        .get("content-encoding")
        .map(|encoding| encoding.as_bytes().to_ascii_lowercase())
        .as_deref()
    {
        None | Some(b"" | b"identity") => {}
        Some(b"gzip" | b"x-gzip") => {
            let packed = std::mem::take(&mut bytes);
            let mut gzip = flate2::read::MultiGzDecoder::new(&packed[..]);
            let mut piece = vec![0; 32 * 1024];
            let broken = |error| HttpError::invalid(format!("the body is not whole gzip: {error}"));
            while let length @ 1.. = gzip.read(&mut piece).map_err(broken)? {
                if bytes.len() + length > BODY_BYTES_MAX {
                    return Err(HttpError::too_large(BODY_BYTES_MAX));
                }
                caller.append(&mut bytes, &piece[..length], BODY_BYTES_MAX)?;
            }
        }
        Some(_) => {
            let cause = "Content-Encoding is gzip or identity";
            return Err(HttpError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
        }
    }
    if bytes.starts_with(&[0x1F, 0x8B]) {
        return Err(HttpError::invalid("unable to parse the body: it is gzip and does not say so"));
    }
    Ok(bytes)
}

/// How many there are of one kind of finding, and the first few in words.
#[derive(Default)]
struct Found {
    count: u64,
    named: Vec<String>,
}

impl Found {
    fn add(&mut self, count: u64, name: impl FnOnce() -> String) {
        self.count += count;
        if self.named.len() < NAMED_MAX {
            self.named.push(name());
        }
    }
}

#[derive(Default)]
struct Survey {
    samples: u64,
    sample_bytes: usize,
    refused: Found,
    altered: Found,
    implausible: Found,
}

/// About what a sample takes while it is held.
fn weight(sample: &Sample) -> usize {
    64 + sample.point.len() + if let Value::Text(text) = sample.value { text.len() } else { 0 }
}

/// What an implausible time came to, and which `precision` would have made sense of it.
fn explain_time(time: i64, unit: i64) -> String {
    let units = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1000), ("ns", 1)];
    let fits = |candidate: &(_, i64)| {
        (time / unit).checked_mul(candidate.1).is_some_and(|time_ns| PLAUSIBLE.contains(&time_ns))
    };
    let advice = units
        .into_iter()
        .find(fits)
        .map(|candidate| format!("; should it have precision={}?", candidate.0));
    format!("its time is {}{}", format_time(time), advice.unwrap_or_default())
}

async fn survey(mut lines: WriteBody<'_>, unit: i64) -> Survey {
    let mut survey = Survey::default();
    while let Some(line) = lines.next_line() {
        let mut samples = 0;
        let mut time = PLAUSIBLE.start;
        while let Some(sample) = lines.next_sample() {
            samples += 1;
            survey.sample_bytes += weight(&sample);
            time = sample.time;
        }
        survey.samples += samples;
        if let Err(error) = line {
            survey.refused.add(1, || error.to_string());
        } else if let Some(alteration) = lines.alteration() {
            survey.altered.add(1, || lines.remark(alteration).to_string());
        }
        if !PLAUSIBLE.contains(&time) {
            // A wrong unit spoils every line of a request alike, so one is enough to name.
            survey.implausible.count += samples;
            if survey.implausible.named.is_empty() {
                survey.implausible.add(0, || lines.remark(&explain_time(time, unit)).to_string());
            }
        }
        tokio::task::coop::consume_budget().await;
    }
    survey
}

/// If it fails part-way, the client's retry writes the same samples again, which changes nothing.
async fn record(caller: &mut Caller, mut lines: WriteBody<'_>) -> HttpResult<()> {
    let mut recorder = caller.recorder()?;
    let mut held = Vec::new();
    let mut held_bytes = 0;
    while lines.next_line().is_some() {
        while let Some(sample) = lines.next_sample() {
            held_bytes += weight(&sample);
            held.push(Owned::new(&sample, held.last()));
            if held.len() >= SAMPLES_MAX || held_bytes >= BATCH_BYTES {
                recorder.record(&held.iter().map(Owned::sample).collect::<Vec<_>>()).await?;
                held.clear();
                held_bytes = 0;
            }
        }
        tokio::task::coop::consume_budget().await;
    }
    recorder.record(&held.iter().map(Owned::sample).collect::<Vec<_>>()).await?;
    Ok(recorder.finish().await?)
}
