//! TLS for clients on other machines.

use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use postroad_client::tls_provider;
use postroad_std::ByteStream;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::{Accept, TlsAcceptor, server};

use crate::secrets::unusable;

/// The first byte of a client's hello.
pub(crate) const TLS_START: u8 = 0x16;

/// A certificate for clients to pin, and its key, in PEM. It lasts until the year 4096, since
/// clocks may be wrong.
pub(crate) fn sign_own(advertised: &str) -> Result<(String, String), String> {
    let host = advertised.rsplit_once(':').map(|parts| parts.0.trim_matches(['[', ']']));
    let names: Vec<_> =
        ["localhost", "127.0.0.1"].into_iter().chain(host).map(str::to_owned).collect();
    let made = rcgen::generate_simple_self_signed(names)
        .map_err(|error| format!("cannot make a certificate: {error}"))?;
    Ok((made.cert.pem(), made.signing_key.serialize_pem()))
}

/// The certificate that clients are given, with its key.
pub(crate) struct Certificate {
    pub acceptor: TlsAcceptor,
    chain: Vec<CertificateDer<'static>>,
}

impl Certificate {
    pub fn has_same_chain(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}

pub(crate) fn read_certificate(certificate: &Path, key: &Path) -> Result<Certificate, String> {
    let read = |path| postroad_text::read_file(path).map_err(|cause| unusable(path, cause));
    let chain = CertificateDer::pem_slice_iter(read(certificate)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok();
    let chain = chain
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| unusable(certificate, "it holds no certificate in PEM"))?;
    let secret = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes());
    let secret = secret.map_err(|_| unusable(key, "it holds no unencrypted private key in PEM"))?;
    let builder =
        ServerConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions();
    let config = builder
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain.clone(), secret));
    let acceptor = Arc::new(config.map_err(|error| unusable(certificate, error))?).into();
    Ok(Certificate { acceptor, chain })
}

/// A server's end of TLS, which does its handshake as it is first read.
pub(crate) enum TlsStream {
    Handshaking(Accept<Box<dyn ByteStream>>),
    Open(server::TlsStream<Box<dyn ByteStream>>),
    Failed,
}

impl TlsStream {
    /// `start` is what has been read from the stream already.
    pub fn new(acceptor: &TlsAcceptor, start: Vec<u8>, stream: Box<dyn ByteStream>) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self::Handshaking(
            acceptor
                .accept(Box::new(tokio::io::join(io::Cursor::new(start).chain(reader), writer))),
        )
    }

    fn poll<T>(
        &mut self,
        context: &mut Context,
        then: impl FnOnce(
            Pin<&mut server::TlsStream<Box<dyn ByteStream>>>,
            &mut Context,
        ) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if let Self::Handshaking(accept) = self {
            let handshake = ready!(Pin::new(accept).poll(context));
            *self = Self::Failed;
            *self = Self::Open(handshake?);
        }
        match self {
            Self::Open(stream) => then(Pin::new(stream), context),
            _ => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        }
    }
}

impl AsyncRead for TlsStream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.get_mut().poll(context, |stream, context| stream.poll_read(context, buffer))
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll(context, |stream, context| stream.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().poll(context, AsyncWrite::poll_flush)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().poll(context, AsyncWrite::poll_shutdown)
    }
}
