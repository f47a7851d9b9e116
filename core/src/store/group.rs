//! Groups of records, the unit in which the log and the checkpoints are written.
//!
//! A group is `length: u16`, `check: u16`, the records, `crc: u32`, and padding to a write unit.
//! Both checks depend on the segment's seed and the group's offset, so a stale group, or one
//! inside a message body, never parses. `check` makes it cheap to look for the next group after
//! damage. A length of all zeros or all ones is not valid.

use serde::{Deserialize, Serialize};

use super::disk::Disk;
use crate::checksum::{extend, mix, put_word, word};
use crate::{Error, SegmentId};

const PREFIX_BYTES: usize = 4;
const FRAMING_BYTES: usize = PREFIX_BYTES + 4;

/// Whose record follows: the first byte of each.
pub(crate) mod section {
    pub const STORE: u8 = 1;
    pub const QUEUE: u8 = 2;
    pub const LINK: u8 = 3;
    // Only a build with the `full` feature writes the rest, or can read them.
    pub const ACCOUNT: u8 = 4;
    pub const POLICY: u8 = 5;
    pub const TRANSACTION: u8 = 6;
    pub const PEER: u8 = 7;
    /// Likewise, with the `history` feature.
    #[cfg(feature = "history")]
    pub const HISTORY: u8 = 8;
    #[cfg(feature = "directory")]
    pub const DIRECTORY: u8 = 9;
    #[cfg(feature = "keys")]
    pub const ACCESS: u8 = 10;
    /// With the `full` feature.
    pub const UNIQUE: u8 = 11;
}

/// Takes one record off the front of `bytes`. They passed their checksum, and the header of their
/// segment has a version that this build knows, so a record that does not decode was written wrong.
pub(crate) fn decode<'b, T: Deserialize<'b>>(bytes: &mut &'b [u8]) -> Result<T, Error> {
    crate::decode::decode(bytes).ok_or(Error::BadRecord)
}

/// A place in a segment of groups.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub segment: SegmentId,
    pub seed: u32,
    pub offset: u32,
}

/// What is at a [`Spot`].
#[derive(PartialEq, Eq)]
pub(super) enum Found {
    /// A whole group, which is now in the buffer.
    Group,
    /// The start of a group, and not the rest.
    Torn,
    Nothing,
}

/// The group being built or read.
#[derive(Default)]
pub(super) struct Group<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Group<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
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

    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Adds a record, or returns false if it does not fit.
    pub fn push(&mut self, section: u8, record: &impl Serialize) -> bool {
        let room = self.room();
        let free = &mut self.buffer[PREFIX_BYTES + self.length..][..room];
        let written = crate::encode::encode(&(section, record), free);
        self.length += written.unwrap_or(0);
        written.is_some()
    }

    /// Writes the group at `spot`, moves that past it, and starts a new one.
    pub fn write(&mut self, disk: &mut Disk, spot: &mut Spot) -> Result<(), Error> {
        let (end, stored) = (PREFIX_BYTES + self.length, self.stored_bytes(disk));
        let seed = mix(spot.seed, spot.offset);
        put_word(self.buffer, 0, prefix(seed, self.length));
        let check = extend(seed, &self.buffer[..end]);
        put_word(self.buffer, end, check);
        self.buffer[end + 4..stored as usize].fill(0);
        disk.write(spot.segment, spot.offset, &self.buffer[..stored as usize])?;
        spot.offset += stored;
        self.length = 0;
        Ok(())
    }

    pub fn read(&mut self, disk: &mut Disk, spot: Spot) -> Result<Found, Error> {
        self.length = 0;
        if !disk.read(spot.segment, spot.offset, &mut self.buffer[..PREFIX_BYTES])? {
            return Ok(Found::Nothing);
        }
        let found = word(self.buffer, 0);
        let Some(length) = self.length_in(found, spot) else {
            // One bit of decay in the prefix must not pass for the end of the log.
            for repaired in (0..32).map(|bit| found ^ 1 << bit) {
                if let Some(length) = self.length_in(repaired, spot)
                    && self.is_whole(disk, spot, repaired, length)?
                {
                    return Ok(Found::Torn);
                }
            }
            return Ok(Found::Nothing);
        };
        if !self.is_whole(disk, spot, found, length)? {
            return Ok(Found::Torn);
        }
        self.length = length;
        Ok(Found::Group)
    }

    /// Reads a group that starts with `prefix`, and checks it.
    #[inline(always)]
    fn is_whole(
        &mut self,
        disk: &mut Disk,
        spot: Spot,
        prefix: u32,
        length: usize,
    ) -> Result<bool, Error> {
        let end = PREFIX_BYTES + length;
        let read = disk.read(spot.segment, spot.offset, &mut self.buffer[..end + 4])?;
        put_word(self.buffer, 0, prefix);
        Ok(read
            && word(self.buffer, end) == extend(mix(spot.seed, spot.offset), &self.buffer[..end]))
    }

    /// Whether flash has never been written at `spot`, or has no room for a group there.
    pub fn is_erased(disk: &mut Disk, spot: Spot) -> Result<bool, Error> {
        let mut found = [0; PREFIX_BYTES];
        Ok(spot.offset + FRAMING_BYTES as u32 > disk.geometry.log_segment_bytes
            || disk.read(spot.segment, spot.offset, &mut found)?
                && (found == [0xFF; PREFIX_BYTES] || found == [0; PREFIX_BYTES]))
    }

    /// Moves `spot` to the first whole group that starts before `end`, and reads it.
    pub fn hunt(&mut self, disk: &mut Disk, spot: &mut Spot, end: u32) -> Result<bool, Error> {
        let mut window = [0; 128];
        let (mut start, mut filled, mut readable) = (spot.offset, 0, false);
        while spot.offset + FRAMING_BYTES as u32 <= end {
            if spot.offset + PREFIX_BYTES as u32 > start + filled {
                (start, filled) = (spot.offset, (end - spot.offset).min(window.len() as u32));
                readable = disk.read(spot.segment, start, &mut window[..filled as usize])?;
            }
            let prefix = word(&window, (spot.offset - start) as usize);
            let candidate = !readable || self.length_in(prefix, *spot).is_some();
            if candidate && self.read(disk, *spot)? == Found::Group {
                return Ok(true);
            }
            spot.offset += disk.geometry.write_bytes;
        }
        Ok(false)
    }

    fn length_in(&self, found: u32, spot: Spot) -> Option<usize> {
        let length = usize::from(found as u16);
        let fits = (1..=self.buffer.len() - FRAMING_BYTES).contains(&length);
        (fits && found == prefix(mix(spot.seed, spot.offset), length)).then_some(length)
    }
}

fn prefix(seed: u32, length: usize) -> u32 {
    length as u32 | mix(seed, length as u32) << 16
}
