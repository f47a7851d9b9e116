//! A column of quality, as the status codes of OPC UA that samples carry.

use super::rows::trim;
use crate::error::{Quoted, Result, Tally, fail};
use crate::options::QualityScale;
use crate::words::{is_in, words};

const GOOD: u32 = 0;
const UNCERTAIN: u32 = 0x4000_0000;
const BAD: u32 = 0x8000_0000;

/// Reads the cells of quality, and keeps count of those that deserve a note.
pub struct Qualities {
    scale: Option<QualityScale>,
    /// Zeros that were taken for good, with no scale given and no code that only OPC UA has.
    zeros: Tally,
    has_long_codes: bool,
    odd_validities: Tally,
}

impl Qualities {
    pub fn new(scale: Option<QualityScale>) -> Self {
        Self {
            scale,
            zeros: Tally::default(),
            has_long_codes: false,
            odd_validities: Tally::default(),
        }
    }

    pub fn read(&mut self, cell: &str, line: u64) -> Result<u32> {
        let text = trim(cell);
        let Some(code) = number(text) else { return word(text) };
        match (self.scale, code) {
            (Some(QualityScale::OpcUa), _) => Ok(code),
            // The high byte is the server's own, and the low six bits give reasons and limits.
            (Some(QualityScale::OpcDa), ..=0xFFFF) if code & 0xC0 != 0x80 => {
                Ok([BAD, UNCERTAIN, BAD, GOOD][code as usize >> 6 & 3])
            }
            (Some(QualityScale::OpcDa), _) => {
                fail!(
                    "the quality {} is no code of OPC DA; correct it, or give --quality-scale opc-ua if 0 is good",
                    Quoted(text)
                )
            }
            (None, 0) => {
                self.zeros.add(line, text);
                Ok(GOOD)
            }
            (None, 0x1_0000..) => {
                self.has_long_codes = true;
                Ok(code)
            }
            (None, _) => fail!(
                "the quality {} needs its scale; give --quality-scale opc-da if 192 is good and 0 \
                 is bad, or --quality-scale opc-ua if 0 is good; if 1 is good and 0 is bad, name \
                 the column `valid`",
                Quoted(text)
            ),
        }
    }

    /// Reads a cell of a column in which 1 is good and 0 is bad.
    pub fn read_validity(&mut self, cell: &str, line: u64) -> u32 {
        let text = trim(cell);
        let is_any = |all: &[&str]| all.iter().any(|word| word.eq_ignore_ascii_case(text));
        match number(text) {
            Some(1) => GOOD,
            Some(0) => BAD,
            None if is_any(&["", "true", "yes", "valid", "good", "ok"]) => GOOD,
            None if is_any(&["false", "no", "invalid", "bad"]) => BAD,
            _ => {
                self.odd_validities.add(line, text);
                UNCERTAIN
            }
        }
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let mut notes = Vec::new();
        if let Some(first) = self.zeros.first()
            && !self.has_long_codes
        {
            notes.push(format!(
                "a quality such as {first} is read as good; if it is bad, give --quality-scale opc-da"
            ));
        }
        notes.extend(
            self.odd_validities.note("validities other than 0 and 1 are read as uncertain"),
        );
        notes.into_iter()
    }
}

/// Whether a cell is a word for a quality, or OPC DA's code for good.
pub fn is_surely_quality(cell: &str) -> bool {
    cell == "192" || words(cell).next().is_some_and(|word| is_in("good uncertain bad", word))
}

fn number(text: &str) -> Option<u32> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u32::from_str_radix(digits, 16).ok(),
        // A column with gaps comes out of pandas as floats.
        None => text.parse().ok().or_else(|| {
            let float: f64 = text.parse().ok()?;
            Some(float as u32).filter(|code| f64::from(*code) == float)
        }),
    }
}

/// Reads `Good`, `Bad_NotConnected`, `Uncertain (64)` and the like.
fn word(text: &str) -> Result<u32> {
    if text.is_empty() {
        return Ok(GOOD);
    }
    let known = [("good", GOOD), ("ok", GOOD), ("uncertain", UNCERTAIN), ("bad", BAD)];
    let first = words(text).next().unwrap_or_default();
    match known.iter().find(|(word, _)| word.eq_ignore_ascii_case(first)) {
        Some((_, code)) => Ok(*code),
        None => fail!(
            "the quality {} is not good, uncertain, bad or a number from 0 to 4294967295; correct \
             it, or rename the column if it is no quality",
            Quoted(text)
        ),
    }
}
