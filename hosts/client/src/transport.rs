//! Reaching a node: over TLS, unless it is on this machine.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio_util::either::Either;

use crate::{ClientOptions, Error, ErrorKind};

/// Plain TCP, or else TLS.
pub(crate) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Takes a certificate that is itself one of those given, whatever its names and dates, or one that
/// they have signed for this host.
#[derive(Debug)]
struct Verifier {
    pinned: Vec<CertificateDer<'static>>,
    signed: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.signed {
            _ if self.pinned.contains(certificate) => Ok(ServerCertVerified::assertion()),
            Some(signed) => signed.verify_server_cert(certificate, chain, name, ocsp, now),
            None => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// The cryptography that clients and nodes use for TLS.
#[expect(
    deprecated,
    reason = "it lacks post-quantum algorithms, as the links do, and needs no C++ or CMake"
)]
pub fn tls_provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

/// Trusts the certificates in `pem`, or else the system's. `identity` is a client's own certificate and
/// its key, in PEM.
pub fn tls_connector(
    pem: Option<&str>,
    identity: Option<(String, String)>,
) -> Result<TlsConnector, Error> {
    let invalid = |cause: &str| Error::new(ErrorKind::Invalid, cause);
    let pinned =
        pem.map(|pem| CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect::<Vec<_>>());
    if pinned.as_ref().is_some_and(Vec::is_empty) {
        return Err(invalid("the certificate to trust is not in PEM"));
    }
    let provider = tls_provider();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        pinned.clone().unwrap_or_else(|| rustls_native_certs::load_native_certs().certs),
    );
    let signed =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().ok();
    let verifier = Verifier {
        pinned: pinned.unwrap_or_default(),
        signed,
        algorithms: provider.signature_verification_algorithms,
    };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| invalid(&error.to_string()))?.dangerous();
    let builder = builder.with_custom_certificate_verifier(Arc::new(verifier));
    let Some((certificate, key)) = identity else {
        return Ok(Arc::new(builder.with_no_client_auth()).into());
    };
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).flatten().collect();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
        .map_err(|_| invalid("the client's key is not in PEM"))?;
    let config = builder.with_client_auth_cert(chain, key);
    Ok(Arc::new(config.map_err(|error| invalid(&format!("the client's certificate: {error}")))?)
        .into())
}

/// Wraps a new connection in TLS if it needs that.
pub(crate) async fn secure(
    stream: TcpStream,
    address: &str,
    options: &ClientOptions,
) -> Result<Stream, Error> {
    let is_local =
        stream.peer_addr().is_ok_and(|address| address.ip().to_canonical().is_loopback());
    // An owner is on the node's machine, whichever of its addresses it has dialled.
    if options.certificate.is_none() && (is_local || options.insecure || options.as_owner) {
        return Ok(Either::Left(stream));
    }
    let host = address.rsplit_once(':').map_or(address, |parts| parts.0).trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned())
        .map_err(|error| Error::new(ErrorKind::Invalid, format!("{host}: {error}")))?;
    let shaking = tls_connector(options.certificate.as_deref(), None)?.connect(name, stream);
    let shaken = tokio::time::timeout(options.answer_timeout, shaking)
        .await
        .unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    shaken.map(|stream| Stream::Right(Box::new(stream))).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => Error::new(
            ErrorKind::Forbidden,
            format!("cannot trust the node at {address}: {error}; give the client that node's tls.crt, or its authority's"),
        ),
        _ => Error::new(ErrorKind::Unavailable, format!("TLS with the node at {address} failed: {error}")),
    })
}
