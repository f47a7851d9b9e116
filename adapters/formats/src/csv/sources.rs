//! Watches for rows of one point that are from different sources, such as two sites' `pressure`.
//!
//! The readings of two sources would become one series, even if no two had the same time.

use std::collections::HashMap;
use std::io::Read;

use super::heading::fingerprint;
use super::roles::Roles;
use super::rows::Rows;

/// Bounds memory. A later point that has two values for one time is still refused.
const POINTS_WATCHED_MAX: usize = 250_000;

/// Finds the first two rows that give one point's name to two sources.
#[derive(Default)]
pub struct Sources {
    /// By the fingerprint of a point's name: the fingerprint of the constant cells in the point's
    /// first row, and that row's line.
    first_rows: HashMap<u64, (u64, u64)>,
    /// What the doubtful row numbers have been since the last header.
    numbering: Option<Numbering>,
    /// The lines of the first two rows that are of one point and of different sources.
    pub mixed: Option<[u64; 2]>,
}

/// The cells seen in a column that may number either rows or sources.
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
        let key = fingerprint([point].into_iter());
        let line = rows.lines.line();
        let cells = fingerprint(roles.constant.iter().map(|column| rows.cell(*column)));
        if self.first_rows.len() < POINTS_WATCHED_MAX {
            self.first_rows.entry(key).or_insert((cells, line));
        }
        if self.mixed.is_none()
            && let Some(&(first_cells, first_line)) = self.first_rows.get(&key)
            && first_cells != cells
        {
            self.mixed = Some([first_line, line]);
        }
    }

    /// A row number never comes twice, so a column whose first number comes again numbers sources.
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
        if cell == numbering.first {
            numbering.first_came_again = true;
        } else {
            numbering.other_line.get_or_insert(line);
        }
        if numbering.first_came_again
            && let Some(other_line) = numbering.other_line
        {
            self.mixed = Some([numbering.first_line, other_line]);
        }
    }
}
