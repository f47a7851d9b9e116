//! Deciding whether a peer may send what it sends.

use super::admission::link_of;
use super::{Access, Action, Grants};
use crate::format::envelope::Envelope;
use crate::link::{Grounds, Links, Peer, tracking};
use crate::name::Target;
use crate::queue::Catalogue;
use crate::queue::history::Purpose;
use crate::{PeerId, Trouble};

/// Whether a peer that has a session may do something.
pub(crate) fn may(access: &Access, links: &Links, id: PeerId, action: Action) -> bool {
    let Some(peer) = links.peers.find(id) else { return false };
    let Some(link) = link_of(links, id) else { return false };
    link.session.grounds == Grounds::TrustedLink
        || is_allowed(links, peer, access.grants(peer.name.as_str()), action)
}

/// Whether a peer that has these permissions may do something.
fn is_allowed(links: &Links, peer: &Peer, grants: Grants, action: Action) -> bool {
    if grants.allow(action) {
        return true;
    }
    let Action::Relay(origin) = action else { return false };
    // A peer speaks for itself, and for the nodes that this node reaches through it.
    origin.is_empty()
        || origin == peer.name.as_str()
        || peer.listing.is_psc
        || origin.parse().is_ok_and(|origin| links.peers.next_hop(&origin) == Some(&peer.name))
}

/// Why a peer on a link that is not trusted may not send the message that has this envelope, if it
/// may not. For a message of history, `purpose_of` is given its origin and whether it is for this
/// node, and says what the message is for and which node it names as its source.
pub(crate) fn denial<'b>(
    access: &Access,
    links: &Links,
    catalogue: &mut Catalogue,
    peer: PeerId,
    envelope: &[u8],
    purpose_of: impl FnOnce(&str, bool) -> (Purpose, &'b str),
) -> Option<Trouble> {
    let envelope = Envelope::decode(envelope).ok()?;
    let mut target = envelope.target();
    if target.node == catalogue.node_name.as_str() {
        target.node = "";
    }
    let Some(peer) = links.peers.find(peer) else { return Some(Trouble::MayNotRelay) };
    let mut source = "";
    let action = if target.is_history() {
        let sender = peer.name.as_str();
        let origin = if envelope.origin.is_empty() { sender } else { envelope.origin };
        let (purpose, named_source) = purpose_of(origin, target.is_local());
        source = named_source;
        match purpose {
            Purpose::Write => Some(Action::WriteHistory),
            Purpose::Read => Some(Action::ReadHistory),
            Purpose::Refill => None,
            Purpose::Other => Some(Action::Administer),
        }
    } else if tracking::is_report(links, target) {
        // Whoever is sent a tracked message may say what became of it, in its own name.
        None
    } else {
        Some(Action::Send(target.node, queue_name(catalogue, target)))
    };
    let grants = access.grants(peer.name.as_str());
    let may = |action| is_allowed(links, peer, grants, action);
    if !may(Action::Relay(envelope.origin)) || !may(Action::Relay(source)) {
        return Some(Trouble::MayNotRelay);
    }
    action.is_some_and(|action| !may(action)).then_some(Trouble::MayNotWrite)
}

/// The name that permissions go by. A local queue may have been given by its number.
fn queue_name<'c>(catalogue: &'c mut Catalogue, target: Target<'c>) -> &'c str {
    if target.is_local()
        && let Ok(id) = catalogue.look_up(target)
        && let Ok(queue) = catalogue.get(id)
    {
        return queue.name().as_str();
    }
    target.queue
}
