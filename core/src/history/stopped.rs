//! A destination that has been taken out of the settings, and what it is owed if it comes back.
//!
//! Once such a destination has been given what was pending, it is *stopped*. Its cursor then passes
//! over samples, and only their times are kept. When it is configured again those times become a
//! gap, and the database is asked to fill the gap. On a node with no database and no other
//! destination the cursor stays where it is, so the samples themselves wait.

use serde::{Deserialize, Serialize};

use super::inbox::{ARRIVED, MESSAGES_PER_STEP, WRITTEN};
use super::message::{HEAD_BYTES_MAX, Head, kind};
use super::{Below, Cause, Destination, Extent, Forward, History, Position, Record};
use crate::deadline::Deadline;
use crate::queue::Envelope;
use crate::store::Place;
use crate::{Error, NodeName};

/// Samples are passed over this long after they come, so that many writes share one commit.
const PASS_OVER_MS: u64 = 500;

/// Variants are numbered by position. New ones go at the end.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// Samples are forwarded. Any that are unsent have still to be made a gap.
    #[default]
    Forwarding,
    Stopped,
    /// The unsent samples are a gap, and the database has still to be asked for them.
    Refilling,
}

/// Whether a destination is stopped, and what it has missed by that.
#[derive(Clone, Copy, Default)]
pub(super) struct Stoppage {
    pub phase: Phase,
    pub unsent: Extent,
}

impl Stoppage {
    pub fn record(&self, id: u32) -> Record<'static> {
        Record::Stopped { id, phase: self.phase, unsent: self.unsent.to_numbers() }
    }
}

/// A node that was once a destination, and is not in the settings now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoppedDestination {
    /// Its name.
    pub to: NodeName,
    /// The samples that have been passed over, which will be a gap if it is configured again.
    pub unsent: Extent,
    /// How many more samples are still in the store for it.
    pub pending: u64,
}

impl Destination {
    pub(crate) fn is_stopped(&self) -> bool {
        self.stoppage.phase == Phase::Stopped
    }
}

impl History<'_> {
    /// Whether any destination is being given samples.
    pub(super) fn is_forwarding(&self) -> bool {
        self.destinations.iter().any(|row| !row.is_stopped())
    }

    pub fn stopped(&self) -> impl Iterator<Item = StoppedDestination> {
        self.destinations.iter().filter(|row| row.is_leaving).map(|row| StoppedDestination {
            to: row.settings.to.clone(),
            unsent: row.stoppage.unsent,
            pending: row.pending(self.written),
        })
    }

    /// Stops one destination that is no longer configured and has been given what was pending.
    pub(super) fn stop_one(&mut self, below: &mut Below) -> Result<bool, Error> {
        let end = below.end().0[ARRIVED];
        let is_done = |row: &&Destination| {
            row.is_leaving
                && !row.is_stopped()
                && row.is_idle(self.written)
                && row.progress.position[ARRIVED] >= end
        };
        let Some(id) = self.destinations.iter().find(is_done).map(|row| row.id) else {
            return Ok(false);
        };
        below.reserve()?;
        let stoppage = Stoppage { phase: Phase::Stopped, unsent: Extent::default() };
        self.stage(below, &stoppage.record(id)).map(|()| true)
    }

    /// Stages the removal of a stopped destination, and says whether there was one of that name.
    pub fn forget(&mut self, name: &NodeName, below: &mut Below) -> Result<bool, Error> {
        let found = self.destinations.iter().find(|it| it.is_stopped() && it.settings.to == *name);
        let Some(id) = found.map(|row| row.id) else { return Ok(false) };
        below.reserve()?;
        self.stage(below, &Record::Removed { id }).map(|()| true)
    }

    /// If the table is full, forgets the oldest stopped destination that is not in `forward`.
    pub(super) fn make_room_for_destination(&mut self, forward: &[Forward]) {
        let is_unwanted = |row: &Destination| {
            row.is_stopped() && forward.iter().all(|it| it.to != row.settings.to)
        };
        if self.destinations.is_full()
            && let Some(at) = self.destinations.iter().position(is_unwanted)
        {
            self.destinations.remove_at(at);
        }
    }

    /// Moves a stopped destination's cursor over some messages, and says whether it moved.
    pub(super) fn pass_over(&mut self, at: usize, below: &mut Below) -> Result<bool, Error> {
        let (end, now) = (below.end(), below.queues.now);
        let are_elsewhere = self.has_database || self.is_forwarding();
        let row = &mut self.destinations[at];
        if !are_elsewhere || Position(row.progress.position).has_reached(&end) {
            row.due = None;
            return Ok(false);
        }
        if !row.due.get_or_insert(Deadline::at(now + PASS_OVER_MS)).is_due(now) {
            return Ok(false);
        }
        if below.queues.store.has_staged() {
            return Err(Error::Busy);
        }
        below.reserve()?;
        let (mut progress, mut stoppage) = (row.progress, row.stoppage);
        for lane in [WRITTEN, ARRIVED] {
            let id = below.inbox(lane);
            for _ in 0..MESSAGES_PER_STEP {
                let Some(place) = below.next(id, progress.position[lane])? else {
                    progress.position[lane] = end.0[lane];
                    break;
                };
                let extent = below.extent_due_to(&row.settings.to, &place)?;
                stoppage.unsent.cover(&extent);
                progress.position[lane] = place.label().number + 1;
                if lane == WRITTEN {
                    progress.taken = progress.taken.wrapping_add(extent.samples);
                }
            }
        }
        if progress.position[WRITTEN] >= end.0[WRITTEN] {
            progress.taken = self.written;
        }
        let record = stoppage.record(row.id);
        self.stage(below, &record)?;
        self.advance(at, progress, below).map(|()| true)
    }

    /// Takes one step to make good what a destination missed while it was stopped: first a gap, and
    /// then a request to this node's database. Says whether there was a step to take.
    pub(super) fn make_good(&mut self, at: usize, below: &mut Below) -> Result<bool, Error> {
        let row = &self.destinations[at];
        let Stoppage { phase, unsent } = row.stoppage;
        if unsent.samples == 0 {
            return Ok(false);
        }
        let (id, to) = (row.id, row.settings.to.clone());
        let (kind, next) = match phase {
            Phase::Refilling => (kind::REQUEST, Stoppage::default()),
            _ if !self.has_database => (kind::GAP + Cause::Stopped as u8, Stoppage::default()),
            _ => (kind::GAP + Cause::Stopped as u8, Stoppage { phase: Phase::Refilling, unsent }),
        };
        self.note(Head { kind, extent: unsent, ..Head::default() }, to.as_str(), below)?;
        self.stage(below, &next.record(id)).map(|()| true)
    }
}

impl Below<'_, '_> {
    /// The samples of a loaded message in the inbox, unless they would not be forwarded to `to`.
    fn extent_due_to(&mut self, to: &NodeName, place: &Place) -> Result<Extent, Error> {
        let is_sender = Envelope::decode(self.queues.store.envelope(place))?.origin == to.as_str();
        let mut start = [0; HEAD_BYTES_MAX];
        let head = self.read(place, &mut start)?.0;
        let is_due = |head: &Head| head.has_samples() && !is_sender && !head.has_visited(to);
        Ok(head.filter(is_due).unwrap_or_default().extent)
    }
}
