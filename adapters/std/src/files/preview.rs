//! [`Storage`] that reads a folder and keeps all changes in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, TryLockError};
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use postroad_core::{Geometry, SegmentId, Storage, StorageError};

use super::{FolderError, LOG_SEGMENTS, folder, geometry, locate, names, os};

const PAGE_BYTES: u64 = 16 * 1024;
/// Enough to go back and forth between a file and its index.
const CLEAN_PAGES_MAX: usize = 256;

type Page = Box<[u8]>;

/// A node's folder as a storage that never changes the folder. A node that is mounted on a preview
/// finds exactly what a node started on the folder would.
pub struct Preview {
    storage: PathBuf,
    segments: BTreeSet<SegmentId>,
    /// The segments that have been created anew, so that their files' bytes no longer count.
    replaced: BTreeSet<SegmentId>,
    written: BTreeMap<(SegmentId, u64), Page>,
    clean: BTreeMap<(SegmentId, u64), Page>,
    open: Option<(SegmentId, File)>,
    set_aside: BTreeSet<SegmentId>,
    message_files: u32,
    in_use: bool,
    _lock: Option<File>,
}

impl Preview {
    /// Opens a node's folder. Unless a node is running on it, none can start until this is dropped.
    pub fn open(path: &Path) -> Result<Self, FolderError> {
        folder::refuse_newer(path)?;
        let storage = path.join("Storage");
        let mut segments: BTreeSet<_> = names::list(&storage)
            .map_err(|error| FolderError::Io(storage.clone(), error))?
            .into_iter()
            .collect();
        if segments.contains(&SegmentId::Log(0)) {
            segments.extend((0..LOG_SEGMENTS).map(SegmentId::Log));
        }
        let lock = File::open(path.join("lock")).ok();
        let in_use = lock
            .as_ref()
            .is_some_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)));
        Ok(Self {
            storage,
            message_files: segments.iter().filter(|id| id.holds_messages()).count() as u32 + 64,
            segments,
            replaced: BTreeSet::new(),
            written: BTreeMap::new(),
            clean: BTreeMap::new(),
            open: None,
            set_aside: BTreeSet::new(),
            in_use,
            _lock: lock,
        })
    }

    /// Whether a node is running on the folder, so that its files may change while they are read.
    pub fn is_in_use(&self) -> bool {
        self.in_use
    }

    /// The segments that the preview has now.
    pub fn segments(&self) -> impl Iterator<Item = SegmentId> {
        self.segments.iter().copied()
    }

    /// The segments of which a node would have kept a copy.
    pub fn damaged(&self) -> &BTreeSet<SegmentId> {
        &self.set_aside
    }

    fn load(&mut self, id: SegmentId, number: u64) -> io::Result<Page> {
        let mut page = vec![0; PAGE_BYTES as usize].into_boxed_slice();
        if !self.replaced.contains(&id) {
            let file = match self.open.take().filter(|(open, _)| *open == id) {
                Some((_, file)) => file,
                None => File::open(self.storage.join(names::file_name(id)))?,
            };
            os::read_at(&self.open.insert((id, file)).1, number * PAGE_BYTES, &mut page)?;
        }
        Ok(page)
    }

    fn page(&mut self, key: (SegmentId, u64), writing: bool) -> Result<&mut Page, StorageError> {
        if !self.written.contains_key(&key) && (writing || !self.clean.contains_key(&key)) {
            let page = self.load(key.0, key.1).map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => StorageError::Missing,
                io::ErrorKind::PermissionDenied => StorageError::Failed,
                _ => StorageError::Unreadable,
            })?;
            if self.clean.len() >= CLEAN_PAGES_MAX {
                self.clean.clear();
            }
            let pages = if writing { &mut self.written } else { &mut self.clean };
            pages.insert(key, page);
        }
        self.written.get_mut(&key).or(self.clean.get_mut(&key)).ok_or(StorageError::Failed)
    }

    /// Calls `piece` with each page's share of the range, and that share's offset within the range.
    fn span(
        &mut self,
        id: SegmentId,
        offset: u32,
        length: usize,
        writing: bool,
        mut piece: impl FnMut(&mut [u8], usize),
    ) -> Result<(), StorageError> {
        let (id, start) = locate(id);
        let mut done = 0;
        if !self.segments.contains(&id) {
            return Err(StorageError::Missing);
        }
        while done < length {
            let at = start + u64::from(offset) + done as u64;
            let rest =
                &mut self.page((id, at / PAGE_BYTES), writing)?[(at % PAGE_BYTES) as usize..];
            let taken = rest.len().min(length - done);
            piece(&mut rest[..taken], done);
            done += taken;
        }
        Ok(())
    }
}

impl Storage for Preview {
    fn geometry(&self) -> Geometry {
        geometry(self.message_files)
    }

    fn create(&mut self, id: SegmentId) -> Result<(), StorageError> {
        let (file, _) = locate(id);
        if !matches!(id, SegmentId::Log(_)) || !self.segments.contains(&file) {
            self.discard(file)?;
            self.replaced.insert(file);
        }
        self.segments.extend([id, file]);
        Ok(())
    }

    fn write(&mut self, id: SegmentId, offset: u32, bytes: &[u8]) -> Result<(), StorageError> {
        self.span(id, offset, bytes.len(), true, |page, at| {
            page.copy_from_slice(&bytes[at..][..page.len()])
        })
    }

    fn read(&mut self, id: SegmentId, offset: u32, buffer: &mut [u8]) -> Result<(), StorageError> {
        self.span(id, offset, buffer.len(), false, |page, at| {
            buffer[at..][..page.len()].copy_from_slice(page)
        })
    }

    fn sync(&mut self, _: SegmentId) -> Result<(), StorageError> {
        Ok(())
    }

    fn discard(&mut self, id: SegmentId) -> Result<(), StorageError> {
        self.segments.remove(&id);
        self.written.retain(|(file, _), _| *file != id);
        self.clean.clear();
        Ok(())
    }

    fn read_text(&mut self, id: SegmentId, buffer: &mut [u8]) -> Result<usize, StorageError> {
        let read = os::read_text(&self.storage.join(names::file_name(id)), buffer);
        read.map_err(|_| {
            if self.segments.contains(&id) { StorageError::Failed } else { StorageError::Missing }
        })
    }

    fn set_aside(&mut self, id: SegmentId) {
        self.set_aside.insert(id);
    }

    fn crc32c(&self, previous: u32, bytes: &[u8]) -> u32 {
        crc32c::crc32c_append(previous, bytes)
    }

    fn next_segment(&mut self, after: Option<SegmentId>) -> Option<SegmentId> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.segments.range((start, Bound::Unbounded)).next().copied()
    }
}
