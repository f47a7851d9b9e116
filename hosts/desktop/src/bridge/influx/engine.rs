//! Making requests of InfluxDB's HTTP API.

use std::fmt;
use std::io::Write;
use std::str::FromStr;
use std::time::Duration;

use base64ct::{Base64, Encoding};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, HOST};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::Settings;
use crate::bridge::dial::{dial, read_secret};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of an answer is read. An error may quote every line of its request.
const ANSWER_BYTES_MAX: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Version {
    One,
    Two,
}

/// `http://USER:PASSWORD@HOST:PORT/PATH`. It is shown without its user and password.
#[derive(Clone, PartialEq)]
pub(super) struct EngineUrl(Url);

impl FromStr for EngineUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_usable = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.query().is_none()
                && url.fragment().is_none()
                && !url.path().ends_with("/write")
        };
        let url = Url::parse(text).ok().filter(is_usable);
        url.map(Self).ok_or(
            "write http://HOST:PORT, or https://HOST:PORT for TLS, without /write or a query"
                .to_owned(),
        )
    }
}

impl EngineUrl {
    pub fn uses_tls(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub fn has_user(&self) -> bool {
        !self.0.username().is_empty()
    }

    fn prefix(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }
}

impl fmt::Display for EngineUrl {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}://{}{}",
            self.0.scheme(),
            &self.0[Position::BeforeHost..Position::AfterPort],
            self.prefix()
        )
    }
}

impl fmt::Debug for EngineUrl {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

pub(super) struct Answer {
    pub status: StatusCode,
    /// The engine's own words: the `error` or `message` of its JSON, or else all that it said.
    pub message: String,
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let message = self.message.trim().replace(char::is_control, " ");
        write!(out, "the engine answers {}: {message:.300}", self.status)
    }
}

