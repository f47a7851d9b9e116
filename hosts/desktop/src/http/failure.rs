//! Errors, as statuses and JSON.

use std::net::SocketAddr;

use axum::Json;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use postroad_client::{Error, ErrorKind};
use serde_json::json;

pub(super) type Answer<T = Json<serde_json::Value>> = Result<T, Failure>;

pub(super) struct Failure {
    pub status: StatusCode,
    pub message: String,
    code: &'static str,
    /// Where the commands that make a token must be sent.
    pub node: Option<SocketAddr>,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let code = match status.as_u16() {
            401 => "unauthorized",
            403 => "forbidden",
            404 => "not_found",
            409 => "exists",
            413 => "too_large",
            422 => "key_reused",
            429 => "full",
            500 => "other",
            503 => "unavailable",
            504 => "outcome_unknown",
            _ => "invalid",
        };
        Self { status, message: message.into(), code, node: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn too_large(limit: usize) -> Self {
        let message = format!("the body is larger than the limit of {limit} bytes; split it");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    /// The response, with a body in some other form.
    pub fn with_body(&self, body: serde_json::Value) -> Response {
        let mut response = (self.status, Json(body)).into_response();
        let advice = match self.status.as_u16() {
            401 => Some(("www-authenticate", "Bearer")),
            429 | 503 => Some(("retry-after", "1")),
            _ => None,
        };
        if let Some((name, value)) = advice {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Exists => StatusCode::CONFLICT,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Full => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::OutcomeUnknown => StatusCode::GATEWAY_TIMEOUT,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut body = json!({ "code": self.code, "message": self.message });
        self.node.into_iter().for_each(|node| body["node"] = node.to_string().into());
        self.with_body(body)
    }
}
