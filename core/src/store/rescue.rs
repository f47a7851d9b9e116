//! What a mount does about message files when it cannot take the log's word for them.

use super::ledger::File;
use super::message::{HEADER_BYTES, MessageHeader};
use super::pool::{self, Pool};
use super::record::{Arrival, Record, Run};
use super::write::DRAFT_LANE;
use super::{Damage, Store, checkpoint};
use crate::deadline::Deadline;
use crate::{Error, SegmentId};

/// How far the message files had been written at some commit.
pub(super) struct Frontier {
    /// The newest `p` and `j` files, and their lengths. No older one can have gained a message since.
    newest: [(u32, u32); 2],
    next_file: u32,
}

impl Frontier {
    /// The offset from which `file` may hold later messages, unless it can hold none.
    fn end_in(&self, file: u32) -> Option<u32> {
        let (newest, length) = *self.newest.get(Pool::of(file) as usize)?;
        if file == newest {
            return Some(length);
        }
        (pool::serial(file) >= self.next_file).then_some(0)
    }
}

impl Store<'_> {
    /// Reports the files that are missing or emptied, now and not when somebody reads them.
    pub(super) fn check_files(&mut self) -> Result<(), Error> {
        for at in 0..self.ledger.files.len() {
            let File { number, salt, live_bytes, .. } = self.ledger.files[at];
            let header = self.disk.read_header(pool::segment(number))?;
            let sound = header.is_some_and(|it| (it.generation, it.salt) == (number, salt));
            if !sound && live_bytes > 0 {
                self.report_damaged_file(number);
            }
            // The file that was open has no index, and finding that out gets one built.
            self.index_rows(number)?;
        }
        Ok(())
    }

    /// Reports it if a segment that recovery relied on, or a message file, was found only by its
    /// header. Any other may be one that was being erased when the power failed.
    pub(super) fn report_lost_tags(&mut self, first_log_sequence: u32) -> Result<(), Error> {
        let mut previous = None;
        while !self.disk.on_files()
            && let Some(id) = self.disk.unguarded().next_segment(previous)
        {
            previous = Some(id);
            if !self.disk.unguarded().has_lost_tag(id) {
                continue;
            }
            let is_needed = match id {
                SegmentId::Checkpoint(_) => id == checkpoint::segment(self.checkpoints.generation),
                SegmentId::Log(_) => self.disk.read_header(id)?.is_some_and(|it| {
                    it.salt == self.ledger.salt && it.generation >= first_log_sequence
                }),
                _ => !self.is_stray(id),
            };
            if is_needed {
                self.disk.report(Damage::SlotTag);
            }
        }
        Ok(())
    }

    /// Gives up, during a mount, a lane that has no queue and no whole message.
    pub fn forget_lane(&mut self, id: u32) {
        if let Some(messages @ 1..) = self.lane(id).map(|lane| lane.messages) {
            self.report_lost(id, messages);
        }
        self.ledger.clear(id, true);
    }

    pub(super) fn frontier(&self) -> Frontier {
        let newest = |pool| self.files_of(pool).last().map_or((0, 0), |it| (it.number, it.length));
        Frontier {
            newest: [Pool::Recoverable, Pool::Journal].map(newest),
            next_file: self.ledger.next_file,
        }
    }

    /// After damage to the log, takes in the messages that the tables lack, from beyond what the
    /// `intact` part of the log describes. Otherwise their numbers would be given again.
    /// Some may never have been acknowledged to their senders, which is better than losing others.
    pub(super) fn rescue_messages(&mut self, intact: &Frontier) -> Result<(), Error> {
        let mut previous = None;
        while let Some(id) = self.disk.unguarded().next_segment(previous) {
            previous = Some(id);
            let Some(number) = pool::file_of(id) else { continue };
            let Some(from) = intact.end_in(number) else { continue };
            let header = self.disk.read_header(id)?;
            if header.is_some_and(|it| (it.generation, it.salt) == (number, self.ledger.salt)) {
                match self.rescue_file(number, from) {
                    // What does not fit is a stray, and is set aside as one.
                    Err(Error::Limit(_)) => {}
                    result => result?,
                }
            }
        }
        Ok(())
    }

    fn rescue_file(&mut self, file: u32, from: u32) -> Result<(), Error> {
        let (geometry, id) = (self.disk.geometry, pool::segment(file));
        let (known, mut offset) = (self.ledger.file(file)?.length, self.disk.header_bytes());
        let (seed, mut bytes) = (self.file_seed(file), [0; HEADER_BYTES]);
        while offset + HEADER_BYTES as u32 <= geometry.message_file_bytes {
            let read = self.disk.read(id, offset, &mut bytes)?;
            let Some((header, _)) = MessageHeader::decode(&bytes, seed, offset).filter(|_| read)
            else {
                if offset >= known {
                    break;
                }
                offset += geometry.write_bytes;
                continue;
            };
            let MessageHeader { label, body_bytes, .. } = header;
            let stored_bytes = header.stored_bytes(&geometry);
            let is_new = offset >= from;
            offset = (offset + stored_bytes).min(geometry.message_file_bytes);
            self.ledger.file(file)?.length = offset.max(known);
            let tail = self.lane(label.lane).map_or(0, |lane| lane.tail);
            if is_new && label.lane != DRAFT_LANE && label.number >= tail {
                let (lane, first, overhead_bytes) =
                    (label.lane, label.number, stored_bytes - body_bytes);
                let run = Run { lane, first, count: 1, file, body_bytes, overhead_bytes };
                // The sweep that this brings about finds the true deadline.
                let arrival = Arrival { run, file_length: offset, deadline: Deadline::at(0) };
                self.ledger.apply(&Record::Appended(arrival))?;
            }
        }
        self.mark_unsynced(file)
    }
}
