//! Deleting samples: counting what would go, and giving the node the deletion.

use std::ops::RangeInclusive;

use postroad_broker::{RequestError, parse_node_name};
use postroad_core::history::Deletion;
use postroad_core::{Node, NodeName};
use postroad_protocol::{Deleted, PointInfo, Selection, Tally};
use postroad_sql::{Database, DatabaseError, Pattern};

use super::queries::check_choice;
use super::span;
use crate::Config;
use crate::admin::{AdminReply, Reply};

/// A page of a tally ends once it has counted this many samples.
const COUNTED_MAX: u64 = 1 << 22;

pub(super) fn may_be_own(node: &Node, selection: &Selection) -> bool {
    selection.source.as_ref().is_none_or(|source| source.parse().as_ref() == Ok(node.name()))
}

/// Counts the selected samples of a page of points.
pub(super) fn tally(
    database: &mut dyn Database,
    selection: &Selection,
    after: (&str, &str),
) -> Result<Reply, DatabaseError> {
    let source = match check_choice(selection.source.as_deref(), Some(&selection.point)) {
        Ok(source) => source,
        Err(error) => return Ok(Err(error)),
    };
    let pattern = Pattern::new(&selection.point);
    let mut tally = Tally { versions: database.versions()?, ..Tally::default() };
    let mut counted = 0;
    for (source, point) in database.names(source.as_deref(), after)? {
        if pattern.matches(&source, &point) {
            let mut info = PointInfo::default();
            info.samples = database.count((&source, &point), selection.from..=selection.to)?;
            info.source.clone_from(&source);
            info.point.clone_from(&point);
            counted += info.samples;
            tally.points.push(info);
        }
        tally.next = Some((source, point));
        if counted >= COUNTED_MAX {
            break;
        }
    }
    tally.versions.retain(|(source, _)| tally.points.iter().any(|point| point.source == *source));
    Ok(Ok(AdminReply::Tally(tally)))
}

/// The destinations whose links show that they are of the first release.
pub(super) fn cannot_delete(node: &Node) -> Vec<String> {
    let is_old = |name: &&NodeName| {
        node.find_peer(name)
            .ok()
            .and_then(|peer| node.neighbour(peer))
            .is_some_and(|peer| !peer.takes_packets)
    };
    node.history_destinations().filter(is_old).map(NodeName::to_string).collect()
}

/// Stages a deletion for each source, up to that source's version.
pub(crate) fn delete(
    node: &mut Node,
    config: &Config,
    pattern: &str,
    range: RangeInclusive<i64>,
    versions: &[(String, u64)],
) -> Result<Deleted, RequestError> {
    check_choice(None, Some(pattern))?;
    if pattern.is_empty() || range.is_empty() {
        return Err(RequestError::invalid(
            "a deletion needs a pattern, and a range that does not end before it begins",
        ));
    }
    let names = versions.iter().map(|(source, _)| parse_node_name(source));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    for (name, (_, version)) in names.iter().zip(versions) {
        let source = Some(name).filter(|name| *name != node.name());
        let deletion =
            Deletion { source, pattern, from: *range.start(), to: *range.end(), version: *version };
        node.retry(|node| node.delete_history(&deletion))?;
        tracing::info!(
            "deleting the samples of {name} that match {pattern:?}, from {}",
            span(&range)
        );
    }
    let mut deleted = Deleted::default();
    // A deletion does not go back to the source of its samples.
    let is_sent = |to: &&NodeName| names.iter().any(|source| source != *to);
    deleted.destinations =
        node.history_destinations().filter(is_sent).map(NodeName::to_string).collect();
    deleted.cannot_delete = cannot_delete(node);
    deleted.cannot_delete.retain(|name| deleted.destinations.contains(name));
    deleted.sinks = config.sinks();
    Ok(deleted)
}
