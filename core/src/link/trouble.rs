//! What is wrong with a peer now, as opposed to what once went wrong.
//!
//! An error of the link holds until there is a session. A refusal for now holds while its lane has
//! messages and has not moved. Anything else is an incident, which is shown for a minute, or until
//! its lane moves.

use super::{LinkError, Links, Outbound, Peer, PeerId};
use crate::queue::Queues;
use crate::{Event, Reason};

/// How long an incident is shown, and how long a repeat of any trouble goes unreported.
const LINGER_MS: u64 = 60_000;

/// What is wrong with a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Trouble {
    #[error("{0}")]
    Link(LinkError),
    #[error("a queue there is full; its messages wait here")]
    QueueFull,
    #[error("that node is full; its messages wait here")]
    NodeFull,
    #[error("a message was dead-lettered: {0}")]
    DeadLetter(Reason),
    #[error("history was refused, and waits here: {0}")]
    History(Reason),
    #[error(
        "it wrote to a queue, to history or to the directory without permission, and was refused"
    )]
    #[cfg(feature = "keys")]
    MayNotWrite,
    #[error("it passed on what is another node's without permission to relay, and was refused")]
    #[cfg(feature = "keys")]
    MayNotRelay,
    #[error("that node's backlog for the next one is at its quota; its messages wait here")]
    BacklogFull,
    #[error(
        "this node is in a cycle of {0} full nodes, each waiting for the next; \
         raise a limit or purge a backlog on any of them"
    )]
    Cycle(u8),
    #[error("this node has no room for its messages, which wait there")]
    NoRoomHere,
    #[error(
        "it may run under another account, so the directory ignores it until the two are paired"
    )]
    #[cfg(feature = "directory")]
    OtherAccount,
}

/// A [`Trouble`], and when it last happened.
#[derive(Clone, Copy)]
pub(super) struct Incident {
    pub trouble: Trouble,
    pub at: u64,
    /// The outgoing lane that it concerns, or zero.
    lane: u32,
    /// Something has since shown that it no longer holds.
    is_over: bool,
}

impl Peer {
    pub(super) fn last_trouble(&self) -> Option<Trouble> {
        self.incident.map(|it| it.trouble)
    }

    /// Records what went wrong, and says whether it differs from what was last recorded.
    pub(super) fn note(&mut self, trouble: Trouble, lane: u32, now: u64) -> bool {
        let last = self.incident.replace(Incident { trouble, at: now, lane, is_over: false });
        last.is_none_or(|last| last.trouble != trouble)
    }

    /// Ends the incident that concerns this outgoing lane, or with zero no lane.
    pub(super) fn end_incident(&mut self, lane: u32) {
        if let Some(incident) = self.incident.as_mut().filter(|it| it.lane == lane) {
            incident.is_over = true;
        }
    }
}

impl Links<'_> {
    /// Records what went wrong, and reports it unless it is more of the same. `lane` is the outgoing
    /// lane that it concerns, or zero.
    pub fn note_trouble(&mut self, peer: PeerId, trouble: Trouble, lane: u32, now: u64) {
        let Some(entry) = self.peers.find_mut(peer) else { return };
        let has_lapsed = entry.incident.is_some_and(|last| now - last.at > LINGER_MS);
        if entry.note(trouble, lane, now) || has_lapsed {
            self.report(Event::PeerTrouble { peer, trouble });
        }
    }

    /// The peer's lanes that have messages which it refuses for now.
    pub(super) fn refused_lanes<'s>(
        &'s self,
        peer: PeerId,
        queues: &'s Queues,
    ) -> impl Iterator<Item = &'s Outbound> {
        self.outbound.iter().filter(move |outbound| {
            outbound.hop == peer
                && outbound.refusals > 0
                && queues.store.lane(outbound.lane).is_some_and(|lane| lane.messages > 0)
        })
    }

    /// What is wrong now, and when that was last seen. With a backlog that `is_stalled`, it is only
    /// what could be the cause of that.
    pub(super) fn present_trouble(
        &self,
        peer: &Peer,
        is_stalled: bool,
        queues: &Queues,
    ) -> Option<(Trouble, u64)> {
        let last = peer.incident.filter(|it| !it.is_over);
        if peer.link.is_none_or(|link| self.peer_on(link).is_none()) {
            let last = last.filter(|it| matches!(it.trouble, Trouble::Link(_)));
            return last.map(|it| (it.trouble, it.at));
        }
        // A refusal that still holds is repeated at each retry.
        let is_fresh = |at: u64| queues.now - at <= u64::from(self.retry_ms_max) + LINGER_MS;
        let refusals = self.refused_lanes(peer.id, queues).filter_map(|it| it.refusal);
        let refusals = refusals.filter(|(_, at)| is_fresh(*at));
        let rank = |(trouble, at): &(Trouble, u64)| (matches!(trouble, Trouble::Cycle(_)), *at);
        if let found @ Some(_) = refusals.max_by_key(rank) {
            return found;
        }
        if is_stalled {
            return if crate::full::FULL { peer.watch.refused } else { None };
        }
        let last = last.filter(|it| queues.now - it.at <= LINGER_MS)?;
        let is_refusal = last.lane != 0 && !matches!(last.trouble, Trouble::DeadLetter(_));
        (!is_refusal).then_some((last.trouble, last.at))
    }
}
