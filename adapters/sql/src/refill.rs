//! Answering a request to send a range again.
//!
//! A node's own samples go under its latest version, since it has every write up to that. Their own
//! versions go along, for a destination that has deleted some. Relayed samples go under their own
//! versions alone, since a later write may still be on its way here.
//!
//! A refill settles gaps one by one: only those that this database has heard of, and only where it
//! has no hole. The destination may know of other gaps, whose samples were never here.

use std::collections::BTreeMap;

use crate::gaps::subtract;
use crate::{Database, DatabaseError, Deletion, Filter, Note, Order, Owned, Range, Stored};

/// Samples of one source and version, for
/// [`Node::refill_history`](postroad_core::Node::refill_history).
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Run {
    pub source: String,
    pub version: u64,
    pub samples: Vec<Owned>,
    /// For the node's own samples, the version of each.
    pub own_versions: Vec<u64>,
}

/// What a refill has done.
#[derive(Debug, Default)]
pub struct Outcome {
    /// How many samples were sent.
    pub samples: u64,
    /// The parts of gaps that are settled, each with its gap's version.
    pub filled: Vec<Note>,
    /// The parts that were asked for, and that the database may not have had in full.
    pub unfilled: Vec<Range>,
    /// Whether the database has missed anything, so that there may be gaps that it never heard of.
    pub is_partial: bool,
}

/// How far the answer to a database's oldest request has got. A restart begins the answer again.
#[derive(Debug)]
pub struct Refill {
    /// The node that asked.
    pub destination: String,
    /// The times that were asked for.
    pub range: Range,
    own: String,
    /// The gaps at the start of the refill. A later gap may have samples that the refill has passed.
    gaps: Vec<Note>,
    next: Option<Order>,
    /// Whether other nodes' samples are sent too.
    relays: bool,
    /// Whether the database has other nodes' samples, which may be in the gaps, and may not send them.
    withholds: bool,
    samples: u64,
}

impl Refill {
    /// Begins a refill for the node `own`, if there is a request. Other nodes' samples go only to the
    /// `destinations` that this node forwards them to.
    pub fn begin(
        database: &mut dyn Database,
        own: &str,
        destinations: &[String],
    ) -> Result<Option<Self>, DatabaseError> {
        let Some((destination, range)) = database.next_request()? else { return Ok(None) };
        // Gaps that are settled here are included, since the note of that may have been purged.
        let mut gaps = database.notes()?;
        gaps.retain(|note| {
            note.gap.is_some() && note.source == own && note.destination == destination
        });
        let sources = database.summary()?.sources;
        let others = sources.iter().any(|(source, _)| source != own && *source != destination);
        let relays = others && destinations.contains(&destination);
        Ok(Some(Self {
            destination,
            range,
            own: own.to_owned(),
            gaps,
            next: Some(Order::by_point()),
            relays,
            withholds: others && !relays,
            samples: 0,
        }))
    }

    /// The deletions that touch the range, which the destination may have missed too.
    pub fn deletions(&self, database: &mut dyn Database) -> Result<Vec<Deletion>, DatabaseError> {
        let mut deletions = database.deletions()?;
        deletions.retain(|Deletion { source, range, .. }| {
            let is_sent = *source == self.own || self.relays && *source != self.destination;
            is_sent && range.start() <= self.range.end() && self.range.start() <= range.end()
        });
        Ok(deletions)
    }

    /// The next page, which may be empty, or `None` after the last.
    pub fn next(&mut self, database: &mut dyn Database) -> Result<Option<Vec<Run>>, DatabaseError> {
        let Some(order) = self.next.take() else { return Ok(None) };
        let Self { own, destination, range, .. } = &*self;
        let is_own = matches!(order, Order::Point { .. });
        let sources = database.summary()?.sources;
        let latest =
            sources.iter().find(|(source, _)| source == own).map_or(0, |(_, version)| *version);
        let source = is_own.then(|| own.clone());
        let range = Some(range.clone());
        let mut runs: BTreeMap<_, (Vec<Owned>, Vec<u64>)> = BTreeMap::new();
        let visit = &mut |Stored { source, version, sample, .. }: Stored| {
            let is_wanted = is_own || (source != own && source != destination);
            if is_wanted && let Some(at) = sources.iter().position(|(name, _)| name == source) {
                let (run, own_versions) =
                    runs.entry((at, if is_own { latest } else { version })).or_default();
                run.push(Owned::new(&sample, run.last()));
                own_versions.extend(is_own.then_some(version));
            }
        };
        let next = database.read(&Filter { source, range, ..Filter::default() }, order, visit)?;
        self.next = match next {
            // Relayed samples are read by arrival, in which those of one version lie together.
            None if is_own && self.relays => Some(Order::after(0)),
            next => next,
        };
        self.samples += runs.values().map(|(run, _)| run.len() as u64).sum::<u64>();
        let run = |((at, version), (samples, own_versions)): ((usize, u64), _)| Run {
            source: sources[at].0.clone(),
            version,
            samples,
            own_versions,
        };
        Ok(Some(runs.into_iter().map(run).collect()))
    }

