//! Answers that are counted until they have been read, and large ones that are made in pieces.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::sync::mpsc;

use super::error::{HttpError, HttpResult};
use super::memory::{Memory, SMALL_BYTES_MAX};
use crate::budget::Charge;

/// Small pieces are gathered into writes of this size.
const WRITE_BYTES: usize = 32 * 1024;
/// An answer up to this size is made once. A larger one is measured first.
const WHOLE_BYTES_MAX: usize = 128 * 1024;

/// The text of an answer, in order. No piece is much over a hundred kilobytes.
pub(super) type Pieces<'p> = Box<dyn Iterator<Item = Vec<u8>> + Send + 'p>;

/// Marks a response whose memory has been charged.
#[derive(Clone)]
pub(super) struct Charged;

struct Held<T> {
    bytes: T,
    _charge: Charge,
}

impl<T: AsRef<[u8]>> AsRef<[u8]> for Held<T> {
    fn as_ref(&self) -> &[u8] {
        self.bytes.as_ref()
    }
}

/// Bytes that give back their charge once they have been written.
pub(super) fn held(bytes: impl AsRef<[u8]> + Send + 'static, charge: Charge) -> Bytes {
    Bytes::from_owner(Held { bytes, _charge: charge })
}

struct Channel {
    pieces: mpsc::Receiver<io::Result<Bytes>>,
    length: Option<u64>,
}

impl HttpBody for Channel {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.pieces.poll_recv(context).map_ok(Frame::data)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}

fn charged_json(body: Body) -> Response {
    ([(CONTENT_TYPE, "application/json")], axum::Extension(Charged), body).into_response()
}

/// JSON that is sent as it is made. An error cuts the connection, so the client sees no whole answer.
pub(super) fn channel(length: Option<u64>) -> (mpsc::Sender<io::Result<Bytes>>, Response) {
    let (sender, pieces) = mpsc::channel(1);
    (sender, charged_json(Body::new(Channel { pieces, length })))
}

/// JSON that is made from `data` no faster than the client reads, since it may be many times larger.
/// The `charge` is for `data`.
pub(super) fn in_pieces<T: Send + Sync + 'static>(
    data: T,
    charge: Charge,
    pieces: for<'d> fn(&'d T) -> Pieces<'d>,
) -> Response {
    let mut whole = Vec::new();
    let mut length = 0;
    for piece in pieces(&data) {
        length += piece.len();
        if length <= WHOLE_BYTES_MAX {
            whole.extend_from_slice(&piece);
        }
    }
    if length <= WHOLE_BYTES_MAX {
        return charged_json(held(whole, charge).into());
    }
    let (sender, response) = channel(Some(length as u64));
    tokio::spawn(async move {
        let _charge = charge;
        let mut pieces = pieces(&data).peekable();
        let mut write = Vec::new();
        while let Some(piece) = pieces.next() {
            write.extend_from_slice(&piece);
            if (write.len() >= WRITE_BYTES || pieces.peek().is_none())
                && sender.send(Ok(std::mem::take(&mut write).into())).await.is_err()
            {
                return;
            }
        }
    });
    response
}

/// An object with the fields of `reply`, whose empty array `name` is filled with `items`.
pub(super) fn listing<'p>(
    name: &str,
    items: impl Iterator<Item = Pieces<'p>> + Send + 'p,
    reply: impl serde::Serialize,
) -> Pieces<'p> {
    let mut rest = serde_json::json!(reply);
    rest.as_object_mut().and_then(|fields| fields.remove(name)).expect("the reply has the array");
    let start = format!("{{\"{name}\":[").into_bytes();
    let items = items.enumerate().flat_map(|(index, item)| {
        let comma = if index > 0 { Some(b",".to_vec()) } else { None };
        comma.into_iter().chain(item)
    });
    let end = match &rest.to_string()[1..] {
        "}" => b"]}".to_vec(),
        fields => format!("],{fields}").into_bytes(),
    };
    Box::new([start].into_iter().chain(items).chain([end]))
}

pub(super) fn one_piece(value: &serde_json::Value) -> Pieces<'static> {
    Box::new(std::iter::once(value.to_string().into_bytes()))
}

/// Charges an answer that was made whole, or refuses it. Only what changes nothing is ever large.
pub(super) async fn charge(response: Response, memory: &Memory) -> HttpResult<Response> {
    let bytes = response.body().size_hint().lower() as usize;
    if bytes <= SMALL_BYTES_MAX || response.extensions().get::<Charged>().is_some() {
        return Ok(response);
    }
    let charge = memory.for_answer(bytes)?;
    let (head, body) = response.into_parts();
    let whole = axum::body::to_bytes(body, usize::MAX).await.map_err(|error| {
        HttpError::new(axum::http::StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    })?;
    Ok(Response::from_parts(head, held(whole, charge).into()))
}
