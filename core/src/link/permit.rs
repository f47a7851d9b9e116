//! Deciding whether a peer is who it says, and whether it may send what it sends.

use super::frame::Data;
use super::{Below, LinkError, LinkId, Links, PeerId, Rider, Trouble};
use crate::access::{Action, PublicKey, Secret};
use crate::full::FULL;
use crate::queue::{Envelope, Queues, Target};
use crate::{Encoding, Error, Event, NodeName};

/// On what grounds a session was admitted.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    /// The host trusts the link, and nothing is known against the peer. It may do anything.
    #[default]
    Open,
    /// It holds the key that this node has for it.
    Paired,
    /// It holds the key that the directory has for it.
    Listed,
}

/// A session that this side turned away.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rejection {
    /// Who the other side said it was. It is empty if it had not said.
    pub name: NodeName,
    /// The key that it proved it holds, if any.
    pub key: Option<PublicKey>,
    /// Why.
    pub error: LinkError,
}

impl<'a> Links<'a> {
    /// What a hello to the holder of this link's key should end with.
    pub(super) fn invitation_for(&self, id: LinkId) -> Option<Secret> {
        let key = self.links[usize::from(id.0)].tunnel.their_key()?;
        self.access
            .records()
            .filter(|it| it.key == Some(key) && !it.is_revoked)
            .find_map(|it| it.secret)
    }

    /// Takes the key of a peer that shows its invitation, and says whether it showed a bad one.
    fn redeem(
        &mut self,
        name: &str,
        key: PublicKey,
        secret: Secret,
        queues: &mut Queues,
    ) -> Result<bool, Error> {
        let known = self.access.peer(name);
        let is_good =
            self.access.find(false, name).is_some_and(|it| it.digest == Some(secret.digest()));
        if !is_good || known.has_revoked(key) {
            // Its own hello may come again, if it has not heard that it was admitted.
            return Ok(known.key != Some(key) || known.is_revoked);
        }
        self.access.stage((false, name), &mut queues.store, |row| {
            (row.key, row.is_revoked, row.digest) = (Some(key), false, None);
            Ok(())
        })?;
        // The holder of its old key must not keep the new one out.
        self.review(queues.now, |_| None, Standing::Paired);
        Ok(false)
    }

    /// `tail` is the end of its hello.
    pub(super) fn authenticate(
        &mut self,
        id: LinkId,
        name: &NodeName,
        mut tail: &[u8],
        queues: &mut Queues<'a>,
        rider: &mut impl Rider,
    ) -> Result<Result<Standing, LinkError>, Error> {
        let key = self.link(id).tunnel.their_key();
        if FULL
            && let Some((key, secret)) = key.zip(crate::decode::decode(&mut tail).flatten())
            && self.redeem(name.as_str(), key, secret, queues)?
        {
            return Ok(Err(LinkError::Invitation));
        }
        Ok(match self.standing(id, name.as_str()) {
            Ok(Standing::Listed) => match rider.key_of(name, &mut Below { queues, links: self }) {
                None => Err(LinkError::UnknownKey),
                Some(listed) => listed.and_then(|listed| {
                    Some(Standing::Listed)
                        .filter(|_| Some(listed) == key)
                        .ok_or(LinkError::WrongKey)
                }),
            },
            other => other,
        })
    }

    /// [`Standing::Listed`] here means that only the directory could say.
    fn standing(&self, id: LinkId, name: &str) -> Result<Standing, LinkError> {
        let (link, known) = (&self.links[usize::from(id.0)], self.access.peer(name));
        let is_trusted = self.access.own.is_none() || link.options.is_some_and(|it| it.is_trusted);
        match (known.key, link.tunnel.their_key()) {
            _ if known.is_revoked => Err(LinkError::Revoked),
            (None, _) if is_trusted => Ok(Standing::Open),
            (_, None) => Err(LinkError::NoKey),
            (None, _) => Ok(Standing::Listed),
            (known, held) if known == held => Ok(Standing::Paired),
            _ => Err(LinkError::WrongKey),
        }
    }

    /// Ends the sessions that would no longer be admitted. The directory's key for a node is asked
    /// of `listed` only if `asked` is [`Standing::Listed`].
    pub fn review(
        &mut self,
        now: u64,
        listed: impl Fn(&str) -> Option<PublicKey>,
        asked: Standing,
    ) {
        for id in (0..self.links_used).map(|at| LinkId(at as u16)) {
            let link = &self.links[usize::from(id.0)];
            let Some(peer) = link.session.peer.and_then(|peer| self.peers.find(peer)) else {
                continue;
            };
            let (was, name) = (link.session.standing, peer.name.clone());
            let error = match self.standing(id, name.as_str()) {
                Ok(Standing::Listed) if was != Standing::Listed => LinkError::UnknownKey,
                Ok(Standing::Listed)
                    if asked == was && listed(name.as_str()) != link.tunnel.their_key() =>
                {
                    LinkError::Revoked
                }
                Ok(standing) => {
                    self.session(id).standing = standing;
                    continue;
                }
                Err(error) => error,
            };
            self.note_refusal(id, Some(&name), error);
            self.fail(id, error, now);
        }
    }

