//! InfluxDB line protocol: `measurement,tag=value field=value,field=value timestamp`.
//!
//! A point's name is the series key with its tags sorted by key, a space and the field key, all
//! escaped as in the file, so that two series never share a name. In a string, `\"` and `\\` are
//! the only escapes, and a line break stands for itself.
//!
//! Writers disagree about `\\` in a name, and some leave a quote in a string unescaped. A line is
//! read strictly if it can be, and otherwise as InfluxDB 1.6 reads it.
//!
//! A dump by `influx_inspect export` is read too: its `CREATE` statements are passed over.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;

use postroad_core::history::{Sample, Value};

use crate::error::{Quoted, ReadError, Result, check_point, check_text, fail};
use crate::line_quality::QualityField;
use crate::lines::Lines;
use crate::options::Precision;
use crate::time::{Epoch, Epochs};

/// Bounds the memory for one line's tags, and for its fields.
const PARTS_MAX: usize = 100_000;

const BLANKS: [char; 3] = [' ', '\t', '\0'];

/// Where lines come from. A record is one line, or several where a string holds line breaks.
pub trait Records {
    /// The current record, without its last line ending.
    fn record(&self) -> &str;
    /// The line on which the record begins.
    fn line(&self) -> u64;
    /// Begins a record with the next line, and returns false at the end.
    fn advance(&mut self) -> Result<bool>;
    /// Adds the next line to the record, and returns false at the end.
    fn extend(&mut self) -> Result<bool>;
    /// Makes the record its first line again, and returns false if that cannot be done.
    fn retract(&mut self) -> bool;
}

impl<R: Read> Records for Lines<R> {
    fn record(&self) -> &str {
        self.record()
    }

    fn line(&self) -> u64 {
        self.line()
    }

    fn advance(&mut self) -> Result<bool> {
        self.advance()
    }

    fn extend(&mut self) -> Result<bool> {
        self.extend()
    }

    fn retract(&mut self) -> bool {
        !self.record().contains(['\n', '\r'])
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    /// A backslash escapes whatever follows it, and a string ends at its first unescaped quote.
    Strict,
    /// In the series key, any backslash before a separator escapes it. A string goes on to the
    /// first separator that is outside all pairs of quotes.
    Influx,
}

/// How much a file's first line looks like line protocol.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    Certain,
    Possible,
    Unlike,
}

/// Judges a file by its first line that is not blank or a comment.
pub fn likeness(lines: Lines<impl Read>) -> Result<Likeness> {
    let mut protocol = LineProtocol::new(lines, Some(Precision::Nanoseconds));
    if !protocol.next_line()? {
        fail!("the file is empty, or holds only comments");
    }
    let possible =
        protocol.lines.record().split_once(' ').is_some_and(|(_, rest)| rest.contains('='));
    match protocol.parse() {
        Ok(()) => Ok(Likeness::Certain),
        Err(_) if possible => Ok(Likeness::Possible),
        Err(_) => Ok(Likeness::Unlike),
    }
}

enum Field {
    Plain(Value<'static>),
    /// A range of `texts`.
    Text(Range<usize>),
}

impl Field {
    fn value<'t>(&self, texts: &'t str) -> Value<'t> {
        match self {
            Self::Plain(value) => *value,
            Self::Text(range) => Value::Text(&texts[range.clone()]),
        }
    }
}

/// How a request's timestamps are read.
#[derive(Clone, Copy)]
struct RequestTimes {
    unit_nanoseconds: i64,
    /// The time of a line that has no timestamp.
    now: i64,
}

/// Parses line protocol one line at a time, and yields each field as a sample.
pub struct LineProtocol<S> {
    lines: S,
    epochs: Epochs,
    /// Where each tag's key, and the whole tag, lie in the record.
    tags: Vec<(Range<usize>, Range<usize>)>,
    fields: Vec<(Range<usize>, Field)>,
    fields_given: usize,
    texts: String,
    /// The series key and a space, which take `series_bytes`, and then the current field's key.
    point: String,
    series_bytes: usize,
    time: i64,
    /// Whether the lines are those between a dump's `# DDL` and `# DML`.
    in_definitions: bool,
    /// The database that a dump's lines belong to, and that of its first sample.
    database: String,
    first_database: Option<String>,
    /// Set when the lines are the body of a request, and not a file.
    request: Option<RequestTimes>,
    /// The record's fields were followed to their end, so a fault in it is not one of quoting.
    is_delimited: bool,
    quality_field: Option<QualityField>,
    /// The quality of each of `fields`, if there is a `quality_field`.
    qualities: Vec<u32>,
}

