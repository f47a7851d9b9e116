//! Reading packets. The codec does that, and the standards' rules that it lets pass are checked here.

use std::sync::Arc;

use mqtt_proto::v5::{self, DisconnectReasonCode as Reason, ErrorV5, Packet};
use mqtt_proto::{Error, PollHeader, QosPid, v3};
use postroad_protocol::topics::is_plain_text;

use super::Version;

const CONNECT: u8 = 0x10;
const WILL_FLAG: u8 = 0x04;
const WILL_RETAIN_FLAG: u8 = 0x20;

/// Why a connection must end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The code that MQTT 5 has for it.
    pub reason: Reason,
    /// The cause, for people.
    pub cause: String,
}

impl Violation {
    pub(crate) fn new(reason: Reason, cause: impl Into<String>) -> Self {
        Self { reason, cause: cause.into() }
    }

    fn malformed(cause: impl std::fmt::Display) -> Self {
        Self::new(Reason::MalformedPacket, format!("the packet is malformed: {cause:.200}"))
    }

    pub(crate) fn of_protocol(cause: &str) -> Self {
        Self::new(Reason::ProtocolError, cause)
    }
}

impl From<ErrorV5> for Violation {
    fn from(error: ErrorV5) -> Self {
        let reason = match error {
            _ if error.is_eof() => return Self::malformed("it ends too soon"),
            ErrorV5::Common(Error::InvalidTopicName(_)) => Reason::TopicNameInvalid,
            ErrorV5::InvalidPayloadFormat => Reason::PayloadFormatInvalid,
            ErrorV5::Common(Error::EmptySubscription)
            | ErrorV5::DuplicatedProperty(_)
            | ErrorV5::InvalidByteProperty(..)
            | ErrorV5::InvalidResponseTopic => Reason::ProtocolError,
            _ => Reason::MalformedPacket,
        };
        Self { reason, ..Self::malformed(error.to_string().escape_debug().to_string()) }
    }
}

/// The bytes of one whole packet.
#[derive(Clone, Copy)]
pub struct Frame<'f> {
    first: u8,
    body: &'f [u8],
    /// The size of the packet.
    pub bytes: usize,
}

impl<'f> Frame<'f> {
    /// The packet at the start of `input`, once all of it has come. One that is over `bytes_max` is
    /// refused as soon as its length has.
    #[inline]
    pub fn split(input: &'f [u8], bytes_max: usize) -> Result<Option<Self>, Violation> {
        let Some((&first, rest)) = input.split_first() else { return Ok(None) };
        let Some(last) = rest.iter().take(4).position(|byte| byte & 0x80 == 0) else {
            let is_endless = rest.len() >= 4;
            return if is_endless {
                Err(Violation::malformed("its length is over four bytes"))
            } else {
                Ok(None)
            };
        };
        let (digits, rest) = rest.split_at(last + 1);
        if last > 0 && digits[last] == 0 {
            return Err(Violation::malformed("its length is not in the fewest bytes"));
        }
        let length =
            digits.iter().rev().fold(0, |length, digit| length << 7 | usize::from(digit & 0x7F));
        let bytes = 1 + digits.len() + length;
        if bytes > bytes_max {
            let cause =
                format!("a packet of {bytes} bytes is larger than the limit of {bytes_max} bytes");
            return Err(Violation::new(Reason::PacketTooLarge, cause));
        }
        Ok(rest.get(..length).map(|body| Self { first, body, bytes }))
    }

    /// Whether the bytes could be the start of a client's first packet.
    pub(crate) fn may_be_connect(input: &[u8]) -> bool {
        input.first().is_none_or(|first| *first == CONNECT)
    }

    /// The level of the protocol that a CONNECT asks for, and its flags, if it names MQTT.
    pub(crate) fn level_and_flags(self) -> Option<(u8, u8)> {
        let names: [&[u8]; 2] = [b"\0\x04MQTT", b"\0\x06MQIsdp"];
        let rest = names.into_iter().find_map(|name| self.body.strip_prefix(name))?;
        rest.first_chunk().map(|[level, flags]| (*level, *flags))
    }

