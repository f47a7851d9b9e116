//! The check of health, and metrics in Prometheus's text format.

use std::fmt::Write;

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use postroad_client::{
    Account, BridgeInfo, ForwardInfo, NodeStatus, PartitionInfo, PeerInfo, QueueInfo,
};
use serde_json::json;

use super::caller::Caller;
use super::failure::Answer;

/// A name, its help, and its value for one thing, if that has one. A counter's name ends in `_total`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn whole(number: impl Into<Option<u64>>) -> Option<f64> {
    number.into().map(|it| it as f64)
}

fn seconds(ms: Option<u64>) -> Option<f64> {
    ms.map(|ms| ms as f64 / 1000.0)
}

fn flag(is_set: bool) -> Option<f64> {
    Some(u8::from(is_set).into())
}

/// What the user may not see has no value, which is not a value of zero.
fn monitored(status: &NodeStatus, value: Option<f64>) -> Option<f64> {
    value.filter(|_| status.allowed.iter().any(|it| it == "monitor"))
}

#[rustfmt::skip]
const NODE: &[Metric<NodeStatus>] = &[
    ("healthy", "Whether the node passes its check of health.", |it| flag(it.healthy)),
    ("verdict", "0 if all data is getting through, 1 if there are warnings, and 2 if there are problems.", |it| whole(u64::from(it.verdict != "green") + u64::from(!it.healthy))),
    ("warnings", "Things that need attention, and do not fail the check of health.", |it| monitored(it, whole(it.warnings.len() as u64))),
    ("store_bytes", "The size of the files of recoverable messages.", |it| whole(it.store_bytes)),
    ("store_limit_bytes", "STORE_SIZE.", |it| whole(it.store_bytes_max)),
    ("disk_bytes", "The size of the disk that holds the node's folder.", |it| whole(it.disk_bytes)),
    ("disk_free_bytes", "How much of that disk is free.", |it| whole(it.disk_bytes_free)),
    ("database_bytes", "The size of the database of history, if it is a file.", |it| whole(it.database_bytes)),
    ("database_up", "Whether the database of history is free of errors.", |it| monitored(it, flag(it.database_error.is_none()))),
    ("database_rejected_rows", "This node's rows in the database's table `rejected`.", |it| whole(it.database_rejected)),
    ("open_transactions", "Transactions that are open.", |it| whole(it.transactions)),
    ("damage_reports", "The latest reports of damage since the start, up to 16.", |it| monitored(it, whole(it.damage.len() as u64))),
    ("key_reach_seconds", "How far back every idempotency key is remembered, once any is forgotten.", |it| seconds(it.key_reach_ms)),
    ("writes_refused_total", "Writes of line protocol that were refused whole.", |it| monitored(it, whole(it.writes.refused_requests))),
    ("lines_refused_total", "Lines of line protocol that were refused.", |it| monitored(it, whole(it.writes.refused_lines))),
    ("lines_altered_total", "Lines that were altered to fit.", |it| monitored(it, whole(it.writes.altered_lines))),
    ("implausible_samples_total", "Samples written with a time outside 1980 to 2099.", |it| monitored(it, whole(it.writes.implausible_samples))),
    ("notices_dropped_total", "Notices for which there was no room.", |it| whole(it.notices_dropped)),
];

#[rustfmt::skip]
const LEDGER: &[Metric<Account>] = &[
    ("accepted_total", "Messages taken.", |it| whole(it.accepted)),
    ("delivered_total", "Messages acknowledged by a consumer or the next node, or moved.", |it| whole(it.delivered)),
    ("expired_total", "Messages that ran out of time.", |it| whole(it.expired)),
    ("dropped_total", "Messages dropped for a quota, or express and taken by a restart.", |it| whole(it.dropped)),
    ("purged_total", "Messages purged.", |it| whole(it.purged)),
    ("dead_lettered_total", "Messages made dead letters for any reason but time.", |it| whole(it.dead_lettered)),
    ("lost_total", "Messages lost to damage.", |it| whole(it.lost)),
];

#[rustfmt::skip]
const QUEUE: &[Metric<QueueInfo>] = &[
    ("messages", "Messages in the queue, leased ones included.", |it| whole(it.messages)),
    ("bytes", "The size of their bodies.", |it| whole(it.bytes)),
    ("leased_messages", "Messages that are out with consumers.", |it| whole(it.leased)),
    ("oldest_age_seconds", "How long its oldest message has waited.", |it| seconds(it.oldest_ms.or(Some(0)))),
];

