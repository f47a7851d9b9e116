//! [`Storage`] on NOR flash.
//!
//! The part is cut into equal slots of whole erase blocks, and each segment takes one. New segments
//! take the free slots in rotation, which levels the wear; the store moves data that rests too long.
//! A slot opens with a tag that says which segment it holds, and of two with the same segment the
//! later wins. Discarding writes nothing: the store discards again whatever comes back.
//! A slot whose tag is damaged is known by the header of its segment, which follows the tag.
//!
//! A block is erased when it is first written to, and what is erased is known only in memory. So
//! after any restart nothing is programmed that was not freshly erased, however blank it reads.

use crc::{CRC_32_ISCSI, Crc, NoTable};
use embedded_storage::nor_flash::{NorFlash, NorFlashError, NorFlashErrorKind};
use postroad_core::{Geometry, Medium, SegmentHeader, SegmentId, Storage, StorageError};

const MAGIC: [u8; 2] = *b"PF";
const FORMAT_VERSION: u8 = 1;
const TAG_BYTES: usize = 24;
const UNIT_BYTES_MAX: usize = 32;
const BLOCK_BYTES_MIN: usize = 4096;
const BLOCK_BYTES_MAX: usize = 128 * 1024;
const SLOTS_MIN: usize = 16;
const CAPACITY_BYTES_MAX: usize = 16 << 20;
/// [`Segment::erased`] has one bit for each block of a slot.
const BLOCKS_PER_SLOT_MAX: usize = 64;
const LOG_SEGMENTS: u8 = 2;
/// The log and the two checkpoints.
const FIXED_SLOTS: u32 = LOG_SEGMENTS as u32 + 2;
/// How often bytes are read before they count as lost.
const READ_ATTEMPTS: usize = 8;
/// The store tells the end of its log by this many erased bytes after the last commit.
const LOG_END_BYTES: u32 = 4;

const CRC: Crc<u32, NoTable> = Crc::<u32, NoTable>::new(&CRC_32_ISCSI);

/// Why a flash cannot be used. The flash was not changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum FlashError {
    #[error(
        "the flash must have read and write units of 1 to 32 bytes that are powers of two, \
         at least 16 erase blocks of 4 to 128 KiB, and at most 16 MiB"
    )]
    Unsupported,
    #[error("lend at least 16 segments, and at least one for every 64 erase blocks")]
    TooFewSegments,
    #[error("the flash holds a store made with another size, unit or number of segments")]
    OtherGeometry,
    #[error("the flash holds a store written by a newer version of Postroad")]
    NewerVersion,
    #[error("the flash cannot be read just now")]
    ReadFailed,
}

/// Room for what is known about one slot of the flash.
#[derive(Clone, Copy, Default)]
pub struct Segment {
    /// The segment that the slot holds. The kind is zero if the slot is free.
    id: KindAndNumber,
    /// A bit for each block that was erased since the segment was made. None after a restart.
    erased: u64,
    /// The slot had no sound tag when the flash was opened, and has not been taken since.
    is_untagged: bool,
}

type KindAndNumber = (u8, u32);

fn kind_and_number(id: SegmentId) -> Option<KindAndNumber> {
    match id {
        SegmentId::Checkpoint(which) => Some((1, which.into())),
        SegmentId::Log(part) => Some((2, part.into())),
        SegmentId::Messages(file) => Some((3, file)),
        _ => None,
    }
}

fn segment_id((kind, number): KindAndNumber) -> Option<SegmentId> {
    match kind {
        1 => Some(SegmentId::Checkpoint(number as u8)),
        2 => Some(SegmentId::Log(number as u8)),
        3 => Some(SegmentId::Messages(number)),
        _ => None,
    }
}

/// Corrects up to one wrong bit in a tag, and says whether the tag is then sound.
fn repair(tag: &mut [u8; TAG_BYTES]) -> bool {
    let mut bit = 0;
    while tag[..2] != MAGIC || CRC.checksum(tag) != !CRC_32_ISCSI.residue {
        // Each bit is flipped, tried, flipped back, and tried again, which is the least code.
        let Some(byte) = tag.get_mut(bit / 16) else { return false };
        *byte ^= 1 << (bit / 2 % 8);
        bit += 1;
    }
    true
}

/// A hash (FNV-1a) that tells two readings apart. A CRC without a table is eight times as slow.
fn digest(bytes: &[u8]) -> u32 {
    let add = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    bytes.iter().fold(0x811C_9DC5, add)
}

