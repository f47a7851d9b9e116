//! Messages that are written in chunks.
//!
//! A draft claims its space at once, under a key in a lane that no queue has. An alias gives it its
//! place in a queue when it is finished. So it holds up nothing meanwhile, and a crash leaves only
//! dead space.

use super::disk::Disk;
use super::location::Location;
use super::segments::Segments;
use super::writer::WRITE_UNIT_MAX;
use crate::deadline::Deadline;
use crate::format::message::payload_start;
use crate::{Argument, Error};

#[derive(Clone, Debug)]
pub(crate) struct Draft {
    pub(super) location: Location,
    pub(super) deadline: Deadline,
    /// Where the bytes in `carry` go.
    pub(super) offset: u32,
    /// The bytes that do not make up a write unit yet.
    carry: [u8; WRITE_UNIT_MAX],
    carried: u8,
    remaining_bytes: u32,
    crc: u32,
}

impl Draft {
    /// Claims the rest of the space of a message whose header has just been written.
    pub(super) fn begin(
        segments: &mut Segments,
        location: Location,
        deadline: Deadline,
    ) -> Result<Self, Error> {
        let space = location.footprint.stored_bytes - payload_start(&segments.disk.geometry);
        let writer = segments.writers.of_mut(location.file().pool());
        let offset = writer.skip(&mut segments.disk, space)?;
        let file = segments.manifest.files.open(location.file())?;
        file.summary.length = writer.end();
        file.drafts += 1;
        Ok(Self {
            location,
            deadline,
            offset,
            carry: [0; WRITE_UNIT_MAX],
            carried: 0,
            remaining_bytes: location.payload_bytes(),
            crc: 0,
        })
    }

    pub fn body_bytes(&self) -> u32 {
        self.location.body_bytes()
    }

    /// How many bytes have yet to be written.
    pub fn remaining_bytes(&self) -> u32 {
        self.remaining_bytes
    }

    pub(super) fn write(&mut self, segments: &mut Segments, chunk: &[u8]) -> Result<(), Error> {
        if chunk.len() > self.remaining_bytes as usize {
            return Err(Error::Invalid(Argument::UploadLength));
        }
        self.remaining_bytes -= chunk.len() as u32;
        self.crc = segments.disk.crc(self.crc, chunk);
        segments.mark_unsynced(self.location.file())?;
        self.put(&mut segments.disk, chunk)
    }

    /// Writes the trailer of a draft that has all its bytes.
    pub(super) fn write_trailer(&mut self, segments: &mut Segments) -> Result<(), Error> {
        segments.mark_unsynced(self.location.file())?;
        let disk = &mut segments.disk;
        self.put(disk, &(self.crc ^ self.location.check).to_le_bytes())?;
        let carried = u32::from(self.carried);
        let padding = disk.geometry.align(carried) - carried;
        self.put(disk, &[0; WRITE_UNIT_MAX][..padding as usize])
    }

    /// Lets go of the draft's space. The draft belongs to no file from then on.
    pub(super) fn release(&mut self, segments: &mut Segments) {
        let file = core::mem::take(&mut self.location.footprint.file);
        if let Some(file) = segments.manifest.files.find_mut(file) {
            file.drafts -= 1;
            segments.manifest.needs_upkeep = true;
        }
    }

    /// Writes whole write units, and carries what is left over.
    fn put(&mut self, disk: &mut Disk, mut bytes: &[u8]) -> Result<(), Error> {
        let unit = disk.geometry.write_bytes as usize;
        while !bytes.is_empty() {
            let carried = usize::from(self.carried);
            let whole_units;
            if carried == 0 && bytes.len() >= unit {
                (whole_units, bytes) = bytes.split_at(bytes.len() / unit * unit);
            } else {
                let (piece, rest) = bytes.split_at(bytes.len().min(unit - carried));
                bytes = rest;
                self.carry[carried..][..piece.len()].copy_from_slice(piece);
                self.carried = ((carried + piece.len()) % unit) as u8;
                if self.carried != 0 {
                    break;
                }
                whole_units = &self.carry[..unit];
            }
            disk.write(self.location.file().segment(), self.offset, whole_units)?;
            self.offset += whole_units.len() as u32;
        }
        Ok(())
    }
}
