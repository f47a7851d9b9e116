//! Going through the messages of one file: from memory if it is open, from its index if it has
//! one, and otherwise by scanning its headers.

use super::Store;
use super::index::{IndexEntry, IndexSlot, ROW_NUMBERS};
use super::message::{MessageHeader, Place};
use super::pool::Pool;
use super::record::Label;
use crate::Error;
use crate::deadline::Deadline;

/// A position among the messages of a file.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    pub(super) file: u32,
    /// An entry, a slot of the index, or an offset. Zero is the start.
    pub(super) position: u32,
    /// The position of the entry that was last returned.
    pub(super) previous: u32,
    /// The layout that `position` is for. If that changes the walk starts again, and says so.
    pub(super) layout: u32,
    pub(super) restarted: bool,
}

impl Walk {
    pub(super) fn new(file: u32) -> Self {
        Self { file, position: 0, previous: 0, layout: 0, restarted: false }
    }
}

impl Store<'_> {
    /// The next message that the file holds, live or not.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn next_entry(&mut self, walk: &mut Walk) -> Result<Option<IndexEntry>, Error> {
        loop {
            let Some(length) = self.ledger.files.find(walk.file).map(|file| file.length) else {
                return Ok(None);
            };
            let rows = self.index_rows(walk.file)?;
            if walk.layout != self.ledger.layout {
                walk.restarted |= walk.position != 0;
                (walk.position, walk.layout) = (0, self.ledger.layout);
            }
            let position = walk.position;
            (walk.previous, walk.position) = (position, position + 1);
            let entry = if let Some(open) = self.open_entries(walk.file) {
                return Ok(open.get(position as usize).copied().map(IndexEntry));
            } else if let Some(rows) = rows {
                if position / ROW_NUMBERS >= rows {
                    return Ok(None);
                }
                let row = self.index_row(walk.file, position / ROW_NUMBERS)?;
                row.and_then(|row| row.entry(position % ROW_NUMBERS))
            } else {
                let offset = position.max(self.disk.header_bytes());
                if offset >= length {
                    return Ok(None);
                }
                self.scan(walk, offset)?
            };
            // An index can be ahead of the last commit before a crash.
            if let Some(entry) = entry.filter(|entry| entry.offset() < length) {
                return Ok(Some(entry));
            }
        }
    }

    pub(super) fn open_entries(&self, file: u32) -> Option<&[IndexSlot]> {
        self.indexes.open().filter(|_| self.writers.of(Pool::Recoverable).file == Some(file))
    }

    fn scan(&mut self, walk: &mut Walk, offset: u32) -> Result<Option<IndexEntry>, Error> {
        let Some((header, _)) = self.read_message_header(walk.file, offset)? else {
            self.report_damaged_file(walk.file);
            walk.position = offset + self.disk.geometry.write_bytes;
            return Ok(None);
        };
        walk.position = offset + header.stored_bytes(&self.disk.geometry);
        Ok(Some(IndexEntry::new(header.label, header.note, offset)))
    }

    /// Describes the message of `entry`, which is live as `label`, unless its header is damaged.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn place(
        &mut self,
        file: u32,
        entry: IndexEntry,
        label: Label,
        note: u8,
    ) -> Result<Option<Place>, Error> {
        let Some((header, check)) = self.read_message_header(file, entry.offset())? else {
            self.report_damaged_file(file);
            return Ok(None);
        };
        let header = MessageHeader { label, note, ..header };
        let place = header.place(file, entry.offset(), check, &self.disk.geometry);
        Ok(Some(Place { stored: entry.label(), ..place }))
    }

    /// The next live message of the file.
    pub fn next_live(&mut self, walk: &mut Walk) -> Result<Option<Place>, Error> {
        while let Some(entry) = self.next_entry(walk)? {
            if let Some((label, note)) = self.ledger.resolve(walk.file, entry.label(), entry.note())
                && let Some(place) = self.place(walk.file, entry, label, note)?
            {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }

    /// No message expires before this.
    pub fn deadline(&self) -> Deadline {
        self.ledger.deadline
    }

    /// Declares overdue every message now in the lane that has a deadline.
    pub fn expire_all(&mut self, id: u32) {
        let ledger = &mut self.ledger;
        let Some(lane) = ledger.lanes.find_mut(id).filter(|lane| lane.messages > 0) else { return };
        lane.stale_below = lane.tail;
        for file in
            ledger.files.iter_mut().filter(|file| file.may_hold(id) && file.deadline.is_set())
        {
            (file.deadline, ledger.deadline) = (Deadline::at(0), Deadline::at(0));
        }
    }

    /// Has the sweep go through every file with a deadline, since those may have come nearer.
    pub fn review_deadlines(&mut self) {
        for file in self.ledger.files.iter_mut().filter(|file| file.deadline.is_set()) {
            file.deadline = Deadline::at(0);
            self.ledger.deadline = Deadline::at(0);
        }
    }

    /// A walk through a file in which something may have expired by `now`.
    pub fn due_file(&mut self, now: u64) -> Option<Walk> {
        let ledger = &mut self.ledger;
        ledger.deadline.fire(now).then_some(())?;
        ledger.files.iter().for_each(|file| ledger.deadline.tighten(file.deadline));
        let due = ledger.files.iter_mut().find(|file| file.deadline.is_due(now))?;
        due.arrived_deadline = false;
        Some(Walk::new(due.number))
    }

    /// Records the earliest deadline that a finished walk left in its file. If messages with
    /// deadlines arrived meanwhile, perhaps behind the walk, the file is due again at `retry`.
    pub fn swept(&mut self, walk: &Walk, deadline: Deadline, retry: Deadline) {
        if let Some(file) = self.ledger.files.find_mut(walk.file) {
            file.deadline = if file.arrived_deadline { deadline.min(retry) } else { deadline };
        }
    }
}
