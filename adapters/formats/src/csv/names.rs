//! What a column's header says about its part. Letter case and punctuation do not count.

use std::borrow::Cow;

use crate::time::is_zone_word;
use crate::words::{has_word, is_in, normalised, rank, words};

const TIME: &str = "time timestamp datetime dateandtime date ts t epoch unixtime timeutc utc \
    datetimeutc timestamputc zeit zeitstempel datum uhrzeit fecha hora heure horodatage tijd tijdstip \
    yyyymmdd";
const DATE: &str = "date datum fecha";
const TIME_OF_DAY: &str = "time timeofday zeit uhrzeit hora heure tijd";
const ZONE: &str = "tz tzcd tzname timezone timezoneid timezonename zeitzone tijdzone utcoffset \
    gmtoffset tzoffset timezoneoffset";
const POINT: &str = "point tag metric name series signal sensor channel variable var parameter field \
    measurement item key entity tagpath datapoint";
const VALUE: &str = "value val varvalue tagvalue reading wert messwert valeur valor";
const QUALITY: &str =
    "opcquality quality qualitycode dataintegrity validity valid isvalid statuscode status";
const VALIDITY: &str = "validity valid isvalid";
/// Things that a file may have several of, each with rows of its own.
const SOURCE: &str = "site station stn location plant turbine inverter device meter sensor logger \
    machine asset unit well host node entity tag register channel equipment room zone source wtg turb wea anlage";
/// The kinds of source that are never what a column measures.
const PLACE: &str = "site station stn location";
/// The last word of a name for what identifies something, and is no amount.
const IDENTIFIER: &str = "id no nr number num name code cd serial sn ean";
const ROW_NUMBER: &str = "no nr n num number row rowno rownum rownumber rowid index idx id line \
    record recno seq sequence sno";
const DESCRIPTIVE: &str = "unit units uom description comment comments note notes remark remarks";
const UNITS: &str = "unit units v mv kv a ma w kw mw wh kwh mwh hz pa kpa mpa hpa bar mbar psi c f k \
    degc degf m mm cm km s ms min h kg g l rpm ppm utc";

/// How much a header suggests a column of times, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeName {
    Other,
    Empty,
    /// Such as `Local time (CET)`, but also `run time`.
    Partly,
    Wholly,
}

/// Whether the value of a flag such as `--point-column` names the column with this header. Letter
/// case, the spaces around a name, and odd spaces inside it do not count.
pub fn column_matches(flag_value: &str, header: &str) -> bool {
    tidy(flag_value.trim()).to_lowercase() == tidy(header.trim()).to_lowercase()
}

pub fn time_name(header: &str) -> TimeName {
    // Rows of data are tried as headers too, so their numbers are not looked up.
    let may_be_listed = |word: &&str| word.len() > 1 && word.starts_with(char::is_alphabetic);
    if is_unnamed(header) {
        TimeName::Empty
    } else if !header.contains(char::is_alphabetic) {
        TimeName::Other
    } else if is_in(TIME, header) {
        TimeName::Wholly
    } else if words(header).filter(may_be_listed).any(|word| is_in(TIME, word)) {
        TimeName::Partly
    } else {
        TimeName::Other
    }
}

/// The normalised header, without any zone that it names.
pub fn without_zone(header: &str) -> String {
    words(header).filter(|word| !is_zone_word(word)).collect::<String>().to_lowercase()
}

/// The normalised header, without the words for times: `a` of `Time A`.
pub fn without_time(header: &str) -> String {
    let own = words(header).filter(|word| !is_in(TIME, word) && !is_zone_word(word));
    own.collect::<String>().to_lowercase()
}

/// The normalised header, without a unit in brackets.
pub fn without_unit(header: &str) -> String {
    let name = header.rsplit_once(['(', '[']);
    match name {
        Some((name, _)) if !name.is_empty() && header.ends_with([')', ']']) => normalised(name),
        _ => normalised(header),
    }
}

pub fn is_date(header: &str) -> bool {
    is_in(DATE, header)
}

pub fn is_time_of_day(header: &str) -> bool {
    is_in(TIME_OF_DAY, header)
}

pub fn is_zone(header: &str) -> bool {
    is_in(ZONE, header)
}

