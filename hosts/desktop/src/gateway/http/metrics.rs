//! The health check, and metrics in Prometheus's text format.

use std::fmt::Write;

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use postroad_core::Account;
use postroad_protocol::topics::TopicsInfo;
use postroad_protocol::{
    Ability, BridgeInfo, ForwardInfo, LossInfo, NodeStatus, PartitionInfo, PeerInfo, PeerState,
    Problem, QueueInfo, SiteInfo, Verdict,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::caller::Caller;
use super::error::HttpResult;
use super::openapi::Api;

pub(super) fn add_operations(api: &mut Api) {
    api.operation("node", "health", Method::GET, "/health")
        .summary("Say whether data is getting through")
        .gives::<Health>(200, "Data is getting through")
        .gives::<Health>(503, "Data is not getting through")
        .serve(health);
    api.operation("node", "metrics", Method::GET, "/metrics")
        .summary("Metrics for Prometheus")
        .gives_text(200, "The metrics, in Prometheus's text format")
        .serve(metrics);
}

/// A name, its help, and its value for one thing, if that has one. A counter's name ends in `_total`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn whole(number: impl Into<Option<u64>>) -> Option<f64> {
    number.into().map(|number| number as f64)
}

fn seconds(ms: Option<u64>) -> Option<f64> {
    ms.map(|ms| ms as f64 / 1000.0)
}

fn flag(is_set: bool) -> Option<f64> {
    Some(u8::from(is_set).into())
}

fn lost(loss: Option<LossInfo>) -> Option<f64> {
    loss.map_or(Some(0.0), |loss| whole(loss.messages).or(Some(f64::NAN)))
}

/// What the user may not see has no value, which is not a value of zero.
fn monitored(status: &NodeStatus, value: Option<f64>) -> Option<f64> {
    if status.allowed.contains(&Ability::Monitor) { value } else { None }
}

#[rustfmt::skip]
const NODE: &[Metric<NodeStatus>] = &[
    ("healthy", "Whether the node passes its health check.", |node| flag(node.healthy)),
    ("verdict", "0 if all data is getting through, 1 if there are warnings, and 2 if there are problems.", |node| whole(u64::from(node.verdict != Verdict::Green) + u64::from(!node.healthy))),
    ("warnings", "Things that need attention, and do not fail the health check.", |node| monitored(node, whole(node.warnings.len() as u64))),
    ("store_bytes", "The size of the files of recoverable messages.", |node| whole(node.store_bytes)),
    ("store_limit_bytes", "STORE_SIZE.", |node| whole(node.store_bytes_max)),
    ("replay_bytes", "The room taken by delivered messages that are kept for replay.", |node| whole(node.replay_bytes)),
    ("replay_reach_seconds", "How long ago the earliest delivery was that could be replayed.", |node| seconds(node.replay_reach_ms)),
    ("superseded", "Whether a restored copy has taken this node's place.", |node| flag(node.superseded)),
    ("disk_bytes", "The size of the disk that holds the node's folder.", |node| whole(node.disk_bytes)),
    ("disk_free_bytes", "How much of that disk is free.", |node| whole(node.disk_bytes_free)),
    ("database_bytes", "The size of the database of history, if it is a file.", |node| whole(node.database_bytes)),
    ("database_up", "Whether the database of history is free of errors.", |node| monitored(node, flag(node.database_error.is_none()))),
    ("database_rejected_rows", "This node's rows in the database's table `rejected`.", |node| whole(node.database_rejected)),
    ("open_transactions", "Transactions that are open.", |node| whole(node.transactions)),
    ("damage_reports", "The latest reports of damage since the start, up to 16.", |node| monitored(node, whole(node.damage.len() as u64))),
    ("key_reach_seconds", "How far back every idempotency key is remembered, once any is forgotten.", |node| seconds(node.key_reach_ms)),
    ("writes_refused_total", "Writes of line protocol that were refused whole.", |node| monitored(node, whole(node.writes.refused_requests))),
    ("lines_refused_total", "Lines of line protocol that were refused.", |node| monitored(node, whole(node.writes.refused_lines))),
    ("lines_altered_total", "Lines that were altered to fit.", |node| monitored(node, whole(node.writes.altered_lines))),
    ("implausible_samples_total", "Samples written with a time outside 1980 to 2099.", |node| monitored(node, whole(node.writes.implausible_samples))),
    ("notices_dropped_total", "Notices for which there was no room.", |node| whole(node.notices_dropped)),
];

#[rustfmt::skip]
const LEDGER: &[Metric<Account>] = &[
    ("accepted_total", "Messages taken.", |ledger| whole(ledger.accepted)),
    ("delivered_total", "Messages acknowledged by a consumer or the next node, or moved.", |ledger| whole(ledger.delivered)),
    ("expired_total", "Messages that ran out of time.", |ledger| whole(ledger.expired)),
    ("dropped_total", "Messages dropped for a quota, or express and taken by a restart.", |ledger| whole(ledger.dropped)),
    ("purged_total", "Messages purged.", |ledger| whole(ledger.purged)),
    ("dead_lettered_total", "Messages made dead letters for any reason but time.", |ledger| whole(ledger.dead_lettered)),
    ("lost_total", "Messages lost to damage.", |ledger| whole(ledger.lost)),
];

