//! Keeping a database that takes no samples from holding the room that other messages need.
//!
//! While the host says that its database is *stalled*, a node that forwards lets go of what its
//! destinations have passed, and keeps only the times. When the stall ends those times become a gap
//! whose destination is the node itself. Samples that would go nowhere else are refused.

use super::inbox::{ARRIVED, WRITTEN};
use super::message::{Head, kind};
use super::{Below, Cause, Extent, History, Record};
use crate::Error;
use crate::full::{FULL, Full};
use crate::queue::Outcome;
use crate::store::Place;

/// A database that takes no samples, at a time when the store cannot keep them all for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    /// What a writer is told on a node with no destination.
    pub error: Error,
    /// How many bytes may wait for the database on a node that has one.
    pub waiting_bytes_max: u64,
}

impl Below<'_, '_> {
    /// The size of all that the inbox holds.
    pub fn inbox_bytes(&mut self) -> u64 {
        let bytes = |lane| {
            let lane = self.inbox(lane).and_then(|lane| self.queues.store.lane(lane));
            lane.map_or(0, |lane| lane.body_bytes)
        };
        [WRITTEN, ARRIVED].map(bytes).iter().sum()
    }
}

impl History<'_> {
    pub fn set_stall(&mut self, stall: Option<Stall>, below: &mut Below) {
        if !FULL || *self.stall == stall {
            return;
        }
        if stall.is_none() {
            self.kept = Full::default();
        }
        *self.stall = stall;
        self.untrimmed = true;
        below.links.is_database_stalled = stall.is_some();
    }

    /// Refuses a write that only the stalled database would be given.
    pub(super) fn check_stall(&self) -> Result<(), Error> {
        match FULL.then(|| *self.stall).flatten() {
            Some(stall) if !self.is_forwarding() => Err(stall.error),
            _ => Ok(()),
        }
    }

    /// Whether messages must now leave the inbox though the database has not had them.
    pub(super) fn must_skip_database(&self, below: &mut Below) -> bool {
        FULL && self.stall.is_some_and(|it| below.inbox_bytes() > it.waiting_bytes_max)
            && self.is_forwarding()
    }

    /// Removes a message that the database has not had, and records its times in the same commit.
    pub(super) fn skip_database(&mut self, place: &Place, below: &mut Below) -> Result<(), Error> {
        below.reserve()?;
        let mut missed = *self.missed;
        if below.queues.store.load(place)? {
            missed.cover(&below.extent_of(place)?);
        }
        if below.queues.store.is_live(place.label()) {
            below.queues.depart(place, Outcome::Received)?;
        }
        self.stage(below, &Record::Missed(missed.to_numbers()))
    }

    /// What the database has missed that is not yet a gap.
    pub fn missed(&self) -> Extent {
        if FULL { *self.missed } else { Extent::default() }
    }

    /// Makes a gap of what the database missed, once the stall is over. Says whether it did.
    pub(super) fn report_missed(&mut self, below: &mut Below) -> Result<bool, Error> {
        let extent = self.missed();
        if !FULL || extent.samples == 0 || self.stall.is_some() {
            return Ok(false);
        }
        let own = below.queues.tables.name.clone();
        let head = Head { kind: kind::GAP + Cause::Database as u8, extent, ..Head::default() };
        self.note(head, own.as_str(), below)?;
        self.stage(below, &Record::Missed(Extent::default().to_numbers())).map(|()| true)
    }
}
