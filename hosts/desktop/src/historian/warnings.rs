//! The database's part of the status, and history's warnings in words.

use postroad_core::Node;
use postroad_core::history::StoppedDestination;
use postroad_protocol::{NodeStatus, Problem, ProblemKind};
use postroad_sql::Usage;

use super::follower::Follower;
use super::open_gaps::GapCount;
use super::room::{Room, bytes_beside};
use super::worker::Settings;
use super::{deleting, span, upkeep};

/// Retention's clock may be this far behind without a warning.
const LAG_SECONDS_MAX: u64 = 86_400;

const COMPACTION_ADVICE: &str = "; a setting such as HISTORY_COMPACT_AFTER=1d packs older samples into \
    a small part of their room, where SQL no longer sees them";

pub(super) fn stopped(
    StoppedDestination { to, unsent, pending, .. }: &StoppedDestination,
) -> String {
    format!(
        "this node has stopped forwarding history to {to}, which is not in its settings; samples \
         not sent: {}. Run `postroad config set forward.{to}=on` to send them, or `postroad \
         history purge {to}` to forget that destination",
        unsent.samples + pending
    )
}

pub(super) fn describe(
    node: &Node,
    follower: &Follower,
    database: Option<&Settings>,
    status: &mut NodeStatus,
) {
    for destination in node.stopped_history_destinations() {
        let name = destination.to.as_str();
        status.warnings.push(Problem::new(ProblemKind::Forwarding, name, stopped(&destination)));
    }
    for GapCount { source, destination, gaps } in &follower.open_gaps {
        let other = if source == node.name().as_str() { destination } else { source };
        let message = format!(
            "{destination} may lack some of the history of {source}; open gaps: {gaps}; see \
             `postroad history gaps`"
        );
        status.warnings.push(Problem::new(ProblemKind::Gaps, other, message));
    }
    let gauges = follower.gauges;
    for name in deleting::cannot_delete(node).iter().filter(|_| gauges.has_deletions) {
        let message = format!(
            "{name} is of the first release and cannot delete, so it keeps any samples that were \
             deleted here until it is upgraded"
        );
        status.warnings.push(Problem::new(ProblemKind::Forwarding, name, message));
    }
    status.database_error = follower.error();
    status.database_rejected = gauges.rejected;

    let mut warn = |message| status.warnings.push(Problem::new(ProblemKind::Database, "", message));
    if let Some(file) = database.and_then(|settings| settings.location.file())
        && let Ok(metadata) = file.metadata()
    {
        // SQLite's write-ahead log has the latest samples.
        status.database_bytes = Some(metadata.len() + bytes_beside(file, "-wal"));
        if status.database_error.is_none()
            && let Some(room) = Room::for_file(file, Usage { unwritten_bytes: 0, ..gauges.usage })
        {
            let left = room.left_bytes() >> 20;
            let is_compacting = database.is_some_and(|settings| settings.compact_after.is_some());
            let advice = if is_compacting { "" } else { COMPACTION_ADVICE };
            if room.is_running_out(metadata.len()) {
                warn(format!(
                    "the database of history has only {left} MiB left to grow into; make room on its \
                     disk, or shorten HISTORY_RETENTION{advice}"
                ));
            } else if !is_compacting && room.is_half_taken(metadata.len()) {
                warn(format!("the database of history has {left} MiB left to grow into{advice}"));
            }
        }
    }
    let skipped = node.history_skipped();
    if skipped.samples > 0 {
        warn(format!(
            "the database of history has missed {} samples from {}, which were only forwarded",
            skipped.samples,
            span(&(skipped.from..=skipped.to))
        ));
    }
    let Some(retention) = database.and_then(|settings| settings.retention) else { return };
    if gauges.lag.as_secs() > LAG_SECONDS_MAX {
        warn(format!(
            "retention is {} hours behind the clock, which has leapt ahead unless the node was \
             off for that long; check the clock. Retention gains an hour in each hour",
            gauges.lag.as_secs() / 3600
        ));
    }
    status.retained_from_ms = Some(upkeep::cutoff(upkeep::wall(), retention).div_euclid(1_000_000));
}
