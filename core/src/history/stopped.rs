//! A destination that has been taken out of the settings, and what it is owed if it comes back.
//!
//! Once such a destination has been given what was pending, it is *stopped*. Its cursor then passes
//! over samples, and only their times are kept. When it is configured again those times become a
//! gap, and the database is asked to fill the gap. On a node with no database and no other
//! destination the cursor stays where it is, so the samples themselves wait. Samples that a
//! destination has lost in a restore take the same way to a gap and a refill.
//!
//! # Invariants
//!
//! - Samples join the unsent extent in the same commit as the cursor passes over them.
//! - The unsent extent is emptied only in the commit that notes its gap or its request.

use super::cursor::Cursor;
use super::intake::Intake;
use super::port::{ARRIVED, Message, Port, WRITTEN};
use super::{Cause, Extent, MESSAGES_PER_STEP};
use crate::deadline::Deadline;
use crate::format::history::{HEAD_BYTES_MAX, HistoryRecord, Phase, kind};
use crate::{Error, NodeName};

/// Samples are passed over this long after they come, so that many writes share one commit.
const PASS_OVER_MS: u64 = 500;

/// Whether a destination is stopped, and what it has missed by that.
#[derive(Default)]
pub(super) struct Stoppage {
    destination: u32,
    phase: Phase,
    unsent: Extent,
    pass_over_at: Deadline,
}

/// The samples of a loaded message in the inbox, unless they would not be forwarded to `to`.
fn extent_due_to(to: &NodeName, message: &Message, port: &mut impl Port) -> Result<Extent, Error> {
    let is_sender = port.sender(message)? == to.as_str();
    let mut start = [0; HEAD_BYTES_MAX];
    Ok(match port.read(message, &mut start)? {
        // A refill of a deletion's times repeats the deletion.
        (Some(head), _)
            if (head.has_samples() || head.is_deletion())
                && !is_sender
                && !head.has_visited(to) =>
        {
            head.extent
        }
        _ => Extent::default(),
    })
}

impl Stoppage {
    pub fn new(destination: u32, phase: Phase, unsent: Extent) -> Self {
        Self { destination, phase, unsent, pass_over_at: Deadline::NEVER }
    }

    pub fn is_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    pub fn unsent(&self) -> Extent {
        self.unsent
    }

    pub fn deadline(&self) -> Deadline {
        self.pass_over_at
    }

    pub fn record(&self) -> HistoryRecord<'static> {
        let unsent = self.unsent.to_numbers();
        HistoryRecord::Stopped { id: self.destination, phase: self.phase, unsent }
    }

    fn stage(&mut self, phase: Phase, unsent: Extent, port: &mut impl Port) {
        self.phase = phase;
        self.unsent = unsent;
        port.log(&self.record());
    }

    /// Stages that the destination is stopped. Room has been reserved.
    pub fn stop(&mut self, port: &mut impl Port) {
        debug_assert!(self.unsent.samples == 0, "what was missed before has been reported");
        self.stage(Phase::Stopped, Extent::default(), port);
    }

    /// Stages that samples which the destination had are unsent again. Room has been reserved.
    pub fn add_lost(&mut self, lost: &Extent, port: &mut impl Port) {
        let mut unsent = self.unsent;
        unsent.cover(lost);
        self.stage(if self.is_stopped() { Phase::Stopped } else { Phase::Restored }, unsent, port);
    }

    /// Notes that the destination is in the settings. A checkpoint must follow, as in a mount.
    pub fn restart(&mut self) {
        if self.is_stopped() {
            self.phase = Phase::Forwarding;
        }
    }

    /// Cuts short any wait to pass over samples.
    pub fn hurry(&mut self) {
        if self.pass_over_at.is_set() {
            self.pass_over_at = Deadline::at(0);
        }
    }

    /// Clears the timer, since no samples are to be passed over.
    pub fn rest(&mut self) {
        self.pass_over_at = Deadline::NEVER;
    }

    /// Moves a stopped destination's cursor over some messages, and says whether it moved.
    pub fn pass_over(
        &mut self,
        to: &NodeName,
        cursor: &mut Cursor,
        samples_written: u64,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        let end = port.inbox_end();
        if cursor.position().has_reached(&end) {
            self.rest();
            return Ok(false);
        }
        self.pass_over_at.tighten(Deadline::at(port.now() + PASS_OVER_MS));
        if !self.pass_over_at.is_due(port.now()) {
            return Ok(false);
        }
        if port.has_staged() {
            return Err(Error::Busy);
        }
        port.reserve()?;
        let mut progress = cursor.progress();
        let mut unsent = self.unsent;
        for which in [WRITTEN, ARRIVED] {
            let lane = port.inbox_lane(which);
            for _ in 0..MESSAGES_PER_STEP {
                let Some(message) = port.next(lane, progress.position[which])? else {
                    progress.position[which] = end.0[which];
                    break;
                };
                let extent = extent_due_to(to, &message, port)?;
                unsent.cover(&extent);
                progress.position[which] = message.number() + 1;
                if which == WRITTEN {
                    progress.taken = progress.taken.wrapping_add(extent.samples);
                }
            }
        }
        if progress.position[WRITTEN] >= end.0[WRITTEN] {
            progress.taken = samples_written;
        }
        self.stage(self.phase, unsent, port);
        cursor.advance(progress, port);
        Ok(true)
    }

    /// Takes one step to report what the destination missed while it was stopped: first a gap, and
    /// then a request to this node's database. Says whether there was a step to take.
    pub fn report_unsent(
        &mut self,
        to: &NodeName,
        has_database: bool,
        intake: &mut Intake,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        if self.unsent.samples == 0 {
            return Ok(false);
        }
        let is_gap_noted = self.phase == Phase::Refilling;
        let cause = if self.phase == Phase::Restored { Cause::Restored } else { Cause::Stopped };
        let kind = if is_gap_noted { kind::REQUEST } else { kind::GAP + cause as u8 };
        intake.note(kind, &self.unsent, to.as_str(), port)?;
        if has_database && !is_gap_noted {
            self.stage(Phase::Refilling, self.unsent, port);
        } else {
            self.stage(Phase::Forwarding, Extent::default(), port);
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, head_at, settings};
    use super::*;
    use crate::ids::LaneId;

    #[test]
    fn what_is_passed_over_becomes_a_gap_and_then_a_request() {
        let to = settings().to;
        let mut port = FakePort::default();
        let mut cursor = Cursor::default();
        let mut stoppage = Stoppage::default();
        stoppage.stop(&mut port);
        port.receive(WRITTEN, &head_at(7));
        assert_eq!(stoppage.pass_over(&to, &mut cursor, 1, &mut port), Ok(false));
        port.now = PASS_OVER_MS;
        assert_eq!(stoppage.pass_over(&to, &mut cursor, 1, &mut port), Ok(true));
        assert_eq!((stoppage.unsent(), cursor.pending(1)), (head_at(7).extent, 0));

        stoppage.restart();
        while stoppage.report_unsent(&to, true, &mut Intake::default(), &mut port).unwrap() {}
        let notes = port.heads(LaneId(1));
        assert!(
            notes
                .iter()
                .map(|note| note.kind)
                .eq([kind::GAP + Cause::Stopped as u8, kind::REQUEST])
        );
    }
}
