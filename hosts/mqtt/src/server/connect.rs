//! CONNECT and CONNACK.

use bytes::BytesMut;
use mqtt_proto::v5::{self, ConnectReasonCode as Reason, DisconnectReasonCode, Packet};
use mqtt_proto::{Pid, QoS, QosPid};
use postroad_broker::RequestError;
use postroad_broker::topics::{Connect, SESSION_NAME_BYTES_MAX, Will, Window};
use postroad_core::Error;
use postroad_protocol::text::Token;
use postroad_protocol::topics::check_topic;
use postroad_protocol::{ErrorKind, Refusal};

use super::aliases::ALIASES_MAX;
use super::client::{Client, RECEIVE_MAX, lasting};
use super::{CONNECT_BYTES_MAX, Host, Step, reasons};
use crate::packet::{self, Frame, Version, Violation, to_publish};

/// The most messages that a client of MQTT 5 has unanswered, unless it asks for fewer.
const WINDOW_MAX: u16 = 1024;
/// A client of MQTT 3 cannot say what it takes. Mosquitto's library drops exchanges beyond 20.
const WINDOW_OF_V3: Window = Window { messages: 256, exchanges: 20 };

/// Why a client is not accepted.
enum Denial {
    Refused(Reason, String),
    Request(RequestError),
}

fn refused(reason: Reason, cause: &str) -> Denial {
    Denial::Refused(reason, cause.to_owned())
}

impl From<Violation> for Denial {
    fn from(Violation { reason, cause }: Violation) -> Self {
        let reason = match reason {
            DisconnectReasonCode::ProtocolError => Reason::ProtocolError,
            DisconnectReasonCode::TopicNameInvalid => Reason::TopicNameInvalid,
            DisconnectReasonCode::PayloadFormatInvalid => Reason::PayloadFormatInvalid,
            _ => Reason::MalformedPacket,
        };
        Self::Refused(reason, cause)
    }
}

/// Takes a connection's first packet, and gives the client if that is accepted.
pub(super) fn take<'n>(
    input: &[u8],
    out: &mut BytesMut,
    host: &mut impl Host<'n>,
) -> Result<(Step, Option<Client>), Error> {
    let (frame, level) = match first_frame(input) {
        Ok(Some(found)) => found,
        Ok(None) => return Ok((Step::Waits, None)),
        Err(cause) => {
            host.log(&cause);
            return Ok((Step::Closes, None));
        }
    };
    let version = if level == 5 { Version::V5 } else { Version::V3 };
    let decoded = match level {
        3..=5 => frame.decode(version).map_err(Denial::from),
        _ => Err(refused(
            Reason::UnsupportedProtocolVersion,
            "the node speaks MQTT 3.1, 3.1.1 and 5",
        )),
    };
    let mut bytes_max = u32::MAX;
    let accepted = decoded.and_then(|packet| {
        let Packet::Connect(connect) = packet else { unreachable!("its first byte says CONNECT") };
        bytes_max = connect.properties.max_packet_size.unwrap_or(u32::MAX);
        accept(connect, version, out, host)
    });
    let (reason, cause) = match accepted {
        Ok(Some(client)) => return Ok((Step::Took(frame.bytes), Some(client))),
        Ok(None) => return Ok((Step::Waits, None)),
        Err(Denial::Refused(reason, cause)) => (reason, cause),
        Err(Denial::Request(error)) => {
            let Refusal { kind, message } = host.explain(error.unless_fatal()?);
            (reasons::for_connack(kind), message)
        }
    };
    host.log(&cause);
    let mut connack = v5::Connack::new(false, reason);
    connack.properties.reason_string = super::client::reason_string(&cause, bytes_max as usize);
    packet::put(connack.into(), version, out);
    Ok((Step::Closes, None))
}

/// The CONNECT, once it is whole, and the level of the protocol that it asks for.
fn first_frame(input: &[u8]) -> Result<Option<(Frame<'_>, u8)>, String> {
    let stranger = || "this port speaks MQTT, whose first packet is CONNECT".to_owned();
    if !Frame::may_be_connect(input) {
        return Err(stranger());
    }
    let frame = Frame::split(input, CONNECT_BYTES_MAX).map_err(|violation| violation.cause)?;
    frame.map(|frame| Ok((frame, frame.level_and_flags().ok_or_else(stranger)?.0))).transpose()
}

