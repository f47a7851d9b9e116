//! What an operator does, and is told, after this node or a peer has been restored or wiped.

use std::collections::BTreeMap;

use postroad_broker::{RequestError, SessionId, parse_node_name};
use postroad_core::{Node, ReplayProgress};
use postroad_protocol::{ErrorKind, LossInfo, NodeStatus, Problem, ProblemKind, Replayed};

use super::peers::find;
use crate::json::sample_time;

pub(super) const SUPERSEDED: &str = "a restored copy of this node has taken its place, so it takes \
    and delivers nothing; stop it, or stop that copy and run `postroad reinstate` here, and \
    `postroad peer accept` at any peer that still refuses it";

pub(super) fn clear_losses(node: &mut Node, name: &str) -> Result<(), RequestError> {
    let peer = find(node, name)?;
    Ok(node.retry(|node| node.clear_losses(peer))?)
}

pub(super) fn accept(node: &mut Node, name: &str) -> Result<(), RequestError> {
    let peer = find(node, name)?;
    Ok(node.retry(|node| node.accept_peer(peer))?)
}

pub(super) fn reinstate(node: &mut Node) -> Result<(), RequestError> {
    if !node.is_superseded() {
        // A new incarnation would put every outgoing message in doubt, for nothing.
        return Err(RequestError::invalid("this node has not been superseded"));
    }
    node.reinstate()?;
    tracing::warn!("reinstated: peers will now refuse the copy that had taken this node's place");
    Ok(())
}

/// The replays that clients have asked for, each of which may take many turns.
#[derive(Default)]
pub(super) struct Replays(BTreeMap<SessionId, ReplayProgress>);

impl Replays {
    pub fn forget(&mut self, session: SessionId) {
        self.0.remove(&session);
    }

    /// Takes one step of a replay.
    pub fn step(
        &mut self,
        node: &mut Node,
        session: SessionId,
        name: &str,
        since_ms: u64,
    ) -> Result<Replayed, RequestError> {
        let mut progress = self.0.remove(&session).unwrap_or_default();
        let to = parse_node_name(name)?;
        if to == *node.name() {
            return Err(RequestError::invalid(format!("{to} is this node; run this at its peer")));
        }
        if !postroad_broker::queues::knows_way_to(node, &format!("{to}/history"))? {
            let message = format!("there is no peer {to}, nor a route; see `postroad peer list`");
            return Err(RequestError::refused(ErrorKind::NotFound, message));
        }
        match node.retry_briefly(|node| node.replay_to(&to, since_ms, &mut progress)) {
            Ok(Some(())) => Ok(Replayed::new(&progress, node.retry(Node::replay_status)?.reach_ms)),
            Ok(None) => {
                self.0.insert(session, progress);
                Err(RequestError::Postponed)
            }
            Err(error) => Err(match error.into() {
                RequestError::Refused(refusal) if progress.queued > 0 => RequestError::refused(
                    refusal.kind,
                    format!("{} queued again, then: {}", progress.queued, refusal.message),
                ),
                error => error,
            }),
        }
    }
}

/// How many messages a loss is of, and when they had been delivered.
fn describe(loss: &LossInfo) -> String {
    let time =
        |ms: u64| sample_time(i64::try_from(ms).unwrap_or(i64::MAX).saturating_mul(1_000_000));
    let count = loss.messages.map_or("not known".to_owned(), |count| format!("up to {count}"));
    let from = loss.from_ms.map(|ms| format!(" from {}", time(ms))).unwrap_or_default();
    let to = loss.to_ms.map(|ms| format!(" until {}", time(ms))).unwrap_or_default();
    if from.is_empty() && to.is_empty() { count } else { format!("{count}, delivered{from}{to}") }
}

/// What restores have left for an operator to see to.
pub(super) fn problems(status: &NodeStatus) -> Vec<Problem> {
    let mut problems = Vec::new();
    if status.superseded {
        problems.push(Problem::new(ProblemKind::Restore, "", SUPERSEDED));
    }
    for peer in &status.peers {
        let name = &peer.name;
        let lost = peer.lost.map(|loss| {
            format!("{name} was restored, and has lost messages of this node: {}", describe(&loss))
        });
        let missed = peer.missed.map(|loss| {
            format!("this node was restored, and has lost messages of {name}: {}", describe(&loss))
        });
        problems.extend(lost.into_iter().chain(missed).map(|what| {
            let message =
                format!("{what}; when that is dealt with, run `postroad peer clear {name}`");
            Problem::new(ProblemKind::Restore, name, message)
        }));
    }
    problems
}