/// A node's storage on a NOR flash, or on a partition of one.
///
/// Everything is read until two readings agree, so a read that fails or is wrong in passing costs
/// nothing. Bytes count as lost only if they keep failing with [`NorFlashErrorKind::Other`], as at an
/// ECC fault, while other bytes can be read. Any other lasting failure stops the node, and loses nothing.
pub struct FlashStorage<'a, F> {
    flash: F,
    slots: &'a mut [Segment],
    slot_bytes: u32,
    /// The slot that was last taken.
    last_slot: usize,
    /// How many times a slot has ever been taken.
    sequence: u32,
}

impl<'a, F: NorFlash> FlashStorage<'a, F> {
    const TAG_STORED_BYTES: usize = TAG_BYTES.next_multiple_of(F::WRITE_SIZE);

    /// Finds what the flash holds. Anything that is not a store, blank or otherwise, is free space.
    ///
    /// The flash is cut into at most `segments.len()` slots, so that number is part of the geometry
    /// and must stay the same for the life of the store.
    pub fn new(flash: F, segments: &'a mut [Segment]) -> Result<Self, FlashError> {
        let blocks = flash.capacity() / F::ERASE_SIZE;
        let is_unit = |bytes: usize| bytes.is_power_of_two() && bytes <= UNIT_BYTES_MAX;
        let supported = is_unit(F::READ_SIZE)
            && is_unit(F::WRITE_SIZE)
            && (BLOCK_BYTES_MIN..=BLOCK_BYTES_MAX).contains(&F::ERASE_SIZE)
            && F::ERASE_SIZE.is_multiple_of(UNIT_BYTES_MAX)
            && blocks >= SLOTS_MIN
            && flash.capacity() <= CAPACITY_BYTES_MAX;
        if !supported {
            return Err(FlashError::Unsupported);
        }
        if segments.len() < SLOTS_MIN.max(blocks.div_ceil(BLOCKS_PER_SLOT_MAX)) {
            return Err(FlashError::TooFewSegments);
        }
        let blocks_per_slot = blocks.div_ceil(segments.len());
        let slots = &mut segments[..blocks / blocks_per_slot];
        slots.fill(Segment::default());
        let slot_bytes = (blocks_per_slot * F::ERASE_SIZE) as u32;
        let mut storage =
            Self { last_slot: slots.len() - 1, flash, slots, slot_bytes, sequence: 0 };
        storage.survey()?;
        Ok(storage)
    }

    /// Reads every slot's tag, to learn which segment the slot holds.
    fn survey(&mut self) -> Result<(), FlashError> {
        for slot in 0..self.slots.len() {
            let Some((id, sequence)) = self.read_tag(self.start(slot))? else {
                self.slots[slot].is_untagged = true;
                continue;
            };
            if let Some(rival) = self.slots[..slot].iter().position(|segment| segment.id == id) {
                if self.read_tag(self.start(rival))?.is_some_and(|(_, theirs)| theirs > sequence) {
                    continue;
                }
                self.slots[rival] = Segment::default();
            }
            self.slots[slot].id = id;
            if sequence > self.sequence {
                self.last_slot = slot;
                self.sequence = sequence;
            }
        }
        if self.sequence == 0 {
            // Before calling the flash empty, look wherever another geometry would have its tags.
            for address in (0..self.flash.capacity() as u32).step_by(BLOCK_BYTES_MIN) {
                self.read_tag(address)?;
            }
        }
        (0..self.slots.len()).try_for_each(|slot| self.identify(slot))
    }

    /// Gives an untagged slot to the segment whose header it holds, unless a later slot has that id.
    fn identify(&mut self, slot: usize) -> Result<(), FlashError> {
        if !self.slots[slot].is_untagged {
            return Ok(());
        }
        let Some(header) = self.read_header(slot)? else { return Ok(()) };
        if let Ok(rival) = self.slot_of(header.id) {
            if !self.is_later(slot, &header, rival)? {
                return Ok(());
            }
            self.slots[rival] = Segment::default();
        }
        self.slots[slot].id = kind_and_number(header.id).unwrap_or_default();
        Ok(())
    }

    /// Whether an untagged slot was taken after its `rival`. If not, a power cut interrupted its erase.
    fn is_later(
        &mut self,
        slot: usize,
        header: &SegmentHeader,
        rival: usize,
    ) -> Result<bool, FlashError> {
        // A segment with no header holds nothing, so its creation may be undone.
        let Some(theirs) = self.read_header(rival)? else { return Ok(true) };
        if header.generation != theirs.generation {
            return Ok(header.generation > theirs.generation);
        }
        // A power cut undid one of the two, and a later mount made the segment again.
        if self.read_header(self.last_slot)?.is_some_and(|last| last.salt == header.salt) {
            return Ok(true);
        }
        // Had the rotation passed the earlier of the two, it would have taken that slot again.
        let age = |slot| (self.last_slot + self.slots.len() - slot) % self.slots.len();
        Ok(age(slot) < age(rival))
    }

