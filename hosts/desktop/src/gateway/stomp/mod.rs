//! STOMP 1.2 and 1.1.
//!
//! Like any reply, a RECEIPT is written only after the turn's commit. An ERROR ends the connection,
//! as the specification has it, so no frame after a refused one is acted on and order holds.

mod beats;
mod headers;
mod leaving;
mod message;
mod sending;
mod subscriptions;
mod transactions;

use std::net::SocketAddr;
use std::time::Instant;

use bytes::{Buf, BufMut, BytesMut};
use postroad_broker::{Durable, Message, Recipient, RequestError};
use postroad_core::Error;
use postroad_formats::stomp::{Frame, FrameWriter, Parser, heart_beats};
use postroad_protocol::text::Token;
use postroad_protocol::{ErrorKind, NodeStatus, Refusal};

use super::{Context, Gateway, Kind, Port, Protocol, Service, explain};
use crate::admin::LookUp;
use crate::reactor::Connection;
use beats::HeartBeats;
use headers::Destination;
use leaving::Leaving;
use subscriptions::Subscriptions;
use transactions::Transactions;

pub(super) const KIND: Kind = Kind {
    setting: "stomp",
    name: "STOMP",
    start: |listener, _| {
        let address = listener.local_addr()?;
        tracing::info!("STOMP is at {address}");
        let service = Service { open: || Box::new(StompClient::default()), admits_links: false };
        Ok(Box::new(StompGateway { port: Port { listener, service }, address }))
    },
};

struct StompGateway {
    port: Port,
    address: SocketAddr,
}

impl Gateway for StompGateway {
    fn port(&self) -> Option<&Port> {
        Some(&self.port)
    }

    fn describe(&self, status: &mut NodeStatus) {
        status.stomp = Some(self.address.to_string());
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    V1_1,
    V1_2,
}

#[derive(Default)]
enum State {
    #[default]
    AwaitingConnect,
    Connected(Version),
    /// The client has sent DISCONNECT, and may not have read all of its messages.
    Leaving(Leaving),
}

/// What has come of a frame that was not refused.
enum Step {
    Done,
    /// Nothing has been done, and the frame is taken again once the directory has answered.
    LookingUp,
}

#[derive(Default)]
struct StompClient {
    state: State,
    parser: Parser,
    heart_beats: HeartBeats,
    subscriptions: Subscriptions,
    transactions: Transactions,
}

/// Writes an ERROR. `receipt` is that of the frame which caused it.
fn put_error(output: &mut BytesMut, message: &str, receipt: Option<&str>) {
    let mut frame = FrameWriter::new(output.writer(), "ERROR");
    if let Some(receipt) = receipt {
        frame.header("receipt-id", receipt);
    }
    frame.header("message", message).plain("version", "1.1,1.2");
    frame.plain("content-type", "text/plain;charset=utf-8").end_with(message.as_bytes());
}

/// Answers a frame with an ERROR, and has the connection closed.
fn refuse(
    error: RequestError,
    frame: Option<&Frame>,
    connection: &mut Connection,
    context: &mut Context,
) -> Result<(), Error> {
    let cause = explain(error.unless_fatal()?).message;
    context.logs.users.log("a STOMP frame", &connection.origin.from, &cause);
    put_error(&mut connection.output, &cause, frame.and_then(|frame| frame.header("receipt")));
    connection.is_closing = true;
    Ok(())
}

impl StompClient {
    fn take_frames(
        &mut self,
        input: &mut BytesMut,
        was_input_full: bool,
        connection: &mut Connection,
        context: &mut Context,
    ) -> Result<(), Error> {
        let body_bytes_max = context.stage.node().body_bytes_max() as usize;
        while !self.is_leaving() && connection.takes_requests() {
            input.advance(heart_beats(input));
            let (frame, length) = match self.parser.next(input, body_bytes_max) {
                Ok(Some(whole)) => whole,
                Ok(None) if was_input_full && connection.admit_by.is_some() => {
                    let error = RequestError::invalid("the first frame is over 4 KiB");
                    return refuse(error, None, connection, context);
                }
                Ok(None) => break,
                Err(error) => {
                    let error = RequestError::invalid(error.to_string());
                    return refuse(error, self.parser.head(input).as_ref(), connection, context);
                }
            };
            match self.take_frame(&frame, connection, context) {
                Ok(Step::Done) => {}
                Ok(Step::LookingUp) => break,
                Err(RequestError::Postponed) => {
                    connection.wants_turn = true;
                    break;
                }
                Err(error) => return refuse(error, Some(&frame), connection, context),
            }
            drop(frame);
            input.advance(length);
        }
        Ok(())
    }

