//! Quality in line protocol, which has no place for it. A writer that wants it names a tag or a field.

use postroad_core::history::Value;

use crate::csv::Qualities;
use crate::error::{Quoted, Result};
use crate::options::QualityScale;

/// The name of the tag or the field that gives all of a line's fields their quality. The field
/// `FIELD_NAME` gives one to `FIELD` alone. None of those becomes a sample.
pub struct QualityField {
    name: String,
    codes: Qualities,
    is_found: bool,
}

impl QualityField {
    /// `scale` says what numbers mean.
    pub fn new(name: &str, scale: Option<QualityScale>) -> Self {
        Self { name: name.to_owned(), codes: Qualities::new(scale), is_found: false }
    }

    pub(crate) fn is_for_line(&self, key: &str) -> bool {
        key == self.name
    }

    /// The field that a key would hold the quality of.
    pub(crate) fn subject<'k>(&self, key: &'k str) -> Option<&'k str> {
        key.strip_suffix(&self.name)?.strip_suffix('_')
    }

    pub(crate) fn read(&mut self, value: Value, line: u64) -> Result<u32> {
        self.is_found = true;
        match value {
            Value::Text(text) => self.codes.read(text, line),
            Value::Integer(code) => self.codes.read(&code.to_string(), line),
            Value::Float(code) => self.codes.read(&code.to_string(), line),
            flag => {
                self.codes.read(if flag == Value::Boolean(true) { "good" } else { "bad" }, line)
            }
        }
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        let missing =
            format!("no line has a quality in {}, so all are read as good", Quoted(&self.name));
        self.codes.notes().chain((!self.is_found).then_some(missing))
    }
}
