//! Errors, as statuses and JSON.

use std::net::SocketAddr;

use axum::Json;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use postroad_protocol::{ErrorKind, Refusal};
use schemars::JsonSchema;
use serde::Serialize;

pub(super) type HttpResult<T> = Result<T, HttpError>;

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum ErrorCode {
    Invalid,
    Unauthorized,
    Forbidden,
    NotFound,
    Exists,
    TooLarge,
    KeyReused,
    Full,
    Unavailable,
    OutcomeUnknown,
    Other,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub(super) struct ErrorBody<'e> {
    code: ErrorCode,
    /// The cause and the next step.
    message: &'e str,
    /// With 401: the address at which `postroad user create` reaches the node from its own machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<SocketAddr>,
}

pub(super) struct HttpError {
    pub status: StatusCode,
    pub message: String,
    code: ErrorCode,
    /// Where the commands that make a token must be sent.
    pub node: Option<SocketAddr>,
}

impl HttpError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let code = match status.as_u16() {
            401 => ErrorCode::Unauthorized,
            403 => ErrorCode::Forbidden,
            404 => ErrorCode::NotFound,
            409 => ErrorCode::Exists,
            413 => ErrorCode::TooLarge,
            422 => ErrorCode::KeyReused,
            429 => ErrorCode::Full,
            500 => ErrorCode::Other,
            503 => ErrorCode::Unavailable,
            504 => ErrorCode::OutcomeUnknown,
            _ => ErrorCode::Invalid,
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
    pub fn with_body(&self, body: impl Serialize) -> Response {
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

impl From<Refusal> for HttpError {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal.kind {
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
        Self::new(status, refusal.message)
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        self.with_body(ErrorBody { code: self.code, message: &self.message, node: self.node })
    }
}
