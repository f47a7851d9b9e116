//! Writing messages to the open `p` file, whole or in chunks.
//!
//! A whole message is written under its final label. One that comes in chunks is a [`Draft`]: it
//! claims its space at once, under a label in a lane that no queue has, and an alias gives it its
//! place in a queue when it is finished. So it holds up nothing meanwhile, and a crash leaves only
//! dead space.

use super::disk::{Disk, Header};
use super::message::{Footprint, MessageHeader, payload_start};
use super::record::{Arrival, Label, Record};
use super::{OPERATION_BYTES, Store};
use crate::deadline::Deadline;
use crate::{Error, Limit, SegmentId, StorageError};

/// Queue numbers start at one, so this lane is nobody's.
pub(super) const DRAFT_LANE: u32 = 0;
const WRITE_UNIT_MAX: usize = 32;

/// The end of the open file, gathered so that it is written in few calls.
pub(super) struct Writer<'a> {
    buffer: &'a mut [u8],
    filled: usize,
    file: Option<u32>,
    /// The offset in the file of the buffer's first byte.
    base: u32,
    /// The file is durable up to here, by a sync or by a copy in the log.
    secured: u32,
    /// Some file is marked as unsynced.
    sync_due: bool,
    drafts_begun: u64,
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Result<Self, Error> {
        let usable = buffer.len() / WRITE_UNIT_MAX * WRITE_UNIT_MAX;
        if usable == 0 {
            return Err(Error::Limit(Limit::Buffers));
        }
        let buffer = &mut buffer[..usable];
        Ok(Self {
            buffer,
            filled: 0,
            file: None,
            base: 0,
            secured: 0,
            sync_due: false,
            drafts_begun: 0,
        })
    }

    pub fn file(&self) -> Option<u32> {
        self.file
    }

    pub fn end(&self) -> u32 {
        self.base + self.filled as u32
    }

    /// The bytes whose copy in the log would secure everything, if there are such.
    pub fn redo(&self) -> Option<(u32, u32, &[u8])> {
        let start = self.secured.checked_sub(self.base).filter(|_| !self.sync_due)?;
        Some((self.file?, self.secured, &self.buffer[start as usize..self.filled]))
    }

    pub fn mark_secured(&mut self) {
        self.secured = self.end();
    }

    pub fn put(&mut self, disk: &mut Disk, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(bytes.len().min(self.buffer.len() - self.filled));
            self.buffer[self.filled..][..piece.len()].copy_from_slice(piece);
            (self.filled, bytes) = (self.filled + piece.len(), rest);
            if self.filled == self.buffer.len() {
                self.flush(disk)?;
            }
        }
        Ok(())
    }

    /// Ends a message. Flash is written through, so that the operation that needs an erase pays
    /// for it and a commit never needs two.
    pub fn put_trailer(&mut self, disk: &mut Disk, trailer: u32) -> Result<(), Error> {
        self.put(disk, &trailer.to_le_bytes())?;
        let padding = disk.geometry.align(self.end()) - self.end();
        self.put(disk, &[0; WRITE_UNIT_MAX][..padding as usize])?;
        if disk.on_files() { Ok(()) } else { self.flush(disk) }
    }

    fn flush(&mut self, disk: &mut Disk) -> Result<(), Error> {
        if let Some(file) = self.file.filter(|_| self.filled > 0) {
            disk.write(SegmentId::Messages(file), self.base, &self.buffer[..self.filled])?;
            (self.base, self.filled) = (self.end(), 0);
        }
        Ok(())
    }

    /// Reads from any message file, seeing what is still in the buffer.
    pub fn read(
        &self,
        disk: &mut Disk,
        file: u32,
        at: u32,
        into: &mut [u8],
    ) -> Result<bool, Error> {
        let mut stored = into.len();
        if self.file == Some(file) {
            stored = stored.min(self.base.saturating_sub(at) as usize);
            let start = at.saturating_sub(self.base) as usize;
            let Some(buffered) = self.buffer.get(start..start + into.len() - stored) else {
                return Ok(false);
            };
            into[stored..].copy_from_slice(buffered);
        }
        Ok(stored == 0 || disk.read(SegmentId::Messages(file), at, &mut into[..stored])?)
    }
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
}

impl Draft {
    pub fn body_bytes(&self) -> u32 {
        self.footprint.body_bytes
    }

