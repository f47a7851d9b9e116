//! STOMP 1.2 and 1.1, on the node's own thread.
//!
//! Each frame is put to the gate as the native request that it stands for. Like any answer, a
//! RECEIPT is written only after the turn's commit. An ERROR ends the connection, as the
//! specification has it, so no frame after a refused one is acted on and order holds.

mod answers;
mod auto;
mod beats;
mod leaving;
mod message;
mod sending;
mod subscriptions;

use bytes::{Buf, BufMut, BytesMut};
use postroad_client::ErrorKind;
use postroad_client::wire::{self, Request};
use postroad_core::{Consumer, Error};
use postroad_formats::stomp::{Frame, FrameWriter, Parser, heart_beats};
use tokio::time::Instant;

use super::Engine;
use super::client::Session;
use super::connection::{Connection, Role};
use super::fault::Fault;
use crate::words::is_token;

/// What comes before an address in a destination.
const PREFIX: &str = "/queue/";

#[derive(Default)]
pub(super) struct Stomp {
    /// Its user, its sends' target, and any look-up that it waits for.
    pub session: Session,
    parser: Parser,
    /// It is empty until the client has connected.
    version: &'static str,
    pub beats: beats::Beats,
    subscriptions: Vec<subscriptions::Subscription>,
    /// How many messages it has been given that need an answer.
    deliveries: u64,
    recent: answers::Recent,
    has_nms_unsubscribed: bool,
    pub auto: auto::Auto,
    pub transactions: Vec<sending::Open>,
}

impl Stomp {
    /// When it next needs a turn, whatever its socket does.
    pub fn deadline(&self) -> Option<Instant> {
        self.auto.deadline().or(self.beats.deadline())
    }
}

/// What a frame is acted on with.
struct Call<'c> {
    stomp: &'c mut Stomp,
    consumer: Consumer,
    from: &'c str,
    frame: &'c Frame<'c>,
    /// The frame is one step of a long job, and is acted on again in the next turn.
    is_postponed: bool,
}

impl<'c> Call<'c> {
    fn need(&self, header: &str) -> Result<&'c str, Fault> {
        let missing =
            || Fault::invalid(format!("{} needs the header {header}", self.frame.command));
        self.frame.header(header).ok_or_else(missing)
    }

    fn address(&self) -> Result<&'c str, Fault> {
        let cure = "a destination is /queue/ and an address, such as /queue/HQ.HUB/orders";
        self.need("destination")?.strip_prefix(PREFIX).ok_or_else(|| Fault::invalid(cure))
    }
}

/// Writes an ERROR. `receipt` is that of the frame which caused it.
pub(super) fn put_error(output: &mut BytesMut, message: &str, receipt: Option<&str>) {
    let mut frame = FrameWriter::new(output.writer(), "ERROR");
    receipt.into_iter().for_each(|it| _ = frame.header("receipt-id", it));
    frame.header("message", message).plain("version", "1.1,1.2");
    frame.plain("content-type", "text/plain;charset=utf-8").end_with(message.as_bytes());
}

/// Clients send `guest` and the like unasked, which is no token.
fn token_in<'f>(frame: &'f Frame) -> &'f str {
    frame.header("passcode").filter(|it| is_token(it)).unwrap_or_default()
}

impl Engine<'_, '_> {
    pub(super) fn take_stomp(&mut self, token: usize) -> Result<(), Error> {
        let Some(mut connection) = self.connections[token].take() else { return Ok(()) };
        let (was_full, mut input) =
            (connection.is_input_full(), std::mem::take(&mut connection.input));
        let Role::Stomp(mut stomp) = std::mem::replace(&mut connection.role, Role::Unknown) else {
            unreachable!("the caller has looked")
        };
        // Staged here, this shares the turn's commit, and so holds up neither links nor housekeeping.
        let mut result = match connection.closing {
            true => Ok(()),
            false => auto::note_written(&mut self.node, &mut connection, &mut stomp),
        };
        while result.is_ok()
            && !stomp.auto.is_leaving()
            && !(connection.closing || connection.is_backed_up())
            && stomp.session.errand.is_none()
        {
            input.advance(heart_beats(&input));
            let next = stomp.parser.next(&input, self.node.body_bytes_max() as usize);
            let head;
            let is_stuck = was_full && connection.greet_by.is_some();
            let (fault, receipt) = match &next {
                Ok(None) if is_stuck => (Fault::invalid("the first frame is over 4 KiB"), None),
                Ok(None) => break,
                Ok(Some((frame, _))) if self.look_up_for(token, &mut stomp, frame) => break,
                Ok(Some((frame, length))) => {
                    match self.take_frame(token, &mut stomp, &mut connection, frame) {
                        Ok(false) => {
                            self.active.insert(token);
                            break;
                        }
                        Ok(true) => {
                            input.advance(*length);
                            continue;
                        }
                        Err(fault) => (fault, frame.header("receipt")),
                    }
                }
                Err(error) => {
                    head = stomp.parser.head(&input);
                    (
                        Fault::invalid(error.to_string()),
                        head.as_ref().and_then(|it| it.header("receipt")),
                    )
                }
            };
            result = fault.words().map(|cause| {
                self.gate.requests.log("a STOMP frame", &connection.from, &cause);
                put_error(&mut connection.output, &cause, receipt);
                connection.closing = true;
            });
        }
        if stomp.auto.is_leaving() {
            input.clear();
        }
        (connection.input, connection.role) = (input, Role::Stomp(stomp));
        if was_full && !connection.is_input_full() {
            self.active.insert(token);
        }
        self.connections[token] = Some(connection);
        result
    }

