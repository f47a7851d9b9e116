//! Time zones as files state them: by name, by offset or by abbreviation.

use jiff::tz::{Offset, TimeZone};

use super::stamp::parse_offset;
use crate::error::Citation;
use crate::words::{has_word, is_in, normalised, words};

/// Each abbreviation, with its offset in minutes and a zone that uses it. An abbreviation that has
/// several rows is ambiguous.
const ABBREVIATIONS: &[(&str, i32, &str)] = &[
    ("ACDT", 630, "Australia/Adelaide"),
    ("ACST", 570, "Australia/Adelaide"),
    ("ADT", -180, "America/Halifax"),
    ("AEDT", 660, "Australia/Sydney"),
    ("AEST", 600, "Australia/Sydney"),
    ("AKDT", -480, "America/Anchorage"),
    ("AKST", -540, "America/Anchorage"),
    ("AST", -240, "America/Halifax"),
    ("AST", 180, "Asia/Riyadh"),
    ("AWST", 480, "Australia/Perth"),
    ("BRT", -180, "America/Sao_Paulo"),
    ("BST", 60, "Europe/London"),
    ("BST", 360, "Asia/Dhaka"),
    ("CDT", -300, "America/Chicago"),
    ("CEST", 120, "Europe/Berlin"),
    ("CET", 60, "Europe/Berlin"),
    ("CST", -360, "America/Chicago"),
    ("CST", 480, "Asia/Shanghai"),
    ("EDT", -240, "America/New_York"),
    ("EEST", 180, "Europe/Helsinki"),
    ("EET", 120, "Europe/Helsinki"),
    ("EST", -300, "America/New_York"),
    ("HKT", 480, "Asia/Hong_Kong"),
    ("HST", -600, "Pacific/Honolulu"),
    ("IST", 330, "Asia/Kolkata"),
    ("IST", 60, "Europe/Dublin"),
    ("IST", 120, "Asia/Jerusalem"),
    ("JST", 540, "Asia/Tokyo"),
    ("KST", 540, "Asia/Seoul"),
    ("MDT", -360, "America/Denver"),
    ("MESZ", 120, "Europe/Berlin"),
    ("MEZ", 60, "Europe/Berlin"),
    ("MSK", 180, "Europe/Moscow"),
    ("MST", -420, "America/Denver"),
    ("NDT", -150, "America/St_Johns"),
    ("NST", -210, "America/St_Johns"),
    ("NZDT", 780, "Pacific/Auckland"),
    ("NZST", 720, "Pacific/Auckland"),
    ("PDT", -420, "America/Los_Angeles"),
    ("PST", -480, "America/Los_Angeles"),
    ("PST", 480, "Asia/Manila"),
    ("SAST", 120, "Africa/Johannesburg"),
    ("SGT", 480, "Asia/Singapore"),
    ("WEST", 60, "Europe/Lisbon"),
    ("WET", 0, "Europe/Lisbon"),
    ("WIB", 420, "Asia/Jakarta"),
    ("WITA", 480, "Asia/Makassar"),
];
const UNIVERSAL: &str = "utc gmt ut z zulu universal";
/// Words which say that times are not UTC, and not what they are.
const LOCAL: &str = "local locale lokal lokale lst ldt lt ortszeit daylight dst summer eastern \
    central mountain pacific";

const SIGNS: [char; 3] = ['+', '-', '\u{2212}'];
/// How much of a text is searched for a zone.
const TEXT_CHARACTERS_MAX: usize = 1000;

/// One meaning of an abbreviation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Season {
    pub offset: Offset,
    pub region: &'static str,
}

pub fn seasons(abbreviation: &str) -> impl Iterator<Item = Season> {
    let rows = ABBREVIATIONS.iter().filter(move |row| row.0.eq_ignore_ascii_case(abbreviation));
    rows.filter_map(|&(_, minutes, region)| {
        Some(Season { offset: Offset::from_seconds(minutes * 60).ok()?, region })
    })
}

pub fn is_zone_word(word: &str) -> bool {
    is_in(UNIVERSAL, word) || is_in(LOCAL, word) || seasons(word).next().is_some()
}

/// An offset as `--timezone` takes it.
pub fn spelled(offset: Offset) -> String {
    let sign = if offset.is_negative() { '-' } else { '+' };
    let minutes = offset.seconds().abs() / 60;
    format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)
}

/// What a file says of the zone of all its times.
#[derive(Clone, Debug)]
pub struct ZoneStatement {
    pub meaning: ZoneMeaning,
    pub citation: Citation,
}

/// What the words for a zone turn out to mean.
#[derive(Clone, Debug, PartialEq)]
pub enum ZoneMeaning {
    Fixed(Offset),
    Region(TimeZone),
    /// People write `CET` both for that offset all year, and for the region with its summer time.
    Season(Season),
    Ambiguous(Vec<Season>),
    Unclear,
}

impl ZoneMeaning {
    pub const UTC: Self = Self::Fixed(Offset::UTC);

    /// Whether a zone is named, and is not UTC.
    pub fn names_other_than_utc(&self) -> bool {
        ![Self::UTC, Self::Unclear].contains(self)
    }

    /// The meaning of a value that is given as the zone, such as `-7` or `Europe/Berlin`.
    pub fn of_value(text: &str) -> Self {
        let text = text.trim_matches(|end: char| end.is_whitespace() || "\"',;".contains(end));
        let hours = text
            .parse::<f64>()
            .ok()
            .filter(|hours| hours.abs() <= 14.0 && (hours * 4.0).fract() == 0.0);
        let offset = hours.and_then(|hours| Offset::from_seconds((hours * 3600.0) as i32).ok());
        let fixed = offset.or_else(|| if may_change(text) { None } else { parse_offset(text) });
        fixed.map(Self::Fixed).or_else(|| Self::mentioned(text, true)).unwrap_or(Self::Unclear)
    }

