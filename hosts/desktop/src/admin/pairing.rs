//! The commands about peers' keys and this node's own.

use std::net::SocketAddr;
use std::rc::Rc;

use postroad_broker::{RequestError, parse_grants, parse_node_name};
use postroad_core::access::{ADDRESS_BYTES_MAX, Secret};
use postroad_core::directory::Kind;
use postroad_core::{Argument, Error, LinkError, Node, NodeName, PeerId};
use postroad_protocol::text::{Invitation, TokenEncoding};
use postroad_protocol::{ErrorKind, KeyInfo, Keys};
use postroad_std::{Endpoint, Endpoints, system_random};

use crate::host::Host;
use crate::reactor::Dialler;

/// Parses the addresses of an invitation, which its guest must be able to dial and to store.
fn parse_addresses(text: &str) -> Result<Endpoints, RequestError> {
    let endpoints =
        Endpoints::tcp(text).map_err(|error| RequestError::invalid(error.to_string()))?;
    for address in endpoints.iter().map(Endpoint::to_string) {
        if address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_unspecified()) {
            return Err(RequestError::invalid(format!(
                "{address} can be listened on, and not dialled; give the name or the address by \
                 which the other node reaches this one"
            )));
        }
    }
    if endpoints.to_string().len() > ADDRESS_BYTES_MAX {
        return Err(RequestError::invalid(format!(
            "an invitation's addresses are at most {ADDRESS_BYTES_MAX} bytes in all; give longer \
             ones to the other node with --peer"
        )));
    }
    Ok(endpoints)
}

/// Parses the name of a node that must not be this one.
fn parse_other_name(node: &Node, name: &str) -> Result<NodeName, RequestError> {
    let name = parse_node_name(name)?;
    if name == *node.name() {
        return Err(RequestError::invalid(format!("{name} is this node's own name")));
    }
    Ok(name)
}

/// Whether the node keeps a key, an invitation or permissions for a peer.
pub(super) fn has_credential(node: &Node, peer: &NodeName) -> bool {
    node.peers_access().any(|access| access.name == peer.as_str())
}

/// Makes an invitation, and returns its text.
pub(super) fn invite(
    node: &mut Node,
    peer: &str,
    addresses: &str,
    grants: Option<&str>,
) -> Result<String, RequestError> {
    let guest = parse_other_name(node, peer)?;
    let mut addresses: Vec<_> =
        parse_addresses(addresses)?.iter().map(Endpoint::to_string).collect();
    if let Some(grants) = grants {
        allow(node, peer, grants)?;
    }
    let secret = Secret::generate(system_random);
    node.retry(|node| node.invite(&guest, &secret))?;
    let known = node.peer_access(&guest);
    let invitation = Invitation {
        secret,
        host: node.name().to_string(),
        address: addresses.remove(0),
        key: node.public_key().ok_or(Error::Invalid(Argument::NoKey))?,
        guest: guest.to_string(),
        revoked: if known.is_revoked { known.key } else { None },
        other_addresses: addresses,
    };
    tracing::info!("invited {guest}");
    Ok(invitation.to_text())
}

pub(super) fn trust(node: &mut Node, peer: &str, key: &str) -> Result<(), RequestError> {
    let peer = parse_other_name(node, peer)?;
    let key = key.trim().parse().map_err(|error| RequestError::invalid(format!("{error}")))?;
    node.retry(|node| node.trust(&peer, key, None))?;
    tracing::info!("the key of {peer} is now {key}");
    Ok(())
}

pub(super) fn revoke(node: &mut Node, peer: &str) -> Result<(), RequestError> {
    let peer = parse_other_name(node, peer)?;
    let is_listed = node.object(Kind::Node.id_of(peer.as_str())).is_some();
    // A mistyped name must not pass for a revocation.
    if !is_listed && !has_credential(node, &peer) && node.find_peer(&peer).is_err() {
        let message = format!("there is no peer {peer}; see `postroad key list`");
        return Err(RequestError::refused(ErrorKind::NotFound, message));
    }
    node.retry(|node| node.revoke(&peer))?;
    tracing::warn!("revoked the key of {peer}");
    Ok(())
}

/// Sets a peer's permissions. A list of nothing but `remote:` ones leaves it the others that it has,
/// so that letting a hub manage a site does not stop the hub's messages.
pub(super) fn allow(node: &mut Node, peer: &str, grants: &str) -> Result<(), RequestError> {
    let peer = parse_other_name(node, peer)?;
    let is_remote = |grant: &&str| grant.trim().starts_with("remote:");
    let mut list: Vec<_> = parse_grants(grants)?.as_str().split(',').collect();
    if list.iter().all(is_remote) {
        let present = node.peer_access(&peer).grants.as_str().split(',');
        list.splice(
            ..0,
            present.filter(|grant| !is_remote(grant) && !matches!(*grant, "" | "none")),
        );
    }
    let list = list.join(",");
    let grants = parse_grants(&list)?;
    Ok(node.retry(|node| node.allow(&peer, grants))?)
}

