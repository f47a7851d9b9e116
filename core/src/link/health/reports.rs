//! Keeping each side of a session told of what waits for it at the other.
//!
//! A report is the tail of a `Ready`, `Ping` or `Pong`. A busy link has no pings, so a node whose
//! backlog lingers sends a `Pong` unasked. A node without this part tells only a count, and only
//! when it is pinged, so the other side pings it instead.

use core::mem;

use super::{Backlog, Health};
use crate::deadline::Deadline;
use crate::format::decode;
use crate::format::frame::{BacklogDetails, Frame};
use crate::format::link::ReportedBacklog;
use crate::link::{Link, Links, Peer};
use crate::queue::Queues;
use crate::store::Store;
use crate::{Error, Event};

/// How soon after traffic a session's backlogs are looked at. An idle session needs no timer.
const REVIEW_MS: u64 = 1000;
/// The time between reports during a drain. Messages younger than this are only on their way.
const REPORT_MS: u64 = 5000;
/// After this many bytes, asking a device whether it keeps up costs a thousandth.
const UNASKED_BYTES_MAX: u32 = 16 * 1024;

/// The reports of one session.
#[derive(Clone, Copy, Default)]
pub(in crate::link) struct ReportExchange {
    review_at: Deadline,
    /// When the peer was last sent a report.
    told_at: u64,
    /// The last report to the peer was of a backlog.
    pub has_told_backlog: bool,
    /// The last report to the peer said that this node dialled only in passing.
    has_told_passing: bool,
    has_heard_backlog: bool,
    /// The peer has sent details, so it reports unasked.
    has_heard_details: bool,
    /// When the peer was last pinged.
    asked_at: u64,
    /// The bytes that had been consumed when the peer was last pinged.
    asked_consumed: Option<u32>,
    /// How many messages have come since the last ping. The answer counts them as still waiting.
    crossed: u32,
    /// A message has been refused since the last ping.
    pub has_refused: bool,
}

/// Whether this node dialled the peer for a passing need, and may hang up for good.
fn is_passing(link: &Link, peer: &Peer) -> bool {
    link.was_dialled() && !peer.is_permanent()
}

/// Whether all that waited through an outage which ended at `since` had crossed by `at`, and what
/// has come since is not piling up.
fn has_kept_up(backlog: Backlog, at: u64, since: u64) -> bool {
    let age_ms_max = REPORT_MS.min(at.saturating_sub(since));
    backlog.messages == 0 || backlog.oldest_ms.is_some_and(|age_ms| age_ms < age_ms_max)
}

impl Health {
    /// Notes that a report of `backlog` is being sent, and gives its details if it needs any.
    pub(in crate::link) fn details(
        &self,
        link: &mut Link,
        peer: &Peer,
        backlog: Backlog,
        is_ping: bool,
        now: u64,
    ) -> Option<BacklogDetails> {
        let is_passing = is_passing(link, peer);
        let exchange = &mut link.session.reports;
        exchange.told_at = now;
        exchange.has_told_backlog = backlog.messages > 0;
        if is_ping {
            exchange.asked_at = now;
            exchange.asked_consumed = Some(link.session.inflow.consumed());
            exchange.crossed = 0;
            exchange.has_refused = false;
        }
        let is_news = mem::replace(&mut exchange.has_told_passing, is_passing) != is_passing;
        let is_held = peer.policy.is_paused;
        let details = BacklogDetails {
            bytes: backlog.bytes?,
            oldest_ms: backlog.oldest_ms,
            is_held,
            is_passing,
        };
        (backlog.messages > 0 || is_held || is_news).then_some(details)
    }

    /// Notes a frame that has been acted on. `tail` is what follows its fields.
    #[inline]
    pub(in crate::link) fn note_frame(
        &mut self,
        link: &mut Link,
        peer: &mut Peer,
        frame: Option<&Frame>,
        tail: &[u8],
        now: u64,
    ) {
        self.hear(&mut peer.watch, now);
        match frame {
            Some(frame) if frame.carries_report() => self.take_report(link, peer, frame, tail, now),
            _ => self.review_by(link, now + REVIEW_MS),
        }
    }

    fn take_report(
        &mut self,
        link: &mut Link,
        peer: &mut Peer,
        frame: &Frame,
        mut tail: &[u8],
        now: u64,
    ) {
        let count: u64 = decode(&mut tail).unwrap_or(0);
        let details: Option<BacklogDetails> = decode(&mut tail);
        let is_first = matches!(frame, Frame::Ready { .. });
        let exchange = &mut link.session.reports;
        let had_backlog = mem::replace(&mut exchange.has_heard_backlog, count > 0);
        exchange.has_heard_details |= details.is_some();
        if is_first {
            exchange.asked_at = now;
        }
        let is_answer = details.is_none() && matches!(frame, Frame::Pong);
        let backlog = ReportedBacklog {
            messages: count.saturating_sub(if is_answer { exchange.crossed.into() } else { 0 }),
            bytes: details.map(|details| details.bytes),
            oldest_ms: details.and_then(|details| details.oldest_ms),
            is_held: details.is_some_and(|details| details.is_held),
            at: now,
        };
        let calls = match details {
            _ if link.was_dialled() => None,
            Some(details) => Some(!details.is_passing),
            None => is_first.then_some(true),
        };
        self.keep_report(&mut peer.watch, backlog, calls);
        if is_first {
            self.log(&mut peer.watch, now);
        }
        if is_first || had_backlog || count > 0 {
            self.review_by(link, now);
        }
    }

