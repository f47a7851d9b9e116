//! When a destination's pending samples are packed: once they fill a message, or have waited.
//!
//! # Invariants
//!
//! - The timer is that of the oldest pending sample, or is unknown and is looked up when needed.

use super::port::{Port, WRITTEN};
use crate::Error;
use crate::deadline::Deadline;

/// A message is measured again after this many times its size has been written, in case samples
/// have become larger.
const UNMEASURED_MESSAGES_MAX: u32 = 8;
/// About what the store and the envelope add to a write.
const WRITE_OVERHEAD_BYTES: u64 = 64;

/// One destination's timer for packing, and its estimate of a full message.
#[derive(Default)]
pub(super) struct Schedule {
    /// When the oldest pending sample will have waited long enough, if that has been looked up.
    due: Option<Deadline>,
    /// About how many samples fill a message.
    expected_samples: u32,
    /// The bytes that have been written since `expected_samples` was measured.
    unmeasured_bytes: u32,
}

/// Whether the writes from this number on take a quarter of the store. As a message they will take
/// far less, but the message needs room while they are still there.
fn is_crowded_from(from: u64, port: &impl Port) -> bool {
    let Some(lane) = port.inbox_lane(WRITTEN) else { return false };
    let lane = port.lane_state(lane);
    let bytes_each = lane.body_bytes / lane.messages.max(1) + WRITE_OVERHEAD_BYTES;
    bytes_each * lane.end.saturating_sub(from).min(lane.messages) >= port.capacity_bytes() / 4
}

impl Schedule {
    pub fn deadline(&self) -> Deadline {
        self.due.unwrap_or_default()
    }

    pub fn expected_samples(&self) -> u32 {
        self.expected_samples
    }

    /// Whether the writes from this number on must be sent now, even if they fill no message.
    pub fn is_due(
        &mut self,
        from: u64,
        interval_ms: Option<u64>,
        port: &mut impl Port,
    ) -> Result<bool, Error> {
        if self.due.is_none() {
            self.due = Some(match port.next(port.inbox_lane(WRITTEN), from)? {
                Some(oldest) => Deadline::after(port.arrival(&oldest)?.time, interval_ms),
                None => Deadline::at(0),
            });
        }
        Ok(self.deadline().is_due(port.now()) || is_crowded_from(from, port))
    }

    /// Whether so many pending samples may fill a message, so that packing is worth a try.
    pub fn may_be_full(&self, pending: u64, message_bytes: u32) -> bool {
        pending >= self.expected_samples.into()
            || self.unmeasured_bytes / UNMEASURED_MESSAGES_MAX >= message_bytes
    }

    pub fn note_write(&mut self, bytes: usize) {
        self.unmeasured_bytes = self.unmeasured_bytes.saturating_add(bytes as u32);
    }

    pub fn note_measurement(&mut self, expected_samples: u32) {
        self.expected_samples = expected_samples;
        self.unmeasured_bytes = 0;
    }

    /// Makes what is pending due now.
    pub fn hurry(&mut self) {
        if let Some(due) = &mut self.due {
            *due = Deadline::at(0);
        }
    }

    /// Forgets the timer, since the oldest pending sample is now another.
    pub fn restart(&mut self) {
        self.due = None;
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, head_at};
    use super::*;

    #[test]
    fn samples_are_due_an_interval_after_the_oldest_was_written_or_when_hurried() {
        let mut port = FakePort::default();
        port.now = 10;
        port.receive(WRITTEN, &head_at(0));
        port.now = 50;
        let mut schedule = Schedule::default();
        assert_eq!(schedule.is_due(0, Some(100), &mut port), Ok(false));
        assert_eq!(schedule.deadline(), Deadline::at(110));
        schedule.hurry();
        assert_eq!(schedule.is_due(0, Some(100), &mut port), Ok(true));
    }

    #[test]
    fn a_message_is_measured_again_after_many_bytes() {
        let mut schedule = Schedule::default();
        schedule.note_measurement(500);
        assert!(!schedule.may_be_full(499, 100) && schedule.may_be_full(500, 100));
        schedule.note_write(800);
        assert!(schedule.may_be_full(1, 100));
    }
}
