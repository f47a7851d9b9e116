//! Which mark is a file's decimal mark.
//!
//! A number that reads in only one way (`1.5`, `0,125`, `1,234.5`) settles it for the whole file,
//! and two that disagree are an error. `1.234` and `1,234` settle nothing, except that a file
//! without semicolons whose numbers have only points uses the decimal point.

use postroad_core::history::Value;

use super::cell::Readings;
use super::rows::Delimiter;
use crate::error::{Citation, Quoted, ReadError, Result, Tally, fail};
use crate::options::Decimal;

/// Works out a file's decimal mark from the numbers in it.
pub struct DecimalMarks {
    mark: Option<Decimal>,
    /// The number that settled the mark, unless it was given.
    evidence: Option<Citation>,
    /// Numbers such as `1.234`, which read with either mark.
    open_points: Tally,
    /// Numbers such as `1,234`, which read with either mark.
    open_commas: Tally,
}

impl DecimalMarks {
    pub fn new(mark: Option<Decimal>) -> Self {
        Self { mark, evidence: None, open_points: Tally::default(), open_commas: Tally::default() }
    }

    /// The number's value, which means nothing until the mark is settled.
    #[inline]
    pub fn read(&mut self, readings: Readings, text: &str, line: u64) -> Result<Value<'static>> {
        let (mark, value) = match (readings.point, readings.comma) {
            (Some(point), Some(comma)) => {
                let open =
                    if text.contains('.') { &mut self.open_points } else { &mut self.open_commas };
                open.add(line, text);
                return Ok(if self.mark == Some(Decimal::Comma) { comma } else { point });
            }
            (Some(value), None) => (Decimal::Point, value),
            (None, value) => (Decimal::Comma, value.expect("a number has a reading")),
        };
        match (self.mark, &self.evidence) {
            (Some(settled), _) if settled == mark => {}
            (None, _) => {
                self.mark = Some(mark);
                self.evidence = Some(Citation::new(line, text));
            }
            (_, Some(evidence)) => fail!(
                "{} has another decimal mark than {evidence}; write all numbers alike, or put an \
                 apostrophe before one that is text",
                Quoted(text)
            ),
            (_, None) => fail!(
                "{} does not have the decimal mark that --decimal gives; correct it, or put an \
                 apostrophe before it if it is text",
                Quoted(text)
            ),
        }
        Ok(value)
    }

    /// After the last row: the file's mark.
    pub fn settle(&self, delimiter: Delimiter) -> Result<Decimal> {
        let points = self.open_points.first();
        let commas = self.open_commas.first();
        let open = match self.mark {
            // Between commas, `1.234` is too likely a fraction for a `"2,5"` to overrule it.
            Some(Decimal::Comma)
                if delimiter == Delimiter::Byte(b',') && self.evidence.is_some() =>
            {
                points
            }
            Some(_) => None,
            None if delimiter == Delimiter::Byte(b';') => commas.or(points),
            None => commas,
        };
        let Some(open) = open else { return Ok(self.mark.unwrap_or(Decimal::Point)) };
        Err(ReadError::new(format!(
            "{} may have a decimal mark or a separator of thousands; say which mark is decimal \
             with --decimal point|comma",
            open.shown
        ))
        .at(open.line))
    }

    /// Whether some numbers may have been read with a point, and the mark then proved to be a comma.
    pub fn has_provisional(&self) -> bool {
        let has_open = self.open_points.first().or(self.open_commas.first()).is_some();
        has_open && self.evidence.is_some() && self.mark == Some(Decimal::Comma)
    }

    pub fn description(&self) -> Option<String> {
        let name = if self.mark? == Decimal::Comma { "comma" } else { "point" };
        Some(format!("the decimal mark is a {name}"))
    }

    pub fn note(&self) -> Option<String> {
        // A mark that `--decimal` gave has no evidence, and needs no note.
        self.evidence.as_ref()?;
        match self.mark? {
            Decimal::Point => self.open_commas.note("commas are taken to separate thousands"),
            Decimal::Comma => self.open_points.note("points are taken to separate thousands"),
        }
    }
}