    /// Reads and checks the packet.
    #[inline]
    pub fn decode(self, version: Version) -> Result<Packet, Violation> {
        let packet = match version {
            Version::V3 => upgrade(self.decode_as::<v3::Header>().map_err(ErrorV5::from)?),
            Version::V5 => self.decode_as::<v5::Header>()?,
        };
        match &packet {
            Packet::Publish(publish) => check_publish(publish)?,
            Packet::Connect(connect) => self.check_connect(connect, version)?,
            Packet::Subscribe(v5::Subscribe { properties, .. }) => {
                check_pairs(&properties.user_properties)?
            }
            _ => {}
        }
        Ok(packet)
    }

    fn decode_as<H: PollHeader>(self) -> Result<H::Packet, H::Error> {
        let header = H::new_with(self.first, self.body.len() as u32, self.bytes as u32)?;
        let mut read = 0;
        let packet = match header.build_empty_packet() {
            Some(packet) => packet,
            None => header.decode_buffer(self.body, &mut read)?,
        };
        if read == self.body.len() { Ok(packet) } else { Err(Error::InvalidRemainingLength.into()) }
    }

    fn check_connect(self, connect: &v5::Connect, version: Version) -> Result<(), Violation> {
        let (_, flags) = self.level_and_flags().unwrap_or_default();
        if flags & (WILL_FLAG | WILL_RETAIN_FLAG) == WILL_RETAIN_FLAG {
            return Err(Violation::malformed("it has no will to retain"));
        }
        if version == Version::V3 && connect.password.is_some() && connect.username.is_none() {
            return Err(Violation::malformed("it has a password, and no user name"));
        }
        check_texts(connect.username.iter().chain([&connect.client_id]))?;
        check_pairs(&connect.properties.user_properties)?;
        if let Some(v5::LastWill { properties, .. }) = &connect.last_will {
            check_texts(&properties.content_type)?;
            check_pairs(&properties.user_properties)?;
        }
        Ok(())
    }
}

fn check_texts<'t>(texts: impl IntoIterator<Item = &'t Arc<str>>) -> Result<(), Violation> {
    if texts.into_iter().all(|text| is_plain_text(text)) {
        return Ok(());
    }
    Err(Violation::malformed("a text has a control character"))
}

fn check_pairs(pairs: &[v5::UserProperty]) -> Result<(), Violation> {
    check_texts(pairs.iter().flat_map(|pair| [&pair.name, &pair.value]))
}

fn check_publish(publish: &v5::Publish) -> Result<(), Violation> {
    if publish.dup && publish.qos_pid == QosPid::Level0 {
        return Err(Violation::malformed("it is at QoS 0, and has DUP set"));
    }
    check_texts(&publish.properties.content_type)?;
    check_pairs(&publish.properties.user_properties)
}

/// The packet of MQTT 5 that means the same.
fn upgrade(packet: v3::Packet) -> Packet {
    match packet {
        v3::Packet::Publish(v3::Publish { dup, retain, qos_pid, topic_name, payload }) => {
            v5::Publish { dup, retain, ..v5::Publish::new(qos_pid, topic_name, payload) }.into()
        }
        v3::Packet::Puback(pid) => v5::Puback::new_success(pid).into(),
        v3::Packet::Pubrec(pid) => v5::Pubrec::new_success(pid).into(),
        v3::Packet::Pubrel(pid) => v5::Pubrel::new_success(pid).into(),
        v3::Packet::Pubcomp(pid) => v5::Pubcomp::new_success(pid).into(),
        v3::Packet::Connect(connect) => upgrade_connect(connect).into(),
        v3::Packet::Connack(v3::Connack { session_present, code }) => {
            v5::Connack::new(session_present, upgrade_return_code(code)).into()
        }
        v3::Packet::Subscribe(v3::Subscribe { pid, topics }) => {
            let topics = topics.into_iter().map(|(filter, qos)| {
                (
                    filter,
                    v5::SubscriptionOptions {
                        max_qos: qos,
                        no_local: false,
                        retain_as_published: false,
                        retain_handling: v5::RetainHandling::SendAtSubscribe,
                    },
                )
            });
            v5::Subscribe::new(pid, topics.collect()).into()
        }
        v3::Packet::Suback(v3::Suback { pid, topics }) => {
            let codes = topics.into_iter().map(|code| match code {
                v3::SubscribeReturnCode::MaxLevel0 => v5::SubscribeReasonCode::GrantedQoS0,
                v3::SubscribeReturnCode::MaxLevel1 => v5::SubscribeReasonCode::GrantedQoS1,
                v3::SubscribeReturnCode::MaxLevel2 => v5::SubscribeReasonCode::GrantedQoS2,
                v3::SubscribeReturnCode::Failure => v5::SubscribeReasonCode::UnspecifiedError,
            });
            v5::Suback::new(pid, codes.collect()).into()
        }
        v3::Packet::Unsubscribe(v3::Unsubscribe { pid, topics }) => {
            v5::Unsubscribe::new(pid, topics).into()
        }
        v3::Packet::Unsuback(pid) => v5::Unsuback::new(pid, Vec::new()).into(),
        v3::Packet::Pingreq => Packet::Pingreq,
        v3::Packet::Pingresp => Packet::Pingresp,
        v3::Packet::Disconnect => v5::Disconnect::new_normal().into(),
    }
}

