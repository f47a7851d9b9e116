//! PUBLISH, to and from a publication.
//!
//! The packet is written here and not by the codec, which would copy the payload twice, and allows
//! only one identifier of a subscription.

use base64ct::{Base64, Encoding};
use bytes::{BufMut, BytesMut};
use mqtt_proto::v5::{self, PropertyId};
use postroad_broker::topics::Publish;
use postroad_core::Attributes;
use postroad_protocol::topics::{Publication, Qos, is_plain_text};

use super::encode::put_variable;
use super::{Version, qos_of};

const PUBLISH: u8 = 0x30;

/// The publication that a packet is, under this `topic`. `base64` comes to hold any correlation data
/// that cannot be a correlation id.
#[inline]
pub fn to_publish<'p>(
    packet: &'p v5::Publish,
    topic: &'p str,
    base64: &'p mut String,
) -> Publish<'p> {
    let properties = &packet.properties;
    let mut publication = Publication {
        topic,
        qos: qos_of(packet.qos_pid.qos()),
        retain: packet.retain,
        response_topic: properties.response_topic.as_deref(),
        content_type: properties.content_type.as_deref(),
        is_text: properties.payload_is_utf8,
        headers: properties
            .user_properties
            .iter()
            .map(|pair| (&*pair.name, &*pair.value))
            .collect(),
        ..Publication::default()
    };
    if let Some(data) = &properties.correlation_data {
        match str::from_utf8(data) {
            Ok(text)
                if (1..=Attributes::CORRELATION_ID_BYTES_MAX).contains(&text.len())
                    && is_plain_text(text) =>
            {
                publication.correlation_id = text;
            }
            _ => {
                *base64 = Base64::encode_string(data);
                publication.correlation_data = Some(base64);
            }
        }
    }
    // Some libraries write an interval of zero for none, and other servers take it so.
    let expiry_s = properties.message_expiry_interval.filter(|seconds| *seconds > 0);
    Publish {
        publication,
        payload: &packet.payload,
        time_to_live_ms: expiry_s.map(|seconds| 1000 * u64::from(seconds)),
    }
}

/// A number that stands for a topic on one connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Alias {
    /// The topic has none.
    #[default]
    None,
    /// The packet has the topic, and gives it this number.
    New(u16),
    /// The packet has only this number.
    Known(u16),
}

/// What a PUBLISH has beside its publication.
#[derive(Clone, Copy, Debug, Default)]
pub struct PublishHead {
    /// The packet's id, which is left out at QoS 0.
    pub packet_id: u16,
    /// The packet may have been sent before.
    pub is_duplicate: bool,
    /// The topic's alias.
    pub alias: Alias,
}

fn put_bytes(out: &mut impl BufMut, bytes: &[u8]) {
    out.put_u16(bytes.len() as u16);
    out.put_slice(bytes);
}

/// Text that another protocol allows and MQTT does not is left out, since a client may hang up on it.
fn encode_properties(
    Publish { publication, time_to_live_ms, .. }: &Publish,
    alias: Alias,
) -> Vec<u8> {
    let mut out = Vec::new();
    if let Some(is_text) = publication.is_text {
        out.extend([PropertyId::PayloadFormatIndicator as u8, is_text.into()]);
    }
    if let Some(ms) = time_to_live_ms {
        out.put_u8(PropertyId::MessageExpiryInterval as u8);
        out.put_u32(ms.div_ceil(1000).max(1).try_into().unwrap_or(u32::MAX));
    }
    if let Alias::New(number) | Alias::Known(number) = alias {
        out.put_u8(PropertyId::TopicAlias as u8);
        out.put_u16(number);
    }
    let response_topic = publication.response_topic.filter(|topic| !topic.contains(['+', '#']));
    for (id, text) in [
        (PropertyId::ContentType, publication.content_type),
        (PropertyId::ResponseTopic, response_topic),
    ] {
        if let Some(text) = text.filter(|text| is_plain_text(text)) {
            out.put_u8(id as u8);
            put_bytes(&mut out, text.as_bytes());
        }
    }
    let data = publication.correlation_data.and_then(|base64| Base64::decode_vec(base64).ok());
    let id = Some(publication.correlation_id.as_bytes()).filter(|id| !id.is_empty());
    if let Some(data) = data.as_deref().or(id) {
        out.put_u8(PropertyId::CorrelationData as u8);
        put_bytes(&mut out, data);
    }
    for id in publication.subscription_ids.split_terminator(',').filter_map(|id| id.parse().ok()) {
        out.put_u8(PropertyId::SubscriptionIdentifier as u8);
        put_variable(&mut out, id);
    }
    let own = [("label", publication.label), ("reply-to", publication.reply_to)];
    for (name, value) in
        publication.headers.iter().chain(own.iter().filter(|(_, value)| !value.is_empty()))
    {
        if is_plain_text(name) && is_plain_text(value) {
            out.put_u8(PropertyId::UserProperty as u8);
            put_bytes(&mut out, name.as_bytes());
            put_bytes(&mut out, value.as_bytes());
        }
    }
    out
}

