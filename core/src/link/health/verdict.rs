//! Judging whether a peer's data is getting through, by progress and age and not by a socket.

use super::Health;
use crate::format::link::ReportedBacklog;
use crate::link::{Link, LinkOptions, Peer, PeerState, PeerStatus};
use crate::time::Timeline;

/// Messages that wait on one node for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// How many messages wait.
    pub messages: u64,
    /// The size of the messages' bodies. A node without the `full` feature does not tell this.
    pub bytes: Option<u64>,
    /// How long the oldest has waited, in milliseconds. A node without `full` does not tell this.
    pub oldest_ms: Option<u64>,
}

/// Why a peer needs attention. If several causes hold, the first here is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Concern {
    /// The peer has no session, and has been silent for more than [`PeerStatus::silence_max_ms`].
    #[error("it has been silent for longer than expected")]
    Silent,
    /// The peer has a session, and a backlog either way has not moved for the link's timeout.
    #[error("it is connected, but waiting messages are not moving")]
    Stalled,
    /// The oldest message either way is older than [`PeerHealth::age_ms`].
    #[error("a message has waited too long")]
    Late,
}

/// Why data may not be getting through a peer that is no [`Concern`] yet. If several causes hold,
/// the first here is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Caution {
    /// This node sends the peer nothing.
    #[error("it is paused")]
    Paused,
    /// The peer has no session, though it is expected or has messages waiting here.
    #[error("it is not connected")]
    Away,
    /// The peer says that it sends this node nothing.
    #[error("it has paused this node")]
    PausedThere,
    /// The peer has a session, and a [`PeerStatus::trouble`].
    #[error("messages are being refused")]
    Troubled,
}

/// When a peer is a [`Concern`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerHealth {
    /// How long a peer that is expected may be silent. `None` is twice its keep-alive plus the
    /// link's timeout, and `u64::MAX` is for ever.
    ///
    /// A peer is expected if it was added, is a controller that the directory keeps a link to, calls
    /// this node other than in passing, or has a limit of its own. Any other that has been met is
    /// expected only while messages wait either way.
    pub silence_ms: Option<u64>,
    /// How long a message may wait, either way. `None` is for ever.
    pub age_ms: Option<u64>,
}

impl Default for PeerHealth {
    /// Silence goes by the timers, and a message may wait for 15 minutes.
    fn default() -> Self {
        Self { silence_ms: None, age_ms: Some(15 * 60_000) }
    }
}

impl ReportedBacklog {
    /// The backlog when the report is `age_ms` old.
    pub(super) fn aged(&self, age_ms: u64) -> Backlog {
        if self.messages == 0 {
            return Backlog { messages: 0, bytes: Some(0), oldest_ms: None };
        }
        let oldest_ms = self.oldest_ms.map(|oldest_ms| oldest_ms.saturating_add(age_ms));
        Backlog { messages: self.messages, bytes: self.bytes, oldest_ms }
    }

    /// Whether messages should be coming.
    pub(super) fn is_owed(&self) -> bool {
        self.messages > 0 && !self.is_held
    }
}

/// The time that it takes to find a link dead, and one more keep-alive in which to dial again.
pub(super) fn usual_silence_ms(keep_alive_ms: u32, options: &LinkOptions) -> u64 {
    2 * u64::from(keep_alive_ms) + u64::from(options.timeout_ms)
}

fn is_expected(peer: &Peer) -> bool {
    let last_seen = &peer.watch.last_seen;
    peer.is_permanent() || last_seen.calls || last_seen.backlog.is_owed()
}

impl Health {
    /// The limit on a peer's silence, if the peer is expected. A peer that `has_mail` here is.
    fn silence_max_ms(&self, peer: &Peer, has_mail: bool) -> Option<u64> {
        let mut limit_ms = peer.policy.silence_ms;
        if is_expected(peer) || has_mail && peer.has_been_met() {
            let defaults = LinkOptions::default();
            limit_ms = limit_ms
                .or(self.settings.silence_ms)
                .or(peer.watch.last_seen.usual_silence_ms)
                .or(Some(usual_silence_ms(defaults.keep_alive_ms, &defaults)));
        }
        limit_ms.filter(|limit_ms| *limit_ms != u64::MAX)
    }

    /// Completes a status that has what waits here. `link` is the one that the peer is on.
    pub(in crate::link) fn judge(
        &self,
        peer: &Peer,
        link: Option<&Link>,
        status: &mut PeerStatus,
        timeline: &Timeline,
        now: u64,
    ) {
        let watch = &peer.watch;
        let report = watch.last_seen.backlog;
        let reported = report.aged(timeline.age(report.at, now));
        let own_ms = if status.state == PeerState::Paused { None } else { status.oldest_ms };
        let their_ms = if report.is_owed() { reported.oldest_ms } else { None };
        let silent_ms = watch.last_seen.heard_at.map_or(0, |at| timeline.age(at, now));
        if peer.has_been_met() {
            status.reported = Some(reported);
            status.silent_ms = Some(silent_ms);
        }
        status.silence_max_ms = self.silence_max_ms(peer, own_ms.is_some());
        status.sent = watch.sent;
        status.received = watch.received;

        // A peer that is expected only for its mail has been missed only since there was some.
        let missed_ms = match self.silence_max_ms(peer, false) {
            Some(_) => silent_ms,
            None => silent_ms.min(own_ms.unwrap_or(0)),
        };
        // The time runs only to the report, since the backlog may have expired or been purged after it.
        let unmoved_ms =
            if report.is_owed() { report.at.checked_sub(watch.moved_at) } else { None };
        let is_stalled = |link: &Link| {
            status.state == PeerState::Stalled || unmoved_ms >= Some(link.options.timeout_ms.into())
        };
        let is_late =
            self.settings.age_ms.is_some_and(|age_ms| own_ms.max(their_ms) > Some(age_ms));
        status.concern = match link.filter(|link| link.session.is_open()) {
            None if status.silence_max_ms.is_some_and(|limit_ms| missed_ms > limit_ms) => {
                Some(Concern::Silent)
            }
            Some(link) if is_stalled(link) => Some(Concern::Stalled),
            _ => is_late.then_some(Concern::Late),
        };
    }

    /// The caution of a peer whose status is otherwise complete.
    pub(in crate::link) fn caution(&self, peer: &Peer, status: &PeerStatus) -> Option<Caution> {
        if status.concern.is_some() {
            None
        } else if status.state == PeerState::Paused {
            Some(Caution::Paused)
        } else if !status.is_connected {
            let is_missed =
                is_expected(peer) || status.silence_max_ms.is_some() || status.messages > 0;
            is_missed.then_some(Caution::Away)
        } else if peer.watch.last_seen.backlog.is_held {
            Some(Caution::PausedThere)
        } else {
            status.trouble.map(|_| Caution::Troubled)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peers_own_limit_on_silence_comes_before_the_nodes_and_that_before_the_timers() {
        let mut health = Health::default();
        let mut peer = Peer::default();
        assert_eq!(health.silence_max_ms(&peer, true), None);
        peer.meet(Default::default());
        assert_eq!(health.silence_max_ms(&peer, false), None);
        assert_eq!(health.silence_max_ms(&peer, true), Some(30_000));
        health.settings.silence_ms = Some(7);
        assert_eq!(health.silence_max_ms(&peer, true), Some(7));
        peer.policy.silence_ms = Some(9);
        assert_eq!(health.silence_max_ms(&peer, false), Some(9));
        peer.policy.silence_ms = Some(u64::MAX);
        assert_eq!(health.silence_max_ms(&peer, true), None);
    }
}
