//! Dialling peers, carrying their links' bytes, and logging what the node reports.

use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Buf;
use postroad_client::PeerInfo;
use postroad_core::{
    Damage, Error, Event, LinkError, LinkId, LinkOptions, Node, PeerId, TextFault,
};
use postroad_std::{ByteStream, Endpoint};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Engine;
use super::connection::Role;
use super::describe::describe_queue;
use crate::Config;

/// The most that one link is given in one turn.
pub(super) const TRANSMIT_BYTES: usize = 512 * 1024;
const DAMAGE_REPORTS_KEPT: usize = 16;

enum Dial {
    /// Dial at this time, unless the peer has a session by then.
    Due(Instant),
    Calling,
    /// This connection is ours.
    Connected(usize),
    /// The peer called us.
    Answered,
    /// The peer was removed.
    Never,
}

struct Callee {
    peer: PeerId,
    endpoint: Endpoint,
    state: Dial,
    /// Why the last call failed, until the node has something newer to say.
    error: Option<String>,
}

/// The peers that this node dials.
pub(super) struct Dialler {
    callees: Vec<Callee>,
    calls: JoinSet<(usize, io::Result<Box<dyn ByteStream>>)>,
}

impl Dialler {
    pub fn new(node: &mut Node, config: &Config) -> Result<Self, Error> {
        let mut callees = Vec::new();
        // One file of peers can then serve every node.
        for (name, endpoint) in
            config.peers.iter().filter(|(name, _)| name != node.name()).collect::<Vec<_>>()
        {
            let peer = node.retry(|node| node.add_peer(name))?;
            callees.push(Callee {
                peer,
                endpoint: endpoint.clone(),
                state: Dial::Due(Instant::now()),
                error: None,
            });
        }
        Ok(Self { callees, calls: JoinSet::new() })
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.callees
            .iter()
            .filter_map(|callee| if let Dial::Due(at) = callee.state { Some(at) } else { None })
            .min()
    }

    pub fn describe(&self, peer: PeerId, info: &mut PeerInfo) {
        if let Some(callee) =
            self.callees.iter().find(|it| it.peer == peer && !matches!(it.state, Dial::Never))
        {
            info.address = Some(callee.endpoint.to_string());
            info.last_error = callee.error.clone().or(info.last_error.take());
        }
    }
}

fn redial(node: &mut Node, callee: &mut Callee) {
    callee.state =
        Dial::Due(Instant::now() + Duration::from_millis(node.redial_ms(callee.peer).into()));
}

impl Engine<'_, '_> {
    pub(super) fn dial(&mut self, context: &mut Context, now: Instant) {
        let timeout = Duration::from_millis(self.config.link_timeout_ms.into());
        for (at, callee) in self.dialler.callees.iter_mut().enumerate() {
            match callee.state {
                Dial::Due(due) if due <= now && self.node.is_connected(callee.peer) => {
                    callee.state = Dial::Answered
                }
                Dial::Due(due) if due <= now => {
                    let endpoint = callee.endpoint.clone();
                    self.dialler.calls.spawn(async move { (at, endpoint.open(timeout).await) });
                    callee.state = Dial::Calling;
                }
                _ => {}
            }
        }
        while let Poll::Ready(Some(Ok((at, result)))) = self.dialler.calls.poll_join_next(context) {
            let (mut options, callee) = (self.link_options(), &mut self.dialler.callees[at]);
            match result {
                _ if matches!(callee.state, Dial::Never) => {}
                Ok(stream) => {
                    callee.endpoint.describe(&mut options);
                    options.expect = Some(callee.peer);
                    let from = callee.endpoint.to_string();
                    let token = self.add_connection(stream, from);
                    self.dialler.callees[at].state = Dial::Connected(token);
                    self.open_link(token, options);
                }
                Err(error) => {
                    let error = format!("cannot reach {}: {error}", callee.endpoint);
                    if callee.error.as_ref() != Some(&error) {
                        tracing::warn!(
                            "{}: {error}; trying again",
                            name_of(&self.node, Some(callee.peer))
                        );
                    }
                    callee.error = Some(error);
                    redial(&mut self.node, callee);
                }
            }
        }
    }

    /// Until the node starts again, if its configuration still names the peer.
    pub(super) fn stop_dialling(&mut self, peer: PeerId) {
        for at in 0..self.dialler.callees.len() {
            let callee = &mut self.dialler.callees[at];
            if callee.peer == peer
                && let Dial::Connected(token) = std::mem::replace(&mut callee.state, Dial::Never)
            {
                self.drop_connection(token);
            }
        }
    }

    pub(super) fn open_link(&mut self, token: usize, options: LinkOptions) {
        let Some(connection) = &mut self.connections[token] else { return };
        match self.node.open_link(options) {
            Ok(link) => {
                (connection.role, connection.greet_by) = (Role::Link(link), None);
                self.links.insert(token);
            }
            Err(error) => {
                tracing::warn!("closing the link with {}: {error}", connection.from);
                connection.closing = true;
                self.redial_lost(token);
            }
        }
    }

