//! Where another broker is, and how the node is let in.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use postroad_mqtt::packet::Version;
use postroad_std::ByteStream;
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::ServerName;

/// `mqtt://USER:PASSWORD@HOST:PORT`, or `mqtts://` for TLS. It is shown without its user and password.
#[derive(Clone, PartialEq)]
pub(super) struct BrokerUrl {
    uses_tls: bool,
    host: String,
    port: u16,
    user: Option<String>,
    password: Option<String>,
}

impl FromStr for BrokerUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let advice = || "write mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS".to_owned();
        let url = url::Url::parse(text).map_err(|_| advice())?;
        let (uses_tls, usual_port) = match url.scheme() {
            "mqtt" | "tcp" => (false, 1883),
            "mqtts" | "ssl" => (true, 8883),
            _ => return Err(advice()),
        };
        if url.path().len() > 1 || url.query().is_some() || url.fragment().is_some() {
            return Err(advice());
        }
        let unescape = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Self {
            uses_tls,
            host: url.host_str().ok_or_else(advice)?.to_ascii_lowercase(),
            port: url.port().unwrap_or(usual_port),
            user: Some(unescape(url.username())).filter(|user| !user.is_empty()),
            password: url.password().map(unescape),
        })
    }
}

impl fmt::Display for BrokerUrl {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}://{}:{}",
            if self.uses_tls { "mqtts" } else { "mqtt" },
            self.host,
            self.port
        )
    }
}

impl fmt::Debug for BrokerUrl {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Endpoint {
    pub url: Option<BrokerUrl>,
    pub version: Version,
    pub password_file: Option<PathBuf>,
    pub tls_ca: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}

fn read(path: Option<&Path>) -> Result<Option<String>, String> {
    let read = |path: &Path| {
        postroad_text::read_file(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    path.map(read).transpose()
}

impl Endpoint {
    fn url(&self) -> &BrokerUrl {
        self.url.as_ref().expect("a bridge that has been checked has a url")
    }

    /// `HOST:PORT`, or empty text until there is a url.
    pub fn address(&self) -> String {
        self.url.as_ref().map(|url| format!("{}:{}", url.host, url.port)).unwrap_or_default()
    }

    pub fn check(&self) -> Result<(), &'static str> {
        let url = self.url();
        if self.tls_cert.is_some() != self.tls_key.is_some() {
            Err("tls_cert and tls_key go together")
        } else if !url.uses_tls && (self.tls_ca.is_some() || self.tls_cert.is_some()) {
            Err("for TLS, the url begins with mqtts://")
        } else if url.user.is_none() && (url.password.is_some() || self.password_file.is_some()) {
            Err("a password needs a user: write mqtt://USER@HOST:PORT")
        } else {
            Ok(())
        }
    }

    /// The same, with its files in the node's folder.
    pub fn relative_to(&self, dir: &Path) -> Self {
        let mut endpoint = self.clone();
        let Self { password_file, tls_ca, tls_cert, tls_key, .. } = &mut endpoint;
        for path in [password_file, tls_ca, tls_cert, tls_key].into_iter().flatten() {
            *path = dir.join(&*path);
        }
        endpoint
    }

    /// The user's name and the password. The file is read each time, so that it can be renewed.
    pub fn credentials(&self) -> Result<(Option<&str>, Option<String>), String> {
        let in_file = read(self.password_file.as_deref())?
            .map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
        Ok((self.url().user.as_deref(), in_file.or_else(|| self.url().password.clone())))
    }

    pub async fn dial(&self) -> Result<Box<dyn ByteStream>, String> {
        let url = self.url();
        let failed = |error: std::io::Error| format!("cannot reach {url}: {error}");
        let stream = TcpStream::connect(self.address()).await.map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        if !url.uses_tls {
            return Ok(Box::new(stream));
        }
        let trusted = read(self.tls_ca.as_deref())?;
        let identity = read(self.tls_cert.as_deref())?.zip(read(self.tls_key.as_deref())?);
        let connector = postroad_client::tls_connector(trusted.as_deref(), identity)
            .map_err(|error| error.to_string())?;
        let name = ServerName::try_from(url.host.trim_matches(['[', ']']).to_owned())
            .map_err(|error| format!("{url}: {error}"))?;
        let secured = connector.connect(name, stream).await;
        Ok(Box::new(
            secured.map_err(|error| format!("TLS with {url} failed: {error}; see tls_ca"))?,
        ))
    }
}
