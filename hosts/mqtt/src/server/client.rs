//! A client that has connected: its packets, and what it is sent.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::BytesMut;
use mqtt_proto::v5::{self, DisconnectReasonCode as Reason, Packet};
use mqtt_proto::{Pid, QoS, QosPid};
use postroad_broker::RequestError;
use postroad_broker::topics::{Confirmation, Push, RetainedWanted, SubscriptionOptions};
use postroad_protocol::topics::{check_topic, is_plain_text};
use postroad_protocol::{ErrorKind, Refusal};

use super::{Host, Step, Stop, aliases, reasons};
use crate::packet::{
    self, Ack, Frame, PublishHead, Version, Violation, put_publish, qos_of, to_publish,
};

/// The most publications that a client of MQTT 5 may have unanswered.
pub(super) const RECEIVE_MAX: u16 = 1024;
/// The most of a cause that a packet carries.
const REASON_BYTES_MAX: usize = 500;
/// What a packet with a reason takes beside that text.
const REASON_PACKET_BYTES: usize = 16;

/// How long a session of this Session Expiry Interval lasts, unless that is for ever.
pub(super) fn lasting(interval_s: u32) -> Option<u32> {
    Some(interval_s).filter(|seconds| *seconds != u32::MAX)
}

/// A cause as a Reason String, unless that would make its packet larger than `bytes_max`.
pub(super) fn reason_string(cause: &str, bytes_max: usize) -> Option<Arc<str>> {
    let cause = &cause[..cause.floor_char_boundary(REASON_BYTES_MAX)];
    (is_plain_text(cause) && cause.len() + REASON_PACKET_BYTES <= bytes_max).then(|| cause.into())
}

pub(super) struct Client {
    version: Version,
    pub keep_alive_s: u16,
    /// The largest packet that the node takes.
    pub packet_bytes_max: usize,
    /// The largest packet that the client takes.
    their_bytes_max: usize,
    /// The client takes a Reason String in any answer.
    wants_causes: bool,
    /// The ids of the publications at QoS 2 that this connection has brought, and has not released.
    unreleased: BTreeSet<u16>,
    incoming_aliases: aliases::Incoming,
    outgoing_aliases: aliases::Outgoing,
}

/// Packets from the client.
impl Client {
    pub fn new(connect: &v5::Connect, version: Version, packet_bytes_max: usize) -> Self {
        let properties = &connect.properties;
        Self {
            version,
            keep_alive_s: connect.keep_alive,
            packet_bytes_max,
            their_bytes_max: properties.max_packet_size.unwrap_or(u32::MAX) as usize,
            wants_causes: properties.request_problem_info != Some(false),
            unreleased: BTreeSet::new(),
            incoming_aliases: aliases::Incoming::default(),
            outgoing_aliases: aliases::Outgoing::new(properties.topic_alias_max.unwrap_or(0)),
        }
    }

