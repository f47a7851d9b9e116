//! Sparkplug B, version 3.0: its topics, and the metrics of its payloads.
//!
//! A message of data may give a metric by an alias, and with no type. Only the *birth* of its edge
//! node or device says what those are.

use std::collections::HashMap;
use std::io::Read;

use flate2::read::{GzDecoder, ZlibDecoder};
use postroad_core::history::{POINT_BYTES_MAX, Sample, Value};
use srad_types::payload::metric::Value as Raw;
use srad_types::payload::{DataType, Message as _, Metric, Payload, property_value};

use super::{Readings, plausible_time};

const NAMESPACE: &str = "spBv1.0/";
const STATE_PREFIX: &str = "spBv1.0/STATE/";
const REBIRTH: &str = "Node Control/Rebirth";
/// The `uuid` of a payload whose body is another, compressed.
const COMPRESSED: &str = "SPBV1.0_COMPRESSED";
const INFLATED_BYTES_MAX: u64 = 4 << 20;
/// The most memory for what one birth says, and about what a metric takes beyond its name.
const BIRTH_BYTES_MAX: usize = 16 << 20;
const METRIC_BYTES: usize = 96;
/// The metrics that run the protocol, and measure nothing.
const CONTROL_PREFIXES: [&str; 2] = ["Node Control/", "Device Control/"];

/// The status codes of OPC UA that samples carry.
const GOOD: u32 = 0;
const UNCERTAIN_LAST_USABLE_VALUE: u32 = 0x4090_0000;
const UNCERTAIN: u32 = 0x4000_0000;
const BAD: u32 = 0x8000_0000;

/// What a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Kind {
    NodeBirth,
    NodeDeath,
    DeviceBirth,
    DeviceDeath,
    Data,
    Command,
}

/// The topic of a message from an edge node, or to one.
#[derive(Clone, Copy, Debug)]
pub struct Topic<'t> {
    /// What a rule of another node has put before the namespace.
    prefix: &'t str,
    group: &'t str,
    /// What the message is.
    pub kind: Kind,
    edge_node: &'t str,
    device: Option<&'t str>,
}

impl<'t> Topic<'t> {
    /// Reads `spBv1.0/GROUP/TYPE/EDGE_NODE/DEVICE`, with or without the device.
    pub fn parse(topic: &'t str) -> Option<Self> {
        let (prefix, rest) = topic.split_once(NAMESPACE)?;
        let mut levels = rest.splitn(4, '/');
        let [group, kind, edge_node] = [levels.next()?, levels.next()?, levels.next()?];
        let device = levels.next();
        let kind = match (kind, device) {
            ("NBIRTH", None) => Kind::NodeBirth,
            ("NDEATH", None) => Kind::NodeDeath,
            ("DBIRTH", Some(_)) => Kind::DeviceBirth,
            ("DDEATH", Some(_)) => Kind::DeviceDeath,
            ("NDATA", None) | ("DDATA", Some(_)) => Kind::Data,
            ("NCMD", None) | ("DCMD", Some(_)) => Kind::Command,
            _ => return None,
        };
        Some(Self { prefix, group, kind, edge_node, device })
    }

    /// `GROUP/EDGE_NODE`.
    pub fn edge_node(&self) -> String {
        format!("{}{}/{}", self.prefix, self.group, self.edge_node)
    }

    /// The name of the edge node or of the device, with which the names of its points begin.
    pub fn name(&self) -> String {
        self.device
            .map_or_else(|| self.edge_node(), |device| format!("{}/{device}", self.edge_node()))
    }

    /// The topic of the edge node's commands.
    pub fn commands(&self) -> String {
        format!("{}{NAMESPACE}{}/NCMD/{}", self.prefix, self.group, self.edge_node)
    }
}

/// The id of the host application whose state a topic has, if it is such a topic.
pub fn host_of(topic: &str) -> Option<&str> {
    topic.split_once(STATE_PREFIX).map(|(_, id)| id)
}

