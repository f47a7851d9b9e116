//! What is wrong with a peer now, as opposed to what once went wrong.
//!
//! An error of the link holds until there is a session. A refusal for now holds while its lane has
//! messages and has not moved. Anything else is an incident, which is shown for a minute, or until
//! its lane moves.

use super::LinkError;
use crate::Reason;
use crate::ids::LaneId;

/// How long an incident is shown, and how long a repeat of any trouble goes unreported.
pub(super) const LINGER_MS: u64 = 60_000;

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
    MayNotWrite,
    #[error("it passed on what is another node's without permission to relay, and was refused")]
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
    OtherAccount,
    #[error(
        "its store is new or restored, and lacks a queue; messages wait here until that is made"
    )]
    QueueMissing,
    /// The peer refuses messages that it had taken before it was restored, so they wait.
    #[error("since its restore it refuses what it had taken before: {0}; the replay waits")]
    Replay(Reason),
}

/// A [`Trouble`], and when it last happened.
#[derive(Clone, Copy)]
struct Incident {
    trouble: Trouble,
    at: u64,
    /// The outgoing lane that the trouble concerns.
    lane: Option<LaneId>,
    /// Something has since shown that the trouble no longer holds.
    is_over: bool,
}

/// What has gone wrong with one peer.
#[derive(Default)]
pub(super) struct Troubles {
    last: Option<Incident>,
    /// A bit for each [`LinkError`] that has come in this outage.
    outage_errors: u16,
}

impl Troubles {
    pub fn last(&self) -> Option<Trouble> {
        self.last.map(|last| last.trouble)
    }

    /// Records what went wrong, and says whether it differs from what was last recorded.
    pub fn note(&mut self, trouble: Trouble, lane: Option<LaneId>, now: u64) -> bool {
        let differs = self.last() != Some(trouble);
        self.last = Some(Incident { trouble, at: now, lane, is_over: false });
        differs
    }

    /// Like [`Troubles::note`], but a repeat is news too if it comes long after the last.
    pub fn note_news(&mut self, trouble: Trouble, lane: Option<LaneId>, now: u64) -> bool {
        let has_lapsed = self.last.is_some_and(|last| now - last.at > LINGER_MS);
        self.note(trouble, lane, now) || has_lapsed
    }

    /// Records why there is no session, and says whether that is news in this outage. A dead peer's
    /// calls close and time out by turns, so those two errors are news only as the first.
    pub fn note_down(&mut self, error: LinkError, now: u64) -> bool {
        let bit = 1 << (error as u8).min(15);
        let is_vague = matches!(error, LinkError::Closed | LinkError::Silent);
        let is_new = self.outage_errors & if is_vague { u16::MAX } else { bit } == 0;
        self.outage_errors |= bit;
        self.note(Trouble::Link(error), None, now) && is_new
    }

    pub fn end_outage(&mut self) {
        self.outage_errors = 0;
    }

    /// Ends the incident that concerns this outgoing lane, or with `None` no lane.
    pub fn end(&mut self, lane: Option<LaneId>) {
        if let Some(last) = &mut self.last
            && last.lane == lane
        {
            last.is_over = true;
        }
    }

    pub fn clear(&mut self) {
        self.last = None;
    }

    /// Why the peer has no session, and since when.
    pub fn link_error(&self) -> Option<(Trouble, u64)> {
        let last = self.last?;
        (!last.is_over && matches!(last.trouble, Trouble::Link(_)))
            .then_some((last.trouble, last.at))
    }

    /// The incident that is still to be shown, and its time. A refusal for now is no incident.
    pub fn recent_incident(&self, now: u64) -> Option<(Trouble, u64)> {
        let last = self.last?;
        let is_refusal = last.lane.is_some() && !matches!(last.trouble, Trouble::DeadLetter(_));
        (!last.is_over && now - last.at <= LINGER_MS && !is_refusal)
            .then_some((last.trouble, last.at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_reported_again_only_for_a_new_and_definite_cause() {
        use LinkError::{Closed, Silent, WrongKey};
        let mut troubles = Troubles::default();
        let news =
            [Closed, Silent, WrongKey, Closed, WrongKey].map(|error| troubles.note_down(error, 0));
        assert_eq!(news, [true, false, true, false, false]);
        troubles.end_outage();
        assert!(troubles.note_down(Silent, 0));
    }

    #[test]
    fn an_incident_is_shown_for_a_minute_or_until_its_own_lane_moves() {
        let mut troubles = Troubles::default();
        let trouble = Trouble::DeadLetter(Reason::TooLarge);
        assert!(troubles.note_news(trouble, Some(LaneId(35)), 0));
        assert!(!troubles.note_news(trouble, Some(LaneId(35)), 10));
        troubles.end(Some(LaneId(36)));
        assert_eq!(troubles.recent_incident(LINGER_MS + 10), Some((trouble, 10)));
        assert_eq!(troubles.recent_incident(LINGER_MS + 11), None);
        troubles.end(Some(LaneId(35)));
        assert_eq!(troubles.recent_incident(20), None);
    }
}