    #[inline]
    pub fn take<'n>(
        &mut self,
        frame: Frame,
        out: &mut BytesMut,
        host: &mut impl Host<'n>,
    ) -> Result<Step, Stop> {
        let mut confirm = |pid: Pid, confirmation| {
            let (mut stage, id) = host.stage();
            stage.confirm(id, pid.value(), confirmation)
        };
        match frame.decode(self.version)? {
            Packet::Publish(publish) => self.publish(&publish, out, host)?,
            Packet::Puback(answer) => _ = confirm(answer.pid, Confirmation::Acknowledged)?,
            Packet::Pubrec(answer) if answer.reason_code as u8 >= 0x80 => {
                _ = confirm(answer.pid, Confirmation::Refused)?
            }
            Packet::Pubrec(v5::Pubrec { pid, .. }) => {
                if confirm(pid, Confirmation::Received)? {
                    Ack::Pubrel.put(pid.value(), out);
                } else {
                    self.put(
                        v5::Pubrel::new(pid, v5::PubrelReasonCode::PacketIdentifierNotFound),
                        out,
                    );
                }
            }
            Packet::Pubcomp(answer) => _ = confirm(answer.pid, Confirmation::Completed)?,
            Packet::Pubrel(release) => self.release(release.pid, out, host)?,
            Packet::Subscribe(subscribe) => self.subscribe(&subscribe, out, host)?,
            Packet::Unsubscribe(unsubscribe) => self.unsubscribe(&unsubscribe, out, host)?,
            Packet::Pingreq => self.put(Packet::Pingresp, out),
            Packet::Disconnect(v5::Disconnect { reason_code, properties }) => {
                let (mut stage, id) = host.stage();
                let expiry_s = properties.session_expiry_interval.map(lasting);
                stage.disconnect(id, expiry_s, reason_code != Reason::NormalDisconnect)?;
                return Ok(Step::Closes);
            }
            other => {
                let cause = format!("a client that has connected cannot send {}", other.get_type());
                return Err(Violation::of_protocol(&cause).into());
            }
        }
        Ok(Step::Took(frame.bytes))
    }

    #[inline]
    fn publish<'n>(
        &mut self,
        publish: &v5::Publish,
        out: &mut BytesMut,
        host: &mut impl Host<'n>,
    ) -> Result<(), Stop> {
        self.check_publish(publish)?;
        let topic = self.incoming_aliases.resolve(publish)?;
        check_topic(topic).map_err(|refusal| {
            Violation::new(
                if topic.is_empty() { Reason::ProtocolError } else { Reason::TopicNameInvalid },
                refusal.message,
            )
        })?;
        let mut base64 = String::new();
        let packet_id = publish.qos_pid.pid().map_or(0, Pid::value);
        let (mut stage, id) = host.stage();
        match (
            stage.publish(id, &to_publish(publish, topic, &mut base64), packet_id),
            publish.qos_pid,
        ) {
            (Ok(()), QosPid::Level0) => {}
            (Ok(()), QosPid::Level1(_)) => Ack::Puback.put(packet_id, out),
            (Ok(()), QosPid::Level2(_)) => {
                self.unreleased.insert(packet_id);
                Ack::Pubrec.put(packet_id, out);
            }
            (Err(error), QosPid::Level1(pid)) if self.version == Version::V5 => {
                let (kind, cause) = self.refusal(error, host)?;
                let mut answer = v5::Puback::new(pid, reasons::for_puback(kind));
                answer.properties.reason_string = cause;
                self.put(answer, out);
            }
            (Err(error), QosPid::Level2(pid)) if self.version == Version::V5 => {
                let (kind, cause) = self.refusal(error, host)?;
                let mut answer = v5::Pubrec::new(pid, reasons::for_pubrec(kind));
                answer.properties.reason_string = cause;
                self.put(answer, out);
            }
            (Err(error), _) => return Err(error.into()),
        }
        Ok(())
    }

    fn check_publish(
        &self,
        v5::Publish { properties, qos_pid, .. }: &v5::Publish,
    ) -> Result<(), Violation> {
        if properties.subscription_id.is_some() {
            return Err(Violation::of_protocol(
                "a client's PUBLISH cannot have a Subscription Identifier",
            ));
        }
        if let Some(topic) = &properties.response_topic {
            check_topic(topic).map_err(|refusal| Violation::of_protocol(&refusal.message))?;
        }
        // A publication at QoS 1 is answered in the turn that takes it, so only exchanges are counted.
        let is_new = qos_pid.pid().is_some_and(|pid| !self.unreleased.contains(&pid.value()));
        if self.version == Version::V5 && self.unreleased.len() >= RECEIVE_MAX.into() && is_new {
            let cause = format!("the client has over {RECEIVE_MAX} publications unfinished");
            return Err(Violation::new(Reason::ReceiveMaximumExceeded, cause));
        }
        Ok(())
    }

    /// Logs a refusal that leaves the connection open, and gives its kind and any Reason String.
    fn refusal<'n>(
        &self,
        error: RequestError,
        host: &mut impl Host<'n>,
    ) -> Result<(ErrorKind, Option<Arc<str>>), Stop> {
        if matches!(error, RequestError::Postponed | RequestError::StorageFailed) {
            return Err(error.into());
        }
        let Refusal { kind, message } = host.explain(error);
        host.log(&message);
        Ok((kind, reason_string(&message, self.their_bytes_max).filter(|_| self.wants_causes)))
    }

    fn release<'n>(
        &mut self,
        pid: Pid,
        out: &mut BytesMut,
        host: &mut impl Host<'n>,
    ) -> Result<(), Stop> {
        let (mut stage, id) = host.stage();
        self.unreleased.remove(&pid.value());
        if stage.release(id, pid.value())? {
            Ack::Pubcomp.put(pid.value(), out);
        } else {
            self.put(v5::Pubcomp::new(pid, v5::PubcompReasonCode::PacketIdentifierNotFound), out);
        }
        Ok(())
    }

    fn subscribe<'n>(
        &mut self,
        subscribe: &v5::Subscribe,
        out: &mut BytesMut,
        host: &mut impl Host<'n>,
    ) -> Result<(), Stop> {
        let id = subscribe.properties.subscription_id.map(v5::VarByteInt::value);
        if id == Some(0) {
            return Err(Violation::of_protocol("a Subscription Identifier cannot be 0").into());
        }
        if subscribe.topics.iter().any(|(filter, given)| filter.is_shared() && given.no_local) {
            return Err(
                Violation::of_protocol("a shared subscription cannot have No Local set").into()
            );
        }
        let mut answer = v5::Suback::new(subscribe.pid, Vec::new());
        for (filter, given) in &subscribe.topics {
            let options = SubscriptionOptions {
                qos: qos_of(given.max_qos),
                skips_own: given.no_local,
                shows_retain: given.retain_as_published,
                id,
            };
            let retained = match given.retain_handling {
                v5::RetainHandling::SendAtSubscribe => RetainedWanted::Always,
                v5::RetainHandling::SendAtSubscribeIfNotExist => RetainedWanted::IfNew,
                v5::RetainHandling::DoNotSend => RetainedWanted::Never,
            };
            let (mut stage, session) = host.stage();
            answer.topics.push(
                match (stage.subscribe_to(session, filter, options, retained), given.max_qos) {
                    (Ok(()), QoS::Level0) => v5::SubscribeReasonCode::GrantedQoS0,
                    (Ok(()), QoS::Level1) => v5::SubscribeReasonCode::GrantedQoS1,
                    (Ok(()), QoS::Level2) => v5::SubscribeReasonCode::GrantedQoS2,
                    (Err(error), _) => {
                        let (kind, cause) = self.refusal(error, host)?;
                        let fits = |cause: &Arc<str>| {
                            cause.len() + subscribe.topics.len() + REASON_PACKET_BYTES
                                <= self.their_bytes_max
                        };
                        answer.properties.reason_string = cause.filter(fits);
                        reasons::for_suback(kind)
                    }
                },
            );
        }
        self.put(answer, out);
        Ok(())
    }

    fn unsubscribe<'n>(
        &mut self,
        unsubscribe: &v5::Unsubscribe,
        out: &mut BytesMut,
        host: &mut impl Host<'n>,
    ) -> Result<(), Stop> {
        let (mut stage, id) = host.stage();
        let mut answer = v5::Unsuback::new(unsubscribe.pid, Vec::new());
        for filter in &unsubscribe.topics {
            answer.topics.push(if stage.unsubscribe_from(id, filter)? {
                v5::UnsubscribeReasonCode::Success
            } else {
                v5::UnsubscribeReasonCode::NoSubscriptionExisted
            });
        }
        self.put(answer, out);
        Ok(())
    }
}

/// Packets for the client.
impl Client {
    fn put(&self, packet: impl Into<Packet>, out: &mut BytesMut) {
        packet::put(packet.into(), self.version, out);
    }

    #[inline]
    pub fn push(&mut self, push: &Push, out: &mut BytesMut) -> bool {
        match *push {
            Push::Release(packet_id) => Ack::Pubrel.put(packet_id, out),
            Push::Publish { message, packet_id, is_duplicate } => {
                let topic = message.publication.topic;
                let head = PublishHead {
                    packet_id,
                    is_duplicate,
                    alias: self.outgoing_aliases.choose(topic),
                };
                if !put_publish(message, head, self.version, self.their_bytes_max, out) {
                    return false;
                }
                self.outgoing_aliases.note_sent(topic, head.alias);
            }
        }
        true
    }

    pub fn put_disconnect(&self, reason: Reason, cause: &str, out: &mut BytesMut) {
        let mut disconnect = v5::Disconnect::new(reason);
        disconnect.properties.reason_string = reason_string(cause, self.their_bytes_max);
        self.put(disconnect, out);
    }
}
