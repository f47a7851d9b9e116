//! Joining a circuit's terminal to a stream, so that a gateway can treat it as a socket.

use std::pin::Pin;
use std::task::{Context, Poll};

use postroad_broker::fleet::{CircuitState, Terminal};
use postroad_protocol::fleet::WINDOW_BYTES;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

const READ_BYTES: usize = 8 * 1024;

/// The reactor's end of such a stream. Once it is dropped, the other end reads what is left and ends.
pub(crate) struct Pipe(DuplexStream);

impl Pipe {
    /// A pipe, and its other end.
    pub fn new() -> (Self, DuplexStream) {
        let (near, far) = tokio::io::duplex(WINDOW_BYTES);
        (Self(near), far)
    }

    /// Moves what can be moved each way, and has `task` woken when more can. Returns whether the pipe
    /// has ended: its other end is gone, or has been given all of a circuit that has closed.
    pub fn pump(&mut self, terminal: &mut Terminal, task: &mut Context) -> bool {
        while !terminal.input().is_empty() {
            match Pin::new(&mut self.0).poll_write(task, terminal.input()) {
                Poll::Ready(Ok(bytes)) => terminal.consume(bytes),
                // The other end has gone, though its last words may still be on their way.
                Poll::Ready(Err(_)) => terminal.consume(terminal.input().len()),
                Poll::Pending => break,
            }
        }
        let mut buffer = [0; READ_BYTES];
        while let room @ 1.. = terminal.room() {
            let mut read = ReadBuf::new(&mut buffer[..room.min(READ_BYTES)]);
            match Pin::new(&mut self.0).poll_read(task, &mut read) {
                Poll::Ready(Ok(())) if !read.filled().is_empty() => terminal.write(read.filled()),
                Poll::Ready(_) => return true,
                Poll::Pending => break,
            }
        }
        matches!(terminal.state(), CircuitState::Closed(_)) && terminal.input().is_empty()
    }
}
