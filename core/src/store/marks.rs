//! The overlay: what has happened to messages since their file was last indexed or rewritten.
//!
//! Taking messages in order only moves a lane's head and needs no mark. Each mark belongs to one
//! file, so folding or retiring that file is all it takes to drop the mark.

use serde::{Deserialize, Serialize};

use super::record::{Label, Run};
use crate::table::{Keyed, Table};
use crate::{Error, Limit};

/// Room for one run of messages that were removed out of order or moved to another queue.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mark {
    pub(super) lane: u32,
    pub(super) first: u64,
    pub(super) count: u32,
    pub(super) file: u32,
    /// `None` if the messages are gone. Otherwise this is an alias: they are in the lane, and
    /// their file has them under this label and those after it.
    pub(super) stored: Option<Label>,
    pub(super) note: u8,
}

impl Mark {
    fn end(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }

    fn is_continued_by(&self, next: &Mark) -> bool {
        let stored_end = self
            .stored
            .map(|stored| Label { number: stored.number + u64::from(self.count), ..stored });
        (self.lane, self.file, self.note) == (next.lane, next.file, next.note)
            && self.end() == next.first
            && stored_end == next.stored
    }
}

impl Keyed for Mark {
    const LIMIT: Limit = Limit::Marks;

    fn key(&self) -> u64 {
        key(self.lane, self.stored.is_some())
    }
}

fn key(lane: u32, alias: bool) -> u64 {
    u64::from(lane) << 1 | u64::from(alias)
}

/// Marks by lane, kind and number. Those of one lane and kind share a key and never overlap.
pub(super) struct Marks<'a>(pub Table<'a, Mark>);

impl Marks<'_> {
    pub fn room(&self) -> usize {
        self.0.capacity() - self.0.len()
    }

    /// The position of the first mark with `key` that ends after `number`.
    fn seek(&self, key: u64, number: u64) -> usize {
        self.0.partition_point(|mark| (mark.key(), mark.end()) <= (key, number))
    }

    fn next(&self, key: u64, number: u64) -> Option<Mark> {
        self.0.get(self.seek(key, number)).filter(|mark| mark.key() == key).copied()
    }

    /// The first number from `number` on that is not marked as gone.
    pub fn skip_gone(&self, lane: u32, mut number: u64) -> u64 {
        while let Some(mark) = self.next(key(lane, false), number).filter(|m| m.first <= number) {
            number = mark.end();
        }
        number
    }

    /// Where the first mark that has `number` or a later one as gone begins.
    #[cfg(feature = "full")]
    pub fn next_gone(&self, lane: u32, number: u64) -> u64 {
        self.next(key(lane, false), number).map_or(u64::MAX, |mark| mark.first)
    }

    /// The first alias in `lane` that covers `number` or a later one.
    pub fn next_alias(&self, lane: u32, number: u64) -> Option<Mark> {
        self.next(key(lane, true), number)
    }

    /// The labels, with their notes, that aliases give to what `file` holds as `stored`.
    pub fn aliases_of(&self, file: u32, stored: Label) -> impl Iterator<Item = (Label, u8)> {
        self.0.iter().filter(move |mark| mark.file == file).filter_map(move |mark| {
            let start = mark.stored.filter(|start| start.lane == stored.lane)?;
            let step = stored.number.checked_sub(start.number)?;
            let label = Label { lane: mark.lane, number: mark.first + step };
            (step < mark.count.into()).then_some((label, mark.note))
        })
    }

    pub fn add_run(&mut self, run: &Run, stored: Option<Label>, note: u8) -> Result<(), Error> {
        let Run { lane, first, count, file, .. } = *run;
        self.add(Mark { lane, first, count, file, stored, note })
    }

    pub fn add(&mut self, mark: Mark) -> Result<(), Error> {
        let at = self.seek(mark.key(), mark.first);
        let joins_next = self.0.get(at).is_some_and(|next| mark.is_continued_by(next));
        if at > 0 && self.0[at - 1].is_continued_by(&mark) {
            self.0[at - 1].count += mark.count;
            if joins_next {
                self.0[at - 1].count += self.0[at].count;
                self.0.remove_at(at);
            }
        } else if joins_next {
            self.0[at] = Mark { count: mark.count + self.0[at].count, ..mark };
        } else {
            self.0.insert(at, mark)?;
        }
        Ok(())
    }

    /// Drops the marks of `lane` that lie wholly before `head`.
    pub fn drop_before(&mut self, lane: u32, head: u64) {
        for key in [key(lane, false), key(lane, true)] {
            for at in (self.seek(key, 0)..self.seek(key, head)).rev() {
                self.0.remove_at(at);
            }
        }
    }

    /// Gives up a removal if need be, since repeating a message is better than losing one.
    pub fn make_room_for_alias(&mut self) {
        if let Some(at) =
            self.0.iter().position(|mark| mark.stored.is_none()).filter(|_| self.room() == 0)
        {
            self.0.remove_at(at);
        }
    }

    pub fn has_alias_in(&self, file: u32) -> bool {
        self.0.iter().any(|mark| mark.file == file && mark.stored.is_some())
    }

    pub fn drop_file(&mut self, file: u32) {
        self.0.retain(|mark| mark.file != file);
    }

    /// A file worth folding: the one with most marks, if it has over half of them.
    pub fn busiest_file(&self) -> Option<u32> {
        let (mut file, mut votes) = (None, 0_usize);
        for mark in self.0.iter() {
            if votes == 0 {
                file = Some(mark.file);
            }
            votes = if file == Some(mark.file) { votes + 1 } else { votes - 1 };
        }
        file
    }
}
