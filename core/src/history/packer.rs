//! Turning samples into the payload of one message, in the memory that the host has lent.
//!
//! How well samples compress is known only by trying. The packer therefore starts from the number
//! of samples that filled the last message, and corrects that number by what it finds.
//!
//! # Invariants
//!
//! - A message exceeds its size limit only if it has a single sample.
//! - All samples of a message are from one boot.
//! - Nothing in the batch or the buffer is needed after the call that put it there has been used.

use super::batch::NO_ROOM;
use super::port::{Port, WRITTEN};
use super::{Batch, Extent, Forward, Sample, Value, codec, plain};
use crate::format::history::{HEAD_BYTES_MAX, Head, Progress, kind};
use crate::{Argument, Error};

/// What has been put in the batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Gathered {
    /// Where the destination will be once these samples are queued.
    pub progress: Progress,
    version: u64,
    boot: u64,
    /// No more samples would go in, whatever the limit on their number.
    pub is_full: bool,
    /// There are no more samples.
    pub is_all: bool,
    /// What is left of the write that did not go in. If the batch is empty, a larger memory took
    /// that write and this one cannot hold it, so `progress` has passed over it.
    pub left_over: Option<Extent>,
}

/// A message whose payload is at the start of the buffer.
pub(super) struct PackedMessage {
    pub head: Head<'static>,
    pub payload_bytes: usize,
    pub gathered: Gathered,
}

/// Fills the batch with at most so many samples.
type Gather<'g, 'a> = &'g mut dyn FnMut(&mut Packer<'a>, usize) -> Result<Gathered, Error>;

/// The scratch memory of history: one batch of samples, and one message.
pub(super) struct Packer<'a> {
    pub batch: Batch<'a>,
    pub buffer: &'a mut [u8],
}

/// A write for which the batch has no room is too large.
fn too_large(error: Error) -> Error {
    if error == NO_ROOM { Error::TooLarge } else { error }
}

impl<'a> Packer<'a> {
    pub fn new(batch: Batch<'a>, buffer: &'a mut [u8]) -> Self {
        Self { batch, buffer }
    }

    /// Puts the samples of one write in the batch.
    pub fn load(&mut self, samples: &[Sample]) -> Result<(), Error> {
        self.batch.clear();
        samples.iter().try_for_each(|sample| self.batch.push(sample)).map_err(too_large)
    }

    /// Puts the samples of one write in the batch, from the plain encoding.
    pub fn load_encoded(&mut self, encoded: &[u8]) -> Result<(), Error> {
        self.batch.clear();
        plain::read(&mut self.batch, encoded, 0, usize::MAX).map_err(too_large)
    }

    pub fn shift_times(&mut self, nanoseconds: i64) {
        for row in &mut self.batch.rows[..usize::from(self.batch.row_count)] {
            row.time = row.time.wrapping_add(nanoseconds);
        }
    }

    /// The batch in the plain encoding, which is `encoded` if the caller has it.
    pub fn plain_payload<'s>(&'s mut self, encoded: Option<&'s [u8]>) -> Result<&'s [u8], Error> {
        let length = match encoded {
            Some(encoded) => encoded.len(),
            None => plain::write(&mut self.batch, self.buffer),
        };
        // With its head, the write must fit in the buffer again when it is packed.
        if length > self.buffer.len().saturating_sub(HEAD_BYTES_MAX) {
            return Err(Error::TooLarge);
        }
        Ok(encoded.unwrap_or(&self.buffer[..length]))
    }

    pub fn payload(&self, message: &PackedMessage) -> Result<&[u8], Error> {
        self.buffer.get(..message.payload_bytes).ok_or(Error::TooLarge)
    }

    /// The size of a full message. A node like this one has room to add to its head and pass it on.
    pub fn message_bytes_max(&self, settings: &Forward, port: &impl Port) -> u32 {
        let limit = self.buffer.len().min(port.body_bytes_max() as usize);
        let bytes = settings.message_bytes.min((limit - HEAD_BYTES_MAX.min(limit / 4)) as u32);
        match port.quota_bytes_toward(&settings.to) {
            Some(quota) => quota.min(bytes.into()) as u32,
            None => bytes,
        }
    }

