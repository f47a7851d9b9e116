//! The parameter `at`: passing a request on to another node, and serving one that has been passed here.
//!
//! The request crosses as HTTP, so every route works remotely, and is judged by the node that serves it.

use std::cell::OnceCell;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, Request};
use axum::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, RETRY_AFTER, VIA};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hyper_util::rt::TokioIo;
use postroad_protocol::wire::{REQUEST_BYTES_MAX, RESPONSE_BYTES_MAX};
use tokio::io::DuplexStream;

use super::answer::{Charged, held};
use super::caller::{Caller, Shared};
use super::error::{HttpError, HttpResult};
use super::listener::{HttpThread, serve_stream};
use super::metrics::health_of;
use super::openapi::Parameter;
use super::params::query_pairs;
use crate::admin::only_status;
use crate::fleet::{Reached, Tunnel};
use crate::gateway::Services;
use crate::reactor::Origin;

/// The headers that cross. A token is for this node alone, and must never reach a site.
const REQUEST_HEADERS: [HeaderName; 3] =
    [CONTENT_TYPE, CONTENT_ENCODING, HeaderName::from_static("idempotency-key")];
/// A site's answer is shown as coming from this node, so it must not pass for a page or a script.
const ANSWER_TYPES: [&str; 3] = ["application/json", "text/csv", "text/plain"];

/// Whether the route at a path takes `at`.
pub(super) fn takes_at(path: &str) -> bool {
    path.starts_with("/v1/") || path == "/health" || path == "/metrics"
}

pub(super) fn at_parameter() -> Parameter {
    Parameter::text("at", "The node to make the request of, through this one's links")
}

/// The node that a request is for, if that is another.
pub(super) fn target(uri: &Uri) -> HttpResult<Option<String>> {
    let mut targets = query_pairs(uri).filter(|(name, _)| name == "at");
    let Some((_, target)) = targets.next() else { return Ok(None) };
    if targets.next().is_some() {
        return Err(HttpError::invalid("at is given more than once"));
    }
    if !takes_at(uri.path()) {
        return Err(HttpError::invalid("at is only for /health, /metrics and the paths under /v1"));
    }
    Ok(Some(target.into_owned()))
}

fn without_at(uri: &Uri) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (name, value) in query_pairs(uri).filter(|(name, _)| name != "at") {
        query.append_pair(&name, &value);
    }
    format!("{}?{}", uri.path(), query.finish())
}

fn only(names: &[HeaderName], headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// Makes a request of another node, and returns that node's answer.
pub(super) async fn forward(target: String, request: Request) -> HttpResult<Response> {
    let (mut parts, body) = request.into_parts();
    let mut caller = Caller::from_request_parts(&mut parts, &()).await?;
    let body = caller.read(body, REQUEST_BYTES_MAX).await?;
    let Tunnel { stream, failure } = match caller.reach(target.clone()).await? {
        Reached::Node(tunnel) => tunnel,
        Reached::Device(status)
            if parts.method == Method::GET && parts.uri.path() == "/v1/status" =>
        {
            return Ok(Json(status).into_response());
        }
        Reached::Device(status) if parts.method == Method::GET && parts.uri.path() == "/health" => {
            return health_of(Ok(*status));
        }
        Reached::Device(status) => return Err(only_status(&status).into()),
    };
    let is_head = parts.method == Method::HEAD;
    let mut request = Request::new(Body::from(body));
    *request.method_mut() = parts.method;
    *request.uri_mut() =
        without_at(&parts.uri).parse().map_err(|_| HttpError::invalid("the query is too long"))?;
    *request.headers_mut() = only(&REQUEST_HEADERS, &parts.headers);
    request.headers_mut().insert(HOST, HeaderValue::from_static("localhost"));
    request.headers_mut().insert(VIA, HeaderValue::from_static("1.1 postroad"));

    let lost = |cause: String| {
        let cause = failure.get().map_or(cause, |failure| failure.message.clone());
        HttpError::new(
            StatusCode::GATEWAY_TIMEOUT,
            format!("outcome unknown: no whole answer came from {target}: {cause}"),
        )
    };
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await;
    let (mut sender, connection) = handshake.map_err(|error| lost(error.to_string()))?;
    // The task ends, and so hangs up, when the sender and the answer have been dropped.
    tokio::spawn(connection);
    let (head, body) =
        sender.send_request(request).await.map_err(|error| lost(error.to_string()))?.into_parts();
    let body = caller
        .read(Body::new(body), 2 * RESPONSE_BYTES_MAX)
        .await
        .map_err(|error| lost(error.message))?;

    // The other node has acted, so nothing from here on may say that nothing was done.
    let charge = caller.memory().for_rest_of_answer(body.len()).await;
    let body = held(body, charge.map_err(|error| lost(error.message))?);

    let mut headers = only(&[CONTENT_TYPE, RETRY_AFTER], &head.headers);
    if is_head {
        headers.extend(only(&[CONTENT_LENGTH], &head.headers));
    }
    let is_inert = |kind: &HeaderValue| {
        let kind = kind.to_str().unwrap_or_default();
        !kind.contains(',') && ANSWER_TYPES.contains(&kind.split(';').next().unwrap_or_default())
    };
    if !headers.get_all(CONTENT_TYPE).iter().all(is_inert) {
        headers.remove(CONTENT_TYPE);
    }
    Ok((head.status, headers, Extension(Charged), Body::from(body)).into_response())
}

/// Serves HTTP to the clients of other nodes, whether or not this node has a port for it. Its thread
/// is started for the first of them.
pub(crate) struct RemoteHttp {
    shared: Arc<Shared>,
    running: OnceCell<(HttpThread, axum::Router)>,
}

impl RemoteHttp {
    pub fn new(services: &Services) -> Self {
        Self { shared: Arc::new(Shared::new(services)), running: OnceCell::new() }
    }

    pub fn serve(&self, stream: DuplexStream, origin: Origin) {
        let (thread, routes) = match self.running.get() {
            Some(running) => running,
            None => match HttpThread::start() {
                Ok(thread) => self.running.get_or_init(|| (thread, super::routes())),
                Err(error) => {
                    return tracing::error!("cannot serve HTTP to {}: {error}", origin.from);
                }
            },
        };
        thread.runtime.spawn(serve_stream(
            Box::new(stream),
            origin,
            self.shared.clone(),
            routes.clone(),
        ));
    }
}