    /// Keeps the cause for the host. A noisy line is never closed, so that is reported at once.
    pub(super) fn note_refusal(&mut self, id: LinkId, name: Option<&NodeName>, error: LinkError) {
        let link = self.link(id);
        let (options, key) = (link.options.unwrap_or_default(), link.tunnel.their_key());
        let peer = link.session.peer.or(options.expect);
        if FULL && !options.noisy {
            let name = name
                .or(peer.and_then(|peer| Some(&self.peers.find(peer)?.name)))
                .cloned()
                .unwrap_or_default();
            *self.link(id).rejection = Some(Rejection { name, key, error });
        } else if self.stranger.replace(Trouble::Link(error)) != Some(Trouble::Link(error)) {
            self.report(Event::PeerRefused { peer, error });
        }
    }

    /// Ends a peer's session, and forgets what went wrong before.
    pub fn start_over(&mut self, peer: PeerId, now: u64) {
        if let Some(link) = self.peers.find(peer).and_then(|it| it.link) {
            self.fail(link, LinkError::Closed, now);
        }
        self.peers
            .find_mut(peer)
            .into_iter()
            .for_each(|it| (it.incident, it.failed_dials) = (None, 0));
    }

    /// Ends the sessions of paired peers, which know this node by a key that it no longer has.
    pub fn end_paired_sessions(&mut self, now: u64) {
        for id in (0..self.links_used).map(|at| LinkId(at as u16)) {
            if self.is_admitted(id) && self.session(id).standing == Standing::Paired {
                self.fail(id, LinkError::Closed, now);
            }
        }
    }

    pub fn is_admitted(&self, id: LinkId) -> bool {
        self.links[usize::from(id.0)].session.peer.is_some()
    }

    pub fn rejection(&self, id: LinkId) -> Option<&Rejection> {
        FULL.then(|| self.links[usize::from(id.0)].rejection.as_ref()).flatten()
    }

    /// The other side has admitted this node, so its invitation is spent.
    pub(super) fn forget_invitation(
        &mut self,
        peer: PeerId,
        queues: &mut Queues,
    ) -> Result<(), Error> {
        let name = self.peers.find(peer).ok_or(Error::Malformed(Encoding::Frame))?.name.clone();
        if !self.access.peer(name.as_str()).is_joining {
            return Ok(());
        }
        self.access.stage((false, name.as_str()), &mut queues.store, |row| {
            row.end_joining(false);
            Ok(())
        })
    }

    /// On what grounds a peer has its session, and the key that it holds.
    pub fn standing_of(&self, peer: PeerId) -> Option<(Standing, Option<PublicKey>)> {
        let link = &self.links[usize::from(self.peers.find(peer)?.link?.0)];
        Some((link.session.standing, link.tunnel.their_key()))
    }

    /// Whether a peer's session rests only on its being on this machine, under any account.
    #[cfg(feature = "directory")]
    pub fn is_other_account(&self, peer: PeerId) -> bool {
        self.peers.find(peer).and_then(|it| it.link).is_some_and(|id| {
            let link = &self.links[usize::from(id.0)];
            link.session.standing == Standing::Open
                && link.options.is_some_and(|it| it.is_other_account)
        })
    }

    /// Whether a peer that has a session may do that.
    pub fn may(&self, peer: PeerId, action: Action) -> bool {
        let (Some(row), Some((standing, _))) = (self.peers.find(peer), self.standing_of(peer))
        else {
            return false;
        };
        // Whom this node sends through, it takes answers through.
        let is_the_way = |node: &str| {
            row.is_upstream()
                || node.parse().is_ok_and(|node| self.next_hop(&node) == Some(&row.name))
        };
        standing == Standing::Open
            || matches!(action, Action::Relay(node) if node.is_empty() || node == row.name.as_str())
            || self.access.grants(row.name.as_str()).allow(action)
            || matches!(action, Action::Relay(node) if is_the_way(node))
    }

    /// Why a peer may not send the message that starts so, if it may not.
    pub(super) fn denial(
        &self,
        peer: PeerId,
        data: &Data,
        chunk: &[u8],
        queues: &mut Queues,
        rider: &impl Rider,
    ) -> Option<Trouble> {
        let envelope = Envelope::decode(data.envelope).ok()?;
        let Target { mut node, mut queue } = envelope.target();
        if node == queues.tables.name.as_str() {
            node = "";
        }
        let (action, source) = if (Target { node, queue }).is_history() {
            let origin = if envelope.origin.is_empty() {
                self.peers.find(peer)?.name.as_str()
            } else {
                envelope.origin
            };
            rider.history_needs(origin, chunk, node.is_empty())
        } else {
            // It may be given by its number.
            let found = (crate::HUB && node.is_empty())
                .then(|| queues.look_up(Target { node, queue }).ok())
                .flatten();
            queue = found.and_then(|it| queues.queue(it).ok()).map_or(queue, |it| it.name.as_str());
            (Action::Send(node, queue), "")
        };
        if ![envelope.origin, source]
            .iter()
            .all(|node| node.is_empty() || self.may(peer, Action::Relay(node)))
        {
            return Some(Trouble::MayNotRelay);
        }
        (!self.may(peer, action)).then_some(Trouble::MayNotWrite)
    }
}
