//! Building, writing and reading groups of records. `format/group.rs` has their framing.

use super::disk::Disk;
use crate::checksum::{put_word, word};
use crate::format::group::{CRC_BYTES, FRAMING_BYTES, PREFIX_BYTES, prefix, seed};
use crate::format::segment::Header;
use crate::format::store::StoreRecord;
use crate::format::{self, AnyRecord, LogRecord};
use crate::{Error, SegmentId};

/// A place in a segment of groups.
#[derive(Clone, Copy)]
pub(super) struct LogPosition {
    pub segment: SegmentId,
    /// The checksum seed of the segment.
    pub seed: u32,
    pub offset: u32,
}

impl LogPosition {
    /// The place of the first group in a segment that has this header.
    pub fn start(disk: &Disk, segment: SegmentId, header: &Header) -> Self {
        let seed = disk.seed(segment, header.generation, header.salt);
        Self { segment, seed, offset: disk.header_bytes() }
    }

    fn group_seed(&self) -> u32 {
        seed(self.seed, self.offset)
    }
}

/// What is at a [`LogPosition`].
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Found {
    /// A whole group, which is now in the buffer.
    Group,
    /// The start of a group, and not the rest.
    Torn,
    Nothing,
}

/// The group that is being built or read.
#[derive(Default)]
pub(super) struct Group<'a> {
    buffer: &'a mut [u8],
    /// The size of the records.
    length: usize,
}

