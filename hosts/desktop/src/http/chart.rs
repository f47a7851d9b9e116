//! A point's chart. Its times are milliseconds, which JavaScript's numbers can hold.

use axum::Json;
use axum::http::StatusCode;
use postroad_client::wire::{self, Question};
use postroad_sql::{Chart, Number, Slice};
use serde_json::{Value, json};

use super::caller::Caller;
use super::failure::{Answer, Failure};
use super::params::Params;

pub(super) async fn chart(mut caller: Caller, mut params: Params) -> Answer {
    let (source, point): (String, String) = (params.need("source")?, params.need("point")?);
    let (from, to, slices) =
        (params.time("from")?, params.time("to")?, params.count("slices", 500, 2000)?);
    params.finish()?;
    let question = |from, to, resume| Question::Chart {
        source: source.clone(),
        point: point.clone(),
        from,
        to,
        slices,
        resume,
    };
    let ([first, last], mut chart) = step(&mut caller, question(from, to, None)).await?;
    let (from, to) = chart.range.clone().into_inner();
    while chart.next.is_some() {
        chart.extend(step(&mut caller, question(Some(from), Some(to), chart.next)).await?.1);
    }
    Ok(Json(json!({
        "first_ms": ms(first), "last_ms": ms(last), "from_ms": ms(from), "to_ms": ms(to),
        "slices": chart.slices.iter().map(describe).collect::<Vec<_>>(),
    })))
}

async fn step(caller: &mut Caller, question: Question) -> Answer<([i64; 2], Chart)> {
    let _turn = caller.memory().for_question().await?;
    let answer = caller.ask_history(&question).await?;
    let garbled =
        || Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the node's answer is garbled");
    Ok(wire::decode(&answer).ok_or_else(garbled)?.0)
}

fn ms(nanoseconds: i64) -> f64 {
    nanoseconds as f64 / 1e6
}

fn describe(slice: &Slice) -> Value {
    let exact = |number| match number {
        Number::Integer(integer) => json!(integer),
        Number::Float(float) => json!(float),
    };
    let spread = slice.spread;
    let mut value = json!({
        "time_ms": ms(slice.time),
        "samples": slice.samples,
        "min": spread.map(|it| exact(it.least)),
        "mean": spread.map(|it| it.mean),
        "max": spread.map(|it| exact(it.greatest)),
        "last": spread.map(|it| exact(it.last)),
        "boolean": spread.is_some_and(|it| it.are_booleans),
        "text": slice.text,
        "bad": slice.bad,
        "non_finite": slice.non_finite,
        "left_out": slice.left_out,
        "uncertain": slice.uncertain,
        "partial": false,
    });
    let is_long = |it: &Number| matches!(it, Number::Integer(it) if it.unsigned_abs() >> f64::MANTISSA_DIGITS != 0);
    if let Some(ends) = spread.map(|it| [it.least, it.greatest]).filter(|it| it.iter().any(is_long))
    {
        value["digits"] = json!(ends.map(|it| exact(it).to_string()));
    }
    value
}
