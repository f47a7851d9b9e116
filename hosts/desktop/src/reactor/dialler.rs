//! Dialling the peers that are configured, and those that the directory calls for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::io;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use postroad_core::{Error, LinkError, Node, NodeName, PeerId};
use postroad_protocol::{PeerAddress, PeerInfo};
use postroad_std::{Endpoint, Endpoints, Opened};
use tokio::task::JoinSet;

use super::callee::{Address, Callee, Failure, OpenLink, State};
use super::connections::ConnectionId;
use super::reconfigure::log_unless_fatal;
use crate::Config;
use crate::admin::peer_name;

/// A call to one address of a peer.
#[derive(Clone)]
pub(super) struct Call {
    pub peer: PeerId,
    pub endpoint: Endpoint,
}

/// The peers that this node dials.
pub(crate) struct Dialler {
    callees: HashMap<PeerId, Callee>,
    calls: JoinSet<(Call, io::Result<Opened>)>,
    timeout: Duration,
    /// The directory's count of changes to whom it calls for, when that was last followed.
    directory_changes_seen: u32,
    /// The connections to peers that are no longer dialled, which the reactor has yet to close.
    abandoned: Vec<ConnectionId>,
    /// The peers that have turned down any invitation of theirs that this node holds, and how.
    refusals: Vec<(PeerId, LinkError)>,
}

fn redial_wait(node: &mut Node, peer: PeerId) -> Duration {
    Duration::from_millis(node.redial_ms(peer).into())
}

fn is_in_use(node: &Node, peer: PeerId, address: &Address) -> bool {
    address.open_link().is_some_and(|open| node.link_peer(open.link) == Some(peer))
}

fn age_ms(failure: &Failure) -> u64 {
    failure.at.elapsed().as_millis() as u64
}

impl Dialler {
    pub(super) fn new(node: &mut Node, config: &Config) -> Result<Self, Error> {
        let invited: Vec<_> = node
            .peers_access()
            .filter_map(|peer| Some((peer.name.parse().ok()?, Endpoints::tcp(peer.address).ok()?)))
            .collect();
        let mut dialler = Self {
            callees: HashMap::new(),
            calls: JoinSet::new(),
            timeout: Duration::from_millis(config.link_timeout_ms.into()),
            directory_changes_seen: node.route_changes(),
            abandoned: Vec::new(),
            refusals: Vec::new(),
        };
        // The configuration comes last, and so overrides an invitation.
        for (name, endpoints) in invited.iter().chain(&config.peers) {
            // A node passes over its own name, so that one file of peers can serve every node.
            if name != node.name() {
                dialler.add(node.retry(|node| node.add_peer(name))?, endpoints);
            }
        }
        Ok(dialler)
    }

