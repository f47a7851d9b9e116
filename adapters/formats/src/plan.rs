//! The two passes over a file.
//!
//! Both run the same code, so the second meets no error that the first did not. The survey starts
//! over only when it learns something that changes what it has read: that the file is not UTF-8,
//! the order of its dates, or that its rows are in order only point by point.

use std::io::{Read, Seek, Take};

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use postroad_core::history::Sample;

use crate::csv::{Layout, Table};
use crate::error::{Kind, ReadError, Result, fail};
use crate::line_protocol::{self, Likeness, LineProtocol};
use crate::lines::{self, Lines};
use crate::options::{Format, Options};
use crate::time::Times;

/// What a survey found out about a file.
#[derive(Clone, Debug)]
pub struct Plan {
    encoding: &'static Encoding,
    /// Line protocol has none.
    layout: Option<Layout>,
    /// The user's options, and what the file has settled.
    options: Options,
    ordered_by_point: bool,
    bytes: u64,
    samples: u64,
    notes: Vec<String>,
}

impl Plan {
    /// Reads the whole input from its start, settles how it is written and checks every line. On
    /// success the input is rewound, ready for [`Plan::reader`].
    pub fn survey(input: &mut (impl Read + Seek), options: &Options) -> Result<Self, ReadError> {
        let encoding = lines::sniff(rewound(input)?)?;
        let plan = match Self::survey_as(input, encoding, options) {
            Err(error) if error.kind() == Kind::NotUtf8 => {
                let mut plan = Self::survey_as(input, WINDOWS_1252, options)?;
                plan.notes.insert(0, "the file is not UTF-8, and is read as Windows-1252".into());
                plan
            }
            result => result?,
        };
        rewound(input)?;
        Ok(plan)
    }

    /// How many samples the file holds.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// What the user should be told: what was left out, and what was assumed.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Reads the surveyed file from its start. What was appended since the survey is not read.
    pub fn reader<R: Read>(&self, input: R) -> Reader<R> {
        Reader { source: self.source(input.take(self.bytes)), remaining: self.samples }
    }

    fn survey_as(
        input: &mut (impl Read + Seek),
        encoding: &'static Encoding,
        options: &Options,
    ) -> Result<Self> {
        let mut plan = Self {
            encoding,
            layout: find_layout(input, encoding, options)?,
            options: options.clone(),
            ordered_by_point: false,
            bytes: 0,
            samples: 0,
            notes: Vec::new(),
        };
        loop {
            match plan.check(rewound(input)?) {
                Ok(true) => break,
                Ok(false) => {}
                Err(error) if error.kind() == Kind::RepeatedHour && !plan.ordered_by_point => {
                    plan.ordered_by_point = true;
                }
                Err(error) => return Err(error),
            }
        }
        if plan.samples == 0 && !plan.layout.as_ref().is_some_and(Layout::is_export) {
            fail!("the file holds no samples");
        }
        if encoding != UTF_8 && encoding != WINDOWS_1252 {
            plan.notes.insert(0, format!("the file is read as {}", encoding.name()));
        }
        Ok(plan)
    }

    /// Reads every line, and returns false if that must be done again with what it has settled.
    fn check(&mut self, input: impl Read) -> Result<bool> {
        let mut source = self.source(input);
        self.samples = 0;
        while source.advance()? {
            self.samples += 1;
        }
        self.bytes = source.lines().bytes_read();
        let table = match source {
            Source::Table(table) => table,
            Source::Protocol(protocol) => {
                self.notes.extend(protocol.note());
                return Ok(true);
            }
        };
        if let Some(order) = table.times().late_date_order()? {
            self.options.date_order = Some(order);
            return Ok(false);
        }
        table.times().finish()?;
        self.options.decimal = Some(table.decimal()?);
        self.notes = table.notes();
        Ok(true)
    }

    fn source<R: Read>(&self, input: R) -> Source<R> {
        let lines = Lines::new(input, self.encoding);
        match &self.layout {
            Some(layout) => {
                let times = Times::new(&self.options, self.ordered_by_point);
                Source::Table(Box::new(Table::new(lines, layout, times, self.options.decimal)))
            }
            None => Source::Protocol(Box::new(LineProtocol::new(lines, self.options.precision))),
        }
    }
}

pub(crate) fn rewound<S: Seek>(input: &mut S) -> Result<&mut S> {
    input.rewind().map_err(ReadError::io)?;
    Ok(input)
}

/// The layout of a CSV file, or none for line protocol.
fn find_layout(
    input: &mut (impl Read + Seek),
    encoding: &'static Encoding,
    options: &Options,
) -> Result<Option<Layout>> {
    let likeness = line_protocol::likeness(Lines::new(rewound(input)?, encoding))?;
    match (options.format, likeness) {
        (Some(Format::LineProtocol), _) | (None, Likeness::Certain) => Ok(None),
        (format, _) => match Layout::find(input, encoding, options) {
            // Reading it as line protocol will say what is wrong with it.
            Err(error)
                if format.is_none()
                    && likeness == Likeness::Possible
                    && error.kind() != Kind::NotUtf8 =>
            {
                Ok(None)
            }
            result => result.map(Some),
        },
    }
}

enum Source<R> {
    Table(Box<Table<R>>),
    Protocol(Box<LineProtocol<Lines<R>>>),
}

impl<R: Read> Source<R> {
    fn advance(&mut self) -> Result<bool> {
        let result = match self {
            Self::Table(table) => table.advance(),
            Self::Protocol(protocol) => protocol.advance(),
        };
        result.map_err(|error| error.at(self.lines().line()))
    }

    fn lines(&self) -> &Lines<R> {
        match self {
            Self::Table(table) => table.lines(),
            Self::Protocol(protocol) => protocol.lines(),
        }
    }
}

/// The samples of a surveyed file, in the file's order.
pub struct Reader<R> {
    source: Source<Take<R>>,
    remaining: u64,
}

impl<R: Read> Reader<R> {
    /// The next sample. It fails only if the input does, or has changed since the survey.
    pub fn next_sample(&mut self) -> Result<Option<Sample<'_>>, ReadError> {
        match (self.source.advance()?, self.remaining) {
            (false, 0) => return Ok(None),
            (true, 1..) => self.remaining -= 1,
            _ => fail!("the file changed while it was being read; import it again"),
        }
        Ok(Some(match &self.source {
            Source::Table(table) => table.sample(),
            Source::Protocol(protocol) => protocol.sample(),
        }))
    }

    /// The line on which the latest sample's row begins, counted from 1.
    pub fn line(&self) -> u64 {
        self.source.lines().line()
    }
}
