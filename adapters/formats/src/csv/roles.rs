//! The part that each column beside the time plays.
//!
//! A file is long if its header names a column of points and one of values, and wide otherwise. The
//! flags overrule that. Nothing is left out without a note.

use std::collections::{HashMap, HashSet};

use super::header::{Row, is_value};
use super::names::{self, TimeName};
use super::quality::is_surely_quality;
use super::when::When;
use crate::error::{Result, Shown, check_point, fail, listed};
use crate::options::Options;
use crate::time::Stamp;
use crate::words::{folded, is_in};

const ROW_NUMBER_COLUMNS_MAX: usize = 4;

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
    pub fn new(
        names: &[String],
        when: &When,
        data: Option<&Row>,
        options: &Options,
    ) -> Result<Self> {
        let mut roles = Self {
            points: find(names, when, &options.point_columns, "--point-column")?,
            ..Self::default()
        };
        let mut values = find(names, when, &options.value_columns, "--value-column")?;
        let are_values_given = !values.is_empty();
        let taken: HashSet<_> = when
            .columns()
            .chain(when.zone_column())
            .chain(roles.points.clone())
            .chain(values.clone())
            .collect();
        let mut free: Vec<_> = (0..names.len()).filter(|column| !taken.contains(column)).collect();
        let mut left_out = data.map_or(Vec::new(), |data| when.others(names, data));
        left_out.retain(|column| !taken.contains(column));
        free.retain(|column| left_out.binary_search(column).is_err());
        if !are_values_given || options.time_column.is_none() {
            roles.own_times = own_times(names, when, &left_out);
        }
        roles.pass_row_numbers(names, when, data, &mut free);
        roles.unnamed = free.extract_if(.., |column| names[*column].is_empty()).collect();

        let (point, all) = (best(names, &free, names::point_rank), [&values[..], &free].concat());
        // Beside other measurements a state is one of them, unless the rows are those of entities.
        let has_entities = point
            .into_iter()
            .chain(roles.points.clone())
            .any(|it| is_in("entity entityid", &names[it]));
        let is_state = |column: &usize| {
            is_in("state", &names[*column]) && (has_entities || all.len() + roles.points.len() == 2)
        };
        let value =
            best(names, &all, names::value_rank).or_else(|| all.iter().copied().find(is_state));
        if roles.points.is_empty() && value.is_some() {
            roles.points.extend(point);
            free.retain(|column| Some(*column) != point);
        }
        let is_long = !roles.points.is_empty() && (value.is_some() || are_values_given);
        let cell = |column: usize| data.map_or("", |data| data.cell(column));
        let is_quality = |column: usize| match &names[column] {
            _ if is_long || options.quality_scale.is_some() => true,
            // With no column of points, a state or a percentage is as likely to be a measurement.
            name if is_in("status", name) => false,
            _ if value.is_some() && all.len() == 2 => true,
            name => is_in("opcquality qualitycode", name) || is_surely_quality(cell(column)),
        };
        let qualities = take_qualities(names, &all, &mut free, is_quality);
        if qualities.is_empty() && options.quality_scale.is_some() {
            fail!("no column is named `quality`; name one so, or leave out --quality-scale");
        }
        if !are_values_given {
            values = free.extract_if(.., |column| !is_long || Some(*column) == value).collect();
        }
        roles.is_wide = !is_long || values.len() > 1;

        if are_values_given {
            (roles.unnamed, roles.doubtful_numbers) = (Vec::new(), None);
        } else if is_long {
            let describes = |at: usize| {
                names::is_descriptive(&names[at])
                    || names::quality_rank(&names[at]).is_some()
                    || names::time_name(&names[at]) >= TimeName::Partly
                    || Stamp::parse(cell(at)).is_some_and(|it| it.clock.is_some())
            };
            roles.constant = free.iter().copied().filter(|column| !describes(*column)).collect();
            roles.doubtful_numbers = None;
        } else {
            let names_source = |at: usize| {
                names::is_source(&names[at])
                    && !names::is_descriptive(&names[at])
                    && (names::numbers_sources(&names[at])
                        || !cell(at).is_empty() && !is_value(cell(at)))
            };
            roles.constant =
                values.iter().copied().filter(|column| names_source(*column)).collect();
        }
        left_out.extend(free);
        left_out.sort_unstable();
        roles.note_left_out(names, &left_out);
        check_names(names, &values, roles.is_wide)?;
        let describe = |column: usize| {
            let own = names::without_unit(&names[column]);
            let quality = (qualities.get(&folded(&names[column])).or(qualities.get(&own)))
                .or_else(|| qualities.get(own.strip_suffix("value")?))
                .or(qualities.get(""));
            ValueColumn {
                column,
                quality: quality.copied(),
                is_identifier: names::is_identifier(&names[column]),
            }
        };
        roles.values = values.into_iter().map(describe).collect();
        Ok(roles)
    }

    fn pass_row_numbers(
        &mut self,
        names: &[String],
        when: &When,
        data: Option<&Row>,
        free: &mut Vec<usize>,
    ) {
        let numbers_rows = |&(column, cell): &(usize, &str)| {
            column < when.column
                && cell.trim_end_matches('.').parse::<u64>().is_ok()
                && names::is_row_number(&names[column])
        };
        // Each trip through pandas adds a column of them.
        let leading = data.into_iter().flat_map(Row::filled).take(ROW_NUMBER_COLUMNS_MAX);
        for (column, _) in leading.take_while(numbers_rows) {
            let Some(place) = free.iter().position(|other| *other == column) else { continue };
            free.remove(place);
            if names::may_number_sources(&names[column]) {
                self.doubtful_numbers = Some(column);
            }
            self.notes.push(format!("column {} is left out as row numbers", column + 1));
        }
    }

    fn note_left_out(&mut self, names: &[String], columns: &[usize]) {
        let shown = listed(columns.iter().map(|column| names[*column].as_str()));
        self.notes.extend(match columns.len() {
            0 => None,
            1 => Some(format!("the column {shown} is left out")),
            _ => Some(format!("the columns {shown} are left out")),
        });
    }
}

