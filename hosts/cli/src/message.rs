//! Choosing messages on the command line, and showing them as JSON.

use std::fmt::Write;
use std::time::SystemTime;

use clap::Args;
use postroad_client::{Attributes, Message, MessageId};
use serde_json::{Map, Value, json};

#[derive(Args)]
pub struct Selection {
    /// Only the message with this id
    #[arg(long, value_parser = id)]
    pub id: Option<MessageId>,
    /// Only messages with this correlation id
    #[arg(long, value_name = "TEXT")]
    pub correlation_id: Option<String>,
}

fn id(text: &str) -> Result<MessageId, &'static str> {
    text.parse().map_err(|_| "an id looks like 3f9c0a1be2d47c55-12; `postroad browse` shows them")
}

pub fn time(time: Option<SystemTime>) -> Option<String> {
    jiff::Timestamp::try_from(time?).ok().map(|time| time.to_string())
}

pub fn to_json(message: &Message) -> Value {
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
    with_contents(value, &message.attributes(), message.body())
}

pub fn with_contents(mut value: Value, attributes: &Attributes, body: &[u8]) -> Value {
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
    match str::from_utf8(body) {
        Ok(text) => value["body"] = text.into(),
        Err(_) => {
            let mut hex = String::with_capacity(2 * body.len());
            body.iter().for_each(|byte| _ = write!(hex, "{byte:02x}"));
            value["body_hex"] = hex.into();
        }
    }
    value
}
