//! The commands that manage peers.

use std::collections::BTreeMap;

use postroad_broker::{RequestError, SessionId, parse_node_name};
use postroad_core::{Error, Node, PeerId};
use postroad_protocol::{ErrorKind, QuotaSettings};

use super::pairing::has_credential;
use crate::reactor::Dialler;

pub(super) fn find(node: &Node, name: &str) -> Result<PeerId, RequestError> {
    let name = parse_node_name(name)?;
    node.find_peer(&name).map_err(|error| match error {
        Error::UnknownNode => {
            let message = format!("there is no peer {name}; see `postroad peer list`");
            RequestError::refused(ErrorKind::NotFound, message)
        }
        error => error.into(),
    })
}

pub(super) fn pause(node: &mut Node, name: &str, is_paused: bool) -> Result<(), RequestError> {
    let peer = find(node, name)?;
    Ok(node.retry(|node| node.pause_peer(peer, is_paused))?)
}

pub(super) fn set_quota(
    node: &mut Node,
    name: &str,
    changes: QuotaSettings,
) -> Result<(), RequestError> {
    let peer = find(node, name)?;
    let quota = changes.applied_to(node.retry(|node| Ok(node.peer_status(peer)?.quota))?);
    Ok(node.retry(|node| node.set_peer_quota(peer, Some(quota)))?)
}

pub(super) fn set_bandwidth(
    node: &mut Node,
    name: &str,
    rate: Option<u32>,
) -> Result<(), RequestError> {
    let peer = find(node, name)?;
    Ok(node.retry(|node| node.set_peer_bandwidth(peer, rate))?)
}

pub(super) fn set_silence(
    node: &mut Node,
    name: &str,
    ms: Option<u64>,
) -> Result<(), RequestError> {
    let peer = find(node, name)?;
    Ok(node.retry(|node| node.set_peer_silence(peer, ms))?)
}

/// The purges and removals of peers that are under way, each of which may take many turns.
#[derive(Default)]
pub(super) struct PeerRemovals {
    /// How many messages waited for the peer when each client's command began.
    backlogs: BTreeMap<SessionId, u64>,
}

impl PeerRemovals {
    pub fn forget(&mut self, session: SessionId) {
        self.backlogs.remove(&session);
    }

    /// Takes one step of a purge. At the end it returns how many messages were purged.
    pub fn purge(
        &mut self,
        node: &mut Node,
        session: SessionId,
        name: &str,
    ) -> Result<u64, RequestError> {
        let result = find(node, name);
        self.step(node, session, result, |node, peer| node.purge_peer(peer))
    }

    /// Takes one step of a removal. At the end it returns how many messages became dead letters.
    pub fn remove(
        &mut self,
        node: &mut Node,
        dialler: &mut Dialler,
        session: SessionId,
        name: &str,
    ) -> Result<u64, RequestError> {
        let node_name = parse_node_name(name)?;
        if has_credential(node, &node_name) {
            // The peer may never have connected.
            node.retry(|node| node.add_peer(&node_name))?;
            node.retry(|node| node.unpair(&node_name))?;
        }
        let peer = find(node, name);
        let backlog =
            self.step(node, session, peer.clone(), |node, peer| node.remove_peer(peer))?;
        dialler.remove(peer?);
        Ok(backlog)
    }

    fn step(
        &mut self,
        node: &mut Node,
        session: SessionId,
        peer: Result<PeerId, RequestError>,
        operation: impl Fn(&mut Node, PeerId) -> Result<(), Error>,
    ) -> Result<u64, RequestError> {
        let backlog_before = self.backlogs.remove(&session);
        let peer = peer?;
        let backlog = match backlog_before {
            Some(backlog) => backlog,
            None => node.retry(|node| Ok(node.peer_status(peer)?.messages))?,
        };
        if node.retry_briefly(|node| operation(node, peer))?.is_none() {
            self.backlogs.insert(session, backlog);
            return Err(RequestError::Postponed);
        }
        Ok(backlog)
    }
}