    /// Packs the samples that were written from `progress` on, as many as fit in `bytes_max`.
    pub fn pack_pending(
        &mut self,
        progress: Progress,
        bytes_max: usize,
        expected_samples: &mut u32,
        port: &mut impl Port,
    ) -> Result<PackedMessage, Error> {
        self.fit(bytes_max, expected_samples, &mut |packer, limit| {
            packer.gather(progress, limit, port)
        })
    }

    /// Packs the first of `samples`, as many as fit in `bytes_max`.
    pub fn pack_slice(
        &mut self,
        samples: &[Sample],
        version: u64,
        bytes_max: usize,
    ) -> Result<PackedMessage, Error> {
        self.fit(bytes_max, &mut (bytes_max as u32), &mut |packer, limit| {
            packer.batch.clear();
            let wanted = &samples[..limit.min(samples.len())];
            let pushed = wanted.iter().try_for_each(|sample| packer.batch.push(sample));
            if packer.batch.is_empty() {
                return Err(pushed.err().unwrap_or(Error::Invalid(Argument::NoSamples)));
            }
            let is_all = wanted.len() == samples.len();
            Ok(Gathered { version, is_full: pushed.is_err(), is_all, ..Gathered::default() })
        })
    }

    /// Like [`pack_slice`](Self::pack_slice), and adds each sample's own version after the payload.
    /// The samples of a point must be together, as they are after unpacking.
    pub fn pack_with_versions(
        &mut self,
        mut samples: &[Sample],
        own_versions: &[u64],
        version: u64,
        bytes_max: usize,
    ) -> Result<PackedMessage, Error> {
        let mut samples_bytes_max = bytes_max - bytes_max / 8;
        loop {
            let mut message = self.pack_slice(samples, version, samples_bytes_max)?;
            let count = message.head.extent.samples as usize;
            if own_versions.len() < count || count == 1 {
                message.head.version = own_versions.first().copied().unwrap_or(version);
                return Ok(message);
            }
            self.batch.clear();
            for (index, own) in (0..).zip(&own_versions[..count]) {
                self.batch.push(&Sample::new("v", index, Value::Integer(own.cast_signed())))?;
            }
            let head_bytes = message.head.encode(&mut [0; HEAD_BYTES_MAX]).len();
            let end = bytes_max.saturating_sub(head_bytes).min(self.buffer.len());
            let room = self.buffer.get_mut(message.payload_bytes..end).unwrap_or_default();
            if let Some((zeros, room)) = room.split_at_mut_checked(codec::READ_AHEAD_BYTES)
                && let Ok(packed) = self.batch.pack(room)
            {
                zeros.fill(0);
                message.payload_bytes += zeros.len() + packed.bytes;
                return Ok(message);
            }
            samples = &samples[..count / 2];
            samples_bytes_max = bytes_max;
        }
    }

    /// Fills the batch from `progress` on, with at most `limit` samples of one boot.
    fn gather(
        &mut self,
        progress: Progress,
        limit: usize,
        port: &mut impl Port,
    ) -> Result<Gathered, Error> {
        let written = port.inbox_lane(WRITTEN);
        let mut gathered = Gathered { progress, ..Gathered::default() };
        let progress = &mut gathered.progress;
        self.batch.clear();
        while let Some(message) = port.next(written, progress.position[WRITTEN])? {
            if progress.position[WRITTEN] != message.number() {
                progress.position[WRITTEN] = message.number();
                progress.skipped = 0;
            }
            let before = self.batch.len();
            let (head, payload) = port.read(&message, self.buffer)?;
            let head = head.unwrap_or_default();
            let is_read = match payload {
                Some(payload) if before == 0 || head.boot == gathered.boot => {
                    plain::read(&mut self.batch, payload, progress.skipped, limit).is_ok()
                }
                _ => false,
            };
            let added = (self.batch.len() - before) as u32;
            progress.skipped += added;
            progress.taken = progress.taken.wrapping_add(added.into());
            let left = head.extent.samples.saturating_sub(progress.skipped.into());
            if added > 0 {
                gathered.version = head.version.wrapping_sub(left);
                gathered.boot = head.boot;
            }
            if is_read || self.batch.is_empty() {
                progress.position[WRITTEN] = message.number() + 1;
                progress.skipped = 0;
                progress.taken = progress.taken.wrapping_add(left);
            }
            if !is_read {
                gathered.left_over = Some(Extent { samples: left, ..head.extent });
                gathered.is_full = self.batch.len() < limit;
                return Ok(gathered);
            }
        }
        if !port.has_staged() || self.batch.is_empty() {
            progress.position[WRITTEN] = port.inbox_end().0[WRITTEN];
        }
        gathered.is_all = true;
        Ok(gathered)
    }