fn upgrade_connect(connect: v3::Connect) -> v5::Connect {
    let v3::Connect {
        protocol,
        clean_session,
        keep_alive,
        client_id,
        last_will,
        username,
        password,
    } = connect;
    let last_will =
        last_will.map(|v3::LastWill { qos, retain, topic_name, message }| v5::LastWill {
            qos,
            retain,
            topic_name,
            payload: message,
            properties: v5::WillProperties::default(),
        });
    // A session that is not clean lasts for ever.
    let session_expiry_interval = (!clean_session).then_some(u32::MAX);
    let properties = v5::ConnectProperties { session_expiry_interval, ..Default::default() };
    v5::Connect {
        protocol,
        clean_start: clean_session,
        keep_alive,
        properties,
        client_id,
        last_will,
        username,
        password,
    }
}

fn upgrade_return_code(code: v3::ConnectReturnCode) -> v5::ConnectReasonCode {
    use v3::ConnectReturnCode as Old;
    use v5::ConnectReasonCode as New;
    match code {
        Old::Accepted => New::Success,
        Old::UnacceptableProtocolVersion => New::UnsupportedProtocolVersion,
        Old::IdentifierRejected => New::ClientIdentifierNotValid,
        Old::ServerUnavailable => New::ServerUnavailable,
        Old::BadUserNameOrPassword => New::BadUserNameOrPassword,
        Old::NotAuthorized => New::NotAuthorized,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8], version: Version) -> Result<Option<Packet>, Reason> {
        let frame = Frame::split(bytes, 100).map_err(|violation| violation.reason)?;
        frame.map(|frame| frame.decode(version).map_err(|violation| violation.reason)).transpose()
    }

    #[test]
    fn a_packet_is_read_only_once_it_is_whole() {
        let bytes = b"\x32\x07\0\x01t\0\x05hi";
        assert!((0..bytes.len()).all(|end| read(&bytes[..end], Version::V3) == Ok(None)));
        let Ok(Some(Packet::Publish(publish))) = read(bytes, Version::V3) else { panic!() };
        assert_eq!((&*publish.topic_name, &*publish.payload), ("t", &b"hi"[..]));
    }

    #[test]
    fn what_the_codec_lets_pass_is_refused() {
        for (bytes, version, reason) in [
            (&b"\x30\x7F"[..], Version::V3, Reason::PacketTooLarge),
            (b"\x30\x80\x80\x80\x80", Version::V3, Reason::MalformedPacket),
            (b"\xC0\x80\0", Version::V5, Reason::MalformedPacket),
            (b"\xC0\x01x", Version::V5, Reason::MalformedPacket),
            (b"\x40\x03\0\x01x", Version::V3, Reason::MalformedPacket),
            (b"\x38\x03\0\x01t", Version::V3, Reason::MalformedPacket),
            (b"\x30\x08\0\x01t\x04\x03\0\x01\0", Version::V5, Reason::MalformedPacket),
            (b"\x10\x0C\0\x04MQTT\x04\x22\0\0\0\0", Version::V3, Reason::MalformedPacket),
            (b"\x10\x0E\0\x04MQTT\x04\x42\0\0\0\0\0\0", Version::V3, Reason::MalformedPacket),
            (b"\x10\x0D\0\x04MQTT\x04\x02\0\0\0\x01\0", Version::V3, Reason::MalformedPacket),
        ] {
            assert_eq!(read(bytes, version), Err(reason), "{bytes:x?}");
        }
    }
}
