//! Who is asking: keeping other sites' pages out, finding the token, and reading bodies within
//! limits.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Query, Request};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64ct::{Base64, Encoding};
use http_body_util::BodyExt;
use postroad_client::{Client, ErrorKind, NodeStatus};
use serde::de::DeserializeOwned;

use super::memory::{Memory, SMALL_BYTES_MAX, no_room_for_body};
use super::{Failure, answer, influx};
use crate::Config;
use crate::budget::{Account, Charge};
use crate::lobby::{Lobby, Origin};
use crate::refusals::Refusals;
use crate::words::is_token;

/// How long a body may pause.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const JSON_BYTES_MAX: usize = 1 << 20;

const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// What all connections share.
pub(super) struct Shared {
    pub lobby: Lobby,
    /// Where a command on this machine reaches the node.
    node: SocketAddr,
    trusts_loopback: bool,
    refusals: Mutex<Refusals>,
    pub memory: Memory,
    /// The bucket whose points have plain names, once the node has said.
    pub main_bucket: OnceLock<String>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub fn new(lobby: Lobby, mut node: SocketAddr, config: &Config) -> Self {
        if node.ip().is_unspecified() {
            node.set_ip(if node.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        Self {
            lobby,
            node,
            trusts_loopback: config.access.trusts_client(true),
            refusals: Mutex::default(),
            memory: Memory::new(),
            main_bucket: OnceLock::new(),
        }
    }

    pub fn log_refusal(&self, from: &str, cause: &str) {
        lock(&self.refusals).log("an HTTP request", from, cause);
    }
}

/// One connection.
pub(super) struct Line {
    pub origin: Origin,
    /// The messages that the node has given for the present request.
    pub account: Arc<Account>,
    pub shared: Arc<Shared>,
    /// The client of its last request, and that one's token.
    pub idle: Mutex<Option<(Option<String>, Client)>>,
}

fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// As `Bearer` or `Token`, or as a password. InfluxDB's clients send one whether they need it or
/// not, so on their paths what is not Postroad's counts as none.
fn token_in(uri: &Uri, headers: &HeaderMap) -> Option<String> {
    let given = header(headers, "authorization").map(|text| match text.split_once(' ') {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("basic") => {
            String::from_utf8_lossy(&Base64::decode_vec(rest.trim()).unwrap_or_default()).into()
        }
        _ => text.to_owned(),
    });
    if !influx::is_path(uri.path()) {
        // The node takes an empty one for none, so it must not pass for one here.
        return given.filter(|it| !it.is_empty());
    }
    let pairs =
        Query::<Vec<(String, String)>>::try_from_uri(uri).map(|it| it.0).unwrap_or_default();
    let passwords = pairs.into_iter().filter(|it| it.0 == "p").map(|it| it.1);
    given.into_iter().chain(passwords).find(|it| is_token(it))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok_and(|it| it.to_canonical().is_loopback())
    })
}

/// A browser lets any page send to loopback, and any name can be made to resolve there.
fn intrusion(request: &Request, line: &Line) -> Option<&'static str> {
    let (headers, uri) = (request.headers(), request.uri());
    let host = header(headers, "host");
    let is_trusted = line.origin.is_local && line.shared.trusts_loopback;
    if is_trusted && token_in(uri, headers).is_none() && !host.is_none_or(is_loopback) {
        return Some("without a token, the host's name must be localhost or a loopback address");
    }
    let is_own = |origin: &str| {
        origin.split_once("://").zip(host).is_some_and(|(it, host)| it.1.eq_ignore_ascii_case(host))
    };
    let is_foreign = header(headers, "origin").is_some_and(|origin| !is_own(origin))
        || matches!(header(headers, "sec-fetch-site"), Some("cross-site" | "same-site"));
    let is_link_to_console = request.method() == Method::GET
        && uri.path() == "/"
        && header(headers, "sec-fetch-mode") == Some("navigate");
    (is_foreign && !is_link_to_console)
        .then_some("a page from another origin may not use this node")
}

