//! Keys, invitations, users and permissions.

use super::{Node, supported};
use crate::access::{
    Credential, Digest, Grants, PeerAccess, PrivateKey, PublicKey, Secret, USER_BYTES_MAX,
};
use crate::link::{Rejection, Standing};
use crate::{Address, Argument, Error, LinkId, NodeName, PeerId, Receipt};

impl Node<'_> {
    /// The public half of its key. It is worked out each time.
    pub fn public_key(&self) -> Option<PublicKey> {
        self.links.access.own.as_ref().map(|(key, _)| key.public())
    }

    /// Uses another key, and ends its sessions with paired peers, so that any which has not been
    /// given it shows at once. The host must keep it for the next mount.
    pub fn replace_key(&mut self, key: &PrivateKey) -> Result<(), Error> {
        #[cfg(feature = "directory")]
        self.directory.note_new_key(key.public());
        self.links.access.own.as_mut().ok_or(Error::Invalid(Argument::NoKey))?.0 = key.clone();
        self.tick();
        self.links.end_paired_sessions(self.queues.now);
        Ok(())
    }

    /// What is known of one peer's key.
    pub fn peer_access<'s>(&'s self, name: &'s NodeName) -> PeerAccess<'s> {
        self.links.access.peer(name.as_str())
    }

    /// The same for each peer of which anything is, in no order.
    pub fn peers_access(&self) -> impl Iterator<Item = PeerAccess<'_>> {
        self.links.access.peers()
    }

    /// The key by which a peer was admitted to its present session, if it needed one.
    pub fn session_key(&self, peer: PeerId) -> Option<PublicKey> {
        self.links.standing_of(peer).filter(|it| it.0 != Standing::Open)?.1
    }

    /// Whether a link's other side has been admitted.
    pub fn is_admitted(&self, link: LinkId) -> bool {
        self.links.is_admitted(link)
    }

    /// Whom this node turned away on a link that has failed, if it was over a key. On a noisy link
    /// that is an [`Event`](crate::Event) instead.
    pub fn link_rejection(&self, link: LinkId) -> Option<&Rejection> {
        self.links.rejection(link)
    }

    fn decide(
        &mut self,
        peer: &NodeName,
        change: impl FnOnce(&mut Credential) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.tick();
        if peer == self.name() {
            return Err(Error::Invalid(Argument::OwnName));
        }
        self.links.access.stage((false, peer.as_str()), &mut self.queues.store, change)?;
        self.links.review(self.queues.now, |_| None, Standing::Paired);
        #[cfg(feature = "directory")]
        self.directory.note_decision();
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

    /// Stages a peer's key, in place of any other, revoked or not. If that is from an invitation,
    /// its secret is shown to the peer until that admits this node, and its address is kept. An
    /// invitation with a key that this node has revoked is [`Error::Invalid`].
    pub fn trust(
        &mut self,
        peer: &NodeName,
        key: PublicKey,
        invitation: Option<(Secret, &str)>,
    ) -> Result<(), Error> {
        if invitation.is_some() && self.peer_access(peer).has_revoked(key) {
            return Err(Error::Invalid(Argument::RevokedKey));
        }
        self.decide(peer, |row| {
            match invitation {
                Some((secret, _)) => row.begin_joining(secret),
                None => row.end_joining(false),
            }
            (row.key, row.is_revoked) = (Some(key), false);
            invitation.map_or(Ok(()), |(_, address)| row.set_address(address))
        })?;
        // A session that has begun would never show it.
        if let Some(peer) = self.links.peer_named(peer.as_str()).filter(|_| invitation.is_some()) {
            self.links.start_over(peer, self.queues.now);
        }
        Ok(())
    }

    /// Stages giving up a peer's invitation, and going back to what was known of the peer before.
    pub fn stop_joining(&mut self, peer: &NodeName) -> Result<(), Error> {
        self.decide(peer, |row| {
            row.end_joining(true);
            Ok(())
        })
    }

    /// Ends a peer's session, and stages that it is refused until it is trusted or invited again.
    /// What waits for it stays.
    pub fn revoke(&mut self, peer: &NodeName) -> Result<(), Error> {
        let held = self.links.peer_named(peer.as_str()).and_then(|peer| self.session_key(peer));
        let key = self.peer_access(peer).key.or(held);
        #[cfg(feature = "directory")]
        let key = key.or_else(|| self.directory.listed_key(peer.as_str())?.ok());
        self.decide(peer, |row| {
            row.end_joining(false);
            (row.key, row.is_revoked, row.digest) = (key, true, None);
            Ok(())
        })
    }

    /// Stages forgetting all that was decided about a peer's key and permissions, but a revocation.
    /// If the configuration or the directory would still admit it, its permissions stay too, since
    /// the default ones may be wider.
    pub fn unpair(&mut self, peer: &NodeName) -> Result<(), Error> {
        let is_listed = self.links.access.listed(peer.as_str()).is_some();
        #[cfg(feature = "directory")]
        let is_listed = is_listed || self.directory.is_on();
        self.decide(peer, |row| {
            row.end_joining(true);
            (row.key, row.digest) = (row.key.filter(|_| row.is_revoked), None);
            if !is_listed {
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
        let grants = grants.or(self.links.access.find(true, name).is_none().then(Grants::default));
        self.links.access.stage((true, name), &mut self.queues.store, |row| {
            row.digest = token.or(row.digest);
            grants.map_or(Ok(()), |grants| row.set_grants(Some(grants)))
        })
    }

    /// Stages that it is no more.
    pub fn delete_user(&mut self, name: &str) -> Result<(), Error> {
        self.links.access.stage((true, name), &mut self.queues.store, |row| {
            row.digest = None;
            row.set_grants(None)
        })
    }

    /// The node's own users, in no order. While it has a part in a directory, they do not count.
    pub fn users(&self) -> impl Iterator<Item = (&str, Grants<'_>)> {
        let users = self.links.access.records().filter(|it| it.is_user);
        users.map(|it| (it.name, Grants(it.grants.unwrap_or_default())))
    }

    /// What a user may do, if that is the digest of its token. A member goes by what it last learned.
    pub fn authenticate(&self, name: &str, token: Digest) -> Option<Grants<'_>> {
        #[cfg(feature = "directory")]
        if self.directory.is_on() {
            return self.directory.authenticate(name, token);
        }
        self.links
            .access
            .find(true, name)
            .filter(|it| it.digest == Some(token))
            .map(|it| Grants(it.grants.unwrap_or_default()))
    }

    /// Changes whenever the answer to that may have.
    #[doc(hidden)]
    pub fn users_changed(&self) -> u32 {
        #[cfg(feature = "directory")]
        return self.links.access.changes.wrapping_add(self.directory.user_changes());
        #[cfg(not(feature = "directory"))]
        return self.links.access.changes;
    }

    /// The node and the queue that permissions go by, however the address spells them.
    #[doc(hidden)]
    pub fn permission_names<'s>(
        &'s mut self,
        address: &'s Address,
    ) -> Result<(&'s str, &'s str), Error> {
        supported()?;
        let mut found = NodeName::default();
        let target = self.target(address, &mut found)?;
        if !target.is_local() {
            let peer = self.links.peer_named(target.node).and_then(|peer| self.peer_name(peer));
            return Ok((
                address.node().or(peer).map_or("", NodeName::as_str),
                address.queue().as_str(),
            ));
        }
        let queue = self.queues.look_up(target).and_then(|number| self.queues.queue(number));
        Ok(("", queue.map_or(address.queue(), |it| &it.name).as_str()))
    }

    /// The same for the queue that a receipt claims to be from, if there is such a queue.
    #[doc(hidden)]
    pub fn receipt_names(&self, receipt: &Receipt) -> Option<(&str, &str)> {
        let queue = self.queues.queue(receipt.queue() & !crate::queue::JOURNAL_QUEUE).ok()?;
        Some((queue.node.as_str(), queue.name.as_str()))
    }
}
