//! What a mount does about message files when it cannot take the log's word for them.

use super::ledger::File;
use super::message::{HEADER_BYTES, MessageHeader};
use super::pool::{self, Pool};
use super::record::{Arrival, Record, Run};
use super::write::DRAFT_LANE;
use super::{Store, Walk};
use crate::Error;
use crate::deadline::Deadline;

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

    /// The newest `p` and `j` files. No older one can have gained a message since.
    pub(super) fn newest_files(&self) -> [u32; 2] {
        [Pool::Recoverable, Pool::Journal]
            .map(|pool| self.files_of(pool).last().map_or(0, |it| it.number))
    }

    /// After damage to the log, takes in the messages that the tables lack, from the files that were
    /// `newest` at the checkpoint and those after them. Otherwise their numbers would be given again.
    /// Some may never have been acknowledged to their senders, which is better than losing others.
    pub(super) fn rescue_messages(&mut self, newest: [u32; 2]) -> Result<(), Error> {
        let mut previous = None;
        while let Some(id) = self.disk.unguarded().next_segment(previous) {
            previous = Some(id);
            let is_recent =
                |file: &u32| newest.get(Pool::of(*file) as usize).is_some_and(|it| file >= it);
            let Some(number) = pool::file_of(id).filter(is_recent) else { continue };
            let header = self.disk.read_header(id)?;
            if header.is_some_and(|it| (it.generation, it.salt) == (number, self.ledger.salt)) {
                match self.rescue_file(number) {
                    // What does not fit is a stray, and is set aside as one.
                    Err(Error::Limit(_)) => {}
                    result => result?,
                }
            }
        }
        Ok(())
    }

    /// The least that must be done instead, in the least code: no number that a file holds, within
    /// its known length, is given again.
    pub(super) fn raise_tails(&mut self) -> Result<(), Error> {
        let mut at = 0;
        while let Some(file) = self.ledger.files.get(at) {
            let mut walk = Walk::new(file.number);
            at += 1;
            while let Some(entry) = self.next_entry(&mut walk)? {
                if let Some(lane) = self.ledger.lanes.find_mut(entry.label().lane) {
                    lane.extend_to(entry.label().number + 1);
                }
            }
        }
        Ok(())
    }

    fn rescue_file(&mut self, file: u32) -> Result<(), Error> {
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
            offset = (offset + stored_bytes).min(geometry.message_file_bytes);
            self.ledger.file(file)?.length = offset.max(known);
            let tail = self.lane(label.lane).map_or(0, |lane| lane.tail);
            if label.lane != DRAFT_LANE && label.number >= tail {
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
