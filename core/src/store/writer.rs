//! The open file of each pool, whose last bytes are gathered so that they are written in few calls.

use super::disk::Disk;
use super::express::ExpressIds;
use super::group::Group;
use crate::Error;
use crate::feature::full;
use crate::format::store::StoreRecord;
use crate::ids::{FileId, Pool};

pub(super) const WRITE_UNIT_MAX: usize = 32;
/// Above this size, syncing the file too is quicker than writing the bodies twice.
const REDO_BYTES_MAX: usize = 48 * 1024;

pub(super) struct Writer<'a> {
    buffer: &'a mut [u8],
    filled: usize,
    file: Option<FileId>,
    /// The offset in the file of the buffer's first byte.
    base: u32,
    /// The file is durable up to this offset, by a sync or by a copy in the log.
    secured: u32,
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        let usable = buffer.len() / WRITE_UNIT_MAX * WRITE_UNIT_MAX;
        Self { buffer: &mut buffer[..usable], filled: 0, file: None, base: 0, secured: 0 }
    }

    pub fn has_buffer(&self) -> bool {
        !self.buffer.is_empty()
    }

    pub fn file(&self) -> Option<FileId> {
        self.file
    }

    /// The offset at which the next byte goes.
    pub fn end(&self) -> u32 {
        self.base + self.filled as u32
    }

    /// Starts on a new file, whose contents begin at `offset`.
    pub fn open(&mut self, file: FileId, offset: u32) {
        debug_assert!(self.file.is_none() && self.filled == 0, "the last file was sealed");
        self.file = Some(file);
        self.base = offset;
        self.secured = offset;
    }

    /// Writes what is gathered, and gives up the open file if there is one.
    pub fn close(&mut self, disk: &mut Disk) -> Result<Option<FileId>, Error> {
        self.flush(disk)?;
        Ok(self.file.take())
    }

    #[inline]
    pub fn put(&mut self, disk: &mut Disk, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at(bytes.len().min(self.buffer.len() - self.filled));
            self.buffer[self.filled..][..piece.len()].copy_from_slice(piece);
            self.filled += piece.len();
            bytes = rest;
            if self.filled == self.buffer.len() {
                self.flush(disk)?;
            }
        }
        Ok(())
    }

    /// Ends a message. Flash is written through, so that the operation that needs an erase pays
    /// for it and a commit never needs two.
    pub fn put_trailer(&mut self, disk: &mut Disk, trailer: u32) -> Result<(), Error> {
        self.put(disk, &trailer.to_le_bytes())?;
        let padding = disk.geometry.align(self.end()) - self.end();
        self.put(disk, &[0; WRITE_UNIT_MAX][..padding as usize])?;
        if disk.on_files() { Ok(()) } else { self.flush(disk) }
    }

    /// Leaves `bytes` unwritten, to be filled in later, and returns their offset.
    pub fn skip(&mut self, disk: &mut Disk, bytes: u32) -> Result<u32, Error> {
        self.flush(disk)?;
        self.base += bytes;
        Ok(self.base - bytes)
    }

    pub fn flush(&mut self, disk: &mut Disk) -> Result<(), Error> {
        if self.filled > 0
            && let Some(file) = self.file
        {
            disk.write(file.segment(), self.base, &self.buffer[..self.filled])?;
            self.base = self.end();
            self.filled = 0;
        }
        Ok(())
    }

    /// The open file, if it has written bytes that are not durable. The caller must sync it.
    pub fn take_unsecured(&mut self) -> Option<FileId> {
        if self.secured >= self.base {
            return None;
        }
        self.secured = self.base;
        self.file
    }

    /// Copies the bytes that are not durable into a commit's group, so that one sync serves for
    /// both. Returns false if they are too many, or have left the buffer.
    pub fn copy_to_log(&mut self, disk: &mut Disk, group: &mut Group) -> Result<bool, Error> {
        let Some(file) = self.file else { return Ok(true) };
        let Some(start) = self.secured.checked_sub(self.base) else { return Ok(false) };
        let Some(bytes) = self.buffer.get(start as usize..self.filled) else { return Ok(false) };
        let record = StoreRecord::Redo { file, offset: self.secured, bytes };
        if !bytes.is_empty() && (bytes.len() > REDO_BYTES_MAX || !group.push(&record)) {
            return Ok(false);
        }
        self.secured = self.end();
        // The buffer is emptied between groups, so that the next small group is whole in it.
        if self.filled > self.buffer.len() / 2 {
            self.flush(disk)?;
        }
        Ok(true)
    }

    /// Reads from any file of the writer's pool, and sees what is still in the buffer. Returns
    /// false if the bytes are lost.
    #[inline]
    pub fn read(
        &self,
        disk: &mut Disk,
        file: FileId,
        offset: u32,
        into: &mut [u8],
    ) -> Result<bool, Error> {
        let mut stored = into.len();
        if self.file == Some(file) {
            stored = stored.min(self.base.saturating_sub(offset) as usize);
            let start = offset.saturating_sub(self.base) as usize;
            let Some(buffered) = self.buffer.get(start..start + into.len() - stored) else {
                return Ok(false);
            };
            into[stored..].copy_from_slice(buffered);
        }
        Ok(stored == 0 || disk.read(file.segment(), offset, &mut into[..stored])?)
    }
}

