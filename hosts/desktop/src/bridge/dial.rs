//! Reaching another system over TCP, with TLS if it has that.

use std::path::{Path, PathBuf};

use postroad_std::ByteStream;
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::ServerName;

/// The files of TLS, any of which may be left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct TlsFiles {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

fn read(path: Option<&Path>) -> Result<Option<String>, String> {
    let read = |path: &Path| {
        postroad_text::read_file(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    path.map(read).transpose()
}

/// A password or a token. Its file is read each time, so that it can be renewed.
pub(super) fn read_secret(path: Option<&Path>) -> Result<Option<String>, String> {
    Ok(read(path)?.map(|text| text.trim_end_matches(['\r', '\n']).to_owned()))
}

impl TlsFiles {
    /// Checks the files against each other. `secure_scheme` is for the error, if the url has no TLS.
    pub fn check(&self, uses_tls: bool, secure_scheme: &str) -> Result<(), String> {
        if self.cert.is_some() != self.key.is_some() {
            Err("tls_cert and tls_key go together".to_owned())
        } else if !uses_tls && *self != Self::default() {
            Err(format!("for TLS, the url begins with {secure_scheme}://"))
        } else {
            Ok(())
        }
    }

    /// The same, in the node's folder.
    pub fn relative_to(&self, dir: &Path) -> Self {
        let [ca, cert, key] =
            [&self.ca, &self.cert, &self.key].map(|path| Some(dir.join(path.as_ref()?)));
        Self { ca, cert, key }
    }
}

/// Connects, with TLS if there are files for it. `url` is for the errors.
pub(super) async fn dial(
    url: &str,
    host: &str,
    port: u16,
    tls: Option<&TlsFiles>,
) -> Result<Box<dyn ByteStream>, String> {
    let failed = |error: std::io::Error| format!("cannot reach {url}: {error}");
    let stream = TcpStream::connect(format!("{host}:{port}")).await.map_err(failed)?;
    stream.set_nodelay(true).map_err(failed)?;
    let Some(TlsFiles { ca, cert, key }) = tls else { return Ok(Box::new(stream)) };
    let trusted = read(ca.as_deref())?;
    let identity = read(cert.as_deref())?.zip(read(key.as_deref())?);
    let connector = postroad_client::tls_connector(trusted.as_deref(), identity)
        .map_err(|error| error.to_string())?;
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
        .map_err(|error| format!("{url}: {error}"))?;
    let secured = connector.connect(name, stream).await;
    Ok(Box::new(secured.map_err(|error| format!("TLS with {url} failed: {error}; see tls_ca"))?))
}
