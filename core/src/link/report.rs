//! Telling a peer what waits for it here, so that it knows what it is missing if this node dies.
//!
//! A report is the tail of a `Ready`, `Ping` or `Pong`, and no tail means that nothing waits. A busy
//! link has no pings, so a node whose backlog lingers sends a `Pong` unasked. A build without `full`
//! has no code for that and tells only a count, so the other side pings it instead.

use serde::{Deserialize, Serialize};

use super::frame::{Frame, PREFIX_BYTES};
use super::watch::Report;
use super::{Backlog, LinkId, Links, PeerId};
use crate::Error;
use crate::deadline::Deadline;
use crate::decode::decode;
use crate::encode::encode;
use crate::full::FULL;
use crate::queue::Queues;

/// How soon after traffic a session's backlogs are looked at. An idle one needs no timer.
const REVIEW_MS: u64 = 1000;
/// The time between reports during a drain. Messages younger than this are only on their way.
const REPORT_MS: u64 = 5000;
/// After this much, asking a device whether it keeps up costs a thousandth.
const UNASKED_BYTES_MAX: u32 = 16 * 1024;

/// What follows the count of messages, from a build with `full`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Details {
    bytes: u64,
    oldest_ms: Option<u64>,
    /// The sender has paused the receiver.
    is_held: bool,
    /// The sender dialled for a passing need, and may hang up for good.
    is_passing: bool,
}

/// The reports of one session.
#[derive(Clone, Copy, Default)]
pub(super) struct Exchange {
    review_at: Deadline,
    /// When the peer was last told, and what.
    told_at: u64,
    pub told_backlog: bool,
    told_passing: bool,
    heard_backlog: bool,
    /// The peer has sent details, so it reports unasked.
    heard_details: bool,
    /// When it was last pinged, and the bytes that had been consumed by then.
    asked_at: u64,
    asked_consumed: Option<u32>,
    /// Messages that came since, which its answer counts as still waiting.
    crossed: u32,
    /// One was refused since.
    pub has_refused: bool,
}