    /// What the refill has done, after the last page. Give [`Outcome::filled`] to the node, and once
    /// the node has committed, to [`Database::answer_request`].
    pub fn finish(&self, database: &mut dyn Database) -> Result<Outcome, DatabaseError> {
        // The holes are read last, since samples may have expired meanwhile.
        let holes = database.holes()?;
        let is_partial = database.summary()?.is_partial;
        let mut outcome = Outcome { samples: self.samples, is_partial, ..Outcome::default() };
        for gap in &self.gaps {
            let first = gap.range.start();
            let last = gap.range.end();
            let asked = *first.max(self.range.start())..=*last.min(self.range.end());
            let holes = holes.iter().filter(|hole| hole.after < gap.version);
            let holes = holes.map(|hole| hole.range.clone()).collect();
            let filled = if self.withholds { Vec::new() } else { subtract(&asked, holes) };
            outcome.unfilled.extend(subtract(&asked, filled.clone()));
            outcome.filled.extend(filled.into_iter().map(|range| Note {
                range,
                gap: None,
                ..gap.clone()
            }));
        }
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use postroad_core::history::{Batch, Sample, Value};
    use rusqlite::Connection;

    use super::*;
    use crate::Sqlite;

    const GAP_AND_REQUEST: &str = "INSERT INTO gaps VALUES ('A.A', 'B.B', 0, 99, 7, 'purged', 1);
        INSERT INTO requests VALUES (NULL, 'B.B', 0, 999);";

    /// A database that has been changed behind its back.
    fn database(folder: &tempfile::TempDir, sql: &str) -> Sqlite {
        let path = folder.path().join("history.db");
        drop(Sqlite::open(&path).unwrap());
        Connection::open(&path).unwrap().execute_batch(sql).unwrap();
        Sqlite::open(&path).unwrap()
    }

    fn filled(database: &mut Sqlite, destinations: &[String]) -> Vec<Range> {
        let mut refill = Refill::begin(database, "A.A", destinations).unwrap().unwrap();
        while refill.next(database).unwrap().is_some() {}
        refill.finish(database).unwrap().filled.into_iter().map(|note| note.range).collect()
    }

    #[test]
    fn samples_that_are_withheld_or_undated_leave_their_gap_open() {
        let folder = tempfile::tempdir().unwrap();
        let mut database = database(&folder, GAP_AND_REQUEST);
        assert_eq!(filled(&mut database, &[]), [0..=99]);

        let mut memory = postroad_std::BatchMemory::default();
        let mut batch: Batch = memory.lend();
        batch.push(&Sample { point: "p", time: 50, value: Value::Integer(1), quality: 0 }).unwrap();
        database.add_samples("C.C", 1, Some(3), &batch).unwrap();
        assert_eq!(filled(&mut database, &[]), []);
        assert_eq!(filled(&mut database, &["B.B".into()]), [0..=49, 51..=99]);
    }

    #[test]
    fn a_hole_concerns_only_gaps_that_come_after_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut database = database(&folder, GAP_AND_REQUEST);
        database.miss("A.A", &[0..=149, 190..=300]).unwrap();
        database.commit().unwrap();
        let later = "INSERT INTO gaps VALUES ('A.A', 'B.B', 100, 199, 8, 'purged', 1)";
        assert_eq!(filled(&mut self::database(&folder, later), &[]), [0..=99, 150..=189]);
    }
}
