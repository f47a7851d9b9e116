//! How much of a disk the database may take.
//!
//! A *reserve* is left free for messages and for forwarding. The reserve is free room and not files
//! made in advance, so it serves as well where overwriting needs new blocks.
//!
//! Deleting from the database needs room too. So a *ballast* file lies beside the database, and is
//! deleted if something else fills the disk.

use std::fs;
use std::path::{Path, PathBuf};

use postroad_sql::Usage;
use postroad_std::{disk_space, system_random, write_private};

const MIB: u64 = 1 << 20;
/// Enough that a disk with only its reserve free still passes the health check.
const RESERVE_BYTES_MIN: u64 = 96 * MIB;
const RESERVE_BYTES_MAX: u64 = 512 * MIB;
const BALLAST_BYTES: u64 = 8 * MIB;
/// The log of one small transaction fits in this.
const WORKING_BYTES: u64 = 4 * MIB;
/// With less than this left the database is full, and with less than the second it stays so.
const FULL_BYTES: u64 = 2 * MIB;
const RESUME_BYTES: u64 = 6 * MIB;
/// A large transaction could take this much before the disk showed any of it.
const TRANSACTION_BYTES: u64 = 64 * MIB;
/// A row that is deleted may change a page of its table and one of its index.
const BYTES_PER_DELETION: u64 = 2 * 4096;

/// What the database leaves free on a disk of this size.
fn reserve_bytes(disk_bytes: u64) -> u64 {
    (disk_bytes / 20).clamp(RESERVE_BYTES_MIN, RESERVE_BYTES_MAX).min(disk_bytes / 2)
}

/// What must be free on the disk that holds `folder`, for the database never to feel short of room.
pub(crate) fn room_to_leave(folder: &Path) -> u64 {
    disk_space(folder)
        .map_or(0, |(_, disk_bytes)| reserve_bytes(disk_bytes) * 5 / 4 + TRANSACTION_BYTES)
}

/// The path of a file that belongs to a database.
pub(super) fn beside(database: &Path, ending: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(ending);
    path.into()
}

/// The size of a file that belongs to a database, or 0 if there is none.
pub(super) fn bytes_beside(database: &Path, ending: &str) -> u64 {
    beside(database, ending).metadata().map_or(0, |file| file.len())
}

/// A disk as it is now, and what a database has of it.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub free_bytes: u64,
    pub reserve_bytes: u64,
    usage: Usage,
}

impl Room {
    /// The room on the disk that holds `folder`, unless the system does not say.
    pub fn in_folder(folder: &Path, usage: Usage) -> Option<Self> {
        let (free_bytes, disk_bytes) = disk_space(folder).filter(|(_, size)| *size > 0)?;
        Some(Self {
            free_bytes: free_bytes.saturating_sub(usage.unwritten_bytes),
            reserve_bytes: reserve_bytes(disk_bytes),
            usage,
        })
    }

    /// The room on the disk that holds a database's file, or would hold it.
    pub fn for_file(file: &Path, usage: Usage) -> Option<Self> {
        Self::in_folder(file, usage)
            .or_else(|| Self::in_folder(std::path::absolute(file).ok()?.parent()?, usage))
    }

    /// How much more the database may take. A small one may grow to a quarter of the reserve at the
    /// reserve's cost. Otherwise samples that wait in the store could hold the very room that the
    /// database needs to take them, and retention would never reach them.
    pub fn left_bytes(&self) -> u64 {
        let Self { free_bytes, reserve_bytes, usage } = *self;
        let reusable = if self.can_write() { usage.reusable_bytes } else { 0 };
        let lent = (reserve_bytes / 4).saturating_sub(usage.used_bytes);
        let lent = lent.min(free_bytes.saturating_sub(reserve_bytes / 4));
        lent.max(free_bytes.saturating_sub(reserve_bytes) + reusable)
    }

    /// Whether there is room for even a small transaction.
    pub fn can_write(&self) -> bool {
        self.free_bytes >= WORKING_BYTES
    }

    pub fn is_full(&self) -> bool {
        self.left_bytes() < FULL_BYTES
    }

    /// Whether a database that has been full may take samples again.
    pub fn can_resume(&self) -> bool {
        self.left_bytes() >= RESUME_BYTES.min(FULL_BYTES + self.reserve_bytes / 8)
    }

    /// Whether transactions must be small, so as not to overrun the reserve.
    pub fn is_tight(&self) -> bool {
        self.free_bytes < self.reserve_bytes + TRANSACTION_BYTES
    }

    /// Whether some of the reserve is in use.
    pub fn is_short(&self) -> bool {
        self.free_bytes < self.reserve_bytes
    }

    /// Whether a database of this size has taken three quarters of all that it may.
    pub fn is_running_out(&self, database_bytes: u64) -> bool {
        let used_bytes = database_bytes.saturating_sub(self.usage.reusable_bytes);
        self.left_bytes() < (used_bytes / 3).max(self.reserve_bytes / 4)
    }

    /// Whether a database of this size has taken half of all that it may.
    pub fn is_half_taken(&self, database_bytes: u64) -> bool {
        self.left_bytes() < database_bytes.saturating_sub(self.usage.reusable_bytes)
    }

    /// How many rows one transaction may delete, so that its log takes a quarter of what is free.
    pub fn deletions_max(&self) -> usize {
        (self.free_bytes / 4 / BYTES_PER_DELETION).max(64).try_into().unwrap_or(usize::MAX)
    }
}

/// Makes a database's ballast if there is none, and the disk can spare it.
pub(super) fn keep_ballast(database: &Path) {
    let path = beside(database, "-ballast");
    let can_spare = |room: Room| room.free_bytes >= room.reserve_bytes / 2 + 2 * BALLAST_BYTES;
    if !path.exists() && Room::for_file(database, Usage::default()).is_some_and(can_spare) {
        // Some file systems keep no blocks for zeros, or for what compresses or has been seen.
        let mut state = system_random() | 1;
        let mut bytes = vec![0; BALLAST_BYTES as usize];
        for word in bytes.as_chunks_mut().0 {
            state ^= state << 13;
            state ^= state >> 7;
            state ^= state << 17;
            *word = state.to_le_bytes();
        }
        if let Err(error) = write_private(&path, &bytes) {
            let _ = fs::remove_file(path.with_added_extension("new"));
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    }
}

/// Deletes a database's ballast if the disk has no room for retention to work in.
pub(crate) fn drop_ballast_if_full(database: &Path) {
    let room = Room::for_file(database, Usage::default());
    if room.is_some_and(|room| !room.can_write())
        && fs::remove_file(beside(database, "-ballast")).is_ok()
    {
        tracing::warn!("the disk is full, so retention is using the room that was set aside");
    }
}
