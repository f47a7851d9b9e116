//! Where another broker is, and how the node is let in.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use postroad_mqtt::packet::Version;
use postroad_std::ByteStream;

use crate::bridge::dial::{TlsFiles, dial, read_secret};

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
    pub tls: TlsFiles,
}

impl Endpoint {
    fn url(&self) -> &BrokerUrl {
        self.url.as_ref().expect("a bridge that has been checked has a url")
    }

    /// `HOST:PORT`, or empty text until there is a url.
    pub fn address(&self) -> String {
        self.url.as_ref().map(|url| format!("{}:{}", url.host, url.port)).unwrap_or_default()
    }

    pub fn check(&self) -> Result<(), String> {
        let url = self.url();
        if url.user.is_none() && (url.password.is_some() || self.password_file.is_some()) {
            return Err("a password needs a user: write mqtt://USER@HOST:PORT".to_owned());
        }
        self.tls.check(url.uses_tls, "mqtts")
    }

    /// The same, with its files in the node's folder.
    pub fn relative_to(&self, dir: &Path) -> Self {
        let password_file = self.password_file.as_ref().map(|path| dir.join(path));
        Self { password_file, tls: self.tls.relative_to(dir), ..self.clone() }
    }

    /// The user's name and the password.
    pub fn credentials(&self) -> Result<(Option<&str>, Option<String>), String> {
        let in_file = read_secret(self.password_file.as_deref())?;
        Ok((self.url().user.as_deref(), in_file.or_else(|| self.url().password.clone())))
    }

    pub async fn dial(&self) -> Result<Box<dyn ByteStream>, String> {
        let url = self.url();
        dial(&url.to_string(), &url.host, url.port, url.uses_tls.then_some(&self.tls)).await
    }
}
