//! A byte stream and its buffers.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, BytesMut};
use postroad_broker::fleet::RemoteCaller;
use postroad_broker::{Channel, Durable};
use postroad_client::owner::LocalEnds;
use postroad_protocol::wire;
use postroad_std::ByteStream;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use crate::tls::TlsStream;

/// A connection is read no further while it has this much unused: the largest request and its length.
pub(super) const INPUT_BYTES_MAX: usize = wire::REQUEST_BYTES_MAX + wire::LENGTH_BYTES;
/// The most input that is held for a client that has not been admitted, unless its protocol says more.
pub(crate) const GREETING_BYTES_MAX: usize = 4096;
/// The most input that is held for one link of many, or one that has not been admitted. Any frame fits.
pub(super) const LINK_BYTES_MIN: usize = 65 * 1024;
/// The most input that is held for a client while memory is short, until it is granted more.
pub(super) const SHORT_INPUT_BYTES: usize = 64 * 1024;
/// The most that one connection brings to one turn, so that others are not kept waiting.
const TURN_BYTES_MAX: usize = 1 << 20;
/// A client with this much unwritten has no more requests taken.
const OUTPUT_BYTES_MAX: usize = 1 << 20;
/// A subscriber with this much unwritten is pushed no more messages, and its answers are still read.
const PUSH_BYTES_MAX: usize = 256 * 1024;
const READ_BYTES_MIN: usize = 4096;

/// Where a client or a peer is. For an in-process client, that is whoever its gateway is serving.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    /// The address, as the log gives it.
    pub from: String,
    pub channel: Channel,
    /// The addresses of a socket between the node and a program on its machine.
    pub local_ends: Option<LocalEnds>,
    /// How long the round trip of the TCP handshake took, where the system says.
    pub round_trip: Option<Duration>,
    /// Who the client is, if another node has carried it here.
    pub remote: Option<Arc<RemoteCaller>>,
}

impl Origin {
    /// An origin of which nothing more is known.
    pub fn new(from: String, is_local: bool) -> Self {
        let channel = Channel { is_local, ..Channel::default() };
        Self { from, channel, local_ends: None, round_trip: None, remote: None }
    }
}

impl From<SocketAddr> for Origin {
    fn from(from: SocketAddr) -> Self {
        Self::new(from.to_string(), from.ip().to_canonical().is_loopback())
    }
}

pub(crate) struct Connection {
    stream: Box<dyn ByteStream>,
    waker: Waker,
    pub origin: Origin,
    /// What has been read and not yet used.
    pub input: BytesMut,
    /// What is to be written, at the next [`flush`](Self::flush).
    pub output: BytesMut,
    /// Until the other side has been admitted, the time by which it must be.
    pub admit_by: Option<Instant>,
    /// The other side will send no more.
    pub has_ended: bool,
    /// A read failed, as when the other side has closed with bytes unread.
    pub was_reset: bool,
    /// The connection is dropped after the next write.
    pub is_closing: bool,
    /// The connection needs the next turn, whatever its stream does.
    pub wants_turn: bool,
    input_bytes_max: usize,
    /// How much of `output` was there at the last flush, and so is safe to write at any time.
    durable_bytes: usize,
    read_bytes: u64,
    written_bytes: u64,
    /// The size of the input's memory and of the output's, which their capacities come to understate.
    allocated_bytes: [usize; 2],
    /// What the connection counts for in [`Buffers`](super::buffers::Buffers).
    pub(super) counted_bytes: usize,
}

impl Connection {
    pub fn new(stream: Box<dyn ByteStream>, origin: Origin, waker: Waker) -> Self {
        Self {
            stream,
            waker,
            origin,
            input: BytesMut::new(),
            output: BytesMut::new(),
            admit_by: None,
            has_ended: false,
            was_reset: false,
            is_closing: false,
            wants_turn: false,
            input_bytes_max: GREETING_BYTES_MAX,
            durable_bytes: 0,
            read_bytes: 0,
            written_bytes: 0,
            allocated_bytes: [0; 2],
            counted_bytes: 0,
        }
    }

