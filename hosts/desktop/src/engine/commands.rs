//! The commands that manage queues and describe the node.

use postroad_client::wire::Command;
use postroad_client::{NodeStatus, PeerInfo, QueueInfo, QueueSettings};
use postroad_core::{Address, Error, Node, PeerId, PeerState, QueueName, QueueOptions};
use serde_json::{Value, json};

use super::Engine;
use super::fault::{Fault, parse_address};

impl Engine<'_, '_> {
    /// Runs a command that is given in JSON, and answers in JSON.
    pub(super) fn command(&mut self, json: &[u8]) -> Result<Vec<u8>, Fault> {
        let command = serde_json::from_slice(json).map_err(|error| {
            Fault::invalid(format!("the node does not know this command: {error}"))
        })?;
        let answer = match command {
            Command::Create { queue, settings } => self.on_queue(&queue, |node, address| {
                if address.node().is_some_and(|name| name != node.name()) {
                    return Err(Error::WrongQueue);
                }
                node.create_queue(address.queue(), apply(&settings, &QueueInfo::default()))
                    .map(|()| Value::Null)
            }),
            Command::Configure { queue, settings } => self.on_queue(&queue, |node, address| {
                let old =
                    node.queue_number(address).and_then(|number| describe_queue(node, number))?;
                node.configure_queue(address, apply(&settings, &old)).map(|()| Value::Null)
            }),
            Command::Show { queue } => self.on_queue(&queue, |node, address| {
                let number = node.queue_number(address)?;
                Ok(json!(describe_queue(node, number)?))
            }),
            Command::Purge { queue } => {
                self.on_queue(&queue, |node, address| Ok(node.purge_queue(address)?.into()))
            }
            Command::Delete { queue } => {
                self.on_queue(&queue, |node, address| Ok(node.delete_queue(address)?.into()))
            }
            Command::KnowsWay { address } => {
                self.on_queue(&address, |node, address| Ok(node.knows_way_to(address).into()))
            }
            Command::Status => Ok(json!(self.status()?)),
        };
        Ok(answer?.to_string().into_bytes())
    }

    fn on_queue(
        &mut self,
        address: &str,
        operation: impl Fn(&mut Node, &Address) -> Result<Value, Error>,
    ) -> Result<Value, Fault> {
        let address = parse_address(address)?;
        self.node.retry(|node| operation(node, &address)).map_err(|error| match error {
            Error::Invalid => Fault::invalid("a label is at most 124 bytes, on one line"),
            error => Fault::about(&mut self.node, &address, error),
        })
    }

    fn status(&mut self) -> Result<NodeStatus, Error> {
        let mut status = NodeStatus::default();
        let (mut queue, mut peer) = (0, None);
        while let Some(next) = self.node.next_queue(queue) {
            queue = next;
            status.queues.push(self.node.retry(|node| describe_queue(node, queue))?);
        }
        while let Some(next) = self.node.next_peer(peer) {
            let mut info = self.node.retry(|node| describe_peer(node, next))?;
            self.dialler.describe(next, &mut info);
            status.peers.push(info);
            peer = Some(next);
        }
        self.log_events();
        (status.name, status.guid) = (self.node.name().to_string(), self.node.guid().to_string());
        (status.store_bytes, status.store_bytes_max) = self.node.space();
        status.message_bytes_max = self.node.body_bytes_max().into();
        status.damage = self.damage.iter().cloned().collect();
        Ok(status)
    }
}

fn apply<'s>(settings: &'s QueueSettings, old: &'s QueueInfo) -> QueueOptions<'s> {
    let mut options = QueueOptions::default();
    options.label = settings.label.as_ref().unwrap_or(&old.label);
    options.quota_bytes =
        settings.quota_bytes.or(old.quota_bytes).filter(|bytes| *bytes != u64::MAX);
    options.expire_at_restart = settings.expire_at_restart.unwrap_or(old.expire_at_restart);
    options
}

fn describe_queue(node: &mut Node, number: u32) -> Result<QueueInfo, Error> {
    let (guid, mut info) = (node.guid(), QueueInfo::default());
    let status = node.queue_status(number)?;
    let (name, kind) = match status.node {
        Some(node) => (format!("{node}/{}", status.name), "outgoing"),
        None if *status.name == QueueName::dead_letters() => (status.name.to_string(), "system"),
        None => (status.name.to_string(), "local"),
    };
    (info.name, info.kind, info.label) = (name, kind.to_owned(), status.options.label.to_owned());
    info.format_name = status.node.is_none().then(|| format!("PRIVATE={guid}\\{number:08x}"));
    (info.quota_bytes, info.expire_at_restart) =
        (status.options.quota_bytes, status.options.expire_at_restart);
    (info.messages, info.bytes, info.leased, info.oldest_ms) =
        (status.messages, status.body_bytes, status.leased, status.oldest_ms);
    Ok(info)
}

fn describe_peer(node: &mut Node, peer: PeerId) -> Result<PeerInfo, Error> {
    let (status, mut info) = (node.peer_status(peer)?, PeerInfo::default());
    let state = match status.state {
        PeerState::Up => "up",
        PeerState::Stalled => "stalled",
        _ => "down",
    };
    (info.name, info.state) = (status.name.to_string(), state.to_owned());
    (info.backlog, info.backlog_bytes) = (status.messages, status.body_bytes);
    (info.oldest_ms, info.since_progress_ms) = (status.oldest_ms, status.since_progress_ms);
    info.last_error = status.trouble.map(|trouble| trouble.to_string());
    info.reset = status.reset.map(|reset| reset.to_string());
    Ok(info)
}
