//! A sorted table in a slice that the caller lends.

use core::cell::Cell;
use core::ops::{Deref, DerefMut, Range};

use crate::full::{FULL, Full};
use crate::{Error, Limit};

/// A row that knows its place in a [`Table`].
pub(crate) trait Keyed {
    /// The limit to name when the table is full.
    const LIMIT: Limit;

    fn key(&self) -> u64;
}

/// Rows in the order of their keys. Only [`Table::insert`] can give two the same key.
pub(crate) struct Table<'a, T> {
    slots: &'a mut [T],
    length: usize,
    /// The row that was last found, which is nearly always the one that is wanted next.
    recent: Full<Cell<usize>>,
}

impl<'a, T: Keyed> Table<'a, T> {
    pub fn new(slots: &'a mut [T]) -> Self {
        Self { slots, length: 0, recent: Full::default() }
    }

    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub fn is_full(&self) -> bool {
        self.length == self.slots.len()
    }

    /// Where the first row with `key` is, or would go.
    pub fn position(&self, key: u64) -> usize {
        if crate::SMALL_CODE {
            // A device's tables have a handful of rows, and this is the least code.
            return self.iter().take_while(|row| row.key() < key).count();
        }
        self.partition_point(|row| row.key() < key)
    }

    /// The positions of the rows whose keys are in `keys`.
    pub fn span(&self, keys: Range<u64>) -> Range<usize> {
        self.position(keys.start)..self.position(keys.end)
    }

    pub fn find(&self, key: impl Into<u64>) -> Option<&T> {
        self.slots.get(self.locate(key.into()))
    }

    pub fn find_mut(&mut self, key: impl Into<u64>) -> Option<&mut T> {
        self.slots.get_mut(self.locate(key.into()))
    }

    /// Where `key` is, or a position that no slot has.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn locate(&self, key: u64) -> usize {
        if FULL && self.get(self.recent.get()).is_some_and(|row| row.key() == key) {
            return self.recent.get();
        }
        self.search(key)
    }

    fn search(&self, key: u64) -> usize {
        let at = self.position(key);
        if self.get(at).is_none_or(|row| row.key() != key) {
            return usize::MAX;
        }
        self.expect(at);
        at
    }

    /// Has the next search try this position first.
    pub fn expect(&self, at: usize) {
        if FULL {
            self.recent.set(at);
        }
    }

    /// Adds `row`, or replaces the row that has its key.
    pub fn put(&mut self, row: T) -> Result<(), Error> {
        match self.find_mut(row.key()) {
            Some(old) => *old = row,
            None => self.insert(self.position(row.key()), row)?,
        }
        Ok(())
    }

    /// The row with this key, which is added if there is none.
    pub fn find_or_put(
        &mut self,
        key: impl Into<u64>,
        new: impl FnOnce() -> T,
    ) -> Result<&mut T, Error> {
        let key = key.into();
        let mut at = self.locate(key);
        if at == usize::MAX {
            at = self.position(key);
            self.insert(at, new())?;
        }
        Ok(&mut self.slots[at])
    }

    /// Adds `row` at a position that the caller has worked out.
    pub fn insert(&mut self, at: usize, row: T) -> Result<(), Error> {
        *self.slots.get_mut(self.length).ok_or(Error::Limit(T::LIMIT))? = row;
        if crate::SMALL_CODE {
            (at..self.length).rev().for_each(|index| self.exchange(index, index + 1));
        } else {
            self.slots[at..=self.length].rotate_right(1);
        }
        self.length += 1;
        Ok(())
    }

    /// A swap that does not bring in `memmove`, which is 1.5 KiB of a small part's flash.
    fn exchange(&mut self, low: usize, high: usize) {
        if let Some([low, .., high]) = self.slots.get_mut(low..=high) {
            core::mem::swap(low, high);
        }
    }

    pub fn remove_at(&mut self, at: usize) {
        self.length -= 1;
        if crate::SMALL_CODE {
            (at..self.length).for_each(|index| self.exchange(index, index + 1));
        } else {
            self.slots[at..=self.length].rotate_left(1);
        }
    }

    pub fn remove(&mut self, key: impl Into<u64>) {
        let at = self.locate(key.into());
        if at < self.length {
            self.remove_at(at);
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        let mut kept = 0;
        for index in 0..self.length {
            if keep(&self.slots[index]) {
                self.exchange(kept, index);
                kept += 1;
            }
        }
        self.length = kept;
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