impl<S: Records> LineProtocol<S> {
    pub fn new(lines: S, precision: Option<Precision>) -> Self {
        Self {
            lines,
            epochs: Epochs::new(precision),
            tags: Vec::new(),
            fields: Vec::new(),
            fields_given: 0,
            texts: String::new(),
            point: String::new(),
            series_bytes: 0,
            time: 0,
            in_definitions: false,
            database: String::new(),
            first_database: None,
            request: None,
            is_delimited: false,
            quality_field: None,
            qualities: Vec::new(),
        }
    }

    pub fn with_quality(self, quality_field: Option<QualityField>) -> Self {
        Self { quality_field, ..self }
    }

    pub fn of_request(lines: S, unit_nanoseconds: i64, now: i64) -> Self {
        Self { request: Some(RequestTimes { unit_nanoseconds, now }), ..Self::new(lines, None) }
    }

    /// Parses a request's next line. A bad line may have no certain end, as with an unclosed quote.
    /// The lines that it seemed to take in are then parsed by themselves.
    pub fn parse_next(&mut self) -> Option<Result<()>> {
        match self.next_line() {
            Ok(true) => Some(self.parse()),
            Ok(false) => None,
            Err(error) => Some(Err(error)),
        }
    }

    pub fn lines(&self) -> &S {
        &self.lines
    }

    /// After the last line: the timestamps' unit if it is not the default, and what qualities call for.
    pub fn notes(&self) -> Vec<String> {
        let of_quality = self.quality_field.iter().flat_map(QualityField::notes);
        self.epochs.note_unless(Precision::Nanoseconds).into_iter().chain(of_quality).collect()
    }

