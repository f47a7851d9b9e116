//! Files of measurements: CSV as people really have it, and InfluxDB line protocol. Also the
//! formats that other programs' clients send a node: [`WriteBody`], [`stomp`] and [`payload`].
//!
//! This crate serves Postroad's own, and any release may change it.
//!
//! A file is read twice, in bounded memory. [`Plan::survey`] settles how it is written and checks
//! every line, so that a bad file imports nothing, and [`Plan::reader`] then yields its samples.
//! What the file leaves ambiguous is never guessed: the error gives the line, the cause and the
//! flag, one of [`Options`], that settles it. What [`CsvWriter`] writes reads back to the bit.
//!
//! ```
//! use postroad_core::history::{Sample, Value};
//! use postroad_formats::{Options, Plan};
//!
//! let mut file = std::io::Cursor::new("Zeit;Druck\n02.01.1970 00:00;1,5\n");
//! let plan = Plan::survey(&mut file, &Options::default())?;
//! let mut reader = plan.reader(file);
//! let sample = Sample::new("Druck", 86_400_000_000_000, Value::Float(1.5));
//! assert_eq!(reader.next_sample()?, Some(sample));
//! assert_eq!(reader.next_sample()?, None);
//! # Ok::<(), postroad_formats::ReadError>(())
//! ```

mod body_lines;
mod census;
mod csv;
mod error;
mod line_protocol;
mod line_quality;
mod line_writer;
mod lines;
mod options;
pub mod payload;
mod plan;
mod repeats;
mod source;
pub mod stomp;
mod time;
mod words;
mod write;

pub use census::PointSummary;
pub use csv::{CsvWriter, WideCsv};
pub use error::ReadError;
pub use line_quality::QualityField;
pub use line_writer::SeriesKey;
pub use options::{
    DateOrder, Decimal, Format, OptionError, Options, Precision, QualityScale, Zone,
};
pub use plan::{Plan, Reader};
pub use time::{
    Every, TimeFormat, TimeStyle, format_time, parse_end_time, parse_message_time, parse_time,
    parse_time_or_ago,
};
pub use write::WriteBody;
