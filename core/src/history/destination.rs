//! A node that history is forwarded to: its settings, and how far it has got.

use serde::{Deserialize, Serialize};

use super::stopped::{Phase, Stoppage};
use super::{Below, Cause, Extent, History, Position, Record};
use crate::deadline::Deadline;
use crate::table::Keyed;
use crate::{Argument, Error, Limit, NodeName, PeerId};

pub(super) const CAUSES: usize = 5;
/// The one of [`Destination::extents`] that is not a gap.
pub(super) const IN_MEMORY: usize = CAUSES;

/// Which queued message makes way when a new one finds the backlog at its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExpireType {
    /// The oldest.
    #[default]
    Beginning,
    /// The newest.
    End,
}

/// Where a destination's queue is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueStorage {
    /// In the store, where it survives a power cut.
    #[default]
    Durable,
    /// With the express messages, so it needs the `full` feature. It outlives the node only through
    /// [`Node::save_history`](crate::Node::save_history), and otherwise becomes a gap.
    Memory,
}

/// How to forward history to one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forward {
    /// That node. It need not be a peer, if there is a route to it.
    pub to: NodeName,
    /// The longest that a sample is pending. With `None`, only full messages are sent.
    pub interval_ms: Option<u64>,
    /// The size of a full message, which is exceeded only by one with a single sample. A message is
    /// also full when the [`Batch`](super::Batch) is, when a writer has been refused for want of
    /// room, and when its writes take a quarter of the store.
    pub message_bytes: u32,
    /// How long a message may stay queued.
    pub expiration_ms: Option<u64>,
    /// How many may: at least one.
    pub backlog_max: Option<u64>,
    /// Which is dropped beyond that.
    pub expire_type: ExpireType,
    /// Where they are kept.
    pub storage: QueueStorage,
}

impl Default for Forward {
    /// Every 5 seconds, in at most 16 KiB, durably and with no limits. It names no node yet.
    fn default() -> Self {
        Self {
            to: NodeName::default(),
            interval_ms: Some(5000),
            message_bytes: 16 * 1024,
            expiration_ms: None,
            backlog_max: None,
            expire_type: ExpireType::Beginning,
            storage: QueueStorage::Durable,
        }
    }
}

impl Forward {
    pub(super) fn check(&self, below: &Below) -> Result<(), Error> {
        if self.to.as_str().is_empty() || self.backlog_max == Some(0) {
            Err(Error::Invalid(Argument::Destination))
        } else if self.storage == QueueStorage::Memory && !below.queues.store.keeps_express() {
            Err(Error::Unsupported)
        } else {
            Ok(())
        }
    }
}

/// A destination as it is now.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ForwardStatus {
    /// Its settings.
    pub settings: Forward,
    /// The peer that its messages wait for, if that is one yet.
    pub peer: Option<PeerId>,
    /// How many samples are not yet in a message.
    pub pending: u64,
    /// How many messages are queued.
    pub messages: u64,
    /// Their size.
    pub bytes: u64,
    /// How long the oldest has been queued, in milliseconds.
    pub oldest_ms: Option<u64>,
    /// Why nothing more can be queued just now.
    pub blocked: Option<Error>,
    gaps: [Extent; CAUSES],
}

impl ForwardStatus {
    /// The gaps that it has not been told of. They become [`Entry`](super::Entry)s when it is.
    pub fn gaps(&self) -> impl Iterator<Item = (Cause, Extent)> {
        (0..).map(Cause::from_code).zip(self.gaps).filter(|(_, gap)| gap.samples > 0)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The next message to look at in each lane of the inbox.
    pub position: [u64; 2],
    /// How many samples of that write, and of all, are no longer pending.
    pub skipped: u32,
    pub taken: u64,
}

/// Room for one destination. One that is taken out of the settings is given what was pending, and
/// then [stopped](super::StoppedDestination). Its queue drains as any does.
#[derive(Default)]
pub struct Destination {
    pub(super) id: u32,
    pub(crate) settings: Forward,
    pub(super) progress: Progress,
    /// For each cause, the gap that it has not been told of. Then all that has been queued in
    /// memory since nothing was.
    pub(super) extents: [Extent; CAUSES + 1],
    /// Unless it is zero, the saved queue that has this token has not been loaded.
    pub(super) token: u64,
    /// The destination is not in this mount's settings.
    pub(super) is_leaving: bool,
    pub(super) stoppage: Stoppage,
    /// This mount has begun to seal samples for it, after any reset that it needs.
    pub(super) has_begun: bool,
    /// What was in memory at the last mount has not been loaded, nor made a gap.
    pub(super) is_unaccounted: bool,
    pub(super) was_connected: bool,
    /// When the oldest pending sample will have waited long enough, if that has been looked up.
    pub(super) due: Option<Deadline>,
    /// About how many samples fill a message, and the bytes written since that was measured.
    pub(super) expected: u32,
    pub(super) unmeasured_bytes: u32,
    /// No queued message expires sooner.
    pub(super) expiry: Deadline,
    /// What the last attempt to queue lacked, and when to make the next. After [`Error::Busy`]
    /// there is only the time, and any turn may try sooner.
    pub(super) blocked: Option<Error>,
    pub(super) blocked_until: Deadline,
}

impl Keyed for Destination {
    const LIMIT: Limit = Limit::Destinations;