    fn put(&mut self, disk: &mut Disk, mut bytes: &[u8]) -> Result<(), Error> {
        let (id, unit) =
            (SegmentId::Messages(self.footprint.file), disk.geometry.write_bytes as usize);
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
    /// Stages a message at the tail of `lane`.
    pub fn append(
        &mut self,
        lane: u32,
        envelope: &[u8],
        body: &[u8],
        deadline: Deadline,
        outgoing: bool,
    ) -> Result<(), Error> {
        self.reserve(OPERATION_BYTES)?;
        let label = Label { lane, number: self.ledger.lane(lane)?.tail };
        let (footprint, check) = self.admit(label, envelope, body.len() as u32, outgoing)?;
        self.writer.put(&mut self.disk, envelope)?;
        self.writer.put(&mut self.disk, body)?;
        let crc = self.disk.crc(self.disk.crc(0, envelope), body);
        self.writer.put_trailer(&mut self.disk, crc ^ check)?;
        let (run, file_length) = (footprint.run(), self.writer.end());
        self.stage(Record::Appended(Arrival { run, file_length, deadline }))
    }

    pub fn begin_draft(
        &mut self,
        envelope: &[u8],
        body_bytes: u32,
        deadline: Deadline,
        outgoing: bool,
    ) -> Result<Draft, Error> {
        self.reserve(0)?;
        let label = Label { lane: DRAFT_LANE, number: self.writer.drafts_begun };
        let (footprint, check) = self.admit(label, envelope, body_bytes, outgoing)?;
        self.writer.drafts_begun += 1;
        self.writer.flush(&mut self.disk)?;
        let offset = self.writer.base;
        self.writer.base += footprint.stored_bytes - payload_start(&self.disk.geometry);
        let file = self.ledger.file(footprint.file)?;
        (file.length, file.drafts) = (self.writer.base, file.drafts + 1);
        let remaining_bytes = envelope.len() as u32 + body_bytes;
        let carry = [0; WRITE_UNIT_MAX];
        let mut draft = Draft {
            footprint,
            offset,
            carry,
            carried: 0,
            remaining_bytes,
            crc: 0,
            check,
            deadline,
        };
        self.write_draft(&mut draft, envelope)?;
        Ok(draft)
    }

    pub fn write_draft(&mut self, draft: &mut Draft, chunk: &[u8]) -> Result<(), Error> {
        let remaining = (draft.remaining_bytes as usize).checked_sub(chunk.len());
        draft.remaining_bytes = remaining.ok_or(Error::Invalid)? as u32;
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
    pub fn finish_draft(&mut self, draft: &mut Draft, lane: u32) -> Result<(), Error> {
        if draft.remaining_bytes != 0 {
            return Err(Error::Invalid);
        }
        self.reserve_finish(lane)?;
        self.mark_unsynced(draft.footprint.file)?;
        draft.put(&mut self.disk, &(draft.crc ^ draft.check).to_le_bytes())?;
        let carried = u32::from(draft.carried);
        let padding = self.disk.geometry.align(carried) - carried;
        draft.put(&mut self.disk, &[0; WRITE_UNIT_MAX][..padding as usize])?;
        let label = Label { lane, number: self.ledger.lane(lane)?.tail };
        let run = Footprint { label, ..draft.footprint }.run();
        let arrival = Arrival { run, file_length: draft.offset, deadline: draft.deadline };
        self.stage(Record::Adopted { arrival, stored: draft.footprint.label, note: 0 })?;
        self.end_draft(draft);
        Ok(())
    }

    /// Lets go of a draft's space. The draft belongs to no file from then on.
    pub fn end_draft(&mut self, draft: &mut Draft) {
        if let Some(file) = self.ledger.files.find_mut(core::mem::take(&mut draft.footprint.file)) {
            file.drafts -= 1;
            self.ledger.chores = true;
        }
    }

    /// Finds room for a sender's message and writes its header.
    fn admit(
        &mut self,
        label: Label,
        envelope: &[u8],
        body_bytes: u32,
        outgoing: bool,
    ) -> Result<(Footprint, u32), Error> {
        let header =
            MessageHeader { label, note: 0, envelope_bytes: envelope.len() as u16, body_bytes };
        let stored_bytes = header.stored_bytes(&self.disk.geometry);
        // The last file is the reserve, into which others are compacted. The one before is not for
        // outgoing messages, or two nodes full of them could each wait for the other for ever.
        let files_allowed = self.files_max() - 1 - usize::from(outgoing);
        if self.ledger.files.len() > files_allowed {
            return Err(self.ask_for_fewer_files()?);
        }
        if !self.has_room(stored_bytes) {
            self.seal()?;
            if self.ledger.files.len() == files_allowed || !self.open_file()? {
                return Err(self.ask_for_room(stored_bytes));
            }
        }
        let (file, check) = self.put_header(&header)?;
        Ok((Footprint { label, body_bytes, file, stored_bytes }, check))
    }

    pub(super) fn has_room(&self, bytes: u32) -> bool {
        self.writer.file.is_some()
            && self.writer.end() + bytes <= self.disk.geometry.message_file_bytes
    }

    /// Starts a message in the open file, and returns that file and the header's check.
    pub(super) fn put_header(&mut self, header: &MessageHeader) -> Result<(u32, u32), Error> {
        let (file, offset) = (self.writer.file.ok_or(Error::StoreFull)?, self.writer.end());
        let (bytes, check) = header.encode(self.file_seed(file), offset);
        let length = payload_start(&self.disk.geometry) as usize;
        self.writer.put(&mut self.disk, &bytes[..length])?;
        self.indexes.note(header, offset);
        Ok((file, check))
    }

    /// Starts a new file, unless the medium has no room.
    pub(super) fn open_file(&mut self) -> Result<bool, Error> {
        let (number, salt, store_id) =
            (self.ledger.next_file, self.ledger.salt, self.disk.store_id);
        let id = SegmentId::Messages(number);
        if self.ledger.files.len() >= self.files_max() || !self.disk.try_create(id)? {
            return Ok(false);
        }
        self.disk.write_header(id, Header { store_id, generation: number, salt, detail: 0 })?;
        let start = self.disk.header_bytes();
        self.ledger.file(number)?.length = start;
        (self.writer.file, self.writer.base, self.writer.secured) = (Some(number), start, start);
        self.mark_unsynced(number).map(|()| true)
    }

    /// Closes the open file, if there is one.
    pub(super) fn seal(&mut self) -> Result<(), Error> {
        self.writer.flush(&mut self.disk)?;
        let Some(file) = self.writer.file.take() else { return Ok(()) };
        self.ledger.change_layout();
        self.ledger.chores = true;
        self.mark_unsynced(file)?;
        self.index_sealed(file)
    }

    /// Writes again bytes that the log kept for a file. One that is missing has since been retired.
    pub(super) fn redo(&mut self, file: u32, offset: u32, bytes: &[u8]) -> Result<(), Error> {
        match self.disk.unguarded().write(SegmentId::Messages(file), offset, bytes) {
            Ok(()) => self.mark_unsynced(file).or(Ok(())),
            Err(StorageError::Missing) => Ok(()),
            Err(_) => Err(self.disk.fail()),
        }
    }

    fn mark_unsynced(&mut self, file: u32) -> Result<(), Error> {
        self.ledger.files.find_mut(file).ok_or(Error::Gone)?.unsynced = true;
        self.writer.sync_due = true;
        Ok(())
    }

    /// Syncs the files that are marked, and with `tail` the open one if it has anything new.
    pub(super) fn sync_files(&mut self, tail: bool) -> Result<(), Error> {
        self.writer.flush(&mut self.disk)?;
        if tail && let Some(file) = self.writer.file {
            if self.writer.secured < self.writer.end() {
                self.mark_unsynced(file)?;
            }
            self.writer.mark_secured();
        }
        if core::mem::take(&mut self.writer.sync_due) {
            for file in self.ledger.files.iter_mut().filter(|file| file.unsynced) {
                file.unsynced = false;
                self.disk.sync(SegmentId::Messages(file.number))?;
            }
        }
        Ok(())
    }

    /// Empties the buffer between groups, so that the next small one is whole in it for the log.
    pub(super) fn flush_if_filling(&mut self) -> Result<(), Error> {
        let filling = self.writer.filled > self.writer.buffer.len() / 2;
        if filling { self.writer.flush(&mut self.disk) } else { Ok(()) }
    }
}
