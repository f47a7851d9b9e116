//! Reading the values of settings. An error says what the value should have been.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use postroad_core::BANDWIDTH_MIN;
use postroad_core::units::{parse_duration, parse_size};
use postroad_protocol::milliseconds;

type Parser<T> = fn(&str) -> Result<T, String>;

pub(crate) fn from_str<T: FromStr<Err: Display>>(value: &str) -> Result<T, String> {
    value.parse().map_err(|error: T::Err| error.to_string())
}

pub(super) fn is_off(value: &str) -> bool {
    value.eq_ignore_ascii_case("none") || value.eq_ignore_ascii_case("off")
}

pub(super) fn is_auto(value: &str) -> bool {
    value.eq_ignore_ascii_case("auto")
}

/// Reads `off` or `none` as `None`.
pub(super) fn unless_off<T>(value: &str, parse: Parser<T>) -> Result<Option<T>, String> {
    if is_off(value) { Ok(None) } else { parse(value).map(Some) }
}

/// Reads `auto` as `None`.
pub(super) fn unless_auto<T>(value: &str, parse: Parser<T>) -> Result<Option<T>, String> {
    if is_auto(value) { Ok(None) } else { parse(value).map(Some) }
}

pub(super) fn switch(value: &str) -> Result<bool, String> {
    value.to_ascii_lowercase().parse().map_err(|_| format!("'{value}' is not true or false"))
}

/// Reads one of a few words.
pub(crate) fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    if let Some((_, choice)) = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)) {
        return Ok(*choice);
    }
    let mut words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
    let last = words.pop().unwrap_or_default();
    Err(format!("'{value}' is not {} or {last}", words.join(", ")))
}

pub(super) fn count(value: &str) -> Result<u64, String> {
    match value.parse() {
        Ok(count @ 1..) => Ok(count),
        _ => Err(format!("'{value}' is not none, or a number above zero")),
    }
}

pub(super) fn size(value: &str) -> Result<u64, String> {
    parse_size(value).map_err(|error| format!("'{value}': {error}"))
}

/// Reads a size that must be in `range`, which `limits` puts in words.
pub(super) fn size_in(
    value: &str,
    range: RangeInclusive<u64>,
    limits: &str,
) -> Result<u64, String> {
    let bytes = size(value)?;
    if range.contains(&bytes) { Ok(bytes) } else { Err(format!("it must be {limits}")) }
}

/// Reads bytes a second. A rate too high to count is no cap.
pub(super) fn bandwidth(value: &str) -> Result<Option<u32>, String> {
    match unless_off(value.trim_end_matches("/s"), size)? {
        Some(rate) if rate < BANDWIDTH_MIN.into() => {
            Err(format!("it must be at least {BANDWIDTH_MIN} bytes a second"))
        }
        rate => Ok(rate.and_then(|rate| rate.try_into().ok())),
    }
}

/// Reads the period of a timer, in milliseconds.
pub(super) fn timer_ms(value: &str) -> Result<u32, String> {
    const THIRTY_DAYS_MS: u64 = 30 * 86_400_000;
    let duration = parse_duration(value).map_err(|error| format!("'{value}': {error}"))?;
    match milliseconds(duration) {
        ms @ 10..=THIRTY_DAYS_MS => Ok(ms as u32),
        _ => Err("it must be between 10ms and 30d".to_owned()),
    }
}

/// Reads a duration that could have been `off`, in milliseconds.
pub(super) fn period_ms(value: &str) -> Result<u64, String> {
    parse_duration(value).map(milliseconds).map_err(|error| format!("'{value}': {error}, or off"))
}

/// Like [`period_ms`], where zero would lose everything and is more likely meant as `off`.
pub(super) fn lifetime_ms(value: &str) -> Result<u64, String> {
    match period_ms(value)? {
        0 => Err("it must be more than zero; for no limit, write off".to_owned()),
        ms => Ok(ms),
    }
}

pub(super) fn host_and_port(value: &str) -> Result<String, String> {
    match postroad_std::split_address(value) {
        Some(_) => Ok(value.to_owned()),
        None => Err(format!("'{value}' is not HOST:PORT")),
    }
}
