//! The overlay: what has happened to messages since their file was last indexed or compacted.
//!
//! Taking messages in order only moves a lane's head. Any other removal leaves a *tombstone*, and a
//! move to another lane leaves an *alias*. Both are [`Mark`]s.
//!
//! # Invariants
//!
//! - Marks are sorted by lane, kind and number, and those of one lane and kind never overlap.
//! - Each mark belongs to one file, so merging or retiring that file is all it takes to drop it.

use crate::format::store::{Mark, Run};
use crate::ids::{FileId, LaneId, MessageKey};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Tombstone,
    Alias,
}

impl Mark {
    fn end(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }

    fn is_continued_by(&self, next: &Mark) -> bool {
        self.lane == next.lane
            && self.file == next.file
            && self.note == next.note
            && self.end() == next.first
            && self.stored.map(|stored| stored.after(self.count.into())) == next.stored
    }
}

impl Keyed for Mark {
    type Key = (LaneId, Kind);
    const LIMIT: Limit = Limit::Marks;

    fn key(&self) -> Self::Key {
        (self.lane, if self.stored.is_some() { Kind::Alias } else { Kind::Tombstone })
    }
}

pub(super) struct Overlay<'a> {
    marks: Table<'a, Mark>,
}

impl<'a> Overlay<'a> {
    pub fn new(rows: &'a mut [Mark]) -> Self {
        Self { marks: Table::new(rows) }
    }

    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    /// How many more marks fit.
    pub fn room(&self) -> usize {
        self.marks.capacity() - self.marks.len()
    }

    /// Whether so little room is left that a file's marks should be merged.
    pub fn is_crowded(&self) -> bool {
        self.room() < 2.max(self.marks.capacity() / 8)
    }

    /// The position of the first mark of this lane and kind that ends after `number`.
    fn seek(&self, lane: LaneId, kind: Kind, number: u64) -> usize {
        self.marks.partition_point(|mark| (mark.key(), mark.end()) <= ((lane, kind), number))
    }

    fn next(&self, lane: LaneId, kind: Kind, number: u64) -> Option<&Mark> {
        self.marks.get(self.seek(lane, kind, number)).filter(|mark| mark.key() == (lane, kind))
    }

    /// The first number from `number` on that has no tombstone.
    pub fn skip_tombstones(&self, lane: LaneId, mut number: u64) -> u64 {
        while let Some(mark) = self.next(lane, Kind::Tombstone, number)
            && mark.first <= number
        {
            number = mark.end();
        }
        number
    }

    /// Where the first tombstone that covers `number` or a later one begins.
    pub fn next_tombstone(&self, lane: LaneId, number: u64) -> u64 {
        self.next(lane, Kind::Tombstone, number).map_or(u64::MAX, |mark| mark.first)
    }

    /// The first alias that covers `number` or a later one.
    pub fn next_alias(&self, lane: LaneId, number: u64) -> Option<Mark> {
        self.next(lane, Kind::Alias, number).copied()
    }

    /// The keys, with their notes, that aliases give to what `file` holds as `stored`.
    pub fn aliases_of(
        &self,
        file: FileId,
        stored: MessageKey,
    ) -> impl Iterator<Item = (MessageKey, u8)> {
        self.marks.iter().filter(move |mark| mark.file == file).filter_map(move |mark| {
            let start = mark.stored.filter(|start| start.lane == stored.lane)?;
            let step = stored.number.checked_sub(start.number)?;
            let key = MessageKey { lane: mark.lane, number: mark.first + step };
            (step < mark.count.into()).then_some((key, mark.note))
        })
    }

    /// Adds an alias for messages that their file has as `stored`, or without that a tombstone.
    pub fn add_run(
        &mut self,
        run: &Run,
        stored: Option<MessageKey>,
        note: u8,
    ) -> Result<(), Error> {
        let Run { lane, first, count, file, .. } = *run;
        self.add(Mark { lane, first, count, file, stored, note })
    }