/// Whether a title or a comment speaks of the file's times.
pub fn mentions_times(text: &str) -> bool {
    has_word(
        "time times timestamp timestamps stamps date dates zeit zeiten uhrzeit tijd heure hora",
        text,
    )
}

/// Of the columns whose headers have a rank, the one with the lowest, and of equals the first.
pub fn best<'h>(
    headers: impl IntoIterator<Item = (usize, &'h str)>,
    rank: fn(&str) -> Option<usize>,
) -> Option<usize> {
    let ranked = headers.into_iter().filter_map(|(column, header)| Some((rank(header)?, column)));
    ranked.min().map(|(_, column)| column)
}

/// How likely a column is to name the point. The lowest rank is the likeliest.
pub fn point_rank(header: &str) -> Option<usize> {
    let name = normalised(header);
    let stem = name.strip_suffix("name").or_else(|| name.strip_suffix("id"));
    rank(POINT, &name).or_else(|| rank(POINT, stem?))
}

pub fn value_rank(header: &str) -> Option<usize> {
    rank(VALUE, &normalised(header))
}

pub fn quality_rank(header: &str) -> Option<usize> {
    rank(QUALITY, &normalised(header))
}

/// Whether a column of quality has 1 for good and 0 for bad.
pub fn is_validity(header: &str) -> bool {
    is_in(VALIDITY, header)
}

/// For a header such as `Flow quality`, the normalised name of the column that it speaks of.
pub fn quality_of(header: &str) -> Option<String> {
    normalised(header).strip_suffix("quality").map(str::to_owned)
}

/// Whether a header is such as `Turbine` or `site_no`.
pub fn is_source(header: &str) -> bool {
    let mut kinds = words(header).filter(|word| !is_in(IDENTIFIER, word));
    let is_kind = |word: &str| {
        let word = normalised(word);
        ["", "s", "id", "name"]
            .iter()
            .filter_map(|end| word.strip_suffix(end))
            .any(|stem| is_in(SOURCE, stem))
    };
    match (kinds.next(), kinds.last()) {
        (Some(kind), None) => is_kind(kind),
        // `Door sensor` is a measurement.
        (Some(first), Some(kind)) => {
            is_kind(kind) && (is_identifier(header) || is_in("wind data weather", first))
        }
        (None, _) => is_in("name serial serialno serialnumber ean", header),
    }
}

/// Whether a source's column holds names even where they are numbers.
pub fn numbers_sources(header: &str) -> bool {
    is_identifier(header) || is_in(PLACE, header) || normalised(header).ends_with("id")
}

/// Whether the header is such as `site_no`, so that `007` under it is no number.
pub fn is_identifier(header: &str) -> bool {
    words(header).last().is_some_and(|word| is_in(IDENTIFIER, word))
}

/// A name without the spaces that look like the ordinary one, or cannot be seen at all.
pub fn tidy(name: &str) -> Cow<'_, str> {
    const UNSEEN: [char; 4] = ['\u{200b}', '\u{2060}', '\u{feff}', '\u{ad}'];
    let is_odd =
        |letter: char| !letter.is_ascii() && letter.is_whitespace() || UNSEEN.contains(&letter);
    if name.is_ascii() || !name.contains(is_odd) {
        return name.into();
    }
    name.replace(UNSEEN, "").split_whitespace().collect::<Vec<_>>().join(" ").into()
}

pub fn is_row_number(header: &str) -> bool {
    is_unnamed(header) || matches!(header, "#" | "№") || is_in(ROW_NUMBER, header)
}

/// Whether a name for row numbers is as likely to be that of a sensor's or a machine's number.
pub fn may_number_sources(header: &str) -> bool {
    is_in("id line", header)
}

/// Whether a column has no name. Pandas saves such a column as `Unnamed: 0`.
fn is_unnamed(header: &str) -> bool {
    header.is_empty() || header.starts_with("Unnamed: 0")
}

/// Whether a long file's column only describes its samples, and cannot tell points apart.
pub fn is_descriptive(header: &str) -> bool {
    is_in(DESCRIPTIVE, header)
}

pub fn is_unit(cell: &str) -> bool {
    cell.starts_with(['[', '(', '°', '%', '-']) || cell.contains('/') || is_in(UNITS, cell)
}
