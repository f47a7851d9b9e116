//! Adding messages to lanes: whole, in chunks, or as copies.
//!
//! A whole message is written under its final label. One that comes in chunks is a [`Draft`]: it
//! claims its space at once, under a label in a lane that no queue has, and an alias gives it its
//! place in a queue when it is finished. So it holds up nothing meanwhile, and a crash leaves only
//! dead space.

use super::disk::Disk;
use super::message::{Footprint, MessageHeader, Place, payload_start};
use super::pool::{self, Pool};
use super::record::{Arrival, Label, Record};
use super::writer::WRITE_UNIT_MAX;
use super::{OPERATION_BYTES, Store};
use crate::deadline::Deadline;
use crate::{Argument, Error};

/// Queue numbers start at one, so this lane is nobody's.
pub(super) const DRAFT_LANE: u32 = 0;

/// All of a new message but its body.
#[derive(Clone, Copy)]
pub(crate) struct Heading<'b> {
    pub lane: u32,
    pub note: u8,
    pub envelope: &'b [u8],
    pub deadline: Deadline,
    /// It is for another node.
    pub outgoing: bool,
}

/// A message that is being written in chunks.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    footprint: Footprint,
    /// Where the bytes in `carry` go.
    offset: u32,
    /// Bytes that do not make up a write unit yet.
    carry: [u8; WRITE_UNIT_MAX],
    carried: u8,
    pub remaining_bytes: u32,
    crc: u32,
    check: u32,
    deadline: Deadline,
    /// Where its header is, and the length of its envelope.
    start: (u32, u16),
}

impl Draft {
    pub fn body_bytes(&self) -> u32 {
        self.footprint.body_bytes
    }

    fn put(&mut self, disk: &mut Disk, mut bytes: &[u8]) -> Result<(), Error> {
        let (id, unit) = (pool::segment(self.footprint.file), disk.geometry.write_bytes as usize);
        while !bytes.is_empty() {
            let carried = usize::from(self.carried);
            let direct = carried == 0 && bytes.len() >= unit;
            let taken =
                if direct { bytes.len() / unit * unit } else { bytes.len().min(unit - carried) };
            let mut whole = &bytes[..taken];
            bytes = &bytes[taken..];
            if !direct {
                self.carry[carried..carried + taken].copy_from_slice(whole);
                self.carried = ((carried + taken) % unit) as u8;
                if self.carried != 0 {
                    break;
                }
                whole = &self.carry[..unit];
            }
            disk.write(id, self.offset, whole)?;
            self.offset += whole.len() as u32;
        }
        Ok(())
    }
}

