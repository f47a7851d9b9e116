//! One compaction: copying a file's live messages, under the keys that they now have, to the end of
//! the open file of its pool.

use super::location::Location;
use super::segments::Segments;
use super::walk::Walk;
use crate::Error;
use crate::format::message::{MessageHeader, TRAILER_BYTES};
use crate::format::store::FileSummary;
use crate::ids::FileId;

/// What one step copies: less than an erase block on flash, and under a millisecond on files.
const STEP_BYTES_FLASH: u32 = 1024;
const STEP_BYTES_FILES: u32 = 256 * 1024;

/// A message that is part-way copied.
struct Copying {
    from: Location,
    /// How much of the payload has been copied.
    done: u32,
    /// The check of the message's new header.
    check: u32,
}

pub(super) struct Compaction {
    walk: Walk,
    /// The summary that the open file will have.
    target: FileSummary,
    copying: Option<Copying>,
}

impl Compaction {
    pub fn new(source: FileId, target: FileSummary) -> Self {
        Self { walk: Walk::new(source), target, copying: None }
    }

    pub fn source(&self) -> FileId {
        self.walk.file
    }

    /// Copies a little more. At the end it gives the open file's new summary.
    pub fn step(&mut self, segments: &mut Segments) -> Result<Option<FileSummary>, Error> {
        let pool = self.source().pool();
        let deadline = segments.manifest.files.open(self.source())?.summary.deadline;
        let step = if segments.disk.on_files() { STEP_BYTES_FILES } else { STEP_BYTES_FLASH };
        let stop = segments.writers.of(pool).end() + step;
        while segments.writers.of(pool).end() < stop {
            if let Some(copying) = &mut self.copying {
                if copying.copy_piece(segments)? {
                    self.copying = None;
                }
                continue;
            }
            let Some(from) = self.walk.next_live(segments)? else {
                return Ok(Some(FileSummary {
                    length: segments.writers.of(pool).end(),
                    ..self.target
                }));
            };
            let stored_bytes = from.footprint.stored_bytes;
            if self.walk.has_restarted || !segments.has_room(pool, stored_bytes) {
                // The file reads differently than it did a moment ago.
                return Err(segments.disk.fail());
            }
            let header = MessageHeader {
                key: from.key(),
                note: from.note.0,
                envelope_bytes: from.envelope_bytes,
                body_bytes: from.body_bytes(),
            };
            let check = segments.put_header(pool, &header)?.check;
            self.target.add(from.key().lane, stored_bytes, deadline);
            self.copying = Some(Copying { from, done: 0, check });
        }
        Ok(None)
    }
}

impl Copying {
    /// Copies the next piece of the message, and says whether that was the last. Damage is copied
    /// as it is, and found when the message is read.
    fn copy_piece(&mut self, segments: &mut Segments) -> Result<bool, Error> {
        let Segments { writers, disk, cache, .. } = segments;
        let file = self.from.file();
        let writer = writers.of_mut(file.pool());
        let offset = self.from.payload_offset(&disk.geometry) + self.done;
        let remaining = self.from.payload_bytes() - self.done;
        if remaining == 0 {
            let mut trailer = [0; TRAILER_BYTES as usize];
            writer.read(disk, file, offset, &mut trailer)?;
            writer.put_trailer(disk, u32::from_le_bytes(trailer) ^ self.from.check ^ self.check)?;
            return Ok(true);
        }
        let buffer = cache.scratch();
        let length = buffer.len().min(remaining.min(STEP_BYTES_FLASH) as usize);
        writer.read(disk, file, offset, &mut buffer[..length])?;
        writer.put(disk, &buffer[..length])?;
        self.done += length as u32;
        Ok(false)
    }
}
