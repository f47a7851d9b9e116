//! What a file's heading states about its times: their zone, and the order of their dates.
//!
//! What stands over the time's own columns wins. Titles and comments must otherwise agree. A title
//! that only mentions a zone, as in `Started Wed 13:44 CDT`, shows that the times may not be UTC.

use super::header::Row;
use super::heading::Heading;
use super::names;
use crate::error::Citation;
use crate::options::DateOrder;
use crate::time::{ZoneMeaning, ZoneStatement};
use crate::words::{has_word, normalised};

/// The normalised names under which a title gives a zone.
const KEYS: [&str; 7] =
    ["timezone", "zeitzone", "tijdzone", "utcoffset", "gmtoffset", "fuseauhoraire", "zonahoraria"];

/// The cells over a column, from the header down, with their lines.
fn cells_over<'h>(heading: &Heading<'h>, column: usize) -> impl Iterator<Item = (u64, &'h str)> {
    let stacked = heading
        .above
        .last()
        .filter(|row| row.cells.len() == heading.header.cells.len() && !row.comment);
    let rows = [heading.header].into_iter().chain(heading.under.clone());
    rows.chain(stacked.filter(|row| names::mentions_times(row.cell(column))))
        .map(move |row| (row.line, row.cell(column)))
}

/// The zone in the headers of the time's columns.
pub fn zone_over(heading: &Heading, columns: &[usize]) -> Option<ZoneStatement> {
    let cells = columns.iter().flat_map(|column| cells_over(heading, *column));
    let stated = cells.filter_map(|(line, cell)| {
        Some(ZoneStatement {
            meaning: ZoneMeaning::mentioned(cell, true)?,
            citation: Citation::new(line, cell),
        })
    });
    stated.min_by_key(|statement| statement.meaning == ZoneMeaning::Unclear)
}

/// The zone that the whole heading states for the time in `columns`.
pub fn zone(heading: &Heading, columns: &[usize], is_aligned: bool) -> Option<ZoneStatement> {
    let own = zone_over(heading, columns);
    if own.as_ref().is_some_and(|statement| {
        !matches!(statement.meaning, ZoneMeaning::Unclear | ZoneMeaning::Ambiguous(_))
    }) {
        return own;
    }
    let is_title = |row: &&Row| {
        row.line < heading.header.line || row.comment && row.line > heading.header.line
    };
    let titles: Vec<_> = heading.rows().filter(is_title).collect();
    let mut stated = Vec::new();
    let mut mentioned = None;
    for (at, row) in titles.iter().enumerate() {
        let state =
            |meaning| ZoneStatement { meaning, citation: Citation::new(row.line, &row.text) };
        // In a block of settings, one row may hold the keys and the next their values.
        let may_hold_keys = !is_aligned && row.filled().count() > 2;
        let keys: Vec<_> =
            row.filled().filter(|(_, cell)| is_key(cell) && !cell.contains([':', '='])).collect();
        if let Some(below) = titles.get(at + 1)
            && may_hold_keys
            && !keys.is_empty()
        {
            // The offset that was applied is surer than the name of the zone beside it.
            let in_seconds = keys.iter().find(|(_, key)| has_word("seconds", key));
            if let Some(meaning) =
                in_seconds.and_then(|(at, _)| ZoneMeaning::of_seconds(below.cell(*at)))
            {
                return Some(state(meaning));
            }
            stated.extend(
                keys.iter().map(|(column, _)| state(ZoneMeaning::of_value(below.cell(*column)))),
            );
        } else if let Some(value) = value_of_key(&row.text) {
            if value.contains(char::is_alphanumeric) {
                stated.push(state(ZoneMeaning::of_value(value)));
            }
        } else if names::mentions_times(&row.text) && !has_year(&row.text) {
            stated.extend(ZoneMeaning::mentioned(&row.text, false).map(state));
        } else if names::mentions_times(&row.text) && has_word("local lokale ortszeit", &row.text)
            || ZoneMeaning::mentioned(&row.text, false)
                .is_some_and(|meaning| meaning.names_other_than_utc())
        {
            mentioned.get_or_insert_with(|| state(ZoneMeaning::Unclear));
        }
    }
    // A column of local time is not in the UTC that a comment speaks of.
    stated.retain(|statement| own.is_none() || statement.meaning != ZoneMeaning::UTC);
    let is_local_known = stated.iter().any(|statement| statement.meaning.names_other_than_utc());
    stated.retain(|statement| !is_local_known || statement.meaning != ZoneMeaning::Unclear);
    let Some(first) = stated.first() else { return own.or(mentioned) };
    let other = stated.iter().find(|statement| statement.meaning != first.meaning);
    Some(other.map_or(first.clone(), |statement| ZoneStatement {
        meaning: ZoneMeaning::Unclear,
        ..statement.clone()
    }))
}

/// The zone that a comment such as `# Time zone: UTC-7` gives.
pub fn zone_in(comment: &str) -> Option<ZoneMeaning> {
    value_of_key(comment)
        .map(ZoneMeaning::of_value)
        .filter(|meaning| *meaning != ZoneMeaning::Unclear)
}

fn is_key(text: &str) -> bool {
    let name = normalised(text);
    name == "tz" || KEYS.iter().any(|key| name.contains(key))
}

/// What follows the key in a title such as `Site: 7, Time zone: UTC-7`.
fn value_of_key(text: &str) -> Option<&str> {
    const SEPARATORS: [char; 6] = [':', '=', ',', ';', '\t', '|'];
    let mut end = 0;
    let mut parts = text.split_inclusive(SEPARATORS).inspect(|part| end += part.len());
    let key = parts.find(|part| is_key(part))?;
    let rest = text[end..]
        .trim_start_matches(|letter: char| letter.is_whitespace() || SEPARATORS.contains(&letter));
    let has_own_value =
        ZoneMeaning::mentioned(key, false).is_some_and(|meaning| meaning.names_other_than_utc());
    Some(if key.ends_with(SEPARATORS) && !has_own_value {
        rest.split([';', '\t', '|']).next()?
    } else {
        text
    })
}

fn has_year(text: &str) -> bool {
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit());
    numbers
        .any(|number| number.len() == 4 && (number.starts_with("19") || number.starts_with("20")))
}

/// The order in a pattern over the column of dates, such as `DD.MM.YYYY`. A spreadsheet that saves
/// the file again keeps the pattern and respells the dates, so their separators must agree.
pub fn date_order(heading: &Heading, column: usize) -> Option<DateOrder> {
    let date = heading.data?.cell(column);
    let separator = date.chars().find(|letter| "./-".contains(*letter))?;
    let initial = |part: &str| {
        let first = part.chars().next()?;
        part.chars().all(|letter| letter == first).then_some(first)
    };
    cells_over(heading, column).find_map(|(_, cell)| {
        let cell = cell.to_lowercase();
        let mut patterns =
            cell.split(|letter: char| !letter.is_alphabetic() && letter != separator);
        patterns.find_map(|pattern| {
            match &*pattern.split(separator).map(initial).collect::<Option<String>>()? {
                "dmy" | "tmj" => Some(DateOrder::DayMonthYear),
                "mdy" => Some(DateOrder::MonthDayYear),
                "ymd" if !pattern.starts_with("yyyy") => Some(DateOrder::YearMonthDay),
                _ => None,
            }
        })
    })
}