#[rustfmt::skip]
const PEER: &[Metric<PeerInfo>] = &[
    ("up", "Whether the peer's state is up.", |it| flag(it.state == "up")),
    ("healthy", "Whether the peer passes the check of health.", |it| flag(it.concern.is_none())),
    ("backlog_messages", "Messages that wait here for the peer.", |it| whole(it.backlog)),
    ("backlog_bytes", "The size of their bodies.", |it| whole(it.backlog_bytes)),
    ("oldest_age_seconds", "How long the oldest of them has waited.", |it| seconds(it.oldest_ms.or(Some(0)))),
    ("reported_backlog_messages", "Messages that waited at the peer when it last said.", |it| whole(it.reported_backlog)),
    ("reported_backlog_bytes", "The size of their bodies.", |it| whole(it.reported_bytes)),
    ("reported_oldest_age_seconds", "How old the oldest of them is by now.", |it| seconds(it.reported_oldest_ms)),
    ("silence_seconds", "How long ago the peer was last heard from.", |it| seconds(it.silent_ms)),
    ("sent_messages_total", "Messages that the peer has taken since the start.", |it| whole(it.sent)),
    ("received_messages_total", "Messages that the peer has given since the start.", |it| whole(it.received)),
];

#[rustfmt::skip]
const FORWARDING: &[Metric<ForwardInfo>] = &[
    ("pending_samples", "Samples that are not yet in a message.", |it| whole(it.pending)),
    ("messages", "Messages of history that are queued.", |it| whole(it.messages)),
    ("bytes", "Their size.", |it| whole(it.bytes)),
    ("oldest_age_seconds", "How long the oldest of them has waited.", |it| seconds(it.oldest_ms.or(Some(0)))),
    ("dropped_samples", "Samples dropped that the destination has not been told of.", |it| whole(it.dropped)),
];

#[rustfmt::skip]
const BRIDGE: &[Metric<BridgeInfo>] = &[
    ("up", "Whether the bridge is free of errors.", |it| flag(it.error.is_none())),
    ("messages_total", "Messages that have crossed since the start.", |it| whole(it.carried)),
];

const SITE: &[Metric<PartitionInfo>] =
    &[("lag_changes", "Changes that this controller has heard of and lacks.", |it| {
        whole(it.behind)
    })];

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs: Vec<_> =
        pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value))).collect();
    format!("{{{}}}", pairs.join(","))
}

fn put<'t, T: 't>(
    text: &mut String,
    (prefix, metrics): (&str, &[Metric<T>]),
    things: impl IntoIterator<Item = (String, &'t T)>,
) {
    let things: Vec<_> = things.into_iter().collect();
    for (name, help, value) in metrics {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let name = format!("postroad_{prefix}{name}");
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        for (labels, thing) in &things {
            value(thing).into_iter().for_each(|value| _ = writeln!(text, "{name}{labels} {value}"));
        }
    }
}

pub(super) async fn metrics(mut caller: Caller) -> Answer<impl IntoResponse> {
    let (status, mut all) = (caller.status().await?, String::new());
    let (text, own) = (&mut all, labels(&[("node", &status.name), ("version", &status.version)]));
    put(text, ("", &[("info", "The node's name and version.", |_| flag(true))]), [(own, &status)]);
    put(text, ("", NODE), [(String::new(), &status)]);
    put(text, ("messages_", LEDGER), [(String::new(), &status.ledger)]);
    let queues =
        status.queues.iter().map(|it| (labels(&[("queue", &it.name), ("kind", &it.kind)]), it));
    put(text, ("queue_", QUEUE), queues.clone());
    put(text, ("queue_", LEDGER), queues.map(|(labels, it)| (labels, &it.ledger)));
    put(text, ("peer_", PEER), status.peers.iter().map(|it| (labels(&[("peer", &it.name)]), it)));
    let destination = |it: &ForwardInfo| labels(&[("destination", &it.destination)]);
    put(
        text,
        ("forwarding_", FORWARDING),
        status.forwarding.iter().map(|it| (destination(it), it)),
    );
    let bridges = status.bridges.iter().map(|it| (labels(&[("bridge", &it.name)]), it));
    put(text, ("bridge_", BRIDGE), bridges);
    let site =
        |it: &PartitionInfo| labels(&[("site", it.site.as_deref().unwrap_or("(enterprise)"))]);
    let sites = status.directory.iter().flat_map(|it| &it.partitions);
    put(text, ("directory_", SITE), sites.map(|it| (site(it), it)));
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], all))
}

/// `name`, `status` and `message` are as InfluxDB's clients expect them.
pub(super) async fn health(caller: Answer<Caller>) -> Answer<Response> {
    let status = match async { caller?.status().await }.await {
        Err(failure) if failure.status.is_client_error() => return Err(failure),
        status => status,
    };
    let (is_healthy, verdict, problems, warnings, message) = match status {
        Ok(NodeStatus { healthy, verdict, problems, warnings, .. }) => {
            let plain = match &*verdict {
                "green" => "data is getting through",
                "amber" => "some data may not be getting through",
                _ => "data is not getting through",
            };
            let message =
                problems.iter().chain(&warnings).next().map_or(plain, |it| &it.message).to_owned();
            (healthy, verdict, problems, warnings, message)
        }
        Err(failure) => (false, "red".to_owned(), Vec::new(), Vec::new(), failure.message),
    };
    let (code, word) = if is_healthy {
        (StatusCode::OK, "pass")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "fail")
    };
    let body = json!({
        "name": "postroad",
        "status": word,
        "verdict": verdict,
        "message": message,
        "problems": problems,
        "warnings": warnings,
    });
    Ok((code, Json(body)).into_response())
}
