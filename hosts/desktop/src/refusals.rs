//! Logging refusals, so that neither a peer that tries every second nor a flood fills the log.

use std::collections::HashSet;
use std::time::{Duration, Instant};

/// A refusal is logged once in this time.
const QUIET: Duration = Duration::from_secs(600);
/// After so many different ones in that time, one is logged in each pause.
const DIFFERENT_MAX: usize = 1000;
const FLOOD_PAUSE: Duration = Duration::from_secs(1);

/// One budget of refusals. Those of strangers and of users are kept apart, so that neither can hide
/// the other's.
#[derive(Default)]
pub(crate) struct Refusals {
    logged: HashSet<String>,
    since: Option<Instant>,
    last: Option<Instant>,
}

impl Refusals {
    /// Logs that someone at `from` was refused, unless that has just been said.
    pub fn log(&mut self, who: &str, from: &str, cause: &str) {
        let host = from.rsplit_once(':').map_or(from, |it| it.0);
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
        self.last = is_news.then_some(now).or(self.last);
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_slows_the_log_and_does_not_stop_it() {
        let (mut refusals, start) = (Refusals::default(), Instant::now());
        assert_eq!((0..5000).filter(|it| refusals.is_news(&it.to_string(), start)).count(), 1000);
        assert!(!refusals.is_news("7", start + FLOOD_PAUSE));
        assert!(refusals.is_news("new", start + FLOOD_PAUSE));
        assert!(refusals.is_news("7", start + 2 * QUIET));
    }
}
