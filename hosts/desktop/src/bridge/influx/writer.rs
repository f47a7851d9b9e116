//! Writing samples to an engine, and finding out which of them it refuses.
//!
//! An engine refuses a request without saying which lines are to blame. So a refused request is halved,
//! until each part is taken or is known to be refused whole. A line that is written twice does no harm.

use std::time::{Duration, Instant};

use hyper::StatusCode;
use postroad_core::history::Value;
use postroad_formats::SeriesKey;

use super::database::Sourced;
use super::engine::{Answer, Engine};
use crate::bridge::pump::{Outcome, Sink, SinkError};

/// An engine that has had nothing to take is asked this often whether it still would.
const CHECK_PAUSE: Duration = Duration::from_secs(10);
/// A request ends once it is this long, well within what any engine takes.
const REQUEST_BYTES: usize = 2 << 20;

/// A sample's line, and its place among the samples.
struct Line {
    index: usize,
    text: String,
}

pub(super) struct Writer {
    engine: Engine,
    /// When the engine last took a request, unless one has failed since.
    taken_at: Option<Instant>,
}

impl Writer {
    pub fn new(engine: Engine) -> Self {
        Self { engine, taken_at: None }
    }

    /// Checks that the engine finds no fault with a request that has no lines.
    async fn check(&mut self) -> Result<(), String> {
        let answer = self.engine.write("").await?;
        // InfluxDB 2.0 says this only once all else is in order.
        let is_taken = answer.status.is_success() || answer.message.contains("requires points");
        if is_taken { Ok(()) } else { Err(answer.to_string()) }
    }

    /// Writes lines, and sets the outcome of each one that is refused for good.
    async fn write(&mut self, lines: &[Line], outcomes: &mut [Outcome]) -> Result<(), String> {
        let mut parts = vec![lines];
        let mut is_checked = false;
        while let Some(part) = parts.pop() {
            let answer =
                self.engine.write(&part.iter().map(|line| &*line.text).collect::<String>()).await?;
            match answer.status {
                status if status.is_success() => continue,
                StatusCode::BAD_REQUEST
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNPROCESSABLE_ENTITY => {}
                _ => return Err(answer.to_string()),
            }
            // A wrong setting, or a proxy, may have every request refused, and no sample is to blame for that.
            if !std::mem::replace(&mut is_checked, true) {
                self.check().await?;
            }
            if part.len() == 1 || dropped(&answer) == Some(part.len()) {
                part.iter()
                    .for_each(|line| outcomes[line.index] = Outcome::Rejected(cause(&answer)));
            } else {
                let (earlier, later) = part.split_at(part.len() / 2);
                parts.extend([later, earlier]);
            }
        }
        Ok(())
    }

    async fn write_all(&mut self, items: &[Sourced]) -> Result<Vec<Outcome>, String> {
        let has_text =
            items.iter().any(|item| matches!(item.sample.sample().value, Value::Text(_)));
        let takes_text = !has_text || self.engine.takes_text().await?;
        let mut outcomes: Vec<_> = items.iter().map(|_| Outcome::Taken).collect();
        let mut lines = Vec::new();
        let mut bytes = 0;
        let mut index = 0;
        let is_same_point = |one: &Sourced, other: &Sourced| {
            one.source == other.source && one.sample.sample().point == other.sample.sample().point
        };
        for run in items.chunk_by(is_same_point) {
            let key = SeriesKey::new(&run[0].source, run[0].sample.sample().point);
            for item in run {
                let sample = item.sample.sample();
                let mut text = String::new();
                match key.write(&sample, &mut text) {
                    Ok(()) if !takes_text && matches!(sample.value, Value::Text(_)) => {}
                    Ok(()) => bytes += lines.push_mut(Line { index, text }).text.len(),
                    Err(cause) => outcomes[index] = Outcome::Rejected(cause.to_owned()),
                }
                index += 1;
                if !lines.is_empty() && (bytes >= REQUEST_BYTES || index == items.len()) {
                    self.write(&std::mem::take(&mut lines), &mut outcomes).await?;
                    bytes = 0;
                }
            }
        }
        Ok(outcomes)
    }
}

/// How many lines InfluxDB says that it has dropped.
fn dropped(answer: &Answer) -> Option<usize> {
    answer.message.rsplit_once(" dropped=")?.1.trim().parse().ok()
}

/// Why lines were refused, without their number, so that those of one cause are kept together.
fn cause(answer: &Answer) -> String {
    let text = answer.to_string();
    text.rsplit_once(" dropped=").map_or(&*text, |(cause, _)| cause).to_owned()
}

impl Sink<Sourced> for Writer {
    async fn deliver(
        &mut self,
        items: &[Sourced],
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), SinkError> {
        if items.is_empty() && self.taken_at.is_some_and(|at| at.elapsed() < CHECK_PAUSE) {
            return Ok(());
        }
        self.taken_at = None;
        if items.is_empty() {
            self.check().await.map_err(SinkError::Transient)?;
        }
        *outcomes = self.write_all(items).await.map_err(SinkError::Transient)?;
        self.taken_at = Some(Instant::now());
        Ok(())
    }
}
