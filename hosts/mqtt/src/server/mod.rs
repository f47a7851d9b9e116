//! The node's end of one client's connection.
//!
//! Like any reply, a PUBACK or a PUBREC is written only after the turn's commit. A publication that is
//! refused is never acknowledged. Where MQTT has no way to say so, the connection ends.

mod aliases;
mod client;
mod connect;
mod reasons;

use std::time::Duration;

use bytes::BytesMut;
use mqtt_proto::v5::DisconnectReasonCode;
use postroad_broker::topics::Push;
use postroad_broker::{RequestError, SessionId, Stage};
use postroad_core::Error;
use postroad_protocol::Refusal;

use crate::packet::{Frame, Violation};
use client::Client;

/// The largest first packet, which has room for any will.
pub const CONNECT_BYTES_MAX: usize = 128 * 1024;

/// What a connection needs of the program that serves it.
pub trait Host<'n> {
    /// The broker, and the id of the session that the client has or will have.
    fn stage(&mut self) -> (Stage<'_, 'n>, SessionId);

    /// Opens the client's session. `false` means that the host is looking the token up, and will have
    /// the packet taken again.
    fn admit(&mut self, token: &str) -> Result<bool, Refusal>;

    /// Puts an error into words.
    fn explain(&self, error: RequestError) -> Refusal;

    /// Notes why something that the client sent was refused.
    fn log(&mut self, cause: &str);
}

/// What has come of a connection's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A packet of this size has been acted on.
    Took(usize),
    /// There is nothing to do until more has come, or the host has looked a token up.
    Waits,
    /// The next packet is to be taken again in the next turn.
    Postponed,
    /// The connection is to be closed once its output has been written.
    Closes,
}

/// Why a packet has ended its connection, or must wait.
enum Stop {
    Violation(Violation),
    Request(RequestError),
}

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl From<RequestError> for Stop {
    fn from(error: RequestError) -> Self {
        Self::Request(error)
    }
}

/// The node's end of a connection.
#[derive(Default)]
pub struct Server {
    /// The client, once its CONNECT has been accepted.
    client: Option<Client>,
}

impl Server {
    /// Acts on the first packet of `input`, and adds any answer to `out`, which the host must hold
    /// back until the turn's commit. An error means that the storage has failed.
    #[inline]
    pub fn take<'n>(
        &mut self,
        input: &[u8],
        out: &mut BytesMut,
        host: &mut impl Host<'n>,
    ) -> Result<Step, Error> {
        let Some(client) = &mut self.client else {
            let (step, client) = connect::take(input, out, host)?;
            self.client = client;
            return Ok(step);
        };
        let taken = match Frame::split(input, client.packet_bytes_max) {
            Ok(Some(frame)) => client.take(frame, out, host),
            Ok(None) => Ok(Step::Waits),
            Err(violation) => Err(violation.into()),
        };
        let Violation { reason, cause } = match taken {
            Ok(step) => return Ok(step),
            Err(Stop::Request(RequestError::Postponed)) => return Ok(Step::Postponed),
            Err(Stop::Request(error)) => {
                let Refusal { kind, message } = host.explain(error.unless_fatal()?);
                Violation::new(reasons::for_disconnect(kind), message)
            }
            Err(Stop::Violation(violation)) => violation,
        };
        host.log(&cause);
        client.put_disconnect(reason, &cause, out);
        Ok(Step::Closes)
    }

    /// Writes what the broker has for the client, and says whether the client takes one of its size.
    #[inline]
    pub fn push(&mut self, push: &Push, out: &mut BytesMut) -> bool {
        self.client.as_mut().is_some_and(|client| client.push(push, out))
    }

    /// Tells the client why it is being closed, if its version can say that.
    pub fn put_closing(&self, refusal: &Refusal, out: &mut BytesMut) {
        if let Some(client) = &self.client {
            client.put_disconnect(reasons::for_disconnect(refusal.kind), &refusal.message, out);
        }
    }

    /// How long the client may be silent, if it has asked for a limit.
    pub fn silence_max(&self) -> Option<Duration> {
        let seconds = self
            .client
            .as_ref()
            .map(|client| client.keep_alive_s)
            .filter(|seconds| *seconds > 0)?;
        Some(Duration::from_millis(1500 * u64::from(seconds)))
    }

    /// Tells the client that it has been silent for too long.
    pub fn put_timeout(&self, out: &mut BytesMut) {
        if let Some(client) = &self.client {
            client.put_disconnect(
                DisconnectReasonCode::KeepAliveTimeout,
                "the client has been silent",
                out,
            );
        }
    }
}
