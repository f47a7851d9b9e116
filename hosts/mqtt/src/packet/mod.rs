//! Packets. Those of MQTT 3 are read as their equals in MQTT 5, so the rest knows one set.

mod decode;
mod encode;
mod publish;

pub use decode::{Frame, Violation};
pub use encode::{Ack, put};
pub use publish::{Alias, PublishHead, put_publish, to_publish};

use mqtt_proto::QoS;
use postroad_protocol::topics::Qos;

/// The version that a connection speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// MQTT 3.1.1, or 3.1.
    V3,
    /// MQTT 5.
    #[default]
    V5,
}

pub(crate) fn qos_of(level: QoS) -> Qos {
    match level {
        QoS::Level0 => Qos::AtMostOnce,
        QoS::Level1 => Qos::AtLeastOnce,
        QoS::Level2 => Qos::ExactlyOnce,
    }
}
