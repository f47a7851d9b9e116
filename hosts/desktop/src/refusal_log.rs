//! Logging refusals, so that neither a peer that tries every second nor a flood fills the log.

use std::collections::HashSet;
use std::time::{Duration, Instant};

/// A refusal is logged once in this time.
const QUIET: Duration = Duration::from_secs(600);
/// After so many different refusals in that time, one is logged in each pause.
const DIFFERENT_MAX: usize = 1000;
const FLOOD_PAUSE: Duration = Duration::from_secs(1);

/// Strangers and users are logged apart, so that neither can hide the other's refusals.
#[derive(Default)]
pub(crate) struct RefusalLogs {
    pub strangers: RefusalLog,
    pub users: RefusalLog,
}

/// A budget of lines in the log.
#[derive(Default)]
pub(crate) struct RefusalLog {
    logged: HashSet<String>,
    since: Option<Instant>,
    last: Option<Instant>,
}

impl RefusalLog {
    /// Logs that someone at `from` was refused, unless that has just been said.
    pub fn log(&mut self, who: &str, from: &str, cause: &str) {
        let host = from.rsplit_once(':').map_or(from, |(host, _)| host);
        self.log_line(
            &format!("refused {who} at {host}: {}", cause.escape_debug()).replace("\\'", "'"),
        );
    }

    /// Logs a line that is safe to print, unless that has just been said.
    pub fn log_line(&mut self, line: &str) {
        if self.is_news(line, Instant::now()) {
            let is_flood = self.logged.len() >= DIFFERENT_MAX;
            tracing::warn!("{line}{}", if is_flood { "; many more may go unlogged" } else { "" });
        }
    }

    fn is_news(&mut self, line: &str, now: Instant) -> bool {
        if self.since.take_if(|since| now - *since > QUIET).is_some() {
            self.logged.clear();
        }
        self.since.get_or_insert(now);
        let has_room = self.logged.len() < DIFFERENT_MAX
            || self.last.is_none_or(|last| now - last >= FLOOD_PAUSE);
        let is_news = has_room && self.logged.insert(line.to_owned());
        if is_news {
            self.last = Some(now);
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_slows_the_log_and_does_not_stop_it() {
        let mut refusals = RefusalLog::default();
        let start = Instant::now();
        assert_eq!(
            (0..5000).filter(|number| refusals.is_news(&number.to_string(), start)).count(),
            1000
        );
        assert!(!refusals.is_news("7", start + FLOOD_PAUSE));
        assert!(refusals.is_news("new", start + FLOOD_PAUSE));
        assert!(refusals.is_news("7", start + 2 * QUIET));
    }
}
