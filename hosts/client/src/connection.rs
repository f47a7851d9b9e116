//! A TCP connection, and getting another when it is lost.

use std::fmt::Display;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use crate::owner::{LocalEnds, not_local};
use crate::transport::{Stream, secure};
use crate::wire::{self, Request, Response};
use crate::{Client, ClientOptions, Error, ErrorKind};

const READ_BYTES: usize = 64 * 1024;
const RETRY_FIRST: Duration = Duration::from_millis(10);
const RETRY_MAX: Duration = Duration::from_millis(250);

pub(crate) struct Connection {
    stream: Stream,
    input: BytesMut,
    timeout: Duration,
    pub body_bytes_max: usize,
    pub mount: u64,
    /// Where the node's memory of producers stood when it welcomed us, if it said.
    pub mark: Option<u64>,
    /// The requests and their answers are out of step.
    pub is_out_of_step: bool,
    /// What the node takes the next send to be: its producer and number.
    pub expecting: Option<(u64, u64)>,
    /// `None` unless the node is on this machine.
    pub local_ends: Option<LocalEnds>,
    /// The client has proved that it can read the node's `owner.token`.
    pub is_owner: bool,
}

fn lost(cause: impl Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("lost the connection to the node: {cause}"))
}

pub(crate) fn garbled() -> Error {
    Error::new(ErrorKind::Other, "the answer is not Postroad's; check the node's address and port")
}

impl Connection {
    pub async fn dial(address: &str, limit: Duration) -> Result<TcpStream, Error> {
        let connect = async { timeout(limit, TcpStream::connect(address)).await? };
        connect.await.map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("cannot reach a node at {address}: {error}"))
        })
    }

    /// Greets the node on `stream`, or on a new one.
    pub async fn open(
        address: &str,
        stream: Option<TcpStream>,
        client: u64,
        options: &ClientOptions,
    ) -> Result<Self, Error> {
        let limit = options.answer_timeout;
        let stream = match stream {
            Some(stream) => stream,
            None => Self::dial(address, limit).await?,
        };
        stream.set_nodelay(true).map_err(lost)?;
        let local_ends =
            LocalEnds::new(stream.local_addr().map_err(lost)?, stream.peer_addr().map_err(lost)?);
        if options.as_owner && local_ends.is_none() {
            return Err(not_local());
        }
        let mut connection = Self {
            stream: secure(stream, address, options).await?,
            input: BytesMut::new(),
            timeout: options.answer_timeout,
            body_bytes_max: 0,
            mount: 0,
            mark: None,
            is_out_of_step: false,
            expecting: None,
            local_ends,
            is_owner: false,
        };
        let token = options.token.as_ref().map_or("", |token| token.0.trim());
        let mut hello = BytesMut::from(&wire::MAGIC[..]);
        // A connection that leads to another node cannot give the proof later, so it tries now.
        let may_be_owner = options.at.is_some() && token.is_empty() && local_ends.is_some();
        if options.as_owner || may_be_owner {
            connection.write(&hello.split()).await?;
            if let Err(error) = connection.prove_ownership().await
                && (options.as_owner || error.kind() != ErrorKind::Forbidden)
            {
                return Err(error);
            }
        }
        connection.greet(hello, client, token).await?;
        if let Some(node) = &options.at {
            let mut request = BytesMut::new();
            wire::put(&mut request, &Request::At { node }, &[]);
            connection.ask_within(&request, None).await?;
            connection.local_ends = None;
            connection.greet(BytesMut::from(&wire::MAGIC[..]), client, "").await?;
        }
        Ok(connection)
    }

    /// Sends a greeting after the bytes in `hello`, and takes the node's welcome.
    async fn greet(&mut self, mut hello: BytesMut, client: u64, token: &str) -> Result<(), Error> {
        wire::put(&mut hello, &Request::Hello { version: wire::VERSION, client, token }, &[]);
        self.write(&hello).await?;
        let payload = self.read(Some(Duration::ZERO)).await?;
        let (Response::Welcome { body_bytes_max, mount, .. }, tail) = interpret(&payload)? else {
            return Err(garbled());
        };
        self.body_bytes_max = body_bytes_max as usize;
        self.mount = mount;
        self.mark = wire::decode(tail).map(|(mark, _)| mark);
        Ok(())
    }

    /// Whether the node closed it while it was idle.
    pub fn has_ended(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        Pin::new(&mut self.stream).poll_read(&mut context, &mut ReadBuf::new(&mut [0])).is_ready()
    }

    /// Sends requests of which only the last has an answer, and returns the tail of its `Done`.
    pub async fn ask(&mut self, requests: &[u8]) -> Result<Bytes, Error> {
        self.ask_within(requests, Some(Duration::ZERO)).await
    }

    /// Like [`ask`](Self::ask), where the node may have to `wait` first, perhaps for ever.
    async fn ask_within(
        &mut self,
        requests: &[u8],
        wait: Option<Duration>,
    ) -> Result<Bytes, Error> {
        self.write(requests).await?;
        let payload = self.read(wait).await?;
        let (Response::Done, tail) = interpret(&payload)? else { return Err(garbled()) };
        Ok(payload.slice_ref(tail))
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        timeout(self.timeout, async {
            self.stream.write_all(bytes).await.and(self.stream.flush().await)
        })
        .await
        .map_err(|_| lost("it takes no data"))?
        .map_err(lost)
    }

    /// The next frame's payload. The node has been asked to `wait` first, perhaps for ever.
    pub async fn read(&mut self, wait: Option<Duration>) -> Result<Bytes, Error> {
        loop {
            let length = wire::next_length(&self.input).unwrap_or(0);
            if length > wire::RESPONSE_BYTES_MAX {
                return Err(garbled());
            }
            if let Some(payload) = wire::take(&mut self.input) {
                return Ok(payload);
            }
            if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
                self.input.reserve(READ_BYTES.max(length));
            }
            let limit = wait.map_or(Duration::MAX, |wait| wait.saturating_add(self.timeout));
            let read = timeout(limit, self.stream.read_buf(&mut self.input)).await;
            if read.map_err(|_| lost("it does not answer"))?.map_err(lost)? == 0 {
                return Err(lost("it closed"));
            }
        }
    }
}