    fn take_frame(
        &mut self,
        frame: &Frame,
        connection: &mut Connection,
        context: &mut Context,
    ) -> Result<Step, RequestError> {
        if frame.command != "SEND" && !frame.body.is_empty() {
            return Err(RequestError::invalid("only SEND may have a body"));
        }
        let State::Connected(version) = self.state else {
            return self.connect(frame, connection, context);
        };
        let Self { subscriptions, transactions, .. } = self;
        let mut message_id = None;
        match frame.command {
            "SEND" => {
                let destination = headers::destination(frame)?;
                if let Destination::Queue(address) = destination
                    && context.must_look_up(LookUp::Destination(address))
                {
                    return Ok(Step::LookingUp);
                }
                message_id = Some(sending::send(frame, destination, transactions, context)?);
            }
            "SUBSCRIBE" => subscriptions.subscribe(frame, version, context)?,
            "UNSUBSCRIBE" => subscriptions.unsubscribe(frame, transactions, context)?,
            "ACK" | "NACK" => subscriptions.answer(frame, version, transactions, context)?,
            "BEGIN" => transactions.begin(frame, context)?,
            "COMMIT" => transactions.commit(frame, context)?,
            "ABORT" => transactions.abort(frame, context)?,
            "DISCONNECT" => self.disconnect(connection, context),
            "CONNECT" | "STOMP" => {
                return Err(RequestError::invalid("the client has connected already"));
            }
            other => {
                return Err(RequestError::invalid(format!(
                    "'{other:.40}' is not a command of STOMP"
                )));
            }
        }
        if let Some(receipt) = frame.header("receipt") {
            let output = match &mut self.state {
                State::Leaving(leaving) => &mut leaving.receipt,
                _ => &mut connection.output,
            };
            let mut reply = FrameWriter::new(output.writer(), "RECEIPT");
            reply.header("receipt-id", receipt);
            if let Some(id) = message_id {
                reply.plain("message-id", id);
            }
            reply.end();
        }
        Ok(Step::Done)
    }

    fn connect(
        &mut self,
        frame: &Frame,
        connection: &mut Connection,
        context: &mut Context,
    ) -> Result<Step, RequestError> {
        if !matches!(frame.command, "CONNECT" | "STOMP") {
            return Err(RequestError::invalid(
                "this port speaks STOMP, whose first frame is CONNECT",
            ));
        }
        // Clients send `guest` and the like unasked, which is no token.
        let token = frame.header("passcode").filter(|text| Token::is_meant_by(text)).unwrap_or("");
        if context.must_look_up(LookUp::Token(token)) {
            return Ok(Step::LookingUp);
        }
        let accepted = frame.header("accept-version").unwrap_or_default();
        let accepts = |name| accepted.split(',').any(|accepted| accepted.trim() == name);
        let (version, version_name) = if accepts("1.2") {
            (Version::V1_2, "1.2")
        } else if accepts("1.1") {
            (Version::V1_1, "1.1")
        } else {
            return Err(RequestError::invalid(
                "the node speaks STOMP 1.1 and 1.2; give accept-version",
            ));
        };
        let heart_beat = self.heart_beats.agree(frame.header("heart-beat"), Instant::now())?;
        context.admit(connection, None, token, false).map_err(|Refusal { kind, message }| {
            RequestError::refused(kind, format!("{message}; in STOMP a token is the passcode"))
        })?;
        self.state = State::Connected(version);
        FrameWriter::new((&mut connection.output).writer(), "CONNECTED")
            .plain("version", version_name)
            .plain("server", concat!("Postroad/", env!("CARGO_PKG_VERSION")))
            .plain("heart-beat", heart_beat)
            .end();
        Ok(Step::Done)
    }

    /// The connection stays open if the node must see whether the client reads all its messages.
    fn disconnect(&mut self, connection: &mut Connection, context: &mut Context) {
        if context.stage.begin_leaving(context.session) {
            self.heart_beats = HeartBeats::default();
            self.state = State::Leaving(Leaving::new(Instant::now()));
        } else {
            connection.is_closing = true;
        }
    }
}

impl Protocol for StompClient {
    fn read(&mut self, connection: &mut Connection, context: &mut Context) -> Result<(), Error> {
        self.heart_beats.note_read_bytes(connection.read_bytes());
        let was_input_full = connection.is_input_full();
        let mut input = std::mem::take(&mut connection.input);
        let result = self.take_frames(&mut input, was_input_full, connection, context);
        connection.input = input;
        result?;
        if let State::Leaving(leaving) = &self.state {
            connection.input.clear();
            if leaving.has_read_all() {
                connection.is_closing = true;
                if let Err(error) = context.stage.confirm_read(context.session) {
                    self.close(connection, &explain(error.unless_fatal()?));
                }
            }
        }
        Ok(())
    }

    fn put_message(
        &mut self,
        recipient: Recipient,
        message: &mut Message,
        output: &mut BytesMut,
    ) -> Result<(), Error> {
        let Recipient::Subscription { id, tag } = recipient else {
            unreachable!("STOMP makes no receives")
        };
        message::put(self.subscriptions.get(id), message, tag, output)
    }

    fn put_closing(&self, refusal: &Refusal, output: &mut BytesMut) {
        put_error(output, &refusal.message, None);
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.state {
            State::Leaving(leaving) => Some(leaving.deadline()),
            _ => self.heart_beats.deadline(),
        }
    }

    fn tend(&mut self, connection: &mut Connection, durable: Durable, now: Instant) -> bool {
        if let State::Leaving(leaving) = &mut self.state {
            leaving.release_receipt(connection, now);
            connection.flush(durable);
            leaving.advance(connection, now);
            connection.wants_turn |= leaving.has_read_all();
            return true;
        }
        let is_beat_due = self.heart_beats.take_due(now);
        if is_beat_due && connection.output.is_empty() {
            connection.output.put_u8(b'\n');
        }
        // While the node is not reading, it cannot tell whether the client is silent.
        if connection.is_input_full() {
            self.heart_beats.hear(now);
        } else if self.heart_beats.has_client_stopped(now) {
            let cause = "the client's heart-beats have stopped";
            self.close(connection, &Refusal::new(ErrorKind::Unavailable, cause));
        }
        is_beat_due || connection.is_closing
    }

    fn conclude(&mut self, connection: &mut Connection, _: Durable) {
        if let State::Leaving(leaving) = &mut self.state {
            leaving.conclude(connection);
        }
    }

    fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving(_))
    }

    fn lingers(&self) -> bool {
        true
    }
}
