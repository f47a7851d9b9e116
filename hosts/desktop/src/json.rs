//! Messages and history in JSON, alike over HTTP and on the command line.

use std::collections::BTreeMap;
use std::time::SystemTime;

use postroad_client::{
    Attributes, Exported, Gap, Message, MessageId, PointInfo, Sample, TransactionStamp,
    Value as Reading,
};
use postroad_formats::{TimeStyle, format_time};
use postroad_protocol::Aggregate;
use postroad_protocol::topics::Publication;
use postroad_protocol::wire::Header;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

pub fn time(time: Option<SystemTime>) -> Option<String> {
    let since = time?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    since.as_nanos().try_into().ok().map(sample_time)
}

pub fn sample_time(nanoseconds: i64) -> String {
    format_time(nanoseconds).to_string()
}

/// A message that was received or browsed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Message")]
pub(crate) struct MessageJson<'m> {
    /// The message's id, which is the same each time that it is delivered.
    id: String,
    /// If the message was received: what to acknowledge or release it with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// If the message was browsed: whether it is free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available: Option<bool>,
    priority: u8,
    /// The node that the message was first given to.
    sender: &'m str,
    /// The address that the message was sent to.
    destination: String,
    sent: Option<String>,
    arrived: Option<String>,
    ttl_ms: Option<u64>,
    deliveries: u32,
    may_be_repeat: bool,
    express: bool,
    /// Why the message is a dead letter.
    reason: Option<&'m str>,
    #[serde(flatten)]
    pub contents: Contents<'m>,
}

impl<'m> MessageJson<'m> {
    pub fn without_body(id: MessageId, header: &Header<'m>, attributes: &Attributes<'m>) -> Self {
        Self {
            id: id.to_string(),
            receipt: None,
            available: None,
            priority: header.priority,
            sender: header.origin,
            destination: header.destination(),
            sent: time(header.sent()),
            arrived: time(header.arrived()),
            ttl_ms: header.time_to_live_ms,
            deliveries: header.deliveries,
            may_be_repeat: header.may_be_repeat,
            express: header.express,
            reason: header.reason,
            contents: Contents::without_body(attributes),
        }
    }
}

/// What a message's sender gave it, and the stamp of its transaction.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Contents<'m> {
    /// If the message is a publication, its topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<&'m str>,
    /// If the message is a publication, whether it is a retained one.
    #[serde(skip_serializing_if = "Option::is_none")]
    retain: Option<bool>,
    label: Option<&'m str>,
    correlation_id: Option<&'m str>,
    reply_to: Option<&'m str>,
    /// If the message is a notice, what it says.
    notice: Option<String>,
    /// If the message is a dead letter, why its consumer gave it up, if the consumer said.
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<&'m str>,
    /// The transaction that the message was sent in, if it was sent in one.
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction: Option<TransactionJson>,
    /// A name that was given more than once has a list.
    headers: BTreeMap<&'m str, HeaderValues<'m>>,
    /// The body, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<&'m str>,
    /// The body, if it is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    body_hex: Option<String>,
}

/// What a message says of the transaction that it was sent in.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TransactionStamp")]
struct TransactionJson {
    /// The transaction's id, which all of its messages have, and no others.
    id: String,
    /// Whether the message is the first that the transaction sent to its queue.
    first: bool,
    /// Whether the message is the last that the transaction sent to its queue.
    last: bool,
    /// How many messages the transaction sent, to all of its queues.
    messages: u64,
}

