//! The spelling of one date and time of day.
//!
//! A stamp is an optional weekday, a date, and an optional time of day with an optional zone. Names
//! of months and days are English. Nothing here decides between day and month, or applies a zone.

use jiff::tz::Offset;

use super::NANOSECONDS_PER_SECOND;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A run of digits.
#[derive(Clone, Copy)]
pub struct Number {
    pub value: i64,
    pub digits: usize,
}

#[derive(Clone, Copy)]
pub enum WrittenDate {
    /// Year, month and day.
    Known([i64; 3]),
    /// Three numbers in some order. If the second is a month's name, the separator is zero.
    Open { parts: [Number; 3], separator: u8 },
}

#[derive(Clone, Copy, Default)]
pub enum WrittenZone<'t> {
    #[default]
    None,
    Offset(Offset),
    /// An abbreviation such as `CST`, or whatever a column of zones has.
    Name(&'t str),
}

#[derive(Clone, Copy, Default)]
pub struct Clock<'t> {
    /// Since midnight: a whole day for `24:00`.
    pub nanoseconds: i64,
    pub zone: WrittenZone<'t>,
}

impl<'t> Clock<'t> {
    pub fn parse(text: &'t str) -> Option<Self> {
        let mut cursor = Cursor(text);
        let clock = cursor.clock(false)?;
        cursor.0.is_empty().then_some(clock)
    }
}

/// A date, with its time of day if it has one.
#[derive(Clone, Copy)]
pub struct Stamp<'t> {
    pub date: WrittenDate,
    pub clock: Option<Clock<'t>>,
}

impl<'t> Stamp<'t> {
    pub fn parse(text: &'t str) -> Option<Self> {
        if let Some(stamp) = Self::parse_usual(text) {
            return Some(stamp);
        }
        let mut cursor = Cursor(text);
        if cursor.attempt(|cursor| cursor.name(&WEEKDAYS)).is_some() {
            cursor.skip(b"., ");
        }
        let stamp = match cursor.number() {
            Some(first) if first.digits > 4 => cursor.compact(first)?,
            Some(first) => {
                let date = cursor.date_after_number(first)?;
                Stamp { date, clock: cursor.clock_after_date(false)? }
            }
            None => cursor.month_first()?,
        };
        cursor.0.is_empty().then_some(stamp)
    }

    /// A short cut for `2024-03-01 12:00:00`, with or without `T`, a fraction and `Z`.
    fn parse_usual(text: &'t str) -> Option<Self> {
        let bytes = text.as_bytes().first_chunk::<19>()?;
        let [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] = bytes
        else {
            return None;
        };
        let pair = |at: usize| {
            let tens = bytes[at].wrapping_sub(b'0');
            let ones = bytes[at + 1].wrapping_sub(b'0');
            (tens < 10 && ones < 10).then(|| i64::from(tens * 10 + ones))
        };
        let date = WrittenDate::Known([pair(0)? * 100 + pair(2)?, pair(5)?, pair(8)?]);
        let hour = pair(11)?;
        let minute = pair(14)?;
        let second = pair(17)?;
        let mut cursor = Cursor(&text[bytes.len()..]);
        let nanoseconds =
            ((hour * 60 + minute) * 60 + second) * NANOSECONDS_PER_SECOND + cursor.fraction()?;
        let zone = match cursor.0 {
            "" => WrittenZone::None,
            "Z" => WrittenZone::Offset(Offset::UTC),
            _ => return None,
        };
        (hour < 24 && minute < 60 && second < 60)
            .then_some(Self { date, clock: Some(Clock { nanoseconds, zone }) })
    }
}

/// Reads `Z`, `UTC`, `+02:00`, `UTC-5` and the like.
pub fn parse_offset(text: &str) -> Option<Offset> {
    let mut cursor = Cursor(text);
    match cursor.zone()? {
        WrittenZone::Offset(offset) if cursor.0.is_empty() => Some(offset),
        _ => None,
    }
}

/// Two digits are a year from 1969 to 2068, as in POSIX.
pub fn year(number: Number) -> Option<i64> {
    match number.digits {
        2 => Some(number.value + if number.value < 69 { 2000 } else { 1900 }),
        4 => Some(number.value),
        _ => None,
    }
}

/// The text that is still to be read.
#[derive(Clone, Copy)]
struct Cursor<'t>(&'t str);

