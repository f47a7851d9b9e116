//! The table of objects: found by id through a hash, and listed in the order of their last changes.
//!
//! Rows never move, so a position in the table can serve as a cursor. Their properties lie in one
//! run of bytes, each after its row's number and its length, and are packed down when that runs out.
//!
//! # Invariants
//!
//! - Each row in use is in exactly one list and one hash chain.
//! - A partition has at most one row for each id.

use super::object::{DELETED, Object, PartitionId};
use crate::checksum::{put_word, word};
use crate::{Error, Guid, Limit};

const NONE: u32 = u32::MAX;
const PREFIX_BYTES: usize = 8;
pub(super) const NO_ROOM: Error = Error::Limit(Limit::Objects);

/// Room for one object, or the record of a delete.
#[derive(Clone, Copy, Default)]
pub struct ObjectSlot {
    id: [u64; 2],
    number: u64,
    created: u64,
    partition: PartitionId,
    /// Where the object's prefix is, or [`NONE`] if the row is free.
    offset: u32,
    previous: u32,
    next: u32,
    /// The next row with the same hash, or the next free one.
    chain: u32,
    /// The bucket belongs to the slot, not to the object in it: the first row whose hash is this position.
    bucket: u32,
    kind: u8,
}

/// Some objects, the one that changed longest ago first.
#[derive(Clone, Copy)]
pub(super) struct List {
    first: u32,
    last: u32,
    pub deletes: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { first: NONE, last: NONE, deletes: 0 }
    }
}

pub(super) struct Objects<'a> {
    rows: &'a mut [ObjectSlot],
    /// Rows from here on have never been used.
    used: u32,
    free: u32,
    pub count: usize,
    bytes: &'a mut [u8],
    end: usize,
    live_bytes: usize,
}

impl<'a> Objects<'a> {
    pub fn new(rows: &'a mut [ObjectSlot], bytes: &'a mut [u8]) -> Self {
        rows.iter_mut().for_each(|row| row.bucket = NONE);
        Self { rows, used: 0, free: NONE, count: 0, bytes, end: 0, live_bytes: 0 }
    }

    fn bucket(&self, id: [u64; 2]) -> Option<usize> {
        (super::object::stir(id[0], id[1]) as usize).checked_rem(self.rows.len())
    }

    fn row(&self, at: u32) -> Option<&ObjectSlot> {
        self.rows.get(at as usize)
    }

