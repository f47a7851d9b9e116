//! Links: carrying outgoing queues to other nodes, exactly once and in order.
//!
//! A *link* is a byte stream that the host provides. A *session* is one conversation on it; a
//! noisy line simply starts another. A *stream* is one lane of an outgoing queue, seen from both
//! ends, and its messages keep their lane numbers.
//!
//! # Invariants
//!
//! - Nothing is transmitted while anything is staged, so all that a peer hears is durable.
//! - A receiver commits a message together with its stream's position: the sender's epoch and the
//!   message's number. Each session opens by reporting those positions.
//! - A sender records the peer and epoch before it transmits on a lane (its *custody*), and lets a
//!   position settle messages only under that custody. So a restored or wiped store, whose numbers
//!   repeat under a new epoch, never has a new message taken for an old one.
//! - The position of an express stream is not logged. A sender drops the express messages that a
//!   peer may have had before it restarted, so they too arrive at most once. History does no harm
//!   if it comes twice, so it is sent again instead, and a receiver always stores it durably.
//! - A peer has at most one session.

mod deadlock;
mod frame;
mod handshake;
mod health;
mod inbound;
mod manage;
mod outbound;
mod pace;
mod peer;
#[cfg(feature = "keys")]
mod permit;
mod report;
#[cfg(feature = "history")]
mod reset;
mod rider;
mod session;
mod throttle;
mod transmit;
mod trouble;
#[cfg(feature = "keys")]
mod tunnel;
mod watch;

pub use frame::{FRAME_BYTES_MAX, FRAME_BYTES_MIN, is_link_start};
pub use health::{Backlog, Caution, Concern, PeerHealth};
pub use inbound::Inbound;
pub(crate) use manage::Record as PeerRecord;
pub use outbound::Outbound;
pub use peer::{Peer, PeerId, PeerState, PeerStatus, Route};
#[cfg(feature = "keys")]
pub(crate) use permit::Standing;
pub(crate) use rider::{Below, Rider};
pub use session::{Link, LinkError, LinkId, LinkOptions};
pub use throttle::BANDWIDTH_MIN;
pub(crate) use throttle::check_bandwidth;
pub use trouble::Trouble;
#[cfg(feature = "keys")]
pub use {permit::Rejection, tunnel::RECORD_BYTES};

use heapless::Deque;
use serde::{Deserialize, Serialize};

use crate::checksum::mix;
use crate::deadline::Deadline;
use crate::full::{FULL, Full};
use crate::queue::Queues;
use crate::store::plausible::{SERIAL_MAX, require};
use crate::store::{Sighting, Snapshot, decode, is_express, section};
use crate::table::Table;
use crate::{Error, Event, Quota};
use outbound::Custody;

/// The lane of the history queue that takes what peers send to it, whatever its priority was.
pub(crate) const HISTORY_LANE: u32 = 1;
/// The priority of the messages of history that hold no samples.
#[cfg(feature = "history")]
pub(crate) const HISTORY_NOTES_LANE: u32 = 4;

/// Variants are numbered by position. New ones go at the end.
#[derive(Serialize, Deserialize)]
pub(crate) enum Record<'b> {
    Met {
        peer: PeerId,
        name: &'b str,
        seen: Sighting,
    },
    /// The peer has made this many commits in the epoch in which it was last met.
    Seen {
        peer: PeerId,
        commits: u64,
    },
    Accepted(Inbound),
    Closed {
        peer: PeerId,
        lane: u32,
    },
    Bound {
        lane: u32,
        custody: Custody,
    },
    Unbound {
        queue: u32,
    },
    Forgotten {
        peer: PeerId,
    },
}