    /// Moves to the next sample, and returns false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        if self.fields_given == self.fields.len() {
            if !self.next_line()? {
                return Ok(false);
            }
            self.parse()?;
            self.check_database()?;
        }
        self.next_field();
        check_point(&self.point)?;
        if let Value::Text(text) = self.sample().value {
            check_text(text)?;
        }
        Ok(true)
    }

    /// Moves to the line's next sample, whatever its size, and returns false after the last.
    pub fn next_field(&mut self) -> bool {
        let Some((key, _)) = self.fields.get(self.fields_given) else { return false };
        self.point.truncate(self.series_bytes);
        self.point.push_str(&self.lines.record()[key.clone()]);
        self.fields_given += 1;
        true
    }

    /// The two parts of the sample's name: the series key, and the field's.
    pub fn keys(&self) -> (&str, &str) {
        (&self.point[..self.series_bytes - 1], &self.point[self.series_bytes..])
    }

    pub fn sample(&self) -> Sample<'_> {
        let at = self.fields_given - 1;
        let quality = self.qualities.get(at).copied().unwrap_or(0);
        Sample {
            point: &self.point,
            time: self.time,
            value: self.fields[at].1.value(&self.texts),
            quality,
        }
    }

    fn next_line(&mut self) -> Result<bool> {
        self.fields.clear();
        self.fields_given = 0;
        while self.lines.advance()? {
            let line = self.lines.record().trim_start_matches(BLANKS).trim_end();
            match line.strip_prefix('#').map(str::trim_start) {
                Some("DDL") => self.in_definitions = true,
                Some("DML") => self.in_definitions = false,
                Some(comment) => {
                    if let Some(name) = comment.strip_prefix("CONTEXT-DATABASE:") {
                        name.trim().clone_into(&mut self.database);
                    }
                }
                None if line.is_empty() || (self.in_definitions && line.starts_with("CREATE ")) => {
                }
                None => return Ok(true),
            }
        }
        Ok(false)
    }

    /// Refuses a dump of several databases, in which two series could get the same name.
    fn check_database(&mut self) -> Result<()> {
        let first = self.first_database.get_or_insert_with(|| self.database.clone());
        if *first != self.database {
            fail!(
                "the file holds a second database, {}, and a point's name has no place for that; \
                 export one database at a time",
                Quoted(&self.database)
            );
        }
        Ok(())
    }

    /// Parses the record strictly, or failing that as InfluxDB would. The error is the strict one.
    fn parse(&mut self) -> Result<()> {
        let Err(error) = self.parse_as(Dialect::Strict) else { return Ok(()) };
        let is_whole = self.is_delimited && self.lines.record().contains('\n');
        if is_whole || !self.lines.retract() || !self.lines.record().contains(['\\', '"']) {
            return Err(error);
        }
        // InfluxDB lets a backslash escape a line break in a name.
        while self.lines.record().ends_with('\\') && self.lines.extend().unwrap_or(false) {}
        if self.parse_as(Dialect::Influx).is_err() {
            self.lines.retract();
            return Err(error);
        }
        Ok(())
    }

    fn parse_as(&mut self, dialect: Dialect) -> Result<()> {
        self.is_delimited = false;
        let result = self.parse_series(dialect).and_then(|at| self.parse_fields(at, dialect));
        let result = result.and_then(|at| self.parse_time(at)).and_then(|()| self.take_qualities());
        result.inspect_err(|_| self.fields.clear())
    }

    /// Returns where the fields begin.
    fn parse_series(&mut self, dialect: Dialect) -> Result<usize> {
        let line = self.lines.record();
        let start = skip_blanks(line, 0);
        let mut at = name_end(line, start, false, dialect);
        if at == start {
            fail!("the line has no measurement's name before its tags");
        }
        self.point.clear();
        self.point.push_str(&line[start..at]);
        self.tags.clear();
        while line[at..].starts_with(',') {
            let start = at + 1;
            let equals = name_end(line, at + 1, true, dialect);
            at = name_end(line, start, false, dialect);
            if equals == start || equals + 1 >= at {
                fail!("the tag {} is not of the form key=value", Quoted(&line[start..at]));
            }
            if self.tags.len() == PARTS_MAX {
                fail!("the line has more than {PARTS_MAX} tags");
            }
            self.tags.push((start..equals, start..at));
        }
        self.tags.sort_unstable_by_key(|(key, _)| &line[key.clone()]);
        let mut previous = "";
        for (key, tag) in &self.tags {
            let key = &line[key.clone()];
            if key == previous {
                fail!("the tag {} is given twice; remove one", Quoted(key));
            }
            previous = key;
            if self.quality_field.as_ref().is_some_and(|field| field.is_for_line(key)) {
                continue;
            }
            self.point.push(',');
            self.point.push_str(&line[tag.clone()]);
        }
        self.point.push(' ');
        self.series_bytes = self.point.len();
        Ok(skip_blanks(line, at))
    }

    /// Returns where the fields end.
    fn parse_fields(&mut self, mut at: usize, dialect: Dialect) -> Result<usize> {
        self.texts.clear();
        // A bad value is reported at the end, so that a string after it is still passed over whole.
        let mut bad_value: Option<ReadError> = None;
        let mut may_be_unclosed = false;
        loop {
            let line = self.lines.record();
            let key = at..name_end(line, at, true, Dialect::Strict);
            if key.is_empty() || !line[key.end..].starts_with('=') {
                fail!(
                    "expected a field of the form key=value at {}; in line protocol, a space or a \
                     comma in a name needs a backslash",
                    Quoted(&line[at..])
                );
            }
            at = key.end + 1;
            let field = if line[at..].starts_with('"') {
                let start = self.texts.len();
                at = self.parse_string(at + 1, dialect)?;
                // The quote that seemed to close the string may open one on a later line.
                may_be_unclosed |= self.texts[start..].ends_with('=');
                Field::Text(start..self.texts.len())
            } else {
                let length = line[at..].bytes().position(|byte| b", \t".contains(&byte));
                let end = length.map_or(line.len(), |length| at + length);
                let value = plain_value(&line[at..end]);
                at = end;
                Field::Plain(value.unwrap_or_else(|error| {
                    bad_value.get_or_insert(error);
                    Value::Boolean(false)
                }))
            };
            if self.fields.len() == PARTS_MAX {
                fail!("the line has more than {PARTS_MAX} fields; split it");
            }
            self.fields.push((key, field));
            match self.lines.record().as_bytes().get(at) {
                Some(b',') => at += 1,
                None | Some(b' ' | b'\t') => {
                    self.is_delimited = !may_be_unclosed;
                    return bad_value.map_or(Ok(at), Err);
                }
                _ => fail!("a string is not closed, or has a quote that needs a backslash"),
            }
        }
    }

    /// Adds a string to `texts`, and returns the place after its closing quote.
    fn parse_string(&mut self, at: usize, dialect: Dialect) -> Result<usize> {
        let mut at = self.parse_quoted(at, true)?;
        if dialect == Dialect::Strict || self.lines.record().contains('\n') {
            return Ok(at);
        }
        // The value is all that lies between its first character and its last.
        self.texts.push('"');
        loop {
            let rest = &self.lines.record()[at..];
            match rest.chars().next() {
                None | Some(',' | ' ') => break,
                Some('"') => {
                    self.texts.push('"');
                    at = self.parse_quoted(at + 1, false)?;
                    self.texts.push('"');
                }
                Some('\\') if rest[1..].starts_with(['"', '\\']) => {
                    self.texts.push_str(&rest[1..2]);
                    at += 2;
                }
                Some('\\') if rest[1..].starts_with([' ', ',']) => {
                    self.texts.push_str(&rest[..2]);
                    at += 2;
                }
                Some(other) => {
                    self.texts.push(other);
                    at += other.len_utf8();
                }
            }
        }
        self.texts.pop();
        Ok(at)
    }

    /// Adds text to `texts` up to the next unescaped quote, and returns the place after that.
    fn parse_quoted(&mut self, mut at: usize, may_span_lines: bool) -> Result<usize> {
        loop {
            let rest = &self.lines.record()[at..];
            let length = memchr::memchr2(b'"', b'\\', rest.as_bytes()).unwrap_or(rest.len());
            self.texts.push_str(&rest[..length]);
            at += length;
            match rest.as_bytes()[length..] {
                [b'"', ..] => return Ok(at + 1),
                [b'\\', escaped @ (b'"' | b'\\'), ..] => {
                    self.texts.push(char::from(escaped));
                    at += 2;
                }
                [_, ..] => {
                    self.texts.push('\\');
                    at += 1;
                }
                [] => {
                    if !(may_span_lines && self.lines.extend()?) {
                        fail!("a string's quote is never closed; close it");
                    }
                }
            }
        }
    }

    /// Takes the qualities out of the line's fields, and gives one to each field that is left.
    fn take_qualities(&mut self) -> Result<()> {
        let Self { quality_field: Some(reader), lines, tags, fields, texts, qualities, .. } = self
        else {
            return Ok(());
        };
        let key_at = |key: &Range<usize>| &lines.record()[key.clone()];
        let mut of_line = 0;
        if let Some((key, tag)) = tags.iter().find(|(key, _)| reader.is_for_line(key_at(key))) {
            of_line = reader.read(Value::Text(key_at(&(key.end + 1..tag.end))), lines.line())?;
        }
        let mut own: HashMap<_, _> = fields.iter().map(|(key, _)| (key_at(key), None)).collect();
        for (key, field) in std::mem::take(fields) {
            if reader.is_for_line(key_at(&key)) {
                of_line = reader.read(field.value(texts), lines.line())?;
            } else if let Some(slot) =
                reader.subject(key_at(&key)).and_then(|subject| own.get_mut(subject))
            {
                *slot = Some(reader.read(field.value(texts), lines.line())?);
            } else {
                fields.push((key, field));
            }
        }
        if fields.is_empty() {
            fail!("the line has a quality, and no value for it");
        }
        qualities.clear();
        qualities.extend(fields.iter().map(|(key, _)| own[key_at(key)].unwrap_or(of_line)));
        Ok(())
    }

    fn parse_time(&mut self, at: usize) -> Result<()> {
        let text = self.lines.record()[at..].trim();
        if let Some(RequestTimes { unit_nanoseconds, now }) = self.request {
            if text.is_empty() {
                self.time = now;
                return Ok(());
            }
            let time = text.parse().ok().and_then(|count| unit_nanoseconds.checked_mul(count));
            let Some(time) = time else {
                fail!("the timestamp {} is not a whole number, or is out of range", Quoted(text));
            };
            self.time = time;
            return Ok(());
        }
        if text.is_empty() {
            fail!("the line has no timestamp; add the time at which it was measured");
        }
        let Some(epoch) = Epoch::parse(text) else {
            fail!("the timestamp {} is not a number", Quoted(text));
        };
        self.time = self.epochs.resolve(epoch, text, self.lines.line())?;
        Ok(())
    }
}