/// The topic and the payload that say whether a host application is online.
pub fn host_state(id: &str, is_online: bool, time_ms: u64) -> (String, String) {
    (format!("{STATE_PREFIX}{id}"), format!(r#"{{"online":{is_online},"timestamp":{time_ms}}}"#))
}

/// Whether a host's state says that it is offline.
pub fn says_offline(payload: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(payload).is_ok_and(|state| state["online"] == false)
}

/// The payload of the command that has an edge node send its births again.
pub fn rebirth_request(time_ms: u64) -> Vec<u8> {
    let metric = Metric {
        name: Some(REBIRTH.to_owned()),
        timestamp: Some(time_ms),
        datatype: Some(DataType::Boolean as u32),
        value: Some(Raw::BooleanValue(true)),
        ..Metric::default()
    };
    Payload { timestamp: Some(time_ms), metrics: vec![metric], ..Payload::default() }
        .encode_to_vec()
}

/// What a birth says of its metrics.
#[derive(Debug, Default)]
pub struct Birth {
    names: HashMap<u64, String>,
    /// The type of each metric by its name. A member of a template has the name `METRIC/MEMBER`.
    types: HashMap<String, u32>,
    bytes: usize,
}

impl Birth {
    /// About how much memory the birth takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.bytes
    }

    /// Passes over a metric whose name no point could have, and all that are beyond the limit.
    fn declare(&mut self, prefix: &str, metrics: &[Metric]) {
        for metric in metrics {
            let Some(name) = &metric.name else { continue };
            let name_bytes = prefix.len() + name.len();
            if name_bytes >= POINT_BYTES_MAX || self.bytes >= BIRTH_BYTES_MAX {
                continue;
            }
            self.bytes += 2 * name_bytes + METRIC_BYTES;
            let name = format!("{prefix}{name}");
            if let Some(Raw::TemplateValue(template)) = &metric.value {
                self.declare(&format!("{name}/"), &template.metrics);
            }
            self.names.extend(
                metric.alias.filter(|_| prefix.is_empty()).map(|alias| (alias, name.clone())),
            );
            self.types.extend(metric.datatype.map(|datatype| (name, datatype)));
        }
    }
}

/// A payload.
pub struct Message(Payload);

impl Message {
    /// The error says why the bytes are not a payload.
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let decode = |bytes: &[u8]| {
            Payload::decode(bytes).map_err(|error| format!("it is not Sparkplug B: {error}"))
        };
        let payload = decode(bytes)?;
        if payload.uuid.as_deref() == Some(COMPRESSED) {
            decode(&inflate(&payload)?).map(Self)
        } else {
            Ok(Self(payload))
        }
    }

    /// The message's place among those of its edge node.
    pub fn seq(&self) -> Option<u64> {
        self.0.seq
    }

    /// What the message says of its metrics, as a birth.
    pub fn birth(&self) -> Birth {
        let mut birth = Birth::default();
        birth.declare("", &self.0.metrics);
        birth
    }

    /// Adds the metrics to `readings`. Returns false if some cannot be read without a newer birth.
    pub fn read(&self, topic: &Topic, birth: Option<&Birth>, readings: &mut Readings) -> bool {
        let time = time_or(self.0.timestamp, readings.arrival_ns);
        let no_birth = Birth::default();
        let mut reader = Reader {
            source: topic.name(),
            birth: birth.unwrap_or(&no_birth),
            readings,
            is_whole: true,
        };
        reader.read("", &self.0.metrics, time);
        reader.is_whole
    }
}

/// The payload that Eclipse Tahu's libraries have compressed into the body of another.
fn inflate(outer: &Payload) -> Result<Vec<u8>, String> {
    let is_gzip = outer.metrics.iter().any(|metric| matches!(&metric.value, Some(Raw::StringValue(name)) if name.eq_ignore_ascii_case("gzip")));
    let body = outer.body.as_deref().unwrap_or_default();
    let reader: Box<dyn Read> =
        if is_gzip { Box::new(GzDecoder::new(body)) } else { Box::new(ZlibDecoder::new(body)) };
    let mut inner = Vec::new();
    match reader.take(INFLATED_BYTES_MAX + 1).read_to_end(&mut inner) {
        Ok(bytes) if bytes as u64 > INFLATED_BYTES_MAX => {
            Err("it is over 4 MiB when it is not compressed".to_owned())
        }
        Ok(_) => Ok(inner),
        Err(error) => Err(format!("its compressed body is damaged: {error}")),
    }
}