    /// Goes on inside TLS, whose first bytes have been read.
    pub(super) fn begin_tls(&mut self, acceptor: &TlsAcceptor) {
        let stream = std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()));
        self.stream = Box::new(TlsStream::new(acceptor, self.input.split().into(), stream));
        self.origin.channel.is_encrypted = true;
        self.has_ended = false;
    }

    fn note_allocations(&mut self) {
        let buffers = [&self.input, &self.output];
        for (allocated, buffer) in self.allocated_bytes.iter_mut().zip(buffers) {
            *allocated = buffer.capacity().max(*allocated);
        }
    }

    /// The memory that the buffers take, however little is left in them.
    pub(super) fn allocated_bytes(&mut self) -> usize {
        self.note_allocations();
        self.allocated_bytes.iter().sum()
    }

    /// Gives back the memory of buffers that are empty, or nearly so.
    pub(super) fn release_buffers(&mut self) {
        self.note_allocations();
        let buffers = [&mut self.input, &mut self.output];
        for (allocated, buffer) in self.allocated_bytes.iter_mut().zip(buffers) {
            if buffer.len() < *allocated / 4 {
                *buffer = BytesMut::from(&buffer[..]);
                *allocated = buffer.capacity();
            }
        }
    }

    /// What wakes the reactor to visit this connection.
    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// The longest frame that the input could come to hold.
    pub fn frame_bytes_max(&self) -> usize {
        if self.admit_by.is_some() { GREETING_BYTES_MAX } else { INPUT_BYTES_MAX }
    }

    /// Reads what is ready, until the input holds `input_bytes_max`.
    pub(super) fn fill(&mut self, input_bytes_max: usize) {
        self.input_bytes_max = input_bytes_max;
        let mut task = Context::from_waker(&self.waker);
        let start = self.input.len();
        while !self.has_ended && self.input.len() < input_bytes_max {
            if self.input.len() - start >= TURN_BYTES_MAX {
                self.wants_turn = true;
                break;
            }
            // The buffer doubles while it keeps being filled, so an idle connection's stays small.
            self.input.reserve(READ_BYTES_MIN);
            self.allocated_bytes[0] = self.input.capacity().max(self.allocated_bytes[0]);
            let room = input_bytes_max - self.input.len();
            let buffer = &mut (&mut self.input).limit(room);
            match tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), &mut task, buffer) {
                Poll::Ready(Ok(0)) => self.has_ended = true,
                Poll::Ready(Ok(bytes)) => self.read_bytes += bytes as u64,
                Poll::Ready(Err(error)) => {
                    self.has_ended = true;
                    // TLS reports an unexpected end for a client that closes without saying so.
                    self.was_reset = error.kind() != std::io::ErrorKind::UnexpectedEof;
                }
                Poll::Pending => break,
            }
        }
    }

    /// Reads what is ready, to find out whether the other side has closed.
    pub fn poll_for_end(&mut self) {
        self.fill(INPUT_BYTES_MAX);
    }

    /// Whether reading stopped for want of room, so that the stream will not ask for a turn.
    pub fn is_input_full(&self) -> bool {
        self.input.len() >= self.input_bytes_max
    }

    /// Whether reading stopped because memory is short.
    pub(super) fn is_held_back(&self) -> bool {
        self.input_bytes_max == SHORT_INPUT_BYTES
            && (SHORT_INPUT_BYTES..INPUT_BYTES_MAX).contains(&self.input.len())
    }

    /// How many bytes have ever been read.
    pub fn read_bytes(&self) -> u64 {
        self.read_bytes
    }

    /// How many bytes of output have ever been written.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// Whether a protocol may take another request, whose reply would add to the output.
    pub fn takes_requests(&self) -> bool {
        !self.is_closing && self.output.len() < OUTPUT_BYTES_MAX
    }

    /// Whether the output has room for more that the client has not asked for just now.
    pub fn takes_pushes(&self) -> bool {
        self.output.len() < PUSH_BYTES_MAX
    }

    /// Writes as much of `bytes` as the stream takes now, past the output, and returns how much that
    /// was. The bytes must promise nothing that is not durable yet.
    pub fn write_directly(&mut self, bytes: &[u8]) -> usize {
        let mut task = Context::from_waker(&self.waker);
        let mut written = 0;
        while written < bytes.len() {
            match Pin::new(&mut self.stream).poll_write(&mut task, &bytes[written..]) {
                Poll::Ready(Ok(0) | Err(_)) => {
                    self.is_closing = true;
                    written = bytes.len();
                }
                Poll::Ready(Ok(more)) => written += more,
                Poll::Pending => break,
            }
        }
        // TLS may have kept some back, and a flush asks for a turn when that can go.
        if self.origin.channel.is_encrypted
            && let Poll::Ready(Err(_)) = Pin::new(&mut self.stream).poll_flush(&mut task)
        {
            self.is_closing = true;
        }
        written
    }

    /// Writes what the stream takes of the output.
    pub fn flush(&mut self, _: Durable) {
        self.write_output();
    }

    /// Throws away the replies that no commit has backed, and writes the rest and then a `notice`.
    pub(super) fn abort(&mut self, notice: impl FnOnce(&mut BytesMut)) {
        self.output.truncate(self.durable_bytes);
        notice(&mut self.output);
        self.write_output();
    }

    fn write_output(&mut self) {
        self.note_allocations();
        let mut output = std::mem::take(&mut self.output);
        let written = self.write_directly(&output);
        output.advance(written);
        self.written_bytes += written as u64;
        self.durable_bytes = output.len();
        self.output = output;
    }

    /// Writes the rest of what is durable, and reads until the other side closes. To close with
    /// bytes unread would reset the connection, which can destroy what the other side has yet to read.
    pub(super) fn linger(self) -> impl Future<Output = std::io::Result<u64>> {
        let Self { mut stream, output, durable_bytes, .. } = self;
        async move {
            stream.write_all(&output[..durable_bytes]).await?;
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        }
    }
}