impl Store<'_> {
    /// Stages a message, whose body is `prefix` and then `body`, at the tail of its lane.
    #[inline(always)]
    pub fn append(
        &mut self,
        heading: &Heading,
        prefix: &[u8],
        body: &[u8],
    ) -> Result<Place, Error> {
        let place = self.begin_whole(heading, (prefix.len() + body.len()) as u32)?;
        let (writer, mut crc) = (self.writers.of_mut(Pool::of(place.footprint.file)), 0);
        for part in [heading.envelope, prefix, body] {
            if !part.is_empty() {
                writer.put(&mut self.disk, part)?;
                crc = self.disk.crc(crc, part);
            }
        }
        self.end_whole(&place, crc, heading.deadline).map(|()| place)
    }

    /// Stages a message with the body of `original`, which has been loaded before.
    pub fn copy(&mut self, heading: &Heading, original: &Place) -> Result<Place, Error> {
        let Footprint { file, body_bytes, .. } = original.footprint;
        let place = self.begin_whole(heading, body_bytes)?;
        let Self { writers, disk, loaded, .. } = self;
        let (pool, step) = (Pool::of(place.footprint.file), loaded.buffer.len());
        let start =
            original.offset + payload_start(&disk.geometry) + u32::from(original.envelope_bytes);
        writers.of_mut(pool).put(disk, heading.envelope)?;
        let mut crc = disk.crc(0, heading.envelope);
        loaded.message = None;
        for done in (0..body_bytes).step_by(step) {
            let piece = &mut loaded.buffer[..step.min((body_bytes - done) as usize)];
            if !writers.read(disk, file, start + done, piece)? {
                return Err(disk.fail());
            }
            writers.of_mut(pool).put(disk, piece)?;
            crc = disk.crc(crc, piece);
        }
        self.end_whole(&place, crc, heading.deadline).map(|()| place)
    }

    #[inline(always)]
    fn begin_whole(&mut self, heading: &Heading, body_bytes: u32) -> Result<Place, Error> {
        self.reserve(OPERATION_BYTES)?;
        let label = Label { lane: heading.lane, number: self.ledger.lane(heading.lane)?.tail };
        self.admit(label, heading, body_bytes)
    }

    #[inline(always)]
    fn end_whole(&mut self, place: &Place, crc: u32, deadline: Deadline) -> Result<(), Error> {
        let writer = self.writers.of_mut(Pool::of(place.footprint.file));
        writer.put_trailer(&mut self.disk, crc ^ place.check)?;
        let (run, file_length) = (place.footprint.run(), writer.end());
        self.stage(Record::Appended(Arrival { run, file_length, deadline }))
    }

    #[inline(always)]
    pub fn begin_draft(&mut self, heading: &Heading, body_bytes: u32) -> Result<Draft, Error> {
        self.reserve(0)?;
        let label = Label { lane: DRAFT_LANE, number: self.writers.drafts_begun };
        let place = self.admit(label, heading, body_bytes)?;
        self.writers.drafts_begun += 1;
        let writer = self.writers.of_mut(Pool::of(place.footprint.file));
        writer.flush(&mut self.disk)?;
        let offset = writer.base;
        writer.base += place.footprint.stored_bytes - payload_start(&self.disk.geometry);
        let file = self.ledger.file(place.footprint.file)?;
        (file.length, file.drafts) = (writer.base, file.drafts + 1);
        let mut draft = Draft {
            footprint: place.footprint,
            offset,
            carry: [0; WRITE_UNIT_MAX],
            carried: 0,
            remaining_bytes: heading.envelope.len() as u32 + body_bytes,
            crc: 0,
            check: place.check,
            deadline: heading.deadline,
            start: (place.offset, place.envelope_bytes),
        };
        self.write_draft(&mut draft, heading.envelope)?;
        Ok(draft)
    }

    pub fn write_draft(&mut self, draft: &mut Draft, chunk: &[u8]) -> Result<(), Error> {
        let remaining = (draft.remaining_bytes as usize).checked_sub(chunk.len());
        draft.remaining_bytes = remaining.ok_or(Error::Invalid(Argument::UploadLength))? as u32;
        draft.crc = self.disk.crc(draft.crc, chunk);
        self.mark_unsynced(draft.footprint.file)?;
        draft.put(&mut self.disk, chunk)
    }

    /// Checks that a draft could be finished now.
    pub fn reserve_finish(&mut self, lane: u32) -> Result<(), Error> {
        self.reserve_marks(1)?;
        self.ledger.lane(lane).map(|_| ())
    }

    /// Stages a draft that has all its bytes at the tail of `lane`.
    #[inline(always)]
    pub fn finish_draft(&mut self, draft: &mut Draft, lane: u32, note: u8) -> Result<Place, Error> {
        if draft.remaining_bytes != 0 {
            return Err(Error::Invalid(Argument::UploadLength));
        }
        self.reserve_finish(lane)?;
        self.mark_unsynced(draft.footprint.file)?;
        draft.put(&mut self.disk, &(draft.crc ^ draft.check).to_le_bytes())?;
        let carried = u32::from(draft.carried);
        let padding = self.disk.geometry.align(carried) - carried;
        draft.put(&mut self.disk, &[0; WRITE_UNIT_MAX][..padding as usize])?;
        let label = Label { lane, number: self.ledger.lane(lane)?.tail };
        let (footprint, stored) = (Footprint { label, ..draft.footprint }, draft.footprint.label);
        let arrival =
            Arrival { run: footprint.run(), file_length: draft.offset, deadline: draft.deadline };
        self.stage(Record::Adopted { arrival, stored, note })?;
        self.end_draft(draft);
        let (offset, envelope_bytes) = draft.start;
        Ok(Place { footprint, note, stored, offset, envelope_bytes, check: draft.check })
    }

    /// Lets go of a draft's space. The draft belongs to no file from then on.
    pub fn end_draft(&mut self, draft: &mut Draft) {
        if let Some(file) = self.ledger.files.find_mut(core::mem::take(&mut draft.footprint.file)) {
            file.drafts -= 1;
            self.ledger.chores = true;
        }
    }

    /// Finds room for a new message and writes its header.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn admit(&mut self, label: Label, heading: &Heading, body_bytes: u32) -> Result<Place, Error> {
        let Heading { lane, note, envelope, outgoing, .. } = *heading;
        let header =
            MessageHeader { label, note, envelope_bytes: envelope.len() as u16, body_bytes };
        let (pool, stored_bytes) = (self.pool_for(lane), header.stored_bytes(&self.disk.geometry));
        self.make_room(pool, stored_bytes, outgoing)?;
        let (file, offset, check) = self.put_header(pool, &header)?;
        let footprint = Footprint { label, body_bytes, file, stored_bytes };
        Ok(Place {
            footprint,
            note,
            stored: label,
            offset,
            envelope_bytes: header.envelope_bytes,
            check,
        })
    }

    /// Checks that `lane` could take a message whose envelope and body come to `bytes`, and asks
    /// for housekeeping if not. It opens no file, which another sender's housekeeping would undo.
    pub fn make_room_in(&mut self, lane: u32, bytes: u32, outgoing: bool) -> Result<(), Error> {
        let header = MessageHeader { body_bytes: bytes, ..MessageHeader::default() };
        let pool = self.pool_for(lane);
        if self.files_of(pool).len() < self.files_allowed(pool, outgoing) {
            return Ok(());
        }
        self.make_room(pool, header.stored_bytes(&self.disk.geometry), outgoing)
    }

    /// The last file is the reserve, into which others are compacted. The one before is not for
    /// outgoing messages, or two nodes full of them could each wait for the other for ever.
    fn files_allowed(&self, pool: Pool, outgoing: bool) -> usize {
        let files_max = self.files_max(pool);
        let is_kept_out = outgoing && (pool != Pool::Express || files_max > 2);
        let allowed = files_max.saturating_sub(1 + usize::from(is_kept_out));
        let on_disk =
            self.reclaimer.outgoing_files_max.filter(|_| outgoing && pool == Pool::Recoverable);
        allowed.min(on_disk.unwrap_or(usize::MAX))
    }

    /// Keeps those two files on a disk that fills before the store does. Outgoing messages may always
    /// have two of their own, so that a disk which something else has filled still passes them on.
    fn measure_disk(&mut self) {
        let files = self.files_of(Pool::Recoverable).len();
        let free = self.disk.unguarded().message_files_free();
        self.reclaimer.outgoing_files_max =
            free.map(|free| files.saturating_add(free as usize).saturating_sub(2).max(2));
    }

    #[inline(always)]
    fn make_room(&mut self, pool: Pool, stored_bytes: u32, outgoing: bool) -> Result<(), Error> {
        let mut files_allowed = self.files_allowed(pool, outgoing);
        if outgoing
            && self.disk.on_files()
            && (self.files_of(pool).len() > files_allowed || !self.has_room(pool, stored_bytes))
        {
            self.measure_disk();
            files_allowed = self.files_allowed(pool, outgoing);
        }
        if self.files_of(pool).len() > files_allowed {
            return Err(self.ask_for_fewer_files(pool)?);
        }
        if !self.has_room(pool, stored_bytes) {
            // Sealing for a message that is refused anyway would take the room that compaction has
            // just made for a smaller one, and each retry would cost another.
            if self.files_of(pool).len() == files_allowed && !self.could_free(pool, stored_bytes) {
                return Err(Error::StoreFull);
            }
            self.seal(pool)?;
            if self.files_of(pool).len() == files_allowed || !self.open_file(pool)? {
                return Err(self.ask_for_room(pool, stored_bytes));
            }
        }
        Ok(())
    }
}
