//! Take, deliver, acknowledge: the one loop behind every bridge of messages, whichever way it goes.
//!
//! A message leaves its source only once the sink has it. A crash between those steps repeats it,
//! and the sink knows a repeat by its id.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use postroad_protocol::BridgeInfo;

use super::Context;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// What has become of a message that was offered to a sink.
pub(super) enum Outcome {
    Taken,
    /// The message will never be taken, for this reason.
    Rejected(String),
    /// Likewise, but the source is another system, which has no place to keep the message.
    Skipped(String),
    /// The message's time ran out first.
    Expired,
}

/// Why a sink has stopped short.
pub(super) enum SinkError {
    /// The refusal may pass, so the same messages are offered again.
    Transient(String),
    /// The messages will not be taken unless someone changes them, so the source must start again.
    Permanent(String),
}

/// A source connects when it must. After an error it gives again all that is not acknowledged.
pub(super) trait Source {
    type Item;

    /// The next messages, in order. If the source `may_wait`, that is for a few seconds at most.
    async fn take(&mut self, may_wait: bool) -> Result<Vec<Self::Item>, String>;

    async fn acknowledge(&mut self, done: Vec<(Self::Item, Outcome)>) -> Result<(), String>;

    /// Lets go of all that has not been acknowledged, as after an error.
    fn reset(&mut self);
}

pub(super) trait Sink<Item> {
    /// Adds each item's outcome in turn, until there is an error. With no items, this only checks
    /// that the sink works.
    async fn deliver(
        &mut self,
        items: &[Item],
        outcomes: &mut Vec<Outcome>,
    ) -> Result<(), SinkError>;
}

/// What `status` says of a bridge.
pub(super) struct Gauge(Mutex<BridgeInfo>);

impl Gauge {
    pub fn new(info: BridgeInfo) -> Arc<Self> {
        Arc::new(Self(Mutex::new(info)))
    }

    pub fn read(&self) -> BridgeInfo {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn note(&self, outcomes: &[Outcome], error: Option<String>) {
        let mut info = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Taken));
        info.carried += taken.count() as u64;
        let rejection = outcomes.iter().find(|outcome| matches!(outcome, Outcome::Rejected(_)));
        if let Some(Outcome::Rejected(cause)) = rejection {
            tracing::warn!("the bridge {} has made a dead letter: {cause}", info.name);
        }
        for outcome in outcomes {
            if let Outcome::Skipped(cause) = outcome {
                tracing::error!("the bridge {} has passed over a message of {cause}", info.name);
                info.skipped += 1;
            }
        }
        match (&info.error, &error) {
            (None, Some(cause)) => tracing::error!("the bridge {} is held up: {cause}", info.name),
            (Some(_), None) => tracing::info!("the bridge {} works again", info.name),
            _ => {}
        }
        info.error = error;
    }
}

/// Carries messages, `batch_max` at a time, until the bridge is stopped. While the sink has one batch, the
/// source is told of the one before and gives the one after.
pub(super) async fn pump<S: Source>(
    mut source: S,
    mut sink: impl Sink<S::Item>,
    batch_max: usize,
    Context { gauge, mut stop, .. }: Context,
) {
    let mut held = VecDeque::new();
    let mut done = Vec::new();
    let mut is_working = false;
    while stop.has_changed().is_ok() {
        // After an error one message goes alone, lest a small one pass a large one into a full sink.
        let count = held.len().min(if is_working { batch_max } else { 1 });
        let is_idle = held.is_empty();
        let wants_more = is_working && held.len() <= batch_max;
        let has_just_delivered = is_working && !done.is_empty();
        let mut outcomes = Vec::new();
        let delivering = async {
            if is_idle && has_just_delivered {
                return Ok(());
            }
            sink.deliver(&held.make_contiguous()[..count], &mut outcomes).await
        };
        let taking = async {
            source.acknowledge(std::mem::take(&mut done)).await?;
            if !wants_more {
                return Ok(Vec::new());
            }
            tokio::select! {
                biased;
                _ = stop.changed() => Ok(Vec::new()),
                taken = source.take(is_idle) => taken,
            }
        };
        let (delivered, taken) = tokio::join!(delivering, taking);
        let (error, must_restart) = match (delivered, taken.map(|taken| held.extend(taken))) {
            (_, Err(cause)) | (Err(SinkError::Permanent(cause)), _) => (Some(cause), true),
            (Err(SinkError::Transient(cause)), Ok(())) => (Some(cause), false),
            (Ok(()), Ok(())) => (None, false),
        };
        is_working = error.is_none();
        // The bridge is reported to work only once both ends have been tried, or something has crossed.
        if !is_working || count > 0 || wants_more && held.is_empty() {
            gauge.note(&outcomes, error);
        }
        done.extend(held.drain(..outcomes.len()).zip(outcomes));
        if must_restart {
            // If this fails too, the messages come again as repeats.
            let _ = source.acknowledge(std::mem::take(&mut done)).await;
            source.reset();
            held.clear();
        }
        if !is_working {
            let _ = tokio::time::timeout(RETRY_PAUSE, stop.changed()).await;
        }
    }
    let _ = source.acknowledge(done).await;
}