    fn read_header(&mut self, slot: usize) -> Result<Option<SegmentHeader>, FlashError> {
        let mut bytes = [0; SegmentHeader::BYTES];
        let address = self.start(slot) + Self::TAG_STORED_BYTES as u32;
        Ok(self
            .read_unless_lost(address, &mut bytes)?
            .then(|| SegmentHeader::decode(&bytes))
            .flatten())
    }

    /// Returns false if the bytes are lost for good.
    fn read_unless_lost(&mut self, address: u32, buffer: &mut [u8]) -> Result<bool, FlashError> {
        match self.read_steadily(address, buffer) {
            Ok(()) => Ok(true),
            Err(StorageError::Unreadable) => Ok(false),
            Err(_) => Err(FlashError::ReadFailed),
        }
    }

    /// Reads until two readings agree. The store gives up what is `Unreadable`, so that is said only
    /// of bytes that keep failing while others can be read.
    fn read_steadily(&mut self, address: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        let mut previous = None;
        let mut refusals = 0;
        for _ in 0..READ_ATTEMPTS {
            match self.read_at(address, buffer) {
                Ok(()) => {
                    let reading = Some(digest(buffer));
                    if core::mem::replace(&mut previous, reading) == reading {
                        return Ok(());
                    }
                }
                Err(_) if !self.is_responding() => return Err(StorageError::Failed),
                Err(error) => refusals += usize::from(error.kind() != NorFlashErrorKind::Other),
            }
        }
        Err(if refusals > READ_ATTEMPTS / 2 {
            StorageError::Failed
        } else {
            StorageError::Unreadable
        })
    }

    /// Whether the start of any slot can be read.
    fn is_responding(&mut self) -> bool {
        (0..self.slots.len()).any(|slot| self.read_at(self.start(slot), &mut [0]).is_ok())
    }

    fn start(&self, slot: usize) -> u32 {
        slot as u32 * self.slot_bytes
    }

    fn tag(&self, (kind, number): KindAndNumber, sequence: u32) -> [u8; UNIT_BYTES_MAX] {
        let mut tag = [0; UNIT_BYTES_MAX];
        let (words, _) = tag.as_chunks_mut();
        words[0] = [MAGIC[0], MAGIC[1], FORMAT_VERSION, kind];
        words[1] = number.to_le_bytes();
        words[2] = sequence.to_le_bytes();
        words[3] = self.slot_bytes.to_le_bytes();
        words[4] = self.shape();
        words[5] = CRC.checksum(words[..5].as_flattened()).to_le_bytes();
        tag
    }

    /// The number of slots, the write unit and the erase block's KiB, as each tag has them.
    fn shape(&self) -> [u8; 4] {
        let [low, high] = (self.slots.len() as u16).to_le_bytes();
        [low, high, F::WRITE_SIZE as u8, (F::ERASE_SIZE / 1024) as u8]
    }

    /// The segment and the sequence number that the tag at `address` gives, if there is one.
    fn read_tag(&mut self, address: u32) -> Result<Option<(KindAndNumber, u32)>, FlashError> {
        let mut tag = [0; TAG_BYTES];
        if !self.read_unless_lost(address, &mut tag)? || !repair(&mut tag) {
            return Ok(None);
        }
        let (words, _) = tag.as_chunks();
        let id = (tag[3], u32::from_le_bytes(words[1]));
        let sequence = u32::from_le_bytes(words[2]);
        if tag[2] != FORMAT_VERSION {
            Err(FlashError::NewerVersion)
        } else if words[3] != self.slot_bytes.to_le_bytes() || words[4] != self.shape() {
            Err(FlashError::OtherGeometry)
        } else {
            Ok(Some((id, sequence)))
        }
    }

    fn read_at(&mut self, mut address: u32, mut buffer: &mut [u8]) -> Result<(), F::Error> {
        while !buffer.is_empty() {
            let skipped = address as usize % F::READ_SIZE;
            let mut length = buffer.len() / F::READ_SIZE * F::READ_SIZE;
            if skipped == 0 && length > 0 {
                self.flash.read(address, &mut buffer[..length])?;
            } else {
                let mut unit = [0; UNIT_BYTES_MAX];
                self.flash.read(address - skipped as u32, &mut unit[..F::READ_SIZE])?;
                length = buffer.len().min(F::READ_SIZE - skipped);
                buffer[..length].copy_from_slice(&unit[skipped..][..length]);
            }
            address += length as u32;
            buffer = &mut buffer[length..];
        }
        Ok(())
    }