pub(super) struct Engine {
    settings: Settings,
    connection: Option<SendRequest<Full<Bytes>>>,
    takes_text: Option<bool>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self { takes_text: settings.takes_text, settings, connection: None }
    }

    fn url(&self) -> &EngineUrl {
        self.settings.url.as_ref().expect("a sink that has been checked has a url")
    }

    fn version(&self) -> Version {
        let usual = if self.settings.org.is_some() { Version::Two } else { Version::One };
        self.settings.version.unwrap_or(usual)
    }

    /// A bucket as InfluxDB 1 has it: a database, and perhaps a retention policy.
    fn database_and_policy(&self) -> (&str, Option<&str>) {
        let bucket = &*self.settings.bucket;
        bucket.split_once('/').map_or((bucket, None), |(database, policy)| (database, Some(policy)))
    }

    /// Whether the engine keeps text. VictoriaMetrics would keep a zero in its place, and only it has
    /// this route.
    pub async fn takes_text(&mut self) -> Result<bool, String> {
        if self.takes_text.is_none() {
            let answer = self.ask(Method::GET, "/api/v1/labels?start=0&end=1", "").await?;
            if matches!(answer.status.as_u16(), 502..=504) {
                return Err(answer.to_string());
            }
            self.takes_text = Some(!answer.message.starts_with(r#"{"status":"success""#));
        }
        Ok(self.takes_text == Some(true))
    }

    /// Writes lines whose times are in nanoseconds. InfluxDB 1 is first given the database if it lacks it.
    pub async fn write(&mut self, lines: &str) -> Result<Answer, String> {
        let (database, policy) = self.database_and_policy();
        let Settings { bucket, org, .. } = &self.settings;
        let (path, pairs) = match self.version() {
            Version::One => ("/write", [("db", Some(database)), ("rp", policy)]),
            Version::Two => {
                ("/api/v2/write", [("bucket", Some(&**bucket)), ("org", org.as_deref())])
            }
        };
        let write = with_query(path, pairs.into_iter().chain([("precision", Some("ns"))]));
        let name = database.replace('\\', r"\\").replace('"', "\\\"");
        let create = with_query("/query", [("q", Some(&*format!("CREATE DATABASE \"{name}\"")))]);
        let mut answer = self.ask(Method::POST, &write, lines).await?;
        if answer.message.starts_with("404 page not found") && self.version() == Version::Two {
            answer.message = "it has no version 2 of the API; set version = \"1\"".to_owned();
        }
        if answer.status != StatusCode::NOT_FOUND
            || !answer.message.starts_with("database not found")
        {
            return Ok(answer);
        }
        self.ask(Method::POST, &create, "").await?;
        self.ask(Method::POST, &write, lines).await
    }

    fn authorization(&self) -> Result<Option<String>, String> {
        if let Some(token) = read_secret(self.settings.token_file.as_deref())? {
            return Ok(Some(format!("Token {token}")));
        }
        let EngineUrl(url) = self.url();
        let unescape = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let password =
            read_secret(self.settings.password_file.as_deref())?.or(url.password().map(unescape));
        let pair = format!("{}:{}", unescape(url.username()), password.unwrap_or_default());
        Ok(self
            .url()
            .has_user()
            .then(|| format!("Basic {}", Base64::encode_string(pair.as_bytes()))))
    }

    async fn ask(&mut self, method: Method, path: &str, body: &str) -> Result<Answer, String> {
        let url = self.url();
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", url.prefix()))
            .header(HOST, &url.0[Position::BeforeHost..Position::AfterPort])
            .header(CONTENT_TYPE, "text/plain; charset=utf-8");
        if let Some(authorization) = self.authorization()? {
            request = request.header(AUTHORIZATION, authorization);
        }
        let mut packed = Vec::new();
        if !body.is_empty() {
            let mut encoder = GzEncoder::new(&mut packed, Compression::fast());
            encoder
                .write_all(body.as_bytes())
                .and_then(|()| encoder.try_finish())
                .expect("a vector takes any bytes");
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        let request = request
            .body(Full::from(packed))
            .map_err(|error| format!("cannot make a request: {error}; see token_file"))?;
        let silent = format!("{url} does not answer");
        tokio::time::timeout(ANSWER_TIMEOUT, self.exchange(request)).await.unwrap_or(Err(silent))
    }

    async fn exchange(&mut self, request: Request<Full<Bytes>>) -> Result<Answer, String> {
        let url = self.url().clone();
        let lost = |error: hyper::Error| format!("lost the connection to {url}: {error}");
        let mut kept = self.connection.take();
        if let Some(connection) = &mut kept
            && connection.ready().await.is_err()
        {
            kept = None;
        }
        let mut connection = match kept {
            Some(connection) => connection,
            None => {
                let host = url.0.host_str().unwrap_or_default();
                let port = url.0.port_or_known_default().unwrap_or_default();
                let stream = dial(
                    &url.to_string(),
                    host,
                    port,
                    url.uses_tls().then_some(&self.settings.tls),
                )
                .await?;
                let (connection, driver) =
                    http1::handshake(TokioIo::new(stream)).await.map_err(lost)?;
                tokio::task::spawn_local(driver);
                connection
            }
        };
        let (head, mut body) = connection.send_request(request).await.map_err(lost)?.into_parts();
        let mut bytes = Vec::new();
        while bytes.len() < ANSWER_BYTES_MAX
            && let Some(frame) = body.frame().await
        {
            bytes.extend(frame.map_err(lost)?.into_data().unwrap_or_default());
        }
        self.connection = Some(connection);
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let said = json["error"].as_str().or(json["message"].as_str());
        let message =
            said.map_or_else(|| String::from_utf8_lossy(&bytes).into_owned(), str::to_owned);
        Ok(Answer { status: head.status, message })
    }
}

fn with_query<'v>(
    path: &str,
    pairs: impl IntoIterator<Item = (&'v str, Option<&'v str>)>,
) -> String {
    let given = pairs.into_iter().filter_map(|(name, value)| Some((name, value?)));
    format!(
        "{path}?{}",
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    )
}
