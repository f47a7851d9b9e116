//! CSV, wide (a column for each point) or long (a row for each sample).
//!
//! `rows` splits the text, and `header` finds the table in it. `heading` reads what lies around the
//! header, `when` finds the time's columns, and `roles` gives each other column its part, all of
//! which is the `layout`. `table` then puts together samples from `values` and `quality`. The results
//! of InfluxDB's queries describe themselves, and are read by `flux`.

mod cell;
mod clash;
mod comments;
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
mod time_of_day;
mod values;
mod when;
mod writer;

pub use clash::{Clash, Column};
pub use flux::Flux;
pub use layout::Layout;
pub use table::{Findings, Table};
pub use writer::CsvWriter;
