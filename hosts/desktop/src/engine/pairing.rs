//! The commands about peers' keys and this node's own.

use std::net::SocketAddr;

use postroad_client::{ErrorKind, KeyInfo, Keys};
use postroad_core::access::{ADDRESS_BYTES_MAX, Grants, Secret};
use postroad_core::{Error, LinkError, NodeName, PeerId};
use postroad_std::{Endpoint, system_random};
use serde_json::{Value, json};

use super::Engine;
use super::fault::{Fault, parse_name};
use crate::words::{Invitation, Word};

pub(super) fn parse_grants(text: &str) -> Result<Grants<'_>, Fault> {
    Grants::new(text).map_err(|error| Fault::invalid(error.to_string()))
}

fn parse_endpoint(address: &str) -> Result<Endpoint, Fault> {
    if address.parse::<SocketAddr>().is_ok_and(|it| it.ip().is_unspecified()) {
        let cure = "give the name or the address by which the other node reaches this one";
        return Err(Fault::invalid(format!(
            "{address} can be listened on, and not dialled; {cure}"
        )));
    }
    let endpoint = Endpoint::tcp(address).filter(|_| address.len() <= ADDRESS_BYTES_MAX);
    endpoint.ok_or_else(|| Fault::invalid(format!("'{}' is not HOST:PORT", address.escape_debug())))
}

impl Engine<'_, '_> {
    fn other_node(&self, name: &str) -> Result<NodeName, Fault> {
        let name = parse_name(name)?;
        if name == *self.node.name() {
            Err(Fault::invalid(format!("{name} is this node's own name")))
        } else {
            Ok(name)
        }
    }

    pub(super) fn keys(&self) -> Keys {
        let mut keys = Keys::default();
        keys.own = self.node.public_key().map(|key| key.to_string()).unwrap_or_default();
        for access in self.node.peers_access() {
            let mut it = KeyInfo::default();
            (it.name, it.key) = (access.name.to_owned(), access.key.map(|key| key.to_string()));
            (it.revoked, it.invited, it.joining) =
                (access.is_revoked, access.is_invited, access.is_joining);
            it.allow = access.grants.as_str().to_owned();
            keys.peers.push(it);
        }
        keys.join_refusal.clone_from(&self.join_refusal);
        keys.peers.sort_by(|one, other| one.name.cmp(&other.name));
        keys
    }

    pub(super) fn invite(
        &mut self,
        peer: &str,
        address: String,
        allow: Option<&str>,
    ) -> Result<Value, Fault> {
        let (guest, secret) = (self.other_node(peer)?, Secret::generate(system_random));
        parse_endpoint(&address)?;
        allow.map_or(Ok(()), |allow| self.allow_peer(peer, allow))?;
        self.node.retry(|node| node.invite(&guest, &secret))?;
        let (known, key) = (
            self.node.peer_access(&guest),
            self.node.public_key().ok_or(Error::Invalid(postroad_core::Argument::NoKey))?,
        );
        let (host, revoked) =
            (self.node.name().to_string(), known.key.filter(|_| known.is_revoked));
        tracing::info!("invited {guest}");
        Ok(Invitation { secret, host, address, key, guest: guest.to_string(), revoked }
            .to_word()
            .into())
    }

    /// Answers with the host's name, and whether this node has had to replace its key.
    pub(super) fn join(&mut self, text: &str) -> Result<Value, Fault> {
        let Invitation { secret, host, address, key, guest, revoked } = Invitation::find_in(text)
            .ok_or_else(|| {
            Fault::invalid(
                "that is not a whole invitation; copy all that `postroad peer invite` printed",
            )
        })?;
        if guest != self.node.name().as_str() {
            let (guest, own) = (guest.escape_debug(), self.node.name());
            return Err(Fault::invalid(format!(
                "the invitation is for {guest}, and this node is {own}"
            )));
        }
        let (host, endpoint) = (self.other_node(&host)?, parse_endpoint(&address)?);
        if self.node.peer_access(&host).has_revoked(key) {
            let cure = "replace it there and invite again, or `postroad peer trust` it";
            let cause = format!("this node has revoked the key that {host} invites with; {cure}");
            return Err(Fault::Refused(ErrorKind::Forbidden, cause));
        }
        let is_replaced = revoked.is_some() && revoked == self.node.public_key();
        if is_replaced {
            self.replace_key()?;
        }
        let peer = self.node.retry(|node| node.add_peer(&host))?;
        self.node.retry(|node| node.trust(&host, key, Some((secret, &address))))?;
        self.join_refusal = None;
        self.dial_afresh(peer, &host, Some(endpoint));
        Ok(json!([host.as_str(), is_replaced]))
    }

    /// The configuration has the last word on where.
    fn dial_afresh(&mut self, peer: PeerId, name: &NodeName, invited: Option<Endpoint>) {
        let configured = self.config.peers.iter().find(|it| it.0 == *name).map(|it| it.1.clone());
        self.stop_dialling(peer);
        configured.or(invited).into_iter().for_each(|endpoint| self.dialler.add(peer, endpoint));
    }

    /// Forgets an invitation that has been refused, since trying again cannot help.
    pub(super) fn give_up_joining(&mut self, peer: PeerId, error: LinkError) {
        if let Some(name) =
            self.node.peer_name(peer).filter(|it| self.node.peer_access(it).is_joining).cloned()
            && self.node.retry(|node| node.stop_joining(&name)).is_ok()
        {
            self.join_refusal = Some(format!("cannot pair with {name}: {error}"));
            self.dial_afresh(peer, &name, Endpoint::tcp(self.node.peer_access(&name).address));
        }
    }

    pub(super) fn replace_key(&mut self) -> Result<Value, Fault> {
        let key = self
            .config
            .replace_private_key()
            .map_err(|cause| Fault::Refused(ErrorKind::Other, cause))?;
        self.node.replace_key(&key)?;
        tracing::warn!("this node's key is now {}", key.public());
        Ok(key.public().to_string().into())
    }

    pub(super) fn trust_peer(&mut self, peer: &str, key: &str) -> Result<(), Fault> {
        let (peer, key) = (
            self.other_node(peer)?,
            key.trim().parse().map_err(|error| Fault::invalid(format!("{error}")))?,
        );
        self.node.retry(|node| node.trust(&peer, key, None))?;
        tracing::info!("the key of {peer} is now {key}");
        Ok(())
    }

    pub(super) fn revoke_peer(&mut self, peer: &str) -> Result<(), Fault> {
        let peer = self.other_node(peer)?;
        let is_listed =
            self.node.object(postroad_core::directory::Kind::Node.id_of(peer.as_str())).is_some();
        // A mistyped name must not pass for a revocation.
        if !is_listed && !self.has_access_for(&peer) && self.node.find_peer(&peer).is_err() {
            return Err(Fault::Refused(
                ErrorKind::NotFound,
                format!("there is no peer {peer}; see `postroad key list`"),
            ));
        }
        self.node.retry(|node| node.revoke(&peer))?;
        tracing::warn!("revoked the key of {peer}");
        Ok(())
    }

    pub(super) fn has_access_for(&self, peer: &NodeName) -> bool {
        self.node.peers_access().any(|it| it.name == peer.as_str())
    }

    pub(super) fn allow_peer(&mut self, peer: &str, allow: &str) -> Result<(), Fault> {
        let (peer, grants) = (self.other_node(peer)?, parse_grants(allow)?);
        Ok(self.node.retry(|node| node.allow(&peer, grants))?)
    }
}
