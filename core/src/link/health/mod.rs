//! Watching peers: when each was last heard, what it reported, and whether it needs attention.
//!
//! A peer's [`LastSeen`] is logged when a session begins and ends, when a reported backlog does, and
//! when the peer is found silent. So pings write nothing.

mod reports;
mod verdict;

pub(super) use reports::{ReportExchange, review_sessions};
pub use verdict::{Backlog, Caution, Concern, PeerHealth};

use core::mem;

use super::{Link, Peer, PeerId, Peers, Trouble};
use crate::Error;
use crate::deadline::Deadline;
use crate::format::link::{LastSeen, PeerRecord, ReportedBacklog};
use crate::store::{Snapshot, Store};

/// The most that the record of a [`LastSeen`] takes.
const RECORD_BYTES_MAX: usize = 80;
/// How long the start or end of a reported backlog waits for a commit that it can share.
const TURN_UNLOGGED_MS: u64 = 500;
/// How long a change in the size of a reported backlog waits for one.
const COUNT_UNLOGGED_MS: u64 = 60_000;
/// How soon to try again when the log had no room.
const BUSY_MS: u64 = 100;

/// How one peer is doing.
#[derive(Clone, Copy, Default)]
pub(super) struct PeerWatch {
    last_seen: LastSeen,
    is_unlogged: bool,
    /// The peer has been found silent since it was last heard.
    is_logged_silent: bool,
    pub sent: u64,
    pub received: u64,
    /// When the peer's backlog last moved, or began to be owed.
    pub moved_at: u64,
    /// Why and when this node last refused a message that the peer will offer again, unless one has
    /// been taken since.
    pub refused: Option<(Trouble, u64)>,
    /// When the peer's outage ended, until it has caught up.
    behind_since: Option<u64>,
    /// The time of day for history's note that the peer's store was reset, until that note is made.
    reset_ms: Option<u64>,
}

/// A peer whose store does not follow from what was seen of it.
pub(crate) struct UnnotedReset<'p> {
    pub peer: &'p Peer,
    /// The peer's present mount.
    pub epoch: u64,
    /// No right clock at the peer can have read later than this before the reset, as far as this
    /// node has heard. The time is zero if neither node has a clock.
    pub time_ms: u64,
}

/// The settings and timers for all peers. What it knows of each is in that peer's [`PeerWatch`].
#[derive(Default)]
pub(crate) struct Health {
    pub settings: PeerHealth,
    /// No session is due for a review sooner.
    review_at: Deadline,
    /// Some peer's [`LastSeen`] is to be logged by then.
    log_by: Deadline,
    /// Some peer may have a reset that has not been noted.
    has_resets: bool,
}

fn record(peer: &Peer) -> PeerRecord<'static> {
    PeerRecord::Heard { peer: peer.id(), last_seen: peer.watch.last_seen }
}

impl Health {
    pub(super) fn deadline(&self) -> Deadline {
        self.review_at.min(self.log_by)
    }

    pub(super) fn replay(&self, peers: &mut Peers, peer: PeerId, last_seen: LastSeen) {
        if let Some(peer) = peers.find_mut(peer) {
            peer.watch.last_seen = last_seen;
        }
    }

    pub(super) fn save(&self, peers: &Peers, snapshot: &mut Snapshot) -> Result<(), Error> {
        peers
            .iter()
            .filter(|peer| peer.has_been_met())
            .try_for_each(|peer| snapshot.put(&record(peer)))
    }

    /// Starts a mount. Nobody knows when a session that was open at a crash ended, so the silence of
    /// its peer starts now.
    pub(super) fn resume(&self, peers: &mut Peers, now: u64) {
        for last_seen in peers.iter_mut().map(|peer| &mut peer.watch.last_seen) {
            let known =
                if mem::take(&mut last_seen.is_in_session) { None } else { last_seen.heard_at };
            last_seen.heard_at = Some(known.map_or(now, |at| at.min(now)));
        }
    }

    /// Makes the next checkpoint's times exact, in case the node then stops. If it does not stop, the
    /// next frame from each peer has its session logged again.
    pub fn prepare_stop(&self, peers: &mut Peers) {
        peers.iter_mut().for_each(|peer| peer.watch.last_seen.is_in_session = false);
    }

    /// Starts the silence of a peer that has never been met, now that it may be expected.
    pub fn expect(&self, peer: &mut Peer, now: u64) {
        peer.watch.last_seen.heard_at.get_or_insert(now);
    }

    #[inline]
    fn hear(&mut self, watch: &mut PeerWatch, now: u64) {
        watch.last_seen.heard_at = Some(now);
        watch.is_logged_silent = false;
        if !mem::replace(&mut watch.last_seen.is_in_session, true) {
            self.log(watch, now);
        }
    }

    pub(super) fn begin_session(&mut self, link: &Link, peer: &mut Peer, now: u64) {
        // A node that answers a call leaves the pinging to the caller.
        let own_ms = if link.was_dialled() { link.options.keep_alive_ms } else { 0 };
        let keep_alive_ms = link.session.terms.keep_alive_ms.max(own_ms);
        peer.watch.last_seen.usual_silence_ms =
            Some(verdict::usual_silence_ms(keep_alive_ms, &link.options));
        peer.watch.moved_at = now;
        self.hear(&mut peer.watch, now);
    }

