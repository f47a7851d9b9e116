//! Dialling the peers that are configured, and those that the directory calls for.

use std::collections::HashMap;
use std::io;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use postroad_core::{Error, Node, PeerId};
use postroad_protocol::PeerInfo;
use postroad_std::{Endpoint, Opened};
use tokio::task::JoinSet;

use super::connections::ConnectionId;
use crate::Config;
use crate::admin::peer_name;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Dial at this time, unless the peer has a session by then.
    Due(Instant),
    Calling,
    /// This node has made this connection.
    Connected(ConnectionId),
    /// The peer has called this node.
    CalledBack,
}

struct Callee {
    endpoint: Endpoint,
    /// The address is from the directory, and lasts as long as the directory calls for it.
    is_learned: bool,
    state: State,
    /// Why the last call failed, and when. This is forgotten when the node reports something newer.
    last_error: Option<(String, Instant)>,
}

impl Callee {
    fn new(endpoint: Endpoint, is_learned: bool) -> Self {
        Self { endpoint, is_learned, state: State::Due(Instant::now()), last_error: None }
    }

    fn redial(&mut self, node: &mut Node, peer: PeerId) {
        self.state =
            State::Due(Instant::now() + Duration::from_millis(node.redial_ms(peer).into()));
    }
}

/// A stream to a peer, on which a link is to be opened.
pub(super) struct AnsweredCall {
    pub peer: PeerId,
    pub endpoint: Endpoint,
    pub opened: Opened,
}

/// The peers that this node dials.
pub(crate) struct Dialler {
    callees: HashMap<PeerId, Callee>,
    calls: JoinSet<(PeerId, Endpoint, io::Result<Opened>)>,
    timeout: Duration,
    /// The directory's count of changes to whom it calls for, when that was last followed.
    directory_changes_seen: u32,
    /// The connections to peers that are no longer dialled, which the reactor has yet to close.
    abandoned: Vec<ConnectionId>,
}

impl Dialler {
    pub(super) fn new(node: &mut Node, config: &Config) -> Result<Self, Error> {
        let invited: Vec<_> = node
            .peers_access()
            .filter_map(|peer| Some((peer.name.parse().ok()?, Endpoint::tcp(peer.address)?)))
            .collect();
        let mut callees = HashMap::new();
        // The configuration comes last, and so overrides an invitation.
        for (name, endpoint) in invited.iter().chain(&config.peers) {
            // A node passes over its own name, so that one file of peers can serve every node.
            if name != node.name() {
                let peer = node.retry(|node| node.add_peer(name))?;
                callees.insert(peer, Callee::new(endpoint.clone(), false));
            }
        }
        Ok(Self {
            callees,
            calls: JoinSet::new(),
            timeout: Duration::from_millis(config.link_timeout_ms.into()),
            directory_changes_seen: node.route_changes(),
            abandoned: Vec::new(),
        })
    }

    pub fn add(&mut self, peer: PeerId, endpoint: Endpoint) {
        self.callees.insert(peer, Callee::new(endpoint, false));
    }

    /// Hangs up on a peer. If the configuration names it, it is dialled again after a restart.
    pub fn remove(&mut self, peer: PeerId) {
        if let Some(Callee { state: State::Connected(id), .. }) = self.callees.remove(&peer) {
            self.abandoned.push(id);
        }
    }

    pub(super) fn next_abandoned(&mut self) -> Option<ConnectionId> {
        self.abandoned.pop()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let due = |callee: &Callee| match callee.state {
            State::Due(at) => Some(at),
            _ => None,
        };
        self.callees.values().filter_map(due).min()
    }

    /// Adds the peer's address, and a failed call if that is the latest reason for having no session.
    pub fn describe(&self, node: &Node, peer: PeerId, info: &mut PeerInfo) {
        let Some(callee) = self.callees.get(&peer) else { return };
        info.address = Some(callee.endpoint.to_string());
        if !node.is_connected(peer)
            && let Some((error, at)) = &callee.last_error
            && let age_ms = at.elapsed().as_millis() as u64
            && info.last_error_ms.is_none_or(|other_ms| age_ms <= other_ms)
        {
            info.last_error = Some(error.clone());
            info.last_error_ms = Some(age_ms);
        }
    }

