//! Sending, receiving, browsing and acknowledging.

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use postroad_client::wire::Request;
use postroad_client::{Cursor, ErrorKind, ReceiveOptions, SendOptions};
use postroad_core::Receipt;
use postroad_protocol::text::{decode_cursor, decode_receipt, encode_cursor, encode_receipt};
use postroad_protocol::{SendOption, Syntax};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::answer::{Pieces, in_pieces, listing, one_piece};
use super::caller::Caller;
use super::error::{ErrorBody, HttpError, HttpResult};
use super::openapi::{Api, Parameter};
use super::params::{CountParam, DurationParam, NoParams, Params, QUEUE_PATHS, Queue};
use crate::json::{MessageJson, hex};

/// A body is turned into JSON this much at a time.
const PIECE_BYTES: usize = 16 * 1024;

const RECEIVE_COUNT: CountParam =
    CountParam { name: "count", default: 1, max: 1000, meaning: "The most messages to give" };
const BROWSE_COUNT: CountParam = CountParam { default: 100, ..RECEIVE_COUNT };
const WAIT: DurationParam = DurationParam {
    name: "wait",
    default: "0s",
    min: "0s",
    max: "5m",
    meaning: "How long to wait for the first message",
};
const LEASE: DurationParam = DurationParam {
    name: "lease",
    default: "1m",
    min: "1ms",
    max: "12h",
    meaning: "How long until a message that is not acknowledged is offered again",
};

pub(super) fn add_operations(api: &mut Api) {
    for (path, ending, queue) in QUEUE_PATHS {
        let path = format!("{path}/messages");
        api.operation("messages", &format!("send{ending}"), Method::POST, &path)
            .summary(&format!("Send a message to {queue}"))
            .parameters(send_parameters())
            .takes_bytes("The message's body, of any type")
            .gives::<SentBody>(201, "The message is durable on this node")
            .gives::<SentBody>(200, "The message had been accepted before under that key")
            .gives::<ErrorBody>(422, "That key has been used for another body or other properties")
            .serve(send);
        api.operation("messages", &format!("browse{ending}"), Method::GET, &path)
            .summary(&format!("Look at {queue}, and take nothing"))
            .parameters([BROWSE_COUNT.describe()])
            .parameters([Parameter::text("cursor", "Go on from the page that gave this")])
            .parameters(selector_parameters())
            .gives::<Browsed>(200, "A page, which is empty at the end")
            .serve(browse);
    }
    api.operation("messages", "receive", Method::POST, "/v1/queues/{queue}/receive")
        .summary("Take messages under a lease")
        .parameters([RECEIVE_COUNT.describe(), WAIT.describe(), LEASE.describe()])
        .parameters(selector_parameters())
        .gives::<Received>(200, "The messages, which are none if the wait ran out")
        .serve(receive);
    api.operation("messages", "acknowledge", Method::POST, "/v1/acknowledge")
        .summary("Remove received messages")
        .takes_json::<Receipts>(true)
        .gives_nothing(204, "The messages are durably gone. A repeat is harmless")
        .serve(acknowledge);
    api.operation("messages", "release", Method::POST, "/v1/release")
        .summary("Put received messages back")
        .takes_json::<Receipts>(true)
        .gives_nothing(204, "The messages are offered again. This counts as a failed delivery")
        .serve(release);
}

pub(super) fn selector_parameters() -> [Parameter; 2] {
    [
        Parameter::text("id", "Only the message with this id"),
        Parameter::text("correlation_id", "Only messages with this correlation id"),
    ]
}