    fn key(&self) -> u64 {
        self.id.into()
    }
}

impl Destination {
    pub(super) fn new(id: u32, to: NodeName) -> Self {
        let settings = Forward { to, interval_ms: Some(0), ..Forward::default() };
        Self { id, settings, is_leaving: true, ..Self::default() }
    }

    pub(super) fn resume(&mut self, end: Position, written: u64) {
        self.progress.position = Position(self.progress.position).min(end).0;
        if self.progress.position[0] < end.0[0] {
            // Damage to the log may have left the count short.
            self.progress.taken = written.wrapping_sub(self.pending(written).max(1));
        }
        self.is_unaccounted = self.extents[IN_MEMORY].samples > 0;
    }

    pub(super) fn configure(&mut self, settings: &Forward) {
        self.settings = settings.clone();
        self.is_leaving = false;
        self.expiry = Deadline::at(0);
        if self.is_stopped() {
            self.stoppage.phase = Phase::Forwarding;
        }
    }

    pub(super) fn pending(&self, written: u64) -> u64 {
        written.wrapping_sub(self.progress.taken).cast_signed().max(0).cast_unsigned()
    }

    pub(super) fn is_idle(&self, written: u64) -> bool {
        let mut extents = self.extents.iter().chain([&self.stoppage.unsent]);
        self.pending(written) == 0 && extents.all(|extent| extent.samples == 0)
    }

    pub(super) fn deadline(&self) -> Deadline {
        let sealing = if self.blocked_until.is_set() { Some(self.blocked_until) } else { self.due };
        sealing.unwrap_or_default().min(self.expiry)
    }

    pub(super) fn covered(
        &self,
        which: usize,
        Extent { from, to, samples }: Extent,
    ) -> Record<'static> {
        let (from, to) = (from.cast_unsigned(), to.cast_unsigned());
        Record::Covered { id: self.id, which: which as u8, from, to, samples }
    }

    pub(super) fn apply(&mut self, record: &Record) {
        match *record {
            Record::Advanced { progress, .. } => self.progress = progress,
            Record::Covered { which, from, to, samples, .. } => {
                if let Some(extent) = self.extents.get_mut(usize::from(which)) {
                    *extent = Extent { from: from.cast_signed(), to: to.cast_signed(), samples };
                }
            }
            Record::Saved { token, .. } => self.token = token,
            Record::Stopped { phase, unsent, .. } => {
                self.stoppage = Stoppage { phase, unsent: Extent::from_numbers(unsent) }
            }
            _ => {}
        }
    }

    pub(super) fn save(
        &self,
        put: &mut dyn FnMut(Record) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Self { id, progress, token, .. } = *self;
        put(Record::Added { id, name: self.settings.to.as_str() })?;
        put(Record::Advanced { id, progress })?;
        for (which, extent) in self.extents.iter().enumerate().filter(|(_, it)| it.samples > 0) {
            put(self.covered(which, *extent))?;
        }
        if self.is_stopped() || self.stoppage.unsent.samples > 0 {
            put(self.stoppage.record(id))?;
        }
        put(Record::Saved { id, token })
    }
}

impl History<'_> {
    /// Stages the growth of one of a destination's extents. Room has been reserved.
    pub(super) fn cover(
        &mut self,
        at: usize,
        which: usize,
        more: &Extent,
        below: &mut Below,
    ) -> Result<(), Error> {
        let mut extent = self.destinations[at].extents[which];
        extent.cover(more);
        self.stage(below, &self.destinations[at].covered(which, extent))
    }

    /// Stages the emptying of one. Room has been reserved.
    pub(super) fn uncover(
        &mut self,
        at: usize,
        which: usize,
        below: &mut Below,
    ) -> Result<(), Error> {
        self.stage(below, &self.destinations[at].covered(which, Extent::default()))
    }

    /// Stages a destination's progress. Room has been reserved.
    pub(super) fn advance(
        &mut self,
        at: usize,
        progress: Progress,
        below: &mut Below,
    ) -> Result<(), Error> {
        self.stage(below, &Record::Advanced { id: self.destinations[at].id, progress })
    }

    /// The peer that a destination's messages wait for, if that is one yet.
    pub fn peer_of(&self, at: usize, below: &mut Below) -> Option<PeerId> {
        let to = &self.destinations[at].settings.to;
        let hop = below.queue_for(to.as_str()).and_then(|queue| below.links.hop_of(queue));
        hop.or_else(|| below.links.peer_toward(to))
    }

    pub fn status(&self, at: usize, below: &mut Below) -> Result<ForwardStatus, Error> {
        let row = &self.destinations[at];
        let mut status = ForwardStatus {
            settings: row.settings.clone(),
            peer: self.peer_of(at, below),
            pending: row.pending(self.written),
            messages: 0,
            bytes: 0,
            oldest_ms: None,
            blocked: row.blocked,
            gaps: core::array::from_fn(|cause| row.extents[cause]),
        };
        if let Some(queue) = below.queue_for(row.settings.to.as_str()) {
            let queue = below.queues.status(queue)?;
            (status.messages, status.bytes, status.oldest_ms) =
                (queue.messages, queue.body_bytes, queue.oldest_ms);
        }
        Ok(status)
    }
}
