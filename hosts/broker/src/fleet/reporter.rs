//! Deciding when the nodes above must be told how this one is.
//!
//! A report goes only when what they believe has become wrong. Ages grow at their end, and a free
//! disk counts as changed only when it has moved far. So an idle link carries no reports, and nor
//! does one whose site records samples at a steady pace.

use std::time::{Duration, Instant};

use postroad_protocol::fleet::SiteReport;
use postroad_protocol::milliseconds;

/// How soon after any activity the node is looked at.
const REVIEW_PAUSE: Duration = Duration::from_millis(500);
/// How often an idle node is looked at, since its disk may fill and its samples may stop.
const IDLE_PAUSE: Duration = Duration::from_secs(10);
/// The least time between reports that differ only in their figures.
const FIGURES_PAUSE: Duration = Duration::from_secs(3);
/// Samples are steady once they have been coming for this long.
const STEADY_AFTER: Duration = Duration::from_secs(60);
/// Steady samples have stopped after three times their longest pause, and no sooner than this.
const STOPPED_MS_MIN: u64 = 10_000;
/// Samples that pause for longer than this are not steady.
const PAUSE_MS_MAX: u64 = 110_000;
/// Two readings of the age of one sample may differ by this much.
const JITTER_MS: u64 = 200;

/// A run of samples with no long pause.
#[derive(Clone, Copy)]
struct Run {
    began: Instant,
    longest_pause_ms: u64,
}

#[derive(Default)]
pub(super) struct Reporter {
    told: SiteReport,
    told_at: Option<Instant>,
    /// The last review's report, and when it was made.
    seen: Option<(SiteReport, Instant)>,
    run: Option<Run>,
    review_at: Option<Instant>,
}

fn later_ms(since: Instant, now: Instant) -> u64 {
    milliseconds(now.saturating_duration_since(since))
}

impl Reporter {
    /// The last report that was news.
    pub fn told(&self) -> &SiteReport {
        &self.told
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.review_at
    }

    /// Stops the timer, since nobody is watching.
    pub fn rest(&mut self) {
        self.review_at = None;
    }

    /// Whether to review now. The node has just done something, so otherwise a review follows soon.
    pub fn is_review_due(&mut self, now: Instant) -> bool {
        let soonest = self.seen.as_ref().map_or(now, |(_, at)| *at + REVIEW_PAUSE);
        self.review_at = Some(soonest);
        soonest <= now
    }

    /// Takes the node as it is now, and says whether that is to be [told](Self::told).
    pub fn review(&mut self, mut report: SiteReport, is_awaited: bool, now: Instant) -> bool {
        if let Some((seen, at)) = self.seen.take() {
            let passed_ms = later_ms(at, now);
            let has_dropped = report.dropped_messages > seen.dropped_messages;
            report.drop_age_ms =
                if has_dropped { Some(0) } else { seen.drop_age_ms.map(|ms| ms + passed_ms) };
            self.follow_samples(
                seen.sample_age_ms.map(|ms| ms + passed_ms),
                report.sample_age_ms,
                now,
            );
        }
        report.is_sampling = self.run.is_some_and(|run| now - run.began >= STEADY_AFTER);
        self.seen = Some((report.clone(), now));
        self.review_at = Some(now + IDLE_PAUSE);

        let told_at = self.told_at.unwrap_or(now);
        let has_turned = is_awaited || self.told_at.is_none() || gist(&report) != gist(&self.told);
        if !has_turned && !self.has_new_figures(&report, later_ms(told_at, now)) {
            return false;
        }
        if !has_turned && now < told_at + FIGURES_PAUSE {
            self.review_at = Some(told_at + FIGURES_PAUSE);
            return false;
        }
        self.told = report;
        self.told_at = Some(now);
        true
    }

    /// `expected_ms` is the age that the last sample would have if none had come since the last review.
    fn follow_samples(&mut self, expected_ms: Option<u64>, age_ms: Option<u64>, now: Instant) {
        let Some(age_ms) = age_ms else { return };
        let pause_ms = expected_ms.map_or(u64::MAX, |expected| expected.saturating_sub(age_ms));
        if pause_ms > PAUSE_MS_MAX {
            self.run = None;
        } else if pause_ms > JITTER_MS {
            let run = self.run.get_or_insert(Run { began: now, longest_pause_ms: pause_ms });
            run.longest_pause_ms = run.longest_pause_ms.max(pause_ms);
        } else if let Some(run) = self.run
            && age_ms > (3 * run.longest_pause_ms).clamp(STOPPED_MS_MIN, PAUSE_MS_MAX)
        {
            self.run = None;
        }
    }

    /// Whether a report differs from what is believed, `passed_ms` after that was told.
    fn has_new_figures(&self, report: &SiteReport, passed_ms: u64) -> bool {
        let told = &self.told;
        let has_new_sample =
            told.sample_age_ms.zip(report.sample_age_ms).is_some_and(|(told_ms, age_ms)| {
                !told.is_sampling && told_ms + passed_ms > age_ms + JITTER_MS
            });
        let has_disk_moved =
            told.disk_bytes.zip(report.disk_bytes).is_some_and(|([told_free, _], [free, _])| {
                told_free.abs_diff(free) > (told_free / 10).max(1 << 20)
            });
        has_new_sample || has_disk_moved || counts(report) != counts(told)
    }
}

fn counts(report: &SiteReport) -> [u64; 4] {
    [report.dead_letters, report.gaps, report.dropped_samples, report.dropped_messages]
}

/// What a hub warns of, or stops warning of, and so is told at once.
fn gist(report: &SiteReport) -> impl PartialEq + use<> {
    let states = [
        report.is_paused,
        report.is_forwarding,
        report.is_sampling,
        report.is_disk_low(),
        report.has_refused_settings,
    ];
    (counts(report).map(|count| count > 0), states, report.sample_age_ms.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of an hour at which a node reports, if it is reviewed at each.
    fn reports(node_at: impl Fn(u64) -> SiteReport) -> Vec<u64> {
        let start = Instant::now();
        let mut reporter = Reporter::default();
        let is_told = |second: &u64| {
            reporter.review(node_at(*second), false, start + Duration::from_secs(*second))
        };
        (0..3600).filter(is_told).collect()
    }

    fn with_sample_age(seconds: u64) -> SiteReport {
        SiteReport { sample_age_ms: Some(seconds * 1000), ..SiteReport::default() }
    }

    #[test]
    fn an_idle_node_reports_once_though_its_last_sample_ages_and_its_disk_wobbles() {
        let idle = |second| SiteReport {
            disk_bytes: Some([(50 << 30) + (second % 7) * (100 << 20), 100 << 30]),
            ..with_sample_age(second)
        };
        assert_eq!(reports(idle), [0]);
    }

    #[test]
    fn steady_samples_cost_nothing_after_their_first_minutes_and_their_end_is_told() {
        for (period, end_is_told_by) in [(1, 3012), (10, 3031), (60, 3111)] {
            let told = reports(|second| {
                with_sample_age(if second < 3000 { second % period } else { second - 3000 })
            });
            let late: Vec<_> = told.into_iter().filter(|second| *second > 200).collect();
            assert!(
                matches!(late[..], [second] if (3000..=end_is_told_by).contains(&second)),
                "{period}: {late:?}"
            );
        }
    }

    #[test]
    fn the_first_dead_letter_is_told_at_once_and_a_stream_of_them_now_and_then() {
        let dead =
            |second: u64| SiteReport { dead_letters: second.min(10), ..SiteReport::default() };
        assert_eq!(reports(dead), [0, 1, 4, 7, 10]);
    }
}
