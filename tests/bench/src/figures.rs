//! Timing, medians, and targets.

use std::time::Instant;

use anyhow::Result;

pub const ROUNDS: usize = 5;

pub async fn rate(count: usize, work: impl AsyncFnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().await?;
    Ok(count as f64 / start.elapsed().as_secs_f64())
}

/// The median, and a text that gives the range too.
pub fn spread(values: impl Iterator<Item = f64>) -> (f64, String) {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let median = values[values.len() / 2];
    let least = values[0];
    let most = values[values.len() - 1];
    (median, format!("{median:.0} ({least:.0}-{most:.0})"))
}

/// Prints a ratio, and says whether it reaches `least`.
pub fn judge(name: &str, ratio: f64, least: f64) -> bool {
    println!("{name}: {ratio:.2}, target {least} {}", crate::verdict(ratio >= least));
    ratio >= least
}

/// Prints the ratio of the medians of two rates, and says whether it meets its target.
pub fn compare(name: &str, rounds: impl Iterator<Item = [f64; 2]> + Clone, least: f64) -> bool {
    let [ours, theirs] = [0, 1].map(|at| spread(rounds.clone().map(|round| round[at])));
    judge(&format!("{name}, {} to {}", ours.1, theirs.1), ours.0 / theirs.0, least)
}