    pub fn of_seconds(text: &str) -> Option<Self> {
        Offset::from_seconds(text.parse().ok()?).ok().map(Self::Fixed)
    }

    /// The zone that is mentioned among other words. In prose, `est` and `WET WELL` are no zones.
    pub fn mentioned(text: &str, is_about_times: bool) -> Option<Self> {
        let text = text.char_indices().nth(TEXT_CHARACTERS_MAX).map_or(text, |(at, _)| &text[..at]);
        if let Some(meaning) = region_in(text).map(Self::Region).or_else(|| offset_in(text)) {
            // A text such as `UTC (local time is UTC+1)` names two zones.
            let has_two = meaning != Self::UTC && has_bare_utc(text);
            return Some(if has_two { Self::Unclear } else { meaning });
        }
        let is_name = |word: &&str| {
            is_about_times || !(word.contains(char::is_lowercase) || is_in("west wet", word))
        };
        let names: Vec<Vec<_>> =
            words(text).filter(is_name).map(|word| seasons(word).collect()).collect();
        let mut names = names.into_iter().filter(|seasons| !seasons.is_empty());
        let is_universal =
            words(text).any(|word| is_in(UNIVERSAL, word) && (is_about_times || word.len() > 1));
        let is_local = has_word(LOCAL, text)
            || normalised(text).contains("standardtime")
            || text.strip_prefix("(UTC)").is_some_and(names_cities)
            || text.strip_prefix("(GMT)").is_some_and(names_cities)
            || ends_with_unknown_zone(text, is_about_times);
        // `GMT 05:00` is an offset whose sign is lost.
        let has_hours = words(text)
            .zip(words(text).skip(1))
            .any(|(name, number)| is_in("utc gmt", name) && matches!(number.parse(), Ok(1..=14)));
        let Some(first) = names.next() else {
            return match (is_local || has_hours, is_universal) {
                (true, _) => Some(Self::Unclear),
                (false, true) => Some(Self::UTC),
                (false, false) => None,
            };
        };
        Some(match (&first[..], names.find(|other| *other != first)) {
            _ if is_universal => Self::Unclear,
            ([only], None) => Self::Season(*only),
            (_, None) => Self::Ambiguous(first),
            // Two abbreviations such as `CET/CEST` name the region that has both.
            (_, Some(other)) => {
                let shared =
                    first.iter().find(|season| other.iter().any(|own| own.region == season.region));
                shared
                    .and_then(|season| TimeZone::get(season.region).ok())
                    .map_or(Self::Unclear, Self::Region)
            }
        })
    }
}

/// Whether a list of cities follows an offset. Windows names a region by its offset in winter and
/// its cities: `(UTC+01:00) Amsterdam, Berlin`.
fn names_cities(rest: &str) -> bool {
    rest.strip_prefix(' ').is_some_and(|cities| cities.starts_with(char::is_uppercase))
        && !has_word("universal", rest)
}

fn may_change(text: &str) -> bool {
    has_word("dst daylight summer", text) && !has_word("no not without", text)
}

/// Whether UTC is named other than in an offset from it, or in the name of a region.
fn has_bare_utc(text: &str) -> bool {
    ["UTC", "GMT"].iter().flat_map(|name| text.match_indices(name)).any(|(at, name)| {
        let before = &text[..at];
        let after = text[at + name.len()..].trim_start();
        !(before.ends_with('/') || after.starts_with(SIGNS) || has_word("offset", text))
    })
}

/// Whether text ends with an abbreviation that is not listed, as `Time (ICT)` or `All times are ET` do.
fn ends_with_unknown_zone(text: &str, is_about_times: bool) -> bool {
    let Some(last) = words(text).skip(1).last() else { return false };
    let is_like_zone = (2..=4).contains(&last.len())
        && last.ends_with('T')
        && last.bytes().all(|byte| byte.is_ascii_uppercase())
        && !is_in(UNIVERSAL, last);
    is_like_zone && (is_in("et ct mt pt", last) || is_about_times && text.ends_with([')', ']']))
}

fn region_in(text: &str) -> Option<TimeZone> {
    let names =
        text.split(|letter: char| !(letter.is_ascii_alphanumeric() || "_/+-".contains(letter)));
    names.filter(|name| name.contains('/')).find_map(|name| TimeZone::get(name).ok())
}

/// Finds `GMT-05:00`, `UTC + 1` or `(+01:00)`.
fn offset_in(text: &str) -> Option<ZoneMeaning> {
    text.match_indices(SIGNS).find_map(|(at, sign)| {
        let before = text[..at].trim_end();
        let after = text[at + sign.len()..].trim_start();
        let digits_end =
            after.find(|letter: char| !letter.is_ascii_digit() && !":.".contains(letter));
        let (digits, rest) = after.split_at(digits_end.unwrap_or(after.len()));
        let is_named = words(before)
            .last()
            .is_some_and(|word| is_in("utc gmt", word) && before.ends_with(word));
        if digits.is_empty() || !(is_named || before.ends_with(['(', '[']) && digits.contains(':'))
        {
            return None;
        }
        // `UTC - 10 minute means` has no offset.
        if words(rest)
            .next()
            .is_some_and(|word| is_in("min minute minutes sec second seconds", word))
        {
            return None;
        }
        let is_region = rest.strip_prefix(')').is_some_and(names_cities) || may_change(text);
        let offset = parse_offset(&format!("{sign}{}", digits.trim_end_matches('.')));
        Some(match offset {
            Some(offset) if !is_region => ZoneMeaning::Fixed(offset),
            _ => ZoneMeaning::Unclear,
        })
    })
}
