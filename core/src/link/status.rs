//! Describing peers.

use super::trouble::LINGER_MS;
use super::{Backlog, Caution, Concern, LinkError, Links, Peer, PeerId, Trouble};
use crate::queue::{Queues, status};
use crate::store::Store;
use crate::{Error, Loss, NodeName, Quota, Reset};

/// Whether data is getting through to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum PeerState {
    /// There is no session.
    Down,
    /// There is a session, and any backlog is moving.
    Up,
    /// The link fell silent, or a backlog has not moved for the link's timeout.
    Stalled,
    /// No message is sent to the peer, whether or not there is a session.
    Paused,
}

/// A peer as it is now.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PeerStatus<'b> {
    /// The peer's name.
    pub name: &'b NodeName,
    /// Whether data is getting through.
    pub state: PeerState,
    /// Whether there is a session, which a paused or a stalled peer may or may not have.
    pub is_connected: bool,
    /// How many messages wait for the peer, or for nodes beyond it.
    pub messages: u64,
    /// The size of the waiting messages' bodies.
    pub body_bytes: u64,
    /// The most that may wait.
    pub quota: Quota,
    /// The most bytes of messages that the peer is sent each second.
    pub bandwidth: Option<u32>,
    /// How long the oldest waiting message has been on this node, in milliseconds.
    pub oldest_ms: Option<u64>,
    /// Milliseconds since a message last crossed in either direction, if one has in this mount.
    pub since_progress_ms: Option<u64>,
    /// What is wrong now, or went wrong in the last minute and has not been seen to be put right.
    /// While a backlog is stalled, this is its cause.
    pub trouble: Option<Trouble>,
    /// Milliseconds since the `trouble` last happened.
    pub since_trouble_ms: Option<u64>,
    /// Set if the peer's store was found wiped or restored during this mount.
    pub reset: Option<Reset>,
    /// How many messages the peer lacks since a restore and has yet to be sent again, at most.
    pub replaying: u64,
    /// What the peer lacks since a restore and cannot be sent again, until that is
    /// [cleared](crate::Node::clear_losses).
    pub lost: Option<Loss>,
    /// What this node lacks for good of the peer's messages since its own restore, until that is
    /// cleared. This field and all that follow need the `full` feature.
    pub missed: Option<Loss>,
    /// The peer has been wiped since the backup, or was of the first release, so it cannot say how many messages were `missed`.
    pub is_uncounted: bool,
    /// What the peer last said waits there for this node, grown older since, if it has been met.
    pub reported: Option<Backlog>,
    /// Milliseconds since anything was heard from the peer, if it has been met. If it had a session
    /// when this node crashed, they count from the restart.
    pub silent_ms: Option<u64>,
    /// The most that `silent_ms` may be, if the peer is [expected](crate::PeerHealth::silence_ms).
    pub silence_max_ms: Option<u64>,
    /// How many messages the peer has taken in this mount.
    pub sent: u64,
    /// How many messages the peer has given in this mount.
    pub received: u64,
    /// Why the peer needs attention, if it does.
    pub concern: Option<Concern>,
    /// Why the peer may soon need attention, or what else keeps data from getting through.
    pub caution: Option<Caution>,
}

/// Describes a peer. A peer that is first found silent is logged as such.
pub(crate) fn of_peer<'l>(
    links: &'l mut Links,
    queues: &Queues,
    store: &mut Store,
    id: PeerId,
) -> Result<PeerStatus<'l>, Error> {
    let peer = links.peers.present(id)?;
    if links.optional.health.as_ref().is_some_and(|health| health.may_fall_silent(peer))
        && describe(links, queues, store, peer)?.concern == Some(Concern::Silent)
        && let (Some(health), Some(peer)) = (&mut links.optional.health, links.peers.find_mut(id))
    {
        health.keep_silence(peer, queues.now);
    }
    describe(links, queues, store, links.peers.present(id)?)
}

