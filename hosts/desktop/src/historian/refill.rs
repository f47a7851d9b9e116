//! Sending a range of history again: the worker reads it a page at a time, and the node stages it.

use postroad_core::history::{self, Extent};
use postroad_core::{Argument, Error, Node, NodeName};
use postroad_sql::{Database, DatabaseError, Deletion, Note, Outcome, Owned, Refill, Run};

use super::span;
use super::worker::Settings;

/// A page of a refill. Only the first has `deletions`, and only the last has anything `filled`.
pub(super) struct RefillPage {
    pub destination: NodeName,
    deletions: Vec<Deletion>,
    runs: Vec<Run>,
    filled: Vec<Note>,
}

impl RefillPage {
    /// Stages the page, and takes out of it what has been staged.
    pub fn stage(&mut self, node: &mut Node) -> Result<(), Error> {
        let to = &self.destination;
        while let Some(Deletion { source, pattern, range, version }) = self.deletions.last() {
            let source: NodeName = source.parse().map_err(|_| Error::Invalid(Argument::Name))?;
            let source = Some(&source).filter(|source| *source != node.name());
            let (from, last) = range.clone().into_inner();
            let deletion = history::Deletion { source, pattern, from, to: last, version: *version };
            node.retry(|node| node.repeat_deletion(to, &deletion))?;
            self.deletions.pop();
        }
        while let Some(Run { source, version, samples, own_versions }) = self.runs.last_mut() {
            let source: NodeName = source.parse().map_err(|_| Error::Invalid(Argument::Name))?;
            let all: Vec<_> = samples.iter().map(Owned::sample).collect();
            let mut staged = 0;
            while staged < all.len() {
                let own = own_versions.get(staged..).unwrap_or_default();
                match node
                    .retry(|node| node.refill_history(to, (&source, *version), &all[staged..], own))
                {
                    Ok(count) => staged += count,
                    Err(error) => {
                        samples.drain(..staged);
                        own_versions.drain(..staged.min(own_versions.len()));
                        return Err(error);
                    }
                }
            }
            self.runs.pop();
        }
        while let Some(Note { range, version, .. }) = self.filled.last() {
            let range = Extent::between(*range.start(), *range.end());
            node.retry(|node| node.end_refill(to, range, *version))?;
            self.filled.pop();
        }
        Ok(())
    }
}

/// The worker's progress through the requests to send history again.
#[derive(Default)]
pub(super) enum RefillReader {
    #[default]
    Idle,
    Reading(Box<Refill>),
    /// The last page has been given. These are settled once the store has committed it.
    Finished(Vec<Note>),
}

impl RefillReader {
    /// The next page, now that the store has committed the last.
    pub fn next_page(
        &mut self,
        database: &mut dyn Database,
        settings: &Settings,
    ) -> Result<Option<RefillPage>, DatabaseError> {
        let mut deletions = Vec::new();
        let mut refill = match std::mem::take(self) {
            Self::Reading(refill) => refill,
            last => {
                if let Self::Finished(filled) = last {
                    database.answer_request(&filled)?;
                    database.commit()?;
                }
                match Refill::begin(database, &settings.name, &settings.destinations)? {
                    Some(refill) => {
                        deletions = refill.deletions(database)?;
                        Box::new(refill)
                    }
                    None => return Ok(None),
                }
            }
        };
        let destination = refill.destination.parse().unwrap_or_default();
        if let Some(runs) = refill.next(database)? {
            *self = Self::Reading(refill);
            return Ok(Some(RefillPage { destination, deletions, runs, filled: Vec::new() }));
        }
        let outcome = refill.finish(database)?;
        log_outcome(&refill, &outcome);
        *self = Self::Finished(outcome.filled.clone());
        Ok(Some(RefillPage { destination, deletions, runs: Vec::new(), filled: outcome.filled }))
    }
}

fn log_outcome(Refill { destination, range, .. }: &Refill, outcome: &Outcome) {
    let range = span(range);
    match outcome.samples {
        0 => tracing::warn!(
            "cannot send {range} again to {destination}: the database has no samples there"
        ),
        samples => tracing::info!("sending {range} again to {destination}; samples: {samples}"),
    }
    if let [first, rest @ ..] = &outcome.unfilled[..] {
        let more =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        tracing::warn!(
            "cannot fill the gap of {destination} from {}{more}: it may have samples that the \
             database lacks, or that this node no longer forwards there",
            span(first)
        );
    } else if outcome.is_partial {
        tracing::warn!(
            "the database lacks some of this node's history, so any gap that {destination} has \
             from then stays open"
        );
    }
}