    pub(super) fn drop_link(&mut self, token: usize, link: LinkId, from: &str) {
        if self.node.link_failure(link) == Some(LinkError::Garbled) {
            tracing::warn!("closing the link with {from}: {}", LinkError::Garbled);
        }
        self.node.close_link(link);
        self.links.remove(&token);
        self.redial_lost(token);
    }

    fn redial_lost(&mut self, token: usize) {
        for callee in &mut self.dialler.callees {
            match callee.state {
                Dial::Connected(ours) if ours == token => redial(&mut self.node, callee),
                Dial::Answered if !self.node.is_connected(callee.peer) => {
                    redial(&mut self.node, callee)
                }
                _ => {}
            }
        }
    }

    pub(super) fn take_frames(&mut self, token: usize, link: LinkId) -> Result<(), Error> {
        let Some(connection) = &mut self.connections[token] else { return Ok(()) };
        let used = self.node.link_receive(link, &connection.input)?;
        connection.input.advance(used);
        // What is left may be waiting for this turn's commit, rather than for more bytes.
        if used > 0 && !connection.input.is_empty() {
            self.active.insert(token);
        }
        Ok(())
    }

    /// Gives each link what the node has for it, and says whether there was anything.
    pub(super) fn transmit(&mut self) -> Result<bool, Error> {
        let (mut transmitted, mut finished) = (false, Vec::new());
        for &token in &self.links {
            let Some(connection) = &mut self.connections[token] else { continue };
            let Role::Link(link) = connection.role else { continue };
            if connection.output.is_empty() {
                let length = self.node.link_transmit(link, &mut self.transmit_buffer)?;
                let written = connection.write(&self.transmit_buffer[..length]);
                connection.output.extend_from_slice(&self.transmit_buffer[written..length]);
                transmitted |= length > 0;
            }
            if connection.closing || self.node.link_failure(link).is_some() {
                finished.push(token);
            }
        }
        finished.into_iter().for_each(|token| self.drop_connection(token));
        Ok(transmitted)
    }

    /// Offers again the input that the node had to leave, now that it has done something else.
    pub(super) fn retry_links(&mut self) {
        let has_input = |token: &&usize| {
            self.connections[**token]
                .as_ref()
                .is_some_and(|connection| !connection.input.is_empty())
        };
        self.active.extend(self.links.iter().filter(has_input));
    }

    pub(super) fn log_events(&mut self) {
        while let Some(event) = self.node.next_event() {
            let name = |peer| name_of(&self.node, Some(peer));
            match event {
                Event::Damage(damage) => {
                    let text = match damage {
                        Damage::Lost { queue, messages } => {
                            let name = self
                                .node
                                .retry(|node| describe_queue(node, queue))
                                .map(|it| it.name);
                            name.map_or(damage.to_string(), |name| {
                                format!("{name} lost messages to damage: {messages}")
                            })
                        }
                        _ => damage.to_string(),
                    };
                    match damage {
                        Damage::Checkpoint
                        | Damage::LogTail
                        | Damage::IndexCopy(_)
                        | Damage::QueueFile {
                            fault: TextFault::Missing | TextFault::Stale, ..
                        } => tracing::warn!("{text}"),
                        _ => tracing::error!("{text}"),
                    }
                    self.damage.push_back(text);
                    self.damage.drain(..self.damage.len().saturating_sub(DAMAGE_REPORTS_KEPT));
                }
                Event::PeerUp { peer } => tracing::info!("{} is up", name(peer)),
                Event::PeerDown { peer, error } => {
                    tracing::warn!("{} is down: {error}", name(peer))
                }
                Event::PeerRefused { peer, error } => {
                    tracing::error!("refused a session with {}: {error}", name_of(&self.node, peer))
                }
                Event::PeerReset { peer, reset } => {
                    tracing::warn!(
                        "{} was reset: {reset}; what it handled since may be repeated or lost",
                        name(peer)
                    );
                }
                Event::PeerTrouble { peer, trouble } => tracing::warn!("{}: {trouble}", name(peer)),
                Event::QueueEdited { queue } => {
                    let describe = |node: &mut Node| {
                        node.queue_status(queue)
                            .map(|it| format!("{} from its Lqs file: {:?}", it.name, it.options))
                    };
                    if let Ok(text) = self.node.retry(describe) {
                        tracing::info!("took the properties of queue {text}");
                    }
                }
                other => tracing::info!("{other:?}"),
            }
            if let Event::PeerDown { peer, .. }
            | Event::PeerTrouble { peer, .. }
            | Event::PeerRefused { peer: Some(peer), .. } = event
            {
                self.dialler
                    .callees
                    .iter_mut()
                    .filter(|callee| callee.peer == peer)
                    .for_each(|callee| callee.error = None);
            }
        }
    }
}

fn name_of<'n>(node: &'n Node, peer: Option<PeerId>) -> &'n str {
    peer.and_then(|peer| node.peer_name(peer)).map_or("another node", |name| name.as_str())
}
