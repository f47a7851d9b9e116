//! All that a file's first rows say about how to read the rest.

use std::io::{Read, Seek};

use postroad_text::Encoding;

use super::header::FirstRows;
use super::heading::Heading;
use super::roles::Roles;
use super::rows::Delimiter;
use super::time_columns::TimeColumns;
use super::{comments, flux, names, stack, stated};
use crate::error::{Quoted, Result, listed};
use crate::options::{DateOrder, Options};
use crate::time::ZoneStatement;

#[derive(Clone, Debug)]
pub struct Layout {
    pub delimiter: Delimiter,
    /// The lines that name the columns.
    naming_lines: Vec<u64>,
    /// The last line of the header and its units.
    pub header_line: u64,
    /// The fingerprints of the rows up to `header_line`.
    pub heading: Vec<u64>,
    pub is_header_a_comment: bool,
    /// What comments above the rows say of their source.
    pub sources: Vec<[String; 2]>,
    pub names: Vec<String>,
    pub time_columns: TimeColumns,
    pub zone: Option<ZoneStatement>,
    pub date_order: Option<DateOrder>,
    /// The file is the result of a query of InfluxDB's, and so has no use for `roles`.
    pub is_flux: bool,
    pub roles: Roles,
    pub notes: Vec<String>,
}

impl Layout {
    pub fn find(
        input: &mut (impl Read + Seek),
        encoding: &'static Encoding,
        options: &Options,
    ) -> Result<Self> {
        let head = FirstRows::find(input, encoding, options.time_column.as_deref())?;
        Self::new(&head, options).map_err(|error| error.at(head.rows[head.found.header].line))
    }

    /// Whether the header is the one that export writes.
    pub fn is_export(&self) -> bool {
        self.names == ["point", "time", "value", "quality"]
    }

    fn new(head: &FirstRows, options: &Options) -> Result<Self> {
        let heading = Heading::new(head);
        let stack::Names { columns: mut names, lines, has_numbers } =
            stack::names(&heading, head.found.time, head.delimiter.is_spaces());
        let mut notes = Vec::new();
        for name in &mut names {
            let tidy = names::tidy(name).into_owned();
            if tidy != *name && notes.is_empty() {
                notes.push(format!(
                    "odd spaces in names are read as plain ones, as in {}",
                    Quoted(&tidy)
                ));
            }
            *name = tidy;
        }
        if has_numbers {
            notes.push(
                "columns that no row of the header tells apart are named by their numbers".into(),
            );
        }
        let time_columns = TimeColumns::find(&names, &heading, head.found.time, options);
        let is_flux = options.time_column.is_none() && flux::is_header(&names, heading.above);
        let roles = if is_flux {
            Roles::default()
        } else {
            Roles::new(&names, &time_columns, heading.data, options)?
        };
        let mut layout = Self {
            delimiter: head.delimiter,
            header_line: heading.last_line(),
            heading: heading.fingerprints(),
            is_header_a_comment: heading.header.comment,
            sources: comments::sources(&heading),
            zone: stated::zone(
                &heading,
                &time_columns.columns().collect::<Vec<_>>(),
                head.delimiter.is_spaces(),
            ),
            date_order: stated::date_order(&heading, time_columns.column),
            naming_lines: lines,
            names,
            time_columns,
            is_flux,
            roles,
            notes,
        };
        if layout.time_columns.is_surprising(&layout.names) {
            layout.notes.push(layout.describe_time());
        }
        if let Some(column) = layout.time_columns.zone_column() {
            layout.notes.push(format!("each row's zone is read from {}", layout.listed([column])));
        }
        layout.notes.append(&mut layout.roles.notes);
        layout.notes.extend(heading.notes(&layout.naming_lines));
        Ok(layout)
    }

    fn listed(&self, columns: impl IntoIterator<Item = usize>) -> String {
        listed(columns.into_iter().map(|column| self.names[column].as_str()))
    }

    fn describe_time(&self) -> String {
        match self.time_columns.columns().count() {
            1 if self.names[self.time_columns.column].is_empty() => {
                format!("the time is read from column {}", self.time_columns.column + 1)
            }
            _ => format!("the time is read from {}", self.listed(self.time_columns.columns())),
        }
    }

    pub fn description(&self) -> Vec<String> {
        let lines: Vec<_> = self.naming_lines.iter().map(u64::to_string).collect();
        let delimiter = self.delimiter.name();
        let Roles { points, values, is_wide, .. } = &self.roles;
        let mut facts = vec![format!(
            "cells are separated by {delimiter}, and named on line {}",
            lines.join(" and ")
        )];
        if !self.time_columns.is_surprising(&self.names) {
            facts.push(self.describe_time());
        }
        let named_by = self.listed(points.iter().copied());
        facts.push(match (points.is_empty(), is_wide) {
            _ if self.is_flux => {
                "points are named as in line protocol, by measurement, tags and field".into()
            }
            (true, _) => "each column of values is a point".into(),
            (false, true) => format!("points are named by {named_by} and the column of the value"),
            (false, false) => format!(
                "points are named by {named_by}, and their values are in {}",
                self.listed(values.iter().map(|value| value.column))
            ),
        });
        let mut qualities: Vec<_> =
            values.iter().filter_map(|value| Some(value.quality?.column)).collect();
        qualities.dedup();
        if !qualities.is_empty() {
            facts.push(format!("quality is read from {}", self.listed(qualities)));
        }
        facts
    }
}