/// The pools for journals and for express messages.
pub(crate) struct SidePools<'a> {
    journal: Writer<'a>,
    express: Writer<'a>,
    pub(super) express_ids: ExpressIds,
}

impl<'a> SidePools<'a> {
    pub fn new(journal_buffer: &'a mut [u8], express_buffer: &'a mut [u8]) -> Self {
        Self {
            journal: Writer::new(journal_buffer),
            express: Writer::new(express_buffer),
            express_ids: ExpressIds::default(),
        }
    }
}

pub(super) struct Writers<'a> {
    pub recoverable: Writer<'a>,
    pub side: Option<full::Part<SidePools<'a>>>,
}

impl<'a> Writers<'a> {
    /// The pools that the store has. The express pool is the last.
    pub fn pools(&self) -> &'static [Pool] {
        if self.side.is_some() { &Pool::ALL } else { &[Pool::Recoverable] }
    }

    /// The pools whose files must outlive the power.
    pub fn durable_pools(&self) -> &'static [Pool] {
        if self.side.is_some() { &[Pool::Recoverable, Pool::Journal] } else { &[Pool::Recoverable] }
    }

    /// Whether messages can be written to a pool.
    pub fn is_in_use(&self, pool: Pool) -> bool {
        self.pools().contains(&pool) && self.of(pool).has_buffer()
    }

    /// The writer of a pool that the store has.
    #[inline]
    pub fn of(&self, pool: Pool) -> &Writer<'a> {
        match (pool, &self.side) {
            (Pool::Journal, Some(side)) => &side.journal,
            (Pool::Express, Some(side)) => &side.express,
            _ => &self.recoverable,
        }
    }

    #[inline]
    pub fn of_mut(&mut self, pool: Pool) -> &mut Writer<'a> {
        match (pool, &mut self.side) {
            (Pool::Journal, Some(side)) => &mut side.journal,
            (Pool::Express, Some(side)) => &mut side.express,
            _ => &mut self.recoverable,
        }
    }

    pub fn open_file(&self, pool: Pool) -> Option<FileId> {
        self.of(pool).file.filter(|file| file.pool() == pool)
    }

    pub fn is_open(&self, file: FileId) -> bool {
        self.of(file.pool()).file == Some(file)
    }

    /// Reads from any message file, and returns false if the bytes are lost.
    #[inline]
    pub fn read(
        &self,
        disk: &mut Disk,
        file: FileId,
        offset: u32,
        into: &mut [u8],
    ) -> Result<bool, Error> {
        self.of(file.pool()).read(disk, file, offset, into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::RamStorage;

    #[test]
    fn a_read_joins_what_is_stored_to_what_is_still_gathered() {
        let mut storage = RamStorage::default();
        let mut disk = Disk::new(&mut storage, None);
        let file = FileId(1);
        assert_eq!(disk.try_create(file.segment()), Ok(true));
        let mut buffer = [0; 32];
        let mut writer = Writer::new(&mut buffer);
        writer.open(file, 40);
        let bytes: [u8; 50] = core::array::from_fn(|at| at as u8);
        writer.put(&mut disk, &bytes).unwrap();

        let mut read = [0; 20];
        assert_eq!(writer.read(&mut disk, file, 65, &mut read), Ok(true));
        assert_eq!(read, bytes[25..45]);
        assert_eq!(writer.take_unsecured(), Some(file));
        assert_eq!(writer.take_unsecured(), None);
    }
}
