//! A point's chart. Its times are milliseconds, which JavaScript's numbers can hold.

use axum::Json;
use axum::http::Method;
use postroad_protocol::HistoryRequest;
use postroad_sql::{Chart, Number, Slice};
use schemars::JsonSchema;
use serde::Serialize;

use super::caller::Caller;
use super::error::HttpResult;
use super::history::source_parameter;
use super::openapi::{Api, Parameter};
use super::params::{CountParam, Params, time_range};
use crate::admin::AdminReply;

const SLICES: CountParam =
    CountParam { name: "slices", default: 500, max: 2000, meaning: "How many slices" };

pub(super) fn add_operations(api: &mut Api) {
    api.operation("history", "chart", Method::GET, "/v1/history/chart")
        .summary("Sum a point up in equal slices of time")
        .details(
            "Every sample is read. Those that are bad, NaN or infinite are counted, and left out of \
             min, mean and max.",
        )
        .parameters([source_parameter().required(), Parameter::text("point", "The point's whole name").required()])
        .parameters(time_range())
        .parameters([SLICES.describe()])
        .gives::<ChartBody>(200, "Times are milliseconds since 1970")
        .serve(chart);
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Chart")]
struct ChartBody {
    /// The time of the point's first sample.
    first_ms: f64,
    /// The time of the point's last sample.
    last_ms: f64,
    from_ms: f64,
    to_ms: f64,
    /// The slices that have samples.
    slices: Vec<SliceBody>,
}

/// A number that keeps all of an integer's digits.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum Exact {
    Integer(i64),
    Float(f64),
}

impl From<Number> for Exact {
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(integer) => Self::Integer(integer),
            Number::Float(float) => Self::Float(float),
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Slice")]
struct SliceBody {
    /// The time of the slice's first sample.
    time_ms: f64,
    samples: u64,
    min: Option<Exact>,
    mean: Option<f64>,
    max: Option<Exact>,
    last: Option<Exact>,
    /// `min` and `max` as text, if either is an integer that a double cannot hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    digits: Option<[String; 2]>,
    /// Whether the values are booleans, as 0 and 1.
    boolean: bool,
    text: Option<String>,
    /// How many samples have a bad quality.
    bad: u64,
    /// How many other samples are NaN or infinite.
    non_finite: u64,
    /// The first value that is bad, NaN or infinite.
    left_out: Option<String>,
    /// How many samples have an uncertain quality. These are not left out.
    uncertain: u64,
}

impl From<Slice> for SliceBody {
    fn from(slice: Slice) -> Self {
        let spread = slice.spread;
        let is_too_long = |number: &Number| matches!(number, Number::Integer(integer) if integer.unsigned_abs() >> f64::MANTISSA_DIGITS != 0);
        let ends = spread.map(|spread| [spread.least, spread.greatest]);
        let long_ends = ends.filter(|ends| ends.iter().any(is_too_long));
        let as_text = |number: Number| serde_json::json!(Exact::from(number)).to_string();
        Self {
            time_ms: milliseconds(slice.time),
            samples: slice.samples,
            min: spread.map(|spread| spread.least.into()),
            mean: spread.map(|spread| spread.mean),
            max: spread.map(|spread| spread.greatest.into()),
            last: spread.map(|spread| spread.last.into()),
            digits: long_ends.map(|ends| ends.map(as_text)),
            boolean: spread.is_some_and(|spread| spread.are_booleans),
            text: slice.text,
            bad: slice.bad,
            non_finite: slice.non_finite,
            left_out: slice.left_out,
            uncertain: slice.uncertain,
        }
    }
}

fn milliseconds(nanoseconds: i64) -> f64 {
    nanoseconds as f64 / 1e6
}

async fn chart(mut caller: Caller, mut params: Params) -> HttpResult<Json<ChartBody>> {
    let source = params.required("source")?;
    let point = params.required("point")?;
    let (from, to) = params.range(None)?;
    let slices = params.count(&SLICES)?;
    params.finish()?;
    let request = |from, to, resume| HistoryRequest::Chart {
        source: source.clone(),
        point: point.clone(),
        from,
        to,
        slices,
        resume,
    };
    let ([first, last], mut chart) = step(&mut caller, request(from, to, None)).await?;
    let (from, to) = chart.range.clone().into_inner();
    while chart.next.is_some() {
        let (_, more) = step(&mut caller, request(Some(from), Some(to), chart.next)).await?;
        chart.extend(more);
    }
    Ok(Json(ChartBody {
        first_ms: milliseconds(first),
        last_ms: milliseconds(last),
        from_ms: milliseconds(from),
        to_ms: milliseconds(to),
        slices: chart.slices.into_iter().map(SliceBody::from).collect(),
    }))
}

/// The times of the point's first and last samples, and one step of its chart.
async fn step(caller: &mut Caller, request: HistoryRequest) -> HttpResult<([i64; 2], Chart)> {
    let _permit = caller.memory().for_query().await?;
    let AdminReply::Chart { extent, step } = caller.query(request).await? else {
        unreachable!("the reply to `Chart` is a chart")
    };
    Ok((extent, step))
}
