//! A message as it lies in a file, and reading one back.
//!
//! It is a header, the envelope, the body, a trailer, and padding to a write unit. The header's
//! check depends on the file and the offset, so stale messages and those inside a body never
//! parse. The trailer is the CRC of envelope and body, XOR the header's check: it ties the two
//! together, and can be carried to a new place without hiding damage.

use super::disk::Damage;
use super::record::{Label, Run};
use super::{Fate, Store, pool};
use crate::checksum::{extend, mix, put_word, word};
use crate::full::FULL;
use crate::{Error, Geometry, Limit};

pub(super) const HEADER_BYTES: usize = 20;
pub(super) const TRAILER_BYTES: u32 = 4;
/// Two node names, a queue name and the numbers.
pub(crate) const ENVELOPE_BYTES_MAX: usize = 320;

#[derive(Clone, Copy, Default)]
pub(super) struct MessageHeader {
    pub label: Label,
    pub note: u8,
    pub envelope_bytes: u16,
    pub body_bytes: u32,
}

impl MessageHeader {
    /// The header, padded to the largest write unit, and its check.
    pub fn encode(&self, seed: u32, offset: u32) -> ([u8; 32], u32) {
        let mut bytes = [0; 32];
        put_word(&mut bytes, 0, self.body_bytes | u32::from(self.note) << 24);
        put_word(&mut bytes, 4, self.label.lane);
        let packed = self.label.number << 16 | u64::from(self.envelope_bytes);
        bytes[8..16].copy_from_slice(&packed.to_le_bytes());
        let check = header_check(&bytes, seed, offset);
        put_word(&mut bytes, 16, check);
        (bytes, check)
    }

    pub fn decode(bytes: &[u8; HEADER_BYTES], seed: u32, offset: u32) -> Option<(Self, u32)> {
        let packed = u64::from(word(bytes, 8)) | u64::from(word(bytes, 12)) << 32;
        let header = Self {
            label: Label { lane: word(bytes, 4), number: packed >> 16 },
            note: bytes[3],
            envelope_bytes: packed as u16,
            body_bytes: word(bytes, 0) & 0x00FF_FFFF,
        };
        // Rules out all zeros and all ones, whatever the check comes to.
        let plausible = (1..=ENVELOPE_BYTES_MAX).contains(&header.envelope_bytes.into());
        let check = word(bytes, 16);
        (plausible && check == header_check(bytes, seed, offset)).then_some((header, check))
    }

    pub fn payload_bytes(&self) -> u32 {
        u32::from(self.envelope_bytes) + self.body_bytes
    }

    pub fn stored_bytes(&self, geometry: &Geometry) -> u32 {
        payload_start(geometry) + geometry.align(self.payload_bytes() + TRAILER_BYTES)
    }

    /// Its message, as it was written there.
    #[inline(always)]
    pub fn place(&self, file: u32, offset: u32, check: u32, geometry: &Geometry) -> Place {
        let Self { label, note, envelope_bytes, body_bytes } = *self;
        let footprint =
            Footprint { label, body_bytes, file, stored_bytes: self.stored_bytes(geometry) };
        Place { footprint, note, stored: label, offset, envelope_bytes, check }
    }
}

fn header_check(bytes: &[u8], seed: u32, offset: u32) -> u32 {
    extend(mix(seed, offset), &bytes[..16])
}

/// The header has write units to itself, so that it can be written before the rest is known.
pub(super) fn payload_start(geometry: &Geometry) -> u32 {
    geometry.align(HEADER_BYTES as u32)
}

/// What it takes to remove a message.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    pub label: Label,
    pub body_bytes: u32,
    pub(super) file: u32,
    pub(super) stored_bytes: u32,
}

impl Footprint {
    pub(super) fn run(&self) -> Run {
        Run {
            lane: self.label.lane,
            first: self.label.number,
            count: 1,
            file: self.file,
            body_bytes: self.body_bytes,
            overhead_bytes: self.stored_bytes - self.body_bytes,
        }
    }
}

/// A message that a search has found.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub footprint: Footprint,
    /// A byte that the layer above attached when it last relabelled the message.
    pub note: u8,
    /// The label that its file, or the file's index, has for it.
    pub(super) stored: Label,
    pub(super) offset: u32,
    pub envelope_bytes: u16,
    pub(super) check: u32,
}

impl Place {
    pub fn label(&self) -> Label {
        self.footprint.label
    }
}

/// The start of the message that was last checked.
pub(super) struct Loaded<'a> {
    pub buffer: &'a mut [u8],
    /// Its file and offset.
    pub message: Option<(u32, u32)>,
}

impl<'a> Loaded<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Result<Self, Error> {
        let fits = buffer.len() >= ENVELOPE_BYTES_MAX;
        fits.then_some(Self { buffer, message: None }).ok_or(Error::Limit(Limit::Buffers))
    }
}

