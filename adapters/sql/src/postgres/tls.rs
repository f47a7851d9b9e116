//! TLS to a PostgreSQL server, with the checks that libpq's `sslmode` asks for.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    ResolvesClientCert, WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor,
    verify_server_name,
};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Result;
use crate::DatabaseError;

/// What is checked of the server's certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Check {
    Nothing,
    Issuer,
    #[default]
    IssuerAndName,
}

#[derive(Clone, Default)]
pub(super) struct Tls {
    pub check: Check,
    /// The authorities to trust. The default is those that the system trusts.
    pub roots: Option<PathBuf>,
    /// Lists of revoked certificates: a file of them, and a folder that `openssl rehash` has prepared.
    pub revocation_file: Option<PathBuf>,
    pub revocation_folder: Option<PathBuf>,
    /// The client's own certificate, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub must_be_asked_for_certificate: bool,
    pub omits_server_name: bool,
    pub refuses_version_1_2: bool,
    pub refuses_version_1_3: bool,
}

/// The client's certificate for one connection.
#[derive(Debug)]
pub(super) struct Identity {
    key: Option<Arc<CertifiedKey>>,
    was_shown: AtomicBool,
}

impl Identity {
    pub fn was_shown(&self) -> bool {
        self.was_shown.load(Ordering::Relaxed)
    }
}

impl ResolvesClientCert for Identity {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_shown.store(self.key.is_some(), Ordering::Relaxed);
        self.key.clone()
    }

    fn has_certs(&self) -> bool {
        self.key.is_some()
    }
}

fn unusable(path: &Path, cause: impl Display) -> DatabaseError {
    DatabaseError::new(format!("cannot use {}: {cause}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = postroad_text::read_file(path).map_err(|error| unusable(path, error))?;
    let all =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<std::result::Result<_, _>>();
    let all: Vec<_> = all.map_err(|error| unusable(path, error))?;
    if all.is_empty() { Err(unusable(path, "it holds no certificate in PEM")) } else { Ok(all) }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let text = postroad_text::read_file(path).map_err(|error| unusable(path, error))?;
    if text.contains("ENCRYPTED") {
        return Err(unusable(path, "it is encrypted; write a plain copy with `openssl pkey`"));
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| unusable(path, error))
}

/// Whether a file is named as `openssl rehash` names a list of revocations: a hash, `.r` and a number.
fn is_revocation_list(path: &Path) -> bool {
    let number = path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
    number.is_some_and(|digits| digits.parse::<u32>().is_ok())
}

impl Tls {
    /// Reads the lists of revoked certificates. A missing list is an error, though libpq ignores it.
    fn revocations(&self) -> Result<Vec<CertificateRevocationListDer<'static>>> {
        let mut files = Vec::from_iter(self.revocation_file.clone());
        if let Some(folder) = &self.revocation_folder {
            for entry in std::fs::read_dir(folder).map_err(|error| unusable(folder, error))? {
                let path = entry?.path();
                if is_revocation_list(&path) {
                    files.push(path);
                }
            }
            if files.is_empty() {
                return Err(unusable(
                    folder,
                    "it holds no revocations; run `openssl rehash` on it",
                ));
            }
        }
        let mut lists = Vec::new();
        for path in &files {
            let text = postroad_text::read_file(path).map_err(|error| unusable(path, error))?;
            let found = CertificateRevocationListDer::pem_slice_iter(text.as_bytes())
                .collect::<std::result::Result<Vec<_>, _>>()
                .map_err(|error| unusable(path, error))?;
            if found.is_empty() {
                return Err(unusable(path, "it holds no list of revocations in PEM"));
            }
            lists.extend(found);
        }
        Ok(lists)
    }

    /// Sets up TLS for one connection. The files are read each time, so they can be renewed at run time.
    pub fn connector(&self) -> Result<(MakeRustlsConnect, Arc<Identity>)> {
        let trusted = match (&self.roots, self.check) {
            (_, Check::Nothing) => Vec::new(),
            (Some(path), _) => certificates(path)?,
            (None, _) => rustls_native_certs::load_native_certs().certs,
        };
        #[allow(
            deprecated,
            reason = "the other provider needs CMake, and the rest of the binary has this one"
        )]
        let provider = ring::default_provider();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let provider = Arc::new(provider);
        let roots = Arc::new(roots);
        let failed = |error: &dyn Display| DatabaseError::new(error.to_string());
        let lists = if self.check == Check::Nothing { Vec::new() } else { self.revocations()? };
        let mut revocations = None;
        if !lists.is_empty() {
            let builder =
                WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone());
            let verifier = builder.with_crls(lists).enforce_revocation_expiration().build();
            revocations = Some(verifier.map_err(|error| failed(&error))?);
        }
        let algorithms = provider.signature_verification_algorithms;
        let verifier =
            Arc::new(Verifier { check: self.check, trusted, roots, revocations, algorithms });
        let key = self.identity.as_ref().map(|(certificate, key)| {
            let both =
                CertifiedKey::from_der(certificates(certificate)?, private_key(key)?, &provider);
            both.map(Arc::new).map_err(|error| unusable(certificate, error))
        });
        let identity =
            Arc::new(Identity { key: key.transpose()?, was_shown: AtomicBool::new(false) });
        let mut versions = Vec::new();
        if !self.refuses_version_1_2 {
            versions.push(&TLS12);
        }
        if !self.refuses_version_1_3 {
            versions.push(&TLS13);
        }
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)
            .map_err(|error| failed(&error))?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(identity.clone());
        config.enable_sni = !self.omits_server_name;
        // PostgreSQL 17 requires ALPN with `sslnegotiation=direct`.
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok((MakeRustlsConnect::new(config), identity))
    }
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    trusted: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    /// The usual check, which alone can look at lists of revocations, if there are any.
    revocations: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict<T> = std::result::Result<T, Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        if let Some(usual) = &self.revocations {
            // The name is checked last, so all else is good if only that is wrong.
            return match usual.verify_server_cert(certificate, intermediates, name, &[], now) {
                Err(Error::InvalidCertificate(
                    CertificateError::NotValidForName
                    | CertificateError::NotValidForNameContext { .. },
                )) if self.check == Check::Issuer => Ok(ServerCertVerified::assertion()),
                verdict => verdict,
            };
        }
        let parsed = || ParsedCertificate::try_from(certificate);
        // PostgreSQL's manual makes a server's certificate that is its own authority, which the
        // usual check refuses.
        if self.check != Check::Nothing && !self.trusted.contains(certificate) {
            let roots = &self.roots;
            let all = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed()?, roots, intermediates, now, all)?;
        }
        if self.check == Check::IssuerAndName {
            verify_server_name(&parsed()?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Verdict<HandshakeSignatureValid> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
