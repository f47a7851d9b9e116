//! Dialling the peers that are configured, and those that the directory calls for.

use std::collections::HashMap;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use postroad_client::PeerInfo;
use postroad_core::{Error, Node, PeerId};
use postroad_std::{Endpoint, Opened};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Engine;
use super::peers::name_of;
use crate::Config;
use crate::lobby::Origin;

enum Dial {
    /// Dial at this time, unless the peer has a session by then.
    Due(Instant),
    Calling,
    /// This connection is ours.
    Connected(usize),
    /// The peer called us.
    Answered,
}

struct Callee {
    endpoint: Endpoint,
    /// Its address is from the directory, and lasts as long as that calls for it.
    is_learned: bool,
    state: Dial,
    /// Why the last call failed, and when. It is forgotten when the node reports something newer.
    error: Option<(String, Instant)>,
}

impl Callee {
    fn new(endpoint: Endpoint, is_learned: bool) -> Self {
        Self { endpoint, is_learned, state: Dial::Due(Instant::now()), error: None }
    }

    fn redial(&mut self, node: &mut Node, peer: PeerId) {
        self.state = Dial::Due(Instant::now() + Duration::from_millis(node.redial_ms(peer).into()));
    }
}

type Call = (PeerId, Endpoint, io::Result<Opened>);

/// The peers that this node dials.
pub(super) struct Dialler {
    callees: HashMap<PeerId, Callee>,
    calls: JoinSet<Call>,
    calls_seen: u32,
}

impl Dialler {
    pub fn new(node: &mut Node, config: &Config) -> Result<Self, Error> {
        let mut callees = HashMap::new();
        let invited = node
            .peers_access()
            .filter_map(|it| Some((it.name.parse().ok()?, Endpoint::tcp(it.address)?)));
        // The configuration comes last, and so has the last word.
        for (name, endpoint) in invited.collect::<Vec<_>>().iter().chain(&config.peers) {
            // One file of peers can then serve every node.
            if name != node.name() {
                callees.insert(
                    node.retry(|node| node.add_peer(name))?,
                    Callee::new(endpoint.clone(), false),
                );
            }
        }
        Ok(Self { callees, calls: JoinSet::new(), calls_seen: node.calls_changed() })
    }

    pub fn add(&mut self, peer: PeerId, endpoint: Endpoint) {
        self.callees.insert(peer, Callee::new(endpoint, false));
    }

    pub fn deadline(&self) -> Option<Instant> {
        let due = |callee: &Callee| if let Dial::Due(at) = callee.state { Some(at) } else { None };
        self.callees.values().filter_map(due).min()
    }

    /// Adds the peer's address, and a failed call if that is the latest reason for having no session.
    pub fn describe(&self, node: &Node, peer: PeerId, info: &mut PeerInfo) {
        let Some(callee) = self.callees.get(&peer) else { return };
        info.address = Some(callee.endpoint.to_string());
        if let Some((error, at)) = callee.error.as_ref().filter(|_| !node.is_connected(peer))
            && let age_ms = at.elapsed().as_millis() as u64
            && info.last_error_ms.is_none_or(|other_ms| age_ms <= other_ms)
        {
            info.last_error = Some(error.clone());
            info.last_error_ms = Some(age_ms);
        }
    }

    /// Whom this node dialled to get that connection.
    pub fn called_on(&self, token: usize) -> Option<PeerId> {
        let is_it = |callee: &Callee| matches!(callee.state, Dial::Connected(it) if it == token);
        self.callees.iter().find(|it| is_it(it.1)).map(|it| *it.0)
    }

    pub fn forget_error(&mut self, peer: PeerId) {
        self.callees.entry(peer).and_modify(|callee| callee.error = None);
    }

    /// Dials again whoever was reached through a connection that has gone.
    pub fn redial_lost(&mut self, node: &mut Node, token: usize) {
        for (peer, callee) in &mut self.callees {
            match callee.state {
                Dial::Connected(ours) if ours == token => callee.redial(node, *peer),
                Dial::Answered if !node.is_connected(*peer) => callee.redial(node, *peer),
                _ => {}
            }
        }
    }

    /// Follows the directory. A connection that it no longer calls for is left until it ends.
    fn learn(&mut self, node: &Node) {
        if std::mem::replace(&mut self.calls_seen, node.calls_changed()) == node.calls_changed() {
            return;
        }
        let wanted = |peer| Endpoint::tcp(node.address_to_dial(peer)?);
        self.callees
            .retain(|peer, it| !it.is_learned || wanted(*peer).as_ref() == Some(&it.endpoint));
        for peer in std::iter::successors(node.next_peer(None), |peer| node.next_peer(Some(*peer)))
        {
            if let Some(endpoint) = wanted(peer) {
                self.callees.entry(peer).or_insert_with(|| Callee::new(endpoint, true));
            }
        }
    }
}

impl Engine<'_, '_> {
    pub(super) fn dial(&mut self, context: &mut Context, now: Instant) {
        let timeout = Duration::from_millis(self.config.link_timeout_ms.into());
        self.dialler.learn(&self.node);
        for (&peer, callee) in &mut self.dialler.callees {
            if !matches!(callee.state, Dial::Due(due) if due <= now) {
                continue;
            }
            callee.state =
                if self.node.is_connected(peer) { Dial::Answered } else { Dial::Calling };
            if matches!(callee.state, Dial::Calling) {
                let endpoint = callee.endpoint.clone();
                self.dialler.calls.spawn(async move {
                    let stream = endpoint.open(timeout).await;
                    (peer, endpoint, stream)
                });
            }
        }
        while let Poll::Ready(Some(Ok(call))) = self.dialler.calls.poll_join_next(context) {
            self.end_call(call);
        }
    }

    fn end_call(&mut self, (peer, endpoint, stream): Call) {
        let is_awaited =
            |it: &&mut Callee| matches!(it.state, Dial::Calling) && it.endpoint == endpoint;
        let Some(callee) = self.dialler.callees.get_mut(&peer).filter(is_awaited) else { return };
        match stream {
            Ok(Opened { stream, is_local, addresses }) => {
                let mut options = self.link_options(is_local);
                endpoint.describe(&mut options);
                options.expect = Some(peer);
                options.is_other_account = self.is_other_account(&options, addresses);
                let origin = Origin::new(endpoint.to_string(), is_local);
                let token = self.add_connection(stream, origin);
                self.dialler.callees.entry(peer).and_modify(|it| it.state = Dial::Connected(token));
                self.open_link(token, options);
            }
            Err(error) => {
                let error = format!("cannot reach {endpoint}: {error}");
                if callee.error.as_ref().is_none_or(|(last, _)| *last != error) {
                    tracing::warn!("{}: {error}; trying again", name_of(&self.node, Some(peer)));
                }
                callee.error = Some((error, Instant::now()));
                callee.redial(&mut self.node, peer);
            }
        }
    }

    /// Until the node starts again, if its configuration still names the peer.
    pub(super) fn stop_dialling(&mut self, peer: PeerId) {
        if let Some(Callee { state: Dial::Connected(token), .. }) =
            self.dialler.callees.remove(&peer)
        {
            self.drop_connection(token);
        }
    }
}
