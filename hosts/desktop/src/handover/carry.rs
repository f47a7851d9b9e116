//! Take, hand over, acknowledge: the one loop behind every bridge, whichever way it goes.
//!
//! A message leaves its source only once the sink has it. A crash between those steps repeats it,
//! and the sink knows a repeat by its id.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use postroad_client::BridgeInfo;
use tokio::sync::watch;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// What has become of a message that was offered to a sink.
pub(super) enum Fate {
    Taken,
    /// It will never be taken, for this reason.
    Rejected(String),
    /// Its time ran out first.
    Lapsed,
}

/// Why a sink has stopped short.
pub(super) enum Trouble {
    /// The same messages may be taken later.
    Wait(String),
    /// They will not be, unless someone has changed them at the source.
    Restart(String),
}

/// It connects when it must. After an error it gives again all that has not been acknowledged.
pub(super) trait Source {
    type Item;

    /// The next messages, in order. If it `may_wait`, that is for a few seconds at most.
    async fn take(&mut self, may_wait: bool) -> Result<Vec<Self::Item>, String>;

    async fn acknowledge(&mut self, done: Vec<(Self::Item, Fate)>) -> Result<(), String>;

    /// Lets go of all that has not been acknowledged, as after an error.
    fn reset(&mut self);
}

pub(super) trait Sink<Item> {
    /// Adds each item's fate in turn, until there is trouble. With no items, it only checks that
    /// the sink works.
    async fn hand_over(&mut self, items: &[Item], fates: &mut Vec<Fate>) -> Result<(), Trouble>;
}

/// What `status` says of a bridge.
pub(crate) struct Gauge(pub(super) Mutex<BridgeInfo>);

impl Gauge {
    pub fn read(&self) -> BridgeInfo {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn note(&self, fates: &[Fate], error: Option<String>) {
        let mut info = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        info.carried += fates.iter().filter(|fate| matches!(fate, Fate::Taken)).count() as u64;
        if let Some(Fate::Rejected(cause)) = fates.iter().find(|it| matches!(it, Fate::Rejected(_)))
        {
            tracing::warn!("the bridge {} has made a dead letter: {cause}", info.name);
        }
        match (&info.error, &error) {
            (None, Some(cause)) => tracing::error!("the bridge {} is held up: {cause}", info.name),
            (Some(_), None) => tracing::info!("the bridge {} works again", info.name),
            _ => {}
        }
        info.error = error;
    }
}

/// Carries messages, `most` at a time, until `stop` is dropped. While the sink has one batch, the
/// source is told of the one before and gives the one after.
pub(super) async fn carry<S: Source>(
    mut source: S,
    mut sink: impl Sink<S::Item>,
    most: usize,
    gauge: &Gauge,
    mut stop: watch::Receiver<()>,
) {
    let (mut held, mut done) = (VecDeque::new(), Vec::new());
    let mut is_sound = false;
    while stop.has_changed().is_ok() {
        // After trouble one goes alone, lest a small one pass a large one into a full sink.
        let count = held.len().min(if is_sound { most } else { 1 });
        let (is_idle, wants_more) = (held.is_empty(), is_sound && held.len() <= most);
        let (mut fates, has_flowed) = (Vec::new(), !done.is_empty());
        let handing = async {
            match is_idle && is_sound && has_flowed {
                true => Ok(()),
                false => sink.hand_over(&held.make_contiguous()[..count], &mut fates).await,
            }
        };
        let taking = async {
            source.acknowledge(std::mem::take(&mut done)).await?;
            tokio::select! {
                biased;
                _ = stop.changed() => Ok(Vec::new()),
                taken = source.take(is_idle), if wants_more => taken,
                () = std::future::ready(()), if !wants_more => Ok(Vec::new()),
            }
        };
        let (handed, taken) = tokio::join!(handing, taking);
        let (error, must_restart) = match (handed, taken.map(|taken| held.extend(taken))) {
            (_, Err(cause)) | (Err(Trouble::Restart(cause)), _) => (Some(cause), true),
            (Err(Trouble::Wait(cause)), Ok(())) => (Some(cause), false),
            (Ok(()), Ok(())) => (None, false),
        };
        is_sound = error.is_none();
        // It works only once both ends have been tried, or something has crossed.
        if !is_sound || count > 0 || wants_more && held.is_empty() {
            gauge.note(&fates, error);
        }
        done.extend(held.drain(..fates.len()).zip(fates));
        if must_restart {
            // If this fails too, they come again as repeats.
            let _ = source.acknowledge(std::mem::take(&mut done)).await;
            source.reset();
            held.clear();
        }
        if !is_sound {
            let _ = tokio::time::timeout(RETRY_PAUSE, stop.changed()).await;
        }
    }
    let _ = source.acknowledge(done).await;
}
