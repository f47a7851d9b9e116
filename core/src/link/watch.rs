//! What is remembered of each peer across a restart: when it was last heard, and what it reported.
//!
//! That is logged when a session begins and ends, when a reported backlog does, and when the peer
//! is found silent. So pings write nothing.

use serde::{Deserialize, Serialize};

use super::manage::Record;
use super::{Backlog, LinkError, LinkId, Links, Peer, PeerHealth, PeerId, Trouble};
use crate::Error;
use crate::deadline::Deadline;
use crate::queue::Queues;
use crate::store::{Snapshot, section};

/// The most that a [`Memo`]'s record takes.
const MEMO_BYTES: usize = 80;
/// How long the start or end of a reported backlog waits for a commit that it can share.
const TURN_UNLOGGED_MS: u64 = 500;
/// Likewise for a change in its size.
const COUNT_UNLOGGED_MS: u64 = 60_000;
/// How soon to try again when the log had no room.
const BUSY_MS: u64 = 100;

/// What a peer said waits there for this node.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Report {
    /// Without `bytes`, this is counted down as they come, since a device tells only when asked.
    pub messages: u64,
    pub bytes: Option<u64>,
    pub oldest_ms: Option<u64>,
    /// The peer has paused this node.
    pub is_held: bool,
    /// The running time at which it came.
    pub at: u64,
}

impl Report {
    /// The backlog when the report is `age_ms` old.
    pub fn backlog(&self, age_ms: u64) -> Backlog {
        if self.messages == 0 {
            return Backlog { messages: 0, bytes: Some(0), oldest_ms: None };
        }
        let oldest_ms = self.oldest_ms.map(|age| age.saturating_add(age_ms));
        Backlog { messages: self.messages, bytes: self.bytes, oldest_ms }
    }

    /// Whether messages should be coming.
    pub fn is_owed(&self) -> bool {
        self.messages > 0 && !self.is_held
    }
}

/// The durable part of a [`Watch`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Memo {
    /// When it was last heard, or if it has never been met, first waited for in this mount.
    pub(super) heard_at: Option<u64>,
    /// It has a session, so the logged time falls behind.
    is_open: bool,
    /// It calls this node, and not just in passing.
    pub(super) calls: bool,
    /// The silence that the timers of its last session explain.
    pub(super) usual_silence_ms: Option<u64>,
    pub(super) report: Report,
}

/// How one peer is doing.
#[derive(Clone, Copy, Default)]
pub(super) struct Watch {
    pub memo: Memo,
    is_unlogged: bool,
    /// It has been found silent since it was last heard.
    is_logged_silent: bool,
    pub sent: u64,
    pub received: u64,
    /// When its backlog last moved, or began to be owed.
    pub moved_at: u64,
    /// Why and when this node last refused one of its messages that will be offered again, unless one
    /// has been taken since.
    pub refused: Option<(Trouble, u64)>,
    /// The peer to which the last message that found no room here would have gone on.
    pub refused_for: Option<PeerId>,
    /// When its outage ended, until it has caught up.
    pub behind_since: Option<u64>,
    /// A bit for each [`LinkError`] that has been reported in this outage.
    pub downs: u16,
    /// The time of day for history's note that its store was reset, until that note is made.
    #[cfg(feature = "history")]
    pub reset_ms: Option<u64>,
}

impl Watch {
    /// Says whether that was the last of a backlog that is known only by its count.
    pub fn count_received(&mut self, now: u64) -> bool {
        (self.received, self.moved_at) = (self.received + 1, now);
        self.refused = None;
        let report = &mut self.memo.report;
        let is_counted = report.bytes.is_none() && report.messages > 0;
        report.messages -= u64::from(is_counted);
        is_counted && report.messages == 0
    }

    /// Whether an error is news in this outage. A dead peer's calls close and time out by turns.
    pub fn is_news(&mut self, error: LinkError) -> bool {
        let bit = 1 << (error as u8).min(15);
        let is_vague = matches!(error, LinkError::Closed | LinkError::Silent);
        let is_news = self.downs & if is_vague { u16::MAX } else { bit } == 0;
        self.downs |= bit;
        is_news
    }
}

/// The settings and timers for all peers.
#[derive(Default)]
pub(crate) struct Watching {
    pub health: PeerHealth,
    /// No session is due for a review sooner.
    pub(super) review_at: Deadline,
    /// Some memo is to be logged by then.
    log_by: Deadline,
    /// Some peer may have a [`Watch::reset_ms`].
    #[cfg(feature = "history")]
    pub(super) has_resets: bool,
}

impl Watching {
    pub(super) fn deadline(&self) -> Deadline {
        self.review_at.min(self.log_by)
    }

    pub(super) fn log(&mut self, watch: &mut Watch, by: u64) {
        watch.is_unlogged = true;
        self.log_by.tighten(Deadline::at(by));
    }
}

impl Peer {
    /// Whether finding it silent would be something to log.
    pub(super) fn may_fall_silent(&self) -> bool {
        self.has_been_met() && self.link.is_none() && !self.watch.is_logged_silent
    }

