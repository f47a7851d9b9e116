//! Keys, invitations, users and permissions.

use super::Node;
use super::security::KeyDirectory;
use crate::access::{
    Decision, Digest, Grants, PeerAccess, PrivateKey, PublicKey, Secret, Subject, Trusted,
    USER_BYTES_MAX, admission,
};
use crate::feature::require;
use crate::link::secure::Rejection;
use crate::link::{Grounds, lifecycle};
use crate::{Address, Argument, Error, LinkId, NodeName, PeerId, Receipt};

impl<'a> Node<'a> {
    /// Replaces the keys and permissions that the configuration lists, and ends the sessions that
    /// the new ones rule out. This needs the `full` feature.
    pub fn set_trusted(&mut self, trusted: &'a [Trusted<'a>]) -> Result<(), Error> {
        require(&mut self.access.credentials)?;
        self.tick();
        self.access.trusted = trusted;
        self.access.trusted_changes = self.access.trusted_changes.wrapping_add(1);
        admission::review_sessions(&self.access, &mut self.links, None, self.queues.now);
        self.directory.note_peer_decided();
        Ok(())
    }

    /// The public half of the node's key. Each call works it out anew.
    pub fn public_key(&self) -> Option<PublicKey> {
        self.access.own.as_ref().map(|own| own.key.public())
    }

    /// Uses another key, and ends the sessions with paired peers, so that any peer which has not been
    /// given the new key shows at once. The host must keep the key for the next mount.
    pub fn replace_key(&mut self, key: &PrivateKey) -> Result<(), Error> {
        self.access.own.as_mut().ok_or(Error::Invalid(Argument::NoKey))?.key = key.clone();
        self.directory.note_own_key(|| key.public());
        self.tick();
        admission::end_paired_sessions(&mut self.links, self.queues.now);
        Ok(())
    }

    /// What is known of one peer's key.
    pub fn peer_access<'s>(&'s self, name: &'s NodeName) -> PeerAccess<'s> {
        self.access.peer(name.as_str())
    }

    /// What is known of the key of each peer of which anything is known, in no order.
    pub fn peers_access(&self) -> impl Iterator<Item = PeerAccess<'_>> {
        self.access.peers()
    }

    /// The key by which a peer was admitted to its present session, if it needed one.
    pub fn session_key(&self, peer: PeerId) -> Option<PublicKey> {
        let link = admission::link_of(&self.links, peer)?;
        if link.session.grounds == Grounds::TrustedLink { None } else { link.tunnel.their_key() }
    }

    /// Whether a link's other side has been admitted.
    pub fn is_admitted(&self, link: LinkId) -> bool {
        self.links.table[link].session.peer().is_some()
    }

    /// Whom this node turned away on a link that has failed, if that was over a key. On a noisy link
    /// a rejection is an [`Event`](crate::Event) instead.
    pub fn link_rejection(&self, link: LinkId) -> Option<&Rejection> {
        self.links.table[link].tunnel.rejection.as_ref()
    }

    /// Stages a change to what is decided about a peer, and ends the sessions that it rules out.
    fn decide(
        &mut self,
        peer: &NodeName,
        change: impl FnOnce(&mut Decision) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.tick();
        if peer == self.name() {
            return Err(Error::Invalid(Argument::OwnName));
        }
        require(&mut self.access.credentials)?.stage(
            &mut self.store,
            Subject::Peer(peer.as_str()),
            change,
        )?;
        admission::review_sessions(&self.access, &mut self.links, None, self.queues.now);
        self.directory.note_peer_decided();
        Ok(())
    }

    /// Stages an invitation, in place of any before. The first node to show the secret under that
    /// name has its key taken. Until then the peer's old key, if it has one, stays good.
    pub fn invite(&mut self, peer: &NodeName, secret: &Secret) -> Result<(), Error> {
        self.decide(peer, |row| {
            row.digest = Some(secret.digest());
            Ok(())
        })
    }

    /// Stages a peer's key, in place of any other, revoked or not. If the key is from an invitation,
    /// the secret is shown to the peer until the peer admits this node, and the address is kept. An
    /// invitation with a key that this node has revoked is [`Error::Invalid`].
    pub fn trust(
        &mut self,
        peer: &NodeName,
        key: PublicKey,
        invitation: Option<(Secret, &str)>,
    ) -> Result<(), Error> {
        let Some((secret, address)) = invitation else {
            return self.decide(peer, |row| {
                row.finish_joining();
                row.pair(key);
                Ok(())
            });
        };
        if self.peer_access(peer).has_revoked(key) {
            return Err(Error::Invalid(Argument::RevokedKey));
        }
        self.decide(peer, |row| {
            row.begin_joining(secret);
            row.pair(key);
            row.set_address(address)
        })?;
        // A session that has begun would never show the secret.
        if let Some(peer) = self.links.peers.named(peer.as_str()) {
            lifecycle::disconnect(&mut self.links, peer, self.queues.now);
            self.links.peers.find_mut(peer).ok_or(Error::UnknownNode)?.forget_failures();
        }
        Ok(())
    }

    /// Stages giving up a peer's invitation, and going back to what was known of the peer before.
    pub fn stop_joining(&mut self, peer: &NodeName) -> Result<(), Error> {
        self.decide(peer, |row| {
            row.undo_joining();
            Ok(())
        })
    }

    /// Ends a peer's session, and stages that the peer is refused until it is trusted or invited
    /// again. What waits for the peer stays.
    pub fn revoke(&mut self, peer: &NodeName) -> Result<(), Error> {
        let held = self.links.peers.named(peer.as_str()).and_then(|peer| self.session_key(peer));
        let key = self
            .peer_access(peer)
            .key
            .or(held)
            .or_else(|| self.directory.key_of(peer.as_str())?.ok());
        self.decide(peer, |row| {
            row.finish_joining();
            row.key = key;
            row.is_revoked = true;
            row.digest = None;
            Ok(())
        })
    }

    /// Stages forgetting all that was decided about a peer's key and permissions, but a revocation.
    /// If the configuration or the directory would still admit the peer, its permissions stay too,
    /// since the default ones may be wider.
    pub fn unpair(&mut self, peer: &NodeName) -> Result<(), Error> {
        let may_be_admitted =
            self.access.configured(peer.as_str()).is_some() || self.directory.is_in_use();
        self.decide(peer, |row| {
            row.undo_joining();
            row.digest = None;
            if !row.is_revoked {
                row.key = None;
            }
            if !may_be_admitted {
                row.set_grants(None)?;
            }
            row.set_address("")
        })
    }

    /// Stages what a peer may do, when it is admitted by a key.
    pub fn allow(&mut self, peer: &NodeName, grants: Grants) -> Result<(), Error> {
        self.decide(peer, |row| row.set_grants(Some(grants)))
    }

    /// Stages one of the node's own users. What is `None` stays as it was.
    pub fn set_user(
        &mut self,
        name: &str,
        grants: Option<Grants>,
        token: Option<Digest>,
    ) -> Result<(), Error> {
        if !(1..=USER_BYTES_MAX).contains(&name.len())
            || name.trim() != name
            || name.contains(char::is_control)
        {
            return Err(Error::Invalid(Argument::UserName));
        }
        let credentials = require(&mut self.access.credentials)?;
        let is_new = credentials.find(Subject::User(name)).is_none();
        credentials.stage(&mut self.store, Subject::User(name), |row| {
            row.digest = token.or(row.digest);
            if grants.is_some() || is_new {
                row.set_grants(Some(grants.unwrap_or_default()))?;
            }
            Ok(())
        })
    }

    /// Stages the deletion of one of the node's own users.
    pub fn delete_user(&mut self, name: &str) -> Result<(), Error> {
        require(&mut self.access.credentials)?.stage(&mut self.store, Subject::User(name), |row| {
            row.digest = None;
            row.set_grants(None)
        })
    }

    /// The node's own users, in no order. While the node has a part in a directory, they do not count.
    pub fn users(&self) -> impl Iterator<Item = (&str, Grants<'_>)> {
        let users = self.access.decisions().filter(|record| record.is_user);
        users.map(|user| (user.name, Grants(user.grants.unwrap_or_default())))
    }

    /// What a user may do, if `token` is the digest of its token. A member of a directory goes by
    /// what it last learned.
    pub fn authenticate(&self, name: &str, token: Digest) -> Option<Grants<'_>> {
        if self.directory.is_in_use() {
            return self.directory.grants_of(name, token);
        }
        let user = self.access.decision(Subject::User(name))?;
        (user.digest == Some(token)).then(|| Grants(user.grants.unwrap_or_default()))
    }

    /// Changes whenever an answer of [`authenticate`](Self::authenticate) may have, or a peer's
    /// permissions.
    #[doc(hidden)]
    pub fn users_changed(&self) -> u32 {
        let own = self.access.credentials.as_ref().map_or(0, |credentials| credentials.changes());
        own.wrapping_add(self.directory.changes_to_users())
            .wrapping_add(self.access.trusted_changes)
    }

    /// The node and the queue that permissions go by, however the address spells them.
    #[doc(hidden)]
    pub fn permission_names<'s>(
        &'s mut self,
        address: &'s Address,
    ) -> Result<(&'s str, &'s str), Error> {
        let mut found = NodeName::default();
        let target = self.target(address, &mut found)?;
        if !target.is_local() {
            let peer = self.links.peers.named(target.node).and_then(|peer| self.peer_name(peer));
            return Ok((
                address.node().or(peer).map_or("", NodeName::as_str),
                address.queue().as_str(),
            ));
        }
        let catalogue = &mut self.queues.catalogue;
        let queue = catalogue.look_up(target).and_then(|id| catalogue.get(id));
        Ok(("", queue.map_or(address.queue(), |queue| queue.name()).as_str()))
    }

    /// The node and the queue that a receipt claims to be from, if there is such a queue.
    #[doc(hidden)]
    pub fn receipt_names(&self, receipt: &Receipt) -> Option<(&str, &str)> {
        let target = self.queues.catalogue.get(receipt.queue()).ok()?.target();
        Some((target.node, target.queue))
    }
}
