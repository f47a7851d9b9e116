//! Where a NATS system is, and how to be let in.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;

use crate::Error;

/// The URLs of NATS servers, parsed from a list with commas. Printing them shows no password or token.
#[derive(Clone, Default, PartialEq)]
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
        let server = |text: &str| {
            if let Ok(server) = text.trim().parse::<ServerAddr>() {
                let url = server.clone().into_inner();
                let is_bare = url.path().len() <= 1 && url.query().or(url.fragment()).is_none();
                if is_bare && url.has_host() && !server.is_websocket() {
                    return Ok(server);
                }
            }
            // The URL is not repeated, since it may hold a password.
            Err(Error::new("each must be nats://HOST:PORT or tls://HOST:PORT"))
        };
        urls.split(',').map(server).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Servers {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plain = |server: &ServerAddr| {
            format!("{}://{}:{}", server.scheme(), server.host(), server.port())
        };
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
        _ => {
            !token.is_empty()
                && !token.contains(|letter: char| letter.is_whitespace() || letter.is_control())
        }
    })
}

/// A subject of a NATS system.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Endpoint {
    /// The servers, of which any one will do.
    pub servers: Servers,
    /// What to publish to, or which messages to pull.
    pub subject: String,
    /// The stream's name. The default is the stream that has the subject.
    pub stream: Option<String>,
    /// JetStream's domain, where leaf nodes have their own.
    pub domain: Option<String>,
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    /// The authorities to trust, in PEM. Giving them makes TLS required.
    pub tls_ca: Option<PathBuf>,
    /// A client's certificate, in PEM.
    pub tls_cert: Option<PathBuf>,
    /// The key of the client's certificate, in PEM.
    pub tls_key: Option<PathBuf>,
}

impl Endpoint {
    pub(crate) async fn options(&self) -> Result<ConnectOptions, Error> {
        let mut options = ConnectOptions::new().name("postroad");
        // The client does not use what is in a URL. As in NATS's own tools, a name alone is a token.
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        options = match self
            .servers
            .0
            .iter()
            .find_map(|server| Some((server.username()?, server.password())))
        {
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
