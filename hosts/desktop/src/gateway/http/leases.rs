//! What a consumer does with the messages that it has received.

use axum::body::Body;
use axum::http::{Method, StatusCode};
use postroad_broker::Settlement;
use postroad_core::{GiveUp, NodeName, Receipt};
use postroad_protocol::text::{decode_receipt, encode_receipt};
use postroad_protocol::{ErrorKind, milliseconds};
use schemars::JsonSchema;
use serde::Deserialize;

use super::caller::Caller;
use super::error::{ErrorBody, HttpError, HttpResult};
use super::messages::LEASE;
use super::openapi::Api;
use super::params::{NoParams, Params};

const LEASE_ENDED: &str = "A lease has ended. The other messages have been dealt with";

pub(super) fn add_operations(api: &mut Api) {
    api.operation("messages", "acknowledge", Method::POST, "/v1/acknowledge")
        .summary("Remove received messages")
        .takes_json::<Receipts>(true)
        .gives_nothing(204, "The messages are durably gone. A repeat is harmless")
        .serve(acknowledge);
    api.operation("messages", "release", Method::POST, "/v1/release")
        .summary("Put received messages back")
        .takes_json::<Failure>(true)
        .gives_nothing(204, "The messages are offered again. This counts as a failed delivery")
        .serve(release);
    api.operation("messages", "reject", Method::POST, "/v1/reject")
        .summary("Make dead letters of received messages")
        .takes_json::<Failure>(true)
        .gives_nothing(204, "The messages are dead letters")
        .gives::<ErrorBody>(404, LEASE_ENDED)
        .serve(reject);
    api.operation("messages", "extend", Method::POST, "/v1/extend")
        .summary("Keep received messages for longer")
        .parameters([LEASE.describe()])
        .takes_json::<Receipts>(true)
        .gives_nothing(204, "The leases end that long from now")
        .gives::<ErrorBody>(404, LEASE_ENDED)
        .serve(extend);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Receipts {
    receipts: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Failure {
    receipts: Vec<String>,
    /// Why the messages were given up. Those that become dead letters keep its first 1,024 bytes.
    explanation: Option<String>,
}

/// The text of a receipt. One that was asked for with `at` names its node, because any other node
/// would take it for the receipt of a message that has gone, and acknowledge nothing.
pub(super) fn receipt_text(at: Option<&NodeName>, receipt: Receipt, holder: u32) -> String {
    let text = encode_receipt(receipt, holder);
    match at {
        Some(node) => format!("{node}:{text}"),
        None => text,
    }
}

/// Reads what [`receipt_text`] gave: the receipt, and the holder of its lease.
fn parse_receipt(at: Option<&NodeName>, text: &str) -> HttpResult<(Receipt, u32)> {
    let (node, text) = text.split_once(':').map_or((None, text), |(node, rest)| (Some(node), rest));
    let receipt =
        decode_receipt(text).ok_or(HttpError::invalid("a receipt is not one that receive gave"))?;
    match node {
        _ if node == at.map(NodeName::as_str) => Ok(receipt),
        Some(node) => Err(HttpError::invalid(format!("a receipt is from {node}; give at={node}"))),
        None => Err(HttpError::invalid("a receipt was received without at; leave that out")),
    }
}

fn decode(caller: &Caller, receipts: &[String]) -> HttpResult<Vec<(Receipt, u32)>> {
    receipts.iter().map(|text| parse_receipt(caller.at(), text)).collect()
}

/// Settles each holder's messages. A lease that has ended holds up no other, and is reported last.
async fn settle_by_holder(
    caller: &mut Caller,
    receipts: &[String],
    settlement: impl Fn(u32) -> Settlement,
) -> HttpResult<StatusCode> {
    let mut outcome = Ok(StatusCode::NO_CONTENT);
    for run in decode(caller, receipts)?.chunk_by(|(_, one), (_, other)| one == other) {
        let (_, holder) = run[0];
        let receipts = run.iter().map(|(receipt, _)| *receipt).collect();
        match caller.settle(settlement(holder), receipts).await {
            Err(refusal) if refusal.kind == ErrorKind::NotFound => outcome = Err(refusal.into()),
            settled => settled?,
        }
    }
    outcome
}

async fn acknowledge(mut caller: Caller, _: NoParams, body: Body) -> HttpResult<StatusCode> {
    let Receipts { receipts } = caller.read_json(body).await?;
    let receipts = decode(&caller, &receipts)?.into_iter().map(|(receipt, _)| receipt).collect();
    caller.settle(Settlement::Acknowledge(None), receipts).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn give_up(mut caller: Caller, body: Body, how: GiveUp) -> HttpResult<StatusCode> {
    let Failure { receipts, explanation } = caller.read_json(body).await?;
    let explanation = explanation.unwrap_or_default();
    let settlement =
        |holder| Settlement::GiveUp { holder: Some(holder), how, explanation: explanation.clone() };
    settle_by_holder(&mut caller, &receipts, settlement).await
}

async fn release(caller: Caller, _: NoParams, body: Body) -> HttpResult<StatusCode> {
    give_up(caller, body, GiveUp::Release).await
}

async fn reject(caller: Caller, _: NoParams, body: Body) -> HttpResult<StatusCode> {
    give_up(caller, body, GiveUp::Reject).await
}

async fn extend(mut caller: Caller, mut params: Params, body: Body) -> HttpResult<StatusCode> {
    let lease_ms = milliseconds(params.duration(&LEASE)?);
    params.finish()?;
    let Receipts { receipts } = caller.read_json(body).await?;
    let settlement = |holder| Settlement::Extend { holder: Some(holder), lease_ms };
    settle_by_holder(&mut caller, &receipts, settlement).await
}
