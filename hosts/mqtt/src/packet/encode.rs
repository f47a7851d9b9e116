//! Writing packets other than PUBLISH.

use bytes::{BufMut, BytesMut};
use mqtt_proto::v3;
use mqtt_proto::v5::{self, Packet};

use super::Version;

const SUBACK: u8 = 0x90;
/// The one code that MQTT 3 has for a subscription that is refused.
const FAILURE: u8 = 0x80;

/// An answer to a publication, by its first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the standard has these names")]
pub enum Ack {
    Puback = 0x40,
    Pubrec = 0x50,
    Pubrel = 0x62,
    Pubcomp = 0x70,
}

impl Ack {
    /// Writes the answer that says that all is well, which is the same in each version.
    #[inline]
    pub fn put(self, packet_id: u16, out: &mut BytesMut) {
        let [high, low] = packet_id.to_be_bytes();
        out.extend_from_slice(&[self as u8, 2, high, low]);
    }
}

/// Writes a length, seven bits to a byte.
#[inline]
pub(super) fn put_variable(out: &mut impl BufMut, mut value: usize) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

/// Writes a packet, or as much of it as the version can say, which may be nothing.
pub fn put(packet: Packet, version: Version, out: &mut BytesMut) {
    let encoded = match (version, packet) {
        (Version::V5, packet) => packet.encode().ok(),
        // The codec writes a wrong code for a failure.
        (Version::V3, Packet::Suback(v5::Suback { pid, topics, .. })) => {
            out.put_u8(SUBACK);
            put_variable(out, 2 + topics.len());
            out.put_u16(pid.value());
            out.extend(topics.into_iter().map(|code| FAILURE.min(code as u8)));
            None
        }
        (Version::V3, packet) => downgrade(packet).and_then(|packet| packet.encode().ok()),
    };
    out.extend_from_slice(encoded.as_ref().map_or(&[], AsRef::as_ref));
}

fn downgrade(packet: Packet) -> Option<v3::Packet> {
    Some(match packet {
        Packet::Connect(v5::Connect {
            clean_start,
            keep_alive,
            client_id,
            username,
            password,
            ..
        }) => v3::Connect {
            clean_session: clean_start,
            username,
            password,
            ..v3::Connect::new(client_id, keep_alive)
        }
        .into(),
        Packet::Connack(v5::Connack { session_present, reason_code, .. }) => {
            v3::Connack::new(session_present, downgrade_reason(reason_code)?).into()
        }
        Packet::Pubrel(release) => v3::Packet::Pubrel(release.pid),
        Packet::Pubcomp(completion) => v3::Packet::Pubcomp(completion.pid),
        Packet::Subscribe(v5::Subscribe { pid, topics, .. }) => {
            let topics = topics.into_iter().map(|(filter, options)| (filter, options.max_qos));
            v3::Subscribe::new(pid, topics.collect()).into()
        }
        Packet::Unsuback(answer) => v3::Packet::Unsuback(answer.pid),
        Packet::Pingreq => v3::Packet::Pingreq,
        Packet::Pingresp => v3::Packet::Pingresp,
        _ => return None,
    })
}

/// A CONNECT that is malformed has no answer in MQTT 3.
fn downgrade_reason(reason: v5::ConnectReasonCode) -> Option<v3::ConnectReturnCode> {
    use v3::ConnectReturnCode as Old;
    use v5::ConnectReasonCode as New;
    Some(match reason {
        New::Success => Old::Accepted,
        New::UnsupportedProtocolVersion => Old::UnacceptableProtocolVersion,
        New::ClientIdentifierNotValid => Old::IdentifierRejected,
        New::BadUserNameOrPassword => Old::BadUserNameOrPassword,
        New::NotAuthorized => Old::NotAuthorized,
        New::ServerUnavailable | New::QuotaExceeded => Old::ServerUnavailable,
        _ => return None,
    })
}
