//! Taking samples in: giving them versions, and dating those of a node that has no clock.
//!
//! Such a node's samples carry its boot and their uptime. When it learns the time, from a peer's
//! hello, it writes a note that dates all of that boot, and dates later samples itself.

use super::inbox::{ARRIVED, Addition, WRITTEN};
use super::message::{HEAD_BYTES_MAX, Head, kind};
use super::{Below, Extent, History, Record, Sample};
use crate::deadline::Deadline;
use crate::{Argument, Error, Sequence};

const NANOSECONDS_PER_MS: i64 = 1_000_000;
/// A clock that is no further out than this is left alone, so that times do not waver.
const DRIFT_MS_MAX: u64 = 1000;

/// How to record samples.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RecordOptions {
    /// Makes the write safe to repeat, as for a send.
    pub sequence: Option<Sequence>,
    /// The samples' times are nanoseconds on [`Clock::monotonic_ms`](crate::Clock::monotonic_ms)'s
    /// scale, for the node to date. Those of a mount that never learns the time stay undated.
    pub uptime: bool,
}

#[derive(Default)]
pub(super) struct Dating {
    /// The running time less the uptime, in milliseconds. It wraps.
    pub running_offset: u64,
    /// The time of day less the uptime, in nanoseconds, once that is known.
    offset: Option<i64>,
    /// This mount has written undated samples, and no note that dates them.
    owes_note: bool,
}

impl Below<'_, '_> {
    /// The time of day less the running time, by a trusted clock here or at a peer.
    fn anchor(&self) -> Option<u64> {
        self.links.own_anchor.or(self.links.peer_anchor)
    }

    /// Orders a store's mounts, and tells them from those of a store that it replaced.
    fn boot(&self) -> u64 {
        let lineage = &self.queues.store.lineage;
        u64::from(lineage.mounts) << 24 | lineage.epoch().id >> 40
    }
}

impl History<'_> {
    pub fn set_running_offset(&mut self, offset: u64) {
        self.dating.running_offset = offset;
    }

    fn uptime_offset(&mut self, below: &Below) -> Option<i64> {
        let anchor = below.links.vouched_anchor().or(below.links.peer_anchor);
        let ms = anchor.map(|anchor| anchor.wrapping_add(self.dating.running_offset));
        let new = ms.map(|ms| ms.cast_signed().wrapping_mul(NANOSECONDS_PER_MS));
        self.dating.offset = match (self.dating.offset, new) {
            (Some(old), Some(new)) if old.abs_diff(new) <= DRIFT_MS_MAX * 1_000_000 => Some(old),
            // When the time is set back, a nanosecond keeps new samples from replacing old ones.
            (Some(old), Some(new)) if new < old => {
                Some(new + old.rem_euclid(NANOSECONDS_PER_MS) + 1)
            }
            (old, new) => new.or(old),
        };
        self.dating.offset
    }

    pub(super) fn date_earlier_samples(&mut self, below: &mut Below) -> Result<bool, Error> {
        let owed = self.dating.owes_note.then(|| self.uptime_offset(below)).flatten();
        let Some(offset) = owed else { return Ok(false) };
        let (extent, boot) = (Extent::between(offset, offset), below.boot());
        self.note(Head { kind: kind::CLOCK, extent, boot, ..Head::default() }, "", below)?;
        self.dating.owes_note = false;
        Ok(true)
    }

    /// The version of the last of so many more writes. Versions keep up with the time of day in
    /// microseconds, so they go on rising even if the store is wiped or restored.
    pub fn next_version(&self, writes: u64, below: &Below) -> u64 {
        let now = below.anchor().map_or(0, |anchor| anchor.wrapping_add(below.queues.now));
        self.version.max(now.wrapping_mul(1000)) + writes
    }

    /// Stages a note of this node's own, for the database and for the node that it concerns.
    pub(super) fn note(&mut self, head: Head, about: &str, below: &mut Below) -> Result<(), Error> {
        let head = Head { version: self.next_version(1, below), ..head };
        below.add(&Addition::new("", ARRIVED as u32, &head, about.as_bytes()))?;
        self.stage(below, &Record::Written { version: head.version, samples: self.written })
    }

    pub fn record(
        &mut self,
        samples: &[Sample],
        options: &RecordOptions,
        below: &mut Below,
    ) -> Result<(), Error> {
        self.batch.clear();
        let loaded = samples.iter().try_for_each(|sample| self.batch.push(sample));
        loaded.map_err(too_large).and_then(|()| self.record_batch(None, options, below))
    }

    pub fn record_encoded(
        &mut self,
        encoded: &[u8],
        options: &RecordOptions,
        below: &mut Below,
    ) -> Result<(), Error> {
        self.batch.clear();
        self.batch.read_plain(encoded, 0, usize::MAX).map_err(too_large)?;
        self.record_batch(Some(encoded).filter(|_| !options.uptime), options, below)
    }

    fn record_batch(
        &mut self,
        encoded: Option<&[u8]>,
        options: &RecordOptions,
        below: &mut Below,
    ) -> Result<(), Error> {
        if self.batch.is_empty() {
            return Err(Error::Invalid(Argument::NoSamples));
        }
        self.check_stall()?;
        let offset = if options.uptime { self.uptime_offset(below) } else { Some(0) };
        for row in self.batch.rows[..usize::from(self.batch.row_count)].iter_mut() {
            row.time = row.time.wrapping_add(offset.unwrap_or(0));
        }
        let (extent, boot) = (self.batch.extent(), offset.map_or(below.boot(), |_| 0));
        let version = self.next_version(extent.samples, below);
        // With its head, it must fit in the buffer again when it is sealed.
        let room = self.buffer.len().saturating_sub(HEAD_BYTES_MAX);
        let length = encoded.map_or_else(|| self.batch.write_plain(self.buffer), <[u8]>::len);
        let payload = encoded.unwrap_or(self.buffer).get(..length).filter(|_| length <= room);
        let head = Head { kind: kind::PLAIN, extent, version, boot, ..Head::default() };
        let addition = Addition::new("", WRITTEN as u32, &head, payload.ok_or(Error::TooLarge)?);
        let added = below.add(&Addition { sequence: options.sequence, ..addition });
        if matches!(added, Err(Error::StoreFull | Error::NodeFull)) {
            // Pending samples may be what takes the room, and no more can come to fill a message.
            let dues = self.destinations.iter_mut().filter_map(|row| row.due.as_mut());
            dues.for_each(|due| *due = Deadline::at(0));
        }
        added?;
        self.dating.owes_note |= boot != 0;
        for row in self.destinations.iter_mut() {
            row.unmeasured_bytes = row.unmeasured_bytes.saturating_add(length as u32);
        }
        self.stage(below, &Record::Written { version, samples: self.written + extent.samples })
    }
}

fn too_large(error: Error) -> Error {
    if matches!(error, Error::Invalid(_) | Error::Malformed(_)) { error } else { Error::TooLarge }
}
