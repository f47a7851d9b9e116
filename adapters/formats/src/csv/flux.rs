//! The annotated CSV in which InfluxDB 2 answers a query.
//!
//! A file has any number of tables, each with its own header and perhaps the annotations `#group`,
//! `#datatype` and `#default` above that. Points are named as line protocol names them. A row has one
//! field in `_field` and `_value`, or if the result was pivoted, a column for each.

use std::io::Read;

use postroad_core::history::{Sample, Value};

use super::conflict::{Column, Part};
use super::header::Row;
use super::names;
use super::rows::{Delimiter, Rows};
use super::table::Findings;
use super::values::{Content, Values};
use crate::error::{Quoted, Result, check_point, fail};
use crate::lines::Lines;
use crate::options::Options;
use crate::time::{Cells, Stamp, Times};

/// Columns that describe the query, and not the series.
const OF_THE_QUERY: [&str; 5] = ["", "result", "table", "_start", "_stop"];
const ANNOTATIONS: [&str; 3] = ["#group", "#datatype", "#default"];

/// Whether a header is that of a query's result.
pub fn is_header(names: &[String], above: &[Row]) -> bool {
    let has = |name: &str| names.iter().any(|own| own == name);
    let has_groups = above.iter().any(|row| row.cell(0) == ANNOTATIONS[0]);
    let has_fields = has("_field") && has("_value");
    let is_pivoted = has("_measurement") && has_groups;
    has("_time") && (has_fields || is_pivoted)
}

/// What one table's header and annotations say of its columns.
#[derive(Default)]
struct Schema {
    names: Vec<String>,
    types: Vec<String>,
    defaults: Vec<String>,
    time: usize,
    measurement: Option<usize>,
    field: Option<usize>,
    /// The columns of tags, in the order of their names.
    tags: Vec<usize>,
    values: Vec<usize>,
}

/// Reads the samples of a query's result.
pub struct Flux<R> {
    rows: Rows<R>,
    times: Times,
    values: Values,
    options: Options,
    /// The rows of [`ANNOTATIONS`] since the last header.
    annotations: [Vec<String>; 3],
    schema: Option<Schema>,
    values_taken: usize,
    /// The series key, which takes `series_bytes`, and then the field's.
    point: String,
    series_bytes: usize,
    time: i64,
    /// The current value, or none if it is the cell's text.
    value: Option<Value<'static>>,
}

impl Schema {
    fn new(
        names: Vec<String>,
        [groups, types, defaults]: [Vec<String>; 3],
        options: &Options,
    ) -> Result<Self> {
        let find = |name: &str| names.iter().position(|own| own == name);
        let is_among = |wanted: &[String], at: usize| {
            wanted.iter().any(|name| names::column_matches(name, &names[at]))
        };
        for name in options.point_columns.iter().chain(&options.value_columns) {
            if !names.iter().any(|header| names::column_matches(name, header)) {
                fail!("this table has no column {}; correct the flag that names it", Quoted(name));
            }
        }
        let time = find("_time").expect("that is how a header is known");
        let measurement = find("_measurement");
        let (field, value) = find("_field").zip(find("_value")).unzip();
        let mut tags = Vec::new();
        let mut values = Vec::from_iter(value);
        let fixed_columns = [Some(time), measurement, field, value];
        for at in (0..names.len()).filter(|at| !fixed_columns.contains(&Some(*at))) {
            let is_key = groups.get(at).is_some_and(|group| group.eq_ignore_ascii_case("true"));
            let kind = types.get(at).map_or("", String::as_str);
            let is_tag = match kind {
                "" | "string" => value.is_some() || names::is_source(&names[at]),
                _ => false,
            };
            if is_among(&options.point_columns, at) {
                tags.push(at);
            } else if OF_THE_QUERY.contains(&names[at].as_str()) {
                continue;
            } else if is_key || is_tag {
                tags.push(at);
            } else if options.value_columns.is_empty() || is_among(&options.value_columns, at) {
                values.push(at);
            }
        }
        tags.sort_by_key(|at| &names[*at]);
        Ok(Self { names, types, defaults, time, measurement, field, tags, values })
    }

    /// A cell of the current row, or its column's default if the cell is empty.
    fn cell<'s>(&'s self, rows: &'s Rows<impl Read>, column: usize) -> &'s str {
        match rows.cell(column) {
            "" if column > 0 => self.defaults.get(column).map_or("", String::as_str),
            cell => cell,
        }
    }
}

impl<R: Read> Flux<R> {
    pub fn new(lines: Lines<R>, delimiter: Delimiter, times: Times, options: &Options) -> Self {
        Self {
            rows: Rows::new(lines, delimiter),
            times,
            values: Values::new(delimiter, options),
            options: options.clone(),
            annotations: Default::default(),
            schema: None,
            values_taken: usize::MAX,
            point: String::new(),
            series_bytes: 0,
            time: 0,
            value: None,
        }
    }

    pub fn lines(&self) -> &Lines<R> {
        &self.rows.lines
    }

