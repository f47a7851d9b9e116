//! Reading `.mq` files quickly, in bounded memory.
//!
//! A memory map is the quickest way to read a whole file, and the slowest way to read one message
//! from it. A message file is therefore mapped only when it is being read in order, or is visited
//! again and again. Indexes are small, and are always mapped.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use postroad_core::SegmentId;

use super::mapping::{Mapping, PageFault};
use super::{file_name, os};

/// Mapped pages count as resident, so there are few maps of the files that are read in order.
const IN_ORDER_MAX: usize = 6;
/// Many queues that share their files keep coming back to all of them.
const REVISITED_MAX: usize = 64;
const VISITS_BEFORE_MAPPING: u32 = 256;
const INDEXES_MAX: usize = 128;
const INDEX_BYTES_MAX: usize = 16 << 20;
/// The size of a small read, which takes in a short message with its header and its trailer.
const WINDOW_BYTES: usize = 1024;
/// A message is not read from front to back, so a read this near the last counts as following it.
const NEAR_BYTES: usize = 4096;
/// After this many reads that each follow the last, the file is being read in order.
const STREAK_MAX: u8 = 4;
/// Enough for a small message, and for the processor to go on by itself with a longer one.
const PREFETCH_BYTES: usize = 384;

/// Maps, the most recently used first.
#[derive(Default)]
struct Maps(Vec<(SegmentId, Mapping)>);

impl Maps {
    #[inline]
    fn get(&mut self, id: SegmentId) -> Option<&Mapping> {
        let at = self.0.iter().position(|(mapped, _)| *mapped == id)?;
        if at > 0 {
            self.0[..=at].rotate_right(1);
        }
        Some(&self.0[0].1)
    }

    /// Maps a file, and drops the least recently used map beyond `maps_max`. A file that cannot be
    /// mapped is left out.
    fn add(&mut self, id: SegmentId, file: &File, maps_max: usize) {
        if let Some(map) = Mapping::new(file) {
            self.0.insert(0, (id, map));
            self.0.truncate(maps_max);
        }
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|(_, map)| map.len()).sum()
    }
}

/// The range of a file that a system call read.
#[derive(Clone, Copy)]
struct LastRead {
    id: SegmentId,
    start: usize,
    end: usize,
}

/// Reads `.mq` files, through a map where that pays.
#[derive(Default)]
pub(super) struct Reader {
    in_order: Maps,
    revisited: Maps,
    indexes: Maps,
    /// The files whose maps have failed.
    faulty: BTreeSet<SegmentId>,
    /// How often each file has been read out of order, since it was last mapped.
    visits: BTreeMap<SegmentId, u32>,
    /// The last read that used no map.
    last: Option<LastRead>,
    /// The bytes of the last read, if it was a small one.
    window: Vec<u8>,
    /// How many reads in a row have each followed the one before.
    streak: u8,
}

impl Reader {
    #[inline]
    fn mapped(&mut self, id: SegmentId) -> Option<&Mapping> {
        match id {
            SegmentId::Index { .. } => self.indexes.get(id),
            _ => self.in_order.get(id).or_else(|| self.revisited.get(id)),
        }
    }

    /// Fills `buffer` from a map or the window, and returns false if that needs a system call.
    #[inline]
    pub fn read_at_hand(&mut self, id: SegmentId, offset: usize, buffer: &mut [u8]) -> bool {
        match self.mapped(id).map(|map| map.copy(offset, buffer)) {
            Some(Ok(is_filled)) => is_filled,
            Some(Err(PageFault)) => {
                self.stop_mapping(id);
                false
            }
            None => self.read_window(id, offset, buffer),
        }
    }

    fn read_window(&self, id: SegmentId, offset: usize, buffer: &mut [u8]) -> bool {
        if let Some(last) = self.last
            && last.id == id
            && let Some(start) = offset.checked_sub(last.start)
            && let Some(bytes) = self.window.get(start..start + buffer.len())
        {
            buffer.copy_from_slice(bytes);
            return true;
        }
        false
    }

    /// From now on the file is read by calls to the system, which can say what is wrong with it.
    #[cold]
    fn stop_mapping(&mut self, id: SegmentId) {
        tracing::error!("{} has been shortened, or cannot be read", file_name(id));
        self.forget(id);
        self.faulty.insert(id);
    }

    /// Has the processor start to fetch what is at `offset`, if that is mapped.
    pub fn prefetch(&mut self, id: SegmentId, offset: usize) {
        if let Some(map) = self.revisited.get(id) {
            map.prefetch(offset, PREFETCH_BYTES);
        }
    }

    /// Fills `buffer`, with zeros past the end of the file.
    pub fn read(
        &mut self,
        id: SegmentId,
        file: &File,
        offset: usize,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        let follows = self.last.take().is_some_and(|last| {
            let near = last.start.saturating_sub(NEAR_BYTES)..=last.end + NEAR_BYTES;
            last.id == id && near.contains(&offset)
        });
        self.streak = if follows { self.streak.saturating_add(1) } else { 0 };
        // A read at offset zero maps nothing, since a mount reads every file's header and no more.
        if offset > 0 && self.mapped(id).is_none() && !self.faulty.contains(&id) {
            self.consider_mapping(id, file);
            if self.read_at_hand(id, offset, buffer) {
                return Ok(());
            }
        }
        if buffer.len() < WINDOW_BYTES {
            self.window.resize(WINDOW_BYTES, 0);
            os::read_at(file, offset as u64, &mut self.window)?;
            buffer.copy_from_slice(&self.window[..buffer.len()]);
        } else {
            self.window.clear();
            os::read_at(file, offset as u64, buffer)?;
        }
        self.last =
            Some(LastRead { id, start: offset, end: offset + buffer.len().max(WINDOW_BYTES) });
        Ok(())
    }

    fn consider_mapping(&mut self, id: SegmentId, file: &File) {
        if matches!(id, SegmentId::Index { .. }) {
            while self.indexes.bytes() > INDEX_BYTES_MAX {
                self.indexes.0.pop();
            }
            self.indexes.add(id, file, INDEXES_MAX);
            return;
        }
        if self.streak >= STREAK_MAX {
            self.in_order.add(id, file, IN_ORDER_MAX);
            return;
        }
        let visits = self.visits.entry(id).or_default();
        *visits += 1;
        if *visits < VISITS_BEFORE_MAPPING {
            return;
        }
        *visits = 0;
        self.revisited.add(id, file, REVISITED_MAX);
    }

    /// Drops the window of a file that has been written to. A map sees the write by itself.
    pub fn changed(&mut self, id: SegmentId) {
        if self.last.is_some_and(|last| last.id == id) {
            self.window.clear();
        }
    }

    /// Drops all that is kept of a file that is about to be shortened, replaced or removed.
    pub fn forget(&mut self, id: SegmentId) {
        self.changed(id);
        self.visits.remove(&id);
        self.faulty.remove(&id);
        for maps in [&mut self.in_order, &mut self.revisited, &mut self.indexes] {
            maps.0.retain(|(mapped, _)| *mapped != id);
        }
    }
}
