//! History's warnings, in words.

use postroad_client::{NodeStatus, Problem};
use postroad_core::history::StoppedDestination;
use postroad_sql::Usage;

use super::open_gaps::GapCount;
use super::room::{Room, bytes_beside};
use super::{span, upkeep};
use crate::engine::Engine;

/// Retention's clock may be this far behind without a word.
const LAG_SECONDS_MAX: u64 = 86_400;

pub(super) fn stopped(
    StoppedDestination { to, unsent, pending, .. }: &StoppedDestination,
) -> String {
    format!(
        "this node has stopped forwarding history to {to}, which is not in its settings; samples \
         not sent: {}. Start it with --forward {to} to send them, or run `postroad history purge \
         {to}` to forget that destination",
        unsent.samples + pending
    )
}

impl Engine<'_, '_> {
    /// The size of SQLite's write-ahead log, which has the latest samples.
    pub(in crate::engine) fn database_log_bytes(&self) -> u64 {
        self.config.database_file().map_or(0, |file| bytes_beside(&file, "-wal"))
    }

    /// Adds the state of the database, and history's warnings. `status` has the database's size.
    pub(in crate::engine) fn describe_history(&self, status: &mut NodeStatus) {
        for it in self.node.stopped_history_destinations() {
            status.warnings.push(Problem::new("forwarding", it.to.as_str(), stopped(&it)));
        }
        for GapCount { source, destination, gaps } in self.follower.open_gaps() {
            let other = if *source == status.name { destination } else { source };
            let message = format!(
                "{destination} may lack some of the history of {source}; open gaps: {gaps}; see \
                 `postroad history gaps`"
            );
            status.warnings.push(Problem::new("gaps", other, message));
        }
        let mut warn =
            |message: String| status.warnings.push(Problem::new("database", "", message));
        let (gauges, retention) = (self.follower.gauges(), self.config.history.retention);
        let usage = Usage { unwritten_bytes: 0, ..gauges.usage };
        let room = self.config.database_file().and_then(|file| Room::for_file(&file, usage));
        if let Some((room, bytes)) = room.zip(status.database_bytes)
            && room.is_running_out(bytes)
            && status.database_error.is_none()
        {
            warn(format!(
                "the database of history has only {} MiB left to grow into; make room on its \
                 disk, or shorten HISTORY_RETENTION",
                room.left_bytes() >> 20
            ));
        }
        let skipped = self.node.history_skipped();
        if skipped.samples > 0 {
            warn(format!(
                "the database of history has missed {} samples from {}, which were only forwarded",
                skipped.samples,
                span(&(skipped.from..=skipped.to))
            ));
        }
        if retention.is_some() && gauges.lag.as_secs() > LAG_SECONDS_MAX {
            warn(format!(
                "retention is {} hours behind the clock, which has leapt ahead unless the node was \
                 off for that long; check the clock. Retention gains an hour in each hour",
                gauges.lag.as_secs() / 3600
            ));
        }
        let retention = retention.filter(|_| self.config.database().is_some());
        status.retained_from_ms =
            retention.map(|it| upkeep::cutoff(upkeep::wall(), it).div_euclid(1_000_000));
    }
}