pub(super) async fn guard(request: Request, next: Next) -> Response {
    let line =
        request.extensions().get::<Arc<Line>>().expect("each request is given its line").clone();
    let mut response = match intrusion(&request, &line) {
        Some(cause) => {
            line.shared.log_refusal(&line.origin.from, cause);
            Failure::new(StatusCode::FORBIDDEN, cause).into_response()
        }
        None => answer::charge(next.run(request).await, &line.shared.memory).await.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A client of the node, as the request's user. Its connection keeps it for the next request.
pub(super) struct Caller {
    pub line: Arc<Line>,
    held: Option<(Option<String>, Client)>,
    /// Its share of the memory for bodies.
    room: Charge,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let line =
            parts.extensions.get::<Arc<Line>>().expect("each request is given its line").clone();
        let (token, mut idle) = (token_in(&parts.uri, &parts.headers), lock(&line.idle).take());
        let client = match idle.take_if(|it| it.0 == token && it.1.is_connected()) {
            Some((_, client)) => client,
            None => {
                line.shared.lobby.enter(&line.origin, token.clone()).await.map_err(|error| {
                    match error.kind() {
                        ErrorKind::Forbidden => {
                            let message =
                                format!("{error}; over HTTP, send Authorization: Bearer TOKEN");
                            let mut failure = Failure::new(StatusCode::UNAUTHORIZED, message);
                            failure.node = Some(line.shared.node);
                            failure
                        }
                        _ => error.into(),
                    }
                })?
            }
        };
        let room = line.shared.memory.bodies.open();
        Ok(Self { line, held: Some((token, client)), room })
    }
}

impl Caller {
    pub fn memory(&self) -> &Memory {
        &self.line.shared.memory
    }

    /// Counts memory that the request holds until it is answered.
    fn hold(&mut self, bytes: usize) -> Result<(), Failure> {
        self.room.try_add(bytes).then_some(()).ok_or_else(no_room_for_body)
    }

    /// Adds to a body that will be no longer than `limit`, if there is room.
    pub fn append(&mut self, body: &mut Vec<u8>, more: &[u8], limit: usize) -> Result<(), Failure> {
        let (length, capacity) = (body.len() + more.len(), body.capacity());
        if length > capacity {
            let wanted = length.max(2 * capacity).min(limit.max(length));
            let counted = |bytes: usize| bytes.saturating_sub(SMALL_BYTES_MAX);
            if counted(wanted) > 0 {
                self.hold(counted(wanted) - counted(capacity))?;
            }
            body.reserve_exact(wanted - body.len());
        }
        body.extend_from_slice(more);
        Ok(())
    }

    pub async fn read(&mut self, mut body: Body, limit: usize) -> Result<Vec<u8>, Failure> {
        let declared = body.size_hint().exact().map_or(limit, |it| it.min(limit as u64) as usize);
        let (mut bytes, mut length) = (Ok(Vec::new()), 0);
        loop {
            if body.size_hint().lower().saturating_add(length) > limit as u64 {
                return Err(Failure::too_large(limit));
            }
            let frame = tokio::time::timeout(BODY_TIMEOUT, body.frame()).await;
            let cut_short = |cause| Failure::new(StatusCode::REQUEST_TIMEOUT, cause);
            let frame = match frame.map_err(|_| cut_short("the body stopped coming".into()))? {
                None => return bytes,
                Some(frame) => {
                    frame.map_err(|it| cut_short(format!("the body broke off: {it}")))?
                }
            };
            let more = frame.data_ref().map_or(&[][..], |it| it);
            length += more.len() as u64;
            // A body with no room is read to its end, since most clients look for no answer sooner.
            if let Ok(kept) = &mut bytes
                && let Err(failure) = self.append(kept, more, declared)
            {
                bytes = Err(failure);
                self.room = self.memory().bodies.open();
            }
        }
    }

    /// The node's status. Only a few are held at once, since each may be megabytes.
    pub async fn status(&mut self) -> Result<NodeStatus, Failure> {
        let _turn = self.memory().for_description().await?;
        Ok(Client::status(self).await?)
    }

    /// Options that were put in a body by mistake must not be passed over.
    pub async fn read_nothing(&mut self, body: Body) -> Result<(), Failure> {
        match self.read(body, JSON_BYTES_MAX).await?.trim_ascii() {
            b"" | b"{}" => Ok(()),
            _ => Err(Failure::invalid("this path takes no body; its options go in the query")),
        }
    }

    /// Whatever its type is said to be, since `curl -d` says another. No body is an empty object.
    pub async fn read_json<T: DeserializeOwned>(&mut self, body: Body) -> Result<T, Failure> {
        let bytes = self.read(body, JSON_BYTES_MAX).await?;
        // Short strings take several times their size once they are parsed.
        self.hold(if bytes.len() > SMALL_BYTES_MAX { 2 * bytes.len() } else { 0 })?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        serde_json::from_slice(if json.is_empty() { b"{}" } else { json }).map_err(|error| {
            Failure::invalid(format!("the body is not the JSON expected: {error}"))
        })
    }
}

impl Deref for Caller {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.held.as_ref().expect("it is taken only when dropped").1
    }
}

impl DerefMut for Caller {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.held.as_mut().expect("it is taken only when dropped").1
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.release_buffers();
        drop(self.line.account.take());
        *lock(&self.line.idle) = self.held.take();
    }
}