impl<'a> Group<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    pub fn has_buffer(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// How many more bytes of records fit.
    pub fn room(&self) -> usize {
        self.buffer.len() - FRAMING_BYTES - self.length
    }

    /// The bytes that the group takes on storage.
    pub fn stored_bytes(&self, disk: &Disk) -> u32 {
        disk.geometry.align((self.length + FRAMING_BYTES) as u32)
    }

    pub fn records(&self) -> &[u8] {
        &self.buffer[PREFIX_BYTES..][..self.length]
    }

    /// Whether this is the group that closes a checkpoint.
    pub fn is_end_of_checkpoint(&self) -> bool {
        let [StoreRecord::SECTION, record @ ..] = self.records() else { return false };
        matches!(format::decode(&mut &*record), Some(StoreRecord::End))
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Adds a record, or returns false if it does not fit.
    pub fn push(&mut self, record: &dyn AnyRecord) -> bool {
        let room = self.room();
        let free = &mut self.buffer[PREFIX_BYTES + self.length..][..room];
        let Some(written) = record.write(free) else { return false };
        self.length += written;
        true
    }

    /// Writes the group at `position`, moves that past it, and starts a new group.
    pub fn write(&mut self, disk: &mut Disk, position: &mut LogPosition) -> Result<(), Error> {
        let end = PREFIX_BYTES + self.length;
        let stored_bytes = self.stored_bytes(disk);
        put_word(self.buffer, 0, prefix(position.group_seed(), self.length));
        let check = disk.crc(position.group_seed(), &self.buffer[..end]);
        put_word(self.buffer, end, check);
        self.buffer[end + CRC_BYTES..stored_bytes as usize].fill(0);
        disk.write(position.segment, position.offset, &self.buffer[..stored_bytes as usize])?;
        position.offset += stored_bytes;
        self.length = 0;
        Ok(())
    }

    pub fn read(&mut self, disk: &mut Disk, position: &LogPosition) -> Result<Found, Error> {
        self.length = 0;
        if !disk.read(position.segment, position.offset, &mut self.buffer[..PREFIX_BYTES])? {
            return Ok(Found::Nothing);
        }
        let found = word(self.buffer, 0);
        let Some(length) = self.length_in(found, position) else {
            // One bit of decay in the prefix must not pass for the end of the log.
            for repaired in (0..32).map(|bit| found ^ 1 << bit) {
                if let Some(length) = self.length_in(repaired, position)
                    && self.is_whole(disk, position, repaired, length)?
                {
                    return Ok(Found::Torn);
                }
            }
            return Ok(Found::Nothing);
        };
        if !self.is_whole(disk, position, found, length)? {
            return Ok(Found::Torn);
        }
        self.length = length;
        Ok(Found::Group)
    }

    /// Reads a group that is taken to start with `prefix`, and checks it.
    fn is_whole(
        &mut self,
        disk: &mut Disk,
        position: &LogPosition,
        prefix: u32,
        length: usize,
    ) -> Result<bool, Error> {
        let end = PREFIX_BYTES + length;
        if !disk.read(position.segment, position.offset, &mut self.buffer[..end + CRC_BYTES])? {
            return Ok(false);
        }
        put_word(self.buffer, 0, prefix);
        Ok(word(self.buffer, end) == disk.crc(position.group_seed(), &self.buffer[..end]))
    }

    /// Whether flash has never been written at `position`, or has no room for a group there.
    pub fn is_erased(disk: &mut Disk, position: &LogPosition) -> Result<bool, Error> {
        if position.offset + FRAMING_BYTES as u32 > disk.geometry.log_segment_bytes {
            return Ok(true);
        }
        let mut found = [0; PREFIX_BYTES];
        let was_read = disk.read(position.segment, position.offset, &mut found)?;
        Ok(was_read && (found == [0xFF; PREFIX_BYTES] || found == [0; PREFIX_BYTES]))
    }

    /// Moves `position` to the first whole group that starts before `end`, and reads that group.
    /// Says whether there was one.
    pub fn resync(
        &mut self,
        disk: &mut Disk,
        position: &mut LogPosition,
        end: u32,
    ) -> Result<bool, Error> {
        let mut window = [0; 128];
        let mut window_start = position.offset;
        let mut window_bytes = 0;
        let mut is_readable = false;
        while position.offset + FRAMING_BYTES as u32 <= end {
            if position.offset + PREFIX_BYTES as u32 > window_start + window_bytes {
                window_start = position.offset;
                window_bytes = (end - position.offset).min(window.len() as u32);
                let into = &mut window[..window_bytes as usize];
                is_readable = disk.read(position.segment, window_start, into)?;
            }
            let prefix = word(&window, (position.offset - window_start) as usize);
            let is_candidate = !is_readable || self.length_in(prefix, position).is_some();
            if is_candidate && self.read(disk, position)? == Found::Group {
                return Ok(true);
            }
            position.offset += disk.geometry.write_bytes;
        }
        Ok(false)
    }

    /// The length in the word that was `found`, if that is the prefix of a group at this place.
    fn length_in(&self, found: u32, position: &LogPosition) -> Option<usize> {
        let length = usize::from(found as u16);
        let fits = (1..=self.buffer.len() - FRAMING_BYTES).contains(&length);
        (fits && found == prefix(position.group_seed(), length)).then_some(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::RamStorage;

    #[test]
    fn a_damaged_group_is_torn_and_the_next_is_found_beyond_it() {
        let mut storage = RamStorage::default();
        let mut disk = Disk::new(&mut storage, None);
        let header = disk.header(1, 2, 0);
        disk.create(SegmentId::Log(0), header).unwrap();
        let start = LogPosition::start(&disk, SegmentId::Log(0), &header);
        let mut buffer = [0; 64];
        let mut group = Group::new(&mut buffer);
        let mut position = start;
        for record in [StoreRecord::Time(300), StoreRecord::End] {
            assert!(group.push(&record));
            group.write(&mut disk, &mut position).unwrap();
        }
        assert_eq!(group.read(&mut disk, &position), Ok(Found::Nothing));
        assert_eq!(group.read(&mut disk, &start), Ok(Found::Group));
        assert!(!group.is_end_of_checkpoint());

        disk.write(SegmentId::Log(0), start.offset + 4, &[0; 4]).unwrap();
        let mut position = start;
        assert_eq!(group.read(&mut disk, &position), Ok(Found::Torn));
        assert_eq!(group.resync(&mut disk, &mut position, 1024), Ok(true));
        assert!(group.is_end_of_checkpoint());
    }
}
