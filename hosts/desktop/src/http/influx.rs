//! InfluxDB's write API, of versions 1 and 2.
//!
//! Telegraf drops a batch on almost any 4xx, and keeps it on a 5xx. So both versions keep the good
//! lines of a body that has bad ones, and whatever may pass is answered with 503.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use postroad_core::history::{SAMPLES_MAX, Sample, Value};
use postroad_formats::{WriteBody, format_time};
use postroad_sql::Owned;
use serde_json::json;

use super::caller::{Caller, Line};
use super::failure::{Answer, Failure};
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

pub(super) fn is_path(path: &str) -> bool {
    matches!(path, "/write" | "/api/v2/write" | "/query" | "/ping" | "/health")
}

fn is_passing(failure: &Failure) -> bool {
    matches!(failure.status.as_u16(), 408 | 429 | 503 | 504)
}

fn respond(uri: &Uri, answer: Answer<Response>) -> Response {
    let mut response = answer.unwrap_or_else(|mut failure| {
        if is_passing(&failure) {
            failure.status = StatusCode::SERVICE_UNAVAILABLE;
        }
        let code = match failure.status.as_u16() {
            401 => "unauthorized",
            403 => "forbidden",
            413 => "request too large",
            415 => "unsupported media type",
            500 => "internal error",
            503 => "unavailable",
            _ => "invalid",
        };
        failure.with_body(match uri.path() {
            "/api/v2/write" => json!({ "code": code, "message": failure.message }),
            _ => json!({ "error": failure.message }),
        })
    });
    for (name, value) in [("x-influxdb-version", VERSION), ("x-influxdb-build", "Postroad")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub(super) async fn ping(uri: Uri, mut params: Params) -> Response {
    let answer = match params.all("verbose").iter().any(|it| !matches!(&**it, "" | "0" | "false")) {
        true => Json(json!({ "version": VERSION })).into_response(),
        false => StatusCode::NO_CONTENT.into_response(),
    };
    respond(&uri, Ok(answer))
}

/// Telegraf creates its database before it writes.
pub(super) async fn query(
    uri: Uri,
    caller: Answer<Caller>,
    mut params: Params,
    body: Body,
) -> Response {
    let answer = async {
        let form =
            String::from_utf8_lossy(&caller?.read(body, 64 * 1024).await?).replace("%20", "+");
        let given = form.split('&').filter_map(|it| Some(it.strip_prefix("q=")?.replace('+', " ")));
        let mut statements = params.all("q").into_iter().chain(given);
        match statements
            .any(|it| it.trim_start().to_ascii_uppercase().starts_with("CREATE DATABASE"))
        {
            true => Ok(Json(json!({ "results": [{ "statement_id": 0 }] })).into_response()),
            false => Err(Failure::invalid("Postroad has no InfluxQL; read /v1/history/samples")),
        }
    };
    respond(&uri, answer.await)
}

pub(super) async fn write(
    uri: Uri,
    Extension(line): Extension<Arc<Line>>,
    caller: Answer<Caller>,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let (report, from) = (&line.shared.lobby.writes, &line.origin.from);
    let survey = match async { take(caller?, params, &headers, body).await }.await {
        Ok(survey) => survey,
        Err(failure) => {
            let is_dropped = failure.status.is_client_error() && !is_passing(&failure);
            let cause = std::slice::from_ref(&failure.message);
            report.note(Finding::RefusedRequest, is_dropped.into(), from, cause);
            return respond(&uri, Err(failure));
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
    respond(&uri, Err(Failure::invalid(format!("{} dropped={dropped}", message.trim_end()))))
}

/// Records the good lines.
async fn take(
    mut caller: Caller,
    mut params: Params,
    headers: &HeaderMap,
    body: Body,
) -> Answer<Survey> {
    let bytes = unpack(&mut caller, headers, body).await?;
    let (unit, bucket) = (unit(&mut params)?, bucket(&mut params));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    let parser_bytes = (12 * bytes.len()).min(PARSER_BYTES_MAX);
    let work = caller.memory().for_work(parser_bytes).await?;
    // Only a write that has samples makes its bucket the main one.
    let mut probe = WriteBody::new(&bytes, unit, now);
    let has_samples = loop {
        match probe.next_line() {
            Some(Err(_)) => tokio::task::coop::consume_budget().await,
            line => break line.is_some(),
        }
    };
    drop(probe);
    let prefix = prefix(&mut caller, bucket, has_samples).await?;
    let lines = || match &prefix {
        Some(bucket) => WriteBody::new(&bytes, unit, now).in_bucket(bucket),
        None => WriteBody::new(&bytes, unit, now),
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

/// The bucket that a write names. As in InfluxDB 1.8, the organization is no part of it.
fn bucket(params: &mut Params) -> Option<String> {
    let mut first = |name| params.all(name).into_iter().find(|it| !it.is_empty());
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
) -> Answer<Option<String>> {
    if !has_samples {
        // Nothing else would check that the user may write.
        return Ok(caller.main_bucket(None).await.map(|_| None)?);
    }
    let Some(bucket) = bucket else { return Ok(None) };
    let shared = caller.line.shared.clone();
    if shared.main_bucket.get().is_none()
        && let Some(main) = caller.main_bucket(Some(&bucket)).await?
    {
        shared.main_bucket.get_or_init(|| main);
    }
    Ok(Some(bucket).filter(|bucket| shared.main_bucket.get() != Some(bucket)))
}

/// In nanoseconds.
fn unit(params: &mut Params) -> Answer<i64> {
    Ok(match params.take::<String>("precision")?.as_deref() {
        None | Some("" | "n" | "ns") => 1,
        Some("u" | "us" | "µ") => 1000,
        Some("ms") => 1_000_000,
        Some("s") => 1_000_000_000,
        Some("m") => 60_000_000_000,
        Some("h") => 3_600_000_000_000,
        _ => {
            return Err(Failure::invalid(
                "invalid precision; valid precision units are ns, us, ms, s, m and h",
            ));
        }
    })
}

async fn unpack(caller: &mut Caller, headers: &HeaderMap, body: Body) -> Answer<Vec<u8>> {
    let mut bytes = caller.read(body, BODY_BYTES_MAX).await?;
    match headers.get("content-encoding").map(|it| it.as_bytes().to_ascii_lowercase()).as_deref() {
        None | Some(b"" | b"identity") => {}
        Some(b"gzip" | b"x-gzip") => {
            let packed = std::mem::take(&mut bytes);
            let (mut gzip, mut piece) =
                (flate2::read::MultiGzDecoder::new(&packed[..]), vec![0; 32 * 1024]);
            let broken = |error| Failure::invalid(format!("the body is not whole gzip: {error}"));
            while let length @ 1.. = gzip.read(&mut piece).map_err(broken)? {
                if bytes.len() + length > BODY_BYTES_MAX {
                    return Err(Failure::too_large(BODY_BYTES_MAX));
                }
                caller.append(&mut bytes, &piece[..length], BODY_BYTES_MAX)?;
            }
        }
        Some(_) => {
            let cause = "Content-Encoding is gzip or identity";
            return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, cause));
        }
    }
    if bytes.starts_with(&[0x1F, 0x8B]) {
        return Err(Failure::invalid("unable to parse the body: it is gzip and does not say so"));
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
        self.named.extend((self.named.len() < NAMED_MAX).then(name));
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
    let fits =
        |it: &(_, i64)| (time / unit).checked_mul(it.1).is_some_and(|it| PLAUSIBLE.contains(&it));
    let advice =
        units.into_iter().find(fits).map(|it| format!("; should it have precision={}?", it.0));
    format!("its time is {}{}", format_time(time), advice.unwrap_or_default())
}

async fn survey(mut lines: WriteBody<'_>, unit: i64) -> Survey {
    let mut survey = Survey::default();
    while let Some(line) = lines.next_line() {
        let (mut samples, mut time) = (0, PLAUSIBLE.start);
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
async fn record(caller: &mut Caller, mut lines: WriteBody<'_>) -> Answer<()> {
    let (mut recorder, mut held, mut held_bytes) = (caller.recorder(), Vec::new(), 0);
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
    Ok(recorder.flush().await?)
}
