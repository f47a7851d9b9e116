//! The node's connection to another broker. A call that is cancelled loses no bytes.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use mqtt_proto::v5::{self, Packet};
use postroad_mqtt::packet::{self, Frame, Version};
use postroad_std::ByteStream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::endpoint::Endpoint;

const KEEP_ALIVE_S: u16 = 60;
/// How long the broker may take to let the node in.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the broker may take to answer, or to take more bytes.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// No node takes a message that is as large as this.
const PACKET_BYTES_MAX: usize = 8 << 20;

pub(super) struct Connection {
    stream: Box<dyn ByteStream>,
    pub version: Version,
    /// What the broker has said that it takes.
    pub terms: v5::ConnackProperties,
    input: BytesMut,
    /// What is to be written at the next [`flush`](Self::flush).
    pub output: BytesMut,
    ping_interval: Duration,
    pinged_at: Instant,
    /// The broker has said nothing since the last ping.
    owes_answer: bool,
}

fn lost(error: impl std::fmt::Display) -> String {
    format!("lost the connection to the broker: {error}")
}

/// A reason code and any Reason String, for people.
pub(super) fn describe(code: impl std::fmt::Debug, reason: Option<&str>) -> String {
    reason.map_or_else(|| format!("{code:?}"), |reason| format!("{code:?}: {reason:.200}"))
}

impl Connection {
    /// Connects. A session that `is_persistent` is taken up if the broker has it, and lasts for ever.
    pub async fn open(
        endpoint: &Endpoint,
        client_id: &str,
        is_persistent: bool,
    ) -> Result<Self, String> {
        let opening = async {
            let (user, password) = endpoint.credentials()?;
            let mut connect = v5::Connect::new(client_id.into(), KEEP_ALIVE_S);
            connect.clean_start = !is_persistent;
            connect.username = user.map(Into::into);
            connect.password = password.map(Into::into);
            connect.properties.session_expiry_interval = is_persistent.then_some(u32::MAX);
            connect.properties.receive_max = Some(2 * super::BATCH_MAX as u16);
            connect.properties.max_packet_size = Some(PACKET_BYTES_MAX as u32);
            let mut connection = Self {
                stream: endpoint.dial().await?,
                version: endpoint.version,
                terms: v5::ConnackProperties::default(),
                input: BytesMut::new(),
                output: BytesMut::new(),
                ping_interval: CONNECT_TIMEOUT,
                pinged_at: Instant::now(),
                owes_answer: false,
            };
            connection.put(connect);
            connection.flush().await?;
            connection.take_connack().await.map(|()| connection)
        };
        timeout(CONNECT_TIMEOUT, opening)
            .await
            .map_err(|_| format!("{} does not answer", endpoint.address()))?
    }

    async fn take_connack(&mut self) -> Result<(), String> {
        let advice = if self.version == Version::V5 {
            "; if it lacks MQTT 5, set version = \"3.1.1\""
        } else {
            ""
        };
        let answer =
            self.next(CONNECT_TIMEOUT).await.map_err(|cause| format!("{cause}{advice}"))?;
        let Some(Packet::Connack(v5::Connack { reason_code, properties, .. })) = answer else {
            return Err("the broker has not answered with CONNACK".to_owned());
        };
        if reason_code != v5::ConnectReasonCode::Success {
            return Err(format!(
                "the broker refuses the node: {}",
                describe(reason_code, properties.reason_string.as_deref())
            ));
        }
        let keep_alive_s =
            properties.server_keep_alive.filter(|seconds| *seconds > 0).unwrap_or(KEEP_ALIVE_S);
        self.ping_interval = Duration::from_secs(keep_alive_s.min(KEEP_ALIVE_S).into()) / 2;
        self.terms = properties;
        Ok(())
    }

    pub fn put(&mut self, packet: impl Into<Packet>) {
        packet::put(packet.into(), self.version, &mut self.output);
    }

    /// Writes the output, with a ping if one is due.
    pub async fn flush(&mut self) -> Result<(), String> {
        if self.pinged_at.elapsed() >= self.ping_interval && !self.owes_answer {
            self.put(Packet::Pingreq);
            self.pinged_at = Instant::now();
            self.owes_answer = true;
        }
        while !self.output.is_empty() {
            let written = timeout(ANSWER_TIMEOUT, self.stream.write_buf(&mut self.output)).await;
            written.map_err(|_| lost("it takes nothing"))?.map_err(lost)?;
        }
        timeout(ANSWER_TIMEOUT, self.stream.flush())
            .await
            .map_err(|_| lost("it takes nothing"))?
            .map_err(lost)
    }

    /// The next packet but for answers to pings, if all of it has been read.
    pub fn next_whole(&mut self) -> Result<Option<Packet>, String> {
        let unreadable = |violation: packet::Violation| {
            format!("cannot take what the broker sent: {}", violation.cause)
        };
        while let Some(frame) = Frame::split(&self.input, PACKET_BYTES_MAX).map_err(unreadable)? {
            let packet = frame.decode(self.version).map_err(unreadable)?;
            self.input.advance(frame.bytes);
            match packet {
                Packet::Pingresp => {}
                Packet::Disconnect(v5::Disconnect { reason_code, properties }) => {
                    return Err(lost(describe(reason_code, properties.reason_string.as_deref())));
                }
                packet => return Ok(Some(packet)),
            }
        }
        Ok(None)
    }

    /// The next packet but for answers to pings, unless nothing comes for as long as `wait`.
    pub async fn next(&mut self, wait: Duration) -> Result<Option<Packet>, String> {
        loop {
            if let Some(packet) = self.next_whole()? {
                return Ok(Some(packet));
            }
            self.input.reserve(64 * 1024);
            match timeout(wait, self.stream.read_buf(&mut self.input)).await {
                Ok(Ok(0)) => return Err(lost("it closed")),
                Ok(read) => read.map_err(lost)?,
                Err(_) if self.owes_answer && self.pinged_at.elapsed() > ANSWER_TIMEOUT => {
                    return Err(lost("it does not answer"));
                }
                Err(_) => return Ok(None),
            };
            self.owes_answer = false;
        }
    }
}
