//! Standard output as a pipe or a socket, whose reader may leave before it has taken everything.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

/// Standard output, unbuffered, where the system can tell how much of it has been read.
pub struct OutputPipe {
    file: File,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "none is ever made"))]
    is_socket: bool,
}

/// How far the reader of an [`OutputPipe`] has got.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    /// An upper bound on the bytes that are written and not read.
    pub unread: usize,
    /// Whether the reader has left, so that `unread` is final.
    pub is_closed: bool,
}

impl Write for &OutputPipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&self.file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(target_os = "linux")]
impl OutputPipe {
    /// `None` if standard output is something else, such as a file or a terminal.
    pub fn open() -> Option<Self> {
        use std::os::fd::AsFd;
        use std::os::unix::fs::FileTypeExt;

        let file = File::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
        let kind = file.metadata().ok()?.file_type();
        let pipe = Self { file, is_socket: kind.is_socket() };
        if !kind.is_fifo() && !kind.is_socket() {
            return None;
        }
        pipe.backlog(Duration::ZERO).ok()?;
        Some(pipe)
    }

    /// Waits for `wait`, or until the reader leaves, and then measures the backlog.
    pub fn backlog(&self, wait: Duration) -> io::Result<Backlog> {
        let is_closed = self.poll(wait)? != 0;
        let unread = self.queued_bytes()?;
        // A socket counts its own overhead too, and throws away what its reader left, with an error.
        let is_unknown =
            self.is_socket && (unread > 0 || self.poll(Duration::ZERO)? & libc::POLLERR != 0);
        Ok(Backlog { unread: if is_unknown { usize::MAX } else { unread }, is_closed })
    }

    /// Waits for an error or a hang-up, for at most `wait`, and returns the events of `poll(2)`.
    #[allow(unsafe_code)]
    fn poll(&self, wait: Duration) -> io::Result<libc::c_short> {
        use std::os::fd::AsRawFd;

        let mut entry = libc::pollfd { fd: self.file.as_raw_fd(), events: 0, revents: 0 };
        let ms = wait.as_millis().try_into().unwrap_or(libc::c_int::MAX);
        if ms == 0 {
            std::thread::sleep(wait);
        }
        // SAFETY: the call is given one valid `pollfd`, and keeps no pointer to it.
        while unsafe { libc::poll(&mut entry, 1, ms) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        Ok(entry.revents)
    }

    #[allow(unsafe_code)]
    fn queued_bytes(&self) -> io::Result<usize> {
        use std::os::fd::AsRawFd;

        let request = if self.is_socket { libc::TIOCOUTQ } else { libc::FIONREAD };
        let mut bytes: libc::c_int = 0;
        // SAFETY: each of these requests writes one `int`, and keeps no pointer to it.
        match unsafe { libc::ioctl(self.file.as_raw_fd(), request, &mut bytes) } {
            0 => Ok(bytes as usize),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(not(target_os = "linux"))]
impl OutputPipe {
    /// `None`, since this system does not tell a writer what a reader left.
    pub fn open() -> Option<Self> {
        None
    }

    /// Always fails, since this system does not tell a writer what a reader left.
    pub fn backlog(&self, _wait: Duration) -> io::Result<Backlog> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