    /// Packs as many samples as fit in `bytes_max`, starting from the expected number.
    fn fit(
        &mut self,
        bytes_max: usize,
        expected_samples: &mut u32,
        gather: Gather<'_, 'a>,
    ) -> Result<PackedMessage, Error> {
        let capacity = self.batch.rows.len();
        let mut has_overflowed = false;
        loop {
            let mut gathered =
                gather(self, (*expected_samples as usize).clamp(1, capacity.max(1)))?;
            let extent = self.batch.extent();
            let samples = self.batch.len();
            let Gathered { version, boot, .. } = gathered;
            let mut head = Head { kind: kind::PACKED, extent, version, boot, ..Head::default() };
            let (mut payload_bytes, _) = codec::encode(&mut self.batch, &extent, self.buffer);
            let bytes = payload_bytes + head.encode(&mut [0; HEAD_BYTES_MAX]).len();
            // The target is a little low, so that the next message most likely fits at first try.
            let target_bytes = bytes_max - bytes_max / 16;
            let fitting = (samples as u64 * target_bytes as u64 / bytes as u64) as usize;
            if bytes > bytes_max && samples > 1 {
                *expected_samples = fitting.clamp(1, samples - 1) as u32;
                has_overflowed = true;
                continue;
            }
            if bytes > bytes_max {
                // As it was written, the sample is sure to fit in the buffer and in the store.
                head.kind = kind::PLAIN;
                payload_bytes = plain::write(&mut self.batch, self.buffer);
            }
            gathered.is_full |=
                has_overflowed || samples == capacity || bytes >= bytes_max - bytes_max / 8;
            let least = samples + usize::from(!gathered.is_full);
            *expected_samples = fitting.max(least).min(capacity) as u32;
            if gathered.is_full || gathered.is_all {
                return Ok(PackedMessage { head, payload_bytes, gathered });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake::{packer, samples};
    use super::*;

    #[test]
    fn a_message_takes_the_first_samples_that_fit_and_unpacks_to_them() {
        let samples = samples(100);
        let mut source = packer();
        let message = source.pack_slice(&samples, 9, 300).unwrap();
        let count = message.head.extent.samples as usize;
        assert!((2..100).contains(&count) && message.payload_bytes < 300);
        let mut sink = packer();
        sink.batch.unpack_payload(&message.head, source.payload(&message).unwrap()).unwrap();
        assert!(sink.batch.samples().eq(samples[..count].iter().copied()));
    }

    #[test]
    fn own_versions_follow_the_samples_within_the_limit() {
        let samples = samples(100);
        let versions: [u64; 100] = core::array::from_fn(|at| (at * at) as u64 * 1_000_003);
        let mut source = packer();
        let message = source.pack_with_versions(&samples, &versions, 9, 300).unwrap();
        let count = message.head.extent.samples as usize;
        assert!(count > 1 && message.payload_bytes < 300);
        let mut sink = packer();
        let rest = sink.batch.unpack_payload(&message.head, source.payload(&message).unwrap());
        assert!(sink.batch.samples().eq(samples[..count].iter().copied()));
        sink.batch.unpack(rest.unwrap()).unwrap();
        let expected = versions[..count].iter().map(|own| Value::Integer(own.cast_signed()));
        assert!(sink.batch.samples().map(|sample| sample.value).eq(expected));
    }

    #[test]
    fn a_single_sample_that_exceeds_the_limit_goes_plain() {
        let head = packer().pack_slice(&samples(5), 9, 2).unwrap().head;
        assert_eq!((head.kind, head.extent.samples), (kind::PLAIN, 1));
    }

    #[test]
    fn a_write_larger_than_the_batch_is_too_large() {
        assert_eq!(packer().load(&samples(129)), Err(Error::TooLarge));
    }
}
