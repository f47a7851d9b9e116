//! The samples in the rows under a header.
//!
//! A row is data, a comment, a repeat of the heading, or a mark of the logger's own. Anything else is
//! an error, so that no sample is lost unnoticed. A row that begins with `#` is a comment unless it
//! has a time and that first cell is read, since a point may be called `#1 pump`.

use std::borrow::Cow;
use std::io::Read;

use postroad_core::history::{Sample, Value};

use super::cell::{self, Cell, unmarked};
use super::comments;
use super::conflict::{Column, Part};
use super::header::is_value;
use super::heading::fingerprint;
use super::layout::Layout;
use super::names;
use super::quality::Qualities;
use super::roles::{QualityColumn, ValueColumn};
use super::rows::{Rows, trim};
use super::sources::Sources;
use super::values::{Content, Values};
use crate::error::{Quoted, Result, Tally, check_point, fail};
use crate::lines::Lines;
use crate::options::{Options, QualityScale};
use crate::time::{Epoch, Stamp, Times};

/// What all of a file's rows have shown.
pub struct Findings<'t> {
    pub times: &'t Times,
    pub values: &'t Values,
    /// The lines of two rows of one point that seem to be from different sources.
    pub mixed_sources: Option<[u64; 2]>,
}

impl Findings<'_> {
    pub fn notes(&self) -> Vec<String> {
        self.times.notes().chain(self.values.notes()).collect()
    }

    pub fn description(&self) -> Vec<String> {
        self.times.description().chain(self.values.description()).collect()
    }
}

/// Reads the samples of a wide or a long table.
pub struct Table<R> {
    rows: Rows<R>,
    layout: Layout,
    /// An export's names are exact, and its qualities are OPC UA's.
    is_export: bool,
    times: Times,
    values: Values,
    qualities: Qualities,
    sources: Sources,
    /// How many of the columns of values have been read in this row.
    values_taken: usize,
    /// Whether this row has given a sample yet.
    has_sample: bool,
    /// The current point's name. Its first `row_name_bytes` come from the row, and the rest from the header.
    point: String,
    row_name_bytes: usize,
    time: i64,
    spelled_time: [String; 2],
    quality: u32,
    /// The current value, or none if it is the cell's text.
    value: Option<Value<'static>>,
    short_rows: Tally,
    odd_names: Tally,
    own_marks: Tally,
    dated_comments: Tally,
}

impl<R: Read> Table<R> {
    pub fn new(lines: Lines<R>, layout: &Layout, times: Times, options: &Options) -> Self {
        let is_export = layout.is_export();
        Self {
            rows: Rows::new(lines, layout.delimiter),
            layout: layout.clone(),
            is_export,
            times,
            values: Values::new(layout.delimiter, options),
            qualities: Qualities::new(
                options.quality_scale.or(is_export.then_some(QualityScale::OpcUa)),
            ),
            sources: Sources::default(),
            values_taken: layout.roles.values.len(),
            has_sample: false,
            point: String::new(),
            row_name_bytes: 0,
            time: 0,
            spelled_time: Default::default(),
            quality: 0,
            value: None,
            short_rows: Tally::default(),
            odd_names: Tally::default(),
            own_marks: Tally::default(),
            dated_comments: Tally::default(),
        }
    }

    pub fn lines(&self) -> &Lines<R> {
        &self.rows.lines
    }