fn skip_blanks(line: &str, at: usize) -> usize {
    line.len() - line[at..].trim_start_matches(BLANKS).len()
}

/// The first unescaped comma or space from `at` on, or equals sign if the name is a key.
fn name_end(line: &str, mut at: usize, is_key: bool, dialect: Dialect) -> usize {
    while let Some(byte) = line.as_bytes().get(at) {
        match byte {
            b'\\' if dialect == Dialect::Influx && line[at + 1..].starts_with('\\') => at += 1,
            b'\\' => at += 2,
            b',' | b' ' => return at,
            b'=' if is_key => return at,
            _ => at += 1,
        }
    }
    line.len()
}

fn plain_value(text: &str) -> Result<Value<'static>> {
    let whole = |digits: &[u8]| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit);
    match text.as_bytes() {
        b"t" | b"T" | b"true" | b"True" | b"TRUE" => Ok(Value::Boolean(true)),
        b"f" | b"F" | b"false" | b"False" | b"FALSE" => Ok(Value::Boolean(false)),
        [b'-', digits @ .., b'i'] | [digits @ .., b'i' | b'u'] if whole(digits) => {
            let Ok(integer) = text[..text.len() - 1].parse() else {
                fail!(
                    "{} does not fit a signed 64-bit integer; without its suffix it is a float",
                    Quoted(text)
                );
            };
            Ok(Value::Integer(integer))
        }
        _ => match text.parse() {
            Ok(float) if f64::is_finite(float) => Ok(Value::Float(float)),
            _ => fail!("the value {} is not a finite number, a boolean or quoted", Quoted(text)),
        },
    }
}
