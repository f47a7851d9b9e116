//! Carrying links' bytes, and logging what the node reports.

use bytes::Buf;
use postroad_core::{
    ClockChange, Damage, Error, Event, LinkError, LinkId, LinkOptions, Node, PeerId, Rejection,
    TextFault,
};

use super::Engine;
use super::connection::{LINK_BYTES_MIN, Role};
use super::describe::describe_queue;
use super::health::age;

/// The most that one link is given in one turn.
pub(super) const TRANSMIT_BYTES: usize = 512 * 1024;
const DAMAGE_REPORTS_KEPT: usize = 16;

impl Engine<'_, '_> {
    pub(super) fn open_link(&mut self, token: usize, options: LinkOptions) {
        let Some(connection) = &mut self.connections[token] else { return };
        match self.node.open_link(options) {
            Ok(link) => {
                connection.role = Role::Link(link);
                self.links.insert(token);
            }
            Err(error) => {
                self.gate.strangers.log("a link", &connection.from, &error.to_string());
                connection.closing = true;
                self.dialler.redial_lost(&mut self.node, token);
            }
        }
    }

    pub(super) fn drop_link(&mut self, token: usize, link: LinkId, from: &str) {
        if let Some(Rejection { name, key, error, .. }) = self.node.link_rejection(link) {
            let name = if name.as_str().is_empty() { "a node" } else { name.as_str() };
            let key = key.map_or(String::new(), |key| format!(" with the key {key}"));
            self.gate.strangers.log(&format!("{name}{key}"), from, &error.to_string());
        } else if let Some(error @ (LinkError::Garbled | LinkError::Tampered)) =
            self.node.link_failure(link)
        {
            self.gate.strangers.log("a link", from, &error.to_string());
        }
        let refusal = self.dialler.called_on(token).zip(self.node.link_failure(link));
        self.node.close_link(link);
        self.links.remove(&token);
        self.dialler.redial_lost(&mut self.node, token);
        if let Some((peer, error @ (LinkError::Invitation | LinkError::WrongKey))) = refusal {
            self.give_up_joining(peer, error);
        }
    }

    pub(super) fn take_frames(&mut self, token: usize, link: LinkId) -> Result<(), Error> {
        let Some(connection) = &mut self.connections[token] else { return Ok(()) };
        let was_full = connection.is_input_full();
        let used = self.node.link_receive(link, &mut connection.input)?;
        connection.greet_by.take_if(|_| self.node.is_admitted(link));
        connection.input.advance(used);
        // What is left may be waiting for this turn's commit, rather than for more bytes.
        if used > 0 && (was_full || !connection.input.is_empty()) {
            self.active.insert(token);
        }
        Ok(())
    }

    /// Gives each link what the node has for it, and says whether there was anything.
    pub(super) fn transmit(&mut self) -> Result<bool, Error> {
        let (mut transmitted, mut finished) = (false, Vec::new());
        let room = if self.door.is_crowded() { LINK_BYTES_MIN } else { TRANSMIT_BYTES };
        for &token in &self.links {
            let Some(connection) = &mut self.connections[token] else { continue };
            let Role::Link(link) = connection.role else { continue };
            if connection.output.is_empty() {
                let length = self.node.link_transmit(link, &mut self.transmit_buffer[..room])?;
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
                        Damage::Lost { queue, messages, .. } => {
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
                Event::CheckpointUnfinished => {
                    tracing::info!("the last stop cut a checkpoint short; the one before it served")
                }
                Event::Clock(change) => tracing::warn!("{}", describe_clock(change)),
                Event::PeerUp { peer, .. } => tracing::info!("{} is up", name(peer)),
                Event::PeerCaughtUp { peer, .. } => tracing::info!("{} has caught up", name(peer)),
                Event::PeerDown { peer, error, .. } => {
                    tracing::warn!("{} is down: {error}", name(peer))
                }
                Event::PeerRefused { peer, error, .. } => {
                    tracing::error!("refused a session with {}: {error}", name_of(&self.node, peer))
                }
                Event::PeerReset { peer, reset, .. } => {
                    tracing::warn!(
                        "{} was reset: {reset}; what it handled since may be repeated or lost",
                        name(peer)
                    );
                }
                Event::PeerTrouble { peer, trouble, .. } => {
                    tracing::warn!("{}: {trouble}", name(peer))
                }
                Event::QueueEdited { queue, .. } => {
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
            if let Event::PeerDown { peer, .. } | Event::PeerRefused { peer: Some(peer), .. } =
                event
            {
                self.dialler.forget_error(peer);
            }
        }
    }
}

fn describe_clock(change: ClockChange) -> String {
    const DOUBT: &str =
        "it dates no device's samples until it is set, a peer agrees, or an hour passes";
    match change {
        ClockChange::Leapt(ms) => format!(
            "the clock says that this node was off for {}; what expires by that is kept as dead letters, and {DOUBT}",
            age(Some(ms))
        ),
        ClockChange::Behind(ms) => format!(
            "the clock reads {} earlier than when this node last ran; {DOUBT}",
            age(Some(ms))
        ),
        ClockChange::SetForward(ms) => format!("the clock was set forward by {}", age(Some(ms))),
        ClockChange::SetBack(ms) => format!("the clock was set back by {}", age(Some(ms))),
        other => format!("{other:?}"),
    }
}

pub(super) fn name_of<'n>(node: &'n Node, peer: Option<PeerId>) -> &'n str {
    peer.and_then(|peer| node.peer_name(peer)).map_or("another node", |name| name.as_str())
}
