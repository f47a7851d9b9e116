//! The commands that manage queues and peers.

use postroad_client::wire::{Command, Progress, Selector};
use postroad_client::{ErrorKind, PeerInfo, QueueInfo, QueueSettings};
use postroad_core::{
    Address, BANDWIDTH_MIN, Error, MoveOutcome, Node, PeerId, QueueOptions, Revive,
};
use serde_json::{Value, json};

use super::Engine;
use super::describe::{describe_peer, describe_queue};
use super::fault::{Fault, parse_name, resolve};
use super::gate::User;
use super::waiting::{SEARCH_BYTES_MAX, cost, is_selected};

impl Engine<'_, '_> {
    /// Runs a command that is given in JSON, and answers in JSON.
    pub(super) fn command(&mut self, json: &[u8], user: Option<&User>) -> Result<Vec<u8>, Fault> {
        let command = serde_json::from_slice(json).map_err(|error| {
            Fault::invalid(format!("the node does not know this command: {error}"))
        })?;
        let answer = match command {
            Command::Create { queue, settings } => self.on_queue(&queue, |node, address| {
                if address.is_journal() || address.node().is_some_and(|name| name != node.name()) {
                    return Err(Error::WrongQueue);
                }
                node.create_queue(address.queue(), apply(&settings, &QueueInfo::default()))
                    .map(|()| Value::Null)
            }),
            Command::Configure { queue, settings } => self.on_queue(&queue, |node, address| {
                let old = match node.queue_number(address) {
                    Err(Error::UnknownQueue) => QueueInfo::default(),
                    number => describe_queue(node, number?)?,
                };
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
                // A public queue that is found at all is on a node of the directory.
                let is_public = address.parse::<Address>().is_ok_and(|it| it.public_id().is_some());
                self.on_queue(&address, |node, address| {
                    Ok((is_public || node.knows_way_to(address)).into())
                })
            }
            Command::Status => {
                let mut status = self.status()?;
                user.into_iter().for_each(|user| user.censor(&mut status));
                Ok(json!(status))
            }
            Command::Keys => Ok(json!(self.keys())),
            Command::ReplaceKey => self.replace_key(),
            Command::Invite { peer, address, allow } => {
                self.invite(&peer, address, allow.as_deref())
            }
            Command::Join { invitation } => self.join(&invitation),
            Command::TrustPeer { peer, key } => self.trust_peer(&peer, &key).map(|()| Value::Null),
            Command::RevokePeer { peer } => self.revoke_peer(&peer).map(|()| Value::Null),
            Command::AllowPeer { peer, allow } => {
                self.allow_peer(&peer, &allow).map(|()| Value::Null)
            }
            Command::LastSent { producer } => Ok(self.node.last_sent(producer).into()),
            Command::Move { from, to, selector, cursor, examine, count } => {
                let to = to.map(|to| resolve(&self.node, &to)).transpose()?;
                let from = resolve(&self.node, &from)?;
                let mut progress = Progress { cursor, ..Progress::default() };
                match move_some(
                    &mut self.node,
                    (&from, to.as_ref()),
                    &selector,
                    (examine, count),
                    &mut progress,
                ) {
                    Err(Fault::Refused(kind, message)) => {
                        progress.refusal = Some((kind as u8, message))
                    }
                    result => result?,
                }
                Ok(json!(progress))
            }
            Command::PausePeer { peer, paused } => self
                .on_peer(&peer, |node, peer, _| node.pause_peer(peer, paused))
                .map(|_| Value::Null),
            Command::ConfigurePeer { peer, quota } => self
                .on_peer(&peer, |node, peer, old| {
                    node.set_peer_quota(peer, Some(quota.applied_to(old.quota)))
                })
                .map(|_| Value::Null),
            Command::PurgePeer { peer } => self
                .on_peer(&peer, |node, peer, _| node.purge_peer(peer))
                .map(|(_, old)| old.backlog.into()),
            Command::RemovePeer { peer } => {
                let name = parse_name(&peer)?;
                if self.has_access_for(&name) {
                    // It may never have connected.
                    self.node.retry(|node| node.add_peer(&name))?;
                    self.node.retry(|node| node.unpair(&name))?;
                }
                let (peer, old) = self.on_peer(&peer, |node, peer, _| node.remove_peer(peer))?;
                self.stop_dialling(peer);
                Ok(old.backlog.into())
            }
            Command::CapPeer { peer, bandwidth } => match bandwidth {
                Some(..BANDWIDTH_MIN) => {
                    Err(Fault::invalid(format!("a cap is at least {BANDWIDTH_MIN} bytes a second")))
                }
                _ => self
                    .on_peer(&peer, |node, peer, _| node.set_peer_bandwidth(peer, bandwidth))
                    .map(|_| Value::Null),
            },
            Command::ExpectPeer { peer, silence_ms } => self
                .on_peer(&peer, |node, peer, _| node.set_peer_silence(peer, silence_ms))
                .map(|_| Value::Null),
            Command::FlushHistory => self.flush_history().map(Value::from),
            Command::PurgeHistory { destination } => {
                self.purge_history(&destination).map(Value::from)
            }
            Command::ResendHistory { destination, from, to } => {
                self.resend_history(&destination, from, to).map(|()| Value::Null)
            }
            Command::RequestHistory { source, from, to } => {
                self.request_history(&source, from, to).map(|()| Value::Null)
            }
        };
        Ok(answer?.to_string().into_bytes())
    }

    fn on_queue(
        &mut self,
        address: &str,
        operation: impl Fn(&mut Node, &Address) -> Result<Value, Error>,
    ) -> Result<Value, Fault> {
        let address = resolve(&self.node, address)?;
        self.node.retry(|node| operation(node, &address)).map_err(|error| match error {
            Error::Invalid => Fault::invalid(
                "a label is at most 124 bytes on one line, a type at most 40, and a limit on \
                 messages or deliveries is at least 1",
            ),
            error => Fault::about(&mut self.node, &address, error),
        })
    }

    /// Returns the peer, and how it was before.
    fn on_peer(
        &mut self,
        name: &str,
        operation: impl Fn(&mut Node, PeerId, &PeerInfo) -> Result<(), Error>,
    ) -> Result<(PeerId, PeerInfo), Fault> {
        let name = parse_name(name)?;
        let peer = self.node.find_peer(&name).map_err(|_| {
            Fault::Refused(
                ErrorKind::NotFound,
                format!("there is no peer {name}; see `postroad peer list`"),
            )
        })?;
        let old = self.node.retry(|node| describe_peer(node, peer))?;
        self.node.retry(|node| operation(node, peer, &old))?;
        Ok((peer, old))
    }
}

fn apply<'s>(settings: &'s QueueSettings, old: &'s QueueInfo) -> QueueOptions<'s> {
    let mut options = QueueOptions::default();
    options.label = settings.label.as_ref().unwrap_or(&old.label);
    options.queue_type = settings.queue_type.as_ref().unwrap_or(&old.queue_type);
    options.public = settings.public.unwrap_or(old.guid.is_some());
    options.quota = settings.quota.applied_to(old.quota);
    options.expire_at_restart = settings.expire_at_restart.unwrap_or(old.expire_at_restart);
    options.journal = settings.journal.unwrap_or(old.journal);
    options.deliveries_max =
        settings.deliveries_max.or(old.deliveries_max).filter(|it| *it != u32::MAX);
    options.retry_delay_ms = settings.retry_delay_ms.unwrap_or(old.retry_delay_ms);
    options
}

/// Moves a turn's worth of messages.
fn move_some(
    node: &mut Node,
    (from, to): (&Address, Option<&Address>),
    selector: &Selector,
    (examine, count): (u64, u64),
    progress: &mut Progress,
) -> Result<(), Fault> {
    if let Some(to) = to
        && node.is_circular_move(from, to).map_err(|error| Fault::about(node, to, error))?
    {
        return Err(Fault::invalid(format!("'{from}' and '{to}' are the same queue")));
    }
    let mut bytes_read = 0;
    while progress.examined < examine && progress.moved < count && bytes_read < SEARCH_BYTES_MAX {
        let next = node.retry(|node| node.browse(from, &mut progress.cursor));
        let Some(message) = next.map_err(|error| Fault::about(node, from, error))? else {
            progress.at_end = true;
            break;
        };
        (progress.examined, bytes_read) = (progress.examined + 1, bytes_read + cost(&message));
        if !is_selected(node, selector, &message)? {
            continue;
        }
        match node.retry(|node| node.move_or_skip(&message, to, Revive::default())) {
            Ok(MoveOutcome::Moved) => progress.moved += 1,
            Ok(_) => progress.skipped += 1,
            Err(error) => {
                let own = node.properties(&message).map(|it| format!("{}/{}", it.node, it.queue));
                let own = own.ok().and_then(|address| address.parse().ok());
                return Err(Fault::about(node, to.or(own.as_ref()).unwrap_or(from), error));
            }
        }
    }
    Ok(())
}
