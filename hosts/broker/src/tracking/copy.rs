//! Putting the state of one copy into words.

use postroad_core::{Hold, Node, Reason, Receipt};
use postroad_protocol::{CopyInfo, CopyState};

/// A copy that has nothing to add to its state.
pub(super) fn plain(state: CopyState, at: &str) -> CopyInfo {
    let mut copy = CopyInfo::default();
    copy.state = state;
    copy.at = at.to_owned();
    copy
}

pub(super) fn explained(state: CopyState, at: &str, reason: &str, detail: String) -> CopyInfo {
    let mut copy = plain(state, at);
    copy.reason = Some(reason.to_owned());
    copy.detail = detail;
    copy
}

/// A copy that waits on the node `at`, to go to the node `next`.
pub(super) fn waiting(at: &str, next: &str, hold: Option<Hold>) -> CopyInfo {
    let (reason, detail) = match hold {
        Some(Hold::PeerDown) => ("peer-down", format!("{next} is down")),
        Some(Hold::Paused) => ("paused", format!("{next} is paused")),
        Some(Hold::NoRoute) => ("no-route", format!("there is no route to {next}")),
        Some(Hold::Quota) => ("quota", format!("{next} is at a quota, or its store is full")),
        Some(Hold::Rebuilding) => (
            "rebuilding",
            format!("{next} is new or restored, and lacks the queue or a permission"),
        ),
        None => {
            let mut copy = plain(CopyState::Waiting, at);
            copy.detail = format!("on its way to {next}");
            return copy;
        }
    };
    explained(CopyState::Waiting, at, reason, detail)
}

/// A copy that this node has queued for another, as it is now.
pub(super) fn waiting_here(node: &Node, copy: &Receipt) -> CopyInfo {
    let here = node.name().as_str();
    let Some((next, mut hold)) = node.hold_of(copy) else {
        let mut copy = plain(CopyState::Unrecorded, here);
        copy.detail = "it has left this node, whose store was full or damaged then".to_owned();
        return copy;
    };
    let access = node.peer_access(next);
    // A peer that is paired or invited needs no route, and has only yet to call.
    if hold == Some(Hold::NoRoute) && (access.key.is_some() || access.is_invited) {
        hold = Some(Hold::PeerDown);
    }
    waiting(here, next.as_str(), hold)
}

pub(super) fn failed(at: &str, reason: Reason) -> CopyInfo {
    let detail = match reason {
        Reason::Rejected => "its consumer rejected it".to_owned(),
        _ => reason.to_string(),
    };
    explained(CopyState::Failed, at, reason.keyword(), detail)
}
