//! Writing samples as line protocol, for InfluxDB and the engines that read it.
//!
//! A point that came as line protocol goes out as it came. Any other becomes a measurement with the
//! field `value`, and the tag `point` has its whole name. Every line also has its source as a tag, and
//! its quality as a field, since a tag would make a corrected sample a second one.

use std::fmt::Write;

use postroad_core::history::{Sample, Value};

use crate::WriteBody;

/// The bit of a quality that OPC UA sets for bad.
const BAD: u32 = 1 << 31;
/// What follows a field's key in the keys of its quality, and of an integer that a float would round.
/// Plain `_quality` would meet fields such as `signal_quality`.
const QUALITY: &str = "_opcua_quality";
const EXACT: &str = "_exact_integer";

/// How the samples of one source's point are written.
#[derive(Clone, Debug)]
pub struct SeriesKey {
    /// The measurement and the tags.
    series: String,
    field: String,
    quality_field: String,
    /// A CSV file may have 20 between 19.5 and 20.5, and a field of InfluxDB has only one type.
    has_floats_only: bool,
}

/// Escapes a name. Engines disagree about a backslash, and none takes a line break, so those become `%XX`.
fn escaped(name: &str, special: &[char]) -> String {
    let mut out = String::new();
    for (at, character) in name.char_indices() {
        let is_code = |digits: &str| digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        let looks_escaped = character == '%' && name.get(at + 1..at + 3).is_some_and(is_code);
        if looks_escaped
            || character.is_ascii_control()
            || character == '\\'
            || character == '#' && out.is_empty()
        {
            let _ = write!(out, "%{:02X}", character as u8);
        } else {
            out.extend(special.contains(&character).then_some('\\').into_iter().chain([character]));
        }
    }
    out
}

fn tag(key: &str, value: &str) -> String {
    format!(",{key}={}", escaped(value, &[',', '=', ' ']))
}

/// The series key and the field key that a name is made of, if every engine would read them so.
fn split(name: &str) -> Option<(&str, &str)> {
    let is_escape = |(at, _): (usize, &str)| name[at + 1..].starts_with([',', '=', ' ']);
    if name.contains(|character: char| character.is_ascii_control() || character == '"')
        || !name.match_indices('\\').all(is_escape)
    {
        return None;
    }
    let line = format!("{name}=1 1");
    let mut body = WriteBody::new(line.as_bytes(), 1, 0);
    body.next_line()?.ok()?;
    let is_same = body.next_sample()?.point == name;
    let (at, _) = name.match_indices(' ').find(|(at, _)| !name[..*at].ends_with('\\'))?;
    Some((&name[..at], &name[at + 1..])).filter(|(_, field)| {
        is_same && *field != "time" && !field.ends_with(QUALITY) && !field.ends_with(EXACT)
    })
}

impl SeriesKey {
    /// The key of a source's point.
    pub fn new(source: &str, point: &str) -> Self {
        let in_bucket = || {
            let (bucket, name) =
                point.split_once(": ").filter(|(bucket, _)| !bucket.contains(' '))?;
            Some((split(name)?, Some(bucket)))
        };
        let Some(((key, field), bucket)) = split(point).map(|keys| (keys, None)).or_else(in_bucket)
        else {
            let series =
                escaped(point, &[',', ' ']) + &tag("point", point) + &tag("source", source);
            return Self {
                series,
                field: "value".into(),
                quality_field: "quality".into(),
                has_floats_only: true,
            };
        };
        let own_tag = |name: &str, value| {
            let prefix = if key.contains(&format!(",{name}=")) { "postroad_" } else { "" };
            tag(&format!("{prefix}{name}"), value)
        };
        let bucket = bucket.map(|bucket| own_tag("bucket", bucket)).unwrap_or_default();
        Self {
            series: format!("{key}{bucket}{}", own_tag("source", source)),
            field: field.to_owned(),
            quality_field: format!("{field}{QUALITY}"),
            has_floats_only: !key.contains(','),
        }
    }

    /// Adds a sample's line. A NaN has only a quality. The error says why a sample has no line.
    pub fn write(&self, sample: &Sample, out: &mut String) -> Result<(), &'static str> {
        let Self { series, field, quality_field, has_floats_only } = self;
        let _ = match sample.value {
            Value::Float(float) if float.is_infinite() => {
                return Err("line protocol has no infinity");
            }
            Value::Float(float) if float.is_nan() => write!(out, "{series} "),
            Value::Float(float) => {
                write!(out, "{series} {field}={},", ryu::Buffer::new().format_finite(float))
            }
            Value::Integer(whole) if *has_floats_only && whole.unsigned_abs() <= 1 << 53 => {
                write!(out, "{series} {field}={whole},")
            }
            Value::Integer(whole) if *has_floats_only => {
                write!(out, "{series} {field}={whole},{field}{EXACT}={whole}i,")
            }
            Value::Integer(whole) => write!(out, "{series} {field}={whole}i,"),
            Value::Boolean(boolean) => write!(out, "{series} {field}={boolean},"),
            Value::Text(text) => {
                // VictoriaMetrics would read what follows a line break as a line of its own.
                let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                write!(out, "{series} {field}=\"{text}\",")
            }
            _ => unreachable!("this version has no other kind of value"),
        };
        // An engine keeps the value that a NaN has replaced, which must not pass for good.
        let is_nan = matches!(sample.value, Value::Float(float) if float.is_nan());
        let quality = if is_nan { sample.quality.max(BAD) } else { sample.quality };
        let _ = writeln!(out, "{quality_field}={quality}i {}", sample.time);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_goes_out_as_it_came_and_any_other_name_stays_one_measurement() {
        for (point, expected) in [
            (r"cpu,host=a\ b idle", r"cpu,host=a\ b,source=A.A idle=7i,idle_opcua_quality=0i 5"),
            (
                "b: m,source=x f",
                "m,source=x,bucket=b,postroad_source=A.A f=7i,f_opcua_quality=0i 5",
            ),
            ("flow", "flow,point=flow,source=A.A value=7,quality=0i 5"),
            ("a, b c=d", r"a\,\ b\ c=d,point=a\,\ b\ c\=d,source=A.A value=7,quality=0i 5"),
            ("#1\nm f\\", r"%231%0Am\ f%5C,point=%231%0Am\ f%5C,source=A.A value=7,quality=0i 5"),
        ] {
            let mut line = String::new();
            SeriesKey::new("A.A", point)
                .write(&Sample::new(point, 5, Value::Integer(7)), &mut line)
                .unwrap();
            assert_eq!(line.trim_end(), expected);
        }
    }
}
