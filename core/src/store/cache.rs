//! Reading a message back and checking it, through the read buffer.

use super::disk::Disk;
use super::location::Location;
use super::writer::Writers;
use crate::Error;
use crate::checksum::word;
use crate::format::message::TRAILER_BYTES;
use crate::ids::FileId;

/// The read buffer, which holds the start of the message that was last checked.
pub(super) struct ReadCache<'a> {
    buffer: &'a mut [u8],
    /// The file and the offset of that message.
    message: Option<(FileId, u32)>,
}

impl<'a> ReadCache<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, message: None }
    }

    pub fn bytes(&self) -> &[u8] {
        self.buffer
    }

    /// Lends the buffer for another use, and forgets the message in it.
    pub fn scratch(&mut self) -> &mut [u8] {
        self.message = None;
        self.buffer
    }

    fn holds(&self, location: &Location) -> bool {
        self.message == Some((location.file(), location.offset))
    }

    /// Says whether a message passes its checksum. If so, its start is now in the buffer.
    #[inline]
    pub fn check(
        &mut self,
        disk: &mut Disk,
        writers: &Writers,
        location: &Location,
    ) -> Result<bool, Error> {
        if self.holds(location) {
            return Ok(true);
        }
        let file = location.file();
        let start = location.payload_offset(&disk.geometry);
        let payload_bytes = location.payload_bytes();
        let buffer = self.scratch();
        // Most messages take one read.
        let is_sound = match buffer.get_mut(..(payload_bytes + TRAILER_BYTES) as usize) {
            Some(whole) => {
                let was_read = writers.read(disk, file, start, whole)?;
                let (payload, trailer) = whole.split_at(payload_bytes as usize);
                was_read && word(trailer, 0) == disk.crc(0, payload) ^ location.check
            }
            None => Self::check_in_pieces(buffer, disk, writers, location)?,
        };
        if is_sound {
            self.message = Some((file, location.offset));
        }
        Ok(is_sound)
    }

    fn check_in_pieces(
        buffer: &mut [u8],
        disk: &mut Disk,
        writers: &Writers,
        location: &Location,
    ) -> Result<bool, Error> {
        let file = location.file();
        let start = location.payload_offset(&disk.geometry);
        let end = start + location.payload_bytes();
        let mut trailer = [0; TRAILER_BYTES as usize];
        let mut was_read = writers.read(disk, file, end, &mut trailer)?;
        let mut crc = 0;
        let mut offset = start;
        while was_read && offset < end {
            let length = buffer.len().min((end - offset) as usize);
            was_read = writers.read(disk, file, offset, &mut buffer[..length])?;
            crc = disk.crc(crc, &buffer[..length]);
            offset += length as u32;
        }
        if was_read && location.payload_bytes() as usize > buffer.len() {
            was_read = writers.read(disk, file, start, buffer)?;
        }
        Ok(was_read && u32::from_le_bytes(trailer) == crc ^ location.check)
    }

    /// The envelope of the message that was just checked.
    pub fn envelope(&self, location: &Location) -> &[u8] {
        debug_assert!(self.holds(location), "a message is checked before it is read");
        &self.buffer[..location.envelope_bytes.into()]
    }

    /// Fills `into` from `offset` in the body of a message that has been checked before.
    #[inline]
    pub fn read_body(
        &self,
        disk: &mut Disk,
        writers: &Writers,
        location: &Location,
        offset: u32,
        into: &mut [u8],
    ) -> Result<(), Error> {
        let start = u32::from(location.envelope_bytes) + offset;
        if self.holds(location)
            && let Some(cached) = self.buffer.get(start as usize..start as usize + into.len())
        {
            into.copy_from_slice(cached);
            return Ok(());
        }
        let start = location.payload_offset(&disk.geometry) + start;
        if writers.read(disk, location.file(), start, into)? { Ok(()) } else { Err(disk.fail()) }
    }
}