fn send_parameters() -> Vec<Parameter> {
    let key = "Up to 255 bytes. The same user's repeat to the same queue stores nothing. The node \
        remembers its latest 100,000 keys, and older ones of each user and queue";
    let mut parameters = vec![Parameter::text("Idempotency-Key", key).header()];
    for SendOption { name, syntax, meaning, .. } in SendOption::ALL {
        let name = name.replace('-', "_");
        parameters.push(match syntax {
            Syntax::Duration => {
                Parameter::text(&name, &format!("{meaning}: a number and ms, s, m, h or d"))
            }
            _ => Parameter::new(&name, syntax.schema(), meaning),
        });
    }
    let headers =
        "`NAME=VALUE`. The request's Content-Type and Content-Encoding become headers too";
    let list = json!({ "type": "array", "items": { "type": "string" } });
    parameters.push(Parameter::new("header", list, headers));
    parameters
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Sent")]
struct SentBody {
    id: String,
    /// Whether the node had accepted the message before, and did nothing this time.
    repeat: bool,
}

#[derive(Default, Serialize, JsonSchema)]
struct Received<'m> {
    messages: Vec<MessageJson<'m>>,
}

#[derive(Serialize, JsonSchema)]
struct Browsed<'m> {
    messages: Vec<MessageJson<'m>>,
    /// What to give as `cursor` for the next page.
    cursor: String,
}

fn text<'h>(headers: &'h HeaderMap, name: &str) -> HttpResult<Option<&'h str>> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| HttpError::invalid(format!("{name} is not UTF-8")))
}

fn send_options(mut params: Params, headers: &HeaderMap) -> HttpResult<SendOptions> {
    let mut options = SendOptions::default();
    for option in SendOption::ALL {
        if let Some(value) = params.take::<String>(option.name)? {
            option.set(&mut options, &value).map_err(HttpError::invalid)?;
        }
    }
    // curl calls any body a form.
    let kind = text(headers, "content-type")?
        .filter(|content_type| *content_type != "application/x-www-form-urlencoded");
    options.headers.extend(kind.map(|kind| ("content-type".to_owned(), kind.to_owned())));
    for header in params.all("header") {
        let (name, value) =
            header.split_once('=').ok_or(HttpError::invalid("header is NAME=VALUE"))?;
        options.headers.push((name.to_owned(), value.to_owned()));
    }
    if let Some(encoding) = text(headers, "content-encoding")? {
        options.headers.push(("content-encoding".to_owned(), encoding.to_owned()));
    }
    params.finish().map(|()| options)
}

async fn send(
    mut caller: Caller,
    Queue(address): Queue,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> HttpResult<impl IntoResponse> {
    let options = send_options(params, &headers)?;
    let limit = caller.body_bytes_max();
    let body = caller.read(body, limit).await?;
    // The client has one copy, and the node's buffer may be twice as large.
    let _work = caller.memory().for_work(3 * body.len()).await?;
    let (id, is_repeat) = match text(&headers, "idempotency-key")? {
        None => (caller.send_with(&address, &body, &options).await?, false),
        Some(key) => {
            // The draft standard has it in quotes, and most clients do not.
            let key = key.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(key);
            let sent = caller.send_once(&address, key, &body, &options).await;
            let sent = sent.map_err(|error| match error.kind() {
                ErrorKind::Exists => {
                    HttpError::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string())
                }
                _ => error.into(),
            })?;
            (sent.id, sent.is_repeat)
        }
    };
    let status = if is_repeat { StatusCode::OK } else { StatusCode::CREATED };
    Ok((status, Json(SentBody { id: id.to_string(), repeat: is_repeat })))
}

fn selection(params: &mut Params, count: &CountParam) -> HttpResult<ReceiveOptions> {
    let mut options = ReceiveOptions::default();
    options.count = params.count(count)?;
    options.id = params.take("id")?;
    options.correlation_id = params.take("correlation_id")?;
    Ok(options)
}

