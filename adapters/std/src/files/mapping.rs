//! A memory map whose failure is an error, and not the end of the process.
//!
//! Touching a mapped page that lies past the end of its file, or on a bad sector, raises `SIGBUS`.
//! If that happens during one of our copies, the handler here puts zeros in place of the map, so
//! that the copy can finish, and the copy then reports that it failed. Any other `SIGBUS` goes to
//! whoever handled it before.

use std::fs::File;

use memmap2::{MmapOptions, MmapRaw};

use super::os;

pub(super) struct Mapping(MmapRaw);

/// A page of a map could not be read. The whole map is now of no use.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct PageFault;

impl Mapping {
    /// `None` if the system will not map the file, or if a failure could not be caught.
    pub fn new(file: &File) -> Option<Self> {
        if !guard::is_installed() {
            return None;
        }
        MmapOptions::new().map_raw_read_only(file).ok().map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Fills `buffer`, and says whether the map reaches that far.
    #[inline]
    #[allow(unsafe_code)]
    pub fn copy(&self, offset: usize, buffer: &mut [u8]) -> Result<bool, PageFault> {
        if self.len().checked_sub(offset).is_none_or(|rest| rest < buffer.len()) {
            return Ok(false);
        }
        let start = self.0.as_ptr();
        guard::around(start, self.len(), || {
            // SAFETY: the range is within the map, to which there is no reference. If another
            // program changes the file meanwhile the bytes are wrong, which their checksum shows.
            unsafe { start.add(offset).copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) }
        })
        .map(|()| true)
    }

    /// Has the processor start to fetch these bytes. A prefetch never faults.
    pub fn prefetch(&self, offset: usize, length: usize) {
        let length = length.min(self.len().saturating_sub(offset));
        os::prefetch(self.0.as_ptr().wrapping_add(offset), length);
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod guard {
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::sync::atomic::{AtomicUsize, compiler_fence};

    use super::PageFault;

    /// The map that a thread is copying from. The handler zeroes the length to say that it failed.
    struct Copying {
        start: AtomicUsize,
        length: AtomicUsize,
    }

    thread_local! {
        // With no constructor and no destructor, this is safe to use in a signal handler.
        static COPYING: Copying =
            const { Copying { start: AtomicUsize::new(0), length: AtomicUsize::new(0) } };
    }

    static EARLIER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

    #[inline]
    pub fn around(start: *const u8, length: usize, copy: impl FnOnce()) -> Result<(), PageFault> {
        COPYING.with(|copying| {
            copying.start.store(start as usize, Relaxed);
            copying.length.store(length, Relaxed);
            compiler_fence(SeqCst);
            copy();
            compiler_fence(SeqCst);
            let has_failed = copying.length.load(Relaxed) != length;
            copying.length.store(0, Relaxed);
            if has_failed { Err(PageFault) } else { Ok(()) }
        })
    }

    /// Installs the handler, the first time.
    pub fn is_installed() -> bool {
        static IS_INSTALLED: OnceLock<bool> = OnceLock::new();
        // SAFETY: zeros are a valid `sigaction`, and the handler does only what a handler may.
        *IS_INSTALLED.get_or_init(|| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(libc::SIGBUS, std::ptr::null(), &mut action) != 0 {
                return false;
            }
            EARLIER_HANDLER.get_or_init(|| action);
            action.sa_sigaction = on_bus_error as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut()) == 0
        })
    }

    /// Says whether the fault was in this thread's copy, which can now go on.
    fn replace_with_zeros(address: usize) -> bool {
        COPYING.with(|copying| {
            let start = copying.start.load(Relaxed);
            let length = copying.length.load(Relaxed);
            if address.wrapping_sub(start) >= length {
                return false;
            }
            copying.length.store(0, Relaxed);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED;
            // SAFETY: this replaces exactly one map of ours, whose owner unmaps it as usual.
            let zeros = unsafe { libc::mmap(start as _, length, libc::PROT_READ, flags, -1, 0) };
            zeros != libc::MAP_FAILED
        })
    }

    extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        type WithInfo = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
        // SAFETY: the system gives a valid `info`, and a handler has the type that its flags say.
        unsafe {
            if replace_with_zeros((*info).si_addr() as usize) {
                return;
            }
            let is_function = |action: &&libc::sigaction| {
                ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
            };
            match EARLIER_HANDLER.get().filter(is_function) {
                Some(earlier) if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                    std::mem::transmute::<usize, WithInfo>(earlier.sa_sigaction)(
                        signal, info, context,
                    )
                }
                Some(earlier) => {
                    std::mem::transmute::<usize, extern "C" fn(c_int)>(earlier.sa_sigaction)(signal)
                }
                None => {
                    libc::signal(signal, libc::SIG_DFL);
                    libc::raise(signal);
                }
            }
        }
    }
}

/// Elsewhere a failure could not be caught, so nothing is mapped.
#[cfg(not(unix))]
mod guard {
    pub fn is_installed() -> bool {
        false
    }

    pub fn around(_: *const u8, _: usize, _: impl FnOnce()) -> Result<(), super::PageFault> {
        Err(super::PageFault)
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_copy_from_past_the_end_of_a_shortened_file_fails_and_other_maps_still_work() {
        let mut files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        files.iter_mut().for_each(|file| file.write_all(&vec![7; 1 << 18]).unwrap());
        let [cut, whole] = files.each_ref().map(|file| Mapping::new(file).unwrap());
        files[0].set_len(1 << 16).unwrap();
        let mut buffer = [0; 100];
        assert_eq!(cut.copy(0, &mut buffer), Ok(true));
        assert_eq!(cut.copy((1 << 16) - 50, &mut buffer), Err(PageFault));
        assert_eq!(whole.copy(1 << 17, &mut buffer), Ok(true));
        assert_eq!(buffer, [7; 100]);
        assert_eq!(whole.copy((1 << 18) - 50, &mut buffer), Ok(false));
    }
}