impl<'t> Cursor<'t> {
    /// Calls `read`, and moves the cursor only if it succeeds.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut copy = *self;
        let result = read(&mut copy)?;
        *self = copy;
        Some(result)
    }

    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'t str {
        let (taken, rest) = self.0.split_at(self.0.bytes().take_while(wanted).count());
        self.0 = rest;
        taken
    }

    fn skip(&mut self, bytes: &[u8]) {
        self.take_while(|byte| bytes.contains(byte));
    }

    /// Skips any Unicode spaces. Newer locale data puts a narrow no-break space before AM and PM.
    fn skip_spaces(&mut self) {
        self.0 = self.0.trim_start();
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let byte = self.0.bytes().next().filter(|byte| bytes.contains(byte))?;
        self.0 = &self.0[1..];
        Some(byte)
    }

    /// Reads one of `words`, in any letter case, and returns its index.
    fn word(&mut self, words: &[&str]) -> Option<usize> {
        let begins = |word: &&str| {
            self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let index = words.iter().position(begins)?;
        self.0 = &self.0[words[index].len()..];
        Some(index)
    }

    /// Reads up to 18 digits, which is as many as always fit.
    fn number(&mut self) -> Option<Number> {
        let mut number = Number { value: 0, digits: 0 };
        for digit in self.0.bytes().take(18).take_while(u8::is_ascii_digit) {
            number.value = number.value * 10 + i64::from(digit - b'0');
            number.digits += 1;
        }
        self.0 = &self.0[number.digits..];
        (number.digits > 0).then_some(number)
    }

    fn small_number(&mut self) -> Option<i64> {
        self.number().filter(|number| number.digits <= 2).map(|number| number.value)
    }

    /// Reads three or more letters of one of the names, and counts it from 1.
    fn name(&mut self, names: &[&str]) -> Option<i64> {
        let word = self.take_while(u8::is_ascii_alphabetic);
        if word.len() < 3 {
            return None;
        }
        let index = names.iter().position(|name| {
            name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        })?;
        Some(index as i64 + 1)
    }

    fn skip_ordinal(&mut self) {
        self.word(&["st", "nd", "rd", "th"]);
    }

    /// `20240301`, `20240301T120000` or `20240301120000`.
    fn compact(&mut self, number: Number) -> Option<Stamp<'t>> {
        let clock_digits =
            number.digits.checked_sub(8).filter(|digits| matches!(digits, 0 | 4 | 6))?;
        let scale = 10_i64.pow(clock_digits as u32);
        let date = number.value / scale;
        if !(19_000_000..21_000_000).contains(&date) {
            return None;
        }
        let clock = if clock_digits > 0 {
            let digits = Number { value: number.value % scale, digits: clock_digits };
            Some(self.clock_from(digits, true)?)
        } else if self.one_of(b"-").is_some() {
            Some(self.clock(true)?)
        } else {
            self.clock_after_date(true)?
        };
        Some(Stamp {
            date: WrittenDate::Known([date / 10_000, date / 100 % 100, date % 100]),
            clock,
        })
    }

    /// `2024-03-01`, `01/03/24` or `1-Mar-2024`.
    fn date_after_number(&mut self, first: Number) -> Option<WrittenDate> {
        let numeric = self.attempt(|cursor| {
            let separator = cursor.one_of(b"-/.")?;
            cursor.skip(b" ");
            let second = cursor.number().filter(|number| number.digits <= 2)?;
            cursor.one_of(&[separator])?;
            cursor.skip(b" ");
            Some(([first, second, cursor.number()?], separator))
        });
        let (parts, separator) = numeric.or_else(|| {
            self.skip_ordinal();
            self.skip(b"-/. ");
            let month = Number { value: self.name(&MONTHS)?, digits: 1 };
            self.skip(b"-/., ");
            Some(([first, month, self.number()?], 0))
        })?;
        let [first, second, third] = parts.map(|part| part.value);
        match parts.map(|part| part.digits) {
            [4, _, 1 | 2] => Some(WrittenDate::Known([first, second, third])),
            [1 | 2, _, 4] if separator == 0 => Some(WrittenDate::Known([third, second, first])),
            [1 | 2, _, 2 | 4] | [2, _, 1] => Some(WrittenDate::Open { parts, separator }),
            _ => None,
        }
    }

    /// `Mar 1, 2024 12:00`, or C's `Mar  1 12:00:00 2024`.
    fn month_first(&mut self) -> Option<Stamp<'t>> {
        let month = self.name(&MONTHS)?;
        self.skip(b"-/. ");
        let day = self.small_number()?;
        self.skip_ordinal();
        self.skip(b"-/., ");
        let year_last = self.attempt(|cursor| {
            let clock = cursor.clock(false)?;
            cursor.skip_spaces();
            Some((cursor.number().filter(|year| year.digits == 4)?, Some(clock)))
        });
        let (number, clock) =
            year_last.or_else(|| Some((self.number()?, self.clock_after_date(false)?)))?;
        Some(Stamp { date: WrittenDate::Known([year(number)?, month, day]), clock })
    }

    /// Returns `Some(None)` at the end of the text, and `None` if what follows is no time of day.
    fn clock_after_date(&mut self, compact: bool) -> Option<Option<Clock<'t>>> {
        if self.0.is_empty() {
            return Some(None);
        }
        let iso = self.one_of(b"Tt_:,").is_some_and(|byte| byte.eq_ignore_ascii_case(&b'T'));
        self.skip_spaces();
        self.word(&["at ", "- "]);
        self.clock(compact || iso).map(Some)
    }

    fn clock(&mut self, compact: bool) -> Option<Clock<'t>> {
        let first = self.number()?;
        self.clock_from(first, compact)
    }

    /// `compact` allows `120000`, `1200` and `12`, which elsewhere could be any number.
    fn clock_from(&mut self, first: Number, compact: bool) -> Option<Clock<'t>> {
        let value = first.value;
        let (mut hour, minute, second) = match first.digits {
            6 if compact => (value / 10_000, Some(value / 100 % 100), Some(value % 100)),
            4 if compact => (value / 100, Some(value % 100), None),
            1 | 2 => match self.one_of(b":.") {
                Some(separator) => {
                    let minute = self.small_number()?;
                    match self.one_of(&[separator]) {
                        Some(_) => (value, Some(minute), Some(self.small_number()?)),
                        // `12.50` may as well be twelve and a half.
                        None if separator == b'.' => return None,
                        None => (value, Some(minute), None),
                    }
                }
                None => (value, None, None),
            },
            _ => return None,
        };
        let fraction = if second.is_some() { self.fraction()? } else { 0 };
        self.skip_spaces();
        self.word(&["uhr"]);
        match self.word(&["am", "pm", "a.m.", "p.m."]) {
            Some(index) if hour <= 12 => hour = hour % 12 + 12 * (index as i64 % 2),
            None if minute.is_some() || compact => {}
            _ => return None,
        }
        let minute = minute.unwrap_or(0);
        let second = second.unwrap_or(0);
        let nanoseconds = ((hour * 60 + minute) * 60 + second) * NANOSECONDS_PER_SECOND + fraction;
        let sound = minute < 60 && second < 60 && nanoseconds <= 86_400 * NANOSECONDS_PER_SECOND;
        sound.then_some(Clock { nanoseconds, zone: self.zone()? })
    }

    /// The nanoseconds after a decimal mark, if there is one. Further digits are dropped.
    fn fraction(&mut self) -> Option<i64> {
        if self.one_of(b".,").is_none() {
            return Some(0);
        }
        let digits = self.take_while(u8::is_ascii_digit);
        let Number { value, digits } = Cursor(&digits[..digits.len().min(9)]).number()?;
        Some(value * 10_i64.pow(9 - digits as u32))
    }

    fn zone(&mut self) -> Option<WrittenZone<'t>> {
        self.skip_spaces();
        let word = self.take_while(u8::is_ascii_alphabetic);
        let universal =
            ["Z", "UTC", "GMT", "UT"].iter().any(|name| name.eq_ignore_ascii_case(word));
        if !universal && !word.is_empty() {
            return (3..=5).contains(&word.len()).then_some(WrittenZone::Name(word));
        }
        let Some(sign) = self.word(&["+", "-", "\u{2212}"]) else {
            return Some(if universal {
                WrittenZone::Offset(Offset::UTC)
            } else {
                WrittenZone::None
            });
        };
        let number = self.number()?;
        let (hours, minutes) = match number.digits {
            4 => (number.value / 100, number.value % 100),
            1 | 2 if self.one_of(b":").is_some() => (number.value, self.small_number()?),
            1 | 2 => (number.value, 0),
            _ => return None,
        };
        // The zone's name after an offset adds nothing: `[Europe/Berlin]`, `(CET)` or `CET`.
        self.skip_spaces();
        if self.0.starts_with(['[', '(']) && self.0.ends_with([']', ')']) {
            self.0 = "";
        } else {
            self.attempt(|cursor| {
                (cursor.take_while(u8::is_ascii_uppercase).len() > 2).then_some(())
            });
        }
        if hours >= 24 || minutes >= 60 {
            return None;
        }
        let seconds = (hours * 60 + minutes) as i32 * 60;
        let is_east = sign == 0;
        Offset::from_seconds(if is_east { seconds } else { -seconds }).ok().map(WrittenZone::Offset)
    }
}