    /// Adds a mark, and joins it to the neighbours that it continues.
    pub fn add(&mut self, mark: Mark) -> Result<(), Error> {
        let (lane, kind) = mark.key();
        let at = self.seek(lane, kind, mark.first);
        let marks = &mut self.marks;
        let joins_next = marks.get(at).is_some_and(|next| mark.is_continued_by(next));
        if at > 0 && marks[at - 1].is_continued_by(&mark) {
            marks[at - 1].count += mark.count;
            if joins_next {
                marks[at - 1].count += marks[at].count;
                marks.remove_at(at);
            }
        } else if joins_next {
            marks[at] = Mark { count: mark.count + marks[at].count, ..mark };
        } else {
            marks.insert(at, mark)?;
        }
        Ok(())
    }

    /// Drops the marks of `lane` that lie wholly before `head`.
    pub fn drop_before(&mut self, lane: LaneId, head: u64) {
        for kind in [Kind::Tombstone, Kind::Alias] {
            for at in (self.seek(lane, kind, 0)..self.seek(lane, kind, head)).rev() {
                self.marks.remove_at(at);
            }
        }
    }

    /// Gives up a tombstone if the overlay is full, since repeating a message is better than
    /// losing one.
    pub fn make_room_for_alias(&mut self) {
        if self.room() == 0
            && let Some(at) = self.marks.iter().position(|mark| mark.stored.is_none())
        {
            self.marks.remove_at(at);
        }
    }

    pub fn has_alias_in(&self, file: FileId) -> bool {
        self.marks.iter().any(|mark| mark.file == file && mark.stored.is_some())
    }

    pub fn drop_file(&mut self, file: FileId) {
        self.marks.retain(|mark| mark.file != file);
    }

    pub fn clear(&mut self) {
        self.marks.clear();
    }

    /// A file that has marks. If one file has over half of them, it is that one: this is Boyer and
    /// Moore's majority vote.
    pub fn busiest_file(&self) -> Option<FileId> {
        let mut candidate = None;
        let mut votes = 0_usize;
        for mark in self.marks.iter() {
            if votes == 0 {
                candidate = Some(mark.file);
            }
            votes = if candidate == Some(mark.file) { votes + 1 } else { votes - 1 };
        }
        candidate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LANE: LaneId = LaneId(35);

    fn tombstone(first: u64, file: u32) -> Mark {
        Mark { lane: LANE, first, count: 1, file: FileId(file), ..Mark::default() }
    }

    #[test]
    fn neighbours_in_one_file_become_one_mark() {
        let mut rows = [Mark::default(); 4];
        let mut overlay = Overlay::new(&mut rows);
        for mark in [tombstone(5, 1), tombstone(7, 1), tombstone(6, 1), tombstone(8, 2)] {
            overlay.add(mark).unwrap();
        }
        assert_eq!(overlay.marks().len(), 2);
        assert_eq!(overlay.skip_tombstones(LANE, 5), 9);
        assert_eq!(overlay.skip_tombstones(LANE, 4), 4);

        overlay.drop_before(LANE, 8);
        assert_eq!(overlay.next_tombstone(LANE, 0), 8);
    }

    #[test]
    fn an_alias_gives_each_message_of_its_run_a_new_key() {
        let mut rows = [Mark::default(); 4];
        let mut overlay = Overlay::new(&mut rows);
        let stored = MessageKey { lane: LaneId(99), number: 40 };
        overlay.add(Mark { count: 3, stored: Some(stored), note: 7, ..tombstone(10, 1) }).unwrap();

        let alias = |file, step| overlay.aliases_of(FileId(file), stored.after(step)).next();
        assert_eq!(alias(1, 2), Some((MessageKey { lane: LANE, number: 12 }, 7)));
        assert_eq!(alias(1, 3), None);
        assert_eq!(alias(2, 0), None);
    }
}
