//! Comments among the rows. Where files were joined, a comment may show that the rows after it have
//! another source, zone or header than the rows before.

use std::io::Read;

use super::heading::{Heading, fingerprint};
use super::layout::Layout;
use super::names::{self, TimeName};
use super::rows::Rows;
use super::stated;
use crate::error::{Quoted, Result, fail};
use crate::time::ZoneMeaning;
use crate::words::normalised;

/// The keys and values of the heading's comments such as `# Station: 7`.
pub fn sources(heading: &Heading) -> Vec<[String; 2]> {
    heading.rows().filter(|row| row.comment).filter_map(|row| source(&row.text)).collect()
}

fn source(comment: &str) -> Option<[String; 2]> {
    let (key, value) = comment.split_once([':', '=', ',', ';', '\t'])?;
    let is_source = names::is_source(key) && !names::is_descriptive(key);
    is_source.then(|| [normalised(key), normalised(value)])
}

/// Refuses a comment that contradicts the heading.
pub fn check(rows: &Rows<impl Read>, layout: &Layout) -> Result<()> {
    if layout.heading.contains(&fingerprint(rows.cells())) {
        return Ok(());
    }
    let text = rows.lines.record();
    let zone = layout.zone.as_ref().map_or(&ZoneMeaning::UTC, |stated| &stated.meaning);
    let is_other_source = |new: [String; 2]| {
        layout.sources.iter().any(|[key, _]| *key == new[0]) && !layout.sources.contains(&new)
    };
    let is_header = rows.width() > 1
        && names::time_name(rows.cell(layout.time_columns.column)) == TimeName::Wholly
        && layout.is_header_a_comment;
    let changed = match stated::zone_in(text) {
        Some(new) if new != *zone => "time zone",
        _ if source(text).is_some_and(is_other_source) => "source",
        _ if is_header => "header",
        _ => return Ok(()),
    };
    fail!(
        "the comment {} gives another {changed} than the rows above it have; import the rows \
         from here on as a file of their own, or remove it",
        Quoted(text)
    )
}