    /// Counts a message that has come whole.
    #[inline]
    pub(in crate::link) fn count_received(&mut self, link: &mut Link, peer: &mut Peer, now: u64) {
        let exchange = &mut link.session.reports;
        exchange.crossed = exchange.crossed.saturating_add(1);
        let watch = &mut peer.watch;
        watch.received += 1;
        watch.moved_at = now;
        watch.refused = None;
        // A backlog that is known only by its count is counted down here.
        let backlog = &mut watch.last_seen.backlog;
        if backlog.bytes.is_none() && backlog.messages > 0 {
            backlog.messages -= 1;
            if backlog.messages == 0 {
                self.log(watch, now);
                self.review_by(link, now);
            }
        }
    }

    /// Counts messages that the peer has taken. The end of a backlog is told at once, because the
    /// host may hang up next.
    pub(in crate::link) fn count_sent(
        &mut self,
        link: &mut Link,
        peer: &mut Peer,
        messages: u64,
        is_drained: impl FnOnce() -> bool,
        now: u64,
    ) {
        peer.watch.sent += messages;
        if link.session.reports.has_told_backlog && is_drained() {
            link.session.due.pong = true;
            self.review_by(link, now);
        }
    }

    /// Notes that a session has begun after an outage, with the peer's `report` and `waiting`
    /// messages here. If either side has a backlog, its end is reported.
    pub(in crate::link) fn begin_catching_up(
        &self,
        peer: &mut Peer,
        mut report: &[u8],
        waiting: u64,
        now: u64,
    ) {
        let is_behind = waiting > 0 || decode::<u64>(&mut report).is_some_and(|count| count > 0);
        peer.watch.behind_since = is_behind.then_some(now);
    }

    #[inline]
    fn review_by(&mut self, link: &mut Link, time: u64) {
        link.session.reports.review_at.tighten(Deadline::at(time));
        self.review_at.tighten(Deadline::at(time));
    }

    /// Has a report sent or asked for, if one is due. `own` is what waits here. Says whether the
    /// peer has just caught up.
    fn review(&mut self, link: &mut Link, peer: &mut Peer, own: Backlog, now: u64) -> bool {
        let exchange = link.session.reports;
        let lingers = own.oldest_ms.is_some_and(|age_ms| age_ms >= REPORT_MS);
        let has_ended = exchange.has_told_backlog && own.messages == 0;
        let tells = has_ended
            || is_passing(link, peer) != exchange.has_told_passing
            || (lingers || exchange.has_told_backlog) && now >= exchange.told_at + REPORT_MS;

        let consumed = link.session.inflow.consumed();
        let unasked_bytes = consumed.wrapping_sub(exchange.asked_consumed.unwrap_or(0));
        let needs_report = !exchange.has_heard_details
            && exchange.asked_consumed != Some(consumed)
            && (exchange.has_heard_backlog
                || exchange.has_refused
                || unasked_bytes >= UNASKED_BYTES_MAX);
        let asks = needs_report && now >= exchange.asked_at + REPORT_MS;

        link.session.due.ping |= asks;
        link.session.due.pong |= tells && !asks;
        link.is_awake |= asks || tells;
        if needs_report && !asks {
            self.review_by(link, now + REVIEW_MS);
        }

        let theirs = peer.watch.last_seen.backlog;
        let is_over = |since: &mut u64| {
            has_kept_up(own, now, *since) && has_kept_up(theirs.aged(0), theirs.at, *since)
        };
        peer.watch.behind_since.take_if(is_over).is_some()
    }
}

/// Reviews the sessions that are due, and says whether it was time to look.
pub(in crate::link) fn review_sessions(
    links: &mut Links,
    queues: &Queues,
    store: &mut Store,
) -> Result<bool, Error> {
    let Some(health) = &mut links.optional.health else { return Ok(false) };
    let now = queues.now;
    if !health.review_at.fire(now) {
        return Ok(false);
    }
    // Few events are kept, so after one the other sessions wait for the next step.
    let mut has_reported = false;
    for id in links.table.ids() {
        let link = &mut links.table[id];
        if !has_reported
            && link.session.reports.review_at.fire(now)
            && let Some(peer) = link.session.open_peer()
        {
            let own = links.outbound.backlog_for(peer, queues, store);
            has_reported = health.review(link, links.peers.in_session(peer), own, now);
            if has_reported {
                links.events.report(Event::PeerCaughtUp { peer });
            }
        }
        health.review_at.tighten(link.session.reports.review_at);
    }
    store.healthy()?;
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_tells_only_a_count_is_counted_down_and_asked_again() {
        let mut health = Health::default();
        let mut link = Link::default();
        let mut peer = Peer::default();
        health.note_frame(&mut link, &mut peer, Some(&Frame::Ready { partial: None }), &[2], 0);
        health.begin_catching_up(&mut peer, &[2], 0, 0);
        health.count_received(&mut link, &mut peer, 10);
        assert_eq!(peer.watch.last_seen.backlog.messages, 1);

        assert!(!health.review(&mut link, &mut peer, Backlog::default(), REPORT_MS - 1));
        assert!(!link.session.due.ping);
        assert!(!health.review(&mut link, &mut peer, Backlog::default(), REPORT_MS));
        assert!(link.session.due.ping);

        health.count_received(&mut link, &mut peer, REPORT_MS);
        assert!(health.review(&mut link, &mut peer, Backlog::default(), REPORT_MS));
    }
}
