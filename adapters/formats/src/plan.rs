//! The survey of a file, and the reading of it.
//!
//! The survey and the reading run the same code, so the reading meets no error that the survey did
//! not. The survey starts over only when it learns something that changes what it has read: the order
//! of the file's dates, its decimal mark, or that its rows are in order only point by point. The
//! survey also reads the file again to look for repeats, if the samples' order does not rule them out.

use std::io::{Read, Seek, Take};

use postroad_core::history::Sample;
use postroad_text::{Encoding, UTF_8};

use crate::census::{Census, Count, PointSummary};
use crate::csv::{Conflict, Flux, Layout, Table};
use crate::error::{Kind, ReadError, Result, fail};
use crate::line_protocol::{self, Likeness, LineProtocol};
use crate::line_quality::QualityField;
use crate::lines::{self, Lines};
use crate::options::{Format, Options};
use crate::source::Source;
use crate::time::Times;

/// What a survey found out about a file.
#[derive(Clone, Debug)]
pub struct Plan {
    encoding: &'static Encoding,
    /// The layout of a CSV file, or `None` for line protocol.
    layout: Option<Layout>,
    /// The user's options, and what the file has settled.
    options: Options,
    ordered_by_point: bool,
    bytes: u64,
    samples: u64,
    count: Count,
    notes: Vec<String>,
    /// A note from the pass that found the decimal mark, kept for the pass that is given the mark.
    thousands_note: Option<String>,
    spellings: Vec<String>,
}

/// What one reading of every line leaves to be decided.
struct Pass {
    census: Census,
    /// Two rows of one point that seem to be from different sources.
    mixed_sources: Option<[u64; 2]>,
    is_zone_assumed: bool,
}

impl Plan {
    /// Reads the whole input from its start, settles how it is written and checks every line. On
    /// success the input is rewound, ready for [`Plan::reader`].
    pub fn survey(input: &mut (impl Read + Seek), options: &Options) -> Result<Self, ReadError> {
        let encoding = postroad_text::detect(rewound(input)?)?;
        lines::refuse_binary(rewound(input)?, encoding)?;
        let plan = Self::survey_as(input, encoding, options)?;
        rewound(input)?;
        Ok(plan)
    }

    /// How many samples a reader gives, with those that repeat a point and a time.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// How many samples a database holds once it has been given them all.
    pub fn distinct_samples(&self) -> u64 {
        self.samples - self.count.repeats
    }

    /// The points in the order that they first come. Any after the first 100,000, or after 8 MiB of
    /// names, are left out.
    pub fn points(&self) -> &[PointSummary] {
        &self.count.points
    }

    /// How the file is written, as far as it leaves no doubt worth a note.
    pub fn description(&self) -> Vec<String> {
        let format = if self.layout.is_some() { "CSV" } else { "line protocol" };
        let mut facts = vec![format!("the file is {format}, in {}", self.encoding.name())];
        facts.extend(self.layout.iter().flat_map(Layout::description));
        facts.extend_from_slice(&self.spellings);
        facts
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
        let layout = find_layout(input, encoding, options)?;
        let mut options = options.clone();
        match &layout {
            Some(_) if options.quality_field.is_some() => {
                fail!("the file is CSV, and --quality-field is for line protocol; leave it out")
            }
            Some(layout) => options.date_order = options.date_order.or(layout.date_order),
            None => match options.flag_for_csv() {
                Some(flag) => {
                    fail!("the file is line protocol, and {flag} is for CSV; leave it out")
                }
                None => options.keep_last = true,
            },
        }
        let mut plan = Self {
            encoding,
            layout,
            options,
            ordered_by_point: false,
            bytes: 0,
            samples: 0,
            count: Count::default(),
            notes: Vec::new(),
            thousands_note: None,
            spellings: Vec::new(),
        };
        let pass = loop {
            match plan.check(rewound(input)?) {
                Ok(Some(pass)) => break pass,
                Ok(None) => {}
                Err(error) if error.kind() == Kind::RepeatedHour && !plan.ordered_by_point => {
                    plan.ordered_by_point = true;
                }
                Err(error) => return Err(error),
            }
        };
        if plan.samples == 0 && !plan.layout.as_ref().is_some_and(Layout::is_export) {
            fail!("the file holds no samples");
        }
        plan.settle_repeats(input, pass)?;
        if encoding != UTF_8 {
            plan.notes
                .insert(0, format!("the file is not UTF-8, and is read as {}", encoding.name()));
        }
        Ok(plan)
    }