    pub fn findings(&self) -> Findings<'_> {
        Findings { times: &self.times, values: &self.values, mixed_sources: self.sources.mixed }
    }

    pub fn notes(&self) -> Vec<String> {
        let own = [
            self.short_rows.note("rows have fewer cells than the header"),
            self.odd_names.note("odd spaces in names are read as plain ones"),
            self.own_marks.note("rows that are the logger's own marks are left out"),
            self.dated_comments.note("rows that begin with `#` are left out as comments"),
        ];
        let found = self.findings().notes().into_iter().chain(self.qualities.notes());
        self.layout.notes.iter().cloned().chain(found).chain(own.into_iter().flatten()).collect()
    }

    /// The current row's cells with their roles, for explaining a conflict.
    pub fn columns(&self) -> Vec<Column> {
        let Layout { names, time_columns, roles, .. } = &self.layout;
        let mut parts = vec![Some(Part::Other); names.len()];
        for value in &roles.values {
            parts[value.column] =
                Some(if roles.is_wide { Part::OneOfTheValues } else { Part::Value });
            if let Some(quality) = value.quality {
                parts[quality.column] = None;
            }
        }
        for &column in roles.constant.iter().chain(&roles.doubtful_numbers) {
            parts[column] = Some(Part::Constant);
        }
        for &column in &roles.points {
            parts[column] = Some(Part::Point);
        }
        for column in time_columns.columns().chain(time_columns.zone_column()) {
            parts[column] = None;
        }
        let column = |(at, part): (usize, Option<Part>)| {
            Some(Column { name: names[at].clone(), cell: self.rows.cell(at).into(), part: part? })
        };
        parts.into_iter().enumerate().filter_map(column).collect()
    }

    /// Moves to the next sample, and returns false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            while let Some(&column) = self.layout.roles.values.get(self.values_taken) {
                self.values_taken += 1;
                if self.read_value(column)? {
                    return Ok(true);
                }
            }
            if !self.rows.advance()? {
                return Ok(false);
            }
            if self.rows.lines.line() > self.layout.header_line && self.read_row()? {
                self.values_taken = 0;
                self.has_sample = false;
            }
        }
    }

    #[inline]
    pub fn sample(&self) -> Sample<'_> {
        let column = self.layout.roles.values[self.values_taken - 1].column;
        let point = if self.layout.roles.points.is_empty() {
            &self.layout.names[column]
        } else {
            &self.point
        };
        let value = self.value.unwrap_or_else(|| Value::Text(unmarked(self.rows.cell(column))));
        Sample { point, time: self.time, value, quality: self.quality }
    }

    /// Reads what a row's samples share, and returns false if it is not data.
    fn read_row(&mut self) -> Result<bool> {
        if self.rows.starts_like_comment() && self.is_comment() {
            return comments::check(&self.rows, &self.layout).map(|()| false);
        }
        self.read_name();
        let rows = &self.rows;
        let layout = &self.layout;
        if self.is_own_mark() {
            self.own_marks.add(rows.lines.line(), &self.point);
            return Ok(false);
        }
        match layout.time_columns.read(rows, &mut self.times, &self.point, &mut self.spelled_time) {
            Ok(time) => self.time = time,
            Err(_) if layout.heading.contains(&fingerprint(rows.cells())) => {
                self.sources.begin_table();
                return Ok(false);
            }
            Err(_) if !is_like_time(unmarked(rows.cell(layout.time_columns.column))) => {
                fail!(
                    "the row {} has no time in column {}; give it one, or remove it if it is not data",
                    Quoted(rows.lines.record()),
                    layout.time_columns.column + 1
                )
            }
            Err(error) => return Err(error),
        }
        self.check_shape().map(|()| true)
    }

    /// Whether a row that begins with `#` is a comment, and not data.
    fn is_comment(&mut self) -> bool {
        let rows = &self.rows;
        let roles = &self.layout.roles;
        let time = unmarked(rows.cell(self.layout.time_columns.column));
        if Stamp::parse(time).is_none() && Epoch::parse(time).is_none() {
            return !is_spreadsheet_error(time, rows);
        }
        let mut read = roles
            .points
            .iter()
            .chain(&roles.constant)
            .chain(roles.values.iter().map(|value| &value.column));
        let is_data = rows.cell(0).starts_with('#') && read.any(|column| *column == 0);
        if !is_data {
            self.dated_comments.add(rows.lines.line(), rows.lines.record());
        }
        !is_data
    }

    fn read_name(&mut self) {
        self.point.clear();
        for cell in self.layout.roles.points.iter().map(|column| self.rows.cell(*column)) {
            let is_exact = self.is_export || cell.starts_with('\'');
            let part = if is_exact { unmarked(cell).into() } else { names::tidy(trim(cell)) };
            if let Cow::Owned(tidy) = &part {
                self.odd_names.add(self.rows.lines.line(), tidy);
            }
            if !self.point.is_empty() && !part.is_empty() {
                self.point.push(' ');
            }
            self.point.push_str(&part);
        }
        self.row_name_bytes = self.point.len();
    }

    /// Whether the row is a logger's note of its own stop. Panels that log a validity write those
    /// with a tag such as `$RT_OFF$`.
    fn is_own_mark(&self) -> bool {
        let has_validity =
            |value: &ValueColumn| value.quality.is_some_and(|quality| quality.is_validity);
        self.point.starts_with('$')
            && self.point.ends_with('$')
            && self.layout.roles.values.iter().any(has_validity)
    }

    fn check_shape(&mut self) -> Result<()> {
        let rows = &self.rows;
        let width = self.layout.names.len();
        if let Some(flaw) = rows.flaw() {
            fail!("{flaw}");
        }
        if self.layout.delimiter.is_spaces() && rows.width() != width {
            fail!(
                "the row has {} cells between its spaces and the header names {width}; write `-` \
                 in an empty cell, and put quotes around text that has spaces",
                rows.width()
            );
        }
        let is_filled = |column: &usize| !trim(rows.cell(*column)).is_empty();
        if let Some(column) = (width..rows.width()).rfind(is_filled) {
            fail!(
                "the row has {} cells and the header names {width}; name the other columns, or \
                 put quotes around a value that has the delimiter in it",
                column + 1
            );
        }
        if let Some(column) = self.layout.roles.unnamed.iter().copied().find(is_filled) {
            let cell = Quoted(rows.cell(column));
            fail!("{cell} is in column {}, which has no name; name it in the header", column + 1);
        }
        let time = rows.cell(self.layout.time_columns.column);
        let mut own_times = self.layout.roles.own_times.iter().filter(|column| is_filled(column));
        if let Some(&column) = own_times.find(|column| rows.cell(**column) != time) {
            fail!(
                "column {} has another time than column {}, so each column of values seems to have \
                 its own; name those columns apart, and import one point at a time with \
                 --time-column and --value-column",
                column + 1,
                self.layout.time_columns.column + 1
            );
        }
        if rows.width() < width {
            self.short_rows.add(rows.lines.line(), rows.lines.record());
        }
        Ok(())
    }

    /// Returns false if the cell gives no sample.
    #[inline]
    fn read_value(
        &mut self,
        ValueColumn { column, quality, is_identifier }: ValueColumn,
    ) -> Result<bool> {
        let text = self.rows.cell(column);
        let line = self.rows.lines.line();
        let roles = &self.layout.roles;
        let is_code = is_identifier
            && text.len() > 1
            && (text.starts_with('0') || text.len() > 18)
            && text.bytes().all(|byte| byte.is_ascii_digit());
        let content = if is_code {
            self.values.read_text(text, line)?
        } else {
            self.values.read(text, line)?
        };
        self.value = match content {
            Content::Nothing => return Ok(false),
            Content::Text => None,
            Content::Plain(value) => Some(value),
        };
        self.quality = match quality {
            Some(QualityColumn { column, is_validity: true }) => {
                self.qualities.read_validity(self.rows.cell(column), line)
            }
            Some(QualityColumn { column, .. }) => {
                self.qualities.read(self.rows.cell(column), line)?
            }
            None => 0,
        };
        if !self.has_sample {
            self.has_sample = true;
            self.sources.watch(&self.rows, roles, &self.point);
        }
        if !roles.points.is_empty() {
            if roles.is_wide && self.row_name_bytes > 0 {
                self.point.truncate(self.row_name_bytes);
                self.point.extend([" ", &self.layout.names[column]]);
            }
            check_point(&self.point)?;
        }
        Ok(true)
    }
}

/// Whether a cell that cannot be read as a time may have been meant as one.
fn is_like_time(cell: &str) -> bool {
    cell.starts_with(|first: char| first.is_ascii_digit() || first == '-')
        || Stamp::parse(cell).is_some()
}

/// A time that a spreadsheet turned into `#REF!` or `########` does not make its row a comment.
fn is_spreadsheet_error(cell: &str, rows: &Rows<impl Read>) -> bool {
    let is_too_wide = cell.starts_with("###") && cell.bytes().all(|byte| byte == b'#');
    if is_too_wide {
        return rows.cells().any(is_value);
    }
    cell.starts_with('#') && matches!(cell::classify(cell), Cell::Missing)
}