/// A timestamp as nanoseconds, unless it is missing or from a clock that is not set.
fn time_or(timestamp_ms: Option<u64>, otherwise: i64) -> i64 {
    timestamp_ms.and_then(|ms| plausible_time(ms.try_into().ok()?)).unwrap_or(otherwise)
}

struct Reader<'r> {
    source: String,
    birth: &'r Birth,
    readings: &'r mut Readings,
    is_whole: bool,
}

impl Reader<'_> {
    fn lack_birth(&mut self, what: &str) {
        if std::mem::take(&mut self.is_whole) {
            self.readings.fail(&format!("no birth of {} has said {what}", self.source));
        }
    }

    fn read(&mut self, prefix: &str, metrics: &[Metric], time: i64) {
        for metric in metrics {
            let by_alias = || self.birth.names.get(&metric.alias?).filter(|_| prefix.is_empty());
            let Some(name) = metric.name.as_ref().filter(|name| !name.is_empty()).or_else(by_alias)
            else {
                self.lack_birth(&format!(
                    "what the alias {} stands for",
                    metric.alias.unwrap_or(0)
                ));
                continue;
            };
            if self.source.len() + prefix.len() + name.len() >= POINT_BYTES_MAX {
                self.readings.fail("a point's name is over 1,024 bytes");
                continue;
            }
            let name = format!("{prefix}{name}");
            let is_control =
                name == "bdSeq" || CONTROL_PREFIXES.iter().any(|control| name.starts_with(control));
            // The standard asks that a transient value is not kept.
            if !is_control && metric.is_transient != Some(true) {
                self.read_one(&name, metric, time_or(metric.timestamp, time));
            }
        }
    }

    fn read_one(&mut self, name: &str, metric: &Metric, time: i64) {
        let datatype = metric
            .datatype
            .filter(|code| *code != 0)
            .or_else(|| self.birth.types.get(name).copied());
        let datatype = datatype.and_then(|code| DataType::try_from(code as i32).ok());
        let mut quality = quality(metric);
        let value = match (&metric.value, datatype) {
            (Some(Raw::TemplateValue(template)), _) => {
                if template.is_definition != Some(true) {
                    self.read(&format!("{name}/"), &template.metrics, time);
                }
                return;
            }
            _ if metric.is_null == Some(true) => {
                quality = BAD;
                Value::Float(f64::NAN)
            }
            (Some(Raw::IntValue(_) | Raw::LongValue(_)), None) => {
                return self.lack_birth(&format!("whether {name:.100} has a sign"));
            }
            (Some(Raw::IntValue(bits)), Some(datatype)) => integer((*bits).into(), datatype),
            (Some(Raw::LongValue(bits)), Some(datatype)) => integer(*bits, datatype),
            // The shortest decimal that gives the float is what was measured: 0.1, and not 0.10000000149.
            (Some(Raw::FloatValue(float)), _) => {
                Value::Float(float.to_string().parse().unwrap_or(f64::NAN))
            }
            (Some(Raw::DoubleValue(float)), _) => Value::Float(*float),
            (Some(Raw::BooleanValue(boolean)), _) => Value::Boolean(*boolean),
            (Some(Raw::StringValue(text)), _) => Value::Text(text),
            (
                Some(Raw::BytesValue(_) | Raw::DatasetValue(_) | Raw::ExtensionValue(_)) | None,
                _,
            ) => return,
        };
        self.readings.add(Sample {
            point: &format!("{}/{name}", self.source),
            time,
            value,
            quality,
        });
    }
}