    /// Programs `bytes` at `offset` in a slot, erasing first the blocks that need it.
    fn program(&mut self, slot: usize, offset: u32, bytes: &[u8]) -> Result<(), F::Error> {
        let start = self.start(slot);
        let block_bytes = F::ERASE_SIZE as u32;
        let is_log = matches!(segment_id(self.slots[slot].id), Some(SegmentId::Log(_)));
        let end = offset + bytes.len() as u32 + if is_log { LOG_END_BYTES } else { 0 };
        for block in offset / block_bytes..end.min(self.slot_bytes).div_ceil(block_bytes) {
            if self.slots[slot].erased >> block & 1 == 0 {
                let from = start + block * block_bytes;
                self.flash.erase(from, from + block_bytes)?;
                self.slots[slot].erased |= 1 << block;
            }
        }
        self.flash.write(start + offset, bytes)
    }

    fn slot_of(&self, id: SegmentId) -> Result<usize, StorageError> {
        let id = kind_and_number(id);
        self.slots.iter().position(|segment| Some(segment.id) == id).ok_or(StorageError::Missing)
    }

    /// Where `length` bytes at `offset` of a segment lie in its slot, if they do.
    fn within_slot(&self, offset: u32, length: usize) -> Option<u32> {
        let offset = offset.checked_add(Self::TAG_STORED_BYTES as u32)?;
        (length <= self.slot_bytes.checked_sub(offset)? as usize).then_some(offset)
    }
}

impl<F: NorFlash> Storage for FlashStorage<'_, F> {
    fn geometry(&self) -> Geometry {
        let segment_bytes = self.slot_bytes - Self::TAG_STORED_BYTES as u32;
        Geometry::new(
            Medium::Flash,
            F::WRITE_SIZE as u32,
            (segment_bytes, self.slots.len() as u32 - FIXED_SLOTS),
            (segment_bytes, LOG_SEGMENTS),
        )
    }

    fn create(&mut self, id: SegmentId) -> Result<(), StorageError> {
        self.discard(id)?;
        let id = kind_and_number(id).ok_or(StorageError::Failed)?;
        let mut rotation =
            (0..self.slots.len()).map(|at| (self.last_slot + 1 + at) % self.slots.len());
        let slot =
            rotation.find(|slot| self.slots[*slot].id.0 == 0).ok_or(StorageError::NoSpace)?;
        self.slots[slot] = Segment { id, ..Segment::default() };
        self.last_slot = slot;
        self.sequence += 1;
        let tag = self.tag(id, self.sequence);
        self.program(slot, 0, &tag[..Self::TAG_STORED_BYTES]).map_err(|_| StorageError::Failed)
    }

    fn write(&mut self, id: SegmentId, offset: u32, bytes: &[u8]) -> Result<(), StorageError> {
        let slot = self.slot_of(id)?;
        if self.slots[slot].erased == 0 {
            // The segment is from before the restart, and a torn word in it could read as blank.
            return Err(StorageError::Failed);
        }
        let offset = self.within_slot(offset, bytes.len()).ok_or(StorageError::NoSpace)?;
        self.program(slot, offset, bytes).map_err(|_| StorageError::Failed)
    }

    fn read(&mut self, id: SegmentId, offset: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        let slot = self.slot_of(id)?;
        let offset = self.within_slot(offset, buffer.len()).ok_or(StorageError::Unreadable)?;
        self.read_steadily(self.start(slot) + offset, buffer)
    }

    fn sync(&mut self, _: SegmentId) -> Result<(), StorageError> {
        Ok(())
    }

    fn discard(&mut self, id: SegmentId) -> Result<(), StorageError> {
        if let Ok(slot) = self.slot_of(id) {
            self.slots[slot] = Segment::default();
        }
        Ok(())
    }

    fn erase(&mut self, id: SegmentId) -> Result<(), StorageError> {
        let Ok(slot) = self.slot_of(id) else { return Ok(()) };
        self.slots[slot] = Segment::default();
        let start = self.start(slot);
        self.flash.erase(start, start + F::ERASE_SIZE as u32).map_err(|_| StorageError::Failed)
    }

    fn has_lost_tag(&self, id: SegmentId) -> bool {
        self.slot_of(id).is_ok_and(|slot| self.slots[slot].is_untagged)
    }

    fn next_segment(&mut self, after: Option<SegmentId>) -> Option<SegmentId> {
        let after = after.map_or(Some((0, u32::MAX)), kind_and_number)?;
        let mut next = None;
        for Segment { id, .. } in self.slots.iter() {
            if *id > after && next.is_none_or(|next| *id < next) {
                next = Some(*id);
            }
        }
        segment_id(next?)
    }
}
