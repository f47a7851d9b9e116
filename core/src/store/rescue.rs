//! What a mount does about message files when it cannot take the log's word for them.

use super::Store;
use super::ledger::File;
use super::message::{HEADER_BYTES, MessageHeader};
use super::pool::{self, Pool, STAGING_LANE};
use super::record::{Arrival, Record, Run};
use super::write::DRAFT_LANE;
use crate::Error;
use crate::deadline::Deadline;

impl Store<'_> {
    /// Reports the files that are missing or emptied, now and not when somebody reads them.
    pub(super) fn check_files(&mut self) -> Result<(), Error> {
        for at in 0..self.ledger.files.len() {
            let File { number, salt, index_generation, live_bytes, .. } = self.ledger.files[at];
            let header = self.disk.read_header(pool::segment(number))?;
            let sound = header.is_some_and(|it| (it.generation, it.salt) == (number, salt));
            if !sound && live_bytes > 0 {
                self.report_damaged_file(number);
            }
            // A file that was open has no index, and finding that out gets one built.
            let is_last =
                self.files_of(Pool::of(number)).last().is_some_and(|it| it.number == number);
            if is_last || index_generation > 0 {
                self.index_rows(number)?;
            }
        }
        Ok(())
    }

    /// After damage to the log, takes in the messages that this epoch wrote and the tables lack.
    /// Some may never have been acknowledged to their senders, which is better than losing others.
    pub(super) fn rescue_messages(&mut self) -> Result<(), Error> {
        let mut previous = None;
        while let Some(id) = self.disk.unguarded().next_segment(previous) {
            previous = Some(id);
            let Some(number) = pool::file_of(id).filter(|it| Pool::of(*it) != Pool::Express) else {
                continue;
            };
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

    fn rescue_file(&mut self, file: u32) -> Result<(), Error> {
        let (geometry, id) = (self.disk.geometry, pool::segment(file));
        let mut offset = self.ledger.file(file)?.length.max(self.disk.header_bytes());
        let (seed, mut bytes) = (self.file_seed(file), [0; HEADER_BYTES]);
        while offset + HEADER_BYTES as u32 <= geometry.message_file_bytes
            && self.disk.read(id, offset, &mut bytes)?
            && let Some((header, _)) = MessageHeader::decode(&bytes, seed, offset)
        {
            let MessageHeader { label, body_bytes, .. } = header;
            let stored_bytes = header.stored_bytes(&geometry);
            offset += stored_bytes;
            self.ledger.file(file)?.length = offset;
            if label.lane != DRAFT_LANE
                && label.lane & STAGING_LANE == 0
                && label.number >= self.ledger.lane(label.lane)?.tail
            {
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
