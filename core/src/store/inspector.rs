//! Reading a recovered store for a person: every checksum, and what no queue would deliver.

use super::group::{Found, Group, LogPosition};
use super::location::Location;
use super::segments::Segments;
use super::walk::Walk;
use super::{Recovered, Store, pair};
use crate::ids::{FileId, LaneId};
use crate::{Argument, Error, SegmentId};

/// What an examination makes of a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    /// Every checksum holds.
    #[default]
    Sound,
    /// Nothing refers to the segment. A mount discards it or writes over it.
    Unused,
    /// The file is retired, and is kept only in case a peer needs its messages again.
    Kept,
    /// The segment's header or some of its records cannot be read.
    Damaged,
}

/// What a segment holds.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct FileReport {
    /// Whether the segment can be read.
    pub health: Health,
    /// A checkpoint's generation, or the sequence number of a part of the log.
    pub generation: Option<u32>,
    /// The segment is a part of the log from before the last start, which recovery never reads.
    pub is_history: bool,
    /// How many whole messages, commits or index rows the segment has.
    pub records: u64,
    /// How many records cannot be read. A run of unreadable ones may count as one.
    pub damaged: u64,
}

fn message_file(id: SegmentId) -> Result<FileId, Error> {
    FileId::of_segment(id).ok_or(Error::Invalid(Argument::Segment))
}

/// A view of a store that has been recovered, and will not be run.
pub(crate) struct Inspector<'i, 'a> {
    segments: &'i mut Segments<'a>,
    /// The log's buffer, which holds nothing that is needed.
    group: &'i mut Group<'a>,
}

impl<'i, 'a> Inspector<'i, 'a> {
    pub fn new(store: &'i mut Store<'a>) -> Self {
        Self { segments: &mut store.segments, group: &mut store.log.group }
    }

    /// Checks every checksum of a segment.
    pub fn examine(&mut self, id: SegmentId, recovered: &Recovered) -> Result<FileReport, Error> {
        let mut report = FileReport::default();
        let unused = |report| Ok(FileReport { health: Health::Unused, ..report });
        let Segments { disk, manifest, .. } = &mut *self.segments;
        let has_header = match id {
            _ if manifest.is_kept(id) => return Ok(FileReport { health: Health::Kept, ..report }),
            _ if manifest.files.is_stray(id) => return unused(report),
            SegmentId::Checkpoint(which) | SegmentId::Transactions(which) => {
                let is_this = |generation: u32| generation % 2 == which.into();
                if recovered.unfinished_checkpoint.is_some_and(is_this) {
                    return unused(report);
                }
                let store_id = disk.store_id;
                let header = pair::read_whole(disk, self.group, id)?;
                disk.store_id = store_id;
                report.generation = header.map(|header| header.generation);
                header.is_some()
            }
            SegmentId::Log(_) => {
                let header = disk.read_header(id)?;
                report.generation = header.map(|header| header.generation);
                report.is_history = header.is_some_and(|header| header.salt != manifest.files.salt);
                report.damaged = self.read_log(id, &mut |_| report.records += 1)?;
                let mut start = [0; 8];
                if !self.segments.disk.read(id, 0, &mut start)? || start == [0; 8] {
                    return unused(report);
                }
                header.is_some()
            }
            SegmentId::Index { file, .. } => {
                let file = manifest.files.indexed_by(file);
                let walk = Walk::new(file.ok_or(Error::Invalid(Argument::Segment))?.id());
                let rows = walk.index_rows(self.segments)?;
                while report.records < rows.unwrap_or(0).into()
                    && walk.index_row(self.segments, report.records as u32)?.is_some()
                {
                    report.records += 1;
                }
                rows.map(u64::from) == Some(report.records)
            }
            _ => {
                self.examine_messages(message_file(id)?, &mut report)?;
                self.segments.disk.read_header(id)?.is_some()
            }
        };
        if !has_header || report.damaged > 0 {
            report.health = Health::Damaged;
        }
        Ok(report)
    }

    /// Empties the tables after a recovery that stopped part-way, since they are out of date.
    pub fn forget_messages(&mut self) {
        let manifest = &mut self.segments.manifest;
        manifest.lanes.0.clear();
        manifest.files.clear();
        manifest.overlay.clear();
    }

