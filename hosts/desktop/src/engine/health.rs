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

/// What waits at each end. A peer that has no link may have any amount by now.
fn waiting(peer: &PeerInfo) -> String {
    let there = match (peer.connected, peer.reported_backlog.unwrap_or(0)) {
        (true, count) => format!("{count} there"),
        (false, 0) => "not known there".to_owned(),
        (false, count) => format!("{count} there when it was last heard"),
    };
    format!("messages waiting: {} here, {there}", peer.backlog)
}

fn cause(peer: &PeerInfo) -> String {
    let cause = peer.last_error.as_ref();
    cause.map_or(String::new(), |it| format!("; {it} ({} ago)", age(peer.last_error_ms)))
}

fn caution_of(peer: &PeerInfo) -> Option<String> {
    let caution = peer.caution.as_deref()?;
    let (name, waiting, cause) = (&peer.name, waiting(peer), cause(peer));
    Some(match (caution, peer.silent_ms) {
        ("paused", _) => format!("{name} is paused here, so nothing is sent to it; {waiting}"),
        ("paused there", _) => {
            format!("{name} is paused at its own end, so it sends nothing here; {waiting}")
        }
        ("away", None) => format!("{name} has not connected yet; {waiting}{cause}"),
        ("away", silent) => {
            format!("{name} is down, and was last heard {} ago; {waiting}{cause}", age(silent))
        }
        _ => format!("not all is getting through to or from {name}; {waiting}{cause}"),
    })
}

fn of_peer(peer: &PeerInfo) -> Option<String> {
    let concern = peer.concern.as_deref()?;
    let (name, waiting, cause) = (&peer.name, waiting(peer), cause(peer));
    Some(match (concern, peer.silent_ms) {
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

/// The warnings that follow from the rest of a status.
pub(super) fn warnings(status: &NodeStatus) -> Vec<Problem> {
    let mut warnings = Vec::new();
    let mut add = |kind: &str, name: &str, message: Option<String>| {
        warnings.extend(message.map(|message| Problem::new(kind, name, message)));
    };
    for it in status.forwarding.iter().filter(|it| it.dropped > 0) {
        let message = format!(
            "history for {} is being dropped; samples so far: {}",
            it.destination, it.dropped
        );
        add("forwarding", &it.destination, Some(message));
    }
    status.peers.iter().for_each(|peer| add("peer", &peer.name, caution_of(peer)));
    add("store", "", status.damage.last().map(|it| format!("the store has had damage: {it}")));
    let rejected = Some(status.database_rejected).filter(|rows| *rows > 0);
    add(
        "database",
        "",
        rejected.map(|rows| {
            format!("the database of history has set rows aside in its table `rejected`: {rows}")
        }),
    );
    warnings
}

pub(super) fn verdict(status: &NodeStatus) -> &'static str {
    match (status.problems.is_empty(), status.warnings.is_empty()) {
        (false, _) => "red",
        (true, false) => "amber",
        (true, true) => "green",
    }
}
