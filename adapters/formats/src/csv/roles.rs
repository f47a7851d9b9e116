//! The role of each column that does not hold the time.
//!
//! A file is long if its header names a column of points and one of values, and wide otherwise. The
//! flags overrule that. Nothing is left out without a note.

use std::collections::{HashMap, HashSet};

use super::header::{Row, is_value};
use super::names::{self, TimeName};
use super::quality::is_surely_quality;
use super::time_columns::TimeColumns;
use crate::error::{Quoted, Result, check_point, fail, listed};
use crate::options::Options;
use crate::time::Stamp;
use crate::words::{is_in, normalised};

const ROW_NUMBER_COLUMNS_MAX: usize = 4;

/// The roles of a table's columns.
#[derive(Clone, Debug, Default)]
pub struct Roles {
    /// The columns whose cells begin a point's name.
    pub points: Vec<usize>,
    pub values: Vec<ValueColumn>,
    /// Whether the name of a column of values ends its points' names.
    pub is_wide: bool,
    /// Columns that must not change between the rows of a point, or they would tell sources apart.
    pub constant: Vec<usize>,
    /// Columns of times that belong to one column of values each, and so must repeat the row's time.
    pub own_times: Vec<usize>,
    /// Columns without a name, which must be empty.
    pub unnamed: Vec<usize>,
    /// A column that is left out as row numbers, but may number sources.
    pub doubtful_numbers: Option<usize>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct ValueColumn {
    pub column: usize,
    pub quality: Option<QualityColumn>,
    /// Whether the column's numbers identify something, so that their leading zeros count.
    pub is_identifier: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct QualityColumn {
    pub column: usize,
    pub is_validity: bool,
}

impl Roles {
    /// Gives each column its role, by the flags, the header's `names` and the first row of `data`.
    pub fn new(
        names: &[String],
        time_columns: &TimeColumns,
        data: Option<&Row>,
        options: &Options,
    ) -> Result<Self> {
        let mut assigner = Assigner::from_flags(names, time_columns, data, options)?;
        assigner.leave_out_other_times();
        assigner.leave_out_row_numbers();
        assigner.set_aside_unnamed();

        let candidates = [&assigner.values[..], &assigner.free].concat();
        let value = assigner.find_point_and_value(&candidates);
        let is_long =
            !assigner.roles.points.is_empty() && (value.is_some() || assigner.are_values_given());
        let qualities = assigner.take_qualities(&candidates, is_long, value.is_some())?;

        if assigner.are_values_given() {
            assigner.keep_given_values(is_long);
        } else if is_long {
            assigner.assign_long(value);
        } else {
            assigner.assign_wide();
        }
        assigner.finish(&qualities)
    }
}

/// The columns of quality, by the normalised name of the column that each is for. A quality for the
/// whole row has the empty name.
type Qualities = HashMap<String, QualityColumn>;

/// Roles that are being assigned. Each step takes some columns out of `free`.
struct Assigner<'h> {
    names: &'h [String],
    time_columns: &'h TimeColumns,
    data: Option<&'h Row>,
    options: &'h Options,
    roles: Roles,
    values: Vec<usize>,
    /// The columns that have no role yet.
    free: Vec<usize>,
    /// The columns that only repeat the time.
    left_out: Vec<usize>,
}

impl<'h> Assigner<'h> {
    /// Starts with the time's columns and those that the flags name.
    fn from_flags(
        names: &'h [String],
        time_columns: &'h TimeColumns,
        data: Option<&'h Row>,
        options: &'h Options,
    ) -> Result<Self> {
        let points = find(names, time_columns, &options.point_columns, "--point-column")?;
        let values = find(names, time_columns, &options.value_columns, "--value-column")?;
        let mut taken: HashSet<_> =
            time_columns.columns().chain(time_columns.zone_column()).collect();
        taken.extend(points.iter().chain(&values));
        let free = (0..names.len()).filter(|column| !taken.contains(column)).collect();
        let roles = Roles { points, ..Roles::default() };
        Ok(Self { names, time_columns, data, options, roles, values, free, left_out: Vec::new() })
    }

    fn are_values_given(&self) -> bool {
        !self.options.value_columns.is_empty()
    }

    /// A cell of the first row of data.
    fn cell(&self, column: usize) -> &'h str {
        self.data.map_or("", |data| data.cell(column))
    }

    fn leave_out_other_times(&mut self) {
        let Some(data) = self.data else { return };
        let others = self.time_columns.others(self.names, data);
        self.left_out =
            self.free.extract_if(.., |column| others.binary_search(column).is_ok()).collect();
        if !self.are_values_given() || self.options.time_column.is_none() {
            self.roles.own_times = own_times(self.names, self.time_columns, &self.left_out);
        }
    }

