//! What went wrong with writes of line protocol, for the status and the log.
//!
//! The writers are programs such as Telegraf, which drop what is refused and carry on. So the node
//! is where an operator has to be able to find it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use postroad_protocol::{NodeStatus, Problem, ProblemKind, WritesInfo};

use crate::refusal_log::RefusalLog;

/// How many remarks of each kind the status keeps.
const LATEST_MAX: usize = 16;
/// How long a warning outlasts its cause.
const WARNING_TIME: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub(super) enum Finding {
    RefusedRequest,
    RefusedLine,
    AlteredLine,
    ImplausibleTime,
}

impl Finding {
    const ALL: [Self; 4] =
        [Self::RefusedRequest, Self::RefusedLine, Self::AlteredLine, Self::ImplausibleTime];

    fn words(self) -> &'static str {
        match self {
            Self::RefusedRequest => "refused a write",
            Self::RefusedLine => "refused a line",
            Self::AlteredLine => "altered a line",
            Self::ImplausibleTime => "kept samples with an implausible time",
        }
    }
}

/// The findings of one kind. Each kind has its own log budget, so that none can hide another.
#[derive(Default)]
struct Tally {
    count: u64,
    latest: Vec<String>,
    last_seen: Option<Instant>,
    log: RefusalLog,
}

#[derive(Default)]
pub(super) struct WriteReport(Mutex<[Tally; 4]>);

impl WriteReport {
    fn lock(&self) -> MutexGuard<'_, [Tally; 4]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts so many findings, of which the first few are named by `remarks`.
    pub(super) fn note(&self, finding: Finding, count: u64, from: &str, remarks: &[String]) {
        if count == 0 {
            return;
        }
        let tally = &mut self.lock()[finding as usize];
        tally.count += count;
        tally.last_seen = Some(Instant::now());
        let host = from.rsplit_once(':').map_or(from, |(host, _)| host);
        for remark in remarks {
            let line = format!("{} from {host}: {remark}", finding.words());
            tally.log.log_line(&line);
            tally.latest.retain(|earlier| *earlier != line);
            tally.latest.push(line);
        }
        tally.latest.drain(..tally.latest.len().saturating_sub(LATEST_MAX));
    }

    pub fn describe(&self, status: &mut NodeStatus) {
        let tallies = self.lock();
        let mut writes = WritesInfo::default();
        let count = |finding: Finding| tallies[finding as usize].count;
        writes.refused_requests = count(Finding::RefusedRequest);
        writes.refused_lines = count(Finding::RefusedLine);
        writes.altered_lines = count(Finding::AlteredLine);
        writes.implausible_samples = count(Finding::ImplausibleTime);
        for tally in Finding::ALL.map(|finding| &tallies[finding as usize]) {
            writes.latest.extend_from_slice(&tally.latest);
            let is_fresh = tally.last_seen.is_some_and(|at| at.elapsed() < WARNING_TIME);
            if is_fresh && let Some(last) = tally.latest.last() {
                let message = format!("{last} ({} in all)", tally.count);
                status.warnings.push(Problem::new(ProblemKind::Writes, "", message));
            }
        }
        status.writes = writes;
    }
}
