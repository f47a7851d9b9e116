//! A connection that has asked to be carried to another node, and now leads there.

use std::pin::Pin;
use std::task::{self, Poll};

use bytes::{Buf, BytesMut};
use postroad_protocol::wire::{self, LENGTH_BYTES, Request, Response};
use postroad_protocol::{Command, ErrorKind, NodeStatus, Refusal};
use tokio::io::AsyncWrite;

use super::put_response;
use crate::fleet::{Reached, Tunnel};
use crate::reactor::Connection;

const READ_BYTES: usize = 16 * 1024;

pub(super) enum Carried {
    ToNode(Splice),
    ToDevice(StandIn),
}

impl Carried {
    pub fn new(reached: Reached) -> Self {
        match reached {
            Reached::Node(tunnel) => {
                Self::ToNode(Splice { tunnel, unsent: BytesMut::new(), frame_rest_bytes: 0 })
            }
            Reached::Device(status) => Self::ToDevice(StandIn { status, has_magic: false }),
        }
    }

    /// Serves the connection. An error is why it must be closed.
    pub fn serve(&mut self, connection: &mut Connection) -> Result<(), Refusal> {
        match self {
            Self::ToNode(splice) => splice.carry(connection),
            Self::ToDevice(stand_in) => stand_in.answer(connection),
        }
    }

    /// Whether the client has part of a frame, so that no other frame can be put after it.
    pub fn is_mid_frame(&self) -> bool {
        matches!(self, Self::ToNode(splice) if splice.frame_rest_bytes > 0)
    }
}

/// Carries a connection's bytes both ways, unread but for the lengths of the responses.
pub(super) struct Splice {
    tunnel: Tunnel,
    /// The start of a response whose length has not all come.
    unsent: BytesMut,
    /// How much of the present response is still to come.
    frame_rest_bytes: usize,
}

impl Splice {
    fn carry(&mut self, connection: &mut Connection) -> Result<(), Refusal> {
        let waker = connection.waker().clone();
        let task = &mut task::Context::from_waker(&waker);
        let mut stream = Pin::new(&mut self.tunnel.stream);
        // A write fails only once the tunnel has ended, and the read below then says why.
        while !connection.input.is_empty()
            && let Poll::Ready(Ok(bytes)) = stream.as_mut().poll_write(task, &connection.input)
        {
            connection.input.advance(bytes);
        }
        while connection.takes_pushes() {
            self.unsent.reserve(READ_BYTES);
            match tokio_util::io::poll_read_buf(
                Pin::new(&mut self.tunnel.stream),
                task,
                &mut self.unsent,
            ) {
                Poll::Ready(Ok(1..)) => self.pass_on(&mut connection.output),
                Poll::Ready(_) => {
                    let hung_up = || Refusal::new(ErrorKind::Unavailable, "the other node hung up");
                    return Err(self.tunnel.failure.get().cloned().unwrap_or_else(hung_up));
                }
                Poll::Pending => break,
            }
        }
        Ok(())
    }

    fn pass_on(&mut self, output: &mut BytesMut) {
        while !self.unsent.is_empty() {
            if self.frame_rest_bytes == 0 {
                let Some(length) = wire::next_length(&self.unsent) else { return };
                self.frame_rest_bytes = length.saturating_add(LENGTH_BYTES);
            }
            let bytes = self.unsent.split_to(self.frame_rest_bytes.min(self.unsent.len()));
            self.frame_rest_bytes -= bytes.len();
            output.extend_from_slice(&bytes);
        }
    }
}

/// Answers for a device, from the status that the device has just given.
pub(super) struct StandIn {
    status: Box<NodeStatus>,
    has_magic: bool,
}

impl StandIn {
    fn answer(&mut self, connection: &mut Connection) -> Result<(), Refusal> {
        if !self.has_magic {
            if connection.input.len() < wire::MAGIC.len() {
                return Ok(());
            }
            connection.input.advance(wire::MAGIC.len());
            self.has_magic = true;
        }
        while connection.takes_requests()
            && let Some(payload) = wire::take(&mut connection.input)
        {
            match wire::decode(&payload) {
                Some((Request::Hello { .. }, _)) => {
                    let welcome = Response::Welcome {
                        version: wire::VERSION,
                        body_bytes_max: u32::MAX,
                        mount: 0,
                    };
                    wire::put(&mut connection.output, &welcome, &[]);
                }
                Some((Request::Command, json))
                    if matches!(serde_json::from_slice(json), Ok(Command::Status)) =>
                {
                    let status = serde_json::to_vec(&self.status).expect("a status is plain data");
                    put_response(Ok(status), &mut connection.output);
                }
                _ => return Err(crate::admin::only_status(&self.status)),
            }
        }
        Ok(())
    }
}
