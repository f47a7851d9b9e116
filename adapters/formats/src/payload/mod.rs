//! The payloads of publications, as samples: a bare number, JSON, line protocol and Sparkplug B.
//!
//! Nobody is there to correct a payload. So each reader takes what it can, and notes the first
//! thing that it could not take.

mod json;
pub mod sparkplug;

use postroad_core::history::{POINT_BYTES_MAX, Sample, TEXT_BYTES_MAX, Value};

pub use json::{JsonTimes, read_json};

use crate::WriteBody;
use crate::error::Quoted;

/// The most samples that are taken from one payload.
const SAMPLES_MAX: usize = 65_536;
/// A count of seconds since 1970 that is in this range, from 2001 on, is taken for a time.
const PLAUSIBLE_SECONDS: std::ops::Range<i64> = 1_000_000_000..9_000_000_000;

/// How a rule reads payloads.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum PayloadFormat {
    Number,
    Json(JsonTimes),
    LineProtocol,
    /// With a `primary_host`, the node says that it is the host application of that id.
    Sparkplug {
        primary_host: Option<String>,
    },
}

enum Held {
    Plain(Value<'static>),
    Text(String),
}

/// The samples of one payload.
pub struct Readings {
    arrival_ns: i64,
    /// Each sample's point, time, value and quality.
    samples: Vec<(String, i64, Held, u32)>,
    fault: Option<String>,
}

impl Readings {
    /// `arrival_ns` is the time of samples that have none of their own.
    pub fn new(arrival_ns: i64) -> Self {
        Self { arrival_ns, samples: Vec::new(), fault: None }
    }

    /// Notes something that could not be read, unless something else has been noted.
    pub fn fail(&mut self, cause: &str) {
        self.fault.get_or_insert_with(|| cause.to_owned());
    }

    /// The first thing that could not be read.
    pub fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    fn add(&mut self, Sample { point, time, value, quality }: Sample) {
        let held = match value {
            _ if point.len() > POINT_BYTES_MAX => {
                return self.fail("a point's name is over 1,024 bytes");
            }
            _ if self.samples.len() == SAMPLES_MAX => {
                return self.fail("it has over 65,536 values");
            }
            Value::Text(text) if text.len() > TEXT_BYTES_MAX => {
                return self.fail("a text is over 65,535 bytes");
            }
            Value::Text(text) => Held::Text(text.to_owned()),
            Value::Float(float) => Held::Plain(Value::Float(float)),
            Value::Integer(integer) => Held::Plain(Value::Integer(integer)),
            Value::Boolean(boolean) => Held::Plain(Value::Boolean(boolean)),
            _ => unreachable!("this version has no other kind of value"),
        };
        self.samples.push((point.to_owned(), time, held, quality));
    }

    /// The samples, in the order that they were read.
    pub fn samples(&self) -> Vec<Sample<'_>> {
        let samples = self.samples.iter().map(|(point, time, held, quality)| {
            let value = match held {
                Held::Plain(value) => *value,
                Held::Text(text) => Value::Text(text),
            };
            Sample { point, time: *time, value, quality: *quality }
        });
        samples.collect()
    }
}

/// A count since 1970 as nanoseconds, if it is a plausible time in seconds or in a finer unit.
fn plausible_time(count: i64) -> Option<i64> {
    let is_plausible = |per_second: &i64| PLAUSIBLE_SECONDS.contains(&(count / per_second));
    let per_second = [1, 1000, 1_000_000, 1_000_000_000].into_iter().find(is_plausible)?;
    Some(count * (1_000_000_000 / per_second))
}

/// A whole number as a float, so that a point keeps its kind, unless a float would round it.
fn whole_number(integer: i64) -> Value<'static> {
    if integer.unsigned_abs() <= 1 << 53 {
        Value::Float(integer as f64)
    } else {
        Value::Integer(integer)
    }
}

/// Reads a number, or a switch's state, as a sample of the point that is named as its topic.
pub fn read_number(topic: &str, payload: &[u8], readings: &mut Readings) {
    let text = String::from_utf8_lossy(payload);
    // Programs in C often send the zero that ends their string.
    let text = text.trim_matches(|character: char| {
        character.is_whitespace() || "\0\u{feff}".contains(character)
    });
    let is = |words: [&str; 2]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    let value = match (text.parse::<i64>(), text.parse::<f64>()) {
        (Ok(integer), _) => whole_number(integer),
        (_, Ok(float)) if float.is_finite() => Value::Float(float),
        _ if is(["true", "on"]) => Value::Boolean(true),
        _ if is(["false", "off"]) => Value::Boolean(false),
        _ => return readings.fail(&format!("{} is not a number such as 21.5", Quoted(text))),
    };
    readings.add(Sample::new(topic, readings.arrival_ns, value));
}

/// Reads line protocol, whose points are named as over HTTP. Nothing says a timestamp's unit, so that
/// goes by its size.
pub fn read_lines(payload: &[u8], readings: &mut Readings) {
    let mut body = WriteBody::new(payload, 1, readings.arrival_ns);
    while let Some(line) = body.next_line() {
        if let Err(error) = line {
            readings.fail(&error.to_string());
        }
        while let Some(sample) = body.next_sample() {
            // A line with no timestamp has the time of arrival.
            let is_untimed = sample.time == readings.arrival_ns;
            match plausible_time(sample.time).or(is_untimed.then_some(sample.time)) {
                Some(time) => readings.add(Sample { time, ..sample }),
                None => readings.fail("a line's timestamp is before 2001, or is no time"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample as text, and then the fault.
    pub(super) fn shown(read: impl FnOnce(&mut Readings)) -> Vec<String> {
        let mut readings = Readings::new(7);
        read(&mut readings);
        let show = |Sample { point, time, value, quality }| {
            format!("{point} {time} {value:?} {quality:x}")
        };
        readings.samples().into_iter().map(show).chain(readings.fault.clone()).collect()
    }

    #[test]
    fn a_number_is_read_as_sensors_write_it_and_anything_else_is_a_fault() {
        for (payload, expected) in [
            ("21", "t 7 Float(21.0) 0"),
            (" -1.5e3\r\n\0", "t 7 Float(-1500.0) 0"),
            ("9007199254740993", "t 7 Integer(9007199254740993) 0"),
            ("ON", "t 7 Boolean(true) 0"),
        ] {
            assert_eq!(
                shown(|readings| read_number("t", payload.as_bytes(), readings)),
                [expected]
            );
        }
        for payload in ["21,5", "nan", "unavailable", "21.5 C"] {
            let shown = shown(|readings| read_number("t", payload.as_bytes(), readings));
            assert!(
                matches!(&shown[..], [fault] if fault.contains("is not a number")),
                "{shown:?}"
            );
        }
    }

    #[test]
    fn a_line_has_its_time_in_any_unit_and_a_bad_line_spoils_no_other() {
        let payload = b"a v=1 1700000000\nbad\nb v=2i 1700000000000000001\nc v=t";
        let shown = shown(|readings| read_lines(payload, readings));
        assert_eq!(
            shown[..3],
            [
                "a v 1700000000000000000 Float(1.0) 0",
                "b v 1700000000000000001 Integer(2) 0",
                "c v 7 Boolean(true) 0"
            ]
        );
        assert!(shown[3].contains("line 2"), "{shown:?}");
    }
}