fn describe<'l>(
    links: &Links,
    queues: &Queues,
    store: &mut Store,
    peer: &'l Peer,
) -> Result<PeerStatus<'l>, Error> {
    let now = queues.now;
    let control = links.optional.control.as_ref();
    let mut status = PeerStatus {
        name: &peer.name,
        state: PeerState::Down,
        is_connected: peer.is_up,
        messages: 0,
        body_bytes: 0,
        quota: control.map(|control| control.quota_of(peer)).unwrap_or_default(),
        bandwidth: control.and_then(|control| control.bandwidth_of(peer)),
        oldest_ms: None,
        since_progress_ms: peer.progress_at.map(|at| now - at),
        trouble: None,
        since_trouble_ms: None,
        reset: peer.reset,
        replaying: 0,
        lost: peer.lost(),
        missed: peer.missed(),
        is_uncounted: peer.aftermath.is_uncounted,
        reported: None,
        silent_ms: None,
        silence_max_ms: None,
        sent: 0,
        received: 0,
        concern: None,
        caution: None,
    };
    let mut moved_at = 0;
    for stream in links.outbound.of_backlog(peer.id()) {
        status.oldest_ms = status.oldest_ms.max(status::age_ms(queues, store, stream.lane)?);
        moved_at = moved_at.max(stream.moved_at);
        status.replaying += stream.delivered.owed();
        if let Some(lane) = store.lane(stream.lane) {
            status.messages += lane.messages();
            status.body_bytes += lane.body_bytes();
        }
    }
    let link = peer.link.map(|link| &links.table[link]);
    let unmoved_ms = status.oldest_ms.unwrap_or(0).min(now.saturating_sub(moved_at));
    let has_fallen_silent = peer.troubles.last() == Some(Trouble::Link(LinkError::Silent));
    status.state = if peer.policy.is_paused {
        PeerState::Paused
    } else if link.is_some_and(|link| unmoved_ms >= link.options.timeout_ms.into()) {
        PeerState::Stalled
    } else if peer.is_up {
        PeerState::Up
    } else if status.messages > 0 && has_fallen_silent {
        PeerState::Stalled
    } else {
        PeerState::Down
    };

    let health = links.optional.health.as_ref();
    if let Some(health) = health {
        health.judge(peer, link, &mut status, &queues.timeline, now);
    }
    let is_stalled = status.state == PeerState::Stalled || status.concern == Some(Concern::Stalled);
    if let Some((trouble, at)) = present_trouble(links, store, peer, is_stalled, now) {
        status.trouble = Some(trouble);
        status.since_trouble_ms = Some(now - at);
        // Messages of other lanes may still cross, and must not hide a cycle.
        if matches!(trouble, Trouble::Cycle(_)) && status.state != PeerState::Paused {
            status.concern = Some(Concern::Stalled);
        }
    }
    status.caution = health.and_then(|health| health.caution(peer, &status));
    Ok(status)
}

/// What is wrong now, and when that was last seen. With a backlog that `is_stalled`, it is only what
/// could be the cause of that.
fn present_trouble(
    links: &Links,
    store: &Store,
    peer: &Peer,
    is_stalled: bool,
    now: u64,
) -> Option<(Trouble, u64)> {
    if !links.is_ready(peer.id()) {
        return peer.troubles.link_error();
    }
    // A refusal that still holds is repeated at each retry.
    let age_ms_max = u64::from(links.backoff.wait_ms_max) + LINGER_MS;
    let refusal = (links.outbound.of_backlog(peer.id()))
        .filter(|stream| stream.is_refused(store))
        .filter_map(|stream| stream.last_refusal.get())
        .filter(|(_, at)| now - at <= age_ms_max)
        .max_by_key(|(trouble, at)| (matches!(trouble, Trouble::Cycle(_)), *at));
    match refusal {
        Some(_) => refusal,
        None if is_stalled => peer.watch.refused,
        None => peer.troubles.recent_incident(now),
    }
}
