//! Opening links, and ending their sessions: what that does to the peer, and what is reported.

use super::connection::Timeout;
use super::{LinkError, LinkId, LinkOptions, Links, PeerId};
use crate::{Error, Event};

pub(crate) fn open(links: &mut Links, options: LinkOptions, now: u64) -> Result<LinkId, Error> {
    links.table.open(options, links.backoff.random(), now)
}

pub(crate) fn close(links: &mut Links, id: LinkId, now: u64) {
    if links.table[id].is_running() {
        end_session(links, id, Some(LinkError::Closed), now);
    }
    links.table[id].close();
}

/// Ends the session, and with it the link unless that is a noisy one.
pub(crate) fn fail(links: &mut Links, id: LinkId, error: LinkError, now: u64) {
    let is_only_noise = links.table[id].options.noisy && error == LinkError::Garbled;
    end_session(links, id, if is_only_noise { None } else { Some(error) }, now);
    links.table[id].fail(error, links.backoff.random(), now);
}

/// Ends a peer's session, if it has one.
pub(crate) fn disconnect(links: &mut Links, peer: PeerId, now: u64) {
    if let Some(link) = links.peers.link_of(peer) {
        fail(links, link, LinkError::Closed, now);
    }
}

/// Forgets the session. Its peer, if it had one, is reported down when there is an `error`.
pub(crate) fn end_session(links: &mut Links, id: LinkId, error: Option<LinkError>, now: u64) {
    if links.table[id].session.peer().is_some() {
        links.outbound.is_custody_stale = true;
        links.note_change();
    }
    let concerned = links.table[id].reset_session(error.is_none());
    let Some(peer) = concerned.and_then(|peer| links.peers.find_mut(peer)) else { return };
    if peer.link == Some(id) {
        peer.link = None;
    }
    let Some(error) = error else { return };
    if error == LinkError::Duplicate || peer.link.is_some() {
        return;
    }
    let was_up = core::mem::take(&mut peer.is_up);
    if peer.troubles.note_down(error, now) || was_up {
        links.events.report(Event::PeerDown { peer: peer.id(), error });
    }
    if let Some(health) = &mut links.optional.health {
        health.end_session(peer);
    }
}

/// Acts on a link's timer, and says whether it was due.
pub(super) fn run_timer(links: &mut Links, id: LinkId, now: u64) -> bool {
    let timeout = links.table[id].run_timer(now);
    if let Some(Timeout::Failed(error)) = timeout {
        fail(links, id, error, now);
    }
    timeout.is_some()
}
