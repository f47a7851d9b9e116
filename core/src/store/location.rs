//! Where a stored message is.

use crate::format::envelope::Note;
use crate::format::message::{MessageHeader, payload_start};
use crate::format::store::Run;
use crate::ids::{FileId, MessageKey};
use crate::{Geometry, Priority};

/// What it takes to remove a message.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub(crate) struct Footprint {
    pub key: MessageKey,
    pub body_bytes: u32,
    pub(super) file: FileId,
    pub(super) stored_bytes: u32,
}

impl Footprint {
    pub(super) fn run(&self) -> Run {
        Run {
            lane: self.key.lane,
            first: self.key.number,
            count: 1,
            file: self.file,
            body_bytes: self.body_bytes,
            overhead_bytes: self.stored_bytes - self.body_bytes,
        }
    }
}

/// A message that has been found or written. A compaction may move it, so it is kept only briefly.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Location {
    pub footprint: Footprint,
    pub note: Note,
    pub envelope_bytes: u16,
    /// The key that the file, or its index, has for the message.
    pub(super) stored: MessageKey,
    pub(super) offset: u32,
    /// The check of the message's header.
    pub(super) check: u32,
}

impl Location {
    /// The message with this header, as it was written.
    #[inline]
    pub(super) fn new(
        header: &MessageHeader,
        check: u32,
        file: FileId,
        offset: u32,
        geometry: &Geometry,
    ) -> Self {
        let MessageHeader { key, note, envelope_bytes, body_bytes } = *header;
        let stored_bytes = header.stored_bytes(geometry);
        let footprint = Footprint { key, body_bytes, file, stored_bytes };
        Self { footprint, note: Note(note), envelope_bytes, stored: key, offset, check }
    }

    pub fn key(&self) -> MessageKey {
        self.footprint.key
    }

    /// The size of the attributes and the body together.
    pub fn body_bytes(&self) -> u32 {
        self.footprint.body_bytes
    }

    /// The room that the message takes in its file.
    pub fn stored_bytes(&self) -> u32 {
        self.footprint.stored_bytes
    }

    /// In a lane that mixes priorities, each message's is in its note.
    pub fn priority(&self) -> Priority {
        self.note.priority().unwrap_or(self.key().lane.priority())
    }

    pub(super) fn file(&self) -> FileId {
        self.footprint.file
    }

    /// The offset of the envelope in the file.
    pub(super) fn payload_offset(&self, geometry: &Geometry) -> u32 {
        self.offset + payload_start(geometry)
    }

    /// The size of the envelope and the body.
    pub(super) fn payload_bytes(&self) -> u32 {
        u32::from(self.envelope_bytes) + self.body_bytes()
    }
}
