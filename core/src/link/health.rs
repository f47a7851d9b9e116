//! Judging whether a peer's data is getting through, by progress and age and not by a socket.

use super::{LinkOptions, Links, Peer, PeerState, PeerStatus};
use crate::queue::Queues;

/// Messages that wait on one node for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// How many.
    pub messages: u64,
    /// The size of their bodies. A build without the `full` feature does not tell it.
    pub bytes: Option<u64>,
    /// How long the oldest has been there, in milliseconds. Likewise.
    pub oldest_ms: Option<u64>,
}

/// Why a peer needs attention. Of several, it is the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Concern {
    /// It has no session, and has been silent for more than [`PeerStatus::silence_max_ms`].
    #[error("it has been silent for longer than expected")]
    Silent,
    /// It has a session, and a backlog either way has not moved for the link's timeout.
    #[error("it is connected, but waiting messages are not moving")]
    Stalled,
    /// The oldest message either way is older than [`PeerHealth::age_ms`].
    #[error("a message has waited too long")]
    Late,
}

/// Why data may not be getting through a peer that is no [`Concern`] yet. Of several, it is the first.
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

/// The time that it takes to find a link dead, and one more keep-alive in which to dial again.
pub(super) fn usual_silence_ms(keep_alive_ms: u32, options: &LinkOptions) -> u64 {
    2 * u64::from(keep_alive_ms) + u64::from(options.timeout_ms)
}

impl Peer {
    fn is_expected(&self) -> bool {
        self.is_standing() || self.watch.memo.calls || self.watch.memo.report.is_owed()
    }

    /// The caution of a peer whose status is otherwise complete.
    pub(super) fn caution(&self, status: &PeerStatus) -> Option<Caution> {
        let is_missed =
            self.is_expected() || status.silence_max_ms.is_some() || status.messages > 0;
        match status.state {
            _ if status.concern.is_some() => None,
            PeerState::Paused => Some(Caution::Paused),
            _ if !status.is_connected => is_missed.then_some(Caution::Away),
            _ if self.watch.memo.report.is_held => Some(Caution::PausedThere),
            _ => status.trouble.map(|_| Caution::Troubled),
        }
    }
}

impl Links<'_> {
    /// The limit on a peer's silence, if it is expected. It is while it `has_mail` here.
    pub(super) fn silence_max_ms(&self, peer: &Peer, has_mail: bool) -> Option<u64> {
        let (memo, usual) = (&peer.watch.memo, LinkOptions::default());
        let is_expected = peer.is_expected() || has_mail && peer.has_been_met();
        let general = (self.watching.health.silence_ms.or(memo.usual_silence_ms))
            .unwrap_or(usual_silence_ms(usual.keep_alive_ms, &usual));
        peer.policy().silence_ms.or(is_expected.then_some(general)).filter(|ms| *ms != u64::MAX)
    }

    /// Completes a status that has what waits here.
    pub(super) fn judge(&self, peer: &Peer, status: &mut PeerStatus, queues: &Queues) {
        let age_of = |stamp| queues.tables.timeline.age(stamp, queues.now);
        let (watch, report) = (&*peer.watch, peer.watch.memo.report);
        let own_ms = status.oldest_ms.filter(|_| status.state != PeerState::Paused);
        let reported = report.backlog(age_of(report.at));
        let their_ms = reported.oldest_ms.filter(|_| report.is_owed());
        let silent_ms = watch.memo.heard_at.map_or(0, age_of);
        status.reported = peer.has_been_met().then_some(reported);
        status.silent_ms = peer.has_been_met().then_some(silent_ms);
        status.silence_max_ms = self.silence_max_ms(peer, own_ms.is_some());
        (status.sent, status.received) = (watch.sent, watch.received);

        // One that is expected only for its mail has been missed only since there was some.
        let missed_ms = match self.silence_max_ms(peer, false) {
            Some(_) => silent_ms,
            None => silent_ms.min(own_ms.unwrap_or(0)),
        };
        let ready = peer.link.filter(|link| self.peer_on(*link).is_some());
        let session = ready.and_then(|link| self.links[usize::from(link.0)].options);
        // Up to the report, since what it told of may have expired or been purged after that.
        let unmoved_ms = report.at.checked_sub(watch.moved_at).filter(|_| report.is_owed());
        let is_stalled = |options: LinkOptions| {
            status.state == PeerState::Stalled || unmoved_ms >= Some(options.timeout_ms.into())
        };
        let age_ms = self.watching.health.age_ms;
        status.concern =
            if session.is_none() && status.silence_max_ms.is_some_and(|ms| missed_ms > ms) {
                Some(Concern::Silent)
            } else if session.is_some_and(is_stalled) {
                Some(Concern::Stalled)
            } else {
                age_ms.filter(|ms| own_ms.max(their_ms) > Some(*ms)).map(|_| Concern::Late)
            };
    }
}
