//! A JSON payload. Each of its values is a sample, whose point is the topic and the path to it.

use jiff::Timestamp;
use jiff::civil::DateTime;
use postroad_core::history::{POINT_BYTES_MAX, Sample, Value};
use serde_json::{Map, Value as Json};

use super::{PLAUSIBLE_SECONDS, Readings, plausible_time, whole_number};
use crate::Zone;

/// The fields that hold a payload's time, in any letter case, unless a rule names another.
const TIME_FIELDS: [&str; 4] = ["time", "timestamp", "ts", "datetime"];

/// Where a payload has its time.
#[derive(Clone, Debug, Default)]
pub struct JsonTimes {
    /// The field, if it is none of the usual ones.
    pub field: Option<String>,
    /// The zone of a time that gives none. Without this, such a time is not believed.
    pub zone: Option<Zone>,
}

impl JsonTimes {
    fn is_field(&self, key: &str) -> bool {
        match &self.field {
            Some(field) => key == field,
            None => TIME_FIELDS.iter().any(|field| key.eq_ignore_ascii_case(field)),
        }
    }

    /// The key and the time of an object's first field that holds a plausible time. A device that
    /// has not set its clock says 1970, or counts from its start.
    fn find<'j>(&self, object: &'j Map<String, Json>) -> Option<(&'j str, i64)> {
        let mut named = object.iter().filter(|(key, _)| self.is_field(key));
        named.find_map(|(key, value)| Some((key.as_str(), self.read(value)?)))
    }

    fn read(&self, value: &Json) -> Option<i64> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let (whole, fraction) = text.split_once('.').unwrap_or((&text, "0"));
        if let (Ok(count), Ok(fraction)) = (whole.parse(), format!("0.{fraction}").parse::<f64>())
            && fraction < 1.0
        {
            let time_ns = plausible_time(count)?;
            return Some(time_ns + (fraction * (time_ns / count) as f64).round() as i64);
        }
        let in_zone = || self.zone.as_ref()?.0.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let time = text.parse::<Timestamp>().ok().or_else(in_zone)?;
        PLAUSIBLE_SECONDS.contains(&time.as_second()).then(|| time.as_nanosecond() as i64)
    }
}

/// Reads an object, a bare value, or a list of objects that each have their time.
pub fn read_json(topic: &str, payload: &[u8], times: &JsonTimes, readings: &mut Readings) {
    let payload = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload);
    let json: Json = match serde_json::from_slice(payload.strip_suffix(b"\0").unwrap_or(payload)) {
        Ok(json) => json,
        Err(error) => return readings.fail(&format!("it is not JSON: {error}")),
    };
    let is_record = |json: &Json| {
        json.as_object().is_some_and(|object| object.keys().any(|key| times.is_field(key)))
    };
    let records = match &json {
        Json::Array(items) if items.iter().all(is_record) => &items[..],
        json => std::slice::from_ref(json),
    };
    let mut point = topic.to_owned();
    for record in records {
        match record.as_object().and_then(|object| Some((object, times.find(object)?))) {
            Some((object, (time_key, time))) => {
                for (key, value) in object.iter().filter(|(key, _)| *key != time_key) {
                    add_below(&mut point, key, value, time, readings);
                }
            }
            // At the time of arrival, one such record would replace another.
            None if records.len() > 1 => {
                readings.fail("a record of the list has a time that is not believed")
            }
            None => add(&mut point, record, readings.arrival_ns, readings),
        }
    }
}

fn add_below(point: &mut String, key: &str, json: &Json, time: i64, readings: &mut Readings) {
    let length = point.len();
    if length + key.len() >= POINT_BYTES_MAX {
        return readings.fail("a point's name is over 1,024 bytes");
    }
    point.push('/');
    point.push_str(key);
    add(point, json, time, readings);
    point.truncate(length);
}

fn add(point: &mut String, json: &Json, time: i64, readings: &mut Readings) {
    let value = match json {
        Json::Null => return,
        Json::Object(fields) => {
            return fields
                .iter()
                .for_each(|(key, field)| add_below(point, key, field, time, readings));
        }
        Json::Array(items) => {
            return items.iter().enumerate().for_each(|(index, item)| {
                add_below(point, &index.to_string(), item, time, readings)
            });
        }
        Json::Bool(boolean) => Value::Boolean(*boolean),
        Json::String(text) => Value::Text(text),
        Json::Number(number) => number
            .as_i64()
            .map_or_else(|| Value::Float(number.as_f64().unwrap_or(f64::NAN)), whole_number),
    };
    readings.add(Sample::new(point, time, value));
}

#[cfg(test)]
mod tests {
    use super::super::tests::shown;
    use super::*;

    fn read(payload: &str, zone: Option<&str>) -> Vec<String> {
        let times = JsonTimes { field: None, zone: zone.map(|zone| zone.parse().unwrap()) };
        shown(|readings| read_json("t", payload.as_bytes(), &times, readings))
    }

    #[test]
    fn each_value_is_a_point_under_its_path() {
        assert_eq!(
            read(r#"{"a": {"b": 1, "c": [true, null]}, "d": "on"}"#, None),
            ["t/a/b 7 Float(1.0) 0", "t/a/c/0 7 Boolean(true) 0", "t/d 7 Text(\"on\") 0"]
        );
        assert_eq!(read("2.5", None), ["t 7 Float(2.5) 0"]);
        assert!(read("{\"a\": nan}", None)[0].starts_with("it is not JSON"));
    }

    #[test]
    fn a_time_is_believed_in_any_unit_or_with_its_zone() {
        let expected = ["t/v 1700000000500000000 Float(1.0) 0"];
        for time in [
            "1700000000.5",
            "1700000000500",
            "\"1700000000500\"",
            "\"2023-11-14T23:13:20.5+01:00\"",
        ] {
            assert_eq!(read(&format!(r#"{{"Time": {time}, "v": 1}}"#), None), expected, "{time}");
        }
        assert_eq!(read(r#"[{"ts": "2023-11-14T23:13:20.5", "v": 1}]"#, Some("+01:00")), expected);
    }

    #[test]
    fn a_record_with_a_bad_time_spoils_no_other_of_its_list() {
        let shown = read(r#"[{"ts": 5, "v": 2}, {"ts": 1700000000, "v": 1}]"#, None);
        assert_eq!(shown[0], "t/v 1700000000000000000 Float(1.0) 0");
        assert!(shown.len() == 2 && shown[1].contains("not believed"), "{shown:?}");
    }

    #[test]
    fn a_time_with_no_zone_or_from_a_clock_that_is_not_set_is_only_a_value() {
        for time in ["\"2023-11-14T23:13:20\"", "\"1970-01-01T00:00:09Z\"", "12345", "0"] {
            let shown = read(&format!(r#"{{"time": {time}, "v": 1}}"#), None);
            assert!(
                shown[0].starts_with("t/time 7 ") && shown[1] == "t/v 7 Float(1.0) 0",
                "{shown:?}"
            );
        }
    }
}
