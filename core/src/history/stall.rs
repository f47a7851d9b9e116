//! What a database misses while it takes no samples. The `full` feature adds this part.
//!
//! While the host says that its database is *stalled*, a node that forwards lets go of what its
//! destinations have passed, and keeps only the times. When the stall ends those times become a gap
//! whose destination is the node itself. Samples that would go nowhere else are refused.
//!
//! # Invariants
//!
//! - A message's samples join the missed extent in the same commit as the message is skipped.

use super::intake::Intake;
use super::port::{Checkpoint, Message, Port, Removal};
use super::{Cause, Extent};
use crate::Error;
use crate::format::history::{HistoryRecord, kind};

/// A database that takes no samples, at a time when the store cannot keep them all for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    /// What a writer is told on a node with no destination.
    pub error: Error,
    /// How many bytes may wait for the database on a node that has one.
    pub waiting_bytes_max: u64,
}

/// The present stall, if there is one, and what stalls have cost.
#[derive(Default)]
pub(crate) struct Stalls {
    stall: Option<Stall>,
    /// What the database has missed that is not yet a gap.
    missed: Extent,
}

impl Stalls {
    pub(super) fn stall(&self) -> Option<Stall> {
        self.stall
    }

    pub(super) fn missed(&self) -> Extent {
        self.missed
    }

    pub(super) fn restore_missed(&mut self, numbers: [u64; 3]) {
        self.missed = Extent::from_numbers(numbers);
    }

    pub(super) fn save(&self, checkpoint: &mut impl Checkpoint) -> Result<(), Error> {
        if self.missed.samples > 0 {
            checkpoint.put(&HistoryRecord::Missed(self.missed.to_numbers()))?;
        }
        Ok(())
    }

    pub(super) fn set_stall(&mut self, stall: Option<Stall>, port: &mut impl Port) {
        self.stall = stall;
        port.set_database_stalled(stall.is_some());
    }

    /// Whether more waits for a stalled database than may.
    pub(super) fn is_overdue(&self, port: &impl Port) -> bool {
        self.stall.is_some_and(|stall| port.inbox_bytes() > stall.waiting_bytes_max)
    }

    /// Removes a message that the database has not had, and records its times in the same commit.
    pub(super) fn skip(&mut self, message: &Message, port: &mut impl Port) -> Result<(), Error> {
        debug_assert!(self.stall.is_some(), "only a stalled database is skipped");
        port.reserve()?;
        let mut missed = self.missed;
        if port.load(message)? {
            missed.cover(&port.extent_of(message)?);
        }
        if port.is_queued(message) {
            port.remove(message, Removal::Consumed)?;
        }
        self.stage_missed(missed, port);
        Ok(())
    }

    fn stage_missed(&mut self, missed: Extent, port: &mut impl Port) {
        self.missed = missed;
        port.log(&HistoryRecord::Missed(missed.to_numbers()));
    }

    /// Makes a gap of what the database missed, once the stall is over. Says whether it did.
    pub(super) fn report_missed(
        &mut self,
        intake: &mut Intake,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        if self.missed.samples == 0 || self.stall.is_some() {
            return Ok(false);
        }
        let own_name = port.own_name().clone();
        let kind = kind::GAP + Cause::Database as u8;
        intake.note(kind, &self.missed, own_name.as_str(), port)?;
        self.stage_missed(Extent::default(), port);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, head_at};
    use super::*;
    use crate::history::port::WRITTEN;
    use crate::ids::LaneId;

    #[test]
    fn what_a_stalled_database_misses_becomes_a_gap_when_the_stall_ends() {
        let mut port = FakePort::default();
        let mut intake = Intake::default();
        let mut stalls = Stalls::default();
        port.receive(WRITTEN, &head_at(3));
        stalls.set_stall(Some(Stall { error: Error::StoreFull, waiting_bytes_max: 0 }), &mut port);
        assert!(stalls.is_overdue(&port));
        let message = port.find(LaneId(0), 0).unwrap().unwrap();
        stalls.skip(&message, &mut port).unwrap();
        assert_eq!(stalls.report_missed(&mut intake, &mut port), Ok(false));
        stalls.set_stall(None, &mut port);
        assert_eq!(stalls.report_missed(&mut intake, &mut port), Ok(true));
        assert_eq!(port.heads(LaneId(1))[0].extent, head_at(3).extent);
    }
}
