//! From local time to UTC.
//!
//! A time's own zone wins, then `--timezone`, then what the file states for all its times. A time
//! that daylight saving skips is an error, and `fold` settles one that it repeats.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, ToSpan};

use super::NANOSECONDS_PER_SECOND;
use super::fold::Folds;
use super::stamp::{Clock, WrittenZone};
use super::zone::{Season, ZoneMeaning, ZoneStatement, seasons, spelled};
use crate::error::{Citation, Quoted, ReadError, Result, fail};
use crate::options::Zone;

/// Turns a file's local times into UTC.
pub struct LocalTimes {
    given: Option<ZoneMeaning>,
    stated: Option<ZoneStatement>,
    /// Some time has had no zone of its own.
    has_bare_times: bool,
    /// The last zone that a row named, and its meaning.
    named: Option<(String, ZoneMeaning)>,
    /// The one name that `--timezone` has been taken to explain.
    explained: Option<String>,
    /// The region of the last abbreviation that was read.
    region: Option<TimeZone>,
    out_of_season: Option<String>,
    folds: Folds,
}

/// A time as it is written.
struct Written<'t> {
    time: DateTime,
    cells: [&'t str; 2],
    line: u64,
}

impl Written<'_> {
    fn text(&self) -> String {
        self.cells.join(" ").trim_end().to_owned()
    }

    fn offset(
        &self,
        zone: &TimeZone,
        folds: &mut Folds,
        point: &str,
        local: i128,
    ) -> Result<Offset> {
        let [before, after] = self.offsets(zone)?;
        let repeated = (before != after).then(|| Citation::new(self.line, &self.text()));
        Ok(if folds.follow(point, local, repeated)? { after } else { before })
    }

    /// The zone's offsets for this time, which differ only in a repeated hour.
    fn offsets(&self, zone: &TimeZone) -> Result<[Offset; 2]> {
        match zone.to_ambiguous_timestamp(self.time).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok([offset; 2]),
            AmbiguousOffset::Fold { before, after } => Ok([before, after]),
            AmbiguousOffset::Gap { before, .. } => fail!(
                "the clocks skipped {} in that zone; if the logger ignores daylight saving, give \
                 its fixed offset, such as --timezone {}",
                Quoted(&self.text()),
                spelled(before)
            ),
        }
    }
}

impl LocalTimes {
    pub fn new(
        given: Option<&Zone>,
        stated: Option<&ZoneStatement>,
        ordered_by_point: bool,
    ) -> Self {
        let meaning = |Zone(zone): &Zone| {
            zone.to_fixed_offset()
                .map_or_else(|_| ZoneMeaning::Region(zone.clone()), ZoneMeaning::Fixed)
        };
        Self {
            given: given.map(meaning),
            stated: stated.cloned(),
            has_bare_times: false,
            named: None,
            explained: None,
            region: None,
            out_of_season: None,
            folds: Folds::new(ordered_by_point),
        }
    }

    /// Nanoseconds since 1970, or none far outside the range of samples. `cells` are the date and
    /// the time of day as written.
    pub fn resolve(
        &mut self,
        date: Date,
        clock: Clock<'_>,
        point: &str,
        cells: [&str; 2],
        line: u64,
    ) -> Result<Option<i128>> {
        let midnight = date.to_datetime(Time::midnight());
        let Ok(start) = Offset::UTC.to_timestamp(midnight) else { return Ok(None) };
        let local = start.as_nanosecond() + i128::from(clock.nanoseconds);
        let utc = |offset: Offset| {
            Ok(Some(local - i128::from(offset.seconds()) * i128::from(NANOSECONDS_PER_SECOND)))
        };
        let meaning = match clock.zone {
            WrittenZone::Offset(offset) => return utc(offset),
            WrittenZone::Name(name) => {
                self.named.take_if(|(last, _)| last != name);
                &self.named.get_or_insert_with(|| (name.into(), ZoneMeaning::of_value(name))).1
            }
            WrittenZone::None => {
                self.has_bare_times = true;
                let stated = self.stated.as_ref().map(|stated| &stated.meaning);
                let Some(meaning) = self.given.as_ref().or(stated) else { return utc(Offset::UTC) };
                meaning
            }
        };
        if let ZoneMeaning::Fixed(offset) = meaning {
            return utc(*offset);
        }
        let since = SignedDuration::from_nanos(clock.nanoseconds);
        let Ok(time) = midnight.checked_add(since) else { return Ok(None) };
        let written = Written { time, cells, line };
        utc(match (meaning, clock.zone) {
            (ZoneMeaning::Region(zone), _) => {
                written.offset(zone, &mut self.folds, point, local)?
            }
            (_, WrittenZone::Name(name)) => match &self.given {
                // Only the flag explains a name such as `W. Europe Standard Time`.
                Some(ZoneMeaning::Region(zone))
                    if name.contains(' ')
                        && self.explained.get_or_insert_with(|| name.into()) == name =>
                {
                    written.offset(zone, &mut self.folds, point, local)?
                }
                _ => self.abbreviated(name, &written)?,
            },
            _ => self.stated_season(&written)?,
        })
    }

