//! MQTT 3.1.1 and 5. [`postroad_mqtt`] speaks them, and this gives it a connection and a clock.

use std::net::SocketAddr;
use std::time::Instant;

use bytes::{Buf, BytesMut};
use postroad_broker::topics::Push;
use postroad_broker::{Durable, Message, Recipient, RequestError, SessionId, Stage};
use postroad_core::Error;
use postroad_mqtt::{CONNECT_BYTES_MAX, Host, Server, Step};
use postroad_protocol::{NodeStatus, Refusal};

use super::{Context, Gateway, Kind, Port, Protocol, Service, explain};
use crate::admin::LookUp;
use crate::reactor::Connection;

pub(super) const KIND: Kind = Kind {
    setting: "mqtt",
    name: "MQTT",
    start: |listener, _| {
        let address = listener.local_addr()?;
        tracing::info!("MQTT is at {address}");
        let service = Service { open: || Box::new(MqttClient::new()), admits_links: false };
        Ok(Box::new(MqttGateway { port: Port { listener, service }, address }))
    },
};

struct MqttGateway {
    port: Port,
    address: SocketAddr,
}

impl Gateway for MqttGateway {
    fn port(&self) -> Option<&Port> {
        Some(&self.port)
    }

    fn describe(&self, status: &mut NodeStatus) {
        status.mqtt = Some(self.address.to_string());
    }
}

struct MqttClient {
    server: Server,
    heard_at: Instant,
    /// How much had been read from the client then.
    read_bytes: u64,
}

/// A connection while its packets are being taken.
struct Reading<'r, 't, 'n> {
    connection: &'r mut Connection,
    context: &'r mut Context<'t, 'n>,
}

impl<'n> Host<'n> for Reading<'_, '_, 'n> {
    #[inline]
    fn stage(&mut self) -> (Stage<'_, 'n>, SessionId) {
        (self.context.stage.reborrow(), self.context.session)
    }

    fn admit(&mut self, token: &str) -> Result<bool, Refusal> {
        if self.context.must_look_up(LookUp::Token(token)) {
            return Ok(false);
        }
        self.context.admit(self.connection, None, token, false).map(|()| true)
    }

    fn explain(&self, error: RequestError) -> Refusal {
        explain(error)
    }

    fn log(&mut self, cause: &str) {
        let logs = &mut self.context.logs;
        let log =
            if self.connection.admit_by.is_some() { &mut logs.strangers } else { &mut logs.users };
        log.log("an MQTT packet", &self.connection.origin.from, cause);
    }
}

impl MqttClient {
    fn new() -> Self {
        Self { server: Server::default(), heard_at: Instant::now(), read_bytes: 0 }
    }

    fn take_packets(&mut self, input: &mut BytesMut, reading: &mut Reading) -> Result<(), Error> {
        while reading.connection.takes_requests() {
            let mut output = std::mem::take(&mut reading.connection.output);
            let step = self.server.take(input, &mut output, reading);
            reading.connection.output = output;
            match step? {
                Step::Took(bytes) => input.advance(bytes),
                Step::Waits => break,
                Step::Postponed => {
                    reading.connection.wants_turn = true;
                    break;
                }
                Step::Closes => reading.connection.is_closing = true,
            }
        }
        Ok(())
    }
}

impl Protocol for MqttClient {
    fn read(&mut self, connection: &mut Connection, context: &mut Context) -> Result<(), Error> {
        if std::mem::replace(&mut self.read_bytes, connection.read_bytes()) < self.read_bytes {
            self.heard_at = Instant::now();
        }
        let mut input = std::mem::take(&mut connection.input);
        let clock = context.clock;
        let result =
            clock.hold(|| self.take_packets(&mut input, &mut Reading { connection, context }));
        connection.input = input;
        result
    }

    fn put_message(
        &mut self,
        _: Recipient,
        _: &mut Message,
        _: &mut BytesMut,
    ) -> Result<(), Error> {
        unreachable!("MQTT receives from no queue")
    }

    #[inline]
    fn push(&mut self, push: &Push, output: &mut BytesMut) -> bool {
        self.server.push(push, output)
    }

    fn greeting_bytes_max(&self) -> usize {
        CONNECT_BYTES_MAX
    }

    fn put_closing(&self, refusal: &Refusal, output: &mut BytesMut) {
        self.server.put_closing(refusal, output);
    }

    fn deadline(&self) -> Option<Instant> {
        self.server.silence_max().map(|silence| self.heard_at + silence)
    }

    fn tend(&mut self, connection: &mut Connection, _: Durable, now: Instant) -> bool {
        // While the node is not reading, it cannot tell whether the client is silent.
        if connection.is_input_full() {
            self.heard_at = now;
        } else if self.deadline().is_some_and(|deadline| deadline <= now) {
            self.server.put_timeout(&mut connection.output);
            connection.is_closing = true;
        }
        connection.is_closing
    }

    fn lingers(&self) -> bool {
        true
    }
}
