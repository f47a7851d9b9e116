//! Finds a file's delimiter, its header and its column of times.
//!
//! The first row that has a time is taken for data, and the header is the row above it that names
//! its cells best. Titles have dates too (`Exported,2024-03-01`), so a time that is neither under a
//! name for times nor at the start of its row counts only if nothing better follows. Nor does a
//! dated list of remarks that ends above a table of numbers.

mod candidate;
mod diagnosis;
mod row;
mod search;

use std::cmp::Reverse;
use std::io::{Read, Seek};

use postroad_text::Encoding;
pub use row::{Row, is_value};

use super::rows::{Delimiter, Rows};
use crate::error::{Kind, Quoted, ReadError, Result, fail};
use crate::lines::Lines;
use crate::plan::rewound;

/// The delimiters to try. Of two that read a file equally well, the earlier is less likely to be
/// there by chance.
const DELIMITERS: [Delimiter; 6] = [
    Delimiter::Byte(b'\t'),
    Delimiter::Byte(b';'),
    Delimiter::Byte(b'|'),
    Delimiter::Byte(b','),
    Delimiter::Spaces(2),
    Delimiter::Spaces(1),
];

/// A file's first rows, and the table in them.
pub struct FirstRows {
    pub delimiter: Delimiter,
    pub rows: Vec<Row>,
    pub found: TableStart,
}

/// Where a table begins among a file's first rows.
#[derive(Clone, Copy)]
pub struct TableStart {
    /// The index of the header.
    pub header: usize,
    /// The index of the first row that has a time.
    pub data: Option<usize>,
    /// The column of times.
    pub time: usize,
    /// Whether the time is plainly one, and is either named as one or leads its row.
    convincing: bool,
}

impl FirstRows {
    /// Reads the start of the file with each delimiter, and keeps the reading with the best table.
    pub fn find(
        input: &mut (impl Read + Seek),
        encoding: &'static Encoding,
        time_column: Option<&str>,
    ) -> Result<Self> {
        let declared = declared_delimiter(Lines::new(rewound(input)?, encoding))?;
        let delimiters = if declared.is_some() { declared.as_slice() } else { &DELIMITERS };
        let mut best: Option<Self> = None;
        // If no table is found, a fault in the header or the quoting is the better explanation.
        let mut header_error = None;
        let mut table_error = None;
        for &delimiter in delimiters {
            let is_sure = |best: &Self| best.found.convincing && !best.delimiter.is_spaces();
            if delimiter.is_spaces() && best.as_ref().is_some_and(is_sure) {
                break;
            }
            let mut source = Rows::new(Lines::new(rewound(input)?, encoding), delimiter);
            if declared.is_some() {
                source.lines.advance()?;
            }
            let mut rows = Vec::new();
            match search::find_table(&mut source, &mut rows, time_column, delimiter.is_spaces()) {
                Ok(Some(found)) => {
                    let head = Self { delimiter, rows, found };
                    if best.as_ref().is_none_or(|best| head.merit() > best.merit()) {
                        best = Some(head);
                    }
                }
                Ok(None) if delimiter.is_spaces() && table_error.is_some() => {}
                Ok(None) => {
                    header_error = header_error.or_else(|| diagnosis::missing_header(&rows));
                    table_error =
                        table_error.or_else(|| diagnosis::unreadable_table(&rows, delimiter));
                }
                Err(error) if error.kind() == Kind::Quoting => {
                    header_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        match (best, header_error, time_column) {
            (Some(head), ..) => Ok(head),
            (None, Some(error), _) => Err(error),
            (None, None, Some(name)) => {
                fail!("no header has a column {}; correct --time-column", Quoted(name))
            }
            (None, None, None) => Err(table_error.unwrap_or_else(|| {
                ReadError::new(
                    "the file is neither line protocol nor a table; it needs a header, and rows with \
                     a time and values, separated by commas, semicolons, tabs or spaces",
                )
            })),
        }
    }

    /// Ranks the readings of one file. A convincing table with data wins, and then the earliest
    /// and widest header.
    fn merit(&self) -> impl Ord + use<> {
        let header = &self.rows[self.found.header];
        (self.found.convincing, self.found.data.is_some(), Reverse(header.line), header.cells.len())
    }
}

/// The delimiter in a first line such as `sep=;`, which Excel obeys.
fn declared_delimiter(mut lines: Lines<impl Read>) -> Result<Option<Delimiter>> {
    lines.advance()?;
    Ok(match lines.record().trim_matches(['"', ' ']).as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter, ..] if delimiter.is_ascii() => {
            Some(Delimiter::Byte(*delimiter))
        }
        _ => None,
    })
}