#[rustfmt::skip]
const QUEUE: &[Metric<QueueInfo>] = &[
    ("messages", "Messages in the queue, leased ones included.", |queue| whole(queue.messages)),
    ("bytes", "The size of their bodies.", |queue| whole(queue.bytes)),
    ("leased_messages", "Messages that are out with consumers.", |queue| whole(queue.leased)),
    ("oldest_age_seconds", "How long its oldest message has waited.", |queue| seconds(queue.oldest_ms.or(Some(0)))),
];

#[rustfmt::skip]
const PEER: &[Metric<PeerInfo>] = &[
    ("up", "Whether the peer's state is up.", |peer| flag(peer.state == PeerState::Up)),
    ("healthy", "Whether the peer passes the health check.", |peer| flag(peer.concern.is_none() && peer.lost.or(peer.missed).is_none())),
    ("backlog_messages", "Messages that wait here for the peer.", |peer| whole(peer.backlog)),
    ("backlog_bytes", "The size of their bodies.", |peer| whole(peer.backlog_bytes)),
    ("oldest_age_seconds", "How long the oldest of them has waited.", |peer| seconds(peer.oldest_ms.or(Some(0)))),
    ("reported_backlog_messages", "Messages that waited at the peer when it last said.", |peer| whole(peer.reported_backlog)),
    ("reported_backlog_bytes", "The size of their bodies.", |peer| whole(peer.reported_bytes)),
    ("reported_oldest_age_seconds", "How old the oldest of them is by now.", |peer| seconds(peer.reported_oldest_ms)),
    ("silence_seconds", "How long ago the peer was last heard from.", |peer| seconds(peer.silent_ms)),
    ("replaying_messages", "Messages that the restored peer lacks, and is yet to be sent again.", |peer| whole(peer.replaying)),
    ("lost_messages", "This node's messages that a restore of the peer has lost, until cleared.", |peer| lost(peer.lost)),
    ("missed_messages", "The peer's messages that a restore of this node has lost, until cleared. NaN if they cannot be counted.", |peer| lost(peer.missed)),
    ("sent_messages_total", "Messages that the peer has taken since the start.", |peer| whole(peer.sent)),
    ("received_messages_total", "Messages that the peer has given since the start.", |peer| whole(peer.received)),
];

#[rustfmt::skip]
const SITE: &[Metric<SiteInfo>] = &[
    ("up", "Whether every link to the site is up. If not, its other metrics are as it last said.", |site| flag(site.connected)),
    ("dead_letters", "Messages in the site's dead-letter queue.", |site| whole(site.dead_letters)),
    ("open_gaps", "Gaps that are open in the site's history.", |site| whole(site.gaps)),
    ("dropped_samples", "Samples that the site has dropped, and not yet reported as gaps.", |site| whole(site.dropped_samples)),
    ("dropped_messages_total", "Messages that the site has dropped.", |site| whole(site.dropped_messages)),
    ("paused", "Whether the site holds messages back from a node that it dials.", |site| flag(site.paused)),
    ("disk_bytes", "The size of the site's disk, or of a device's store.", |site| whole(site.disk_bytes)),
    ("disk_free_bytes", "How much of that is free, to within a tenth.", |site| whole(site.disk_bytes_free)),
    ("sample_age_seconds", "How long ago the site last recorded a sample, to within two minutes.", |site| seconds(site.sample_age_ms)),
];

#[rustfmt::skip]
const FORWARDING: &[Metric<ForwardInfo>] = &[
    ("pending_samples", "Samples that are not yet in a message.", |forwarding| whole(forwarding.pending)),
    ("messages", "Messages of history that are queued.", |forwarding| whole(forwarding.messages)),
    ("bytes", "Their size.", |forwarding| whole(forwarding.bytes)),
    ("oldest_age_seconds", "How long the oldest of them has waited.", |forwarding| seconds(forwarding.oldest_ms.or(Some(0)))),
    ("dropped_samples", "Samples dropped that the destination has not been told of.", |forwarding| whole(forwarding.dropped)),
];

#[rustfmt::skip]
const BRIDGE: &[Metric<BridgeInfo>] = &[
    ("up", "Whether the bridge is free of errors.", |bridge| flag(bridge.error.is_none())),
    ("messages_total", "Messages that have crossed since the start.", |bridge| whole(bridge.carried)),
    ("skipped_total", "Messages of the other system that could never be taken.", |bridge| whole(bridge.skipped)),
];

