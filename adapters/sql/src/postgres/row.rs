//! A sample as columns, and back.

use std::time::{Duration, SystemTime};

use postroad_core::history::{Sample, Value};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::Result;
use crate::database::odd_bits;

/// The columns of `samples` in the order in which they are loaded, and then the one that
/// `incoming` adds.
pub(super) const COLUMNS: [(&str, Type); 12] = [
    ("time", Type::TIMESTAMPTZ),
    ("nanos", Type::INT2),
    ("value", Type::FLOAT8),
    ("kind", Type::INT2),
    ("bits", Type::INT8),
    ("text", Type::TEXT),
    ("raw", Type::BYTEA),
    ("quality", Type::INT8),
    ("version", Type::INT8),
    ("arrival", Type::INT8),
    ("point", Type::INT4),
    ("place", Type::INT4),
];

/// What [`sample`] reads. An uptime is given as the `nanos` after 1970.
pub(super) const DATED: &str =
    "time, nanos::bigint, value, kind, bits, text, raw, quality, version, NULL::bigint AS boot";
pub(super) const UNDATED: &str = "timestamptz 'epoch' AS time, uptime AS nanos, value, kind, bits,
    text, raw, quality, version, boot";

/// Splits a time into PostgreSQL's, which ends at microseconds, and the nanoseconds that remain.
pub(super) fn split(nanoseconds: i64) -> (SystemTime, i16) {
    let micros = nanoseconds.div_euclid(1000);
    let epoch = SystemTime::UNIX_EPOCH;
    let distance = Duration::from_micros(micros.unsigned_abs());
    let time = if micros < 0 { epoch - distance } else { epoch + distance };
    (time, nanoseconds.rem_euclid(1000) as i16)
}

/// The time in the column `at` and the one after it.
pub(super) fn time(row: &Row, at: usize) -> Result<i64> {
    let whole = match row.try_get::<_, SystemTime>(at)?.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(after) => after.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    };
    let time = whole + i128::from(row.try_get::<_, i64>(at + 1)?);
    Ok(time.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// The columns `value`, `kind`, `bits` and `text`, which may hold a NUL.
pub(super) fn cells(value: Value<'_>) -> (Option<f64>, i16, Option<i64>, Option<&str>) {
    match value {
        Value::Float(float) => {
            (Some(float).filter(|float| !float.is_nan()), 0, odd_bits(float), None)
        }
        Value::Integer(integer) => (Some(integer as f64), 1, Some(integer), None),
        Value::Boolean(boolean) => (Some(u8::from(boolean).into()), 2, None, None),
        Value::Text(text) => (None, 3, None, Some(text)),
        _ => unreachable!("this version has no other kind of value"),
    }
}

/// The sample, its version and its boot.
pub(super) fn sample<'r>(row: &'r Row, point: &'r str) -> Result<(Sample<'r>, u64, Option<u64>)> {
    let value = match (row.try_get::<_, i16>(3)?, row.try_get::<_, Option<i64>>(4)?) {
        (0, Some(bits)) => Value::Float(f64::from_bits(bits.cast_unsigned())),
        (0, None) => Value::Float(row.try_get(2)?),
        (1, _) => Value::Integer(row.try_get(4)?),
        (2, _) => Value::Boolean(row.try_get::<_, f64>(2)? != 0.0),
        _ => match row.try_get::<_, Option<&[u8]>>(6)?.and_then(|bytes| str::from_utf8(bytes).ok())
        {
            Some(text) => Value::Text(text),
            None => Value::Text(row.try_get(5)?),
        },
    };
    let quality = row.try_get::<_, i64>(7)? as u32;
    let version = row.try_get::<_, i64>(8)?;
    let boot = row.try_get::<_, Option<i64>>(9)?;
    let sample = Sample { point, time: time(row, 0)?, value, quality };
    Ok((sample, version.cast_unsigned(), boot.map(i64::cast_unsigned)))
}
