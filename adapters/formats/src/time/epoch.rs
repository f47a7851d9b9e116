//! Times that are numbers, counted from 1970.
//!
//! Without `--precision`, the unit is the one that puts every time of the file in the years 1980 to
//! 2099. Units are a thousand times apart and that range is narrower, so at most one does. Digits
//! never pass through a float; those below a nanosecond are dropped.

use std::ops::Range;

use super::{NANOSECONDS_PER_SECOND, in_range};
use crate::error::{Citation, Quoted, ReadError, Result, fail};
use crate::options::Precision;

const PLAUSIBLE_SECONDS: Range<i128> = 315_532_800..4_102_444_800;
/// The years 1954 to 2119 as a spreadsheet counts days.
const SERIAL_DAYS: Range<i128> = 20_000..80_000;
const BILLION: i128 = NANOSECONDS_PER_SECOND as i128;
const UNITS: [Precision; 4] =
    [Precision::Seconds, Precision::Milliseconds, Precision::Microseconds, Precision::Nanoseconds];

fn per_second(unit: Precision) -> i128 {
    match unit {
        Precision::Seconds => 1,
        Precision::Milliseconds => 1_000,
        Precision::Microseconds => 1_000_000,
        Precision::Nanoseconds => BILLION,
    }
}

/// A number in an unknown unit.
#[derive(Clone, Copy)]
pub struct Epoch {
    whole: i128,
    billionths: i64,
    /// An exponent stands for some of the whole digits.
    rounded: bool,
}

impl Epoch {
    pub fn parse(text: &str) -> Option<Self> {
        fn digits(text: &str) -> (&str, &str) {
            text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
        }
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (whole, rest) = digits(text);
        let (fraction, rest) = rest.strip_prefix(['.', ',']).map_or(("", rest), digits);
        let exponent = match rest {
            "" => 0,
            _ => usize::from(rest.strip_prefix(['e', 'E'])?.parse::<u8>().ok()?),
        };
        if whole.is_empty() {
            return None;
        }
        let all = whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0');
        let mut all = all.chain(std::iter::repeat(0));
        // Far beyond any time, and small enough for the arithmetic that follows.
        let limit = 10_i128.pow(24);
        let whole = (all.by_ref().take(whole.len() + exponent))
            .fold(0, |number, digit| (number * 10 + i128::from(digit)).min(limit));
        let billionths = all.take(9).fold(0, |number, digit| number * 10 + i64::from(digit));
        Some(Self {
            whole: i128::from(sign) * whole,
            billionths: sign * billionths,
            rounded: exponent > fraction.len(),
        })
    }

    pub fn plausible_unit(self) -> Option<Precision> {
        UNITS.into_iter().find(|unit| {
            let Range { start, end } = PLAUSIBLE_SECONDS;
            (start * per_second(*unit)..end * per_second(*unit)).contains(&self.whole)
        })
    }

    /// The time in nanoseconds, if the number is in its plausible unit. Any fraction is dropped.
    pub fn plausible_nanoseconds(self) -> Option<i64> {
        (self.whole * (BILLION / per_second(self.plausible_unit()?))).try_into().ok()
    }

    pub fn is_like_serial_date(self) -> bool {
        SERIAL_DAYS.contains(&self.whole)
    }

    /// Whether the number also reads as `YYYYMMDDhh`.
    pub fn is_like_date_and_hour(self) -> bool {
        let Ok(number @ 1_900_000_000..2_100_000_000) = u32::try_from(self.whole) else {
            return false;
        };
        let month = number / 10_000 % 100;
        let day = number / 100 % 100;
        let hour = number % 100;
        (1..=12).contains(&month) && (1..=31).contains(&day) && hour <= 24
    }
}

/// Gives one file's numbers their unit.
pub struct Epochs {
    given: Option<Precision>,
    found: Option<(Precision, Citation)>,
    all_like_dates: bool,
}

impl Epochs {
    pub fn new(given: Option<Precision>) -> Self {
        Self { given, found: None, all_like_dates: true }
    }

    pub fn resolve(&mut self, epoch: Epoch, text: &str, line: u64) -> Result<i64> {
        if epoch.rounded {
            fail!(
                "the time {} has lost digits, as when a spreadsheet shortens a long number; \
                 export it again with all of them",
                Quoted(text)
            );
        }
        let unit = match self.given {
            Some(unit) => unit,
            None => self.infer(epoch, text, line)?,
        };
        let per_second = per_second(unit) as i64;
        let whole = epoch.whole * i128::from(NANOSECONDS_PER_SECOND / per_second);
        in_range(Some(whole + i128::from(epoch.billionths / per_second)), text)
    }

    fn infer(&mut self, epoch: Epoch, text: &str, line: u64) -> Result<Precision> {
        let Some(unit) = epoch.plausible_unit() else {
            if epoch.is_like_serial_date() {
                fail!(
                    "the time {} looks like a spreadsheet's serial date; format the column as \
                     dates and save it again, or give --precision if it counts from 1970",
                    Quoted(text)
                );
            }
            fail!(
                "the time {} falls between 1980 and 2100 in no unit; if it counts from 1970, \
                 give its unit with --precision s|ms|us|ns; if not, write it with its date",
                Quoted(text)
            );
        };
        let (found, first) = self.found.get_or_insert_with(|| (unit, Citation::new(line, text)));
        if *found != unit {
            fail!(
                "the time {} seems to be in another unit than {first}; correct it, or give the \
                 unit of both with --precision s|ms|us|ns",
                Quoted(text)
            );
        }
        self.all_like_dates = self.all_like_dates && epoch.is_like_date_and_hour();
        Ok(unit)
    }

    /// Says which unit was inferred, if it is not the one expected.
    pub fn note_unless(&self, expected: Precision) -> Option<String> {
        let (unit, _) = self.found.as_ref()?;
        if *unit == expected { None } else { self.description() }
    }

    pub fn description(&self) -> Option<String> {
        let (unit, first) = self.found.as_ref()?;
        let unit = match unit {
            Precision::Seconds => "seconds",
            Precision::Milliseconds => "milliseconds",
            Precision::Microseconds => "microseconds",
            Precision::Nanoseconds => "nanoseconds",
        };
        Some(format!("times such as {first} are read as {unit}; if not, give --precision"))
    }

    pub fn finish(&self) -> Result<()> {
        match &self.found {
            Some((_, first)) if self.all_like_dates => Err(ReadError::new(format!(
                "the time {} may be a date and an hour, or seconds since 1970; give --date-order ymd \
                 for the first, or --precision s",
                first.shown
            ))
            .at(first.line)),
            _ => Ok(()),
        }
    }
}