    /// The offset of a time that has an abbreviation of its own.
    fn abbreviated(&mut self, name: &str, written: &Written) -> Result<Offset> {
        let time = written.time;
        let is_near = |one: Offset, other: Offset| one.seconds().abs_diff(other.seconds()) <= 3600;
        let mut offsets = seasons(name).map(|season| season.offset);
        let found = match &self.given {
            None if seasons(name).count() == 1 => offsets.next(),
            Some(ZoneMeaning::Region(zone)) => called(zone, time, name).or_else(|| {
                let usual = zone.to_offset(Offset::UTC.to_timestamp(time).ok()?);
                offsets.find(|offset| is_near(*offset, usual))
            }),
            Some(ZoneMeaning::Fixed(given)) => {
                offsets.find(|offset| is_near(*offset, *given)).or_else(|| {
                    let explained = self.explained.get_or_insert_with(|| name.into());
                    (explained == name).then_some(*given)
                })
            }
            _ => None,
        };
        if self.out_of_season.is_none() && !matches!(self.given, Some(ZoneMeaning::Fixed(_))) {
            self.note_season(name, found, written);
        }
        found.ok_or_else(|| {
            let doubt = match self.given {
                Some(_) => "is no name of the zone that --timezone gives",
                None => "does not identify one time zone",
            };
            ReadError::new(format!("{} {doubt}; {}", Quoted(name), advice(seasons(name))))
        })
    }

    /// Notes an abbreviation that is out of season. People write `CET` in summer, and mean the region.
    fn note_season(&mut self, name: &str, offset: Option<Offset>, written: &Written) {
        let Some(Season { offset, region }) =
            seasons(name).find(|season| Some(season.offset) == offset)
        else {
            return;
        };
        if self.season_of(region, written).is_some_and(|usual| !usual.contains(&offset)) {
            self.out_of_season = Some(format!(
                "{} is read as {} all year; if it stands for a region with daylight saving, write \
                 that in its place, such as {region}",
                Citation::new(written.line, name),
                spelled(offset)
            ));
        }
    }

    /// The offsets that the region of an abbreviation has at this time.
    fn season_of(&mut self, region: &str, written: &Written) -> Option<[Offset; 2]> {
        let known = self.region.take().filter(|zone| zone.iana_name() == Some(region));
        self.region = known.or_else(|| TimeZone::get(region).ok());
        written.offsets(self.region.as_ref()?).ok()
    }

    /// The offset that the file states by an abbreviation, where that can mean only one thing.
    fn stated_season(&mut self, written: &Written) -> Result<Offset> {
        if let Some(ZoneStatement {
            meaning: ZoneMeaning::Season(Season { offset, region }), ..
        }) = self.stated
            && self.season_of(region, written) == Some([offset; 2])
        {
            return Ok(offset);
        }
        let ZoneStatement { meaning, citation } =
            self.stated.as_ref().expect("the flag is never an abbreviation");
        let cause = match meaning {
            ZoneMeaning::Season(Season { offset, region }) => {
                format!(
                    "may or may not follow daylight saving, which decides {} on line {}; give \
                     --timezone {} if it does not, or a zone such as --timezone {region}",
                    Quoted(&written.text()),
                    written.line,
                    spelled(*offset)
                )
            }
            ZoneMeaning::Ambiguous(all) => {
                format!("is one of several; {}", advice(all.iter().copied()))
            }
            _ => format!("is not clear; {}", advice([])),
        };
        Err(ReadError::new(format!("the time zone in {} {cause}", citation.shown))
            .at(citation.line))
    }

    pub fn finish(&self) -> Result<()> {
        self.folds.finish()
    }

    /// Whether some times were taken for UTC because nothing said otherwise.
    pub fn is_assumed(&self) -> bool {
        self.has_bare_times && self.given.is_none() && self.stated.is_none()
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.zone_note().into_iter().chain(self.out_of_season.clone())
    }

    fn zone_note(&self) -> Option<String> {
        let stated = if self.has_bare_times { self.stated.as_ref() } else { None };
        match (&self.given, stated) {
            _ if self.is_assumed() => {
                Some("the file states no time zone, so UTC is assumed; if its times are local, give --timezone".into())
            }
            (None, Some(ZoneStatement { meaning, citation })) => {
                let zone = match meaning {
                    ZoneMeaning::Region(zone) => zone.iana_name()?.into(),
                    ZoneMeaning::Fixed(Offset::UTC) => "UTC".into(),
                    ZoneMeaning::Fixed(offset) | ZoneMeaning::Season(Season { offset, .. }) => spelled(*offset),
                    _ => return None,
                };
                Some(format!("times are read in the zone {zone}, as {citation} states"))
            }
            (Some(given), Some(ZoneStatement { meaning: own @ (ZoneMeaning::Fixed(_) | ZoneMeaning::Region(_)), citation })) if own != given => {
                Some(format!("--timezone overrides the zone in {citation}"))
            }
            _ => None,
        }
    }
}

/// The offset that a zone calls by this name, at this time or in the other half of the year.
fn called(zone: &TimeZone, time: DateTime, name: &str) -> Option<Offset> {
    let time = Offset::UTC.to_timestamp(time).ok()?;
    [0, -182, 182].into_iter().find_map(|days: i64| {
        let info = zone.to_offset_info(time.checked_add((24 * days).hours()).ok()?);
        info.abbreviation().eq_ignore_ascii_case(name).then(|| info.offset())
    })
}

fn advice(seasons: impl IntoIterator<Item = Season>) -> String {
    let flags: Vec<_> =
        seasons.into_iter().map(|season| format!("--timezone {}", season.region)).collect();
    if flags.is_empty() {
        return "give it by name or offset, as in --timezone Europe/Berlin or --timezone +01:00"
            .into();
    }
    format!("say which is meant, as in {}, or give its offset", flags.join(" or "))
}