/// Writes a PUBLISH unless it would be over `bytes_max`, and says whether it did.
#[inline]
pub fn put_publish(
    message: &Publish,
    head: PublishHead,
    version: Version,
    bytes_max: usize,
    out: &mut BytesMut,
) -> bool {
    let Publication { topic, qos, retain, .. } = message.publication;
    let topic = if let Alias::Known(_) = head.alias { "" } else { topic };
    let has_id = qos != Qos::AtMostOnce;
    let properties = (version == Version::V5).then(|| encode_properties(message, head.alias));
    let properties_bytes = properties.as_ref().map_or(0, |encoded| {
        mqtt_proto::var_int_len(encoded.len()).unwrap_or_default() + encoded.len()
    });
    let length =
        2 + topic.len() + 2 * usize::from(has_id) + properties_bytes + message.payload.len();
    let Some(bytes) = mqtt_proto::total_len(length).ok().filter(|bytes| *bytes <= bytes_max) else {
        return false;
    };
    out.reserve(bytes);
    out.put_u8(PUBLISH | u8::from(head.is_duplicate) << 3 | (qos as u8) << 1 | u8::from(retain));
    put_variable(out, length);
    put_bytes(out, topic.as_bytes());
    if has_id {
        out.put_u16(head.packet_id);
    }
    if let Some(encoded) = properties {
        put_variable(out, encoded.len());
        out.extend_from_slice(&encoded);
    }
    out.extend_from_slice(message.payload);
    true
}

#[cfg(test)]
mod tests {
    use mqtt_proto::QosPid;

    use super::super::Frame;
    use super::*;

    #[test]
    fn a_packet_comes_out_as_it_went_in_with_any_correlation_data() {
        for data in [&b"order-7"[..], b"", b"\xFF\0", &[b'x'; 300]] {
            let qos_pid = QosPid::Level2(7.try_into().unwrap());
            let mut packet =
                v5::Publish::new(qos_pid, "a/b".try_into().unwrap(), vec![b'x'; 200].into());
            packet.retain = true;
            packet.properties = v5::PublishProperties {
                payload_is_utf8: Some(true),
                message_expiry_interval: Some(60),
                response_topic: Some("r".try_into().unwrap()),
                correlation_data: Some(data.to_vec().into()),
                user_properties: vec![v5::UserProperty { name: "k".into(), value: "".into() }; 2],
                content_type: Some("text/plain".into()),
                ..Default::default()
            };
            let mut base64 = String::new();
            let message = to_publish(&packet, "a/b", &mut base64);
            let head = PublishHead { packet_id: 7, ..PublishHead::default() };
            let mut out = BytesMut::new();
            assert!(put_publish(&message, head, Version::V5, usize::MAX, &mut out));
            let frame = Frame::split(&out, out.len()).unwrap().unwrap();
            assert_eq!(frame.decode(Version::V5), Ok(packet.clone().into()));
            assert!(!put_publish(&message, head, Version::V5, out.len() - 1, &mut BytesMut::new()));
        }
    }
}