/// Decodes an answer, turning the node's refusals into errors.
pub(crate) fn interpret(payload: &[u8]) -> Result<(Response<'_>, &[u8]), Error> {
    match wire::decode(payload).ok_or_else(garbled)? {
        (Response::Refused { code, message } | Response::Closing { code, message }, _) => {
            Err(Error::from_code(code, message))
        }
        answer => Ok(answer),
    }
}

/// What may be done about a request that fails.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    /// The request may be made again on a new connection.
    pub is_repeatable: bool,
    /// The request may succeed once the client has proved that it is the owner.
    pub needs_owner: bool,
}

impl Call {
    pub const REPEATABLE: Self = Self { is_repeatable: true, needs_owner: false };
}

/// How long a call has been trying to get its connection back.
#[derive(Default)]
pub(crate) struct Backoff {
    since: Option<Instant>,
    pause: Duration,
}

impl Backoff {
    /// Waits before another attempt, or gives `error` back if there should be none.
    pub async fn pause_after(&mut self, error: Error, limit: Duration) -> Result<(), Error> {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if error.kind() != ErrorKind::Unavailable || waited >= limit {
            return Err(error);
        }
        self.pause = (self.pause * 2).clamp(RETRY_FIRST, RETRY_MAX);
        sleep(self.pause).await;
        Ok(())
    }
}

impl Client {
    /// The connection, or a new one. The caller puts it back if all goes well.
    pub(crate) async fn take_connection(
        &mut self,
        backoff: &mut Backoff,
    ) -> Result<Connection, Error> {
        loop {
            if let Some(connection) = self.connection.take() {
                return Ok(connection);
            }
            match Connection::open(&self.address, None, self.id, &self.options).await {
                Ok(connection) => {
                    self.body_bytes_max = connection.body_bytes_max;
                    self.connection = Some(connection);
                }
                Err(error) => backoff.pause_after(error, self.options.retry_for).await?,
            }
        }
    }

    /// Sends a request and returns the tail of its `Done`.
    pub(crate) async fn call(
        &mut self,
        request: &Request<'_>,
        tail: &[u8],
        call: Call,
    ) -> Result<Bytes, Error> {
        self.forget_unflushed();
        let mut frame = BytesMut::new();
        let mut backoff = Backoff::default();
        let mut sent = false;
        wire::put(&mut frame, request, tail);
        loop {
            let connection = self.take_connection(&mut backoff).await;
            let mut connection =
                connection.map_err(|error| if sent { error.in_doubt() } else { error })?;
            // A connection that died while idle must not make the request's outcome unknown.
            if !call.is_repeatable && connection.has_ended() {
                continue;
            }
            let was_sent = std::mem::replace(&mut sent, true);
            // The database may be any distance behind the store.
            let wait =
                if matches!(request, Request::History) { None } else { Some(Duration::ZERO) };
            match connection.ask_within(&frame, wait).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    let limit =
                        if call.is_repeatable { self.options.retry_for } else { Duration::ZERO };
                    backoff.pause_after(error, limit).await.map_err(Error::in_doubt)?;
                }
                Err(refusal)
                    if refusal.kind() == ErrorKind::Forbidden
                        && self
                            .options
                            .token
                            .as_ref()
                            .is_none_or(|token| token.0.trim().is_empty())
                        && connection.local_ends.is_some()
                        && !connection.is_owner
                        && call.needs_owner =>
                {
                    sent = was_sent;
                    match connection.prove_ownership().await {
                        Ok(()) => self.connection = Some(connection),
                        Err(error) if error.kind() == ErrorKind::Unavailable => {
                            backoff.pause_after(error, self.options.retry_for).await?;
                        }
                        Err(error) => {
                            // After a refusal, the requests and their answers are still in step.
                            if error.kind() == ErrorKind::Forbidden {
                                self.connection = Some(connection);
                            }
                            return Err(Error::new(refusal.kind(), format!("{refusal} ({error})")));
                        }
                    }
                }
                answer => {
                    self.connection = Some(connection);
                    return answer;
                }
            }
        }
    }
}
