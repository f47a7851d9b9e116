//! A sorted table in a slice that the host lends.
//!
//! # Invariants
//!
//! - Rows are in the order of their keys.
//! - Only [`Table::insert`] can give two rows the same key.

use core::cell::Cell;
use core::mem;
use core::ops::{Deref, DerefMut, Range};

use crate::{Error, Limit};

/// A row that knows its place in a [`Table`].
pub(crate) trait Keyed {
    type Key: Copy + Ord;

    /// The limit to name when the table is full.
    const LIMIT: Limit;

    fn key(&self) -> Self::Key;
}

pub(crate) struct Table<'a, T> {
    slots: &'a mut [T],
    length: usize,
    /// The position of the row that was last found, which is nearly always wanted next.
    recent: Cell<usize>,
}

impl<'a, T: Keyed> Table<'a, T> {
    pub fn new(slots: &'a mut [T]) -> Self {
        Self { slots, length: 0, recent: Cell::new(0) }
    }

    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub fn is_full(&self) -> bool {
        self.length == self.slots.len()
    }

    /// Where the first row with `key` is, or would go.
    pub fn position(&self, key: T::Key) -> usize {
        self.partition_point(|row| row.key() < key)
    }

    /// The positions of the rows whose keys are in `keys`.
    pub fn span(&self, keys: Range<T::Key>) -> Range<usize> {
        self.position(keys.start)..self.position(keys.end)
    }

    /// The first row whose key is above `key`.
    pub fn first_after(&self, key: T::Key) -> Option<&T> {
        self.get(self.partition_point(|row| row.key() <= key))
    }

    #[inline]
    pub fn find(&self, key: T::Key) -> Option<&T> {
        self.slots.get(self.index_of(key)?)
    }

    #[inline]
    pub fn find_mut(&mut self, key: T::Key) -> Option<&mut T> {
        self.slots.get_mut(self.index_of(key)?)
    }

    /// The position of a row that has `key`.
    #[inline]
    pub fn index_of(&self, key: T::Key) -> Option<usize> {
        self.search(key).ok()
    }

    /// The position of a row that has `key`, or as the error where such a row would go.
    #[inline]
    fn search(&self, key: T::Key) -> Result<usize, usize> {
        let rows: &[T] = self;
        let mut at = self.recent.get();
        if rows.get(at).is_none_or(|row| row.key() != key) {
            at = self.position(key);
            if rows.get(at).is_none_or(|row| row.key() != key) {
                return Err(at);
            }
            self.recent.set(at);
        }
        Ok(at)
    }

    /// Has the next search try this position first.
    pub fn expect(&self, at: usize) {
        self.recent.set(at);
    }

    /// Adds `row`, or replaces the row that has its key.
    pub fn put(&mut self, row: T) -> Result<(), Error> {
        match self.search(row.key()) {
            Ok(at) => self.slots[at] = row,
            Err(at) => self.insert(at, row)?,
        }
        Ok(())
    }

    /// The row with this key, which `new` makes if there is none.
    #[inline]
    pub fn find_or_put(&mut self, key: T::Key, new: impl FnOnce() -> T) -> Result<&mut T, Error> {
        let at = match self.search(key) {
            Ok(at) => at,
            Err(at) => {
                self.insert(at, new())?;
                at
            }
        };
        Ok(&mut self.slots[at])
    }

    /// Adds `row` at a position that the caller has worked out.
    pub fn insert(&mut self, at: usize, mut row: T) -> Result<(), Error> {
        debug_assert!(at == 0 || self[at - 1].key() <= row.key(), "rows stay in order");
        debug_assert!(self.get(at).is_none_or(|next| row.key() <= next.key()));
        if self.is_full() {
            return Err(Error::Limit(T::LIMIT));
        }
        self.length += 1;
        for slot in &mut self.slots[at..self.length] {
            mem::swap(slot, &mut row);
        }
        Ok(())
    }

    pub fn remove_at(&mut self, at: usize) {
        if let [earlier @ .., last] = &mut self.slots[at..self.length] {
            for slot in earlier.iter_mut().rev() {
                mem::swap(slot, last);
            }
            self.length -= 1;
        }
    }

    pub fn remove(&mut self, key: T::Key) {
        if let Some(at) = self.index_of(key) {
            self.remove_at(at);
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut kept = 0;
        for at in 0..self.length {
            if keep(&self.slots[at]) {
                if let [free, .., row] = &mut self.slots[kept..at + 1] {
                    mem::swap(free, row);
                }
                kept += 1;
            }
        }
        self.length = kept;
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }
}

impl<T> Deref for Table<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.slots[..self.length]
    }
}

impl<T> DerefMut for Table<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.slots[..self.length]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Keyed for (u8, char) {
        type Key = u8;
        const LIMIT: Limit = Limit::Lanes;

        fn key(&self) -> u8 {
            self.0
        }
    }

    #[test]
    fn rows_stay_in_order_through_every_change() {
        let mut slots = [(0, '?'); 4];
        let mut table = Table::new(&mut slots);
        for row in [(5, 'a'), (1, 'b'), (9, 'c'), (5, 'd'), (3, 'e')] {
            table.put(row).unwrap();
        }
        assert_eq!(*table, [(1, 'b'), (3, 'e'), (5, 'd'), (9, 'c')]);
        assert_eq!(table.put((7, 'f')), Err(Error::Limit(Limit::Lanes)));
        assert_eq!(table.span(2..9), 1..3);
        assert_eq!(table.first_after(5), Some(&(9, 'c')));

        table.remove(3);
        assert_eq!(*table, [(1, 'b'), (5, 'd'), (9, 'c')]);
        table.retain(|row| row.0 != 1);
        assert_eq!(*table, [(5, 'd'), (9, 'c')]);
    }

    #[test]
    fn a_row_that_was_removed_is_not_found_by_its_old_position() {
        let mut slots = [(0, '?'); 2];
        let mut table = Table::new(&mut slots);
        table.put((4, 'a')).unwrap();
        assert!(table.find(4).is_some());
        table.remove(4);
        assert_eq!(table.find(4), None);
    }
}