/// The text of a message's JSON, with its body.
fn with_body<'m>(mut message: MessageJson<'m>, body: &'m [u8]) -> Pieces<'m> {
    if body.len() <= PIECE_BYTES {
        message.contents.set_body(body);
        return one_piece(&json!(message));
    }
    let (name, pieces): (_, Pieces) = match str::from_utf8(body) {
        Ok(mut rest) => {
            let next = move || {
                let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                rest = after;
                let quoted = serde_json::to_vec(piece).expect("text is plain data");
                if piece.is_empty() { None } else { Some(quoted[1..quoted.len() - 1].to_vec()) }
            };
            ("body", Box::new(std::iter::from_fn(next)))
        }
        Err(_) => {
            let pieces = body.chunks(PIECE_BYTES).map(|piece| hex(piece).into_bytes());
            ("body_hex", Box::new(pieces))
        }
    };
    let fields = json!(message).to_string();
    let start = format!("{},\"{name}\":\"", &fields[..fields.len() - 1]).into_bytes();
    Box::new([start].into_iter().chain(pieces).chain([b"\"}".to_vec()]))
}

async fn receive(
    mut caller: Caller,
    Queue(queue): Queue,
    mut params: Params,
    body: Body,
) -> HttpResult<Response> {
    caller.read_nothing(body).await?;
    let mut options = selection(&mut params, &RECEIVE_COUNT)?;
    options.wait = Some(params.duration(&WAIT)?);
    options.lease = params.duration(&LEASE)?;
    params.finish()?;
    // With a holder of its own, a late release cannot end someone else's lease of the same message.
    let holder = postroad_std::system_random() as u32;
    let messages = caller.lease(&queue, &options, holder).await?;
    Ok(in_pieces((messages, holder), caller.connection.account.take(), |(messages, holder)| {
        let messages = messages.iter().map(|message| {
            let mut received = MessageJson::without_body(message);
            received.receipt = Some(encode_receipt(message.receipt(), *holder));
            with_body(received, message.body())
        });
        listing("messages", messages, Received::default())
    }))
}

async fn browse(
    mut caller: Caller,
    Queue(queue): Queue,
    mut params: Params,
) -> HttpResult<Response> {
    let options = selection(&mut params, &BROWSE_COUNT)?;
    let mut cursor = match params.take::<String>("cursor")? {
        None => Cursor::default(),
        Some(text) => {
            decode_cursor(&text).ok_or(HttpError::invalid("cursor is what an earlier page gave"))?
        }
    };
    params.finish()?;
    let messages = caller.browse(&queue, &mut cursor, &options).await?;
    Ok(in_pieces((messages, cursor), caller.connection.account.take(), |(messages, cursor)| {
        let messages = messages.iter().map(|message| {
            let mut browsed = MessageJson::without_body(message);
            browsed.available = Some(message.is_available());
            with_body(browsed, message.body())
        });
        listing(
            "messages",
            messages,
            Browsed { messages: Vec::new(), cursor: encode_cursor(cursor) },
        )
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Receipts {
    receipts: Vec<String>,
}

async fn receipts(caller: &mut Caller, body: Body) -> HttpResult<Vec<([u8; Receipt::BYTES], u32)>> {
    let Receipts { receipts } = caller.read_json(body).await?;
    let receipts = receipts.iter().map(|text| decode_receipt(text)).collect::<Option<Vec<_>>>();
    receipts.ok_or(HttpError::invalid("a receipt is not one that receive gave"))
}

async fn acknowledge(mut caller: Caller, _: NoParams, body: Body) -> HttpResult<StatusCode> {
    let receipts: Vec<_> =
        receipts(&mut caller, body).await?.iter().map(|(receipt, _)| *receipt).collect();
    caller.settle(&Request::Acknowledge, &receipts).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn release(mut caller: Caller, _: NoParams, body: Body) -> HttpResult<StatusCode> {
    for run in receipts(&mut caller, body).await?.chunk_by(|one, other| one.1 == other.1) {
        let receipts: Vec<_> = run.iter().map(|(receipt, _)| *receipt).collect();
        caller.settle(&Request::ReleaseDetached { holder: run[0].1 }, &receipts).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