fn best(names: &[String], among: &[usize], rank: fn(&str) -> Option<usize>) -> Option<usize> {
    names::best(among.iter().map(|column| (*column, names[*column].as_str())), rank)
}

/// The columns that a flag names, in the flag's order.
fn find(names: &[String], when: &When, wanted: &[String], flag: &str) -> Result<Vec<usize>> {
    let mut columns = Vec::new();
    for name in wanted.iter().map(|name| names::tidy(name.trim())) {
        let exact = names.iter().position(|own| *own == name);
        let found = exact
            .or_else(|| names.iter().position(|own| own.to_lowercase() == name.to_lowercase()));
        match found.filter(|_| !name.is_empty()) {
            Some(column) if when.has(column) => {
                fail!(
                    "the column {} holds the time; correct {flag}, or give --time-column",
                    Shown(&name)
                )
            }
            Some(column) if names[column + 1..].contains(&names[column]) => {
                fail!("two columns are named {}; rename one", Shown(&name))
            }
            Some(column) if !columns.contains(&column) => columns.push(column),
            Some(_) => {}
            None => {
                let all = listed(names.iter().map(String::as_str).filter(|it| !it.is_empty()));
                fail!("no column is named {}; give {flag} one of {all}", Shown(&name))
            }
        }
    }
    Ok(columns)
}

/// The columns of times that each belong to a column of values: `Time B` beside `B`, where the row's
/// time is `Time A` beside `A`, or a second `Time` after some values.
fn own_times(names: &[String], when: &When, others: &[usize]) -> Vec<usize> {
    let is_for_neighbour = |column: usize| {
        let subject = names::without_time(&names[column]);
        let mut neighbours =
            [column.wrapping_sub(1), column + 1].into_iter().filter_map(|at| names.get(at));
        !subject.is_empty()
            && neighbours
                .any(|it| names::time_name(it) == TimeName::Other && folded(it).contains(&subject))
    };
    // Pandas saves a second `Time` as `Time.1`.
    let stem = |at: usize| names[at].trim_end_matches(|it: char| it == '.' || it.is_ascii_digit());
    let is_own = |column: &usize| {
        stem(*column) == stem(when.column) && (when.column + 2..names.len() - 1).contains(column)
            || is_for_neighbour(when.column) && is_for_neighbour(*column)
    };
    others.iter().copied().filter(is_own).collect()
}

/// Takes the columns of quality out of `free`, by the folded name of the column that each is for.
/// One that is for the whole row has the empty name.
fn take_qualities(
    names: &[String],
    all: &[usize],
    free: &mut Vec<usize>,
    is_for_the_row: impl Fn(usize) -> bool,
) -> HashMap<String, QualityColumn> {
    let mut found = HashMap::new();
    if let Some(column) = best(names, free, names::quality_rank).filter(|it| is_for_the_row(*it)) {
        found.insert(
            String::new(),
            QualityColumn { column, is_validity: names::is_validity(&names[column]) },
        );
    }
    let known: HashSet<_> =
        all.iter().flat_map(|at| [folded(&names[*at]), names::without_unit(&names[*at])]).collect();
    for &column in free.iter() {
        let owner = names::quality_of(&names[column]).filter(|it| !it.is_empty());
        if let Some(owner) =
            owner.filter(|it| known.contains(it) || known.contains(&format!("{it}value")))
        {
            found.insert(owner, QualityColumn { column, is_validity: false });
        }
    }
    let taken: HashSet<_> = found.values().map(|it| it.column).collect();
    free.retain(|column| !taken.contains(column));
    found
}

fn check_names(names: &[String], values: &[usize], is_wide: bool) -> Result<()> {
    let mut seen = HashSet::new();
    for name in values.iter().map(|column| &names[*column]).filter(|_| is_wide) {
        check_point(name)?;
        if !seen.insert(name) {
            fail!(
                "two columns are named {}; rename one, or choose others with --value-column",
                Shown(name)
            );
        }
    }
    Ok(())
}