    pub(super) fn end_session(&mut self, peer: &mut Peer) {
        if mem::take(&mut peer.watch.last_seen.is_in_session) {
            self.log(&mut peer.watch, 0);
        }
        // The session's review must not wake a node that has hung up to sleep.
        if self.review_at.is_set() {
            self.review_at = Deadline::at(0);
        }
    }

    /// Notes why a message that the peer will offer again has been refused.
    pub(super) fn note_refused(&self, peer: &mut Peer, cause: Trouble, now: u64) {
        peer.watch.refused = Some((cause, now));
    }

    /// Keeps what a peer has reported. `calls` is whether it calls this node, if the report says.
    fn keep_report(
        &mut self,
        watch: &mut PeerWatch,
        backlog: ReportedBacklog,
        calls: Option<bool>,
    ) {
        let old = watch.last_seen;
        watch.last_seen.backlog = backlog;
        watch.last_seen.calls = calls.unwrap_or(old.calls);
        if !old.backlog.is_owed() {
            watch.refused = None;
            watch.moved_at = backlog.at;
        }
        let gist = |seen: &LastSeen| (seen.calls, seen.backlog.is_held, seen.backlog.messages == 0);
        if gist(&old) != gist(&watch.last_seen) {
            self.log(watch, backlog.at + TURN_UNLOGGED_MS);
        } else if old.backlog.messages != backlog.messages {
            self.log(watch, backlog.at + COUNT_UNLOGGED_MS);
        }
    }

    /// Whether finding the peer silent would be something to log.
    pub(super) fn may_fall_silent(&self, peer: &Peer) -> bool {
        peer.has_been_met() && peer.link.is_none() && !peer.watch.is_logged_silent
    }

    /// Has a commit made when a peer is first found silent. Without a trusted clock, a crash takes
    /// the running time back to the last commit. No timer looks for silence, since a node may sleep.
    pub(super) fn keep_silence(&mut self, peer: &mut Peer, now: u64) {
        peer.watch.is_logged_silent = true;
        self.log(&mut peer.watch, now);
    }

    /// Has a peer's [`LastSeen`] logged by this time.
    fn log(&mut self, watch: &mut PeerWatch, by: u64) {
        watch.is_unlogged = true;
        self.log_by.tighten(Deadline::at(by));
    }

    /// Stages what has changed, if that is due or costs no commit.
    #[inline]
    pub(super) fn log_changes(&mut self, peers: &mut Peers, store: &mut Store, now: u64) {
        if !self.log_by.is_set() || !self.log_by.is_due(now) && !store.has_staged() {
            return;
        }
        self.log_by = Deadline::NEVER;
        for peer in peers.iter_mut().filter(|peer| peer.watch.is_unlogged) {
            if store.reserve(RECORD_BYTES_MAX).is_err() {
                self.log_by = Deadline::at(now + BUSY_MS);
                return;
            }
            store.log(&record(peer));
            peer.watch.is_unlogged = false;
        }
    }

    /// Notes that a hello has shown a peer's store to be wiped or restored. `hello_ms` is the time
    /// in that hello. The peer must not have been heard yet.
    pub(super) fn note_reset(&mut self, peer: &mut Peer, own_anchor: Option<u64>, hello_ms: u64) {
        let heard = own_anchor.zip(peer.watch.last_seen.heard_at);
        let heard_ms = heard.map(|(anchor, at)| anchor.saturating_add(at));
        let times = heard_ms.into_iter().chain((hello_ms != 0).then_some(hello_ms));
        peer.watch.reset_ms = Some(times.min().unwrap_or(0));
        self.has_resets = true;
    }

    /// A reset that has not been ended with [`Health::end_reset`].
    pub fn next_reset<'p>(&mut self, peers: &'p Peers) -> Option<UnnotedReset<'p>> {
        if !self.has_resets {
            return None;
        }
        let found = peers.iter().find_map(|peer| {
            Some(UnnotedReset { peer, epoch: peer.seen?.epoch.id, time_ms: peer.watch.reset_ms? })
        });
        self.has_resets = found.is_some();
        found
    }

    pub fn end_reset(&self, peer: &mut Peer) {
        peer.watch.reset_ms = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{name, rows};

    #[test]
    fn only_the_start_or_end_of_a_backlog_is_logged_soon() {
        let mut watch = PeerWatch::default();
        let mut log_by = |messages, at| {
            let mut health = Health::default();
            health.keep_report(
                &mut watch,
                ReportedBacklog { messages, at, ..Default::default() },
                None,
            );
            health.deadline()
        };
        assert_eq!(log_by(0, 10), Deadline::NEVER);
        assert_eq!(log_by(5, 20), Deadline::at(20 + TURN_UNLOGGED_MS));
        assert_eq!(log_by(9, 30), Deadline::at(30 + COUNT_UNLOGGED_MS));
        assert_eq!(log_by(0, 40), Deadline::at(40 + TURN_UNLOGGED_MS));
    }

    #[test]
    fn silence_counts_from_the_restart_after_a_crash_and_from_the_last_frame_after_a_stop() {
        for (has_stopped, expected) in [(false, 900), (true, 100)] {
            let mut health = Health::default();
            let mut peers = Peers::new(rows(1));
            peers.add(&name("A.B"), None).unwrap();
            health.hear(&mut peers[0].watch, 100);
            if has_stopped {
                health.prepare_stop(&mut peers);
            }
            health.resume(&mut peers, 900);
            assert_eq!(peers[0].watch.last_seen.heard_at, Some(expected));
        }
    }
}
