//! Postroad's own protocol, whose bytes are in [`postroad_protocol::wire`].

mod carried;
mod ownership;
mod pipeline;
mod replies;
mod requests;

use std::time::Duration;

use bytes::{Buf, BytesMut};
use postroad_broker::{Message, Recipient, RequestError};
use postroad_core::{Cursor, Error, Receipt};
use postroad_protocol::wire::{self, LENGTH_BYTES, Response};
use postroad_protocol::{ErrorKind, Refusal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Context, Gateway, Kind, Port, Protocol, Service, explain};
use crate::admin::{AdminReply, Reply};
use crate::reactor::Connection;
use carried::Carried;
use ownership::Ownership;
use pipeline::Pipeline;
use requests::Step;

/// How long a client that is being turned away has to say that it is one.
const TURN_AWAY_TIMEOUT: Duration = Duration::from_millis(500);

const SERVICE: Service = Service { open, admits_links: true };

pub(super) const KIND: Kind = Kind {
    setting: "listen",
    name: "clients and peers",
    start: |listener, _| Ok(Box::new(NativeGateway(Port { listener, service: SERVICE }))),
};

/// The tail of a request's `Done`, or why the request failed.
type EncodedReply = Result<Vec<u8>, RequestError>;

/// The state of a new client.
pub(crate) fn open() -> Box<dyn Protocol> {
    Box::new(NativeClient::default())
}

struct NativeGateway(Port);

impl Gateway for NativeGateway {
    fn port(&self) -> Option<&Port> {
        Some(&self.0)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    AwaitingMagic,
    AwaitingHello,
    Ready,
    /// The last request is answered later, and the requests behind it wait.
    AwaitingReply,
}

#[derive(Default)]
struct NativeClient {
    state: State,
    ownership: Ownership,
    pipeline: Pipeline,
    /// Set once the connection leads to another node.
    carried: Option<Carried>,
}

impl NativeClient {
    fn take_magic(&mut self, connection: &mut Connection, context: &mut Context) {
        if connection.input.starts_with(wire::MAGIC) {
            connection.input.advance(wire::MAGIC.len());
            self.state = State::AwaitingHello;
        } else if !wire::MAGIC.starts_with(&connection.input) {
            let cause = "it sent bytes that are not Postroad's protocol";
            context.logs.strangers.log("a connection", &connection.origin.from, cause);
            connection.output.extend_from_slice(
                b"error: this port speaks only Postroad's own protocol; use the postroad command\r\n",
            );
            connection.is_closing = true;
        }
    }

    fn take_frames(
        &mut self,
        input: &mut BytesMut,
        connection: &mut Connection,
        context: &mut Context,
    ) -> Result<(), Error> {
        while matches!(self.state, State::AwaitingHello | State::Ready)
            && connection.takes_requests()
            && let Some(length) = wire::next_length(input)
        {
            let length_max = connection.frame_bytes_max() - LENGTH_BYTES;
            if length > length_max {
                let limit = length_max.min(context.stage.node().body_bytes_max() as usize);
                let message = format!(
                    "a request of {length} bytes is larger than the limit of {limit} bytes"
                );
                self.close(connection, &Refusal::new(ErrorKind::TooLarge, message));
                break;
            }
            let Some(payload) = input.get(LENGTH_BYTES..LENGTH_BYTES + length) else { break };
            match self.take_request(payload, connection, context) {
                Ok(Step::NoReply) => {}
                Ok(Step::ReplyLater) => self.state = State::AwaitingReply,
                Ok(Step::LookingUp) => break,
                Err(RequestError::Postponed) => {
                    connection.wants_turn = true;
                    break;
                }
                Ok(Step::Reply(tail)) => self.reply(Ok(tail), connection, context),
                Err(error) => self.reply(Err(error.unless_fatal()?), connection, context),
            }
            input.advance(LENGTH_BYTES + length);
        }
        Ok(())
    }

    fn reply(&mut self, reply: EncodedReply, connection: &mut Connection, context: &mut Context) {
        if let Err(error) = &reply {
            context.log_if_forbidden(error, &connection.origin);
        }
        self.pipeline.put_accepted(&mut connection.output);
        put_response(reply, &mut connection.output);
        // A request that has a reply may have taken long.
        context.clock.renew();
    }
}

impl Protocol for NativeClient {
    fn read(&mut self, connection: &mut Connection, context: &mut Context) -> Result<(), Error> {
        if let Some(carried) = &mut self.carried {
            if let Err(refusal) = carried.serve(connection) {
                self.close(connection, &refusal);
            }
            return Ok(());
        }
        if self.state == State::AwaitingMagic {
            self.take_magic(connection, context);
        }
        let mut input = std::mem::take(&mut connection.input);
        let clock = context.clock;
        let result = clock.hold(|| self.take_frames(&mut input, connection, context));
        connection.input = input;
        if !connection.is_closing {
            self.pipeline.put_accepted(&mut connection.output);
        }
        result
    }

    fn put_message(
        &mut self,
        _: Recipient,
        message: &mut Message,
        output: &mut BytesMut,
    ) -> Result<(), Error> {
        let delivery = message.delivery();
        let attribute_bytes = delivery.attribute_bytes();
        let tail_bytes = (attribute_bytes + delivery.body_bytes()) as usize + Receipt::BYTES;
        message.with_header(|header| {
            wire::begin_message(output, header, attribute_bytes, tail_bytes)
        })?;
        message.append_attributes(output)?;
        output.extend_from_slice(&delivery.receipt().to_bytes());
        message.append_body(output)
    }

    fn put_closing(&self, refusal: &Refusal, output: &mut BytesMut) {
        if self.carried.as_ref().is_some_and(Carried::is_mid_frame) {
            return;
        }
        let closing = Response::Closing { code: refusal.kind as u8, message: &refusal.message };
        wire::put(output, &closing, &[]);
    }

    fn end_receive(
        &mut self,
        result: Result<Option<&Cursor>, RequestError>,
        output: &mut BytesMut,
    ) {
        self.state = State::Ready;
        put_response(result.map(|cursor| cursor.map(wire::encode).unwrap_or_default()), output);
    }

    fn put_reply(&mut self, reply: Reply, output: &mut BytesMut) {
        self.state = State::Ready;
        if let Ok(AdminReply::Reached(reached)) = reply {
            self.carried = Some(Carried::new(reached));
            return put_response(Ok(Vec::new()), output);
        }
        put_response(reply.map(replies::encode), output);
    }
}

fn put_response(reply: EncodedReply, output: &mut BytesMut) {
    match reply {
        Ok(tail) => wire::put(output, &Response::Done, &tail),
        Err(RequestError::OutOfSequence) => wire::put(output, &Response::Forgotten, &[]),
        Err(error) => {
            let Refusal { kind, message } = explain(error);
            wire::put(output, &Response::Refused { code: kind as u8, message: &message }, &[]);
        }
    }
}

/// Tells a client why there is no node just now. A peer is simply hung up on.
pub(crate) async fn turn_away(mut stream: TcpStream, message: String) -> std::io::Result<()> {
    let mut greeting = [0; 256];
    let length = tokio::time::timeout(TURN_AWAY_TIMEOUT, stream.read(&mut greeting)).await??;
    if greeting[..length].starts_with(wire::MAGIC) {
        let mut frame = BytesMut::new();
        NativeClient::default()
            .put_closing(&Refusal::new(ErrorKind::Unavailable, message), &mut frame);
        stream.write_all(&frame).await?;
    }
    Ok(())
}
