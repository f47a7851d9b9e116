//! The names of the columns, where a header is a stack of rows.
//!
//! A header that names the time and has no name twice stands alone. Otherwise the row with most
//! different names is taken, and others are joined to it for as long as that tells more columns apart.

use std::collections::HashSet;

use super::cell::unmarked;
use super::header::{Row, is_value};
use super::heading::Heading;
use super::names::{self, TimeName};

/// How many rows on either side of the header may be part of its stack.
const REACH_ROWS: usize = 8;
/// A longer cell is a title, and names no group of columns.
const MERGED_BYTES_MAX: usize = 128;

pub struct Names {
    pub columns: Vec<String>,
    /// The lines that the names are from, in order.
    pub lines: Vec<u64>,
    /// Some columns are the same in all the rows, and have their numbers in their names.
    pub has_numbers: bool,
}

/// One row of a stacked header, padded to the table's width.
#[derive(Clone)]
struct Layer {
    line: u64,
    cells: Vec<String>,
}

impl Layer {
    fn new(row: &Row, width: usize) -> Self {
        let mut cells: Vec<_> = row.cells.iter().map(|cell| unmarked(cell).to_owned()).collect();
        if row.comment {
            cells[0] = cells[0].trim_start_matches(['#', ' ']).to_owned();
        }
        cells.resize(width, String::new());
        Self { line: row.line, cells }
    }

    /// Copies each cell into the empty cells to its right, since a spreadsheet saves a merged cell
    /// in its first column alone.
    fn spread(mut self, time: usize) -> Self {
        for column in time + 2..self.cells.len() {
            if self.cells[column].is_empty() && self.cells[column - 1].len() <= MERGED_BYTES_MAX {
                self.cells[column] = self.cells[column - 1].clone();
            }
        }
        self
    }
}

/// Names the columns. `time` is the column of times, and `is_aligned` means that spaces separate cells.
pub fn names(heading: &Heading, time: usize, is_aligned: bool) -> Names {
    let header = heading.header;
    let data_width = heading.data.map_or(0, |data| data.cells.len());
    let own = Layer::new(header, header.cells.len().max(time + 1));
    let is_unique = |cells: &[String]| {
        let mut seen = HashSet::new();
        cells.iter().all(|cell| cell.is_empty() || seen.insert(cell))
    };
    let names_time = names::time_name(header.cell(time)) >= TimeName::Partly;
    if is_unique(&own.cells)
        && (names_time || heading.under.is_empty() && word_count(&own, time) > 0)
    {
        return Names { columns: own.cells, lines: vec![own.line], has_numbers: false };
    }

    let width = own.cells.len().max(data_width);
    let cells_min = if is_aligned { width } else { 2 };
    let fits = |row: &&Row| {
        row.comment == header.comment && (cells_min..=width).contains(&row.cells.len())
    };
    let above = heading.above.iter().rev().take(REACH_ROWS).take_while(fits);
    let under = heading.under.iter().copied().take(REACH_ROWS).take_while(fits);
    let mut layers: Vec<_> =
        above.chain([header]).chain(under).map(|row| Layer::new(row, width)).collect();
    layers.sort_by_key(|layer| layer.line);
    let base = layers
        .iter()
        .max_by_key(|layer| (word_count(layer, time), layer.line == header.line, layer.line));
    let base = base.expect("the header is a layer").clone();
    let mut chosen = stack(&base, &layers, time);
    let is_stack = layers.len() > 2;
    if !is_unique(&joined(&chosen)) {
        let spread = |layer: Layer| if layer.line < base.line { layer.spread(time) } else { layer };
        chosen = stack(&base, &layers.into_iter().map(spread).collect::<Vec<_>>(), time);
    }
    let mut columns = joined(&chosen);
    columns[time] = own.cells[time].clone();
    let has_numbers = is_stack && !is_unique(&columns);
    if has_numbers {
        number_twins(&mut columns);
    }
    while columns.len() > time + 1 && columns.pop_if(|name| name.is_empty()).is_some() {}
    Names { columns, lines: chosen.iter().map(|layer| layer.line).collect(), has_numbers }
}

/// Adds its column's number to each name that occurs more than once.
fn number_twins(names: &mut [String]) {
    let mut seen = HashSet::new();
    let twins: HashSet<_> =
        names.iter().filter(|name| !name.is_empty() && !seen.insert(*name)).cloned().collect();
    for (number, name) in (1..).zip(names).filter(|(_, name)| twins.contains(*name)) {
        *name = format!("{name} (column {number})");
    }
}

/// How many different cells beside the time are neither units nor numbers.
fn word_count(layer: &Layer, time: usize) -> usize {
    let cells =
        layer.cells.iter().enumerate().filter(|(column, _)| *column != time).map(|(_, cell)| cell);
    cells
        .filter(|cell| !(cell.is_empty() || names::is_unit(cell) || is_value(cell)))
        .collect::<HashSet<_>>()
        .len()
}

/// The base, with each layer that tells more of its columns apart, in the file's order.
fn stack(base: &Layer, layers: &[Layer], time: usize) -> Vec<Layer> {
    let distinct = |chosen: &[Layer]| {
        let names = joined(chosen).into_iter().enumerate();
        let named = names.filter(|(column, _)| *column != time && !base.cells[*column].is_empty());
        named.map(|(_, name)| name).collect::<HashSet<_>>().len()
    };
    let mut chosen = vec![base.clone()];
    loop {
        let with = |layer: &Layer| {
            let mut more = [&chosen[..], std::slice::from_ref(layer)].concat();
            more.sort_by_key(|layer| layer.line);
            more
        };
        // `max_by_key` takes the last of equals, which after `rev` is the uppermost layer.
        match layers.iter().rev().map(with).max_by_key(|more| distinct(more)) {
            Some(more) if distinct(&more) > distinct(&chosen) => chosen = more,
            _ => return chosen,
        }
    }
}

/// Each column's cells in all the layers, with spaces between.
fn joined(layers: &[Layer]) -> Vec<String> {
    let name = |column: usize| {
        let cells = layers.iter().map(|layer| layer.cells[column].as_str());
        cells.filter(|cell| !cell.is_empty()).collect::<Vec<_>>().join(" ")
    };
    (0..layers[0].cells.len()).map(name).collect()
}
