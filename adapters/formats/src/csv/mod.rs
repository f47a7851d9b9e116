//! CSV, wide (a column for each point) or long (a row for each sample).
//!
//! | Step | Module |
//! |---|---|
//! | Split the text into rows and cells | `rows` |
//! | Find the delimiter and the table | `header` |
//! | Read the titles and units around the header | `heading`, `stack`, `stated` |
//! | Find the columns that hold the time | `time_columns` |
//! | Give every other column its role | `roles` |
//! | Gather all of the above | `layout` |
//! | Put the samples together | `table`, from `values` and `quality` |
//!
//! The results of InfluxDB's queries describe themselves, and are read by `flux`.

mod cell;
mod comments;
mod conflict;
mod decimal;
mod flux;
mod header;
mod heading;
mod layout;
mod names;
mod quality;
mod roles;
mod rows;
mod sources;
mod split_date;
mod stack;
mod stated;
mod table;
mod time_columns;
mod time_of_day;
mod values;
mod wide;
mod writer;

pub use conflict::{Column, Conflict};
pub use flux::Flux;
pub use layout::Layout;
pub use names::column_matches;
pub use quality::Qualities;
pub use table::{Findings, Table};
pub use wide::WideCsv;
pub use writer::CsvWriter;
