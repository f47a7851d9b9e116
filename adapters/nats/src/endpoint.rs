//! Where a NATS system is, and how to be let in.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::Error;

/// URLs with commas between them. They show no password or token when they are printed.
#[derive(Clone, Default)]
pub struct Servers(pub(crate) Vec<ServerAddr>);

impl Servers {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Servers {
    type Err = Error;

    fn from_str(urls: &str) -> Result<Self, Error> {
        let server = |url: &str| {
            let server = url.trim().parse::<ServerAddr>().ok().filter(|it| {
                let url = it.clone().into_inner();
                let is_bare = url.path().len() <= 1 && url.query().or(url.fragment()).is_none();
                is_bare && url.has_host() && !it.is_websocket()
            });
            // The URL is not repeated, since it may hold a password.
            server.ok_or_else(|| Error::new("each must be nats://HOST:PORT or tls://HOST:PORT"))
        };
        urls.split(',').map(server).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plain = |it: &ServerAddr| format!("{}://{}:{}", it.scheme(), it.host(), it.port());
        out.write_str(&self.0.iter().map(plain).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Servers {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// Whether text is a subject. Only a filter may have `*` for a token, or `>` for the last.
pub fn is_subject(text: &str, is_filter: bool) -> bool {
    let count = text.split('.').count();
    text.split('.').enumerate().all(|(at, token)| match token {
        "*" => is_filter,
        ">" => is_filter && at + 1 == count,
        _ => !token.is_empty() && !token.contains(|it: char| it.is_whitespace() || it.is_control()),
    })
}

/// A subject of a NATS system.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Endpoint {
    /// Any of them will do.
    pub servers: Servers,
    /// What to publish to, or which messages to pull.
    pub subject: String,
    /// Without it, the one that has the subject.
    pub stream: Option<String>,
    /// JetStream's domain, where leaf nodes have their own.
    pub domain: Option<String>,
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    /// The authorities to trust, in PEM. With it, TLS is required.
    pub tls_ca: Option<PathBuf>,
    /// A client's certificate, in PEM.
    pub tls_cert: Option<PathBuf>,
    /// Its key.
    pub tls_key: Option<PathBuf>,
}

impl Endpoint {
    pub(crate) async fn options(&self) -> Result<ConnectOptions, Error> {
        let mut options = ConnectOptions::new().name("postroad");
        // The client does not use what is in a URL. As in NATS's own tools, a name alone is a token.
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match self.servers.0.iter().find_map(|it| Some((it.username()?, it.password()))) {
            Some((user, Some(password))) => {
                options.user_and_password(decode(user), decode(password))
            }
            Some((token, None)) => options.token(decode(token)),
            None => options,
        };
        if let Some(path) = &self.credentials {
            let unusable = |cause: String| Error(format!("cannot use {}: {cause}", path.display()));
            let text =
                postroad_text::read_file(path).map_err(|error| unusable(error.to_string()))?;
            options = options.credentials(&text).map_err(|error| unusable(error.to_string()))?;
        }
        if let Some(path) = &self.tls_ca {
            options = options.add_root_certificates(path.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = self.tls_cert.clone().zip(self.tls_key.clone()) {
            options = options.add_client_certificate(certificate, key).require_tls(true);
        }
        Ok(options)
    }
}
