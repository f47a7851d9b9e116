//! Sending, receiving, browsing and acknowledging.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use postroad_client::wire::Request;
use postroad_client::{Cursor, ErrorKind, Message, ReceiveOptions, SendOptions};
use postroad_core::Receipt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::answer::{Pieces, in_pieces, listing, one_piece};
use super::caller::Caller;
use super::failure::{Answer, Failure};
use super::params::{NoParams, Params, Queue};
use crate::words::{read_cursor, read_receipt, spell_cursor, spell_receipt};
use crate::{json as in_json, properties};

/// A body is turned into JSON this much at a time.
const PIECE_BYTES: usize = 16 * 1024;
const COUNT_MAX: usize = 1000;
const LEASE_DEFAULT: Duration = Duration::from_secs(60);

fn text<'h>(headers: &'h HeaderMap, name: &str) -> Answer<Option<&'h str>> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| Failure::invalid(format!("{name} is not UTF-8")))
}

fn send_options(mut params: Params, headers: &HeaderMap) -> Answer<SendOptions> {
    let mut options = SendOptions::default();
    for name in properties::NAMES {
        if let Some(value) = params.take::<String>(name)? {
            properties::set(&mut options, name, &value).map_err(Failure::invalid)?;
        }
    }
    // That is what curl says of any body.
    let kind =
        text(headers, "content-type")?.filter(|it| *it != "application/x-www-form-urlencoded");
    options.headers.extend(kind.map(|kind| ("content-type".to_owned(), kind.to_owned())));
    for header in params.all("header") {
        let (name, value) =
            header.split_once('=').ok_or(Failure::invalid("header is NAME=VALUE"))?;
        options.headers.push((name.to_owned(), value.to_owned()));
    }
    if let Some(encoding) = text(headers, "content-encoding")? {
        options.headers.push(("content-encoding".to_owned(), encoding.to_owned()));
    }
    params.finish().map(|()| options)
}

pub(super) async fn send(
    mut caller: Caller,
    Queue(address): Queue,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Answer<impl IntoResponse> {
    let (options, limit) = (send_options(params, &headers)?, caller.body_bytes_max());
    let body = caller.read(body, limit).await?;
    // The client has one copy, and the node's buffer may be twice as large.
    let _work = caller.memory().for_work(3 * body.len()).await?;
    let (id, is_repeat) = match text(&headers, "idempotency-key")? {
        None => (caller.send_with(&address, &body, &options).await?, false),
        Some(key) => {
            // The draft standard has it in quotes, and most clients do not.
            let key = key.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(key);
            let sent = caller.send_once(&address, key, &body, &options).await;
            let sent = sent.map_err(|error| match error.kind() {
                ErrorKind::Exists => {
                    Failure::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string())
                }
                _ => error.into(),
            })?;
            (sent.id, sent.is_repeat)
        }
    };
    let status = if is_repeat { StatusCode::OK } else { StatusCode::CREATED };
    Ok((status, Json(json!({ "id": id.to_string(), "repeat": is_repeat }))))
}

fn selection(params: &mut Params, count: usize) -> Answer<ReceiveOptions> {
    let mut options = ReceiveOptions::default();
    options.count = params.count("count", count, COUNT_MAX)?;
    (options.id, options.correlation_id) = (params.take("id")?, params.take("correlation_id")?);
    Ok(options)
}

/// A message's JSON, with one `more` field.
fn describe<'m>(message: &'m Message, more: (&str, Value)) -> Pieces<'m> {
    let (mut value, body) = (in_json::message_without_body(message), message.body());
    value[more.0] = more.1;
    if body.len() <= PIECE_BYTES {
        return one_piece(&in_json::with_body(value, body));
    }
    let (name, pieces): (_, Pieces) = match str::from_utf8(body) {
        Ok(mut rest) => {
            let next = move || {
                let piece;
                (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                let quoted = serde_json::to_vec(piece).expect("text is plain data");
                (!piece.is_empty()).then(|| quoted[1..quoted.len() - 1].to_vec())
            };
            ("body", Box::new(std::iter::from_fn(next)))
        }
        Err(_) => {
            let pieces = body.chunks(PIECE_BYTES).map(|it| in_json::hex(it).into_bytes());
            ("body_hex", Box::new(pieces))
        }
    };
    let fields = value.to_string();
    let start = format!("{},\"{name}\":\"", &fields[..fields.len() - 1]).into_bytes();
    Box::new([start].into_iter().chain(pieces).chain([b"\"}".to_vec()]))
}

pub(super) async fn receive(
    mut caller: Caller,
    Queue(queue): Queue,
    mut params: Params,
    body: Body,
) -> Answer<Response> {
    caller.read_nothing(body).await?;
    let mut options = selection(&mut params, 1)?;
    options.wait = Some(params.duration("wait", "0s"..="5m")?.unwrap_or_default());
    options.lease = params.duration("lease", "1ms"..="12h")?.unwrap_or(LEASE_DEFAULT);
    params.finish()?;
    // So that a late release cannot end someone else's lease of the same message.
    let holder = postroad_std::system_random() as u32;
    let messages = caller.lease(&queue, &options, holder).await?;
    Ok(in_pieces((messages, holder), caller.line.account.take(), |(messages, holder)| {
        let receipt = |it: &Message| ("receipt", spell_receipt(it.receipt(), *holder).into());
        listing("messages", messages.iter().map(move |it| describe(it, receipt(it))), &json!({}))
    }))
}

pub(super) async fn browse(
    mut caller: Caller,
    Queue(queue): Queue,
    mut params: Params,
) -> Answer<Response> {
    let options = selection(&mut params, 100)?;
    let mut cursor = match params.take::<String>("cursor")? {
        None => Cursor::default(),
        Some(word) => {
            read_cursor(&word).ok_or(Failure::invalid("cursor is what an earlier page gave"))?
        }
    };
    params.finish()?;
    let messages = caller.browse(&queue, &mut cursor, &options).await?;
    let rest = json!({ "cursor": spell_cursor(&cursor) });
    Ok(in_pieces((messages, rest), caller.line.account.take(), |(messages, rest)| {
        let browsed = |it| describe(it, ("available", it.is_available().into()));
        listing("messages", messages.iter().map(browsed), rest)
    }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Receipts {
    receipts: Vec<String>,
}

async fn receipts(caller: &mut Caller, body: Body) -> Answer<Vec<([u8; Receipt::BYTES], u32)>> {
    let Receipts { receipts } = caller.read_json(body).await?;
    let receipts = receipts.iter().map(|word| read_receipt(word)).collect::<Option<Vec<_>>>();
    receipts.ok_or(Failure::invalid("a receipt is not one that receive gave"))
}

pub(super) async fn acknowledge(mut caller: Caller, _: NoParams, body: Body) -> Answer<StatusCode> {
    let receipts: Vec<_> = receipts(&mut caller, body).await?.iter().map(|it| it.0).collect();
    caller.settle(&Request::Acknowledge, &receipts).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn release(mut caller: Caller, _: NoParams, body: Body) -> Answer<StatusCode> {
    for run in receipts(&mut caller, body).await?.chunk_by(|one, other| one.1 == other.1) {
        let receipts: Vec<_> = run.iter().map(|it| it.0).collect();
        caller.settle(&Request::ReleaseDetached { holder: run[0].1 }, &receipts).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
