//! Whether a file's dates put the day, the month or the year first.
//!
//! Each date rules out the orders in which it does not exist, and one order must read them all.
//! Custom rules out some more, unless `--date-order` is given: dotted dates are day first, and a
//! two-digit year comes last, except between dashes, where `24-03-01` is as common as `01-03-24`.

use jiff::civil::Date;

use super::stamp::{Number, WrittenDate, year};
use crate::error::{Citation, Quoted, ReadError, Result, fail};
use crate::options::DateOrder::{self, DayMonthYear, MonthDayYear, YearMonthDay};

const ORDERS: [DateOrder; 3] = [DayMonthYear, MonthDayYear, YearMonthDay];

/// Works out the order of a file's dates from the dates in it.
pub struct DateOrders {
    given: bool,
    /// Which of `ORDERS` read every date so far.
    possible: [bool; 3],
    /// The last date that ruled an order out.
    evidence: Option<Citation>,
    /// The first date that had several readings.
    deferred: Option<Citation>,
    short_years: Option<ShortYears>,
}

/// Watches dates such as `24/03/01` for the sign that their year is first after all.
struct ShortYears {
    first: Citation,
    parts: [i64; 3],
    changed: [bool; 3],
}

impl DateOrders {
    pub fn new(given: Option<DateOrder>) -> Self {
        Self {
            given: given.is_some(),
            possible: ORDERS.map(|order| given.is_none_or(|given| given == order)),
            evidence: None,
            deferred: None,
            short_years: None,
        }
    }

    pub fn has_deferred(&self) -> bool {
        self.deferred.is_some()
    }

    /// The date, or none while it has several readings.
    pub fn resolve(&mut self, date: WrittenDate, text: &str, line: u64) -> Result<Option<Date>> {
        let (parts, separator) = match date {
            WrittenDate::Open { parts, separator } => (parts, separator),
            WrittenDate::Known(parts) => match existing(parts) {
                Some(date) => return Ok(Some(date)),
                None => fail!("the date of {} does not exist; correct it", Quoted(text)),
            },
        };
        if parts[2].digits < 4 && !self.given {
            let parts = parts.map(|part| part.value);
            let years = self.short_years.get_or_insert_with(|| ShortYears {
                first: Citation::new(line, text),
                parts,
                changed: [false; 3],
            });
            years.changed = [0, 1, 2].map(|at| years.changed[at] || years.parts[at] != parts[at]);
        }
        if separator == 0 {
            let year_first = self.possible == [false, false, true];
            let known = arranged(parts, if year_first { YearMonthDay } else { DayMonthYear });
            return self.resolve(WrittenDate::Known(known.unwrap_or_default()), text, line);
        }
        let all = ORDERS.map(|order| arranged(parts, order).and_then(existing));
        let customary = [true, separator != b'.', separator == b'-'];
        let readings = [0, 1, 2].map(|at| {
            if self.possible[at] && (self.given || customary[at]) { all[at] } else { None }
        });
        let Some(date) = readings.into_iter().flatten().next() else {
            let text = Quoted(text);
            match &self.evidence {
                _ if all == [None; 3] => fail!("the date of {text} does not exist; correct it"),
                _ if self.given => {
                    fail!(
                        "{text} is not a date in the order given; give its own with --date-order dmy|mdy|ymd"
                    )
                }
                Some(evidence) => fail!(
                    "{text} has its day and month in another order than {evidence}; write all \
                     dates alike, in the order that you give with --date-order dmy|mdy|ymd"
                ),
                None => fail!("{text} is in an unusual order; give it with --date-order mdy|ymd"),
            }
        };
        let possible = readings.map(|reading| reading.is_some());
        if possible != self.possible {
            self.possible = possible;
            self.evidence = Some(Citation::new(line, text));
        }
        if readings.into_iter().flatten().all(|other| other == date) {
            return Ok(Some(date));
        }
        self.deferred.get_or_insert_with(|| Citation::new(line, text));
        Ok(None)
    }

    /// The order in which the deferred dates must be read, if there are any.
    pub fn finish(&self) -> Result<Option<DateOrder>> {
        let ambiguous = |date: &Citation, parts: &str, orders: &str| {
            let cause = format!(
                "nothing in {} settles the order of {parts}; give it with --date-order {orders}",
                date.shown
            );
            Err(ReadError::new(cause).at(date.line))
        };
        if let Some(ShortYears { first, changed: [false, _, true], .. }) = &self.short_years {
            return ambiguous(first, "day, month and year", "dmy|mdy|ymd");
        }
        let Some(date) = &self.deferred else { return Ok(None) };
        match self.possible {
            [true, false, false] => Ok(Some(DayMonthYear)),
            [false, true, false] => Ok(Some(MonthDayYear)),
            [false, false, true] => Ok(Some(YearMonthDay)),
            [_, _, false] => ambiguous(date, "day and month", "dmy|mdy"),
            _ => ambiguous(date, "day, month and year", "dmy|mdy|ymd"),
        }
    }

    pub fn description(&self) -> Option<String> {
        let order = match self.possible {
            [true, false, false] => "day, month, year",
            [false, true, false] => "month, day, year",
            [false, false, true] => "year, month, day",
            _ => return None,
        };
        Some(format!("dates are in the order {order}"))
    }

    pub fn note(&self) -> Option<String> {
        if self.possible == [false, false, true] {
            return None;
        }
        let years = self.short_years.as_ref()?;
        Some(format!(
            "the year is taken to come last in {}; if not, give --date-order ymd",
            years.first
        ))
    }
}

fn arranged([first, second, third]: [Number; 3], order: DateOrder) -> Option<[i64; 3]> {
    Some(match order {
        DayMonthYear => [year(third)?, second.value, first.value],
        MonthDayYear => [year(third)?, first.value, second.value],
        YearMonthDay => [year(first)?, second.value, third.value],
    })
}

fn existing([year, month, day]: [i64; 3]) -> Option<Date> {
    Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()
}
