//! Putting into words why data is not getting through. The core does the judging.

use postroad_client::{NodeStatus, PeerInfo, Problem};
use postroad_core::Node;

pub(super) fn age(ms: Option<u64>) -> String {
    match ms.unwrap_or(0) / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} minutes", seconds / 60),
        seconds @ ..172_800 => format!("{} hours", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn of_peer(peer: &PeerInfo) -> Option<String> {
    let PeerInfo { name, backlog, .. } = peer;
    let waiting =
        format!("messages waiting: {backlog} here, {} there", peer.reported_backlog.unwrap_or(0));
    let cause = peer.last_error.as_ref();
    let cause =
        cause.map_or(String::new(), |it| format!("; {it} ({} ago)", age(peer.last_error_ms)));
    Some(match (peer.concern.as_deref()?, peer.silent_ms) {
        ("silent", None) => format!("{name} has never answered; {waiting}{cause}"),
        ("silent", silent) => {
            format!("{name} has been silent for {}; {waiting}{cause}", age(silent))
        }
        ("stalled", _) => {
            format!("{name} is connected, and its backlog is not moving; {waiting}{cause}")
        }
        _ => {
            let oldest = age(peer.oldest_ms.max(peer.reported_oldest_ms));
            format!("a message to or from {name} has waited for {oldest}; {waiting}")
        }
    })
}

/// `late` has the positions in `status.queues` of those where a message has waited too long.
pub(super) fn problems(node: &Node, status: &NodeStatus, late: &[usize]) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut add = |kind: &str, name: &str, message: Option<String>| {
        problems.extend(message.map(|message| Problem::new(kind, name, message)));
    };
    let is_full = node.is_nearly_full();
    add("store", "", is_full.then(|| "the store has all but reached STORE_SIZE".to_owned()));
    let is_full = status.disk_bytes_free.is_some_and(Node::is_disk_nearly_full);
    add("store", "", is_full.then(|| "the node's disk is all but full".to_owned()));
    add("database", "", status.database_error.clone());
    for it in &status.forwarding {
        let blocked = |cause| format!("history for {} cannot be queued: {cause}", it.destination);
        add("forwarding", &it.destination, it.blocked.as_ref().map(blocked));
    }
    for it in &status.bridges {
        let held_up = |cause| format!("the bridge {} is held up: {cause}", it.name);
        add("bridge", &it.name, it.error.as_ref().map(held_up));
    }
    status.peers.iter().for_each(|peer| add("peer", &peer.name, of_peer(peer)));
    for it in late.iter().map(|at| &status.queues[*at]) {
        let waited = format!("a message has waited in {} for {}", it.name, age(it.oldest_ms));
        add("queue", &it.name, Some(waited));
    }
    problems
}
