//! The values in a file's cells, and what is worth saying about them afterwards.

use postroad_core::history::Value;

use super::cell::{self, Cell, unmarked};
use super::decimal::DecimalMarks;
use super::rows::{Delimiter, trim};
use crate::error::{Flag, Quoted, Result, Tally, check_text, fail};
use crate::options::{Decimal, Options};

/// Numbers that loggers and archives commonly write where they have no reading.
#[rustfmt::skip]
const SENTINELS: [f64; 24] = [
    -99.9, -99.99, -200.0, -999.0, -999.9, -999.25, -999.99, -6999.0, -7999.0, -9999.0, -9999.9,
    -9999.99, -32767.0, -32768.0, -99999.0, -999999.0, -999999999.0, 999.9, 6999.0, 7999.0, 9999.0,
    9999.9, 99999.0, 999999.0,
];

/// What a cell of values turned out to hold.
pub enum Content {
    Nothing,
    /// The cell's own text.
    Text,
    Plain(Value<'static>),
}

/// Reads the cells of values, and keeps count of those that deserve a note.
pub struct Values {
    delimiter: Delimiter,
    marks: DecimalMarks,
    /// What `--missing` gives, and those of its values that are numbers.
    missing_texts: Vec<String>,
    missing_numbers: Vec<f64>,
    missing: Tally,
    texts: Tally,
    /// The [`SENTINELS`] that the file has, with a tally of each.
    sentinels: Vec<(f64, Tally)>,
}

impl Values {
    pub fn new(delimiter: Delimiter, options: &Options) -> Self {
        let missing_texts: Vec<String> =
            options.missing.iter().map(|given| given.trim().into()).collect();
        let numbers = missing_texts.iter().filter_map(|given| given.replace(',', ".").parse().ok());
        Self {
            delimiter,
            marks: DecimalMarks::new(options.decimal),
            missing_numbers: numbers.collect(),
            missing_texts,
            missing: Tally::default(),
            texts: Tally::default(),
            sentinels: Vec::new(),
        }
    }

    /// Reads a cell that is known to be text.
    pub fn read_text(&mut self, text: &str, line: u64) -> Result<Content> {
        if text.is_empty() || self.is_missing(text, line) {
            return Ok(Content::Nothing);
        }
        check_text(text).map(|()| Content::Text)
    }

    /// Reads a cell that may hold any kind of value.
    #[inline]
    pub fn read(&mut self, text: &str, line: u64) -> Result<Content> {
        if !self.missing_texts.is_empty() && self.is_missing(text, line) {
            return Ok(Content::Nothing);
        }
        let value = match cell::classify(text) {
            Cell::Empty => return Ok(Content::Nothing),
            Cell::Missing => {
                self.missing.add(line, text);
                return Ok(Content::Nothing);
            }
            Cell::Plain(value) => value,
            Cell::Marked(readings) => self.marks.read(readings, text, line)?,
            Cell::Unreadable => fail!(
                "{} cannot be read as a plain number; save it as one, without currency, percent \
                 sign or brackets, or put an apostrophe before it if it is text",
                Quoted(text)
            ),
            kind @ (Cell::DeclaredText | Cell::Text) => {
                if matches!(kind, Cell::Text) {
                    self.texts.add(line, text);
                }
                return check_text(unmarked(text)).map(|()| Content::Text);
            }
        };
        let number = match value {
            Value::Float(float) => float,
            Value::Integer(integer) => integer as f64,
            _ => return Ok(Content::Plain(value)),
        };
        if self.missing_numbers.contains(&number) {
            self.missing.add(line, text);
            return Ok(Content::Nothing);
        }
        if !(-99.0..999.0).contains(&number) && SENTINELS.contains(&number) {
            self.note_sentinel(number, text, line);
        }
        Ok(Content::Plain(value))
    }

    fn is_missing(&mut self, text: &str, line: u64) -> bool {
        let is_missing =
            self.missing_texts.iter().any(|given| given.eq_ignore_ascii_case(trim(text)));
        if is_missing {
            self.missing.add(line, text);
        }
        is_missing
    }

    #[cold]
    fn note_sentinel(&mut self, number: f64, text: &str, line: u64) {
        let at =
            self.sentinels.iter().position(|(sentinel, _)| *sentinel == number).unwrap_or_else(
                || {
                    self.sentinels.push((number, Tally::default()));
                    self.sentinels.len() - 1
                },
            );
        self.sentinels[at].1.add(line, text);
    }

    /// After the last row: the file's decimal mark.
    pub fn decimal(&self) -> Result<Decimal> {
        self.marks.settle(self.delimiter)
    }

    pub fn has_provisional(&self) -> bool {
        self.marks.has_provisional()
    }

    pub fn thousands_note(&self) -> Option<String> {
        self.marks.note()
    }

    pub fn description(&self) -> Option<String> {
        self.marks.description()
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let texts = self.texts.note("cells that are not numbers are read as text");
        let sentinels = self.sentinels.iter().filter_map(|(number, tally)| {
            let note = tally.note("a well-known mark for no value is stored as a reading")?;
            Some(format!(
                "{note}; to leave it out, give {}",
                Flag("--missing", &number.to_string())
            ))
        });
        let others = [
            self.marks.note(),
            self.missing.note("cells that stand for no value are skipped"),
            texts.map(|note| format!("{note}; --missing leaves out any that stands for no value")),
        ];
        others.into_iter().flatten().chain(sentinels)
    }
}