    /// Reads every line. Returns `None` if the pass has settled something, and must be made again.
    fn check(&mut self, input: impl Read) -> Result<Option<Pass>> {
        let mut source = self.source(input);
        let mut census = Census::new(self.options.keep_last);
        self.samples = take_census(&mut source, &mut census)?;
        self.bytes = source.lines().bytes_read();
        self.notes = source.notes();
        let mut pass = Pass { census, mixed_sources: None, is_zone_assumed: false };
        let Some(found) = source.findings() else { return Ok(Some(pass)) };
        if let Some(order) = found.times.late_date_order()? {
            self.options.date_order = Some(order);
            return Ok(None);
        }
        found.times.finish()?;
        self.options.decimal = Some(found.values.decimal()?);
        self.spellings = found.description();
        if found.values.has_provisional() {
            self.thousands_note = found.values.thousands_note();
            return Ok(None);
        }
        self.notes.extend(self.thousands_note.take());
        pass.mixed_sources = found.mixed_sources;
        pass.is_zone_assumed = found.times.is_zone_assumed();
        Ok(Some(pass))
    }

    /// Counts the samples that repeat a point and a time, and refuses those that disagree.
    fn settle_repeats(&mut self, input: &mut (impl Read + Seek), pass: Pass) -> Result<()> {
        let Pass { mut census, mixed_sources, is_zone_assumed } = pass;
        if census.has_doubts() {
            census.begin_second_pass();
            take_census(&mut self.source(rewound(input)?.take(self.bytes)), &mut census)?;
        }
        self.count = census.finish()?;
        let change = if self.options.keep_last { None } else { self.count.first_change };
        if let Some(lines) = change.or(mixed_sources) {
            let conflict = Conflict::read(self.source(rewound(input)?.take(self.bytes)), lines)?;
            return Err(conflict.error(change.is_some(), is_zone_assumed));
        }
        let Count { repeats, changes, .. } = self.count;
        for (count, what) in [
            (repeats - changes, "samples that are there twice are stored once"),
            (changes, "samples that a later line gives another value are replaced"),
        ] {
            if count > 0 {
                self.notes.push(format!("{what}: {count}"));
            }
        }
        Ok(())
    }

    fn source<R: Read>(&self, input: R) -> Source<R> {
        let lines = Lines::new(input, self.encoding);
        let options = &self.options;
        let Some(layout) = &self.layout else {
            let quality = options
                .quality_field
                .as_ref()
                .map(|name| QualityField::new(name, options.quality_scale));
            return Source::Protocol(Box::new(
                LineProtocol::new(lines, options.precision).with_quality(quality),
            ));
        };
        let times = Times::new(options, layout.zone.as_ref(), self.ordered_by_point);
        if layout.is_flux {
            Source::Flux(Box::new(Flux::new(lines, layout.delimiter, times, options)))
        } else {
            Source::Table(Box::new(Table::new(lines, layout, times, options)))
        }
    }
}

/// Adds every sample to the census, and returns how many there were.
fn take_census(source: &mut Source<impl Read>, census: &mut Census) -> Result<u64> {
    let mut samples = 0;
    while source.advance()? {
        census.add(&source.sample(), source.lines().line())?;
        samples += 1;
    }
    Ok(samples)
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
            // Reading the file as line protocol will say what is wrong with it.
            Err(_) if format.is_none() && likeness == Likeness::Possible => Ok(None),
            result => result.map(Some),
        },
    }
}

/// The samples of a surveyed file, in the file's order.
pub struct Reader<R> {
    source: Source<Take<R>>,
    remaining: u64,
}

impl<R: Read> Reader<R> {
    /// The next sample. The call fails only if the input does, or has changed since the survey.
    pub fn next_sample(&mut self) -> Result<Option<Sample<'_>>, ReadError> {
        match (self.source.advance()?, self.remaining) {
            (false, 0) => return Ok(None),
            (true, 1..) => self.remaining -= 1,
            _ => fail!("the file changed while it was being read; import it again"),
        }
        Ok(Some(self.source.sample()))
    }

    /// The line on which the latest sample's row begins, counted from 1.
    pub fn line(&self) -> u64 {
        self.source.lines().line()
    }
}