    pub fn get(&self, at: u32) -> Object<'_> {
        let ObjectSlot { id, number, created, partition, offset, kind, .. } =
            self.rows[at as usize];
        let start = offset as usize + PREFIX_BYTES;
        let length = word(self.bytes, offset as usize + 4);
        let stored = &self.bytes[start..][..length as usize];
        Object { id: Guid(id), partition, kind, number, created, stored }
    }

    /// The rows that have this id: one for each partition at most.
    pub fn with_id(&self, id: Guid) -> impl Iterator<Item = u32> {
        let first = self.bucket(id.0).map(|bucket| self.rows[bucket].bucket);
        let chain = core::iter::successors(first, |at| Some(self.row(*at)?.chain));
        chain.filter(move |at| self.row(*at).is_some_and(|row| row.id == id.0))
    }

    pub fn position(&self, partition: PartitionId, id: Guid) -> Option<u32> {
        self.with_id(id).find(|at| self.rows[*at as usize].partition == partition)
    }

    /// An object that is not deleted.
    pub fn find(&self, partition: PartitionId, id: Guid) -> Option<Object<'_>> {
        self.position(partition, id).map(|at| self.get(at)).filter(|object| !object.is_deleted())
    }

    /// The rows in use from a position on.
    pub fn from(&self, start: u32) -> impl Iterator<Item = u32> {
        (start..self.used).filter(|at| self.rows[*at as usize].offset != NONE)
    }

    /// The rows of a list whose last change is after `number`.
    pub fn after(&self, list: &List, number: u64) -> impl Iterator<Item = u32> {
        // From whichever end is nearer, since pushes start near the last and reloads near the first.
        let mut forward = list.first;
        let mut backward = list.last;
        let first = loop {
            match (self.row(forward), self.row(backward)) {
                (Some(row), _) if row.number > number => break forward,
                (_, Some(row)) if row.number <= number => break row.next,
                (Some(one), Some(other)) => (forward, backward) = (one.next, other.previous),
                _ => break NONE,
            }
        };
        self.walk(first)
    }

    pub fn all_of(&self, list: &List) -> impl Iterator<Item = u32> {
        self.walk(list.first)
    }

    /// The row after this one, or the first. A caller can change the table between rows.
    pub fn next_of(&self, list: &List, after: Option<u32>) -> Option<u32> {
        Some(after.map_or(list.first, |at| self.rows[at as usize].next)).filter(|at| *at != NONE)
    }

    pub fn objects_of(&self, list: &List) -> impl Iterator<Item = Object<'_>> {
        self.all_of(list).map(|at| self.get(at))
    }

    fn walk(&self, first: u32) -> impl Iterator<Item = u32> {
        core::iter::successors(Some(first), |at| Some(self.row(*at)?.next)).filter(|at| *at != NONE)
    }

    /// Whether there is room for one more of this size. An eighth of the bytes are kept back, so
    /// that packing is rare.
    pub fn has_room(&self, is_new: bool, bytes: usize) -> bool {
        (!is_new || self.count < self.rows.len())
            && (bytes == 0 && !is_new
                || self.live_bytes + PREFIX_BYTES + bytes
                    <= self.bytes.len() - self.bytes.len() / 8)
    }

    /// Adds an object at the end of a list, in place of any that it has with that id.
    pub fn put(&mut self, list: &mut List, object: &Object) -> Result<(), Error> {
        let old = self.position(object.partition, object.id);
        if let Some(old) = old {
            self.remove(list, old);
        }
        let size = PREFIX_BYTES + object.stored.len();
        if self.end + size > self.bytes.len() {
            self.pack();
        }
        let bucket = self.bucket(object.id.0).ok_or(NO_ROOM)?;
        let at = if self.free == NONE { self.used } else { self.free };
        if self.end + size > self.bytes.len() {
            return Err(NO_ROOM);
        }
        let free = self.row(at).ok_or(NO_ROOM)?.chain;
        self.free = if at < self.used { free } else { NONE };
        self.used = self.used.max(at + 1);
        put_word(self.bytes, self.end, at);
        put_word(self.bytes, self.end + 4, object.stored.len() as u32);
        self.bytes[self.end + PREFIX_BYTES..self.end + size].copy_from_slice(object.stored);

        let Object { id: Guid(id), partition, kind, number, created, .. } = *object;
        let chain = core::mem::replace(&mut self.rows[bucket].bucket, at);
        let row = &mut self.rows[at as usize];
        let offset = self.end as u32;
        *row = ObjectSlot { id, number, created, partition, offset, chain, kind, ..*row };
        self.end += size;
        self.live_bytes += size;
        self.count += 1;
        list.deletes += u32::from(kind == DELETED);
        self.link(list, at);
        Ok(())
    }

    fn link(&mut self, list: &mut List, at: u32) {
        self.rows[at as usize].previous = list.last;
        self.rows[at as usize].next = NONE;
        *self.rows.get_mut(list.last as usize).map_or(&mut list.first, |row| &mut row.next) = at;
        list.last = at;
    }

    fn unlink(&mut self, list: &mut List, at: u32) {
        let ObjectSlot { previous, next, .. } = self.rows[at as usize];
        *self.rows.get_mut(previous as usize).map_or(&mut list.first, |row| &mut row.next) = next;
        *self.rows.get_mut(next as usize).map_or(&mut list.last, |row| &mut row.previous) =
            previous;
    }

    /// Moves a row to the end of its list, under a new number.
    pub fn touch(&mut self, list: &mut List, at: u32, number: u64) {
        self.unlink(list, at);
        self.link(list, at);
        self.rows[at as usize].number = number;
    }

    pub fn remove(&mut self, list: &mut List, at: u32) {
        debug_assert!(self.rows[at as usize].offset != NONE, "the row is in use");
        let row = self.rows[at as usize];
        let size = PREFIX_BYTES + self.get(at).stored.len();
        self.unlink(list, at);
        let mut link = &mut self.rows[self.bucket(row.id).unwrap_or(0)].bucket;
        while *link != at {
            let next = *link as usize;
            link = &mut self.rows[next].chain;
        }
        *link = row.chain;
        self.rows[at as usize].offset = NONE;
        self.rows[at as usize].chain = self.free;
        self.free = at;
        self.count -= 1;
        self.live_bytes -= size;
        list.deletes -= u32::from(row.kind == DELETED);
    }

    pub fn remove_where(&mut self, list: &mut List, chosen: impl Fn(&Object) -> bool) {
        let mut at = list.first;
        while let Some(next) = self.row(at).map(|row| row.next) {
            if chosen(&self.get(at)) {
                self.remove(list, at);
            }
            at = next;
        }
    }

    /// Gives a list's objects, in order, the numbers that `next` returns, as if each were new.
    pub fn renumber(&mut self, list: &List, mut next: impl FnMut() -> u64) {
        let mut at = list.first;
        while let Some(row) = self.rows.get_mut(at as usize) {
            row.number = next();
            row.created = row.number;
            at = row.next;
        }
    }

    fn pack(&mut self) {
        let mut from = 0;
        let mut to = 0;
        while from < self.end {
            let row = &mut self.rows[word(self.bytes, from) as usize];
            let size = PREFIX_BYTES + word(self.bytes, from + 4) as usize;
            if row.offset as usize == from {
                self.bytes.copy_within(from..from + size, to);
                row.offset = to as u32;
                to += size;
            }
            from += size;
        }
        debug_assert_eq!(to, self.live_bytes);
        self.end = to;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(id: u64, number: u64, stored: &[u8]) -> Object<'_> {
        let partition = PartitionId::ENTERPRISE;
        Object { id: Guid([id, 0]), partition, kind: 4, number, created: 0, stored }
    }

    #[test]
    fn rewritten_objects_are_packed_and_listed_in_the_order_of_their_last_change() {
        let mut rows = [ObjectSlot::default(); 3];
        let mut bytes = [0; 64];
        let mut objects = Objects::new(&mut rows, &mut bytes);
        let mut list = List::default();
        for number in 1..=20 {
            objects.put(&mut list, &object(number % 3, number, &[number as u8; 10])).unwrap();
        }
        assert!(objects.after(&list, 18).map(|at| objects.get(at).stored).eq([[19; 10], [20; 10]]));
        assert_eq!(objects.put(&mut list, &object(3, 21, &[])), Err(NO_ROOM));
    }
}
