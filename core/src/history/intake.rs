//! Taking samples and notes into the inbox, and giving each a version.
//!
//! # Invariants
//!
//! - Every write takes a higher version than the last. Messages may therefore arrive in any order,
//!   or twice, and a database ends the same.
//! - The last version is logged in the same commit as the message that took it.
//! - The choice of a main bucket is in the log ahead of the samples that depend on it, and so is
//!   in every backup.

use super::Extent;
use super::dating::Dating;
use super::packer::Packer;
use super::port::{ARRIVED, Addition, Checkpoint, Port, WRITTEN};
use crate::format::history::{Head, HistoryRecord, kind};
use crate::{Argument, Error, Sequence};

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

/// Writes to the inbox.
#[derive(Default)]
pub(super) struct Intake {
    version: u64,
    samples_written: u64,
    /// The running time of the last write of samples in this mount.
    pub recorded_at: Option<u64>,
    pub dating: Dating,
    /// This mount has written undated samples, and no note that dates them.
    owes_clock_note: bool,
    /// The InfluxDB bucket whose points have plain names, or nothing. The points of any other
    /// bucket are named after it, so that none overwrites another's.
    main_bucket: heapless::String<128, u8>,
}

/// Orders a store's mounts, and tells them from those of a store that it replaced.
fn boot(port: &impl Port) -> u64 {
    u64::from(port.mounts()) << 24 | port.epoch() >> 40
}

impl Intake {
    /// The last version that was given.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// How many samples have ever been written here.
    pub fn samples_written(&self) -> u64 {
        self.samples_written
    }

    /// About the time of day of the last write, which its version holds if there was a clock.
    pub fn last_written_ms(&self) -> Option<u64> {
        /// No clock that is trusted reads earlier than the year 2001, and no count gets this far.
        const TIME_MS_MIN: u64 = 1_000_000_000_000;
        let time_ms = self.version / 1000;
        (self.samples_written > 0 && time_ms >= TIME_MS_MIN).then_some(time_ms)
    }

    pub fn restore(&mut self, version: u64, samples_written: u64) {
        self.version = version;
        self.samples_written = samples_written;
    }

    pub fn save(&self, checkpoint: &mut impl Checkpoint) -> Result<(), Error> {
        if self.version != 0 {
            let samples = self.samples_written;
            checkpoint.put(&HistoryRecord::Written { version: self.version, samples })?;
        }
        match self.main_bucket() {
            Some(name) => checkpoint.put(&HistoryRecord::MainBucket(name)),
            None => Ok(()),
        }
    }

    /// The version of the last of so many more writes. Versions keep up with the time of day in
    /// microseconds, so they go on rising even if the store is wiped or restored.
    pub fn next_version(&self, writes: u64, port: &impl Port) -> u64 {
        let now_ms = port.clock_offset_ms().map_or(0, |offset| offset.wrapping_add(port.now()));
        self.version.max(now_ms.wrapping_mul(1000)) + writes
    }

    /// Stages that later writes have versions above this one.
    pub fn raise_version(&mut self, version: u64, port: &mut impl Port) -> Result<(), Error> {
        port.reserve()?;
        self.stage_written(version.max(self.version), 0, port);
        Ok(())
    }

    /// Stages the version of the latest write. Room in the log has been reserved.
    pub fn stage_written(&mut self, version: u64, more_samples: u64, port: &mut impl Port) {
        debug_assert!(version >= self.version, "versions never fall");
        self.restore(version, self.samples_written + more_samples);
        port.log(&HistoryRecord::Written { version, samples: self.samples_written });
    }

