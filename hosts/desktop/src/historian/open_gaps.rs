//! Keeping count of the gaps that are open, for the node's warnings.

use std::collections::BTreeMap;
use std::time::Instant;

use postroad_sql::{Database, DatabaseError, open_gaps};

/// Counting reads every gap, so it takes no more than one part in this many of the thread's time.
const TIME_SHARE: u32 = 20;

/// The open gaps from one source to one destination.
#[derive(Clone, Default)]
pub(super) struct GapCount {
    pub source: String,
    pub destination: String,
    pub gaps: u64,
}

pub(super) struct OpenGaps {
    /// When to count again, if they may have changed.
    pub due: Option<Instant>,
    rested_at: Instant,
}

impl OpenGaps {
    pub fn new() -> Self {
        Self { due: Some(Instant::now()), rested_at: Instant::now() }
    }

    pub fn note_change(&mut self) {
        self.due = Some(self.rested_at);
    }

    pub fn count(&mut self, database: &mut dyn Database) -> Result<Vec<GapCount>, DatabaseError> {
        let start = Instant::now();
        let mut counts = BTreeMap::new();
        for gap in open_gaps(database.notes()?) {
            *counts.entry((gap.source, gap.destination)).or_default() += 1;
        }
        self.due = None;
        self.rested_at = start + start.elapsed() * TIME_SHARE;
        let count = |((source, destination), gaps)| GapCount { source, destination, gaps };
        Ok(counts.into_iter().map(count).collect())
    }
}