fn check(connect: &v5::Connect, version: Version) -> Result<(), Denial> {
    let properties = &connect.properties;
    if properties.receive_max == Some(0) || properties.max_packet_size == Some(0) {
        return Err(refused(
            Reason::ProtocolError,
            "neither Receive Maximum nor Maximum Packet Size may be 0",
        ));
    }
    if properties.auth_method.is_some() {
        return Err(refused(
            Reason::BadAuthMethod,
            "the node has no methods of authentication; a token is the password",
        ));
    }
    if properties.auth_data.is_some() {
        return Err(refused(Reason::ProtocolError, "Authentication Data needs a method"));
    }
    if connect.client_id.len() > SESSION_NAME_BYTES_MAX {
        return Err(refused(
            Reason::ClientIdentifierNotValid,
            "a client's identifier is at most 1,024 bytes",
        ));
    }
    if connect.client_id.is_empty() && version == Version::V3 && !connect.clean_start {
        return Err(refused(
            Reason::ClientIdentifierNotValid,
            "a session that is not clean needs a client's identifier",
        ));
    }
    let will = connect.last_will.iter();
    let mut topics =
        will.flat_map(|will| will.properties.response_topic.iter().chain([&will.topic_name]));
    topics
        .try_for_each(|topic| check_topic(topic))
        .map_err(|refusal| Denial::Refused(Reason::TopicNameInvalid, refusal.message))
}

/// A will as the packet that would publish it, and its delay in seconds.
fn will_as_publish(will: v5::LastWill) -> (v5::Publish, u32) {
    let v5::LastWill { qos, retain, topic_name, payload, properties: given } = will;
    let qos_pid = match qos {
        QoS::Level0 => QosPid::Level0,
        QoS::Level1 => QosPid::Level1(Pid::default()),
        QoS::Level2 => QosPid::Level2(Pid::default()),
    };
    let properties = v5::PublishProperties {
        payload_is_utf8: given.payload_is_utf8,
        message_expiry_interval: given.message_expiry_interval,
        response_topic: given.response_topic,
        correlation_data: given.correlation_data,
        user_properties: given.user_properties,
        content_type: given.content_type,
        ..Default::default()
    };
    let publish = v5::Publish { dup: false, retain, qos_pid, topic_name, payload, properties };
    (publish, given.delay_interval.unwrap_or(0))
}

/// Admits a client, and says whether that is done, as opposed to waiting for the directory.
fn admit<'n>(connect: &v5::Connect, host: &mut impl Host<'n>) -> Result<bool, Denial> {
    // Devices send the password of the broker that they had before, which is no token.
    let password = connect.password.as_deref().and_then(|password| str::from_utf8(password).ok());
    let token = password.filter(|text| Token::is_meant_by(text));
    host.admit(token.unwrap_or_default()).map_err(|Refusal { kind, message }| {
        let is_bad_token = kind == ErrorKind::Forbidden && token.is_some();
        let reason =
            if is_bad_token { Reason::BadUserNameOrPassword } else { reasons::for_connack(kind) };
        Denial::Refused(reason, format!("{message}; in MQTT a token is the password"))
    })
}

/// Gives the client its session and its CONNACK, unless its token is being looked up.
fn accept<'n>(
    mut connect: v5::Connect,
    version: Version,
    out: &mut BytesMut,
    host: &mut impl Host<'n>,
) -> Result<Option<Client>, Denial> {
    check(&connect, version)?;
    if !admit(&connect, host)? {
        return Ok(None);
    }
    let (mut stage, id) = host.stage();
    let assigned =
        connect.client_id.is_empty().then(|| format!("assigned-{}", stage.node().prepare().id));
    let receive_max = connect.properties.receive_max.unwrap_or(u16::MAX).min(WINDOW_MAX).into();
    let will = connect.last_will.take().map(will_as_publish);
    let mut base64 = String::new();
    let request = Connect {
        name: assigned.as_deref().unwrap_or(&connect.client_id),
        starts_clean: connect.clean_start,
        expiry_s: lasting(connect.properties.session_expiry_interval.unwrap_or(0)),
        window: match version {
            Version::V3 => WINDOW_OF_V3,
            Version::V5 => Window { messages: receive_max, exchanges: receive_max },
        },
        will: will.as_ref().map(|(publish, delay_s)| Will {
            message: to_publish(publish, &publish.topic_name, &mut base64),
            delay_s: *delay_s,
        }),
    };
    let is_present = stage.connect(id, &request).map_err(Denial::Request)?;

    let packet_bytes_max = CONNECT_BYTES_MAX.max(stage.node().body_bytes_max() as usize);
    // MQTT 3.1 has no flag for a session that is present.
    let mut connack = v5::Connack::new(
        is_present && connect.protocol != mqtt_proto::Protocol::V310,
        Reason::Success,
    );
    connack.properties = v5::ConnackProperties {
        receive_max: Some(RECEIVE_MAX),
        max_packet_size: Some(packet_bytes_max as u32),
        assigned_client_id: assigned.map(Into::into),
        topic_alias_max: Some(ALIASES_MAX),
        ..Default::default()
    };
    packet::put(connack.into(), version, out);
    Ok(Some(Client::new(&connect, version, packet_bytes_max)))
}
