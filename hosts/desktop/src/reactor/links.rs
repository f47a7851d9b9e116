//! Carrying bytes between the node's links and their connections.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Instant;

use bytes::Buf;
use postroad_broker::{Emit, Stage};
use postroad_client::owner::LocalEnds;
use postroad_core::{Error, LinkError, LinkId, LinkOptions, Node, NodeName, Rejection};
use postroad_std::{Opened, is_own_account};

use super::callee::OpenLink;
use super::connection::LINK_BYTES_MIN;
use super::connections::{ConnectionId, Connections, Entry, Role};
use super::dialler::Call;
use super::{Connection, GROUP_BYTES_MAX, Origin};
use crate::Config;
use crate::host::Host;
use crate::refusal_log::RefusalLog;

/// The most that one link is given in one turn.
const TRANSMIT_BYTES: usize = 512 * 1024;

pub(super) struct Links {
    host: Rc<Host>,
    /// The settings that the links have. They lag the host's until a remote change has been answered.
    config: Rc<Config>,
    open: BTreeSet<ConnectionId>,
    transmit_buffer: Vec<u8>,
}

impl Links {
    pub fn new(host: &Rc<Host>) -> Self {
        Self {
            host: host.clone(),
            config: host.config(),
            open: BTreeSet::new(),
            transmit_buffer: vec![0; TRANSMIT_BYTES],
        }
    }

    pub fn has_latest_config(&self) -> bool {
        Rc::ptr_eq(&self.config, &self.host.config())
    }

    /// Gives the links the host's settings, and returns those that they had.
    pub fn reconfigure(&mut self, node: &mut Node) -> Result<Rc<Config>, Error> {
        let new = self.host.config();
        node.set_link_timers(new.keep_alive_ms, new.link_timeout_ms)?;
        Ok(std::mem::replace(&mut self.config, new))
    }

    /// Closes each link to a peer. Whichever node dialled it dials again.
    pub fn hang_up(&self, node: &Node, peer: &NodeName, connections: &mut Connections) {
        let Ok(peer) = node.find_peer(peer) else { return };
        for &id in &self.open {
            if let Some(Entry { role: Role::Link(link), .. }) = connections.get_mut(id)
                && node.link_peer(*link) == Some(peer)
            {
                connections.retire(id);
            }
        }
    }

    fn options(&self, is_local: bool) -> LinkOptions {
        let config = &self.config;
        let mut options = LinkOptions::default();
        options.is_trusted = config.access.trusts_link(is_local);
        // With room for two groups, a peer goes on sending one while the last is being synced.
        options.window_bytes = 2 * GROUP_BYTES_MAX as u32;
        options.keep_alive_ms = config.keep_alive_ms;
        options.timeout_ms = config.link_timeout_ms;
        options
    }

    /// Opens a link. The `addresses` are the node's and then the peer's, if both are on this machine.
    fn open(
        &self,
        node: &mut Node,
        mut options: LinkOptions,
        addresses: Option<(SocketAddr, SocketAddr)>,
    ) -> Result<LinkId, Error> {
        // Asking the system whose a socket is takes long, and only the directory needs to know.
        options.is_other_account = options.is_trusted
            && !self.host.config().access.is_insecure
            && node.directory_status().is_some()
            && addresses.is_some_and(|(ours, theirs)| !is_own_account(ours, theirs));
        node.open_link(options)
    }

    /// Opens a link on a connection that a peer has made.
    pub fn open_accepted(
        &mut self,
        node: &mut Node,
        id: ConnectionId,
        origin: &Origin,
    ) -> Result<LinkId, Error> {
        let addresses = origin.local_ends.map(|ends| (ends.node, ends.client));
        let link = self.open(node, self.options(origin.channel.is_local), addresses)?;
        self.open.insert(id);
        Ok(link)
    }

    /// Opens a link on a stream that this node has dialled, and adds its connection.
    pub fn open_dialled(
        &mut self,
        node: &mut Node,
        call: &Call,
        opened: Opened,
        connections: &mut Connections,
    ) -> Result<OpenLink, Error> {
        let Opened { stream, is_local, addresses } = opened;
        let mut options = self.options(is_local);
        call.endpoint.describe(&mut options);
        options.expect = Some(call.peer);
        let link = self.open(node, options, addresses)?;
        let mut origin = Origin::new(call.endpoint.to_string(), is_local);
        origin.local_ends = addresses.and_then(|(ours, theirs)| LocalEnds::new(theirs, ours));
        let id = connections.insert(stream, origin, Role::Link(link), None);
        self.open.insert(id);
        Ok(OpenLink { connection: id, link })
    }

    /// Closes the link of a connection that has gone, and returns why the link ended.
    pub fn close(
        &mut self,
        node: &mut Node,
        id: ConnectionId,
        link: LinkId,
        connection: &Connection,
        log: &mut RefusalLog,
    ) -> LinkError {
        let from = &connection.origin.from;
        let failure = node.link_failure(link);
        if let Some(Rejection { name, key, error, .. }) = node.link_rejection(link) {
            let name = if name.as_str().is_empty() { "a node" } else { name.as_str() };
            let key = key.map_or(String::new(), |key| format!(" with the key {key}"));
            log.log(&format!("{name}{key}"), from, &error.to_string());
        } else if let Some(error @ (LinkError::Garbled | LinkError::Tampered)) = failure {
            log.log("a link", from, &error.to_string());
        }
        node.close_link(link);
        self.open.remove(&id);
        failure.unwrap_or(LinkError::Closed)
    }

    /// Gives each link what the node has for it, and says whether there was anything.
    pub fn transmit(
        &mut self,
        emit: &mut Emit,
        connections: &mut Connections,
    ) -> Result<bool, Error> {
        let room = if connections.is_crowded() { LINK_BYTES_MIN } else { TRANSMIT_BYTES };
        let buffer = &mut self.transmit_buffer[..room];
        let mut has_transmitted = false;
        for &id in &self.open {
            let Some(Entry { connection, role: Role::Link(link) }) = connections.get_mut(id) else {
                continue;
            };
            if connection.output.is_empty() {
                let length = emit.link_transmit(*link, buffer)?;
                let written = connection.write_directly(&buffer[..length]);
                connection.output.extend_from_slice(&buffer[written..length]);
                has_transmitted |= length > 0;
            }
            if connection.is_closing || emit.node().link_failure(*link).is_some() {
                connections.retire(id);
            }
        }
        Ok(has_transmitted)
    }

    /// Offers again the input that the node had to leave, now that it has done something else.
    pub fn offer_input_again(&self, connections: &mut Connections) {
        for &id in &self.open {
            if connections.get_mut(id).is_some_and(|entry| !entry.connection.input.is_empty()) {
                connections.wake(id);
            }
        }
    }
}

/// Gives the node what has come in on a link.
pub(super) fn receive(
    stage: &mut Stage,
    host: &Host,
    link: LinkId,
    connection: &mut Connection,
) -> Result<(), Error> {
    let ends = connection.origin.local_ends;
    let is_other_account = || {
        !host.config().access.is_insecure
            && ends.is_some_and(|ends| !is_own_account(ends.node, ends.client))
    };
    let used =
        stage.link_receive(link, &mut connection.input, &is_other_account, Instant::now())?;
    let node = stage.node();
    connection.input.advance(used);
    if connection.admit_by.is_some() && node.is_admitted(link) {
        connection.admit_by = None;
    }
    // What is left may be waiting for this turn's commit, rather than for more bytes.
    connection.wants_turn |= used > 0 && !connection.input.is_empty();
    Ok(())
}