/// The node's own key, and its use of invitations.
pub(crate) struct Pairing {
    host: Rc<Host>,
    /// Why the last invitation that this node was given came to nothing.
    join_refusal: Option<String>,
}

impl Pairing {
    pub(super) fn new(host: &Rc<Host>) -> Self {
        Self { host: host.clone(), join_refusal: None }
    }

    pub(super) fn keys(&self, node: &Node) -> Keys {
        let mut keys = Keys::default();
        keys.own = node.public_key().map(|key| key.to_string()).unwrap_or_default();
        keys.join_refusal.clone_from(&self.join_refusal);
        for access in node.peers_access() {
            let peer = keys.peers.push_mut(KeyInfo::default());
            peer.name = access.name.to_owned();
            peer.key = access.key.map(|key| key.to_string());
            peer.revoked = access.is_revoked;
            peer.invited = access.is_invited;
            peer.joining = access.is_joining;
            peer.allow = access.grants.as_str().to_owned();
        }
        keys.peers.sort_by(|one, other| one.name.cmp(&other.name));
        keys
    }

    /// Makes a new key, and returns its public half.
    pub(super) fn replace_key(&self, node: &mut Node) -> Result<String, RequestError> {
        let key = self.host.config().replace_private_key();
        let key = key.map_err(|cause| RequestError::refused(ErrorKind::Other, cause))?;
        node.replace_key(&key)?;
        tracing::warn!("this node's key is now {}", key.public());
        Ok(key.public().to_string())
    }

    /// Uses an invitation. Returns the host's name, and whether this node has had to replace its key.
    pub(super) fn join(
        &mut self,
        node: &mut Node,
        dialler: &mut Dialler,
        text: &str,
    ) -> Result<(String, bool), RequestError> {
        let Some(Invitation { secret, host, address, key, guest, revoked, other_addresses }) =
            Invitation::find_in(text)
        else {
            return Err(RequestError::invalid(
                "that is not a whole invitation; copy all that `postroad peer invite` printed",
            ));
        };
        if guest != node.name().as_str() {
            return Err(RequestError::invalid(format!(
                "the invitation is for {}, and this node is {}",
                guest.escape_debug(),
                node.name()
            )));
        }
        let host = parse_other_name(node, &host)?;
        let endpoints = parse_addresses(&[vec![address], other_addresses].concat().join(","))?;
        let addresses = endpoints.to_string();
        if node.peer_access(&host).has_revoked(key) {
            let cause = format!(
                "this node has revoked the key that {host} invites with; replace it there and \
                 invite again, or `postroad peer trust` it"
            );
            return Err(RequestError::refused(ErrorKind::Forbidden, cause));
        }
        let is_own_key_revoked = revoked.is_some() && revoked == node.public_key();
        if is_own_key_revoked {
            self.replace_key(node)?;
        }
        let peer = node.retry(|node| node.add_peer(&host))?;
        node.retry(|node| node.trust(&host, key, Some((secret, &addresses))))?;
        self.join_refusal = None;
        self.dial_afresh(dialler, peer, &host, Some(endpoints));
        Ok((host.to_string(), is_own_key_revoked))
    }

    /// Forgets an invitation that its host has refused, since trying again cannot help.
    pub fn note_refusal(
        &mut self,
        node: &mut Node,
        dialler: &mut Dialler,
        peer: PeerId,
        error: LinkError,
    ) {
        if let Some(name) = node.peer_name(peer).cloned()
            && node.peer_access(&name).is_joining
            && node.retry(|node| node.stop_joining(&name)).is_ok()
        {
            self.join_refusal = Some(format!("cannot pair with {name}: {error}"));
            let invited = Endpoints::tcp(node.peer_access(&name).address).ok();
            self.dial_afresh(dialler, peer, &name, invited);
        }
    }

    /// Addresses in the configuration override those that the node was `invited` to.
    fn dial_afresh(
        &self,
        dialler: &mut Dialler,
        peer: PeerId,
        name: &NodeName,
        invited: Option<Endpoints>,
    ) {
        let config = self.host.config();
        let configured = config.peers.iter().find(|(configured, _)| configured == name);
        dialler.remove(peer);
        if let Some(endpoints) = configured.map(|(_, endpoints)| endpoints).or(invited.as_ref()) {
            dialler.add(peer, endpoints);
        }
    }
}