    /// Dials afresh each peer whose addresses differ between two configurations.
    pub(super) fn reconfigure(
        &mut self,
        node: &mut Node,
        old: &Config,
        new: &Config,
    ) -> Result<(), Error> {
        self.timeout = Duration::from_millis(new.link_timeout_ms.into());
        let before: BTreeMap<_, _> = old.peers.iter().cloned().collect();
        let after: BTreeMap<_, _> = new.peers.iter().cloned().collect();
        for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            if before.get(name) != after.get(name) && name != node.name() {
                let redialled = self.redial(node, name, after.get(name));
                log_unless_fatal(&format!("change the addresses of {name}"), redialled)?;
            }
        }
        Ok(())
    }

    /// Hangs up on a peer, and dials it at the `configured` addresses, or else its invitation's.
    fn redial(
        &mut self,
        node: &mut Node,
        name: &NodeName,
        configured: Option<&Endpoints>,
    ) -> Result<(), Error> {
        let invited = Endpoints::tcp(node.peer_access(name).address).ok();
        if let Some(endpoints) = configured.or(invited.as_ref()) {
            let peer = node.retry(|node| node.add_peer(name))?;
            self.remove(peer);
            self.add(peer, endpoints);
        } else if let Ok(peer) = node.find_peer(name) {
            self.remove(peer);
            node.retry(|node| node.withdraw_peer(peer))?;
        }
        Ok(())
    }

    pub fn add(&mut self, peer: PeerId, endpoints: &Endpoints) {
        self.callees.insert(peer, Callee::new(endpoints, false, Instant::now()));
    }

    /// Hangs up on a peer. If the configuration names it, it is dialled again after a restart.
    pub fn remove(&mut self, peer: PeerId) {
        if let Some(callee) = self.callees.remove(&peer) {
            let open = callee.addresses.iter().filter_map(Address::open_link);
            self.abandoned.extend(open.map(|open| open.connection));
        }
        self.refusals.retain(|(refuser, _)| *refuser != peer);
    }

    pub(super) fn next_abandoned(&mut self) -> Option<ConnectionId> {
        self.abandoned.pop()
    }

    pub(super) fn next_refusal(&mut self) -> Option<(PeerId, LinkError)> {
        self.refusals.pop()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.callees.values().filter_map(Callee::due).min()
    }

    /// Adds the peer's addresses, and their failures if those are why it has no session.
    pub fn describe(&self, node: &Node, peer: PeerId, info: &mut PeerInfo) {
        let Some(callee) = self.callees.get(&peer) else { return };
        info.address = Some(callee.latest().endpoint.to_string());
        for address in &callee.addresses {
            let described = info.addresses.push_mut(PeerAddress::default());
            described.address = address.endpoint.to_string();
            described.in_use = is_in_use(node, peer, address);
            if described.in_use {
                info.address = Some(described.address.clone());
            } else if let Some(failure) = &address.failure {
                described.last_error = Some(failure.text.clone());
                described.last_error_ms = Some(age_ms(failure));
            }
        }
        if node.is_connected(peer) {
            return;
        }
        let failures: Vec<_> =
            callee.addresses.iter().filter_map(|address| address.failure.as_ref()).collect();
        let Some(latest) = failures.iter().max_by_key(|failure| failure.at) else { return };
        // The node itself reports how a link failed, though not at which address.
        let is_news = latest.link_error.is_none()
            && info.last_error_ms.is_none_or(|other_ms| age_ms(latest) <= other_ms);
        if is_news || callee.has_several_addresses() {
            let texts: Vec<_> = failures.iter().map(|failure| failure.text.as_str()).collect();
            info.last_error = Some(texts.join("; "));
            info.last_error_ms = Some(age_ms(latest));
        }
    }

    /// Notes that a peer has a session, and logs at which of its addresses if it has several.
    pub fn note_up(&mut self, node: &Node, peer: PeerId) {
        let Some(callee) = self.callees.get_mut(&peer) else { return };
        let has_several = callee.has_several_addresses();
        let in_use = callee.addresses.iter_mut().find(|address| is_in_use(node, peer, address));
        let Some(address) = in_use else { return };
        address.failure = None;
        if has_several {
            tracing::info!("{} is reached at {}", peer_name(node, Some(peer)), address.endpoint);
        }
    }

    /// Notes that a peer's session has ended, which on a serial line ends no connection.
    pub fn note_down(&mut self, node: &mut Node, peer: PeerId) {
        if let Some(callee) = self.callees.get_mut(&peer)
            && !node.is_connected(peer)
        {
            callee.resume(Instant::now(), || redial_wait(node, peer));
        }
    }

    /// Starts the calls that are due.
    pub(super) fn dial(&mut self, node: &mut Node, now: Instant) {
        self.follow_directory(node, now);
        for (&peer, callee) in &mut self.callees {
            if callee.due().is_none_or(|due| due > now) {
                continue;
            }
            if node.is_connected(peer) {
                callee.rest();
            } else if node.is_superseded() {
                // A peer of the first release would take this node for another restore.
                callee.postpone(now + redial_wait(node, peer));
            } else if let Some(endpoint) = callee.begin_call(now, || redial_wait(node, peer)) {
                let timeout = self.timeout;
                self.calls.spawn(async move {
                    let opened = endpoint.open(timeout).await;
                    (Call { peer, endpoint }, opened)
                });
            }
        }
    }

    /// The next call that has been answered. The caller says what came of it, with
    /// [`note_opened`](Self::note_opened) or [`note_failure`](Self::note_failure).
    pub(super) fn poll_answered(
        &mut self,
        node: &mut Node,
        task: &mut Context,
    ) -> Option<(Call, Opened)> {
        while let Poll::Ready(Some(Ok((call, opened)))) = self.calls.poll_join_next(task) {
            let Some((callee, index)) = self.awaiting(&call) else { continue };
            match opened {
                // A slow address must not take the place of one that has given a session meanwhile.
                Ok(_) if callee.has_several_addresses() && node.is_connected(call.peer) => {
                    callee.addresses[index].state = State::Idle;
                }
                Ok(opened) => return Some((call, opened)),
                Err(error) => self.note_failure(node, &call, &error),
            }
        }
        None
    }

    /// The callee that still waits for a call, and the index of its address.
    fn awaiting(&mut self, call: &Call) -> Option<(&mut Callee, usize)> {
        let callee = self.callees.get_mut(&call.peer)?;
        let index = callee.addresses.iter().position(|address| {
            matches!(address.state, State::Calling) && address.endpoint == call.endpoint
        })?;
        Some((callee, index))
    }

    pub(super) fn note_opened(&mut self, call: &Call, open: OpenLink) {
        if let Some((callee, index)) = self.awaiting(call) {
            callee.addresses[index].state = State::Open(open);
        }
    }

    pub(super) fn note_failure(&mut self, node: &mut Node, call: &Call, cause: &dyn Display) {
        let Some((_, index)) = self.awaiting(call) else { return };
        let text = format!("cannot reach {}: {cause}", call.endpoint);
        self.fail(node, call.peer, index, Failure { text, link_error: None, at: Instant::now() });
    }

    /// Dials again whoever was reached through a connection that has gone, with this `error`.
    pub(super) fn note_lost(&mut self, node: &mut Node, id: ConnectionId, error: LinkError) {
        let now = Instant::now();
        let mut dialled = None;
        for (&peer, callee) in &mut self.callees {
            let has_connection =
                |address: &Address| address.open_link().is_some_and(|open| open.connection == id);
            if let Some(index) = callee.addresses.iter().position(has_connection) {
                let text = format!("at {}, {error}", callee.addresses[index].endpoint);
                dialled = Some((peer, index, Failure { text, link_error: Some(error), at: now }));
            } else if !node.is_connected(peer) {
                callee.resume(now, || redial_wait(node, peer));
            }
        }
        if let Some((peer, index, failure)) = dialled {
            self.fail(node, peer, index, failure);
        }
    }

    fn fail(&mut self, node: &mut Node, peer: PeerId, index: usize, failure: Failure) {
        let Some(callee) = self.callees.get_mut(&peer) else { return };
        let is_reported_by_node = failure.link_error.is_some() && !callee.has_several_addresses();
        let address = &mut callee.addresses[index];
        let is_repeat = address.failure.as_ref().is_some_and(|last| last.text == failure.text);
        if !is_repeat && !is_reported_by_node {
            let next = if node.is_connected(peer) { "" } else { "; trying again" };
            tracing::warn!("{}: {}{next}", peer_name(node, Some(peer)), failure.text);
        }
        let now = failure.at;
        address.state = State::Idle;
        address.failure = Some(failure);
        if !node.is_connected(peer) {
            callee.pass_turn(index, now, || redial_wait(node, peer));
        }
        self.refusals.extend(callee.refusal_of_invitation().map(|error| (peer, error)));
    }

    /// A connection that the directory no longer calls for is left until it ends.
    fn follow_directory(&mut self, node: &Node, now: Instant) {
        if self.directory_changes_seen == node.route_changes() {
            return;
        }
        self.directory_changes_seen = node.route_changes();
        let wanted = |peer| Endpoint::tcp(node.address_to_dial(peer)?);
        self.callees.retain(|peer, callee| {
            !callee.is_learned || wanted(*peer).as_ref() == Some(&callee.latest().endpoint)
        });
        let peers = std::iter::successors(node.next_peer(None), |peer| node.next_peer(Some(*peer)));
        for peer in peers {
            if let Some(endpoint) = wanted(peer) {
                self.callees
                    .entry(peer)
                    .or_insert_with(|| Callee::new(&endpoint.into(), true, now));
            }
        }
    }
}