    fn leave_out_row_numbers(&mut self) {
        let Some(data) = self.data else { return };
        // Each trip through pandas adds a column of row numbers.
        for (column, cell) in data.filled().take(ROW_NUMBER_COLUMNS_MAX) {
            let numbers_rows = column < self.time_columns.column
                && cell.trim_end_matches('.').parse::<u64>().is_ok()
                && names::is_row_number(&self.names[column]);
            if !numbers_rows {
                break;
            }
            let Some(index) = self.free.iter().position(|free| *free == column) else { continue };
            self.free.remove(index);
            if names::may_number_sources(&self.names[column]) {
                self.roles.doubtful_numbers = Some(column);
            }
            self.roles.notes.push(format!("column {} is left out as row numbers", column + 1));
        }
    }

    fn set_aside_unnamed(&mut self) {
        self.roles.unnamed =
            self.free.extract_if(.., |column| self.names[*column].is_empty()).collect();
    }

    /// Returns the column of values of a long table, if a header names one. The column of points is
    /// then taken too, unless a flag has given it.
    fn find_point_and_value(&mut self, candidates: &[usize]) -> Option<usize> {
        let names = self.names;
        let point = best(names, &self.free, names::point_rank);
        // Beside other measurements a state is one of them, unless the rows are those of entities.
        let mut point_columns = point.iter().chain(&self.roles.points);
        let has_entities = point_columns.any(|column| is_in("entity entityid", &names[*column]));
        let may_be_state = has_entities || candidates.len() + self.roles.points.len() == 2;
        let is_state = |column: &usize| may_be_state && is_in("state", &names[*column]);
        let value = best(names, candidates, names::value_rank)
            .or_else(|| candidates.iter().copied().find(is_state));
        if self.roles.points.is_empty() && value.is_some() {
            self.roles.points.extend(point);
            self.free.retain(|column| Some(*column) != point);
        }
        value
    }

    fn take_qualities(
        &mut self,
        candidates: &[usize],
        is_long: bool,
        has_value: bool,
    ) -> Result<Qualities> {
        let names = self.names;
        let has_scale = self.options.quality_scale.is_some();
        let is_for_the_row = |column: usize| {
            let name = &names[column];
            if is_long || has_scale {
                return true;
            }
            // With no column of points, a state or a percentage is as likely to be a measurement.
            if is_in("status", name) {
                return false;
            }
            (has_value && candidates.len() == 2)
                || is_in("opcquality qualitycode", name)
                || is_surely_quality(self.cell(column))
        };
        let mut qualities = Qualities::new();
        if let Some(column) = best(names, &self.free, names::quality_rank)
            && is_for_the_row(column)
        {
            let is_validity = names::is_validity(&names[column]);
            qualities.insert(String::new(), QualityColumn { column, is_validity });
        }
        let spellings = |name: &String| [normalised(name), names::without_unit(name)];
        let known: HashSet<_> =
            candidates.iter().flat_map(|column| spellings(&names[*column])).collect();
        for &column in &self.free {
            if let Some(owner) = names::quality_of(&names[column])
                && !owner.is_empty()
                && (known.contains(&owner) || known.contains(&format!("{owner}value")))
            {
                qualities.insert(owner, QualityColumn { column, is_validity: false });
            }
        }
        if qualities.is_empty() && has_scale {
            fail!("no column is named `quality`; name one so, or leave out --quality-scale");
        }
        let taken: HashSet<_> = qualities.values().map(|quality| quality.column).collect();
        self.free.retain(|column| !taken.contains(column));
        Ok(qualities)
    }

    /// With `--value-column`, the other columns are left out and are not checked.
    fn keep_given_values(&mut self, is_long: bool) {
        self.roles.is_wide = !is_long || self.values.len() > 1;
        self.roles.unnamed.clear();
        self.roles.doubtful_numbers = None;
    }

    /// In a long table, any other column must stay the same for a point, unless it only describes.
    fn assign_long(&mut self, value: Option<usize>) {
        self.values = self.free.extract_if(.., |column| Some(*column) == value).collect();
        let only_describes = |column: usize| {
            let name = &self.names[column];
            names::is_descriptive(name)
                || names::quality_rank(name).is_some()
                || names::time_name(name) >= TimeName::Partly
                || Stamp::parse(self.cell(column)).is_some_and(|stamp| stamp.clock.is_some())
        };
        self.roles.constant =
            self.free.iter().copied().filter(|column| !only_describes(*column)).collect();
        self.roles.doubtful_numbers = None;
    }