    pub fn forget_error(&mut self, peer: PeerId) {
        self.callees.entry(peer).and_modify(|callee| callee.last_error = None);
    }

    /// Starts the calls that are due.
    pub(super) fn dial(&mut self, node: &Node, now: Instant) {
        self.follow_directory(node);
        for (&peer, callee) in &mut self.callees {
            if !matches!(callee.state, State::Due(due) if due <= now) {
                continue;
            }
            if node.is_connected(peer) {
                callee.state = State::CalledBack;
                continue;
            }
            callee.state = State::Calling;
            let endpoint = callee.endpoint.clone();
            let timeout = self.timeout;
            self.calls.spawn(async move {
                let opened = endpoint.open(timeout).await;
                (peer, endpoint, opened)
            });
        }
    }

    /// The next call that has been answered. The caller says what came of it, with
    /// [`note_connected`](Self::note_connected) or [`note_failure`](Self::note_failure).
    pub(super) fn poll_answered(
        &mut self,
        node: &mut Node,
        task: &mut Context,
    ) -> Option<AnsweredCall> {
        while let Poll::Ready(Some(Ok((peer, endpoint, opened)))) = self.calls.poll_join_next(task)
        {
            let is_awaited =
                |callee: &Callee| callee.state == State::Calling && callee.endpoint == endpoint;
            if !self.callees.get(&peer).is_some_and(is_awaited) {
                continue;
            }
            match opened {
                Ok(opened) => return Some(AnsweredCall { peer, endpoint, opened }),
                Err(error) => {
                    self.note_failure(node, peer, format!("cannot reach {endpoint}: {error}"))
                }
            }
        }
        None
    }

    pub(super) fn note_connected(&mut self, peer: PeerId, id: ConnectionId) {
        self.callees.entry(peer).and_modify(|callee| callee.state = State::Connected(id));
    }

    pub(super) fn note_failure(&mut self, node: &mut Node, peer: PeerId, error: String) {
        let Some(callee) = self.callees.get_mut(&peer) else { return };
        if callee.last_error.as_ref().is_none_or(|(last, _)| *last != error) {
            tracing::warn!("{}: {error}; trying again", peer_name(node, Some(peer)));
        }
        callee.last_error = Some((error, Instant::now()));
        callee.redial(node, peer);
    }

    /// Dials again whoever was reached through a connection that has gone. Returns the peer that
    /// this node had dialled to get that connection, if it had.
    pub(super) fn note_lost(&mut self, node: &mut Node, id: ConnectionId) -> Option<PeerId> {
        let mut dialled = None;
        for (&peer, callee) in &mut self.callees {
            if callee.state == State::Connected(id) {
                dialled = Some(peer);
                callee.redial(node, peer);
            } else if callee.state == State::CalledBack && !node.is_connected(peer) {
                callee.redial(node, peer);
            }
        }
        dialled
    }

    /// A connection that the directory no longer calls for is left until it ends.
    fn follow_directory(&mut self, node: &Node) {
        if self.directory_changes_seen == node.route_changes() {
            return;
        }
        self.directory_changes_seen = node.route_changes();
        let wanted = |peer| Endpoint::tcp(node.address_to_dial(peer)?);
        self.callees.retain(|peer, callee| {
            !callee.is_learned || wanted(*peer).as_ref() == Some(&callee.endpoint)
        });
        let peers = std::iter::successors(node.next_peer(None), |peer| node.next_peer(Some(*peer)));
        for peer in peers {
            if let Some(endpoint) = wanted(peer) {
                self.callees.entry(peer).or_insert_with(|| Callee::new(endpoint, true));
            }
        }
    }
}
