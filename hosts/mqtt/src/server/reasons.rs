//! The reason codes of MQTT 5 for the broker's refusals. Each kind of packet has its own.

use mqtt_proto::v5::{
    ConnectReasonCode, DisconnectReasonCode, PubackReasonCode, PubrecReasonCode,
    SubscribeReasonCode,
};
use postroad_protocol::ErrorKind;

pub(super) fn for_connack(kind: ErrorKind) -> ConnectReasonCode {
    match kind {
        ErrorKind::Forbidden => ConnectReasonCode::NotAuthorized,
        ErrorKind::Full => ConnectReasonCode::QuotaExceeded,
        ErrorKind::TooLarge => ConnectReasonCode::PacketTooLarge,
        ErrorKind::Invalid => ConnectReasonCode::ImplementationSpecificError,
        _ => ConnectReasonCode::ServerUnavailable,
    }
}

pub(super) fn for_disconnect(kind: ErrorKind) -> DisconnectReasonCode {
    match kind {
        ErrorKind::Forbidden => DisconnectReasonCode::NotAuthorized,
        ErrorKind::Full => DisconnectReasonCode::QuotaExceeded,
        ErrorKind::TooLarge => DisconnectReasonCode::PacketTooLarge,
        ErrorKind::Exists => DisconnectReasonCode::SessionTakenOver,
        ErrorKind::Invalid => DisconnectReasonCode::ProtocolError,
        _ => DisconnectReasonCode::UnspecifiedError,
    }
}

pub(super) fn for_puback(kind: ErrorKind) -> PubackReasonCode {
    match kind {
        ErrorKind::Forbidden => PubackReasonCode::NotAuthorized,
        ErrorKind::Full => PubackReasonCode::QuotaExceeded,
        _ => PubackReasonCode::ImplementationSpecificError,
    }
}

pub(super) fn for_pubrec(kind: ErrorKind) -> PubrecReasonCode {
    match kind {
        ErrorKind::Forbidden => PubrecReasonCode::NotAuthorized,
        ErrorKind::Full => PubrecReasonCode::QuotaExceeded,
        _ => PubrecReasonCode::ImplementationSpecificError,
    }
}

pub(super) fn for_suback(kind: ErrorKind) -> SubscribeReasonCode {
    match kind {
        ErrorKind::Forbidden => SubscribeReasonCode::NotAuthorized,
        ErrorKind::Full => SubscribeReasonCode::QuotaExceeded,
        ErrorKind::Invalid => SubscribeReasonCode::TopicFilterInvalid,
        _ => SubscribeReasonCode::UnspecifiedError,
    }
}