    pub fn findings(&self) -> Findings<'_> {
        Findings { times: &self.times, values: &self.values, mixed_sources: None }
    }

    /// The cells that a point's name lacks: the result's name, and any other text.
    pub fn columns(&self) -> Vec<Column> {
        let schema = self.schema.as_ref().expect("a sample has a table");
        let is_text = |at: &&usize| {
            schema.field.is_none() && schema.types.get(**at).is_some_and(|kind| kind == "string")
        };
        let results = (0..schema.names.len()).filter(|at| schema.names[*at] == "result");
        (results.chain(schema.values.iter().filter(is_text).copied()))
            .map(|at| Column {
                name: schema.names[at].clone(),
                cell: schema.cell(&self.rows, at).into(),
                part: Part::Other,
            })
            .collect()
    }

    /// Moves to the next sample, and returns false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            while let Some(&column) =
                self.schema.as_ref().and_then(|schema| schema.values.get(self.values_taken))
            {
                self.values_taken += 1;
                if self.read_value(column)? {
                    return Ok(true);
                }
            }
            if !self.rows.advance()? {
                return Ok(false);
            }
            self.values_taken = if self.read_row()? { 0 } else { usize::MAX };
        }
    }

    pub fn sample(&self) -> Sample<'_> {
        let schema = self.schema.as_ref().expect("a sample has a table");
        let text = || Value::Text(schema.cell(&self.rows, schema.values[self.values_taken - 1]));
        Sample::new(&self.point, self.time, self.value.unwrap_or_else(text))
    }

    /// Returns false if the row is not data.
    fn read_row(&mut self) -> Result<bool> {
        let rows = &self.rows;
        let cells = || rows.cells().map(str::to_owned).collect();
        if let Some(at) = ANNOTATIONS.iter().position(|name| *name == rows.cell(0)) {
            self.annotations[at] = cells();
            return Ok(false);
        }
        if rows.cells().any(|cell| cell == "_time") {
            let names = cells();
            let annotations = std::mem::take(&mut self.annotations);
            self.schema = Some(Schema::new(names, annotations, &self.options)?);
            return Ok(false);
        }
        let is_data = |schema: &&Schema| {
            !rows.starts_like_comment() || Stamp::parse(rows.cell(schema.time)).is_some()
        };
        let Some(schema) = self.schema.as_ref().filter(is_data) else {
            return Ok(false);
        };
        if let Some(flaw) = rows.flaw() {
            fail!("{flaw}");
        }
        if self.annotations.iter().any(|row| !row.is_empty()) {
            fail!("the table {} has no `_time`; remove it", Quoted(rows.lines.record()));
        }
        if (schema.names.len()..rows.width()).any(|at| !rows.cell(at).is_empty()) {
            fail!(
                "the row has more cells than its header; put quotes around a value that has the delimiter in it"
            );
        }
        self.time =
            self.times.read(Cells::whole(schema.cell(rows, schema.time)), "", rows.lines.line())?;
        self.point.clear();
        escape(
            schema.measurement.map_or("", |at| schema.cell(rows, at)),
            &[',', ' '],
            &mut self.point,
        );
        for &tag in schema.tags.iter().filter(|at| !schema.cell(rows, **at).is_empty()) {
            if !self.point.is_empty() {
                self.point.push(',');
            }
            escape(&schema.names[tag], &[',', ' ', '='], &mut self.point);
            self.point.push('=');
            escape(schema.cell(rows, tag), &[',', ' ', '='], &mut self.point);
        }
        if !self.point.is_empty() {
            self.point.push(' ');
        }
        self.series_bytes = self.point.len();
        Ok(true)
    }

    /// Returns false if the cell gives no sample.
    fn read_value(&mut self, column: usize) -> Result<bool> {
        let schema = self.schema.as_ref().expect("a row has a table");
        let text = schema.cell(&self.rows, column);
        let line = self.rows.lines.line();
        let kind = schema.types.get(column).map_or("", String::as_str);
        let content = if kind == "string" {
            self.values.read_text(text, line)?
        } else {
            self.values.read(text, line)?
        };
        self.value = match content {
            Content::Nothing => return Ok(false),
            Content::Text => None,
            Content::Plain(Value::Integer(integer)) if kind == "double" => {
                Some(Value::Float(integer as f64))
            }
            Content::Plain(Value::Float(_)) if kind == "unsignedLong" => {
                fail!(
                    "{} is above 2^63 - 1, the largest integer; make its type `double`",
                    Quoted(text)
                )
            }
            Content::Plain(value) => Some(value),
        };
        self.point.truncate(self.series_bytes);
        let field = match (schema.field, schema.names[column].as_str()) {
            (Some(at), "_value") => schema.cell(&self.rows, at),
            (_, name) => name,
        };
        escape(field, &[',', ' ', '='], &mut self.point);
        check_point(&self.point).map(|()| true)
    }
}

/// Appends `text`, with a backslash before each `special` character.
fn escape(text: &str, special: &[char], into: &mut String) {
    for letter in text.chars() {
        if special.contains(&letter) {
            into.push('\\');
        }
        into.push(letter);
    }
}
