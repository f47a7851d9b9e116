//! Telling a bad sector, whose bytes are lost, from a disk that is away for now.
//!
//! A read fails in the same way in either case. The store gives up for good what is unreadable, so a
//! page counts as unreadable only if it keeps failing while the disk accepts a write.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use postroad_core::SegmentId;

use super::os::PAGE_BYTES;

/// The pauses before each retry of a file's first failing page. Later pages are retried only once.
const PAUSES_MS: [u64; 4] = [0, 10, 100, 900];

/// Whether an error says that the medium could not give the bytes, or that they failed the file
/// system's own checksum.
pub(super) fn is_medium_error(error: &io::Error) -> bool {
    let codes: &[i32] = cfg_select! {
        target_os = "linux" => &[libc::EIO, libc::EBADMSG, libc::ENODATA, libc::EUCLEAN],
        unix => &[libc::EIO, libc::EBADMSG],
        // ERROR_CRC, ERROR_SECTOR_NOT_FOUND, ERROR_READ_FAULT and ERROR_DEVICE_HARDWARE_ERROR.
        _ => &[23, 27, 30, 483],
    };
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// Fails unless the disk that holds `folder` responds to a write. A full disk counts as responding.
pub(super) fn probe_disk(folder: &Path) -> io::Result<()> {
    let path = folder.join("probe");
    let written = File::create(&path).and_then(|mut file| {
        file.write_all(b"?")?;
        file.sync_all()
    });
    let _ = fs::remove_file(path);
    written.or_else(|error| match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Ok(()),
        _ => Err(error),
    })
}

/// The pages that have been found bad. A disk can take seconds over each attempt, so none of them
/// is tried again.
#[derive(Default)]
pub(super) struct BadPages(BTreeSet<(SegmentId, u64)>);

impl BadPages {
    pub fn has_any(&self, id: SegmentId) -> bool {
        self.0.range((id, 0)..=(id, u64::MAX)).next().is_some()
    }

    /// Forgets the bad pages in a written range, since writing to a bad sector often repairs it.
    pub fn forget_written(&mut self, id: SegmentId, offset: u64, length: usize) {
        if !self.0.is_empty() {
            let pages = offset / PAGE_BYTES as u64..=(offset + length as u64) / PAGE_BYTES as u64;
            self.0.retain(|(file, page)| *file != id || !pages.contains(page));
        }
    }

    /// Forgets the bad pages of a file that has been replaced or removed.
    pub fn forget(&mut self, id: SegmentId) {
        self.0.retain(|(file, _)| *file != id);
    }

    /// Reads a page at a time, with zeros in place of bad pages. Returns true if no page was bad.
    pub fn read_around(
        &mut self,
        id: SegmentId,
        mut offset: u64,
        mut buffer: &mut [u8],
        mut read: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
        mut probe: impl FnMut() -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut is_whole = true;
        while !buffer.is_empty() {
            let page = offset / PAGE_BYTES as u64;
            let length = buffer.len().min(PAGE_BYTES - offset as usize % PAGE_BYTES);
            let (piece, rest) = buffer.split_at_mut(length);
            let attempts = if self.has_any(id) { 1 } else { PAUSES_MS.len() };
            let mut pauses = PAUSES_MS[..attempts].iter();
            while !self.0.contains(&(id, page)) {
                let error = match read(offset, piece) {
                    Ok(()) => break,
                    Err(error) if is_medium_error(&error) => error,
                    Err(error) => return Err(error),
                };
                if let Some(&pause_ms) = pauses.next() {
                    std::thread::sleep(Duration::from_millis(pause_ms));
                    probe()?;
                } else {
                    let name = super::file_name(id);
                    let start = page * PAGE_BYTES as u64;
                    tracing::error!("cannot read {PAGE_BYTES} bytes at {start} of {name}: {error}");
                    self.0.insert((id, page));
                }
            }
            if self.0.contains(&(id, page)) {
                piece.fill(0);
                is_whole = false;
            }
            offset += length as u64;
            buffer = rest;
        }
        Ok(is_whole)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    const FILE: SegmentId = SegmentId::Messages(1);

    /// A file of sevens, whose second page fails so many times.
    fn failing(mut times: u32) -> impl FnMut(u64, &mut [u8]) -> io::Result<()> {
        move |offset, buffer| {
            if offset / PAGE_BYTES as u64 == 1 && times > 0 {
                times -= 1;
                return Err(io::Error::from_raw_os_error(libc::EIO));
            }
            buffer.fill(7);
            Ok(())
        }
    }

    #[test]
    fn a_bad_sector_costs_only_its_own_page() {
        let mut bad = BadPages::default();
        let mut buffer = [1; 2 * PAGE_BYTES];
        assert!(!bad.read_around(FILE, 100, &mut buffer, failing(u32::MAX), || Ok(())).unwrap());
        let expected = [vec![7; PAGE_BYTES - 100], vec![0; PAGE_BYTES], vec![7; 100]].concat();
        assert_eq!(buffer[..], expected);
    }

    #[test]
    fn a_passing_error_and_a_disk_that_is_away_lose_nothing() {
        let mut bad = BadPages::default();
        let mut buffer = [1; 2 * PAGE_BYTES];
        let away = || Err(io::Error::from_raw_os_error(libc::EIO));
        assert!(bad.read_around(FILE, 0, &mut buffer, failing(u32::MAX), away).is_err());
        assert!(bad.read_around(FILE, 0, &mut buffer, failing(3), || Ok(())).unwrap());
        assert_eq!(buffer, [7; 2 * PAGE_BYTES]);
    }
}