/// The link layer's share of [`Memory`](crate::Memory), and its settings.
pub(crate) struct Links<'a> {
    pub links: &'a mut [Link],
    /// Slots from here on have never been used.
    links_used: usize,
    pub peers: Table<'a, Peer>,
    outbound: Table<'a, Outbound>,
    inbound: Table<'a, Inbound>,
    #[cfg(feature = "keys")]
    pub access: crate::access::Access<'a>,
    pub routes: &'a [Route],
    pub relay: bool,
    pub retry_ms_max: u32,
    pub events: Deque<Event, 8>,
    pub random: u32,
    /// For each peer that has none of its own.
    pub peer_quota: Full<Quota>,
    pub peer_bandwidth: Full<Option<u32>>,
    /// The time of day less the running time: by a trusted clock here, and by the last peer that
    /// had one.
    pub own_anchor: Option<u64>,
    pub peer_anchor: Option<u64>,
    /// This node's own clock may be wrong, so peers are not told its time.
    pub is_clock_in_doubt: bool,
    /// The database of history takes no samples, so those that would go no further are refused.
    #[cfg(feature = "history")]
    pub is_database_stalled: bool,
    /// Counts the sessions that have begun or ended, and the new outgoing lanes. It wraps.
    pub changes: Full<u32>,
    pub watching: Full<watch::Watching>,
    keeps_express: Full<bool>,
    /// The stream whose position is logged when another's changes, or at the commit.
    unlogged: Option<Inbound>,
    /// Some lane's custody may not be what it should be.
    custody_stale: bool,
    /// Some peer has been seen further on than the log says.
    sightings_stale: bool,
    /// Why a node that is not a peer was last refused, so that a repeat goes unreported.
    stranger: Option<Trouble>,
    /// No paused lane resumes sooner.
    resume_at: Deadline,
    /// When to look for partial messages that have been given up.
    partials_until: Deadline,
}

impl<'a> Links<'a> {
    pub fn new(
        links: &'a mut [Link],
        peers: &'a mut [Peer],
        outbound: &'a mut [Outbound],
        inbound: &'a mut [Inbound],
        #[cfg(feature = "keys")] credentials: &'a mut [crate::access::Credential],
    ) -> Self {
        Self {
            #[cfg(feature = "keys")]
            access: crate::access::Access::new(credentials),
            links,
            links_used: 0,
            peers: Table::new(peers),
            outbound: Table::new(outbound),
            inbound: Table::new(inbound),
            routes: &[],
            relay: false,
            retry_ms_max: 0,
            events: Deque::new(),
            random: 0,
            peer_quota: Full::default(),
            peer_bandwidth: Full::default(),
            own_anchor: None,
            peer_anchor: None,
            is_clock_in_doubt: false,
            #[cfg(feature = "history")]
            is_database_stalled: false,
            changes: Full::default(),
            watching: Full::default(),
            keeps_express: Full::default(),
            unlogged: None,
            stranger: None,
            custody_stale: false,
            sightings_stale: false,
            resume_at: Deadline::NEVER,
            partials_until: Deadline::NEVER,
        }
    }

    pub fn replay(&mut self, bytes: &mut &[u8]) -> Result<(), Error> {
        let record = decode(bytes)?;
        require(|| match record {
            Record::Met { peer, .. } => peer.0 <= SERIAL_MAX,
            Record::Accepted(stream) => stream.lane != u32::MAX && stream.peer.0 <= SERIAL_MAX,
            _ => true,
        })?;
        self.apply(&record)
    }

    fn apply(&mut self, record: &Record) -> Result<(), Error> {
        match *record {
            Record::Met { peer, name, seen } => {
                let entry = self
                    .peers
                    .find_or_put(peer, || Peer::new(peer, name.parse().unwrap_or_default()))?;
                entry.seen = Some(seen);
                entry.reinstate();
            }
            Record::Seen { peer, commits } => {
                if let Some(seen) = self.peers.find_mut(peer).and_then(|peer| peer.seen.as_mut()) {
                    seen.epoch.commits = commits;
                }
            }
            Record::Accepted(stream) => self.inbound.put(stream)?,
            Record::Closed { peer, lane } => self.inbound.remove(inbound::key(peer, lane)),
            Record::Bound { lane, custody } => {
                self.outbound.find_or_put(lane, || Outbound::new(lane))?.custody = Some(custody)
            }
            Record::Unbound { queue } => self.outbound.retain(|outbound| outbound.queue() != queue),
            Record::Forgotten { peer } => {
                self.peers.remove(peer);
                self.inbound.retain(|stream| stream.peer != peer);
            }
        }
        Ok(())
    }