    fn memo_record(&self) -> Record<'static> {
        Record::Heard { peer: self.id, memo: self.watch.memo }
    }
}

impl Links<'_> {
    /// When a session that was open at a crash ended is not known, so its silence starts now.
    pub(super) fn resume_watching(&mut self, now: u64) {
        for memo in self.peers.iter_mut().map(|peer| &mut peer.watch.memo) {
            let known = memo.heard_at.filter(|_| !core::mem::take(&mut memo.is_open));
            memo.heard_at = Some(known.map_or(now, |at| at.min(now)));
        }
    }

    /// Makes the next checkpoint's times exact, in case the node then stops. If it does not, the
    /// next frame from each peer has its session logged again.
    pub fn pause_watching(&mut self) {
        self.peers.iter_mut().for_each(|peer| peer.watch.memo.is_open = false);
    }

    #[inline(always)]
    pub(super) fn hear(&mut self, peer: PeerId, now: u64) {
        let Some(watch) = self.peers.find_mut(peer).map(|peer| &mut *peer.watch) else { return };
        (watch.memo.heard_at, watch.is_logged_silent) = (Some(now), false);
        if !core::mem::replace(&mut watch.memo.is_open, true) {
            self.watching.log(watch, now);
        }
    }

    /// The link has just been given a session with the peer.
    pub(super) fn begin_watch(&mut self, id: LinkId, peer: PeerId, now: u64) {
        let link = self.link(id);
        let options = link.options.unwrap_or_default();
        // One who answers a call leaves the pinging to the caller.
        let own = if link.was_dialled() { options.keep_alive_ms } else { 0 };
        let usual =
            super::health::usual_silence_ms(link.session.terms.keep_alive_ms.max(own), &options);
        if let Some(entry) = self.peers.find_mut(peer) {
            (entry.watch.memo.usual_silence_ms, entry.watch.moved_at) = (Some(usual), now);
        }
        self.hear(peer, now);
    }

    /// The peer has no session any longer.
    pub(super) fn end_watch(&mut self, peer: PeerId) {
        if let Some(entry) = self.peers.find_mut(peer)
            && core::mem::take(&mut entry.watch.memo.is_open)
        {
            self.watching.log(&mut entry.watch, 0);
        }
        // So that its review does not wake a node that has hung up to sleep.
        if self.watching.review_at.is_set() {
            self.watching.review_at = Deadline::at(0);
        }
    }

    pub(super) fn keep_report(
        &mut self,
        peer: PeerId,
        report: Report,
        calls: Option<bool>,
        is_first: bool,
    ) {
        let Some(watch) = self.peers.find_mut(peer).map(|peer| &mut *peer.watch) else { return };
        let old = watch.memo;
        (watch.memo.report, watch.memo.calls) = (report, calls.unwrap_or(old.calls));
        if !old.report.is_owed() {
            watch.refused = None;
            watch.moved_at = report.at;
        }
        let terms = |memo: &Memo| (memo.calls, memo.report.is_held, memo.report.messages == 0);
        if terms(&old) != terms(&watch.memo) {
            self.watching.log(watch, report.at + TURN_UNLOGGED_MS);
        } else if old.report.messages != report.messages {
            self.watching.log(watch, report.at + COUNT_UNLOGGED_MS);
        }
        if is_first {
            self.watching.log(watch, report.at);
        }
    }

    /// Without a trusted clock, a crash takes the running time back to the last commit. So one is
    /// made when a peer is first found silent. No timer looks for that, since a node may be asleep.
    pub(super) fn keep_silence(&mut self, peer: PeerId, now: u64) {
        if let Some(peer) = self.peers.find_mut(peer) {
            peer.watch.is_logged_silent = true;
            self.watching.log(&mut peer.watch, now);
        }
    }

    /// Starts the silence of a peer that has never been met, now that it may be expected.
    pub(super) fn expect(&mut self, peer: PeerId, now: u64) {
        if let Some(peer) = self.peers.find_mut(peer) {
            peer.watch.memo.heard_at.get_or_insert(now);
        }
    }

    /// Stages the memos that have changed, if that is due or costs no commit.
    #[inline(always)]
    pub(super) fn log_memos(&mut self, queues: &mut Queues) {
        let log_by = self.watching.log_by;
        if !log_by.is_set() || !log_by.is_due(queues.now) && !queues.store.has_staged() {
            return;
        }
        self.watching.log_by = Deadline::NEVER;
        for peer in self.peers.iter_mut().filter(|peer| peer.watch.is_unlogged) {
            if queues.store.reserve(MEMO_BYTES).is_err() {
                self.watching.log_by = Deadline::at(queues.now + BUSY_MS);
                return;
            }
            queues.store.log(section::PEER, &peer.memo_record());
            peer.watch.is_unlogged = false;
        }
    }

    pub(super) fn save_memos(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut met = self.peers.iter().filter(|peer| peer.has_been_met());
        met.try_for_each(|peer| snapshot.put(section::PEER, &peer.memo_record()))
    }
}
