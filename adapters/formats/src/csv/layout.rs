//! All that a file's first rows say about how to read the rest.

use std::io::{Read, Seek};

use postroad_text::Encoding;

use super::header::Head;
use super::heading::Heading;
use super::roles::Roles;
use super::rows::Delimiter;
use super::when::When;
use super::{comments, flux, names, stack, stated};
use crate::error::{Result, Shown, listed};
use crate::options::{DateOrder, Options};
use crate::time::Statement;

#[derive(Clone, Debug)]
pub struct Layout {
    pub delimiter: Delimiter,
    /// The lines that name the columns.
    naming_lines: Vec<u64>,
    /// The last line of the header and its units.
    pub header_line: u64,
    /// The fingerprints of the rows up to there.
    pub heading: Vec<u64>,
    pub is_header_a_comment: bool,
    /// What comments above the rows say of their source.
    pub sources: Vec<[String; 2]>,
    pub names: Vec<String>,
    pub when: When,
    pub zone: Option<Statement>,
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
        let head = Head::find(input, encoding, options.time_column.as_deref())?;
        Self::new(&head, options).map_err(|error| error.at(head.rows[head.found.header].line))
    }

    /// Whether the header is the one that export writes.
    pub fn is_export(&self) -> bool {
        self.names == ["point", "time", "value", "quality"]
    }

    fn new(head: &Head, options: &Options) -> Result<Self> {
        let heading = Heading::new(head);
        let stack::Names { columns: mut names, lines, has_numbers } =
            stack::names(&heading, head.found.time, head.delimiter.is_spaces());
        let mut notes = Vec::new();
        for name in &mut names {
            let tidy = names::tidy(name).into_owned();
            if tidy != *name && notes.is_empty() {
                notes.push(format!(
                    "odd spaces in names are read as plain ones, as in {}",
                    Shown(&tidy)
                ));
            }
            *name = tidy;
        }
        notes.extend(has_numbers.then(|| {
            "columns that no row of the header tells apart are named by their numbers".into()
        }));
        let when = When::find(&names, &heading, head.found.time, options);
        let is_flux = options.time_column.is_none() && flux::is_header(&names, heading.above);
        let roles = if is_flux {
            Roles::default()
        } else {
            Roles::new(&names, &when, heading.data, options)?
        };
        let mut layout = Self {
            delimiter: head.delimiter,
            header_line: heading.last_line(),
            heading: heading.fingerprints(),
            is_header_a_comment: heading.header.comment,
            sources: comments::sources(&heading),
            zone: stated::zone(
                &heading,
                &when.columns().collect::<Vec<_>>(),
                head.delimiter.is_spaces(),
            ),
            date_order: stated::date_order(&heading, when.column),
            naming_lines: lines,
            names,
            when,
            is_flux,
            roles,
            notes,
        };
        if layout.when.is_surprising(&layout.names) {
            layout.notes.push(layout.time_columns());
        }
        if let Some(column) = layout.when.zone_column() {
            layout.notes.push(format!("each row's zone is read from {}", layout.listed([column])));
        }
        layout.notes.append(&mut layout.roles.notes);
        layout.notes.extend(heading.notes(&layout.naming_lines));
        Ok(layout)
    }

    fn listed(&self, columns: impl IntoIterator<Item = usize>) -> String {
        listed(columns.into_iter().map(|column| self.names[column].as_str()))
    }

    fn time_columns(&self) -> String {
        match self.when.columns().count() {
            1 if self.names[self.when.column].is_empty() => {
                format!("the time is read from column {}", self.when.column + 1)
            }
            _ => format!("the time is read from {}", self.listed(self.when.columns())),
        }
    }

    pub fn description(&self) -> Vec<String> {
        let lines: Vec<_> = self.naming_lines.iter().map(u64::to_string).collect();
        let (delimiter, Roles { points, values, is_wide, .. }) =
            (self.delimiter.name(), &self.roles);
        let mut facts = vec![format!(
            "cells are separated by {delimiter}, and named on line {}",
            lines.join(" and ")
        )];
        facts.extend((!self.when.is_surprising(&self.names)).then(|| self.time_columns()));
        let named_by = self.listed(points.iter().copied());
        facts.push(match (points.is_empty(), is_wide) {
            _ if self.is_flux => {
                "points are named as in line protocol, by measurement, tags and field".into()
            }
            (true, _) => "each column of values is a point".into(),
            (false, true) => format!("points are named by {named_by} and the column of the value"),
            (false, false) => format!(
                "points are named by {named_by}, and their values are in {}",
                self.listed(values.iter().map(|it| it.column))
            ),
        });
        let mut qualities: Vec<_> =
            values.iter().filter_map(|it| Some(it.quality?.column)).collect();
        qualities.dedup();
        facts.extend(
            (!qualities.is_empty())
                .then(|| format!("quality is read from {}", self.listed(qualities))),
        );
        facts
    }
}
