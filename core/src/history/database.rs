//! The database's cursor in the inbox.
//!
//! # Invariants
//!
//! - The cursor is not beyond the end of the inbox.

use super::Position;
use super::port::{Checkpoint, Port};
use crate::Error;
use crate::format::history::HistoryRecord;

/// What the node knows of the host's database.
#[derive(Default)]
pub(super) struct Database {
    /// The host follows history into a database in this mount.
    is_present: bool,
    /// The database durably has all that is before this position.
    followed: Position,
}

impl Database {
    pub fn is_present(&self) -> bool {
        self.is_present
    }

    pub fn followed(&self) -> Position {
        self.followed
    }

    pub fn restore_followed(&mut self, numbers: [u64; 2]) {
        self.followed = Position(numbers);
    }

    pub fn save(&self, checkpoint: &mut impl Checkpoint) -> Result<(), Error> {
        if self.followed != Position::default() {
            checkpoint.put(&HistoryRecord::Followed(self.followed.0))?;
        }
        Ok(())
    }

    /// Completes the cursor after recovery.
    pub fn resume(&mut self, is_present: bool, end: Position) {
        self.is_present = is_present;
        // Damage can take the end of a lane, and its numbers would then be passed over.
        self.followed = self.followed.min(end);
    }

    /// Stages that the database durably has all before `position`.
    pub fn follow(&mut self, position: Position, port: &mut impl Port) -> Result<(), Error> {
        port.reserve()?;
        self.followed = position.min(port.inbox_end());
        port.log(&HistoryRecord::Followed(self.followed.0));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, head_at};
    use super::*;
    use crate::history::port::WRITTEN;

    #[test]
    fn the_cursor_never_passes_the_end_of_the_inbox() {
        let mut port = FakePort::default();
        let mut database = Database::default();
        port.receive(WRITTEN, &head_at(3));
        database.follow(Position([9, 9]), &mut port).unwrap();
        assert_eq!(database.followed(), Position([2, 0]));
    }
}
