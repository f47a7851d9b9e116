//! libpq's `require_auth`: which ways of logging in a server may ask for.
//!
//! The driver answers whatever it is asked. The stream that it is given therefore looks at the
//! server's first message, and fails before the driver can send a password in a forbidden way.

use std::cell::Cell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// Each method, and the code by which a server asks for it. OAuth has the same code as SCRAM, but
/// the driver answers only SCRAM.
const METHODS: [(&str, Option<u32>); 7] = [
    ("none", Some(0)),
    ("password", Some(3)),
    ("md5", Some(5)),
    ("gss", Some(7)),
    ("sspi", Some(9)),
    ("scram-sha-256", Some(10)),
    ("oauth", None),
];
/// A request to log in starts with `R`, its length and its code.
const REQUEST_BYTES: usize = 9;

/// The names of the methods that are allowed.
#[derive(Clone)]
pub(in crate::postgres) struct Methods(Vec<&'static str>);

impl Methods {
    /// Parses a list of the allowed methods, or of the forbidden ones, each with a `!` before it.
    pub fn new(list: &[String]) -> Result<Self, String> {
        let is_negated = list.first().is_none_or(|item| item.starts_with('!'));
        let all = METHODS.map(|(name, _)| name);
        let name = |item: &String| {
            let name = if is_negated { item.strip_prefix('!')? } else { item };
            all.into_iter().find(|method| *method == name)
        };
        let named: Vec<_> = list.iter().map(name).collect::<Option<_>>().ok_or_else(|| {
            format!("require_auth lists any of {}, with a ! before all or none", all.join(", "))
        })?;
        Ok(Self(all.into_iter().filter(|method| named.contains(method) != is_negated).collect()))
    }

    /// Checks the start of a server's first message. The driver refuses any that is not known here.
    fn check(&self, start: &[u8]) -> io::Result<()> {
        let [b'R', _, _, _, _, a, b, c, d] = *start else { return Ok(()) };
        let asked =
            METHODS.iter().find(|(_, code)| *code == Some(u32::from_be_bytes([a, b, c, d])));
        match asked {
            Some((name, _)) if !self.0.contains(name) => Err(io::Error::other(format!(
                "the server's way to log in is {name}, which require_auth does not allow"
            ))),
            _ => Ok(()),
        }
    }
}

pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Transport for T {}

/// A stream to a server, inside TLS already if it is to be.
pub(super) struct Checked {
    stream: Box<dyn Transport>,
    methods: Methods,
    /// The first bytes that the server has sent.
    start: Vec<u8>,
    /// The channel binding, which the driver asks for at most once.
    binding: Cell<Option<ChannelBinding>>,
}

impl Checked {
    pub fn new(
        stream: Box<dyn Transport>,
        binding: Option<ChannelBinding>,
        methods: Methods,
    ) -> Self {
        Self { stream, methods, start: Vec::new(), binding: binding.into() }
    }
}

impl AsyncRead for Checked {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let wanted = REQUEST_BYTES - self.start.len();
        self.start.extend(buffer.filled()[before..].iter().take(wanted));
        Poll::Ready(self.methods.check(&self.start))
    }
}

impl AsyncWrite for Checked {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl TlsStream for Checked {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

/// Takes the place of the driver's own handshake, which is its only way to learn a channel binding.
pub(super) struct AlreadyNegotiated;

impl TlsConnect<Checked> for AlreadyNegotiated {
    type Stream = Checked;
    type Error = io::Error;
    type Future = std::future::Ready<io::Result<Checked>>;

    fn connect(self, stream: Checked) -> Self::Future {
        std::future::ready(Ok(stream))
    }
}
