//! Deleting samples, and keeping them deleted.

use postroad_core::history::Sample;

use crate::{Database, DatabaseError, Pattern, Range};

/// Some samples of one source that are deleted. A database keeps this, and takes none of them again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deletion {
    /// The node that recorded the samples.
    pub source: String,
    /// The [`Pattern`] of their points.
    pub pattern: String,
    /// Their times.
    pub range: Range,
    /// The highest of their versions. A later write stays.
    pub version: u64,
}

impl Deletion {
    /// Has the database keep the deletion, removes the samples, and returns how many there were. This
    /// commits after each `rows_max`, and may be begun again after a crash.
    pub fn carry_out(
        &self,
        database: &mut dyn Database,
        rows_max: usize,
    ) -> Result<u64, DatabaseError> {
        // A transaction that has added samples keeps its journals in memory, and a deletion's is large.
        database.commit()?;
        database.add_deletion(self)?;
        let pattern = Pattern::new(&self.pattern);
        let mut removed = 0;
        let mut committed = 0;
        let mut after = String::new();
        loop {
            let names = database.names(Some(&self.source), (&self.source, &after))?;
            for (_, point) in names.iter().filter(|(source, point)| pattern.matches(source, point))
            {
                while let count @ 1.. = database.erase(self, point, rows_max)? {
                    removed += count;
                    if removed - committed >= rows_max as u64 {
                        database.commit()?;
                        committed = removed;
                    }
                }
            }
            match names.into_iter().last() {
                Some((_, last)) => after = last,
                None => return database.commit().map(|()| removed),
            }
        }
    }
}

/// The deletions that samples are checked against as they are loaded.
pub(crate) struct Deleted(Vec<(Deletion, Pattern)>);

impl Deleted {
    pub fn new(deletions: Vec<Deletion>) -> Self {
        let with_pattern = |deletion: Deletion| {
            let pattern = Pattern::new(&deletion.pattern);
            (deletion, pattern)
        };
        Self(deletions.into_iter().map(with_pattern).collect())
    }

    /// Whether a sample of this source and version has been deleted.
    #[inline]
    pub fn covers(&self, source: &str, version: u64, sample: &Sample) -> bool {
        self.0.iter().any(|(deletion, pattern)| {
            version <= deletion.version
                && deletion.range.contains(&sample.time)
                && deletion.source == source
                && pattern.matches(source, sample.point)
        })
    }
}