    /// Whether the frame must wait for the directory, as its native request would.
    fn look_up_for(&mut self, token: usize, stomp: &mut Stomp, frame: &Frame) -> bool {
        if !self.errands.is_member {
            return false;
        }
        let address = frame.header("destination").and_then(|it| it.strip_prefix(PREFIX));
        let request = match (frame.command, address) {
            ("CONNECT" | "STOMP", _) => {
                Request::Hello { version: wire::VERSION, client: 0, token: token_in(frame) }
            }
            ("SEND", Some(address)) => {
                Request::Target(wire::Target { address, ..Default::default() })
            }
            _ => return false,
        };
        self.look_up_first(token, &mut stomp.session, &wire::encode(&request))
    }

    /// Says whether the frame is done with.
    fn take_frame(
        &mut self,
        token: usize,
        stomp: &mut Stomp,
        connection: &mut Connection,
        frame: &Frame,
    ) -> Result<bool, Fault> {
        if frame.command != "SEND" && !frame.body.is_empty() {
            return Err(Fault::invalid("only SEND may have a body"));
        }
        if stomp.version.is_empty() {
            return self.connect(stomp, connection, frame).map(|()| true);
        }
        let consumer = Consumer(token as u32);
        let call =
            &mut Call { stomp, consumer, from: &connection.from, frame, is_postponed: false };
        let (mut id, mut output) = (None, &mut connection.output);
        match frame.command {
            "SEND" => id = Some(self.stomp_send(call)?),
            "SUBSCRIBE" => self.subscribe(call)?,
            "UNSUBSCRIBE" => self.unsubscribe(call)?,
            "ACK" | "NACK" => self.settle(call)?,
            "BEGIN" => self.stomp_begin(call)?,
            "COMMIT" | "ABORT" => {
                self.stomp_end(call)?;
                if call.is_postponed {
                    return Ok(false);
                }
            }
            "DISCONNECT" => match self.begin_leaving(call) {
                Some(later) => output = later,
                None => connection.closing = true,
            },
            "CONNECT" | "STOMP" => return Err(Fault::invalid("the client has connected already")),
            other => {
                return Err(Fault::invalid(format!("'{other:.40}' is not a command of STOMP")));
            }
        }
        if let Some(receipt) = frame.header("receipt") {
            let mut answer = FrameWriter::new(output.writer(), "RECEIPT");
            answer.header("receipt-id", receipt);
            id.into_iter().for_each(|id| _ = answer.plain("message-id", id));
            answer.end();
        }
        Ok(true)
    }

    fn connect(
        &mut self,
        stomp: &mut Stomp,
        connection: &mut Connection,
        frame: &Frame,
    ) -> Result<(), Fault> {
        if !matches!(frame.command, "CONNECT" | "STOMP") {
            return Err(Fault::invalid("this port speaks STOMP, whose first frame is CONNECT"));
        }
        let accepted = frame.header("accept-version").unwrap_or_default().split(',').map(str::trim);
        let version = ["1.2", "1.1"].into_iter().find(|it| accepted.clone().any(|own| own == *it));
        let version = version
            .ok_or(Fault::invalid("the node speaks STOMP 1.1 and 1.2; give accept-version"))?;
        let offer = stomp.beats.agree(frame.header("heart-beat"))?;
        stomp.session.user = self.admit_client(connection, token_in(frame)).map_err(|cause| {
            Fault::Refused(
                ErrorKind::Forbidden,
                format!("{cause}; in STOMP a token is the passcode"),
            )
        })?;
        (stomp.version, connection.greet_by) = (version, None);
        FrameWriter::new((&mut connection.output).writer(), "CONNECTED")
            .plain("version", version)
            .plain("server", concat!("Postroad/", env!("CARGO_PKG_VERSION")))
            .plain("heart-beat", offer)
            .end();
        Ok(())
    }

    /// Puts a frame's native request to the gate.
    fn permit(&mut self, call: &Call, request: &Request, tail: &[u8]) -> Result<(), Fault> {
        let user = call.stomp.session.user.as_ref();
        user.map_or(Ok(()), |user| self.authorize(user, call.from, request, tail))
    }
}
