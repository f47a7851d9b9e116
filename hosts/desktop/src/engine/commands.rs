//! The commands that manage queues and peers.

use postroad_client::wire::Command;
use postroad_client::{ErrorKind, PeerInfo, QueueInfo, QueueSettings};
use postroad_core::{Address, BANDWIDTH_MIN, Error, Node, PeerId, QueueOptions};
use serde_json::{Value, json};

use super::Engine;
use super::client::Session;
use super::describe::{describe_peer, describe_queue};
use super::fault::{Fault, parse_name, resolve};
use super::moving::Move;
use crate::words::read_cursor;

impl<'a> Engine<'_, 'a> {
    /// Runs a command that is given in JSON, and answers in JSON.
    pub(super) fn command(&mut self, json: &[u8], session: &mut Session) -> Result<Vec<u8>, Fault> {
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
                node.await_transactions(number)?;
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
                session.user.iter().for_each(|user| user.censor(&mut status));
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
            Command::LastSent { producer, since: None } => Ok(self.node.last_sent(producer).into()),
            Command::LastSent { producer, since: Some(mark) } => {
                Ok(self.node.last_sent_since(producer, mark).into())
            }
            Command::MainBucket { candidate } => {
                let configured = self.config.gateways.main_bucket.as_ref();
                if let Some(name) = configured.or(candidate.as_ref()) {
                    self.node.retry(|node| node.choose_main_bucket(name, configured.is_some()))?;
                }
                Ok(self.node.main_bucket().into())
            }
            Command::Move {
                from,
                to,
                selector,
                cursor,
                examine,
                count,
                expired,
                reason,
                before,
            } => {
                let to = to.map(|to| resolve(&self.node, &to)).transpose()?;
                let from = resolve(&self.node, &from)?;
                let reason = reason.map(|it| it.parse()).transpose();
                let reason = reason.map_err(|_| Fault::invalid("the node knows no such reason"))?;
                let before = before.map(|it| {
                    read_cursor(&it).ok_or_else(|| Fault::invalid("before is a queue's end"))
                });
                let before = before.transpose()?;
                let job = Move { from, to, selector, reason, before, expired, examine, count };
                Ok(json!(job.step(&mut self.node, cursor)?))
            }
            Command::PausePeer { peer, paused } => self
                .on_peer(&peer, |node, peer, _| node.pause_peer(peer, paused))
                .map(|()| Value::Null),
            Command::ConfigurePeer { peer, quota } => self
                .on_peer(&peer, |node, peer, old| {
                    node.set_peer_quota(peer, Some(quota.applied_to(old.quota)))
                })
                .map(|()| Value::Null),
            Command::PurgePeer { peer } => {
                self.empty_peer(&peer, session, Node::purge_peer).map(|(_, backlog)| backlog.into())
            }
            Command::RemovePeer { peer } => {
                let name = parse_name(&peer)?;
                if self.has_access_for(&name) {
                    // It may never have connected.
                    self.node.retry(|node| node.add_peer(&name))?;
                    self.node.retry(|node| node.unpair(&name))?;
                }
                let (peer, backlog) = self.empty_peer(&peer, session, Node::remove_peer)?;
                self.stop_dialling(peer);
                Ok(backlog.into())
            }
            Command::CapPeer { peer, bandwidth } => match bandwidth {
                Some(..BANDWIDTH_MIN) => {
                    Err(Fault::invalid(format!("a cap is at least {BANDWIDTH_MIN} bytes a second")))
                }
                _ => self
                    .on_peer(&peer, |node, peer, _| node.set_peer_bandwidth(peer, bandwidth))
                    .map(|()| Value::Null),
            },
            Command::ExpectPeer { peer, silence_ms } => self
                .on_peer(&peer, |node, peer, _| node.set_peer_silence(peer, silence_ms))
                .map(|()| Value::Null),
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
        let answer = self.node.retry_briefly(|node| operation(node, &address));
        answer.transpose().ok_or(Fault::Postponed)?.map_err(|error| match error {
            Error::Invalid(_) => Fault::invalid(
                "a label is at most 124 bytes on one line, a type at most 40, and a limit on \
                 messages or deliveries is at least 1",
            ),
            error => Fault::about(&mut self.node, &address, error),
        })
    }

    fn on_peer(
        &mut self,
        name: &str,
        operation: impl Fn(&mut Node, PeerId, &PeerInfo) -> Result<(), Error>,
    ) -> Result<(), Fault> {
        let (peer, old) = self.peer_named(name)?;
        Ok(self.node.retry(|node| operation(node, peer, &old))?)
    }

    /// Takes one step of emptying a peer's queues. At the end it returns the peer, and how many
    /// messages waited for it at the start.
    fn empty_peer(
        &mut self,
        name: &str,
        session: &mut Session,
        operation: fn(&mut Node<'a>, PeerId) -> Result<(), Error>,
    ) -> Result<(PeerId, u64), Fault> {
        let (peer, info) = self.peer_named(name)?;
        let backlog = *session.backlog_before.get_or_insert(info.backlog);
        self.node.retry_briefly(|node| operation(node, peer))?.ok_or(Fault::Postponed)?;
        Ok((peer, backlog))
    }

    fn peer_named(&mut self, name: &str) -> Result<(PeerId, PeerInfo), Fault> {
        let name = parse_name(name)?;
        let peer = self.node.find_peer(&name).map_err(|_| {
            Fault::Refused(
                ErrorKind::NotFound,
                format!("there is no peer {name}; see `postroad peer list`"),
            )
        })?;
        Ok((peer, self.node.retry(|node| describe_peer(node, peer))?))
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
