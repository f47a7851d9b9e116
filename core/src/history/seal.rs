//! Turning a destination's pending samples into a message, when they fill one or have waited.
//!
//! How well samples compress is known only by trying. So each destination remembers how many filled
//! its last message, tries when it has that many, and corrects the number by what it finds.

use super::backlog::lane;
use super::batch::FULL;
use super::destination::Progress;
use super::inbox::{Addition, WRITTEN};
use super::message::{HEAD_BYTES_MAX, Head, kind};
use super::{Below, Cause, Extent, Forward, History, Sample, codec};
use crate::deadline::Deadline;
use crate::{Argument, Error, NodeName};

/// A message is measured again after this many times its size has been written, in case samples
/// have become larger.
const UNMEASURED_MESSAGES_MAX: u32 = 8;
/// About what the store and the envelope add to a write.
const WRITE_OVERHEAD_BYTES: u64 = 64;

/// What has been put in the batch.
#[derive(Clone, Copy, Default)]
struct Gathered {
    progress: Progress,
    version: u64,
    boot: u64,
    /// No more would go in, whatever the limit.
    is_full: bool,
    /// There are no more.
    is_all: bool,
}

/// A message whose payload is in the buffer.
struct Fitted {
    head: Head<'static>,
    length: usize,
    gathered: Gathered,
}

type Gather<'g, 'a> = &'g mut dyn FnMut(&mut History<'a>, usize) -> Result<Gathered, Error>;

impl Below<'_, '_> {
    /// The size of a full message. A node like this one has room to add to its head and pass it on.
    fn message_bytes(&self, settings: &Forward, buffer_bytes: usize) -> u32 {
        let limit = buffer_bytes.min(self.queues.body_bytes_max as usize);
        let bytes = settings.message_bytes.min((limit - HEAD_BYTES_MAX.min(limit / 4)) as u32);
        let quota = self.links.quota_bytes_toward(&settings.to);
        quota.map_or(bytes, |quota| quota.min(bytes.into()) as u32)
    }

    /// Whether the writes from this number on take a quarter of the store. As a message they will
    /// take far less, but it needs room while they are still there.
    fn is_crowded_from(&self, lane: Option<u32>, from: u64) -> bool {
        let Some(lane) = lane.and_then(|lane| self.queues.store.lane(lane)) else { return false };
        let each = lane.body_bytes / lane.messages.max(1) + WRITE_OVERHEAD_BYTES;
        each * lane.tail.saturating_sub(from).min(lane.messages) >= self.queues.store.space().1 / 4
    }
}

impl<'a> History<'a> {
    /// Seals one message if one is full, or with `now` if any sample is pending. Says whether it
    /// did anything.
    pub fn seal(&mut self, at: usize, now: bool, below: &mut Below) -> Result<bool, Error> {
        let row = &mut self.destinations[at];
        let (pending, progress) = (row.pending(self.written), row.progress);
        if pending == 0 || row.is_stopped() {
            return Ok(false);
        }
        let written = below.inbox(WRITTEN);
        if row.due.is_none() {
            let first = below.next(written, progress.position[WRITTEN])?;
            let arrived = first.map(|place| below.glance(&place)).transpose()?;
            let due = arrived.map(|it| Deadline::after(it.arrived, row.settings.interval_ms));
            row.due = Some(due.unwrap_or(Deadline::at(0)));
        }
        let is_due = now
            || row.due.is_some_and(|due| due.is_due(below.queues.now))
            || below.is_crowded_from(written, progress.position[WRITTEN]);
        let bytes_max = below.message_bytes(&row.settings, self.buffer.len());
        let is_unmeasured = row.unmeasured_bytes / UNMEASURED_MESSAGES_MAX >= bytes_max;
        if !is_due && !is_unmeasured && pending < row.expected.into() {
            return Ok(false);
        }
        below.reserve()?;
        let (mut expected, mut unreadable) = (row.expected, None);
        if self.send_reset(at, below)? {
            return Ok(true);
        }

        let fitted = self.fit(bytes_max as usize, &mut expected, &mut |history, limit| {
            history.gather(progress, limit, &mut unreadable, below)
        })?;
        let Fitted { head, length, mut gathered } = fitted;
        let row = &mut self.destinations[at];
        (row.expected, row.unmeasured_bytes) = (expected, 0);
        if !gathered.is_full && !is_due {
            // Samples that damage has taken still count as pending.
            row.expected = expected.max((pending as u32).saturating_add(1));
            return Ok(true);
        }
        if head.extent.samples > 0 {
            self.queue(at, &head, 0..length, gathered.is_all, None, below)?;
        } else if let Some(extent) = unreadable {
            self.cover(at, Cause::Other as usize, &extent, below)?;
        }
        if gathered.progress.position[WRITTEN] >= below.end().0[WRITTEN] {
            gathered.progress.taken = self.written;
        }
        self.destinations[at].due = None;
        self.advance(at, gathered.progress, below).map(|()| true)
    }