#[rustfmt::skip]
const TOPICS: &[Metric<TopicsInfo>] = &[
    ("sessions", "Sessions that subscribe to topics.", |topics| whole(topics.sessions)),
    ("mqtt_clients", "MQTT clients that are connected.", |topics| whole(topics.connected)),
    ("subscriptions", "The subscriptions of all sessions.", |topics| whole(topics.subscriptions)),
    ("session_messages", "Messages that wait for sessions.", |topics| whole(topics.messages)),
    ("session_bytes", "The room that they take.", |topics| whole(topics.bytes)),
    ("session_limit_bytes", "The most that they may take.", |topics| whole(topics.bytes_max)),
    ("retained", "Publications that are retained.", |topics| whole(topics.retained)),
    ("retained_bytes", "The room that they take.", |topics| whole(topics.retained_bytes)),
    ("retained_limit_bytes", "The most that they may take.", |topics| whole(topics.retained_bytes_max)),
    ("published_total", "Publications accepted since the start.", |topics| whole(topics.published)),
    ("refused_total", "Publications refused for want of room.", |topics| whole(topics.refused)),
    ("dropped_total", "Messages that sessions have lost for want of room.", |topics| whole(topics.dropped)),
    ("unreadable_total", "Payloads that could not be read as samples.", |topics| whole(topics.unreadable)),
    ("rebirths_total", "Rebirths asked of Sparkplug edge nodes.", |topics| whole(topics.rebirths)),
];

const PARTITION: &[Metric<PartitionInfo>] =
    &[("lag_changes", "Changes that this controller has heard of and lacks.", |site| {
        whole(site.behind)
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
            if let Some(value) = value(thing) {
                let _ = writeln!(text, "{name}{labels} {value}");
            }
        }
    }
}

async fn metrics(mut caller: Caller) -> HttpResult<impl IntoResponse> {
    let status = caller.status().await?;
    let mut all = String::new();
    let text = &mut all;
    let own = labels(&[("node", &status.name), ("version", &status.version)]);
    put(text, ("", &[("info", "The node's name and version.", |_| flag(true))]), [(own, &status)]);
    put(text, ("", NODE), [(String::new(), &status)]);
    put(text, ("messages_", LEDGER), [(String::new(), &status.ledger)]);
    let queues = status
        .queues
        .iter()
        .map(|queue| (labels(&[("queue", &queue.name), ("kind", queue.kind.as_str())]), queue));
    put(text, ("queue_", QUEUE), queues.clone());
    put(text, ("queue_", LEDGER), queues.map(|(labels, queue)| (labels, &queue.ledger)));
    put(
        text,
        ("peer_", PEER),
        status.peers.iter().map(|peer| (labels(&[("peer", &peer.name)]), peer)),
    );
    let versions = status
        .sites
        .iter()
        .map(|site| (labels(&[("site", &site.name), ("version", &site.version)]), site));
    put(text, ("site_", &[("info", "The site's version.", |_| flag(true))]), versions);
    put(
        text,
        ("site_", SITE),
        status.sites.iter().map(|site| (labels(&[("site", &site.name)]), site)),
    );
    let destination = |forward: &ForwardInfo| labels(&[("destination", &forward.destination)]);
    put(
        text,
        ("forwarding_", FORWARDING),
        status.forwarding.iter().map(|forward| (destination(forward), forward)),
    );
    let bridges = status.bridges.iter().map(|bridge| (labels(&[("bridge", &bridge.name)]), bridge));
    put(text, ("bridge_", BRIDGE), bridges);
    put(text, ("topics_", TOPICS), status.topics.iter().map(|topics| (String::new(), topics)));
    let site = |partition: &PartitionInfo| {
        labels(&[("site", partition.site.as_deref().unwrap_or("(enterprise)"))])
    };
    let sites = status.directory.iter().flat_map(|directory| &directory.partitions);
    put(text, ("directory_", PARTITION), sites.map(|partition| (site(partition), partition)));
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], all))
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum HealthStatus {
    Pass,
    Fail,
}

/// `name`, `status` and `message` are as InfluxDB's clients expect them.
#[derive(Serialize, JsonSchema)]
struct Health {
    name: &'static str,
    status: HealthStatus,
    verdict: Verdict,
    /// The first problem or warning, or else the verdict in words.
    message: String,
    problems: Vec<Problem>,
    warnings: Vec<Problem>,
}

async fn health(caller: HttpResult<Caller>) -> HttpResult<Response> {
    health_of(async { caller?.status().await }.await)
}

/// The answer to a health check, from a node's status or from why there is none.
pub(super) fn health_of(status: HttpResult<NodeStatus>) -> HttpResult<Response> {
    let (verdict, message, problems, warnings) = match status {
        Ok(NodeStatus { verdict, problems, warnings, .. }) => {
            let message = match (problems.iter().chain(&warnings).next(), verdict) {
                (Some(first), _) => &first.message,
                (None, Verdict::Green) => "data is getting through",
                (None, Verdict::Amber) => "some data may not be getting through",
                (None, _) => "data is not getting through",
            };
            (verdict, message.to_owned(), problems, warnings)
        }
        Err(error) if error.status.is_client_error() => return Err(error),
        Err(error) => (Verdict::Red, error.message, Vec::new(), Vec::new()),
    };
    let (code, status) = match verdict {
        Verdict::Red => (StatusCode::SERVICE_UNAVAILABLE, HealthStatus::Fail),
        _ => (StatusCode::OK, HealthStatus::Pass),
    };
    let health = Health { name: "postroad", status, verdict, message, problems, warnings };
    Ok((code, Json(health)).into_response())
}
