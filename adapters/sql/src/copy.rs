//! Copying one database's history into another.
//!
//! Samples keep their sources and versions, so the target may be in use and have later writes. They
//! are read by arrival, and the target keeps a bookmark. So a second copy takes up where the first ended.

use crate::{Database, DatabaseError, Filter, Order, Owned, Stored, Written};

/// How many samples one step of a deletion removes.
const ERASED_ROWS: usize = 1 << 14;

/// What a copy has done so far.
#[derive(Clone, Debug, Default)]
pub struct Copied {
    /// How many samples with a date have been read.
    pub samples: u64,
    /// How many without.
    pub undated: u64,
    /// How many of all those the target will never take.
    pub rejected: u64,
    /// Why it would not take the first of them.
    pub cause: Option<String>,
    /// Whether an earlier copy had done some of the work.
    pub is_resumed: bool,
}

/// Copies the samples, the gaps and the deletions. `incarnation` tells the source from what it was
/// before it was restored. `report` is called after each commit of samples.
pub fn copy(
    from: &mut dyn Database,
    incarnation: &str,
    to: &mut dyn Database,
    report: &mut dyn FnMut(&Copied),
) -> Result<Copied, DatabaseError> {
    let summary = from.summary()?;
    if summary.id == to.summary()?.id {
        return Err(DatabaseError::new("the two are one database, or copies of one file"));
    }
    let name = format!("copy of {:08x} {incarnation}", summary.id);
    // A bookmark that is ahead of the source is from before a file was put back by hand.
    let bookmark = to.bookmark(&name)?.filter(|order| order.arrival_passed() <= summary.arrival);
    let mut copied = Copied { is_resumed: bookmark.is_some(), ..Copied::default() };
    if copied.is_resumed {
        from.resets()?
            .into_iter()
            .try_for_each(|(source, id, version)| to.add_reset(&source, id, version))?;
    }
    for deletion in from.deletions()? {
        deletion.carry_out(to, ERASED_ROWS)?;
    }
    let mut next = Some(bookmark.unwrap_or(Order::after(0)));
    while let Some(order) = next {
        next = copy_page(from, to, &Filter::default(), order, &mut copied.samples)?;
        commit(to, &mut copied)?;
        // The next copy must find what was rejected again, and so fail too.
        if copied.rejected == 0 {
            to.set_bookmark(&name, next.as_ref().unwrap_or(&Order::after(summary.arrival)))?;
        }
        report(&copied);
    }
    for (source, boot, time) in from.clocks()? {
        to.add_clock(&source, boot, time)?;
    }
    let undated = Filter { undated: true, ..Filter::default() };
    let mut next = Some(Order::by_point());
    while let Some(order) = next {
        next = copy_page(from, to, &undated, order, &mut copied.undated)?;
        commit(to, &mut copied)?;
    }
    from.notes()?.iter().try_for_each(|note| to.add_note(note))?;
    to.commit().map(|()| copied)
}

fn copy_page(
    from: &mut dyn Database,
    to: &mut dyn Database,
    filter: &Filter,
    order: Order,
    count: &mut u64,
) -> Result<Option<Order>, DatabaseError> {
    let mut runs: Vec<(String, Option<u64>, Vec<_>)> = Vec::new();
    let next = from.read(filter, order, &mut |Stored { source, version, boot, sample }| {
        let (.., run) = match runs.last_mut().filter(|last| (&*last.0, last.1) == (source, boot)) {
            Some(last) => last,
            None => runs.push_mut((source.to_owned(), boot, Vec::new())),
        };
        run.push((version, Owned::new(&sample, run.last().map(|(_, last)| last))));
    })?;
    let versions = from.versions()?;
    for (source, boot, run) in &runs {
        // A higher version is from before a reset, and must not outweigh the source's next writes.
        let highest =
            versions.iter().find(|(name, _)| name == source).map_or(1, |(_, version)| *version);
        let written: Vec<_> = run
            .iter()
            .map(|(version, owned)| Written {
                version: highest.min(*version),
                sample: owned.sample(),
            })
            .collect();
        to.put(source, highest, *boot, &written)?;
        *count += written.len() as u64;
    }
    Ok(next)
}

fn commit(to: &mut dyn Database, copied: &mut Copied) -> Result<(), DatabaseError> {
    to.commit()?;
    for rejection in to.rejections().map(std::mem::take).unwrap_or_default() {
        copied.rejected += rejection.samples.len() as u64;
        copied.cause.get_or_insert(rejection.cause);
    }
    Ok(())
}
