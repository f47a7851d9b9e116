//! The table of message files, with a summary of each.

use core::ops::{Deref, DerefMut};

use crate::deadline::Deadline;
use crate::feature::full;
use crate::format::store::FileSummary;
use crate::ids::{FileId, Pool};
use crate::table::{Keyed, Table};
use crate::{Error, Limit, SegmentId};

/// What is known of a file's index.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
#[repr(u32)]
pub(super) enum IndexState {
    #[default]
    Unread,
    Usable {
        rows: u32,
        /// The checksum seed of the rows.
        seed: u32,
    },
    /// The index is missing or damaged, and should be built.
    Wanted,
    /// The index cannot be built, so the file is scanned.
    Impossible,
}

/// Room for the summary of one message file.
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "bytemuck", derive(bytemuck::Zeroable))]
pub struct File {
    pub(super) summary: FileSummary,
    pub(super) index: IndexState,
    /// The file must be synced before the next commit or checkpoint.
    pub(super) is_unsynced: bool,
    /// Damage has been reported, and a copy set aside.
    pub(super) is_damaged: bool,
    /// A message with a deadline has come since the last sweep of the file began.
    pub(super) has_new_deadline: bool,
    /// How many unfinished messages have space in the file.
    pub(super) drafts: u16,
}

impl File {
    pub(super) fn id(&self) -> FileId {
        self.summary.id
    }

    pub(super) fn live_bytes(&self) -> u32 {
        self.summary.live_bytes
    }

    /// Whether the file seems to hold nothing that is needed.
    pub(super) fn is_dead(&self) -> bool {
        self.live_bytes() == 0 && self.drafts == 0
    }
}

impl Keyed for File {
    type Key = FileId;
    const LIMIT: Limit = Limit::Files;

    fn key(&self) -> FileId {
        self.id()
    }
}

/// Support for the files of journals and of express messages.
struct SideFiles;

/// Every message file, in the order of their ids.
pub(super) struct Files<'a> {
    table: Table<'a, File>,
    /// The serial number of the next `p` or `j` file.
    pub next_serial: u32,
    /// The salt of the segments that this epoch makes.
    pub salt: u32,
    /// No file has an earlier deadline.
    pub deadline: Deadline,
    layout: u32,
    side_files: Option<full::Part<SideFiles>>,
}

impl<'a> Files<'a> {
    pub fn new(rows: &'a mut [File]) -> Self {
        Self {
            table: Table::new(rows),
            next_serial: 1,
            salt: 0,
            deadline: Deadline::NEVER,
            layout: 1,
            side_files: full::Part::new(|| SideFiles),
        }
    }

    /// The file with this id, which is added if it is new.
    #[inline]
    pub fn open(&mut self, id: FileId) -> Result<&mut File, Error> {
        if id.pool() != Pool::Express {
            self.next_serial = self.next_serial.max(id.serial().saturating_add(1));
        }
        let salt = self.salt;
        self.table.find_or_put(id, || File {
            summary: FileSummary { id, salt, ..FileSummary::default() },
            ..File::default()
        })
    }

    pub fn of_pool(&self, pool: Pool) -> &[File] {
        if self.side_files.is_none() {
            return if pool == Pool::Recoverable { self } else { &[] };
        }
        let is_in_pool = |file: &File| file.id().pool() == pool;
        // Each send asks, and most stores have files of only one pool.
        if self.first().is_some_and(is_in_pool) && self.last().is_some_and(is_in_pool) {
            return self;
        }
        let rest = &self[self.position(FileId::new(pool, 0))..];
        &rest[..rest.partition_point(is_in_pool)]
    }

    /// The `p` or `j` file that the index with this serial number is for.
    pub fn indexed_by(&self, serial: u32) -> Option<&File> {
        let find = |pool| self.find(FileId::new(pool, serial));
        find(Pool::Recoverable).or_else(|| find(Pool::Journal))
    }

    /// Whether the segment is a message file or an index that nothing refers to.
    pub fn is_stray(&self, id: SegmentId) -> bool {
        match id {
            SegmentId::Index { file, generation } => {
                self.indexed_by(file).is_none_or(|file| file.summary.index_generation != generation)
            }
            _ => FileId::of_segment(id).is_some_and(|file| self.find(file).is_none()),
        }
    }

    /// A number that changes whenever positions within files stop meaning what they did.
    pub fn layout(&self) -> u32 {
        self.layout
    }

    /// Voids every position within a file that a hint, a walk or a cache holds.
    pub fn change_layout(&mut self) {
        self.layout = self.layout.wrapping_add(1);
    }
}

impl<'a> Deref for Files<'a> {
    type Target = Table<'a, File>;

    fn deref(&self) -> &Self::Target {
        &self.table
    }
}

impl DerefMut for Files<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.table
    }
}

#[cfg(all(test, feature = "full"))]
mod tests {
    use super::*;

    #[test]
    fn p_and_j_files_share_serial_numbers_and_keep_to_their_pools() {
        let mut rows = [File::default(); 4];
        let mut files = Files::new(&mut rows);
        for (pool, serial) in [(Pool::Express, 90), (Pool::Journal, 5), (Pool::Recoverable, 4)] {
            files.open(FileId::new(pool, serial)).unwrap();
        }
        assert_eq!(files.next_serial, 6);
        assert!(Pool::ALL.iter().all(|pool| files.of_pool(*pool).len() == 1));
        assert!(!files.is_stray(SegmentId::Index { file: 5, generation: 0 }));
        assert!(files.is_stray(SegmentId::Index { file: 5, generation: 1 }));
        assert!(files.is_stray(SegmentId::Messages(5)));
    }
}