    /// Applies a record and stages it. Room has been reserved.
    fn stage(&mut self, queues: &mut Queues, record: &Record) -> Result<(), Error> {
        self.apply(record)?;
        queues.store.log(section::LINK, record);
        Ok(())
    }

    pub fn save(&self, snapshot: &mut Snapshot) -> Result<(), Error> {
        let mut put = |record: Record| snapshot.put(section::LINK, &record);
        for peer in self.peers.iter() {
            if let Some(seen) = peer.seen {
                put(Record::Met { peer: peer.id, name: peer.name.as_str(), seen })?;
            }
        }
        for outbound in self.outbound.iter() {
            if let Some(custody) = outbound.custody {
                put(Record::Bound { lane: outbound.lane, custody })?;
            }
        }
        let mut streams = self.inbound.iter().filter(|stream| !self.is_volatile(stream.lane));
        streams.try_for_each(|stream| put(Record::Accepted(*stream)))?;
        if FULL {
            self.save_policies(snapshot).and_then(|()| self.save_memos(snapshot))
        } else {
            Ok(())
        }
    }

    /// Whether the messages of a peer's lane are kept only in memory here.
    fn is_volatile(&self, lane: u32) -> bool {
        is_express(lane) && *self.keeps_express
    }

    /// Stages what was held back, and what may as well share the commit.
    pub fn before_commit(&mut self, queues: &mut Queues) -> Result<(), Error> {
        self.flush_position(queues);
        self.update_custody(queues)?;
        if FULL {
            self.log_memos(queues);
        }
        if self.sightings_stale && queues.store.has_staged() {
            self.log_sightings(queues);
        }
        Ok(())
    }

    /// Acts on the timers that are due, and says whether any were.
    pub fn work(&mut self, queues: &mut Queues) -> Result<bool, Error> {
        let mut worked = self.resume_lanes(queues.now);
        for at in 0..self.links_used {
            worked |= self.check_timers(LinkId(at as u16), queues);
        }
        if FULL {
            worked |= self.review_sessions(queues)?;
            self.log_memos(queues);
        }
        self.update_custody(queues)?;
        Ok(worked || self.drop_stale_partials(queues) || queues.store.has_staged())
    }

    pub fn deadline(&self) -> Deadline {
        let links = self.links[..self.links_used].iter();
        let first = self.resume_at.min(self.partials_until);
        let first = if FULL { first.min(self.watching.deadline()) } else { first };
        links.fold(first, |first, link| first.min(link.deadline()))
    }

    /// The anchor of this node's own clock, if samples may be dated by it.
    pub fn vouched_anchor(&self) -> Option<u64> {
        self.own_anchor.filter(|_| !self.is_clock_in_doubt)
    }

    /// Tells every peer the time of day again, since it is not what the hellos said.
    pub fn announce_time(&mut self) {
        for link in &mut self.links[..self.links_used] {
            link.session.time_due = true;
            link.awake = true;
        }
    }

    /// Notes a peer's time of day, which is zero if the peer does not vouch for its clock.
    fn take_time(&mut self, time_ms: u64, now: u64) {
        if time_ms != 0 {
            self.peer_anchor = Some(time_ms.wrapping_sub(now));
        }
    }

    fn note_change(&mut self) {
        if FULL {
            *self.changes = self.changes.wrapping_add(1);
        }
    }

    /// For nonces and jitter, which need to differ and need not be secret. Never zero.
    fn random(&mut self) -> u32 {
        self.random = self.random.wrapping_add(1);
        mix(self.random, 1).max(1)
    }

    /// When events pile up unread, the latest are kept.
    pub fn report(&mut self, event: Event) {
        if self.events.is_full() {
            self.events.pop_front();
        }
        let _ = self.events.push_back(event);
    }
}
