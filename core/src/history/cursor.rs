//! How far one destination has got through the inbox.
//!
//! # Invariants
//!
//! - The destination's pending samples are just those beyond its cursor.
//! - The cursor moves in the same commit as the message or the gap that it gave rise to.
//! - After a mount the cursor is not beyond the end of the inbox.

use super::Position;
use super::port::{Port, WRITTEN};
use crate::format::history::{HistoryRecord, Progress};

/// A destination's place in the inbox.
#[derive(Default)]
pub(super) struct Cursor {
    destination: u32,
    progress: Progress,
}

impl Cursor {
    pub fn new(destination: u32, progress: Progress) -> Self {
        Self { destination, progress }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn position(&self) -> Position {
        Position(self.progress.position)
    }

    /// How many of all the samples ever written are beyond the cursor.
    pub fn pending(&self, samples_written: u64) -> u64 {
        samples_written.wrapping_sub(self.progress.taken).cast_signed().max(0).cast_unsigned()
    }

    /// Brings the cursor back within the inbox, whose end damage may have taken.
    pub fn resume(&mut self, end: Position, samples_written: u64) {
        self.progress.position = self.position().min(end).0;
        if self.progress.position[WRITTEN] < end.0[WRITTEN] {
            // Damage to the log may have left the count short.
            let pending = self.pending(samples_written).max(1);
            self.progress.taken = samples_written.wrapping_sub(pending);
        }
    }

    pub fn record(&self) -> HistoryRecord<'static> {
        HistoryRecord::Advanced { id: self.destination, progress: self.progress }
    }

    /// Stages a move. Room has been reserved.
    pub fn advance(&mut self, progress: Progress, port: &mut impl Port) {
        self.progress = progress;
        port.log(&self.record());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_resumes_within_the_inbox_and_never_overlooks_a_write() {
        let mut cursor = Cursor::new(1, Progress { position: [3, 9], skipped: 0, taken: 50 });
        assert_eq!(cursor.pending(40), 0);
        cursor.resume(Position([5, 4]), 40);
        assert_eq!((cursor.position(), cursor.pending(40)), (Position([3, 4]), 1));
    }
}
