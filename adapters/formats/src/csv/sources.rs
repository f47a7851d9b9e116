//! Watches for rows of one point that are from different sources, such as two sites' `pressure`.
//!
//! Their readings would become one series even if no two of them had the same time.

use std::collections::HashMap;
use std::io::Read;

use super::heading::fingerprint;
use super::roles::Roles;
use super::rows::Rows;

/// Bounds memory. A later point that has two values for one time is still refused.
const POINTS_WATCHED_MAX: usize = 250_000;

#[derive(Default)]
pub struct Sources {
    /// The fingerprint of the constant cells of each point's first row, and its line, by that of
    /// the point's name.
    first_rows: HashMap<u64, (u64, u64)>,
    /// What the doubtful row numbers have been since the last header.
    numbering: Option<Numbering>,
    /// The lines of the first two such rows.
    pub mixed: Option<[u64; 2]>,
}

struct Numbering {
    first: String,
    first_line: u64,
    first_came_again: bool,
    other_line: Option<u64>,
}

impl Sources {
    pub fn begin_table(&mut self) {
        self.numbering = None;
    }

    /// Looks at a row that has a sample. `point` is the part of the name that the row gives.
    #[inline]
    pub fn watch(&mut self, rows: &Rows<impl Read>, roles: &Roles, point: &str) {
        if self.mixed.is_some() {
            return;
        }
        if let Some(column) = roles.doubtful_numbers {
            self.watch_numbers(rows.cell(column), rows.lines.line());
        }
        if roles.constant.is_empty() {
            return;
        }
        let (key, line) = (fingerprint([point].into_iter()), rows.lines.line());
        let cells = fingerprint(roles.constant.iter().map(|column| rows.cell(*column)));
        if self.first_rows.len() < POINTS_WATCHED_MAX {
            self.first_rows.entry(key).or_insert((cells, line));
        }
        let other = self.first_rows.get(&key).filter(|(earlier, _)| *earlier != cells);
        self.mixed = self.mixed.or(other.map(|(_, first_line)| [*first_line, line]));
    }

    /// Row numbers do not come back to their first, and those of sensors do.
    fn watch_numbers(&mut self, cell: &str, line: u64) {
        let Some(numbering) = &mut self.numbering else {
            self.numbering = Some(Numbering {
                first: cell.into(),
                first_line: line,
                first_came_again: false,
                other_line: None,
            });
            return;
        };
        numbering.first_came_again |= cell == numbering.first;
        numbering.other_line = numbering.other_line.or((cell != numbering.first).then_some(line));
        self.mixed = numbering
            .other_line
            .filter(|_| numbering.first_came_again)
            .map(|other| [numbering.first_line, other]);
    }
}
