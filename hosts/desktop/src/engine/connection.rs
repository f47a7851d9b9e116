//! One byte stream and its buffers.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use postroad_client::ErrorKind;
use postroad_client::owner::LocalEnds;
use postroad_client::wire::{self, Response};
use postroad_core::LinkId;
use postroad_std::ByteStream;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::Instant;

use tokio_rustls::TlsAcceptor;

use super::client::Session;
use super::gate::User;
use super::owner::Ownership;
use super::stomp::{self, Stomp};
use crate::budget::Account;
use crate::lobby::Origin;
use crate::tls::TlsStream;

/// A connection is read no further while it has this much unused: the largest request and a little.
const INPUT_BYTES_MAX: usize = wire::REQUEST_BYTES_MAX + 4;
/// The same for one that has not been admitted. It holds any hello.
const GREETING_BYTES_MAX: usize = 4096;
/// The same for one link of many, or one that has not been admitted. It holds any frame.
pub(super) const LINK_BYTES_MIN: usize = 65 * 1024;
/// The most input that is held for a client while memory is short, until its turn comes.
const SHORT_INPUT_BYTES: usize = 64 * 1024;
/// The most that one connection brings to one turn, so that others are not kept waiting.
const TURN_BYTES_MAX: usize = 1 << 20;
/// A client with this much unwritten has no more requests taken, and no more messages given.
const OUTPUT_BYTES_MAX: usize = 1 << 20;
/// A subscriber with this much unwritten is given no more messages, and its ACKs are still read.
pub(super) const FED_BYTES: usize = 256 * 1024;
const READ_BYTES_MIN: usize = 4096;

/// Which connections have become ready, so that a turn need not ask them all.
#[derive(Default)]
pub(crate) struct Wakeups(Mutex<(Vec<usize>, Option<Waker>)>);

struct TokenWaker(Arc<Wakeups>, usize);

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        self.0.lock().0.push(self.1);
        self.0.wake_engine();
    }
}

impl Wakeups {
    fn lock(&self) -> MutexGuard<'_, (Vec<usize>, Option<Waker>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wake_engine(&self) {
        if let Some(engine) = &self.lock().1 {
            engine.wake_by_ref();
        }
    }

    pub(super) fn waker(self: &Arc<Self>, token: usize) -> Waker {
        Arc::new(TokenWaker(self.clone(), token)).into()
    }

    pub(super) fn drain_into(&self, tokens: &mut BTreeSet<usize>, engine: &Waker) {
        let (ready, waker) = &mut *self.lock();
        tokens.extend(ready.drain(..));
        waker.get_or_insert_with(|| engine.clone()).clone_from(engine);
    }
}

pub(super) enum Role {
    Unknown,
    Client(Box<Session>),
    Stomp(Box<Stomp>),
    Link(LinkId),
}

impl Role {
    /// A client's, in either protocol.
    pub fn session(&self) -> Option<&Session> {
        match self {
            Self::Client(session) => Some(session),
            Self::Stomp(stomp) => Some(&stomp.session),
            _ => None,
        }
    }

    pub fn session_mut(&mut self) -> Option<&mut Session> {
        match self {
            Self::Client(session) => Some(session),
            Self::Stomp(stomp) => Some(&mut stomp.session),
            _ => None,
        }
    }

    /// Whose token it has shown.
    pub fn user(&self) -> Option<&User> {
        self.session()?.user.as_ref()
    }

    /// How many it has open.
    pub fn transactions(&self) -> usize {
        match self {
            Self::Client(session) => session.has_transaction().into(),
            Self::Stomp(stomp) => stomp.transactions.len(),
            _ => 0,
        }
    }
}

pub(super) struct Connection {
    stream: Box<dyn ByteStream>,
    waker: Waker,
    pub from: String,
    /// The other end is on this machine.
    pub is_local: bool,
    /// It is inside TLS.
    pub is_encrypted: bool,
    pub is_own: bool,
    pub local_ends: Option<LocalEnds>,
    pub round_trip: Option<Duration>,
    pub account: Option<Arc<Account>>,
    pub ownership: Ownership,
    /// It came to STOMP's port.
    pub is_stomp: bool,
    pub role: Role,
    /// Until it has been admitted, the time by which it must be.
    pub greet_by: Option<Instant>,
    input_max: usize,
    /// What it held when it was last counted.
    pub weighed: usize,
    /// The size of the input's memory and of the output's, which their capacities come to understate.
    allocated: [usize; 2],
    pub input: BytesMut,
    pub output: BytesMut,
    /// How much of `output` was there at the last commit.
    pub committed: usize,
    /// How many bytes went before `output`.
    pub written: u64,
    /// The other side will send no more.
    pub ended: bool,
    /// A read failed, as when the other side has closed with bytes unread.
    pub was_reset: bool,
    /// We will drop it after the next write.
    pub closing: bool,
}

impl Connection {
    pub fn new(stream: Box<dyn ByteStream>, origin: Origin, waker: Waker) -> Self {
        let Origin { from, is_local, is_encrypted, is_own, local_ends, round_trip, account } =
            origin;
        let (input, output) = (BytesMut::new(), BytesMut::new());
        Self {
            stream,
            waker,
            from,
            is_local,
            is_encrypted,
            is_own,
            local_ends,
            round_trip,
            account,
            ownership: Ownership::default(),
            is_stomp: false,
            input_max: GREETING_BYTES_MAX,
            weighed: 0,
            allocated: [0; 2],
            role: Role::Unknown,
            greet_by: None,
            input,
            output,
            committed: 0,
            written: 0,
            ended: false,
            was_reset: false,
            closing: false,
        }
    }