    /// Stages the samples that the packer holds, and returns the size of the write. `encoded` is
    /// the same samples in the plain encoding, if the caller has that.
    pub fn record(
        &mut self,
        packer: &mut Packer,
        mut encoded: Option<&[u8]>,
        options: &RecordOptions,
        port: &mut impl Port,
    ) -> Result<usize, Error> {
        let mut head = Head { kind: kind::PLAIN, ..Head::default() };
        if options.uptime {
            encoded = None;
            match self.dating.offset(port.undoubted_clock_offset_ms()) {
                Some(offset) => packer.shift_times(offset),
                None => head.boot = boot(port),
            }
        }
        head.extent = packer.batch.extent();
        head.version = self.next_version(head.extent.samples, port);
        let payload = packer.plain_payload(encoded)?;
        let addition = Addition::to_inbox(WRITTEN, &head, payload);
        port.add(&Addition { sequence: options.sequence, ..addition })?;
        self.owes_clock_note |= head.boot != 0;
        self.recorded_at = Some(port.now());
        self.stage_written(head.version, head.extent.samples, port);
        Ok(payload.len())
    }

    /// Stages a note of this node's own, for the database and for the node that it is `about`.
    pub fn note(
        &mut self,
        kind: u8,
        extent: &Extent,
        about: &str,
        port: &mut impl Port,
    ) -> Result<(), Error> {
        let version = self.next_version(1, port);
        // A clock note says which boot's uptime it dates.
        let boot = if kind == kind::CLOCK { boot(port) } else { 0 };
        let head = Head { kind, extent: *extent, version, boot, ..Head::default() };
        port.add(&Addition::to_inbox(ARRIVED, &head, about.as_bytes()))?;
        self.stage_written(head.version, 0, port);
        Ok(())
    }

    /// Stages the note that dates this mount's undated samples, if the time has become known.
    pub fn date_earlier_samples(&mut self, port: &mut impl Port) -> Result<bool, Error> {
        if !self.owes_clock_note {
            return Ok(false);
        }
        let Some(offset) = self.dating.offset(port.undoubted_clock_offset_ms()) else {
            return Ok(false);
        };
        self.note(kind::CLOCK, &Extent::between(offset, offset), "", port)?;
        self.owes_clock_note = false;
        Ok(true)
    }

    pub fn main_bucket(&self) -> Option<&str> {
        if self.main_bucket.is_empty() { None } else { Some(&self.main_bucket) }
    }

    pub fn restore_main_bucket(&mut self, name: &str) {
        self.main_bucket = name.try_into().unwrap_or_default();
    }

    pub fn set_main_bucket(&mut self, name: &str, port: &mut impl Port) -> Result<(), Error> {
        if name.is_empty() || name.len() > self.main_bucket.capacity() {
            return Err(Error::Invalid(Argument::Bucket));
        }
        port.reserve()?;
        self.restore_main_bucket(name);
        port.log(&HistoryRecord::MainBucket(name));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{FakePort, packer, samples};
    use super::*;
    use crate::ids::LaneId;

    fn record(intake: &mut Intake, uptime: bool, port: &mut FakePort) {
        let mut packer = packer();
        packer.load(&samples(3)).unwrap();
        intake.record(&mut packer, None, &RecordOptions { uptime, sequence: None }, port).unwrap();
    }

    #[test]
    fn versions_keep_up_with_the_clock_and_do_not_follow_it_back() {
        let mut port = FakePort::default();
        let mut intake = Intake::default();
        port.clock_offset_ms = Some(50);
        record(&mut intake, false, &mut port);
        assert_eq!(intake.version(), 50_003);
        port.clock_offset_ms = Some(1);
        record(&mut intake, false, &mut port);
        assert_eq!((intake.version(), intake.samples_written()), (50_006, 6));
    }

    #[test]
    fn undated_samples_get_one_note_when_the_time_is_known() {
        let mut port = FakePort::default();
        let mut intake = Intake::default();
        record(&mut intake, true, &mut port);
        assert_eq!(intake.date_earlier_samples(&mut port), Ok(false));
        port.clock_offset_ms = Some(2);
        assert_eq!(intake.date_earlier_samples(&mut port), Ok(true));
        assert_eq!(intake.date_earlier_samples(&mut port), Ok(false));
        let note = port.heads(LaneId(1))[0];
        assert_eq!((note.boot, note.extent.from), (port.heads(LaneId(0))[0].boot, 2_000_000));
    }
}
