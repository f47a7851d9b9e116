//! Reading a recovered store for a person: every checksum, and what no queue would deliver.

use core::mem;

use super::disk::Header;
use super::group::{Found, Group, Spot};
use super::index::IndexEntry;
use super::message::Place;
use super::{Store, Walk, pool};
use crate::{Argument, Error, SegmentId};

/// What an examination makes of a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// Every checksum holds.
    #[default]
    Sound,
    /// Nothing refers to it. A mount discards it or writes over it.
    Unused,
    /// Its header or some of its records cannot be read.
    Damaged,
}

/// What a segment holds.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct FileReport {
    /// Whether it can be read.
    pub health: Health,
    /// A checkpoint's generation, or the sequence number of a part of the log.
    pub generation: Option<u32>,
    /// It is a part of the log from before the last start, which recovery never reads.
    pub is_history: bool,
    /// How many whole messages, commits or index rows it has.
    pub records: u64,
    /// How many of them cannot be read. A stretch of unreadable ones may count as one.
    pub damaged: u64,
}

impl Store<'_> {
    pub fn examine(&mut self, id: SegmentId) -> Result<FileReport, Error> {
        let mut report = FileReport::default();
        let sound = match id {
            _ if self.is_stray(id) => return Ok(FileReport { health: Health::Unused, ..report }),
            SegmentId::Checkpoint(which) | SegmentId::Transactions(which)
                if self.checkpoints.unfinished.is_some_and(|it| it % 2 == which.into()) =>
            {
                return Ok(FileReport { health: Health::Unused, ..report });
            }
            SegmentId::Checkpoint(_) | SegmentId::Transactions(_) => {
                let store_id = self.disk.store_id;
                let header = self.with_group(|store, group| store.check_checkpoint(group, id))?;
                (self.disk.store_id, report.generation) =
                    (store_id, header.map(|it| it.generation));
                header.is_some()
            }
            SegmentId::Log(_) => {
                let header = self.disk.read_header(id)?;
                report.generation = header.map(|header| header.generation);
                report.is_history = header.is_some_and(|header| header.salt != self.ledger.salt);
                report.damaged = self.read_log(id, &mut |_| report.records += 1)?;
                let mut start = [0; 8];
                if !self.disk.read(id, 0, &mut start)? || start == [0; 8] {
                    return Ok(FileReport { health: Health::Unused, ..report });
                }
                report.generation.is_some()
            }
            SegmentId::Index { file, .. } => {
                let file = self.indexed_file(file).ok_or(Error::Invalid(Argument::Segment))?.number;
                let rows = self.index_rows(file)?;
                while report.records < rows.unwrap_or(0).into()
                    && self.index_row(file, report.records as u32)?.is_some()
                {
                    report.records += 1;
                }
                rows.map(u64::from) == Some(report.records)
            }
            _ => {
                self.examine_messages(
                    pool::file_of(id).ok_or(Error::Invalid(Argument::Segment))?,
                    &mut report,
                )?;
                self.disk.read_header(id)?.is_some()
            }
        };
        if !sound || report.damaged > 0 {
            report.health = Health::Damaged;
        }
        Ok(report)
    }

    /// Empties the tables after a recovery that stopped part-way, since they are out of date.
    pub fn forget_messages(&mut self) {
        self.ledger.lanes.retain(|_| false);
        self.ledger.files.retain(|_| false);
        self.ledger.marks.0.retain(|_| false);
    }

    fn examine_messages(&mut self, file: u32, report: &mut FileReport) -> Result<(), Error> {
        let mut offset = self.disk.header_bytes();
        loop {
            let expected = offset;
            let Some(place) = self.next_header(file, &mut offset)? else {
                report.damaged += u64::from(expected < self.ledger.file(file)?.length);
                return Ok(());
            };
            report.damaged += u64::from(place.offset != expected);
            // A message that came in chunks and was never finished has no checksum.
            let unfinished = place.stored.lane == super::write::DRAFT_LANE;
            match self.check(&place)? {
                true => report.records += 1,
                false => report.damaged += u64::from(!unfinished),
            }
        }
    }

    /// The first message whose header is sound, from `offset` on, which is moved past it.
    fn next_header(&mut self, file: u32, offset: &mut u32) -> Result<Option<Place>, Error> {
        let length = self.ledger.file(file)?.length;
        *offset = self.disk.header_bytes().max(*offset);
        while *offset < length {
            if let Some((header, _)) = self.read_message_header(file, *offset)? {
                let entry = IndexEntry::new(header.label, header.note, *offset);
                *offset += header.stored_bytes(&self.disk.geometry);
                return self.place(file, entry, header.label, header.note);
            }
            *offset += self.disk.geometry.write_bytes;
        }
        Ok(None)
    }

    /// The next whole message of a file, whatever the tables say of it or of the file.
    pub fn next_stored(&mut self, id: SegmentId, offset: &mut u32) -> Result<Option<Place>, Error> {
        let number = pool::file_of(id).ok_or(Error::Invalid(Argument::Segment))?;
        if *offset == 0 {
            let header = self.disk.read_header(id)?;
            let file = self.ledger.file(number)?;
            file.length = self.disk.geometry.message_file_bytes;
            if let Some(Header { store_id, salt, .. }) = header {
                (self.disk.store_id, file.salt) = (store_id, salt);
            }
        }
        while let Some(place) = self.next_header(number, offset)? {
            if self.check(&place)? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    /// Tells `visit` the lane and the stored size of each live message of a file.
    pub fn visit_live(
        &mut self,
        id: SegmentId,
        visit: &mut dyn FnMut(u32, u32),
    ) -> Result<(), Error> {
        let mut walk = Walk::new(pool::file_of(id).ok_or(Error::Invalid(Argument::Segment))?);
        // A first pass finds any damage to the index, which would start the walk again.
        while self.next_entry(&mut walk)?.is_some() {}
        walk = Walk::new(walk.file);
        while let Some(place) = self.next_live(&mut walk)? {
            visit(place.label().lane, place.footprint.stored_bytes);
        }
        Ok(())
    }

    /// The sequence number of a part of the log, if it has been written.
    pub fn log_sequence(&mut self, part: u8) -> Result<Option<u32>, Error> {
        Ok(self.disk.read_header(SegmentId::Log(part))?.map(|header| header.generation))
    }

    /// Gives `visit` the records of each commit in a part of the log, and counts the gaps.
    pub fn read_log(&mut self, id: SegmentId, visit: &mut dyn FnMut(&[u8])) -> Result<u64, Error> {
        let Some(header) = self.disk.read_header(id)? else { return Ok(0) };
        // With no checkpoint, only the header says whose it is.
        self.disk.store_id = header.store_id;
        let seed = self.disk.seed(id, header.generation, header.salt);
        let mut spot = Spot { segment: id, seed, offset: self.disk.header_bytes() };
        self.with_group(|Self { disk, ledger, .. }, group| {
            let (mut gaps, end) = (0, disk.geometry.log_segment_bytes);
            loop {
                let found = group.read(disk, spot)?;
                if found != Found::Group {
                    if !group.hunt(disk, &mut spot, end)? {
                        // An earlier epoch's torn tail was reported by the mount that followed it.
                        return Ok(
                            gaps + u64::from(found == Found::Torn && header.salt == ledger.salt)
                        );
                    }
                    gaps += 1;
                }
                visit(group.records());
                spot.offset += group.stored_bytes(disk);
            }
        })
    }

    /// Lends the log's buffer, which holds nothing just now.
    #[inline(always)]
    pub(super) fn with_group<T>(&mut self, task: impl FnOnce(&mut Self, &mut Group) -> T) -> T {
        let mut group = mem::take(&mut self.log.group);
        let result = task(self, &mut group);
        group.clear();
        self.log.group = group;
        result
    }
}