impl Links<'_> {
    fn messages_for(&self, peer: PeerId, queues: &Queues) -> u64 {
        let lanes = self.outbound.iter().filter(|outbound| outbound.hop == peer);
        lanes.filter_map(|it| queues.store.lane(it.lane)).map(|lane| lane.messages).sum()
    }

    /// It has no age while the store cannot be read. A failure of the storage shows at the next call.
    fn backlog_for(&self, peer: PeerId, queues: &mut Queues) -> Backlog {
        let (mut messages, mut bytes, mut oldest_ms) = (0, 0, None);
        for outbound in self.outbound.iter().filter(|outbound| outbound.hop == peer) {
            if let Some(lane) = queues.store.lane(outbound.lane).filter(|lane| lane.messages > 0) {
                (messages, bytes) = (messages + lane.messages, bytes + lane.body_bytes);
                oldest_ms = oldest_ms.max(queues.age(outbound.lane).unwrap_or_default());
            }
        }
        Backlog { messages, bytes: Some(bytes), oldest_ms }
    }

    fn is_passing(&mut self, id: LinkId, peer: PeerId) -> bool {
        self.link(id).was_dialled() && self.peers.find(peer).is_some_and(|it| !it.is_standing())
    }

    /// Adds any report to the payload of `length` bytes in `out`, and returns the new length.
    #[inline(always)]
    pub(super) fn add_report(
        &mut self,
        id: LinkId,
        peer: PeerId,
        frame: &Frame,
        out: &mut [u8],
        length: usize,
        queues: &mut Queues,
    ) -> usize {
        if !matches!(frame, Frame::Ready { .. } | Frame::Ping | Frame::Pong) {
            return length;
        }
        let Some(tail) = out.get_mut(PREFIX_BYTES + length..) else { return length };
        let written = if FULL {
            self.tell(id, peer, matches!(frame, Frame::Ping), tail, queues)
        } else {
            Some(self.messages_for(peer, queues))
                .filter(|it| *it > 0)
                .and_then(|it| encode(&it, tail))
        };
        length + written.unwrap_or(0)
    }

    fn tell(
        &mut self,
        id: LinkId,
        peer: PeerId,
        is_ping: bool,
        tail: &mut [u8],
        queues: &mut Queues,
    ) -> Option<usize> {
        let Backlog { messages, bytes, oldest_ms } = self.backlog_for(peer, queues);
        let (is_held, is_passing) =
            (self.peers.find(peer)?.policy().paused, self.is_passing(id, peer));
        let session = self.session(id);
        let exchange = &mut *session.exchange;
        (exchange.told_at, exchange.told_backlog) = (queues.now, messages > 0);
        if is_ping {
            (exchange.asked_at, exchange.asked_consumed) = (queues.now, Some(session.consumed));
            (exchange.crossed, exchange.has_refused) = (0, false);
        }
        let is_news = core::mem::replace(&mut exchange.told_passing, is_passing) != is_passing;
        let details = Details { bytes: bytes?, oldest_ms, is_held, is_passing };
        (messages > 0 || is_held || is_news).then(|| encode(&(messages, details), tail))?
    }

    /// Notes a frame that has been acted on, of which `tail` is what follows its fields.
    #[inline(always)]
    pub(super) fn note_frame(
        &mut self,
        id: LinkId,
        peer: PeerId,
        frame: Option<&Frame>,
        tail: &[u8],
        now: u64,
    ) {
        self.hear(peer, now);
        match frame {
            Some(frame @ (Frame::Ready { .. } | Frame::Ping | Frame::Pong)) => {
                self.take_report(id, peer, frame, tail, now)
            }
            _ => self.review_by(id, now + REVIEW_MS),
        }
    }

    /// Has a peer told now, and not at the next ping, that it has been paused or resumed.
    pub fn report_soon(&mut self, peer: PeerId) {
        if let Some(link) =
            self.peers.find(peer).and_then(|it| it.link).filter(|it| self.peer_on(*it).is_some())
        {
            let link = self.link(link);
            (link.session.pong_due, link.awake) = (true, true);
        }
    }

    fn take_report(&mut self, id: LinkId, peer: PeerId, frame: &Frame, mut tail: &[u8], now: u64) {
        let told: u64 = decode(&mut tail).unwrap_or(0);
        let details: Option<Details> = decode(&mut tail);
        let (is_first, link) = (matches!(frame, Frame::Ready { .. }), self.link(id));
        let (was_dialled, exchange) = (link.was_dialled(), &mut *link.session.exchange);
        let is_turn = core::mem::replace(&mut exchange.heard_backlog, told > 0) != (told > 0);
        exchange.heard_details |= details.is_some();
        if is_first {
            exchange.asked_at = now;
        }
        let is_answer = details.is_none() && matches!(frame, Frame::Pong);
        let report = Report {
            messages: told.saturating_sub(if is_answer { exchange.crossed.into() } else { 0 }),
            bytes: details.map(|it| it.bytes),
            oldest_ms: details.and_then(|it| it.oldest_ms),
            is_held: details.is_some_and(|it| it.is_held),
            at: now,
        };
        let calls = details.map(|it| !it.is_passing).or(is_first.then_some(true));
        self.keep_report(peer, report, calls.filter(|_| !was_dialled), is_first);
        if is_first || is_turn || told > 0 {
            self.review_by(id, now);
        }
    }

    /// Counts a message that has come whole.
    pub(super) fn count_received(&mut self, id: LinkId, peer: PeerId, now: u64) {
        if !FULL {
            return;
        }
        let crossed = &mut self.session(id).exchange.crossed;
        *crossed = crossed.saturating_add(1);
        if let Some(peer) = self.peers.find_mut(peer)
            && peer.watch.count_received(now)
        {
            self.watching.log(&mut peer.watch, now);
            self.review_by(id, now);
        }
    }

    /// Counts the messages that have left a lane since it `held` so many. The end of a backlog is
    /// told at once, because the host may hang up next.
    pub(super) fn count_sent(&mut self, peer: PeerId, lane: u32, held: u64, queues: &Queues) {
        let left = queues.store.lane(lane).map_or(0, |lane| lane.messages);
        let Some(entry) = self.peers.find_mut(peer) else { return };
        entry.watch.sent += held.saturating_sub(left);
        if let Some(id) = entry.link.filter(|_| left == 0)
            && self.session(id).exchange.told_backlog
            && self.messages_for(peer, queues) == 0
        {
            self.session(id).pong_due = true;
            self.review_by(id, queues.now);
        }
    }

    /// A session has begun after an outage. If either side has a backlog, its end is reported.
    pub(super) fn begin_catching_up(&mut self, peer: PeerId, told: &[u8], queues: &Queues) {
        let is_behind = decode::<u64>(&mut { told }).is_some_and(|messages| messages > 0)
            || self.messages_for(peer, queues) > 0;
        if let Some(peer) = self.peers.find_mut(peer) {
            (peer.watch.behind_since, peer.watch.downs) = (is_behind.then_some(queues.now), 0);
        }
    }

    #[inline(always)]
    fn review_by(&mut self, id: LinkId, time: u64) {
        self.session(id).exchange.review_at.tighten(Deadline::at(time));
        self.watching.review_at.tighten(Deadline::at(time));
    }

    /// Reviews the sessions that are due, and says whether there were any.
    pub(super) fn review_sessions(&mut self, queues: &mut Queues) -> Result<bool, Error> {
        if !self.watching.review_at.fire(queues.now) {
            return Ok(false);
        }
        let events = self.events.len();
        for id in (0..self.links_used).map(|at| LinkId(at as u16)) {
            // Few events are kept, so the rest wait for the next step.
            if self.events.len() == events
                && self.session(id).exchange.review_at.fire(queues.now)
                && let Some(peer) = self.peer_on(id)
            {
                self.review_session(id, peer, queues);
            }
            let next = self.session(id).exchange.review_at;
            self.watching.review_at.tighten(next);
        }
        queues.store.disk.healthy().map(|()| true)
    }

    fn review_session(&mut self, id: LinkId, peer: PeerId, queues: &mut Queues) {
        let (own, now) = (self.backlog_for(peer, queues), queues.now);
        let is_passing = self.is_passing(id, peer);
        let link = self.link(id);
        let (exchange, consumed) = (*link.session.exchange, link.session.consumed);

        let lingers = own.oldest_ms.is_some_and(|age| age >= REPORT_MS);
        let has_ended = exchange.told_backlog && own.messages == 0;
        let tells = has_ended
            || is_passing != exchange.told_passing
            || (lingers || exchange.told_backlog) && now >= exchange.told_at + REPORT_MS;
        let unasked = consumed.wrapping_sub(exchange.asked_consumed.unwrap_or(0));
        let wonders = !exchange.heard_details
            && exchange.asked_consumed != Some(consumed)
            && (exchange.heard_backlog || exchange.has_refused || unasked >= UNASKED_BYTES_MAX);
        let asks = wonders && now >= exchange.asked_at + REPORT_MS;
        link.session.ping_due |= asks;
        link.session.pong_due |= tells && !asks;
        link.awake |= asks || tells;
        if wonders && !asks {
            self.review_by(id, now + REVIEW_MS);
        }

        let Some(entry) = self.peers.find_mut(peer) else { return };
        let theirs = entry.watch.memo.report;
        // All that waited through the outage has crossed, and what has come since is not piling up.
        let has_kept_up = |backlog: Backlog, at: u64, since: u64| {
            backlog.messages == 0
                || backlog
                    .oldest_ms
                    .is_some_and(|age| age < REPORT_MS.min(at.saturating_sub(since)))
        };
        let is_over = |since: &mut u64| {
            has_kept_up(own, now, *since) && has_kept_up(theirs.backlog(0), theirs.at, *since)
        };
        if entry.watch.behind_since.take_if(is_over).is_some() {
            #[cfg(feature = "full")]
            self.report(crate::Event::PeerCaughtUp { peer });
        }
    }
}
