//! The file operations that differ between systems.

use std::fs::File;
use std::io;
use std::path::Path;

/// Writes this large let the file system lay the file out in long runs.
const ZEROS_BYTES: usize = 256 * 1024;

#[cfg(unix)]
pub fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
pub fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    io::Write::write_all(&mut file, bytes)
}

/// Fills `buffer`, with zeros past the end of the file.
pub fn read_at(file: &File, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        #[cfg(unix)]
        let result = std::os::unix::fs::FileExt::read_at(file, buffer, offset);
        #[cfg(windows)]
        let result = std::os::windows::fs::FileExt::seek_read(file, buffer, offset);
        match result {
            Ok(0) => break,
            Ok(read) => (offset, buffer) = (offset + read as u64, &mut buffer[read..]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    buffer.fill(0);
    Ok(())
}

/// Makes a folder's entries durable. Windows has no such call; NTFS journals them.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

/// Lengthens a file with real zeros, so that later syncs have no allocation to record.
pub fn extend_with_zeros(file: &File, length: u64) -> io::Result<()> {
    let start = file.metadata()?.len();
    if start < length {
        let zeros = vec![0; ZEROS_BYTES];
        for offset in (start..length).step_by(ZEROS_BYTES) {
            write_at(file, offset, &zeros[..ZEROS_BYTES.min((length - offset) as usize)])?;
        }
    }
    Ok(())
}

/// Claims the space for a file of this length, as cheaply as the system allows.
pub fn allocate(file: &File, length: u64) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, length) {
        Err(rustix::io::Errno::OPNOTSUPP) => {}
        result => return Ok(result?),
    }
    extend_with_zeros(file, length)
}
