//! Durations and sizes as people write them.

use core::time::Duration;

const DURATION_UNITS: [(&str, u64); 5] =
    [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
const SIZE_UNITS: [(&str, u64); 6] =
    [("", 1), ("B", 1), ("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30), ("TiB", 1 << 40)];

/// Text that is not a duration or a size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not {expected}")]
pub struct UnitError {
    expected: &'static str,
}

/// Reads a number and `ms`, `s`, `m`, `h` or `d`.
pub fn parse_duration(text: &str) -> Result<Duration, UnitError> {
    let expected = "a duration; write a number and ms, s, m, h or d, such as 30s";
    scaled(text, &DURATION_UNITS, expected).map(Duration::from_millis)
}

/// Reads a number of bytes, perhaps with `KiB`, `MiB`, `GiB` or `TiB`.
pub fn parse_size(text: &str) -> Result<u64, UnitError> {
    scaled(text, &SIZE_UNITS, "a size; write a number of bytes, KiB, MiB or GiB, such as 64MiB")
}

fn scaled(text: &str, units: &[(&str, u64)], expected: &'static str) -> Result<u64, UnitError> {
    let error = UnitError { expected };
    let text = text.trim();
    let is_unit = |letter: char| !letter.is_ascii_digit() && letter != '.';
    let (number, unit) = text.split_at(text.find(is_unit).unwrap_or(text.len()));
    let known = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim_start()));
    let (_, scale) = *known.ok_or(error)?;
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(scale).ok_or(error);
    }
    // The smallest unit has no fractions, so "1.000" there would be a thousand.
    let value = number.parse::<f64>().map_err(|_| error)? * scale as f64;
    if scale > 1 && value < u64::MAX as f64 { Ok((value + 0.5) as u64) } else { Err(error) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_units_and_refuses_what_is_ambiguous() {
        assert_eq!(parse_duration("90d"), Ok(Duration::from_secs(90 * 86_400)));
        assert_eq!(parse_duration("1.5 s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_size("64MiB"), Ok(64 << 20));
        assert_eq!(parse_size("1000"), Ok(1000));
        for text in ["", "5", "-1s", "1w", "99999999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        for text in ["1MB", "1.000", "1,5KiB"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
