//! Letting a source's latest write win after its store has been wiped or restored.
//!
//! Such a store takes its versions from the time of day again. If a wrong clock had carried the old
//! ones ahead, they would win until that date. So a *reset* goes ahead of the source's new samples,
//! and tells each database that what it holds above some version is older than all that follows.
//!
//! A node notes a reset for a peer whose hello shows one. A source cannot tell that it has been
//! restored, so it sends a reset in each mount to a destination that never sees its hello.
//!
//! A reset is a note of a clock whose boot has [`RESET_BOOT`] set. A node that knows no resets
//! passes the note on, and finds no samples for it to date.

use super::backlog::lane;
use super::inbox::{ARRIVED, Addition};
use super::message::{Head, kind};
use super::{Below, History, Record};
use crate::Error;
use crate::full::FULL;

/// No real boot has this bit.
pub(super) const RESET_BOOT: u64 = 1 << 63;

/// `epoch` is that of the source's mount, so a database that is told twice knows the repeat.
fn head(source: &str, epoch: u64, version: u64) -> Head<'_> {
    Head { kind: kind::CLOCK, version, boot: epoch | RESET_BOOT, source, ..Head::default() }
}

impl History<'_> {
    /// Stages a reset for one peer that has shown one, and says whether there was such a peer.
    pub(super) fn note_peer_reset(&mut self, below: &mut Below) -> Result<bool, Error> {
        let Some(reset) = FULL.then(|| below.links.unnoted_reset()).flatten() else {
            return Ok(false);
        };
        // A node that has never held history has no samples for new ones to lose to.
        if below.inbox(ARRIVED).is_some() && (self.has_database || self.is_forwarding()) {
            let version = reset.time_ms.saturating_mul(1000);
            let head = head(reset.name.as_str(), reset.epoch, version);
            below.add(&Addition::new("", ARRIVED as u32, &head, &[]))?;
        }
        below.links.end_reset(reset.peer);
        Ok(true)
    }

    /// Before the first samples of a mount for a destination beyond a relay, stages a reset for it.
    /// Says whether it did.
    pub(super) fn send_reset(&mut self, at: usize, below: &mut Below) -> Result<bool, Error> {
        if self.destinations[at].has_begun {
            return Ok(false);
        }
        let hop = self.peer_of(at, below).and_then(|peer| below.links.peers.find(peer));
        let row = &mut self.destinations[at];
        let is_relayed = hop.is_some_and(|peer| peer.name != row.settings.to);
        if is_relayed {
            let head = head("", below.queues.store.lineage.epoch().id, self.version);
            below.add(&Addition::new(row.settings.to.as_str(), lane::NOTES, &head, &[]))?;
        }
        row.has_begun = true;
        Ok(is_relayed)
    }

    /// Stages that later writes have versions above this one.
    pub fn raise_version(&mut self, version: u64, below: &mut Below) -> Result<(), Error> {
        below.reserve()?;
        let version = version.max(self.version);
        self.stage(below, &Record::Written { version, samples: self.written })
    }
}