    fn examine_messages(&mut self, file: FileId, report: &mut FileReport) -> Result<(), Error> {
        let mut offset = self.segments.disk.header_bytes();
        loop {
            let expected = offset;
            let Some(location) = self.next_header(file, &mut offset)? else {
                let length = self.segments.manifest.files.open(file)?.summary.length;
                report.damaged += u64::from(expected < length);
                return Ok(());
            };
            report.damaged += u64::from(location.offset != expected);
            if self.segments.check(&location)? {
                report.records += 1;
            } else if location.key().lane != LaneId::DRAFTS {
                // A message that came in chunks and was never finished has no checksum.
                report.damaged += 1;
            }
        }
    }

    /// The first message whose header is sound, from `offset` on, which is moved past it.
    fn next_header(&mut self, file: FileId, offset: &mut u32) -> Result<Option<Location>, Error> {
        let length = self.segments.manifest.files.open(file)?.summary.length;
        *offset = self.segments.disk.header_bytes().max(*offset);
        while *offset < length {
            if let Some(location) = self.segments.read_header(file, *offset)? {
                *offset += location.footprint.stored_bytes;
                return Ok(Some(location));
            }
            *offset += self.segments.disk.geometry.write_bytes;
        }
        Ok(None)
    }

    /// The next whole message of a file, whatever the tables say of the message or of the file.
    pub fn next_stored(
        &mut self,
        id: SegmentId,
        offset: &mut u32,
    ) -> Result<Option<Location>, Error> {
        let file = message_file(id)?;
        if *offset == 0 {
            let Segments { disk, manifest, .. } = &mut *self.segments;
            let header = disk.read_header(id)?;
            let summary = &mut manifest.files.open(file)?.summary;
            summary.length = disk.geometry.message_file_bytes;
            if let Some(header) = header {
                disk.store_id = header.store_id;
                summary.salt = header.salt;
            }
        }
        while let Some(location) = self.next_header(file, offset)? {
            if self.segments.check(&location)? {
                return Ok(Some(location));
            }
        }
        Ok(None)
    }

    /// Tells `visit` the lane and the stored size of each live message of a file.
    pub fn visit_live(
        &mut self,
        id: SegmentId,
        visit: &mut dyn FnMut(LaneId, u32),
    ) -> Result<(), Error> {
        let mut walk = Walk::new(message_file(id)?);
        // A first pass finds any damage to the index, which would start the walk again.
        while walk.next_entry(self.segments)?.is_some() {}
        walk = Walk::new(walk.file);
        while let Some(location) = walk.next_live(self.segments)? {
            visit(location.key().lane, location.footprint.stored_bytes);
        }
        Ok(())
    }

    /// Gives `visit` the records of each commit that the log still holds, oldest first.
    pub fn read_whole_log(&mut self, visit: &mut dyn FnMut(&[u8])) -> Result<(), Error> {
        let mut last = None;
        loop {
            let mut next = None;
            for part in 0..self.segments.disk.geometry.log_segments {
                let header = self.segments.disk.read_header(SegmentId::Log(part))?;
                let found = header.map(|header| (header.generation, part));
                if found > last && (next.is_none() || found < next) {
                    next = found;
                }
            }
            let Some((_, part)) = next else { return Ok(()) };
            self.read_log(SegmentId::Log(part), visit)?;
            last = next;
        }
    }

    /// Gives `visit` the records of each commit in a part of the log, and counts the gaps.
    fn read_log(&mut self, id: SegmentId, visit: &mut dyn FnMut(&[u8])) -> Result<u64, Error> {
        let Segments { disk, manifest, .. } = &mut *self.segments;
        let Some(header) = disk.read_header(id)? else { return Ok(0) };
        // With no checkpoint, only the header says whose log this is.
        disk.store_id = header.store_id;
        let mut position = LogPosition::start(disk, id, &header);
        let mut gaps = 0;
        loop {
            let found = self.group.read(disk, &position)?;
            if found != Found::Group {
                if !self.group.resync(disk, &mut position, disk.geometry.log_segment_bytes)? {
                    // An earlier epoch's torn tail was reported by the mount that followed it.
                    let is_torn = found == Found::Torn && header.salt == manifest.files.salt;
                    return Ok(gaps + u64::from(is_torn));
                }
                gaps += 1;
            }
            visit(self.group.records());
            position.offset += self.group.stored_bytes(disk);
        }
    }
}

impl Drop for Inspector<'_, '_> {
    /// What was read into the log's buffer must not pass for something that is staged.
    fn drop(&mut self) {
        self.group.clear();
    }
}
