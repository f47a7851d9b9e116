//! The aggregates of an interval, as samples.

use postroad_core::history::{Sample, Value};
use postroad_protocol::Aggregate;
use postroad_sql::Totals;

/// OPC UA's status codes for an aggregate that some samples are missing from, and for one with none.
const UNCERTAIN_DATA_SUB_NORMAL: u32 = 0x40A4_0000;
const BAD_NO_DATA: u32 = 0x809B_0000;

fn value_of(aggregate: Aggregate, totals: &Totals) -> Option<Value<'_>> {
    match aggregate {
        Aggregate::Mean => totals.mean(),
        Aggregate::Min => totals.least(),
        Aggregate::Max => totals.greatest(),
        Aggregate::First => totals.first(),
        Aggregate::Last => totals.last(),
        Aggregate::Sum => totals.sum(),
        Aggregate::Count => Some(Value::Integer(totals.count().cast_signed())),
        _ => unreachable!("this version has no other aggregate"),
    }
}

/// A sample for each aggregate that is wanted. Text gives none if only its mean or the like is.
pub(super) fn samples<'t>(
    point: &'t str,
    time: i64,
    totals: &'t Totals,
    wanted: &[Aggregate],
) -> impl Iterator<Item = Sample<'t>> {
    let mut values: Vec<_> = wanted.iter().map(|aggregate| value_of(*aggregate, totals)).collect();
    if totals.count() > 0 && values.iter().all(Option::is_none) {
        values.clear();
    }
    let quality = if totals.is_good() { 0 } else { UNCERTAIN_DATA_SUB_NORMAL };
    values.into_iter().map(move |value| match value {
        Some(value) => Sample { point, time, value, quality },
        None => Sample { point, time, value: Value::Float(f64::NAN), quality: BAD_NO_DATA },
    })
}
