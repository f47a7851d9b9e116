//! Messages and history in JSON, alike over HTTP and on the command line.

use std::time::SystemTime;

use postroad_client::{Attributes, Exported, Gap, Message, PointInfo, Sample, Value as Reading};
use postroad_formats::format_time;
use serde_json::{Map, Value, json};

pub fn time(time: Option<SystemTime>) -> Option<String> {
    let since = time?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    since.as_nanos().try_into().ok().map(sample_time)
}

pub fn sample_time(nanoseconds: i64) -> String {
    format_time(nanoseconds).to_string()
}

pub fn message(message: &Message) -> Value {
    with_body(message_without_body(message), message.body())
}

pub(crate) fn message_without_body(message: &Message) -> Value {
    let value = json!({
        "id": message.id().to_string(),
        "priority": message.priority().level(),
        "sender": message.sender(),
        "destination": message.destination(),
        "sent": time(message.sent()),
        "arrived": time(message.arrived()),
        "ttl_ms": message.time_to_live().map(|left| left.as_millis() as u64),
        "deliveries": message.deliveries(),
        "may_be_repeat": message.may_be_repeat(),
        "express": message.is_express(),
        "reason": message.reason(),
    });
    with_attributes(value, &message.attributes())
}

pub fn browsed(browsed: &Message) -> Value {
    let mut value = message(browsed);
    value["available"] = browsed.is_available().into();
    value
}

pub fn with_contents(value: Value, attributes: &Attributes, body: &[u8]) -> Value {
    with_body(with_attributes(value, attributes), body)
}

fn with_attributes(mut value: Value, attributes: &Attributes) -> Value {
    let Attributes { label, correlation_id, reply_to, notice, headers, .. } = attributes;
    for (key, text) in
        [("label", label), ("correlation_id", correlation_id), ("reply_to", reply_to)]
    {
        value[key] = Some(*text).filter(|text| !text.is_empty()).into();
    }
    value["notice"] = notice.map(|notice| notice.to_string()).into();
    let mut named = Map::new();
    for (name, text) in headers.iter() {
        // A name that is given more than once has a list.
        let all = match named.remove(name) {
            None => text.into(),
            Some(Value::Array(earlier)) => earlier.into_iter().chain([text.into()]).collect(),
            Some(first) => json!([first, text]),
        };
        named.insert(name.to_owned(), all);
    }
    value["headers"] = named.into();
    value
}

pub(crate) fn with_body(mut value: Value, body: &[u8]) -> Value {
    match str::from_utf8(body) {
        Ok(text) => value["body"] = text.into(),
        Err(_) => value["body_hex"] = hex(body).into(),
    }
    value
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digit = |bits: u8| char::from(b"0123456789abcdef"[usize::from(bits)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

pub fn sample(exported: &Exported) -> Value {
    let Sample { point, time: nanoseconds, value, quality } = exported.sample;
    let (kind, value) = match value {
        Reading::Float(float) if !float.is_finite() => ("float", json!(float.to_string())),
        Reading::Float(float) => ("float", json!(float)),
        Reading::Integer(integer) => ("integer", json!(integer)),
        Reading::Boolean(boolean) => ("boolean", json!(boolean)),
        Reading::Text(text) => ("text", json!(text)),
        _ => unreachable!("this version has no other kind of value"),
    };
    let mut object = json!({
        "source": exported.source, "point": point, "type": kind, "value": value, "quality": quality,
    });
    match exported.boot {
        Some(boot) => (object["boot"], object["uptime_ns"]) = (json!(boot), json!(nanoseconds)),
        None => object["time"] = json!(sample_time(nanoseconds)),
    }
    object
}

pub fn point(point: &PointInfo) -> Value {
    let mut value = json!(point);
    [value["first"], value["last"]] =
        [point.first, point.last].map(|it| it.map(sample_time).into());
    value
}

pub fn gap(gap: &Gap) -> Value {
    let mut value = json!(gap);
    [value["from"], value["to"]] = [gap.from, gap.to].map(|it| sample_time(it).into());
    value
}
