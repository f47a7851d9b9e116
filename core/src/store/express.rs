//! Express files: blocks of RAM while any is free, and `r` files after that.

use super::files::Files;
use crate::ids::{FileId, Pool};
use crate::{Geometry, SegmentId};

/// Set in the serial number of an express file that is in RAM. The lowest bits say which block.
const IN_RAM: u32 = 1 << 30;
const BLOCK_BITS: u32 = 10;
const BLOCKS_MAX: u32 = 1 << BLOCK_BITS;

/// The memory for express files, used in blocks of the size of a message file.
pub(crate) struct RamFiles<'a>(pub &'a mut [u8]);

impl RamFiles<'_> {
    pub(super) fn blocks(&self, geometry: &Geometry) -> u32 {
        (self.0.len() / geometry.message_file_bytes as usize).min(BLOCKS_MAX as usize) as u32
    }

    /// The segment's bytes, if the segment is in RAM.
    #[inline]
    pub(super) fn block(&mut self, id: SegmentId, geometry: &Geometry) -> Option<&mut [u8]> {
        match id {
            SegmentId::Express(serial) if serial & IN_RAM != 0 => {
                let mut blocks = self.0.chunks_exact_mut(geometry.message_file_bytes as usize);
                blocks.nth((serial % BLOCKS_MAX) as usize)
            }
            _ => None,
        }
    }
}

/// Gives express files their ids. A block's next file has a new id, so old bytes there never parse.
#[derive(Default)]
pub(super) struct ExpressIds {
    count: u32,
}

impl ExpressIds {
    /// An unused id: of one of the `blocks` of RAM if any is free, or else of an `r` file if the
    /// medium has those.
    pub fn next(&mut self, files: &Files, blocks: u32, has_r_files: bool) -> Option<FileId> {
        let serials = || files.of_pool(Pool::Express).iter().map(|file| file.id().serial());
        let is_free = |block: &u32| {
            !serials().any(|serial| serial & IN_RAM != 0 && serial % BLOCKS_MAX == *block)
        };
        let block = (0..blocks).find(is_free);
        loop {
            self.count = self.count.wrapping_add(1);
            let serial = match block {
                Some(block) => IN_RAM | self.count << BLOCK_BITS | block,
                None if has_r_files => self.count % IN_RAM,
                None => return None,
            };
            let id = FileId::new(Pool::Express, serial);
            if files.find(id).is_none() {
                return Some(id);
            }
        }
    }
}

#[cfg(all(test, feature = "full"))]
mod tests {
    use super::*;
    use crate::store::File;

    #[test]
    fn each_block_is_used_before_any_r_file() {
        let mut rows = [File::default(); 4];
        let mut files = Files::new(&mut rows);
        let mut ids = ExpressIds::default();
        for block in 0..2 {
            let id = ids.next(&files, 2, true).unwrap();
            assert_eq!((id.serial() & IN_RAM, id.serial() % BLOCKS_MAX), (IN_RAM, block));
            files.open(id).unwrap();
        }
        assert_eq!(ids.next(&files, 2, false), None);
        assert_eq!(ids.next(&files, 2, true).unwrap().serial() & IN_RAM, 0);
    }
}