    /// Fills the batch from `progress` on, with at most `limit` samples of one boot. A write that a
    /// larger memory took, and this cannot hold, is passed over and given as `unreadable`.
    fn gather(
        &mut self,
        progress: Progress,
        limit: usize,
        unreadable: &mut Option<Extent>,
        below: &mut Below,
    ) -> Result<Gathered, Error> {
        let (mut gathered, written) =
            (Gathered { progress, ..Gathered::default() }, below.inbox(WRITTEN));
        let Gathered { progress, version, boot, is_full, is_all } = &mut gathered;
        self.batch.clear();
        while let Some(place) = below.next(written, progress.position[WRITTEN])? {
            let number = place.label().number;
            if core::mem::replace(&mut progress.position[WRITTEN], number) != number {
                progress.skipped = 0;
            }
            let ((head, payload), before) = (below.read(&place, self.buffer)?, self.batch.len());
            let head = head.unwrap_or_default();
            let payload = payload.filter(|_| before == 0 || head.boot == *boot).ok_or(FULL);
            let read = payload.and_then(|it| self.batch.read_plain(it, progress.skipped, limit));
            let added = (self.batch.len() - before) as u32;
            (progress.skipped, progress.taken) =
                (progress.skipped + added, progress.taken.wrapping_add(added.into()));
            let left = head.extent.samples.saturating_sub(progress.skipped.into());
            if added > 0 {
                (*version, *boot) = (head.version.wrapping_sub(left), head.boot);
            }
            if read.is_ok() || self.batch.is_empty() {
                (progress.position[WRITTEN], progress.skipped) = (number + 1, 0);
                progress.taken = progress.taken.wrapping_add(left);
            }
            if read.is_err() {
                *unreadable = Some(Extent { samples: left, ..head.extent });
                *is_full = self.batch.len() < limit;
                return Ok(gathered);
            }
        }
        if !below.queues.store.has_staged() || self.batch.is_empty() {
            progress.position[WRITTEN] = below.end().0[WRITTEN];
        }
        *is_all = true;
        Ok(gathered)
    }

    /// Packs as many samples as fit in `bytes_max`, starting from the `expected` number.
    fn fit(
        &mut self,
        bytes_max: usize,
        expected: &mut u32,
        gather: Gather<'_, 'a>,
    ) -> Result<Fitted, Error> {
        let (capacity, mut overflowed) = (self.batch.rows.len(), false);
        loop {
            let mut gathered = gather(self, (*expected as usize).clamp(1, capacity.max(1)))?;
            let (extent, samples) = (self.batch.extent(), self.batch.len());
            let (version, boot) = (gathered.version, gathered.boot);
            let mut head = Head { kind: kind::PACKED, extent, version, boot, ..Head::default() };
            let mut length = codec::encode(&mut self.batch, &extent, self.buffer).0;
            let bytes = length + head.encode(&mut [0; HEAD_BYTES_MAX]).len();
            // It aims a little low, so that the next message most likely fits at the first try.
            let fitting =
                (samples as u64 * (bytes_max - bytes_max / 16) as u64 / bytes as u64) as usize;
            if bytes > bytes_max && samples > 1 {
                (*expected, overflowed) = (fitting.clamp(1, samples - 1) as u32, true);
                continue;
            }
            if bytes > bytes_max {
                // As it was written, it is sure to fit in the buffer and in the store.
                (head.kind, length) = (kind::PLAIN, self.batch.write_plain(self.buffer));
            }
            gathered.is_full |=
                overflowed || samples == capacity || bytes >= bytes_max - bytes_max / 8;
            let least = samples + usize::from(!gathered.is_full);
            *expected = fitting.max(least).min(capacity) as u32;
            if gathered.is_full || gathered.is_all {
                return Ok(Fitted { head, length, gathered });
            }
        }
    }

    /// Stages one message of the first of `samples` behind all else for `to`, and says how many.
    pub fn refill(
        &mut self,
        to: &NodeName,
        (source, version): (&str, u64),
        samples: &[Sample],
        below: &mut Below,
    ) -> Result<usize, Error> {
        let settings = self.find(to).map(|at| self.destinations[at].settings.clone());
        let settings = Forward { to: to.clone(), ..settings.unwrap_or_default() };
        let bytes_max = below.message_bytes(&settings, self.buffer.len());
        let bytes_max = (bytes_max as usize).saturating_sub(source.len() + 4);
        below.reserve()?;
        let fitted = self.fit(bytes_max, &mut (bytes_max as u32), &mut |history, limit| {
            history.batch.clear();
            let wanted = &samples[..limit.min(samples.len())];
            let pushed = wanted.iter().try_for_each(|sample| history.batch.push(sample));
            if history.batch.is_empty() {
                return Err(pushed.err().unwrap_or(Error::Invalid(Argument::NoSamples)));
            }
            let (is_full, is_all) = (pushed.is_err(), wanted.len() == samples.len());
            Ok(Gathered { version, is_full, is_all, ..Gathered::default() })
        })?;
        let payload = self.buffer.get(..fitted.length).ok_or(Error::TooLarge)?;
        below.add(&Addition::new(
            to.as_str(),
            lane::REFILL,
            &Head { source, ..fitted.head },
            payload,
        ))?;
        Ok(fitted.head.extent.samples as usize)
    }
}
