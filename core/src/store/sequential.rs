//! Reading live messages of one lane that lie one after another in a file.
//!
//! A backlog mostly lies so. Reading it in sequence needs no search, and one read serves for many
//! messages. Whatever is out of the ordinary ends a sequential read, and is left to a search.

use core::ops::Range;

use super::Store;
use super::location::Location;
use crate::Error;
use crate::checksum::word;
use crate::format::message::{HEADER_BYTES, MessageHeader, payload_start};
use crate::ids::{FileId, MessageKey};

/// Each read is this many times larger than the last, so a sequence that ends soon wastes little.
const GROWTH: u32 = 4;

/// A reader's position in such a sequence. Nothing else may be done to the store while it is in use.
pub(crate) struct SequentialRead {
    next: MessageKey,
    /// The sequence ends before this number at the latest.
    end: u64,
    file: FileId,
    seed: u32,
    /// The offset in the file of the read buffer's first byte.
    buffer_offset: u32,
    /// The offsets in the file of what has been read and not used.
    unused: Range<u32>,
    /// The size of the last message, which the next ones are taken to have too.
    stored_bytes: u32,
    messages_to_read: u32,
}

impl SequentialRead {
    /// Starts on the committed messages that follow `last`, up to `most` of them, if any may.
    pub fn after(store: &Store, last: &Location, most: u32) -> Result<Option<Self>, Error> {
        store.check_readable()?;
        let segments = &store.segments;
        let manifest = &segments.manifest;
        let next = last.key().after(1);
        let (Some(lane), Some(file)) =
            (manifest.lanes.find(next.lane), manifest.files.find(last.file()))
        else {
            return Ok(None);
        };
        // Once marks have been merged into its index, a file's headers do not say what is live.
        let is_merged = file.summary.index_generation > 0;
        if is_merged
            || !segments.disk.on_files()
            || lane.floor > next.number
            || lane.messages() == 0
        {
            return Ok(None);
        }
        let next_alias = manifest.overlay.next_alias(next.lane, next.number);
        let end = (manifest.committed_tail(lane))
            .min(next_alias.map_or(u64::MAX, |alias| alias.first))
            .min(manifest.overlay.next_tombstone(next.lane, next.number))
            .min(next.number + u64::from(most));
        let start = last.offset + last.footprint.stored_bytes;
        Ok(Some(Self {
            next,
            end,
            file: last.file(),
            seed: segments.file_seed(last.file()),
            buffer_offset: start,
            unused: start..start,
            stored_bytes: last.footprint.stored_bytes,
            messages_to_read: 1,
        }))
    }

    /// Reads on from the next message, and says whether that brought anything new.
    pub fn read_ahead(&mut self, store: &mut Store) -> Result<bool, Error> {
        let segments = &mut store.segments;
        let start = self.unused.start;
        let count = self.end.saturating_sub(self.next.number).min(self.messages_to_read.into());
        let file_length =
            segments.manifest.files.find(self.file).map_or(0, |row| row.summary.length);
        let length = (count as u32)
            .saturating_mul(self.stored_bytes)
            .min(file_length.saturating_sub(start))
            .min(segments.cache.bytes().len().try_into().unwrap_or(u32::MAX));
        if start + length <= self.unused.end {
            return Ok(false);
        }
        self.buffer_offset = start;
        self.unused.end = start + length;
        self.messages_to_read = self.messages_to_read.saturating_mul(GROWTH);
        let into = &mut segments.cache.scratch()[..length as usize];
        segments.writers.read(&mut segments.disk, self.file, start, into)
    }

    /// The next message with its envelope and body, if all of it has been read and is sound.
    #[inline]
    pub fn next<'s>(&mut self, store: &'s Store) -> Option<(Location, &'s [u8])> {
        let disk = &store.segments.disk;
        let start = self.unused.start;
        let in_buffer =
            (start - self.buffer_offset) as usize..(self.unused.end - self.buffer_offset) as usize;
        let bytes = &store.segments.cache.bytes()[in_buffer];
        if self.next.number >= self.end {
            return None;
        }
        let decoded = MessageHeader::decode(bytes.first_chunk::<HEADER_BYTES>()?, self.seed, start);
        let Some((header, check)) = decoded.filter(|(header, _)| header.key == self.next) else {
            return self.stop();
        };
        self.stored_bytes = header.stored_bytes(&disk.geometry);
        let stored =
            bytes.get(payload_start(&disk.geometry) as usize..self.stored_bytes as usize)?;
        let (payload, trailer) = stored.split_at(header.payload_bytes() as usize);
        if word(trailer, 0) != disk.crc(0, payload) ^ check {
            return self.stop();
        }
        self.next.number += 1;
        self.unused.start = start + self.stored_bytes;
        Some((Location::new(&header, check, self.file, start, &disk.geometry), payload))
    }

    /// Ends the sequence before its next message.
    fn stop<T>(&mut self) -> Option<T> {
        self.end = self.next.number;
        None
    }
}