    /// Goes on inside TLS, whose first bytes have been read.
    pub fn begin_tls(&mut self, acceptor: &TlsAcceptor) {
        let stream = std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()));
        self.stream = Box::new(TlsStream::new(acceptor, self.input.split().into(), stream));
        (self.is_encrypted, self.ended) = (true, false);
    }

    fn note_allocations(&mut self) {
        for (allocated, buffer) in self.allocated.iter_mut().zip([&self.input, &self.output]) {
            *allocated = buffer.capacity().max(*allocated);
        }
    }

    /// The memory that its buffers take, however little is left in them.
    pub fn allocated_bytes(&mut self) -> usize {
        self.note_allocations();
        self.allocated.iter().sum()
    }

    /// Gives back the memory of buffers that are empty, or nearly so.
    pub fn release_buffers(&mut self) {
        self.note_allocations();
        for (allocated, buffer) in
            self.allocated.iter_mut().zip([&mut self.input, &mut self.output])
        {
            if buffer.len() < *allocated / 4 {
                *buffer = BytesMut::from(&buffer[..]);
                *allocated = buffer.capacity();
            }
        }
    }

    /// The longest request that it could hold.
    pub fn request_bytes_max(&self) -> usize {
        if self.greet_by.is_some() { GREETING_BYTES_MAX - 4 } else { wire::REQUEST_BYTES_MAX }
    }

    /// Reads what is ready. Returns true if it stopped with more to read and room for it.
    pub fn fill(&mut self, is_crowded: bool, may_read_all: bool) -> bool {
        self.input_max = match (&self.role, self.greet_by) {
            (Role::Link(_), greet_by) if is_crowded || greet_by.is_some() => LINK_BYTES_MIN,
            (_, Some(_)) => GREETING_BYTES_MAX,
            _ if may_read_all => INPUT_BYTES_MAX,
            _ => SHORT_INPUT_BYTES,
        };
        let (mut context, start) = (Context::from_waker(&self.waker), self.input.len());
        while !self.ended && self.input.len() < self.input_max {
            if self.input.len() - start >= TURN_BYTES_MAX {
                return true;
            }
            // The buffer doubles while it keeps being filled, so an idle connection's stays small.
            self.input.reserve(READ_BYTES_MIN);
            self.allocated[0] = self.input.capacity().max(self.allocated[0]);
            let room = self.input_max - self.input.len();
            match tokio_util::io::poll_read_buf(
                Pin::new(&mut self.stream),
                &mut context,
                &mut (&mut self.input).limit(room),
            ) {
                Poll::Ready(Ok(0)) => self.ended = true,
                Poll::Ready(Err(error)) => {
                    self.ended = true;
                    // TLS says this of a client that closes without a last word.
                    self.was_reset = error.kind() != std::io::ErrorKind::UnexpectedEof;
                }
                Poll::Ready(Ok(_)) => {}
                Poll::Pending => break,
            }
        }
        false
    }

    /// Whether reading stopped for want of room, so that nothing will wake us for it.
    pub fn is_input_full(&self) -> bool {
        self.input.len() >= self.input_max
    }

    /// Whether reading stopped because memory is short.
    pub fn is_held_back(&self) -> bool {
        self.input_max == SHORT_INPUT_BYTES
            && (SHORT_INPUT_BYTES..INPUT_BYTES_MAX).contains(&self.input.len())
    }

    /// How many bytes of answers it has ever been given.
    pub fn queued_bytes(&self) -> u64 {
        self.written + self.output.len() as u64
    }

    pub fn is_backed_up(&self) -> bool {
        self.output.len() >= OUTPUT_BYTES_MAX
    }

    pub fn is_fed(&self) -> bool {
        self.is_stomp && self.output.len() >= FED_BYTES
    }

    /// Writes as much of `bytes` as the stream takes now, and returns how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        let (mut context, mut written) = (Context::from_waker(&self.waker), 0);
        while written < bytes.len() {
            match Pin::new(&mut self.stream).poll_write(&mut context, &bytes[written..]) {
                Poll::Ready(Ok(0) | Err(_)) => (self.closing, written) = (true, bytes.len()),
                Poll::Ready(Ok(more)) => written += more,
                Poll::Pending => break,
            }
        }
        // TLS may have kept some back, and this has us woken when that can go.
        if self.is_encrypted {
            self.closing |=
                matches!(Pin::new(&mut self.stream).poll_flush(&mut context), Poll::Ready(Err(_)));
        }
        written
    }

    /// Writes what it can of the output, all of which must be safe to say.
    pub fn flush(&mut self) {
        self.note_allocations();
        let mut output = std::mem::take(&mut self.output);
        let written = self.write(&output);
        output.advance(written);
        self.written += written as u64;
        (self.committed, self.output) = (output.len(), output);
    }

    /// Tells a client why it is being closed.
    pub fn hang_up(&mut self, kind: ErrorKind, message: &str) {
        match self.is_stomp {
            true => stomp::put_error(&mut self.output, message, None),
            false => {
                wire::put(&mut self.output, &Response::Closing { code: kind as u8, message }, &[])
            }
        }
        self.closing = true;
    }

    /// Writes the rest of what is durable, and reads until the other side closes. To close with
    /// bytes unread would reset the connection, which can destroy what it has yet to read.
    pub fn linger(self) -> impl Future<Output = std::io::Result<u64>> {
        let Self { mut stream, output, committed, .. } = self;
        async move {
            stream.write_all(&output[..committed]).await?;
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        }
    }
}