    /// In a wide table, every free column holds values. A column that names a source must not change.
    fn assign_wide(&mut self) {
        self.values = std::mem::take(&mut self.free);
        self.roles.is_wide = true;
        let names_source = |column: usize| {
            let name = &self.names[column];
            let has_text = !self.cell(column).is_empty() && !is_value(self.cell(column));
            names::is_source(name)
                && !names::is_descriptive(name)
                && (names::numbers_sources(name) || has_text)
        };
        self.roles.constant =
            self.values.iter().copied().filter(|column| names_source(*column)).collect();
    }

    fn finish(self, qualities: &Qualities) -> Result<Roles> {
        let Self { names, mut roles, values, free, mut left_out, .. } = self;
        left_out.extend(free);
        left_out.sort_unstable();
        let shown = listed(left_out.iter().map(|column| names[*column].as_str()));
        match left_out.len() {
            0 => {}
            1 => roles.notes.push(format!("the column {shown} is left out")),
            _ => roles.notes.push(format!("the columns {shown} are left out")),
        }
        if roles.is_wide {
            check_names(names, &values)?;
        }
        for column in values {
            roles.values.push(ValueColumn {
                column,
                quality: quality_for(&names[column], qualities),
                is_identifier: names::is_identifier(&names[column]),
            });
        }
        Ok(roles)
    }
}

/// The quality of the column of values with this header: its own, or else the whole row's.
fn quality_for(header: &str, qualities: &Qualities) -> Option<QualityColumn> {
    let name = normalised(header);
    let without_unit = names::without_unit(header);
    let keys = [Some(&*name), Some(&*without_unit), without_unit.strip_suffix("value"), Some("")];
    keys.into_iter().flatten().find_map(|key| qualities.get(key).copied())
}

fn best(names: &[String], among: &[usize], rank: fn(&str) -> Option<usize>) -> Option<usize> {
    names::best(among.iter().map(|column| (*column, names[*column].as_str())), rank)
}

/// The columns that a flag names, in the flag's order.
fn find(
    names: &[String],
    time_columns: &TimeColumns,
    wanted: &[String],
    flag: &str,
) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for name in wanted.iter().map(|name| names::tidy(name.trim())) {
        // Two headers may differ only in letter case, so an exact match goes first.
        let exact = names.iter().position(|header| *header == name);
        let found =
            exact.or_else(|| names.iter().position(|header| names::column_matches(&name, header)));
        match found.filter(|column| !names[*column].is_empty()) {
            Some(column) if time_columns.has(column) => {
                fail!(
                    "the column {} holds the time; correct {flag}, or give --time-column",
                    Quoted(&name)
                )
            }
            Some(column) if names[column + 1..].contains(&names[column]) => {
                fail!("two columns are named {}; rename one", Quoted(&name))
            }
            Some(column) if !columns.contains(&column) => columns.push(column),
            Some(_) => {}
            None => {
                let all =
                    listed(names.iter().map(String::as_str).filter(|header| !header.is_empty()));
                fail!("no column is named {}; give {flag} one of {all}", Quoted(&name))
            }
        }
    }
    Ok(columns)
}

/// The columns of times that each belong to a column of values: `Time B` beside `B`, where the row's
/// time is `Time A` beside `A`, or a second `Time` after some values.
fn own_times(names: &[String], time_columns: &TimeColumns, others: &[usize]) -> Vec<usize> {
    let is_for_neighbour = |column: usize| {
        let subject = names::without_time(&names[column]);
        let mut neighbours =
            [column.wrapping_sub(1), column + 1].into_iter().filter_map(|at| names.get(at));
        !subject.is_empty()
            && neighbours.any(|neighbour| {
                names::time_name(neighbour) == TimeName::Other
                    && normalised(neighbour).contains(&subject)
            })
    };
    // Pandas saves a second `Time` as `Time.1`.
    let stem = |at: usize| {
        names[at].trim_end_matches(|letter: char| letter == '.' || letter.is_ascii_digit())
    };
    let is_own = |column: &usize| {
        stem(*column) == stem(time_columns.column)
            && (time_columns.column + 2..names.len() - 1).contains(column)
            || is_for_neighbour(time_columns.column) && is_for_neighbour(*column)
    };
    others.iter().copied().filter(is_own).collect()
}

/// Checks that the headers of a wide table's `values` can be the names of different points.
fn check_names(names: &[String], values: &[usize]) -> Result<()> {
    let mut seen = HashSet::new();
    for name in values.iter().map(|column| &names[*column]) {
        check_point(name)?;
        if !seen.insert(name) {
            fail!(
                "two columns are named {}; rename one, or choose others with --value-column",
                Quoted(name)
            );
        }
    }
    Ok(())
}
