//! Putting into words why data is not getting through. The core does the judging of peers.

use postroad_core::Node;
use postroad_protocol::{
    NodeStatus, PeerCaution, PeerConcern, PeerInfo, Problem, ProblemKind, Verdict,
};

pub(super) fn age(ms: Option<u64>) -> String {
    match ms.unwrap_or(0) / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} minutes", seconds / 60),
        seconds @ ..172_800 => format!("{} hours", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// What waits at each end. A peer that has no link may have any amount by now.
fn describe_backlogs(peer: &PeerInfo) -> String {
    let reported = peer.reported_backlog.unwrap_or(0);
    let there = if peer.connected {
        format!("{reported} there")
    } else if reported == 0 {
        "not known there".to_owned()
    } else {
        format!("{reported} there when it was last heard")
    };
    format!("messages waiting: {} here, {there}", peer.backlog)
}

fn describe_last_error(peer: &PeerInfo) -> String {
    let Some(error) = &peer.last_error else { return String::new() };
    format!("; {error} ({} ago)", age(peer.last_error_ms))
}

fn describe_caution(peer: &PeerInfo, caution: PeerCaution) -> String {
    let name = &peer.name;
    let waiting = describe_backlogs(peer);
    let cause = describe_last_error(peer);
    match (caution, peer.silent_ms) {
        (PeerCaution::Paused, _) => {
            format!("{name} is paused here, so nothing is sent to it; {waiting}")
        }
        (PeerCaution::PausedThere, _) => {
            format!("{name} is paused at its own end, so it sends nothing here; {waiting}")
        }
        (PeerCaution::Away, None) => format!("{name} has not connected yet; {waiting}{cause}"),
        (PeerCaution::Away, silent) => {
            format!("{name} is down, and was last heard {} ago; {waiting}{cause}", age(silent))
        }
        _ => format!("not all is getting through to or from {name}; {waiting}{cause}"),
    }
}

fn describe_concern(peer: &PeerInfo, concern: PeerConcern) -> String {
    let name = &peer.name;
    let waiting = describe_backlogs(peer);
    let cause = describe_last_error(peer);
    match (concern, peer.silent_ms) {
        (PeerConcern::Silent, None) => format!("{name} has never answered; {waiting}{cause}"),
        (PeerConcern::Silent, silent) => {
            format!("{name} has been silent for {}; {waiting}{cause}", age(silent))
        }
        (PeerConcern::Stalled, _) => {
            format!("{name} is connected, and its backlog is not moving; {waiting}{cause}")
        }
        _ => {
            let oldest = age(peer.oldest_ms.max(peer.reported_oldest_ms));
            format!("a message to or from {name} has waited for {oldest}; {waiting}")
        }
    }
}

/// Adds the problems, the warnings and the verdict that follow from the rest of a status.
/// `late_queues` indexes the queues in which a message has waited too long.
pub(super) fn judge(node: &Node, status: &mut NodeStatus, late_queues: &[usize]) {
    status.problems = problems(node, status, late_queues);
    status.warnings.extend(warnings(status));
    status.healthy = status.problems.is_empty();
    status.verdict = if !status.healthy {
        Verdict::Red
    } else if status.warnings.is_empty() {
        Verdict::Green
    } else {
        Verdict::Amber
    };
}

fn problems(node: &Node, status: &NodeStatus, late_queues: &[usize]) -> Vec<Problem> {
    let mut problems = super::restores::problems(status);
    let mut add =
        |kind, name: &str, message: &str| problems.push(Problem::new(kind, name, message));
    if node.is_nearly_full() {
        add(ProblemKind::Store, "", "the store has all but reached STORE_SIZE");
    }
    if status.disk_bytes_free.is_some_and(Node::is_disk_nearly_full) {
        add(ProblemKind::Store, "", "the node's disk is all but full");
    }
    if let Some(error) = &status.database_error {
        add(ProblemKind::Database, "", error);
    }
    for forwarding in &status.forwarding {
        if let Some(cause) = &forwarding.blocked {
            let name = &forwarding.destination;
            add(
                ProblemKind::Forwarding,
                name,
                &format!("history for {name} cannot be queued: {cause}"),
            );
        }
    }
    for bridge in &status.bridges {
        if let Some(cause) = &bridge.error {
            let name = &bridge.name;
            add(ProblemKind::Bridge, name, &format!("the bridge {name} is held up: {cause}"));
        }
    }
    for peer in &status.peers {
        if let Some(concern) = peer.concern {
            add(ProblemKind::Peer, &peer.name, &describe_concern(peer, concern));
        }
    }
    for queue in late_queues.iter().map(|index| &status.queues[*index]) {
        let message =
            format!("a message has waited in {} for {}", queue.name, age(queue.oldest_ms));
        add(ProblemKind::Queue, &queue.name, &message);
    }
    problems
}

fn warnings(status: &NodeStatus) -> Vec<Problem> {
    let mut warnings = Vec::new();
    let mut add =
        |kind, name: &str, message: String| warnings.push(Problem::new(kind, name, message));
    for forwarding in status.forwarding.iter().filter(|forwarding| forwarding.dropped > 0) {
        let name = &forwarding.destination;
        let message =
            format!("history for {name} is being dropped; samples so far: {}", forwarding.dropped);
        add(ProblemKind::Forwarding, name, message);
    }
    for peer in &status.peers {
        if let messages @ 1.. = peer.replaying {
            let name = &peer.name;
            let message = format!("{name} was restored; messages to send it again: {messages}");
            add(ProblemKind::Restore, name, message);
        }
        if let Some(caution) = peer.caution {
            add(ProblemKind::Peer, &peer.name, describe_caution(peer, caution));
        }
    }
    if let Some(damage) = status.damage.last() {
        add(ProblemKind::Store, "", format!("the store has had damage: {damage}"));
    }
    if let rows @ 1.. = status.database_rejected {
        let message =
            format!("the database of history has set rows aside in its table `rejected`: {rows}");
        add(ProblemKind::Database, "", message);
    }
    warnings
}
