//! Stretches: live messages of one lane that lie one after another in a file.
//!
//! A backlog is mostly such, and a stretch needs no search, one read for many messages, and one
//! record to remove them. Whatever is out of the ordinary ends it, and is left to a search.

use core::ops::Range;

use super::message::{HEADER_BYTES, MessageHeader, Place, payload_start};
use super::record::{Label, Record, Removal};
use super::{Fate, Footprint, Store};
use crate::Error;
use crate::checksum::word;

/// Each read is this much larger than the last, so a stretch that ends soon wastes little.
const GROWTH: u32 = 4;

/// A reader's position in a stretch. Nothing else may be done to the store while it is in use.
pub(crate) struct Stretch {
    next: Label,
    /// It ends before this number at the latest.
    end: u64,
    file: u32,
    seed: u32,
    /// What has been read and not used, as offsets in the file, and the offset of that read.
    unused: Range<u32>,
    read_at: u32,
    /// The size of the last message, which the next ones are taken to have, and how many to read.
    stored_bytes: u32,
    ahead: u32,
}

impl Store<'_> {
    /// The stretch of at most `most` committed messages that follows a message, if there may be one.
    pub fn stretch_after(&self, last: &Place, most: u32) -> Result<Option<Stretch>, Error> {
        self.ready_to_read()?;
        let Footprint { label: Label { lane: id, number }, file, stored_bytes, .. } =
            last.footprint;
        let next = Label { lane: id, number: number + 1 };
        // Once marks have been folded into its index, a file's headers do not say what is live.
        let is_plain = self.ledger.files.find(file).is_some_and(|it| it.index_generation == 0);
        let lane = self.lane(id).filter(|lane| lane.floor <= next.number && lane.messages > 0);
        let Some(lane) = lane.filter(|_| is_plain && self.disk.on_files()) else { return Ok(None) };
        let marks = &self.ledger.marks;
        let alias = marks.next_alias(id, next.number).map_or(u64::MAX, |mark| mark.first);
        let end = self.committed_tail(lane).min(alias).min(marks.next_gone(id, next.number));
        let (end, start) = (end.min(next.number + u64::from(most)), last.offset + stored_bytes);
        Ok(Some(Stretch {
            next,
            end,
            file,
            seed: self.file_seed(file),
            unused: start..start,
            read_at: start,
            stored_bytes,
            ahead: 1,
        }))
    }

    /// Reads on from the stretch's next message, and says whether that brought anything new.
    pub fn read_ahead(&mut self, stretch: &mut Stretch) -> Result<bool, Error> {
        let Stretch { file, unused: Range { start, end }, .. } = *stretch;
        let count = stretch.end.saturating_sub(stretch.next.number).min(stretch.ahead.into());
        let in_file = self.ledger.files.find(file).map_or(0, |it| it.length.saturating_sub(start));
        let wanted = (count as u32).saturating_mul(stretch.stored_bytes).min(in_file);
        let length = self.loaded.buffer.len().min(wanted as usize);
        if start + length as u32 <= end {
            return Ok(false);
        }
        self.loaded.message = None;
        (stretch.read_at, stretch.unused.end) = (start, start + length as u32);
        stretch.ahead = stretch.ahead.saturating_mul(GROWTH);
        self.writers.read(&mut self.disk, file, start, &mut self.loaded.buffer[..length])
    }

    /// The next message with its envelope and body, if all of it has been read and is sound.
    #[inline(always)]
    pub fn next_in(&self, stretch: &mut Stretch) -> Option<(Place, &[u8])> {
        let Stretch { next: label, file, read_at, unused: Range { start, end }, .. } = *stretch;
        let bytes = &self.loaded.buffer[(start - read_at) as usize..(end - read_at) as usize];
        let header = bytes.first_chunk::<HEADER_BYTES>().filter(|_| label.number < stretch.end)?;
        // Unless this one is good, there is nothing more to read.
        let last = core::mem::replace(&mut stretch.end, label.number);
        let (header, check) = MessageHeader::decode(header, stretch.seed, start)
            .filter(|(header, _)| header.label == label)?;
        stretch.stored_bytes = header.stored_bytes(&self.disk.geometry);
        let after_header =
            payload_start(&self.disk.geometry) as usize..stretch.stored_bytes as usize;
        let Some(stored) = bytes.get(after_header) else {
            stretch.end = last;
            return None;
        };
        let (payload, trailer) = stored.split_at(header.payload_bytes() as usize);
        if word(trailer, 0) != self.disk.crc(0, payload) ^ check {
            return None;
        }
        (stretch.next.number, stretch.end) = (label.number + 1, last);
        stretch.unused.start = start + stretch.stored_bytes;
        Some((header.place(file, start, check, &self.disk.geometry), payload))
    }

    /// Removes as many of the first `footprints` as are a stretch at the front of their lane, and
    /// says how many that was.
    pub fn remove_stretch(
        &mut self,
        mut footprints: impl Iterator<Item = Footprint>,
        fate: Fate,
    ) -> Result<usize, Error> {
        let Some(first) = footprints.next() else { return Ok(0) };
        let Label { lane, number } = first.label;
        let is_at_front = self.lane(lane).is_some_and(|lane| lane.floor == number);
        if !(is_at_front && self.is_live(first.label) && self.is_current(&first)) {
            return Ok(0);
        }
        let (mut run, end) = (first.run(), self.ledger.marks.next_gone(lane, number));
        for footprint in footprints {
            if footprint.label.number >= end || !run.absorb(&footprint.run()) {
                break;
            }
        }
        self.reserve_marks(0)?;
        self.stage(Record::Removed(Removal { run, at_head: true, fate: fate as u8 }))?;
        Ok(run.count as usize)
    }
}
