//! Reading `.mq` files quickly, in bounded memory.
//!
//! A map is the quickest way through a file, and the slowest way to visit it for a message or two,
//! which is what a queue that shares its files with many others does. So a message file is mapped
//! only once it is being read in order. Indexes are small and searched at random, and are mapped.

use std::fs::File;
use std::io;

use memmap2::Mmap;
use postroad_core::SegmentId;

use super::os;

/// Mapped pages count as resident, so there are few maps.
const MESSAGE_MAPS_MAX: usize = 6;
const INDEX_MAPS_MAX: usize = 128;
const INDEX_BYTES_MAX: usize = 8 << 20;
/// One read takes in a small message with its header and its trailer.
const WINDOW_BYTES: usize = 1024;
/// A message is not read from front to back, so a read this near the last counts as following it.
const NEAR_BYTES: usize = 4096;
/// After this many reads that each follow the last, the file is mapped.
const STREAK_MAX: u8 = 4;

#[derive(Default)]
pub(super) struct Reader {
    /// Message files, and indexes, each with the most recently used first.
    maps: [Vec<(SegmentId, Mmap)>; 2],
    /// The file that was last read without a map, and where that read began and ended.
    last: Option<(SegmentId, usize, usize)>,
    /// The bytes of that read, if it was a small one.
    window: Vec<u8>,
    streak: u8,
}

fn is_index(id: SegmentId) -> bool {
    matches!(id, SegmentId::Index { .. })
}

impl Reader {
    /// Fills `buffer` if that takes no call to the system.
    #[inline]
    pub fn read_at_hand(&mut self, id: SegmentId, offset: usize, buffer: &mut [u8]) -> bool {
        let maps = &mut self.maps[usize::from(is_index(id))];
        let bytes = match maps.iter().position(|(mapped, _)| *mapped == id) {
            Some(at) => {
                if at > 0 {
                    maps[..=at].rotate_right(1);
                }
                maps[0].1.get(offset..)
            }
            None => self
                .last
                .filter(|it| it.0 == id)
                .and_then(|it| self.window.get(offset.checked_sub(it.1)?..)),
        };
        bytes
            .and_then(|bytes| bytes.get(..buffer.len()))
            .map(|bytes| buffer.copy_from_slice(bytes))
            .is_some()
    }

    /// Fills `buffer`, with zeros past the end of the file.
    pub fn read(
        &mut self,
        id: SegmentId,
        file: &File,
        offset: usize,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        let follows = self.last.take().is_some_and(|(last, start, end)| {
            last == id && (start.saturating_sub(NEAR_BYTES)..=end + NEAR_BYTES).contains(&offset)
        });
        self.streak = if follows { self.streak.saturating_add(1) } else { 0 };
        // A mount reads every header, and nothing more.
        if offset > 0
            && (is_index(id) || self.streak >= STREAK_MAX)
            && self.map(id, file)?
            && self.read_at_hand(id, offset, buffer)
        {
            return Ok(());
        }
        if buffer.len() < WINDOW_BYTES {
            self.window.resize(WINDOW_BYTES, 0);
            os::read_at(file, offset as u64, &mut self.window)?;
            buffer.copy_from_slice(&self.window[..buffer.len()]);
        } else {
            self.window.clear();
            os::read_at(file, offset as u64, buffer)?;
        }
        self.last = Some((id, offset, offset + buffer.len().max(WINDOW_BYTES)));
        Ok(())
    }

    /// Says whether the map is a new one.
    #[allow(unsafe_code)]
    fn map(&mut self, id: SegmentId, file: &File) -> io::Result<bool> {
        let maps = &mut self.maps[usize::from(is_index(id))];
        if maps.iter().any(|(mapped, _)| *mapped == id) {
            return Ok(false);
        }
        // SAFETY: the folder's lock keeps other nodes out, and we drop a map before we shorten its
        // file. Our own writes happen between reads, never during one.
        maps.insert(0, (id, unsafe { Mmap::map(file) }?));
        maps.truncate(if is_index(id) { INDEX_MAPS_MAX } else { MESSAGE_MAPS_MAX });
        while is_index(id)
            && maps[1..].iter().map(|(_, map)| map.len()).sum::<usize>() > INDEX_BYTES_MAX
        {
            maps.pop();
        }
        Ok(true)
    }

    /// The file has been written to. A map sees that by itself.
    pub fn changed(&mut self, id: SegmentId) {
        if self.last.is_some_and(|last| last.0 == id) {
            self.window.clear();
        }
    }

    /// The file is about to be shortened, replaced or removed.
    pub fn forget(&mut self, id: SegmentId) {
        self.changed(id);
        self.maps[usize::from(is_index(id))].retain(|(mapped, _)| *mapped != id);
    }
}