impl Store<'_> {
    /// The largest body that fits in a file beside any envelope.
    pub fn body_bytes_max(&self) -> u32 {
        self.disk.geometry.message_file_bytes - 1024
    }

    pub(super) fn file_seed(&self, file: u32) -> u32 {
        let salt = self.ledger.files.find(file).map_or(0, |file| file.salt);
        self.disk.seed(pool::segment(file), file, salt)
    }

    /// The header at `offset` and its check, if it is sound and its message was committed.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn read_message_header(
        &mut self,
        file: u32,
        offset: u32,
    ) -> Result<Option<(MessageHeader, u32)>, Error> {
        let (length, salt) = self.ledger.files.find(file).map_or((0, 0), |it| (it.length, it.salt));
        let room = length.saturating_sub(offset);
        let mut bytes = [0; HEADER_BYTES];
        if room < HEADER_BYTES as u32
            || !self.writers.read(&mut self.disk, file, offset, &mut bytes)?
        {
            return Ok(None);
        }
        let decoded =
            MessageHeader::decode(&bytes, self.disk.seed(pool::segment(file), file, salt), offset);
        Ok(decoded.filter(|(header, _)| header.stored_bytes(&self.disk.geometry) <= room))
    }

    /// Checks a message, so that its envelope and body may be read. A damaged one is removed and
    /// reported, and false is returned.
    pub fn load(&mut self, place: &Place) -> Result<bool, Error> {
        if self.check(place)? {
            return Ok(true);
        }
        self.report_damaged_file(place.footprint.file);
        self.remove(&place.footprint, Fate::Lost)?;
        self.report_lost(place.label().lane, 1);
        Ok(false)
    }

    /// Like [`Store::load`], but a damaged one is left as it is.
    #[inline(always)]
    pub fn check(&mut self, place: &Place) -> Result<bool, Error> {
        let Footprint { file, body_bytes, .. } = place.footprint;
        if self.loaded.message == Some((file, place.offset)) {
            return Ok(true);
        }
        self.loaded.message = None;
        let start = place.offset + payload_start(&self.disk.geometry);
        let end = start + u32::from(place.envelope_bytes) + body_bytes;
        let Self { writers, disk, loaded: Loaded { buffer, .. }, .. } = self;
        // Most messages take one read.
        if let Some(whole) = buffer.get_mut(..(end + TRAILER_BYTES - start) as usize) {
            let was_read = writers.read(disk, file, start, whole)?;
            let (payload, trailer) = whole.split_at((end - start) as usize);
            let sound = was_read && word(trailer, 0) == disk.crc(0, payload) ^ place.check;
            self.loaded.message = sound.then_some((file, place.offset));
            return Ok(sound);
        }
        let mut trailer = [0; TRAILER_BYTES as usize];
        let mut sound = writers.read(disk, file, end, &mut trailer)?;
        let (mut crc, step) = (0, buffer.len());
        for offset in (start..end).step_by(step) {
            let piece = &mut buffer[..step.min((end - offset) as usize)];
            sound = sound && writers.read(disk, file, offset, piece)?;
            crc = disk.crc(crc, piece);
        }
        if (end - start) as usize > step {
            sound = sound && writers.read(disk, file, start, buffer)?;
        }
        sound &= u32::from_le_bytes(trailer) == crc ^ place.check;
        self.loaded.message = sound.then_some((file, place.offset));
        Ok(sound)
    }

    /// The envelope of the message that was just loaded.
    pub fn envelope(&self, place: &Place) -> &[u8] {
        &self.loaded.buffer[..place.envelope_bytes.into()]
    }

    /// Fills `into` from `offset` in the body of a message that has been loaded before.
    pub fn read_body(&mut self, place: &Place, offset: u32, into: &mut [u8]) -> Result<(), Error> {
        let (file, start) = (place.footprint.file, u32::from(place.envelope_bytes) + offset);
        if self.loaded.message == Some((file, place.offset))
            && let Some(cached) =
                self.loaded.buffer.get(start as usize..start as usize + into.len())
        {
            into.copy_from_slice(cached);
            return Ok(());
        }
        let start = place.offset + payload_start(&self.disk.geometry) + start;
        let read = self.writers.read(&mut self.disk, file, start, into)?;
        if read { Ok(()) } else { Err(self.disk.fail()) }
    }

    pub(super) fn report_damaged_file(&mut self, number: u32) {
        if let Some(file) = self.ledger.files.find_mut(number).filter(|file| !file.damaged) {
            (file.damaged, file.recount, self.ledger.chores) = (true, true, true);
            self.disk.report(Damage::MessageFile(pool::serial(number)));
            self.disk.unguarded().set_aside(pool::segment(number));
        }
    }

    pub(super) fn report_lost(&mut self, lane: u32, messages: u64) {
        if FULL && lane & pool::STAGING_LANE != 0 {
            return self.disk.report(Damage::Transactions);
        }
        self.disk.report_lost(lane / super::LANES_PER_QUEUE, messages);
    }
}