impl From<TransactionStamp> for TransactionJson {
    fn from(TransactionStamp { id, is_first, is_last, messages, .. }: TransactionStamp) -> Self {
        Self { id: id.to_string(), first: is_first, last: is_last, messages }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum HeaderValues<'m> {
    One(&'m str),
    Several(Vec<&'m str>),
}

impl<'m> Contents<'m> {
    fn without_body(attributes: &Attributes<'m>) -> Self {
        let mut headers = BTreeMap::new();
        let publication = Publication::from_attributes(attributes);
        let own = attributes.headers.iter().filter(|_| publication.is_none());
        for (name, value) in own.chain(publication.iter().flat_map(Publication::shown_headers)) {
            let values = match headers.remove(name) {
                None => HeaderValues::One(value),
                Some(HeaderValues::One(first)) => HeaderValues::Several(vec![first, value]),
                Some(HeaderValues::Several(mut values)) => {
                    values.push(value);
                    HeaderValues::Several(values)
                }
            };
            headers.insert(name, values);
        }
        let unless_empty = |text: &'m str| if text.is_empty() { None } else { Some(text) };
        Self {
            topic: publication.as_ref().map(|publication| publication.topic),
            retain: publication.as_ref().map(|publication| publication.retain),
            label: unless_empty(attributes.label),
            correlation_id: unless_empty(attributes.correlation_id),
            reply_to: unless_empty(attributes.reply_to),
            notice: attributes.notice.map(|notice| notice.to_string()),
            explanation: unless_empty(attributes.explanation),
            transaction: attributes.transaction().map(TransactionJson::from),
            headers,
            body: None,
            body_hex: None,
        }
    }

    pub fn set_body(&mut self, body: &'m [u8]) {
        match str::from_utf8(body) {
            Ok(text) => self.body = Some(text),
            Err(_) => self.body_hex = Some(hex(body)),
        }
    }
}

pub fn message(message: &Message) -> Value {
    let mut value =
        MessageJson::without_body(message.id(), &message.header(), &message.attributes());
    value.contents.set_body(message.body());
    json!(value)
}

pub fn browsed(browsed: &Message) -> Value {
    let mut value = message(browsed);
    value["available"] = browsed.is_available().into();
    value
}

/// An object with the fields of `value`, and those of a message's attributes and body.
pub fn with_contents<'m>(mut value: Value, attributes: &Attributes<'m>, body: &'m [u8]) -> Value {
    let mut contents = Contents::without_body(attributes);
    contents.set_body(body);
    if let (Value::Object(fields), Value::Object(more)) = (&mut value, json!(contents)) {
        fields.extend(more);
    }
    value
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let digit = |bits: u8| char::from(b"0123456789abcdef"[usize::from(bits)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum ValueType {
    Float,
    Integer,
    Boolean,
    Text,
}

/// A measurement.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Sample")]
pub(crate) struct SampleJson<'s> {
    source: &'s str,
    point: &'s str,
    r#type: ValueType,
    /// A float that is not finite is text.
    #[schemars(extend("type" = ["number", "boolean", "string"]))]
    value: Value,
    quality: u32,
    /// The time of day, unless the sample is undated.
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    /// Which figure of the interval that starts at `time` this is, if it is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    aggregate: Option<&'static str>,
    /// If the sample is undated, the start of its node that `uptime_ns` counts from.
    #[serde(skip_serializing_if = "Option::is_none")]
    boot: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uptime_ns: Option<i64>,
}

/// The samples of a page, which has these `aggregates` in turn if it has any.
pub fn samples<'p>(
    page: impl Iterator<Item = Exported<'p>>,
    aggregates: &[Aggregate],
    style: &TimeStyle,
) -> impl Iterator<Item = Value> {
    let mut aggregates = aggregates.iter().map(|aggregate| aggregate.as_str()).cycle();
    page.map(move |exported| sample(&exported, aggregates.next(), style))
}

fn sample(exported: &Exported, aggregate: Option<&'static str>, style: &TimeStyle) -> Value {
    let Exported { source, boot, sample: Sample { point, time, value, quality }, .. } = *exported;
    let (r#type, value) = match value {
        Reading::Float(float) if !float.is_finite() => (ValueType::Float, json!(float.to_string())),
        Reading::Float(float) => (ValueType::Float, json!(float)),
        Reading::Integer(integer) => (ValueType::Integer, json!(integer)),
        Reading::Boolean(boolean) => (ValueType::Boolean, json!(boolean)),
        Reading::Text(text) => (ValueType::Text, json!(text)),
        _ => unreachable!("this version has no other kind of value"),
    };
    let (time, uptime_ns) = match boot {
        Some(_) => (None, Some(time)),
        None => (Some(style.show(time).to_string()), None),
    };
    json!(SampleJson { source, point, r#type, value, quality, time, aggregate, boot, uptime_ns })
}

/// A point of one source, with times of day as text.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Point")]
pub(crate) struct PointJson<'p> {
    source: &'p str,
    point: &'p str,
    samples: u64,
    first: Option<String>,
    last: Option<String>,
    /// How many more samples could not be dated.
    undated: u64,
}

pub fn point(info: &PointInfo) -> Value {
    json!(PointJson {
        source: &info.source,
        point: &info.point,
        samples: info.samples,
        first: info.first.map(sample_time),
        last: info.last.map(sample_time),
        undated: info.undated,
    })
}

/// A range of times in which a destination may lack samples, with times of day as text.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Gap")]
pub(crate) struct GapJson<'g> {
    source: &'g str,
    destination: &'g str,
    from: String,
    to: String,
    /// The most samples that can be missing.
    samples: u64,
    cause: &'g str,
}

pub fn gap(gap: &Gap) -> Value {
    json!(GapJson {
        source: &gap.source,
        destination: &gap.destination,
        from: sample_time(gap.from),
        to: sample_time(gap.to),
        samples: gap.samples,
        cause: &gap.cause,
    })
}