/// A signed integer comes in two's complement, which some libraries extend and some do not.
fn integer(bits: u64, datatype: DataType) -> Value<'static> {
    match datatype {
        DataType::Int8 => Value::Integer((bits as i8).into()),
        DataType::Int16 => Value::Integer((bits as i16).into()),
        DataType::Int32 => Value::Integer((bits as i32).into()),
        DataType::Int64 => Value::Integer(bits as i64),
        _ => bits.try_into().map_or(Value::Float(bits as f64), Value::Integer),
    }
}

/// A metric's quality. In Sparkplug 192 is good, 0 is bad and 500 is stale.
fn quality(metric: &Metric) -> u32 {
    let Some(properties) = &metric.properties else { return GOOD };
    let mut named = properties.keys.iter().zip(&properties.values);
    let code = match named
        .find(|(key, _)| *key == "Quality")
        .and_then(|(_, property)| property.value.as_ref())
    {
        None => return GOOD,
        Some(property_value::Value::IntValue(code)) => u64::from(*code),
        Some(property_value::Value::LongValue(code)) => *code,
        Some(_) => return UNCERTAIN,
    };
    match code {
        // Gateways pass on the codes of OPC DA, whose two high bits say good or uncertain.
        192..=255 => GOOD,
        64..=127 => UNCERTAIN,
        500 => UNCERTAIN_LAST_USABLE_VALUE,
        _ => BAD,
    }
}

#[cfg(test)]
mod tests {
    use srad_types::payload::{PropertySet, PropertyValue};

    use super::super::tests::shown;
    use super::*;

    fn message(metrics: Vec<Metric>) -> Message {
        let payload = Payload { timestamp: Some(1_700_000_000_000), metrics, ..Payload::default() };
        Message::decode(&payload.encode_to_vec()).unwrap()
    }

    fn by_alias(alias: u64, value: Raw, quality: u32) -> Metric {
        let value_of_quality = Some(property_value::Value::IntValue(quality));
        let values = vec![PropertyValue { value: value_of_quality, ..PropertyValue::default() }];
        let properties = Some(PropertySet { keys: vec!["Quality".to_owned()], values });
        Metric { alias: Some(alias), value: Some(value), properties, ..Metric::default() }
    }

    #[test]
    fn a_birth_keeps_no_name_that_is_too_long_and_no_more_than_its_limit() {
        let named = |name| Metric { name: Some(name), alias: Some(1), ..Metric::default() };
        assert!(message(vec![named("n".repeat(POINT_BYTES_MAX))]).birth().names.is_empty());
        let many = (0..20_000).map(|number| named(format!("{number:1000}"))).collect();
        assert!(message(many).birth().bytes() < BIRTH_BYTES_MAX + 4 * POINT_BYTES_MAX);
    }

    #[test]
    fn data_is_read_by_the_aliases_and_types_of_its_birth_and_with_its_quality() {
        let declare = |alias, name: &str, datatype: DataType| Metric {
            name: Some(name.to_owned()),
            alias: Some(alias),
            datatype: Some(datatype as u32),
            ..Metric::default()
        };
        let birth = message(vec![
            declare(1, "depth", DataType::Int16),
            declare(2, "flow", DataType::Float),
        ])
        .birth();
        let data = message(vec![
            by_alias(1, Raw::IntValue(0xFFFE), 192),
            by_alias(2, Raw::FloatValue(0.1), 0),
            by_alias(1, Raw::IntValue(u32::MAX), 500),
            by_alias(3, Raw::IntValue(1), 192),
        ]);
        let topic = Topic::parse("spBv1.0/field/DDATA/rtu/pump").unwrap();
        assert_eq!(
            shown(|readings| assert!(!data.read(&topic, Some(&birth), readings))),
            [
                "field/rtu/pump/depth 1700000000000000000 Integer(-2) 0",
                "field/rtu/pump/flow 1700000000000000000 Float(0.1) 80000000",
                "field/rtu/pump/depth 1700000000000000000 Integer(-1) 40900000",
                "no birth of field/rtu/pump has said what the alias 3 stands for",
            ]
        );
    }
}
